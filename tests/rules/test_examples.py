import traceback
from datetime import date, datetime, time, timedelta
from decimal import Decimal

import pyarrow as pa
import pytest

from hvti_assets.errors import HvtiError
from hvti_assets.rules.parser import RuleError
from hvti_assets.rules.rule import compile_rule
from tests.rules.table import BATCH, N_ROWS, answers

T, F, NA = True, False, None


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("age < 18", [T, F, NA, NA]),
        ("is.na(AGE) | Age < 18", [T, F, T, T]),
        ("age < 18 & FALSE", [F, F, F, F]),
        ("!age %in% 1:17", [F, T, T, T]),
        ("age %in% c(NA, 40)", [F, T, T, F]),
        ("(age + 1) %in% c(-1:6, 50:1e14)", [T, F, F, F]),
        ("age^0 == 1", [T, T, T, T]),
        ("age < -1", [F, F, NA, NA]),
        ("age > 1 &\n age < 9\n", [T, F, NA, NA]),
        ("(age > 1\n & age < 9)", [T, F, NA, NA]),
    ],
)
def test_missing_values(rule, expected):
    assert answers(rule, age=[5, 40, None, float("nan")]) == expected


@pytest.mark.parametrize(
    "rule",
    [
        *["-2^2 == -4", "2^3^2 == 512", "2^-1 == .5", "-1 %in% -1:3", "1e3 == 1000L", "!1 == 2"],
        *["-7 %% 3 == 2", "-7 %/% 2 == -4", "1 %/% 0.1 == 9", "is.na(1L %/% 0L)", "NA %in% NA"],
        *["is.na(2147483647L + 1L)", "(1 + !0 == 5) == 2", "!(0.1 + 0.2 == 0.3)", "-0 %in% 0"],
        r'"\u{e9}\U0001F600\t\\" == ' + "'é😀\t\\\\'",
        'as.Date("2020-03-01") - as.Date("2020-02-01") == 29',
    ],
)
def test_constant_rules_answer_every_row(rule):
    assert answers(rule) == [True] * N_ROWS


@pytest.mark.parametrize(
    "rule", ["NA", "x %% i > 0", "g %in% 'a'", "x %in% 1:2", "as.Date(iso) < d", "dt + tm > ns"]
)
def test_no_rows_and_slices(rule):
    compiled = compile_rule(rule, BATCH.schema)
    assert compiled.evaluate(BATCH.slice(0, 0)) == pa.array([], pa.bool_())
    assert compiled.evaluate(BATCH.slice(11, 40)).to_pylist() == answers(rule)[11:51]


def test_columns_are_spelt_as_in_the_schema():
    batch = pa.record_batch({"Other": [1.0], "AGE": [1.0], "Op Date": [date(2020, 1, 1)]})
    rule = compile_rule("`op date` < '2021-01-01' & age > 0 & Age < 2", batch.schema)
    assert rule.columns == ("Op Date", "AGE")
    assert rule.evaluate(batch.select(rule.columns)).to_pylist() == [True]


@pytest.mark.parametrize(
    ("rule", "value", "kinds"),
    [
        ("v == 7", 7, [pa.int8(), pa.uint8(), pa.uint32(), pa.uint64(), pa.float32()]),
        ("v == 'a'", "a", [pa.string_view(), pa.dictionary(pa.int8(), pa.string())]),
        ("v == 90", time(0, 1, 30), [pa.time32("ms"), pa.time64("us"), pa.time64("ns")]),
        ("v == 86400", timedelta(1), [pa.duration("s"), pa.duration("ns")]),
        (
            "v == '2020-01-01 10:30:00.123'",
            datetime(2020, 1, 1, 10, 30, 0, 123000),
            [pa.timestamp("ms"), pa.timestamp("us", "UTC"), pa.timestamp("ns")],
        ),
        ("as.Date(v) == '9999-12-31'", datetime(9999, 12, 31, 23, 59, 59), [pa.timestamp("us")]),
    ],
)
def test_column_types(rule, value, kinds):
    for kind in kinds:
        assert answers(rule, v=pa.array([value, None], kind)) == [True, None]


def test_missing_text_is_empty_not_na():
    assert answers("is.na(s)", s=["", None]) == [False, True]


