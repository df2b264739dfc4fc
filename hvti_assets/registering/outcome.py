"""What a write did to one table, and the records and errors that users get of it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from hvti_assets.errors import HvtiError, count, listing, warn
from hvti_assets.masters.config import PRIMARY
from hvti_assets.masters.snapshots import Sidecar
from hvti_assets.registry.config import CONFIG_NAME
from hvti_assets.registry.deliveries import Delivery
from hvti_assets.registry.version import Version
from hvti_assets.results import AlarmName, Record, Records, Result, VersionRecord
from hvti_assets.review.report import Review


@dataclass
class Outcome:
    """What registering, cutting or snapshotting did."""

    name: str
    """The table or, of a master, the build."""
    result: Result
    version: Version | None = None
    """The current one afterwards."""
    replaced: str | None = None
    notes: list[str] = field(default_factory=list)
    reason: str | None = None
    """Why nothing was written."""
    review: Review | None = None
    exception: HvtiError | None = None
    delivery: Delivery | None = None
    """The file that was taken through the gate."""
    sidecar: Sidecar | None = None
    """That of `version`, if it is a snapshot."""
    is_told_by_another: bool = False
    """Whether another table stopped its delivery, and that one's outcome speaks for it."""
    stops_others: bool = False

    @classmethod
    def failure(cls, name: str, error: HvtiError, current: Version | None = None) -> "Outcome":
        return cls(name, "error", current, reason=str(error), exception=error)

    @property
    def is_stopped(self) -> bool:
        """Whether the gate has left it for a person."""
        return self.result in ("held", "waiting")

    @property
    def summary(self) -> str:
        version = self.version
        if self.reason or version is None:
            return f"{self.name}: {self.result}: {self.reason}"
        if self.result == "unchanged":
            return f"{self.name}: unchanged, still {version.parquet}"
        size = f"{count(version.record.n_rows, 'row')}, {count(version.record.n_cols, 'column')}"
        before = f"replaces {self.replaced}" if self.replaced else "first version"
        return f"{self.name}: {self.result} {version.parquet} ({size}), {before}"


def stops_the_rest(faulty: Mapping[str, Delivery], others: Sequence[str]) -> str:
    """Say which tables of a delivery only wait for the `faulty` ones, and how to do without."""
    files = list(faulty.values())
    steps = []
    if members := [file.file for file in files if not file.sheet]:
        steps.append(f"list {listing(members)} under `pipeline.ignore`")
    if sheets := [name for name, file in faulty.items() if file.sheet]:
        steps.append(f"remove {listing(sheets)} from `pipeline.datasets`")
    return (
        f"That stops the rest of {files[0].path.name} too: {listing(others)}. To register those "
        f"without {'it' if len(files) == 1 else 'them'}, {' and '.join(steps)} in {CONFIG_NAME}."
    )


def refused_together(
    tables: Sequence[tuple[str, Version | None, Delivery | None]], faulty: int, error: HvtiError
) -> list[Outcome]:
    """Refuse the tables of one delivery for the fault of the one at some place, which comes first.

    Each is given by its name, its current version and its file.
    """
    name, current, file = tables[faulty]
    others = [table for place, table in enumerate(tables) if place != faulty]
    if others and file:
        rest = stops_the_rest({name: file}, [other for other, _, _ in others])
        error = type(error)(f"{error}\n{rest}")
    outcomes = [replace(Outcome.failure(name, error, current), delivery=file)]
    with_it = HvtiError(
        f"It is in one delivery with {file.place if file else name}, which was refused."
    )
    return outcomes + [
        replace(
            Outcome.failure(other, with_it, version), delivery=delivery, is_told_by_another=True
        )
        for other, version, delivery in others
    ]


InboxStatus = Literal["new", "changed", "unchanged", "unsupported", "missing"]


@dataclass
class InboxFile:
    """A file in the inbox as it was found, and the outcome if `sync` took it through the gate."""

    name: str
    delivery: Delivery
    status: InboxStatus
    error: str | None = None
    notes: list[str] = field(default_factory=list)
    outcome: Outcome | None = None


def awaiting_a_person(outcomes: Iterable[Outcome]) -> list[Review]:
    """Return the reviews that a person must accept, without those that only wait with them."""
    reviews = [outcome.review for outcome in outcomes if outcome.is_stopped and outcome.review]
    return [review for review in reviews if review.alarming] or reviews


# The public records


class GateRecord(Record):
    """The fields of a record whose table may have been reviewed."""

    review: dict[str, Any] | None
    review_id: str | None
    """What accepts the table, if it was held or left waiting."""
    alarms: list[AlarmName] | None

    report: Review | None = None
    """The review itself. It is not a key, so it stays out of JSON."""

    def add_review(self, review: Review | None) -> None:
        if review is None:
            return
        self.report = review
        self["review"] = Record(review.to_dict() | review.counts())
        self["review_id"], self["alarms"] = review.id, review.alarm_names


class WriteRecord(VersionRecord, GateRecord):
    """What `register` or `cut` did, with the fields of the version that is current afterwards."""

    name: str
    result: Result
    version: str | None
    """The name of the version that is current afterwards."""
    replaced: str | None
    """The version that was current before."""
    notes: list[str]
    error: str | None
    summary: str
    """All of this in one line."""

    exception: HvtiError | None = None
    """What `error` words. It is not a key."""


class DeliveryRecord(GateRecord):
    """A file in the inbox, and what `sync` did with it."""

    name: str
    file: str
    status: Literal["new", "changed", "unchanged", "unsupported", "missing"]
    result: Literal["success", "held", "error", "skipped"] | None
    """None in a dry run."""
    error: str | None
    notes: list[str]


