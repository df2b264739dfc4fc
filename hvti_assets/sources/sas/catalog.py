"""SAS's formats: what a name says of a column, and the value labels in a catalog."""

import math
import os
import re
import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal, NamedTuple

from hvti_assets.sources.formats import SAS_SUFFIXES
from hvti_assets.sources.numeric_columns import Kind
from hvti_assets.sources.sas.cells import MISSING_LETTERS
from hvti_assets.sources.sas.header import CATALOG_MAGIC, ENCODING_AT, START_BYTES
from hvti_assets.sources.sas.text import codec_declared
from hvti_assets.sources.table import (
    DEFAULT_FUZZ,
    Column,
    Labeller,
    LabelRules,
    Range,
    ReadOptions,
    Value,
    number_code,
)

# What the name of a SAS format says: a date or a time, and whether it needs a catalog.

_ISO = "(B|E|IS|ND)8601"
_LANGUAGE = "(EUR|AFR|CAT|CRO|CSY|DAN|DES|DEU|ENG|ESP|FIN|FRA|FRS|HUN|ITA|MAC|NLD|NOR|POL|PTG|RUS|SLO|SVE)DF"  # noqa: E501

# A format's kind is the unit that it expects, not what it shows: DTDATE takes seconds.
_PATTERNS: dict[Kind, str] = {
    "date": rf"""
        DATE | DAY | DOWNAME | JULDAY | JULIAN | PDJUL[GI] | MONNAME | MONTH | MONYY | YEAR | QTRR?
        | (DDMMYY|MMDDYY|YYMMDD)[BCDNPS]? | (MMYY|YYMM|YYQR?)[CDNPS]? | YYQZ | YYMON
        | WEEKDAT[EX] | WEEKDAY | (YY)?WEEK[UVW] | WORDDAT[EX]
        | MINGUO | NENGO | JNENGOW? | JDATE(YMDW?|MDW?|MON|YM|WK|QRW?|SEMW?) | HDATE | HEBDATE
        | {_ISO}DA | {_LANGUAGE}(DD|DE|DN|DWN|MN|MY|WDX|WKX)
        | NLDATE((MD|YM|YQ)?[LMS]?|CPW?N?|MN|WN?|YR|YW)
    """,
    "datetime": rf"""
        DATETIME | DATEAMPM | MDYAMPM | DT(DATE|MONYY|WEEKV|WKDATX|YEAR|YYQC)
        | JDATEYTW? | JNENGOTW? | {_ISO}(D[NTXZ]|LX) | {_LANGUAGE}DT
        | NLDATM((MD|YM|YQ)?[LMS]?|AP|CPW?N?|DT|MN|TM|TZ|W[NZ]?|YR|YW|Z)
    """,
    "time": rf"""
        TIME | TIMEAMPM | TOD | HHMM | HOUR | MMSS | NLTIME | NLTIMAP
        | JTIMEH(MS?W?|W)? | {_ISO}(T[MXZ]|LZ)
    """,
}
_COMPILED = {kind: re.compile(pattern, re.VERBOSE) for kind, pattern in _PATTERNS.items()}

_SAS_NAME = re.compile(r"\$?[A-Z_][A-Z0-9_]*")

# Those of dates and times are in `kind_of`.
_SUPPLIED = re.compile(
    r"""
    BEST[DX]? | BESTDOTX | BINARY | COMMAX? | D | DOLLARX? | E | EUROX? | F | FLOAT | FRACT | HEX
    | IBR? | IEEER? | MRB | NEGPAREN | NUMX | OCTAL | ODDSR | PD | PERCENTN? | PIBR? | PK | PVALUE
    | RB | ROMAN | SIZEK(B|MG)? | SSN | WORD[FS] | YEN | Z | ZD | (VAX|VMS)(RB|ZN) | S370F[A-Z]+
    | NL(BEST|MNY|MNYI|MN[IL][A-Z]{3}|NUMI?|PCT[INP]?|PVALUE|STR(MON|QTR|WK)) | EUR(FR|TO)[A-Z]{3}
    | \$( ASCII | BASE64X | BIDI | BINARY | CHAR | CPT(DW|WD) | CSTR | EBCDIC | F | HEX | KANJIX?
        | LOGVSR? | LOWCASE | MSGCASE | N8601[BE][AHX]? | OCTAL | QUOTE | REVER[JS] | UPCASE
        | VARYING | VSLOGR? | UCS[24][BLX]E? | UESCE? | UNCRE? | UPAREN[EP]? | UTF8X | UUID )
    """,
    re.VERBOSE,
)

