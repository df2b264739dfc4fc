"""The one gate: convert a table once, review it in full, then let it pass or hold it."""

import json
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import pyarrow.parquet as pq
from pydantic import BaseModel

from hvti_assets.errors import HvtiError, IntegrityError, count, file_errors
from hvti_assets.files.access import share_record
from hvti_assets.files.disk import entries, make_folder, rename
from hvti_assets.files.fingerprint import sha256
from hvti_assets.files.staging import private_folder
from hvti_assets.progress import Progress
from hvti_assets.registering.arrivals import Arrival, Conversion, FileFacts, Request, digest
from hvti_assets.registering.unsure_header import without_names
from hvti_assets.registry.audit import Audit, account, tool_version
from hvti_assets.registry.version import Keys, SourceRecord
from hvti_assets.review.compare import compare, offer_cells, tables_equal
from hvti_assets.review.findings import Opener
from hvti_assets.review.report import Review
from hvti_assets.sources.convert import Converted, open_converted
from hvti_assets.sources.parquet.reader import Opened
from hvti_assets.sources.table import Column
from hvti_assets.threads import begun

# The conversion of a table that waits for a person is kept, so that accepting it is quick.
#
# Each waiting table has a slot in `.hvti-held/`: `<slot>.json` with its review, and data files that
# are named by their checksums. Nothing here is a version, and any of it can be deleted.

_HELD_NAME = ".hvti-held"


class _Record(BaseModel, defer_build=True):
    made_by: str
    """A digest of the settings and of this release."""
    source_sha256: str
    sha256: str
    missing_sha256: str | None
    label: str = ""
    reader: str
    notes: list[str]
    facts: FileFacts
    comparison: dict[str, object]
    review: dict[str, object]
    awaits_a_name: bool = False
    is_reconverted: bool = False


@dataclass(frozen=True)
class Kept:
    arrival: Arrival
    path: Path
    record: _Record
    review: Review
    """The review as the gate last gave it."""

    @property
    def comparison(self) -> Review:
        """The part of that review which took reading both tables."""
        return Review.from_dict(self.record.comparison)

    def fits(self) -> bool:
        """Say whether this is a conversion of the arrival as it now is."""
        size, sample = self.record.facts.source_size, self.record.facts.sample_sha256
        then = SourceRecord(self.record.source_sha256, size, sample_sha256=sample)
        is_made_alike = self.record.made_by == _made_by(self.arrival)
        return is_made_alike and self.arrival.is_source_of(then) and not self._has_gained_a_name()

    def _has_gained_a_name(self) -> bool:
        """Say whether a name in an unsure header has become known since, as by a new `key`."""
        if not self.record.awaits_a_name:
            return False
        try:
            names = pq.read_schema(_data_file(self.path, self.record.sha256)).names
        except (OSError, ValueError):
            return False
        return self.arrival.knows_a_name(names)

    def is_review_current(self) -> bool:
        return self.review.id == self.arrival.review_id(self.record.source_sha256)

    def conversion(self) -> Conversion | None:
        """Return the conversion, if its files can be read, are sound and are not too readable."""
        record = self.record
        parquet = _data_file(self.path, record.sha256)
        codes = _data_file(self.path, record.missing_sha256) if record.missing_sha256 else None
        try:
            if self.arrival.access().is_exceeded_by(parquet):
                return None  # Only its owner could mend that, who may be a colleague.
            if sha256(parquet) != record.sha256:
                return None
            if codes and sha256(codes) != record.missing_sha256:
                return None
            columns = [Column.from_field(field) for field in pq.read_schema(parquet)]
        except OSError:
            return None
        converted = Converted(
            parquet=parquet,
            sha256=record.sha256,
            source_sha256=record.source_sha256,
            columns=columns,
            label=record.label,
            n_rows=self.review.rows_new,
            reader=record.reader,
            notes=record.notes,
            special=codes,
        )
        return Conversion(converted, record.facts, record.awaits_a_name)


def _made_by(arrival: Arrival) -> str:
    return digest(arrival.recipe(), tool_version())


def has_kept(folder: Path) -> bool:
    return (folder / _HELD_NAME).is_dir()


def slot_name(name: str, label: str) -> str:
    return digest(name, label)[:16]


def find_kept(arrival: Arrival) -> Kept | None:
    if arrival.folder is None:
        return None
    path = _record_path(arrival.folder, arrival)
    with suppress(OSError, ValueError, LookupError, TypeError):
        record = _Record.model_validate(json.loads(path.read_bytes()))
        return Kept(arrival, path, record, Review.from_dict(record.review))
    return None


