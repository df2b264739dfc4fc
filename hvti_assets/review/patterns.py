"""Name what happened to a column's values, and say whether it rewrites the past.

A sentence holds counts, and a factor or an amount only if many patients have it in common.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hvti_assets.arrays import Mask, Rows, from_numpy
from hvti_assets.errors import count
from hvti_assets.results import AlarmName, Pattern
from hvti_assets.review import meanings
from hvti_assets.review.sample import (
    FEW_PATIENTS,
    INFINITE,
    Confined,
    Numbers,
    Sample,
    Sampled,
    commonest,
    distinct,
)
from hvti_assets.review.sides import Age
from hvti_assets.sources.table import type_name

_FEW_VALUES = 12
"""A column with no more than this is a flag, a grade or a status."""
_MOST_CODES = 200
_MOST = 0.85
"""The share of the changed cells that a pattern must explain to name them all."""
_LONGEST_STEP = 400
"""How many days a date may move on between two builds."""
_DAYS_IN_A_UNIT = (1, 7, 30.44, 365.25)
_ENOUGH_TO_SHOW = 10
"""How many patients, with as many different old values, make a factor or an amount nobody's."""

_DATE_SPELLINGS = [
    f"{day_and_month}{year}"
    for day_and_month in ("%d%b", "%d-%b-", "%d/%m/", "%m/%d/", "%d.%m.", "%d-%m-")
    for year in ("%y", "%Y")
]
_IN_OTHER_ROWS = "are the same ones as before, in other rows"

_ORIGINS = {
    3_653: "SAS's origin and R's",
    21_916: "Excel's origin and SAS's",
    25_569: "Excel's origin and R's",
}


@dataclass
class Tally:
    """Exact counts of one column's matched cells."""

    had: int = 0
    """Those that had a value."""
    changed: int = 0
    rose: int = 0
    fell: int = 0
    filled: int = 0
    blanked: int = 0
    other_code: int = 0
    """Those that are missing in both, with another special code."""

    @property
    def rewritten(self) -> int:
        return self.changed - self.filled - self.blanked - self.other_code


class Finding(NamedTuple):
    pattern: Pattern
    words: str
    """The sentence, after the column's name."""
    alarm: AlarmName | None = None


class _Cells:
    """Some rewritten cells of a column, and the rows that they are compared with."""

    def __init__(
        self,
        sample: Sample,
        column: Sampled,
        tally: Tally,
        rows: Mask,
        where: Confined | None = None,
    ) -> None:
        self.sample, self.column, self.tally, self.where = sample, column, tally, where
        self.rows = rows & where.inside if where else rows
        self.among = column.had & where.inside if where else column.had
        self.old, self.new = column.before[self.rows], column.after[self.rows]
        self.share = len(self.old) / max(int(np.count_nonzero(self.among)), 1)

    @cached_property
    def old_values(self) -> Numbers:
        """All that the old column had."""
        return distinct(self.column.old)

    @cached_property
    def n_patients(self) -> int:
        return self.sample.n_patients(self.rows)

    @cached_property
    def steps(self) -> Numbers:
        return self.new - self.old

    @property
    def is_measured(self) -> bool:
        """Whether sums and ratios mean something."""
        return self.column.kind != "text" and len(distinct(self.old)) > 3

    @cached_property
    def confinement(self) -> Confined | None:
        """Rows that already had the value which the others were given could not change."""
        goal, n_cells = commonest(self.new)
        among = (
            self.among & (self.column.before != goal)
            if n_cells > _MOST * len(self.new)
            else self.among
        )
        return self.sample.confined(self.rows, among | self.rows, self.column.name)

    def is_named(self, *some: meanings.Meaning) -> bool:
        return any(meaning.fits(self.column.column) for meaning in some)

    def those(self, chosen: Mask) -> Mask:
        """Return the matched rows of some of these cells."""
        rows = np.zeros(len(self.rows), bool)
        rows[np.flatnonzero(self.rows)[chosen]] = True
        return rows

    def may_show(self, fits: Mask) -> bool:
        if self.where and not (self.sample.knows_patients or meanings.PART.fits(self.where.column)):
            return False  # That group may be one patient.
        n_patients = self.sample.n_patients(self.those(fits))
        return min(n_patients, len(distinct(self.old[fits]))) >= _ENOUGH_TO_SHOW

    def counted(self, noun: str = "", fits: Mask | None = None) -> str:
        """Word how many they are, such as "all 143 dates" or "17 of 143 values"."""
        noun = noun or ("date" if self.column.kind == "date" else "value")
        n_cells = len(self.old) if fits is None else int(np.count_nonzero(fits))
        share, about = n_cells / np.count_nonzero(self.column.rewritten), ""
        if not self.sample.is_whole:
            n_cells, about = round(share * self.tally.rewritten), "about " if share < 1 else ""
        if n_cells == self.tally.had > 1:
            return f"all {count(n_cells, noun)}"
        return f"{about}{n_cells:,} of {count(self.tally.had, noun)}"


