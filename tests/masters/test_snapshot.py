import json
import os
from datetime import date

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hvti_assets.errors import HvtiError, IntegrityError
from hvti_assets.files.fingerprint import sha256
from tests.masters.master_site import (
    BUILT_AT,
    SENTINEL,
    Site,
    contents,
    current_snapshot,
    earlier_snapshots,
)


def summary(records):
    return {r["file"].removesuffix(".sas7bdat"): (r["status"], r["parquet"]) for r in records}


def as_r_wrote_it(site, name):
    sidecar = site.sidecar(name)
    del sidecar["pipeline"]
    sidecar["keys"] = {"key": "absent"}
    (site.out / f"{name}.meta.json").write_text(json.dumps(sidecar))


def test_record_sidecar_and_values(site):
    source = site.build(special=True, dt_op=[date(2020, 1, day) for day in (1, 2, 3)])
    assert current_snapshot(site.master, site.out) is None
    record = site.current(chunk_rows=2)
    assert record == {
        "file": "built.sas7bdat",
        "status": "written",
        "n_rows": 3,
        "n_cols": 3,
        "sha256": sha256(site.out / "built.parquet"),
        "source_sha256": sha256(source),
        "parent_release": None,
        "parent_source": "none",
        "key_verdict": "unique",
        "parquet": "built.parquet",
        "error": None,
        "notes": [],
    }
    assert pq.read_table(site.out / "built.parquet")["age"].to_pylist() == [None, 51, 52]
    assert pq.read_metadata(site.out / "built.parquet").num_row_groups == 2
    codes = pa.ipc.open_file((site.out / "built.missing.arrow").read_bytes()).read_all()
    assert codes.to_pylist() == [{"row": 0, "column": "age", "code": ".A"}]

    sidecar = site.sidecar()
    assert current_snapshot(site.master, site.out) == sidecar
    assert sidecar["columns"][1] == {
        "variable": "age",
        "label": "Age (years)",
        "sas_format": None,
        "sas_type": "numeric",
        "r_class": "numeric",
    }
    assert [column["r_class"] for column in sidecar["columns"]] == ["character", "numeric", "Date"]
    assert sidecar["pipeline"]["missing_sha256"] == sha256(site.out / "built.missing.arrow")

    before = contents(site.out)
    assert site.current() == record | {"status": "skipped"}
    assert contents(site.out) == before


@pytest.mark.parametrize(
    ("values", "primary", "alternate"),
    [
        ([1.0, 2.0, 3.0], "unique", "unique"),
        ([SENTINEL, SENTINEL, "b"], "not unique", "not unique"),
        ([1.0, 2.0, None], "not unique", "unique"),
        ([SENTINEL, "", ""], "not unique", "unique"),
    ],
)
def test_verdicts_follow_edited_keys(site, values, primary, alternate):
    site.build(eid=values)
    site.declare(key="EID")
    assert site.current()["key_verdict"] == primary
    site.declare(key=["pid", "age"], alt_keys={"emr": "eid", "gone": "mrn"})
    assert site.current()["status"] == "skipped"
    assert site.sidecar()["keys"] == {"key": "unique", "emr": alternate, "gone": "absent"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"expect": {"n_rows": 0}}, "has 3 rows, not 0"),
        ({"expect": {"n_cols": 3}}, "has 2 columns, not 3"),
        ({"expect": {"variables": ["pid", "sex"]}}, "lacks sex; it also has age"),
        ({"expect": {"nrows": 3}}, "Did you mean 'n_rows'"),
        ({"chunk_rows": 0}, "1 or more"),
        ({"which": "histroy"}, "Did you mean 'history'"),
        ({"which": ()}, "current, history or all"),
    ],
)
def test_refusals_write_nothing(site, options, message):
    site.build()
    with pytest.raises(HvtiError, match=message):
        site.run(**options)
    assert not site.out.exists()


def test_expect_is_for_the_current_build_even_when_skipped(site):
    site.build()
    site.build("built_1", n=5)
    records = site.run(expect={"n_rows": 3, "n_cols": 2, "variables": ["AGE", "pid"]})
    assert [record["status"] for record in records] == ["written", "written"]
    with pytest.raises(HvtiError, match="not as expected"):
        site.run(expect={"n_rows": 4})


def test_wrong_paths(site):
    site.build("bulit")
    with pytest.raises(HvtiError, match=r"Did you mean 'bulit\.sas7bdat'"):
        site.run()
    site.build()
    site.out.touch()
    with pytest.raises(HvtiError, match="Could not snapshot"):
        site.current()
    site.declare(snapshots="elsewhere")
    with pytest.raises(HvtiError, match="Correct `snapshots`"):
        site.run("history")


def test_only_a_current_failure_stops_the_run(site):
    current = site.build()
    site.build("built_2")
    (site.builds / "built_1.sas7bdat").write_text(SENTINEL * 200)
    first, failed, last = site.run()
    assert [r["status"] for r in (first, failed, last)] == ["written", "failed", "written"]
    assert list(failed) == list(first)
    assert "built_1.sas7bdat" in failed["error"]
    before = contents(site.out)
    assert not any(name.startswith("built_1") for name in before)

    current.write_bytes(current.read_bytes()[:5000])
    with pytest.raises(HvtiError):
        site.run()
    assert contents(site.out) == before


