"""Register datasets and the inbox: find what has arrived, and take it through the gate in order."""

import time
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import NamedTuple

from hvti_assets.errors import HvtiError, IntegrityError, file_errors, listing
from hvti_assets.files.fingerprint import stamp
from hvti_assets.masters.snapshots import declared_master
from hvti_assets.registering.arrivals import DatasetArrival, QueryArrival, Request
from hvti_assets.registering.commit import Batch
from hvti_assets.registering.file_arrivals import FileArrival
from hvti_assets.registering.gate import discard, discard_all_but, slot_name
from hvti_assets.registering.migrate import name_promoted, needs_only_a_name
from hvti_assets.registering.outcome import InboxFile, Outcome, refused_together
from hvti_assets.registering.pending import pending
from hvti_assets.registering.snapshot import snapshot_builds
from hvti_assets.registering.staleness import Staleness
from hvti_assets.registry.config import canonical
from hvti_assets.registry.datasets import Dataset, entry_label
from hvti_assets.registry.deliveries import Delivery, delivered, is_present
from hvti_assets.registry.source import Effort, changed_files
from hvti_assets.registry.stored import locate
from hvti_assets.registry.study_folder import StudyFolder
from hvti_assets.registry.table import table_of
from hvti_assets.registry.transaction import clear_leftovers, transaction

_MANY_TABLES, _BATCH_TABLES, _BATCH_SECONDS = 20, 64, 10
"""A commit rewrites the whole manifest, so a study of many tables commits several at a time."""


class Job(NamedTuple):
    name: str
    delivery: Delivery | None
    """None to run the dataset's query."""


def register_each(study: StudyFolder, names: Sequence[str], request: Request) -> Iterator[Outcome]:
    """Register these datasets, or all, parents first. A failure stops no other."""
    wanted = {study.dataset(name).name for name in names}
    study = tidied(study)
    chosen = [d for d in study.datasets.values() if d.name in wanted or not (names or d.is_retired)]
    if len(wanted) == 1:
        request = request.for_one_review()
    jobs: list[Job] = []
    unconverted = _Unconverted(study, request)
    for dataset in chosen:
        try:
            with file_errors(f"register {entry_label(dataset.delivery.label)}"):
                if needs_only_a_name(study, dataset):
                    unconverted.add(dataset.name, _name_promoted(study, dataset))
                elif found := _jobs(study, dataset, request):
                    jobs += found
                else:
                    unconverted.add(dataset.name)
        except HvtiError as error:
            unconverted.add(dataset.name, Outcome.failure(dataset.name, error, dataset.current))
    for outcome in _run_jobs(study, jobs, request):
        yield from unconverted.before(outcome.name)
        yield outcome
    yield from unconverted.before(None)


class _Unconverted:
    """The datasets with nothing to convert. Each is reported in its turn, since whether it is
    stale depends on what has been registered before it."""

    def __init__(self, study: StudyFolder, request: Request) -> None:
        self._study, self._request = study, request
        self._place = {name: number for number, name in enumerate(study.datasets)}
        self._queue: deque[tuple[str, Outcome | None]] = deque()

    def add(self, name: str, outcome: Outcome | None = None) -> None:
        self._queue.append((name, outcome))

    def before(self, name: str | None) -> Iterator[Outcome]:
        """Yield the outcomes of those that come before a dataset or, with None, of all the rest."""
        study, due = self._study, []
        limit = len(self._place) if name is None else self._place[name]
        while self._queue and self._place[self._queue[0][0]] < limit:
            due.append(self._queue.popleft())
        if any(study.dataset(other).parents for other, _ in due):
            study = study.reread()
        staleness = Staleness(study)
        for other, outcome in due:
            yield outcome or _nothing_converted(staleness, study.dataset(other), self._request)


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
            yield slot_name(dataset.name, QueryArrival.label_for(dataset.name))
        elif is_present(dataset.source):
            yield from (slot_name(dataset.name, one.label) for one in dataset.deliveries)


