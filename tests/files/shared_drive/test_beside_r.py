"""What R does to a study between our writes loses nothing, and ours do not stop R."""

import json
import os
import shutil
from datetime import UTC, datetime

import pytest
import yaml

import hvti_assets as hvti
from hvti_assets.sets.declaration import declaration_sha256
from tests.support.r_study import version_keys, write_manifest
from tests.support.studies import (
    ADULTS,
    command,
    configure,
    entry,
    failures,
    make_study,
    manifest,
    patients,
    rebuild,
    sha256,
)

pytestmark = pytest.mark.filterwarnings("ignore::hvti_assets.HvtiWarning")


@pytest.fixture
def study(tmp_path):
    opened = hvti.open_study(make_study(tmp_path / "study"))
    opened.register()
    opened.cut()
    return opened


def parent_as_r_sees_it(root):
    parent = root / "datasets" / entry(root)["parquet"]
    modified = datetime.fromtimestamp(parent.stat().st_mtime, UTC)
    milliseconds = int(parent.stat().st_mtime % 1 * 1000)
    return {
        "file": parent.name,
        "sha256": sha256(parent),
        "size": str(parent.stat().st_size),
        "mtime": f"{modified:%Y-%m-%dT%H:%M:%S}.{milliseconds:03d}Z",
    }


def is_stale_for_r(root):
    sidecar = yaml.safe_load((root / "datasets/adults.set.yml").read_text())
    return sidecar["parent"] != parent_as_r_sees_it(root)


def cut_as_r(root, n):
    """Overwrite the set's files and its entry, and leave `pipeline` as it is."""
    parquet = root / "datasets/adults.parquet"
    patients(n).rename(columns=str.lower).to_parquet(parquet)
    sidecar = {
        "set": "adults",
        "parent": parent_as_r_sees_it(root),
        "declaration_sha256": declaration_sha256(ADULTS),
        "counts": {"n": n},
        "attrition": [],
    }
    (root / "datasets/adults.set.yml").write_text(yaml.safe_dump(sidecar))
    document = manifest(root)
    document["datasets"][document["datasets"].index(entry(root, parquet.name))] |= {
        "sha256": sha256(parquet),
        "n_rows": n,
    }
    write_manifest(root, *document.pop("datasets"), **document)


def test_a_papers_cut_outlives_rs_cutting_in_place(study, git):
    git(configure(study.root, pipeline={"git": True}), "init", "--quiet")
    paper = study.load("adults")
    record = study.provenance().save(study.root / "paper.json")
    for n in (7, 8):
        cut_as_r(study.root, n)
        rebuild(study.root, n * 10, name=f"other{n}")
        study.register()  # It commits R's cut, which R then replaces.
        assert len(hvti.open_study(study.root).load("adults", final=True)) == n
        assert hvti.open_study(study.root, pin=record).load("adults", final=True).equals(paper)
        assert failures(study) == []
    rebuild(study.root)
    study.register()
    study.cut()
    assert [cut.n_rows for cut in study.history("adults")] == [20, 8, 16]
    next((study.root / "datasets/_archive").glob("adults_????????.parquet")).unlink()
    assert len(failures(study)) == 1


def test_cut_makes_fresh_a_set_whose_parent_came_again_in_new_bytes(study):
    source = study.root / "datasets/built.sas7bdat"
    data = source.read_bytes()
    source.write_bytes(data[:120] + bytes([data[120] ^ 1]) + data[121:])  # The table's name.
    assert study.register("built").result == "registered"
    assert is_stale_for_r(study.root)
    assert study.cut("adults").result == "cut" and not is_stale_for_r(study.root)
    assert study.cut("adults").result == "unchanged" and failures(study) == []


def test_cut_makes_fresh_the_sets_of_a_copied_study(study, tmp_path):
    copy = shutil.copytree(study.root, tmp_path / "copy")
    os.utime(copy / "datasets/built_20261013.parquet", (1, 1))
    assert is_stale_for_r(copy)
    command("cut", "--study", copy)
    assert not is_stale_for_r(copy) and failures(hvti.open_study(copy)) == []


def test_a_provenance_record_of_rs_is_never_overwritten(study):
    study.load("adults")
    parquet = study.root / "datasets/adults.parquet"
    read = {"dataset": "adults", "path": "datasets/adults.parquet", "sha256": sha256(parquet)}
    text = json.dumps({"job": "a.qmd", "packages": [], "data": [read], "output": "a.html"})
    (path := study.root / "a.provenance.json").write_text(text)
    with pytest.raises(hvti.HvtiError, match="that R wrote"):
        study.provenance().save(path)
    assert path.read_text() == text


def test_a_deep_check_says_that_it_passes_over_a_csv_that_r_read(tmp_path):
    (folder := configure(tmp_path, built="built.csv") / "datasets").mkdir()
    patients().to_csv(folder / "built.csv", index=False)
    keys = version_keys(folder, patients(), "2026-03-04", "built.csv")
    write_manifest(tmp_path, {"file": "built.csv", "role": "primary", **keys})
    assert "were not compared" in command("verify", "--deep", "--study", tmp_path).stdout
