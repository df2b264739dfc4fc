"""A master on disk, for tests to change."""

import json
import os
from pathlib import Path

import pandas as pd
import pyreadstat
import yaml

from hvti_assets.health.verify import verify_files
from hvti_assets.master import snapshot_master
from hvti_assets.masters.config import read_master
from hvti_assets.masters.snapshots import MasterTable

SENTINEL = "ZQXPATIENT"
BUILT_AT = 1_700_000_000
HOUR = 3600
PARENT = {"master": "master_all", "libref": "mst"}


def read_note(member):
    return f"NOTE: There were 3 observations read from the data set MST.{member.upper()}.\n"


def contents(folder):
    """Return every visible file's bytes by its path in the folder."""
    paths = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return {p.as_posix(): (folder / p).read_bytes() for p in paths if p.parts[0][0] != "."}


class Site:
    def __init__(self, root: Path):
        self.root, self.builds, self.out = root, root / "builds", root / "parquet"
        self.builds.mkdir(parents=True, exist_ok=True)
        self.declare()

    def declare(self, **changes):
        declared = {
            "name": "master_valve",
            "key": "pid",
            "snapshots": "builds",
            "current": "built.sas7bdat",
            "history": r"^built.*\.sas7bdat$",
            "build_program": "bd.sas",
        }
        (self.root / "master.yml").write_text(yaml.safe_dump(declared | changes))

    @property
    def master(self):
        return read_master(self.root)

    def build(self, name="built", n=3, at=BUILT_AT, special=False, **columns):
        path = self.builds / f"{name}.sas7bdat"
        path.parent.mkdir(exist_ok=True)
        ages = [50.0 + row for row in range(n)]
        rows = {"PID": [f"{SENTINEL}{row}" for row in range(n)], "age": ages} | columns
        if special:
            rows["age"] = ["A", *ages[1:]]
        pyreadstat.write_sas7bdat(
            pd.DataFrame(rows),
            path,
            column_labels={"age": "Age (years)"},
            is_64bit=False,
            missing_user_values={"age": ["A"]} if special else None,
        )
        os.utime(path, (at, at))
        return path

    def log(self, text, name="builds/bd.log", after=60):
        path = self.root / name
        path.write_text(text)
        os.utime(path, (BUILT_AT + after, BUILT_AT + after))
        return path

    def program(self, text):
        (self.root / "bd.sas").write_text(text)

    def run(self, which="all", **options):
        records = snapshot_master(self.root / "master.yml", which=which, **options)
        assert SENTINEL not in json.dumps(records)
        assert not any(SENTINEL in path.read_text() for path in self.out.rglob("*.json"))
        return records

    def current(self, **options):
        (record,) = self.run("current", **options)
        return record

    def sidecar(self, name="built"):
        return json.loads((self.out / f"{name}.meta.json").read_text())


def current_snapshot(master, out=None):
    """Return the sidecar of the current build's snapshot, as it is written."""
    snapshot = MasterTable(master, out).snapshot
    return snapshot and snapshot.sidecar.model_dump(exclude_unset=True)


def earlier_snapshots(master, out=None):
    """Return the archived sidecars, each with its parquet's path from the output folder."""
    return [
        sidecar.model_dump(exclude_unset=True) | {"parquet": f"_archive/{slot.parquet.name}"}
        for slot, sidecar in MasterTable(master, out).earlier
    ]


def verify_snapshots(master):
    return verify_files(MasterTable(master))
