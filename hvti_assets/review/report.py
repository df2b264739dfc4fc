"""The report of what a rebuild changed. It holds names and counts, never values."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from copy import deepcopy
from dataclasses import asdict, dataclass, field, fields
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NotRequired, Self, TypedDict

from hvti_assets.errors import HvtiError, count, listing
from hvti_assets.results import AlarmName, Allowance, ColumnRecord, SetRecord
from hvti_assets.review.identity import KeyOrigin
from hvti_assets.review.keys import key_problem
from hvti_assets.review.matching import RowKey, match_rows
from hvti_assets.review.sides import open_sides
from hvti_assets.sources.parquet.reader import Opened
from hvti_assets.sources.table import Column
from hvti_assets.tables import Emphasis, Grid, Part, Shown

if TYPE_CHECKING:
    import pandas as pd

    from hvti_assets.review.changed_data import ChangedData

_COLUMN_COUNTS = (
    ("n_cols_added", "column", "added"),
    ("n_cols_dropped", "column", "dropped"),
    ("n_cols_retyped", "column", "retyped"),
    ("n_labels_changed", "label", "changed"),
    ("n_formats_changed", "format", "changed"),
    ("n_value_labels_changed", "column", "with other value labels"),
)

_MOST_SHOWN = 40
"""How many alarms a report lists. A shifted merge raises one for each of hundreds of columns."""

_ROUTINE_WORDS = {
    "moved_on": "moved on",
    "grew": "grew",
    "filled": "had missing values filled",
    "corrected": "had a few corrections",
}
_YAML_WORDS = ("yes", "no", "on", "off", "true", "false", "null")
_ORIGIN_WORDS = {"declared": "", "define.xml": ", from define.xml", "data": ", found in the data"}

Opener = Callable[[], AbstractContextManager[Opened]]


class Alarm(str):
    """A sentence for a person, with a name that `allow` can turn off."""

    name: AlarmName | Literal["key_fault"]
    columns: list[str]
    """Those that it is about, if it can be allowed for some columns alone."""

    def __new__(
        cls, name: AlarmName | Literal["key_fault"], sentence: str, columns: Sequence[str] = ()
    ) -> Self:
        alarm = super().__new__(cls, sentence)
        alarm.name, alarm.columns = name, list(columns)
        return alarm

    def __reduce__(self) -> tuple[type[Self], tuple[str, str, list[str]]]:
        return type(self), (self.name, str(self), self.columns)

    def is_allowed_by(self, allow: Iterable[Allowance]) -> bool:
        if self.name == "key_fault":
            return False
        columns = set[str]()
        for allowance in allow:
            if allowance == self.name:
                return True
            if not isinstance(allowance, str):
                columns.update(name.lower() for name in allowance.get(self.name, []))
        return bool(self.columns) and columns.issuperset(name.lower() for name in self.columns)


def titled(column: Column) -> str:
    """Return a column's name, with its label if that says more."""
    says_more = column.label and column.label.lower() != column.name.lower()
    return f"{column.name} ({column.label})" if says_more else column.name


class Change(TypedDict):
    """A column with its old and new type, label, format or count."""

    column: str
    code: NotRequired[str]
    """The special missing code that was counted."""
    old: str | int | None
    new: str | int | None


@dataclass(frozen=True)
class CheckResult:
    name: str
    """A rule's own name, "forbid", or "references" and the column as it was declared."""
    passed: bool
    sentence: str
    failing: int = 0
    """The number of rows that fail."""
    missing: int = 0
    """The number of rows that pass because a value is missing."""


