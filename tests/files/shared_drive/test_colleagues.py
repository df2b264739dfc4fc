"""Two accounts in folders that are 0770 and not setgid, under umask 027."""

import codecs
import os
import stat

import pytest
import yaml

import hvti_assets as hvti
from hvti_assets.registering.file_arrivals import FileArrival
from tests.masters.master_site import Site
from tests.support.accounts import ALICE, BOB, OUTSIDE, TEAM, give_to_team, in_child, needs_accounts
from tests.support.r_study import write_manifest
from tests.support.studies import command, make_study, patients, rebuild, sha256

pytestmark = [needs_accounts, pytest.mark.filterwarnings("ignore::hvti_assets.HvtiWarning")]


@pytest.fixture(scope="module", autouse=True)
def imported(tmp_path_factory):
    """Import, as root, all that the other accounts will need."""
    root = make_study(tmp_path_factory.mktemp("imports"))
    (root / "input_files").mkdir()
    patients().to_csv(root / "input_files/dm.csv", index=False)
    for n in (20, 25):
        rebuild(root, n)
        for name in ("register", "cut", "verify", "status"):
            command(name, "--study", root)
    hvti.open_study(root).load()
    hvti.open_study(root).push(mirror := tmp_path_factory.mktemp("mirror"))
    hvti.restore_study(root, mirror)
    hvti.open_study(mirror.as_uri()).verify()
    codecs.lookup("utf-8-sig")
    command("init", tmp_path_factory.mktemp("started"))
    site = Site(root / "master")
    site.build(special=True)
    site.run()


@pytest.fixture
def root(drive):
    return give_to_team(make_study(drive / "study"))


def run(account, *arguments, status=0):
    return in_child(lambda: command(*arguments, status=status).output, account=account)


def rebuilt(root, n):
    os.chown(source := rebuild(root, n), ALICE.uid, TEAM)
    source.chmod(0o640)
    return source


@pytest.mark.parametrize("umask", [0o027, 0o077])
def test_they_take_turns_and_the_history_says_who_did_what(root, monkeypatch, umask):
    monkeypatch.setenv("LOGNAME", "someone_else")
    for account, n in ((ALICE, 20), (BOB, 25), (ALICE, 30)):
        rebuilt(root, n)
        for name in ("register", "cut", "verify"):
            said = run(account._replace(umask=umask), name, "--study", root)
        assert "0 PENDING, 0 FAIL" in said
    history = hvti.open_study(root).history("built")
    assert [row.registered_by for row in history] == ["uid 61001", "uid 61002", "uid 61001"]
    assert {row["actor"] for row in history} == {"person"}


def test_bob_accepts_what_was_held_for_alice_without_converting_it_again(root, monkeypatch):
    run(ALICE, "register", "--study", root)
    rebuilt(root, 5)
    run(ALICE, "register", "--study", root, status=1)
    review = hvti.open_study(root).review("built")
    monkeypatch.setattr(FileArrival, "convert", None)
    run(BOB, "register", "--accept", review.id, "--study", root)
    assert len(hvti.open_study(root).load()) == 5


def test_a_kept_conversion_is_not_used_once_its_source_has_fewer_readers(root):
    run(ALICE, "register", "--study", root)
    source = rebuilt(root, 5)
    run(ALICE, "register", "--study", root, status=1)
    os.chown(source, BOB.uid, TEAM)
    source.chmod(0o600)
    run(BOB, "register", "--accept", hvti.open_study(root).review("built").id, "--study", root)
    assert stat.S_IMODE((root / "datasets/built_20261021.parquet").stat().st_mode) == 0o600


def test_a_source_whose_group_its_owner_is_not_in_gives_a_private_version(root):
    os.chown(root / "datasets/built.sas7bdat", BOB.uid, OUTSIDE)
    assert "Colleagues may not be able" in run(BOB, "register", "--study", root)
    assert stat.S_IMODE((root / "datasets/built_20261013.parquet").stat().st_mode) == 0o600


