"""Whether a dataset or an analysis set is out of date, through every level above it."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

from hvti_assets.errors import HvtiError, IntegrityError
from hvti_assets.masters.snapshots import find_table
from hvti_assets.registry.config import CONFIG_NAME, MAIN, MAIN_ALIAS, canonical
from hvti_assets.registry.datasets import Dataset
from hvti_assets.registry.stored import read_sidecar
from hvti_assets.registry.study_folder import StudyFolder
from hvti_assets.registry.table import (
    Action,
    Step,
    StudyTable,
    Table,
    cuts_of,
    everything,
    look_up,
    withdrawal_notice,
)
from hvti_assets.registry.version import Version
from hvti_assets.sets.declaration import SetState, set_state

# What each version was made from. It goes by checksum, since names can change.

Held = tuple[Table, Version]
"""A version, with the table that it is of."""


class Lineage:
    def __init__(self, study: StudyFolder) -> None:
        self._study = study
        self._withdrawals: dict[tuple[str, str], str | None] = {}

    @cached_property
    def tables(self) -> list[Table]:
        """All that has had a version, and the masters that the study declares."""
        found: list[Table] = [*everything(self._study)]
        for name in self._study.config.pipeline.masters:
            with suppress(HvtiError):
                found.append(find_table(self._study, name))
        return found

    @cached_property
    def _by_token(self) -> dict[str, list[Held]]:
        """Versions by all that a record may call them: name, checksum or source's checksum."""
        index = defaultdict(list)
        for table in self.tables:
            for version in table.all_versions:
                for token in filter(None, (version.parquet, version.sha256, version.source_sha256)):
                    index[token].append((table, version))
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
                parent = parent or read_sidecar(self._study.layout, version).parent.sha256
                found.append(self.find(parent, None, keys.parent))
        if isinstance(keys.parent_versions, dict):
            for name, token in keys.parent_versions.items():
                found.append(self.find(token, canonical(name), token))
        return [held for held in found if held and held[1] != version]

    def withdrawal_under(self, table: Table, version: Version) -> str | None:
        """Say why a version must not be used: it is withdrawn, or made from one that is."""
        if version.is_withdrawn:
            return withdrawal_notice(version)
        return self._fault_in_data(table, version) if self._study.manifest.withdrawn_stems else None

    def _fault_in_data(self, table: Table, version: Version) -> str | None:
        """Data is sound if any version that holds it is: it may have been made or accepted anew."""
        same = version.reference(table.kind)
        twins = [other for other in table.versions if other.holds(same) and other != version]
        fault = self._fault(table, version)
        return fault if fault and all(self._fault(table, twin) for twin in twins) else None

    def _fault(self, table: Table, version: Version) -> str | None:
        key = (table.name, version.lasting_name)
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


def parent_versions(study: StudyFolder, dataset: Dataset) -> dict[str, str | None]:
    """Return a combined dataset's parents' versions as R records them; None where there is none."""
    if dataset.is_derived:
        return {}
    versions = {}
    for parent in map(study.dataset, dataset.parents):
        name = MAIN_ALIAS if parent.name == MAIN else parent.name
        versions[name] = parent.entry.name_as_parent if parent.entry else None
    return versions


# Whether a table is out of date


@dataclass(frozen=True)
class Stale:
    """Why one table is out of date with what it is made from, as that now stands."""

    name: str
    cause: str
    """A sentence that names the table."""
    step: Step | None = None
    """None where `cause` is an error, which says what to do."""
    brief: str | None = None
    """For a line of `status`, where its footer does not say enough."""
    moved: Mapping[str, str | None] = field(default_factory=dict)
    """The inputs that have moved on, each with the checksum that it then had, if that is known."""
    is_redefined: bool = False
    """Whether its query, key or declaration has changed."""
    is_in_doubt: bool = False
    """Whether something cannot be read, so that nothing shows it to be up to date."""
    error: HvtiError | None = None
    """Set if that is its own declaration or sidecar."""


