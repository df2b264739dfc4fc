"""Bring back from the mirror what a study has lost: some files, or all of it."""

import errno
import itertools
import os
import re
import shutil
import time
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from hvti_assets.errors import HvtiError, IntegrityError, count, file_errors, listing
from hvti_assets.files import disk
from hvti_assets.files.access import Access, create_private, list_notice
from hvti_assets.files.fingerprint import sha256
from hvti_assets.files.staging import abandoned, staging_in
from hvti_assets.files.yaml_io import MAX_BYTES, read_yaml
from hvti_assets.health.permissions import close_exposed
from hvti_assets.loading.provenance import read_record
from hvti_assets.masters.snapshots import declared_master
from hvti_assets.mirror.index import (
    Index,
    Registered,
    ahead_notice,
    checked_blocks,
    events,
    is_inside,
    is_pusher,
    is_record,
    lacking,
    registered_files,
    require_index,
    require_same_study,
    settings_files,
)
from hvti_assets.mirror.push import one_push_at_a_time
from hvti_assets.mirror.store import ClosedError, Store, mirror_of, open_store, parse_address
from hvti_assets.progress import Progress, quiet
from hvti_assets.registering.init import write_git_files
from hvti_assets.registry.config import CONFIG_NAME, StudyConfig, read_config
from hvti_assets.registry.git import GitError, repository_of, run_git
from hvti_assets.registry.layout import LABEL_FILES, MANIFEST_NAME, Layout, find_layout, find_root
from hvti_assets.registry.manifest import Manifest
from hvti_assets.registry.mirrors import KnownMirror, data_in, known_mirrors, save_mirrors
from hvti_assets.registry.stored import open_checked, read_sidecar
from hvti_assets.registry.study_folder import StudyFolder, read_study
from hvti_assets.registry.transaction import transaction
from hvti_assets.registry.version import Version
from hvti_assets.results import RestoreRecord

# The damaged files that a restore replaces are kept, until their version is purged.

SET_ASIDE_NAME = ".hvti-damaged"

_DIGITS = 16


def set_aside(path: Path, home: Path, expected: str) -> Path:
    """Move a file under `home`, into a folder named by the checksum that it should have had."""
    disk.make_folder(home / SET_ASIDE_NAME)
    places = (home / SET_ASIDE_NAME / f"{expected[:_DIGITS]}-{n}" for n in itertools.count(1))
    folder = next(place for place in places if not place.exists())
    disk.make_folder(folder)
    # It must not gain the readers whom its own folder shut out.
    disk.set_mode(folder, folder.stat().st_mode & (path.parent.stat().st_mode | 0o700) & 0o7777)
    disk.rename(path, folder / path.name)
    disk.sync_folder(folder)
    return folder / path.name


def remove_set_aside(layout: Layout, purged: Sequence[Version]) -> None:
    """Delete what stood in for these versions' files, and any copy of them under another name."""
    checksums = {sha for version in purged for sha in version.files().values()}
    checksums.update(version.source_sha256 for version in purged if version.source_sha256)
    prefixes = {checksum[:_DIGITS] for checksum in checksums}
    for folder in map(Path, disk.entries(layout.folder / SET_ASIDE_NAME)):
        if not folder.is_dir() or folder.is_symlink():
            continue
        files = [path for path in folder.iterdir() if path.is_file()]
        if folder.name[:_DIGITS] in prefixes or any(sha256(path) in checksums for path in files):
            shutil.rmtree(folder)


# Fetching files, checking them, and putting them in their places

_ROUND_SECONDS = 30
"""How long files are fetched before the lock is taken to put them in place."""


