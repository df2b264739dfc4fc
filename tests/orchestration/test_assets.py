import os
import shutil
import subprocess
import sys
from pathlib import Path

import dagster as dg
import pytest
from dagster._core.definitions import data_version

import hvti_assets as hvti
from hvti_assets.examples.demo import write_examples
from hvti_assets.orchestration import event_log
from tests.support.expected import answers, assert_matches
from tests.support.needs import CORPUS, ROOT, needs_corpus
from tests.support.studies import (
    ADULTS,
    configure,
    entry,
    flip_byte,
    make_study,
    patients,
    python,
    rebuild,
    write_sas,
)

BUILT, SET = "valve/built", "valve/sets/adults"


@pytest.fixture
def root(tmp_path):
    return make_study(tmp_path / "studies/valve")


def test_our_tag_names_are_dagsters():
    assert (
        event_log.DATA_VERSION,
        event_log.CODE_VERSION,
        event_log.USER_PROVIDED,
        event_log.INPUT_VERSION,
        event_log.INPUT_POINTER,
    ) == (
        data_version.DATA_VERSION_TAG,
        data_version.CODE_VERSION_TAG,
        data_version.DATA_VERSION_IS_USER_PROVIDED_TAG,
        data_version.INPUT_DATA_VERSION_TAG_PREFIX,
        data_version.INPUT_EVENT_POINTER_TAG_PREFIX,
    )


def test_the_examples_graph_and_its_runs(tmp_path, deploy):
    write_examples(tmp_path / "studies")
    dagster = deploy()
    nodes = [dagster.graph.get(key) for key in dagster.graph.materializable_asset_keys]
    assert {
        node.key.to_user_string(): sorted(key.to_user_string() for key in node.parent_keys)
        for node in nodes
    } == {
        "master_cardiac/master_cardiac": ["master_cardiac/sources/built.sas7bdat"],
        "master_valve/master_valve": [
            "master_cardiac/master_cardiac",
            "master_valve/sources/built.sas7bdat",
        ],
        "mitral/echo": ["mitral/sources/echo.sas7bdat"],
        "mitral/cohort": ["master_valve/master_valve"],
        "mitral/followup": ["mitral/cohort", "mitral/echo"],
        "mitral/sets/recurrence": ["mitral/followup"],
        **{f"trial_extracts/{n}": [f"trial_extracts/sources/{n}.csv"] for n in ("ae", "dm", "lb")},
        **{f"valve/{n}": [f"valve/sources/{n}.sas7bdat"] for n in ("built", "echo")},
        **{f"valve/sets/{n}": [BUILT] for n in ("adults", "aortic_elective")},
    }
    assert all(node.group_name == node.key.path[0] for node in nodes)

    assert dagster.materialize("master_valve/master_valve").success
    assert dagster.statuses()["master_valve/master_valve"] == "FRESH"
    result = dagster.materialize()
    assert result.success and set(dagster.statuses().values()) == {"FRESH"}
    assert all(evaluation.passed for evaluation in result.get_asset_check_evaluations())
    assert dagster.metadata("master_valve/master_valve")["Parent release"] == "built_2026jan05"
    assert len(dagster.defs.load_asset_value(dg.AssetKey(["master_valve", "master_valve"])))
    history = dagster.defs.resolve_job_def("master_valve_snapshot_history")
    assert history.execute_in_process(instance=dagster.instance).success
    assert len(list((tmp_path / "studies/master_valve/parquet").glob("*.parquet"))) > 1


def test_a_materialisation_carries_the_manifests_facts(root, deploy):
    dagster = deploy()
    dagster.materialize()
    labels = {"file_label": "Valve registry", "column_labels": {"Age": "Age [x](y)"}}
    write_sas(root / "datasets/built.sas7bdat", patients(25), **labels)
    config = {
        "ops": {"valve__built": {"config": {"extract_date": "2026-11-30", "message": "More"}}}
    }
    result = dagster.materialize(BUILT, run_config=config)
    shown, recorded = dagster.metadata(BUILT), entry(root)
    assert shown["Label"] == "Valve registry"
    assert {
        key: shown[key]
        for key in ("Version", "Version date", "dagster/row_count", "Columns", "Earlier versions")
    } == {
        "Version": "built_20261130.parquet",
        "Version date": "2026-11-30",
        "dagster/row_count": 25,
        "Columns": 3,
        "Earlier versions": 1,
    }
    assert (shown["SHA-256"], shown["Source SHA-256"]) == (
        recorded["sha256"],
        recorded["source_sha256"],
    )
    assert shown["dagster/column_schema"].columns[1].description == r"Age \[x\](y)"
    assert (
        result.asset_materializations_for_node("valve__built")[0].tags[event_log.DATA_VERSION]
        == recorded["sha256"]
    )
    latest = hvti.open_study(root).history()[0]
    assert (latest.message, latest.dagster_run) == ("More", result.run_id)
    assert "| Under 18 | 20 | 4 | 16 |" in dagster.metadata(SET)["Attrition"]


def test_a_set_is_stale_only_when_its_parent_really_changes(root, deploy):
    dagster = deploy()
    dagster.materialize()
    os.utime(root / "datasets/built.sas7bdat")
    dagster.materialize(BUILT)
    assert dagster.statuses() == {BUILT: "FRESH", SET: "FRESH"}
    rebuild(root)
    dagster.materialize(BUILT)
    assert dagster.statuses() == {BUILT: "FRESH", SET: "STALE"}
    dagster.materialize(SET)
    assert dagster.statuses() == {BUILT: "FRESH", SET: "FRESH"}


