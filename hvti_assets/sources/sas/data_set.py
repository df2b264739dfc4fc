"""A .sas7bdat file, and its rows as matrices of bytes."""

import struct
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

from hvti_assets.arrays import Bytes
from hvti_assets.sources.sas import readstat
from hvti_assets.sources.sas.cells import (
    BLOCK_BYTES,
    Counts,
    CutRows,
    FastPathError,
    Raw,
    SasFile,
    column_chunks,
)
from hvti_assets.sources.sas.header import ENCODING_AT, Header, damaged, read_header
from hvti_assets.sources.sas.page_run import (
    SKIPPED,
    PageRun,
    Pointers,
    check_zero_tail,
    one_page,
    without_holes,
)
from hvti_assets.sources.sas.pages import (
    RDC,
    RLE,
    Pages,
    as_two_pages,
    deleted_rows,
    scan_ends,
    scan_pages,
    scanned_runs,
)
from hvti_assets.sources.sas.readstat import Piece, open_view, patched
from hvti_assets.sources.table import ReadOptions, no_columns

_LATIN_1 = b"\x1d"
_KNOWN_RELEASE = b"9.0401M1"  # pyreadstat refuses some releases, and guesses the padding in others.
_ZERO_PADDING_WRITER = b"9.0101M0"  # How early ReadStat, and so haven, signs its files.


# Rows that an update in place moved
#
# A compressed row that grows may no longer fit on its page. SAS then stores it elsewhere, and its
# pointer becomes a reference: the number of a page and of a pointer there, each from 1.


def follow(
    run: PageRun, found: Pointers, places: Counts
) -> Iterator[tuple[PageRun, Pointers, Counts, Counts]]:
    """Find the rows at some places of a run, some of which hold references.

    Yield the pages that hold them, each with its pointers, the rows' places among those, and the
    rows' positions in `places`.
    """
    is_moved = np.isin(places, found.references)
    if not is_moved.all():
        yield run, found, places[~is_moved], np.flatnonzero(~is_moved)
    references, positions = places[is_moved], np.flatnonzero(is_moved)
    pages, numbers = _target_pages(run, found, references), found.length[references] - 1
    for page in np.unique(pages).tolist():
        target, here = one_page(run.path, run.header, page), pages == page
        pointers = target.pointers()
        if not np.isin(numbers[here], pointers.moved_here).all():
            raise FastPathError
        yield target, pointers, numbers[here], positions[here]


def _target_pages(run: PageRun, found: Pointers, references: Counts) -> Counts:
    pages = found.start[references] - run.bases[run.pages_of(references)] - 1
    run.refuse_pointers(references[(pages < 0) | (pages >= run.header.page_count)])
    return pages


def _with_moved_rows(path: Path, header: Header, shown: list[int]) -> list[Piece]:
    """Return a piece for each of these pages, then for each page that holds a row of theirs.

    References are renumbered to match. Those on the added pages are hidden, never being wanted.
    """
    order, pieces = list(shown), list[Piece]()
    numbers = {page: number for number, page in enumerate(order, 1)}
    while len(pieces) < len(order):
        page = order[len(pieces)]
        run = one_page(path, header, page)
        found = run.pointers()
        targets = _target_pages(run, found, found.references)
        for place, target in zip(found.references.tolist(), targets.tolist(), strict=True):
            at = header.page_header + place * 3 * header.word
            if len(pieces) >= len(shown):
                run.data[at + 2 * header.word] = SKIPPED
                continue
            if target not in numbers:
                order.append(target)
                numbers[target] = len(order)
            struct.pack_into(header.order + header.word_code, run.data.data, at, numbers[target])
        pieces.append(run.data.tobytes() if len(targets) else header.span(page, page + 1))
    return pieces


# Blocks of rows, a few megabytes each


def row_blocks(runs: Iterator[PageRun], pages: Pages) -> Iterator[Bytes]:
    """Yield every row that is not deleted. A block is valid until the next is asked for."""
    if pages.live.any() and not pages.stored.any():
        yield from _unpacked(runs, pages)
        has_both_kinds = pages.stored.any()
    else:
        yield from _stored(runs, pages)
        has_both_kinds = np.any(pages.live > pages.stored)
    if has_both_kinds:
        raise FastPathError


