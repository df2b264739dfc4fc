"""The sensor and Materialize go through the gate."""

import gzip
import zipfile
from datetime import date, timedelta

import dagster as dg
import pyreadstat
import pytest

import hvti_assets as hvti
from hvti_assets.examples.masters import write_masters
from hvti_assets.registering import file_arrivals
from tests.registering.test_sheets import AE, DM, SHEETS, workbook
from tests.sources.sas.catalogs import value_format, write_catalog
from tests.support.studies import configure, make_study, patients, rebuild, write_sas

BUILT, WAITING = "valve/built", "no_newer_file_waiting"


def rows(root, name="built"):
    return [version.n_rows for version in hvti.open_study(root).history(name)]


def csv(n):
    return patients(n).to_csv(index=False)


def test_only_its_review_id_accepts_a_held_file_and_it_is_converted_once(start, monkeypatch):
    root, dagster = start(register="auto")
    rebuild(root, 10)
    (request,) = dagster.tick().run_requests
    held = dagster.check(BUILT, WAITING)
    assert hvti.open_study(root).review().id in held.description
    monkeypatch.setattr(file_arrivals, "convert_to_open", None)

    assert not dagster.materialize().success
    dagster.launch(request)  # Re-execute keeps a run's tags.
    wrong = {"ops": {"valve__built": {"config": {"accept": "0123456789ab"}}}}
    assert not dagster.materialize(BUILT, run_config=wrong).success
    assert rows(root) == [20] and not dagster.tick().run_requests

    assert dagster.accept(BUILT, by="Dana", message="Ten withdrew").success
    latest = hvti.open_study(root).history()[0]
    assert (latest.n_rows, latest.accepted, latest.accepted_by) == (10, ["rows_lost"], "Dana")
    assert (latest.message, latest.actor) == ("Ten withdrew", "person")
    assert dagster.statuses()[BUILT] == "FRESH"
    assert not dagster.tick().run_requests and dagster.check(BUILT, WAITING).passed


def test_materialize_takes_only_the_bytes_whose_review_is_on_show(start):
    root, dagster = start()
    original = (root / "datasets/built.sas7bdat").read_bytes()
    rebuild(root, 25)
    dagster.tick()
    rebuild(root, 30)
    assert not dagster.materialize(BUILT).success and rows(root) == [20]
    assert "30 rows, was 20" in dagster.check(BUILT, WAITING).description

    (root / "datasets/built.sas7bdat").write_bytes(original)
    dagster.settle()
    assert dagster.check(BUILT, WAITING).passed and not (root / "datasets/.hvti-held").exists()

    rebuild(root, 35)
    dagster.tick()
    rebuild(root, 40)
    config = {"accept": hvti.open_study(root).review().id}
    dagster.materialize(BUILT, run_config={"ops": {"valve__built": {"config": config}}})
    assert rows(root) == [40, 20]


def test_the_sensors_run_leaves_a_file_that_changed_while_it_was_queued(start):
    root, dagster = start(register="auto")
    rebuild(root, 25)
    (request,) = dagster.evaluate().run_requests
    rebuild(root, 30)
    assert dagster.launch(request).success and rows(root) == [20]
    dagster.tick()
    assert rows(root) == [30, 20] and hvti.open_study(root).history()[0].actor == "sensor"


def test_a_shrunken_master_is_held_and_accepted_with_a_message(tmp_path, deploy):
    write_masters(tmp_path / "studies")
    folder, key = tmp_path / "studies/master_cardiac", "master_cardiac/master_cardiac"
    with (folder / "master.yml").open("a") as file:
        file.write("pipeline: {settle_seconds: 0, register: auto}\n")
    dagster, master = deploy(), hvti.open_master(folder)
    dagster.materialize(key)
    build = folder / "builds/built.sas7bdat"
    whole = pyreadstat.read_sas7bdat(build)[0]
    write_sas(build, whole.head(10), str(date.today() + timedelta(1)))
    dagster.tick()
    assert dagster.check(key, WAITING).description.startswith("Held for a person (10 rows")
    assert not dagster.materialize(key).success and master.history()[0].n_rows == len(whole)
    assert dagster.accept(key, message="Only a pilot").success
    assert (len(master.load()), dagster.metadata(key)["Message"]) == (10, "Only a pilot")


