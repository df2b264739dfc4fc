"""Has a working file changed? Everything that asks gets its answer here."""

import os
from contextlib import suppress
from dataclasses import replace
from typing import Literal

from hvti_assets.errors import HvtiError
from hvti_assets.files.fingerprint import sample_sha256
from hvti_assets.progress import Progress, quiet
from hvti_assets.registry.deliveries import Delivery
from hvti_assets.registry.table import Table
from hvti_assets.registry.version import SourceRecord, Version
from hvti_assets.sources.sas.catalog import labels_outdated

Effort = Literal["stamp", "glance", "remembered", "hash"]
"""How much to spend on the answer.

| Effort | A file that the size does not show to have changed is |
|---|---|
| `stamp` | never read, though a remembered hash serves |
| `glance` | as for `remembered`, unless it is closed to this account, or large and untouched |
| `remembered` | hashed, unless a hash is remembered under its stamp |
| `hash` | hashed |
"""

Change = Literal["same", "untouched", "touched", "changed"]
"""Only the first and the last are sure. An `untouched` file has its recorded size and time, and a
`touched` one only that size. Only a file that is not read can be `touched`."""

_SIZE_PRECISION = 1e-6  # R keeps about 7 digits of a size.
_TIME_PRECISION = 1e-3


def file_change(
    file: Delivery, then: SourceRecord, effort: Effort, progress: Progress = quiet
) -> Change:
    """Compare a file's bytes with those that were once converted."""
    is_comparable = not (file.is_packed or then.also_in)
    size = then.size if is_comparable else None
    if size is not None and abs(size - file.path.stat().st_size) > size * _SIZE_PRECISION:
        return "changed"
    is_untouched = then.mtime is not None and abs(then.mtime - file.modified()) < _TIME_PRECISION
    if then.sha256 is None:
        return "same" if then.trusts_stamp and is_untouched else "changed"
    checksum = None if effort == "hash" else file.remembered_checksum()
    if checksum is None:
        if effort == "stamp" or (effort == "glance" and not os.access(file.path, os.R_OK)):
            return "untouched" if is_untouched else "touched"
        sample = then.sample_sha256 if is_comparable else None
        if sample and sample != sample_sha256(file.path):
            return "changed"
        if effort == "glance" and _is_too_large_to_doubt(file, then, is_untouched):
            return "untouched"
        if effort == "remembered" and then.trusts_stamp and is_untouched:
            return "untouched"
        checksum = file.checksum(progress=progress)
    return "same" if checksum in then.checksums else "changed"


def _is_too_large_to_doubt(file: Delivery, then: SourceRecord, is_untouched: bool) -> bool:
    """Only a large file is sampled. With no recorded time, one older than its copy is untouched."""
    if then.mtime is None and then.converted_at is not None:
        return file.modified() < then.converted_at and sample_sha256(file.path) is not None
    return is_untouched and then.sample_sha256 is not None


def is_file_of(file: Delivery, version: Version, progress: Progress = quiet) -> bool:
    """Say whether a file is proved to have bytes that gave a version."""
    then = replace(version.source, trusts_stamp=False)
    return file_change(file, then, "remembered", progress) == "same"


def working_changes(
    table: Table, effort: Effort, progress: Progress = quiet
) -> dict[Delivery, Change]:
    """Judge each of a table's working files, oldest first. There are none if the last is gone.

    A file is `changed` if making the table would read it: its bytes are new, or are now read
    otherwise.
    """
    if not table.deliveries or not table.deliveries[-1].path.exists():
        return {}
    if table.source is None and not table.withdrawn:
        return dict.fromkeys(table.deliveries, "changed")
    *earlier, latest = table.deliveries
    changes = {file: _earlier_change(table, file, effort, progress) for file in earlier}
    changes[latest] = _latest_change(table, latest, effort, progress)
    if earlier and changes[latest] == "same" and (current := table.current):
        own = [file for file in earlier if _checksum(file, effort) == current.source_sha256]
        if own:  # The current version is of an earlier file, which may now be read otherwise.
            changes[own[-1]] = _reading_change(table, effort)
    return changes


