"""Bring Dagster's records of one folder into line with the disk, and work out the runs needed.

Working files are only stat-ed here. What a changed one holds is found out by a run.

A run may record newer facts at any moment. So Dagster's records are read before the disk, and
nothing is written of an asset whose records have moved since.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cache
from pathlib import Path

import dagster as dg

from hvti_assets.errors import file_errors
from hvti_assets.files.fingerprint import Stamp
from hvti_assets.health.assess import Concern, unreadable
from hvti_assets.orchestration import event_log
from hvti_assets.orchestration.attempts import Work
from hvti_assets.orchestration.event_log import Records, report_verdicts
from hvti_assets.orchestration.items import (
    NOTHING_TO_CHECK,
    WAITING,
    FileItem,
    Item,
    MirrorItem,
    read_afresh,
)
from hvti_assets.orchestration.pages import worded
from hvti_assets.orchestration.verdicts import CheckInputs, Verdict
from hvti_assets.registry.deliveries import Delivery
from hvti_assets.registry.source import Change

QuietFor = Callable[[Path, Stamp], float]
"""Gives the seconds for which a file has been unchanged."""


@dataclass
class Needs:
    reported: int = 0
    work: list[Work] = field(default_factory=list)
    delays: list[str] = field(default_factory=list)
    faults: dict[dg.AssetKey, Concern] = field(default_factory=dict)
    """Why an asset could not be compared with the disk."""


def reconcile(
    instance: dg.DagsterInstance, items: Sequence[Item], quiet_for: QuietFor, deadline: float
) -> Needs:
    records, needs, read = Records.of(instance, items), Needs(), cache(read_afresh)
    for defined in items:
        name = defined.key.to_user_string()
        if time.time() > deadline:
            needs.delays.append(f"{name} and those after it are left for the next tick")
            break
        try:
            if records.is_running(defined):
                needs.delays.append(f"{name}: a run is under way")
                continue
            item = defined.reread(read)
            if item.shape() != defined.shape():
                needs.delays.append(f"{name}: its declaration has just changed")
                continue
            with file_errors("look at its files"):
                news = _News(item, records, quiet_for)
            if news.count and Records.of(instance, [item]).position(item) != records.position(item):
                needs.delays.append(f"{name}: a run is under way")
                continue
            news.report(instance)
            needs.reported += news.count
            needs.work += news.work
            needs.delays += [f"{name}: {delay}" for delay in news.delays]
        except Exception as error:  # One asset's trouble must not stop the others' events.
            needs.faults[defined.key] = unreadable(defined.root, error)
            needs.delays.append(f"{name}: {worded(needs.faults[defined.key])}")
    return needs


class _FileState(Enum):
    """Where an item's working file stands, and so what the sensor does next."""

    IN_ORDER = auto()
    """It is the registered one. Nothing."""
    SETTLING = auto()
    """It may still be being written. Wait."""
    UNEXAMINED = auto()
    """No run has read it. Ask for one, which under `auto` may register it."""
    TO_REGISTER = auto()
    """It has only been reviewed, or its run failed, and it is under `auto`. Ask for a run."""
    LEFT_FOR_A_PERSON = auto()
    """Another run could do no more. Nothing."""


def _file_state(
    change: Change, examined: Verdict | None, is_settling: bool, is_auto: bool
) -> _FileState:
    """`examined` is the verdict of a run that read the files as they now are."""
    if change == "same" or (examined and examined.passed):
        return _FileState.IN_ORDER
    if examined is None:
        return _FileState.SETTLING if is_settling else _FileState.UNEXAMINED
    if is_auto and not examined.is_final:
        return _FileState.TO_REGISTER
    return _FileState.LEFT_FOR_A_PERSON


