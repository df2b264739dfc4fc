"""Register datasets and the inbox: find what has arrived, and take it through the gate in order."""

import math
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import date
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from hvti_assets.errors import HvtiError, file_errors, listing
from hvti_assets.files.fingerprint import stamp
from hvti_assets.masters.snapshots import declared_master
from hvti_assets.registering.arrivals import DatasetArrival, QueryArrival, Request
from hvti_assets.registering.commit import Batch, Result
from hvti_assets.registering.file_arrivals import FileArrival
from hvti_assets.registering.kept import discard, discard_all_but, slot_name
from hvti_assets.registering.migrate import name_promoted, needs_only_a_name
from hvti_assets.registering.outcome import failure, outcome
from hvti_assets.registering.pending import pending_files
from hvti_assets.registering.snapshot import snapshot_builds
from hvti_assets.registering.staleness import Staleness
from hvti_assets.registry.datasets import Dataset
from hvti_assets.registry.deliveries import Delivery, delivered, is_present
from hvti_assets.registry.source import pending_deliveries
from hvti_assets.registry.stored import absence_notice
from hvti_assets.registry.study_folder import StudyFolder
from hvti_assets.registry.transaction import clear_leftovers, transaction
from hvti_assets.results import DeliveryRecord, Records, WriteRecord
from hvti_assets.sources.formats import SUFFIXES

# Register datasets: find what has arrived for each, and take it through the gate in order.

_MOST_COMMITS = 20
"""A commit rewrites the whole manifest, so a study of many tables commits several at a time."""


class Job(NamedTuple):
    name: str
    delivery: Delivery | None
    """None to run the dataset's query."""


def register_each(
    study: StudyFolder, names: Sequence[str], request: Request
) -> Iterator[WriteRecord]:
    """Register these datasets, or all, parents first. A failure is a record, and stops no other."""
    wanted = {study.dataset(name).name for name in names}
    study = tidied(study)
    chosen = [d for d in study.datasets.values() if d.name in wanted or not (names or d.is_retired)]
    if len(wanted) == 1 and request.accept and len(chosen[0].deliveries) == 1:
        # The person has seen one review of this dataset, and means no other bytes.
        request = replace(request, shown=request.shown or request.accept[0])
    jobs: list[Job] = []
    jobless: dict[str, WriteRecord | None] = {}
    for dataset in chosen:
        try:
            with file_errors(f"register {dataset.delivery.label}"):
                found = _jobs(study, dataset, request)
                if found is None:
                    jobless[dataset.name] = _name_promoted(study, dataset)
                elif found:
                    jobs += found
                else:
                    jobless[dataset.name] = None
        except HvtiError as error:
            jobless[dataset.name] = failure(dataset.name, error, dataset.current)
    place = {name: number for number, name in enumerate(study.datasets)}

    def jobless_before(limit: float) -> Iterator[WriteRecord]:
        """Report these in their turn, since whether one is stale depends on those before it."""
        if due := list(takewhile(lambda name: place[name] < limit, jobless)):
            now = study.reread() if any(study.dataset(name).parents for name in due) else study
            staleness = Staleness(now)
            yield from (jobless.pop(n) or _idle(staleness, now.dataset(n), request) for n in due)

    for _, record in run_jobs(study, jobs, request):
        yield from jobless_before(place[record.name])
        yield record
    yield from jobless_before(math.inf)


def tidied(study: StudyFolder) -> StudyFolder:
    """Clear away what dead writers left, and what was kept for files that have gone."""
    with file_errors("clear away an interrupted registration"):
        clear_leftovers(study)
        study = study.reread() if study.is_outdated() else study
        discard_all_but(study.layout.folder, _possible_slots(study))
    return study


def _possible_slots(study: StudyFolder) -> Iterator[str]:
    for dataset in study.datasets.values():
        if dataset.query is not None:
            yield slot_name(dataset.name, QueryArrival.label_for(dataset))
        elif is_present(dataset.source):
            yield from (slot_name(dataset.name, one.label) for one in dataset.deliveries)


