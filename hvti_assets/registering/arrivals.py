"""A table on its way in, as the gate sees it, whether a file, a query or a frame gives it."""

import hashlib
import json
import shlex
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple, Self

from hvti_assets.errors import DeclarationError, HvtiError, IntegrityError, count
from hvti_assets.files.access import Access
from hvti_assets.masters.snapshots import find_table
from hvti_assets.patients.opt_outs import judge_opt_outs, read_opt_outs
from hvti_assets.progress import Progress, quiet
from hvti_assets.registering.declared import check_table
from hvti_assets.registering.twins import has_same_table
from hvti_assets.registry.audit import Audit
from hvti_assets.registry.config import CONFIG_NAME, MAIN, MAIN_ALIAS, canonical
from hvti_assets.registry.datasets import Dataset
from hvti_assets.registry.define import defined
from hvti_assets.registry.deliveries import Delivery
from hvti_assets.registry.stored import Hashing
from hvti_assets.registry.study_folder import StudyFolder
from hvti_assets.registry.table import Table, table_of, withdrawal_notice
from hvti_assets.registry.version import Keys, Reference, SourceRecord, Version
from hvti_assets.results import Allowance
from hvti_assets.review.findings import Alarm, Gate
from hvti_assets.review.identity import Hints
from hvti_assets.review.report import Review
from hvti_assets.sets.effect import effect_on, sets_following
from hvti_assets.sources.convert import Converted, convert_table
from hvti_assets.sources.formats import SAS_SUFFIXES
from hvti_assets.sources.parquet.reader import Opened
from hvti_assets.sources.table import BareNA, SourceTable

_ID_DIGITS = 12

HOLDS_WITHDRAWN = "holds withdrawn data"

_RULES = 2
"""Part of every review's id. Raise it when the gate gains an alarm, so that an id which was given
before cannot accept what its review never showed."""


@dataclass(frozen=True)
class Request:
    """What a caller asks of a registration or a snapshot."""

    extract_date: date | None = None
    audit: Audit = field(default_factory=Audit)
    progress: Progress = quiet
    accept: Sequence[str] = ()
    """The ids of the reviews that a person accepts."""
    shown: str | None = None
    """The id of the review that the person has before them. Other bytes are left waiting."""
    mode: Literal["attended", "unattended", "review"] = "attended"
    """A run that nobody attends leaves waiting what is under `register: review`. A run that is
    only to review leaves everything waiting."""
    reconvert: bool = False
    """Convert a file even if it is the registered one."""

    def for_one_review(self) -> "Request":
        """Return it for a person who has seen one review, and so means no other bytes."""
        return replace(self, shown=self.shown or self.accept[0]) if self.accept else self


def review_ids(accept: str | Sequence[str] | None) -> list[str]:
    ids = [accept] if isinstance(accept, str) else accept or []
    return [str(one).strip().lower() for one in ids]


@dataclass(frozen=True)
class FileFacts:
    """What a version records of its file, beyond the checksum."""

    source_size: float | None = None
    """A float, since R's integers stop at 2 GB."""
    sample_sha256: str | None = None
    no_last_line_end: bool | None = None
    bare_na: BareNA | None = None
    unsure_header: int | None = None


class Conversion(NamedTuple):
    converted: Converted
    facts: FileFacts = FileFacts()
    awaits_a_name: bool = False
    """Whether its header is unsure, and one known name might settle it."""

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.converted.columns]


