"""A query gives the numbers that a SAS programmer expects, or is refused."""

import math

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import hvti_assets as hvti
from hvti_assets.sources.sql import engine
from hvti_assets.sources.sql import query as parsing
from hvti_assets.sources.sql.query import QueryError, table_names
from hvti_assets.sources.sql.table import QueryTable
from tests.sources.sql.querying import converted, opened, query
from tests.support.studies import command_json, make_study

ROW = pa.table({"zero": [0.0], "minus": [-1.0], "two": [2.0], "i": [0]})
NO_ANSWER = [
    *["two / zero", "zero / zero", "1 / i", "1 // i", "two % zero", "1 % i", "mod(two, zero)"],
    *["fmod(two, zero)", "fdiv(two, zero)", "divide(1, i)", "1 / 0", "1 / (select 0)"],
    *["ln(zero)", "ln(minus)", "zero.ln()", "log10(zero)", "log2(minus)", "log(1, two)"],
    *["log(zero, two)", "log(two, zero)", "sqrt(minus)", "minus ** 0.5", "minus ^ 0.5"],
    *["pow(zero, minus)", "power(minus, 0.5)", "acos(two)", "asin(two)", "acosh(zero)"],
    *["atanh(-minus)", "cot(zero)", "gamma(zero)", "gamma(minus)", "lgamma(minus)"],
    *["factorial(i::int - 1)", "exp(1000 * two)", "cosh(1000 * two)", "epoch(interval 1 day / i)"],
    *["sum(two) / sum(zero)", "ln(sum(zero) over ())", "weighted_avg(two, zero)", "geomean(minus)"],
    *["corr(two, two)", "CORR(two, two) filter (where two > 0)", "regr_slope(two, two) over ()"],
]


@pytest.mark.parametrize("expression", NO_ANSWER)
def test_what_has_no_answer_is_missing_in_a_condition_too(tmp_path, expression):
    sql = f"select {expression} as x, {expression} is null as gone, {expression} > 0 as big from t"
    assert query(tmp_path, sql, t=ROW).to_pylist() == [{"x": None, "gone": True, "big": None}]


def test_a_height_of_zero_is_not_obese(tmp_path):
    table = pa.table({"id": [1, 2, 3], "wt": [100.0, 70.0, 60.0], "ht": [1.5, 0.0, 2.0]})
    kept = query(tmp_path, "select id from t where wt / ht**2 >= 30", t=table)
    assert kept["id"].to_pylist() == [1]


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("7 / 2", 3.5),
        ("7 // 2", 3),
        ("-7 % 3", -1),
        ("ln(two)", math.log(2)),
        ("log(2, 8)", 3),
        ("round(two / 8, 2)", 0.25),
        ("sqrt(zero)", 0),
        ("(-two)**2", 4),
        ("(-2)**2", 4),
        ("-(two**2)", -4),
        ("1 - two**2", -3),
        ("1 -2**2", -3),
        ("(1 - two)**2", 1),
        ("(-two + 5)**2", 9),
        ("abs(-two)**2", 4),
        ("pow(-two, 2)", 4),
        ("two**-1", 0.5),
        ("two**(3**2)", 512),
        ("(two**3)**2", 64),
        ("two**2 * two**2", 16),
        ("geomean(zero)", 0),
        ("geomean(two)", 2),
        ("length('é-x**2 ''01JAN2020''d') /* -x**2 '1'd */", 19),
        ("1 + 1 / (" * 40 + "two" + ")" * 40, pytest.approx((1 + 5**0.5) / 2)),
    ],
    ids=lambda value: str(value)[:30],
)
def test_other_arithmetic_is_as_it_was(tmp_path, expression, value):
    assert query(tmp_path, f"select {expression} as x from t", t=ROW)["x"].to_pylist() == [value]


@pytest.mark.parametrize(
    ("sql", "rows"),
    [
        ("select g from t group by g having regr_slope(y, x) > 0 -- rising", [(1,)]),
        ("select 'é' as e, g from t qualify corr(y, x) over (partition by g) > 0", [("é", 1)] * 2),
        (
            "select regr_slope(y, x) over w as b from t window w as (partition by g)",
            [(3,), (3,), (None,)],
        ),
        ("with corr(g) as (select 7) from corr", [(7,)]),
        ("pivot t on g in (1, 2) using regr_slope(y, x)", [(3, None)]),
    ],
)
def test_a_slope_through_one_point(tmp_path, sql, rows):
    table = pa.table({"g": [1, 1, 2], "x": [1.0, 2.0, 1.0], "y": [1.0, 4.0, 1.0]})
    assert [tuple(row.values()) for row in query(tmp_path, sql, t=table).to_pylist()] == rows


def test_infinity_is_stored_only_where_it_is_copied(tmp_path):
    source = opened(pa.table({"x": [1.0, 1e308, math.inf]}))
    made = converted(QueryTable("select x, x * 2 as y from t", {"t": source}, [], "q"), tmp_path)
    expected = {"x": [1, 1e308, math.inf], "y": [2, None, None]}
    assert pq.read_table(made.parquet).to_pydict() == expected
    assert made.notes == ["Column y: 2 results came out infinite or undefined, now missing."]


@pytest.mark.parametrize(
    ("sql", "instead"),
    [
        ("select LOG(x) from t", r"column 8: .*ln\(x\)"),
        ("from t where x.log() > 1", r"ln\(x\)"),
        ("select round(x, 0.1) from t", r"round\(x, 1\)"),
        *[
            (f"select 'é', {power} from t", r"column \d+: .*-\(x\*\*2\)")
            for power in (
                *("-x**2", "- t.x ^ 2", "-2**x", "-2.5**x", "-(2)**x", "exp(-x**2 / 2)"),
                *("(-(x - 1)**2)", "3 * -abs(x)**2", "-x::double ** 2", "- /* ) */ x**2"),
            )
        ],
        ("select x**y**z from t", r"x\*\*\(y\*\*z\)"),
        ("select x**(y + 1)**z from t", r"x\*\*\(y\*\*z\)"),
        ("select '17MAR1961'd from t", "column 8: .*date '2020-01-31'"),
        ("from t where 'é' = e and born < '17mar1961'D", "column 33: .*date '2020-01-31'"),
        ('select "17MAR1961"d from t', "date '2020-01-31'"),
        ("from t where x > '17MAR1961:10:00'dt", "timestamp '"),
        ("select '10:00't from t", "time '"),
        ("select 'my age'n from t", "double quotes"),
    ],
)
def test_what_sas_reads_otherwise_is_refused(sql, instead):
    with pytest.raises(QueryError, match=instead) as caught:
        table_names(sql)
    assert "1961" not in str(caught.value)


def test_reconvert_finds_versions_that_were_made_without_these_rules(tmp_path, monkeypatch):
    derived = {
        "logs": {"sql": "select pid, log(age) as x from built"},
        "ratios": {"sql": "select pid from built where age / dead > 1"},
        "sound": {"sql": "select pid, age / 2 as x from built"},
    }
    root = make_study(tmp_path, pipeline={"derived": derived})
    with monkeypatch.context() as earlier:
        earlier.setattr(engine, "define_arithmetic", lambda connection: None)
        earlier.setattr(parsing, "_function_problem", lambda name, n: None)
        hvti.open_study(root).register()
    parsing._table_names.cache_clear()
    rows = command_json("register", *derived, "--reconvert", "--study", root, status=1)
    results = {row["name"]: row["result"] for row in rows}
    assert results == {"logs": "error", "ratios": "held", "sound": "unchanged"}
