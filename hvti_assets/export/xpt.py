"""A SAS transport file with UTF-8 text: version 5 where all fits in that, and otherwise 8."""

import re
import struct
from collections.abc import Iterable, Iterator, Sequence
from datetime import date, datetime
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hvti_assets.errors import HvtiError, listing
from hvti_assets.export.table import (
    NotAsWritten,
    Table,
    Unfit,
    Written,
    as_doubles,
    as_microseconds,
    plain_type,
    require_same_rows,
)
from hvti_assets.sources.formats import open_table
from hvti_assets.sources.numeric_columns import SAS, Clock, Kind
from hvti_assets.sources.parquet.reader import read_batches
from hvti_assets.sources.sas.catalog import format_name, kind_of
from hvti_assets.sources.table import (
    SPECIAL_SCHEMA,
    Column,
    ColumnType,
    ReadOptions,
    SourceTable,
    StartOver,
)

# A column's values as SAS holds them: doubles in IBM's spelling, and text padded with blanks.

_DAY = 86_400_000_000
_EPOCH = date(1970, 1, 1)

Bytes = NDArray[np.uint8]


def kind_of_type(kind: pa.DataType) -> Kind | None:
    if pa.types.is_date(kind):
        return "date"
    if pa.types.is_timestamp(kind):
        return "datetime"
    return "time" if pa.types.is_time(kind) or pa.types.is_duration(kind) else None


def sas_numbers(name: str, values: pa.Array) -> pa.Array:
    """Return doubles, in SAS's days or seconds where the column has dates or times."""
    kind = kind_of_type(values.type)
    if kind is None:
        return as_doubles(name, values)
    micros = as_microseconds(name, values)
    missing = micros.is_null().to_numpy(zero_copy_only=False)
    counts = micros.fill_null(0).to_numpy()
    if kind != "time":
        absent_days = [date(year, 2, 29) for year in SAS.years_without_leap_day]
        passed = sum(counts >= (day - _EPOCH).days * _DAY for day in absent_days)
        counts = counts + ((_EPOCH - SAS.origin).days - passed) * _DAY
    unit = SAS.unit(kind)
    whole, part = np.divmod(np.abs(counts), unit)
    doubles = np.where(missing, np.nan, np.sign(counts) * (whole + part / unit))
    target = pa.duration("us") if kind == "time" else pa.timestamp("us")
    again = Clock(SAS, unit, rounds=True).read(doubles, target)
    if again is None or not again[0].cast(pa.int64()).equals(micros):
        raise Unfit(f"column {name} has a date or time that SAS has no exact number for")
    return pa.array(doubles, mask=missing)


def ibm_bytes(name: str, doubles: pa.Array, codes: Bytes) -> Bytes:
    """Spell doubles as a sign, a power of 16 and a fraction of 56 bits, which holds all their 53.

    `codes` has each row's letter for a missing value.
    """
    values = doubles.fill_null(0).to_numpy()
    fraction, power_of_2 = np.frexp(np.abs(values))
    power = (power_of_2 + 3) // 4
    if power.min() < -64 or power.max() > 62:  # Readers take the very largest for infinity.
        raise Unfit(f"column {name} has a number beyond 1e-78 to 1e74 in size", "csv or parquet")
    bits = np.ldexp(fraction, 56 + power_of_2 - 4 * power).astype(np.uint64)
    first = np.where(values == 0, 0, power + 64 + 128 * (values < 0))
    first = np.where(doubles.is_null().to_numpy(zero_copy_only=False), codes, first)
    words = (bits | (first.astype(np.uint64) << np.uint64(56))).astype(">u8")
    spelled: Bytes = words.view(np.uint8).reshape(-1, 8)
    return spelled


def padded_bytes(text: pa.Array, width: int) -> Bytes:
    padded = pc.ascii_rpad(text.fill_null(""), width).cast(pa.binary(width))
    return np.frombuffer(padded.buffers()[1], np.uint8, len(text) * width).reshape(-1, width)


# The records that open a SAS transport file, as SAS's paper TS-140 and its sequel lay them out.

