"""Who wrote a version, when and why."""

import os
import sys
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from importlib.metadata import version
from typing import Literal

from hvti_assets.results import drop_nulls


@cache
def tool_version() -> str:
    return version("hvti-assets")


def now() -> str:
    return datetime.now().astimezone().isoformat(timespec="seconds")


def account() -> str:
    """Return the account that the system reports, which no environment variable can change."""
    if sys.platform == "win32":
        return os.getlogin()
    import pwd

    try:
        return pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:  # A container may run under an id with no name.
        return f"uid {os.geteuid()}"


@dataclass(frozen=True)
class Audit:
    message: str | None = None
    run_id: str | None = None
    """The Dagster run, if there is one."""
    by: str | None = None
    """The name that a person gave, where the account is a server's."""
    actor: Literal["person", "sensor"] = "person"

    def commit_message(self, subject: str) -> str:
        return f"{subject}\n\n{self.message}" if self.message else subject

    def record(self) -> dict[str, str | None]:
        return drop_nulls(
            {
                "registered_at": now(),
                "registered_by": account(),
                "by": self.by or None,
                "actor": self.actor,
                "message": self.message or None,
                "tool": f"hvti-assets {tool_version()}",
                "dagster_run": self.run_id,
            }
        )

    def marks(self, act: str) -> dict[str, str | None]:
        """Return who did something other than register, when and why, as `<act>_at` and so on."""
        return {f"{act}_at": now(), f"{act}_by": account(), f"{act}_message": self.message}
