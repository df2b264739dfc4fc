"""Derived datasets, tags and withdrawals in the graph."""

import dagster as dg
import pandas as pd
import pytest

import hvti_assets as hvti
from hvti_assets.examples.demo import rebuild_example, write_examples
from hvti_assets.orchestration import study_definitions
from tests.support.in_process import Deployment, new_instance
from tests.support.studies import ADULTS, configure, make_study, rebuild

BUILT, SET = "valve/built", "valve/sets/adults"
MASTER = dg.AssetKey(["master_valve", "master_valve"])
CHAIN = ["mitral/cohort", "mitral/followup", "mitral/sets/recurrence"]


def test_the_whole_chain_goes_stale_with_a_master_that_is_not_served(tmp_path):
    write_examples(tmp_path)
    master = hvti.open_master(tmp_path / "master_valve")
    with new_instance() as instance:
        dagster = Deployment(tmp_path / "mitral", instance)
        assert dagster.materialize().success
        dagster.evaluate()
        assert set(dagster.statuses().values()) == {"FRESH"}
        lineage = dagster.metadata("mitral/cohort")["dagster/column_lineage"].deps_by_column
        assert {dep.asset_key for deps in lineage.values() for dep in deps} == {MASTER}

        rebuild_example(tmp_path, "master")
        master.snapshot("current")
        dagster.evaluate()
        assert [dagster.statuses()[key] for key in CHAIN] == ["STALE"] * 3
        assert "master_valve has changed" in dagster.check(CHAIN[0], "up_to_date").description
        assert "rests on cohort" in dagster.check(CHAIN[2], "up_to_date").description

        assert dagster.materialize(*CHAIN).success
        assert set(dagster.statuses().values()) == {"FRESH"}
    both = (study_definitions(tmp_path / name) for name in ("mitral", "master_valve"))
    dg.Definitions.validate_loadable(dg.Definitions.merge(*both))


def test_an_edited_query_is_unsynced_is_gated_and_is_never_shown(start):
    def declare(**queries):
        derived = {name: {"key": "pid", "sql": sql} for name, sql in queries.items()}
        configure(root, pipeline={"settle_seconds": 0, "derived": derived})
        dagster.settle()

    root, dagster = start(derived={"few": {"sql": "select * from built where pid <> 'Zqx'"}})
    declare(few="select * from built where pid < 'P005' or pid = 'Zqx'")
    assert dagster.statuses()["valve/few"] == "STALE"
    assert not dagster.materialize("valve/few").success
    dagster.tick()
    assert "**Held**" in dagster.attention()
    assert dagster.accept("valve/few", "nothing_held").success
    assert dagster.statuses()["valve/few"] == "FRESH"
    run_ids = ["", *(run.run_id for run in dagster.instance.get_runs())]
    logs = [dg.serialize_value(e) for run in run_ids for e in dagster.instance.all_logs(run)]
    assert "Zqx" not in f"{logs} {dagster.defs.resolve_all_asset_specs()}"

    declare(few="select * from other", other="select * from few")
    assert "is a cycle" in dagster.check("valve/other", "nothing_held").description


def test_a_users_asset_reads_with_options_and_saves_a_dataset(start):
    root, dagster = start()
    study = hvti.open_study(root)

    def run(**metadata):
        @dg.asset(ins={"built": dg.AssetIn(["valve", "built"], metadata=metadata)})
        def scoring(built: pd.DataFrame) -> None:
            hvti.open_study(root).save("scores", built, key="pid", parents="built")

        defs = dg.Definitions.merge(dagster.defs, dg.Definitions(assets=[scoring]))
        job = defs.resolve_implicit_global_asset_job_def()
        return job.execute_in_process(instance=dagster.instance, asset_selection=[scoring.key])

    result = run(where="age >= 18", value_labels=True, owner="Dana")
    (loaded,) = (e.event_specific_data for e in result.all_events if e.is_loaded_input)
    current = study.history()[0]
    read = [loaded.metadata[name].value for name in ("Version read", "SHA-256 read")]
    assert read == [current.parquet, current.sha256]
    dagster.settle()
    assert dagster.metadata("valve/scores")["dagster/row_count"] == 16
    assert set(dagster.statuses().values()) == {"FRESH"}

    rebuild(root)
    dagster.materialize()
    assert dagster.statuses()["valve/scores"] == "STALE"
    assert "Run the code that saves" in dagster.check("valve/scores", "up_to_date").description


@pytest.mark.parametrize("name", ["asof", "as-of", "Version", "column", "finall", "valuelabels"])
def test_a_near_miss_in_an_inputs_metadata_is_refused(tmp_path, name):
    hvti.open_study(make_study(tmp_path / "valve")).register()
    with pytest.raises(hvti.HvtiError, match="Did you mean"):
        study_definitions(tmp_path).load_asset_value(["valve", "built"], metadata={name: "x"})


@pytest.mark.filterwarnings("ignore::hvti_assets.HvtiWarning")
def test_tags_withdrawals_and_retirement_show(start):
    root, dagster = start()
    study = hvti.open_study(root)
    study.tag("lock1")
    configure(root, analysis_sets={"adults": ADULTS, "locked": ADULTS | {"at": "lock1"}})
    study.cut()
    dagster.settle()
    assert dagster.metadata(BUILT)["Tags"] == "lock1"

    rebuild(root)
    dagster.materialize(BUILT)
    assert dagster.statuses() == {BUILT: "FRESH", SET: "STALE", "valve/sets/locked": "FRESH"}
    newer, older = dagster.metadata(BUILT)["History"].split("\n\n")
    assert "lock1" not in newer and "20 rows  \nTagged lock1" in older

    study.withdraw("built", "built_20261021.parquet", message="Wrong units")
    dagster.settle()
    shown = dagster.metadata(BUILT)
    assert shown["Version"] == "built_20261013.parquet" and "Wrong units" in shown["History"]
    assert dagster.statuses() == {BUILT: "STALE", SET: "FRESH", "valve/sets/locked": "FRESH"}
    assert "withdrawn data" in dagster.check(BUILT, "no_newer_file_waiting").description

    study.withdraw("adults", all=True, message="Not used")
    study.withdraw("built", all=True, message="Consent")
    dagster.settle()
    assert dagster.statuses() == {"valve/sets/locked": "STALE"}
    left = {key.to_user_string() for key in dagster.instance.get_asset_keys()}
    assert left == {"valve/sets/locked", "valve/study", "studies/attention"}


def test_a_typo_in_a_master_is_not_taken_for_a_change(tmp_path, deploy):
    write_examples(tmp_path / "studies")
    dagster = deploy()
    assert dagster.materialize().success
    with (tmp_path / "studies/master_valve/master.yml").open("a") as file:
        file.write("histroy: x\n")
    dagster.settle()
    said = dagster.check(CHAIN[0], "up_to_date").description
    assert "histroy" in said and "has changed" not in dagster.attention()
