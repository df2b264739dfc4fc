"""One folder as two hosts see it: through two mounts, each with its own cache and its own locks.

The mounts are of sshfs, which speaks to an SFTP server over a pair of sockets. Nothing listens.
"""

import os
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

import fasteners
import pytest

from hvti_assets.files import locks
from tests.support.needs import program


class Hosts(NamedTuple):
    disk: Path
    """The drive as its server has it."""
    a: Path
    b: Path

    def become(self, name):
        """In a child process, act as one of the hosts. Mounts need nothing more."""
        if self.a == self.b:
            tempfile.tempdir = tempfile.mkdtemp(dir=os.environ["HVTI_CACHE_DIR"])  # Its own /tmp.
            locks._this_boot = lambda: name
            fasteners.InterProcessLock.trylock = lambda _: None


@contextmanager
def imitated(folder):
    """For any machine: hosts that share no locks, and have no caches."""
    yield Hosts(folder, folder, folder)


@contextmanager
def mounted(folder, options=""):
    hosts = Hosts(folder / "disk", folder / "a", folder / "b")
    for place in hosts:
        place.mkdir()
    with _mount(hosts.disk, hosts.a, options), _mount(hosts.disk, hosts.b, options):
        yield hosts


@contextmanager
def _mount(disk, place, options):
    server = [program("sftp-server", "/usr/lib/openssh")]
    client = [program("sshfs"), "-f", "-o", f"passive,{options}".strip(","), f":{disk}", place]
    with ExitStack() as stack:
        for command, end in zip((server, client), socket.socketpair(), strict=True):
            with end:
                process = subprocess.Popen(command, stdin=end, stdout=end, stderr=subprocess.PIPE)
            stack.enter_context(process)
            stack.callback(process.kill)
        deadline = time.monotonic() + 30
        while not os.path.ismount(place):
            if process.poll() is not None:  # As in a container that has no /dev/fuse.
                pytest.skip(f"this machine cannot mount: {process.stderr.read().decode().strip()}")
            assert time.monotonic() < deadline
            time.sleep(0.02)
        stack.callback(subprocess.run, ["fusermount3", "-uz", place], check=True)
        yield
