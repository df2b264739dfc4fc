"""The state of each table of a study, of a master, or of a whole folder of them."""

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from hvti_assets.errors import HvtiError, count, file_errors
from hvti_assets.health.assess import (
    TROUBLES,
    Concern,
    failing_keys,
    missing_files,
    missing_snapshots,
    unreadable,
    unsupported_files,
)
from hvti_assets.health.verify import tallied, verify_master
from hvti_assets.masters.config import read_master
from hvti_assets.masters.snapshots import MasterFolder, current_snapshot, declared_master
from hvti_assets.progress import Progress, quiet
from hvti_assets.registering.init import git_files_notice
from hvti_assets.registering.pending import pending_files, why_any_held, why_held
from hvti_assets.registering.staleness import Stale, Staleness
from hvti_assets.registry.config import CONFIG_NAME
from hvti_assets.registry.datasets import Dataset
from hvti_assets.registry.folders import candidates, holdings
from hvti_assets.registry.git import git_summary
from hvti_assets.registry.layout import MASTER_NAME
from hvti_assets.registry.source import state_given
from hvti_assets.registry.stored import absence_notice
from hvti_assets.registry.study_folder import StudyFolder, read_study
from hvti_assets.registry.table import cuts_of, look_up
from hvti_assets.results import Finding, Records, State, StatusRecord
from hvti_assets.sets.declaration import declared_set

# The state of each dataset and analysis set, or of a master, and what to do about it.

HEADINGS = {"name": "Name", "kind": "Kind", "state": "State", "version": "Version", "note": "Note"}

_NEXT_STEPS = {
    ("dataset", "new"): "Not yet registered: `hvti register {}`.",
    ("dataset", "waiting"): "A newer file is waiting: `hvti review`, then `hvti register {}`.",
    ("dataset", "held"): "Held for a person: `hvti register {}` shows why, and how to accept it.",
    ("set", "new"): "Not yet cut: `hvti cut {}`.",
    ("set", "stale"): "Stale: `hvti cut {}`.",
}


def study_status(study: StudyFolder, progress: Progress = quiet) -> Records[StatusRecord]:
    staleness = Staleness(study)
    datasets = [dataset for dataset in study.datasets.values() if not dataset.is_retired]
    rows = [_dataset_row(staleness, dataset, progress) for dataset in datasets]
    rows += [_set_row(staleness, name) for name in study.set_names]
    footer = [] if rows else [f"No datasets yet. Put SAS files in {study.layout.folder}."]
    blocked = {dataset.name for dataset in datasets if dataset.problem or dataset.skipped}
    blocked.update(name for name in study.set_names if declared_set(study, name).refusal)
    if queries := [
        row.name for row in rows if row.state == "stale" and _has_query(study, row.name)
    ]:
        footer.append(f"Stale: `hvti register {' '.join(queries)}`.")
    for step, advice in _NEXT_STEPS.items():
        due = [row.name for row in rows if (row.kind, row.state) == step]
        if names := [name for name in due if name not in blocked]:
            footer.append(advice.format(" ".join(names)))
    footer += _master_notices(study)
    footer += study.doubts()
    if notice := git_files_notice(study):
        footer.append(notice)
    if study.config.pipeline.git:
        summary = git_summary(study.root)
        rows = [StatusRecord(row, git=summary) for row in rows]
        footer.append(f"Git: {summary}")
    return Records(rows, HEADINGS, footer)


def _has_query(study: StudyFolder, name: str) -> bool:
    return name in study.datasets and study.datasets[name].query is not None


def _master_notices(study: StudyFolder) -> Iterator[str]:
    for name in study.config.pipeline.masters:
        try:
            master = declared_master(study, name)
            if master and master.looks_rebuilt():
                step = f"hvti snapshot {study.config.pipeline.masters[name]}"
                yield f"The master {name} has a newer build waiting: `{step}`."
        except HvtiError as error:
            yield str(error)


