"""Decide each column's type from all of its cells, and convert the cells to it."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hvti_assets.errors import HvtiError, listing, nearest
from hvti_assets.sources.options import ColumnType, DateOrder, ReadOptions
from hvti_assets.sources.table import refusal
from hvti_assets.sources.tabular import spelling
from hvti_assets.sources.tabular.cells import ANYTHING, Fit, has, is_value

_ARROW_TYPES = {
    "text": pa.string(),
    "number": pa.float64(),
    "date": pa.date32(),
    "datetime": pa.timestamp("us"),
    "time": pa.time64("us"),
    "logical": pa.bool_(),
}
_NUMBERS = {".": Fit.GROUPED_POINT, ",": Fit.GROUPED_COMMA}
_ORDERS: dict[DateOrder, Fit] = {"dmy": Fit.DMY, "mdy": Fit.MDY}


class Reading(NamedTuple):
    """How a column's cells become values."""

    kind: ColumnType
    decimal: str = "."
    order: DateOrder = "dmy"

    @property
    def type(self) -> pa.DataType:
        return _ARROW_TYPES[self.kind]

    def convert(self, texts: pa.Array) -> pa.Array:
        if self.kind == "text":
            return texts
        texts = pc.utf8_ltrim_whitespace(texts)
        if self.kind == "number":
            return spelling.numbers(texts, self.decimal)
        if self.kind == "time":
            return spelling.times(texts)
        if self.kind == "logical":
            return spelling.logicals(texts)
        return spelling.moments(texts, self.order).cast(self.type)


class Evidence:
    """What the cells of each column have in common, gathered block by block."""

    def __init__(self, width: int) -> None:
        self.rows = 0
        self.fits = np.full(width, ANYTHING, np.uint32)
        self.values = np.zeros(width, np.int64)
        self.words = np.zeros(width, np.int64)
        self.first_misfit = {fit: np.zeros(width, np.int64) for fit in Fit}
        """The row on which each column stopped fitting, or 0."""

    def add(self, numbers: NDArray[np.int64], fits: NDArray[np.uint32]) -> None:
        self.rows += len(numbers)
        self.values += is_value(fits).sum(axis=0)
        self.words += (~has(fits, Fit.VALUE)).sum(axis=0)
        common = self.fits & np.bitwise_and.reduce(fits, axis=0)
        for fit, first in self.first_misfit.items():
            lost = has(self.fits ^ common, fit)
            first[lost] = numbers[has(fits[:, lost], fit).argmin(axis=0)]
        self.fits = common

    def misfit(self, column: int, choices: Sequence[Fit]) -> int:
        """Return the row by which the column has failed each of `choices`."""
        rows = [[int(self.first_misfit[fit][column]) for fit in choice] for choice in choices]
        return max(min(filter(None, each), default=0) for each in rows)


def declared_types(path: Path, options: ReadOptions, names: list[str]) -> dict[int, ColumnType]:
    places = {name.lower(): place for place, name in enumerate(names) if name}
    for name in options.types:
        if name.lower() not in places:
            cause = f"has no column '{name}', which `types` names"
            error = refusal(path, cause, f"correct `types` under {options.settings_at}")
            raise HvtiError(f"{error}{nearest(name, filter(None, names))}")
    return {places[name.lower()]: kind for name, kind in options.types.items()}


