"""One asset and the files behind it, as they stood at one reading of the disk.

Definitions, runs and the sensor all describe an asset through this one interface, so they cannot
disagree. Making an item opens no data file.
"""

import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple, NoReturn, Self

import dagster as dg

from hvti_assets.errors import HvtiError
from hvti_assets.files.fingerprint import Stamp, stamp
from hvti_assets.health.assess import StudyAssessor, unreadable
from hvti_assets.mirror.index import mirror_lag, state_digest
from hvti_assets.mirror.push import PushOptions, push
from hvti_assets.orchestration.lookout import look_since
from hvti_assets.orchestration.pages import Metadata, fingerprint_of, inert, worded
from hvti_assets.orchestration.verdicts import CheckInputs, Verdict
from hvti_assets.orchestration.waiting import first_sight, review_verdict
from hvti_assets.progress import Progress
from hvti_assets.registering.arrivals import Request
from hvti_assets.registering.gate import discard, find_kept, has_kept, standing_review
from hvti_assets.registering.outcome import Outcome
from hvti_assets.registering.pending import arrival_of, pending, review_table
from hvti_assets.registry.config import Policy
from hvti_assets.registry.deliveries import Delivery, is_present
from hvti_assets.registry.source import Change, is_file_of
from hvti_assets.registry.study_folder import StudyFolder, read_study
from hvti_assets.registry.table import Table
from hvti_assets.results import LoadRecord, PushRecord
from hvti_assets.tables import plain

INTEGRITY, WAITING, UP_TO_DATE = "integrity", "no_newer_file_waiting", "up_to_date"
READABLE = "readable"
INTEGRITY_CHECK = {INTEGRITY: "Every current and earlier version matches its checksum."}
WAITING_CHECK = {
    WAITING: "The working file is the one that was registered. If not, this shows what changed."
}

NEVER_MADE = "NULL"
"""Dagster's data version for an asset with no materialisation."""

NOTHING_TO_CHECK = Verdict(True, "There is nothing to check yet.")

StudyReader = Callable[[Path], StudyAssessor]
LoadOptions = Mapping[str, Any]
"""The arguments of `load`, as an input's metadata gives them."""


def read_afresh(root: Path) -> StudyAssessor:
    return StudyAssessor(read_study(root))


class Facts(NamedTuple):
    """What Dagster must hold of the current version."""

    shown: str
    """A digest of what the asset's page says of it."""
    data_version: str
    code_version: str
    inputs: Mapping[dg.AssetKey, str]
    """The data version of each parent. Where that is not the parent's own, it is Unsynced."""


class Made(NamedTuple):
    lines: list[str]
    """For the log."""
    stopped: Verdict | None = None
    """Set if the gate left something for a person."""
    is_new: bool = False
    """Whether it has a new version."""

    @classmethod
    def of(cls, key: dg.AssetKey, table: Table, name: str, outcomes: Sequence[Outcome]) -> "Made":
        """Word the outcomes of a table and of the others in its zip, or raise why it failed."""
        lines = [line for outcome in outcomes for line in (outcome.summary, *outcome.notes)]
        if errors := [one.exception for one in outcomes if one.exception and not one.review]:
            raise errors[0] if len(errors) == 1 else HvtiError(" ".join(lines))
        stopped = [one for one in outcomes if one.is_stopped or one.exception]
        own = [one for one in stopped if one.review and one.name == name]
        is_new = any(o.name == name and o.result in ("registered", "migrated") for o in outcomes)
        if not own:
            return cls(lines, None, is_new)
        path = own[0].delivery and own[0].delivery.path
        others = [o for o in stopped if o.name != name and o.delivery and o.delivery.path == path]
        reviews = ([one.review for one in some if one.review] for some in (own, others))
        return cls(lines, review_verdict(key, table, *reviews), is_new)


@dataclass(frozen=True)
class WorkingFile:
    """The external asset that an item is made from."""

    key: dg.AssetKey
    name: str
    """What it is called, whatever the dates and the packing of its deliveries."""
    path: Path
    """The latest delivery."""
    policy: Policy
    settle_seconds: float
    registered: str | None
    """Its data version when the item was last made from it."""


