"""One sheet of an .xlsx workbook."""

import re
from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from itertools import islice
from pathlib import Path
from string import digits
from typing import NamedTuple
from xml.etree.ElementTree import Element, TreeBuilder, XMLParser

import openpyxl
from openpyxl.utils import column_index_from_string, get_column_letter
from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH

from hvti_assets.errors import HvtiError, listing, nearest
from hvti_assets.files.yaml_io import dump_yaml, is_reserved_by_windows
from hvti_assets.sources.table import ReadOptions, refusal
from hvti_assets.sources.tabular.cells import Batch, Row, quote, unquote
from hvti_assets.sources.tabular.fits import Marks
from hvti_assets.sources.tabular.grid import GridTable
from hvti_assets.sources.tabular.header import sample
from hvti_assets.sources.tabular.package import SAVE_AGAIN, Package, damaged, namespace
from hvti_assets.sources.tabular.stored_values import (
    BUILT_IN_DATES,
    ERROR,
    CellFormat,
    spell_text,
    unescaped,
)

_FEED_BYTES = 1 << 12
"""So little that the elements are gone before the garbage collector looks at them twice."""
_column_number = cache(column_index_from_string)
_TRUE = ("1", "true")
_LOGICALS = {"1": "TRUE", "true": "TRUE", "0": "FALSE", "false": "FALSE"}

MAX_UNPACKED_BYTES = 2 << 30
MAX_CELLS = 50_000_000
MAX_ROWS = 1 << 20

_BATCH_CHARACTERS = 16 << 20


# Rows, streamed from a sheet's XML
#
# openpyxl's cells cost several times as much to make, and it pads each row as far as its last
# formatted cell. Quicker libraries hold a whole sheet in memory, and give neither formats nor
# formulas.


class _Tags(NamedTuple):
    """The tags within a cell, which Strict Open XML has in another namespace."""

    value: str
    formula: str
    inline: str
    text: str
    run: str

    @classmethod
    def of(cls, root: Element) -> "_Tags":
        return cls(*(namespace(root) + tag for tag in ("v", "f", "is", "t", "r")))


class _SheetRow(NamedTuple):
    number: int
    cells: list[str]
    """As far as the last that holds a value."""
    unsaved: int
    """The column, from 1, of its first formula that has no saved result, or 0."""


