"""What a codebook may say of a table's columns: nothing that fewer than five patients have."""

import math
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from hvti_assets.codebook.tally import (
    MOST_VALUES,
    Patients,
    Tally,
    are_several,
    count_distinct,
    tallies,
)
from hvti_assets.names import ColumnNames
from hvti_assets.review import meanings
from hvti_assets.review.identifiers import has_free_text_as_labels, identifier_in
from hvti_assets.review.identity import patient_column
from hvti_assets.review.sample import INFINITE, Kind, Numbers, as_numbers
from hvti_assets.sources.parquet.reader import Opened
from hvti_assets.sources.table import Column, Labeller, number_code, type_name
from hvti_assets.threads import one_ahead

_FEW_VALUES = 12
"""A number with no more is shown as categories."""
_LONGEST_CATEGORY = 100
_BINS = 24
_ENDS = (5, 10, 25)
"""The percentiles that may stand for a number's ends. The first with enough patients is taken."""

_FLAG = re.compile(r"-?\d|[ynutf]|yes|no|true|false|unknown|missing|n/?a", re.IGNORECASE)


class Category(NamedTuple):
    value: str
    label: str
    rows: int


class Bar(NamedTuple):
    width: int
    """In bins, since those with few patients are merged."""
    height: float
    """From 0 to 1."""


class Spread(NamedTuple):
    percentile: int
    """That of `low`. `high` is as far from the top."""
    low: str
    median: str
    high: str
    bars: list[Bar]
    n_sampled: int | None
    """Set if it is of a sample."""


@dataclass
class ColumnSummary:
    name: str
    label: str
    type: str
    format: str
    n_present: int
    special: list[Category]
    """Its special missing codes."""
    value_labels: dict[str, str]
    n_distinct: int | None = None
    withheld: str | None = None
    """Why it has counts only."""
    categories: list[Category] = field(default_factory=list)
    n_pooled: int = 0
    """The number of values that are too rare to be named."""
    rows_pooled: int = 0
    spread: Spread | None = None


class TableSummary(NamedTuple):
    n_rows: int
    patient: str | None
    """The column that names the patient."""
    n_patients: int | None
    pooled_by: str | None
    """That column or, failing it, what comes nearest."""
    columns: list[ColumnSummary]
    counts_only: bool = False


def summarise(
    opened: Opened,
    columns: Sequence[Column],
    patient_names: Sequence[str],
    key: Sequence[str],
    counts_only: bool = False,
    identifiers: Collection[str] = (),
) -> TableSummary:
    """Read a table once. `columns` are all of its columns, with the labels to show."""
    names = ColumnNames(column.name for column in columns)
    patient = patient_column(columns, patient_names)
    nearest = (names[name] for name in (*key[:1], "id") if name in names)
    pooled_by = patient or next(nearest, None)
    n_groups = count_distinct(opened, pooled_by) if pooled_by else opened.n_rows
    known = (*patient_names, *identifiers, *(key if len(key) == 1 else ()))
    identifying = {name.lower() for name in known}
    summaries = []
    for tally in chain.from_iterable(one_ahead(tallies(opened, columns, pooled_by))):
        name = tally.column.name
        is_known_id = name == pooled_by or name.lower() in identifying
        withheld = "identifier" if is_known_id else _as_identifier(tally, n_groups)
        if not withheld and has_free_text_as_labels(tally.column, tally.n_present):
            withheld = "free text"
        summaries.append(_summary(tally, withheld, counts_only))
    for one in summaries:  # Only now is the other thread done with the file.
        if one.withheld and one.n_distinct is None:
            one.n_distinct = n_groups if one.name == pooled_by else count_distinct(opened, one.name)
    n_patients = n_groups if patient else None
    return TableSummary(opened.n_rows, patient, n_patients, pooled_by, summaries, counts_only)


def _as_identifier(tally: Tally, n_patients: int) -> str | None:
    """Say how a column is known for an identifier. A code that groups patients is none."""
    column = tally.column
    # With no values given, the name alone decides: a few postcodes or surnames are not a flag.
    by_name = None if _is_flag(tally) else identifier_in(column, tally.sample[:0])
    if likeness := by_name or identifier_in(column, tally.sample):
        return likeness
    if tally.rows is not None and all(map(tally.is_common, tally.rows)):
        has_patient_name = meanings.PATIENT.fits(Column(column.name, column.type))
        return "identifier" if has_patient_name and len(tally.rows) > _FEW_VALUES else None
    if meanings.PATIENT.fits(column):
        return "identifier"
    if not meanings.IDENTIFYING.fits(column) or pa.types.is_temporal(column.type):
        return None
    if tally.rows is not None and 2 * len(tally.rows) < min(n_patients, tally.n_present):
        return None
    kind, numbers, _ = as_numbers(tally.sample)
    return "identifier" if kind != "date" and np.all(numbers == np.trunc(numbers)) else None


def _is_flag(tally: Tally) -> bool:
    if tally.rows is None:
        return False
    labels = tally.column.value_labels.values()
    return all(_FLAG.fullmatch(text.strip()) for text in labels or tally.rows)


def _summary(tally: Tally, withheld: str | None, counts_only: bool) -> ColumnSummary:
    column = tally.column
    labels = {} if withheld else dict(column.value_labels)  # A format may turn ids into names.
    summary = ColumnSummary(
        name=column.name,
        label=column.label,
        type=type_name(column.type),
        format=column.format,
        n_present=tally.n_present,
        special=[Category(c, labels.get(c, ""), n) for c, n in sorted(tally.special.items())],
        value_labels=labels,
        n_distinct=None if tally.rows is None else len(tally.rows),
    )
    if not tally.n_present:
        return summary
    if withheld or "binary" in str(column.type):
        summary.withheld = withheld or "not text or numbers"
        return summary
    kind, numbers, _ = as_numbers(tally.sample)
    if (kind == "text" or _is_numbered_text(tally)) and (reason := _why_no_categories(tally)):
        summary.withheld, summary.value_labels = reason, {}
    elif counts_only:
        summary.withheld = "patients not known"
    elif kind == "text" or (kind == "number" and _is_coded(tally)):
        _add_categories(summary, tally)
    elif (spread := _spread(tally, kind, numbers)) is None:
        summary.withheld = "too few patients"
    else:
        summary.spread = spread
    return summary


