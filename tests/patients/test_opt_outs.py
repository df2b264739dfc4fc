import hashlib
import stat
import subprocess
from datetime import date

import pyarrow as pa
import pytest

import hvti_assets as hvti
from hvti_assets.registry import manifest as manifests
from tests.support.cohort import DAYS, IDS, N, all_text, deliver, study_of
from tests.support.needs import program
from tests.support.studies import (
    command,
    command_json,
    configure,
    failures,
    flip_byte,
    manifest,
    register_accepting,
    states,
)

pytestmark = pytest.mark.filterwarnings("ignore::hvti_assets.HvtiWarning")

GONE = IDS[7]


def visits(extract=date(2024, 1, 31), first=1, without=(), more=(), **changes):
    """Two rows for each patient, with a counter of the whole table and a stamp."""
    rows = [
        {"pid": id, "test": test, "value": 100.0 + 3 * n + i + 0.1}
        for n, id in enumerate(IDS)
        for i, test in enumerate(("sbp", "dbp"))
        if id not in without
    ]
    rows = [*more, *rows]
    for row in rows:
        row |= changes if (row["pid"], row["test"]) == (GONE, "sbp") else {}
    return pa.Table.from_pylist(
        [row | {"obs": n, "extract_dt": extract} for n, row in enumerate(rows, first)]
    )


@pytest.fixture
def study(tmp_path):
    study = study_of(tmp_path / "study", dm={"pid": IDS}, vs=visits(), sites={"site": ["A"]})
    study.tag("lock1")
    study.opt_out(GONE, message="Consent withdrawn")
    return study


def alarms(study, name="vs", table=None):
    return deliver(study.root, **{name: table}).review(name).alarm_names


def the_list(study):
    [path] = (study.root / "datasets").glob("opt-outs-*")
    return path


def test_the_command_records_it_and_names_the_tables(study):
    ids = f"{IDS[1]}\nP9999\n{GONE}\n"
    said = command("opt-out", "-m", "By letter", "--study", study.root, input=ids).output
    assert "Recorded the opt-out of 2 patients; 3 in all." in said and "current dm, vs" in said
    assert "sites was not searched" in said and "1 of the 3 ids (in the order given: 2)" in said
    event = study.log()[0]
    assert (event.event, event.changes, event.message) == ("opted_out", "2 patients", "By letter")
    again = command_json("opt-out", "-m", "Again", "--study", study.root, input=GONE.lower())
    assert (again["result"], study.log()[0]) == ("unchanged", event)
    everything = (said.encode() + all_text(study.root, but=[".parquet"])).lower()
    for id in (IDS[1].lower(), GONE.lower()):
        assert id.encode() not in everything
        assert hashlib.sha256(id.encode()).hexdigest().encode() not in everything


@pytest.mark.parametrize(
    ("id", "message"),
    [
        (GONE, f"Letter from {GONE.lower()}."),
        (12, "Subject 012"),
        ("HV-123456", "Patient 123456"),
        (GONE, " "),
    ],
)
def test_a_message_with_the_id_or_with_nothing_is_refused(study, id, message):
    before = manifest(study.root)
    with pytest.raises(hvti.HvtiError, match="message"):
        study.opt_out(id, message=message)
    assert manifest(study.root) == before


def test_repeated_rows_pass_despite_a_new_stamp_and_new_numbers(study):
    newcomer = [{"pid": "P1000", "test": "sbp", "value": 110.0}]
    deliver(study.root, vs=visits(date(2024, 2, 29), more=newcomer, value=121.1 + 1e-14))
    assert "It repeats 2 rows of patients who opted out." in study.review("vs").notes
    assert study.register("vs").result == "registered"
    assert GONE in set(hvti.open_study(study.root, at="lock1").load("vs", final=True).pid)


def test_new_changed_doubled_and_widened_rows_are_held(study):
    assert alarms(study, table=visits(value=121.2)) == ["opted_out"]
    new = [{"pid": GONE.lower(), "test": "pulse", "value": 110.0}]
    assert alarms(study, table=visits(more=new)) == ["opted_out"]
    doubled = [{"pid": GONE, "test": "sbp", "value": 121.1}]
    assert "opted_out" in alarms(study, table=visits(more=doubled))
    assert alarms(study, table=visits().append_column("new", [[1.0] * 2 * N])) == ["opted_out"]
    blank = [None if id == GONE else 1.0 for id in visits()["pid"].to_pylist()]
    assert alarms(study, table=visits().append_column("new", [blank])) == []
    assert alarms(study, "first", {"pid": [GONE]}) == ["opted_out"]
    assert alarms(study, "renamed", {"patient_id": [GONE]}) == ["opted_out"]
    with pytest.raises(hvti.HeldError, match="opted out"):
        study.save("frame", study.load("dm"))


