import os
import pty
import shutil
import subprocess
import sys

import pandas as pd
import pytest

import hvti_assets as hvti
from hvti_assets.registering import file_arrivals
from tests.support.deliveries import deliver, dm, results, synced
from tests.support.studies import (
    command,
    command_json,
    configure,
    contents,
    failures,
    flip_byte,
    make_study,
    patients,
    rebuild,
    register_accepting,
    states,
    write_sas,
)

pytestmark = pytest.mark.filterwarnings("ignore::hvti_assets.HvtiWarning")


@pytest.fixture
def study(tmp_path):
    opened = hvti.open_study(make_study(tmp_path))
    opened.register()
    return opened


def held(study, name="built", **options):
    with pytest.raises(hvti.HeldError) as error:
        study.register(name, **options)
    return error.value.review


def kept_files(study):
    return list(study.root.glob("datasets/.hvti-held/*"))


def test_a_quiet_review_is_returned_printed_and_kept(study):
    rebuild(study.root)
    assert "5 rows added" in command("register", "--study", study.root).stdout
    rebuild(study.root, 27, "2026-10-22")
    assert study.register("built").review["rows_added"] == 2
    assert [version.review.get("rows_added") for version in study.history()] == [2, 5, None]
    assert "2 rows added" in command("history", "built", "--study", study.root).stdout


def test_only_its_review_id_accepts_a_held_file(study):
    rebuild(study.root, 10)
    review = held(study)
    assert review.id == study.review("built").id and len(review.removed_rows()) == 10
    assert held(study, accept="0" * 12).id == review.id
    study.register("built", accept=review.id, message="Site 2 has left")
    version = study.history()[0]
    assert (version.n_rows, version.accepted) == (10, ["rows_lost"])
    assert version.accepted_by == version.registered_by
    assert states(study)["built"] == "current" and not kept_files(study)


@pytest.mark.parametrize("n", [5, 25])
def test_an_id_fits_no_other_bytes_even_harmless_ones(study, n):
    rebuild(study.root, 10)
    first = held(study).id
    rebuild(study.root, n)
    assert states(study)["built"] == "waiting"
    assert held(study, accept=first).rows_new == n
    assert len(study.history()) == 1


def test_an_id_is_for_one_version_one_dataset_and_one_set_of_checks(study):
    rebuild(study.root, 10)
    shutil.copy2(study.root / "datasets/built.sas7bdat", study.root / "datasets/twin.sas7bdat")
    ids = [study.review("built").id, study.review("twin").id]
    configure(study.root, pipeline={"datasets": {"built": {"forbid": "age"}}})
    ids.append(study.review("built").id)
    study.withdraw("built", register_accepting(study).version, message="Too few")
    ids.append(study.review("built").id)
    assert len(set(ids)) == 4


def test_accepting_converts_nothing_again(study, monkeypatch):
    write_sas(
        study.root / "datasets/built.sas7bdat",
        patients(10, Age=["A", *range(41, 50)]),
        "2026-10-21",
        missing_user_values={"Age": ["A"]},
    )
    review = held(study)
    monkeypatch.delattr(file_arrivals, "convert_to_open")
    study.register("built", accept=review.id)
    monkeypatch.undo()
    assert list(study.special_missing("built")["code"]) == [".A"]
    assert {finding.status for finding in study.verify(deep=True)} == {"OK"}


def test_an_altered_kept_conversion_is_not_used(study):
    rebuild(study.root, 10)
    review = held(study)
    flip_byte(next(path for path in kept_files(study) if path.suffix == ".data"))
    study.register("built", accept=review.id)
    assert {finding.status for finding in study.verify(deep=True)} == {"OK"}


@pytest.mark.parametrize("change", ["restored", "removed", "rebuilt"])
def test_a_kept_conversion_goes_when_its_file_changes(study, change):
    source = study.root / "datasets/built.sas7bdat"
    original = shutil.copy2(source, study.root / "original")
    rebuild(study.root, 10)
    held(study)
    assert kept_files(study)
    source.unlink()
    if change == "restored":
        shutil.copy2(original, source)
    elif change == "rebuilt":
        rebuild(study.root)
    study.register()
    assert not kept_files(study)


def test_reviewing_writes_nothing_and_holding_again_writes_nothing_more(study):
    rebuild(study.root, 10)
    before = contents(study.root)
    assert study.review("built").alarming and contents(study.root) == before
    held(study)
    before = contents(study.root)
    held(study)
    assert contents(study.root) == before


def test_a_faulty_key_is_never_accepted(study):
    write_sas(study.root / "datasets/built.sas7bdat", patients(PID=["P"] * 20), "2026-10-21")
    with pytest.raises(hvti.HvtiError, match="repeats in 19 of 20 rows"):
        register_accepting(study)
    assert len(study.history()) == 1


def test_allow_turns_off_one_alarm_and_no_other(study):
    configure(study.root, pipeline={"datasets": {"built": {"allow": ["rows_lost"]}}})
    rebuild(study.root, 10)
    assert study.register("built").accepted is None
    rebuild(study.root, 5, "2026-01-01")
    assert held(study).alarm_names == ["older_file"]
    configure(study.root, pipeline={"datasets": {"built": {"allow": ["row_lost"]}}})
    with pytest.raises(hvti.HvtiError, match="Did you mean 'rows_lost'"):
        study.status()


def test_routine_work_raises_no_alarm(tmp_path):
    command("demo", tmp_path / "demo")
    command("register", "--study", tmp_path / "demo/valve")
    shutil.copytree(tmp_path / "demo", tmp_path / "copy", copy_function=shutil.copyfile)
    for _ in range(2):
        for name in ("built", "echo"):
            command("demo", tmp_path / "copy", "--rebuild", name)
        records = command_json("register", "--study", tmp_path / "copy/valve")
        assert [(r["result"], r["alarms"]) for r in records] == [("registered", [])] * 2


