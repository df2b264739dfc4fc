"""Find dates in a column, move them, and tell which days an outsider could know."""

import re
from collections.abc import Mapping
from datetime import date, timedelta
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from hvti_assets.arrays import Mask, Rows, from_numpy, is_null, is_true, to_numpy

NO_DAY = np.iinfo(np.int32).min
"""Stands for a missing date, among days that count from 1970."""

_EPOCH = date(1970, 1, 1)
_FIRST, _LAST = (date(1900, 1, 2) - _EPOCH).days, (date(2098, 12, 31) - _EPOCH).days
_ZEROS = ((date(1960, 1, 1) - _EPOCH).days, 0)
_TICKS_IN_A_DAY = {unit: 86_400 * 1000**n for n, unit in enumerate(("s", "ms", "us", "ns"))}

_DAY = r"\d{4}-\d\d-\d\d"
_TIME = r"[T ]\d\d(:\d\d(:\d\d([.,]\d+)?)?)?"
_WHOLE = rf"^{_DAY}({_TIME})?Z?\s*$"
_YEAR, _MONTH, _DAY_OF_MONTH = r"(19|20)\d\d", r"(0[1-9]|1[0-2])", r"(0[1-9]|[12]\d|3[01])"
_PARTIAL = rf"^\s*({_YEAR}(-[\w?-]*)?(T.*)?|--\d\d.*)\s*$"
_MONTH_NAME = (
    r"(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t(ember)?)?"
    r"|oct(ober)?|nov(ember)?|dec(ember)?)"
)
_OTHER_FORMS = "(?i)" + "|".join(
    (
        r"(^|[^\d/.-])\d\d?(/\d\d?/|-\d\d?-)(\d\d|\d{4})($|[^\d/-])",
        r"(^|[^\d.])(\d\d?\. ?\d\d?\. ?\d{4}|\d\d\.\d\d\.\d\d)($|\D)",
        rf"(^|\D){_YEAR}([/._ -]\d\d?[/._ -]\d|[/-]{_MONTH}($|\D)|--|[ -]?[QW]\d|年)",
        rf"(^|\D)(\d\d?[/-]|Q[1-4][ /-]?){_YEAR}($|\D)",
        rf"(^|[^\d.]){_YEAR}{_MONTH}{_DAY_OF_MONTH}(\d{{4}}|\d{{6}})?($|\D)",
        rf"\d(st|nd|rd|th)?( of)?[ ./-]?{_MONTH_NAME}($|[^a-z])",
        rf"(^|[^a-z]){_MONTH_NAME}[ .,/'-]{{0,2}}\d",
    )
)
_WITH_AN_OFFSET = rf"{_DAY}{_TIME} ?[+-]\d\d"
"""Its changes to and from summer time would show the true days."""
NAME_OF_A_DAY_OR_MONTH = (
    rf"(?i)^\s*({_MONTH_NAME}|(mon|tues?|wed(nes)?|thu(rs)?|fri|sat(ur)?|sun)(day)?)\s*$"
)


def matching(text: pa.Array, pattern: str) -> Mask:
    return is_true(pc.match_substring_regex(text, pattern))


def is_dated(kind: pa.DataType) -> bool:
    return bool(pa.types.is_date(kind) or pa.types.is_timestamp(kind))


def _real(days: Rows) -> Rows:
    """Take out stand-ins such as 9999-12-31. Everyone knows those, so one would show its shift."""
    return np.where((days >= _FIRST) & (days <= _LAST) & ~np.isin(days, _ZEROS), days, NO_DAY)


# Dates and datetimes


def _ticks(values: pa.Array) -> tuple[Rows, int]:
    kind = values.type
    per_day = 1 if kind == pa.date32() else _TICKS_IN_A_DAY[getattr(kind, "unit", "ms")]
    return to_numpy(values, f"i{kind.byte_width}").astype(np.int64), per_day


