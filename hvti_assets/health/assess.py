"""What is wrong with a table, as data: the trouble, its cause and the next step.

Status and Dagster get their answers here, and only word them.
"""

import shlex
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from shlex import quote
from typing import Literal, NamedTuple, get_args

from hvti_assets.errors import HvtiError, IntegrityError, file_errors, for_the_data_manager
from hvti_assets.health.verify import verify_records
from hvti_assets.masters.snapshots import MasterTable
from hvti_assets.progress import Progress
from hvti_assets.registering.arrivals import HOLDS_WITHDRAWN
from hvti_assets.registering.declared import Judged, failed_declarations
from hvti_assets.registering.pending import pending, why_any_held
from hvti_assets.registering.refusals import refusal
from hvti_assets.registering.staleness import Staleness, remedy
from hvti_assets.registry.config import CONFIG_NAME
from hvti_assets.registry.layout import MASTER_NAME
from hvti_assets.registry.mirrors import MIRRORS_NAME, with_purged_data
from hvti_assets.registry.source import rereading_cause
from hvti_assets.registry.study_folder import StudyFolder
from hvti_assets.registry.table import Action, Step, StudyTable, Table, look_up
from hvti_assets.results import Finding

Trouble = Literal["damaged", "unreadable", "failing", "held", "waiting", "stale", "unsupported"]
"""Worst first. What is `failing` is whole, and breaks its key or a declared check."""

TROUBLES: tuple[Trouble, ...] = get_args(Trouble)


class Concern(NamedTuple):
    trouble: Trouble
    file: str
    cause: str
    step: Step | None = None
    """None where the cause is an error's message, which says what to do."""
    brief: str | None = None
    """For a line of `status`, whose footer has the usual steps."""


@dataclass(frozen=True)
class Assessment:
    """All that is wrong with one table, short of hashing its versions."""

    table: Table
    lost: list[Concern]
    failing: list[Concern]
    refused: Concern | None
    """Why its next version cannot be made."""
    pending: Concern | None
    """What waits or is held, or why its working file cannot be read."""
    stale: Concern | None

    @property
    def concerns(self) -> list[Concern]:
        """Worst first. Of what keeps it from being up to date, the first thing to mend is given."""
        is_skipped = self.table.dataset and self.table.dataset.skipped
        obstacle = None if is_skipped else self.refused or self.pending or self.stale
        return worst_first([*self.lost, *self.failing, *filter(None, [obstacle])])


class StudyAssessor:
    """Judges one reading of a study, and remembers what its tables share."""

    def __init__(self, study: StudyFolder) -> None:
        self.study, self.staleness = study, Staleness(study)

    def of(self, name: str, progress: Progress) -> Assessment:
        table = look_up(self.study, name)
        with file_errors(f"read {name}"):
            lost, stale = lost_files(table), self.stale(table)
            failing, refused = _failing(table), self.refused(table)
        return Assessment(table, lost, failing, refused, _pending(table, progress), stale)

    @cached_property
    def record_faults(self) -> list[Concern]:
        """Where the manifest disagrees with itself, as in a tag that has lost a version."""
        return concerns_in(verify_records(self.study))

    def refused(self, table: StudyTable) -> Concern | None:
        cause = refusal(table)
        return Concern("unreadable", _file_of(table), cause) if cause else None

    def stale(self, table: StudyTable) -> Concern | None:
        stale = self.staleness.of(table.name)
        if stale is None or table.current is None:
            return None
        file = table.current.parquet
        if stale.name != table.name:
            cause = f"{table.name} is stale, since it rests on {stale.name}."
            brief = f"It rests on {stale.name}, which must be rebuilt first."
            cause += " Bring that up to date first."
            return Concern("stale", file, cause, remedy(table), brief)
        if stale.is_in_doubt:
            # A damaged sidecar is for `verify` to report, and cutting the set again mends it.
            if isinstance(stale.error, IntegrityError):
                return Concern("stale", file, stale.cause, Action.MAKE, stale.cause)
            return Concern("unreadable", file, stale.cause, brief=stale.cause)
        return Concern("stale", file, stale.cause, stale.step, stale.brief)

    def loose_ends(self) -> list[Concern]:
        """What needs a person and belongs to no table."""
        return [*self.mirrors_with_purged_data(), *self.unused()]

    def mirrors_with_purged_data(self) -> list[Concern]:
        try:
            urls = [one.url for one in with_purged_data(self.study.root, self.study.manifest)]
        except HvtiError as error:
            return [Concern("unreadable", MIRRORS_NAME, str(error))]
        return [
            Concern(
                "stale",
                url,
                f"The mirror {url} may still have data that was purged.",
                f"Run `hvti push {shlex.quote(url)}`. If it no longer exists, add `--forget`.",
            )
            for url in urls
        ]

    def unused(self) -> list[Concern]:
        """Return the files that are not read, and the settings that apply to nothing."""
        files = [
            Concern("unsupported", one.delivery.label, one.cause, one.step)
            for one in self.study.unread_files()
        ]
        return files + [Concern("unsupported", CONFIG_NAME, doubt) for doubt in self.study.doubts()]