def judge(sample: Sample, name: str, tally: Tally) -> list[Finding]:
    """Return what happened to a changed column: the worst first, and then any other alarm."""
    column = sample[name]
    found = [
        _blanked(sample, column, tally),
        _filled(sample, column, tally),
        _rewritten(sample, column, tally),
    ]
    sizes = [tally.blanked, tally.filled, tally.rewritten + tally.other_code]
    order = sorted(range(3), key=lambda one: (found[one].alarm is None, -sizes[one]))
    worst, *others = (found[one] for one in order if sizes[one])
    return [worst, *(other for other in others if other.alarm)]


# Values that became missing, and missing values that were filled


def _blanked(sample: Sample, column: Sampled, tally: Tally) -> Finding:
    words = f": {tally.blanked:,} of {count(tally.had, 'value')} became missing"
    if tally.blanked:
        rows = column.had & np.isnan(column.after)
        if rows.any() and np.mean(_are_placeholders(column, column.before[rows])) >= _MOST:
            return Finding("corrected", f"{words}.")
        where = sample.confined(rows, column.had, column.name)
        is_many = tally.blanked >= max(5, tally.had / 20) and sample.n_patients(rows) >= 3
        are_deaths = meanings.DEATH.fits(column.column) and tally.blanked >= tally.had / 4
        if where or is_many or are_deaths or sample.sides.new.is_empty(column.name):
            return Finding("blanked", f"{words}{f', {where}' if where else ''}.", "values_blanked")
    return Finding("corrected", f"{words}.")


def _are_placeholders(column: Sampled, values: Numbers) -> Mask:
    """Say which values only stood in for others, as "unknown" does. Such are a few, and common."""
    found, counts = np.unique(values, return_counts=True)
    common = found[np.argsort(-counts)[:_FEW_VALUES]]
    return np.isin(values, [one for one in common if meanings.is_placeholder(column.word(one))])


def _filled(sample: Sample, column: Sampled, tally: Tally) -> Finding:
    routine = Finding("filled", f" was filled in {count(tally.filled, 'row')}.")
    rows = ~column.had & ~np.isnan(column.after)
    if tally.filled < 5 or not tally.had or sample.n_patients(rows) < FEW_PATIENTS:
        return routine
    value, n_cells = commonest(column.after[rows])
    share, old = n_cells / np.count_nonzero(rows), column.before[column.had]
    if column.kind == "text" or np.mean(old == value) > 0.25:  # Late values would be that one too.
        is_suspect = n_cells >= 10 and share > 0.95 and not meanings.STATUS.fits(column.column)
    else:
        is_suspect = share >= 0.5
    are_gone = sample.sides.new.missing[column.name] <= tally.filled / 20
    is_code = column.kind != "text" and n_cells >= 5 and bool(_lie_far_out(np.array(value), old))
    if is_suspect and (are_gone or is_code):
        most = "all" if share == 1 else "most"
        words = f": {count(tally.filled, 'missing value')} were filled, {most} with one value."
        return Finding("filled", words, "missing_filled")
    is_an_event = column.kind == "date" and meanings.EVENT.fits(column.column)
    if is_an_event and are_gone and tally.filled >= max(20, tally.had):
        words = f": {count(tally.filled, 'missing date')} were filled, so that nearly all have one."
        return Finding("filled", words, "missing_filled")
    return routine


def _lie_far_out(values: Numbers, old: Numbers) -> Mask:
    """Say which values look like codes for missing, such as 999 or -1."""
    if len(distinct(old)) <= _FEW_VALUES:
        return np.zeros(values.shape, bool)
    low, high = np.nanmin(old), np.nanmax(old)
    margin = max(high - low, abs(high) / 2)
    found: Mask = (values > high + margin) | (values < low - margin) | ((values < 0) & (low >= 0))
    return found


# Values that became others


