"""The formats that can be read. This table is the only place that lists them."""

from importlib import import_module
from pathlib import Path, PurePath
from typing import NamedTuple

from hvti_assets.sources.table import ReadOptions, SourceTable, check_names, refusal

_GRID = ("date_order", "decimal", "header_row", "missing", "types")


class Format(NamedTuple):
    kind: str
    """Its family, which is also the name of its icon in Dagster."""
    reader: str
    """Its `SourceTable`, by module and class within this package. It is imported on first use."""
    settings: tuple[str, ...] = ()
    """The settings of a dataset that apply to it."""
    is_streamed: bool = False
    """Whether it is read from start to end, and so can be hashed as it is read."""
    must_be_declared: bool = False
    """Whether such a file in the inbox is a table only if a setting names it."""


_SAS = Format("sas", "sas.table.SasTable", ("catalog", "encoding", "types"), is_streamed=True)
_DELIMITED = Format(
    "csv", "tabular.delimited.DelimitedTable", (*_GRID, "delimiter", "encoding"), is_streamed=True
)

FORMATS = {
    ".sas7bdat": _SAS._replace(settings=(*_SAS.settings, "row_layout")),
    ".xpt": _SAS,
    ".csv": _DELIMITED,
    ".tsv": _DELIMITED,
    ".txt": _DELIMITED._replace(must_be_declared=True),
    ".xlsx": Format("excel", "tabular.workbook.WorkbookTable", (*_GRID, "sheet")),
    ".parquet": Format("parquet", "parquet.reader.ParquetTable"),
    ".rds": Format("r", "tabular.rds.RdsTable", ("encoding",)),
    ".sav": Format("spss", "tabular.statistical.StatisticalTable", ("encoding", "types")),
    ".dta": Format("stata", "tabular.statistical.StatisticalTable", ("encoding", "types")),
}

SAS_SUFFIXES = tuple(suffix for suffix, format in FORMATS.items() if format.kind == "sas")
SUFFIXES = tuple(suffix for suffix, format in FORMATS.items() if not format.must_be_declared)
"""The formats that are picked up by themselves."""


_SAVE_AS = {
    **dict.fromkeys((".xls", ".xlsb", ".xlsm", ".ods"), "open it in Excel and save it as .xlsx"),
    **dict.fromkeys((".rdata", ".rda"), "load() it in R, and write each table with saveRDS()"),
    **dict.fromkeys((".por", ".zsav"), "open it in SPSS and save it as .sav"),
    **dict.fromkeys((".cpt", ".stx", ".sd2", ".sd7"), "have SAS write each table as .sas7bdat"),
    **dict.fromkeys((".feather", ".arrow", ".fst", ".qs"), "write it as .parquet"),
    **dict.fromkeys((".mdb", ".accdb", ".dbf", ".sqlite", ".jmp"), "export each table as .csv"),
    **dict.fromkeys((".7z", ".rar", ".tar", ".tgz", ".bz2", ".xz"), "unpack it"),
}
"""Formats that hold tables and are not read, with the way from each to one that is."""


def holds_unread_tables(file: str) -> bool:
    return PurePath(file).suffix.lower() in _SAVE_AS


def way_to_read(file: str) -> str:
    """Say what to do about a file whose format is not read."""
    return _SAVE_AS.get(PurePath(file).suffix.lower(), f"save it as one of {', '.join(SUFFIXES)}")


def format_of(file: str | PurePath) -> Format | None:
    return FORMATS.get(PurePath(file).suffix.lower())


def open_table(path: Path, options: ReadOptions) -> SourceTable:
    """Open a source file, or refuse it with the cause."""
    format = format_of(path)
    if format is None:
        raise refusal(path, "is in a format that cannot be read", way_to_read(path.name))
    _check_settings(path, format, options)
    if path.stat().st_size == 0:
        raise refusal(path, "is empty (0 bytes)", "wait until it is written, or rebuild it")
    module, _, name = format.reader.rpartition(".")
    reader = getattr(import_module(f"hvti_assets.sources.{module}"), name)
    table: SourceTable = reader(path, options)
    check_names(path, [column.name for column in table.columns])
    return table


def _check_settings(path: Path, format: Format, options: ReadOptions) -> None:
    """Refuse a dataset's own setting that would have no effect."""
    if misplaced := sorted(options.own_settings.difference(format.settings)):
        name = misplaced[0]
        suffixes = [suffix for suffix, other in FORMATS.items() if name in other.settings]
        raise refusal(
            path,
            f"has the setting `{name}`, which applies only to {', '.join(suffixes)} files",
            f"remove it from {options.settings_at}",
        )
    if options.catalog and "catalog" in format.settings and not options.catalog.is_file():
        raise refusal(
            path,
            f"has the setting `catalog`, and there is no file {options.catalog}",
            f"put the catalog there, or mend its path under {options.settings_at}",
        )
