"""Read a SAS file some megabytes at a time, and find the zeros that a failed copy leaves."""

from collections.abc import Iterable, Iterator, Sequence
from io import BufferedReader
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from hvti_assets.arrays import Bytes, Mask
from hvti_assets.errors import HvtiError, count
from hvti_assets.files.fingerprint import OnHashed, open_hashing
from hvti_assets.sources.sas.cells import BLOCK_BYTES, Cell, Counts
from hvti_assets.sources.sas.header import COPY_AGAIN, Header, damaged, unreadable
from hvti_assets.sources.table import refusal

DATA, MIXED = 0x0100, 0x0200
SKIPPED = 1
ROW_SIZE, COLUMN_SIZE, ATTRIBUTES, COLUMN_TEXT = 0xF7F7F7F7, 0xF6F6F6F6, 0xFFFFFFFC, 0xFFFFFFFD

_KIND, _INDEX = 0x0F00, 0x8000
_STORED, _MOVED, _REFERENCE, _COMPRESSED = 0, 2, 3, 4
# Besides rows and metadata: a deleted row, then a moved one, reached by a reference or by none.
_HAS_TARGET = np.isin(np.arange(256), (_STORED, _COMPRESSED, 5, 2, 6, 9, 13))
_SIGNATURES = [ROW_SIZE, COLUMN_SIZE, 0xFFFFFC00, 0xFFFFFBFE]
_LOWEST_COLUMN_SIGNATURE, _ONES = 0xFFFFFFF8, 0xFFFFFFFF

_SECTOR = 512
_ALWAYS_COMPRESSED = 19
"""The shortest row of zeros that both methods shrink. RDC as published skips up to 18 bytes."""


# Runs of pages
#
# A page starts with its type, a count of blocks and a count of pointers. Each pointer leads to a
# piece of metadata or to one row of a compressed file. Uncompressed rows follow the pointers.


class Pointers(NamedTuple):
    """The pointers on a run of pages, in order. A narrow file has one for every 50 bytes."""

    start: Counts
    """Where its target lies in the run's bytes."""
    length: Counts
    is_compressed: Mask
    is_used: Mask
    """Whether it leads to metadata or a row, even a deleted or moved one, on its own page."""
    rows: Counts
    """The places in these arrays of the rows that are not deleted."""
    metadata: dict[int, int]
    """The signature of each piece of metadata, by its place."""
    references: Counts
    """The places of rows that an update moved to another page. `rows` leaves them out."""
    moved_here: Counts
    """The places that references lead to."""


