"""Cut fixed-width rows into columns as SAS stores them, before any conversion or decoding.

Numbers are doubles whose NaNs carry the missing code in their bits, as in a .sas7bdat file.
Text is bytes without its trailing padding.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from string import ascii_uppercase
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hvti_assets.arrays import Bytes

Numbers: TypeAlias = NDArray[np.float64]
Counts: TypeAlias = NDArray[np.int64]
Raw: TypeAlias = "Numbers | pa.BinaryArray"

BLOCK_BYTES = 2 << 20
"""How much of a file is handled at a time: little enough to stay in the processor's cache."""

# A code's tag is its place in this order, or else its ASCII value. Both occur in real files.
MISSING_LETTERS = "_." + ascii_uppercase
_LETTER_OF_TAG = np.zeros(256, np.uint8)
for _place, _letter in enumerate(MISSING_LETTERS):
    _LETTER_OF_TAG[[_place, ord(_letter)]] = 0 if _letter == "." else ord(_letter)

NumberLayout = Literal["<", ">", "ibm"]

_CACHE_BYTES = 1 << 18
_IBM_MISSING = np.frombuffer(MISSING_LETTERS.encode(), np.uint8)


def special_letters(missing: Numbers) -> Bytes:
    """Return each missing value's letter as an ASCII value, and 0 for a plain one."""
    return _LETTER_OF_TAG[~(missing.view(np.uint64) >> 40).astype(np.uint8)]


def missing_values(letters: Bytes) -> Numbers:
    """Return the missing values that these ASCII letters stand for."""
    return ((0xFFFF00 | (~letters).astype(np.uint64)) << 40).view(np.float64)


def same(fast: Raw, reference: Raw) -> bool:
    """Compare a column with pyreadstat's reading of it, whose text stops at a NUL."""
    if isinstance(fast, np.ndarray) and isinstance(reference, np.ndarray):
        missing = np.isnan(fast)
        return np.array_equal(fast, reference, equal_nan=True) and np.array_equal(
            special_letters(fast[missing]), special_letters(reference[missing])
        )
    if isinstance(fast, np.ndarray) or isinstance(reference, np.ndarray):
        return False
    cut = [value.partition(b"\0")[0].rstrip(b" ") for value in fast.to_pylist()]
    return cut == [value.rstrip(b" ") for value in reference.to_pylist()]


@dataclass(frozen=True)
class Variable:
    """A column's description, with its text not yet decoded."""

    name: bytes
    label: bytes
    format: bytes
    is_text: bool
    width: int


class FastPathError(Exception):
    """The fast path cannot vouch for this file, so it must be scanned or left to pyreadstat."""


class SasFile(ABC):
    """A SAS file, with two ways to read its rows.

    Opened with `scan_first`, its whole structure has been checked. Otherwise only its ends have,
    and `fast_chunks` checks the rest as it reads. If that raises, open it with `scan_first`.
    """

    path: Path
    label: bytes
    variables: list[Variable]
    n_rows: int
    encoding_code: int
    """SAS's number for the encoding that the file declares; 0 if it declares none."""
    notes: list[str]
    check_every_row = False
    """Whether the fast path is unproven on such a file, so pyreadstat must confirm all of it."""

    def __getstate__(self) -> dict[str, object]:
        """Another process can read reference rows, which need no settings or callbacks."""
        return {name: value for name, value in vars(self).items() if name != "_options"}

    @abstractmethod
    def fast_chunks(self, rows: int) -> Iterator["CutRows"]:
        """Yield all rows in chunks of at most `rows`, or raise FastPathError."""

    @abstractmethod
    def reference_rows(self, start: int, rows: int) -> list[Raw]:
        """Read some rows with pyreadstat."""


# Rows into columns


class Cell(NamedTuple):
    """Where a column lies in a row."""

    offset: int
    width: int
    is_text: bool


def column_chunks(
    blocks: Iterable[Bytes], total: int, rows: int, cells: Sequence[Cell], layout: NumberLayout
) -> Iterator["CutRows"]:
    """Regroup blocks that hold `total` rows in all into chunks of columns, `rows` long."""
    chunk = CutRows(min(rows, total), cells, layout)
    for block in blocks:
        while len(block):
            if not total:
                raise FastPathError
            block = block[chunk.add(block) :]
            if not chunk.room:
                total -= chunk.size
                yield chunk
                chunk = CutRows(min(rows, total), cells, layout)


