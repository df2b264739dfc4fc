"""Write chunks to a parquet file, and prove afterwards that it gives them back."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from xxhash import xxh3_64

from hvti_assets.arrays import (
    byte_spans,
    in_working_type,
    is_fixed_width,
    is_valid,
    to_numpy,
)
from hvti_assets.errors import HvtiError
from hvti_assets.files.fingerprint import HashingWriter
from hvti_assets.sources.parquet.r_columns import schema_for
from hvti_assets.sources.parquet.reader import parquet_file
from hvti_assets.sources.plain_types import Recoder, is_factor
from hvti_assets.sources.table import Column
from hvti_assets.threads import THREADS

GROUP_BYTES = 64 << 20
"""The least that a large, wide table's row groups hold. Its writer and its readers keep a record of
every column of every group in memory, so a master needs large groups."""
_COLUMN_BYTES = 160 << 10
"""With fewer columns, a group needs only this much for each."""
_SMALL_GROUP_BYTES = 16 << 20
"""The first groups of any table are this small, so that encoding starts early."""

_SAMPLE_ROWS = 1024
_DICTIONARY_BYTES = 1 << 20
_WRITE_BYTES = 4 << 20
_ENCODED_VALUES = 1 << 13
_CHECKED_BYTES = 2 << 20
"""How much of a row group is read back at a time: little enough to stay in the cache."""


class _Digest:
    """A checksum of a column's values and of where its nulls are.

    It does not depend on how the rows are divided into arrays, or on what lies under a null.
    """

    def __init__(self) -> None:
        self.n_rows = 0
        self._valid, self._lengths, self._values = xxh3_64(), xxh3_64(), xxh3_64()

    @property
    def result(self) -> tuple[int, ...]:
        parts = self._valid, self._lengths, self._values
        return self.n_rows, *(part.intdigest() for part in parts)

    def add(self, array: pa.Array) -> None:
        array = in_working_type(array)
        self.n_rows += len(array)
        if not len(array):
            return
        self._valid.update(valid := is_valid(array).view(np.uint8).data)
        if is_fixed_width(array.type):
            bits = to_numpy(array, f"u{array.type.byte_width}")
            self._values.update((bits * valid if array.null_count else bits).data)
            return
        if not pa.types.is_string(array.type):
            array = array.cast(pa.binary() if "binary" in str(array.type) else pa.string())
        data, _, lengths = byte_spans(array.drop_null() if array.null_count else array)
        self._lengths.update(lengths.astype(np.int32, copy=False).data)
        self._values.update(data.data)


class CheckedWriter:
    """Encodes each row group on a second thread, while the chunks of the next are being read."""

    def __init__(
        self, path: Path, columns: Sequence[Column], group_bytes: int = GROUP_BYTES
    ) -> None:
        self.path, self.schema, self.n_rows = path, schema_for(columns), 0
        self._group_bytes = min(group_bytes, max(_SMALL_GROUP_BYTES, _COLUMN_BYTES * len(columns)))
        self._factors = {
            place: Recoder(column)
            for place, column in enumerate(columns)
            if is_factor(column.type) and column.levels is not None
        }
        self._waiting: list[pa.RecordBatch] = []
        self._waiting_bytes = self._written_bytes = 0
        self._written = [_Digest() for _ in columns]
        self._read = [_Digest() for _ in columns]
        """Of the latest reading of each column from the closed file, as far as it has come."""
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
            for digest, array in zip(self._written, batch.columns, strict=True):
                digest.add(array)
            self._waiting.append(batch)
            self._waiting_bytes += sum(map(_size, batch.columns)) + batch.num_rows * 8
            self.n_rows += batch.num_rows
            enough = min(self._group_bytes, max(_SMALL_GROUP_BYTES, self._written_bytes // 3))
            if self._waiting_bytes >= enough:
                self._write_group()

    def _write_group(self) -> None:
        group = pa.Table.from_batches(self._waiting, self.schema)
        self._await_writing()
        writer = self._open(self._waiting[0])
        self._writing = self._thread.submit(writer.write_table, group, len(group))
        self._written_bytes += self._waiting_bytes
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
        """Be shown rows that were read from the closed file, from row `start` on.

        `check` need not read a column of which it was shown every row, in order.
        """
        for name, values in zip(rows.column_names, rows.columns, strict=True):
            place = self.schema.get_field_index(name)
            if self._is_sound or self._has_read_back(place):
                continue
            if start == 0:
                self._read[place] = _Digest()
            if start == self._read[place].n_rows and values.type == self.schema.field(place).type:
                for array in values.chunks:
                    self._read[place].add(array)

    def _has_read_back(self, place: int) -> bool:
        return self._read[place].result == self._written[place].result

    def check(self) -> None:
        """Read the closed file back, and compare it with what was written."""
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

    def _reads_back(self) -> bool:
        pa.default_memory_pool().release_unused()
        with parquet_file(self.path) as file:
            metadata, names = file.metadata, file.schema_arrow.names
        if (metadata.num_rows, names) != (self.n_rows, self.schema.names):
            return False
        unseen = [place for place in range(len(names)) if not self._has_read_back(place)]
        # Text takes longest. Left to the end, it would keep only one thread busy.
        unseen.sort(key=lambda place: is_fixed_width(self.schema.field(place).type))
        step = max(1, _CHECKED_BYTES * metadata.num_row_groups // (8 * self.n_rows or 1))
        runs = iter([unseen[first : first + step] for first in range(0, len(unseen), step)])
        with ThreadPoolExecutor(THREADS) as threads:
            return all(
                threads.map(partial(self._match, metadata), [runs] * THREADS if unseen else [])
            )

    def _match(self, metadata: pq.FileMetaData, runs: Iterator[list[int]]) -> bool:
        """Read back runs of columns, until this thread and the others have taken them all."""
        with parquet_file(self.path, metadata) as file:
            for places in runs:
                for place in places:
                    self._read[place] = _Digest()
                for group in range(metadata.num_row_groups):
                    part = file.reader.read_row_group(group, places, use_threads=False)
                    for place, stored in zip(places, part.columns, strict=True):
                        column = stored.cast(self.schema.field(place).type)
                        if self._lost_levels(place, column):
                            return False
                        for array in column.chunks:
                            self._read[place].add(array)
                if not all(map(self._has_read_back, places)):
                    return False
        return True

    def _lost_levels(self, place: int, column: pa.ChunkedArray) -> bool:
        factor = self._factors.get(place)
        return factor is not None and column.combine_chunks().dictionary != factor.levels


def _size(array: pa.Array) -> int:
    is_view = array.type in (pa.string_view(), pa.binary_view())  # pyarrow 21 cannot size these.
    return int((in_working_type(array) if is_view else array).nbytes)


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
    return len(in_working_type(values).unique()) <= len(values) * 0.6
