"""Cells as written, and what each of them could be.

A cell is a string. Quoted text keeps its enclosing quotes, and any other quote mark is tripled.
"""

import re
from collections.abc import Sequence
from enum import IntFlag, auto
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hvti_assets.sources.tabular import spelling
from hvti_assets.sources.tabular.spelling import mask, matches

Row = tuple[int, list[str]]
"""A line or sheet row number, from 1, and its cells."""

_WHOLE = r'\s*(?:"[^"]*(?:"""[^"]*)*"\s*|[^"\s][\s\S]*)?'
_IS_WHOLE = re.compile(_WHOLE, re.ASCII).fullmatch
_BLANKS = " \t\u00a0"


class Fit(IntFlag):
    """What a cell could be. A column fits what all of its cells fit; a missing cell fits all."""

    BLANK = auto()
    MISSING = auto()
    """Blank, or a mark such as `.` that is missing anywhere but among text."""
    BARE = auto()
    VALUE = auto()
    """Shaped like a number, date or time, whether or not it can be read as one."""
    NO_CODE = auto()
    """Has no leading zero and is not like a phone number."""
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
    TIME = auto()
    WITH_SECONDS = auto()
    LOGICAL = auto()
    TRUE_FALSE = auto()


ANYTHING = (1 << len(Fit)) - 1


def quote(text: str) -> str:
    return '"' + text.replace('"', '"""') + '"'


def unquote(cell: str) -> str:
    cell = cell.strip()
    return (cell[1:-1] if cell.startswith('"') else cell).replace('"""', '"').strip()


def is_broken(cell: str) -> bool:
    """Whether the cell opens a quote and does not end by closing it."""
    return not _IS_WHOLE(cell)


class Block(NamedTuple):
    """Rows of equal width. Each distinct cell is held, and so examined, once."""

    numbers: NDArray[np.int64]
    codes: NDArray[np.int32]
    """Rows by columns: where the cell is in `texts` and `quoted`."""
    texts: pa.Array
    quoted: NDArray[np.bool_]
    broken: NDArray[np.bool_]

    @classmethod
    def of(cls, numbers: Sequence[int], cells: Sequence[str]) -> "Block":
        encoded = pa.array(cells, pa.string()).dictionary_encode()
        written = pc.utf8_trim(encoded.dictionary, _BLANKS)
        quoted = mask(pc.starts_with(written, '"'))
        inner = pc.utf8_rtrim(pc.utf8_slice_codeunits(written, 1, -1), " ")
        texts = pc.replace_substring(pc.if_else(quoted, inner, written), '"""', '"')
        broken = quoted.copy()
        broken[quoted] = ~matches(written.filter(quoted), _WHOLE)
        codes = np.asarray(encoded.indices).reshape(len(numbers), -1)
        return cls(np.array(numbers, np.int64), codes, texts, quoted, broken)

    def blank(self) -> NDArray[np.bool_]:
        bare_na = mask(pc.equal(self.texts, "NA")) & ~self.quoted
        return np.asarray(mask(pc.equal(self.texts, "")) | bare_na)

    def fits(self, marks: Sequence[str]) -> NDArray[np.uint32]:
        """Return each cell's `Fit`, rows by columns. `marks` are the spellings of `MISSING`."""
        texts = pc.utf8_ltrim(self.texts, _BLANKS)
        fits = _bit(Fit.BARE, ~self.quoted)
        fits |= _bit(Fit.LOGICAL, mask(spelling.logicals(texts).is_valid()))
        fits |= _bit(Fit.TRUE_FALSE, matches(texts, "(?i:true|false)"))
        numeral = matches(texts, "[-+]?[.,]?\\d[\\d., \u00a0\u202f]*(?:[eE][-+]?\\d+)?")
        fits[numeral] |= _number_fits(texts.filter(numeral))
        dated = matches(texts, spelling.DATE_LIKE)
        fits[dated] |= _date_fits(texts.filter(dated))
        timed = matches(texts, r"\d+:\d\d(?:[:.,]\d+)*(?: ?[AaPp][Mm])?")
        fits[timed] |= _time_fits(texts.filter(timed))
        fits |= _bit(Fit.VALUE, numeral | dated | timed)
        fits[mask(pc.is_in(texts, pa.array(marks)))] = ANYTHING ^ Fit.BLANK
        fits[self.blank()] = ANYTHING
        return fits[self.codes]


def has(fits: NDArray[np.uint32], fit: Fit) -> NDArray[np.bool_]:
    return np.asarray(fits & fit.value == fit.value)


def is_value(fits: NDArray[np.uint32]) -> NDArray[np.bool_]:
    return has(fits, Fit.VALUE) & ~has(fits, Fit.MISSING)


def _bit(fit: Fit, where: NDArray[np.bool_]) -> NDArray[np.uint32]:
    return where.astype(np.uint32) * np.uint32(fit.value)


def _number_fits(texts: pa.Array) -> NDArray[np.uint32]:
    fits = _bit(Fit.NO_CODE, ~matches(texts, r"[-+]?0\d.*|\+\d[\d ]{6,}"))
    fits |= _bit(Fit.UNPROVEN_MARK, matches(texts, r"[^.,]*|[-+]?[1-9]\d{0,2}[.,]\d{3}"))
    for mark, plain, grouped in (
        (".", Fit.POINT, Fit.GROUPED_POINT),
        (",", Fit.COMMA, Fit.GROUPED_COMMA),
    ):
        exact = mask(spelling.numbers(texts, mark).is_valid())
        fits |= _bit(grouped, exact)
        fits |= _bit(plain, exact & matches(texts, spelling.number_pattern(mark, grouped=False)))
    return fits


def _date_fits(texts: pa.Array) -> NDArray[np.uint32]:
    dmy, mdy = spelling.moments(texts, "dmy"), spelling.moments(texts, "mdy")
    micros = np.asarray(pc.coalesce(dmy, mdy).cast(pa.int64()).fill_null(0))
    timed = matches(texts, ".*:.*")
    return (
        _bit(Fit.DMY, mask(dmy.is_valid()))
        | _bit(Fit.MDY, mask(mdy.is_valid()))
        | _bit(Fit.EITHER_ORDER, mask(pc.equal(dmy, mdy)))
        | _bit(Fit.MIDNIGHT, micros % spelling.DAY_US == 0)
        | _bit(Fit.DATE_ONLY, ~timed)
        | _bit(Fit.WITH_TIME, timed)
    )


def _time_fits(texts: pa.Array) -> NDArray[np.uint32]:
    valid = mask(spelling.times(texts).is_valid())
    return _bit(Fit.TIME, valid) | _bit(Fit.WITH_SECONDS, matches(texts, ".*:.*:.*"))
