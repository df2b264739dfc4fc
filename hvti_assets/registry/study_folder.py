"""A study as it stands on disk at one moment."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from hvti_assets.errors import TELL_DATA_MANAGER, HvtiError, IntegrityError, file_errors, nearest
from hvti_assets.files.access import Access
from hvti_assets.files.disk import entries, is_on_server, read_uncached
from hvti_assets.files.yaml_io import MAX_BYTES, read_limited
from hvti_assets.registry.config import (
    CONFIG_NAME,
    MAIN,
    StudyConfig,
    applies_to,
    canonical,
    is_pattern,
    read_config,
)
from hvti_assets.registry.datasets import Dataset
from hvti_assets.registry.discovery import find_datasets
from hvti_assets.registry.journal import journals
from hvti_assets.registry.layout import Layout, find_layout, is_dated
from hvti_assets.registry.manifest import Manifest
from hvti_assets.registry.unread import (
    Unread,
    undeclared_in_folder,
    unread_in_folder,
    unread_in_inbox,
)
from hvti_assets.registry.version import SCHEMA, SIDECAR, companion

_MOST_NOTICES = 10


@dataclass(frozen=True)
class StudyFolder:
    layout: Layout
    config: StudyConfig
    manifest: Manifest
    datasets: dict[str, Dataset]
    read_mirror: "Callable[[], StudyFolder] | None" = None
    """How to read it again, if it is from a mirror."""

    @property
    def root(self) -> Path:
        return self.layout.root

    @property
    def place(self) -> str:
        """Its folder, or the mirror that it is read from, for messages."""
        return self.layout.remote.url if self.layout.remote else str(self.root)

    @property
    def set_names(self) -> list[str]:
        """The declared analysis sets, without those that were withdrawn as a whole."""

        def is_retired(name: str) -> bool:
            last = self.manifest.withdrawn(name)[:1]
            has_cut = self.manifest.entry(f"{name}.parquet") is not None
            return not has_cut and any(cut.record.get("retired") for cut in last)

        return [name for name in self.config.analysis_sets if not is_retired(name)]

    @property
    def table_names(self) -> list[str]:
        """Its datasets and then its analysis sets, without those that are retired."""
        in_use = [name for name, dataset in self.datasets.items() if not dataset.is_retired]
        return [*in_use, *self.set_names]

    @property
    def patient_names(self) -> list[str]:
        """The names that a table's patient column may have, the likeliest first."""
        if self.config.pipeline.patient:
            return self.config.pipeline.patient
        key = self.datasets[MAIN].key if MAIN in self.datasets else []
        return ["USUBJID", *key] if len(key) == 1 else ["USUBJID"]

    def access_from(self, sources: Iterable[Path]) -> Access:
        """Return who may read a file in the datasets folder that is made from all these sources."""
        common = Access.common_to(
            Access.of(source, self.layout.folder, self.root.parent) for source in sources
        )
        return common.unless_set(self.config.pipeline.file_mode)

    def unread_deliveries(self) -> list[Unread]:
        """Find what lies in the inbox, or in a zip there, and is no table of the study."""
        return unread_in_inbox(self.layout, self.config, self.datasets.values())

    def unread_files(self, with_undeclared: bool = False) -> list[Unread]:
        """Find what is not read in the datasets folder, and then in the inbox."""
        with file_errors("read the datasets folder"):
            found = unread_in_folder(self.layout, self.config, self.datasets.values())
            if with_undeclared:
                found += undeclared_in_folder(self.layout, self.config, self.datasets.values())
        return found + self.unread_deliveries()

    def notices_of_unread(self, name: str | None = None) -> list[str]:
        """Say why files are not datasets: all of them, or those that would have this name."""
        with suppress(HvtiError):  # An analyst need not be let into the inbox.
            found = self.unread_files(with_undeclared=name is not None or not self.datasets)
            notices = [str(one) for one in found if name is None or name.lower() in one.names]
            more = len(notices) - _MOST_NOTICES
            return notices[:_MOST_NOTICES] + [f"{more:,} more are not read."] * (more > 0)
        return []

    def reread(self) -> "StudyFolder":
        return self.read_mirror() if self.read_mirror else read_study(self.root)

    def document(self, name: str) -> bytes | None:
        """Return a file that people write at the study's root, if it is there."""
        if self.layout.remote:
            return self.layout.remote.document(name)
        return read_limited(self.root / name) if (self.root / name).exists() else None

    def is_outdated(self) -> bool:
        """Say whether someone has written the manifest since this was read."""
        if self.layout.remote:
            return self.layout.remote.is_outdated()
        return manifest_bytes(self.layout) != self.manifest.data

    def dataset(self, name: str) -> Dataset:
        if found := self.datasets.get(canonical(name)):
            return found
        if name.lower() in self.config.analysis_sets:
            raise HvtiError(
                f"{name} is an analysis set, and this needs a dataset. To write it, run `hvti cut "
                f"{name}`."
            )
        if name.lower() in self.config.pipeline.masters:
            folder = self.root / self.config.pipeline.masters[name.lower()]
            raise HvtiError(f"{name} is a master, and this needs a dataset. Use it in {folder}.")
        names = [*self.datasets, *self.config.analysis_sets]
        unread = "".join(f" {notice}" for notice in self.notices_of_unread(name))
        advice = unread or nearest(name, names) or " `hvti status` lists what it has."
        raise HvtiError(
            f"The study in {self.place} has no dataset or analysis set '{name}'.{advice}"
        )

    def doubts(self) -> list[str]:
        """Point out settings that apply to nothing, which a misspelt name would cause."""
        doubts = []
        if self.config.key and MAIN not in self.datasets:
            doubts.append(
                f"{CONFIG_NAME} has a `key`, and no main dataset for it. Name that file with "
                "`built:`."
            )
        for name in self.config.pipeline.datasets:
            if canonical(name) in self.datasets or any(applies_to(name, d) for d in self.datasets):
                continue
            if is_pattern(name):
                advice = " They apply once a dataset's name matches it."
            elif name.lower() in (*self.config.analysis_sets, *self.config.pipeline.masters):
                advice = " An analysis set or a master takes none of them. Remove them."
            else:
                advice = nearest(name, self.datasets) or " They apply once its file arrives."
            doubts.append(
                f"{CONFIG_NAME} has settings under pipeline.datasets.{name}, and there is no such "
                f"dataset.{advice}"
            )
        return doubts


