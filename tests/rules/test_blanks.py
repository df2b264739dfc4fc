import pyarrow as pa
import pytest

from hvti_assets.rules.parser import RuleError
from hvti_assets.rules.rule import compile_rule, filter_batches

T, F, NA = True, False, None
FLAGS = pa.record_batch({"x": ["Y", "N", "", None, "  "], "y": ["Y", "", None, "", "N"]})


@pytest.mark.parametrize(
    ("rule", "in_a_check", "in_sas"),
    [
        ("is.na(x)", [F, F, T, T, T], [F, F, T, T, T]),
        ('x == "Y"', [T, F, NA, NA, NA], [T, F, F, F, F]),
        ('x != "Y"', [F, T, NA, NA, NA], [F, T, T, T, T]),
        ('x == ""', [F, F, T, T, T], [F, F, T, T, T]),
        ('" " != x', [T, T, F, F, F], [T, T, F, F, F]),
        ('x %in% c("Y", "")', [T, F, T, T, T], [T, F, T, T, T]),
        ('x %in% c("Y", NA)', [T, F, T, T, T], [T, F, T, T, T]),
        ('x %in% c("Y", "N")', [T, T, F, F, F], [T, T, F, F, F]),
        ("x == y", [T, NA, NA, NA, NA], [T, F, T, T, F]),
        ('"" == " "', [T] * 5, [T] * 5),
    ],
)
@pytest.mark.parametrize("factor", [False, True])
def test_readings_of_blank_text(rule, in_a_check, in_sas, factor):
    batch = FLAGS.set_column(0, "x", FLAGS["x"].dictionary_encode()) if factor else FLAGS
    check = compile_rule(rule, batch.schema, blank_is_missing=True)
    assert check.evaluate(batch).to_pylist() == in_a_check
    assert compile_rule(rule, batch.schema).evaluate_as_sas(batch).to_pylist() == in_sas


def test_a_blank_date_is_missing_in_a_check():
    batch = pa.record_batch({"x": ["2020-01-02", " ", ""]})
    rule = compile_rule('as.Date(x) > "2020-01-01"', batch.schema, blank_is_missing=True)
    assert rule.evaluate(batch).to_pylist() == [T, NA, NA]


def filtered(rule, *batches):
    return list(filter_batches(batches, compile_rule(rule, batches[0].schema)))


def test_a_filter_keeps_true_rows_with_their_positions():
    batch = pa.record_batch({"age": [5, None, 40]})
    kept = filtered("age > 18", batch, batch.slice(0, 0), batch)
    assert [part.batch["age"].to_pylist() for part in kept] == [[40], [], [40]]
    assert [part.positions.to_pylist() for part in kept] == [[2], [], [5]]


@pytest.mark.parametrize(
    "rule", ['`a b` != "S-1017"', "is.na(`a b`)", '`a b` %in% c("S-1017", "")']
)
def test_a_disputed_filter_is_refused_with_the_whole_count(rule):
    batch = pa.record_batch({"a b": ["S-1017", "N", "", None]})
    with pytest.raises(RuleError, match="disagree on 3 rows with blank text in a b") as caught:
        filtered(rule, batch, batch, batch)
    assert '`a b` %in% c("", NA)' in str(caught.value)
    assert "1017" not in str(caught.value)


@pytest.mark.parametrize(
    ("rule", "rows"),
    [('x %in% c("", NA)', [2, 3]), ('!(x %in% "Y")', [1, 2, 3]), ('x == "Y"', [0])],
)
def test_spellings_that_mean_the_same_in_both(rule, rows):
    assert filtered(rule, FLAGS.slice(0, 4))[0].positions.to_pylist() == rows


def test_text_of_only_spaces_is_pointed_out():
    with pytest.raises(RuleError, match=r"1 row .* only spaces"):
        filtered('x %in% c("", NA)', FLAGS)
    assert filtered('x %in% c("", "  ", NA)', FLAGS)[0].positions.to_pylist() == [2, 3, 4]
