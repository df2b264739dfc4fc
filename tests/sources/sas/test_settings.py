import pytest

from hvti_assets import HvtiError
from hvti_assets.registry.config import Reading
from hvti_assets.sources.formats import SUFFIXES, open_table
from hvti_assets.sources.table import ReadOptions
from tests.support.converting import converted
from tests.support.studies import patients, write_sas


@pytest.mark.parametrize("name", Reading.model_fields)
def test_every_setting_is_refused_for_a_file_that_takes_none(tmp_path, name):
    patients().to_parquet(tmp_path / "t.parquet")
    with pytest.raises(HvtiError, match=f"t.parquet has the setting `{name}`.*Remove it from"):
        open_table(tmp_path / "t.parquet", ReadOptions(own_settings=frozenset([name])))


def test_the_encoding_of_the_whole_study_suits_every_file(tmp_path):
    patients().to_parquet(tmp_path / "t.parquet")
    assert len(converted(tmp_path / "t.parquet", encoding="cp1252").table) == 20


def test_a_catalog_that_does_not_exist_is_refused(tmp_path):
    with pytest.raises(HvtiError, match=r"`catalog`.*no file.*fmts\.sas7bcat"):
        converted(write_sas(tmp_path / "t.xpt", patients()), catalog=tmp_path / "fmts.sas7bcat")


def test_a_txt_file_is_read_when_asked_for_and_never_picked_up(tmp_path):
    (tmp_path / "t.txt").write_text("pid|age\nP1|50\n")
    result = converted(tmp_path / "t.txt", delimiter="|", own_settings=frozenset(["delimiter"]))
    assert result.table.to_pydict() == {"pid": ["P1"], "age": [50]}
    assert ".txt" not in SUFFIXES
