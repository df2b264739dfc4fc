from datetime import date, datetime, time

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hvti_assets.sources.tabular import grid, survey
from tests.sources.tabular.reading import Read, refused


def column(cells, delimiter=";"):
    return f"k{delimiter}v\n" + "".join(f"1{delimiter}{cell}\n" for cell in cells)


@pytest.mark.parametrize(
    "cells",
    [
        ["1", "007"],
        ["+12165550100"],
        ["1", "9007199254740993"],
        ["10000000000000000"],
        ["0.1234567890123456789"],
        ["1e999"],
        ["1e-999"],
        ["1", "None", "NULL", "N/A", "nan", "inf"],
        ["x", "."],
        ["1.5", "1,5"],
        ["120 130"],
        ["T", "F"],
        ["1:16", "1:32"],
        ["2024-01-05", "2023-02-29"],
        ["2024-01-05", "2024-01"],
        ["2024-01-05", "2024-01-05T10:00"],
        ["2024-01-05T10:00:00+01:00"],
        ["2024-01-05 10:00:00.1234567"],
        ["13/01/2024", "01/13/2024"],
        ["13/01/24"],
    ],
    ids=str,
)
def test_what_stays_text(csv, cells):
    assert Read(csv(column(cells))).values["v"] == cells


@pytest.mark.parametrize(
    ("cells", "how", "values"),
    [
        (["0", "1"], {}, [0.0, 1.0]),
        ([".5", "5.", "+1.5", "-1E+05", ".", "NA"], {}, [0.5, 5.0, 1.5, -1e5, None, None]),
        (["9007199254740992", "0.10000000000000001"], {}, [2.0**53, 0.1]),
        (['"14.0"', "2"], {}, ["14.0", "2"]),
        (['"NA"', "NA", '"2024-01-05"'], {}, ["NA", None, "2024-01-05"]),
        (["TRUE", "false", ""], {}, [True, False, None]),
        (["1,234", "0,5"], {}, [1.234, 0.5]),
        (["1,234"], {"decimal": "."}, [1234.0]),
        (["1.234", "1\u00a0234,5"], {"decimal": ","}, [1234.0, 1234.5]),
        (["05JAN2024", "5-jan-2024", "2024/1/5"], {}, [date(2024, 1, 5)] * 3),
        (["01.02.2024", "13.02.2024"], {}, [date(2024, 2, 1), date(2024, 2, 13)]),
        (["01/02/2024"], {"date_order": "mdy"}, [date(2024, 1, 2)]),
        (["05JAN2024:10:30:00.25"], {}, [datetime(2024, 1, 5, 10, 30, 0, 250_000)]),
        (["1/13/2024 12:05 AM"], {}, [datetime(2024, 1, 13, 0, 5)]),
        (["9:05:10", "12:00:00 PM"], {}, [time(9, 5, 10), time(12)]),
        (['"14.0"', "007", "."], {"types": {"V": "number"}}, [14.0, 7.0, None]),
        (['"2024-01-05"', "2024-01-05 00:00"], {"types": {"v": "date"}}, [date(2024, 1, 5)] * 2),
        (["2024-01-05"], {"types": {"v": "datetime"}}, [datetime(2024, 1, 5)]),
        (["10:30"], {"types": {"v": "time"}}, [time(10, 30)]),
        (["1", "No"], {"types": {"v": "logical"}}, [True, False]),
        (["1.50", "01/02/2024"], {"types": {"v": "text"}}, ["1.50", "01/02/2024"]),
    ],
    ids=str,
)
def test_values(csv, cells, how, values):
    assert repr(Read(csv(column(cells)), **how).values["v"]) == repr(values)


@pytest.mark.parametrize(
    ("cells", "kind", "words"),
    [
        (["", "01/02/2024"], None, "date_order: dmy"),
        (["", '"01/02/2024"'], "date", "date_order: dmy"),
        (["5", "1,234"], None, "decimal: ','"),
        (["5", "1.234"], None, "decimal: ','"),
        (["5", "1.234,5"], None, "decimal: ','"),
        (["1", "secret"], "number", "exactly as a number"),
        (["1", "12345678901234567890"], "number", "exactly as a number"),
        (["2024-01-05", "2024-01-05 10:00"], "date", "exactly as a date"),
        (["10:00", "24:00"], "time", "exactly as a time"),
        (["7,5", "1.234,5"], None, "decimal: ','"),
        (["1", "AB"], "number", "exactly as a number"),
        (["2024-01-05T10:00Z", "2024-01-05T10:00"], "datetime", "every time has a zone or none"),
        (["2024-01-05T10:00Z", "2024-01-05T10:00+25:00"], "datetime", "exactly as a datetime"),
        (["2024-01-05", "2024-01-05T00:00Z"], "date", "exactly as a date"),
        (["1", "2"], "logical", "exactly as a logical"),
    ],
    ids=str,
)
def test_ambiguous_or_unfit_values_are_refused_with_their_line(csv, cells, kind, words):
    message = refused(csv(column(cells)), types={"v": kind} if kind else {})
    assert words in message
    assert "line 3" in message
    assert "'v'" in message


def test_one_column_settles_the_decimal_mark_of_the_file(csv):
    assert Read(csv("a;b\n1,234;0,5\n")).values == {"a": [1.234], "b": [0.5]}
    assert Read(csv("a,b\n1.234,1\n")).values == {"a": [1.234], "b": [1]}
    assert "decimal" in refused(csv("a;b\n1.234;0,5\n"))
    assert "decimal" in refused(csv("a;b\n1.5;1,2\n"))


