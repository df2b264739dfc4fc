"""Verify a study or a master: its files, its records and its working files."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from hvti_assets.errors import (
    TELL_DATA_MANAGER,
    HvtiError,
    IntegrityError,
    count,
    file_errors,
    warn,
)
from hvti_assets.health.git_check import verify_against_git
from hvti_assets.health.permissions import verify_permissions
from hvti_assets.masters.snapshots import MasterFolder, verify_snapshots
from hvti_assets.progress import Progress
from hvti_assets.registering.arrivals import check_table
from hvti_assets.registering.pending import pending_files, waiting_notice
from hvti_assets.registering.staleness import Staleness
from hvti_assets.registry.access import not_permitted
from hvti_assets.registry.config import CONFIG_NAME
from hvti_assets.registry.datasets import Dataset
from hvti_assets.registry.journal import UnreadableJournalError
from hvti_assets.registry.layout import MANIFEST_NAME
from hvti_assets.registry.stored import (
    absence_notice,
    open_checked,
    open_parquet,
    open_stored,
    open_version,
    read_sidecar,
)
from hvti_assets.registry.study_folder import StudyFolder, read_study, unrecorded_files
from hvti_assets.registry.table import holder_of, withdrawal_notice
from hvti_assets.registry.version import SIDECAR, Entry, Tag, Version, companion
from hvti_assets.results import Finding, Records
from hvti_assets.review.keys import key_problem
from hvti_assets.review.report import CheckResult

# Check an entry's registered files against their checksums.

_MATCHES = "Matches its checksum."


def verify_entry(study: StudyFolder, entry: Entry) -> Iterator[Finding]:
    """Check an entry's current and earlier versions, with one finding for each file."""
    if not entry.versions:
        yield _verify_registered_source(study, entry)
    for version in (*entry.returned, *entry.versions):
        yield from _verify_version(study, entry.file, version)
        if version.is_withdrawn:
            message = (
                f"R has written this again, and serves it. {withdrawal_notice(version)} Withdraw "
                "it once more with `hvti withdraw`."
            )
            yield Finding(f"{entry.file} ({version.parquet})", "PENDING", message, entry=entry.file)


def verify_withdrawn(study: StudyFolder, stem: str) -> Iterator[Finding]:
    """Check that withdrawn versions are whole, and that purged ones are gone."""
    for version in study.manifest.withdrawn(stem):
        file = version.record["entry"]
        if not version.is_purged:
            yield from _verify_version(study, file, version)
        elif absence_notice(study.layout, version) or _name_was_taken_again(study, version):
            yield Finding(
                f"{file} ({version.parquet})", "OK", withdrawal_notice(version), entry=file
            )
        else:
            message = f"{withdrawal_notice(version)} Its file is still there. Purge it once more."
            yield Finding(f"{file} ({version.parquet})", "PENDING", message, entry=file)


def _verify_version(study: StudyFolder, file: str, version: Version) -> Iterator[Finding]:
    files: dict[str, str | None] = {**version.files()}
    if version.is_cut:
        files.setdefault(companion(version.parquet, SIDECAR), None)
    own = {version.parquet, companion(version.parquet, SIDECAR)}
    for name, checksum in files.items():
        label = name if name == file else f"{file} ({name})"
        try:
            with file_errors(f"read {name}"):
                message = _verify_file(study, version, name, checksum)
        except HvtiError as error:
            yield _unreadable(study, label, name, checksum) or Finding(
                label, "FAIL", str(error), entry=file
            )
        else:
            if name == version.parquet and version.is_withdrawn:
                yield Finding(label, "OK", f"{message} {withdrawal_notice(version)}", entry=file)
            elif name in own or not version.is_cut:  # A cut's kept files count as part of it.
                yield Finding(label, "OK", message, entry=file, routine=True)


def _unreadable(study: StudyFolder, label: str, name: str, checksum: str | None) -> Finding | None:
    """Tell a file that this account may not read from one that is damaged."""
    with suppress(OSError, IntegrityError):
        try:
            open_stored(study.layout, name, checksum).close()
        except PermissionError:
            return not_permitted(label, name)
    return None


def _verify_file(study: StudyFolder, version: Version, name: str, checksum: str | None) -> str:
    if name == companion(version.parquet, SIDECAR):
        read_sidecar(study.layout, version)
        return "Agrees with the manifest."
    if name != version.parquet:
        open_checked(study.layout, name, checksum).close()
        return _MATCHES
    with open_parquet(study.layout, version, with_codes=False) as opened:
        if version.n_rows not in (opened.n_rows, None):
            raise IntegrityError(
                f"{name} has {opened.n_rows:,} rows, and {MANIFEST_NAME} records "
                f"{version.n_rows}. {study.layout.restore_advice(MANIFEST_NAME)}, "
                f"{TELL_DATA_MANAGER}."
            )
    return _MATCHES


def _verify_registered_source(study: StudyFolder, entry: Entry) -> Finding:
    try:
        if entry.source_sha256 is None:
            raise IntegrityError(
                f"{entry.file} has no checksum in {MANIFEST_NAME}. Restore that file, "
                f"{TELL_DATA_MANAGER}."
            )
        with file_errors(f"read {entry.file}"):
            open_checked(study.layout, entry.file, entry.source_sha256).close()
    except HvtiError as error:
        advice = "If it was rebuilt on purpose, `hvti register` starts its dated versions."
        failure = Finding(entry.file, "FAIL", f"{error} {advice}", entry=entry.file)
        return _unreadable(study, entry.file, entry.file, entry.source_sha256) or failure
    return Finding(entry.file, "OK", _MATCHES, entry=entry.file, routine=True)


