"""Judge a dataset's table by the key and the checks that are declared for it today."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

from hvti_assets.files.yaml_io import as_list
from hvti_assets.registry.config import CONFIG_NAME, canonical
from hvti_assets.registry.datasets import Dataset, entry_label
from hvti_assets.registry.stored import open_version
from hvti_assets.registry.study_folder import StudyFolder
from hvti_assets.review.checks import run_checks
from hvti_assets.review.findings import CheckResult, Opener
from hvti_assets.review.keys import key_problem
from hvti_assets.sources.convert import Converted, open_converted
from hvti_assets.sources.parquet.reader import Opened


class Judged(NamedTuple):
    """How a current version stands to its key or to one check."""

    label: str
    passed: bool
    sentence: str
    step: str | None = None
    """Set if it fails, and that was neither accepted nor is allowed."""


def check_table(
    study: StudyFolder,
    dataset: Dataset,
    table: Opened,
    alongside: Mapping[str, Converted] | None = None,
) -> list[CheckResult]:
    """Run a dataset's declared checks. A table `alongside` stands for its dataset's version."""

    def opener(name: str) -> Opener | None:
        if alongside and name in alongside:
            return partial(open_converted, alongside[name])
        current = study.datasets[name].current if name in study.datasets else None
        return partial(open_version, study, current, "recent", False) if current else None

    rules = dataset.rules
    references = {c: (name, opener(canonical(name))) for c, name in rules.references.items()}
    return run_checks(table, [(c.name, c.must) for c in rules.checks], rules.forbid, references)


def gate_judged_key(dataset: Dataset) -> bool:
    """Say whether the current version was registered under today's key, which therefore holds."""
    return dataset.current is not None and as_list(dataset.current.record.get("key")) == dataset.key


def judge_key(study: StudyFolder, dataset: Dataset) -> Judged:
    current, label = dataset.versions[0], f"{entry_label(dataset.entry_file)} (key)"
    with open_version(study, current, "recent", with_codes=False) as table:
        problem = key_problem(table.file, dataset.key)
    if not problem:
        return Judged(label, True, f"The key ({', '.join(dataset.key)}) is unique.")
    step = f"Mend the build, or the `key` in {CONFIG_NAME}."
    return Judged(label, False, f"In {current.parquet}, {problem}", step)


def judge_checks(study: StudyFolder, dataset: Dataset) -> list[Judged]:
    """Judge the current version by each declared check, in the order of `check_table`."""
    rules = dataset.rules
    if not (rules.checks or rules.forbid or rules.references):
        return []
    with open_version(study, dataset.versions[0], "recent", with_codes=False) as table:
        return [_judged(dataset, result) for result in check_table(study, dataset, table)]


def _judged(dataset: Dataset, result: CheckResult) -> Judged:
    current, label = dataset.versions[0], f"{entry_label(dataset.entry_file)} (check {result.name})"
    if result.passed:
        return Judged(label, True, result.sentence)
    sentence = f"In {current.parquet}: {result.sentence}"
    if result.name in (current.record.get("accepted_checks") or []):
        return Judged(label, False, f"{sentence} {current.record.accepted_by} accepted that.")
    if "check_failed" in dataset.rules.allow:
        return Judged(label, False, f"{sentence} That is allowed.")
    return Judged(label, False, sentence, f"Mend the data, or the check in {CONFIG_NAME}.")


def failed_declarations(
    study: StudyFolder, dataset: Dataset, trusts_the_gate: bool = True
) -> list[Judged]:
    """Return what the current version fails, be that accepted or not."""
    if dataset.current is None:
        return []
    must_count_key = dataset.key and not (trusts_the_gate and gate_judged_key(dataset))
    judged = [judge_key(study, dataset)] if must_count_key else []
    return [one for one in (*judged, *judge_checks(study, dataset)) if not one.passed]
