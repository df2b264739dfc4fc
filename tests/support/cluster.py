"""The cluster of docs/deployment.md, with two workers, on the loopback address."""

import os
import pwd
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tests.support.needs import ROOT, program
from tests.support.server import Server, eventually, free_port

HOST = "127.0.0.1"
WORKERS = ("one", "two")


def postgres_programs():
    """Return PostgreSQL's folder of programs, which Debian keeps off the path."""
    debian = sorted(
        Path("/usr/lib/postgresql").glob("*/bin"), key=lambda path: -float(path.parent.name)
    )
    search = os.pathsep.join([*map(str, debian), *os.get_exec_path()])
    return Path(program("initdb", search)).resolve().parent


class Cluster:
    def __init__(self, home, scratch, cleanup):
        self.home, self.scratch, self.cleanup = home, scratch, cleanup
        self.processes = {}
        self.environment = os.environ | {"TMPDIR": str(scratch)}

    def start(self, name, *command, stop=signal.SIGKILL, **options):
        with (self.home / f"{name}.log").open("wb") as log:
            self.processes[name] = subprocess.Popen(
                list(map(str, command)),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                **{"env": self.environment, "cwd": self.home} | options,
            )
        self.cleanup.callback(lambda: print(f"--- {name}\n{self.log(name)[-4000:]}"))
        self.cleanup.callback(self.kill, name, stop)

    def kill(self, name, first=signal.SIGKILL):
        """End a program and its whole process group."""
        process = self.processes.pop(name, None)
        if process is None:
            return
        if first != signal.SIGKILL:
            process.send_signal(first)
            with suppress(subprocess.TimeoutExpired):
                process.wait(60)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    def finish(self, name, *command, **options):
        self.start(name, *command, **options)
        assert self.processes[name].wait(180) == 0, self.log(name)
        del self.processes[name]

    def log(self, name):
        return (self.home / f"{name}.log").read_text(errors="replace")

    def wait(self, probe, expected=True):
        """As `eventually`, but fail at once if a program has ended by itself."""

        def checked():
            for name, process in self.processes.items():
                assert process.poll() is None, f"{name} ended:\n{self.log(name)[-4000:]}"
            return probe()

        eventually(checked, expected)

    def wait_for_line(self, name, text):
        self.wait(lambda: text in self.log(name))

    def start_postgres(self, programs):
        port, password = free_port(), secrets.token_hex(8)
        folder = self.scratch / "postgres"
        folder.mkdir()
        (folder / "password").write_text(password)
        options = {"cwd": folder, "env": self.environment | {"LC_ALL": "C"}}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            user = pwd.getpwnam("postgres")
            options |= {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
            self.scratch.chmod(0o711)
            for path in (folder, folder / "password"):
                os.chown(path, user.pw_uid, user.pw_gid)
        initdb = "-D data -U hvti --pwfile password -A scram-sha-256 -E UTF8 --no-sync"
        self.finish("initdb", programs / "initdb", *initdb.split(), **options)
        settings = f"-D data -h {HOST} -p {port} -c unix_socket_directories= -c fsync=off"
        # Its children leave its process group, so it must end them itself.
        self.start(
            "postgres", programs / "postgres", *settings.split(), stop=signal.SIGQUIT, **options
        )
        self.wait_for_line("postgres", "ready to accept connections")
        return f"postgresql+psycopg2://hvti:{password}@{HOST}:{port}/postgres"

    def start_redis(self, server):
        port, password = free_port(), secrets.token_hex(8)
        settings = f"--bind {HOST} --port {port} --requirepass {password}"
        self.start("redis", server, *settings.split(), "--save", "")
        self.wait_for_line("redis", "Ready to accept connections")
        return f"redis://:{password}@{HOST}:{port}/0"

    def start_dagster(self):
        def command(line):
            name, *arguments = line.split()
            return program(name, str(Path(sys.executable).parent)), *arguments

        self.finish("migrate", *command("dagster instance migrate"))
        port = free_port()
        self.environment["HVTI_CODE_PORT"] = str(port)
        self.start(
            "code",
            *command(f"dagster code-server start -h {HOST} -p {port} -m hvti_assets.definitions"),
            stop=signal.SIGTERM,  # Killed, it would leave a semaphore in /dev/shm.
        )
        for name in WORKERS:
            self.start(name, *command(f"celery -A hvti_cluster worker -n {name}@%h -c 1 -l INFO"))
        self.wait_for_line("code", "Started Dagster code proxy server")
        self.start("daemon", *command("dagster-daemon run -w workspace.yaml"))
        port = free_port()
        self.start("ui", *command(f"dagster-webserver -w workspace.yaml -h {HOST} -p {port}"))
        self.ui = Server(port)
        for name in WORKERS:
            self.wait_for_line(name, " ready.")
        self.wait(lambda: bool(self.ui.statuses()))

    def runs(self, study):
        """Return the status of each run for a study, and the worker that took it, oldest first."""
        found = self.ui.query(
            """query($study: String!) {
                runsOrError(filter: {tags: [{key: "hvti/study", value: $study}]}) {
                    ... on Runs {results {status tags {key value}}}}}""",
            study=study,
        )["runsOrError"]["results"]
        return [(run["status"], self._worker_of(run)) for run in reversed(found)]

    def _worker_of(self, run):
        task = {tag["key"]: tag["value"] for tag in run["tags"]}.get("dagster-celery/task_id")
        return next((name for name in WORKERS if f"[{task}] received" in self.log(name)), None)


@contextmanager
def running_cluster(studies, home):
    postgres, redis = postgres_programs(), program("redis-server")
    shutil.copytree(ROOT / "deploy" / "cluster", home)
    with ExitStack() as cleanup:
        # Under /tmp, which the postgres user can reach and where a socket's path is short enough.
        scratch = Path(cleanup.enter_context(tempfile.TemporaryDirectory(dir="/tmp")))
        cluster = Cluster(home, scratch, cleanup)
        cluster.environment |= {
            "HVTI_POSTGRES_URL": cluster.start_postgres(postgres),
            "HVTI_REDIS_URL": cluster.start_redis(redis),
            "DAGSTER_HOME": str(home),
            "PYTHONPATH": os.pathsep.join(filter(None, [str(home), os.environ.get("PYTHONPATH")])),
            "HVTI_STUDIES": str(studies),
            "HVTI_MAX_RUNS": str(len(WORKERS)),
            "HVTI_LEASE_SECONDS": "10",
            "HVTI_SENSOR_SECONDS": "1",
        }
        cluster.start_dagster()
        yield cluster