# SPSS always gives a width. Stata's formats start with %, as no SAS name does.
_SPSS = re.compile(
    r"""
    (CC[A-E] | DOT | N | P | PCT | PIBHEX | RBHEX | [AEJS]DATE | [DM]TIME | MOYR | QYR | WKDAY
    | WKYR | YMDHMS) \d[\d.]*
    """,
    re.VERBOSE,
)


def format_name(spelled: str) -> str:
    """Drop a format's width and dot: "date9." is DATE."""
    return spelled.strip().upper().rstrip("0123456789.")


def kind_of(spelled: str) -> Kind | None:
    name = format_name(spelled)
    return next((kind for kind, pattern in _COMPILED.items() if pattern.fullmatch(name)), None)


def is_user_defined(spelled: str, is_text: bool) -> bool:
    """Tell a format that needs a catalog from one that comes with SAS."""
    name = format_name(spelled)
    if not _SAS_NAME.fullmatch(name) or name.startswith("$") != is_text:
        return False
    return not (kind_of(spelled) or _SUPPLIED.fullmatch(name) or _SPSS.fullmatch(spelled))


# Value labels from the format catalogs of a SAS file.
#
# A catalog that cannot be read never blocks the data.

_DIRECTORY_ITEM = re.compile(rb"FORMAT([ C]) (?=(\w[\w \0]{31}))")

_HEADER_TAG, _ENTRY_TAG, _LABEL_TAG = 3, 4, 5
_NUMERIC_KIND, _PICTURE_KIND, _TEXT_KIND = 1, 3, 11
_NUMBERS, _LONG_TEXT, _SHORT_TEXT, _TEXT_RANGE = 1, 3, 10, 11
_TEXT_LABEL, _NESTED_LABEL = 6, 9
_LOW, _HIGH, _START_EXCLUDED, _END_EXCLUDED = 1, 2, 4, 8
_KNOWN_OPTIONS = 0x1F

_MISSING_CODES = tuple("." if letter == "." else f".{letter}" for letter in MISSING_LETTERS)
"""In SAS's order, all below any number."""

# Linux stores a missing code's place in that order, and Windows its last character.
_MISSING_BY_BYTE = {**dict(enumerate(_MISSING_CODES)), **{ord(c[-1]): c for c in _MISSING_CODES}}

_UNKNOWN = "is stored in a way that is not known"

End = float | bytes | str | None
"""A number, undecoded text, a missing code, or None for LOW or HIGH."""

_OVERLAP = "gives one value several labels, as a MULTILABEL format does"


# A .sas7bcat file: a directory, and a chain of chunks for each format


class UnreadableError(Exception):
    """A catalog or a format cannot be read whole. The message continues "it"."""


class Entry(NamedTuple):
    start: End
    end: End
    start_excluded: bool
    end_excluded: bool
    label: int
    """The place of its label, from 0."""


class StoredFormat(NamedTuple):
    entries: list[Entry]
    labels: list[bytes]
    other: int | None
    """The place of OTHER's label."""
    fuzz: float


class _HeaderFields(NamedTuple):
    """Where each field lies in a format's header."""

    kind: int
    counts: int
    fuzz: int
    other: int
    options: int


