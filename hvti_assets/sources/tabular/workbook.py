"""One sheet of an .xlsx workbook."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date, datetime, time, timedelta
from functools import cache, cached_property, lru_cache
from pathlib import Path
from string import digits
from typing import IO, NamedTuple
from xml.etree.ElementTree import Element, TreeBuilder, XMLParser, fromstring
from zipfile import ZipFile

import openpyxl
from openpyxl.reader.excel import ExcelReader
from openpyxl.styles.numbers import (
    BUILTIN_FORMATS,
    is_date_format,
    is_datetime,
    is_timedelta_format,
)
from openpyxl.utils import column_index_from_string, get_column_letter
from openpyxl.utils.datetime import from_excel, from_ISO8601
from openpyxl.xml.constants import ARC_STYLE, SHARED_STRINGS, SHEET_MAIN_NS

from hvti_assets.errors import HvtiError, listing, nearest
from hvti_assets.sources.table import ReadOptions, refusal
from hvti_assets.sources.tabular.cells import Batch, Row, quote
from hvti_assets.sources.tabular.fits import BLANKS
from hvti_assets.sources.tabular.grid import GridTable
from hvti_assets.sources.tabular.header import sample

_ERROR = "#ERROR"
"""Starts an error cell. Text cells are quoted, so none can be mistaken for it."""

_IMPOSSIBLE_DATE = _ERROR + "#VALUE!"
_ESCAPE = re.compile(r"_x(00[01][0-9A-Fa-f]|005[Ff])_")

_NS = f"{{{SHEET_MAIN_NS}}}"
_VALUE, _FORMULA, _INLINE, _TEXT, _RUN = (_NS + tag for tag in ("v", "f", "is", "t", "r"))
_FEED_BYTES = 1 << 12
"""So little that the elements are gone before the garbage collector looks at them twice."""
_column_number = cache(column_index_from_string)

MAX_UNPACKED_BYTES = 2 << 30
MAX_CELLS = 50_000_000
MAX_ROWS = 1 << 20

_BATCH_CHARACTERS = 16 << 20


# Cells, spelled as a delimited file would hold them


def _spell_text(text: str) -> str:
    if "_x" in text:
        text = _ESCAPE.sub(lambda found: chr(int(found[1], 16)), text)
    text = text.replace("\r\n", "\n").strip(BLANKS)
    return quote(text) if text else ""


class _CellFormat:
    """One of a workbook's number formats, which decides what a stored number stands for."""

    def __init__(self, number_format: str, epoch: datetime, decimal: str) -> None:
        self._epoch, self._decimal = epoch, decimal
        self._is_date = is_date_format(number_format)
        self._is_duration = is_timedelta_format(number_format)
        bare = re.sub(r'\[.*?]|".*?"', "", number_format).lower()
        self._shows_time = is_datetime(bare) != "date"
        shown = re.sub(r'[\\"]', "", number_format.split(";")[0])
        self._code_mask = shown if re.fullmatch(r"0[-0]*0", shown) else ""
        """The digits and dashes of a format for codes, such as 00000 or 000-00-0000."""

    def spell_number(self, stored: str) -> str:
        value = float(stored) if "." in stored or "e" in stored or "E" in stored else int(stored)
        if self._is_date:
            return _spell_serial(value, self._epoch, self._is_duration, self._shows_time)
        text = repr(value).removesuffix(".0")
        if self._code_mask and text.isdigit():
            places = self._code_mask.count("0")
            digits = text.zfill(places)
            return digits[:-places] + self._code_mask.replace("0", "{}").format(*digits[-places:])
        return text.replace(".", self._decimal)

    def spell_iso_date(self, stored: str) -> str:
        return _spell_moment(from_ISO8601(stored), self._shows_time)


@lru_cache(1 << 15)
def _spell_serial(days: float, epoch: datetime, is_duration: bool, shows_time: bool) -> str:
    try:
        return _spell_moment(from_excel(days, epoch, is_duration), shows_time)
    except (OverflowError, ValueError):
        return _IMPOSSIBLE_DATE


