"""Decide, from evidence, which release of its parent master a build was made from."""

import os
from pathlib import Path
from typing import NamedTuple

from hvti_assets.errors import HvtiError, listing
from hvti_assets.masters import sas_log, sas_program
from hvti_assets.masters.config import Master
from hvti_assets.masters.sidecar import Sidecar
from hvti_assets.registry.layout import entries

LOG_WINDOW_NS = 6 * 3600 * 10**9
_COPIED_TOGETHER_NS = 10**9
"""Git, or a copy that keeps no times, can write a build's own log just before the build."""

_STRENGTH = {"declared": 1, "program": 2, "log": 3}
_MOST_NAMED = 5


class Lineage(NamedTuple):
    parent_master: str | None
    parent_release: str | None
    parent_source: str | None

    def __str__(self) -> str:
        return f"{self.parent_release or 'no release'} ({self.parent_source})"


def find_lineage(master: Master, build: Path, mtime_ns: int) -> tuple[Lineage, list[str]]:
    """Return a build's lineage, with notes. A current build whose parent is in doubt is refused."""
    parent, libref = master.parent_master, master.parent_libref
    if libref is None:
        return Lineage(None, None, "none"), []
    is_current, program = build == master.current_file, master.build_program
    log = _log_of(build, {build.parent, program.parent if is_current else build.parent}, mtime_ns)
    source, evidence = "log", log
    members = sas_log.members_read(log, libref) if log else set()
    if is_current and not members and program.is_file():
        source, evidence = "program", program
        members = sas_program.members_read(program, libref)

    silent = f"{log} notes no read from {libref}" if log else "no log followed it within six hours"
    cause = f"{evidence} reads {_listed(members)} from {libref}" if members else silent
    declared = master.parent_release if is_current else None
    computed = sas_program.COMPUTED in members
    if declared and members and not computed and declared.lower() not in members:
        raise _contradiction(master, cause)
    if len(members) == 1 and not computed:
        notes = [f"The program gave the parent release: {silent}."] * bool(log and source != "log")
        return Lineage(parent, members.pop(), source), notes
    if declared:
        return Lineage(parent, declared.lower(), "declared"), []
    if not is_current:
        return Lineage(parent, None, "unknown"), [f"Its parent release is unknown: {cause}."]
    if not members:
        problem = f"reads nothing from {libref}" if program.is_file() else "does not exist"
        cause += f", and {program} {problem}"
    raise HvtiError(
        f"The release of {parent} that {build.name} was built from cannot be decided: {cause}. "
        f"Set `parent_release` in {master.path}, then try again."
    )


def reconcile(
    master: Master, build: Path, sidecar: Sidecar, found: Lineage
) -> tuple[Lineage, list[str]]:
    """Choose between the lineage recorded for these same bytes and the one found now.

    Logs are overwritten and programs edited, so only stronger evidence replaces the record.
    """
    recorded = Lineage(*map(sidecar["lineage"].get, Lineage._fields))
    then, now = (_STRENGTH.get(str(lineage.parent_source), 0) for lineage in (recorded, found))
    differs = str(recorded.parent_release).lower() != str(found.parent_release).lower()
    if (
        recorded.parent_master != found.parent_master
        or now > then
        or recorded.parent_source == found.parent_source == "declared"
    ):
        return found, [f"The parent release was {recorded}, and is now {found}."] * differs
    if differs and build == master.current_file and master.parent_release:
        raise _contradiction(master, f"this build's snapshot records {recorded}")
    note = f"The parent release stays {recorded}, though today's evidence gives {found}."
    return recorded, [note] * (differs and now > 0)


def _log_of(build: Path, folders: set[Path], mtime_ns: int) -> Path | None:
    """Choose the first log after a build that says it wrote the build, or else just the first."""
    logs = sorted(
        (delay, Path(entry))
        for folder in folders
        for entry in entries(folder)
        if entry.name.lower().endswith(".log")
        and entry.is_file()
        and -_COPIED_TOGETHER_NS < (delay := entry.stat().st_mtime_ns - mtime_ns) <= LOG_WINDOW_NS
    )
    after = [log for delay, log in logs if delay >= 0]
    before = [log for delay, log in logs if delay < 0]
    readable = (log for log in (*after, *before) if os.access(log, os.R_OK))
    own = (log for log in readable if sas_log.wrote(log, build.stem))
    return next(own, next(iter(after), None))


def _listed(members: set[str]) -> str:
    return listing(sorted(members), _MOST_NAMED)


def _contradiction(master: Master, evidence: str) -> HvtiError:
    return HvtiError(
        f"{master.path} declares `parent_release: {master.parent_release}`, but {evidence}. "
        "Correct or remove `parent_release`, then try again."
    )