def master_status(master: MasterFolder, progress: Progress) -> Records[StatusRecord]:
    from hvti_assets.registering.file_arrivals import MasterArrival

    current, config = master.current(), master.config
    state: State
    try:
        with file_errors(f"read {config.current_file.name}"):
            state = master.state(progress)
            note = absence_notice(master.layout, current) if current else None
            if state in ("waiting", "current") and (held := why_held(MasterArrival(master))):
                state, note = "held", held
    except HvtiError as error:
        state, note = _state_after(error), str(error)
    row = _row(config.name, "master", state, current.parquet if current else None, note)
    steps = {"new": "No snapshot yet", "waiting": "A newer build is waiting", "held": "Held"}
    footer = [f"{steps[state]}: `hvti snapshot {config.path}`."] if state in steps else []
    return Records([row], HEADINGS, footer)


def _state_after(error: HvtiError) -> State:
    return "unreadable" if isinstance(error.__context__, PermissionError) else "missing"


def _row(name: str, kind: str, state: State, version: str | None, note: str | None) -> StatusRecord:
    row = StatusRecord(name=name, kind=kind, state=state, version=version)
    return StatusRecord(row, note=note) if note else row


def _dataset_row(staleness: Staleness, dataset: Dataset, progress: Progress) -> StatusRecord:
    study, current = staleness.study, dataset.current
    stale = staleness.of(dataset.name)
    skipped = dataset.skipped and f"Never registered here: {dataset.skipped}."
    note = dataset.problem or skipped or _stale_note(stale, dataset.name)
    if dataset.entry and dataset.entry.needs_migration:
        note = note or "No dated version yet: `hvti register` makes one."
    state: State
    try:
        with file_errors(f"read {dataset.delivery.label}"):
            pending = pending_files(study, dataset, progress=progress)
            state = state_given(dataset, pending)
            if held := why_any_held(study, dataset, pending):
                state, note = "held", held
            elif stale and state != "waiting":
                state = "stale"
            if current:
                note = absence_notice(study.layout, current) or note
    except HvtiError as error:
        state, note = _state_after(error), str(error)
    return _row(dataset.name, "dataset", state, current.parquet if current else None, note)


def _set_row(staleness: Staleness, name: str) -> StatusRecord:
    study = staleness.study
    cut = next(iter(cuts_of(study, name)), None)
    refusal = declared_set(study, name).refusal
    if cut is None:
        return _row(name, "set", "new", None, refusal)
    try:
        with file_errors(f"read the analysis set {name}"):
            stale, note = staleness.of(name), absence_notice(study.layout, cut) or refusal
    except HvtiError as error:
        if study.is_outdated():  # It was being cut meanwhile.
            return _set_row(Staleness(study.reread()), name)
        is_closed = _state_after(error) == "unreadable"
        return _row(name, "set", "unreadable" if is_closed else "stale", cut.parquet, str(error))
    note = note or _stale_note(stale, name)
    return _row(name, "set", "stale" if stale else "current", cut.parquet, note)


def _stale_note(stale: Stale | None, name: str) -> str | None:
    if stale is None:
        return None
    return (
        stale.brief
        if stale.first == name
        else f"It rests on {stale.first}, which must be rebuilt first."
    )


# The status and the verification of a master, or of a whole folder of studies and masters.

_HEADINGS = {
    "study": "Study",
    "name": "Name",
    "kind": "Kind",
    "state": "State",
    "version": "Version",
}

_Row = tuple[StatusRecord, Sequence[Concern]]


def folders_at(path: Path | None) -> list[Path]:
    """Return the studies and masters at a path, or none if it is simply in one study."""
    place = (path or Path()).expanduser().resolve()
    place = place.parent if place.name == MASTER_NAME else place
    if (place / MASTER_NAME).is_file() and not (place / CONFIG_NAME).exists():
        return [place]
    if any((folder / CONFIG_NAME).is_file() for folder in (place, *place.parents)):
        return []
    return [folder for folder in candidates(place) if _may_hold_data(folder)]


