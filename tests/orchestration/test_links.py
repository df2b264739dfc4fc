"""The links that accept a file, tag a study and bring it up to date, and who is recorded."""

import re
import shlex
import zipfile
from types import SimpleNamespace

import dagster as dg
import pytest
from markdown_it import MarkdownIt

import hvti_assets as hvti
from hvti_assets.examples.demo import write_examples
from hvti_assets.orchestration.login import USER_TAG
from hvti_assets.orchestration.waiting import review_verdict
from hvti_assets.registry.audit import account
from hvti_assets.registry.table import look_up
from tests.support.in_process import Deployment, new_instance
from tests.support.proxy import login_settings
from tests.support.studies import (
    ADULTS,
    command,
    configure,
    make_study,
    patients,
    rebuild,
    write_sas,
)

BUILT, WAITING, ACCEPT = "valve/built", "no_newer_file_waiting", "Accept this file"
NO_WAIT = {"settle_seconds": 0}
DANA = {"by": "Dana", "message": "Checked"}


def history(root, name="built"):
    return [(version.n_rows, version.by) for version in hvti.open_study(root).history(name)]


def inbox_of(tmp_path, **pipeline):
    root = configure(tmp_path / "studies/trial", pipeline=NO_WAIT | pipeline)
    (root / "input_files").mkdir()
    return root, root / "input_files"


def test_a_name_is_recorded_only_on_the_file_that_the_person_saw(start):
    root, dagster = start()
    rebuild(root, 25)
    dagster.settle()
    seen = dagster.check(BUILT, WAITING).description
    rebuild(root, 30)
    dagster.settle()
    refused = dagster.follow(seen, ACCEPT, **DANA)
    assert "not the review of the file as it now stands" in dagster.log(refused)
    typed = dagster.materialize(BUILT, run_config={"ops": {"valve__built": {"config": DANA}}})
    assert "which file this name or message was typed for" in dagster.log(typed)
    assert history(root) == [(20, None)]

    dagster.settle()
    seen = dagster.attention()
    assert dagster.follow(seen, ACCEPT, **DANA).success
    assert "waits no longer" in dagster.log(dagster.follow(seen, ACCEPT, **DANA))
    assert history(root) == [(30, "Dana"), (20, None)]


def test_of_several_deliveries_a_link_takes_one_and_the_oldest_first(tmp_path, deploy):
    root, inbox = inbox_of(tmp_path, register="review")
    for month, n in ((1, 20), (2, 22), (3, 5)):
        patients(n).to_csv(inbox / f"dm_20260{month}01.csv", index=False)
    dagster = deploy()
    for n, said in ((20, "never been registered"), (22, "0301.csv (held)"), (5, "Held for a")):
        dagster.settle()
        assert said in dagster.check("trial/dm", WAITING).description
        assert dagster.accept("trial/dm", by=f"Saw {n}").success
    assert history(root, "dm") == [(5, "Saw 5"), (22, "Saw 22"), (20, "Saw 20")]


def test_the_link_of_a_first_file_accepts_no_alarm_that_was_not_shown(tmp_path, deploy):
    rules = {"built": {"checks": [{"name": "Adult", "must": "age >= 18"}]}}
    root = make_study(tmp_path / "studies/valve", pipeline=NO_WAIT | {"datasets": rules})
    dagster = deploy()
    dagster.settle()
    assert not dagster.accept(BUILT).success
    dagster.settle()
    assert "fails in 4 of 20 rows" in dagster.check(BUILT, WAITING).description
    assert dagster.accept(BUILT).success and history(root) == [(20, "Dana")]


@pytest.mark.parametrize(
    "keys",
    [
        {"analysis_sets": {"adults": ADULTS | {"vars": ["pid", "dead"]}}},
        {"pipeline": NO_WAIT | {"patient": "pid"}},
    ],
)
def test_a_link_gets_a_new_id_when_the_review_does(start, keys):
    root, dagster = start()
    rebuild(root, 5)
    dagster.settle()
    old = hvti.open_study(root).review().id
    configure(root, **keys)
    dagster.settle()
    assert old not in dagster.check(BUILT, WAITING).description + dagster.attention()
    assert dagster.accept(BUILT).success


