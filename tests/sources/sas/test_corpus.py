"""Every public SAS table is registered exactly, or refused."""

import shutil

import pytest

import hvti_assets as hvti
from tests.support.converting import converted
from tests.support.expected import answers, assert_matches
from tests.support.needs import CORPUS, SHARED, needs_corpus
from tests.support.studies import configure, contents

pytestmark = [
    needs_corpus,
    pytest.mark.filterwarnings("ignore::hvti_assets.HvtiWarning"),
    pytest.mark.slow,
]

ENCODINGS = {"test16.sas7bdat": "utf-8", "test21.sas7bdat": "utf-8", "ts.xpt": "wlatin1"}
REFUSED = {
    "air_class.xpt": "several data sets",
    "zero_variables.sas7bdat": "has no columns",
    "encoding_greek.sas7bdat": "column Name, row 1.*encoding",
}
TABLES = {
    SHARED / folder / name: answer
    for folder in ("corpus", "corpus-large")
    for name, answer in answers(folder).items()
    if name.endswith((".sas7bdat", ".xpt"))
}
READABLE = [path for path in TABLES if path.name not in REFUSED]


def study_of(root, path, **settings):
    (root / "datasets").mkdir()
    shutil.copyfile(path, root / "datasets" / path.name)
    return hvti.open_study(
        configure(root, built=path.name, pipeline={"datasets": {"built": settings}})
    )


@pytest.mark.parametrize("path", READABLE, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_table_is_exact_by_both_paths(tmp_path, path):
    encoding = ENCODINGS.get(path.name)
    study = study_of(tmp_path, path, encoding=encoding)
    record = study.register("built")
    table, special = study.load_arrow(), study.special_missing()
    assert_matches(table, special, TABLES[path])
    assert "checked by pyreadstat" in record["reader"]

    codec = encoding and TABLES[path]["text_codec"]
    slow = converted(path, encoding=codec, reference=True, chunk_rows=len(table) // 3 + 1)
    assert slow.reader.startswith("pyreadstat")
    assert slow.table.equals(table, check_metadata=False)
    assert slow.special == list(special.itertuples(index=False, name=None))


@pytest.mark.parametrize("name", REFUSED)
def test_a_refusal_names_its_cause_and_writes_nothing(tmp_path, name):
    study = study_of(tmp_path, next(path for path in TABLES if path.name == name))
    before = contents(tmp_path)
    with pytest.raises(hvti.HvtiError, match=f"{name}.*{REFUSED[name]}"):
        study.register("built")
    assert contents(tmp_path) == before


def test_every_date_format_in_the_corpus_gets_a_temporal_type():
    for path in READABLE:
        kinds = {column["i"]: column["kind"] for column in TABLES[path]["columns"]}
        if {"date", "datetime", "time"} & set(kinds.values()):
            table = converted(path, encoding=TABLES[path]["text_codec"]).table
            for index, kind in kinds.items():
                assert (str(table.field(index).type) in ("double", "string")) == (
                    kind in ("number", "text")
                ), (path, index)


@pytest.mark.parametrize("name", [name for name in answers() if name.endswith(".sas7bcat")])
def test_a_catalog_gives_value_labels_and_leaves_the_codes(tmp_path, name):
    answer = answers()[name]
    study = study_of(tmp_path, CORPUS / answer["catalog_for"])
    shutil.copyfile(CORPUS / name, tmp_path / "datasets" / "formats.sas7bcat")
    study.register("built")
    labelled = {
        row.format: row.value_labels for row in study.dictionary().itertuples() if row.value_labels
    }
    assert labelled == answer["value_labels"]
    assert_matches(study.load_arrow(), study.special_missing(), answers()[answer["catalog_for"]])


def test_value_labels_apply_on_request_to_special_missings_too(tmp_path):
    study = study_of(tmp_path, CORPUS / "haven/tagged-na.sas7bdat", catalog="labels.sas7bcat")
    shutil.copyfile(CORPUS / "haven/tagged-na.sas7bcat", tmp_path / "labels.sas7bcat")
    study.register("built")
    shown = study.load(value_labels=True)["x"].astype(object).fillna("missing")
    assert list(shown) == ["1", "2", "3", "4", "5", "Apple", "missing", "Zebra"]


def test_a_transport_file_that_is_not_utf8_names_the_setting():
    with pytest.raises(hvti.HvtiError, match=r"column TSVAL, row \d+.*`encoding: cp1252`"):
        converted(CORPUS / "cdisc-pilot/ts.xpt")


@pytest.mark.parametrize("zeroed", [57_344, 52_000, 65_536, 200_000, 524_288])
def test_a_zero_filled_tail_is_refused(tmp_path, zeroed):
    path = tmp_path / "log.sas7bdat"
    path.write_bytes((CORPUS / "pandas/load_log.sas7bdat").read_bytes()[:-zeroed] + bytes(zeroed))
    with pytest.raises(hvti.HvtiError, match="unfinished"):
        converted(path)


def test_a_catalog_under_a_data_name_is_refused(tmp_path):
    path = shutil.copyfile(CORPUS / "haven/formats.sas7bcat", tmp_path / "built.sas7bdat")
    with pytest.raises(hvti.HvtiError, match="is a SAS format catalog"):
        converted(path)
