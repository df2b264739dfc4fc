"""A DuckDB session for a user's query: sealed, fed with open tables, and with our own errors."""

import json
import re
import tempfile
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from hvti_assets.errors import HvtiError, file_errors
from hvti_assets.files.staging import private_folder
from hvti_assets.names import ColumnNames
from hvti_assets.progress import interruptible
from hvti_assets.sources.parquet.reader import read_batches
from hvti_assets.sources.plain_types import Inexact, cast_exactly, plain_type
from hvti_assets.sources.sql.arithmetic import define_arithmetic
from hvti_assets.sources.sql.query import QueryError, arguments, descendants, parse

_SEALED = {
    "memory_limit": "'768MB'",
    # On one thread, sums are added and ties are broken in the same order every time.
    "threads": "1",
    "preserve_insertion_order": "true",
    "TimeZone": "'UTC'",
    "Calendar": "'gregorian'",
    "ieee_floating_point_ops": "true",
    "errors_as_json": "true",
    "python_enable_replacements": "false",
    "autoload_known_extensions": "false",
    "enable_external_access": "false",
    "lock_configuration": "true",
}

# Two scans of one file must not read it at once, and DuckDB may call from any thread.
_READING = threading.Lock()

_TYPE_WORDS = {
    "VARCHAR|STRING_LITERAL": "text",
    r"U?(TINY|SMALL|BIG|HUGE)INT|INTEGER(_LITERAL)?|U?INT\d+": "a whole number",
    "DOUBLE|FLOAT|DECIMAL": "a number",
    "DATE": "a date",
    r"TIMESTAMP\w*": "a datetime",
    "TIME": "a time",
    "INTERVAL": "a duration",
    "BOOL(EAN)?": "a logical",
}
_NO_COLUMN = re.compile(
    r'Referenced column "?(?P<a>.+?)"? (was )?not found|does not have a column named "(?P<b>.+?)"'
    r'|Column "(?P<c>.+?)" (does not exist on|in \w+ list not found)'
)
_WHILE_BINDING = {
    "Referenced table": "no table in FROM has this name. Use its alias, if it has one.",
    "Ambiguous reference to column": (
        "several tables have this column. Put a table's name before it, or join with USING."
    ),
    "Ambiguous reference to table": "a table is named twice in FROM. Give each use an alias.",
    "must appear in the GROUP BY": (
        "this column is neither grouped nor aggregated. Add it to GROUP BY, or use min() or max()."
    ),
    "same number of result columns": (
        "the queries that it combines have different numbers of columns. Try UNION ALL BY NAME."
    ),
    "cannot contain aggregates": "an aggregate is not allowed here. Filter on it with HAVING.",
    "cannot contain window": "a window function is not allowed here. Filter on it with QUALIFY.",
    "Function with name": "DuckDB has no such function built in. Check its spelling.",
    "Type with name": "DuckDB has no such type. Use double, integer, text, date or timestamp.",
}
_WHILE_RUNNING = {
    "More than one row returned by a subquery": (
        "a subquery that stands for one value gave several rows. Aggregate it, or use a join."
    ),
    "Could not parse string": "some text does not fit its format. try_strptime() makes it missing.",
}
_BY_EXCEPTION = {
    "Out of Range": (
        "a value is too large for its type, or outside what a function takes. Cast whole numbers "
        "to double, or guard the step with CASE."
    ),
    "Invalid Input": "a function cannot take one of its values. Guard it with CASE or try().",
    "Out of Memory": (
        "it needs more memory or scratch space than it may use. Check the joins' conditions, "
        "select fewer columns, drop an ORDER BY, or point TMPDIR at a larger disk."
    ),
}
_SEE_ITS_MESSAGE = (
    "Its own message may quote values: run the query in DuckDB, over `study.path()` of each "
    "table, to see it."
)


