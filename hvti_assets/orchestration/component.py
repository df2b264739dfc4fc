"""Studies as a Dagster component, declared in a project's `defs.yaml`."""

from pathlib import Path

import dagster as dg

from hvti_assets.orchestration.factory import study_definitions


class HvtiStudies(dg.Component, dg.Model, dg.Resolvable):
    """Studies and masters as assets, with their sensor, nightly verification and IO manager."""

    paths: list[str]
    """Studies, masters, or folders of them, relative to the folder of the `defs.yaml`."""
    name: str | None = None

    def build_defs(self, context: dg.ComponentLoadContext) -> dg.Definitions:
        return study_definitions(
            *(context.path / Path(path).expanduser() for path in self.paths), name=self.name
        )
