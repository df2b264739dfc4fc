"""Studies that R made open as they are, and R can go on after us."""

import shutil
from datetime import UTC, datetime

import pandas as pd
import pyarrow.parquet as pq
import pytest
import yaml

import hvti_assets as hvti
from hvti_assets.sets.declaration import declaration_sha256
from tests.support.needs import run_r
from tests.support.r_study import register_as_r, version_keys, write_as_r, write_manifest
from tests.support.studies import (
    ADULTS,
    configure,
    entry,
    failures,
    flip_byte,
    make_study,
    manifest,
    patients,
    rebuild,
    sha256,
    states,
    write_sas,
)

pytestmark = pytest.mark.filterwarnings("ignore::hvti_assets.HvtiWarning")

SOURCE = {"file": "built.sas7bdat"}


@pytest.fixture
def folder(tmp_path):
    return make_study(tmp_path) / "datasets"


def flat(folder, **keys):
    recorded = {
        "extract_date": "2026-03-04",
        "n_rows": 20,
        "sha256": sha256(folder / "built.sas7bdat"),
    }
    write_manifest(folder.parent, SOURCE | keys | recorded)
    return hvti.open_study(folder)


def sizes(study):
    assert failures(study) == []
    return {v.parquet: len(study.load("built", version=v.parquet)) for v in study.history()}


def test_an_unchanged_flat_entry_loads_as_a_draft_and_migrates(folder):
    study = flat(folder, source="the registry")
    assert states(study)["built"] == "current" and failures(study) == []
    with pytest.warns(hvti.HvtiWarning, match="draft"):
        assert len(study.load()) == 20
    with pytest.raises(hvti.HvtiError, match="no dated version"):
        study.load(final=True)
    assert study.register("built").result == "migrated"
    assert sizes(study) == {"built_20261013.parquet": 20}
    assert entry(study.root)["source"] == "the registry"


def test_a_rebuilt_flat_entry_keeps_its_cache_as_a_version(folder):
    old = sha256(folder / "built.sas7bdat")
    study = flat(folder, role="source", **write_as_r(folder, "built", patients()))
    rebuild(study.root)
    with pytest.raises(hvti.IntegrityError):
        study.load()
    assert len(failures(study)) == 1
    study.register()
    assert sizes(study) == {"built_20261021.parquet": 25, "built_20260304.parquet": 20}
    assert (study.history()[1].recovered_from, study.history()[1].source_sha256) == ("cache", old)


def test_a_cache_that_does_not_match_is_left_alone_and_the_loss_is_told(folder):
    write_as_r(folder, "built", patients(7))
    study = flat(folder, role="source")
    rebuild(study.root)
    with pytest.warns(hvti.HvtiWarning, match="2026-03-04 is lost"):
        study.register()
    assert sizes(study) == {"built_20261021.parquet": 25}
    assert pq.read_metadata(folder / "built.parquet").num_rows == 7


@pytest.mark.parametrize("source", ["gone", "unchanged", "rebuilt"])
def test_a_promoted_parquet_is_renamed_and_never_rebuilt(folder, source):
    keys, status = write_as_r(folder, "built", patients()), (folder / "built.sas7bdat").stat()
    modified = datetime.fromtimestamp(status.st_mtime, UTC).replace(tzinfo=None)
    stamp = {"source_size": float(status.st_size), "source_mtime": modified}
    write_manifest(
        folder.parent, SOURCE | {"role": "primary", "extract_date": "2026-03-04"} | keys | stamp
    )
    if source == "gone":
        (folder / "built.sas7bdat").unlink()
    elif source == "rebuilt":
        rebuild(folder.parent)
    study = hvti.open_study(folder)
    assert study.load(final=True).attrs["labels"]["age"] == "Label of Age"
    study.register()
    assert list(sizes(study).values()) == [25, 20][source != "rebuilt" :]
    assert (study.history()[-1].parquet, study.history()[-1].sha256) == (
        "built_20260304.parquet",
        keys["sha256"],
    )
    assert states(study)["built"] == ("missing" if source == "gone" else "current")
    assert not (folder / "built.parquet").exists()


