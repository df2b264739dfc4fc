"""The typed parts of a checked rule: its constants, columns and dates."""

import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from enum import Enum
from functools import partial
from typing import TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from hvti_assets.names import ColumnNames
from hvti_assets.rules import parser
from hvti_assets.rules.kernels import null_where
from hvti_assets.rules.parser import RuleError, Value

_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_UTC = (None, "UTC", "Etc/UTC", "GMT", "+00:00")

_DATE = r"[0-9]{4}-[0-9]{2}-[0-9]{2}"
_DATETIME = _DATE + r"( ([01][0-9]|2[0-3]):[0-9]{2}(:[0-9]{2}(\.[0-9]{1,6})?)?)?"


class Kind(Enum):
    """What a part of a rule holds, as messages name it."""

    LOGICAL = "TRUE or FALSE"
    INTEGER = "an integer"
    WIDE = "a 64-bit integer"  # R's type for such a column depends on the size of its values
    NUMBER = "a number"
    TEXT = "text"
    DATE = "a date"  # days since 1970
    DATETIME = "a datetime"  # seconds since 1970, UTC
    DAYS = "a number of days"
    SECONDS = "a time"

    @property
    def storage(self) -> pa.DataType:
        if self is Kind.LOGICAL:
            return pa.bool_()
        return pa.large_string() if self is Kind.TEXT else pa.float64()


WHOLE = frozenset({Kind.LOGICAL, Kind.INTEGER, Kind.WIDE})
NUMBERS = WHOLE | {Kind.NUMBER}
SPANS = frozenset({Kind.DAYS, Kind.SECONDS})
MOMENTS = frozenset({Kind.DATE, Kind.DATETIME})


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Term:
    """One value per row: a constant, or `function` of a column or of other terms."""

    kind: Kind
    position: int
    value: Value = None
    function: Callable[..., pa.Array] | None = None
    operands: tuple["Term", ...] = ()
    column: str | None = None

    @property
    def is_constant(self) -> bool:
        return self.function is None

    @property
    def is_na(self) -> bool:
        """Whether this is a plain NA, which goes with every kind."""
        return self.is_constant and self.value is None and self.kind is Kind.LOGICAL

    def repeat(self, n_rows: int) -> pa.Array:
        return pa.repeat(pa.scalar(self.value, self.kind.storage), n_rows)


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Choices:
    """The constants and whole-number ranges of a c() or a `:`, for the right side of %in%."""

    position: int
    items: tuple[Term, ...] = ()
    ranges: tuple[tuple[float, float], ...] = ()


Part: TypeAlias = Term | Choices


def apply(kind: Kind, position: int, function: Callable[..., pa.Array], *operands: Term) -> Term:
    """Return the term for `function(*operands)`, computed now if the operands are constants."""
    if all(operand.is_constant for operand in operands):
        return Term(kind, position, function(*(term.repeat(1) for term in operands))[0].as_py())
    return Term(kind, position, function=function, operands=operands)


# Columns


class Columns:
    """A schema's columns, by name in any case."""

    def __init__(self, schema: pa.Schema) -> None:
        self._schema, self._names = schema, ColumnNames(schema.names)
        self._spellings = Counter(self._names[name] for name in schema.names)

    def term(self, name: str, position: int) -> Term:
        if name not in self._names:
            raise RuleError.at(position, self._unknown(name))
        if self._spellings[self._names[name]] > 1:
            raise RuleError.at(
                position,
                f"several columns are named '{name}' apart from case. Rename one in the dataset.",
            )
        field = self._schema.field(self._names[name])
        kind = _kind(field.type)
        if kind is None:
            raise RuleError.at(
                position,
                f"rules cannot use column '{field.name}' of type {field.type}. Store it as a "
                "number, text, date, time or UTC datetime.",
            )
        read = partial(_read, kind, field.name, position)
        return Term(kind, position, function=read, column=field.name)

    def _unknown(self, name: str) -> str:
        hint = parser.NOT_COLUMNS.get(name.lower()) or self._names.suggestion(name[:256])
        # A name unlike any column, or with a run of digits, may be an identifier left unquoted.
        shown = f"'{name}'" if hint and not re.search(r"\d{3}", name) else "of this name"
        return f"there is no column {shown}.{hint or ' Check its spelling, or put text in quotes.'}"


def decoded(column: pa.Array) -> pa.Array:
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column


