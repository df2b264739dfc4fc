"""Lock a study with a tag, and undo a mistake by withdrawing or purging."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import PurePath

from hvti_assets.errors import HvtiError, file_errors, listing
from hvti_assets.registering.cutting import keep_current_cut
from hvti_assets.registering.declared import failed_declarations
from hvti_assets.registering.gate import kept_files
from hvti_assets.registering.misread import misread
from hvti_assets.registering.register import tidied
from hvti_assets.registering.staleness import Staleness
from hvti_assets.registering.twins import twins_of
from hvti_assets.registry.audit import Audit, account, now
from hvti_assets.registry.datasets import Dataset
from hvti_assets.registry.layout import ARCHIVE_NAME
from hvti_assets.registry.source import is_file_of
from hvti_assets.registry.stored import open_checked
from hvti_assets.registry.study_folder import StudyFolder
from hvti_assets.registry.table import Selector, StudyTable, look_up, withdrawal_notice
from hvti_assets.registry.transaction import Transaction, transaction
from hvti_assets.registry.version import SIDECAR, Entry, Keys, Version, companion
from hvti_assets.results import TagRecord, WithdrawalRecord

# Tags

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")


def is_tag_name(name: str) -> bool:
    """Say whether a name could be a tag's. Any other stands for a saved provenance record."""
    return bool(_NAME.fullmatch(name)) and not name.lower().endswith(".json")


def make_tag(
    study: StudyFolder,
    name: str,
    without: Sequence[str],
    waiting: list[str],
    held: list[str],
    audit: Audit,
) -> tuple[TagRecord, list[str]]:
    """Return the new tag, and notes. `waiting` and `held` name the datasets with such files."""
    if not is_tag_name(name):
        raise HvtiError(
            "A tag's name has up to 64 letters, digits, dots, dashes and underscores, and does not "
            "end in .json. Choose one such as lock1."
        )
    study = tidied(study)
    left_out = list(dict.fromkeys(look_up(study, other).name for other in without))
    with file_errors(f"make the tag {name}"):
        judged = study.manifest.data, study.config
        for table in _members(study, name, left_out, must_check=True):
            for file, checksum in table.versions[0].files().items():
                open_checked(study.layout, file, checksum, "recent").close()
        with transaction(study) as change, change.locked() as study:
            # Declared checks read data, so they hold the lock only if the study has moved on.
            has_moved = judged != (study.manifest.data, study.config)
            members = _members(study, name, left_out, must_check=has_moved)
            for table in members:
                if table.kind == "set":
                    keep_current_cut(change, table.name)
            members = [look_up(study, table.name) for table in members]
            versions = {m.name: m.versions[0].reference(m.kind).as_keys() for m in members}
            tag = study.manifest.add_tag(
                name,
                {
                    "tagged_at": now(),
                    "tagged_by": audit.by or account(),
                    "account": account() if audit.by else None,
                    "dagster_run": audit.run_id,
                    "message": audit.message or None,
                    "versions": versions,
                    "without": left_out or None,
                    "waiting": waiting or None,
                    "held": held or None,
                },
            ).record
            notes = change.commit([], audit.commit_message(f"Tag {name}"))
    if tag.waiting:
        notes.append(f"It does not have the files that are waiting for {listing(tag.waiting)}.")
    if tag.held:
        notes.append(f"It does not have the files that are held for {listing(tag.held)}.")
    if uncut := [s for s in study.set_names if s not in tag.versions and s not in left_out]:
        notes.append(f"It does not have {listing(uncut)}, of which there is no cut.")
    return tag, notes


def _members(
    study: StudyFolder, name: str, left_out: Sequence[str], must_check: bool
) -> list[StudyTable]:
    """Return what the tag would name, or refuse it."""
    for tag in study.manifest.tags.values():
        if tag.name.lower() == name.lower():
            raise HvtiError(
                f"The tag {tag.name} was made on {tag.record.tagged_at[:10]}, and a tag never "
                "moves. Choose another name."
            )
    names = [other for other in (*study.datasets, *study.set_names) if other not in left_out]
    members, staleness, problems = [], Staleness(study), {}
    for table in (look_up(study, other) for other in names):
        if table.dataset and table.dataset.entry and table.dataset.entry.needs_migration:
            problems[table.name] = f"{table.name} has no dated version. Run `hvti register`."
        elif table.versions and (notice := staleness.notice(table.name)):
            problems[table.name] = notice
        elif must_check and table.dataset and (failure := _failure(study, table.dataset)):
            problems[table.name] = failure
        elif table.versions:
            members.append(table)
    if problems:
        options = " ".join(f"--without {other}" for other in problems)
        raise HvtiError(
            f"The tag {name} was not made. {next(iter(problems.values()))} To leave out what is "
            f"not up to date or fails a check, add {options}."
        )
    if not members:
        raise HvtiError(f"The tag {name} would name nothing. Register the study's datasets first.")
    return members


