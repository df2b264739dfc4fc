import zipfile
from datetime import date, datetime, time, timedelta

import pytest
from openpyxl.utils.datetime import MAC_EPOCH
from openpyxl.xml.constants import REL_NS, SHARED_STRINGS, SHEET_MAIN_NS

from hvti_assets.sources.tabular import workbook
from tests.sources.tabular.reading import Read, refused
from tests.support.deliveries import deliver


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
    assert "not well-formed" in refused(xlsx([["a"], [1]], xml={"</sheetData>": "secret"}))
    assert "is missing" in refused(repacked(xlsx([["a"], [1]]), {"xl/worksheets/sheet1.xml": "x"}))


def repacked(path, names):
    """Give parts other names: by a mapping, or by a function of each."""
    rename = names if callable(names) else lambda name: names.get(name, name)
    with zipfile.ZipFile(path) as archive:
        parts = {rename(name): archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in parts.items():
            archive.writestr(name, data)
    return path


OLE = b"\xd0\xcf\x11\xe0" + bytes(600)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (OLE, ".xls workbook"),
        (OLE + "EncryptedPackage".encode("utf-16-le"), "protected by a password"),
        (b"<html><table>secret", "web page"),
        (b"a,b\nsecret,1\n", "text"),
        ({"content.xml": "<a/>"}, "OpenDocument"),
        ({"dm.csv": "secret"}, "zip of other files"),
    ],
    ids=["xls", "password", "html", "csv", "ods", "zip"],
)
def test_a_sound_file_of_another_kind_is_not_called_damaged(tmp_path, content, words):
    message = refused(deliver(tmp_path / "t.xlsx", content))
    assert words in message and "damaged" not in message


SEEN = [["id", "seen"], ["a", date(2024, 1, 9)]]
STRICT = {
    SHEET_MAIN_NS: "http://purl.oclc.org/ooxml/spreadsheetml/main",
    REL_NS: "http://purl.oclc.org/ooxml/officeDocument/relationships",
}
MOVED = {
    "xl/workbook.xml": "data/book.xml",
    "xl/_rels/workbook.xml.rels": "data/_rels/book.xml.rels",
    "xl/styles.xml": "looks/my styles.xml",
    "xl/worksheets/sheet1.xml": "data/one.xml",
}
TO_MOVED = {
    'Target="xl/workbook.xml"': 'Target="/data/book.xml"',
    'Target="styles.xml"': 'Target="../looks/my%20styles.xml"',
    'Target="/xl/worksheets/sheet1.xml"': 'Target=".\\One.xml"',
}


@pytest.mark.parametrize(
    ("xml", "names"),
    [
        (STRICT, {}),
        (TO_MOVED, MOVED),
        ({}, str.upper),
        ({}, lambda name: name.replace("/", "\\")),
        ({}, {"[Content_Types].xml": "x", "_rels/.rels": "y"}),
        ({"<workbookPr />": '<workbookPr newer="1"/>', 'state="visible"': 'state="show"'}, {}),
    ],
    ids=["strict", "moved", "capitals", "backslashes", "unlisted", "unknown attributes"],
)
def test_parts_are_found_through_their_relationships(xlsx, xml, names):
    path = repacked(xlsx(SEEN, xml=xml), names)
    assert Read(path).values == {"id": ["a"], "seen": [date(2024, 1, 9)]}


@pytest.mark.parametrize("number", [14, 17, *range(27, 37), *range(50, 59), *range(71, 82)])
def test_built_in_date_formats(xlsx, number):
    path = xlsx(
        [["d", "t"], [45300, 0.5]],
        {"A2": "mm-dd-yy", "B2": "mm-dd-yy"},
        xml={'numFmtId="14"': f'numFmtId="{number}"'},
    )
    assert Read(path).values == {"d": [date(2024, 1, 9)], "t": [time(12)]}


