"""Whatever has been done to a study, it can be pushed, and its mirror restores it."""

import random
from contextlib import suppress

import pytest

import hvti_assets as hvti
from hvti_assets import restore_study
from tests.support.r_study import register_as_r
from tests.support.studies import failures, patients, rebuild, register_accepting

pytestmark = pytest.mark.filterwarnings("ignore::hvti_assets.HvtiWarning")

FIRST = "built_20261013.parquet"


def assert_restores(study, folder):
    restore_study(folder, study.root.parent / "mirror")
    copy = hvti.open_study(folder)
    assert failures(copy) == []
    assert copy.log() == study.log()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_a_mirror_follows_every_kind_of_change(study, tmp_path, seed):
    rng = random.Random(seed)
    study.push()
    for step in range(24):
        name = rng.choice(["built", "adults", "adults", "old"])
        version = rng.choice(study.history(name))
        action = rng.choice(["register", "cut", "tag", "withdraw", "withdraw", "purge"])
        with suppress(hvti.HvtiError):  # Not everything can be done in every state.
            if action == "register":
                rebuild(study.root, 30 + step, "2026-11-02")
                register_accepting(study)
                study.register("old")
            elif action == "cut":
                study.cut()
            elif action == "tag":
                study.tag(f"tag{step}", without=["old"])
            else:
                with suppress(hvti.HvtiError):
                    study.withdraw(name, version.kept_as or version.parquet, message="Wrong")
                if action == "purge":
                    study.purge(name, version.kept_as or version.parquet, message="Held a name")
        study.push()
    assert_restores(study, tmp_path / "restored")


def test_a_purged_name_that_r_uses_again_gets_the_new_data(study, tmp_path):
    study.push()
    study.withdraw("built", FIRST, message="Wrong")
    study.purge("built", FIRST, message="Held a name")
    rebuild(study.root, 9)
    register_as_r(study.root, patients(9), "2026-10-13")
    assert FIRST in study.push().copied
    assert len(list((tmp_path / "mirror").rglob(FIRST))) == 1
    assert len(hvti.open_study((tmp_path / "mirror").as_uri()).load("built")) == 9
    assert_restores(study, tmp_path / "restored")