def _spell_moment(value: date | time | timedelta | None, shows_time: bool) -> str:
    if isinstance(value, datetime):
        if value.date() == date(1900, 2, 28):  # also what Excel's 29 February 1900 comes as
            return _IMPOSSIBLE_DATE
        if value.time() == time() and not shows_time:
            return value.date().isoformat()
        return value.isoformat(" ")
    if isinstance(value, timedelta):
        hours, rest = divmod(abs(value), timedelta(hours=1))
        sign = "-" if value < timedelta() else ""
        return f"{sign}{hours:02}{str(rest)[1:]}"
    return "" if value is None else value.isoformat()


# Rows, streamed from a sheet's XML
#
# openpyxl finds the sheets and knows the formats. Its own cells cost several times as much to make,
# and it pads each row as far as its last formatted cell. Quicker libraries hold a whole sheet in
# memory, and give neither formats nor formulas.


class _SheetRow(NamedTuple):
    number: int
    cells: list[str]
    """As far as the last that holds a value."""
    unsaved: int
    """The column, from 1, of its first formula that has no saved result, or 0."""


class _Book:
    """A workbook. What is damaged in it raises errors of any class, which may quote cells."""

    def __init__(self, path: Path, decimal: str) -> None:
        self._path = path
        reader = ExcelReader(path, read_only=True, keep_links=False)
        with reader.archive as archive:
            reader.read_manifest()
            reader.read_workbook()
            settings = fromstring(archive.read(reader.parser.workbook_part_name))
            styles = archive.read(ARC_STYLE) if ARC_STYLE in reader.valid_files else b"<none/>"
            links = list(reader.parser.find_sheets())
        self._string_parts = [
            part.PartName[1:]
            for part in reader.package.Override
            if part.ContentType == SHARED_STRINGS
        ]
        codes = _format_codes(fromstring(styles))
        formats = {code: _CellFormat(code, reader.wb.epoch, decimal) for code in set(codes)}
        self._formats = {str(style): formats[code] for style, code in enumerate(codes)}
        self.sheets: dict[str, str] = {
            sheet.name: link.target
            for sheet, link in links
            if link.target in reader.valid_files and "chartsheet" not in link.Type
        }
        """The part of the archive that holds each sheet."""
        self.sheets_with_merged_cells: set[str] = set()
        # Programs that write formulas without working them out ask Excel to do it on opening.
        self._is_calculated = not any(
            each.get("fullCalcOnLoad") in ("1", "true") for each in settings.iter(_NS + "calcPr")
        )

    @cached_property
    def _strings(self) -> list[str]:
        strings: list[str] = []
        for part in self._string_parts[:1]:
            with self._open(part) as file:
                for root, is_whole in _growing_tree(file):
                    items = _take_children(root, is_whole)
                    strings += [_spell_runs(item) for item in items if item.tag == _NS + "si"]
        return strings

    @contextmanager
    def _open(self, part: str) -> Iterator[IO[bytes]]:
        with ZipFile(self._path) as archive, archive.open(part) as file:
            yield file

    def has_more_cells(self, sheet: str, limit: int) -> bool:
        """Count a sheet's cells, far more quickly than reading them, if it has room for so many."""
        with ZipFile(self._path) as archive:
            if archive.getinfo(self.sheets[sheet]).file_size <= limit * len("<c><v>1</v></c>"):
                return False
        with self._open(self.sheets[sheet]) as file:
            blocks = iter(lambda: file.read(1 << 22), b"")
            return sum(block.count(b"</c>") for block in blocks) > limit

    def rows(self, sheet: str) -> Iterator[_SheetRow]:
        """Yield the rows that the sheet stores, which need not be consecutive."""
        number = 0
        with self._open(self.sheets[sheet]) as file:
            for root, is_whole in _growing_tree(file):
                for section in root:
                    if section.tag == _NS + "mergeCells" and len(section):
                        self.sheets_with_merged_cells.add(sheet)
                    children = _take_children(section, is_whole or section is not root[-1])
                    for row in children if section.tag == _NS + "sheetData" else ():
                        previous, number = number, int(float(row.get("r", number + 1)))
                        if number <= previous:
                            raise ValueError("The rows are out of order.")
                        yield self._read_row(number, row)
                del root[:-1]

    def _read_row(self, number: int, row: Element) -> _SheetRow:
        cells: list[str] = []
        column = unsaved = 0
        for cell in row:
            address = cell.get("r")
            column = _column_number(address.rstrip(digits)) if address else column + 1
            if len(cell) == 1 and (value := cell[0]).tag == _VALUE:  # Far quicker than `find`.
                text = self._spell(cell, value.text)
            elif len(cell):
                text = self._spell(cell, cell.findtext(_VALUE))
                if cell.find(_FORMULA) is not None and not unsaved:
                    has_result = text is not None or cell.get("t") == "str"
                    unsaved = 0 if has_result and self._is_calculated else column
            else:
                continue
            if not text:
                continue
            if column == len(cells) + 1:
                cells.append(text)
            else:
                cells += [""] * (column - len(cells))
                cells[column - 1] = text
        return _SheetRow(number, cells, unsaved)

    def _spell(self, cell: Element, stored: str | None) -> str | None:
        kind = cell.get("t", "n")
        if kind == "n" and stored:
            return self._formats[cell.get("s") or "0"].spell_number(stored)
        if kind == "inlineStr":
            inline = cell.find(_INLINE)
            return None if inline is None else _spell_runs(inline)
        if not stored:
            return None
        if kind == "s":
            return self._strings[int(stored)]
        if kind == "b":
            return "TRUE" if int(stored) else "FALSE"
        if kind == "d":
            return self._formats[cell.get("s") or "0"].spell_iso_date(stored)
        return _ERROR + stored if kind == "e" else _spell_text(stored)


