"""A review in words."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from heapq import nlargest

from hvti_assets.errors import count, listing
from hvti_assets.results import ColumnRecord, MoveRecord, SetRecord
from hvti_assets.review.findings import Findings
from hvti_assets.tables import Emphasis, Grid, Part

_COLUMN_COUNTS = (
    ("n_cols_added", "column", "added"),
    ("n_cols_dropped", "column", "dropped"),
    ("n_cols_retyped", "column", "retyped"),
    ("n_labels_changed", "label", "changed"),
    ("n_formats_changed", "format", "changed"),
    ("n_value_labels_changed", "column", "with other value labels"),
)

MOST_SHOWN = 40
"""How many alarms a report lists. A shifted merge raises one for each of hundreds of columns."""

_ROUTINE_WORDS = {
    "moved_on": "moved on",
    "grew": "grew",
    "filled": "had missing values filled",
    "corrected": "had a few corrections",
}
_CAUSE_WORDS = {
    "new": "new to the data",
    "gone": "gone from the data",
    "spared": 'no longer excluded by "{}"',
    "excluded": 'now excluded by "{}"',
}
_MOST_CODES = 20

IF_NORMAL = "If that is normal in every build, set"
_ORIGIN_WORDS = {"declared": "", "define.xml": ", from define.xml", "data": ", found in the data"}


def describe_counts(counts: Mapping[str, int]) -> str:
    """Word `Review.counts()` as a phrase, such as "3 rows added, 1 changed; 1 column added"."""
    if "rows_old" not in counts:
        return "first version" if counts else ""
    columns = [
        f"{count(counts[name], noun)} {what}"
        for name, noun, what in _COLUMN_COUNTS
        if counts.get(name)
    ]
    return "; ".join(filter(None, [_describe_rows(counts), ", ".join(columns)]))


def _describe_rows(counts: Mapping[str, int]) -> str:
    if "rows_changed" not in counts:
        growth = counts["rows_new"] - counts["rows_old"]
        if not growth:
            return "as many rows as before"
        return count(abs(growth), "more row" if growth > 0 else "fewer row")
    found = [
        (counts[name], what)
        for name, what in (
            ("rows_added", "added"),
            ("rows_removed", "removed"),
            ("rows_changed", "changed"),
            ("rows_rounded", "within rounding"),
        )
        if counts.get(name)
    ]
    if not found:
        return "no row changed"
    (n_first, first), *others = found
    return ", ".join([f"{count(n_first, 'row')} {first}", *(f"{n:,} {what}" for n, what in others)])


def describe_set(record: SetRecord) -> str:
    if record.error:
        return record.error
    words = f"The set {record.name} would have {count(record.rows_new or 0, 'row')}"
    if record.rows_old is not None:
        words += f", was {record.rows_old:,}"
    if record.entered is not None:
        gain = (record.rows_new or 0) - (record.rows_old or 0)
        has_one_row_each = gain == record.entered - (record.left or 0)
        entering = f"{record.entered:,}" if has_one_row_each else count(record.entered, "patient")
        words += f": {entering} would enter and {record.left:,} leave"
    if record.events_new is not None:
        words += f". Events: {record.events_new:,}"
        words += "" if record.events_old is None else f", was {record.events_old:,}"
    return f"{words}."


def describe_moves(moves: Sequence[MoveRecord] | None) -> list[str]:
    """Say who entered a set, and who left it. Nothing if that is not known."""
    if moves is None:
        return []
    sentences = []
    for direction in ("entered", "left"):
        if some := [move for move in moves if move.direction == direction]:
            causes = (f"{m.n:,} {_CAUSE_WORDS[m.cause].format(m.reason)}" for m in some)
            total = count(sum(move.n for move in some), some[0].unit)
            sentences.append(f"{total} {direction}: {'; '.join(causes)}.")
    return sentences or ["Nobody entered or left."]


def at_most(most: int, sentences: Sequence[str], noun: str) -> list[str]:
    if len(sentences) <= most + 1:
        return list(sentences)
    return [*sentences[:most], f"And {count(len(sentences) - most, f'more {noun}')}."]


def routine_sentences(columns: Sequence[ColumnRecord]) -> list[str]:
    routine = [record for record in columns if record.routine]
    if len(routine) <= 2:
        return [record.sentence for record in routine]
    phrases = []
    for pattern, words in _ROUTINE_WORDS.items():
        if names := [record.column for record in routine if record.pattern == pattern]:
            phrases.append(f"{listing(names, 4)} {words}")
    return [f"Routine: {'; '.join(phrases)}."]


def describe_sizes(review: Findings) -> str:
    line = count(review.rows_new, "row")
    if review.rows_old not in (None, review.rows_new):
        line += f", was {review.rows_old:,}"
    return f"{line}: {describe_counts(review.counts()) if review.changed else 'unchanged'}."


def how_to_allow(review: Findings) -> str | None:
    if review.gate is None or (setting := review.allowance()) is None:
        return None
    return f"{IF_NORMAL} `{setting}` under {review.gate.settings_at}."


def what_is_compared(review: Findings) -> str:
    if not review.changed:
        return f"{review.new} does not differ from {review.old}."
    if review.old:
        return f"{review.new} against {review.old}"
    return f"{review.new} has no earlier version"


def report_parts(review: Findings, columns: Sequence[Part]) -> list[Part]:
    """`columns` tells of the changed columns. The worst are among the alarms or the notes too."""
    alarms = [Emphasis(f"Alarming ({alarm.name}): {alarm}") for alarm in review.alarms]
    parts: list[Part] = [f"{review.dataset}: {what_is_compared(review)}"]
    parts += at_most(MOST_SHOWN, alarms, "alarm")
    parts += details(review, [*columns, *map(describe_set, review.sets)])
    if review.id:
        parts += filter(None, [how_to_allow(review), also_waiting(review)])
        parts.append(f"Review id: {review.id}")
    return parts


def also_waiting(review: Findings) -> str | None:
    if not (review.gate and review.gate.also_waiting):
        return None
    files = listing(review.gate.also_waiting, 3)
    return f"Also waiting, and not shown here: {files}. To see one, name it with `--delivery`."


def details(review: Findings, after_rows: Sequence[Part] = ()) -> list[Part]:
    parts: list[Part] = []
    if review.changed:
        sizes = [
            ("Rows", review.rows_old, review.rows_new),
            ("Columns", review.cols_old, review.cols_new),
        ]
        parts += [Grid(("", "Before", "After"), sizes), *describe_moves(review.moves)]
        parts += [*_row_parts(review), *after_rows]
        parts += _column_parts(review)
    return [*parts, *(result.sentence for result in review.checks if result.passed), *review.notes]


def set_parts(review: Findings) -> list[Part]:
    if not review.changed:
        return [f"{review.set}: no newer file of {review.dataset} is waiting."]
    if review.old is None:
        return [f"{review.set}: {review.dataset} has no version to compare {review.new} with."]
    undone = [
        Emphasis(a) for a in review.alarms if a.name == "events_undone" and f" {review.set}, " in a
    ]
    return [
        f"{review.set}: if {review.new} is registered as {review.dataset}",
        *(
            [describe_set(one) for one in review.sets]
            or [f"The set {review.set} would not change."]
        ),
        *undone,
        f"`hvti review {review.dataset}` shows all that the file changes.",
    ]


def _row_parts(review: Findings) -> list[Part]:
    if review.rows_changed is None:
        return []
    key = f"({', '.join(review.matched_by)}){_ORIGIN_WORDS[review.key_origin or 'declared']}"
    parts: list[Part] = [
        f"Rows by key {key}: {review.rows_added:,} added, {review.rows_removed:,} removed, "
        f"{review.rows_changed:,} changed."
    ]
    if review.ties_broken_by is not None:
        parts.append("Rows that share that key were paired by their other values, then in order.")
    if review.renumbered:
        parts.append(f"Renumbered, and not counted as changed: {listing(review.renumbered)}.")
    if review.cells_rounded:
        parts.append(
            f"Within rounding, and not counted as changed: "
            f"{count(sum(review.cells_rounded.values()), 'cell')} of "
            f"{listing(list(review.cells_rounded))}."
        )
    return parts


def _column_parts(review: Findings) -> list[Part]:
    rows: list[tuple[object, ...]] = [(name, "added", None, None) for name in review.cols_added]
    rows += [(name, "dropped", None, None) for name in review.cols_dropped]
    for what, changes in (
        ("type", review.type_changes),
        ("label", review.label_changes),
        ("missing", review.missing_changes if review.rows_changed is None else []),
    ):
        rows += [(change["column"], what, change["old"], change["new"]) for change in changes]
    codes = review.special_missing_changes
    greatest = nlargest(
        _MOST_CODES, codes, key=lambda one: abs(int(one["new"] or 0) - int(one["old"] or 0))
    )
    rows += [
        (change["column"], f"missing as {change['code']}", change["old"], change["new"])
        for change in codes
        if change in greatest
    ]
    parts: list[Part] = [Grid(("Column", "Change", "Before", "After"), rows)] if rows else []
    if more := len(codes) - len(greatest):
        parts.append(
            f"The counts of {count(more, 'more special missing code')} changed by no more than "
            "these. `special_missing_changes` has them all."
        )
    if review.format_changes:
        parts.append(f"The format changed in {count(len(review.format_changes), 'column')}.")
    if review.value_label_changes:
        parts.append(f"Value labels differ for: {', '.join(review.value_label_changes)}.")
    return parts
