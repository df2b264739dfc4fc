"""Where a study keeps its files."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from hvti_assets.errors import HvtiError
from hvti_assets.files.disk import entries
from hvti_assets.registry.config import CONFIG_NAME

if TYPE_CHECKING:
    from io import BufferedReader

    import pyarrow as pa

    from hvti_assets.files.access import Access
    from hvti_assets.registry.study_folder import StudyFolder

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

    def reread(self) -> StudyFolder: ...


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
    def archive(self) -> Path:
        return self.folder / ARCHIVE_NAME

    @property
    def inbox(self) -> Path:
        return self.root / INBOX_NAME


def find_root(start: str | os.PathLike[str] | None = None) -> Path:
    """Return the nearest folder, at or above `start`, that holds a `_study.yml`."""
    place = Path(start or ".").expanduser().resolve()
    if not place.exists():
        raise HvtiError(f"{place} does not exist. Give the path of a study's folder.")
    for folder in (place, *place.parents):
        if (folder / CONFIG_NAME).is_file():
            return folder
    if (place / "master.yml").is_file():
        raise HvtiError(
            f"{place} is a master, not a study. `hvti snapshot` writes and checks its snapshots."
        )
    if (place / MIRROR_INDEX_NAME).is_file():
        raise HvtiError(f"{place} is a mirror, not a study. Open it as {place.as_uri()}.")
    raise HvtiError(
        f"There is no {CONFIG_NAME} in {place} or above it. Go to a study's folder, name one "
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