def _rewritten(sample: Sample, column: Sampled, tally: Tally) -> Finding:
    if not tally.rewritten:
        rows = count(tally.other_code, "row")
        return Finding("corrected", f" has another special missing code in {rows}.")
    routine = Finding("corrected", f" was corrected in {count(tally.rewritten, 'row')}.")
    if not column.rewritten.any():
        return routine
    cells, rest = _Cells(sample, column, tally, column.rewritten), column.rewritten
    if _have_slipped(cells):
        return Finding("misaligned", f": {cells.counted()} {_IN_OTHER_ROWS}.", "values_rewritten")
    for pattern in _ROUTINE if cells.steps.any() else []:
        if found := pattern(cells):
            routine, rest = found[0], rest & ~cells.those(found[1])
            break
    if many := _many(_Cells(sample, column, tally, rest)):
        is_inexact = np.any(many.steps == 0)  # Such whole numbers are too long for a float.
        is_infinite = np.median(np.abs(many.steps)) >= INFINITE
        patterns = [_without_a_name] if is_inexact or is_infinite else _REWRITES
        name, words = next(filter(None, (pattern(many) for pattern in patterns)))
        where = f", {many.where}" if many.where else ""
        return Finding(name, f": {words}{where}.", "values_rewritten")
    if grave := _events_undone(cells) or _coded_as_missing(cells):
        return Finding("rewritten", f": {grave}.", "values_rewritten")
    if routine.pattern == "corrected" and (merged := _rare_value_recoded(cells)):
        return Finding(merged[0], f": {merged[1]}.", "values_rewritten")
    return routine


def _have_slipped(cells: _Cells) -> bool:
    """Part of a column may move by a row. That can be few cells, and in a sorted column all rise.

    Each cell must get the value of one neighbour, and pass its own to the other. So must the rows
    between them, though one that equals its neighbours does not change.
    """
    column = cells.column
    if np.count_nonzero(cells.steps) < 2 * FEW_PATIENTS or not cells.sample.is_whole:
        return False
    if cells.is_measured and commonest(cells.steps)[1] > len(cells.old) / 2:
        return False  # Evenly spaced values that rose by one amount look the same.
    order = np.argsort(cells.sample.rows["old"][: len(cells.rows)], kind="stable")
    before, after, is_changed = column.before[order], column.after[order], cells.rows[order]
    first, last = np.flatnonzero(is_changed)[[0, -1]]
    for step in (1, -1):
        has_got = np.isclose(after, np.roll(before, step), rtol=0, atol=0, equal_nan=True)
        fits = has_got & np.roll(has_got, -step)
        if np.mean(fits[is_changed]) >= _MOST and np.mean(has_got[first:last]) >= 0.9:
            return True
    return False


def _many(cells: _Cells) -> _Cells | None:
    """Return the cells if they are too many for corrections: in the table, or in part of it."""
    n_cells, column = len(cells.old), cells.column
    if n_cells < FEW_PATIENTS:
        return None
    where = cells.confinement
    part = _Cells(cells.sample, column, cells.tally, cells.rows, where) if where else None
    is_a_tenth = cells.share >= 0.1 and n_cells >= 10 and cells.n_patients >= FEW_PATIENTS
    if not (is_a_tenth or cells.share >= 0.5):
        return part
    n_outside = np.count_nonzero(column.had & ~part.among) if part else 0
    return part if part and n_cells - len(part.old) < 0.05 * n_outside else cells


def _rare_value_recoded(cells: _Cells) -> "_Rewrite":
    """All the rows of a rare category are few cells, and are no corrections."""
    if len(cells.old) < FEW_PATIENTS or np.isin(cells.old, cells.column.new).mean() > 1 - _MOST:
        return None
    return _recoded(cells) if cells.n_patients >= FEW_PATIENTS else None


def _events_undone(cells: _Cells) -> str | None:
    """An event that has happened stays, so even a few that are gone are more than corrections."""
    column = cells.column
    if column.kind == "date" or len(cells.old_values) > _FEW_VALUES:
        return None
    events = [value for value in cells.old_values if _is_event(column, value)]
    least, least_share = FEW_PATIENTS, 0.06
    if not events and _is_a_rare_flag(cells):
        events, least, least_share = [1.0], 2 * FEW_PATIENTS, 0.2
    undone = np.isin(cells.old, events) & ~np.isin(cells.new, events)
    if not undone.any():
        return None
    n_undone = cells.sample.n_patients(cells.those(undone))
    share = n_undone / cells.sample.n_patients(np.isin(column.before, events))
    is_death = meanings.DEATH.fits(column.column)
    if (n_undone >= least and share >= least_share) or (is_death and share >= 0.25):
        return f"an event was undone in {cells.counted('row', undone)}"
    return None


def _is_a_rare_flag(cells: _Cells) -> bool:
    """Whatever its name, the 1 of such a flag is likely to be an event."""
    column = cells.column
    is_flag = column.kind == "number" and list(cells.old_values) == [0, 1]
    is_passing = cells.is_named(meanings.STATUS, meanings.OPEN, meanings.NO_EVENT)
    return is_flag and not is_passing and bool(np.nanmean(column.old) < 0.4)