def _jobs(study: StudyFolder, dataset: Dataset, request: Request) -> list[Job]:
    """Return what is to be converted for a dataset."""
    if dataset.skipped:
        return []
    if dataset.problem:
        raise HvtiError(dataset.problem)
    if dataset.is_derived:
        return [] if dataset.query is None else [Job(dataset.name, None)]
    if dataset.versions + dataset.withdrawn and not dataset.source.exists():
        return []
    latest = FileArrival(study, dataset, dataset.delivery)
    # Accepting a review must not take a second reading of a large file.
    effort: Effort = "remembered" if any(map(latest.is_meant_by, request.accept)) else "hash"
    files = pending(latest.table, effort, request.progress).files
    needs_version = dataset.entry is not None and dataset.entry.needs_migration
    if not files and (request.reconvert or needs_version):
        files = [dataset.delivery]
    for delivery in dataset.deliveries:
        if delivery not in files:
            discard(FileArrival(study, dataset, delivery))
    return [Job(dataset.name, delivery) for delivery in files]


def _run_jobs(study: StudyFolder, jobs: Sequence[Job], request: Request) -> Iterator[Outcome]:
    """Take each job through the gate, with the other tables of any zip that it is in."""
    units = _units(study, jobs, request)
    size = 1 if len(study.datasets) < _MANY_TABLES else _BATCH_TABLES
    while units:
        study = study.reread() if study.is_outdated() else study
        outcomes: list[Outcome] = []
        with Batch(study, request) as batch:
            taken, deadline = 0, time.monotonic() + _BATCH_SECONDS
            while units and taken < size and not (taken and _must_wait(study, units[0], batch)):
                outcomes += _add(study, batch, units.pop(0), request)
                taken += 1
                if time.monotonic() > deadline:
                    break
            outcomes += batch.commit()
        yield from outcomes


def _units(study: StudyFolder, jobs: Sequence[Job], request: Request) -> list[list[Job]]:
    """Group the tables of each zip or workbook, and put deliveries oldest first, parents first."""
    zips = {job.delivery.path for job in jobs if job.delivery and job.delivery.is_one_of_several}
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
                files = changed_files(table_of(study, dataset), "remembered", request.progress)
            except (HvtiError, OSError):
                files = dataset.deliveries  # Converting them says what is wrong.
            files = dataset.deliveries if dataset.problem else files
            jobs += [Job(dataset.name, one) for one in files if one.path in zips]
    place = {name: number for number, name in enumerate(study.datasets)}
    units: dict[object, list[Job]] = defaultdict(list)
    for job in sorted(jobs, key=lambda job: place[job.name]):
        units[job.delivery.path if job.delivery and job.delivery.path in zips else job].append(job)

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
        or not batch.names.isdisjoint(map(canonical, dataset.rules.references.values()))
        or (dataset.entry and dataset.entry.needs_migration)
        for dataset in datasets
    )


def _add(study: StudyFolder, batch: Batch, unit: list[Job], request: Request) -> list[Outcome]:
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
                if not (query.is_due or request.reconvert):
                    discard(query)
                    return [_nothing_converted(Staleness(study), dataset, request)]
                arrivals.append(query)
    except HvtiError as error:
        tables = [(name, study.dataset(name).current, delivery) for name, delivery in unit]
        return refused_together(tables, len(arrivals), error)
    return batch.add(arrivals)


def _snapshot_new_masters(study: StudyFolder, dataset: Dataset, request: Request) -> None:
    """Take a master's first snapshot, which replaces nothing. Its keeper takes later ones."""
    for name in dataset.parents:
        master = declared_master(study, name)
        if master and not master.versions:
            snapshot_builds(master, "current", Request(None, request.audit, request.progress))


def _name_promoted(study: StudyFolder, dataset: Dataset) -> Outcome:
    with transaction(study) as change, change.locked() as study:
        dataset = study.dataset(dataset.name)
        if needs_only_a_name(study, dataset):
            return name_promoted(change, dataset)
        return Outcome(dataset.name, "unchanged", dataset.current)


def _nothing_converted(staleness: Staleness, dataset: Dataset, request: Request) -> Outcome:
    """Word why nothing was converted for a dataset."""
    name, current = dataset.name, dataset.current
    if dataset.skipped:
        return Outcome(name, "skipped", current, reason=dataset.skipped)
    if current is None:
        return Outcome(name, "missing", reason="it has no working file, and no version in use")
    if not dataset.is_derived and not dataset.source.exists():
        reason = f"{dataset.source.name} is gone, and {current.parquet} stays current"
        return Outcome(name, "missing", current, reason=reason)
    notes = [staleness.notice(name)]
    try:
        locate(staleness.study.layout, current)
    except IntegrityError as error:
        notes.append(str(error))
    if request.extract_date and str(request.extract_date) != current.date:
        notes.append("The extract date was not used: a version's date never changes.")
    return Outcome(name, "unchanged", current, notes=[note for note in notes if note])


