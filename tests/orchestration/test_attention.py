"""Dagster never shows green over a fault, and lists all that needs a person."""

import os
import re
import shutil
from types import SimpleNamespace

import dagster as dg
import pytest
import yaml
from markdown_it import MarkdownIt

import hvti_assets as hvti
from hvti_assets.examples.masters import write_masters
from hvti_assets.orchestration import reconcile, sensor
from hvti_assets.orchestration.attempts import MOST_UNHURRIED_RUNS, STUDY_TAG
from hvti_assets.orchestration.pages import inert
from hvti_assets.orchestration.verdicts import Verdict
from tests.health.test_one_answer import MISFITS
from tests.support.studies import (
    break_tag,
    command,
    configure,
    flip_byte,
    make_study,
    patients,
    rebuild,
    write_sas,
)

BUILT, SET, WAITING = "valve/built", "valve/sets/adults", "no_newer_file_waiting"
NO_WAIT = {"settle_seconds": 0}


def headings(dagster):
    return re.findall(r"^\*\*(\w+)\*\*$", dagster.attention(), re.MULTILINE)


def test_a_failed_check_stays_until_it_is_mended_and_then_clears(start):
    root, dagster = start()
    study, schema = hvti.open_study(root), root / "datasets/built_20261013.schema.csv"
    flip_byte(schema)
    dagster.settle()
    assert not dagster.check(BUILT, "integrity").passed

    rebuild(root)
    study.register()
    study.cut()
    dagster.evaluate()
    assert not dagster.check(BUILT, "integrity").passed and headings(dagster) == ["Damaged"]
    assert not dagster.check("studies/attention", "nothing_needs_attention").passed

    check = dg.AssetCheckKey(dg.AssetKey(["studies", "attention"]), "nothing_needs_attention")
    executed = dagster.launch(dg.RunRequest(asset_selection=[], asset_check_keys=[check]))
    assert "1 damaged" in executed.get_asset_check_evaluations()[0].description

    flip_byte(next(root.rglob(schema.name)))
    dagster.settle()
    assert dagster.check(BUILT, "integrity").passed
    assert dagster.check("studies/attention", "nothing_needs_attention").passed


def test_a_fault_of_the_whole_study_marks_all_its_assets_until_it_is_mended(start):
    root, dagster = start()
    hvti.open_study(root).tag("lock1")
    manifest = root / "manifest.yaml"
    sound = manifest.read_text()
    document = yaml.safe_load(sound)
    document["pipeline"]["tags"]["lock1"]["versions"]["built"]["sha256"] = "a" * 64
    manifest.write_text(yaml.safe_dump(document))
    assert dagster.nightly() == {"valve": False}
    dagster.materialize(BUILT)
    dagster.settle()
    assert [dagster.check(key, "integrity").passed for key in (BUILT, SET)] == [False, False]
    assert dagster.attention().count("The tag lock1 is broken") == 1
    manifest.write_text(sound)
    dagster.settle()
    assert [dagster.check(key, "integrity").passed for key in (BUILT, SET)] == [True, True]


@pytest.mark.parametrize(
    ("fault", "heading"), [("version", "Damaged"), ("snapshot", "Damaged"), ("key", "Failing")]
)
def test_a_fault_shows_although_no_check_has_ever_run(tmp_path, deploy, fault, heading):
    root = make_study(tmp_path / "studies/valve", pipeline=NO_WAIT)
    write_masters(tmp_path / "masters")
    master = shutil.copytree(tmp_path / "masters/master_cardiac", tmp_path / "studies/cardiac")
    hvti.snapshot_master(master, which="current")
    hvti.open_study(root).register()
    dagster = deploy()
    dagster.settle()
    assert dagster.check(BUILT, "integrity") is None and heading not in headings(dagster)
    if fault == "key":
        configure(root, key="dead")
    else:
        next((root if fault == "version" else master).rglob("*.parquet")).write_bytes(b"cut")
    dagster.settle()
    dagster.evaluate()
    assert heading in headings(dagster)


@pytest.mark.parametrize("fault", ["no master.yml", "a link to nowhere"])
def test_what_has_gone_is_a_fault_and_not_an_absence(tmp_path, deploy, fault):
    write_masters(studies := tmp_path / "studies")
    if fault == "no master.yml":
        hvti.snapshot_master(studies / "master_cardiac", which="current")
        (studies / "master_cardiac/master.yml").unlink()
    else:
        (studies / "lung").symlink_to(tmp_path / "unmounted")
    dagster = deploy()
    dagster.evaluate()
    assert "Unreadable" in headings(dagster)
    assert "Unreadable in" in command("status", "--study", studies, status=1).output


