"""Immutable, checksummed versions of SAS study data."""

from importlib import import_module
from typing import TYPE_CHECKING

from hvti_assets.errors import HvtiError, HvtiWarning, IntegrityError, StaleError
from hvti_assets.results import (
    AttritionRecord,
    ChangeRecord,
    CodebookTable,
    ColumnRecord,
    EventRecord,
    ExportedTable,
    ExportRecord,
    Finding,
    FoundColumn,
    KeyRecord,
    LoadRecord,
    MoveRecord,
    OptOutRecord,
    PatientRecord,
    PushRecord,
    Record,
    Records,
    RestoreRecord,
    SetRecord,
    StatusRecord,
    TagRecord,
    TreatmentRecord,
    UseRecord,
    VersionRecord,
    WithdrawalRecord,
)

__all__ = [
    "Attrition",
    "AttritionRecord",
    "BuildRecord",
    "ChangeRecord",
    "Codebook",
    "CodebookTable",
    "ColumnRecord",
    "DeliveryRecord",
    "EventRecord",
    "ExportRecord",
    "ExportedTable",
    "Finding",
    "FoundColumn",
    "HeldError",
    "HvtiError",
    "HvtiWarning",
    "IntegrityError",
    "KeyRecord",
    "LoadRecord",
    "Master",
    "MoveRecord",
    "OptOutRecord",
    "PatientRecord",
    "Provenance",
    "PushRecord",
    "Record",
    "Records",
    "RestoreRecord",
    "Review",
    "SetRecord",
    "StaleError",
    "StatusRecord",
    "Study",
    "TagRecord",
    "TreatmentRecord",
    "UseRecord",
    "VersionRecord",
    "WithdrawalRecord",
    "WriteRecord",
    "open_master",
    "open_study",
    "restore_study",
    "snapshot_master",
]

if TYPE_CHECKING:
    from hvti_assets.codebook.book import Codebook
    from hvti_assets.loading.provenance import Provenance
    from hvti_assets.master import Master, open_master, snapshot_master
    from hvti_assets.registering.outcome import BuildRecord, DeliveryRecord, HeldError, WriteRecord
    from hvti_assets.review.report import Review
    from hvti_assets.sets.attrition import Attrition
    from hvti_assets.study import Study, open_study, restore_study
else:
    # Imported on first use, so that a command can set up its process before Arrow loads.
    _HOMES = {
        "Attrition": "sets.attrition",
        "BuildRecord": "registering.outcome",
        "Codebook": "codebook.book",
        "DeliveryRecord": "registering.outcome",
        "HeldError": "registering.outcome",
        "Master": "master",
        "Provenance": "loading.provenance",
        "Review": "review.report",
        "Study": "study",
        "WriteRecord": "registering.outcome",
        "open_master": "master",
        "open_study": "study",
        "restore_study": "study",
        "snapshot_master": "master",
    }

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