class Arrival(ABC):
    key: Sequence[str]
    key_must_hold = True
    allow: Sequence[Allowance]
    gate: Gate
    needs_a_person: bool
    """Whether it is under `register: review`."""
    others: Sequence[Version]
    """Its earlier versions, withdrawn ones too."""

    def __init__(self, table: Table, label: str) -> None:
        self.table, self.name, self.current = table, table.name, table.current
        self.label = label
        """What it comes from, for messages."""
        self.place = label
        """The same, told from the other tables of its file."""
        self.folder: Path | None = table.layout.folder
        """Where its conversion may be kept while it waits. None if it cannot come again."""

    @property
    def recorded_shape(self) -> tuple[int | None, int | None]:
        """The rows and columns of what it would replace, as far as the record gives them."""
        if self.current is None:
            return None, None
        return self.current.record.n_rows, self.current.record.n_cols

    @cached_property
    def hints(self) -> Hints:
        """What helps to match its rows, beyond its key."""
        return Hints()

    @abstractmethod
    def recipe(self) -> object:
        """Return all that decides the table, other than the bytes that `checksum` covers."""

    @abstractmethod
    def checksum(self) -> str | None:
        """Return what a conversion would give as its source's checksum, without converting."""

    @abstractmethod
    def convert(self, scratch: Path, progress: Progress) -> Conversion:
        """The caller must open the result, which may not have been read back until then."""

    @abstractmethod
    def access(self) -> Access:
        """Return who may read the table: those who can read all that it is made from."""

    def open_current(self) -> AbstractContextManager[Opened]:
        assert self.current is not None
        return self.table.open(self.current)

    @abstractmethod
    def add_alarms(self, review: Review, conversion: Conversion, table: Opened) -> None:
        """Add the alarms that come from elsewhere than a comparison of the two tables."""

    def alarm_inputs(self) -> object:
        """Return all that `add_alarms` rests on, other than the table and the current version."""
        return None

    def must_be_accepted(self, converted: Converted, table: Opened) -> str | None:
        """Say why this table needs a person, whatever is allowed."""
        return None

    def known_to_be_withdrawn(self) -> str | None:
        """Say, without converting it, that its source is that of a withdrawn version."""
        return None

    def may_repeat_current(self, source_sha256: str) -> bool:
        """Say whether it needs no new version if it turns out to hold the current data."""
        return self.current is not None and self.current.source_sha256 == source_sha256

    def is_source_of(self, then: SourceRecord) -> bool:
        """Say whether it is still made from what a conversion was made from."""
        return self.checksum() == then.sha256

    def knows_a_name(self, columns: Sequence[str]) -> bool:
        """Say whether a setting, or another table of its delivery, has one of these names."""
        return False

    def is_meant_by(self, review_id: str) -> bool:
        """Say whether an id is of some review of this file, though perhaps of other bytes."""
        return len(review_id) == _ID_DIGITS and review_id.startswith(self._id_prefix)

    @property
    def _id_prefix(self) -> str:
        return digest(self.name, self.label)[:3]

    def review_id(self, source_sha256: str) -> str:
        """Name these bytes, with these settings, against this version."""
        whole = digest(self.name, source_sha256, self.recipe(), *self.review_basis())
        return (self._id_prefix + whole)[:_ID_DIGITS]

    def review_basis(self) -> tuple[object, object]:
        """Return all that a review's id rests on, other than the table itself."""
        current = self.current and (self.current.parquet, self.current.sha256)
        # With the count of versions, an id that was used does not fit again after a withdrawal.
        standing = (current, len(self.others), [part.lower() for part in self.key])
        return (_RULES, self.hints, self.alarm_inputs()), standing


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()


def hints_for(study: StudyFolder, dataset: Dataset | None, file: Delivery | None = None) -> Hints:
    """A define.xml only helps a review, so one that cannot be read is a note there."""
    try:
        table = defined(study, dataset, file) if dataset and not dataset.key else None
    except HvtiError as error:
        return Hints(study.patient_names, note=f"No key was taken from define.xml. {error}")
    return Hints(study.patient_names, table.key if table else [])


