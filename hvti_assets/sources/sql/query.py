"""Parse a query, check that it reads only tables and always gives one answer, and name them."""

import json
import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, Self, TypeAlias

import duckdb

from hvti_assets.errors import DeclarationError

Node: TypeAlias = dict[str, Any]

_MAX_LENGTH = 1_000_000

_ONE_SELECT = "it must be one SELECT statement, which may start with WITH."

_TABLE_FUNCTIONS = ("range", "generate_series", "unnest")

# A test holds this to the functions that DuckDB itself calls volatile.
_UNREPEATABLE = re.compile(
    r"""random | setseed | gen_random_uuid | uuid(v\d)? | reservoir_quantile
    | now | today | ago | transaction_timestamp | get_current_\w+ | current_\w+ | txid_current
    | nextval | currval | setval | getenv | getvariable | in_search_path | version
    | stats | vector_type | write_log | sleep_ms | pg_\w+ | json_serialize_\w+""",
    re.VERBOSE,
)
_CLOCK_WORDS = ("current_date", "current_time", "current_timestamp", "localtime", "localtimestamp")
_WOULD_VARY = "so equal inputs would not give an equal version."

_POWERS = ("**", "^")
_TOKEN = re.compile(rb"\w+|\*\*|::|.", re.DOTALL)
_SAS_LITERAL = re.compile(rb"""(?:'(?:[^']|'')*+'|"\d[^"]*")(dt|d|t|n)\b""", re.IGNORECASE)
_FOR_A_SAS_LITERAL = {
    b"d": "a SAS date literal, which would be text here. Write it as in date '2020-01-31'.",
    b"dt": (
        "a SAS datetime literal, which would be text here. Write it as in timestamp "
        "'2020-01-31 14:30:00'."
    ),
    b"t": "a SAS time literal, which would be text here. Write it as in time '14:30:00'.",
    b"n": "a SAS name literal, which would be text here. Put the name in double quotes.",
}


class QueryError(DeclarationError):
    """A query cannot be used. The message points into it, and repeats no constant or cell."""

    def __init__(self, problem: str, place: str = "", dataset: str = "") -> None:
        self.problem, self.place = problem, place
        query = f"The query of {dataset}" if dataset else "The query"
        super().__init__(f"{query} cannot be used{place}: {problem}")

    @classmethod
    def at(cls, sql: str, offset: int | str | None, problem: str) -> Self:
        """Point at a byte of the query, as DuckDB counts, if the offset is inside it."""
        text = sql.encode()
        if offset is None or not 0 <= int(offset) <= len(text):
            return cls(problem)
        lines = text[: int(offset)].decode(errors="ignore").split("\n")
        return cls(problem, f" at line {len(lines)}, column {len(lines[-1]) + 1}")

    def naming(self, dataset: str) -> Self:
        return type(self)(self.problem, self.place, dataset)


# DuckDB's syntax tree, read alike across its releases


def _require_text(sql: str) -> None:
    if len(sql) > _MAX_LENGTH:
        raise QueryError(
            f"it is over {_MAX_LENGTH:,} characters long. Join a dataset of the values."
        )
    if "\0" in sql or sql != sql.encode(errors="replace").decode():
        raise QueryError("it holds a character that is not text. Save it again as UTF-8.")


@lru_cache(maxsize=64)
def _serialised(sql: str) -> str:
    # Passing the text as a parameter would make some releases of DuckDB import pandas.
    literal = "'" + sql.replace("'", "''") + "'"
    with duckdb.connect(config={"threads": 1, "enable_external_access": False}) as connection:
        return str(connection.execute(f"select json_serialize_sql({literal})").fetchall()[0][0])


def parse(sql: str) -> Node:
    """Return the tree of one SELECT, and refuse anything else."""
    _require_text(sql)
    try:
        tree = json.loads(_serialised(sql))
    except RecursionError:
        raise QueryError("it is nested too deeply. Split it into several datasets.") from None
    if tree.get("error_type") == "parser":
        problem = "this is not valid SQL. Look for a missing comma, quote, bracket or keyword."
        raise QueryError.at(sql, tree.get("position"), problem)
    if tree.get("error") and "pivot" in sql.lower():
        raise QueryError(f"{_ONE_SELECT} A PIVOT must list its columns: ON x IN ('a', 'b').")
    if tree.get("error") or len(tree["statements"]) != 1:
        raise QueryError(_ONE_SELECT)
    root: Node = tree["statements"][0]["node"]
    return root


