"""Windows cannot be run here, so each test imitates one way in which it differs."""

import errno
import os
from collections import Counter

import pytest

import hvti_assets as hvti
from hvti_assets.files import disk, fingerprint
from hvti_assets.files.fingerprint import Stamp
from tests.masters.master_site import Site
from tests.support.studies import (
    ADULTS,
    command,
    configure,
    contents,
    failures,
    flip_byte,
    make_study,
    patients,
    python,
    rebuild,
)

pytestmark = pytest.mark.filterwarnings("ignore::hvti_assets.HvtiWarning")

LONG_AGO = 1_000_000_000 * 10**9


@pytest.mark.parametrize("shown_by", ["the platform", "the times"])
def test_an_altered_version_never_loads_where_the_change_time_is_that_of_creation(
    tmp_path, monkeypatch, shown_by
):
    study = hvti.open_study(make_study(tmp_path))
    study.register()
    path = tmp_path / "datasets/built_20261013.parquet"
    if shown_by == "the platform":
        os.utime(path, ns=(LONG_AGO, LONG_AGO))
        monkeypatch.setattr(fingerprint, "sys", type("Windows", (), {"platform": "win32"}))

    def created_long_ago(status):
        return Stamp(status.st_size, status.st_mtime_ns, LONG_AGO, status.st_ino)

    monkeypatch.setattr(Stamp, "of", created_long_ago)
    study.load()
    flip_byte(path)
    with pytest.raises(hvti.IntegrityError):
        study.load()


def refuse_renames(monkeypatch, is_open):
    replace = os.replace

    def refusing(path, target):
        if is_open(os.fspath(target)):
            raise PermissionError(errno.EACCES, "Access is denied", os.fspath(target))
        replace(path, target)

    monkeypatch.setattr(os, "replace", refusing)
    monkeypatch.setattr(os, "rename", refusing)


def test_every_rename_waits_for_a_reader_to_close_the_file(tmp_path, monkeypatch):
    study, site, tries = hvti.open_study(make_study(tmp_path)), Site(tmp_path / "master"), Counter()

    def at_every_other_try(target):
        tries[target] += 1
        return tries[target] % 2

    monkeypatch.setattr(disk, "_RENAME_POLL_SECONDS", 0)
    for n in (20, 25):
        rebuild(tmp_path, n)
        site.build(n=n)
        with pytest.MonkeyPatch.context() as patch:
            refuse_renames(patch, at_every_other_try)
            assert study.register("built").notes == study.cut("adults").notes == []
            assert site.current()["status"] == "written"
    assert tries[str(tmp_path / "manifest.yaml")] == 8 and failures(study) == []


def test_a_manifest_that_stays_open_leaves_the_study_as_it_was(tmp_path, monkeypatch):
    hvti.open_study(make_study(tmp_path)).register()
    rebuild(tmp_path)
    before = contents(tmp_path)
    monkeypatch.setattr(disk, "RENAME_SECONDS", 0.1)
    refuse_renames(monkeypatch, lambda target: target.endswith("manifest.yaml"))
    said = command("register", "--study", tmp_path, status=1).output
    assert "another program has it open" in said and contents(tmp_path) == before


def test_a_cut_that_a_reader_keeps_open_is_recorded_and_moved_later(tmp_path, monkeypatch):
    study = hvti.open_study(make_study(tmp_path))
    study.register()
    study.cut()
    rebuild(tmp_path)
    study.register()
    monkeypatch.setattr(disk, "RENAME_SECONDS", 0.1)
    with pytest.MonkeyPatch.context() as patch:
        refuse_renames(patch, lambda target: target.endswith("/adults.parquet"))
        assert "Nothing is lost" in study.cut("adults").notes[0]
        assert len(study.load("adults")) == 20 and failures(study) == []
    study.cut()
    assert list(tmp_path.rglob(".hvti-*")) == [] and failures(study) == []


@pytest.mark.slow
def test_no_command_fails_on_text_that_cp1252_lacks(tmp_path):
    adults = ADULTS | {"exclude": [{"reason": "Age ≤ 17", "when": "age < 18"}]}
    make_study(tmp_path, study="Étude β", analysis_sets={"adults": adults})
    (tmp_path / "input_files").mkdir()
    patients(**{"EF ≥ 50": 1}).to_csv(tmp_path / "input_files/écho_β.csv", index=False)
    code = """
import sys
from hvti_assets.cli.main import main
for line in sys.argv[1:]:
    try:
        main(line.split())
    except SystemExit as ended:
        assert (ended.code or 0) == int("nothing" in line), line
for name in main.commands:
    main([name, "--help"], standalone_mode=False)
"""
    lines = ["review", "sync -m ≤", "register -m ≤", "cut", "status", "history", "history built"]
    lines += ["tag lock1 -m ≤", "tag", "verify", "uses built", "cut --json", "cut nothing≤"]
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    done = python(code, *lines, cwd=tmp_path, env=environment, encoding="cp1252")
    assert done.returncode == 0, done.stderr
    assert "Age \\u2264 17" in done.stdout and "Étude" in done.stdout


@pytest.mark.parametrize("name", ["con", "aux", "nul", "prn", "com1", "lpt9"])
def test_a_name_that_windows_takes_for_a_device_is_refused(tmp_path, name):
    study = hvti.open_study(make_study(tmp_path))
    study.register()
    with pytest.raises(hvti.HvtiError, match="Windows"):
        study.save(name, patients())
    configure(tmp_path, analysis_sets={name: ADULTS})
    with pytest.raises(hvti.HvtiError, match="Windows"):
        study.cut(name)
