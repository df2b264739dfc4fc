"""Read the data that a choice stands for: some or all of its columns and rows."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from hvti_assets.errors import HvtiError, IntegrityError
from hvti_assets.loading.choice import Choice
from hvti_assets.names import ColumnNames
from hvti_assets.progress import bar
from hvti_assets.registering.gate import open_arrival
from hvti_assets.registering.pending import arrival_of
from hvti_assets.registry.source import is_registered_file
from hvti_assets.review import meanings
from hvti_assets.review.identifiers import named_like
from hvti_assets.rules.parser import RuleError
from hvti_assets.rules.rule import ConstantCounts, Rule, compile_rule, filter_batches
from hvti_assets.sources.parquet.reader import Opened, read_batches
from hvti_assets.sources.table import SPECIAL_SCHEMA, Column

_ON_A_KEY = "(a condition on a key column)"
_ON_AN_IDENTIFIER = "(a condition on an identifier)"
_ON_A_RARE_VALUE = "(a condition on a rare value)"
_COMMON_FROM_ROWS = 10


class Wanted(NamedTuple):
    columns: Sequence[str] | None = None
    where: str | None = None
    with_codes: bool = False


@dataclass(frozen=True)
class Loaded:
    table: pa.Table
    columns: list[Column]
    n_rows: int
    """Of the whole version."""
    sha256: str
    """Of the parquet, or of the source where that was read."""
    special: pa.Table | None = None
    """The special missing codes, where they were asked for and are kept."""
    where: str | None = None
    """The condition on its rows, as far as it may be shown."""
    rule_columns: Sequence[str] = ()
    """The columns that the condition names."""


@contextmanager
def open_choice(choice: Choice, with_codes: bool) -> Iterator[Opened]:
    version, dataset = choice.version, choice.table.dataset
    if version:
        if with_codes and choice.codes_problem:
            raise IntegrityError(choice.codes_problem)
        with choice.table.open(version, "recent", with_codes) as opened:
            yield opened
        return
    assert dataset is not None
    with open_arrival(arrival_of(choice.table), bar) as (converted, opened):
        if choice.state != "working" and converted.source_sha256 != dataset.registered_sha256:
            raise HvtiError(f"{dataset.source.name} changed while it was being read. Try again.")
        yield replace(opened, sha256=converted.source_sha256)


def read_table(
    opened: Opened, choice: Choice, wanted: Wanted, keys: Collection[str] = ()
) -> Loaded:
    """`keys` are the columns that identify a patient, in lower case."""
    name = choice.table.name
    columns = opened.columns if wanted.columns is None else _chosen(opened, name, wanted.columns)
    names = [column.name for column in columns]
    codes = None
    if wanted.with_codes and choice.keeps_codes:
        codes = pa.Table.from_batches(opened.special_batches(), SPECIAL_SCHEMA)
    if wanted.where is None:
        table = (
            opened.file.read() if wanted.columns is None else opened.file.read(names).select(names)
        )
        return Loaded(table, columns, opened.n_rows, opened.sha256, codes)
    try:
        rule = compile_rule(wanted.where, opened.file.schema_arrow)
        constants = ConstantCounts(rule)
        table, positions = _filtered(opened, names, rule, constants)
    except RuleError as error:
        raise HvtiError(f"The `where` for {name} cannot be used. {error}") from None
    if codes is not None:
        rows = pc.index_in(codes["row"], positions).cast(pa.int64())
        codes = codes.set_column(0, "row", rows).filter(rows.is_valid())
    shown = _in_place_of_text(opened, rule, constants, keys) or wanted.where
    return Loaded(table, columns, opened.n_rows, opened.sha256, codes, shown, rule.columns)


def _in_place_of_text(
    opened: Opened, rule: Rule, constants: ConstantCounts, keys: Collection[str]
) -> str | None:
    """Describe a condition that may name a patient, who can have many rows in a long table."""
    names = {name.lower() for name in rule.columns}
    if not names.isdisjoint(keys):
        return _ON_A_KEY
    tested = [column for column in opened.columns if column.name.lower() in names]
    if any(meanings.PATIENT.fits(column) or named_like(column) for column in tested):
        return _ON_AN_IDENTIFIER
    return _ON_A_RARE_VALUE if constants.has_one_under(_COMMON_FROM_ROWS) else None


def _filtered(
    opened: Opened, names: list[str], rule: Rule, constants: ConstantCounts
) -> tuple[pa.Table, pa.Array]:
    """Return the rows that a rule keeps, and their positions, holding only a batch of the rest."""
    schema = opened.file.schema_arrow
    needed = list(dict.fromkeys([*names, *rule.columns])) or schema.names[:1]
    batches, positions = [], [pa.array([], pa.int64())]
    for kept in filter_batches(constants.counting(read_batches(opened.file, needed)), rule):
        batches.append(kept.batch.select(names))
        positions.append(kept.positions)
    chosen = pa.schema([schema.field(name) for name in names], schema.metadata)
    return pa.Table.from_batches(batches, chosen), pa.concat_arrays(positions)


def _chosen(opened: Opened, table_name: str, names: Sequence[str]) -> list[Column]:
    names = [names] if isinstance(names, str) else list(names)
    known = ColumnNames(column.name.lower() for column in opened.columns)
    if (absent := known.first_absent(names)) is not None:
        advice = known.suggestion(absent) or " `dictionary()` lists its columns."
        raise HvtiError(f"{table_name} has no column '{absent}'.{advice}")
    by_name = {column.name.lower(): column for column in opened.columns}
    return [by_name[name] for name in dict.fromkeys(known[name] for name in names)]


def read_special(choice: Choice) -> tuple[pa.Table, Loaded]:
    """Return the codes, and the load that they belong to."""
    version, dataset, name = choice.version, choice.table.dataset, choice.table.name
    if version and (version.is_cut or version.inputs):
        kind = "An analysis set" if version.is_cut else "A derived dataset"
        raise HvtiError(
            f"{kind} keeps no special missing codes. Ask the parent of {name} for them."
        )
    loaded = _with_codes_alone(choice)
    if version is None or version.is_ours:
        return loaded.special, loaded
    if dataset is None or version != dataset.current or not is_registered_file(choice.table):
        raise HvtiError(
            f"R registered {version.parquet} and kept no special missing codes, and its source "
            f"has changed since. Choose a later version from `hvti history {name}`."
        )
    return _with_codes_alone(replace(choice, version=None)).special, loaded


def _with_codes_alone(choice: Choice) -> Loaded:
    with open_choice(choice, with_codes=True) as opened:
        return read_table(opened, choice, Wanted([], with_codes=True))
