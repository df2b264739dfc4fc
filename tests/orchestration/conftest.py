import pytest

from tests.support.in_process import Deployment, new_instance
from tests.support.studies import make_study


@pytest.fixture
def deploy(tmp_path):
    """Load whatever is under studies/ into a new instance."""
    with new_instance() as instance:
        yield lambda: Deployment(tmp_path / "studies", instance)


@pytest.fixture
def start(tmp_path, deploy):
    """Make the study valve with these `pipeline` settings, and materialise all of it."""

    def started(**pipeline):
        root = make_study(tmp_path / "studies/valve", pipeline={"settle_seconds": 0} | pipeline)
        dagster = deploy()
        dagster.materialize()
        assert not dagster.tick().run_requests
        return root, dagster

    return started
