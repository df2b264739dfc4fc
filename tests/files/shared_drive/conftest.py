import os
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support.hosts import imitated, mounted
from tests.support.needs import program


@pytest.fixture
def drive():
    """A folder that every account can enter, which `tmp_path` is not."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        yield Path(folder).resolve()


@pytest.fixture
def hosts(drive, request):
    """Two hosts' views of one drive: mounts, unless the test asks for other options."""
    options = getattr(request, "param", "")
    with imitated(drive) if options == "imitated" else mounted(drive, options) as found:
        yield found


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


@pytest.fixture
def git(monkeypatch):
    """Run git in a folder, with none of the user's own settings."""
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("XDG_CONFIG_HOME", os.devnull)
    for role in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{role}_NAME", "Test")
        monkeypatch.setenv(f"GIT_{role}_EMAIL", "test@example.org")
    executable = program("git")
    return lambda root, *arguments: subprocess.check_output(
        [executable, "-C", root, *arguments], text=True
    )
