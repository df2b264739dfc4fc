import tracemalloc
from itertools import product

import pytest

from hvti_assets.masters import sas_code
from hvti_assets.masters.sas_code import COMPUTED
from tests.masters.master_site import read_note

START = "NOTE: There were 3 observations read from the data set"
TITLE = "2          The SAS System          10:15 Monday, January 5, 2026\n"


@pytest.mark.parametrize(
    ("text", "members"),
    [
        (read_note("a") + read_note("A") + read_note("b"), "a b"),
        (f"{START}\n      MST.A.\n", "a"),
        (f"{START} MST.\n      A.", "a"),
        (f"{START} MST.BUILT_20\n      26JAN.\n", "built_2026jan"),
        ("NOTE: There were 3 observations read from the\n      data set MST.A.\n", "a"),
        (f"{START}\n\f{TITLE}\n      MST.A.\n", "a"),
        (f"{START}\n\n\f\n{TITLE}\n      MST.A.\n", "a"),
        (f"{START}\n{TITLE}\n      MST.A.\n", "a"),
        (f"{START}\n\f2   Valve\n        10:15 Monday, January 5, 2026\n\n      MST.A.\n", "a"),
        (f"{START}\n\f      MST.A.\n", "a"),
        ("\f" + read_note("a"), "a"),
        (f"{START} WORK.X.\n      WHERE t='read from the data set mst.b';\n", ""),
        (f"{START} XMST.A.\n{START} MST2.A.\n", ""),
        (f"{START} MST.Aé.\n", ""),
        (f"12   * {read_note('a')}WARNING: read from the data set MST.B.\n", ""),
        ("NOTE: Done.\n\n      read from the data set MST.A.\n", ""),
        ("NOTE: Done.\n12   x\n      read from the data set MST.A.\n", ""),
        pytest.param("x" * (1 << 15) + read_note("a"), "", id="long line"),
    ],
)
def test_log_notes(tmp_path, text, members):
    (tmp_path / "bd.log").write_text(text, "latin-1")
    assert sas_code.read_log(tmp_path / "bd.log").members_read("Mst") == set(members.split())


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("encoding", "mark"),
    [("shift_jis", ""), *product(("utf-8", "utf-16le", "utf-16be", "utf-32le"), ("", "\ufeff"))],
)
def test_log_encodings(tmp_path, encoding, mark, newline):
    text = f"{mark}{START}\n      MST.A.\nNOTE: 日本語\n{read_note('b')}"
    (tmp_path / "bd.log").write_text(text, encoding, newline=newline)
    assert sas_code.read_log(tmp_path / "bd.log").members_read("mst") == {"a", "b"}


def test_a_log_is_streamed(tmp_path):
    log = tmp_path / "bd.log"
    log.write_text("NOTE: x\n" + f"   {'y' * 200}\n" * 20_000 + "z" * 8_000_000 + "\n")
    tracemalloc.start()
    try:
        assert sas_code.read_log(log).members_read("mst") == set()
        assert tracemalloc.get_traced_memory()[1] < 1_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("code", "members"),
    [
        ("data x; SET\n  Mst.A\n;", {"a"}),
        ("set mst.a work.w mst.b end=last;", {"a", "b"}),
        ("merge mst.a(in=p where=(x in (1, 2) and t=');'))\n mst.b (rename=(x=y));", {"a", "b"}),
        ("if _n_ = 1 then set mst.a;", {"a"}),
        ("/* set mst.x;\n it's old */ set /* mst.y */ mst.a;", {"a"}),
        ("* don't\n set mst.x; set mst.a; comment set mst.y;", {"a"}),
        ("%* set mst.x 'a;b'; set mst.a; %* don't set mst.y;", {"a"}),
        ("%setup\n* set mst.x;\n%load(a * b)\n* set mst.y;\nset mst.a;", {"a"}),
        ("%if &a %then * set mst.x; %if &b %then %put set mst.y; set mst.a;", {"a"}),
        ("title 'set mst.x; /*'; t = \"it's from mst.y\"; set mst.a;", {"a"}),
        ("comment = 'a;b'; %let q = %str(%'); set mst.a;", {"a"}),
        ("input t $; datalines;\nO'Neil set mst.x\n;\nset mst.a;", {"a"}),
        ("select\n* from mst.a as p, mst.b q left join mst.c on p.i=c.i;", {"a", "b", "c"}),
        ("select x from (select * from mst.a) order by x, mst.y;", {"a"}),
        ("data mst.out; set xmst.x mst2.y; offset mst.z;", set()),
        ("set mst.built_&date mst.a;", {COMPUTED, "a"}),
        ("set mst.built_:;", {COMPUTED}),
        ("set mst.a; /* set mst.x;", {"a"}),
        ("select * from mst . a x where i in (select i from mst.b);", {"a", "b"}),
        ("update mst.a changes; modify mst.b;", {"a", "b"}),
        ("proc sort data = mst.a(where=(x=1)) out=a; proc append base=a data=mst.b;", {"a", "b"}),
        ("proc contents data=mst.x out=c; proc compare base=mst.y data=mst.z out=d;", set()),
        ("proc print data=mst.x; proc sort data=a out=mst.y;", set()),
        ("%macro skip; set mst.x; %macro in; %mend; set mst.y; %mend skip; set mst.a;", {"a"}),
        ("%macro skip; set mst.x; %mend; /* %skip */ %macro Go; set mst.a; %mend; %GO", {"a"}),
        ("%macro go; set mst.a; %mend; data _null_; call execute('%go'); run;", {"a"}),
        ("%let lib = mst; set &lib..a; merge a mst.lookup;", {COMPUTED, "lookup"}),
        ("%let from = mst.a; select * from &from join mst.lookup;", {COMPUTED, "lookup"}),
        ("%let old = mst.x; %let t = work.t; set &t mst.a;", {"a"}),
        ("%load(data=mst.a); merge a mst.lookup;", {COMPUTED, "lookup"}),
        ("set &lib..a; merge a mst.lookup;", {COMPUTED, "lookup"}),
        ("%let lib = dw; set &lib..x mst.a;", {"a"}),
        ("title2 Built from mst.x; set mst.a;", {"a"}),
        ("%describe(mst.a); set mst.a;", {"a"}),
    ],
)
def test_program_reads(tmp_path, code, members):
    (tmp_path / "bd.sas").write_text(code)
    assert sas_code.read_program(tmp_path / "bd.sas", "mst").reads == members
