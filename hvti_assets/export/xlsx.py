"""An Excel workbook of one sheet, in which text is never a formula."""

import re
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hvti_assets.export.delimited import as_seconds
from hvti_assets.export.table import (
    NotAsWritten,
    Table,
    Unfit,
    Written,
    as_doubles,
    as_microseconds,
    require_same_rows,
)

# The fixed parts of a workbook of one sheet, as ECMA-376 names them.

SHEET = "xl/worksheets/sheet1.xml"

STYLES = {pa.date32(): 1, pa.timestamp("us"): 2, pa.time64("us"): 3}
"""The place of each type's style among the workbook's."""

_NUMBER_FORMATS = ("yyyy\\-mm\\-dd", "yyyy\\-mm\\-dd\\ hh:mm:ss", "hh:mm:ss")
_FIRST_OWN_FORMAT = 164

_XML = '<?xml version="1.0" encoding="UTF-8" standalone="yes"?>\n'
_SCHEMAS = "http://schemas.openxmlformats.org"
_MAIN = f"{_SCHEMAS}/spreadsheetml/2006/main"
_RELATIONS = f"{_SCHEMAS}/officeDocument/2006/relationships"
_CONTENT = "application/vnd.openxmlformats-officedocument.spreadsheetml"

SHEET_START = (
    f'{_XML}<worksheet xmlns="{_MAIN}"><sheetViews><sheetView workbookViewId="0">'
    '<pane ySplit="1" topLeftCell="A2" activePane="bottomLeft" state="frozen"/>'
    '</sheetView></sheetViews><sheetFormatPr defaultColWidth="19" defaultRowHeight="15"/>'
    "<sheetData>"
)
SHEET_END = "</sheetData></worksheet>"


def parts(title: str) -> dict[str, str]:
    """Return all but the sheet, by name. `title` must need no escaping."""
    kinds = {"xl/workbook.xml": "sheet.main", SHEET: "worksheet", "xl/styles.xml": "styles"}
    overrides = "".join(
        f'<Override PartName="/{name}" ContentType="{_CONTENT}.{kind}+xml"/>'
        for name, kind in kinds.items()
    )
    return {
        "[Content_Types].xml": (
            f'{_XML}<Types xmlns="{_SCHEMAS}/package/2006/content-types"><Default '
            'Extension="rels" ContentType="application/vnd.openxmlformats-package.relationships'
            f'+xml"/><Default Extension="xml" ContentType="application/xml"/>{overrides}</Types>'
        ),
        "_rels/.rels": _relationships({"officeDocument": "xl/workbook.xml"}),
        "xl/workbook.xml": (
            f'{_XML}<workbook xmlns="{_MAIN}" xmlns:r="{_RELATIONS}"><bookViews><workbookView/>'
            f'</bookViews><sheets><sheet name="{title}" sheetId="1" r:id="rId1"/></sheets>'
            "</workbook>"
        ),
        "xl/_rels/workbook.xml.rels": _relationships(
            {"worksheet": SHEET.removeprefix("xl/"), "styles": "styles.xml"}
        ),
        "xl/styles.xml": _styles(),
    }


def _relationships(targets: dict[str, str]) -> str:
    items = "".join(
        f'<Relationship Id="rId{number}" Type="{_RELATIONS}/{kind}" Target="{target}"/>'
        for number, (kind, target) in enumerate(targets.items(), 1)
    )
    return (
        f'{_XML}<Relationships xmlns="{_SCHEMAS}/package/2006/relationships">{items}'
        "</Relationships>"
    )


def _styles() -> str:
    codes = dict(enumerate(_NUMBER_FORMATS, _FIRST_OWN_FORMAT))
    formats = "".join(f'<numFmt numFmtId="{n}" formatCode="{code}"/>' for n, code in codes.items())
    plain = 'fontId="0" fillId="0" borderId="0"'
    styles = "".join(
        f'<xf numFmtId="{n}" {plain} xfId="0" applyNumberFormat="1"/>' for n in (0, *codes)
    )
    return (
        f'{_XML}<styleSheet xmlns="{_MAIN}"><numFmts count="{len(codes)}">{formats}</numFmts>'
        '<fonts count="1"><font><sz val="11"/><name val="Calibri"/></font></fonts>'
        '<fills count="2"><fill><patternFill patternType="none"/></fill>'
        '<fill><patternFill patternType="gray125"/></fill></fills>'
        '<borders count="1"><border><left/><right/><top/><bottom/><diagonal/></border></borders>'
        f'<cellStyleXfs count="1"><xf numFmtId="0" {plain}/></cellStyleXfs>'
        f'<cellXfs count="{len(codes) + 1}">{styles}</cellXfs>'
        '<cellStyles count="1"><cellStyle name="Normal" xfId="0" builtinId="0"/></cellStyles>'
        "</styleSheet>"
    )


