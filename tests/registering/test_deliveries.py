import gzip
import shutil
import threading
import time
import zipfile

import pytest

import hvti_assets as hvti
from hvti_assets.registry import deliveries
from tests.support.deliveries import deliver, dm, results, synced
from tests.support.needs import CORPUS, needs_corpus
from tests.support.studies import configure, contents, failures, patients, states, write_sas

pytestmark = pytest.mark.filterwarnings("ignore::hvti_assets.HvtiWarning")


def dates(study, name="dm"):
    return [(version.extract_date, version.n_rows) for version in study.history(name)]


def test_dated_files_are_one_table_and_register_oldest_first(inbox):
    deliver(inbox / "DM_2026-03-28.csv", dm(32), "2026-05-01")
    deliver(inbox / "dm_20260128.csv", dm(30), "2026-05-03")
    deliver(inbox / "dm_28FEB2026.csv.gz", gzip.compress(dm(31).encode()), "2026-05-02")
    assert set(results(inbox).values()) == {"success"}
    study = hvti.open_study(inbox)
    assert dates(study) == [("2026-03-28", 32), ("2026-02-28", 31), ("2026-01-28", 30)]
    assert study.history("dm")[0].file == "DM_2026-03-28.csv"
    assert {finding.status for finding in study.verify(deep=True)} == {"OK"}

    before = contents(inbox.parent)
    assert set(results(inbox).values()) == {"skipped"} and contents(inbox.parent) == before
    (inbox / "DM_2026-03-28.csv").unlink()
    assert set(results(inbox).values()) == {"skipped"} and states(study) == {"dm": "current"}


def test_a_dated_file_continues_an_undated_table_even_in_a_copy(inbox, tmp_path):
    deliver(inbox / "dm.csv", dm(30), "2026-01-28")
    results(inbox)
    deliver(inbox / "dm_20260328.csv", dm(31))
    assert results(inbox) == {"dm.csv": "skipped", "dm_20260328.csv": "success"}
    copy = shutil.copytree(inbox.parent, tmp_path / "copy", copy_function=shutil.copyfile)
    assert states(hvti.open_study(copy)) == {"dm": "current"}


def test_a_late_delivery_is_held_and_stops_no_later_one(inbox):
    study = hvti.open_study(inbox)
    deliver(inbox / "dm_20260328.csv", dm(31))
    results(inbox)
    deliver(inbox / "dm_20260228.csv", dm(30), "2026-04-01")
    assert synced(inbox, status=1)["dm_20260228.csv"]["alarms"] == ["older_file"]
    assert states(study) == {"dm": "held"}
    deliver(inbox / "dm_20260428.csv", dm(32))
    assert results(inbox, status=1)["dm_20260428.csv"] == "success"

    results(inbox, "--accept", study.review("dm").id)
    assert dates(study)[0] == ("2026-02-28", 30) and states(study) == {"dm": "current"}


def test_a_table_that_has_versions_under_a_dated_name_keeps_it(inbox):
    deliver(inbox / "dm_20260128.csv", dm(30))
    configure(inbox.parent, additional_datasets={"january": {"built": "dm_20260128.csv"}})
    results(inbox)
    configure(inbox.parent, additional_datasets={})
    deliver(inbox / "dm_20260328.csv", dm(31))
    results(inbox)
    assert states(hvti.open_study(inbox)) == {"dm_20260128": "current", "dm": "current"}


def test_a_declared_table_takes_dated_deliveries(inbox):
    study = hvti.open_study(configure(inbox.parent, built="cohort.csv", key="id"))
    deliver(inbox / "cohort_20260328.csv", dm())
    assert study.register("built").version == "cohort_20260328.parquet"
    assert states(study) == {"built": "current"}


def test_two_files_of_one_date_are_refused(inbox):
    deliver(inbox / "dm_20260328.csv", dm(30))
    deliver(inbox / "dm_2026-03-28.csv", dm(31))
    assert all("would both be" in row["error"] for row in synced(inbox, status=1).values())


def test_a_pattern_claims_other_names_and_text_files(inbox):
    configure(inbox.parent, pipeline={"datasets": {"ae": {"file": "ABC123_AE_*.txt"}}})
    deliver(inbox / "abc123_ae_20260328_final.txt", dm(31).replace(",", "|"), "2026-04-01")
    deliver(inbox / "ABC123_AE_first.txt", dm(30).replace(",", "|"), "2026-02-01")
    deliver(inbox / "readme.txt", "Hello")
    assert synced(inbox)["readme.txt"]["status"] == "unsupported"
    assert dates(hvti.open_study(inbox), "ae") == [("2026-03-28", 31), ("2026-02-01", 30)]


