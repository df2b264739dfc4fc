"""Who entered and left an analysis set between two cuts, and why."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from hvti_assets.arrays import Rows, from_numpy, in_working_type, is_true, to_numpy
from hvti_assets.errors import HvtiError, listing
from hvti_assets.names import ColumnNames
from hvti_assets.results import MoveRecord
from hvti_assets.review import streaming
from hvti_assets.review.identity import patient_column
from hvti_assets.review.keys import count_parts, key_table, number_keys, part_of
from hvti_assets.review.sides import AGES, Age, Pair
from hvti_assets.review.streaming import Buckets
from hvti_assets.rules.parser import RuleError
from hvti_assets.rules.rule import compile_rule
from hvti_assets.sets.declaration import Declaration
from hvti_assets.sources.parquet.reader import Opened, read_batches

# A row's fate is to be kept, or the number of the rule that excludes it. A patient's is the least
# of their rows' fates.
_KEPT, _ABSENT = 0, 1 << 30
_FATE = "fate"


class Cutting(NamedTuple):
    """How one cut was made."""

    declaration: Declaration
    parent: Opened
    n_rows: int | None


def moves_between(old: Cutting, new: Cutting, patient_names: Sequence[str]) -> list[MoveRecord]:
    """Apply each cut's rules to its parent again, and follow each patient from one to the other."""
    patient = patient_column(new.parent.columns, patient_names)
    pairs = _pairs(old, new, [patient] if patient else []) or _pairs(old, new, new.declaration.id)
    if not pairs:
        raise HvtiError(f"The two parents do not have {listing(new.declaration.id)} alike.")
    n_parts = count_parts(max(old.parent.n_rows, new.parent.n_rows), streaming.WINDOW_ROWS)
    counts = Counter[tuple[int, int]]()
    with Buckets() as before, Buckets() as after:
        for age, cutting, parts in zip(AGES, (old, new), (before, after), strict=True):
            for keys, fates in _fates(cutting, age, pairs):
                parts.scatter(keys.append_column(_FATE, from_numpy(fates)), part_of(keys, n_parts))
        for part in range(n_parts):
            counts += _count_moves(list(before.pieces(part)), list(after.pieces(part)))
    unit = "patient" if len(pairs) == 1 else "row"
    entered = sorted((then % _ABSENT, n) for (then, now), n in counts.items() if now == _KEPT)
    left = sorted((now % _ABSENT, n) for (then, now), n in counts.items() if then == _KEPT)
    return [
        MoveRecord(
            direction=direction,
            cause=by_rule if rule else by_data,
            reason=cutting.declaration.exclude[rule - 1].reason if rule else None,
            n=n,
            unit=unit,
        )
        for direction, by_data, by_rule, cutting, moved in (
            ("entered", "new", "spared", old, entered),
            ("left", "gone", "excluded", new, left),
        )
        for rule, n in moved
    ]


def _pairs(old: Cutting, new: Cutting, names: Sequence[str]) -> list[Pair]:
    """Return some columns as both parents have them, or none if they cannot be matched."""
    sides = []
    for cutting in (old, new):
        by_name = {column.name: column for column in cutting.parent.columns}
        spellings = ColumnNames(by_name)
        if spellings.first_absent(names) is not None:
            return []
        sides.append([by_name[spellings[name]] for name in names])
    pairs = [Pair(*both) for both in zip(*sides, strict=True)]
    return [] if any(pair.retyped for pair in pairs) else pairs


def _fates(cutting: Cutting, age: Age, pairs: Sequence[Pair]) -> Iterator[tuple[pa.Table, Rows]]:
    file, names, n_kept = cutting.parent.file, [pair.column(age).name for pair in pairs], 0
    try:
        rules = [compile_rule(rule.when, file.schema_arrow) for rule in cutting.declaration.exclude]
        needed = dict.fromkeys([*names, *(name for rule in rules for name in rule.columns)])
        for batch in read_batches(file, list(needed)):
            fates = np.full(len(batch), _KEPT, np.int64)
            for number, rule in enumerate(rules, 1):
                fates[(fates == _KEPT) & is_true(rule.evaluate(batch))] = number
            n_kept += int(np.count_nonzero(fates == _KEPT))
            stored = (in_working_type(batch[name]) for name in names)
            keys = [pair.in_common_type(age, one) for pair, one in zip(pairs, stored, strict=True)]
            yield key_table(keys), fates
    except RuleError as error:
        raise HvtiError(f"A rule that R cut it by cannot be used here. {error}") from None
    if cutting.n_rows not in (None, n_kept):
        raise HvtiError(f"The rules of the {age} cut do not give its rows again.")


def _count_moves(old: list[pa.Table], new: list[pa.Table]) -> Counter[tuple[int, int]]:
    """Count the patients of one part who are in only one cut, by their old and new fates."""
    if not (old or new):
        return Counter()
    rows, n_old = pa.concat_tables([*old, *new]), sum(map(len, old))
    patients, n_patients = number_keys(rows.drop_columns(_FATE))
    fates = to_numpy(rows[_FATE], np.int64)
    then, now = np.full((2, n_patients), _ABSENT)
    np.minimum.at(then, patients[:n_old], fates[:n_old])
    np.minimum.at(now, patients[n_old:], fates[n_old:])
    has_moved = (then == _KEPT) != (now == _KEPT)
    return Counter(zip(then[has_moved].tolist(), now[has_moved].tolist(), strict=True))