def test_a_masters_verdict_its_key_and_its_builds_show(tmp_path, deploy):
    write_masters(tmp_path / "studies")
    key, settings = "master_valve/master_valve", tmp_path / "studies/master_valve/master.yml"
    dagster = deploy()
    dagster.materialize(key)
    assert "No snapshot yet" in dagster.metadata(key)["Historical builds"]

    declared = yaml.safe_load(settings.read_text())
    settings.write_text(yaml.safe_dump(declared | {"alt_keys": {"other": ["no_such_column"]}}))
    dagster.settle()
    assert dagster.statuses()[key] == "STALE" and "Stale" in headings(dagster)
    dagster.materialize(key)
    hvti.snapshot_master(tmp_path / "studies/master_cardiac")
    hvti.snapshot_master(settings, which="history")
    dagster.evaluate()
    assert dagster.statuses()[key] == "FRESH"
    assert "other is absent" in dagster.check(key, "keys_unique").description
    assert "Failing" in headings(dagster)
    assert "Failing in master_valve" in command("status", "--study", tmp_path / "studies").output
    assert re.search(r"built_2025jul14.*\n.* rows", dagster.metadata(key)["Historical builds"])

    (settings.parent / "parquet/built_2025jul14.parquet").unlink()
    dagster.evaluate()
    assert "built_2025jul14.parquet is missing" in dagster.attention()


@pytest.mark.parametrize("module, moment", [(sensor, "discover"), (reconcile, "_News")])
def test_a_run_that_ends_during_a_tick_is_not_undone(tmp_path, deploy, monkeypatch, module, moment):
    root = make_study(tmp_path / "studies/valve", pipeline=NO_WAIT)
    dagster, real, study = deploy(), getattr(module, moment), hvti.open_study(root)

    def read_then_run(*arguments):
        monkeypatch.setattr(module, moment, real)
        found = real(*arguments)
        results.append(dagster.materialize(BUILT))
        return found

    def tick_during_a_run():
        monkeypatch.setattr(module, moment, read_then_run)
        dagster.evaluate()
        latest = dagster.instance.get_latest_materialization_event(dg.AssetKey(["valve", "built"]))
        assert latest.run_id == results[-1].run_id

    results = []
    tick_during_a_run()
    rebuild(root, 25)
    study.register()
    rebuild(root, 30, "2026-10-22")
    tick_during_a_run()
    assert dagster.metadata(BUILT)["dagster/row_count"] == 30


def test_a_server_that_cannot_reload_does_not_stop_the_sensor(start, monkeypatch):
    root, dagster = start(register="auto")
    client = SimpleNamespace(reload_code=lambda timeout: None)  # As `dagster api grpc` answers.
    origin = SimpleNamespace(create_client=lambda: client)
    monkeypatch.setattr(dg.SensorEvaluationContext, "code_location_origin", origin)
    rebuild(root, name="echo")
    rebuild(root)
    assert "asked to reload" in dagster.tick().skip_message
    dagster.tick()
    assert len(hvti.open_study(root).history()) == 2
    assert "restart the code server" in dagster.tick().skip_message


def test_many_new_tables_are_launched_with_tags_that_postgresql_can_index(tmp_path, deploy):
    inbox = configure(tmp_path / "studies/trial", pipeline=NO_WAIT) / "input_files"
    inbox.mkdir()
    for number in range(250):
        (inbox / f"t{number}.csv").write_text("id\n1\n")
    requests = deploy().evaluate().run_requests
    assert sum(len(request.asset_selection) for request in requests) == 250
    assert max(len(tag) for request in requests for tag in request.tags.values()) < 2000


def test_copied_studies_do_not_delay_a_delivery(tmp_path, deploy):
    first = make_study(tmp_path / "studies/s0", pipeline=NO_WAIT)
    hvti.open_study(first).register()
    for number in range(1, 7):
        shutil.copytree(first, first.with_name(f"s{number}"), copy_function=shutil.copy)
    write_sas(first.with_name("s5") / "datasets/built.sas7bdat", patients(9000))
    os.utime(first.with_name("s2") / "datasets/built.sas7bdat")
    dagster = deploy()
    urgent, *unhurried = dagster.evaluate().run_requests
    assert (urgent.tags[STUDY_TAG], unhurried[0].tags[STUDY_TAG]) == ("s5", "s2")
    assert [run.tags["dagster/priority"] for run in unhurried] == ["-1"] * MOST_UNHURRIED_RUNS
    for request in unhurried:
        run = dg.DagsterRun(request.run_key, tags=request.tags, status=dg.DagsterRunStatus.STARTED)
        dagster.instance.add_run(run)
    assert [run.tags[STUDY_TAG] for run in dagster.evaluate().run_requests] == ["s5"]


def test_a_new_file_shows_its_size_and_columns_and_owners_are_the_assets(tmp_path, deploy):
    owners = ["dana@example.org", "team:cardiac", "Data managers"]
    root = make_study(
        tmp_path / "studies/valve", patients(1), pipeline=NO_WAIT | {"owners": owners}
    )
    dagster = deploy()
    dagster.settle()
    shown = dagster.check(BUILT, WAITING)
    assert re.search(r"never been registered \([\d,]+ bytes, 1 row, 3 columns\)", shown.description)
    assert shown.metadata["Columns"].records[0].data["Column"] == "PID"
    assert os.listdir(root / "datasets") == ["built.sas7bdat"]  # noqa: PTH208
    node = dagster.graph.get(dg.AssetKey.from_user_string(SET))
    assert list(node.owners) == [*owners[:2], "team:Data managers"]


