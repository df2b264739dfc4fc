"""The members that a SAS program reads with `set`, `merge`, `from` and `join`."""

import re
from collections.abc import Iterator
from pathlib import Path

from hvti_assets.masters.sas_log import open_text

COMPUTED = "a computed name"
"""Stands for a member that only running the program would name, such as `mst.built_&date`."""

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
_MACRO_TEXT = re.compile(r"%(?:put|let)\b", _FLAGS)
_MACRO_CALLS = re.compile(r"(?:%\w+\s*)+|.*%then\s*", _FLAGS)
_OPTION = re.compile(r"[\w.]+\s*=")
_KEYWORD = re.compile(r"(?<![\w.&%])(set|merge|from|join)\b", _FLAGS)
_NEXT_CLAUSE = re.compile(r"\b(?:select|where|group|order|having|union|except|intersect)\b", _FLAGS)


def members_read(program: Path, libref: str) -> set[str]:
    with open_text(program) as file:
        code = file.read()
    member = re.compile(rf"(?<![\w.&]){libref}\s*\.\s*([\w&%':]+)", _FLAGS)
    names = []
    for statement in _statements(code):
        for keyword in _KEYWORD.finditer(statement):
            rest = statement[keyword.end() :]
            if keyword[1].lower() in ("set", "merge"):
                names += member.findall(_OPTION.split(_outside_parentheses(rest))[0])
            else:
                tables = _NEXT_CLAUSE.split(_outside_parentheses(rest.lstrip("( ")))[0].split(",")
                names += [found[1] for table in tables if (found := member.match(table.strip()))]
    return {name.lower() if re.fullmatch(r"\w+", name, re.ASCII) else COMPUTED for name in names}


def _statements(code: str) -> Iterator[str]:
    """Yield each statement, with its comments blanked and its quoted text emptied."""
    parts: list[str] = []
    at = 0
    while token := _TOKEN.match(code, at):
        at = token.end()
        if token["blank"]:
            parts += [" "] * bool(parts)
        elif (comment := _COMMENT_STATEMENT.match(code, token.start())) and _is_between(parts):
            at = comment.end()
        elif token[0] != ";":
            parts.append("''" if token["quoted"] else token[0])
        else:
            statement, parts = "".join(parts), []
            if data := _INLINE_DATA.fullmatch(statement):
                end = code.find(";;;;" if data[1] else ";", at)
                at = len(code) if end < 0 else end
            else:
                yield _MACRO_TEXT.split(statement)[0]
    yield "".join(parts)


def _is_between(parts: list[str]) -> bool:
    """Say whether a statement can start here. A macro call needs no semicolon before one."""
    if not parts or parts[0] != "%":
        return not parts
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