def _failure(study: StudyFolder, dataset: Dataset) -> str | None:
    """Say what a current version fails, unless that was accepted or is allowed."""
    for failed in failed_declarations(study, dataset):
        if failed.step:
            return f"{dataset.name} is failing. {failed.sentence} {failed.step}"
    return None


# Withdrawing and purging


def one_or_all(version: str | None, every: bool) -> str | None:
    """Return the version, or None for all of them. Leaving it out must never mean all."""
    if (version is None) != every:
        raise HvtiError("Name one version, as the history lists it, or else ask for all of them.")
    return version


def withdraw(study: StudyFolder, name: str, version: str | None, audit: Audit) -> WithdrawalRecord:
    """Withdraw one version and any with the same data, or with None all of them."""
    require_message(audit)
    study = tidied(study)
    _to_withdraw(study, name, version)
    with file_errors(f"withdraw {name}"), transaction(study) as change, change.locked() as study:
        table, entry, chosen = _to_withdraw(study, name, version)
        if entry is None:
            study.manifest.retire(_stem(table.withdrawn[0]))
            files = []
        else:
            if entry.is_set and entry.versions[0] in chosen:
                entry = _replace_current_cut(change, table, entry, chosen)
            marks = _marks(table, chosen, audit)
            study.manifest.withdraw(entry, marks, retire=version is None)
            files = [entry.file]
        names = [gone.lasting_name for gone in chosen]
        subject = f"Withdraw {listing(names, 3) if version else table.name}"
        notes = change.commit(files, audit.commit_message(subject))
    study = study.reread()
    return _record(
        study, table.name, "withdrawn", names, _consequences(study, name, chosen) + notes
    )


def _to_withdraw(
    study: StudyFolder, name: str, wanted: str | None
) -> tuple[StudyTable, Entry | None, list[Version]]:
    table = look_up(study, name)
    entry = _entry(study, table)
    if entry and entry.needs_migration:
        raise HvtiError(f"{name} has no dated version yet. Run `hvti register {name}` first.")
    if not table.all_versions:
        raise HvtiError(f"{name} has no version, so there is nothing to withdraw.")
    listed = [*entry.returned, *entry.versions] if entry else []
    if wanted is None:
        return table, entry, listed
    version = table.pick(Selector(wanted))
    same = [other for other in listed if other.holds(version.reference(table.kind))]
    if version.is_cut:  # Two declarations may give one table, and only one be at fault.
        same = [cut for cut in same if cut == version]
    else:
        same += twins_of(study, version, (other for other in listed if other not in same))
    if not same and not (entry and entry.returned):
        raise HvtiError(f"{withdrawal_notice(version)} There is nothing more to withdraw.")
    return table, entry, [one for one in listed if one in same or one.is_withdrawn]


def _entry(study: StudyFolder, table: StudyTable) -> Entry | None:
    if table.dataset is None:
        return study.manifest.entry(f"{table.name}.parquet")
    stem = table.dataset.stem.lower()
    return table.dataset.entry or next(
        (entry for entry in study.manifest.entries if entry.stem.lower() == stem), None
    )


def _marks(table: StudyTable, chosen: Sequence[Version], audit: Audit) -> dict[str, Keys]:
    oldest_first, marks = table.all_versions[::-1], {}
    for version in chosen:
        spared = [
            other.parquet
            for other in table.versions
            if other not in chosen
            and other.source_sha256 == version.source_sha256
            and not other.is_ours
        ]
        place = {"position": oldest_first.index(version), "spared": spared or None}
        marks[version.parquet] = audit.marks("withdrawn") | place
    return marks


def _replace_current_cut(
    change: Transaction, table: StudyTable, entry: Entry, chosen: Sequence[Version]
) -> Entry:
    """Put the cut that becomes current in the set's own file, where R reads it."""
    sidecar = companion(entry.file, SIDECAR)
    if (change.study.layout.folder / entry.file).exists():
        keep_current_cut(change, table.name)
    previous = next((cut for cut in entry.versions if cut not in chosen), None)
    if previous is None:
        change.consume(entry.file, entry.versions[0].sha256)
        change.consume(sidecar, None)
    else:
        kept_sidecar = companion(previous.parquet, SIDECAR)
        change.replace(entry.file, change.copy(previous.parquet, previous.sha256), previous.sha256)
        change.replace(sidecar, change.copy(kept_sidecar, previous.companions[SIDECAR]))
    return change.study.manifest[entry.file]


