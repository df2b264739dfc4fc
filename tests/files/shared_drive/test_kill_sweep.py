"""Alice's write is interrupted at each of its steps, and Bob goes on from there.

They share folders that are 0770 and not setgid, under umask 027. Without root, one account
plays both.
"""

import os
import re
import zipfile
from contextlib import suppress

import pytest

import hvti_assets as hvti
from hvti_assets.files import locks, staging
from hvti_assets.files.access import Access
from hvti_assets.registry.transaction import clear_leftovers
from tests.support import r_study
from tests.support.accounts import ALICE, BOB, IS_ROOT, give_to_team, in_child, needs_accounts
from tests.support.interrupt import copy_with_owners, interrupted_copies
from tests.support.studies import configure, contents, make_study, patients, rebuild, write_sas

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::hvti_assets.HvtiWarning"),
]

FIRST, SECOND = "built_20261013.parquet", "built_20261021.parquet"


def registered(root, **keys):
    study = hvti.open_study(make_study(root, **keys))
    study.register("built")
    return study


def twice_registered_and_cut(root):
    study = registered(root)
    study.cut()
    rebuild(root)
    study.register()
    return study


def unless_done(act):
    """Some acts are refused the second time."""

    def attempt(study):
        try:
            act(study)
        except hvti.HvtiError as error:
            if not any(words in str(error) for words in ("never moves", "nothing more")):
                raise

    return attempt


def first_version(root):
    make_study(root)
    return hvti.Study.register


def second_version(root):
    registered(root)
    rebuild(root)
    return hvti.Study.register


def promoted_entry(root):
    keys = r_study.write_as_r(make_study(root) / "datasets", "built", patients(15))
    keys |= {
        "extract_date": "2026-01-01",
        "source_size": 1.0,
        "source_mtime": "2026-01-01 12:00:00",
    }
    r_study.write_manifest(root, {"file": "built.sas7bdat", "role": "primary", **keys})
    return hvti.Study.register


def second_cut(root):
    twice_registered_and_cut(root)
    return hvti.Study.cut


def holding(root):
    registered(root)
    rebuild(root, 5)

    def hold(study):
        with suppress(hvti.HeldError):
            study.register()

    return hold


def accepting(root):
    hold, study = holding(root), hvti.open_study(root)
    hold(study)
    review = study.review("built")
    return lambda study: study.register(accept=review.id)


def a_zip(root):
    inbox = configure(root) / "input_files"
    inbox.mkdir()
    with zipfile.ZipFile(inbox / "delivery_20261013.zip", "w") as delivery:
        for name in ("dm.xpt", "ae.xpt"):
            delivery.write(write_sas(root.parent / name, patients()), name)
    return hvti.Study.register


def saving(root):
    registered(root)
    return lambda study: study.save("ages", study.load("built")[["pid", "age"]], key="pid")


def deriving(root):
    registered(root, pipeline={"derived": {"ages": {"sql": "select pid, age from built"}}})
    return hvti.Study.register


def tagging(root):
    registered(root).cut()
    return unless_done(lambda study: study.tag("lock1"))


def withdrawing_a_version(root):
    twice_registered_and_cut(root)
    return unless_done(lambda study: study.withdraw("built", SECOND, message="Wrong"))


def withdrawing_a_cut(root):
    study = twice_registered_and_cut(root)
    study.cut()
    checksum = study.history("adults")[0].sha256
    return unless_done(lambda study: study.withdraw("adults", checksum, message="Wrong"))


def purging(root):
    twice_registered_and_cut(root).withdraw("built", FIRST, message="Wrong")
    return lambda study: study.purge("built", FIRST, message="Wrong")


def seen_by_a_reader(root):
    study = hvti.open_study(root)
    assert [row for row in study.verify() if row.status == "FAIL" or "permi" in row.message] == []
    rows = {row.name: len(study.load(row.name)) for row in study.status() if row.version}
    return rows, len(study.log())


def too_readable(root):
    """Return the files of data that others than the team could read, wherever they lie."""
    team = Access(group=root.stat().st_gid)
    return [
        path
        for path in root.rglob("*")
        if path.is_file()
        and (path.name.endswith(".lst") or path.read_bytes().startswith((b"PAR1", b"HEADER REC")))
        and team.is_exceeded_by(path)
    ]