@dataclass(frozen=True)
class Fetcher:
    root: Path
    store: Store
    index: Index
    is_guarded: bool
    """Whether the study's folder still shuts out those whom it did at the push."""
    record: RestoreRecord
    """What is done, and what fails, is added to it."""
    progress: Progress

    def restore_document(self, name: str) -> None:
        self.fetch_to(self.root / name, name, self.index.documents[name])

    def fetch_to(self, target: Path, name: str, checksum: str) -> None:
        with staging_in(self.root) as staging:
            copy = self._fetch(name, checksum, staging)
            for folder in reversed(target.parents):
                disk.make_folder(folder)
            self._put(copy, target, self.root, checksum, self._readers(checksum))

    @contextmanager
    def going_on_without(self, name: str) -> Iterator[None]:
        """Note a file that the mirror cannot give, or not to this account."""
        try:
            yield
        except IntegrityError as error:
            self.record.failed.append(str(error))
        except ClosedError:
            self.record.failed.append(
                f"This account may not read {name} in the mirror {self.store.address}. Ask its "
                "owner to run `hvti restore` here."
            )

    def restore_registered(self, study: StudyFolder) -> None:
        lost, closed = deque[Registered](), []
        for file in registered_files(study.manifest).values():
            try:
                if not _is_sound(study.layout, file):
                    lost.append(file)
            except PermissionError:
                closed.append(file.name)
        if closed:
            self.record.notes.append(
                f"This account may not read {listing(closed)}, so that was not checked."
            )
        while lost:
            with transaction(study) as change:
                copies = self._fetch_some(lost, change.staging)
                with change.locked() as now:
                    wanted = registered_files(now.manifest)
                    for file, checksum, copy in copies:
                        # Meanwhile it may have been purged, cut again or put back.
                        same = wanted.get(file.name)
                        if same and same.sha256 == file.sha256 and not _is_sound(now.layout, same):
                            self._place(now, same, checksum, copy)
                    # The mirror knows who could read them at the last push.
                    close_exposed(now, {self.root / name for name in self.record.restored})

    def _fetch_some(
        self, lost: deque[Registered], staging: Path
    ) -> list[tuple[Registered, str, Path]]:
        copies, deadline = [], time.monotonic() + _ROUND_SECONDS
        while lost and time.monotonic() < deadline:
            file = lost.popleft()
            checksum = file.sha256 or self.index.sidecar_checksum(file)
            with self.going_on_without(file.name):
                copies.append((file, checksum, self._fetch(file.name, checksum, staging)))
        return copies

    def _fetch(self, name: str, checksum: str, staging: Path) -> Path:
        copy = create_private(staging / f"fetched-{Path(name).name}")
        with copy.open("wb") as file, self.progress(f"Fetching {name}", None, "bytes") as report:
            for block in checked_blocks(self.store, self.index, name, checksum):
                file.write(block)
                report(file.tell())
        disk.sync_file(copy)
        if sha256(copy) != checksum:
            raise HvtiError(
                f"The copy of {name} did not read back as it was written. Check the disk, then "
                "restore again."
            )
        return copy

    def _place(self, study: StudyFolder, file: Registered, checksum: str, copy: Path) -> None:
        """Put a file where the damaged one lies, or else where R and we would have kept it."""
        layout = study.layout
        beside, archived = layout.folder / file.name, layout.archive / file.name
        damaged = next(filter(os.path.lexists, (beside, archived)), None)
        target = damaged or (archived if file.is_archived else beside)
        disk.make_folder(target.parent)
        readers = self._readers(checksum).unless_set(study.config.pipeline.file_mode)
        self._put(copy, target, layout.folder, checksum, readers)
        if damaged and file.version is None and not file.patient_file:
            self.record.notes.append(
                f"{file.name} is a source with no dated version. If it had been rebuilt on "
                "purpose, move it back from where it was set aside, and run `hvti register`."
            )

    def _readers(self, checksum: str) -> Access:
        stored = self.index.objects[checksum]
        return stored.readers_inside if self.is_guarded else stored.readers

    def _put(self, copy: Path, target: Path, home: Path, checksum: str, readers: Access) -> None:
        readers.apply(copy, target.parent)
        if readers.was_not_carried_to(copy):
            self.record.notes.append(list_notice(target.name))
        if disk.is_on_server(target) or target.is_symlink():
            aside = set_aside(target, home, checksum)
            self.record.set_aside.append(aside.relative_to(self.root).as_posix())
        disk.rename(copy, target)
        disk.sync_folder(target.parent)
        self.record.restored.append(target.relative_to(self.root).as_posix())


def _is_sound(layout: Layout, file: Registered) -> bool:
    try:
        if file.sha256 is None and file.version:
            read_sidecar(layout, file.version)
        else:
            open_checked(layout, file.name, file.sha256).close()
    except IntegrityError:
        return False
    except OSError as error:
        if error.errno != errno.EIO:  # A failing disk is damage. A want of permission is not.
            raise
        return False
    return True


# The restore

PathLike = str | os.PathLike[str]

EARLIER_NAME = ".hvti-earlier"

_DECISIONS = {"tagged": "tag", "withdrawn": "withdrawal", "purged": "purge", "recorded": "opt-out"}


def restore(
    place: PathLike | None,
    url: PathLike | None,
    progress: Progress = quiet,
    earlier: str | None = None,
) -> RestoreRecord:
    """Restore the study at `place`. What the mirror cannot give is listed under `failed`.

    With `earlier`, only fetch the earlier copies of that settings file.
    """
    with file_errors("restore the study"):
        root = _root(place)
        if url is not None:
            address = parse_address(url, Path.cwd())
        elif (root / CONFIG_NAME).exists():
            address = mirror_of(read_config(root), root, None)
        else:
            raise HvtiError(
                f"There is no {CONFIG_NAME} in {root} to name a mirror. Give its address: "
                "`hvti restore URL`."
            )
        restoring = _Restore(root, open_store(address), progress)
        return restoring.run() if earlier is None else restoring.fetch_earlier(earlier)


