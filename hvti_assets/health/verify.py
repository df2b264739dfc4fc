"""Verify a study or a master: its files, its records and its working files."""

from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from hvti_assets.errors import (
    TELL_DATA_MANAGER,
    HvtiError,
    IntegrityError,
    count,
    file_errors,
    is_lack_of_permission,
    warn,
)
from hvti_assets.health.deep_check import deep_check
from hvti_assets.health.git_check import verify_against_git
from hvti_assets.health.permissions import not_permitted, verify_permissions
from hvti_assets.masters.config import read_master
from hvti_assets.masters.snapshots import MasterTable, Slot, Snapshot, slots
from hvti_assets.progress import Progress
from hvti_assets.registering.declared import failed_declarations
from hvti_assets.registering.misread import misread, misread_notice
from hvti_assets.registering.pending import waiting_notice
from hvti_assets.registering.staleness import Staleness
from hvti_assets.registry.datasets import Dataset, entry_label
from hvti_assets.registry.journal import UnreadableJournalError
from hvti_assets.registry.layout import MANIFEST_NAME, META, Layout, Place
from hvti_assets.registry.patient_files import read_patient_file
from hvti_assets.registry.stored import locate, open_checked, open_parquet, read_sidecar
from hvti_assets.registry.study_folder import StudyFolder, read_study, unrecorded_files
from hvti_assets.registry.table import (
    StudyTable,
    Table,
    holder_of,
    look_up,
    table_of,
    withdrawal_notice,
)
from hvti_assets.registry.version import SIDECAR, Entry, PatientFile, Tag, Version, companion
from hvti_assets.results import Finding, Records

_MATCHES = "Matches its checksum."


def verify_study(root: Path, deep: bool, progress: Progress) -> Records[Finding]:
    """Verify a study, and the master that its folder may also be.

    With `deep`, also read each unchanged source again and compare every cell.
    """
    notices: list[str] = []
    try:
        study = read_study(root)
        findings = _verify_registered(study)
        while _has_failure(findings) and study.is_outdated():
            study = study.reread()  # A set was cut meanwhile.
            findings = _verify_registered(study)
        findings += verify_permissions(study)
        notices = _unrecorded_notice(study)
        staleness = Staleness(study)
        for dataset in study.datasets.values():
            findings += _verify_source(staleness, dataset, progress)
            findings += _verify_declared(study, dataset)
            findings += _verify_readings(table_of(study, dataset))
            if deep:
                findings += deep_check(table_of(study, dataset), progress)
    except UnreadableJournalError as error:
        findings = [Finding(MANIFEST_NAME, "PENDING", f"Nothing was checked. {error}")]
    except IntegrityError as error:
        findings = [Finding(MANIFEST_NAME, "FAIL", str(error))]
    return tallied([*findings, *verify_master_in(Place.of(root), deep, progress)], notices)


def verify_master(master: MasterTable, deep: bool, progress: Progress) -> Records[Finding]:
    findings = [*verify_files(master), *verify_permissions(master.reread())]
    if deep:
        findings += deep_check(master.reread(), progress)
    return tallied(findings)


def verify_master_in(place: Place, deep: bool, progress: Progress) -> Sequence[Finding]:
    """Verify a folder's master, if it has one. If that cannot be read, it is a FAIL."""
    if not place.has_master:
        return []
    try:
        return verify_master(MasterTable(read_master(place.root)), deep, progress)
    except HvtiError as error:
        return [Finding(place.root.name, "FAIL", str(error))]


def verify_files(table: Table) -> list[Finding]:
    """Check all the stored files of one table."""
    if isinstance(table, MasterTable):
        return _verify_snapshots(table)
    assert isinstance(table, StudyTable)
    entries = filter(None, map(table.study.manifest.entry, sorted(_entry_files(table))))
    findings = [finding for entry in entries for finding in _verify_entry(table.study, entry)]
    stem = table.dataset.stem if table.dataset else table.name
    return [*findings, *_verify_withdrawn(table.study, stem)]


def verify_records(study: StudyFolder) -> list[Finding]:
    """Check that the manifest agrees with itself. Only the list of opt-outs is read besides."""
    findings = [_verify_tag(study, tag) for tag in study.manifest.tags.values()]
    findings += [_verify_patient_file(study, last.file) for last in study.manifest.opt_outs[-1:]]
    advice = f"{study.layout.restore_advice('it', 'a backup or from git')}, {TELL_DATA_MANAGER}."
    for problem in study.manifest.contradictions():
        findings.append(Finding(MANIFEST_NAME, "FAIL", f"{MANIFEST_NAME} {problem}. {advice}"))
    return findings


def verify_the_rest(study: StudyFolder) -> list[Finding]:
    """Check all that is no table's in use, such as the manifest and what has been retired."""
    in_use = {file for name in study.table_names for file in _entry_files(look_up(study, name))}
    return _verify_registered(study, skipped=in_use)


