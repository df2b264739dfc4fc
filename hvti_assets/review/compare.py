"""Compare two open tables: whether they are equal, what differs, and what of that is alarming."""

from collections import Counter
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from threading import Lock
from typing import get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hvti_assets.arrays import Rows, Values, contiguous, count_missing, from_numpy, is_missing
from hvti_assets.errors import capitalised, listing
from hvti_assets.names import ColumnNames
from hvti_assets.results import ColumnRecord, Pattern
from hvti_assets.review import populations
from hvti_assets.review.findings import Alarm, Change, Opener, titled
from hvti_assets.review.identity import Hints, Identity, identify
from hvti_assets.review.keys import key_problem
from hvti_assets.review.matching import Matched, MatchedWindow, Matching, RowKey, match_rows
from hvti_assets.review.meanings import COUNTER, PART, is_latest_result
from hvti_assets.review.patterns import Tally, judge
from hvti_assets.review.report import Review
from hvti_assets.review.sample import Sample
from hvti_assets.review.sides import (
    Pair,
    Sides,
    open_sides,
)
from hvti_assets.sources.parquet.reader import Opened
from hvti_assets.sources.plain_types import is_factor, with_levels
from hvti_assets.sources.table import Column, type_name
from hvti_assets.threads import consume_all

_MORE_THAN_CHANCE = 3
"""Where no column names the patient, two patients may have the same row."""


# Changed cells and rows


@dataclass
class _RowChanges:
    rows_changed: int = 0
    rows_rounded: int = 0
    """Rows that differ by rounding alone."""
    tallies: dict[str, Tally] = field(default_factory=dict)
    cells_rounded: Counter[str] = field(default_factory=Counter)


def _count_changes(matching: Matching, pairs: list[Pair], counters: Container[str]) -> _RowChanges:
    changes = _RowChanges()
    changed_rows, rounded_rows = _RowSet(matching), _RowSet(matching)
    adding = Lock()

    def count_window(window: MatchedWindow) -> None:
        found = {}
        for column in window.columns:  # Each column's windows come to one thread.
            name, cells = column.pair.new.name, column.differing()
            if len(cells.changed) or has_more_windows:
                _add_to_tally(tallies[name], column, cells.changed)
            if name not in counters:
                found[name] = cells
        with adding:
            changes.cells_rounded.update({name: len(one.rounded) for name, one in found.items()})
            changed_rows.add(window, [cells.changed for cells in found.values()])
            rounded_rows.add(window, [cells.rounded for cells in found.values()])

    sides = matching.sides
    has_more_windows = sides.new.table.n_rows > matching.size
    tallies = changes.tallies = {pair.new.name: Tally() for pair in pairs}
    consume_all(map(matching.windows, sides.groups(pairs)), count_window, sides.threads)
    changes.rows_changed = _count_bits(changed_rows.bits)
    changes.rows_rounded = _count_bits(rounded_rows.bits & ~changed_rows.bits)
    return changes


def _add_to_tally(tally: Tally, column: Matched, rows: Rows) -> None:
    tally.had += len(column.old) - count_missing(column.old)
    if not len(rows):
        return
    pair = column.pair
    old, new = (contiguous(values).take(from_numpy(rows)) for values in (column.old, column.new))
    was_missing, now_missing = is_missing(old), is_missing(new)
    tally.changed += len(rows)
    tally.filled += int(np.count_nonzero(was_missing & ~now_missing))
    tally.blanked += int(np.count_nonzero(~was_missing & now_missing))
    tally.other_code += int(np.count_nonzero(was_missing & now_missing))
    if pa.types.is_primitive(pair.common_type) and not pair.typeless:
        old, new = pair.in_common_type("old", old), pair.in_common_type("new", new)
        tally.rose += pc.less(old, new).true_count
        tally.fell += pc.greater(old, new).true_count


