"""What a workbook's stored text, numbers and dates stand for, spelled as in a delimited file."""

import operator
import re
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import lru_cache
from math import isfinite
from typing import NamedTuple

from openpyxl.utils.datetime import from_excel

from hvti_assets.sources.tabular.cells import quote
from hvti_assets.sources.tabular.fits import BLANKS, Marks

ERROR = "#ERROR"
"""Starts an error cell. Text cells are quoted, so none can be mistaken for it."""

_IMPOSSIBLE = ERROR + "#VALUE!"


# Text

_ESCAPE = re.compile(
    r"_x(?P<high>[Dd][89ABab][0-9A-Fa-f]{2})__x(?P<low>[Dd][C-Fc-f][0-9A-Fa-f]{2})_"
    r"|_x(?![Dd][89A-Fa-f])(?P<whole>[0-9A-Fa-f]{4})_"
)
"""A unit of UTF-16, or a surrogate pair. Half of a pair is no character, and stays as written."""


def unescaped(text: str) -> str:
    def character(found: re.Match[str]) -> str:
        return bytes.fromhex(found["whole"] or found["high"] + found["low"]).decode("utf-16-be")

    return _ESCAPE.sub(character, text) if "_x" in text else text


def spell_text(text: str) -> str:
    text = text.replace("\r\n", "\n").strip(BLANKS)
    return quote(text) if text else ""


# Number formats

BUILT_IN_DATES = {
    **dict.fromkeys(range(14, 18), "yyyy-mm-dd"),
    **dict.fromkeys((18, 19, 20, 21, 45, 47), "h:mm:ss"),
    22: "yyyy-mm-dd h:mm",
    46: "[h]:mm:ss",
    # East Asian and Thai ones. Some are a date in one language and a time in the next, and the file
    # does not name its language, so the value decides.
    **dict.fromkeys((*range(27, 37), *range(50, 59), *range(71, 82)), "yyyy-mm-dd"),
    79: "[<366][h]:mm:ss;yyyy-mm-dd",
}
"""What each format that a file need not spell out stands for. Any other shows a plain number."""

_LITERAL = r'"[^"]*"|[\\_*].'
_PIECE = re.compile(rf"{_LITERAL}|\[[^]]*]|.", re.DOTALL)
_CONDITION = re.compile(r"\[\s*(<=|>=|<>|<|>|=)\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*]")
_ELAPSED = re.compile(r"\[(h+|m+|s+|ช+|น+|ท+)]")
_GENERAL = re.compile(r"general|standard|g/\w+")
_COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "=": operator.eq,
    "<>": operator.ne,
}


class _Section(NamedTuple):
    """The part of a format, between semicolons, that shows some of the numbers."""

    condition: tuple[Callable[[float, float], bool], float] | None
    is_moment: bool
    is_duration: bool
    shows_day: bool
    shows_time: bool
    shows_number: bool
    code_mask: str
    """The digits and dashes of a format for codes, such as 00000 or 000-00-0000."""

    @classmethod
    def of(cls, pieces: list[str]) -> "_Section":
        found = next(filter(None, map(_CONDITION.fullmatch, pieces)), None)
        is_duration = any(map(_ELAPSED.fullmatch, pieces))
        signs = "".join(piece for piece in pieces if len(piece) == 1)
        signs = re.sub(r"(?<=[sท])[.,]0+|am/pm|a/p", "", _GENERAL.sub("0", signs))
        shows_number = not is_duration and bool(re.search("[0#?@]", signs))
        shows_time = bool(re.search("[hsชนท]", signs))
        # e, g and b give an era's year or name, and a the weekday. m alone is the month.
        shows_day = bool(re.search("[dyวดป]" if shows_time else "[dymegbaวดป]", signs))
        shown = "".join(re.sub(r'[\\"]', "", piece) for piece in pieces if piece[0] != "[")
        return cls(
            (_COMPARISONS[found[1]], float(found[2])) if found else None,
            is_duration or (not shows_number and (shows_day or shows_time)),
            is_duration,
            shows_day,
            shows_time,
            shows_number,
            shown if re.fullmatch(r"0[-0]*0", shown) else "",
        )


def _sections(number_format: str) -> list[_Section]:
    """Return the sections that are for numbers, each but the last with its condition."""
    split: list[list[str]] = [[]]
    for piece in _PIECE.findall(number_format.lower()):
        if piece == ";":
            split.append([])
        else:
            split[-1].append(piece)
    if len(split) > 1 and "@" in split[-1]:  # That one is for text.
        split.pop()
    *first, last = map(_Section.of, split[:3])
    usual = [(operator.gt, 0.0), (operator.lt, 0.0)] if len(first) == 2 else [(operator.ge, 0.0)]
    pairs = zip(first, usual, strict=False)
    return [*(one._replace(condition=one.condition or test) for one, test in pairs), last]


