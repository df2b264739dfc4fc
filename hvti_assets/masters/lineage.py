"""Decide, from evidence, which release of its parent master a build was made from."""

from pathlib import Path
from typing import NamedTuple

from hvti_assets.errors import HvtiError, listing
from hvti_assets.masters import sas_log, sas_program
from hvti_assets.masters.config import Master
from hvti_assets.masters.sidecar import Sidecar
from hvti_assets.registry.layout import entries

LOG_WINDOW_NS = 6 * 3600 * 10**9

_STRENGTH = {"declared": 1, "program": 2, "log": 3}
_MOST_NAMED = 5


class Lineage(NamedTuple):
    parent_master: str | None
    parent_release: str | None
    parent_source: str | None

    def __str__(self) -> str:
        return f"{self.parent_release or 'no release'} ({self.parent_source})"


def find_lineage(master: Master, build: Path, mtime_ns: int) -> Lineage:
    """Return a build's lineage. A current build whose parent is in doubt is refused."""
    parent, libref = master.parent_master, master.parent_libref
    if libref is None:
        return Lineage(None, None, "none")
    is_current, program = build == master.current_file, master.build_program
    log = _closest_log({build.parent, program.parent if is_current else build.parent}, mtime_ns)
    source, evidence = "log", log
    members = sas_log.members_read(log, libref) if log else set()
    if is_current and not members and program.is_file():
        source, evidence = "program", program
        members = sas_program.members_read(program, libref)

    declared = master.parent_release if is_current else None
    computed = sas_program.COMPUTED in members
    if declared and members and not computed and declared.lower() not in members:
        raise _contradiction(master, f"{evidence} reads {_listed(members)} from {libref}")
    if len(members) == 1 and not computed:
        return Lineage(parent, members.pop(), source)
    if declared:
        return Lineage(parent, declared.lower(), "declared")
    if not is_current:
        return Lineage(parent, None, "unknown")
    if members:
        cause = f"{evidence} reads {_listed(members)} from {libref}"
    else:
        cause = (
            (f"{log} notes no read from {libref}" if log else "no log followed it within six hours")
            + f", and {program} "
            + (f"reads nothing from {libref}" if program.is_file() else "does not exist")
        )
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


def _closest_log(folders: set[Path], mtime_ns: int) -> Path | None:
    delays = [
        (delay, Path(entry))
        for folder in folders
        for entry in entries(folder)
        if entry.name.lower().endswith(".log")
        and entry.is_file()
        and 0 <= (delay := entry.stat().st_mtime_ns - mtime_ns) <= LOG_WINDOW_NS
    ]
    return min(delays)[1] if delays else None


def _listed(members: set[str]) -> str:
    return listing(sorted(members), _MOST_NAMED)


def _contradiction(master: Master, evidence: str) -> HvtiError:
    return HvtiError(
        f"{master.path} declares `parent_release: {master.parent_release}`, but {evidence}. "
        "Correct or remove `parent_release`, then try again."
    )
