"""Write a table as its plan says, in the order of its patients' codes, in bounded memory."""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hvti_assets.arrays import Rows, contiguous, from_numpy, is_missing, to_numpy, working_type
from hvti_assets.errors import HvtiError
from hvti_assets.export.pseudonymising import dates, risks
from hvti_assets.export.pseudonymising.plan import OLDEST_AGE, ColumnPlan, TablePlan
from hvti_assets.export.pseudonymising.recipients import Secret
from hvti_assets.patients.ids import places_of
from hvti_assets.patients.opt_outs import OptOuts
from hvti_assets.progress import Progress
from hvti_assets.review.sides import SpecialCodes
from hvti_assets.review.streaming import (
    Buckets,
    column_widths,
    count_windows,
    read_windows,
    window_size,
)
from hvti_assets.sources.convert import convert_table, open_converted
from hvti_assets.sources.parquet.reader import Opened
from hvti_assets.sources.plain_types import is_factor, with_levels
from hvti_assets.sources.table import SPECIAL_SCHEMA, Chunk, Column, LabelRules, SourceTable

_LETTER_CODE = r"^\.[A-Za-z_]$"


@contextmanager
def rewritten(
    table: Opened,
    plan: TablePlan,
    secret: Secret,
    opt_outs: OptOuts,
    scratch: Path,
    progress: Progress,
) -> Iterator[Opened]:
    """Yield the pseudonymised table, which is all that a format's writer then sees."""
    with Buckets() as buckets:
        source = _Rewritten(table, plan, _Patients(table, plan, secret, opt_outs), buckets)
        converted = convert_table(source, scratch, progress, "")
    with open_converted(converted) as opened:
        yield opened


class _Patients:
    """Each distinct id's code and shift, and where each row goes."""

    def __init__(self, table: Opened, plan: TablePlan, secret: Secret, opt_outs: OptOuts) -> None:
        self.ids = plan.ids.ids if plan.ids else [""]
        self.of_rows = plan.ids.of_rows if plan.ids else np.zeros(table.n_rows, np.int32)
        codes = [secret.code(id) if id else None for id in self.ids]
        if len(set(codes)) < len(codes):
            raise HvtiError(
                "By rare chance two patients got one code. Name the recipient otherwise."
            )
        self.codes = pa.array(codes, pa.string())
        self.shifts = np.array([secret.shift(id) if id else 0 for id in self.ids], np.int64)
        self._is_out = np.array([bool(id) and opt_outs.has(id) for id in self.ids], bool)
        sizes = np.where(self._is_out, 0, np.bincount(self.of_rows, minlength=len(self.ids)))
        order = to_numpy(pc.sort_indices(self.codes), np.int64)
        self._next = np.empty(len(order), np.int64)
        self._next[order] = np.cumsum(sizes[order]) - sizes[order]
        self.n_rows = int(sizes.sum())
        self._shuffled = np.random.default_rng().permutation(self.n_rows) if plan.shuffles else None

    def places(self, patients: Rows) -> Rows:
        """Return where the next rows go, or -1. A patient's rows keep their order."""
        order = np.argsort(patients, kind="stable")
        ranked = patients[order]
        places = np.empty(len(patients), np.int64)
        places[order] = self._next[ranked] + np.arange(len(order)) - np.searchsorted(ranked, ranked)
        np.add.at(self._next, patients, 1)
        if self._shuffled is not None:
            return self._shuffled[places]
        return np.where(self._is_out[patients], -1, places)


