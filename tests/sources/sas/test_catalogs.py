import json
import random
import shutil
import struct

import pandas as pd
import pyarrow as pa
import pyreadstat
import pytest

import hvti_assets as hvti
from hvti_assets.loading.frames import analyst_frame
from hvti_assets.loading.reading import Loaded
from hvti_assets.sources.sas.catalog import (
    CatalogFile,
    catalog_paths,
    is_user_defined,
    labels_outdated,
    with_catalog_labels,
)
from hvti_assets.sources.table import SPECIAL_SCHEMA, Column, ReadOptions
from tests.sources.sas.catalogs import (
    END_EXCLUDED,
    HIGH,
    LAYOUTS,
    LOW,
    NESTED,
    START_EXCLUDED,
    value_format,
    write_catalog,
)
from tests.support.needs import CORPUS, SHARED, needs_corpus
from tests.support.studies import ADULTS, configure, patients, write_sas

CATALOGS = SHARED / "untidy" / "catalogs"
EXPECTED = json.loads((CATALOGS / "expected.json").read_text()) if CATALOGS.is_dir() else []
SEX = value_format((1, "Male"), (2, "Female"))
AGE = value_format(
    (None, 18, LOW | END_EXCLUDED, "Child"), (18, None, HIGH, "Adult"), (".", "Not asked")
)


def labelled(catalog, name, **options):
    column = Column("x", pa.string() if name.startswith("$") else pa.float64(), format=name)
    source = catalog.with_name("t.sas7bdat")
    (column,), notes = with_catalog_labels(
        source, [column], ReadOptions(catalog=catalog, **options)
    )
    return Column.from_field(column.to_field()), notes


def shown(catalog, name, values):
    """Return what a load shows for each value. In a numeric column, text is a special missing."""
    column, notes = labelled(catalog, name)
    assert notes == []
    codes = {} if name[0] == "$" else {r: v for r, v in enumerate(values) if isinstance(v, str)}
    special = [{"row": row, "column": "x", "code": code} for row, code in codes.items()]
    cells = pa.array([None if row in codes else v for row, v in enumerate(values)], column.type)
    special = pa.Table.from_pylist(special, SPECIAL_SCHEMA)
    frame = analyst_frame(
        Loaded(pa.table({"x": cells}), [column], len(cells), "", special), False, True
    )
    return [None if pd.isna(label) else label for label in frame["x"]]


@pytest.fixture
def catalog(tmp_path):
    return tmp_path / "formats.sas7bcat"


@pytest.mark.parametrize("answer", EXPECTED, ids=lambda answer: answer["format"])
def test_real_catalogs_give_the_labels_of_their_proc_format(answer):
    values = [value for value, _ in answer["cases"]]
    wanted = [label or (None if value is None else str(value)) for value, label in answer["cases"]]
    assert shown(CATALOGS / answer["catalog"], answer["format"], values) == wanted


@needs_corpus
def test_every_public_format_is_read_and_plain_codes_are_stored_as_pyreadstat_gives_them():
    for path in [*CORPUS.rglob("*.sas7bcat"), *CATALOGS.glob("*.sas7bcat")]:
        theirs = pyreadstat.read_sas7bcat(path)[1].value_labels
        assert {name.rstrip(".") for name in theirs} == set(CatalogFile(path).directory)
        for name, labels in theirs.items():
            column, notes = labelled(path, name)
            assert column.value_labels and not notes
            if b"label_rules" not in column.to_field().metadata:
                assert list(dict.fromkeys(column.value_labels.values())) == list(
                    dict.fromkeys(labels.values())
                )
                assert len(column.value_labels) == len(labels)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_numbers(catalog, layout):
    score = value_format(
        (None, -5, LOW, "low"),
        (-5, 0, START_EXCLUDED | END_EXCLUDED, "negative"),
        (0.3, "third"),
        (1, 2, END_EXCLUDED, "one"),
        (".A", ".C", "refused"),
        ("._", "blank"),
    )
    write_catalog(catalog, {"SEX": SEX, "SCORE": score}, layout)
    cases = {
        -1e300: "low", -5: "low", -4.9: "negative", 0: "0", 0.1 + 0.2: "third", 0.31: "0.31",
        1 - 1e-13: "one", 2 - 1e-13: "one", 2: "2", None: None, ".B": "refused", ".D": None,
        "._": "blank",
    }  # fmt: skip
    assert shown(catalog, "SCORE8.", list(cases)) == list(cases.values())


