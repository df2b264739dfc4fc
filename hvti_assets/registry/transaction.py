"""Change a study's files and its manifest together, or not at all.

1. New files are written and synced in a scratch folder, with no lock held.
2. The next manifest is made, empty, and the lock is taken.
3. The manifest is read past any cache. The next one and a journal are written, and files moved in.
4. Renaming the next manifest over the old one is the commit.
5. Earlier versions move to the archive, and the journal is removed.
6. With the lock released, the records are committed to git.

Whoever next takes the lock undoes a commit that died before step 4, and finishes a later one.

A writer on another host that seems dead may only be paused. So all that a writer can do harm by is
a rename: of its next manifest, or of a file out of or into a scratch folder. Whoever takes its turn
first takes those two away.
"""

import itertools
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from hvti_assets.errors import HvtiError, warn
from hvti_assets.files import disk
from hvti_assets.files.access import Access, create_private, share_record
from hvti_assets.files.disk import entries, is_on_server, make_folder, rename, sync_folder
from hvti_assets.files.fingerprint import sha256
from hvti_assets.files.locks import locked
from hvti_assets.files.staging import (
    GIT_MESSAGE,
    JOURNAL,
    abandoned,
    is_staging_name,
    require_own,
    staging_in,
    stagings,
    take_away,
    turn_was_lost,
)
from hvti_assets.registry.git import commit_to_git
from hvti_assets.registry.journal import Journal, is_being_committed, read_journal
from hvti_assets.registry.layout import ARCHIVE_NAME, dated_names
from hvti_assets.registry.stored import open_checked, shut_out_notes
from hvti_assets.registry.study_folder import StudyFolder
from hvti_assets.registry.version import (
    BUILD,
    DECLARATION,
    QUERY,
    SCHEMA,
    SIDECAR,
    SPECIAL,
    Entry,
    companion,
    holds_patient_values,
)

# Archiving earlier versions, and naming new ones


def _read_in_place(study: StudyFolder) -> set[str]:
    """Name the files that some dataset reads where they lie: sources, caches, current versions."""
    names = {dataset.entry_file for dataset in study.datasets.values()}
    for entry in study.manifest.entries:
        names |= {entry.file, entry.cache, companion(entry.cache, SCHEMA)}
        names.update(name for version in entry.versions[:1] for name in version.files())
    return names


def archive_history(study: StudyFolder, changed: Iterable[Entry]) -> list[str]:
    layout, kept, notes = study.layout, _read_in_place(study), []
    earlier = [version for entry in changed for version in entry.versions[1:]]
    for stem in study.manifest.withdrawn_stems:
        earlier += [version for version in study.manifest.withdrawn(stem) if not version.is_purged]
    for version in earlier:
        # A version that another dataset reads stays whole, with the files that go with it.
        if version.parquet in kept:
            continue
        for name in dict.fromkeys([*version.files(), companion(version.parquet, SCHEMA)]):
            path = layout.folder / name
            if name in kept or path.is_symlink() or not is_on_server(path):
                continue
            make_folder(layout.archive)
            if is_on_server(layout.archive / name):
                notes.append(
                    f"{name} stays where it is, since {ARCHIVE_NAME}/ has a file of that name. "
                    "Compare the two."
                )
            else:
                with suppress(FileNotFoundError):  # A writer that was paused has moved it.
                    rename(path, layout.archive / name)
    sync_folder(layout.archive)
    return notes


def taken_names(study: StudyFolder) -> set[str]:
    """Return the names that no new file may have, in lower case: shared drives ignore case."""
    layout, names = study.layout, _read_in_place(study)
    names.update(file.name for place in (layout.folder, layout.archive) for file in entries(place))
    names.update(version.parquet for version in study.manifest.all_versions())
    names.update(f"{name}.parquet" for name in study.config.analysis_sets)
    return {name.lower() for name in names}


