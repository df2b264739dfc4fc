"""Exclusive locks that end with their holder: POSIX record locks, the kind that R takes."""

import os
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import fasteners

from hvti_assets.errors import HvtiError
from hvti_assets.registry.disk import share

WAIT_SECONDS = 120

# A record lock belongs to the whole process, so its threads must take turns first.
_TURNS: defaultdict[Path, threading.Lock] = defaultdict(threading.Lock)


class FileLock:
    def __init__(self, path: Path) -> None:
        self._path, self._turn = path, _TURNS[path.resolve()]
        self._lock = fasteners.InterProcessLock(path)

    def acquire(self, seconds: float) -> bool:
        if not self._turn.acquire(timeout=seconds):
            return False
        try:
            with suppress(FileExistsError):
                self._path.touch(exist_ok=False)
                share(self._path)
            if self._path.is_symlink():
                raise HvtiError(f"{self._path} is a symbolic link. Remove it and try again.")
            return bool(self._lock.acquire(blocking=seconds > 0, timeout=seconds))
        except threading.ThreadError:
            raise HvtiError(
                f"The drive does not let {self._path} be locked, so nothing was written. Ask for "
                "it to be mounted with file locking on."
            ) from None
        finally:
            if not self._lock.acquired:
                if self._lock.lockfile:
                    self._lock.lockfile.close()
                self._turn.release()

    def keep_across_exec(self) -> None:
        os.set_inheritable(self._lock.lockfile.fileno(), True)

    def release(self) -> None:
        try:
            self._lock.release()
        finally:
            self._turn.release()


@contextmanager
def locked(path: Path) -> Iterator[None]:
    lock = FileLock(path)
    if not lock.acquire(WAIT_SECONDS):
        raise HvtiError(
            f"Another program has held {path} for {WAIT_SECONDS} seconds, so nothing was written. "
            "Try again when it has finished."
        )
    try:
        yield
    finally:
        lock.release()
