import os
import socket
import subprocess
import sys
import time
from contextlib import suppress

import pytest

from tests.support.studies import study_with_a_past

SECRET = "a-secret-that-is-never-shown"


@pytest.fixture
def study(tmp_path):
    return study_with_a_past(tmp_path / "study")


class S3Server:
    """moto's S3 server, in a process of its own on the loopback address."""

    def __init__(self):
        with socket.socket() as free:
            free.bind(("127.0.0.1", 0))
            self.port = free.getsockname()[1]
        run = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(self.port)]
        self.process = subprocess.Popen(run, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        deadline = time.monotonic() + 60
        while self.process.poll() is None and time.monotonic() < deadline:
            with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
                return
            time.sleep(0.1)
        self.stop()
        raise AssertionError("The S3 server did not start.")

    def url(self, path):
        return f"s3://{path}?endpoint_override=127.0.0.1:{self.port}&scheme=http&region=us-east-1"

    def client(self):
        import boto3

        return boto3.Session().client("s3", endpoint_url=f"http://127.0.0.1:{self.port}")

    def stop(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture
def s3(monkeypatch):
    """A server with the bucket `bucket`, and an environment that leads nowhere else."""
    pytest.importorskip("moto.server")
    for name in list(os.environ):
        if name.startswith("AWS_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    settings = {
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    server = S3Server()
    try:
        server.client().create_bucket(Bucket="bucket")
        yield server
    finally:
        server.stop()
