"""Find the dataset or analysis set that a name stands for, and one of its versions."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from typing import Literal

from hvti_assets.errors import TELL_DATA_MANAGER, HvtiError, IntegrityError, StaleError, nearest
from hvti_assets.registry.config import canonical
from hvti_assets.registry.datasets import Dataset
from hvti_assets.registry.study_folder import StudyFolder
from hvti_assets.registry.version import Reference, Tag, Version

_SHORTEST_CHECKSUM = 8


@dataclass(frozen=True)
class Selector:
    version: str | None = None
    as_of: str | date | None = None

    def __bool__(self) -> bool:
        return self.version is not None or self.as_of is not None

    def __str__(self) -> str:
        return f"as_of={self.as_of}" if self.as_of else f"version={self.version}"


@dataclass(frozen=True)
class Named:
    """A dataset, an analysis set or a master, with what is registered of it."""

    name: str
    versions: list[Version]
    """Those that may be used, newest first."""
    kind: Literal["dataset", "set", "master"]
    dataset: Dataset | None = None
    withdrawn: Sequence[Version] = ()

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
            step = f"Run `hvti {'register' if self.dataset else 'cut'} {self.name}`."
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


def look_up(study: StudyFolder, name: str) -> Named:
    cuts = cuts_of(study, name)
    withdrawn = [version for version in study.manifest.withdrawn(name) if version.is_cut]
    is_set = cuts or withdrawn or name.lower() in study.config.analysis_sets
    if is_set and canonical(name) not in study.datasets:
        return Named(name.lower(), cuts, "set", None, withdrawn)
    dataset = study.dataset(name)
    return Named(dataset.name, dataset.versions, "dataset", dataset, dataset.withdrawn)


def everything(study: StudyFolder) -> list[Named]:
    """Return all that has ever had a version: datasets, retired ones too, then analysis sets."""
    cuts = (version for version in study.manifest.all_versions() if version.is_cut)
    sets = dict.fromkeys(cut.file.removesuffix(".parquet") for cut in cuts)
    found = (look_up(study, name) for name in (*study.datasets, *sets))
    return [named for named in found if named.versions or named.withdrawn]


def cuts_of(study: StudyFolder, name: str) -> list[Version]:
    """Return a set's cuts, newest first, whether or not it is still declared."""
    entry = study.manifest.entry(f"{name.lower()}.parquet")
    return entry.versions if entry and entry.is_set else []


def standing_versions(study: StudyFolder) -> dict[str, Reference]:
    """Return the current version of each dataset and the current cut of each declared set."""
    found = (look_up(study, name) for name in (*study.datasets, *study.set_names))
    return {one.name: one.versions[0].reference(one.kind) for one in found if one.versions}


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


def holder_of(study: StudyFolder, name: str, reference: Reference) -> tuple[Named, Version]:
    """Find the version that a tag refers to. Its dataset may have been renamed since."""
    with suppress(HvtiError):
        named = look_up(study, name)
        if version := named.referred_to(reference):
            return named, version
    for named in everything(study):
        if version := named.referred_to(reference):
            return named, version
    raise IntegrityError(
        f"The version {reference.version} of {name} is no longer in the manifest. Restore the "
        f"manifest from a backup or from git, {TELL_DATA_MANAGER}."
    )