def changed_files(table: Table, effort: Effort, progress: Progress = quiet) -> list[Delivery]:
    """Return the working files that making the table would read, oldest first."""
    changes = working_changes(table, effort, progress)
    return [file for file, change in changes.items() if change == "changed"]


def overall(changes: dict[Delivery, Change]) -> Change:
    """Return the greatest of the changes."""
    order: tuple[Change, ...] = ("same", "untouched", "touched", "changed")
    return max(changes.values(), key=order.index, default="same")


def is_registered_file(table: Table) -> bool:
    """Say whether its working file is there, and would give the table that is registered."""
    changes = working_changes(table, "hash")
    return bool(changes) and overall(changes) == "same"


def settings_changed(table: Table) -> bool:
    return bool(table.source and table.source.changed_setting(table.settings))


def rereading_cause(table: Table) -> str | None:
    """Say why the registered bytes might now give another table."""
    latest = table.deliveries[-1]
    if settings_changed(table):
        return f"The settings for reading {latest.label} have changed"
    if table.current and _follows_a_catalog(table):
        # A damaged version is for `verify` to report.
        with suppress(HvtiError), table.open(table.current, "never", with_codes=False) as opened:
            if labels_outdated(latest.path, table.options, opened.columns):
                return f"The format catalog's labels for {latest.path.name} have changed"
    return None


def _follows_a_catalog(table: Table) -> bool:
    """Say whether a new version is due when a catalog is edited. A master's build stands alone."""
    is_ours = table.kind == "dataset" and table.current is not None and table.current.is_ours
    return is_ours and bool(table.deliveries[-1].catalogs_beside(table.options))


def _reading_change(table: Table, effort: Effort) -> Change:
    if effort != "stamp":
        return "changed" if rereading_cause(table) else "same"
    if settings_changed(table):
        return "changed"
    return "untouched" if _follows_a_catalog(table) else "same"


def _checksum(file: Delivery, effort: Effort, progress: Progress = quiet) -> str | None:
    """An inbox may keep hundreds of deliveries, so here a remembered hash always serves."""
    return file.remembered_checksum() if effort == "stamp" else file.checksum(True, progress)


def _earlier_change(table: Table, file: Delivery, effort: Effort, progress: Progress) -> Change:
    """Judge a delivery by whether it has had its turn."""
    current, checksum = table.current, _checksum(file, effort, progress)
    if checksum is None:
        is_known = any(version.file == file.label for version in table.all_versions)
        return "untouched" if is_known else "changed"
    sources = (table.source, *(gone.source for gone in table.withdrawn))
    if any(source and checksum in source.checksums for source in sources):
        return "same"
    # If it brings an earlier version's bytes after the current one, it is a step back.
    is_early = current is not None and str(file.dated()) <= current.date
    earlier = (version for version in table.versions if checksum in version.source.checksums)
    is_past = any(is_early or version.file == file.label for version in earlier)
    return "same" if is_past else "changed"


def _latest_change(table: Table, file: Delivery, effort: Effort, progress: Progress) -> Change:
    current, source = table.current, table.source
    if source is None:
        return "changed"
    is_one_of_a_series = file.day is not None or len(table.deliveries) > 1
    # The current version's own file may have left the inbox, or have been accepted out of turn.
    if is_one_of_a_series and current and current.file != file.label:
        checksum = _checksum(file, effort, progress)
        earlier = {sha for v in table.versions for sha in v.source.checksums} - {*source.checksums}
        if checksum is None or checksum in earlier:
            return _earlier_change(table, file, effort, progress)
    reading = _reading_change(table, effort)
    if reading == "changed":
        return reading
    change = file_change(file, source, effort, progress)
    return reading if change == "same" else change
