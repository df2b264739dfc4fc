import sys
from datetime import date, time, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from playwright.sync_api import expect, sync_playwright

import hvti_assets as hvti
from hvti_assets.codebook.summary import summarise
from hvti_assets.review import streaming
from hvti_assets.sources.parquet.reader import Opened
from hvti_assets.sources.table import Column
from tests.support.needs import program
from tests.support.studies import (
    command,
    command_json,
    contents,
    make_study,
    patients,
    rebuild,
    write_sas,
)

HOSTILE = "<img src=x onerror=document.title='run'>{{7*7}}"


def summary_of(table, key=(), **described):
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table(table), sink, row_group_size=37)
    file = pq.ParquetFile(pa.BufferReader(sink.getvalue()))
    columns = [Column(f.name, f.type, **described.get(f.name, {})) for f in file.schema_arrow]
    summary = summarise(Opened(file, columns, "", None, True), columns, ["USUBJID"], key)
    return summary, {column.name: column for column in summary.columns}


def shown(column):
    return {category.value: category.rows for category in column.categories}


@pytest.mark.parametrize("window", [7, 1000])
@pytest.mark.parametrize(("whose", "key"), [("pid", []), ("who", ["who", "arm"]), ("id", [])])
def test_categories_are_pooled_by_patients_not_rows(monkeypatch, window, whose, key):
    monkeypatch.setattr(streaming, "WINDOW_ROWS", window)
    ids = [0, 1, 2, 3] * 25 + [4, 5, 6, 7, 8]
    summary, columns = summary_of({whose: ids, "arm": ["four"] * 100 + ["five"] * 5}, key)
    assert shown(columns["arm"]) == {"five": 5}
    assert (columns["arm"].n_pooled, columns["arm"].rows_pooled) == (1, 100)
    assert summary.n_patients == (9 if whose == "pid" else None)


@settings(max_examples=60)
@given(st.lists(st.tuples(st.integers(0, 14), st.sampled_from(["a", "b", "c", "", None]))))
def test_what_is_shown_is_what_pandas_counts(rows):
    frame = pd.DataFrame(rows, columns=["pid", "x"], dtype=object)
    table = {"pid": pa.array(frame.pid, pa.int64()), "x": pa.array(frame.x, pa.string())}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(streaming, "WINDOW_ROWS", 6)
        column = summary_of(table)[1]["x"]
    groups = frame[frame.x.isin(["a", "b", "c"])].groupby("x").pid
    assert shown(column) == groups.size()[groups.nunique() >= 5].to_dict()
    assert column.rows_pooled + sum(shown(column).values()) == column.n_present
    assert column.n_present == groups.size().sum()


def test_a_numbers_ends_are_never_one_patients():
    values = [*range(100, 200), *[9000 + i for i in range(20)]]
    _, columns = summary_of({"pid": [*range(100), *[100] * 20], "x": values})
    assert columns["x"].spread[:4] == (25, "129.8", "159.5", "189.2")
    _, columns = summary_of({"x": range(1001), "few": [*range(14), *[None] * 987]})
    assert columns["x"].spread[:4] == (5, "50", "500", "950")
    assert (columns["few"].spread, columns["few"].withheld) == (None, "too few patients")


def test_no_bar_stands_for_a_lone_patient():
    values = [*np.linspace(0, 1, 100), 50.5, *np.linspace(99, 100, 100)]
    bars = summary_of({"x": values})[1]["x"].spread.bars
    assert sum(bar.width for bar in bars) == 24
    assert len([bar for bar in bars if bar.height]) == 2


def test_a_long_column_is_sampled_and_its_counts_stay_exact(monkeypatch):
    monkeypatch.setattr(streaming, "WINDOW_ROWS", 500)
    sparse = [i if i % 50 == 0 else None for i in range(5000)]
    _, columns = summary_of({"x": range(5000), "sparse": sparse, "flag": [0, 1] * 2500})
    assert columns["x"].spread.n_sampled == 500
    assert 2200 < float(columns["x"].spread.median) < 2800
    assert (columns["sparse"].n_present, columns["sparse"].spread.n_sampled) == (100, None)
    assert shown(columns["flag"]) == {"0": 2500, "1": 2500}


@pytest.mark.parametrize("kind", [pa.float64(), pa.float32(), pa.int64(), pa.string()])
def test_values_that_first_come_late_are_counted_and_pooled(kind):
    late = [1] * 5000 + [None, 2, 3] * 20
    whose = [*range(5000), *(n for i in range(20) for n in (i, i % 5, i % 4))]
    many = [0] * 4100 + [*range(1, 961)]
    table = {"pid": whose, "late": pa.array(late).cast(kind), "many": pa.array(many).cast(kind)}
    _, columns = summary_of(table)
    assert shown(columns["late"]) == {"1": 5000, "2": 20}
    assert (columns["late"].rows_pooled, columns["many"].n_distinct) == (20, 961)


