"""Columns as R describes them: in a parquet's metadata, and in the `.schema.csv` beside it."""

import csv
import io
import re
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress

import pyarrow as pa

from hvti_assets.sources.table import Column

_CLASSES = (
    (pa.types.is_boolean, "logical"),
    (pa.types.is_integer, "integer"),
    (pa.types.is_date, "Date"),
    (pa.types.is_timestamp, "POSIXct"),
    (pa.types.is_time, "hms"),
    (pa.types.is_duration, "difftime"),
    (pa.types.is_string, "character"),
    (pa.types.is_large_string, "character"),
    (pa.types.is_dictionary, "factor"),
)

_RAW_VECTOR = b"24"
_MAX_UNPACKED = 64 << 20

_HEADINGS = ("num", "variable", "class", "type", "format", "label")

FORMULA = re.compile(r"^\s*[=+\-@]|^[\t\r]")
"""Text that a spreadsheet would run."""


# R's classes, and writing the `r` key


def r_class(column: Column) -> str:
    return next((name for matches, name in _CLASSES if matches(column.type)), "numeric")


def is_text(column: Column) -> bool:
    return r_class(column) in ("character", "factor")


def schema_for(columns: Sequence[Column]) -> pa.Schema:
    """Return the Arrow schema, with the labels both in its fields and under the `r` key."""
    described = {column.name: _described(column) for column in columns}
    tokens = ["A", "3", "262658", "197888", "5", "UTF-8", *_serialise({"columns": described})]
    return pa.schema([column.to_field() for column in columns], {"r": "\n".join(tokens) + "\n"})


def _described(column: Column) -> object:
    attributes = {"label": column.label, "format.sas": column.format}
    if pa.types.is_timestamp(column.type) and column.type.tz is None:
        attributes["tzone"] = "UTC"  # Or R would shift the clock time to the reader's zone.
    attributes = {name: value for name, value in attributes.items() if value}
    return {"attributes": attributes, "columns": None} if attributes else None


def _serialise(value: object) -> list[str]:
    """Write NULL, a string or a named list as the tokens of R's ASCII serialisation."""
    if isinstance(value, Mapping):
        items = [token for item in value.values() for token in _serialise(item)]
        names = ["1026", "1", *_string("names"), *_vector(list(value)), "254"]
        return ["531", str(len(value)), *items, *names]
    return ["254"] if value is None else _vector([str(value)])


def _vector(texts: Sequence[str]) -> list[str]:
    return ["16", str(len(texts)), *(token for text in texts for token in _string(text))]


def _string(text: str) -> list[str]:
    data = text.replace("\0", "").encode()
    escaped = (chr(b) if 32 < b < 127 and chr(b) not in "\"'\\" else f"\\{b:03o}" for b in data)
    return ["32777", str(len(data)), "".join(escaped)]


# Reading the `r` key, as R's arrow package writes it


def with_r_labels(schema: pa.Schema, columns: Sequence[Column]) -> list[Column]:
    """Fill in what the columns lack. Metadata that cannot be parsed gives nothing, as in R."""
    serialised = (schema.metadata or {}).get(b"r")
    if not serialised:
        return list(columns)
    from hvti_assets.sources.r_objects import PARSE_ERRORS, described, parse  # It loads rdata.

    with suppress(zlib.error, *PARSE_ERRORS):
        by_name = parse(_unpacked(serialised)).named_items()["columns"].named_items()
        found = {name: facts.named_items().get("attributes") for name, facts in by_name.items()}
        labelled = []
        for column in columns:
            attributes = found.get(column.name)
            labelled.append(described(column, attributes.named_items()) if attributes else column)
        return labelled
    return list(columns)


def _unpacked(serialised: bytes) -> bytes:
    """Above 100 kB, the value is a raw vector that holds a zlib stream. rdata parses no such."""
    lines = serialised.split(b"\n", 8)
    kind_at = 6 if lines[1] == b"3" else 4  # Version 3 names an encoding in its header.
    if lines[kind_at] != _RAW_VECTOR:
        return serialised
    packed = bytes.fromhex(b"\n".join(lines[kind_at + 2 :]).decode())
    return zlib.decompressobj().decompress(packed, _MAX_UNPACKED)


# The `.schema.csv`


def schema_csv(columns: Sequence[Column]) -> bytes:
    lines = [",".join(map(_cell, _HEADINGS))]
    for number, column in enumerate(columns, 1):
        kind = "Char" if is_text(column) else "Num"
        cells = map(_cell, (column.name, r_class(column), kind, column.format, column.label))
        lines.append(",".join([str(number), *cells]))
    return "\n".join([*lines, ""]).encode()


def _cell(text: str) -> str:
    if not text:
        return "NA"
    # The apostrophe keeps a spreadsheet from running the text as a formula.
    guarded = f"'{text}" if FORMULA.match(text) else text
    return '"{}"'.format(guarded.replace('"', '""'))


def read_schema_csv(data: bytes) -> dict[str, dict[str, str]]:
    """Return each column's label and format, by its name in lower case."""
    rows = csv.DictReader(io.StringIO(data.decode(errors="replace"), newline=""), restval="")
    return {
        row.get("variable", "").lower(): {
            key: text for key in ("label", "format") if (text := row.get(key, "")) not in ("", "NA")
        }
        for row in rows
    }
