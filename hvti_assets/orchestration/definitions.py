"""Assemble the Dagster definitions of one study or several."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import dagster as dg
import pyarrow as pa

from hvti_assets.errors import HvtiError
from hvti_assets.files.yaml_io import is_typo
from hvti_assets.orchestration.attention import attention_definitions, attention_key
from hvti_assets.orchestration.decisions import decision_jobs
from hvti_assets.orchestration.discovery import all_items, discover, signature
from hvti_assets.orchestration.items import Item, WorkingFile
from hvti_assets.orchestration.jobs import build_history_job, build_verification
from hvti_assets.orchestration.master_items import MasterItem
from hvti_assets.orchestration.pages import group_name, identifier, inert
from hvti_assets.orchestration.sensor import Watch, build_sensor
from hvti_assets.orchestration.steps import CONFIG, Step, as_failure
from hvti_assets.orchestration.study_page import study_spec
from hvti_assets.sources.formats import format_of
from hvti_assets.tables import plain

# Assets: one op for each, with its checks inside it

_EMAIL = re.compile(r"\w[\w.%+-]*@[A-Za-z0-9.-]+\.[A-Za-z]{2,7}", re.ASCII)


def source_spec(source: WorkingFile, owners: Sequence[str]) -> dg.AssetSpec:
    file_format = format_of(source.name)
    return dg.AssetSpec(
        source.key,
        description=inert(f"The working file {source.name}, which is rebuilt outside Dagster."),
        group_name=group_name(source.key.path[0]),
        kinds={file_format.kind} if file_format else None,
        owners=_as_owners(owners),
    )


def asset_for(item: Item, io_manager_key: str) -> dg.AssetsDefinition:
    spec = dg.AssetSpec(
        item.key,
        deps=item.deps,
        description=item.description,
        group_name=group_name(item.key.path[0]),
        kinds=set(item.kinds),
        owners=_as_owners(item.owners),
        code_version=item.code_version,
        metadata={"dagster/io_manager_key": io_manager_key},
        skippable=True,
    )

    # With subsetting, the sensor can run a check without materialising anything.
    @dg.multi_asset(
        name=identifier(*item.key.path),
        specs=[spec],
        check_specs=[
            dg.AssetCheckSpec(name, asset=item.key, description=description)
            for name, description in item.checks.items()
        ],
        config_schema=CONFIG,
        can_subset=True,
        op_tags={"dagster/priority": str(item.priority)} if item.priority else None,
    )
    def step(context: dg.AssetExecutionContext) -> Iterator[Any]:
        with as_failure(item.root):
            yield from Step(context, item).run()

    return step


def _as_owners(names: Sequence[str]) -> list[str]:
    """Dagster takes an email address or `team:NAME`, and would fail to load with anything else."""
    teams = {name: name.removeprefix("team:").strip() for name in names}
    return [
        name if _EMAIL.fullmatch(name) else f"team:{team}" for name, team in teams.items() if team
    ]


# Giving downstream assets a study's data, checked

_OPTIONS = ("version", "as_of", "at", "columns", "where", "final", "value_labels")
_OTHER_SPELLINGS = {"cols": "columns", "labels": "value_labels", "tag": "at", "filter": "where"}


class LoadOnlyIOManager(dg.IOManager):
    """Loads an Arrow table where the input is annotated as one, and otherwise a pandas frame.

    The input's metadata may give the arguments of `study.load`, and a tag as `at`.
    """

    def __init__(self, items: Mapping[dg.AssetKey, Item]) -> None:
        self._items = items

    def load_input(self, context: dg.InputContext) -> object:
        options = _options(context.asset_key, context.definition_metadata or {})
        as_arrow = context.dagster_type.typing_type is pa.Table
        if as_arrow and options.pop("value_labels", False):
            raise HvtiError("`value_labels` needs a pandas frame. Annotate the input as one.")
        data, load = self._items[context.asset_key].load(as_arrow, options)
        read = {"Version read": plain(load.kept_as or load.version), "SHA-256 read": load.sha256}
        context.add_input_metadata(read)
        return data

    def handle_output(self, context: dg.OutputContext, obj: object) -> None:
        raise HvtiError("This IO manager only loads. To add a table, call `study.save`.")


def _options(key: dg.AssetKey, metadata: Mapping[str, object]) -> dict[str, object]:
    """Other keys are the user's own, but one that is nearly ours would get the wrong data."""
    for name in metadata.keys() - _OPTIONS:
        near = (option for option in _OPTIONS if option != "at" and is_typo(name, [option]))
        spelled = name.strip().lower()
        meant = (
            spelled if spelled in _OPTIONS else _OTHER_SPELLINGS.get(spelled) or next(near, None)
        )
        if meant:
            raise HvtiError(
                f"The input {key.to_user_string()} has the metadata '{plain(name)}', which would "
                f"be ignored. Did you mean '{meant}'? If not, give it another name."
            )
    return {
        name: value.value if isinstance(value, dg.MetadataValue) else value
        for name, value in metadata.items()
        if name in _OPTIONS
    }


# The whole


def study_definitions(*paths: str | os.PathLike[str], name: str | None = None) -> dg.Definitions:
    """Return the assets, checks, sensor, schedule and IO manager for some studies.

    Args:
        paths: Each a study, a master, or a folder of them.
        name: What starts the names of the sensor, the schedule, the IO manager and the asset
            `<name>/attention`. Default: the first path's folder name, so that the results of
            several calls can be merged.

    Example:
        >>> defs = study_definitions("studies/valve")
    """
    if not paths:
        raise TypeError("study_definitions() needs the path of a study or of a folder of studies")
    places = [Path(os.path.normpath(Path(path).expanduser().absolute())) for path in paths]
    given_name = name or places[0].name or "studies"
    name, folders = identifier(given_name), discover(places)
    io_manager_key, loaded = f"{name}_io_manager", signature(folders)
    assets = []
    for folder in folders.values():
        try:
            assets += [asset_for(item, io_manager_key) for item in folder.items if item.is_ours]
        except dg.DagsterInvalidDefinitionError:
            problem = f"Dagster cannot tell some of the names in {folder.root} apart. Rename them."
            folder.fail(HvtiError(problem))
            assets.append(asset_for(folder.items[0], io_manager_key))
    items = all_items(folders)
    sources = [source_spec(item.source, item.owners) for item in items if item.source]
    watch = Watch(f"{name}_sensor", places, folders, loaded, attention_key(given_name, items))
    studies = [folder for folder in folders.values() if folder.study]
    attention, attention_check = attention_definitions(watch.attention, places, studies)
    return dg.Definitions(
        assets=[*sources, *assets, *map(study_spec, studies), attention],
        asset_checks=[attention_check],
        jobs=[
            *(job for folder in folders.values() for job in decision_jobs(folder)),
            *(build_history_job(item) for item in items if isinstance(item, MasterItem)),
        ],
        sensors=[build_sensor(watch)],
        schedules=[build_verification(name, places, folders)],
        resources={io_manager_key: LoadOnlyIOManager({item.key: item for item in items})},
    )


class HvtiStudies(dg.Component, dg.Model, dg.Resolvable):
    """Studies and masters as assets, with their sensor, nightly verification and IO manager."""

    paths: list[str]
    """Studies, masters, or folders of them, relative to the folder of the `defs.yaml`."""
    name: str | None = None

    def build_defs(self, context: dg.ComponentLoadContext) -> dg.Definitions:
        return study_definitions(
            *(context.path / Path(path).expanduser() for path in self.paths), name=self.name
        )