class Item(ABC):
    key: dg.AssetKey
    root: Path
    """The study's or master's folder."""
    description: str
    code_version: str = "default"
    parents: Sequence[dg.AssetKey] = ()
    """Its dependencies, other than its working file."""
    checks: Mapping[str, str]
    """The description of each, by name."""
    gate_check: str | None = None
    """The check that shows what the gate has left for a person."""
    kinds: frozenset[str] = frozenset({"parquet"})
    owners: Sequence[str] = ()
    priority: int = 0
    """Among a run's steps that do not depend on each other, the highest goes first."""
    source: WorkingFile | None = None
    keeps_history: bool = False
    """Whether its materialisations stand although the disk shows no version of it."""
    is_ours: bool = True
    """False for one that we only depend on, and so neither define nor make."""

    @property
    def deps(self) -> list[dg.AssetKey]:
        return [self.source.key, *self.parents] if self.source else list(self.parents)

    def shape(self) -> tuple[object, ...]:
        """Return what its events must agree with, in the loaded definition."""
        return [key.path for key in self.deps], list(self.checks)

    def definition(self) -> tuple[object, ...]:
        """Return all that a loaded definition holds of it. A change here needs a reload."""
        described = self.description, self.code_version, list(self.owners), self.priority
        return self.key.path, str(self.root), described, self.shape()

    @abstractmethod
    def reread(self, read: StudyReader = read_afresh) -> Self:
        """Return the item as the disk now has it."""

    @abstractmethod
    def fingerprint(self) -> object:
        """Return something cheap that differs whenever the sensor might have news of it."""

    @abstractmethod
    def make(self, request: Request) -> Made:
        """Register, build, cut or snapshot it."""

    def facts(self) -> Facts | None:
        """Describe the current version, or return None if there is none."""
        return None

    def is_stale(self) -> bool:
        return False

    def metadata(self) -> Metadata:
        """Describe the current version for the UI, with no cell values."""
        return {}

    def verdict_without_data(self, check: str) -> Verdict | None:
        """Judge a check if that takes no reading of data."""
        return None

    def check_inputs(self, check: str) -> CheckInputs | None:
        """Say what a check that takes a run would now rest on."""
        return None

    def needs_a_run(self, check: str) -> bool:
        """Say whether a check that has no verdict needs a run, or can wait for the night."""
        return True

    def verdict_from_data(self, check: str, last: Verdict | None) -> Verdict:
        """Run a check that `verdict_without_data` could not judge."""
        return NOTHING_TO_CHECK

    def load(self, as_arrow: bool, options: LoadOptions) -> tuple[object, LoadRecord]:
        """Return its checked data, and what was read."""
        raise HvtiError(f"{self.key.to_user_string()} has no data to load. {self.description}")

    def unmoved_children(self) -> Sequence["Item"]:
        """Return the items below it that a new version of it does not make stale."""
        return ()


class FileItem(Item):
    """An item that is made from a working file."""

    table: Table
    source: WorkingFile
    gate_check = WAITING

    @abstractmethod
    def gate_state(self) -> object:
        """Return what decides the gate's verdict, beyond its files and its review's basis."""

    def stamps(self) -> dict[Path, Stamp]:
        """Return the stamp of all that registering would read, unless the working file is gone."""
        if not is_present(self.source.path):
            return {}
        files = self.table.deliveries
        paths = [*(file.path for file in files), *files[-1].catalogs_beside(self.table.options)]
        return {path: found for path in paths if (found := stamp(path))}

    def gate_inputs(self, stamps: Mapping[Path, Stamp]) -> CheckInputs:
        state = self.code_version, self.source.policy, self.gate_state(), self._is_held_again()
        basis = self._basis_of_what_waits() if stamps else None
        return CheckInputs(
            fingerprint_of(state, basis), fingerprint_of(self.key.path, list(stamps.values()))
        )

    def review_basis(self, file: Delivery) -> object:
        """Return what the ids in a file's link rest on. When that changes, the link is dead."""
        return arrival_of(self.table, file).review_basis()

    def _basis_of_what_waits(self) -> object:
        with suppress(HvtiError, OSError):  # Its run says what is wrong with the file.
            if self.file_change() != "same":
                return self.review_basis(self.table.deliveries[-1])
        return None

    def _is_held_again(self) -> bool:
        """Say whether the registered file was converted afresh, and the result was held."""
        latest = self.table.deliveries[-1]
        if not (has_kept(self.table.layout.folder) and is_present(latest.path)):
            return False
        checksum = latest.remembered_checksum()
        is_registered = checksum is not None and checksum == self.source.registered
        return is_registered and standing_review(arrival_of(self.table)) is not None

    def file_change(self) -> Change:
        """Say what is known of its working files without reading them."""
        return pending(self.table, "stamp").change if self.table.current else "changed"

    def examine(self, progress: Progress) -> Verdict | None:
        """Read the working file. Say what waits, if anything does, and register nothing."""
        table, current = self.table, self.table.current
        files = pending(table, "remembered", progress).files
        if not files:
            return None
        is_new = current is None and not table.withdrawn
        if is_new and not any(find_kept(arrival_of(table, file)) for file in files):
            return first_sight(self.key, table, files)
        # The gate would record new settings that leave the table equal, and a check must not.
        is_read_again = current and any(is_file_of(file, current) for file in files)
        if is_read_again or not os.access(table.layout.folder, os.W_OK):
            return review_verdict(self.key, table, [review_table(table, progress)])
        return self.make(Request(progress=progress, mode="review")).stopped

    def discard_kept(self) -> None:
        """Remove the conversion of a file that waits no longer."""
        with suppress(HvtiError):  # The next registration removes what stays.
            for file in self.table.deliveries:
                discard(arrival_of(self.table, file))

    def nothing_waiting(self) -> Verdict:
        if is_present(self.source.path):
            return Verdict(True, "No newer file is waiting.")
        return Verdict(True, f"{self.source.name} is gone. What is registered stays as it is.")


