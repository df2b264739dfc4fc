"""What some tests need from the machine. A missing program skips a test, but never in CI."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SHARED = ROOT.parent / "shared"
CORPUS = SHARED / "corpus"

needs_corpus = pytest.mark.skipif(
    not CORPUS.is_dir(), reason="the public test files in ../shared are absent"
)


def program(name, path=None):
    found = shutil.which(name, path=path)
    if found is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
    return found


def run_r(script, *arguments):
    """Run R code, with `arguments` in commandArgs(TRUE), and return what it prints."""
    done = subprocess.run(
        [program("Rscript"), "--vanilla", "-", *map(str, arguments)],
        input=script,
        capture_output=True,
        encoding="utf-8",
        env={**os.environ, "LC_ALL": "C.UTF-8"},
    )
    assert done.returncode == 0, done.stderr
    return done.stdout
