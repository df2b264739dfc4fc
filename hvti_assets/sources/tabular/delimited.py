"""Comma-, semicolon-, tab- and bar-separated text."""

import codecs
import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, zip_longest
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hvti_assets.arrays import Bytes, Mask
from hvti_assets.errors import HvtiError, count
from hvti_assets.files.fingerprint import open_hashing
from hvti_assets.sources.table import MAX_COLUMNS, ReadOptions, refusal
from hvti_assets.sources.tabular.cells import Batch, Row, is_broken
from hvti_assets.sources.tabular.fits import Marks, from_bytes
from hvti_assets.sources.tabular.grid import GridTable
from hvti_assets.sources.tabular.header import sample
from hvti_assets.sources.tabular.survey import broken_quote

_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_FIRST_PIECE = 1 << 16
"""Enough, as a rule, to find the delimiter and the header."""

_Places = NDArray[np.intp]

_QUOTE, _SPACE, _NEWLINE = b'" \n'

MAX_LINE = 16_000_000
"""Characters in one row, however many lines it spans."""

_DELIMITERS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "vertical bars"}
_STATED_DELIMITER = re.compile(r'"?sep=([^"\n])"?[,;]*\n')
"""Excel's first line, such as `sep=;`."""
_CHARACTERS_PER_CELL = 6
_SAMPLE_CHARACTERS = 1 << 20


# The text, in pieces, with its line breaks as `\n`


class _TextFile:
    def __init__(self, path: Path, options: ReadOptions) -> None:
        self._path, self._options = path, options
        self._encoding = self._find_encoding()

    def _find_encoding(self) -> str:
        with self._path.open("rb") as file:
            start = file.read(4)
        if start in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
            cause = "is a workbook or an archive, not delimited text"
            raise refusal(self._path, cause, "save it as CSV, or give it its true extension")
        mark = next((mark for mark in _BYTE_ORDER_MARKS if start.startswith(mark)), b"")
        encoding = self._options.encoding or _BYTE_ORDER_MARKS.get(mark, "utf-8")
        try:
            "a".encode(encoding)
        except LookupError:
            cause = f"cannot be read as '{encoding}', which is not a known text encoding"
            raise refusal(self._path, cause, self._options.setting("encoding: cp1252")) from None
        if mark.decode(encoding, "replace") not in ("", "\ufeff"):
            raise refusal(
                self._path,
                f"starts with the byte-order mark of {_BYTE_ORDER_MARKS[mark]}, but `encoding` "
                f"says {encoding}",
                f"remove `encoding` under {self._options.settings_at}",
            )
        return encoding

    def pieces(self, first_line: int, size: int) -> Iterator[str]:
        """Yield the text from a line on, in pieces that grow to `size` characters."""
        skip = first_line - 1
        for piece in self._read(size):
            if skip:
                *lines, piece = piece.split("\n", skip)
                skip -= len(lines)
            if piece and not skip:
                yield piece

    def _read(self, size: int) -> Iterator[str]:
        step = min(size, _FIRST_PIECE)
        stored = open_hashing(self._path, self._options.on_hashed)
        with io.TextIOWrapper(stored, self._encoding) as file:
            try:
                piece = file.read(step).lstrip("\ufeff") or file.read(step)
                while piece:
                    if "\0" in piece:
                        raise refusal(
                            self._path,
                            f"has a NUL character on line {self._faulty_line()}, so it is not "
                            "plain text",
                            f"export it again or, if it is UTF-16, "
                            f"{self._options.setting('encoding: utf-16-le')}",
                        )
                    yield piece
                    step = min(size, step * 8)
                    piece = file.read(step)
            except UnicodeError:
                raise refusal(
                    self._path,
                    f"has a byte on line {self._faulty_line(nul=False)} that is not "
                    f"{self._encoding}",
                    f"{self._options.setting('encoding: cp1252')}, or the encoding it was saved in",
                ) from None

    def _faulty_line(self, *, nul: bool = True) -> int:
        """Find the first line with a NUL, or else the first that cannot be decoded."""
        number = 1
        with (
            self._path.open(encoding=self._encoding, errors="replace") as replaced,
            self._path.open(encoding=self._encoding, errors="ignore") as dropped,
            suppress(UnicodeError),
        ):
            parts = (iter(partial(file.readline, _FIRST_PIECE), "") for file in (replaced, dropped))
            for part, without_bad_bytes in zip_longest(*parts, fillvalue=""):
                is_faulty = "\0" in part if nul else part != without_bad_bytes
                if is_faulty:
                    break
                number += part.count("\n")
        return number