class DatasetArrival(Arrival):
    """What every table that arrives for a study shares: its checks and its withdrawals."""

    def __init__(self, study: StudyFolder, dataset: Dataset, label: str) -> None:
        super().__init__(table_of(study, dataset), label)
        self.study, self.dataset, self.key = study, dataset, dataset.key
        self.allow, self.needs_a_person = dataset.rules.allow, dataset.policy == "review"
        self.gate = Gate(
            shlex.join(["hvti", "register", dataset.name, "--study", str(study.root)]),
            f"pipeline.datasets.{dataset.name} in {CONFIG_NAME}",
        )
        self.others = [*dataset.versions[1:], *dataset.withdrawn]
        self.alongside: Mapping[str, Converted] = {}
        """The other tables of its delivery, which it may refer to."""

    @property
    def recorded_shape(self) -> tuple[int | None, int | None]:
        entry = self.dataset.entry
        if entry and not entry.versions:  # Its working file is all that is registered.
            return entry.record.n_rows, entry.record.n_cols
        return super().recorded_shape

    @cached_property
    def hints(self) -> Hints:
        return hints_for(self.study, self.dataset)

    @abstractmethod
    def against(self, study: StudyFolder) -> Self:
        """Return the same arrival, for the study as it now stands."""

    @abstractmethod
    def require_unchanged(self) -> None:
        """Refuse it if what it is made from has changed since it was first looked at."""

    def day(self) -> date:
        """Return its version date, unless another is given."""
        return date.today()

    def source_keys(self, conversion: Conversion) -> Keys:
        """Return what R's entry records of its source, beyond the checksum."""
        return {}

    @abstractmethod
    def origin_keys(self, conversion: Conversion) -> Keys:
        """Return what we record of where its version came from, beside R's entry."""

    def alarm_inputs(self) -> object:
        rules = self.dataset.rules
        names = [*self.dataset.parents, *map(canonical, rules.references.values())]
        others = [self.study.datasets[name] for name in names if name in self.study.datasets]
        checksums = [other.registered_sha256 for other in others]
        sets = {one.name: one.sha256 for one in sets_following(self.study, self.name)}
        declared = rules.model_dump(include={"checks", "forbid", "references"})
        opt_outs = [last.file.sha256 for last in self.study.manifest.opt_outs[-1:]]
        return declared, checksums, sets, *opt_outs

    def add_alarms(self, review: Review, conversion: Conversion, table: Opened) -> None:
        is_sas = self.dataset.is_derived or self.dataset.delivery.suffix in SAS_SUFFIXES
        if self.current and not self.current.is_ours and not is_sas:
            review.notes.append(
                f"The reader has changed: R read {self.current.parquet}. R keeps blank text as "
                '"", 007 as 7 and ISO dates as text, so some differences may not be in the data.'
            )
        alongside = {**self.alongside, self.name: conversion.converted}
        review.add_checks(check_table(self.study, self.dataset, table, alongside))
        self._judge_opt_outs(review, table)
        if review.old:
            self._add_effect_on_sets(review, table)
        if review.cols_dropped or review.type_changes or review.cols_added:
            review.notes += self._broken_queries(table)

    def _judge_opt_outs(self, review: Review, table: Opened) -> None:
        if opt_outs := read_opt_outs(self.study):
            with ExitStack() as stack:
                old = stack.enter_context(self.open_current()) if review.old else None
                judge_opt_outs(review, opt_outs, self.study.config.pipeline.patient, old, table)

    def _add_effect_on_sets(self, review: Review, table: Opened) -> None:
        if not (sets := list(sets_following(self.study, self.name))):
            return
        assert self.current is not None
        with self.table.open(self.current, "recent", with_codes=False) as current:
            names = self.study.patient_names
            effects = [effect_on(one, current, table, names, review) for one in sets]
        for declared, effect in zip(sets, effects, strict=True):
            used = {name.lower() for name in declared.declaration.vars}
            changed = (*review.cells_changed, *(one["column"] for one in review.type_changes))
            may_differ = any(name.lower() in used for name in changed)
            may_differ = may_differ or review.rows_changed is None
            if (
                may_differ
                or effect.rows_old != effect.rows_new
                or effect.error
                or effect.entered != 0
                or effect.left
                or effect.events_undone
            ):
                review.sets.append(effect)
            undone, events = effect.events_undone, effect.events_old or 0
            if undone and undone * 100 >= events:
                sentence = f"In the set {effect.name}, {undone:,} of {count(events, 'event')}"
                outcome = [str(declared.declaration.outcome)]
                review.alarms.append(
                    Alarm("events_undone", f"{sentence} would be undone.", outcome)
                )

    def _broken_queries(self, table: Opened) -> Iterator[str]:
        """Say which queries would no longer fit the columns that they read."""
        for dataset in self.study.datasets.values():
            if dataset.query and self.name in dataset.parents and not dataset.problem:
                try:
                    with QueryArrival(self.study, dataset).bound("never", {self.name: table}):
                        pass
                except DeclarationError as error:
                    yield f"{dataset.name} could no longer be made. {error}"
                except HvtiError:  # Another of its inputs has no version, which status says.
                    pass

    def must_be_accepted(self, converted: Converted, table: Opened) -> str | None:
        if reason := self._withdrawn_reason(converted.source_sha256, table):
            return reason
        if self.dataset.is_retired:
            return f"{self.name} is retired. {withdrawal_notice(self.dataset.withdrawn[0])}"
        return None

    def known_to_be_withdrawn(self) -> str | None:
        if not self.study.manifest.withdrawn_stems:
            return None
        return self._withdrawn_reason(self.checksum())

    def _withdrawn_reason(
        self, source_sha256: str | None, table: Opened | None = None
    ) -> str | None:
        """Look in the whole study, since a file may come back under another name."""
        manifest = self.study.manifest
        withdrawn = (one for stem in manifest.withdrawn_stems for one in manifest.withdrawn(stem))
        is_read_again = source_sha256 in (None, self.dataset.registered_sha256)
        for version in (one for one in withdrawn if not one.is_cut):
            same_source = not is_read_again and version.source_sha256 == source_sha256
            if same_source or (table and has_same_table(self.study, version, table)):
                return f"{self.label} {HOLDS_WITHDRAWN}. {withdrawal_notice(version)}"
        return None


