"""A master's snapshots: their files, their sidecars, and the table that they are versions of."""

import json
import re
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hvti_assets.errors import TELL_DATA_MANAGER, HvtiError, file_errors
from hvti_assets.files.disk import entries
from hvti_assets.files.fingerprint import hash_now, remembered, sha256, stamp
from hvti_assets.files.staging import stagings
from hvti_assets.masters.config import MasterConfig, read_master
from hvti_assets.progress import Progress, quiet
from hvti_assets.registry.access import not_permitted
from hvti_assets.registry.config import CONFIG_NAME
from hvti_assets.registry.layout import ARCHIVE_NAME, META, Layout
from hvti_assets.registry.source import FileState
from hvti_assets.registry.stored import Hashing
from hvti_assets.registry.study_folder import StudyFolder
from hvti_assets.registry.version import SPECIAL, Version
from hvti_assets.results import Finding, drop_nulls

if TYPE_CHECKING:
    from hvti_assets.sources.parquet.reader import Opened


# A snapshot's files, and the `.meta.json` that describes them.

PARQUET = ".parquet"

Sidecar = dict[str, Any]

_REQUIRED = {
    "source_sha256": str,
    "parquet_sha256": str,
    "n_rows": int,
    "n_cols": int,
    "lineage": dict,
    "keys": dict,
    "pipeline": dict,
}


@dataclass(frozen=True)
class Slot:
    """The place of one snapshot: a folder, and the name that its files share."""

    folder: Path
    name: str

    @property
    def parquet(self) -> Path:
        return self.folder / (self.name + PARQUET)

    @property
    def meta(self) -> Path:
        return self.folder / (self.name + META)

    @property
    def special(self) -> Path:
        return self.folder / (self.name + SPECIAL)

    def files(self) -> tuple[Path, Path, Path]:
        return self.parquet, self.meta, self.special

    def checksums(self, sidecar: Sidecar) -> dict[Path, str | None]:
        """Return what the sidecar records for each data file. R writes no special missings."""
        return {
            self.parquet: sidecar["parquet_sha256"],
            self.special: sidecar["pipeline"].get("missing_sha256"),
        }

    def sidecar(self) -> Sidecar | None:
        """Return the sidecar if it is whole. One of R's gets a `pipeline` with what is known."""
        with suppress(FileNotFoundError, NotADirectoryError, ValueError, TypeError):
            sidecar = {"pipeline": {}, **json.loads(self.meta.read_bytes())}
            if all(isinstance(sidecar.get(key), kind) for key, kind in _REQUIRED.items()):
                written = timestamp(datetime.fromtimestamp(self.meta.stat().st_mtime, UTC))
                known = {"source_size": None, "source_mtime_ns": None, "written": written}
                pipeline = known | sidecar.pop("pipeline")
                datetime.fromisoformat(pipeline["written"])
                return {**sidecar, "pipeline": pipeline}
        return None

    def finished(self) -> Sidecar | None:
        """Return the sidecar if the snapshot is finished: its parquet is the last file to land."""
        sidecar = self.sidecar()
        return sidecar if self.parquet.is_file() else None


def timestamp(moment: datetime) -> str:
    return moment.isoformat(timespec="seconds")


def owner(master: MasterConfig, build: Path) -> dict[str, str]:
    """Return the keys of `pipeline` that say whose snapshot it is."""
    return {"master": master.name, "build": master.build_name(build)}


def owns(master: MasterConfig, build: Path, sidecar: Sidecar) -> bool:
    return all(sidecar["pipeline"].get(key) == name for key, name in owner(master, build).items())


def slots(folder: Path) -> list[Slot]:
    names = (entry.name for entry in entries(folder))
    return [Slot(folder, name.removesuffix(META)) for name in names if name.endswith(META)]


def current_snapshot(master: MasterConfig, out_dir: Path | None = None) -> Sidecar | None:
    """Return the sidecar of the current build's finished snapshot. Nothing is hashed."""
    with file_errors(f"read the snapshot of {master.name}"):
        sidecar = Slot(out_dir or master.default_out, master.current_file.stem).finished()
    if sidecar and "build" in sidecar["pipeline"]:  # R records no owner.
        return sidecar if owns(master, master.current_file, sidecar) else None
    return sidecar