class CatalogFile:
    def __init__(self, path: Path) -> None:
        with path.open("rb") as file:
            start = file.read(START_BYTES)
            if start[12:32] != CATALOG_MAGIC or len(start) < START_BYTES:
                raise UnreadableError("is not a SAS catalog")
            self._data = start + file.read()
        self.encoding_code = start[ENCODING_AT]
        self._order: Literal["little", "big"] = "little" if start[37] == 1 else "big"
        self._word = 8 if start[32] == 0x33 else 4
        self._padding = 4 if start[35] == 0x33 else 0
        if self._word == 8:
            self._fields = _HeaderFields(kind=30, counts=46, fuzz=62, other=78, options=134)
        elif self._padding:
            self._fields = _HeaderFields(kind=30, counts=42, fuzz=54, other=70, options=110)
        else:
            self._fields = _HeaderFields(kind=26, counts=38, fuzz=46, other=62, options=94)
        self._header_size = self._integer(start, 196 + self._padding, 4)
        self._page_size = self._integer(start, 200 + self._padding, 4)
        pages = self._integer(start, 204 + self._padding, self._word)
        if len(self._data) < self._header_size + pages * self._page_size:
            raise UnreadableError("is cut short")
        self.directory = self._read_directory()
        """The places that the directory gives for each format, by its name: SEXF or $SEXF."""

    def read_format(self, name: str) -> StoredFormat:
        if len(self.directory[name]) > 1:
            raise UnreadableError("is listed twice")
        (place,) = self.directory[name]
        records, fields, word = self._records(self._chain(place)), self._fields, self._word
        header = self._take(records, _HEADER_TAG, 1)[0]
        kind = self._integer(header, fields.kind, 2)
        if kind == _PICTURE_KIND:
            raise UnreadableError("is a PICTURE format")
        is_text = name.startswith("$")
        if kind != (_TEXT_KIND if is_text else _NUMERIC_KIND):
            raise UnreadableError(_UNKNOWN)
        if self._integer(header, fields.options, 2) & ~_KNOWN_OPTIONS:
            raise UnreadableError("has an option that is not known, such as MULTILABEL")
        n_entries = self._integer(header, fields.counts, word)
        n_labels = self._integer(header, fields.counts + word, word)
        entries = [self._entry(r, is_text) for r in self._take(records, _ENTRY_TAG, n_entries)]
        labels = [self._label(record) for record in self._take(records, _LABEL_TAG, n_labels)]
        other = self._integer(header, fields.other, word)
        fuzz = _double(self._integer(header, fields.fuzz, 8))
        has_its_labels = other <= n_labels and all(entry.label < n_labels for entry in entries)
        if not (has_its_labels and 0 <= fuzz < math.inf):
            raise UnreadableError(_UNKNOWN)
        return StoredFormat(entries, labels, other - 1 if other else None, fuzz)

    def _integer(self, data: bytes, at: int, size: int) -> int:
        return int.from_bytes(_part(data, at, size), self._order)

    def _place(self, at: int) -> int | None:
        """Follow a page number and an offset in that page. Page 0 is nowhere."""
        page = self._integer(self._data, at, self._word)
        offset = self._integer(self._data, at + self._word, 2)
        return self._header_size + (page - 1) * self._page_size + offset if page else None

    def _read_directory(self) -> dict[str, set[int]]:
        """Find the directory's items by their form: the tree that holds them is not known."""
        directory: dict[str, set[int]] = {}
        for item in _DIRECTORY_ITEM.finditer(self._data, 0, len(self._data) - self._word - 2):
            place = self._place(item.end(2))
            if place is not None and self._data[place : place + 4] == b"XLSR":
                name = item[2].rstrip(b" \0").decode().upper()
                directory.setdefault(f"${name}" if item[1] == b"C" else name, set()).add(place)
        return directory

    def _chain(self, record_at: int) -> bytes:
        word = self._word
        chunks: dict[int, bytes] = {}
        size = 0
        place = self._place(record_at + word)
        while place is not None:
            length = self._integer(self._data, place + word + 2, 2)
            size += length
            if place in chunks or size > len(self._data):
                raise UnreadableError(_UNKNOWN)
            chunks[place] = _part(self._data, place + 4 * word, length)
            place = self._place(place)
        return b"".join(chunks.values())

    def _records(self, data: bytes) -> Iterator[bytes]:
        at = 0
        while True:
            record = _part(data, at, 6 + self._integer(data, at + 2, 2))
            yield record
            at += len(record)

    def _take(self, records: Iterator[bytes], tag: int, count: int) -> list[bytes]:
        taken: list[bytes] = []
        while len(taken) < count:
            taken.append(next(records))
            if self._integer(taken[-1], 0, 2) != tag:
                raise UnreadableError(_UNKNOWN)
        return taken

    def _entry(self, record: bytes, is_text: bool) -> Entry:
        shape, flags = _part(record, 6, 2)
        at = 14 + 2 * self._padding
        start: End
        end: End
        if flags > _LOW | _HIGH | _START_EXCLUDED | _END_EXCLUDED:
            raise UnreadableError(_UNKNOWN)
        if not is_text and shape == _NUMBERS:
            start, end = _number(_part(record, at, 8)), _number(_part(record, at + 8, 8))
        elif is_text and shape == _TEXT_RANGE:
            start, end = _part(record, at, 16), _part(record, at + 16, 16)
        elif is_text and shape == _SHORT_TEXT and not flags:
            start = end = _part(record, at, 16)
        elif is_text and shape == _LONG_TEXT and not flags:
            start = end = _part(record, at + 1, self._integer(record, 8, 2))
        else:
            raise UnreadableError(_UNKNOWN)
        is_high = flags & _HIGH or end == b"\xff".ljust(16)
        return Entry(
            None if flags & _LOW else start,
            None if is_high else end,
            bool(flags & _START_EXCLUDED),
            bool(flags & _END_EXCLUDED),
            self._integer(record, 10 + self._padding, 4),
        )

    def _label(self, record: bytes) -> bytes:
        (shape,) = _part(record, 6, 1)
        if shape == _NESTED_LABEL:
            raise UnreadableError("takes a label from another format")
        if shape != _TEXT_LABEL:
            raise UnreadableError(_UNKNOWN)
        return _part(record, 10, self._integer(record, 8, 2))