RECORD = 80

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,31}")
_FORMAT = re.compile(
    r"(\$?(?:[A-Za-z_](?:\w{0,29}[A-Za-z_])?)?)(\d{0,4})(?:\.(\d{0,2}))?", re.ASCII
)
_USUAL_FORMATS = {"date": "DATE9", "datetime": "DATETIME20", "time": "TIME8", None: ""}
_MONTHS = "JAN FEB MAR APR MAY JUN JUL AUG SEP OCT NOV DEC".split()  # noqa: SIM905
_MOST_COLUMNS, _LONGEST_LABEL, _LONGEST_TEXT = 9_999, 256, 32_767
_HEADERS = {
    5: ("LIBRARY", "MEMBER", "DSCRPTR", "NAMESTR", "OBS"),
    8: ("LIBV8", "MEMBV8", "DSCPTV8", "NAMSTV8", "OBSV8"),
}


class Variable(NamedTuple):
    name: str
    label: str
    format: str
    is_text: bool
    width: int = 8

    @property
    def format_parts(self) -> tuple[str, int, int]:
        """Its format's name, width and decimals."""
        parts = _FORMAT.fullmatch(self.format)
        assert parts is not None
        return parts[1], int(parts[2] or 0), int(parts[3] or 0)


def variables_for(columns: Sequence[Column]) -> list[Variable]:
    if len(columns) > _MOST_COLUMNS:
        raise Unfit(f"it has more than {_MOST_COLUMNS:,} columns", "csv or parquet")
    for column in columns:
        if not _NAME.fullmatch(column.name):
            raise Unfit(
                f"the name of column '{column.name}' is not of up to 32 letters, digits and "
                "underscores, with no digit first",
                "csv, xlsx or parquet",
            )
        if len(column.label.encode()) > _LONGEST_LABEL or "\0" in column.label:
            raise Unfit(
                f"the label of column {column.name} is not plain text of up to {_LONGEST_LABEL} "
                "bytes"
            )
    return [
        Variable(c.name, c.label.rstrip(), _sas_format(c), plain_type(c.type) == pa.string())
        for c in columns
    ]


def with_width(variable: Variable, width: int) -> Variable:
    if width > _LONGEST_TEXT:
        raise Unfit(
            f"column {variable.name} has text of over {_LONGEST_TEXT:,} bytes", "csv or parquet"
        )
    return variable._replace(width=width)


def _sas_format(column: Column) -> str:
    """Keep a format that SAS could apply to the column. A date or time always gets one."""
    spelled, kind = column.format.removesuffix("."), kind_of_type(column.type)
    is_text = plain_type(column.type) == pa.string()
    applies = _FORMAT.fullmatch(spelled) and spelled.startswith("$") == is_text
    return spelled if applies and kind in (None, kind_of(spelled)) else _USUAL_FORMATS[kind]


def member_name(table: str) -> str:
    name = re.sub(r"[^A-Z0-9_]", "_", table.upper())
    return (f"_{name}" if name[0].isdigit() else name)[:32]


def beyond_version_5(member: str, variables: Sequence[Variable]) -> list[str]:
    """Say what version 5 cannot hold. If there is nothing, the file is of that version."""
    excesses = {
        "a name of over 8 characters": [v.name for v in variables if len(v.name) > 8],
        "a label of over 40 bytes": [v.name for v in variables if len(v.label.encode()) > 40],
        "a format's name of over 8 characters": [
            v.name for v in variables if len(v.format_parts[0]) > 8
        ],
        "text of over 200 bytes": [v.name for v in variables if v.width > 200],
    }
    causes = ["a table's name of over 8 characters"] if len(member) > 8 else []
    return causes + [f"{what} ({listing(names, 5)})" for what, names in excesses.items() if names]


def header(
    member: str, variables: Sequence[Variable], n_rows: int, made: datetime, label: str = ""
) -> bytes:
    version = 8 if beyond_version_5(member, variables) else 5
    library, members, descriptor, names, rows = _HEADERS[version]
    when = f"{made:%d}{_MONTHS[made.month - 1]}{made:%y:%H:%M:%S}"
    written_by = f"{'9.4':8}{'hvti':8}{'':24}{when}"
    if version == 5:
        described = f"{'SAS':8}{member:8}{'SASDATA':8}{written_by}"
    else:
        described = f"{'SAS':8}{member:32}{'SASDATA':8}{'9.4':8}{'hvti':8}{when}"
    records = [
        _header_record(library),
        f"{'SAS':8}{'SAS':8}{'SASLIB':8}{written_by}".encode(),
        when.encode(),
        _header_record(members, "000000000000000001600000000140"),
        _header_record(descriptor),
        described.encode(),
        f"{when:32}".encode() + _field(label, 40),
        _header_record(names, f"{len(variables):010}{'':020}"),
        _namestrs(variables, version),
        *_long_descriptions(variables),
        _header_record(rows) if version == 5 else _header_record(rows, f"{n_rows:15}"),
    ]
    return b"".join(record + padding(len(record)) for record in records)


