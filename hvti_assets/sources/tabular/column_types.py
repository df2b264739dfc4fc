"""Decide each column's type from all of its cells, and convert the cells to it."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hvti_assets.errors import count, listing
from hvti_assets.sources.table import SPECIAL_SCHEMA, BareNA, ColumnType, DateOrder, refusal
from hvti_assets.sources.tabular import fits
from hvti_assets.sources.tabular.cells import Block
from hvti_assets.sources.tabular.fits import BLANKS, NUMBERS, ORDERS, Fit, has
from hvti_assets.sources.tabular.header import CurrentVersion
from hvti_assets.sources.tabular.survey import Survey, is_code_name

_ARROW_TYPES = {
    "text": pa.string(),
    "number": pa.float64(),
    "date": pa.date32(),
    "datetime": pa.timestamp("us"),
    "time": pa.time64("us"),
    "logical": pa.bool_(),
}

_QUOTED = (
    "Numbers or dates that are quoted or stored as text stay text: {}. To convert them, declare "
    "the columns in `types`."
)
_MIXED = (
    "Columns of mostly numbers or dates stay text because a value cannot be read exactly like the "
    "others: {}. Correct it to have them converted."
)
_CODES = (
    "Codes stay text, so that they keep their spelling: {}. To convert them, declare the columns "
    "as `number` in `types`."
)
_MERGED = (
    "Two spellings of one number, such as with and without a final zero, were read as the same "
    "number in {}. If they are codes, declare the columns as `text` in `types`."
)
_ZONED_TEXT = (
    "Times with a zone stay text: {}. To convert them to UTC, declare the columns as `datetime` "
    "in `types`."
)
_ZONED = "Times with a zone were converted to UTC: {}."
_NA_IS_MISSING = (
    "NA was read as missing in {cells} of text: {names}. If it is a value there, such as sodium, "
    "{keep}."
)
_NA_MAY_BE_TEXT = (
    "NA was read as missing in {cells} of text, as in the dataset's earlier versions: {names}. "
    "That may be wrong, since this file marks missing values with empty fields and has no NA among "
    "its numbers or dates. If NA is a value, {keep}."
)
_NA_MAY_BE_MISSING = (
    "NA was kept as text in {cells}, as in the dataset's earlier versions: {names}. That may be "
    "wrong, since this file has NA among its numbers or dates too. If NA means missing, {drop}."
)


# Converting cells


class Reading(NamedTuple):
    """How a column's cells become values."""

    kind: ColumnType
    decimal: str = "."
    order: DateOrder = "dmy"
    is_zoned: bool = False
    keeps_na: bool = False

    @property
    def type(self) -> pa.DataType:
        return _ARROW_TYPES[self.kind]

    def values(self, block: Block) -> pa.Array:
        """Return a value for each of the block's distinct cells, or null if it has none."""
        if self.kind == "text":
            kept = block.is_bare_na & self.keeps_na
            return _nulls_outside(block.texts, ~has(block.fits, Fit.BLANK) | kept)
        fitting = has(block.fits, self._fit()) & ~has(block.fits, Fit.MISSING)
        texts = block.texts.filter(fitting)
        if not has(block.fits[fitting], Fit.BARE).all():
            texts = pc.utf8_ltrim(texts, BLANKS)
        places = np.cumsum(fitting, dtype=np.int32) - 1
        return self._parse(texts).take(_nulls_outside(pa.array(places), fitting))

    def _fit(self) -> Fit:
        return {
            "number": NUMBERS[self.decimal],
            "date": ORDERS[self.order] | Fit.MIDNIGHT,
            "datetime": Fit.ZONED if self.is_zoned else ORDERS[self.order],
            "time": Fit.TIME,
            "logical": Fit.LOGICAL,
        }[self.kind]

    def _parse(self, texts: pa.Array) -> pa.Array:
        if self.kind == "number":
            return fits.numbers(texts, self.decimal)
        if self.kind == "time":
            return fits.times(texts)
        if self.kind == "logical":
            return fits.logicals(texts)
        if self.is_zoned:
            return fits.zoned_moments(texts)
        return fits.moments(texts, self.order)[0].cast(self.type)


