"""Alarms about the rows as a whole: which have gone, which repeat, and what the new ones are like.

None of these needs a changed cell, so they also serve where no rows can be matched.
"""

from collections.abc import Container, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hvti_assets.arrays import Rows, from_numpy
from hvti_assets.errors import count
from hvti_assets.results import AlarmName
from hvti_assets.review import meanings
from hvti_assets.review.findings import Alarm, titled
from hvti_assets.review.identifiers import identifier_in
from hvti_assets.review.keys import count_repeated_rows
from hvti_assets.review.sample import (
    FEW_PATIENTS,
    Grouping,
    Numbers,
    Sample,
    Sampled,
    commonest,
    distinct,
)
from hvti_assets.review.sides import Sides
from hvti_assets.review.streaming import pick_rows, read_windows
from hvti_assets.sources.table import Column, type_name

_MOST_CATEGORIES = 60
_LEAST_OLD_ROWS = 20
_ESTABLISHED = 50
"""From this many rows, a table shows what is usual in it."""
_MANY_REPEATS = 20
_YEAR = 365.25
_SEEN_ROWS = 2_000


def _about(name: AlarmName, column: Sampled, words: str) -> Alarm:
    return Alarm(name, f"{titled(column.column)}: {words}.", [column.name])


# Rows that have gone or that repeat


def rows_lost_in_a_part(sample: Sample, n_removed: int, n_matched: int) -> Iterator[Alarm]:
    """A site or a test may lose most of its rows, and be a small share of the table."""
    if n_removed < FEW_PATIENTS or not sample.n_matched:
        return
    is_removed = np.arange(len(sample.rows["old"])) >= sample.n_matched
    if not is_removed.any():
        return
    # A sampled row stands for several, and a matched one for more than a removed one.
    weight = (n_matched / sample.n_matched) / (n_removed / np.count_nonzero(is_removed))
    parts = [one for one in sample.groupings if meanings.PART.fits(one.column)]
    where = sample.confined(is_removed, np.where(is_removed, 1, weight), only=parts)
    if where and where.inside[: sample.n_matched].any():  # Otherwise the category is gone.
        yield Alarm("rows_lost", f"Most rows were lost {where}.")


def rows_repeated(sides: Sides, counters: Container[str], least: int = 1) -> Iterator[Alarm]:
    """Rows that only a counter tells apart are common, so those must have become far more so."""
    everything = list(sides.pairs.values())
    but_counters = [pair for pair in everything if pair.new.name not in counters]
    old, new = sides.old.table, sides.new.table
    for pairs in (but_counters, everything)[: 1 + (but_counters != everything)]:
        now = count_repeated_rows(new.file, [pair.new.name for pair in pairs]) if pairs else 0
        if now < least or not old.n_rows:
            return
        then = count_repeated_rows(old.file, [pair.old.name for pair in pairs])
        is_first = not then and len(pairs) == len(everything)
        share = now / new.n_rows
        was_rare = now >= _MANY_REPEATS and share > 5 * (then + 1) / old.n_rows
        has_leapt = old.n_rows >= _ESTABLISHED and (was_rare or share > then / old.n_rows + 0.1)
        if is_first or has_leapt:
            before = f"{then:,} did" if then else "none did"
            sentence = f"{now:,} of {count(new.n_rows, 'row')} repeat another, where {before}."
            yield Alarm("rows_repeated", sentence)
            return


