"""Write chunks to a parquet file, and prove afterwards that it gives them back."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from xxhash import xxh3_64

from hvti_assets.errors import HvtiError
from hvti_assets.files.fingerprint import HashingWriter
from hvti_assets.sources.parquet.r_columns import schema_for
from hvti_assets.sources.plain_types import Recoder, is_factor
from hvti_assets.sources.table import Column, decoded

GROUP_BYTES = 80 << 20
"""The least that a row group holds. Its writer and its readers keep a record of every column of
every group in memory, so a master needs large groups."""

_SAMPLE_ROWS = 1024
_DICTIONARY_BYTES = 1 << 20
_WRITE_BYTES = 1 << 20
_ENCODED_VALUES = 1 << 13
_CHECKED_BYTES = 2 << 20
"""How much of a row group is read back at a time: little enough to stay in the cache."""


def _column_digest(column: pa.ChunkedArray) -> tuple[int, int]:
    """Return the row count and a checksum of the values and of where the nulls are."""
    digest = xxh3_64()
    for part in _contents(column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()):
        digest.update(part)
    return len(column), digest.intdigest()


def _contents(array: pa.Array) -> Iterator[Any]:
    """Yield an array as bytes that do not depend on its offset or on what lies under its nulls."""
    array = decoded(array)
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


class CheckedWriter:
    """Encodes each row group on a second thread, while the chunks of the next are being read."""

    def __init__(
        self, path: Path, columns: Sequence[Column], group_bytes: int = GROUP_BYTES
    ) -> None:
        self.path, self.schema, self.n_rows = path, schema_for(columns), 0
        self._group_bytes = group_bytes
        self._factors = {
            place: Recoder(column)
            for place, column in enumerate(columns)
            if is_factor(column.type) and column.levels is not None
        }
        self._waiting: list[pa.RecordBatch] = []
        self._waiting_bytes = 0
        self._digests: list[list[tuple[int, int]]] = []
        """For each row group, the digests of its columns."""
        self._seen: set[tuple[int, int]] = set()
        """The row groups and columns that another reader has shown to be sound."""
        self._is_sound = False
        self._open_files = ExitStack()
        self._writer: pq.ParquetWriter | None = None
        self._thread = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None

    def __enter__(self) -> Self:
        return self

    def write(self, arrays: Sequence[pa.Array]) -> None:
        """Add rows. A factor's may come as plain text, or with any dictionary."""
        arrays = list(arrays)
        for place, factor in self._factors.items():
            arrays[place] = factor.recode(arrays[place])
        batch = pa.record_batch(arrays, schema=self.schema)
        if batch.num_rows:
            self._waiting.append(batch)
            self._waiting_bytes += batch.nbytes + batch.num_rows * 8
            self.n_rows += batch.num_rows
            if self._waiting_bytes >= self._group_bytes:
                self._write_group()

    def _write_group(self) -> None:
        group = pa.Table.from_batches(self._waiting, self.schema)
        self._digests.append([_column_digest(column) for column in group.columns])
        self._await_writing()
        writer = self._open(self._waiting[0])
        self._writing = self._thread.submit(writer.write_table, group, len(group))
        self._waiting, self._waiting_bytes = [], 0

    def _await_writing(self) -> None:
        if self._writing:
            self._writing.result()

    def _open(self, first: pa.RecordBatch | None) -> pq.ParquetWriter:
        if self._writer is None:
            repeating = [] if first is None else _repeating(first.slice(0, _SAMPLE_ROWS))
            # Arrow keeps the order of levels, and unused ones, only in a dictionary that fits.
            level_bytes = [2 * factor.levels.nbytes for factor in self._factors.values()]
            file = self._open_files.enter_context(HashingWriter(self.path))
            self._checksum = file.digest
            self._writer = pq.ParquetWriter(
                self._open_files.enter_context(pa.output_stream(file, None, _WRITE_BYTES)),
                self.schema,
                use_dictionary=repeating,
                dictionary_pagesize_limit=max([_DICTIONARY_BYTES, *level_bytes]),
                write_statistics=False,
                write_batch_size=_ENCODED_VALUES,
                data_page_version="1.0",  # Older readers, R's among them, know it best.
            )
            self._open_files.callback(self._writer.close)
        return self._writer

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        try:
            if not error:
                if self._waiting:
                    self._write_group()
                self._await_writing()
                self._open(None)  # A table with no rows still gets its file.
        finally:
            self._thread.shutdown()
            self._writer = self._writing = None
            self._open_files.close()

    @property
    def sha256(self) -> str:
        return self._checksum.hexdigest()

    def see(self, start: int, rows: pa.Table) -> None:
        """Be shown rows that were read from the closed file, so that `check` need not read them."""
        first = -start
        for group, digests in enumerate(() if self._is_sound else self._digests):
            size = digests[0][0]
            for name in rows.column_names if 0 <= first <= len(rows) - size else ():
                place, column = self.schema.get_field_index(name), rows[name].slice(first, size)
                is_as_written = column.type == self.schema.field(place).type
                if is_as_written and _column_digest(column) == digests[place]:
                    self._seen.add((group, place))
            first += size

    def check(self) -> str:
        """Read the closed file back, compare it with what was written, and return its SHA-256."""
        try:
            self._is_sound = self._is_sound or self._reads_back()
        except (pa.ArrowException, OSError) as error:
            if getattr(error, "errno", None):
                raise
        if not self._is_sound:
            raise HvtiError(
                "The parquet file did not read back as it was written, so nothing was "
                "recorded. Check the disk, then try again."
            )
        return self.sha256

    def _reads_back(self) -> bool:
        pa.default_memory_pool().release_unused()
        with pq.ParquetFile(self.path) as file:
            metadata = file.metadata
            shape = metadata.num_rows, metadata.num_row_groups, file.schema_arrow.names
        if shape != (self.n_rows, len(self._digests), self.schema.names):
            return False
        with ThreadPoolExecutor(2) as threads:
            return all(threads.map(partial(self._matches, metadata), range(len(self._digests))))

    def _matches(self, metadata: pq.FileMetaData, group: int) -> bool:
        digests = self._digests[group]
        unseen = [place for place in range(len(digests)) if (group, place) not in self._seen]
        if not unseen:
            return True
        step = max(1, _CHECKED_BYTES // (8 * metadata.row_group(group).num_rows))
        with pq.ParquetFile(self.path, metadata=metadata, pre_buffer=False) as file:
            for first in range(0, len(unseen), step):
                places = unseen[first : first + step]
                part = file.reader.read_row_group(group, places, use_threads=False)
                for place, stored in zip(places, part.columns, strict=True):
                    column = stored.cast(self.schema.field(place).type)
                    if _column_digest(column) != digests[place] or self._lost_levels(place, column):
                        return False
        return True

    def _lost_levels(self, place: int, column: pa.ChunkedArray) -> bool:
        factor = self._factors.get(place)
        return factor is not None and column.combine_chunks().dictionary != factor.levels


def _repeating(sample: pa.RecordBatch) -> list[str]:
    """Name the columns worth a dictionary. Trying one on the others only wastes time."""
    return [
        name
        for name, values in zip(sample.schema.names, sample.columns, strict=True)
        if pa.types.is_dictionary(values.type) or _repeats(values)
    ]


def _repeats(values: pa.Array) -> bool:
    if pa.types.is_null(values.type) or pa.types.is_float16(values.type):
        return False
    return len(values.unique()) <= len(values) * 0.6
