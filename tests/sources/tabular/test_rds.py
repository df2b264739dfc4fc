"""Files that real R writes."""

import gzip
import math
from datetime import UTC, date, datetime, time, timedelta

import pyarrow as pa
import pytest

import hvti_assets as hvti
from hvti_assets.sources.table import Column
from hvti_assets.sources.tabular import rds
from tests.support.converting import converted
from tests.support.needs import run_r
from tests.support.studies import configure

SCRIPT = r"""
setwd(commandArgs(TRUE))
keep <- function(name, ...) saveRDS(tibble::tibble(...), paste0(name, ".rds"))
plain <- data.frame(
  x = c(0.1, NA, NaN), n = c(1L, NA, -2147483647L), ok = c(TRUE, NA, FALSE),
  s = c("caf\u00e9 ", NA, ""), latin = iconv(c("\u00e9", "NA", "\u00fc"), "UTF-8", "latin1"))
saveRDS(plain, "gzip.rds")
saveRDS(plain, "bzip2.rds", compress = "bzip2")
saveRDS(plain, "xz.rds", compress = "xz")
saveRDS(plain, "bare.rds", compress = FALSE)
saveRDS(plain, "ascii.rds", ascii = TRUE)
saveRDS(plain, "version2.rds", version = 2)
set.seed(1)
numbers <- c(1e5, 0.1 + 0.2, 1/3, 1e-4, -0, NA, NaN, -Inf, 123456.7, 10^(-8:14),
             rnorm(200) * 10^sample(-12:12, 200, TRUE))
saveRDS(data.frame(text = as.character(numbers)), "spelled.rds")
writeLines(as.character(numbers), "spelled.txt")
saveRDS(data.frame(down = 4:1, big = 3e9:(3e9 + 3), id = as.character(c(100000L, NA, 7L, -1L)),
                   sorted = sort(c(2, 1, 4, 3))), "compact.rds")
keep("times",
  day = as.Date(c("2024-01-05", NA)),
  half = as.Date("2024-01-05") + c(0.5, NA),
  never = as.Date("2024-01-05") + c(0, Inf),
  utc = as.POSIXct(c("2024-01-05 08:30:01.14", NA), tz = "UTC"),
  zoned = as.POSIXct(c("2024-07-05 08:30:00", NA), tz = "America/New_York"),
  local = .POSIXct(c(1704443400.0000002, NA)),
  clock = hms::hms(c(30600, NA)), long = hms::hms(c(90000, NA)),
  stay = as.difftime(c(1.5, NA), units = "days"))
keep("labelled",
  sex = haven::labelled(c(1, haven::tagged_na("a"), NA),
                        c(Male = 1, Refused = haven::tagged_na("a")), label = "Sex"),
  arm = haven::labelled(c("a", "b", "c"), c(Active = "a")),
  pain = haven::labelled_spss(c(-99, 3, 98), c(Skipped = -99), na_values = -99,
                              na_range = c(90, 99)),
  age = structure(c(1, 2, 3), label = "Age", format.sas = "BEST12"),
  big = bit64::as.integer64(c("9007199254740993", NA, "1")))
factors <- data.frame(
  pid = 1:4, age = c(10, 50, 60, 70),
  arm = factor(c("drug", "placebo", NA, "placebo"), c("placebo", "unused", "drug")),
  nyha = ordered(c("II", "I", "II", "I"), c("II", "I")), none = factor(rep(NA, 4)))
saveRDS(factors, "factors.rds")
saveRDS(factors[0, ], "empty.rds")
saveRDS(head(mtcars, 2), "cars.rds")
keep("native", s = "caf\xe9 secret")
keep("list", codes = list("secret", 2))
keep("matrix", m = matrix(1:4, 2))
keep("class", month = structure(2024.5, class = "yearmon"))
keep("na_level", f = addNA(factor(c("secret", NA))))
saveRDS(data.frame(age = 1, Age = 2, check.names = FALSE), "repeated.rds")
saveRDS(list(plain), "model.rds")
save(plain, file = "workspace.rds")
"""


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rds")
    run_r(SCRIPT, folder)
    return folder


def test_a_repeated_name_is_numbered(saved):
    result = converted(saved / "repeated.rds")
    assert result.table.to_pydict() == {"age": [1], "Age_2": [2]}
    assert result.notes == ["Repeated column names were numbered: 'Age_2'."]


def registered(root, source, **keys):
    (root / "datasets").mkdir()
    (root / "datasets" / "study_cohort.rds").write_bytes(source.read_bytes())
    study = hvti.open_study(configure(root, built="study_cohort.rds", **keys))
    study.register("built")
    return study


@pytest.mark.parametrize("name", ["gzip", "bzip2", "xz", "bare", "ascii", "version2"])
def test_plain_columns_are_exact_however_they_are_saved(saved, name):
    table = converted(saved / f"{name}.rds", chunk_rows=2).table
    assert table.schema.types == [pa.float64(), pa.int32(), pa.bool_(), pa.string(), pa.string()]
    values = table.to_pydict()
    number, missing, nan = values.pop("x")
    assert (number, missing, math.isnan(nan)) == (0.1, None, True)
    assert values == {
        "n": [1, None, -2147483647],
        "ok": [True, None, False],
        "s": ["café ", None, ""],
        "latin": ["é", "NA", "ü"],
    }


