"""Walk the pages of a .sas7bdat file: check their structure and find where the rows are."""

import re
import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hvti_assets.arrays import Bytes, Mask
from hvti_assets.errors import HvtiError
from hvti_assets.sources.sas.cells import Cell, Counts, FastPathError, Numbers, columns_of
from hvti_assets.sources.sas.header import Header, damaged, unreadable
from hvti_assets.sources.sas.page_run import (
    ATTRIBUTES,
    COLUMN_SIZE,
    COLUMN_TEXT,
    DATA,
    MIXED,
    ROW_SIZE,
    PageRun,
    one_page,
    one_run,
    page_runs,
    require_no_zero_row,
    run_starts,
)
from hvti_assets.sources.table import MAX_COLUMNS, ReadOptions, RowLayout, refusal

_PADDING = 4

_BLANKS = (bytes(_PADDING), b" " * _PADDING)
_SMALLEST_NORMAL = np.finfo(np.float64).smallest_normal
_SMALLEST_USUAL, _LARGEST_USUAL = 1e-78, 1e75  # The range of numbers in a transport file.

RLE, RDC = b"SASYZCRL", b"SASYZCR2"

_HAS_DELETED = 0x0080


# Pages whose pointers end 4 bytes short of a multiple of 8
#
# SAS pads up to the multiple. Stat/Transfer, which signs its files as a release with no maintenance
# level, does so in some files and not in others, and nothing in them states which.


class _RowSpace(NamedTuple):
    """The part of a page between its pointers and what they lead to."""

    data: Bytes
    rows: int
    row_length: int
    free: int
    """The bytes in it that the page says are unused."""

    @property
    def after_rows(self) -> Bytes:
        """What follows the rows, if they are unpadded."""
        return self.data[self.rows * self.row_length :]

    @property
    def reserved(self) -> int:
        """The bytes that are neither rows nor free. Only SAS counts its padding among them."""
        return len(self.after_rows) - self.free

    def matrix(self, padding: int) -> Bytes:
        return self.data[padding : padding + self.rows * self.row_length].reshape(self.rows, -1)


def _may_be_unpadded(header: Header, space: _RowSpace) -> bool:
    return space.reserved == 0 or re.fullmatch(rb"\d\.0000M0", header.release) is not None


def _row_layout(
    path: Path, header: Header, space: _RowSpace, cells: Sequence[Cell], options: ReadOptions
) -> RowLayout:
    """Return the layout that the bytes show, else the one that the dataset's settings state."""
    shown = _shown(space, cells, header)
    if shown and options.row_layout not in (None, shown):
        raise _setting_not_needed(path, options, f"shows that its rows are {shown}")
    if layout := shown or options.row_layout:
        return layout
    raise refusal(
        path,
        f"does not show where its first {space.rows:,} rows start, so they could be read 4 bytes "
        "off",
        f"{options.setting('row_layout: padded')}, and look at those rows with `study.load`, "
        "in a notebook or at the Python prompt, with HVTI_DATA=working in the environment. Do the "
        "same with `row_layout: unpadded`, and keep the setting that gives the right values",
    )


def _setting_not_needed(path: Path, options: ReadOptions, cause: str) -> HvtiError:
    return refusal(
        path,
        f"{cause}, so `row_layout: {options.row_layout}` does not apply",
        f"remove that setting under {options.settings_at}",
    )


def _shown(space: _RowSpace, cells: Sequence[Cell], header: Header) -> RowLayout | None:
    """Weigh the signs. Where there are none, or the strong ones disagree, nothing is shown."""
    if len(space.after_rows) < _PADDING:
        return "unpadded"
    readings: dict[RowLayout, Bytes] = {
        "padded": space.matrix(_PADDING),
        "unpadded": space.matrix(0),
    }

    def free_of(mark: Callable[[Bytes, Sequence[Cell], Header], bool]) -> set[RowLayout]:
        return {layout for layout, rows in readings.items() if not mark(rows, cells, header)}

    unsplit = free_of(_has_split_cell)
    if by_space := _shown_by_space(space):
        return by_space if by_space in unsplit or not unsplit else None
    if np.array_equal(readings["padded"], readings["unpadded"]):
        return "padded"
    possible = free_of(_has_unusual_cell) if len(unsplit) == len(readings) else unsplit
    if len(possible) == 1:
        return possible.pop()
    return "padded" if space.reserved == _PADDING else None  # SAS 7 reserves no bitmap.


