"""Review what has arrived against the current version, or one version against another."""

from contextlib import ExitStack
from functools import partial

from hvti_assets.errors import HvtiError, file_errors
from hvti_assets.names import ColumnNames
from hvti_assets.progress import Progress
from hvti_assets.registering.arrivals import Arrival
from hvti_assets.registering.file_arrivals import FileArrival
from hvti_assets.registering.gate import (
    open_arrival,
    review_arrival,
    unchanged_review,
)
from hvti_assets.registering.pending import arrival_of, arrivals, pending, why_held
from hvti_assets.registry.config import canonical
from hvti_assets.registry.datasets import Dataset
from hvti_assets.registry.study_folder import StudyFolder
from hvti_assets.registry.table import Selector, StudyTable, Table, look_up, require_not_purged
from hvti_assets.registry.version import Version
from hvti_assets.review.compare import compare, offer_cells
from hvti_assets.review.report import Review
from hvti_assets.sets.declaration import declared_set


def review_table(table: Table, progress: Progress) -> Review:
    """Review the next thing that registering or snapshotting would take. Nothing is written."""
    if table.dataset:
        _require_reviewable(table.dataset)
    with file_errors(f"read {table.deliveries[-1].label if table.deliveries else table.name}"):
        waiting = arrivals(table, pending(table, "hash", progress).files)
        if not waiting:
            latest = arrival_of(table)
            return _unchanged(latest) if table.current else review_arrival(latest, progress)
        unheld = (arrival for arrival in waiting if not why_held(arrival))
        arrival = next(unheld, waiting[-1])
        with ExitStack() as stack:
            if isinstance(arrival, FileArrival):
                arrival.alongside = {
                    other.name: stack.enter_context(open_arrival(other, progress))[0]
                    for other in _referred_to_in_its_zip(arrival)
                }
            return review_arrival(arrival, progress)


def _require_reviewable(dataset: Dataset) -> None:
    if dataset.problem:
        raise HvtiError(dataset.problem)
    if dataset.is_derived and dataset.query is None:
        raise HvtiError(f"{dataset.name} is saved from Python, so nothing waits for a review.")
    if not dataset.is_derived and not dataset.source.exists():
        raise HvtiError(
            f"{dataset.source} does not exist, so there is nothing to review. Build it first."
        )


def _referred_to_in_its_zip(arrival: FileArrival) -> list[FileArrival]:
    study = arrival.study
    if not arrival.delivery.member:
        return []
    referred = set(map(canonical, arrival.dataset.rules.references.values())) - {arrival.name}
    return [
        FileArrival(study, dataset, delivery)
        for dataset in study.datasets.values()
        if dataset.name in referred
        for delivery in dataset.deliveries
        if delivery.path == arrival.delivery.path
    ]


def _unchanged(arrival: Arrival) -> Review:
    with arrival.open_current() as current:
        review = unchanged_review(arrival, current, [])
    assert arrival.current is not None
    review.id = arrival.review_id(str(arrival.current.source_sha256))
    return review


def diff_versions(study: StudyFolder, name: str, old: str | None, new: str | None) -> Review:
    """Compare two versions. `new` defaults to the current one, and `old` to the one before it."""
    table = look_up(study, name)
    later = table.pick(Selector(new))
    if old is not None:
        return diff(table, table.pick(Selector(old)), later)
    before = table.all_versions[table.all_versions.index(later) + 1 :]
    earlier = next((version for version in before if not version.is_withdrawn), None)
    if earlier is None:
        raise HvtiError(f"{table.name} has no version before {later.parquet} to compare it with.")
    return diff(table, earlier, later)


def diff(table: StudyTable, old: Version, new: Version) -> Review:
    open_old, open_new = (partial(table.open, require_not_purged(v)) for v in (old, new))
    with open_old() as before, open_new() as after:
        review = compare(table.name, old.parquet, new.parquet, before, after, key_of(table))
    offer_cells(review, open_old, open_new)
    return review


def key_of(table: StudyTable) -> list[str]:
    """Return a dataset's key, or a set's `id` if the set keeps it."""
    if table.dataset:
        return table.dataset.key
    if table.name not in table.study.config.analysis_sets:
        return []
    declaration = declared_set(table.study, table.name).declaration
    return [] if ColumnNames(declaration.vars).first_absent(declaration.id) else declaration.id
