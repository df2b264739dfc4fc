"""The values that a review's page shows: pictures of columns, and some cells and rows."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from hvti_assets.arrays import Rows, Values, as_text, contiguous, is_missing
from hvti_assets.errors import count
from hvti_assets.pages import charts
from hvti_assets.results import ColumnRecord
from hvti_assets.review.changed_data import ChangedCells, ChangedData
from hvti_assets.review.matching import Matching
from hvti_assets.review.sample import Sample, Sampled, as_numbers, distinct, finite_or
from hvti_assets.review.sides import Age, Sides
from hvti_assets.review.streaming import pick_rows
from hvti_assets.tables import Grid

_FEW_VALUES = 12
"""A number with no more is shown as categories, and no more categories than this are listed."""
_LONGEST_TEXT, _KEPT_END = 120, 30


class Limits(NamedTuple):
    """How much of one table a page shows."""

    pictures: int = 24
    routine_pictures: int = 6
    cell_columns: int = 20
    cells_in_a_column: int = 10
    rows: int = 15
    row_columns: int = 40

    def shared_by(self, n_tables: int) -> "Limits":
        if n_tables <= 2:
            return self
        return Limits(max(2, 48 // n_tables), 0, 6, 5, 5, 20)


class Chart(NamedTuple):
    caption: str
    svg: str


class Move(NamedTuple):
    old: str | None
    new: str | None
    rows: int
    share: float


class Category(NamedTuple):
    value: str | None
    old: int
    old_share: float
    new: int
    new_share: float


@dataclass
class Card:
    """One column: its sentences, its counts, and its pictures if there is room."""

    column: str
    sentences: list[str]
    pattern: str | None = None
    share: float = 0
    counts: str = ""
    is_drawn: bool = False
    charts: list[Chart] = field(default_factory=list)
    moves: list[Move] = field(default_factory=list)
    categories: list[Category] = field(default_factory=list)


class Cell(NamedTuple):
    key: Sequence[str | None]
    old: str | None
    new: str | None


class SomeRows(NamedTuple):
    heading: str
    caption: str
    table: Grid


@dataclass
class Pictured:
    cards: list[Card] = field(default_factory=list)
    undrawn: list[Card] = field(default_factory=list)
    routine: list[Card] = field(default_factory=list)
    is_sampled: bool = False
    key: list[str] = field(default_factory=list)
    cells: dict[str, list[Cell]] = field(default_factory=dict)
    rows: list[SomeRows] = field(default_factory=list)


def picture(
    sides: Sides,
    matching: Matching | None,
    records: Sequence[ColumnRecord],
    alarms: Mapping[str, Sequence[str]],
    limits: Limits,
) -> Pictured:
    """Read what the page shows. `alarms` has the sentences about each column, in lower case."""
    sample = Sample(sides, matching, None)
    found = Pictured(is_sampled=not sample.is_whole)
    cards = {record.column: _card(record, matching) for record in records}
    routine = {record.column for record in records if record.routine}
    for name, pair in sides.pairs.items():
        if (sentences := alarms.get(name.lower())) and not pair.retyped:
            card = cards.setdefault(name, Card(name, []))
            card.sentences = list(dict.fromkeys([*sentences, *card.sentences]))
            routine.discard(name)
    worst = [card for name, card in cards.items() if name not in routine]
    found.cards, found.undrawn = worst[: limits.pictures], worst[limits.pictures :]
    found.routine = [card for name, card in cards.items() if name in routine]
    if matching:
        found.key = matching.key_names
        changed = [card.column for card in (*worst, *found.routine) if card.pattern]
        found.cells = _some_cells(
            matching, changed[: limits.cell_columns], limits.cells_in_a_column
        )
        found.rows = list(_some_rows(sample, matching, limits))
    for card in (*found.cards, *found.routine[: limits.routine_pictures]):
        _draw(card, sample[card.column], sample.is_matched)
    return found


def _card(record: ColumnRecord, matching: Matching | None) -> Card:
    n_matched = matching.n_matched if matching else 0
    ways = (("rose", "rose"), ("fell", "fell"), ("filled", "filled"), ("blanked", "now missing"))
    parts = ", ".join(f"{record[key]:,} {words}" for key, words in ways if record[key])
    counts = f"{record.changed:,} of {count(n_matched, 'matched row')} changed"
    share = record.changed / max(n_matched, 1)
    return Card(
        record.column,
        [record.sentence],
        record.pattern,
        share,
        f"{counts}: {parts}" if parts else counts,
    )


# Pictures


def _draw(card: Card, column: Sampled, is_matched: bool) -> None:
    card.is_drawn, is_date = True, column.kind == "date"
    n_values = len(distinct(np.concatenate([column.old, column.new])))
    if column.kind == "text" or n_values <= _FEW_VALUES:
        card.moves, card.categories = _moves(column), _categories(column)
        return
    # An infinite value would leave no room on the axis for the others.
    old, new = finite_or(column.old, np.nan), finite_or(column.new, np.nan)
    n_matched = len(column.before)
    if is_matched and card.pattern is None and len(column.added):
        svg = charts.before_and_after(old, new[n_matched:], ("Old rows", "New rows"), is_date)
        card.charts.append(Chart("The new rows beside the old", svg))
    else:
        svg = charts.before_and_after(old, new, ("Before", "After"), is_date)
        card.charts.append(Chart("Before and after", svg))
    before, after = old[:n_matched], new[:n_matched]
    if np.any(column.rewritten & ~np.isnan(before + after)):
        svg = charts.old_against_new(before, after, is_date)
        card.charts.append(Chart("Old against new, for each row", svg))


def _numbered(column: Sampled) -> tuple[Rows, Rows, Rows]:
    """Return where each distinct value first is, and the number of each old and each new one."""
    both = np.concatenate([column.old, column.new])
    _, firsts, numbers = np.unique(both, return_index=True, return_inverse=True)
    return firsts, numbers[: len(column.old)], numbers[len(column.old) :]


def _value_at(column: Sampled, place: int) -> str | None:
    """Spell a value with its label. The old rows come first, and then the new."""
    age: Age = "old" if place < len(column.old) else "new"
    row = place if age == "old" else place - len(column.old)
    (text,) = _spelled(column.stored(age)[row : row + 1])
    label = text and column.pair.column(age).value_labels.get(text)
    return f"{text} ({label})" if label else text


def _moves(column: Sampled) -> list[Move]:
    firsts, old, new = _numbered(column)
    old, new = old[: len(column.before)], new[: len(column.before)]
    codes = (old * len(firsts) + new)[old != new]
    moves, counts = np.unique(codes, return_counts=True)
    return [
        Move(
            _value_at(column, firsts[moves[one] // len(firsts)]),
            _value_at(column, firsts[moves[one] % len(firsts)]),
            int(counts[one]),
            counts[one] / counts.max(),
        )
        for one in np.argsort(-counts, kind="stable")[:_FEW_VALUES]
    ]


def _categories(column: Sampled) -> list[Category]:
    """List the values whose shares have moved most. Ids and free text have none worth listing."""
    firsts, old, new = _numbered(column)
    if len(firsts) > max(_FEW_VALUES + 1, len(old) / 2):
        return []
    then, now = (np.bincount(one, minlength=len(firsts)) for one in (old, new))
    moved = np.abs(then / max(len(old), 1) - now / max(len(new), 1)) + (now == 0)
    most = max(then.max(initial=1), now.max(initial=1))
    return [
        Category(
            _value_at(column, firsts[one]),
            int(then[one]),
            then[one] / most,
            int(now[one]),
            now[one] / most,
        )
        for one in np.sort(np.argsort(-moved, kind="stable")[:_FEW_VALUES])
    ]


# Cells and rows


def _spelled(values: Values) -> list[str | None]:
    texts = [str(text) for text in as_text(values).to_pylist()]
    if pa.types.is_timestamp(values.type):
        texts = [text.replace(".000000000", "").replace(".000000", "") for text in texts]
    if pa.types.is_duration(values.type):
        texts = [f"{seconds:.15g} s" for seconds in as_numbers(contiguous(values))[1]]
    return [
        None if missing else _visible(text)
        for text, missing in zip(texts, is_missing(values), strict=True)
    ]


def _visible(text: str) -> str:
    """Show what tells texts apart that look alike: spaces around them, and a long one's end."""
    text = re.sub(r"^ +| +$", lambda spaces: "␣" * len(spaces[0]), text)
    if len(text) <= _LONGEST_TEXT:
        return text
    return f"{text[: _LONGEST_TEXT - _KEPT_END]}…{text[-_KEPT_END:]}"


