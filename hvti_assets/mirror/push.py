"""Copy to the mirror what it lacks, then its index, and then remove what that no longer names."""

import hashlib
import io
import os
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from hvti_assets.errors import HvtiError, IntegrityError, count, file_errors, listing, nearest
from hvti_assets.files.access import Access, list_notice
from hvti_assets.files.disk import is_on_server
from hvti_assets.files.locks import locked
from hvti_assets.files.yaml_io import read_yaml
from hvti_assets.health.history import closed_records
from hvti_assets.mirror.index import (
    FILES,
    Earlier,
    Index,
    Registered,
    Stored,
    details,
    digest_of,
    events,
    is_pusher,
    is_record,
    left_out_notice,
    object_key,
    read_documents,
    read_index,
    read_records,
    registered_files,
    require_never_pushed,
    require_not_ahead,
    require_same_study,
    settings_files,
    write_index,
)
from hvti_assets.mirror.store import ClosedError, Store, mirror_of, open_store
from hvti_assets.progress import Progress, quiet
from hvti_assets.registry.audit import now
from hvti_assets.registry.config import CONFIG_NAME
from hvti_assets.registry.layout import LABEL_FILES, MANIFEST_NAME, MIRROR_INDEX_NAME
from hvti_assets.registry.mirrors import KnownMirror, data_in, known_mirrors, save_mirrors
from hvti_assets.registry.stored import (
    open_checked,
    open_stored,
    read_sidecar,
    retry_if_manifest_changed,
)
from hvti_assets.registry.study_folder import StudyFolder
from hvti_assets.results import PushRecord

_IN_AN_OBJECTS_FOLDER = re.compile(rf"{FILES}/([0-9a-f]{{64}})(/.*)?")


class PushOptions(NamedTuple):
    adopt: bool = False
    check: bool = False
    """Read back every file that the mirror has, and replace the damaged ones."""
    afresh: bool = False
    drop: Sequence[str] = ()


def push(
    study: StudyFolder,
    url: str | os.PathLike[str] | None,
    options: PushOptions,
    progress: Progress = quiet,
) -> PushRecord:
    address = mirror_of(study.config, study.root, url)
    if address.scheme == "file" and Path(address.path).is_relative_to(study.root.resolve()):
        raise HvtiError(
            f"The mirror {address} lies inside the study, and would be lost with it. Choose a "
            "place outside it."
        )
    store = open_store(address)
    with file_errors("push the study"), one_push_at_a_time(study.root):
        return retry_if_manifest_changed(
            study.reread(), lambda study: _Push(study, store, options, progress).run()
        )


def forget(study: StudyFolder, url: str | os.PathLike[str] | None) -> PushRecord:
    """Take a place off the study's list of mirrors. Nothing there is touched."""
    address = mirror_of(study.config, study.root, url)
    with file_errors("forget the mirror"), one_push_at_a_time(study.root):
        known = known_mirrors(study.root)
        others = [mirror for mirror in known if not address.is_at(mirror.url)]
        if others == known:
            places = listing([mirror.url for mirror in known]) or "none"
            raise HvtiError(f"{address} is not among this study's mirrors, which are: {places}.")
        save_mirrors(study.root, others)
    summary = f"{address}: forgotten, and whatever is there stays"
    return PushRecord(
        mirror=str(address), copied=[], removed=[], failed=[], bytes=0, notes=[], summary=summary
    )


def mirrors_left_by_a_purge(study: StudyFolder) -> list[str]:
    """Name each place that the study has been pushed to, and the one in its settings."""
    urls = [mirror.url for mirror in known_mirrors(study.root)]
    notes = [f"The mirror {url} may hold it until `hvti push {shlex.quote(url)}`." for url in urls]
    if study.config.pipeline.mirror:
        with suppress(HvtiError):
            if any(map(mirror_of(study.config, study.root, None).is_at, urls)):
                return notes
        notes.append(f"The mirror in {CONFIG_NAME} may hold it until the next `hvti push`.")
    return notes


@contextmanager
def one_push_at_a_time(root: Path) -> Iterator[None]:
    """Take a lock of its own, so that a long push does not hold up registering."""
    with ExitStack() as stack:
        if os.access(root, os.W_OK):  # A study that has been made read-only can still be pushed.
            stack.enter_context(locked(root / ".hvti-push.lock"))
        yield