def free_name(taken: set[str], stem: str, date: str) -> str:
    """Return the first free name of `<stem>_<YYYYMMDD>.parquet`, then `_r2`, `_r3`."""
    suffixes = (".parquet", SCHEMA, BUILD, SPECIAL, SIDECAR, QUERY, DECLARATION)
    return next(
        f"{base}.parquet"
        for base in dated_names(stem, date)
        if taken.isdisjoint(base.lower() + suffix for suffix in suffixes)
    )


# Finishing or undoing a commit by its journal, for its own writer or for one that died


def recover(study: StudyFolder, staging: Path) -> None:
    """Undo a commit that died before the manifest was renamed, or finish a later one."""
    undone = Journal(study.layout, staging)
    undone.revoke()
    journal = read_journal(study.layout, staging)
    if journal and journal.committed:
        finish(study.reread(), journal)
        return
    if journal:
        recorded = {
            name for version in study.reread().manifest.versions() for name in version.files()
        }
        for name, checksum in journal.created.items():
            try:
                # A file that is still staged was never moved in, so one of its name is not ours.
                journal.staged(name).unlink()
            except FileNotFoundError:
                if Path(name).name not in recorded:
                    _remove_if(journal, name, checksum)
        disk.sync_folder(study.layout.folder)
        (staging / JOURNAL).unlink(missing_ok=True)
        disk.sync_folder(staging)
    if is_on_server(undone.revoked_manifest) and not is_on_server(staging / JOURNAL):
        (staging / GIT_MESSAGE).unlink(missing_ok=True)
        undone.revoked_manifest.unlink(missing_ok=True)


def _evict(study: StudyFolder, staging: Path) -> None:
    """Recover from a writer that no longer has the turn, and leave it nothing to write with."""
    recover(study, staging)
    if not is_on_server(staging / JOURNAL):
        take_away(staging)


def finish_in_git(study: StudyFolder, staging: Path) -> list[str]:
    """Make the git commit that a scratch folder still owes. The caller does not hold the lock."""
    message = staging / GIT_MESSAGE
    try:
        subject = os.fsdecode(message.read_bytes())
    except FileNotFoundError:
        return []
    notes = commit_to_git(study, subject) if study.config.pipeline.git else []
    if not (staging / JOURNAL).exists():  # Otherwise files are yet to move, and to be committed.
        with suppress(OSError):
            message.unlink()
    return notes


def finish(study: StudyFolder, journal: Journal) -> list[str]:
    """Move files as the manifest now has them. Return notes on what was left for later."""
    folder = study.layout.folder
    changed = [entry for file in journal.entry if (entry := study.manifest.entry(file))]
    try:
        if any(entry.record.sha256 == journal.replaced.get(entry.file) for entry in changed):
            for name in journal.replaced:
                with suppress(FileNotFoundError):
                    disk.rename(journal.staged(name), folder / name)
        for name, checksum in journal.consumed.items():
            _remove_if(journal, name, checksum)
        notes = archive_history(study, changed)
        disk.sync_folder(study.layout.archive)
        disk.sync_folder(folder)
        (journal.staging / JOURNAL).unlink(missing_ok=True)
    except OSError as error:
        return [
            f"It is recorded, but its files could not all be moved into place: {error.strerror} "
            f"({error.filename}). Nothing is lost, and the next registration or cut moves them."
        ]
    return notes


def _remove_if(journal: Journal, name: str, checksum: str | None) -> None:
    """Remove a file that a journal names, unless someone has put another in its place."""
    path = journal.layout.folder / name
    removed = journal.staging / f"removed-{os.urandom(8).hex()}"
    with suppress(FileNotFoundError):
        if path.is_file() and _is_that_file(journal, name, checksum):
            disk.rename(path, removed)  # Unlike deleting it, this fails once we have lost our turn.
            removed.unlink()


