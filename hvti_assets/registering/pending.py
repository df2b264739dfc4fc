"""What waits to be registered for a table, and its review."""

from collections.abc import Container, Sequence
from contextlib import ExitStack
from typing import NamedTuple

from hvti_assets.errors import HvtiError, file_errors, is_lack_of_permission, listing
from hvti_assets.masters.snapshots import MasterTable
from hvti_assets.progress import Progress, quiet
from hvti_assets.registering.arrivals import Arrival, QueryArrival
from hvti_assets.registering.file_arrivals import FileArrival, MasterArrival
from hvti_assets.registering.gate import (
    has_kept,
    open_arrival,
    review_arrival,
    standing_review,
    unchanged_review,
)
from hvti_assets.registry.config import canonical
from hvti_assets.registry.datasets import Dataset
from hvti_assets.registry.deliveries import Delivery
from hvti_assets.registry.source import Change, Effort, overall, rereading_cause, working_changes
from hvti_assets.registry.study_folder import StudyFolder
from hvti_assets.registry.table import (
    StudyTable,
    Table,
    table_of,
)
from hvti_assets.review.report import Review
from hvti_assets.sets.declaration import declared_set

# What waits, and whether it is held. Nothing is converted.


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
    assert isinstance(table, StudyTable)
    query = QueryArrival(table.study, table.dataset)
    return [query] if query.is_due else []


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
    review = f"`{table.review_command}`"
    if held := why_any_held(table, files):
        return f"{held} A file is waiting for a person: see {review}, and accept or replace it."
    step = f"See what differs with {review}, and accept it with `{table.command}`."
    if len(table.deliveries) > 1 or latest.day:
        return f"A file is waiting for {name}: {files[-1].label}. {step}"
    cause = rereading_cause(table) or f"{latest.label} has changed"
    since = f"{name}'s snapshot" if table.kind == "master" else f"{name} was registered"
    return f"{cause} since {since}: a newer file is waiting. {step}"


def notice_for_a_reader(table: Table) -> str | None:
    """Say what waits, at little cost. A master's readers need not be let into its builds."""
    try:
        with file_errors("read it"):
            return waiting_notice(table, "glance" if table.kind == "master" else "remembered")
    except HvtiError as error:
        if table.kind == "master" and is_lack_of_permission(error):
            return None
        return f"{table.deliveries[-1].label} could not be checked for a rebuild. {error}"


# Reviewing what waits against the current version


def review_table(table: Table, progress: Progress, delivery: str | None = None) -> Review:
    """Review a delivery, by default the next that registering would take. Nothing is written."""
    if table.dataset:
        _require_reviewable(table.dataset)
    with file_errors(f"read {table.deliveries[-1].label if table.deliveries else table.name}"):
        waiting = arrivals(table, pending(table, "hash", progress).files)
        if not (waiting or delivery):
            latest = arrival_of(table)
            return _unchanged(latest) if table.current else review_arrival(latest, progress)
        arrival = _chosen(table, waiting, delivery)
        arrival.gate = arrival.gate._replace(
            find_held=lambda: [other.name for other in _in_its_zip(arrival) if why_held(other)],
            also_waiting=[other.label for other in waiting if other is not arrival],
        )
        with ExitStack() as stack:
            if isinstance(arrival, FileArrival):
                referred = set(map(canonical, arrival.dataset.rules.references.values()))
                arrival.alongside = {
                    other.name: stack.enter_context(open_arrival(other, progress))[0]
                    for other in _in_its_zip(arrival, referred)
                }
            return review_arrival(arrival, progress)


def _chosen(table: Table, waiting: Sequence[Arrival], delivery: str | None) -> Arrival:
    if delivery is None:
        return next((arrival for arrival in waiting if not why_held(arrival)), waiting[0])
    if named := [arrival for arrival in waiting if arrival.label == delivery]:
        return named[0]
    labels = listing([arrival.label for arrival in waiting])
    advice = f"Name one that is: {labels}." if waiting else "`hvti status` shows what is."
    raise HvtiError(f"{delivery} is not waiting for {table.name}. {advice}")


def review_named(
    study: StudyFolder, name: str, progress: Progress, delivery: str | None = None
) -> Review:
    """Review a dataset. For an analysis set, keep of its parent's review what bears on the set."""
    if name.lower() not in study.config.analysis_sets:
        return review_table(table_of(study, study.dataset(name)), progress, delivery)
    declared = declared_set(study, name)
    review = review_table(table_of(study, declared.parent), progress, delivery)
    review.narrow_to_set(declared.name)
    return review


def _require_reviewable(dataset: Dataset) -> None:
    if dataset.problem:
        raise HvtiError(dataset.problem)
    if dataset.is_derived and dataset.query is None:
        raise HvtiError(f"{dataset.name} is saved from Python, so nothing waits for a review.")
    if not dataset.is_derived and not dataset.source.exists():
        raise HvtiError(
            f"{dataset.source} does not exist, so there is nothing to review. Build it first."
        )


def _in_its_zip(arrival: Arrival, names: Container[str] | None = None) -> list[FileArrival]:
    """Return the other tables of its zip or workbook, or those of them that have these names."""
    if not (isinstance(arrival, FileArrival) and arrival.delivery.is_one_of_several):
        return []
    return [
        FileArrival(arrival.study, dataset, delivery)
        for dataset in arrival.study.datasets.values()
        if dataset.name != arrival.name and (names is None or dataset.name in names)
        for delivery in dataset.deliveries
        if delivery.path == arrival.delivery.path
    ]


def _unchanged(arrival: Arrival) -> Review:
    with arrival.open_current() as current:
        review = unchanged_review(arrival, current, [])
    assert arrival.current is not None
    review.id = arrival.review_id(str(arrival.current.source_sha256))
    return review