def _nulls_outside(array: pa.Array, valid: np.ndarray) -> pa.Array:
    """Put nulls in a whole array that has none, without copying its values."""
    validity = pa.py_buffer(np.packbits(valid, bitorder="little"))
    return pa.Array.from_buffers(array.type, len(array), [validity, *array.buffers()[1:]])


def read_columns(block: Block, readings: Mapping[int, Reading]) -> list[pa.Array]:
    """Convert the columns at these places, whose cells must all fit their readings."""
    values = {reading: reading.values(block) for reading in set(readings.values())}
    return [values[reading].take(block.codes[:, place]) for place, reading in readings.items()]


def special_missings(
    block: Block, names: Mapping[int, str], first_row: int
) -> pa.RecordBatch | None:
    """Return the special missing values of the columns at these places, in the order of rows."""
    is_special = has(block.fits, Fit.SPECIAL_MISSING) & ~has(block.fits, Fit.MISSING)
    codes = block.codes[:, list(names)]
    rows, columns = np.nonzero(is_special[codes])
    if not len(rows):
        return None
    letters = fits.special_codes(block.texts.take(codes[rows, columns]))
    parts = [rows + first_row, pa.array(list(names.values())).take(columns), letters]
    return pa.record_batch(parts, schema=SPECIAL_SCHEMA)


# Choosing types