def children(node: Node) -> Iterator[Node]:
    """Yield the nodes directly inside one, in the order of the tree."""
    waiting = list(node.values())[::-1]
    while waiting:
        item = waiting.pop()
        if isinstance(item, dict):
            yield item
        elif isinstance(item, list):
            waiting += reversed(item)


def descendants(root: Node, *, into_subqueries: bool = True) -> Iterator[Node]:
    waiting = [root]
    while waiting:
        node = waiting.pop()
        yield node
        skipped = None if into_subqueries else node.get("subquery")
        waiting += reversed([child for child in children(node) if child is not skipped])


def with_clauses(node: Node) -> Iterator[tuple[str, list[str], Node]]:
    """Yield the lower-case name, the column names and the query of each of a node's clauses."""
    for entry in node.get("cte_map", {}).get("map", []):
        clause = entry["value"]
        query = clause.get("query_node") or clause["query"]["node"]
        yield entry["key"].lower(), clause["aliases"], query


def branches(node: Node) -> list[Node]:
    """Return the queries that a UNION, EXCEPT or INTERSECT combines."""
    return list(node.get("children") or [node["left"], node["right"]])


def arguments(call: Node) -> list[Node]:
    return list(call.get("arguments") or call.get("children") or [])


def is_null(expression: Node) -> bool:
    if expression["class"] != "CONSTANT":
        return False
    if "literal" in expression:
        return bool(expression["literal"]["kind"].startswith("NULL"))
    return bool(expression["value"]["is_null"])


def without_semicolons(sql: str) -> str:
    """Blank out the semicolons around a statement, so that it can stand in brackets."""
    text = bytearray(sql.encode())
    for position, _ in duckdb.tokenize(sql):
        if text[position : position + 1] == b";":
            text[position] = ord(" ")
    return text.decode()


class Tokens:
    """A query's tokens, for what its tree leaves out: its brackets, and where a call ends."""

    def __init__(self, sql: str) -> None:
        _require_text(sql)
        self.text = sql.encode()
        self.starts = [start for start, _ in duckdb.tokenize(sql)]

    def __getitem__(self, place: int) -> str:
        """Return a token's first word or sign, in lower case. Past the last there is nothing."""
        found = _TOKEN.match(self.text, self.start_of(place))
        return found[0].decode(errors="replace").lower() if found else ""

    def start_of(self, place: int) -> int:
        return self.starts[place] if place < len(self.starts) else len(self.text)

    def place_of(self, start: int) -> int:
        return bisect_left(self.starts, start)

    def after(self, place: int) -> int:
        """Return the place after a token or, if it opens a bracket, after all that is in it."""
        depth = 0
        while True:
            depth += (self[place] == "(") - (self[place] == ")")
            place += 1
            if depth <= 0 or not self[place]:
                return place

    def after_operand(self, place: int) -> int:
        """Return the place after a name, number, call or bracket, with its signs and casts."""
        while self[place] in ("-", "+"):
            place += 1
        place = self.after(place)
        while self[place] in ("(", ".", "::"):
            place = self.after(place if self[place] == "(" else place + 1)
        return place


# What SAS reads in another way


def _refuse_sas_literals(sql: str, tokens: Tokens) -> None:
    for start in tokens.starts:
        if found := _SAS_LITERAL.match(tokens.text, start):
            raise QueryError.at(sql, start, f"this is {_FOR_A_SAS_LITERAL[found[1].lower()]}")


def _refuse_unclear_powers(sql: str, tokens: Tokens, root: Node) -> None:
    """SAS takes a power before a sign, and several powers from the right. DuckDB does neither."""
    for node in descendants(root):
        if node.get("function_name") not in _POWERS:
            continue
        base = arguments(node)[0].get("expression") or arguments(node)[0]
        is_signed = base.get("function_name") == "-" and len(arguments(base)) == 1
        if not (is_signed or base["class"] == "CONSTANT"):
            continue
        place = sign = tokens.place_of(base["query_location"])
        while tokens[place] not in (*_POWERS, ")", ""):
            place = tokens.after(place)
        if tokens[sign] == "-" and tokens[place] in _POWERS:
            problem = (
                "-x**2 is the square of -x here, and minus the square in SAS. Write -(x**2), as "
                "SAS means it, or (-x)**2."
            )
            raise QueryError.at(sql, base["query_location"], problem)
    for place, start in enumerate(tokens.starts):
        if tokens[place] in _POWERS and tokens[tokens.after_operand(place + 1)] in _POWERS:
            problem = (
                "x**y**z is worked out from the left here, and from the right in SAS. Write "
                "x**(y**z), as SAS means it, or (x**y)**z."
            )
            raise QueryError.at(sql, start, problem)


