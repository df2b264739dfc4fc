"""Bring a column to a type that R and pandas both know, exactly or not at all."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from hvti_assets.arrays import decoded
from hvti_assets.errors import HvtiError
from hvti_assets.sources.table import DAY_US, Column, type_name

_FIRST_DAY = (date.min - date(1970, 1, 1)).days
_LAST_DAY = (date.max - date(1970, 1, 1)).days
_INTERVAL = np.dtype([("months", "i4"), ("days", "i4"), ("nanoseconds", "i8")])


class Inexact(Exception):
    """Says what a column holds that its new type cannot, without quoting it."""


def plain_type(kind: pa.DataType) -> pa.DataType | None:
    """Return the type that a column is stored as, or None if there is none."""
    types = pa.types
    if types.is_dictionary(kind):
        return plain_type(kind.value_type)
    if kind == pa.uint64() or (types.is_decimal(kind) and kind.scale <= 0):
        return pa.int64()
    if types.is_decimal(kind) or types.is_float16(kind) or types.is_null(kind):
        return pa.float64()
    if types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind):
        return kind
    if kind in (pa.string(), pa.large_string(), pa.string_view()):
        return pa.string()
    if types.is_date(kind):
        return pa.date32()
    if types.is_timestamp(kind):
        return pa.timestamp("us", kind.tz)
    if types.is_time(kind):
        return pa.time64("us")
    if types.is_duration(kind) or types.is_interval(kind):
        return pa.duration("us")
    return None


def cast_exactly(values: pa.Array, kind: pa.DataType) -> pa.Array:
    """Return the same values in another type, or raise Inexact."""
    values = decoded(values)
    if values.null_count == len(values):
        return pa.nulls(len(values), kind)
    try:
        return _cast(values, kind)
    except pa.ArrowInvalid:
        pass  # Arrow's message holds the value, so it must not even be the next error's context.
    if pa.types.is_temporal(kind):
        raise Inexact("times finer than a microsecond, or too far off to store")
    raise Inexact("numbers with too many digits to store exactly")


def require_real_dates(values: pa.Array) -> None:
    """Refuse infinite dates and the like, which pandas cannot show."""
    if values.type == pa.date32():
        ticks, per_day = values.view(pa.int32()), 1
    elif pa.types.is_timestamp(values.type) and values.type.unit == "us":
        ticks, per_day = values.view(pa.int64()), DAY_US
    else:
        return
    ends = pc.min_max(ticks).as_py().values()
    if any(end is not None and not _FIRST_DAY <= end // per_day <= _LAST_DAY for end in ends):
        raise Inexact("dates outside the years 1 to 9999")


def _cast(values: pa.Array, kind: pa.DataType) -> pa.Array:
    if pa.types.is_interval(values.type):
        return _duration(values).cast(kind)
    if pa.types.is_decimal(values.type) and pa.types.is_floating(kind):
        # Through text, which is rounded correctly, and which shows whether a digit is lost.
        numbers = values.cast(pa.string()).cast(kind)
        if numbers.cast(pa.string()).cast(values.type) != values:
            raise pa.ArrowInvalid
        return numbers
    return values.cast(kind)


def _duration(intervals: pa.Array) -> pa.Array:
    missing = intervals.is_null().to_numpy(zero_copy_only=False)
    start = intervals.offset * _INTERVAL.itemsize
    parts = np.frombuffer(intervals.buffers()[1], _INTERVAL, len(intervals), start)
    if parts["months"][~missing].any():
        raise Inexact("intervals of months or years, which have no fixed length")
    days = pa.array(parts["days"], pa.int64(), mask=missing)
    rest = pa.array(parts["nanoseconds"], pa.duration("ns"), mask=missing).cast(pa.duration("us"))
    whole = pc.multiply_checked(days, DAY_US).view(pa.duration("us"))
    return pc.add_checked(whole, rest)


# Factors: dictionary columns whose levels, used or not, and their order are data


def factor_type(ordered: bool = False) -> pa.DataType:
    return pa.dictionary(pa.int32(), pa.string(), ordered)


def is_factor(kind: pa.DataType) -> bool:
    return bool(pa.types.is_dictionary(kind)) and type_name(kind.value_type) == "text"


def with_levels(file: pq.ParquetFile, columns: Sequence[Column]) -> list[Column]:
    """Return some columns of a file, each factor with its levels and of `factor_type`."""
    return [_with_levels(file, column) if is_factor(column.type) else column for column in columns]


def _with_levels(file: pq.ParquetFile, column: Column) -> Column:
    levels = column.levels
    if levels is None:
        found: dict[str, None] = {}
        for index in range(file.num_row_groups):
            for chunk in file.read_row_group(index, [column.name])[column.name].chunks:
                found |= dict.fromkeys(chunk.dictionary.to_pylist())
        levels = tuple(found)
    return replace(column, type=factor_type(column.type.ordered), levels=levels)


class Recoder:
    """Gives each chunk of a factor the whole of its levels as its dictionary."""

    def __init__(self, column: Column) -> None:
        self._column = column
        self.levels = pa.array(column.levels, column.type.value_type)

    def recode(self, values: pa.Array) -> pa.Array:
        kind = self._column.type
        if values.type == kind and values.dictionary == self.levels:
            return values
        values = decoded(values)
        indices = pc.index_in(values.cast(kind.value_type), self.levels)
        if indices.null_count != values.null_count:
            raise HvtiError(
                f"The factor {self._column.name} has a value that is none of its levels. Make the "
                "table again."
            )
        return pa.DictionaryArray.from_arrays(
            indices.cast(kind.index_type), self.levels, ordered=kind.ordered
        )