# The inbox

_QUIET_SECONDS = 1.2
"""A file that was written more recently than this is watched for that long."""
_QUIET_AFTER_GROWTH = 3
_LONGEST_WAIT = 20


def sync(study: StudyFolder, request: Request) -> list[InboxFile]:
    """Register the inbox as a job that nobody attends would: only what is whole and may go in."""
    with file_errors("read the inbox"):
        study, growing = _wait_for_writers(study)
    study = tidied(study)
    files = scan(study, "remembered" if request.accept else "hash")
    jobs = []
    for file in files:
        if file.error or file.status in ("missing", "unsupported"):
            continue
        dataset = study.dataset(file.name)
        if file.status == "unchanged":
            if not dataset.is_retired:
                discard(FileArrival(study, dataset, file.delivery))
        elif (marker := file.delivery.unfinished_marker()) or file.delivery.path in growing:
            sign = f"{marker.name} exists" if marker else "it keeps growing"
            file.notes.append(f"It is still being written ({sign}), so it is left for later.")
        else:
            jobs.append(Job(file.name, file.delivery))
    by_job = {Job(file.name, file.delivery): file for file in files}
    for outcome in _run_jobs(study, jobs, replace(request, mode="unattended")):
        by_job[Job(outcome.name, outcome.delivery)].outcome = outcome
    return files


def _wait_for_writers(study: StudyFolder) -> tuple[StudyFolder, set[Path]]:
    """Wait until no file in the inbox is growing. Return the study then, and any that still are."""
    started, has_waited = time.time(), False
    paths = delivered(study.layout.inbox, study.config)
    stamps = {path: found for path in paths if (found := stamp(path))}
    quiet = min(_QUIET_SECONDS, study.config.pipeline.settle_seconds)
    settled_at = {p: min(found.mtime_ns / 1e9, started) + quiet for p, found in stamps.items()}
    while unsettled := {path for path, moment in settled_at.items() if moment > time.time()}:
        if time.time() - started > _LONGEST_WAIT:
            break
        time.sleep(0.1)
        has_waited = True
        for path in unsettled:
            if (now := stamp(path)) and now != stamps[path]:
                stamps[path], settled_at[path] = now, time.time() + _QUIET_AFTER_GROWTH
    return study.reread() if has_waited else study, unsettled


def scan(study: StudyFolder, effort: Effort = "hash") -> list[InboxFile]:
    inbox, files = study.layout.inbox, list[InboxFile]()
    for dataset in study.datasets.values():
        if any(delivery.path.parent == inbox for delivery in dataset.deliveries):
            files += _files_of(study, dataset, effort)
    if not files and not inbox.is_dir():
        raise HvtiError(
            f"The study has no inbox. Make the folder {inbox}, and put the extracts in it."
        )
    return files + [
        InboxFile(
            Path(one.delivery.file).stem.lower(), one.delivery, "unsupported", notes=[str(one)]
        )
        for one in study.unread_deliveries()
    ]


def _files_of(study: StudyFolder, dataset: Dataset, effort: Effort) -> Iterator[InboxFile]:
    if dataset.skipped or (dataset.is_retired and not dataset.source.exists()):
        return
    name, error, waiting = dataset.name, dataset.problem, dataset.deliveries
    if not error:
        try:
            with file_errors(f"read {dataset.delivery.label}"):
                waiting = pending(table_of(study, dataset), effort).files
        except HvtiError as failure:
            error = str(failure)
    for delivery in dataset.deliveries:
        if delivery.path.parent != study.layout.inbox:
            continue
        if not delivery.path.exists():
            notes = ["It has left the inbox, and keeps its versions."]
            yield InboxFile(name, delivery, "missing", notes=notes)
        elif dataset.is_retired:
            notes = [f"{name} is retired. `hvti register {name}` shows how to bring it back."]
            yield InboxFile(name, delivery, "unchanged", notes=notes)
        elif delivery in waiting:
            yield InboxFile(name, delivery, "changed" if dataset.entry else "new", error)
        else:
            yield InboxFile(name, delivery, "unchanged")