class Staleness:
    """Judges one reading of a study, and remembers its answers."""

    def __init__(self, study: StudyFolder) -> None:
        self.study, self._lineage = study, Lineage(study)
        self._own: dict[str, tuple[list[str], Stale | None]] = {}
        self._first: dict[str, Stale | None] = {}
        self._being_judged: set[str] = set()

    def of(self, name: str) -> Stale | None:
        """Return the first thing to rebuild for a table: something that it rests on, or itself.

        A table with no version is not stale.
        """
        if name not in self._first:
            if name in self._being_judged:  # A cycle, which is reported elsewhere.
                return None
            self._being_judged.add(name)
            try:
                parents, own = self._judged(name)
                above = next(filter(None, map(self.of, parents)), None)
            finally:
                self._being_judged.remove(name)
            self._first[name] = above or own
        return self._first[name]

    def own(self, name: str) -> Stale | None:
        """Judge a table against its parents as they now are, be they stale or not."""
        return self._judged(name)[1]

    def notice(self, name: str) -> str | None:
        """Word it for the command line and for Python, or raise what is wrong with the table."""
        stale = self.of(name)
        if stale is None:
            return None
        if stale.error and stale.name == name:
            raise stale.error
        sentences = [stale.cause]
        if stale.name != name:
            sentences.insert(0, f"{name} is stale, since it rests on {stale.name}.")
        if stale.step:
            sentences.append(look_up(self.study, stale.name).advice(stale.step))
        return " ".join(sentences)

    def _judged(self, name: str) -> tuple[list[str], Stale | None]:
        """Return what a table rests on, and why it is stale against those."""
        if name not in self._own:
            try:
                self._own[name] = self._judge(name)
            except HvtiError as error:
                self._own[name] = [], Stale(name, str(error), is_in_doubt=True, error=error)
        return self._own[name]

    def _judge(self, name: str) -> tuple[list[str], Stale | None]:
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
                "is up to date."
            )
            return [], Stale(name, cause, "Declare it again, or make anew what rests on it.")
        return [], None  # It is a master.

    def _of_set(self, name: str) -> tuple[list[str], Stale | None]:
        state = set_state(self.study, name)
        if state is None:
            return [], None
        is_tagged = state.declared.declaration.at is not None
        step = "Give it another `at`, and cut it again." if is_tagged else Action.MAKE
        own = _changes_of_set(state)
        if withdrawn := self._of_withdrawn(name, step):
            own = replace(withdrawn, moved=own.moved) if own else withdrawn
        return [] if is_tagged else [state.declared.parent.name], own

    def _of_withdrawn(self, name: str, step: Step) -> Stale | None:
        if not self.study.manifest.withdrawn_stems:
            return None
        table = look_up(self.study, name)
        notice = table.current and self._lineage.withdrawal_under(table, table.current)
        if not notice:
            return None
        brief = f"It rests on withdrawn data. {table.advice(step)}"
        return Stale(name, f"{name} is stale. {notice}", step, brief)

    def _of_combined(self, dataset: Dataset) -> Stale | None:
        recorded = dataset.entry.record.parent_versions if dataset.entry else None
        then = {canonical(k): v for k, v in recorded.items()} if isinstance(recorded, dict) else {}
        moved = [p for p in dataset.parents if not self.study.dataset(p).is_at(then.get(p))]
        if not moved:
            return None
        name, parents = dataset.name, " and ".join(moved)
        cause = f"{name} is out of date: it was not built from the current version of {parents}."
        brief = f"Out of date with {parents}: rebuild it, then register it."
        return Stale(name, cause, Action.REBUILD, brief, dict.fromkeys(moved))

    def _of_derived(self, dataset: Dataset) -> Stale | None:
        current, name = dataset.versions[0], dataset.name
        moved, causes = {}, []
        for parent, reference in current.inputs.items():
            if parent == name:  # It is an edit of one of its own versions.
                continue
            try:
                now = find_table(self.study, parent).current
            except HvtiError as error:
                if parent in self.study.config.pipeline.masters:
                    return Stale(name, unreadable_input(name, parent, error), is_in_doubt=True)
                moved[parent] = reference.sha256
                causes.append(f"{parent} cannot be found")
                continue
            if now is None or not now.holds(reference):
                moved[parent] = reference.sha256
                causes.append(f"{parent} has changed")
        has_query = name in self.study.config.pipeline.derived
        is_redefined = has_query and not _has_current_query(dataset)
        if is_redefined:
            causes.append("its query has changed")
        if not causes:
            return None
        why, step = f"{' and '.join(causes)}.", remedy(look_up(self.study, name))
        brief = why if has_query else f"{why} {step}"
        return Stale(name, f"{name} is stale: {why}", step, brief, moved, is_redefined)


def _changes_of_set(state: SetState) -> Stale | None:
    name, parent, then = state.declared.name, state.declared.parent, state.sidecar.parent.sha256
    if state.declared.refusal:
        return Stale(name, f"The analysis set {name} is stale. {state.declared.refusal}")
    moved, causes = {}, []
    if not state.has_current_parent:
        moved[parent.name] = then
        is_withdrawn = any(version.sha256 == then for version in parent.withdrawn)
        change = "had a version withdrawn" if is_withdrawn else "a new version"
        causes.append(f"{parent.name} has {change}")
    if state.is_redeclared:
        causes.append("its declaration has changed")
    if not causes:
        return None
    cause = f"The analysis set {name} is stale: {' and '.join(causes)} since it was cut."
    return Stale(name, cause, Action.MAKE, moved=moved, is_redefined=state.is_redeclared)


def _has_current_query(dataset: Dataset) -> bool:
    made = dataset.versions[0].record
    then, now = ([part.lower() for part in key] for key in (made.get("key") or [], dataset.key))
    return made.query_sha256 == dataset.query_sha256 and then == now


def unreadable_input(name: str, parent: str, error: HvtiError) -> str:
    return f"{name} is made from {parent}, which cannot be read. {error}"


def remedy(table: StudyTable) -> Step:
    """Say how a table that has a version is brought up to date."""
    if table.deliveries:
        return Action.REBUILD
    if table.dataset is None or table.name in table.study.config.pipeline.derived:
        return Action.MAKE
    if table.versions[0].record.query_sha256:
        retire = f"hvti withdraw {table.name} --all --message 'No longer derived'"
        return f"Declare its query again, or retire it with `{retire}`."
    return "Run the code that saves it again."
