"""The labels and formats of a registered file's columns, whether we wrote it or R did."""

from dataclasses import replace

import pyarrow as pa

from hvti_assets.registry.layout import companion
from hvti_assets.registry.manifest import SCHEMA, Version
from hvti_assets.registry.schema_file import read_schema_csv
from hvti_assets.registry.sidecar import read_sidecar
from hvti_assets.registry.stored import open_checked
from hvti_assets.registry.study_folder import StudyFolder
from hvti_assets.sources.table import Column


def stored_columns(study: StudyFolder, version: Version, schema: pa.Schema) -> list[Column]:
    columns = [Column.from_field(field) for field in schema]
    if version.is_ours:
        return columns
    described = _described_by_r(study, version)
    return [
        replace(
            column,
            label=column.label or facts.get("label", ""),
            format=column.format or facts.get("format", ""),
        )
        for column in columns
        for facts in [described.get(column.name.lower(), {})]
    ]


def _described_by_r(study: StudyFolder, version: Version) -> dict[str, dict[str, str]]:
    if SCHEMA in version.companions:
        with open_checked(
            study.layout, companion(version.parquet, SCHEMA), version.companions[SCHEMA]
        ) as file:
            return read_schema_csv(file.read())
    entry = study.manifest.entry(version.record["file"])
    if entry and entry.is_set:  # A set has no schema file, so its parent's serves.
        checksum = read_sidecar(study.layout, version)["parent"]["sha256"]
        for parent in study.manifest.versions():
            if parent.sha256 == checksum and SCHEMA in parent.companions:
                return _described_by_r(study, parent)
    return {}
