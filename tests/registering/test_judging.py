"""The gate's judgement as a study meets it: sets, `allow`, define.xml, and what is kept."""

import re
import zipfile

import pandas as pd
import pytest
import yaml

import hvti_assets as hvti
from benchmarks import gate
from hvti_assets.registering import arrivals
from tests.support.studies import (
    ADULTS,
    command,
    command_json,
    configure,
    make_study,
    patients,
    write_sas,
)


@pytest.fixture
def study(tmp_path):
    study = hvti.open_study(make_study(tmp_path, patients(40)))
    study.register()
    return study


def build(study, frame):
    write_sas(study.root / "datasets/built.sas7bdat", frame, "2026-10-21")


def test_a_held_table_says_how_to_allow_it_for_that_column(study):
    build(study, patients(40).assign(Age=lambda d: d.Age * 12))
    said = command("register", "--study", study.root, status=1).output
    assert "Age: all 40 values were multiplied by 12." in said
    setting = re.search(r"set `(.*)` under pipeline.datasets.built", said)[1]
    configure(study.root, pipeline={"datasets": {"built": yaml.safe_load(setting)}})
    command("register", "--study", study.root)
    assert study.history("built")[0].review["sentences"] == [
        "Age: all 40 values were multiplied by 12."
    ]


@pytest.mark.parametrize("allow", [["values_rewriten"], [{"values_rewriten": ["age"]}]])
def test_a_misspelt_alarm_is_refused(study, allow):
    configure(study.root, pipeline={"datasets": {"built": {"allow": allow}}})
    with pytest.raises(hvti.HvtiError, match=r"pipeline\.datasets\.built\.allow.*values_rewritten"):
        study.status()


def test_an_id_from_before_the_rules_changed_accepts_nothing(study, monkeypatch):
    build(study, patients(40).assign(Age=lambda d: d.Age * 12))
    with monkeypatch.context() as earlier:
        earlier.setattr(arrivals, "_RULES", 1)
        old_id = study.review().id
    with pytest.raises(hvti.HeldError):
        study.register("built", accept=old_id)


def test_a_review_gives_the_effect_on_each_set(study):
    frame = patients(45).drop(index=2)
    frame.loc[[0, 1], "Age"] = [30, 17]
    build(study, frame)
    (effect,) = study.review().sets
    assert effect == {
        **{"name": "adults", "rows_old": 32, "rows_new": 35, "entered": 5, "left": 2},
        **{"events_old": 16, "events_new": 17, "events_undone": 0, "error": None},
    }
    said = command("review", "adults", "--study", study.root).output
    assert "35 rows, was 32: 5 would enter and 2 leave. Events: 17, was 16." in said
    assert "Rows by key" not in said


@pytest.mark.parametrize(("outcome", "rows"), [("event", [1, 3]), ("censor", [2, 4])])
def test_events_that_are_undone_hold_the_table(study, outcome, rows):
    adults = {key: value for key, value in ADULTS.items() if key != "event"}
    configure(study.root, analysis_sets={"adults": adults | {outcome: "dead"}})
    frame = patients(40)
    frame.loc[rows, "Dead"] = 1 - frame.Dead
    build(study, frame)
    with pytest.raises(hvti.HeldError, match="In the set adults, 2 of 16 events would be undone"):
        study.register()


def test_a_review_says_what_could_no_longer_be_made(study):
    configure(study.root, pipeline={"derived": {"old": {"sql": "select pid, age from built"}}})
    study.register()
    build(study, patients(40).drop(columns="Age"))
    review = study.review()
    assert "has no column 'age'" in review.sets[0].error and review.sets[0].rows_old == 32
    assert any(note.startswith("old could no longer be made") for note in review.notes)


DEFINE_1 = """<ODM xmlns="http://www.cdisc.org/ns/odm/v1.2"
xmlns:def="http://www.cdisc.org/ns/def/v1.0"><Study><MetaDataVersion>
<ItemGroupDef Name="LB" def:DomainKeys="WHO, WHAT"/></MetaDataVersion></Study></ODM>"""
DEFINE_2 = """<ODM xmlns="http://www.cdisc.org/ns/odm/v1.3"><Study><MetaDataVersion>
<ItemGroupDef Name="LB"><ItemRef ItemOID="b" KeySequence="2"/><ItemRef ItemOID="a" KeySequence="1"/>
</ItemGroupDef><ItemDef OID="a" Name="WHO"/><ItemDef OID="b" Name="WHAT"/>
</MetaDataVersion></Study></ODM>"""


