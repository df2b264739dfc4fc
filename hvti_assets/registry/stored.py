"""Open a registered file wherever it lies, even while a writer is moving it."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from io import BufferedReader
from typing import TypeVar

from hvti_assets.errors import IntegrityError
from hvti_assets.registry.journal import journals
from hvti_assets.registry.layout import ARCHIVE_NAME, Layout
from hvti_assets.registry.manifest import TELL
from hvti_assets.registry.study_folder import StudyFolder

T = TypeVar("T")


def open_stored(layout: Layout, name: str, checksum: str | None) -> BufferedReader:
    """Open a file without checking it. Places are tried in the order that files move in."""
    staged = [
        j.staged(name)
        for j in journals(layout)
        if j.committed and checksum and j.replaced.get(name) == checksum
    ]
    for path in (*staged, layout.folder / name, layout.archive / name):
        with suppress(FileNotFoundError, IsADirectoryError):
            return path.open("rb")
    raise IntegrityError(
        f"{name} is missing from {layout.folder} and from its {ARCHIVE_NAME}/. Restore {name} "
        f"from a backup, {TELL}."
    )


def require_checksum(file: BufferedReader, found: str, checksum: str) -> None:
    if found != checksum:
        raise IntegrityError(
            f"{file.name} has changed since it was registered: it no longer matches its "
            f"checksum. Restore it from a backup, {TELL}."
        )


def open_checked(layout: Layout, name: str, checksum: str | None) -> BufferedReader:
    """Open a file and check it, so that the bytes checked are those that will be read."""
    file = open_stored(layout, name, checksum)
    try:
        if checksum:
            require_checksum(file, hashlib.file_digest(file, "sha256").hexdigest(), checksum)
            file.seek(0)
    except BaseException:
        file.close()
        raise
    return file


def despite_writers(study: StudyFolder, read: Callable[[StudyFolder], T]) -> T:
    """Read again if a file seemed damaged only because a set was being cut meanwhile."""
    while True:
        try:
            return read(study)
        except IntegrityError:
            if not study.is_outdated():
                raise
            study = study.reread()
