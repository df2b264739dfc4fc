"""Count each column of a table in bounded memory, knowing which values several patients share."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hvti_assets.arrays import (
    as_text,
    contiguous,
    from_numpy,
    is_missing,
    is_valid,
    sorted_distinct,
    to_numpy,
    working_type,
)
from hvti_assets.review.keys import count_key, hash_rows, key_table
from hvti_assets.review.sample import FEW_PATIENTS, SAMPLE_ROWS
from hvti_assets.review.sides import SpecialCodes
from hvti_assets.review.streaming import (
    Buckets,
    column_groups,
    column_widths,
    read_windows,
    window_size,
)
from hvti_assets.sources.parquet.reader import Opened
from hvti_assets.sources.table import Column

Patients = NDArray[np.uint64]
"""For each of some rows, a number that stands for its patient."""

MOST_VALUES = 1_000
"""A column with more distinct values has no categories."""
_FIRST_ROWS = 4_096


def are_several(patients: Patients) -> bool:
    """Say whether some rows are of enough patients to be shown."""
    return len(_a_few(patients)) >= FEW_PATIENTS


def _a_few(patients: Patients) -> set[int]:
    """Return enough of them to be several, if there are. The first rows mostly have that many."""
    first = set(patients[:16].tolist())
    is_settled = len(first) >= FEW_PATIENTS or len(patients) <= 16
    return first if is_settled else set(sorted_distinct(patients)[:FEW_PATIENTS].tolist())


def count_distinct(opened: Opened, name: str) -> int:
    counts = count_key(opened.file, [name])
    return opened.n_rows - counts.incomplete - counts.complete_repeats


class Tally:
    """What one column holds. Missing values are only counted."""

    def __init__(self, column: Column, most_sampled: int, special: Counter[str]) -> None:
        self.column, self.special = column, special
        self.n_present = 0
        self.rows: Counter[str] | None = Counter()
        """The number of rows that have each value, unless there are too many values."""
        self._patients_with: dict[str, set[int]] = defaultdict(set)
        self.sample = pa.nulls(0, working_type(column.type))
        """All of the values or, of a long column, an even sample."""
        self.patients: Patients = np.empty(0, np.uint64)
        """Whose the sampled values are."""
        self._lots, self._share, self._most = np.empty(0), 1.0, most_sampled

    def is_common(self, value: str) -> bool:
        return len(self._patients_with[value]) >= FEW_PATIENTS

    def add(self, values: pa.Array, patients: Patients, lots: NDArray[np.float64]) -> None:
        """Take in a window. Each row has drawn a lot from 0 to 1, and the lowest are sampled."""
        present = ~is_missing(values)
        n_present = int(np.count_nonzero(present))
        self.n_present += n_present
        if self.rows is not None and n_present:
            self._count(values, patients)
        # Take few more rows than the sample will keep.
        share = min(self._share, 1.05 * self._most / max(n_present, 1))
        rows = np.flatnonzero(present & (lots < share))
        if share < self._share and len(rows) <= self._most:
            rows = np.flatnonzero(present & (lots < self._share))
        drawn = _taken(rows, values, patients, lots)
        self.sample = pa.concat_arrays([self.sample, drawn[0]])
        self.patients = np.concatenate([self.patients, drawn[1]])
        self._lots = np.concatenate([self._lots, drawn[2]])
        if len(self._lots) > self._most:
            self._share = float(np.partition(self._lots, self._most)[self._most])
            kept = np.flatnonzero(self._lots < self._share)
            self.sample, self.patients, self._lots = _taken(
                kept, self.sample, self.patients, self._lots
            )

    def _count(self, values: pa.Array, patients: Patients) -> None:
        """The first rows mostly show that there are too many values, or that each is common."""
        for part in (slice(_FIRST_ROWS), slice(_FIRST_ROWS, None)):
            if self.rows is None or not len(patients[part]):
                return
            distinct, counts = _value_counts(values[part])
            if len(distinct) <= MOST_VALUES:
                texts = as_text(distinct).to_pylist()
                self.rows.update(dict(zip(texts, counts, strict=True)))
            if max(len(distinct), len(self.rows)) > MOST_VALUES:
                self.rows = None
                self._patients_with.clear()
            elif rare := [place for place, text in enumerate(texts) if not self.is_common(text)]:
                sought = distinct.take(from_numpy(np.array(rare)))
                self._note_patients(sought, values[part], patients[part])

    def _note_patients(self, sought: pa.Array, values: pa.Array, patients: Patients) -> None:
        places = pc.index_in(key_table([values]).column(0), value_set=sought)
        rows = np.flatnonzero(is_valid(places))
        codes = to_numpy(places, np.int32)[rows].astype(np.int16)  # These sort in linear time.
        by_value = patients[rows[np.argsort(codes, kind="stable")]]
        groups = np.split(by_value, np.cumsum(np.bincount(codes))[:-1])
        for value, whose in zip(as_text(sought).to_pylist(), groups, strict=True):
            self._patients_with[value] |= _a_few(whose)


def _value_counts(values: pa.Array) -> tuple[pa.Array, list[int]]:
    """Count each value that is not missing."""
    values = key_table([values]).column(0).chunk(0)
    if pa.types.is_floating(values.type):  # Sorting them is quicker than hashing.
        numbers, counts = np.unique(to_numpy(values, np.float64), return_counts=True)
        distinct = from_numpy(numbers)
    else:
        distinct, counted = pc.value_counts(values).flatten()
        counts = to_numpy(counted, np.int64)
    present = np.flatnonzero(~is_missing(distinct))
    return distinct.take(from_numpy(present)), counts[present].tolist()


def _taken(
    rows: NDArray[Any], values: pa.Array, patients: Patients, lots: NDArray[np.float64]
) -> tuple[pa.Array, Patients, NDArray[np.float64]]:
    return values.take(from_numpy(rows)), patients[rows], lots[rows]


def tallies(
    opened: Opened, columns: Sequence[Column], patient: str | None
) -> Iterator[list[Tally]]:
    """Read a few columns at a time. With no `patient` column, each row is a patient."""
    widths = column_widths(opened.file, [column.name for column in columns])
    size = window_size(max(widths.values()))
    with Buckets() as whose, Buckets() as code_buckets:
        codes = SpecialCodes(opened, size, code_buckets)
        for batch in opened.special_batches():
            codes.add(batch)
        for number, window in enumerate(
            read_windows(opened.file, [patient], size) if patient else ()
        ):
            whose.add(number, key_table([from_numpy(hash_rows(key_table(window.columns)))]))
        for group in column_groups(list(widths.values()), min(size, opened.n_rows)):
            found = [
                Tally(column, min(SAMPLE_ROWS, size), codes.counts(column.name))
                for column in columns[group]
            ]
            random, names = np.random.default_rng(0), [one.column.name for one in found]
            for number, window in enumerate(read_windows(opened.file, names, size)):
                if patient:
                    patients = to_numpy(whose.read(number).column(0), np.uint64)
                else:
                    patients = np.arange(
                        number * size, number * size + len(window), dtype=np.uint64
                    )
                lots = random.random(len(window))
                for tally, values in zip(found, window.columns, strict=True):
                    tally.add(contiguous(values), patients, lots)
            yield found
