"""Word the state of each table of a study, of a master, or of a whole folder of them."""

import shlex
from collections.abc import Iterator, Sequence

from hvti_assets.errors import HvtiError, count, from_anywhere
from hvti_assets.health.assess import (
    TROUBLES,
    Assessment,
    Concern,
    StudyAssessor,
    assess_master,
    unreadable,
)
from hvti_assets.masters.config import read_master
from hvti_assets.masters.snapshots import MasterTable, declared_master
from hvti_assets.progress import Progress, quiet
from hvti_assets.registering.init import git_files_notice
from hvti_assets.registering.pending import notice_for_a_reader
from hvti_assets.registry.deliveries import is_present
from hvti_assets.registry.git import git_summary
from hvti_assets.registry.layout import Place
from hvti_assets.registry.study_folder import StudyFolder, read_study
from hvti_assets.registry.table import Table
from hvti_assets.results import Records, State, StatusRecord, drop_nulls
from hvti_assets.sets.declaration import declared_set

_HEADINGS = {"name": "Name", "kind": "Kind", "state": "State", "version": "Version", "note": "Note"}
_FOLDER_HEADINGS = {"study": "Study"} | {k: v for k, v in _HEADINGS.items() if k != "note"}

_NEXT_STEPS = {
    ("query", "stale"): "Stale: `hvti register {}`.",
    ("dataset", "new"): "Not yet registered: `hvti register {}`.",
    ("dataset", "waiting"): "A newer file is waiting: `hvti review`, then `hvti register {}`.",
    ("dataset", "held"): "Held for a person: `hvti register {}` shows why, and how to accept it.",
    ("set", "new"): "Not yet cut: `hvti cut {}`.",
    ("set", "stale"): "Stale: `hvti cut {}`.",
}
_NEXT_STEPS_OF_A_MASTER = {
    "new": "No snapshot yet",
    "waiting": "A newer build is waiting",
    "held": "Held",
    "stale": "Stale",
}


def assess_study(study: StudyFolder, progress: Progress) -> list[Assessment]:
    """Judge each table in use. A mistake in a set's keys is one in `_study.yml`, and is raised."""
    for name in study.set_names:
        declared_set(study, name)
    assessor = StudyAssessor(study)
    found = [assessor.of(name, progress) for name in study.table_names]
    errors = (assessor.staleness.own(one.table.name) for one in found)
    if any(stale and stale.error for stale in errors) and study.is_outdated():
        return assess_study(study.reread(), progress)  # A set was being cut meanwhile.
    return found


def state_of(assessment: Assessment) -> State:
    """Say how far a table is from being up to date, whether or not it fails a check."""
    table, pending = assessment.table, assessment.pending
    if assessment.refused and not table.deliveries:
        return "unreadable"
    if pending and pending.trouble != "waiting":
        return pending.trouble
    if pending:
        return "waiting" if table.source else "new"
    if assessment.stale:
        return assessment.stale.trouble
    if table.deliveries and not is_present(table.deliveries[-1].path):
        return "missing"
    return "current" if table.source else "new"


def study_status(study: StudyFolder, progress: Progress = quiet) -> Records[StatusRecord]:
    assessments = assess_study(study, progress)
    rows = [_row(assessment) for assessment in assessments]
    footer = [] if rows else [f"No datasets yet. Put SAS files in {study.layout.folder}."]
    for step, advice in _NEXT_STEPS.items():
        if names := [one.table.name for one in assessments if _next_step(one) == step]:
            footer.append(advice.format(shlex.join(names)))
    assessor = StudyAssessor(study)
    footer += [fault.cause for fault in assessor.record_faults]
    rows += [_row_of_its_own(one, "mirror")[0] for one in assessor.mirrors_with_purged_data()]
    footer += _master_notices(study)
    footer += [*study.doubts(), *study.notices_of_unread()]
    if notice := git_files_notice(study):
        footer.append(notice)
    if study.config.pipeline.git:
        summary = git_summary(study.root)
        rows = [StatusRecord(row, git=summary) for row in rows]
        footer.append(f"Git: {summary}")
    return Records(rows, _HEADINGS, footer)


def master_status(master: MasterTable, progress: Progress) -> Records[StatusRecord]:
    assessment = assess_master(master, progress)
    step = _NEXT_STEPS_OF_A_MASTER.get(state_of(assessment))
    return Records([_row(assessment)], _HEADINGS, [f"{step}: `{master.command}`."] if step else [])