class _News:
    """All that Dagster lacks of one item."""

    def __init__(self, item: Item, records: Records, quiet_for: QuietFor) -> None:
        self._item, self._records, self._quiet_for = item, records, quiet_for
        self._events: list[dg.AssetMaterialization] = []
        self._verdicts: dict[str, Verdict] = {}
        self._must_wipe = self._is_remade = False
        self.work: list[Work] = []
        self.delays: list[str] = []
        self._follow_version()
        for check in item.checks:
            last = None if self._must_wipe else records.verdict(item.key, check)
            if verdict := item.verdict_without_data(check):
                self._show(check, verdict, last)
                if isinstance(item, FileItem) and check == WAITING:
                    self._set_source(item, item.source.registered)
            elif isinstance(item, FileItem) and check == WAITING:
                self._follow_file(item, last)
            elif isinstance(item, MirrorItem):
                self._follow_mirror(item, check, item.check_inputs(check), last)
            elif inputs := item.check_inputs(check):
                self._follow_check(check, inputs, last)
            elif last and not last.passed:  # Its cause is gone, and it has no version to judge.
                self._show(check, NOTHING_TO_CHECK, last)

    @property
    def count(self) -> int:
        return len(self._events) + len(self._verdicts) + int(self._must_wipe)

    def report(self, instance: dg.DagsterInstance) -> None:
        if self._must_wipe:
            instance.wipe_assets([self._item.key])
        for event in self._events:
            instance.report_runless_asset_event(event)
        report_verdicts(instance, self._item.key, self._verdicts)

    def _follow_version(self) -> None:
        item, records = self._item, self._records
        facts = item.facts()
        if facts is None:
            self._must_wipe = records.has(item.key) and not item.keeps_history
            return
        # Another sensor may tell of a master that is not ours, and in more detail.
        tag = event_log.FACTS if item.is_ours else event_log.DATA_VERSION
        is_known = records.tags(item.key).get(tag) == event_log.version_tags(facts)[tag]
        looks_failed = item.is_ours and records.was_passed_over(item.key) and not item.is_stale()
        if looks_failed or not is_known:
            self._events.append(event_log.materialisation(item, facts))
            self._is_remade = True

    def _show(self, check: str, verdict: Verdict, last: Verdict | None) -> None:
        verdict = verdict.placed_in(self._item.root)
        is_on_show = self._records.is_on_show(self._item.key, check) and not self._is_remade
        if not (is_on_show and verdict.says_the_same_as(last)):
            self._verdicts[check] = verdict

    def _follow_check(self, check: str, inputs: CheckInputs, last: Verdict | None) -> None:
        """Keep a verdict that took a run on show while it holds, and ask for a new one if not."""
        then = last.inputs if last else None
        if last and not last.passed:
            self._show(check, last, last)
            is_due = then != inputs
        elif last and then and then.version == inputs.version:
            self._show(check, last, last)
            is_due = then.subject != inputs.subject
        else:
            is_due = self._item.needs_a_run(check)
        if is_due and (last or self._item.facts()):
            is_urgent = last is not None and not last.passed
            self.work.append(Work(self._item, check, inputs, make=False, is_urgent=is_urgent))

    def _follow_mirror(
        self, item: MirrorItem, check: str, inputs: CheckInputs, last: Verdict | None
    ) -> None:
        is_judged = last and last.inputs and last.inputs.subject == inputs.subject
        # Why a push failed says more than that the study has changed again.
        verdict = last if last and (is_judged or not last.passed) else item.behind(last)
        if verdict.passed:
            verdict = item.after_a_look(verdict)
        self._show(check, verdict, last if last and last.seen_at == verdict.seen_at else None)
        if not verdict.passed or MirrorItem.is_push_due(verdict.inputs, inputs):
            self.work.append(Work(self._item, check, inputs, make=True, is_urgent=False))

    def _follow_file(self, item: FileItem, last: Verdict | None) -> None:
        source, stamps = item.source, item.stamps()
        change = item.file_change() if stamps else "same"
        inputs, is_auto = item.gate_inputs(stamps), source.policy == "auto"
        examined = last if last and last.inputs == inputs else None
        delay = None if change == "same" or examined else self._delay(item, stamps)
        state = _file_state(change, examined, delay is not None, is_auto)

        def ask_for_a_run(make: bool, is_urgent: bool) -> None:
            changed_at = max(found.ctime_ns for found in stamps.values())
            self.work.append(Work(item, WAITING, inputs, make, is_urgent, changed_at))

        if state is _FileState.IN_ORDER:
            self._set_source(item, source.registered)
            if last or source.registered:
                self._show(WAITING, replace(item.nothing_waiting(), inputs=inputs), last)
            if last and last.reviews:
                item.discard_kept()
            return
        if last:  # Until there is a new review, Materialize must know which one was on show.
            self._show(WAITING, last, last)
        if state is _FileState.SETTLING:  # One event serves for as long as it grows.
            self._set_source(item, "changing" if change == "changed" else source.registered)
            self.delays.append(str(delay))
        elif state is _FileState.UNEXAMINED and change == "untouched":
            self._set_source(item, source.registered)
            ask_for_a_run(make=False, is_urgent=False)
        elif state is _FileState.UNEXAMINED:
            self._set_source(item, event_log.changed_version(inputs))
            is_only_to_describe = source.registered is None and not is_auto
            ask_for_a_run(make=is_auto, is_urgent=change == "changed" and not is_only_to_describe)
        else:
            self._set_source(item, event_log.changed_version(inputs))
            if state is _FileState.TO_REGISTER:
                ask_for_a_run(make=True, is_urgent=True)

    def _delay(self, item: FileItem, stamps: dict[Path, Stamp]) -> str | None:
        quiet = {path: self._quiet_for(path, found) for path, found in stamps.items()}
        for path in stamps:
            if marker := Delivery(path).unfinished_marker():
                return f"{path.name} is still being written: {marker.name} exists"
        needed, latest = item.source.settle_seconds, min(quiet, key=quiet.__getitem__)
        if quiet[latest] < needed:
            seconds = f"{quiet[latest]:.0f} of {needed:.0f} seconds"
            return f"{latest.name} has not settled: unchanged for {seconds}"
        return None

    def _set_source(self, item: FileItem, version: str | None) -> None:
        if version and version != self._records.data_version(item.source.key):
            self._events.append(event_log.source_event(item.source, version))