def patients_repeated(sample: Sample, patient: str) -> Iterator[Alarm]:
    """A join may give a patient several rows. A second visit would have its own time or number."""
    sides = sample.sides
    old, new = sides.old.table, sides.new.table
    if old.n_rows < _ESTABLISHED or count_repeated_rows(old.file, [sides.pairs[patient].old.name]):
        return

    def tells_occasions_apart(column: Column) -> bool:
        if meanings.COUNTER.fits(column) or meanings.IDENTIFYING.fits(column):
            return count_repeated_rows(new.file, [column.name]) > 0  # Or it numbers all the rows.
        if any(kind.fits(column) for kind in (meanings.TIME, meanings.OCCASION, meanings.PART)):
            return True
        pair = sides.pairs.get(column.name)
        if pair and not pair.retyped and type_name(column.type) == "text":
            return sample[column.name].kind == "date"
        return bool(pa.types.is_temporal(column.type))

    occasions = [column.name for column in new.columns if tells_occasions_apart(column)]
    now = count_repeated_rows(new.file, list(dict.fromkeys([patient, *occasions])))
    if now >= FEW_PATIENTS:
        rows = f"{now:,} of {count(new.n_rows, 'row')}"
        yield Alarm("rows_repeated", f"{rows} repeat another's {patient}, where none did.")


# Categories


def category_gone(sample: Sample, column: Sampled) -> Iterator[Alarm]:
    if column.kind == "date" or meanings.grows(column.column):
        return
    left = np.concatenate([column.before[column.before != column.after], column.removed])
    values, counts = np.unique(left[~np.isnan(left)], return_counts=True)
    values = values[counts >= FEW_PATIENTS]
    values = values[~np.isin(values, column.new)] if len(values) else values
    if not len(values) or len(distinct(column.old)) > _MOST_CATEGORIES:
        return
    firsts = [
        np.argmax(column.old == value)
        for value in values
        if sample.n_patients(column.old == value) >= FEW_PATIENTS
        and not meanings.is_open(column.word(value))
    ]
    if firsts and (n_gone := _count_gone(sample, column, firsts)):
        what = "a value" if n_gone == 1 else f"{n_gone} values"
        verb = "is" if n_gone == 1 else "are"
        yield _about("category_gone", column, f"{what} that several patients had {verb} gone")


def _count_gone(sample: Sample, column: Sampled, rows: Sequence[np.intp]) -> int:
    """Look in the whole new column for the values of some old rows of the sample."""
    pair, new = column.pair, sample.sides.new
    values = pair.in_common_type("old", column.stored("old").take(from_numpy(np.array(rows))))
    for window in () if sample.is_whole else read_windows(new.table.file, [column.name], new.size):
        found = pc.is_in(values, value_set=pc.unique(pair.in_common_type("new", window.column(0))))
        values = values.filter(pc.invert(found))
    return len(values)


# New rows, or with no matching all rows, that are unlike the old


def values_shifted(sample: Sample, column: Sampled, parts: Sequence[Grouping]) -> Iterator[Alarm]:
    new = column.added[~np.isnan(column.added)]
    if (
        len(new) < FEW_PATIENTS
        or len(column.old) < _LEAST_OLD_ROWS
        or meanings.grows(column.column)
    ):
        return
    if column.kind == "date":
        words = _other_years(sample, column.old[~np.isnan(column.old)], new)
    else:
        words = _other_categories(sample, column) or _of_another_column(sample, column)
    if not words and column.kind == "number" and not _runs_on(column):
        words = _other_numbers(sample, column, parts)
    is_new = np.concatenate([np.zeros(sample.n_matched, bool), ~np.isnan(column.added)])
    if words and sample.n_patients(is_new, "new") >= FEW_PATIENTS:
        whose = "the new rows' values" if sample.is_matched else "its values"
        yield _about("values_shifted", column, f"{whose} {words}")


def _runs_on(column: Sampled) -> bool:
    """New rows are rightly beyond the old in time, and in numbers that are given out in turn."""
    if meanings.AGE.fits(column.column):
        return False
    kinds = (meanings.TIME, meanings.OCCASION, meanings.IDENTIFYING, meanings.PART)
    return any(kind.fits(column.column) for kind in kinds)


