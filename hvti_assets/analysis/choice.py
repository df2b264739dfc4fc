"""Decide which data a name stands for: a version, a cut or the working file."""

from dataclasses import dataclass, field
from datetime import date
from typing import Literal

from hvti_assets.analysis.modes import is_final, is_interactive, wants_working_file
from hvti_assets.errors import HvtiError, IntegrityError, StaleError, nearest
from hvti_assets.registry.config import CONFIG_NAME, canonical
from hvti_assets.registry.datasets import Dataset
from hvti_assets.registry.manifest import TELL, Version
from hvti_assets.registry.sidecar import read_sidecar
from hvti_assets.registry.state import dataset_state, outdated_notice, waiting_notice
from hvti_assets.registry.study_folder import StudyFolder
from hvti_assets.sets.declaration import declared_set
from hvti_assets.sets.state import cuts_of, stale_notice

State = Literal["current", "waiting", "stale", "earlier", "pinned", "working"]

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
    """A dataset or an analysis set, with what is registered of it."""

    name: str
    versions: list[Version]
    dataset: Dataset | None
    """None for an analysis set."""

    def pick(self, selector: Selector) -> Version:
        if selector.version is not None and selector.as_of is not None:
            raise HvtiError("Give either `version` or `as_of`, not both.")
        if not self.versions:
            command = "register" if self.dataset else "cut"
            raise HvtiError(f"{self.name} has no version yet. Run `hvti {command} {self.name}`.")
        if selector.as_of is not None:
            return self._as_of(selector.as_of)
        return self.versions[0] if selector.version is None else self._called(str(selector.version))

    def _called(self, wanted: str) -> Version:
        for version in self.versions:
            by_checksum = len(wanted) >= _SHORTEST_CHECKSUM and version.sha256.startswith(wanted)
            if version.parquet in (wanted, f"{wanted}.parquet") or by_checksum:
                return version
        advice = nearest(wanted, [version.parquet for version in self.versions])
        raise HvtiError(
            f"{self.name} has no version '{wanted}'.{advice} `hvti history {self.name}` lists them."
        )

    def _as_of(self, wanted: str | date) -> Version:
        day = str(parse_date(wanted, "as_of"))
        # Of versions with one date, max() keeps the first, which was registered last.
        found = max((v for v in self.versions if v.date <= day), key=lambda v: v.date, default=None)
        if found is None:
            first = min(version.date for version in self.versions)
            raise HvtiError(f"{self.name} has no version as of {day}. Give a date from {first} on.")
        return found


@dataclass(frozen=True)
class Choice:
    named: Named
    version: Version | None
    """None to read the dataset's source file."""
    state: State
    notices: list[str] = field(default_factory=list)
    codes_problem: str | None = None
    """Why the version's special missing codes must not be given."""


def parse_date(value: str | date, what: str) -> date:
    try:
        return date.fromisoformat(value.isoformat()[:10] if isinstance(value, date) else value)
    except (TypeError, ValueError):
        raise HvtiError(
            f"{what} must be a date written as YYYY-MM-DD, such as 2026-10-15."
        ) from None


def look_up(study: StudyFolder, name: str) -> Named:
    cuts = cuts_of(study, name)
    if canonical(name) not in study.datasets and (
        cuts or name.lower() in study.config.analysis_sets
    ):
        return Named(name.lower(), cuts, None)
    dataset = study.dataset(name)
    return Named(dataset.name, dataset.versions, dataset)


def choose(study: StudyFolder, name: str, selector: Selector, final: bool) -> Choice:
    named, final, working = look_up(study, name), is_final(final), wants_working_file()
    dataset = named.dataset
    if dataset and not selector and (working or not named.versions):
        return _choose_source(named, dataset, final, working)
    version = named.pick(selector)
    if version is not named.versions[0]:
        return Choice(named, version, "earlier")
    if dataset:
        waiting, outdated = _waiting(dataset), outdated_notice(study, dataset)
        state: State = "stale" if outdated else "waiting" if waiting else "current"
        return Choice(named, version, state, [notice for notice in (waiting, outdated) if notice])
    if selector and named.name not in study.config.analysis_sets:
        return Choice(named, version, "earlier")
    stale = stale_notice(declared_set(study, named.name), read_sidecar(study.layout, version))
    if stale and final:
        raise StaleError(f"{stale} A final read needs an up-to-date set.")
    return Choice(named, version, "stale", [stale]) if stale else Choice(named, version, "current")


def _waiting(dataset: Dataset) -> str | None:
    try:
        return (
            waiting_notice(dataset) if dataset_state(dataset, remember=True) == "waiting" else None
        )
    except OSError as error:
        return (
            f"{dataset.source.name} could not be checked for a rebuild ({error.strerror}). `hvti "
            "status` says more."
        )


def _choose_source(named: Named, dataset: Dataset, final: bool, working: bool) -> Choice:
    file, register = dataset.source.name, f"`hvti register {dataset.name}`"
    if dataset.entry and not working:  # A flat entry: the source itself has the checksum.
        if dataset_state(dataset) != "current":
            raise IntegrityError(
                f"{file} is missing or has changed since it was recorded, and no version of it "
                f"was kept. Restore it from a backup, {TELL}; or, if it was rebuilt on purpose, "
                f"run {register}."
            )
        notice = (
            f"{dataset.name} has no dated version, so it is read from {file}, and results are a "
            f"draft. Run {register}."
        )
        if final:
            raise HvtiError(
                f"{dataset.name} has no dated version, which a final read needs. Run {register}."
            )
        return Choice(named, None, "current", [notice])
    if not dataset.source.exists():
        raise HvtiError(
            f"{dataset.source} does not exist. Build it, or mend its name in {CONFIG_NAME}."
        )
    if dataset.problem:
        raise HvtiError(dataset.problem)
    cause = (
        "HVTI_DATA=working asks for it" if working else f"{dataset.name} has never been registered"
    )
    remedy = f"Run {register}{', and unset HVTI_DATA' * working}."
    if final or not is_interactive():
        run = "A final read" if final else "A script"
        raise HvtiError(f"{run} cannot use the working file {file}, and {cause}. {remedy}")
    return Choice(
        named,
        None,
        "working",
        [f"Reading the working file {file}, as {cause}: results are a draft. {remedy}"],
    )
