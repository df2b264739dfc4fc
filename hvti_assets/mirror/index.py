"""What belongs in a mirror, what its index says that it has, and whether it does."""

import hashlib
import io
import json
import shlex
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated, NamedTuple

from pydantic import BaseModel, Field, ValidationError

from hvti_assets.errors import (
    TELL_DATA_MANAGER,
    HvtiError,
    IntegrityError,
    file_errors,
    listing,
)
from hvti_assets.files.access import Access
from hvti_assets.files.yaml_io import MAX_BYTES, FileName
from hvti_assets.health.git_check import lasting_facts
from hvti_assets.health.history import saved_records
from hvti_assets.health.permissions import not_permitted
from hvti_assets.health.verify import tallied, verify_study
from hvti_assets.mirror.store import BRIEF, Address, ClosedError, Store, mirror_of, open_store
from hvti_assets.progress import Progress
from hvti_assets.registry.config import CONFIG_NAME, StudyConfig, read_config
from hvti_assets.registry.layout import LABEL_FILES, MANIFEST_NAME, MIRROR_INDEX_NAME, is_dated
from hvti_assets.registry.manifest import Manifest
from hvti_assets.registry.mirrors import known_mirrors
from hvti_assets.registry.study_folder import StudyFolder, read_study
from hvti_assets.registry.version import PatientFile, Version
from hvti_assets.results import Finding, Records

# A mirror's index: the study as of its last push. Writing it is that push's commit.
#
# Every file lies at `files/<its SHA-256>/<its name>`, so a push overwrites nothing that the earlier
# index names, even where the study reuses a name.

FORMAT = 1
FILES = "files"

REPAIR = f"Run `hvti push --check` in the study's own folder, {TELL_DATA_MANAGER}."

Checksum = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]


class Stored(BaseModel, defer_build=True):
    """One object. Files with equal bytes share it."""

    name: FileName
    size: int
    readers: Access = Access()
    """Who could read it in the study."""
    readers_inside: Access = Access()
    """The same, among those who could enter the study's folder."""


class Earlier(BaseModel, defer_build=True):
    """A copy of a settings file that a push has replaced."""

    sha256: Checksum
    until: str
    """The time of that push."""


class Index(BaseModel, defer_build=True):
    format: int = FORMAT
    study: str
    folder: str
    """The one that pushes."""
    pushed_at: str = ""
    state: str = ""
    """The study's `state_digest`."""
    events: list[str] = []
    details: list[str] = []
    has_plain_folders: bool = False
    """Whether the study has `datasets`, and not `00_datasets`."""
    documents: dict[str, Checksum] = {}
    """The manifest, the settings and the saved records, by their paths from the study's folder."""
    files: dict[FileName, Checksum] = {}
    """The registered files, by name."""
    earlier: dict[str, list[Earlier]] = {}
    """By path, oldest first."""
    left_out: list[str] = []
    """What the account that pushed was not permitted to read."""
    mirrors: list[str] = []
    """Every place that the study was known to have been pushed to."""
    objects: dict[Checksum, Stored] = {}

    def sidecar_checksum(self, file: "Registered") -> str:
        """R records none, so the mirror's sidecar serves if it goes with the very same cut."""
        if file.sha256 or file.version is None:
            return ""
        is_same_cut = self.files.get(file.version.parquet) == file.version.sha256
        return self.files.get(file.name, "") if is_same_cut else ""

    @property
    def holds_a_study(self) -> bool:
        """False until a first push has finished."""
        return CONFIG_NAME in self.documents

    def key(self, checksum: str) -> str:
        return object_key(checksum, self.objects[checksum].name)


def object_key(checksum: str, name: str) -> str:
    return f"{FILES}/{checksum}/{name}"


def read_index(store: Store) -> Index | None:
    damaged = None
    while True:
        data = store.replaceable(MIRROR_INDEX_NAME, MAX_BYTES + 1)
        if not data:
            return None
        with suppress(ValidationError):
            index = Index.model_validate_json(data)
            break
        if data == damaged:
            raise IntegrityError(
                f"{MIRROR_INDEX_NAME} in the mirror {store.address} is damaged. Bring back an "
                f"earlier copy of it, or push the study to a new place, {TELL_DATA_MANAGER}."
            )
        damaged = data  # One that a push replaces while it is read is cut at the old one's size.
    if index.format > FORMAT:
        raise HvtiError(
            f"The mirror {store.address} was written by a later release. Upgrade hvti-assets."
        )
    return index


