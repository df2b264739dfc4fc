"""Reports as plain text, HTML or markdown. Whatever users wrote stays text in all three."""

import html
import re
from collections.abc import Sequence
from typing import NamedTuple


class Grid(NamedTuple):
    headings: Sequence[str]
    rows: Sequence[Sequence[object]]


class Emphasis(str):
    """A line that should stand out."""


class Share(float):
    """A share from 0 to 1, which HTML shows with a bar."""

    def __str__(self) -> str:
        return "under 1%" if 0 < self < 0.01 else f"{self:.0%}"


Part = str | Grid

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")

# The last character of each match could start markup in Dagster, Jupyter or Quarto.
_MARKUP = re.compile(
    r"""[\\`*\[\]<>|~$^@{}] | &(?=[\w#]+;) | (?<![^\W_])_ | _(?![^\W_]) | :(?=//)
    | ^[-+#=:] | ^\d+[.)](?=\ |$)""",
    re.VERBOSE,
)


def plain(value: object) -> str:
    """Spell a value on one line, without the control characters that a terminal would obey."""
    if isinstance(value, int) and not isinstance(value, bool):
        return f"{value:,}"
    if isinstance(value, list):
        return ", ".join(map(plain, value))
    return "" if value is None else _CONTROL.sub(" ", str(value))


def markdown(value: object) -> str:
    return _MARKUP.sub(lambda found: f"{found[0][:-1]}\\{found[0][-1]}", plain(value).strip())


def _is_numeric(grid: Grid) -> list[bool]:
    columns = zip(*grid.rows, strict=True)
    found = [any(type(cell) is int for cell in column) for column in columns]
    return found or [False] * len(grid.headings)


def as_text(parts: Sequence[Part]) -> str:
    def grid_text(grid: Grid) -> str:
        from tabulate import tabulate

        align = ["right" if numeric else "left" for numeric in _is_numeric(grid)]
        rows = [[plain(cell) for cell in row] for row in grid.rows]
        headings = [plain(heading) for heading in grid.headings]
        table = tabulate(rows, headings, disable_numparse=True, colalign=align if rows else None)
        return f"\n{table}\n"

    lines = (grid_text(part) if isinstance(part, Grid) else plain(part) for part in parts)
    return re.sub(r"\n{3,}", "\n\n", "\n".join(lines)).strip("\n")


def _cell_html(cell: object) -> str:
    if not isinstance(cell, Share):
        return html.escape(plain(cell))
    filled = f"linear-gradient(to right, #0b63b6 {max(cell, 0.02):.0%}, #d9dde3 0)"
    bar = f"display:inline-block;width:100px;height:9px;background:{filled}"
    return f'<span style="{bar}"></span>&nbsp;{cell}'


def as_html(parts: Sequence[Part]) -> str:
    def row_html(tag: str, cells: Sequence[object], numeric: list[bool]) -> str:
        sides = ("right" if right else "left" for right in numeric)
        return "<tr>{}</tr>".format(
            "".join(
                f'<{tag} style="text-align:{side}">{_cell_html(cell)}</{tag}>'
                for cell, side in zip(cells, sides, strict=True)
            )
        )

    def part_html(part: Part) -> str:
        if not isinstance(part, Grid):
            text = html.escape(plain(part))
            return (
                f"<p><strong>{text}</strong></p>"
                if isinstance(part, Emphasis)
                else f"<p>{text}</p>"
            )
        numeric = _is_numeric(part)
        body = "".join(row_html("td", row, numeric) for row in part.rows)
        head = row_html("th", part.headings, numeric)
        return f'<table class="table"><thead>{head}</thead><tbody>{body}</tbody></table>'

    # The classes keep MathJax from typesetting what lies between two dollar signs.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(map(part_html, parts))}</div>'


def as_markdown(parts: Sequence[Part]) -> str:
    def part_markdown(part: Part) -> str:
        if not isinstance(part, Grid):
            return f"**{markdown(part)}**" if isinstance(part, Emphasis) else markdown(part)
        rule = ["--:" if numeric else ":--" for numeric in _is_numeric(part)]
        rows = [map(markdown, part.headings), rule, *(map(markdown, row) for row in part.rows)]
        return "\n".join(f"| {' | '.join(row)} |" for row in rows)

    return "\n\n".join(map(part_markdown, parts))


class Shown:
    """Something that shows as tables in a terminal, in Jupyter and in Quarto."""

    def parts(self) -> Sequence[Part]:
        raise NotImplementedError

    def __repr__(self) -> str:
        return as_text(self.parts())

    def _repr_html_(self) -> str:
        return as_html(self.parts())

    def _repr_markdown_(self) -> str:
        return as_markdown(self.parts())