def test_repeated_rows_are_no_news_in_another_type(tmp_path):
    table = pa.table({"pid": IDS, "dead": [0, 1] * (N // 2), "op_dt": DAYS})
    study = study_of(tmp_path / "study", {"pipeline": {"patient": "pid"}}, dm=table)
    study.opt_out(GONE, message="By letter")
    kinds = pa.schema({"pid": pa.string(), "dead": pa.bool_(), "op_dt": pa.timestamp("ms")})
    assert "opted_out" not in alarms(study, "dm", table.cast(kinds))
    notes = deliver(study.root, sites={"site": ["A"]}).review("sites").notes
    assert any(note.endswith("since it has no column pid.") for note in notes)


def test_a_status_that_moves_on_for_everyone_is_news(study):
    deliver(study.root, ds={"pid": IDS, "status": ["ongoing"] * N})
    register_accepting(study, "ds")
    assert alarms(study, "ds", {"pid": IDS, "status": ["completed"] * N}) == ["opted_out"]


def test_a_patient_who_was_removed_cannot_come_back_whatever_is_allowed(study):
    allow = ["opted_out", {"opted_out": ["pid"]}]
    configure(study.root, pipeline={"datasets": {"vs": {"allow": allow}}})
    assert deliver(study.root, vs=visits(without=[GONE])).register("vs").result == "registered"
    deliver(study.root, vs=visits(first=2))
    with pytest.raises(hvti.HeldError, match="2 new or changed rows of 1 patient") as held:
        study.register("vs")
    assert GONE not in str(held.value) and states(study)["vs"] == "held"
    assert register_accepting(study, "vs").accepted == ["opted_out"]


def test_ids_match_between_text_and_numbers_and_a_doubt_is_said(tmp_path):
    study = study_of(tmp_path, dm={"pid": ["007", "008"]})
    study.opt_out("007", message="Asked")
    assert alarms(study, "lb", {"pid": [7.0, 8.0]}) == ["opted_out"]
    assert alarms(study, "lb", {"pid": [2.0**60]}) == ["opted_out"]
    notes = deliver(tmp_path, lb={"site": ["A"]}).review("lb").notes
    assert any("could not be checked" in note for note in notes)


def test_an_earlier_review_id_accepts_nothing_after_an_opt_out(study):
    deliver(study.root, vs=visits(value=500.0))
    reviewed = study.review("vs").id
    study.opt_out(IDS[0], message="Another")
    with pytest.raises(hvti.HeldError):
        study.register("vs", accept=reviewed)


def test_it_can_be_taken_back(study):
    with pytest.raises(hvti.HeldError):
        deliver(study.root, vs=visits(value=121.2)).register("vs")
    with pytest.raises(hvti.HvtiError, match="no opt-out is recorded for that id"):
        study.opt_out(IDS[0], message="Mistake", undo=True)
    undone = command_json("opt-out", "--undo", "-m", "Mistake", "--study", study.root, input=GONE)
    assert (undone["n_opted_out"], study.log()[0].event) == (0, "opt_out_undone")
    assert states(study)["vs"] == "waiting" and study.register("vs").result == "registered"
    assert the_list(study) and not failures(study)


@pytest.mark.parametrize("spoil", [lambda path: path.unlink(), flip_byte])
def test_without_the_list_nothing_is_registered_until_it_is_restored(study, tmp_path, spoil):
    study.push(tmp_path / "mirror")
    spoil(the_list(study))
    deliver(study.root, sites={"site": ["A", "B"]})
    for act in (study.register, lambda: study.export(tmp_path / "a", pseudonymise="Acme")):
        with pytest.raises(hvti.HvtiError, match="Without the list of patients who have opted"):
            act()
    assert len(failures(study)) == 1 and len(study.load("dm", final=True)) == N
    assert "Without the list" in str(study.status())
    assert "It may hold patients who have" in study.export(tmp_path / "b").notes[0]
    study.push(tmp_path / "mirror")
    hvti.restore_study(study.root, tmp_path / "mirror")
    assert study.register("sites").result == "registered" and not failures(study)
    whole = hvti.restore_study(tmp_path / "copy", tmp_path / "mirror")
    assert f"datasets/{the_list(study).name}" in whole.restored


def test_a_list_that_is_lost_for_good_is_started_afresh(study, tmp_path):
    the_list(study).unlink()
    assert "The mirror lacks the list" in " ".join(study.push(tmp_path / "mirror").notes)
    with pytest.raises(hvti.IntegrityError, match="--afresh"):
        study.opt_out(IDS[0], message="Another")
    assert study.opt_out([GONE, IDS[0]], message="From the letters", afresh=True).n_opted_out == 2
    assert not failures(study) and alarms(study, table=visits(value=1.0)) == ["opted_out"]
    assert the_list(study).name in study.push(tmp_path / "mirror").copied


def test_an_earlier_release_does_not_write_to_the_study(study, monkeypatch):
    study.tag("lock2")
    assert manifest(study.root)["pipeline"]["format"] == 3
    monkeypatch.setattr(manifests, "FORMAT", 2)
    with pytest.raises(hvti.HvtiError, match="Upgrade"):
        deliver(study.root, vs=visits(value=1.0)).register()


def test_the_list_and_a_secret_are_as_closed_as_the_data_and_stay_out_of_git(tmp_path):
    root = tmp_path / "study"
    command("init", root)

    def git(*arguments):
        return subprocess.check_output([program("git"), *arguments], cwd=root, text=True)

    git("init", "-q")
    git("config", "user.name", "Test")
    git("config", "user.email", "test@example.org")
    study = deliver(configure(root, pipeline={"git": True}), dm={"pid": IDS})
    (root / "datasets/dm.parquet").chmod(0o600)
    study.register()
    study.opt_out(GONE, message="Asked")
    study.export(tmp_path / "out", pseudonymise="Acme")
    files = list((root / "datasets").glob("*.lst"))
    assert [stat.S_IMODE(path.stat().st_mode) for path in files] == [0o600, 0o600]
    git("add", "-A")
    assert ".lst" not in git("ls-files") and GONE not in git("log", "-p")
    files[0].chmod(0o644)
    assert any(files[0].name in one.message for one in study.verify() if one.status == "PENDING")
    command("permissions", "--study", root)
    assert stat.S_IMODE(files[0].stat().st_mode) == 0o600 and not failures(study)
    path = root / "manifest.yaml"
    path.write_text(path.read_text().replace("opt_outs:", "ignored:"))
    assert "the opt-out of" in failures(study)[0].message


def test_a_plain_export_says_how_many_it_holds(study, tmp_path):
    result = command("export", tmp_path / "a", "--study", study.root)
    assert "It holds 1 patient who opted out, in dm, vs." in result.stderr
    assert "sites was not searched" in result.stderr
    deliver(study.root, vs=visits(without=[GONE])).register("vs")
    assert study.export(tmp_path / "b", "vs").n_opted_out == 0


def test_the_column_that_was_hashed_is_not_silently_exchanged(study, tmp_path):
    deliver(study.root, sdtm={"USUBJID": ["S-1"]}).register("sdtm")
    assert study.find_patient(GONE)[0].column == "pid"
    configure(study.root, pipeline={"patient": "usubjid"})
    assert alarms(study, table=visits(value=1.0)) == ["opted_out"]
    with pytest.raises(hvti.HvtiError, match="The opt-outs are ids of pid"):
        study.export(tmp_path / "out", pseudonymise="Acme")


def test_stacked_extracts_have_the_patient_under_either_declared_name(tmp_path):
    def stacked(*more):
        return {"pid": ["007", "008", None, *[None] * len(more)], "who": [None, 8, 9, *more]}

    study = study_of(tmp_path, lb=stacked())
    configure(tmp_path, pipeline={"patient": ["pid", "who"]})
    assert [record.name for record in study.find_patient(9)] == ["lb"]
    assert study.opt_out(9, message="Asked").tables == ["lb"]
    assert "opted_out" in alarms(study, "lb", stacked(9))
    assert "opted_out" not in alarms(study, "lb", stacked(7))
    deliver(tmp_path, pairs={"pid": ["007"], "who": [10]}).register("pairs")
    gaps = {gap.name: gap.not_searched for gap in study.find_patient(10).not_searched}
    assert "name different patients" in gaps["pairs"]
    deliver(tmp_path, flags={"pid": ["011"], "who": [True]}).register("flags")
    assert [record.name for record in study.find_patient(11)] == ["flags"]


def test_a_long_id_is_known_under_any_heading_for_ids_and_an_unchecked_table_says_so(study):
    assert alarms(study, "lb", {"record_id": IDS}) == ["opted_out"]
    register_accepting(study, "lb")
    assert alarms(study, "lb", {"record_id": [*IDS, "P9999"]}) == []
    deliver(study.root, echo={"who": IDS})
    assert "could not be checked" in command("register", "echo", "--study", study.root).output


def test_a_message_that_names_another_patient_is_refused(study):
    with pytest.raises(hvti.HvtiError, match="holds a patient's id"):
        study.opt_out(GONE, message=f"The letter was from {IDS[1]}", undo=True)
    assert IDS[1] not in (study.root / "manifest.yaml").read_text()
