"""The hash of an analysis set's declaration, equal to the one that R records.

R hashes the declaration as its own YAML writer spells it. That spelling is produced here, not by
PyYAML, which quotes and folds differently and whose upgrades must never make a set stale.
"""

import hashlib
import math
import re
from collections.abc import Mapping

_WIDTH = 80
_BREAKS = "\n\u2028\u2029"
_UNPRINTABLE = r"[^\n -~\xa0-\ud7ff\ue000-\ufefe\uff00-\ufffd]"
_NEEDS_ESCAPES = re.compile(f"{_UNPRINTABLE}| [{_BREAKS}]")
_ESCAPED = re.compile(rf'{_UNPRINTABLE}|[{_BREAKS}"\\]')
_ESCAPES = dict(zip('\0\a\b\t\n\v\f\r\x1b"\\\x85\u2028\u2029', '0abtnvfre"\\NLP', strict=True))
_LOOKS_LIKE_SYNTAX = re.compile(
    rf"""^(---|\.\.\.|[ #,\[\]{{}}&*!|>'"%@`]|[-?]( |$))|:( |$)| #| $|[{_BREAKS}]"""
)
# Text that R would read back as something else. Its idea of a number is not PyYAML's.
_LOOKS_TYPED = re.compile(
    r"""|~|=|<<|null|Null|NULL|\.na(\.real|\.integer)?|\.(nan|NaN|NAN)|[-+]?\.(inf|Inf|INF)
    |[yYnN]|yes|Yes|YES|no|No|NO|true|True|TRUE|false|False|FALSE|on|On|ON|off|Off|OFF
    |[-+]?(0x[\da-fA-F,]+|0[0-7,]*|[1-9][\d,]*)
    |[-+]?(\d[\d,]*)?\.([\d,]*|[\d.]*[eE][-+]\d+)
    |[-+]?\d[\d,]*(:[0-5]?\d)+(\.[\d,]*)?
    |\d{4}-\d\d-\d\d
    |\d{4}-\d\d-\d\d([Tt]\d\d:\d\d:\d\d(\.\d*)?|[ ]+\d\d:\d\d:\d\d(\.\d*)?[ ]+)(Z|[-+]\d\d(:\d\d)?)
    """,
    re.VERBOSE | re.ASCII,
)


def declaration_sha256(block: Mapping[str, object]) -> str:
    """Return the SHA-256 of one set's mapping, as loaded from `_study.yml`."""
    return hashlib.sha256(declaration_text(block).encode()).hexdigest()


def declaration_text(block: Mapping[str, object]) -> str:
    """Return the text that is hashed: keys sorted, lists in order, spelt as R spells them."""
    return _node(block, 0, 0)


def _collapse(value: object) -> object:
    """R cannot tell a list of one scalar from that scalar."""
    if not isinstance(value, list | tuple):
        return value
    items = [_collapse(item) for item in value]
    if len(items) == 1 and isinstance(items[0], str | int | float):
        return items[0]
    return items


def _node(value: object, indent: int, column: int) -> str:
    """Spell `value` from `column` to the end of its last line; later lines start at `indent`."""
    margin = " " * indent
    if isinstance(value, Mapping):
        keys = sorted(value, key=str)
        return margin.join(_entry(str(key), value[key], indent) for key in keys) or "{}\n"
    if isinstance(value, list):
        items = [_node(item, indent + 2, indent + 2) for item in value]
        if all(isinstance(item, float) for item in value):
            items = _floats(value)
        return margin.join("- " + item for item in items) or "[]\n"
    if value is None:
        return "~\n"
    if isinstance(value, bool):
        return "yes\n" if value else "no\n"
    if isinstance(value, int):
        return f"{value}\n" if abs(value) < 2**31 else ".na.integer\n"
    if isinstance(value, float):
        return _floats([value])[0]
    return _string(str(value), margin, column)


def _entry(key: str, value: object, indent: int) -> str:
    head = _string(key, "", 0).removesuffix("\n") + ":"
    value = _collapse(value)
    if value and isinstance(value, Mapping | list):
        inner = indent + 2 if isinstance(value, Mapping) else indent
        return f"{head}\n{' ' * inner}{_node(value, inner, inner)}"
    return f"{head} {_node(value, indent + 2, indent + len(head) + 1)}"


def _floats(values: list[float]) -> list[str]:
    """Once one number of a list needs an exponent, R gives one to all that follow it."""
    lines, style = [], ".7f"
    for value in values:
        if value and math.isfinite(value) and not -4 <= math.log10(abs(value)) < 7:
            style = ".7e"
        text = re.sub(r"(\.\d+?)0*(?=e|$)", r"\1", format(value, style))
        lines.append(text.replace("inf", ".inf").replace("nan", ".nan") + "\n")
    return lines


def _string(text: str, margin: str, column: int) -> str:
    if not _NEEDS_ESCAPES.search(text):
        if "\n" in text:
            if not text.endswith(" "):
                return _literal(text, margin)
        elif not (_LOOKS_TYPED.fullmatch(text) or _LOOKS_LIKE_SYNTAX.search(text)):
            return _fold(text, "", margin, column)
        elif not re.search(f"[{_BREAKS}] ", text):
            return _fold(text.replace("'", "''"), "'", margin, column)
    return _fold(_ESCAPED.sub(_escape, text), '"', margin, column)


def _escape(match: re.Match[str]) -> str:
    code = ord(match[0])
    digits = f"x{code:02X}" if code < 256 else f"u{code:04X}" if code < 65536 else f"U{code:08X}"
    return "\\" + _ESCAPES.get(match[0], digits)


def _literal(text: str, margin: str) -> str:
    breaks = len(text) - len(text.rstrip(_BREAKS))
    chomp = "-" if not breaks else "+" if breaks > 1 or len(text) == 1 else ""
    body = re.sub(f"[^{_BREAKS}]+", lambda line: margin + line[0], text)
    hint = "2" if text[0] in " " + _BREAKS else ""
    return f"|{hint}{chomp}\n{body}" + ("" if breaks else "\n")


def _fold(text: str, quote: str, margin: str, column: int) -> str:
    """Break lines at the first space past the width. Only double quotes can split a run of them."""
    out, column, end = [quote], column + len(quote), 0
    for piece in re.findall(f" +|[{_BREAKS}]+|[^ {_BREAKS}]+", text):
        start, end = end, end + len(piece)
        can_break = 0 < start < len(text) - 1 and (piece == " " or quote == '"')
        if piece[0] in _BREAKS:
            piece, column = piece + margin, len(margin)
        elif piece[0] == " " and column > _WIDTH and can_break:
            piece = "\n" + margin + ("\\" + piece[1:] if len(piece) > 1 else "")
            column = len(piece) - 1
        else:
            column += len(piece)
        out.append(piece)
    return "".join(out) + quote + "\n"