class _Push:
    def __init__(
        self, study: StudyFolder, store: Store, options: PushOptions, progress: Progress
    ) -> None:
        self.study, self.store, self.options, self.progress = study, store, options, progress
        _require_sound(study)
        self.new = Index(study=study.config.study, folder=str(study.root.resolve()))
        self.old = self._claim()
        self.present = store.listing(FILES, recursive=True)
        written = store.listing().get(MIRROR_INDEX_NAME)
        self.committed_ns = written.written_ns if written else 0
        self.sent: set[str] = set()
        """The checksums of the objects that this push wrote."""
        self.without_list: list[str] = []
        self.notes: list[str] = []

    def _claim(self) -> Index:
        """Return the mirror's index. A new mirror gets one at once, which says whose it is."""
        study, address, index = self.study, self.store.address, read_index(self.store)
        if index is None:
            if not self.options.afresh:
                require_never_pushed(address, study.root)
            if any(not key.startswith((".", "lost+found")) for key in self.store.listing()):
                raise HvtiError(
                    f"{address} holds other files and no {MIRROR_INDEX_NAME}, so nothing was "
                    "pushed. A mirror needs a place of its own: give a new or empty one."
                )
            self.store.start()
            write_index(self.store, self.new)
            return self.new.model_copy(deep=True)
        require_same_study(address, index, study.root, study.config.study, study.manifest)
        require_not_ahead(address, index, study.manifest)
        if not self.options.adopt and not is_pusher(index, study.root):
            raise HvtiError(
                f"The mirror {address} is pushed to from {index.folder}, and this is "
                f"{study.root}. If the study has moved here, run `hvti push --adopt`. If this is "
                "a copy, remove or change its `mirror:`."
            )
        return index

    def run(self) -> PushRecord:
        study, new = self.study, self.new
        documents, records = read_documents(study), read_records(study)
        self._require_droppable(records)
        self._note_place(is_done=False)
        for file in registered_files(study.manifest).values():
            self._add_file(file)
        for name, data in (records | documents).items():
            self._add_document(name, data)
        self._note_closed_documents()
        lost = self._keep_lost_documents()
        self._keep_earlier_settings()
        new.state, new.events = digest_of(documents), events(study.manifest)
        new.details = details(study.manifest)
        new.has_plain_folders = study.layout.folder.name == "datasets"
        new.pushed_at = self.old.pushed_at
        self._require_not_overtaken(self.old)
        if new != self.old or self.sent:
            new.pushed_at = now()
            write_index(self.store, new)
            self._require_not_overtaken(new)
        removed = self._remove_the_rest()
        self._note_place(is_done=True)
        return self._record(removed, lost)

    def _require_droppable(self, records: dict[str, bytes]) -> None:
        for name in self.options.drop:
            if name in records:
                raise HvtiError(
                    f"{name} is still in the study, and the next push would copy it again. Nothing "
                    "was pushed. Delete it or move it out of the study first."
                )
            known = [*(n for n in self.old.documents if n != MANIFEST_NAME), *self.old.earlier]
            if name not in known:
                advice = nearest(name, known) or " Give its path from the study's folder."
                raise HvtiError(
                    f"The mirror {self.store.address} has no record or settings file {name}, so "
                    f"nothing was pushed.{advice}"
                )

    def _note_place(self, is_done: bool) -> None:
        """Record what may be in the mirror: before any of it is, and when the rest is gone."""
        root, address = self.study.root, self.store.address
        known, data = known_mirrors(root), data_in(self.study.manifest)
        others = [mirror for mirror in known if not address.is_at(mirror.url)]
        own = next((mirror for mirror in known if mirror not in others), None)
        holds: list[str] | None = sorted(data)
        if not is_done and own:
            holds = None if own.holds is None else sorted(data.union(own.holds))
        elif not is_done and self.old.holds_a_study:
            holds = None
        link = address.link or (own.link if own else None)
        noted = KnownMirror(url=address.url, holds=holds, link=link)
        mirrors = sorted([*others, noted], key=lambda mirror: mirror.url)
        self.new.mirrors = [mirror.url for mirror in mirrors]
        if mirrors != known and os.access(root, os.W_OK):
            save_mirrors(root, mirrors)
        elif is_done and own is None:
            self.notes.append(
                "The study is read-only, so it has no record of this mirror, and a purge would not "
                "name it. Keep a record of it."
            )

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
        except PermissionError:
            self.new.files.pop(name, None)
            if (pushed := self.old.sidecar_checksum(file)) and self._keep(pushed):
                self.new.files[name] = pushed
            else:
                self.new.left_out.append(name)
        except IntegrityError as error:
            if file.patient_file:  # Its loss must not keep every version out of the mirror too.
                del self.new.files[name]
                self.notes.append(f"The mirror lacks {file.patient_file.title}. {error}")
                return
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
        with open_stored(self.study.layout, file.name, None) as content:
            read_sidecar(self.study.layout, file.version)
            return hashlib.file_digest(content, "sha256").hexdigest()

    def _add_document(self, name: str, data: bytes) -> None:
        checksum = self.new.documents[name] = hashlib.sha256(data).hexdigest()
        if self._keep(checksum):
            self._note_readers(checksum, self.study.root / name)
        else:
            self._copy(name, io.BytesIO(data), checksum, self.study.root / name)

    def _note_closed_documents(self) -> None:
        """A file that the mirror has no copy of, and that this account may not read, is missed."""
        root = self.study.root
        records = (path.relative_to(root).as_posix() for path in closed_records(root))
        for name in (*settings_files(self.study.config), *records):
            is_copied = name in self.new.documents or name in self.old.documents
            if not is_copied and is_on_server(self.study.root / name):
                self.new.left_out.append(name)

    def _keep_earlier_settings(self) -> None:
        """Keep what an edit replaces, since the edit may be a file that was cut short."""
        earlier = {name: list(copies) for name, copies in self.old.earlier.items()}
        for name, checksum in self.old.documents.items():
            is_setting = name != MANIFEST_NAME and not is_record(name)
            if is_setting and self.new.documents.get(name) != checksum:
                others = [copy for copy in earlier.get(name, []) if copy.sha256 != checksum]
                earlier[name] = [*others, Earlier(sha256=checksum, until=now())]
                if name not in self.options.drop:
                    self.notes.append(
                        f"The mirror keeps the {name} that it had: `hvti restore --earlier {name}`."
                    )
        purged = [version for version in self.study.manifest.all_versions() if version.is_purged]
        unwanted = {checksum for version in purged for checksum in version.files().values()}
        for name, copies in earlier.items():
            if name not in self.options.drop:
                kept = [one for one in copies if one.sha256 not in unwanted]
                if kept := [one for one in kept if self._keep(one.sha256)]:
                    self.new.earlier[name] = kept

    def _keep_lost_documents(self) -> list[str]:
        """Keep the records and settings that the study has lost, which have no other copy."""
        settings, lost = settings_files(self.study.config), []
        for name, checksum in self.old.documents.items():
            is_wanted = (name in settings or is_record(name)) and name not in self.options.drop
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
        if stored is None:
            return False
        with suppress(ClosedError):  # A colleague's, of the right size, which they read back.
            if not self._is_whole(checksum, stored, was_checked=not self.options.check):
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
        is_there = False
        with suppress(ClosedError):  # An interrupted push may have got this far already.
            is_there = not earlier and self._is_whole(checksum, stored, was_checked=False)
        if not is_there:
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
            if self.store.follow_readers(self.new.key(checksum), source) and checksum in self.sent:
                self.without_list.append(source.name)

    def _require_not_overtaken(self, expected: Index) -> None:
        if read_index(self.store) != expected:
            raise HvtiError(
                f"Another program pushed to {self.store.address} at the same moment. Try again."
            )

    def _remove_the_rest(self) -> list[str]:
        """Remove what was purged or replaced, and return the names that the mirror has lost."""
        unwanted = self._unwanted(self.present)
        # A listing of another host's files may be a cached one, which the index never is.
        named = {self.old.key(sha) for sha in self.old.objects if sha not in self.new.objects}
        for key in named.union(filter(self.present.get, unwanted)):
            self.store.remove(key)
        for key in unwanted:
            if self.present[key] is None:
                self.store.remove_folder(key)
        if named or unwanted:
            now_present = self.store.listing(FILES, recursive=True)
            if left := list(filter(now_present.get, self._unwanted(now_present))):
                raise HvtiError(
                    f"The study was pushed, but {self.store.address} still has {listing(left)}, "
                    "which should have been removed. Check that you may delete there."
                )
        self.store.remove_drafts()
        names = {*self.new.files, *self.new.documents, *self.new.earlier}
        gone = [name for name in (*self.old.files, *self.old.documents) if name not in names]
        return gone + [f"earlier {name}" for name in self.options.drop if name in names]

    def _unwanted(self, keys: Iterable[str]) -> list[str]:
        found = filter(None, map(_IN_AN_OBJECTS_FOLDER.fullmatch, keys))
        return [match[0] for match in found if match[1] not in self.new.objects]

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
                "`hvti restore` brings that back, and `hvti push --drop FILE` removes it."
            )
        if self.without_list:
            notes.append(list_notice(f"the mirror's {listing(self.without_list)}"))
        if self.new.left_out:
            done.append(f"left out {count(len(self.new.left_out), 'file')}")
        return PushRecord(
            mirror=str(self.store.address),
            copied=copied,
            removed=removed,
            bytes=sum(self.new.objects[checksum].size for checksum in self.sent),
            failed=list(filter(None, [left_out_notice(self.store.address, self.new)])),
            notes=notes + self.notes,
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
        if os.access(study.root / name, os.R_OK):
            read_yaml(study.root / name)