def padding(size: int) -> bytes:
    return b" " * (-size % RECORD)


def _header_record(kind: str, numbers: str = "0" * 30) -> bytes:
    return f"HEADER RECORD*******{kind:8}HEADER RECORD!!!!!!!{numbers}".encode()


def _field(text: str, size: int) -> bytes:
    return text.encode()[:size].decode(errors="ignore").encode().ljust(size)


def _or_blank(text: str) -> bytes:
    """SAS has no text of length 0: an absent label, format or informat is one blank."""
    return text.encode() or b" "


def _namestrs(variables: Sequence[Variable], version: int) -> bytes:
    parts, position = [], 0
    for number, variable in enumerate(variables, 1):
        format_name, format_width, decimals = variable.format_parts
        part = struct.pack(
            ">4h8s40s8s3h2x8s2hl",
            *(2 if variable.is_text else 1, 0, variable.width, number),
            *(_field(variable.name, 8), _field(variable.label, 40), _field(format_name, 8)),
            *(format_width, decimals, 0),
            *(_field("", 8), 0, 0, position),
        )
        if version == 8:
            # By these lengths `%xpt2loc` tells whether the label and the format above are whole.
            lengths = (len(_or_blank(text)) for text in (variable.label, format_name, ""))
            part += struct.pack(">32s3h", _field(variable.name, 32), *lengths)
        parts.append(part.ljust(140, b"\0"))
        position += variable.width
    return b"".join(parts)


def _long_descriptions(variables: Sequence[Variable]) -> list[bytes]:
    """Return the records for the labels and the formats that a namestr is too short for."""
    has_formats = any(len(variable.format_parts[0]) > 8 for variable in variables)
    entries = []
    for number, variable in enumerate(variables, 1):
        texts = [variable.name.encode(), _or_blank(variable.label)]
        if len(texts[1]) > 40 or len(variable.format_parts[0]) > 8:
            if has_formats:
                is_complete = "." in variable.format or not variable.format
                texts += [_or_blank(variable.format + ("" if is_complete else ".")), _or_blank("")]
            sizes = struct.pack(f">{len(texts) + 1}h", number, *map(len, texts))
            entries.append(sizes + b"".join(texts))
    if not entries:
        return []
    kind = "LABELV9" if has_formats else "LABELV8"
    # Only blanks may follow the count: `%xpt2loc` reads twelve characters as one number.
    return [_header_record(kind, str(len(entries))), b"".join(entries)]


# The file

_BLOCK_BYTES = 16 << 20
_SAS_CODE = r"^\.[A-Z_]$"
_ORDINARY = ord(".")


def write_transport(table: Table, path: Path) -> Written:
    table.require_plain_values()
    variables, member = _measured(table, variables_for(table.columns)), member_name(path.stem)
    with path.open("wb") as file:
        file.write(header(member, variables, table.opened.n_rows, datetime.now(), table.label))
        rows = None
        for rows in _rows(table, variables):
            file.write(rows.data)
        if rows is not None and (rows[-1] == ord(" ")).all():
            raise Unfit("its last row is wholly blank, and readers would take it for padding")
        file.write(padding(file.tell()))
    _check(table, variables, path)
    has_codes = all(
        len(_for_sas(batch, variables)) == len(batch) for batch in table.opened.special_batches()
    )
    if causes := beyond_version_5(member, variables):
        version = f"version 8, since it has {'; '.join(causes)}. Regulators take only version 5"
    else:
        version = "version 5, since all of it fits in that"
    return Written("SAS transport file, with text in UTF-8", has_codes, version)


def _measured(table: Table, variables: list[Variable]) -> list[Variable]:
    """Give each text column the width of its longest value. Refuse text that padding alters."""
    widths = {variable.name: 1 for variable in variables if variable.is_text}
    with_missing, with_empty = set(), set()
    for batch in read_batches(table.opened.file, list(widths)) if widths else ():
        for name, values in zip(widths, batch.columns, strict=True):
            text = values.cast(pa.string())
            if pc.ends_with(text, " ").true_count or pc.match_substring(text, "\0").true_count:
                raise Unfit(
                    f"column {name} has text that ends in a space or holds a NUL", "csv or parquet"
                )
            extremes = pc.min_max(pc.binary_length(text)).as_py()
            widths[name] = max(widths[name], extremes["max"] or 0)
            if extremes["min"] == 0:
                with_empty.add(name)
            if text.null_count:
                with_missing.add(name)
    if both := sorted(with_missing & with_empty):
        raise Unfit(
            f"column {both[0]} has both missing and empty text, which are one in SAS",
            "csv or parquet",
        )
    return [with_width(v, widths[v.name]) if v.is_text else v for v in variables]