def _part(data: bytes, at: int, size: int) -> bytes:
    if at + size > len(data):
        raise UnreadableError(_UNKNOWN)
    return data[at : at + size]


def _double(bits: int) -> float:
    return float(struct.unpack(">d", bits.to_bytes(8))[0])


def _number(stored: bytes) -> float | str:
    """Read a number or a missing code. SAS changes a double's bits so that its bytes sort."""
    if stored[:2] == b"\0\0" and stored[3:] == b"\xff" * 5 and stored[2] in _MISSING_BY_BYTE:
        return _MISSING_BY_BYTE[stored[2]]
    bits, sign = int.from_bytes(stored), 1 << 63
    number = _double(bits ^ sign if bits & sign else bits ^ (2 * sign - 1))
    if not math.isfinite(number):
        raise UnreadableError(_UNKNOWN)
    return number


# One format as a column's value labels


def _read_labels(
    catalog: CatalogFile, name: str, options: ReadOptions
) -> tuple[dict[str, str], LabelRules]:
    """Return all of a format's labels, in PROC FORMAT's order, or raise UnreadableError."""
    stored, is_text = catalog.read_format(name), name.startswith("$")
    encoding = options.encoding or codec_declared(catalog.encoding_code) or "ascii"

    def decode(text: bytes) -> str:
        try:
            return text.rstrip(b" \0").decode(encoding)
        except UnicodeError:
            advice = options.setting("encoding: cp1252")
            raise UnreadableError(f"has text that is not {encoding} ({advice})") from None

    matches = [(match, e.label) for e in stored.entries for match in _matches(e, decode)]
    places = {match if isinstance(match, str) else match.key: place for match, place in matches}
    if len(places) < len(matches):
        raise UnreadableError(_OVERLAP)
    other = None
    if stored.other is not None:
        other = "OTHER"
        while other in places:  # A text code can be spelled so too.
            other = f"*{other}*"
        places[other] = stored.other
    labels = {
        key: decode(stored.labels[places[key]]) for key in sorted(places, key=places.__getitem__)
    }
    ranges = tuple(match for match, _ in matches if isinstance(match, Range))
    rules = LabelRules(
        ranges=ranges,
        other=other,
        fuzz=DEFAULT_FUZZ if is_text else stored.fuzz,
        encoding=encoding if is_text and ranges else "utf-8",
    )
    if ranges and Labeller(labels, rules, is_text).has_overlap():
        raise UnreadableError(_OVERLAP)
    return labels, rules


