"""Compare a version, cell by cell, with a fresh reading of its source by pyreadstat."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from hvti_assets.errors import TELL_DATA_MANAGER, HvtiError, count, file_errors, listing
from hvti_assets.files.staging import private_folder
from hvti_assets.health.permissions import not_permitted
from hvti_assets.progress import Progress
from hvti_assets.registry.deliveries import is_present
from hvti_assets.registry.source import is_file_of
from hvti_assets.registry.table import Table
from hvti_assets.registry.version import Version
from hvti_assets.results import Finding
from hvti_assets.sources.formats import SAS_SUFFIXES, open_table
from hvti_assets.sources.parquet.reader import Opened, read_batches
from hvti_assets.sources.table import SPECIAL_SCHEMA, SourceTable, StartOver, type_name


def deep_check(table: Table, progress: Progress) -> Iterator[Finding]:
    """Compare the version of each working file with that file, if that is unchanged."""
    for version in table.current_of_each_file():
        if version.source_sha256:
            name = version.file if table.kind == "master" else table.deliveries[-1].label
            try:
                with file_errors(f"read {name}"):
                    finding = _check(table, version, name, progress)
            except HvtiError as error:
                finding = Finding(f"{name} (cells)", "FAIL", str(error))
            if finding:
                yield finding


def _check(table: Table, version: Version, name: str, progress: Progress) -> Finding | None:
    label, layout = f"{name} (cells)", table.layout_of(version)
    sources = [file for file in table.sources_of(version) if is_present(file.path)]
    needed = [layout.folder / version.parquet, layout.archive / version.parquet]
    needed += [file.path for file in sources[:1]]
    if not all(os.access(path, os.R_OK) for path in needed if is_present(path)):
        return not_permitted(label, name)
    found = next((file for file in sources if is_file_of(file, version, progress)), None)
    if found is None or version.source.changed_setting(table.settings):
        return None
    if not version.is_ours and found.suffix not in SAS_SUFFIXES:
        why = "R's reader gives other types to the columns of such a file"
        return Finding(label, "OK", f"The cells of {version.parquet} were not compared: {why}.")
    step = f"{table.command} --reconvert"
    with (
        table.open(version) as stored,
        private_folder() as scratch,
        found.as_plain_file(scratch, table.options) as source,
    ):
        try:
            fresh, differing = open_table(source, replace(table.options, reference=True)), None
            while differing is None:
                with suppress(StartOver):
                    differing = _differing(fresh, stored, progress)
        except HvtiError as error:
            message = f"{version.parquet} may be wrong, since its source is now refused. {error}"
            return Finding(label, "FAIL", f"{message} Then run `{step}`.")
        cells = count(stored.n_rows * len(stored.columns), "cell")
    if differing:
        message = (
            f"{version.parquet} differs from a fresh reading of {source.name}, in "
            f"{listing(differing)}. An earlier release may have read it wrongly. Run `{step}` "
            f"for a right version, {TELL_DATA_MANAGER}."
        )
        return Finding(label, "FAIL", message)
    return Finding(label, "OK", f"{version.parquet} agrees with {fresh.reader} in all {cells}.")


class _Rows:
    """Deals out a stream of batches in runs of any length."""

    def __init__(self, batches: Iterator[pa.RecordBatch], schema: pa.Schema) -> None:
        self._batches, self._held = batches, schema.empty_table()

    def take(self, rows: int) -> pa.Table:
        while len(self._held) < rows and (batch := next(self._batches, None)) is not None:
            self._held = pa.concat_tables([self._held, pa.table(batch)])
        taken, self._held = self._held.slice(0, rows), self._held.slice(min(rows, len(self._held)))
        return taken


def _differing(table: SourceTable, stored: Opened, progress: Progress) -> list[str]:
    if [column.name for column in table.columns] != [column.name for column in stored.columns]:
        return ["its column names"]
    rows = _Rows(read_batches(stored.file), stored.file.schema_arrow)
    codes = _Rows(stored.special_batches(), SPECIAL_SCHEMA)
    differing, done = set[str](), 0
    with progress(f"Comparing {table.path.name}", table.n_rows, "rows") as report:
        for chunk in table.chunks():
            kept = rows.take(len(chunk.arrays[0]))
            for name, values, fresh in zip(
                kept.column_names, kept.columns, chunk.arrays, strict=True
            ):
                if not _same(values.combine_chunks(), fresh):
                    differing.add(f"column {name}")
            if (
                chunk.special
                and stored.knows_special
                and codes.take(len(chunk.special)) != pa.table(chunk.special)
            ):
                differing.add("its special missings")
            report(done := done + len(chunk.arrays[0]))
    if codes.take(1):
        differing.add("its special missings")
    return sorted(differing) if done == stored.n_rows else ["its number of rows"]


def _same(stored: pa.Array, fresh: pa.Array) -> bool:
    stored, fresh = (
        values.dictionary_decode() if pa.types.is_dictionary(values.type) else values
        for values in (stored, fresh)
    )
    if type_name(stored.type) != type_name(fresh.type) or len(stored) != len(fresh):
        return False
    try:
        stored = stored.cast(fresh.type)
    except pa.ArrowInvalid:
        return False
    if fresh.type == pa.string() and stored != fresh:  # pyreadstat's text stops at a NUL.
        stored, fresh = (
            pc.replace_substring_regex(text, r"(?s) *(\x00.*)?$", "") for text in (stored, fresh)
        )
    if pa.types.is_floating(fresh.type):  # NaN must equal NaN.
        stored, fresh = (values.cast(pa.float64()).view(pa.int64()) for values in (stored, fresh))
    return bool(stored.equals(fresh))
