"""What waits to be registered for a dataset, and whether it is held. Nothing is converted."""

from __future__ import annotations

from typing import TYPE_CHECKING

from hvti_assets.errors import HvtiError
from hvti_assets.progress import Progress, quiet
from hvti_assets.registry.datasets import Dataset
from hvti_assets.registry.deliveries import Delivery
from hvti_assets.registry.source import pending_deliveries, rereading_cause
from hvti_assets.registry.study_folder import StudyFolder

if TYPE_CHECKING:
    from hvti_assets.registering.arrivals import Arrival, DatasetArrival

HELD_NAME = ".hvti-held"

# Most studies have nothing held, so the gate, and with it Arrow, is imported only where needed.


def pending_files(
    study: StudyFolder, dataset: Dataset, may_remember: bool = False, progress: Progress = quiet
) -> list[Delivery]:
    """Return the files that wait, with the registered one if it was held when converted again."""
    pending = pending_deliveries(study, dataset, may_remember, progress)
    if pending or dataset.is_derived or not _has_kept(study) or not dataset.source.exists():
        return pending
    from hvti_assets.registering.gate import standing_review

    (latest,) = arrivals(study, dataset, [dataset.delivery])
    return [dataset.delivery] if standing_review(latest) else []


def arrivals(study: StudyFolder, dataset: Dataset, pending: list[Delivery]) -> list[DatasetArrival]:
    """Return what waits for a dataset: its pending files, or its query if that would run again."""
    from hvti_assets.registering.arrivals import QueryArrival
    from hvti_assets.registering.file_arrivals import FileArrival

    if dataset.query is None:
        return [FileArrival(study, dataset, delivery) for delivery in pending]
    query = QueryArrival(study, dataset)
    return [] if query.checksum() == dataset.registered_sha256 else [query]


def why_held(arrival: Arrival) -> str | None:
    """Say why an arrival is known to be held."""
    from hvti_assets.registering.gate import standing_review

    if reason := arrival.known_to_be_withdrawn():
        return reason
    review = standing_review(arrival)
    if review and review.alarming:
        return f"{arrival.label} is held ({', '.join(review.alarm_names)}), as review {review.id}."
    return None


def why_any_held(study: StudyFolder, dataset: Dataset, pending: list[Delivery]) -> str | None:
    may_be_held = _has_kept(study) or study.manifest.withdrawn_stems
    if not may_be_held or dataset.problem or dataset.skipped or not (pending or dataset.query):
        return None
    try:
        waiting = arrivals(study, dataset, pending)
    except HvtiError:  # One of its inputs has no version.
        return None
    return next(filter(None, map(why_held, waiting)), None)


def waiting_notice(study: StudyFolder, dataset: Dataset, pending: list[Delivery]) -> str | None:
    if not pending or dataset.entry is None:
        return None
    name, review = dataset.name, f"`hvti review {dataset.name}`"
    if held := why_any_held(study, dataset, pending):
        return f"{held} A file is waiting for a person: see {review}, and accept or replace it."
    step = f"See what differs with {review}, and accept it with `hvti register {name}`."
    if len(dataset.deliveries) > 1 or dataset.delivery.day:
        return f"A file is waiting for {name}: {pending[-1].label}. {step}"
    cause = rereading_cause(study, dataset) or f"{dataset.delivery.label} has changed"
    return f"{cause} since {name} was registered: a newer file is waiting. {step}"


def _has_kept(study: StudyFolder) -> bool:
    return (study.layout.folder / HELD_NAME).is_dir()
