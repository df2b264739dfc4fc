"""The report of what a rebuild changed. It holds names and counts, never values."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from copy import deepcopy
from dataclasses import asdict, dataclass, field, fields
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NotRequired, Self, TypedDict

from hvti_assets.errors import HvtiError, count, listing
from hvti_assets.results import AlarmName
from hvti_assets.review.keys import key_problem
from hvti_assets.review.matching import match_rows
from hvti_assets.review.sides import open_sides
from hvti_assets.sources.parquet.reader import Opened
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

Opener = Callable[[], AbstractContextManager[Opened]]


class Alarm(str):
    """A sentence for a person, with a name that `allow` can turn off."""

    name: AlarmName | Literal["key_fault"]

    def __new__(cls, name: AlarmName | Literal["key_fault"], sentence: str) -> Self:
        alarm = super().__new__(cls, sentence)
        alarm.name = name
        return alarm

    def __reduce__(self) -> tuple[type[Self], tuple[str, str]]:
        return type(self), (self.name, str(self))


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
    rows_added: int | None = None
    """This and the next three are None where rows could not be matched by key."""
    rows_removed: int | None = None
    rows_changed: int | None = None
    rows_rounded: int | None = None
    """Rows that differ by rounding alone."""
    cells_changed: dict[str, int] = field(default_factory=dict)
    cells_rounded: dict[str, int] = field(default_factory=dict)
    checks: list[CheckResult] = field(default_factory=list)
    alarms: list[Alarm] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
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
            "named_alarms": [{"name": a.name, "sentence": str(a)} for a in self.alarms],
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

    def add_checks(self, results: Iterable[CheckResult]) -> None:
        for result in results:
            self.checks.append(result)
            if not result.passed:
                self.add_alarm("check_failed", result.sentence)

    def allow(self, names: Iterable[str]) -> None:
        """Turn the alarms raised so far under these names into notes. A faulty key stays one."""
        allowed = set(names) - {"key_fault"}
        self.notes += [f"Allowed ({a.name}): {a}" for a in self.alarms if a.name in allowed]
        self.alarms = [alarm for alarm in self.alarms if alarm.name not in allowed]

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
        if not self.changed:
            title = f"{self.new} does not differ from {self.old}."
        elif self.old:
            title = f"{self.new} against {self.old}"
        else:
            title = f"{self.new} has no earlier version"
        parts: list[Part] = [f"{self.dataset}: {title}"]
        parts += [Emphasis(f"Alarming ({alarm.name}): {alarm}") for alarm in self.alarms]
        if self.changed:
            sizes = [
                ("Rows", self.rows_old, self.rows_new),
                ("Columns", self.cols_old, self.cols_new),
            ]
            parts += [Grid(("", "Before", "After"), sizes), *_row_parts(self), *_column_parts(self)]
        parts += [result.sentence for result in self.checks if result.passed]
        parts += self.notes
        if self.id:
            parts.append(f"Review id: {self.id}")
        return parts

    @classmethod
    def from_dict(cls, kept: Mapping[str, Any]) -> Review:
        review = cls(**{name: deepcopy(kept[name]) for name in _PUBLIC_FIELDS if name in kept})
        review.checks = [CheckResult(**result) for result in kept["checks"]]
        review.alarms = [Alarm(**alarm) for alarm in kept["named_alarms"]]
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
            match_rows(sides, self.key) as matching,
        ):
            if matching is None:
                problem = key_problem(new.file, self.key)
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


def _row_parts(review: Review) -> list[Part]:
    if review.rows_changed is None:
        return []
    parts: list[Part] = [
        f"Rows by key ({', '.join(review.key)}): {review.rows_added:,} added, "
        f"{review.rows_removed:,} removed, {review.rows_changed:,} changed."
    ]
    if review.cells_changed:
        parts.append(Grid(("Column", "Cells changed"), list(review.cells_changed.items())))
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
        ("missing", review.missing_changes),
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
