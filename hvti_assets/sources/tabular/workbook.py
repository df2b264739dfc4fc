"""One sheet of an .xlsx workbook."""

import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import date, datetime, time, timedelta
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

import openpyxl
from openpyxl.styles.numbers import is_datetime
from openpyxl.utils import get_column_letter

from hvti_assets.errors import HvtiError, listing, nearest
from hvti_assets.sources.options import ReadOptions
from hvti_assets.sources.table import refusal
from hvti_assets.sources.tabular.cells import Row, quote
from hvti_assets.sources.tabular.grid import GridTable

MAX_UNPACKED_BYTES = 2 << 30
MAX_CELLS = 50_000_000
MAX_ROWS = 1 << 20

_ERROR = "#ERROR"
"""Starts an error cell. Text cells are quoted, so none can be mistaken for it."""
_CONTROL = re.compile(r"_x(00[01][0-9A-Fa-f])_")


class WorkbookTable(GridTable):
    reader = f"openpyxl {openpyxl.__version__}"
    unit = "row"
    missing_marks = (".", "NA")
    point_implied = True
    dates_are_midnights = True

    def __init__(self, path: Path, options: ReadOptions) -> None:
        super().__init__(path, options)
        with self._library(), zipfile.ZipFile(path) as archive:
            if sum(part.file_size for part in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise self._too_large(f"unpacks to more than {MAX_UNPACKED_BYTES >> 30} GiB")
            books = [name for name in archive.namelist() if name.endswith("workbook.xml")]
            # Programs that write formulas without working them out ask Excel to do it on opening.
            self._uncalculated = any(
                re.search(rb'fullCalcOnLoad="(1|true)"', archive.read(name)) for name in books
            )
            with self._book(results=False) as book:
                self._sheet = self._choose_sheet(book)
                self._scan(archive, book[self._sheet]._worksheet_path)
        self._survey()

    @contextmanager
    def _library(self) -> Iterator[None]:
        """Withhold openpyxl's warnings and errors, which are of any class and quote cells."""
        try:
            with warnings.catch_warnings(action="ignore"):
                yield
        except Exception as error:
            if isinstance(error, HvtiError | MemoryError) or getattr(error, "filename", None):
                raise
            raise refusal(
                self.path,
                "is damaged, protected by a password or not an .xlsx workbook",
                "open it in Excel and save it as an Excel Workbook (.xlsx) with no password",
            ) from None

    @contextmanager
    def _book(self, *, results: bool) -> Iterator[Any]:
        with self.path.open("rb") as file:
            with self._library():
                book = openpyxl.load_workbook(
                    file, read_only=True, data_only=results, keep_links=False
                )
            with closing(book):
                yield book

    def _too_large(self, cause: str) -> HvtiError:
        return refusal(self.path, cause, "save the sheet as CSV, which has no such limit")

    def _choose_sheet(self, book: Any) -> str:
        names: list[str] = [sheet.title for sheet in book.worksheets]
        if (wanted := self.options.sheet) is not None:
            for name in names:
                if name.lower() == wanted.lower():
                    return name
            cause = f"has no sheet '{wanted}'"
            error = refusal(self.path, cause, f"correct `sheet` under {self.options.settings_at}")
            raise HvtiError(f"{error}{nearest(wanted, names)}")
        used = [
            name
            for name in names
            if any(cell.value is not None for row in self._cells(book[name]) for cell in row)
        ]
        if not used:
            raise refusal(self.path, "has no sheet that holds a table", "export it again")
        if len(used) > 1:
            cause = f"has {len(used)} sheets that are not empty: {listing([*map(repr, used)])}"
            advice = self.options.setting(f"sheet: {used[0]}")
            raise refusal(self.path, cause, f"{advice}, with the one to read")
        return used[0]

    def _scan(self, archive: zipfile.ZipFile, part: str) -> None:
        """Count the cells ahead of the slow reading, and look for merged ones, which it omits."""
        cells, merged, tail = 0, False, b""
        with archive.open(part) as file:
            while data := file.read(1 << 22):
                cells += data.count(b"</c>")
                merged, tail = merged or b"mergeCell ref=" in tail + data, data[-16:]
        if cells > MAX_CELLS:
            raise self._too_large(f"has more than {MAX_CELLS:,} cells")
        if merged:
            self.notes.append(
                "The sheet has merged cells. Only the first cell of each holds the value; "
                "the others are missing."
            )

    def _cells(self, sheet: Any) -> Iterator[tuple[Any, ...]]:
        sheet.reset_dimensions()  # the size that a sheet states is often too small
        rows, seen = sheet.iter_rows(), 0
        while True:
            with self._library():
                batch = list(islice(rows, 64))
            if not batch:
                return
            if (seen := seen + len(batch)) > MAX_ROWS:
                raise self._too_large(f"has more than {MAX_ROWS:,} rows")
            yield from batch

    def _results(self) -> Iterator[tuple[int, tuple[Any, ...]]]:
        with self._book(results=True) as book:
            yield from enumerate(self._cells(book[self._sheet]), 1)

    def _rows(self) -> Iterator[Row]:
        # openpyxl gives either formulas or their results, so the first formula opens a second view.
        results = self._results()
        with self._book(results=False) as book:
            for number, row in enumerate(self._cells(book[self._sheet]), 1):
                if number < (self.options.header_row or 1):
                    continue
                if formulas := [place for place, cell in enumerate(row) if cell.data_type == "f"]:
                    row = next(cells for at, cells in results if at == number)
                    for cell in (row[place] for place in formulas):
                        if self._uncalculated or (cell.value is None and cell.data_type != "str"):
                            raise refusal(
                                self.path,
                                f"has a formula with no saved result in cell {cell.coordinate}",
                                "open the workbook in Excel and save it",
                            )
                with self._library():
                    cells = [self._spell(cell) for cell in row]
                while cells and not cells[-1]:
                    cells.pop()
                yield number, cells

    def _spell(self, cell: Any) -> str:
        """Write a cell as a delimited file would hold it."""
        value = cell.value
        if value is None:
            return ""
        if cell.data_type == "e":
            return _ERROR + str(value)
        if isinstance(value, str):
            text = _CONTROL.sub(lambda found: chr(int(found[1], 16)), value)
            text = text.replace("\r\n", "\n").strip(" \t\u00a0")
            return quote(text) if text else ""
        if isinstance(value, bool):
            return str(value).upper()
        if isinstance(value, int | float):
            return _spell_number(value, cell.number_format).replace(
                ".", self.options.decimal or "."
            )
        if isinstance(value, datetime):
            if value.date() == date(1900, 2, 28):  # also what Excel's 29 February 1900 comes as
                return _ERROR + "#VALUE!"
            if value.time() == time() and not _shows_time(cell.number_format):
                return value.date().isoformat()
            return value.isoformat(" ")
        if isinstance(value, timedelta):
            hours, rest = divmod(abs(value), timedelta(hours=1))
            return f"{'-' * (value < timedelta())}{hours:02}{str(rest)[1:]}"
        assert isinstance(value, date | time)
        return value.isoformat()

    def _shape_header(self, header: Row, below: list[Row]) -> list[str]:
        number, cells = header
        self._check_errors(number, cells, set())
        width = max(len(row) for _, row in [header, *below])
        return cells + [""] * (width - len(cells))

    def _shape_row(self, number: int, cells: list[str]) -> list[str]:
        width = len(self._names)
        if len(cells) > width:
            cause = f"has a value in cell {get_column_letter(len(cells))}{number}, beside the table"
            raise refusal(self.path, cause, "give its column a name, or delete it")
        if number * width > MAX_CELLS:
            raise self._too_large(f"has more than {MAX_CELLS:,} cells")
        if _ERROR in "".join(cells):
            texts = {place for place, kind in self._declared.items() if kind == "text"}
            self._check_errors(number, cells, texts)
            cells = [cell.removeprefix(_ERROR) for cell in cells]
        return cells + [""] * (width - len(cells))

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


@lru_cache
def _shows_time(number_format: str) -> bool:
    return is_datetime(re.sub(r'\[.*?]|".*?"', "", number_format).lower()) != "date"


@lru_cache
def _code_mask(number_format: str) -> str:
    """Return the digits and dashes of a format for codes, such as 00000 or 000-00-0000."""
    shown = re.sub(r'[\\"]', "", number_format.split(";")[0])
    return shown if re.fullmatch(r"0[-0]*0", shown) else ""


def _spell_number(value: float, number_format: str) -> str:
    text = repr(value).removesuffix(".0")
    if (mask := _code_mask(number_format)) and text.isdigit():
        digits = text.zfill(mask.count("0"))
        extra = len(digits) - mask.count("0")
        return digits[:extra] + mask.replace("0", "{}").format(*digits[extra:])
    return text
