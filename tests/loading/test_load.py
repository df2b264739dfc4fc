import os
import subprocess
import sys
from datetime import date, time
from time import sleep

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import hvti_assets as hvti
from hvti_assets.files import fingerprint
from tests.support.cohort import study_of
from tests.support.studies import (
    configure,
    contents,
    flip_byte,
    make_study,
    python,
    rebuild,
    write_sas,
)


@pytest.fixture
def study(tmp_path):
    opened = hvti.open_study(make_study(tmp_path))
    opened.register()
    return opened


def test_types_labels_and_the_dictionary(tmp_path):
    frame = pd.DataFrame(
        {"PID": ["a", "b"], "End": [2_936_547, None], "At": [0.5, None], "Clock": [60, None]}
    )
    formats = {"End": "DATE9.", "At": "DATETIME20.", "Clock": "TIME8."}
    write_sas(
        make_study(tmp_path) / "datasets/built.sas7bdat",
        frame,
        variable_format=formats,
        column_labels={"End": "Last day"},
    )
    study = hvti.open_study(tmp_path)
    study.register()
    loaded = study.load("built")
    assert list(loaded.iloc[0]) == [
        "a",
        pd.Timestamp("9999-12-31"),
        pd.Timestamp("1960-01-01 00:00:00.5"),
        time(0, 1),
    ]
    assert loaded.iloc[1, 1:].isna().all() and list(loaded["end"] > "2026-01-01") == [True, False]
    assert loaded.attrs["labels"] == {"end": "Last day"}
    assert study.load_arrow("built").column_names == list(frame)
    assert list(study.dictionary("built").iloc[1]) == [
        "end",
        "End",
        "date",
        "Last day",
        "DATE9",
        {},
    ]


def test_whole_numbers_from_parquet_are_never_rounded(tmp_path):
    (configure(tmp_path) / "input_files").mkdir()
    pd.DataFrame({"id": pd.array([2**60 + 1, None], "Int64")}).to_parquet(
        tmp_path / "input_files/t.parquet"
    )
    study = hvti.open_study(tmp_path)
    study.register()
    assert study.load("t")["id"][0] == 2**60 + 1


def test_choosing_versions_and_columns(study):
    for n, day in ((25, "2026-10-21"), (30, "2026-10-21"), (35, "2026-11-02")):
        rebuild(study.root, n, day)
        study.register()
    days = ["2026-10-13", date(2026, 10, 20), "2026-10-21", pd.Timestamp("2027-01-01")]
    assert [len(study.load("built", as_of=day)) for day in days] == [20, 20, 30, 35]
    assert list(study.load("built", version="built_20261021", columns=["DEAD", "age"])) == [
        "dead",
        "age",
    ]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("bilt", {}, "Did you mean 'built'"),
        ("built", {"columns": ["agee"]}, "Did you mean 'age'"),
        ("built", {"version": "built_20261031.parquet"}, "Did you mean 'built_20261013.parquet'"),
        ("built", {"version": "../_study.yml"}, "no version"),
        ("built", {"as_of": "2020-01-01"}, "from 2026-10-13 on"),
        ("built", {"as_of": "10/11/2026"}, "YYYY-MM-DD"),
        ("built", {"as_of": "2026-12-01", "version": "x"}, "not both"),
        ("adults", {}, "hvti cut adults"),
    ],
)
def test_a_mistake_says_what_to_do(study, name, options, message):
    with pytest.raises(hvti.HvtiError, match=message):
        study.load(name, **options)


@pytest.mark.slow
def test_loading_imports_no_dagster_and_writes_nothing(study):
    before = contents(study.root)
    code = (
        "import sys, hvti_assets as h; print(len(h.open_study().load('built')), 'dagster' in "
        "sys.modules)"
    )
    assert python(code, cwd=study.root / "datasets").stdout == "20 False\n"
    assert contents(study.root) == before


def test_a_load_remembers_the_working_files_hash_until_it_changes(study, monkeypatch):
    hashed, sha256 = [], fingerprint.sha256
    os.utime(study.root / "datasets/built.sas7bdat")
    sleep(0.1)  # A file that was only just written is never remembered.
    monkeypatch.setattr(fingerprint, "sha256", lambda *call: hashed.append(call) or sha256(*call))
    study.load()
    study.load()
    assert len(hashed) == 1
    flip_byte(study.root / "datasets/built.sas7bdat")
    with pytest.warns(hvti.HvtiWarning, match="waiting") as caught:
        study.load()
    assert caught[0].filename == __file__


@pytest.mark.slow
@pytest.mark.parametrize(
    ("interactive", "final", "variables", "said"),
    [
        (True, False, {}, "results are a draft"),
        (True, False, {"HVTI_TEMPLATE_STRICT": "no"}, "rows: 25"),
        (False, False, {}, "A script cannot use the working file"),
        (True, True, {}, "A final read cannot"),
        (True, False, {"HVTI_TEMPLATE_STRICT": "yes"}, "A final read cannot"),
    ],
)
@pytest.mark.parametrize("name", ["built", "echo"])
def test_a_working_read_is_for_interactive_drafts(study, name, interactive, final, variables, said):
    rebuild(study.root, name=name)
    before = contents(study.root)
    code = (
        f"import hvti_assets as h; print('rows:', len(h.open_study().load('{name}', "
        f"final={final})))"
    )
    environment = os.environ | variables | ({"HVTI_DATA": "working"} if name == "built" else {})
    done = subprocess.run(
        [sys.executable, *["-i"] * interactive, "-c", code],
        cwd=study.root,
        env=environment,
        input="",
        capture_output=True,
        text=True,
    )
    assert said in done.stdout + done.stderr and f"hvti register {name}" in done.stderr
    assert contents(study.root) == before


def test_an_unknown_hvti_data_is_an_error(study, monkeypatch):
    monkeypatch.setenv("HVTI_DATA", "latest")
    with pytest.raises(hvti.HvtiError, match="HVTI_DATA"):
        study.load()


def test_arrow_is_never_given_a_python_file_which_could_abort_the_exit(study, monkeypatch):
    sources, original = [], pq.ParquetFile.__init__

    def noting(self, source, **options):
        sources.append(source)
        original(self, source, **options)

    monkeypatch.setattr(pq.ParquetFile, "__init__", noting)
    study.cut()
    study.load("adults")
    study.special_missing("built")
    study.verify(deep=True)
    rebuild(study.root)
    study.review()
    assert len(sources) > 5
    assert all(isinstance(source, pa.OSFile | os.PathLike) for source in sources)


def test_a_time_that_pandas_cannot_hold_is_refused_without_its_value(tmp_path):
    study = study_of(tmp_path, times={"at": pa.array([1001], pa.time64("ns"))})
    with pytest.raises(hvti.HvtiError, match="load_arrow") as refusal:
        study.load("times")
    assert "1001" not in str(refusal.value) and len(study.load_arrow("times")) == 1
