"""A data frame that R saved with saveRDS()."""

import bz2
import gzip
import lzma
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import date
from importlib.metadata import version
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from rdata.parser import RObjectType

from hvti_assets.errors import count
from hvti_assets.sources.numeric_columns import Calendar, Clock
from hvti_assets.sources.r_objects import MAX_BYTES, PARSE_ERRORS, RValue, described, parse
from hvti_assets.sources.table import (
    DAY_US,
    SECOND_US,
    Chunk,
    Column,
    ReadOptions,
    SourceTable,
    SpecialCell,
    number_code,
    refusal,
    special_batch,
)
from hvti_assets.sources.tabular.header import renaming_notes, unique_names

_R = Calendar(date(1970, 1, 1), DAY_US, SECOND_US)
_UNITS = {
    "secs": SECOND_US,
    "mins": 60 * SECOND_US,
    "hours": 3600 * SECOND_US,
    "days": DAY_US,
    "weeks": 7 * DAY_US,
}

# Any other class may give its numbers a meaning that they would lose here.
_KNOWN_CLASSES = {
    "AsIs", "Date", "IDate", "ITime", "POSIXct", "POSIXt", "array", "character", "difftime",
    "double", "factor", "glue", "haven_labelled", "haven_labelled_spss", "hms", "integer",
    "integer64", "labelled", "logical", "matrix", "noquote", "numeric", "ordered", "vctrs_vctr",
}  # fmt: skip
_KNOWN_TYPES = (RObjectType.LGL, RObjectType.INT, RObjectType.REAL, RObjectType.STR)

_CHUNK_ROWS = 1 << 17
_OPENERS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZ": bz2.open,
    b"\xfd7": lzma.open,
}


# One column


class _UnfitError(Exception):
    """A column cannot be read exactly."""

    def __init__(self, what: str, next_step: str) -> None:
        self.what, self.next_step = what, next_step


@dataclass
class _Vector:
    values: pa.Array
    special: dict[int, str] = field(default_factory=dict)
    """Special missing codes, by row."""
    notes: list[str] = field(default_factory=list)
    """Each continues the column's name."""


def _read_vector(vector: RValue) -> _Vector:
    classes = vector.texts_of("class")
    advice = "make it numbers, text, a factor, a Date or a POSIXct in R, and save it again"
    if unknown := [name for name in classes if name not in _KNOWN_CLASSES]:
        raise _UnfitError(f"values of class {unknown[0]}", advice)
    if vector.type not in _KNOWN_TYPES:
        raise _UnfitError("lists, raw bytes or complex numbers", advice)
    if "factor" in classes:
        return _Vector(_factor(vector, "ordered" in classes))
    if "integer64" in classes:
        whole = vector.value.view(np.int64)
        return _Vector(pa.array(whole, mask=whole == np.iinfo(np.int64).min))
    if vector.type == RObjectType.STR:
        return _without_declared_missing(vector, _Vector(pa.array(vector.texts(), pa.string())))
    read = _Vector(vector.numbers(), vector.tagged_missing())
    if "Date" in classes:
        return _on_clock(read, DAY_US, pa.date32(), pa.timestamp("us"))
    if "POSIXct" in classes:
        return _on_clock(read, SECOND_US, pa.timestamp("us", _zone(vector, read.notes)))
    if "hms" in classes or "ITime" in classes:
        return _on_clock(read, SECOND_US, pa.time64("us"), pa.duration("us"))
    if "difftime" in classes:
        return _on_clock(read, _UNITS[vector.texts_of("units")[0]], pa.duration("us"))
    return _without_declared_missing(vector, read)


def _factor(vector: RValue, ordered: bool) -> pa.Array:
    levels = vector.attributes["levels"].texts()
    if None in levels or len(set(levels)) < len(levels):
        raise _UnfitError(
            "a factor with NA or a repeat among its levels",
            "give each level a name of its own in R",
        )
    indices = pc.subtract(vector.numbers(), 1).cast(pa.int32())
    return pa.DictionaryArray.from_arrays(indices, pa.array(levels, pa.string()), ordered=ordered)


def _zone(vector: RValue, notes: list[str]) -> str | None:
    """Return a datetime's zone. UTC is how R marks a clock time that has none, as SAS's have."""
    zone = next(iter(vector.texts_of("tzone")), "")
    if zone in ("UTC", "GMT"):
        return None
    try:
        return ZoneInfo(zone).key
    except (LookupError, ValueError, OSError):
        notes.append("names no known time zone, so its instants are shown in UTC")
        return "UTC"


def _on_clock(read: _Vector, unit: int, *types: pa.DataType) -> _Vector:
    """Give counts of time the first of these types that holds them all."""
    counts = read.values.cast(pa.float64()).to_numpy(zero_copy_only=False)
    for kind in types:
        if found := Clock(_R, unit, rounds=True).read(counts, kind):
            read.values, rounded = found
            if kind != types[0]:
                read.notes.append(f"is stored as {kind}, since not every value fits {types[0]}")
            if rounded:
                read.notes.append(f"has {count(rounded, 'value')} rounded to the microsecond")
            return read
    read.values = read.values.cast(pa.float64())
    read.notes = ["is stored as the number that R holds, since a value is infinite or out of range"]
    return read