def test_a_zip_is_registered_whole_or_not_at_all(inbox):
    study = hvti.open_study(inbox)
    configure(inbox.parent, pipeline={"datasets": {"ae": {"references": {"id": "dm"}}}})
    extras = {"define.xml": "<x/>", "acrf.pdf": "%PDF", "__MACOSX/._dm.csv": "x"}
    deliver(inbox / "drop_20260128.zip", {"x/ae.csv": dm(), "x/dm.csv": dm(), **extras})
    assert list(results(inbox).values()) == ["success"] * 2

    deliver(inbox / "drop_20260228.zip", {"ae.csv": dm(5), "dm.csv": dm(31), "lb.csv": dm()})
    found = synced(inbox, status=1)
    assert [row["result"] for file, row in found.items() if "0228" in file] == ["held"] * 3
    with pytest.raises(hvti.HeldError):
        study.register("dm")
    assert [len(study.history(name)) for name in ("ae", "dm", "lb")] == [1, 1, 0]
    results(inbox, "--accept", found["drop_20260228.zip/ae.csv"]["review_id"])
    assert dates(study) == [("2026-02-28", 31), ("2026-01-28", 30)]

    deliver(inbox / "drop_20260328.zip", {"dm.csv": dm(32), "lb.csv": "id,age\n1\n2,3,4\n"})
    assert results(inbox, status=1)["drop_20260328.zip/dm.csv"] == "error"
    assert len(study.history("dm")) == 2 and failures(study) == []


def test_kept_zips_with_an_unchanged_table_stay_quiet(inbox):
    for month, n in ((1, 30), (2, 30), (3, 31)):
        deliver(inbox / f"2026-0{month}-28.zip", {"dm.csv": dm(n), "lb.csv": dm(30 + month)})
        results(inbox)
    study = hvti.open_study(inbox)
    assert dates(study) == [("2026-03-28", 31), ("2026-01-28", 30)]
    assert set(results(inbox).values()) == {"skipped"} and set(states(study).values()) == {
        "current"
    }


def test_a_sas_file_is_read_from_a_zip_and_cannot_leave_its_scratch_folder(inbox, tmp_path):
    data = write_sas(tmp_path / "made/dm.xpt", patients()).read_bytes()
    deliver(inbox / "drop.zip", {"../../../escaped/dm.xpt": data, "/tmp/lb.xpt": data})
    assert set(results(inbox).values()) == {"success"}
    assert list(tmp_path.rglob("*.xpt")) == [tmp_path / "made/dm.xpt"]
    assert len(hvti.open_study(inbox).load("dm")) == 20


@pytest.mark.parametrize("name", ["dm.csv.gz", "drop.zip"])
def test_a_packed_file_that_is_cut_short_or_too_large_is_refused(inbox, name, monkeypatch):
    text = dm(3000)
    path = deliver(inbox / name, gzip.compress(text.encode()) if "gz" in name else {"dm.csv": text})
    with monkeypatch.context() as patched:
        patched.setattr(deliveries, "MAX_BYTES", 1000)
        assert "which is the limit" in synced(inbox, status=1)[name]["error"]
    deliver(path, path.read_bytes()[:-100])
    assert "cut short" in synced(inbox, status=1)[name]["error"]


def test_sync_passes_over_a_locked_file_and_leaves_a_reviewed_table_waiting(inbox):
    configure(inbox.parent, pipeline={"datasets": {"lb": {"register": "review"}}})
    for name in ("dm.csv", "dm.csv.lck", "lb.csv"):
        deliver(inbox / name, dm())
    found = synced(inbox)
    assert {row["result"] for row in found.values()} == {"skipped"}
    assert "dm.csv.lck exists" in found["dm.csv"]["notes"][0]
    assert results(inbox, "--accept", found["lb.csv"]["review_id"])["lb.csv"] == "success"


@pytest.mark.slow
def test_sync_waits_for_a_file_that_is_growing(inbox):
    header, *rows = dm(6).splitlines(keepends=True)
    path = inbox / "dm.csv"
    path.write_text(header + rows[0])

    def grow():
        for row in rows[1:]:
            time.sleep(0.2)
            with path.open("a") as file:
                file.write(row)

    writer = threading.Thread(target=grow)
    writer.start()
    results(inbox)
    writer.join()
    assert [n for _, n in dates(hvti.open_study(inbox))] == [6]


@pytest.mark.slow
def test_many_tables_register_in_few_commits(inbox):
    for number in range(45):
        deliver(inbox / f"t{number}.csv", dm(3) if number != 7 else "id,age\n1\n2,3,4\n")
    assert list(results(inbox, status=1).values()).count("success") == 44
    assert failures(hvti.open_study(inbox)) == []


def test_accepting_one_table_by_name_brings_the_rest_of_its_zip(inbox):
    study = hvti.open_study(inbox)
    deliver(inbox / "drop.zip", {"ae.csv": dm(), "dm.csv": dm()})
    study.register()
    deliver(inbox / "drop.zip", {"ae.csv": dm(5), "dm.csv": dm(31)}, "2026-04-28")
    assert study.register("ae", accept=study.review("ae").id).n_rows == 5
    assert len(study.load("dm")) == 31


