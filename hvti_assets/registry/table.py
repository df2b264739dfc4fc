"""A table with versions: a dataset, an analysis set or a master, and finding one by name."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from copy import copy
from dataclasses import dataclass
from datetime import date
from enum import Enum, auto
from pathlib import Path
from shlex import quote
from typing import Self

from hvti_assets.errors import (
    TELL_DATA_MANAGER,
    HvtiError,
    IntegrityError,
    StaleError,
    listing,
    nearest,
)
from hvti_assets.files.access import Access
from hvti_assets.registry.config import canonical
from hvti_assets.registry.datasets import Dataset
from hvti_assets.registry.deliveries import Delivery
from hvti_assets.registry.layout import Layout
from hvti_assets.registry.stored import Hashing, locate, open_stored, open_version
from hvti_assets.registry.study_folder import StudyFolder
from hvti_assets.registry.version import Entry, Kind, Reference, SourceRecord, Tag, Version
from hvti_assets.sources.parquet.reader import Opened
from hvti_assets.sources.table import ReadOptions

_SHORTEST_CHECKSUM = 8


@dataclass(frozen=True)
class Selector:
    version: str | None = None
    as_of: str | date | None = None

    def __bool__(self) -> bool:
        return self.version is not None or self.as_of is not None

    def __str__(self) -> str:
        return f"as_of={self.as_of}" if self.as_of else f"version={self.version}"


class Action(Enum):
    """A next step that commands and Dagster each put in their own words."""

    MAKE = auto()
    """Register, cut or snapshot the table."""
    ACCEPT = auto()
    """Look at what is held, and accept or replace it."""
    REBUILD = auto()
    """Build its working file again, and then make it."""


Step = Action | str
"""What to do next: an action, or a sentence that serves everywhere."""


class Table(ABC):
    """A dataset, an analysis set or a master, as it stood at one reading of its folder."""

    name: str
    kind: Kind
    layout: Layout
    file_mode: int | None
    """The mode that the user chose for its data files."""
    dataset: Dataset | None = None
    withdrawn: Sequence[Version] = ()
    deliveries: Sequence[Delivery] = ()
    """Its working files, oldest first, if it is made from files. The only one may be absent."""
    settings: Mapping[str, object] = {}
    """The reading settings that the user gave."""
    options = ReadOptions()

    @property
    @abstractmethod
    def versions(self) -> list[Version]:
        """Those that may be used, newest first."""

    @property
    def current(self) -> Version | None:
        return next(iter(self.versions), None)

    @property
    def source(self) -> SourceRecord | None:
        """Its working file as it was when it was last registered, if it ever was."""
        return self.current.source if self.current else None

    @property
    @abstractmethod
    def command(self) -> str:
        """The command that makes its next version."""

    @property
    def review_command(self) -> str:
        return f"hvti review {quote(self.name)}"

    @abstractmethod
    def open(
        self, version: Version, hashing: Hashing = "now", with_codes: bool = True
    ) -> AbstractContextManager[Opened]: ...

    @abstractmethod
    def access_from(self, sources: Sequence[Path]) -> Access:
        """Return who may read a version that is made from all these files."""

    def layout_of(self, version: Version) -> Layout:
        """Return where to look for a version's files."""
        return self.layout

    def locate(self, version: Version) -> Path:
        """Return where a version's parquet lies. Nothing is hashed."""
        return locate(self.layout_of(version), version)

    def sources_of(self, version: Version) -> list[Delivery]:
        """Return the working files that a version may have been made from, the likeliest first."""
        latest_first = self.deliveries[::-1]
        return sorted(latest_first, key=lambda one: one.label != version.file)

    def current_of_each_file(self) -> list[Version]:
        """Return the versions that stand for a working file as it should now be."""
        return [self.current] if self.current and self.deliveries else []

    def lost_files(self) -> dict[str, str]:
        """Return, by name, what to do about each of its files that is gone. Nothing is hashed."""
        lost = {}
        for version in (one for one in self.all_versions if not one.is_purged):
            for name, checksum in version.files().items():
                try:
                    with suppress(PermissionError):  # It is there.
                        open_stored(self.layout_of(version), name, checksum).close()
                except IntegrityError as error:
                    lost[name] = str(error)
        return lost

    def advice(self, step: Step) -> str:
        """Word a step for the command line and for Python."""
        run = f"`{self.command}`"
        if step is Action.MAKE:
            return f"Run {run}."
        if step is Action.ACCEPT:
            return f"Run {run}. It shows how to accept it."
        if step is Action.REBUILD:
            return f"Rebuild {self.deliveries[-1].path.name}, then run {run}."
        return str(step)

    def renamed(self, name: str) -> Self:
        """Return it under a name that it had, or that a study gives it."""
        table = copy(self)
        table.name = name
        return table

    # Choosing a version

    @property
    def all_versions(self) -> list[Version]:
        """Its versions with the withdrawn ones in their places, newest first."""
        merged = self.versions[::-1]
        for version in sorted(self.withdrawn, key=lambda v: v.record.get("position", math.inf)):
            merged.insert(version.record.get("position", len(merged)), version)
        return merged[::-1]

    def pick(self, selector: Selector) -> Version:
        if selector.version is not None and selector.as_of is not None:
            raise HvtiError("Give either `version` or `as_of`, not both.")
        if selector.version is not None and self.all_versions:
            return self._called(str(selector.version))
        if not self.versions:
            step = self.advice(Action.MAKE)
            if self.withdrawn:
                notice = withdrawal_notice(self.withdrawn[0])
                raise HvtiError(f"{self.name} has no version that may be used. {notice} {step}")
            raise HvtiError(f"{self.name} has no version yet. {step}")
        return self.versions[0] if selector.as_of is None else self._as_of(selector.as_of)

    def referred_to(self, reference: Reference) -> Version | None:
        """Return the version that holds this data: the very one, if several do."""
        holders = [version for version in self.all_versions if version.holds(reference)]
        holders.sort(key=lambda version: version.lasting_name != reference.version)
        return next(iter(holders), None)

    @property
    def _lister(self) -> str:
        return "`history()`" if self.kind == "master" else f"`hvti history {self.name}`"

    def _called(self, wanted: str) -> Version:
        known = [*self.versions, *self.withdrawn]
        for version in known:
            by_checksum = len(wanted) >= _SHORTEST_CHECKSUM and version.sha256.startswith(wanted)
            names = (version.parquet, version.lasting_name)
            if wanted in names or f"{wanted}.parquet" in names or by_checksum:
                return version
        advice = nearest(wanted, [version.parquet for version in known])
        raise HvtiError(
            f"{self.name} has no version '{wanted}'.{advice} {self._lister} lists them."
        )

    def _as_of(self, wanted: str | date) -> Version:
        """Of the versions dated on or before that day, return the one registered last."""
        day = str(parse_date(wanted, "as_of"))
        found = next((version for version in self.versions if version.date <= day), None)
        if found is None:
            first = min(version.date for version in self.versions)
            raise HvtiError(f"{self.name} has no version as of {day}. Give a date from {first} on.")
        return found