class CellFormat:
    """One of a workbook's number formats, which decides what a stored number stands for."""

    def __init__(self, number_format: str, epoch: datetime, decimal: str, marks: Marks) -> None:
        self._epoch, self._decimal, self._marks = epoch, decimal, marks
        *self._conditional, self._otherwise = sections = _sections(number_format)
        self._moment = next((section for section in sections if section.is_moment), None)
        self._is_plain = not (self._moment or any(section.code_mask for section in sections))

    def _section(self, value: float) -> _Section:
        for section in self._conditional:
            if section.condition and section.condition[0](value, section.condition[1]):
                return section
        return self._otherwise

    def spell_number(self, stored: str) -> str:
        try:
            value = float(stored) if "." in stored else int(stored)
        except ValueError:
            value = float(stored)
            if not isfinite(value):
                return _IMPOSSIBLE
        text = repr(value).removesuffix(".0").replace(".", self._decimal)
        if self._is_plain or self._marks.lists(text):
            return text
        section = self._section(value)
        if section.is_moment:
            return _spell_serial(value, self._epoch, section.is_duration, section.shows_time)
        if self._moment and value == 0 and not section.shows_number:
            return ""  # A date that was never given, and that the format hides.
        if section.code_mask and text.isdigit():
            places = section.code_mask.count("0")
            digits = text.zfill(places)
            return digits[:-places] + section.code_mask.replace("0", "{}").format(*digits[-places:])
        return text

    def spell_iso_date(self, stored: str) -> str:
        """Spell a cell that holds its date as text, as those of Strict Open XML do."""
        stored, shown = stored.strip(), self._moment
        if _MUST_STAY_AS_WRITTEN.search(stored):
            return stored
        try:
            value = _read_iso(stored)
        except (OverflowError, ValueError):
            return _IMPOSSIBLE
        if isinstance(value, datetime) and shown:
            since_day_0 = value - datetime.combine(value.date(), time())
            if value.date() in _DAYS_0 and not shown.shows_day:
                value = since_day_0
            elif shown.is_duration:
                value = value - self._epoch
        return _spell_moment(value, shown is None or shown.shows_time)


# Dates and times

_MUST_STAY_AS_WRITTEN = re.compile(r"(Z|[-+]\d\d:\d\d|:[\d.]+[-+]\d\d(\d\d)?|:\d\d\.\d{7,9})$")
"""A zone, or digits finer than a microsecond. Such a time is judged as a delimited file's is."""
_DURATION = re.compile(r"(-?)P(?:(\d+)D)?(?:T(?:(\d+)H)?(?:(\d+)M)?(?:(\d+)(\.\d+)?S)?)?")
_DAYS_0 = (date(1899, 12, 30), date(1899, 12, 31), date(1904, 1, 1))
"""The days that programs write before a time that has none."""


def _read_iso(stored: str) -> date | timedelta:
    if found := _DURATION.fullmatch(stored):
        days, hours, minutes, seconds = (int(part or 0) for part in found.groups()[1:5])
        span = timedelta(days, seconds, 0, 0, minutes, hours) + _fraction(found[6] or "")
        return -span if found[1] else span
    whole, point, digits = stored.partition(".")
    if ":" not in whole:
        return date.fromisoformat(stored)
    if "-" in whole:
        return datetime.fromisoformat(whole) + _fraction(point + digits)
    clock = datetime.combine(date.min, time.fromisoformat(whole))
    return clock - datetime.min + _fraction(point + digits)


def _fraction(written: str) -> timedelta:
    """Excel writes 17 digits of a second, of which all but 3 are the noise of its day numbers."""
    if not re.fullmatch(r"(\.\d*)?", written):
        raise ValueError
    seconds = Decimal(f"0{written}")
    return timedelta(microseconds=int(round(seconds, 3 if len(written) > 7 else 6) * 1_000_000))


@lru_cache(1 << 15)
def _spell_serial(days: float, epoch: datetime, is_duration: bool, shows_time: bool) -> str:
    try:
        value = from_excel(days, epoch, is_duration)
    except (OverflowError, ValueError):
        return _IMPOSSIBLE
    if isinstance(value, datetime) and value.date() == date(1900, 2, 28):
        return _IMPOSSIBLE  # It is also what Excel's 29 February 1900 comes as.
    return _spell_moment(value, shows_time)


def _spell_moment(value: date | time | timedelta | None, shows_time: bool) -> str:
    if isinstance(value, datetime):
        if value.time() == time() and not shows_time:
            return value.date().isoformat()
        return value.isoformat(" ")
    if isinstance(value, timedelta):
        hours, rest = divmod(abs(value), timedelta(hours=1))
        sign = "-" if value < timedelta() else ""
        return f"{sign}{hours:02}{str(rest)[1:]}"
    return "" if value is None else value.isoformat()
