"""Open a registered file, checked, wherever it lies, even while a writer is moving it."""

import hashlib
import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import replace
from io import BufferedReader
from pathlib import Path
from typing import Literal, TypeVar

import pyarrow as pa
from pydantic import BaseModel, ConfigDict, Field

from hvti_assets.errors import TELL_DATA_MANAGER, IntegrityError, file_errors
from hvti_assets.files.access import Access, list_notice, shuts_out_colleagues
from hvti_assets.files.fingerprint import Stamp, remember, remembered
from hvti_assets.files.yaml_io import parse_yaml
from hvti_assets.registry.journal import is_being_committed, journals
from hvti_assets.registry.layout import ARCHIVE_NAME, Layout, is_dated
from hvti_assets.registry.study_folder import StudyFolder
from hvti_assets.registry.version import SCHEMA, SIDECAR, SPECIAL, Version, companion
from hvti_assets.sources.parquet.r_columns import read_schema_csv, with_r_labels
from hvti_assets.sources.parquet.reader import Opened, as_arrow_file, parquet_file
from hvti_assets.sources.table import Column

T = TypeVar("T")

Hashing = Literal["now", "recent", "never"]
"""When a file is hashed as it is opened. "recent" lets a hash from the last hour serve while the
file's stamp is the same; "never" is for showing a file's columns, and no data."""

# A failing disk can change bytes and leave the stamp, so a version's hash is not trusted for long.
_TRUSTED_SECONDS = 3600
_PAUSES = (0, 0.2, 1, 0.01)
"""The seconds to wait for a writer after each reading of a file that does not match."""


def open_stored(layout: Layout, name: str, checksum: str | None) -> BufferedReader:
    """Open a file without checking it. Places are tried in the order that files move in."""
    staged = [
        j.staged(name)
        for j in ([] if is_dated(name) else journals(layout))  # A dated file is never replaced.
        if j.committed and checksum and j.replaced.get(name) == checksum
    ]
    for path in (*staged, layout.folder / name, layout.archive / name):
        with suppress(FileNotFoundError, IsADirectoryError):
            return path.open("rb")
    raise IntegrityError(
        f"{name} is missing from {layout.folder} and from its {ARCHIVE_NAME}/. "
        f"{layout.restore_advice(name)}, {TELL_DATA_MANAGER}."
    )


def open_checked(
    layout: Layout, name: str, checksum: str | None, hashing: Hashing = "now"
) -> BufferedReader:
    """Open a file and check it, so that the bytes checked are those that will be read."""
    if layout.remote:
        return layout.remote.open_checked(name, checksum)
    for pause in _PAUSES:
        with ExitStack() as stack:
            file = stack.enter_context(open_stored(layout, name, checksum))
            is_trusted = not checksum or hashing == "never"
            if is_trusted or _checksum(file, hashing == "recent" and pause == 0) == checksum:
                stack.pop_all()
                return file
        if is_dated(name):
            break
        # A set's files are replaced in place, and another host's cache can lag behind that.
        time.sleep(pause if is_being_committed(layout) else 0)
    raise IntegrityError(
        f"{file.name} has changed since it was registered: it no longer matches its "
        f"checksum. {layout.restore_advice()}, {TELL_DATA_MANAGER}."
    )


def _checksum(file: BufferedReader, trust_recent: bool) -> str:
    path, started, now = Path(file.name), time.time_ns(), Stamp.of(os.fstat(file.fileno()))
    found = remembered(path, now, _TRUSTED_SECONDS) if trust_recent else None
    if found is None:
        found = hashlib.file_digest(file, "sha256").hexdigest()
        file.seek(0)
        if path.suffix == ".parquet":
            remember(path, now, found, started)
    return found


def retry_if_manifest_changed(study: StudyFolder, read: Callable[[StudyFolder], T]) -> T:
    """Read again if a file seemed damaged only because a set was being cut meanwhile."""
    while True:
        try:
            return read(study)
        except IntegrityError:
            if not study.is_outdated():
                raise
            study = study.reread()


def locate(layout: Layout, version: Version) -> Path:
    """Return where a version's parquet lies. Nothing is hashed."""
    with open_stored(layout, version.parquet, version.sha256) as file:
        return Path(file.name)


# A cut's sidecar


class _AsRWritesIt(BaseModel):
    model_config = ConfigDict(defer_build=True, frozen=True, coerce_numbers_to_str=True)


class CutParent(_AsRWritesIt):
    """The parquet that a set was cut from. R compares all of this as text."""

    file: str | None = None
    sha256: str
    size: str | None = None
    mtime: str | None = None