@dataclass(repr=False)
class Review(Shown):
    """What differs between two tables, as names and counts. Printing it gives the report."""

    dataset: str
    old: str | None
    """The version compared against; None if there is none."""
    new: str
    changed: bool
    rows_old: int | None
    rows_new: int
    cols_old: int | None
    cols_new: int
    id: str | None = None
    """What accepts this file, with these settings, against this version."""
    cols_added: list[str] = field(default_factory=list)
    cols_dropped: list[str] = field(default_factory=list)
    cols_emptied: list[str] = field(default_factory=list)
    type_changes: list[Change] = field(default_factory=list)
    label_changes: list[Change] = field(default_factory=list)
    format_changes: list[Change] = field(default_factory=list)
    value_label_changes: list[str] = field(default_factory=list)
    missing_changes: list[Change] = field(default_factory=list)
    special_missing_changes: list[Change] = field(default_factory=list)
    key: list[str] = field(default_factory=list)
    key_fault: bool = False
    """Whether the key repeats or is absent in the new table, which cannot then be registered."""
    matched_by: list[str] = field(default_factory=list)
    """The columns by which rows were matched, declared or found."""
    key_origin: KeyOrigin | None = None
    ties_broken_by: list[str] | None = None
    """Set if rows share a key. They were paired where these columns agree, and then in order."""
    renumbered: list[str] = field(default_factory=list)
    """Counters that have other numbers. Those are not changes."""
    rows_added: int | None = None
    """This and the next three are None where rows could not be matched by key."""
    rows_removed: int | None = None
    rows_changed: int | None = None
    rows_rounded: int | None = None
    """Rows that differ by rounding alone."""
    cells_changed: dict[str, int] = field(default_factory=dict)
    cells_rounded: dict[str, int] = field(default_factory=dict)
    columns: list[ColumnRecord] = field(default_factory=list)
    """A record for each changed column, worst first."""
    sets: list[SetRecord] = field(default_factory=list)
    """A record for each analysis set that would change."""
    set: str | None = None
    """The analysis set, if the review was asked for by its name."""
    checks: list[CheckResult] = field(default_factory=list)
    alarms: list[Alarm] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    settings_at: str = ""
    """Where the table's `allow` is written."""
    _openers: tuple[Opener, Opener] | None = field(default=None, compare=False)

    @property
    def alarming(self) -> bool:
        """Whether there is any alarm, so that a person must accept the table."""
        return bool(self.alarms)

    @property
    def alarm_names(self) -> list[str]:
        """Each name once, in the order of the alarms."""
        return list(dict.fromkeys(alarm.name for alarm in self.alarms))

    def summary(self) -> str:
        """Return one line, without the dataset's name."""
        line = count(self.rows_new, "row")
        if self.rows_old not in (None, self.rows_new):
            line += f", was {self.rows_old:,}"
        line += f": {describe_counts(self.counts()) if self.changed else 'unchanged'}."
        return f"Alarming ({', '.join(self.alarm_names)}). {line}" if self.alarming else line

    def to_dict(self) -> dict[str, Any]:
        """Return the review as plain values, as `--json` prints it."""
        return {name: deepcopy(getattr(self, name)) for name in _PUBLIC_FIELDS} | {
            "checks": [asdict(result) for result in self.checks],
            "alarms": [str(alarm) for alarm in self.alarms],
            "alarm_names": self.alarm_names,
            "named_alarms": [
                {"name": a.name, "sentence": str(a), "columns": a.columns} for a in self.alarms
            ],
            "alarming": self.alarming,
        }

    def changed_cells(self) -> pd.DataFrame:
        """Return each changed cell's key, column, old value and new value. This is patient data.

        Raises:
            HvtiError: There is no earlier version, or no key that is unique in both tables.

        Example:
            >>> cells = study.review("built").changed_cells()
        """
        with self._changed_data() as data:
            return data.cells_frame()

    def added_rows(self) -> pd.DataFrame:
        """Return the rows whose key only the new table has. This is patient data.

        Raises:
            HvtiError: There is no earlier version, or no key that is unique in both tables.

        Example:
            >>> rows = study.review("built").added_rows()
        """
        with self._changed_data() as data:
            return data.rows_frame("new")

    def removed_rows(self) -> pd.DataFrame:
        """Return the rows whose key only the old table has. This is patient data.

        Raises:
            HvtiError: There is no earlier version, or no key that is unique in both tables.

        Example:
            >>> rows = study.review("built").removed_rows()
        """
        with self._changed_data() as data:
            return data.rows_frame("old")

    def save(self, path: str | PathLike[str]) -> Path:
        """Write the changed cells and the added and removed rows to a .csv, .xlsx or .parquet.

        Args:
            path: Where to write. Only its owner can read the file, which is patient data.

        Raises:
            HvtiError: Rows cannot be matched by key, or another kind of file has that name.

        Example:
            >>> path = study.review("built").save("changes.csv")
        """
        from hvti_assets.review.saving import check_target, save_changes  # It loads pandas.

        target = Path(path).expanduser()
        check_target(target)
        with self._changed_data() as data:
            save_changes(data, target)
        return target

    # For the commands, and the rest of this package.

    def add_alarm(self, name: AlarmName, sentence: str) -> None:
        self.alarms.append(Alarm(name, sentence))

    def add_column_alarm(
        self, name: AlarmName, what: str, columns: list[str], shown: list[str] | None = None
    ) -> None:
        if columns:
            sentence = f"{count(len(columns), 'column')} {what}: {listing(shown or columns)}."
            self.alarms.append(Alarm(name, sentence, columns))

    def narrow_to_set(self, name: str) -> None:
        self.set, self.sets = name, [record for record in self.sets if record.name == name]

    def add_checks(self, results: Iterable[CheckResult]) -> None:
        for result in results:
            self.checks.append(result)
            if not result.passed:
                self.add_alarm("check_failed", result.sentence)

    def allow(self, allowances: Sequence[Allowance]) -> None:
        """Turn the alarms raised so far into notes, where they are allowed."""
        allowed = [alarm for alarm in self.alarms if alarm.is_allowed_by(allowances)]
        self.notes += [f"Allowed ({alarm.name}): {alarm}" for alarm in allowed]
        self.alarms = [alarm for alarm in self.alarms if not alarm.is_allowed_by(allowances)]

    def how_to_allow(self) -> str | None:
        """Give the setting that lets such changes pass, in just the columns that have them."""
        columns: dict[str, list[str]] = {}
        for alarm in self.alarms:
            if alarm.columns and not alarm.name.startswith("column_"):
                columns.setdefault(alarm.name, []).extend(alarm.columns)
        if not columns or sum(map(len, columns.values())) > 10:
            return None
        items = (f"{{{name}: [{', '.join(map(in_yaml, some))}]}}" for name, some in columns.items())
        setting = f"`allow: [{', '.join(items)}]`"
        return f"If that is normal in every build, set {setting} under {self.settings_at}."

    def alarm_sentences(self, most: int = 5) -> list[str]:
        return _at_most(most, self.alarms, "alarm")

    def sentences(self, most: int = 5) -> list[str]:
        """Say what happened to the columns: the worst ones each, and the routine ones together."""
        worst = [record.sentence for record in self.columns if not record.routine]
        return [*_at_most(most, worst, "such column"), *_routine_sentences(self.columns)]

    def set_sentences(self) -> list[str]:
        return [describe_set(record) for record in self.sets]

    def counts(self) -> dict[str, int]:
        """Return the counts to keep with a version, without unknown ones or needless zeros."""
        rows = ("rows_old", "rows_new", "rows_added", "rows_removed", "rows_changed")
        others = {
            "rows_rounded": self.rows_rounded,
            "n_cells_changed": sum(self.cells_changed.values()),
            "n_cols_changed": len(self.cells_changed),
            "n_cols_added": len(self.cols_added),
            "n_cols_dropped": len(self.cols_dropped),
            "n_cols_retyped": len(self.type_changes),
            "n_labels_changed": len(self.label_changes),
            "n_formats_changed": len(self.format_changes),
            "n_value_labels_changed": len(self.value_label_changes),
        }
        known = {name: n for name in rows if (n := getattr(self, name)) is not None}
        return known | {name: n for name, n in others.items() if n}

    def parts(self) -> Sequence[Part]:
        if self.set:
            return _set_parts(self)
        if not self.changed:
            title = f"{self.new} does not differ from {self.old}."
        elif self.old:
            title = f"{self.new} against {self.old}"
        else:
            title = f"{self.new} has no earlier version"
        parts: list[Part] = [f"{self.dataset}: {title}"]
        alarms = [Emphasis(f"Alarming ({alarm.name}): {alarm}") for alarm in self.alarms]
        parts += _at_most(_MOST_SHOWN, alarms, "alarm")
        if self.changed:
            sizes = [
                ("Rows", self.rows_old, self.rows_new),
                ("Columns", self.cols_old, self.cols_new),
            ]
            parts += [Grid(("", "Before", "After"), sizes), *_row_parts(self), *_column_parts(self)]
            parts += self.set_sentences()
        parts += [result.sentence for result in self.checks if result.passed]
        parts += self.notes
        if self.id:
            parts += filter(None, [self.how_to_allow(), f"Review id: {self.id}"])
        return parts

    @classmethod
    def from_dict(cls, kept: Mapping[str, Any]) -> Review:
        review = cls(**{name: deepcopy(kept[name]) for name in _PUBLIC_FIELDS if name in kept})
        review.checks = [CheckResult(**result) for result in kept["checks"]]
        review.alarms = [Alarm(**alarm) for alarm in kept["named_alarms"]]
        review.columns = [ColumnRecord(record) for record in review.columns]
        review.sets = [SetRecord(record) for record in review.sets]
        return review

    @contextmanager
    def _changed_data(self) -> Iterator[ChangedData]:
        from hvti_assets.review.changed_data import ChangedData  # It loads pandas.

        if self.rows_changed is None:
            raise HvtiError(
                f"Changed cells and rows need a version of {self.dataset} to compare with, and a "
                "`key` that is unique in both tables."
            )
        if self._openers is None:
            raise HvtiError(f"This review holds counts only. Review {self.dataset} again.")
        open_old, open_new = self._openers
        with (
            open_old() as old,
            open_new() as new,
            open_sides(old, new) as sides,
            match_rows(sides, RowKey(self.matched_by, self.ties_broken_by)) as matching,
        ):
            if matching is None:
                problem = key_problem(new.file, self.matched_by)
                problem = problem or "the key does not match the old table's."
                raise HvtiError(f"In {self.new}, {problem} Mend the `key` of {self.dataset}.")
            yield ChangedData(matching, list(self.cells_changed))


