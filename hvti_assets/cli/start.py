"""The commands that start a study, the examples or the server."""

import hashlib
import os
import shlex
import signal
import socket
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import click
import platformdirs

from hvti_assets.cli.common import Output, reporting
from hvti_assets.errors import HvtiError
from hvti_assets.files.disk import make_folder
from hvti_assets.files.locks import FileLock

# Run the Dagster UI and daemon for a folder of studies, from wherever the package is installed.

HOST = "127.0.0.1"
ATTENTION_PAGE = "/assets/hvti/attention?view=checks"


def dagster_home(studies: Path) -> Path:
    """Return $DAGSTER_HOME, else a lasting folder for these studies, with our settings in it."""
    name = f"{studies.name}-{hashlib.sha256(os.fsencode(studies)).hexdigest()[:8]}"
    default = platformdirs.user_state_path("hvti-assets") / name
    home = Path(os.environ.get("DAGSTER_HOME") or default).expanduser().absolute()
    home.mkdir(parents=True, exist_ok=True)
    if not (home / "dagster.yaml").exists():
        (home / "dagster.yaml").write_bytes(
            (files("hvti_assets.cli") / "dagster.yaml").read_bytes()
        )
    return home


def require_free(port: int) -> None:
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        raise HvtiError(
            f"Port {port} cannot be used: {os.strerror(error.errno or 0)}. Choose another with "
            "--port."
        ) from None


def claim(home: Path) -> FileLock:
    """Make sure that no other server uses this history, and tidy up after one that crashed."""
    from hvti_assets.orchestration.attempts import fail_orphaned_runs

    lock = FileLock(home / "serve.lock")
    if not lock.acquire(0):
        raise HvtiError(
            f"Another `hvti serve` is already using {home}. Use that one, or stop it first."
        )
    lock.keep_across_exec()
    fail_orphaned_runs(str(home))
    return lock


def run_server(studies: Path, home: Path, port: int) -> int:
    """Become `dagster dev`, so that Ctrl-C and other signals reach it directly."""
    workspace = home / "workspace.yaml"
    workspace.write_text(
        "load_from:\n- python_module: {module_name: hvti_assets.definitions, location_name: hvti}\n"
    )
    command = [
        sys.executable,
        "-m",
        "dagster",
        "dev",
        "-h",
        HOST,
        "-p",
        str(port),
        "-w",
        str(workspace),
    ]
    os.environ.update(
        HVTI_STUDIES=str(studies), DAGSTER_HOME=str(home), DAGSTER_DISABLE_TELEMETRY="1"
    )
    # It advises `dg dev`, which is a separate package and adds nothing here.
    os.environ.setdefault("PYTHONWARNINGS", "ignore:Function `dev_command` is superseded")
    os.chdir(home)
    signal.signal(
        signal.SIGINT, signal.default_int_handler
    )  # A background job starts with it ignored.
    if os.name == "posix":
        os.execv(sys.executable, command)
    return subprocess.call(command)


# The commands

_FOLDER = click.Path(path_type=Path)


@click.command()
@click.argument("folder", type=_FOLDER, default=".", metavar="[DIR]")
@click.option("--git-files", is_flag=True, help="Only write .gitignore and .gitattributes.")
@reporting
def init(out: Output, folder: Path, git_files: bool) -> None:
    """Make a folder of SAS files a study, by writing _study.yml."""
    from hvti_assets.registering.init import init_study, update_git_files
    from hvti_assets.registry.study_folder import read_study

    root = folder.expanduser().resolve()
    if git_files:
        update_git_files(root)
        out.say(f"The .gitignore in {root} keeps data out of git.")
        return
    init_study(root)
    study = read_study(root)
    out.say(f"Wrote _study.yml, .gitignore and .gitattributes in {root}.")
    if study.layout.folder == root:
        out.say(
            "The SAS files stay where they are. For the R packages to read this study, move them "
            "into datasets/ before registering, and remove `datasets_folder` from _study.yml."
        )
    if study.datasets:
        out.say(f"Datasets: {', '.join(study.datasets)}. Next: `hvti register`, in that folder.")
    else:
        make_folder(study.layout.inbox)
        place = f"{study.layout.folder.name}/"
        if not study.layout.folder.exists():  # Making it would choose between R's two layouts.
            place = f"a new folder {place}"
        out.say(
            f"Next: put SAS files in {place} or extracts in "
            f"{study.layout.inbox.name}/, then run `hvti register`."
        )


@click.command()
@click.argument("folder", type=_FOLDER, metavar="DIR")
@click.option(
    "--rebuild",
    type=click.Choice(["built", "mistake", "echo", "master"]),
    is_flag=False,
    flag_value="built",
    help="Instead, rebuild a SAS file of the valve study or its master, as a programmer would.",
)
@reporting
def demo(out: Output, folder: Path, rebuild: str | None) -> None:
    """Write the synthetic example studies into DIR."""
    from hvti_assets.examples.demo import rebuild_example, write_examples

    shown = shlex.quote(str(folder / "valve"))
    if rebuild:
        out.say(f"Rebuilt {rebuild_example(folder, rebuild)}.")
        master = shlex.quote(str(folder / "master_valve"))
        step = f"snapshot {master}" if rebuild == "master" else f"review --open --study {shown}"
        out.say(f"Watch the UI, or run `hvti {step}`.")
    else:
        out.say(f"Wrote {', '.join(write_examples(folder))} in {folder}.")
        out.say(
            f"Next: `hvti register --study {shown}`, or `hvti serve {shlex.quote(str(folder))}`."
        )


@click.command()
@click.argument("folder", type=_FOLDER, required=False, metavar="[STUDIES_DIR]")
@click.option("--port", type=click.IntRange(1, 65535), default=3000, show_default=True)
@reporting
def serve(out: Output, folder: Path | None, port: int) -> None:
    """Serve the Dagster UI and its sensors on 127.0.0.1, until Ctrl-C.

    STUDIES_DIR is a folder of studies, or one study. Default: $HVTI_STUDIES, else ./studies,
    else this folder.
    """
    default = os.environ.get("HVTI_STUDIES") or ("studies" if Path("studies").is_dir() else ".")
    studies = (folder or Path(default)).expanduser().resolve()
    if not studies.is_dir():
        raise HvtiError(
            f"{studies} is not a folder. Give a folder of studies, or write one with `hvti demo "
            "DIR`."
        )
    require_free(port)
    home = dagster_home(studies)
    lock = claim(home)
    out.say(f"Serving {studies} at http://{HOST}:{port} until Ctrl-C. Its history is in {home}.")
    out.say(f"What needs attention: http://{HOST}:{port}{ATTENTION_PAGE}")
    try:
        raise SystemExit(run_server(studies, home, port))
    finally:
        lock.release()
