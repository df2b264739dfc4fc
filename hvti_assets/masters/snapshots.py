"""A master's snapshots: their files, their sidecars, and the table that they are versions of."""

import json
import re
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime
from functools import cached_property
from pathlib import Path
from shlex import quote
from typing import Annotated, NamedTuple, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, JsonValue

from hvti_assets.errors import TELL_DATA_MANAGER, HvtiError, file_errors
from hvti_assets.files.access import Access
from hvti_assets.files.disk import entries, read_uncached
from hvti_assets.files.staging import stagings
from hvti_assets.files.yaml_io import MAX_BYTES, as_list
from hvti_assets.masters.config import MasterConfig, read_master
from hvti_assets.registry.config import CONFIG_NAME
from hvti_assets.registry.deliveries import Delivery
from hvti_assets.registry.layout import META, Layout
from hvti_assets.registry.stored import Descriptions, Hashing, open_parquet
from hvti_assets.registry.study_folder import StudyFolder
from hvti_assets.registry.table import Table, look_up
from hvti_assets.registry.version import SPECIAL, SourceRecord, Version
from hvti_assets.results import drop_nulls
from hvti_assets.sources.parquet.reader import Opened

_AUDITED = (
    *("label", "reader", "missing_sha256", "review", "accepted", "accepted_by"),
    *("registered_by", "by", "actor", "message", "tool", "dagster_run"),
)
"""The keys of a sidecar's `pipeline` that the history shows."""


# The sidecar


def _iso_time(text: str) -> str:
    datetime.fromisoformat(text)
    return text


_Text = Annotated[str | None, BeforeValidator(lambda value: None if value in ({}, []) else value)]
"""R's JSON writer may spell NULL as an empty object."""


class _Part(BaseModel):
    """Keys that we do not know are kept, and those that were never set are not written."""

    model_config = ConfigDict(
        defer_build=True, extra="allow", frozen=True, coerce_numbers_to_str=True
    )

    def updated(self, **keys: object) -> Self:
        return self.model_validate(self.model_dump(exclude_unset=True) | keys)


class Described(_Part):
    variable: JsonValue = None
    label: JsonValue = None
    sas_format: JsonValue = None
    sas_type: JsonValue = None
    r_class: JsonValue = None


class Lineage(_Part):
    """The release of its parent master that a build was made from, and the evidence for it."""

    parent_master: _Text = None
    parent_release: _Text = None
    parent_source: _Text = None

    def __str__(self) -> str:
        return f"{self.parent_release or 'no release'} ({self.parent_source})"


class Pipeline(_Part):
    """What we add to R's sidecar. Who took the snapshot, and its review, are further keys."""

    master: str | None = None
    build: str | None = None
    """The build's path in the builds folder. None until we have looked at a snapshot of R's."""
    source_size: int | None = None
    source_mtime_ns: int | None = None
    sample_sha256: str | None = None
    key_columns: dict[str, list[str]] | None = None
    written: Annotated[str, AfterValidator(_iso_time)]
    missing_sha256: str | None = None
    encoding: str | None = None
    row_layout: str | None = None
    reader: str | None = None
    notes: Annotated[list[str], BeforeValidator(as_list)] = Field(default_factory=list)
    no_parquet: bool = False
    """Whether it was archived after its parquet had gone."""


class Sidecar(_Part):
    """The `.meta.json` beside a snapshot."""

    source: _Text = None
    source_sha256: str
    parquet: _Text = None
    parquet_sha256: str
    n_rows: int
    n_cols: int
    columns: list[Described] = Field(default_factory=list)
    lineage: Lineage
    keys: dict[str, str]
    """The verdict on each key."""
    pipeline: Pipeline

    def with_pipeline(self, **keys: object) -> "Sidecar":
        return self.updated(pipeline=self.pipeline.updated(**keys))

    def is_of(self, master: MasterConfig, build: Path) -> bool:
        return (self.pipeline.master, self.pipeline.build) == (
            master.name,
            master.build_name(build),
        )

    @property
    def source_record(self) -> SourceRecord:
        ours = self.pipeline
        settings = drop_nulls({"encoding": ours.encoding, "row_layout": ours.row_layout})
        return SourceRecord(
            sha256=self.source_sha256,
            size=ours.source_size,
            mtime=ours.source_mtime_ns / 1e9 if ours.source_mtime_ns else None,
            sample_sha256=ours.sample_sha256,
            settings=settings if "encoding" in ours.model_fields_set else None,
            converted_at=datetime.fromisoformat(ours.written).timestamp(),
        )


