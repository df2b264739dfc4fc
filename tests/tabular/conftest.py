import pytest


@pytest.fixture
def csv(tmp_path):
    """Write text or bytes to a delimited file."""

    def write(content, name="t.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write
