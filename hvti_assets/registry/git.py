"""With `pipeline: {git: true}`, keep the manifest and schema files in git. Never the data."""

import io
import os
import shlex
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from hvti_assets.errors import HvtiError, count, file_errors
from hvti_assets.files.locks import locked
from hvti_assets.registry.layout import MANIFEST_NAME
from hvti_assets.registry.study_folder import StudyFolder
from hvti_assets.registry.version import SIDECAR, companion, holds_patient_values

# Run git, and say what to do when it fails.

WAIT_SECONDS = 120

_STOP_SECONDS = 5


class GitError(HvtiError):
    """The message gives the cause and the next step."""


class GitPermissionError(GitError):
    """This account may not use the repository."""


def repository_of(folder: Path) -> Path | None:
    """Return the top of the working tree that a folder lies in."""
    places = (folder, *folder.parents)
    return next((place for place in places if os.path.lexists(place / ".git")), None)


def run_git(folder: Path, *arguments: str, feed: bytes = b"", any_owner: bool = False) -> bytes:
    """Return git's output.

    Git refuses another account's repository, whose settings could name programs to run. Give
    `any_owner` only for commands that run none: those that just read stored objects.
    """
    options = ["--literal-pathspecs", "--no-optional-locks"]
    environment = os.environ | {"LANGUAGE": "en"}
    if any_owner:
        options += ["-c", "safe.directory=*", "-c", "core.fsmonitor="]
        environment |= {"GIT_ALLOW_PROTOCOL": "", "GIT_NO_LAZY_FETCH": "1"}
    if arguments[0] == "check-ignore":  # It takes its paths literally, and refuses the option.
        options.remove("--literal-pathspecs")
    try:
        process = subprocess.Popen(
            ["git", *options, *arguments],
            cwd=folder,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
    except OSError as error:
        raise GitError(
            f"git could not be run ({error.strerror}). Install it, or turn `pipeline.git` off."
        ) from None
    with process:
        try:
            output, complaint = process.communicate(feed, WAIT_SECONDS)
        except subprocess.TimeoutExpired:
            _stop(process)
            raise GitError(
                f"git {arguments[0]} was stopped after {WAIT_SECONDS} seconds. Look for a hook or "
                "a passphrase that it waits for."
            ) from None
        except BaseException:
            _stop(process)
            raise
    if process.returncode:
        raise _failure(folder, arguments[0], os.fsdecode(complaint or output))
    return output


def _stop(process: "subprocess.Popen[bytes]") -> None:
    """End git and its hooks, gently at first, so that it removes its own lock files."""
    if sys.platform == "win32":
        process.terminate()
        return
    for number in (signal.SIGTERM, signal.SIGKILL):
        with suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(process.pid, number)
            process.wait(_STOP_SECONDS)
            return


def _failure(folder: Path, command: str, said: str) -> GitError:
    lines = said.strip().splitlines() or ["failed"]
    line = next((line for line in lines if line.startswith(("fatal", "error"))), lines[-1])
    cause, top = f'git {command} said "{line.rstrip(".")}".', repository_of(folder)
    if top is None:
        return GitError(f"{cause} Run `git init` in the study, or turn `pipeline.git` off.")
    if "safe.directory" in said:
        return GitPermissionError(
            "another account owns the repository. If you trust it, run `git config --global --add "
            f"safe.directory {shlex.quote(str(top))}`."
        )
    if "Permission denied" in said or not _is_readable(top / ".git"):
        return GitPermissionError(
            f"this account may not use the repository in {top}. Ask its owner to share it with "
            "your group."
        )
    return GitError(f"{cause} Mend that.")


def _is_readable(repository: Path) -> bool:
    places = [repository, *(repository / name for name in ("HEAD", "objects", "refs"))]
    return all(os.access(place, os.R_OK) for place in places if os.path.lexists(place))


# Committing, and reading what was committed

_PATHS_FROM_INPUT = ("--pathspec-from-file=-", "--pathspec-file-nul")
_BLOBS_AT_ONCE = 50


def commit_to_git(study: StudyFolder, subject: str) -> list[str]:
    """Commit our own files, and nothing else that is staged. Return a note if that fails.

    Hooks may be slow, so the manifest is not locked. Those who commit take turns by another lock.
    """
    try:
        with file_errors("commit"):
            place = os.fsdecode(run_git(study.root, "rev-parse", "--git-dir").rstrip(b"\r\n"))
            with locked(study.root / place / "hvti.lock"):
                _commit_latest(study, subject)
    except HvtiError as error:
        return [
            f"It is recorded, but not committed to git: {error} The next commit takes it along."
        ]
    return []


def _commit_latest(study: StudyFolder, subject: str) -> None:
    while True:
        study = study.reread()
        try:
            _commit(study.root, _our_paths(study), subject)
            return
        except GitError:
            if not study.is_outdated():  # Otherwise another writer has moved files meanwhile.
                raise


def _our_paths(study: StudyFolder) -> set[str]:
    """Return each place where one of our records lies, or lay before it was moved or purged."""
    names: set[str] = set()
    for version in study.manifest.all_versions():
        names.update(name for name in version.files() if not holds_patient_values(name))
        if version.is_cut:
            names.add(companion(version.file, SIDECAR))
    paths = {MANIFEST_NAME}
    for folder in (study.layout.folder, study.layout.archive):
        if folder.is_symlink():  # Git cannot follow a link to another drive.
            break
        paths.update((folder.relative_to(study.root) / name).as_posix() for name in names)
    return paths


def _commit(root: Path, ours: set[str], subject: str) -> None:
    tracked = _names(run_git(root, "ls-files", "-z"))
    present = {path for path in ours if path in tracked or (root / path).exists()}
    run_git(root, "add", "--force", *_PATHS_FROM_INPUT, feed=_joined(present))
    listed = run_git(root, "diff", "--cached", "--name-only", "--no-renames", "--relative", "-z")
    if staged := ours & _names(listed):
        options = ("--quiet", "--only", f"--message={subject}", *_PATHS_FROM_INPUT)
        run_git(root, "commit", *options, feed=_joined(staged))


def _names(output: bytes) -> set[str]:
    return {os.fsdecode(name) for name in output.split(b"\0") if name}


def _joined(paths: set[str]) -> bytes:
    return b"\0".join(map(os.fsencode, paths))


def git_summary(root: Path) -> str:
    """Say whether the study is clean, and in step with its upstream as of the last fetch."""
    try:
        output = run_git(root, "status", "--porcelain=v2", "--branch", "--", ".")
    except GitError as error:
        return str(error)
    lines = os.fsdecode(output).splitlines()
    changes = sum(not line.startswith("#") for line in lines)
    state = f"not clean ({count(changes, 'uncommitted change')})" if changes else "clean"
    gaps = next((line.split()[2:] for line in lines if line.startswith("# branch.ab")), None)
    if gaps is None:
        return f"{state}, with no upstream"
    ahead, behind = (abs(int(gap)) for gap in gaps)
    gaps_by_side = {"ahead of": ahead, "behind": behind}
    parts = [f"{count(gap, 'commit')} {side}" for side, gap in gaps_by_side.items() if gap]
    return f"{state}, {' and '.join(parts) or 'in step with'} its upstream"


def committed_manifests(root: Path) -> Iterator[tuple[str, bytes]]:
    """Yield each commit that wrote the manifest, with what it wrote, oldest first.

    It uses only git's plumbing, whose output no setting changes.
    """

    def read(*arguments: str, feed: bytes = b"") -> bytes:
        return run_git(root, *arguments, feed=feed, any_owner=True)

    order = ("--full-history", "--topo-order", "--reverse")
    commits = read("rev-list", "--ignore-missing", "HEAD", *order, "--", MANIFEST_NAME)
    changes = ("--stdin", "-r", "--root", "--diff-filter=AM")
    lines = read("diff-tree", *changes, "--", MANIFEST_NAME, feed=commits).splitlines()
    # Each commit's line is followed by ":<old mode> <new mode> <old blob> <new blob> ...".
    written = [(lines[n].decode()[:10], lines[n + 1].split()[3]) for n in range(0, len(lines), 2)]
    for start in range(0, len(written), _BLOBS_AT_ONCE):
        group = written[start : start + _BLOBS_AT_ONCE]
        blobs = io.BytesIO(read("cat-file", "--batch", feed=b"\n".join(blob for _, blob in group)))
        for commit, _ in group:
            size = blobs.readline().split()[-1]
            if not size.isdigit():
                raise GitError(
                    f"git cannot read the {MANIFEST_NAME} of commit {commit}. Run `git fsck`."
                )
            yield commit, blobs.read(int(size) + 1)[:-1]