def test_a_zips_link_follows_the_reviews_of_its_other_tables(tmp_path, deploy):
    root, inbox = inbox_of(tmp_path)
    dagster = deploy()
    for day, sizes in (("0101", (20, 20)), ("0201", (24, 5))):
        with zipfile.ZipFile(inbox / f"export_2026{day}.zip", "w") as delivery:
            for name, n in zip(("dm", "ae"), sizes, strict=True):
                delivery.writestr(f"{name}.csv", patients(n).to_csv(index=False))
        dagster.settle()
    configure(root, analysis_sets={"adults": ADULTS | {"parent": "ae"}})
    dagster.settle()
    assert "ae: 15 of 20 rows lost" in dagster.check("trial/dm", WAITING).description
    assert dagster.accept("trial/dm").success and history(root, "ae")[0] == (5, "Dana")


def test_a_querys_link_gets_a_new_id_too(start):
    def declare(limit):
        derived = {"few": {"key": "pid", "sql": f"select * from built where pid < '{limit}'"}}
        configure(root, pipeline=NO_WAIT | {"derived": derived})
        dagster.settle()
        return dagster.on_study_page("Bring up to date")

    root, dagster = start()
    assert declare("P100").success and not declare("P005").success
    assert not declare("P004a").success
    dagster.settle()
    assert dagster.accept("valve/few", "nothing_held").success


@pytest.mark.parametrize("typed", [{"by": ""}, {"message": " "}])
def test_an_empty_name_or_message_is_refused_everywhere(start, typed):
    root, dagster = start()
    rebuild(root)
    results = [dagster.materialize(BUILT, run_config={"ops": {"valve__built": {"config": typed}}})]
    dagster.settle()
    results.append(dagster.accept(BUILT, **typed))
    results.append(dagster.on_study_page("Make a tag", tag="lock1", **DANA | typed))
    assert all(f"after `{next(iter(typed))}`" in dagster.log(result) for result in results)
    assert history(root) == [(20, None)] and not hvti.open_study(root).tags()
    assert "Unreadable" not in dagster.attention()


def test_without_the_setting_no_tag_or_header_names_anyone(start):
    root, dagster = start()
    rebuild(root)
    dagster.settle()
    assert dagster.accept(BUILT, tags={USER_TAG: "another"}).success
    assert history(root)[0] == (25, "Dana")


def test_with_the_setting_only_the_header_names_anyone(tmp_path):
    root = make_study(tmp_path / "valve", pipeline=NO_WAIT)
    with new_instance(**login_settings()) as instance:

        def tags_after_submitting(header):
            run = instance.add_run(dg.DagsterRun("job", tags={USER_TAG: "an earlier run's"}))
            request = SimpleNamespace(dagster_run=run, get_request_header=lambda name: header)
            instance.report_run_failed(run)  # It has no code to be queued with.
            request.dagster_run = instance.get_run_by_id(run.run_id)
            return instance.run_coordinator.submit_run(request).tags

        dagster = Deployment(tmp_path, instance)
        dagster.settle()
        refused = dagster.accept(BUILT, tags=tags_after_submitting(None))
        assert "no X-Forwarded-User header" in dagster.log(refused)
        tags = tags_after_submitting("Zoë".encode().decode("latin-1"))
        assert dagster.accept(BUILT, tags=tags).success
        rebuild(root)
        assert dagster.materialize(BUILT, tags=tags).success
    assert history(root) == [(25, "Zoë"), (20, "Zoë")]


def test_a_table_whose_first_row_may_be_data_has_no_link_and_no_names(start):
    root, _ = start()
    write_sas(root / "datasets/built.sas7bdat", patients().rename(columns={"Age": "Zqx"}))
    study = hvti.open_study(root)
    review = study.review()
    review.add_alarm("header_unsure", "Nothing shows row 1 to be names.")
    review.add_column_alarm("column_added", "added", review.cols_added)
    key = dg.AssetKey(["valve", "built"])
    shown = str(
        review_verdict(key, look_up(study.folder(), "built"), [review]).fields(key, WAITING)
    )
    assert "at a terminal" in shown and "Zqx" not in shown and ACCEPT not in shown


def test_a_columns_label_stays_text_in_the_check_and_in_the_launchpad(start):
    root, dagster = start()
    label = "[a](b) <b>c</b>\nops: {d} ) ![e](f)"
    table = patients().assign(Age=lambda table: table.Age * 12)
    write_sas(root / "datasets/built.sas7bdat", table, "2026-10-21", column_labels={"Age": label})
    dagster.settle()
    description = dagster.check(BUILT, WAITING).description
    tags = re.findall(r"<(\w+)", MarkdownIt("commonmark").render(description))
    assert "multiplied by 12" in description and tags.count("a") == 1
    assert set(tags) <= {"p", "ul", "li", "a", "strong", "code"}
    assert dagster.accept(BUILT).success