def test_the_sensor_follows_dated_packed_and_zipped_deliveries(tmp_path, deploy):
    rules = {"dm": {"key": "pid"}, "ae": {"references": {"pid": "dm"}}}
    root = configure(tmp_path / "studies/trial", pipeline={"settle_seconds": 0, "datasets": rules})
    (inbox := root / "input_files").mkdir()
    (inbox / "dm_20260201.csv").write_text(csv(20))
    (inbox / "dm_20260301.csv.gz").write_bytes(gzip.compress(csv(22).encode()))
    (inbox / "ae_20260301.csv").write_text(csv(22))
    dagster = deploy()
    assert len(dagster.tick().run_requests) == 1
    assert (rows(root, "dm"), rows(root, "ae")) == ([22, 20], [22])
    keys = set(dagster.graph.get_all_asset_keys())

    with zipfile.ZipFile(inbox / "export_20260401.zip", "w") as delivery:
        delivery.writestr("dm.csv", csv(24))
        delivery.writestr("ae.csv", csv(5))
    dagster.settle()
    assert set(dagster.graph.get_all_asset_keys()) == keys
    assert "in one delivery with" in dagster.check("trial/dm", WAITING).description
    assert not dagster.materialize().success and rows(root, "dm") == [22, 20]
    assert dagster.accept("trial/ae").success
    dagster.settle()
    assert (rows(root, "dm"), rows(root, "ae")) == ([24, 22, 20], [5, 22])
    assert set(dagster.statuses().values()) == {"FRESH"}
    assert dagster.attention() == "Nothing needs attention."


def test_declared_checks_are_asset_checks_without_their_rules(tmp_path, deploy):
    def declare(*checks):
        rules = {"built": {"forbid": ["ssn"], "checks": list(checks)}}
        configure(root, pipeline={"settle_seconds": 0, "datasets": rules})

    root = make_study(tmp_path / "studies/valve")
    declare({"name": "Age is plausible", "must": "age < 117.25"})
    dagster = deploy()
    dagster.materialize()
    assert dagster.check(BUILT, "Age_is_plausible").passed and dagster.check(BUILT, "forbid").passed

    declare({"name": "integrity", "must": "age > 17.25"})
    dagster.settle()
    specs = [dagster.graph.get_check_spec(key) for key in dagster.graph.asset_check_keys]
    (name,) = (spec.name for spec in specs if spec.name.startswith("integrity_"))
    failed = dagster.check(BUILT, name)
    assert "fails in 4 of 20 rows" in failed.description
    assert failed.severity == dg.AssetCheckSeverity.ERROR and "**Failing**" in dagster.attention()
    assert "17.25" not in f"{specs} {failed}"


def test_a_changed_catalog_makes_its_dataset_wait(start):
    root, dagster = start()
    source, catalog = root / "datasets/built.sas7bdat", root / "datasets/formats.sas7bcat"
    write_sas(source, patients(), "2026-10-21", variable_format={"Dead": "YESNO."})
    write_catalog(catalog, {"YESNO": value_format((0, "No"), (1, "Yes"))})
    dagster.materialize(BUILT)
    assert not dagster.tick().run_requests
    write_catalog(catalog, {"YESNO": value_format((0, "Alive"), (1, "Dead"))})
    dagster.settle()
    assert dagster.statuses()[BUILT] == "STALE" and not dagster.check(BUILT, WAITING).passed
    assert dagster.materialize(BUILT).success and rows(root) == [20, 20, 20]


def test_a_sheet_that_has_not_changed_stays_fresh(tmp_path, deploy):
    pipeline = {"settle_seconds": 0, "datasets": SHEETS}
    root = configure(tmp_path / "studies/trial", pipeline=pipeline)
    (inbox := root / "input_files").mkdir()
    (inbox / "book.xlsx").write_bytes(workbook(DM=DM, AE=AE))
    dagster = deploy()
    dagster.settle()
    (inbox / "book.xlsx").write_bytes(workbook(DM=DM, AE=[*AE, [2, 3]]))
    dagster.settle()
    assert (rows(root, "dm"), rows(root, "ae")) == ([2], [2, 1])
    assert set(dagster.statuses().values()) == {"FRESH"}
    assert dagster.attention() == "Nothing needs attention."


def test_the_sensor_holds_a_patient_who_opted_out_until_that_is_taken_back(start):
    root, dagster = start(register="auto")
    study = hvti.open_study(root)
    with pytest.warns(hvti.HvtiWarning, match="No current table has 1 of the 2"):
        study.opt_out(["P001", "P024"], message="Asked")
    rebuild(root, 25)
    dagster.tick()
    held = dagster.check(BUILT, WAITING)
    assert rows(root) == [20] and "opted out" in held.description and "P024" not in str(held)
    study.opt_out("P024", message="Mistake", undo=True)
    dagster.settle()
    assert rows(root) == [25, 20]
