"""Copy to the mirror what it lacks, then its index, and then remove what that no longer names."""

import hashlib
import io
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from hvti_assets.errors import HvtiError, IntegrityError, count, file_errors, listing
from hvti_assets.files.access import Access
from hvti_assets.files.staging import locked
from hvti_assets.files.yaml_io import read_yaml
from hvti_assets.mirror.index import (
    FILES,
    Index,
    Registered,
    Stored,
    details,
    digest_of,
    events,
    is_pusher,
    is_record,
    object_key,
    read_documents,
    read_index,
    read_records,
    registered_files,
    require_not_ahead,
    require_same_study,
    settings_files,
    write_index,
)
from hvti_assets.mirror.store import Store, mirror_of, open_store
from hvti_assets.progress import Progress, quiet
from hvti_assets.registry.audit import now
from hvti_assets.registry.config import CONFIG_NAME
from hvti_assets.registry.layout import LABEL_FILES, MANIFEST_NAME, MIRROR_INDEX_NAME
from hvti_assets.registry.stored import (
    open_checked,
    open_stored,
    read_sidecar,
    retry_if_manifest_changed,
)
from hvti_assets.registry.study_folder import StudyFolder
from hvti_assets.results import PushRecord

_OBJECT_FOLDER = re.compile(rf"{FILES}/([0-9a-f]{{64}})")


def push(
    study: StudyFolder,
    url: str | os.PathLike[str] | None = None,
    adopt: bool = False,
    check: bool = False,
    progress: Progress = quiet,
) -> PushRecord:
    """With `check`, read back every file that the mirror has, and replace the damaged ones."""
    address = mirror_of(study.config, study.root, url)
    if address.scheme == "file" and Path(address.path).is_relative_to(study.root.resolve()):
        raise HvtiError(
            f"The mirror {address} lies inside the study, and would be lost with it. Choose a "
            "place outside it."
        )
    store = open_store(address)
    with file_errors("push the study"), _one_at_a_time(study.root):
        return retry_if_manifest_changed(
            study.reread(), lambda study: _Push(study, store, adopt, check, progress).run()
        )


@contextmanager
def _one_at_a_time(root: Path) -> Iterator[None]:
    """Take a lock of its own, so that a long push does not hold up registering."""
    with ExitStack() as stack:
        if os.access(root, os.W_OK):  # A study that has been made read-only can still be pushed.
            stack.enter_context(locked(root / ".hvti-push.lock"))
        yield