def test_identifiers_and_free_text_get_counts_only():
    n = np.arange(120)
    table = {
        "pid": n,
        "mrn": n + 7e6,
        "accession_no": n * 13,
        "dob": [date(1950, 1, 1) + timedelta(int(i)) for i in n],
        "contact": [f"a{i % 12}@example.org" for i in n],
        "comment": ["Seen by Dr Lee", "None"] * 60,
        "story": [f"Note {i}" if i > 9 else "Well" for i in n],
        "siteid": n % 4,
    }
    _, columns = summary_of(table, pid={"value_labels": {"1": "Ann Smith"}})
    assert len(columns.pop("siteid").categories) == 4
    for column in columns.values():
        assert column.withheld and column.n_present == 120, column.name
        assert not (column.categories or column.spread or column.value_labels)
    assert (columns["mrn"].n_distinct, columns["contact"].n_distinct) == (120, 12)


def test_a_few_postcodes_or_surnames_are_no_flag():
    table = {"zip": ["44106", "44118"] * 10, "surname": [1, 2] * 10, "by_phone": ["Y", "N"] * 10}
    _, columns = summary_of(table, surname={"value_labels": {"1": "Smith", "2": "Lee"}})
    assert columns["zip"].withheld and not columns["surname"].value_labels
    assert shown(columns["by_phone"]) == {"Y": 10, "N": 10}


@pytest.mark.parametrize("n_rows", [50, 1200])
def test_free_text_that_is_kept_as_value_labels_is_not_listed(n_rows):
    labels = {str(n): f"Fell at home on day {n}" for n in range(n_rows)}
    column = summary_of({"story": range(n_rows)}, story={"value_labels": labels})[1]["story"]
    assert column.withheld and not (column.value_labels or column.spread)


def test_a_long_number_is_not_spelled_in_full():
    spread = summary_of({"acct": [10_000_019 + 712_347 * n for n in range(101)]})[1]["acct"].spread
    assert spread[1:4] == ("13600000", "45600000", "77700000")