class PageRun:
    """Consecutive pages in memory, examined all at once."""

    def __init__(self, path: Path, header: Header, first: int, data: Bytes) -> None:
        self.path, self.header, self.first, self.data = path, header, first, data
        self.bases = np.arange(0, len(data), header.page_size)
        self.types, self.blocks, self.n_pointers = (
            self.integers(self.bases + 4 * header.word + skip, 2) for skip in (0, 2, 4)
        )
        self.kinds = np.where(self.types & _INDEX, _INDEX, self.types & _KIND)
        self.n_pointers[np.isin(self.kinds, (_INDEX, DATA))] = 0
        self.bounds = np.concatenate([[0], np.cumsum(self.n_pointers)])
        """Where each page's pointers start among those of the run, and where the last end."""
        self.pointer_ends = header.page_header + self.n_pointers * 3 * header.word
        self.require(self.pointer_ends <= header.page_size)
        self._pointers: Pointers | None = None

    def integers(self, offsets: Counts, size: int) -> Counts:
        dtype = f"{self.header.order}u{size}"
        every: NDArray[Any] = np.ndarray(len(self.data) - size + 1, dtype, self.data, 0, (1,))
        return every[offsets].astype(np.int64)

    def pages_of(self, places: Any) -> Counts:
        """Return the page in the run that each of these pointers is on."""
        return cast(Counts, np.searchsorted(self.bounds, places, side="right") - 1)

    def _damaged(self, page: Any) -> HvtiError:
        return damaged(self.path, f"page {self.first + page + 1:,} is not laid out as it should be")

    def require(self, page_is_sound: Mask) -> None:
        if not page_is_sound.all():
            raise self._damaged(np.argmin(page_is_sound))

    def refuse_pointers(self, places: Counts) -> None:
        if len(places):
            raise self._damaged(self.pages_of(places)[0])

    def pointers(self) -> Pointers:
        if self._pointers is None:
            self._pointers = self._read_pointers()
        return self._pointers

    def _read_pointers(self) -> Pointers:
        table, size = self._pointer_table(), self.header.page_size
        offset, length = table["offset"].astype(np.int64), table["length"].astype(np.int64)
        flag = table["flag"].copy()
        is_set = (length != 0) & (flag != SKIPPED)
        is_used, is_reference = is_set & _HAS_TARGET.take(flag), is_set & (flag == _REFERENCE)
        inside = (offset >= self.pointer_ends.repeat(self.n_pointers)) & (offset <= size)
        inside &= (length > 0) & (length <= size - offset)
        if len(unusable := np.flatnonzero(is_set & ~(is_used & inside) & ~is_reference)):
            if not is_used[unusable].all():
                raise unreadable(self.path, "it has a kind of record that is unknown here")
            self.refuse_pointers(unusable)
        start = offset + self.bases.repeat(self.n_pointers)

        stored = np.flatnonzero(is_used & (flag == _STORED))
        signature = np.where(length[stored] > self.header.word, self._signatures(start[stored]), 0)
        is_metadata = (signature >= _LOWEST_COLUMN_SIGNATURE) | np.isin(signature, _SIGNATURES)
        is_metadata |= table["may_be_row"][stored] == 0
        places = stored[is_metadata]
        is_row = is_used & ((flag == _STORED) | (flag == _COMPRESSED))
        is_row[places] = False
        return Pointers(
            start=start,
            length=length,
            is_compressed=flag & _COMPRESSED > 0,
            is_used=is_used,
            rows=np.flatnonzero(is_row),
            metadata=dict(zip(places.tolist(), signature[is_metadata].tolist(), strict=True)),
            references=np.flatnonzero(is_reference),
            moved_here=np.flatnonzero(is_used & (flag | _COMPRESSED == _MOVED | _COMPRESSED)),
        )

    def _pointer_table(self) -> NDArray[np.void]:
        header, word = self.header, f"{self.header.order}u{self.header.word}"
        spans = zip(self.bases.tolist(), self.pointer_ends.tolist(), strict=True)
        tables = [self.data[base + header.page_header : base + end] for base, end in spans]
        fields = [("offset", word), ("length", word), ("flag", "u1"), ("may_be_row", "u1")]
        return np.concatenate(tables).view([*fields, ("unused", f"V{header.word - 2}")])

    def _signatures(self, starts: Counts) -> Counts:
        """Return what marks each piece as a kind of metadata, or else anything but a signature."""
        starts = np.minimum(starts, len(self.data) - self.header.word)
        first = self.integers(starts, 4)
        if self.header.word == 4:
            return first
        # All eight bytes count: a row may well start with a number whose low half is all ones.
        second, is_size = self.integers(starts + 4, 4), np.isin(first, (ROW_SIZE, COLUMN_SIZE))
        if self.header.order == ">":
            return np.where(first == _ONES, second, np.where(is_size, first, 0))
        return np.where((second == _ONES) | (is_size & (second == 0)), first, 0)


