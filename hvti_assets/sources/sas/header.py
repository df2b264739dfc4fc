"""What a file under a SAS name really is, and the header of a .sas7bdat file."""

import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from hvti_assets.errors import HvtiError
from hvti_assets.sources.table import refusal

_FAMILY = bytes.fromhex("b31411cfbd92080009c7318c181f1011")
_DATA_SET_MAGIC = bytes.fromhex("c2ea8160") + _FAMILY
CATALOG_MAGIC = bytes.fromhex("c2ea8163") + _FAMILY
_LIBRARY = (b"HEADER RECORD*******LIBRARY HEADER", b"HEADER RECORD*******LIBV8   HEADER")

COPY_AGAIN = "wait until it is fully written, or copy or rebuild it, then try again"

START_BYTES = 288
"""The part of a header that is read, in a data set and in a catalog."""
ENCODING_AT = 70
_MAX_PAGE_BYTES = 16 << 20


def require_kind(path: Path, suffix: str) -> None:
    """Refuse a file that does not start as a file with this suffix does."""
    with path.open("rb") as file:
        start = file.read(80)
    found = None
    if start[12:32] == _DATA_SET_MAGIC:
        found = ".sas7bdat"
    elif start.startswith(_LIBRARY):
        found = ".xpt"
    if found == suffix:
        return
    if found:
        raise refusal(path, f"is really a {found} file", f"rename it to {path.stem}{found}")
    if start[12:32] == CATALOG_MAGIC:
        raise refusal(
            path,
            "is a SAS format catalog, not a data set",
            f"rename it to {path.stem}.sas7bcat, and put the data set beside it",
        )
    if start.startswith((b"**COMPRESSED**", b"LIB CONTROL")):
        raise refusal(
            path,
            "was made by PROC CPORT, which only SAS can read",
            "restore it with PROC CIMPORT and use the .sas7bdat file",
        )
    if not any(start):
        raise refusal(path, "starts with zeros, as an unfinished copy does", COPY_AGAIN)
    if len(start) < 80:
        raise refusal(path, "is too short to be a SAS file, so it may be cut short", COPY_AGAIN)
    raise refusal(
        path,
        f"is not a SAS {'data set' if suffix == '.sas7bdat' else 'transport file'}",
        "give it the extension of what it is, unpack it if it is zipped, or export it again",
    )


@dataclass(frozen=True)
class Header:
    order: Literal["<", ">"]
    word: int
    """The bytes in an offset or a count: 4 or 8."""
    size: int
    page_size: int
    page_count: int
    page_count_at: int
    encoding_code: int
    release: bytes
    release_at: int

    @property
    def page_header(self) -> int:
        return 4 * self.word + 8

    @property
    def word_code(self) -> str:
        return "I" if self.word == 4 else "Q"

    def span(self, first: int, stop: int) -> range:
        """Return the bytes of a run of pages."""
        return range(self.size + first * self.page_size, self.size + stop * self.page_size)


def damaged(path: Path, cause: str) -> HvtiError:
    return refusal(path, f"is damaged or unfinished: {cause}", COPY_AGAIN)


def unreadable(path: Path, cause: str) -> HvtiError:
    """Refuse a file that may well be sound."""
    return refusal(
        path,
        f"cannot be read: {cause}",
        "if it has a password, ask for a copy without one. Otherwise copy it again, or ask for it "
        "in another format",
    )


def read_header(path: Path) -> Header:
    """Read the header, and refuse a file whose size is not the one that it gives."""
    with path.open("rb") as file:
        start = file.read(START_BYTES)
    if len(start) < START_BYTES:
        raise refusal(path, "is cut short inside its header", COPY_AGAIN)
    order: Literal["<", ">"] = "<" if start[37] == 1 else ">"
    word = 8 if start[32] == 0x33 else 4
    sizes_at = 200 if start[35] == 0x33 else 196
    size, page_size, page_count = struct.unpack_from(
        order + ("III" if word == 4 else "IIQ"), start, sizes_at
    )
    if not (size >= 1024 and page_size >= 512 and page_count):
        raise damaged(path, "its header gives impossible sizes")
    actual, stated = path.stat().st_size, size + page_count * page_size
    if actual != stated:
        raise refusal(
            path,
            f"{'is cut short' if actual < stated else 'is longer than it should be'}: it has "
            f"{actual:,} bytes where its header gives {stated:,}",
            COPY_AGAIN,
        )
    if max(size, page_size) > _MAX_PAGE_BYTES:
        raise refusal(
            path,
            f"has pages of more than {_MAX_PAGE_BYTES >> 20} MB, the most that can be read",
            "write it again with a smaller BUFSIZE",
        )
    release_at = sizes_at + 16 + word
    return Header(
        order=order,
        word=word,
        size=size,
        page_size=page_size,
        page_count=page_count,
        page_count_at=sizes_at + 8,
        encoding_code=start[ENCODING_AT],
        release=start[release_at : release_at + 8],
        release_at=release_at,
    )