def test_a_late_delivery_is_held_even_if_the_later_one_changed_nothing(inbox):
    for day in ("20260128", "20260328"):
        deliver(inbox / f"dm_{day}.csv", dm(30))
        results(inbox)
    deliver(inbox / "dm_20260228.csv", dm(31))
    assert synced(inbox, status=1)["dm_20260228.csv"]["alarms"] == ["older_file"]


def test_an_id_accepts_no_zip_in_which_another_table_has_since_changed(inbox):
    deliver(inbox / "drop.zip", {"ae.csv": dm(), "dm.csv": dm()})
    results(inbox)
    deliver(inbox / "drop.zip", {"ae.csv": dm(5), "dm.csv": dm(31)}, "2026-04-28")
    seen = synced(inbox, status=1)["drop.zip/ae.csv"]["review_id"]
    deliver(inbox / "drop.zip", {"ae.csv": dm(5), "dm.csv": dm(32)}, "2026-04-29")
    assert set(results(inbox, "--accept", seen, status=1).values()) == {"held"}


def test_a_zip_is_as_old_as_what_it_holds(inbox):
    for name, month in (("march.zip", 3), ("february.zip", 2)):
        with zipfile.ZipFile(inbox / name, "w") as archive:
            archive.writestr(zipfile.ZipInfo("dm.csv", (2026, month, 28, 12, 0, 0)), dm(40 - month))
        deliver(inbox / name, (inbox / name).read_bytes(), f"2026-0{9 - month}-01")
        found = synced(inbox, status=int(month == 2))
    assert found["february.zip/dm.csv"]["alarms"] == ["older_file"]
    assert dates(hvti.open_study(inbox)) == [("2026-03-28", 37)]


def test_a_zip_that_steps_back_is_held_whole_although_a_later_one_waits(inbox):
    for month in (1, 2):
        deliver(
            inbox / f"2026-0{month}-28.zip", {"dm.csv": dm(30 + month), "ae.csv": dm(30 + month)}
        )
    results(inbox)
    deliver(inbox / "2026-03-28.zip", {"dm.csv": dm(33), "ae.csv": dm(31)})
    deliver(inbox / "2026-04-28.zip", {"dm.csv": dm(3), "ae.csv": dm(34)})
    assert synced(inbox, status=1)["2026-03-28.zip/ae.csv"]["alarms"] == ["seen_before"]
    assert len(hvti.open_study(inbox).load("dm")) == 32


@pytest.mark.parametrize(
    "name", ["dm_20260301_final", "dm20260701", "20260401_dm", "dm_2026-02-01 (1)"]
)
def test_a_name_that_may_be_a_delivery_starts_no_table_unasked(inbox, name):
    deliver(inbox / "dm.csv", dm())
    deliver(inbox / f"{name}.csv", dm(31))
    assert "may be a delivery of dm" in synced(inbox, status=1)[f"{name}.csv"]["error"]
    configure(inbox.parent, pipeline={"datasets": {name: {}}})
    assert results(inbox)[f"{name}.csv"] == "success"


def test_a_zips_review_refers_to_the_tables_beside_it(inbox):
    study = hvti.open_study(inbox)
    configure(inbox.parent, pipeline={"datasets": {"ae": {"references": {"id": "dm"}}}})
    deliver(inbox / "drop.zip", {"ae.csv": dm(), "dm.csv": dm()})
    assert study.review("ae").alarms == []


@needs_corpus
def test_a_catalog_in_a_later_zip_labels_the_same_bytes(inbox):
    files = {
        name: (CORPUS / "haven" / name).read_bytes()
        for name in ("hadley.sas7bdat", "formats.sas7bcat")
    }
    deliver(inbox / "2026-01-28.zip", {"hadley.sas7bdat": files["hadley.sas7bdat"]})
    results(inbox)
    deliver(inbox / "2026-02-28.zip", files)
    assert results(inbox)["2026-02-28.zip/hadley.sas7bdat"] == "success"
    assert "gender" in hvti.open_study(inbox).load("hadley").attrs["value_labels"]
    assert set(results(inbox).values()) == {"skipped"}


def test_declaring_one_dated_delivery_does_not_start_a_second_history(tmp_path):
    (configure(tmp_path) / "input_files").mkdir()
    (tmp_path / "input_files/lb_20260101.csv").write_text("pid,v\n1,2\n")
    hvti.open_study(tmp_path).register()
    configure(tmp_path, additional_datasets={"lb": {"built": "lb_20260101.csv"}})
    with pytest.raises(hvti.HvtiError, match=r"Leave the date out: `built: lb\.csv`"):
        hvti.open_study(tmp_path).register("lb")