def test_every_type_is_described():
    n = range(101)
    table = {
        "day": [date(2020, 1, 1) + timedelta(i) for i in n],
        "iso": [str(date(2020, 1, 1) + timedelta(i)) for i in n],
        "at": pd.date_range("2020-01-01", periods=101, tz="UTC"),
        "clock": [time(8 + i // 60, i % 60) for i in n],
        "span": [timedelta(seconds=i) for i in n],
        "money": [Decimal(i) / 4 for i in n],
        "wild": [float("inf"), float("-inf"), float("nan"), *range(98)],
        "flag": [i % 2 == 0 for i in n],
        "factor": pa.array(["x", "y"][i % 2] for i in n).dictionary_encode(),
        "code": [float(i % 2) for i in n],
        "blob": [b"\xff"] * 101,
        "nothing": pa.nulls(101),
    }
    _, columns = summary_of(table, code={"value_labels": {"1": "Died"}})
    assert {name: c.spread.median for name, c in columns.items() if c.spread} == {
        **dict.fromkeys(["day", "iso", "at"], "2020-02-20"),
        **{"clock": "08:50", "span": "50 s", "money": "12.5", "wild": "48.5"},
    }
    assert shown(columns["flag"]) == {"true": 51, "false": 50}
    assert shown(columns["factor"]) == {"x": 51, "y": 50}
    assert columns["code"].categories == [("0", "", 51), ("1", "Died", 50)]
    assert columns["blob"].withheld and not columns["nothing"].n_present
    assert summary_of(pa.table(table)[:0])[0].n_rows == 0


@pytest.fixture
def study(tmp_path):
    frame = patients(40, Arm=[HOSTILE] * 39 + ["Unique arm"], LVEF=["N"] * 3 + [*range(37)])
    write_sas(
        make_study(tmp_path / "s") / "datasets/built.sas7bdat",
        frame,
        file_label="Valve registry",
        column_labels={"LVEF": "Ejection fraction", "Age": HOSTILE},
        missing_user_values={"LVEF": ["N"]},
    )
    (tmp_path / "s/value_labels.yml").write_text("dead: {0: Alive, 1: Died}")
    study = hvti.open_study(tmp_path / "s")
    study.register()
    study.cut()
    return study


@pytest.mark.slow
def test_a_colleague_reads_and_searches_the_page(study, tmp_path):
    command("codebook", "--study", study.root, "--out", tmp_path / "book.html")
    with sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=program("chromium")).new_page()
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto((tmp_path / "book.html").as_uri())
        expect(page.get_by_role("heading", name="built Valve registry")).to_be_visible()
        expect(page.get_by_role("img", name="Flow diagram: adults")).to_be_visible()
        expect(page.get_by_role("row", name="LVEF")).to_contain_text(".N (3)")
        expect(page.get_by_role("row", name="Arm")).to_contain_text(HOSTILE)
        rows = page.locator(".columns > tbody > tr:visible")
        for text, n_rows in (("EJECTION lvef", 1), ("died", 2), ("nowhere", 0), ("", 8)):
            page.get_by_role("searchbox").fill(text)
            expect(rows).to_have_count(n_rows)
        assert page.title() == "Codebook: Test study" and len(requests) == 1
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_the_file_is_private_and_replaces_only_a_codebook(study, tmp_path):
    before = contents(study.root)
    file = study.codebook().save(tmp_path / "book.html")
    text = file.read_text("utf-8")
    assert "P001" not in text and "Unique arm" not in text and "Under 18" in text
    assert sys.platform == "win32" or file.stat().st_mode & 0o777 == 0o600
    assert contents(study.root) == before and not study.provenance()
    assert "srcdoc" in study.codebook()._repr_html_()
    study.codebook("adults").save(file)
    file.write_text("mine")
    assert "was kept" in command("codebook", "--study", study.root, "--out", file, status=1).stderr


def test_it_is_made_at_a_tag_and_says_what_is_stale_or_left_out(study, tmp_path):
    study.tag("lock1")
    rebuild(study.root, 50)
    study.register("built", accept=study.review().id)
    rebuild(study.root, name="echo")
    options = ("--study", study.root, "--out", tmp_path / "book.html")
    tables = command_json("codebook", *options, "--at", "lock1")
    assert [(t["name"], t["key"], t["n_patients"]) for t in tables] == [
        ("built", ["pid"], 40),
        ("adults", ["pid"], 32),
    ]
    assert command_json("codebook", *options)[0]["n_rows"] == 50
    text = (tmp_path / "book.html").read_text("utf-8")
    assert "adults is stale" in text and "for want of a version: echo" in text
    assert "Did you mean" in command("codebook", "adult", *options, status=1).stderr


def test_an_export_has_a_codebook_of_its_own_tables_alone(study, tmp_path):
    study.export(tmp_path / "out", "adults", format="csv")
    text = (tmp_path / "out/codebook.html").read_text("utf-8")
    assert "Died" in text and "Ejection" not in text and "Valve registry" not in text
    assert "codebook.html" in (tmp_path / "out/SHA256SUMS").read_text()


def test_one_patients_rows_are_not_taken_for_several_patients(tmp_path):
    queries = {"drugs": "select drug from visits", "sexes": "select 'Fem' || 'ale' as s from built"}
    root = make_study(
        tmp_path / "s",
        additional_datasets={"visits": {"built": "visits.csv"}},
        analysis_sets={
            "seen": {"parent": "visits", "id": ["visit", "pid"], "vars": ["visit", "drug"]}
        },
        pipeline={"derived": {name: {"sql": sql} for name, sql in queries.items()}},
    )
    rows = [(f"P{p}", v, "Aspirin" if p else "Orphanol") for p in range(9) for v in range(6)]
    pd.DataFrame(rows, columns=["pid", "visit", "drug"]).to_csv(
        root / "datasets/visits.csv", index=False
    )
    study = hvti.open_study(root)
    study.register()
    study.cut()
    text = study.codebook().save(tmp_path / "book.html").read_text("utf-8")
    assert "Orphanol" not in text and "Aspirin" in text and "Female" in text
    assert text.count("so no values are shown") == 2


@pytest.mark.parametrize(
    ("name", "values"),
    [("comment", [None] * 10), ("notes", [0.0] * 9 + [1.0]), ("story", [1.0, 2.0] * 5)],
)
def test_free_text_that_is_kept_as_labels_is_not_listed_when_its_rows_are_gone(name, values):
    labels = {str(code): f"Mr Smith fell {code}" for code in range(1, 31)}
    table = {"pid": range(10), name: pa.array(values, pa.float64())}
    assert summary_of(table, **{name: {"value_labels": labels}})[1][name].value_labels == {}


def test_an_infinite_end_is_called_so():
    spread = summary_of({"x": [np.inf] * 10 + [n + 0.5 for n in range(50)]})[1]["x"].spread
    assert (spread.median, spread.high) == ("30", "infinity")


def test_a_query_neither_renames_an_identifier_into_view_nor_multiplies_a_patient(tmp_path):
    derived = {
        "renamed": {"sql": "select mrn as chart, age from built"},
        "again": {"sql": "select chart as c, age from renamed"},
        "periods": {"sql": "select dx, y from built, range(10) t(y)"},
    }
    frame = patients(41, Mrn=[7_654_321.0 + 3 * n for n in range(41)], Dx=["RAREDX", *"a" * 40])
    study = hvti.open_study(make_study(tmp_path, frame, pipeline={"derived": derived}))
    study.register()
    text = study.codebook(list(derived)).page().text
    assert "7654" not in text and "RAREDX" not in text and "Median" in text
