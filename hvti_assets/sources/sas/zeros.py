"""Find the zeros that an unfinished or failed copy leaves where rows should be."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from hvti_assets.errors import count
from hvti_assets.sources.sas.cells import Cell
from hvti_assets.sources.sas.identify import COPY_AGAIN
from hvti_assets.sources.sas.page_run import PageRun
from hvti_assets.sources.sas.raw import Bytes, Counts
from hvti_assets.sources.table import refusal

_SECTOR = 512
_ALWAYS_COMPRESSED = 19
"""The shortest row of zeros that both methods shrink. RDC as published skips up to 18 bytes."""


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
    intact, into_row = divmod(int(written[-1]) + 1 if len(written) else 0, rows.shape[1])
    ends = _text_ends(cells)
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
