"""Time whole processes. This one stays small, since a child's peak memory starts from its own."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import NamedTuple

from tabulate import tabulate

BIN = Path(sys.executable).parent
SETTLE_SECONDS = 3.5
"""A source that is younger is hashed a second time."""


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    bytes_read: float
    """0 where the system does not say."""

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.megabytes:,.0f} MB"


@dataclass(frozen=True)
class Bench:
    folder: Path
    size: int
    """Of the large SAS file, in bytes. The other files are in proportion."""
    runs: int
    peers: Path

    def medians(self, *cases: Callable[[], Cost]) -> list[Cost]:
        """Run the cases in turn, several times, so that a slow spell falls on all alike."""
        rounds = [[case() for case in cases] for _ in range(self.runs)]
        return [Cost(*map(median, zip(*costs, strict=True))) for costs in zip(*rounds, strict=True)]

    def copy(self, study: Path) -> Path:
        """Return a copy to work on, in place of the last one. Its data files are links."""
        target = self.folder / "copy" / study.name
        shutil.rmtree(target.parent, ignore_errors=True)
        return Path(shutil.copytree(study, target, symlinks=True, copy_function=_link_or_copy))


def _link_or_copy(source: str, target: str) -> None:
    (os.link if source.endswith(".parquet") else shutil.copy2)(source, target)


def run(*command: object, typed: str = "", **environment: str) -> Cost:
    os.sync()
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as given:
        print(typed, file=given, flush=True)
        given.seek(0)
        started = time.perf_counter()
        process = subprocess.Popen(
            list(map(str, command)),
            stdin=given,
            stdout=output,
            stderr=output,
            env=os.environ | environment,
        )
        bytes_read = _bytes_read_by_exit(process.pid)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            output.seek(0)
            raise subprocess.CalledProcessError(process.returncode, process.args, output.read())
    unit = 1 if sys.platform == "darwin" else 1024
    return Cost(seconds, usage.ru_maxrss * unit / 1e6, bytes_read)


def _bytes_read_by_exit(pid: int) -> int:
    if not Path("/proc/self/io").exists():
        return 0
    os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
    return int(Path(f"/proc/{pid}/io").read_text().split()[1])


def hvti(study: Path, *arguments: object, typed: str = "") -> Cost:
    return run(BIN / "hvti", *arguments, "--study", study, typed=typed)


def call(module: str, function: str, *arguments: object) -> str:
    """Call a function of this package in a process of its own, and return what it prints."""
    code = f"import sys; from benchmarks.{module} import {function}; {function}(*sys.argv[1:])"
    return subprocess.check_output([sys.executable, "-c", code, *map(str, arguments)], text=True)


def new_study(root: Path, source: Path, key: str = "id") -> Path:
    """Make a study whose one keyed dataset, `built`, is a link to `source`."""
    (root / "datasets").mkdir(parents=True)
    (root / "_study.yml").write_text(
        f"study: Benchmark\nbuilt: built{source.suffix}\n"
        f"pipeline:\n  datasets:\n    built:\n      key: {key}\n"
    )
    return rebuilt(root, source)


def rebuilt(root: Path, source: Path) -> Path:
    link = root / "datasets" / f"built{source.suffix}"
    link.unlink(missing_ok=True)
    link.symlink_to(source)
    return root


def declare(root: Path, text: str) -> Path:
    with (root / "_study.yml").open("a") as file:
        file.write(text)
    return root


TARGET_HEADINGS = ("Work", "Ours", "Beside", "Result", "Target", "")


def at_least(ratio: float, target: float) -> list[str]:
    return [f"{ratio:.2f}", f"{target:g} or more", "met" if ratio >= target else "**missed**"]


def at_most(ratio: float, target: float) -> list[str]:
    shown = f"{ratio:.0f}" if ratio >= 100 else f"{ratio:.2f}"
    return [shown, f"{target:.3g} at most", "met" if ratio <= target else "**missed**"]


def markdown(headings: Iterable[str], rows: list[list[object]]) -> str:
    headings = list(headings)
    cells = [[*map(str, row), *[""] * (len(headings) - len(row))] for row in rows]
    return tabulate(cells, headings, "github", disable_numparse=True)
