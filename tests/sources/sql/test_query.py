import subprocess
import sys

import duckdb
import pytest

from hvti_assets.sources.sql.lineage import column_lineage, origins
from hvti_assets.sources.sql.query import QueryError, table_names


@pytest.mark.parametrize(
    ("sql", "names"),
    [
        ('select * from ADTTE t join "Adsl" s using (id); -- from x', ["adtte", "adsl"]),
        ("from a where x in (select x from b) order by (select 1 from c)", ["a", "b", "c"]),
        ("with a as (select * from a) select * from a", ["a"]),
        ("with X as (from a), y as (from x) from y", ["a"]),
        ("with y as (from x), x as (from a) from y", ["x", "a"]),
        ("select * from (with x as (from a) from x), x", ["a", "x"]),
        ("with x as (from a) from x union all from x", ["a"]),
        ("with recursive r as (from a union all from r) from r", ["a"]),
        ("with recursive r as (from r union all from r) from r", ["r"]),
        ("pivot a on visit in ('one', 'two') using max(x)", ["a"]),
        ("select age(a, b), t.current_date from t, range(3), unnest([1])", ["t"]),
        ("from a using sample 10% (bernoulli, 7)", ["a"]),
    ],
)
def test_table_names(sql, names):
    assert sorted(table_names(sql)) == sorted(names)


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("", "one SELECT"),
        ("from a; from b", "one SELECT"),
        ("copy a to 'Smith.csv'", "one SELECT"),
        ("delete from a where name = 'Smith'", "one SELECT"),
        ("summarize a", "must be a SELECT"),
        ("pivot a on visit using max(x)", "must list its columns"),
        ("select 1\nfrom a where name = 'Smith' 'x' )", "line 2, column .* not valid SQL"),
        ("select * from 'Smith.csv'", "column 15: a query reads no files"),
        ("select (select 1 from read_csv('Smith.csv'))", "reads no files"),
        ("with x as (from query('from Smith')) select 1", "reads no files"),
        ("from lib.built", "named alone"),
        ("from a where name = $Smith", "no parameters"),
        ("from a order by RANDOM()", r"random\(\) depends on chance"),
        ("select now() from a", r"now\(\)"),
        ("select current_date - born from a", "reads the clock"),
        ("select age(born) from a", "reads the clock"),
        ("select current_setting('temp_directory')", "the session"),
        ("from a using sample 5", "no seed"),
        ("from a tablesample 5%", "no seed"),
        ("select '\0Smith'", "not text"),
        ("select " + "abs(" * 900 + "1" + ")" * 900, "nested too deeply|not valid SQL"),
    ],
    ids=lambda text: text[:30],
)
def test_refusals_do_not_quote_the_query(sql, message):
    with pytest.raises(QueryError, match=message) as caught:
        table_names(sql)
    assert "smith" not in str(caught.value).lower()


def test_every_volatile_function_is_refused():
    listed = "select distinct function_name from duckdb_functions() where stability = 'VOLATILE'"
    with duckdb.connect() as connection:
        names = {name for (name,) in connection.execute(listed).fetchall()}
    assert "random" in names
    for name in names - {"error"}:
        with pytest.raises(QueryError):
            table_names(f"select {name}()")


def test_naming_tables_imports_neither_arrow_nor_pandas():
    code = (
        "import sys; from hvti_assets.sources.sql.query import table_names; "
        "print(table_names('from a'), {'pyarrow', 'pandas'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "['a'] set()\n"


COLUMNS = {"a": ["ID", "x"], "b": ["id", "y"]}


@pytest.mark.parametrize(
    ("sql", "copies"),
    [
        ("select * from a join b using (id)", "id=a.ID x=a.x y=b.y"),
        ("select * from a natural right join b", "id=b.id x=a.x y=b.y"),
        ("select id, b.id as k from a full join b using (id)", "id=a.ID+b.id k=b.id"),
        ("select * from a anti join b using (id)", "id=a.ID x=a.x"),
        ("select t.*, y as Z from a t, b", "id=a.ID x=a.x z=b.y"),
        ("select x as id, id as x from a", "id=a.x x=a.ID"),
        ("select x as p, p as q from a", "p=a.x q=a.x"),
        ("select x + 1 as x, x::int as i, max(id) over () as id from a", ""),
        ("select * replace (x * 2 as x) from a", "id=a.ID"),
        ("select * exclude (id) rename (x as z) from a", "z=a.x"),
        ("with a as (select id, -x as x from a) from a", "id=a.ID"),
        ("with c(x, id) as (from a) from c", "x=a.ID id=a.x"),
        ("select x from (select y as x from b) a", "x=b.y"),
        ("select * from a t(x, z)", "x=a.ID z=a.x"),
        ("select (select y from b where b.id = a.id) as y from a", "y=b.y"),
        ("select z from a, (select x as z)", "z=a.x"),
        ("from a union all select id, 1 from b", "id=a.ID+b.id"),
        ("select x from a union all select null", "x=a.x"),
        ("from a union all by name from b", "id=a.ID+b.id x=a.x y=b.y"),
        ("from a except from b", "id=a.ID x=a.x"),
        ("select columns('x') + 1, id from a", "id=a.ID"),
        ("select x from (select max(columns(*)), 1 from a)", ""),
        ("select x, i from a, range(3) r(i)", "x=a.x"),
        ("select x_1 from (select x, x, id as x_1 from a)", ""),
        ("with recursive r as (from a union select id, x + 1 from r) from r", ""),
    ],
)
def test_which_columns_are_copies(sql, copies):
    found = [
        f"{name}={'+'.join(map('.'.join, origin.sources))}"
        for name, origin in origins(sql, COLUMNS).items()
        if origin.is_copy
    ]
    assert " ".join(found) == copies


def test_lineage_includes_computed_columns():
    sql = "select id, x / y as Ratio, 1 as one from a join b using (id)"
    assert column_lineage(sql, COLUMNS) == {"id": [("a", "ID")], "ratio": [("a", "x"), ("b", "y")]}
