"""Scratch folders, which go when their writer has finished or has died."""

import hashlib
import json
import os
import re
import shutil
import signal
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FrameType

from hvti_assets.errors import HvtiError
from hvti_assets.files.disk import entries, make_folder, remove_drafts, share, sync_folder
from hvti_assets.files.fingerprint import cache_folder
from hvti_assets.files.locks import FileLock, host_of, pulsing, read_pulse

ABANDONED_SECONDS = 3600.0
"""How long the pulse of another host's scratch folder must stand still. Nobody waits for this."""

JOURNAL = "journal.json"
GIT_MESSAGE = "git-message"
"""While it has either of these files, a scratch folder has work left to do, and stays."""

_OWNER = "owner.lock"
_STAGING_NAME = re.compile(r"\.hvti-[0-9a-f]{32}")

_ENDING_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]

_in_use: dict[Path, int] = {}
"""Each folder's process, since a forked child inherits this."""


# Hidden scratch folders beside the data, each locked while its writer lives
#
# A folder's lock file is created once, by its writer, and removed only by whoever holds the lock.
# So anyone who has the lock and still sees the file is the folder's only owner. That holds only on
# the writer's host, whose mark starts the folder's name. Other hosts go by the pulse in that file.


def is_staging_name(name: str) -> bool:
    return bool(_STAGING_NAME.fullmatch(name))


def _prefix(folder: Path) -> str:
    return f".hvti-{host_of(folder)}"


def _new_path(folder: Path) -> Path:
    return folder / f"{_prefix(folder)}{os.urandom(12).hex()}"


def stagings(folder: Path) -> list[Path]:
    return [
        Path(entry)
        for entry in entries(folder)
        if is_staging_name(entry.name) and entry.is_dir(follow_symlinks=False)
    ]


@contextmanager
def staging_in(folder: Path, *, private: bool = False) -> Iterator[Path]:
    """Make a scratch folder, and remove it afterwards unless it holds an unfinished commit.

    Unless it is `private`, colleagues can enter it, to clear up after a kill. So start each file
    of patient data in it with `create_private`.
    """
    lock = None
    while lock is None:  # Until it is locked, another writer can take it for a leftover.
        path = None
        try:
            path = _new_path(folder)
            if private:
                path.mkdir(0o700)
            else:
                path.mkdir()
                share(path)
                sync_folder(folder)
            lock = _claim(path, create=True)
        except FileNotFoundError:
            make_folder(folder)  # A writer that made the folder removes it if it fails.
            if not folder.is_dir():
                raise
        except BaseException:
            if path:
                _remove(path)
            raise
    assert path is not None
    try:
        with pulsing(lock.pulse):
            yield path
    finally:
        _remove(path, lock)


def abandoned(folder: Path, *, only_ours: bool = False) -> Iterator[Path]:
    """Yield each scratch folder whose writer is gone, and remove it as `staging_in` would."""
    for path in _without_the_living(folder, stagings(folder)):
        lock = None
        with suppress(OSError):
            if only_ours and hasattr(os, "geteuid") and path.lstat().st_uid != os.geteuid():
                continue
            try:
                lock = _claim(path, create=False)
            except FileNotFoundError:  # Its writer has not yet made the lock file,
                remove_drafts(path)
                path.rmdir()
            except PermissionError:  # or has not yet shared the folder.
                path.rmdir()
        if lock:
            try:
                yield path
            finally:
                _remove(path, lock)


def of_other_hosts(folder: Path) -> list[Path]:
    """Return the scratch folders whose locks say nothing here, such as those of an earlier boot."""
    return [path for path in stagings(folder) if not path.name.startswith(_prefix(folder))]


