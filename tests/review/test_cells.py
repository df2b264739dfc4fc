"""What counts as a changed cell and as a retyped column."""

from datetime import UTC, datetime
from math import inf, nan

import pyarrow as pa
import pytest

from tests.review.tables import column_reviewed, opened, reviewed

NOON = datetime(2024, 1, 5, 12)


@pytest.mark.parametrize(
    ("old", "new", "verdict"),
    [
        ([0.1 + 0.2], [0.3], "rounded"),
        ([100.0], [100.00000000000001], "rounded"),
        ([100], [100.00000000000001], "rounded"),
        ([1e300], [1.0000000000001e300], "rounded"),
        ([1.0], [1.00000000001], "changed"),
        ([0.0], [1e-300], "changed"),
        ([1e308], [inf], "changed"),
        ([1e308], [-1e308], "changed"),
        ([1e14], [1e14 + 1], "changed"),
        ([2**60], [2**60 + 1], "changed"),
        ([2**60 + 1], [2.0**60], "changed"),
        (pa.array([2**64 - 1], pa.uint64()), [-1], "changed"),
        ([0.0, 1.0], [None, 1.0], "changed"),
        ([0.0, nan, inf, 1], [-0.0, nan, inf, 1], "same"),
        (pa.array([1, None], pa.int8()), [1.0, None], "same"),
        (pa.array([1.5], pa.float16()), [1.5], "same"),
        ([NOON], [NOON.replace(tzinfo=UTC)], "same"),
        ([NOON], pa.array([NOON], pa.timestamp("ns")), "same"),
        (pa.array([1], pa.timestamp("us")), pa.array([1001], pa.timestamp("ns")), "changed"),
        ([datetime(9999, 1, 1)], pa.array([NOON], pa.timestamp("ns")), "changed"),
        (pa.array([1], pa.time32("ms")), pa.array([1000], pa.time64("us")), "same"),
        (pa.array(["a", None]).dictionary_encode(), ["a", None], "same"),
        (pa.array(["a"], pa.string_view()), pa.array(["b"], pa.string_view()), "changed"),
        (pa.array([b"a" * 16], pa.uuid()), pa.array([b"b" * 16], pa.uuid()), "changed"),
        ([b"\xff"], [b"\xfe"], "changed"),
        ([None], [None], "same"),
    ],
)
def test_a_cell(old, new, verdict):
    review = column_reviewed(old, new)
    expected = {"same": (0, 0), "changed": (1, 0), "rounded": (0, 1)}[verdict]
    assert (review.rows_changed, review.rows_rounded) == expected and not review.alarming
    assert len(review.changed_cells()) == review.rows_changed


def test_factors_compare_by_their_text_and_other_levels_are_noted():
    old = pa.DictionaryArray.from_arrays([0, 1], ["mild", "severe"])
    review = column_reviewed(old, pa.DictionaryArray.from_arrays([1, 0], ["severe", "mild"]))
    assert review.rows_changed == 0
    assert review.notes == ["The levels of x, or their order, differ."]


@pytest.mark.parametrize(
    "empty", [["", " ", None], [None] * 3, pa.nulls(3, pa.float64()), [nan] * 3]
)
def test_a_column_with_no_values_has_no_type(any_length, empty):
    days = [NOON.date(), None, NOON.date()]
    filled = column_reviewed(empty, days)
    assert (filled.alarms, filled.type_changes, filled.cells_changed) == ([], [], {"x": 2})
    assert filled.changed_cells()["new"].tolist() == [datetime(2024, 1, 5)] * 2
    emptied = column_reviewed(days, empty)
    assert (emptied.alarm_names, emptied.cells_changed) == (["column_emptied"], {"x": 2})
    assert reviewed({"x": empty}, {"x": days}, []).alarms == []
    assert reviewed({"x": days}, {"x": empty}, []).alarm_names == ["column_emptied"]


def test_a_table_with_no_rows_has_lost_rows_and_nothing_else():
    full = {"id": [1, 2], "x": [1.5, 2.5]}
    empty = dict.fromkeys(full, pa.array([], pa.string()))
    review = reviewed(full, empty)
    assert review.alarms == ["2 of 2 rows lost (100%)."] and review.alarm_names == ["rows_lost"]
    assert review.removed_rows().to_dict("list") == full
    review = reviewed(empty, full)
    assert (review.alarms, review.rows_added) == ([], 2)
    assert reviewed(empty, empty).rows_changed == 0


def test_two_codes_that_trade_places_are_changed_cells():
    table = {"id": [1, 2, 3], "x": [None, None, 1.0]}
    old = opened(table, [(0, "x", ".A"), (1, "x", ".B")])
    review = reviewed(old, opened(table, [(0, "x", ".B"), (1, "x", ".A")]))
    assert review.special_missing_changes == [] and "identical" not in str(review)
    assert review.changed_cells().to_numpy().tolist() == [
        [1, "x", ".A", ".B"],
        [2, "x", ".B", ".A"],
    ]
    assert reviewed(opened(table, knows_special=False), old).rows_changed == 0
