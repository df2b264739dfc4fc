import dagster as dg
import pytest

from tests.support.in_process import Deployment

LAUNCHER = {"module": "dagster", "class": "DefaultRunLauncher"}


@pytest.fixture
def deploy(tmp_path):
    """Load whatever is under studies/ into a new instance."""
    with dg.instance_for_test({"run_launcher": LAUNCHER}) as instance:
        yield lambda: Deployment(tmp_path / "studies", instance)
