import struct
from datetime import date, datetime, time, timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from hvti_assets import HvtiError
from hvti_assets.sources.sas import data_set
from hvti_assets.sources.sas.catalog import kind_of
from tests.support.converting import converted, edit
from tests.support.studies import patients, write_sas


def column(tmp_path, values, spelled, **options):
    path = write_sas(
        tmp_path / "t.sas7bdat",
        pd.DataFrame({"x": values}, dtype=float),
        variable_format={"x": spelled},
    )
    return converted(path, **options)


@pytest.mark.parametrize(
    ("spelled", "value", "expected"),
    [
        ("DATE9.", 2_936_547, date(9999, 12, 31)),
        ("date9.", 745_153, date(4000, 2, 28)),
        ("YYMMDDN8.", 745_154, date(4000, 3, 1)),
        ("MONYY7.", -1, date(1959, 12, 31)),
        ("DTDATE9.", 86_400, datetime(1960, 1, 2)),
        ("DATETIME22.3", 253_717_747_199, datetime(9999, 12, 31, 23, 59, 59)),
        ("E8601DT26.6", 0.000001, datetime(1960, 1, 1, 0, 0, 0, 1)),
        ("TIME8.", 86_399.5, time(23, 59, 59, 500_000)),
    ],
)
def test_dates_and_times_follow_their_format(tmp_path, spelled, value, expected):
    result = column(tmp_path, [value, None], spelled)
    assert (result.table["x"].to_pylist(), result.notes) == ([expected, None], [])


@pytest.mark.parametrize(
    ("spelled", "value", "first", "last"),
    [
        ("DATE9.", -0.5, datetime(1960, 1, 2), datetime(1959, 12, 31, 12)),
        ("DATE9.", 1e7, 1.0, 1e7),
        ("DATETIME30.7", 0.1234567, 1.0, 0.1234567),
        ("DATETIME20.", 1e300, 1.0, 1e300),
        ("TIME8.", -34_261, timedelta(seconds=1), timedelta(seconds=-34_261)),
        ("TIME8.", 86_400, timedelta(seconds=1), timedelta(days=1)),
        ("TIME20.12", 1e-12, 1.0, 1e-12),
    ],
)
def test_a_late_value_that_does_not_fit_widens_the_whole_column(
    tmp_path, spelled, value, first, last
):
    result = column(tmp_path, [1, 1, 1, 1, value], spelled, chunk_rows=2)
    assert result.table["x"].to_pylist() == [first] * 4 + [last]
    assert result.notes[0].startswith("Stored as") and result.notes[0].endswith(": x.")


@pytest.mark.parametrize(
    "spelled", ["", "8.2", "BEST12.", "DATEFMT.", "TIMEPT.", "YEARS3.", "$DATE."]
)
def test_other_formats_leave_a_number(spelled):
    assert kind_of(spelled) is None


@pytest.mark.parametrize("options", [{}, {"row_compress": True}, {"compress": True}])
@pytest.mark.parametrize("reference", [False, True])
def test_special_missings_keep_their_codes(tmp_path, options, reference):
    frame = pd.DataFrame(
        {
            "X": pd.Series([1.0, "A", np.nan, "_"], dtype=object),
            "Y": pd.Series(["Z", 2.0, 3.0, "A"], dtype=object),
        }
    )
    codes = {"X": ["A", "_"], "Y": ["A", "Z"]}
    result = converted(
        write_sas(tmp_path / "t.sas7bdat", frame, missing_user_values=codes, **options),
        chunk_rows=3,
        reference=reference,
    )
    assert result.table.to_pydict() == {"X": [1, None, None, None], "Y": [None, 2, 3, None]}
    assert result.special == [(0, "Y", ".Z"), (1, "X", ".A"), (3, "X", "._"), (3, "Y", ".A")]


@pytest.mark.parametrize("reference", [False, True])
def test_a_transport_file_gives_its_special_missings(tmp_path, reference):
    path = write_sas(tmp_path / "t.xpt", pd.DataFrame({"X": [1.0, np.nan, 0.0, np.inf]}))
    result = converted(edit(path, b"." + bytes(7), b"Q" + bytes(7)), reference=reference)
    assert (result.table["X"].to_pylist(), result.special) == (
        [1, None, 0, np.inf],
        [(1, "X", ".Q")],
    )


def text_file(path, *values, **options):
    return write_sas(path, pd.DataFrame({"N": range(len(values)), "T": values}), **options)