class StudyTable(Table):
    """A table that a study's manifest records: one of its datasets, or else an analysis set."""

    entry: Entry | None

    def __init__(self, study: StudyFolder, name: str, dataset: Dataset | None) -> None:
        self.study, self.name, self.dataset = study, name, dataset
        self.layout, self.file_mode = study.layout, study.config.pipeline.file_mode
        if dataset is None:
            entry = study.manifest.entry(f"{name}.parquet")
            self.kind, self.entry = "set", entry if entry and entry.is_set else None
            self.withdrawn = [cut for cut in study.manifest.withdrawn(name) if cut.is_cut]
        else:
            self.kind, self.entry, self.withdrawn = "dataset", dataset.entry, dataset.withdrawn
            self.deliveries = [] if dataset.is_derived else dataset.deliveries
            self.settings, self.options = dataset.settings, dataset.options

    @property
    def versions(self) -> list[Version]:
        return self.entry.versions if self.entry else []

    @property
    def source(self) -> SourceRecord | None:
        return self.entry.source if self.entry else None

    @property
    def command(self) -> str:
        return f"hvti {'register' if self.dataset else 'cut'} {quote(self.name)}"

    def open(
        self, version: Version, hashing: Hashing = "now", with_codes: bool = True
    ) -> AbstractContextManager[Opened]:
        return open_version(self.study, version, hashing, with_codes)

    def access_from(self, sources: Sequence[Path]) -> Access:
        return self.study.access_from(sources)


