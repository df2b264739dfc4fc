"""Match two tables' rows by key, once, and then read any of their columns side by side."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from hvti_assets.arrays import Mask, Rows, Values, from_numpy, take, to_numpy
from hvti_assets.review.keys import (
    count_key,
    count_parts,
    distinct_keys,
    hash_rows,
    key_table,
    number_keys,
    part_of,
)
from hvti_assets.review.sides import (
    AGES,
    Age,
    Differences,
    Pair,
    Sides,
    differences,
    lost_in_cast,
    unequal,
)
from hvti_assets.review.streaming import Buckets, count_windows, read_windows, window_size

_ROW, _CONTENT = "row", "content"

_MOST_TIED_ROWS = 2_000_000
"""Rows that share a key are paired in memory."""


class RowKey(NamedTuple):
    """What rows are matched by."""

    columns: Sequence[str]
    tie_breakers: Sequence[str] | None = None
    """Rows that share a key are paired where these agree, and then in order. With None, the key
    must be unique."""


class Matched(NamedTuple):
    """One column of some matched rows."""

    pair: Pair
    old: Values
    new: Values
    codes: tuple[Values, Values] | None
    """The old and the new special missing codes, if either table has any in this column."""

    def differing(self) -> Differences:
        """Compare values and, where both are missing, their special missing codes."""
        found = differences(self.pair, self.old, self.new)
        if self.codes is None:
            return found
        old_codes, new_codes = self.codes
        if old_codes.equals(new_codes):
            return found
        changed = unequal(old_codes, new_codes)
        changed[found.changed] = True
        return found._replace(changed=np.flatnonzero(changed))


class MatchedWindow(NamedTuple):
    """The rows of one window of the new table that are also in the old one."""

    number: int
    places: Rows
    """Each row's place in the window."""
    columns: list[Matched]


