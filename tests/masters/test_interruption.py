import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from functools import partial

import pytest

from hvti_assets.errors import HvtiError
from hvti_assets.files.fingerprint import sha256
from hvti_assets.health import verify
from hvti_assets.master import snapshot_master
from hvti_assets.review import keys
from hvti_assets.sources.sas import readstat
from tests.masters.master_site import (
    Site,
    contents,
    current_snapshot,
    earlier_snapshots,
    verify_snapshots,
)
from tests.support.interrupt import interrupted_copies


def whole_snapshots(out):
    """Return the rows of each visible parquet, having checked it against its sidecar."""
    rows = []
    for parquet in (out / name for name in contents(out) if name.endswith(".parquet")):
        sidecar = json.loads(parquet.with_suffix(".meta.json").read_text())
        assert (parquet.name, sha256(parquet)) == (sidecar["parquet"], sidecar["parquet_sha256"])
        codes = sha256(parquet.with_suffix(".missing.arrow"))
        assert codes == sidecar["pipeline"]["missing_sha256"]
        rows.append(sidecar["n_rows"])
    return sorted(rows)


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_kill_at_any_step_loses_nothing(site):
    site.build(n=2, special=True)
    site.current()
    site.build(n=3, special=True)

    seen = set()
    snapshot = partial(snapshot_master, which="current")
    for killed in map(Site, interrupted_copies(site.root, snapshot)):
        assert whole_snapshots(killed.out) in ([2], [2, 3])
        current = current_snapshot(killed.master)
        assert bool(current) == (killed.out / "built.parquet").exists()
        assert "FAIL" not in [found.status for found in verify_snapshots(killed.master)]
        seen.add(current and current["n_rows"])

        assert killed.current()["n_rows"] == 3
        assert whole_snapshots(killed.out) == [2, 3]
        assert len(contents(killed.out)) == 6
        assert [path.name for path in killed.out.glob(".*")] == [".hvti-locks"]
    assert seen == {2, None, 3}


@pytest.mark.parametrize("pattern", ["built.parquet", "built_1.parquet", "_archive/*.parquet"])
def test_a_deleted_snapshot_fails(site, pattern):
    site.build("built_1")
    for n in (3, 4):
        site.build(n=n)
        site.run()
    (path,) = site.out.glob(pattern)
    path.unlink()
    failed = [found for found in verify_snapshots(site.master) if found.status == "FAIL"]
    assert [found.file for found in failed] == [path.name]


@pytest.mark.slow
def test_two_processes_write_each_build_once(site):
    site.build(n=2, special=True)
    site.current()
    for n, name in enumerate(("built", "a/built_1", "b/built_1"), 3):
        site.build(name, n=n, special=True)
    code = (
        "import sys, hvti_assets.sources.sas.table;"
        "from hvti_assets import snapshot_master;"
        "print(flush=True); input();"
        "print(*(record['status'] for record in snapshot_master(sys.argv[1])))"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    runs = [subprocess.Popen([sys.executable, "-c", code, site.root], **pipes) for _ in range(2)]
    for run in runs:
        run.stdout.readline()
    for run in runs:
        print(file=run.stdin, flush=True)
    statuses = [run.communicate()[0].split() for run in runs]
    assert [sorted(pair) for pair in zip(*statuses, strict=True)] == [["skipped", "written"]] * 3
    assert whole_snapshots(site.out) == [2, 3, 4, 5]
    assert len(earlier_snapshots(site.master)) == 1


def test_a_snapshot_replaced_during_a_check_is_not_called_damaged(site):
    def after_a_new_snapshot(*arguments, **options):
        monkeypatch.undo()
        site.build(n=4)
        site.current()
        return verify.open_parquet(*arguments, **options)

    site.build(special=True)
    site.current()
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(verify, "open_parquet", after_a_new_snapshot)
        findings = verify_snapshots(site.master)
    assert [finding["status"] for finding in findings] == ["OK"] * 3


def test_a_build_that_changes_while_it_is_read_is_refused(site):
    @contextmanager
    def rebuilding(name, total, unit):
        yield lambda done: unit == "rows" and site.build(n=4)

    site.build()
    with pytest.raises(HvtiError, match="changed while it was being read"):
        site.current(progress=rebuilding)
    assert contents(site.out) == {}


@pytest.mark.parametrize("callback", [(readstat._View, "readinto"), (keys, "read_windows")])
def test_ctrl_c_inside_pyreadstat_or_the_key_check_stops_the_whole_run(
    site, monkeypatch, request, callback
):
    def pressed(*_):
        # What Python does with a signal that arrives while the library is calling back.
        signal.getsignal(signal.SIGINT)(signal.SIGINT, None)

    monkeypatch.setattr(*callback, pressed)
    request.addfinalizer(partial(signal.signal, signal.SIGINT, signal.getsignal(signal.SIGINT)))
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    site.build("built_1")
    site.build("built_2")
    with pytest.raises(KeyboardInterrupt):
        site.run("history")
    assert contents(site.out) == {}
