"""A SAS file as typed, decoded chunks, cross-checked against pyreadstat."""

import os
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from itertools import starmap
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hvti_assets.arrays import Bytes, from_numpy, is_valid, text_array
from hvti_assets.errors import HvtiError
from hvti_assets.sources.numeric_columns import SAS, Kind, numeric_columns, rounding_notes
from hvti_assets.sources.sas import readstat
from hvti_assets.sources.sas.catalog import kind_of, with_catalog_labels
from hvti_assets.sources.sas.cells import (
    Counts,
    FastPathError,
    Numbers,
    Raw,
    SasFile,
    Variable,
    same,
    special_letters,
)
from hvti_assets.sources.sas.data_set import DataSetFile
from hvti_assets.sources.sas.header import damaged, require_kind
from hvti_assets.sources.sas.text import Decoder
from hvti_assets.sources.sas.transport import TransportFile
from hvti_assets.sources.table import (
    SPECIAL_SCHEMA,
    Chunk,
    Column,
    ReadOptions,
    SourceTable,
    StartOver,
)
from hvti_assets.threads import one_ahead

_CHECKED_ROWS = 64
# Larger chunks cost memory; smaller ones cost time, since each column of each is a few calls.
_LEAST_CHUNK_BYTES, _COLUMN_BYTES, _MOST_CHUNK_BYTES = 42 << 20, 1 << 18, 80 << 20
_MAX_CHUNK_ROWS = 1 << 18
_WORTH_PROCESSES, _MOST_PROCESSES = 3, 4
_LABEL_WIDTHS = (40, 256)
_WIDER = {
    pa.timestamp("us"): "timestamp",
    pa.duration("us"): "duration",
    pa.float64(): "float64, the number that SAS holds",
}
_CODES = text_array([f".{chr(letter)}" for letter in range(128)])

_Lettered = tuple[Counts, NDArray[np.int32], Bytes]
"""The rows, the column's place and the letters of some special missing values."""


