"""Compare a version, cell by cell, with a fresh reading of its source by pyreadstat."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from hvti_assets.errors import TELL_DATA_MANAGER, HvtiError, count, file_errors, listing
from hvti_assets.files.fingerprint import hash_now
from hvti_assets.files.staging import private_folder
from hvti_assets.masters.snapshots import MasterFolder
from hvti_assets.progress import Progress
from hvti_assets.registering.file_arrivals import FileArrival
from hvti_assets.registry.access import not_permitted
from hvti_assets.registry.datasets import Dataset
from hvti_assets.registry.deliveries import is_present
from hvti_assets.registry.layout import Layout
from hvti_assets.registry.source import settings_changed
from hvti_assets.registry.stored import open_version
from hvti_assets.registry.study_folder import StudyFolder
from hvti_assets.registry.version import Version
from hvti_assets.results import Finding
from hvti_assets.sources.formats import SAS_SUFFIXES, open_table
from hvti_assets.sources.parquet.reader import Opened, read_batches
from hvti_assets.sources.table import SPECIAL_SCHEMA, ReadOptions, SourceTable, StartOver, type_name


def deep_check(study: StudyFolder, dataset: Dataset, progress: Progress) -> Iterator[Finding]:
    """Compare a dataset's current version with its working file, if that is the registered one."""
    version, delivery = dataset.current, dataset.delivery
    if version is None or dataset.is_derived or not version.source_sha256:
        return
    label = f"{delivery.label} (cells)"
    try:
        with file_errors(f"read {delivery.label}"):
            if not _may_read(study.layout, version, delivery.path):
                yield not_permitted(label, delivery.label)
                return
            present = (one for one in reversed(dataset.deliveries) if is_present(one.path))
            own = (one for one in present if one.checksum(True, progress) == version.source_sha256)
            if (found := next(own, None)) is None or settings_changed(dataset):
                return
            if not version.is_ours and found.suffix not in SAS_SUFFIXES:
                why = "R's reader gives other types to the columns of such a file"
                yield Finding(
                    label, "OK", f"The cells of {version.parquet} were not compared: {why}."
                )
                return
            with (
                open_version(study, version) as stored,
                private_folder() as scratch,
                FileArrival(study, dataset, found).as_plain_file(scratch) as source,
            ):
                step = f"hvti register {dataset.name} --reconvert"
                yield _compare(label, version, stored, source, dataset.options, step, progress)
    except HvtiError as error:
        yield Finding(label, "FAIL", str(error))


def deep_check_master(master: MasterFolder, progress: Progress) -> Iterator[Finding]:
    """Compare each snapshot with its build, where that is unchanged."""
    config = master.config
    for version in filter(None, [master.current(), *master.historical()]):
        source, label = config.builds_folder / version.file, f"{version.file} (cells)"
        try:
            with file_errors(f"read {version.file}"):
                if not _may_read(master.layout, version, source):
                    yield not_permitted(label, version.file)
                elif source.is_file() and hash_now(source, progress)[1] == version.source_sha256:
                    step, options = f"hvti snapshot {config.path} --reconvert", config.read_options
                    with master.open(version) as stored:
                        yield _compare(label, version, stored, source, options, step, progress)
        except HvtiError as error:
            yield Finding(label, "FAIL", str(error))


def _may_read(layout: Layout, version: Version, source: Path) -> bool:
    files = (source, layout.folder / version.parquet, layout.archive / version.parquet)
    return all(os.access(file, os.R_OK) for file in files if is_present(file))


def _compare(
    label: str,
    version: Version,
    stored: Opened,
    source: Path,
    options: ReadOptions,
    step: str,
    progress: Progress,
) -> Finding:
    try:
        table, differing = open_table(source, replace(options, reference=True)), None
        while differing is None:
            with suppress(StartOver):
                differing = _differing(table, stored, progress)
    except HvtiError as error:
        message = f"{version.parquet} may be wrong, since its source is now refused. {error}"
        return Finding(label, "FAIL", f"{message} Then run `{step}`.")
    if differing:
        message = (
            f"{version.parquet} differs from a fresh reading of {source.name}, in "
            f"{listing(differing)}. An earlier release may have read it wrongly. Run `{step}` "
            f"for a right version, {TELL_DATA_MANAGER}."
        )
        return Finding(label, "FAIL", message)
    cells = count(stored.n_rows * len(stored.columns), "cell")
    return Finding(label, "OK", f"{version.parquet} agrees with {table.reader} in all {cells}.")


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
