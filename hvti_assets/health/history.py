"""A study's past: its versions, its log, and what rests on a version."""

import csv
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from hvti_assets.errors import HvtiError, count, listing
from hvti_assets.files.staging import stagings
from hvti_assets.loading.provenance import SavedRecord, read_record
from hvti_assets.masters.config import read_master
from hvti_assets.masters.snapshots import MasterTable, find_table
from hvti_assets.pages.page import kind_of
from hvti_assets.registering.arrivals import QueryArrival
from hvti_assets.registering.gate import kept_data, kept_files
from hvti_assets.registering.staleness import Lineage
from hvti_assets.registering.twins import twins_of
from hvti_assets.registry.config import canonical
from hvti_assets.registry.layout import Place
from hvti_assets.registry.source import is_file_of
from hvti_assets.registry.study_folder import StudyFolder, read_study
from hvti_assets.registry.table import (
    Selector,
    Table,
    everything,
    look_up,
)
from hvti_assets.registry.version import Tag, Version
from hvti_assets.results import (
    EventRecord,
    Records,
    TagRecord,
    UseRecord,
    VersionRecord,
)
from hvti_assets.review.page import is_page
from hvti_assets.review.wording import describe_counts

# The versions of one dataset, set or master, and the log of a whole study.

_HEADINGS = {
    "parquet": "Version",
    "extract_date": "Version date",
    "n_rows": "Rows",
    "n_cols": "Columns",
    "changes": "Changes",
    "parent": "Cut from",
    "parent_release": "Parent release",
    "tags": "Tags",
    "registered_at": "Registered",
    "registered_by": "By",
    "by": "For",
    "accepted": "Accepted",
    "message": "Message",
    "withdrawn_message": "Withdrawn",
    "purged_message": "Purged",
    "acknowledged_message": "Acknowledged",
    "dagster_run": "Dagster run",
}
_SET_HEADINGS = _HEADINGS | {"extract_date": "Written", "registered_at": "Cut"}
_LOG_HEADINGS = {
    "at": "When",
    "event": "Event",
    "name": "Name",
    "version": "Version",
    "by": "By",
    "changes": "Changes",
    "accepted": "Accepted",
    "message": "Message",
}
_TAG_HEADINGS = {
    "name": "Tag",
    "tagged_at": "Made",
    "tagged_by": "By",
    "message": "Message",
    "without": "Without",
    "waiting": "Waiting",
    "held": "Held",
}


def version_history(table: Table, tags: Sequence[Tag] = ()) -> Records[VersionRecord]:
    headings = _SET_HEADINGS if table.kind == "set" else _HEADINGS
    if not table.all_versions:
        entry = table.dataset.entry if table.dataset else None
        footer = [f"{table.name} has no dated version yet."]
        return Records([entry.record] if entry else [], headings, footer)
    tagged, records = tags_by_version(table, tags), Records[VersionRecord]([], headings)
    for version in table.all_versions:
        added = {"changes": _changes(version), "tags": tagged.get(version.lasting_name)}
        records.append(VersionRecord(version.record, **{k: v for k, v in added.items() if v}))
    return records


def tags_by_version(table: Table, tags: Sequence[Tag]) -> dict[str, list[str]]:
    """Return the names of the tags that have each version, by the version's lasting name."""
    found: dict[str, list[str]] = {}
    for tag in tags:
        reference = tag.versions.get(table.name)
        if reference and (version := table.referred_to(reference)):
            found.setdefault(version.lasting_name, []).append(tag.name)
    return found


def tag_list(study: StudyFolder) -> Records[TagRecord]:
    records = [tag.record for tag in study.manifest.tags.values()]
    footer = [] if records else ["The study has no tags. Make one with `hvti tag NAME`."]
    return Records(records, _TAG_HEADINGS, footer)


def study_log(study: StudyFolder) -> Records[EventRecord]:
    """Return all that has happened in a study, newest first."""
    events = [event for table in everything(study) for event in _version_events(table)]
    for tag in study.manifest.tags.values():
        keys, size = tag.record, count(len(tag.versions), "table")
        made = _event(keys.tagged_at, "tagged", tag.name, None, keys.tagged_by, keys.message)
        events.append((keys.get("sequence", 0), EventRecord(made, changes=size)))
    for export in study.manifest.exports:
        made = _event(str(export.at), "exported", export.to, None, export.by, export.message)
        size = f"{count(len(export.versions), 'table')} as {export.format}"
        size += f", pseudonymised for {export.recipient}" if export.recipient else ""
        events.append((export.sequence, EventRecord(made, changes=size)))
    for one in study.manifest.opt_outs:
        act = "opt_out_undone" if one.act == "undone" else "opted_out"
        made = _event(one.at, act, "", None, one.by, one.message)
        size = count(one.n_patients, "patient") + (", as a new list" if one.act == "afresh" else "")
        events.append((one.sequence, EventRecord(made, changes=size)))
    events.sort(key=lambda event: (_moment(event[1].at), event[0]))
    footer = [] if events else ["Nothing has happened in this study yet."]
    return Records((event for _, event in reversed(events)), _LOG_HEADINGS, footer)


