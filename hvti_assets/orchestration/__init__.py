"""Everything that imports Dagster: a view of the study folders, which remain the truth."""

from hvti_assets.orchestration.component import HvtiStudies
from hvti_assets.orchestration.factory import study_definitions

__all__ = ["HvtiStudies", "study_definitions"]