def _consequences(study: StudyFolder, name: str, chosen: Sequence[Version]) -> list[str]:
    table, notes, staleness = look_up(study, name), [], Staleness(study)
    stale = [other for other in study.table_names if staleness.of(other)]
    if stale:
        notes.append(f"Now stale: {listing(stale)}. `hvti status` says what to rebuild.")
    in_use = {version.source_sha256 for version in table.versions}
    gone = [version for version in chosen if version.source_sha256 not in in_use]
    for delivery in table.deliveries:
        with suppress(OSError, HvtiError):
            if any(is_file_of(delivery, version) for version in gone):
                notes.append(
                    f"{delivery.label} still has this data. hvti will not register it unasked, but "
                    "R would register it again: replace or remove it."
                )
    return notes


def acknowledge(study: StudyFolder, name: str, version: str, audit: Audit) -> WithdrawalRecord:
    """Keep in use a version that may have been read wrongly, and any with the same data."""
    require_message(audit)
    study = tidied(study)
    _to_acknowledge(study, name, version)
    with file_errors(f"acknowledge {name}"), transaction(study) as change, change.locked() as study:
        table, names = _to_acknowledge(study, name, version)
        assert table.entry is not None
        study.manifest.acknowledge(table.entry, names, audit.marks("acknowledged"))
        notes = change.commit([], audit.commit_message(f"Acknowledge {listing(names, 3)}"))
    return _record(study.reread(), table.name, "acknowledged", names, notes)


def _to_acknowledge(study: StudyFolder, name: str, wanted: str) -> tuple[StudyTable, list[str]]:
    table = look_up(study, name)
    version, doubted = table.pick(Selector(wanted)), misread(table)
    same = [one.parquet for one in table.versions if one.holds(version.reference(table.kind))]
    if not (names := [one for one in same if one in doubted]):
        raise HvtiError(
            f"There is nothing to acknowledge of {version.parquet}. `hvti verify` lists the "
            "versions whose source was read again differently."
        )
    return table, names


def to_purge(
    study: StudyFolder, name: str, version: str | None
) -> tuple[StudyTable, list[Version]]:
    """Return the versions that a purge would delete, or refuse it."""
    table = look_up(study, name)
    chosen = table.all_versions if version is None else [table.pick(Selector(version))]
    if not chosen:
        raise HvtiError(f"{name} has no version, so there is nothing to purge.")
    if version and chosen[0].sha256.startswith(version):  # A checksum names all that have it.
        chosen = [one for one in table.all_versions if one.sha256 == chosen[0].sha256]
    for one in chosen:
        if "position" not in one.record:
            raise HvtiError(
                f"{one.parquet} has not been withdrawn, so nothing was purged. Run `hvti withdraw "
                f"{name} {one.parquet if version else '--all'} --message ...` first."
            )
    return table, chosen


def purge(study: StudyFolder, name: str, version: str | None, audit: Audit) -> WithdrawalRecord:
    """Delete the files of one withdrawn version, or with None of all, and leave tombstones."""
    require_message(audit)
    study = tidied(study)
    to_purge(study, name, version)
    with file_errors(f"purge {name}"), transaction(study) as change, change.locked() as study:
        table, chosen = to_purge(study, name, version)
        others = [one for one in study.manifest.all_versions() if one not in chosen]
        in_use = {file for one in others if not one.is_purged for file in one.files()}
        in_use.update(dataset.entry_file for dataset in study.datasets.values())
        for file in {file for one in chosen for file in one.files()} - in_use:
            change.consume(file, None)
            change.consume(f"{ARCHIVE_NAME}/{file}", None)
        checksums = [sha for one in chosen for sha in (one.sha256, one.source_sha256) if sha]
        for path in kept_files(study.layout.folder, checksums):
            path.unlink(missing_ok=True)
        names = [one.parquet for one in chosen]
        study.manifest.purge(_stem(chosen[0]), names, audit.marks("purged"))
        notes = change.commit([], audit.commit_message(f"Purge {listing(names, 3)}"))
    return _record(study.reread(), table.name, "purged", names, notes)


def _stem(withdrawn: Version) -> str:
    return PurePath(withdrawn.record["entry"]).stem


def require_message(audit: Audit) -> None:
    if not (audit.message or "").strip():
        raise HvtiError("Give a message that says why. It stays in the history for good.")


def _record(
    study: StudyFolder, name: str, result: str, versions: list[str], notes: list[str]
) -> WithdrawalRecord:
    current = next(iter(look_up(study, name).versions), None)
    done = f"{result} {listing(versions)}" if versions else "retired"
    now = f"{current.lasting_name} is current" if current else "no version is current"
    return WithdrawalRecord(
        name=name,
        result=result,
        versions=versions,
        current=current.parquet if current else None,
        notes=notes,
        summary=f"{name}: {done}; {now}",
    )