_PUBLIC_FIELDS = [each.name for each in fields(Review) if not each.name.startswith("_")]


# A review in words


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
        words += f": {record.entered:,} would enter and {record.left:,} leave"
    if record.events_new is not None:
        words += f". Events: {record.events_new:,}"
        words += "" if record.events_old is None else f", was {record.events_old:,}"
    return f"{words}."


def _at_most(most: int, sentences: Sequence[str], noun: str) -> list[str]:
    if len(sentences) <= most + 1:
        return list(sentences)
    return [*sentences[:most], f"And {count(len(sentences) - most, f'more {noun}')}."]


def in_yaml(name: str) -> str:
    is_plain = name.isidentifier() and len(name) > 1 and name.lower() not in _YAML_WORDS
    return name if is_plain else json.dumps(name)


def _routine_sentences(columns: Sequence[ColumnRecord]) -> list[str]:
    routine = [record for record in columns if record.routine]
    if len(routine) <= 2:
        return [record.sentence for record in routine]
    phrases = []
    for pattern, words in _ROUTINE_WORDS.items():
        if names := [record.column for record in routine if record.pattern == pattern]:
            phrases.append(f"{listing(names, 4)} {words}")
    return [f"Routine: {'; '.join(phrases)}."]


def _set_parts(review: Review) -> list[Part]:
    if not review.changed:
        return [f"{review.set}: no newer file of {review.dataset} is waiting."]
    if review.old is None:
        return [f"{review.set}: {review.dataset} has no version to compare {review.new} with."]
    undone = [
        Emphasis(a) for a in review.alarms if a.name == "events_undone" and f" {review.set}, " in a
    ]
    return [
        f"{review.set}: if {review.new} is registered as {review.dataset}",
        *(review.set_sentences() or [f"The set {review.set} would not change."]),
        *undone,
        f"`hvti review {review.dataset}` shows all that the file changes.",
    ]