def _shown_by_space(space: _RowSpace) -> RowLayout | None:
    """Judge by what lies before and after the rows."""
    if space.reserved >= _PADDING + (space.rows + 7) // 8:  # SAS's bitmap of deleted rows too.
        return "padded"
    if space.data[:_PADDING].tobytes() not in _BLANKS:  # Only SAS leaves junk in the padding.
        return "unpadded" if space.reserved == 0 else None
    ends_last_row = space.after_rows[:_PADDING].any() and not space.after_rows[_PADDING:].any()
    return "padded" if ends_last_row else None


def _has_split_cell(rows: Bytes, cells: Sequence[Cell], header: Header) -> bool:
    """Look for a number whose upper half is zeros, like 5e-315, or for text after a zero byte."""
    sizes = _nonzero_sizes(rows, cells, header)
    if np.any(sizes < _SMALLEST_NORMAL):
        return True
    return any(
        np.any((text[:, :-1] == 0) & (text[:, 1:] != 0)) for text in _text_bytes(rows, cells)
    )


def _has_unusual_cell(rows: Bytes, cells: Sequence[Cell], header: Header) -> bool:
    """Look for a number like 1e-307, or for a zero byte in text, which is padded with blanks."""
    sizes = _nonzero_sizes(rows, cells, header)
    if np.any((sizes < _SMALLEST_USUAL) | (sizes > _LARGEST_USUAL)):
        return True
    return not all(text.all() for text in _text_bytes(rows, cells))


def _nonzero_sizes(rows: Bytes, cells: Sequence[Cell], header: Header) -> Numbers:
    numeric = [cell for cell in cells if not cell.is_text]
    sizes = np.abs(np.array(columns_of(rows, numeric, header.order), np.float64))
    return sizes[sizes > 0]


def _text_bytes(rows: Bytes, cells: Sequence[Cell]) -> list[Bytes]:
    return [rows[:, offset : offset + width] for offset, width, is_text in cells if is_text]


def as_two_pages(path: Path, header: Header, page: int) -> list[bytes]:
    """Split an unpadded page into one of metadata and one of rows, which no reader can mistake."""
    run = one_page(path, header, page)
    page_type, blocks, pointers = (int(n[0]) for n in (run.types, run.blocks, run.n_pointers))
    metadata = run.data.copy()
    rows = np.zeros_like(metadata)
    kept = np.concatenate([run.data[: header.page_header], run.data[run.pointer_ends[0] :]])
    rows[: len(kept)] = kept
    counts, at = struct.Struct(header.order + "HHH"), 4 * header.word
    counts.pack_into(metadata.data, at, 0, pointers, pointers)
    counts.pack_into(rows.data, at, page_type & ~MIXED | DATA, blocks - pointers, 0)
    return [metadata.tobytes(), rows.tobytes()]


# Scanning


@dataclass
class Pages:
    """Where a file keeps its rows and its metadata."""

    stored: Counts
    """Per page, the rows that follow its pointers, deleted ones included."""
    live: Counts
    """Per page, its rows of either kind that are not deleted."""
    starts: Counts
    """Per page, where the rows that follow its pointers start."""
    unscanned: set[int]
    """The first page of each run that has not been looked at, and so counts as empty."""
    row_length: int = 0
    stated_rows: int = -1
    stated_columns: int = 0
    cells: list[Cell] = field(default_factory=list)
    metadata: list[int] = field(default_factory=list)
    """The pages that hold metadata."""
    compression: bytes | None = None
    """The name of the method, in a compressed file."""
    deleted: dict[int, bytes] = field(default_factory=dict)
    """For a page with deleted uncompressed rows, a bit per row."""
    layouts: dict[int, RowLayout] = field(default_factory=dict)
    """The layout of each page on which the rows could start in two places."""
    moved: int = 0
    """How many rows an update moved. Each counts on the page that refers to it."""
    last_pointer_rows: list[tuple[int, int]] = field(default_factory=list)
    """The offset and length of each row that a pointer on the last page leads to."""

    def row_span(self, page: int) -> slice:
        start = int(self.starts[page])
        return slice(start, start + int(self.stored[page]) * self.row_length)

    def stored_rows(self, page: int, data: Bytes) -> Bytes:
        """Return the rows that follow a page's pointers, given the page's bytes."""
        return data[self.row_span(page)].reshape(-1, self.row_length)


