"""Status, review, loading, tags and `verify` agree on what is wrong."""

import json
import os
from datetime import datetime

import pytest

import hvti_assets as hvti
from hvti_assets.files import fingerprint
from hvti_assets.masters.config import read_master
from hvti_assets.masters.snapshots import MasterTable
from hvti_assets.registry.source import changed_files
from tests.masters.master_site import BUILT_AT, Site
from tests.support.studies import (
    ADULTS,
    break_tag,
    command,
    command_json,
    configure,
    flip_byte,
    make_study,
    patients,
    rebuild,
    register_accepting,
    states,
    write_sas,
)


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path / "master")


def test_a_new_encoding_makes_a_master_wait_and_shows_in_its_review(site):
    site.build(town=["Orléans", "Nîmes", "Lyon"])
    site.current()
    site.declare(pipeline={"encoding": "cp1252"})
    master = hvti.open_master(site.root)
    assert master.status()[0].state == "waiting"
    assert "settings for reading" in master.status()[0].note
    assert master.review().cells_changed == {"town": 2}
    with pytest.warns(hvti.HvtiWarning, match="settings for reading built.sas7bdat have changed"):
        assert master.load().town[0] == "Orléans"


@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize("later", [0, 60])
def test_a_master_rebuilt_at_the_same_size_warns(site, monkeypatch, is_large, later):
    if is_large:
        monkeypatch.setattr(fingerprint, "_WORTH_SAMPLING", 0)
    size = site.build(town=["a", "b", "c"]).stat().st_size
    site.current()
    assert site.build(town=["a", "b", "d"], at=BUILT_AT + later).stat().st_size == size
    master = hvti.open_master(site.root)
    with pytest.warns(hvti.HvtiWarning, match="a newer file is waiting"):
        master.load()
    assert master.provenance()[0].state == "waiting"


@pytest.mark.filterwarnings("error")
def test_a_large_build_is_hashed_for_a_load_only_once_it_has_been_touched(site, monkeypatch):
    monkeypatch.setattr(fingerprint, "_WORTH_SAMPLING", 0)
    build = site.build()
    site.current()
    monkeypatch.setenv("HVTI_CACHE_DIR", str(site.root / "another_account"))
    hashed, sha256 = [], fingerprint.sha256
    monkeypatch.setattr(fingerprint, "sha256", lambda *call: hashed.append(call) or sha256(*call))
    hvti.open_master(site.root).load()
    assert not hashed
    os.utime(build)
    hvti.open_master(site.root).load()
    assert len(hashed) == 1


def test_an_archived_snapshot_may_have_the_name_of_a_historical_one(site):
    site.build(n=3)
    site.current()
    day = datetime.fromisoformat(site.sidecar()["pipeline"]["written"]).strftime("%Y%m%d")
    site.build(n=4)
    site.build(f"built_{day}", n=2)
    site.run()
    master = hvti.open_master(site.root)
    assert [len(master.load(version=one.sha256)) for one in master.history()] == [4, 3, 2]


@pytest.fixture
def both(site):
    """A folder that is a study and a master."""
    site.build()
    site.current()
    hvti.open_study(make_study(site.root)).register()
    return site.root


def test_verify_checks_both_halves_of_a_folder(both):
    assert {row["kind"] for row in command_json("status", "--study", both)} >= {"master", "dataset"}
    flip_byte(both / "parquet/built.parquet")
    for place in (both, both / "datasets"):
        found = command_json("verify", "--study", place, status=1)
        assert {row["file"]: row["status"] for row in found if "parquet" in row["file"]} == {
            "built.sas7bdat (built_20261013.parquet)": "OK",
            "built.parquet": "FAIL",
        }


def test_a_study_in_python_verifies_the_master_of_its_folder_too(both):
    flip_byte(both / "parquet/built.parquet")
    with pytest.warns(hvti.HvtiWarning, match="1 FAIL"):
        found = hvti.open_study(both).verify()
    assert [one.file for one in found if one.status == "FAIL"] == ["built.parquet"]