def earlier_snapshots(master: MasterConfig, out_dir: Path | None = None) -> list[Sidecar]:
    """Return the sidecars of the current build's archived snapshots, newest first.

    Each one's `parquet` is its path from `out_dir`.
    """
    dated = re.compile(rf"{re.escape(master.current_file.stem)}_(\d{{8}})(?:_r(\d+))?")
    found = {}
    with file_errors(f"read the earlier snapshots of {master.name}"):
        for slot in slots((out_dir or master.default_out) / ARCHIVE_NAME):
            if (name := dated.fullmatch(slot.name)) and (sidecar := slot.finished()):
                sidecar["parquet"] = f"{ARCHIVE_NAME}/{slot.parquet.name}"
                found[name[1], int(name[2] or 1)] = sidecar
    return [found[order] for order in sorted(found, reverse=True)]


# A master's snapshots as versions, to be listed and opened as a study's are.

_AUDITED = (
    *("reader", "missing_sha256", "review", "accepted", "accepted_by"),
    *("registered_by", "by", "actor", "message", "tool", "dagster_run"),
)


@dataclass(frozen=True)
class MasterFolder:
    """A master, and the folder of its snapshots. Every method reads the disk afresh."""

    config: MasterConfig
    out: Path

    @property
    def layout(self) -> Layout:
        return Layout(self.config.path.parent, self.out)

    def current(self) -> Version | None:
        sidecar = current_snapshot(self.config, self.out)
        return _version(f"{self.config.current_file.stem}.parquet", sidecar) if sidecar else None

    def earlier(self) -> list[Version]:
        """Return the snapshots that the current build's has replaced, newest first."""
        sidecars = earlier_snapshots(self.config, self.out)
        return [_version(Path(sidecar["parquet"]).name, sidecar) for sidecar in sidecars]

    def historical(self) -> list[Version]:
        """Return the snapshots of the historical builds, the latest build first."""
        with file_errors(f"read the snapshots of {self.config.name}"):
            found = [
                _version(slot.parquet.name, sidecar)
                for slot in slots(self.out)
                if slot.name != self.config.current_file.stem and (sidecar := slot.finished())
            ]
        return sorted(found, key=lambda version: (version.date, version.parquet), reverse=True)

    def versions(self) -> list[Version]:
        return [*filter(None, [self.current()]), *self.earlier(), *self.historical()]

    def state(self, progress: Progress) -> FileState:
        """Say how the current build stands to its snapshot. It is hashed unless its size tells."""
        build, sidecar = self.config.current_file, current_snapshot(self.config, self.out)
        now = stamp(build)
        if now is None:
            return "missing"
        if sidecar is None:
            return "new"
        if sidecar["pipeline"]["source_size"] not in (None, now.size):
            return "waiting"
        return "current" if hash_now(build, progress)[1] == sidecar["source_sha256"] else "waiting"

    def looks_rebuilt(self) -> bool:
        """Say whether the current build is known to differ, without reading so large a file."""
        build, sidecar = self.config.current_file, current_snapshot(self.config, self.out)
        with suppress(OSError):
            if sidecar and (now := stamp(build)):
                if checksum := remembered(build, now):
                    return bool(checksum != sidecar["source_sha256"])
                return sidecar["pipeline"]["source_size"] not in (None, now.size)
        return False

    def open(
        self, version: Version, hashing: Hashing = "now", with_codes: bool = True
    ) -> "AbstractContextManager[Opened]":
        from hvti_assets.registry.stored import Descriptions, open_parquet

        def described_by_r() -> Descriptions:
            name = version.parquet.removesuffix(".parquet")
            sidecar = Slot(self.out, name).finished() or Slot(self.layout.archive, name).finished()
            return {
                column["variable"].lower(): drop_nulls(
                    {"label": column.get("label"), "format": column.get("sas_format")}
                )
                for column in (sidecar or {}).get("columns", [])
            }

        return open_parquet(self.layout, version, described_by_r, hashing, with_codes)


