"""Mirrors that go away, settings that are spoilt, and what a purge cannot reach by itself."""

import json
import os
import shutil
import signal

import pytest

import hvti_assets as hvti
from hvti_assets.files import locks
from hvti_assets.mirror import store
from tests.support.accounts import in_child
from tests.support.studies import command, command_json, configure, make_study, rebuild

pytestmark = pytest.mark.filterwarnings("ignore::hvti_assets.HvtiWarning")

FIRST = "built_20261013.parquet"


def run(study, *arguments, status=0):
    return command(*arguments, "--study", study.root, status=status).output


def purged(study):
    study.withdraw("built", FIRST, message="Wrong")
    return " ".join(study.purge("built", FIRST, message="Held a name").notes)


def listed(study):
    return [row.name for row in study.status() if row.kind == "mirror"]


@pytest.mark.parametrize("keeps_mount_point", [False, True])
def test_a_mirror_that_is_gone_is_an_error_until_it_is_started_afresh(
    study, tmp_path, keeps_mount_point
):
    drive = tmp_path / "drive"
    place = drive if keeps_mount_point else drive / "backups/valve"
    study.push(place)
    drive.rename(tmp_path / "unmounted")
    drive.mkdir()
    assert "is gone" in run(study, "push", place.as_uri(), status=1)
    assert list(drive.iterdir()) == []
    assert "copied" in run(study, "push", place, "--afresh")
    assert "up to date" in run(study, "push", place)


def test_verify_says_that_it_is_gone(study, tmp_path):
    study.push()
    shutil.rmtree(tmp_path / "mirror")
    assert "is gone" in run(study, "verify", "--mirror", status=1)


def test_a_drive_that_goes_during_a_push_is_not_made_again(study, tmp_path, monkeypatch):
    def put(self, key, *arguments):
        if key.endswith(".parquet"):
            shutil.rmtree(tmp_path / "mirror")
        real(self, key, *arguments)

    real = store.Folder.put
    monkeypatch.setattr(store.Folder, "put", put)
    run(study, "push", status=1)
    assert not (tmp_path / "mirror").exists()


def test_an_index_that_is_replaced_while_it_is_read_is_read_again(study, tmp_path, monkeypatch):
    def replaceable(self, key, most):
        return real(self, key, most)[: next(sizes, most)]

    study.push()
    real, sizes = store.Folder.replaceable, iter([200, 300])
    monkeypatch.setattr(store.Folder, "replaceable", replaceable)
    assert len(hvti.open_study((tmp_path / "mirror").as_uri()).load()) == 25


def test_spoilt_settings_do_not_replace_the_only_backup(study, tmp_path):
    config, query = study.root / "_study.yml", study.root / "sql/old.sql"
    sound = {path: path.read_bytes() for path in (config, query)}
    study.push()
    query.write_text("")
    assert f"`hvti restore --earlier sql/old.sql --study {study.root}`" in run(study, "push")
    config.write_text(config.read_text().partition("pipeline:")[0])
    for _ in range(2):
        study.push(tmp_path / "mirror")
    for name, path in (("_study.yml", config), ("sql/old.sql", query)):
        record = hvti.restore_study(study.root, tmp_path / "mirror", earlier=name)
        assert path.read_bytes() != sound[path]
        shutil.copy(study.root / record.restored[0], path)
    assert {path: path.read_bytes() for path in sound} == sound
    assert "0 PENDING, 0 FAIL" in run(study, "push") + run(study, "verify", "--mirror")
    assert "no earlier copy of x.sql" in run(study, "restore", "--earlier", "x.sql", status=1)

    run(study, "push", "--drop", "sql/old.sql")
    assert [path.read_bytes() for path in tmp_path.glob("mirror/**/old.sql")] == [sound[query]]


def test_a_record_can_be_dropped_once_it_is_gone_from_the_study(study, tmp_path):
    study.push()
    name = "paper.provenance.json"
    assert "still in the study" in run(study, "push", "--drop", name, status=1)
    (study.root / name).unlink()
    assert "--drop" in run(study, "push")
    assert f"Did you mean '{name}'" in run(study, "push", "--drop", "paper.json", status=1)
    assert study.push(drop=name).removed == [name]
    assert not list(tmp_path.rglob(name)) and study.push().notes == []


def test_purged_data_goes_from_a_store_that_lists_no_folders(study, tmp_path, monkeypatch):
    """So Google's does."""

    def listing(self, folder="", recursive=False):
        return {key: found for key, found in real(self, folder, recursive).items() if found}

    real = store.Store.listing
    monkeypatch.setattr(store.Store, "listing", listing)
    study.push()
    purged(study)
    with monkeypatch.context() as patch:
        patch.setattr(store.Store, "remove", lambda self, key: None)
        assert "should have been removed" in run(study, "push", status=1)
    assert listed(study)
    study.push()
    assert not list(tmp_path.rglob(FIRST)) and not listed(study)