def _is_event(column: Sampled, value: float) -> bool:
    word = column.word(value).strip().lower()
    if meanings.NO_EVENT.fits(column.column) and word in ("0", "n", "no", "false"):
        return True
    if meanings.EVENT.fits(column.column) and word in ("1", "y", "yes", "true"):
        return not meanings.NO_EVENT.fits(column.column)
    return meanings.DEATH.is_in(word) and not meanings.is_open(word)


def _coded_as_missing(cells: _Cells) -> str | None:
    if cells.column.kind == "text" or len(cells.old) < FEW_PATIENTS:
        return None
    far_out = _lie_far_out(cells.new, cells.old_values)
    if far_out.any():
        fits = cells.new == commonest(cells.new[far_out])[0]
        is_shared = cells.sample.n_patients(cells.those(fits)) >= FEW_PATIENTS
        if is_shared and len(distinct(cells.old[fits])) >= 3:
            return f"{cells.counted(fits=fits)} became one value, far from all the others"
    return None


# The routine patterns. Each returns its finding, and which of the cells it explains.

_Routine = tuple[Finding, Mask] | None


def _stamp(cells: _Cells) -> _Routine:
    """It says when or by what a build was made, so it changes in nearly every row."""
    column = cells.column
    if cells.share < 0.9 or (column.kind == "date" and np.mean(cells.steps > 0) < _MOST):
        return None
    is_constant = len(distinct(cells.old)) == len(distinct(cells.new)) == len(cells.old_values) == 1
    is_flag = column.kind == "number" and {cells.old[0], cells.new[0]} <= {0, 1}
    is_named = cells.is_named(meanings.STAMP)
    if is_named and column.kind == "date":  # Each row may have its own.
        is_stamp = bool(np.median(cells.steps) <= 3 * _LONGEST_STEP)
    else:
        has_fallen = column.kind == "number" and cells.steps[0] < 0
        has_doubled = column.kind == "number" and 1 < cells.steps[0] >= cells.old[0]
        is_rescaled = has_doubled and not cells.is_named(meanings.TIME, meanings.FOLLOW_UP)
        is_data = is_flag or has_fallen or is_rescaled or meanings.is_fixed(column.column)
        is_stamp = is_constant and (is_named or not is_data)
    if not is_stamp or cells.tally.had == 1:
        return None
    words = f" moved on in {cells.counted('row')}, as a stamp does."
    return Finding("moved_on", words), np.ones(len(cells.old), bool)


def _became_known(cells: _Cells) -> _Routine:
    """A placeholder may give way in any column, even one that otherwise never changes."""
    fits = _are_placeholders(cells.column, cells.old)
    if np.mean(fits) < 0.5 or (fits.sum() >= 20 and len(distinct(cells.new[fits])) == 1):
        return None
    return Finding("filled", f" became known in {cells.counted('row', fits)}."), fits


def _status(cells: _Cells) -> _Routine:
    """Some rows leave a value, and next to none come back to it."""
    column = cells.column
    is_event = cells.is_named(meanings.EVENT, meanings.NO_EVENT)
    is_named = is_event or cells.is_named(meanings.STATUS)
    most_values = 5 * _FEW_VALUES if is_named and column.kind == "text" else _FEW_VALUES
    if (
        column.kind == "date"
        or meanings.is_fixed(column.column)
        or len(cells.old_values) > most_values
    ):
        return None
    # How many of the rows that had a value may leave it between two builds
    most = 0.6 if is_event and column.kind == "number" else 0.9 if is_named else 0.35
    fits, is_open = np.zeros(len(cells.old), bool), False
    for value in distinct(cells.old):
        if meanings.is_open(column.word(value)):
            fits, is_open = fits | (cells.old == value), True
        elif _is_left_in_time(cells, value, is_named, most):
            fits |= cells.old == value
    if np.mean(fits) < (0.5 if is_named or is_open else _MOST):
        return None
    if not (is_named or is_open or len(cells.old) >= FEW_PATIENTS):
        return None
    may_be_a_batch = is_named and not is_event and np.isin(cells.new, cells.old_values).all()
    if not (is_open or may_be_a_batch) and _is_of_one_source(cells):
        return None
    words = f" moved on in {cells.counted('row', fits)}, as a status does."
    return Finding("moved_on", words), fits


