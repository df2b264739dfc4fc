"""Find versions that have the same table in a parquet with other bytes.

Equal tables have equal checksums only if the same releases of pyarrow and of this package wrote
them. A withdrawal must outlast an upgrade of either, so tables of one shape are compared in full.
One that is purged, damaged or closed to this account is known by its checksum alone.
"""

from collections.abc import Iterable
from contextlib import suppress

import pyarrow as pa

from hvti_assets.errors import HvtiError
from hvti_assets.registry.stored import open_version
from hvti_assets.registry.study_folder import StudyFolder
from hvti_assets.registry.version import Version
from hvti_assets.review.compare import tables_equal
from hvti_assets.sources.parquet.reader import Opened


def has_same_table(study: StudyFolder, version: Version, table: Opened) -> bool:
    return version.sha256 == table.sha256 or _has_equal_values(study, version, table)


def _has_equal_values(study: StudyFolder, version: Version, table: Opened) -> bool:
    if version.is_purged or version.n_rows not in (None, table.n_rows):
        return False
    with suppress(HvtiError, pa.ArrowException), open_version(study, version, "never") as opened:
        return tables_equal(opened, table)
    return False


def twins_of(study: StudyFolder, version: Version, others: Iterable[Version]) -> list[Version]:
    with suppress(HvtiError), open_version(study, version, "never") as opened:
        return [other for other in others if _has_equal_values(study, other, opened)]
    return []
