"""Random writes, pushes and restores, some of them killed, against a model of what is true."""

import os
import random
import shutil
from copy import deepcopy
from dataclasses import dataclass, field

import pytest

import hvti_assets as hvti
from tests.support.accounts import Killed, in_child
from tests.support.interrupt import run_until
from tests.support.studies import failures, make_study, rebuild, register_accepting

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::hvti_assets.HvtiWarning")]


@dataclass
class Model:
    """Each version is known by its number of rows."""

    versions: dict[int, str] = field(default_factory=dict)
    """`usable`, `withdrawn` or `purged`, oldest first."""
    tags: dict[str, int] = field(default_factory=dict)

    def having(self, state):
        return [rows for rows, found in self.versions.items() if found == state]

    def final_reads(self):
        def read(rows):
            return ages(rows) if self.versions[rows] == "usable" else self.versions[rows]

        usable = self.having("usable")
        reads = {"current": ages(usable[-1])} if usable else {}
        reads |= {name_of(rows): read(rows) for rows in self.versions}
        return reads | {tag: read(rows) for tag, rows in self.tags.items()}


def ages(rows):
    return [12.0 if i % 5 == 0 else 40.0 + i for i in range(rows)]


def name_of(rows):
    return f"built_{2000 + rows}0101.parquet"


def final_reads(place):
    def read(study, **options):
        try:
            return study.load_arrow(final=True, **options)["Age"].to_pylist()
        except hvti.StaleError as error:
            return "purged" if "was purged" in str(error) else "withdrawn"

    study = hvti.open_study(place)
    reads = {one.parquet: read(study, version=one.parquet) for one in study.history()}
    if any(isinstance(found, list) for found in reads.values()):
        reads["current"] = read(study)
    return reads | {tag.name: read(hvti.open_study(place, at=tag.name)) for tag in study.tags()}


class Run:
    def __init__(self, folder, rng):
        self.folder, self.rng, self.rows, self.kills = folder, rng, 20, 0
        self.root, self.mirror = folder / "study", folder / "mirror"
        make_study(self.root, analysis_sets={}, pipeline={"mirror": "../mirror"})
        rebuild(self.root, 20, "2020-01-01")
        self.study = hvti.open_study(self.root)
        self.study.register()
        self.study.push()
        self.model, self.pushed = Model({20: "usable"}), Model({20: "usable"})

    def finishes(self, act, most_steps=50):
        """Act, in a process that may be killed at a random step."""
        step = self.rng.randrange(most_steps) if self.rng.random() < 0.5 else -1
        outcome = in_child(run_until, step, self.folder, lambda _: act(), "kill")
        self.kills += isinstance(outcome, Killed)
        return not isinstance(outcome, Killed)

    def write(self, act, versions=(), tags=()):
        after = Model(self.model.versions | dict(versions), self.model.tags | dict(tags))
        if self.finishes(act) or final_reads(self.root) == after.final_reads():
            self.model = after

    def register(self):
        self.rows += 1
        rebuild(self.root, self.rows, f"{2000 + self.rows}-01-01")
        self.write(lambda: register_accepting(self.study), {self.rows: "usable"})

    def tag(self):
        if usable := self.model.having("usable"):
            name = f"tag{len(self.model.tags)}"
            self.write(lambda: self.study.tag(name), tags={name: usable[-1]})

    def withdraw(self):
        self._move(self.study.withdraw, "usable", "withdrawn")

    def purge(self):
        self._move(self.study.purge, "withdrawn", "purged")

    def _move(self, act, before, after):
        if candidates := self.model.having(before):
            rows = self.rng.choice(candidates)
            self.write(lambda: act("built", name_of(rows), message="Wrong"), {rows: after})

    def push(self):
        is_done = self.finishes(self.study.push, 120)
        if is_done or final_reads(self.mirror.as_uri()) == self.model.final_reads():
            self.pushed = deepcopy(self.model)
        names = [name_of(rows) for rows in self.model.having("purged")]
        if any(path.name in names for path in self.mirror.rglob("*")):
            assert not is_done and "mirror" in [row.kind for row in self.study.status()]

    def restore(self):
        """Lose a file that the mirror has, or the whole study."""
        safe = [n for n in self.model.having("usable") if n in self.pushed.having("usable")]
        if safe and self.rng.random() < 0.7:
            next(self.root.rglob(name_of(self.rng.choice(safe)))).unlink()
        else:
            shutil.rmtree(self.root)
            self.model = deepcopy(self.pushed)
        while not self.finishes(lambda: hvti.restore_study(self.root, self.mirror), 100):
            pass


@pytest.mark.parametrize("seed", range(int(os.environ.get("HVTI_TEST_SEEDS", 2))))
def test_every_final_read_is_what_the_model_says(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    run = Run(tmp_path, rng := random.Random(seed))
    actions = [run.register, run.tag, run.withdraw, run.purge, run.push, run.restore]
    for step in range(40):
        (action,) = rng.choices(actions, [4, 2, 2, 2, 3, 2])
        action()
        assert final_reads(run.root) == run.model.final_reads(), (step, action)
        assert final_reads(run.mirror.as_uri()) == run.pushed.final_reads(), (step, action)
        assert failures(run.study) == [], (step, action)
    rebuild(run.root, 99, "2099-01-01")
    register_accepting(run.study)
    run.study.push()
    left = {path.name for path in tmp_path.rglob("*")}
    assert run.kills and left.isdisjoint(map(name_of, run.model.having("purged")))
