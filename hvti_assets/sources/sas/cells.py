"""Cut fixed-width rows, held as a matrix of bytes, into raw columns."""

from collections.abc import Sequence
from pathlib import Path
from string import ascii_uppercase
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hvti_assets.errors import count
from hvti_assets.sources.sas.identify import COPY_AGAIN
from hvti_assets.sources.sas.raw import Bytes, Numbers, Raw, missing_values
from hvti_assets.sources.table import refusal

NumberLayout = Literal["<", ">", "ibm"]

_IBM_MISSING = np.frombuffer(f"._{ascii_uppercase}".encode(), np.uint8)


class Cell(NamedTuple):
    """Where a column lies in a row."""

    offset: int
    width: int
    is_text: bool


def split_rows(rows: Bytes, cells: Sequence[Cell], layout: NumberLayout) -> list[Raw]:
    return [
        (_text if cell.is_text else _numbers)(
            rows[:, cell.offset : cell.offset + cell.width], layout
        )
        for cell in cells
    ]


def _text(cells: Bytes, _: NumberLayout) -> pa.BinaryArray:
    n, width = cells.shape
    packed = cells.view(f"V{width}").copy()
    offsets = np.arange(0, (n + 1) * width, width, dtype=np.int32)
    # Typed as a string only so that Arrow trims it; the ASCII kernels never decode.
    padded = pa.StringArray.from_buffers(n, pa.py_buffer(offsets), pa.py_buffer(packed))
    return pc.ascii_rtrim(padded, " \0").view(pa.binary())


def _numbers(cells: Bytes, layout: NumberLayout) -> Numbers:
    n, width = cells.shape
    if width < 8:  # A short number has lost its least significant bytes.
        whole = np.zeros((n, 8), np.uint8)
        whole[:, slice(8 - width, 8) if layout == "<" else slice(width)] = cells
        cells = whole
    bits = cells.view("<u8" if layout == "<" else ">u8")[:, 0].astype(np.uint64)
    return _from_ibm(bits) if layout == "ibm" else bits.view(np.float64)


def _from_ibm(bits: np.typing.NDArray[np.uint64]) -> Numbers:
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


def check_zero_tail(path: Path, rows: Bytes, cells: Sequence[Cell], earlier: Bytes) -> list[str]:
    """Look at the last rows of a file that holds only zeros after them. Return any notes.

    SAS pads text with blanks, so zeros that reach back into a text cell were never written,
    unless the intact rows show a writer that pads with zeros. Zeros in numbers prove nothing.
    """
    written = np.flatnonzero(rows)
    intact, into_row = divmod(int(written[-1]) + 1 if len(written) else 0, rows.shape[1])
    ends = [cell.offset + cell.width - 1 for cell in cells if cell.is_text]
    reaches_text = any(
        intact * rows.shape[1] + into_row <= rows.size - rows.shape[1] + end for end in ends
    )
    if reaches_text and earlier[:, ends].all() and rows[:intact, ends].all():
        raise refusal(
            path, "ends in zeros where rows should be, as an unfinished copy does", COPY_AGAIN
        )
    zero_rows = len(rows) - intact - bool(into_row)
    if zero_rows < 2 or not earlier.any(axis=1).all():
        return []
    return [
        f"At least the last {count(zero_rows, 'row')} hold only zeros, as they would in an "
        "unfinished copy. Check them against the original."
    ]
