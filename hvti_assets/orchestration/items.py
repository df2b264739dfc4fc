"""One asset and the files behind it, as they stood at one reading of the disk.

Definitions, runs and the sensor all describe an asset through this one interface, so they cannot
disagree. Making an item opens no data file.
"""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, NoReturn, Self

import dagster as dg

from hvti_assets.errors import HvtiError
from hvti_assets.files.fingerprint import Stamp, stamp
from hvti_assets.health.assess import unreadable
from hvti_assets.mirror.index import state_digest
from hvti_assets.orchestration.verdicts import Basis, Verdict
from hvti_assets.orchestration.wording import digest, inert
from hvti_assets.progress import Progress
from hvti_assets.registry.config import Policy
from hvti_assets.registry.deliveries import is_present
from hvti_assets.registry.study_folder import StudyFolder, read_study
from hvti_assets.results import LoadRecord
from hvti_assets.tables import plain

if TYPE_CHECKING:
    from hvti_assets.registering.arrivals import Request
    from hvti_assets.results import PushRecord

INTEGRITY, WAITING, UP_TO_DATE = "integrity", "no_newer_file_waiting", "up_to_date"
INTEGRITY_CHECK = {INTEGRITY: "Every current and earlier version matches its checksum."}
WAITING_CHECK = {
    WAITING: "The working file is the one that was registered. If not, this shows what changed."
}

NEVER_MADE = "NULL"
"""Dagster's data version for an asset with no materialisation."""

StudyReader = Callable[[Path], StudyFolder]

Guess = Literal["registered", "untouched", "touched", "changed"]
"""What is known of a working file without reading it. Only the first and the last are sure."""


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
    def reread(self, read: StudyReader = read_study) -> Self:
        """Return the item as the disk now has it."""

    @abstractmethod
    def fingerprint(self) -> object:
        """Return something cheap that differs whenever the sensor might have news of it."""

    @abstractmethod
    def make(self, request: "Request") -> Made:
        """Register, build, cut or snapshot it."""

    def facts(self) -> Facts | None:
        """Describe the current version, or return None if there is none."""
        return None

    def metadata(self) -> dict[str, Any]:
        """Describe the current version for the UI, with no cell values."""
        return {}

    def glance(self, check: str) -> Verdict | None:
        """Judge a check if that takes no reading of data."""
        return None

    def basis(self, check: str) -> Basis | None:
        """Say what a check that takes a run would now rest on."""
        return None

    def is_in_doubt(self, check: str) -> bool:
        """Say whether a check that has no verdict needs a run, or can wait for the night."""
        return True

    def judge(self, check: str, last: Verdict | None) -> Verdict:
        """Run a check that `glance` could not judge."""
        return Verdict(True, "There is nothing to check yet.")

    def load(self, as_arrow: bool, options: Mapping[str, Any]) -> tuple[object, LoadRecord]:
        """Return its checked data, and what was read."""
        raise HvtiError(f"{self.key.to_user_string()} has no data to load. {self.description}")

    def unmoved_children(self) -> Sequence["Item"]:
        """Return the items below it that a new version of it does not make stale."""
        return ()


class FileItem(Item):
    """An item that is made from a working file."""

    source: WorkingFile
    gate_check = WAITING

    @abstractmethod
    def files(self) -> list[Path]:
        """List all that registering would read."""

    @abstractmethod
    def standing(self) -> object:
        """Return all but those files that decides what the gate would say."""

    @abstractmethod
    def guess(self, now: Stamp) -> Guess: ...

    @abstractmethod
    def examine(self, progress: Progress) -> Verdict | None:
        """Read the working file. Say what waits, if anything does, and register nothing."""

    @abstractmethod
    def discard_kept(self) -> None:
        """Remove the conversion of a file that waits no longer."""

    def stamps(self) -> dict[Path, Stamp]:
        """Return the stamp of each file. There are none if the working file is gone."""
        paths = self.files() if is_present(self.source.path) else []
        return {path: found for path in paths if (found := stamp(path))}

    def gate_basis(self, stamps: Mapping[Path, Stamp]) -> Basis:
        standing = self.code_version, self.source.policy, self.standing()
        return Basis(digest(standing), digest(self.key.path, list(stamps.values())))

    def nothing_waiting(self) -> Verdict:
        if is_present(self.source.path):
            return Verdict(True, "No newer file is waiting.")
        return Verdict(True, f"{self.source.name} is gone. What is registered stays as it is.")


# A study, master or set that cannot be read, shown as an asset so that its cause is seen.

READABLE = "readable"


class FaultItem(Item):
    kinds = frozenset()
    keeps_history = True

    def __init__(self, root: Path, key: dg.AssetKey, error: Exception) -> None:
        self.root, self.key, self.concern = root, key, unreadable(root, error)
        self.description = inert(self.concern.message)
        self.checks = {READABLE: "The declaration and the manifest can be read."}

    def reread(self, read: StudyReader = read_study) -> Self:
        return self

    def fingerprint(self) -> None:
        return None

    def make(self, request: object) -> NoReturn:
        raise HvtiError(self.concern.message)

    def glance(self, check: str) -> Verdict:
        return Verdict.of([self.concern])


# A study's mirror as an asset. Only runs reach it, so a dead one cannot hold up the sensor.

_PERIOD_SECONDS = 1800
"""Once the sensor has given up on a push, it starts afresh in the next period."""

_FILE = "the mirror"

BEHIND = Verdict(
    False,
    "The mirror lacks some of what the study has. The sensor will push, or click Materialize.",
    "stale",
    _FILE,
    severe=False,
)


class MirrorItem(Item):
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

    def reread(self, read: StudyReader = read_study) -> Self:
        """The study's folder has no record of a push, so one made here is carried over."""
        item = type(self)(read(self.root), self.key)
        item._pushed, item._refusal = self._pushed, self._refusal
        return item

    def fingerprint(self) -> object:
        return self.basis(UP_TO_DATE)

    def make(self, request: "Request") -> Made:
        from hvti_assets.study import Study

        try:
            self._pushed = Study(self.root).push()
        except HvtiError as error:
            self._refusal = error
            raise
        return Made([self._pushed.summary, *self._pushed.notes])

    def facts(self) -> Facts | None:
        return Facts("", state_digest(self.study), self.code_version, {}) if self._pushed else None

    def metadata(self) -> dict[str, Any]:
        return {"Last push": plain(self._pushed.summary)} if self._pushed else {}

    def basis(self, check: str) -> Basis:
        return Basis("", state_digest(self.study)[:16], str(int(time.time() // _PERIOD_SECONDS)))

    @staticmethod
    def is_push_due(last: Basis | None, now: Basis) -> bool:
        """Push within each hour anyway, since only a run can find a new provenance record."""
        return last is None or float(now.remedy) - float(last.remedy) >= 2

    def judge(self, check: str, last: Verdict | None) -> Verdict:
        from hvti_assets.mirror.index import mirror_lag

        try:
            if self._refusal is None:
                return BEHIND if mirror_lag(self.study) else Verdict(True, "The mirror is in step.")
        except HvtiError as error:
            self._refusal = error
        return Verdict(
            False, f"The mirror may be behind. {self._refusal}", "stale", _FILE, severe=False
        )
