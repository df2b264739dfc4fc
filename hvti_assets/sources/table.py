"""What every reader is given and hands back: settings, then columns and chunks of rows."""

import json
import math
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from itertools import pairwise
from operator import attrgetter
from pathlib import Path
from typing import Literal, NamedTuple

import pyarrow as pa

from hvti_assets.errors import HvtiError, capitalised
from hvti_assets.files.fingerprint import OnHashed
from hvti_assets.names import ColumnNames
from hvti_assets.progress import Progress, quiet

ColumnType = Literal["text", "number", "date", "datetime", "time", "logical"]
DateOrder = Literal["dmy", "mdy"]
RowLayout = Literal["padded", "unpadded"]
BareNA = Literal["text", "missing", "unshown"]
"""What an unquoted NA among a delimited file's text is. `unshown` if nothing in the file says."""

Value = float | str

DEFAULT_FUZZ = 1e-12
"""How far a number may lie from a code or a range and still match it, in SAS."""

CHUNK_BYTES = 64 << 20
"""The decoded size that a chunk aims at, unless `chunk_rows` is given."""

MAX_COLUMNS = 100_000

SECOND_US = 1_000_000
DAY_US = 86_400 * SECOND_US
"""Times are stored in microseconds."""

_MAX_LISTED_LEVELS = 10_000
"""A factor with more keeps them in its dictionary alone, so that the footer stays small."""

SPECIAL_SCHEMA = pa.schema([("row", pa.int64()), ("column", pa.string()), ("code", pa.string())])

_TYPE_NAMES = (
    (pa.types.is_floating, "number"),
    (pa.types.is_integer, "number"),
    (pa.types.is_string, "text"),
    (pa.types.is_large_string, "text"),
    (pa.types.is_dictionary, "text"),
    (pa.types.is_boolean, "logical"),
    (pa.types.is_date, "date"),
    (pa.types.is_timestamp, "datetime"),
    (pa.types.is_time, "time"),
    (pa.types.is_duration, "duration"),
)


# Settings


class Surroundings(NamedTuple):
    """What the rest of a study knows that bears on reading one of its files."""

    datasets: frozenset[str] = frozenset()
    """The names that its tables have taken."""
    declared_columns: frozenset[str] = frozenset()
    """The columns that its keys and other settings name."""
    parquets: tuple[Path, ...] = ()
    """The current version of each of its datasets."""


@dataclass(frozen=True)
class ReadOptions:
    """A dataset's settings. None leaves the matter to what the file itself says."""

    encoding: str | None = None
    """A Python codec name."""
    catalog: Path | None = None
    delimiter: str | None = None
    decimal: Literal[".", ","] | None = None
    header_row: int | None = None
    """The line or sheet row, from 1, that holds the column names."""
    sheet: str | None = None
    date_order: DateOrder | None = None
    types: Mapping[str, ColumnType] = field(default_factory=dict)
    """Declared types by column name, in any case."""
    shared_types: frozenset[str] = frozenset()
    """Those of `types` that were declared for several datasets, and so may name no column."""
    missing: Sequence[str] | None = None
    """The marks that mean missing, in place of `.` and NA."""
    bare_na: BareNA = "unshown"
    """How the dataset's earlier versions were read."""
    row_layout: RowLayout | None = None
    """Whether 4 bytes of padding precede the rows of a .sas7bdat file that does not show it."""
    own_settings: frozenset[str] = frozenset()
    """The names of the settings that the user gave for this dataset, not for the whole study."""
    earlier: Path | None = None
    """The parquet of the dataset's current version, whose column names are known to be names."""
    surroundings: Surroundings = field(default=Surroundings(), compare=False, repr=False)
    file_pattern: str | None = None
    """The `file` that would match this file and its later deliveries, for messages."""
    chunk_rows: int | None = None
    progress: Progress = quiet
    """Shows each pass that a conversion makes over the file."""
    on_hashed: OnHashed | None = None
    """Is told the checksum of each whole pass over a file whose format is streamed."""
    reference: bool = False
    """Read SAS files with pyreadstat alone, never by the fast path."""
    settings_at: str = "pipeline.datasets.<name> in _study.yml"
    """Where the user writes these settings, for messages."""

    def setting(self, example: str) -> str:
        """Word the advice to add a setting, such as "encoding: cp1252"."""
        return f"set `{example}` under {self.settings_at}"


# Value labels that cover more than one code


class Range(NamedTuple):
    key: str
    """The key of its label in `Column.value_labels`, such as "0 -< 60"."""
    start: Value | None
    """None for LOW."""
    end: Value | None
    """None for HIGH."""
    start_excluded: bool = False
    end_excluded: bool = False