def test_a_combined_file_from_before_its_parent_is_held(tmp_path):
    both = {"built": "both.sas7bdat", "kind": "combined", "parents": ["built"]}
    study = hvti.open_study(make_study(tmp_path, additional_datasets={"both": both}))
    rebuild(tmp_path, 20, "2026-10-13", "both")
    study.register()
    rebuild(tmp_path, 21, "2026-10-15", "both")
    rebuild(tmp_path, 25, "2026-10-21")
    study.register("built")
    assert "not built from the current version of built" in held(study, "both").alarms[0]


def test_a_damaged_version_keeps_no_sound_file_out_and_lets_no_short_one_in(study):
    flip_byte(study.root / "datasets/built_20261013.parquet")
    rebuild(study.root, 10)
    assert held(study).alarm_names == ["rows_lost"]
    rebuild(study.root, 25)
    assert study.register("built").result == "registered"


def test_as_of_gives_the_version_registered_last(inbox):
    study = hvti.open_study(inbox)
    for n, day in ((30, "2026-03-28"), (31, "2026-04-28"), (30, "2026-03-28")):
        deliver(inbox / "dm.csv", dm(n), day)
        register_accepting(study, "dm")
    assert len(study.load("dm", as_of="2026-05-01", final=True)) == 30


def test_a_setting_that_leaves_the_table_equal_is_one_line(study):
    configure(study.root, pipeline={"encoding": "utf8"})
    assert not study.review("built").changed
    said = command("register", "--study", study.root).stdout
    assert "unchanged" in said and len(study.history()) == 1
    assert states(study)["built"] == "current"


@pytest.mark.slow
@pytest.mark.parametrize(("answer", "status", "rows"), [("y", 0, 10), ("n", 1, 20)])
def test_a_terminal_shows_the_review_and_asks(study, answer, status, rows):
    rebuild(study.root, 10)
    ours, theirs = pty.openpty()
    os.write(ours, f"{answer}\n".encode())
    run = [sys.executable, "-m", "hvti_assets", "register", "--study", study.root]
    done = subprocess.run(run, stdin=theirs, stdout=theirs, timeout=60)
    screen = os.read(ours, 1 << 16).decode()
    assert "10 removed" in screen and "Accept built.sas7bdat? [y/N]" in screen
    assert (done.returncode, len(study.load())) == (status, rows)


def test_declared_checks_apply_to_a_first_version_and_report_counts_only(inbox):
    settings = {
        "forbid": ["SSN"],
        "references": {"id": "dm"},
        "checks": [{"name": "Grade is 1 to 5", "must": "grade >= 1 & grade <= 5"}],
    }
    study = hvti.open_study(configure(inbox.parent, pipeline={"datasets": {"ae": settings}}))
    deliver(inbox / "dm.csv", dm())
    deliver(inbox / "ae.csv", "id,grade,ssn\nS001,2,x\nS002,,y\nSTRANGER,7777,z\n")
    found = synced(inbox, status=1)
    checks = [(c["name"], c["failing"], c["missing"]) for c in found["ae.csv"]["review"]["checks"]]
    assert checks == [("Grade is 1 to 5", 1, 1), ("forbid", 0, 0), ("references id", 1, 0)]
    assert "STRANGER" not in str(found) and "7777" not in str(found["ae.csv"]["notes"])
    assert states(study) == {"dm": "current", "ae": "held"}
    assert results(inbox, "--accept", found["ae.csv"]["review_id"])["ae.csv"] == "success"
    assert failures(study) == []


def test_verify_judges_a_key_or_check_that_was_declared_later(study):
    checks = [{"name": "Adults", "must": "age >= 18"}]
    configure(study.root, key="dead", pipeline={"datasets": {"built": {"checks": checks}}})
    key, check = failures(study)
    assert "repeats in 18 of 20 rows" in key.message and "fails in 4 of 20" in check.message


def test_a_studys_review_opens_with_a_line_for_each_table(study):
    rebuild(study.root, name="echo")
    rebuild(study.root, 10)
    lines = command("review", "--study", study.root).stdout.splitlines()
    assert lines[0].startswith("built: Alarming (rows_lost)") and lines[1].startswith("echo: 25")


def test_diff_takes_the_last_two_versions_and_writes_the_changes(study, tmp_path_factory):
    rebuild(study.root)
    study.register()
    out = tmp_path_factory.mktemp("out") / "changes.csv"
    assert command_json("diff", "built", "--out", out, "--study", study.root)["rows_added"] == 5
    assert "P024" in pd.read_csv(out).to_string()


def test_an_id_for_other_bytes_stops_its_own_table_among_several(study):
    rebuild(study.root, 24)
    seen = study.review("built").id
    rebuild(study.root, 25)
    rebuild(study.root, name="echo")
    records = command_json("register", "--accept", seen, "--study", study.root, status=1)
    assert {r["name"]: r["result"] for r in records} == {"built": "waiting", "echo": "registered"}


def test_a_combined_file_waits_with_the_parent_that_it_was_built_from(tmp_path):
    both = {"built": "both.sas7bdat", "kind": "combined", "parents": ["built"]}
    study = hvti.open_study(make_study(tmp_path, additional_datasets={"both": both}))
    rebuild(tmp_path, 20, "2026-10-13", "both")
    study.register()
    rebuild(tmp_path, 10, "2026-10-21")
    rebuild(tmp_path, 21, "2026-10-22", "both")
    parent, child = command_json("register", "--study", tmp_path, status=1)
    assert "Register built first" in child["summary"]
    study.register(accept=parent["review_id"])
    assert (states(study)["both"], len(study.load("both", final=True))) == ("current", 21)