# The sheet's XML is written here, since openpyxl and XlsxWriter round numbers to 16 digits.

_MOST_ROWS, _MOST_COLUMNS, _LONGEST_TEXT = 1_048_575, 16_384, 32_767
_NOT_IN_A_CELL = r"[\x00-\x08\x0b\x0c\x0e-\x1f\x{FFFE}\x{FFFF}]|_x[0-9A-Fa-f]{4}_"
_ESCAPES = (("&", "&amp;"), ("<", "&lt;"), (">", "&gt;"), ("\r", "&#13;"))
_DAY = 86_400_000_000
_DAYS_BEFORE_1970 = 25_569
_FIRST_DAY, _LAST_DAY = 61, 2_958_465  # Before March 1900, Excel counts a day that never was.
_CELLS_AT_ONCE = 1 << 17
_OTHERS = "csv or parquet"


def write_workbook(table: Table, path: Path) -> Written:
    table.require_plain_values()
    if table.opened.n_rows > _MOST_ROWS or len(table.columns) > _MOST_COLUMNS:
        raise Unfit(
            f"a sheet holds at most {_MOST_ROWS:,} rows and {_MOST_COLUMNS:,} columns", _OTHERS
        )
    names = [column.name for column in table.columns]
    title = re.sub(r"[^A-Za-z0-9_]", "_", table.name)[:31]
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as book:
        for name, content in parts(title).items():
            book.writestr(name, content)
        with book.open(SHEET, "w", force_zip64=_may_pass_2_gb(table)) as sheet:
            sheet.write(SHEET_START.encode())
            sheet.write(_rows_xml([_cells(name, pa.array([name])) for name in names], 1))
            row, columns = 2, list[pa.Array]()
            for columns in _batches(table, "Writing"):
                sheet.write(_rows_xml(columns, row))
                row += len(columns[0])
            if columns and all(values[-1].as_py() in (None, "") for values in columns):
                raise Unfit("its last row is wholly blank, and readers would drop it")
            sheet.write(SHEET_END.encode())
    types = [values.type for values in next(_batches(table, "Checking"), [])]
    require_same_rows(_batches(table, "Checking"), _read_back(path, names, types))
    return Written("Excel workbook, with text in Unicode")


def _may_pass_2_gb(table: Table) -> bool:
    """Say whether the sheet needs zip's 64-bit sizes, which some spreadsheets cannot open."""
    size = 0
    for columns in table.batches("Measuring"):
        for values in columns:
            size += 100 * len(values) + (5 * values.nbytes if values.type == pa.string() else 0)
    return size > zipfile.ZIP64_LIMIT * 0.9


