import os
import shutil
import sys
import time
from datetime import date, timedelta
from pathlib import Path

import dagster as dg
import pyreadstat
import pytest

import hvti_assets as hvti
from hvti_assets.examples.masters import write_masters
from hvti_assets.orchestration.attempts import MAX_ATTEMPTS, fail_orphaned_runs
from tests.support.converting import edit
from tests.support.studies import configure, contents, make_study, patients, rebuild, write_sas

BUILT, SET, WAITING = "valve/built", "valve/sets/adults", "no_newer_file_waiting"
FRESH = {BUILT: "FRESH", SET: "FRESH"}


def versions(root):
    return len(hvti.open_study(root).history())


def test_a_quiet_study_gives_no_events(start):
    _, dagster = start()
    last = dagster.last_event()
    assert (dagster.tick().skip_message, dagster.last_event()) == ("Nothing has changed.", last)
    assert dagster.defs.sensors[0].default_status == dg.DefaultSensorStatus.RUNNING


def test_under_review_a_rebuild_is_reported_once_and_waits_for_a_person(start):
    root, dagster = start()
    rebuild(root)
    before = contents(root)
    assert len(dagster.tick().run_requests) == 1
    assert dagster.statuses() == {BUILT: "STALE", SET: "FRESH"}
    changed = {name for name, file in contents(root).items() if before.get(name) != file}
    assert {Path(name).parts[1] for name in changed} == {".hvti-held"}
    assert "5 added" in dagster.check(BUILT, WAITING).description
    assert "waiting for a person" in dagster.tick().skip_message
    assert "waiting for a person" in dagster.tick().skip_message
    dagster.materialize(BUILT)
    assert not dagster.tick().run_requests
    assert dagster.statuses() == {BUILT: "FRESH", SET: "STALE"}
    assert dagster.check(BUILT, WAITING).passed and not dagster.check(SET, "up_to_date").passed


def test_under_auto_a_rebuild_is_registered_unless_it_is_alarming(start):
    root, dagster = start(register="auto")
    rebuild(root)
    dagster.tick()
    assert versions(root) == 2 and dagster.statuses() == {BUILT: "FRESH", SET: "STALE"}
    rebuild(root, 10)  # With the same size and time, it takes a run to see that it differs.
    dagster.tick()
    dagster.tick()
    held = dagster.check(BUILT, WAITING)
    assert (
        held.description.startswith("Held for a person")
        and held.severity == dg.AssetCheckSeverity.ERROR
    )
    assert not dagster.tick().run_requests
    assert versions(root) == 2 and dagster.statuses()[BUILT] == "STALE"
    dagster.materialize(BUILT)
    assert versions(root) == 2


def test_a_failed_run_is_retried_a_few_times_and_again_when_the_file_changes(start):
    root, dagster = start(register="auto")
    (root / "datasets/built.sas7bdat").write_text("unfinished")
    keys = {request.run_key for _ in range(6) for request in dagster.tick().run_requests or []}
    assert len(keys) == MAX_ATTEMPTS and "3 runs failed" in dagster.tick().skip_message
    assert "too short to be a SAS file" in dagster.check(BUILT, WAITING).description
    rebuild(root)
    dagster.tick()
    assert versions(root) == 2


def test_it_waits_for_the_lock_file_to_go_and_the_file_to_settle(start, monkeypatch):
    root, dagster = start(register="auto", settle_seconds=600)
    rebuild(root)
    assert "has not settled" in dagster.tick().skip_message
    lock, now = root / "datasets/built.sas7bdat.lck", time.time
    lock.touch()
    monkeypatch.setattr(time, "time", lambda: now() + 601)
    assert "built.sas7bdat.lck exists" in dagster.tick().skip_message
    assert versions(root) == 1
    lock.unlink()
    dagster.tick()
    assert versions(root) == 2


def test_a_change_that_keeps_size_and_time_is_found_by_a_run_and_never_by_a_tick(start):
    root, dagster = start()
    source, opened = root / "datasets/built.sas7bdat", []
    then = source.stat()
    os.utime(edit(source, b"P007", b"Q007"), ns=(then.st_atime_ns, then.st_mtime_ns))
    sys.addaudithook(
        lambda event, a: opened.append(1) if event == "open" and a[0] == str(source) else None
    )
    context = dg.build_sensor_context(instance=dagster.instance, definitions=dagster.defs)
    assert dagster.defs.sensors[0].evaluate_tick(context).run_requests and not opened
    dagster.tick()
    assert opened and dagster.statuses()[BUILT] == "STALE"


