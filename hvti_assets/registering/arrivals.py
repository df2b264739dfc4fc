"""A table on its way in, as the gate sees it, whether a file, a query or a frame gives it."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field, replace
from datetime import date
from functools import partial
from pathlib import Path
from typing import Any, Self

from hvti_assets.errors import HvtiError
from hvti_assets.progress import Progress, quiet
from hvti_assets.registering.inputs import find_input
from hvti_assets.registry.audit import Audit
from hvti_assets.registry.config import MAIN, MAIN_ALIAS, canonical
from hvti_assets.registry.datasets import Dataset
from hvti_assets.registry.stored import open_version
from hvti_assets.registry.study_folder import StudyFolder
from hvti_assets.registry.table import withdrawal_notice
from hvti_assets.registry.version import Reference, Version
from hvti_assets.review.checks import run_checks
from hvti_assets.review.report import CheckResult, Opener, Review
from hvti_assets.sources.convert import Converted, convert_table, open_converted
from hvti_assets.sources.formats import SAS_SUFFIXES
from hvti_assets.sources.parquet.reader import Opened
from hvti_assets.sources.table import SourceTable

_ID_DIGITS = 12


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
    obeys_policy: bool = False
    """Leave waiting what is under `register: review`, as befits a run that nobody attends."""
    reconvert: bool = False
    """Convert a file even if it is the registered one."""


def review_ids(accept: str | Sequence[str] | None) -> list[str]:
    ids = [accept] if isinstance(accept, str) else accept or []
    return [str(one).strip().lower() for one in ids]


@dataclass(frozen=True)
class Conversion:
    converted: Converted
    facts: dict[str, Any] = field(default_factory=dict)
    """What its version records of the source, beyond the checksum."""


class Arrival(ABC):
    name: str
    label: str
    """What it comes from, for messages."""
    key: Sequence[str]
    key_must_hold = True
    allow: Sequence[str]
    needs_a_person: bool
    """Whether it is under `register: review`."""
    current: Version | None
    recorded_shape: tuple[int | None, int | None] = (None, None)
    """The rows and columns of what it would replace, as far as the record gives them."""
    others: Sequence[Version]
    """Its earlier versions, withdrawn ones too."""
    folder: Path | None
    """Where its conversion may be kept while it waits. None if it cannot come again."""

    @abstractmethod
    def recipe(self) -> object:
        """Return all that decides the table, other than the bytes that `checksum` covers."""

    @abstractmethod
    def checksum(self) -> str | None:
        """Return what a conversion would give as its source's checksum, without converting."""

    @abstractmethod
    def convert(self, scratch: Path, progress: Progress) -> Conversion: ...

    @abstractmethod
    def open_current(self) -> AbstractContextManager[Opened]: ...

    @abstractmethod
    def judge(self, review: Review, conversion: Conversion, table: Opened) -> None:
        """Add the alarms that come from elsewhere than a comparison of the two tables."""

    def judged_by(self) -> object:
        """Return all that `judge` rests on, other than the table and the current version."""
        return None

    def must_be_accepted(self, converted: Converted) -> str | None:
        """Say why this table needs a person, whatever is allowed."""
        return None

    def known_to_be_withdrawn(self) -> str | None:
        """Say, without converting it, that its source is that of a withdrawn version."""
        return None

    def ends_differ(self, sample: str) -> bool:
        """Say whether a sample of its ends proves that it is not the file that gave `sample`."""
        return False

    def is_meant_by(self, review_id: str) -> bool:
        """Say whether an id is of some review of this file, though perhaps of other bytes."""
        return len(review_id) == _ID_DIGITS and review_id.startswith(self._id_prefix)

    @property
    def _id_prefix(self) -> str:
        return digest(self.name, self.label)[:3]

    def review_id(self, source_sha256: str) -> str:
        """Name these bytes, with these settings, against this version."""
        current = self.current and (self.current.parquet, self.current.sha256)
        # With the count of versions, an id that was used does not fit again after a withdrawal.
        standing = (current, len(self.others), [part.lower() for part in self.key])
        whole = digest(self.name, source_sha256, self.recipe(), self.judged_by(), standing)
        return (self._id_prefix + whole)[:_ID_DIGITS]


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()


# What every table that arrives for a study's dataset shares: its checks and its withdrawals.


