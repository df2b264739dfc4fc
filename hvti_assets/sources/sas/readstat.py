"""Call pyreadstat so that it converts nothing, on a file or on pieces of one.

Dates stay numbers, and text is read as Latin-1, which maps each byte to one character and so
gives the stored bytes back. Decoding happens once, later, in `text`.
"""

import io
import re
import warnings
from bisect import bisect_right
from collections.abc import Callable, Iterable
from itertools import accumulate
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyreadstat

from hvti_assets.arrays import binary_array
from hvti_assets.errors import HvtiError
from hvti_assets.progress import interruptible
from hvti_assets.sources.sas.cells import Numbers, Raw, Variable, missing_values
from hvti_assets.sources.sas.header import damaged, unreadable

Piece = bytes | range
"""Literal bytes, or a range of the file's bytes."""

VERSION = f"pyreadstat {pyreadstat.__version__}"

_BAD_ROW = "A row in the file was not the expected length"

_FAILURES = (
    pyreadstat.ReadstatError,
    pyreadstat.PyreadstatError,
    ValueError,
    TypeError,
    OverflowError,
)


# A read-only file made of pieces of another
#
# pyreadstat reaches a row by reading all the rows before it. Shown just the header and the wanted
# pages, it reads any part of a file in the time that the part takes.


def open_view(path: Path, pieces: Iterable[Piece]) -> io.BufferedReader:
    return io.BufferedReader(_View(path, pieces), buffer_size=1 << 16)


def patched(span: range, patches: dict[int, bytes]) -> list[Piece]:
    """Return a span of the file with the bytes at some offsets replaced."""
    pieces: list[Piece] = []
    start = span.start
    for offset in sorted(offset for offset in patches if offset in span):
        pieces += [range(start, offset), patches[offset]]
        start = offset + len(patches[offset])
    return [*pieces, range(start, span.stop)]


class _View(io.RawIOBase):
    def __init__(self, path: Path, pieces: Iterable[Piece]) -> None:
        self._pieces = [piece for piece in pieces if len(piece)]
        self._starts = [0, *accumulate(len(piece) for piece in self._pieces)]
        self._position = 0
        self._file = path.open("rb", buffering=0)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._starts[-1])[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        index = bisect_right(self._starts, self._position) - 1
        if index >= len(self._pieces):
            return 0
        skip = self._position - self._starts[index]
        part = self._pieces[index][skip : skip + len(buffer)]
        if isinstance(part, range):
            self._file.seek(part.start)
            size = self._file.readinto(memoryview(buffer)[: len(part)])
        else:
            size = len(part)
            buffer[:size] = part
        self._position += size
        return size

    def close(self) -> None:
        if hasattr(self, "_file"):
            self._file.close()
        super().close()


# Calls to pyreadstat


def read_variables(path: Path, view: BinaryIO) -> tuple[list[Variable], int | None, bytes]:
    """Return the columns, the row count where the file states one, and the data set's label."""
    _, meta = _read(path, view, unreadable, metadataonly=True)
    names = set(meta.column_names)

    def original(name: str) -> str:
        """Undo pyreadstat's renaming of a repeated name, so that the repeat is refused."""
        first = re.sub(r"_duplicated\d+$", "", name)
        return first if first in names else name

    variables = [
        Variable(
            name=original(name or "").encode("latin-1"),
            label=(label or "").encode("latin-1"),
            format=(meta.original_variable_types[name] or "").encode("latin-1"),
            is_text=meta.readstat_variable_types[name] == "string",
            width=meta.variable_storage_width[name],
        )
        for name, label in zip(meta.column_names, meta.column_labels, strict=True)
    ]
    return variables, meta.number_rows, (meta.file_label or "").encode("latin-1")


def read_rows(path: Path, view: BinaryIO, skip: int, rows: int) -> list[Raw]:
    """Read rows of a file whose description pyreadstat has read, so a failure shows damage."""
    columns, meta = _read(path, view, damaged, row_offset=skip, row_limit=rows)
    return [
        binary_array([value.encode("latin-1") for value in values])
        if meta.readstat_variable_types[name] == "string"
        else _numbers(values, name in meta.missing_user_values)
        for name, values in columns.items()
    ]


def _numbers(values: list[Any], has_letters: bool) -> Numbers:
    if not has_letters:
        return np.fromiter(values, np.float64, len(values))
    letters = np.array([ord(value) if isinstance(value, str) else 0 for value in values], np.uint8)
    numbers = np.array([None if isinstance(value, str) else value for value in values], np.float64)
    numbers[letters > 0] = missing_values(letters[letters > 0])
    return numbers


def _read(
    path: Path, view: BinaryIO, refuse: Callable[[Path, str], HvtiError], **options: Any
) -> tuple[Any, Any]:
    read: Callable[..., tuple[Any, Any]] = pyreadstat.read_xport
    if path.suffix.lower() == ".sas7bdat":
        read, options["user_missing"] = pyreadstat.read_sas7bdat, True
    try:
        with interruptible(), view, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "column .* is duplicated")
            return read(
                view,
                encoding="ISO-8859-1",
                disable_datetime_conversion=True,
                output_format="dict",
                **options,
            )
    except _FAILURES as error:
        # ReadStat's messages are fixed sentences; the others may quote the file.
        detail = f" ({error})" if isinstance(error, pyreadstat.ReadstatError) else ""
        if _BAD_ROW in detail:  # It unpacks some rows even to read the metadata.
            refuse = damaged
        raise refuse(path, f"pyreadstat fails on it{detail}") from None
