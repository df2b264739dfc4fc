"""When the registered bytes would now give another table."""

import shutil
import warnings

import pyarrow.compute as pc
import pytest

import hvti_assets as hvti
from hvti_assets.sources.sas.table import SasTable
from tests.support.needs import CORPUS, needs_corpus
from tests.support.studies import command, command_json, configure, make_study, rebuild, states

pytestmark = pytest.mark.filterwarnings("ignore::hvti_assets.HvtiWarning")

FIRST = "built_20261013.parquet"


def with_age_for_dead(table, chunks=SasTable.chunks):
    for chunk in chunks(table):
        yield chunk._replace(arrays=[*chunk.arrays[:-1], chunk.arrays[1]])


def test_a_version_from_a_faulty_reader_fails_and_can_be_made_again(tmp_path, monkeypatch):
    study = hvti.open_study(make_study(tmp_path))
    with monkeypatch.context() as patched:
        patched.setattr(SasTable, "chunks", with_age_for_dead)
        study.register()
    advice = command("verify", "--deep", "--study", tmp_path, status=1).stdout
    assert f"`hvti register built --reconvert --study {tmp_path}`" in advice

    again = ("register", "built", "--reconvert", "--study", tmp_path)
    (held,) = command_json(*again, status=1)
    (record,) = command_json(*again, "--accept", held["review_id"])
    assert (
        record["review"]["cells_changed"] == {"Dead": 20} and "hvti withdraw" in record["notes"][0]
    )
    command("verify", "--deep", "--study", tmp_path)
    assert study.register("built", reconvert=True).result == "unchanged"


def test_reading_again_names_the_earlier_versions_that_may_share_the_fault(tmp_path, monkeypatch):
    study = hvti.open_study(make_study(tmp_path))
    with monkeypatch.context() as patched:
        patched.setattr(SasTable, "chunks", with_age_for_dead)
        study.register()
        rebuild(tmp_path, 21)
        study.register()
    again = ("register", "built", "--reconvert", "--study", tmp_path)
    (held,) = command_json(*again, status=1)
    (record,) = command_json(*again, "--accept", held["review_id"])
    assert f"may have the same fault: {FIRST}." in record["notes"][1]


@pytest.fixture
def read_again(tmp_path, monkeypatch):
    """A study that was cut and tagged on a misreading of Dead, and then converted again."""
    chunks = SasTable.chunks

    def misread(table):
        for chunk in chunks(table):
            first = pc.equal(chunk.arrays[0], "P001")
            wrong = pc.if_else(first, 0.0, chunk.arrays[2])
            yield chunk._replace(arrays=[*chunk.arrays[:2], wrong])

    study = hvti.open_study(make_study(tmp_path))
    with monkeypatch.context() as patched:
        patched.setattr(SasTable, "chunks", misread)
        study.register()
    study.cut()
    study.tag("lock1")
    study.register("built", reconvert=True)
    study.cut()
    return study


def warnings_of(load, *arguments, **options):
    with warnings.catch_warnings(record=True, action="always") as caught:
        load(*arguments, **options)
    return [str(warning.message) for warning in caught]


def pending(study):
    return [row.message for row in study.verify() if row.status == "PENDING"]


def test_a_version_that_was_read_again_differently_warns_until_it_is_acknowledged(read_again):
    locked = hvti.open_study(read_again.root, at="lock1")
    for name in ("built", "adults"):
        (said,) = warnings_of(locked.load, name, final=True)
        assert f"{FIRST} may have been read wrongly" in said
        assert warnings_of(read_again.load, name, final=True) == []
    assert len(warnings_of(read_again.path, version=FIRST)) == 1
    assert warnings_of(locked.export, read_again.root / "out", "adults")
    (finding,) = pending(read_again)
    assert f"hvti acknowledge built {FIRST}" in finding

    command("acknowledge", "built", FIRST, "-m", "Not used", "--study", read_again.root)
    assert warnings_of(locked.load, "adults", final=True) == pending(read_again) == []
    assert (read_again.log()[0].event, read_again.log()[0].message) == ("acknowledged", "Not used")
    with pytest.raises(hvti.HvtiError, match="nothing to acknowledge"):
        read_again.acknowledge("built", FIRST, message="Again")


@pytest.mark.parametrize("wrong", [FIRST, FIRST.replace(".", "_r2.")])
def test_withdrawing_either_reading_settles_it(read_again, wrong):
    read_again.withdraw("built", wrong, message="Misread")
    assert pending(read_again) == warnings_of(read_again.load, final=True) == []