def _is_that_file(journal: Journal, name: str, checksum: str | None) -> bool:
    path = journal.layout.folder / name
    try:
        return checksum is None or sha256(path) == checksum
    except PermissionError:  # A colleague's private file is known by who wrote it, and when.
        found, written = path.stat(), (journal.staging / JOURNAL).stat()
        is_theirs = found.st_uid == written.st_uid and found.st_mtime_ns <= written.st_mtime_ns
        return is_theirs and name in journal.created


# The transaction


class Transaction:
    def __init__(self, study: StudyFolder, staging: Path) -> None:
        self.study, self.staging = study, staging
        self._journal = Journal(study.layout, staging)
        self._numbers = itertools.count()
        self._taken: set[str] | None = None
        self._lock = ExitStack()

    @contextmanager
    def locked(self) -> Iterator[StudyFolder]:
        """Take the lock, and yield the study as it now stands, for its manifest to be changed."""
        with self._lock:
            self._lock.callback(self._drop_next_manifest)
            self._make_next_manifest()
            self._lock.enter_context(_manifest_lock(self.study, self.staging.name))
            for staging in abandoned(self.study.layout.folder):
                recover(self.study, staging)
            self.study = self.study.reread()
            self.study.manifest.require_writable()
            try:
                yield self.study
            except FileNotFoundError:
                require_own(self.staging)
                raise

    def _make_next_manifest(self) -> None:
        path, layout = self._journal.next_manifest, self.study.layout
        path.touch(exist_ok=False)
        share_record(path, layout.root)
        with suppress(FileNotFoundError):  # A strict umask must not shut others out.
            disk.add_permissions(path, layout.manifest.stat().st_mode & 0o666)

    def _drop_next_manifest(self) -> None:
        """Remove one that was not used. Beside a journal it must stay, as the sign of no commit."""
        with suppress(OSError):
            if not is_on_server(self.staging / JOURNAL):
                self._journal.next_manifest.unlink()

    def free_name(self, stem: str, day: str) -> str:
        """Claim a dated name for a new parquet. The caller holds the lock."""
        if self._taken is None:
            self._taken = taken_names(self.study)
        name = free_name(self._taken, stem, day)
        self._taken.add(name.lower())
        return name

    def scratch(self, content: bytes | BinaryIO) -> Path:
        """Write a private file in the scratch folder, and return it ready to be added."""
        path = create_private(self.staging / f"scratch-{next(self._numbers)}")
        with path.open("wb") as file:
            if isinstance(content, bytes):
                file.write(content)
            else:
                shutil.copyfileobj(content, file)
        disk.sync_file(path)
        return path

    def copy(self, name: str, checksum: str) -> Path:
        """Copy a registered file to the scratch folder, with its readers, and check both."""
        with open_checked(self.study.layout, name, checksum) as file:
            path = self.checked_copy(name, file, checksum)
            access = Access.of_file(Path(file.name))
        access.unless_set(self.study.config.pipeline.file_mode).apply(
            path, self.study.layout.folder
        )
        return path

    def checked_copy(self, name: str, file: BinaryIO, checksum: str) -> Path:
        path = self.scratch(file)
        if sha256(path) != checksum:
            raise HvtiError(
                f"The copy of {name} did not read back as it was written, so nothing was changed. "
                "Check the disk, then try again."
            )
        return path

    def create(
        self, name: str, synced: Path, checksum: str | None = None, access: Access | None = None
    ) -> str:
        """Add a new file to the datasets folder or its archive. Return its checksum.

        `access` says who may read it, if it holds patient values. Without that, it stays as it is.
        """
        return self._stage(self._journal.created, name, synced, checksum, access)

    def replace(
        self, name: str, synced: Path, checksum: str | None = None, access: Access | None = None
    ) -> str:
        return self._stage(self._journal.replaced, name, synced, checksum, access)

    def shut_out_notes(self, name: str, access: Access, source: str) -> list[str]:
        """Say so if colleagues cannot read a file that was just added."""
        return shut_out_notes(access, self._journal.staged(name), self.study.layout.folder, source)

    def consume(self, name: str, checksum: str | None) -> None:
        """Remove a file after the commit, if it has this checksum. With None, whatever it holds."""
        self._journal.consumed[name] = checksum

    def _stage(
        self,
        plan: dict[str, str],
        name: str,
        path: Path,
        checksum: str | None,
        access: Access | None,
    ) -> str:
        plan[name] = checksum or sha256(path)
        if not holds_patient_values(name):
            share_record(path, self.study.layout.folder)
        elif access:
            access.apply(path, self.study.layout.folder)
        disk.rename(path, self._journal.staged(name))
        return plan[name]

    def commit(self, entries: Sequence[str], subject: str) -> list[str]:
        """Write the changed manifest and the files, and release the lock. Return any notes."""
        journal, layout = self._journal, self.study.layout
        journal.entry = list(entries)
        try:
            if self.study.config.pipeline.git:
                disk.write_durably(self.staging / GIT_MESSAGE, os.fsencode(subject))
                share_record(self.staging / GIT_MESSAGE, layout.folder)
            journal.save(self.study.manifest.dump())
            self._publish()
            if self.study.is_outdated():  # R registers without taking the lock.
                raise _overtaken(layout.manifest)
            disk.rename(journal.next_manifest, layout.manifest)
        except BaseException as error:
            was_revoked = not (is_on_server(journal.next_manifest) or journal.committed)
            with suppress(OSError, HvtiError):
                recover(self.study, self.staging)
            if was_revoked and isinstance(error, OSError | HvtiError):
                raise turn_was_lost() from None
            raise
        disk.sync_folder(layout.root)
        notes = finish(self.study, journal)
        self._lock.close()
        return notes + finish_in_git(self.study, self.staging)

    def _publish(self) -> None:
        layout = self.study.layout
        for name in self._journal.created:
            target = layout.folder / name
            if name.startswith(f"{ARCHIVE_NAME}/"):
                disk.make_folder(layout.archive)
            if is_on_server(target) or target.is_symlink():
                raise _overtaken(target)
            disk.rename(self._journal.staged(name), target)
        disk.sync_folder(layout.archive)
        disk.sync_folder(layout.folder)


