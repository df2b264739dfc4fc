"""Tables that arrive compressed, in a .gz or a .zip."""

import gzip
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime
from pathlib import Path
from typing import IO, NamedTuple

from hvti_assets.errors import HvtiError

GZIP, ZIP = ".gz", ".zip"

_MAX_MEMBERS = 500
MAX_BYTES = 64 << 30
"""The most that one delivery may unpack to."""
_MAX_RATIO = 500
"""How many times its own size it may unpack to, once that is over `_ALWAYS_ALLOWED`."""

_ALWAYS_ALLOWED = 256 << 20
_BLOCK = 1 << 22
_FAULTS = (EOFError, zlib.error, gzip.BadGzipFile, zipfile.BadZipFile)


class Member(NamedTuple):
    name: str
    crc: int
    modified: float | None


def members(path: Path) -> list[Member]:
    """List the files in a zip, without what macOS adds."""
    with _refusing(path), zipfile.ZipFile(path) as archive:
        found = [info for info in archive.infolist() if not info.is_dir()]
    found = [info for info in found if not info.filename.startswith("__MACOSX/")]
    if len(found) > _MAX_MEMBERS:
        raise HvtiError(f"{path.name} holds over {_MAX_MEMBERS} files. Split it into several.")
    _require_within_limit(path, sum(info.file_size for info in found), path.stat().st_size)
    return [Member(info.filename, info.CRC, _modified(info)) for info in found]


def _modified(info: zipfile.ZipInfo) -> float | None:
    try:  # 1980 is what a zip holds when its maker gave no time.
        return datetime(*info.date_time).timestamp() if info.date_time[0] > 1980 else None
    except ValueError:
        return None


def base_name(member: str) -> str:
    """Return a member's name without its folders, so that it can lead nowhere else."""
    return member.replace("\\", "/").rpartition("/")[2].replace(":", "_")


def unpacked_blocks(path: Path, member: str | None) -> Iterator[bytes]:
    """Yield the bytes in a .gz, or those of one member of a zip."""
    with _refusing(path), ExitStack() as stack:
        packed = stack.enter_context(path.open("rb"))
        file: IO[bytes] | gzip.GzipFile
        if member is None:
            file = stack.enter_context(gzip.GzipFile(fileobj=packed))
        else:  # This reads no more than the size that `members` has checked.
            file = stack.enter_context(stack.enter_context(zipfile.ZipFile(packed)).open(member))
        size = 0
        while block := file.read(_BLOCK):
            size += len(block)
            if member is None:
                _require_within_limit(path, size, packed.tell())
            yield block


def unpack(path: Path, member: str | None, target: Path) -> None:
    target.touch(0o600)
    with target.open("wb") as file:
        file.writelines(unpacked_blocks(path, member))


def _require_within_limit(path: Path, unpacked: int, packed: int) -> None:
    if unpacked > min(MAX_BYTES, max(_ALWAYS_ALLOWED, packed * _MAX_RATIO)):
        raise HvtiError(
            f"{path.name} unpacks to over {MAX_BYTES >> 30} GB, or to over {_MAX_RATIO} times its "
            "size, which is the limit. If it is sound, unpack it by hand."
        )


@contextmanager
def _refusing(path: Path) -> Iterator[None]:
    try:
        yield
    except (*_FAULTS, KeyError):
        raise HvtiError(
            f"{path.name} is cut short, altered or not a {path.suffix.lower()} file. Wait until "
            "it is fully written, or ask for it again."
        ) from None
    except (NotImplementedError, RuntimeError):
        raise HvtiError(
            f"{path.name} is encrypted, or packed by a method that cannot be read. Unpack it by "
            "hand."
        ) from None
