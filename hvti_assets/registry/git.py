"""With `pipeline: {git: true}`, keep the manifest and schema files in git. Never the data."""

import io
import os
from collections.abc import Iterator
from pathlib import Path

from hvti_assets.errors import HvtiError, count, file_errors
from hvti_assets.files.git_command import GitError, run_git
from hvti_assets.files.staging import locked
from hvti_assets.registry.layout import MANIFEST_NAME
from hvti_assets.registry.study_folder import StudyFolder
from hvti_assets.registry.version import SIDECAR, companion, holds_patient_values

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
