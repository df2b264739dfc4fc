import pytest

from hvti_assets.review import streaming


@pytest.fixture(params=["in memory", "spilling"])
def any_length(request, monkeypatch):
    """Run a test as it is, and again as if its tables were far too long for memory."""
    if request.param == "spilling":
        monkeypatch.setattr(streaming, "WINDOW_ROWS", 7)
        monkeypatch.setattr(streaming, "WINDOW_BYTES", 200)
        monkeypatch.setattr(streaming, "HELD_BYTES", 300)
