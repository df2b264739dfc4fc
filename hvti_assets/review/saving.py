"""Write a review's changed cells and its added and removed rows to one private file."""

import codecs
import csv
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from datetime import date
from math import isfinite
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from hvti_assets.arrays import as_text
from hvti_assets.errors import HvtiError
from hvti_assets.files.private_file import private_draft, require_free
from hvti_assets.review.changed_data import CELL_HEADINGS, ChangedCells, ChangedData, free_names
from hvti_assets.review.sides import Age
from hvti_assets.sources.parquet.r_columns import FORMULA

_MARK = "hvti changes"
"""In the properties of a parquet file or a workbook that was written here."""

_NEGATIVE_NUMBER = r"^-(\d+\.?\d*(e[+-]?\d+)?|inf)$"

_SHEET_ROWS, _SHEET_COLUMNS, _CELL_CHARACTERS = 1_048_576, 16_384, 32_767
_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")

_KIND = "a file of changes"
_CHANGE = "change"
_ROW_CHANGES: dict[Age, str] = {"new": "added", "old": "removed"}


# The formats. In each, text stays text when a spreadsheet opens it.


class _Format(NamedTuple):
    write: Callable[[Path, pa.Schema, Iterable[pa.Table]], None]
    headings: Callable[[Path], list[str]]
    """Gives the headings of a file that may have been written here, and none of any other."""


