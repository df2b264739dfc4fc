"""Decide, from evidence, which release of its parent master a build was made from."""

import os
from functools import cache
from pathlib import Path
from typing import NamedTuple

from hvti_assets.errors import HvtiError, listing
from hvti_assets.files.disk import entries
from hvti_assets.files.fingerprint import stamp
from hvti_assets.masters.config import MasterConfig
from hvti_assets.masters.sas_code import COMPUTED, Log, Program, read_log, read_program
from hvti_assets.masters.snapshots import Lineage, Sidecar

# Find the log of the SAS run that wrote a build, among those saved soon after it.

_WINDOW_NS = 6 * 3600 * 10**9
_COPIED_TOGETHER_NS = 10**9
"""Git, or a copy that keeps no times, can write a build's own log just before the build."""


class Found(NamedTuple):
    log: Log | None
    is_own: bool
    """Whether the log notes the writing of the build."""
    passed_over: list[str]
    """Why each earlier log cannot be the build's."""


def find_log(master: MasterConfig, build: Path, mtime_ns: int) -> Found:
    """Choose the first log that says it wrote the build, or else the first that may have."""
    is_current = build == master.current_file
    folders = {build.parent, master.build_program.parent if is_current else build.parent}
    logs = sorted(
        (delay < 0, delay, Path(entry))
        for folder in folders
        for entry in entries(folder)
        if entry.name.lower().endswith(".log")
        and entry.is_file()
        and -_COPIED_TOGETHER_NS < (delay := entry.stat().st_mtime_ns - mtime_ns) <= _WINDOW_NS
    )
    read = cache(read_log)
    for _, _, path in logs:
        if os.access(path, os.R_OK) and read(path).wrote(build.stem):
            return Found(read(path), True, [])
    passed_over = []
    for is_before, delay, path in logs:
        if is_before:
            break
        log = read(path)
        if reason := _disproof(master, build, log, range(mtime_ns + 1, mtime_ns + delay + 1)):
            passed_over.append(f"{path} {reason}")
        else:  # A historical build is often a current one that was renamed.
            return Found(log, log.wrote(master.current_file.stem), passed_over)
    return Found(None, False, passed_over)


def _disproof(master: MasterConfig, build: Path, log: Log, since: range) -> str | None:
    """Say what shows that a log which does not name the build as written is another run's."""
    for other in map(Path, entries(build.parent)):
        if (
            other.suffix.lower() == ".sas7bdat"
            and log.wrote(other.stem)
            and (now := stamp(other))
            and now.mtime_ns in since
            and (other == master.current_file or other in master.history_files())
        ):
            return f"is the log of {other.name}"
    if log.wrote(master.current_file.stem):
        return None
    if log.stopped:
        return "is of a run that failed without writing it"
    elsewhere = ("work", str(master.parent_libref).lower())
    if any(n.member == build.stem.lower() and n.libref not in elsewhere for n in log.reads):
        return "is of a run that only read it"
    return None


# The decision

_STRENGTH = {"declared": 1, "program": 2, "log": 3}
_MOST_NAMED = 5


class _Evidence(NamedTuple):
    source: str
    members: set[str]
    cause: str
    """What was found, or else why nothing was, as a clause for a message."""
    notes: list[str]
    """For the record, should this evidence decide."""


def find_lineage(master: MasterConfig, build: Path, mtime_ns: int) -> tuple[Lineage, list[str]]:
    """Return a build's lineage, with notes. A current build whose parent is in doubt is refused."""
    parent, libref = master.parent_master, master.parent_libref
    if libref is None:
        return _lineage(None, None, "none"), []
    is_current, found = build == master.current_file, find_log(master, build, mtime_ns)
    evidence = _from_log(found, build, libref)
    if is_current:
        evidence = _with_program(master, found, evidence, libref)
    source, members, cause, notes = evidence
    declared = master.parent_release if is_current else None
    computed = COMPUTED in members
    if declared and members and not computed and declared.lower() not in members:
        raise _contradiction(master, cause)
    if len(members) == 1 and not computed:
        return _lineage(parent, members.pop(), source), notes
    if declared:
        return _lineage(parent, declared.lower(), "declared"), []
    if not is_current:
        return _lineage(parent, None, "unknown"), [f"Its parent release is unknown: {cause}."]
    raise HvtiError(
        f"The release of {parent} that {build.name} was built from cannot be decided: {cause}. "
        f"Set `parent_release` in {master.path}, then try again."
    )