def read_study(root: Path) -> StudyFolder:
    with file_errors(f"read the study in {root}"):
        config = read_config(root)
        layout = find_layout(root, config.pipeline.datasets_folder)
        layout = replace(layout, has_mirror=bool(config.pipeline.mirror))
        manifest = read_manifest(layout)
        return StudyFolder(layout, config, manifest, find_datasets(layout, config, manifest))


def manifest_bytes(layout: Layout) -> bytes | None:
    try:
        return read_uncached(layout.manifest, MAX_BYTES + 1)
    except FileNotFoundError:
        return None


def read_manifest(layout: Layout) -> Manifest:
    data = manifest_bytes(layout)
    if data is None and (orphans := unrecorded_files(layout, set())):
        data = manifest_bytes(layout)  # A first registration may just have finished.
        if data is None:
            raise IntegrityError(
                f"{layout.manifest} is missing, but the study holds registered files such as "
                f"{orphans[0].name}. Starting a new manifest would lose their record. "
                f"{layout.restore_advice(other_source='a backup or from git')}, "
                f"{TELL_DATA_MANAGER}."
            )
    try:
        return Manifest(layout.manifest, data)
    except IntegrityError as error:
        if manifest_bytes(layout) != data:  # It was being written, as by R or an editor.
            return read_manifest(layout)
        if not layout.has_mirror:
            raise
        raise IntegrityError(f"{error} `hvti restore` brings back the mirror's copy.") from None


def unrecorded_files(layout: Layout, recorded: set[str]) -> list[Path]:
    """Find files that look registered, and that neither a record nor a writer accounts for."""
    found = [Path(entry) for folder in (layout.folder, layout.archive) for entry in entries(folder)]
    registered = [
        path
        for path in found
        if path.name.endswith(SIDECAR)
        or (
            path.suffix == ".parquet"
            and is_dated(path.name)
            and (
                path.parent == layout.archive
                or path.with_name(companion(path.name, SCHEMA)).exists()
            )
        )
    ]
    planned = {
        layout.folder / name for j in journals(layout) if not j.committed for name in j.created
    }
    return [
        path
        for path in registered
        if path.name not in recorded and path not in planned and is_on_server(path)
    ]
