import shutil
import stat
import tempfile

import pytest

import hvti_assets as hvti
from tests.support.studies import command_json, contents, flip_byte, rebuild

FIRST, SECOND = "built_20261013.parquet", "built_20261021.parquet"


@pytest.fixture
def mirror(study):
    study.push()
    return study.root.parent / "mirror"


@pytest.mark.filterwarnings("error::hvti_assets.HvtiWarning")
def test_it_reads_as_the_study_does_and_writes_nothing(study, mirror, tmp_path, monkeypatch):
    def readings(place):
        now = hvti.open_study(place)
        frames = [now.load(name, final=True, value_labels=True) for name in ("built", "old")]
        frames += [now.load("adults", columns=["age"], where="age > 45", final=True)]
        frames += [now.dictionary("built"), now.trace("built", "P022"), now.special_missing()]
        for held in ({"at": "lock1"}, {"pin": "paper.provenance.json"}):
            frames.append(hvti.open_study(place, **held).load("adults", final=True))
        records = [now.history(), now.log(), now.tags(), now.provenance(), now.attrition("adults")]
        return [(f.to_csv(), f.attrs) for f in frames], records, now.declaration("adults")

    expected = readings(study.root)
    shutil.rmtree(study.root)
    (tmp_path / "tmp").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    monkeypatch.setenv("HVTI_CACHE_DIR", str(tmp_path / "cache"))
    before = contents(tmp_path)
    assert readings(mirror.as_uri()) == expected
    assert contents(tmp_path) == before
    assert len(command_json("history", "built", "--study", mirror.as_uri())) == 2


def test_a_file_that_changes_after_one_load_is_refused_at_the_next(mirror):
    copy = hvti.open_study(mirror.as_uri())
    copy.load("built")
    flip_byte(next(mirror.rglob(SECOND)))
    with pytest.raises(hvti.IntegrityError, match="no longer matches its checksum in the mirror"):
        copy.load("built")


def test_it_follows_later_pushes_and_knows_what_is_stale(study, mirror):
    copy = hvti.open_study(mirror.as_uri())
    rebuild(study.root, 30, "2026-11-02")
    study.register("built")
    study.push()
    assert len(copy.load("built")) == 30
    with pytest.raises(hvti.StaleError):
        copy.load("adults", final=True)


def test_writing_is_refused(mirror, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    copy, before = hvti.open_study(mirror.as_uri()), contents(tmp_path)
    for write in (
        copy.register,
        copy.cut,
        copy.push,
        lambda: copy.tag("lock2"),
        lambda: copy.save("new", copy.load("built")),
        lambda: copy.withdraw("built", FIRST, message="Wrong"),
        lambda: copy.purge("built", FIRST, message="Wrong"),
        copy.status,
        copy.review,
    ):
        with pytest.raises(hvti.HvtiError, match="was opened from the mirror"):
            write()
    for needs_a_disk in (copy.path, lambda: copy.diff("built")):
        with pytest.raises(hvti.HvtiError, match="cache=DIR"):
            needs_a_disk()
    assert contents(tmp_path) == before


@pytest.mark.filterwarnings("ignore::hvti_assets.HvtiWarning")
def test_a_cache_is_private_checked_and_follows_a_purge(study, mirror, tmp_path):
    copy = hvti.open_study(mirror.as_uri(), cache=tmp_path / "cache")
    path = copy.path("built", version=FIRST)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    flip_byte(path)
    assert copy.load("built", version=FIRST).equals(study.load("built", version=FIRST))
    assert copy.diff("built").changed
    study.withdraw("built", FIRST, message="Wrong")
    study.purge("built", FIRST, message="Held a name")
    study.push()
    copy.history()
    assert not path.exists()


def test_an_export_from_a_mirror_succeeds_with_a_note(mirror, tmp_path):
    with pytest.warns(hvti.HvtiWarning, match="not in the study's history"):
        record = hvti.open_study(mirror.as_uri()).export(tmp_path / "out", format="parquet")
    assert [table.name for table in record.tables] == ["built", "old", "adults"]
