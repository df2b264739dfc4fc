from datetime import date, datetime, time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.tabular.reading import Read, refused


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