@pytest.mark.parametrize("broken", ["_study.yml", "master.yml"])
def test_a_half_that_cannot_be_read_does_not_keep_the_other_from_being_verified(both, broken):
    (both / broken).write_text("[")
    found = command_json("verify", "--study", both, status=1)
    assert [row["status"] for row in found].count("FAIL") == 1
    assert len([row for row in found if row["file"].strip(")").endswith(".parquet")]) == 1


def test_permissions_sets_both_halves_of_a_folder(both):
    copies = [both / "parquet/built.parquet", both / "datasets/built_20261013.parquet"]
    for source, copy in zip(("builds", "datasets"), copies, strict=True):
        (both / source / "built.sas7bdat").chmod(0o600)
        copy.chmod(0o644)
    command("permissions", "--study", both)
    assert [copy.stat().st_mode & 0o777 for copy in copies] == [0o600, 0o600]


MISFITS = [
    ({"analysis_sets": {"a": ADULTS | {"vars": ["pid", "aeg", "dead"]}}}, "no column 'aeg'"),
    ({"analysis_sets": {"a": ADULTS | {"exclude": {"reason": "r", "when": "aeg < 18"}}}}, "aeg"),
    ({"pipeline": {"derived": {"a": {"sql": "select aeg from built"}}}}, "query of a"),
]


@pytest.mark.parametrize("keys, cause", MISFITS)
def test_a_set_or_a_query_that_names_no_column_is_unreadable(tmp_path, keys, cause):
    study = hvti.open_study(make_study(tmp_path / "study"))
    study.register()
    configure(study.root, **keys)
    (row,) = (row for row in study.status() if row.name == "a")
    assert row.state == "unreadable" and cause in row.note
    listed = command("status", "--study", tmp_path).output
    assert f"Unreadable in study: {row.note}" in listed


def test_a_refusal_that_takes_rows_to_find_is_listed_until_its_cause_changes(tmp_path):
    derived = {"a": {"sql": "select cast(pid as integer) as n from built"}}
    sets = {"adults": ADULTS | {"exclude": [], "id": "dead"}}
    study = hvti.open_study(make_study(tmp_path, pipeline={"derived": derived}, analysis_sets=sets))
    study.register("built")
    assert states(study) == {"built": "current", "a": "new", "adults": "new"}
    command("register", "--study", tmp_path, status=1)
    command("cut", "--study", tmp_path, status=1)
    assert states(study) == {"built": "current", "a": "unreadable", "adults": "unreadable"}
    assert "P000" not in str(study.status())
    rebuild(tmp_path)
    study.register("built")
    assert states(study) == {"built": "current", "a": "new", "adults": "new"}


def test_a_broken_tag_shows_in_status(tmp_path):
    study = hvti.open_study(make_study(tmp_path / "study"))
    study.register()
    study.tag("lock1")
    break_tag(study.root, "lock1")
    assert "The tag lock1 is broken" in str(study.status())
    assert "Damaged in study: The tag lock1" in command("status", "--study", tmp_path).output


def test_a_typo_in_a_master_is_named_by_what_is_made_from_it(site, tmp_path):
    site.build()
    pipeline = {"masters": {"valve": "../master"}, "derived": {"a": {"sql": "from valve"}}}
    study = hvti.open_study(configure(tmp_path / "study", pipeline=pipeline))
    study.register()
    site.declare(histroy="x")
    (row,) = study.status()
    assert row.state == "unreadable" and "histroy" in row.note and "has changed" not in row.note
    with pytest.raises(hvti.StaleError, match=r"valve, which cannot be read.*histroy"):
        study.load("a", final=True)


@pytest.fixture
def orphaned(tmp_path):
    """A study whose echoes refer to a patient that a later build has dropped."""
    write_sas(tmp_path / "datasets/echo.sas7bdat", patients(20))
    rules = {"echo": {"references": {"pid": "built"}}}
    study = hvti.open_study(make_study(tmp_path, analysis_sets={}, pipeline={"datasets": rules}))
    study.register()
    rebuild(tmp_path, 19)
    study.register("built")
    return study