class _Book:
    def __init__(self, path: Path, package: Package, decimal: str, marks: Marks) -> None:
        self._path, self._package = path, package
        part = package.workbook_part()
        settings, links = package.tree(part), package.relationships(part)
        self._strings_part = package.related(part, "sharedStrings", "xl/sharedstrings.xml")
        styles = package.related(part, "styles", "xl/styles.xml")
        codes = _format_codes(package.tree(styles) if styles else Element("none"))
        is_mac = any(each.get("date1904") in _TRUE for each in settings.iterfind("{*}workbookPr"))
        epoch = MAC_EPOCH if is_mac else WINDOWS_EPOCH
        formats = {code: CellFormat(code, epoch, decimal, marks) for code in set(codes)}
        self._formats = {str(style): formats[code] for style, code in enumerate(codes)}
        self.sheets: dict[str, str] = {}
        """The part that holds each sheet of cells. Charts and macros have sheets too."""
        for sheet in settings.iterfind("{*}sheets/{*}sheet"):
            link_id = next((value for key, value in sheet.items() if key.endswith("}id")), "")
            if link_id and link_id not in links:
                raise damaged(path, "it lists a sheet that it does not hold")
            if link_id and links[link_id].kind == "worksheet":
                self.sheets[unescaped(sheet.get("name", ""))] = links[link_id].part
        self.sheets_with_merged_cells: set[str] = set()
        # Programs that write formulas without working them out ask Excel to do it on opening.
        self._is_calculated = not any(
            each.get("fullCalcOnLoad") in _TRUE for each in settings.iterfind("{*}calcPr")
        )

    @cached_property
    def _strings(self) -> list[str]:
        strings: list[str] = []
        for root, is_whole in self._growing_tree(self._strings_part) if self._strings_part else ():
            items, tags = _take_children(root, is_whole), _Tags.of(root)
            strings += [_spell_runs(item, tags) for item in items if item.tag.endswith("si")]
        return strings

    def _growing_tree(self, part: str) -> Iterator[tuple[Element, bool]]:
        """Yield a part's root each time that more of it is parsed, and whether it is whole."""
        builder = TreeBuilder()
        holder = builder.start("holder", {})  # The root appears in it long before the parser ends.
        parser = XMLParser(target=builder)
        with self._package.open(part) as file:
            while data := file.read(_FEED_BYTES):
                parser.feed(data)
                if len(holder):
                    yield holder[0], False
            parser.close()
        yield holder[0], True

    def has_more_cells(self, sheet: str, limit: int) -> bool:
        """Count a sheet's cells, far more quickly than reading them, if it has room for so many."""
        part = self.sheets[sheet]
        if self._package.size(part) <= limit * len("<c><v>1</v></c>"):
            return False
        return sum(block.count(b"</c>") for block in self._package.blocks(part)) > limit

    def rows(self, sheet: str) -> Iterator[_SheetRow]:
        """Yield the rows that the sheet stores, which need not be consecutive."""
        number = 0
        for root, is_whole in self._growing_tree(self.sheets[sheet]):
            tags = _Tags.of(root)
            for section in root:
                if section.tag.endswith("mergeCells") and len(section):
                    self.sheets_with_merged_cells.add(sheet)
                children = _take_children(section, is_whole or section is not root[-1])
                for row in children if section.tag.endswith("sheetData") else ():
                    previous = number
                    try:
                        number = int(float(row.get("r", number + 1)))
                        found = self._read_row(number, row, tags)
                    except (ValueError, OverflowError, LookupError):  # These may quote a cell.
                        sign = (
                            f"a cell on row {number} of sheet '{sheet}' is not of the type that it "
                            "states, or has an address, a style or a text that does not exist"
                        )
                        raise damaged(self._path, sign) from None
                    if number <= previous:
                        raise damaged(self._path, f"the rows of sheet '{sheet}' are out of order")
                    yield found
            del root[:-1]

    def _read_row(self, number: int, row: Element, tags: _Tags) -> _SheetRow:
        cells: list[str] = []
        column = unsaved = 0
        for cell in row:
            address = cell.get("r")
            column = _column_number(address.rstrip(digits)) if address else column + 1
            if len(cell) == 1 and (value := cell[0]).tag == tags.value:  # Far quicker than `find`.
                text = self._spell(cell, value.text)
            elif len(cell):
                inline = cell.find(tags.inline)
                if inline is None:
                    text = self._spell(cell, cell.findtext(tags.value))
                else:
                    text = _spell_runs(inline, tags)
                if cell.find(tags.formula) is not None and not unsaved:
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
        kind = cell.get("t") or "n"
        if not stored or stored.isspace():
            return None
        if kind == "n":
            return self._formats[cell.get("s") or "0"].spell_number(stored)
        if kind == "s":
            if (place := int(stored)) < 0:
                raise IndexError
            return self._strings[place]
        if kind == "b":
            return _LOGICALS[stored.strip().lower()]
        if kind == "d":
            return self._formats[cell.get("s") or "0"].spell_iso_date(stored)
        return ERROR + stored if kind == "e" else spell_text(unescaped(stored))


def _format_codes(styles: Element) -> list[str]:
    """Return the number format of each cell style."""
    known = {str(number): code for number, code in BUILT_IN_DATES.items()} | {
        each.get("numFmtId", ""): each.get("formatCode", "")
        for each in styles.iterfind("{*}numFmts//{*}numFmt")
    }
    # A style may stand in a wrapper, with one form for its own program and a last for all others.
    used = ([each, *each.iterfind(".//{*}xf")][-1] for each in styles.iterfind("{*}cellXfs/*"))
    return [known.get(each.get("numFmtId", "0"), "General") for each in used] or ["General"]


def _spell_runs(item: Element, tags: _Tags) -> str:
    """Spell a string, which may be stored in runs of different fonts."""
    text = unescaped(item.findtext(tags.text) or "")
    for run in item.findall(tags.run):
        text += unescaped(run.findtext(tags.text) or "")
    return spell_text(text)


def _take_children(parent: Element, is_whole: bool) -> list[Element]:
    """Remove and return the children, except a last one that may still be growing."""
    children = parent[:] if is_whole else parent[:-1]
    del parent[: len(children)]
    return children


# A workbook of several sheets


def _has_columns(rows: Sequence[_SheetRow]) -> bool:
    return any(row.unsaved or sum(map(bool, row.cells)) > 1 for row in rows)


