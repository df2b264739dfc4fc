"""Follow each column of a query's result back to the columns of its tables."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from hvti_assets.sources.sql.query import (
    Node,
    branches,
    descendants,
    is_null,
    parse,
    with_clauses,
)


@dataclass(frozen=True)
class Origin:
    """Where one column comes from."""

    name: str
    """In lower case, and empty for an expression with no name."""
    sources: tuple[tuple[str, str], ...] = ()
    """Each a table and a column."""
    is_copy: bool = False
    """Whether every value is missing, or is a source's value unchanged."""


_UNKNOWN = Origin("")
"""Stands for any number of columns that are not followed, such as those of a PIVOT."""


class _Scope(NamedTuple):
    """What a FROM clause offers."""

    star: list[Origin]
    tables: dict[str, list[Origin]]


_Tables = Mapping[str, list[Origin]]


def column_lineage(
    sql: str, input_columns: Mapping[str, Sequence[str]]
) -> dict[str, list[tuple[str, str]]]:
    """Give the tables' columns that each result column is copied or computed from.

    Result columns are named in lower case. Those with no known source are left out.
    """
    found = origins(sql, input_columns)
    return {name: list(origin.sources) for name, origin in found.items() if origin.sources}


def origins(sql: str, input_columns: Mapping[str, Sequence[str]]) -> dict[str, Origin]:
    tables = {
        table.lower(): [Origin(name.lower(), ((table, name),), True) for name in names]
        for table, names in input_columns.items()
    }
    return {origin.name: origin for origin in _query(parse(sql), tables, ()) if origin.name}


def _query(node: Node, tables: _Tables, outer: Sequence[_Scope]) -> list[Origin]:
    for name, aliases, query in with_clauses(node):
        tables = {**tables, name: _as_table(_query(query, tables, outer), aliases)}
    if node["type"] == "SELECT_NODE":
        scopes = [_from(node["from_table"], tables, outer), *outer]
        return _select(node["select_list"], tables, scopes)
    if node["type"] == "SET_OPERATION_NODE":
        parts = [_query(branch, tables, outer) for branch in branches(node)]
        return _combine(node["setop_type"], parts)
    return [_UNKNOWN]


def _combine(operation: str, parts: list[list[Origin]]) -> list[Origin]:
    if operation in ("EXCEPT", "INTERSECT"):
        return parts[0]
    if not all(map(_is_known, parts)):
        return [_UNKNOWN]
    if operation == "UNION":
        return [_either(column) for column in zip(*parts, strict=False)]
    by_name: dict[str, list[Origin]] = {}
    for part in parts:
        for origin in part:
            by_name.setdefault(origin.name, []).append(origin)
    return [_UNKNOWN] if "" in by_name else [_either(same) for same in by_name.values()]


def _from(node: Node, tables: _Tables, outer: Sequence[_Scope]) -> _Scope:
    name = node.get("table_name", "").lower()
    match node["type"]:
        case "EMPTY":
            return _Scope([], {})
        case "JOIN":
            left = _from(node["left"], tables, outer)
            return _join(node, left, _from(node["right"], tables, [left, *outer]))
        case "BASE_TABLE":
            columns = tables.get(name, [_UNKNOWN])
        case "SUBQUERY":
            columns = _query(node["subquery"]["node"], tables, outer)
        case "EXPRESSION_LIST":
            columns = [Origin(f"col{index}") for index in range(len(node["values"][0]))]
        case _:
            columns = [_UNKNOWN]
    columns = _as_table(columns, node.get("column_name_alias", []))
    return _Scope(columns, {node["alias"].lower() or name: columns})


def _as_table(columns: list[Origin], aliases: Sequence[str]) -> list[Origin]:
    """Name columns as the query around them sees them."""
    named: list[Origin] = []
    seen: set[str] = set()
    repeated: tuple[str, ...] = ()
    for index, origin in enumerate(columns):
        if origin is _UNKNOWN:  # The places of the rest are unknown, and their names may be taken.
            return [*named, *(Origin(alias.lower()) for alias in aliases[index:]), _UNKNOWN]
        name = aliases[index].lower() if index < len(aliases) else origin.name
        if name and name in seen:  # DuckDB renames it x_1, and a later x_1 in turn.
            repeated += (f"{name}_",)
        is_renamed = name in seen or (name.startswith(repeated) and name[-1].isdigit())
        named.append(replace(origin, name="" if is_renamed else name))
        seen.add(name)
    return named


