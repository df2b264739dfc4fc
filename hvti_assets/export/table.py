"""A table on its way out, and what the writers of all formats share."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from hvti_assets.files.fingerprint import sha256
from hvti_assets.progress import Progress
from hvti_assets.sources.parquet.reader import Opened, read_batches
from hvti_assets.sources.parquet.writer import CheckedWriter
from hvti_assets.sources.plain_types import with_levels
from hvti_assets.sources.table import Column

_EXACT_INTEGER = 1 << 53


class Unfit(Exception):
    """A format cannot hold a table. The message continues "since", and has no cell value."""

    def __init__(self, cause: str, others: str = "parquet") -> None:
        super().__init__(cause)
        self.others = others
        """The formats to advise."""


class NotAsWritten(Exception):
    """A file did not read back as the table that it was written from."""


class Written(NamedTuple):
    kind: str
    """The file's format and text encoding, for the README."""
    has_codes: bool = False
    """Whether it holds all of the table's special missing codes."""
    format_version: str | None = None
    """Which version of its format it has and why, where that depends on the table."""


@dataclass(frozen=True)
class Table:
    name: str
    opened: Opened
    columns: list[Column]
    """With the study's labels."""
    progress: Progress
    label: str = ""

    def batches(self, doing: str) -> Iterator[list[pa.Array]]:
        """Yield the rows as columns of plain types: no factors, and one kind of text and float."""
        done = 0
        with self.progress(f"{doing} {self.name}", self.opened.n_rows, "rows") as report:
            for batch in read_batches(self.opened.file):
                if batch.num_rows:
                    yield [values.cast(plain_type(values.type)) for values in batch.columns]
                    report(done := done + batch.num_rows)

    def require_plain_values(self) -> None:
        for column in self.columns:
            kind = plain_type(column.type)
            is_plain = pa.types.is_primitive(kind) or pa.types.is_decimal(kind)
            if not is_plain and kind != pa.string():
                raise Unfit(f"column {column.name} has values of type {column.type}")


def plain_type(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(kind):
        return plain_type(kind.value_type)
    if kind in (pa.large_string(), pa.string_view(), pa.null()):
        return pa.string()
    return pa.float64() if pa.types.is_floating(kind) else kind


def as_doubles(name: str, values: pa.Array) -> pa.Array:
    """Return numbers or logicals as doubles, if each is finite and can be told from its double."""
    if pa.types.is_decimal(values.type):
        doubles = values.cast(pa.string()).cast(pa.float64())
        if not _leads_back(doubles, values):
            raise Unfit(f"column {name} has a number with too many digits", "csv or parquet")
        return doubles
    if pa.types.is_integer(values.type):
        extremes = pc.min_max(values).as_py().values()
        if any(abs(extreme or 0) > _EXACT_INTEGER for extreme in extremes):
            raise Unfit(f"column {name} has a number with too many digits", "csv or parquet")
    doubles = values.cast(pa.float64())
    if pc.is_finite(doubles).false_count:
        raise Unfit(f"column {name} has an infinite value or NaN", "csv or parquet")
    return doubles


def _leads_back(doubles: pa.Array, decimals: pa.Array) -> bool:
    try:
        return bool(doubles.cast(pa.string()).cast(decimals.type).equals(decimals))
    except pa.ArrowInvalid:
        return False


def as_microseconds(name: str, values: pa.Array) -> pa.Array:
    """Count a date or a datetime from 1970, a time from midnight, and a duration from nothing."""
    kind = values.type
    if getattr(kind, "tz", None) not in (None, "UTC", "Etc/UTC", "+00:00"):
        raise Unfit(f"column {name} has times in the zone {kind.tz}", "csv or parquet")
    if pa.types.is_time(kind):
        target = pa.time64("us")
    else:
        target = pa.duration("us") if pa.types.is_duration(kind) else pa.timestamp("us")
    try:
        return values.cast(target).cast(pa.int64())
    except pa.ArrowInvalid:
        raise Unfit(f"column {name} has a time that is not in whole microseconds") from None


def require_same_rows(
    written: Iterable[Sequence[pa.Array]], read: Iterable[Sequence[pa.Array]]
) -> None:
    """Compare two streams of columns, however each is cut into batches."""
    coming = (columns for columns in read if len(columns[0]))
    waiting: Sequence[pa.Array] | None = None
    for columns in written:
        while len(columns[0]):
            if waiting is None or not len(waiting[0]):
                waiting = next(coming, None)
            if waiting is None or len(waiting) != len(columns):
                raise NotAsWritten
            rows = min(len(columns[0]), len(waiting[0]))
            if not all(_same(a[:rows], b[:rows]) for a, b in zip(columns, waiting, strict=True)):
                raise NotAsWritten
            columns, waiting = [a[rows:] for a in columns], [b[rows:] for b in waiting]
    if (waiting and len(waiting[0])) or next(coming, None):
        raise NotAsWritten


def _same(one: pa.Array, other: pa.Array) -> bool:
    if one.equals(other):
        return True
    if not one.type == other.type == pa.float64():
        return False
    is_nan = pc.is_nan(one)  # NaN equals nothing, not even itself.
    if not is_nan.equals(pc.is_nan(other)):
        return False
    return bool(pc.if_else(is_nan, 0.0, one).equals(pc.if_else(is_nan, 0.0, other)))


# Parquet, which holds every table.

_BLOCK = 8 << 20


def write_parquet(table: Table, path: Path) -> Written:
    """Copy the version itself, unless the study or R's schema file has labels to add to it."""
    opened = table.opened
    if opened.knows_special and opened.source is not None and table.columns == opened.columns:
        with path.open("wb") as file:
            for start in range(0, opened.source.size(), _BLOCK):
                file.write(opened.source.read_at(min(_BLOCK, opened.source.size() - start), start))
        if sha256(path) != opened.sha256:
            raise NotAsWritten
    else:
        with CheckedWriter(path, with_levels(opened.file, table.columns)) as writer:
            for batch in read_batches(opened.file):
                writer.write(batch.columns)
        writer.check()
    return Written("Parquet, with text in UTF-8")
