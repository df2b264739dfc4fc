"""Versions whose source was read again and gave another table, and what rests on them."""

from collections.abc import Iterator

from hvti_assets.registering.staleness import Lineage
from hvti_assets.registry.study_folder import StudyFolder
from hvti_assets.registry.table import Table, table_of
from hvti_assets.registry.version import Version


def misread(table: Table) -> dict[str, Version]:
    """Return, by name, each such version that nobody has dealt with, and the later reading."""
    if table.dataset is None:
        return {}
    found: dict[str, Version] = {}
    for earlier, later in _read_again(table):
        for version in table.versions:
            is_same = version.holds(earlier.reference(table.kind))  # From whichever file.
            is_before = table.versions.index(version) > table.versions.index(later)
            if is_same and is_before and version.record.acknowledged_at is None:
                found.setdefault(version.parquet, later)
    return found


def _read_again(table: Table) -> Iterator[tuple[Version, Version]]:
    """Yield each version in use that replaced one of the same source, after that one.

    The gate makes such a version only if the table differs. Where a person changed the reading
    settings, and did not ask for `--reconvert`, that is what they meant.
    """
    every = table.all_versions
    for place, later in enumerate(every):
        if later.is_withdrawn or not (later.is_ours and later.source_sha256):
            continue
        made = later.record.get("sequence", 0)
        in_use_then = (
            one for one in every[place + 1 :] if one.record.get("withdrawn_sequence", made) >= made
        )
        earlier = next(in_use_then, None)
        if earlier is None or earlier.source_sha256 != later.source_sha256:
            continue
        has_same_settings = earlier.source.changed_setting(later.source.settings or {}) is None
        differs = not earlier.holds(later.reference(table.kind))
        if differs and (has_same_settings or later.record.get("reconverted")):
            yield earlier, later


def misread_notice(table: Table, version: Version, later: Version) -> str:
    named = f"{table.name} {version.parquet} --message ..."
    return (
        f"{version.parquet} may have been read wrongly: its source was read again as "
        f"{later.parquet}, and gave another table. If it is wrong, run `hvti withdraw {named}`. "
        f"To keep it in use, run `hvti acknowledge {named}`."
    )


def misreading_under(study: StudyFolder, table: Table, version: Version) -> str | None:
    """Say so if a version may have been read wrongly, or was made from one that may."""
    lineage = Lineage(study)
    tables = (table_of(study, dataset) for dataset in study.datasets.values())
    doubted = {name: later for one in tables for name, later in misread(one).items()}
    notices: dict[tuple[str, str], str | None] = {}

    def of_version(table: Table, version: Version) -> str | None:
        if table.dataset and (later := doubted.get(version.parquet)):
            return misread_notice(table, version, later)
        key = (table.name, version.lasting_name)
        if key not in notices:
            notices[key] = None
            for parent, source in lineage.sources(version):
                if notice := of_data(parent, source):
                    notices[key] = f"{version.parquet} was made from {source.parquet}. {notice}"
                    break
        return notices[key]

    def of_data(table: Table, version: Version) -> str | None:
        """Data is sound if it has also been made from sound versions."""
        twins = [other for other in table.versions if other.holds(version.reference(table.kind))]
        notice = of_version(table, version)
        return notice if notice and all(of_version(table, twin) for twin in twins) else None

    return of_data(table, version) if doubted else None
