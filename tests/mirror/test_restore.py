import shutil
import stat

import pytest
import yaml

import hvti_assets as hvti
from hvti_assets import restore_study
from tests.support.needs import program
from tests.support.r_study import write_as_r, write_manifest
from tests.support.studies import (
    command,
    command_json,
    configure,
    contents,
    failures,
    flip_byte,
    make_study,
    patients,
    rebuild,
    sha256,
)

pytestmark = pytest.mark.filterwarnings("ignore::hvti_assets.HvtiWarning")

FIRST, SECOND = "built_20261013.parquet", "built_20261021.parquet"


@pytest.fixture
def mirror(study):
    study.push()
    return study.root.parent / "mirror"


def checksums(root):
    """Return the files that a restore answers for."""
    left_out = (".sas7bdat", ".lock", ".gitignore", ".gitattributes")
    found = contents(root).items()
    return {name: facts[0] for name, facts in found if facts and not name.endswith(left_out)}


def test_a_deleted_study_comes_back_as_it_lay(study, mirror):
    before, paper = checksums(study.root), hvti.open_study(study.root, at="lock1").load("adults")
    shutil.rmtree(study.root)
    assert "Working files are not" in command("restore", mirror, "--study", study.root).output
    assert checksums(study.root) == before
    assert {row.status for row in study.verify(mirror=True)} == {"OK"}
    pinned = hvti.open_study(study.root, pin="paper.provenance.json")
    assert pinned.load("adults", final=True).equals(paper)
    assert len(study.load("old", final=True))
    rebuild(study.root, 30, "2026-11-02")
    study.register()
    assert "built_20261102.parquet" in study.push().copied


def test_the_working_directory_is_restored_into_if_it_is_empty(mirror, tmp_path, monkeypatch):
    (tmp_path / "new").mkdir()
    monkeypatch.chdir(tmp_path / "new")
    assert "push --adopt" in command("restore", mirror.as_uri()).output
    assert failures(hvti.open_study()) == []


def test_a_first_push_and_its_restore_count_the_same_files(study, tmp_path):
    copied = study.push().copied
    assert len(restore_study(tmp_path / "new", tmp_path / "mirror").restored) == len(copied)


def test_only_what_is_missing_or_damaged_is_restored(study, mirror):
    folder, before = study.root / "datasets", contents(study.root)
    assert restore_study(study.root).restored == []
    assert contents(study.root) == before
    flip_byte(folder / SECOND)
    damaged = (folder / SECOND).read_bytes()
    (folder / "_archive" / FIRST).unlink()
    (folder / "adults.set.yml").write_text("oops")
    (study.root / "value_labels.yml").write_text("dead: {0: Well, 1: Died}\n")
    for asked in ({}, {"version": FIRST}):
        with pytest.raises(hvti.IntegrityError, match="`hvti restore`"):
            study.load("built", **asked)
    record = command_json("restore", "--study", study.root)
    names = (SECOND, f"_archive/{FIRST}", "adults.set.yml")
    assert set(record["restored"]) == {f"datasets/{name}" for name in names}
    assert {(study.root / path).read_bytes() for path in record["set_aside"]} == {damaged, b"oops"}
    assert failures(study) == []
    assert "Well" in (study.root / "value_labels.yml").read_text()
    assert contents(study.root)["manifest.yaml"] == before["manifest.yaml"]


@pytest.mark.parametrize("text", [None, "datasets: [{"])
def test_a_lost_manifest_is_restored(study, mirror, text):
    path = study.root / "manifest.yaml"
    path.write_text(text) if text else path.unlink()
    with pytest.raises(hvti.IntegrityError, match="`hvti restore`"):
        study.load("built")
    record = restore_study(study.root)
    assert (record.restored, len(record.set_aside)) == (["manifest.yaml"], 1 if text else 0)
    assert failures(study) == []


def test_a_damaged_copy_is_not_restored_and_stops_no_other(study, mirror):
    flip_byte(next(mirror.rglob(SECOND)))
    (study.root / "datasets" / SECOND).write_text("damaged")
    (study.root / "datasets/_archive" / FIRST).unlink()
    with pytest.raises(hvti.IntegrityError, match=f"{SECOND} no longer matches its checksum in"):
        restore_study(study.root)
    assert (study.root / "datasets" / SECOND).read_text() == "damaged"
    assert len(study.load("built", version=FIRST)) == 20
    command("restore", "--study", study.root, status=1)


