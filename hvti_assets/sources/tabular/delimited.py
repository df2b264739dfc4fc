"""Comma-, semicolon-, tab- and bar-separated text."""

import codecs
import csv
import platform
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice, zip_longest
from pathlib import Path

from hvti_assets.errors import HvtiError, count
from hvti_assets.sources.options import ReadOptions
from hvti_assets.sources.table import refusal
from hvti_assets.sources.tabular.cells import Row, is_broken
from hvti_assets.sources.tabular.grid import GridTable
from hvti_assets.sources.tabular.header import sample

MAX_LINE = 16_000_000
"""Characters in one line, and in one field."""

_DELIMITERS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "vertical bars"}
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


class DelimitedTable(GridTable):
    reader = f"Python {platform.python_version()} csv"
    unit = "line"
    missing_marks = (".",)
    dates_are_midnights = False

    def __init__(self, path: Path, options: ReadOptions) -> None:
        super().__init__(path, options)
        csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))  # shared by the process
        self._encoding = self._find_encoding()
        # Excel's first line, such as "sep=;".
        stated = re.fullmatch(r'(?:""")?sep=([^"\n])(?:""")?[,;]*\n', next(self._lines(), ""))
        self._first_line = options.header_row or (2 if stated else 1)
        usual = "\t" if path.suffix.lower() == ".tsv" else ","
        self._delimiter = options.delimiter or (
            stated[1] if stated else self._find_delimiter(usual)
        )
        if len(self._delimiter) != 1 or self._delimiter in '"\r\n':
            cause = "cannot be split: `delimiter` must be one character, and not a quote mark"
            raise refusal(path, cause, options.setting('delimiter: ";"` or `delimiter: "\\t"'))
        if self._delimiter != usual and not options.delimiter:
            name = _DELIMITERS.get(self._delimiter, "the character that line 1 states")
            self.notes.append(f"Fields are separated by {name}.")
        self.point_implied = self._delimiter == ","
        self._joined_at: int | None = None
        self._survey()
        if self._joined_at:
            self.notes.append(
                f"A quoted value from line {self._joined_at} on spans lines that would each be a "
                "whole row. If its quote marks are stray, remove them and register again."
            )

    def _find_encoding(self) -> str:
        with self.path.open("rb") as file:
            start = file.read(4)
        if start in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
            cause = "is a workbook or an archive, not delimited text"
            raise refusal(self.path, cause, "save it as CSV, or give it its true extension")
        mark = next((mark for mark in _BYTE_ORDER_MARKS if start.startswith(mark)), b"")
        encoding = self.options.encoding or _BYTE_ORDER_MARKS.get(mark, "utf-8")
        try:
            "a".encode(encoding)
        except LookupError:
            cause = f"cannot be read as '{encoding}', which is not a known text encoding"
            raise refusal(self.path, cause, self.options.setting("encoding: cp1252")) from None
        if mark.decode(encoding, "replace") not in ("", "\ufeff"):
            raise refusal(
                self.path,
                f"starts with the byte-order mark of {_BYTE_ORDER_MARKS[mark]}, but `encoding` "
                f"says {encoding}",
                f"remove `encoding` under {self.options.settings_at}",
            )
        return encoding

    def _lines(self) -> Iterator[str]:
        """Yield the lines with every quote mark tripled.

        That leaves the fields as they were, but one quote of each three survives the csv module,
        which otherwise does not tell a quoted field from a bare one.
        """
        with self.path.open(encoding=self._encoding) as file:
            try:
                for number, line in enumerate(iter(partial(file.readline, MAX_LINE + 2), ""), 1):
                    if "\0" in line:
                        raise refusal(
                            self.path,
                            f"has a NUL character on line {number}, so it is not plain text",
                            f"export it again or, if it is UTF-16, "
                            f"{self.options.setting('encoding: utf-16-le')}",
                        )
                    if len(line) > MAX_LINE + 1:
                        cause = f"has more than {MAX_LINE:,} characters on line {number}"
                        raise refusal(self.path, cause, "check that it is a table, one row a line")
                    yield (line.lstrip("\ufeff") if number == 1 else line).replace('"', '"""')
            except UnicodeError:
                raise refusal(
                    self.path,
                    f"has a byte on line {self._undecodable_line()} that is not {self._encoding}",
                    f"{self.options.setting('encoding: cp1252')}, or the encoding it was saved in",
                ) from None

    def _undecodable_line(self) -> int:
        with (
            self.path.open(encoding=self._encoding, errors="replace") as replaced,
            self.path.open(encoding=self._encoding, errors="ignore") as dropped,
            suppress(UnicodeError),
        ):
            lines = (iter(partial(file.readline, MAX_LINE), "") for file in (replaced, dropped))
            return next((n for n, (a, b) in enumerate(zip_longest(*lines), 1) if a != b), 1)
        return 1

    def _split(self, delimiter: str) -> Iterator[Row]:
        lines = islice(self._lines(), self._first_line - 1, None)
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != " ")
        number = self._first_line
        try:
            for cells in reader:
                yield number, cells
                number = self._first_line + reader.line_num
        except csv.Error:
            cause = f"has a field of more than {MAX_LINE:,} characters, from line {number}"
            raise refusal(self.path, cause, "check that line for a quote not closed") from None

    def _find_delimiter(self, usual: str) -> str:
        scores = {delimiter: self._even_rows(delimiter) for delimiter in _DELIMITERS}
        best = [delimiter for delimiter, score in scores.items() if score == max(scores.values())]
        if not scores[best[0]] or (usual == "\t" and usual in best):
            return usual
        if len(best) > 1:
            cause = f"could be separated by {' or by '.join(_DELIMITERS[each] for each in best)}"
            advice = self.options.setting('delimiter: ";"')
            raise refusal(self.path, cause, f"{advice}, with the character that it uses")
        return best[0]

    def _even_rows(self, delimiter: str) -> int:
        """Count the first rows that `delimiter` splits into one same number of fields."""
        try:
            rows = sample(self._split(delimiter))
        except HvtiError:
            return 0  # reading the table raises it again, unless this delimiter caused it
        widths = [0 if any(map(is_broken, cells)) else len(cells) for _, cells in rows]
        split = Counter(width for width in widths if width > 1)
        if not split or (self.options.header_row and widths[0] < 2):
            return 0
        width, even = split.most_common(1)[0]
        return even if widths[0] == width or even > widths[widths.index(width) :].count(1) else 0

    def _rows(self) -> Iterator[Row]:
        return self._split(self._delimiter)

    def _shape_header(self, header: Row, below: list[Row]) -> list[str]:
        number, cells = header
        if any(map(is_broken, cells)):
            raise self._broken_quote(number)
        return cells

    def _shape_row(self, number: int, cells: list[str]) -> list[str]:
        if len(cells) == len(self._names):
            if not self._joined_at and self._holds_whole_rows(cells):
                self._joined_at = number
            return cells
        if any(map(is_broken, cells)):
            raise self._broken_quote(number)
        raise refusal(
            self.path,
            f"has {count(len(cells), 'field')} on line {number}, but {len(self._names):,} in its "
            f"header on line {self._header_number}",
            "correct that line, quoting any field that holds the separator; if the file is right, "
            f"set `delimiter` or `header_row` under {self.options.settings_at}",
        )

    def _holds_whole_rows(self, cells: list[str]) -> bool:
        """Two stray quotes in one column, such as ditto marks, make several rows one valid row."""
        text = self._delimiter.join(cells)
        return (
            "\n" in text
            and len(cells) > 1
            and all(line.count(self._delimiter) == len(cells) - 1 for line in text.split("\n"))
        )
