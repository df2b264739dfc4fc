"""Review what has arrived against the current version, or one version against another."""

from contextlib import ExitStack
from functools import partial

from hvti_assets.errors import HvtiError, file_errors
from hvti_assets.masters.snapshots import MasterFolder
from hvti_assets.names import ColumnNames
from hvti_assets.progress import Progress
from hvti_assets.registering.arrivals import Arrival, DatasetArrival, QueryArrival
from hvti_assets.registering.file_arrivals import FileArrival, MasterArrival
from hvti_assets.registering.gate import (
    open_arrival,
    review_arrival,
    standing_review,
    unchanged_review,
)
from hvti_assets.registering.pending import arrivals, pending_files, why_held
from hvti_assets.registry.config import canonical
from hvti_assets.registry.datasets import Dataset
from hvti_assets.registry.deliveries import Delivery
from hvti_assets.registry.stored import open_version
from hvti_assets.registry.study_folder import StudyFolder
from hvti_assets.registry.table import Named, Selector, look_up, require_not_purged
from hvti_assets.registry.version import Version
from hvti_assets.review.compare import compare, offer_cells
from hvti_assets.review.report import Review
from hvti_assets.sets.declaration import declared_set


def review_dataset(study: StudyFolder, name: str, progress: Progress) -> Review:
    """Review the next thing that registering a dataset would take. Nothing is written."""
    dataset = study.dataset(name)
    if dataset.problem:
        raise HvtiError(dataset.problem)
    if dataset.is_derived and dataset.query is None:
        raise HvtiError(f"{name} is saved from Python, so nothing waits for a review.")
    if not dataset.is_derived and not dataset.source.exists():
        raise HvtiError(
            f"{dataset.source} does not exist, so there is nothing to review. Build it first."
        )
    with file_errors(f"read {dataset.delivery.label}"):
        pending = pending_files(study, dataset, progress=progress)
        waiting = arrivals(study, dataset, pending)
        if not waiting:
            latest = arrival_of(study, dataset, dataset.delivery)
            return _unchanged(latest) if dataset.current else review_arrival(latest, progress)
        unheld = (arrival for arrival in waiting if not why_held(arrival))
        arrival = next(unheld, waiting[-1])
        with ExitStack() as stack:
            arrival.alongside = {
                other.name: stack.enter_context(open_arrival(other, progress))[0]
                for other in _referred_to_in_its_zip(study, arrival)
            }
            return review_arrival(arrival, progress)


def _referred_to_in_its_zip(study: StudyFolder, arrival: DatasetArrival) -> list[FileArrival]:
    if not (isinstance(arrival, FileArrival) and arrival.delivery.member):
        return []
    referred = set(map(canonical, arrival.dataset.rules.references.values())) - {arrival.name}
    return [
        FileArrival(study, dataset, delivery)
        for dataset in study.datasets.values()
        if dataset.name in referred
        for delivery in dataset.deliveries
        if delivery.path == arrival.delivery.path
    ]


def review_master(master: MasterFolder, progress: Progress) -> Review:
    with file_errors(f"read {master.config.current_file.name}"):
        arrival = MasterArrival(master)
        if master.state(progress) == "current" and not standing_review(arrival):
            return _unchanged(arrival)
        return review_arrival(arrival, progress)


def arrival_of(study: StudyFolder, dataset: Dataset, delivery: Delivery) -> DatasetArrival:
    return (
        QueryArrival(study, dataset)
        if dataset.is_derived
        else FileArrival(study, dataset, delivery)
    )


def _unchanged(arrival: Arrival) -> Review:
    with arrival.open_current() as current:
        review = unchanged_review(arrival, current, [])
    assert arrival.current is not None
    review.id = arrival.review_id(str(arrival.current.source_sha256))
    return review


def diff_versions(study: StudyFolder, name: str, old: str | None, new: str | None) -> Review:
    """Compare two versions. `new` defaults to the current one, and `old` to the one before it."""
    named = look_up(study, name)
    later = named.pick(Selector(new))
    if old is not None:
        return diff(study, named, named.pick(Selector(old)), later)
    before = named.all_versions[named.all_versions.index(later) + 1 :]
    earlier = next((version for version in before if not version.is_withdrawn), None)
    if earlier is None:
        raise HvtiError(f"{named.name} has no version before {later.parquet} to compare it with.")
    return diff(study, named, earlier, later)


def diff(study: StudyFolder, named: Named, old: Version, new: Version) -> Review:
    open_old, open_new = (partial(open_version, study, require_not_purged(v)) for v in (old, new))
    with open_old() as before, open_new() as after:
        review = compare(named.name, old.parquet, new.parquet, before, after, key_of(study, named))
    offer_cells(review, open_old, open_new)
    return review


def key_of(study: StudyFolder, named: Named) -> list[str]:
    """Return a dataset's key, or a set's `id` if the set keeps it."""
    if named.dataset:
        return named.dataset.key
    if named.name not in study.config.analysis_sets:
        return []
    declaration = declared_set(study, named.name).declaration
    return [] if ColumnNames(declaration.vars).first_absent(declaration.id) else declaration.id
