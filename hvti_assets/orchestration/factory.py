"""Assemble the definitions of one study or several."""

import os
from pathlib import Path

import dagster as dg

from hvti_assets.errors import HvtiError
from hvti_assets.orchestration.assets import asset_for, source_spec
from hvti_assets.orchestration.discovery import FAULT, discover, signature
from hvti_assets.orchestration.fault_item import FaultItem
from hvti_assets.orchestration.io_manager import LoadOnlyIOManager
from hvti_assets.orchestration.jobs import build_history_job, build_verification
from hvti_assets.orchestration.master_item import MasterItem
from hvti_assets.orchestration.naming import identifier
from hvti_assets.orchestration.sensor import build_sensor


def study_definitions(*paths: str | os.PathLike[str], name: str | None = None) -> dg.Definitions:
    """Return the assets, checks, sensor, schedule and IO manager for some studies.

    Each path is a study, a master, or a folder of them. `name` starts the names of the sensor,
    the schedule and the IO manager. It defaults to the first path's folder name, so that the
    results of several calls can be merged.
    """
    if not paths:
        raise TypeError("study_definitions() needs the path of a study or of a folder of studies")
    places = [Path(os.path.normpath(Path(path).expanduser().absolute())) for path in paths]
    name = identifier(name or places[0].name or "studies")
    folders = discover(places)
    io_manager_key, loaded = f"{name}_io_manager", signature(folders)
    assets = []
    for prefix, found in folders.items():
        try:
            assets += [asset_for(item, io_manager_key) for item in found]
        except dg.DagsterInvalidDefinitionError:
            problem = (
                f"Dagster cannot tell some of the names in {found[0].root} apart. Rename them."
            )
            folders[prefix] = [
                FaultItem(found[0].root, dg.AssetKey([prefix, FAULT]), HvtiError(problem))
            ]
            assets.append(asset_for(folders[prefix][0], io_manager_key))
    items = [item for found in folders.values() for item in found]
    return dg.Definitions(
        assets=[
            *(source_spec(item.source) for item in items if item.source),
            *assets,
        ],
        jobs=[build_history_job(item) for item in items if isinstance(item, MasterItem)],
        sensors=[build_sensor(f"{name}_sensor", places, folders, loaded)],
        schedules=[build_verification(name, places, folders)],
        resources={io_manager_key: LoadOnlyIOManager({item.key: item for item in items})},
    )
