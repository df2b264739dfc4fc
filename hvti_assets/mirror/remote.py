"""Read a study from its mirror. Its files are held in memory, unless a cache is given."""

import hashlib
import io
import shutil
import stat
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import pyarrow as pa

from hvti_assets.errors import HvtiError, file_errors
from hvti_assets.files import disk
from hvti_assets.files.access import Access, create_private
from hvti_assets.files.staging import abandoned, staging_in
from hvti_assets.files.yaml_io import parse_yaml
from hvti_assets.loading.choice import Choice
from hvti_assets.loading.reader import Reader
from hvti_assets.mirror.index import Index, checked_blocks, read_index, require_index
from hvti_assets.mirror.store import Address, Store, open_store
from hvti_assets.registry.config import CONFIG_NAME, Derived, StudyConfig, canonical
from hvti_assets.registry.discovery import find_datasets
from hvti_assets.registry.layout import MANIFEST_NAME, Layout
from hvti_assets.registry.manifest import Manifest
from hvti_assets.registry.study_folder import StudyFolder
from hvti_assets.registry.table import Selector
from hvti_assets.sources.parquet.reader import as_arrow_file

_REMEMBERED_BYTES = 1 << 20


class Mirror:
    """A mirror that is open to be read. Each reading follows its last push."""

    def __init__(self, address: Address, cache: Path | None) -> None:
        self.address, self._store = address, open_store(address)
        own = hashlib.sha256(repr(address).encode()).hexdigest()[:16]
        self.cache = cache and cache / f"mirror-{own}"
        self._last: tuple[Index, StudyFolder] | None = None

    def study(self) -> StudyFolder:
        index = require_index(self._store)
        if self._last is None or self._last[0] != index:
            try:
                self._last = index, Pushed(self, self._store, index).study()
            except HvtiError:
                if read_index(self._store) == index:
                    raise
                return self.study()  # A push has replaced its manifest meanwhile.
            self._drop_from_cache(index)
        return self._last[1]

    def _drop_from_cache(self, index: Index) -> None:
        """Delete what the mirror no longer has, such as a purged version."""
        if self.cache is None:
            return
        with file_errors("tidy the cache"):
            for _ in abandoned(self.cache):
                pass
            for entry in disk.entries(self.cache):
                if not entry.name.startswith(".") and entry.name not in index.objects:
                    shutil.rmtree(entry)


class Pushed:
    """The files of one push. It is the `remote` of the layout that it gives."""

    def __init__(self, mirror: Mirror, store: Store, index: Index) -> None:
        self._mirror, self._store, self._index = mirror, store, index
        self._remembered: dict[str | None, bytes] = {}
        self.url = str(mirror.address)

    def study(self) -> StudyFolder:
        # No such folder exists, so the study has no working files.
        root = Path(f"{self._mirror.address.scheme}:", self._mirror.address.path.lstrip("/"))
        layout, config = Layout(root, root / "datasets", remote=self), self._config()
        manifest = Manifest(layout.manifest, self.document(MANIFEST_NAME))
        datasets = find_datasets(layout, config, manifest)
        return StudyFolder(layout, config, manifest, datasets, self._mirror.study)

    def _config(self) -> StudyConfig:
        """Return the settings, with each query inline and each master by its full path."""
        try:
            block = parse_yaml(self.document(CONFIG_NAME) or b"")
        except ValueError:
            block = None
        config = StudyConfig.checked(block, f"{CONFIG_NAME} in {self.url}")
        derived, masters = dict(config.pipeline.derived), config.pipeline.masters
        for name, declared in derived.items():
            if declared.sql_file and (query := self.document(declared.sql_file)) is not None:
                text = io.TextIOWrapper(io.BytesIO(query), "utf-8-sig", "replace").read()
                derived[name] = Derived(key=declared.key, sql=text)
        masters = {
            name: str(self._index.folder / Path(place).expanduser())
            for name, place in masters.items()
        }
        pipeline = config.pipeline.model_copy(update={"derived": derived, "masters": masters})
        return config.model_copy(update={"pipeline": pipeline})

    def is_outdated(self) -> bool:
        return read_index(self._store) != self._index

    def document(self, name: str) -> bytes | None:
        checksum = self._index.documents.get(name)
        return None if checksum is None else self._small(name, checksum)

    def readers(self, checksum: str) -> Access:
        stored = self._index.objects.get(checksum)
        return stored.readers if stored else Access()

    def open_checked(self, name: str, checksum: str | None) -> io.BufferedReader:
        checksum = checksum or self._index.files.get(name)
        if self._mirror.cache and checksum and name.endswith(".parquet"):
            return self._cached(self._mirror.cache, name, checksum)
        return io.BufferedReader(io.BytesIO(self._small(name, checksum)))

    def open_arrow(self, name: str, checksum: str, is_checked: bool) -> pa.NativeFile:
        if not is_checked and checksum in self._index.objects:
            return self._store.open_unchecked(self._index.key(checksum))
        if self._mirror.cache:
            return as_arrow_file(self._cached(self._mirror.cache, name, checksum))
        stored = self._index.objects.get(checksum)
        buffer = pa.allocate_buffer(stored.size if stored else 0)
        with pa.FixedSizeBufferWriter(buffer) as writer:
            for block in checked_blocks(self._store, self._index, name, checksum):
                writer.write(block)
        return pa.BufferReader(buffer)

    def _small(self, name: str, checksum: str | None) -> bytes:
        data = self._remembered.get(checksum)
        if data is None:
            data = b"".join(checked_blocks(self._store, self._index, name, checksum))
            if len(data) <= _REMEMBERED_BYTES:
                self._remembered[checksum] = data
        return data

    def _cached(self, cache: Path, name: str, checksum: str) -> io.BufferedReader:
        """Open the cache's copy. It is hashed at each use, and fetched again if it has changed."""
        path = cache / checksum / name
        for is_last_try in (False, True):
            if path.is_file():
                file = path.open("rb")
                if hashlib.file_digest(file, "sha256").hexdigest() == checksum:
                    file.seek(0)
                    return file
                file.close()
            if not is_last_try:
                self._fetch(cache, path, checksum)
        raise HvtiError(f"{path} did not read back as it was written. Check the cache's disk.")

    def _fetch(self, cache: Path, path: Path, checksum: str) -> None:
        cache.mkdir(stat.S_IRWXU, parents=True, exist_ok=True)
        with staging_in(cache) as staging:
            copy = create_private(staging / "copy")
            with copy.open("wb") as file:
                file.writelines(checked_blocks(self._store, self._index, path.name, checksum))
            path.parent.mkdir(stat.S_IRWXU, exist_ok=True)
            disk.rename(copy, path)


# Reading by name

T = TypeVar("T")


class MirrorReader(Reader):
    """Refuses what would be read from a source, which only a file on a disk can be."""

    def read(
        self, name: str, selector: Selector, final: bool, read: Callable[[StudyFolder, Choice], T]
    ) -> tuple[Choice, T]:
        study = self._read_study()
        dataset = study.datasets.get(canonical(name))
        has_only_a_file = dataset and not (dataset.versions or dataset.withdrawn)
        # A pin finds a dataset's versions under another name, if it has been renamed.
        if dataset and has_only_a_file and (dataset.entry or not self.pin):
            raise HvtiError(
                f"The mirror {study.place} has no dated version of {dataset.name}. In the study's "
                f"own folder, run `hvti register {dataset.name}` and then `hvti push`."
            )
        return super().read(name, selector, final, read)
