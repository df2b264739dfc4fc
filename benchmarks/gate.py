"""How many mistakes the gate holds, and how many routine builds."""

import json
import os
import shutil
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING

import yaml

from benchmarks.measure import Bench, call, markdown

if TYPE_CHECKING:
    import pandas as pd

    from hvti_assets import Review

PILOT = Path(__file__).parents[2] / "shared/pilot"
MONTHS = 24

Judged = Iterator[tuple[str, "Review"]]
"""Reviews, each with a name for its case."""


def gate(bench: Bench) -> str:
    cases = [
        ("Registry", "routine", "registry_routine", "", 0),
        ("Registry, with names like v1", "routine", "registry_routine", "blind", 0),
        ("Registry", "mistakes", "registry_mistakes", "", 0.9),
        ("Registry, with names like v1", "mistakes", "registry_mistakes", "blind", 0.9),
    ]
    if PILOT.is_dir():
        cases[:0] = [
            ("Pilot trial, no key declared", "routine", "pilot_routine", "", 3),
            ("Pilot trial, no key and no define.xml", "routine", "pilot_routine", "bare", 3),
            ("Pilot trial, define.xml's keys declared", "routine", "pilot_routine", "keys", 3),
            ("Pilot trial", "mistakes", "pilot_mistakes", "", 26 / 30),
            ("Pilot trial, no key declared", "mistakes", "pilot_mistakes", "bare", 26 / 30),
        ]
    rows: list[list[object]] = []

    def run(number: int) -> str:
        _, _, function, variant, _ = cases[number]
        return call("gate", "tell", function, bench.folder / str(number), variant)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        answers = list(pool.map(run, range(len(cases))))
    for (data, kind, _, _, target), held in zip(cases, map(json.loads, answers), strict=True):
        n_held = sum(held.values())
        if kind == "routine":
            goal, is_met = f"{target} at most", n_held <= target
        else:
            least = -int(-target * len(held) // 1)
            goal, is_met = f"{least} or more", n_held >= least
        rows.append(
            [data, kind, f"{n_held} of {len(held)}", goal, "met" if is_met else "**missed**"]
        )
    return markdown(("Data", "Builds", "Held", "Target", ""), rows)


def tell(function: str, folder: str, variant: str) -> None:
    """Print which cases were held. What went against its label goes to standard error."""
    held = {}
    warnings.simplefilter("ignore")
    for name, review in globals()[function](Path(folder), variant):
        held[name] = review.alarming
        if review.alarming == function.endswith("routine"):
            print(f"{function} {variant}: {name}: {review.alarms or 'passed'}", file=sys.stderr)
    print(json.dumps(held))


def _new_study(root: Path, keys: Mapping[str, list[str]], parquets: Sequence[str] = ()) -> None:
    (root / "datasets").mkdir(parents=True, exist_ok=True)
    datasets = {name: {"key": key} for name, key in keys.items()}
    declared = {name: {"built": f"{name}.parquet"} for name in parquets}
    settings = {
        "study": "Gate",
        "additional_datasets": declared,
        "pipeline": {"datasets": datasets},
    }
    (root / "_study.yml").write_text(yaml.dump(settings))


def _registered(root: Path, month: int) -> Judged:
    """Register all that waits, accepting what is held, so that next month has it."""
    import hvti_assets as hvti
    from hvti_assets.registering.arrivals import Request

    study = hvti.open_study(root)
    for outcome in list(study.each_registration([], Request())):
        if outcome.exception:
            raise outcome.exception
        if outcome.is_stopped:
            study.register(outcome.name, accept=outcome.review.id)
        if outcome.review and outcome.review.old:
            yield f"{outcome.name} in month {month}", outcome.review


# The pilot trial, whose scripts and data are not part of this project


def pilot_routine(root: Path, variant: str, months: range = range(1, MONTHS + 1)) -> Judged:
    sys.path.insert(0, str(PILOT))
    import common
    import deliveries

    _new_study(root, _defined_keys(root / "finished") if variant == "keys" else {})
    for define in common.unpacked().glob("*.xml") if variant != "bare" else ():
        shutil.copy(define, root / "datasets")
    for month in months:
        for name, table in deliveries.delivery(month).items():
            common.write(table, name, root / "datasets" / f"{name}.xpt")
        yield from _registered(root, month)


def _defined_keys(root: Path) -> dict[str, list[str]]:
    """Return the keys of define.xml that hold on the finished trial."""
    import common

    import hvti_assets as hvti
    from hvti_assets.registry.define import defined

    _new_study(root, {})
    shutil.copytree(common.unpacked(), root / "datasets", dirs_exist_ok=True)
    study, keys = hvti.open_study(root).folder(), {}
    for name, dataset in study.datasets.items():
        table, rows = defined(study, dataset), common.read(name)
        if table and set(table.key) <= set(rows) and not rows.duplicated(table.key).any():
            keys[name] = table.key
    return keys


def pilot_mistakes(root: Path, variant: str) -> Judged:
    sys.path.insert(0, str(PILOT))
    import mistakes

    if variant == "bare":
        mistakes.KEYS = dict.fromkeys(mistakes.KEYS)
    yield from mistakes.reviews(root, [m for m in mistakes.MISTAKES if "routine" not in m])


# The invented registry, with no key declared


def _write(root: Path, name: str, table: "pd.DataFrame", names: list[str] | None) -> None:
    from benchmarks.registry import without_meaning

    table = without_meaning(table, names) if names else table
    table.to_parquet(root / "datasets" / f"{name}.parquet", index=False)


def registry_routine(root: Path, variant: str, seed: int = 0, months: int = MONTHS) -> Judged:
    from benchmarks.registry import Registry

    registry = Registry(seed=seed)
    _new_study(root, {}, list(registry.build(0)))
    for month in range(months + 1):
        for name, table in registry.build(month).items():
            _write(root, name, table, list(table) if variant == "blind" else None)
        yield from _registered(root, month)


def registry_mistakes(root: Path, variant: str, seed: int = 0) -> Judged:
    import hvti_assets as hvti
    from benchmarks.registry import MISTAKES, Registry

    registry = Registry(seed=seed)
    before, after = registry.build(MONTHS // 2), registry.build(MONTHS // 2 + 1)
    names = {name: list(table) if variant == "blind" else None for name, table in after.items()}
    _new_study(root, {}, list(before))
    for name, table in before.items():
        _write(root, name, table, names[name])
    study = hvti.open_study(root)
    study.register()
    for mistake, (name, plant) in MISTAKES.items():
        _write(root, name, plant(after[name], before[name]), names[name])
        yield mistake, study.review(name)
