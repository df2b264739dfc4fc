"""Count each column of a table in bounded memory, knowing which values several patients share."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hvti_assets.review.keys import count_key, hash_rows, key_table
from hvti_assets.review.sample import FEW_PATIENTS, SAMPLE_ROWS
from hvti_assets.review.sides import SpecialCodes
from hvti_assets.review.streaming import (
    Buckets,
    as_text,
    column_groups,
    column_widths,
    contiguous,
    is_missing,
    read_windows,
    to_numpy,
    window_size,
    working_type,
)
from hvti_assets.sources.parquet.reader import Opened
from hvti_assets.sources.table import Column, from_numpy

Patients = NDArray[np.uint64]
"""For each of some rows, a number that stands for its patient."""

MOST_VALUES = 1_000
"""A column with more distinct values has no categories."""


def are_several(patients: Patients) -> bool:
    """Say whether some rows are of enough patients to be shown."""
    return any(len(np.unique(some)) >= FEW_PATIENTS for some in (patients[:64], patients))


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
        self._patients_with: dict[str, set[int]] = {}
        self.sample = pa.nulls(0, working_type(column.type))
        """All of the values or, of a long column, an even sample."""
        self.patients: Patients = np.empty(0, np.uint64)
        """Whose the sampled values are."""
        self._lots, self._share, self._most = np.empty(0), 1.0, most_sampled

    def is_common(self, value: str) -> bool:
        return len(self._patients_with[value]) >= FEW_PATIENTS

    def add(self, values: pa.Array, patients: Patients, lots: NDArray[np.float64]) -> None:
        """Take in a window. Each row has drawn a lot from 0 to 1, and the lowest are sampled."""
        present = np.flatnonzero(~is_missing(values))
        if len(present) < len(values):
            values, patients, lots = _taken(present, values, patients, lots)
        self.n_present += len(present)
        if self.rows is not None and len(present):
            self._count(values, patients)
        drawn = _taken(np.flatnonzero(lots < self._share), values, patients, lots)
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
        assert self.rows is not None
        encoded = pc.dictionary_encode(key_table([values]).column(0).chunk(0))
        if len(encoded.dictionary) > MOST_VALUES:
            self.rows, self._patients_with = None, {}
            return
        codes = to_numpy(encoded.indices, np.int32).astype(np.int16)  # These sort in linear time.
        counts = np.bincount(codes)
        by_value, end = patients[np.argsort(codes, kind="stable")], 0
        for value, n_rows in zip(
            as_text(encoded.dictionary).to_pylist(), counts.tolist(), strict=True
        ):
            self.rows[value] += n_rows
            known, end = self._patients_with.setdefault(value, set()), end + n_rows
            for some in (by_value[end - n_rows : end][:64], by_value[end - n_rows : end]):
                if len(known) < FEW_PATIENTS:
                    known.update(np.unique(some)[:FEW_PATIENTS].tolist())
        if len(self.rows) > MOST_VALUES:
            self.rows, self._patients_with = None, {}


def _taken(
    rows: NDArray[Any], values: pa.Array, patients: Patients, lots: NDArray[np.float64]
) -> tuple[pa.Array, Patients, NDArray[np.float64]]:
    return values.take(from_numpy(rows)), patients[rows], lots[rows]


def tallies(opened: Opened, columns: Sequence[Column], patient: str | None) -> Iterator[Tally]:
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
            yield from found
