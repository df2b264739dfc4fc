"""What a paper read, against what it would read now."""

import json

import pandas as pd
import pytest

import hvti_assets as hvti
from hvti_assets.examples.demo import rebuild_example, write_examples
from hvti_assets.review import streaming
from tests.support.studies import (
    ADULTS,
    command,
    command_json,
    configure,
    make_study,
    patients,
    rebuild,
    write_sas,
)

pytestmark = pytest.mark.filterwarnings("ignore::hvti_assets.HvtiWarning")


@pytest.fixture
def study(tmp_path):
    study = hvti.open_study(make_study(tmp_path, patients(40, BMI=25.0)))
    rebuild(tmp_path, name="echo")
    study.register()
    study.cut()
    return study


def register(study, frame):
    write_sas(study.root / "datasets/built.sas7bdat", frame, "2026-11-01")
    study.register("built", accept=study.review().id)


def paper(study):
    return study.provenance().save(study.root / "paper.provenance.json")


def moves(review):
    return [(m["direction"], m["cause"], m["reason"], m["n"]) for m in review["moves"]]


def churned():
    """Two adults are new and one is gone, a child grows up, and three adults are children."""
    frame = patients(43, BMI=25.0).drop(index=1)
    frame.loc[0, "Age"], frame.loc[[2, 3, 4], "Age"] = 18.0, 17.0
    return frame


@pytest.mark.parametrize("window", [8, 1000])
def test_a_set_says_who_entered_and_left_and_why(study, monkeypatch, window):
    monkeypatch.setattr(streaming, "WINDOW_ROWS", window)
    study.load("adults")
    record = paper(study)
    register(study, churned())
    study.cut()
    [change] = command_json("diff", "--from", record, "--study", study.root)
    assert moves(change["review"]) == [
        ("entered", "new", None, 2),
        ("entered", "spared", "Under 18", 1),
        ("left", "gone", None, 1),
        ("left", "excluded", "Under 18", 3),
    ]
    said = '4 patients left: 1 gone from the data; 3 now excluded by "Under 18".'
    assert said in change["summary"]
    assert said in command("diff", "adults", "--study", study.root).stdout
    page = study.root / "changes.html"
    command("diff", "--from", record.name, "--study", study.root, "--out", page)
    assert "4 patients left" in page.read_text("utf-8")


def test_each_cut_is_judged_by_its_own_rules_even_if_it_keeps_no_id(study):
    rules = [{"reason": "Old", "when": "age > 75"}, {"reason": "Older", "when": "age > 77"}]
    configure(study.root, analysis_sets={"adults": {"id": "pid", "vars": "age", "exclude": rules}})
    study.cut()
    assert moves(study.diff("adults").to_dict()) == [
        ("entered", "spared", "Under 18", 8),
        ("left", "excluded", "Old", 4),
    ]


def test_a_set_of_visits_counts_patients(tmp_path):
    def visits(n):
        return pd.concat(patients(n, Visit=float(visit)) for visit in range(3))

    sets = {"adults": ADULTS | {"id": ["pid", "visit"]}}
    study = hvti.open_study(
        make_study(tmp_path, visits(20), key=["pid", "visit"], analysis_sets=sets)
    )
    study.register()
    study.cut()
    register(study, visits(23))
    study.cut()
    assert "2 patients entered: 2 new to the data." in study.diff("adults").summary()


def test_a_purged_parent_leaves_the_rest_of_the_comparison(study):
    first = study.history("built")[0].parquet
    register(study, churned())
    study.cut()
    study.withdraw("built", first, message="Wrong")
    study.purge("built", first, message="Wrong")
    review = study.diff("adults")
    assert review.moves is None and review.rows_added == 3
    assert "Who entered and left is not known" in str(review)


@pytest.mark.parametrize("key", ["pid", []])
def test_only_the_tables_and_columns_that_it_read_are_compared(study, key):
    configure(study.root, key=key)
    study.load("built", columns=["Age"])
    study.load("built", columns=["dead"])
    record = paper(study)
    assert [load.columns for load in study.provenance()] == [["age", "dead"]]
    frame = patients(40, BMI=30.0)
    register(study, frame)
    assert [(c.name, c.change) for c in study.changes(record)] == [("built", "unchanged")]
    frame.loc[7, "Age"] += 1
    register(study, frame[::-1])
    [change] = study.changes(record)
    assert (change.change, change.review["cells_changed"]) == ("changed", {"Age": 1})
    options = ("--from", record, "--study", study.root)
    command("diff", "built", *options, "--out", study.root / "cells.csv")
    assert "BMI" not in (study.root / "cells.csv").read_text().upper()
    assert "did not read echo" in command("diff", "echo", *options, status=1).stderr


@pytest.mark.parametrize("also", [{}, {"columns": ["age"], "where": "bmi < 28"}])
def test_a_column_counts_if_a_condition_or_a_whole_load_used_it(study, also):
    study.load("built", columns=["age"])
    study.load("built", **also)
    record = paper(study)
    register(study, patients(40, BMI=30.0))
    assert study.changes(record)[0].review["cells_changed"] == {"BMI": 40}


def test_a_column_that_it_read_and_that_is_gone_is_a_change(study):
    study.load("built", columns=["bmi"])
    record = paper(study)
    register(study, patients(40))
    assert study.changes(record)[0].review["cols_dropped"] == ["BMI"]


def test_an_unchanged_set_that_is_stale_says_so(study):
    study.load("adults")
    record = paper(study)
    register(study, churned())
    changes = study.changes(record)
    assert changes[0].change == "unchanged" and "adults is stale" in str(changes)


def test_a_version_or_a_day_that_it_asked_for_is_read_again(study):
    study.load("built", version=study.history()[0].parquet)
    study.load("built", as_of="2026-10-20")
    study.load("built", as_of="2026-11-20")
    record = paper(study)
    study.tag("lock1")
    register(study, churned())
    assert [c.change for c in study.changes(record)] == ["unchanged", "unchanged", "changed"]
    assert {c.change for c in study.changes(record, "lock1")} == {"unchanged"}


def test_a_record_of_rs_is_compared_and_one_of_another_study_refused(study):
    version, record = study.history()[0], study.root / "r.provenance.json"
    item = {"dataset": "study", "path": f"datasets/{version.parquet}", "sha256": version.sha256}
    record.write_text(json.dumps({"job": "a.qmd", "data": [item]}))
    register(study, churned())
    assert study.changes(record)[0].review["rows_added"] == 3
    record.write_text(json.dumps({"data": [item | {"sha256": "a" * 64}]}))
    with pytest.raises(hvti.HvtiError, match="right study"):
        study.changes(record)


def test_a_master_that_it_read_is_compared(tmp_path):
    write_examples(tmp_path)
    master = hvti.open_master(tmp_path / "master_valve")
    master.snapshot("current")
    study = hvti.open_study(tmp_path / "mitral")
    study.load("master_valve")
    record = paper(study)
    rebuild_example(tmp_path, "master")
    master.snapshot("current")
    assert study.changes(record)[0].review["rows_added"] == 6


def test_a_set_that_is_no_longer_declared_and_a_retired_dataset_are_removed(study):
    study.load("adults")
    study.load("echo")
    record = paper(study)
    configure(study.root, analysis_sets={})
    study.withdraw("echo", all=True, message="Not ours")
    changes = study.changes(record)
    assert [change.change for change in changes] == ["removed", "removed"]
    assert "Not ours" in str(changes)