@settings(max_examples=40)
@given(
    st.lists(
        st.tuples(st.floats(allow_nan=False, allow_infinity=False), st.dates(), st.datetimes()),
        min_size=1,
    ),
    st.sampled_from(["{!r}", "{:.18e}"]),
)
def test_numbers_and_dates_survive(tmp_path_factory, rows, spelling):
    path = tmp_path_factory.mktemp("values") / "t.csv"
    path.write_text("x,d,t\n" + "".join(f"{spelling.format(x)},{d},{t}\n" for x, d, t in rows))
    assert list(zip(*Read(path).values.values(), strict=True)) == rows


def codes(name, cells=("250", "250.0", "250.00")):
    return f"pid,{name}\n" + "".join(f"1,{cell}\n" for cell in cells)


@pytest.mark.parametrize("name", ["icd9", "ProcCode", "DX1", "admdx", "diagnosis", "cpt_4"])
def test_codes_that_would_merge_stay_text(csv, name):
    read = Read(csv(codes(name)))
    assert read.values[name] == ["250", "250.0", "250.00"]
    assert f"keep their spelling: '{name}'" in read.notes


@pytest.mark.parametrize("cells", [["250", "250.0"], ["1e2", "100"], [".5", "0.5"], ["+1", "1"]])
@pytest.mark.parametrize("name", ["weight", "idx"])
def test_other_numbers_that_merge_get_a_note(csv, name, cells):
    read = Read(csv(codes(name, cells)))
    assert read.values[name] == [float(cells[0])] * 2
    assert f"same number in '{name}'" in read.notes


@pytest.mark.parametrize("name", ["icd9", "weight"])
def test_numbers_that_do_not_merge_get_none(csv, name):
    read = Read(csv(codes(name, ["250.0", " 250.0", "401.10", "3", ".", "NA"])))
    assert (read.values[name], read.notes) == ([250, 250, 401.1, 3, None, None], "")


@pytest.mark.parametrize(
    "cells", [["2304E117", "2311E045"], ["2304117", "12e3"], ["7", "2E117"], ["4E12", "3E1"]]
)
def test_codes_with_an_e_stay_text(csv, current, cells):
    read = Read(csv(codes("lot", cells)))
    assert read.values["lot"] == cells
    assert "keep their spelling: 'lot'" in read.notes
    declared = Read(csv(codes("lot", cells)), types={"lot": "number"})
    assert declared.values["lot"] == [*map(float, cells)]


@pytest.mark.parametrize("cells", [["1E12", "5"], ["1.2345E12"], ["12E+03", "25E-4"], ["1e5"]])
def test_numbers_as_programs_write_them_are_no_such_codes(csv, cells):
    assert Read(csv(codes("n", cells))).values["n"] == [*map(float, cells)]


def test_codes_keep_the_type_of_their_current_version(csv, current):
    read = Read(csv(codes("icd9")), earlier=current(ICD9=[250.0]))
    assert read.values["icd9"] == [250] * 3
    assert "same number in 'icd9'" in read.notes
    read = Read(csv(codes("icd9", ["401.10"])), earlier=current(icd9=["250.0"]))
    assert read.values["icd9"] == ["401.10"]
    no_values = current(icd9=pa.nulls(1, pa.float64()))
    assert Read(csv(codes("icd9")), earlier=no_values).values["icd9"][1] == "250.0"
    assert Read(csv(codes("icd9")), types={"icd9": "number"}).values["icd9"] == [250] * 3


def test_codes_that_would_merge_are_found_at_any_distance(csv, monkeypatch):
    monkeypatch.setattr(grid, "BLOCK_CELLS", 100)
    monkeypatch.setattr(grid, "KEPT_BYTES", 0)
    monkeypatch.setattr(survey, "MAX_IN_COLUMN", 10)
    cells = [*map(str, range(900)), "450.0"]
    assert Read(csv(codes("dx", cells))).values["dx"] == cells


@pytest.mark.parametrize("chunk_rows", [1, 100])
def test_a_declared_number_takes_special_missing_letters(csv, chunk_rows):
    path = csv('a,b,c\n1,Z,A\n.A,.,B\n_,"._",C\n,.r,D\n')
    read = Read(path, types={"b": "number", "a": "number"}, chunk_rows=chunk_rows)
    assert read.values == {"a": [1, None, None, None], "b": [None] * 4, "c": [*"ABCD"]}
    assert read.special == [
        (0, "b", ".Z"),
        (1, "a", ".A"),
        (2, "a", "._"),
        (2, "b", "._"),
        (3, "b", ".R"),
    ]


def test_a_declared_datetime_takes_zones_as_utc(csv):
    cells = [
        "2024-01-05T23:30:00Z",
        '"2024-01-06T01:30:00.000+02:00"',
        "2024-01-05 18:30-0500",
        "2024-01-06 05:00:00 +05:30",
        "2024-01-05 20:30:00-03",
        "2024-01-05 23:30:00 UTC",
    ]
    read = Read(csv(column([*cells, ""])), types={"v": "datetime"})
    assert read.values["v"] == [datetime(2024, 1, 5, 23, 30)] * 6 + [None]
    assert "converted to UTC: 'v'" in read.notes
    assert Read(csv(column(cells))).notes.endswith("declare the columns as `datetime` in `types`.")


@pytest.mark.parametrize("kind", [pa.float64(), pa.date32(), pa.timestamp("us"), pa.bool_()])
def test_a_column_with_no_values_keeps_its_current_type(csv, current, kind):
    earlier = current(v=pa.nulls(1, kind))
    assert Read(csv(column(["", ""]))).table["v"].chunks == [pa.nulls(2, pa.string())]
    for cells in ["", "NA"], [".", ""]:
        assert Read(csv(column(cells)), earlier=earlier).table["v"].chunks == [pa.nulls(2, kind)]
    assert Read(csv(column(["", "x"])), earlier=earlier).values["v"] == [None, "x"]
