"""Compare two open tables: whether they are equal, what differs, and what of that is alarming."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from math import inf
from operator import attrgetter
from threading import Lock

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hvti_assets.errors import count, listing
from hvti_assets.names import ColumnNames
from hvti_assets.results import AlarmName
from hvti_assets.review.keys import key_problem
from hvti_assets.review.matching import Matched, MatchedWindow, Matching, match_rows
from hvti_assets.review.report import Alarm, Change, Opener, Review
from hvti_assets.review.sides import (
    ROUNDING,
    Pair,
    Sides,
    as_floats,
    open_sides,
)
from hvti_assets.review.streaming import Rows, Values, consume_all, contiguous
from hvti_assets.sources.parquet.reader import Opened
from hvti_assets.sources.plain_types import is_factor, with_levels
from hvti_assets.sources.table import Column, type_name

_LEAST_ROWS = 20
"""With fewer matched rows than this, a range says too little."""


# Columns whose median has left their old range by more than its width


@dataclass
class _Range:
    low: float = inf
    high: float = -inf

    def include(self, values: Values) -> None:
        ends = pc.min_max(values).as_py()
        if ends["min"] is not None:
            self.low = float(np.fmin(self.low, float(ends["min"])))
            self.high = float(np.fmax(self.high, float(ends["max"])))

    @property
    def varies(self) -> bool:
        return self.high - self.low > ROUNDING * max(abs(self.low), abs(self.high))

    def widened(self) -> "_Range":
        width = max(self.high - self.low, 0)
        return _Range(self.low - width, self.high + width)


@dataclass
class _MedianAbove:
    """Whether a median lies above a limit, which can be told without keeping the values."""

    limit: float
    surplus: int = 0
    """How many more values are above the limit than are not."""
    least_above: float = inf
    greatest_other: float = -inf

    def include(self, numbers: NDArray[np.float64]) -> None:
        above, others = numbers[numbers > self.limit], numbers[numbers <= self.limit]
        self.surplus += len(above) - len(others)
        self.least_above = float(above.min(initial=self.least_above))
        self.greatest_other = float(others.max(initial=self.greatest_other))

    @property
    def holds(self) -> bool:
        if self.surplus:
            return self.surplus > 0
        return self.least_above / 2 + self.greatest_other / 2 > self.limit


class _ShiftWatch:
    """Sees the windows in which a column changed, so that only suspects are read again."""

    def __init__(self) -> None:
        self._old: dict[str, _Range] = defaultdict(_Range)
        self._new: dict[str, _Range] = defaultdict(_Range)

    def see(self, column: Matched) -> None:
        if not column.pair.typeless and type_name(column.pair.new.type) == "number":
            self._old[column.pair.new.name].include(column.old)
            self._new[column.pair.new.name].include(column.new)

    def shifted_columns(self, matching: Matching) -> list[str]:
        if matching.n_matched < _LEAST_ROWS:
            return []
        suspects = [pair for name, pair in matching.sides.pairs.items() if self._is_suspect(name)]
        for column in _read(matching, suspects):
            self._old[column.pair.new.name].include(column.old)
        suspects = [
            pair
            for pair in suspects
            if self._old[pair.new.name].varies and self._is_suspect(pair.new.name)
        ]
        limits = {pair.new.name: self._old[pair.new.name].widened() for pair in suspects}
        rises = {name: _MedianAbove(limit.high) for name, limit in limits.items()}
        falls = {name: _MedianAbove(-limit.low) for name, limit in limits.items()}
        for column in _read(matching, suspects):
            numbers = as_floats(column.new)
            rises[column.pair.new.name].include(numbers)
            falls[column.pair.new.name].include(-numbers)
        return [name for name in limits if rises[name].holds or falls[name].holds]

    def _is_suspect(self, name: str) -> bool:
        """Whether any new value lies beyond the limits that the old values seen so far give."""
        if name not in self._new:
            return False
        limits, new = self._old[name].widened(), self._new[name]
        return new.low < limits.low or new.high > limits.high


def _read(matching: Matching, pairs: Sequence[Pair]) -> Iterator[Matched]:
    for group in matching.sides.groups(pairs):
        for window in matching.windows(group):
            yield from window.columns


# Changed cells and rows


@dataclass
class _RowChanges:
    rows_changed: int = 0
    rows_rounded: int = 0
    """Rows that differ by rounding alone."""
    cells_changed: Counter[str] = field(default_factory=Counter)
    cells_rounded: Counter[str] = field(default_factory=Counter)
    shifted: list[str] = field(default_factory=list)


def _count_changes(matching: Matching, pairs: list[Pair]) -> _RowChanges:
    changes, watch = _RowChanges(), _ShiftWatch()
    changed_rows, rounded_rows = _RowSet(matching), _RowSet(matching)
    adding = Lock()

    def count_window(window: MatchedWindow) -> None:
        found = [column.differing() for column in window.columns]
        for column, cells in zip(window.columns, found, strict=True):
            if len(cells.changed):
                watch.see(column)
        with adding:
            for column, cells in zip(window.columns, found, strict=True):
                changes.cells_changed[column.pair.new.name] += len(cells.changed)
                changes.cells_rounded[column.pair.new.name] += len(cells.rounded)
            changed_rows.add(window, [cells.changed for cells in found])
            rounded_rows.add(window, [cells.rounded for cells in found])

    sides = matching.sides
    consume_all(map(matching.windows, sides.groups(pairs)), count_window, sides.threads)
    changes.rows_changed = _count_bits(changed_rows.bits)
    changes.rows_rounded = _count_bits(rounded_rows.bits & ~changed_rows.bits)
    changes.shifted = watch.shifted_columns(matching)
    return changes


class _RowSet:
    """One bit for each row of the new table."""

    def __init__(self, matching: Matching) -> None:
        n_rows = matching.sides.new.table.n_rows
        self._size = min(matching.size, n_rows)
        self.bits = np.zeros((n_rows // matching.size + 1, self._size // 8 + 1), np.uint8)

    def add(self, window: MatchedWindow, found: list[Rows]) -> None:
        flags = np.zeros(self._size + 1, bool)
        for rows in found:
            flags[window.places[rows]] = True
        self.bits[window.number] |= np.packbits(flags)


def _count_bits(bits: NDArray[np.uint8]) -> int:
    return sum(int(np.bitwise_count(window).sum()) for window in bits)


# Equal tables, whatever wrote their parquet files


def tables_equal(old: Opened, new: Opened) -> bool:
    """Compare all that describes the columns, each value in order, and each special missing."""
    if old.n_rows != new.n_rows:
        return False
    if with_levels(old.file, old.columns) != with_levels(new.file, new.columns):
        return False
    if old.knows_special != new.knows_special and (old.special or new.special):
        return False
    with open_sides(old, new) as sides:
        if not all(map(sides.same_codes, sides.pairs.values())):
            return False
        for group in sides.groups([p for p in sides.pairs.values() if not sides.same_bytes(p)]):
            names = [pair.new.name for pair in group]
            windows = zip(sides.old.windows(names), sides.new.windows(names), strict=True)
            for before, after in windows:
                if not all(map(_same_bits, before.columns, after.columns)):
                    return False
    return True


def _same_bits(old: Values, new: Values) -> bool:
    if pa.types.is_floating(old.type):  # As numbers, a NaN differs from itself and -0 equals 0.
        bits = pa.binary(old.type.byte_width)
        old, new = contiguous(old).view(bits), contiguous(new).view(bits)
    return bool(old.equals(new))


# The review


def offer_cells(review: Review, open_old: Opener, open_new: Opener) -> None:
    """Let a review open its two tables again, when it is asked for their values."""
    review._openers = (open_old, open_new)


def compare(
    name: str,
    old_name: str | None,
    new_name: str,
    old: Opened | None,
    new: Opened,
    key: Sequence[str],
    *,
    key_must_hold: bool = True,
) -> Review:
    """Review `new` against `old`. Unless `key_must_hold`, a faulty key is only a note."""
    review = Review(
        dataset=name,
        old=old_name,
        new=new_name,
        changed=old_name != new_name,
        rows_old=old.n_rows if old else None,
        rows_new=new.n_rows,
        cols_old=len(old.columns) if old else None,
        cols_new=len(new.columns),
        key=list(key),
    )
    if not review.changed:
        if key:
            review.rows_added = review.rows_removed = review.rows_changed = review.rows_rounded = 0
        return review
    if old is None:
        _check_key(review, new, key_must_hold)
        return review
    with open_sides(old, new) as sides, match_rows(sides, key) as matching:
        if matching:
            shifted = _compare_rows(review, matching)
        else:
            shifted = []
            _check_key(review, new, key_must_hold)
            review.notes.append(_why_unmatched(review))
            sides.count_missing([p for p in sides.pairs.values() if not sides.same_bytes(p)])
        _compare_descriptions(review, sides)
        _compare_missing(review, sides)
        if old.sha256 == new.sha256 and all(map(sides.same_codes, sides.pairs.values())):
            review.notes.append("The two tables are identical.")
    _raise_alarms(review, shifted)
    return review


def _check_key(review: Review, new: Opened, key_must_hold: bool) -> None:
    problem = key_problem(new.file, review.key)
    if problem and key_must_hold:
        review.alarms.append(Alarm("key_fault", problem))
        review.key_fault = True
    elif problem:
        review.notes.append(f"In {review.new}, {problem}")


def _why_unmatched(review: Review) -> str:
    if review.key:
        return (
            "Rows and cells are not compared, since the key is not unique and alike in both tables."
        )
    return (
        f"Rows and cells are not compared, since {review.dataset} has no key. Declare a `key` to "
        "compare them."
    )


def _compare_rows(review: Review, matching: Matching) -> list[str]:
    """Count what changed by key, and return the columns whose values have shifted."""
    sides = matching.sides

    def is_untouched(pair: Pair) -> bool:
        return matching.unmoved and sides.same_bytes(pair) and sides.same_codes(pair)

    pairs = [pair for pair in sides.pairs.values() if not pair.retyped and not is_untouched(pair)]
    changes = _count_changes(matching, pairs)
    review.rows_added = sides.new.table.n_rows - matching.n_matched
    review.rows_removed = sides.old.table.n_rows - matching.n_matched
    review.rows_changed, review.rows_rounded = changes.rows_changed, changes.rows_rounded
    review.cells_changed = {name: n for name in sides.pairs if (n := changes.cells_changed[name])}
    review.cells_rounded = {name: n for name in sides.pairs if (n := changes.cells_rounded[name])}
    return changes.shifted


def _compare_descriptions(review: Review, sides: Sides) -> None:
    old, new, shared = sides.old.table, sides.new.table, ColumnNames(sides.pairs)
    review.cols_added = [column.name for column in new.columns if column.name not in shared]
    review.cols_dropped = [column.name for column in old.columns if column.name not in shared]

    def changes(fact: Callable[[Column], str]) -> list[Change]:
        return [
            {"column": name, "old": fact(pair.old), "new": fact(pair.new)}
            for name, pair in sides.pairs.items()
            if fact(pair.old) != fact(pair.new)
        ]

    review.type_changes = [
        change
        for change in changes(lambda column: type_name(column.type))
        if sides.pairs[change["column"]].retyped
    ]
    review.label_changes = changes(attrgetter("label"))
    if old.knows_special == new.knows_special:  # R may leave the width out of a format.
        review.format_changes = changes(attrgetter("format"))
    review.value_label_changes = [
        name
        for name, pair in sides.pairs.items()
        if pair.old.value_labels != pair.new.value_labels
        or pair.old.label_rules != pair.new.label_rules
    ]
    _compare_levels(review, sides)


def _compare_levels(review: Review, sides: Sides) -> None:
    """Name the factors whose levels differ, and not the levels: they can be patients' values."""
    factors = [p for p in sides.pairs.values() if is_factor(p.old.type) and is_factor(p.new.type)]
    before = with_levels(sides.old.table.file, [pair.old for pair in factors])
    after = with_levels(sides.new.table.file, [pair.new for pair in factors])
    names = [
        new.name
        for old, new in zip(before, after, strict=True)
        if (old.levels, old.type) != (new.levels, new.type)
    ]
    if names:
        review.notes.append(f"The levels of {listing(names)}, or their order, differ.")