def scan_pages(path: Path, header: Header, options: ReadOptions) -> Pages:
    pages = _unscanned(header)
    for run in page_runs(path, header, options.on_hashed):
        _Scan(run, pages, options).scan()
    return _checked(path, pages, options)


def scan_ends(path: Path, header: Header, options: ReadOptions) -> Pages:
    """Scan as far as the first rows, and the last two runs. As a rule, rows fill the rest."""
    pages, starts = _unscanned(header), run_starts(header)
    has_reached_rows = False
    for first in starts:
        if not has_reached_rows or first in starts[-2:]:
            _Scan(one_run(path, header, first, starts.step), pages, options).scan()
            ends_in_metadata = first + starts.step - 1 in pages.metadata[-1:]
            if pages.live.any() and not ends_in_metadata:
                has_reached_rows = True
    return _checked(path, pages, options)


def scanned_runs(
    path: Path, header: Header, pages: Pages, options: ReadOptions
) -> Iterator[PageRun]:
    """Yield all the runs, scanning on the way those that `scan_ends` left."""
    foreseen = len(pages.metadata), pages.moved
    for run in page_runs(path, header, options.on_hashed):
        if run.first in pages.unscanned:
            _Scan(run, pages, options).scan()
            if (len(pages.metadata), pages.moved) != foreseen:
                raise FastPathError
        yield run
    if pages.live.sum() != pages.stated_rows:
        raise FastPathError


def _unscanned(header: Header) -> Pages:
    stored, live, starts = np.zeros((3, header.page_count), np.int64)
    return Pages(stored, live, starts, set(run_starts(header)))


def _checked(path: Path, pages: Pages, options: ReadOptions) -> Pages:
    _check_description(path, pages)
    if options.row_layout and not pages.layouts:
        raise _setting_not_needed(path, options, "leaves no doubt where its rows start")
    return pages


def _check_description(path: Path, pages: Pages) -> None:
    if pages.stated_rows < 0:
        raise unreadable(path, "no description of its rows was found")
    if pages.stated_columns != len(pages.cells):
        raise damaged(path, "its count of columns disagrees with their descriptions")
    if not all(_fits(cell, pages.row_length) for cell in pages.cells):
        raise damaged(path, "a column does not fit in its rows")


def _fits(cell: Cell, row_length: int) -> bool:
    narrowest, widest = (1, 32767) if cell.is_text else (3, 8)
    return narrowest <= cell.width <= widest and cell.offset + cell.width <= row_length