def test_a_failing_reference_shows_in_status_and_stops_a_tag(orphaned):
    assert states(orphaned) == {"built": "current", "echo": "failing"}
    with pytest.raises(hvti.HvtiError, match=r"echo is failing.*--without echo"):
        orphaned.tag("lock1")
    assert list(orphaned.tag("lock1", without="echo").versions) == ["built"]


@pytest.mark.parametrize("excuse", ["allowed", "accepted"])
def test_a_failure_that_is_allowed_or_was_accepted_stops_nothing(orphaned, excuse):
    if excuse == "allowed":
        rules = {"echo": {"references": {"pid": "built"}, "allow": "check_failed"}}
        configure(orphaned.root, pipeline={"datasets": rules})
    else:
        write_sas(orphaned.root / "datasets/echo.sas7bdat", patients(21), "2026-10-22")
        register_accepting(orphaned, "echo")
    assert states(orphaned) == {"built": "current", "echo": "current"}
    assert "echo" in orphaned.tag("lock1").versions


def edit_sidecar(site, change):
    sidecar = site.sidecar()
    change(sidecar)
    (site.out / "built.meta.json").write_text(json.dumps(sidecar))


@pytest.mark.parametrize(
    "oddity",
    [
        lambda sidecar: sidecar.update(columns=[{"name": "x"}]),
        lambda sidecar: sidecar["lineage"].update(parent_release=2020, parent_master={}),
        lambda sidecar: sidecar["pipeline"].update(notes="one note"),
    ],
)
def test_an_odd_value_in_a_sidecar_hides_no_snapshot(site, oddity):
    site.build(n=3)
    site.current()
    edit_sidecar(site, oddity)
    assert len(hvti.open_master(site.root).load()) == 3
    flip_byte(site.out / "built.parquet")
    command("verify", "--study", site.root, status=1)


def test_a_damaged_sidecar_fails_verify(site):
    site.build()
    site.current()
    edit_sidecar(site, lambda sidecar: sidecar.pop("n_rows"))
    assert "is damaged" in command("verify", "--study", site.root, status=1).output


def test_only_a_reader_takes_a_large_build_on_its_stamp(site, monkeypatch):
    monkeypatch.setattr(fingerprint, "_WORTH_SAMPLING", 0)
    site.build()
    site.current()
    edit_sidecar(site, lambda sidecar: sidecar.update(source_sha256="0" * 64))
    monkeypatch.setenv("HVTI_CACHE_DIR", str(site.root / "another_account"))
    master = MasterTable(read_master(site.root))
    assert not changed_files(master, "glance")
    assert changed_files(master, "remembered")


@pytest.mark.filterwarnings("error")
def test_a_large_build_that_r_snapshotted_is_not_hashed_for_a_load(site, monkeypatch):
    monkeypatch.setattr(fingerprint, "_WORTH_SAMPLING", 0)
    site.build(n=3)
    site.current()
    edit_sidecar(site, lambda sidecar: sidecar.pop("pipeline"))
    monkeypatch.setenv("HVTI_CACHE_DIR", str(site.root / "another_account"))
    monkeypatch.setattr(fingerprint, "sha256", lambda *call: pytest.fail("It was hashed."))
    assert len(hvti.open_master(site.root).load()) == 3


def test_edited_keys_make_a_master_stale_until_they_are_judged(site):
    site.build(town=["a", "a", "c"])
    site.current()
    site.declare(key=["town"])
    assert hvti.open_master(site.root).status()[0].state == "stale"
    site.current()
    assert hvti.open_master(site.root).status()[0].state == "failing"


def test_a_tag_lists_a_query_that_has_never_run(tmp_path):
    study = hvti.open_study(make_study(tmp_path, analysis_sets={}))
    study.register()
    configure(tmp_path, pipeline={"derived": {"bad": {"sql": "select aeg from built"}}})
    with pytest.warns(hvti.HvtiWarning, match="bad"):
        assert study.tag("lock1").waiting == ["bad"]
