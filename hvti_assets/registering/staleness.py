"""Whether a dataset or an analysis set is out of date, through every level above it."""

from collections import defaultdict
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from hvti_assets.errors import HvtiError, IntegrityError
from hvti_assets.registering.inputs import find_input
from hvti_assets.registry.config import CONFIG_NAME, canonical
from hvti_assets.registry.datasets import DERIVED, Dataset
from hvti_assets.registry.source import outdated_parents
from hvti_assets.registry.stored import read_sidecar
from hvti_assets.registry.study_folder import StudyFolder
from hvti_assets.registry.table import Named, cuts_of, everything, look_up, withdrawal_notice
from hvti_assets.registry.version import Version
from hvti_assets.sets.declaration import set_state

# What each version was made from. It goes by checksum, since names can change.

Held = tuple[Named, Version]
"""A version, with the table that it is of."""


class Lineage:
    def __init__(self, study: StudyFolder) -> None:
        self._study = study
        self._withdrawals: dict[tuple[str, str], str | None] = {}

    @cached_property
    def tables(self) -> list[Named]:
        """All that has had a version, and the masters that the study declares."""
        found = everything(self._study)
        for name in self._study.config.pipeline.masters:
            with suppress(HvtiError):
                found.append(find_input(self._study, name).named)
        return found

    @cached_property
    def _by_token(self) -> dict[str, list[Held]]:
        """Versions by all that a record may call them: name, checksum or source's checksum."""
        index = defaultdict(list)
        for named in self.tables:
            for version in named.all_versions:
                for token in filter(None, (version.parquet, version.sha256, version.source_sha256)):
                    index[token].append((named, version))
        return index

    def find(self, token: object, table: str | None, called: str | None) -> Held | None:
        """Return the version that a token stands for: that of this table and name, if several."""

        def distance(held: Held) -> tuple[bool, bool]:
            return held[1].lasting_name != called, held[0].name != table

        return min(self._by_token.get(str(token), []), key=distance, default=None)

    def sources(self, version: Version) -> list[Held]:
        """Return the versions that a cut, a derived or a combined version was made from."""
        keys = version.record
        found = [self.find(one.sha256, name, one.version) for name, one in version.inputs.items()]
        if version.is_cut:
            with suppress(IntegrityError):
                parent = keys.get("parent_sha256")
                parent = parent or read_sidecar(self._study.layout, version).parent_sha256
                found.append(self.find(parent, None, keys.parent))
        if isinstance(keys.parent_versions, dict):
            for name, token in keys.parent_versions.items():
                found.append(self.find(token, canonical(name), token))
        return [held for held in found if held and held[1] != version]

    def withdrawal_under(self, named: Named, version: Version) -> str | None:
        """Say why a version must not be used: it is withdrawn, or made from one that is."""
        if version.is_withdrawn:
            return withdrawal_notice(version)
        return self._fault_in_data(named, version) if self._study.manifest.withdrawn_stems else None

    def _fault_in_data(self, named: Named, version: Version) -> str | None:
        """Data is sound if any version that holds it is: it may have been made or accepted anew."""
        same = version.reference(named.kind)
        twins = [other for other in named.versions if other.holds(same) and other != version]
        fault = self._fault(named, version)
        return fault if fault and all(self._fault(named, twin) for twin in twins) else None

    def _fault(self, named: Named, version: Version) -> str | None:
        key = (named.name, version.lasting_name)
        if version.is_withdrawn:
            return withdrawal_notice(version)
        if key not in self._withdrawals:
            self._withdrawals[key] = None
            for parent, source in self.sources(version):
                if fault := self._fault_in_data(parent, source):
                    made_from = f"{version.parquet} was made from {source.parquet}."
                    self._withdrawals[key] = f"{made_from} {fault}"
                    break
        return self._withdrawals[key]


# Whether a dataset or an analysis set is out of date, through every level above it.


class Stale(NamedTuple):
    first: str
    """The first thing to rebuild: itself, or something that it rests on."""
    cause: str
    """Why that is stale, and how to rebuild it."""
    brief: str | None = None
    """The same for a line of `status`, where its footer does not say enough."""


