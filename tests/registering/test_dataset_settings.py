"""Settings under a pattern, and what a dataset keeps of how it was first read."""

import pytest

import hvti_assets as hvti
from tests.support.deliveries import deliver, dm, results, synced
from tests.support.studies import configure, patients, states, write_sas

pytestmark = pytest.mark.filterwarnings("ignore::hvti_assets.HvtiWarning")


def study_with(inbox, datasets, **pipeline):
    return hvti.open_study(configure(inbox.parent, pipeline={"datasets": datasets, **pipeline}))


def test_a_datasets_own_entry_adds_to_the_patterns_that_match_it(inbox):
    adult, old = ({"name": "age", "must": f"age > {age}"} for age in (18, 65))
    datasets = {
        "lb": {"forbid": "mrn", "key": ["ID", "test"], "checks": old, "register": "auto"},
        "*": {"forbid": "ssn", "key": "id", "checks": adult, "register": "review"},
        "L?": {"allow": "rows_lost", "types": {"id": "text"}},
    }
    deliver(inbox / "lb.csv", dm())
    deliver(inbox / "dm.csv", dm())
    found = study_with(inbox, datasets).folder().datasets
    lb, other = found["lb"], found["dm"]
    assert (lb.rules.forbid, lb.key, lb.policy) == (["ssn", "mrn"], ["ID", "test"], "auto")
    assert (lb.rules.allow, [check.must for check in lb.rules.checks]) == (
        ["rows_lost"],
        ["age > 65"],
    )
    assert (other.rules.forbid, other.key, other.policy) == (["ssn"], ["id"], "review")
    assert (other.rules.allow, other.settings) == ([], {})


def test_a_pattern_forbids_a_column_in_a_file_and_in_a_query(inbox):
    deliver(inbox / "dm.csv", dm())
    deliver(inbox / "ae.csv", dm(ssn=range(30)))
    derived = {"q": {"sql": "select id, age as ssn from dm"}}
    study = study_with(inbox, {"*": {"forbid": ["ssn"], "missing": ["-99"]}}, derived=derived)
    with pytest.raises(hvti.HeldError):
        study.register()
    assert states(study) == {"ae": "held", "dm": "current", "q": "held"}


def test_a_patterns_reading_settings_apply_only_where_they_can(inbox):
    deliver(inbox / "lb.csv", "id,n\n1,-99\n2,5\n")
    write_sas(inbox / "dm.xpt", patients())
    study = study_with(inbox, {"*": {"missing": -99, "types": {"id": "text"}}})
    assert results(inbox) == {"dm.xpt": "success", "lb.csv": "success"}
    frame = study.load("lb")
    assert (frame["id"].tolist(), frame["n"].count()) == (["1", "2"], 1)
    assert states(study) == {"dm": "current", "lb": "current"}


@pytest.mark.parametrize(
    ("datasets", "words"),
    [({"*": {"file": "x.csv"}}, "under a pattern"), ({"lb": {"missing": ["", None]}}, "in quotes")],
)
def test_mistakes(inbox, datasets, words):
    with pytest.raises(hvti.HvtiError, match=words):
        study_with(inbox, datasets).status()


SODIUM, FROM_R, NEITHER = "1,NA,140\n2,K,\n", "1,NA,140\n2,K,NA\n", "1,CL,140\n2,K,4\n"


@pytest.mark.parametrize(
    ("months", "is_text", "is_doubted"),
    [
        ([SODIUM, "1,NA,140\n2,K,4\n"], True, False),
        ([SODIUM, NEITHER, FROM_R], True, True),
        ([FROM_R, NEITHER, SODIUM], False, True),
        ([NEITHER, SODIUM], True, False),
    ],
)
def test_a_dataset_keeps_its_reading_of_na(inbox, months, is_text, is_doubted):
    study = study_with(inbox, {})
    for month, rows in enumerate(months, 1):
        deliver(inbox / "lb.csv", f"id,test,result\n{rows}3,CA,9\n", f"2026-0{month}-01")
        record = study.register("lb", accept=study.review("lb").id)
    assert (study.load("lb")["test"].count() == 3) == is_text
    assert ("That may be wrong" in " ".join(record.notes)) == is_doubted
    assert {finding.status for finding in study.verify(deep=True)} == {"OK"}


@pytest.mark.parametrize("marks", [[], "", ["", "."]])
def test_a_version_that_records_no_reading_had_na_missing_until_marks_are_listed(inbox, marks):
    deliver(inbox / "lb.csv", f"id,test,result\n{FROM_R}3,CA,9\n", "2026-01-01")
    synced(inbox)
    manifest = inbox.parent / "manifest.yaml"
    lines = manifest.read_text().splitlines(keepends=True)
    manifest.write_text("".join(line for line in lines if "bare_na:" not in line))
    deliver(inbox / "lb.csv", f"id,test,result\n{SODIUM}3,CA,9\n")
    assert "That may be wrong" in str(synced(inbox)["lb.csv"]["notes"])
    study = study_with(inbox, {"lb": {"missing": marks}})
    assert states(study) == {"lb": "waiting"}
    study.register("lb", accept=study.review("lb").id)
    assert study.load("lb")["test"].tolist() == ["NA", "K", "CA"]