@contextmanager
def connect_sealed() -> Iterator[duckdb.DuckDBPyConnection]:
    """Connect with no way to anything but registered tables, and nothing left to the machine."""
    with private_folder() as spill:
        config: dict[str, str | bool | int | float | list[str]] = {
            "temp_directory": str(spill),
            "autoinstall_known_extensions": False,
        }
        try:
            with interruptible(), duckdb.connect(config=config) as connection:
                # A Jupyter kernel that lacks ipywidgets has no bar, and rejects the setting.
                with suppress(duckdb.InvalidInputException):
                    connection.execute("SET enable_progress_bar = false")
                for setting, value in _SEALED.items():
                    connection.execute(f"SET {setting} = {value}")
                define_arithmetic(connection)
                yield connection
        except duckdb.Error as error:  # Its messages can quote values.
            raise HvtiError(
                f"The query could not be run ({type(error).__name__}). Check that {spill.parent} "
                "has room, or point TMPDIR at a larger disk."
            ) from None


# Tables that DuckDB scans, as often as a query needs


class _Scanner(NamedTuple):
    reader: pa.RecordBatchReader

    def to_reader(self) -> pa.RecordBatchReader:
        return self.reader


class InputTable(ds.Dataset):  # type: ignore[misc]
    """DuckDB tells a Dataset which columns and rows it needs, through `scanner`.

    Arrow's own parquet dataset reads far ahead of its consumer, so this one streams by itself.
    """

    def __init__(self, name: str, file: pq.ParquetFile) -> None:
        self._name, self._file = name, file
        self._schema = pa.schema(
            [(field.name, _type_in_query(field.type)) for field in file.schema_arrow]
        )
        self.failure: HvtiError | None = None
        """Why a scan stopped. DuckDB passes on only an error's text."""

    @property
    def schema(self) -> pa.Schema:
        return self._schema

    def scanner(
        self, columns: Sequence[str] | None = None, filter: pc.Expression | None = None
    ) -> _Scanner:
        names = self._schema.names if columns is None else list(columns)
        schema = pa.schema([self._schema.field(name) for name in names])
        return _Scanner(pa.RecordBatchReader.from_batches(schema, self._batches(names, filter)))

    def _batches(
        self, names: list[str], condition: pc.Expression | None
    ) -> Iterator[pa.RecordBatch]:
        tested = [] if condition is None else self._columns_in(condition)
        batches = read_batches(self._file, list(dict.fromkeys([*names, *tested])))
        try:
            while True:
                with _READING, file_errors(f"read {self._name}"):
                    batch = next(batches, None)
                if batch is None:
                    return
                if condition is not None:
                    batch = batch.take(_rows_where(self._prepared(batch, tested), condition))
                yield self._prepared(batch, names)
        except HvtiError as error:
            self.failure = error
            raise

    def _columns_in(self, condition: pc.Expression) -> list[str]:
        """An expression does not list its columns. Reading one too many does no harm."""
        text = str(condition)
        return [name for name in self._schema.names if name in text] or self._schema.names[:1]

    def _prepared(self, batch: pa.RecordBatch, names: list[str]) -> pa.RecordBatch:
        arrays = []
        for name in names:
            try:
                values = cast_exactly(batch[name], self._schema.field(name).type)
            except Inexact as error:
                raise QueryError(
                    f"the column {name} of {self._name} holds {error}. Leave it out, or round it "
                    "in the source."
                ) from None
            # To DuckDB, NaN is above every number. Everywhere else in a study, it is missing.
            if pa.types.is_floating(values.type) and (nan := pc.is_nan(values)).true_count:
                values = pc.if_else(nan, None, values)
            arrays.append(values)
        return pa.record_batch(arrays, names=names)


def _type_in_query(stored: pa.DataType) -> pa.DataType:
    if pa.types.is_decimal128(stored) or pa.types.is_null(stored) or stored == pa.uint64():
        return stored
    return plain_type(stored) or stored