def days_of(values: pa.Array) -> Rows:
    ticks, per_day = _ticks(values)
    return np.where(is_null(values), NO_DAY, _real(ticks // per_day))


def moved(values: pa.Array, shifts: Rows) -> pa.Array:
    """Move dates back. One that cannot be moved, or whose shift is 0, becomes missing."""
    ticks, per_day = _ticks(values)
    gone = (days_of(values) == NO_DAY) | (shifts == 0)
    ticks = np.where(gone, 0, ticks - shifts * per_day)
    return from_numpy(ticks.astype(f"i{values.type.byte_width}"), values.type, gone)


# Dates in text


def without_iso_dates(text: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(text, rf"\b{_DAY}({_TIME}Z?)?\b", " ")


def _parsed(spelling: str) -> int:
    try:
        return (date.fromisoformat(spelling) - _EPOCH).days
    except ValueError:
        return NO_DAY


def days_in_text(text: pa.Array) -> Rows:
    """Return the day of each cell's first ISO date, if it can be moved."""
    text = pc.if_else(pa.array(matching(text, _WITH_AN_OFFSET)), None, text)
    first = pc.struct_field(pc.extract_regex(text, rf"(?:^|\D)(?P<day>{_DAY})(?:$|\D)"), "day")
    encoded = pc.dictionary_encode(first.fill_null(""))
    days = np.array([_parsed(one) for one in encoded.dictionary.to_pylist()], np.int64)
    return _real(days).take(to_numpy(encoded.indices, np.int32))


def has_other_dates(text: pa.Array) -> Mask:
    """Say where text has a date, or part of one, in a form that is not moved."""
    if not matching(text, r"\d").any():
        return np.zeros(len(text), bool)
    others = pc.replace_substring_regex(text, rf"(^|\D){_DAY}($|\D)", " ")
    others = pc.replace_substring_regex(others, rf"(^|\D){_DAY}($|\D)", " ")  # As in a range.
    return matching(others, _OTHER_FORMS) | matching(text, _WITH_AN_OFFSET)


def is_partial(text: pa.Array) -> Mask:
    return matching(text, _PARTIAL) & ~matching(text, _DAY)


def moved_in_text(text: pa.Array, shifts: Rows, blank: str | None, only_dates: bool) -> pa.Array:
    """Move each ISO date, and blank the cells with any date that cannot be moved.

    In a column of `only_dates`, any other digits are taken for such a date.
    """
    days, has_iso = days_in_text(text), matching(text, _DAY)
    can_move = (days != NO_DAY) & (shifts != 0)
    is_whole = matching(text, _WHOLE)
    gone = np.where(has_iso, ~can_move, matching(text, r"\d") if only_dates else is_partial(text))
    rest = np.flatnonzero(~is_whole & ~gone)
    gone[rest] = has_other_dates(text.take(from_numpy(rest)))
    new_days = from_numpy(np.where(can_move, days - shifts, 0).astype(np.int32), pa.date32())
    joined = pc.binary_join_element_wise(
        new_days.cast(text.type), pc.utf8_slice_codeunits(text, 10), pa.scalar("", text.type)
    )
    text = pc.if_else(pa.array(is_whole), joined, text)
    within = has_iso & ~is_whole & ~gone
    if within.any():
        cells = zip(text.filter(pa.array(within)).to_pylist(), shifts[within].tolist(), strict=True)
        new = [re.sub(_DAY, partial(_moved_match, shift), cell) for cell, shift in cells]
        text = pc.replace_with_mask(text, pa.array(within), pa.array(new, text.type))
    return pc.if_else(pa.array(gone), pa.scalar(blank, text.type), text)


def _moved_match(shift: int, found: re.Match[str]) -> str:
    day = int(_real(np.array([_parsed(found[0])]))[0])
    return "" if day == NO_DAY else str(_EPOCH + timedelta(day - shift))


# Dates in numbers


def are_run_together(numbers: NDArray[np.float64]) -> bool:
    """Say whether nearly all these whole numbers read as a date, as 20140102 and 020114 do."""
    if np.mean(numbers >= 10_000) < 0.9:
        return False
    day, month = _DAY_OF_MONTH, _MONTH
    forms = [rf"{_YEAR}{month}({day}(\d{{4}}|\d{{6}})?)?", month + day + _YEAR, day + month + _YEAR]
    if len(np.unique(numbers)) >= 5:  # A few codes may read so by chance.
        forms += [rf"\d\d{month}{day}", rf"{month}{day}\d\d", rf"{day}{month}\d\d"]
    digits = from_numpy(np.clip(numbers, 0, 1e15).astype(np.int64)).cast(pa.string())
    # A number has lost the zero that it began with.
    digits = pc.replace_substring_regex(digits, r"^(\d{5}|\d{7})$", r"0\1")
    return any(matching(digits, f"^{form}$").mean() >= 0.9 for form in forms)


# Days that give the shift away. `shared` says how many patients have each day.

_NEIGHBOURS = 15


def known_days(shared: Mapping[int, int], n_patients: int) -> set[int]:
    """Return the days that many patients share, or far more than share the days around them."""
    if not shared:
        return set()
    days, counts = np.array(sorted(shared.items())).T
    around = sliding_window_view(np.pad(counts, _NEIGHBOURS), 2 * _NEIGHBOURS + 1)
    around = np.sort(np.delete(around, _NEIGHBOURS, axis=1))  # The padding comes first.
    n_around = np.count_nonzero(around, axis=1)
    usual = around[np.arange(len(days)), (n_around - 1) * 4 // 5 - n_around]
    enough = 3 * usual + 2
    enough[-1] = 2 * usual[-1] + 1  # Follow-up is cut off on the last day, so less is needed there.
    is_one_of_few = (counts >= 5) & (10 * counts >= counts.sum())
    stands_out = (counts >= enough) | (2 * counts >= n_patients) | is_one_of_few
    return set(days[stands_out & (counts >= min(3, max(n_patients, 2)))].tolist())


def is_by_the_month(shared: Mapping[int, int]) -> bool:
    """Say whether dates heap on one day of the month, or its last, as completed partial ones do."""
    days, counts = np.array(list(shared), "datetime64[D]"), np.array(list(shared.values()))
    in_month = (days - days.astype("datetime64[M]")).astype(int)
    is_last = (days + 1).astype("datetime64[M]") != days.astype("datetime64[M]")
    heaped = np.bincount(np.where(is_last, 31, in_month), counts).max()
    return bool(heaped >= 5 and 3 * heaped >= counts.sum())
