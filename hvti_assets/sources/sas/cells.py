"""Cut fixed-width rows, held as matrices of bytes, into raw columns."""

from collections.abc import Iterable, Iterator, Sequence
from string import ascii_uppercase
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hvti_assets.sources.sas.raw import Bytes, FastPathError, Numbers, Raw, missing_values

NumberLayout = Literal["<", ">", "ibm"]

_CACHE_BYTES = 1 << 18
_IBM_MISSING = np.frombuffer(f"._{ascii_uppercase}".encode(), np.uint8)


class Cell(NamedTuple):
    """Where a column lies in a row."""

    offset: int
    width: int
    is_text: bool


def column_chunks(
    blocks: Iterable[Bytes], total: int, rows: int, cells: Sequence[Cell], layout: NumberLayout
) -> Iterator[list[Raw]]:
    """Regroup blocks that hold `total` rows in all into chunks of columns, `rows` long."""
    chunk = _Chunk(min(rows, total), cells, layout)
    for block in blocks:
        while len(block):
            if not total:
                raise FastPathError
            block = block[chunk.add(block) :]
            if not chunk.room:
                total -= chunk.size
                yield chunk.take_columns()
                chunk = _Chunk(min(rows, total), cells, layout)


class _Chunk:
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
