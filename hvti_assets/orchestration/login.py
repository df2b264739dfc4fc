"""Who launched a run: the name that was typed or, behind a log-in proxy, the one that logged in."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Self

import dagster as dg

from hvti_assets.errors import HvtiError
from hvti_assets.registry.audit import Audit

USER_TAG = "hvti/user"

_MEANINGS = {"by": "your name", "message": "your reason"}


class LoginRunCoordinator(dg.QueuedRunCoordinator):
    """Dagster's run queue. With `user_header`, it tags each run with that header of its request."""

    user_header: str | None = None

    @classmethod
    def config_type(cls) -> Any:
        queue: Any = super().config_type()
        return {**queue, "user_header": dg.Field(dg.StringSource, is_required=False)}

    @classmethod
    def from_config_value(cls, inst_data: Any, config_value: Mapping[str, Any]) -> Self:
        coordinator = super().from_config_value(inst_data, config_value)
        coordinator.user_header = config_value.get("user_header")
        return coordinator

    def submit_run(self, context: dg.SubmitRunContext) -> dg.DagsterRun:
        run = context.dagster_run
        if self.user_header:
            user = (context.get_request_header(self.user_header) or "").strip()
            with suppress(UnicodeError):  # Proxies send UTF-8, which is read as Latin-1.
                user = user.encode("latin-1").decode()
            if user or USER_TAG in run.tags:  # It may be typed, or come from an earlier run.
                self._instance.add_run_tags(run.run_id, {USER_TAG: user})
        return super().submit_run(context)


def audit_of(instance: dg.DagsterInstance, run: dg.DagsterRun, config: Mapping[str, Any]) -> Audit:
    """Return who launched a run and why, or refuse a name or a message that says nothing."""
    given = {name: config[name].strip() for name in _MEANINGS if name in config}
    coordinator = instance.run_coordinator
    if isinstance(coordinator, LoginRunCoordinator) and coordinator.user_header:
        if user := run.tags.get(USER_TAG):
            given["by"] = user
        elif "by" in given:
            raise HvtiError(
                f"Nothing was done, since the request had no {coordinator.user_header} header to "
                "say who you are. Open Dagster at the address where you log in, and launch again."
            )
    if empty := [name for name, text in given.items() if not text]:
        wanted = " and ".join(f"{_MEANINGS[name]} after `{name}`" for name in empty)
        raise HvtiError(
            f"Nothing was done. Go back, type {wanted}, between the quotes, and launch again."
        )
    return Audit(given.get("message"), run.run_id, given.get("by"))