def test_versions_beside_the_source_are_archived_unless_linked_or_in_use(folder):
    history = [version_keys(folder, patients(n), f"2026-01-0{n}") for n in (3, 2, 1)]
    write_manifest(
        folder.parent,
        SOURCE | version_keys(folder, patients(), "2026-03-04") | {"history": history},
    )
    (folder / "built_20260102.parquet").rename(folder.parent / "elsewhere")
    (folder / "built_20260102.parquet").symlink_to("../elsewhere")
    configure(folder.parent, additional_datasets={"old": {"built": "built_20260101.parquet"}})
    study = hvti.open_study(folder)
    rebuild(study.root)
    study.register("built")
    assert list(sizes(study).values()) == [25, 20, 3, 2, 1]
    assert sorted(p.stem[-4:] for p in folder.glob("*.parquet")) == ["0101", "0102", "1021"]


def test_what_we_do_not_know_survives_a_rewrite_as_r_reads_it(folder):
    write_manifest(
        folder.parent, "their own guard", SOURCE | version_keys(folder, patients(), "2026-03-04")
    )
    path = folder.parent / "manifest.yaml"
    path.write_text(
        path.read_text()
        + """  sort_key: [pid, 'n']
  odd: [y, 'y', no, .na.integer, '.na', ~, 012, '1e3', 1e3, 3.6123457e+10,
        2026-03-04 17:02:11.25, é]
elsewhere: {'n': 5, 'on': '007'}
""",
        encoding="utf-8",
    )
    script = """m <- yaml::read_yaml(commandArgs(TRUE))
dput(list(m$datasets[[1]], m$datasets[[2]][c("sort_key", "odd")], m$elsewhere))"""
    before = run_r(script, path)
    rebuild(folder.parent)
    hvti.open_study(folder).register()
    assert run_r(script, path) == before


def test_r_gets_the_types_it_expects_and_can_rewrite_the_manifest(folder):
    study = hvti.open_study(configure(folder.parent, pipeline={"encoding": "utf-8"}))
    for n in (20, 25):
        rebuild(study.root, n)
        study.register(message="no")
        study.cut()
    found = run_r(
        """options(warn = 2); setwd(commandArgs(TRUE))
m <- yaml::read_yaml("manifest.yaml"); e <- m$datasets[[2]]
s <- yaml::read_yaml("datasets/adults.set.yml")
texts <- list(m$datasets[[1]], e$extract_date, e$source_mtime, s$parent$size, s$written,
              m$pipeline$versions[[1]]$message)
counts <- list(e$n_rows, e$history[[1]]$n_cols, s$counts[["n"]])
cat(unique(sapply(texts, class)), unique(sapply(counts, class)), class(e$source_size))
info <- file.info(file.path("datasets", s$parent$file))
mtime <- format(info$mtime, "%Y-%m-%dT%H:%M:%OS3Z", tz = "UTC")
cat("", s$parent$size == info$size, s$parent$mtime == mtime)
cat("", read.csv("datasets/built_20261021_r2.schema.csv")$variable)
yaml::write_yaml(m, "manifest.yaml")""",
        study.root,
    )
    assert found == "character integer numeric TRUE TRUE PID Age Dead"
    assert states(study) == {"built": "current", "adults": "current"} and failures(study) == []
    assert study.history()[0].message == "no"


def test_r_gets_the_labels_from_the_parquet(folder):
    labels = {"PID": 'Größe "x" \\ it\'s\t100%', "Age": "年齢"}
    write_sas(
        folder / "built.sas7bdat",
        patients(),
        column_labels=labels,
        variable_format={"Age": "DATETIME20."},
    )
    study = hvti.open_study(folder)
    study.register()
    (folder / "r.txt").write_bytes(study.load_arrow().schema.metadata[b"r"])
    found = run_r(
        """columns <- unserialize(readBin(commandArgs(TRUE), "raw", 1e6))$columns
cat(names(columns), unlist(columns$PID$attributes), unlist(columns$Age$attributes), sep = "|")""",
        folder / "r.txt",
    )
    assert found.split("|") == ["PID", "Age", "Dead", labels["PID"], "年齢", "DATETIME20", "UTC"]


def test_a_promoted_parquet_that_is_copied_wrongly_stays_as_it_was(folder, monkeypatch):
    keys = write_as_r(folder, "built", patients())
    write_manifest(folder.parent, SOURCE | {"role": "primary"} | keys)
    monkeypatch.setattr(shutil, "copyfileobj", lambda old, new: new.write(b"X" + old.read()[1:]))
    before = manifest(folder.parent)
    with pytest.raises(hvti.HvtiError, match="did not read back"):
        hvti.open_study(folder).register("built")
    assert manifest(folder.parent) == before
    assert sha256(folder / "built.parquet") == keys["sha256"]