def log_of(places: Sequence[Place], name: str | None) -> tuple[Records[EventRecord], list[str]]:
    """Return what has happened in several studies and masters, and why any could not be read."""
    events, failures = list[EventRecord](), list[str]()
    for place in places:
        try:
            events += (EventRecord(one, study=place.root.name) for one in _events_in(place))
        except HvtiError as error:
            failures.append(f"{place.root.name} is left out. {error}")
    if name:
        events = [event for event in events if event.name.lower() == canonical(name)]
    events.sort(key=lambda event: -_moment(event.at))
    nothing = f"Nothing has happened {f'to {name} ' if name else ''}in these studies yet."
    return Records(
        events, {"study": "Study"} | _LOG_HEADINGS, [] if events else [nothing]
    ), failures


def _events_in(place: Place) -> Iterator[EventRecord]:
    if place.fault:
        raise HvtiError(place.fault)
    if place.has_study:
        yield from study_log(read_study(place.root))
    if place.has_master:
        snapshots = [event for _, event in _version_events(MasterTable(read_master(place.root)))]
        yield from reversed(snapshots)


def author_of(version: Version) -> str | None:
    keys = version.record
    return "the sensor" if keys.actor == "sensor" else keys.by or keys.registered_by


def _version_events(table: Table) -> Iterator[tuple[int, EventRecord]]:
    for version in reversed(table.all_versions):
        keys, name = version.record, version.lasting_name
        by = author_of(version)
        act = "cut" if version.is_cut else "registered"
        made = _event(keys.registered_at or version.date, act, table.name, name, by, keys.message)
        size = (
            count(version.n_rows, "row") if version.is_cut and version.n_rows is not None else None
        )
        made.update(changes=_changes(version) or size, accepted=keys.accepted)
        yield keys.get("sequence", 0), made
        for act in ("acknowledged", "withdrawn", "purged"):
            if f"{act}_sequence" in keys:
                at, by, why = (keys.get(f"{act}_{key}") for key in ("at", "by", "message"))
                yield keys[f"{act}_sequence"], _event(str(at), act, table.name, name, by, why)


def _event(
    at: str, event: str, name: str, version: str | None, by: str | None, message: str | None
) -> EventRecord:
    return EventRecord(
        at=at,
        event=event,
        name=name,
        version=version,
        by=by,
        changes=None,
        accepted=None,
        message=message,
    )


def _moment(at: str) -> float:
    try:
        return datetime.fromisoformat(at).timestamp()
    except ValueError:
        return 0


def _changes(version: Version) -> str:
    return describe_counts(version.record.review or {})


# What rests on a version: tags, cuts, derived versions, exports and saved provenance records

_USE_HEADINGS = {"kind": "Kind", "name": "Name", "version": "Version", "rests_on": "Rests on"}
_LIBRARIES = ("renv", "node_modules", "site-packages")


def uses(study: StudyFolder, name: str, version: str | None) -> Records[UseRecord]:
    table = find_table(study, name)
    is_all_withdrawn = version is None and not table.versions and table.withdrawn
    chosen = list(table.withdrawn) if is_all_withdrawn else [table.pick(Selector(version))]
    resting = uses_of(study, table, chosen)
    names = ", ".join(one.lasting_name for one in chosen)
    return Records(resting, _USE_HEADINGS, [] if resting else [f"Nothing rests on {names}."])


def uses_of(study: StudyFolder, table: Table, versions: Sequence[Version]) -> list[UseRecord]:
    """Follow the data of some versions down through everything that was made from it."""
    lineage, children = Lineage(study), defaultdict(list)
    for child in lineage.tables:
        for made in child.all_versions:
            for parent, source in lineage.sources(made):
                children[parent.name, source.sha256].append((child, made))
    found: list[UseRecord] = []
    reached = [(table, version) for version in versions]
    for holder, version in reached:  # It grows as it is walked.
        for child, made in children.pop((holder.name, version.sha256), []):
            kind = "cut" if made.is_cut else "derived" if made.record.inputs else "combined"
            if not made.is_purged:
                found.append(_use(kind, child.name, version, made.lasting_name))
            reached.append((child, made))
    references = [("tag", tag.name, tag.versions) for tag in study.manifest.tags.values()]
    references += [("export", export.to, export.versions) for export in study.manifest.exports]
    for kind, name, tables in references:
        having = (v for _, v in reached if any(map(v.holds, tables.values())))
        if (first := next(having, None)) is not None:
            found.append(_use(kind, name, first))
    for path, checksums in saved_records(study.root):
        read = (v for _, v in reached if {v.sha256, v.source_sha256} & checksums)
        if (first := next(read, None)) is not None:
            found.append(_use("record", path.relative_to(study.root).as_posix(), first))
    return found


