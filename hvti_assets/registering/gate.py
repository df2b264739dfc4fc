"""The one gate: convert a table once, review it in full, then let it pass or hold it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from hvti_assets.errors import HvtiError, IntegrityError, count, file_errors
from hvti_assets.files.staging import private_folder
from hvti_assets.progress import Progress
from hvti_assets.registering.arrivals import Arrival, Conversion, Request
from hvti_assets.registering.kept import Kept, discard, find_kept, keep
from hvti_assets.registry.audit import Audit, account
from hvti_assets.registry.version import Keys
from hvti_assets.review.compare import compare, offer_cells, tables_equal
from hvti_assets.review.report import Review
from hvti_assets.sources.convert import Converted, open_converted
from hvti_assets.sources.parquet.reader import Opened

SAME_DATA = "Read afresh, with today's settings, the file gives the same data."

Verdict = Literal["pass", "held", "waiting", "key_fault"]


@dataclass(frozen=True)
class Ruling:
    arrival: Arrival
    conversion: Conversion
    review: Review
    verdict: Verdict
    comparison: Review
    scratch: Path

    def hold(self) -> None:
        """Keep the conversion for the person who is to decide."""
        keep(self.arrival, self.conversion, self.comparison, self.review, self.scratch)

    def audit(self, audit: Audit) -> Keys:
        """Return what the new version records of its review, and of who accepted its alarms."""
        keys: Keys = {**audit.record(), "review": {"id": self.review.id, **self.review.counts()}}
        if self.arrival.key and self.arrival.key_must_hold:
            keys["key"] = list(self.arrival.key)
        if self.review.alarming:
            keys |= {"accepted": self.review.alarm_names, "accepted_by": audit.by or account()}
            if failed := [check.name for check in self.review.checks if not check.passed]:
                keys["accepted_checks"] = failed
        return keys


def through_gate(arrival: Arrival, scratch: Path, request: Request) -> Ruling:
    """Rule on an arrival. The caller commits one that passes; any other is kept for a person."""
    kept = find_kept(arrival)
    last_id = kept.review.id if kept else None
    must_convert = request.reconvert and last_id not in request.accept
    if kept and (must_convert or not kept.fits()):
        kept = None
        discard(arrival)
    conversion, comparison, review = _examine(arrival, kept, scratch, request.progress)
    verdict = _verdict(arrival, review, request)
    ruling = Ruling(arrival, conversion, review, verdict, comparison, scratch)
    if verdict in ("held", "waiting"):
        ruling.hold()
    return ruling


def _verdict(arrival: Arrival, review: Review, request: Request) -> Verdict:
    if not review.changed:
        return "pass"
    if review.key_fault:
        return "key_fault"
    if review.id in request.accept:
        return "pass"
    if review.alarming:
        return "held"
    if request.mode == "review" or (request.mode == "unattended" and arrival.needs_a_person):
        return "waiting"
    was_shown_other_bytes = request.shown not in (None, review.id)
    accepted_other_bytes = any(map(arrival.is_meant_by, request.accept))
    return "waiting" if was_shown_other_bytes or accepted_other_bytes else "pass"


def why_stopped(review: Review) -> str:
    if review.alarming:
        return " ".join(review.alarms)
    return f"{review.new} waits for a person to accept its review, {review.id}."


def review_arrival(arrival: Arrival, progress: Progress) -> Review:
    """Review an arrival as the gate would, and write nothing beside its versions."""
    with file_errors(f"read {arrival.label}"), private_folder() as scratch:
        return _examine(arrival, _fitting(arrival), scratch, progress)[2]


def standing_review(arrival: Arrival) -> Review | None:
    """Return the gate's last review of an arrival, if it is still of these bytes and settings."""
    kept = find_kept(arrival)
    if kept is None or not kept.is_review_current() or not kept.fits():
        return None
    review = kept.review
    review.allow(arrival.allow)
    return review


@contextmanager
def open_arrival(arrival: Arrival, progress: Progress) -> Iterator[tuple[Converted, Opened]]:
    """Open an arrival's table: its kept conversion, or a new one in a private folder."""
    with file_errors(f"read {arrival.label}"), private_folder() as scratch:
        kept = _fitting(arrival)
        conversion = (kept and kept.conversion()) or arrival.convert(scratch, progress)
        with open_converted(conversion.converted) as opened:
            yield conversion.converted, opened


def _fitting(arrival: Arrival) -> Kept | None:
    kept = find_kept(arrival)
    return kept if kept and kept.fits() else None


def _examine(
    arrival: Arrival, kept: Kept | None, scratch: Path, progress: Progress
) -> tuple[Conversion, Review, Review]:
    """Return the conversion, its comparison with the current version, and the whole review."""
    reused = kept.conversion() if kept else None
    conversion = reused or arrival.convert(scratch, progress)
    converted = conversion.converted
    with open_converted(converted) as table:
        if kept and reused and kept.is_review_current():
            comparison = kept.comparison
        else:
            comparison = _compare(arrival, converted, table)
        review = Review.from_dict(comparison.to_dict())
        review.id = arrival.review_id(converted.source_sha256)
        if review.changed:
            arrival.add_alarms(review, conversion, table)
            review.allow(arrival.allow)
            if reason := arrival.must_be_accepted(converted):
                review.add_alarm("seen_before", reason)
            review.notes += converted.notes

    @contextmanager
    def open_again() -> Iterator[Opened]:
        with open_arrival(arrival, progress) as (again, opened):
            if again.source_sha256 != converted.source_sha256:
                raise HvtiError(f"{arrival.label} has changed since this review. Review it again.")
            yield opened

    offer_cells(review, arrival.open_current, open_again)
    return conversion, comparison, review


def _compare(arrival: Arrival, converted: Converted, new: Opened) -> Review:
    current, damage = arrival.current, None
    with ExitStack() as stack:
        try:
            old = stack.enter_context(arrival.open_current()) if current else None
        except IntegrityError as error:  # A damaged version must not keep a sound one out.
            old, damage = None, error
        is_read_again = current and current.source_sha256 == converted.source_sha256
        if old and is_read_again and tables_equal(old, new):
            return unchanged_review(arrival, old, [SAME_DATA])
        review = compare(
            arrival.name,
            current.parquet if current and old else None,
            arrival.label,
            old,
            new,
            arrival.key if old or arrival.key_must_hold else [],
            key_must_hold=arrival.key_must_hold,
        )
    if old is None:
        _compare_shapes(review, *arrival.recorded_shape)
    if damage:
        review.notes.append(f"Only the counts could be compared. {damage}")
    return review


def unchanged_review(arrival: Arrival, current: Opened, notes: list[str]) -> Review:
    assert arrival.current is not None
    name = arrival.current.parquet
    review = compare(arrival.name, name, name, current, current, arrival.key)
    review.new, review.notes = arrival.label, notes
    offer_cells(review, arrival.open_current, arrival.open_current)
    return review


def _compare_shapes(review: Review, n_rows: int | None, n_cols: int | None) -> None:
    """Judge by the recorded counts, where the data that a table replaces cannot be opened."""
    if n_rows and (lost := n_rows - review.rows_new) * 10 >= n_rows:
        review.add_alarm(
            "rows_lost", f"{lost:,} of {count(n_rows, 'row')} lost ({lost / n_rows:.0%})."
        )
    if n_cols and (dropped := n_cols - review.cols_new) > 0:
        review.add_alarm("column_dropped", f"{count(dropped, 'column')} fewer than were recorded.")