def _from_log(found: Found, build: Path, libref: str) -> _Evidence:
    log = found.log
    if log is None:
        cause = next(iter(found.passed_over), "no log followed it within six hours")
        return _Evidence("log", set(), cause, [])
    if not (members := log.members_read(libref)):
        return _Evidence("log", members, f"{log.path} notes no read from {libref}", [])
    doubt = f"{log.path} gave the parent release, but does not say that it wrote {build.name}."
    cause = f"{log.path} reads {_listed(members)} from {libref}"
    return _Evidence("log", members, cause, [] if found.is_own else [doubt])


def _with_program(master: MasterConfig, found: Found, logged: _Evidence, libref: str) -> _Evidence:
    """Use the program's reads if the log names no parent, is incomplete or is another job's."""
    path, log = master.build_program, found.log
    # A program that we may not read is an error only when it is the one source left.
    is_read = path.is_file() and (not logged.members or os.access(path, os.R_OK))
    program = read_program(path, libref) if is_read else Program(set(), set(), set())
    why_no_log = logged.cause
    if log and logged.members:
        declared = {master.parent_release.lower()} if master.parent_release else set()
        expected = program.reads - {COMPUTED} or declared
        may_be_foreign = (
            not found.is_own
            and log.writes
            and log.path.stem.lower() not in (path.stem.lower(), master.current_file.stem.lower())
        )
        if not (may_be_foreign and expected and expected.isdisjoint(logged.members)):
            return _with_unlogged_reads(logged, program, path)
        why_no_log = f"{log.path} is of a run that wrote other data sets"
    if not program.reads:
        problem = f"reads nothing from {libref}" if path.is_file() else "does not exist"
        return _Evidence("program", set(), f"{why_no_log}, and {path} {problem}", [])
    had_a_log = log or found.passed_over
    notes = [f"The program gave the parent release: {why_no_log}."] if had_a_log else []
    cause = f"{path} reads {_listed(program.reads)} from {libref}"
    return _Evidence("program", program.reads, cause, notes)


def _with_unlogged_reads(logged: _Evidence, program: Program, path: Path) -> _Evidence:
    """Add what PROC SQL read, unless the program has been pointed elsewhere since that run."""
    unlogged = program.sql_reads - logged.members - {COMPUTED}
    if not unlogged or not logged.members <= program.named:
        return logged
    cause = f"{logged.cause}, and PROC SQL in {path} reads {_listed(unlogged)}"
    return logged._replace(members=logged.members | unlogged, cause=cause)


def reconcile(
    master: MasterConfig, build: Path, sidecar: Sidecar, found: Lineage
) -> tuple[Lineage, list[str]]:
    """Choose between the lineage recorded for these same bytes and the one found now.

    Logs are overwritten and programs edited, so only stronger evidence replaces the record.
    """
    recorded = sidecar.lineage
    then, now = (_STRENGTH.get(str(lineage.parent_source), 0) for lineage in (recorded, found))
    differs = str(recorded.parent_release).lower() != str(found.parent_release).lower()
    if (
        recorded.parent_master != found.parent_master
        or now > then
        or recorded.parent_source == found.parent_source == "declared"
    ):
        return found, [f"The parent release was {recorded}, and is now {found}."] if differs else []
    if differs and build == master.current_file and master.parent_release:
        raise _contradiction(master, f"this build's snapshot records {recorded}")
    note = f"The parent release stays {recorded}, though today's evidence gives {found}."
    return recorded, [note] if differs and now > 0 else []


def _lineage(master: str | None, release: str | None, evidence: str) -> Lineage:
    return Lineage(parent_master=master, parent_release=release, parent_source=evidence)


def _listed(members: set[str]) -> str:
    return listing(sorted(members), _MOST_NAMED)


def _contradiction(master: MasterConfig, evidence: str) -> HvtiError:
    return HvtiError(
        f"{master.path} declares `parent_release: {master.parent_release}`, but {evidence}. "
        "Correct or remove `parent_release`, then try again."
    )
