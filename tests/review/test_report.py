"""A review's words, and what is kept of it."""

import copy
import json
from dataclasses import replace
from math import nan

import pyarrow as pa
import pytest

from hvti_assets.errors import HvtiError
from hvti_assets.review.compare import compare, tables_equal
from hvti_assets.review.findings import CheckResult
from hvti_assets.review.report import Review
from hvti_assets.review.wording import describe_counts
from tests.review.tables import opened, reviewed

OLD = {"id": [1, 2, 3], "x": [1.0, 0.3, 3.0], "gone": [1, 1, 1]}
NEW = {"id": [1, 2, 3, 4], "x": [9.0, 0.1 + 0.2, 3.0, 4.0]}


def described(table, **facts):
    return replace(table, columns=[replace(column, **facts) for column in table.columns])


def test_the_report_opens_with_its_named_alarms_and_folds_formats():
    new = described(opened(NEW), format="BEST12", value_labels={"1": "Yes"})
    review = reviewed(OLD, new)
    review.id = "0123456789ab"
    lines = str(review).splitlines()
    assert lines[1] == "Alarming (column_dropped): 1 column dropped: gone."
    assert lines[-3:] == [
        "The format changed in 2 columns.",
        "Value labels differ for: id, x.",
        "Review id: 0123456789ab",
    ]


def test_counts_are_worded_in_one_line():
    review = reviewed(OLD, NEW)
    assert review.counts() == {
        **{"rows_old": 3, "rows_new": 4, "rows_added": 1, "rows_removed": 0, "rows_changed": 1},
        **{"rows_rounded": 1, "n_cells_changed": 1, "n_cols_changed": 1, "n_cols_dropped": 1},
    }
    phrase = "1 row added, 1 changed, 1 within rounding; 1 column dropped"
    assert describe_counts(review.counts()) == phrase
    assert review.summary() == f"Alarming (column_dropped). 4 rows, was 3: {phrase}."
    assert reviewed(OLD, OLD).summary() == "3 rows: no row changed."
    assert describe_counts(reviewed({"x": [1.5]}, {"x": [1.5, 2.5]}, []).counts()) == "1 more row"
    first = compare("built", None, "built.csv", None, opened({"id": [1]}), ["id"])
    assert first.summary() == "1 row: first version."


def test_an_allowed_alarm_becomes_a_note_but_a_faulty_key_never_does():
    review = reviewed(OLD, {"id": [1, 1, 2]})
    review.add_alarm("older_file", "It is older.")
    review.allow(["older_file", "column_dropped", "key_fault"])
    assert review.alarm_names == ["key_fault"]
    assert "Allowed (older_file): It is older." in review.notes


def test_a_key_that_need_not_hold_gives_a_note():
    review = reviewed({"id": [1, 2], "x": [3, 4]}, {"id": [1, 1], "x": [3, 4]}, key_must_hold=False)
    assert not review.alarming and not review.key_fault
    assert review.notes[0] == "In built.xpt, the key (id) repeats in 1 of 2 rows."


def test_a_kept_review_gives_the_same_report():
    review = reviewed(OLD, NEW)
    review.id = "0123456789ab"
    review.add_checks([CheckResult(name, name == "a", f"{name}.", 1, 2) for name in "abc"])
    assert review.alarm_names == ["column_dropped", "check_failed"]
    assert [alarm.name for alarm in copy.deepcopy(review.alarms)][-1] == "check_failed"
    kept = Review.from_dict(json.loads(json.dumps(review.to_dict(), allow_nan=False)))
    assert kept == review and str(kept) == str(review)
    with pytest.raises(HvtiError, match="Review built again"):
        kept.added_rows()


TABLE = {"x": [0.0, nan, None], "arm": pa.DictionaryArray.from_arrays([0, 0, 1], ["a", "b"])}
CODES = [(2, "x", ".A")]


def test_tables_are_equal_however_they_were_written(any_length):
    assert tables_equal(
        opened(TABLE, CODES), opened(TABLE, CODES, compression="zstd", row_group_size=2)
    )


@pytest.mark.parametrize(
    "other",
    [
        opened(TABLE),
        opened(TABLE, [(2, "x", ".B")]),
        opened(TABLE, knows_special=False),
        opened(TABLE | {"x": [-0.0, nan, None]}, CODES),
        opened(TABLE | {"x": [0.0, None, None]}, CODES),
        opened(TABLE | {"x": pa.array(TABLE["x"], pa.float32())}, CODES),
        opened(TABLE | {"arm": pa.DictionaryArray.from_arrays([1, 1, 0], ["b", "a"])}, CODES),
        opened(TABLE | {"arm": pa.DictionaryArray.from_arrays([0, 1, 0], ["a", "b"])}, CODES),
        opened({"X": TABLE["x"], "arm": TABLE["arm"]}, CODES),
        described(opened(TABLE, CODES), label="Label"),
        described(opened(TABLE, CODES), format="BEST12"),
        described(opened(TABLE, CODES), value_labels={"0": "No"}),
    ],
)
def test_any_difference_makes_tables_unequal(other):
    assert not tables_equal(opened(TABLE, CODES), other)


def test_only_the_special_missing_codes_that_changed_most_are_listed():
    names = [f"q{number}" for number in range(50)]
    old = {"id": [1, 2], **{name: [1.0, 2.0] for name in names}}
    new = {"id": [1, 2, 3, 4], **{name: [1.0, 2.0, None, None] for name in names}}
    special = [*((2, name, ".A") for name in names), (3, "q41", ".A")]
    review = reviewed(old, opened(new, special))
    listed = [line.split()[0] for line in str(review).splitlines() if "missing as .A" in line]
    assert listed == [*names[:19], "q41"] and len(review.special_missing_changes) == 50
    assert "The counts of 30 more special missing codes changed" in str(review)
