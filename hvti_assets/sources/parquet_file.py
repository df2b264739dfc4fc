"""Write chunks to a parquet file, and prove afterwards that it gives them back."""

import zlib
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from hvti_assets.errors import HvtiError
from hvti_assets.sources.r_metadata import schema_for
from hvti_assets.sources.table import CHUNK_BYTES, Column

_SAMPLE_ROWS = 1024


class CheckedWriter:
    """Encodes each chunk as one row group on a second thread, while the next is being read."""

    def __init__(self, path: Path, columns: Sequence[Column]) -> None:
        self.path, self.schema, self.n_rows = path, schema_for(columns), 0
        self._digests: list[tuple[int, int]] = []
        self._writer: pq.ParquetWriter | None = None
        self._thread = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None

    def __enter__(self) -> Self:
        return self

    def write(self, arrays: Sequence[pa.Array]) -> None:
        batch = pa.record_batch(list(arrays), schema=self.schema)
        if batch.num_rows:
            self._digests.append(_digest(batch.columns))
            self.n_rows += batch.num_rows
            if self._writing:
                self._writing.result()
            self._writing = self._thread.submit(
                self._open(batch).write_batch, batch, batch.num_rows
            )

    def _open(self, first: pa.RecordBatch | None) -> pq.ParquetWriter:
        if self._writer is None:
            repeating = [] if first is None else _repeating(first.slice(0, _SAMPLE_ROWS))
            self._writer = pq.ParquetWriter(
                self.path, self.schema, use_dictionary=repeating, write_statistics=False
            )
        return self._writer

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        self._thread.shutdown()
        try:
            if self._writing and not error:
                self._writing.result()
        finally:
            if self._writer or not error:
                self._open(None).close()
            self._writer = self._writing = None

    def check(self) -> None:
        """Read the closed file back, and compare each row group with the chunk it came from."""
        with pq.ParquetFile(self.path) as file, ThreadPoolExecutor(1) as thread:
            found, groups = [], file.num_row_groups if file.metadata.num_rows else 0
            reading = thread.submit(file.read_row_group, 0) if groups else None
            for index in range(1, groups + 1):
                assert reading is not None
                group = reading.result().cast(self.schema)
                reading = thread.submit(file.read_row_group, index) if index < groups else None
                found.append(_digest([_whole(column) for column in group.columns]))
            if found != self._digests or file.schema_arrow.names != self.schema.names:
                raise HvtiError(
                    "The parquet file did not read back as it was written, so nothing was "
                    "recorded. Check the disk, then try again."
                )


def read_batches(
    file: pq.ParquetFile, columns: Sequence[str] | None = None
) -> Iterator[pa.RecordBatch]:
    """Stream a parquet file in bounded memory, a row group at a time."""
    width = len(file.schema_arrow if columns is None else columns)
    rows = min(1 << 17, max(1, CHUNK_BYTES // (16 * max(width, 1))))
    for index in range(file.num_row_groups):
        for batch in file.iter_batches(rows, [index], columns):
            # A name with a dot also selects the columns that it is a prefix of.
            yield batch if columns is None else batch.select(list(columns))


def _whole(column: pa.ChunkedArray) -> pa.Array:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def _repeating(sample: pa.RecordBatch) -> list[str]:
    """Name the columns worth a dictionary. Trying one on the others only wastes time."""
    return [
        name
        for name, values in zip(sample.schema.names, sample.columns, strict=True)
        if not pa.types.is_null(values.type)
        and not pa.types.is_float16(values.type)
        and len(values.unique()) <= len(values) * 0.6
    ]


def _digest(arrays: Sequence[pa.Array]) -> tuple[int, int]:
    """Return the row count and a checksum of the values and of where the nulls are."""
    crc = 0
    for array in arrays:
        for part in _contents(array):
            crc = zlib.crc32(part, crc)
    return len(arrays[0]), crc


def _contents(array: pa.Array) -> Iterator[Any]:
    """Yield an array as bytes that do not depend on its offset or on what lies under its nulls."""
    if array.null_count == len(array):
        yield b"null"
        return
    valid, rows = None, slice(array.offset, array.offset + len(array))
    if array.null_count:
        valid = np.unpackbits(np.frombuffer(array.buffers()[0], np.uint8), bitorder="little")[rows]
        yield np.packbits(valid)
    if pa.types.is_primitive(array.type) and array.type.bit_width >= 8:
        bits = np.frombuffer(array.buffers()[1], f"u{array.type.byte_width}", rows.stop)[rows]
        yield bits if valid is None else bits * valid
        return
    if not pa.types.is_string(array.type):
        is_bytes = "binary" in str(array.type)
        array = array.cast(pa.binary() if is_bytes else pa.string()).view(pa.string())
    array = array.drop_null() if array.null_count else array
    _, offsets, data = array.buffers()
    ends = np.frombuffer(offsets, np.int32, len(array) + 1, array.offset * 4)
    yield ends - ends[0]
    yield data.slice(ends[0], ends[-1] - ends[0]) if data else b""
