import csv
import json
import os
import shutil
import signal
import stat

import pandas as pd
import pyarrow.parquet as pq
import pyreadstat
import pytest

import hvti_assets as hvti
from hvti_assets.export import export
from tests.support.accounts import Killed, in_child
from tests.support.needs import CORPUS, needs_corpus, run_r
from tests.support.studies import (
    command,
    command_json,
    configure,
    contents,
    flip_byte,
    rebuild,
    sha256,
)

pytestmark = pytest.mark.filterwarnings("ignore::hvti_assets.HvtiWarning")

FIRST, SECOND = "built_20261013.parquet", "built_20261021.parquet"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def versions(record):
    return {table.file: table.version for table in record.tables}


def test_everything_is_written_described_and_recorded(study, out):
    record = command_json("export", out, "-m", "For Ana", "--study", study.root)
    tables = ["adults.xpt", "built.xpt", "old.xpt"]
    assert sorted(table["file"] for table in record["tables"]) == tables
    listed = dict(line.split()[::-1] for line in (out / "SHA256SUMS").read_text().splitlines())
    assert listed == {p.name: sha256(p) for p in out.iterdir() if p.name != "SHA256SUMS"}
    assert set(listed) == {*tables, "README.md", "codebook.html", "dictionary.csv"}

    frame, meta = pyreadstat.read_xport(out / "built.xpt")
    assert frame.values.tolist() == study.load("built").values.tolist()
    assert meta.column_names_to_labels["Age"] == "Age, years"
    with (out / "dictionary.csv").open() as file:
        columns = {(row["table"], row["column"]): row for row in csv.DictReader(file)}
    assert json.loads(columns["built", "Dead"]["value_labels"]) == {"0": "Alive", "1": "Died"}
    readme = (out / "README.md").read_text()
    for fact in (SECOND, "built.sas7bdat", "version 5", "UTF-8", "Under 18", "derived from"):
        assert fact in readme
    assert "P001" not in readme

    event = study.log()[0]
    assert (event.event, event.name, event.message) == ("exported", str(out), "For Ana")
    assert ("export", str(out)) in [(use.kind, use.name) for use in study.uses("built")]


def test_a_tag_a_record_and_names_choose_the_tables(study, tmp_path):
    assert versions(study.export(tmp_path / "a", "BUILT")) == {"built.xpt": SECOND}
    at_tag = versions(study.export(tmp_path / "b", at="lock1"))
    assert (len(at_tag), at_tag["built.xpt"]) == (3, FIRST)
    read = {"adults.xpt": at_tag["adults.xpt"]}
    assert versions(study.export(tmp_path / "c", at="paper.provenance.json")) == read
    pinned = hvti.open_study(study.root, pin="paper.provenance.json")
    assert versions(pinned.export(tmp_path / "d")) == read
    named = study.export(tmp_path / "e", ["built"], at="paper.provenance.json")
    assert versions(named) == {"built.xpt": FIRST}


def test_a_record_that_read_two_versions_gives_both(study, out):
    for name in ("built", "adults"):
        study.load(name)
        study.load(name, version=study.history(name)[-1].parquet)
    record = study.export(out, at=study.provenance().save(out.with_name("two.json")))
    assert [table.n_rows for table in record.tables] == [25, 20, 20, 16]
    assert len(list(out.glob("*.xpt"))) == 4
    assert "export" in [use.kind for use in study.uses("built", FIRST)]


def test_a_parquet_is_the_version_itself_unless_the_study_adds_labels(study, tmp_path):
    study.export(tmp_path / "a", "built", format="parquet")
    field = pq.read_schema(tmp_path / "a/built.parquet").field("Age")
    assert field.metadata[b"label"] == b"Age, years"
    for name in ("value_labels.yml", "labels_overrides.yml"):
        (study.root / name).unlink()
    [table] = study.export(tmp_path / "b", "built", format="parquet").tables
    assert sha256(tmp_path / "b/built.parquet") == table.sha256


