"""Make arithmetic that has no answer give a missing value, as it does in SAS.

DuckDB gives infinity, NaN or an error, by release, and its NaN is above every number. A macro takes
the place of the function or the operator of its name, in conditions too.
"""

from collections.abc import Iterator

import duckdb

from hvti_assets.sources.sql.query import Tokens, descendants, parse

_STATISTICS = (
    *("corr", "regr_slope", "regr_intercept", "regr_r2"),
    *("skewness", "kurtosis", "kurtosis_pop"),
)
"""Aggregates that divide by a variance, which may be zero."""

_POSITIVE, _UNIT = "v > 0", "v between -1 and 1"
_DOMAINS = {
    **dict.fromkeys(("ln", "log2", "log10", "lgamma"), _POSITIVE),
    **dict.fromkeys(("asin", "acos"), _UNIT),
    **dict.fromkeys(("sin", "cos", "tan"), "isfinite(v)"),
    **dict.fromkeys(("exp", "sinh", "cosh"), "true"),
    "sqrt": "v >= 0",
    "acosh": "v >= 1",
    "atanh": "abs(v) < 1",
    "cot": "v <> 0 and isfinite(v)",
    "gamma": "v <> 0",
}


def _only(value: str, condition: str) -> str:
    """Make a value missing unless it meets a condition on `v`.

    A plain CASE would name the value twice, and so double the query with each level of nesting.
    """
    return f"list_transform([{value}], lambda v: case when {condition} then v end)[1]"


def _builtin(name: str, *arguments: str) -> str:
    return f'system.main."{name}"({", ".join(arguments)})'


def _finite(value: str) -> str:
    return _only(value, "isfinite(v)")


def _macros() -> Iterator[tuple[str, str]]:
    yield "hvti_finite", f"(x) as {_finite('x')}"
    for name in ("/", "//", "%", "divide", "mod", "fmod"):
        yield name, f"(x, y) as {_builtin(name, 'x', _only('y', 'v <> 0'))}"
    for name, domain in _DOMAINS.items():
        yield name, f"(x) as {_finite(_builtin(name, _only('x', domain)))}"
    for name in ("**", "^", "pow", "power"):
        yield name, f"(x, y) as {_finite(_builtin(name, 'x', 'y'))}"
    for name in ("factorial", "!__postfix"):
        yield name, f"(x) as {_builtin('factorial', _only('x', 'v >= 0'))}"
    base, number = _only("b", "v > 0 and v <> 1"), _only("x", _POSITIVE)
    yield "log", f"(b, x) as {_finite(_builtin('log', base, number))}"
    # DuckDB's own calls `ln`, and would pass over the zeros and negatives that are now missing.
    logarithm = "case when x > 0 then ln(x) when x = 0 then '-inf' when x < 0 then 'nan' end"
    yield "geomean", f"(x) as exp(avg({logarithm}))"


def define_arithmetic(connection: duckdb.DuckDBPyConnection) -> None:
    connection.execute(";".join(f'create temp macro "{name}"{body}' for name, body in _macros()))


def with_finite_statistics(sql: str) -> str:
    """Wrap each call of a statistic. A macro in its place could take no FILTER and no OVER."""
    tokens, text = Tokens(sql), sql.encode()
    nodes = list(descendants(parse(sql)))
    pivoted = [call for node in nodes if node.get("type") == "PIVOT" for call in node["aggregates"]]
    calls = (node for node in nodes if node.get("function_name", "").lower() in _STATISTICS)
    insertions = []
    # A PIVOT takes a bare aggregate alone.
    for start in {call["query_location"] for call in calls if call not in pivoted}:
        if tokens[(place := tokens.place_of(start)) + 1] != "(":  # It is called as x.skewness().
            continue
        end = tokens.after(place + 1)
        while tokens[end] in ("filter", "over"):
            end = tokens.after(end + 1)
        insertions += [(start, b"hvti_finite("), (tokens.start_of(end), b"\n)")]
    for offset, inserted in sorted(insertions, reverse=True):
        text = text[:offset] + inserted + text[offset:]
    return text.decode()
