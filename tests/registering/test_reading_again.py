"""When the registered bytes would now give another table."""

import shutil

import pyarrow.compute as pc
import pytest

import hvti_assets as hvti
from hvti_assets.sources.sas.table import SasTable
from tests.support.needs import CORPUS, needs_corpus
from tests.support.studies import command, command_json, configure, make_study, states

pytestmark = pytest.mark.filterwarnings("ignore::hvti_assets.HvtiWarning")


def test_a_version_from_a_faulty_reader_fails_and_can_be_made_again(tmp_path, monkeypatch):
    chunks = SasTable.chunks

    def misread(table):
        for chunk in chunks(table):
            yield chunk._replace(arrays=[*chunk.arrays[:-1], chunk.arrays[1]])

    study = hvti.open_study(make_study(tmp_path))
    with monkeypatch.context() as patched:
        patched.setattr(SasTable, "chunks", misread)
        study.register()
    advice = command("verify", "--deep", "--study", tmp_path, status=1).stdout
    assert "`hvti register built --reconvert`" in advice

    again = ("register", "built", "--reconvert", "--study", tmp_path)
    (held,) = command_json(*again, status=1)
    (record,) = command_json(*again, "--accept", held["review_id"])
    assert (
        record["review"]["cells_changed"] == {"Dead": 20} and "hvti withdraw" in record["notes"][0]
    )
    command("verify", "--deep", "--study", tmp_path)
    assert study.register("built", reconvert=True).result == "unchanged"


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
