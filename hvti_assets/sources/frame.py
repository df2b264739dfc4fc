"""A pandas frame or an Arrow table as a source, and a table as a frame, with no value rounded."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from hvti_assets.errors import HvtiError
from hvti_assets.sources.plain_types import (
    Inexact,
    cast_exactly,
    factor_type,
    is_factor,
    plain_type,
    require_real_dates,
)
from hvti_assets.sources.table import (
    CHUNK_BYTES,
    Chunk,
    Column,
    SourceTable,
    number_code,
    refusal,
)

# In this order, since a bool is also a number and a datetime is also a date.
_CELL_KINDS = (str, (bool, np.bool_), timedelta, Real, Decimal, datetime, date, time)
_CONVERT = "convert it to numbers, text, logicals, dates or times, or drop it"

# Without these, one missing value would turn whole numbers into rounded floats.
_NULLABLE = {
    pa.bool_(): pd.BooleanDtype(),
    pa.int8(): pd.Int8Dtype(),
    pa.int16(): pd.Int16Dtype(),
    pa.int32(): pd.Int32Dtype(),
    pa.int64(): pd.Int64Dtype(),
    pa.uint8(): pd.UInt8Dtype(),
    pa.uint16(): pd.UInt16Dtype(),
    pa.uint32(): pd.UInt32Dtype(),
    pa.uint64(): pd.UInt64Dtype(),
}


class FrameTable(SourceTable):
    """`loaded` are columns that the frame may have been made from.

    They restore what pandas cannot hold: that a datetime is a date, and which labels are ranges.
    """

    reader = f"pyarrow {pa.__version__}"

    def __init__(self, frame: object, name: str, loaded: Iterable[Column] = ()) -> None:
        super().__init__(Path(name))
        self._loaded = list(loaded)
        if isinstance(frame, pd.DataFrame):
            pairs = self._from_pandas(frame)
        elif isinstance(frame, pa.Table | pa.RecordBatch):
            pairs = self._from_arrow(pa.table(frame))
        else:
            raise HvtiError(
                f"{name} must be saved from a pandas DataFrame or an Arrow table, not a "
                f"{type(frame).__name__}. Convert it first, as with to_frame() or to_arrow()."
            )
        self._check_repeats([column.name for column, _ in pairs])
        self.columns = [self._typed(column, values) for column, values in pairs]
        self._values = [values for _, values in pairs]
        self.n_rows = len(frame)

    def chunks(self) -> Iterator[Chunk]:
        rows = CHUNK_BYTES // (32 * len(self.columns))
        for start in range(0, self.n_rows or 0, rows):
            yield Chunk(
                [
                    self._stored(column, values.slice(start, rows))
                    for column, values in zip(self.columns, self._values, strict=True)
                ]
            )

    def _from_arrow(self, table: pa.Table) -> list[tuple[Column, pa.ChunkedArray]]:
        pairs = []
        for field, values in zip(table.schema, table.columns, strict=True):
            try:
                pairs.append((Column.from_field(field), values))
            except (ValueError, TypeError):
                cause = f"has metadata in an unknown form on column '{field.name}'"
                raise refusal(self.path, cause, "remove it from the field") from None
        return pairs

    def _from_pandas(self, frame: pd.DataFrame) -> list[tuple[Column, pa.ChunkedArray]]:
        named = [*self._index_columns(frame), *frame.items()]
        labels, formats, codes = (
            self._attribute(frame, key) for key in ("labels", "formats", "value_labels")
        )
        pairs = []
        for number, (name, series) in enumerate(named, 1):
            if not isinstance(name, str):
                cause = f"has a name that is not text for column {number}"
                raise refusal(self.path, cause, "give each column one name, as text")
            values, key = self._to_arrow(name, series), name.lower()
            column = Column(name, values.type, str(labels.get(key, "")), str(formats.get(key, "")))
            pairs.append((self._restored(column, values, codes.get(key, {})), values))
        return pairs

    def _index_columns(self, frame: pd.DataFrame) -> Iterator[tuple[Any, "pd.Series[Any]"]]:
        for level, name in enumerate(frame.index.names):
            values = pd.Series(frame.index.get_level_values(level))
            if name is None:
                if len(values) and not pd.api.types.is_integer_dtype(values):
                    raise refusal(
                        self.path,
                        "has an index with values but no name",
                        "name it with rename_axis(), or discard it with reset_index(drop=True)",
                    )
            elif not (name in frame.columns and values.equals(frame[name].reset_index(drop=True))):
                yield name, values

    def _attribute(self, frame: pd.DataFrame, key: str) -> dict[str, Any]:
        facts = frame.attrs.get(key, {})
        is_sound = isinstance(facts, Mapping)
        if is_sound and key == "value_labels":
            is_sound = all(isinstance(labels, Mapping) for labels in facts.values() if labels)
        if not is_sound:
            cause = f"has attrs['{key}'] in an unknown form"
            raise refusal(self.path, cause, "make it a dict by column, as a loaded frame has")
        return {str(name).lower(): fact for name, fact in facts.items() if fact}

    def _to_arrow(self, name: str, series: "pd.Series[Any]") -> pa.ChunkedArray:
        cells = series
        if isinstance(series.dtype, pd.CategoricalDtype):
            if isinstance(series.cat.categories, pd.IntervalIndex):  # as pd.cut makes
                series = series.cat.rename_categories(str)
            cells = pd.Series(series.cat.categories)
        if cells.dtype == object and (problem := _object_problem(cells.dropna())):
            raise refusal(self.path, f"has {problem} in column '{name}'", _CONVERT)
        try:
            values = pa.array(series, from_pandas=True)
            return values if isinstance(values, pa.ChunkedArray) else pa.chunked_array([values])
        except (pa.ArrowException, TypeError, ValueError, OverflowError):
            pass  # The message may hold a value, so it must not even be the next error's context.
        cause = f"has values that cannot be stored exactly in column '{name}'"
        raise refusal(self.path, cause, _CONVERT)

    def _restored(
        self, column: Column, values: pa.ChunkedArray, codes: Mapping[Any, Any]
    ) -> Column:
        labels = {_code(code): str(label) for code, label in codes.items()}
        if labels and is_factor(column.type) and set(labels.values()) <= set(_levels(values)):
            # Its labels have been applied, and its codes are gone.
            return replace(column, format="")
        column = replace(column, value_labels=labels)
        for source in self._loaded:
            if source.name.lower() == column.name.lower():
                if labels and source.value_labels == labels:
                    column = replace(column, label_rules=source.label_rules)
                if source.type == pa.date32() and _holds_whole_days(values):
                    column = replace(column, type=source.type)
        return column

    def _check_repeats(self, names: list[str]) -> None:
        seen = set()
        for name in names:
            if name.lower() in seen:
                cause = f"has two columns named {name}, counting its index and ignoring case"
                raise refusal(self.path, cause, "rename or drop one of them")
            seen.add(name.lower())

    def _typed(self, column: Column, values: pa.ChunkedArray) -> Column:
        if is_factor(column.type):
            levels = _levels(values) or column.levels or ()
            return replace(column, type=factor_type(column.type.ordered), levels=levels)
        kind = plain_type(column.type)
        if kind is None:
            cause = f"has lists, bytes or other objects in column '{column.name}'"
            raise refusal(self.path, cause, _CONVERT)
        return replace(column, type=kind)

    def _stored(self, column: Column, values: pa.ChunkedArray) -> pa.Array:
        kind = pa.string() if is_factor(column.type) else column.type
        try:
            whole = pa.concat_arrays([cast_exactly(part, kind) for part in values.chunks])
            require_real_dates(whole)
        except Inexact as error:
            cause = f"has {error} in column '{column.name}'"
            raise refusal(self.path, cause, "round or convert them first") from None
        return whole


def _object_problem(cells: "pd.Series[Any]") -> str | None:
    """Name what Arrow would change without a word, in a column of Python objects."""
    kinds = {
        next((kind for kind in _CELL_KINDS if issubclass(found, kind)), None)
        for found in set(map(type, cells))
    }
    if None in kinds:
        return "lists, bytes or other objects"
    if len(kinds) > 1:
        return "values of mixed types"
    if kinds == {time} and any(cell.tzinfo for cell in cells):
        return "times of day with a time zone"
    if kinds == {datetime} and len({cell.tzinfo is None for cell in cells}) > 1:
        return "datetimes with and without a time zone"
    if kinds <= {datetime, timedelta} and any(
        getattr(cell, "nanosecond", 0) or getattr(cell, "nanoseconds", 0) for cell in cells
    ):
        return "times finer than a microsecond"
    return None


def _code(code: object) -> str:
    if isinstance(code, Integral):
        return str(int(code))
    return number_code(float(code)) if isinstance(code, Real) else str(code)


def _levels(values: pa.ChunkedArray) -> tuple[str, ...]:
    found = (level for part in values.chunks for level in part.dictionary.drop_null().to_pylist())
    return tuple(dict.fromkeys(found))


def _holds_whole_days(values: pa.ChunkedArray) -> bool:
    if not pa.types.is_timestamp(values.type) or values.type.tz:
        return False
    return bool(
        pc.all(pc.equal(values, pc.floor_temporal(values, unit="day")), min_count=0).as_py()
    )


def to_pandas(table: pa.Table) -> pd.DataFrame:
    try:
        frame: pd.DataFrame = table.to_pandas(
            date_as_object=False, ignore_metadata=True, types_mapper=_NULLABLE.get
        )
    except pa.ArrowInvalid:  # Its message quotes the cell.
        raise HvtiError(
            "A column has a value that pandas cannot hold, such as a time of day with "
            "nanoseconds. Use `load_arrow`, or leave that column out."
        ) from None
    return frame