class _Push:
    def __init__(
        self, study: StudyFolder, store: Store, adopt: bool, check: bool, progress: Progress
    ) -> None:
        self.study, self.store, self.check, self.progress = study, store, check, progress
        _require_sound(study)
        self.new = Index(study=study.config.study, folder=str(study.root.resolve()))
        self.old = self._claim(adopt)
        self.present = store.listing(FILES, recursive=True)
        written = store.listing().get(MIRROR_INDEX_NAME)
        self.committed_ns = written.written_ns if written else 0
        self.sent: set[str] = set()
        """The checksums of the objects that this push wrote."""

    def _claim(self, adopt: bool) -> Index:
        """Return the mirror's index. A new mirror gets one at once, which says whose it is."""
        study, address, index = self.study, self.store.address, read_index(self.store)
        if index is None:
            if any(not key.startswith((".", "lost+found")) for key in self.store.listing()):
                raise HvtiError(
                    f"{address} holds other files and no {MIRROR_INDEX_NAME}, so nothing was "
                    "pushed. A mirror needs a place of its own: give a new or empty one."
                )
            write_index(self.store, self.new)
            return self.new.model_copy(deep=True)
        require_same_study(address, index, study.root, study.config.study, study.manifest)
        require_not_ahead(address, index, study.manifest)
        if not adopt and not is_pusher(index, study.root):
            raise HvtiError(
                f"The mirror {address} is pushed to from {index.folder}, and this is "
                f"{study.root}. If the study has moved here, run `hvti push --adopt`. If this is "
                "a copy, remove or change its `mirror:`."
            )
        return index

    def run(self) -> PushRecord:
        study, new = self.study, self.new
        documents = read_documents(study)
        for file in registered_files(study.manifest).values():
            self._add_file(file)
        for name, data in (read_records(study) | documents).items():
            self._add_document(name, data)
        lost = self._keep_lost_documents()
        new.state, new.events = digest_of(documents), events(study.manifest)
        new.details = details(study.manifest)
        new.has_plain_folders = study.layout.folder.name == "datasets"
        new.pushed_at = self.old.pushed_at
        self._require_not_overtaken(self.old)
        if new != self.old or self.sent:
            new.pushed_at = now()
            write_index(self.store, new)
            self._require_not_overtaken(new)
        return self._record(self._remove_the_rest(), lost)

    def _add_file(self, file: Registered) -> None:
        layout, name = self.study.layout, file.name
        try:
            checksum = self.new.files[name] = file.sha256 or self._sidecar_checksum(file)
            if self._keep(checksum):
                with (
                    suppress(IntegrityError, PermissionError),
                    open_stored(layout, name, checksum) as content,
                ):
                    self._note_readers(checksum, Path(content.name))
                return
            with open_checked(layout, name, checksum) as content:
                self._copy(name, content, checksum, Path(content.name))
        except IntegrityError as error:
            step = (
                "If it is lost for good, withdraw and purge its version."
                if file.version
                else "If it was rebuilt on purpose, run `hvti register`."
            )
            raise IntegrityError(
                f"Nothing was pushed, since the mirror needs {name}. {error} {step}"
            ) from None

    def _sidecar_checksum(self, file: Registered) -> str:
        assert file.version is not None
        read_sidecar(self.study.layout, file.version)
        with open_stored(self.study.layout, file.name, None) as content:
            return hashlib.file_digest(content, "sha256").hexdigest()

    def _add_document(self, name: str, data: bytes) -> None:
        checksum = self.new.documents[name] = hashlib.sha256(data).hexdigest()
        if self._keep(checksum):
            self._note_readers(checksum, self.study.root / name)
        else:
            self._copy(name, io.BytesIO(data), checksum, self.study.root / name)

    def _keep_lost_documents(self) -> list[str]:
        """Keep the records and settings that the study has lost, which have no other copy."""
        settings, lost = settings_files(self.study.config), []
        for name, checksum in self.old.documents.items():
            is_wanted = name in settings or is_record(name)
            if name not in self.new.documents and is_wanted and self._keep(checksum):
                was_moved = is_record(name) and checksum in self.new.documents.values()
                if not was_moved:
                    self.new.documents[name] = checksum
                    lost.append(name)
        return lost

    def _keep(self, checksum: str) -> bool:
        """Take over an object that the mirror has whole, and say whether there is one."""
        if checksum in self.new.objects:
            return True
        stored = self.old.objects.get(checksum)
        if stored is None or not self._is_whole(checksum, stored, was_checked=not self.check):
            return False
        self.new.objects[checksum] = stored.model_copy()
        return True

    def _is_whole(self, checksum: str, stored: Stored, was_checked: bool) -> bool:
        key = object_key(checksum, stored.name)
        listed = self.present.get(key)
        if listed is None or listed.size != stored.size:
            return False
        if was_checked and listed.written_ns < self.committed_ns:
            return True
        return self.store.checksum(key, stored.size, self.progress) == checksum

    def _copy(self, name: str, content: BinaryIO, checksum: str, source: Path) -> None:
        # A damaged object keeps its key, by which the earlier index knows it.
        earlier = self.old.objects.get(checksum)
        size = content.seek(0, os.SEEK_END)
        content.seek(0)
        plain_name = re.sub(r"[^A-Za-z0-9_.-]", "_", Path(name).name)
        stored = Stored(name=earlier.name if earlier else plain_name, size=size)
        # An interrupted push may have got this far already.
        if earlier or not self._is_whole(checksum, stored, was_checked=False):
            key = object_key(checksum, stored.name)
            self.store.put(key, content, checksum, source, self.progress)
            self.sent.add(checksum)
        self.new.objects[checksum] = stored
        self._note_readers(checksum, source)

    def _note_readers(self, checksum: str, source: Path) -> None:
        stored = self.new.objects[checksum]
        with suppress(FileNotFoundError):  # It has just been moved to the archive.
            stored.readers = Access.of(source)
            stored.readers_inside = Access.of(source, self.study.root)
            self.store.follow_readers(self.new.key(checksum), source)

    def _require_not_overtaken(self, expected: Index) -> None:
        if read_index(self.store) != expected:
            raise HvtiError(
                f"Another program pushed to {self.store.address} at the same moment. Try again."
            )

    def _remove_the_rest(self) -> list[str]:
        """Remove what was purged or replaced, and return the names that the mirror has lost."""
        for key in self.present:
            folder = _OBJECT_FOLDER.fullmatch(key)
            if folder and folder[1] not in self.new.objects:
                self.store.remove(key, is_folder=True)
        self.store.remove_drafts()
        names = {*self.new.files, *self.new.documents}
        return [name for name in (*self.old.files, *self.old.documents) if name not in names]

    def _record(self, removed: list[str], lost: list[str]) -> PushRecord:
        files = (*self.new.files.items(), *self.new.documents.items())
        copied, done = [name for name, checksum in files if checksum in self.sent], []
        if copied:
            done.append(f"copied {count(len(copied), 'file')}")
        if removed:
            done.append(f"removed {count(len(removed), 'file')}")
        notes = [
            f"The master {name} is not in the mirror. Back it up too."
            for name in self.study.config.pipeline.masters
        ]
        if lost:
            notes.append(
                f"The mirror keeps {listing(lost)}, which the study has lost or cannot read. "
                "`hvti restore` brings that back."
            )
        return PushRecord(
            mirror=str(self.store.address),
            copied=copied,
            removed=removed,
            bytes=sum(self.new.objects[checksum].size for checksum in self.sent),
            notes=notes,
            summary=f"{self.store.address}: {' and '.join(done) or 'up to date'}",
        )


def _require_sound(study: StudyFolder) -> None:
    """Refuse what would put damage, or credentials, in the mirror."""
    if problem := next(study.manifest.contradictions(), None):
        raise IntegrityError(
            f"Nothing was pushed, since {MANIFEST_NAME} {problem}. `hvti verify` says what to do."
        )
    try:
        if study.config.pipeline.mirror:
            mirror_of(study.config, study.root, None)
    except HvtiError as error:
        raise HvtiError(f"Nothing was pushed, since {CONFIG_NAME} is copied too. {error}") from None
    for name in LABEL_FILES:
        if (study.root / name).exists():
            read_yaml(study.root / name)