def test_a_purge_names_each_place_and_status_lists_it_until_it_is_dealt_with(study, tmp_path):
    places = [str(tmp_path / name) for name in ("first", "second")]
    for place in places:
        study.push(f"file://{place}")
    notes = purged(study)
    assert all(f"`hvti push {place}`" in notes for place in places) and "in _study.yml" in notes
    study.push(tmp_path / "later")
    assert listed(study) == places and f"hvti push {places[0]}" in run(study, "status")
    rows = command_json("status", "--study", tmp_path)
    assert [row["name"] for row in rows if row["kind"] == "mirror"] == places

    study.push(places[0])
    assert listed(study) == places[1:]
    assert "is not among" in run(study, "push", tmp_path / "other", "--forget", status=1)
    run(study, "push", places[1], "--forget")
    assert listed(study) == [] and list((tmp_path / "second").rglob(FIRST))


def test_a_restored_study_knows_its_other_mirrors(study, tmp_path):
    study.push(tmp_path / "first")
    study.push()
    shutil.rmtree(study.root)
    hvti.restore_study(study.root, tmp_path / "mirror")
    assert str(tmp_path / "first") in purged(study)
    assert listed(study) == [str(tmp_path / "first"), str(tmp_path / "mirror")]


def test_a_purge_names_a_query_s_held_result(tmp_path):
    derived = {"last": {"sql": "select * from built where pid > 'P017'"}}
    study = hvti.open_study(make_study(tmp_path / "held", pipeline={"derived": derived}))
    study.register("built")
    configure(study.root, pipeline={"derived": derived, "datasets": {"last": {"forbid": ["age"]}}})
    run(study, "register", "last", status=1)
    assert "the kept conversion of the query of last" in purged(study)


def test_a_purge_names_kept_conversions_and_saved_reviews(study):
    (study.root / "documents").mkdir()
    for name in ("changes.csv", "changes.xlsx", "changes.parquet", "review.html"):
        run(study, "diff", "built", "--out", study.root / "documents" / name)
    (study.root / "documents/other.csv").write_text("a,b\n1,2\n")
    (study.root / "documents/broken.xlsx").write_text("no workbook")
    rebuild(study.root, 5, "2026-11-02")
    run(study, "register", "built", status=1)
    notes = purged(study)
    assert "the kept conversion of built.sas7bdat" in notes
    assert "documents/changes.csv, documents/changes.parquet, documents/changes.xlsx" in notes
    assert "documents/review.html" in notes
    assert "other.csv" not in notes and "broken" not in notes


def test_a_damaged_list_of_mirrors_is_not_taken_for_an_empty_one(study):
    study.push()
    path = study.root / ".hvti-mirrors.json"
    assert json.loads(path.read_text())[0]["url"].endswith("mirror")
    path.write_text(path.read_text()[:20])
    assert "list of the study's mirrors, is damaged" in run(study, "push", status=1)


def test_purged_data_goes_from_the_draft_of_a_push_that_a_restart_ended(
    study, tmp_path, monkeypatch
):
    def die_with_a_draft():
        def rename(path, target):
            if target.name == FIRST:
                os.kill(os.getpid(), signal.SIGKILL)
            real(path, target)

        real, store.disk.rename = store.disk.rename, rename
        locks._this_boot = lambda: "an earlier boot"
        study.push()

    in_child(die_with_a_draft)
    (draft,) = tmp_path.glob("mirror/.hvti-*/copy")
    purged(study)
    monkeypatch.setattr(locks, "SILENT_SECONDS", 0.02)
    study.push()
    assert not draft.exists() and not list(tmp_path.glob("mirror/.hvti-*"))


def test_a_mirror_behind_a_link_on_its_own_drive_is_gone_with_that_drive(study, tmp_path):
    drive = tmp_path / "drive"
    (drive / "2026").mkdir(parents=True)
    (drive / "current").symlink_to("2026")
    study.push(place := drive / "current/valve")
    study.push(drive / "2026/valve")
    drive.rename(tmp_path / "unmounted")
    drive.mkdir()
    assert f"`hvti push {place} --afresh --study {study.root}`" in run(
        study, "push", place, status=1
    )
    assert list(drive.iterdir()) == []


def test_a_purge_names_a_mirror_that_the_study_has_only_restored_from(study, tmp_path):
    study.push(tmp_path / "first")
    (study.root / ".hvti-mirrors.json").unlink()  # Release 0.2.0 kept no list.
    study.push()
    hvti.restore_study(study.root, tmp_path / "first")
    assert f"`hvti push {tmp_path / 'first'}`" in purged(study)
    assert sorted(listed(study)) == [str(tmp_path / "first"), str(tmp_path / "mirror")]


def test_restoring_a_cut_manifest_undoes_no_later_purge_or_tag(study):
    study.push()
    purged(study)
    study.tag("lock2")
    path = study.root / "manifest.yaml"
    whole = path.read_text()
    path.write_text(whole[: whole.rindex("hvti_ends")])
    said = run(study, "restore", status=1)
    assert all(what in said for what in ("1 tag", "withdrawal", "purge", "Nothing was restored"))
    assert not list(study.root.rglob(FIRST)) and whole.startswith(path.read_text())
    path.unlink()
    assert "Repeat any later tag" in run(study, "restore")
