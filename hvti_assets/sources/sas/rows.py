"""Yield the rows of a .sas7bdat file as matrices of bytes, a few megabytes each."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from hvti_assets.sources.sas.header import Header
from hvti_assets.sources.sas.page_run import page_runs
from hvti_assets.sources.sas.pages import Pages, deleted_rows
from hvti_assets.sources.sas.raw import BLOCK_BYTES, Bytes, FastPathError

_RLE, _RDC = b"SASYZCRL", b"SASYZCR2"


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

    if pages.compression not in (_RLE, _RDC):
        raise FastPathError
    step = max(1, BLOCK_BYTES // pages.row_length)
    memory = np.empty((step, pages.row_length), np.uint8)
    for run in page_runs(path, header):
        found = run.pointers()
        pointers = found.start, found.length, found.is_compressed
        for first in range(0, len(found.rows), step):
            rows = found.rows[first : first + step]
            block = memory[: len(rows)]
            if not unpack_rows(run.data, pointers, rows, pages.compression == _RDC, block.ravel()):
                raise FastPathError
            yield block