def labs(n):
    return pd.DataFrame(
        {"WHO": [i // 3 for i in range(n)], "WHAT": [i % 3 for i in range(n)], "X": 0.5}
    )


@pytest.mark.parametrize("define", [DEFINE_1, DEFINE_2])
@pytest.mark.parametrize("place", ["beside", "named", "zip"])
def test_a_key_comes_from_define_xml(tmp_path, define, place):
    root = configure(tmp_path / "study", pipeline={"define": "d.xml"} if place == "named" else {})
    study = hvti.open_study(root)
    for n, day in ((30, "2026-10-13"), (36, "2026-10-21")):
        if place == "zip":
            (root / "input_files").mkdir(parents=True, exist_ok=True)
            with zipfile.ZipFile(root / f"input_files/{day}.zip", "w") as archive:
                archive.write(write_sas(tmp_path / "lb.xpt", labs(n), day), "lb.xpt")
                archive.writestr("sdtm/define-2.xml", define)
        else:
            write_sas(root / "datasets/lb.xpt", labs(n), day)
            (root / ("d.xml" if place == "named" else "datasets/Define.xml")).write_text(define)
        review = study.register("lb").report
    assert (review.matched_by, review.key_origin, review.rows_added) == (
        ["WHO", "WHAT"],
        "define.xml",
        6,
    )
    assert command_json("keys", "--study", root) == [
        {"name": "lb", "key": ["WHO", "WHAT"], "origin": "define.xml"}
    ]


def test_a_damaged_define_xml_is_a_note(tmp_path):
    study = hvti.open_study(make_study(tmp_path, key=None))
    study.register()
    (tmp_path / "datasets/define.xml").write_text("<ODM>")
    build(study, patients(25))
    review = study.review()
    assert review.matched_by == ["PID"] and "define.xml is not well-formed XML" in review.notes[0]


def test_found_keys_can_be_pasted(tmp_path):
    write_sas(tmp_path / "datasets/sums.xpt", pd.DataFrame({"x": [0.5, 0.5]}))
    study = hvti.open_study(make_study(tmp_path, key=None))
    study.register()
    said = command("keys", "--study", tmp_path).stdout
    assert "# sums: no columns but measurements" in said
    with (tmp_path / "_study.yml").open("a") as file:
        file.write(said)
    assert study.folder().dataset("built").key == ["PID"]
    assert [record.name for record in study.keys()] == ["sums"]  # noqa: SIM118


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("variant", ["", "blind"])
def test_a_registrys_routine_builds_pass_and_its_mistakes_are_held(tmp_path, variant):
    routine = dict(gate.registry_routine(tmp_path / "a", variant, seed=7, months=4))
    assert len(routine) == 8 and not [name for name, one in routine.items() if one.alarming]
    mistakes = dict(gate.registry_mistakes(tmp_path / "b", variant, seed=7))
    assert sum(one.alarming for one in mistakes.values()) >= 0.9 * len(mistakes)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.skipif(not gate.PILOT.is_dir(), reason="the pilot trial in ../shared is absent")
def test_the_pilots_mistakes_are_held_and_a_routine_month_passes(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    mistakes = dict(gate.pilot_mistakes(tmp_path / "a", ""))
    assert sum(one.alarming for one in mistakes.values()) >= 26
    routine = dict(gate.pilot_routine(tmp_path / "b", "keys", range(5, 7)))
    assert len(routine) > 25 and not [name for name, one in routine.items() if one.alarming]


def test_a_renumbered_counter_in_a_set_s_id_undoes_no_event(tmp_path):
    def numbered(rows):
        return rows.assign(Obs=[1.0 + n for n in range(len(rows))]).reset_index(drop=True)

    visits = pd.concat([patients(40, Visit=["First"] * 40), patients(40, Visit=["Last"] * 40)])
    events = {"id": "obs", "vars": ["pid", "dead"], "event": "dead"}
    make_study(tmp_path, numbered(visits), key=[], analysis_sets={"events": events})
    study = hvti.open_study(tmp_path)
    study.register()
    build(study, numbered(visits[::-1]))
    assert not study.review().alarming
    build(study, numbered(visits[::-1][2:]).assign(Dead=lambda d: d.Dead.mask(d.index < 2, 0)))
    assert study.review().sets[0].events_undone == 1
    assert "was 80: 0 patients would enter and 0 leave" in str(study.review())
