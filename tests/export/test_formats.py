import csv
import zipfile
from datetime import date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest

import hvti_assets as hvti
from hvti_assets.export import delimited, xlsx, xpt
from hvti_assets.sources.table import Column
from tests.support.cohort import study_of
from tests.support.needs import run_r
from tests.support.studies import configure, make_study, patients, write_sas

pytestmark = pytest.mark.filterwarnings("ignore::hvti_assets.HvtiWarning")


@pytest.fixture
def export(tmp_path):
    """Register a table from a parquet file, export it, and return the exported file."""

    def run(columns, format, **described):
        table = pa.table(columns)
        fields = [
            Column(f.name, f.type, *described.get(f.name, ())).to_field() for f in table.schema
        ]
        root = configure(tmp_path / "study")
        (root / "input_files").mkdir()
        pq.write_table(table.cast(pa.schema(fields)), root / "input_files/t.parquet")
        hvti.open_study(root).register()
        hvti.open_study(root).export(tmp_path / "out", format=format)
        return tmp_path / f"out/t.{format}"

    return run


def doubles(n=3000):
    rng = np.random.default_rng(3)
    return [0.0, 0.1 + 0.2, -1.0, 1 / 16, *(rng.normal(size=n) * 10.0 ** rng.integers(-60, 60, n))]


EVERY_TYPE = {
    "text": ["Zoë <&> 心", ' "a",\r\nb', None],
    "factor": pa.array(["007", None, "NA"]).dictionary_encode(),
    "whole": [1, None, -(10**14)],
    "money": [Decimal("0.10"), Decimal("-12345.67"), None],
    "flag": [True, False, None],
    "day": [date(1959, 12, 31), None, date(9999, 12, 31)],
    "moment": [datetime(2024, 2, 29, 23, 59, 59, 123000), datetime(1950, 1, 1), None],
    "clock": [time(0, 0), None, time(23, 59, 59, 500000)],
    "span": [timedelta(days=2, seconds=1.5), timedelta(seconds=-1), None],
}


@pytest.mark.parametrize("format", ["xpt", "csv", "xlsx", "parquet"])
def test_every_bit_of_a_number_is_kept(export, format):
    read = {
        "xpt": lambda path: pyreadstat.read_xport(path)[0],
        "csv": lambda path: pd.read_csv(path, converters={"x": float}),
        "xlsx": lambda path: pd.read_excel(path, dtype=float, engine="openpyxl"),
        "parquet": pd.read_parquet,
    }[format]
    assert read(export({"x": doubles()}, format))["x"].tolist() == doubles()


@pytest.mark.parametrize("format", ["xpt", "csv", "xlsx", "parquet"])
def test_a_table_with_no_rows_keeps_its_columns(export, format):
    assert export(pa.table(EVERY_TYPE).slice(0, 0).drop(["factor"]), format).stat().st_size


def test_a_transport_file_registers_as_the_table_that_it_came_from(export, tmp_path):
    (tmp_path / "again/datasets").mkdir(parents=True)
    export(EVERY_TYPE, "xpt").rename(tmp_path / "again/datasets/t.xpt")
    again = hvti.open_study(configure(tmp_path / "again"))
    again.register()
    assert again.load_arrow("t").to_pydict() == EVERY_TYPE | {
        "text": [*EVERY_TYPE["text"][:2], ""],
        "factor": ["007", "", "NA"],
        "money": [0.1, -12345.67, None],
    }


def test_a_workbook_keeps_types_and_has_no_formula(export):
    path = export(EVERY_TYPE | {"=x": ["=1+1", "", "#N/A"]}, "xlsx")
    sheet = openpyxl.load_workbook(path).active
    first = ["Zoë <&> 心", "007", 1, 0.1, True, datetime(1959, 12, 31), EVERY_TYPE["moment"][0]]
    assert [cell.value for cell in sheet[2]] == [*first, time(0, 0), 172801.5, "=1+1"]
    assert sheet["A3"].value == EVERY_TYPE["text"][1]
    assert {cell.data_type for cell in sheet["J"]} <= {"s", "inlineStr"}
    assert b"<f" not in zipfile.ZipFile(path).read("xl/worksheets/sheet1.xml")


