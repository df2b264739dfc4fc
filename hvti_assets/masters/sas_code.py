"""What a SAS log or a SAS program says was read and written."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, TextIO

_LONGEST_LINE = 1 << 15
_LONGEST_NOTE = 8

# The notes of a log.
_READ = re.compile(
    r"read\s+from\s+the\s+data\s+set\s+(\w+)\s*\.\s*(\w+(?:\n\w+(?=\.$))?)(?![\w\x80-\U0010ffff])",
    re.ASCII | re.IGNORECASE | re.MULTILINE,
)
_WRITTEN = re.compile(
    r"NOTE:\s+(?:The\s+data\s+set|Table)\s+(\w+)\s*\.\s*(\w+(?:\n\w+)??)"
    r"\s+(?:has|created)\b(?P<empty>(?:,\s+with)?\s+0\s)?",
    re.ASCII | re.IGNORECASE,
)
_RENAMED = re.compile(
    r"NOTE:\s+Changing\s+the\s+name\s+\S+\s+to\s+(\w+)\.(\w+)", re.ASCII | re.IGNORECASE
)
_STOPPED = re.compile(r"NOTE:\s+The\s+SAS\s+System\s+stopped\s+processing", re.IGNORECASE)
_PAGE_TITLE = re.compile(r"\s*\d*\s*(The SAS System\b|\d\d:\d\d \w+,? .*\d{4}\s*\d*$)")
_CONTINUATION = re.compile(r" {6}\S")

# The tokens and macros of a program.
_FLAGS = re.IGNORECASE | re.DOTALL
_BLOCK_COMMENT = r"/\*.*?(?:\*/|\Z)"
_MACRO_COMMENT = r"""%\*(?:'[^'\n]*'|"[^"\n]*"|[^;])*;?"""
_COMMENT_STATEMENT = re.compile(r"(?:\*|comment\s(?!\s*=))[^;]*;?", _FLAGS)
_TOKEN = re.compile(
    rf"""(?P<blank>\s+|{_BLOCK_COMMENT}|{_MACRO_COMMENT})"""
    r"""|(?P<quoted>%['"]|'[^']*'?|"[^"]*"?)|\w+|.""",
    _FLAGS,
)
_INLINE_DATA = re.compile(r"(?:datalines|cards|lines)(4?)\s*", _FLAGS)
_MACRO_CALLS = re.compile(r"(?:%\w+\s*)+|.*%then\s*", _FLAGS)
_MACRO = re.compile(r"%macro\s+(\w+)", _FLAGS)
_MACRO_END = re.compile(r"%mend\b", _FLAGS)
_CALL = re.compile(r"%(\w+)")
_QUOTED_CALL = re.compile(r"\b(?:execute|dosubl)\s*\([^;]{0,1000}", _FLAGS)

COMPUTED = "a computed name"
"""Stands for a member that only running the program would name, such as `mst.built_&date`."""

# The statements that name data sets.
_PLAIN_TEXT = re.compile(r"%(?:put|let)\b|^(?:title|footnote)\d*\s", _FLAGS)
_LET = re.compile(r"%let\s+(\w+)\s*=(.*)", _FLAGS)
_MACRO_CALL = re.compile(r"%(?!(?:sysfunc|qsysfunc|eval|str|if|then|else|do)\b)\w+\s*\(", _FLAGS)
_VARIABLE = re.compile(r"(?<![\w.&])&+(\w+)")
_VARIABLE_LIBREF = re.compile(r"(?<![\w.&])&+(\w+)\.\.")
_OPTION = re.compile(r"[\w.]+\s*=")
_STEP_KEYWORD = re.compile(r"(?<![\w.&%])(?:set|merge|update|modify)\b", _FLAGS)
_SQL_KEYWORD = re.compile(r"(?<![\w.&%])(?:from|join)\b", _FLAGS)
_NEXT_CLAUSE = re.compile(r"\b(?:select|where|group|order|having|union|except|intersect)\b", _FLAGS)
_COPYING_PROCEDURE = re.compile(r"\bproc\s+(?:append\b|(?!contents|compare).*\bout\s*=)", _FLAGS)
_DATA_OPTION = re.compile(r"\bdata\s*=\s*(\S+)", _FLAGS)


# Logs
#
# A log can hold patient values, so only names leave this module.


class Name(NamedTuple):
    libref: str
    member: str


class Log(NamedTuple):
    """What a log's notes say, with names in lower case."""

    path: Path
    reads: set[Name]
    writes: set[Name]
    stopped: bool
    """Whether an error stopped a step."""

    def members_read(self, libref: str) -> set[str]:
        return {name.member for name in self.reads if name.libref == libref.lower()}

    def wrote(self, member: str) -> bool:
        """Whether it notes the writing of a permanent data set of this name."""
        return any(name.libref != "work" and name.member == member.lower() for name in self.writes)


def _open_text(path: Path) -> TextIO:
    """Open a log or program: as UTF-16 or UTF-32 if it is one, otherwise one character per byte."""
    with path.open("rb") as file:
        wide = json.detect_encoding(file.read(4))  # It goes by a byte-order mark, or by NULs.
    return path.open(encoding="latin-1" if wide == "utf-8" else wide, errors="replace")


def read_log(path: Path) -> Log:
    reads, writes, stopped = set[Name](), set[Name](), False
    with _open_text(path) as file:
        for note in _notes(_lines(file)):
            # Only a note's first match counts: what follows it is the text of a WHERE clause.
            if read := _READ.search(note):
                reads.add(_name(read))
            elif written := _WRITTEN.match(note):
                # After an error, SAS goes on with no rows, and leaves the stored data sets alone.
                if not (stopped and written["empty"]):
                    writes.add(_name(written))
            elif renamed := _RENAMED.match(note):
                writes.add(_name(renamed))
            elif _STOPPED.match(note):
                stopped = True
    return Log(path, reads, writes, stopped)