def _rows_where(batch: pa.RecordBatch, condition: pc.Expression) -> pa.Array:
    # Adding zero makes -0 match 0 in a list, as it does in SQL.
    arrays = [
        pc.add(values, pa.scalar(0, values.type)) if pa.types.is_floating(values.type) else values
        for values in batch.columns
    ]
    place = "".join(batch.schema.names) + " place"  # longer than any column's name
    table = pa.table([*arrays, np.arange(len(batch))], names=[*batch.schema.names, place])
    return table.filter(condition)[place].combine_chunks()


# Errors, worded afresh since DuckDB's own quote cells and the query
#
# Its text only selects one of our sentences. All that is taken from it is a position, the names of
# types, and a name that the query itself uses as one.


def explain(error: Exception, sql: str, columns: Iterable[str], shift: int = 0) -> QueryError:
    """Word an error of a session with `errors_as_json`. `shift` bytes were put before `sql`."""
    facts = _facts(error)
    kind, message = facts.get("exception_type", ""), facts.get("exception_message", "")
    offset = int(facts["position"]) - shift if "position" in facts else None
    if kind in ("Binder", "Catalog"):
        problem = _binding_problem(message, sql, ColumnNames(columns))
    else:
        problem = _running_problem(kind, message)
    return QueryError.at(sql, offset, problem)


def _facts(error: Exception) -> dict[str, Any]:
    text = str(error)
    with suppress(ValueError):
        return dict(json.JSONDecoder().raw_decode(text, text.index("{"))[0])
    return {}


def _binding_problem(message: str, sql: str, columns: ColumnNames) -> str:
    if found := _NO_COLUMN.search(message):
        return _no_column(found["a"] or found["b"] or found["c"], sql, columns)
    if re.match("No function matches|Cannot (compare|mix) values|Could not choose", message):
        return (
            f"the types here do not go together{_types_in(message.splitlines()[0])}. Put "
            "quotes around text and none around numbers, or convert one with cast()."
        )
    known = _first_match(_WHILE_BINDING, message)
    return known or f"DuckDB cannot make sense of this. {_SEE_ITS_MESSAGE}"


def _no_column(name: str, sql: str, columns: ColumnNames) -> str:
    if name in columns:
        return f"the column {columns[name]} is not in the table or subquery that is searched here."
    advice = columns.suggestion(name) or " Check its spelling."
    if re.fullmatch(r"[A-Za-z_]\w*", name) and not _may_be_a_value(name, sql):
        return f"there is no column '{name}'.{advice}"
    return f"there is no column of this name.{advice} Text goes in single quotes."


def _may_be_a_value(name: str, sql: str) -> bool:
    """Say whether a name could be a patient's, left unquoted or put in SAS's double quotes."""
    if re.search(r"\d{3}", name) or f'"{name}"' in sql:
        return True
    compared = []
    for node in descendants(parse(sql)):
        if node.get("class") == "COMPARISON":
            compared.append(node["right"])
        elif node.get("type") in ("COMPARE_IN", "COMPARE_NOT_IN"):
            compared += arguments(node)[1:]
    return any(node.get("column_names") == [name] for node in compared)


def _running_problem(kind: str, message: str) -> str:
    if kind == "Conversion":
        return (
            "a value cannot be converted to the type that is needed. If text is compared with a "
            "number, put the number in quotes. try_cast() makes such values missing, blank text "
            "among them."
        )
    if kind == "IO":
        return (
            f"its scratch files could not be written. Check that {tempfile.gettempdir()} has "
            "room, or point TMPDIR at a larger disk."
        )
    known = _first_match(_WHILE_RUNNING, message) or _BY_EXCEPTION.get(kind)
    return known or f"DuckDB could not run it. {_SEE_ITS_MESSAGE}"


def _first_match(sentences: dict[str, str], message: str) -> str | None:
    return next((sentence for sign, sentence in sentences.items() if sign in message), None)


def _types_in(message: str) -> str:
    kinds = [
        kind for pattern, kind in _TYPE_WORDS.items() if re.search(rf"\b({pattern})\b", message)
    ]
    return f" ({' and '.join(kinds)})" if kinds else ""
