"""A dataset's declared checks: rules, forbidden columns and references. They report counts."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from hvti_assets.arrays import count_missing, is_missing, take
from hvti_assets.errors import count, listing
from hvti_assets.names import ColumnNames
from hvti_assets.review.findings import CheckResult, Opener
from hvti_assets.review.keys import count_parts, distinct_keys, key_table, number_keys, part_of
from hvti_assets.review.sides import Pair, lost_in_cast
from hvti_assets.review.streaming import (
    Buckets,
    column_widths,
    read_windows,
    regrouped,
    window_size,
)
from hvti_assets.rules.parser import RuleError
from hvti_assets.rules.rule import compile_rule
from hvti_assets.sources.parquet.reader import Opened, read_batches
from hvti_assets.sources.table import Column, type_name

_FORBID = "forbid"


def run_checks(
    table: Opened,
    checks: Sequence[tuple[str, str]] = (),
    forbid: Sequence[str] = (),
    references: Mapping[str, tuple[str, Opener | None]] | None = None,
) -> list[CheckResult]:
    """Judge a table.

    `checks` are each a name and the rule that must hold. `references` gives, for a column, the
    other dataset's name and a way to open it: None if it has no version.
    """
    schema = table.file.schema_arrow
    results = [_check_rule(table, schema, name, must) for name, must in checks]
    if forbid:
        results.append(_check_forbidden(ColumnNames(schema.names), forbid))
    for column, (dataset, open_other) in (references or {}).items():
        results.append(_check_reference(table, column, dataset, open_other))
    return results


def _check_rule(table: Opened, schema: pa.Schema, name: str, must: str) -> CheckResult:
    failing = missing = 0
    try:
        rule = compile_rule(must, schema, blank_is_missing=True)
        if not rule.columns:
            raise RuleError("Its rule names no column. Write a condition such as age >= 0.")
        for batch in read_batches(table.file, rule.columns):
            holds = rule.evaluate(batch)
            failing += holds.false_count
            missing += holds.null_count
    except RuleError as error:
        return CheckResult(name, False, f"The check '{name}' cannot be run. {error}")
    verdict = f"fails in {failing:,} of {count(table.n_rows, 'row')}" if failing else "passes"
    unknown = f" Its result is missing in {count(missing, 'row')}." if missing else ""
    return CheckResult(
        name, not failing, f"The check '{name}' {verdict}.{unknown}", failing, missing
    )


def _check_forbidden(names: ColumnNames, forbid: Sequence[str]) -> CheckResult:
    present = list(dict.fromkeys(names[name] for name in forbid if name in names))
    if not present:
        return CheckResult(_FORBID, True, "No forbidden column is present.")
    sentence = f"The table has {count(len(present), 'forbidden column')}: {listing(present)}."
    return CheckResult(_FORBID, False, sentence)


def _check_reference(
    table: Opened, column: str, dataset: str, open_other: Opener | None
) -> CheckResult:
    """Check that each value of a column is in another table's column of that name."""
    name = f"references {column}"

    def cannot_run(cause: str, missing: int = 0) -> CheckResult:
        sentence = f"{column} cannot be checked against {dataset}: {cause}"
        return CheckResult(name, False, sentence, missing=missing)

    referring = _find(table, column)
    if referring is None:
        return cannot_run(f"this table has no such column.{_names(table).suggestion(column)}")
    missing = sum(count_missing(window.column(0)) for window in _windows(table, referring))
    failing = 0
    if missing < table.n_rows:
        if open_other is None:
            return cannot_run(f"{dataset} has no version. Register it first.", missing)
        with open_other() as other:
            referred = _find(other, column)
            if referred is None:
                hint = _names(other).suggestion(column)
                return cannot_run(f"{dataset} has no such column.{hint}", missing)
            pair = Pair(referred, referring)
            if pair.retyped:
                types = f"{type_name(referring.type)} here and {type_name(referred.type)} there"
                return cannot_run(f"its type is {types}. Give both one type.", missing)
            failing = table.n_rows - missing - _count_found(pair, other, table)
    if failing:
        sentence = f"{column} is not in {dataset} in {failing:,} of {count(table.n_rows, 'row')}."
    else:
        sentence = f"Each {column} is in {dataset}."
    if missing:
        sentence += f" It is missing in {count(missing, 'row')}."
    return CheckResult(name, not failing, sentence, failing, missing)


def _names(table: Opened) -> ColumnNames:
    return ColumnNames(column.name for column in table.columns)


def _find(table: Opened, name: str) -> Column | None:
    names = _names(table)
    return next(c for c in table.columns if c.name == names[name]) if name in names else None


def _size(table: Opened, column: Column) -> int:
    return window_size(column_widths(table.file, [column.name])[column.name])


def _windows(table: Opened, column: Column) -> Iterator[pa.Table]:
    return read_windows(table.file, [column.name], _size(table, column))


def _count_found(pair: Pair, other: Opened, table: Opened) -> int:
    """Count the rows of `table` whose value is in `other`, whose column is `pair.old`."""
    size = min(_size(other, pair.old), _size(table, pair.new))
    n_parts, found = count_parts(other.n_rows, size), 0
    with Buckets() as referred, Buckets() as referring:
        for source, column, parts in ((other, pair.old, referred), (table, pair.new, referring)):
            for window in _windows(source, column):
                stored = window.column(0)
                common = stored.cast(pair.common_type, safe=False)
                usable = np.flatnonzero(~is_missing(stored) & ~lost_in_cast(stored, common))
                keys = take(key_table([common]), usable)
                parts.scatter(keys, part_of(keys, n_parts))
        for part in range(n_parts):
            if known := distinct_keys(referred.pieces(part)):
                for keys in regrouped(referring.pieces(part), size):
                    # Keys are numbered as they are met, so the known ones have the first numbers.
                    numbers, _ = number_keys(pa.concat_tables([known, keys]))
                    found += int(np.count_nonzero(numbers[len(known) :] < len(known)))
    return found