def status_of(places: Sequence[Place], progress: Progress) -> Records[StatusRecord]:
    """Return every record, with a footer that lists what needs a person, worst first."""
    rows, lines = [], list[tuple[int, str]]()
    for place in places:
        try:
            found = list(_rows_in(place, progress))
        except HvtiError as error:
            found = [_row_of_its_own(unreadable(place.root, error), "study")]
        for row, worded in found:
            rows.append(StatusRecord(row, study=place.root.name))
            for concern, text in worded:
                line = f"{concern.trouble.capitalize()} in {place.root.name}: {text}"
                lines.append((TROUBLES.index(concern.trouble), from_anywhere(line, place.root)))
    lines.sort(key=lambda line: line[0])
    tally = f"{count(len(lines), 'thing')} to attend to:" if lines else "Nothing needs attention."
    return Records(rows, _FOLDER_HEADINGS, [tally, *(line for _, line in lines)])


_Row = tuple[StatusRecord, list[tuple[Concern, str]]]
"""A record, with each of its concerns in words."""


def _rows_in(place: Place, progress: Progress) -> Iterator[_Row]:
    if place.fault:
        raise HvtiError(place.fault)
    if place.has_study:
        study = read_study(place.root)
        for assessment in assess_study(study, progress):
            yield _row_in_a_folder(assessment)
        assessor = StudyAssessor(study)
        for concern in (*assessor.record_faults, *assessor.unused()):
            yield _row_of_its_own(concern, "file")
        for concern in assessor.mirrors_with_purged_data():
            yield _row_of_its_own(concern, "mirror")
    if place.has_master:
        yield _row_in_a_folder(assess_master(MasterTable(read_master(place.root)), progress))


def _row_in_a_folder(assessment: Assessment) -> _Row:
    row, table = _row(assessment), assessment.table
    if assessment.lost:
        note = " ".join(concern.cause for concern in assessment.lost)
        row = StatusRecord(row, state="damaged", note=note)
    return row, [(concern, _worded(concern, table)) for concern in assessment.concerns]


def _row_of_its_own(concern: Concern, kind: str) -> _Row:
    note = _worded(concern)
    row = StatusRecord(name=concern.file, kind=kind, state=concern.trouble, version=None, note=note)
    return row, [(concern, note)]


def _worded(concern: Concern, table: Table | None = None) -> str:
    if concern.step is None:
        return concern.cause
    return f"{concern.cause} {table.advice(concern.step) if table else concern.step}"


def _row(assessment: Assessment) -> StatusRecord:
    table, state = assessment.table, state_of(assessment)
    if assessment.failing and state != "unreadable":
        state = "failing"
    version = table.current.parquet if table.current else None
    row = StatusRecord(name=table.name, kind=table.kind, state=state, version=version)
    return StatusRecord(row, **drop_nulls({"note": _note(assessment)}))


def _note(assessment: Assessment) -> str | None:
    table, pending, dataset = assessment.table, assessment.pending, assessment.table.dataset
    for lost in assessment.lost:
        if table.current is None or lost.file == table.current.parquet:
            return lost.cause
    if pending and pending.trouble == "unreadable":
        return pending.cause
    if assessment.refused:
        return assessment.refused.cause
    if assessment.failing:
        return " ".join(_worded(concern) for concern in assessment.failing)
    if pending and (pending.trouble == "held" or pending.brief):
        return pending.cause
    if dataset and dataset.skipped:
        return f"Never registered here: {dataset.skipped}."
    if assessment.stale and assessment.stale.brief:
        return assessment.stale.brief
    if dataset and dataset.entry and dataset.entry.needs_migration:
        return "No dated version yet: `hvti register` makes one."
    return None


def _next_step(assessment: Assessment) -> tuple[str, State] | None:
    """Return the key of a table's line in the footer."""
    dataset, state = assessment.table.dataset, state_of(assessment)
    if assessment.refused or (dataset and dataset.skipped):
        return None
    is_stale_query = state == "stale" and dataset and dataset.query is not None
    return "query" if is_stale_query else assessment.table.kind, state


def _master_notices(study: StudyFolder) -> Iterator[str]:
    for name in study.config.pipeline.masters:
        try:
            master = declared_master(study, name)
            if master and notice_for_a_reader(master):
                yield f"The master {name} has a newer build waiting: `{master.command}`."
        except HvtiError as error:
            yield str(error)