def _without_declared_missing(vector: RValue, read: _Vector) -> _Vector:
    """Make SPSS's user-missing values missing, as they are in R, and keep their codes."""
    codes, span = vector.attributes.get("na_values"), vector.attributes.get("na_range")
    if codes is None and span is None:
        return read
    values, is_text = read.values, vector.type == RObjectType.STR
    missing = pa.repeat(False, len(values))
    if codes:
        listed = pa.array(codes.texts()) if is_text else codes.numbers()
        missing = pc.is_in(values, listed.cast(values.type), skip_nulls=True)
    if span:
        low, high = span.texts() if is_text else span.numbers().to_pylist()
        within = pc.and_(pc.greater_equal(values, low), pc.less_equal(values, high))
        missing = pc.or_(missing, within.fill_null(False))
    rows = pc.indices_nonzero(missing).to_pylist()
    for row, code in zip(rows, values.filter(missing).to_pylist(), strict=True):
        read.special[row] = code if is_text else number_code(code)
    read.values = pc.if_else(missing, None, values)
    return read


# The data frame


class RdsTable(SourceTable):
    reader = f"rdata {version('rdata')}"

    def __init__(self, path: Path, options: ReadOptions) -> None:
        super().__init__(path)
        self._options = options
        self.columns = []
        self._arrays: list[pa.Array] = []
        self._special: list[SpecialCell] = []
        try:
            self._read_frame(parse(self._unpacked(), options.encoding))
        except PARSE_ERRORS:
            raise refusal(
                path,
                "is not a whole .rds file, or holds an object that only R can read",
                "save the data frame again, with saveRDS(x, file, version = 2)",
            ) from None

    def _unpacked(self) -> bytes:
        with self.path.open("rb") as file:
            opener = _OPENERS.get(file.read(2), open)
        try:
            with opener(self.path, "rb") as file:
                data: bytes = file.read(MAX_BYTES + 1)
        except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
            if getattr(error, "errno", None):
                raise
            raise refusal(self.path, "is damaged or cut short", "copy or save it again") from None
        if len(data) > MAX_BYTES:
            cause = f"holds more than {MAX_BYTES >> 20} MB when unpacked"
            raise refusal(self.path, cause, "save it with arrow::write_parquet()")
        if data.startswith(b"RD"):
            cause = "is a workspace that save() wrote"
            raise refusal(self.path, cause, "save the data frame alone, with saveRDS()")
        if not data.startswith((b"X\n", b"A\n", b"A\r\n", b"B\n")):
            cause = "is not an .rds file, or is compressed otherwise than by gzip, bzip2 or xz"
            raise refusal(self.path, cause, "save the data frame again, with saveRDS(x, file)")
        return data

    def _read_frame(self, frame: RValue) -> None:
        if "data.frame" not in frame.texts_of("class"):
            raise refusal(self.path, "holds no data frame", "save one data frame, with saveRDS()")
        row_names = frame.attributes["row.names"]
        self.n_rows = len(row_names.value)
        if row_names.type == RObjectType.STR:
            self.notes.append("The row names are left out. To keep them, make them a column in R.")
        elif np.ma.is_masked(row_names.value):  # R writes 1 to n as NA and -n.
            self.n_rows = abs(int(row_names.value[1]))
        where = "its column names"
        try:
            written = frame.texts_of("names")
            names = unique_names(written)
            self.notes += renaming_notes(written, names, range(len(names)))
            for name, vector in zip(names, frame.items(), strict=True):
                where = f"column '{name}'"
                self._add_column(name, vector)
        except UnicodeError:
            cause = f"has text in {where} that is not {frame.encoding}"
            advice = self._options.setting("encoding: cp1252")
            raise refusal(self.path, cause, f"{advice}, or mend the text in R") from None
        except _UnfitError as error:
            raise refusal(self.path, f"has {error.what} in {where}", error.next_step) from None

    def _add_column(self, name: str, vector: RValue) -> None:
        read = _read_vector(vector)
        if len(read.values) != self.n_rows:
            raise _UnfitError("a matrix", "give each of its columns a name of its own in R")
        column = Column(name, read.values.type)
        if pa.types.is_dictionary(column.type):
            column = Column(name, column.type, levels=tuple(read.values.dictionary.to_pylist()))
        self.columns.append(described(column, vector.attributes))
        self._arrays.append(read.values)
        self._special += [SpecialCell(row, name, code) for row, code in read.special.items()]
        self.notes += [f"Column '{name}' {note}." for note in read.notes]

    def chunks(self) -> Iterator[Chunk]:
        step = self._options.chunk_rows or _CHUNK_ROWS
        special: dict[int, list[SpecialCell]] = defaultdict(list)
        for cell in self._special:
            special[cell.row // step].append(cell)
        for number, start in enumerate(range(0, self.n_rows or 0, step)):
            arrays = [array.slice(start, step) for array in self._arrays]
            yield Chunk(arrays, special_batch(special[number]))
