import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch, tmp_path_factory):
    """Keep each test away from the user's own cache and settings."""
    monkeypatch.setenv("HVTI_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.setenv("DAGSTER_DISABLE_TELEMETRY", "1")
    for name in ("HVTI_DATA", "HVTI_TEMPLATE_STRICT", "HVTI_STUDIES", "DAGSTER_HOME"):
        monkeypatch.delenv(name, raising=False)


def pytest_collection_modifyitems(items):
    """Start the longest tests first, so that no worker is left with them at the end."""
    items.sort(key=lambda item: item.path.name not in ("test_browser.py", "test_live.py"))
