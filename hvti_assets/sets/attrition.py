"""How many rows each rule of an analysis set excluded, as a table or a flow diagram."""

import os
import re
import unicodedata
from collections.abc import Mapping, Sequence
from html import escape
from pathlib import Path
from typing import Any

from hvti_assets.errors import HvtiError, file_errors
from hvti_assets.registry.stored import CutSidecar
from hvti_assets.results import AttritionRecord, Records, drop_nulls
from hvti_assets.tables import Part

# The attrition of an analysis set as a CONSORT-style flow diagram, in SVG.

_FONT = 13
_LINE = 18
_PAD = 10
_MARGIN = 16
_GAP = 26
_STEM_WIDTH = 260
_SIDE_WIDTH = 300
_STEM_X = _MARGIN + _STEM_WIDTH // 2
_SIDE_LEFT = _MARGIN + _STEM_WIDTH + _GAP
_OUTCOMES = {
    "n_events": "Events",
    "n_censored": "Censored",
    "n_other_events": "Other events",
    "n_event_missing": "Event status missing",
}
_NOT_XML = re.compile(r"[\0-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")

Line = tuple[str, bool]  # its text, and whether it is bold


def flow_svg(
    title: str, parent: str, attrition: Sequence[Mapping[str, Any]], counts: Mapping[str, int]
) -> str:
    """Draw the rows from `parent` down through each exclusion to the set named `title`."""
    n_parent = attrition[0]["n_before"] if attrition else counts["n"]
    shapes: list[str] = []
    lines = [*_wrap(parent, _STEM_WIDTH, bold=True), (f"n = {n_parent:,}", False)]
    bottom = _box(shapes, lines, _MARGIN)
    for number, row in enumerate(attrition, 1):
        lines = [(f"Excluded (n = {row['n_excluded']:,})", True)]
        lines += _wrap(str(row["reason"]), _SIDE_WIDTH)
        if row.get("n_na_kept"):
            lines += _wrap(f"Kept with a missing value: {row['n_na_kept']:,}", _SIDE_WIDTH)
        side_bottom = _box(shapes, lines, bottom, side=True)
        middle, top = (bottom + side_bottom) // 2, side_bottom
        shapes += [_arrow_right(middle), _arrow_down(bottom, top)]
        bottom = top
        if number < len(attrition):
            bottom = _box(shapes, [(f"n = {row['n_after']:,}", False)], top)
    if not attrition:
        shapes.append(_arrow_down(bottom, bottom + 2 * _GAP))
        bottom += 2 * _GAP
    lines = [*_wrap(title, _STEM_WIDTH, bold=True), (f"n = {counts['n']:,}", False)]
    for key, label in _OUTCOMES.items():
        if counts.get(key) or (key in counts and key in ("n_events", "n_censored")):
            lines.append((f"{label}: {counts[key]:,}", False))
    height = _box(shapes, lines, bottom) + _MARGIN
    width = _MARGIN + (_SIDE_LEFT + _SIDE_WIDTH if attrition else _MARGIN + _STEM_WIDTH)
    steps = [f"{row['n_excluded']:,} excluded: {row['reason']}." for row in attrition]
    summary = " ".join([f"{n_parent:,} in {parent}.", *steps, f"{counts['n']:,} remain."])
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
            f'viewBox="0 0 {width} {height}" role="img" fill="black" font-size="{_FONT}" '
            'font-family="Arial, Helvetica, sans-serif">',
            f"<title>Flow diagram: {escape(_clean(title))}</title>",
            f"<desc>{escape(_clean(summary))}</desc>",
            f'<rect width="{width}" height="{height}" fill="white"/>',
            *shapes,
            "</svg>\n",
        ]
    )