def test_an_earlier_cut_never_stands_in_for_one_that_was_not_pushed(study, mirror):
    rebuild(study.root, 30, "2026-11-02")
    study.register()
    study.cut()
    (study.root / "datasets/adults.parquet").unlink()
    with pytest.raises(hvti.IntegrityError, match="came after its last push"):
        restore_study(study.root)
    assert not (study.root / "datasets/adults.parquet").exists()


def test_a_purge_reaches_what_was_set_aside_and_is_not_undone(study, mirror):
    flip_byte(study.root / "datasets/_archive" / FIRST)
    flip_byte(study.root / "datasets" / SECOND)
    restore_study(study.root)
    study.withdraw("built", FIRST, message="Wrong")
    study.purge("built", FIRST, message="Held a name")
    assert restore_study(study.root).restored == []
    assert list(study.root.rglob(FIRST)) == []
    assert len(list(study.root.rglob(SECOND))) == 2


def test_a_folder_of_other_files_or_another_study_is_left_alone(mirror, tmp_path):
    (tmp_path / "home").mkdir()
    (tmp_path / "home/notes.txt").write_text("Mine")
    other = configure(make_study(tmp_path / "other"), study="Other")
    for folder, cause in ((tmp_path / "home", "neither empty nor"), (other, "another study")):
        before = contents(folder)
        with pytest.raises(hvti.HvtiError, match=cause):
            restore_study(folder, mirror)
        assert contents(folder) == before


def test_a_restored_file_is_no_more_readable_than_it_was(study, mirror, tmp_path):
    (study.root / "datasets" / SECOND).chmod(0o600)
    study.push()
    restore_study(tmp_path / "new", mirror)
    assert stat.S_IMODE((tmp_path / "new/datasets" / SECOND).stat().st_mode) == 0o600


def test_a_query_outside_the_study_is_not_written(tmp_path):
    (tmp_path / "all.sql").write_text("select * from built")
    root = make_study(tmp_path / "study", pipeline={"derived": {"a": {"sql_file": "../all.sql"}}})
    hvti.open_study(root).register()
    hvti.open_study(root).push(tmp_path / "mirror")
    notes = restore_study(tmp_path / "far/study", tmp_path / "mirror").notes
    assert "../all.sql is missing" in notes[0]
    assert not (tmp_path / "far/all.sql").exists()


def test_a_study_of_r_with_a_flat_entry_and_a_cut_comes_back(tmp_path):
    root = make_study(tmp_path / "study", pipeline={"mirror": "../mirror"})
    folder = root / "datasets"
    source = {"file": "built.sas7bdat", "sha256": sha256(folder / "built.sas7bdat")}
    keys = write_as_r(folder, "adults", patients(8))
    (folder / "adults.schema.csv").unlink()
    cut = {"file": "adults.parquet", "source": "analysis set adults of built.sas7bdat"}
    sidecar = {"parent": source, "declaration_sha256": "0" * 64, "counts": {"n": 8}}
    (folder / "adults.set.yml").write_text(yaml.safe_dump(sidecar))
    write_manifest(root, source, cut | {"sha256": keys["sha256"], "n_rows": 8})
    hvti.open_study(root).push()
    with pytest.raises(hvti.HvtiError, match="has no dated version of built"):
        hvti.open_study((tmp_path / "mirror").as_uri()).load("built")
    restore_study(tmp_path / "new", tmp_path / "mirror")
    assert checksums(tmp_path / "new") == checksums(root)
    assert failures(hvti.open_study(tmp_path / "new")) == []
    assert len(hvti.open_study(tmp_path / "new").load("built")) == 20


def test_an_unreadable_label_file_is_set_aside_and_restored(study):
    study.push()
    content = (path := study.root / "value_labels.yml").read_bytes()
    path.write_bytes(bytes(40))
    assert len(restore_study(study.root).set_aside) == 1 and path.read_bytes() == content


def test_a_study_that_was_in_git_verifies_once_it_is_restored(study, tmp_path):
    program("git")
    configure(study.root, pipeline={"mirror": "../mirror", "git": True})
    study.push()
    restored = restore_study(tmp_path / "again", tmp_path / "mirror")
    assert "history is not mirrored" in restored.notes[0]
    assert not failures(hvti.open_study(tmp_path / "again"))
