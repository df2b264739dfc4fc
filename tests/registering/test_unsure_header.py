"""A first row that may be a patient's is seen by a person at a terminal, and by nobody else."""

import pytest
from click.testing import CliRunner

import hvti_assets as hvti
from hvti_assets.cli.common import Output
from hvti_assets.cli.main import main
from tests.support.deliveries import deliver, dm, results, synced
from tests.support.studies import command, configure

NO_HEADER = "QUILL,ADA,ADA\nMarsh,Ben,NA\nReed,Cy,Dayton\n"
NEAR_MISSES = {"checks": [{"name": "c", "must": "quil == 'x'"}], "references": {"quil": "dm"}}


@pytest.mark.parametrize(
    "settings", [{}, {"key": "quil"}, {"types": {"quil": "text"}}, NEAR_MISSES], ids=str
)
@pytest.mark.parametrize("has_version", [False, True])
def test_the_row_is_in_no_output_and_no_record(inbox, settings, has_version):
    if has_version:
        deliver(inbox / "t.csv", dm(), "2026-01-01")
        synced(inbox)
    root = configure(inbox.parent, pipeline={"datasets": {"t": settings}})
    deliver(inbox / "t.csv", NO_HEADER)
    said = [
        CliRunner().invoke(main, [*words.split(), "--study", str(root), *form]).output
        for words in ("review t", "sync", "register", "review", "status", "history", "verify")
        for form in ([], ["--json"])
    ]
    with pytest.raises(hvti.HvtiError) as caught:
        hvti.open_study(root).register("t")
    for review in getattr(caught.value, "reviews", []):
        said += [str(review), repr(review), review._repr_html_(), str(review.to_dict())]
    files = (path for path in root.rglob("*") if path.is_file() and path.parent != inbox)
    said += [path.read_text("latin-1") for path in files if path.suffix != ".data"]
    assert "quill" not in "".join([*said, str(caught.value)]).lower()


def test_a_person_at_a_terminal_sees_it_and_one_acceptance_settles_it(inbox, monkeypatch):
    deliver(inbox / "ae.csv", "AETERM,AESEV\nSORE HEAD,MILD\n", "2026-01-01")
    assert synced(inbox, status=1)["ae.csv"]["alarms"] == ["header_unsure"]
    with monkeypatch.context() as terminal:
        terminal.setattr(Output, "is_at_a_terminal", True)
        assert "would be called: AETERM, AESEV" in command("review", "--study", inbox).stdout
        asked = CliRunner().invoke(main, ["register", "--study", str(inbox)], input="y\n")
    assert asked.exit_code == 0 and asked.output.index("AETERM") < asked.output.index("Accept ae")
    study = hvti.open_study(inbox.parent)
    assert study.history("ae")[0].accepted == ["header_unsure"]
    assert {finding.status for finding in study.verify(deep=True)} == {"OK"}
    deliver(inbox / "ae.csv", "AETERM,AESEV\nSORE HEAD,MILD\nRASH,MILD\n")
    assert results(inbox) == {"ae.csv": "success"}


def test_a_key_or_another_table_shows_the_names(inbox):
    configure(inbox.parent, pipeline={"datasets": {"cm": {"key": "cmtrt"}}})
    deliver(inbox / "vs.csv", "Person,Weight\nAB,70\n")
    deliver(inbox / "cm.csv", "CMTRT,CMROUTE\nASPIRIN,ORAL\n")
    assert results(inbox) == {"cm.csv": "success", "vs.csv": "success"}
    deliver(inbox / "ae.csv", "PERSON,AETERM\nAB,RASH\n")
    assert results(inbox)["ae.csv"] == "success"


@pytest.mark.parametrize("verb", ["sync", "register"])
def test_a_held_member_is_named_once_and_first(inbox, verb):
    deliver(inbox / "drop.zip", {"dm.csv": dm(), "vs.csv": dm(), "zz.csv": NO_HEADER})
    said = command(verb, "--study", inbox, status=1).stdout
    assert "row 1 of drop.zip/zz.csv" in said.splitlines()[0]
    assert "rest of drop.zip too: dm, vs" in said and "zz.csv under `pipeline.ignore`" in said
    assert "in one delivery" not in said


@pytest.mark.parametrize("order", [1, -1])
def test_tables_of_one_first_zip_vouch_for_each_other(inbox, order):
    members = [("ae.csv", "Person,Event\nAB,Rash\n"), ("vs.csv", "Person,Weight\nAB,70\n")]
    deliver(inbox / "drop.zip", dict(members[::order]))
    assert set(results(inbox).values()) == {"success"}
    assert not hvti.open_study(inbox.parent).history("ae")[0].accepted


def test_unsure_tables_vouch_for_nothing_and_a_second_run_writes_nothing(inbox):
    wide = {"vs.csv": "Person,Weight\nAB,70\n", "wide.csv": "Person,2019,2020\nAB,1,2\n"}
    deliver(inbox / "drop.zip", {"a.csv": NO_HEADER, "b.csv": NO_HEADER, **wide})
    rows = synced(inbox, status=1)
    assert [row["name"] for row in rows.values() if row["alarms"]] == ["a", "b", "wide"]
    kept = {path: path.stat().st_mtime_ns for path in inbox.parent.rglob(".hvti-held/*")}
    assert synced(inbox, status=1) == rows
    assert kept and kept == {path: path.stat().st_mtime_ns for path in kept}


def test_a_key_that_is_declared_later_releases_it_and_a_later_table_does_not(inbox):
    deliver(inbox / "cm.csv", "CMTRT,CMROUTE\nASPIRIN,ORAL\n")
    assert results(inbox, status=1) == {"cm.csv": "held"}
    deliver(inbox / "vs.csv", "cmroute,kg\nx,70\n")
    synced(inbox, status=1)
    assert results(inbox, status=1)["cm.csv"] == "held"
    configure(inbox.parent, pipeline={"datasets": {"cm": {"key": "cmtrt"}}})
    assert results(inbox)["cm.csv"] == "success"


def test_a_table_may_refer_to_one_of_its_zip_that_is_held(inbox):
    configure(inbox.parent, pipeline={"datasets": {"vs": {"references": {"id": "dm"}}}})
    deliver(inbox / "drop.zip", {"dm.csv": "id,2019,2020\nA,1,2\n", "vs.csv": "id,kg\nA,70\n"})
    rows = synced(inbox, status=1)
    assert [(row["result"], row["error"]) for row in rows.values()] == [("held", None)] * 2
    assert set(results(inbox, "--accept", rows["drop.zip/dm.csv"]["review_id"]).values()) == {
        "success"
    }