def timestamp(moment: datetime) -> str:
    return moment.isoformat(timespec="seconds")


# The files


@dataclass(frozen=True)
class Slot:
    """The place of one snapshot: a folder, and the name that its files share."""

    folder: Path
    name: str

    @property
    def parquet(self) -> Path:
        return self.folder / f"{self.name}.parquet"

    @property
    def meta(self) -> Path:
        return self.folder / (self.name + META)

    @property
    def special(self) -> Path:
        return self.folder / (self.name + SPECIAL)

    def files(self) -> tuple[Path, Path, Path]:
        return self.parquet, self.meta, self.special

    def absence_notice(self) -> str:
        advice = f"Restore it from a backup, {TELL_DATA_MANAGER}."
        return f"{self.parquet.name} is missing from {self.folder}. {advice}"

    def sidecar_fault(self) -> str | None:
        """Say that a parquet lies beside a sidecar which cannot vouch for it."""
        if not (self.parquet.is_file() and self.meta.is_file()) or self.sidecar():
            return None
        return (
            f"{self.meta.name} in {self.folder} is damaged, so nothing shows that "
            f"{self.parquet.name} is unaltered. Restore it from a backup, {TELL_DATA_MANAGER}."
        )

    def sidecar(self) -> Sidecar | None:
        """Return the sidecar if it is whole. One of R's is dated by its file."""
        with suppress(FileNotFoundError, NotADirectoryError, ValueError, TypeError):
            keys = {"pipeline": {}, **json.loads(read_uncached(self.meta, MAX_BYTES))}
            written = timestamp(datetime.fromtimestamp(self.meta.stat().st_mtime, UTC))
            known = {"source_size": None, "source_mtime_ns": None, "written": written}
            return Sidecar.model_validate(keys | {"pipeline": known | keys["pipeline"]})
        return None

    def finished(self) -> Sidecar | None:
        """Return the sidecar if the snapshot is finished: its parquet is the last file to land."""
        sidecar = self.sidecar()
        return sidecar if self.parquet.is_file() else None


def slots(folder: Path) -> list[Slot]:
    names = (entry.name for entry in entries(folder))
    return [Slot(folder, name.removesuffix(META)) for name in names if name.endswith(META)]


class Snapshot(NamedTuple):
    slot: Slot
    sidecar: Sidecar

    @property
    def version(self) -> Version:
        sidecar, ours = self.sidecar, self.sidecar.pipeline
        source, written = sidecar.source_record, ours.model_dump(exclude_unset=True)
        day = str(date.fromtimestamp(source.mtime)) if source.mtime else ours.written[:10]
        keys = {
            "file": ours.build or sidecar.source or self.slot.parquet.name,
            "parquet": self.slot.parquet.name,
            "sha256": sidecar.parquet_sha256,
            "source_sha256": sidecar.source_sha256,
            "extract_date": day,
            "n_rows": sidecar.n_rows,
            "n_cols": sidecar.n_cols,
            "parent_release": sidecar.lineage.parent_release,
            "registered_at": ours.written,
            "tool": "hvti-assets" if ours.reader else None,
            **{key: written[key] for key in _AUDITED if key in written},
        }
        return replace(Version.of(drop_nulls(keys)), source=source)

    def descriptions(self) -> Descriptions:
        described = {}
        for column in self.sidecar.columns:
            facts = {"label": column.label, "format": column.sas_format}
            described[str(column.variable).lower()] = {
                key: text for key, text in facts.items() if isinstance(text, str)
            }
        return described


# The table