class _DerivedArrival(DatasetArrival):
    """The result of a derived dataset's query, or a saved frame."""

    inputs: Mapping[str, Reference]

    def require_unchanged(self) -> None:
        """Versions never change. If an input gets a newer one meanwhile, this is born stale."""

    def recipe(self) -> object:
        return None

    def _made_from(self, *more: object) -> str:
        """Return what stands for the checksum of a source."""
        inputs = {name: (one.sha256, one.missing_sha256) for name, one in self.inputs.items()}
        return digest(inputs, [part.lower() for part in self.key], *more)

    def origin_keys(self, conversion: Conversion) -> Keys:
        inputs = {name: reference.as_keys() for name, reference in self.inputs.items()}
        return {"inputs": inputs, "key": list(self.key)}

    def access(self) -> Access:
        files = input_files(self.study, self.inputs)
        if len(files) < len(self.inputs):  # Nothing says who could read one that is gone.
            return Access().unless_set(self.table.file_mode)
        return self.table.access_from(files)


class QueryArrival(_DerivedArrival):
    def __init__(self, study: StudyFolder, dataset: Dataset) -> None:
        super().__init__(study, dataset, self.label_for(dataset.name))
        self._read: dict[str, tuple[Table, Version]] = {}
        for name in dataset.parents:
            parent = find_table(study, name)
            if parent.current is None:
                command = parent.command if parent.kind == "master" else "hvti register"
                raise HvtiError(
                    f"{dataset.name} is derived from {name}, which has no version. Run "
                    f"`{command}` first."
                )
            self._read[name] = parent, parent.current
        self.inputs = {
            name: version.reference(parent.kind) for name, (parent, version) in self._read.items()
        }

    @staticmethod
    def label_for(name: str) -> str:
        return f"the query of {name}"

    def against(self, study: StudyFolder) -> Self:
        return type(self)(study, study.dataset(self.name))

    def recipe(self) -> object:
        return self.checksum()

    def checksum(self) -> str:
        return self._made_from(self.dataset.query_sha256)

    @property
    def is_due(self) -> bool:
        """Whether the current version is of another query or of other inputs."""
        return self.checksum() != self.dataset.registered_sha256

    def convert(self, scratch: Path, progress: Progress) -> Conversion:
        with self.bound("recent") as table:
            return Conversion(convert_table(table, scratch, progress, self.checksum()))

    @contextmanager
    def bound(
        self, hashing: Hashing, instead: Mapping[str, Opened] | None = None
    ) -> Iterator[SourceTable]:
        """Fit the query to the columns of its inputs, or refuse it. No row is read yet."""
        from hvti_assets.sources.sql.table import QueryTable  # It loads DuckDB.

        with ExitStack() as stack:
            tables = {
                name: stack.enter_context(parent.open(version, hashing, with_codes=False))
                for name, (parent, version) in self._read.items()
            }
            tables.update(instead or {})
            if MAIN in tables:
                tables[MAIN_ALIAS] = tables[MAIN]
            yield QueryTable(str(self.dataset.query), tables, self.key, self.name)


class FrameArrival(_DerivedArrival):
    def __init__(
        self,
        study: StudyFolder,
        dataset: Dataset,
        table: SourceTable,
        inputs: Mapping[str, Reference],
    ) -> None:
        super().__init__(study, dataset, f"the frame for {dataset.name}")
        self._table, self.inputs, self.folder = table, inputs, None

    def against(self, study: StudyFolder) -> Self:
        now = study.datasets.get(self.name)
        dataset = replace(now, key=self.dataset.key) if now else self.dataset
        return type(self)(study, dataset, self._table, self.inputs)

    def checksum(self) -> None:
        return None

    def may_repeat_current(self, source_sha256: str) -> bool:
        """Its own checksum may differ from that of an equal table, which another release wrote."""
        current = self.current
        return current is not None and current.source_sha256 == self._made_from(current.sha256)

    def convert(self, scratch: Path, progress: Progress) -> Conversion:
        converted = convert_table(self._table, scratch, progress, "")
        source_sha256 = self._made_from(converted.sha256)
        return Conversion(replace(converted, source_sha256=source_sha256))


def input_files(study: StudyFolder, inputs: Mapping[str, Reference]) -> list[Path]:
    """Return the parquet files of those inputs of a derived version that still exist."""
    files = []
    for name, reference in inputs.items():
        table = find_table(study, name)
        if version := table.referred_to(reference):
            with suppress(IntegrityError):
                files.append(table.locate(version))
    return files
