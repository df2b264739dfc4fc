"""Cells as written, one row at a time or many.

A cell is a string, as in a CSV file: quoted text keeps its enclosing and its doubled quote marks.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hvti_assets.arrays import Mask
from hvti_assets.sources.tabular.fits import (
    ANYTHING,
    BLANKS,
    Fits,
    Marks,
    byte_set,
    find_fits,
    mask,
    matches,
    to_bytes,
)

Row = tuple[int, list[str]]
"""A line or sheet row number, from 1, and its cells."""

_WHOLE = r'\s*(?:"[^"]*(?:""[^"]*)*"\s*|[^"\s][\s\S]*)?'
_IS_WHOLE = re.compile(_WHOLE, re.ASCII).fullmatch
_WRAPPING = byte_set(BLANKS + '"')
_CELLS_SPELLED_TOGETHER = 256
_CELLS_HASHED_TOGETHER = 1 << 15
"""Few enough that the hash table stays in the processor's cache, which triples its speed."""


def quote(text: str) -> str:
    return '"' + text.replace('"', '""') + '"'


def unquote(cell: str) -> str:
    cell = cell.strip()
    return cell[1:-1].replace('""', '"').strip() if cell.startswith('"') else cell


def is_broken(cell: str) -> bool:
    """Whether the cell opens a quote and does not end by closing it."""
    return '"' in cell and not _IS_WHOLE(cell)