def test_a_combined_dataset_stays_stale_until_it_is_rebuilt(root, deploy):
    configure(
        root,
        additional_datasets={
            "both": {"built": "both.sas7bdat", "kind": "combined", "parents": "study"}
        },
    )
    rebuild(root, name="both")
    dagster = deploy()
    dagster.materialize()
    assert dagster.statuses()["valve/both"] == "FRESH"
    rebuild(root)
    dagster.materialize()
    assert dagster.statuses()["valve/both"] == "STALE"
    rebuild(root, 30, name="both")
    dagster.materialize("valve/both")
    assert dagster.statuses()["valve/both"] == "FRESH"


def test_no_bad_study_takes_the_others_down(root, deploy):
    studies = root.parent
    for name in ("a-b", "a_b", "a b", "étude", "class", "..x", "a__b"):
        make_study(studies / name)
    for name in (
        "x-y.xpt",
        "x_y.xpt",
        "x y.xpt",
        "sets.xpt",
        "context.xpt",
        "日本.xpt",
        "..xpt.xpt",
        "twin.xpt",
        "Twin.sas7bdat",
    ):
        write_sas(studies / "a-b/datasets" / name, patients())
    shutil.copy(
        root / "datasets/built.sas7bdat",
        os.fsdecode(bytes(studies / "a-b/datasets") + b"/caf\xe9.sas7bdat"),
    )
    (configure(studies / "yaml") / "_study.yml").write_text("study: [")
    (make_study(studies / "manifest") / "manifest.yaml").write_text("datasets: 3")
    (studies / "unreadable/_study.yml").mkdir(parents=True)
    (studies / "loop").symlink_to("loop")
    (studies / "master").mkdir()
    (studies / "master/master.yml").write_text("nmae: x")
    (studies / "README.md").write_text("not a study")
    make_study(studies / "typo", analysis_sets={"adults": {"idd": "pid"}, "No good": ADULTS})
    both = {"built": "both.xpt", "kind": "combined", "parents": ["x-y", "x_y"]}
    for name in ("x-y", "x_y", "both"):
        write_sas(
            make_study(studies / "alike", additional_datasets={"both": both})
            / f"datasets/{name}.xpt",
            patients(),
        )

    dagster = deploy()
    dagster.tick()
    for key, cause in {
        "yaml/cannot_be_read": "not valid YAML",
        "manifest/cannot_be_read": "is damaged",
        "unreadable/cannot_be_read": "Is a directory",
        "master/cannot_be_read": "Did you mean",
        "typo/sets/adults": "Did you mean",
    }.items():
        assert cause in dagster.graph.get(dg.AssetKey.from_user_string(key)).description
        assert cause in dagster.check(key, "readable").description
    assert not dagster.materialize().success
    unmade = {
        key
        for key, status in dagster.statuses().items()
        if status != "FRESH" and not key.endswith("cannot_be_read")
    }
    assert unmade == {"typo/sets/adults", "typo/sets/No_good", "a-b/twin", "a-b/caf_"}
    assert len(hvti.open_study(studies / "a b").load("adults")) == 16


def test_the_nightly_run_verifies_each_study(root, deploy):
    make_study(root.parent / "other")
    dagster = deploy()
    dagster.materialize()
    flip_byte(root / "datasets/built_20261013.schema.csv")
    schedule = dagster.defs.resolve_schedule_def("studies_nightly_verify")
    assert dagster.nightly() == {"other": True, "valve": False}
    assert [dagster.check(key, "integrity").passed for key in (BUILT, SET, "other/built")] == [
        False,
        True,
        True,
    ]
    assert schedule.default_status == dg.DefaultScheduleStatus.RUNNING


def test_definitions_load_without_opening_data_or_importing_a_reader(root):
    hvti.open_study(root).register()
    code = """
import sys
data = (".sas7bdat", ".parquet")
sys.addaudithook(lambda event, a: event == "open" and str(a[0]).endswith(data) and print(a[0]))
from hvti_assets.definitions import defs
defs.get_repository_def().load_all_definitions()
print({"pandas", "pyreadstat", "duckdb"} & set(sys.modules))
"""
    assert python(code, cwd=root.parents[1]).stdout == "set()\n"


@needs_corpus
def test_public_studies_materialise_from_dagsters_own_command_line(tmp_path):
    files = [*(CORPUS / "cdisc-msg").glob("*.xpt"), *(CORPUS / "phuse").glob("*.sas7bdat")]
    for file in files:
        (folder := configure(tmp_path / file.parent.name) / "datasets").mkdir(exist_ok=True)
        shutil.copyfile(file, folder / file.name)
    line = [
        sys.executable,
        "-m",
        "dagster",
        "asset",
        "materialize",
        "-m",
        "hvti_assets.definitions",
        "--select",
        "*",
    ]
    done = subprocess.run(
        line,
        cwd=tmp_path,
        env=os.environ | {"HVTI_STUDIES": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    for file in files:
        study = hvti.open_study(tmp_path / file.parent.name)
        answer = answers()[file.relative_to(CORPUS).as_posix()]
        assert_matches(study.load_arrow(file.stem), study.special_missing(file.stem), answer)


def test_the_checkouts_dagster_settings_are_those_that_serve_uses():
    assert (
        (ROOT / "dagster.yaml")
        .read_text()
        .endswith((ROOT / "hvti_assets/cli/dagster.yaml").read_text())
    )


@pytest.mark.slow
def test_dg_finds_the_checkouts_definitions(root, tmp_path):
    pytest.importorskip("dagster_dg_cli")
    shutil.copy(ROOT / "hvti_assets/cli/dagster.yaml", tmp_path)  # It turns telemetry off.
    done = subprocess.run(
        [Path(sys.executable).with_name("dg"), "check", "defs"],
        cwd=ROOT,
        env=os.environ | {"DAGSTER_HOME": str(tmp_path), "HVTI_STUDIES": str(root)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
