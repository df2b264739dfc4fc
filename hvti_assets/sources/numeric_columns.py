"""Give each numeric column of a SAS, SPSS or Stata file its type, by its format or by `types`."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from datetime import date
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hvti_assets.arrays import from_numpy
from hvti_assets.errors import HvtiError, count, listing
from hvti_assets.sources.table import (
    DAY_US,
    SECOND_US,
    Column,
    ColumnType,
    ReadOptions,
    declared_types,
    refusal,
)

Kind = Literal["date", "datetime", "time", "duration"]

_MILLISECOND_US = 1_000

_TYPES: dict[Kind, list[pa.DataType]] = {
    "date": [pa.date32(), pa.timestamp("us"), pa.float64()],
    "datetime": [pa.timestamp("us"), pa.float64()],
    "time": [pa.time64("us"), pa.duration("us"), pa.float64()],
    "duration": [pa.duration("us"), pa.float64()],
}
"""For each kind, its usual type and then the wider ones."""


# Counts of time


def _since_1970(day: date) -> int:
    return (day - date(1970, 1, 1)).days * DAY_US


class Calendar(NamedTuple):
    """How one program counts time. Units are in microseconds."""

    origin: date
    date_unit: int
    time_unit: int
    """Of datetimes, times and durations."""
    years_without_leap_day: tuple[int, ...] = ()
    """Leap years, in order, whose 29 February the program lacks."""

    def unit(self, kind: Kind) -> int:
        return self.date_unit if kind == "date" else self.time_unit


SAS = Calendar(date(1960, 1, 1), DAY_US, SECOND_US, years_without_leap_day=(4000, 8000))
SPSS = Calendar(date(1582, 10, 14), SECOND_US, SECOND_US)
STATA = Calendar(date(1960, 1, 1), DAY_US, _MILLISECOND_US)


class Clock(NamedTuple):
    """How one column counts time."""

    calendar: Calendar
    unit: int
    rounds: bool
    """Whether a fraction of a microsecond is rounded away, or makes a value unfit."""

    def read(self, counts: NDArray[np.float64], target: pa.DataType) -> tuple[pa.Array, int] | None:
        """Return the counts (NaN for missing) as `target`, and how many were rounded.

        Return None if any of them does not fit that type.
        """
        missing = np.isnan(counts)
        counts = np.where(missing, 0, counts)
        if np.abs(counts).max(initial=0) >= 9e18 / self.unit:
            return None
        micros, rounded = _microseconds(counts, self.unit)
        if rounded and not self.rounds:
            return None
        values = self._in_units_of(target, micros)
        return None if values is None else (from_numpy(values, target, missing), rounded)

    def _in_units_of(self, target: pa.DataType, micros: NDArray[np.int64]) -> NDArray[Any] | None:
        if pa.types.is_duration(target):
            return micros
        if pa.types.is_time(target):
            return micros if _within(micros, 0, DAY_US) else None
        micros += _since_1970(self.calendar.origin)
        for year in self.calendar.years_without_leap_day:
            micros[micros >= _since_1970(date(year, 2, 29))] += DAY_US
        if not _within(micros, _since_1970(date.min), _since_1970(date.max) + DAY_US):
            return None
        if pa.types.is_timestamp(target):
            return micros
        days, time_of_day = np.divmod(micros, DAY_US)
        return None if time_of_day.any() else days.astype(np.int32)


def _within(micros: NDArray[np.int64], start: int, stop: int) -> bool:
    return bool(micros.min(initial=start) >= start and micros.max(initial=start) < stop)


def _microseconds(counts: NDArray[np.float64], unit: int) -> tuple[NDArray[np.int64], int]:
    """Return the nearest microseconds, and how many do not lead back to their own double."""
    whole = np.trunc(counts)
    whole_micros = whole.astype(np.int64) * unit
    if np.array_equal(whole, counts):
        return whole_micros, 0

    def leads_back(part: NDArray[np.int64]) -> NDArray[np.bool_]:
        # One instant has up to three doubles: the nearest one, and those that a program gets by
        # adding a fraction to whole units, or a time of day to a midnight.
        micros = whole_micros + part
        days, time_of_day = np.divmod(micros, DAY_US)
        same: NDArray[np.bool_] = (micros / unit == counts) | (whole + part / unit == counts)
        same |= days * (DAY_US // unit) + time_of_day / unit == counts
        return same

    part = np.rint((counts - whole) * unit).astype(np.int64)
    # This far from SPSS's origin, one double stands for two microseconds: take the round one.
    round_part = (part + 1) // _MILLISECOND_US * _MILLISECOND_US
    is_beside = np.abs(round_part - part) == 1
    if is_beside.any():
        part = np.where(is_beside & leads_back(round_part), round_part, part)
    return whole_micros + part, int(np.count_nonzero(~leads_back(part)))


# Columns


class NumericColumn:
    """Converts one column, chunk by chunk. Its type widens until it holds every value so far."""

    def __init__(
        self,
        path: Path,
        options: ReadOptions,
        column: Column,
        calendar: Calendar,
        format_kind: Kind | None,
        declared: ColumnType | None,
    ) -> None:
        self._path, self._options, self.name = path, options, column.name
        self.kind: Kind | None
        match declared:
            case None:
                self.kind = format_kind
            case "number":
                self.kind = None
            case "time" if format_kind == "date":
                raise _cannot_be(path, options, column.name, "dates", declared)
            case "date" | "datetime" | "time":
                self.kind = declared
            case _:
                raise _cannot_be(path, options, column.name, "numbers", declared)
        self._types = [pa.float64()]
        self._clock = None
        if self.kind:
            self._types = _TYPES[self.kind][:1] if declared else _TYPES[self.kind]
            # A format that is known gives the unit, so seconds are never taken for days.
            unit = calendar.unit(format_kind or self.kind)
            rounds = declared is not None or _decimals(column.format) <= 6
            self._clock = Clock(calendar, unit, rounds)
        self.type = self._types[0]
        self.rounded = 0
        """How many values were rounded, since the first row was last converted."""

    @property
    def has_widened(self) -> bool:
        return bool(self.type != self._types[0])

    def forget_values(self) -> None:
        self.type = self._types[0]

    def convert(self, values: NDArray[np.float64], first_row: int) -> pa.Array:
        """Convert values, NaN for missing, that start at this row, from 0."""
        if first_row == 0:
            self.rounded = 0
        while self._clock and self.type != pa.float64():
            if (read := self._clock.read(values, self.type)) is not None:
                array, rounded = read
                self.rounded += rounded
                return array
            if self.type == self._types[-1]:
                raise self._misfit(self._clock, values, first_row)
            self.type = self._types[self._types.index(self.type) + 1]
        self.rounded = 0
        return from_numpy(values, self.type, np.isnan(values))

    def _misfit(self, clock: Clock, values: NDArray[np.float64], first_row: int) -> HvtiError:
        def fails_by(row: int) -> bool:
            return clock.read(values[: row + 1], self.type) is None

        row = first_row + bisect_left(range(len(values)), True, key=fails_by) + 1
        keep = self._options.setting(f"types: {{{self.name}: number}}")
        return refusal(
            self._path,
            f"has a value in row {row} that cannot be read exactly as a {self.kind}, the type "
            f"declared for column '{self.name}'",
            f"correct the value or the type, or {keep}",
        )


def numeric_columns(
    path: Path,
    options: ReadOptions,
    columns: Sequence[Column],
    calendar: Calendar,
    kind_of: Callable[[str], Kind | None],
) -> dict[int, NumericColumn]:
    """Return a converter for each column that is not text, by its place."""
    declared = declared_types(path, options, [column.name for column in columns])
    numeric = {}
    for place, column in enumerate(columns):
        if column.type != pa.string():
            numeric[place] = NumericColumn(
                path, options, column, calendar, kind_of(column.format), declared.get(place)
            )
        elif declared.get(place, "text") != "text":
            raise _cannot_be(path, options, column.name, "text", declared[place])
    return numeric


def rounding_notes(columns: Iterable[NumericColumn]) -> list[str]:
    counts = [f"{count(c.rounded, 'value')} of {c.name}" for c in columns if c.rounded]
    return [f"Rounded to the microsecond: {listing(counts)}."] if counts else []


def _cannot_be(
    path: Path, options: ReadOptions, name: str, holds: str, declared: ColumnType
) -> HvtiError:
    return refusal(
        path,
        f"holds {holds} in column '{name}', which `types` cannot make {declared}",
        f"remove the column from `types` under {options.settings_at}, and convert it after loading",
    )


def _decimals(display_format: str) -> int:
    """Return how many decimals a format shows: 3 for DATETIME22.3."""
    found = re.search(r"\.(\d+)$", display_format)
    return int(found[1]) if found else 0
