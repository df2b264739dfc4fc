"""A version's facts as Dagster metadata: names, labels, counts and checksums, never values."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import dagster as dg
import pyarrow as pa

from hvti_assets.errors import HvtiError, count
from hvti_assets.masters.snapshots import MasterTable
from hvti_assets.names import ColumnNames
from hvti_assets.orchestration.wording import narrow_paragraph
from hvti_assets.registry.stored import CutSidecar
from hvti_assets.registry.table import Table
from hvti_assets.registry.version import Version
from hvti_assets.results import AttritionRecord
from hvti_assets.sets.attrition import Attrition
from hvti_assets.sources.table import Column, type_name
from hvti_assets.tables import Grid, as_markdown, markdown, plain

Metadata = dict[str, str | int | dg.MetadataValue[Any] | dg.TableSchema | dg.TableColumnLineage]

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


def version_metadata(table: Table, tags: Mapping[str, list[str]], lineage: Lineage) -> Metadata:
    current, *earlier = table.versions
    columns = [(c.name, type_name(c.type), c.label) for c in stored_columns(table)]
    metadata = _table_metadata(table.layout.folder, current, columns)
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
    if len(table.all_versions) > 1 or current.record.message:
        metadata["History"] = _history_page(table.all_versions, tags)
    return metadata


def snapshot_metadata(master: MasterTable) -> Metadata:
    assert master.snapshot is not None
    current, sidecar = master.snapshot.version, master.snapshot.sidecar
    columns = [(c.variable, str(c.sas_type), plain(c.label)) for c in sidecar.columns]
    earlier = [snapshot.version for snapshot in master.earlier]
    historical = [snapshot.version for snapshot in master.historical]
    metadata = _table_metadata(master.layout.folder, current, columns)
    metadata |= {
        "Parent release": sidecar.lineage.parent_release or "none",
        "Parent release from": str(sidecar.lineage.parent_source),
        "Keys": "; ".join(f"{name}: {verdict}" for name, verdict in sidecar.keys.items()),
        "Earlier snapshots": len(earlier),
    }
    metadata["Snapshot"] = metadata.pop("Version")
    if earlier or current.record.message:
        metadata["History"] = _history_page([current, *earlier], {})
    if builds := _historical_builds(master, historical):
        metadata["Historical builds"] = dg.MetadataValue.md("\n\n".join(builds))
    return metadata


def stored_columns(table: Table) -> Sequence[Column]:
    """Return the columns of its current version. A damaged one is for `integrity` to report."""
    with (
        suppress(HvtiError, OSError, pa.ArrowException, ValueError),
        table.open(table.versions[0], "never", with_codes=False) as opened,
    ):
        return opened.columns
    return []


def attrition_page(sidecar: CutSidecar) -> str:
    """Give a table if it fits the page, and otherwise a paragraph for each rule."""
    attrition, total = Attrition(sidecar), sidecar.counts.get("n") or 0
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
) -> Metadata:
    """Describe a version, given each column's name, type and label."""
    metadata: Metadata = {"dagster/uri": plain(folder / version.parquet)}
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


def _historical_builds(master: MasterTable, snapshots: Sequence[Version]) -> list[str]:
    config, taken = master.config, {snapshot.file for snapshot in snapshots}
    entries = [_entry(snapshot.file, snapshot) for snapshot in snapshots]
    step = "Under Jobs, launch this master's snapshot history."
    with suppress(HvtiError):
        for build in config.history_files():
            if not taken & {config.build_name(build), build.name}:
                entries.append(narrow_paragraph(config.build_name(build), "No snapshot yet.", step))
    return entries
