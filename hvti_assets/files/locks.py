"""Take turns at writing, on one host and between hosts that share a drive.

A record lock ends with its holder, but on many shares it holds only within one host. Between hosts
the turn is a folder, which a server lets only one of them rename into place. Its holder keeps up a
pulse, and whoever has watched that stand still, by their own clock, may take the turn away.
"""

import errno
import hashlib
import os
import shutil
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import BinaryIO

import fasteners

from hvti_assets.errors import HvtiError
from hvti_assets.files.disk import entries, make_lock_file, read_uncached, remove_drafts, share
from hvti_assets.progress import bar

WAIT_SECONDS = 120
PULSE_SECONDS = 2.0
SILENT_SECONDS = 30.0
"""How long a holder's pulse may stand still before it loses its turn."""

_POLL_SECONDS = 0.02
_WAITING = "Waiting for another program to finish writing"
_PULSE_BYTES = 8
_BID = ".hvti-bid-"
_TAKEN = {errno.ENOTEMPTY, errno.EEXIST, errno.EPERM, errno.EACCES, errno.EBUSY, errno.ESTALE}
"""What drives answer when a folder is renamed onto one that is in use."""

# A record lock belongs to the whole process, so its threads must take turns first. The keys are
# strings because `setdefault` is atomic only for keys that are compared without Python code.
_TURNS: dict[str, threading.Lock] = {}


def _keep_trying(attempt: Callable[[], bool], deadline: float) -> bool:
    """Try until the deadline. A person at a terminal is told why nothing seems to happen."""
    with ExitStack() as shown:
        report, started = None, time.monotonic()
        while not attempt():
            if time.monotonic() >= deadline:
                return False
            report = report or shown.enter_context(bar(_WAITING, None, "seconds"))
            time.sleep(_POLL_SECONDS)
            report(int(time.monotonic() - started))
    return True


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
            if not _keep_trying(self._try, deadline):
                return False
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

    def pulse(self) -> None:
        """Write through the locked file itself, since closing any other copy would unlock it."""
        write_pulse(self._lock.lockfile)

    def release(self) -> None:
        self._held.close()


# Hosts, and their signs of life


def host_of(folder: Path) -> str:
    """Return 8 hex digits that are the same for all who are sure to see each other's locks here."""
    return hashlib.sha256(f"{_this_boot()} {folder.stat().st_dev}".encode()).hexdigest()[:8]


@cache
def _this_boot() -> str:
    """Two hosts may have one name, and containers with many names share their kernel's locks."""
    boot = Path("/proc/sys/kernel/random/boot_id")
    return boot.read_text() if boot.exists() else socket.gethostname()


def write_pulse(file: BinaryIO) -> None:
    file.seek(0)
    file.write(os.urandom(_PULSE_BYTES))
    file.flush()
    os.fsync(file.fileno())


def read_pulse(path: Path) -> str:
    return read_uncached(path, _PULSE_BYTES).hex()


@contextmanager
def pulsing(pulse: Callable[[], None]) -> Iterator[None]:
    """Call `pulse` every few seconds. Work that ends sooner needs none."""
    has_ended = threading.Event()

    def keep_up() -> None:
        while not has_ended.wait(PULSE_SECONDS):
            with suppress(OSError):
                pulse()

    thread = threading.Thread(target=keep_up, name="hvti-pulse", daemon=True)
    thread.start()
    try:
        yield
    finally:
        has_ended.set()
        thread.join()


# The turn

Evict = Callable[[str], object]
"""Takes the name of a holder that is losing its turn, and leaves it unable to write."""


def turn_folder(lock: Path) -> Path:
    """Return the folder that exists while someone has the turn, and has a file named for them."""
    return lock.with_name(f".hvti-turn-{lock.name}")