def _other_numbers(sample: Sample, column: Sampled, parts: Sequence[Grouping]) -> str | None:
    """Compare like with like: the whole table, and each site and each test by itself."""
    whole = Grouping(
        column.column, np.zeros(len(column.old), int), np.zeros(len(column.new), int), 1
    )
    has_old, has_new = ~np.isnan(column.old), ~np.isnan(column.added)
    old, new = column.old[has_old], column.added[has_new]
    for grouping in (whole, *parts):
        then, now = grouping.old[has_old], grouping.new[sample.n_matched :][has_new]
        for group in _groups_that_moved(old, then, new, now, grouping.size):
            if grouping is whole and _is_of_new_tests(sample, parts):
                continue
            if way := _beyond(old[then == group], new[now == group], sample):
                where = "" if grouping is whole else f", for a value of {grouping.column.name}"
                return f"lie far {way} the old ones{where}"
    return None


def _is_of_new_tests(sample: Sample, parts: Sequence[Grouping]) -> bool:
    """In a table with several rows for a patient, most new rows may be of a test of their own."""
    patients = sample[sample.patient].old if sample.patient else np.empty(0)
    return (
        bool(parts)
        and len(distinct(patients)) < len(patients) / 2
        and any(
            not meanings.SITE.fits(part.column)
            and len(np.unique(part.new[sample.n_matched :])) < part.size
            for part in parts
        )
    )


def _groups_that_moved(
    old: Numbers, then: Rows, new: Numbers, now: Rows, size: int
) -> Iterator[np.intp]:
    """Yield, at little cost, the groups whose mean has moved enough to be worth a closer look."""
    n_old, n_new = np.bincount(then, minlength=size), np.bincount(now, minlength=size)
    with np.errstate(all="ignore"):
        mean = np.bincount(then, old, size) / n_old
        deviation = np.bincount(then, np.abs(old - mean[then]), size) / n_old
        has_moved = np.abs(np.bincount(now, new, size) / n_new - mean) > deviation
    yield from np.flatnonzero(has_moved & (n_old >= _LEAST_OLD_ROWS) & (n_new >= FEW_PATIENTS))


def _beyond(old: Numbers, new: Numbers, sample: Sample) -> str | None:
    lowest, low, high, highest = np.percentile(old, [1, 25, 75, 99])
    new_low, middle, new_high = np.percentile(new, [25, 50, 75])
    n_distinct, spread = len(distinct(old)), high - low
    is_serial = (
        n_distinct == len(old) and np.all(old == np.trunc(old)) and np.all(new == np.trunc(new))
    )
    if n_distinct < 8 or (is_serial and middle < 3 * highest):
        return None
    if not sample.is_matched and len(new) < 1.5 * len(old):  # They are mostly the same patients.
        return "above" if new_low > high else "below" if new_high < low else None
    if len(new) >= _LEAST_OLD_ROWS:  # Sound rows may have come with them.
        new_low, new_high = np.percentile(new, [45, 55])
    if new_low > highest and middle > highest + max(spread / 2, abs(highest) / 10):
        return "above"
    if new_high < lowest and middle < lowest - max(spread / 4, abs(lowest) / 10):
        return "below"
    return None


def _other_years(sample: Sample, old: Numbers, new: Numbers) -> str | None:
    if len(old) < _LEAST_OLD_ROWS:
        return None
    if sample.is_matched:
        low, high = np.percentile(new, [25, 75])
        gaps = low - old.max(), old.min() - high
    else:
        moves = np.percentile(new, [5, 50, 95]) - np.percentile(old, [5, 50, 95])
        gaps = moves.min(), -moves.max()
    for gap, way in zip(gaps, ("later", "earlier"), strict=True):
        if gap > (5 if sample.is_matched else 2) * _YEAR:
            return f"are years {way} than the old ones"
    return None


