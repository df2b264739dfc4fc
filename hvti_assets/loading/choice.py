"""Decide which data a name stands for: a version, a cut or the working file."""

import os
import sys
from dataclasses import dataclass, field, replace

from hvti_assets.errors import TELL_DATA_MANAGER, HvtiError, IntegrityError, StaleError, file_errors
from hvti_assets.masters.snapshots import MasterFolder, declared_master
from hvti_assets.progress import in_kernel
from hvti_assets.registering.pending import pending_files, waiting_notice
from hvti_assets.registering.staleness import Lineage, Staleness
from hvti_assets.registry.config import CONFIG_NAME
from hvti_assets.registry.datasets import Dataset
from hvti_assets.registry.source import dataset_state
from hvti_assets.registry.study_folder import StudyFolder
from hvti_assets.registry.table import Named, Selector, look_up, require_not_purged
from hvti_assets.registry.version import Version
from hvti_assets.results import LoadState
from hvti_assets.sets.declaration import declared_set

# What kind of run is reading: a draft or a final one, interactive or a script.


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


# Decide which data a name stands for: a version, a cut or the working file.


@dataclass(frozen=True)
class Choice:
    named: Named
    version: Version | None
    """None to read the dataset's source file."""
    state: LoadState
    notices: list[str] = field(default_factory=list)
    codes_problem: str | None = None
    """Why the version's special missing codes must not be given."""
    master: MasterFolder | None = None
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
    if master := declared_master(study, name):
        return choose_snapshot(master, selector, name.lower())
    named, final, working = look_up(study, name), is_final(final), wants_working_file()
    dataset = named.dataset
    has_only_a_file = not named.versions and not named.withdrawn
    if dataset and not dataset.is_derived and not selector and (working or has_only_a_file):
        return _choose_source(study, named, dataset, final, working)
    version = named.pick(selector)
    earlier = Choice(named, version, "earlier")
    is_current = version in named.versions[:1]
    if not is_current or (selector and not dataset and not _is_declared(study, named.name)):
        return unless_withdrawn(study, earlier, final)
    stale = Staleness(study).notice(named.name)
    if not dataset:
        declared_set(study, named.name)
    if stale and final:
        raise StaleError(f"{stale} A final read needs data that is up to date.")
    waiting = _waiting(study, dataset) if dataset else None
    state: LoadState = "stale" if stale else "waiting" if waiting else "current"
    return Choice(named, version, state, [notice for notice in (waiting, stale) if notice])


def _is_declared(study: StudyFolder, name: str) -> bool:
    try:
        declared_set(study, name)
    except HvtiError:
        return False
    return True


def unless_withdrawn(study: StudyFolder, choice: Choice, final: bool) -> Choice:
    """Mark a version that was asked for by name, tag or pin, if it rests on a withdrawn one."""
    assert choice.version is not None
    notice = Lineage(study).withdrawal_under(choice.named, require_not_purged(choice.version))
    if notice is None:
        return choice
    if final:
        raise StaleError(
            f"{notice} A final read or an export cannot use it. To see it, load it without `final`."
        )
    return replace(choice, state="withdrawn", notices=[*choice.notices, notice])


def choose_snapshot(master: MasterFolder, selector: Selector, name: str) -> Choice:
    current = master.current()
    named = Named(name, master.versions(), "master")
    if not named.versions or (current is None and not selector):
        raise HvtiError(f"{name} has no snapshot yet. Run `hvti snapshot {master.config.path}`.")
    version = named.pick(selector)
    if version != current:
        return Choice(named, version, "earlier", master=master)
    if not master.looks_rebuilt():
        return Choice(named, version, "current", master=master)
    notice = (
        f"{master.config.current_file.name} has changed since {name}'s snapshot: a newer file is "
        f"waiting. Take it with `hvti snapshot {master.config.path}`."
    )
    return Choice(named, version, "waiting", [notice], master=master)


def _waiting(study: StudyFolder, dataset: Dataset) -> str | None:
    try:
        with file_errors("read it"):
            return waiting_notice(study, dataset, pending_files(study, dataset, may_remember=True))
    except HvtiError as error:
        return f"{dataset.delivery.label} could not be checked for a rebuild. {error}"


def _choose_source(
    study: StudyFolder, named: Named, dataset: Dataset, final: bool, working: bool
) -> Choice:
    file, register = dataset.source.name, f"`hvti register {dataset.name}`"
    if dataset.entry and not working:  # The source itself is what is registered.
        if dataset_state(study, dataset) != "current":
            raise IntegrityError(
                f"{file} is missing or has changed since it was recorded, and no version of it "
                f"was kept. {study.layout.restore_advice()}, {TELL_DATA_MANAGER}; or, if it was "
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
        return Choice(named, None, "current", [notice])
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
        named,
        None,
        "working",
        [f"Reading the working file {file}, as {cause}: results are a draft. {remedy}"],
    )
