"""What needs a person, and the troubles that show without reading any data. Cheap to import."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple, get_args

from hvti_assets.errors import TELL_DATA_MANAGER, HvtiError, IntegrityError, file_errors
from hvti_assets.files.staging import stagings
from hvti_assets.masters.config import MasterConfig
from hvti_assets.masters.snapshots import MasterFolder, Sidecar, slots
from hvti_assets.registry.config import CONFIG_NAME
from hvti_assets.registry.layout import MASTER_NAME
from hvti_assets.registry.stored import open_stored
from hvti_assets.registry.study_folder import StudyFolder
from hvti_assets.registry.version import Version
from hvti_assets.sources.formats import SUFFIXES

Trouble = Literal["damaged", "unreadable", "failing", "held", "waiting", "stale", "unsupported"]
"""Worst first. What is `failing` is whole, and breaks its key or a declared check."""

TROUBLES: tuple[Trouble, ...] = get_args(Trouble)


class Concern(NamedTuple):
    trouble: Trouble
    file: str
    message: str
    """The cause and the next step."""


def unreadable(folder: Path, error: Exception) -> Concern:
    """Only our own messages are known to quote no values."""
    unforeseen = f"{folder} could not be read ({type(error).__name__}). Run `hvti status` there."
    return Concern(
        "unreadable", folder.name, str(error) if isinstance(error, HvtiError) else unforeseen
    )


def missing_files(study: StudyFolder, versions: Iterable[Version]) -> list[Concern]:
    """Find the files of these versions that are gone. Nothing is hashed."""
    found = []
    for version in versions:
        for name, checksum in () if version.is_purged else version.files().items():
            try:
                with suppress(PermissionError):  # It is there.
                    open_stored(study.layout, name, checksum).close()
            except IntegrityError as error:
                found.append(Concern("damaged", name, str(error)))
    return found


def missing_snapshots(master: MasterFolder) -> list[Concern]:
    """Find the sidecars whose parquet is gone. Nothing is hashed."""
    with file_errors(f"list the snapshots of {master.config.name}"):
        every = [*slots(master.out), *slots(master.layout.archive)]
        alone = (slot for slot in every if not slot.parquet.exists())
        gone = [
            slot.parquet
            for slot in alone
            if (sidecar := slot.sidecar()) and not sidecar["pipeline"].get("no_parquet")
        ]
        if stagings(master.out):  # A sidecar lies alone while its snapshot is being placed.
            return []
    advice = f"Restore it from a backup, {TELL_DATA_MANAGER}."
    return [
        Concern("damaged", p.name, f"{p.name} is missing from {p.parent}. {advice}") for p in gone
    ]


def failing_keys(master: MasterConfig, sidecar: Sidecar | None) -> Concern | None:
    """Say which keys did not hold when the current snapshot was taken."""
    verdicts = sidecar["keys"] if sidecar else {}
    bad = [f"{key} is {verdict}" for key, verdict in verdicts.items() if verdict != "unique"]
    if not bad:
        return None
    message = (
        f"Among the keys of {master.current_file.name}, {' and '.join(bad)}. Mend the build, or "
        f"the keys in {MASTER_NAME}."
    )
    return Concern("failing", master.current_file.name, message)


def unsupported_files(study: StudyFolder) -> list[Concern]:
    advice = (
        f"Deliver it as one of {', '.join(SUFFIXES)}, or list it under `pipeline.ignore` in "
        f"{CONFIG_NAME}."
    )
    return [
        Concern("unsupported", one.label, f"{one.label} is in the inbox, and is not read. {advice}")
        for one in study.unread_deliveries()
    ]
