"""A master as an asset: the snapshot of its current build."""

from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

import dagster as dg

from hvti_assets.errors import HvtiError
from hvti_assets.files.disk import entries
from hvti_assets.files.fingerprint import Stamp
from hvti_assets.health.assess import edited_keys, failing_keys, lost_files
from hvti_assets.health.verify import verify_files
from hvti_assets.master import Master
from hvti_assets.masters.config import MasterConfig, read_master
from hvti_assets.masters.snapshots import MasterTable, slots
from hvti_assets.orchestration.items import (
    INTEGRITY,
    INTEGRITY_CHECK,
    NEVER_MADE,
    WAITING_CHECK,
    Facts,
    FileItem,
    Item,
    LoadOptions,
    Made,
    StudyReader,
    WorkingFile,
    read_afresh,
)
from hvti_assets.orchestration.pages import (
    Metadata,
    fingerprint_of,
    inert,
    inline_table,
    snapshot_metadata,
)
from hvti_assets.orchestration.verdicts import CheckInputs, Verdict
from hvti_assets.registering.arrivals import Request
from hvti_assets.results import LoadRecord
from hvti_assets.tables import Grid

KEYS_UNIQUE = "keys_unique"


class Parent(NamedTuple):
    key: dg.AssetKey
    master: MasterConfig


class MasterItem(FileItem):
    table: MasterTable

    def __init__(
        self, master: MasterConfig, key: dg.AssetKey, source: dg.AssetKey, parent: Parent | None
    ) -> None:
        self.master, self.root, self.key, self._parent = master, master.path.parent, key, parent
        self.table = MasterTable(master)
        self.parents, self.owners = [parent.key] if parent else [], master.owners
        self.code_version = fingerprint_of(master.keys, master.encoding, master.row_layout)
        keys_check = {KEYS_UNIQUE: "The primary and alternate keys are unique in the snapshot."}
        self.checks = INTEGRITY_CHECK | keys_check | WAITING_CHECK
        origin = f" It is built from {master.parent_master}." if master.parent_master else ""
        self.description = inert(
            f"Snapshot of the master's current build, {master.current_file.name}.{origin} "
            "Materialize takes a new one if the build has changed."
        )
        self.source = WorkingFile(
            key=source,
            name=master.current_file.name,
            path=master.current_file,
            policy=master.register,
            settle_seconds=master.settle_seconds,
            registered=self.table.source.sha256 if self.table.source else None,
        )

    def reread(self, read: StudyReader = read_afresh) -> Self:
        return type(self)(read_master(self.master.path), self.key, self.source.key, self._parent)

    def fingerprint(self) -> object:
        return self.facts(), self.check_inputs(INTEGRITY), self.gate_inputs(self.stamps())

    @cached_property
    def _stored(self) -> dict[str, Stamp]:
        """The stamps of all its snapshots' files."""
        found = (*entries(self.table.layout.folder), *entries(self.table.layout.archive))
        return {e.path: Stamp.of(e.stat()) for e in found if e.is_file() and e.name[0] != "."}

    def facts(self) -> Facts | None:
        if self.table.snapshot is None:
            return None
        sidecar = self.table.snapshot.sidecar
        inputs = {self.source.key: sidecar.source_sha256}
        if self._parent:  # A build rests on one release of its parent, so a later one ages nothing.
            inputs[self._parent.key] = NEVER_MADE
            with suppress(HvtiError):
                if current := MasterTable(self._parent.master).current:
                    inputs[self._parent.key] = current.sha256
        # R records neither keys nor settings, so its snapshot is taken as made with today's.
        settings = sidecar.source_record.settings
        settings = self.table.settings if settings is None else settings
        keys = sidecar.pipeline.key_columns or self.master.keys
        made_with = fingerprint_of(keys, settings.get("encoding"), settings.get("row_layout"))
        snapshots = [Path(path).name for path in self._stored]
        shown = fingerprint_of(sidecar.keys, sidecar.lineage.model_dump(), snapshots)
        return Facts(shown, sidecar.parquet_sha256, made_with, inputs)

    def metadata(self) -> Metadata:
        return snapshot_metadata(self.table)

    def make(self, request: Request) -> Made:
        outcomes = Master(self.master.path).each_snapshot("current", request)
        return Made.of(self.key, self.table, outcomes[0].name, outcomes)

    def load(self, as_arrow: bool, options: LoadOptions) -> tuple[object, LoadRecord]:
        if "at" in options:
            raise HvtiError(f"{self.master.name} is a master, which has no tags. Give `version`.")
        master = Master(self.master.path)
        data = (master.load_arrow if as_arrow else master.load)(**options)
        return data, master.provenance()[-1]

    def gate_state(self) -> object:
        return self.table.current and self.table.current.sha256, self.master.allow

    # Its checks

    def verdict_without_data(self, check: str) -> Verdict | None:
        if check == INTEGRITY and (lost := lost_files(self.table)):
            return Verdict.of(lost)
        if check != KEYS_UNIQUE or self.table.snapshot is None:
            return None
        sidecar = self.table.snapshot.sidecar
        if edited := edited_keys(self.table):
            return Verdict.of([edited])
        fault = failing_keys(self.table)
        if fault is None:
            return Verdict(True, "Every key is unique.")
        keys = inline_table(Grid(("Key", "Verdict"), list(sidecar.keys.items())))
        return replace(Verdict.of([fault]), pages={"Keys": keys}, severe=False)

    def check_inputs(self, check: str) -> CheckInputs | None:
        if check != INTEGRITY:
            return None
        return CheckInputs(
            fingerprint_of(list(self._stored), self.source.registered), fingerprint_of(self._stored)
        )

    def needs_a_run(self, check: str) -> bool:
        """A snapshot's data is written before its sidecar, so only a later write casts doubt."""
        times = {Path(path): found.mtime_ns for path, found in self._stored.items()}
        return any(
            times.get(path, 0) > times.get(slot.meta, 0)
            for folder in (self.table.layout.folder, self.table.layout.archive)
            for slot in slots(folder)
            for path in (slot.parquet, slot.special)
        )

    def verdict_from_data(self, check: str, last: Verdict | None) -> Verdict:
        if check != INTEGRITY:
            return super().verdict_from_data(check, last)
        return Verdict.of_findings(verify_files(self.table))


class OutsideMasterItem(Item):
    """A master that a study declares, and that is not served here. We show its version only."""

    is_ours = False
    keeps_history = True

    def __init__(self, master: MasterConfig, key: dg.AssetKey) -> None:
        self._table, self.root, self.key = MasterTable(master), master.path.parent, key
        self.description, self.checks = "", {}

    def reread(self, read: StudyReader = read_afresh) -> Self:
        return type(self)(self._table.config, self.key)

    def fingerprint(self) -> object:
        return self.facts()

    def facts(self) -> Facts | None:
        current = self._table.current
        return Facts("", current.sha256, self.code_version, {}) if current else None

    def metadata(self) -> Metadata:
        return snapshot_metadata(self._table)

    def make(self, request: Request) -> Made:
        raise HvtiError(f"{self._table.name} is not served here. Run `{self._table.command}`.")
