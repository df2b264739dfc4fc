import csv
import stat
from datetime import date
from functools import partial

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hvti_assets.errors import HvtiError
from hvti_assets.review import saving
from tests.review.tables import opened, reviewed

READERS = {
    ".csv": pd.read_csv,
    ".xlsx": partial(pd.read_excel, engine="openpyxl"),
    ".parquet": pd.read_parquet,
}


def a_review():
    old = {"ID": ["a", "b", "c"], "x": [1.5, 2.0, 3.0], "old": ["é", "é", "é"]}
    new = {"ID": ["a", "b", "d"], "x": [-2.5, None, 4.0], "day": [date(2024, 1, 5)] * 3}
    return reviewed(old, opened(new, [(1, "x", ".A")]))


@pytest.mark.parametrize("suffix", READERS)
def test_all_the_changes_go_in_one_private_file(tmp_path, suffix):
    for _ in range(2):  # The second replaces the first.
        path = a_review().save(tmp_path / f"changes{suffix}")
    assert list(tmp_path.iterdir()) == [path] and stat.S_IMODE(path.stat().st_mode) == 0o600
    frame = READERS[suffix](path).astype({"old": "float", "day": "datetime64[s]"}).astype(object)
    assert list(frame) == ["change", "id", "column", "old", "new", "x", "day", "old_"]
    assert frame.where(frame.notna(), None).to_numpy().tolist() == [
        ["changed", "a", "x", 1.5, "-2.5", None, None, None],
        ["changed", "b", "x", 2.0, ".A", None, None, None],
        ["added", "d", None, None, None, 4.0, pd.Timestamp("2024-01-05"), None],
        ["removed", "c", None, None, None, 3.0, None, "é"],
    ]


@pytest.mark.parametrize("suffix", READERS)
def test_no_changes_give_the_headings(tmp_path, suffix):
    path = reviewed({"id": [1]}, {"id": [1]}).save(tmp_path / f"changes{suffix}")
    assert list(READERS[suffix](path)) == ["change", "id", "column", "old", "new"]


@pytest.mark.parametrize("suffix", READERS)
def test_no_other_file_is_replaced(tmp_path, suffix):
    data, junk, link = (tmp_path / f"{name}{suffix}" for name in ("data", "junk", "link"))
    write = {".csv": "to_csv", ".xlsx": "to_excel", ".parquet": "to_parquet"}[suffix]
    getattr(pd.DataFrame({"change": [1]}), write)(data, index=False)
    junk.write_bytes(b"\x00\xff")
    link.symlink_to(a_review().save(tmp_path / f"changes{suffix}"))
    for path in (data, junk, link):
        before = path.read_bytes()
        with pytest.raises(HvtiError, match="not a file of changes"):
            a_review().save(path)
        assert path.read_bytes() == before


def test_a_failure_leaves_the_earlier_file(tmp_path, monkeypatch):
    path = a_review().save(tmp_path / "changes.xlsx")
    before = path.read_bytes()
    monkeypatch.setattr(saving, "_SHEET_ROWS", 3)
    with pytest.raises(HvtiError, match="at most 3 rows"):
        a_review().save(path)
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == before


@pytest.mark.parametrize(("name", "cause"), [("x.txt", "End its name"), ("a/x.csv", "folder")])
def test_a_bad_name_is_refused(tmp_path, name, cause):
    with pytest.raises(HvtiError, match=cause):
        a_review().save(tmp_path / name)


def test_a_date_that_no_workbook_holds_is_written_as_text(tmp_path):
    review = reviewed({"id": [0]}, {"id": [1], "day": pa.array([2_932_897], pa.date32())})
    sheet = openpyxl.load_workbook(review.save(tmp_path / "a.xlsx")).active
    assert sheet["F2"].value == "10000-01-01"


def test_text_stays_text(tmp_path):
    texts = ["=1+1", "+1", "-1+1", "@SUM(A1)", "\t=1", " =1"]
    new = {"id": [0, *(2**60 + n for n in range(7))], "=x": ["", *texts, "a\x01b"]}
    review = reviewed({"id": [0]}, new)
    with review.save(tmp_path / "a.csv").open(encoding="utf-8-sig") as file:
        assert [row[-1] for row in csv.reader(file)][:-1] == [f"'{t}" for t in ["=x", *texts]]
    sheet = openpyxl.load_workbook(review.save(tmp_path / "a.xlsx")).active
    assert [(c.value, c.data_type) for c in sheet["F"][:-1]] == [(t, "s") for t in ["=x", *texts]]
    assert sheet["B3"].value == str(2**60 + 1)
    assert pq.read_table(review.save(tmp_path / "a.parquet"))["=x"].to_pylist() == new["=x"][1:]