def test_every_rebuild_is_kept(site):
    records = []
    for n in (2, 3, 4):  # Each build has the same size and time.
        site.build(n=n, special=n < 4)
        records.append(site.current())
    earlier = earlier_snapshots(site.master, site.out)
    assert [sidecar["n_rows"] for sidecar in earlier] == [3, 2]
    for sidecar, record in zip(earlier, records[1::-1], strict=True):
        parquet = site.out / sidecar["parquet"]
        assert sha256(parquet) == record["sha256"]
        assert (
            sha256(parquet.with_suffix(".missing.arrow")) == sidecar["pipeline"]["missing_sha256"]
        )
    assert not (site.out / "built.missing.arrow").exists()


def test_history_is_hashed_again_when_its_time_changes(site):
    source = site.build("built_1")
    site.run("history")
    os.utime(source, (BUILT_AT + 1, BUILT_AT + 1))
    assert site.run("history")[0]["status"] == "skipped"
    assert site.sidecar("built_1")["pipeline"]["source_mtime_ns"] == source.stat().st_mtime_ns
    site.build("built_1", n=4, at=BUILT_AT + 2)
    (record,) = site.run("history")
    assert (record["status"], record["n_rows"]) == ("written", 4)
    assert len(list(site.out.glob("_archive/built_1_*.parquet"))) == 1


@pytest.mark.parametrize("suffix", [".parquet", ".missing.arrow"])
def test_damage_is_reported_and_kept(site, suffix):
    for name in ("built", "built_1"):
        site.build(name, special=True)
    site.run()
    for name in ("built", "built_1"):
        (site.out / f"{name}{suffix}").write_bytes(b"damaged")
    before = contents(site.out)
    with pytest.raises(IntegrityError, match="no longer matches"):
        site.run()
    assert "no longer matches" in site.run("history")[0]["error"]
    assert contents(site.out) == before

    (site.out / "built_1.parquet").unlink()
    assert site.run("history")[0]["status"] == "written"
    site.build(n=4)
    assert "no longer matched" in site.current()["notes"][0]
    assert [p.read_bytes() for p in site.out.glob(f"_archive/built_2*{suffix}")] == [b"damaged"]


@pytest.mark.parametrize("text", [None, "{", "[]", '{"n_rows": 3}'])
def test_a_parquet_without_a_whole_sidecar_is_archived(site, text):
    site.build()
    site.out.mkdir()
    (site.out / "built.parquet").write_bytes(b"unknown")
    if text:
        (site.out / "built.meta.json").write_text(text)
    assert current_snapshot(site.master, site.out) is None
    assert site.current()["status"] == "written"
    assert [path.read_bytes() for path in site.out.glob("_archive/*.parquet")] == [b"unknown"]


def test_a_changed_encoding_converts_again(site):
    site.build(town=["Zürich"] * 3)
    site.current()
    site.declare(pipeline={"encoding": "cp1252"})
    assert site.current()["status"] == "written"
    assert len(earlier_snapshots(site.master)) == 1


def test_names_stay_put_as_namesakes_appear(site):
    site.build("b/built_1", n=2)
    site.build("b/built", n=3)
    site.run("history")
    for n, name in enumerate(("built", "a/built_1", "built_1"), 4):
        site.build(name, n=n)
    records = site.run()
    assert summary(records) == {
        "built": ("written", "built.parquet"),
        "a/built_1": ("written", "built_1__a.parquet"),
        "b/built": ("skipped", "built__b.parquet"),
        "b/built_1": ("skipped", "built_1.parquet"),
        "built_1": ("written", "built_1__builds.parquet"),
    }
    assert [pq.read_metadata(site.out / r["parquet"]).num_rows for r in records] == [4, 5, 3, 2, 6]
    assert site.run() == [record | {"status": "skipped"} for record in records]
    assert not (site.out / "_archive").exists()


def test_a_moved_build_keeps_its_snapshot_and_so_does_a_removed_one(site):
    source = site.build("built_1")
    site.run("history")
    (site.builds / "old").mkdir()
    source = source.rename(site.builds / "old" / source.name)
    assert summary(site.run("history")) == {"old/built_1": ("skipped", "built_1.parquet")}
    source.unlink()
    site.build("new/built_1", n=4)
    assert summary(site.run("history")) == {"new/built_1": ("written", "built_1__new.parquet")}


def test_snapshots_from_r_are_recognised(site):
    site.build()
    site.build("b/built_1", n=4)
    site.run()
    for name in ("built", "built_1"):
        as_r_wrote_it(site, name)
    assert current_snapshot(site.master, site.out)["pipeline"]["source_size"] is None
    site.build("a/built_1", n=5)
    records = site.run()
    assert summary(records) == {
        "built": ("skipped", "built.parquet"),
        "a/built_1": ("written", "built_1__a.parquet"),
        "b/built_1": ("skipped", "built_1.parquet"),
    }
    assert {record["key_verdict"] for record in records} == {"unique"}

    as_r_wrote_it(site, "built")
    site.build(n=6)
    assert site.current()["status"] == "written"
    assert [sidecar["n_rows"] for sidecar in earlier_snapshots(site.master)] == [3]


def test_another_masters_snapshot_is_not_displaced(site, tmp_path):
    site.build()
    site.current()
    other = Site(tmp_path / "other")
    other.declare(name="master_other")
    other.build(n=4)
    assert current_snapshot(other.master, site.out) is None
    with pytest.raises(HvtiError, match="is a snapshot of master_valve"):
        other.current(out_dir=site.out)
