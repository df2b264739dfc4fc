import shutil

import pandas as pd
import pyreadstat
import pytest

import hvti_assets as hvti
from tests.masters.master_site import BUILT_AT, Site
from tests.support.needs import CORPUS, needs_corpus
from tests.support.studies import (
    ADULTS,
    command,
    configure,
    failures,
    make_study,
    manifest,
    patients,
    rebuild,
    register_accepting,
    states,
    write_sas,
)

pytestmark = pytest.mark.filterwarnings("ignore::hvti_assets.HvtiWarning")

OLD = "select pid, age, dead from built where age > 45"


def derive(root, **queries):
    derived = {name: {"key": "pid", "sql": sql} for name, sql in queries.items()}
    return configure(root, pipeline={"derived": derived})


@pytest.fixture
def study(tmp_path):
    make_study(tmp_path, analysis_sets={"adults": ADULTS | {"parent": "oldest"}})
    derive(tmp_path, oldest="select * from old where age > 50", old=OLD)
    opened = hvti.open_study(tmp_path)
    opened.register()
    opened.cut()
    return opened


def test_a_derived_dataset_records_its_inputs_and_keeps_its_query_as_data(study):
    (version,) = study.history("old")
    assert version.inputs["built"]["sha256"] == study.history("built")[0].sha256
    assert OLD not in (study.root / "manifest.yaml").read_text()
    assert [path.read_text() for path in study.root.glob("datasets/old_*.query.lst")] == [OLD]
    assert manifest(study.root)["pipeline"]["format"] == 2
    assert {record.result for record in study.register()} == {"unchanged"}
    assert {finding.status for finding in study.verify(deep=True)} == {"OK"}


def test_staleness_carries_down_and_names_the_first_thing_to_rebuild(study):
    rebuild(study.root)
    study.register("built")
    stale = dict.fromkeys(["old", "oldest", "adults"], "stale")
    assert states(study) == {"built": "current", **stale}
    for name in stale:
        with pytest.warns(hvti.HvtiWarning, match="hvti register old`"):
            study.load(name)
        with pytest.raises(hvti.StaleError, match="hvti register old`"):
            study.load(name, final=True)
    assert [load.state for load in study.provenance()] == ["stale"] * 3
    study.register()
    assert states(study)["adults"] == "stale"
    study.cut()
    assert len(study.load("adults", final=True)) == 12


def test_a_set_of_a_combined_dataset_is_stale_with_it(tmp_path):
    both = {"built": "both.sas7bdat", "kind": "combined", "parents": ["built"]}
    sets = {"adults": ADULTS | {"parent": "both"}}
    study = hvti.open_study(
        make_study(tmp_path, additional_datasets={"both": both}, analysis_sets=sets)
    )
    rebuild(tmp_path, 20, name="both")
    study.register()
    study.cut()
    rebuild(tmp_path, 15)
    register_accepting(study)
    assert states(study) == {"built": "current", "both": "stale", "adults": "stale"}
    with pytest.raises(hvti.StaleError, match=r"Rebuild both\.sas7bdat"):
        study.load("adults", final=True)


def test_an_edited_query_is_stale_and_passes_the_same_gate(study):
    (study.root / "old.sql").write_text(OLD.replace("45", "57"))
    derived = {"old": {"key": "pid", "sql_file": "old.sql"}}
    configure(study.root, pipeline={"derived": derived}, analysis_sets={})
    assert states(study)["old"] == "stale"
    with pytest.raises(hvti.HeldError) as held:
        study.register("old")
    assert states(study)["old"] == "held"
    assert study.register("old", accept=held.value.review.id).n_rows == 2


