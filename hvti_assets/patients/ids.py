"""Which column names the patient, and its ids in one spelling, however a table stores them."""

import math
import numbers
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from decimal import MAX_PREC, Context, Decimal
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hvti_assets.arrays import Mask, contiguous, to_numpy
from hvti_assets.errors import HvtiError, listing
from hvti_assets.names import ColumnNames
from hvti_assets.registry.config import CONFIG_NAME
from hvti_assets.registry.study_folder import StudyFolder
from hvti_assets.registry.table import Table, everything
from hvti_assets.registry.version import Version
from hvti_assets.review.identity import patient_column
from hvti_assets.review.streaming import WINDOW_ROWS, read_windows
from hvti_assets.sources.parquet.reader import Opened
from hvti_assets.sources.table import Column, type_name

SETTING = f"`pipeline.patient` in {CONFIG_NAME}"

TELLING_LENGTH = 5
"""A shorter id, if it is a number, cannot be told from a dose or a result."""

_NUMBER = re.compile(r"(-?)0*([0-9]+)(?:\.([0-9]*?)0*)?")
_ALL_DIGITS = Context(prec=MAX_PREC)
_EXACT_BELOW = {pa.float32(): 2**24, pa.float64(): 2**53}

# One spelling


def spelled(value: object) -> str:
    """Return an id as it is written, without the spaces around it. A missing one is empty."""
    if not isinstance(value, str):
        if value is None or (isinstance(value, float) and math.isnan(value)):
            return ""
        if isinstance(value, float | Decimal):
            return format(Decimal(str(value)).normalize(_ALL_DIGITS), "f")
    return unicodedata.normalize("NFKC", str(value)).strip().strip("\ufeff")


def canonical_id(spelling: str) -> str:
    """Make `007`, `7` and `7.0` one id, and `p1` and `P1` another."""
    if number := _NUMBER.fullmatch(spelling):
        return f"{number[1]}{number[2]}.{number[3] or ''}".removesuffix(".")
    return spelling.casefold()


def is_number(id: str) -> bool:
    return bool(_NUMBER.fullmatch(id))


def places_of(id: str, text: str) -> list[tuple[int, int]]:
    """Return where text has one id whole, which is where it splits no number and no word."""
    if id.isdecimal():
        runs = re.finditer("[0-9]+", text)
        return [run.span() for run in runs if canonical_id(run[0]) == id]
    start, end = ("[0-9]" if edge.isdigit() else r"[^\W\d_]" for edge in (id[0], id[-1]))
    if id not in text.casefold():
        return []
    pattern = f"(?<!{start}){re.escape(id)}(?!{end})"
    return [found.span() for found in re.finditer(pattern, text, re.IGNORECASE)]


def given_ids(given: object) -> list[str]:
    """Return the one or several ids that a user gave, each once, in the order given."""
    is_several = isinstance(given, Iterable) and not isinstance(given, str | bytes)
    values = list(given) if is_several and isinstance(given, Iterable) else [given]
    if not all(isinstance(value, str | numbers.Real | Decimal) for value in values):
        raise HvtiError("A patient's id is text or a number. Give one, or a list of them.")
    ids = [canonical_id(spelled(value)) for value in values]
    if any("\n" in id for id in ids):
        raise HvtiError("An id has several lines. Give several ids as a list.")
    if not any(ids):
        raise HvtiError("No patient's id was given. Give one, or several with one on each line.")
    return list(dict.fromkeys(filter(None, ids)))


# The patient's column


def patient_names(study: StudyFolder) -> list[str]:
    """Return the names of the columns that hold a study's one system of ids.

    A review may take another column in a table that lacks these. Here that would not do, since
    SUBJID is not USUBJID. Once opt-outs or pseudonyms rest on a default, a new table leaves it be.
    """
    if study.config.pipeline.patient:
        return study.patient_names
    for recorded in (study.manifest.opt_outs, study.manifest.recipients):
        if recorded:
            return recorded[-1].patient
    tables = list(_latest_columns(study))
    for name in study.patient_names:
        if found := next(filter(None, (column_named(one, [name]) for one in tables)), None):
            return [found]
    guesses = {guess.lower(): guess for guess in map(patient_column, tables) if guess}
    if len(guesses) == 1:
        return list(guesses.values())
    if not tables and len(study.patient_names) > 1:
        return study.patient_names[1:]
    doubt = f" It may be {listing(list(guesses.values()))}." if guesses else ""
    raise HvtiError(f"It is not known which column names the patient.{doubt} Set {SETTING}.")


def _latest_columns(study: StudyFolder) -> Iterator[list[Column]]:
    for table in everything(study):
        for version in [one for one in table.all_versions if not one.is_purged][:1]:
            with suppress(HvtiError), table.open(version, "never", with_codes=False) as opened:
                yield opened.columns


def share_a_name(some: Sequence[str], others: Sequence[str]) -> bool:
    return not set(map(str.lower, some)).isdisjoint(map(str.lower, others))


def column_named(columns: Sequence[Column], names: Sequence[str]) -> str | None:
    """Return a table's own spelling of the first of these names that it has."""
    own = ColumnNames(column.name for column in columns)
    return next((own[name] for name in names if name in own), None)


# A table's ids


class NotSearchable(Exception):
    """A table's patients cannot be told. The message continues "since", and has no value."""


