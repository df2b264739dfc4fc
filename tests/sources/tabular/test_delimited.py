import csv as csv_module
import hashlib
import io
import json
import math
from datetime import date

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hvti_assets.sources.tabular import delimited, grid
from hvti_assets.sources.tabular.delimited import split
from tests.sources.tabular.reading import Read, refused
from tests.support.needs import CORPUS, needs_corpus

CLEAN = 'id,name,kg,seen\n007,Zoë,71.5,2024-01-05\n012,"a\nb",,2024-02-17\n013,,80,\n'
VALUES = {
    "id": ["007", "012", "013"],
    "name": ["Zoë", "a\nb", None],
    "kg": [71.5, None, 80],
    "seen": [date(2024, 1, 5), date(2024, 2, 17), None],
}
SAVED_AS = {
    "clean": (CLEAN, ""),
    "crlf": (CLEAN.replace("\n", "\r\n"), ""),
    "cr": (CLEAN.replace("\n", "\r"), ""),
    "no last line end": (CLEAN.rstrip(), ""),
    "utf-8 mark": (CLEAN.encode("utf-8-sig"), ""),
    "utf-16 mark": (CLEAN.encode("utf-16"), ""),
    "tabs": (CLEAN.replace(",", "\t"), "tabs"),
    "bars": (CLEAN.replace(",", "|"), "bars"),
    "decimal comma": (CLEAN.replace(",", ";").replace(".", ","), "decimal comma"),
    "sep line": ("sep=;\n" + CLEAN.replace(",", ";"), "semicolons"),
    "spaces": (CLEAN.replace(",", " , "), ""),
    "blank rows": ("\n" + CLEAN.replace("013", "\n \n,,,\n013") + ",,,\n\n", "3 blank rows"),
    "title": ("Secret study\n" + CLEAN, "line 2"),
    "padded title": ("Secret,,,\nExported,2024-01-01,,\n,,,\n" + CLEAN, "line 4"),
    "empty last column": (CLEAN.replace("\n", ",\n").replace("a,\n", "a\n"), ""),
    "from R": (CLEAN.replace(",,", ",NA,").replace("80,", "80,NA"), "missing in 1 cell of text"),
    "from SAS": (CLEAN.replace('",,', '",.,').replace("80,", "80,."), ""),
    "empty quotes": (CLEAN.replace(",,", ',"",'), ""),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_every_way_of_saving_gives_the_same_table(csv, form):
    content, note = SAVED_AS[form]
    read = Read(csv(content))
    assert read.values == VALUES
    assert note in read.notes if note else not read.notes


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ('a,b\n1,"x\ny"\n2,secret,3\n', "3 fields on line 4, but 2"),
        ("a,b\n1,2\nsecret\n3,4\n", "1 field on line 3"),
        ("a,b\nsecret,x,y\nsecret,z,w\n", "3 fields on line 2"),
        ('a,b\n1,x\n2,"secret\n3,y\n', "quote on line 3"),
        ('a,b\n"secret,1\n3,y\n', "quote on line 2"),
        ('a,b\n1,"x "secret" y"\n', "quote on line 2"),
        ('a,"b\n1,secret\n', "quote on line 1"),
        (b"a,b\n" + b"1,\xef\xbf\xbd\n" * 5000 + b"2,secret\xe9\n", "line 5002 that is not utf-8"),
        ("a,b\n1,2\n".encode("utf-16-le"), "encoding: utf-16-le"),
        (b"PK\x03\x04secret", "workbook"),
        ("\n , \n", "no table"),
        ("a;b,c\nsecret;y,z\n", "delimiter"),
        ("secret,71\nother,80\n", "line 1 holds numbers"),
        ('"secret","007"\n"other","012"\n', "line 1 holds numbers"),
        ("secret,F\nother,M\nthird,F\n", "header_row"),
        ("secret-001,Ann\nsecret-002,Bob\n", "header_row"),
        ("Study,Secret\nRows,2\n\nid,age\n1,50\n2,60\n", "line 1 or 4"),
        ("Secret\n" * 101 + "\na,b\n1,2\n3,4\n", "first 100 lines"),
        ("a,,c\n1,secret,3\n", "column 2, from line 2"),
        ("a,b\nsecret,secret\n1,2\n", "row of units"),
        ("Patient,secret\nid,nm\n1,a\n2,b\n", "header_row: 2"),
        ("a,b\nx,1\na,b\ny,2\n", "repeats its column names on line 3"),
        ("a,b\nx,1\ny,2\nTotal,3\n", "totals, on line 4"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_refusals_name_the_cause_and_no_cell(csv, content, words):
    assert words in refused(csv(content))


@pytest.mark.parametrize(
    ("content", "how", "values"),
    [
        ('"Title\nid,2024\nx,1\n', {"header_row": 2}, {"id": ["x"], "2024": [1]}),
        ("a,,c\n1,2,3\n", {"header_row": 1}, {"a": [1], "column_2": [2], "c": [3]}),
        ('"","a"\n"1",5\n', {}, {"column_1": ["1"], "a": [5]}),
        ("a;b,c\nx1;y,z\n", {"delimiter": ";"}, {"a": ["x1"], "b,c": ["y,z"]}),
        (b"a\n\x92\n", {"encoding": "cp1252"}, {"a": ["\u2019"]}),
        ("a,b\nx,1\nSum,3\n", {"types": {"A": "text"}}, {"a": ["x", "Sum"], "b": [1, 3]}),
        ("note\nNo\ny;z\nYes\n", {}, {"note": ["No", "y;z", "Yes"]}),
        ("ID,NA,dead\n1,140,dead\n", {}, {"ID": [1], "NA": [140], "dead": ["dead"]}),
        ('a\n1\n""\nNA\n', {}, {"a": [1, None, None]}),
        ("a,b\n", {}, {"a": [], "b": []}),
        ("a,b\n1,5'11\"\n", {}, {"a": [1], "b": ["5'11\""]}),
    ],
)
def test_unusual_layouts(csv, content, how, values):
    assert Read(csv(content), **how).values == values


@pytest.mark.parametrize(
    ("content", "how"),
    [
        ("site_name,city\nGeneral Hospital,Rome\n", {}),
        ("site,city\nGeneral Hospital,Rome\n", {}),
        ("SITEID,CITY\nGeneral Hospital,Rome\n", {}),
        ("STUDYID,USUBJID,AETERM\n", {}),
        ("Subject ID,Surname\nS-1,Lee\nS-22,Kim\n", {}),
        ("Surname,City\nLee,Rome\n", {"header_row": 1}),
    ],
)
def test_a_header_above_text_alone_is_taken_when_something_shows_it(csv, content, how):
    read = Read(csv(content), **how)
    assert (",".join(read.values), read.unsure_header) == (content.splitlines()[0], None)


@pytest.mark.parametrize(
    ("how", "words"),
    [
        ({"header_row": 9}, "nothing on line 9"),
        ({"delimiter": "tab"}, "one character"),
        ({"encoding": "klingon"}, "not a known text encoding"),
        ({"encoding": "cp1252"}, "byte-order mark of utf-8"),
        ({"types": {"wieght": "text"}}, "Did you mean 'weight'?"),
    ],
)
def test_mistaken_settings(csv, how, words):
    assert words in refused(csv("\ufeffid,weight\n1,2\n"), **how)


def test_rows_that_two_stray_quotes_join_get_a_note(csv):
    assert "from line 3 on spans" in Read(csv('id,drug,dose\n1,a,5\n2,",5\n3,b,6\n4,",7\n')).notes
    assert not Read(csv('id,note,dose\n1,"one, two\nthree",5\n')).notes


def test_long_fields_are_read_up_to_the_limit(csv, monkeypatch):
    path = csv("a,b\n1," + "x" * 200_000 + "\n")
    assert Read(path).values["b"] == ["x" * 200_000]
    monkeypatch.setattr(delimited, "MAX_LINE", 1000)
    assert "1,000 characters on line 2" in refused(path)


@pytest.mark.parametrize("kept", [0, 1 << 20])
def test_types_come_from_the_whole_file(csv, monkeypatch, kept):
    monkeypatch.setattr(grid, "BLOCK_CELLS", 300)
    monkeypatch.setattr(grid, "KEPT_BYTES", kept)
    path = csv("a,b,c\n" + "1,01/02/2024,2\n" * 450 + "secret,01/13/2024,2.5\n")
    read = Read(path, chunk_rows=7)
    assert read.values == {
        "a": ["1"] * 450 + ["secret"],
        "b": [date(2024, 1, 2)] * 450 + [date(2024, 1, 13)],
        "c": [2] * 450 + [2.5],
    }
    assert "'a' (line 452)" in read.notes


@pytest.mark.parametrize(
    ("last", "values", "starts_over"),
    [
        ("2.5,13/02/2024,", (2.5, date(2024, 2, 13), None), False),
        ("x,13/02/2024,", ("x", date(2024, 2, 13), None), True),
        ("2,02/13/2024,", (2, date(2024, 2, 13), None), True),
        ("2,01/01/2024,7", (2, date(2024, 1, 1), 7), True),
    ],
)
def test_a_large_table_is_read_again_only_if_a_type_changes(
    csv, monkeypatch, last, values, starts_over
):
    monkeypatch.setattr(grid, "BLOCK_CELLS", 30)
    monkeypatch.setattr(grid, "KEPT_BYTES", 0)
    rows = "1,01/01/2024,\n" * 100
    read = Read(csv(f"a,b,c\n{rows}{last}\n{rows}"))
    assert (len(read.table), read.started_over) == (201, starts_over)
    assert tuple(column[100] for column in read.values.values()) == values
    assert "totals, on line 102" in refused(csv(f"a,b,c\n{rows}Total,,\n"))


@pytest.mark.parametrize("delimiter", ",;")
@pytest.mark.parametrize("above", ["", "a,b\n1,2\n"])
def test_too_many_columns(csv, above, delimiter):
    message = refused(csv((above + "," * 1_500_000).replace(",", delimiter)))
    assert f"more than 100,000 columns on line {3 if above else 1}" in message


@pytest.mark.parametrize(("delimiter", "note"), [("\t", ""), (",", "commas"), ("|", "bars")])
def test_a_txt_file(csv, delimiter, note):
    read = Read(csv(CLEAN.replace(",", delimiter), "t.txt"))
    assert read.values == VALUES
    assert note in read.notes if note else not read.notes


def test_a_delimiter_of_several_bytes(csv):
    assert Read(csv('a§b\n1§"x§y"\n'), delimiter="§").values == {"a": [1], "b": ["x§y"]}


@settings(max_examples=400, derandomize=True)
@given(st.text('"",\n aé', max_size=30))
def test_rows_and_fields_are_those_of_the_csv_module(text):
    def fields(text):
        reader = csv_module.reader(io.StringIO(text), skipinitialspace=True)
        return [(reader.line_num, row or [""]) for row in reader]

    text += "\n"
    part = split(text.encode(), ord(","), 1, is_last=True)
    rows, expected = [*map(part.batch.row, range(len(part.batch.numbers)))], fields(text)
    assert [number for number, _ in rows] == [1] + [last + 1 for last, _ in expected[:-1]]
    for (_, cells), (_, row) in zip(rows, expected, strict=True):
        assert [fields(cell + "\n")[0][1][0] for cell in cells] == row


@settings(max_examples=60)
@given(
    st.lists(st.tuples(*[st.text('",;\t\n aé1.\\', max_size=6)] * 2), min_size=1, max_size=5),
    st.sampled_from(",;\t|"),
)
def test_quoted_text_survives(tmp_path_factory, rows, delimiter):
    lines = [
        delimiter.join('"' + text.replace('"', '""') + '"' for text in row)
        for row in [("x", "y"), *rows]
    ]
    path = tmp_path_factory.mktemp("quoted") / "t.csv"
    path.write_text("\n".join(lines), encoding="utf-8")
    read = Read(path, header_row=1, types={"x": "text", "y": "text"})
    expected = [tuple(text.rstrip(" ") or None for text in row) for row in rows]
    assert list(zip(*read.values.values(), strict=True)) == expected


@needs_corpus
@pytest.mark.parametrize("name", ["ae", "dm", "ex", "lb"])
def test_datom_files(name):
    expected = json.loads((CORPUS / "expected.json").read_bytes())[f"datom/{name}.csv"]
    read = Read(CORPUS / "datom" / f"{name}.csv")
    assert list(read.values) == [column["name"] for column in expected["columns"]]
    assert read.table.num_rows == expected["n_rows"]
    for column in expected["columns"]:
        values = read.values[column["name"]]
        if column["kind"] == "text":
            assert hashlib.sha256("\n".join(values).encode()).hexdigest() == column["sha256"]
        else:
            summary = math.fsum(values), min(values), max(values)
            assert summary == (column["fsum"], column["min"], column["max"])