def columns_of(rows: Bytes, cells: Sequence[Cell], layout: NumberLayout) -> list[Raw]:
    cut = CutRows(len(rows), cells, layout)
    cut.add(rows)
    return cut.take_columns()


class CutRows:
    """Columns that are filled from rows, a block at a time."""

    def __init__(self, size: int, cells: Sequence[Cell], layout: NumberLayout) -> None:
        self.size, self.room, self._cells, self._layout = size, size, cells, layout
        self._texts = {cell: _allocate(size, f"V{cell.width}") for cell in cells if cell.is_text}
        self._numbers = [
            (run, _allocate(len(run) * size, "u8").reshape(len(run), size))
            for run in _runs(cell for cell in cells if not cell.is_text)
        ]

    def add(self, block: Bytes) -> int:
        """Take as many rows as there is room for, and return their count."""
        rows = block[: self.room]
        span = slice(self.size - self.room, self.size - self.room + len(rows))
        for (offset, width, _), padded in self._texts.items():
            padded[span] = rows[:, offset : offset + width].view(padded.dtype)[:, 0]
        for run, bits in self._numbers:
            _transpose(rows, run, self._layout, bits[:, span])
        self.room -= len(rows)
        return len(rows)

    def take_columns(self) -> list[Raw]:
        """Finish the columns. It is a step of its own, so that another thread can take it."""
        columns = {cell: _trimmed(self._texts.pop(cell)) for cell in list(self._texts)}
        for run, numbers in self._numbers:
            for cell, bits in zip(run, numbers, strict=True):
                columns[cell] = _from_ibm(bits) if self._layout == "ibm" else bits.view(np.float64)
        self._numbers.clear()
        return [columns[cell] for cell in self._cells]


def _allocate(size: int, dtype: str) -> NDArray[Any]:
    """Take memory from Arrow's pool, which reuses it from chunk to chunk."""
    return np.frombuffer(pa.allocate_buffer(size * np.dtype(dtype).itemsize), dtype)


def _trimmed(padded: NDArray[np.void]) -> pa.BinaryArray:
    offsets = np.arange(0, padded.nbytes + 1, padded.itemsize, dtype=np.int32)
    # Typed as a string only so that Arrow trims it; the ASCII kernels never decode.
    text = pa.StringArray.from_buffers(len(padded), pa.py_buffer(offsets), pa.py_buffer(padded))
    return pc.ascii_rtrim(text, " \0").view(pa.binary())


def _runs(cells: Iterable[Cell]) -> list[list[Cell]]:
    """Group cells that lie side by side and have one width."""
    runs: list[list[Cell]] = []
    for cell in sorted(cells):
        if runs and runs[-1][-1] == cell._replace(offset=cell.offset - cell.width):
            runs[-1].append(cell)
        else:
            runs.append([cell])
    return runs


def _transpose(
    rows: Bytes, run: Sequence[Cell], layout: NumberLayout, bits: NDArray[np.uint64]
) -> None:
    """Write a run of numbers as 64-bit words, one row of `bits` per column."""
    start, width, _ = run[0]
    step = max(64, _CACHE_BYTES // (8 * len(run)))  # Transposing is slow outside the cache.
    for first in range(0, len(rows), step):
        cells = rows[first : first + step, start : start + width * len(run)]
        if width < 8:  # A short number has lost its least significant bytes.
            whole = np.zeros((len(cells), len(run), 8), np.uint8)
            kept = slice(8 - width, 8) if layout == "<" else slice(width)
            whole[:, :, kept] = cells.reshape(len(cells), len(run), width)
            cells = whole.reshape(len(cells), -1)
        bits[:, first : first + step] = cells.view("<u8" if layout == "<" else ">u8").T


def _from_ibm(bits: NDArray[np.uint64]) -> Numbers:
    """Convert IBM hexadecimal floats: a sign, a power of 16 and a fraction of 56 bits."""
    first = (bits >> 56).astype(np.uint8)
    fraction = bits & ((1 << 56) - 1)
    # A double holds 53 bits. Only a mainframe sets more, and SAS too drops them.
    excess = np.array([0, 1, 2, 2, 3, 3, 3, 3], np.uint8)[fraction >> 53]
    power = 4 * (first & 0x7F).astype(np.int32) - 312 + excess
    values: Numbers = np.ldexp((fraction >> excess).astype(np.float64), power)
    values[bits << 1 == (1 << 64) - 2] = np.inf
    values[first >= 0x80] *= -1
    missing = (fraction == 0) & np.isin(first, _IBM_MISSING)
    values[missing] = missing_values(first[missing])
    return values
