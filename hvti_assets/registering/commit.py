"""Take tables through the gate, and commit those that pass as versions."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from datetime import date, timedelta
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import Annotated, NamedTuple, Self

from pydantic import AfterValidator, AwareDatetime, BaseModel, Field, ValidationError

from hvti_assets.errors import DeclarationError, HvtiError, file_errors, listing
from hvti_assets.files.access import Access
from hvti_assets.files.disk import sync_file
from hvti_assets.files.staging import staging_in
from hvti_assets.files.yaml_io import is_bare_name, parse_yaml, read_limited
from hvti_assets.patients.opt_outs import UNCHECKED, read_opt_outs
from hvti_assets.registering.arrivals import Arrival, DatasetArrival, QueryArrival, Request
from hvti_assets.registering.file_arrivals import FileArrival
from hvti_assets.registering.gate import (
    Ruling,
    discard,
    same_data_note,
    through_gate,
    why_stopped,
)
from hvti_assets.registering.migrate import Rescued, rescue
from hvti_assets.registering.outcome import Outcome, refused_together, stops_the_rest
from hvti_assets.registering.refusals import remember_refusal
from hvti_assets.registering.staleness import parent_versions
from hvti_assets.registry.config import CONFIG_NAME
from hvti_assets.registry.datasets import Dataset
from hvti_assets.registry.source import settings_changed
from hvti_assets.registry.study_folder import StudyFolder
from hvti_assets.registry.transaction import Transaction, transaction
from hvti_assets.registry.version import BUILD, QUERY, SCHEMA, SPECIAL, Keys, companion
from hvti_assets.results import Result
from hvti_assets.review.report import Review
from hvti_assets.sources.parquet.r_columns import schema_csv

# The `<stem>.build.yml` that a build job may leave beside its file

Checksum = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]


def _inside_study(job: str) -> str:
    path = PurePosixPath(job.replace("\\", "/"))
    if not job or path.is_absolute() or ".." in path.parts or job[1:2] == ":":
        raise ValueError
    return job


class _Record(BaseModel, defer_build=True):
    built_sha256: Checksum
    job: Annotated[str, AfterValidator(_inside_study)]
    view: Annotated[str, Field(min_length=1)]
    as_of: AwareDatetime
    cohort_sha256: Checksum
    overlay_sha256: Checksum | None
    derived_after_overlay: bool


class JobRecord(NamedTuple):
    path: Path
    data: bytes
    facts: Keys
    """What the manifest's `provenance` repeats of it."""


def find_build_record(source: Path, source_sha256: str) -> JobRecord | None:
    """Return the record that describes these very bytes. One for other bytes is left alone."""
    path = source.with_name(source.stem + BUILD)
    if not path.exists():
        return None
    data = read_limited(path)
    try:
        document = parse_yaml(data)
    except ValueError as error:
        raise _refusal(path, f"cannot be read: {error}") from None
    if not isinstance(document, dict) or document.get("schema") != 1:
        return None
    if isinstance(stated := document.get("built_sha256"), str) and stated != source_sha256:
        return None
    try:
        record = _Record.model_validate(document)
    except ValidationError as error:
        raise _refusal(path, f"lacks a valid `{error.errors()[0]['loc'][0]}`") from None
    if not record.derived_after_overlay:
        raise _refusal(
            path, "has `derived_after_overlay: false`, so derived values may lack corrections"
        )
    keys = ("job", "view", "as_of", "cohort_sha256", "overlay_sha256")
    return JobRecord(path, data, {key: document[key] for key in keys})


def _refusal(path: Path, cause: str) -> HvtiError:
    return HvtiError(
        f"The build record {path.name} {cause}. Run the build job again, or remove the record."
    )


# Recording one version

_KEPT_OF_AN_UNDATED_ENTRY = ("extract_date", "sha256", "n_rows")