def _some_cells(matching: Matching, names: Sequence[str], most: int) -> dict[str, list[Cell]]:
    found: dict[str, list[Cell]] = {name: [] for name in names}
    spellings = {name.lower(): name for name in names}
    for cells in ChangedData(matching, list(names)).cells():
        name = spellings[cells.column]
        found[name] += _first_cells(cells, most - len(found[name]))
    return found


def _first_cells(cells: ChangedCells, most: int) -> list[Cell]:
    keys = zip(*(_spelled(part[:most]) for part in cells.keys), strict=True)
    both = [_spelled(cells.old[:most]), _spelled(cells.new[:most])]
    for place, codes in enumerate(cells.codes):
        both[place] = [
            code or text for code, text in zip(_spelled(codes[:most]), both[place], strict=True)
        ]
    return [Cell(*cell) for cell in zip(keys, *both, strict=True)]


def _some_rows(sample: Sample, matching: Matching, limits: Limits) -> Iterator[SomeRows]:
    headings: dict[Age, str] = {"new": "Added rows", "old": "Removed rows"}
    for age, heading in headings.items():
        table = matching.sides.side(age).table
        rows = np.sort(sample.rows[age][sample.n_matched :])[: limits.rows]
        if not len(rows):
            continue
        key = [pair.column(age).name for pair in matching.key]
        names = list(dict.fromkeys([*key, *(column.name for column in table.columns)]))
        names = names[: limits.row_columns]
        values = pick_rows(table.file, names, rows)
        caption = f"{len(rows):,} of {count(table.n_rows - matching.n_matched, 'row')}"
        if len(names) < len(table.columns):
            caption += f", and {len(names)} of {count(len(table.columns), 'column')}"
        cells = list(zip(*(_spelled(values[name]) for name in names), strict=True))
        yield SomeRows(heading, f"{caption}.", Grid(names, cells))