def require_index(store: Store) -> Index:
    index = read_index(store)
    if index is None or not index.holds_a_study:
        raise HvtiError(
            f"No study has been pushed to {store.address}. Check the address, or run `hvti push` "
            "in the study's own folder."
        )
    return index


def write_index(store: Store, index: Index) -> None:
    data = index.model_dump_json(indent=1, exclude_none=True).encode()
    store.replace(MIRROR_INDEX_NAME, io.BytesIO(data), hashlib.sha256(data).hexdigest())


def checked_blocks(store: Store, index: Index, name: str, checksum: str | None) -> Iterator[bytes]:
    """Yield a file's bytes, and raise at their end if they are not the ones that were pushed."""
    if checksum is None or checksum not in index.objects:
        cause = (
            "its last push could not read" if name in index.left_out else "came after its last push"
        )
        raise IntegrityError(
            f"The mirror {store.address} does not have {name}, which {cause}. "
            f"Look for it in another backup, {TELL_DATA_MANAGER}."
        )
    digest, size = hashlib.sha256(), 0
    for block in store.blocks(index.key(checksum)):
        digest.update(block)
        size += len(block)
        if size > index.objects[checksum].size:
            break
        yield block
    if digest.hexdigest() != checksum:
        fault = "no longer matches its checksum in" if size else "is missing from"
        raise IntegrityError(f"{name} {fault} the mirror {store.address}. {REPAIR}")


# What of a study belongs in its mirror.


class Registered(NamedTuple):
    """A file that the manifest records."""

    name: str
    sha256: str | None
    """None for the sidecar of a cut that R wrote."""
    version: Version | None
    """None for a source that is itself what is registered, and for a `patient_file`."""
    is_archived: bool
    patient_file: PatientFile | None = None


def registered_files(manifest: Manifest) -> dict[str, Registered]:
    """Return, by name, every file that `verify` checks. Purged versions have none."""
    in_place = {v.parquet for e in manifest.entries for v in (*e.versions[:1], *e.returned)}
    found: dict[str, Registered] = {}
    for version in manifest.all_versions():
        if version.is_purged:
            continue
        kept = version.kept_files()
        for name, checksum in {**kept, **version.files_to_check()}.items():
            is_archived = name in kept or version.parquet not in in_place
            found.setdefault(name, Registered(name, checksum, version, is_archived))
    for entry in manifest.entries:
        if entry.form == "flat" and entry.source.sha256:
            found[entry.file] = Registered(entry.file, entry.source.sha256, None, False)
    for file in manifest.patient_files:
        found[file.name] = Registered(file.name, file.sha256, None, False, file)
    return found


def settings_files(config: StudyConfig) -> list[str]:
    """Name the files that people write and that loading reads, from the study's folder."""
    queries = [derived.sql_file for derived in config.pipeline.derived.values() if derived.sql_file]
    return list(dict.fromkeys([CONFIG_NAME, *LABEL_FILES, *queries]))


def read_documents(study: StudyFolder) -> dict[str, bytes]:
    """Return the settings that this account may read and, last, the manifest."""
    documents = {}
    for name in settings_files(study.config):
        with file_errors(f"read {name}"), suppress(FileNotFoundError, PermissionError):
            documents[name] = (study.root / name).read_bytes()
    if study.manifest.data is not None:
        documents[MANIFEST_NAME] = study.manifest.data
    return documents


def read_records(study: StudyFolder) -> dict[str, bytes]:
    """Return the provenance records that are saved in the study, by their paths from its folder."""
    with file_errors("read the saved records"):
        return {
            path.relative_to(study.root).as_posix(): path.read_bytes()
            for path, checksums in saved_records(study.root)
            if checksums  # Any JSON with an empty `data` looks like a record that read nothing.
        }


def is_record(name: str) -> bool:
    return name.endswith(".json")


def digest_of(documents: dict[str, bytes]) -> str:
    checksums = {name: hashlib.sha256(data).hexdigest() for name, data in documents.items()}
    return hashlib.sha256(json.dumps(checksums, sort_keys=True).encode()).hexdigest()


