"""The members that a SAS log says were read or written.

A log can hold patient values, so only names leave this module.
"""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TextIO

_LONGEST_LINE = 1 << 15
_LONGEST_NOTE = 8

_READ = re.compile(
    r"read\s+from\s+the\s+data\s+set\s+(\w+)\s*\.\s*(\w+(?:\n\w+(?=\.$))?)(?![\w\x80-\U0010ffff])",
    re.ASCII | re.IGNORECASE | re.MULTILINE,
)
_WRITTEN = re.compile(
    r"NOTE:\s+(?:The\s+data\s+set|Table)\s+(\w+)\s*\.\s*(\w+(?:\n\w+)??)\s+(?:has|created)\b",
    re.ASCII | re.IGNORECASE,
)
_PAGE_TITLE = re.compile(r"\s*\d*\s*(The SAS System\b|\d\d:\d\d \w+,? .*\d{4}\s*\d*$)")
_CONTINUATION = re.compile(r" {6}\S")


def open_text(path: Path) -> TextIO:
    """Open a log or program: as UTF-16 or UTF-32 if it is one, otherwise one character per byte."""
    with path.open("rb") as file:
        wide = json.detect_encoding(file.read(4))  # It goes by a byte-order mark, or by NULs.
    return path.open(encoding="latin-1" if wide == "utf-8" else wide, errors="replace")


def wrote(log: Path, member: str) -> bool:
    """Whether a log notes the writing of a permanent data set of this name."""
    with open_text(log) as file:
        return any(
            found[2].replace("\n", "").lower() == member.lower() and found[1].lower() != "work"
            for found in filter(None, map(_WRITTEN.match, _notes(_lines(file))))
        )


def members_read(log: Path, libref: str) -> set[str]:
    with open_text(log) as file:
        # Only a note's first match counts: what follows it is the text of a WHERE clause.
        reads = filter(None, map(_READ.search, _notes(_lines(file))))
        return {
            read[2].replace("\n", "").lower() for read in reads if read[1].lower() == libref.lower()
        }


def _lines(file: TextIO) -> Iterator[str]:
    """Yield each line, or only the start of one that is very long."""
    at_start = True
    while piece := file.readline(_LONGEST_LINE):
        if at_start:
            yield piece
        at_start = piece.endswith("\n")


def _notes(lines: Iterable[str]) -> Iterator[str]:
    """Yield each note with the indented lines that continue it, even on the next page."""
    note: list[str] = []
    gap = new_page = False
    for line in lines:
        text = line.lstrip("\f")
        starts = text[:5].upper() == "NOTE:"
        if note and not starts:
            if (text != line and not _CONTINUATION.match(text)) or _PAGE_TITLE.match(text):
                new_page = True
                continue
            if text.isspace():
                gap = True
                continue
            if text[0] in " \t" and (new_page or text != line or not gap):
                note += [text.strip()] * (len(note) < _LONGEST_NOTE)
                gap = new_page = False
                continue
        if note:
            yield "\n".join(note)
        note, gap, new_page = [text.strip()] if starts else [], False, False
    if note:
        yield "\n".join(note)