def test_a_csv_keeps_text_as_it_is(export):
    harmless = ["-", "+++", "-1.2"]
    with export(EVERY_TYPE | {"sign": harmless}, "csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["sign"] for row in rows] == harmless
    assert [row["text"] for row in rows[:2]] == EVERY_TYPE["text"][:2]
    assert (rows[0]["day"], rows[0]["span"]) == ("1959-12-31", "172801.500000")


@pytest.mark.parametrize("format", ["csv", "parquet"])
def test_what_only_these_two_can_hold(export, format):
    columns = {
        "zoned": pa.array([1, None], pa.timestamp("ns", "Asia/Tokyo")),
        "odd": pa.array([float("nan"), float("-inf")], pa.float32()),
        "large": pa.array([2**64 - 1, 0], pa.uint64()),
        "nothing": pa.nulls(2),
    }
    path = export(columns, format)
    if format == "csv":
        assert "1970-01-01 09:00:00.000000001+0900,nan,18446744073709551615," in path.read_text()
    else:
        assert str(pq.read_table(path).to_pydict()) == str(pa.table(columns).to_pydict())


@pytest.mark.parametrize(
    "text", ["=1+1", " =A1", "\t=A1", "+A1", "-2+3", "@SUM(A1)", "-cmd|'/c calc'!A0", '=""']
)
def test_what_a_spreadsheet_would_run(text):
    assert delimited.runs_as_formula(
        pa.array([text, "+/-", "-1e5", "a=b", "=", ""])
    ).to_pylist() == [
        True,
        *[False] * 5,
    ]


def test_the_dictionary_holds_no_formula(export):
    path = export({"a": [1.0]}, "xpt", a=("=1+1",))
    assert '"\'=1+1"' in path.with_name("dictionary.csv").read_text()


@pytest.mark.parametrize(
    ("format", "values", "cause"),
    [
        ("csv", ["=Smith+1"], "formula"),
        ("csv", pa.array(["=Smith+1"]).dictionary_encode(), "formula"),
        ("csv", [1.0, None], "empty line"),
        ("csv", [b"Smith"], "type binary"),
        ("xpt", ["Smith "], "ends in a space"),
        ("xpt", ["", None, "Smith"], "both missing and empty"),
        ("xpt", ["Smith", ""], "last row"),
        ("xpt", ["Smith" * 7000], "32,767 bytes"),
        ("xpt", [2**53 + 1], "too many digits"),
        ("xpt", [Decimal("0.12345678901234567891")], "too many digits"),
        ("xpt", [1e100], "in size"),
        ("xpt", [1e-100], "in size"),
        ("xpt", [float("inf")], "infinite"),
        ("xpt", [date(4000, 2, 29)], "no exact number"),
        ("xpt", [datetime(9000, 1, 1, 0, 0, 0, 1)], "no exact number"),
        ("xpt", pa.array([1], pa.timestamp("ns")), "whole microseconds"),
        ("xpt", pa.array([0], pa.timestamp("us", "Asia/Tokyo")), "zone"),
        ("xlsx", ["Smith", None], "last row"),
        ("xlsx", ["Smith\x01"], "control character"),
        ("xlsx", ["Smith" * 7000], "32,767 characters"),
        ("xlsx", [10**15 + 1], "15 digits"),
        ("xlsx", [date(1899, 1, 1)], "before March 1900"),
        ("xlsx", [datetime(2020, 1, 1, 0, 0, 0, 1)], "whole milliseconds"),
    ],
)
def test_what_a_format_cannot_hold_is_refused_with_one_that_can(
    export, tmp_path, format, values, cause
):
    with pytest.raises(hvti.HvtiError, match=f"{cause}.*Choose the format") as refusal:
        export({"a": values} | ({"b": [1, 2, 3]} if len(values) == 3 else {}), format)
    assert "Smith" not in str(refusal.value)
    assert not (tmp_path / "out").exists()
    for other in str(refusal.value).split("Choose the format ")[1].rstrip(".").split(" or "):
        hvti.open_study(tmp_path / "study").export(tmp_path / other, format=other)


@pytest.mark.parametrize(
    ("name", "text", "label", "format", "version"),
    [
        ("eight_ch", "é" * 100, "é" * 20, "$EIGHTCH8", 5),
        ("nine_char", "a", "", "", 8),
        ("a", "é" * 101, "", "", 8),
        ("a", "a", "x" + "é" * 20, "$CHAR10", 8),
        ("a", "a", "Short", "$LONGER_FORMAT12", 8),
    ],
    ids=["all at the limit", "name", "text", "label", "format"],
)
def test_version_5_is_used_where_all_fits(export, name, text, label, format, version):
    path = export({name: [text], "day": [date(2020, 1, 2)]}, "xpt", **{name: (label, format)})
    assert (b"LIBV8" in path.read_bytes()[:80]) == (version == 8)
    frame, meta = pyreadstat.read_xport(path, encoding="utf-8")
    assert frame.to_dict("list") == {name: [text], "day": [date(2020, 1, 2)]}
    assert (meta.column_labels[0] or "") == label
    assert (meta.original_variable_types[name] or "").rstrip(".") == format


@pytest.mark.slow
@pytest.mark.parametrize("format", ["BEST12", "LONGER_FORMAT12"])
def test_haven_reads_version_8(export, format):
    label = "Années écoulées " * 5 + "!"
    columns = {"a_long_name": [0.1, None], "text": ["Zoë", "心"], "day": [date(2020, 1, 2), None]}
    script = """
        if (!requireNamespace("haven", quietly = TRUE)) quit()
        t <- haven::read_xpt(commandArgs(TRUE))
        cat(attr(t$a_long_name, "label"), t$a_long_name, t$text, format(t$day), sep = "|")
    """
    said = run_r(script, export(columns, "xpt", a_long_name=(label, format)))
    assert (said or pytest.skip("haven is not installed")) == f"{label}|0.1|NA|Zoë|心|2020-01-02|NA"


def test_special_missing_codes_are_kept_in_every_format(tmp_path, monkeypatch):
    monkeypatch.setattr(xpt, "_BLOCK_BYTES", 64)
    root = make_study(tmp_path / "study")
    frame = patients(LVEF=np.array(["N", 55.0, np.nan, "A"] * 5, object))
    write_sas(root / "datasets/built.sas7bdat", frame, missing_user_values={"LVEF": ["N", "A"]})
    study = hvti.open_study(root)
    study.register()
    codes = study.special_missing()
    assert len(codes) == 10
    study.export(tmp_path / "again/datasets")
    assert not list(tmp_path.rglob("*.missing.csv"))
    again = hvti.open_study(configure(tmp_path / "again"))
    again.register()
    assert again.special_missing().equals(codes)
    for format in ("csv", "xlsx", "parquet"):
        study.export(tmp_path / format, format=format)
        beside = pd.read_csv(tmp_path / format / "built.missing.csv")
        assert beside.values.tolist() == codes.assign(row=codes.row + 1).values.tolist()


def test_a_file_that_differs_from_its_table_is_refused(export, tmp_path, monkeypatch):
    export({"a": [1.0, 2.0], "b": ["x", "y"]}, "parquet")
    ibm_bytes, rows_xml, read_back = xpt.ibm_bytes, xlsx._rows_xml, delimited._read_back

    def alter_then_read(path, *arguments):
        path.write_text(path.read_text().replace("2", "3"))
        return read_back(path, *arguments)

    monkeypatch.setattr(xpt, "ibm_bytes", lambda *given: ibm_bytes(*given)[::-1])
    monkeypatch.setattr(xlsx, "_rows_xml", lambda *given: rows_xml(*given).replace(b">y", b">z"))
    monkeypatch.setattr(delimited, "_read_back", alter_then_read)
    for format in ("xpt", "xlsx", "csv"):
        with pytest.raises(hvti.HvtiError, match=f"t.{format} did not read back"):
            hvti.open_study(tmp_path / "study").export(tmp_path / format, format=format)


def test_csv_takes_any_decimal_that_reads_back_and_names_what_does_not(tmp_path):
    study = study_of(
        tmp_path / "study",
        small={"x": pa.array([Decimal("1.5")], pa.decimal256(5, 1))},
        late={"day": pa.array([2_932_897], pa.date32())},
    )
    study.export(tmp_path / "out", ["small"], format="csv")
    assert (tmp_path / "out/small.csv").read_text() == '"x"\n1.5\n'
    with pytest.raises(hvti.HvtiError, match="column day has a date after the year 9999"):
        study.export(tmp_path / "other", ["late"], format="csv")