def _root(place: PathLike | None) -> Path:
    """Return the study that a folder belongs to, or else the folder itself."""
    folder = Path(place or ".").expanduser().resolve()
    if (folder / MANIFEST_NAME).exists() or (place and _is_empty(folder)):
        return folder
    with suppress(HvtiError):
        return find_root(folder)
    return folder


def _is_empty(folder: Path) -> bool:
    return all(entry.name.startswith(".") for entry in disk.entries(folder))


def _is_lost(root: Path, name: str) -> bool:
    """Say whether a file that people write is gone, or cannot be what it should."""
    if not os.access(root / name, os.R_OK):
        return not os.path.lexists(root / name)
    try:
        if is_record(name):
            read_record(root / name)
        elif name in LABEL_FILES:
            read_yaml(root / name)
    except HvtiError:
        return True
    return False


def _decisions(manifest: bytes) -> Counter[tuple[str, str]]:
    """Find the time of each decision by its line, since the text may no longer be YAML."""
    line = rf"^[ -]*({'|'.join(_DECISIONS)})_at: *['\"]?([^'\"\r\n]+)['\"]?\r?\n"
    return Counter(re.findall(line, manifest.decode(errors="replace"), re.MULTILINE))


class _Restore:
    def __init__(self, root: Path, store: Store, progress: Progress) -> None:
        self.root, self.store = root, store
        self.index = require_index(store)
        self.is_whole = _is_empty(root)
        self.record = RestoreRecord(
            mirror=str(store.address), restored=[], set_aside=[], failed=[], notes=[]
        )
        # A new folder does not guard the files as the old one did, so they must guard themselves.
        is_guarded = is_pusher(self.index, root) and not self.is_whole
        self.fetcher = Fetcher(root, store, self.index, is_guarded, self.record, progress)

    def run(self) -> RestoreRecord:
        config, manifest = self._usable_config(), self._usable_manifest()
        if not (config or manifest or self.is_whole or is_pusher(self.index, self.root)):
            raise HvtiError(
                f"{self.root} is neither empty nor a study, so nothing was restored. Give an "
                "empty folder with --study DIR."
            )
        address, name = self.store.address, config.study if config else None
        require_same_study(address, self.index, self.root, name, manifest)
        if manifest and (event := lacking(self.index, manifest)):
            self.record.notes.append(ahead_notice(address, event))
        if manifest is None:
            self._require_no_decision_is_undone()
        self._restore_documents(config is None, manifest is None)
        study = read_study(self.root)
        self._restore_list_of_mirrors(study)
        self.fetcher.restore_registered(study)
        if self.is_whole and study.config.pipeline.git and not repository_of(self.root):
            self._start_repository()
        self._note_what_is_left(study, manifest_was_lost=manifest is None)
        return self._finished()

    def fetch_earlier(self, name: str) -> RestoreRecord:
        """Put them in a folder of their own, since only a person can tell which is right."""
        name, address = Path(name).as_posix(), self.store.address
        if name not in self.index.earlier:
            others = listing(list(self.index.earlier))
            advice = f" It has some of {others}." if others else ""
            raise HvtiError(f"The mirror {address} has no earlier copy of {name}.{advice}")
        self.root.mkdir(parents=True, exist_ok=True)
        for number, copy in enumerate(self.index.earlier[name], 1):
            label = f"{number}-until-{re.sub(r'[^0-9]', '', copy.until)[:8]}-{Path(name).name}"
            target = self.root / EARLIER_NAME / label
            with self.fetcher.going_on_without(name):
                target.unlink(missing_ok=True)
                self.fetcher.fetch_to(target, name, copy.sha256)
        self.record.notes.append(
            f"{name} is as it was. Copy the one that you want over it, and delete {EARLIER_NAME}/."
        )
        return self._finished()

    def _restore_list_of_mirrors(self, study: StudyFolder) -> None:
        """What the other places hold is not known, so they count as holding everything."""
        address = self.store.address
        try:
            is_known = any(address.is_at(mirror.url) for mirror in known_mirrors(self.root))
        except HvtiError as error:
            self.record.notes.append(str(error))
            return
        if is_known or not os.access(self.root, os.W_OK):
            return
        is_in_step = self.index.events == events(study.manifest)
        holds = sorted(data_in(study.manifest)) if is_in_step else None
        with one_push_at_a_time(self.root):
            known = known_mirrors(self.root) or [KnownMirror(url=url) for url in self.index.mirrors]
            others = [mirror for mirror in known if not address.is_at(mirror.url)]
            noted = KnownMirror(url=address.url, holds=holds, link=address.link)
            save_mirrors(self.root, [*others, noted])

    def _usable_config(self) -> StudyConfig | None:
        with suppress(HvtiError, FileNotFoundError):
            return read_config(self.root)
        return None

    def _usable_manifest(self) -> Manifest | None:
        path = self.root / MANIFEST_NAME
        with suppress(IntegrityError, FileNotFoundError):
            manifest = Manifest(path, disk.read_uncached(path, MAX_BYTES + 1))
            return None if any(manifest.contradictions()) else manifest
        return None

    def _require_no_decision_is_undone(self) -> None:
        """What is left of a damaged manifest may show decisions that came after the last push."""
        path, checksum = self.root / MANIFEST_NAME, self.index.documents.get(MANIFEST_NAME)
        if checksum is None or not path.is_file():
            return
        pushed = b"".join(checked_blocks(self.store, self.index, MANIFEST_NAME, checksum))
        if later := _decisions(disk.read_uncached(path, MAX_BYTES)) - _decisions(pushed):
            acts = Counter(act for act, _ in later.elements())
            raise HvtiError(
                f"{path} is damaged, and the mirror's copy lacks some of what it still records: "
                f"{listing([count(n, _DECISIONS[act]) for act, n in acts.items()])}. Nothing was "
                "restored, since that would undo them. Bring it back from git or a later backup, "
                "or mend it by hand. Or else move it away, restore again, and repeat them."
            )

    def _restore_documents(self, config_is_lost: bool, manifest_is_lost: bool) -> None:
        """Settings that people may have edited are brought back only if they are of no use."""
        documents = self.index.documents
        self.root.mkdir(parents=True, exist_ok=True)
        if config_is_lost:
            self.fetcher.restore_document(CONFIG_NAME)
        config = read_config(self.root)
        layout = find_layout(self.root, config.pipeline.datasets_folder)
        if self.index.has_plain_folders and not layout.folder.exists():
            disk.make_folder(self.root / (config.pipeline.datasets_folder or "datasets"))
        if self.is_whole:
            write_git_files(self.root, config.pipeline.datasets_folder)
        if layout.folder != self.root:  # In the datasets folder, a transaction clears up.
            for _ in abandoned(self.root):
                pass
        if manifest_is_lost and MANIFEST_NAME in documents:
            self.fetcher.restore_document(MANIFEST_NAME)
        settings = settings_files(config)
        for name in documents:
            if not (name in settings or is_record(name)) or not _is_lost(self.root, name):
                continue
            if not is_inside(name):
                self.record.notes.append(
                    f"{name} is missing, and belongs outside the study. Copy it from "
                    f"{self.index.key(documents[name])} in the mirror."
                )
                continue
            with self.fetcher.going_on_without(name):
                self.fetcher.restore_document(name)

    def _start_repository(self) -> None:
        try:
            run_git(self.root, "init", "--quiet", "--shared=group")
            note = "A new repository was started. To go on with the old one, put its .git there."
        except GitError as error:
            note = str(error)
        self.record.notes.append(f"Git's history is not mirrored. {note}")

    def _note_what_is_left(self, study: StudyFolder, manifest_was_lost: bool) -> None:
        notes, absent = self.record.notes, []
        if manifest_was_lost:
            notes.append(
                f"The study stands as it was pushed at {self.index.pushed_at}. Repeat any later "
                "tag, withdrawal, purge or opt-out."
            )
        if self.is_whole:
            notes.append("Working files are not mirrored, so `hvti status` shows them as missing.")
            if not is_pusher(self.index, self.root):
                notes.append("To push from this folder, run `hvti push --adopt`.")
        for name in study.config.pipeline.masters:
            try:
                declared_master(study, name)
            except HvtiError:
                absent.append(name)
        if absent:
            notes.append(
                f"Masters are not mirrored. Put {listing(absent)} where {CONFIG_NAME} says: "
                "until then, what is derived from them counts as stale."
            )

    def _finished(self) -> RestoreRecord:
        record, done = self.record, []
        if record.restored:
            done.append(f"restored {count(len(record.restored), 'file')}")
        if record.set_aside:
            done.append(f"set {count(len(record.set_aside), 'damaged file')} aside")
        if record.failed:
            done.append(f"could not restore {count(len(record.failed), 'file')}")
        idle = "nothing was restored" if record.notes else "nothing is missing or damaged"
        summary = f"{self.root}: {', '.join(done) or idle}"
        return RestoreRecord(record, summary=summary)
