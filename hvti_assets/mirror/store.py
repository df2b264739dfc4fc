"""Where a mirror is, and its bytes by key, in a bucket or a folder. Knows nothing of studies."""

import hashlib
import os
import re
import shutil
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path
from typing import BinaryIO, NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit

import pyarrow as pa
import pyarrow.fs as pafs

from hvti_assets.errors import HvtiError
from hvti_assets.files import disk
from hvti_assets.files.access import Access, create_private, share_record
from hvti_assets.files.fingerprint import sha256
from hvti_assets.files.staging import abandoned, of_other_hosts, staging_in, take_away
from hvti_assets.progress import Progress, quiet
from hvti_assets.registry.config import CONFIG_NAME, StudyConfig

# Where a mirror is. An address may hold a secret, so one that is refused is never shown.

_OPTIONS = {
    "s3": ("region", "endpoint_override", "scheme"),
    "gs": ("endpoint_override", "scheme"),
    "az": (),
}
_URL = re.compile(r"\s*([A-Za-z][A-Za-z0-9+.-]+):[/\\]")


@dataclass(frozen=True)
class Address:
    scheme: str
    """`s3`, `gs`, `az`, or `file` for a folder."""
    path: str
    """A folder's absolute path, or a bucket and the path inside it."""
    options: dict[str, str] = field(default_factory=dict)
    link: str | None = field(default=None, compare=False)
    """A folder's path as it was given, if that led through a symbolic link."""

    def __str__(self) -> str:
        return self.path if self.scheme == "file" else f"{self.scheme}://{self.path}"

    @property
    def url(self) -> str:
        """All of it, as a person would give it."""
        options = "&".join(f"{name}={value}" for name, value in self.options.items())
        return f"{self}?{options}" if options else str(self)

    def is_at(self, url: str) -> bool:
        """Say whether a `url` is of this place, whatever its other options."""
        other = parse_address(url, Path())
        servers = {one.options.get("endpoint_override") for one in (self, other)}
        return str(self) == str(other) and len(servers) == 1


def is_url(place: str | os.PathLike[str]) -> bool:
    return bool(_URL.match(os.fspath(place)))


def mirror_of(config: StudyConfig, root: Path, url: str | os.PathLike[str] | None) -> Address:
    """Return the mirror that was given, or else the study's own."""
    if url is not None:
        return parse_address(url, Path.cwd())
    if not config.pipeline.mirror:
        raise HvtiError(
            f"The study has no mirror. Set `mirror:` under `pipeline` in {CONFIG_NAME}, or give "
            "one, such as s3://bucket/study or a folder."
        )
    return parse_address(config.pipeline.mirror, root)


def parse_address(place: str | os.PathLike[str], base: Path) -> Address:
    """Read a URL, or a folder's path from `base`."""
    text = os.fspath(place).strip()
    if not text:
        raise _unusable("it is empty")
    found = _URL.match(text)
    if found is None:
        return _folder(base / Path(text).expanduser())
    scheme = found[1].lower()
    if scheme == "file":
        if re.match(r"/*[^/]*:[^/]*@", text[found.end() :]):
            raise _has_credentials()
        return _folder_url(text)
    if "@" in unquote(text):
        raise _has_credentials()
    if scheme not in _OPTIONS:
        raise _unusable("it is of an unknown kind")
    # A URL that has been through `Path` has lost one of its two slashes.
    path, _, query = text[found.end() :].partition("?")
    parts = [part for part in path.split("/") if part]
    if not parts or not re.fullmatch(r"[\w.-]+", parts[0]) or {".", ".."} & set(parts):
        raise _unusable("it names no bucket, or has . or .. in its path")
    options = dict(parse_qsl(query, keep_blank_values=True))
    if options.keys() - set(_OPTIONS[scheme]):
        known = ", ".join(_OPTIONS[scheme]) or "none"
        raise _has_credentials(f", or an unknown option (the known ones: {known})")
    if not all(re.fullmatch(r"[\w.:/\[\]-]+", value) for value in options.values()):
        raise _unusable("one of its options has no plain value")
    return Address(scheme, "/".join(parts), options)


