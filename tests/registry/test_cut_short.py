"""A manifest that has lost its end is damaged, wherever it was cut."""

import shutil

import pytest

import hvti_assets as hvti
from hvti_assets.registry.manifest import Manifest
from tests.support.needs import ROOT, run_r
from tests.support.studies import command, failures, manifest, study_with_a_past

pytestmark = pytest.mark.filterwarnings("ignore::hvti_assets.HvtiWarning")


@pytest.fixture
def study(tmp_path):
    study = study_with_a_past(tmp_path / "study")
    study.withdraw("built", "built_20261021.parquet", message="Wrong")
    return study


def cut_before(path, key):
    path.write_bytes(path.read_bytes().partition(key)[0])


def test_no_cut_at_or_just_before_a_line_end_passes(study):
    path = study.root / "manifest.yaml"
    whole = path.read_bytes()
    ends = [n for n, byte in enumerate(whole[:-1]) if byte == ord("\n")]
    assert len(ends) > 100
    for size in (0, *ends, *(end + 1 for end in ends), *(end - 1 for end in ends)):
        with pytest.raises(hvti.IntegrityError, match="is damaged"):
            Manifest(path, whole[:size])


def test_it_is_never_written_over_and_the_mirror_repairs_it(study):
    study.push()
    cut_before(path := study.root / "manifest.yaml", b"  tags:")
    cut = path.read_bytes()
    assert "was cut short" in failures(study)[0].message
    for arguments in (["tag", "lock1"], ["register"], ["push"]):
        said = command(*arguments, "--study", study.root, status=1).stderr
        assert f"`hvti restore --study {study.root}`" in said
    assert path.read_bytes() == cut
    command("restore", "--study", study.root)
    assert failures(study) == [] and [tag.name for tag in study.tags()] == ["lock1"]


def test_a_careful_edit_by_hand_stands_and_can_repair_it(study):
    path = study.root / "manifest.yaml"
    path.write_text(path.read_text().replace("Wrong", "Wrong units") + "notes: by hand\n")
    study.cut()
    assert list(manifest(study.root))[-2:] == ["notes", "hvti_ends"]
    cut_before(path, b"notes: by hand")
    assert "hvti_ends: true" in failures(study)[0].message
    path.write_text(path.read_text() + "hvti_ends: true\n")
    assert failures(study) == []


def test_the_two_keys_outlast_a_rewrite_by_r(study):
    path = study.root / "manifest.yaml"
    run_r("p <- commandArgs(TRUE); yaml::write_yaml(yaml::read_yaml(p), p)", path)
    assert failures(study) == []
    cut_before(path, b"  tags:")
    assert "was cut short" in failures(study)[0].message


@pytest.mark.parametrize("stored", ["format_1", "format_2"])
def test_an_existing_study_gains_them_at_its_next_write(tmp_path, stored):
    root = shutil.copytree(ROOT / "tests/registry/stored" / stored, tmp_path / "study")
    before = manifest(root)
    hvti.open_study(root).export(tmp_path / "export", "built")
    after = manifest(root)
    assert list(after) == ["hvti_begins", *before, "hvti_ends"]
    assert after["pipeline"]["format"] == before["pipeline"]["format"]