def _jobs(study: StudyFolder, dataset: Dataset, request: Request) -> list[Job] | None:
    """Return what is to be converted for a dataset, or None if it needs only a dated name."""
    if dataset.skipped:
        return []
    if dataset.problem:
        raise HvtiError(dataset.problem)
    if dataset.is_derived:
        return [] if dataset.query is None else [Job(dataset.name, None)]
    if needs_only_a_name(study, dataset):
        return None
    if dataset.versions + dataset.withdrawn and not dataset.source.exists():
        return []
    latest = FileArrival(study, dataset, dataset.delivery)
    # Accepting a review must not take a second reading of a large file.
    is_accepted = any(map(latest.is_meant_by, request.accept))
    pending = pending_files(study, dataset, is_accepted, request.progress)
    needs_version = dataset.entry is not None and dataset.entry.needs_migration
    if not pending and (request.reconvert or needs_version):
        pending = [dataset.delivery]
    for delivery in dataset.deliveries:
        if delivery not in pending:
            discard(FileArrival(study, dataset, delivery))
    return [Job(dataset.name, delivery) for delivery in pending]


def run_jobs(
    study: StudyFolder, jobs: Sequence[Job], request: Request
) -> Iterator[tuple[Job, WriteRecord]]:
    """Take each job through the gate, with the other tables of any zip that it is in."""
    units = _units(study, jobs, request)
    size = 1 + len(study.datasets) // _MOST_COMMITS
    while units:
        study = study.reread() if study.is_outdated() else study
        results: list[tuple[Job, WriteRecord]] = []
        with Batch(study, request) as batch:
            taken = 0
            while units and taken < size and not (taken and _must_wait(study, units[0], batch)):
                results += _add(study, batch, units.pop(0), request)
                taken += 1
            results += map(_by_job, batch.commit())
        yield from results


def _units(study: StudyFolder, jobs: Sequence[Job], request: Request) -> list[list[Job]]:
    """Group the tables of each zip, and put deliveries in order: oldest first, parents first."""
    zips = {job.delivery.path for job in jobs if job.delivery and job.delivery.member}
    named = {job.name for job in jobs}
    jobs = list(jobs)
    for dataset in study.datasets.values() if zips else ():
        is_in_a_zip = any(delivery.path in zips for delivery in dataset.deliveries)
        if (
            is_in_a_zip
            and dataset.name not in named
            and not (dataset.skipped or dataset.is_retired)
        ):
            try:
                pending = pending_deliveries(study, dataset, True, request.progress)
            except (HvtiError, OSError):
                pending = dataset.deliveries  # Converting them says what is wrong.
            pending = dataset.deliveries if dataset.problem else pending
            jobs += [Job(dataset.name, one) for one in pending if one.path in zips]
    place = {name: number for number, name in enumerate(study.datasets)}
    units: dict[object, list[Job]] = defaultdict(list)
    for job in sorted(jobs, key=lambda job: place[job.name]):
        units[job.delivery.path if job.delivery and job.delivery.member else job].append(job)

    def order(unit: list[Job]) -> tuple[date, float]:
        name, delivery = unit[0]
        if delivery is None or not (delivery.member or len(study.datasets[name].deliveries) > 1):
            return date.max, 0
        modified = delivery.modified() if delivery.path.exists() else 0
        return (delivery.day, 0) if delivery.day else (date.fromtimestamp(modified), modified)

    return sorted(units.values(), key=order)


def _must_wait(study: StudyFolder, unit: list[Job], batch: Batch) -> bool:
    """Say whether tables must be judged after the batch so far has been committed."""
    datasets = [study.dataset(job.name) for job in unit]
    return any(
        dataset.name in batch.names
        or dataset.parents
        or dataset.rules.references
        or (dataset.entry and dataset.entry.needs_migration)
        for dataset in datasets
    )


