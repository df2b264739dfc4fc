import zipfile
from datetime import date, datetime, time, timedelta

import pytest
from openpyxl.utils.datetime import MAC_EPOCH
from openpyxl.xml.constants import SHARED_STRINGS, SHEET_MAIN_NS

from hvti_assets.sources.tabular import workbook
from tests.sources.tabular.reading import Read, refused


@pytest.mark.parametrize("mac", [False, True])
def test_cells_keep_their_values(xlsx, mac):
    values = {
        "text": ["14.0", 'say "NA"'],
        "number": [1.234, 1e-7],
        "date": [date(2024, 1, 2), None],
        "moment": [datetime(2024, 1, 2, 10, 30, 0, 250_000), datetime(2024, 1, 3)],
        "time": [time(9, 5), None],
        "flag": [True, False],
    }
    rows = [
        ["Secret"],
        [],
        *([None, *row] for row in [values, *zip(*values.values(), strict=True)]),
    ]
    path = xlsx(rows, change=lambda book: mac and setattr(book, "epoch", MAC_EPOCH))
    assert Read(path).values == values
    assert Read(path, decimal=",", header_row=3, chunk_rows=1).values == values


def test_code_formats_keep_their_zeros(xlsx):
    path = xlsx(
        [["id", "ssn", "share", "stay"], [7, 12345678, 0.5, timedelta(hours=30, minutes=5)]],
        {"A2": "000", "B2": "000\\-00\\-0000", "C2": "0%"},
    )
    expected = {"id": ["007"], "ssn": ["012-34-5678"], "share": [0.5], "stay": ["30:05:00"]}
    assert Read(path).values == expected


def test_na_is_missing_only_among_values(xlsx):
    path = xlsx([["a", "b", "c"], [1, "x_x000D_\ny", 1], ["NA", "NA", "secret"]])
    read = Read(path)
    assert read.values == {"a": [1, None], "b": ["x\ny", "NA"], "c": ["1", "secret"]}
    assert "'c' (row 3)" in read.notes


def test_error_cells(xlsx):
    path = xlsx([["a", "b"], [1, 2], [3, "#DIV/0!"]])
    assert "cell B3" in refused(path)
    assert Read(path, types={"b": "text"}).values["b"] == ["2", "#DIV/0!"]


@pytest.mark.parametrize("serial", [60, 987654321])
def test_impossible_dates(xlsx, recwarn, serial):
    assert "cell A2" in refused(xlsx([["a"], [serial]], {"A2": "yyyy-mm-dd"}))
    assert not recwarn


def test_formulas_need_their_saved_results(xlsx):
    rows = [["a", "b"], [1, 5], [2, "=A3*2"]]
    saved, by_excel = {"<v />": "<v>4</v>", "<v></v>": "<v>4</v>"}, {'fullCalcOnLoad="1"': ""}
    assert Read(xlsx(rows, xml=saved | by_excel)).values["b"] == [5, 4]
    assert Read(xlsx(rows, xml={'r="B3"': 'r="B3" t="str"'} | by_excel)).values["b"] == [5, None]
    assert "no saved result in cell B3" in refused(xlsx(rows, xml=by_excel))
    assert "no saved result in cell B3" in refused(xlsx(rows, xml=saved))


def test_sheets(xlsx):
    assert Read(xlsx([["a"], [1]], change=lambda b: b.create_sheet("x", 0))).values == {"a": [1]}
    path = xlsx([["a"], [1]], change=lambda book: book.create_sheet("Labs").append(["b"]))
    assert "`sheet: Sheet`" in refused(path)
    assert Read(path, sheet="labs").values == {"b": []}
    assert "Did you mean 'Labs'?" in refused(path, sheet="lab")
    assert "no sheet" in refused(xlsx([]))


def test_a_wrong_stated_size_loses_nothing(xlsx):
    path = xlsx([["a", "b"], [1, 2], [3, 4]], xml={'ref="A1:B3"': 'ref="A1:A2"'})
    assert Read(path).values == {"a": [1, 3], "b": [2, 4]}


def test_merged_cells_are_noted(xlsx):
    path = xlsx([["a", "b"], [1, 2], [None, 4]], change=lambda b: b.active.merge_cells("A2:A3"))
    assert "merged" in Read(path).notes


def test_values_without_a_name(xlsx):
    assert "header_row" in refused(xlsx([["secret", 1], ["other", 2]]))
    assert "column 3" in refused(xlsx([["a", "b"], [1, 2, "secret"]]))
    assert "cell C302" in refused(xlsx([["a", "b"], *[[1, 2]] * 300, [1, 2, "secret"]]))


def test_damaged_workbooks(xlsx):
    assert "damaged" in refused(xlsx([["a"], [1]], xml={"<v>1</v>": "<v>secret</v>"}))
    path = xlsx([["a"], [1]])
    path.write_bytes(path.read_bytes()[:-200])
    assert "damaged" in refused(path)


@pytest.mark.parametrize("limit", ["MAX_UNPACKED_BYTES", "MAX_CELLS", "MAX_ROWS"])
def test_limits(xlsx, monkeypatch, limit):
    monkeypatch.setattr(workbook, limit, 2)
    assert "as CSV" in refused(xlsx([["a"], [1], [2]]))


def test_formatted_empty_cells_in_the_last_column_are_passed_over(xlsx):
    rows = [["a", "b"], *[[n, 2] for n in range(5000)]]
    read = Read(xlsx(rows, xml={"</row>": '<c r="XFD1" s="0"/></row>'}))
    assert read.values == {"a": list(range(5000)), "b": [2] * 5000}


def test_rows_out_of_order_are_refused_rather_than_dropped(xlsx):
    assert "damaged" in refused(xlsx([["a"], [1], [2], [3]], xml={'<row r="3"': '<row r="9"'}))


def test_other_ways_of_storing_cells(xlsx):
    runs = "<r><t>Zo</t></r><r><rPr><b/></rPr><t>ë</t></r><rPh><t>sound</t></rPh>"
    cells = (
        f'<c t="inlineStr"><is>{runs}</is></c><c/><c t="d"><v>2024-01-05T10:30:00</v></c>'
        '<c t="str"><v>a&amp;b_x005F_x000D_</v></c>'
    )
    path = xlsx([["a", "b", "c", "d"]], xml={"</sheetData>": f"<row>{cells}</row></sheetData>"})
    assert Read(path).table.to_pylist() == [
        {"a": "Zoë", "b": None, "c": datetime(2024, 1, 5, 10, 30), "d": "a&b_x000D_"}
    ]


def test_shared_strings_as_excel_writes_them(xlsx):
    part = f'<Override PartName="/xl/sharedStrings.xml" ContentType="{SHARED_STRINGS}"/>'
    rows = "".join(f'<row><c><v>1</v></c><c t="s"><v>{n}</v></c></row>' for n in range(1000))
    path = xlsx(
        [["n", "s"]], xml={"</sheetData>": f"{rows}</sheetData>", "</Types>": f"{part}</Types>"}
    )
    items = "".join(f"<si><r><t>é</t></r><r><t>{n}</t></r></si>" for n in range(1000))
    with zipfile.ZipFile(path, "a") as archive:
        strings = f'<sst xmlns="{SHEET_MAIN_NS}">{items}</sst>'
        archive.writestr("xl/sharedStrings.xml", strings)
    assert Read(path).values["s"] == [f"é{n}" for n in range(1000)]
