"""Decide which data a name stands for: a version, a cut or the working file."""

import os
import sys
from dataclasses import dataclass, field, replace

from hvti_assets.errors import TELL_DATA_MANAGER, HvtiError, IntegrityError, StaleError
from hvti_assets.masters.snapshots import find_table
from hvti_assets.progress import in_kernel
from hvti_assets.registering.pending import notice_for_a_reader
from hvti_assets.registering.staleness import Lineage, Staleness
from hvti_assets.registry.config import CONFIG_NAME
from hvti_assets.registry.datasets import Dataset
from hvti_assets.registry.source import is_registered_file
from hvti_assets.registry.study_folder import StudyFolder
from hvti_assets.registry.table import Action, Selector, Table, require_not_purged
from hvti_assets.registry.version import Version
from hvti_assets.results import LoadState
from hvti_assets.sets.declaration import declared_set

# What kind of run is reading: a draft or a final one, interactive or a script


def is_final(asked: bool) -> bool:
    strict = os.environ.get("HVTI_TEMPLATE_STRICT", "").strip().lower()
    return asked or strict not in ("", "0", "false", "no")


def wants_working_file() -> bool:
    value = os.environ.get("HVTI_DATA", "").strip().lower()
    if value not in ("", "working"):
        raise HvtiError(
            "HVTI_DATA can only be `working`. Set it to that, or unset it to read registered "
            "versions."
        )
    return bool(value)


def is_interactive() -> bool:
    return hasattr(sys, "ps1") or bool(sys.flags.interactive) or in_kernel()


# The choice


@dataclass(frozen=True)
class Choice:
    table: Table
    version: Version | None
    """None to read the dataset's source file."""
    state: LoadState
    notices: list[str] = field(default_factory=list)
    codes_problem: str | None = None
    """Why the version's special missing codes must not be given."""
    tag: str | None = None

    @property
    def keeps_codes(self) -> bool:
        """Whether its special missing codes are known. Cuts, queries and R drop them."""
        version = self.version
        return version is None or (version.is_ours and not version.is_cut and not version.inputs)

    @property
    def is_written_by_r(self) -> bool:
        return self.version is not None and not self.version.is_ours


def choose(study: StudyFolder, name: str, selector: Selector, final: bool) -> Choice:
    table = find_table(study, name)
    if table.kind == "master":
        return choose_snapshot(table, selector)
    dataset, final, working = table.dataset, is_final(final), wants_working_file()
    has_only_a_file = not table.versions and not table.withdrawn
    if dataset and table.deliveries and not selector and (working or has_only_a_file):
        return _choose_source(table, dataset, final, working)
    version = table.pick(selector)
    is_undeclared_cut = bool(selector) and not dataset and not _is_declared(study, table.name)
    if version != table.current or is_undeclared_cut:
        return unless_withdrawn(study, Choice(table, version, "earlier"), final)
    stale = Staleness(study).notice(table.name)
    if not dataset:
        declared_set(study, table.name)
    if stale and final:
        raise StaleError(f"{stale} A final read needs data that is up to date.")
    return _current(table, version, stale)


def _is_declared(study: StudyFolder, name: str) -> bool:
    try:
        declared_set(study, name)
    except HvtiError:
        return False
    return True


def unless_withdrawn(study: StudyFolder, choice: Choice, final: bool) -> Choice:
    """Mark a version that was asked for by name, tag or pin, if it rests on a withdrawn one."""
    assert choice.version is not None
    notice = Lineage(study).withdrawal_under(choice.table, require_not_purged(choice.version))
    if notice is None:
        return choice
    if final:
        raise StaleError(
            f"{notice} A final read or an export cannot use it. To see it, load it without `final`."
        )
    return replace(choice, state="withdrawn", notices=[*choice.notices, notice])


def choose_snapshot(master: Table, selector: Selector) -> Choice:
    """A master rests on nothing in a study, so it is never stale or withdrawn."""
    if not (master.versions if selector else master.current):
        raise HvtiError(f"{master.name} has no snapshot yet. {master.advice(Action.MAKE)}")
    version = master.pick(selector)
    if version != master.current:
        return Choice(master, version, "earlier")
    return _current(master, version, None)


def _current(table: Table, version: Version, stale: str | None) -> Choice:
    waiting = notice_for_a_reader(table)
    state: LoadState = "stale" if stale else "waiting" if waiting else "current"
    return Choice(table, version, state, [notice for notice in (waiting, stale) if notice])


def _choose_source(table: Table, dataset: Dataset, final: bool, working: bool) -> Choice:
    file, register = dataset.source.name, f"`hvti register {dataset.name}`"
    if dataset.entry and not working:  # The source itself is what is registered.
        if not is_registered_file(table):
            raise IntegrityError(
                f"{file} is missing or has changed since it was recorded, and no version of it "
                f"was kept. {table.layout.restore_advice()}, {TELL_DATA_MANAGER}; or, if it was "
                f"rebuilt on purpose, run {register}."
            )
        notice = (
            f"{dataset.name} has no dated version, so it is read from {file}, and results are a "
            f"draft. Run {register}."
        )
        if final:
            raise HvtiError(
                f"{dataset.name} has no dated version, which a final read needs. Run {register}."
            )
        return Choice(table, None, "current", [notice])
    if not dataset.source.exists():
        raise HvtiError(
            f"{dataset.source} does not exist. Build it, or mend its name in {CONFIG_NAME}."
        )
    if dataset.problem:
        raise HvtiError(dataset.problem)
    cause = (
        "HVTI_DATA=working asks for it" if working else f"{dataset.name} has never been registered"
    )
    remedy = f"Run {register}, and unset HVTI_DATA." if working else f"Run {register}."
    if final or not is_interactive():
        run = "A final read" if final else "A script"
        raise HvtiError(f"{run} cannot use the working file {file}, and {cause}. {remedy}")
    return Choice(
        table,
        None,
        "working",
        [f"Reading the working file {file}, as {cause}: results are a draft. {remedy}"],
    )