def status_of(folders: Sequence[Path], progress: Progress) -> Records[StatusRecord]:
    """Return every record, with a footer that lists what needs a person, worst first."""
    rows, concerns = [], list[tuple[str, Concern]]()
    for folder in folders:
        try:
            found = list(_status_rows(folder, progress))
        except HvtiError as error:
            concern = unreadable(folder, error)
            found = [(_row_for(concern, "study"), [concern])]
        for row, own in found:
            rows.append(StatusRecord(row, study=folder.name))
            concerns += [(folder.name, concern) for concern in own]
    concerns.sort(key=lambda pair: TROUBLES.index(pair[1].trouble))
    lines = [f"{one.trouble.capitalize()} in {name}: {one.message}" for name, one in concerns]
    tally = f"{count(len(lines), 'thing')} to attend to:" if lines else "Nothing needs attention."
    return Records(rows, _HEADINGS, [tally, *lines])


def verification_of(
    folders: Sequence[Path],
    verify_study: Callable[[Path], Sequence[Finding]],
    deep: bool,
    progress: Progress,
) -> Records[Finding]:
    """A folder that cannot be read is a FAIL, and stops no other."""
    findings = []
    for folder in folders:
        own: list[Finding] = []
        try:
            declared = holdings(folder)
            if declared.has_study:
                own += verify_study(folder)
            if declared.has_master:
                own += verify_master(_master(folder), deep, progress)
        except HvtiError as error:
            own.append(Finding(folder.name, "FAIL", str(error)))
        for finding in own:
            finding["study"] = folder.name
        findings += own
    return tallied(findings)


def _may_hold_data(folder: Path) -> bool:
    try:
        found = holdings(folder)
    except HvtiError:
        return os.path.lexists(folder)
    return found.has_study or found.has_master


def _master(folder: Path) -> MasterFolder:
    config = read_master(folder)
    return MasterFolder(config, config.default_out)


def _status_rows(folder: Path, progress: Progress) -> Iterator[_Row]:
    declared = holdings(folder)
    if declared.has_study:
        yield from _study_rows(read_study(folder), progress)
    if declared.has_master:
        master = _master(folder)
        (row,) = master_status(master, progress)
        file, step = master.config.current_file.name, f"Run `hvti snapshot {master.config.path}`."
        row, concerns = _judged(row, missing_snapshots(master), file, step, None)
        fault = failing_keys(master.config, current_snapshot(master.config))
        yield row, [*concerns, fault] if fault else concerns


def _study_rows(study: StudyFolder, progress: Progress) -> Iterator[_Row]:
    for row in study_status(study, progress):
        named = look_up(study, row.name)
        dataset, gone = named.dataset, missing_files(study, named.all_versions)
        if dataset and dataset.skipped and not gone:
            yield row, []
            continue
        step = f"Run `hvti {'register' if dataset else 'cut'} {row.name} --study {study.root}`."
        if dataset and dataset.is_derived and dataset.query is None:
            step = "Run the code that saves it again."
        has_file = dataset and not dataset.is_derived
        file = dataset.delivery.label if dataset and has_file else None
        yield _judged(row, gone, file, step, dataset.problem if dataset else None)
    for concern in unsupported_files(study):
        yield _row_for(concern, "file"), [concern]


def _judged(
    row: StatusRecord, gone: list[Concern], file: str | None, step: str, problem: str | None
) -> _Row:
    """`file` is the working file, if it has one, and `step` says how to bring it up to date."""
    concerns = list(gone)
    if problem:
        concerns.append(Concern("unreadable", file or row.name, problem))
    elif row.state == "held":
        concerns.append(
            Concern("held", file or row.name, f"{row.note} {step} It shows how to accept it.")
        )
    elif file and row.state in ("new", "waiting"):
        concerns.append(Concern("waiting", file, f"{file} is not yet registered. {step}"))
    elif row.state == "stale":
        message = " ".join(filter(None, [f"{row.name} ({row.version}).", row.note, step]))
        concerns.append(Concern("stale", str(row.version), message))
    elif row.state in ("missing", "unreadable") and row.note and not gone:
        concerns.append(Concern("unreadable", file or row.name, row.note))
    if gone:
        row = StatusRecord(row, state="damaged", note=" ".join(one.message for one in gone))
    return row, concerns


def _row_for(concern: Concern, kind: str) -> StatusRecord:
    return StatusRecord(
        name=concern.file, kind=kind, state=concern.trouble, version=None, note=concern.message
    )
