"""Each file of ../shared/untidy-tables, in the inbox of a fresh study."""

import shutil
from datetime import date, datetime

import pyarrow.parquet as pq
import pytest

import hvti_assets as hvti
from tests.support.deliveries import deliver, dm
from tests.support.needs import SHARED
from tests.support.studies import command_json, configure

UNTIDY = SHARED / "untidy-tables"
pytestmark = pytest.mark.skipif(not UNTIDY.is_dir(), reason="the files in ../shared are absent")

SEEN, SITES = [date(2024, 1, 9), date(2024, 1, 10)], {"id": [1, 2], "site": ["north", "south"]}


def synced(inbox, file, status=0, **datasets):
    shutil.copy(UNTIDY / file, inbox)
    configure(inbox.parent, pipeline={"datasets": datasets})
    return {row["name"]: row for row in command_json("sync", "--study", inbox, status=status)}


def values(inbox, name):
    return pq.read_table(hvti.open_study(inbox.parent).path(name)).to_pydict()


@pytest.mark.parametrize(
    ("file", "types", "expected"),
    [
        ("builtin_date_31.xlsx", {}, {"seen": SEEN}),
        ("conditional_date.xlsx", {}, {"seen": SEEN}),
        ("zoned_time.xlsx", {}, {"val": ["2024-01-31T10:11:12+05:00"] * 2}),
        ("zoned_time.xlsx", {"val": "datetime"}, {"val": [datetime(2024, 1, 31, 5, 11, 12)] * 2}),
        ("escapes.xlsx", {}, {"valve": ["Mitral valve"]}),
        ("strict.xlsx", {}, SITES),
        ("backslash_parts.xlsx", {}, SITES),
        ("sodium.csv", {}, {"test": ["NA", "K", "CL"], "result": [140, None, 101]}),
        ("sodium.csv", {"test": "text"}, {"test": ["NA", "K", "CL"]}),
        ("lot_codes.csv", {}, {"lot": ["2304E117", "2305E102", "2311E045"]}),
    ],
)
def test_values(inbox, file, types, expected):
    name = file.partition(".")[0]
    synced(inbox, file, **{name: {"types": types}})
    assert {column: values(inbox, name)[column] for column in expected} == expected


def test_two_sheets(inbox):
    sheets = {name: {"file": "two_sheets.xlsx", "sheet": name} for name in ("dm", "ae")}
    synced(inbox, "two_sheets.xlsx", **sheets)
    assert values(inbox, "dm") == {"id": [1, 2], "age": [60, 71]}
    assert values(inbox, "ae") == {"id": [1], "grade": [3]}


def test_row_of_means(inbox):
    assert (
        "means or totals, on row 5"
        in synced(inbox, "row_of_means.xlsx", 1)["row_of_means"]["error"]
    )


def test_long_strings(inbox):
    synced(inbox, "long_strings.sav")
    read = values(inbox, "long_strings")
    assert (list(read), len(read["N1"][0]), len(read["N13"][0])) == (["id", "N1", "N13"], 900, 400)


def test_cut_character(inbox):
    assert "U+FFFD" in str(synced(inbox, "cut_character.sav")["cut_character"]["notes"])
    assert values(inbox, "cut_character")["town"] == ["Zürich\ufffd", "Genève"]


def test_capitals_header(inbox):
    held = synced(inbox, "capitals_header.csv", 1)["capitals_header"]
    command_json("sync", "--study", inbox, "--accept", held["review_id"])
    assert list(values(inbox, "capitals_header")) == ["AETERM", "AEDECOD", "AESEV"]


def test_capitals_no_header(inbox):
    held = synced(inbox, "capitals_no_header.csv", 1)["capitals_no_header"]
    assert (held["result"], held["alarms"]) == ("held", ["header_unsure"])
    assert "QUILL" not in str(held)


def test_damaged_lzma(inbox):
    deliver(inbox / "sound.csv", dm())
    rows = synced(inbox, "damaged_lzma.zip", 1)
    assert rows.pop("sound")["result"] == "success"
    assert rows and all("damaged_lzma.zip is damaged" in row["error"] for row in rows.values())
