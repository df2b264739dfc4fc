"""A SAS transport file, version 5 or 8: header records of 80 bytes, then fixed-width rows."""

from collections.abc import Iterator
from itertools import accumulate
from math import lcm
from pathlib import Path

import numpy as np

from hvti_assets.arrays import Bytes
from hvti_assets.errors import count
from hvti_assets.files.fingerprint import open_hashing
from hvti_assets.sources.sas import readstat
from hvti_assets.sources.sas.cells import (
    BLOCK_BYTES,
    Cell,
    CutRows,
    FastPathError,
    Raw,
    SasFile,
    column_chunks,
    columns_of,
)
from hvti_assets.sources.sas.header import COPY_AGAIN, damaged
from hvti_assets.sources.sas.page_run import check_zero_tail, read_into, require_end, without_holes
from hvti_assets.sources.sas.readstat import Piece, open_view
from hvti_assets.sources.table import ReadOptions, no_columns, refusal

_RECORD = 80
_SAMPLE_BYTES = 1 << 20
_MEMBERS = (b"MEMBER  HEADER RECORD!!!!!!!", b"MEMBV8  HEADER RECORD!!!!!!!")


class TransportFile(SasFile):
    encoding_code = 0

    def __init__(self, path: Path, options: ReadOptions, *, scan_first: bool) -> None:
        self.path, self.notes, self._on_hashed = path, [], options.on_hashed
        self._size = size = path.stat().st_size
        if size % _RECORD:
            raise refusal(path, "is cut short: it ends inside an 80-byte record", COPY_AGAIN)
        self._start, stated = self._find_rows(scan_first)
        header = open_view(path, [range(self._start)])
        self.variables, _, self.label = readstat.read_variables(path, header)
        if not self.variables:
            raise no_columns(path)
        if not all(v.width > 0 if v.is_text else 3 <= v.width <= 8 for v in self.variables):
            raise refusal(
                path,
                "has a column of an impossible length, or numbers shorter than 3 bytes",
                "export it again, with LENGTH 8 for its numbers",
            )
        *offsets, self._length = accumulate((v.width for v in self.variables), initial=0)
        self._cells = [
            Cell(at, v.width, v.is_text) for at, v in zip(offsets, self.variables, strict=True)
        ]
        self.n_rows = self._count_rows(size - self._start, stated)
        if self.n_rows and self.n_rows * self._length == size - self._start:
            sample = min(self.n_rows, _SAMPLE_BYTES // self._length + 1)
            tail = self._matrix(self.n_rows - sample, sample)
            head = self._matrix(0, min(sample, self.n_rows - sample, 1))
            self.notes += check_zero_tail(path, tail, self._cells, head)

    def _find_rows(self, to_the_end: bool) -> tuple[int, int]:
        """Return where the rows start and their stated number, if any. Refuse several members."""
        start = stated = members = position = 0
        with open_hashing(self.path, self._on_hashed) as file:
            while (to_the_end or not start) and (block := file.read(_RECORD << 13)):
                for at, kind, tail in _header_records(np.frombuffer(block, np.uint8)):
                    members += kind in _MEMBERS
                    if kind.startswith(b"OBS") and not start:
                        start = position + at + _RECORD
                        if kind.startswith(b"OBSV8") and tail[:15].strip().isdigit():
                            stated = int(tail[:15])
                position += len(block)
        if members > 1:
            if not to_the_end:
                return self._find_rows(to_the_end=True)  # To count them all.
            raise refusal(
                self.path,
                f"holds several data sets ({members} members)",
                "export each member to a file of its own",
            )
        if not start:
            raise refusal(self.path, "is cut short or unfinished before its first row", COPY_AGAIN)
        return start, stated

    def _count_rows(self, size: int, stated: int) -> int:
        """Count the rows: all that follows the last one must be under 80 blanks."""
        with self.path.open("rb") as file:
            file.seek(-_RECORD + 1, 2)
            blanks = min(size, _RECORD - 1 - len(file.read().rstrip(b" ")))
        fewest, most = -((blanks - size) // self._length), size // self._length
        if fewest > most:
            raise refusal(self.path, "is cut short or unfinished: it ends inside a row", COPY_AGAIN)
        if stated and not fewest <= stated <= most:
            raise damaged(self.path, f"it states {stated:,} rows and holds {most:,}")
        if not stated and most > fewest and all(cell.is_text for cell in self._cells):
            self.notes.append(
                f"Up to {count(most - fewest, 'wholly blank row')} at the end cannot be told from "
                "the file's padding, and none is kept. A .sas7bdat file has no such doubt."
            )
        return stated or fewest

    def _span(self, start: int, rows: int) -> range:
        return range(
            self._start + start * self._length, self._start + (start + rows) * self._length
        )

    def _matrix(self, start: int, rows: int) -> Bytes:
        span = self._span(start, rows)
        with open_view(self.path, [span]) as file:
            data = read_into(np.empty(len(span), np.uint8), file, self.path)
        return data.reshape(rows, self._length)

    def fast_chunks(self, rows: int) -> Iterator[CutRows]:
        checked = without_holes(self.path, self._row_blocks(), self._cells)
        return column_chunks(checked, self.n_rows, rows, self._cells, "ibm")

    def _row_blocks(self) -> Iterator[Bytes]:
        """Yield all rows. A block is valid until the next is asked for."""
        whole = lcm(_RECORD, self._length)
        size, rows_left = self._size - self._start, self.n_rows
        memory = np.empty(min(size, whole * max(1, BLOCK_BYTES // whole)), np.uint8)
        with open_hashing(self.path, self._on_hashed) as file:
            file.read(self._start)
            while size:
                block = read_into(memory[:size], file, self.path)
                if any(kind in _MEMBERS for _, kind, _ in _header_records(block)):
                    raise FastPathError
                rows = min(rows_left, len(block) // self._length)
                size, rows_left = size - len(block), rows_left - rows
                yield block[: rows * self._length].reshape(rows, self._length)
            require_end(file, self.path)

    def reference_rows(self, start: int, rows: int) -> list[Raw]:
        # A row of zeros at the end stops pyreadstat from dropping blank rows before it.
        pieces: list[Piece] = [range(self._start), self._span(start, rows), bytes(self._length)]
        columns = readstat.read_rows(self.path, open_view(self.path, pieces), 0, rows)
        # It gives no special missing codes for this format, so they come from the bytes.
        from_bytes = columns_of(self._matrix(start, rows), self._cells, "ibm")
        for column, coded in zip(columns, from_bytes, strict=True):
            if isinstance(column, np.ndarray) and len(column) == rows:
                np.copyto(column, coded, where=np.isnan(column) & np.isnan(coded))
        return columns


def _header_records(block: Bytes) -> Iterator[tuple[int, bytes, bytes]]:
    """Yield the offset, the kind and the rest of each header record among whole records."""
    records = block[: len(block) // _RECORD * _RECORD].reshape(-1, _RECORD)
    marks = records[:, :20].view("S20")[:, 0]
    for index in np.flatnonzero(marks == b"HEADER RECORD*******").tolist():
        yield index * _RECORD, records[index, 20:48].tobytes(), records[index, 48:].tobytes()
