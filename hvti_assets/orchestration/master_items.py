"""A master as an asset: the snapshot of its current build."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import dagster as dg

from hvti_assets.errors import HvtiError
from hvti_assets.files.disk import entries
from hvti_assets.files.fingerprint import Stamp, remembered
from hvti_assets.health.assess import failing_keys, missing_snapshots
from hvti_assets.masters.config import MasterConfig, read_master
from hvti_assets.masters.snapshots import MasterFolder, current_snapshot, slots, verify_snapshots
from hvti_assets.orchestration.items import (
    INTEGRITY,
    INTEGRITY_CHECK,
    NEVER_MADE,
    WAITING_CHECK,
    Facts,
    FileItem,
    Guess,
    Item,
    Made,
    StudyReader,
    WorkingFile,
)
from hvti_assets.orchestration.pages import snapshot_metadata
from hvti_assets.orchestration.verdicts import (
    NOTHING_SHOWN,
    Basis,
    Verdict,
    first_sight,
    review_verdict,
)
from hvti_assets.orchestration.wording import digest, inert
from hvti_assets.progress import Progress
from hvti_assets.registry.layout import MASTER_NAME
from hvti_assets.registry.study_folder import read_study
from hvti_assets.results import LoadRecord
from hvti_assets.tables import Grid, as_markdown

if TYPE_CHECKING:
    from hvti_assets.registering.arrivals import Request

KEYS_UNIQUE = "keys_unique"


class Parent(NamedTuple):
    key: dg.AssetKey
    master: MasterConfig


class MasterItem(FileItem):
    def __init__(
        self, master: MasterConfig, key: dg.AssetKey, source: dg.AssetKey, parent: Parent | None
    ) -> None:
        self.master, self.root, self.key, self._parent = master, master.path.parent, key, parent
        self._folder = MasterFolder(master, master.default_out)
        self._sidecar = current_snapshot(master)
        self.parents, self.owners = [parent.key] if parent else [], master.owners
        self.code_version = digest(master.keys, master.encoding, master.row_layout)
        keys_check = {KEYS_UNIQUE: "The primary and alternate keys are unique in the snapshot."}
        self.checks = INTEGRITY_CHECK | keys_check | WAITING_CHECK
        origin = f" It is built from {master.parent_master}." if master.parent_master else ""
        self.description = inert(
            f"Snapshot of the master's current build, {master.current_file.name}.{origin} "
            "Materialize takes a new one if the build has changed."
        )
        self.source = WorkingFile(
            source,
            master.current_file.name,
            master.current_file,
            master.register,
            master.settle_seconds,
            self._sidecar["source_sha256"] if self._sidecar else None,
        )

    def reread(self, read: StudyReader = read_study) -> Self:
        return type(self)(read_master(self.master.path), self.key, self.source.key, self._parent)

    def fingerprint(self) -> object:
        return self.facts(), self.basis(INTEGRITY), self.gate_basis(self.stamps())

    @cached_property
    def _stored(self) -> dict[str, Stamp]:
        """The stamps of all its snapshots' files."""
        found = (*entries(self._folder.out), *entries(self._folder.layout.archive))
        return {e.path: Stamp.of(e.stat()) for e in found if e.is_file() and e.name[0] != "."}

    def _recorded(self, name: str, default: object) -> object:
        """Return a setting as the snapshot was taken with it. R records none."""
        ours = self._sidecar["pipeline"] if self._sidecar else {}
        return ours.get(name) if name in ours or "encoding" in ours else default

    def facts(self) -> Facts | None:
        if self._sidecar is None:
            return None
        inputs = {self.source.key: self._sidecar["source_sha256"]}
        if self._parent:  # A build rests on one release of its parent, so a later one ages nothing.
            inputs[self._parent.key] = NEVER_MADE
            with suppress(HvtiError):
                if snapshot := current_snapshot(self._parent.master):
                    inputs[self._parent.key] = snapshot["parquet_sha256"]
        made_with = digest(
            self._recorded("key_columns", self.master.keys),
            self._recorded("encoding", self.master.encoding),
            self._recorded("row_layout", self.master.row_layout),
        )
        snapshots = [Path(path).name for path in self._stored]
        shown = digest(self._sidecar["keys"], self._sidecar["lineage"], snapshots)
        return Facts(shown, self._sidecar["parquet_sha256"], made_with, inputs)

    def metadata(self) -> dict[str, Any]:
        assert self._sidecar is not None
        return snapshot_metadata(self._folder, self._sidecar)

    def make(self, request: "Request") -> Made:
        from hvti_assets.master import Master

        (build,) = Master(self.master.path).each_snapshot("current", request)
        lines = [f"{build.file}: {build.status}", *build.notes]
        if build.report and build.status in ("held", "waiting"):
            return Made(lines, review_verdict(self.key, [build.report]))
        return Made(lines)

    def load(self, as_arrow: bool, options: Mapping[str, Any]) -> tuple[object, LoadRecord]:
        from hvti_assets.master import Master

        if "at" in options:
            raise HvtiError(f"{self.master.name} is a master, which has no tags. Give `version`.")
        master = Master(self.master.path)
        data = (master.load_arrow if as_arrow else master.load)(**options)
        return data, master.provenance()[-1]

    # Its checks

    def glance(self, check: str) -> Verdict | None:
        if check == INTEGRITY and (gone := missing_snapshots(self._folder)):
            return Verdict.of(gone)
        if check != KEYS_UNIQUE or self._sidecar is None:
            return None
        if self._recorded("key_columns", self.master.keys) != self.master.keys:
            summary = "The keys have changed since they were judged. Click Materialize."
            return Verdict(False, summary, "stale", MASTER_NAME, severe=False)
        fault = failing_keys(self.master, self._sidecar)
        if fault is None:
            return Verdict(True, "Every key is unique.")
        report = as_markdown([Grid(("Key", "Verdict"), list(self._sidecar["keys"].items()))])
        return replace(Verdict.of([fault]), pages={"Report": report}, severe=False)

    def basis(self, check: str) -> Basis | None:
        if check != INTEGRITY:
            return None
        return Basis(digest(list(self._stored), self.source.registered), digest(self._stored))

    def is_in_doubt(self, check: str) -> bool:
        """A snapshot's data is written before its sidecar, so only a later write casts doubt."""
        times = {Path(path): found.mtime_ns for path, found in self._stored.items()}
        return any(
            times.get(path, 0) > times.get(slot.meta, 0)
            for folder in (self._folder.out, self._folder.layout.archive)
            for slot in slots(folder)
            for path in (slot.parquet, slot.special)
        )

    def judge(self, check: str, last: Verdict | None) -> Verdict:
        if check != INTEGRITY:
            return super().judge(check, last)
        return Verdict.of_findings(verify_snapshots(self.master, self._folder.out))

    # Its current build

    def files(self) -> list[Path]:
        return [self.source.path]

    def standing(self) -> object:
        return self._sidecar and self._sidecar["parquet_sha256"], self.master.allow

    def guess(self, now: Stamp) -> Guess:
        if self._sidecar is None:
            return "changed"
        if checksum := remembered(self.source.path, now):
            return "registered" if checksum == self.source.registered else "changed"
        ours = self._sidecar["pipeline"]
        if ours["source_size"] not in (None, now.size):
            return "changed"
        return "untouched" if ours["source_mtime_ns"] == now.mtime_ns else "touched"

    def examine(self, progress: Progress) -> Verdict | None:
        from hvti_assets.registering.arrivals import Request
        from hvti_assets.registering.reviewing import review_master

        build = self.source.path
        if self._sidecar is None:
            return first_sight(build.name, build.stat().st_size, build, self.master.read_options)
        if self._folder.state(progress) != "waiting":
            return None
        if not os.access(self._folder.out, os.W_OK):
            return review_verdict(self.key, [review_master(self._folder, progress)])
        return self.make(Request(progress=progress, shown=NOTHING_SHOWN)).stopped

    def discard_kept(self) -> None:
        from hvti_assets.registering.kept import discard_all_but

        discard_all_but(self._folder.out, [])


class OutsideMasterItem(Item):
    """A master that a study declares, and that is not served here. We show its version only."""

    is_ours = False
    keeps_history = True

    def __init__(self, master: MasterConfig, key: dg.AssetKey) -> None:
        self.master, self.root, self.key = master, master.path.parent, key
        self.description, self.checks = "", {}
        self._sidecar = current_snapshot(master)

    def reread(self, read: StudyReader = read_study) -> Self:
        return type(self)(self.master, self.key)

    def fingerprint(self) -> object:
        return self.facts()

    def facts(self) -> Facts | None:
        if self._sidecar is None:
            return None
        return Facts("", self._sidecar["parquet_sha256"], self.code_version, {})

    def metadata(self) -> dict[str, Any]:
        assert self._sidecar is not None
        return snapshot_metadata(MasterFolder(self.master, self.master.default_out), self._sidecar)

    def make(self, request: "Request") -> Made:
        raise HvtiError(f"{self.master.name} is not served here. Run `hvti snapshot {self.root}`.")
