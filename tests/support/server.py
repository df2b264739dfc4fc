"""A real `hvti serve`: webserver, daemon and code server, on the loopback address."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager, suppress


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def eventually(probe, expected, seconds=120):
    """Wait until `probe()` gives `expected`. The limit only keeps a failure from hanging."""
    deadline = time.monotonic() + seconds
    while (found := probe()) != expected and time.monotonic() < deadline:
        time.sleep(0.4)
    assert found == expected


class Server:
    def __init__(self, port):
        self.url = f"http://127.0.0.1:{port}"

    def query(self, text, **variables):
        body = json.dumps({"query": text, "variables": variables}).encode()
        request = urllib.request.Request(
            f"{self.url}/graphql", body, {"Content-Type": "application/json"}
        )
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(request, timeout=60) as response:
            return json.load(response)["data"]

    def statuses(self):
        """Return the stale status of each asset but the working files, or {} while starting."""
        with suppress(OSError):
            nodes = self.query("{assetNodes{assetKey{path} staleStatus isMaterializable}}")[
                "assetNodes"
            ]
            return {
                "/".join(n["assetKey"]["path"]): n["staleStatus"]
                for n in nodes
                if n["isMaterializable"]
            }
        return {}

    def checks(self, key):
        """Return an asset's latest check results, as the UI shows them."""
        found = self.query(
            """query($key: AssetKeyInput!) {assetNodeOrError(assetKey: $key) {... on AssetNode {
                assetChecksOrError {... on AssetChecks {checks {name
                    executionForLatestMaterialization {evaluation {success description}}}}}}}}""",
            key={"path": key.split("/")},
        )["assetNodeOrError"]
        return {
            check["name"]: (check["executionForLatestMaterialization"] or {}).get("evaluation")
            or {}
            for check in found.get("assetChecksOrError", {}).get("checks", [])
        }

    def metadata_titles(self, key):
        (event,) = self.query(
            """query($key: AssetKeyInput!) {assetOrError(assetKey: $key) {... on Asset {
                assetMaterializations(limit: 1) {metadataEntries {label}}}}}""",
            key={"path": key.split("/")},
        )["assetOrError"]["assetMaterializations"]
        return [entry["label"] for entry in event["metadataEntries"]]

    def runs(self):
        return [
            run["status"]
            for run in self.query("{runsOrError{... on Runs{results{status}}}}")["runsOrError"][
                "results"
            ]
        ]


@contextmanager
def serving(studies, home, command=(sys.executable, "-m", "hvti_assets")):
    port = free_port()
    home.mkdir(exist_ok=True)
    environment = os.environ | {"DAGSTER_HOME": str(home), "HVTI_SENSOR_SECONDS": "1"}
    with (home / "server.log").open("ab") as log:
        process = subprocess.Popen(
            [*command, "serve", studies, "--port", str(port)],
            env=environment,
            cwd=home,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    try:
        server = Server(port)
        eventually(lambda: bool(server.statuses()) or process.poll() is not None, True)
        yield server
    finally:
        process.send_signal(signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            process.wait(60)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        print((home / "server.log").read_text()[-6000:])
    assert process.returncode == 0
