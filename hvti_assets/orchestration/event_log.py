"""What Dagster's database holds of the assets, and the events that add to it."""

from collections.abc import Iterable, Mapping
from typing import Any

import dagster as dg
from dagster._core.definitions.asset_checks.asset_check_evaluation import (
    AssetCheckEvaluationTargetMaterializationData,
)
from dagster._core.storage.asset_check_execution_record import AssetCheckExecutionRecordStatus

from hvti_assets.files.fingerprint import stamp
from hvti_assets.orchestration.items import Facts, Item, WorkingFile
from hvti_assets.orchestration.pages import Metadata, fingerprint_of, identifier
from hvti_assets.orchestration.verdicts import CheckInputs, Verdict
from hvti_assets.tables import plain

# The events that tell Dagster what is on disk, the same from a run as from the sensor

# Dagster keeps these names in a private module. A test holds them to it.
DATA_VERSION = "dagster/data_version"
CODE_VERSION = "dagster/code_version"
USER_PROVIDED = "dagster/data_version_is_user_provided"
INPUT_VERSION = "dagster/input_data_version"
INPUT_POINTER = "dagster/input_event_pointer"

FACTS = "hvti/facts"
"""A digest of an item's facts, by which the sensor sees whether Dagster has them."""

_PAGE_FORMAT = 2
"""Raise it when an asset's page comes to say more, so that the sensor reports each one again."""


def version_tags(facts: Facts) -> dict[str, str]:
    """Return the tags that set staleness. In a run they override what Dagster itself recorded."""
    tags = {
        DATA_VERSION: facts.data_version,
        CODE_VERSION: facts.code_version,
        USER_PROVIDED: "true",
    }
    for key, version in facts.inputs.items():
        tags[f"{INPUT_VERSION}/{key.to_user_string()}"] = version
        tags[f"{INPUT_POINTER}/{key.to_user_string()}"] = "NULL"
    return tags | {FACTS: fingerprint_of(_PAGE_FORMAT, facts.shown, sorted(tags.items()))}


def materialisation(item: Item, facts: Facts) -> dg.AssetMaterialization:
    return dg.AssetMaterialization(item.key, metadata=item.metadata(), tags=version_tags(facts))


def changed_version(inputs: CheckInputs) -> str:
    """Return the data version of a working file that is not the registered one."""
    return f"changed-{inputs.subject}"


def source_event(source: WorkingFile, version: str) -> dg.AssetMaterialization:
    metadata: Metadata = {"dagster/uri": plain(source.path)}
    if now := stamp(source.path):
        metadata |= {"Bytes": now.size, "Modified": dg.MetadataValue.timestamp(now.mtime_ns / 1e9)}
    tags = {DATA_VERSION: version, USER_PROVIDED: "true"}
    return dg.AssetMaterialization(source.key, metadata=metadata, tags=tags)


# What Dagster's database holds of some assets at one moment, and adding to it outside a run

_EVALUATED = {AssetCheckExecutionRecordStatus.SUCCEEDED, AssetCheckExecutionRecordStatus.FAILED}


class Records:
    def __init__(
        self,
        instance: dg.DagsterInstance,
        assets: Iterable[dg.AssetKey],
        checks: Iterable[dg.AssetCheckKey],
    ) -> None:
        self._instance, keys = instance, list(assets)
        found = [record.asset_entry for record in instance.get_asset_records(keys)] if keys else []
        self._latest = {e.asset_key: last for e in found if (last := e.last_materialization_record)}
        self._last_planned_in = {entry.asset_key: entry.last_run_id for entry in found}
        storage = instance.event_log_storage
        self._checks = storage.get_latest_asset_check_execution_by_key(list(checks))

    @classmethod
    def of(cls, instance: dg.DagsterInstance, items: Iterable[Item]) -> "Records":
        items = list(items)
        return cls(instance, (key for item in items for key in _keys(item)), check_keys(items))

    def has(self, key: dg.AssetKey) -> bool:
        return key in self._latest

    def tags(self, key: dg.AssetKey) -> Mapping[str, str]:
        event = self._latest[key].asset_materialization if key in self._latest else None
        return (event and event.tags) or {}

    def data_version(self, key: dg.AssetKey) -> str | None:
        return self.tags(key).get(DATA_VERSION)

    def verdict(self, key: dg.AssetKey, check: str) -> Verdict | None:
        """Return a check's last verdict, even if a run has since been planned for it."""
        check_key = dg.AssetCheckKey(key, check)
        record = self._checks.get(check_key)
        if record and record.status not in _EVALUATED:
            storage = self._instance.event_log_storage
            history = storage.get_asset_check_execution_history(check_key, 1, status=_EVALUATED)
            record = next(iter(history), None)
        evaluation = record.evaluation if record else None
        return Verdict.read(evaluation) if isinstance(evaluation, dg.AssetCheckEvaluation) else None

    def is_on_show(self, key: dg.AssetKey, check: str) -> bool:
        """The UI shows a verdict only until the asset's next materialisation or planned run."""
        record = self._checks.get(dg.AssetCheckKey(key, check))
        if record is None or not isinstance(record.evaluation, dg.AssetCheckEvaluation):
            return False
        target = record.evaluation.target_materialization_data
        latest = self._latest.get(key)
        return latest is None or (target is not None and target.storage_id == latest.storage_id)

    def is_running(self, item: Item) -> bool:
        """Say whether a run, whoever launched it, has yet to report one of the item's checks."""
        records = filter(None, map(self._checks.get, check_keys([item])))
        planned = {record.run_id for record in records if record.status not in _EVALUATED}
        runs = map(self._instance.get_run_by_id, planned)
        return any(run is not None and not run.is_finished for run in runs)

    def was_passed_over(self, key: dg.AssetKey) -> bool:
        """Say whether a run that was to make an asset failed before its step, as at a held parent.

        The UI shows such an asset as failed until its next materialisation.
        """
        run_id, latest = self._last_planned_in.get(key), self._latest.get(key)
        if not run_id or latest is None or latest.run_id == run_id:
            return False
        run = self._instance.get_run_by_id(run_id)
        if run is None or not run.is_failure:
            return False
        return not self._instance.get_run_step_stats(run_id, [identifier(*key.path)])

    def position(self, item: Item) -> object:
        """Return something that differs once anything more has been recorded of an item."""
        made = [record and record.storage_id for record in map(self._latest.get, _keys(item))]
        return made, self.check_position(item)

    def check_position(self, item: Item) -> object:
        records = map(self._checks.get, check_keys([item]))
        return [record and (record.id, record.status.value) for record in records]


def check_keys(items: Iterable[Item]) -> list[dg.AssetCheckKey]:
    return [dg.AssetCheckKey(item.key, check) for item in items for check in item.checks]


def report_verdicts(
    instance: dg.DagsterInstance, key: dg.AssetKey, verdicts: Mapping[str, Verdict]
) -> None:
    """Record verdicts against the asset's latest materialisation, so that the UI shows them."""
    if not verdicts:
        return
    target: dict[str, Any] = {}
    for record in instance.get_asset_records([key]):
        if latest := record.asset_entry.last_materialization_record:
            target["target_materialization_data"] = AssetCheckEvaluationTargetMaterializationData(
                storage_id=latest.storage_id, run_id=latest.run_id, timestamp=latest.timestamp
            )
    for check, verdict in verdicts.items():
        evaluation = dg.AssetCheckEvaluation(**verdict.fields(key, check), **target)
        instance.report_runless_asset_event(evaluation)


def _keys(item: Item) -> list[dg.AssetKey]:
    return [item.key, item.source.key] if item.source else [item.key]