class Staleness:
    """Judges one reading of a study, and remembers its answers."""

    def __init__(self, study: StudyFolder) -> None:
        self.study, self._lineage = study, Lineage(study)
        self._known: dict[str, Stale | None] = {}
        self._being_judged: set[str] = set()

    def notice(self, name: str) -> str | None:
        stale = self.of(name)
        if stale is None or stale.first == name:
            return stale.cause if stale else None
        return f"{name} is stale, since it rests on {stale.first}. {stale.cause}"

    def of(self, name: str) -> Stale | None:
        """Judge the current version of a dataset or a set. With none, nothing is stale."""
        if name not in self._known:
            if name in self._being_judged:  # A cycle, which is reported elsewhere.
                return None
            self._being_judged.add(name)
            try:
                parents, own = self._own(name)
                above = next(filter(None, map(self._of_parent, parents)), None)
            finally:
                self._being_judged.remove(name)
            self._known[name] = above or own
        return self._known[name]

    def _of_parent(self, name: str) -> Stale | None:
        try:
            return self.of(name)
        except HvtiError as error:  # Nothing then shows that it is up to date.
            return Stale(name, str(error))

    def _own(self, name: str) -> tuple[list[str], Stale | None]:
        """Return what it rests on, and why it is stale against those as they now are."""
        if dataset := self.study.datasets.get(name):
            if dataset.entry is None:
                return [], None
            own = self._of_derived(dataset) if dataset.is_derived else self._of_combined(dataset)
            return dataset.parents, own or self._of_withdrawn(name, "Rebuild it, or withdraw it.")
        if name in self.study.config.analysis_sets:
            return self._of_set(name)
        if cuts_of(self.study, name):
            cause = (
                f"The analysis set {name} is no longer in {CONFIG_NAME}, so nothing shows that it "
                "is up to date. Declare it again, or make anew what rests on it."
            )
            return [], Stale(name, cause)
        return [], None  # It is a master.

    def _of_set(self, name: str) -> tuple[list[str], Stale | None]:
        judged = set_state(self.study, name)
        if judged is None:
            return [], None
        is_tagged = judged.declared.declaration.at is not None
        step = "Give it another `at`, and cut it again." if is_tagged else f"Run `hvti cut {name}`."
        own = self._of_withdrawn(name, step)
        if cause := judged.stale_notice:
            own = own or Stale(name, cause)
        return [] if is_tagged else [judged.declared.parent.name], own

    def _of_withdrawn(self, name: str, step: str) -> Stale | None:
        if not self.study.manifest.withdrawn_stems:
            return None
        named = look_up(self.study, name)
        notice = named.versions and self._lineage.withdrawal_under(named, named.versions[0])
        if not notice:
            return None
        return Stale(
            name, f"{name} is stale. {notice} {step}", f"It rests on withdrawn data. {step}"
        )

    def _of_combined(self, dataset: Dataset) -> Stale | None:
        parents = " and ".join(outdated_parents(self.study, dataset))
        if not parents:
            return None
        cause = (
            f"{dataset.name} is out of date: it was not built from the current version of "
            f"{parents}. Rebuild {dataset.source.name}, then run `hvti register {dataset.name}`."
        )
        return Stale(
            dataset.name, cause, f"Out of date with {parents}: rebuild it, then register it."
        )

    def _of_derived(self, dataset: Dataset) -> Stale | None:
        current, name = dataset.current, dataset.name
        assert current is not None
        causes = [self._change_in(parent) for parent in self.moved_inputs(current)]
        is_declared = name in self.study.config.pipeline.derived
        if is_declared and not self.has_current_query(dataset):
            causes.append("its query has changed")
        if not causes:
            return None
        why = " and ".join(causes)
        if is_declared:
            return Stale(name, f"{name} is stale: {why}. Run `hvti register {name}`.", f"{why}.")
        step = (
            f"Declare its query again, or retire it with `hvti withdraw {name} --all`."
            if current.record.query_sha256
            else "Run the code that saves it again."
        )
        return Stale(name, f"{name} is stale: {why}. {step}", f"{why}. {step}")

    def _change_in(self, name: str) -> str:
        try:
            find_input(self.study, name)
        except HvtiError:
            return f"{name} cannot be found"
        return f"{name} has changed"

    @staticmethod
    def has_current_query(dataset: Dataset) -> bool:
        made = dataset.current.record if dataset.current else {}
        keys = [[part.lower() for part in key] for key in (made.get("key") or [], dataset.key)]
        return made.get("query_sha256") == dataset.query_sha256 and keys[0] == keys[1]

    def moved_inputs(self, version: Version) -> list[str]:
        """Name the inputs of a derived version that no longer hold what it was made from."""
        moved = []
        for name, reference in version.inputs.items():
            if name + DERIVED == version.file:  # It is an edit of one of its own versions.
                continue
            try:
                now = find_input(self.study, name).current
            except HvtiError:
                now = None
            if now is None or not now.holds(reference):
                moved.append(name)
        return moved