class TypeChooser:
    """Turns the evidence into a `Reading` per column, with `notes` on what stayed text."""

    def __init__(
        self, path: Path, options: ReadOptions, unit: str, names: list[str], evidence: Evidence
    ) -> None:
        self.path, self.options, self.unit = path, options, unit
        self.names, self.evidence = names, evidence
        self.declared = declared_types(path, options, names)
        self.notes: list[str] = []
        self._numbers = [_NUMBERS[options.decimal]] if options.decimal else [*_NUMBERS.values()]
        self._orders = [options.date_order] if options.date_order else [*_ORDERS]

    def choose(self, *, point_implied: bool, dates_are_midnights: bool) -> list[Reading]:
        timed = Fit(0) if dates_are_midnights else Fit.WITH_TIME
        columns = range(len(self.names))
        kinds = [self._kind(column, timed) for column in columns]
        decimal = self._decimal([c for c in columns if kinds[c] == "number"], point_implied)
        self._explain([c for c in columns if kinds[c] == "text" and c not in self.declared], timed)
        return [
            Reading(kind, decimal, self._order(column) if kind.startswith("date") else "dmy")
            for column, kind in enumerate(kinds)
        ]

    def _fits(self, column: int, *choices: Fit) -> bool:
        fits = int(self.evidence.fits[column])
        return any(fits & choice.value == choice.value for choice in choices)

    def _undeclared(self, timed: Fit) -> dict[ColumnType, list[Fit]]:
        return {
            "number": [fit | Fit.NO_CODE for fit in self._numbers],
            "date": [_ORDERS[order] | Fit.DATE_ONLY for order in self._orders],
            "datetime": [_ORDERS[order] | timed for order in self._orders],
            "time": [Fit.TIME | Fit.WITH_SECONDS],
            "logical": [Fit.TRUE_FALSE],
        }

    def _kind(self, column: int, timed: Fit) -> ColumnType:
        if column not in self.declared:
            if self._fits(column, Fit.BARE) and not self._fits(column, Fit.BLANK):
                for kind, choices in self._undeclared(timed).items():
                    if self._fits(column, *choices):
                        return kind
            return "text"
        kind = self.declared[column]
        choices = {
            "text": [Fit(0)],
            "number": self._numbers,
            "date": [_ORDERS[order] | Fit.MIDNIGHT for order in self._orders],
            "datetime": [_ORDERS[order] for order in self._orders],
            "time": [Fit.TIME],
            "logical": [Fit.LOGICAL],
        }[kind]
        if not self._fits(column, *choices):
            raise refusal(
                self.path,
                f"has a value on {self.unit} {self.evidence.misfit(column, choices)} that cannot "
                f"be read exactly as a {kind}, the type declared for column '{self.names[column]}'",
                f"correct the value, or {self._as_text(column)}",
            )
        return kind

    def _decimal(self, columns: list[int], point_implied: bool) -> str:
        """Find the file's one decimal mark. Thousands separators need the setting."""
        if self.options.decimal:
            return self.options.decimal
        marked = [c for c in columns if not self._fits(c, Fit.POINT | Fit.COMMA)]
        proofs = [c for c in marked if not self._fits(c, Fit.UNPROVEN_MARK)]
        comma = any(self._fits(c, Fit.COMMA) for c in proofs[:1])
        for column in marked:
            if not self._fits(column, Fit.COMMA if comma else Fit.POINT):
                row = self.evidence.misfit(column, [Fit.COMMA if comma else Fit.POINT])
            elif not proofs and not point_implied:
                row = self.evidence.misfit(column, [Fit.COMMA])
            else:
                continue
            either = self.options.setting("decimal: '.'` or `decimal: ','")
            raise refusal(
                self.path,
                f"has a number in column '{self.names[column]}', on {self.unit} {row}, whose "
                "separators could mark decimals or thousands",
                f"{either}, or declare the column as text in `types`",
            )
        if comma:
            self.notes.append("Numbers were read with a decimal comma.")
        return "," if comma else "."

    def _order(self, column: int) -> DateOrder:
        orders = [order for order in self._orders if self._fits(column, _ORDERS[order])]
        if len(orders) > 1 and not self._fits(column, Fit.EITHER_ORDER):
            row = self.evidence.misfit(column, [Fit.EITHER_ORDER])
            either = self.options.setting("date_order: dmy` or `date_order: mdy")
            raise refusal(
                self.path,
                f"has dates in column '{self.names[column]}', from {self.unit} {row}, that could "
                "have the day or the month first",
                f"{either}, or declare the column as text in `types`",
            )
        return orders[0]

    def _as_text(self, column: int) -> str:
        return self.options.setting(f"types: {{{self.names[column]}: text}}")

    def _explain(self, columns: list[int], timed: Fit) -> None:
        """Say why columns that are mostly numbers or dates are text, unless they hold codes."""
        quoted, mixed = [], []
        choices = [fit for each in self._undeclared(timed).values() for fit in each]
        for column in columns:
            values, name = self.evidence.values[column], f"'{self.names[column]}'"
            if not values or values < self.evidence.words[column]:
                continue
            if self._fits(column, *choices):
                quoted.append(name)
            elif not self._fits(column, *self._numbers):
                mixed.append(f"{name} ({self.unit} {self.evidence.misfit(column, choices)})")
        if quoted:
            self.notes.append(
                f"Numbers or dates that are quoted or stored as text stay text: {listing(quoted)}. "
                "To convert them, declare the columns in `types`."
            )
        if mixed:
            self.notes.append(
                "Columns of mostly numbers or dates stay text because a value cannot be read "
                f"exactly like the others: {listing(mixed)}. Correct it to have them converted."
            )
