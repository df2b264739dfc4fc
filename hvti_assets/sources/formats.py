"""Which files can be read, and by which reader. Cheap to import: a reader loads on first use."""

from __future__ import annotations

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hvti_assets.sources.table import ReadOptions, SourceTable

SAS_SUFFIXES = (".sas7bdat", ".xpt")

_DELIMITED = (".csv", ".tsv", ".txt")
_STATISTICAL = (".sav", ".dta")

_READERS = {
    **dict.fromkeys(SAS_SUFFIXES, ("sas.table", "SasTable")),
    **dict.fromkeys(_DELIMITED, ("tabular.delimited", "DelimitedTable")),
    ".xlsx": ("tabular.workbook", "WorkbookTable"),
    ".parquet": ("parquet.reader", "ParquetTable"),
    ".rds": ("tabular.rds", "RdsTable"),
    **dict.fromkeys(_STATISTICAL, ("tabular.statistical", "StatisticalTable")),
}
READABLE_SUFFIXES = tuple(_READERS)
SUFFIXES = tuple(suffix for suffix in _READERS if suffix != ".txt")
"""The formats that are picked up by themselves. A .txt file is a table only if declared as one."""

STREAMED_SUFFIXES = (*SAS_SUFFIXES, *_DELIMITED)
"""The formats that are read from start to end, and so are hashed as they are read."""

_SETTING_APPLIES_TO = {
    "catalog": SAS_SUFFIXES,
    "date_order": (*_DELIMITED, ".xlsx"),
    "decimal": (*_DELIMITED, ".xlsx"),
    "delimiter": _DELIMITED,
    "encoding": (*SAS_SUFFIXES, *_DELIMITED, *_STATISTICAL, ".rds"),
    "header_row": (*_DELIMITED, ".xlsx"),
    "row_layout": (".sas7bdat",),
    "sheet": (".xlsx",),
    "types": (*SAS_SUFFIXES, *_DELIMITED, ".xlsx", *_STATISTICAL),
}


def open_table(path: Path, options: ReadOptions) -> SourceTable:
    """Open a source file, or refuse it with the cause."""
    from hvti_assets.sources.table import check_names, refusal

    if path.suffix.lower() not in _READERS:
        raise refusal(
            path, "is in a format that cannot be read", f"save it as one of {', '.join(SUFFIXES)}"
        )
    _check_settings(path, options)
    if path.stat().st_size == 0:
        raise refusal(path, "is empty (0 bytes)", "wait until it is written, or rebuild it")
    module, name = _READERS[path.suffix.lower()]
    table: SourceTable = getattr(import_module(f"hvti_assets.sources.{module}"), name)(
        path, options
    )
    check_names(path, [column.name for column in table.columns])
    return table


def _check_settings(path: Path, options: ReadOptions) -> None:
    """Refuse a dataset's own setting that would have no effect."""
    from hvti_assets.sources.table import refusal

    for name, suffixes in _SETTING_APPLIES_TO.items():
        if name in options.own_settings and path.suffix.lower() not in suffixes:
            raise refusal(
                path,
                f"has the setting `{name}`, which applies only to {', '.join(suffixes)} files",
                f"remove it from {options.settings_at}",
            )
    if options.catalog and path.suffix.lower() in SAS_SUFFIXES and not options.catalog.is_file():
        raise refusal(
            path,
            f"has the setting `catalog`, and there is no file {options.catalog}",
            f"put the catalog there, or mend its path under {options.settings_at}",
        )