def _kind(stored: pa.DataType) -> Kind | None:
    types = pa.types
    if types.is_dictionary(stored):
        return _kind(stored.value_type)
    if types.is_boolean(stored) or types.is_null(stored):
        return Kind.LOGICAL
    if types.is_integer(stored):
        return Kind.WIDE if stored.bit_width == 64 or stored == pa.uint32() else Kind.INTEGER
    if types.is_floating(stored):
        return Kind.NUMBER
    if stored in (pa.string(), pa.large_string(), pa.string_view()):
        return Kind.TEXT
    if types.is_date32(stored):
        return Kind.DATE
    if types.is_timestamp(stored) and stored.tz in _UTC:
        return Kind.DATETIME
    return Kind.SECONDS if types.is_time(stored) or types.is_duration(stored) else None


def _read(kind: Kind, name: str, position: int, column: pa.Array) -> pa.Array:
    column = decoded(column)
    if pa.types.is_temporal(column.type):
        ticks = column.view(pa.int32() if column.type.bit_width == 32 else pa.int64())
        if kind is Kind.DATE:
            return ticks.cast(pa.float64())
        per_second = _TICKS_PER_SECOND[column.type.unit]
        if kind is Kind.SECONDS:
            return pc.divide(ticks.cast(pa.float64(), safe=False), float(per_second))
        return seconds(ticks, per_second)
    try:
        return column.cast(kind.storage)
    except pa.ArrowInvalid:
        pass  # Arrow's message holds the value, so it must not even be the next error's context.
    raise RuleError.at(
        position,
        f"column '{name}' holds whole numbers too large to compare exactly. Store it as text.",
    )


def seconds(ticks: pa.Array, per_second: int) -> pa.Array:
    """Convert the whole seconds apart, so that an instant is the same number in every unit."""
    whole = pc.divide(ticks, per_second)
    rest = pc.subtract(ticks, pc.multiply(whole, per_second))
    return pc.add(whole.cast(pa.float64(), safe=False), pc.divide(rest, float(per_second)))


# Dates from ISO text. What R would guess at or cut short is refused.


def constant(text: Term, kind: Kind) -> Term:
    """Read a quoted constant as a date or a datetime."""
    value = str(text.value)
    with suppress(ValueError):
        if kind is Kind.DATE and re.fullmatch(_DATE, value):
            days = (date.fromisoformat(value) - date(1970, 1, 1)).days
            return Term(kind, text.position, float(days))
        if kind is Kind.DATETIME and re.fullmatch(_DATETIME, value):
            ticks = (datetime.fromisoformat(value) - datetime(1970, 1, 1)) // timedelta(0, 0, 1)
            return Term(kind, text.position, seconds(pa.array([ticks]), 10**6)[0].as_py())
    form = '"YYYY-MM-DD"'
    if kind is Kind.DATETIME:
        form += ' or "YYYY-MM-DD HH:MM:SS", with no T and no time zone'
    raise RuleError.at(text.position, f"this text is not {kind.value}. Write a real one as {form}.")


def as_date(term: Term, position: int) -> Term:
    if term.is_na:
        return Term(Kind.DATE, position)
    if term.kind is Kind.DATE:
        return term
    if term.kind is Kind.DATETIME:
        return apply(Kind.DATE, position, lambda x: pc.floor(pc.divide(x, 86400.0)), term)
    if term.kind is not Kind.TEXT:
        raise RuleError.at(
            position,
            f"as.Date() takes text or a datetime, not {term.kind.value}. For a count of days, add "
            'it to its origin, which in SAS is as.Date("1960-01-01").',
        )
    if term.is_constant:
        return constant(term, Kind.DATE)
    return apply(Kind.DATE, position, partial(_parse_column, term.column, position), term)


def _parse_column(name: str | None, position: int, text: pa.Array) -> pa.Array:
    text = null_where(pc.equal(text, ""), text)
    if pc.all(pc.match_substring_regex(text, f"^{_DATE}($|[ T])"), min_count=0).as_py():
        with suppress(pa.ArrowInvalid):  # its message holds the value
            days = pc.utf8_slice_codeunits(text, 0, 10).cast(pa.date32())
            return days.view(pa.int32()).cast(pa.float64())
    raise RuleError.at(
        position,
        f"column '{name}' holds text that is neither empty nor a real date written YYYY-MM-DD. "
        "Correct it in the dataset, or store the column as a date.",
    )