def _stored(runs: Iterator[PageRun], pages: Pages) -> Iterator[Bytes]:
    memory: Bytes | None = None
    for run in runs:
        parts = []
        for page, data in enumerate(run.data.reshape(len(run.bases), -1), run.first):
            rows = pages.stored_rows(page, data)
            if page in pages.deleted:
                rows = rows[~deleted_rows(pages.deleted[page], len(rows))]
            parts.append(rows)
        if memory is None:
            memory = np.empty((len(run.data) // pages.row_length, pages.row_length), np.uint8)
        yield np.concatenate(parts, out=memory[: sum(map(len, parts))])


def _unpacked(runs: Iterator[PageRun], pages: Pages) -> Iterator[Bytes]:
    from hvti_assets.sources.sas.unpack import unpack_rows  # It loads Numba.

    if pages.compression not in (RLE, RDC):
        raise FastPathError

    def unpack(run: PageRun, found: Pointers, places: Counts, block: Bytes) -> Bytes:
        pointers = found.start, found.length, found.is_compressed
        if not unpack_rows(run.data, pointers, places, pages.compression == RDC, block.ravel()):
            raise FastPathError
        return block

    step = max(1, BLOCK_BYTES // pages.row_length)
    memory = np.empty((step, pages.row_length), np.uint8)
    for run in runs:
        found = run.pointers()
        has_moved = len(found.references) > 0
        rows = np.union1d(found.rows, found.references) if has_moved else found.rows
        for first in range(0, len(rows), step):
            places = rows[first : first + step]
            block = memory[: len(places)]
            if has_moved:
                for holder, pointers, there, positions in follow(run, found, places):
                    part = np.empty_like(block[: len(positions)])
                    block[positions] = unpack(holder, pointers, there, part)
            else:
                unpack(run, found, places, block)
            yield block


# The file


class DataSetFile(SasFile):
    def __init__(self, path: Path, options: ReadOptions, *, scan_first: bool) -> None:
        self.path, self._options = path, options
        self._header = read_header(path)
        scan = scan_pages if scan_first else scan_ends
        self._pages = pages = scan(path, self._header, options)
        if pages.moved and pages.unscanned:
            raise FastPathError
        self.encoding_code = self._header.encoding_code
        self.check_every_row = pages.moved > 0  # No file from SAS has shown us moved rows.
        if not pages.cells:
            raise no_columns(path)
        found = pages.stated_rows if pages.unscanned else int(pages.live.sum())
        if pages.stated_rows > found:
            raise damaged(path, f"it states {pages.stated_rows:,} rows and holds {found:,}")
        self.notes = self._check_tail()

        self._mapped = found == pages.stated_rows
        """Whether each row's page is known."""
        self.variables, stated, self.label = readstat.read_variables(path, self._view([]))
        self.n_rows = pages.stated_rows if stated is None else stated
        self._mapped &= self.n_rows == found

    def reference_rows(self, start: int, rows: int) -> list[Raw]:
        first_rows = np.concatenate([[0], np.cumsum(self._pages.live)])
        ends = np.searchsorted(first_rows, [start, start + rows - 1], side="right") - 1
        first, last = map(int, ends)
        skip = start
        if self._mapped:
            before = [page for page in self._pages.metadata if page < first]
            skip += int(self._pages.live[before].sum() - first_rows[first])
        return readstat.read_rows(self.path, self._view(range(first, last + 1)), skip, rows)

    def _view(self, wanted: Iterable[int]) -> BinaryIO:
        """Show pyreadstat the metadata and some pages, in an encoding and release that it knows."""
        header, pages = self._header, self._pages
        shown = sorted({*pages.metadata, *wanted} if self._mapped else range(header.page_count))
        if self._mapped and pages.moved:
            body = _with_moved_rows(self.path, header, shown)
        else:
            body = [piece for page in shown for piece in self._page_as_shown(page)]
        patches = {
            ENCODING_AT: _LATIN_1,
            header.release_at: _KNOWN_RELEASE,
            header.page_count_at: struct.pack(header.order + header.word_code, len(body)),
        }
        return open_view(self.path, [*patched(range(header.size), patches), *body])

    def _page_as_shown(self, page: int) -> Sequence[Piece]:
        if self._pages.layouts.get(page) == "unpadded":
            return as_two_pages(self.path, self._header, page)
        return [self._header.span(page, page + 1)]

    def fast_chunks(self, rows: int) -> Iterator[CutRows]:
        if not self._mapped:
            raise FastPathError
        runs = scanned_runs(self.path, self._header, self._pages, self._options)
        blocks, cells = row_blocks(runs, self._pages), self._pages.cells
        checked = without_holes(self.path, blocks, cells)
        return column_chunks(checked, self.n_rows, rows, cells, self._header.order)

    def _check_tail(self) -> list[str]:
        """Look for zeros that start inside the last page, where the counts cannot show them."""
        pages, last = self._pages, self._header.page_count - 1
        if self._header.release == _ZERO_PADDING_WRITER or not pages.live[last]:
            return []
        first = int(np.argmax(pages.stored[:last] > 0)) if last else last
        data, first_data = (one_page(self.path, self._header, page).data for page in (last, first))
        earlier = pages.stored_rows(first, first_data)
        if last == 0:  # The only page has none before it.
            earlier = earlier[:0]
        if pages.stored[last]:
            if data[pages.row_span(last).stop :].any():
                return []
            return check_zero_tail(self.path, pages.stored_rows(last, data), pages.cells, earlier)
        if not pages.last_pointer_rows:  # All of them were moved.
            return []
        offset, length = max(pages.last_pointer_rows)
        if data[offset + length :].any():
            return []
        if length < pages.row_length:  # Compression never leaves a long run of zeros.
            if not data[offset + length - 16 :].any():
                raise damaged(self.path, "it ends in zeros where rows should be")
            return []
        whole = [data[at : at + n] for at, n in sorted(pages.last_pointer_rows) if n == length]
        return check_zero_tail(self.path, np.stack(whole), pages.cells, earlier)
