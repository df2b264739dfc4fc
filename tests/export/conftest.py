import pytest

from tests.support.studies import study_with_a_past


@pytest.fixture
def study(tmp_path):
    return study_with_a_past(tmp_path / "study")