@contextmanager
def transaction(study: StudyFolder) -> Iterator[Transaction]:
    study.manifest.require_writable()
    folder = study.layout.folder
    is_new = not folder.exists()
    disk.make_folder(folder)
    try:
        with staging_in(folder) as staging:
            yield Transaction(study, staging)
    finally:
        if is_new:
            with suppress(OSError):  # It stays if anything was written in it.
                folder.rmdir()


def clear_leftovers(study: StudyFolder) -> None:
    """Undo or finish what dead writers left. Writes nothing if they left nothing."""
    study.manifest.require_writable()
    if is_being_committed(study.layout) or _with_journals(study):
        with _manifest_lock(study):  # Taking it recovers from them.
            pass
    for staging in abandoned(study.layout.folder):
        if not is_on_server(staging / JOURNAL):  # Only the lock's holder may move files.
            recover(study, staging)
        for note in finish_in_git(study, staging):
            warn(f"An interrupted write was finished. {note}")


@contextmanager
def _manifest_lock(study: StudyFolder, holder: str = "") -> Iterator[None]:
    def evict(name: str) -> None:
        if is_staging_name(name):
            _evict(study, study.layout.folder / name)

    with locked(study.layout.lock, holder, evict):
        for staging in _with_journals(study):  # Their writers have had their turn.
            _evict(study, staging)
        yield


def _with_journals(study: StudyFolder) -> list[Path]:
    return [path for path in stagings(study.layout.folder) if is_on_server(path / JOURNAL)]


def _overtaken(path: Path) -> HvtiError:
    return HvtiError(
        f"Another program wrote {path} at the same moment, so nothing was changed. Try again."
    )