def test_a_file_that_bob_may_not_read_is_not_called_damaged(root):
    (root / "datasets/built.sas7bdat").chmod(0o600)
    for name in ("register", "cut"):
        run(ALICE, name, "--study", root)

    def load():
        with pytest.raises(hvti.HvtiError, match="ermission") as raised:
            hvti.open_study(root).load("adults")
        return raised.type

    assert in_child(load, account=BOB) is hvti.HvtiError
    said = run(BOB, "verify", "--deep", "--study", root)
    assert "no permission to read built_20261013.parquet" in said
    assert "0 FAIL" in said and "Restore" not in said and "missing" not in said
    assert "Permission denied" in run(BOB, "status", "--study", root)


def test_with_the_setting_bob_loads_what_came_from_files_closed_to_him(drive):
    root = make_study(drive / "study", pipeline={"file_mode": "0640"})
    (root / "input_files").mkdir()
    patients().to_csv(root / "input_files/dm.csv", index=False)
    give_to_team(root)
    (root / "input_files").chmod(0o700)
    (root / "datasets/built.sas7bdat").chmod(0o600)
    run(ALICE, "register", "--study", root)

    def load():
        return [len(hvti.open_study(root).load(name)) for name in ("built", "dm")]

    assert in_child(load, account=BOB) == [20, 20]
    assert "0 FAIL" in run(BOB, "verify", "--study", root)


def test_only_its_owner_can_mend_a_files_mode(root):
    run(ALICE, "register", "--study", root)
    (root / "datasets/built_20261013.parquet").chmod(0o644)
    assert "Ask its owner" in run(BOB, "permissions", "--study", root, status=1)
    assert "Changed 1 file." in run(ALICE, "permissions", "--study", root)


def test_a_journal_that_bob_may_not_read_is_not_taken_for_absent(root):
    for name in ("register", "cut"):
        run(ALICE, name, "--study", root)
    staging = root / "datasets" / f".hvti-{'0' * 32}"
    staging.mkdir()
    for name in ("owner.lock", "journal.json"):
        (staging / name).write_text("{}")
    (give_to_team(staging) / "journal.json").chmod(0o600)
    said = run(BOB, "verify", "--study", root) + run(BOB, "cut", "--study", root, status=1)
    assert said.count("may not read its journal") == 2 and "Restore" not in said
    run(ALICE, "cut", "--study", root)
    assert not staging.exists()


def test_a_lock_file_that_r_made_is_shared_by_its_owners_next_write(root):
    (root / "manifest.yaml.lock").touch(0o600)
    os.chown(root / "manifest.yaml.lock", ALICE.uid, ALICE.uid)
    run(ALICE, "register", "--study", root)
    run(BOB, "cut", "--study", root)


def test_bob_can_use_a_study_that_alice_started(drive):
    root = make_study(drive / "study")
    (root / "_study.yml").unlink()
    run(ALICE, "init", give_to_team(root))
    assert "built: registered" in run(BOB, "register", "--study", root)


def test_a_file_that_is_closed_to_bob_stops_no_push_restore_or_check(drive):
    root = give_to_team(make_study(drive / "study", pipeline={"mirror": "../mirror"}))
    (drive / "mirror").mkdir()
    give_to_team(drive / "mirror")
    (root / "datasets/built.sas7bdat").chmod(0o600)
    for name in ("register", "push"):
        run(ALICE, name, "--study", root)
    assert "up to date" in run(BOB, "push", "--study", root)
    assert "may not read built_20261013.parquet" in run(BOB, "restore", "--study", root)
    assert "0 FAIL" in run(BOB, "verify", "--mirror", "--study", root)


def test_bobs_push_names_a_record_that_is_closed_to_him(drive):
    root = give_to_team(make_study(drive / "study", pipeline={"mirror": "../mirror"}))
    (drive / "mirror").mkdir()
    give_to_team(drive / "mirror")
    run(ALICE, "register", "--study", root)
    command("path", "built", "--record", root / "paper.provenance.json", "--study", root)
    (root / "paper.provenance.json").chmod(0o600)
    assert "lacks paper.provenance.json" in run(BOB, "push", "--study", root, status=1)