def _write_parquet(path: Path, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
    with pq.ParquetWriter(path, schema.with_metadata({"content": _MARK})) as writer:
        for table in tables:
            writer.write_table(table)


def _parquet_headings(path: Path) -> list[str]:
    try:
        schema = pq.read_schema(path)
    except pa.ArrowException:
        return []
    return list(schema.names) if (schema.metadata or {}).get(b"content") == _MARK.encode() else []


def _write_csv(path: Path, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
    headings = _defused(pa.array(schema.names)).to_pylist()
    schema = pa.schema(zip(headings, schema.types, strict=True))
    with pa.OSFile(str(path), "wb") as file:
        file.write(codecs.BOM_UTF8)  # Without it, Excel reads another encoding.
        with pyarrow.csv.CSVWriter(file, schema) as writer:
            for table in tables:
                writer.write_table(pa.table(list(map(_defused, table.columns)), schema=schema))


def _defused(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """Put an apostrophe before text that a spreadsheet would run."""
    if values.type != pa.string():
        return values
    runs = pc.and_not(
        pc.match_substring_regex(values, FORMULA.pattern),
        pc.match_substring_regex(values, _NEGATIVE_NUMBER),
    )
    return pc.if_else(runs, pc.binary_join_element_wise("'", values, ""), values)


def _csv_headings(path: Path) -> list[str]:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return next(csv.reader([file.readline(1 << 16)]), [])


def _write_workbook(path: Path, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    def cell(value: object) -> object:
        if value is None or _fits_a_cell(value):
            return value
        text = _NOT_IN_XML.sub(lambda found: f"_x{ord(found[0]):04X}_", str(value))
        if len(text) > _CELL_CHARACTERS:
            raise _too_large(f"{_CELL_CHARACTERS:,} characters in a cell")
        written = WriteOnlyCell(sheet, text)
        written.data_type = "s"  # Otherwise text that starts with = is stored as a formula.
        return written

    if len(schema) > _SHEET_COLUMNS:
        raise _too_large(f"{_SHEET_COLUMNS:,} columns")
    held = list(_within_a_sheet(tables))
    book = Workbook(write_only=True)
    book.properties.subject = _MARK
    sheet = book.create_sheet("Changes")
    sheet.freeze_panes = "A2"
    try:
        sheet.append([cell(name) for name in schema.names])
        for table in held:
            for batch in table.to_batches(1024):
                for row in zip(*map(_python_values, batch.columns), strict=True):
                    sheet.append([cell(value) for value in row])
    finally:
        book.save(path)  # This also removes the library's own temporary file.


def _python_values(values: pa.Array) -> Iterable[object]:
    try:
        return list(values.to_pylist())
    except OverflowError:  # A date outside the years 1 to 9999.
        return list(values.cast(pa.string()).to_pylist())


def _within_a_sheet(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    n_rows = 1
    for table in tables:
        n_rows += len(table)
        if n_rows > _SHEET_ROWS:
            raise _too_large(f"{_SHEET_ROWS:,} rows")
        yield table


def _fits_a_cell(value: object) -> bool:
    """Whether a workbook keeps a value exactly. The others are written as text."""
    if isinstance(value, int | float):
        return isfinite(value) and float(f"{value:.15g}") == value
    return (
        isinstance(value, date)
        and value.year > 1900
        and not getattr(value, "tzinfo", None)
        and not getattr(value, "microsecond", 0)
    )


def _too_large(limit: str) -> HvtiError:
    return HvtiError(
        f"The changes do not fit in a workbook, which holds at most {limit}. Save them as .csv or "
        ".parquet."
    )


def _workbook_headings(path: Path) -> list[str]:
    from openpyxl import load_workbook

    try:
        with closing(load_workbook(path, read_only=True)) as book:
            if book.properties.subject != _MARK or len(book.sheetnames) != 1:
                return []
            return [str(name) for name in next(book.worksheets[0].iter_rows(values_only=True))]
    except Exception:  # Whatever the library cannot read was not written here.
        return []


_FORMATS = {
    ".csv": _Format(_write_csv, _csv_headings),
    ".xlsx": _Format(_write_workbook, _workbook_headings),
    ".parquet": _Format(_write_parquet, _parquet_headings),
}


# The file of changes


def check_target(path: Path) -> None:
    """Refuse an unknown format, and to replace anything but an earlier file of changes."""
    if path.suffix.lower() not in _FORMATS:
        raise HvtiError(
            f"Cannot write {path.name}. End its name with .html, .csv, .xlsx or .parquet."
        )
    require_free(path, _KIND, is_file_of_changes)


def is_file_of_changes(path: Path) -> bool:
    kind = _FORMATS.get(path.suffix.lower())
    headings = kind.headings(path) if kind else []
    return headings[:1] == [_CHANGE] and set(CELL_HEADINGS) <= set(headings)


def save_changes(data: ChangedData, path: Path) -> None:
    layout = _Layout(data)
    with private_draft(path, _KIND, is_file_of_changes) as draft:
        _FORMATS[path.suffix.lower()].write(draft, layout.schema, layout.lines())


class _Layout:
    """`change`, the key, `column`, `old` and `new`, then the columns of added and removed rows."""

    def __init__(self, data: ChangedData) -> None:
        self._data = data
        types: dict[str, pa.DataType] = {}
        for age in _ROW_CHANGES:
            if data.matching.n_matched < data.matching.sides.side(age).table.n_rows:
                for field in data.row_schema(age):
                    known = types.setdefault(field.name, field.type)
                    types[field.name] = _holding_both(known, field.type)
        keys = {}
        for name in data.key_names:
            kind = data.row_schema("new").field(name).type
            keys[name] = _holding_both(types.pop(name, kind), kind)
        names = [*keys, *types]
        self._headings = dict(zip(names, free_names(names, [_CHANGE, *CELL_HEADINGS]), strict=True))
        self.schema = pa.schema(
            [
                (_CHANGE, pa.string()),
                *((self._headings[name], kind) for name, kind in keys.items()),
                *((heading, pa.string()) for heading in CELL_HEADINGS),
                *((self._headings[name], kind) for name, kind in types.items()),
            ]
        )

    def lines(self) -> Iterator[pa.Table]:
        for cells in self._data.cells():
            yield self._filled("changed", self._cell_columns(cells))
        for age, change in _ROW_CHANGES.items():
            for rows in self._data.rows(age):
                headings = [self._headings[name] for name in rows.column_names]
                yield self._filled(change, dict(zip(headings, rows.columns, strict=True)))

    def _cell_columns(self, cells: ChangedCells) -> dict[str, pa.ChunkedArray]:
        headings = [self._headings[name] for name in self._data.key_names]
        columns = dict(zip(headings, cells.keys, strict=True))
        columns["column"] = pa.repeat(cells.column, len(cells.old))
        columns["old"], columns["new"] = as_text(cells.old), as_text(cells.new)
        for side, codes in zip(("old", "new"), cells.codes, strict=False):
            columns[side] = pc.coalesce(codes, columns[side])
        return columns

    def _filled(self, change: str, columns: dict[str, pa.ChunkedArray]) -> pa.Table:
        n_rows = len(next(iter(columns.values())))
        arrays = [pa.repeat(change, n_rows)]
        for field in list(self.schema)[1:]:
            values = columns.get(field.name, pa.nulls(n_rows, field.type))
            arrays.append(as_text(values) if field.type == pa.string() else values.cast(field.type))
        return pa.table(arrays, schema=self.schema)


def _holding_both(one: pa.DataType, other: pa.DataType) -> pa.DataType:
    """Return a type for the values of both, which all three formats can write."""
    is_writable = pa.types.is_primitive(one) or pa.types.is_decimal(one)
    return one if one == other and is_writable else pa.string()
