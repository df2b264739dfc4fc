"""CSV, for the tables in which a spreadsheet would find nothing to run."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from hvti_assets.export.table import (
    NotAsWritten,
    Table,
    Unfit,
    Written,
    plain_type,
    require_same_rows,
)

_STARTS_A_FORMULA = r"^[\s\p{Z}]*[=+\-@\x{FF1D}\x{FF0B}\x{FF0D}\x{FF20}]"
_SIGNS_OR_A_NUMBER = r"^[\s=+\-@/]*$|^\s*[+-](\d[\d.,]*|[.,]\d+)([eE][+-]?\d+)?%?\s*$"
_DIGITS_OF = {"s": 0, "ms": 3, "us": 6, "ns": 9}
_SMALLEST_BLOCK = 1 << 20

Batches = Callable[[str], Iterable[Sequence[pa.Array]]]
"""Gives a table's rows afresh at each call. It is told what is being done with them."""


def runs_as_formula(text: pa.Array) -> pa.Array:
    return pc.and_not(
        pc.match_substring_regex(text, _STARTS_A_FORMULA),
        pc.match_substring_regex(text, _SIGNS_OR_A_NUMBER),
    )


def write_csv(table: Table, path: Path) -> Written:
    table.require_plain_values()
    names = [column.name for column in table.columns]
    if runs_as_formula(pa.array(names)).true_count:
        raise Unfit("a spreadsheet would run a column's name as a formula", "xlsx or parquet")

    def batches(doing: str) -> Iterator[list[pa.Array]]:
        for columns in table.batches(doing):
            yield [_cells(name, values) for name, values in zip(names, columns, strict=True)]
            if len(columns) == 1 and columns[0].null_count:
                raise Unfit("its only column has a missing value, and readers skip an empty line")

    empty = (pa.array([], plain_type(column.type)) for column in table.columns)
    types = [_cells(name, values).type for name, values in zip(names, empty, strict=True)]
    write_checked_csv(path, pa.schema(zip(names, types, strict=True)), batches)
    return Written("CSV, in UTF-8")


def _cells(name: str, values: pa.Array) -> pa.Array:
    if values.type == pa.string() and runs_as_formula(values).true_count:
        raise Unfit(
            f"column {name} has text that a spreadsheet would run as a formula", "xlsx or parquet"
        )
    if pa.types.is_date(values.type) and (pc.max(pc.year(values)).as_py() or 0) > 9999:
        raise Unfit(f"column {name} has a date after the year 9999")
    if pa.types.is_decimal(values.type):  # Arrow reads only this kind back.
        if values.type.precision > 38:
            raise Unfit(f"column {name} has decimals of over 38 digits")
        return values.cast(pa.decimal128(values.type.precision, values.type.scale))
    return as_seconds(values) if pa.types.is_duration(values.type) else values


def as_seconds(durations: pa.Array) -> pa.Array:
    counts = durations.cast(pa.int64()).cast(pa.decimal128(38, 0))
    return counts.view(pa.decimal128(38, _DIGITS_OF[durations.type.unit]))


def write_checked_csv(path: Path, schema: pa.Schema, batches: Batches) -> None:
    """Quote all text, so that empty text differs from a missing value. Then read the file back."""
    longest_row = sum(2 * len(name.encode()) + 3 for name in schema.names)
    with pa.OSFile(str(path), "wb") as file, pyarrow.csv.CSVWriter(file, schema) as writer:
        for columns in batches("Writing"):
            writer.write_batch(pa.record_batch(list(columns), schema=schema))
            longest_row = max(longest_row, sum(map(_longest_cell, columns)))
    require_same_rows(batches("Checking"), _read_back(path, schema, longest_row))


def _longest_cell(values: pa.Array) -> int:
    longest = pc.max(pc.binary_length(values)).as_py() if values.type == pa.string() else None
    return 2 * (longest or 0) + 100


def _read_back(path: Path, schema: pa.Schema, longest_row: int) -> Iterator[list[pa.Array]]:
    reading = pyarrow.csv.ReadOptions(block_size=max(_SMALLEST_BLOCK, 2 * longest_row))
    parsing = pyarrow.csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False)
    converting = pyarrow.csv.ConvertOptions(
        column_types=schema,
        null_values=[""],
        strings_can_be_null=True,
        quoted_strings_can_be_null=False,
    )
    try:
        with (
            pa.OSFile(str(path)) as file,
            pyarrow.csv.open_csv(file, reading, parsing, converting) as reader,
        ):
            if reader.schema.names != schema.names:
                raise NotAsWritten
            yield from (batch.columns for batch in reader)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):  # Its message quotes the cell.
        raise NotAsWritten from None