def _folder_url(url: str) -> Address:
    from urllib.request import url2pathname

    try:
        parts = urlsplit(url)
    except ValueError:
        raise _unusable("it is not a URL") from None
    if parts.netloc not in ("", "localhost") or parts.query or parts.fragment:
        raise _unusable("a folder's URL has three slashes, and nothing after its path")
    return _folder(Path(url2pathname(parts.path)))


def _folder(path: Path) -> Address:
    given, resolved = os.path.abspath(path), str(path.resolve())  # noqa: PTH100
    return Address("file", resolved, link=None if given == resolved else given)


def _unusable(cause: str) -> HvtiError:
    return HvtiError(
        f"The mirror's address cannot be used: {cause}. Write it as s3://bucket/path, "
        "gs://bucket/path, az://container/path, file:///path or a folder's path."
    )


def _has_credentials(alternative: str = "") -> HvtiError:
    return HvtiError(
        f"The mirror's address holds credentials{alternative}, so it was not used. Take that out. "
        "Credentials belong in the environment, such as AWS_PROFILE or AWS_ACCESS_KEY_ID."
    )


# Connect to S3, Google Cloud Storage or Azure, with the credentials of the environment.


class Patience(NamedTuple):
    seconds: float
    """How long a server may stay silent."""
    attempts: int


USUAL, BRIEF = Patience(30, 3), Patience(3, 1)


def connect(address: Address, patience: Patience) -> pafs.FileSystem:
    return {"s3": _s3, "gs": _google, "az": _azure}[address.scheme](address, patience)


def _setting(*names: str) -> str | None:
    return next(filter(None, map(os.environ.get, names)), None)


def _s3(address: Address, patience: Patience) -> pafs.FileSystem:
    options = address.options
    endpoint = options.get("endpoint_override") or _setting(
        "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"
    )
    region = options.get("region") or _setting("AWS_REGION", "AWS_DEFAULT_REGION")
    if not region and not endpoint:
        region = pafs.resolve_s3_region(address.path.partition("/")[0])
    return pafs.S3FileSystem(
        region=region,
        endpoint_override=endpoint,
        scheme=options.get("scheme"),
        connect_timeout=patience.seconds,
        request_timeout=patience.seconds,
        retry_strategy=pafs.AwsStandardS3RetryStrategy(max_attempts=patience.attempts),
        background_writes=False,  # Otherwise all that a slow link has yet to send waits in memory.
    )


def _google(address: Address, patience: Patience) -> pafs.FileSystem:
    limit = timedelta(seconds=patience.seconds * patience.attempts)
    return pafs.GcsFileSystem(retry_time_limit=limit, **address.options)


def _azure(address: Address, patience: Patience) -> pafs.FileSystem:
    account = _setting("AZURE_STORAGE_ACCOUNT", "AZURE_STORAGE_ACCOUNT_NAME")
    if account is None:
        raise HvtiError(f"{address} needs its storage account. Set AZURE_STORAGE_ACCOUNT.")
    key = _setting("AZURE_STORAGE_KEY", "AZURE_STORAGE_ACCOUNT_KEY")
    return pafs.AzureFileSystem(account, account_key=key)


# The bytes, by key

_BLOCK = 8 << 20
_DRAFT = ".hvti-draft-"
_ERROR_CODE = re.compile(r"(?:AWS Error |google::cloud::Status\(|Azure Error: \[)(\w+)")


_DENIED = ("ACCESS_DENIED", "PERMISSION_DENIED", "403")


class ClosedError(HvtiError):
    """This account may not use some part of a mirror."""


class Listed(NamedTuple):
    size: int
    written_ns: int