@pytest.mark.parametrize("exists", [False, True])
@pytest.mark.parametrize("fault", ["stale", "withdrawn", "damaged", "misspelt", "meanwhile"])
def test_it_is_a_final_read_and_writes_all_or_nothing(study, out, fault, exists, monkeypatch):
    options, error = {}, hvti.StaleError
    if exists:
        out.mkdir()
    if fault == "stale":
        rebuild(study.root, 30, "2026-11-02")
        study.register("built")
    elif fault == "withdrawn":
        study.withdraw("built", FIRST, message="Wrong")
        options = {"at": "lock1"}
    elif fault == "damaged":
        flip_byte(study.root / "datasets/adults.parquet")
        error = hvti.IntegrityError
    elif fault == "misspelt":
        options, error = {"names": ["built", "adluts"]}, hvti.HvtiError
    else:
        withdraw = lambda *_: study.withdraw("built", SECOND, message="Wrong")  # noqa: E731
        monkeypatch.setattr(export, "_describe", withdraw)
    with pytest.raises(error):
        study.export(out, **options)
    assert sorted(path.name for path in out.parent.iterdir()) == (
        ["out", "study"] if exists else ["study"]
    )
    assert contents(out) == {}
    assert "exported" not in [event.event for event in study.log()]


def test_a_folder_with_files_is_refused_and_an_empty_one_is_kept(study, out):
    out.mkdir(0o700)
    study.export(out)
    assert stat.S_IMODE(out.stat().st_mode) == 0o700
    before = contents(out)
    assert "is not empty" in command("export", out, "--study", study.root, status=1).output
    assert (
        "is a file" in command("export", out / "README.md", "--study", study.root, status=1).output
    )
    assert contents(out) == before


def test_no_file_is_more_readable_than_its_version(study, out):
    (study.root / "datasets" / SECOND).chmod(0o600)
    study.export(out, "built", format="csv")
    assert {stat.S_IMODE(path.stat().st_mode) for path in out.iterdir()} == {0o600}


@pytest.mark.skipif(os.name == "nt" or os.geteuid() == 0, reason="nothing is read-only to root")
def test_a_read_only_study_is_exported_with_a_note(study, out):
    paths = [study.root, *study.root.rglob("*")]
    for path in paths:
        path.chmod(path.stat().st_mode & ~0o222)
    try:
        assert "the study is read-only" in study.export(out).notes[0]
    finally:
        for path in paths:
            path.chmod(path.stat().st_mode | 0o200)
    assert (out / "built.xpt").exists()


@needs_corpus
@pytest.mark.slow
def test_haven_reads_a_cdisc_table_with_its_labels_and_dates(tmp_path, out):
    (tmp_path / "trial/datasets").mkdir(parents=True)
    source = shutil.copy(next(CORPUS.rglob("adsl.xpt")), tmp_path / "trial/datasets")
    study = hvti.open_study(configure(tmp_path / "trial"))
    study.register()
    study.export(out)
    script = """
        if (!requireNamespace("haven", quietly = TRUE)) quit()
        ours <- haven::read_xpt(commandArgs(TRUE)[1])
        theirs <- haven::read_xpt(commandArgs(TRUE)[2])
        same <- mapply(function(a, b) identical(a, b), ours, theirs)
        cat(all(same), class(ours$TRTSDT), format(ours$TRTSDT[1]), attr(ours$AGE, "label"))
    """
    said = run_r(script, out / "adsl.xpt", source) or pytest.skip("haven is not installed")
    assert said == f"TRUE Date {pd.Timestamp(study.load('adsl').trtsdt[0]):%Y-%m-%d} Age"


def test_a_url_is_refused_and_not_shown(study, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = contents(tmp_path)
    said = command("export", "s3://KEY:hunter2@bucket/x", "--study", study.root, status=1).output
    assert "not to a URL" in said and "hunter2" not in said
    assert contents(tmp_path) == before


def test_a_signal_leaves_no_table_beside_the_folder(study, tmp_path, monkeypatch):
    (home := tmp_path / "handover").mkdir()

    def send(*_):
        assert list(home.rglob("*.xpt"))
        os.kill(os.getpid(), signal.SIGTERM)

    monkeypatch.setattr(export, "_describe", send)
    assert in_child(lambda: study.export(home / "out", "adults")) == Killed(signal.SIGTERM)
    assert list(home.iterdir()) == []
