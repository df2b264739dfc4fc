"""The jobs that links open: accept a file, tag a study, and bring a study up to date.

They are jobs of one op, since a link cannot fill in the launchpad of Materialize.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import dagster as dg

from hvti_assets.errors import HvtiError, count, file_errors, nearest
from hvti_assets.masters.snapshots import find_table
from hvti_assets.orchestration import event_log
from hvti_assets.orchestration.discovery import Folder
from hvti_assets.orchestration.event_log import report_verdicts
from hvti_assets.orchestration.items import FileItem, Item, Made, read_afresh
from hvti_assets.orchestration.links import ACCEPT, Decision, job_name, op_name
from hvti_assets.orchestration.login import audit_of
from hvti_assets.orchestration.pages import for_dagster, worded
from hvti_assets.orchestration.steps import (
    CONFIG,
    SEE_THE_CHECK,
    as_failure,
    listed_ids,
    logged_progress,
)
from hvti_assets.orchestration.study_items import SetItem, StudyItem
from hvti_assets.registering.arrivals import Request
from hvti_assets.registering.pending import notice_for_a_reader
from hvti_assets.registry.table import Action, parse_date
from hvti_assets.study import Study

_WHO_AND_WHY = {
    name: dg.Field(str, description=CONFIG[name].description) for name in ("by", "message")
}
_ACCEPT = {
    "table": dg.Field(str, description="The dataset or the master."),
    "review": dg.Field(str, is_required=False, description="The id of the review that you saw."),
    "unreviewed": dg.Field(
        str, is_required=False, description="The id of a first file. It accepts no alarm."
    ),
    "extract_date": CONFIG["extract_date"],
    **_WHO_AND_WHY,
}
_TAG = {
    "tag": dg.Field(str, description="Its name, such as lock1. A tag never moves."),
    "without": dg.Field([str], default_value=[], description="Datasets and sets to leave out."),
    **_WHO_AND_WHY,
}
_UPDATE = {name: CONFIG[name] for name in _WHO_AND_WHY}

_WITHOUT = re.compile(r"add (--without .*)\.$")


def decision_jobs(folder: Folder) -> Iterator[dg.JobDefinition]:
    if any(item.gate_check for item in folder.items):
        about = f"Accepts one file. Open it by the link '{ACCEPT}', which says which."
        yield _job(folder, "accept", _accept, _ACCEPT, about)
    if folder.study:
        yield _job(folder, "tag", _tag, _TAG, "Names the whole study as it stands, for good.")
        about = "Runs the queries and cuts the sets that are out of date. It accepts no file."
        yield _job(folder, "update", _update, _UPDATE, about)


def _job(
    folder: Folder,
    decision: Decision,
    work: Callable[[dg.OpExecutionContext, Folder, Request], None],
    config: Mapping[str, Any],
    description: str,
) -> dg.JobDefinition:
    @dg.op(name=op_name(folder.prefix, decision), config_schema=config)
    def step(context: dg.OpExecutionContext) -> None:
        with as_failure(folder.root):
            audit = audit_of(context.instance, context.run, context.op_config)
            work(
                context,
                folder,
                Request(audit=audit, progress=partial(logged_progress, context.log)),
            )

    @dg.job(name=job_name(folder.prefix, decision), description=description)
    def job() -> None:
        step()

    return job


def _accept(context: dg.OpExecutionContext, folder: Folder, request: Request) -> None:
    config = context.op_config
    gated = {item.key.path[-1]: item for item in folder.items if item.gate_check}
    if (name := config["table"]) not in gated:
        raise HvtiError(f"{folder.prefix} has no dataset '{name}'.{nearest(name, gated)}")
    accept, unreviewed = listed_ids(config.get("review")), listed_ids(config.get("unreviewed"))
    if not (accept or unreviewed):
        raise HvtiError(f"No file is named. Follow the link '{ACCEPT}' on the asset's Checks tab.")
    day = config.get("extract_date")
    request = replace(
        request,
        extract_date=parse_date(day, "extract_date") if day else None,
        accept=accept,
        shown=(accept or unreviewed)[0],
    )
    made = _make(context, gated[name].reread(), request)
    if made.is_new:
        return
    if made.stopped:
        raise HvtiError(
            "Nothing was accepted, since that is not the review of the file as it now stands. "
            f"{made.stopped.summary} {SEE_THE_CHECK}"
        )
    raise HvtiError("Nothing was accepted, since that file waits no longer.")


def _tag(context: dg.OpExecutionContext, folder: Folder, request: Request) -> None:
    config = context.op_config
    try:
        tag, notes = Study(folder.root).add_tag(
            config["tag"].strip(), config["without"], request.audit
        )
    except HvtiError as error:
        raise HvtiError(_WITHOUT.sub(_as_a_setting, str(error))) from None
    context.log.info(f"Made the tag {tag.name}, of {count(len(tag.versions), 'table')}.")
    for note in notes:
        context.log.warning(for_dagster(note, folder.root))


def _as_a_setting(options: re.Match[str]) -> str:
    names = ", ".join(name.strip() for name in options[1].split("--without ")[1:])
    return f"set `without: [{names}]`. To run its queries and cuts, bring the study up to date."


def _update(context: dg.OpExecutionContext, folder: Folder, request: Request) -> None:
    items = [item for item in folder.items if isinstance(item, StudyItem)]  # Parents come first.
    stops = []
    for item in items:
        if not (isinstance(item, SetItem) or (item.table.dataset and item.table.dataset.query)):
            continue
        try:
            with file_errors("finish"):
                item = item.reread()
                if _is_due(item) and (stopped := _make(context, item, request).stopped):
                    stops.append(f"{item.name} is held: {stopped.brief}")
        except HvtiError as error:
            stops.append(str(error))
    needs = list(_needs(items[0].root, request) if items else [])
    context.log.info(
        f"{count(len(needs), 'thing')} still for a person:"
        if needs
        else "Everything is up to date."
    )
    for need in needs:
        context.log.warning(for_dagster(need, folder.root))
    if stops:
        raise HvtiError(f"It stopped short. {' '.join(stops)} The log lists what needs a person.")


def _is_due(item: StudyItem) -> bool:
    """Say whether it is out of date, while all that it rests on has a version and is not."""
    is_from_a_tag = isinstance(item, SetItem) and item.tag
    staleness = item.assessor.staleness
    for parent in () if is_from_a_tag else item.parent_names:
        # A query would take a master's first snapshot, which is to accept a file.
        if find_table(item.study, parent).current is None or staleness.of(parent):
            return False
    return item.table.current is None or item.is_stale()


def _needs(root: Path, request: Request) -> Iterator[str]:
    assessor = read_afresh(root)
    study = assessor.study
    for name in study.config.pipeline.masters:
        with suppress(HvtiError):  # What is derived from it gives the cause.
            master = find_table(study, name)
            if master.current is None:
                yield f"{name}: It has no snapshot. Run `{master.command}`."
            elif notice := notice_for_a_reader(master):
                yield f"{name}: {notice}"
    for name in study.table_names:
        assessment = assessor.of(name, request.progress)
        for concern in assessment.concerns:
            if concern.step in (Action.MAKE, Action.ACCEPT):
                concern = concern._replace(
                    step=None if concern.trouble == "stale" else SEE_THE_CHECK
                )
            yield f"{name}: {worded(concern, assessment.table)}"
        table = assessment.table
        if not (assessment.concerns or table.source or (table.dataset and table.dataset.skipped)):
            yield f"{name}: It has no version yet."


def _make(context: dg.OpExecutionContext, item: Item, request: Request) -> Made:
    """Make an item, and show the result at once."""
    before = item.facts()
    made = item.make(request)
    for line in made.lines:
        context.log.info(for_dagster(line, item.root))
    item = item.reread()
    facts = item.facts()
    if facts and facts != before:
        if isinstance(item, FileItem) and not made.stopped:
            context.log_event(event_log.source_event(item.source, str(item.source.registered)))
        context.log_event(event_log.materialisation(item, facts))
    if made.stopped and item.gate_check:
        verdict = made.stopped.placed_in(item.root)
        report_verdicts(context.instance, item.key, {item.gate_check: verdict})
    return made
