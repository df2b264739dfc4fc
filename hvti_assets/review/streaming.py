"""Work through large tables in bounded memory: windows and buckets."""

import tempfile
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from threading import Lock
from typing import IO, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from hvti_assets.arrays import Rows, contiguous, from_numpy, in_working_type, take, working_type
from hvti_assets.errors import file_errors
from hvti_assets.sources.parquet.reader import read_batches

WINDOW_ROWS = 400_000
WINDOW_BYTES = 26 << 20

_SAMPLE_ROWS = 256

HELD_BYTES = 40 << 20

_FEW_BUCKETS = 3


# Windows: a fixed number of rows of some columns


def read_windows(
    file: pq.ParquetFile, columns: Sequence[str], size: int, *, use_threads: bool = True
) -> Iterator[pa.Table]:
    """Yield `size` rows at a time, in working types. Only the last window is shorter."""
    batches = read_batches(file, columns, size, use_threads=use_threads)
    pieces = (pa.Table.from_batches([batch]) for batch in batches)
    return map(_in_working_types, regrouped(pieces, size))


def regrouped(pieces: Iterable[pa.Table], size: int) -> Iterator[pa.Table]:
    """Yield the same rows, `size` at a time."""
    waiting, n_waiting = [], 0
    for piece in pieces:
        waiting.append(piece)
        n_waiting += len(piece)
        while n_waiting >= size:
            rows = pa.concat_tables(waiting)
            n_waiting -= size
            waiting = [rows.slice(size)] if n_waiting else []
            yield rows.slice(0, size)
    if n_waiting:
        yield pa.concat_tables(waiting)


class Picker:
    """Keeps some rows of the windows that pass it."""

    def __init__(self, rows: Rows) -> None:
        order = np.argsort(rows, kind="stable")
        self._rows, self._back = rows[order], from_numpy(np.argsort(order))
        self._pieces: list[pa.RecordBatch] = []
        self._start = 0

    def see(self, window: pa.Table) -> None:
        for batch in window.to_batches():
            first, last = np.searchsorted(self._rows, [self._start, self._start + len(batch)])
            if last - first == len(batch):
                self._pieces.append(batch)
            else:
                self._pieces.append(batch.take(from_numpy(self._rows[first:last] - self._start)))
            self._start += len(batch)

    def picked(self) -> dict[str, pa.Array]:
        """Return each column's values, in the order in which the rows were given."""
        if not self._pieces:
            return {}
        rows = pa.Table.from_batches(self._pieces).take(self._back)
        return dict(zip(rows.column_names, map(contiguous, rows.columns), strict=True))


def pick_rows(file: pq.ParquetFile, columns: Sequence[str], rows: Rows) -> dict[str, pa.Array]:
    """Read some rows of some columns, and no further in the file than the last of them."""
    schema, picker, n_read = file.schema_arrow, Picker(rows), 0
    if not len(rows) or not columns:
        return {name: pa.nulls(0, working_type(schema.field(name).type)) for name in columns}
    for batch in read_batches(file, columns):
        picker.see(_in_working_types(pa.Table.from_batches([batch])))
        n_read += len(batch)
        if n_read > rows.max():
            break
    return picker.picked()


def _in_working_types(rows: pa.Table) -> pa.Table:
    return pa.Table.from_arrays(list(map(in_working_type, rows.columns)), rows.column_names)


def first_rows(file: pq.ParquetFile, columns: Sequence[str]) -> pa.Table:
    """Read a few rows, at the cost of one page of each column."""
    for index in range(file.num_row_groups if columns else 0):
        for batch in file.iter_batches(_SAMPLE_ROWS, [index], columns):
            return _in_working_types(pa.Table.from_batches([batch]))
    schema = file.schema_arrow
    return pa.Table.from_arrays(
        [pa.nulls(0, working_type(schema.field(c).type)) for c in columns], columns
    )