class Batch(NamedTuple):
    """Rows as they were read: blank ones too, and of any width but 0."""

    numbers: NDArray[np.int64]
    bounds: NDArray[np.int64]
    """The place of each row's first cell, and the place after the last cell."""
    pieces: pa.Array
    stride: int = 1
    """2 if a separator follows each cell in `pieces`, which spares a copy of the text."""

    @classmethod
    def of(cls, rows: Sequence[Row]) -> "Batch":
        return cls(
            np.array([number for number, _ in rows], np.int64),
            np.cumsum([0, *(len(cells) for _, cells in rows)]),
            pa.array(list(chain.from_iterable(cells for _, cells in rows)), pa.string()),
        )

    def below(self, number: int) -> "Batch":
        first = np.searchsorted(self.numbers, number, "right")
        return self._replace(numbers=self.numbers[first:], bounds=self.bounds[first:])

    def cells(self, places: NDArray[np.int64]) -> pa.Array:
        return self.pieces.take(places * self.stride)

    def row(self, place: int) -> Row:
        cells = self.cells(np.arange(self.bounds[place], self.bounds[place + 1]))
        return int(self.numbers[place]), cells.to_pylist()

    def filled(self) -> Mask:
        """Say of each row whether it holds more than spaces and separators."""
        starts = self.bounds[:-1]
        filled = _are_filled(self.cells(starts))
        if filled.all():
            return filled
        every_cell = self.cells(np.arange(starts[0], self.bounds[-1]))
        return np.asarray(np.logical_or.reduceat(_are_filled(every_cell), starts - starts[0]))

    def filled_rows(self) -> Iterator[Row]:
        """Spell out some rows at a time, since a caller often wants only the first."""
        places = np.flatnonzero(self.filled())
        step = max(1, _CELLS_SPELLED_TOGETHER // int(np.diff(self.bounds).max(initial=1)))
        for first in range(0, len(places), step):
            some = places[first : first + step]
            starts, ends = self.bounds[some], self.bounds[some + 1]
            skipped = np.repeat(ends - np.cumsum(ends - starts), ends - starts)
            cells = iter(self.cells(np.arange(len(skipped)) + skipped).to_pylist())
            for number, width in zip(self.numbers[some], ends - starts, strict=True):
                yield int(number), list(islice(cells, width))


class UnevenRow(Exception):
    """The row at `place` in a batch is not as wide as the table."""

    def __init__(self, place: int) -> None:
        self.place = place


class Block(NamedTuple):
    """Rows of equal width. A cell that recurs in its column is held, and so examined, once."""

    numbers: NDArray[np.int64]
    codes: NDArray[np.int32]
    """Rows by columns: where the cell is in `texts`, `fits` and the masks."""
    texts: pa.Array
    fits: Fits
    quoted: Mask
    broken: Mask
    is_bare_na: Mask
    blank_numbers: NDArray[np.int64]
    """The blank rows, which are left out."""

    @classmethod
    def of(cls, batch: Batch, width: int, marks: Marks) -> "Block":
        filled = batch.filled()
        if (uneven := filled & (np.diff(batch.bounds) != width)).any():
            raise UnevenRow(int(uneven.argmax()))
        written, codes = _encode(batch, batch.bounds[:-1][filled], width)
        texts, quoted, broken = _unwrap(written)
        fits = find_fits(texts, quoted, marks)
        is_bare_na = mask(pc.equal(texts, "NA")) & ~quoted & marks.bare_na
        fits[is_bare_na] = ANYTHING
        numbers, blank_numbers = batch.numbers[filled], batch.numbers[~filled]
        return cls(numbers, codes, texts, fits, quoted, broken, is_bare_na, blank_numbers)

    @property
    def nbytes(self) -> int:
        return int(self.codes.nbytes + self.numbers.nbytes + self.texts.nbytes + self.fits.nbytes)

    def count_by_column(self, chosen: Mask) -> NDArray[np.int64]:
        """Count, in each column, the cells whose texts are chosen."""
        if not chosen.any():
            return np.zeros(self.codes.shape[1], np.int64)
        return np.asarray(np.count_nonzero(chosen.take(self.codes.T), axis=1))

    def cell_fits(self) -> Fits:
        """Return each cell's `Fit`, rows by columns."""
        return self.fits.take(self.codes.T).T


def _are_filled(cells: pa.Array) -> Mask:
    return ~mask(pc.utf8_is_space(cells)) & (np.diff(to_bytes(cells)[0]) > 0)


def _encode(
    batch: Batch, row_starts: NDArray[np.int64], width: int
) -> tuple[pa.Array, NDArray[np.int32]]:
    """Return the distinct cells of each group of columns, and where each cell is among them."""
    codes = np.empty((width, len(row_starts)), np.int32)
    distinct, count = [], 0
    step = max(_CELLS_HASHED_TOGETHER // max(len(row_starts), 1), 1)
    for first in range(0, width, step):
        places = np.add.outer(np.arange(first, min(first + step, width)), row_starts)
        encoded = batch.cells(places.ravel()).dictionary_encode()
        codes[first : first + step] = np.asarray(encoded.indices).reshape(places.shape) + count
        distinct.append(encoded.dictionary)
        count += len(encoded.dictionary)
    return pa.concat_arrays(distinct), codes.T


def _unwrap(written: pa.Array) -> tuple[pa.Array, Mask, Mask]:
    """Return the cells without blanks and quotes around them, which are quoted and which broken."""
    offsets, data = to_bytes(written)
    wrapped = _WRAPPING.take(data.take(offsets[:-1], mode="clip"))
    wrapped |= _WRAPPING.take(data.take(offsets[1:] - 1, mode="clip"))
    quoted, broken = np.zeros((2, len(written)), bool)
    if not wrapped.any():
        return written, quoted, broken
    trimmed = pc.utf8_trim(written.filter(wrapped), BLANKS)
    quoted[wrapped] = is_quoted = mask(pc.starts_with(trimmed, '"'))
    inner = pc.utf8_slice_codeunits(trimmed, 1, -1)
    if mask(pc.match_substring(inner, '"')).any():
        broken[wrapped] = is_quoted & ~matches(trimmed, _WHOLE)
        inner = pc.replace_substring(inner, '""', '"')
    else:
        is_closed = mask(pc.ends_with(trimmed, '"')) & mask(pc.not_equal(trimmed, '"'))
        broken[wrapped] = is_quoted & ~is_closed
    texts = pc.if_else(is_quoted, pc.ascii_rtrim(inner, " "), trimmed)
    return pc.replace_with_mask(written, pa.array(wrapped), texts), quoted, broken