class CutSidecar(_AsRWritesIt):
    """The `.set.yml` beside a cut of an analysis set."""

    name: str | None = Field(default=None, alias="set")
    parent: CutParent
    declaration_sha256: str
    parquet_sha256: str | None = None
    counts: dict[str, int | None]
    attrition: list[dict[str, object]] | None = None


def read_sidecar(layout: Layout, cut: Version) -> CutSidecar:
    """Return a cut's sidecar, checked. R records no checksum for one, so its content must do."""
    name = companion(cut.parquet, SIDECAR)
    with (
        file_errors(f"read {name}"),
        open_checked(layout, name, cut.companions.get(SIDECAR)) as file,
    ):
        data = file.read()
    with suppress(ValueError, LookupError):
        sidecar = CutSidecar.model_validate(parse_yaml(data))
        is_of_this_parquet = sidecar.parquet_sha256 in (cut.sha256, None)
        if is_of_this_parquet and cut.n_rows in (sidecar.counts["n"], None):
            return sidecar
    raise IntegrityError(
        f"{name} is damaged, or does not describe {cut.parquet}. "
        f"{layout.restore_advice(name)}, {TELL_DATA_MANAGER}."
    )


# A parquet, with the labels of its columns whoever wrote it

Descriptions = Mapping[str, Mapping[str, str]]
"""The `label` and `format` of columns, by their names in lower case."""


def open_version(
    study: StudyFolder, version: Version, hashing: Hashing = "now", with_codes: bool = True
) -> AbstractContextManager[Opened]:
    return open_parquet(
        study.layout, version, lambda: recorded_columns(study, version), hashing, with_codes
    )


@contextmanager
def open_parquet(
    layout: Layout,
    version: Version,
    described_by_r: Callable[[], Descriptions] = dict,
    hashing: Hashing = "now",
    with_codes: bool = True,
) -> Iterator[Opened]:
    """Open a version and, unless `with_codes` is false, its special missing codes."""
    with file_errors(f"read {version.parquet}"), ExitStack() as stack:

        def open_file(name: str, checksum: str) -> pa.NativeFile:
            if layout.remote:
                is_checked = hashing != "never"
                return stack.enter_context(layout.remote.open_arrow(name, checksum, is_checked))
            return stack.enter_context(as_arrow_file(open_checked(layout, name, checksum, hashing)))

        try:
            source = open_file(version.parquet, version.sha256)
            file = parquet_file(source)
        except pa.ArrowInvalid:
            raise IntegrityError(
                f"{version.parquet} is not a parquet file. {layout.restore_advice()}, "
                f"{TELL_DATA_MANAGER}."
            ) from None
        codes = None
        if with_codes and SPECIAL in version.companions:
            name = companion(version.parquet, SPECIAL)
            codes = pa.ipc.open_file(open_file(name, version.companions[SPECIAL]))
        columns = [Column.from_field(field) for field in file.schema_arrow]
        if not version.is_ours:
            columns = with_r_labels(
                file.schema_arrow, _with_descriptions(columns, described_by_r())
            )
        yield Opened(file, columns, version.sha256, codes, version.is_ours, source)


def _with_descriptions(columns: list[Column], described: Descriptions) -> list[Column]:
    completed = []
    for column in columns:
        facts = described.get(column.name.lower(), {})
        label, spelled = facts.get("label", ""), facts.get("format", "")
        completed.append(
            replace(column, label=column.label or label, format=column.format or spelled)
        )
    return completed


def recorded_columns(study: StudyFolder, version: Version) -> Descriptions:
    """Return what a version's schema file says, if it has one."""
    if SCHEMA in version.companions:
        name = companion(version.parquet, SCHEMA)
        with open_checked(study.layout, name, version.companions[SCHEMA]) as file:
            return read_schema_csv(file.read())
    if version.is_cut:  # A cut has no schema file, so its parent's serves.
        checksum = read_sidecar(study.layout, version).parent.sha256
        for parent in study.manifest.versions():
            if parent.sha256 == checksum and SCHEMA in parent.companions:
                return recorded_columns(study, parent)
    return {}


def shut_out_notes(access: Access, path: Path, folder: Path, source: str) -> list[str]:
    """Say so if a new file, which has been given `access`, is closed to its folder's group."""
    if access.was_not_carried_to(path):
        return [f"{list_notice('the new file')} To share it, set `pipeline.file_mode`."]
    if access.everyone or access.file_mode is not None or not shuts_out_colleagues(path, folder):
        return []
    return [
        f"Colleagues may not be able to read it, since it is no more readable than {source}. To "
        "share it, open the source to the folder's group or set `pipeline.file_mode`, then run "
        "`hvti permissions`."
    ]