def withdrawal_notice(version: Version) -> str:
    """Say who withdrew or purged a version, when and why."""
    record = version.record
    if version.is_purged:
        act, when, who, why = "purged", record.purged_at, record.purged_by, record.purged_message
    else:
        act, when, who = "withdrawn", record.withdrawn_at, record.withdrawn_by
        why = record.withdrawn_message
    return f"{version.parquet} was {act} by {who} on {str(when)[:10]}: {str(why).rstrip('.')}."


def require_not_purged(version: Version) -> Version:
    if version.is_purged:
        raise StaleError(f"{withdrawal_notice(version)} Its data is gone. Use another version.")
    return version


def parse_date(value: str | date, what: str) -> date:
    try:
        return date.fromisoformat(value.isoformat()[:10] if isinstance(value, date) else value)
    except (TypeError, ValueError):
        raise HvtiError(
            f"{what} must be a date written as YYYY-MM-DD, such as 2026-10-15."
        ) from None


def table_of(study: StudyFolder, dataset: Dataset) -> StudyTable:
    return StudyTable(study, dataset.name, dataset)


def look_up(study: StudyFolder, name: str) -> StudyTable:
    """Return one of a study's own tables. A set need no longer be declared."""
    if canonical(name) not in study.datasets:
        table = StudyTable(study, name.lower(), None)
        if table.all_versions or table.name in study.config.analysis_sets:
            return table
    return table_of(study, study.dataset(name))


def everything(study: StudyFolder) -> list[StudyTable]:
    """Return all that has ever had a version: datasets, retired ones too, then analysis sets."""
    cuts = (version for version in study.manifest.all_versions() if version.is_cut)
    sets = dict.fromkeys(cut.file.removesuffix(".parquet") for cut in cuts)
    found = (look_up(study, name) for name in (*study.datasets, *sets))
    return [table for table in found if table.versions or table.withdrawn]


def registered_names(study: StudyFolder) -> tuple[list[str], list[str]]:
    """Return the tables in use that are registered or cut, and a note if there are others."""
    names = [name for name in study.table_names if look_up(study, name).entry]
    left_out = [name for name in study.table_names if name not in names]
    return names, [f"Left out, for want of a version: {listing(left_out)}."] if left_out else []


def cuts_of(study: StudyFolder, name: str) -> list[Version]:
    """Return a set's cuts, newest first, whether or not it is still declared."""
    return StudyTable(study, name.lower(), None).versions


def standing_versions(study: StudyFolder) -> dict[str, Reference]:
    """Return the current version of each dataset and the current cut of each declared set."""
    tables = (look_up(study, name) for name in study.table_names)
    return {one.name: one.current.reference(one.kind) for one in tables if one.current}


def find_tag(study: StudyFolder, name: str) -> Tag:
    tags = study.manifest.tags
    if found := next((tag for tag in tags.values() if tag.name.lower() == name.lower()), None):
        return found
    advice = nearest(name, tags) or " `hvti tag` lists its tags."
    raise HvtiError(f"The study in {study.root} has no tag '{name}'.{advice}")


def tagged_version(study: StudyFolder, name: str, tag_name: str) -> Version:
    tag = find_tag(study, tag_name)
    if (reference := tag.versions.get(canonical(name))) is None:
        raise HvtiError(f"The tag {tag.name} does not have {name}.{nearest(name, tag.versions)}")
    return holder_of(study, name, reference)[1]


def holder_of(study: StudyFolder, name: str, reference: Reference) -> tuple[StudyTable, Version]:
    """Find the version that a tag refers to. Its dataset may have been renamed since."""
    with suppress(HvtiError):
        table = look_up(study, name)
        if version := table.referred_to(reference):
            return table, version
    for table in everything(study):
        if version := table.referred_to(reference):
            return table, version
    raise IntegrityError(
        f"The version {reference.version} of {name} is no longer in the manifest. Restore the "
        f"manifest from a backup or from git, {TELL_DATA_MANAGER}."
    )