@contextmanager
def store_errors(address: Address, action: str) -> Iterator[None]:
    """Word a store's failure by its code alone, since a server's own words may quote a key."""
    try:
        yield
    except (OSError, pa.ArrowException) as error:
        number, code = getattr(error, "errno", None), _ERROR_CODE.search(str(error))
        cause = code[1] if code else os.strerror(number) if number else "it gave no usable answer"
        needed = (
            "that the drive is there and has room, and that you have permission"
            if address.scheme == "file"
            else "the connection, the bucket and its region, and the environment's credentials"
        )
        is_closed = isinstance(error, PermissionError) or cause in _DENIED
        raise (ClosedError if is_closed else HvtiError)(
            f"Could not {action} the mirror {address}: {cause}. Check {needed}, then try again."
        ) from None


class Store(ABC):
    def __init__(self, address: Address, files: pafs.FileSystem) -> None:
        self.address, self._files = address, files
        self._base = Path(address.path).as_posix().rstrip("/")

    def _path(self, key: str) -> str:
        return f"{self._base}/{key}".rstrip("/")

    def blocks(self, key: str) -> Iterator[bytes]:
        """Yield an object's bytes. One that is absent has none."""
        with (
            store_errors(self.address, "read from"),
            suppress(FileNotFoundError),
            self._files.open_input_stream(self._path(key), compression=None) as stream,
        ):
            while block := stream.read(_BLOCK):
                yield block

    def replaceable(self, key: str, most: int) -> bytes:
        """Return up to `most` bytes of an object that a writer may be replacing."""
        data = bytearray()
        for block in self.blocks(key):
            data += block
            if len(data) >= most:
                break
        return bytes(data[:most])

    def checksum(self, key: str, size: int | None = None, progress: Progress = quiet) -> str:
        digest, done = hashlib.sha256(), 0
        with progress(f"Checking {key.rpartition('/')[2]}", size, "bytes") as report:
            for block in self.blocks(key):
                digest.update(block)
                report(done := done + len(block))
        return digest.hexdigest()

    def open_unchecked(self, key: str) -> pa.NativeFile:
        with store_errors(self.address, "read from"):
            return self._files.open_input_file(self._path(key))

    def listing(self, folder: str = "", recursive: bool = False) -> dict[str, Listed | None]:
        """Return what lies in a folder, by key. A folder's value is None."""
        selector = pafs.FileSelector(self._path(folder), allow_not_found=True, recursive=recursive)
        with store_errors(self.address, "list"):
            found = self._files.get_file_info(selector)
        return {
            item.path.removeprefix(f"{self._base}/"): (
                Listed(item.size, item.mtime_ns) if item.is_file else None
            )
            for item in found
        }

    def remove(self, key: str) -> None:
        with store_errors(self.address, "remove a file from"), suppress(FileNotFoundError):
            self._files.delete_file(self._path(key))

    def remove_folder(self, key: str) -> None:
        """Remove an emptied folder. Some buckets have none, so no object may depend on this."""
        with store_errors(self.address, "remove a folder from"), suppress(FileNotFoundError):
            self._files.delete_dir(self._path(key))

    @abstractmethod
    def start(self) -> None:
        """Make the place for a new mirror."""

    @abstractmethod
    def put(
        self, key: str, content: BinaryIO, checksum: str, source: Path | None, progress: Progress
    ) -> None:
        """Write an object and read it back. It is no more readable than `source`, if one is given.

        A failure may leave part of it behind.
        """

    @abstractmethod
    def replace(self, key: str, content: BinaryIO, checksum: str) -> None:
        """Write an object that holds no patient values, all at once or not at all."""

    @abstractmethod
    def follow_readers(self, key: str, source: Path) -> bool:
        """Give an object the readers that its source has now. Say if it lacks their access list."""

    @abstractmethod
    def remove_drafts(self) -> None:
        """Remove what interrupted writers left."""

    def _not_as_written(self, key: str) -> HvtiError:
        return HvtiError(
            f"{key.rpartition('/')[2]} did not read back from the mirror {self.address} as it was "
            "written, so the mirror stays as it was. Check the store, then push again."
        )


