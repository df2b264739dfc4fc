"""What a cell could be, judged by its text alone: a number, a logical, a date or a time."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from decimal import Decimal
from enum import IntFlag, auto
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hvti_assets.arrays import Bytes, Mask
from hvti_assets.sources.table import DAY_US, SECOND_US, DateOrder

_ALL_NINES = bytes.maketrans(b"012345678", b"999999999")

_SPECIAL_MISSING = r"\.[A-Za-z_]|[A-Z_]"
"""As SAS programs write it, and as PROC EXPORT does."""

_LONG_NUMBER = r"(?:\D*\d){16}.*|.*[eE][-+]?\d{3}"
"""A double holds any number but these, which have over 15 digits or a vast exponent."""

_LOGICALS = ["true", "t", "yes", "y", "1", "false", "f", "no", "n", "0"]

_Integers = NDArray[np.signedinteger]

_DATE_LIKE = r"\d{1,4}([-/.]\d{1,2}[-/.]|[- /]?[A-Za-z]{3}[- /]?)\d{1,4}([T :]\d.*)?"
_TIME_LIKE = r"\d+:\d\d(?:[:.,]\d+)*(?: ?[AaPp][Mm])?"

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_CLOCK = (
    r"(?P<hour>\d{1,2}):(?P<minute>\d\d)"
    r"(?::(?P<second>\d\d)(?:[.,](?P<micro>\d{1,6})(?P<finer>\d+)?)?)?"
    r"(?: ?(?P<half>[AaPp])[Mm])?"
)
_ISO_DATE = r"(?P<iso_year>\d{4})[-/](?P<iso_month>\d{1,2})[-/](?P<iso_day>\d{1,2})"
_MOMENT = (
    rf"(?:{_ISO_DATE}"
    rf"|(?:(?P<day>\d{{1,2}})[- /]?(?P<month>(?i:{'|'.join(_MONTHS)}))[- /]?"
    r"|(?P<first>\d{1,2})[-/.](?P<next>\d{1,2})[-/.])(?P<year>\d{4}))"
    rf"(?:[T :]{_CLOCK})?"
)
_ZONED = (
    rf"{_ISO_DATE}[T ]{_CLOCK} ?"
    r"(?:Z|UTC|(?P<sign>[-+])(?P<zone_hour>\d\d)(?::?(?P<zone_minute>\d\d))?)"
)
_WORDS = {
    "month": {name: number for number, name in enumerate(_MONTHS, 1)},
    "half": {"a": 1, "p": 2},
    "sign": {"+": 1, "-": -1},
}
"""The number that stands for each part that is not written in digits."""

_MONTH_STARTS = (
    np.arange("0001-01", "10000-02", dtype="datetime64[M]").astype("datetime64[D]").astype(np.int64)
)
"""In days from 1970."""

Fits = NDArray[np.uint32]

BLANKS = " \t\u00a0"

_NUMERAL = "[-+]?[.,]?\\d[\\d., \u00a0\u202f]*(?:[eE][-+]?\\d+)?"

_LONGEST_KEYWORD = len("false")


# Testing many texts at once


def mask(truths: pa.Array) -> Mask:
    return np.asarray(truths.fill_null(False))


def matches(texts: pa.Array, pattern: str) -> Mask:
    return mask(pc.match_substring_regex(texts, f"^(?:{pattern})$"))


def byte_set(members: str) -> Mask:
    """Return a table that says of each byte whether it occurs in the UTF-8 of `members`."""
    return np.isin(np.arange(256), list(members.encode()))


def to_bytes(texts: pa.Array) -> tuple[NDArray[np.int32], Bytes]:
    """Return the offsets of the texts and their bytes, of which there is always at least one."""
    if not len(texts):
        return np.zeros(1, np.int32), np.zeros(1, np.uint8)
    _, offsets, data = texts.buffers()
    bounds = np.frombuffer(offsets, np.int32, len(texts) + 1, texts.offset * 4)
    if not bounds[-1]:
        return bounds, np.zeros(1, np.uint8)
    return bounds, np.frombuffer(data, np.uint8, bounds[-1])


def from_bytes(offsets: NDArray[np.int32], data: Bytes) -> pa.Array:
    return pa.StringArray.from_buffers(len(offsets) - 1, pa.py_buffer(offsets), pa.py_buffer(data))


_SIGNS = byte_set("+-")


class _Shapes:
    """Texts with every digit written as 9, except a leading 0 or 1: `-0.25` is `-0.99`.

    A million numbers or dates have a few dozen shapes, so a pattern is tried on those alone.
    """

    def __init__(self, texts: pa.Array) -> None:
        self._offsets, self._data = offsets, data = to_bytes(texts)
        shaped = np.frombuffer(bytearray(data.data).translate(_ALL_NINES), np.uint8)
        leading = offsets[:-1] + _SIGNS.take(data.take(offsets[:-1], mode="clip"))
        leading = np.minimum(leading, len(data) - 1)
        leading = leading[data.take(leading) <= ord("1")]
        shaped[leading] = data.take(leading)
        encoded = from_bytes(offsets, shaped).dictionary_encode()
        self.distinct: pa.Array = encoded.dictionary
        self.codes: NDArray[np.int32] = np.asarray(encoded.indices)
        """For each text, where its shape is in `distinct`."""

    def groups(self, pattern: str) -> Iterator[tuple[str, NDArray[np.intp], Bytes]]:
        """Yield each shape that matches, the places of its texts, and their bytes, a row each."""
        order = np.argsort(self.codes)
        bounds = np.searchsorted(self.codes[order], np.arange(len(self.distinct) + 1))
        for code in np.flatnonzero(matches(self.distinct, pattern)):
            shape, places = self.distinct[code].as_py(), order[bounds[code] : bounds[code + 1]]
            windows = np.lib.stride_tricks.sliding_window_view(self._data, len(shape.encode()))
            yield shape, places, windows[self._offsets[places]]


# Numbers, logicals and special missing values


def _number_pattern(decimal: str, *, grouped: bool) -> str:
    whole = r"\d+"
    if grouped:
        whole += rf"|[1-9]\d{{0,2}}(?:[{_thousands(decimal)}]\d{{3}})+"
    return rf"[-+]?(?:(?:{whole})(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d{{1,3}})?"


def _thousands(decimal: str) -> str:
    return f"{',' if decimal == '.' else '.'}\u00a0\u202f"


def _with_point(texts: pa.Array, decimal: str) -> pa.Array:
    """Respell numbers with a decimal point and no thousands separators."""
    _, data = to_bytes(texts)
    for separator in _thousands(decimal):
        if (data == separator.encode()[0]).any():
            texts = pc.replace_substring(texts, separator, "")
    return pc.replace_substring(texts, ",", ".") if decimal == "," else texts


def numbers(texts: pa.Array, decimal: str) -> pa.Array:
    """Parse texts that match `_number_pattern`."""
    return _with_point(texts, decimal).cast(pa.float64())


def _are_exact(texts: pa.Array, decimal: str) -> Mask:
    """Whether a double holds every digit of each of these numbers."""
    texts = _with_point(texts, decimal)
    shortest = texts.cast(pa.float64()).cast(pa.string())
    exact = mask(pc.equal(shortest, texts)) & mask(pc.match_substring(texts, "."))
    exact[~exact] = [_survives(text) for text in texts.filter(~exact).to_pylist()]
    return exact


def _survives(text: str) -> bool:
    value, written = float(text), Decimal(text)
    if text.lstrip("+-").isdigit():
        return abs(written) <= 2**53
    digits = len(written.as_tuple().digits)
    return math.isfinite(value) and written in (
        Decimal(repr(value)),
        Decimal(f"{value:.{digits - 1}e}"),
    )


def logicals(texts: pa.Array) -> pa.Array:
    """Parse logicals. Other text gives null."""
    return pc.less(pc.index_in(pc.ascii_lower(texts), pa.array(_LOGICALS)), len(_LOGICALS) // 2)


def special_codes(texts: pa.Array) -> pa.Array:
    """Spell special missing values as `.A`."""
    return pc.replace_substring_regex(pc.ascii_upper(texts), r"^.*(.)$", r".\1")


# Dates and times. Each parser gives null for other text.


def _as_number(name: str, written: str, digits: Bytes) -> int | _Integers:
    """Return one part of texts of the same shape. Each row of `digits` is one decimal place."""
    if name in _WORDS:
        return _WORDS[name][written.lower()]
    if name == "finer":
        return np.asarray(digits.max(axis=0), np.int32)
    number = np.zeros(digits.shape[1], np.int32)
    for place in digits:
        number = number * 10 + place
    return number * 10 ** (6 - len(written)) if name == "micro" else number


class _Parts:
    """The named groups of a pattern in each text, as numbers. A part that is absent is 0."""

    def __init__(self, texts: pa.Array, pattern: str) -> None:
        self._parts: dict[str, _Integers] = defaultdict(lambda: np.zeros(len(texts), np.int32))
        self._matched = np.zeros(len(texts), bool)
        for shape, places, data in _Shapes(texts).groups(pattern):
            if not (found := re.fullmatch(pattern, shape, re.ASCII)):
                continue
            self._matched[places] = True
            digits = np.ascontiguousarray(data.T) - ord("0")
            for name, written in found.groupdict().items():
                if written is not None:
                    part = digits[found.start(name) : found.end(name)]
                    self._parts[name][places] = _as_number(name, written, part)

    def __getitem__(self, name: str) -> _Integers:
        return self._parts[name]

    def time_of_day(self) -> tuple[_Integers, Mask]:
        """Return microseconds from midnight, and where they are valid."""
        hour, minute, second, half = self["hour"], self["minute"], self["second"], self["half"]
        valid = np.where(half, (hour >= 1) & (hour <= 12), hour < 24)
        valid &= self._matched & (minute < 60) & (second < 60) & (self["finer"] == 0)
        hour = np.where(half, hour % 12 + 12 * (half - 1), hour)
        seconds = (hour * 60 + minute) * 60 + second
        return seconds.astype(np.int64) * SECOND_US + self["micro"], valid

    def moment(self, order: DateOrder) -> tuple[_Integers, Mask]:
        """Return microseconds from 1970, and where they are valid."""
        day_part, month_part = ("first", "next") if order == "dmy" else ("next", "first")
        year = self["year"] + self["iso_year"]
        month = self[month_part] + self["month"] + self["iso_month"]
        day = self[day_part] + self["day"] + self["iso_day"]
        months = (year - 1) * 12 + month - 1
        days = _MONTH_STARTS.take(months, mode="clip") + day - 1
        micros, valid = self.time_of_day()
        valid &= (year >= 1) & (month >= 1) & (month <= 12) & (day >= 1)
        valid &= days < _MONTH_STARTS.take(months + 1, mode="clip")
        return days * DAY_US + micros, valid

    def as_timestamps(self, order: DateOrder) -> pa.Array:
        micros, valid = self.moment(order)
        return pa.array(micros, pa.timestamp("us"), mask=~valid)


def moments(texts: pa.Array, *orders: DateOrder) -> list[pa.Array]:
    """Parse dates, with or without a time of day, as timestamps: once for each of `orders`."""
    parts = _Parts(texts, _MOMENT)
    if not parts["first"].any():  # No date here depends on the order.
        return [parts.as_timestamps("dmy")] * len(orders)
    return [parts.as_timestamps(order) for order in orders]


def zoned_moments(texts: pa.Array) -> pa.Array:
    """Parse ISO dates and times that end with a zone, as timestamps in UTC."""
    parts = _Parts(texts, _ZONED)
    micros, valid = parts.moment("dmy")
    minutes_ahead = parts["sign"] * (parts["zone_hour"] * 60 + parts["zone_minute"])
    micros -= minutes_ahead.astype(np.int64) * (60 * SECOND_US)
    valid &= (parts["zone_hour"] < 24) & (parts["zone_minute"] < 60)
    valid &= (micros >= _MONTH_STARTS[0] * DAY_US) & (micros < _MONTH_STARTS[-1] * DAY_US)
    return pa.array(micros, pa.timestamp("us"), mask=~valid)


def times(texts: pa.Array) -> pa.Array:
    micros, valid = _Parts(texts, _CLOCK).time_of_day()
    return pa.array(micros, pa.time64("us"), mask=~valid)


# Fits


class Fit(IntFlag):
    """What a cell could be. A column fits what all of its cells fit; a missing cell fits all."""

    BLANK = auto()
    MISSING = auto()
    """Blank, or a mark such as `.` that is missing anywhere but among text."""
    SPECIAL_MISSING = auto()
    BARE = auto()
    VALUE = auto()
    """Shaped like a number, date or time, whether or not it can be read as one."""
    NO_CODE = auto()
    """Has no leading zero and is not like a phone number."""
    NO_LOT = auto()
    """Is no code such as 2304E117. A program would write that number with a point or a sign."""
    MAY_BE_LOT = auto()
    """Is digits on each side of an E, as 4E12 is, which may be a ward or a number."""
    POINT = auto()
    COMMA = auto()
    GROUPED_POINT = auto()
    GROUPED_COMMA = auto()
    UNPROVEN_MARK = auto()
    """Has no decimal mark, or one that could also separate thousands."""
    DMY = auto()
    MDY = auto()
    EITHER_ORDER = auto()
    DATE_ONLY = auto()
    MIDNIGHT = auto()
    WITH_TIME = auto()
    ZONED = auto()
    TIME = auto()
    WITH_SECONDS = auto()
    LOGICAL = auto()
    TRUE_FALSE = auto()


ANYTHING = (1 << len(Fit)) - 1
MISSING_MARK = ANYTHING ^ Fit.BLANK.value
NUMBERS = {".": Fit.GROUPED_POINT, ",": Fit.GROUPED_COMMA}
ORDERS: dict[DateOrder, Fit] = {"dmy": Fit.DMY, "mdy": Fit.MDY}

_UNGROUPED = {".": Fit.POINT, ",": Fit.COMMA}
_STARTS_VALUE = byte_set("+-.,0123456789" + BLANKS)


class Marks(NamedTuple):
    """What stands for a missing value, other than an empty cell."""

    among_values: tuple[str, ...] = ()
    """Those that are missing in any column but a text one."""
    bare_na: bool = False
    """Whether an unquoted NA is one, which the whole file then shows to be text or not."""
    listed: str = ""
    """A pattern for those that the user has listed, which are missing everywhere."""

    @classmethod
    def listing(cls, marks: Sequence[str], decimal: str | None) -> "Marks":
        """A number is matched however many zeros end it: -99 is also -99.0."""
        point, patterns = f"[{decimal or '.,'}]", []
        for mark in filter(None, (mark.strip(BLANKS) for mark in marks)):
            if found := re.fullmatch(r"(-?\d+)(?:[.,](\d*?)0*)?", mark, re.ASCII):
                whole, part = found.groups()
                patterns.append(f"{whole}{point}{part}0*" if part else f"{whole}(?:{point}0*)?")
            else:
                patterns.append(re.escape(mark))
        return cls(listed="|".join(patterns))

    def lists(self, text: str) -> bool:
        return bool(self.listed and re.fullmatch(self.listed, text))


def has(fits: Fits, fit: Fit) -> Mask:
    return np.asarray(fits & fit.value == fit.value)


def is_value(fits: Fits) -> Mask:
    return np.asarray(fits & (Fit.VALUE | Fit.MISSING).value == Fit.VALUE.value)


def find_fits(texts: pa.Array, quoted: Mask, marks: Marks) -> Fits:
    offsets, data = to_bytes(texts)
    lengths, first = np.diff(offsets), data.take(offsets[:-1], mode="clip")
    fits = _bit(Fit.BARE, ~quoted)
    # Any other text is a word, and needs no closer look.
    possible = _STARTS_VALUE.take(first) | (lengths <= _LONGEST_KEYWORD)
    candidates = texts.filter(possible)
    if (quoted & possible).any():
        candidates = pc.utf8_ltrim(candidates, BLANKS)
    fits[possible] |= _candidate_fits(candidates, marks.among_values)
    fits[lengths == 0] = ANYTHING
    if marks.listed:
        fits[matches(pc.utf8_ltrim(texts, BLANKS), marks.listed)] = ANYTHING
    return fits


def _candidate_fits(texts: pa.Array, missing_marks: Sequence[str]) -> Fits:
    shapes = _Shapes(texts)
    shape_fits = _shape_fits(shapes.distinct)
    shape_fits[mask(pc.is_in(shapes.distinct, pa.array(missing_marks, pa.string())))] = MISSING_MARK
    fits = shape_fits.take(shapes.codes)

    def shaped_like(pattern: str) -> NDArray[np.intp]:
        found = matches(shapes.distinct, pattern)
        return np.flatnonzero(found.take(shapes.codes) if found.any() else [])

    # What is left depends on the digits themselves.
    long = shaped_like(_LONG_NUMBER)
    for decimal, fit in NUMBERS.items():
        if len(places := long[has(fits[long], fit)]):
            inexact = places[~_are_exact(texts.take(places), decimal)]
            fits[inexact] &= ANYTHING ^ (fit | _UNGROUPED[decimal]).value
    if len(places := shaped_like(_DATE_LIKE)):
        fits[places] |= _date_fits(texts.take(places))
    if len(places := shaped_like(_ZONED)):
        fits[places] |= _bit(Fit.ZONED, mask(zoned_moments(texts.take(places)).is_valid()))
    if len(places := shaped_like(_TIME_LIKE)):
        fits[places] |= _bit(Fit.TIME, mask(times(texts.take(places)).is_valid()))
    return fits


def _shape_fits(shapes: pa.Array) -> Fits:
    numeral = matches(shapes, _NUMERAL)
    dated, timed = matches(shapes, _DATE_LIKE), matches(shapes, _TIME_LIKE)
    colons = np.asarray(pc.count_substring(shapes, ":"))
    unproven = matches(shapes, r"[^.,]*|[-+]?[1-9]\d{0,2}[.,]\d{3}")
    fits = (
        _bit(Fit.LOGICAL, mask(logicals(shapes).is_valid()))
        | _bit(Fit.TRUE_FALSE, matches(pc.ascii_lower(shapes), "true|false"))
        | _bit(Fit.SPECIAL_MISSING, matches(shapes, _SPECIAL_MISSING))
        | _bit(Fit.VALUE, numeral | dated | timed)
        | _bit(Fit.NO_CODE, numeral & ~matches(shapes, r"[-+]?0\d.*|\+\d[\d ]{6,}"))
        | _bit(Fit.NO_LOT, ~matches(shapes, r"\d\d+[eE]\d+|\dE\d{3}"))
        | _bit(Fit.MAY_BE_LOT, matches(shapes, r"\d+E\d+"))
        | _bit(Fit.UNPROVEN_MARK, numeral & unproven)
        | _bit(Fit.DATE_ONLY, dated & (colons == 0))
        | _bit(Fit.WITH_TIME, dated & (colons > 0))
        | _bit(Fit.WITH_SECONDS, timed & (colons > 1))
    )
    for decimal in NUMBERS:
        for grouped, fit in ((True, NUMBERS[decimal]), (False, _UNGROUPED[decimal])):
            fits |= _bit(fit, matches(shapes, _number_pattern(decimal, grouped=grouped)))
    return fits


def _date_fits(texts: pa.Array) -> Fits:
    dmy, mdy = moments(texts, "dmy", "mdy")
    micros = np.asarray(pc.coalesce(dmy, mdy).cast(pa.int64()).fill_null(0))
    return (
        _bit(Fit.DMY, mask(dmy.is_valid()))
        | _bit(Fit.MDY, mask(mdy.is_valid()))
        | _bit(Fit.EITHER_ORDER, mask(pc.equal(dmy, mdy)))
        | _bit(Fit.MIDNIGHT, micros % DAY_US == 0)
    )


def _bit(fit: Fit, where: Mask) -> Fits:
    return np.where(where, np.uint32(fit.value), np.uint32(0))
