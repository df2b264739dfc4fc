import compileall
import os
import platform
import re
import subprocess
import sys
import tempfile
import time
from importlib.metadata import version
from pathlib import Path

import click

from benchmarks.gate import gate
from benchmarks.growth import by_age, by_count, by_rows
from benchmarks.measure import Bench
from benchmarks.orchestration import dagster
from benchmarks.sas import memory, sas, shapes
from benchmarks.tables import loading, tables

USUAL = (sas, shapes, tables, by_age, by_rows, by_count)
PARTS = {part.__name__: part for part in (*USUAL, gate, memory, loading, dagster)}
PACKAGES = ("pandas", "pyarrow", "pyreadstat", "numba", "duckdb", "dagster", "sas7bdat-cli")


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
@click.option("--gb", default=1.0, show_default=True, help="The size of the large SAS files.")
@click.option("--runs", default=3, show_default=True, help="How many runs a median is taken of.")
@click.option(
    "--peers",
    type=click.Path(path_type=Path, resolve_path=True),
    default=Path(sys.prefix, "peers"),
    help="The folder that benchmarks/peers.txt is installed in.",
)
@click.option(
    "--write",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Also put the tables in this page, between their markers.",
)
def main(parts: tuple[str, ...], gb: float, runs: int, peers: Path, write: Path | None) -> None:
    """Run some benchmarks, or the usual six. They need 7 times --gb of temporary disk."""
    chosen = [PARTS[name] for name in parts] or list(USUAL)
    if sas in chosen and not (peers / "datacompy").is_dir():
        raise click.ClickException(
            f"datacompy is missing. Run: pip install --target {peers} -r benchmarks/peers.txt"
        )
    compileall.compile_dir(
        Path(__file__).parents[1] / "hvti_assets", quiet=1
    )  # As installing does.
    machine = f"{os.cpu_count()} {platform.machine()} cores, Python {platform.python_version()}"
    releases = ", ".join(f"{name} {version(name)}" for name in PACKAGES)
    show("machine", f"{machine}, {releases}.", write)
    for part in chosen:
        started = time.monotonic()
        with tempfile.TemporaryDirectory(prefix="hvti-bench-") as folder:
            os.environ["HVTI_CACHE_DIR"] = str(Path(folder, ".cache"))
            try:
                text = part(Bench(Path(folder), int(gb * 1e9), runs, peers))
            except subprocess.CalledProcessError as error:
                raise click.ClickException(f"{error}\n{error.output or ''}") from None
        show(part.__name__, text, write)
        print(f"{part.__name__} took {time.monotonic() - started:.0f} s.", file=sys.stderr)


def show(name: str, text: str, page: Path | None) -> None:
    start, end = f"<!-- {name} -->", f"<!-- /{name} -->"
    marked = f"{start}\n\n{text}\n\n{end}"
    print(f"\n{marked}\n", flush=True)
    if page:
        old = page.read_text("utf-8")
        page.write_text(re.sub(f"(?s){start}.*?{end}", lambda _: marked, old), "utf-8")


main()
