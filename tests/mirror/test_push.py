import shutil
import stat

import pytest

import hvti_assets as hvti
from hvti_assets.mirror import store
from hvti_assets.mirror.index import mirror_lag, state_digest
from tests.support.studies import (
    command,
    command_json,
    configure,
    contents,
    flip_byte,
    make_study,
    patients,
    rebuild,
)

pytestmark = pytest.mark.filterwarnings("ignore::hvti_assets.HvtiWarning")

FIRST, SECOND = "built_20261013.parquet", "built_20261021.parquet"


@pytest.fixture
def mirror(study):
    return study.root.parent / "mirror"


def files(folder):
    return {name: facts for name, facts in contents(folder).items() if facts}


def mirror_failures(study):
    return [row.file for row in study.verify(mirror=True) if row.status == "FAIL"]


def test_a_push_copies_what_is_registered_and_only_once(study, mirror):
    assert "Nothing has been pushed" in mirror_lag(study.folder())
    (study.root / "notes.json").write_text('{"data": [], "patient": "Smith"}')
    shutil.copy(study.root / "paper.provenance.json", study.root / "a:b.json")
    copied = command_json("push", "--study", study.root)["copied"]
    assert "notes.json" not in copied
    assert {FIRST, SECOND, "_study.yml", "sql/old.sql", "a:b.json"} < set(copied)
    assert copied[-1] == "manifest.yaml"
    assert not list(mirror.rglob("*.sas7bdat"))
    before = files(mirror)
    assert "up to date" in command("push", "--study", study.root).output
    assert files(mirror) == before
    assert mirror_lag(study.folder()) is None
    assert {row.status for row in study.verify(mirror=True)} == {"OK"}


@pytest.mark.parametrize("file", ["value_labels.yml", "_study.yml", "sql/old.sql", None])
def test_any_change_leaves_the_mirror_behind(study, file):
    study.push()
    before = state_digest(study.folder())
    if file:
        (study.root / file).write_bytes((study.root / file).read_bytes() + b"\n")
    else:
        study.tag("lock2")
    assert state_digest(study.folder()) != before
    assert "is behind" in mirror_lag(study.folder())
    assert study.verify(mirror=True)[-1].status == "PENDING"
    assert study.push().copied == [file or "manifest.yaml"]


@pytest.mark.slow
def test_a_push_that_stops_at_any_step_leaves_the_earlier_state(study, mirror, monkeypatch):
    study.push()
    earlier = study.load("adults")
    rebuild(study.root, 30, "2026-11-02")
    study.register()
    study.cut()
    put, steps = store.Folder.put, 0

    def put_one_then_stop(self, *arguments):
        monkeypatch.setattr(store.Folder, "put", stop)
        put(self, *arguments)

    def stop(*arguments):
        raise KeyboardInterrupt

    while mirror_lag(study.folder()):
        copy = hvti.open_study(mirror.as_uri())
        assert copy.load("adults", final=True).equals(earlier)
        assert {row.status for row in copy.verify()} == {"OK"}
        monkeypatch.setattr(store.Folder, "put", put_one_then_stop)
        try:
            study.push()
        except KeyboardInterrupt:
            steps += 1
    assert steps > 4
    assert len(hvti.open_study(mirror.as_uri()).load("adults", final=True)) == 24


def test_damage_here_never_reaches_the_mirror(study, mirror):
    study.push()
    good = next(mirror.rglob(SECOND)).read_bytes()
    flip_byte(study.root / "datasets" / SECOND)
    study.push(check=True)
    assert next(mirror.rglob(SECOND)).read_bytes() == good
    with pytest.raises(hvti.IntegrityError, match=f"Nothing was pushed.*{SECOND}"):
        study.push(mirror.with_name("second"))
    with pytest.raises(hvti.HvtiError, match="No study has been pushed"):
        hvti.open_study(mirror.with_name("second").as_uri())


def test_damage_in_the_mirror_is_found_and_mended(study, mirror):
    study.push()
    next(mirror.rglob(FIRST)).unlink()
    flip_byte(next(mirror.rglob(SECOND)))
    assert set(mirror_failures(study)) == {f"{FIRST} (mirror)", f"{SECOND} (mirror)"}
    assert study.push().copied == [FIRST]
    assert study.push(check=True).copied == [SECOND]
    assert mirror_failures(study) == []


def test_another_study_is_refused_even_with_adopt(study, mirror, tmp_path):
    study.push()
    before = files(mirror)
    for name, frame in (("Test study", patients(7)), ("Other", None)):
        other = hvti.open_study(configure(make_study(tmp_path / name, frame), study=name))
        other.register()
        with pytest.raises(hvti.HvtiError, match="holds another study"):
            other.push(mirror, adopt=True)
    assert files(mirror) == before


def test_a_renamed_study_keeps_its_mirror(study):
    study.push()
    configure(study.root, study="A better name")
    assert study.push().copied == ["_study.yml"]


def test_a_copy_needs_adopt_and_a_mirror_that_is_ahead_is_refused(study, tmp_path):
    study.push()
    copy = hvti.open_study(shutil.copytree(study.root, tmp_path / "copy"))
    assert "--adopt" in command("push", "--study", copy.root, status=1).output
    copy.tag("lock2")
    copy.push(adopt=True)
    with pytest.raises(hvti.HvtiError, match=r"is ahead.*the tag lock2"):
        study.push(adopt=True)


