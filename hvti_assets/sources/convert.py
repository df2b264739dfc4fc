"""The one conversion path, from a source table to a checked parquet file."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa

from hvti_assets.errors import HvtiError
from hvti_assets.files.access import create_private
from hvti_assets.files.fingerprint import Stamp, ends_sha256, fresh_stamp, sha256, stamp_is_proof
from hvti_assets.progress import Progress
from hvti_assets.sources.formats import format_of, open_table
from hvti_assets.sources.parquet.reader import Opened, parquet_file
from hvti_assets.sources.parquet.writer import GROUP_BYTES, CheckedWriter
from hvti_assets.sources.table import (
    SPECIAL_SCHEMA,
    BareNA,
    Column,
    ReadOptions,
    SourceTable,
    StartOver,
    check_names,
    refusal,
)

_SETTLED_SECONDS = 3
_PREVIEW_BYTES = 4 << 20
"""A reader looks at a file's two ends, for its columns, before the pass that it hashes."""

_PARQUET, _SPECIAL = "table.parquet", "special.arrow"


class _SourceWatch:
    """Gives a source's checksum, and proves that the file stood still while it was read.

    Create it before the file is first read, and have the reader report to `on_hashed`.
    """

    def __init__(self, source: Path, progress: Progress) -> None:
        self._source, self._progress = source, progress
        started, self._stamp = time.time_ns(), fresh_stamp(source)
        self._stamp_is_proof = stamp_is_proof(self._stamp, started, _SETTLED_SECONDS)
        self._checksums: set[str] = set()
        self._ends: str | None = None
        if self._stamp_is_proof:
            return
        if (format := format_of(source)) and format.is_streamed:
            self._ends = ends_sha256(source, _PREVIEW_BYTES)
        else:
            self._hash()

    def on_hashed(self, checksum: str) -> None:
        self._checksums.add(checksum)

    def checksum(self) -> str:
        """Return the checksum of the bytes that were read, or refuse a file that has changed."""
        if not (self._stamp_is_proof and self._checksums):
            self._hash()
        self.require_unchanged()
        [checksum] = self._checksums
        return checksum

    def require_unchanged(self) -> None:
        """Refuse the file if what is known so far shows a change."""
        require_unchanged(self._source, self._stamp)
        ends_differ = self._ends and self._ends != ends_sha256(self._source, _PREVIEW_BYTES)
        if ends_differ or len(self._checksums) > 1:
            raise _changed(self._source) from None

    def _hash(self) -> None:
        try:
            self.on_hashed(sha256(self._source, self._progress))
        except FileNotFoundError:
            raise _changed(self._source) from None


def require_unchanged(source: Path, before: Stamp) -> None:
    try:
        now = fresh_stamp(source)
    except (FileNotFoundError, NotADirectoryError):
        now = None
    if now != before:
        raise _changed(source) from None


def _changed(source: Path) -> HvtiError:
    return refusal(
        source, "changed while it was being read", "wait until it is fully written, then try again"
    )


@dataclass(frozen=True)
class Converted:
    parquet: Path
    sha256: str
    source_sha256: str
    columns: list[Column]
    label: str
    n_rows: int
    reader: str
    notes: list[str]
    special: Path | None
    """The Arrow file of special missing codes, if the source has any."""
    unsure_header: int | None = None
    bare_na: BareNA | None = None
    writer: CheckedWriter | None = None
    """What wrote it, in this process. `open_converted` sees to it that it has been read back."""


def convert(source: Path, folder: Path, options: ReadOptions) -> Converted:
    """Convert `source` into a scratch folder, refusing it if it changes meanwhile."""
    return _read_back(convert_to_open(source, folder, options))


def convert_to_open(source: Path, folder: Path, options: ReadOptions) -> Converted:
    """Leave the reading back to `open_converted`, so that a comparison's decoding serves both."""
    watch = _SourceWatch(source, options.progress)
    try:
        table = open_table(source, replace(options, on_hashed=watch.on_hashed))
        writer = _write(table, folder, options.progress, 0 if options.chunk_rows else GROUP_BYTES)
    except Exception:
        watch.require_unchanged()
        raise
    return _converted(table, writer, watch.checksum())


def _read_back(converted: Converted) -> Converted:
    if converted.writer:
        converted.writer.check()
    return converted


def convert_table(
    table: SourceTable, folder: Path, progress: Progress, source_sha256: str
) -> Converted:
    """Convert a table that is not a file, such as a query's result, into a scratch folder.

    `source_sha256` identifies what the table was made from. `table.path` names it in messages.
    """
    check_names(table.path, [column.name for column in table.columns])
    writer = _write(table, folder, progress, GROUP_BYTES)
    return _read_back(_converted(table, writer, source_sha256))


def _converted(table: SourceTable, writer: CheckedWriter, source_sha256: str) -> Converted:
    special = writer.path.with_name(_SPECIAL)
    return Converted(
        parquet=writer.path,
        sha256=writer.sha256,
        source_sha256=source_sha256,
        columns=table.columns,
        label=" ".join(table.label.split()),
        n_rows=writer.n_rows,
        reader=table.reader,
        notes=table.notes,
        special=special if special.exists() else None,
        unsure_header=table.unsure_header,
        bare_na=table.bare_na,
        writer=writer,
    )


def _write(table: SourceTable, folder: Path, progress: Progress, group_bytes: int) -> CheckedWriter:
    parquet, special = folder / _PARQUET, folder / _SPECIAL
    while True:
        special.unlink(missing_ok=True)
        create_private(parquet)
        try:
            with ExitStack() as stack:
                writer = stack.enter_context(CheckedWriter(parquet, table.columns, group_bytes))
                report = stack.enter_context(
                    progress(f"Converting {table.path.name}", table.n_rows, "rows")
                )
                codes = None
                for chunk in table.chunks():
                    writer.write(chunk.arrays)
                    if chunk.special:
                        codes = codes or stack.enter_context(_open_codes(special))
                        codes.write_batch(chunk.special)
                    report(writer.n_rows)
        except StartOver:
            continue
        if table.n_rows not in (None, writer.n_rows):
            raise HvtiError(
                f"{table.path.name} states {table.n_rows:,} rows, and {writer.n_rows:,} were read. "
                "Copy or rebuild it, then try again."
            )
        return writer


def _open_codes(path: Path) -> pa.RecordBatchFileWriter:
    options = pa.ipc.IpcWriteOptions(compression="zstd")
    return pa.ipc.new_file(str(create_private(path)), SPECIAL_SCHEMA, options=options)


@contextmanager
def open_converted(converted: Converted) -> Iterator[Opened]:
    try:
        with ExitStack() as stack:
            source = stack.enter_context(pa.OSFile(str(converted.parquet)))
            file = stack.enter_context(parquet_file(source))
            special = converted.special and pa.ipc.open_file(
                stack.enter_context(pa.OSFile(str(converted.special)))
            )
            witness = converted.writer.see if converted.writer else None
            yield Opened(file, converted.columns, converted.sha256, special, True, source, witness)
    except (pa.ArrowException, OSError, HvtiError):
        _read_back(converted)  # A file that is not as it was written explains the error.
        raise
    _read_back(converted)