@pytest.mark.parametrize("layout", LAYOUTS)
def test_text(catalog, layout):
    long = b"A key of more than sixteen bytes"
    codes = value_format(
        (b"I20", b"I25", "ischaemic"),
        (b"OTHER", "named other"),
        (long, "long"),
        (b"Y", None, HIGH, "last"),
        other="rest",
    )
    write_catalog(catalog, {"$DX": codes, "DX": SEX}, layout)
    cases = {
        "I20": "ischaemic", "I21.9": "ischaemic", "I25": "ischaemic", "I25.1": "rest", "I2": "rest",
        "OTHER": "named other", long.decode(): "long", "é": "last", "": "rest", "*OTHER*": "rest",
    }  # fmt: skip
    assert shown(catalog, "$DX", list(cases)) == list(cases.values())


def test_an_exact_match_comes_before_the_fuzz(catalog):
    write_catalog(catalog, {"NEAR": value_format((1, "one"), (1.1, 2, "more"), fuzz=0.25)})
    assert shown(catalog, "NEAR", [0.7, 0.8, 1.1, 2.2]) == ["0.7", "one", "more", "more"]


def test_a_range_can_start_among_the_missing_codes(catalog):
    write_catalog(catalog, {"NONE": value_format((".", 0, "none"), other="some")})
    assert shown(catalog, "NONE", ["._", None, ".Z", -3, 1]) == ["some", *["none"] * 3, "some"]


@pytest.mark.parametrize(
    ("definition", "cause"),
    [
        (value_format((1, "one"), other=NESTED), "another format"),
        (value_format((1, 5, "a"), (5, 9, "b")), "several labels"),
        (value_format((1, 5, "a"), (3, "b")), "several labels"),
        (value_format((1, "a"), (1, "b")), "several labels"),
        (value_format((1, "a"), kind=3), "PICTURE"),
        (value_format((1, "a"), options=0x40), "option"),
        (value_format((1, "a"), (2, 3, 0x20, "b")), "not known"),
        (value_format((1, "a"), (2, b"caf\xe9")), "`encoding: cp1252`"),
    ],
)
def test_a_format_that_cannot_be_read_whole_gives_nothing_and_costs_nothing(
    catalog, definition, cause
):
    write_catalog(catalog, {"ODD": definition, "SEX": SEX})
    column, (note,) = labelled(catalog, "ODD")
    assert column.value_labels == {}
    assert "ODD in formats.sas7bcat" in note and cause in note
    assert labelled(catalog, "SEX")[0].value_labels == {"1": "Male", "2": "Female"}


def test_damage_never_raises(catalog):
    whole, rng = write_catalog(catalog, {"AGE": AGE}).read_bytes(), random.Random(3)
    used = [place for place in range(len(whole)) if (place - 1024) % 4096 < 140 or place < 220]
    outcomes = set()
    for _ in range(400):
        data = bytearray(whole)
        data[rng.choice(used)] = rng.randrange(256)
        catalog.write_bytes(data)
        outcomes.add(len(labelled(catalog, "AGE")[0].value_labels))
    assert outcomes == {0, 3}


def test_a_chain_that_loops_ends(catalog):
    data = bytearray(write_catalog(catalog, {"AGE": AGE}).read_bytes())
    struct.pack_into("<Q", data, 1024 + 2 * 4096, 3)
    catalog.write_bytes(data)
    assert "gives no value labels" in labelled(catalog, "AGE")[1][0]


def test_the_catalog_named_after_the_source_comes_first_even_if_unreadable(catalog, tmp_path):
    source = tmp_path / "Built.xpt"
    write_catalog(catalog, {"SEX": SEX, "AGE": AGE})
    own = write_catalog(tmp_path / "BUILT.sas7bcat", {"SEX": value_format((1, NESTED))})
    assert catalog_paths(source, ReadOptions()) == [own, catalog]
    assert catalog_paths(tmp_path / "built.csv", ReadOptions()) == []
    columns = [Column(name, pa.float64(), format=name) for name in ("SEX", "AGE")]
    columns, _ = with_catalog_labels(source, columns, ReadOptions())
    assert [len(column.value_labels) for column in columns] == [0, 3]