def test_vectors_saved_as_recipes_are_what_r_shows(saved):
    assert converted(saved / "compact.rds").table.to_pydict() == {
        "down": [4, 3, 2, 1],
        "big": [3e9, 3e9 + 1, 3e9 + 2, 3e9 + 3],
        "id": ["100000", None, "7", "-1"],
        "sorted": [1, 2, 3, 4],
    }
    assert b"deferred_string" in gzip.decompress((saved / "spelled.rds").read_bytes())
    shown = [None if text == "NA" else text for text in (saved / "spelled.txt").read_text().split()]
    assert converted(saved / "spelled.rds").table["text"].to_pylist() == shown


def test_dates_and_times(saved):
    result = converted(saved / "times.rds")
    first, second = result.table.to_pylist()
    assert first == {
        "day": date(2024, 1, 5),
        "half": datetime(2024, 1, 5, 12),
        "never": 19727.0,
        "utc": datetime(2024, 1, 5, 8, 30, 1, 140000),
        "zoned": datetime(2024, 7, 5, 12, 30, tzinfo=UTC),
        "local": datetime(2024, 1, 5, 8, 30, tzinfo=UTC),
        "clock": time(8, 30),
        "long": timedelta(hours=25),
        "stay": timedelta(hours=36),
    }
    assert second == dict.fromkeys(first) | {"never": math.inf}
    assert result.table["zoned"].type.tz == "America/New_York"
    assert [note.split("'")[1] for note in result.notes] == [
        "half",
        "never",
        "local",
        "local",
        "long",
    ]


def test_labels_and_missing_codes(saved, tmp_path):
    result = converted(saved / "labelled.rds", chunk_rows=2)
    assert result.special == [(0, "pain", "-99"), (1, "sex", ".a"), (2, "pain", "98")]
    assert result.table["pain"].to_pylist() == [None, 3, None]
    assert result.table["big"].to_pylist() == [2**53 + 1, None, 1]
    assert Column.from_field(result.table.field("age")) == Column(
        "age", pa.float64(), "Age", "BEST12"
    )
    frame = registered(tmp_path, saved / "labelled.rds").load(value_labels=True)
    assert frame.attrs["labels"] == {"sex": "Sex", "age": "Age"}
    assert frame[["sex", "arm", "pain"]].astype(object).fillna("-").to_dict("list") == {
        "sex": ["Male", "Refused", "-"],
        "arm": ["Active", "b", "c"],
        "pain": ["Skipped", "3", "-"],
    }


@pytest.mark.parametrize("name", ["factors", "empty"])
def test_factors_keep_their_levels_through_registering_loading_and_cutting(saved, tmp_path, name):
    adults = {
        "id": "pid",
        "vars": ["pid", "arm", "nyha"],
        "exclude": [{"reason": "Child", "when": "age < 18"}],
    }
    study = registered(tmp_path, saved / f"{name}.rds", analysis_sets={"adults": adults})
    study.cut("adults")
    for frame in (study.load(), study.load("adults")):
        assert list(frame.arm.cat.categories) == ["placebo", "unused", "drug"]
        assert list(frame.nyha.cat.categories) == ["II", "I"]
        assert (frame.arm.cat.ordered, frame.nyha.cat.ordered) == (False, True)
    assert list(frame.arm.cat.codes) == ([0, -1, 0] if name == "factors" else [])
    (schema,) = (tmp_path / "datasets").glob("*.schema.csv")
    assert '"arm","factor","Char"' in schema.read_text()
    assert {row["status"] for row in study.verify(deep=True)} == {"OK"}


def test_row_names_are_noted(saved):
    assert "row names are left out" in converted(saved / "cars.rds").notes[0]


def test_unmarked_text_takes_the_encoding_setting(saved):
    assert converted(saved / "native.rds", encoding="cp1252").table["s"][0].as_py() == "café secret"


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("native", "column 's'.*`encoding: cp1252`"),
        ("list", "lists.*column 'codes'"),
        ("matrix", "a matrix in column 'm'"),
        ("class", "class yearmon in column 'month'"),
        ("na_level", "NA.*column 'f'"),
        ("model", "holds no data frame"),
        ("workspace", r"save\(\) wrote"),
    ],
)
def test_what_cannot_be_exact_is_refused(saved, name, cause):
    with pytest.raises(hvti.HvtiError, match=f"^{name}.rds.*{cause}") as caught:
        converted(saved / f"{name}.rds")
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize("name", ["gzip", "bzip2", "xz", "bare", "ascii"])
def test_a_file_cut_short_is_refused(saved, tmp_path, name):
    whole, path = (saved / f"{name}.rds").read_bytes(), tmp_path / "t.rds"
    for size in range(1, len(whole) - 1, 7):
        path.write_bytes(whole[:size])
        with pytest.raises(hvti.HvtiError, match=r"^t\.rds"):
            converted(path)


def test_a_file_past_the_limit_is_refused(saved, monkeypatch):
    monkeypatch.setattr(rds, "MAX_BYTES", 100)
    with pytest.raises(hvti.HvtiError, match="when unpacked"):
        converted(saved / "gzip.rds")
