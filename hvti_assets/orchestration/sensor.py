"""The sensor that keeps Dagster in step with the disk.

It compares the disk with Dagster's own records, and keeps no note of what it has reported, since
such a note would outlive a wipe. Its cursor only says which folders to compare first.

It records events itself. Returned with the tick, they would be stored seconds later, perhaps after
a run's newer ones.
"""

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dagster as dg
from pydantic import BaseModel, Field

from hvti_assets.errors import count
from hvti_assets.files.fingerprint import Stamp
from hvti_assets.orchestration.attempts import Work, request_runs
from hvti_assets.orchestration.attention import Line, Notifier, gather, line_of, publish
from hvti_assets.orchestration.discovery import Folders, all_items, discover, signature
from hvti_assets.orchestration.event_log import Records, check_keys
from hvti_assets.orchestration.items import Item
from hvti_assets.orchestration.pages import fingerprint_of
from hvti_assets.orchestration.reconcile import reconcile
from hvti_assets.orchestration.study_page import publish_studies
from hvti_assets.tables import plain

_LONGEST_SECONDS = 40  # Dagster ends a tick at 60.
_BUSY_SECONDS = 20
_ROUTINE_SECONDS = 1
_SECONDS_BETWEEN_RELOADS = 300
_MOST_REASONS = 20


@dataclass(frozen=True)
class Watch:
    """What a sensor looks after."""

    name: str
    paths: Sequence[Path]
    loaded: Folders
    loaded_signature: str
    attention: dg.AssetKey


class _Cursor(BaseModel):
    at: float = 0
    """When the last tick started."""
    settled: dict[str, str] = Field(default_factory=dict)
    """Each folder's digest when it last needed nothing, the longest unchecked first."""
    changed_at: dict[str, dict[str, float]] = Field(default_factory=dict)
    """By folder, when each file that is settling got its present stamp."""
    reload: tuple[str | None, float] = (None, 0)
    """The signature of the definitions that last asked to be reloaded, and when."""


def build_sensor(watch: Watch) -> dg.SensorDefinition:
    notifier = Notifier(watch.name)
    ours = [item.key for item in all_items(watch.loaded) if item.is_ours]
    return dg.SensorDefinition(
        name=watch.name,
        evaluation_fn=lambda context: _Tick(context, watch, notifier).result(),
        asset_selection=dg.AssetSelection.assets(*ours),
        minimum_interval_seconds=int(os.environ.get("HVTI_SENSOR_SECONDS") or 10),
        default_status=dg.DefaultSensorStatus.RUNNING,
        description=(
            "Notices rebuilt files, and reviews or registers them. Also shows what was "
            "registered or cut from the command line or from R, and lists what needs attention."
        ),
    )