def state_of(root):
    """Return all that the next run could depend on, which staged files and random names are not."""
    return sorted(
        (
            re.sub("[0-9a-f]{32}", "", str(path.relative_to(root))),
            path.stat().st_mode,
            path.stat().st_gid,
        )
        for path in root.rglob("*")
        if not re.match(r"scratch-|new-|table\.", path.name)
        or path.with_name("journal.json").exists()
    )


@pytest.fixture(autouse=True)
def without_syncing(monkeypatch):
    """It takes time, and only a loss of power could show it."""
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


SWEEPS = [
    *((prepare, "kill") for prepare in (first_version, second_version, promoted_entry, second_cut)),
    *((prepare, "kill") for prepare in (holding, accepting, a_zip, saving, deriving, tagging)),
    *((prepare, "kill") for prepare in (withdrawing_a_version, withdrawing_a_cut, purging)),
    *(
        (prepare, "error")
        for prepare in (first_version, second_version, promoted_entry, second_cut)
    ),
]


@pytest.mark.parametrize(("prepare", "how"), SWEEPS)
def test_an_interruption_at_any_step_loses_leaks_and_locks_nothing(drive, prepare, how):
    alice, bob = (ALICE, BOB) if IS_ROOT else (None, None)
    root = drive / "study"
    act = prepare(root)
    (root / ".hvti-notes").write_text("not a leftover")
    give_to_team(root)

    def write(copy):
        act(hvti.open_study(copy))

    def read_write_and_read(copy):
        found = seen_by_a_reader(copy)
        write(copy)
        return found, seen_by_a_reader(copy)

    whole = copy_with_owners(root, drive / "whole")
    before, after = read_write_and_read(whole)
    seen, states = [], []
    for copy in interrupted_copies(root, write, how, alice):
        assert too_readable(copy) == [], copy.name
        states.append(state_of(copy))
        if states[-1] in states[:-1]:
            continue
        found, finished = in_child(read_write_and_read, copy, account=bob)
        seen.append(found)
        assert finished == after, copy.name
        assert contents(copy).keys() == contents(whole).keys(), copy.name
    assert len(states) > 15 and before in seen and after in seen
    assert all(found in (before, after) for found in seen)


@pytest.mark.parametrize("prepare", [second_version, second_cut, purging])
def test_another_host_goes_on_from_a_kill_at_any_step(hosts, prepare, monkeypatch):
    monkeypatch.setattr(locks, "SILENT_SECONDS", 0.02)
    monkeypatch.setattr(staging, "ABANDONED_SECONDS", 0)
    root = hosts.disk / "study"
    act = prepare(root)

    def write(copy):
        act(hvti.open_study(copy))

    whole = copy_with_owners(root, hosts.disk / "whole")
    before, _, after = seen_by_a_reader(whole), write(whole), seen_by_a_reader(whole)
    seen, states = [], []
    for copy in interrupted_copies(root, write, via=hosts.a):
        states.append(state_of(copy))
        if states[-1] not in states[:-1]:
            seen.append(seen_by_a_reader(hosts.b / copy.name))
            write(hosts.b / copy.name)
            assert seen_by_a_reader(copy) == after, copy.name
            assert contents(copy).keys() == contents(whole).keys(), copy.name
    assert before in seen and after in seen and all(found in (before, after) for found in seen)


@needs_accounts
def test_a_colleague_clears_up_after_a_write_whose_data_is_closed_to_them(drive):
    root = drive / "study"
    first_version(root)
    (give_to_team(root) / "datasets/built.sas7bdat").chmod(0o600)
    hvti.open_study(copy_with_owners(root, drive / "whole")).register()

    def clear(copy):
        clear_leftovers(hvti.open_study(copy).folder())

    for copy in interrupted_copies(
        root, lambda copy: hvti.open_study(copy).register(), "kill", ALICE
    ):
        in_child(clear, copy, account=BOB)
        expected = 3 if (copy / "manifest.yaml").exists() else 1
        assert len(contents(copy / "datasets")) == expected, copy.name


def test_no_kill_skips_the_git_commit(drive, git):
    root = drive / "study"
    git(make_study(root, pipeline={"git": True}), "init", "--quiet", "--template=")
    hvti.open_study(root).register()
    rebuild(root)

    def register(copy):
        hvti.open_study(copy).register()

    for copy in interrupted_copies(root, register):
        register(copy)
        assert git(copy, "log", "--format=%s").splitlines() == [
            f"Register built as {SECOND}",
            f"Register built as {FIRST}",
        ], copy.name
        assert git(copy, "status", "--porcelain", "--untracked-files=no") == "", copy.name
        assert list((copy / "datasets").glob(".hvti-*")) == []
