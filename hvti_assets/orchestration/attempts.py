"""Turn needed work into runs, unless one is under way or it has failed too often."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import dagster as dg

from hvti_assets.orchestration.event_log import Records, report_verdicts
from hvti_assets.orchestration.items import WAITING, Item
from hvti_assets.orchestration.pages import fingerprint_of
from hvti_assets.orchestration.verdicts import CheckInputs, Verdict

MAX_ATTEMPTS = 3
MOST_UNHURRIED_RUNS = 2
"""At a time, of Dagster's four, so that a file that has really changed finds room."""

STUDY_TAG = "hvti/study"
WORK_TAG = "hvti/work"
"""Marks a run that the sensor launched, and has a token for each piece of its work."""
UNHURRIED_TAG = "hvti/unhurried"

_MOST_PIECES = 100  # In one run. PostgreSQL refuses a tag of more than 2,704 bytes.
_SUBJECT_LENGTH = 8
_RUNS_RECALLED = 200
_UNFINISHED = [
    dg.DagsterRunStatus.QUEUED,
    dg.DagsterRunStatus.NOT_STARTED,
    dg.DagsterRunStatus.STARTING,
    dg.DagsterRunStatus.STARTED,
]


@dataclass(frozen=True)
class Work:
    item: Item
    check: str
    inputs: CheckInputs
    make: bool
    """False to run only the check."""
    is_urgent: bool
    """False where most likely nothing has changed, as for a file that was only touched."""
    changed_at: int = 0

    @property
    def token(self) -> str:
        return (
            self.inputs.subject[:_SUBJECT_LENGTH]
            + fingerprint_of(self.item.key.path, self.check, self.inputs, self.make)[:6]
        )


def is_launched_for(run: dg.DagsterRun, inputs: CheckInputs) -> bool:
    """Say whether the files are still those that the sensor had seen settle."""
    return inputs.subject[:_SUBJECT_LENGTH] in subjects(run)


def subjects(run: dg.DagsterRun) -> list[str]:
    """Name what a run was launched for, in a way that its retries share."""
    return [token[:_SUBJECT_LENGTH] for token in run.tags.get(WORK_TAG, "").split()]


def request_runs(
    instance: dg.DagsterInstance, work: Mapping[str, Sequence[Work]]
) -> tuple[list[dg.RunRequest], list[str]]:
    """Return the runs for each folder's work, and why any of it must wait."""
    requests: list[dg.RunRequest] = []
    reasons: list[str] = []
    unhurried: list[tuple[int, dg.RunRequest]] = []
    for folder, pieces in work.items():
        runs = instance.get_run_records(dg.RunsFilter(tags={STUDY_TAG: folder}), _RUNS_RECALLED)
        ready = []
        for piece in pieces:
            if reason := _why_not_now(instance, piece, runs):
                reasons.append(f"{piece.item.key.to_user_string()}: {reason}")
            else:
                ready.append(piece)
        urgent_keys = {piece.item.key for piece in ready if piece.is_urgent}
        for is_urgent in (True, False):
            chosen = [piece for piece in ready if (piece.item.key in urgent_keys) == is_urgent]
            for start in range(0, len(chosen), _MOST_PIECES):
                part = chosen[start : start + _MOST_PIECES]
                request = _request(folder, part, runs, is_urgent)
                if is_urgent:
                    requests.append(request)
                else:
                    unhurried.append((max(piece.changed_at for piece in part), request))
    if unhurried:
        under_way = dg.RunsFilter(statuses=_UNFINISHED, tags={UNHURRIED_TAG: "true"})
        room = max(0, MOST_UNHURRIED_RUNS - instance.get_runs_count(under_way))
        # Of files that kept their size, the last to change is the likeliest to be a real delivery.
        unhurried.sort(key=lambda pair: -pair[0])
        requests += [request for _, request in unhurried[:room]]
        if len(unhurried) > room:
            reasons.append(f"Routine checks wait their turn: {len(unhurried) - room:,} more")
    return requests, reasons


def _why_not_now(
    instance: dg.DagsterInstance, piece: Work, runs: Sequence[dg.RunRecord]
) -> str | None:
    token, source = piece.token, piece.item.source
    tried = [run for run in runs if token in run.dagster_run.tags.get(WORK_TAG, "")]
    if any(not run.dagster_run.is_finished for run in tried):
        return "a run is under way"
    failed = [run for run in tried if run.dagster_run.is_failure]
    pause = len(failed) * (source.settle_seconds if source else 60)
    if tried and tried[0].dagster_run.status == dg.DagsterRunStatus.CANCELED:
        return _give_up(instance, piece, "its run was stopped by hand. Click Materialize to go on")
    if len(failed) >= MAX_ATTEMPTS:
        step = "Mend the file or click Materialize"
        return _give_up(instance, piece, f"{len(failed)} runs failed. {step}")
    if failed and time.time() - (failed[0].end_time or 0) < pause:
        return f"the last run failed, and it is tried again after {pause:.0f} seconds"
    return None


def _give_up(instance: dg.DagsterInstance, piece: Work, reason: str) -> str:
    """A run that died left no verdict, and the file must not then seem to be in order."""
    item = piece.item
    last = Records.of(instance, [item]).verdict(item.key, piece.check)
    if item.source and piece.check == WAITING and (last is None or last.passed):
        summary = f"{item.source.path.name} could not be reviewed: {reason}."
        verdict = Verdict(False, summary, "waiting", item.source.path.name)
        report_verdicts(instance, item.key, {WAITING: verdict})
    return reason


def _request(
    folder: str, pieces: Sequence[Work], runs: Sequence[dg.RunRecord], is_urgent: bool
) -> dg.RunRequest:
    tags = {STUDY_TAG: folder, WORK_TAG: " ".join(piece.token for piece in pieces)}
    if not is_urgent:
        tags |= {UNHURRIED_TAG: "true", "dagster/priority": "-1"}
    checks = (
        dg.AssetCheckKey(piece.item.key, check)
        for piece in pieces
        for check in (piece.item.checks if piece.make else [piece.check])
    )
    return dg.RunRequest(
        # The latest run is part of the key, since a key launches only once, for ever.
        run_key=fingerprint_of(tags, runs[0].dagster_run.run_id if runs else None),
        asset_selection=[piece.item.key for piece in pieces if piece.make],
        asset_check_keys=list(dict.fromkeys(checks)),
        tags=tags,
    )


def fail_orphaned_runs(home: str) -> None:
    """Mark local runs that are still "started" as failed. The caller is the only server.

    Dagster cannot tell that such a run is dead, and the sensor would wait for it.
    """
    statuses = dg.DagsterRunStatus
    unfinished = dg.RunsFilter(statuses=[statuses.STARTING, statuses.STARTED, statuses.CANCELING])
    with dg.DagsterInstance.from_config(home) as instance:
        if isinstance(instance.run_launcher, dg.DefaultRunLauncher):
            for run in instance.get_runs(unfinished):
                instance.report_run_failed(run, "The server stopped while this run was under way.")