def run_starts(header: Header) -> range:
    """Return the first page of each run."""
    return range(0, header.page_count, max(1, BLOCK_BYTES // header.page_size))


def page_runs(path: Path, header: Header, on_hashed: OnHashed | None = None) -> Iterator[PageRun]:
    """Yield all the pages. Each run takes over the memory of the one before it."""
    starts = run_starts(header)
    memory = np.empty(starts.step * header.page_size, np.uint8)
    with open_hashing(path, on_hashed) as file:
        file.read(header.size)
        for first in starts:
            data = memory[: (header.page_count - first) * header.page_size]
            yield PageRun(path, header, first, read_into(data, file, path))
        require_end(file, path)


def one_run(path: Path, header: Header, first: int, pages: int) -> PageRun:
    span = header.span(first, min(first + pages, header.page_count))
    with path.open("rb") as file:
        file.seek(span.start)
        return PageRun(path, header, first, read_into(np.empty(len(span), np.uint8), file, path))


def one_page(path: Path, header: Header, page: int) -> PageRun:
    return one_run(path, header, page, 1)


def read_into(data: Bytes, file: BufferedReader, path: Path) -> Bytes:
    if file.readinto(data.data) < len(data):
        raise damaged(path, "it shrank while it was read")
    return data


def require_end(file: BufferedReader, path: Path) -> None:
    if file.read(1):
        raise damaged(path, "it grew while it was read")


# Zeros where rows should be


def _text_ends(cells: Sequence[Cell]) -> Counts:
    """Return where each text cell's last byte lies in a row: the one that shows its padding."""
    return np.array([cell.offset + cell.width - 1 for cell in cells if cell.is_text], np.int64)


def without_holes(path: Path, blocks: Iterable[Bytes], cells: Sequence[Cell]) -> Iterator[Bytes]:
    """Pass on blocks of rows, refusing one in which a stretch was never written."""
    ends = _text_ends(cells)
    start = 0
    for rows in blocks:
        if (row := _hole(rows, ends)) is not None:
            cause = f"has only zeros around row {start + row + 1:,}, as a failed copy does"
            raise refusal(path, cause, COPY_AGAIN)
        yield rows
        start += len(rows)


def _hole(rows: Bytes, ends: Counts) -> int | None:
    """Return the first row of a long run of zeros over several text cells.

    It counts only if the text around it is padded with blanks, and none of that ends in a zero.
    """
    last_bytes = rows[:, ends]
    if last_bytes.all() or not (last_bytes == ord(" ")).any():
        return None
    row, column = np.nonzero(last_bytes == 0)
    sectors = rows.ravel()[: rows.size // _SECTOR * _SECTOR].reshape(-1, _SECTOR)
    is_empty = np.pad(~sectors.any(axis=1), (1, 2))
    sector = (row * rows.shape[1] + ends[column]) // _SECTOR + 1
    beside = is_empty[sector - 1] | is_empty[sector] | is_empty[sector + 1]
    return int(row[0]) if beside.all() and is_empty[sector].sum() > 1 else None


def require_no_zero_row(run: PageRun, starts: Counts, length: int) -> None:
    """Look at the rows that a compressed file holds uncompressed. No writer leaves zeros so."""
    if length < _ALWAYS_COMPRESSED:
        return
    at_both_ends = (run.integers(starts, 8) | run.integers(starts + length - 8, 8)) == 0
    for start in starts[at_both_ends].tolist():
        if not run.data[start : start + length].any():
            page = run.first + start // run.header.page_size + 1
            cause = f"has only zeros in place of a row on page {page:,}, as a failed copy does"
            raise refusal(run.path, cause, COPY_AGAIN)


def check_zero_tail(path: Path, rows: Bytes, cells: Sequence[Cell], earlier: Bytes) -> list[str]:
    """Look at the last rows of a file that holds only zeros after them. Return any notes.

    SAS pads text with blanks, so zeros that reach back into a text cell were never written,
    unless the intact rows show a writer that pads with zeros. Zeros in numbers prove nothing.
    """
    written = np.flatnonzero(rows)
    zeros_from = int(written[-1]) + 1 if len(written) else 0
    intact, into_row = divmod(zeros_from, rows.shape[1])
    ends, last_row_at = _text_ends(cells), rows.size - rows.shape[1]
    reaches_text = any(zeros_from <= last_row_at + end for end in ends)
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