# Rows and cells, a few megabytes at a time
#
# CSV libraries do not say which fields were quoted, or on which line a row starts. The first tells
# the code "007" from a number, and every refusal names the second.


class Split(NamedTuple):
    batch: Batch
    ends: _Places
    """For each row, the byte after its line break."""
    next_number: int
    """The line that follows the last whole row."""
    rest_width: int
    """The fields so far of the row that starts there."""
    joined: NDArray[np.int64]
    """The rows that span lines which would each be a whole row, as two stray quotes make."""


def split(text: bytes, delimiter: int, first_number: int, *, is_last: bool) -> Split:
    """Split the whole rows of `text`, which starts a row. The last text ends with a line break."""
    data = np.frombuffer(text, np.uint8)
    marks = np.flatnonzero((data == delimiter) | (data == _NEWLINE))
    line_ends = row_ends = np.flatnonzero(data.take(marks) == _NEWLINE)
    line_widths = np.diff(line_ends, prepend=-1)
    last_lines = np.arange(len(line_ends))
    if _QUOTE in text and len(marks):
        quoted = _within_quotes(data, delimiter, marks)
        if is_last:
            quoted[-1] = False  # A quote that is still open is refused with its cell.
        if quoted.any():
            last_lines = np.flatnonzero(~quoted[line_ends])
            row_ends = np.searchsorted(kept := marks[~quoted], marks[line_ends[last_lines]])
            marks = kept
    bounds = np.append(0, row_ends + 1)
    first_lines = np.append(0, last_lines + 1)
    offsets = np.zeros(2 * len(marks) + 1, np.int32)
    offsets[1::2], offsets[2::2] = marks, marks + 1
    batch = Batch(first_number + first_lines[:-1], bounds, from_bytes(offsets, data), stride=2)
    joined = batch.numbers[_are_joined(first_lines, np.diff(bounds), line_widths)]
    next_number, rest_width = first_number + int(first_lines[-1]), len(marks) - int(bounds[-1])
    return Split(batch, marks[row_ends] + 1, next_number, rest_width, joined)


def _within_quotes(data: Bytes, delimiter: int, marks: _Places) -> Mask:
    """Say of each delimiter and line break whether it is part of a quoted field.

    An even run of quote marks changes nothing. An odd run closes an open field, wherever it
    stands. Otherwise it opens one if it starts a field, and is plain text, as in 5'11", if not.
    """
    quotes = np.flatnonzero(data == _QUOTE)
    run_starts = np.flatnonzero(np.diff(quotes, prepend=-2) > 1)
    runs = quotes[run_starts[np.diff(run_starts, append=len(quotes)) & 1 == 1]]
    before = runs - 1
    if delimiter != _SPACE and (spaced := (data[before] == _SPACE) & (before >= 0)).any():
        is_space = data == _SPACE
        before_spaces = np.append(-1, np.flatnonzero(is_space[1:] & ~is_space[:-1]))
        before[spaced] = before_spaces[np.searchsorted(before_spaces, before[spaced]) - 1]
    starts_field = (before < 0) | (data[before] == delimiter) | (data[before] == _NEWLINE)
    # No field is open after a run that starts none. From there on, each run opens or closes one.
    counted = np.arange(1, len(runs) + 1)
    since_closed = counted - np.maximum.accumulate(np.where(starts_field, 0, counted))
    is_open = np.append(False, since_closed & 1 == 1)
    return np.repeat(is_open, np.diff(runs, prepend=0, append=len(data))).take(marks)


def _are_joined(first_lines: _Places, widths: _Places, line_widths: _Places) -> Mask:
    lines = np.diff(first_lines)
    if not (lines > 1).any():
        return np.zeros(len(lines), bool)
    is_whole = line_widths[: first_lines[-1]] == np.repeat(widths, lines)
    return np.asarray(
        np.logical_and.reduceat(is_whole, first_lines[:-1]) & (lines > 1) & (widths > 1)
    )


# The table