class _Scan:
    """Adds what a run of pages holds to what is known of the file."""

    def __init__(self, run: PageRun, pages: Pages, options: ReadOptions) -> None:
        self.options = options
        self.run, self.header, self.pages, self.pointers = run, run.header, pages, run.pointers()
        self.span = slice(run.first, run.first + len(run.bases))

    def scan(self) -> None:
        self._scan_pointers()
        self._scan_stored_rows()
        run, header = self.run, self.header
        if self.span.stop == header.page_count and not run.data[-header.page_size :].any():
            raise damaged(run.path, "its last page holds only zeros")
        self.pages.unscanned.remove(run.first)

    def _scan_pointers(self) -> None:
        run, pages, found = self.run, self.pages, self.pointers
        start, length, rows = found.start, found.length, found.rows
        pages.moved += len(found.references)
        for place, signature in found.metadata.items():
            self._read_metadata(signature, run.data[start[place] :][: length[place]].tobytes())
        pages.metadata += (run.first + np.unique(run.pages_of(list(found.metadata)))).tolist()
        whole = rows[~found.is_compressed[rows]]
        whole = np.append(whole, found.moved_here[~found.is_compressed[found.moved_here]])
        run.refuse_pointers(whole[length[whole] != pages.row_length])
        if pages.compression in (RLE, RDC):
            require_no_zero_row(run, start[whole], pages.row_length)
        for places in (rows, found.references):
            pages.live[self.span] += np.diff(np.searchsorted(places, run.bounds))
        if self.span.stop == self.header.page_count:
            last = rows[rows >= run.bounds[-2]]
            offsets = start[last] - run.bases[-1]
            pages.last_pointer_rows += zip(offsets.tolist(), length[last].tolist(), strict=True)

    def _read_metadata(self, signature: int, body: bytes) -> None:
        header, pages, word = self.header, self.pages, self.header.word
        code = header.order + header.word_code
        if signature == ROW_SIZE and len(body) >= 16 * word and pages.stated_rows < 0:
            pages.row_length, total, deleted = (
                struct.unpack_from(code, body, place * word)[0] for place in (5, 6, 7)
            )
            if pages.row_length > MAX_COLUMNS * 1024 or deleted > total:
                raise damaged(self.run.path, "it gives impossible sizes for its rows")
            pages.stated_rows = total - deleted
        elif signature == COLUMN_SIZE and len(body) >= 2 * word:
            pages.stated_columns = struct.unpack_from(code, body, word)[0]
        elif signature == COLUMN_TEXT and pages.compression is None:
            pages.compression = body[word + 12 : word + 20]
        elif signature == ATTRIBUTES and len(pages.cells) <= MAX_COLUMNS:
            for index in range((len(body) - 2 * word - 12) // (word + 8)):
                at = (index + 1) * (word + 8)
                offset, width, kind = struct.unpack_from(code + "I2xB", body, at)
                pages.cells.append(Cell(offset, width, kind == 2))

    def _scan_stored_rows(self) -> None:
        run, pages = self.run, self.pages
        stored = np.where(np.isin(run.kinds, (DATA, MIXED)), run.blocks - run.n_pointers, 0)
        starts = run.pointer_ends.copy()
        for index in map(int, np.flatnonzero((run.kinds == MIXED) & (stored > 0))):
            starts[index] += self._padding(index, int(stored[index]))
        ends = starts + stored * pages.row_length
        run.require((stored >= 0) & (ends <= self.header.page_size))
        pages.stored[self.span], pages.starts[self.span] = stored, starts
        pages.live[self.span] += stored
        for index in map(int, np.flatnonzero((run.types & _HAS_DELETED > 0) & (stored > 0))):
            at, n = int(run.bases[index] + ends[index]) + self._free(index), int(stored[index])
            bitmap = run.data[at : at + (n + 7) // 8].tobytes()
            pages.deleted[run.first + index] = bitmap
            pages.live[run.first + index] -= int(deleted_rows(bitmap, n).sum())

    def _free(self, index: int) -> int:
        """Return the unused bytes that a page says lie after its rows."""
        run, word = self.run, self.header.word
        return int(run.integers(run.bases[[index]] + 3 * word, word)[0])

    def _padding(self, index: int, rows: int) -> int:
        """Return the bytes between a page's pointers and its rows."""
        run, pages, pointers = self.run, self.pages, self.pointers
        if run.pointer_ends[index] % 8 == 0:
            return 0
        own = slice(*run.bounds[index : index + 2])
        page_end = run.bases[index] + self.header.page_size
        end = pointers.start[own].min(initial=page_end, where=pointers.is_used[own])
        data = run.data[run.bases[index] + run.pointer_ends[index] : end]
        space = _RowSpace(data, rows, pages.row_length, self._free(index))
        if pages.compression in (RLE, RDC) or not _may_be_unpadded(self.header, space):
            return _PADDING
        _check_description(run.path, pages)
        layout = _row_layout(run.path, self.header, space, pages.cells, self.options)
        pages.layouts[run.first + index] = layout
        return _PADDING if layout == "padded" else 0


def deleted_rows(bitmap: bytes, rows: int) -> Mask:
    return np.unpackbits(np.frombuffer(bitmap, np.uint8), count=rows).astype(bool)