def _is_left_in_time(cells: _Cells, value: float, is_named: bool, most: float) -> bool:
    """Say whether the rows that leave a value do so as they would leave "alive"."""
    column, leaving = cells.column, cells.old == value
    n_leaving, goals = np.count_nonzero(leaving), distinct(cells.new[leaving])
    n_returning = np.count_nonzero((cells.new == value) & np.isin(cells.old, goals))
    n_at_goals = np.count_nonzero(np.isin(column.before, goals))
    have_changed_places = n_returning >= max(FEW_PATIENTS, n_at_goals / 2)
    if n_returning > n_leaving / 2 or have_changed_places or _is_event(column, value):
        return False
    is_known = np.isin(goals, cells.old_values).any()
    share = n_leaving / np.count_nonzero(column.before == value)
    # If new rows start there, far more than old ones are there, it is passed through.
    n_starting = np.count_nonzero(column.added == value)
    staying = np.mean(column.after == value)
    if is_known and n_starting >= 3 and staying < n_starting / len(column.added) / 2:
        return True
    is_a_status_flag = cells.is_named(meanings.STATUS) and not cells.is_named(meanings.OPEN)
    if is_a_status_flag and _is_a_one_that_goes(cells, value):
        return False
    if is_named:
        return bool(share <= most or len(goals) > 1 or n_leaving < FEW_PATIENTS)
    return bool(is_known and share <= (0.6 if len(goals) > 1 else most))


def _is_a_one_that_goes(cells: _Cells, value: float) -> bool:
    """In a status of 0 and 1 with no labels, 1 is the event unless new rows start there."""
    column = cells.column
    if column.word(value) != "1" or list(cells.old_values) != [0, 1]:
        return False
    starts_there = len(column.added) and np.mean(column.added == 1) > np.mean(column.before == 1)
    return not (starts_there or cells.is_named(meanings.NO_EVENT))


def _grew(cells: _Cells) -> _Routine:
    """Follow-up rises by amounts that do not depend on the old values, and not for everyone."""
    column = cells.column
    if column.kind == "text" or meanings.is_fixed(column.column) or _is_a_date_that_stays(column):
        return None
    fits = cells.steps > 0
    if column.kind == "date":
        is_late = cells.new >= np.percentile(cells.old_values, 75)
        is_soon = cells.new <= cells.old_values[-1] + _LONGEST_STEP
        fits &= (cells.steps <= _LONGEST_STEP) | (is_late & is_soon)
    if np.mean(fits) < 0.6:
        return None
    runs_to_a_cut_off = _runs_to_a_cut_off(cells)
    is_named = meanings.grows(column.column) or runs_to_a_cut_off
    if np.mean(fits) < _MOST and not is_named:
        return None
    is_a_stamp = is_named and cells.is_named(meanings.STAMP)
    if cells.share >= 0.97 and not (is_a_stamp or runs_to_a_cut_off):
        by_one_amount = np.mean(np.isclose(cells.steps, np.median(cells.steps))) >= 0.97
        if not is_named and (by_one_amount or len(cells.old) >= 30):
            return None
        if by_one_amount and len(cells.old) >= 30 and _has_ended_for_some(cells.sample):
            return None
    if not is_named and not _is_like_follow_up(cells):
        return None
    if column.kind == "number":
        if _is_proportional(cells) or _coded_as_missing(cells) or _rounded(cells):
            return None
        leaps = cells.those(cells.steps > 5 * np.percentile(cells.steps[fits], 75))
        if where := cells.sample.confined(leaps, column.had, column.name):
            fits &= ~where.inside[cells.rows]
    rows = count(cells.tally.rose or cells.tally.rewritten, "row")
    return Finding("grew", f" grew in {rows}, as follow-up does."), fits


def _is_a_date_that_stays(column: Sampled) -> bool:
    """The living have no date of death. One that all have is the day on which follow-up ended."""
    if column.kind != "date" or meanings.grows(column.column):
        return False
    is_of_death = meanings.DEATH.fits(column.column) and bool(np.mean(column.had) < 0.9)
    return is_of_death or meanings.START.fits(column.column)


def _runs_to_a_cut_off(cells: _Cells) -> bool:
    """Know follow-up that few have left, by a date that moves on from its last day."""
    column = cells.column
    if column.kind == "date":
        return cells.share >= 0.9 and _leaves_its_last_day(column)
    if cells.share == 1 or len(cells.old_values) <= _FEW_VALUES:  # A stamp changes in all rows too.
        return False
    for date in (one for one in cells.sample.at_hand() if one.kind == "date"):
        if np.array_equal(date.rewritten & column.had, cells.rows) and _leaves_its_last_day(date):
            days = (date.after - date.before)[cells.rows]
            fits = (np.isclose(cells.steps * unit, days, rtol=0.05) for unit in _DAYS_IN_A_UNIT)
            return any(np.mean(one) >= _MOST for one in fits)
    return False


def _leaves_its_last_day(date: Sampled) -> bool:
    """Say whether the rows that moved are those that had the last day, give or take a few."""
    were_last = date.before == np.nanmax(date.old)
    return bool(np.sum(were_last & date.rewritten) >= _MOST * np.sum(were_last | date.rewritten))