class MasterTable(Table):
    """A master, with the snapshots in its output folder. Each part is read when first needed."""

    kind = "master"

    def __init__(self, config: MasterConfig, out: Path | None = None) -> None:
        self.config, self.name, self.file_mode = config, config.name, config.file_mode
        self.layout = Layout(config.path.parent, out or config.default_out)
        self.deliveries, self.options = [Delivery(config.current_file)], config.read_options
        self.settings = drop_nulls(config.reading)

    def reread(self) -> "MasterTable":
        return MasterTable(self.config, self.layout.folder)

    @cached_property
    def snapshot(self) -> Snapshot | None:
        """The finished snapshot of the current build."""
        build = self.config.current_file
        slot = Slot(self.layout.folder, build.stem)
        with file_errors(f"read the snapshot of {self.config.name}"):
            sidecar = slot.finished()
        if sidecar and (sidecar.pipeline.build is None or sidecar.is_of(self.config, build)):
            return Snapshot(slot, sidecar)
        return None

    @cached_property
    def all_snapshots(self) -> list[Snapshot]:
        """All that have a whole sidecar, archived and unfinished ones too."""
        with file_errors(f"read the snapshots of {self.config.name}"):
            every = [*slots(self.layout.folder), *slots(self.layout.archive)]
            return [Snapshot(slot, sidecar) for slot in every if (sidecar := slot.sidecar())]

    @cached_property
    def earlier(self) -> list[Snapshot]:
        """Those that the current build's has replaced, newest first."""
        dated = re.compile(rf"{re.escape(self.config.current_file.stem)}_(\d{{8}})(?:_r(\d+))?")
        found = {}
        for snapshot in self._finished_in(self.layout.archive):
            if name := dated.fullmatch(snapshot.slot.name):
                found[name[1], int(name[2] or 1)] = snapshot
        return [found[order] for order in sorted(found, reverse=True)]

    @cached_property
    def historical(self) -> list[Snapshot]:
        """Those of the historical builds, the latest build first."""
        own = self.config.current_file.stem
        found = [one for one in self._finished_in(self.layout.folder) if one.slot.name != own]
        return sorted(found, key=lambda one: (one.version.date, one.slot.parquet), reverse=True)

    def _finished_in(self, folder: Path) -> list[Snapshot]:
        inside = (one for one in self.all_snapshots if one.slot.folder == folder)
        return [snapshot for snapshot in inside if snapshot.slot.parquet.is_file()]

    @property
    def is_being_written(self) -> bool:
        """Whether a snapshot is under way or was killed, so that a sidecar may lie alone."""
        return bool(stagings(self.layout.folder))

    @property
    def current(self) -> Version | None:
        return self.snapshot.version if self.snapshot else None

    @cached_property
    def versions(self) -> list[Version]:
        snapshots = (self.snapshot, *self.earlier, *self.historical)
        return [snapshot.version for snapshot in snapshots if snapshot]

    @property
    def command(self) -> str:
        return f"hvti snapshot {quote(str(self.config.path))}"

    @property
    def review_command(self) -> str:
        return f"hvti review --study {quote(str(self.config.path))}"

    def open(
        self, version: Version, hashing: Hashing = "now", with_codes: bool = True
    ) -> AbstractContextManager[Opened]:
        descriptions = self._snapshot_of(version).descriptions
        return open_parquet(self.layout_of(version), version, descriptions, hashing, with_codes)

    def access_from(self, sources: Sequence[Path]) -> Access:
        above_master = self.layout.root.parent
        common = Access.common_to(
            Access.of(one, self.layout.folder, above_master) for one in sources
        )
        return common.unless_set(self.file_mode)

    def layout_of(self, version: Version) -> Layout:
        """A historical build's snapshot may have the name of one in the archive."""
        return Layout(self.layout.root, self._snapshot_of(version).slot.folder)

    def _snapshot_of(self, version: Version) -> Snapshot:
        if self.snapshot and version == self.current:
            return self.snapshot
        return next(
            one
            for one in self.all_snapshots
            if (one.slot.parquet.name, one.sidecar.parquet_sha256)
            == (version.parquet, version.sha256)
        )

    def sources_of(self, version: Version) -> list[Delivery]:
        return [Delivery(self.config.builds_folder / version.file)]

    def current_of_each_file(self) -> list[Version]:
        return [one.version for one in (self.snapshot, *self.historical) if one]

    def lost_files(self) -> dict[str, str]:
        """Its versions are the finished snapshots, so a lost parquet shows by its sidecar."""
        expected = [one.slot for one in self.all_snapshots if not one.sidecar.pipeline.no_parquet]
        with file_errors(f"list the snapshots of {self.config.name}"):
            alone = [slot for slot in expected if not slot.parquet.exists()]
            if not alone or self.is_being_written:
                return {}
            gone = [slot for slot in alone if not slot.parquet.exists()]
        return {slot.parquet.name: slot.absence_notice() for slot in gone}


def declared_master(study: StudyFolder, name: str) -> MasterTable | None:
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
    return MasterTable(config).renamed(name.lower())


def find_table(study: StudyFolder, name: str) -> Table:
    """Return any table that a study can read: one of its own, or a master that it declares."""
    return declared_master(study, name) or look_up(study, name)
