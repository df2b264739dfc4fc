"""What goes beside the tables: their special missing codes, the dictionary and the README."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from hvti_assets.codebook.book import Chapter
from hvti_assets.errors import count
from hvti_assets.export.delimited import runs_as_formula, write_checked_csv
from hvti_assets.export.pseudonymising.plan import OLDEST_AGE, describe
from hvti_assets.export.pseudonymising.recipients import MOST_DAYS
from hvti_assets.export.table import Table
from hvti_assets.files.access import Access
from hvti_assets.registry.audit import now, tool_version
from hvti_assets.registry.datasets import made_from
from hvti_assets.registry.version import Reference, Version
from hvti_assets.results import TreatmentRecord
from hvti_assets.sets.attrition import Attrition
from hvti_assets.sources.table import SPECIAL_SCHEMA, Column, type_name
from hvti_assets.tables import as_markdown, markdown

DICTIONARY, README, CHECKSUMS = "dictionary.csv", "README.md", "SHA256SUMS"
CODEBOOK = "codebook.html"

_DICTIONARY_HEADINGS = ("table", "column", "type", "label", "format", "value_labels", "levels")
_HOW_TO_READ = {
    "xpt": (
        "In R, read a table with `haven::read_xpt()`. In SAS, use a UTF-8 session and "
        "`%xpt2loc`, which reads both versions. Missing text is blank, and a logical is 0 or 1. A "
        "format's value labels are in the dictionary: in SAS, set `options nofmterr`."
    ),
    "parquet": "In R, read a table with `arrow::read_parquet()`. Labels and formats are in it.",
    "csv": (
        "All text is quoted, and a missing value is an empty field with no quotes. Dates and times "
        "are written year first, and a duration is in seconds. Read the columns by the types in "
        "the dictionary, or text such as `007` may be taken for a number."
    ),
    "xlsx": "Text is stored as text, and no cell is a formula. A duration is in seconds.",
}
_PSEUDONYMISED = (
    "Each patient has a random code, the same in every table and in every export to this "
    "recipient. Rows are in the order of the codes. All of a patient's dates are moved back by one "
    f"secret number of days, from 1 to {MOST_DAYS}, so intervals hold within a patient and not "
    f"between patients. Ages from {OLDEST_AGE} are given as {OLDEST_AGE}. Patients who have opted "
    "out are left out of each table that has the code. Each table's section says what was done "
    "with its columns."
)


@dataclass(frozen=True)
class Exported:
    """A table that has been written."""

    name: str
    file: str
    kind: str
    format_version: str | None
    version: Version
    reference: Reference
    columns: list[Column]
    n_rows: int
    codes_file: str | None
    attrition: Attrition | None
    readers: Access
    treatments: list[TreatmentRecord] | None
    """Set if it was pseudonymised. Nothing is then said that has its version's date."""
    chapter: Chapter
    """Of the codebook, made from the table as it was written."""


def write_codes(table: Table, path: Path) -> None:
    """Write the special missing codes that a table's own file cannot hold. Rows count from 1."""

    def batches(doing: str) -> Iterator[list[pa.Array]]:
        for codes in table.opened.special_batches():
            yield [pc.add(codes["row"], 1), _as_text(codes["column"]), _as_text(codes["code"])]

    write_checked_csv(path, SPECIAL_SCHEMA, batches)


def write_dictionary(tables: Sequence[Exported], path: Path) -> None:
    rows = [(table.name, *_described(column)) for table in tables for column in table.columns]
    columns = [_as_text(pa.array(texts, pa.string())) for texts in zip(*rows, strict=True)]
    schema = pa.schema([(heading, pa.string()) for heading in _DICTIONARY_HEADINGS])
    write_checked_csv(path, schema, lambda doing: [columns])


def _described(column: Column) -> tuple[str, ...]:
    zone = getattr(column.type, "tz", None)
    kind = f"datetime ({zone})" if zone else type_name(column.type)
    labels = (
        json.dumps(dict(column.value_labels), ensure_ascii=False) if column.value_labels else ""
    )
    levels = json.dumps(column.levels, ensure_ascii=False) if column.levels else ""
    return column.name, kind, column.label, column.format, labels, levels


def _as_text(texts: pa.Array) -> pa.Array:
    """Put an apostrophe before what a spreadsheet would run."""
    return pc.if_else(runs_as_formula(texts), pc.binary_join_element_wise("'", texts, ""), texts)


def readme(study: str, standing: str, format: str, tables: Sequence[Exported]) -> str:
    parts = [
        f"# {markdown(study)}",
        f"The study's data {markdown(standing)}. Exported at {now()} by hvti-assets "
        f"{tool_version()}. It may identify patients: keep it as you would keep the study's own.",
        *([_PSEUDONYMISED] if any(table.treatments for table in tables) else []),
        _HOW_TO_READ[format],
        f"`{CODEBOOK}` describes each table and column, in a browser.",
        f"`{DICTIONARY}` (UTF-8) gives each column's type, label, format and value labels. In it, "
        "an apostrophe stands before any text that a spreadsheet would run as a formula. To check "
        f"that the files are unaltered, run `sha256sum -c {CHECKSUMS}` in this folder.",
    ]
    for table in tables:
        parts += [f"## {markdown(table.name)}", "\n".join(_facts(table))]
        if table.attrition is not None:
            parts.append(as_markdown(table.attrition.parts()))
    return "\n\n".join(parts) + "\n"


def _facts(table: Exported) -> Iterator[str]:
    if table.chapter.label:
        yield f"- Label: {markdown(table.chapter.label)}"
    size = f"{count(table.n_rows, 'row')} by {count(len(table.columns), 'column')}"
    yield f"- File: {_code(table.file)}, {size}. {table.kind}."
    if table.format_version:
        yield f"- Format: {markdown(table.format_version)}."
    if table.treatments:
        yield from (f"- {markdown(line)}." for line in describe(table.treatments))
    else:
        yield from _origin(table.version)
    if table.codes_file:
        yield (
            f"- Special missing codes: {_code(table.codes_file)} (UTF-8) gives each one's row, "
            "from 1, and its column."
        )


def _origin(version: Version) -> Iterator[str]:
    yield f"- Version: {_code(version.lasting_name)}, dated {version.date}."
    yield f"- SHA-256 of the version: `{version.sha256}`."
    yield f"- Source: {made_from(version, _code)}."


def _code(name: str) -> str:
    return markdown(name) if "`" in name or not name.isprintable() else f"`{name}`"
