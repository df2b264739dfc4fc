"""What waits to be registered for a table, and whether it is held. Nothing is converted."""

from collections.abc import Sequence
from typing import NamedTuple

from hvti_assets.errors import HvtiError
from hvti_assets.masters.snapshots import MasterTable
from hvti_assets.progress import Progress, quiet
from hvti_assets.registering.arrivals import Arrival, QueryArrival
from hvti_assets.registering.file_arrivals import FileArrival, MasterArrival
from hvti_assets.registering.gate import standing_review
from hvti_assets.registering.kept import has_kept
from hvti_assets.registry.deliveries import Delivery
from hvti_assets.registry.source import Change, Effort, overall, rereading_cause, working_changes
from hvti_assets.registry.table import StudyTable, Table


class Pending(NamedTuple):
    change: Change
    """The greatest change among the table's working files."""
    files: list[Delivery]
    """Those that are known to wait, oldest first."""


def pending(table: Table, effort: Effort, progress: Progress = quiet) -> Pending:
    """Return what waits, with the registered file if it was held when it was converted again."""
    changes = working_changes(table, effort, progress)
    files = [file for file, change in changes.items() if change == "changed"]
    if changes and not files and has_kept(table.layout.folder):
        latest = table.deliveries[-1]
        may_hash = effort != "stamp" or latest.remembered_checksum()
        if may_hash and standing_review(arrival_of(table, latest)):
            return Pending("changed", [latest])
    return Pending(overall(changes), files)


def arrival_of(table: Table, file: Delivery | None = None) -> Arrival:
    """Return one of a table's working files, by default the last, or else its query."""
    if isinstance(table, MasterTable):
        return MasterArrival(table)
    assert isinstance(table, StudyTable) and table.dataset is not None
    if table.dataset.is_derived:
        return QueryArrival(table.study, table.dataset)
    return FileArrival(table.study, table.dataset, file or table.deliveries[-1])


def arrivals(table: Table, files: Sequence[Delivery]) -> list[Arrival]:
    """Return what waits for a table: its pending files, or its query if that would run again."""
    if table.dataset is None or table.dataset.query is None:
        return [arrival_of(table, file) for file in files]
    query = arrival_of(table)
    return [] if query.checksum() == table.dataset.registered_sha256 else [query]


def why_held(arrival: Arrival) -> str | None:
    """Say why an arrival is known to be held."""
    if reason := arrival.known_to_be_withdrawn():
        return reason
    review = standing_review(arrival)
    if review and review.alarming:
        return f"{arrival.label} is held ({', '.join(review.alarm_names)}), as review {review.id}."
    return None


def why_any_held(table: Table, files: Sequence[Delivery]) -> str | None:
    has_withdrawals = isinstance(table, StudyTable) and table.study.manifest.withdrawn_stems
    is_blocked = table.dataset and (table.dataset.problem or table.dataset.skipped)
    if is_blocked or not (has_withdrawals or has_kept(table.layout.folder)):
        return None
    try:
        waiting = arrivals(table, files)
    except HvtiError:  # One of its inputs has no version.
        return None
    return next(filter(None, map(why_held, waiting)), None)


def waiting_notice(table: Table, effort: Effort, progress: Progress = quiet) -> str | None:
    """Tell a reader that the current version is not of the latest working file."""
    files = pending(table, effort, progress).files if table.source else []
    if not files:
        return None
    name, latest = table.name, table.deliveries[-1]
    is_master = table.kind == "master"
    review = f"`hvti review --study {table.layout.root}`" if is_master else f"`hvti review {name}`"
    if held := why_any_held(table, files):
        return f"{held} A file is waiting for a person: see {review}, and accept or replace it."
    step = f"See what differs with {review}, and accept it with `{table.command}`."
    if len(table.deliveries) > 1 or latest.day:
        return f"A file is waiting for {name}: {files[-1].label}. {step}"
    cause = rereading_cause(table) or f"{latest.label} has changed"
    since = f"{name}'s snapshot" if is_master else f"{name} was registered"
    return f"{cause} since {since}: a newer file is waiting. {step}"
