import random
from datetime import date, datetime, time, timedelta

import pandas as pd
import pyreadstat
import pytest

from hvti_assets.sources.tabular import statistical
from tests.sources.tabular.reading import Read, refused
from tests.support.needs import run_r

pytestmark = pytest.mark.slow

WRITERS = {".sav": pyreadstat.write_sav, ".dta": pyreadstat.write_dta}
SPSS_1970 = 12_219_379_200


@pytest.fixture
def write(tmp_path):
    def write(suffix, values, **how):
        path = tmp_path / f"t{suffix}"
        WRITERS[suffix](pd.DataFrame(values), path, **how)
        return path

    return write


@pytest.mark.parametrize("chunk_rows", [1, 2, 100])
@pytest.mark.parametrize(
    ("suffix", "how"),
    [(".dta", {}), (".sav", {}), (".sav", {"row_compress": True}), (".sav", {"compress": True})],
)
def test_values_and_labels(write, suffix, how, chunk_rows):
    values = {
        "größe": [1.0, 0.1, None, 2.0],
        "name": ["Zoë", "", "007", "é" * 1500],
        "born": [date(1890, 1, 5), date(9999, 12, 31), None, date(1960, 1, 1)],
        "at": [time(9, 5, 10), None, time(0), time(23, 59, 59)],
    }
    if suffix == ".dta":
        values["size"] = values.pop("größe")  # ReadStat writes only ASCII names for Stata
    coded = "size" if suffix == ".dta" else "größe"
    path = write(
        suffix,
        values,
        column_labels={coded: "Größe"},
        variable_value_labels={coded: {1: "Klein é"}},
        **how,
    )
    read = Read(path, chunk_rows=chunk_rows)
    assert read.values == values
    assert (read.columns[coded].label, read.columns[coded].value_labels) == (
        "Größe",
        {"1": "Klein é"},
    )


@pytest.mark.parametrize(
    ("suffix", "display", "number", "value", "noted"),
    [
        (".sav", "ADATE10", SPSS_1970, date(1970, 1, 1), False),
        (".sav", "DATE11", SPSS_1970 + 60, datetime(1970, 1, 1, 0, 1), True),
        (".sav", "DATETIME23.3", SPSS_1970 + 0.123, datetime(1970, 1, 1, 0, 0, 0, 123_000), False),
        (".sav", "TIME8", 90_000, timedelta(hours=25), True),
        (".sav", "DTIME11", 60, timedelta(minutes=1), False),
        (".sav", "DATE11", 1e15, 1e15, True),
        (".sav", "WKDAY3", 2, 2, False),
        (".dta", "%tdCCYY-NN-DD", -1, date(1959, 12, 31), False),
        (".dta", "%td", -0.5, datetime(1959, 12, 31, 12), True),
        (".dta", "%tc", 1500, datetime(1960, 1, 1, 0, 0, 1, 500_000), False),
        (".dta", "%tcHH:MM", 86_400_000, timedelta(days=1), True),
        (".dta", "%tC", 1500, 1500, True),
        (".dta", "%tm", 7, 7, True),
    ],
)
def test_dates_by_their_format(write, suffix, display, number, value, noted):
    path = write(suffix, {"k": [1, 2], "v": [None, float(number)]}, variable_format={"v": display})
    read = Read(path, chunk_rows=1)
    assert read.values["v"] == [None, value]
    assert ("'v'" in read.notes) == noted


def test_stata_special_missings(write):
    path = write(
        ".dta",
        {"v": [1.0, "a", None, "z"]},
        missing_user_values={"v": ["a", "z"]},
        variable_value_labels={"v": {"a": "Refused"}},
    )
    read = Read(path, chunk_rows=3)
    assert read.values == {"v": [1, None, None, None]}
    assert read.special == [(1, "v", ".a"), (3, "v", ".z")]
    assert read.columns["v"].value_labels == {".a": "Refused"}


def test_spss_user_missing_codes_are_kept(write):
    path = write(
        ".sav",
        {"v": [1.0, -99.0, 998.0], "s": ["x", "y", "UNK"]},
        missing_ranges={"v": [-99, {"lo": 990, "hi": 999}], "s": ["UNK"]},
    )
    read = Read(path, chunk_rows=2)
    assert read.values == {"v": [1, None, None], "s": ["x", "y", ""]}
    assert read.special == [(1, "v", "-99"), (2, "v", "998"), (2, "s", "UNK")]
    assert "'v', 's'" in read.notes


@pytest.mark.parametrize(("suffix", "how"), [(".sav", {}), (".dta", {}), (".dta", {"version": 12})])
def test_a_bad_last_byte_is_not_dropped(write, suffix, how):
    path = write(suffix, {"s": ["x", "secretX"]}, **how)
    path.write_bytes(path.read_bytes().replace(b"secretX", b"secret\xe9"))
    assert "column 's', row 2, that is not" in refused(path)
    assert Read(path, encoding="cp1252").values == {"s": ["x", "secreté"]}


