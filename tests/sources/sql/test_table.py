import os
import subprocess
import sys
import traceback
from dataclasses import replace
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hvti_assets.sources.convert import convert, open_converted
from hvti_assets.sources.sql.engine import connect_sealed
from hvti_assets.sources.sql.query import QueryError
from hvti_assets.sources.sql.table import QueryTable
from hvti_assets.sources.table import Column, ReadOptions
from tests.sources.sql.querying import converted, opened, query
from tests.support.needs import CORPUS, needs_corpus

SEX = Column("Sex", pa.float64(), "Sex at birth", "SEXF", {"1": "Male", "2": "Female"})
GRADES = pa.DictionaryArray.from_arrays([2, 0, None], ["severe", "none", "mild"], ordered=True)
PEOPLE = pa.table(
    [["P3", "P1", "P2"], ["Smith", "Jones", None], [1.0, 2.0, None], GRADES],
    pa.schema(
        [("pid", pa.string()), ("name", pa.string()), SEX.to_field(), ("grade", GRADES.type)]
    ),
)


def test_copies_keep_their_labels_and_computed_columns_do_not(tmp_path):
    sql = "select pid, sex as s, 3 - sex as sex, grade from people where pid <> 'P1'; -- done"
    result = query(tmp_path, sql, ["PID"], people=PEOPLE)
    assert result["pid"].to_pylist() == ["P2", "P3"]
    assert Column.from_field(result.field("s")) == replace(SEX, name="s")
    assert Column.from_field(result.field("sex")) == Column("sex", pa.float64())
    grades = result["grade"].chunk(0)
    assert (grades.dictionary, grades.type.ordered) == (GRADES.dictionary, True)
    assert grades.to_pylist() == [None, "mild"]


def test_a_union_keeps_only_what_its_columns_share(tmp_path):
    other = pa.table([[1.0]], pa.schema([replace(SEX, value_labels={"1": "F"}).to_field()]))
    result = query(tmp_path, "select sex from a union all from b", a=PEOPLE, b=other)
    assert Column.from_field(result.field(0)) == replace(SEX, value_labels={})


@pytest.mark.parametrize(
    ("expression", "kind", "value"),
    [
        ("sum(2)", pa.int64(), 2),
        ("0.1 + 0.2", pa.float64(), 0.3),
        ("0.00000012345", pa.float64(), 1.2345e-7),
        (
            "timestamp '2020-01-03 01:00' - timestamp '2020-01-01'",
            pa.duration("us"),
            timedelta(2, 3600),
        ),
        ("'2020-01-01'::timestamp_ns", pa.timestamp("us"), datetime(2020, 1, 1)),
        ("'b'::enum('a', 'b')", pa.string(), "b"),
        ("null::date", pa.date32(), None),
    ],
)
def test_computed_types(tmp_path, expression, kind, value):
    result = query(tmp_path, f"select {expression} as x")["x"]
    assert (result.type, result.to_pylist()) == (kind, [value])


def test_copies_keep_their_types_and_values(tmp_path):
    cells = [
        (True, pa.bool_()),
        (2**63 + 1, pa.uint64()),
        (2**53 + 1, pa.int64()),
        (0.1, pa.float32()),
        ("é ", pa.large_string()),
        (Decimal("1234567890.1234567890"), pa.decimal128(20, 10)),
        (date(1, 1, 1), pa.date32()),
        (time(1, 2, 3), pa.time32("ms")),
        (timedelta(-400, 3, 7), pa.duration("us")),
        (datetime(2020, 1, 1), pa.timestamp("ns")),
        (datetime(2020, 1, 1, tzinfo=UTC), pa.timestamp("ms", "Europe/Paris")),
    ]
    table = pa.table({f"c {n}": pa.array([v, None], kind) for n, (v, kind) in enumerate(cells)})
    assert query(tmp_path, "from t", t=table).equals(table)


def test_filters_treat_nan_as_missing_and_minus_zero_as_zero(tmp_path):
    table = pa.table({"id": [1, 2, 3, 4], "x": [-0.0, 7.0, np.nan, None]})
    for condition, ids in [("x > 1", [2]), ("x in (0, 5)", [1]), ("x is null", [3, 4])]:
        result = query(tmp_path, f"select id from t where {condition}", t=table)
        assert result["id"].to_pylist() == ids


def test_rows_without_a_key(tmp_path):
    def pids(sql):
        return query(tmp_path, sql, people=PEOPLE)["pid"].to_pylist()

    assert pids("from people") == ["P1", "P2", "P3"]
    assert pids("from people order by name desc") == ["P3", "P1", "P2"]
    assert pids("from people where false") == []


def test_equal_inputs_give_equal_bytes(tmp_path):
    rng = np.random.default_rng(1)
    table = pa.table({"g": rng.integers(0, 50, 300_000), "x": rng.lognormal(0, 9, 300_000)})
    sql = "select g, sum(x) as s, first(x) as f, count(*) as n from t group by g"
    sums = {
        converted(QueryTable(sql, {"t": opened(table, 9000)}, [], "sums"), tmp_path).sha256
        for _ in range(3)
    }
    assert len(sums) == 1