@pytest.mark.parametrize(
    ("number_format", "stored", "value"),
    [
        *[
            (number_format, 45300, date(2024, 1, 9))
            for number_format in (
                *('[=0]"";yyyy-mm-dd', '[<1]"a;b";[Red]d/m/yy;@', "[>1000]dd.mm.yyyy;0", "mmm"),
                *("[<1]h:mm;[<99]0;yyyy", '[$-411]ggge"年"', "[$-F800]dddd\\,\\ mmmm", "d/m/yy;@"),
            )
        ],
        ('[=0]"";yyyy-mm-dd', 0, None),
        ("yyyy-mm-dd;;", 0, None),
        ("[>1000]dd.mm.yyyy;0", 7, 7),
        ("[<1]h:mm;0.00", 0.25, time(6)),
        ("[<1]h:mm;0.00", 2.5, 2.5),
        ("mm:ss.00", 0.25, time(6)),
        ("[=0]0;[h]:mm", 1.25, "30:00:00"),
        ("[<=99999]00000;00000-0000", 2134, "02134"),
        *[
            (number_format, 45300, 45300)
            for number_format in (
                *('0 "days"', "0.0 mmHg", "0\\d", "0.00E+00", "[Red]General", "Standard"),
                *("0;yyyy", '#,##0;-#,##0;"-"', "[$SEK] 0", "@", ";;;", '"yes";"yes";"no"'),
            )
        ],
    ],
)
def test_the_section_of_a_format_that_shows_a_number_decides(xlsx, number_format, stored, value):
    path = xlsx([["k", "v"], [1, stored]], {"B2": number_format})
    assert Read(path).values["v"] == [value]


def with_cell(xlsx, cell):
    row = f"<row><c><v>1</v></c>{cell}</row></sheetData>"
    return xlsx([["k", "v"]], xml={"</sheetData>": row})


@pytest.mark.parametrize(
    ("stored", "value"),
    [
        ("2024-01-31", date(2024, 1, 31)),
        ("2024-01-31T10:11:12.123456", datetime(2024, 1, 31, 10, 11, 12, 123456)),
        ("2024-01-31T10:11:59.99999999999982925", datetime(2024, 1, 31, 10, 12)),
        ("10:11:12.00000000000127875", time(10, 11, 12)),
        ("PT30H5M", "30:05:00"),
        ("P1DT6H", "30:00:00"),
        ("2024-01-31T10:11:12.1234567", "2024-01-31T10:11:12.1234567"),
        ("10:11:12+05:00", "10:11:12+05:00"),
    ],
)
def test_dates_that_are_stored_as_text(xlsx, stored, value):
    assert Read(with_cell(xlsx, f'<c t="d"><v>{stored}</v></c>')).values["v"] == [value]


@pytest.mark.parametrize(("zone", "hour"), [("+05:00", 5), ("-0200", 12), ("Z", 10), (".0-03", 13)])
def test_a_time_with_a_zone_is_text_or_utc(xlsx, zone, hour):
    path = with_cell(xlsx, f'<c t="d"><v>2024-01-31T10:11:12{zone}</v></c>')
    assert Read(path).values["v"] == [f"2024-01-31T10:11:12{zone}"]
    assert Read(path, types={"v": "datetime"}).values["v"] == [datetime(2024, 1, 31, hour, 11, 12)]


@pytest.mark.parametrize(
    ("stored", "text"),
    [
        ("a_x0020_b_x00e9__x5FC3_", "a bé心"),
        ("_xD83D__xDE00_", "\U0001f600"),
        ("_x005F_x0020_", "_x0020_"),
        ("_xD83D_ _x12_ _xZZZZ_", "_xD83D_ _x12_ _xZZZZ_"),
    ],
)
def test_escapes(xlsx, stored, text):
    for cell in f"<is><t>{stored}</t></is>", f"<v>{stored}</v>":
        assert Read(with_cell(xlsx, f'<c t="inlineStr">{cell}</c>')).values["v"] == [text]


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