def _matches(entry: Entry, decode: Callable[[bytes], str]) -> Iterator[str | Range]:
    """Yield the plain codes and the range that an entry stands for."""
    if isinstance(entry.start, str):
        yield from _missing_codes(entry.start, entry)
        if isinstance(entry.end, str):
            return
        entry = entry._replace(start=None, start_excluded=False)
    elif isinstance(entry.end, str):
        raise UnreadableError("has a range that ends in a missing code")

    def value(end: End) -> Value | None:
        return decode(end) if isinstance(end, bytes) else end

    start, end = value(entry.start), value(entry.end)
    if start is not None and start == end:
        if not (entry.start_excluded or entry.end_excluded):
            yield start if isinstance(start, str) else number_code(start)
        return
    dash = f"{'<' if entry.start_excluded else ''}-{'<' if entry.end_excluded else ''}"
    key = f"{_spelled(start, 'LOW')} {dash} {_spelled(end, 'HIGH')}"
    yield Range(key, start, end, entry.start_excluded, entry.end_excluded)


def _missing_codes(start: str, entry: Entry) -> tuple[str, ...]:
    first = _MISSING_CODES.index(start) + (1 if entry.start_excluded else 0)
    if not isinstance(entry.end, str):
        return _MISSING_CODES[first:]
    stop = _MISSING_CODES.index(entry.end) + (0 if entry.end_excluded else 1)
    if stop <= first:
        raise UnreadableError("has a range of missing codes that runs backwards")
    return _MISSING_CODES[first:stop]


def _spelled(end: Value | None, open_end: str) -> str:
    if end is None:
        return open_end
    return f"'{end}'" if isinstance(end, str) else number_code(end)


# A source's catalogs


def catalog_paths(source: Path, options: ReadOptions) -> list[Path]:
    """Return the catalogs that label a source, the one that takes precedence first."""
    if source.suffix.lower() not in SAS_SUFFIXES:
        return []
    if options.catalog:
        return [options.catalog]
    beside = {name.lower(): name for name in os.listdir(source.parent)}  # noqa: PTH208 (quicker)
    names = dict.fromkeys([f"{source.stem.lower()}.sas7bcat", "formats.sas7bcat"])
    return [source.parent / beside[name] for name in names if name in beside]


def with_catalog_labels(
    source: Path, columns: Sequence[Column], options: ReadOptions
) -> tuple[list[Column], list[str]]:
    """Return the columns with their value labels, and notes on what could not be read."""
    catalogs, catalog_notes = _open_catalogs(source, options)
    labelled, format_notes = _labelled(columns, catalogs, options)
    return labelled, [*catalog_notes, *format_notes]


def labels_outdated(source: Path, options: ReadOptions, stored: Sequence[Column]) -> bool:
    """Say whether today's catalogs would label these stored columns otherwise.

    A catalog that cannot be opened, such as one that is still being copied, shows nothing.
    """
    if source.suffix.lower() not in SAS_SUFFIXES:
        return False
    catalogs, unopened = _open_catalogs(source, options)
    if unopened:
        return False
    labelled, _ = _labelled(stored, catalogs, options)
    return labelled != list(stored)


def _open_catalogs(source: Path, options: ReadOptions) -> tuple[dict[Path, CatalogFile], list[str]]:
    catalogs, notes = {}, []
    for path in catalog_paths(source, options):
        try:
            catalogs[path] = CatalogFile(path)
        except (OSError, UnreadableError) as error:
            cause = error.strerror if isinstance(error, OSError) else f"it {error}"
            notes.append(
                f"The format catalog {path.name} could not be read ({cause}), so its value labels "
                "are left out. Copy it again, or rebuild it with PROC FORMAT."
            )
    return catalogs, notes


def _labelled(
    columns: Sequence[Column], catalogs: dict[Path, CatalogFile], options: ReadOptions
) -> tuple[list[Column], list[str]]:
    found, notes = {}, []
    for name in dict.fromkeys(format_name(column.format) for column in columns):
        path = next((path for path, file in catalogs.items() if name in file.directory), None)
        if path is None:
            continue
        try:
            found[name] = _read_labels(catalogs[path], name, options)
        except UnreadableError as error:
            notes.append(f"The format {name} in {path.name} gives no value labels: it {error}.")
    labelled = []
    for column in columns:
        labels, rules = found.get(format_name(column.format), ({}, LabelRules()))
        labelled.append(replace(column, value_labels=labels, label_rules=rules))
    return labelled, notes