def _join(node: Node, left: _Scope, right: _Scope) -> _Scope:
    kind, tables = node["join_type"], left.tables | right.tables
    if kind in ("SEMI", "ANTI"):
        return left
    on_right = {origin.name: origin for origin in right.star if origin.name}
    shared = {name.lower() for name in node["using_columns"]}
    if node["ref_type"] == "NATURAL":
        if not _is_known([*left.star, *right.star]):
            return _Scope([_UNKNOWN], tables)
        shared = on_right.keys() & {origin.name for origin in left.star}
    star = []
    for origin in left.star:
        if origin.name in shared and kind not in ("INNER", "LEFT"):
            other = on_right.get(origin.name, Origin(origin.name))
            origin = other if kind == "RIGHT" else _either([origin, other])
        star.append(origin)
    return _Scope(star + [origin for origin in right.star if origin.name not in shared], tables)


def _select(items: Iterable[Node], tables: _Tables, scopes: list[_Scope]) -> list[Origin]:
    columns: list[Origin] = []
    # An item may use the name of an earlier one, if no table has such a column.
    scopes = [scopes[0], _Scope(columns, {}), *scopes[1:]]
    for item in items:
        if item["class"] == "STAR" and not item.get("expr") and not item["alias"]:
            columns += _star(item, tables, scopes)
        elif _may_give_several(item):
            columns.append(_UNKNOWN)
        else:
            origin = _expression(item, tables, scopes)
            columns.append(replace(origin, name=item["alias"].lower() or origin.name))
    return columns


def _may_give_several(item: Node) -> bool:
    return any(
        part.get("class") == "STAR" or part.get("function_name") in ("unnest", "unlist")
        for part in descendants(item, into_subqueries=False)
    )


def _star(node: Node, tables: _Tables, scopes: list[_Scope]) -> list[Origin]:
    scope, table = scopes[0], node["relation_name"].lower()
    columns = scope.tables.get(table, [_UNKNOWN]) if table else scope.star
    qualified = [*node["qualified_exclude_list"], *(item["key"] for item in node["rename_list"])]
    if any(key.get("table") for key in qualified):
        return [_UNKNOWN]
    excluded = {name.lower() for name in node["exclude_list"]}
    replaced = {item["key"].lower(): item["value"] for item in node["replace_list"]}
    renamed = {item["key"]["column"].lower(): item["value"].lower() for item in node["rename_list"]}
    kept = []
    for origin in columns:
        name = origin.name
        if name in replaced:
            kept.append(replace(_expression(replaced[name], tables, scopes), name=name))
        elif name not in excluded:
            kept.append(replace(origin, name=renamed[name]) if name in renamed else origin)
    return kept


def _expression(node: Node, tables: _Tables, scopes: list[_Scope]) -> Origin:
    if node["class"] == "COLUMN_REF":
        return _look_up([name.lower() for name in node["column_names"]], scopes)
    if is_null(node):
        return Origin("", is_copy=True)
    if node["class"] == "SUBQUERY" and node["subquery_type"] == "SCALAR":
        return replace(_either(_query(node["subquery"]["node"], tables, scopes)), name="")
    used = [
        _expression(part, tables, scopes)
        for part in descendants(node, into_subqueries=False)
        if part.get("class") == "COLUMN_REF" or part.get("subquery_type") == "SCALAR"
    ]
    return Origin("", _sources(used))


def _look_up(path: list[str], scopes: list[_Scope]) -> Origin:
    *table, name = path
    for scope in scopes:
        if table and table[-1] not in scope.tables:
            continue
        columns = scope.tables[table[-1]] if table else scope.star
        if found := next((origin for origin in columns if origin.name == name), None):
            return found
        if table or not _is_known(columns):
            break
    return Origin(name)


def _is_known(columns: Iterable[Origin]) -> bool:
    return all(origin is not _UNKNOWN for origin in columns)


def _either(columns: Sequence[Origin]) -> Origin:
    """Describe a column that takes each value from one of several."""
    is_copy = bool(columns) and all(origin.is_copy for origin in columns)
    return Origin(columns[0].name if columns else "", _sources(columns), is_copy)


def _sources(columns: Iterable[Origin]) -> tuple[tuple[str, str], ...]:
    return tuple(dict.fromkeys(source for origin in columns for source in origin.sources))