class DatasetArrival(Arrival):
    def __init__(self, study: StudyFolder, dataset: Dataset, label: str) -> None:
        self.study, self.dataset = study, dataset
        self.name, self.label, self.key = dataset.name, label, dataset.key
        self.allow, self.needs_a_person = dataset.rules.allow, dataset.policy == "review"
        self.current, self.others = dataset.current, [*dataset.versions[1:], *dataset.withdrawn]
        self.folder = study.layout.folder
        if dataset.entry:
            recorded = dataset.current.record if dataset.current else dataset.entry.record
            self.recorded_shape = recorded.n_rows, recorded.n_cols
        self.alongside: Mapping[str, Converted] = {}
        """The other tables of its delivery, which it may refer to."""

    @abstractmethod
    def against(self, study: StudyFolder) -> Self:
        """Return the same arrival, for the study as it now stands."""

    @abstractmethod
    def require_unchanged(self) -> None:
        """Refuse it if what it is made from has changed since it was first looked at."""

    def day(self) -> date:
        """Return its version date, unless another is given."""
        return date.today()

    def source_keys(self, conversion: Conversion) -> dict[str, Any]:
        """Return what R's entry records of its source, beyond the checksum."""
        return {}

    def open_current(self) -> AbstractContextManager[Opened]:
        assert self.current is not None
        return open_version(self.study, self.current)

    def judged_by(self) -> object:
        rules = self.dataset.rules
        names = [*self.dataset.parents, *map(canonical, rules.references.values())]
        others = [self.study.datasets[name] for name in names if name in self.study.datasets]
        checksums = [other.registered_sha256 for other in others]
        return rules.model_dump(include={"checks", "forbid", "references"}), checksums

    def judge(self, review: Review, conversion: Conversion, table: Opened) -> None:
        is_sas = self.dataset.is_derived or self.dataset.delivery.suffix in SAS_SUFFIXES
        if self.current and not self.current.is_ours and not is_sas:
            review.notes.append(
                f"The reader has changed: R read {self.current.parquet}. R keeps blank text as "
                '"", 007 as 7 and ISO dates as text, so some differences may not be in the data.'
            )
        alongside = {**self.alongside, self.name: conversion.converted}
        review.add_checks(check_table(self.study, self.dataset, table, alongside))

    def must_be_accepted(self, converted: Converted) -> str | None:
        if reason := self._withdrawn_reason(converted.source_sha256, converted.sha256):
            return reason
        if self.dataset.is_retired:
            return f"{self.name} is retired. {withdrawal_notice(self.dataset.withdrawn[0])}"
        return None

    def known_to_be_withdrawn(self) -> str | None:
        if not self.study.manifest.withdrawn_stems:
            return None
        return self._withdrawn_reason(self.checksum())

    def _withdrawn_reason(self, source_sha256: str | None, sha256: str | None = None) -> str | None:
        """Look in the whole study, since a file may come back under another name."""
        manifest = self.study.manifest
        withdrawn = (one for stem in manifest.withdrawn_stems for one in manifest.withdrawn(stem))
        is_read_again = source_sha256 in (None, self.dataset.registered_sha256)
        for version in (one for one in withdrawn if not one.is_cut):
            same_source = not is_read_again and version.source_sha256 == source_sha256
            if same_source or version.sha256 == sha256:
                return f"{self.label} holds withdrawn data. {withdrawal_notice(version)}"
        return None


def check_table(
    study: StudyFolder,
    dataset: Dataset,
    table: Opened,
    alongside: Mapping[str, Converted] | None = None,
) -> list[CheckResult]:
    """Run a dataset's declared checks. A table `alongside` stands for its dataset's version."""

    def opener(name: str) -> Opener | None:
        if alongside and name in alongside:
            return partial(open_converted, alongside[name])
        current = study.datasets[name].current if name in study.datasets else None
        return partial(open_version, study, current, "recent", False) if current else None

    rules = dataset.rules
    references = {c: (name, opener(canonical(name))) for c, name in rules.references.items()}
    return run_checks(table, [(c.name, c.must) for c in rules.checks], rules.forbid, references)


# A table that arrives for a derived dataset: the result of its query, or a saved frame.


class _DerivedArrival(DatasetArrival):
    inputs: Mapping[str, Reference]

    def require_unchanged(self) -> None:
        """Versions never change. If an input gets a newer one meanwhile, this is born stale."""

    def recipe(self) -> object:
        return None

    def _made_from(self, *more: object) -> str:
        """Return what stands for the checksum of a source."""
        inputs = {name: (one.sha256, one.missing_sha256) for name, one in self.inputs.items()}
        return digest(inputs, [part.lower() for part in self.key], *more)

    def _facts(self) -> dict[str, Any]:
        inputs = {name: reference.as_keys() for name, reference in self.inputs.items()}
        return {"inputs": inputs, "key": list(self.key)}


class QueryArrival(_DerivedArrival):
    def __init__(self, study: StudyFolder, dataset: Dataset) -> None:
        super().__init__(study, dataset, self.label_for(dataset))
        self._found = {name: find_input(study, name) for name in dataset.parents}
        self._versions: dict[str, Version] = {}
        for name, found in self._found.items():
            if (current := found.current) is None:
                step = f"snapshot {found.master.config.path}" if found.master else "register"
                raise HvtiError(
                    f"{dataset.name} is derived from {name}, which has no version. Run `hvti "
                    f"{step}` first."
                )
            self._versions[name] = current
        self.inputs = {
            name: version.reference(self._found[name].named.kind)
            for name, version in self._versions.items()
        }

    @staticmethod
    def label_for(dataset: Dataset) -> str:
        return f"the query of {dataset.name}"

    def against(self, study: StudyFolder) -> Self:
        return type(self)(study, study.dataset(self.name))

    def recipe(self) -> object:
        return self.checksum()

    def checksum(self) -> str:
        return self._made_from(self.dataset.query_sha256)

    def convert(self, scratch: Path, progress: Progress) -> Conversion:
        from hvti_assets.sources.sql.table import QueryTable

        with ExitStack() as stack:
            tables = {
                name: stack.enter_context(self._found[name].open(version, "recent"))
                for name, version in self._versions.items()
            }
            if MAIN in tables:
                tables[MAIN_ALIAS] = tables[MAIN]
            table = QueryTable(str(self.dataset.query), tables, self.key, self.name)
            return Conversion(
                convert_table(table, scratch, progress, self.checksum()), self._facts()
            )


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

    def convert(self, scratch: Path, progress: Progress) -> Conversion:
        converted = convert_table(self._table, scratch, progress, "")
        source_sha256 = self._made_from(converted.sha256)
        return Conversion(replace(converted, source_sha256=source_sha256), self._facts())
