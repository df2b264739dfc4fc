"""The files that bring a table: under its own name or a dated one, plain or packed."""

import glob
import gzip
import hashlib
import math
import os
import re
import shutil
import time
import zipfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from datetime import date, datetime
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache
from pathlib import Path, PurePath
from typing import IO, NamedTuple

from hvti_assets.errors import HvtiError
from hvti_assets.files.access import create_private
from hvti_assets.files.disk import entries, make_folder
from hvti_assets.files.fingerprint import Stamp, hash_now, remember, remembered
from hvti_assets.progress import Progress, quiet
from hvti_assets.registry.config import StudyConfig
from hvti_assets.sources.archives import archive_errors
from hvti_assets.sources.sas.catalog import catalog_paths
from hvti_assets.sources.table import ReadOptions

# Tables that arrive compressed, in a .gz or a .zip.

GZIP, ZIP = ".gz", ".zip"

_MAX_MEMBERS = 500
MAX_BYTES = 64 << 30
"""The most that one delivery may unpack to."""
_MAX_RATIO = 500
"""How many times its own size it may unpack to, once that is over `_ALWAYS_ALLOWED`."""

_ALWAYS_ALLOWED = 256 << 20
_BLOCK = 1 << 22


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


def _refusing(path: Path) -> AbstractContextManager[None]:
    return archive_errors(
        damaged=HvtiError(
            f"{path.name} is damaged: it is cut short, altered or not a {path.suffix.lower()} "
            "file. Wait until it is fully written, or ask for it again."
        ),
        locked=HvtiError(
            f"{path.name} is encrypted, or packed by a method that cannot be read. Unpack it by "
            "hand."
        ),
    )


# Deliveries

UNFINISHED = (".lck", ".part", ".partial", ".crdownload", ".download", ".filepart")
"""Added to a file's name while SAS or a download is still writing it."""

_NOT_TABLES = (
    *UNFINISHED,
    *(".tmp", ".swp", ".lock", "~", "#", "thumbs.db", "desktop.ini"),
    *(".sas7bcat", ".sas7bndx", ".pdf"),
)
_STYLESHEET = re.compile(r"define.*\.(xsl|html)")

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_DATE = re.compile(
    rf"""(?<![0-9a-z])
    (?: (?P<year>(?:19|20)\d\d) (?P<gap>[-_.]?) (?P<month>\d\d) (?P=gap) (?P<day>\d\d)
      | (?P<sas_day>\d\d) (?P<sas_month>{"|".join(_MONTHS)}) (?P<sas_year>(?:19|20)\d\d) )
    (?!\d)""",
    re.VERBOSE | re.IGNORECASE,
)


@dataclass(frozen=True)
class Delivery:
    path: Path
    member: str | None = None
    """The table's file within `path`, if that is a zip."""
    day: date | None = None
    """The extract date that its name gives."""
    packed_at: float | None = None
    """The time of the newest file in its zip. Copying the zip does not change that."""
    catalogs: tuple[Member, ...] = ()
    """The format catalogs in its zip."""
    zip_contents: str | None = None
    """A digest of the names and checksums of all the tables in its zip."""
    sheet: str | None = None
    """The table's sheet, if its settings name one."""

    def modified(self) -> float:
        """Return when it was last written, as nearly as can be told."""
        return min(self.path.stat().st_mtime, self.packed_at or math.inf)

    def dated(self) -> date:
        return self.day or date.fromtimestamp(self.modified())

    @cached_property
    def is_packed(self) -> bool:
        return self.member is not None or self.path.suffix.lower() == GZIP

    @property
    def is_one_of_several(self) -> bool:
        """Whether its file may hold other tables, which are then one delivery with it."""
        return self.member is not None or self.sheet is not None

    @cached_property
    def file(self) -> str:
        """The table's own file name, once it is unpacked."""
        if self.member is not None:
            return base_name(self.member)
        return self.path.stem if self.is_packed else self.path.name

    @cached_property
    def suffix(self) -> str:
        return PurePath(self.file).suffix.lower()

    @cached_property
    def label(self) -> str:
        """How messages and the history name it."""
        return self.path.name if self.member is None else f"{self.path.name}/{self.member}"

    @property
    def place(self) -> str:
        """What tells it from the other tables of its delivery, in a message."""
        return self.label if self.sheet is None else f"{self.label} (sheet {self.sheet})"

    @property
    def file_pattern(self) -> str:
        """The `file` that would match it, whatever the date in its name."""
        return _DATE.sub("*", glob.escape(self.file))

    @property
    def part(self) -> str:
        """What tells its checksum from that of the packed file, among remembered ones."""
        return f"/{self.member or self.file}" if self.is_packed else ""

    def remembered_checksum(self) -> str | None:
        """Return the hash that was taken under its present stamp, if any. Nothing is read."""
        return remembered(self.path, Stamp.of(self.path.stat()), part=self.part)

    def checksum(self, may_remember: bool = False, progress: Progress = quiet) -> str:
        """Hash the table's own bytes. With `may_remember`, a hash under the same stamp serves."""
        if may_remember and (known := self.remembered_checksum()):
            return known
        if not self.is_packed:
            return hash_now(self.path, progress)[1]
        started, before, digest = time.time_ns(), Stamp.of(self.path.stat()), hashlib.sha256()
        for block in unpacked_blocks(self.path, self.member):
            digest.update(block)
        remember(self.path, before, digest.hexdigest(), started, self.part)
        return digest.hexdigest()

    def catalogs_beside(self, options: ReadOptions) -> list[Path]:
        """Return the format catalogs outside its zip that reading it would use."""
        return catalog_paths(self.path.with_name(self.file), options)

    @contextmanager
    def as_plain_file(self, scratch: Path, options: ReadOptions) -> Iterator[Path]:
        """Unpack a packed table, with its catalogs beside it, for as long as it is being read."""
        if not self.is_packed:
            yield self.path
            return
        folder = scratch / "unpacked"
        make_folder(folder)
        try:
            for catalog in filter(Path.is_file, self.catalogs_beside(options)):
                shutil.copyfile(catalog, create_private(folder / catalog.name.lower()))
            for member in self.catalogs:
                unpack(self.path, member.name, folder / base_name(member.name).lower())
            unpack(self.path, self.member, folder / self.file)
            yield folder / self.file
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def unfinished_marker(self) -> Path | None:
        """Return the file beside it which shows that it is still being written."""
        markers = (self.path.with_name(self.path.name + suffix) for suffix in UNFINISHED)
        return next((marker for marker in markers if marker.exists()), None)


