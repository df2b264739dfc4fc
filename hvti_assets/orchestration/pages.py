"""A version's facts as Dagster metadata: names, labels, counts and checksums, never values."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import dagster as dg

from hvti_assets.errors import HvtiError, count
from hvti_assets.masters.snapshots import MasterFolder, Sidecar
from hvti_assets.names import ColumnNames
from hvti_assets.orchestration.wording import narrow_paragraph
from hvti_assets.registry.study_folder import StudyFolder
from hvti_assets.registry.table import Named
from hvti_assets.registry.version import Version
from hvti_assets.results import AttritionRecord
from hvti_assets.sets.attrition import Attrition
from hvti_assets.tables import Grid, as_markdown, markdown, plain

if TYPE_CHECKING:
    from hvti_assets.sources.table import Column

Lineage = Mapping[str, Sequence[tuple[dg.AssetKey, str]]]
"""For a column, the asset and the name of each column that it comes from."""

_LISTED_VERSIONS = 20
_LONGEST_REASON = 12

_SHOWN = {
    "parquet": "Version",
    "extract_date": "Version date",
    "n_cols": "Columns",
    "sha256": "SHA-256",
    "source_sha256": "Source SHA-256",
    "registered_at": "Registered at",
    "registered_by": "Registered by",
    "by": "Registered for",
    "accepted": "Alarms accepted",
    "accepted_by": "Accepted by",
    "message": "Message",
    "notes": "Notes",
}


def version_metadata(
    study: StudyFolder, named: Named, tags: Mapping[str, list[str]], lineage: Lineage
) -> dict[str, Any]:
    from hvti_assets.sources.table import type_name

    current, *earlier = named.versions
    columns = [(c.name, type_name(c.type), c.label) for c in stored_columns(study, current)]
    metadata = _table_metadata(study.layout.folder, current, columns)
    spelled = ColumnNames([name for name, _, _ in columns])
    if known := {spelled[name]: sources for name, sources in lineage.items() if name in spelled}:
        metadata["dagster/column_lineage"] = dg.TableColumnLineage(
            {
                name: [dg.TableColumnDep(key, column) for key, column in dict.fromkeys(sources)]
                for name, sources in known.items()
            }
        )
    if inputs := current.inputs:
        metadata["Made from"] = plain([f"{name}: {one.version}" for name, one in inputs.items()])
    if current.lasting_name in tags:
        metadata["Tags"] = plain(tags[current.lasting_name])
    metadata["Earlier versions"] = len(earlier)
    if len(named.all_versions) > 1 or current.record.message:
        metadata["History"] = _history_page(named.all_versions, tags)
    return metadata


def snapshot_metadata(master: MasterFolder, sidecar: Sidecar) -> dict[str, Any]:
    current, lineage = master.current(), sidecar["lineage"]
    if current is None:
        raise HvtiError(f"{master.config.name} is being snapshotted.")
    columns = [
        (c["variable"], c.get("sas_type"), c.get("label")) for c in sidecar.get("columns", [])
    ]
    earlier, historical = master.earlier(), master.historical()
    metadata = _table_metadata(master.out, current, columns) | {
        "Parent release": lineage.get("parent_release") or "none",
        "Parent release from": str(lineage.get("parent_source")),
        "Keys": "; ".join(f"{name}: {verdict}" for name, verdict in sidecar["keys"].items()),
        "Earlier snapshots": len(earlier),
    }
    metadata["Snapshot"] = metadata.pop("Version")
    if earlier or current.record.message:
        metadata["History"] = _history_page([current, *earlier], {})
    if builds := _historical_builds(master, historical):
        metadata["Historical builds"] = dg.MetadataValue.md("\n\n".join(builds))
    return metadata


def stored_columns(study: StudyFolder, version: Version) -> Sequence["Column"]:
    import pyarrow as pa

    from hvti_assets.registry.stored import open_version

    # A damaged file is for the integrity check to report.
    with (
        suppress(HvtiError, OSError, pa.ArrowException, ValueError),
        open_version(study, version, "never", with_codes=False) as opened,
    ):
        return opened.columns
    return []


def attrition_page(sidecar: Mapping[str, Any]) -> str:
    """Give a table if it fits the page, and otherwise a paragraph for each rule."""
    attrition, total = Attrition(sidecar), sidecar["counts"].get("n") or 0
    rows = [(rule.reason, rule.n_before, rule.n_excluded, rule.n_after) for rule in attrition]
    fits = total < 10_000 and all(len(str(rule.reason)) <= _LONGEST_REASON for rule in attrition)
    if rows and fits and not any(rule.n_na_kept for rule in attrition):
        blocks = [as_markdown([Grid(("Reason", "Before", "Excluded", "After"), rows)])]
    else:
        blocks = [_rule_paragraph(rule) for rule in attrition]
    return "\n\n".join([*blocks, narrow_paragraph("In the set", str(attrition.parts()[-1]))])


def _rule_paragraph(rule: AttritionRecord) -> str:
    counts = [f"{rule.n_excluded:,} of {rule.n_before:,} excluded, {rule.n_after:,} left."]
    if rule.n_na_kept:
        counts.append(f"{rule.n_na_kept:,} kept with a missing result.")
    return narrow_paragraph(rule.reason, *counts)


def _table_metadata(
    folder: Path, version: Version, columns: Sequence[tuple[str, str, str | None]]
) -> dict[str, Any]:
    """Describe a version, given each column's name, type and label."""
    metadata: dict[str, Any] = {"dagster/uri": plain(folder / version.parquet)}
    if isinstance(version.n_rows, int | float):
        metadata["dagster/row_count"] = int(version.n_rows)
    if columns:
        # The UI renders a column's description as markdown.
        metadata["dagster/column_schema"] = dg.TableSchema(
            [
                dg.TableColumn(name, str(kind), markdown(label) or None)
                for name, kind, label in columns
            ]
        )
    record = version.record
    return metadata | {
        label: record[key] if type(record[key]) is int else plain(record[key])
        for key, label in _SHOWN.items()
        if key in record
    }


