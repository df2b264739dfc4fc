"""The result of a query over open tables, as a source like any file."""

import re
import tempfile
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import gettempdir
from typing import BinaryIO, TypeVar

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hvti_assets.errors import count, file_errors, nearest
from hvti_assets.names import ColumnNames
from hvti_assets.sources.parquet.reader import Opened
from hvti_assets.sources.plain_types import (
    Inexact,
    cast_exactly,
    factor_type,
    is_factor,
    plain_type,
    require_real_dates,
    with_levels,
)
from hvti_assets.sources.sql.arithmetic import with_finite_statistics
from hvti_assets.sources.sql.engine import InputTable, connect_sealed, explain
from hvti_assets.sources.sql.lineage import Origin, origins
from hvti_assets.sources.sql.query import (
    QueryError,
    descendants,
    parse,
    table_names,
    without_semicolons,
)
from hvti_assets.sources.table import CHUNK_BYTES, Chunk, Column, SourceTable, type_name

_T = TypeVar("_T")

# DuckDB hands these to Arrow as a known type, with the zone or the sign lost.
_MISREAD_TYPES = ("time with time zone", "uhugeint")

_MAX_CHUNK_ROWS = 1 << 16
_OPENING = "select * from ("


# The result's columns: their types, and the labels that they inherit


def _check_result_names(sql: str, names: Sequence[str], input_columns: Iterable[str]) -> None:
    """Refuse repeated names, and those that DuckDB made from the query's constants."""
    aliases = [node.get("alias", "") for node in descendants(parse(sql))]
    chosen = ColumnNames([*input_columns, *aliases])
    seen = set()
    for number, name in enumerate(names, 1):
        if name not in chosen and not name.isidentifier() and re.search(r"'|\d{3}", name):
            raise QueryError(f"column {number} of its result has no name. Give it one with AS.")
        if name.lower() in seen:
            raise QueryError(
                f"its result has two columns named {name}. Join with USING, leave one out with "
                "EXCLUDE, or rename one with AS."
            )
        seen.add(name.lower())


def _result_columns(
    found: Mapping[str, Origin],
    schema: pa.Schema,
    sql_types: Sequence[str],
    inputs: Mapping[str, Opened],
) -> list[Column]:
    by_table = {table: {c.name: c for c in opened.columns} for table, opened in inputs.items()}
    columns = []
    for field, sql_type in zip(schema, sql_types, strict=True):
        origin = found.get(field.name.lower())
        copied = [
            with_levels(inputs[table].file, [by_table[table][name]])[0]
            for table, name in (origin.sources if origin and origin.is_copy else ())
        ]
        columns.append(_column(field, sql_type, copied))
    return columns


def _column(field: pa.Field, sql_type: str, copied: list[Column]) -> Column:
    kind = None if sql_type in _MISREAD_TYPES else plain_type(field.type)
    if kind is None:
        raise QueryError(
            f"the column {field.name} has the type {sql_type}, which R and pandas do not share. "
            "Cast it to a number, text, a date or a time, or leave it out."
        )
    if pa.types.is_timestamp(kind) and kind.tz:
        kind = pa.timestamp("us", "UTC")
    computed = Column(field.name, kind)
    # A UNION of unlike columns converts their values, so that no label fits them any more.
    if not copied or any(not _is_alike(source.type, field.type) for source in copied):
        return computed
    first = copied[0]
    column = replace(
        computed,
        label=_shared([source.label for source in copied], ""),
        format=_shared([source.format for source in copied], ""),
    )
    if all(_codes(source) == _codes(first) for source in copied):
        column = replace(column, value_labels=first.value_labels, label_rules=first.label_rules)
    if all(is_factor(source.type) for source in copied):
        levels = tuple(dict.fromkeys(level for c in copied for level in c.levels or ()))
        ordered = all(source.type.ordered and source.levels == levels for source in copied)
        return replace(column, type=factor_type(ordered), levels=levels)
    if pa.types.is_dictionary(first.type):
        return column
    return replace(column, type=_shared([source.type for source in copied], kind))


def _is_alike(stored: pa.DataType, result: pa.DataType) -> bool:
    if pa.types.is_null(stored):
        return False
    return type_name(plain_type(stored) or stored) == type_name(plain_type(result))


def _codes(column: Column) -> tuple[object, object]:
    return column.value_labels, column.label_rules


def _shared(facts: Sequence[_T], otherwise: _T) -> _T:
    return facts[0] if all(fact == facts[0] for fact in facts) else otherwise


# The result