def _name(found: re.Match[str]) -> Name:
    return Name(found[1].lower(), found[2].replace("\n", "").lower())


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
        has_form_feed = text != line
        starts = text[:5].upper() == "NOTE:"
        if note and not starts:
            if (has_form_feed and not _CONTINUATION.match(text)) or _PAGE_TITLE.match(text):
                new_page = True
                continue
            if text.isspace():
                gap = True
                continue
            follows_on = new_page or has_form_feed or not gap
            if text[0] in " \t" and follows_on:
                if len(note) < _LONGEST_NOTE:
                    note.append(text.strip())
                gap = new_page = False
                continue
        if note:
            yield "\n".join(note)
        note = [text.strip()] if starts else []
        gap = new_page = False
    if note:
        yield "\n".join(note)


# The statements that can run: no comments, and no macro that nothing calls


def _live_statements(code: str) -> list[str]:
    """Leave out uncalled macros too, since wrapping code in one is a usual way to disable it."""
    statements = list(_statements(code))
    called = set(_CALL.findall(" ".join([*statements, *_QUOTED_CALL.findall(code)]).lower()))
    live, dead_depth = [], 0
    for statement in statements:
        if (macro := _MACRO.search(statement)) and (dead_depth or macro[1].lower() not in called):
            dead_depth += 1
        elif dead_depth:
            if _MACRO_END.search(statement):
                dead_depth -= 1
        else:
            live.append(statement)
    return live


def _statements(code: str) -> Iterator[str]:
    """Yield each statement, with its comments blanked and its quoted text emptied."""
    parts: list[str] = []
    at = 0
    while token := _TOKEN.match(code, at):
        at = token.end()
        if token["blank"]:
            if parts:
                parts.append(" ")
        elif (comment := _COMMENT_STATEMENT.match(code, token.start())) and _can_start_statement(
            parts
        ):
            at = comment.end()
        elif token[0] != ";":
            parts.append("''" if token["quoted"] else token[0])
        else:
            statement, parts = "".join(parts), []
            if data := _INLINE_DATA.fullmatch(statement):
                end = code.find(";;;;" if data[1] else ";", at)
                at = len(code) if end < 0 else end
            else:
                yield statement
    yield "".join(parts)


def _can_start_statement(parts: list[str]) -> bool:
    """Say whether a statement can start here. A macro call needs no semicolon before one."""
    if not parts:
        return True
    if parts[0] != "%":
        return False
    closed = parts.count("(") == parts.count(")")
    return closed and bool(_MACRO_CALLS.fullmatch(_outside_parentheses("".join(parts))))


def _outside_parentheses(text: str) -> str:
    """Drop data set options and subqueries, and stop where an enclosing parenthesis closes."""
    kept, depth = [], 0
    for part in re.split(r"([()])", text):
        depth += (part == "(") - (part == ")")
        if depth < 0:
            break
        if depth == 0 and part != ")":
            kept.append(part)
    return " ".join(kept)


# The members of one library that a program takes rows from


class Program(NamedTuple):
    reads: set[str]
    sql_reads: set[str]
    """Those of its reads that PROC SQL makes, and so leaves no note of in the log."""
    named: set[str]
    """Every member that it names, even just to describe or compare it."""


def read_program(path: Path, libref: str) -> Program:
    with _open_text(path) as file:
        whole = _live_statements(file.read())
    statements = [_PLAIN_TEXT.split(statement)[0] for statement in whole]
    member = re.compile(rf"(?<![\w.&]){libref}\s*\.\s*([\w&%':]+)", _FLAGS)
    library = re.compile(rf"(?<![\w.&/\\]){libref}\b", _FLAGS)
    lets = [let for let in map(_LET.search, whole) if let]
    assigned = {let[1].lower() for let in lets}
    holders = {let[1].lower() for let in lets if library.search(let[2])}

    def members(texts: Iterable[str]) -> set[str]:
        found = set[str]()
        for text in texts:
            names = member.findall(text)
            found |= {n.lower() if re.fullmatch(r"\w+", n, re.ASCII) else COMPUTED for n in names}
            unknown_librefs = set(_VARIABLE_LIBREF.findall(text.lower())) - assigned
            if unknown_librefs or holders.intersection(_VARIABLE.findall(text.lower())):
                found.add(COMPUTED)
        return found

    sql_reads = members(table for statement in statements for table in _sql_tables(statement))
    reads = sql_reads | members(text for statement in statements for text in _inputs(statement))
    calls = (text[call.end() :] for text in statements if (call := _MACRO_CALL.search(text)))
    if members(calls) - reads:  # A macro may well read what it is given.
        reads.add(COMPUTED)
    return Program(reads, sql_reads, members(statements))


def _inputs(statement: str) -> Iterator[str]:
    """Yield the lists of data sets that a DATA step reads, or that a procedure copies rows from."""
    for keyword in _STEP_KEYWORD.finditer(statement):
        yield _OPTION.split(_outside_parentheses(statement[keyword.end() :]))[0]
    if _COPYING_PROCEDURE.search(statement):
        yield from _DATA_OPTION.findall(_outside_parentheses(statement))


def _sql_tables(statement: str) -> Iterator[str]:
    for keyword in _SQL_KEYWORD.finditer(statement):
        clause = _NEXT_CLAUSE.split(_outside_parentheses(statement[keyword.end() :].lstrip("( ")))[
            0
        ]
        for table in clause.split(","):
            yield re.sub(r"\s*\.\s*", ".", table.strip()).partition(" ")[0]
