"""Give dated versions to an entry from before them, keeping its data wherever that still exists."""

from datetime import date
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from hvti_assets.files.fingerprint import hash_now, sha256, stamp
from hvti_assets.registering.outcome import Outcome
from hvti_assets.registry.datasets import Dataset
from hvti_assets.registry.manifest import VERSION_KEYS
from hvti_assets.registry.source import changed_files, is_registered_file
from hvti_assets.registry.stored import open_checked
from hvti_assets.registry.study_folder import StudyFolder
from hvti_assets.registry.table import table_of
from hvti_assets.registry.transaction import Transaction
from hvti_assets.registry.version import SCHEMA, Entry, Keys, companion
from hvti_assets.sources.parquet.r_columns import schema_csv
from hvti_assets.sources.table import Column


class Rescued(NamedTuple):
    keys: Keys | None
    """The old data as a dated version, staged in the transaction."""
    notes: list[str]


def needs_only_a_name(study: StudyFolder, dataset: Dataset) -> bool:
    """Say whether a dataset is a promoted parquet, with no source that is known to be newer."""
    entry = dataset.entry
    if entry is None or entry.form != "promoted" or dataset.skipped or dataset.problem:
        return False
    if not changed_files(table_of(study, dataset), "hash"):
        return True
    if entry.source.sha256 or "source_mtime" in entry.record:
        return False
    promoted = stamp(study.layout.folder / entry.cache)
    return promoted is None or dataset.source.stat().st_mtime_ns <= promoted.mtime_ns


def name_promoted(change: Transaction, dataset: Dataset) -> Outcome:
    """Give a promoted parquet its dated name, without rebuilding it. The caller holds the lock."""
    entry, table = dataset.entry, table_of(change.study, dataset)
    assert entry is not None
    keys, notes = rescue(change, entry, None)
    assert keys is not None
    if is_registered_file(table):
        keys["source_sha256"] = hash_now(dataset.source)[1]
    elif dataset.source.exists():
        notes.append(
            f"Nothing records whether {dataset.source.name} holds the same data, so it counts as "
            f"a newer file waiting. Compare the two with `hvti review {dataset.name}`."
        )
    kept = ("source_size", "source_mtime", "parent_versions")
    keys |= {key: entry.record[key] for key in kept if key in entry.record}
    version = change.study.manifest.add_version(dataset.entry_file, entry, keys)
    notes += change.commit([version.file], f"Migrate {dataset.name} to {version.parquet}")
    return Outcome(dataset.name, "migrated", version, notes=notes)


def rescue(change: Transaction, entry: Entry, source_sha256: str | None) -> Rescued:
    """Stage an entry's undated parquet under a dated name, if it holds data to keep."""
    recorded = entry.record
    if entry.form == "promoted":
        keys = _rename(change, entry, recorded.sha256)
        return Rescued(keys, [f"{entry.cache} is now the dated version {keys['parquet']}."])
    if recorded.sha256 == source_sha256:
        return Rescued(None, [])
    if entry.cache == entry.file or not _cache_matches(change, entry):
        lost = (
            f"The data recorded for {entry.file} on {recorded.extract_date or 'an unknown date'} "
            "is lost: the file was rebuilt before any version of it was kept, and no cache "
            "matches it. Look for it in a backup."
        )
        return Rescued(None, [lost])
    keys = _rename(change, entry, sha256(change.study.layout.folder / entry.cache))
    keys["recovered_from"] = "cache"
    if recorded.sha256:
        keys["source_sha256"] = recorded.sha256
    return Rescued(keys, [f"The earlier data was recovered from its cache, as {keys['parquet']}."])


def _cache_matches(change: Transaction, entry: Entry) -> bool:
    recorded, folder = entry.record, change.study.layout.folder
    try:
        found = pq.read_metadata(folder / entry.cache)
        # The oldest entries record neither a count of columns nor a schema.
        stated = recorded.schema_sha256
        same_schema = stated is None or stated == sha256(folder / companion(entry.cache, SCHEMA))
    except (FileNotFoundError, pa.ArrowInvalid):
        return False
    shape = (recorded.n_rows, recorded.get("n_cols", found.num_columns))
    return same_schema and shape == (found.num_rows, found.num_columns)


def _rename(change: Transaction, entry: Entry, checksum: str) -> Keys:
    """Copy now and remove the original after the commit, so that readers never miss it."""
    recorded, layout, old = entry.record, change.study.layout, entry.cache
    copy = change.copy(old, checksum)
    try:
        day = date.fromisoformat(str(recorded.extract_date)[:10])
    except ValueError:
        day = date.fromtimestamp((layout.folder / old).stat().st_mtime)
    name, footer = change.free_name(entry.stem, str(day)), pq.read_metadata(copy)
    if recorded.schema_sha256 or (layout.folder / companion(old, SCHEMA)).exists():
        with open_checked(layout, companion(old, SCHEMA), recorded.schema_sha256) as file:
            schema = file.read()
    else:
        schema = schema_csv([Column.from_field(field) for field in pq.read_schema(copy)])
    keys = {
        **recorded,
        "parquet": name,
        "sha256": change.create(name, copy, checksum),
        "extract_date": str(day),
        "n_rows": footer.num_rows,
        "n_cols": footer.num_columns,
        "schema_sha256": change.create(companion(name, SCHEMA), change.scratch(schema)),
    }
    if old != entry.file:
        change.consume(old, checksum)
    change.consume(companion(old, SCHEMA), keys["schema_sha256"])
    return {key: keys[key] for key in VERSION_KEYS if key in keys}