class QueryTable(SourceTable):
    """`inputs` are by lower-case name, and must stay open until the chunks have been read."""

    reader = f"duckdb {duckdb.__version__}"

    def __init__(
        self, sql: str, inputs: Mapping[str, Opened], key: Sequence[str], name: str
    ) -> None:
        super().__init__(Path(name))
        self._sql = sql
        with self._naming_errors():
            self._inputs = _used_inputs(sql, inputs)
            self._tables = {
                table: InputTable(table, opened.file) for table, opened in self._inputs.items()
            }
            self._input_columns = [n for t in self._tables.values() for n in t.schema.names]
            self._origins = origins(sql, {n: t.schema.names for n, t in self._tables.items()})
            self.columns = self._describe()
            self._sorted_by = self._sort_columns(key)
        self.notes += [
            f"The special missing codes of {table} are plain missing values here."
            for table, opened in self._inputs.items()
            if opened.special
        ]

    def chunks(self) -> Iterator[Chunk]:
        with (
            self._naming_errors(),
            file_errors(f"sort {self.path.name} in {gettempdir()}"),
            closing(self._batches()) as batches,
        ):
            for batch in sort_batches(batches, self._sorted_by) if self._sorted_by else batches:
                yield Chunk(batch.columns)

    def _batches(self) -> Generator[pa.RecordBatch, None, None]:
        rows = min(_MAX_CHUNK_ROWS, CHUNK_BYTES // (32 * len(self.columns)))
        names = [column.name for column in self.columns]
        sql, not_finite = with_finite_statistics(self._sql), Counter[str]()
        copies = {name for name, origin in self._origins.items() if origin.is_copy}
        with self._connect() as connection:
            reader = self._run(lambda: connection.sql(sql).to_arrow_reader(rows))
            while (batch := self._run(partial(next, reader, None))) is not None:
                arrays = list(map(_stored, batch.columns, self.columns))
                for place, (name, values) in enumerate(zip(names, arrays, strict=True)):
                    if pa.types.is_floating(values.type) and name.lower() not in copies:
                        is_finite = pc.is_finite(values)
                        not_finite[name] += is_finite.false_count
                        arrays[place] = pc.if_else(is_finite, values, None)
                yield pa.record_batch(arrays, names=names)
        self.notes += [
            f"Column {name}: {count(n, 'result')} came out infinite or undefined, now missing."
            for name, n in (+not_finite).items()
        ]

    def _describe(self) -> list[Column]:
        with self._connect() as connection:
            empty = f"{_OPENING}{without_semicolons(self._sql)}\n) limit 0"
            # Only `execute` says where in the query a mistake is.
            self._run(lambda: connection.execute(empty).fetchall(), len(_OPENING))
            names, types = self._run(partial(_bind, connection, self._sql))
            _check_result_names(self._sql, names, self._input_columns)
            schema = self._run(
                lambda: connection.sql(empty).to_arrow_reader().read_all().schema, len(_OPENING)
            )
        return _result_columns(self._origins, schema, types, self._inputs)

    def _sort_columns(self, key: Sequence[str]) -> list[str]:
        spellings = [column.name for column in self.columns]
        names = ColumnNames(spellings)
        if (absent := names.first_absent(key)) is not None:
            advice = names.suggestion(absent) or " Select it, or mend `key`."
            raise QueryError(f"its result lacks the key's column '{absent}'.{advice}")
        if key:
            return list(dict.fromkeys(names[name] for name in key))
        modifiers = parse(self._sql)["modifiers"]
        return [] if any(m["type"] == "ORDER_MODIFIER" for m in modifiers) else spellings

    @contextmanager
    def _connect(self) -> Iterator[duckdb.DuckDBPyConnection]:
        with connect_sealed() as connection:
            for name, table in self._tables.items():
                connection.register(name, table)
            yield connection

    def _run(self, step: Callable[[], _T], shift: int = 0) -> _T:
        try:
            return step()
        except (duckdb.Error, pa.ArrowException, OSError) as error:
            ours = next((table.failure for table in self._tables.values() if table.failure), None)
            failure = ours or explain(error, self._sql, self._input_columns, shift)
        raise failure  # Out here, so that DuckDB's error is not even its context.

    @contextmanager
    def _naming_errors(self) -> Iterator[None]:
        try:
            yield
        except QueryError as error:
            raise error.naming(self.path.name) from None


def _used_inputs(sql: str, inputs: Mapping[str, Opened]) -> dict[str, Opened]:
    names = table_names(sql)
    for name in names:
        if name not in inputs:
            advice = nearest(name, inputs) or " Name a dataset or a declared master."
            raise QueryError(f"there is no table '{name}'.{advice}")
    return {name: inputs[name] for name in names}


def _bind(connection: duckdb.DuckDBPyConnection, sql: str) -> tuple[list[str], list[str]]:
    relation = connection.sql(sql)
    return relation.columns, [kind.id for kind in relation.types]


def _stored(values: pa.Array, column: Column) -> pa.Array:
    if is_factor(column.type):
        return values.cast(pa.string())  # The writer gives it its levels.
    try:
        values = cast_exactly(values, column.type)
        require_real_dates(values)
    except Inexact as error:
        raise QueryError(
            f"the column {column.name} holds {error}. Convert it in the query: cast a number to "
            "double, count days with date_diff(), or make such values missing."
        ) from None
    return values


# Sort a stream of rows in bounded memory. DuckDB's own sort runs out of it on many wide rows.
#
# Rows are sorted a run at a time. Several runs wait in nameless scratch files, and are then merged.

RUN_BYTES = 128 << 20
MERGED_AT_ONCE = 32

_Batches = Iterator[pa.RecordBatch]


def sort_batches(batches: Iterable[pa.RecordBatch], by: Sequence[str]) -> _Batches:
    """Yield the rows in ascending order of some columns, with missing values last."""
    with ExitStack() as files:

        def set_aside(run: Iterable[pa.RecordBatch]) -> _Batches:
            return _write_run(run, files.enter_context(tempfile.TemporaryFile(prefix="hvti-")))

        runs: list[_Batches] = []
        waiting: list[pa.RecordBatch] = []
        n_bytes = 0
        for batch in filter(len, batches):
            if n_bytes >= RUN_BYTES:
                runs.append(set_aside([_sorted(waiting, by)]))
                waiting, n_bytes = [], 0
            waiting.append(batch)
            n_bytes += batch.nbytes
        if not runs:
            if waiting:
                yield from _slices(_sorted(waiting, by), CHUNK_BYTES // 2)
            return
        runs.append(set_aside([_sorted(waiting, by)]))
        waiting = []
        while len(runs) > MERGED_AT_ONCE:
            merged = set_aside(_merge(runs[:MERGED_AT_ONCE], by))
            runs = [*runs[MERGED_AT_ONCE:], merged]
        for batch in _merge(runs, by):
            yield from _slices(batch, CHUNK_BYTES // 2)


def _order(batches: Sequence[pa.RecordBatch], by: Sequence[str]) -> pa.Array:
    keys = pa.concat_batches([batch.select(by) for batch in batches])
    return pc.sort_indices(keys, [(pc.field(name), "ascending") for name in by])


def _sorted(batches: Sequence[pa.RecordBatch], by: Sequence[str]) -> pa.RecordBatch:
    order, schema = _order(batches, by), batches[0].schema
    columns = zip(*(batch.columns for batch in batches), strict=True)
    return pa.record_batch(
        [pa.concat_arrays(parts).take(order) for parts in columns], schema=schema
    )


def _slices(batch: pa.RecordBatch, n_bytes: int) -> _Batches:
    rows = max(1, len(batch) * n_bytes // max(batch.nbytes, 1))
    return (batch.slice(start, rows) for start in range(0, len(batch), rows))


def _write_run(batches: Iterable[pa.RecordBatch], file: BinaryIO) -> _Batches:
    """Write a run to disk now, and return a reader of it in small blocks."""
    sizes = []
    for batch in batches:
        schema = batch.schema
        for block in _slices(batch, RUN_BYTES // MERGED_AT_ONCE):
            sizes.append(file.write(block.serialize()))

    def read() -> _Batches:
        with file:
            file.seek(0)
            for size in sizes:
                yield pa.ipc.read_record_batch(pa.py_buffer(file.read(size)), schema)

    return read()


def _merge(runs: Sequence[_Batches], by: Sequence[str]) -> _Batches:
    heads = {run: next(run) for run in runs}
    low_water = {run: len(head) // 2 for run, head in heads.items()}
    while heads:
        lengths = [len(head) for head in heads.values()]
        order = _order(list(heads.values()), by).to_numpy().astype(np.int64)
        last_rows = np.cumsum(lengths) - 1
        # Up to where the first head ends, no row that is still on disk can belong.
        ready = order[: np.isin(order, last_rows).argmax() + 1]
        counts = np.bincount(np.searchsorted(last_rows, ready), minlength=len(heads))
        taken = []
        for (run, head), n_taken in zip(list(heads.items()), counts, strict=True):
            if not n_taken:
                continue
            taken.append(head.slice(0, n_taken))
            rest = head.slice(n_taken)
            if len(rest) <= low_water[run] and (block := next(run, None)) is not None:
                rest = pa.concat_batches([rest, block])
            heads[run] = rest
        heads = {run: head for run, head in heads.items() if len(head)}
        yield _sorted(taken, by)