def _keep(ruling: "Ruling") -> Conversion:
    arrival, conversion, scratch = ruling.arrival, ruling.conversion, ruling.scratch
    if arrival.folder is None:
        return conversion
    path, converted = _record_path(arrival.folder, arrival), conversion.converted
    codes_sha256 = sha256(converted.special) if converted.special else None
    kept = _Record(
        made_by=_made_by(arrival),
        source_sha256=converted.source_sha256,
        sha256=converted.sha256,
        missing_sha256=codes_sha256,
        label=converted.label,
        reader=converted.reader,
        notes=converted.notes,
        facts=conversion.facts,
        comparison=ruling.comparison.to_dict(),
        review=ruling.review.to_dict(),
        is_reconverted=ruling.is_reconverted,
        awaits_a_name=conversion.awaits_a_name,
    )
    record = json.dumps(kept.model_dump()).encode()
    if converted.parquet.parent == path.parent:  # It was kept before.
        with suppress(OSError):
            if path.read_bytes() == record:
                return conversion
    else:
        discard(arrival)
        make_folder(path.parent)
        access = arrival.access()
        for file, checksum in (
            (converted.parquet, converted.sha256),
            (converted.special, codes_sha256),
        ):
            if file and checksum:
                access.apply(file, path.parent)
                rename(file, _data_file(path, checksum))
    (scratch / "review").write_bytes(record)
    share_record(scratch / "review", path.parent)
    rename(scratch / "review", path)
    codes = _data_file(path, codes_sha256) if codes_sha256 else None
    moved = replace(converted, parquet=_data_file(path, converted.sha256), special=codes)
    return conversion._replace(converted=moved)


def discard(arrival: Arrival) -> None:
    if arrival.folder is not None:
        slot = slot_name(arrival.name, arrival.label)
        _remove(arrival.folder, [p for p in _files(arrival.folder) if p.name.startswith(slot)])


def discard_all_but(folder: Path, slots: Iterable[str]) -> None:
    """Remove what was kept for files that wait no longer."""
    files = _files(folder)
    waiting = set(slots) if files else set()  # Finding them asks the drive about every table.
    _remove(folder, [path for path in files if path.name[:16] not in waiting])


def kept_files(folder: Path, checksums: Iterable[str | None]) -> list[Path]:
    """Return all the files of each slot whose table or source has one of these checksums."""
    files, wanted, slots = _files(folder), set(checksums), set()
    for path in files:
        if path.stem[17:] in wanted:
            slots.add(path.name[:16])
        elif path.suffix == ".json":
            with suppress(ValueError, LookupError, TypeError):
                if json.loads(path.read_bytes())["source_sha256"] in wanted:
                    slots.add(path.name[:16])
    return [path for path in files if path.name[:16] in slots]


def kept_data(folder: Path, name: str, label: str) -> list[Path]:
    """Return the data files that are kept for one table."""
    slot = slot_name(name, label)
    return [path for path in _files(folder) if path.name.startswith(f"{slot}-")]


def _record_path(folder: Path, arrival: Arrival) -> Path:
    return folder / _HELD_NAME / f"{slot_name(arrival.name, arrival.label)}.json"


def _data_file(record: Path, checksum: str) -> Path:
    return record.with_name(f"{record.stem}-{checksum}.data")


def _files(folder: Path) -> list[Path]:
    return [Path(entry) for entry in entries(folder / _HELD_NAME)]


def _remove(folder: Path, files: list[Path]) -> None:
    with suppress(OSError):  # What stays is removed by a later run.
        for path in sorted(files, key=lambda path: path.suffix != ".json"):
            path.unlink(missing_ok=True)
        if (folder / _HELD_NAME).is_dir():
            (folder / _HELD_NAME).rmdir()


# The gate

SAME_DATA = "Read afresh, with today's settings, the file gives the same data."


def same_data_note(arrival: Arrival, converted: Converted) -> str:
    if arrival.current and arrival.current.source_sha256 != converted.source_sha256:
        return "The workbook has changed, and this sheet has not."
    return SAME_DATA


Verdict = Literal["pass", "held", "waiting", "key_fault"]