class Matching:
    def __init__(self, sides: Sides, key: Sequence[Pair], links: Buckets) -> None:
        self.sides, self.key, self.size = sides, key, sides.new.size
        self._links = links
        """For each window of the old table, the `old` and `new` numbers of its matched rows."""
        self._matched_in = np.zeros(count_windows(sides.new.table.n_rows, self.size), np.int64)
        """For each window of the new table, how many of its rows are matched."""
        self.unmoved = sides.old.table.n_rows == sides.new.table.n_rows
        """Whether both tables have the same keys in the same order."""
        self.has_ties = False
        self._destinations = lru_cache(4)(self._find_destinations)
        """Each group of columns asks again."""

    @property
    def key_names(self) -> list[str]:
        return [pair.new.name for pair in self.key]

    @property
    def n_matched(self) -> int:
        return int(self._matched_in.sum())

    def link(self, old_rows: Rows, new_rows: Rows) -> None:
        """Record the new row of each of some old rows: -1 if it has none."""
        self.unmoved = self.unmoved and np.array_equal(old_rows, new_rows)
        old_rows, new_rows = old_rows[new_rows >= 0], new_rows[new_rows >= 0]
        links = pa.Table.from_arrays([from_numpy(old_rows), from_numpy(new_rows)], ["old", "new"])
        self._links.scatter(links, old_rows // self.size)
        self._matched_in += np.bincount(new_rows // self.size, minlength=len(self._matched_in))

    def links(self) -> Iterator[tuple[Rows, Rows]]:
        """Yield the old and the new numbers of the matched rows, some at a time."""
        for window in sorted(self._links.sizes):
            if self._links.sizes[window]:
                links = self._links.read(window)
                yield to_numpy(links["old"], np.int64), to_numpy(links["new"], np.int64)

    def unmatched(self, age: Age, step: int = 1) -> Mask:
        """Say of each row, or of one in every `step`, whether only this table has it."""
        flags = np.ones(-(-self.sides.side(age).table.n_rows // step), bool)
        for old, new in self.links():
            rows = old if age == "old" else new
            flags[rows if step == 1 else rows[rows % step == 0] // step] = False
        return flags

    def windows(self, pairs: Sequence[Pair]) -> Iterator[MatchedWindow]:
        """Read each table once. Old rows wait in buckets until their new window is reached."""
        coded = [pair for pair in pairs if self.sides.has_codes(pair)]
        old_windows = enumerate(
            self.sides.old.windows([p.old.name for p in pairs], [p.old.name for p in coded])
        )
        new_windows = self.sides.new.windows(
            [p.new.name for p in pairs], [p.new.name for p in coded]
        )
        with Buckets() as waiting:
            for number, new in enumerate(new_windows):
                while waiting.sizes[number] < self._matched_in[number]:
                    self._send_ahead(*next(old_windows), waiting)
                if self._matched_in[number]:
                    old = waiting.pop(number)
                    places = to_numpy(old.columns[-1], np.int64) - number * self.size
                    columns = _side_by_side(pairs, coded, old, take(new, places))
                    yield MatchedWindow(number, places, columns)
        for _ in old_windows:  # Their missing values are still to be counted.
            pass

    def _send_ahead(self, number: int, old: pa.Table, waiting: Buckets) -> None:
        new_rows, new_windows = self._destinations(number, len(old))
        waiting.scatter(old.append_column(_ROW, from_numpy(new_rows)), new_windows)

    def _find_destinations(self, number: int, n_rows: int) -> tuple[Rows, Rows]:
        """Return the new row and the new window of each row in an old window: -1 if it has none."""
        new_rows = np.full(n_rows, -1)
        for links in self._links.pieces(number):
            places = to_numpy(links["old"], np.int64) - number * self.size
            new_rows[places] = to_numpy(links["new"], np.int64)
        return new_rows, new_rows // self.size


def _side_by_side(
    pairs: Sequence[Pair], coded: Sequence[Pair], old: pa.Table, new: pa.Table
) -> list[Matched]:
    codes = {
        pair.new.name: (old.column(index), new.column(index))
        for index, pair in enumerate(coded, len(pairs))
    }
    return [
        Matched(pair, old.column(index), new.column(index), codes.get(pair.new.name))
        for index, pair in enumerate(pairs)
    ]


class _CannotMatch(Exception):
    """A key repeats, or has a value that the other table's type cannot hold."""


@contextmanager
def match_rows(sides: Sides, key: RowKey) -> Iterator[Matching | None]:
    """Yield None unless the key is present and of like types in both tables, and unique enough."""
    if pairs := sides.key_pairs(key.columns):
        attempts = [None] if key.tie_breakers is None else [None, key.tie_breakers]
        for tie_breakers in attempts:
            with Buckets() as links:
                matching = Matching(sides, pairs, links)
                if _link(matching, tie_breakers):
                    yield matching
                    return
    yield None


def _link(matching: Matching, tie_breakers: Sequence[str] | None) -> bool:
    try:
        if tie_breakers is not None:
            matching.has_ties = True
            _link_by_key(matching, [matching.sides.pairs[name] for name in tie_breakers])
        elif _keys_kept_places(matching):
            _link_in_place(matching)
        else:
            _link_by_key(matching, [])
    except _CannotMatch:
        return False
    return True


def _keys_kept_places(matching: Matching) -> bool:
    """Whether the new table starts with all of the old one's keys, in their order."""
    sides, key = matching.sides, matching.key
    if all(map(sides.same_bytes, key)):
        return True
    if sides.old.table.n_rows > sides.new.table.n_rows:
        return False
    old = read_windows(sides.old.table.file, [pair.old.name for pair in key], matching.size)
    new = read_windows(sides.new.table.file, [pair.new.name for pair in key], matching.size)
    return all(
        before.columns == after.slice(0, len(before)).columns
        for before, after in zip(old, new, strict=False)
    )


def _link_in_place(matching: Matching) -> None:
    old, new = matching.sides.old.table, matching.sides.new.table
    if count_key(new.file, [pair.new.name for pair in matching.key]).repeats:
        raise _CannotMatch
    for start in range(0, old.n_rows, matching.size):
        rows = np.arange(start, min(start + matching.size, old.n_rows))
        matching.link(rows, rows)


def _link_by_key(matching: Matching, tie_breakers: Sequence[Pair]) -> None:
    sides = matching.sides
    size = window_size(sum(sides.widths[pair.new.name] for pair in (*matching.key, *tie_breakers)))
    n_parts = count_parts(max(sides.old.table.n_rows, sides.new.table.n_rows), size)
    link_part = _link_tied_part if matching.has_ties else _link_part
    with Buckets() as old_parts, Buckets() as new_parts:
        for age, parts in zip(AGES, (old_parts, new_parts), strict=True):
            for keys, more in _keys(matching, age, tie_breakers, size):
                rows = pa.Table.from_arrays(
                    [*keys.columns, *more.columns], keys.column_names + more.column_names
                )
                parts.scatter(rows, part_of(keys, n_parts))
        for part in range(n_parts):
            old, new = (_pop_part(matching, parts, part, size) for parts in (old_parts, new_parts))
            if found := [table for table in (old, new) if table]:
                matching.link(*link_part(pa.concat_tables(found), len(old) if old else 0))


def _keys(
    matching: Matching, age: Age, tie_breakers: Sequence[Pair], size: int
) -> Iterator[tuple[pa.Table, pa.Table]]:
    """Yield keys, with their rows' numbers and, if they may repeat, a hash of what breaks ties."""
    pairs, n_key = [*matching.key, *tie_breakers], len(matching.key)
    names = [pair.column(age).name for pair in pairs]
    for number, window in enumerate(read_windows(matching.sides.side(age).table.file, names, size)):
        stored = window.columns
        common = [pair.in_common_type(age, one) for pair, one in zip(pairs, stored, strict=True)]
        if any(lost_in_cast(*both).any() for both in zip(stored, common[:n_key], strict=False)):
            raise _CannotMatch
        more = {_ROW: from_numpy(np.arange(len(window)) + number * size)}
        if matching.has_ties:
            more[_CONTENT] = from_numpy(hash_rows(key_table(common)))
        yield key_table(common[:n_key]), pa.Table.from_arrays(list(more.values()), list(more))


def _pop_part(matching: Matching, parts: Buckets, part: int, size: int) -> pa.Table | None:
    n_rows = parts.sizes[part]
    if matching.has_ties:
        if n_rows > _MOST_TIED_ROWS:
            raise _CannotMatch
    elif n_rows > 2 * size:  # One key may fill it, and then it may not fit in memory.
        distinct = distinct_keys(piece.drop_columns(_ROW) for piece in parts.pieces(part))
        if len(distinct or ()) < n_rows:
            raise _CannotMatch
    return parts.pop(part) if n_rows else None


def _link_part(keys: pa.Table, n_old: int) -> tuple[Rows, Rows]:
    """Return the old rows and their new ones, from the old table's keys and then the new's."""
    numbers, n_distinct = number_keys(keys.drop_columns(_ROW))
    old_numbers, new_numbers = numbers[:n_old], numbers[n_old:]
    if any(np.bincount(side).max(initial=0) > 1 for side in (old_numbers, new_numbers)):
        raise _CannotMatch
    rows = to_numpy(keys[_ROW], np.int64)
    new_row_of = np.full(n_distinct, -1)
    new_row_of[new_numbers] = rows[n_old:]
    return rows[:n_old], new_row_of[old_numbers]


def _link_tied_part(keys: pa.Table, n_old: int) -> tuple[Rows, Rows]:
    numbers, _ = number_keys(keys.drop_columns([_ROW, _CONTENT]))
    contents, _ = number_keys(keys.drop_columns(_ROW))
    rows = to_numpy(keys[_ROW], np.int64)
    places = pair_rows(numbers, contents, n_old)
    return rows[:n_old], np.where(places >= 0, rows[places], -1)


def pair_rows(keys: Rows, contents: Rows, n_old: int) -> Rows:
    """Pair rows of equal contents, and then the rest by their keys alone, each in their order.

    Both arrays number the old rows and then the new. Return each old row's partner, or -1.
    """
    partners = np.full(n_old, -1)
    is_free = np.ones(len(keys), bool)
    for numbers in (contents, keys):
        free = np.flatnonzero(is_free)
        free = free[np.argsort(numbers[free], kind="stable")]
        old, new = free[free < n_old], free[free >= n_old]
        then, now = numbers[old], numbers[new]
        places = np.searchsorted(now, then) + np.arange(len(old)) - np.searchsorted(then, then)
        is_paired = places < np.searchsorted(now, then, "right")
        old, new = old[is_paired], new[places[is_paired]]
        partners[old] = new
        is_free[old] = is_free[new] = False
    return partners