# Categories


def _is_numbered_text(tally: Tally) -> bool:
    """Stata's `encode` and SPSS's `autorecode` keep text as the labels of numbers."""
    labels = tally.column.value_labels
    if tally.rows is None:
        return len(labels) > MOST_VALUES
    return bool(labels) and all(_code(tally.column, value) in labels for value in tally.rows)


def _why_no_categories(tally: Tally) -> str | None:
    if tally.rows is None:
        return "free text, or too many values"
    if meanings.FREE_TEXT.fits(tally.column) or max(map(len, tally.rows)) > 2 * _LONGEST_CATEGORY:
        return "free text"
    common = {value: n_rows for value, n_rows in tally.rows.items() if tally.is_common(value)}
    if max(map(len, common), default=0) > _LONGEST_CATEGORY:
        return "free text"
    is_mostly_rare = 2 * sum(common.values()) < tally.n_present
    return "free text, or rare values" if is_mostly_rare and len(tally.rows) > _FEW_VALUES else None


def _is_coded(tally: Tally) -> bool:
    if tally.rows is None or pa.types.is_temporal(tally.column.type):
        return False
    codes = (_code(tally.column, value) for value in tally.rows)
    return len(tally.rows) <= _FEW_VALUES or all(c in tally.column.value_labels for c in codes)


def _code(column: Column, value: str) -> str:
    """Spell a value as a key of the value labels."""
    if pa.types.is_floating(column.type):
        return number_code(float(value))
    return str(int(value == "true")) if column.type == pa.bool_() else value


def _add_categories(summary: ColumnSummary, tally: Tally) -> None:
    assert tally.rows is not None
    column, is_text = tally.column, summary.type == "text"
    labeller = Labeller(column.value_labels, column.label_rules, is_text)
    is_number = summary.type == "number" or pa.types.is_decimal(column.type)
    for value, n_rows in tally.rows.most_common():
        if tally.is_common(value):
            code = _code(column, value)
            label = labeller.of_value(float(value) if is_number else code, code)
            summary.categories.append(Category(value, label or "", n_rows))
        else:
            summary.n_pooled += 1
            summary.rows_pooled += n_rows
    if is_number:
        summary.categories.sort(key=lambda category: float(category.value))


# Numbers and dates


def _spread(tally: Tally, kind: Kind, numbers: Numbers) -> Spread | None:
    order = np.argsort(numbers)
    numbers, patients = numbers[order], tally.patients[order]
    for percentile in _ENDS:
        low, median, high = np.percentile(numbers, [percentile, 50, 100 - percentile])
        if are_several(patients[numbers <= low]) and are_several(patients[numbers >= high]):
            inside = (numbers >= low) & (numbers <= high)
            span = high - low if high - low < INFINITE / 1000 else 0
            ends = (_spelled(tally.column, kind, one, span) for one in (low, median, high))
            bars = _bars(numbers[inside], patients[inside], low, high)
            n_sampled = len(numbers) if len(numbers) < tally.n_present else None
            return Spread(percentile, next(ends), next(ends), next(ends), bars, n_sampled)
    return None


def _bars(numbers: Numbers, patients: Patients, low: float, high: float) -> list[Bar]:
    """Draw sorted numbers. A bin of few patients is merged with its neighbours."""
    if not are_several(patients):
        return []
    if np.all(numbers == np.trunc(numbers)):  # Each bin takes as many whole numbers.
        low, high = numbers[0], numbers[-1]
        step = math.ceil((high - low + 1) / _BINS)
        edges = low + step * np.arange(1.0, (high - low) // step + 1)
    else:
        edges = np.linspace(low, high, _BINS + 1)[1:-1]
    widths, sizes, start, width = [], [], 0, 0
    for end in (*np.searchsorted(numbers, edges).tolist(), len(numbers)):
        width += 1
        if end == start or are_several(patients[start:end]):
            widths.append(width)
            sizes.append(end - start)
            start, width = end, 0
    while width:  # The last bins have few patients, and join those before them.
        if sizes[-1]:
            widths[-1], sizes[-1], width = widths[-1] + width, sizes[-1] + len(numbers) - start, 0
        else:
            width += widths.pop()
            sizes.pop()
    heights = np.array(sizes) / widths
    return [Bar(*both) for both in zip(widths, (heights / heights.max()).tolist(), strict=True)]


def _spelled(column: Column, kind: Kind, number: float, span: float) -> str:
    """Spell a percentile, with only the digits that its column's span calls for."""
    if abs(number) > INFINITE / 1000:  # A percentile may lie between infinity and the rest.
        return "infinity" if number > 0 else "minus infinity"
    if kind == "date":
        return str(np.datetime64(math.floor(number), "D"))
    if pa.types.is_time(column.type):
        return f"{int(number // 3600):02}:{int(number % 3600 // 60):02}"
    unit = " s" if pa.types.is_duration(column.type) else ""
    digits = 2 - math.floor(math.log10(span or abs(number) or 1))
    if abs(number) >= 1e15 or digits > 8:
        return f"{number:.3g}{unit}"
    return number_code(round(float(number), digits) + 0.0) + unit