def is_ignored(name: str, config: StudyConfig) -> bool:
    return any(
        fnmatchcase(spelling.lower(), pattern.lower())
        for pattern in config.pipeline.ignore
        for spelling in (name, Path(name).stem)
    )


def delivered(folder: Path, config: StudyConfig, only_files: bool = False) -> list[Path]:
    """List a folder without its hidden files, lock files, partial downloads and ignored names."""
    found = entries(folder)
    names = {entry.name for entry in found}
    return [
        Path(entry)
        for entry in found
        if _may_be_a_table(entry.name, config)
        and (not only_files or entry.is_file())  # As a rule the listing says so, at no cost.
        # Firefox holds a download's final name with an empty file.
        and not (f"{entry.name}.part" in names and entry.stat().st_size == 0)
    ]


def contents(path: Path, config: StudyConfig) -> list[Delivery]:
    """Return what a file holds: itself, or the files of a zip."""
    if path.suffix.lower() != ZIP or path.is_dir():
        return [Delivery(path)]
    files, day = members(path), date_within(path.stem)
    newest = max((file.modified for file in files if file.modified), default=None)
    catalogs = tuple(file for file in files if file.name.lower().endswith(".sas7bcat"))
    tables = [file for file in files if _may_be_a_table(base_name(file.name), config)]
    whole = hashlib.sha256(
        ascii([(table.name, table.crc) for table in tables]).encode()
    ).hexdigest()
    return [Delivery(path, table.name, day, newest, catalogs, whole) for table in tables]


def is_define(name: str) -> bool:
    lower = name.lower()
    return lower.endswith(".xml") and "define" in lower and not name.startswith(".")


def _may_be_a_table(name: str, config: StudyConfig) -> bool:
    return not (
        name.startswith((".", "~"))
        or name.lower().endswith(_NOT_TABLES)
        or is_define(name)
        or _STYLESHEET.fullmatch(name.lower())
        or is_ignored(name, config)
    )


@lru_cache(1 << 14)
def split_date(stem: str) -> tuple[str, date | None]:
    """Split "dm_20260328" into "dm" and its date. Any other stem comes back whole."""
    for found in _DATE.finditer(stem):
        table = stem[: found.start()].rstrip("-_. ")
        if table and found.end() == len(stem) and (day := _date(found)):
            return table, day
    return stem, None


def beside_a_date(stem: str) -> list[str]:
    """Return what stands before and after anything like a date, as "dm" in "dm20260328_v2"."""
    found = re.search(r"(?<!\d)(19|20)\d\d[-_.]?[01]\d[-_.]?[0-3]\d", stem) or _DATE.search(stem)
    if found is None:
        return []
    return [part.strip("-_. ").lower() for part in (stem[: found.start()], stem[found.end() :])]


def date_within(stem: str) -> date | None:
    """Return the date in a name, if it has exactly one."""
    days = {day for found in _DATE.finditer(stem) if (day := _date(found))}
    return days.pop() if len(days) == 1 else None


def _date(found: re.Match[str]) -> date | None:
    try:
        if found["year"]:
            return date(int(found["year"]), int(found["month"]), int(found["day"]))
        month = _MONTHS.index(found["sas_month"].lower()) + 1
        return date(int(found["sas_year"]), month, int(found["sas_day"]))
    except ValueError:
        return None


def is_present(path: Path) -> bool:
    """Like `exists`, but a file in a folder that this account may not enter is absent."""
    return os.access(path, os.F_OK)