def test_a_purge_reaches_the_mirror(study, mirror):
    study.push()
    data = (study.root / "datasets/_archive" / FIRST).read_bytes()
    study.withdraw("built", FIRST, message="Wrong")
    assert study.push().removed == []
    study.purge("built", FIRST, message="Held a name")
    assert FIRST in study.push().removed
    assert data not in [path.read_bytes() for path in mirror.rglob("*") if path.is_file()]
    assert mirror_failures(study) == []


def test_a_place_that_is_in_use_or_inside_the_study_is_refused(study, mirror):
    mirror.mkdir()
    (mirror / "notes.txt").write_text("Mine")
    with pytest.raises(hvti.HvtiError, match="holds other files"):
        study.push()
    with pytest.raises(hvti.HvtiError, match="inside the study"):
        study.push(study.root / "backup")
    assert list(contents(mirror)) == ["notes.txt"]


def test_with_no_mirror_nothing_is_pushed(tmp_path):
    root = make_study(tmp_path / "study")
    for arguments in (["push"], ["restore"]):
        assert "has no mirror" in command(*arguments, "--study", root, status=1).output


def test_a_folder_mirror_is_no_more_readable_than_the_study(study, mirror):
    (study.root / "datasets" / SECOND).chmod(0o600)
    study.push()
    (study.root / "datasets/_archive" / FIRST).chmod(0o600)
    study.push()
    for name in (FIRST, SECOND):
        assert stat.S_IMODE(next(mirror.rglob(name)).stat().st_mode) == 0o600


@pytest.mark.parametrize(
    "url",
    [
        "s3://KEY:hunter2@bucket/valve",
        "s3://KEY:hun/ter2@bucket/valve",
        "s3://KEY:hunter2%40bucket/valve",
        "s3://bucket/valve?secret_key=hunter2",
        "az://container/valve?sv=2020&sig=hunter2",
        "https://user:hunter2@127.0.0.1/valve",
        "ftp://127.0.0.1/hunter2",
        "file://user:hunter2@127.0.0.1/valve",
    ],
)
def test_an_address_with_credentials_is_refused_and_never_shown(tmp_path, url):
    root = make_study(tmp_path / "study", pipeline={"mirror": url})
    said = [command(name, "--study", root, status=1).output for name in ("push", "restore")]
    said.append(command("history", "--study", url, status=1).output)
    with pytest.raises(hvti.HvtiError) as refusal:
        hvti.open_study(url)
    for text in (*said, str(refusal.value)):
        assert "The mirror's address" in text
        assert "ter2" not in text


@pytest.mark.parametrize("name", ["paper.provenance.json", "value_labels.yml", "sql/old.sql"])
def test_the_only_copy_of_a_lost_file_stays_in_the_mirror(study, name):
    study.push()
    content = (study.root / name).read_bytes()
    (study.root / name).unlink()
    pushed = study.push()
    assert pushed.removed == [] and name in pushed.notes[0]
    assert hvti.restore_study(study.root).restored == [name]
    assert (study.root / name).read_bytes() == content


def test_a_record_that_is_cut_short_does_not_replace_its_copy(study):
    study.push()
    content = (record := study.root / "paper.provenance.json").read_bytes()
    record.write_bytes(content[:100])
    study.push()
    assert len(hvti.restore_study(study.root).set_aside) == 1
    assert record.read_bytes() == content


def test_a_record_that_was_moved_is_not_kept_twice(study):
    study.push()
    (study.root / "paper.provenance.json").rename(study.root / "first.provenance.json")
    pushed = study.push()
    assert (pushed.removed, pushed.notes) == (["paper.provenance.json"], [])


def test_a_new_record_leaves_the_mirror_behind(study):
    study.push()
    study.load("built")
    study.provenance().save(study.root / "second.provenance.json")
    assert "is behind" in mirror_lag(study.folder())
    assert study.push().copied == ["second.provenance.json"]
    assert mirror_lag(study.folder()) is None


def test_an_altered_manifest_does_not_replace_the_mirrors(study, mirror):
    study.push()
    before, path = contents(mirror), study.root / "manifest.yaml"
    path.write_text(path.read_text().replace("n_rows: 25", "n_rows: 26", 1))
    with pytest.raises(hvti.HvtiError, match=f"has a record of {SECOND}"):
        study.push()
    assert contents(mirror) == before
    restored = hvti.restore_study(study.root)
    assert "nothing was restored" in restored.summary and "move it away" in restored.notes[0]


def test_credentials_in_the_settings_reach_no_other_mirror(study, mirror):
    configure(study.root, pipeline={"mirror": "s3://KEY:hunter2@bucket/valve"})
    with pytest.raises(hvti.HvtiError, match="holds credentials") as refusal:
        study.push(mirror)
    assert "hunter2" not in str(refusal.value) and not mirror.exists()


def test_a_copy_gains_the_readers_that_its_source_gains(study, mirror):
    modes = []
    for mode in (0o600, 0o644):
        (study.root / "_study.yml").chmod(mode)
        study.push()
        modes += [stat.S_IMODE(path.stat().st_mode) for path in mirror.rglob("_study.yml")]
    assert modes[0] == 0o600 and modes[1] & stat.S_IRGRP
