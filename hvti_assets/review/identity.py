"""Work out which rows of two tables are the same: the patient's column, counters, and a key."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hvti_assets.arrays import Rows, contiguous, from_numpy, is_missing, is_true
from hvti_assets.names import ColumnNames
from hvti_assets.review import meanings
from hvti_assets.review.keys import key_table, number_keys, part_of
from hvti_assets.review.matching import RowKey, pair_rows
from hvti_assets.review.sides import AGES, Age, Pair, Sides, as_floats
from hvti_assets.review.streaming import first_rows, pick_rows, read_windows
from hvti_assets.sources.table import Column, type_name

KeyOrigin = Literal["declared", "define.xml", "data"]

_SURVEYED_ROWS = 20_000
_SURVEYED_COLUMNS = 40
_GUESSES = 3
_CLEARLY_RIGHT = 0.95
_FEW_VALUES = 30
_FEW_SITES = 8

_NUMBER = r"^\s*[<>]?\s*-?\d*[.,]?\d+\s*$"


class Hints(NamedTuple):
    """What a study says about a table, beyond its declared key."""

    patient: Sequence[str] = ()
    """Names that the patient's column may have, the likeliest first."""
    defined_key: Sequence[str] = ()
    note: str | None = None
    """Why the study could not say more."""


class Identity(NamedTuple):
    key: RowKey
    origin: KeyOrigin
    patient: str | None
    """Where a table has no patients, the column that comes nearest, if any does."""
    counters: list[str]


def patient_column(columns: Sequence[Column], likely: Sequence[str] = ()) -> str | None:
    """Return the column that a study's settings, or else its own name, show to be the patient's."""
    names = ColumnNames(column.name for column in columns)
    stated = [names[name] for name in likely if name in names]
    named = [column.name for column in columns if meanings.PATIENT.fits(column)]
    return next(iter(stated or named), None)


def identify(sides: Sides, declared: Sequence[str], hints: Hints) -> Identity | None:
    """Return how to match rows. A declared key is kept, unless a counter in it was renumbered."""
    usable = [pair for pair in sides.pairs.values() if not (pair.retyped or pair.typeless)]
    patient = patient_column([pair.new for pair in usable], [*hints.patient, "USUBJID"])
    if pairs := sides.key_pairs(declared or hints.defined_key):
        key = [pair.new.name for pair in pairs]
        lead = patient or next(_guesses(sides, pairs if len(pairs) > 1 else []), key[0])
        survey = _Survey(sides, usable, lead)
        if declared or survey.is_unique(key):
            return survey.with_key(key, "declared" if declared else "define.xml")
    if declared:
        return None
    if patient:
        return _Survey(sides, usable, patient).best()
    best, greatest = None, 0.0
    guesses = list(_guesses(sides, usable))
    # In a line list with no id, a date tells most rows apart.
    dates = [name for name in guesses if pa.types.is_temporal(sides.pairs[name].new.type)]
    for lead in dict.fromkeys([*guesses[:_GUESSES], *dates[:_GUESSES]]):
        survey = _Survey(sides, usable, lead)
        found = survey.best()
        if (merit := survey.merit(found)) > greatest:
            best, greatest = found, merit
        if greatest > _CLEARLY_RIGHT:
            break
    return best


def _guesses(sides: Sides, pairs: Sequence[Pair]) -> Iterator[str]:
    """Yield columns that may stand for the patient, the likeliest first, by their first rows."""
    named = [pair for pair in pairs if meanings.IDENTIFYING.fits(pair.new)]
    others = [
        pair
        for pair in pairs
        if pair not in named and (pair is pairs[0] or type_name(pair.new.type) != "number")
        if not meanings.RESULT.fits(pair.new)
    ]
    candidates = [*named, *others][:_SURVEYED_COLUMNS]
    values = first_rows(sides.new.table.file, [pair.new.name for pair in candidates])
    ranks = {}
    for pair in candidates:
        name = pair.new.name
        n_distinct = len(pc.unique(values[name]))
        has_fractions = type_name(pair.new.type) == "number" and not _are_whole(values[name])
        if n_distinct > 1 and not has_fractions and not is_missing(values[name]).any():
            is_named = pair in named and n_distinct * _FEW_VALUES >= len(values[name])
            is_date = pa.types.is_temporal(pair.new.type)
            ranks[name] = (meanings.COUNTER.fits(pair.new), not is_named, is_date, -n_distinct)
    yield from sorted(ranks, key=lambda name: ranks[name])


