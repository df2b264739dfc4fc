"""Checksums of files, the stamp that shows when one may have changed, and remembered checksums."""

import hashlib
import io
import math
import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import platformdirs

from hvti_assets.progress import Progress, quiet

OnHashed = Callable[[str], object]
"""Takes the checksum of a file that has just been read from its start to its end."""

_WORTH_SAMPLING, _SAMPLE = 16 << 20, 1 << 18

_SECOND = 1_000_000_000


class Stamp(NamedTuple):
    size: int
    mtime_ns: int
    ctime_ns: int
    inode: int

    @classmethod
    def of(cls, status: os.stat_result) -> "Stamp":
        return cls(status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)

    def __str__(self) -> str:
        return "-".join(map(str, self))


def stamp(path: Path) -> Stamp | None:
    """Return a file's stamp, or None if there is no such file."""
    try:
        return Stamp.of(path.stat())
    except (FileNotFoundError, NotADirectoryError):
        return None


def fresh_stamp(path: Path) -> Stamp:
    """Open a file for its stamp, since only that makes a network drive ask its server."""
    with path.open("rb", buffering=0):
        return Stamp.of(path.stat())  # On Windows, the open file's own status has other times.


def open_hashing(path: Path, on_hashed: OnHashed | None) -> io.BufferedReader:
    """Open a file to be read in order. If a read meets its end, `on_hashed` gets the checksum."""
    return io.BufferedReader(_HashingFile(path, on_hashed)) if on_hashed else path.open("rb")


class _HashingFile(io.RawIOBase):
    def __init__(self, path: Path, on_hashed: OnHashed) -> None:
        self._digest, self._on_hashed = hashlib.sha256(), on_hashed
        self._file = path.open("rb", buffering=0)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size = self._file.readinto(buffer)
        if size:
            self._digest.update(memoryview(buffer)[:size])
        else:
            self._on_hashed(self._digest.hexdigest())
        return size

    def close(self) -> None:
        if hasattr(self, "_file"):
            self._file.close()
        super().close()


class HashingWriter(io.BufferedWriter):
    """A new file that is hashed as it is written."""

    def __init__(self, path: Path) -> None:
        super().__init__(io.FileIO(path, "w"))
        self.digest = hashlib.sha256()

    def write(self, data: Any) -> int:
        self.digest.update(data)
        return super().write(data)


def sha256(path: Path, progress: Progress = quiet) -> str:
    digest, buffer = hashlib.sha256(), memoryview(bytearray(1 << 22))
    # Large reads keep a hashing thread from queueing for the interpreter lock.
    with (
        path.open("rb", buffering=0) as file,
        progress(f"Checking {path.name}", os.fstat(file.fileno()).st_size, "bytes") as report,
    ):
        while size := file.readinto(buffer):
            digest.update(buffer[:size])
            report(file.tell())
    return digest.hexdigest()


def sample_sha256(path: Path) -> str | None:
    """Hash both ends of a large file. That proves a change without reading it all, but no more."""
    return ends_sha256(path, _SAMPLE) if path.stat().st_size >= _WORTH_SAMPLING else None


def ends_sha256(path: Path, size: int) -> str:
    """Hash this many bytes at each end of a file."""
    with path.open("rb") as file:
        head = file.read(size)
        file.seek(max(len(head), os.fstat(file.fileno()).st_size - size))
        return hashlib.sha256(head + file.read(size)).hexdigest()


# Checksums remembered outside the study, for loads and sensors


def stamp_is_proof(then: Stamp, read_from_ns: int, margin_seconds: float = 0) -> bool:
    """Say whether a file that keeps this stamp cannot have changed since `read_from_ns`.

    A file can change and keep its stamp within one step of its drive's clock, so it must have
    stood still for longer than that before then, and for longer than `margin_seconds`.
    """
    step = _SECOND // 20 if then.ctime_ns % _SECOND else 2 * _SECOND
    age = read_from_ns - then.ctime_ns
    return _has_change_time(then) and age > max(step, margin_seconds * _SECOND)


def _has_change_time(then: Stamp) -> bool:
    """Only the change time cannot be set back. Windows gives the time of creation in its place.

    So do some drives elsewhere, which shows in a file that was modified after that time.
    """
    return sys.platform != "win32" and then.ctime_ns >= then.mtime_ns


def cache_folder() -> Path:
    """Return where this account keeps what it may remember, outside any study."""
    return Path(os.environ.get("HVTI_CACHE_DIR") or platformdirs.user_cache_dir("hvti-assets"))


def _slot(path: Path, part: str) -> Path:
    return cache_folder() / "hashes" / hashlib.sha256(os.fsencode(f"{path}{part}")).hexdigest()


def remembered(path: Path, now: Stamp, max_seconds: float = math.inf, part: str = "") -> str | None:
    """`part` names what was hashed, where that is something packed in the file."""
    with suppress(OSError, ValueError):
        slot = _slot(path, part)
        then, checksum = slot.read_text("ascii").split()
        recent = time.time() - slot.stat().st_mtime < max_seconds
        if then == str(now) and len(checksum) == 64 and recent and _has_change_time(now):
            return checksum
    return None


def remember(path: Path, then: Stamp, checksum: str, hashed_at_ns: int, part: str = "") -> None:
    if stamp_is_proof(then, hashed_at_ns) and stamp(path) == then:
        with suppress(OSError):
            slot = _slot(path, part)
            slot.parent.mkdir(parents=True, exist_ok=True)
            slot.write_text(f"{then} {checksum}", "ascii")


def hash_now(path: Path, progress: Progress = quiet) -> tuple[Stamp, str]:
    """Hash a file's bytes, whatever is remembered of it."""
    started, before = time.time_ns(), Stamp.of(path.stat())
    checksum = sha256(path, progress)
    remember(path, before, checksum, started)
    return before, checksum
