"""Another Dagster project uses our studies."""

import dagster as dg
import pandas as pd
import pyarrow as pa
import pytest

import hvti_assets as hvti
from hvti_assets.orchestration import study_definitions
from tests.support.studies import flip_byte, make_study, python, rebuild

BUILT = dg.AssetKey(["valve", "built"])


def test_downstream_assets_get_a_frame_or_a_table_by_annotation(tmp_path):
    roots, seen = [make_study(tmp_path / name) for name in ("valve", "other")], []

    @dg.asset(
        ins={
            "frame": dg.AssetIn(["valve", "sets", "adults"]),
            "table": dg.AssetIn(["other", "built"], metadata={"columns": ["age"]}),
        }
    )
    def report(frame: pd.DataFrame, table: pa.Table) -> None:
        seen.extend([list(frame), table.column_names])

    defs = dg.Definitions.merge(*map(study_definitions, roots), dg.Definitions(assets=[report]))
    dg.Definitions.validate_loadable(defs)
    assert defs.resolve_implicit_global_asset_job_def().execute_in_process().success
    assert seen == [["pid", "age", "dead"], ["Age"]]


def test_load_asset_value_needs_no_instance_and_checks_the_data(tmp_path):
    study = hvti.open_study(make_study(tmp_path / "valve"))
    study.register()
    rebuild(study.root)
    study.register()
    defs = study_definitions(tmp_path)
    assert len(defs.load_asset_value(BUILT)) == 25
    earlier = defs.load_asset_value(
        BUILT, python_type=pa.Table, metadata={"version": "built_20261013.parquet"}
    )
    assert earlier.num_rows == 20
    flip_byte(study.root / "datasets/built_20261021.parquet")
    with pytest.raises(hvti.IntegrityError):
        defs.load_asset_value(BUILT)


def test_the_component_loads_from_yaml(tmp_path):
    make_study(tmp_path / "shared/valve")
    (folder := tmp_path / "project/defs/valve").mkdir(parents=True)
    (folder / "defs.yaml").write_text(
        "type: hvti_assets.orchestration.HvtiStudies\nattributes:\n  paths: "
        "[../../../shared/valve]\n"
    )
    code = """
import dagster as dg, pathlib, project.defs
defs = dg.ComponentTree.from_module(project.defs, pathlib.Path.cwd()).build_defs()
dg.Definitions.validate_loadable(defs)
print(*sorted(key.to_user_string() for key in defs.resolve_asset_graph().materializable_asset_keys))
"""
    for package in (folder.parent, folder.parents[1]):
        (package / "__init__.py").touch()
    done = python(code, cwd=tmp_path)
    assert done.stdout == "valve/built valve/sets/adults\n", done.stderr