def add_version(
    change: Transaction,
    arrival: DatasetArrival,
    ruling: Ruling,
    job: JobRecord | None,
    request: Request,
) -> Outcome:
    """Stage a new version and edit the manifest. The caller holds the lock, and commits."""
    study, dataset, converted = change.study, arrival.dataset, ruling.conversion.converted
    old, current = dataset.entry, dataset.current
    undated = old if old and old.needs_migration else None
    rescued = rescue(change, undated, converted.source_sha256) if undated else Rescued(None, [])
    parents: object = parent_versions(study, dataset) or None
    if old and old.source.sha256 == converted.source_sha256:
        parents = old.record.parent_versions  # The same bytes are no newer than they were.

    day = request.extract_date or arrival.day()
    name = change.free_name(dataset.stem, str(day))
    access = arrival.access()

    def create(suffix: str, content: bytes) -> str:
        return change.create(companion(name, suffix), change.scratch(content), access=access)

    source = arrival.source_keys(ruling.conversion)
    is_same_source = current is not None and current.source_sha256 == converted.source_sha256
    audit = {
        **ruling.audit(request.audit),
        "file": dataset.entry_file,
        "label": converted.label or None,
        "inbox": dataset.in_inbox or None,
        "settings": dataset.settings or None,
        "reconverted": (ruling.is_reconverted and is_same_source) or None,
        "notes": " ".join(converted.notes) or None,
        **arrival.origin_keys(ruling.conversion),
        "parent_versions": parents,
    }
    if converted.special:
        audit["missing_sha256"] = change.create(
            companion(name, SPECIAL), converted.special, access=access
        )
    if dataset.query is not None:
        audit["query_sha256"] = create(QUERY, dataset.query.encode())
    if undated:
        was = undated.record
        audit["migrated_from"] = {key: was[key] for key in _KEPT_OF_AN_UNDATED_ENTRY if key in was}
    version = study.manifest.add_version(
        dataset.entry_file,
        old,
        {
            "parquet": name,
            "sha256": change.create(name, converted.parquet, converted.sha256, access),
            "source_sha256": converted.source_sha256,
            "extract_date": str(day),
            "n_rows": converted.n_rows,
            "n_cols": len(converted.columns),
            "schema_sha256": create(SCHEMA, schema_csv(converted.columns)),
            "source_size": source.get("source_size"),
            "source_mtime": source.get("source_mtime"),
            "reader": converted.reader,
            "parent_versions": parents,
        },
        audit=audit,
        build=_claim(change, dataset, job, name, access) if job else None,
        rescued=rescued.keys,
    )
    notes = [*converted.notes, *rescued.notes]
    notes += [note for note in ruling.review.notes if note.startswith(UNCHECKED)]
    notes += change.shut_out_notes(
        name, access, "its inputs" if dataset.is_derived else arrival.label
    )
    if day > date.today() + timedelta(days=1):
        notes.append(f"Its date, {day}, is in the future, so `as_of` passes over it until then.")
    elif current and str(day) < current.date:
        notes.append(
            f"Its date, {day}, is before that of the version it replaces, so `as_of` gives it for "
            "every day from then on."
        )
    if current and request.reconvert and is_same_source:
        notes.append(
            f"If {current.parquet} was read wrongly, mark it with `hvti withdraw {dataset.name} "
            f"{current.parquet} --message ...`. Until it is withdrawn or acknowledged, a load of "
            "it warns."
        )
        if earlier := [one.parquet for one in dataset.versions[1:]]:
            notes.append(
                f"Its earlier versions were not read again, and may have the same fault: "
                f"{listing(earlier)}. Check those too."
            )
    replaced = current.parquet if current else None
    if rescued.keys:
        replaced = rescued.keys["parquet"]
    result: Result = "migrated" if undated else "registered"
    return Outcome(dataset.name, result, version, replaced, notes, review=ruling.review)


def _claim(
    change: Transaction, dataset: Dataset, job: JobRecord, parquet: str, access: Access
) -> Keys:
    """Stage the build job's record beside the version, and return what the manifest keeps of it."""
    name = companion(parquet, BUILD)
    checksum = change.create(
        name, change.scratch(job.data), access=access & change.study.access_from([job.path])
    )
    if not dataset.in_inbox:
        change.consume(job.path.name, checksum)
    return {"record": name, "record_sha256": checksum, **job.facts}


# Committing several together


@dataclass(frozen=True)
class _Passed:
    arrival: DatasetArrival
    ruling: Ruling
    job: JobRecord | None


