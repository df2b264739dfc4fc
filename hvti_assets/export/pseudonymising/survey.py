"""Read one column of a table beside its patients, for the facts that its treatment rests on."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hvti_assets.arrays import (
    Rows,
    contiguous,
    from_numpy,
    is_missing,
    sorted_distinct,
    to_numpy,
    working_type,
)
from hvti_assets.export.pseudonymising import dates
from hvti_assets.export.pseudonymising.id_search import IdSearch
from hvti_assets.review.identifiers import identifier_among
from hvti_assets.review.keys import distinct_keys
from hvti_assets.review.sides import as_floats
from hvti_assets.review.streaming import read_windows, window_size
from hvti_assets.sources.parquet.reader import Opened
from hvti_assets.sources.table import Column, type_name

_MOST_PAIRS = 20_000
_SPACED_ROWS = 500
_SENTENCE = r"([A-Za-z[:^ascii:]]\S*\s+(\S+\s+)*){4}\S*[A-Za-z[:^ascii:]]|[[:^ascii:]]{16}"
"""Five words, or as much in a script that has no spaces."""


def kind_of(column: Column) -> str:
    kind = working_type(column.type)
    return "number" if pa.types.is_decimal(kind) else type_name(kind)


class Pairs:
    """The first of a column's distinct pairs of a patient and a value."""

    def __init__(self, kind: pa.DataType) -> None:
        self._rows = pa.schema([("patient", pa.int64()), ("value", kind)]).empty_table()

    def __len__(self) -> int:
        return len(self._rows)

    def add(self, patients: Rows, values: pa.Array) -> None:
        rows = pa.Table.from_arrays([from_numpy(patients), values], schema=self._rows.schema)
        for first in range(0, len(rows), 2 * _MOST_PAIRS):
            if len(self) == _MOST_PAIRS:
                return
            distinct = distinct_keys([self._rows, rows.slice(first, 2 * _MOST_PAIRS)])
            assert distinct is not None
            self._rows = distinct.slice(0, _MOST_PAIRS)

    @property
    def patients(self) -> Rows:
        return to_numpy(self._rows["patient"], np.int64)

    @property
    def values(self) -> pa.Array:
        return contiguous(self._rows["value"])

    def of_one_patient(self) -> pa.Array:
        """Return the values that no two patients share."""
        counts = pc.value_counts(self.values)
        return counts.field("values").filter(pc.equal(counts.field("counts"), 1))


@dataclass
class Survey:
    """The counts and flags are of every row. `pairs` is a sample."""

    column: Column
    pairs: Pairs
    sentences: Pairs
    spaced: NDArray[np.float64]
    """The numbers or the days in some rows that are the same for every column. NaN is neither."""
    n_filled: int = 0
    n_dates: int = 0
    """Cells with a date that can be moved."""
    n_partial: int = 0
    has_other_dates: bool = False
    shared: dict[int, int] = field(default_factory=dict)
    """For each day, the number of patients who have it."""
    n_dated_patients: int = 0
    has_ids: bool = False
    identifier: str | None = None
    """What some cell is shaped like."""
    has_empty_text: bool = False

    @cached_property
    def kind(self) -> str:
        return kind_of(self.column)


def survey(
    table: Opened, column: Column, width: int, patients: NDArray[np.int32] | None, search: IdSearch
) -> Survey:
    """`patients` numbers each row's. With None, each row counts as a patient."""
    kind = working_type(column.type)
    start, step = 0, table.n_rows // _SPACED_ROWS + 1
    found = Survey(column, Pairs(kind), Pairs(kind), np.full(table.n_rows // step + 1, np.nan))
    patient_days: list[Rows] = []
    for window in read_windows(table.file, [column.name], window_size(width)):
        values = contiguous(window.column(0))
        rows = np.flatnonzero(~is_missing(values))
        if found.kind == "text" and len(rows) + values.null_count < len(values):
            found.has_empty_text = True
        values, rows, start = values.take(from_numpy(rows)), rows + start, start + len(window)
        whose = rows if patients is None else patients[rows].astype(np.int64)
        is_spaced = rows % step == 0
        found.n_filled += len(values)
        found.pairs.add(whose, values)
        if found.kind == "text":
            days = _survey_text(found, whose, values, search)
        elif dates.is_dated(kind):
            days = dates.days_of(values)
        else:
            if found.kind == "number":
                found.spaced[rows[is_spaced] // step] = as_floats(values)[is_spaced]
            continue
        is_day = days != dates.NO_DAY
        found.spaced[rows[is_spaced & is_day] // step] = days[is_spaced & is_day]
        found.n_dates += int(is_day.sum())
        patient_days.append(sorted_distinct((days[is_day] << 32) + whose[is_day]))
    if found.n_dates:
        distinct = sorted_distinct(np.concatenate(patient_days))
        found.shared = dict(Counter((distinct >> 32).tolist()))
        found.n_dated_patients = len(sorted_distinct(distinct & 0xFFFFFFFF))
    return found


def _survey_text(found: Survey, whose: Rows, text: pa.Array, search: IdSearch) -> Rows:
    """Note what some cells hold, and return their days."""
    encoded = pc.dictionary_encode(text)
    distinct, places = encoded.dictionary, to_numpy(encoded.indices, np.int32)
    found.has_ids = found.has_ids or search.is_in_any(distinct)
    found.identifier = found.identifier or identifier_among(distinct)
    found.has_other_dates = found.has_other_dates or bool(dates.has_other_dates(distinct).any())
    found.n_partial += int(dates.is_partial(distinct)[places].sum())
    rows = np.flatnonzero(dates.matching(distinct, _SENTENCE)[places])
    found.sentences.add(whose[rows], text.take(from_numpy(rows)))
    return dates.days_in_text(distinct).take(places)
