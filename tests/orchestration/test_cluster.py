"""The shipped cluster configuration gets its work done, even when a worker is killed."""

import fcntl
from contextlib import suppress

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import hvti_assets as hvti
from tests.support.cluster import WORKERS, running_cluster
from tests.support.studies import make_study, rebuild, states

AUTO = {"register": "auto", "settle_seconds": 0}


def lock_manifest(root):
    """Return a file that holds the manifest's lock until it is closed."""
    file = (root / "manifest.yaml.lock").open("a")
    fcntl.lockf(file, fcntl.LOCK_EX)
    return file


def rows_in_scratch(root):
    """Return the row count of each finished conversion that is not yet registered."""
    with suppress(OSError, pa.ArrowInvalid):
        return [pq.read_metadata(path).num_rows for path in root.glob("*/.hvti-*/*.parquet")]
    return []


def versions(root):
    return [version["n_rows"] for version in hvti.open_study(root).history("built")]


@pytest.mark.slow
def test_another_worker_does_the_work_of_one_killed_while_registering(tmp_path):
    studies = tmp_path / "studies"
    aorta, valve = (make_study(studies / name, pipeline=AUTO) for name in ("aorta", "valve"))
    for root in (aorta, valve):
        hvti.open_study(root).register()
        rebuild(root, 25)

    with (
        lock_manifest(aorta) as aorta_lock,
        lock_manifest(valve) as valve_lock,
        running_cluster(studies, tmp_path / "home") as cluster,
    ):
        # Each worker converts one study's file, and then waits for the lock to register it.
        cluster.wait(lambda: rows_in_scratch(aorta) + rows_in_scratch(valve), [25, 25])
        [(_, survivor)], [(_, victim)] = cluster.runs("aorta"), cluster.runs("valve")
        assert {survivor, victim} == set(WORKERS)

        cluster.kill(victim)
        cluster.wait(lambda: cluster.runs("valve")[0], ("FAILURE", victim))
        assert rows_in_scratch(valve) == [25]
        assert versions(valve) == [20]
        assert "FAIL" not in {row["status"] for row in hvti.open_study(valve).verify()}
        # This run has waited just as long, but its worker is alive.
        assert cluster.runs("aorta") == [("STARTED", survivor)]

        aorta_lock.close()
        valve_lock.close()
        cluster.wait(lambda: set(cluster.runs("valve")[1:]), {("SUCCESS", survivor)})
        cluster.wait(lambda: set(cluster.runs("aorta")), {("SUCCESS", survivor)})

        # The code server, and a worker that has already done runs, must both load a new study.
        lung = make_study(tmp_path / "lung", pipeline=AUTO).rename(studies / "lung")
        cluster.wait(lambda: set(cluster.runs("lung")), {("SUCCESS", survivor)})
        cluster.wait(
            lambda: [cluster.ui.statuses().get(f"{r.name}/built") for r in (aorta, valve, lung)],
            ["FRESH"] * 3,
        )

    for root, rows in {aorta: [25, 20], valve: [25, 20], lung: [20]}.items():
        study = hvti.open_study(root)
        assert versions(root) == rows
        assert states(study)["built"] == "current"
        assert len(study.load("built")) == rows[0]
        assert {row["status"] for row in study.verify(deep=True)} == {"OK"}
        assert list(root.rglob(".*")) == []
