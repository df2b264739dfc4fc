"""What a review has found, as data. It holds names and counts, never values."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, NotRequired, Self, TypedDict

from hvti_assets.errors import HvtiError, count, listing
from hvti_assets.results import AlarmName, Allowance, ColumnRecord, MoveRecord, SetRecord
from hvti_assets.review.identity import KeyOrigin
from hvti_assets.review.matching import Matching, RowKey, match_rows
from hvti_assets.review.sides import Sides, open_sides
from hvti_assets.sources.parquet.reader import Opened
from hvti_assets.sources.table import Column

_YAML_WORDS = ("yes", "no", "on", "off", "true", "false", "null")
_LONGEST_LABEL = 60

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
        if self.name in ("key_fault", "opted_out"):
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
    label = column.label
    if len(label) > _LONGEST_LABEL:  # What is said of the column must stay in view.
        label = f"{label[:_LONGEST_LABEL].rstrip()}…"
    return f"{column.name} ({label})" if says_more else column.name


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


class Gate(NamedTuple):
    """Where a review can be acted on. That of two versions has none."""

    command: str
    """What registers the table, from any folder."""
    settings_at: str
    """Where its `allow` is written."""
    delivery: str | None = None
    """The zip or workbook whose changed tables are registered together or not at all."""
    review_all: str = ""
    """What shows them all on one page."""
    find_held: Callable[[], list[str]] = list
    """Names the other tables of that delivery which are known to be held."""
    also_waiting: Sequence[str] = ()
    """The table's other files that wait."""


@dataclass(repr=False)
class Findings:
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
    moves: list[MoveRecord] | None = None
    """Between two cuts of a set, who entered and left it, and why."""
    set: str | None = None
    """The analysis set, if the review was asked for by its name."""
    checks: list[CheckResult] = field(default_factory=list)
    alarms: list[Alarm] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    _gate: Gate | None = field(default=None, compare=False)
    _openers: tuple[Opener, Opener] | None = field(default=None, compare=False)

    @property
    def alarming(self) -> bool:
        """Whether there is any alarm, so that a person must accept the table."""
        return bool(self.alarms)

    @property
    def alarm_names(self) -> list[str]:
        """Each name once, in the order of the alarms."""
        return list(dict.fromkeys(alarm.name for alarm in self.alarms))

    # For the commands, and the rest of this package.

    def add_alarm(self, name: AlarmName, sentence: str) -> None:
        self.alarms.append(Alarm(name, sentence))

    def add_column_alarm(
        self, name: AlarmName, what: str, columns: list[str], shown: list[str] | None = None
    ) -> None:
        if columns:
            sentence = f"{count(len(columns), 'column')} {what}: {listing(shown or columns)}."
            self.alarms.append(Alarm(name, sentence, columns))

    def judge_rows_lost(self, n_before: int) -> bool:
        """Raise the alarm if a tenth of the rows are gone, and say whether they are."""
        lost = max(n_before - self.rows_new, self.rows_removed or 0)
        is_alarming = lost > 0 and lost * 10 >= n_before
        if is_alarming:
            sentence = f"{lost:,} of {count(n_before, 'row')} lost ({lost / n_before:.0%})."
            self.add_alarm("rows_lost", sentence)
        return is_alarming

    @property
    def gate(self) -> Gate | None:
        return self._gate

    def stands_at(self, gate: Gate) -> None:
        self._gate = gate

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

    def allowance(self) -> str | None:
        """Return the setting that lets such changes pass, in just the columns that have them."""
        columns: dict[str, list[str]] = {}
        for alarm in self.alarms:
            if alarm.columns and not alarm.name.startswith("column_"):
                columns.setdefault(alarm.name, []).extend(alarm.columns)
        if not columns or sum(map(len, columns.values())) > 10:
            return None
        items = (f"{{{name}: [{', '.join(map(in_yaml, some))}]}}" for name, some in columns.items())
        return f"allow: [{', '.join(items)}]"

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

    @contextmanager
    def opened(self) -> Iterator[tuple[Sides, Matching | None]]:
        if self._openers is None:
            raise HvtiError(f"This review holds counts only. Review {self.dataset} again.")
        open_old, open_new = self._openers
        with (
            open_old() as old,
            open_new() as new,
            open_sides(old, new) as sides,
            match_rows(sides, RowKey(self.matched_by, self.ties_broken_by)) as matching,
        ):
            yield sides, matching


def in_yaml(name: str) -> str:
    is_plain = name.isidentifier() and len(name) > 1 and name.lower() not in _YAML_WORDS
    return name if is_plain else json.dumps(name)
