"""SPSS .sav and Stata .dta files."""

import io
import re
import struct
import subprocess
import sys
import warnings
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
import pyreadstat
from numpy.typing import NDArray

from hvti_assets.errors import HvtiError, listing
from hvti_assets.progress import interruptible
from hvti_assets.sources.numeric_columns import SPSS, STATA, Kind, numeric_columns, rounding_notes
from hvti_assets.sources.sas.text import cut_notes, decode_cut
from hvti_assets.sources.table import (
    CHUNK_BYTES,
    Chunk,
    Column,
    ReadOptions,
    SourceTable,
    SpecialCell,
    number_code,
    refusal,
    special_batch,
)

# The first match counts. Stata's formats are those that start with %.
_FORMAT_KINDS: dict[str, Kind] = {
    r"([AEJS]?DATE|QYR|MOYR|WKYR)[\d.]*": "date",
    r"(DATETIME|YMDHMS)[\d.]*": "datetime",
    r"M?TIME[\d.]*": "time",
    r"DTIME[\d.]*": "duration",
    r"%-?t?d.*": "date",
    r"%-?tc[Hh]{2}:MM[:Ss.]*(_?[AaPp]\.?[Mm]\.?)?": "time",
    r"%-?tc.*": "datetime",
}

# The layout of an SPSS file.
_WORD = 8
_BLOCK_BYTES = 1 << 20
_HEADER_BYTES, _LAYOUT_AT, _COMPRESSION_AT, _ROW_COUNT_AT, _BIAS_AT = 176, 64, 72, 80, 84
_BYTECODE, _ZLIB = 1, 2
_VARIABLE, _LABELS, _LABELLED, _DOCUMENT, _EXTENSION, _LAST_RECORD = 2, 3, 4, 6, 7, 999
_LONG_STRINGS = 14
"""The extension that lists the strings of over 255 bytes, which are stored in segments."""
_SEGMENT_BYTES = 252
_LABEL_WIDTHS = (60, 120, 255, 256)
"""Where releases of SPSS cut a value's or a variable's label."""
_ENDS_LIKE_CAFE = re.compile("[\0-\x7f]*[\xe0\xe1\xe8\xe9\xec\xed\xf2\xf3]")
"""Plain letters, and then a byte that is a common last letter in Windows-1252, such as é."""
# Any other compression code stands for a small whole number: the code less the file's bias.
_SKIP, _END, _LITERAL, _BLANKS, _MISSING = 0, 252, 253, 254, 255

# ReadStat drops a bad last byte unseen, so it is asked for one character a byte, decoded here.
_BYTES = "ISO-8859-1"
_TRIAL = f"""
import io, sys, pyreadstat
data = sys.stdin.buffer.read()
for encoding in ({_BYTES!r}, None):
    pyreadstat.read_sav(io.BytesIO(data), metadataonly=True, user_missing=True, encoding=encoding)
"""


# Formats of dates and times


def _kind_of(display_format: str) -> Kind | None:
    matching = (
        kind for pattern, kind in _FORMAT_KINDS.items() if re.fullmatch(pattern, display_format)
    )
    return next(matching, None)


def _is_other_calendar(display_format: str) -> bool:
    """Say whether Stata counts weeks, months, quarters, business days or leap seconds in it."""
    return display_format.startswith(("%t", "%-t")) and _kind_of(display_format) is None


# An SPSS file, cut into small uncompressed files in one pass
#
# pyreadstat reaches a row of a compressed file only by unpacking all the rows before it. Given one
# part at a time, it reads a file in a time that grows in step with its size.


class _DamagedSavError(Exception):
    """The file's structure contradicts itself."""


class _Variable(NamedTuple):
    """A record of the dictionary: a column, or one segment of a long string."""

    name: bytes
    name_at: int
    width: int
    """0 for a number."""