@pytest.mark.parametrize("how", [{}, {"row_compress": True}, {"compress": True}])
def test_long_strings_are_whole_whatever_their_segments_are_called(write, how):
    rng = random.Random(5)
    widths = {"N1": 900, "N13": 400, "N11": 255, "N10": 256, "N2": 504, "N21": 505, "N22": 3}
    widths |= {"comment_a": 3000, "comment_b": 756, "comment_c": 510}
    values = {
        name: ["".join(rng.choices("ab  ", k=n - 1)) + "z" for n in (width, width // 2 + 1, 1)]
        for name, width in widths.items()
    }
    assert Read(write(".sav", values, **how), chunk_rows=2).values == values


@pytest.mark.parametrize(
    ("whole", "kept"), [("Zürichü", "Zürich"), ("Malmö", "Malm"), ("心" * 100, "心" * 99)]
)
def test_a_character_that_spss_cut(write, whole, kept):
    cut = whole.encode()[:-1]
    stand_in = "Q" * len(cut)
    path = write(".sav", {"s": [stand_in, "é"]}, column_labels=["x" * 119 + "Y"])
    data = path.read_bytes().replace(b"xY", b"x\xc3")
    for start in range(0, len(cut), 255):
        data = data.replace(stand_in[start : start + 255].encode(), cut[start : start + 255], 1)
    path.write_bytes(data)
    read = Read(path)
    assert read.values["s"] == [kept + "\ufffd", "é"]
    assert read.columns["s"].label == "x" * 119 + "\ufffd"
    assert "Column s: 1 value ended in a character cut" in read.notes


def test_a_broken_character_short_of_the_width_is_refused(write):
    path = write(".sav", {"s": ["secretX", "a longer one"]})
    path.write_bytes(path.read_bytes().replace(b"secretX", b"secret\xc3"))
    assert "column 's', row 1" in refused(path)


@pytest.mark.parametrize("suffix", WRITERS)
def test_damage_is_refused(write, suffix):
    path = write(suffix, {"s": ["secret"] * 500})
    for damaged in (path.read_bytes()[:-1500], b"secret" * 100):
        path.write_bytes(damaged)
        assert "damaged" in refused(path)


def test_a_dictionary_that_crashes_the_library_is_refused(write):
    path = write(".sav", {"v": [1.0], "s": ["x"]}, variable_value_labels={"v": {1: "a"}})
    damaged = bytearray(path.read_bytes())
    damaged[180] = 73  # makes the labelled number a text column
    path.write_bytes(damaged)
    assert "damaged" in refused(path)


def test_files_that_haven_writes(tmp_path):
    run_r(
        """
        d <- data.frame(
          "größe" = c(1, haven::tagged_na("b")), s = c("é", strrep("é", 3000)),
          d = as.Date(c("2024-01-05", NA)), t = as.POSIXct(c("2024-01-05 10:30:00", NA), "UTC"))
        haven::write_dta(d, commandArgs(TRUE)[1])
        d[2, 1] <- NA
        haven::write_sav(d, commandArgs(TRUE)[2])
        """,
        tmp_path / "t.dta",
        tmp_path / "t.sav",
    )
    for suffix in WRITERS:
        assert Read(tmp_path / f"t{suffix}").values == {
            "größe": [1, None],
            "s": ["é", "é" * 3000],
            "d": [date(2024, 1, 5), None],
            "t": [datetime(2024, 1, 5, 10, 30), None],
        }


COMPRESSIONS = [{}, {"row_compress": True}, {"compress": True}]


@pytest.mark.parametrize("how", COMPRESSIONS)
@pytest.mark.parametrize("counted", [True, False])
def test_an_spss_file_is_read_in_parts(write, monkeypatch, how, counted):
    monkeypatch.setattr(statistical, "_BLOCK_BYTES", 100)  # Blocks end inside words and groups.
    rng = random.Random(1)
    values = {
        "n": rng.choices([None, 0, 1, -99, -100, 151, 152, 0.1, 1e300], k=500),
        "s": rng.choices(["", "a", "ýýýýýýýý", " " * 8 + "b"], k=500),
        "m": rng.choices([1, 2.5], k=500),
    }
    path = write(".sav", values, note="A document", **how)
    if not counted:
        data = path.read_bytes()
        path.write_bytes(data[:80] + b"\xff" * 4 + data[84:])
    assert Read(path, chunk_rows=37).values == values


@pytest.mark.parametrize("how", COMPRESSIONS)
def test_an_spss_file_cut_anywhere_in_its_rows_is_refused(write, how):
    path = write(".sav", {"n": [n / 7 for n in range(400)]}, **how)
    whole = path.read_bytes()
    for lost in (20, 500):
        path.write_bytes(whole[:-lost])
        assert "damaged" in refused(path)