class FaultItem(Item):
    """A study, master or set that cannot be read, shown as an asset so that its cause is seen."""

    kinds = frozenset()
    keeps_history = True

    def __init__(self, root: Path, key: dg.AssetKey, error: Exception) -> None:
        self.root, self.key, self.concern = root, key, unreadable(root, error)
        self.description = inert(worded(self.concern))
        self.checks = {READABLE: "The declaration and the manifest can be read."}

    def reread(self, read: StudyReader = read_afresh) -> Self:
        return self

    def fingerprint(self) -> None:
        return None

    def make(self, request: Request) -> NoReturn:
        raise HvtiError(worded(self.concern))

    def verdict_without_data(self, check: str) -> Verdict:
        return Verdict.of([self.concern])


class MirrorItem(Item):
    """A study's mirror. Only runs and threads reach it, so a dead one cannot hold up the sensor."""

    PERIOD_SECONDS = 1800
    """Once the sensor has given up on a push, it starts afresh in the next period."""

    _BEHIND = (
        "The mirror lacks some of what the study has. The sensor will push, or click Materialize."
    )

    kinds = frozenset()
    priority = -1_000_000  # After all that a run registers and cuts.
    keeps_history = True
    description = (
        "The study's mirror, a copy of all that is registered. The sensor pushes to it after each "
        "change, and so does Materialize."
    )

    def __init__(self, study: StudyFolder, key: dg.AssetKey) -> None:
        self.study, self.root, self.key = study, study.root, key
        self.owners = study.config.pipeline.owners
        self.checks = {UP_TO_DATE: "The mirror has all that the study has."}
        self._pushed: PushRecord | None = None
        self._refusal: HvtiError | None = None

    def reread(self, read: StudyReader = read_afresh) -> Self:
        """The study's folder does not say what a push did, so one made here is carried over."""
        item = type(self)(read(self.root).study, self.key)
        item._pushed, item._refusal = self._pushed, self._refusal
        return item

    def fingerprint(self) -> object:
        return self.check_inputs(UP_TO_DATE)

    def make(self, request: Request) -> Made:
        try:
            self._pushed = push(read_study(self.root), None, PushOptions())
            if self._pushed.failed:
                raise HvtiError(" ".join([f"{self._pushed.summary}.", *self._pushed.failed]))
        except HvtiError as error:
            self._refusal = error
            raise
        return Made([self._pushed.summary, *self._pushed.notes])

    def facts(self) -> Facts | None:
        return Facts("", state_digest(self.study), self.code_version, {}) if self._pushed else None

    def metadata(self) -> Metadata:
        return {"Last push": plain(self._pushed.summary)} if self._pushed else {}

    def check_inputs(self, check: str) -> CheckInputs:
        period = int(time.time() // self.PERIOD_SECONDS)
        return CheckInputs("", state_digest(self.study)[:16], period=period)

    @staticmethod
    def is_push_due(last: CheckInputs | None, now: CheckInputs) -> bool:
        """Push within each hour anyway, since only a run can find a new provenance record."""
        return last is None or now.period - last.period >= 2

    def verdict_from_data(self, check: str, last: Verdict | None) -> Verdict:
        if self._refusal is None:
            try:
                return self.behind(last) if mirror_lag(self.study) else self._in_step(time.time())
            except HvtiError as error:
                self._refusal = error
        return self.behind(last, str(self._refusal))

    def after_a_look(self, passed: Verdict) -> Verdict:
        """Return a verdict as the latest look at the mirror's index leaves it."""
        look = look_since(self.study, passed.seen_at)
        if look is None:
            return passed
        found = self.behind(passed, look.problem) if look.problem else self._in_step(look.at)
        return replace(found, inputs=passed.inputs)

    def behind(self, last: Verdict | None, cause: str | None = None) -> Verdict:
        summary = f"The mirror may be behind. {cause}" if cause else self._BEHIND
        seen_at = last.seen_at if last else 0
        if seen_at:
            summary += f" It was last seen in step at {_moment(seen_at)}."
        return Verdict(False, summary, "stale", "the mirror", severe=False, seen_at=seen_at)

    def _in_step(self, seen_at: float) -> Verdict:
        summary = f"The mirror is in step. It was last seen at {_moment(seen_at)}."
        return Verdict(True, summary, seen_at=seen_at)


def _moment(seconds: float) -> str:
    return datetime.fromtimestamp(seconds).astimezone().isoformat(" ", "seconds")