def _add(
    study: StudyFolder, batch: Batch, unit: list[Job], request: Request
) -> Iterable[tuple[Job, WriteRecord]]:
    arrivals: list[DatasetArrival] = []
    try:
        with file_errors(f"register {listing([job.name for job in unit], 3)}"):
            for name, delivery in unit:
                dataset = study.dataset(name)
                if dataset.problem:
                    raise HvtiError(dataset.problem)
                if delivery:
                    arrivals.append(FileArrival(study, dataset, delivery))
                    continue
                _snapshot_new_masters(study, dataset, request)
                query = QueryArrival(study, dataset)
                if query.checksum() == dataset.registered_sha256 and not request.reconvert:
                    discard(query)
                    return [(unit[0], _idle(Staleness(study), dataset, request))]
                arrivals.append(query)
    except HvtiError as error:
        return [(job, failure(job.name, error, study.dataset(job.name).current)) for job in unit]
    return map(_by_job, batch.add(arrivals))


def _by_job(result: Result) -> tuple[Job, WriteRecord]:
    arrival, record = result
    return Job(arrival.name, arrival.delivery if isinstance(arrival, FileArrival) else None), record


def _snapshot_new_masters(study: StudyFolder, dataset: Dataset, request: Request) -> None:
    """Take a master's first snapshot, which replaces nothing. Its keeper takes later ones."""
    for name in dataset.parents:
        master = declared_master(study, name)
        if master and not master.versions():
            snapshot_builds(master, "current", Request(None, request.audit, request.progress))


def _name_promoted(study: StudyFolder, dataset: Dataset) -> WriteRecord:
    with transaction(study) as change, change.locked() as study:
        dataset = study.dataset(dataset.name)
        if needs_only_a_name(study, dataset):
            return name_promoted(change, dataset)
        return outcome(dataset.name, "unchanged", dataset.current)


def _idle(staleness: Staleness, dataset: Dataset, request: Request) -> WriteRecord:
    """Word why nothing was converted for a dataset."""
    name, current = dataset.name, dataset.current
    if dataset.skipped:
        return outcome(name, "skipped", current, reason=dataset.skipped)
    if current is None:
        return outcome(name, "missing", reason="it has no working file, and no version in use")
    if not dataset.is_derived and not dataset.source.exists():
        reason = f"{dataset.source.name} is gone, and {current.parquet} stays current"
        return outcome(name, "missing", current, reason=reason)
    notes = [staleness.notice(name), absence_notice(staleness.study.layout, current)]
    if request.extract_date and str(request.extract_date) != current.date:
        notes.append("The extract date was not used: a version's date never changes.")
    return outcome(name, "unchanged", current, notes=[note for note in notes if note])


# Scan `input_files/`, and register the tables that are new or changed.

_HEADINGS = {"name": "Table", "file": "File", "status": "Status", "result": "Result"}
_RESULTS = {"registered": "success", "migrated": "success", "held": "held", "error": "error"}

_QUIET_SECONDS = 1.2
"""A file that was written more recently than this is watched for that long."""
_QUIET_AFTER_GROWTH = 3
_LONGEST_WAIT = 20


def scan(study: StudyFolder, may_remember: bool = False) -> Records[DeliveryRecord]:
    return Records((record for _, record in _scan(study, may_remember)), _HEADINGS)


def sync(study: StudyFolder, request: Request) -> Records[DeliveryRecord]:
    """Register the inbox as a job that nobody attends would: only what is whole and may go in."""
    with file_errors("read the inbox"):
        growing = _wait_for_writers(study)
    study = tidied(study.reread())
    found = _scan(study, may_remember=bool(request.accept))
    jobs = {}
    for job, record in found:
        record["result"] = "error" if record.error else "skipped"
        if job is None or job.delivery is None or record.error:
            continue
        marker = job.delivery.unfinished_marker()
        if record.status == "unchanged":
            discard(FileArrival(study, study.dataset(job.name), job.delivery))
        elif marker or job.delivery.path in growing:
            sign = f"{marker.name} exists" if marker else "it keeps growing"
            record.notes.append(f"It is still being written ({sign}), so it is left for later.")
        elif record.status != "missing":
            jobs[job] = record
    for job, written in run_jobs(study, list(jobs), replace(request, obeys_policy=True)):
        _complete(jobs.get(job) or next(r for j, r in found if j == job), written)
    return Records((record for _, record in found), _HEADINGS)