def state_digest(study: StudyFolder) -> str:
    """Return a value that changes whenever the manifest or the settings do."""
    return digest_of(read_documents(study))


def events(manifest: Manifest) -> list[str]:
    """Describe what a manifest never loses once it has it. One that lacks any is behind."""
    found = []
    for version in manifest.all_versions():
        name, record = version.lasting_name, version.record
        data = f"{version.file} (SHA-256 {version.sha256[:16]})"
        # R drops the record of a cut or an undated parquet when it writes over one.
        if version.is_ours and version.is_cut:
            found.append(f"the cut of {data} made at {record.registered_at}")
        elif not version.is_cut and is_dated(name):
            found.append(f"the version {name} (SHA-256 {version.sha256[:16]})")
        if "position" in record:
            found.append(f"the withdrawal of {name} at {record.withdrawn_at}")
        if version.is_purged:
            found.append(f"the purge of {name} at {record.purged_at}")
    found += [f"the tag {t.name} made at {t.record.tagged_at}" for t in manifest.tags.values()]
    found += [f"an export at {export.at}" for export in manifest.exports]
    found += [f"the opt-out of {one.at} ({one.file.name})" for one in manifest.opt_outs]
    found += [f"the recipient {one.name} ({one.secret.name})" for one in manifest.recipients]
    return list(dict.fromkeys(found))


def details(manifest: Manifest) -> list[str]:
    """Describe how it records those events. Unlike an event, two studies may share one."""
    return [
        f"a record of {name} (digest {hashlib.sha256(repr(values).encode()).hexdigest()[:16]})"
        for name, values in lasting_facts(manifest.document)
    ]


def is_inside(name: str) -> bool:
    """Say whether a path stays among a study's own visible files."""
    path = Path(name)
    return bool(path.parts) and not path.anchor and not any(p.startswith(".") for p in path.parts)


# How a mirror stands to a study: another's, ahead of it, behind it or in step.


def mirror_lag(study: StudyFolder) -> str | None:
    """Say how the study's mirror is behind, if it is. It reads no data, and waits little."""
    address = mirror_of(study.config, study.root, None)
    store = open_store(address, BRIEF)
    index = read_index(store)
    if (lag := describe_lag(study, address, index)) or index is None:
        return lag
    sizes = {key: found.size for key, found in store.listing(FILES, True).items() if found}
    lost = [one.name for sha, one in index.objects.items() if sizes.get(index.key(sha)) != one.size]
    return f"The mirror {address} has lost {listing(lost)}. Run `hvti push`." if lost else None


def index_lag(study: StudyFolder) -> str | None:
    """Say the same from its index alone, and without looking for newly saved records."""
    address = mirror_of(study.config, study.root, None)
    index = read_index(open_store(address, BRIEF))
    is_in_step = index is not None and index.state == state_digest(study)
    return None if is_in_step else describe_lag(study, address, index)


def describe_lag(study: StudyFolder, address: Address, index: Index | None) -> str | None:
    if index is None:
        require_never_pushed(address, study.root)
    if index is None or not index.holds_a_study:
        return f"Nothing has been pushed to the mirror {address} yet. Run `hvti push`."
    if index.state == state_digest(study) and _has_records(index, study):
        return left_out_notice(address, index)
    require_same_study(address, index, study.root, study.config.study, study.manifest)
    require_not_ahead(address, index, study.manifest)
    step = "Run `hvti push`" if is_pusher(index, study.root) else f"Push from {index.folder}"
    return (
        f"The mirror {address} is behind: the study has changed since it was pushed at "
        f"{index.pushed_at}. {step}."
    )


def left_out_notice(address: Address, index: Index) -> str | None:
    if not index.left_out:
        return None
    return (
        f"The mirror {address} lacks {listing(index.left_out)}, which the account that pushed may "
        "not read. Ask its owner to run `hvti push`."
    )


def require_never_pushed(address: Address, root: Path) -> None:
    """Refuse to take a place with no index for a new mirror, if the study has pushed to it."""
    given = address.link or address.url
    if any(address.is_at(known.url) or known.link == given for known in known_mirrors(root)):
        raise HvtiError(
            f"The mirror {address} is gone: this study has been pushed there, and it has no "
            f"{MIRROR_INDEX_NAME}. If its drive is not mounted, mount it. If the mirror is lost "
            "for good, move away anything that is left there, and start it again with "
            f"`hvti push {shlex.quote(given)} --afresh`."
        )


