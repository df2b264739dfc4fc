"""What a folder is, and where a study or a master keeps its files."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from io import BufferedReader
from itertools import count
from pathlib import Path
from typing import Protocol

import pyarrow as pa

from hvti_assets.errors import HvtiError, file_errors
from hvti_assets.files.access import Access
from hvti_assets.files.disk import entries
from hvti_assets.registry.config import CONFIG_NAME

MANIFEST_NAME = "manifest.yaml"
ARCHIVE_NAME = "_archive"
INBOX_NAME = "input_files"
LABEL_FILES = VALUE_LABELS, LABEL_OVERRIDES = "value_labels.yml", "labels_overrides.yml"
MIRROR_INDEX_NAME = "hvti-mirror.json"
MASTER_NAME = "master.yml"
OUT_NAME = "parquet"
"""The folder of a master's snapshots, unless another is given."""
META = ".meta.json"
"""The suffix of a snapshot's sidecar."""

_NUMBERED = (
    "00_datasets",
    "10_descriptive",
    "20_distributions",
    "30_analyses",
    "40_graphs",
    "50_documents",
    "90_estimates",
)


class Remote(Protocol):
    """The files of a study that is read from its mirror, as one push left them."""

    url: str

    def open_checked(self, name: str, checksum: str | None) -> BufferedReader: ...

    def open_arrow(self, name: str, checksum: str, is_checked: bool) -> pa.NativeFile: ...

    def document(self, name: str) -> bytes | None:
        """Return a file such as `_study.yml`, if the study has it."""

    def readers(self, checksum: str) -> Access:
        """Return who could read a file in the study's own folder."""

    def is_outdated(self) -> bool: ...


@dataclass(frozen=True)
class Layout:
    root: Path
    folder: Path
    """The datasets folder."""
    has_mirror: bool = False
    remote: Remote | None = None
    """Where the files are read from, if not from these folders, which then do not exist."""

    def restore_advice(self, name: str = "it", other_source: str = "a backup") -> str:
        """Start the sentence that says how to get back a missing or damaged file."""
        if self.has_mirror:
            return f"Run `hvti restore` to bring {name} back from the mirror"
        return f"Restore {name} from {other_source}"

    @property
    def manifest(self) -> Path:
        return self.root / MANIFEST_NAME

    @property
    def lock(self) -> Path:
        """The file that writers lock, as R does."""
        return self.root / f"{MANIFEST_NAME}.lock"

    @property
    def archive(self) -> Path:
        return self.folder / ARCHIVE_NAME

    @property
    def inbox(self) -> Path:
        return self.root / INBOX_NAME


@dataclass(frozen=True)
class Place:
    """What a folder declares. It may be a study, a master, both or neither."""

    root: Path
    has_study: bool = False
    has_master: bool = False
    fault: str | None = None
    """Why a folder that may hold data cannot be read as either."""

    @classmethod
    def of(cls, folder: Path) -> "Place":
        has_study, has_master = (os.path.lexists(folder / n) for n in (CONFIG_NAME, MASTER_NAME))
        if has_study or has_master:
            return cls(folder, has_study, has_master)
        return cls(folder, fault=_why_undeclared(folder))

    @property
    def may_hold_data(self) -> bool:
        return self.has_study or self.has_master or self.fault is not None


def _why_undeclared(folder: Path) -> str | None:
    try:
        with file_errors(f"read {folder}"), os.scandir(folder) as found:
            names = {entry.name for entry in found}
    except HvtiError as error:
        return str(error)
    if names & {CONFIG_NAME, MASTER_NAME}:
        return f"This account may list {folder}, and not enter it. Ask its owner for permission."
    if MANIFEST_NAME in names:
        return (
            f"{folder} has a {MANIFEST_NAME} and no {CONFIG_NAME}, so its data cannot be loaded or "
            f"verified. Restore {CONFIG_NAME} from a backup or from git."
        )
    if any(folder.glob(f"{OUT_NAME}/*{META}")):
        return (
            f"{folder} has snapshots and no {MASTER_NAME}, so they cannot be loaded or verified. "
            f"Restore {MASTER_NAME} from a backup or from git."
        )
    return None


def places_in(folder: Path) -> list[Place]:
    """Return the folder itself if it may hold data, and otherwise those directly inside it."""
    own = Place.of(folder)
    if own.may_hold_data:
        return [own]
    inside = (Place.of(Path(entry)) for entry in entries(folder) if _may_be_folder(entry))
    return [place for place in inside if place.may_hold_data]


def _may_be_folder(entry: os.DirEntry[str]) -> bool:
    if entry.name.startswith((".", "lost+found")):
        return False
    with suppress(OSError):
        leads_nowhere = entry.is_symlink() and not Path(entry).exists()  # Its drive may be away.
        return entry.is_dir() or leads_nowhere
    return True


def find_place(start: str | os.PathLike[str] | None = None) -> Place:
    """Return what a user means by a path: the master that it names, or the study that it is in.

    With neither, it is the folder itself, which declares nothing.
    """
    path = Path(start or ".").expanduser()
    if path.name == MASTER_NAME:
        return replace(Place.of(path.parent.resolve()), has_study=False)
    own = Place.of(path.resolve())
    return own if own.has_master else _nearest_study(own.root) or own


def _nearest_study(folder: Path) -> Place | None:
    return next((at for at in map(Place.of, (folder, *folder.parents)) if at.has_study), None)


def find_root(start: str | os.PathLike[str] | None = None) -> Path:
    """Return the folder of the nearest study at or above `start`."""
    path = Path(start or ".").expanduser().resolve()
    if not path.exists():
        raise HvtiError(f"{path} does not exist. Give the path of a study's folder.")
    if study := _nearest_study(path):
        return study.root
    if Place.of(path).has_master:
        raise HvtiError(
            f"{path} is a master, not a study. `hvti snapshot` writes and checks its snapshots."
        )
    if (path / MIRROR_INDEX_NAME).is_file():
        raise HvtiError(f"{path} is a mirror, not a study. Open it as {path.as_uri()}.")
    raise HvtiError(
        f"There is no {CONFIG_NAME} in {path} or above it. Go to a study's folder, name one "
        "(--study DIR, or open_study(path)), or start one with `hvti init`."
    )


def find_layout(root: Path, datasets_folder: str | None = None) -> Layout:
    if datasets_folder:
        return Layout(root, root / datasets_folder)
    present = {entry.name for entry in entries(root) if entry.is_dir()}
    numbered = [name for name in _NUMBERED if name in present]
    plain = [name[3:] for name in _NUMBERED if name[3:] in present]
    if numbered and plain:
        raise HvtiError(
            f"{root} mixes numbered folders ({numbered[0]}) with plain ones ({plain[0]}), so its "
            "datasets folder is in doubt. Rename the folders to one of the two layouts."
        )
    return Layout(root, root / ("datasets" if plain else _NUMBERED[0]))


def dated_names(stem: str, day: str) -> Iterator[str]:
    """Yield `<stem>_<YYYYMMDD>` for an ISO date, then that with `_r2`, `_r3`, without end."""
    dated = f"{stem}_{day.replace('-', '')}"
    yield dated
    yield from (f"{dated}_r{number}" for number in count(2))


def is_dated(name: str) -> bool:
    """Say whether a file has a name from `dated_names`, with any suffix."""
    return bool(re.fullmatch(r".+_\d{8}(_r\d+)?(\.[a-z]+)+", name))