def test_an_update_accepts_no_file_and_stops_at_a_hold(start):
    def declare(limit):
        queries = {"few": f"select * from built where pid < '{limit}'", "below": "from few"}
        derived = {name: {"key": "pid", "sql": sql} for name, sql in queries.items()}
        sets = {"adults": ADULTS, "last": ADULTS | {"parent": "below"}}
        configure(root, analysis_sets=sets, pipeline=NO_WAIT | {"derived": derived})
        dagster.reload()
        return dagster.on_study_page("Bring up to date")

    root, dagster = start()
    assert "Everything is up to date." in dagster.log(declare("P100"))
    study = hvti.open_study(rebuild(root, 25).parents[1])
    study.register("built")
    rebuild(root, 30, "2026-10-22")
    result = declare("P005")
    said = dagster.log(result)
    assert not result.success and "4 things still for a person" in said
    assert "built.sas7bdat is not yet registered" in said and "few is held" in said
    counts = {
        name: len(study.history(name)) for name in ("built", "adults", "few", "below", "last")
    }
    assert counts == {"built": 2, "adults": 2, "few": 1, "below": 1, "last": 1}

    assert dagster.accept("valve/few", "nothing_held").success
    dagster.settle()
    assert not dagster.follow(dagster.attention(), "Bring up to date").success
    assert dagster.accept("valve/below", "nothing_held").success
    assert dagster.on_study_page("Bring up to date").success and len(study.load("last")) == 4


def test_an_update_does_not_take_a_masters_first_snapshot(tmp_path, deploy):
    write_examples(tmp_path / "studies")
    dagster = deploy()
    said = dagster.log(dagster.on_study_page("Bring up to date", "mitral"))
    assert "master_valve: It has no snapshot" in said and "cohort: It has no version yet" in said
    assert list(tmp_path.rglob("*.parquet")) == []


def test_a_tag_says_what_to_set_and_is_listed_with_its_author(start):
    root, dagster = start()
    study = hvti.open_study(rebuild(root).parents[1])
    study.register()
    refused = dagster.on_study_page("Make a tag", tag="lock1", **DANA)
    assert "set `without: [adults]`" in dagster.log(refused)
    assert dagster.on_study_page("Make a tag", tag="lock1", without=["adults"], **DANA).success
    (tag,) = study.tags()
    assert (tag.tagged_by, tag["account"], tag.message) == ("Dana", account(), "Checked")
    dagster.settle()
    shown = dagster.metadata("valve/study")["Tag lock1"]
    for text in (f"Dana, {tag.tagged_at[:10]}", "Without: adults", "built: built_20261021.parquet"):
        assert text in shown


@pytest.mark.filterwarnings("ignore::hvti_assets.HvtiWarning")
def test_advice_is_for_the_data_manager_and_its_commands_can_be_pasted(tmp_path, deploy):
    derived = {"ages": {"key": "pid", "sql": "select pid, age from built"}}
    root = make_study(tmp_path / "studies/Dana's study", pipeline=NO_WAIT | {"derived": derived})
    configure(root, pipeline=NO_WAIT | {"derived": derived, "mirror": str(tmp_path / "mirror")})
    dagster, study = deploy(), hvti.open_study(root)
    dagster.materialize()
    rebuild(root)
    study.register("built")
    study.withdraw("built", "built_20261021.parquet", message="Wrong")
    (lost,) = root.glob("datasets/ages_*.parquet")
    study.push()
    lost.write_bytes(b"damaged")
    dagster.settle()
    status = command("status", "--study", root.parent).output
    verify = command("verify", "--study", root, status=1).output
    assert "Replace or remove the file." in status
    assert (
        "Replace or remove the file." in dagster.attention() and ACCEPT not in dagster.attention()
    )
    assert not re.search(r"data manager|\.derived", dagster.attention() + status + verify)

    held = command("register", "built", "--study", root, status=1).output
    review, accept = re.search(r"`hvti (review .*)` shows .* it: hvti (.*)", held).groups()
    assert "holds withdrawn data" in command(*shlex.split(review)).output
    assert "built: registered" in command(*shlex.split(accept)).output

    (restore,) = re.findall(r"`hvti (restore [^`]*)`", dagster.attention())
    command(*shlex.split(restore))
    dagster.settle()
    assert "Damaged" not in dagster.attention()