def _are_whole(values: pa.Array) -> bool:
    numbers = as_floats(values)
    return bool(np.all((numbers == np.trunc(numbers)) | np.isnan(numbers)))


class _Survey:
    """All the rows of some patients, in both tables. Each column is read when it is first needed.

    Its arrays have the old rows, and then the new.
    """

    def __init__(self, sides: Sides, usable: Sequence[Pair], patient: str) -> None:
        self._sides, self._patient = sides, patient
        self._others = [pair.new.name for pair in usable if pair.new.name != patient]
        self._values: dict[str, pa.Array] = {}
        self._numbers: dict[str, Rows] = {}

    # Choosing a key

    def best(self) -> Identity:
        if self.is_unique([self._patient]):
            return self._identity(RowKey([self._patient], []), "data", self._counters(False))
        counters = self._counters(True)
        keys = [self._key_from([self._patient], counters)]
        columns = keys[0].columns
        for counter in (one for one in counters if not self._is_renumbered(one, keys[0])):
            keys += [RowKey([*start, counter], []) for start in ([self._patient], columns)]
        if not self.is_unique(columns):
            keys += [RowKey([self._patient, code], []) for code in self._key_parts(counters)[1]]
        # A counter that has kept its numbers, or a code, tells apart what nothing else does.
        keys[1:] = [key for key in keys[1:] if self.is_unique(key.columns)]
        key = max(keys, key=lambda key: (self._agreement(key), self.is_unique(key.columns)))
        return self._identity(key, "data", counters)

    def _is_renumbered(self, counter: str, key: RowKey) -> bool:
        """Say whether a key that pairs nearly all rows shows a counter to have other numbers."""
        if not self.is_unique(key.columns):
            return False
        partners, numbers = self._partners(key), self._numbered([counter])
        old = np.flatnonzero(partners >= 0)
        is_sure = len(old) >= 0.98 * self._overlap([self._patient])[1]
        return is_sure and bool(np.any(numbers[old] != numbers[partners[old]]))

    def with_key(self, columns: Sequence[str], origin: KeyOrigin) -> Identity:
        key = RowKey(columns, None if origin == "declared" else [])
        counters = self._counters(list(columns) != [self._patient])
        rest = [name for name in columns if name not in counters]
        if len(rest) < len(columns):
            other = self._key_from(rest or [self._patient], counters)
            if self._agreement(other) > self._agreement(key):
                return self._identity(other, "data", counters)
        return self._identity(key, origin, counters)

    def merit(self, found: Identity) -> float:
        """Judge a guess by how far the rows that it pairs agree: 1 if wholly, and 0 if useless.

        Text or an id that both tables have is of some use, however the other columns differ.
        """
        key, n_rows = found.key, min(self._n_old, len(self._rows["new"]))
        if not n_rows:
            return 0
        was_unique = self._counts([self._patient])[0].max() == 1
        if not (was_unique or self._tells_rows_apart(key)):
            return 0
        partners = self._partners(key)
        old, agreeing, by_chance = np.flatnonzero(partners >= 0), 0, 0
        names = [name for name in self._compared if name not in (*key.columns, *found.counters)]
        for numbers in (self._numbered([name]) for name in names):
            agreeing += int(np.count_nonzero(numbers[old] == numbers[partners[old]]))
            by_chance += int(np.count_nonzero(numbers[old] == numbers[np.roll(partners[old], 1)]))
        merit = (agreeing - by_chance) / max(n_rows * len(names) - by_chance, 1)
        column = self._sides.pairs[self._patient].new
        is_id = type_name(column.type) == "text" or meanings.IDENTIFYING.fits(column)
        if is_id and not meanings.COUNTER.fits(column) and 2 * len(old) >= n_rows:
            return max(merit, 0.01)
        return merit if merit > 0.3 else 0

    def _tells_rows_apart(self, key: RowKey) -> bool:
        """The key must leave few rows to choose from, and their other values nearly always one."""
        everything = [*key.columns, *(key.tie_breakers or [])]
        return self._share_distinct(key.columns) >= 0.05 and self._share_distinct(everything) >= 0.9

    def _identity(self, key: RowKey, origin: KeyOrigin, counters: list[str]) -> Identity:
        counters = [name for name in counters if name not in key.columns]
        return Identity(key, origin, None if self._leads_nobody else self._patient, counters)

    @cached_property
    def _leads_nobody(self) -> bool:
        """Whether the column that stands in for the patient's is a date, or a site or the like."""
        column = self._sides.pairs[self._patient].new
        is_named = meanings.PATIENT.fits(column) or meanings.IDENTIFYING.fits(column)
        if pa.types.is_temporal(column.type):
            return True
        if is_named and not meanings.SITE.fits(column):
            return False
        has_few_values = self._numbered([self._patient]).max(initial=0) < _FEW_SITES
        return bool(has_few_values) and not self.is_unique([self._patient])

    def _key_from(self, start: Sequence[str], counters: Sequence[str]) -> RowKey:
        """A column that loses matches may have changed, or may show that rows really have gone."""
        careful = self._with_tie_breakers(self._extended(start, counters), counters)
        if self._share_distinct(careful.columns) >= 0.95:
            return careful
        bold = self._with_tie_breakers(self._extended(start, counters, caution=0), counters)
        return max(careful, bold, key=self._net_agreement)

    def _net_agreement(self, key: RowKey) -> int:
        """Pairing two different rows makes some cells agree too, so count the others against it."""
        n_cells = np.count_nonzero(self._partners(key) >= 0) * len(
            set(self._compared) - set(self._counters(True))
        )
        return 3 * self._agreement(key) - 2 * int(n_cells)

    def _extended(
        self, start: Sequence[str], counters: Sequence[str], caution: int = 4
    ) -> list[str]:
        """Add the columns that tell the most rows apart, less `caution` for each lost match."""
        key = list(start)
        if self.is_unique(key):
            return key
        for candidates, enough in zip(self._key_parts(counters), (1, 0.95), strict=True):
            while self._share_distinct(key) < enough:
                common, matched = self._overlap(key)
                gains = {}
                for name in (name for name in candidates if name not in key):
                    now_common, now_matched = self._overlap([*key, name])
                    # A grade or a flag parts some rows too, but far fewer than a test's name does.
                    if self._numbered([name]).max() >= 5 or now_common >= 1.3 * common:
                        gains[name] = now_common - common - caution * (matched - now_matched)
                if max(gains.values(), default=0) <= 0:
                    break
                key.append(max(gains, key=lambda name: gains[name]))
        for name in key[len(start) :]:
            without = [other for other in key if other != name]
            if self._share_distinct(without) == self._share_distinct(key):
                key = without
        return key

    def _key_parts(self, counters: Sequence[str]) -> tuple[list[str], list[str]]:
        """Return the columns that may be in a key: names and dates, and then numeric codes."""
        labels, codes = [], []
        # With no patient in the key, a cell that is filled later would make its row another.
        most_missing = 0 if self._leads_nobody else 0.2
        for name in self._compared:
            column, values = self._sides.pairs[name].new, self._values[name]
            if (
                name in counters
                or meanings.RESULT.fits(column)
                or is_missing(values).mean() > most_missing
            ):
                continue
            is_named = meanings.OCCASION.fits(column) or meanings.IDENTIFYING.fits(column)
            if is_named or not _looks_numeric(column, values):
                labels.append(name)
            elif self._is_code(name):
                codes.append(name)
        return labels, codes

    def _is_code(self, name: str) -> bool:
        """A code for a visit or a test has few values, and most patients have the commonest."""
        numbers = self._numbered([name])
        if numbers.max(initial=0) >= _FEW_VALUES:
            return False
        _, firsts = np.unique(self._numbered([self._patient, name]), return_index=True)
        n_patients = self._numbered([self._patient]).max() + 1
        return bool(np.bincount(numbers[firsts]).max() >= 0.9 * n_patients)

    def _with_tie_breakers(self, columns: Sequence[str], counters: Sequence[str]) -> RowKey:
        """Break ties by the columns that have mostly kept their values."""
        if self.is_unique(columns):
            return RowKey(columns, [])
        matched = self._overlap(columns)[1]
        others = (name for name in self._compared if name not in (*columns, *counters))
        return RowKey(
            columns, [name for name in others if self._overlap([*columns, name])[1] > 0.8 * matched]
        )

    def _agreement(self, key: RowKey) -> int:
        """Count the cells, other than counters', that are equal in the rows that a key pairs."""
        partners = self._partners(key)
        old = np.flatnonzero(partners >= 0)
        counters = self._counters(True)
        columns = (self._numbered([name]) for name in self._compared if name not in counters)
        return sum(int(np.count_nonzero(one[old] == one[partners[old]])) for one in columns)

    def _partners(self, key: RowKey) -> Rows:
        contents = self._numbered([*key.columns, *(key.tie_breakers or [])])
        return pair_rows(self._numbered(key.columns), contents, self._n_old)

    # Counters

    def _counters(self, within_patients: bool) -> list[str]:
        found = self._table_counters
        return [*found, *self._patient_counters] if within_patients else found

    @cached_property
    def _table_counters(self) -> list[str]:
        """Those that number a whole table's rows, or refer to another table's counter."""
        found = []
        for name in self._others:
            column = self._sides.pairs[name].new
            if meanings.COUNTER_OF_ANOTHER_TABLE.fits(column):
                found += [name] if _looks_numeric(column, self._column(name)) else []
            elif meanings.COUNTER.fits(column) or self._numbers_the_rows(name):
                found += [name] if self._is_whole(name) and self.is_unique([name]) else []
        return found

    @cached_property
    def _patient_counters(self) -> list[str]:
        """Those that number each patient's rows.

        So does a visit's number, which is no counter unless other columns tell the rows apart.
        """
        if self.is_unique([self._patient]):
            return []
        named, dense = [], []
        for name in (name for name in self._others if name not in self._table_counters):
            if meanings.COUNTER.fits(self._sides.pairs[name].new):
                varies = self._share_distinct([self._patient, name]) > 0.9
                named += [name] if varies and self._is_whole(name) else []
            elif name in self._starts and self._starts[name].min() == 1 < self._starts[name].max():
                dense.append(name)
        self._read(dense := dense[:_SURVEYED_COLUMNS])
        dense = [name for name in dense if self._counts_from_one(name)]
        if dense:
            rest = self._extended([self._patient], [*self._table_counters, *named, *dense])
            dense = dense if self._share_distinct(rest) >= 0.9 else []
        return [*named, *dense]

    @cached_property
    def _starts(self) -> dict[str, NDArray[np.float64]]:
        """The first rows of each column that, by those, could count something."""
        table, pairs = self._sides.new.table, self._sides.pairs
        names = [name for name in self._others if type_name(pairs[name].new.type) == "number"]
        if not table.n_rows:
            return {}
        first = first_rows(table.file, names)
        starts = {name: as_floats(first[name]) for name in names}
        return {
            name: numbers
            for name, numbers in starts.items()
            if np.all((numbers == np.trunc(numbers)) & (numbers >= 0) & (numbers <= table.n_rows))
        }

    def _numbers_the_rows(self, name: str) -> bool:
        """A column with no telling name must also run in the order of the rows."""
        if name not in self._starts or len(self._starts[name]) < 10:
            return False
        if self._leads_nobody and meanings.ID.fits(self._sides.pairs[name].new):
            return False  # It is the patient's.
        if not np.all(np.diff(self._starts[name]) == 1):
            return False
        halves = np.split(as_floats(self._column(name)), [self._n_old])
        return all(
            np.all(np.isin(half - self._rows[age], (0, 1)))
            for age, half in zip(AGES, halves, strict=True)
        )

    def _is_whole(self, name: str) -> bool:
        values = self._column(name)
        return type_name(values.type) == "number" and _are_whole(values)

    def _counts_from_one(self, name: str) -> bool:
        if not (self._is_whole(name) and self.is_unique([self._patient, name])):
            return False
        numbers, patients = as_floats(self._column(name)), self._numbered([self._patient])
        sides = (slice(self._n_old), slice(self._n_old, None))
        return all(
            np.all(numbers[side] <= np.bincount(patients[side])[patients[side]]) for side in sides
        )

    # The surveyed values

    def is_unique(self, key: Sequence[str]) -> bool:
        return self._share_distinct(key) == 1

    def _share_distinct(self, key: Sequence[str]) -> float:
        """Return the share of rows that have a key of their own, in the table where it is less."""
        counts = self._counts(key)
        return min((np.count_nonzero(c) / c.sum() for c in counts if c.any()), default=1.0)

    def _overlap(self, key: Sequence[str]) -> tuple[int, int]:
        """Count the keys that both tables have, and the rows that they could pair."""
        least = np.minimum(*self._counts(key))
        return int(np.count_nonzero(least)), int(least.sum())

    def _counts(self, key: Sequence[str]) -> tuple[Rows, Rows]:
        numbers = self._numbered(key)
        size = numbers.max(initial=0) + 1
        old, new = numbers[: self._n_old], numbers[self._n_old :]
        return np.bincount(old, minlength=size), np.bincount(new, minlength=size)

    def _numbered(self, key: Sequence[str]) -> Rows:
        """Give each distinct key a number from 0."""
        for name in key:
            if name not in self._numbers:
                self._numbers[name], _ = number_keys(key_table([self._column(name)]))
        if len(key) == 1:
            return self._numbers[key[0]]
        return number_keys(key_table([from_numpy(self._numbers[name]) for name in key]))[0]

    @cached_property
    def _compared(self) -> list[str]:
        """The columns that keys are made of and judged by."""
        names = self._others[:_SURVEYED_COLUMNS]
        self._read(names)
        return names

    def _column(self, name: str) -> pa.Array:
        self._read([name])
        return self._values[name]

    def _read(self, names: Sequence[str]) -> None:
        pairs = [self._sides.pairs[name] for name in names if name not in self._values]
        if not pairs:
            return
        read = {
            age: pick_rows(
                self._sides.side(age).table.file,
                [pair.column(age).name for pair in pairs],
                self._rows[age],
            )
            for age in AGES
        }
        for pair in pairs:
            both = [pair.in_common_type(age, read[age][pair.column(age).name]) for age in AGES]
            self._values[pair.new.name] = pa.concat_arrays([contiguous(one) for one in both])

    @property
    def _n_old(self) -> int:
        return len(self._rows["old"])

    @cached_property
    def _rows(self) -> dict[Age, Rows]:
        """Choose patients by a hash, so that both tables give the same ones."""
        sizes = {age: self._sides.side(age).table.n_rows for age in AGES}
        n_parts = -(-max(sizes.values()) // _SURVEYED_ROWS)
        if n_parts <= 1:
            return {age: np.arange(size) for age, size in sizes.items()}
        rows, counts = self._rows_in(0, n_parts)
        shared = counts.min(axis=0) if counts.min(axis=0).any() else counts.max(axis=0)
        shared = np.minimum(shared, _SURVEYED_ROWS)
        # A part may be one patient with a long series, whom only one table has.
        if 3 * shared[0] < shared.max():
            rows, _ = self._rows_in(int(shared.argmax()), n_parts)
        return rows

    def _rows_in(self, part: int, n_parts: int) -> tuple[dict[Age, Rows], Rows]:
        """Return the rows of one part of the patients, and the size of each part in each table."""
        pair, rows, counts = self._sides.pairs[self._patient], {}, np.zeros((2, n_parts), np.int64)
        for age, sizes in zip(AGES, counts, strict=True):
            side, found = self._sides.side(age), np.empty(0, np.int64)
            windows = read_windows(side.table.file, [pair.column(age).name], side.size)
            for number, window in enumerate(windows):
                parts = part_of(key_table([pair.in_common_type(age, window.column(0))]), n_parts)
                sizes += np.bincount(parts, minlength=n_parts)
                more = np.flatnonzero(parts == part) + number * side.size
                found = np.concatenate([found, more])[: 5 * _SURVEYED_ROWS]
            rows[age] = found
        return rows, counts


def _looks_numeric(column: Column, values: pa.Array) -> bool:
    if type_name(column.type) != "text":
        return type_name(column.type) in ("number", "logical")
    n_numbers = np.count_nonzero(is_true(pc.match_substring_regex(values, _NUMBER)))
    return bool(2 * n_numbers > np.count_nonzero(~is_missing(values)))
