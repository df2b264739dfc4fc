"""What has changed since a tag, or since a saved record read its data."""

from collections.abc import Sequence
from functools import reduce
from pathlib import Path

from hvti_assets.errors import count, listing
from hvti_assets.loading.pin import recorded_data
from hvti_assets.loading.provenance import read_record, with_columns_of
from hvti_assets.registering.differences import are_alike_in, diff
from hvti_assets.registering.pending import notice_for_a_reader
from hvti_assets.registering.staleness import Lineage, Staleness
from hvti_assets.registry.config import canonical
from hvti_assets.registry.study_folder import StudyFolder
from hvti_assets.registry.table import Selector, Table, find_tag, holder_of, standing_versions
from hvti_assets.registry.version import Reference, Version
from hvti_assets.results import ChangeRecord, LoadRecord, Records

_HEADINGS = {"name": "Name", "change": "Change", "old": "From", "new": "To", "summary": "Summary"}


def changes_since(study: StudyFolder, old_tag: str, new_tag: str | None) -> Records[ChangeRecord]:
    then = find_tag(study, old_tag).versions
    now = standing_versions(study) if new_tag is None else find_tag(study, new_tag).versions
    rows = [_change(study, name, then.get(name), now.get(name)) for name in {**now, **then}]
    return _tallied(rows, old_tag, new_tag)


def _change(
    study: StudyFolder, name: str, old: Reference | None, new: Reference | None
) -> ChangeRecord:
    row = ChangeRecord(
        name=name, change="changed", old=old and old.version, new=new and new.version
    )
    if old is None or new is None:
        return ChangeRecord(row, change="added" if new else "removed", summary="")
    if (old.sha256, old.missing_sha256) == (new.sha256, new.missing_sha256):
        return ChangeRecord(row, change="unchanged", summary="")
    (table, before), (_, after) = holder_of(study, name, old), holder_of(study, name, new)
    return _compared(study, row, table, before, after)


def _compared(
    study: StudyFolder, row: ChangeRecord, table: Table, old: Version, new: Version
) -> ChangeRecord:
    if purged := [version.parquet for version in (old, new) if version.is_purged]:
        return ChangeRecord(row, summary=f"Not compared, since {purged[0]} was purged.")
    if row.columns is not None and are_alike_in(row.columns, table, old, new):
        return ChangeRecord(row, change="unchanged", summary="Only other columns differ.")
    review = diff(study, table, old, new, row.columns)
    row = ChangeRecord(row, summary=review.summary(), review=review.to_dict())
    row.report = review
    return row


def _tallied(
    rows: Sequence[ChangeRecord], since: str, until: str | None, notes: Sequence[str] = ()
) -> Records[ChangeRecord]:
    n_changed = sum(row.change != "unchanged" for row in rows)
    span = f"from {since} to {until}" if until else f"since {since}"
    tally = f"{n_changed:,} of {count(len(rows), 'table')} changed {span}."
    return Records(rows, _HEADINGS, [tally, *dict.fromkeys(notes)])


# What a saved record read, against what it would read now


def changes_for_record(
    study: StudyFolder, path: Path, new_tag: str | None, only: str | None = None
) -> Records[ChangeRecord]:
    record = read_record(path)
    alike: dict[object, list[LoadRecord]] = {}
    for load in record["data"]:
        name = canonical(load.dataset)
        if only is None or name == canonical(only):
            alike.setdefault((name, load.sha256, load.missing_sha256, load.asked_for), []).append(
                load
            )
    rows = [_change_for(study, path.name, loads, new_tag) for loads in alike.values()]
    notes = [note for row in rows for note in row.notes or []]
    if record.get("upstream"):
        notes.append(
            "The records that are attached to it were not compared. Compare each of them too."
        )
    return _tallied(rows, path.name, new_tag, notes)


def _change_for(
    study: StudyFolder, record: str, loads: Sequence[LoadRecord], new_tag: str | None
) -> ChangeRecord:
    """`loads` are of one version, and were asked for in the same words."""
    load = reduce(with_columns_of, loads)
    table, old = recorded_data(study, record, load)
    new = _read_now(study, table, load, old, new_tag)
    row = ChangeRecord(
        name=table.name,
        change="changed",
        old=old.lasting_name if old else None,
        new=new.lasting_name if new else None,
        columns=load.columns,
        notes=_notices(study, table, old, new, is_current=not new_tag and new == table.current),
    )
    if old is None and table.source and table.source.sha256 == load.sha256:
        return ChangeRecord(row, change="unchanged", summary="It has no dated version.")
    if old is None:
        return ChangeRecord(row, summary="Not compared, since it read a file that was not kept.")
    if new is None:
        return ChangeRecord(row, change="removed", summary="")
    if new.holds(old.reference(table.kind)):
        asked = f"It asks for {load.asked_for}." if load.asked_for else ""
        return ChangeRecord(row, change="unchanged", summary=asked)
    row = _compared(study, row, table, old, new)
    if row.report and load.columns:
        row["notes"].append(f"Of {table.name}, it read only {listing(load.columns)}.")
    if row.report and all(one.where for one in loads):
        row["notes"].append(f"All rows of {table.name} were compared, although it read only some.")
    return row


def _read_now(
    study: StudyFolder, table: Table, load: LoadRecord, old: Version | None, tag: str | None
) -> Version | None:
    argument, _, value = (load.asked_for or "").partition("=")
    if argument == "version":
        return old
    if tag:
        reference = find_tag(study, tag).versions.get(table.name)
        return holder_of(study, table.name, reference)[1] if reference else None
    if argument == "as_of":
        has_one = any(version.date <= value[:10] for version in table.versions)
        return table.pick(Selector(as_of=value[:10])) if has_one else None
    is_undeclared = table.kind == "set" and table.name not in study.config.analysis_sets
    return None if is_undeclared else table.current


def _notices(
    study: StudyFolder, table: Table, old: Version | None, new: Version | None, is_current: bool
) -> list[str]:
    """Say what "unchanged" would hide: a withdrawal, or a change that is still to come."""
    notices = [old and Lineage(study).withdrawal_under(table, old)]
    if new and is_current:
        is_own = table.kind != "master"
        notices += [Staleness(study).notice(table.name) if is_own else None]
        notices += [notice_for_a_reader(table)]
    return [notice for notice in notices if notice]