def _has_records(index: Index, study: StudyFolder) -> bool:
    return all(
        index.documents.get(name) == hashlib.sha256(data).hexdigest()
        for name, data in read_records(study).items()
    )


def is_pusher(index: Index, root: Path) -> bool:
    return index.folder == str(root.resolve())


def require_same_study(
    address: Address, index: Index, root: Path, name: str | None, manifest: Manifest | None
) -> None:
    """Refuse another study's mirror. A name or a manifest that is lost is None."""
    own = set(events(manifest)) if manifest else set()
    shares_history = not own.isdisjoint(index.events)
    has_other_history = bool(own and index.events) and not shares_history
    was_renamed = is_pusher(index, root) and (shares_history or not index.events)
    if has_other_history or (name not in (None, index.study) and not was_renamed):
        raise HvtiError(
            f"The mirror {address} holds another study: '{index.study}', pushed from "
            f"{index.folder}. Nothing was changed. Give each study a mirror of its own."
        )


def lacking(index: Index, manifest: Manifest) -> str | None:
    """Name something that the mirror records and this manifest does not."""
    own = {*events(manifest), *details(manifest)}
    return next((event for event in (*index.events, *index.details) if event not in own), None)


def ahead_notice(address: Address, event: str) -> str:
    return (
        f"The mirror {address} is ahead of this study: it has {event}, which {MANIFEST_NAME} "
        "here does not. Restore the mirror into an empty folder and compare the two; or, if this "
        f"{MANIFEST_NAME} is an old or damaged copy, move it away and run `hvti restore`."
    )


def require_not_ahead(address: Address, index: Index, manifest: Manifest) -> None:
    if event := lacking(index, manifest):
        raise HvtiError(ahead_notice(address, event))


# Checking every file of a mirror against its checksum


def verify_with_mirror(root: Path, deep: bool, progress: Progress) -> Records[Finding]:
    address = mirror_of(read_config(root), root, None)
    own = verify_study(root, deep, progress)
    try:
        study = read_study(root)
    except IntegrityError:  # That is among its own findings, and the copy now matters the more.
        study = None
    return tallied([*own, *verify_mirror(address, study, progress)], own.footer[1:])


def verify_mirror(address: Address, study: StudyFolder | None, progress: Progress) -> list[Finding]:
    """Check the copy and, given the study's own folder, whether it is behind that."""
    label = f"{address} (mirror)"
    try:
        store = open_store(address)
        index = read_index(store)
        findings = _verify_files(store, index, progress) if index else []
        while any(f.status == "FAIL" for f in findings) and (now := read_index(store)) != index:
            index = now  # A push has removed files meanwhile.
            findings = _verify_files(store, index, progress) if index else []
    except HvtiError as error:
        return [Finding(label, "FAIL", str(error))]
    try:
        if study and (lag := describe_lag(study, address, index)):
            has_copy = index is not None and index.holds_a_study
            findings.append(Finding(label, "PENDING" if has_copy else "FAIL", lag))
    except HvtiError as error:
        findings.append(Finding(label, "FAIL", str(error)))
    return findings


def _verify_files(store: Store, index: Index, progress: Progress) -> list[Finding]:
    findings, whole = [], set()
    earlier = [
        (f"{name} until {copy.until}", copy.sha256)
        for name, copies in index.earlier.items()
        for copy in copies
    ]
    for name, checksum in (*index.documents.items(), *index.files.items(), *earlier):
        label = f"{name} (mirror)"
        try:
            if checksum not in whole:
                _read_through(store, index, name, checksum, progress)
        except IntegrityError as error:
            findings.append(Finding(label, "FAIL", str(error)))
        except ClosedError:
            findings.append(not_permitted(label, name))
        else:
            whole.add(checksum)
            findings.append(Finding(label, "OK", "Matches its checksum.", routine=True))
    return findings


def _read_through(store: Store, index: Index, name: str, checksum: str, progress: Progress) -> None:
    done = 0
    with progress(f"Checking {name}", None, "bytes") as report:
        for block in checked_blocks(store, index, name, checksum):
            report(done := done + len(block))