@dataclass(frozen=True)
class LabelRules:
    """Which keys of a column's value labels are not plain codes, and how they match."""

    ranges: tuple[Range, ...] = ()
    other: str | None = None
    """The key of the label for every value that matches nothing else."""
    fuzz: float = DEFAULT_FUZZ
    encoding: str = "utf-8"
    """Text lies in a range by the order of its bytes in this encoding."""

    def to_json(self) -> str:
        """Return nothing for plain codes, which need no rules."""
        return "" if self == LabelRules() else json.dumps(asdict(self), ensure_ascii=False)

    @classmethod
    def from_json(cls, text: bytes) -> "LabelRules":
        facts = json.loads(text or b"{}")
        ranges = tuple(Range(*item) for item in facts.pop("ranges", ()))
        return cls(ranges, **facts)


class _Cut(NamedTuple):
    """A place among the values: just below one (side -1), on it (0), or just above it (1)."""

    value: float | bytes
    side: int


class _Span(NamedTuple):
    first: _Cut
    last: _Cut
    label: str


class Labeller:
    """Finds labels as SAS does: an exact match, else one within the fuzz, else OTHER."""

    def __init__(self, labels: Mapping[str, str], rules: LabelRules, is_text: bool) -> None:
        self._rules, self._is_text = rules, is_text
        not_codes = {rules.other, *(item.key for item in rules.ranges)}
        self._codes = {key: label for key, label in labels.items() if key not in not_codes}
        self._other = None if rules.other is None else labels[rules.other]
        ranges = list(rules.ranges)
        ends = [str(end) for item in ranges for end in (item.start, item.end)]
        self._width = max((len(end.encode()) for end in ends), default=0)
        if ranges or not is_text:
            for key in self._codes:
                with suppress(ValueError):  # A missing code, such as .A, lies in no range.
                    code = key if is_text else float(key)
                    ranges.append(Range(key, code, code))
        self._spans = sorted(self._span(item, labels[item.key]) for item in ranges)
        self._firsts = [span.first for span in self._spans]

    def has_overlap(self) -> bool:
        return any(earlier.last >= later.first for earlier, later in pairwise(self._spans))

    def of_missing(self, code: str) -> str | None:
        """Return the label of a missing code, such as "." or ".A"."""
        return self._codes.get(code, self._other)

    def of_value(self, value: Value, code: str) -> str | None:
        """Return the label of a value, which is spelled `code`."""
        if code in self._codes:
            return self._codes[code]
        if isinstance(value, float) and math.isnan(value):  # NaN lies in no range.
            return self._other
        place = self._cut(value, 0)
        index = bisect_right(self._firsts, place)
        below = self._spans[index - 1] if index else None
        above = self._spans[index] if index < len(self._spans) else None
        if below and place <= below.last:
            return below.label
        if below and self._within_fuzz(place, below.last):
            return below.label
        if above and self._within_fuzz(place, above.first):
            return above.label
        return self._other

    def _within_fuzz(self, place: _Cut, end: _Cut) -> bool:
        if isinstance(place.value, bytes) or isinstance(end.value, bytes) or end.side:
            return False
        return end.value - self._rules.fuzz <= place.value <= end.value + self._rules.fuzz

    def _span(self, item: Range, label: str) -> _Span:
        first = _Cut(b"" if self._is_text else -math.inf, 0)
        last = _Cut(b"\xff" * (self._width + 1) if self._is_text else math.inf, 0)
        if item.start is not None:
            first = self._cut(item.start, 1 if item.start_excluded else 0)
        if item.end is not None:
            last = self._cut(item.end, -1 if item.end_excluded else 0)
        return _Span(first, last, label)

    def _cut(self, value: Value, side: int) -> _Cut:
        if isinstance(value, str):  # SAS compares text as if padded with spaces.
            return _Cut(value.encode(self._rules.encoding, "replace").ljust(self._width), side)
        return _Cut(value, side)


# Columns and chunks