def _batches(table: Table, doing: str) -> Iterator[list[pa.Array]]:
    step = max(1, _CELLS_AT_ONCE // len(table.columns))
    for columns in table.batches(doing):
        cells = [_cells(c.name, values) for c, values in zip(table.columns, columns, strict=True)]
        for start in range(0, len(cells[0]), step):
            yield [values[start : start + step] for values in cells]


def _cells(name: str, values: pa.Array) -> pa.Array:
    """Return a column as text, logicals, doubles, dates, datetimes or times, or refuse it."""
    kind = values.type
    if kind == pa.string():
        if pc.match_substring_regex(values, _NOT_IN_A_CELL).true_count:
            raise Unfit(f"column {name} has a control character, or an escape for one", _OTHERS)
        # Excel counts an emoji as two characters.
        doubled = pc.count_substring_regex(values, r"[\x{10000}-\x{10FFFF}]")
        if (pc.max(pc.add(pc.utf8_length(values), doubled)).as_py() or 0) > _LONGEST_TEXT:
            raise Unfit(f"column {name} has text of over {_LONGEST_TEXT:,} characters", _OTHERS)
        return values
    if kind == pa.bool_():
        return values
    if pa.types.is_temporal(kind) and not pa.types.is_duration(kind):
        return _moments(name, values)
    doubles = as_doubles(name, as_seconds(values) if pa.types.is_duration(kind) else values)
    sizes = np.abs(doubles.fill_null(0).to_numpy())
    if pa.types.is_integer(kind) and sizes.max() >= 1e15:
        raise Unfit(f"column {name} has a whole number of over 15 digits", _OTHERS)
    if sizes.max() >= 1e308 or sizes[sizes > 0].min(initial=1) < np.finfo(float).tiny:
        raise Unfit(f"column {name} has a number too large or too small for a cell", _OTHERS)
    return doubles


def _moments(name: str, values: pa.Array) -> pa.Array:
    micros = as_microseconds(name, values)
    counts = micros.fill_null(0).to_numpy()
    if (counts % 1000).any():
        raise Unfit(f"column {name} has a time that is not in whole milliseconds", _OTHERS)
    if pa.types.is_time(values.type):
        return micros.cast(pa.time64("us"))
    days = counts // _DAY + _DAYS_BEFORE_1970
    if days.min() < _FIRST_DAY or days.max() > _LAST_DAY:
        raise Unfit(f"column {name} has a date before March 1900 or after 9999", _OTHERS)
    moments = micros.cast(pa.timestamp("us"))
    return moments.cast(pa.date32()) if pa.types.is_date(values.type) else moments


def _rows_xml(columns: Sequence[pa.Array], first: int) -> bytes:
    from openpyxl.utils import get_column_letter

    numbers = pa.array(np.arange(first, first + len(columns[0]))).cast(pa.string())
    cells = [
        _join(f'<c r="{get_column_letter(place)}', numbers, *_cell_xml(values)).fill_null("")
        for place, values in enumerate(columns, 1)
    ]
    return "".join(_join('<row r="', numbers, '">', *cells, "</row>").to_pylist()).encode()


def _join(*pieces: str | pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(*pieces, "")


def _cell_xml(values: pa.Array) -> tuple[str, pa.Array, str]:
    """Return what follows a cell's reference: its type or style, its value, and its end."""
    if values.type == pa.string():
        for character, escape in _ESCAPES:
            values = pc.replace_substring(values, character, escape)
        return '" t="inlineStr"><is><t xml:space="preserve">', values, "</t></is></c>"
    if values.type == pa.bool_():
        return '" t="b"><v>', values.cast(pa.int8()).cast(pa.string()), "</v></c>"
    if values.type == pa.float64():
        return '"><v>', values.cast(pa.string()), "</v></c>"
    days = pc.divide(as_microseconds("", values).cast(pa.float64(), safe=False), _DAY)
    if not pa.types.is_time(values.type):
        days = pc.add(days, _DAYS_BEFORE_1970)
    return f'" s="{STYLES[values.type]}"><v>', days.cast(pa.string()), "</v></c>"


def _read_back(
    path: Path, names: list[str], types: Sequence[pa.DataType]
) -> Iterator[list[pa.Array]]:
    from openpyxl import load_workbook

    try:
        with closing(load_workbook(path, read_only=True)) as book:
            rows = book.worksheets[0].iter_rows(max_col=len(names), values_only=True)
            if list(next(rows)) != names:
                raise NotAsWritten
            while block := list(islice(rows, max(1, _CELLS_AT_ONCE // len(names)))):
                columns = zip(zip(*block, strict=True), types, strict=True)
                yield [_as_array(cells, kind) for cells, kind in columns]
    except (ValueError, TypeError, SyntaxError, zipfile.BadZipFile):  # These may quote a cell.
        raise NotAsWritten from None


def _as_array(cells: Sequence[Any], kind: pa.DataType) -> pa.Array:
    if kind == pa.float64():  # openpyxl gives a whole number as an int, of any size.
        cells = [None if cell is None else float(cell) for cell in cells]
    return pa.array(cells, kind)