@dataclass(frozen=True)
class Ruling:
    arrival: Arrival
    conversion: Conversion
    review: Review
    verdict: Verdict
    comparison: Review
    scratch: Path
    is_reconverted: bool
    """Whether a person asked to convert it again: now, or before it was held."""

    def hold(self) -> Conversion:
        """Keep the conversion for the person who is to decide, and return it as it then lies."""
        return _keep(self)

    def audit(self, audit: Audit) -> Keys:
        """Return what the new version records of its review, and of who accepted its alarms."""
        review: Keys = {"id": self.review.id, **self.review.counts()}
        if sentences := self.review.sentences():
            review["sentences"] = sentences
        keys: Keys = {**audit.record(), "review": review}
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
    is_reconverted = request.reconvert or bool(kept and kept.record.is_reconverted)
    ruling = Ruling(arrival, conversion, review, verdict, comparison, scratch, is_reconverted)
    if verdict in ("held", "waiting"):  # Another table of its delivery may yet refer to it.
        return replace(ruling, conversion=ruling.hold())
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
        return " ".join(filter(None, [*review.alarm_sentences(), review.how_to_allow()]))
    return f"{review.new} waits for a person to accept its review, {review.id}."


_keeper: ContextVar[ExitStack | None] = ContextVar("keeper", default=None)


@contextmanager
def keeping_conversions() -> Iterator[None]:
    """Let the reviews that are made in here show their values without converting again."""
    with ExitStack() as keeper:
        keeper.callback(_keeper.reset, _keeper.set(keeper))
        yield


def review_arrival(arrival: Arrival, progress: Progress) -> Review:
    """Review an arrival as the gate would, and write nothing beside its versions."""
    with file_errors(f"read {arrival.label}"), ExitStack() as own:
        scratch = (_keeper.get() or own).enter_context(private_folder())
        return _examine(arrival, _fitting(arrival), scratch, progress)[2]


def standing_review(arrival: Arrival) -> Review | None:
    """Return the gate's last review of an arrival, if it is still of these bytes and settings."""
    kept = find_kept(arrival)
    if kept is None or not kept.is_review_current() or not kept.fits():
        return None
    review = kept.review
    review.stands_at(arrival.gate)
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
    reused, keeper = kept.conversion() if kept else None, _keeper.get()
    with ExitStack() as stack:
        open_old: Opener = arrival.open_current
        if arrival.current and not reused:  # It is hashed while the conversion gets under way.
            open_old = stack.enter_context(begun(open_old))
        conversion = reused or arrival.convert(scratch, progress)
        converted = conversion.converted
        table = stack.enter_context(open_converted(converted))
        if kept and reused and kept.is_review_current() and not reused.facts.unsure_header:
            comparison = kept.comparison
        else:
            comparison = _compare(arrival, converted, open_old, table)
        review = Review.from_dict(comparison.to_dict())
        review.id = arrival.review_id(converted.source_sha256)
        review.stands_at(arrival.gate)
        if review.changed:
            arrival.add_alarms(review, conversion, table)
            review.allow(arrival.allow)
            if reason := arrival.must_be_accepted(converted, table):
                review.add_alarm("seen_before", reason)
            review.notes += converted.notes
    if conversion.facts.unsure_header:  # This comes last, since any step above may name a column.
        review = comparison = without_names(review, converted)

    @contextmanager
    def open_again() -> Iterator[Opened]:
        if keeper and keeper is _keeper.get() and not reused:
            with open_converted(converted) as opened:
                yield opened
            return
        with open_arrival(arrival, progress) as (again, opened):
            if again.source_sha256 != converted.source_sha256:
                raise HvtiError(f"{arrival.label} has changed since this review. Review it again.")
            yield opened

    offer_cells(review, arrival.open_current, open_again)
    return conversion, comparison, review


def _compare(arrival: Arrival, converted: Converted, open_old: Opener, new: Opened) -> Review:
    current, damage = arrival.current, None
    with ExitStack() as stack:
        try:
            old = stack.enter_context(open_old()) if current else None
        except IntegrityError as error:  # A damaged version must not keep a sound one out.
            old, damage = None, error
        if old and arrival.may_repeat_current(converted.source_sha256) and tables_equal(old, new):
            return unchanged_review(arrival, old, [same_data_note(arrival, converted)])
        review = compare(
            arrival.name,
            current.parquet if current and old else None,
            arrival.label,
            old,
            new,
            arrival.key if old or arrival.key_must_hold else [],
            key_must_hold=arrival.key_must_hold,
            hints=arrival.hints,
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
    review.judge_rows_lost(n_rows or 0)
    if n_cols and (dropped := n_cols - review.cols_new) > 0:
        review.add_alarm("column_dropped", f"{count(dropped, 'column')} fewer than were recorded.")