def _compare_missing(review: Review, sides: Sides) -> None:
    for name, pair in sides.pairs.items():
        # A column that was stored as the same bytes has not been counted in either table.
        before, after = sides.old.missing.get(pair.old.name), sides.new.missing.get(name)
        if before != after:
            review.missing_changes.append({"column": name, "old": before, "new": after})
        if after and sides.new.is_empty(name) and not sides.old.is_empty(pair.old.name):
            review.cols_emptied.append(name)
        if sides.has_codes(pair):
            then, now = sides.old.codes.counts(pair.old.name), sides.new.codes.counts(name)
            review.special_missing_changes += [
                {"column": name, "code": code, "old": then[code], "new": now[code]}
                for code in sorted({*then, *now})
                if then[code] != now[code]
            ]


def _raise_alarms(review: Review, shifted: list[str]) -> None:
    def about_columns(name: AlarmName, what: str, columns: list[str]) -> None:
        if columns:
            review.add_alarm(name, f"{count(len(columns), 'column')} {what}: {listing(columns)}.")

    retyped = [f"{c['column']} ({c['old']} to {c['new']})" for c in review.type_changes]
    about_columns("column_dropped", "dropped", review.cols_dropped)
    about_columns("column_retyped", "retyped", retyped)
    about_columns("column_emptied", "gone wholly missing", review.cols_emptied)
    before = review.rows_old or 0
    lost = max(before - review.rows_new, review.rows_removed or 0)
    if lost and lost * 10 >= before:
        review.add_alarm(
            "rows_lost", f"{lost:,} of {count(before, 'row')} lost ({lost / before:.0%})."
        )
    about_columns("values_shifted", "with a median far outside the old range", shifted)