# What a query may read and call


def table_names(sql: str) -> list[str]:
    """Return the tables that a query reads, in lower case, or raise QueryError."""
    return list(_table_names(sql))


@lru_cache(maxsize=256)
def _table_names(sql: str) -> tuple[str, ...]:
    names: list[str] = []
    tokens = Tokens(sql)
    _refuse_sas_literals(sql, tokens)  # First, since in most places one is not valid SQL.
    root = parse(sql)
    _refuse_unclear_powers(sql, tokens, root)
    waiting: list[tuple[Node, frozenset[str]]] = [(root, frozenset())]
    while waiting:
        node, defined = waiting.pop()
        if problem := _problem(node):
            raise QueryError.at(sql, node.get("query_location"), problem)
        if node.get("type") == "BASE_TABLE" and node["table_name"].lower() not in defined:
            if not re.fullmatch(r"[A-Za-z_]\w*", node["table_name"], re.ASCII):
                problem = "a query reads no files. Register the file, and name its dataset here."
                raise QueryError.at(sql, node.get("query_location"), problem)
            names.append(node["table_name"].lower())
        waiting += reversed(_parts(node, defined))
    return tuple(dict.fromkeys(names))


def _parts(node: Node, defined: frozenset[str]) -> list[tuple[Node, frozenset[str]]]:
    """Pair each part of a node with the names that `with` has defined for it."""
    parts = []
    for name, _, query in with_clauses(node):
        parts.append((query, defined))
        defined |= {name}
    for child in children(node):
        if node.get("type") == "RECURSIVE_CTE_NODE" and child is node["right"]:
            parts.append((child, defined | {node["cte_name"].lower()}))
        elif child is not node.get("cte_map"):
            parts.append((child, defined))
    return parts


def _problem(node: Node) -> str | None:
    match node:
        case {"type": "BASE_TABLE"} if node.get("schema_name") or node.get("catalog_name"):
            return "a table is named alone, with no library, schema or extension. Remove the dot."
        case {"type": "TABLE_FUNCTION", "function": call}:
            if call.get("function_name", "").lower() not in _TABLE_FUNCTIONS:
                return (
                    "a query reads no files, network or settings, so the only table functions are "
                    f"{', '.join(_TABLE_FUNCTIONS)}. Register the data, and name its dataset here."
                )
        case {"type": "SHOW_REF"}:
            return "it must be a SELECT, not DESCRIBE, SHOW or SUMMARIZE."
        case {"class": "PARAMETER"}:
            return "a query takes no parameters. Write the value itself."
        case {"class": "FUNCTION", "function_name": name}:
            return _function_problem(name.lower(), arguments(node))
        case {"class": "COLUMN_REF", "column_names": [name]} if name.lower() in _CLOCK_WORDS:
            return f"{name.lower()} reads the clock, {_WOULD_VARY} Write the date that you mean."
        case {"sample": {"seed": seed}} if seed is None or seed < 0:
            return f"a sample has no seed, {_WOULD_VARY} Add one, as in REPEATABLE (1)."
    return None


def _function_problem(name: str, given: Sequence[Node]) -> str | None:
    if name == "age" and len(given) < 2:
        return f"age() of one date reads the clock, {_WOULD_VARY} Give it both dates."
    if name == "log" and len(given) < 2:
        return (
            "log() of one number is to base 10 here, and to base e in SAS. Write ln(x), as SAS "
            "means it, or log10(x)."
        )
    if name == "round" and len(given) == 2 and _is_a_fraction(given[1]):
        return (
            "round() takes a number of decimals here, and a unit in SAS. For a unit of 0.1, write "
            "round(x, 1)."
        )
    if _UNREPEATABLE.fullmatch(name):
        return (
            f"{name}() depends on chance, the clock or the session, {_WOULD_VARY} Write a "
            "constant, or use md5() of the key for an arbitrary order."
        )
    return None


def _is_a_fraction(argument: Node) -> bool:
    expression = argument.get("expression", argument)
    if expression["class"] != "CONSTANT":
        return False
    if "literal" in expression:
        return bool(expression["literal"]["kind"] == "NUMERIC")
    return expression["value"]["type"]["id"] in ("DECIMAL", "DOUBLE")
