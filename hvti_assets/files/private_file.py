"""Write a file that a person asked for and that holds patient values: only they can read it."""

import os
import stat
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from hvti_assets.errors import HvtiError, file_errors
from hvti_assets.files.disk import rename, sync_file

IsOurs = Callable[[Path], bool]
"""Says whether a file was written here before, and so may be replaced."""


def require_free(path: Path, kind: str, is_ours: IsOurs) -> None:
    """Refuse to replace anything but an earlier file of this kind."""
    with file_errors(f"write {path}"):
        if not path.parent.is_dir():
            raise HvtiError(f"Cannot write {path}, since its folder does not exist. Make it first.")
        if os.path.lexists(path) and not (stat.S_ISREG(path.lstat().st_mode) and is_ours(path)):
            raise HvtiError(
                f"{path} exists and is not {kind}, so it was kept. Choose another name."
            )


@contextmanager
def private_draft(path: Path, kind: str, is_ours: IsOurs) -> Iterator[Path]:
    """Yield a file to write, which takes the name only once it is whole."""
    require_free(path, kind, is_ours)
    with file_errors(f"write {path}"):
        descriptor, name = tempfile.mkstemp(prefix=".hvti-", suffix=".tmp", dir=path.parent)
        os.close(descriptor)
        draft = Path(name)
        try:
            yield draft
            sync_file(draft)
            require_free(path, kind, is_ours)
            rename(draft, path)
        finally:
            draft.unlink(missing_ok=True)