@contextmanager
def locked(path: Path, holder: str = "", evict: Evict = lambda holder: None) -> Iterator[None]:
    """Hold the record lock on a file, and the turn that goes with it.

    A holder that seems dead may only be paused. So `evict` is called with the name that it gave
    as `holder`, before anyone else has the turn. Several hosts may call it at once.
    """
    lock, deadline = FileLock(path), time.monotonic() + WAIT_SECONDS
    if not lock.acquire(WAIT_SECONDS):
        raise _held_too_long(path)
    with ExitStack() as held:
        held.callback(lock.release)
        share(path)  # R makes one that only its owner can open.
        turn = _Turn(turn_folder(path), holder or uuid.uuid4().hex, evict)
        held.callback(turn.release)
        if not turn.acquire(deadline):
            raise _held_too_long(path)
        held.enter_context(pulsing(turn.pulse))
        remove_drafts(path.parent)
        _remove_bids(path.parent)
        yield


def _held_too_long(path: Path) -> HvtiError:
    return HvtiError(
        f"Another program has held {path} for {WAIT_SECONDS} seconds, so nothing was written. "
        "Try again when it has finished."
    )


class _Turn:
    """No holder's file has the name of another's, so nobody can remove the wrong one."""

    def __init__(self, folder: Path, holder: str, evict: Evict) -> None:
        self._folder, self._evict = folder, evict
        self._host = host_of(folder.parent)
        self._own = folder / f"{self._host}-{holder}"
        self._bid: Path | None = None
        self._watched: dict[Path, tuple[str, float]] = {}
        """Each holder's last pulse, and when it was first seen."""

    def acquire(self, deadline: float) -> bool:
        return _keep_trying(self._take_or_clear, deadline)

    def _take_or_clear(self) -> bool:
        if self._try():
            return True
        for holder in self._holders():
            if holder == self._own:  # The server did rename it, and its answer was lost.
                return True
            if self._is_dead(holder):
                self._evict(holder.name.partition("-")[2])
                holder.unlink(missing_ok=True)
        with suppress(OSError):  # Not every drive renames onto an empty folder.
            self._folder.rmdir()
        return False

    def _try(self) -> bool:
        is_new = self._bid is None
        bid = self._bid = self._bid or self._folder.with_name(f"{_BID}{uuid.uuid4().hex}")
        try:
            if is_new:
                bid.mkdir()
                share(bid)
                (bid / self._own.name).write_bytes(bytes(_PULSE_BYTES))
                share(bid / self._own.name)
            try:
                bid.rename(self._folder)
            except OSError as error:
                if error.errno in _TAKEN:
                    return False
                raise
        except FileNotFoundError:
            if not bid.parent.is_dir():
                raise
            self._bid = None  # The holder took it for a leftover.
            return False
        self._bid = None
        return True

    def _holders(self) -> list[Path]:
        with suppress(OSError):  # On NFS, a folder that has just gone is stale, and not absent.
            return [Path(entry) for entry in entries(self._folder)]
        return []

    def _is_dead(self, holder: Path) -> bool:
        if holder.name.startswith(self._host):  # If it lived, it would have the record lock.
            return True
        try:
            pulse = read_pulse(holder)
        except FileNotFoundError:  # It has finished, and the list of holders was a cached one.
            return False
        except OSError:
            pulse = ""
        if holder not in self._watched or self._watched[holder][0] != pulse:
            self._watched[holder] = pulse, time.monotonic()
        return time.monotonic() - self._watched[holder][1] >= SILENT_SECONDS

    def pulse(self) -> None:
        with self._own.open("rb+") as file:
            write_pulse(file)

    def release(self) -> None:
        if self._bid:
            _remove_bid(self._bid)
        with suppress(OSError):  # What stays counts as a dead holder's.
            self._own.unlink()
            self._folder.rmdir()


def _remove_bids(folder: Path) -> None:
    """Remove the folders that were to become a turn. One whose maker lives is made again."""
    for entry in entries(folder):
        if entry.name.startswith(_BID):
            _remove_bid(Path(entry))


def _remove_bid(bid: Path) -> None:
    with suppress(OSError):
        # Renamed first, so that its maker cannot take the turn with an emptied one.
        doomed = bid.rename(bid.with_name(f"{_BID}{uuid.uuid4().hex}"))
        shutil.rmtree(doomed, ignore_errors=True)
        doomed.rmdir()  # One that is closed to us is empty.