def test_a_self_join_reads_only_the_columns_that_it_needs(tmp_path, monkeypatch):
    source = opened(pa.table({"id": range(100), "x": range(100), "unused": range(100)}), 7)
    read, iter_batches = set(), source.file.iter_batches

    def noting(rows, groups, columns, use_threads):
        read.update(columns)
        return iter_batches(rows, groups, columns, use_threads)

    monkeypatch.setattr(source.file, "iter_batches", noting)
    sql = "with m as (from t) select a.id, b.x from m a join m b on a.id + 1 = b.id where a.x > 96"
    made = converted(QueryTable(sql, {"t": source}, ["id"], "next"), tmp_path)
    assert pq.read_table(made.parquet).to_pydict() == {"id": [97, 98], "x": [98, 99]}
    assert read == {"id", "x"}


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("select 'é' as e,\n  name::int as n from people", "line 2, column 7: a value cannot be"),
        ("from people where name = 1", "cannot be converted"),
        ("select strptime(name, '%Y') as d from people", "does not fit its format"),
        ("select error(name) as e from people", "cannot take one of its values"),
        ("select (select name from people) as n", "gave several rows"),
        ("select (sex * 60)::tinyint * 100::tinyint as n from people", "too large"),
        ("select sx from people", "column 8: there is no column 'sx'. Did you mean 'Sex'"),
        ('from people where name = "Smith"', "Text goes in single quotes"),
        ("from people where name in (Smith, Jones)", "no column of this name"),
        ("from people a join people b using (pdi)", "no column 'pdi'"),
        ("select pid from people a, people b", "several tables have this column"),
        ("select pid, count(*) from people", "neither grouped nor aggregated"),
        ("select name + 1 from people", r"do not go together \(text and a whole number\)"),
        ("select smith(name) from people", "no such function"),
        ("from peple", "no table 'peple'. Did you mean 'people'"),
        ("from PEOPLE, duckdb_tables", "no table 'duckdb_tables'"),
        ("from people a, people b", "two columns named pid"),
        ("select name = 'Smith' from people", "column 1 of its result has no name"),
        ("select list(name) as names from people", "names has the type list"),
        ("select '10:00+02'::timetz as t", "t has the type time with time zone"),
        ("select interval 1 month as i", "no fixed length"),
        ("select 'infinity'::date as d", "outside the years"),
        ("select 12345678901234567890123 as n", "too many digits"),
        ("select 0.12345678901234567891 as n", "too many digits"),
        ("select '2020-01-01 00:00:00.123456789'::timestamp_ns as t", "finer than a microsecond"),
    ],
)
def test_errors_are_useful_and_quote_no_value(tmp_path, sql, message):
    with pytest.raises(QueryError, match=f"The query of cohort .*{message}") as caught:
        query(tmp_path, sql, people=PEOPLE)
    error = caught.value
    while error:
        shown = "".join(traceback.format_exception_only(error)).lower()
        assert not any(value in shown for value in ("smith", "jones", "123456789"))
        error = error.__context__


def test_an_error_late_in_the_rows_quotes_no_value(tmp_path):
    table = pa.table({"x": ["1"] * 400_000 + ["Smith"]})
    with pytest.raises(QueryError, match="cannot be converted") as caught:
        query(tmp_path, "select x::int as x from t", t=table)
    assert "Smith" not in str(caught.value)


def test_an_input_that_would_be_rounded_is_refused(tmp_path):
    with pytest.raises(QueryError, match="column x of t holds times finer"):
        query(tmp_path, "from t", t=pa.table({"x": pa.array([1], pa.duration("ns"))}))


def test_the_key_must_be_selected(tmp_path):
    with pytest.raises(QueryError, match="lacks the key's column 'pid'"):
        query(tmp_path, "select sex from people", ["pid"], people=PEOPLE)


def test_the_session_reaches_no_file_variable_or_setting(tmp_path):
    file = tmp_path / "mine.csv"
    file.write_text("x\n1\n")
    with connect_sealed() as connection:
        for sql in (f"from '{file}'", "from PEOPLE", "set enable_external_access = true"):
            with pytest.raises(Exception, match=r"Permission|Catalog|locked"):
                connection.execute(sql).fetchall()


def test_the_machines_zone_and_locale_change_nothing():
    code = (
        "from hvti_assets.sources.sql.table import QueryTable\n"
        "sql = \"select ('2020-01-01 23:00:00+00'::timestamptz)::date::text as day\"\n"
        "print(next(QueryTable(sql, {}, [], 'x').chunks()).arrays[0][0])"
    )
    elsewhere = os.environ | {"TZ": "Asia/Bangkok", "LC_ALL": "th_TH.UTF-8"}
    printed = subprocess.check_output([sys.executable, "-c", code], env=elsewhere, text=True)
    assert printed == "2020-01-01\n"


@needs_corpus
def test_a_join_of_cdisc_tables_agrees_with_pandas(tmp_path):
    made = {}
    for name in ("adsl", "adae"):
        (tmp_path / name).mkdir()
        made[name] = convert(CORPUS / "cdisc-msg" / f"{name}.xpt", tmp_path / name, ReadOptions())
    sql = """select usubjid, s.age, s.trtsdt, count(e.aeseq) as n
        from adsl s left join adae e using (usubjid) group by all"""
    with open_converted(made["adsl"]) as adsl, open_converted(made["adae"]) as adae:
        table = QueryTable(sql, {"adsl": adsl, "adae": adae}, ["usubjid"], "events")
        result = pq.read_table(converted(table, tmp_path).parquet).to_pandas()
        subjects, events = adsl.file.read().to_pandas(), adae.file.read().to_pandas()
        assert table.columns[2] in adsl.columns
    counts = events.groupby("USUBJID").size().reindex(sorted(subjects["USUBJID"]), fill_value=0)
    assert list(zip(result["USUBJID"], result["n"], strict=True)) == list(counts.items())