def _format_codes(styles: Element) -> list[str]:
    """Return the number format of each cell style."""
    known = BUILTIN_FORMATS | {
        int(each.attrib["numFmtId"]): each.attrib["formatCode"]
        for each in styles.iterfind(f"{_NS}numFmts/{_NS}numFmt")
    }
    used = (int(each.get("numFmtId", 0)) for each in styles.iterfind(f"{_NS}cellXfs/{_NS}xf"))
    return [known.get(number, "General") for number in used] or ["General"]


def _spell_runs(item: Element) -> str:
    """Spell a string, which may be stored in runs of different fonts."""
    text = item.findtext(_TEXT) or ""
    for run in item.findall(_RUN):
        text += run.findtext(_TEXT) or ""
    return _spell_text(text)


def _growing_tree(file: IO[bytes]) -> Iterator[tuple[Element, bool]]:
    """Yield a document's root each time that more of it is parsed, and whether it is whole."""
    builder = TreeBuilder()
    holder = builder.start("holder", {})  # The root appears in it long before the parser ends.
    parser = XMLParser(target=builder)
    while data := file.read(_FEED_BYTES):
        parser.feed(data)
        if len(holder):
            yield holder[0], False
    parser.close()
    yield holder[0], True


def _take_children(parent: Element, is_whole: bool) -> list[Element]:
    """Remove and return the children, except a last one that may still be growing."""
    children = parent[:] if is_whole else parent[:-1]
    del parent[: len(children)]
    return children


# The table