def tallied(findings: Sequence[Finding], notices: Sequence[str] = ()) -> Records[Finding]:
    """Return findings with a footer that counts them."""
    statuses = [finding.status for finding in findings]
    tally = ", ".join(f"{statuses.count(s):,} {s}" for s in ("OK", "PENDING", "FAIL"))
    footer = (
        f"{count(len(findings), 'check')}: {tally}." if findings else "Nothing is registered yet."
    )
    headings = {"status": "Status", "file": "File", "message": "Message"}
    return Records(findings, headings, [footer, *notices])


def warn_of_failures(findings: Records[Finding]) -> Records[Finding]:
    """Make sure that a caller who drops the result still hears of a FAIL."""
    if failed := [finding for finding in findings if finding.status == "FAIL"]:
        warn(f"{findings.footer[0]} {failed[0].message}")
    return findings


def _has_failure(findings: Sequence[Finding]) -> bool:
    return any(finding.status == "FAIL" for finding in findings)


# The files of one version


def _verify_version(layout: Layout, version: Version, entry: str | None) -> Iterator[Finding]:
    """Yield a finding for each file. `entry` is the manifest's, and a snapshot has none."""
    own = {version.parquet, companion(version.parquet, SIDECAR)}
    for name, checksum in version.files_to_check().items():
        label = name if entry in (name, None) else f"{entry_label(str(entry))} ({name})"
        try:
            with file_errors(f"read {name}"):
                message = _verify_file(layout, version, name, checksum, entry)
        except HvtiError as error:
            yield _failure(label, name, error, entry)
        else:
            if name == version.parquet and version.is_withdrawn:
                yield Finding(label, "OK", f"{message} {withdrawal_notice(version)}", entry=entry)
            elif name in own or not version.is_cut:  # A cut's kept files count as part of it.
                yield Finding(label, "OK", message, entry=entry, routine=True)


def _failure(label: str, name: str, error: HvtiError, entry: str | None, more: str = "") -> Finding:
    """Tell a file that is damaged from one that this account may not read."""
    if is_lack_of_permission(error):
        return not_permitted(label, name)
    return Finding(label, "FAIL", f"{error} {more}".rstrip(), entry=entry)


def _verify_file(
    layout: Layout, version: Version, name: str, checksum: str | None, entry: str | None
) -> str:
    if name == companion(version.parquet, SIDECAR):
        read_sidecar(layout, version)
        return "Agrees with the manifest."
    if name != version.parquet:
        open_checked(layout, name, checksum).close()
        return _MATCHES
    with open_parquet(layout, version, with_codes=False) as opened:
        if version.n_rows not in (opened.n_rows, None):
            record = MANIFEST_NAME if entry else companion(name, META)
            raise IntegrityError(
                f"{name} has {opened.n_rows:,} rows, and {record} records {version.n_rows}. "
                f"{layout.restore_advice(record)}, {TELL_DATA_MANAGER}."
            )
    return _MATCHES


# What a manifest records


def _verify_registered(study: StudyFolder, skipped: Container[str] = ()) -> list[Finding]:
    """Check all but the entries of the files that are `skipped`."""
    findings: list[Finding] = []
    for entry in study.manifest.entries:
        if entry.file not in skipped:
            findings += _verify_entry(study, entry)
    for stem in study.manifest.withdrawn_stems:
        findings += _verify_withdrawn(study, stem, skipped)
    findings += [_verify_patient_file(study, one.secret) for one in study.manifest.recipients]
    findings += verify_records(study)
    if study.config.pipeline.git:
        findings += verify_against_git(study)
    return findings


def _verify_patient_file(study: StudyFolder, file: PatientFile) -> Finding:
    try:
        read_patient_file(study, file)
    except HvtiError as error:
        return _failure(file.name, file.name, error, None)
    return Finding(file.name, "OK", _MATCHES, routine=True)


def _entry_files(table: StudyTable) -> set[str]:
    """Return the manifest's entries under which a table has versions, or has had."""
    files = {version.record["entry"] for version in table.withdrawn if "entry" in version.record}
    return files | {table.entry.file} if table.entry else files


def _verify_entry(study: StudyFolder, entry: Entry) -> Iterator[Finding]:
    if not entry.versions:
        yield _verify_registered_source(study, entry)
    for version in (*entry.returned, *entry.versions):
        yield from _verify_version(study.layout, version, entry.file)
        if version.is_withdrawn:
            message = (
                f"R has written this again, and serves it. {withdrawal_notice(version)} Withdraw "
                "it once more."
            )
            label = f"{entry_label(entry.file)} ({version.parquet})"
            yield Finding(label, "PENDING", message, entry=entry.file)


def _verify_registered_source(study: StudyFolder, entry: Entry) -> Finding:
    try:
        if entry.source.sha256 is None:
            raise IntegrityError(
                f"{entry.file} has no checksum in {MANIFEST_NAME}. Restore that file, "
                f"{TELL_DATA_MANAGER}."
            )
        with file_errors(f"read {entry.file}"):
            open_checked(study.layout, entry.file, entry.source.sha256).close()
    except HvtiError as error:
        advice = "If it was rebuilt on purpose, `hvti register` starts its dated versions."
        return _failure(entry.file, entry.file, error, entry.file, advice)
    return Finding(entry.file, "OK", _MATCHES, entry=entry.file, routine=True)