def _row_parts(review: Review) -> list[Part]:
    if review.rows_changed is None:
        return []
    key = f"({', '.join(review.matched_by)}){_ORIGIN_WORDS[review.key_origin or 'declared']}"
    parts: list[Part] = [
        f"Rows by key {key}: {review.rows_added:,} added, {review.rows_removed:,} removed, "
        f"{review.rows_changed:,} changed."
    ]
    if review.ties_broken_by is not None:
        parts.append("Rows that share that key were paired by their other values, then in order.")
    parts += _routine_sentences(review.columns)  # The others are among the alarms or the notes.
    if review.renumbered:
        parts.append(f"Renumbered, and not counted as changed: {listing(review.renumbered)}.")
    if review.cells_rounded:
        parts.append(
            f"Within rounding, and not counted as changed: "
            f"{count(sum(review.cells_rounded.values()), 'cell')} of "
            f"{listing(list(review.cells_rounded))}."
        )
    return parts


def _column_parts(review: Review) -> list[Part]:
    rows: list[tuple[object, ...]] = [(name, "added", None, None) for name in review.cols_added]
    rows += [(name, "dropped", None, None) for name in review.cols_dropped]
    for what, changes in (
        ("type", review.type_changes),
        ("label", review.label_changes),
        ("missing", review.missing_changes if review.rows_changed is None else []),
    ):
        rows += [(change["column"], what, change["old"], change["new"]) for change in changes]
    rows += [
        (change["column"], f"missing as {change['code']}", change["old"], change["new"])
        for change in review.special_missing_changes
    ]
    parts: list[Part] = [Grid(("Column", "Change", "Before", "After"), rows)] if rows else []
    if review.format_changes:
        parts.append(f"The format changed in {count(len(review.format_changes), 'column')}.")
    if review.value_label_changes:
        parts.append(f"Value labels differ for: {', '.join(review.value_label_changes)}.")
    return parts