def assess_master(master: MasterTable, progress: Progress) -> Assessment:
    stale = edited_keys(master)
    failing = [] if stale else list(filter(None, [failing_keys(master)]))
    return Assessment(master, lost_files(master), failing, None, _pending(master, progress), stale)


def lost_files(table: Table) -> list[Concern]:
    lost = table.lost_files().items()
    return [Concern("damaged", name, for_the_data_manager(notice)) for name, notice in lost]


def edited_keys(master: MasterTable) -> Concern | None:
    """Say that the keys in master.yml are not those that the current snapshot has verdicts on."""
    judged = master.snapshot.sidecar.pipeline.key_columns if master.snapshot else None
    if judged in (None, master.config.keys):
        return None
    cause = "The keys have changed since they were judged."
    return Concern("stale", MASTER_NAME, cause, Action.MAKE, cause)


def failing_keys(master: MasterTable) -> Concern | None:
    """Say which keys did not hold when the current snapshot was taken."""
    verdicts = master.snapshot.sidecar.keys if master.snapshot else {}
    bad = [f"{key} is {verdict}" for key, verdict in verdicts.items() if verdict != "unique"]
    if not bad:
        return None
    build = master.config.current_file.name
    cause = f"Among the keys of {build}, {' and '.join(bad)}."
    return Concern("failing", build, cause, f"Mend the build, or the keys in {MASTER_NAME}.")


def failing_check(table: Table, judged: Judged) -> Concern | None:
    """A failure that was accepted or is allowed is no trouble."""
    if judged.step is None:
        return None
    return Concern("failing", table.versions[0].parquet, judged.sentence, judged.step)


def concerns_in(findings: Iterable[Finding]) -> list[Concern]:
    """Return what a verification found to be wrong, or else what it could not check."""
    findings = list(findings)
    if failed := [one for one in findings if one.status == "FAIL"]:
        return [Concern("damaged", one.file, one.message) for one in failed]
    unchecked = [one for one in findings if one.status == "PENDING"]
    return [Concern("unreadable", one.file, one.message) for one in unchecked]


def unreadable(folder: Path, error: Exception) -> Concern:
    """Only our own messages are known to quote no values."""
    if isinstance(error, HvtiError):
        return Concern("unreadable", folder.name, for_the_data_manager(str(error)))
    cause = f"{folder} could not be read ({type(error).__name__})."
    return Concern(
        "unreadable", folder.name, cause, f"Run `hvti status --study {quote(str(folder))}`."
    )


def worst_first(concerns: Iterable[Concern]) -> list[Concern]:
    return sorted(concerns, key=lambda concern: TROUBLES.index(concern.trouble))


def after_withdrawal(table: Table) -> str:
    """Say what to do about an arrival that holds withdrawn data."""
    return "Replace or remove the file." if table.deliveries else "Mend the query or its inputs."


def _file_of(table: Table) -> str:
    return table.deliveries[-1].label if table.deliveries else table.name


def _failing(table: StudyTable) -> list[Concern]:
    if table.dataset:
        with suppress(HvtiError):  # What cannot be opened is for `verify` to report.
            failed = failed_declarations(table.study, table.dataset)
            return list(filter(None, (failing_check(table, one) for one in failed)))
    return []


def _pending(table: Table, progress: Progress) -> Concern | None:
    file = _file_of(table)
    try:
        with file_errors(f"read {file}"):
            files = pending(table, "hash", progress).files
            held = why_any_held(table, files)
    except HvtiError as error:
        return Concern("unreadable", file, str(error))
    if held:
        step = after_withdrawal(table) if HOLDS_WITHDRAWN in held else Action.ACCEPT
        return Concern("held", file, held, step)
    if files:
        reread = rereading_cause(table) if table.current else None
        cause = f"{reread}." if reread else f"{file} is not yet registered."
        return Concern("waiting", file, cause, Action.MAKE, cause if reread else None)
    return None
