"""A review as users have it: its report, and the ways to ask for the values behind it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import asdict, fields
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hvti_assets.errors import HvtiError
from hvti_assets.results import ColumnRecord, SetRecord
from hvti_assets.review.findings import Alarm, CheckResult, Findings
from hvti_assets.review.keys import key_problem
from hvti_assets.review.page import check_target, is_page, page_of
from hvti_assets.review.wording import (
    MOST_SHOWN,
    at_most,
    describe_moves,
    describe_set,
    describe_sizes,
    how_to_allow,
    report_parts,
    routine_sentences,
    set_parts,
)
from hvti_assets.tables import Grid, Part, Share, Shown, as_html

if TYPE_CHECKING:
    import pandas as pd

    from hvti_assets.review.changed_data import ChangedData


class Review(Findings, Shown):
    """What differs between two tables, as names and counts. Printing it gives the report."""

    def summary(self) -> str:
        """Return one line, without the dataset's name."""
        alarms = f"Alarming ({', '.join(self.alarm_names)}). " if self.alarming else ""
        return " ".join([alarms + describe_sizes(self), *describe_moves(self.moves)])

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
        """Write the review's page as .html, or all that changed as .csv, .xlsx or .parquet.

        Args:
            path: Where to write. Only its owner can read the file, which is patient data.

        Raises:
            HvtiError: Another kind of file has that name, or there are no matched rows to list.

        Example:
            >>> page = study.review("built").save("review.html")
            >>> cells = study.review("built").save("changes.csv")
        """
        target = Path(path).expanduser()
        check_target(target)
        if is_page(target):
            return page_of([self]).save(target)
        from hvti_assets.review.saving import save_changes  # It loads pandas.

        with self._changed_data() as data:
            save_changes(data, target)
        return target

    def show(self) -> Path | None:
        """Show the review's page, which is patient data: in the notebook, or else in the browser.

        Returns:
            The private temporary file that the browser was given.
        """
        return page_of([self]).show()

    # For the commands, and the rest of this package.

    def how_to_allow(self) -> str | None:
        return how_to_allow(self)

    def alarm_sentences(self, most: int = 5) -> list[str]:
        return at_most(most, self.alarms, "alarm")

    def sentences(self, most: int = 5) -> list[str]:
        """Say what happened to the columns: the worst ones each, and the routine ones together."""
        worst = [record.sentence for record in self.columns if not record.routine]
        return [*at_most(most, worst, "such column"), *routine_sentences(self.columns)]

    def set_sentences(self) -> list[str]:
        return [describe_set(record) for record in self.sets]

    def parts(self) -> Sequence[Part]:
        return set_parts(self) if self.set else report_parts(self, routine_sentences(self.columns))

    @classmethod
    def from_dict(cls, kept: Mapping[str, Any]) -> Review:
        review = cls(**{name: deepcopy(kept[name]) for name in _PUBLIC_FIELDS if name in kept})
        review.checks = [CheckResult(**result) for result in kept["checks"]]
        review.alarms = [Alarm(**alarm) for alarm in kept["named_alarms"]]
        review.columns = [ColumnRecord(record) for record in review.columns]
        review.sets = [SetRecord(record) for record in review.sets]
        return review

    def _repr_html_(self) -> str:
        """Add each column's share as a bar. There are no values, since notebooks get committed."""
        if self.set or not self.columns:
            return super()._repr_html_()
        n_matched = self.rows_new - (self.rows_added or 0)
        rows = [(one.sentence, Share(one.changed / n_matched)) for one in self.columns[:MOST_SHOWN]]
        shares = Grid(("What happened", "Of the matched rows"), rows)
        return as_html(report_parts(self, [shares, "Its show() has pictures, and patient values."]))

    @contextmanager
    def _changed_data(self) -> Iterator[ChangedData]:
        from hvti_assets.review.changed_data import ChangedData  # It loads pandas.

        if self.rows_changed is None:
            raise HvtiError(
                f"Changed cells and rows need a version of {self.dataset} to compare with, and a "
                "`key` that is unique in both tables."
            )
        with self.opened() as (sides, matching):
            if matching is None:
                problem = key_problem(sides.new.table.file, self.matched_by)
                problem = problem or "the key does not match the old table's."
                raise HvtiError(f"In {self.new}, {problem} Mend the `key` of {self.dataset}.")
            yield ChangedData(matching, list(self.cells_changed))


_PUBLIC_FIELDS = [each.name for each in fields(Review) if not each.name.startswith("_")]
