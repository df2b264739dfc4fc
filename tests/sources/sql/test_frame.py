from dataclasses import replace
from datetime import UTC, date, datetime, time
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import hvti_assets as hvti
from hvti_assets.sources.frame import FrameTable
from hvti_assets.sources.table import Column, LabelRules, Range
from tests.sources.sql.querying import converted


@pytest.fixture
def saved(tmp_path):
    return lambda *given: pq.read_table(
        converted(FrameTable(given[0], "scores", *given[1:]), tmp_path).parquet
    )


def objects(*cells):
    return pd.DataFrame({"x": pd.Series(cells, dtype=object)})


@pytest.mark.parametrize(
    ("series", "kind", "values"),
    [
        (pd.Series([1.5, np.nan]), pa.float64(), [1.5, None]),
        (pd.Series([2**53 + 1, None], dtype="Int64"), pa.int64(), [2**53 + 1, None]),
        (pd.Series(["a", None]), pa.string(), ["a", None]),
        (pd.Series([True, None]), pa.bool_(), [True, None]),
        (pd.Series([1, 2.5], dtype=object), pa.float64(), [1.0, 2.5]),
        (pd.Series([None, None]), pa.float64(), [None, None]),
        (pd.Series([Decimal("0.1")]), pa.float64(), [0.1]),
        (pd.Series([date(2020, 1, 2), pd.NaT]), pa.date32(), [date(2020, 1, 2), None]),
        (pd.Series(["2020-01-02"], dtype="M8[ns]"), pa.timestamp("us"), [datetime(2020, 1, 2)]),
        (pd.Series([3, 1], dtype="category"), pa.int64(), [3, 1]),
    ],
)
def test_types(saved, series, kind, values):
    column = saved(series.to_frame("x"))["x"]
    assert (column.type, column.to_pylist()) == (kind, values)


@pytest.mark.parametrize("rows", [0, 2])
def test_categories_become_factors(saved, rows):
    grade = pd.Categorical(["b", None], ["c", "b", "a"], ordered=True)
    result = saved(pd.DataFrame({"grade": grade, "band": pd.cut([1, 7], [0, 5, 9])}).head(rows))
    assert Column.from_field(result.field("grade")).levels == ("c", "b", "a")
    assert result.field("grade").type.ordered
    assert result.to_pydict() == {"grade": ["b", None][:rows], "band": ["(0, 5]", "(5, 9]"][:rows]}


def test_a_named_index_is_kept_and_row_numbers_are_not(saved):
    frame = pd.DataFrame({"pid": ["a", "b"], "visit": [1, 2], "x": [3, 4]})
    for indexed in (frame, frame.set_index(["pid", "visit"]), frame.set_index("pid", drop=False)):
        assert saved(indexed[indexed.x > 3]).to_pylist() == [{"pid": "b", "visit": 2, "x": 4}]


def test_labels_come_from_attrs_or_fields(saved):
    sex = Column("Sex", pa.int64(), "Sex at birth", "SEXF", {"1": "Male", "2": "Female"})
    frame = pd.DataFrame({"Sex": [1]})
    frame.attrs = {
        "labels": {"sex": sex.label, "gone": "Dropped"},
        "formats": {"SEX": sex.format},
        "value_labels": {"sex": {1: "Male", 2.0: "Female"}},
    }
    for given in (frame, pa.table([[1]], pa.schema([sex.to_field()]))):
        assert Column.from_field(saved(given).field(0)) == sex
    frame["Sex"] = pd.Categorical(["Male"], ["Male", "Female"])
    assert Column.from_field(saved(frame).field(0)).value_labels == {}


def test_loaded_columns_restore_dates_and_ranges(saved):
    rules = LabelRules((Range("0 -< 60", 0, 60, False, True),))
    age = Column("AGE", pa.float64(), value_labels={"0 -< 60": "Young"}, label_rules=rules)
    day, noon = pd.to_datetime(["1950-01-02"]), pd.to_datetime(["1950-01-02 12:00"])
    frame = pd.DataFrame({"age": [5.0], "born": day, "seen": noon})
    frame.attrs = {"value_labels": {"age": age.value_labels}}
    result = saved(frame, [age, Column("BORN", pa.date32()), Column("seen", pa.date32())])
    assert Column.from_field(result.field(0)) == replace(age, name="age")
    assert result.to_pylist() == [{"age": 5, "born": date(1950, 1, 2), "seen": noon[0]}]


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (objects("Smith", 1), "mixed types in column 'x'"),
        (objects(True, 2), "mixed types"),
        (objects(date(2020, 1, 1), datetime(2020, 1, 1, 5)), "mixed types"),
        (objects(datetime(2020, 1, 1), datetime(2020, 1, 1, tzinfo=UTC)), "without a time zone"),
        (objects(time(1, tzinfo=UTC)), "with a time zone"),
        (objects(["Smith"]), "lists"),
        (objects(2**53 + 1, 0.5), "cannot be stored exactly"),
        (objects(2**70), "cannot be stored exactly"),
        (objects("Smith\ud800"), "cannot be stored exactly"),
        (objects(pd.Timestamp(1)), "finer than a microsecond"),
        (pd.DataFrame({"x": [pd.Timestamp(1)]}), "finer than a microsecond"),
        (pd.DataFrame({"x": [1j]}), "cannot be stored exactly"),
        (pd.DataFrame({"x": pd.period_range("2020", periods=1, freq="M")}), "other objects"),
        (pa.table({"x": [{"name": "Smith"}]}), "other objects"),
        (pd.DataFrame([[1, 2]], columns=["x", "X"]), "two columns named X"),
        (pd.DataFrame([[1, 2]]), "not text for column 1"),
        (pd.DataFrame({"x": [1]}, index=["Smith"]), "index with values but no name"),
        (pd.DataFrame(), "no columns"),
        (pd.Series(["Smith"]), "not a Series"),
    ],
)
def test_refusals(saved, frame, message):
    with pytest.raises(hvti.HvtiError, match=f"^scores .*{message}") as caught:
        saved(frame)
    assert "Smith" not in str(caught.value)
