"""Time whole processes. This one stays small, since a child's peak memory starts from its own."""

import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from tabulate import tabulate

BIN = Path(sys.executable).parent


class Cost(NamedTuple):
    seconds: float
    megabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.megabytes:,.0f} MB"


def run(*command: object) -> Cost:
    started = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise SystemExit(f"{command} failed")
    unit = 1 if sys.platform == "darwin" else 1024
    return Cost(time.perf_counter() - started, usage.ru_maxrss * unit / 1e6)


def call(module: str, function: str, *arguments: object) -> str:
    """Call a function of this package in a process of its own, and return what it prints."""
    code = f"import sys; from benchmarks.{module} import {function}; {function}(*sys.argv[1:])"
    return subprocess.check_output([sys.executable, "-c", code, *map(str, arguments)], text=True)


def show(title: str, headings: list[str], rows: list[list[object]]) -> None:
    print(
        f"\n## {title}\n\n{tabulate(rows, headings, 'github', disable_numparse=True)}", flush=True
    )
