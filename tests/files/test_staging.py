"""Scratch folders: a live writer's is never swept, and a dead one's always is."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from hvti_assets.files.staging import abandoned, staging_in
from tests.support.studies import python

WRITE_AND_SWEEP = """
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from hvti_assets.files.staging import abandoned, staging_in

def write(folder):
    list(abandoned(folder))
    with staging_in(folder) as scratch:
        (scratch / "table").touch()
        list(abandoned(folder))
        assert {path.name for path in scratch.iterdir()} == {"table", "owner.lock"}

with ThreadPoolExecutor(int(sys.argv[1])) as pool:
    list(pool.map(write, [Path.cwd()] * 600))
"""


@pytest.mark.slow
@pytest.mark.parametrize(("processes", "threads"), [(8, 1), (2, 4)])
def test_writers_that_sweep_as_others_start_never_take_a_live_folder(tmp_path, processes, threads):
    with ThreadPoolExecutor(processes) as pool:
        runs = [
            pool.submit(python, WRITE_AND_SWEEP, threads, cwd=tmp_path) for _ in range(processes)
        ]
    assert [run.result().stderr for run in runs] == [""] * processes
    assert list(tmp_path.iterdir()) == []


def test_a_writer_whose_new_lock_file_is_swept_at_once_leaves_that_folder_to_the_sweeper(
    tmp_path, monkeypatch
):
    link, swept = os.link, []

    def link_and_be_swept(draft, lock_file):
        link(draft, lock_file)
        if not swept:
            swept.append(lock_file.parent)
            lock_file.unlink()  # The sweeper's next steps remove the folder and any lock file.

    monkeypatch.setattr(os, "link", link_and_be_swept)
    with staging_in(tmp_path) as scratch:
        assert swept and scratch not in swept
        assert not (swept[0] / "owner.lock").exists()


def test_a_folder_whose_writer_died_is_swept(tmp_path):
    code = (
        "import os, pathlib; from hvti_assets.files.staging import staging_in\n"
        "with staging_in(pathlib.Path.cwd()) as scratch: (scratch / 'table').touch(); os._exit(0)"
    )
    python(code, cwd=tmp_path)
    (left,) = tmp_path.iterdir()
    assert list(abandoned(tmp_path)) == [left] and not left.exists()


def test_a_writer_goes_on_when_a_failed_one_has_removed_the_empty_datasets_folder(tmp_path):
    with staging_in(tmp_path / "datasets") as scratch:
        assert scratch.is_dir()