@pytest.mark.parametrize(
    ("rule", "position", "advice"),
    [
        ("", 1, "empty"),
        ("x<-1", 2, "space between"),
        ("x = 1", 3, "Write =="),
        ("b && b", 3, "Write &"),
        ("b || b", 3, "Write |"),
        ("x > 1 AND b", 7, "Write &"),
        ("b or b", 3, "Write |"),
        ("x ne 1", 3, "Write !="),
        ("x ^= 1", 3, "Write !="),
        ("x in (1, 2)", 3, "%in% c("),
        ("not b", 1, "Write !"),
        ("x == .", 6, "is.na(x)"),
        ("x == .A", 6, "Special missing"),
        ("missing(x)", 1, "is.na(x)"),
        ("d < '01JAN2020'd", 5, "YYYY-MM-DD"),
        ("b == T", 6, "Write TRUE"),
        ("b == true", 6, "capitals"),
        ("x %in% (1, 2)", 10, "needs c"),
        ("x %like% 1", 3, "%in%"),
        ("x == c(1, 2)", 6, "%in%"),
        ("x %in% 1:3 + c(1)", 14, "directly after"),
        ("x %in% c(1, i)", 13, "constants only"),
        ("x %in% c(1, )", 13, "value is missing"),
        ("x %in% 0.5:3", 11, "whole numbers"),
        ("x %in% 1:i", 9, "whole numbers"),
        ("t$x > 1", 2, "name alone"),
        ("x[1] > 1", 2, "name alone"),
        ("mean(x) > 1", 1, "rules have is.na()"),
        ("abs(x, 1) > 1", 1, "one value"),
        ("is.na()", 1, "one value"),
        ("1 < x < 3", 7, "chained"),
        ("x == 1 + 1 != b", 12, "chained"),
        ("(x > 1", 1, "never closed"),
        ("x > 1)", 6, "closes nothing"),
        ("x > ", 4, "value is missing"),
        ("x > 1 2", 7, "operator is missing"),
        ("x > 1\n- 2", 7, "line break"),
        ("x > 0x10", 5, "decimal"),
        ("s == 'a", 6, "never closed"),
        ("s == \u201ca\u201d", 6, "straight quote"),
        ("x\xa0> 1", 2, "U+00A0"),
        (r"s == 'a\d'", 8, "escape"),
        (r"s == '\xe9'", 7, "escape"),
        (r"s == '\0'", 7, "escape"),
        (r"s == '\ud800'", 7, "escape"),
        ("b & isso == ''", 5, "no column 'isso'. Did you mean 'iso'?"),
        ("x + 1", 3, "not TRUE or FALSE"),
        ("s == 'a' | 'b'", 12, "%in% c("),
        ("s < 'b'", 3, "locale"),
        ("s == 1", 3, "quotes"),
        ("x %in% c(1, '2')", 13, "quotes"),
        ("s %in% 1:2", 9, "quotes"),
        ("d > 21915", 3, "YYYY-MM-DD"),
        ("d > '2020-02-30'", 5, "YYYY-MM-DD"),
        ("d > '01/02/2020'", 5, "YYYY-MM-DD"),
        ("d > '2020-01-01 10:00'", 5, "YYYY-MM-DD"),
        ("dt > '2020-01-01T10:00:00'", 6, "no T"),
        ("dt > d", 4, "as.Date()"),
        ("iso > d", 5, "as.Date()"),
        ("dt - ns > 1", 4, "as.Date(a) - as.Date(b)"),
        ("d + e > d", 3, "subtract two dates"),
        ("d %in% c('2020-01-01')", 10, "as.Date(c("),
        ("as.Date(x) > d", 1, "1960-01-01"),
        ("tm > '08:00'", 4, "seconds"),
    ],
)
def test_refusals_give_the_position_and_the_remedy(rule, position, advice):
    with pytest.raises(HvtiError, match=f"^At character {position}: ") as raised:
        compile_rule(rule, BATCH.schema)
    assert advice in str(raised.value)


@pytest.mark.parametrize(
    ("rule", "columns", "advice"),
    [
        ("v > 1", {"v": [1], "V": [2]}, "Rename"),
        ("v > 1", {"v": [Decimal(7654321)]}, "Store it"),
        ("v > v", {"v": pa.array([0], pa.timestamp("s", "Asia/Tokyo"))}, "UTC"),
        ("v > 1", {"v": [765432100000000001]}, "too large"),
        ("v * v > 1", {"v": [7654321]}, "1.0 *"),
        ("v %% 7 > 1", {"v": [7654321e20]}, "too large"),
        ("(v / v) %in% NA", {"v": [0.0]}, "is.na(x)"),
        ("(v + .5) %in% as.Date('2020-01-01')", {"v": [date(2020, 1, 1)]}, "fractions"),
        ("is.na(as.Date(v))", {"v": ["2020-01-01", "7654321"]}, "YYYY-MM-DD"),
        ("is.na(as.Date(v))", {"v": ["7654-32-10"]}, "YYYY-MM-DD"),
        ("v == '7654321'", {"v": [1]}, "quotes"),
        ("v > '7654321'", {"v": [date(2020, 1, 1)]}, "YYYY-MM-DD"),
        ("v %in% c(1 7654321)", {"v": [1]}, "commas"),
        ("v == 7654321X", {"v": [1]}, "quotes"),
        ("v == '7654321", {"v": [1]}, "closing"),
        ("mrn_id == mrn_id7654", {"mrn_id": [1]}, "Did you mean"),
    ],
)
def test_refusals_hold_no_values(rule, columns, advice):
    with pytest.raises(RuleError) as raised:
        answers(rule, **columns)
    assert advice in str(raised.value)
    assert "7654" not in "".join(traceback.format_exception(raised.value))


def test_large_integers_can_still_be_tested_for_missing():
    assert answers("is.na(v)", v=[2**62 + 1, None]) == [False, True]


def test_long_rules():
    listed = ", ".join(f"'P{number}'" for number in range(30_000))
    assert answers(f"v %in% c({listed})", v=["P29999", "P"]) == [True, False]
    chain = " | ".join(f"v == {number}" for number in range(2000))
    assert answers(chain, v=[1999, 2000, None]) == [True, False, None]
    assert answers("(" * 150 + "v" + ")" * 150, v=[True]) == [True]


@pytest.mark.parametrize(
    ("start", "times", "limit"),
    [
        ("(", 100_000, "200 deep"),
        ("!", 100_000, "200 deep"),
        ("abs(", 100_000, "200 deep"),
        ("x^", 100_000, "200 deep"),
        ("b|", 100_000, "10,000 operators"),
        (" ", 500_000, "500,000 characters"),
    ],
)
def test_limits(start, times, limit):
    with pytest.raises(RuleError, match=limit):
        compile_rule(start * times + "b", BATCH.schema)