def _holds_a_table(rows: Sequence[_SheetRow]) -> bool:
    """Tell a table's first rows from a title or some lines of notes, which fill one column."""
    if _has_columns(rows):
        return True
    return len(rows) > 1 and all(len(unquote(row.cells[-1]).split()) <= 3 for row in rows[:2])


def _as_name(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "_", text.lower()).strip("_")


def _settings_for(sheets: Sequence[str], file: str, taken: frozenset[str]) -> str:
    """Write the YAML that makes each sheet a dataset, under a name that no other table has."""
    stem, lines, names = _as_name(Path(file).stem), ["pipeline:", "  datasets:"], set(taken)
    for sheet in sheets:
        name = _as_name(sheet)
        is_plain = re.fullmatch(r"(?!sheet_?\d*$)[a-z]\w*", name)
        if not is_plain or name in names or is_reserved_by_windows(name):
            name = _as_name(f"{stem if stem[:1].isalpha() else 'sheet'}_{name}")
        numbered = (f"{name}_{number}" for number in range(2, len(names) + 3))
        name = next(one for one in (name, *numbered) if one not in names)
        names.add(name)
        entry = dump_yaml({name: {"file": file, "sheet": sheet}}).decode()
        lines += [f"    {line}" for line in entry.splitlines()]
    return "\n".join(lines)


# The table


class WorkbookTable(GridTable):
    reader = f"hvti-assets workbook reader, openpyxl {openpyxl.__version__}"
    unit = "row"
    marks = Marks((".", "NA"))
    point_implied = True
    dates_are_midnights = True

    def __init__(self, path: Path, options: ReadOptions) -> None:
        super().__init__(path, options)
        package = Package(path)
        if package.size() > MAX_UNPACKED_BYTES:
            raise self._too_large(f"unpacks to more than {MAX_UNPACKED_BYTES >> 30} GiB")
        self._book = _Book(path, package, options.decimal or ".", self.marks)
        self._sheet = self._choose_sheet()
        if self._book.has_more_cells(self._sheet, MAX_CELLS):
            raise self._too_large(f"has more than {MAX_CELLS:,} cells")
        self._open()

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
        used = {name: rows for name in names if (rows := self._first_rows(name))}
        if not used:
            raise refusal(self.path, "has no sheet that holds a table", "export it again")
        if len(used) > 1:
            raise self._several_sheets(used)
        return next(iter(used))

    def _first_rows(self, sheet: str) -> list[_SheetRow]:
        return list(
            islice((row for row in self._book.rows(sheet) if row.cells or row.unsaved), 100)
        )

    def _several_sheets(self, used: dict[str, list[_SheetRow]]) -> HvtiError:
        options = self.options
        tables = [name for name, rows in used.items() if _holds_a_table(rows)] or list(used)
        likeliest = next((name for name in tables if _has_columns(used[name])), tables[0])
        cause = f"has {len(used)} sheets that are not empty: {listing([*map(repr, used)])}"
        one = refusal(self.path, cause, f"to read one, {options.setting(f'sheet: {likeliest}')}")
        file = options.file_pattern or self.path.name
        settings = _settings_for(tables, file, options.surroundings.datasets)
        return HvtiError(
            f"{one} To make a dataset of each table, add this to _study.yml:\n\n{settings}\n"
        )

    def _rows(self, first: int) -> Iterator[Row]:
        """Yield the rows that hold a value, from this one on."""
        for number, cells, unsaved in self._book.rows(self._sheet):
            if number > MAX_ROWS:
                raise self._too_large(f"has more than {MAX_ROWS:,} rows")
            if number >= first and unsaved:
                cell = f"{get_column_letter(unsaved)}{number}"
                cause = f"has a formula with no saved result in cell {cell}"
                raise refusal(self.path, cause, SAVE_AGAIN)
            if number >= first and cells:
                yield number, list(map(self._as_mark, cells)) if self.marks.listed else cells

    def _as_mark(self, cell: str) -> str:
        """Spell an error, such as #N/A, as text if it is listed under `missing`."""
        is_mark = cell.startswith(ERROR) and self.marks.lists(cell.removeprefix(ERROR))
        return quote(cell.removeprefix(ERROR)) if is_mark else cell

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
            if ERROR in joined:
                self._check_errors(number, row, texts)
                row = [cell.removeprefix(ERROR) for cell in row]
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
            if cell.startswith(ERROR) and place not in allowed:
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
