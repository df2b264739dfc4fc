"""Decide what a pseudonymised export does with each column, and say so."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from hvti_assets.errors import HvtiError, listing, nearest
from hvti_assets.export.pseudonymising import dates, risks
from hvti_assets.export.pseudonymising.id_search import IdSearch
from hvti_assets.export.pseudonymising.survey import Survey, kind_of, survey
from hvti_assets.names import ColumnNames
from hvti_assets.patients.ids import TableIds
from hvti_assets.progress import Progress
from hvti_assets.results import TreatmentRecord
from hvti_assets.review.streaming import column_widths
from hvti_assets.sources.parquet.reader import Opened
from hvti_assets.sources.table import Column

Action = Literal["coded", "moved", "capped", "kept", "left_out"]

OLDEST_AGE = 90
ON_REQUEST = "on request"

_NAMES_A_PATIENT = "its name or label has a patient's id"


@dataclass
class ColumnPlan:
    column: Column
    shown: str
    """What to call it, since a name may hold an id."""
    risk: str | None = None
    """Why it is left out, unless it is asked for."""
    is_asked_for: bool = False
    is_patient: bool = False
    moves_dates: bool = False
    has_only_dates: bool = False
    n_unmovable: int = 0
    shared: dict[int, int] = field(default_factory=dict, repr=False)
    """For each day, the number of patients who have it."""
    n_dated_patients: int = 0
    known_days: set[int] = field(default_factory=set, repr=False)
    spaced: NDArray[np.float64] | None = field(default=None, repr=False)
    imputed_where: list[str] = field(default_factory=list)
    """The columns that flag the rows in which this one is blanked."""
    is_age: bool = False
    in_a_year: float = 1
    age_unit_column: str | None = None
    holds_the_id: bool = False
    lists_ids: bool = False
    """Whether its values are ids, so that one which is a number is no chance result."""
    is_text: bool = False
    blank: str | None = None
    """What blanked text becomes. A transport file cannot hold both kinds in one column."""

    @property
    def action(self) -> Action:
        if self.is_patient:
            return "coded"
        if self.risk and not self.is_asked_for:
            return "left_out"
        return "moved" if self.moves_dates else "capped" if self.is_age else "kept"

    @property
    def why(self) -> str | None:
        if self.action == "left_out":
            return self.risk
        remarks = [f"{ON_REQUEST}, despite: {self.risk}"] if self.risk else []
        if self.holds_the_id:
            remarks.append("the code takes the id's place")
        if self.moves_dates and self.n_unmovable:
            remarks.append("partial and stand-in dates are blanked")
        if self.imputed_where:
            remarks.append(f"blanked where {' or '.join(self.imputed_where)} marks a made-up date")
        return "; ".join(remarks) or None


@dataclass
class TablePlan:
    name: str
    ids: TableIds | None
    columns: list[ColumnPlan]
    shuffles: bool = False
    """Whether rows that have no patient column may yet lie in the order of the patients."""

    @property
    def exported(self) -> list[ColumnPlan]:
        return [one for one in self.columns if one.action != "left_out"]

    def records(self) -> list[TreatmentRecord]:
        return [
            TreatmentRecord(table=self.name, column=one.shown, action=one.action, why=one.why)
            for one in self.columns
        ]


def plan_table(
    name: str,
    table: Opened,
    columns: Sequence[Column],
    ids: TableIds | None,
    all_ids: set[str],
    search: IdSearch,
    progress: Progress,
) -> TablePlan:
    plans, names = [], ColumnNames(column.name for column in columns)
    patients = ids.of_rows if ids else None
    widths = column_widths(table.file, [column.name for column in columns])
    with progress(f"Surveying {name}", table.n_rows, "rows") as report:
        for number, column in enumerate(columns, 1):
            if ids and column.name == ids.column:
                plans.append(ColumnPlan(column, column.name, is_patient=True))
            elif search.is_in(column.name) or search.is_in(column.label):
                plans.append(ColumnPlan(column, f"column {number}", _NAMES_A_PATIENT))
            else:
                found = survey(table, column, widths[column.name], patients, search)
                plans.append(_plan_column(found, names, ids, all_ids, search))
            report(table.n_rows * number // len(columns))
    _mark_times_from_one_day(plans)
    return TablePlan(name, ids, plans)


def _mark_times_from_one_day(plans: Sequence[ColumnPlan]) -> None:
    """Such a time, taken from the moved date, leaves a day that all share less the shift."""
    numbers = [p for p in plans if p.action == "kept" and kind_of(p.column) == "number"]
    spaced = np.array([one.spaced for one in numbers])
    for dated in plans if numbers else ():
        if dated.n_dated_patients >= 10 and dated.spaced is not None:
            for place in np.flatnonzero(risks.count_from_one_day(spaced, dated.spaced)):
                numbers[place].risk = risks.FROM_ONE_DAY


def _plan_column(
    found: Survey, names: ColumnNames, ids: TableIds | None, all_ids: set[str], search: IdSearch
) -> ColumnPlan:
    column = found.column
    plan = ColumnPlan(column, column.name, shared=found.shared, is_text=found.kind == "text")
    plan.n_dated_patients, plan.spaced = found.n_dated_patients, found.spaced
    plan.blank = "" if found.has_empty_text else None
    plan.lists_ids = risks.lists_ids(found, all_ids, bool(ids))
    plan.holds_the_id = plan.lists_ids or risks.holds_the_id(found, ids)
    if plan.holds_the_id or any(map(search.is_in, _value_labels(column))):
        plan.risk = risks.HOLDS_THE_ID
    else:
        identifying, dating = risks.identifying(found, ids), risks.dating(found, bool(ids))
        plan.risk = (
            (dating or identifying) if identifying == risks.OWN_VALUES else identifying or dating
        )
    if ids:
        plan.moves_dates = bool(found.n_dates) or dates.is_dated(column.type)
        plan.n_unmovable = found.n_partial + found.has_other_dates
        plan.has_only_dates = risks.has_only_dates(found)
        if plan.has_only_dates:
            plan.n_unmovable = found.n_filled - found.n_dates
        plan.known_days = dates.known_days(found.shared, found.n_dated_patients)
    plan.imputed_where = [names[flag] for flag in _imputation_flags(column.name) if flag in names]
    if risks.is_age(found) and _may_be_harmed_by_a_cap(found):
        plan.risk = plan.risk or risks.MAY_BE_AN_AGE
    elif risks.is_age(found):
        stated = risks.units_in_a_year(column.label) or risks.units_in_a_year(column.name)
        plan.is_age, plan.in_a_year = True, stated or 1
        if f"{column.name}u" in names:
            plan.age_unit_column = names[f"{column.name}u"]
        elif not stated and risks.has_unknown_unit(found):
            plan.is_age, plan.risk = False, plan.risk or "an age in an unknown unit"
    return plan


def _may_be_harmed_by_a_cap(found: Survey) -> bool:
    if not risks.only_mentions_an_age(found.column):
        return False
    return bool(np.any(risks.first_numbers(found.pairs.values) >= OLDEST_AGE))


def _imputation_flags(name: str) -> list[str]:
    """ADaM's ASTDTF marks where ASTDT is a made-up first of a month or a year, which anyone knows.

    The study day and the duration that were worked out from that date would give it back.
    """
    if name.lower() == "adurn":
        return ["astdtf", "aendtf"]
    stem = re.fullmatch("(.+)(dt|dtm|dy)", name.lower())
    return [f"{stem[1]}dtf"] if stem else []


def _value_labels(column: Column) -> list[str]:
    return [*column.value_labels, *column.value_labels.values()]


def share_what_is_known(tables: Sequence[TablePlan]) -> None:
    """A cut-off that shows in a large table is no less known in a small one."""
    every = [column for table in tables for column in table.columns]
    counting = {one.column.name.lower() for one in every if one.risk == risks.FROM_ONE_DAY}
    for one in every:
        if one.action == "kept" and one.column.name.lower() in counting:
            one.risk = risks.FROM_ONE_DAY
    columns = [column for table in tables if table.ids for column in table.columns]
    known = {day for column in columns for day in column.known_days}
    named = {one.column.name.lower() for one in columns if one.risk == risks.KNOWN_DATE}
    for one in (one for one in columns if one.shared and not one.risk):
        on_known = max((one.shared.get(day, 0) for day in known), default=0)
        on_others = max((n for day, n in one.shared.items() if day not in known), default=0)
        is_commonest = on_known > max(on_others, 1)
        has_one_each = sum(one.shared.values()) == one.n_dated_patients
        is_the_same = on_known and has_one_each and one.column.name.lower() in named
        if is_commonest or is_the_same or not on_others:
            one.risk = risks.KNOWN_DATE


def apply_choices(tables: Sequence[TablePlan], drop: Sequence[str], keep: Sequence[str]) -> None:
    """Each choice names a column in every table, or as `table.column` in one."""
    dropped = [one for choice in drop for one in _chosen(tables, choice, "drop")]
    for choice in keep:
        for one in _chosen(tables, choice, "keep"):
            if any(one is other for other in dropped):
                raise HvtiError(f"{one.shown} is both to be kept and dropped. Choose one.")
            if one.risk == _NAMES_A_PATIENT or (one.holds_the_id and not one.is_text):
                raise HvtiError(f"{one.shown} cannot be kept, since it would show patients' ids.")
            one.is_asked_for = True
            if one.risk == risks.KNOWN_DATE and len(one.shared) == 1:
                one.moves_dates = False  # Unmoved, it tells nothing of any patient's shift.
    for one in dropped:
        one.risk = ON_REQUEST


def _chosen(tables: Sequence[TablePlan], choice: str, verb: str) -> list[ColumnPlan]:
    by_name = defaultdict(list)
    for table in tables:
        for one in table.columns:
            for name in (one.shown, f"{table.name}.{one.shown}"):
                by_name[name.lower()].append(one)
    found = by_name.get(choice.strip().lower())
    if not found:
        advice = nearest(choice, by_name) or " Give a column, or a table and a column as dm.age."
        raise HvtiError(f"No table of this export has a column '{choice}' to {verb}.{advice}")
    if any(one.is_patient for one in found):
        raise HvtiError(f"{choice} names the patient, and always becomes a code. Do not {verb} it.")
    return found


# In words

_DONE = {
    "coded": "Replaced by a code",
    "moved": "Dates moved back",
    "capped": f"Ages from {OLDEST_AGE} years become {OLDEST_AGE}",
    "left_out": "Left out",
    "kept": "Kept",
}


def describe(records: Iterable[TreatmentRecord]) -> list[str]:
    """Return a line for each thing that is done in one table, with its columns."""
    groups = defaultdict(list)
    for record in sorted(records, key=lambda record: list(_DONE).index(record.action)):
        why = f" ({record.why})" if record.why else ""
        groups[_DONE[record.action] + why].append(record.column)
    return [f"{done}: {listing(columns, len(columns))}" for done, columns in groups.items()]