class _Tick:
    def __init__(
        self, context: dg.SensorEvaluationContext, watch: Watch, notifier: Notifier
    ) -> None:
        self.context, self.instance = context, context.instance
        self.watch, self.notifier = watch, notifier
        self.started, self.folders = time.time(), discover(watch.paths)
        self.cursor = _Cursor.model_validate_json(context.cursor or "{}")
        self.settled = {k: v for k, v in self.cursor.settled.items() if k in self.folders}
        self.changed_at = {k: v for k, v in self.cursor.changed_at.items() if k in self.folders}
        self.reasons: list[str] = []
        self.work: dict[str, list[Work]] = {}
        self.faults: list[Line] = []
        self.reported = 0

    def result(self) -> dg.SensorResult:
        if signature(self.folders) == self.watch.loaded_signature:
            self.cursor.reload = None, 0
        elif self._ask_for_reload():
            reason = "The studies have changed, so the server was asked to reload the definitions."
            return dg.SensorResult(skip_reason=reason, cursor=self.cursor.model_dump_json())
        else:
            self.reasons.append(
                "The studies have changed. To show them, click Reload definitions, or restart the "
                "code server if it is `dagster api grpc`"
            )
        records = self._compare()
        runs, waits = request_runs(self.instance, self.work)
        if self.reported or waits:
            records = self._check_records()
        lines = gather(self.folders, records)
        # A fault may be only a writer's passing state, so it is listed and sends no alert.
        publish(self.instance, self.watch.attention, [*lines, *self.faults])
        defined = [f for p, f in self.folders.items() if p in self.watch.loaded]
        studies = [f for f in defined if f.study and self.watch.loaded[f.prefix].study]
        publish_studies(self.instance, studies, [*lines, *self.faults])
        self.reasons += [*self.notifier.notify(self.instance, self.folders, lines), *waits]
        cursor = _Cursor(
            at=self.started,
            settled=self.settled,
            changed_at=self.changed_at,
            reload=self.cursor.reload,
        )
        return dg.SensorResult(
            run_requests=runs,
            skip_reason=None if runs else self._why_no_run(lines),
            cursor=cursor.model_dump_json(),
        )

    def _ask_for_reload(self) -> bool:
        """Ask our own code server. One that cannot reload says nothing, and runs the next tick."""
        asked_by, asked_at = self.cursor.reload
        is_recent = self.started - asked_at < _SECONDS_BETWEEN_RELOADS
        if asked_by == self.watch.loaded_signature and is_recent:
            return False
        with suppress(Exception):
            origin: Any = self.context.code_location_origin
            origin.create_client().reload_code(timeout=50)
            self.cursor.reload = self.watch.loaded_signature, self.started
            return True
        return False

    def _check_records(self) -> Records:
        return Records(self.instance, [], check_keys(all_items(self.folders)))

    def _compare(self) -> Records:
        """Visit the folders that have changed, then others in turn. Return the checks as before."""
        stored, records = set(self.instance.get_asset_keys()), self._check_records()
        if retired := [k for f in self.folders.values() for k in f.retired if k in stored]:
            self.instance.wipe_assets(retired)
        # An event for an asset that is not defined would leave an orphan in the catalog.
        shapes = {item.key: item.shape() for item in all_items(self.watch.loaded)}
        known = {
            prefix: [item for item in folder.items if shapes.get(item.key) == item.shape()]
            for prefix, folder in self.folders.items()
        }
        digests = {prefix: _digest(items, stored, records) for prefix, items in known.items()}
        routine = [prefix for prefix, then in self.settled.items() if then == digests[prefix]]
        # A folder that has just changed goes before those that were already being worked on.
        busy = sorted(
            digests.keys() - routine, key=lambda f: (f not in self.settled, f in self.changed_at, f)
        )
        for prefixes, seconds in ((busy, _BUSY_SECONDS), (routine, _ROUTINE_SECONDS)):
            deadline = time.time() + seconds
            for prefix in prefixes:
                if time.time() > deadline:
                    break
                self._visit(prefix, known[prefix], digests[prefix])
        return records

    def _visit(self, prefix: str, items: Sequence[Item], now: str) -> None:
        was_settled = self.settled.pop(prefix, None) is not None
        earlier, times = self.changed_at.pop(prefix, {}), {}

        def quiet_for(path: Path, found: Stamp) -> float:
            # A file server's clock may be off, so its time counts only within what we saw.
            seen = fingerprint_of(str(path), found)
            floor = self.cursor.at if was_settled or earlier else 0
            claimed = max(found.ctime_ns, found.mtime_ns if os.name == "nt" else 0) / 1e9
            times[seen] = earlier.get(seen, min(max(claimed, floor), self.started))
            return float(time.time() - times[seen])

        needs = reconcile(self.instance, items, quiet_for, self.started + _LONGEST_SECONDS)
        self.reported += needs.reported
        self.reasons += needs.delays
        self.faults += [
            line_of(self.folders[prefix], key, fault) for key, fault in needs.faults.items()
        ]
        if needs.work:
            self.work[prefix] = needs.work
        if times:
            self.changed_at[prefix] = times
        if not (needs.reported or needs.work or needs.delays):
            self.settled[prefix] = now

    def _why_no_run(self, lines: Sequence[Line]) -> str:
        reasons = self.reasons + [
            f"{line.key.to_user_string()}: {line.concern.file} is waiting for a person"
            for line in lines
            if line.key and line.concern.trouble in ("held", "waiting")
        ]
        if self.reported:
            reasons.insert(0, f"Reported {count(self.reported, 'change')} from the disk")
        if len(reasons) > _MOST_REASONS:
            reasons[_MOST_REASONS:] = [f"And {len(reasons) - _MOST_REASONS:,} more"]
        return plain(". ".join(reasons) or "Nothing has changed") + "."


def _digest(items: Sequence[Item], stored: set[dg.AssetKey], records: Records) -> str:
    def state(item: Item) -> object:
        in_dagster = [key in stored for key in (item.key, *item.deps)], records.check_position(item)
        try:
            return item.definition(), in_dagster, item.fingerprint()
        except Exception:  # The visit reports it, and other studies must go on.
            return None

    return fingerprint_of([state(item) for item in items])