def _complete(record: DeliveryRecord, written: WriteRecord) -> None:
    record.update(result=_RESULTS.get(written.result, "skipped"), error=written.error)
    if written.report:
        record.add_review(written.report)
    if not written.error:
        record["notes"] = [written.summary.removeprefix(f"{written.name}: "), *written.notes]


def _wait_for_writers(study: StudyFolder) -> set[Path]:
    """Wait until no file in the inbox is growing. Return those that still are."""
    started = time.time()
    paths = delivered(study.layout.inbox, study.config)
    stamps = {path: found for path in paths if (found := stamp(path))}
    quiet = min(_QUIET_SECONDS, study.config.pipeline.settle_seconds)
    settled_at = {p: min(found.mtime_ns / 1e9, started) + quiet for p, found in stamps.items()}
    while unsettled := {path for path, moment in settled_at.items() if moment > time.time()}:
        if time.time() - started > _LONGEST_WAIT:
            break
        time.sleep(0.1)
        for path in unsettled:
            if (now := stamp(path)) and now != stamps[path]:
                stamps[path], settled_at[path] = now, time.time() + _QUIET_AFTER_GROWTH
    return unsettled


def _scan(study: StudyFolder, may_remember: bool) -> list[tuple[Job | None, DeliveryRecord]]:
    inbox = study.layout.inbox
    found: list[tuple[Job | None, DeliveryRecord]] = []
    for dataset in study.datasets.values():
        if any(delivery.path.parent == inbox for delivery in dataset.deliveries):
            found += _deliveries(study, dataset, may_remember)
    if not found and not inbox.is_dir():
        raise HvtiError(
            f"The study has no inbox. Make the folder {inbox}, and put the extracts in it."
        )
    note = (
        f"Only files directly in the inbox or in a zip are read, of these formats: "
        f"{', '.join(SUFFIXES)}. To read a .txt, name it with the setting `file`."
    )
    return found + [
        (None, _record(Path(one.file).stem.lower(), one, "unsupported", notes=[note]))
        for one in study.unread_deliveries()
    ]


def _deliveries(
    study: StudyFolder, dataset: Dataset, may_remember: bool
) -> Iterator[tuple[Job | None, DeliveryRecord]]:
    if dataset.skipped or (dataset.is_retired and not dataset.source.exists()):
        return
    error = dataset.problem
    try:
        with file_errors(f"read {dataset.delivery.label}"):
            pending = dataset.deliveries if error else pending_files(study, dataset, may_remember)
    except HvtiError as failure:
        pending, error = dataset.deliveries, str(failure)
    for delivery in dataset.deliveries:
        job, name = Job(dataset.name, delivery), dataset.name
        if delivery.path.parent != study.layout.inbox:
            continue
        if not delivery.path.exists():
            notes = ["It has left the inbox, and keeps its versions."]
            yield job, _record(name, delivery, "missing", notes=notes)
        elif dataset.is_retired:
            notes = [f"{name} is retired. `hvti register {name}` shows how to bring it back."]
            yield None, _record(name, delivery, "unchanged", notes=notes)
        elif delivery in pending:
            yield job, _record(name, delivery, "changed" if dataset.entry else "new", error)
        else:
            yield job, _record(name, delivery, "unchanged")


def _record(
    name: str, delivery: Delivery, status: str, error: str | None = None, notes: Sequence[str] = ()
) -> DeliveryRecord:
    return DeliveryRecord(
        name=name, file=delivery.label, status=status, result=None, error=error, notes=list(notes)
    )