class _RowSet:
    """One bit for each row of the new table."""

    def __init__(self, matching: Matching) -> None:
        n_rows = matching.sides.new.table.n_rows
        self._size = min(matching.size, n_rows)
        self.bits = np.zeros((n_rows // matching.size + 1, self._size // 8 + 1), np.uint8)

    def add(self, window: MatchedWindow, found: list[Rows]) -> None:
        flags = np.zeros(self._size + 1, bool)
        for rows in found:
            flags[window.places[rows]] = True
        self.bits[window.number] |= np.packbits(flags)


def _count_bits(bits: NDArray[np.uint8]) -> int:
    return sum(int(np.bitwise_count(window).sum()) for window in bits)


# Equal tables, whatever wrote their parquet files


def tables_equal(old: Opened, new: Opened) -> bool:
    """Compare all that describes the columns, each value in order, and each special missing."""
    if old.n_rows != new.n_rows:
        return False
    if with_levels(old.file, old.columns) != with_levels(new.file, new.columns):
        return False
    if old.knows_special != new.knows_special and (old.special or new.special):
        return False
    with open_sides(old, new) as sides:
        if not all(map(sides.same_codes, sides.pairs.values())):
            return False
        for group in sides.groups([p for p in sides.pairs.values() if not sides.same_bytes(p)]):
            names = [pair.new.name for pair in group]
            windows = zip(sides.old.windows(names), sides.new.windows(names), strict=True)
            for before, after in windows:
                if not all(map(_same_bits, before.columns, after.columns)):
                    return False
    return True


def _same_bits(old: Values, new: Values) -> bool:
    if pa.types.is_floating(old.type):  # As numbers, a NaN differs from itself and -0 equals 0.
        bits = pa.binary(old.type.byte_width)
        old, new = contiguous(old).view(bits), contiguous(new).view(bits)
    return bool(old.equals(new))


# The review


def offer_cells(review: Review, open_old: Opener, open_new: Opener) -> None:
    """Let a review open its two tables again, when it is asked for their values."""
    review._openers = (open_old, open_new)


def compare(
    name: str,
    old_name: str | None,
    new_name: str,
    old: Opened | None,
    new: Opened,
    key: Sequence[str],
    *,
    key_must_hold: bool = True,
    hints: Hints = Hints(),  # noqa: B008
) -> Review:
    """Review `new` against `old`. Unless `key_must_hold`, a faulty key is only a note."""
    review = Review(
        dataset=name,
        old=old_name,
        new=new_name,
        changed=old_name != new_name,
        rows_old=old.n_rows if old else None,
        rows_new=new.n_rows,
        cols_old=len(old.columns) if old else None,
        cols_new=len(new.columns),
        key=list(key),
    )
    if not review.changed:
        if key:
            review.matched_by, review.key_origin = list(key), "declared"
            review.rows_added = review.rows_removed = review.rows_changed = review.rows_rounded = 0
        return review
    if old is None:
        _check_key(review, new, key_must_hold)
        return review
    with open_sides(old, new) as sides:
        _compare_descriptions(review, sides)
        identity = identify(sides, key, hints)
        review.notes += filter(None, [hints.note])
        with match_rows(sides, identity.key if identity else RowKey([])) as matching:
            if matching is None or matching.key_names != _spelled(sides, key):
                _check_key(review, new, key_must_hold)
            if identity and matching:
                alarms = _compare_rows(review, matching, identity)
            else:
                alarms = _compare_unmatched(review, sides, identity)
        _compare_missing(review, sides)
        _raise_column_alarms(review)
        if review.judge_rows_lost(old.n_rows):  # Then it matters little in which part.
            alarms = [alarm for alarm in alarms if alarm.name != "rows_lost"]
        review.alarms += [a for a in alarms if not set(a.columns) & set(review.cols_emptied)]
        review.alarms += populations.identifiers_added(sides, review.cols_added)
        if old.sha256 == new.sha256 and all(map(sides.same_codes, sides.pairs.values())):
            review.notes.append("The two tables are identical.")
    return review


def _spelled(sides: Sides, key: Sequence[str]) -> list[str]:
    return [pair.new.name for pair in sides.key_pairs(key) or []]


def _check_key(review: Review, new: Opened, key_must_hold: bool) -> None:
    problem = key_problem(new.file, review.key)
    if problem and key_must_hold:
        review.alarms.append(Alarm("key_fault", capitalised(problem)))
        review.key_fault = True
    elif problem:
        review.notes.append(f"In {review.new}, {problem}")


def _compare_unmatched(review: Review, sides: Sides, identity: Identity | None) -> list[Alarm]:
    """Compare what needs no pairs of rows: missing shares, categories and distributions."""
    if review.key:
        cause = "the key is not unique and alike in both tables."
    else:
        cause = (
            f"nothing tells the rows of {review.dataset} apart. Declare a `key` to compare them."
        )
    review.notes.append(f"Rows and cells are not compared, since {cause}")
    pairs = [pair for pair in sides.pairs.values() if not sides.same_bytes(pair)]
    sample = Sample(sides, None, identity.patient if identity else None)
    sides.count_missing(pairs)
    counters, alarms = identity.counters if identity else [], list[Alarm]()
    names = [pair.new.name for pair in pairs if not pair.retyped and pair.new.name not in counters]
    if not review.key_fault:
        alarms += _key_retyped(sides, identity.key.columns if identity else review.key)
    for name in names:
        alarms += populations.missing_unmatched(sample, sample[name])
    alarms += _judge_populations(sample, names, [])
    if pairs and not review.key_fault:
        alarms += populations.rows_repeated(sides, counters, 1 if identity else _MORE_THAN_CHANCE)
    return alarms


def _key_retyped(sides: Sides, key: Sequence[str]) -> Iterator[Alarm]:
    """Long whole numbers that become floats are still numbers, and are other ids."""
    for pair in sides.key_pairs(key) or []:
        if pair.old.type != pair.new.type and not pair.retyped:
            sentence = (
                f"{pair.new.name} is stored as {pair.new.type}, and was {pair.old.type}. Rows "
                "cannot be matched by it, so it may have lost digits."
            )
            yield Alarm("column_retyped", sentence, [pair.new.name])


def _compare_rows(review: Review, matching: Matching, identity: Identity) -> list[Alarm]:
    """Count what changed by key, say what happened to each column, and return the alarms."""
    sides = matching.sides

    def is_untouched(pair: Pair) -> bool:
        return matching.unmoved and sides.same_bytes(pair) and sides.same_codes(pair)

    pairs = [pair for pair in sides.pairs.values() if not pair.retyped and not is_untouched(pair)]
    sample = Sample(sides, matching, identity.patient)
    changes = _count_changes(matching, pairs, identity.counters)
    changed = {name: tally for name, tally in changes.tallies.items() if tally.changed}
    review.matched_by, review.key_origin = matching.key_names, identity.origin
    review.ties_broken_by = list(identity.key.tie_breakers or []) if matching.has_ties else None
    review.renumbered = [name for name in identity.counters if changed.pop(name, None)]
    review.rows_added = sides.new.table.n_rows - matching.n_matched
    review.rows_removed = sides.old.table.n_rows - matching.n_matched
    review.rows_changed, review.rows_rounded = changes.rows_changed, changes.rows_rounded
    review.cells_changed = {name: tally.changed for name, tally in changed.items()}
    review.cells_rounded = {name: n for name in sides.pairs if (n := changes.cells_rounded[name])}

    alarms = _judge_columns(review, sample, changed)
    is_settled = ("grew", "moved_on", "rescaled", "offset", "rounded")
    settled = {
        record.column
        for record in review.columns
        if record.pattern in is_settled
        if not (record.routine and is_latest_result(sides.pairs[record.column].new))
    }
    names = [p.new.name for p in pairs if p.new.name not in (*settled, *identity.counters)]
    if not (review.rows_added or review.rows_removed):
        names = [name for name in names if name in changed]
    alarms += _judge_populations(sample, names, matching.key_names)
    alarms += populations.rows_lost_in_a_part(sample, review.rows_removed, matching.n_matched)
    # A key that was found, and has several parts, may owe its uniqueness to a row counter.
    may_hide_repeats = identity.origin != "declared" and len(matching.key) > 1
    if pairs and (matching.has_ties or may_hide_repeats) and not review.key_fault:
        in_the_key = [pair.new.name for pair in matching.key if COUNTER.fits(pair.new)]
        least = 1 if identity.patient else _MORE_THAN_CHANCE
        repeats = list(populations.rows_repeated(sides, [*identity.counters, *in_the_key], least))
        if not repeats and identity.patient and identity.origin == "data":
            repeats += populations.patients_repeated(sample, identity.patient)
        alarms += repeats
    return alarms


def _judge_columns(review: Review, sample: Sample, changed: Mapping[str, Tally]) -> list[Alarm]:
    alarms: dict[str, list[Alarm]] = {}
    for name, tally in changed.items():
        column, findings = sample.sides.pairs[name].new, judge(sample, name, tally)
        sentences = [titled(column) + finding.words for finding in findings]
        alarms[name] = [
            Alarm(finding.alarm, sentence, [name])
            for finding, sentence in zip(findings, sentences, strict=True)
            if finding.alarm
        ]
        record = ColumnRecord(column=name, label=column.label, pattern=findings[0].pattern)
        record.update(sentence=sentences[0], routine=not alarms[name], changed=tally.changed)
        record.update(rose=tally.rose, fell=tally.fell, filled=tally.filled, blanked=tally.blanked)
        review.columns.append(record)

    def rank(record: ColumnRecord) -> tuple[bool, int, float]:
        share = record.changed / max(changed[record.column].had + record.filled, 1)
        return record.routine, get_args(Pattern).index(record.pattern), -share

    review.columns.sort(key=rank)
    return [alarm for record in review.columns for alarm in alarms[record.column]]


def _judge_populations(sample: Sample, names: Sequence[str], key: Sequence[str]) -> list[Alarm]:
    columns = [sample[name] for name in names if name != sample.patient]
    alarms = [alarm for one in columns for alarm in populations.category_gone(sample, one)]
    if columns and len(sample.rows["new"]) > sample.n_matched:
        parts = [g for g in sample.groupings if PART.fits(g.column) or g.column.name in key][:3]
        for column in columns:
            if column.name not in key or column.kind == "date" or sample.patient is None:
                alarms += populations.values_shifted(sample, column, parts)
    return alarms


def _compare_descriptions(review: Review, sides: Sides) -> None:
    old, new, shared = sides.old.table, sides.new.table, ColumnNames(sides.pairs)
    review.cols_added = [column.name for column in new.columns if column.name not in shared]
    review.cols_dropped = [column.name for column in old.columns if column.name not in shared]

    def changes(fact: Callable[[Column], str]) -> list[Change]:
        return [
            {"column": name, "old": fact(pair.old), "new": fact(pair.new)}
            for name, pair in sides.pairs.items()
            if fact(pair.old) != fact(pair.new)
        ]

    review.type_changes = [
        change
        for change in changes(lambda column: type_name(column.type))
        if sides.pairs[change["column"]].retyped
    ]
    review.label_changes = changes(attrgetter("label"))
    if old.knows_special == new.knows_special:  # R may leave the width out of a format.
        review.format_changes = changes(attrgetter("format"))
    review.value_label_changes = [
        name
        for name, pair in sides.pairs.items()
        if pair.old.value_labels != pair.new.value_labels
        or pair.old.label_rules != pair.new.label_rules
    ]
    _compare_levels(review, sides)


def _compare_levels(review: Review, sides: Sides) -> None:
    """Name the factors whose levels differ, and not the levels: they can be patients' values."""
    factors = [p for p in sides.pairs.values() if is_factor(p.old.type) and is_factor(p.new.type)]
    before = with_levels(sides.old.table.file, [pair.old for pair in factors])
    after = with_levels(sides.new.table.file, [pair.new for pair in factors])
    names = [
        new.name
        for old, new in zip(before, after, strict=True)
        if (old.levels, old.type) != (new.levels, new.type)
    ]
    if names:
        review.notes.append(f"The levels of {listing(names)}, or their order, differ.")


def _compare_missing(review: Review, sides: Sides) -> None:
    for name, pair in sides.pairs.items():
        # A column that was stored as the same bytes has not been counted in either table.
        before, after = sides.old.missing.get(pair.old.name), sides.new.missing.get(name)
        if before != after:
            review.missing_changes.append({"column": name, "old": before, "new": after})
        if after and sides.new.is_empty(name) and not sides.old.is_empty(pair.old.name):
            review.cols_emptied.append(name)
        if sides.has_codes(pair):
            then, now = sides.old.codes.counts(pair.old.name), sides.new.codes.counts(name)
            review.special_missing_changes += [
                {"column": name, "code": code, "old": then[code], "new": now[code]}
                for code in sorted({*then, *now})
                if then[code] != now[code]
            ]


def _raise_column_alarms(review: Review) -> None:
    retyped = [f"{c['column']} ({c['old']} to {c['new']})" for c in review.type_changes]
    review.add_column_alarm("column_dropped", "dropped", review.cols_dropped)
    review.add_column_alarm(
        "column_retyped", "retyped", [c["column"] for c in review.type_changes], retyped
    )
    review.add_column_alarm("column_emptied", "gone wholly missing", review.cols_emptied)