class BuildRecord(GateRecord):
    """What `snapshot` did with one build of a master."""

    file: str
    """The build's path in the builds folder."""
    status: Literal["written", "skipped", "held", "waiting", "failed"]
    n_rows: int | None
    n_cols: int | None
    sha256: str | None
    source_sha256: str | None
    parent_release: str | None
    parent_source: str | None
    """The evidence for that release: log, program, declared, unknown or none."""
    key_verdict: str | None
    """Of the primary key: unique, not unique or absent."""
    parquet: str | None
    error: str | None
    notes: list[str]


_WRITE_HEADINGS = {
    "name": "Name",
    "result": "Result",
    "version": "Version",
    "n_rows": "Rows",
    "n_cols": "Columns",
    "replaced": "Replaced",
}
_DELIVERY_HEADINGS = {"name": "Table", "file": "File", "status": "Status", "result": "Result"}
_BUILD_HEADINGS = {
    "file": "Build",
    "status": "Status",
    "n_rows": "Rows",
    "n_cols": "Columns",
    "parent_release": "Parent release",
    "parent_source": "Evidence",
    "key_verdict": "Key",
}
_DELIVERY_RESULTS = {
    "registered": "success",
    "migrated": "success",
    "held": "held",
    "error": "error",
}
_BUILD_STATUSES = {"registered": "written", "unchanged": "skipped", "error": "failed"}


def write_records(outcomes: Iterable[Outcome]) -> Records[WriteRecord]:
    return Records(map(_write_record, outcomes), _WRITE_HEADINGS)


def _write_record(outcome: Outcome) -> WriteRecord:
    version = outcome.version
    record = WriteRecord(
        {key: value for key, value in version.record.items() if key != "review"} if version else {},
        name=outcome.name,
        result=outcome.result,
        version=version.parquet if version else None,
        replaced=outcome.replaced,
        notes=list(outcome.notes),
        error=str(outcome.exception) if outcome.exception else None,
        summary=outcome.summary,
    )
    record.exception = outcome.exception
    record.add_review(outcome.review)
    return record


def delivery_records(files: Iterable[InboxFile], is_dry_run: bool) -> Records[DeliveryRecord]:
    return Records((_delivery_record(file, is_dry_run) for file in files), _DELIVERY_HEADINGS)


def _delivery_record(file: InboxFile, is_dry_run: bool) -> DeliveryRecord:
    record = DeliveryRecord(
        name=file.name,
        file=file.delivery.label,
        status=file.status,
        result=None,
        error=file.error,
        notes=list(file.notes),
    )
    if outcome := file.outcome:
        record["result"] = _DELIVERY_RESULTS.get(outcome.result, "skipped")
        record["error"] = str(outcome.exception) if outcome.exception else None
        record.add_review(outcome.review)
        if not outcome.exception:
            record["notes"] = [outcome.summary.removeprefix(f"{outcome.name}: "), *outcome.notes]
    elif not is_dry_run:
        record["result"] = "error" if file.error else "skipped"
    return record


def build_records(outcomes: Sequence[Outcome]) -> Records[BuildRecord]:
    footer = [] if outcomes else ["No build matches."]
    return Records(map(_build_record, outcomes), _BUILD_HEADINGS, footer)


def _build_record(outcome: Outcome) -> BuildRecord:
    sidecar = outcome.sidecar
    record = BuildRecord(
        file=outcome.name,
        status=_BUILD_STATUSES.get(outcome.result, outcome.result),
        n_rows=sidecar and sidecar.n_rows,
        n_cols=sidecar and sidecar.n_cols,
        sha256=sidecar and sidecar.parquet_sha256,
        source_sha256=sidecar and sidecar.source_sha256,
        parent_release=sidecar and sidecar.lineage.parent_release,
        parent_source=sidecar and sidecar.lineage.parent_source,
        key_verdict=sidecar and sidecar.keys.get(PRIMARY),
        parquet=outcome.version and outcome.version.parquet,
        error=str(outcome.exception) if outcome.exception else None,
        notes=[str(outcome.reason)] if outcome.is_stopped else list(outcome.notes),
    )
    record.add_review(outcome.review)
    return record


# For a Python caller


class HeldError(HvtiError):
    """A table is alarming, and was not registered. `accept=error.review.id` registers it."""

    def __init__(self, message: str, reviews: Sequence[Review]) -> None:
        super().__init__(message)
        self.review = reviews[0]
        """What changed, and the `id` that accepts it."""
        self.reviews = list(reviews)
        """The review of each table that was held, where there were several."""

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (str(self), self.reviews)


def reported(outcomes: Sequence[Outcome]) -> Records[WriteRecord]:
    """Finish the writes for a Python caller: notes become warnings, and refusals one error."""
    for outcome in outcomes:
        for note in outcome.notes:
            warn(f"{outcome.name}: {note}")
    raise_if_stopped(outcomes, _summaries(outcomes))
    if errors := [outcome.exception for outcome in outcomes if outcome.exception]:
        raise errors[0] if len(outcomes) == 1 else HvtiError(_summaries(outcomes))
    return write_records(outcomes)


def raise_if_stopped(outcomes: Iterable[Outcome], summary: str) -> None:
    """Raise HeldError if the gate has left any of these for a person."""
    if reviews := awaiting_a_person(outcomes):
        ids = [review.id for review in reviews]
        accept = ids[0] if len(ids) == 1 else ids
        step = f"This error's `review` says what changed. To accept it, pass accept={accept!r}."
        raise HeldError(f"{summary}\n{step}", reviews)


def _summaries(outcomes: Iterable[Outcome]) -> str:
    return "\n".join(outcome.summary for outcome in outcomes if not outcome.is_told_by_another)
