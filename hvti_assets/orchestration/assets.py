"""Items as Dagster definitions: one op per asset, with its checks inside it."""

from collections.abc import Iterator
from typing import Any

import dagster as dg

from hvti_assets.orchestration.item import CHECKS, Item, WorkingFile
from hvti_assets.orchestration.naming import group_name, identifier
from hvti_assets.orchestration.steps import CONFIG, Step
from hvti_assets.sources.formats import SAS_SUFFIXES
from hvti_assets.tables import markdown


def source_spec(source: WorkingFile) -> dg.AssetSpec:
    suffix = source.path.suffix.lower()
    kind = (
        "sas"
        if suffix in SAS_SUFFIXES
        else {".xlsx": "excel", ".sav": "spss", ".dta": "stata"}.get(suffix, "csv")
    )
    return dg.AssetSpec(
        source.key,
        description=(
            f"The working file {markdown(source.path.name)}, which is rebuilt outside Dagster."
        ),
        group_name=group_name(source.key.path[0]),
        kinds={"parquet" if suffix == ".parquet" else kind},
    )


def asset_for(item: Item, io_manager_key: str) -> dg.AssetsDefinition:
    spec = dg.AssetSpec(
        item.key,
        deps=item.deps,
        description=item.description,
        group_name=group_name(item.key.path[0]),
        kinds=set(item.kinds),
        code_version=item.code_version,
        metadata={"dagster/io_manager_key": io_manager_key},
        skippable=True,
    )

    # With subsetting, the sensor can run the review check without materialising anything.
    @dg.multi_asset(
        name=identifier(*item.key.path),
        specs=[spec],
        check_specs=[
            dg.AssetCheckSpec(name, asset=item.key, description=CHECKS[name])
            for name in item.checks
        ],
        config_schema=CONFIG,
        can_subset=True,
    )
    def step(context: dg.AssetExecutionContext) -> Iterator[Any]:
        yield from Step(context, item).run()

    return step