@pytest.mark.parametrize(
    "text",
    [
        "# a",
        "1. a",
        "*a* _b_ ~~c~~",
        "[a](b) ![c](d)",
        "<b>a</b> &amp;",
        "a ` *b*",
        "`a`*b*",
        "a\\",
    ],
)
def test_a_description_is_never_markup(text):
    page = MarkdownIt("commonmark").enable("strikethrough").render(inert(text))
    assert set(re.findall(r"<(\w+)", page)) <= {"p", "code"}


def test_everyday_text_is_shown_as_it_was_typed():
    text = "Age < 18 or LVEF >= 50% (echo_2026.sas7bdat); $5 {x}. Run `hvti cut a`."
    assert inert(text) == text


def test_an_asset_that_the_sensor_cannot_follow_is_listed_and_stops_no_other(start):
    root, dagster = start()
    source = root / "datasets/built.sas7bdat"
    (root / "datasets/formats.sas7bcat").symlink_to("formats.sas7bcat")
    source.with_name("adults.parquet").unlink()
    dagster.evaluate()
    assert headings(dagster) == ["Damaged", "Unreadable"]
    assert "formats.sas7bcat" in dagster.attention()


@pytest.mark.parametrize(
    ("allow", "status", "ending", "listed"),
    [
        ([], "FAIL", "or the check in _study.yml.", ["Failing"]),
        (["check_failed"], "OK", "That is allowed.", []),
    ],
)
def test_a_failed_check_is_judged_as_verify_judges_it(start, allow, status, ending, listed):
    root, dagster = start()
    rules = {"checks": [{"name": "Adult", "must": "age >= 18"}], "allow": allow}
    configure(root, pipeline=NO_WAIT | {"datasets": {"built": rules}})
    dagster.settle()
    dagster.evaluate()
    (finding,) = (row for row in hvti.open_study(root).verify() if "check Adult" in row.file)
    assert finding.status == status and finding.message.endswith(ending)
    assert Verdict.read(dagster.check(BUILT, "Adult")).summary == finding.message
    assert headings(dagster) == listed


@pytest.mark.parametrize("keys, cause", MISFITS)
def test_a_set_or_a_query_that_cannot_be_made_is_listed_until_it_is_mended(start, keys, cause):
    root, dagster = start()
    configure(root, **keys)
    dagster.settle()
    assert headings(dagster) == ["Unreadable"] and cause in dagster.attention()
    assert not dagster.materialize().success
    dagster.settle()
    assert headings(dagster) == ["Unreadable"]
    (root / "_study.yml").write_text((root / "_study.yml").read_text().replace("aeg", "age"))
    dagster.settle()
    assert dagster.attention() == "Nothing needs attention."


def test_a_query_that_fails_as_it_runs_is_listed_with_its_error(start):
    root, dagster = start(derived={"a": {"sql": "select age from built"}})
    sql = "select cast(pid as integer) as age from built"
    configure(root, pipeline=NO_WAIT | {"derived": {"a": {"sql": sql}}})
    dagster.settle()
    assert not dagster.materialize("valve/a").success
    dagster.settle()
    assert headings(dagster) == ["Unreadable"] and "The query of a" in dagster.attention()


def test_a_broken_tag_is_listed_at_the_next_tick(start):
    root, dagster = start()
    hvti.open_study(root).tag("lock1")
    dagster.settle()
    sound = (root / "manifest.yaml").read_bytes()
    break_tag(root, "lock1")
    dagster.evaluate()
    assert headings(dagster) == ["Damaged"] and dagster.attention().count("lock1 is broken") == 1
    dagster.materialize(BUILT)
    assert "lock1 is broken" in dagster.check(BUILT, "integrity").description
    (root / "manifest.yaml").write_bytes(sound)
    dagster.settle()
    assert dagster.attention() == "Nothing needs attention."


def test_a_set_that_is_up_to_date_does_not_look_failed_for_its_held_parent(start):
    def is_made_since(run, key):
        event = dagster.instance.get_latest_materialization_event(dg.AssetKey(key.split("/")))
        return event.timestamp > dagster.instance.get_run_record_by_id(run.run_id).end_time

    root, dagster = start()
    rebuild(root, 5)
    dagster.settle()
    run = dagster.materialize()
    assert not run.success
    dagster.settle()
    assert is_made_since(run, SET) and not is_made_since(run, BUILT)
    assert dagster.statuses()[SET] == "FRESH" and dagster.check(SET, "up_to_date").passed
    last = dagster.last_event()
    dagster.settle()
    assert dagster.last_event() == last
