"""Find the studies and masters in a folder of them. Cheap to import."""

import os
from dataclasses import dataclass
from pathlib import Path

from hvti_assets.errors import HvtiError, file_errors
from hvti_assets.files.disk import entries
from hvti_assets.registry.config import CONFIG_NAME
from hvti_assets.registry.layout import MANIFEST_NAME, MASTER_NAME, META, OUT_NAME


@dataclass(frozen=True)
class Holdings:
    """What a folder declares. It may be both, or neither."""

    has_study: bool
    has_master: bool


def candidates(path: Path) -> list[Path]:
    """Return the path if it is a study or a master, or cannot be listed. Else its subfolders."""
    try:
        children = entries(path)
    except OSError:
        return [path]
    if not children or any(c.name in (CONFIG_NAME, MASTER_NAME, MANIFEST_NAME) for c in children):
        return [path]
    return [Path(child) for child in children if _may_be_folder(child)]


def holdings(folder: Path) -> Holdings:
    with file_errors(f"read {folder}"), os.scandir(folder) as found:
        names = {entry.name for entry in found}
    if MANIFEST_NAME in names and not names & {CONFIG_NAME, MASTER_NAME}:
        raise HvtiError(
            f"{folder} has a {MANIFEST_NAME} and no {CONFIG_NAME}, so its data cannot be loaded or "
            f"verified. Restore {CONFIG_NAME} from a backup or from git."
        )
    if not names & {CONFIG_NAME, MASTER_NAME} and any(folder.glob(f"{OUT_NAME}/*{META}")):
        raise HvtiError(
            f"{folder} has snapshots and no {MASTER_NAME}, so they cannot be loaded or verified. "
            f"Restore {MASTER_NAME} from a backup or from git."
        )
    return Holdings(CONFIG_NAME in names, MASTER_NAME in names)


def _may_be_folder(entry: os.DirEntry[str]) -> bool:
    try:
        leads_nowhere = entry.is_symlink() and not Path(entry).exists()  # Its drive may be away.
        return (entry.is_dir() or leads_nowhere) and not entry.name.startswith((".", "lost+found"))
    except OSError:
        return True
