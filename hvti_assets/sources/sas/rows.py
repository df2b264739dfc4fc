"""Yield the rows of a .sas7bdat file as matrices of bytes, a few megabytes each."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from hvti_assets.sources.sas.header import Header
from hvti_assets.sources.sas.moved_rows import follow
from hvti_assets.sources.sas.page_run import PageRun, Pointers, page_runs
from hvti_assets.sources.sas.pages import RDC, RLE, Pages, deleted_rows
from hvti_assets.sources.sas.raw import BLOCK_BYTES, Bytes, Counts, FastPathError


def row_blocks(path: Path, header: Header, pages: Pages) -> Iterator[Bytes]:
    """Yield every row that is not deleted. A block is valid until the next is asked for."""
    if not pages.stored.any():
        return _unpacked(path, header, pages) if pages.live.any() else iter(())
    if np.any(pages.live > pages.stored):
        raise FastPathError
    return _stored(path, header, pages)


def _stored(path: Path, header: Header, pages: Pages) -> Iterator[Bytes]:
    for run in page_runs(path, header):
        parts = []
        for page, data in enumerate(run.data.reshape(-1, header.page_size), run.first):
            rows = pages.stored_rows(page, data)
            if page in pages.deleted:
                rows = rows[~deleted_rows(pages.deleted[page], len(rows))]
            parts.append(rows)
        yield np.concatenate(parts)


def _unpacked(path: Path, header: Header, pages: Pages) -> Iterator[Bytes]:
    from hvti_assets.sources.sas.unpack import unpack_rows

    if pages.compression not in (RLE, RDC):
        raise FastPathError

    def unpack(run: PageRun, found: Pointers, places: Counts, block: Bytes) -> Bytes:
        pointers = found.start, found.length, found.is_compressed
        if not unpack_rows(run.data, pointers, places, pages.compression == RDC, block.ravel()):
            raise FastPathError
        return block

    step = max(1, BLOCK_BYTES // pages.row_length)
    memory = np.empty((step, pages.row_length), np.uint8)
    for run in page_runs(path, header):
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
