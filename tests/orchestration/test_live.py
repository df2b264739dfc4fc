"""The UI agrees with the disk, on a running webserver and daemon."""

import os
import shutil

import pytest

import hvti_assets as hvti
from hvti_assets.examples.masters import write_masters
from tests.support import r_study
from tests.support.server import eventually, serving
from tests.support.studies import ADULTS, configure, make_study, patients, rebuild, write_sas

BUILT, SET = "valve/built", "valve/sets/adults"
NO_WAIT = {"settle_seconds": 0}


@pytest.mark.slow
def test_the_ui_follows_every_change_to_the_files(tmp_path):
    studies = tmp_path / "studies"
    root = make_study(studies / "valve", pipeline=NO_WAIT)
    source, study = root / "datasets" / "built.sas7bdat", hvti.open_study(root)
    shown = {}

    def expect(changes):
        shown.update(changes)
        eventually(server.statuses, {key: status for key, status in shown.items() if status})

    def waiting():
        return server.checks(BUILT)["no_newer_file_waiting"].get("description", "")

    with serving(studies, tmp_path / "home") as server:
        expect({BUILT: "MISSING", SET: "MISSING"})

        study.register()
        study.cut()
        expect({BUILT: "FRESH", SET: "FRESH"})

        original = source.read_bytes()
        rebuild(root)
        expect({BUILT: "STALE"})
        eventually(
            lambda: waiting().startswith("A newer file is waiting (25 rows, was 20: 5 added"), True
        )
        assert len(study.history()) == 1

        source.write_bytes(original)
        expect({BUILT: "FRESH"})
        eventually(waiting, "No newer file is waiting.")

        runs = len(server.runs())
        os.utime(source)
        eventually(lambda: server.runs()[: -runs or None], ["SUCCESS"])
        expect({BUILT: "FRESH"})

        rebuild(root)
        study.register()
        expect({SET: "STALE"})
        study.cut()
        expect({SET: "FRESH"})

        rebuild(root, 30, "2026-10-22")
        r_study.register_as_r(root, patients(30), "2026-10-22")
        expect({SET: "STALE"})
        study.cut()
        expect({SET: "FRESH"})

        configure(root, analysis_sets={"adults": ADULTS | {"vars": ["pid", "dead"]}})
        expect({SET: "STALE"})

        write_sas(root / "datasets" / "echo.sas7bdat", patients())
        (root / "input_files").mkdir()
        (root / "input_files" / "dm.csv").write_text("id,age\n001,50\n002,61\n")
        write_masters(studies)
        make_study(studies / "other")
        expect(
            {
                "valve/echo": "MISSING",
                "valve/dm": "FRESH",
                "master_cardiac/master_cardiac": "MISSING",
                "master_valve/master_valve": "MISSING",
                "other/built": "MISSING",
                "other/sets/adults": "MISSING",
            }
        )
        assert list(study.load("dm")["id"]) == ["001", "002"]

        for master in ("master_cardiac", "master_valve"):
            hvti.snapshot_master(studies / master / "master.yml")
        (studies / "other" / "_study.yml").write_text("study: [")
        expect(
            {
                "master_cardiac/master_cardiac": "FRESH",
                "master_valve/master_valve": "FRESH",
                "other/built": None,
                "other/sets/adults": None,
                "other/cannot_be_read": "MISSING",
            }
        )
        eventually(lambda: server.checks("other/cannot_be_read")["readable"].get("success"), False)

        shutil.rmtree(studies / "other")
        (root / "datasets" / "echo.sas7bdat").unlink()
        rebuild(root, 35, "2026-10-23")
        expect({"other/cannot_be_read": None, "valve/echo": None, BUILT: "STALE"})

        server.query(
            'mutation {wipeAssets(assetPartitionRanges: [{assetKey: {path: ["valve", "dm"]}}])'
            " {__typename}}"
        )
        expect({})
        assert set(server.runs()) <= {"SUCCESS", "QUEUED", "STARTING", "STARTED"}

    with serving(studies, tmp_path / "wiped") as server:
        expect({})
    assert len(study.history()) == 3
