"""Who wrote a version, when and why."""

import getpass
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from importlib.metadata import version

from hvti_assets.registry.manifest import Mapping, given


@cache
def tool_version() -> str:
    return version("hvti-assets")


def now() -> str:
    return datetime.now().astimezone().isoformat(timespec="seconds")


@dataclass(frozen=True)
class Audit:
    message: str | None = None
    run_id: str | None = None
    """The Dagster run, if there is one."""

    def record(self) -> Mapping:
        try:
            user = getpass.getuser()
        except (KeyError, OSError):  # A container may run under an id with no name.
            user = "unknown"
        return given(
            {
                "registered_at": now(),
                "registered_by": user,
                "message": self.message or None,
                "tool": f"hvti-assets {tool_version()}",
                "dagster_run": self.run_id,
            }
        )