@pytest.mark.parametrize(
    ("queries", "message"),
    [
        ({"a": "select * from b", "b": "select * from a"}, "is a cycle"),
        ({"a": "select * from bilt"}, "neither a dataset nor a master.*Did you mean 'built'"),
        ({"a": "select * from read_csv('x.csv')"}, "query of a"),
        ({"a": "select pid::int as pid from built"}, "query of a"),
        ({"a": "select dead as pid from study"}, r"key \(pid\) repeats"),
    ],
)
def test_a_bad_query_is_a_clear_error_and_stops_nothing_else(tmp_path, queries, message):
    study = hvti.open_study(derive(make_study(tmp_path), **queries))
    with pytest.raises(hvti.HvtiError, match=message) as error:
        study.register()
    assert "P0" not in str(error.value)
    assert len(study.load("built", final=True)) == 20 and states(study)["a"] == "unreadable"


def test_a_cohort_comes_from_a_master_and_goes_stale_with_it(tmp_path):
    site = Site(tmp_path / "master")
    site.build(n=10)
    derived = {"cohort": {"key": "pid", "sql": "select * from valve where age >= 55"}}
    pipeline = {"masters": {"valve": "../master"}, "derived": derived}
    study = hvti.open_study(configure(tmp_path / "study", pipeline=pipeline))
    command("register", "--study", study.root)
    assert study.load("cohort", final=True).attrs["labels"] == {"age": "Age (years)"}
    study.save("ages", study.load("valve", columns=["age"]), parents="valve")
    record = study.provenance().save(tmp_path / "paper.json")

    site.build(n=12, at=BUILT_AT + 100)
    assert set(states(study).values()) == {"current"}
    site.current()
    assert states(study) == {"cohort": "stale", "ages": "stale"}
    assert study.register("cohort").n_rows == 7
    assert len(hvti.open_study(study.root, pin=record).load("valve", final=True)) == 10


def test_a_saved_frame_has_what_was_loaded_as_its_parents(study):
    frame = study.load("adults").assign(score=1.5)
    record = study.save("scores", frame, key="pid", message="Risk")
    assert (record.result, list(record.inputs)) == ("registered", ["adults"])
    assert study.save("scores", frame).result == "unchanged"
    with pytest.raises(hvti.HeldError) as held:
        study.save("scores", frame.head(2))
    study.save("scores", frame.head(2), accept=held.value.review.id)
    with pytest.raises(hvti.HvtiError, match="repeats"):
        study.save("scores", pd.concat([frame, frame]))
    assert len(study.load("scores", final=True)) == 2

    rebuild(study.root)
    study.register("built")
    with pytest.raises(hvti.StaleError, match="rests on old"):
        study.load("scores", final=True)
    assert failures(study) == []


@pytest.mark.parametrize("name", ["built", "old", "adults", "Scores", "con", "built_20261013"])
def test_a_frame_takes_no_name_that_is_anothers(study, name):
    with pytest.raises(hvti.HvtiError, match="another name"):
        study.save(name, patients())


def test_a_working_read_or_a_cycle_among_the_parents_is_refused(study, monkeypatch):
    study.save("a", patients(), parents=[])
    study.save("b", patients(), parents=["a"])
    with pytest.raises(hvti.HvtiError, match="rests on a itself"):
        study.save("a", patients(), parents=["b"])
    monkeypatch.setattr("sys.ps1", ">>> ", raising=False)
    monkeypatch.setenv("HVTI_DATA", "working")
    with pytest.raises(hvti.HvtiError, match="read from its working file"):
        study.save("c", study.load("built"))


def test_where_filters_and_provenance_hides_a_condition_on_a_key(tmp_path):
    frame = patients(EF=[*range(19), "A"])
    write_sas(tmp_path / "datasets/built.sas7bdat", frame, missing_user_values={"EF": ["A"]})
    study = hvti.open_study(configure(tmp_path, built="built.sas7bdat", key="pid"))
    study.register()
    assert list(study.load(where="AGE > 57", columns=["pid"])["pid"]) == ["P018", "P019"]
    assert len(study.load_arrow(where='pid == "P007"')) == 1
    assert list(study.load(where="age > 99", value_labels=True)) == ["pid", "age", "dead", "ef"]
    record = study.provenance()
    assert (record[0].where, record[0].n_rows_kept, record[0].n_rows) == ("AGE > 57", 2, 20)
    assert "P007" not in f"{record} {record.banner()} {record.to_dict()}"
    with pytest.raises(hvti.HvtiError, match=r"`where` for built.*Did you mean"):
        study.load(where="agee > 1")


