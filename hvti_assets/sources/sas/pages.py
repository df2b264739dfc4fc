"""Walk the pages of a .sas7bdat file: check their structure and find where the rows lie.

A page starts with its type, a count of blocks and a count of pointers. Each pointer leads to a
piece of metadata or to one row of a compressed file. Uncompressed rows follow the pointers.
"""

import struct
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hvti_assets.sources.sas.cells import Cell
from hvti_assets.sources.sas.header import Header, damaged
from hvti_assets.sources.table import MAX_COLUMNS, refusal

_BLOCK_BYTES = 2 << 20

_KIND, _DATA, _MIXED, _INDEX, _HAS_DELETED = 0x0F00, 0x0100, 0x0200, 0x8000, 0x0080
_STORED, SKIPPED, _COMPRESSED, _DELETED = 0, 1, 4, 5
_ROW_SIZE, _COLUMN_SIZE, _ATTRIBUTES = 0xF7F7F7F7, 0xF6F6F6F6, 0xFFFFFFFC
_SIGNATURES = [_ROW_SIZE, _COLUMN_SIZE, 0xFFFFFC00, 0xFFFFFBFE, *range(0xFFFFFFF8, 1 << 32)]

Counts = NDArray[np.int64]


@dataclass
class Pages:
    """Where a file keeps its rows and its metadata."""

    stored: Counts
    """Per page, the rows that follow its pointers, deleted ones included."""
    live: Counts
    """Per page, its rows of either kind that are not deleted."""
    row_length: int = 0
    stated_rows: int = -1
    stated_columns: int = 0
    cells: list[Cell] = field(default_factory=list)
    metadata: list[int] = field(default_factory=list)
    """The pages that hold metadata."""
    mixed_starts: dict[int, int] = field(default_factory=dict)
    """Where the rows start, for pages that hold pointers too."""
    deleted: dict[int, bytes] = field(default_factory=dict)
    """For a page with deleted uncompressed rows, a bit per row."""
    deleted_pointers: list[int] = field(default_factory=list)
    """The file offsets of the flags of deleted compressed rows."""
    padding: dict[int, bytes] = field(default_factory=dict)
    """Zeros for padding that pyreadstat would take for data, by file offset."""
    other_pointers: int = 0
    """Pointers of other kinds, as for rows that an update moved to another page."""
    last_pointer_rows: list[tuple[int, int]] = field(default_factory=list)
    """The offset and length of each row that a pointer on the last page leads to."""


