"""Locks that end with their holder, and the scratch folders that they guard."""

import errno
import os
import re
import shutil
import signal
import tempfile
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import FrameType
from typing import BinaryIO

import fasteners

from hvti_assets.errors import HvtiError
from hvti_assets.files.disk import (
    entries,
    make_folder,
    make_lock_file,
    remove_drafts,
    share,
    sync_folder,
)

WAIT_SECONDS = 120

_POLL_SECONDS = 0.02

# A record lock belongs to the whole process, so its threads must take turns first. The keys are
# strings because `setdefault` is atomic only for keys that are compared without Python code.
_TURNS: dict[str, threading.Lock] = {}

JOURNAL = "journal.json"
GIT_MESSAGE = "git-message"
"""While it has either of these files, a scratch folder has work left to do, and stays."""

_OWNER = "owner.lock"
_STAGING_NAME = re.compile(r"\.hvti-[0-9a-f]{32}")

_ENDING_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]

_in_use: dict[Path, int] = {}
"""Each folder's process, since a forked child inherits this."""


# Exclusive POSIX record locks, the kind that R takes


class FileLock:
    """A lock on a file, which is created if absent unless `create` is false."""

    def __init__(self, path: Path, *, create: bool = True) -> None:
        self._path, self._create = path, create
        self._turn = _TURNS.setdefault(os.path.realpath(path), threading.Lock())
        self._lock = fasteners.InterProcessLock(path)
        self._held = ExitStack()

    def acquire(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        if not self._turn.acquire(timeout=seconds):
            return False
        with ExitStack() as held:
            held.callback(self._turn.release)
            # The library's own `acquire` would make the file and its folder again, were they gone.
            self._lock.lockfile = self._open(held)
            while not self._try():
                if time.monotonic() >= deadline:
                    return False
                time.sleep(_POLL_SECONDS)
            held.callback(self._lock.unlock)
            self._held = held.pop_all()
        return True

    def _open(self, held: ExitStack) -> BinaryIO:
        if self._create:
            make_lock_file(self._path)
        if self._path.is_symlink():
            raise HvtiError(f"{self._path} is a symbolic link. Remove it and try again.")
        return held.enter_context(self._path.open("rb+"))

    def _try(self) -> bool:
        try:
            self._lock.trylock()
        except OSError as error:
            if error.errno in (errno.EACCES, errno.EAGAIN):
                return False
            raise HvtiError(
                f"The drive does not let {self._path} be locked, so nothing was written. Ask for "
                "it to be mounted with file locking on."
            ) from None
        return True

    def keep_across_exec(self) -> None:
        os.set_inheritable(self._lock.lockfile.fileno(), True)

    def release(self) -> None:
        self._held.close()


@contextmanager
def locked(path: Path) -> Iterator[None]:
    lock = FileLock(path)
    if not lock.acquire(WAIT_SECONDS):
        raise HvtiError(
            f"Another program has held {path} for {WAIT_SECONDS} seconds, so nothing was written. "
            "Try again when it has finished."
        )
    try:
        share(path)  # R makes one that only its owner can open.
        remove_drafts(path.parent)
        yield
    finally:
        lock.release()


# Hidden scratch folders beside the data, each locked while its writer lives
#
# A folder's lock file is created once, by its writer, and removed only by whoever holds the lock.
# So anyone who has the lock and still sees the file is the folder's only owner.


def stagings(folder: Path) -> list[Path]:
    return [
        Path(entry)
        for entry in entries(folder)
        if _STAGING_NAME.fullmatch(entry.name) and entry.is_dir(follow_symlinks=False)
    ]


@contextmanager
def staging_in(folder: Path, *, private: bool = False) -> Iterator[Path]:
    """Make a scratch folder, and remove it afterwards unless it holds an unfinished commit.

    Unless it is `private`, colleagues can enter it, to clear up after a kill. So start each file
    of patient data in it with `create_private`.
    """
    lock = None
    while lock is None:  # Until it is locked, another writer can take it for a leftover.
        path = folder / f".hvti-{uuid.uuid4().hex}"
        try:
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
            _remove(path)
            raise
    try:
        yield path
    finally:
        _remove(path, lock)


def abandoned(folder: Path, *, only_ours: bool = False) -> Iterator[Path]:
    """Yield each scratch folder whose writer is gone, and remove it as `staging_in` would."""
    for path in stagings(folder):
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
