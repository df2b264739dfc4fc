"""What a new version of a dataset would do to the analysis sets that are cut from it."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from hvti_assets.errors import DeclarationError, HvtiError
from hvti_assets.files.staging import private_folder
from hvti_assets.names import ColumnNames
from hvti_assets.registry.study_folder import StudyFolder
from hvti_assets.results import SetRecord
from hvti_assets.review.findings import Findings
from hvti_assets.review.matching import RowKey, match_rows
from hvti_assets.review.sides import as_floats, open_sides
from hvti_assets.sets.declaration import AnalysisSet, Declaration, declared_set
from hvti_assets.sets.moves import Cutting, moves_between
from hvti_assets.sets.selection import require_columns, require_expected, select_rows
from hvti_assets.sources.parquet.reader import Opened, open_scratch

_COUNTS = ("rows_old", "rows_new", "entered", "left", "events_old", "events_new", "events_undone")


def sets_following(study: StudyFolder, dataset: str) -> Iterator[AnalysisSet]:
    """Yield the sets that are cut from a dataset's current version. Status lists a mistaken one."""
    for name in study.set_names:
        try:
            declared = declared_set(study, name)
        except HvtiError:
            continue
        if declared.parent.name == dataset and not (declared.declaration.at or declared.refusal):
            yield declared


def effect_on(
    declared: AnalysisSet, old: Opened, new: Opened, patient_names: Sequence[str], review: Findings
) -> SetRecord:
    """Cut just the set's `id` and its events from both tables, and compare those."""
    key = _key_of_members(declared.declaration, review)
    record = SetRecord(name=declared.name, **dict.fromkeys((*_COUNTS, "error")))
    with private_folder() as scratch:
        try:
            require_columns(declared, new)
            counts = _cut_members(declared, key, new, scratch / "new")
            record.update(rows_new=counts["n"], events_new=counts.get("n_events"))
            require_expected(declared, counts)
        except DeclarationError as error:
            record["error"] = str(error)
        try:
            counts = _cut_members(declared, key, old, scratch / "old")
            record.update(rows_old=counts["n"], events_old=counts.get("n_events"))
        except DeclarationError:  # Only the new table has what the set needs.
            return record
        if record.rows_new is None:
            return record
        with suppress(HvtiError):  # Its id has another type, which is an alarm of its own.
            cuttings = [Cutting(declared.declaration, table, None) for table in (old, new)]
            moves = moves_between(cuttings[0], cuttings[1], patient_names)
            for way in ("entered", "left"):
                record[way] = sum(move.n for move in moves if move.direction == way)
        with (
            open_scratch(scratch / "old", "old") as before,
            open_scratch(scratch / "new", "new") as after,
        ):
            record["events_undone"] = _count_undone(declared.declaration, key, before, after)
    return record


def _key_of_members(declaration: Declaration, review: Findings) -> RowKey:
    """An `id` with a renumbered counter would pair different rows, so the review's key serves."""
    renumbered = ColumnNames(review.renumbered)
    if not any(name in renumbered for name in declaration.id):
        return RowKey(declaration.id)
    tie_breakers = [name.lower() for name in review.ties_broken_by or []]
    return RowKey(review.matched_by, tie_breakers)


def _cut_members(
    declared: AnalysisSet, key: RowKey, parent: Opened, target: Path
) -> dict[str, int]:
    declaration = declared.declaration
    needed = (*declaration.id, *key.columns, *(key.tie_breakers or []), declaration.outcome)
    names = [name.lower() for name in needed if name]
    narrow = declaration.model_copy(update={"vars": list(dict.fromkeys(names))})
    return select_rows(
        replace(declared, declaration=narrow), parent.file, parent.columns, target
    ).counts


def _count_undone(declaration: Declaration, key: RowKey, old: Opened, new: Opened) -> int | None:
    if declaration.outcome is None:
        return None
    event, n_undone = 0 if declaration.censor else 1, 0
    with open_sides(old, new) as sides, match_rows(sides, key) as matching:
        if matching is None:
            return None
        for window in matching.windows([sides.pairs[declaration.outcome.lower()]]):
            (outcome,) = window.columns
            undone = (as_floats(outcome.old) == event) & (as_floats(outcome.new) != event)
            n_undone += int(np.count_nonzero(undone))
    return n_undone