class _SavFile:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        header = file.read(_HEADER_BYTES)
        self._order = "<" if struct.unpack_from("<i", header, _LAYOUT_AT)[0] in (2, 3) else ">"
        [self._compression] = struct.unpack_from(self._order + "i", header, _COMPRESSION_AT)
        [self._bias] = struct.unpack_from(self._order + "d", header, _BIAS_AT)
        if not header.startswith(b"$FL"):
            raise _DamagedSavError
        self._variables: list[_Variable] = []
        self._long_widths: dict[bytes, int] = {}
        self._row_bytes = _WORD * self._skip_dictionary()
        size = file.tell()
        file.seek(0)
        self.dictionary = bytearray(file.read(size))
        """All that comes before the rows, mended for ReadStat."""
        struct.pack_into(self._order + "i", self.dictionary, _COMPRESSION_AT, 0)
        self.widths = list(self._join_segments())
        """The bytes that each column of text may hold."""

    def _join_segments(self) -> Iterator[int]:
        """Yield each column's width, and rename the later segments of each long string.

        A segment may have the name of a real column. ReadStat would take it for that column, and
        leave the real one in pieces.
        """
        taken = {variable.name for variable in self._variables}
        numbered = (b"S%07d" % number for number in range(10**7))
        free = (name for name in numbered if name not in taken)
        variables = iter(self._variables)
        for variable in variables:
            is_long = variable.width == 255 and variable.name in self._long_widths
            width = self._long_widths.pop(variable.name) if is_long else variable.width
            for _ in range((width - 1) // _SEGMENT_BYTES if width > 255 else 0):
                if (segment := next(variables, None)) is None or not segment.width:
                    raise _DamagedSavError
                self.dictionary[segment.name_at : segment.name_at + _WORD] = next(free)
            yield width

    def _unpack(self, layout: str) -> tuple[int, ...]:
        return struct.unpack(
            self._order + layout, self._file.read(struct.calcsize(self._order + layout))
        )

    def _skip_dictionary(self) -> int:
        """Move to the first row, and return the words in a row: one for each variable record."""
        words = 0
        while (record := self._unpack("I")[0]) != _LAST_RECORD:
            skip = 0
            if record == _VARIABLE:
                words += 1
                width, has_label, missing_values = self._unpack("iii8x")
                at, name = self._file.tell(), self._file.read(_WORD).rstrip(b" \0")
                if width >= 0:  # Any other only continues the one before it.
                    self._variables.append(_Variable(name, at, width))
                if has_label:
                    skip = _round_up(self._unpack("I")[0], 4)
                skip += _WORD * abs(missing_values)
            elif record == _LABELS:
                for _ in range(self._unpack("I")[0]):
                    self._file.seek(_round_up(self._unpack("8xB")[0] + 1, _WORD) - 1, 1)
            elif record == _LABELLED:
                skip = 4 * self._unpack("I")[0]
            elif record == _DOCUMENT:
                skip = 80 * self._unpack("I")[0]
            elif record == _EXTENSION:
                kind, size, number = self._unpack("III")
                skip = size * number
                if kind == _LONG_STRINGS and skip < 32 * (len(self._variables) + 1):
                    listed = re.findall(rb"([^\0\t=]+)= *(\d{1,9})", self._file.read(skip))
                    self._long_widths |= {name.strip(): int(width) for name, width in listed}
                    skip = 0
            else:
                raise _DamagedSavError
            self._file.seek(skip, 1)
        self._unpack("4x")
        if not words:
            raise _DamagedSavError
        return words

    def parts(self, step: int, n_rows: int | None) -> Iterator[tuple[bytes, int]]:
        """Yield files of at most `step` rows, each with its count of rows, up to `n_rows`."""
        blocks, held, done = self._row_blocks(), bytearray(), 0
        while n_rows is None or done < n_rows:
            wanted = step if n_rows is None else min(step, n_rows - done)
            while (
                len(held) < wanted * self._row_bytes and (block := next(blocks, None)) is not None
            ):
                held += block
            rows = min(wanted, len(held) // self._row_bytes)
            if not rows:
                break
            struct.pack_into(self._order + "i", self.dictionary, _ROW_COUNT_AT, rows)
            yield b"".join([self.dictionary, held[: rows * self._row_bytes]]), rows
            del held[: rows * self._row_bytes]
            done += rows
        if n_rows is None and held:  # With no count to go by, only this shows a file cut short.
            raise _DamagedSavError

    def _row_blocks(self) -> Iterator[bytes]:
        if self._compression == _ZLIB:
            return self._expanded(self._inflated())
        stored = iter(lambda: self._file.read(_BLOCK_BYTES), b"")
        return self._expanded(stored) if self._compression == _BYTECODE else stored

    def _inflated(self) -> Iterator[bytes]:
        """Inflate the zlib streams that a trailer lists, each with its place and size."""
        _, trailer_at, trailer_bytes = self._unpack("QQQ")
        if trailer_at > self._file.seek(0, 2):
            raise _DamagedSavError
        for entry_at in range(trailer_at + 24, trailer_at + trailer_bytes, 24):
            self._file.seek(entry_at)
            start, size = self._unpack("8xQ4xI")
            if start + size > trailer_at:
                raise _DamagedSavError
            self._file.seek(start)
            packed, stream = self._file.read(size), zlib.decompressobj()
            while block := stream.decompress(packed, _BLOCK_BYTES):
                yield block
                packed = stream.unconsumed_tail
            if not stream.eof:
                raise _DamagedSavError

    def _expanded(self, blocks: Iterable[bytes]) -> Iterator[bytes]:
        """Expand groups of words: one of eight codes, then one for each code that is a literal."""
        numbers = np.arange(256) - self._bias
        numbers[_MISSING] = np.nan
        word_of_code = numbers.astype(self._order + "f8").view(np.uint64)
        word_of_code[_BLANKS] = int.from_bytes(b" " * _WORD)
        held = b""
        for block in blocks:
            held += block
            words = np.frombuffer(held, np.uint64, len(held) // _WORD)
            is_codes = _code_words(words)
            words, held = words[: len(is_codes)], held[len(is_codes) * _WORD :]
            codes = words[is_codes].view(np.uint8)
            codes = codes[codes != _SKIP]
            cells = word_of_code[codes]
            cells[codes == _LITERAL] = words[~is_codes]
            ends = np.flatnonzero(codes == _END)
            yield cells[: ends.min(initial=len(cells))].tobytes()
            if len(ends):
                return


def _code_words(words: NDArray[np.uint64]) -> NDArray[np.bool_]:
    """Mark the words that hold codes, as far as the end of the last whole group."""
    literals = (words.view(np.uint8).reshape(-1, _WORD) == _LITERAL).sum(axis=1, dtype=np.uint8)
    lengths, total = (literals + 1).tobytes(), len(words)
    marks, at = bytearray(total), 0
    while at < total and (end := at + lengths[at]) <= total:
        marks[at] = True
        at = end
    return np.frombuffer(marks, np.bool_)[:at]


def _round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


# The table


class StatisticalTable(SourceTable):
    reader = f"pyreadstat {pyreadstat.__version__}"

    def __init__(self, path: Path, options: ReadOptions) -> None:
        super().__init__(path)
        self.options = options
        self._stata = path.suffix.lower() == ".dta"
        self._dictionary: bytes | None = None
        if not self._stata:
            self._dictionary, widths = self._spss_dictionary()
        _, meta = self._read(self._dictionary, metadataonly=True, encoding=_BYTES)
        self._encoding = self._find_encoding()
        with suppress(HvtiError):  # No data is refused for the sake of its title.
            self.label = self._label(meta.file_label or "")
        self._keys: list[str] = meta.column_names
        self._widths: dict[str, int] = meta.variable_storage_width
        if not self._stata:
            self._require_whole_strings(widths)
            self._widths = dict(zip(self._keys, widths, strict=True))
        self._cut: Counter[str] = Counter()
        self._ranges: dict[str, list[dict[str, Any]]] = meta.missing_ranges
        self.n_rows = meta.number_rows
        self.columns = [self._column(key, meta) for key in self._keys]
        calendar = STATA if self._stata else SPSS
        self._numeric = numeric_columns(path, options, self.columns, calendar, _kind_of)
        self._settle_dates()
        by_key = dict(zip(self._keys, self.columns, strict=True))
        if named := [repr(column.name) for key, column in by_key.items() if key in self._ranges]:
            self.notes.append(
                f"User-missing values are missing, with their codes kept as special missings: "
                f"{listing(named)}."
            )

    def _read(self, part: bytes | None = None, **how: Any) -> tuple[Any, Any]:
        """Call pyreadstat on the file, or on a part of it."""
        read = pyreadstat.read_dta if self._stata else pyreadstat.read_sav
        with (
            interruptible(),
            io.BytesIO(part) if part else self.path.open("rb") as file,
            warnings.catch_warnings(action="ignore"),
        ):
            try:
                return read(
                    file,
                    output_format="dict",
                    user_missing=True,
                    disable_datetime_conversion=True,
                    **how,
                )
            except UnicodeError:
                cause = "has text that is not valid UTF-8, in a long string or a label"
                raise refusal(self.path, cause, "save it again as Unicode") from None
            except (
                pyreadstat.ReadstatError,
                pyreadstat.PyreadstatError,
                ValueError,
                OverflowError,
            ):
                raise self._damaged() from None

    def _damaged(self) -> HvtiError:
        program = "a Stata" if self._stata else "an SPSS"
        cause = f"is damaged, incomplete, encrypted or not {program} data file"
        return refusal(self.path, cause, "copy or save it again")

    def _spss_dictionary(self) -> tuple[bytes, list[int]]:
        """Return it with the columns' widths. A damaged one can crash ReadStat, so try it apart."""
        with self._sav() as sav:
            dictionary = bytes(sav.dictionary)
        command = [sys.executable, "-P", "-c", _TRIAL]
        trial = subprocess.run(command, input=dictionary, capture_output=True)
        if trial.returncode not in (0, 1):  # 1 is an ordinary error, which `_read` words
            raise self._damaged()
        return dictionary, sav.widths

    @contextmanager
    def _sav(self) -> Iterator[_SavFile]:
        try:
            with self.path.open("rb") as file:
                yield _SavFile(file)
        except (_DamagedSavError, struct.error, zlib.error):
            raise self._damaged() from None

    def _require_whole_strings(self, widths: list[int]) -> None:
        read = [self._widths[key] for key in self._keys]
        if len(read) != len(widths) or any(a < b for a, b in zip(read, widths, strict=True)):
            raise refusal(
                self.path,
                "has text of over 255 bytes, whose stored pieces cannot be joined",
                "open it in SPSS and save it again, or export it as CSV",
            )

    def _find_encoding(self) -> str:
        encoding = self.options.encoding
        if not encoding and not self._stata:  # Stata files are UTF-8, or do not say
            try:
                encoding = self._read(self._dictionary, metadataonly=True)[1].file_encoding
            except HvtiError:
                raise self._bad_text("in its names or labels", "what it declares") from None
        self._is_encoding_known = bool(encoding)
        try:
            "a".encode(encoding or "utf-8")
        except LookupError:
            raise self._bad_text("throughout", f"in a known encoding ({encoding})") from None
        return encoding or "utf-8"

    def _bad_text(self, where: str, expected: str, hint: str = "") -> HvtiError:
        advice = f"{self.options.setting('encoding: cp1252')}, or the encoding it was saved in"
        return refusal(self.path, f"has text {where} that is not {expected}", advice, hint)

    def _decode(
        self, text: str, widths: Iterable[int] = (), where: str = "in its names or labels"
    ) -> tuple[str, bool]:
        """Decode text, and say whether SPSS cut its last character at one of these widths."""
        with suppress(UnicodeError):
            return text.encode(_BYTES).decode(self._encoding), False
        if self._stata or len(text) not in widths:
            raise self._bad_text(where, self._encoding)
        # A letter of a one-byte encoding can look just like the start of a cut character.
        is_in_doubt = not self._is_encoding_known or _ENDS_LIKE_CAFE.fullmatch(text)
        if is_in_doubt and not self.options.encoding:
            hint = f" If SPSS cut its last character short, set `encoding: {self._encoding}`."
            raise self._bad_text(where, self._encoding, hint)
        try:
            return decode_cut(text.encode(_BYTES), self._encoding), True
        except UnicodeError:
            raise self._bad_text(where, self._encoding) from None

    def _label(self, text: str) -> str:
        return self._decode(text, _LABEL_WIDTHS)[0]

    def _column(self, key: str, meta: Any) -> Column:
        text = meta.readstat_variable_types[key] == "string"

        def spell(code: str | float) -> str:
            if not isinstance(code, str):
                return number_code(code)
            return self._decode(code, [self._widths[key]])[0] if text else f".{code}"

        labels = meta.variable_value_labels.get(key, {})
        return Column(
            self._decode(key)[0],
            pa.string() if text else pa.float64(),
            self._label(meta.column_names_to_labels.get(key) or ""),
            meta.original_variable_types.get(key) or "",
            {spell(code): self._label(label) for code, label in labels.items()},
        )

    def _pages(self, keys: list[str]) -> Iterator[tuple[int, dict[str, list[Any]]]]:
        row_bytes = sum(
            32 + (self._widths[key] or (1024 if self._stata else _WORD)) for key in keys
        )
        step = self.options.chunk_rows or CHUNK_BYTES // row_bytes + 1
        some = keys if len(keys) < len(self._keys) else None
        start = 0
        for page in self._stata_pages(some, step) if self._stata else self._spss_pages(some, step):
            if rows := len(page[keys[0]]):
                yield start, page
            start += rows
        if self.n_rows not in (None, start):
            raise self._damaged()

    def _stata_pages(self, keys: list[str] | None, step: int) -> Iterator[dict[str, list[Any]]]:
        for start in range(0, self.n_rows or 0, step):
            yield self._read(encoding=_BYTES, usecols=keys, row_offset=start, row_limit=step)[0]

    def _spss_pages(self, keys: list[str] | None, step: int) -> Iterator[dict[str, list[Any]]]:
        with self._sav() as sav:
            for part, rows in sav.parts(step, self.n_rows):
                yield self._read(part, encoding=_BYTES, usecols=keys, row_limit=rows)[0]

    def _settle_dates(self) -> None:
        """Give each date or time column the first type that holds all of its values."""
        for place, numeric in self._numeric.items():
            if numeric.kind and _is_other_calendar(display := self.columns[place].format):
                raise refusal(
                    self.path,
                    f"counts column '{numeric.name}' in units ({display}) that `types` cannot make "
                    f"{numeric.kind}",
                    f"remove the column from `types` under {self.options.settings_at}",
                )
        dated = {self._keys[place]: c for place, c in self._numeric.items() if c.kind}
        if dated:
            for start, page in self._pages(list(dated)):
                for key, numeric in dated.items():
                    numeric.convert(self._numbers(key, page[key])[0], start)
        for place, numeric in self._numeric.items():
            column = self.columns[place] = replace(self.columns[place], type=numeric.type)
            if numeric.has_widened or _is_other_calendar(column.format):
                self.notes.append(
                    f"Column '{column.name}' ({column.format}) is stored as {column.type}, the "
                    "first type that holds its values exactly."
                )
        self.notes += rounding_notes(dated.values())

    def _numbers(self, key: str, cells: list[Any]) -> tuple[NDArray[np.float64], dict[int, str]]:
        """Return the values, NaN where missing, and the codes of special missings by row."""
        codes = {row: f".{cell}" for row, cell in enumerate(cells) if isinstance(cell, str)}
        if codes:
            cells = [None if isinstance(cell, str) else cell for cell in cells]
        values = np.array(cells, np.float64)
        for bounds in self._ranges.get(key, []):
            for row in np.flatnonzero((values >= bounds["lo"]) & (values <= bounds["hi"])):
                codes[int(row)], values[row] = number_code(values[row]), np.nan
        return values, codes

    def _texts(
        self, key: str, name: str, start: int, cells: list[Any]
    ) -> tuple[list[str], dict[int, str]]:
        declared = {bounds["lo"] for bounds in self._ranges.get(key, [])}
        decoded = self._stata and not self._widths[key]  # ReadStat hands over a strL as UTF-8
        texts, codes = [], {}
        for row, cell in enumerate(cells):
            text = (cell or "").rstrip(" ")
            if not decoded and not text.isascii():
                where = f"in column '{name}', row {start + row + 1},"
                text, was_cut = self._decode(text, [self._widths[key]], where)
                self._cut[name] += was_cut
            if text and cell in declared:
                codes[row], text = text, ""
            texts.append(text)
        return texts, codes

    def chunks(self) -> Iterator[Chunk]:
        for start, page in self._pages(self._keys):
            arrays, special = [], []
            for place, (key, column) in enumerate(zip(self._keys, self.columns, strict=True)):
                if column.type == pa.string():
                    texts, codes = self._texts(key, column.name, start, page[key])
                    array = pa.array(texts, column.type)
                else:
                    values, codes = self._numbers(key, page[key])
                    array = self._numeric[place].convert(values, start)
                if array.type != column.type:
                    raise refusal(self.path, "changed while it was read", "try again")
                arrays.append(array)
                special += [
                    SpecialCell(start + row, column.name, code) for row, code in codes.items()
                ]
            yield Chunk(arrays, special_batch(special))
        self.notes += cut_notes(+self._cut)