class SasTable(SourceTable):
    def __init__(self, path: Path, options: ReadOptions) -> None:
        super().__init__(path)
        require_kind(path, path.suffix.lower())
        self._options = options
        if not options.reference:
            with suppress(FastPathError, HvtiError):  # The whole scan knows a fault's true cause.
                self._open(scan_first=False)
                return
        self._open(scan_first=True)

    def _open(self, *, scan_first: bool) -> None:
        path, options, self._is_scanned = self.path, self._options, scan_first
        kind = TransportFile if path.suffix.lower() == ".xpt" else DataSetFile
        self._file: SasFile = kind(path, options, scan_first=scan_first)
        self.n_rows = self._file.n_rows
        self._decoder = Decoder(path, self._file.encoding_code, options)
        self._use_fast_path(not options.reference)

        with suppress(HvtiError):  # No data is refused for the sake of its title.
            self.label = self._decoder.header_text(self._file.label, "its label", _LABEL_WIDTHS)
        variables = self._file.variables
        self.columns = [self._column(v, number) for number, v in enumerate(variables, 1)]
        self._numeric = numeric_columns(path, options, self.columns, SAS, kind_of)
        self._update_types()
        self.columns, self._catalog_notes = with_catalog_labels(path, self.columns, options)
        row_bytes = sum(v.width + 4 if v.is_text else 8 for v in variables)
        size = min(_MOST_CHUNK_BYTES, max(_LEAST_CHUNK_BYTES, _COLUMN_BYTES * len(variables)))
        if options.reference:  # pyreadstat holds each value as an object, in several processes.
            size = _LEAST_CHUNK_BYTES
        # So wide a table keeps the parquet's writer busy, and a third thread would slow that one.
        self._reads_ahead = size < _MOST_CHUNK_BYTES or (os.cpu_count() or 1) > 2
        fitting = min(_MAX_CHUNK_ROWS, max(1, size // row_bytes))
        # Arrow's 32-bit offsets hold 2 GB of text in a column, and decoding can triple it.
        most = (1 << 29) // max((v.width for v in variables), default=1)
        self._chunk_rows = min(options.chunk_rows or fitting, most)

    def _use_fast_path(self, fast: bool) -> None:
        self._fast = fast
        self.reader = f"hvti-assets, checked by {readstat.VERSION}" if fast else readstat.VERSION

    def _column(self, variable: Variable, number: int) -> Column:
        decode = self._decoder.header_text
        name = decode(variable.name, f"the name of column {number}")
        label = decode(variable.label, f"the label of column {name}", _LABEL_WIDTHS)
        spelled = decode(variable.format, f"the format of column {name}").removesuffix(".")
        return Column(name, pa.string() if variable.is_text else pa.float64(), label, spelled)

    def _update_types(self) -> bool:
        """Give each column the type that its converter has reached. Return whether any changed."""
        changed = False
        for index, numeric in self._numeric.items():
            if self.columns[index].type != numeric.type:
                self.columns[index] = replace(self.columns[index], type=numeric.type)
                changed = True
        return changed

    def chunks(self) -> Iterator[Chunk]:
        self._decoder.cut.clear()
        widened, start = False, 0
        try:
            for raw in self._checked_chunks() if self._fast else self._reference_chunks():
                # After one column has widened, read on: the others then settle in the same pass.
                arrays, special = self._converted(raw, start)
                widened |= self._update_types()
                if widened and not start:
                    break  # Starting again costs next to nothing.
                if not widened:
                    yield Chunk(arrays, self._special(special, start))
                start += len(raw[0])
        except (FastPathError, HvtiError) as error:
            if not self._is_scanned:
                self._open(scan_first=True)
                raise StartOver from None
            if isinstance(error, HvtiError):
                raise
            self._use_fast_path(False)
            for numeric in self._numeric.values():
                numeric.forget_values()
            self._update_types()
            raise StartOver from None
        if widened:
            raise StartOver
        self.notes = [
            *self._file.notes,
            *self._catalog_notes,
            *self._decoder.notes(),
            *self._type_notes(),
            *rounding_notes(self._numeric.values()),
        ]

    def _checked_chunks(self) -> Iterator[list[Raw]]:
        """Yield the fast path's chunks while its first and last rows and its count hold up."""
        total, start = self._file.n_rows, 0
        chunks = self._file.fast_chunks(self._chunk_rows)
        for cut in one_ahead(chunks) if self._reads_ahead else chunks:
            raw = cut.take_columns()
            size = len(raw[0]) if raw else 0
            if len(raw) != len(self.columns) or not 0 < size <= total - start:
                raise FastPathError
            rows = min(size, _CHECKED_ROWS)
            skips = set()
            if start == 0:
                skips.add(0)
            if start + size == total:
                skips.add(size - rows)
            if self._file.check_every_row:
                rows, skips = size, {0}
            for skip in skips:
                reference = self._file.reference_rows(start + skip, rows)
                fast = [values[skip : skip + rows] for values in raw]
                if not all(same(*pair) for pair in zip(fast, reference, strict=True)):
                    raise FastPathError
            yield raw
            start += size
        if start != total:
            raise FastPathError

    def _reference_chunks(self) -> Iterator[list[Raw]]:
        total, step = self._file.n_rows, self._chunk_rows
        spans = [(start, min(step, total - start)) for start in range(0, total, step)]
        is_long = len(spans) >= _WORTH_PROCESSES and not self._options.chunk_rows
        chunks = (
            _in_processes(self._file, spans)
            if is_long
            else starmap(self._file.reference_rows, spans)
        )
        for raw, (_, rows) in zip(chunks, spans, strict=True):
            if len(raw) != len(self.columns) or any(len(values) != rows for values in raw):
                raise damaged(self.path, "it holds fewer rows than it states")
            yield raw

    def _converted(self, raw: list[Raw], start: int) -> tuple[list[pa.Array], list[_Lettered]]:
        """Do all that a column needs at once, while it is in the processor's cache."""
        arrays, found = [], []
        for index, values in enumerate(raw):
            if not isinstance(values, np.ndarray):
                name, width = self.columns[index].name, self._file.variables[index].width
                arrays.append(self._decoder.column(values, name, width, start))
                continue
            arrays.append(array := self._numeric[index].convert(values, start))
            if array.null_count and _may_have_letters(values, array):
                rows = np.flatnonzero(np.isnan(values))
                letters = special_letters(values[rows])
                if letters.any():
                    rows, letters = rows[letters > 0], letters[letters > 0]
                    found.append((rows, np.full(len(rows), index, np.int32), letters))
        return arrays, found

    def _special(self, found: list[_Lettered], start: int) -> pa.RecordBatch | None:
        if not found:
            return None
        rows, columns, letters = map(np.concatenate, zip(*found, strict=True))
        order = np.argsort(rows, kind="stable")
        names = text_array([column.name for column in self.columns])
        at, places, codes = (from_numpy(part[order]) for part in (rows + start, columns, letters))
        return pa.record_batch([at, names.take(places), _CODES.take(codes)], schema=SPECIAL_SCHEMA)

    def _type_notes(self) -> list[str]:
        widened: dict[tuple[Kind | None, pa.DataType], list[str]] = {}
        for numeric in self._numeric.values():
            if numeric.has_widened:
                widened.setdefault((numeric.kind, numeric.type), []).append(numeric.name)
        return [
            f"Stored as {_WIDER[stored]}, since not every value fits a {kind}: {', '.join(names)}."
            for (kind, stored), names in widened.items()
        ]


def _may_have_letters(values: Numbers, converted: pa.Array) -> bool:
    """Rule special missings out quickly, where all the missing values are the same plain one."""
    row = int(is_valid(converted).argmin())
    bits = values.view(np.uint64)
    all_alike = np.count_nonzero(bits == bits[row]) == converted.null_count
    return bool(not all_alike or special_letters(values[row : row + 1])[0])


def _in_processes(file: SasFile, spans: Sequence[tuple[int, int]]) -> Iterator[list[Raw]]:
    """pyreadstat holds Python's lock. Unlike Python's own pool, this runs no script again."""
    from loky import ProcessPoolExecutor, cpu_count

    n_workers = min(cpu_count(), _MOST_PROCESSES)
    pool = ProcessPoolExecutor(n_workers, timeout=10)  # Idle workers end, even if we are killed.
    coming: deque[Future[list[Raw]]] = deque()
    try:
        for span in spans:
            coming.append(pool.submit(file.reference_rows, *span))
            if len(coming) > n_workers:
                yield coming.popleft().result()
        while coming:
            yield coming.popleft().result()
    finally:
        pool.shutdown(kill_workers=True)