class Bucket(Store):
    def start(self) -> None:
        """A path in a bucket need not be made."""

    def put(
        self, key: str, content: BinaryIO, checksum: str, source: Path | None, progress: Progress
    ) -> None:
        size = content.seek(0, os.SEEK_END)
        content.seek(0)
        with (
            store_errors(self.address, "write to"),
            progress(f"Copying {key.rpartition('/')[2]}", size, "bytes") as report,
            self._files.open_output_stream(self._path(key), compression=None) as stream,
        ):
            while block := content.read(_BLOCK):
                stream.write(block)
                report(content.tell())
        if self.checksum(key, size, progress) != checksum:
            raise self._not_as_written(key)

    def replace(self, key: str, content: BinaryIO, checksum: str) -> None:
        # Arrow publishes an upload that was interrupted, whereas a server's own copy is whole.
        draft = f"{_DRAFT}{uuid.uuid4().hex}"
        self.put(draft, content, checksum, None, quiet)
        with store_errors(self.address, "write to"):
            self._files.copy_file(self._path(draft), self._path(key))
        self.remove(draft)

    def follow_readers(self, key: str, source: Path) -> bool:
        """A bucket's own policy says who may read it."""
        return False

    def remove_drafts(self) -> None:
        for key in self.listing():
            if key.startswith(_DRAFT):
                self.remove(key)


class Folder(Store):
    def __init__(self, address: Address) -> None:
        super().__init__(address, pafs.LocalFileSystem())
        self._root = Path(address.path)

    def replaceable(self, key: str, most: int) -> bytes:
        with store_errors(self.address, "read from"), suppress(FileNotFoundError):
            return disk.read_uncached(self._root / key, most)
        return b""

    def start(self) -> None:
        with store_errors(self.address, "write to"):
            for folder in reversed((self._root, *self._root.parents)):
                disk.make_folder(folder)

    def put(
        self, key: str, content: BinaryIO, checksum: str, source: Path | None, progress: Progress
    ) -> None:
        target = self._root / key
        with store_errors(self.address, "write to"):
            self._root.stat()  # If its drive has gone, it must not be made again on this one.
            for folder in reversed(Path(key).parents[:-1]):
                disk.make_folder(self._root / folder)
            with staging_in(self._root) as staging:
                draft = create_private(staging / "copy")
                with draft.open("wb") as file:
                    shutil.copyfileobj(content, file, _BLOCK)
                disk.sync_file(draft)
                if sha256(draft, progress) != checksum:
                    raise self._not_as_written(key)
                if source:
                    Access.of(source, self._root).apply(draft, target.parent)
                else:
                    share_record(draft, target.parent)
                disk.rename(draft, target)
            disk.sync_folder(target.parent)

    def replace(self, key: str, content: BinaryIO, checksum: str) -> None:
        self.put(key, content, checksum, None, quiet)

    def follow_readers(self, key: str, source: Path) -> bool:
        target, access = self._root / key, Access.of(source, self._root)
        with store_errors(self.address, "write to"):
            if access.is_exceeded_by(target):
                access.apply(target, target.parent)
            elif access != Access.of_file(target):
                with suppress(PermissionError):  # Only its owner can open it to more.
                    access.apply(target, target.parent)
            return access.was_not_carried_to(target)

    def remove_drafts(self) -> None:
        """Only one push has the turn, so another host's draft need not be watched first."""
        with store_errors(self.address, "remove a draft from"):
            for path in of_other_hosts(self._root):
                take_away(path)
        for _ in abandoned(self._root):
            pass


def open_store(address: Address, patience: Patience = USUAL) -> Store:
    if address.scheme == "file":
        return Folder(address)
    with store_errors(address, "reach"):
        return Bucket(address, connect(address, patience))