def test_a_path_is_checked_lasts_and_counts_as_a_load(study):
    path = study.path("adults")
    assert (
        "SHA-256" in study.provenance().banner()
        and "cut from oldest_" in study.provenance().banner()
    )
    configure(study.root, analysis_sets={"adults": ADULTS})
    study.cut()
    assert len(pd.read_parquet(path)) == 8


TIME_TO_SKIN_EVENT = """
select usubjid, s.bmibl, coalesce(a.day, s.trtdurd) as aval, (a.day is null)::int as cnsr
from adsl s left join (
    select usubjid, min(astdy) as day from adae where aoccsfl = 'Y' and aesoc like 'SKIN%'
    group by usubjid
) a using (usubjid)
"""


@needs_corpus
def test_a_time_to_event_set_from_the_cdisc_tables(tmp_path):
    (tmp_path / "datasets").mkdir()
    adsl, adae = (
        pyreadstat.read_xport(shutil.copy(CORPUS / f"cdisc-msg/{name}.xpt", tmp_path / "datasets"))[
            0
        ]
        for name in ("adsl", "adae")
    )
    exclude = [{"reason": "Obese", "when": "bmibl >= 30"}]
    itt = {"parent": "tte", "id": "usubjid", "vars": ["aval", "cnsr"], "censor": "cnsr"}
    configure(
        tmp_path,
        pipeline={"derived": {"tte": {"key": "usubjid", "sql": TIME_TO_SKIN_EVENT}}},
        analysis_sets={"itt": itt | {"exclude": exclude}},
    )
    study = hvti.open_study(tmp_path)
    study.register()
    study.cut()
    skin = adae[(adae.AOCCSFL == "Y") & adae.AESOC.str.startswith("SKIN")]
    kept = adsl[~(adsl.BMIBL >= 30)]
    days = kept.USUBJID.map(skin.groupby("USUBJID").ASTDY.min())
    counts = study.attrition("itt").counts
    assert (counts["n"], counts["n_events"]) == (len(kept), days.notna().sum())
    assert 0 < counts["n_events"] < counts["n"] < len(adsl)
    assert study.load("itt", final=True).aval.sum() == days.fillna(kept.TRTDURD).sum()

    write_sas(tmp_path / "datasets/adsl.xpt", adsl[["USUBJID", "BMIBL", "TRTDURD"]][5:])
    register_accepting(study, "adsl")
    assert states(study) == {"adsl": "current", "adae": "current", "tte": "stale", "itt": "stale"}


def test_a_frame_from_a_set_that_is_no_longer_declared_is_not_final(study):
    study.save("scores", study.load("adults"))
    configure(study.root, analysis_sets={})
    with pytest.raises(hvti.StaleError, match="adults is no longer in"):
        study.load("scores", final=True)


def test_an_edit_of_an_earlier_version_is_as_old_as_that_version(study):
    first = study.save("scores", study.load("built")).version
    rebuild(study.root)
    study.register()
    study.save("scores", study.load("built"), parents="built")
    editor = hvti.open_study(study.root)
    earlier = editor.load("scores", version=first)
    editor.save(
        "scores", pd.concat([earlier, patients(25).rename(columns=str.lower)[20:].assign(age=50.0)])
    )
    assert states(study)["scores"] == "stale"
    assert [use.name for use in study.uses("scores", first)] == ["scores"]


def test_what_comes_out_equal_from_a_sound_version_is_sound(study):
    write_sas(study.root / "datasets/built.sas7bdat", patients(Site=["a"] * 20), "2026-10-21")
    study.register()
    study.withdraw("built", "built_20261013.parquet", message="Lacked the site")
    assert set(states(study).values()) == {"current"}
    study.tag("lock")
    assert len(hvti.open_study(study.root, at="lock").load("adults", final=True)) == 8