def _name_was_taken_again(study: StudyFolder, purged: Version) -> bool:
    others = (other for other in study.manifest.all_versions() if not other.is_purged)
    return any(other.parquet == purged.parquet for other in others)


# Judge a current version by the key and the checks that are declared today.


def verify_declared(study: StudyFolder, dataset: Dataset) -> Iterator[Finding]:
    """Yield a finding for a key or check that does not hold. One that was accepted is no FAIL."""
    current, rules = dataset.current, dataset.rules
    if current is None or not (dataset.key or rules.checks or rules.forbid or rules.references):
        return
    try:
        with open_version(study, current, "recent", with_codes=False) as table:
            problem = key_problem(table.file, dataset.key)
            results = check_table(study, dataset, table)
    except HvtiError:  # The check of the files reports what cannot be opened.
        return
    if problem:
        step = f"Mend the build, or the `key` in {CONFIG_NAME}."
        yield Finding(
            f"{dataset.entry_file} (key)", "FAIL", f"In {current.parquet}, {problem} {step}"
        )
    for result in results:
        if not result.passed:
            yield failed_check(dataset, result)


def failed_check(dataset: Dataset, result: CheckResult) -> Finding:
    """Judge a check that the current version fails. It is OK if it was accepted or is allowed."""
    current = dataset.versions[0]
    label = f"{dataset.entry_file} (check {result.name})"
    message = f"In {current.parquet}: {result.sentence}"
    if result.name in (current.record.get("accepted_checks") or []):
        return Finding(label, "OK", f"{message} {current.record.accepted_by} accepted that.")
    if "check_failed" in dataset.rules.allow:
        return Finding(label, "OK", f"{message} That is allowed.")
    return Finding(label, "FAIL", f"{message} Mend the data, or the check in {CONFIG_NAME}.")


# Verify a whole study: its files, its manifest and its working files.


def verify_study(root: Path, deep: bool, progress: Progress) -> Records[Finding]:
    """With `deep`, also read each unchanged source again and compare every cell."""
    notices: list[str] = []
    try:
        study = read_study(root)
        findings = _verify_registered(study)
        while any(finding.status == "FAIL" for finding in findings) and study.is_outdated():
            study = study.reread()  # A set was cut meanwhile.
            findings = _verify_registered(study)
        findings += verify_permissions(study)
        notices = _unrecorded_notice(study)
        staleness = Staleness(study)
        for dataset in study.datasets.values():
            findings += _verify_source(staleness, dataset, progress)
            findings += verify_declared(study, dataset)
            if deep:
                from hvti_assets.health.deep_check import deep_check

                findings += deep_check(study, dataset, progress)
    except UnreadableJournalError as error:
        findings = [Finding(MANIFEST_NAME, "PENDING", f"Nothing was checked. {error}")]
    except IntegrityError as error:
        findings = [Finding(MANIFEST_NAME, "FAIL", str(error))]
    return tallied(findings, notices)


def verify_master(master: MasterFolder, deep: bool, progress: Progress) -> Records[Finding]:
    findings = verify_snapshots(master.config, master.out)
    findings += verify_permissions(master)
    if deep:
        from hvti_assets.health.deep_check import deep_check_master

        findings += deep_check_master(master, progress)
    return tallied(findings)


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


def _verify_registered(study: StudyFolder) -> list[Finding]:
    findings = [found for entry in study.manifest.entries for found in verify_entry(study, entry)]
    for stem in study.manifest.withdrawn_stems:
        findings += verify_withdrawn(study, stem)
    findings += (_verify_tag(study, tag) for tag in study.manifest.tags.values())
    advice = f"{study.layout.restore_advice('it', 'a backup or from git')}, {TELL_DATA_MANAGER}."
    for problem in study.manifest.contradictions():
        findings.append(Finding(MANIFEST_NAME, "FAIL", f"{MANIFEST_NAME} {problem}. {advice}"))
    if study.config.pipeline.git:
        findings += verify_against_git(study)
    return findings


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


def _verify_source(staleness: Staleness, dataset: Dataset, progress: Progress) -> Iterator[Finding]:
    study, label = staleness.study, f"{dataset.delivery.label} (source)"
    if not dataset.current:
        return
    try:
        with file_errors(f"read {dataset.delivery.label}"):
            pending = pending_files(study, dataset, progress=progress)
            waiting = waiting_notice(study, dataset, pending)
    except HvtiError as error:
        yield Finding(label, "PENDING", str(error))
        return
    if waiting:
        yield Finding(label, "PENDING", waiting)
    elif notice := staleness.notice(dataset.name):
        yield Finding(label, "OK", notice)


def _unrecorded_notice(study: StudyFolder) -> list[str]:
    """These are no FAIL, since nothing proves that they were ever registered."""
    recorded = {name for version in study.manifest.all_versions() for name in version.files()}
    recorded.update(companion(version.parquet, SIDECAR) for version in study.manifest.versions())
    with file_errors(f"list {study.layout.folder}"):
        names = ", ".join(path.name for path in unrecorded_files(study.layout, recorded))
    advice = "If they were registered, restore the manifest from a backup."
    return [f"Not in {MANIFEST_NAME}, and so not checked: {names}. {advice}"] if names else []