def test_a_study_that_an_earlier_release_converted_again_warns_too(read_again):
    path = read_again.root / "manifest.yaml"
    path.write_text(path.read_text().replace("      reconverted: true\n", ""))
    assert "reconverted" not in path.read_text() and len(pending(read_again)) == 1


def test_a_changed_setting_is_no_misreading(tmp_path):
    study = hvti.open_study(make_study(tmp_path, analysis_sets={}))
    (tmp_path / "input_files").mkdir()
    (tmp_path / "input_files/labs.csv").write_text("id,code\n1,10\n2,20\n")
    study.register()
    configure(tmp_path, pipeline={"datasets": {"labs": {"types": {"code": "text"}}}})
    study.register("labs", accept=study.review("labs").id)
    assert len(study.history("labs")) == 2 and pending(study) == []


@needs_corpus
def test_a_new_catalog_makes_only_the_datasets_that_it_labels_wait(tmp_path):
    study = hvti.open_study(make_study(tmp_path, analysis_sets={}))
    shutil.copy(CORPUS / "haven/hadley.sas7bdat", tmp_path / "datasets")
    study.register()
    shutil.copy(CORPUS / "haven/formats.sas7bcat", tmp_path / "datasets")
    assert states(study) == {"built": "current", "hadley": "waiting"}
    assert study.review("hadley").value_label_changes == ["workshop", "gender"]
    assert [record.result for record in study.register(["hadley"])] == ["registered"]
    assert set(states(study).values()) == {"current"}


@pytest.mark.parametrize(
    "setting", [{"delimiter": ";"}, {"types": {"agee": "text"}}, {"file": "b*"}]
)
def test_a_setting_that_does_not_apply_is_refused(tmp_path, setting):
    configure(make_study(tmp_path), pipeline={"datasets": {"built": setting}})
    with pytest.raises(hvti.HvtiError, match=f"`{next(iter(setting))}"):
        hvti.open_study(tmp_path).register("built")


def test_a_held_reconversion_shows_as_held_until_it_is_accepted(tmp_path, monkeypatch):
    chunks = SasTable.chunks

    def misread(table):
        for chunk in chunks(table):
            yield chunk._replace(arrays=[pc.utf8_lower(chunk.arrays[0]), *chunk.arrays[1:]])

    study = hvti.open_study(make_study(tmp_path))
    with monkeypatch.context() as patched:
        patched.setattr(SasTable, "chunks", misread)
        wrong = study.register("built").version
    command("register", "--reconvert", "--study", tmp_path, status=1)
    assert states(study)["built"] == "held" and study.review("built").rows_removed == 20
    study.register("built", accept=study.review("built").id)
    assert not any(
        "still has" in note for note in study.withdraw("built", wrong, message="Misread").notes
    )
    assert states(study)["built"] == "current" and study.load(final=True).pid[0] == "P000"


@pytest.fixture
def labs(tmp_path):
    """A study with a CSV file in which a mark for missing was read as text."""
    (tmp_path / "input_files").mkdir()
    rows = "".join(f"{n},{'none' if n % 2 else 'high'}\n" for n in range(40))
    (tmp_path / "input_files/labs.csv").write_text(f"id,level\n{rows}")
    study = hvti.open_study(make_study(tmp_path, analysis_sets={}))
    study.register()
    return study


def test_a_held_reconversion_raises_its_doubt_however_it_is_accepted(labs):
    labs.tag("lock1")
    configure(labs.root, pipeline={"datasets": {"labs": {"missing": ["none"]}}})
    for options in (["--reconvert"], []):
        (held,) = command_json("register", "labs", *options, "--study", labs.root, status=1)
    labs.register("labs", accept=held["review_id"])
    assert warnings_of(hvti.open_study(labs.root, at="lock1").load, "labs", final=True)


def test_an_earlier_version_of_the_same_table_is_in_doubt_too(labs):
    file = labs.root / "input_files/labs.csv"
    file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    labs.register("labs")
    labs.tag("lock1")
    settings = {"missing": ["none"], "allow": ["values_blanked", "category_gone"]}
    configure(labs.root, pipeline={"datasets": {"labs": settings}})
    labs.register("labs", reconvert=True)
    assert warnings_of(hvti.open_study(labs.root, at="lock1").load, "labs", final=True)
    assert len(pending(labs)) == 2
