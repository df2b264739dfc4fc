"""Read a parquet file: a registered one, or one that arrives as a source."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from hvti_assets.arrays import decoded
from hvti_assets.sources.parquet.r_columns import with_r_labels
from hvti_assets.sources.plain_types import Recoder, factor_type, is_factor, with_levels
from hvti_assets.sources.table import CHUNK_BYTES, Chunk, Column, ReadOptions, SourceTable, refusal

_MAX_CHUNK_ROWS = 1 << 17


@dataclass(frozen=True)
class Opened:
    """A parquet file that is open to be read, with its columns and its special missing codes."""

    file: pq.ParquetFile
    columns: list[Column]
    sha256: str
    special: pa.RecordBatchFileReader | None
    knows_special: bool
    """False for a file that R wrote, which keeps no special missing codes."""
    source: pa.NativeFile | None = None
    """The bytes that `file` reads."""
    witness: Callable[[int, pa.Table], None] | None = None
    """May be shown rows that have been read, with the number of the first."""

    @property
    def n_rows(self) -> int:
        return int(self.file.metadata.num_rows)

    def special_batches(self) -> Iterator[pa.RecordBatch]:
        if self.special:
            yield from map(self.special.get_batch, range(self.special.num_record_batches))


def as_arrow_file(file: BinaryIO) -> pa.NativeFile:
    """Trade an open file for one that Arrow reads by itself, on all cores.

    Given a Python file, Arrow's threads hold Python's buffers, and one that lets go of its last
    just as the interpreter exits aborts the process. The new file has the same bytes, even if the
    name has since been given to another.
    """
    with file:
        # Windows has no /dev/fd, and lets nobody move or replace a file that is open.
        return pa.OSFile(file.name if os.name == "nt" else f"/dev/fd/{file.fileno()}")


def parquet_file(
    source: Path | pa.NativeFile, metadata: pq.FileMetaData | None = None, **options: object
) -> pq.ParquetFile:
    """Open a file to be streamed. By default Arrow would first fetch all that is asked for."""
    return pq.ParquetFile(source, metadata=metadata, pre_buffer=False, **options)


@contextmanager
def open_scratch(path: Path, sha256: str) -> Iterator[Opened]:
    """Open a parquet that this process has just written, without special missing codes."""
    with pa.OSFile(str(path)) as source, parquet_file(source) as file:
        columns = [Column.from_field(field) for field in file.schema_arrow]
        yield Opened(file, columns, sha256, None, knows_special=False, source=source)


def read_batches(
    file: pq.ParquetFile,
    columns: Sequence[str] | None = None,
    rows: int | None = None,
    *,
    use_threads: bool = True,
) -> Iterator[pa.RecordBatch]:
    """Stream a parquet file in bounded memory.

    Give `rows` if so many are known to fit. Otherwise no batch is larger than a row group.
    """
    groups = range(file.num_row_groups)
    spans = [list(groups)] if rows and groups else [[index] for index in groups]
    width = len(file.schema_arrow if columns is None else columns)
    rows = rows or min(_MAX_CHUNK_ROWS, max(1, CHUNK_BYTES // (16 * max(width, 1))))
    for span in spans:
        for batch in file.iter_batches(rows, span, columns, use_threads):
            # A name with a dot also selects the columns that it is a prefix of.
            yield batch if columns is None else batch.select(list(columns))


class ParquetTable(SourceTable):
    """A parquet file as a source. Its types are kept as they are."""

    reader = f"pyarrow {pa.__version__}"

    def __init__(self, path: Path, options: ReadOptions) -> None:
        super().__init__(path)
        with self._open() as file:
            self.n_rows = file.metadata.num_rows
            columns = [self._column(field) for field in file.schema_arrow]
            self.columns = with_levels(file, with_r_labels(file.schema_arrow, columns))
            groups = map(file.metadata.row_group, range(file.metadata.num_row_groups))
            stored = max((g.total_byte_size // max(g.num_rows, 1) for g in groups), default=0)
        row_bytes = max(stored, 16 * len(self.columns), 1)
        self._chunk_rows = options.chunk_rows or min(CHUNK_BYTES // row_bytes + 1, _MAX_CHUNK_ROWS)

    @contextmanager
    def _open(self) -> Iterator[pq.ParquetFile]:
        with as_arrow_file(self.path.open("rb")) as source:
            try:
                yield parquet_file(source, page_checksum_verification=True, buffer_size=1 << 16)
            except (pa.ArrowException, OSError, UnicodeError) as error:
                if getattr(error, "errno", None):
                    raise
                cause = "is damaged, incomplete, encrypted or not a parquet file"
                raise refusal(self.path, cause, "copy or export it again") from None

    def _column(self, field: pa.Field) -> Column:
        kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
        if pa.types.is_nested(getattr(kind, "storage_type", kind)):
            cause = f"has lists, structs or maps in column '{field.name}'"
            raise refusal(self.path, cause, "export it again with one plain value in each cell")
        if is_factor(field.type):
            kind = factor_type(field.type.ordered)
        with suppress(ValueError, AttributeError, TypeError):
            column = Column.from_field(field)
            labels = {code: str(label) for code, label in column.value_labels.items()}
            # Other tools carry a field's metadata over while they change its levels.
            levels = None if self.n_rows else column.levels
            return replace(column, type=kind, value_labels=labels, levels=levels)
        self.notes.append(
            f"The value labels of '{field.name}' are in an unknown form and left out."
        )
        facts = field.metadata or {}
        return Column(
            field.name, kind, facts.get(b"label", b"").decode(), facts.get(b"format", b"").decode()
        )

    def chunks(self) -> Iterator[Chunk]:
        factors = {c.name: Recoder(c) for c in self.columns if c.levels is not None}
        with self._open() as file:
            for batch in file.iter_batches(self._chunk_rows):
                batch.validate(full=True)
                arrays = [
                    factors[column.name].recode(array) if column.name in factors else decoded(array)
                    for column, array in zip(self.columns, batch.columns, strict=True)
                ]
                yield Chunk(arrays)