def _verify_withdrawn(
    study: StudyFolder, stem: str, skipped: Container[str] = ()
) -> Iterator[Finding]:
    """Check that withdrawn versions are whole, and that purged ones are gone."""
    for version in study.manifest.withdrawn(stem):
        file = version.record["entry"]
        label, notice = f"{entry_label(file)} ({version.parquet})", withdrawal_notice(version)
        if file in skipped:
            continue
        if not version.is_purged:
            yield from _verify_version(study.layout, version, file)
        elif _is_gone(study, version):
            yield Finding(label, "OK", notice, entry=file)
        else:
            message = f"{notice} Its file is still there. Purge it once more."
            yield Finding(label, "PENDING", message, entry=file)


def _is_gone(study: StudyFolder, purged: Version) -> bool:
    """A file of its name may be that of a later version."""
    try:
        locate(study.layout, purged)
    except IntegrityError:
        return True
    others = (other for other in study.manifest.all_versions() if not other.is_purged)
    return any(other.parquet == purged.parquet for other in others)


def _verify_tag(study: StudyFolder, tag: Tag) -> Finding:
    """A tag's files are checked with their versions. Here it must still have those versions."""
    label = f"{MANIFEST_NAME} (tag {tag.name})"
    try:
        versions = [
            holder_of(study, name, reference)[1] for name, reference in tag.versions.items()
        ]
    except IntegrityError as error:
        return Finding(label, "FAIL", f"The tag {tag.name} is broken. {error}")
    if notices := [withdrawal_notice(version) for version in versions if version.is_withdrawn]:
        return Finding(label, "OK", " ".join(notices))
    return Finding(label, "OK", "Has all its versions.", routine=True)


def _unrecorded_notice(study: StudyFolder) -> list[str]:
    """These are no FAIL, since nothing proves that they were ever registered."""
    recorded = {name for one in study.manifest.all_versions() for name in one.files_to_check()}
    with file_errors(f"list {study.layout.folder}"):
        names = ", ".join(path.name for path in unrecorded_files(study.layout, recorded))
    advice = "If they were registered, restore the manifest from a backup."
    return [f"Not in {MANIFEST_NAME}, and so not checked: {names}. {advice}"] if names else []


# What a master's sidecars record


def _verify_snapshots(master: MasterTable) -> list[Finding]:
    findings: list[Finding] = []
    with file_errors(f"verify the snapshots of {master.name}"):
        for folder in (master.layout.folder, master.layout.archive):
            for slot in slots(folder):
                try:
                    findings += _verify_slot(master, slot)
                except PermissionError:
                    findings.append(not_permitted(slot.parquet.name, slot.meta.name))
    return findings


def _verify_slot(master: MasterTable, slot: Slot) -> list[Finding]:
    """Check without the lock. A snapshot that was replaced meanwhile is not damaged."""
    layout = Layout(master.layout.root, slot.folder)
    while sidecar := slot.finished():
        findings = list(_verify_version(layout, Snapshot(slot, sidecar).version, None))
        if not _has_failure(findings):  # One that this account may not read is said once.
            return [finding for finding in findings if finding.status == "PENDING"][:1] or findings
        if slot.finished() == sidecar:
            return findings
    if fault := slot.sidecar_fault():
        return [Finding(slot.meta.name, "FAIL", fault)]
    is_being_written, sidecar = master.is_being_written, slot.sidecar()
    if sidecar is None or sidecar.pipeline.no_parquet or slot.parquet.is_file():
        return []
    if is_being_written:
        message = "It is not there, and a snapshot is under way or was killed. Run `hvti snapshot`."
        return [Finding(slot.parquet.name, "PENDING", message)]
    return [Finding(slot.parquet.name, "FAIL", slot.absence_notice())]


# A dataset's working file, key and declared checks


def _verify_source(staleness: Staleness, dataset: Dataset, progress: Progress) -> Iterator[Finding]:
    label = f"{dataset.delivery.label} (source)"
    if not dataset.current:
        return
    try:
        with file_errors(f"read {dataset.delivery.label}"):
            waiting = waiting_notice(table_of(staleness.study, dataset), "hash", progress)
    except HvtiError as error:
        waiting = str(error)
    if waiting:
        yield Finding(label, "PENDING", waiting)
    elif notice := staleness.notice(dataset.name):
        yield Finding(label, "OK", notice)


def _verify_readings(table: Table) -> Iterator[Finding]:
    doubted = misread(table)
    for version in table.versions:
        if later := doubted.get(version.parquet):
            label = f"{version.file} ({version.parquet})"
            yield Finding(label, "PENDING", misread_notice(table, version, later))


def _verify_declared(study: StudyFolder, dataset: Dataset) -> Iterator[Finding]:
    """Yield a finding for a key or check that does not hold. One that was accepted is no FAIL."""
    with suppress(HvtiError):  # The check of the files reports what cannot be opened.
        for failed in failed_declarations(study, dataset, trusts_the_gate=False):
            if failed.step:
                yield Finding(failed.label, "FAIL", f"{failed.sentence} {failed.step}")
            else:
                yield Finding(failed.label, "OK", failed.sentence)
