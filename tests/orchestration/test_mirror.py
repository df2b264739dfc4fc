"""With `pipeline.mirror`, Dagster pushes after each change."""

import shutil
import threading
import time
from types import SimpleNamespace

import hvti_assets as hvti
from hvti_assets.mirror import index, push
from hvti_assets.orchestration import items, lookout
from tests.support.studies import rebuild

MIRROR = "valve/copies/mirror"


def test_each_change_is_pushed_and_a_mirror_that_fails_shows(start, tmp_path, monkeypatch):
    mirror = tmp_path / "mirror"
    root, dagster = start(mirror=str(mirror))
    study = hvti.open_study(root)
    assert dagster.check(MIRROR, "up_to_date").passed

    rebuild(root)
    study.register()
    study.cut()
    with monkeypatch.context() as patch:  # A tick must not reach for the mirror.
        patch.setattr(index, "open_store", None)
        patch.setattr(push, "open_store", None)
        assert dagster.evaluate().run_requests
    assert not dagster.check(MIRROR, "up_to_date").passed and "mirror" in dagster.attention()
    dagster.settle()
    assert dagster.attention() == "Nothing needs attention."
    assert len(hvti.open_study(mirror.as_uri()).load("built")) == 25

    study.load("built")
    study.provenance().save(root / "paper.provenance.json")
    assert not dagster.tick().run_requests
    monkeypatch.setattr(items, "time", SimpleNamespace(time=lambda: time.time() + 3600))
    dagster.settle()
    assert list(mirror.rglob("paper.provenance.json"))

    (lost := next(mirror.rglob("built_20261013.parquet"))).unlink()
    dagster.nightly()
    assert not dagster.check(MIRROR, "up_to_date").passed
    dagster.settle()
    assert lost.exists() and dagster.check(MIRROR, "up_to_date").passed

    mirror.rename(tmp_path / "elsewhere")
    mirror.write_text("not a folder")
    study.tag("lock1")
    for _ in range(2):
        dagster.tick()
    assert "The mirror may be behind" in dagster.attention()
    mirror.unlink()
    (tmp_path / "elsewhere").rename(mirror)
    assert dagster.materialize(MIRROR).success and dagster.check(MIRROR, "up_to_date").passed


def wait_for_looks():
    for thread in threading.enumerate():
        if thread.name == "hvti-lookout":
            thread.join()


def test_a_mirror_that_is_removed_shows_at_the_next_look_and_is_not_made_again(
    start, tmp_path, monkeypatch
):
    mirror = tmp_path / "mirror"
    root, dagster = start(mirror=str(mirror))

    def after_a_look():
        with monkeypatch.context() as patch:
            patch.setattr(lookout, "LOOK_SECONDS", 0)
            dagster.evaluate()
        wait_for_looks()
        dagster.evaluate()
        return dagster.check(MIRROR, "up_to_date")

    check = after_a_look()
    assert check.passed and "last seen at 20" in check.description
    shutil.rmtree(mirror)
    check = after_a_look()
    assert not check.passed and "is gone" in check.description
    dagster.tick()
    assert not mirror.exists() and "last seen in step at 20" in dagster.attention()
    hvti.open_study(root).push(afresh=True)
    assert dagster.materialize(MIRROR).success and dagster.check(MIRROR, "up_to_date").passed


def test_a_mirror_that_does_not_answer_holds_up_no_tick(start, tmp_path, monkeypatch):
    _, dagster = start(mirror=str(tmp_path / "mirror"))
    answer = threading.Event()
    monkeypatch.setattr(index, "read_index", lambda store: answer.wait() and None)
    monkeypatch.setattr(lookout, "LOOK_SECONDS", 0)
    try:
        for _ in range(2):
            dagster.evaluate()
        assert "does not answer" in dagster.check(MIRROR, "up_to_date").description
    finally:
        answer.set()
        wait_for_looks()
