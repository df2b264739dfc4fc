import os
import platform
import tempfile
from importlib.metadata import version
from pathlib import Path

import click

from benchmarks.analysis import loading, review
from benchmarks.conversion import conversion
from benchmarks.orchestration import orchestration

PARTS = {part.__name__: part for part in (conversion, loading, review, orchestration)}


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
@click.option("--gb", default=1.0, show_default=True, help="The size of the SAS files.")
def main(parts: tuple[str, ...], gb: float) -> None:
    """Run some benchmarks, or all. They need 20 times --gb of temporary disk."""
    packages = ("pandas", "pyarrow", "pyreadstat", "numba", "duckdb", "dagster", "sas7bdat-cli")
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
    print(", ".join(f"{name} {version(name)}" for name in packages))
    for name in parts or PARTS:
        with tempfile.TemporaryDirectory(prefix="hvti-bench-") as folder:
            os.environ["HVTI_CACHE_DIR"] = str(Path(folder, ".cache"))
            PARTS[name](Path(folder), int(gb * 1e9))


main()