def column_widths(file: pq.ParquetFile, columns: Sequence[str]) -> dict[str, int]:
    """Estimate the bytes that one value of each column takes in memory."""
    widths, schema = dict.fromkeys(columns, 8), file.schema_arrow
    n_rows = file.metadata.num_rows
    varying = [name for name in widths if not pa.types.is_primitive(schema.field(name).type)]
    if not varying or n_rows <= _SAMPLE_ROWS:
        return widths
    # The stored size understates text that repeats, and a sample understates text that grows.
    groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
    sample = first_rows(file, varying)
    for name in varying:
        index = schema.get_field_index(name)
        stored = sum(group.column(index).total_uncompressed_size for group in groups)
        widths[name] += max(stored // n_rows, sample[name].nbytes // len(sample))
    return widths


def window_size(row_bytes: int) -> int:
    return max(1, min(WINDOW_ROWS, WINDOW_BYTES // max(row_bytes, 1)))


def count_windows(n_rows: int, size: int) -> int:
    return max(1, -(-n_rows // size))


def column_groups(widths: Sequence[int], n_rows: int) -> Iterator[slice]:
    """Divide columns into runs, each narrow enough to hold `n_rows` of it in memory."""
    start, total = 0, 0
    for index, width in enumerate(widths):
        if total and (total + width) * n_rows > WINDOW_BYTES:
            yield slice(start, index)
            start, total = index, 0
        total += width
    if widths:
        yield slice(start, len(widths))


# Numbered buckets of rows, which move to a temporary file when memory is short


class Buckets:
    """The file has no name, so no patient data is left behind even if the process is killed."""

    def __init__(self) -> None:
        self.sizes = Counter[int]()
        """The number of rows in each bucket."""
        self._held: dict[int, list[pa.Table]] = defaultdict(list)
        self._held_bytes = 0
        self._file: IO[bytes] | None = None
        self._reading = Lock()
        """Once the buckets are filled, several threads may read them."""
        self._spans: dict[int, array[int]] = defaultdict(lambda: array("q"))
        """For each bucket, the start and the length of each of its pieces in the file."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._held.clear()
        if self._file:
            self._file.close()

    def add(self, bucket: int, rows: pa.Table) -> None:
        if self._held_bytes > HELD_BYTES:
            self._spill()
        self._held[bucket].append(rows)
        self._held_bytes += rows.nbytes
        self.sizes[bucket] += len(rows)

    def scatter(self, rows: pa.Table, buckets: Rows) -> None:
        """Add each row to its bucket, keeping their order. Leave out those of bucket -1."""
        if not len(rows):
            return
        first, last = int(buckets.min()), int(buckets.max())
        if first == last:
            if first >= 0:
                self.add(first, rows)
            return
        rows = rows.combine_chunks()  # Otherwise Arrow would join them again for each bucket.
        for bucket, chosen in _rows_by_bucket(buckets, first, last):
            if bucket >= 0 and len(chosen):
                self.add(bucket, take(rows, chosen))

    def pieces(self, bucket: int) -> Iterator[pa.Table]:
        """Yield a bucket's rows in the order in which they were added."""
        spans = self._spans.get(bucket, array("q"))
        for start, length in zip(spans[::2], spans[1::2], strict=True):
            assert self._file
            with _scratch_errors(), self._reading:
                self._file.seek(start)
                data = self._file.read(length)
            yield pa.ipc.open_stream(pa.py_buffer(data)).read_all()
        yield from self._held.get(bucket, [])

    def read(self, bucket: int) -> pa.Table:
        """Return all the rows of a bucket that has some."""
        return pa.concat_tables(self.pieces(bucket))

    def pop(self, bucket: int) -> pa.Table:
        rows = self.read(bucket)
        self._held_bytes -= sum(piece.nbytes for piece in self._held.pop(bucket, []))
        self._spans.pop(bucket, None)
        del self.sizes[bucket]
        return rows

    def _spill(self) -> None:
        with _scratch_errors():
            self._file = self._file or tempfile.TemporaryFile(prefix="hvti-")  # noqa: SIM115
            self._file.seek(0, 2)
            while self._held:
                bucket, pieces = self._held.popitem()
                sink = pa.BufferOutputStream()
                with pa.ipc.new_stream(sink, pieces[0].schema) as writer:
                    writer.write_table(pa.concat_tables(pieces).combine_chunks())
                start = self._file.tell()
                self._spans[bucket].extend([start, self._file.write(sink.getvalue())])
            self._file.flush()
        self._held_bytes = 0


def _rows_by_bucket(buckets: Rows, first: int, last: int) -> Iterator[tuple[int, Rows]]:
    if last - first <= _FEW_BUCKETS:
        for bucket in range(first, last + 1):
            yield bucket, np.flatnonzero(buckets == bucket)
        return
    # NumPy sorts narrow whole numbers in linear time.
    narrow = (buckets - first).astype(np.min_scalar_type(last - first))
    order, sizes = np.argsort(narrow, kind="stable"), np.bincount(narrow)
    ends = np.cumsum(sizes)
    for index in np.flatnonzero(sizes).tolist():
        yield first + index, order[ends[index] - sizes[index] : ends[index]]


def _scratch_errors() -> AbstractContextManager[None]:
    return file_errors(f"use a temporary file in {tempfile.gettempdir()} (TMPDIR chooses where)")