def test_a_version_that_r_adds_after_ours_is_whole(folder):
    study = hvti.open_study(folder)
    study.register()
    rebuild(study.root)
    when = pd.Timestamp("2026-01-01 08:00", tz="UTC")
    register_as_r(study.root, patients(25, At=when), "2026-10-21")
    assert sizes(study) == {"built_20261021.parquet": 25, "built_20261013.parquet": 20}
    assert study.load()["at"][0] == when.tz_localize(None)
    assert study.special_missing().empty
    paper = hvti.open_study(folder, pin=study.provenance().save(study.root / "paper.json"))
    assert paper.special_missing().empty
    rebuild(study.root, 30)
    for reader in (study, paper):
        with pytest.raises(hvti.HvtiError, match="kept no special missing codes"):
            reader.special_missing()


def test_a_set_that_r_cut_is_current_and_is_kept_when_cut_again(folder):
    version = version_keys(folder, patients(), "2026-03-04")
    patients(16).rename(columns=str.lower).to_parquet(folder / "adults.parquet")
    parent = {
        "file": version["parquet"],
        "sha256": version["sha256"],
        "size": "1",
        "mtime": "other",
    }
    sidecar = {
        "set": "adults",
        "parent": parent,
        "declaration_sha256": declaration_sha256(ADULTS),
        "counts": {"n": 16},
        "attrition": [],
    }
    (folder / "adults.set.yml").write_text(yaml.safe_dump(sidecar))
    cut = {
        "file": "adults.parquet",
        "extract_date": "2026-03-05",
        "n_rows": 16,
        "sha256": sha256(folder / "adults.parquet"),
    }
    write_manifest(
        folder.parent,
        SOURCE | version,
        cut | {"role": "source", "source": "analysis set adults of built.sas7bdat"},
    )
    study = hvti.open_study(folder)
    assert study.load("adults", final=True).attrs["labels"]["age"] == "Label of Age"
    rebuild(study.root)
    study.register()
    study.cut()
    assert len(study.load("adults", version="adults_20260305.parquet")) == 16
    assert failures(study) == []


def build_record(folder, **changes):
    record = {
        "schema": 1,
        "built_sha256": sha256(folder / "built.sas7bdat"),
        "job": "jobs/build.R",
        "view": "cohort",
        "as_of": "2026-10-13T08:00:00-0500",
        "cohort_sha256": "c" * 64,
        "overlay_sha256": None,
        "derived_after_overlay": True,
    }
    (folder / "built.build.yml").write_text(yaml.safe_dump(record | changes).replace("true", "yes"))


def test_a_build_record_is_claimed_verified_and_archived(folder):
    build_record(folder)
    study = hvti.open_study(folder)
    study.register()
    row = manifest(study.root)["provenance"]["built_20261013.parquet"]
    assert (row["origin"], row["build"]["job"]) == ("bd", "jobs/build.R")
    assert not (folder / "built.build.yml").exists()
    build_record(folder)
    rebuild(study.root)
    study.register()
    assert (folder / "built.build.yml").exists() and failures(study) == []
    flip_byte(folder / "_archive/built_20261013.build.yml")
    assert len(failures(study)) == 1


@pytest.mark.parametrize(
    "changes", [{"derived_after_overlay": False}, {"job": "../x"}, {"as_of": "2026-10-13"}]
)
def test_a_bad_build_record_stops_the_registration(folder, changes):
    build_record(folder, **changes)
    with pytest.raises(hvti.HvtiError, match=f"built.build.yml.*{next(iter(changes))}"):
        hvti.open_study(folder).register()
    assert sorted(path.name for path in folder.iterdir()) == ["built.build.yml", "built.sas7bdat"]


def test_a_combined_dataset_goes_out_of_date_with_its_parent(folder):
    both = {"built": "both.sas7bdat", "kind": "combined", "parents": ["study", "echo"]}
    study = hvti.open_study(configure(folder.parent, additional_datasets={"both": both}))
    for name in ("both", "echo"):
        rebuild(study.root, name=name)
    assert [record.name for record in study.register()][-1] == "both"
    assert entry(study.root, "both.sas7bdat")["parent_versions"] == {
        "study": "built_20261013.parquet",
        "echo": "echo_20261021.parquet",
    }
    rebuild(study.root)
    study.register()
    with pytest.warns(hvti.HvtiWarning, match="both is out of date.*built"):
        study.load("both")
    assert "Out of date with built" in str(study.status())
    rebuild(study.root, 30, name="both")
    study.register()
    assert "Out of date" not in str(study.status())