def _other_categories(sample: Sample, column: Sampled) -> str | None:
    """New sites and visits come with time. New codes for sex or for an arm do not."""
    if sample.is_matched:
        is_coded = meanings.is_fixed(column.column) or meanings.DEATH.fits(column.column)
        if not is_coded or meanings.PART.fits(column.column) or meanings.UNIT.fits(column.column):
            return None
        if meanings.PERIOD.is_in(column.name):
            return None
    values, old = distinct(column.old), column.old[~np.isnan(column.old)]
    if not 2 <= len(values) <= 6 or len(old) < 2 * _LEAST_OLD_ROWS:
        return None
    new = column.added[~np.isnan(column.added)]
    if sample.is_matched:
        unseen = new[~np.isin(new, values)]
        is_other = len(unseen) >= max(FEW_PATIENTS, 0.4 * len(new))
        is_other = is_other and (len(distinct(unseen)) > 1 or not meanings.ARM.fits(column.column))
        return "are coded otherwise than the old ones" if is_other else None
    moved = max(abs(np.mean(old == value) - np.mean(new == value)) for value in values)
    is_other = moved > 0.3 and len(new) < 1.5 * len(old) and not meanings.STATUS.fits(column.column)
    return "come in very different shares" if is_other else None


def _of_another_column(sample: Sample, column: Sampled) -> str | None:
    """Rows may be pasted in under the wrong headings."""
    is_new = ~np.isnan(column.added)
    is_text = type_name(column.column.type) == "text" and column.words is not None
    if not is_text or len(distinct(column.old)) > len(column.old) / 4:
        return None
    # A single value may be a placeholder, which many columns have.
    if np.isin(column.added[is_new], column.old).mean() > 0.1 or len(distinct(column.added)) < 2:
        return None
    new = column.stored("new").take(from_numpy(sample.n_matched + np.flatnonzero(is_new)))
    old = column.stored("old").take(from_numpy(np.flatnonzero(~np.isnan(column.old))))
    categories = (one.column.name for one in sample.groupings)
    for other in (sample[name] for name in categories if name in sample.sides.pairs):
        theirs = other.stored("old")
        if theirs.type == new.type == old.type:
            n_new, n_old = (pc.is_in(ours, value_set=theirs).true_count for ours in (new, old))
            if n_new >= 0.8 * len(new) and len(old) >= _ESTABLISHED and not n_old:
                return f"are like those that {other.name} had"
    return None


# Missing values, where no rows are matched


def missing_unmatched(sample: Sample, column: Sampled) -> Iterator[Alarm]:
    old, new = sample.sides.old, sample.sides.new
    then, now = old.missing[column.pair.old.name], new.missing[column.name]
    had, has = old.table.n_rows - then, new.table.n_rows - now
    expected = had * min(1, new.table.n_rows / max(old.table.n_rows, 1))
    is_other_rows = new.table.n_rows < old.table.n_rows
    if has and expected - has >= max(5, expected / (5 if is_other_rows else 20)):
        words = f"{count(now, 'value')} are missing, where {then:,} were"
        yield _about("values_blanked", column, words)
    elif column.kind == "number" and had and then >= 5 and now <= then / 20 and has:
        value, _ = commonest(column.new[~np.isnan(column.new)])
        rise = np.mean(column.new == value) - np.mean(column.old == value)
        unseen = column.new[~np.isin(column.new, column.old) & ~np.isnan(column.new)]
        rise = max(rise, commonest(unseen)[1] / len(column.new) if len(unseen) else 0)
        if rise >= then / old.table.n_rows / 2:
            words = f"its {count(then, 'missing value')} are gone, most of them to one value"
            yield _about("missing_filled", column, words)


# New columns


def identifiers_added(sides: Sides, added: Sequence[str]) -> Iterator[Alarm]:
    table = sides.new.table
    rows = np.unique(np.linspace(0, table.n_rows - 1, min(table.n_rows, _SEEN_ROWS), dtype=int))
    values = pick_rows(table.file, added, rows)
    for column in table.columns:
        if column.name in values and (how := identifier_in(column, values[column.name])):
            sentence = f"The new column {titled(column)} is {how}."
            yield Alarm("identifier_added", sentence, [column.name])
