"""Stream a parent's rows through a set's rules into a parquet file."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from hvti_assets.errors import DeclarationError, count, nearest
from hvti_assets.names import ColumnNames
from hvti_assets.registry.config import CONFIG_NAME
from hvti_assets.review.keys import key_problem
from hvti_assets.rules.rule import ExclusionError, Exclusions
from hvti_assets.sets.declaration import AnalysisSet, Declaration
from hvti_assets.sources.parquet.reader import Opened, read_batches
from hvti_assets.sources.parquet.writer import CheckedWriter
from hvti_assets.sources.plain_types import is_factor, with_levels
from hvti_assets.sources.table import Column

_OUTCOMES = ("n_events", "n_censored", "n_other_events", "n_event_missing")


class Selection(NamedTuple):
    counts: dict[str, int]
    attrition: list[dict[str, int | str]]
    n_cols: int


def select_rows(
    analysis_set: AnalysisSet, parent: pq.ParquetFile, columns: Sequence[Column], target: Path
) -> Selection:
    try:
        return _select_rows(analysis_set, parent, columns, target)
    except ExclusionError as error:
        raise not_cut(analysis_set, str(error)) from None


def require_columns(analysis_set: AnalysisSet, parent: Opened) -> None:
    """Refuse a set whose columns or rules do not fit its parent. No row is read."""
    _kept_columns(analysis_set, parent.columns)
    rules = [rule.when for rule in analysis_set.declaration.exclude]
    try:
        Exclusions(rules, parent.file.schema_arrow)
    except ExclusionError as error:
        raise not_cut(analysis_set, str(error)) from None


def require_expected(analysis_set: AnalysisSet, counts: Mapping[str, int]) -> None:
    wrong = [
        f"{key} is {counts[key]:,}, where `expect` says {expected:,}"
        for key, expected in analysis_set.declaration.expect.model_dump(exclude_none=True).items()
        if counts[key] != expected
    ]
    if wrong:
        raise not_cut(analysis_set, f"{'; '.join(wrong)}.")


def not_cut(analysis_set: AnalysisSet, cause: str) -> DeclarationError:
    return DeclarationError(
        f"The analysis set {analysis_set.name} cannot be cut: {cause} Mend "
        f"analysis_sets.{analysis_set.name} in {CONFIG_NAME}, or the data, and cut it again."
    )


def _select_rows(
    analysis_set: AnalysisSet, parent: pq.ParquetFile, columns: Sequence[Column], target: Path
) -> Selection:
    declaration = analysis_set.declaration
    kept = with_levels(parent, _kept_columns(analysis_set, columns))
    if problem := key_problem(parent, declaration.id):
        raise not_cut(
            analysis_set, f"its `id` must be unique in {analysis_set.parent.name}, but {problem}"
        )
    output = [_normalised(column) for column in kept]
    exclusions = Exclusions([rule.when for rule in declaration.exclude], parent.schema_arrow)
    needed = dict.fromkeys([*(column.name for column in kept), *exclusions.columns])
    outcomes = Counter(dict.fromkeys(_OUTCOMES, 0))
    with CheckedWriter(target, output) as writer:
        for batch in read_batches(parent, list(needed)):
            remaining = exclusions.remaining(batch)
            arrays = {
                new.name: _converted(batch[old.name].filter(remaining), new)
                for old, new in zip(kept, output, strict=True)
            }
            writer.write(list(arrays.values()))
            if declaration.outcome:
                outcomes.update(_count_outcomes(declaration, arrays[declaration.outcome.lower()]))
        exclusions.require_agreement()
    if declaration.censor and outcomes["n_other_events"]:
        raise not_cut(
            analysis_set,
            f"its `censor`, {declaration.censor}, is negative in "
            f"{count(outcomes['n_other_events'], 'row')}. It must be 0 for the event, and above 0 "
            "for a censored row.",
        )
    writer.check()
    counts = {"n": writer.n_rows}
    if declaration.outcome:
        counts.update(outcomes)
    attrition = _attrition(declaration, exclusions, parent.metadata.num_rows)
    return Selection(counts, attrition, len(output))


def _kept_columns(analysis_set: AnalysisSet, columns: Sequence[Column]) -> list[Column]:
    declaration, by_name = analysis_set.declaration, {column.name: column for column in columns}
    names = ColumnNames(by_name)
    if (absent := names.first_absent([*declaration.id, *declaration.vars])) is not None:
        advice = nearest(absent, map(str.lower, by_name))  # as R's sets must spell it
        raise not_cut(analysis_set, f"{analysis_set.parent.name} has no column '{absent}'.{advice}")
    if declaration.outcome:
        kind = _normalised(by_name[names[declaration.outcome]]).type
        if not (pa.types.is_floating(kind) or pa.types.is_integer(kind)):
            raise not_cut(
                analysis_set,
                f"its `{declaration.outcome_key}`, {declaration.outcome}, is not a numeric column.",
            )
    return [by_name[names[name]] for name in declaration.vars]


def _normalised(column: Column) -> Column:
    """Spell a column as R's sets do: a lower-case name, and logicals as integers."""
    kind = column.type
    if pa.types.is_dictionary(kind) and not is_factor(kind):
        kind = kind.value_type
    return replace(
        column, name=column.name.lower(), type=pa.int32() if kind == pa.bool_() else kind
    )


def _converted(values: pa.Array, column: Column) -> pa.Array:
    return values if is_factor(column.type) else values.cast(column.type)


def _count_outcomes(declaration: Declaration, values: pa.Array) -> dict[str, int]:
    if declaration.censor:
        events, censored = pc.equal(values, 0).true_count, pc.greater(values, 0).true_count
    else:
        events, censored = pc.equal(values, 1).true_count, pc.equal(values, 0).true_count
    missing = values.is_null(nan_is_null=True).true_count
    others = len(values) - events - censored - missing
    return dict(zip(_OUTCOMES, (events, censored, others, missing), strict=True))


def _attrition(
    declaration: Declaration, exclusions: Exclusions, n_rows: int
) -> list[dict[str, int | str]]:
    records: list[dict[str, int | str]] = []
    for index, rule in enumerate(declaration.exclude):
        n_excluded = exclusions.n_excluded[index]
        records.append(
            {
                "rule": index + 1,
                "reason": rule.reason,
                "n_before": n_rows,
                "n_excluded": n_excluded,
                "n_after": n_rows - n_excluded,
                "n_na_kept": exclusions.n_missing[index],
            }
        )
        n_rows -= n_excluded
    return records
