"""The parts of an .xlsx file, found through their relationships, and why a file has none."""

import mmap
import posixpath
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import IO, NamedTuple
from urllib.parse import unquote
from xml.etree.ElementTree import Element, ParseError, parse
from zipfile import ZipFile

from hvti_assets.errors import HvtiError
from hvti_assets.sources.archives import archive_errors
from hvti_assets.sources.table import refusal

SAVE_AGAIN = "open it in Excel and save it as an Excel Workbook (.xlsx)"

_COMPOUND_FILE = b"\xd0\xcf\x11\xe0"
"""Starts an .xls file, and also the wrapping of a workbook that has a password."""
_BLOCK = 1 << 22


class Relationship(NamedTuple):
    kind: str
    """The last word of its type, such as "worksheet", which is the same in Strict Open XML."""
    part: str


def damaged(path: Path, sign: str) -> HvtiError:
    return refusal(path, f"is damaged: {sign}", f"ask for it again, or {SAVE_AGAIN}")


def namespace(element: Element) -> str:
    """Return what the tags of an element's document start with."""
    return element.tag[: element.tag.find("}") + 1]


def _normal(name: str) -> str:
    """A part's name is in any case, and some programs write it with backslashes or escapes."""
    return posixpath.normpath("/" + unquote(name).replace("\\", "/")).lstrip("/").lower()


class Package:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._require_zip()
        with self._unzipping(), ZipFile(path) as archive:
            self._parts = {_normal(info.filename): info for info in archive.infolist()}

    def __contains__(self, part: str) -> bool:
        return part in self._parts

    def size(self, part: str | None = None) -> int:
        """Return the unpacked size of one part, or of all."""
        parts = self._parts if part is None else {part}.intersection(self._parts)
        return sum(self._parts[name].file_size for name in parts)

    def workbook_part(self) -> str:
        part = self.related("", "officeDocument", "xl/workbook.xml")
        if part is None:
            what = "an OpenDocument file" if "content.xml" in self else "a zip of other files"
            raise self._other_format(what)
        if part.endswith(".bin"):
            raise self._other_format("a binary workbook (.xlsb)")
        if not self.tree(part).tag.endswith("workbook"):
            raise self._other_format("another kind of Office document")
        return part

    def relationships(self, part: str) -> dict[str, Relationship]:
        """Return, by id, those of a part. With no part's name, those of the whole file."""
        folder, name = posixpath.split(part)
        listing = posixpath.join(folder, "_rels", f"{name}.rels")
        found = {}
        for each in self.tree(listing) if listing in self else ():
            target = posixpath.join(folder, each.get("Target", "").replace("\\", "/"))
            kind = each.get("Type", "").rpartition("/")[2]
            found[each.get("Id", "")] = Relationship(kind, _normal(target))
        return found

    def related(self, part: str, kind: str, usual: str) -> str | None:
        """Find the part of some kind that another uses. Some programs just put it at `usual`."""
        listed = [each.part for each in self.relationships(part).values() if each.kind == kind]
        return next((name for name in (*listed, usual) if name in self), None)

    def tree(self, part: str) -> Element:
        with self.open(part) as file:
            return parse(file).getroot()

    def blocks(self, part: str) -> Iterator[bytes]:
        with self.open(part) as file:
            yield from iter(lambda: file.read(_BLOCK), b"")

    @contextmanager
    def open(self, part: str) -> Iterator[IO[bytes]]:
        """Open a part. Whatever is raised meanwhile must come of unpacking or parsing it."""
        if part not in self:
            raise damaged(self._path, f"its part {part} is missing")
        with self._unzipping(), ZipFile(self._path) as archive:
            try:
                with archive.open(self._parts[part]) as file:
                    yield file
            except ParseError:
                raise damaged(self._path, f"its part {part} is not well-formed XML") from None

    def _unzipping(self) -> AbstractContextManager[None]:
        cause = "is encrypted, or packed by a method that cannot be read"
        return archive_errors(
            damaged(self._path, "it is cut short, or its packed bytes are altered"),
            locked=refusal(self._path, cause, f"{SAVE_AGAIN} with no password"),
        )

    def _require_zip(self) -> None:
        with self._path.open("rb") as file:
            start = file.read(512)
            if start.startswith(_COMPOUND_FILE):
                with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                    has_password = data.find("EncryptedPackage".encode("utf-16-le")) >= 0
                if has_password:
                    cause = "is protected by a password"
                    raise refusal(self._path, cause, f"{SAVE_AGAIN} with no password")
                raise self._other_format("an older kind of Office file, such as an .xls workbook")
        if not start.startswith(b"PK"):
            is_markup = start.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<")
            raise self._other_format("a web page or XML" if is_markup else "text or other data")

    def _other_format(self, what: str) -> HvtiError:
        cause = f"is not an .xlsx workbook, but {what}"
        return refusal(self._path, cause, f"give it its true extension, or {SAVE_AGAIN}")