class WorkbookTable(GridTable):
    reader = f"hvti-assets workbook reader, openpyxl {openpyxl.__version__}"
    unit = "row"
    missing_marks = (".", "NA")
    point_implied = True
    dates_are_midnights = True

    def __init__(self, path: Path, options: ReadOptions) -> None:
        super().__init__(path, options)
        with self._plain_errors(), warnings.catch_warnings(action="ignore"):
            with ZipFile(path) as archive:
                if sum(part.file_size for part in archive.infolist()) > MAX_UNPACKED_BYTES:
                    raise self._too_large(f"unpacks to more than {MAX_UNPACKED_BYTES >> 30} GiB")
            self._book = _Book(path, options.decimal or ".")
            self._sheet = self._choose_sheet()
            if self._book.has_more_cells(self._sheet, MAX_CELLS):
                raise self._too_large(f"has more than {MAX_CELLS:,} cells")
        self._open()

    @contextmanager
    def _plain_errors(self) -> Iterator[None]:
        """Withhold the errors of a damaged workbook, which are of any class and quote cells."""
        try:
            yield
        except Exception as error:
            if isinstance(error, HvtiError | MemoryError):
                raise
            if isinstance(error, OSError) and error.filename:
                raise
            raise refusal(
                self.path,
                "is damaged, protected by a password or not an .xlsx workbook",
                "open it in Excel and save it as an Excel Workbook (.xlsx) with no password",
            ) from None

    def _too_large(self, cause: str) -> HvtiError:
        return refusal(self.path, cause, "save the sheet as CSV, which has no such limit")

    def _choose_sheet(self) -> str:
        names = list(self._book.sheets)
        if (wanted := self.options.sheet) is not None:
            for name in names:
                if name.lower() == wanted.lower():
                    return name
            advice = f"correct `sheet` under {self.options.settings_at}"
            raise refusal(self.path, f"has no sheet '{wanted}'", advice, nearest(wanted, names))
        used = [
            name for name in names if any(row.cells or row.unsaved for row in self._book.rows(name))
        ]
        if not used:
            raise refusal(self.path, "has no sheet that holds a table", "export it again")
        if len(used) > 1:
            cause = f"has {len(used)} sheets that are not empty: {listing([*map(repr, used)])}"
            advice = self.options.setting(f"sheet: {used[0]}")
            raise refusal(self.path, cause, f"{advice}, with the one to read")
        return used[0]

    def _rows(self, first: int) -> Iterator[Row]:
        """Yield the rows that hold a value, from this one on."""
        with self._plain_errors():
            for number, cells, unsaved in self._book.rows(self._sheet):
                if number > MAX_ROWS:
                    raise self._too_large(f"has more than {MAX_ROWS:,} rows")
                if number >= first and unsaved:
                    raise refusal(
                        self.path,
                        "has a formula with no saved result in cell "
                        f"{get_column_letter(unsaved)}{number}",
                        "open the workbook in Excel and save it",
                    )
                if number >= first and cells:
                    yield number, cells

    def _sample(self) -> list[Row]:
        return sample(self._rows(self.options.header_row or 1))

    def _header_cells(self, header: Row, below: list[Row]) -> list[str]:
        number, cells = header
        self._check_errors(number, cells, set())
        width = max(len(row) for _, row in [header, *below])
        return cells + [""] * (width - len(cells))

    def _batches(self, cells: int) -> Iterator[Batch]:
        width, previous = self._header.width, self._header.number
        texts = {place for place, kind in self._survey.declared.items() if kind == "text"}
        rows: list[Row] = []
        characters = 0
        for number, row in self._rows(previous + 1):
            if len(row) > width:
                raise self._uneven_row(number, row)
            if number * width > MAX_CELLS:
                raise self._too_large(f"has more than {MAX_CELLS:,} cells")
            joined = "".join(row)
            if _ERROR in joined:
                self._check_errors(number, row, texts)
                row = [cell.removeprefix(_ERROR) for cell in row]
            rows += [(blank, [""]) for blank in range(previous + 1, number)]
            rows.append((number, row + [""] * (width - len(row))))
            previous, characters = number, characters + len(joined)
            if len(rows) * width >= cells or characters >= _BATCH_CHARACTERS:
                yield Batch.of(rows)
                rows, characters = [], 0
        yield Batch.of(rows)

    def _uneven_row(self, number: int, cells: list[str]) -> HvtiError:
        cause = f"has a value in cell {get_column_letter(len(cells))}{number}, beside the table"
        return refusal(self.path, cause, "give its column a name, or delete it")

    def _check_errors(self, number: int, cells: list[str], allowed: set[int]) -> None:
        for place, cell in enumerate(cells):
            if cell.startswith(_ERROR) and place not in allowed:
                raise refusal(
                    self.path,
                    f"has an error or an impossible date in cell {get_column_letter(place + 1)}"
                    f"{number}",
                    "correct or clear the cell, or declare its column as text in `types` under "
                    f"{self.options.settings_at}",
                )

    def _closing_notes(self) -> list[str]:
        if self._sheet not in self._book.sheets_with_merged_cells:
            return []
        return [
            "The sheet has merged cells. Only the first cell of each holds the value; "
            "the others are missing."
        ]