class DelimitedTable(GridTable):
    reader = f"hvti-assets delimited reader, pyarrow {pa.__version__}"
    unit = "line"
    marks = Marks((".",), bare_na=True)
    dates_are_midnights = False

    def __init__(self, path: Path, options: ReadOptions) -> None:
        super().__init__(path, options)
        self._text = _TextFile(path, options)
        stated = _STATED_DELIMITER.match(next(self._text.pieces(1, 1 << 12), ""))
        self._first_line = options.header_row or (2 if stated else 1)
        usual = "," if path.suffix.lower() == ".csv" else "\t"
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
        self._open()

    def _find_delimiter(self, usual: str) -> str:
        scores, failures = dict.fromkeys(_DELIMITERS, 0), []
        for delimiter in _DELIMITERS:
            try:
                scores[delimiter] = self._even_rows(delimiter)
            except HvtiError as error:  # The wrong delimiter may be its cause.
                failures.append(error)
        top_score = max(scores.values())
        best = [delimiter for delimiter, score in scores.items() if score == top_score]
        if failures and not top_score:
            raise failures[0]
        if not top_score or (usual == "\t" and usual in best):
            return usual
        if len(best) > 1:
            cause = f"could be separated by {' or by '.join(_DELIMITERS[each] for each in best)}"
            advice = self.options.setting('delimiter: ";"')
            raise refusal(self.path, cause, f"{advice}, with the character that it uses")
        return best[0]

    def _even_rows(self, delimiter: str) -> int:
        """Count the first rows that `delimiter` splits into one same number of fields."""
        rows = self._sample_by(delimiter)
        widths = [0 if any(map(is_broken, cells)) else len(cells) for _, cells in rows]
        several = Counter(width for width in widths if width > 1)
        if not several or (self.options.header_row and widths[0] < 2):
            return 0
        width, even = several.most_common(1)[0]
        unsplit_below = widths[widths.index(width) :].count(1)
        return even if widths[0] == width or even > unsplit_below else 0

    def _sample_by(self, delimiter: str) -> list[Row]:
        parts = self._split(delimiter, _SAMPLE_CHARACTERS)
        return sample(row for part in parts for row in part.batch.filled_rows())

    def _split(self, delimiter: str, size: int) -> Iterator[Split]:
        # The text holds no NUL, so that can stand for a delimiter of several bytes.
        byte = delimiter if delimiter.isascii() else "\0"
        number, rest = self._first_line, b""
        for piece in chain(self._text.pieces(number, size), [""]):
            if piece:
                text = rest + piece.replace(delimiter, byte).encode()
            else:
                text = rest + b"\n" if rest else b""
            part = split(text, ord(byte), number, is_last=not piece)
            rest = text[part.ends[-1] :] if len(part.ends) else text
            self._check_limits(text, part)
            number = part.next_number
            if byte != delimiter:
                pieces = pc.replace_substring(part.batch.pieces, byte, delimiter)
                part = part._replace(batch=part.batch._replace(pieces=pieces))
            yield part

    def _check_limits(self, text: bytes, part: Split) -> None:
        numbers = np.append(part.batch.numbers, part.next_number)
        too_wide = np.append(np.diff(part.batch.bounds), part.rest_width) > MAX_COLUMNS
        if too_wide.any():
            raise refusal(
                self.path,
                f"has more than {MAX_COLUMNS:,} columns on line {numbers[too_wide.argmax()]}",
                "check that it is a table, one row a line; if it is, split it into several files",
            )
        bounds = np.concatenate([[0], part.ends, [len(text)]])
        for place in np.flatnonzero(np.diff(bounds) > MAX_LINE):
            row = text[bounds[place] : bounds[place + 1]].decode().removesuffix("\n")
            if len(row) <= MAX_LINE:
                continue
            if "\n" in row:
                cause = (
                    f"has a row of more than {MAX_LINE:,} characters, from line {numbers[place]}"
                )
                raise refusal(self.path, cause, "check that line for a quote not closed")
            cause = f"has more than {MAX_LINE:,} characters on line {numbers[place]}"
            raise refusal(self.path, cause, "check that it is a table, one row a line")

    def _sample(self) -> list[Row]:
        return self._sample_by(self._delimiter)

    def _header_cells(self, header: Row, below: list[Row]) -> list[str]:
        number, cells = header
        if any(map(is_broken, cells)):
            raise broken_quote(self.path, self.unit, number)
        return cells

    def _batches(self, cells: int) -> Iterator[Batch]:
        for part in self._split(self._delimiter, cells * _CHARACTERS_PER_CELL):
            joined = part.joined[part.joined > self._header.number]
            if len(joined) and not self._joined_at:
                self._joined_at = int(joined[0])
            yield part.batch.below(self._header.number)

    def _uneven_row(self, number: int, cells: list[str]) -> HvtiError:
        if any(map(is_broken, cells)):
            return broken_quote(self.path, self.unit, number)
        return refusal(
            self.path,
            f"has {count(len(cells), 'field')} on line {number}, but {self._header.width:,} in its "
            f"header on line {self._header.number}",
            "correct that line, quoting any field that holds the separator; if the file is right, "
            f"set `delimiter` or `header_row` under {self.options.settings_at}",
        )

    def _closing_notes(self) -> list[str]:
        if not self._joined_at:
            return []
        return [
            f"A quoted value from line {self._joined_at} on spans lines that would each be a "
            "whole row. If its quote marks are stray, remove them and register again."
        ]