def _for_sas(codes: pa.RecordBatch, variables: Sequence[Variable]) -> pa.RecordBatch:
    """Keep the codes that SAS has. Stata's `.a` is its `.A`; SPSS's own numbers it lacks."""
    numeric = pa.array([v.name for v in variables if not v.is_text], pa.string())
    spelled = pc.ascii_upper(codes["code"])
    fits = pc.and_(pc.match_substring_regex(spelled, _SAS_CODE), pc.is_in(codes["column"], numeric))
    columns = [codes["row"], codes["column"], spelled]
    return pa.record_batch(columns, schema=SPECIAL_SCHEMA).filter(fits)


class _Codes:
    """Hands out a table's special missing codes, which are stored in the order of their rows."""

    def __init__(
        self, batches: Iterable[pa.RecordBatch], variables: Sequence[Variable], start: int = 0
    ) -> None:
        self._coming = (_for_sas(batch, variables) for batch in batches)
        self._names = pa.array([variable.name for variable in variables])
        self._waiting = np.empty((3, 0), np.int64)
        self._start = start

    def next_rows(self, n_rows: int) -> Bytes:
        """Return, by column and row, the letter that each cell would have if it were missing."""
        letters = np.full((len(self._names), n_rows), _ORDINARY, np.uint8)
        stop = self._start + n_rows
        while True:
            due = np.searchsorted(self._waiting[0], stop)
            rows, columns, found = self._waiting[:, :due]
            letters[columns, rows - self._start] = found
            self._waiting = self._waiting[:, due:]
            if self._waiting.size or (batch := next(self._coming, None)) is None:
                self._start = stop
                return letters
            if len(batch):
                places = pc.index_in(batch["column"], self._names).to_numpy()
                spelled = padded_bytes(batch["code"], 2)[:, 1]
                self._waiting = np.array([batch["row"].to_numpy(), places, spelled], np.int64)


def _rows(table: Table, variables: Sequence[Variable]) -> Iterator[Bytes]:
    codes = _Codes(table.opened.special_batches(), variables)
    step = max(1, _BLOCK_BYTES // sum(variable.width for variable in variables))
    for columns in table.batches("Writing"):
        for start in range(0, len(columns[0]), step):
            part = [values[start : start + step] for values in columns]
            letters = codes.next_rows(len(part[0]))
            yield np.hstack(
                [
                    padded_bytes(values, variable.width)
                    if variable.is_text
                    else ibm_bytes(variable.name, sas_numbers(variable.name, values), letter)
                    for variable, values, letter in zip(variables, part, letters, strict=True)
                ]
            )


def _check(table: Table, variables: Sequence[Variable], path: Path) -> None:
    """Read the file as a source would be read, and compare its columns, cells and codes."""
    numbers: dict[str, ColumnType] = {v.name: "number" for v in variables if not v.is_text}
    try:
        source = open_table(path, ReadOptions(encoding="utf-8", types=numbers))
        if [(c.name, c.label, format_name(c.format)) for c in source.columns] != [
            (v.name, v.label, format_name(v.format)) for v in variables
        ]:
            raise NotAsWritten
        require_same_rows(_expected(table, variables), _read_back(table, variables, source))
    except (HvtiError, StartOver):
        raise NotAsWritten from None


def _expected(table: Table, variables: Sequence[Variable]) -> Iterator[list[pa.Array]]:
    for columns in table.batches("Checking"):
        yield [
            values.fill_null("") if variable.is_text else sas_numbers(variable.name, values)
            for variable, values in zip(variables, columns, strict=True)
        ]


def _read_back(
    table: Table, variables: Sequence[Variable], source: SourceTable
) -> Iterator[Sequence[pa.Array]]:
    expected = _Codes(table.opened.special_batches(), variables)
    start = 0
    for chunk in source.chunks():
        n_rows = len(chunk.arrays[0])
        found = _Codes([chunk.special] if chunk.special else [], variables, start)
        if not np.array_equal(found.next_rows(n_rows), expected.next_rows(n_rows)):
            raise NotAsWritten
        start += n_rows
        yield chunk.arrays
