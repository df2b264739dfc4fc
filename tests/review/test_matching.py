"""Rows matched by key agree with a plain comparison, however long the tables and in any order."""

import random
from collections import Counter
from datetime import date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hvti_assets.review import streaming
from hvti_assets.review.keys import count_key, key_table, part_of
from tests.review.tables import opened, reviewed
from tests.support.studies import python

CHOICES = {
    "x": (pa.float64(), [1.5, 2.0, None, ".A", ".B"]),
    "n": (pa.int32(), [1, 2, None]),
    "note": (pa.string(), ["a", "a longer note", "", None]),
    "arm": (pa.dictionary(pa.int32(), pa.string()), ["A", "B", None]),
    "day": (pa.date32(), [date(2020, 1, 1), date(2021, 1, 1), None]),
    "flag": (pa.bool_(), [True, False, None]),
}
KEYS = {
    "number": lambda n: (float(n) if n else None,),
    "text": lambda n: (f"patient number {n}" if n else "",),
    "decimal": lambda n: (Decimal(n + 100),),
    "composite": lambda n: (f"P{n // 6}", n % 3 or None, bool(n % 2), datetime(2020, 1, 1)),
}
CODES = (".A", ".B")


def table_of(rows, key, group_rows):
    columns = dict(zip(key, zip(*rows, strict=True), strict=True))
    for name, (kind, _) in CHOICES.items():
        values = [None if row[name] in CODES else row[name] for row in rows.values()]
        columns[name] = pa.array(values, kind)
    special = [(n, "x", row["x"]) for n, row in enumerate(rows.values()) if row["x"] in CODES]
    return opened(columns, special, row_group_size=group_rows)


def n_missing(rows, name):
    return sum(row[name] in (None, "", *CODES) for row in rows.values())


@pytest.mark.parametrize("order", ["unmoved", "kept", "shuffled", "reversed"])
@pytest.mark.parametrize("kind", KEYS)
def test_a_review_agrees_with_a_plain_comparison(any_length, kind, order):
    rng = random.Random(kind + order)
    everyone = {
        KEYS[kind](n): {name: rng.choice(values) for name, (_, values) in CHOICES.items()}
        for n in range(60)
    }
    share = 1 if order == "unmoved" else 0.8
    old, new = ({k: dict(r) for k, r in everyone.items() if rng.random() < share} for _ in "ab")
    for row in new.values():
        name = rng.choice(["x", "note", "arm", "flag"])
        row[name] = rng.choice(CHOICES[name][1])
    if order == "shuffled":
        new = dict(rng.sample(list(new.items()), len(new)))
    if order == "reversed":
        new = dict(reversed(new.items()))
    key = [f"k{n}" for n in range(len(KEYS[kind](0)))]
    review = reviewed(table_of(old, key, 11), table_of(new, key, 11 if share == 1 else 16), key)

    cells = [(k, c) for k in old.keys() & new.keys() for c in CHOICES if old[k][c] != new[k][c]]
    assert review.cells_changed == Counter(name for _, name in cells)
    assert review.rows_changed == len({k for k, _ in cells})
    assert review.rows_added == len(new.keys() - old) == len(review.added_rows())
    assert review.rows_removed == len(old.keys() - new) == len(review.removed_rows())
    assert [change for change in review.missing_changes if change["column"] not in key] == [
        {"column": name, "old": n_missing(old, name), "new": n_missing(new, name)}
        for name in CHOICES
        if n_missing(old, name) != n_missing(new, name)
    ]
    frame = review.changed_cells().astype(object)
    found = Counter(frame.where(frame.notna(), None).itertuples(index=False, name=None))
    assert found == Counter((*k, c, old[k][c], new[k][c]) for k, c in cells)


@pytest.mark.parametrize("seed", range(6))
def test_repeats_agree_with_a_plain_count(any_length, seed):
    rng = random.Random(seed)
    rows = [
        (
            rng.choice([None, "", *"abcdefg"[: 1 + seed]]),
            rng.choice([None, 0.0, -0.0, *range(seed)]),
        )
        for _ in range(150)
    ]
    complete = [row for row in rows if row[0] and row[1] is not None]
    file = opened(dict(zip("ab", zip(*rows, strict=True), strict=True)), row_group_size=40).file
    assert count_key(file, ["a", "b"]) == (
        len(rows) - len(set(rows)),
        len(rows) - len(complete),
        len(complete) - len(set(complete)),
    )


@pytest.mark.parametrize("repeating", [[*range(40), 3], [5] * 41])
def test_a_key_that_repeats_in_either_table_matches_nothing(any_length, repeating):
    sound, faulty = {"id": range(41)}, {"id": repeating}
    review = reviewed(sound, faulty)
    assert review.key_fault and review.alarm_names == ["key_fault"] and review.rows_added is None
    review = reviewed(faulty, sound)
    assert not review.alarming and review.rows_added is None and "not unique" in review.notes[0]


