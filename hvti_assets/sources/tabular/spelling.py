"""How numbers, dates, times and logicals are spelled. Each parser gives null for other text."""

import math
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hvti_assets.sources.options import DateOrder

DAY_US = 86_400_000_000

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_CLOCK = (
    r"(?P<hour>\d{1,2}):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<micro>\d{1,6})0*)?)?"
    r"(?: ?(?P<half>[AaPp])[Mm])?"
)
_MOMENT = (
    r"^(?:(?P<iso_year>\d{4})[-/](?P<iso_month>\d{1,2})[-/](?P<iso_day>\d{1,2})"
    rf"|(?:(?P<day>\d{{1,2}})[- /]?(?P<name>(?i:{'|'.join(_MONTHS)}))[- /]?"
    r"|(?P<first>\d{1,2})[-/.](?P<next>\d{1,2})[-/.])(?P<year>\d{4}))"
    rf"(?:[T :]{_CLOCK})?$"
)
DATE_LIKE = r"\d{1,4}([-/.]\d{1,2}[-/.]|[- /]?[A-Za-z]{3}[- /]?)\d{1,4}([T :]\d.*)?"
_LOGICALS = ["true", "t", "yes", "y", "1", "false", "f", "no", "n", "0"]


def matches(texts: pa.Array, pattern: str) -> NDArray[np.bool_]:
    return mask(pc.match_substring_regex(texts, f"^(?:{pattern})$"))


def mask(truths: pa.Array) -> NDArray[np.bool_]:
    return np.asarray(truths.fill_null(False))


def number_pattern(decimal: str, *, grouped: bool) -> str:
    whole = r"\d+"
    if grouped:
        whole += rf"|[1-9]\d{{0,2}}(?:{_thousands(decimal)}\d{{3}})+"
    return rf"[-+]?(?:(?:{whole})(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d{{1,3}})?"


def _thousands(decimal: str) -> str:
    return f"[{',' if decimal == '.' else '.'}\u00a0\u202f]"


def numbers(texts: pa.Array, decimal: str) -> pa.Array:
    """Parse the numbers whose every digit a double holds."""
    plain = pc.if_else(matches(texts, number_pattern(decimal, grouped=True)), texts, None)
    if mask(pc.match_substring_regex(plain, _thousands(decimal))).any():
        plain = pc.replace_substring_regex(plain, _thousands(decimal), "")
    if decimal == ",":
        plain = pc.replace_substring(plain, ",", ".")
    values = plain.cast(pa.float64())
    # Up to 15 digits always survive, and so does a fraction in its double's shortest spelling.
    long = mask(pc.greater(pc.binary_length(plain), 15))
    doubted = np.flatnonzero(long | matches(plain, r".*[eE][-+]?\d{3}"))
    spelled, parsed = plain.take(doubted), values.take(doubted)
    shortest = mask(pc.equal(parsed.cast(pa.string()), spelled)) & matches(spelled, r".*\..*")
    doubted = doubted[~shortest]
    exact = np.ones(len(texts), bool)
    exact[doubted] = [_survives(text) for text in plain.take(doubted).to_pylist()]
    return pc.if_else(exact, values, None)


def _survives(text: str) -> bool:
    value, written = float(text), Decimal(text)
    if text.lstrip("+-").isdigit():
        return abs(written) <= 2**53
    digits = len(written.as_tuple().digits)
    return math.isfinite(value) and written in (
        Decimal(repr(value)),
        Decimal(f"{value:.{digits - 1}e}"),
    )


def moments(texts: pa.Array, order: DateOrder) -> pa.Array:
    """Parse dates, with or without a time of day, as timestamps."""
    parts = pc.extract_regex(texts, _MOMENT)
    first, following = _digits(parts, "first"), _digits(parts, "next")
    day, month = (first, following) if order == "dmy" else (following, first)
    named = pc.index_in(pc.ascii_lower(parts.field("name")), pa.array(_MONTHS)).fill_null(-1)
    # The parts of the spellings that did not match are 0.
    year = _digits(parts, "year") + _digits(parts, "iso_year")
    month = month + _digits(parts, "iso_month") + np.asarray(named) + 1
    day = day + _digits(parts, "iso_day") + _digits(parts, "day")
    months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    days = months.astype("datetime64[D]") + (day - 1).astype("timedelta64[D]")
    micros, valid = _time_of_day(parts)
    valid &= (year >= 1) & (month >= 1) & (month <= 12) & (days.astype("datetime64[M]") == months)
    return pa.array(days.astype(np.int64) * DAY_US + micros, pa.timestamp("us"), mask=~valid)


def times(texts: pa.Array) -> pa.Array:
    micros, valid = _time_of_day(pc.extract_regex(texts, f"^{_CLOCK}$"))
    return pa.array(micros, pa.time64("us"), mask=~valid)


def logicals(texts: pa.Array) -> pa.Array:
    return pc.less(pc.index_in(pc.ascii_lower(texts), pa.array(_LOGICALS)), len(_LOGICALS) // 2)


def _time_of_day(parts: pa.Array) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    hour, minute, second = (_digits(parts, name) for name in ("hour", "minute", "second"))
    micro = np.asarray(pc.ascii_rpad(parts.field("micro").fill_null(""), 6, "0").cast(pa.int64()))
    half = pc.ascii_lower(parts.field("half"))
    am, pm = mask(pc.equal(half, "a")), mask(pc.equal(half, "p"))
    valid = np.where(am | pm, (hour >= 1) & (hour <= 12), hour < 24) & (minute < 60) & (second < 60)
    hour = np.where(am | pm, hour % 12 + 12 * pm, hour)
    return ((hour * 60 + minute) * 60 + second) * 1_000_000 + micro, valid & mask(parts.is_valid())


def _digits(parts: pa.Array, name: str) -> NDArray[np.int64]:
    return np.asarray(pc.ascii_lpad(parts.field(name).fill_null(""), 1, "0").cast(pa.int64()))