def _version(parquet: str, sidecar: Sidecar) -> Version:
    ours = sidecar["pipeline"]
    modified = ours["source_mtime_ns"]
    keys = {
        "file": ours.get("build") or sidecar.get("source") or parquet,
        "parquet": parquet,
        "sha256": sidecar["parquet_sha256"],
        "source_sha256": sidecar["source_sha256"],
        "extract_date": date.fromtimestamp(modified / 1e9) if modified else ours["written"][:10],
        "n_rows": sidecar["n_rows"],
        "n_cols": sidecar["n_cols"],
        "parent_release": sidecar["lineage"].get("parent_release"),
        "registered_at": ours["written"],
        "tool": "hvti-assets" if "reader" in ours else None,
        **{key: ours[key] for key in _AUDITED if key in ours},
    }
    keys["extract_date"] = str(keys["extract_date"])
    return Version.of(drop_nulls(keys))


def declared_master(study: StudyFolder, name: str) -> MasterFolder | None:
    """Return the master that a study declares under this name, if it does."""
    place = study.config.pipeline.masters.get(name.lower())
    if place is None:
        return None
    try:
        config = read_master(study.root / Path(place).expanduser())
    except HvtiError as error:
        raise HvtiError(
            f"`pipeline.masters.{name.lower()}` in {CONFIG_NAME} cannot be used. {error}"
        ) from None
    return MasterFolder(config, config.default_out)


# Check a master's snapshots against their sidecars.


def verify_snapshots(master: MasterConfig, out: Path | None = None) -> list[Finding]:
    """Return a finding for each snapshot file in a master's output folder."""
    out = out or master.default_out
    with file_errors(f"verify the snapshots of {master.name}"):
        return [
            finding
            for folder in (out, out / ARCHIVE_NAME)
            for slot in slots(folder)
            for finding in _findings(slot, out)
        ]


def soundness(slot: Slot, sidecar: Sidecar, progress: Progress = quiet) -> dict[Path, bool]:
    """Say of each of a snapshot's data files whether it is as this sidecar says."""
    found = {}
    for path, checksum in slot.checksums(sidecar).items():
        if checksum is not None:
            try:
                found[path] = sha256(path, progress) == checksum
            except (FileNotFoundError, IsADirectoryError):
                found[path] = False
    return found


def _findings(slot: Slot, out: Path) -> list[Finding]:
    try:
        found = [_finding(path, sound) for path, sound in _settled_soundness(slot).items()]
        return found or _without_parquet(slot, out)
    except PermissionError as error:
        return [not_permitted(slot.parquet.name, Path(error.filename or slot.parquet).name)]


def _without_parquet(slot: Slot, out: Path) -> list[Finding]:
    """A sidecar lies alone while a snapshot is being placed, and after its parquet is deleted."""
    is_being_placed, sidecar = bool(stagings(out)), slot.sidecar()
    if sidecar is None or sidecar["pipeline"].get("no_parquet") or slot.parquet.is_file():
        return []
    if is_being_placed:
        message = "It is not there, and a snapshot is under way or was killed. Run `hvti snapshot`."
        return [Finding(slot.parquet.name, "PENDING", message)]
    return [_finding(slot.parquet, sound=False)]


def _settled_soundness(slot: Slot) -> dict[Path, bool]:
    """Check without the lock. A snapshot that was replaced meanwhile is not damaged."""
    while sidecar := slot.finished():
        found = soundness(slot, sidecar)
        if all(found.values()) or slot.finished() == sidecar:
            return found
    return {}


def _finding(path: Path, sound: bool) -> Finding:
    if sound:
        return Finding(path.name, "OK", "Matches its checksum.", routine=True)
    fault = f"{path} is missing or has changed. Restore it from a backup, {TELL_DATA_MANAGER}."
    return Finding(path.name, "FAIL", fault)