def test_bob_pushes_and_restores_all_but_a_file_that_is_closed_to_him(drive):
    root = make_study(drive / "study", pipeline={"mirror": "../mirror"})
    rebuild(root, name="echo")
    (drive / "mirror").mkdir()
    give_to_team(root), give_to_team(drive / "mirror")
    (root / "datasets/built.sas7bdat").chmod(0o600)
    run(ALICE, "register", "--study", root)
    said = run(BOB, "push", "--study", root, status=1)
    assert "lacks built_20261013.parquet" in said and "Ask its owner" in said
    assert len(hvti.open_study((drive / "mirror").as_uri()).load("echo")) == 25
    assert "lacks built_20261013.parquet" in run(BOB, "verify", "--mirror", "--study", root)
    assert "copied 1 file" in run(ALICE, "push", "--study", root)
    assert "up to date" in run(BOB, "push", "--check", "--study", root)

    for path in root.glob("datasets/*.parquet"):
        path.unlink()
    said = run(BOB, "restore", "--study", root, status=1)
    assert "may not read built_20261013.parquet in the mirror" in said
    assert len(hvti.open_study(root).load("echo")) == 25
    run(ALICE, "restore", "--study", root)
    assert "0 PENDING, 0 FAIL" in run(ALICE, "verify", "--mirror", "--study", root)


def test_bobs_push_keeps_the_mirrors_copy_of_a_sidecar_that_r_closed_to_him(drive):
    root = make_study(drive / "study", pipeline={"mirror": "../mirror"})
    folder = root / "datasets"
    patients(16).to_parquet(cut := folder / "adults.parquet")
    parent = {"file": "built.sas7bdat", "sha256": sha256(folder / "built.sas7bdat")}
    keys = {"parent": parent, "declaration_sha256": "0" * 64, "counts": {"n": 16}}
    (sidecar := folder / "adults.set.yml").write_text(yaml.safe_dump(keys))
    entry = {"file": cut.name, "source": "analysis set adults of built.sas7bdat", "n_rows": 16}
    write_manifest(root, parent, entry | {"sha256": sha256(cut)})
    (drive / "mirror").mkdir()
    give_to_team(root), give_to_team(drive / "mirror")
    sidecar.chmod(0o600)
    assert "lacks adults.set.yml" in run(BOB, "push", "--study", root, status=1)
    run(ALICE, "push", "--study", root)
    assert "up to date" in run(BOB, "push", "--study", root)
    assert list(drive.glob("mirror/files/*/adults.set.yml"))


def test_a_query_that_is_closed_to_bob_does_not_stop_his_push(drive):
    pipeline = {"mirror": "../mirror", "derived": {"ages": {"sql_file": "ages.sql"}}}
    root = make_study(drive / "study", pipeline=pipeline)
    (root / "ages.sql").write_text("select age from built")
    (drive / "mirror").mkdir()
    give_to_team(root), give_to_team(drive / "mirror")
    (root / "ages.sql").chmod(0o600)
    assert "lacks ages.sql" in run(BOB, "push", "--study", root, status=1)
    run(ALICE, "push", "--study", root)
    assert "keeps ages.sql" in run(BOB, "push", "--study", root)


def test_they_take_turns_at_a_master(drive):
    site = Site(drive / "master")
    give_to_team(site.root)
    for account, n in ((ALICE, 3), (BOB, 4), (ALICE, 5)):
        os.chown(build := site.build(n=n, special=True), ALICE.uid, TEAM)
        build.chmod(0o640)
        assert in_child(lambda: site.current()["status"], account=account) == "written"
    (site.out / "built.parquet").chmod(0o600)
    found = in_child(
        lambda: [row.status for row in hvti.open_master(site.root).verify()], account=BOB
    )
    assert sorted(found) == ["OK"] * 4 + ["PENDING"]
