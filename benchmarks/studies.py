"""Generate studies of many tables and of many versions."""

import os
import shutil
import subprocess
import time
from datetime import date, timedelta
from pathlib import Path
from textwrap import indent

_COMMIT = """\
commit refs/heads/main
committer Benchmark <benchmark@example.invalid> {second} +0000
data 8
Register
M 644 inline manifest.yaml
data {size}
{manifest}
"""


def write_table(path: Path, number: int) -> None:
    path.write_text("id,x\n" + "".join(f"{row},{row + number % 2}\n" for row in range(number + 5)))
    day = time.time() - 86_400 + number
    os.utime(path, (day, day))


def write_inbox(root: Path, tables: int) -> Path:
    (root / "input_files").mkdir(parents=True)
    keys = "".join(f"    t{number}: {{key: id}}\n" for number in range(tables))
    (root / "_study.yml").write_text(f"study: Benchmark\npipeline:\n  datasets:\n{keys}")
    for number in range(tables):
        write_table(root / f"input_files/t{number}.csv", number % 5)
    return root


def deliver_month(folder: str, month: str, tables: str) -> None:
    """Add a dated delivery of small tables to an inbox, each with ten more rows than the last."""
    inbox, number = Path(folder, "input_files"), int(month)
    inbox.mkdir(parents=True, exist_ok=True)
    Path(folder, "_study.yml").write_text("study: Benchmark\n")
    day = date(2020, 1, 1) + timedelta(30 * number)
    for table in range(int(tables)):
        rows = (
            f"P{row},{(row * 37 + table) % 101 / 4},{'ab'[row % 2]},"
            f"{30 * number * (row % 3 > 0) + row}"
            for row in range(200 + 10 * number)
        )
        path = inbox / f"t{table}_{day:%Y%m%d}.csv"
        path.write_text("\n".join(["pid,level,arm,fu_days", *rows, ""]))
        os.utime(path, (noon := time.mktime(day.timetuple()) + 43_200, noon))


def write_versions(folder: str, count: str) -> None:
    """Write a study with a commit for each of many versions, all copies of one real one.

    Registering them one by one would take minutes.
    """
    from hvti_assets import open_study
    from hvti_assets.files.yaml_io import dump_yaml, parse_yaml
    from hvti_assets.registry.manifest import VERSION_KEYS

    def lines(document: object, depth: int = 0) -> str:
        return indent(dump_yaml(document).decode(), "  " * depth)

    root = Path(folder)
    (root / "datasets/_archive").mkdir(parents=True)
    write_table(root / "datasets/built.csv", 0)
    config = "study: Benchmark\nbuilt: built.csv\npipeline:\n  datasets: {built: {key: id}}\n"
    (root / "_study.yml").write_text(config)
    first = Path(str(open_study(root).register("built").version)).stem
    (root / "_study.yml").write_text(config + "  git: true\n")
    manifest = parse_yaml((root / "manifest.yaml").read_bytes())
    (notice, entry), [record] = manifest["datasets"], manifest["pipeline"]["versions"].values()
    stems = [first, *(f"{first}_r{number}" for number in range(2, int(count) + 1))]
    history = records = commits = ""
    for sequence, stem in enumerate(stems, 1):
        current = entry | {"parquet": f"{stem}.parquet"}
        records += lines({current["parquet"]: record | {"sequence": sequence}}, 2)
        text = lines({"datasets": [notice, current]})
        text += f"  history:\n{history}" if history else ""
        text += f"pipeline:\n  format: 1\n  sequence: {sequence}\n  versions:\n{records}"
        commits += _COMMIT.format(second=1_700_000_000 + sequence, size=len(text), manifest=text)
        history = lines([{k: current[k] for k in VERSION_KEYS if k in current}], 1) + history
    for suffix in (".parquet", ".schema.csv"):
        real = root / "datasets" / (first + suffix)
        for stem in stems[:-1]:
            shutil.copy(real, root / "datasets/_archive" / (stem + suffix))
        real.rename(real.with_name(stems[-1] + suffix))
    git = ["git", "-C", folder]
    subprocess.run([*git, "init", "--quiet", "--initial-branch", "main"], check=True)
    subprocess.run([*git, "fast-import", "--quiet"], input=commits.encode(), check=True)
    subprocess.run([*git, "reset", "--quiet", "--hard"], check=True)
