"""Register a frame from Python as a version of a derived dataset."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from hvti_assets.errors import HvtiError, file_errors
from hvti_assets.masters.snapshots import find_table
from hvti_assets.registering.arrivals import FrameArrival, Request
from hvti_assets.registering.commit import Batch
from hvti_assets.registering.outcome import Outcome
from hvti_assets.registering.register import tidied
from hvti_assets.registry.config import CONFIG_NAME, MAIN, MAIN_ALIAS, canonical, new_name_problem
from hvti_assets.registry.datasets import Dataset
from hvti_assets.registry.discovery import blank_derived
from hvti_assets.registry.study_folder import StudyFolder
from hvti_assets.registry.table import look_up
from hvti_assets.registry.version import Reference
from hvti_assets.results import LoadRecord
from hvti_assets.sets.declaration import declared_set
from hvti_assets.sources.table import Column


def save_frame(
    study: StudyFolder,
    name: str,
    frame: object,
    key: Sequence[str] | None,
    parents: Sequence[str] | None,
    loads: Sequence[LoadRecord],
    request: Request,
) -> Outcome:
    """`loads` are what the caller has read, which are the parents unless `parents` names them."""
    from hvti_assets.sources.frame import FrameTable  # It loads pandas.

    study = tidied(study)
    dataset = _target(study, name)
    dataset = replace(dataset, key=list(key)) if key else dataset
    inputs = _inputs(study, dataset, parents, loads)
    for parent in inputs.keys() - {name}:
        if _rests_on(study, parent, name, set()):
            raise HvtiError(
                f"{name} cannot be made from {parent}, which rests on {name} itself. Name what it "
                "is made from with `parents=`."
            )
    with file_errors(f"save {name}"):
        table = FrameTable(frame, name, _columns_of(study, inputs))
    with Batch(study, request.for_one_review()) as batch:
        stopped = batch.add([FrameArrival(study, dataset, table, inputs)])
        return (stopped or batch.commit())[0]


def _target(study: StudyFolder, name: str) -> Dataset:
    dataset, pipeline = study.datasets.get(name), study.config.pipeline
    if name in pipeline.derived:
        raise HvtiError(f"{name} is made by its query in {CONFIG_NAME}. Save under another name.")
    if dataset and dataset.is_derived:
        if dataset.problem:
            raise HvtiError(dataset.problem)
        return dataset
    taken = {MAIN, MAIN_ALIAS, *study.datasets, *study.config.analysis_sets, *pipeline.masters}
    taken.update(other.stem.lower() for other in study.datasets.values())
    if problem := new_name_problem(name, taken | study.manifest.stems(except_set="")):
        raise HvtiError(f"A frame cannot be saved as '{name}', and needs another name: {problem}.")
    return blank_derived(study.layout, study.config, study.manifest, name)


def _inputs(
    study: StudyFolder, dataset: Dataset, parents: Sequence[str] | None, loads: Sequence[LoadRecord]
) -> dict[str, Reference]:
    read: dict[str, list[Reference]] = defaultdict(list)
    named = None if parents is None else [canonical(parent) for parent in parents]
    for load in loads:
        if named is None or load.dataset in named:
            read[load.dataset].append(_as_loaded(dataset, load))
    # Looking at what was saved, and then running the same cell again, is no edit of it.
    was_current = all(load.state == "current" for load in loads if load.dataset == dataset.name)
    if named is None and len(read) > 1 and was_current:
        read.pop(dataset.name, None)
    inputs = {
        name: read[name][-1] if name in read else _as_it_stands(study, name)
        for name in named or read
    }
    own = inputs.get(dataset.name)
    if own and (edited := look_up(study, dataset.name).referred_to(own)):
        for name, reference in edited.inputs.items():  # An edit is as old as what it edits.
            if name != dataset.name:
                inputs.setdefault(name, reference)
                read[name].append(reference)
    for name, references in read.items():
        if named is None and len({reference.sha256 for reference in references}) > 1:
            raise HvtiError(
                f"What was loaded comes from several versions of {name}, so it is unclear what "
                f"{dataset.name} is made from. Give `parents=`, where each name stands for the "
                "version that was loaded last."
            )
    return inputs


def _as_loaded(dataset: Dataset, load: LoadRecord) -> Reference:
    if load.version is None:
        raise HvtiError(
            f"{dataset.name} was not saved, since {load.dataset} was read from its working file, "
            f"which is not kept. Register {load.dataset}, then open the study and load it again."
        )
    return Reference(load.kind, load.kept_as or load.version, load.sha256, load.missing_sha256)


def _as_it_stands(study: StudyFolder, name: str) -> Reference:
    found = find_table(study, name)
    if (current := found.current) is None:
        raise HvtiError(f"{name} has no version, so it cannot be a parent. Make one first.")
    return current.reference(found.kind)


def _rests_on(study: StudyFolder, name: str, ancestor: str, seen: set[str]) -> bool:
    seen.add(name)
    if name in study.config.analysis_sets:
        parents = [declared_set(study, name).parent.name]
    else:
        parents = study.datasets[name].parents if name in study.datasets else []
    return ancestor in parents or any(
        _rests_on(study, parent, ancestor, seen) for parent in parents if parent not in seen
    )


def _columns_of(study: StudyFolder, inputs: dict[str, Reference]) -> list[Column]:
    columns = []
    for name, reference in inputs.items():
        found = find_table(study, name)
        if (version := found.referred_to(reference)) and not version.is_purged:
            with found.open(version, "never", with_codes=False) as opened:
                columns += opened.columns
    return columns