def test_labels_are_outdated_only_if_a_column_would_get_others(catalog, tmp_path):
    def outdated(name, labels):
        stored = Column("x", pa.float64(), format=name, value_labels=labels)
        return labels_outdated(tmp_path / "built.sas7bdat", ReadOptions(), [stored])

    assert not outdated("SEX", {})
    write_catalog(catalog, {"SEX": SEX, "AGE": AGE, "ODD": value_format((1, NESTED))})
    assert not outdated("SEX", {"2": "Female", "1": "Male"})
    assert not outdated("ODD", {}) and not outdated("BEST12", {})
    assert outdated("SEX", {}) and outdated("SEX", {"1": "Female", "2": "Male"})
    assert outdated("AGE", {"18": "Adult"})
    catalog.write_bytes(catalog.read_bytes()[:5000])
    assert not outdated("SEX", {"1": "Male", "2": "Female"})


def study_with_formats(root, **formats):
    frame = patients(5, Sex=[1.0, 2, 1, 2, 3])
    frame.loc[1, "Age"] = None
    write_sas(root / "datasets" / "built.xpt", frame, variable_format=formats)
    return hvti.open_study(configure(root, built="built.xpt", analysis_sets={"adults": ADULTS}))


def test_ranges_reach_the_frame_the_dictionary_and_a_set(tmp_path):
    study = study_with_formats(tmp_path, Age="AGE.", Sex="SEX.", Dead="BEST12.")
    write_catalog(tmp_path / "datasets" / "formats.sas7bcat", {"SEX": SEX, "AGE": AGE})
    study.register("built")
    study.cut("adults")
    frame = study.load(value_labels=True)
    assert list(frame.age) == ["Child", "Not asked", "Adult", "Adult", "Adult"]
    assert list(frame.sex.cat.categories) == ["Male", "Female", "3"]
    readable = {"LOW -< 18": "Child", "18 - HIGH": "Adult", ".": "Not asked"}
    assert frame.attrs["value_labels"]["age"] == study.dictionary().value_labels[1] == readable
    assert list(study.load("adults", value_labels=True).age) == list(frame.age[1:])
    assert study.load().age[0] == 12
    assert study.load_arrow().field("Sex").metadata == {
        b"format": b"SEX",
        b"value_labels": b'{"1": "Male", "2": "Female"}',
    }


def test_missing_values_stay_unlabelled_where_their_codes_are_not_kept():
    column = Column("x", pa.float64(), value_labels={".": "Missing", ".S": "Too small"})
    loaded = Loaded(pa.table({"x": [None, 1.0]}), [column], 2, "")
    with pytest.warns(hvti.HvtiWarning, match="Missing values of x are left unlabelled"):
        assert list(analyst_frame(loaded, False, True).x.isna()) == [True, False]


@pytest.mark.filterwarnings("error::hvti_assets.HvtiWarning")
def test_formats_without_labels_are_named_when_labels_are_asked_for(tmp_path):
    study = study_with_formats(tmp_path, Age="AGE.", Sex="SEX.", Dead="BEST12.")
    write_catalog(tmp_path / "datasets" / "formats.sas7bcat", {"AGE": value_format((1, NESTED))})
    with pytest.warns(hvti.HvtiWarning, match="The format AGE"):
        study.register("built")
    study.load()
    study.load(columns=["dead"], value_labels=True)
    with pytest.warns(hvti.HvtiWarning, match=r"codes: AGE \(age\), SEX \(sex\)\."):
        assert study.load(value_labels=True).age[0] == 12


@needs_corpus
def test_a_catalog_of_any_release_is_read(catalog):
    shutil.copyfile(CORPUS / "haven/formats.sas7bcat", catalog)
    data = catalog.read_bytes()
    catalog.write_bytes(data[:220] + b"9.0401B0" + data[228:])
    assert labelled(catalog, "$GENDER")[0].value_labels == {"f": "Female", "m": "Male"}


def test_only_user_defined_formats_need_a_catalog():
    numeric = ["", "8.2", "BEST12", "DATE9", "COMMA10.2", "Z5", "F8.2", "%9.0g", "PCT5", "E8601DT"]
    assert not any(is_user_defined(name, False) for name in numeric)
    assert not any(is_user_defined(name, True) for name in ["$", "$20", "$CHAR8", "A10", "%9s"])
    assert all(is_user_defined(name, False) for name in ["SEXF", "A", "yn3", "_1TO3_", "PCT"])
    assert is_user_defined("$ARM8", True)