class _Rewritten(SourceTable):
    """Its rows wait in buckets, each with its place and then its special missing codes."""

    reader = "pseudonymised"

    def __init__(self, table: Opened, plan: TablePlan, patients: _Patients, buckets: Buckets):
        super().__init__(Path(plan.name))
        self._plans, self._patients, self._buckets = plan.exported, patients, buckets
        self.n_rows = patients.n_rows
        helpers = [
            name for one in self._plans for name in (*one.imputed_where, one.age_unit_column)
        ]
        names = list(dict.fromkeys([*(p.column.name for p in self._plans), *filter(None, helpers)]))
        self._size = window_size(sum(column_widths(table.file, names).values()))
        self._in_use: dict[str, set[str]] = {
            one.column.name: set() for one in self._plans if is_factor(one.column.type)
        }
        with ExitStack() as stack:
            codes = SpecialCodes(table, self._size, stack.enter_context(Buckets()))
            for batch in table.special_batches():
                codes.add(batch)
            self._coded = [p for p in self._plans if p.column.name in codes and not p.is_patient]
            for number, window in enumerate(read_windows(table.file, names, self._size)):
                self._scatter(number, window, codes)
        self.columns = [self._described(table, one) for one in self._plans]

    def _scatter(self, number: int, window: pa.Table, codes: SpecialCodes) -> None:
        whose = self._patients.of_rows[number * self._size :][: len(window)].astype(np.int64)
        places = self._patients.places(whose)
        arrays = [_treated(one, window, self._patients, whose) for one in self._plans]
        for one, values in zip(self._plans, arrays, strict=True):
            if one.column.name in self._in_use:
                used = pc.unique(values.filter(pa.array(places >= 0))).drop_null()
                self._in_use[one.column.name].update(used.to_pylist())
        arrays.append(from_numpy(places))
        arrays += [codes.in_window(one.column.name, number, len(window)) for one in self._coded]
        rows = pa.Table.from_arrays(arrays, [str(place) for place in range(len(arrays))])
        self._buckets.scatter(rows, places // self._size)

    def _described(self, table: Opened, plan: ColumnPlan) -> Column:
        """Levels and value labels are values too, so none outlives the cells that it stood for."""
        column = plan.column
        if plan.is_patient:
            return Column(column.name, pa.string(), column.label)
        is_changed = plan.moves_dates or plan.holds_the_id or (plan.is_age and plan.is_text)
        if is_factor(column.type) and not is_changed:
            [column] = with_levels(table.file, [column])
            used = self._in_use[column.name]
            return replace(column, levels=tuple(one for one in column.levels or () if one in used))
        column = replace(column, type=working_type(column.type), levels=None)
        if plan.holds_the_id:  # A code may be wider than the id that its format was made for.
            column = replace(column, format=re.sub(r"^\$(CHAR)?\d+$", "", column.format))
        if plan.moves_dates or plan.holds_the_id:
            special = {k: v for k, v in column.value_labels.items() if re.match(_LETTER_CODE, k)}
            return replace(column, value_labels=special, label_rules=LabelRules())
        return column

    def chunks(self) -> Iterator[Chunk]:
        width = len(self._plans)
        for number in range(count_windows(self._patients.n_rows, self._size)):
            if self._buckets.sizes[number]:
                rows = self._buckets.pop(number).sort_by(str(width))
                arrays = list(map(contiguous, rows.columns))
                yield Chunk(arrays[:width], self._special(arrays[width], arrays[width + 1 :]))

    def _special(self, places: pa.Array, codes: Sequence[pa.Array]) -> pa.RecordBatch | None:
        found = []
        for one, spelled in zip(self._coded, codes, strict=True):
            stays = pa.array(dates.matching(spelled, _harmless_codes(one)))
            names = pa.repeat(one.column.name, stays.true_count)
            arrays = [places.filter(stays), names, spelled.filter(stays)]
            found.append(pa.record_batch(arrays, schema=SPECIAL_SCHEMA))
        cells = pa.Table.from_batches(found, SPECIAL_SCHEMA).sort_by("row").combine_chunks()
        return cells.to_batches()[0] if len(cells) else None


def _harmless_codes(plan: ColumnPlan) -> str:
    """Return a pattern for the codes that stay. SPSS's are values, such as dates or great ages."""
    if plan.is_text or plan.imputed_where or plan.action == "moved":
        return _LETTER_CODE
    if plan.action == "kept":
        return ""
    labelled = (f"^{re.escape(f'{code:g}')}$" for code in risks.labelled_codes(plan.column))
    return "|".join([_LETTER_CODE, r"^(-|[0-8]?\d$|9{3,}$)", *labelled])


def _treated(plan: ColumnPlan, window: pa.Table, patients: _Patients, whose: Rows) -> pa.Array:
    if plan.is_patient:
        return patients.codes.take(from_numpy(whose))
    values = contiguous(window[plan.column.name])
    if plan.moves_dates and plan.is_text:
        values = dates.moved_in_text(
            values, patients.shifts[whose], plan.blank, plan.has_only_dates
        )
    elif plan.moves_dates:
        values = dates.moved(values, patients.shifts[whose])
    if plan.holds_the_id:
        values = _with_codes(values, patients, whose)
    if plan.is_age:
        units = contiguous(window[plan.age_unit_column]) if plan.age_unit_column else None
        values = _capped(plan, values, units)
    for flag in plan.imputed_where:
        is_imputed = pa.array(~is_missing(window[flag]))
        values = pc.if_else(is_imputed, pa.scalar(plan.blank, values.type), values)
    return values


def _with_codes(text: pa.Array, patients: _Patients, whose: Rows) -> pa.Array:
    """Put each row's own code in place of its own id."""
    cells = []
    for cell, patient in zip(text.to_pylist(), whose.tolist(), strict=True):
        id = patients.ids[patient]
        for start, end in reversed(places_of(id, cell) if cell and id else []):
            cell = cell[:start] + patients.codes[patient].as_py() + cell[end:]
        cells.append(cell)
    return pa.array(cells, text.type)


def _capped(plan: ColumnPlan, ages: pa.Array, units: pa.Array | None) -> pa.Array:
    in_a_year = np.full(len(ages), float(plan.in_a_year))
    if units is not None:
        encoded = pc.dictionary_encode(units, null_encoding="encode")
        stated = [risks.units_in_a_year(str(unit)) for unit in encoded.dictionary.to_pylist()]
        each = np.array([one or plan.in_a_year for one in stated], float)
        in_a_year = each[to_numpy(encoded.indices, np.int32)]
    numbers, oldest = risks.first_numbers(ages), np.floor(OLDEST_AGE * in_a_year)
    is_old = (numbers >= oldest) & ~np.isin(numbers, risks.labelled_codes(plan.column))
    caps = from_numpy(np.where(is_old, oldest, 0).astype(np.int64))
    return pc.if_else(pa.array(is_old), caps.cast(pa.string()).cast(ages.type), ages)