def test_a_wiped_asset_is_restored_and_a_lost_study_is_not_shown_as_made(start):
    root, dagster = start()
    dagster.instance.wipe_assets([dg.AssetKey.from_user_string(BUILT)])
    dagster.tick()
    assert dagster.statuses() == FRESH and dagster.metadata(BUILT)["dagster/row_count"] == 20
    shutil.rmtree(root)
    make_study(root, pipeline={"settle_seconds": 0})
    dagster.tick()
    assert set(dagster.statuses().values()) == {"MISSING"}


def test_new_settings_mark_the_dataset(start):
    root, dagster = start()
    configure(root, pipeline={"settle_seconds": 0, "encoding": "cp1252"})
    dagster.reload()
    dagster.tick()
    assert dagster.statuses()[BUILT] == "STALE"
    dagster.materialize(BUILT)
    dagster.tick()
    assert dagster.statuses() == FRESH


def test_a_rebuilt_master_waits_and_its_child_stays_fresh(tmp_path, deploy):
    write_masters(tmp_path / "studies")
    parent, child = "master_cardiac/master_cardiac", "master_valve/master_valve"
    with (tmp_path / "studies/master_cardiac/master.yml").open("a") as file:
        file.write("pipeline: {settle_seconds: 0}\n")
    dagster = deploy()
    dagster.materialize()
    build = next((tmp_path / "studies/master_cardiac").glob("*/built.sas7bdat"))
    rows = pyreadstat.read_sas7bdat(build)[0]
    rows = rows.iloc[[*range(len(rows)), 0]].reset_index(drop=True)
    rows.loc[0, "age"] += 1
    write_sas(build, rows, str(date.today() + timedelta(1)))
    dagster.tick()
    assert dagster.statuses() == {parent: "STALE", child: "FRESH"}
    dagster.materialize(parent)
    dagster.tick()
    assert dagster.statuses() == {parent: "FRESH", child: "FRESH"}
    assert not dagster.check(parent, "keys_unique").passed


@pytest.mark.parametrize("ending", ["crash", "cancel"])
def test_a_run_lost_in_a_crash_is_retried_and_one_stopped_by_hand_is_not(start, ending):
    root, dagster = start(register="auto")
    rebuild(root)
    instance = dagster.instance
    context = dg.build_sensor_context(instance=instance, definitions=dagster.defs)
    (request,) = dagster.defs.sensors[0].evaluate_tick(context).run_requests
    run = instance.add_run(
        dg.DagsterRun("job", tags=request.tags, status=dg.DagsterRunStatus.STARTED)
    )
    assert "a run is under way" in dagster.tick().skip_message
    if ending == "crash":
        fail_orphaned_runs(instance.root_directory)
    else:
        instance.report_run_canceled(run)
    dagster.tick()
    assert versions(root) == (2 if ending == "crash" else 1)


def test_a_typo_in_a_set_shows_as_stale_and_keeps_its_history(start):
    root, dagster = start()
    configure(root, analysis_sets={"adults": {"idd": "pid"}})
    dagster.reload()
    dagster.tick()
    assert dagster.statuses()[SET] == "STALE" and not dagster.check(SET, "readable").passed


def test_a_folder_with_no_studies_yet_loads_and_ticks(tmp_path, deploy):
    (tmp_path / "studies").mkdir()
    assert deploy().tick().skip_message == "Nothing has changed."


def test_a_file_of_another_size_is_unsynced_before_it_settles(start):
    root, dagster = start(settle_seconds=600)
    rebuild(root, 9000)
    assert not dagster.tick().run_requests
    assert dagster.statuses()[BUILT] == "STALE"


def test_a_deleted_version_fails_its_integrity_check(start):
    root, dagster = start()
    dagster.tick()
    (root / "datasets/built_20261013.parquet").unlink()
    dagster.tick()
    assert "is missing" in dagster.check(BUILT, "integrity").description
    last = dagster.last_event()
    assert not dagster.tick().run_requests and dagster.last_event() == last


def test_a_repeated_key_is_held_with_advice_that_can_work(start):
    root, dagster = start(register="auto")
    write_sas(root / "datasets/built.sas7bdat", patients(PID="same"), "2026-10-21")
    dagster.tick()
    description = dagster.check(BUILT, WAITING).description
    assert "Mend the file or its key." in description and "Accept this file" not in description
