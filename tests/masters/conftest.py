import pytest

from tests.masters.master_site import Site


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path / "master")