@pytest.mark.parametrize(
    ("name", "options"), [("t.sas7bdat", {}), ("t.sas7bdat", {"row_compress": True}), ("t.xpt", {})]
)
class TestText:
    def test_a_nul_and_leading_blanks_survive(self, tmp_path, name, options):
        path = edit(text_file(tmp_path / name, " ab?cd", "", **options), b"ab?cd", b"ab\0cd")
        assert converted(path).table["T"].to_pylist() == [" ab\0cd", ""]

    def test_a_character_cut_at_the_width_is_replaced_and_counted(self, tmp_path, name, options):
        path = edit(text_file(tmp_path / name, "caf?", "é", "caf?", **options), b"caf?", b"caf\xc3")
        declared = {"encoding": "utf-8"} if name == "t.xpt" else {}
        result = converted(path, chunk_rows=2, **declared)
        assert result.table["T"].to_pylist() == ["caf\ufffd", "é", "caf\ufffd"]
        assert result.notes[0].startswith("Column T: 2 values")

    def test_another_bad_byte_is_refused_until_the_encoding_is_given(self, tmp_path, name, options):
        path = edit(
            text_file(tmp_path / name, "a longer value", "Secret?", **options),
            b"Secret?",
            b"Secret\xe9",
        )
        with pytest.raises(HvtiError, match=r"column T, row 2\..*encoding") as refusal:
            converted(path, chunk_rows=1)
        assert "Secret" not in str(refusal.value)
        assert converted(path, encoding="cp1252").table["T"][1].as_py() == "Secreté"


@pytest.mark.parametrize("name", ["t.sas7bdat", "t.xpt"])
def test_rows_of_zeros_and_text_padded_with_them_are_no_damage(tmp_path, name):
    frame = pd.DataFrame({"N": [0.0] * 900, "T": ["a???", "b"] + ["????"] * 898})
    path = edit(write_sas(tmp_path / name, frame), b"a???", b"a\0\0\0")
    data = path.read_bytes().replace(b"????", bytes(4), 700)
    path.write_bytes(data.replace(b"b   ", b"b" + bytes(3)))
    assert converted(path).table["T"].to_pylist() == ["a", "b"] + [""] * 700 + ["????"] * 198


def test_blank_rows_of_a_transport_file_are_kept_where_it_proves_them(tmp_path):
    frame = pd.DataFrame({"T": ["a", "", "b", "", ""]})
    assert converted(write_sas(tmp_path / "t.xpt", frame)).table["T"].to_pylist() == list(
        frame["T"]
    )
    result = converted(write_sas(tmp_path / "t.xpt", frame, file_format_version=5))
    assert len(result.table) == 3 and "cannot be told" in result.notes[0]


@pytest.mark.parametrize("name", ["t.sas7bdat", "t.xpt"])
def test_no_rows_still_give_typed_columns(tmp_path, name):
    table = converted(write_sas(tmp_path / name, patients().iloc[:0])).table
    assert (len(table), table.schema.types) == (0, [pa.string(), pa.float64(), pa.float64()])


def test_an_unreadable_catalog_never_blocks_the_data(tmp_path):
    (tmp_path / "t.sas7bcat").write_text("not a catalog")
    result = converted(write_sas(tmp_path / "t.sas7bdat", patients()))
    assert len(result.table) == 20 and "t.sas7bcat could not be read" in result.notes[0]


def test_a_fast_path_that_disagrees_gives_way_to_pyreadstat(tmp_path, monkeypatch):
    path, row_blocks = write_sas(tmp_path / "t.sas7bdat", patients(200)), data_set.row_blocks
    monkeypatch.setattr(
        data_set,
        "row_blocks",
        lambda *file: (rows[[*range(198), 199, 198]] for rows in row_blocks(*file)),
    )
    result = converted(path, chunk_rows=150)
    assert result.reader.startswith("pyreadstat")
    assert result.table.to_pydict() == patients(200).to_dict("list")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("t.sas7bdat", b"", "is empty"),
        ("t.sas7bdat", bytes(4096), "starts with zeros"),
        ("t.sas7bdat", b"pid,age\n" * 40, "is not a SAS data set"),
        ("t.xpt", b"**COMPRESSED** " * 16, "PROC CPORT"),
        ("t.sas7bdat", b"HEADER RECORD*******LIBRARY HEADER RECORD".ljust(800), "is really a .xpt"),
    ],
)
def test_something_else_under_a_sas_name_is_refused(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(HvtiError, match=f"^{name} .*{cause}"):
        converted(tmp_path / name)


@pytest.mark.parametrize("name", ["t.sas7bdat", "t.xpt"])
@pytest.mark.parametrize("twin", [b"weight", b"WEIGHT"])
def test_names_that_collide_are_refused(tmp_path, name, twin):
    path = write_sas(tmp_path / name, pd.DataFrame({"weight": [1.0], "height": [2.0]}))
    with pytest.raises(HvtiError, match="collide in lower case"):
        converted(edit(path, b"height", twin))


@pytest.mark.parametrize(
    "place", ["page size", "page count", "row length", "row count", "column count"]
)
def test_an_absurd_size_is_refused(tmp_path, place):
    path = write_sas(tmp_path / "t.sas7bdat", patients())
    data = bytearray(path.read_bytes())
    rows, columns = data.index(b"\xf7" * 4), data.index(b"\xf6" * 4)
    at = {
        "page size": 204,
        "page count": 208,
        "row length": rows + 40,
        "row count": rows + 48,
        "column count": columns + 8,
    }[place]
    struct.pack_into("<I", data, at, 0x7FFFFFF0)
    path.write_bytes(data)
    with pytest.raises(HvtiError, match=r"damaged|cut short"):
        converted(path)