def _is_like_follow_up(cells: _Cells) -> bool:
    """Ask more of a rise in a column whose name does not say that it grows."""
    if cells.n_patients < 3 or (
        len(cells.old_values) <= _FEW_VALUES / 2 and not _is_a_count(cells)
    ):
        return False
    if cells.is_named(meanings.ID):
        return False
    if cells.is_named(meanings.AGE) and (cells.share > 0.35 or np.median(cells.steps) > 1):
        return False
    # Values may come together at a cut-off. Anywhere below it, they have been floored or rounded.
    have_merged = len(distinct(cells.new)) < len(distinct(cells.old)) / 3
    if have_merged and np.median(cells.new) < np.percentile(cells.old_values, 90):
        return False
    is_alike = commonest(np.round(cells.steps, 6))[1] >= len(cells.old) / 4
    is_small = cells.column.kind == "date" or np.median(cells.steps) <= np.ptp(cells.old_values) / 2
    return bool(is_alike or is_small) and not (_is_of_one_source(cells) or _exchanged(cells))


def _is_a_count(cells: _Cells) -> bool:
    """Unlike a grade, it rises from several values, and no value loses all its rows."""
    values = distinct(cells.old)
    return len(values) > 2 and bool(np.isin(values, cells.column.after).all())


def _is_of_one_source(cells: _Cells) -> bool:
    """Say whether the cells are those of a site or a test, and not just of the living."""
    where = cells.confinement
    if where is None or np.mean(where.inside[cells.rows]) < 0.6:
        return False
    if meanings.PART.fits(where.column):
        return True
    is_status = any(
        m.fits(where.column) for m in (meanings.STATUS, meanings.EVENT, meanings.NO_EVENT)
    )
    groups = cells.sample[where.column.name]
    values = distinct(groups.old)
    is_status = is_status or any(meanings.is_open(groups.word(value)) for value in values)
    are_places = groups.kind == "text" and len(values) > 3 and not is_status
    return are_places and bool(np.mean(where.inside) < 0.4)


def _has_ended_for_some(sample: Sample) -> bool:
    flags = (one for one in sample.at_hand() if one.kind != "date")
    named = (
        one
        for one in flags
        if meanings.DEATH.fits(one.column) or meanings.NO_EVENT.fits(one.column)
    )
    return any(len(distinct(one.before)) == 2 for one in named)


def _is_proportional(cells: _Cells) -> bool:
    """Say whether the changes are more alike as shares of the old values than as amounts."""
    usable = (cells.old != 0) & (cells.steps != 0)
    if np.count_nonzero(usable) < FEW_PATIENTS or not cells.is_measured:
        return False
    amounts = np.log(np.abs(cells.steps[usable]))
    shares = amounts - np.log(np.abs(cells.old[usable]))
    return _spread(shares) < 0.5 * _spread(amounts)


def _spread(values: Numbers) -> float:
    low, high = np.percentile(values, [25, 75])
    return float(high - low)


def _measured_again(cells: _Cells) -> _Routine:
    """A latest result goes up in some and down in others, and stays near each patient's last."""
    is_latest = cells.column.kind == "number" and meanings.is_latest_result(cells.column.column)
    if not is_latest or cells.share > 0.6 or not 0.2 < np.mean(cells.steps > 0) < 0.8:
        return None
    is_by_one_grade = len(cells.old_values) > 2 and np.mean(np.abs(cells.steps) == 1) >= _MOST
    if not (is_by_one_grade or (cells.is_measured and np.std(cells.steps) <= np.std(cells.old))):
        return None
    if _is_of_one_source(cells) or _rounded(cells):
        return None
    words = f" moved on in {cells.counted('row')}, as a latest result does."
    return Finding("moved_on", words), np.ones(len(cells.old), bool)


def _grew_as_text(cells: _Cells) -> _Routine:
    """A last-seen date may be text, such as 01APR91. Any spelling in which it has grown will do."""
    words = cells.column.words
    if words is None or type_name(words.type) != "text":
        return None
    if not cells.is_named(meanings.FOLLOW_UP, meanings.RECENT):
        return None
    for spelling in _DATE_SPELLINGS:
        dates = cells.column.as_dates(spelling)
        fits = np.array_equal(dates.rewritten, cells.rows)
        if fits and (found := _grew(_Cells(cells.sample, dates, cells.tally, cells.rows))):
            return found
    return None


_ROUTINE: list[Callable[[_Cells], _Routine]] = [
    _stamp,
    _grew_as_text,
    _status,
    _became_known,
    _grew,
    _measured_again,
]


# The patterns that rewrite the past. Each returns its name and its words.

