"""The Dagster entry point: every study and master under $HVTI_STUDIES, by default ./studies."""

import os

import dagster as dg

from hvti_assets.orchestration import study_definitions

# A process per step would load all the definitions again for each. Runs are parallel instead.
defs = dg.Definitions.merge(
    study_definitions(os.environ.get("HVTI_STUDIES") or "studies", name="hvti"),
    dg.Definitions(executor=dg.in_process_executor),
)
