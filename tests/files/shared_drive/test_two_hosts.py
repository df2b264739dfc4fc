"""Two hosts on a share whose locks hold only within each, and whose reads are cached."""

import itertools
import os
import shutil
import signal
import time
from contextlib import suppress

import pytest

import hvti_assets as hvti
from hvti_assets.files import locks, staging
from hvti_assets.files.disk import read_uncached
from hvti_assets.files.staging import abandoned, staging_in
from tests.masters.master_site import Site
from tests.support.accounts import in_child, result_of, start_child
from tests.support.interrupt import run_until
from tests.support.server import eventually
from tests.support.studies import failures, make_study, rebuild

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::hvti_assets.HvtiWarning")]

either_way = pytest.mark.parametrize("hosts", ["", "imitated"], indirect=True)


@pytest.fixture(autouse=True)
def without_syncing(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


def started(hosts):
    study = hvti.open_study(make_study(hosts.disk / "study"))
    study.register()
    study.cut()
    return study


@either_way
def test_racing_writers_all_succeed_and_lose_nothing(hosts):
    study = started(hosts)
    for number in range(4):
        rebuild(study.root, name=f"t{number}")

    def write(number):
        hosts.become(f"host {number}")
        own = hvti.open_study((hosts.a, hosts.b)[number % 2] / "study")
        for n in range(21, 29):
            rebuild(own.root, n, name=f"t{number}")
            own.register(f"t{number}")
            own.tag(f"tag{number}-{n}")

    children = [start_child(write, number) for number in range(4)]
    assert [result_of(*child) for child in children] == [None] * 4
    assert [len(study.history(f"t{number}")) for number in range(4)] == [8] * 4
    assert len(study.tags()) == 32 and failures(study) == []
    assert list(study.root.rglob(".hvti-*")) == []


def test_a_reader_on_the_other_host_never_finds_damage(hosts):
    started(hosts)
    hvti.open_study(hosts.a / "study").push(hosts.a / "mirror")

    def write():
        study = hvti.open_study(hosts.a / "study")
        for n in range(25, 100, 5):
            rebuild(study.root, n)
            study.register()
            study.cut()
            study.push(hosts.a / "mirror")

    study = hvti.open_study(hosts.b / "study")
    mirror = hvti.open_study((hosts.b / "mirror").as_uri())
    child, pipe = start_child(write)
    while not os.waitid(os.P_PID, child, os.WEXITED | os.WNOHANG | os.WNOWAIT):
        assert len(study.load("adults")) % 4 == len(mirror.load("built")) % 5 == 0
        assert failures(study) == []
    assert result_of(child, pipe) is None
    assert len(study.load("built")) == len(mirror.load("built")) == 95


@pytest.mark.parametrize("hosts", ["", "kernel_cache,attr_timeout=600"], indirect=True)
def test_a_cached_manifest_is_neither_called_damaged_nor_written_over(hosts):
    started(hosts)
    a, b = (hvti.open_study(host / "study") for host in (hosts.a, hosts.b))
    for number in range(3):
        (b.root / "manifest.yaml").read_bytes()  # It is now in that host's cache.
        a.tag(f"a{number}")
        assert b.tags()[-1].name == f"a{number}"
        b.tag(f"b{number}")
    assert len(a.tags()) == 6


def test_a_file_that_has_grown_by_many_pages_is_read_whole(hosts):
    for size in (10, 4096, 1 << 18, (1 << 18) + 5, 3 << 20):
        (hosts.a / "next").write_bytes(data := os.urandom(size))
        (hosts.a / "next").replace(hosts.a / "file")
        assert read_uncached(hosts.b / "file", 1 << 30) == data


def paused_copies(hosts, root, act):
    """Yield a copy's name, and a way to resume `act`, for each step before which it can pause."""

    def attempt(copy):
        with suppress(hvti.HvtiError):
            done.append(act(copy))

    def as_host_a(step, copy):
        hosts.become("a")
        run_until(step, copy, attempt, "pause")
        return [record.get("version") for records in done for record in records] if done else None

    done = []
    for step in itertools.count():
        copy = shutil.copytree(root, root.with_name(f"{root.name}-{step}"))
        child, pipe = start_child(as_host_a, step, hosts.a / copy.name)
        if os.waitid(os.P_PID, child, os.WSTOPPED | os.WEXITED | os.WNOWAIT).si_status == 0:
            assert result_of(child, pipe)
            return

        def resume(child=child, pipe=pipe):
            os.kill(child, signal.SIGCONT)
            return result_of(child, pipe)

        try:
            yield copy.name, resume
        except BaseException:
            with suppress(ProcessLookupError):
                os.kill(child, signal.SIGKILL)
            raise


@either_way
def test_a_writer_that_is_paused_at_any_step_cannot_harm_what_came_after(hosts, monkeypatch):
    monkeypatch.setattr(locks, "SILENT_SECONDS", 0.02)
    study = started(hosts)
    rebuild(study.root)

    def overtake(name):
        """Take the very name that the paused writer wants, for other data."""
        hosts.become("b")
        other = hvti.open_study(hosts.b / name)
        rebuild(other.root, 30)
        other.register()
        other.cut()
        other.tag("lock1")

    outcomes = set()
    for name, resume in paused_copies(hosts, study.root, lambda at: hvti.open_study(at).register()):
        in_child(overtake, name)
        outcomes.add(bool(reported := resume()))
        after = hvti.open_study(hosts.disk / name, at="lock1")
        assert failures(after) == [] and after.verify().footer[1:] == [], name
        assert len(after.load("built", final=True)) == 30, name
        rows = {version.parquet: version.n_rows for version in after.history()}
        assert list(rows.values()) in ([30, 25, 20], [30, 20]) and set(reported or ()) <= set(rows)
        assert reported or len(rows) == 2, name
    assert outcomes == {True, False}


def test_a_paused_cut_never_replaces_a_later_one(hosts, monkeypatch):
    monkeypatch.setattr(locks, "SILENT_SECONDS", 0.02)
    study = started(hosts)
    rebuild(study.root)
    study.register()
    for name, resume in paused_copies(hosts, study.root, lambda at: hvti.open_study(at).cut()):
        other = hvti.open_study(hosts.b / name)
        rebuild(other.root, 30)
        other.register()
        other.cut()
        resume()
        after = hvti.open_study(hosts.disk / name)
        assert len(after.load("adults", final=True)) == 24 and failures(after) == [], name


@pytest.mark.parametrize("hosts", ["imitated"], indirect=True)
def test_a_paused_snapshot_loses_none(hosts, monkeypatch):
    monkeypatch.setattr(locks, "SILENT_SECONDS", 0.02)
    site = Site(hosts.disk / "master")
    site.build(n=3, special=True)
    site.run()
    site.build(n=4, special=True)

    def overtake(name):
        hosts.become("b")
        other = Site(hosts.b / name)
        other.build(n=5, special=True)
        other.run()

    for name, resume in paused_copies(hosts, site.root, hvti.snapshot_master):
        in_child(overtake, name)
        resume()
        master = hvti.open_master(hosts.disk / name)
        rows = [version.n_rows for version in master.history()]
        assert (rows[0], rows[-1], failures(master)) == (5, 3, []), name


@either_way
def test_a_turn_is_never_taken_from_a_holder_that_has_a_pulse(hosts, monkeypatch):
    monkeypatch.setattr(locks, "PULSE_SECONDS", 0.02)
    monkeypatch.setattr(locks, "SILENT_SECONDS", 1)
    monkeypatch.setattr(locks, "WAIT_SECONDS", 2)

    def wait():
        hosts.become("b")
        locks._TURNS.clear()
        with pytest.raises(hvti.HvtiError, match="has held"), locks.locked(hosts.b / "lock"):
            pass

    with locks.locked(hosts.a / "lock"):
        in_child(wait)
    assert [path.name for path in hosts.disk.iterdir()] == ["lock"]


@pytest.mark.parametrize("is_terminal", [True, False])
def test_a_person_at_a_terminal_is_told_of_a_wait(tmp_path, monkeypatch, capsys, is_terminal):
    (turn := locks.turn_folder(tmp_path / "lock")).mkdir()
    (turn / "00000000-dead").touch()
    monkeypatch.setattr(locks, "SILENT_SECONDS", 2.5)
    monkeypatch.setattr("sys.stderr.isatty", lambda: is_terminal)
    with locks.locked(tmp_path / "lock"):
        assert ("Waiting for another program" in capsys.readouterr().err) == is_terminal


def test_another_hosts_scratch_folder_goes_only_once_its_pulse_has_stood_still(hosts, monkeypatch):
    def die():
        with staging_in(hosts.a):
            os.kill(os.getpid(), signal.SIGKILL)

    in_child(die)
    (dead,) = hosts.disk.iterdir()
    monkeypatch.setattr(locks, "PULSE_SECONDS", 0.02)
    with staging_in(hosts.a) as live:
        eventually(lambda: (live / "owner.lock").stat().st_size > 0, True)
        assert list(abandoned(hosts.b)) == []
        time.sleep(0.5)
        assert list(abandoned(hosts.b)) == []
        monkeypatch.setattr(staging, "ABANDONED_SECONDS", 0.4)
        assert [path.name for path in abandoned(hosts.b)] == [dead.name]
        assert [path.name for path in hosts.disk.iterdir()] == [live.name]


def test_a_container_with_another_name_on_this_kernel_is_this_host(tmp_path, monkeypatch):
    def die():
        locks._this_boot.cache_clear()
        locks.socket.gethostname = lambda: "container"
        with staging_in(tmp_path), locks.locked(tmp_path / "lock"):
            os.kill(os.getpid(), signal.SIGKILL)

    in_child(die)
    monkeypatch.setattr(locks, "WAIT_SECONDS", 5)
    with locks.locked(tmp_path / "lock"):
        assert len(list(abandoned(tmp_path))) == 1
    assert list(tmp_path.glob(".hvti-*")) == []