_Rewrite = tuple[Pattern, str] | None


def _exchanged(cells: _Cells) -> _Rewrite:
    column = cells.column
    if len(distinct(cells.new)) < 5:  # Flags agree by chance.
        return None
    rows = np.flatnonzero(cells.rows)
    rows = rows[:: len(rows) // 200 + 1]
    for other in cells.sample.at_hand():
        if other is column or other.kind != column.kind:
            continue
        if _share_equal(other, "old", column, rows) >= 0.95:
            return "exchanged", f"{cells.counted()} are now those that {other.name} had"
        if column.kind != "text" and _share_equal(other, "new", column, rows) == 1:
            was_other = np.mean(other.before[rows] == column.before[rows]) < 0.5
            if was_other and np.array_equal(other.new, column.new, equal_nan=True):
                return "exchanged", f"{cells.counted()} are now those that {other.name} has"
    return None


def _share_equal(other: Sampled, age: Age, column: Sampled, rows: Rows) -> float:
    """Compare some of a column's new values with another's. Each numbers its text its own way."""
    if column.kind != "text":
        values = other.old if age == "old" else other.new
        return int(np.count_nonzero(values[rows] == column.new[rows])) / len(rows)
    theirs, ours = (one.take(from_numpy(rows)) for one in (other.stored(age), column.stored("new")))
    return int(pc.equal(theirs, ours).true_count) / len(rows) if theirs.type == ours.type else 0


def _rounded(cells: _Cells) -> _Rewrite:
    if cells.column.kind == "text" or not cells.is_measured:
        return None
    if cells.column.kind == "date":
        days = cells.new.astype("datetime64[D]")
        is_cut = (cells.steps < 0) & (cells.new == np.floor(cells.new))
        for what, unit in (("times", "D"), ("days", "M"), ("months and days", "Y")):
            start = np.floor(cells.old).astype("datetime64[D]").astype(f"datetime64[{unit}]")
            if np.mean(fits := is_cut & (days == start)) >= _MOST:
                return "truncated", f"{cells.counted(fits=fits)} lost their {what}"
        return None
    for digits in range(-2, 7):
        was_finer = ~np.isclose(cells.old, np.round(cells.old, digits), rtol=1e-12, atol=0)
        is_round = np.isclose(cells.new, np.round(cells.new, digits), rtol=1e-12, atol=0)
        fits = was_finer & is_round & (np.abs(cells.steps) < 10.0**-digits)
        if np.mean(fits) >= _MOST and len(distinct(cells.new)) > 1:
            place = (
                count(digits, "decimal")
                if digits > 0
                else ("whole numbers", "tens", "hundreds")[-digits]
            )
            return "rounded", f"{cells.counted(fits=fits)} were rounded to {place}"
    return None


def _truncated(cells: _Cells) -> _Rewrite:
    if cells.column.words is None:
        return None
    words = [str(word) for word in cells.column.words.to_pylist()]
    pairs = zip(cells.old.astype(int), cells.new.astype(int), strict=True)
    fits = np.array([words[old].startswith(words[new]) for old, new in pairs])
    if np.mean(fits) < _MOST:
        return None
    return "truncated", f"{cells.counted(fits=fits)} lost their ends"


def _offset(cells: _Cells) -> _Rewrite:
    amount, _ = commonest(np.round(cells.steps, 6))
    fits = np.isclose(cells.steps, amount, rtol=1e-6, atol=1e-6)
    # Follow-up may have grown meanwhile, by far less.
    is_near = np.abs(cells.steps - amount) < abs(amount) / 4
    if np.mean(fits) < 0.5 or np.mean(is_near) < _MOST:
        return None
    if not (cells.is_measured or cells.column.kind == "date"):
        return None
    size, is_date = abs(amount), cells.column.kind == "date"
    if not cells.may_show(fits):
        moved = f"moved {'later' if amount > 0 else 'earlier'}" if is_date else _way(amount)
        return "offset", f"{cells.counted(fits=fits)} {moved} by one amount"
    if is_date:
        span = _amount(size, "day") if size >= 1 else _amount(size * 24, "hour")
        words = f"moved {span} {'later' if amount > 0 else 'earlier'}"
    elif pa.types.is_temporal(cells.column.column.type):
        words = f"{_way(amount)} by {_amount(size, 'second')}"
    else:
        words = f"{_way(amount)} by {_figure(size)}"
    if gap := _ORIGINS.get(round(size)):
        words += f", which is the gap between {gap}"
    return "offset", f"{cells.counted(fits=fits)} {words}"


def _rescaled(cells: _Cells) -> _Rewrite:
    usable = cells.old != 0
    if cells.column.kind != "number" or not cells.is_measured:
        return None
    factor = float(np.median(cells.new[usable] / cells.old[usable]))
    error = np.abs(cells.new - factor * cells.old)
    fits = error <= 0.02 * np.minimum(np.abs(cells.steps), np.abs(cells.new))
    is_exact = np.mean(fits) >= _MOST
    if not is_exact:
        with np.errstate(divide="ignore", invalid="ignore"):
            fits = np.abs(cells.new / cells.old - factor) <= 0.25 * min(
                abs(factor), abs(factor - 1)
            )
    if np.mean(fits) < (_MOST if is_exact else 0.7) or factor == 0:
        return None
    if abs(factor - 1) < (1e-9 if is_exact else 0.05):
        return None
    verb, size = ("divided", 1 / factor) if abs(factor) < 0.4 else ("multiplied", factor)
    by = _figure(size) if is_exact else f"about {_figure(size, 2)}"
    by = by if cells.may_show(fits) else "one factor"
    return "rescaled", f"{cells.counted(fits=fits)} were {verb} by {by}"


def _recoded(cells: _Cells) -> _Rewrite:
    """Each old value became one new one, in nearly all of its rows."""
    column, goals, fits = cells.column, {}, np.zeros(len(cells.old), bool)
    values, counts = np.unique(cells.old, return_counts=True)
    for value in values[np.argsort(-counts)][: min(_MOST_CODES, len(cells.old) // 2)]:
        leaving = cells.old == value
        goal, n_cells = commonest(cells.new[leaving])
        if n_cells >= _MOST * np.count_nonzero(column.before[cells.among] == value):
            goals[float(value)] = goal
            fits |= leaving & (cells.new == goal)
    if np.mean(fits) < _MOST:
        return None
    if set(goals) == set(goals.values()):
        some = "two" if len(goals) == 2 else str(len(goals))
        is_all = len(goals) == len(cells.old_values)
        how = (
            f"its {some} values changed places"
            if is_all
            else f"{some} of its values changed places"
        )
    elif len(distinct(column.after)) < len(distinct(column.before)):
        how = "some of its values were merged"
    else:
        how = "one value became another" if len(goals) == 1 else "each value became one other"
    return "recoded", f"recoded in {cells.counted('row', fits)}; {how}"


def _misaligned(cells: _Cells) -> _Rewrite:
    values, numbers = np.unique(np.concatenate([cells.old, cells.new]), return_inverse=True)
    old, new = (np.bincount(half, minlength=len(values)) for half in np.split(numbers, 2))
    in_both = np.minimum(old, new).sum() / len(cells.old)
    # Values that each moved a little, as ages by a year, are mostly the same ones too.
    have_stayed_near = cells.is_measured and np.std(cells.steps) < np.std(cells.old) / 2
    is_same = in_both >= (0.97 if have_stayed_near else 0.7)
    if not cells.sample.is_whole and cells.is_measured:  # The other rows may not be in the sample.
        are_spread_alike = np.abs(np.cumsum(old - new)).max() < 2 * np.sqrt(len(cells.old))
        is_same = are_spread_alike and np.std(cells.steps) > np.std(cells.old)
    if not is_same or (cells.column.kind != "text" and not 0.1 < np.mean(cells.steps > 0) < 0.9):
        return None
    return "misaligned", f"{cells.counted()} {_IN_OTHER_ROWS}"


def _without_a_name(cells: _Cells) -> _Rewrite:
    way = ""
    if len(distinct(cells.new)) == 1 and cells.steps.all():
        way = ", all to one value"
    elif cells.column.kind != "text" and np.all(cells.steps != 0):
        n_up = int(np.count_nonzero(cells.steps > 0))
        up, down = ("later", "earlier") if cells.column.kind == "date" else ("higher", "lower")
        ways = {0: f", and are all {down}", len(cells.old): f", and are all {up}"}
        way = ways.get(n_up, f", and {n_up / len(cells.old):.0%} of those are {up}")
    return "rewritten", f"{cells.counted()} were rewritten{way}"


_REWRITES: list[Callable[[_Cells], _Rewrite]] = [
    _exchanged,
    _rounded,
    _truncated,
    _offset,
    _rescaled,
    _recoded,
    _misaligned,
    _without_a_name,
]


def _way(amount: float) -> str:
    return "rose" if amount > 0 else "fell"


def _figure(number: float, digits: int = 4) -> str:
    if abs(number) >= 10 ** (digits - 1):
        return f"{number:,.0f}"
    return np.format_float_positional(number, digits, fractional=False, trim="-")


def _amount(number: float, unit: str) -> str:
    return f"{_figure(number)} {unit}{'' if _figure(number) == '1' else 's'}"
