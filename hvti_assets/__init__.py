"""Immutable, checksummed versions of SAS study data."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from hvti_assets.errors import HvtiError, HvtiWarning, IntegrityError, StaleError

if TYPE_CHECKING:
    from hvti_assets.masters.snapshot import snapshot_master
    from hvti_assets.study import Study, open_study

__all__ = [
    "HvtiError",
    "HvtiWarning",
    "IntegrityError",
    "StaleError",
    "Study",
    "open_study",
    "snapshot_master",
]

# Imported on first use, so that Dagster loads definitions without Arrow or pandas.
_HOMES = {"Study": "study", "open_study": "study", "snapshot_master": "masters.snapshot"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
