"""Tell whether a table ends with rows that are not data: totals, means or a footnote."""

import re
from collections import deque
from itertools import takewhile
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from hvti_assets.sources.tabular.cells import Block
from hvti_assets.sources.tabular.fits import Fit, Fits, has, mask

_MOST_ROWS = 20
"""More rows than this, below the last blank one, are data."""

_REMARK = r"\s*(\(.*\)|[\u00b1/].*|\+/-.*)?\s*[:=.*]?"
_TOTAL = re.compile(
    r"(((grand|sub|overall)[- ]?)?(totals?|sums?)|gesamt(summe|ergebnis)?|summe|somme|suma|totaal"
    rf"|totale){_REMARK}",
    re.IGNORECASE,
)
_STATISTIC = re.compile(
    r"((grand|overall|group|geometric) )?(means?|averages?|avg|medians?|variance"
    r"|mittelwert|durchschnitt|moyenne|m[eé]dian[ae]|promedio|gemiddelde"
    rf"|st(d|andard)?\.? ?(dev|deviation|err|error)|std|minimum|maximum){_REMARK}",
    re.IGNORECASE,
)
_MAY_BE_A_STATISTIC = re.compile(
    r"(total|sum|mean|average|median|overall|all|min|max|range|iqr|s\.?d|s\.?e|sem|count|n|number"
    r"|summary)\b.*",
    re.IGNORECASE,
)
"""Such as `Max`, `SD` or `Total cholesterol`, which is data unless something sets it apart."""
_STARTS_A_SUMMARY = re.compile(r"(totals?|sum|means?|averages?|avg|median)\b.*", re.IGNORECASE)
_CODE = re.compile(r"[\w.-]*\d[\w.-]*")
_FOOTNOTE = re.compile(
    r"[*\u2020\u2021\u00a7\u00b9\u00b2\u00b3]+\s*\w.*"
    r"|(foot)?notes?\s*[:.].*|(sources?|abbreviations?|legend|key|n\.?b\.?)\s*:.*",
    re.IGNORECASE | re.DOTALL,
)


class NotData(NamedTuple):
    what: str
    number: int
    column: int
    """The column that shows it, which is declared as text to keep the row."""


class _Row(NamedTuple):
    number: int
    fits: Fits
    texts: list[str]


class LastRows:
    def __init__(self) -> None:
        self._rows: deque[tuple[Block, int]] = deque(maxlen=_MOST_ROWS + 1)
        self._blank_numbers: NDArray[np.int64] = np.zeros(0, np.int64)

    def add(self, block: Block) -> None:
        places = range(len(block.numbers))[-_MOST_ROWS - 1 :]
        self._rows.extend((block, place) for place in places)
        self._blank_numbers = np.append(self._blank_numbers, block.blank_numbers)
        if self._rows:
            first, place = self._rows[0]
            self._blank_numbers = self._blank_numbers[self._blank_numbers > first.numbers[place]]

    def not_data(self, values: NDArray[np.int64], words: NDArray[np.int64]) -> NotData | None:
        """`values` and `words` count those of each column, in the whole table."""
        if len(self._rows) < 2:
            return None
        rows = [
            _Row(
                int(block.numbers[place]),
                block.fits[block.codes[place]],
                block.texts.take(block.codes[place]).to_pylist(),
            )
            for block, place in self._rows
        ]
        gap = self._blank_numbers[self._blank_numbers < rows[-1].number].max(initial=0)
        apart = [row for row in rows if row.number > gap] if gap and len(values) > 1 else []
        # A column of numbers or dates, but for the rows that are being judged.
        own_words = sum((~has(row.fits, Fit.VALUE) for row in apart or rows[-1:]), 0)
        is_numeric = (values > 0) & (words == own_words)
        judged = apart[:1] + rows[-1:]
        # In a run such as Mean, SD, N and a remark, any row may be the one that leaves no doubt.
        for before, row in zip(rows[-2::-1], rows[::-1], strict=False):
            texts = list(filter(None, row.texts))
            is_alone = len(texts) == 1 < len(row.texts)
            if not (is_alone or _MAY_BE_A_STATISTIC.fullmatch("".join(texts[:1]))):
                break
            judged.append(before)
        for row in judged:
            if found := self._judge(row, row.number > gap and bool(apart), is_numeric):
                return found
        return self._summary_below_codes(rows) or _unlabelled_totals(rows, apart)

    def _judge(self, row: _Row, is_apart: bool, is_numeric: NDArray[np.bool_]) -> NotData | None:
        filled = [place for place, text in enumerate(row.texts) if text]
        words = np.flatnonzero(~has(row.fits, Fit.VALUE)).tolist()
        words = [place for place in words if re.search(r"[^\W\d_]", row.texts[place])]
        if not words:
            return None
        column, text = words[0], row.texts[words[0]]
        # A word alone in its column's numbers is out of place only at the start of its row.
        is_out_of_place = is_numeric[column] and column == filled[0]
        if len(words) == 1 or is_apart:
            if _TOTAL.fullmatch(text):
                return NotData("a row of totals", row.number, column)
            is_doubtful = (is_apart or is_out_of_place) and _MAY_BE_A_STATISTIC.fullmatch(text)
            is_label = column == filled[0] and _STATISTIC.fullmatch(text)
            if (is_doubtful or is_label) and not self._recurs(text, column):
                return NotData("a row of means or totals", row.number, column)
        is_alone = len(filled) == 1 and len(row.texts) > 1
        is_marked = column == filled[0] and (_FOOTNOTE.fullmatch(text) or text.endswith(":"))
        if (
            (is_marked and (is_alone or is_apart))
            or (is_apart and (is_out_of_place or (is_alone and not _CODE.fullmatch(text))))
            or (is_alone and is_out_of_place and " " in text)
        ):
            return NotData("a footnote", row.number, column)
        return None

    def _summary_below_codes(self, rows: list[_Row]) -> NotData | None:
        """Find a label such as `Mean age` where each row above has a subject's code or number."""
        column = next((place for place, text in enumerate(rows[0].texts) if text), 0)
        above = list(takewhile(_CODE.fullmatch, (row.texts[column] for row in rows)))
        if not 0 < len(above) < len(rows):
            return None
        row, text = rows[len(above)], rows[len(above)].texts[column]
        # Names of tests, such as B12 and T4, have less in common than subjects' codes do.
        n_stems, n_codes = len({re.sub(r"\d", "", code) for code in above}), len(set(above))
        are_codes = n_codes >= 10 or (n_stems <= 2 if row is rows[-1] else n_stems == 1 < n_codes)
        if are_codes and _STARTS_A_SUMMARY.fullmatch(text) and not self._recurs(text, column):
            return NotData("a row of means or totals", row.number, column)
        return None

    def _recurs(self, text: str, column: int) -> bool:
        """Say whether a word is one of its column's categories, as in a table of statistics."""
        blocks = {id(block): block for block, _ in self._rows}.values()
        return sum(int(mask(pc.equal(b.texts, text))[b.codes[:, column]].sum()) for b in blocks) > 1


def _unlabelled_totals(rows: list[_Row], apart: list[_Row]) -> NotData | None:
    """Find numbers under a blank row, with nothing in the first column that all others fill."""
    data = rows[: len(rows) - len(apart)]
    column = next((place for place, text in enumerate(rows[0].texts) if text), 0)
    if not apart or any(row.texts[column] for row in apart):
        return None
    if all(row.texts[column] for row in data) and has(apart[0].fits, Fit.VALUE).all():
        return NotData("a row of means or totals", apart[0].number, column)
    return None
