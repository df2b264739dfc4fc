"""Everything that imports Dagster: a view of the study folders, which remain the truth."""

from hvti_assets.orchestration.definitions import HvtiStudies, study_definitions

__all__ = ["HvtiStudies", "study_definitions"]