def _without_the_living(folder: Path, paths: list[Path]) -> list[Path]:
    """Leave out other hosts' folders, but for those whose pulse has long stood still.

    This account notes what it saw and when, for its next command on this host.
    """
    if not paths:
        return []
    prefix = _prefix(folder)
    ours = [path for path in paths if path.name.startswith(prefix)]
    if len(ours) == len(paths):
        return ours
    place = hashlib.sha256(os.fsencode(folder)).hexdigest()[:16]
    notes, before, seen = cache_folder() / "scratch" / f"{prefix}-{place}.json", {}, {}
    with suppress(OSError, ValueError):
        before = json.loads(notes.read_bytes())
    silent, now = [], time.monotonic()
    for path in (path for path in paths if path not in ours):
        pulse = ""
        with suppress(OSError):  # Without a lock file that we can take, it goes only if empty.
            pulse = read_pulse(path / _OWNER)
        since = seen[f"{path.name} {pulse}"] = before.get(f"{path.name} {pulse}", now)
        if now - since >= ABANDONED_SECONDS:
            silent.append(path)
    with suppress(OSError):
        notes.parent.mkdir(parents=True, exist_ok=True)
        notes.write_text(json.dumps(seen))
    return ours + silent


def take_away(path: Path) -> None:
    """Remove a scratch folder whose writer may only be paused, so that it can use it no more.

    One that has work left to do stays, under a new name.
    """
    with suppress(FileNotFoundError):
        _remove(path.rename(_new_path(path.parent)))


def require_own(path: Path) -> None:
    """Raise if a scratch folder has been taken away from its writer."""
    try:
        (path / "still-ours").write_bytes(b"")  # Unlike a look, no cache can answer this.
    except FileNotFoundError:
        raise turn_was_lost() from None


def turn_was_lost() -> HvtiError:
    return HvtiError(
        "This program stood still for so long that one on another host took its turn to write, so "
        "nothing was changed. Try again."
    )


def _claim(path: Path, *, create: bool) -> FileLock | None:
    lock = FileLock(path / _OWNER, create=create)
    if not lock.acquire(0):
        return None
    if (path / _OWNER).exists():
        return lock
    lock.release()
    return None


def _remove(path: Path, lock: FileLock | None = None) -> None:
    """Remove a scratch folder, its lock file last: that file is the proof that it is ours."""
    try:
        with suppress(OSError):
            if not any((path / name).exists() for name in (JOURNAL, GIT_MESSAGE)):
                remove_drafts(path)  # One may be closed to us, but it is empty.
                for entry in sorted(entries(path), key=lambda entry: entry.name == _OWNER):
                    if entry.is_dir(follow_symlinks=False):
                        shutil.rmtree(entry)
                    else:
                        Path(entry).unlink()
    finally:
        if lock:
            lock.release()
    with suppress(OSError):
        if [entry.name for entry in entries(path)] == [_OWNER]:  # Windows keeps an open file.
            (path / _OWNER).unlink()
        path.rmdir()


# Private folders, for patient data that is needed only for a moment


@contextmanager
def private_folder(home: Path | None = None) -> Iterator[Path]:
    """Make one in `home` or $TMPDIR. It goes on leaving, SIGTERM or SIGHUP, or at the next run."""
    home = home or Path(tempfile.gettempdir())
    clear_private_folders(home)
    with _clearing_on_signals(), staging_in(home, private=True) as folder:
        _in_use[folder] = os.getpid()
        try:
            yield folder
        finally:
            del _in_use[folder]


def clear_private_folders(home: Path | None = None) -> None:
    """Remove those that killed processes left."""
    with suppress(OSError):
        for _ in abandoned(home or Path(tempfile.gettempdir()), only_ours=True):
            pass


@contextmanager
def _clearing_on_signals() -> Iterator[None]:
    """Catch the signals that would end the process at once. A program's own handlers stay."""
    caught = []
    if threading.current_thread() is threading.main_thread():
        caught = [one for one in _ENDING_SIGNALS if signal.getsignal(one) == signal.SIG_DFL]
    for number in caught:
        signal.signal(number, _clear_and_end)
    try:
        yield
    finally:
        for number in caught:
            signal.signal(number, signal.SIG_DFL)


def _clear_and_end(number: int, _: FrameType | None) -> None:
    for folder, process in list(_in_use.items()):
        if process == os.getpid():
            shutil.rmtree(folder, ignore_errors=True)
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    raise SystemExit(128 + number)  # The first process of a container outlives the signal.