class NoPatientColumn(NotSearchable):
    def __init__(self, columns: Sequence[Column], names: Sequence[str]) -> None:
        self.guess = patient_column(columns)
        advice = f" (if {self.guess} has the same ids, list both in {SETTING})"
        sought = " or ".join({name.lower(): name for name in names}.values())
        super().__init__(f"it has no column {sought}{advice if self.guess else ''}")


@dataclass(frozen=True)
class TableIds:
    column: str
    holds_numbers: bool
    spellings: list[str]
    """Each distinct id as the table has it. An empty one stands for the rows that have none."""
    of_rows: NDArray[np.int32]
    """For each row, its place among those."""
    gap: str | None = None
    """Why another of the patient's columns may hold ids that are not among these."""

    @cached_property
    def ids(self) -> list[str]:
        """The same ids, in their canonical spelling."""
        return list(map(canonical_id, self.spellings))

    def rows_where(self, is_wanted: Callable[[str], bool]) -> Mask:
        wanted = np.fromiter((bool(id) and is_wanted(id) for id in self.ids), bool, len(self.ids))
        return wanted[self.of_rows]

    def doubt(self, all_sought_are_numbers: bool) -> str | None:
        """Say why an id that is not among these may be in the table all the same."""
        if self.holds_numbers and not all_sought_are_numbers:
            return f"its {self.column} holds numbers, and an id that is sought is not a number"
        return self.gap


def read_ids(table: Opened, names: Sequence[str]) -> TableIds:
    """Read a table's patient column. Stacked extracts have several, each filled in some rows."""
    own = ColumnNames(column.name for column in table.columns)
    present = list(dict.fromkeys(own[name] for name in names if name in own))
    if not present:
        raise NoPatientColumn(table.columns, names)
    ids = _read_column(table, present[0])
    for name in present[1:]:
        try:
            ids = _filled_from(ids, _read_column(table, name))
        except NotSearchable as cause:
            if "" in ids.ids:
                raise
            ids = replace(ids, gap=str(cause))
    return ids


def _filled_from(first: TableIds, second: TableIds) -> TableIds:
    """Give each row that has no id in the first column the second's."""
    both = np.array([*first.ids, *second.ids], object)
    own, other = first.of_rows, second.of_rows + len(first.ids)
    has_id = both.astype(bool)
    patients = np.unique(both, return_inverse=True)[1]
    do_differ = np.any(has_id[own] & has_id[other] & (patients[own] != patients[other]))
    used, of_rows = np.unique(np.where(has_id[own], own, other), return_inverse=True)
    # Each column may spell an id in its own way. Two spellings in one column stay apart.
    as_in_first = dict(zip(first.ids, first.spellings, strict=True))
    spellings = [*first.spellings, *map(as_in_first.get, second.ids, second.spellings)]
    places: dict[str, int] = {}
    found = np.array([places.setdefault(spellings[one], len(places)) for one in used], np.int32)
    disagreement = f"its {first.column} and {second.column} name different patients in some rows"
    return TableIds(
        first.column,
        first.holds_numbers or second.holds_numbers,
        list(places),
        found[of_rows],
        disagreement if do_differ else first.gap,
    )


def _read_column(table: Opened, name: str) -> TableIds:
    places: dict[str, int] = {}
    of_rows, start, holds_numbers = np.empty(table.n_rows, np.int32), 0, False
    for window in read_windows(table.file, [name], WINDOW_ROWS):
        encoded = pc.dictionary_encode(contiguous(window.column(0)), null_encoding="encode")
        values = _searchable(name, encoded.dictionary)
        holds_numbers |= not set(map(type, values)) <= {str, type(None)}
        found = [places.setdefault(spelled(value), len(places)) for value in values]
        of_rows[start : start + len(window)] = np.array(found)[to_numpy(encoded.indices, np.int32)]
        start += len(window)
    return TableIds(name, holds_numbers, list(places), of_rows)


def _searchable(name: str, values: pa.Array) -> list[object]:
    kind = values.type
    is_id = type_name(kind) in ("text", "number") or pa.types.is_decimal(kind)
    if not is_id and values.null_count < len(values):
        raise NotSearchable(f"its {name} is of the type {type_name(kind)}, not text or a number")
    if kind in _EXACT_BELOW:
        if (pc.max(pc.abs(values)).as_py() or 0) >= _EXACT_BELOW[kind]:
            raise NotSearchable(f"its {name} has numbers with more digits than it stores exactly")
        values = values.cast(pa.string()).cast(pa.float64())  # A float32's shortest spelling.
    return list(values.to_pylist())


def search_tables(
    versions: Iterable[tuple[Table, Version]],
    names: Sequence[str],
    is_sought: Callable[[str], bool],
    all_sought_are_numbers: bool,
) -> tuple[dict[str, set[str]], list[str]]:
    """Return the ids sought in each table that has any, and a note for each that has no answer."""
    found: dict[str, set[str]] = {}
    notes = []
    for table, version in versions:
        try:
            with table.open(version, "recent", with_codes=False) as opened:
                own = read_ids(opened, names)
            if present := {id for id in own.ids if id and is_sought(id)}:
                found.setdefault(table.name, set()).update(present)
            elif doubt := own.doubt(all_sought_are_numbers):
                raise NotSearchable(doubt)
        except NotSearchable as cause:
            notes.append(f"{table.name} was not searched, since {cause}.")
        except HvtiError as error:
            notes.append(f"{table.name} was not searched. {error}")
    return found, notes