@dataclass(frozen=True)
class Column:
    name: str
    type: pa.DataType
    label: str = ""
    format: str = ""
    """With its width and without a final dot, such as DATE9."""
    value_labels: Mapping[str, str] = field(default_factory=dict)
    """Labels by code, spelled as text: "1", "2.5", ".A", "f". Also "0 -< 60" and "OTHER"."""
    label_rules: LabelRules = field(default_factory=LabelRules)
    """Tells the ranges and OTHER in `value_labels` from the plain codes."""
    levels: tuple[str, ...] | None = None
    """A factor's levels in order, unused ones too. None if it is no factor, or only its data
    holds them: `plain_types.with_levels` reads those."""

    def to_field(self) -> pa.Field:
        labels = json.dumps(self.value_labels, ensure_ascii=False) if self.value_labels else ""
        facts = {
            "label": self.label,
            "format": self.format,
            "value_labels": labels,
            "label_rules": self.label_rules.to_json(),
        }
        if self.levels is not None and len(self.levels) <= _MAX_LISTED_LEVELS:
            facts["levels"] = json.dumps(self.levels, ensure_ascii=False)
        return pa.field(self.name, self.type, metadata={k: v for k, v in facts.items() if v})

    @classmethod
    def from_field(cls, source: pa.Field) -> "Column":
        facts = source.metadata or {}
        has_levels = pa.types.is_dictionary(source.type) and b"levels" in facts
        return cls(
            source.name,
            source.type,
            facts.get(b"label", b"").decode(),
            facts.get(b"format", b"").decode(),
            json.loads(facts.get(b"value_labels", b"{}")),
            LabelRules.from_json(facts.get(b"label_rules", b"")),
            tuple(json.loads(facts[b"levels"])) if has_levels else None,
        )


class Chunk(NamedTuple):
    arrays: Sequence[pa.Array]
    """One array per column, of that column's type."""
    special: pa.RecordBatch | None = None
    """This chunk's special missings (SPECIAL_SCHEMA); rows count from the table's first, 0."""


class SpecialCell(NamedTuple):
    """One row of `SPECIAL_SCHEMA`."""

    row: int
    column: str
    code: str


def special_batch(cells: Iterable[SpecialCell]) -> pa.RecordBatch | None:
    """Return special missings in the order of their rows, or None if there are none."""
    fields = list(zip(*sorted(cells, key=attrgetter("row")), strict=True))
    return pa.record_batch(fields, schema=SPECIAL_SCHEMA) if fields else None


class StartOver(Exception):
    """Raised by `chunks` once the table has changed its columns or its way of reading.

    The chunks so far are void, and the caller calls `chunks` again.
    """


class SourceTable(ABC):
    """An opened source file. Opening or reading it raises HvtiError if it cannot be exact."""

    columns: list[Column]
    label = ""
    """The data set's own, in a format that has one."""
    reader: str
    """The library and version that read it, such as "pyreadstat 1.3.9"."""
    n_rows: int | None = None
    """Known ahead for most formats; the conversion holds the reader to it."""
    unsure_header: int | None = None
    """The row that gave the columns their names, if it may be a row of data. The names are then
    patient values, and the table's notes and errors have none of them."""
    bare_na: BareNA | None = None
    """Of a delimited file, once `chunks` is exhausted."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.notes: list[str] = []
        """Sentences for the report, complete once `chunks` is exhausted. No cell values."""

    @abstractmethod
    def chunks(self) -> Iterator[Chunk]:
        """Yield the rows in order, in bounded memory."""


def refusal(path: Path, cause: str, next_step: str, suggestion: str = "") -> HvtiError:
    """Word a refusal. `cause` continues the file's name: "is empty"."""
    return HvtiError(f"{path.name} {cause}. {capitalised(next_step)}.{suggestion}")


def no_columns(path: Path) -> HvtiError:
    return refusal(path, "has no columns", "check the step that builds it")


def number_code(value: float) -> str:
    """Spell a numeric code as a key of `Column.value_labels`."""
    return repr(float(value)).removesuffix(".0")


def check_names(path: Path, names: Sequence[str]) -> None:
    """Refuse columns that could not all be loaded by name."""
    if not names:
        raise no_columns(path)
    if len(names) > MAX_COLUMNS:
        raise refusal(path, f"has more than {MAX_COLUMNS:,} columns", "split it into several files")
    seen: dict[str, str] = {}
    for number, name in enumerate(names, 1):
        if not name:
            raise refusal(
                path, f"has no name for column {number}", "name it and save the file again"
            )
        if name.lower() in seen:
            raise refusal(
                path,
                f"has columns {seen[name.lower()]} and {name}, whose names collide in lower case",
                "rename one of them and save the file again",
            )
        seen[name.lower()] = name


def type_name(kind: pa.DataType) -> str:
    """Name a type as users think of it, whatever its width or unit."""
    return next((name for matches, name in _TYPE_NAMES if matches(kind)), str(kind))


def declared_types(path: Path, options: ReadOptions, names: Sequence[str]) -> dict[int, ColumnType]:
    """Return each declared type by its column's place, refusing a name that is no column."""
    columns = ColumnNames(filter(None, names))
    own = (name for name in options.types if name not in options.shared_types)
    if (absent := columns.first_absent(own)) is not None:
        cause = f"has no column '{absent}', which `types` names"
        advice = f"correct `types` under {options.settings_at}"
        raise refusal(path, cause, advice, columns.suggestion(absent))
    places = {name: place for place, name in enumerate(names)}
    return {places[columns[name]]: kind for name, kind in options.types.items() if name in columns}