class Batch:
    """Holds the scratch folders of the tables that have passed, until it is left."""

    def __init__(self, study: StudyFolder, request: Request) -> None:
        self._study, self._request = study, request
        self._stack = ExitStack()
        self._change: Transaction | None = None
        self._units: list[list[_Passed]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @property
    def names(self) -> set[str]:
        return {passed.arrival.name for unit in self._units for passed in unit}

    def add(self, unit: Sequence[DatasetArrival]) -> list[Outcome]:
        """Rule on tables that become current together or not at all. Return any that do not."""
        # The review on show is of one table. In a zip, it speaks for the others too.
        is_shown = len(unit) > 1 and any(map(self._is_on_show, unit))
        request = replace(self._request, shown=None) if is_shown else self._request
        by_name: dict[str, _Passed] = {}
        for arrival in chain(unit, _vouched_for(by_name)):
            arrival.alongside = {name: e.ruling.conversion.converted for name, e in by_name.items()}
            try:
                with file_errors(f"register {arrival.label}"):
                    by_name[arrival.name] = self._examine(arrival, request)
            except HvtiError as error:
                return _all_refused(unit, arrival, error)
        examined = list(by_name.values())
        for one in examined:
            if one.ruling.verdict == "key_fault":
                return _all_refused(unit, one.arrival, _key_error(one.ruling), one.ruling.review)
        stopped = [one.ruling for one in examined if one.ruling.verdict != "pass"]
        if not stopped:
            self._units.append(examined)
            return []
        with file_errors(f"keep the conversion of {unit[0].label}"):
            passed = [one.ruling for one in examined if one.ruling.verdict == "pass"]
            return _stopped_together(stopped, passed)

    def _is_on_show(self, arrival: DatasetArrival) -> bool:
        if self._request.shown is None:
            return False
        with suppress(HvtiError, OSError):  # Converting it says what is wrong.
            review_id = arrival.review_id(str(arrival.checksum()))
            return review_id in (self._request.shown, *self._request.accept)
        return False

    def _examine(self, arrival: DatasetArrival, request: Request) -> _Passed:
        _require_recordable(arrival)
        read_opt_outs(arrival.study)  # If their list is lost, converting would be in vain.
        if self._change is None:
            self._change = self._stack.enter_context(transaction(self._study))
        scratch = self._stack.enter_context(staging_in(self._study.layout.folder))
        ruling, job = through_gate(arrival, scratch, request), None
        converted = ruling.conversion.converted
        if ruling.verdict == "pass":
            if isinstance(arrival, FileArrival):
                job = find_build_record(arrival.delivery.path, converted.source_sha256)
            for path in filter(None, (converted.parquet, converted.special)):
                sync_file(path)
        return _Passed(arrival, ruling, job)

    def commit(self) -> list[Outcome]:
        if self._change is None or not self._units:
            return []
        arrivals = [passed.arrival for unit in self._units for passed in unit]
        try:
            with file_errors(f"register {listing([arrival.label for arrival in arrivals], 3)}"):
                with self._change.locked():
                    outcomes = self._record(self._change)
                for arrival, outcome in zip(arrivals, outcomes, strict=True):
                    if outcome.result != "error":
                        discard(arrival)
        except HvtiError as error:
            return [_of(one, Outcome.failure(one.name, error, one.current)) for one in arrivals]
        return outcomes

    def _record(self, change: Transaction) -> list[Outcome]:
        outcomes: list[Outcome] = []
        edited: dict[str, Outcome] = {}
        for unit in self._units:
            standing = []
            for passed in unit:
                try:
                    standing.append(_as_it_stands(change.study, passed))
                except HvtiError as error:
                    outcomes += _all_refused([one.arrival for one in unit], passed.arrival, error)
                    break
            else:
                for passed, now in zip(unit, standing, strict=True):
                    outcome, was_edited = self._record_one(change, passed, now)
                    outcomes.append(_of(passed.arrival, outcome))
                    if was_edited:
                        edited[now.dataset.entry_file] = outcome
        if edited:
            changed = list(edited.values())
            subject = self._request.audit.commit_message(_subject(changed))
            changed[-1].notes.extend(change.commit(list(edited), subject))
        return outcomes

    def _record_one(
        self, change: Transaction, passed: _Passed, now: DatasetArrival
    ) -> tuple[Outcome, bool]:
        """Return the outcome, and whether the manifest was edited."""
        dataset = now.dataset
        if _is_done(passed, now):
            return Outcome(now.name, "unchanged", now.current), False
        if passed.ruling.review.changed or dataset.entry is None or dataset.entry.needs_migration:
            return add_version(change, now, passed.ruling, passed.job, self._request), True
        converted, source = passed.ruling.conversion.converted, dataset.entry.source
        notes = [] if dataset.is_derived else [same_data_note(now, converted)]
        outcome = Outcome(now.name, "unchanged", now.current, notes=notes)
        keys: Keys = {"settings": dataset.settings} if settings_changed(now.table) else {}
        if not dataset.is_derived and converted.source_sha256 not in source.checksums:
            keys["also_in"] = [*source.also_in, converted.source_sha256]
        if converted.label and converted.label != dataset.entry.versions[0].record.label:
            keys["label"] = converted.label
        if keys:
            change.study.manifest.record_same_data(dataset.entry, keys)
        return outcome, bool(keys)


def _vouched_for(examined: Mapping[str, _Passed]) -> Iterator[DatasetArrival]:
    """Yield the tables of a delivery whose unsure header shares a name with a sure one."""
    tables = list(examined.values())
    sure = [e.ruling.conversion for e in tables if not e.ruling.conversion.facts.unsure_header]
    for one in tables:
        arrival, conversion = one.arrival, one.ruling.conversion
        if isinstance(arrival, FileArrival) and conversion.awaits_a_name:
            arrival.learn_names(name for table in sure for name in table.names)
            if one.ruling.verdict != "pass" and arrival.knows_a_name(conversion.names):
                yield arrival


def _as_it_stands(study: StudyFolder, passed: _Passed) -> DatasetArrival:
    """Make sure, under the lock, that the review is still of this table against this version."""
    now, checksum = passed.arrival.against(study), passed.ruling.conversion.converted.source_sha256
    if _is_done(passed, now):
        return now
    passed.arrival.require_unchanged()
    if now.review_id(checksum) != passed.ruling.review.id:
        raise HvtiError(
            f"{now.name} got another version, input or setting while {now.label} was being read. "
            "Try again."
        )
    _require_recordable(now)
    return now


def _is_done(passed: _Passed, now: DatasetArrival) -> bool:
    """Say whether another writer has registered these very bytes meanwhile."""
    before, current = passed.arrival.current, now.current
    if current is None or (before and before.parquet == current.parquet):
        return False
    checksum = passed.ruling.conversion.converted.source_sha256
    return current.source_sha256 == checksum and not settings_changed(now.table)


def _require_recordable(arrival: DatasetArrival) -> None:
    """Refuse an entry that the manifest could not hold."""
    dataset, study, file = arrival.dataset, arrival.study, arrival.dataset.entry_file
    if arrival.label.encode(errors="replace").decode() != arrival.label:
        raise HvtiError(f"The name of {arrival.label!a} is not valid UTF-8. Rename the file.")
    if not is_bare_name(file):
        raise HvtiError(f"The name of {file} would be a path on Windows. Rename the file.")
    own, stem = dataset.entry.file if dataset.entry else file, dataset.stem.lower()
    for entry in study.manifest.entries:
        if entry.stem.lower() == stem and entry.file != own:
            raise HvtiError(
                f"{file} has the same stem as {entry.file}, which the manifest already records, "
                "so their files would collide. Rename it."
            )
    for parent, version in parent_versions(study, dataset).items():
        if not version:
            raise HvtiError(
                f"{file} is built from {parent}, which has no version. Run `hvti register "
                f"{parent}` first."
            )


def _key_error(ruling: Ruling) -> DeclarationError:
    problem = next(alarm for alarm in ruling.review.alarms if alarm.name == "key_fault")
    return DeclarationError(
        f"{ruling.arrival.label} was not registered. {problem} Mend the build, or the `key` in "
        f"{CONFIG_NAME}."
    )


def _of(arrival: Arrival, outcome: Outcome) -> Outcome:
    """Note in an outcome which file it is of."""
    if isinstance(arrival, FileArrival):
        outcome.delivery = arrival.delivery
    return outcome


def _all_refused(
    unit: Sequence[DatasetArrival],
    faulty: DatasetArrival,
    error: HvtiError,
    review: Review | None = None,
) -> list[Outcome]:
    if isinstance(faulty, QueryArrival):
        remember_refusal(faulty.table, faulty.checksum(), error)
    tables = [
        (one.name, one.current, one.delivery if isinstance(one, FileArrival) else None)
        for one in unit
    ]
    outcomes = refused_together(tables, unit.index(faulty), error)
    outcomes[0].review = review
    return outcomes


def _stopped_together(stopped: Sequence[Ruling], passed: Sequence[Ruling]) -> list[Outcome]:
    """Put the tables that are held first, and have the last of them speak for the others."""
    own = [_of(one.arrival, _not_registered(one, stopped)) for one in stopped]
    others = [_of(one.arrival, _not_registered(one, stopped)) for one in passed]
    held = [outcome for outcome in own if outcome.review and outcome.review.alarming]
    if others and (files := {one.name: one.delivery for one in held if one.delivery}):
        rest = stops_the_rest(files, [one.name for one in others])
        held[-1].reason = f"{held[-1].reason}\n{rest}"
        for outcome in held:
            outcome.stops_others = True
        for outcome in others:
            outcome.is_told_by_another = True
    return own + others


def _not_registered(ruling: Ruling, stopped: Sequence[Ruling]) -> Outcome:
    arrival, review = ruling.arrival, ruling.review
    is_held = any(other.verdict == "held" for other in stopped)
    if ruling.verdict == "pass":
        ruling.hold()
        others = listing([other.arrival.place for other in stopped], 3)
        reason = f"{arrival.place} is in one delivery with {others}, and waits with it."
    else:
        reason = why_stopped(review)
    if arrival.current:
        reason += f" {arrival.current.parquet} stays current."
    result: Result = "held" if is_held else "waiting"
    return Outcome(arrival.name, result, arrival.current, reason=reason, review=review)


def _subject(outcomes: Sequence[Outcome]) -> str:
    if len(outcomes) > 1:
        return f"Register {listing([outcome.name for outcome in outcomes], 5)}"
    (only,) = outcomes
    if only.result == "unchanged" or only.version is None:
        return f"Record that {only.name} is unchanged"
    return f"Register {only.name} as {only.version.parquet}"