class TypeChooser:
    """Turns a survey into a `Reading` for each column, and says why."""

    def __init__(
        self,
        survey: Survey,
        current: CurrentVersion,
        *,
        point_implied: bool,
        dates_are_midnights: bool,
    ) -> None:
        self.path, self.options, self.unit = survey.path, survey.options, survey.unit
        self.names, self.declared = survey.names, survey.declared
        self._shown, self._has_name = survey.shown_names, survey.has_name
        self.evidence, self._spellings = survey.evidence, survey.spellings
        self.codes: set[int] = set()
        """The columns that could be numbers but stay text."""
        self.bare_na = self.options.bare_na
        self._na_shown: BareNA = "unshown"
        self._current, self._point_implied = current, point_implied
        decimal, order = self.options.decimal, self.options.date_order
        self._numbers = [NUMBERS[decimal]] if decimal else [*NUMBERS.values()]
        self._orders = [order] if order else [*ORDERS]
        dates = [ORDERS[order] for order in self._orders]
        timed = Fit(0) if dates_are_midnights else Fit.WITH_TIME
        self._undeclared_fits: dict[ColumnType, list[Fit]] = {
            "number": [fit | Fit.NO_CODE for fit in self._numbers],
            "date": [fit | Fit.DATE_ONLY for fit in dates],
            "datetime": [fit | timed for fit in dates],
            "time": [Fit.TIME | Fit.WITH_SECONDS],
            "logical": [Fit.TRUE_FALSE],
        }
        self._declared_fits: dict[ColumnType, list[Fit]] = {
            "text": [Fit(0)],
            "number": self._numbers,
            "date": [fit | Fit.MIDNIGHT for fit in dates],
            "datetime": [*dates, Fit.ZONED],
            "time": [Fit.TIME],
            "logical": [Fit.LOGICAL],
        }

    def choose(self) -> list[Reading]:
        kinds = [self._kind(column) for column in range(len(self.names))]
        self.codes = {
            c for c, kind in enumerate(kinds) if kind == "number" and self._holds_codes(c)
        }
        for column in self.codes:
            kinds[column] = "text"
        self._judge_na(kinds)
        decimal = self._decimal([column for column, kind in enumerate(kinds) if kind == "number"])
        return [self._reading(column, kind, decimal) for column, kind in enumerate(kinds)]

    def explain(self, readings: list[Reading]) -> list[str]:
        """Return the notes on what `choose` decided."""
        undeclared = [column for column in range(len(readings)) if column not in self.declared]
        texts = [c for c in undeclared if readings[c].kind == "text" and c not in self.codes]
        numbers = {c: each.decimal for c, each in enumerate(readings) if each.kind == "number"}
        with_zone = [c for c in texts if self._has_zones(c)]
        quoted, mixed = self._text_with_values([c for c in texts if not self._has_zones(c)])
        merged = [c for c, decimal in numbers.items() if self._spellings.would_merge(c, decimal)]
        zoned = [column for column, reading in enumerate(readings) if reading.is_zoned]
        listed = {
            _QUOTED: quoted,
            _MIXED: mixed,
            _CODES: self._named(sorted(self.codes)),
            _MERGED: self._named(merged),
            _ZONED_TEXT: self._named(with_zone),
            _ZONED: self._named(zoned),
        }
        notes = [note.format(listing(names)) for note, names in listed.items() if names]
        if not self.options.decimal and "," in numbers.values():
            notes.insert(0, "Numbers were read with a decimal comma.")
        return notes + self._na_notes(readings)

    def _judge_na(self, kinds: list[ColumnType]) -> None:
        """Decide whether a bare NA among text is missing, unless earlier versions have done so."""
        evidence = self.evidence
        are_values = np.array([kind != "text" for kind in kinds])
        are_values |= (evidence.values > 0) & (evidence.values >= evidence.words)
        # R writes empty text in quotes, beside NA for what is missing.
        empty = evidence.empty_fields + evidence.empty_quotes * are_values
        if evidence.bare_nas[are_values].any():
            self._na_shown = "missing"
        elif empty[self._has_name].any():
            self._na_shown = "text"
        if self.options.missing is not None:
            self.bare_na = "missing" if "NA" in self.options.missing else "text"
        elif self.bare_na == "unshown":
            is_read_as_r_does = self._na_shown == "unshown" and evidence.bare_nas.any()
            self.bare_na = "missing" if is_read_as_r_does else self._na_shown

    def _na_notes(self, readings: list[Reading]) -> list[str]:
        counts = self.evidence.bare_nas
        columns = [c for c, each in enumerate(readings) if each.kind == "text" and counts[c]]
        note = {
            ("missing", "missing"): _NA_IS_MISSING,
            ("missing", "unshown"): _NA_IS_MISSING,
            ("missing", "text"): _NA_MAY_BE_TEXT,
            ("text", "missing"): _NA_MAY_BE_MISSING,
        }.get((self.bare_na, self._na_shown))
        if not (columns and note):
            return []
        facts = {
            "cells": count(int(counts[columns].sum()), "cell"),
            "names": listing(self._named(columns)),
            "keep": self.options.setting('missing: ["", "."]'),
            "drop": self.options.setting('missing: ["", ".", NA]'),
        }
        return [note.format_map(facts)]

    def _named(self, columns: list[int]) -> list[str]:
        return [f"'{self._shown[column]}'" for column in columns]

    def _fits(self, column: int, *choices: Fit) -> bool:
        fits = int(self.evidence.fits[column])
        return any(fits & choice.value == choice.value for choice in choices)

    def _has_zones(self, column: int) -> bool:
        return self._fits(column, Fit.ZONED) and not self._fits(column, Fit.MISSING)

    def _kind(self, column: int) -> ColumnType:
        if column in self.declared:
            return self._declared_kind(column)
        if self._fits(column, Fit.MISSING):
            # With no values to go by, the column keeps the type that its readers expect.
            kind = self._current.kind(self.names[column])
            if kind and kind != "text":
                return kind
        if self._fits(column, Fit.BARE) and not self._fits(column, Fit.BLANK):
            for kind, choices in self._undeclared_fits.items():
                if self._fits(column, *choices):
                    return kind
        return "text"

    def _declared_kind(self, column: int) -> ColumnType:
        kind, name = self.declared[column], self._shown[column]
        choices = self._declared_fits[kind]
        if self._fits(column, *choices):
            return kind
        alike = "; either every time has a zone or none has" if kind == "datetime" else ""
        raise refusal(
            self.path,
            f"has a value on {self.unit} {self.evidence.misfit(column, choices)} that cannot "
            f"be read exactly as a {kind}, the type declared for column '{name}'{alike}",
            f"correct the value, or {self.options.setting(f'types: {{{name}: text}}')}",
        )

    def _holds_codes(self, column: int) -> bool:
        """Whether a column that could be read as numbers stays text."""
        name = self.names[column]
        if column in self.declared or self._fits(column, Fit.MISSING):
            return False
        if not self._fits(column, Fit.NO_LOT):
            return True
        may_be_lots = self._fits(column, Fit.MAY_BE_LOT)
        if not (may_be_lots or is_code_name(name)):
            return False
        if self._current.kind(name) in ("number", "text") and self._current.has_values(name):
            return self._current.kind(name) == "text"
        decimal = self.options.decimal or ("." if self._fits(column, NUMBERS["."]) else ",")
        return may_be_lots or self._spellings.would_merge(column, decimal)

    def _reading(self, column: int, kind: ColumnType, decimal: str) -> Reading:
        if kind == "number":
            return Reading(kind, decimal=decimal)
        if kind == "text":
            return Reading(kind, keeps_na=self.bare_na != "missing")
        if kind not in ("date", "datetime"):
            return Reading(kind)
        if self._has_zones(column):
            return Reading(kind, is_zoned=True)
        return Reading(kind, order=self._order(column))

    def _decimal(self, columns: list[int]) -> str:
        """Find the file's one decimal mark. Thousands separators need the setting."""
        if self.options.decimal:
            return self.options.decimal
        marked = [c for c in columns if not self._fits(c, Fit.POINT | Fit.COMMA)]
        proofs = [c for c in marked if not self._fits(c, Fit.UNPROVEN_MARK)]
        decimal = "," if proofs and self._fits(proofs[0], Fit.COMMA) else "."
        proven_mark = Fit.COMMA if decimal == "," else Fit.POINT
        for column in marked:
            if not self._fits(column, Fit.POINT, Fit.COMMA):
                row = self.evidence.misfit(column, [Fit.POINT, Fit.COMMA])
            elif not self._fits(column, proven_mark):
                row = self.evidence.misfit(column, [proven_mark])
            elif not proofs and not self._point_implied:
                row = self.evidence.misfit(column, [Fit.COMMA])
            else:
                continue
            either = self.options.setting("decimal: '.'` or `decimal: ','")
            raise refusal(
                self.path,
                f"has a number in column '{self._shown[column]}', on {self.unit} {row}, whose "
                "separators could mark decimals or thousands",
                f"{either}, or declare the column as text in `types`",
            )
        return decimal

    def _order(self, column: int) -> DateOrder:
        orders = [order for order in self._orders if self._fits(column, ORDERS[order])]
        if len(orders) > 1 and not self._fits(column, Fit.EITHER_ORDER):
            row = self.evidence.misfit(column, [Fit.EITHER_ORDER])
            either = self.options.setting("date_order: dmy` or `date_order: mdy")
            raise refusal(
                self.path,
                f"has dates in column '{self._shown[column]}', from {self.unit} {row}, that could "
                "have the day or the month first",
                f"{either}, or declare the column as text in `types`",
            )
        return orders[0]

    def _text_with_values(self, columns: list[int]) -> tuple[list[str], list[str]]:
        """Name the text columns of mostly numbers or dates: the quoted ones, then the mixed."""
        quoted, mixed = [], []
        choices = [fit for each in self._undeclared_fits.values() for fit in each]
        for column in columns:
            values, name = self.evidence.values[column], f"'{self._shown[column]}'"
            if not values or values < self.evidence.words[column]:
                continue
            if self._fits(column, *choices):
                quoted.append(name)
            elif not self._fits(column, *self._numbers):
                mixed.append(f"{name} ({self.unit} {self.evidence.misfit(column, choices)})")
        return quoted, mixed
