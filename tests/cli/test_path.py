import json
import subprocess
import sys
from pathlib import Path

import pytest

import hvti_assets as hvti
from tests.support.studies import command, flip_byte, make_study, rebuild, sha256


@pytest.fixture
def study(tmp_path):
    study = hvti.open_study(make_study(tmp_path / "my étude"))
    study.register()
    study.cut()
    study.tag("lock1")
    return study


def path(study, *arguments, status=0):
    return command("path", *arguments, "--study", study.root, status=status)


def reads(record):
    return {item["dataset"]: item["n_rows"] for item in json.loads(record.read_text())["data"]}


def test_only_the_path_is_printed_and_a_warning_goes_aside(study):
    rebuild(study.root)
    said = path(study, "built")
    assert said.stdout == f"{study.root / 'datasets/built_20261013.parquet'}\n"
    assert "a newer file is waiting" in said.stderr


def test_what_a_load_refuses_gives_no_path_and_no_record(study, tmp_path):
    rebuild(study.root)
    study.register()
    record = tmp_path / "paper.json"
    refused = path(study, "adults", "--final", "--record", record, status=1)
    assert refused.stdout == "" and "stale" in refused.stderr
    flip_byte(Path(path(study, "built").stdout.strip()))
    assert "checksum" in path(study, "built", "--record", record, status=1).stderr
    assert not record.exists()


def test_a_read_takes_the_place_of_an_earlier_one_of_its_name(study, tmp_path):
    record = tmp_path / "paper.json"
    for name in ("study", "adults"):
        path(study, name, "--final", "--record", record)
    rebuild(study.root)
    study.register()
    record.chmod(0o640)
    latest = Path(path(study, "BUILT", "--record", record).stdout.strip())
    assert reads(record) == {"adults": 16, "built": 25}
    assert len(json.loads(record.read_text())["data"]) == 2
    assert sys.platform == "win32" or record.stat().st_mode & 0o777 == 0o640
    assert sha256(hvti.open_study(study.root, pin=record).path()) == sha256(latest)
    for earlier in (("--at", "lock1"), ("--version", "built_20261013")):
        path(study, "built", *earlier, "--record", record)
        assert reads(record)["built"] == 20
    assert (
        "being read from"
        in path(study, "built", "--at", record, "--record", record, status=1).stderr
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"job": "a.qmd", "data": []}', "that R wrote"),
        ("notes", "not a provenance record"),
        ('{"tool": "hvti-assets 0.2.0", "study": {"name": "Other"}, "data": []}', "'Other'"),
    ],
)
def test_no_other_file_is_touched(study, tmp_path, text, message):
    record = tmp_path / "paper.json"
    record.write_text(text)
    refused = path(study, "built", "--record", record, status=1)
    assert message in refused.stderr and (refused.stdout, record.read_text()) == ("", text)


@pytest.mark.slow
def test_jobs_that_record_at_once_lose_no_read(study, tmp_path):
    names, record = ["a", "b", "c", "d"], tmp_path / "paper.json"
    for name in names:
        rebuild(study.root, name=name)
    study.register()
    run = [sys.executable, "-m", "hvti_assets", "path", "--study", study.root, "--record", record]
    jobs = [subprocess.Popen([*run, name], stdout=subprocess.DEVNULL) for name in names]
    assert [job.wait(120) for job in jobs] == [0] * 4
    assert sorted(reads(record)) == names