def what_remains(study: StudyFolder, table: Table, versions: Sequence[Version]) -> list[str]:
    """Say what rests on some versions, and what may still hold their data once they are purged."""
    notes, dataset = [], table.dataset
    resting = uses_of(study, table, versions)
    for use in resting:
        if use.version:
            notes.append(
                f"{use.version} of {use.name} was made from it, and may hold the same data."
            )
        elif use.kind == "export":
            notes.append(f"It was exported to {use.name}, which may hold the same data.")
        else:
            notes.append(f"The {use.kind} {use.name} rests on it.")
    others = [one for one in table.all_versions if one not in versions and not one.is_purged]
    twins = [one for one in others if one.sha256 in {version.sha256 for version in versions}]
    for version in versions:
        twins += twins_of(study, version, [one for one in others if one not in twins])
    if rest := [one.lasting_name for one in others if one not in twins]:
        notes.append(f"Other versions of {table.name} may hold some of it: {listing(rest)}.")
    for twin in twins:
        notes.insert(0, f"{twin.lasting_name} has this very table, and stays. Purge it too.")
    cache = f"{dataset.stem}.parquet" if dataset else None
    if dataset and cache and cache != dataset.entry_file and (study.layout.folder / cache).exists():
        notes.insert(0, f"R's cache {cache} may have this very table, and stays. Delete it.")
    perhaps = []
    for delivery in table.deliveries:
        with suppress(OSError, HvtiError):
            if any(is_file_of(delivery, version) for version in versions):
                notes.insert(0, f"The working file {delivery.label} has this very data, and stays.")
            else:
                perhaps.append(delivery.label)
    if perhaps:
        notes.append(f"Other working files may hold some of it: {listing(perhaps)}.")
    # A query's result may be held before any version of it rests on these.
    queries = [name for name, one in study.datasets.items() if one.query and name != table.name]
    names = dict.fromkeys([*(use.name for use in resting if use.version), *queries])
    made = [look_up(study, name) for name in names]
    if held := [label for one in (table, *made) for label in _kept_of(one, versions)]:
        notes.append(
            f"What is held for a person may have some of it: the kept conversion of "
            f"{listing(held)}. Delete {study.layout.folder.name}/.hvti-held/."
        )
    notes += _saved_reviews(study)
    if scratch := [path.name for path in stagings(study.layout.folder)]:
        notes.append(
            f"A write that is under way or was killed may hold some of it: {listing(scratch)} in "
            f"{study.layout.folder.name}/. If that is still there afterwards, and nobody is "
            "writing, delete it."
        )
    if study.config.pipeline.git:
        notes.append("Git's history keeps its column names and labels, and no values.")
    return notes


def _saved_reviews(study: StudyFolder) -> list[str]:
    """A review is readable only by whoever saved it, so a colleague's is known only by that."""
    from hvti_assets.review.saving import is_file_of_changes  # It loads pandas.

    registered = {version.parquet for version in study.manifest.all_versions()}
    reviews, closed = [], []
    for path in _files_in(study.root):
        name = path.relative_to(study.root).as_posix()
        try:
            if path.name in registered or not path.is_file():
                continue
            is_review = kind_of(path) == "review" if is_page(path) else is_file_of_changes(path)
            if is_review:
                reviews.append(name)
        except PermissionError:
            closed.append(name)
        except (OSError, csv.Error):
            continue
    notes = [f"Saved reviews may hold some of it: {', '.join(reviews)}."] if reviews else []
    if closed:
        notes.append(f"This account may not read {', '.join(closed)}, which may be saved reviews.")
    return notes


def _kept_of(table: Table, purged: Sequence[Version]) -> list[str]:
    """Name the files whose conversions are kept, other than those that a purge deletes."""
    folder = table.layout.folder
    doomed = kept_files(folder, [sha for one in purged for sha in (one.sha256, one.source_sha256)])
    labels = [*(one.label for one in table.deliveries), QueryArrival.label_for(table.name)]
    return [one for one in labels if set(kept_data(folder, table.name, one)) - set(doomed)]


def _use(kind: str, name: str, rests_on: Version, version: str | None = None) -> UseRecord:
    return UseRecord(kind=kind, name=name, version=version, rests_on=rests_on.lasting_name)


def saved_records(root: Path) -> Iterator[tuple[Path, set[str]]]:
    for path in _files_in(root):
        if path.name.endswith(".json"):
            with suppress(HvtiError):
                yield path, _checksums_read(read_record(path))


def closed_records(root: Path) -> Iterator[Path]:
    """Yield what is named like a provenance record, and is closed to this account."""
    named = (path for path in _files_in(root) if path.name.endswith("provenance.json"))
    return (path for path in named if path.exists() and not os.access(path, os.R_OK))


def _files_in(root: Path) -> Iterator[Path]:
    """Yield the files that people may have saved in a study."""
    for folder, subfolders, files in os.walk(root):
        subfolders[:] = sorted(n for n in subfolders if not (n.startswith(".") or n in _LIBRARIES))
        yield from (Path(folder, name) for name in sorted(files))


def _checksums_read(record: SavedRecord) -> set[str]:
    checksums = {item["sha256"] for item in record["data"]}
    with suppress(LookupError, TypeError, AttributeError):
        for upstream in record.get("upstream") or []:
            checksums |= _checksums_read(upstream["record"])
    return checksums