def scan_pages(path: Path, header: Header) -> Pages:
    pages = Pages(*np.zeros((2, header.page_count), np.int64))
    step = max(1, _BLOCK_BYTES // header.page_size)
    data = bytearray(step * header.page_size)
    with path.open("rb") as file:
        file.seek(header.size)
        for first in range(0, header.page_count, step):
            if header.page_count - first < step:
                data = data[: (header.page_count - first) * header.page_size]
            if file.readinto(data) < len(data):
                raise damaged(path, "it shrank while it was read")
            _Block(path, header, pages, first, data).scan()
    if not data[-header.page_size :].strip(b"\0"):
        raise damaged(path, "its last page holds only zeros")
    if pages.stated_rows < 0:
        raise damaged(path, "the description of its rows is missing")
    if pages.stated_columns != len(pages.cells):
        raise damaged(path, "its count of columns disagrees with their descriptions")
    if any(
        not (0 if cell.is_text else 2) < cell.width <= (32767 if cell.is_text else 8)
        or cell.offset + cell.width > pages.row_length
        for cell in pages.cells
    ):
        raise damaged(path, "a column does not fit in its rows")
    return pages


class _Block:
    """A run of pages in memory, examined all at once."""

    def __init__(
        self, path: Path, header: Header, pages: Pages, first: int, data: bytearray
    ) -> None:
        self.path, self.header, self.pages, self.first, self.data = path, header, pages, first, data
        self.bases = np.arange(0, len(data), header.page_size)
        self.types, self.blocks, self.pointers = (
            self._at(self.bases + 4 * header.word + skip, 2) for skip in (0, 2, 4)
        )
        self.kinds = np.where(self.types & _INDEX, _INDEX, self.types & _KIND)
        self.pointers[np.isin(self.kinds, (_INDEX, _DATA))] = 0
        self.starts = header.page_header + self.pointers * 3 * header.word
        self.lowest = np.full(len(self.bases), header.page_size)
        """Per page, where the lowest thing that a pointer leads to starts."""

    def _at(self, offsets: Counts, size: int) -> Counts:
        dtype = f"{self.header.order}u{size}"
        every: NDArray[Any] = np.ndarray(len(self.data) - size + 1, dtype, self.data, 0, (1,))
        return every[offsets].astype(np.int64)

    def _require(self, sound: Any, page_of: Counts | None = None) -> None:
        if not np.all(sound):
            index = int(np.argmin(sound))
            page = self.first + (index if page_of is None else int(page_of[index]))
            raise damaged(self.path, f"page {page + 1:,} is not laid out as it should be")

    def scan(self) -> None:
        self._require(self.starts <= self.header.page_size)
        self._scan_pointers()
        self._scan_stored_rows()

    def _scan_pointers(self) -> None:
        header, pages, word = self.header, self.pages, self.header.word
        page = np.repeat(np.arange(len(self.bases)), self.pointers)
        place = np.arange(len(page)) - (np.cumsum(self.pointers) - self.pointers)[page]
        at = self.bases[page] + header.page_header + place * 3 * word
        length, flag = self._at(at + word, word), self._at(at + 2 * word, 1)
        used = (length != 0) & (flag != SKIPPED)
        known = np.isin(flag, (_STORED, _COMPRESSED, _DELETED))
        pages.other_pointers += int(np.sum(used & ~known))
        page, at, length, flag = (array[used & known] for array in (page, at, length, flag))
        offset = self._at(at, word)
        inside = (offset >= self.starts[page]) & (offset <= header.page_size)
        self._require(inside & (length > 0) & (length <= header.page_size - offset), page)
        np.minimum.at(self.lowest, page, offset)

        target = self.bases[page] + offset
        signature = self._signatures(target) * (length > word)
        is_metadata = (flag == _STORED) & (
            np.isin(signature, _SIGNATURES) | (self._at(at + 2 * word + 1, 1) == 0)
        )
        for index in np.flatnonzero(is_metadata):
            body = bytes(self.data[target[index] : target[index] + length[index]])
            self._read_metadata(int(signature[index]), body)
        pages.metadata += (self.first + np.unique(page[is_metadata])).tolist()
        flags_at = header.span(self.first, 0).start + at + 2 * word
        pages.deleted_pointers += flags_at[flag == _DELETED].tolist()

        is_row = ~is_metadata & (flag != _DELETED)
        self._require(~is_row | (flag == _COMPRESSED) | (length == pages.row_length), page)
        rows = np.bincount(page[is_row], minlength=len(self.bases))
        pages.live[self.first : self.first + len(rows)] += rows
        last = is_row & (self.first + page == header.page_count - 1)
        pages.last_pointer_rows += zip(offset[last].tolist(), length[last].tolist(), strict=True)

    def _signatures(self, targets: Counts) -> Counts:
        targets = np.minimum(targets, len(self.data) - self.header.word)
        first = self._at(targets, 4)
        if self.header.word == 8 and self.header.order == ">":
            return np.where(first == 0xFFFFFFFF, self._at(targets + 4, 4), first)
        return first

    def _read_metadata(self, signature: int, body: bytes) -> None:
        header, pages, word = self.header, self.pages, self.header.word
        code = header.order + header.word_code
        if signature == _ROW_SIZE and len(body) >= 16 * word and pages.stated_rows < 0:
            pages.row_length, total, deleted = (
                struct.unpack_from(code, body, place * word)[0] for place in (5, 6, 7)
            )
            if pages.row_length > MAX_COLUMNS * 1024 or deleted > total:
                raise damaged(self.path, "it gives impossible sizes for its rows")
            pages.stated_rows = total - deleted
        elif signature == _COLUMN_SIZE and len(body) >= 2 * word:
            pages.stated_columns = struct.unpack_from(code, body, word)[0]
        elif signature == _ATTRIBUTES and len(pages.cells) <= MAX_COLUMNS:
            for index in range((len(body) - 2 * word - 12) // (word + 8)):
                at = (index + 1) * (word + 8)
                offset, width, kind = struct.unpack_from(code + "I2xB", body, at)
                pages.cells.append(Cell(offset, width, kind == 2))

    def _scan_stored_rows(self) -> None:
        pages = self.pages
        stored = np.where(np.isin(self.kinds, (_DATA, _MIXED)), self.blocks - self.pointers, 0)
        for index in map(int, np.flatnonzero((self.kinds == _MIXED) & (stored > 0))):
            self.starts[index] += self._padding(index, int(stored[index]))
            pages.mixed_starts[self.first + index] = int(self.starts[index])
        ends = self.starts + stored * pages.row_length
        self._require((stored >= 0) & (ends <= self.header.page_size))
        span = slice(self.first, self.first + len(stored))
        pages.stored[span] = stored
        pages.live[span] += stored
        for index in map(int, np.flatnonzero((self.types & _HAS_DELETED > 0) & (stored > 0))):
            at, n = int(self.bases[index] + ends[index]) + self._free(index), int(stored[index])
            bitmap = bytes(self.data[at : at + (n + 7) // 8])
            pages.deleted[self.first + index] = bitmap
            pages.live[self.first + index] -= int(deleted_rows(bitmap, n).sum())

    def _free(self, index: int) -> int:
        """Return the unused bytes that a page says lie after its rows."""
        return int(self._at(self.bases[[index]] + 3 * self.header.word, self.header.word)[0])

    def _padding(self, index: int, rows: int) -> int:
        """Return the bytes between a page's pointers and its rows.

        SAS starts rows on a multiple of 8. Stat/Transfer, which signs its files as release 8 or
        9 with no maintenance level, may not, and early SAS 8 left junk in the padding. The
        page's count of free bytes tells the two apart: only SAS leaves room for the padding and
        for a bitmap of deleted rows.
        """
        start = int(self.starts[index])
        if start % 8 == 0:
            return 0
        at = int(self.bases[index]) + start
        ambiguous = self.header.release in (b"8.0000M0", b"9.0000M0")
        if not ambiguous or self.data[at : at + 4] in (bytes(4), b"    "):
            return 4
        room = self.lowest[index] - start - rows * self.pages.row_length - self._free(index)
        if room == 0:
            return 0
        if room < 4 + (rows + 7) // 8:
            raise refusal(
                self.path,
                "does not show where its first rows start, so they could be read 4 bytes off",
                "write it again with a DATA step in a current SAS",
            )
        self.pages.padding[self.header.span(self.first, 0).start + at] = bytes(4)
        return 4


def deleted_rows(bitmap: bytes, rows: int) -> NDArray[np.bool_]:
    return np.unpackbits(np.frombuffer(bitmap, np.uint8), count=rows).astype(bool)
