import pyarrow as pa
import pytest

import hvti_assets as hvti
from hvti_assets.loading.labels import with_study_labels
from hvti_assets.registry.study_folder import read_study
from hvti_assets.sources.plain_types import factor_type
from hvti_assets.sources.table import Column
from tests.support.studies import configure, make_study, patients, write_sas

pytestmark = pytest.mark.filterwarnings("error::hvti_assets.HvtiWarning")

DEAD, SITE = Column("Dead", pa.float64(), "Died"), Column("site", pa.string())


def applied(root, text, *columns, file="value_labels.yml"):
    (root / file).write_text(text, encoding="utf-8-sig")
    return with_study_labels(read_study(configure(root)), columns)


def test_codes_and_texts_mean_what_they_say(tmp_path):
    text = "DEAD: {0: No, 1.0: Yes, 02: true, 1e1: 010}\nsite: {Y: Yes, No: off, 01: 1.50, True: é}"
    dead, site = applied(tmp_path, text, DEAD, SITE)
    assert dead.value_labels == {"0": "No", "1": "Yes", "2": "true", "10": "010"}
    assert site.value_labels == {"Y": "Yes", "No": "off", "01": "1.50", "True": "é"}


def test_overrides_replace_the_stored_label(tmp_path):
    text = "dead: Death, any cause\nelsewhere: No"
    dead, site = applied(tmp_path, text, DEAD, SITE, file="labels_overrides.yml")
    assert (dead.label, site) == ("Death, any cause", SITE)


@pytest.mark.parametrize("text", ["", "# None yet\n", "dead:\n"])
def test_an_empty_file_or_entry_changes_nothing(tmp_path, text):
    assert applied(tmp_path, text, DEAD) == [DEAD]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("dead: {No: 0}", "dead is numeric, and its code No is not a number"),
        ("dead: {nan: x}", "not a number"),
        ("dead: {1: a, 1.0: b}", "code 1 twice"),
        ("dead: {1: a, 1: b}", "given twice"),
        ("dead: {1: a}\nDEAD: {1: b}", "one column"),
        ("site: {a: A, ordered: true}", "`ordered`"),
        ("dead: {1: }", "has no text"),
        ("dead: [No, Yes]", "not a map of codes"),
        ("- dead", "not a map of columns"),
        ("dead: {", "not valid YAML"),
    ],
)
def test_mistakes_are_refused(tmp_path, text, cause):
    with pytest.raises(hvti.HvtiError, match=f"value_labels.yml.*{cause}"):
        applied(tmp_path, text, DEAD, SITE)


@pytest.mark.parametrize(
    ("column", "cause"),
    [
        (Column("x", factor_type()), "is a factor"),
        (Column("x", pa.date32()), "is a date"),
        (Column("x", pa.float64(), value_labels={"1": "One"}), "already has value labels"),
    ],
)
def test_a_column_that_takes_no_labels_is_skipped_with_a_warning(tmp_path, column, cause):
    with pytest.warns(hvti.HvtiWarning, match=f"x {cause}"):
        assert applied(tmp_path, "x: {1: Yes}", column) == [column]


def test_a_name_is_amiss_only_if_no_dataset_has_it(tmp_path):
    write_sas(tmp_path / "datasets" / "echo.sas7bdat", patients(Grade=1.0))
    hvti.open_study(make_study(tmp_path)).register(["built", "echo"])
    assert applied(tmp_path, "grade: {1: Mild}\nage: {0: Newborn}", DEAD) == [DEAD]
    with pytest.warns(hvti.HvtiWarning, match="labels for daed, and no.*Did you mean 'Dead'"):
        applied(tmp_path, "grade: {1: Mild}\ndaed: {0: No}", DEAD)


def test_the_files_label_loads_and_dictionaries_and_are_never_stored(tmp_path):
    study = hvti.open_study(make_study(tmp_path, patients(3)))
    (tmp_path / "value_labels.yml").write_text("dead:\n  0: No\n  1: Yes\n")
    (tmp_path / "labels_overrides.yml").write_text("AGE: Age at operation\n")
    study.register("built")
    study.cut("adults")
    assert list(study.load(value_labels=True).dead) == ["No", "Yes", "No"]
    assert list(study.load("adults", value_labels=True).dead) == ["Yes", "No"]
    assert list(study.load().dead) == [0, 1, 0]
    assert study.load(columns=["age"]).attrs["labels"] == {"age": "Age at operation"}
    assert study.dictionary().value_labels[2] == {"0": "No", "1": "Yes"}
    assert not any(field.metadata for field in study.load_arrow().schema)