def _box(shapes: list[str], lines: Sequence[Line], top: int, side: bool = False) -> int:
    """Add a box on the stem, or beside it, and return its bottom edge."""
    left, width = (_SIDE_LEFT, _SIDE_WIDTH) if side else (_MARGIN, _STEM_WIDTH)
    x, anchor = (left + _PAD, "start") if side else (_STEM_X, "middle")
    height = len(lines) * _LINE + 2 * _PAD
    shapes.append(
        f'<rect x="{left}" y="{top}" width="{width}" height="{height}" fill="none" stroke="black"/>'
    )
    for number, (text, bold) in enumerate(lines):
        weight = ' font-weight="bold"' if bold else ""
        y = top + _PAD + _FONT + number * _LINE
        shapes.append(f'<text x="{x}" y="{y}" text-anchor="{anchor}"{weight}>{escape(text)}</text>')
    return top + height


# Arrowheads are plain paths: markers need ids, which clash between diagrams on one page.
def _arrow_down(start: int, end: int) -> str:
    return (
        f'<path d="M{_STEM_X} {start}V{end - 8}" stroke="black"/>'
        f'<path d="M{_STEM_X} {end}l-4 -9h8z"/>'
    )


def _arrow_right(y: int) -> str:
    return (
        f'<path d="M{_STEM_X} {y}H{_SIDE_LEFT - 8}" stroke="black"/>'
        f'<path d="M{_SIDE_LEFT} {y}l-9 -4v8z"/>'
    )


def _clean(text: str) -> str:
    return _NOT_XML.sub("\ufffd", " ".join(text.split()))


def _wrap(text: str, box_width: int, bold: bool = False) -> list[Line]:
    """Break at spaces, and inside a word only when it is wider than the box."""
    room = (box_width - 2 * _PAD) / _FONT / (1.2 if bold else 1.05)  # fallback fonts run wider
    lines, line, used = [], "", 0.0
    for char in _clean(text):
        line, used = line + char, used + _ems(char)
        if used > room:
            cut = line.rfind(" ") if " " in line else len(line) - 1
            lines.append(line[:cut])
            line = line[cut:].lstrip()
            used = sum(map(_ems, line))
    return [(each, bold) for each in (*lines, line) if each]


def _ems(char: str) -> float:
    """A character's width in Arial, rounded up: SVG cannot wrap or measure text itself."""
    if unicodedata.combining(char):
        return 0
    if unicodedata.east_asian_width(char) in "WF" or char in "MWm@%\u2014\ufffd":
        return 1.02
    if char in " fijlrtI.,:;!|'()[]/-":
        return 0.34
    return 0.78 if char.isupper() or char in "w&" or char > "\xff" else 0.59


# The table

_HEADINGS = {
    "rule": "Rule",
    "reason": "Reason",
    "n_before": "Before",
    "n_excluded": "Excluded",
    "n_after": "After",
    "n_na_kept": "Missing, kept",
}
_COUNTS = {
    "n": "Rows",
    "n_events": "events",
    "n_censored": "censored",
    "n_other_events": "other events",
    "n_event_missing": "event missing",
}


class FlowDiagram:
    def __init__(self, svg: str) -> None:
        self.svg = svg

    def _repr_svg_(self) -> str:
        return self.svg

    def save(self, path: str | os.PathLike[str]) -> Path:
        if Path(path).suffix.lower() != ".svg":
            raise HvtiError(f"The diagram is SVG, so {path} needs a name that ends in .svg.")
        with file_errors("save the diagram"):
            Path(path).write_text(self.svg, encoding="utf-8")
        return Path(path)


class Attrition(Records[AttritionRecord]):
    """One record per rule, with the set's final `counts`."""

    def __init__(self, sidecar: CutSidecar) -> None:
        super().__init__(map(AttritionRecord, sidecar.attrition or []), _HEADINGS)
        self.counts: dict[str, int] = drop_nulls(sidecar.counts)
        self._title, self._parent = str(sidecar.name), str(sidecar.parent.file)

    def parts(self) -> Sequence[Part]:
        counts = [
            f"{label}: {self.counts[key]:,}" for key, label in _COUNTS.items() if key in self.counts
        ]
        return [*super().parts(), "; ".join(counts) + "."]

    def diagram(self) -> FlowDiagram:
        """Draw the flow of rows as SVG, which a notebook shows and `save` writes."""
        return FlowDiagram(flow_svg(self._title, self._parent, self, self.counts))
