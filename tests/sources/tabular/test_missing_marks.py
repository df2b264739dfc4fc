import pytest

from hvti_assets.sources.tabular import grid
from tests.sources.tabular.reading import Read, refused


@pytest.mark.parametrize(
    ("rows", "test", "recorded"),
    [
        ("NA,140\nK,\n", ["NA", "K"], "text"),
        ("NA,140\n,4\n", ["NA", None], "text"),
        ('NA,140\nK,""\n', ["NA", "K"], "text"),
        ("NA,140\nNA,\n", ["NA", "NA"], "text"),
        ("NA,140\nK,4\n", [None, "K"], "missing"),
        ('NA,140\n"",4\n', [None, None], "missing"),
        ("NA,NA\nK,\nCL,1\n", [None, "K", "CL"], "missing"),
        ("NA,NA\nK,\nCL,2024-01-31\n", [None, "K", "CL"], "missing"),
        ("NA,NA\nK,\nCL,1\nCA,<5\nMG,2\n", [None, "K", "CL", "CA", "MG"], "missing"),
        ('"NA",NA\nK,4\n', ["NA", "K"], "missing"),
        ("K,4\n", ["K"], "unshown"),
    ],
)
@pytest.mark.parametrize("types", [{}, {"test": "text"}])
def test_the_whole_file_says_what_na_is(csv, rows, test, recorded, types):
    read = Read(csv(f"test,result\n{rows}"), types=types)
    assert (read.values["test"], read.bare_na) == (test, recorded)
    assert ("NA was read as missing in" in read.notes) == (test[0] is None)


def test_a_separator_that_ends_each_line_is_no_empty_field(csv):
    assert Read(csv("test,result,\nNA,140,\n\nK,4,\n")).values["test"] == [None, "K"]


@pytest.mark.parametrize(
    ("first", "last", "value"), [("K,", "K,NA", None), ("K,4", "K,", "NA"), ("K,", "K,4", "NA")]
)
def test_the_last_row_of_a_large_file_counts(csv, monkeypatch, first, last, value):
    monkeypatch.setattr(grid, "BLOCK_CELLS", 30)
    monkeypatch.setattr(grid, "KEPT_BYTES", 0)
    read = Read(csv(f"test,result\n{first}\n" + "NA,140\n" * 200 + f"{last}\n"))
    assert read.values["test"] == ["K", *[value] * 200, "K"]


def test_earlier_versions_decide_and_a_file_that_disagrees_is_noted(csv):
    read = Read(csv("test,result\nNA,140\nK,\n"), bare_na="missing")
    assert read.values["test"] == [None, "K"]
    assert "That may be wrong" in read.notes
    read = Read(csv("test,result\nNA,140\nK,NA\n"), bare_na="text")
    assert read.values == {"test": ["NA", "K"], "result": [140, None]}
    assert "That may be wrong" in read.notes
    read = Read(csv("test,result\nNA,140\nK,4\n"), bare_na="text")
    assert (read.values["test"], read.notes) == (["NA", "K"], "")


def test_listed_marks_are_the_only_ones(csv):
    path = csv('t,n,d,m\nNA,-99.0,n.d.,.\n"n.d.",-990,2024-01-31,1\nnxdx,-99,,NA\n')
    read = Read(path, missing=["-99", "n.d."], types={"d": "text"})
    assert read.values == {
        "t": ["NA", None, "nxdx"],
        "n": [None, -990, None],
        "d": [None, "2024-01-31", None],
        "m": [".", "1", "NA"],
    }
    assert Read(csv("t;n\nµ (?);0,50\nx;-99,0\n"), missing=["µ (?)", "0.5"]).values == {
        "t": [None, "x"],
        "n": [None, -99],
    }
    assert Read(csv("t;n\nx;-99.000\n"), missing=["-99"], decimal=",").values["n"] == [-99000]


def test_listed_marks_in_a_workbook(xlsx):
    rows = [["t", "n", "d"], ["NA", -99, -99], ["K", "#N/A", 45300], ["x", 5, "NA"]]
    path = xlsx(rows, {"C2": "yyyy-mm-dd", "C3": "yyyy-mm-dd"})
    assert "cell B3" in refused(path)
    table = Read(path, missing=["NA", "-99", "#N/A"]).table
    assert [column.null_count for column in table.columns] == [1, 2, 2]
    assert list(map(str, table.schema.types)) == ["string", "double", "date32[day]"]