def test_rows_that_move_in_long_runs_are_matched():
    kept = [*range(2000, 3000), *range(900), *range(901, 2000)]
    old = {"id": range(3000), "x": [str(n) for n in range(3000)]}
    review = reviewed(old, {"id": kept, "x": [str(n or "new") for n in kept]})
    assert review.changed_cells().to_numpy().tolist() == [[0, "x", "0", "new"]]
    assert review.removed_rows()["id"].tolist() == [900]


@pytest.mark.parametrize(("extra", "added"), [([20, 21], 2), ([20, 3], None), ([19], None)])
def test_rows_added_at_the_end_must_have_new_keys(any_length, extra, added):
    review = reviewed({"id": range(20)}, {"id": [*range(20), *extra]})
    assert (review.rows_added, review.key_fault) == (added, added is None)


@pytest.mark.parametrize("at", [0, 6, 7])
def test_a_repeat_is_found_in_a_sorted_key(any_length, at):
    rows = sorted([*range(20), at])
    file = opened({"a": [f"P{n // 3}" for n in rows], "b": [n % 3 for n in rows]}).file
    assert count_key(file, ["a", "b"]).repeats == 1


def test_an_equal_column_with_its_rows_renamed_has_changed():
    review = reviewed({"id": [1, 2, 3], "x": [7, 8, 9]}, {"id": [2, 1, 3], "x": [7, 8, 9]})
    assert review.cells_changed == {"x": 2}


def test_a_column_stored_as_the_same_bytes_is_not_decoded(monkeypatch):
    decoded, read_batches = set(), streaming.read_batches

    def noting(file, columns, *rows, **options):
        decoded.update(columns)
        return read_batches(file, columns, *rows, **options)

    monkeypatch.setattr(streaming, "read_batches", noting)
    table = {"id": [1, 2], "same": [1.5, None], "x": [1, 2]}
    assert reviewed(table, table | {"x": [1, 3]}).cells_changed == {"x": 1}
    assert decoded == {"id", "x"}


def test_keys_match_across_widths_and_a_factor_matches_text():
    old = {"id": pa.array([1, 2], pa.int16()), "site": pa.array(["a", "b"]).dictionary_encode()}
    new = {"ID": [2.0, 1.0, 1.5], "site": pa.array(["b", "a", "a"], pa.large_string())}
    review = reviewed(old, new, ["id", "site"])
    assert (review.rows_added, review.rows_removed, review.alarms) == (1, 0, [])


@pytest.mark.skipif(int(pa.__version__.split(".")[0]) < 22, reason="It cannot write decimal32.")
def test_a_narrow_decimal_can_be_a_key():
    ids = pa.array([Decimal(2), Decimal(1), Decimal(2)], pa.decimal32(3))
    assert count_key(opened({"id": ids}).file, ["id"]).repeats == 1


def test_long_whole_numbers_are_not_taken_for_their_nearest_float():
    review = reviewed({"id": [2.0**53]}, {"id": [2**53, 2**53 + 1]})
    assert not review.key_fault and review.rows_added is None


@pytest.mark.parametrize(
    "values",
    [range(8000), [float(n) for n in range(8000)], [f"STUDY-01-SITE-{n}" for n in range(8000)]],
)
def test_keys_spread_evenly_over_the_parts(values):
    sizes = Counter(part_of(key_table([pa.array(values)]), 8).tolist())
    assert len(sizes) == 8 and max(sizes.values()) < 1200


def test_a_review_imports_neither_pandas_nor_duckdb(tmp_path):
    for n in (300, 400):
        table = {"id": [f"P{i}" for i in range(n)], "x": [i * n * 1.5 for i in range(n)]}
        pq.write_table(pa.table(table | {"t": ["" if n == 300 else "a"] * n}), tmp_path / str(n))
    done = python(
        """
import sys, pyarrow.parquet as pq
from hvti_assets.review.compare import Column, Opened, compare
files = {path: pq.ParquetFile(path) for path in sys.argv[1:]}
tables = [
    Opened(file, list(map(Column.from_field, file.schema_arrow)), path, None, True)
    for path, file in files.items()
]
compare("built", None, "new", None, tables[0], ["id", "x"])
print(compare("built", "old", "new", *tables, ["id"]).rows_changed)
print({"pandas", "duckdb"} & set(sys.modules))
""",
        tmp_path / "300",
        tmp_path / "400",
    )
    assert done.stdout.split() == ["300", "set()"], done.stderr