def _history_page(
    versions: Sequence[Version], tags: Mapping[str, list[str]]
) -> dg.MarkdownMetadataValue:
    """List the latest versions, and all that have a tag. A table would not fit the page."""
    listed = [
        version
        for place, version in enumerate(versions)
        if place < _LISTED_VERSIONS or version.lasting_name in tags
    ]
    entries = [_entry(v.lasting_name, v, tags.get(v.lasting_name, [])) for v in listed]
    if others := len(versions) - len(listed):
        entries.append(narrow_paragraph(f"And {others:,} more", "The study's history has them."))
    return dg.MetadataValue.md("\n\n".join(entries))


def _entry(name: str, version: Version, tags: Sequence[str] = ()) -> str:
    record, sentences = version.record, [version.date]
    if isinstance(version.n_rows, int | float):
        sentences = [f"{version.date}, {count(int(version.n_rows), 'row')}"]
    if record.get("parent_release"):
        sentences.append(f"From {record['parent_release']}")
    if tags:
        sentences.append(f"Tagged {', '.join(tags)}")
    if record.message:
        sentences.append(record.message)
    if record.accepted:
        sentences.append(f"{record.accepted_by} accepted {', '.join(record.accepted)}")
    if version.is_withdrawn:
        act = "Purged" if version.is_purged else "Withdrawn"
        who = record.purged_by or record.withdrawn_by
        sentences += [f"{act} by {who}:", str(record.purged_message or record.withdrawn_message)]
    return narrow_paragraph(name, *sentences)


def _historical_builds(master: MasterFolder, snapshots: Sequence[Version]) -> list[str]:
    config, taken = master.config, {snapshot.file for snapshot in snapshots}
    entries = [_entry(snapshot.file, snapshot) for snapshot in snapshots]
    step = "Under Jobs, launch this master's snapshot history."
    with suppress(HvtiError):
        for build in config.history_files():
            if not taken & {config.build_name(build), build.name}:
                entries.append(narrow_paragraph(config.build_name(build), "No snapshot yet.", step))
    return entries
