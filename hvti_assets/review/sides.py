"""The two tables of a comparison, and which of their cells differ."""

import re
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Literal, NamedTuple, get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from hvti_assets.arrays import (
    Mask,
    Rows,
    Values,
    contiguous,
    count_missing,
    from_numpy,
    is_missing,
    is_null,
    is_true,
    is_valid,
    to_numpy,
    working_type,
)
from hvti_assets.names import ColumnNames
from hvti_assets.review.streaming import (
    Buckets,
    Picker,
    column_groups,
    column_widths,
    count_windows,
    pick_rows,
    read_windows,
    window_size,
)
from hvti_assets.sources.parquet.reader import Opened, parquet_file
from hvti_assets.sources.table import Column, type_name
from hvti_assets.threads import THREADS, consume_all

Age = Literal["old", "new"]
"""Which of the two tables is meant."""

AGES: tuple[Age, ...] = get_args(Age)

ROUNDING = 1e-12
"""The greatest relative difference that arithmetic in another order is taken to explain."""

_NO_ROWS: Rows = np.empty(0, np.int64)

_UNITS = ["s", "ms", "us", "ns"]

_WIDEST = {"number": pa.float64(), "date": pa.date32()}

_BLOCK_BYTES = 1 << 20


# Cells that differ


class Pair(NamedTuple):
    """One column, as the old table and the new one describe it."""

    old: Column
    new: Column
    typeless: Age | None = None
    """The table in which a column of another type is wholly missing."""

    def column(self, age: Age) -> Column:
        return self.old if age == "old" else self.new

    @property
    def retyped(self) -> bool:
        return not self.typeless and type_name(self.old.type) != type_name(self.new.type)

    @property
    def common_type(self) -> pa.DataType:
        old, new = working_type(self.old.type), working_type(self.new.type)
        if self.typeless == "new":
            return old
        if self.typeless == "old" or old == new:
            return new
        if pa.types.is_integer(old) and pa.types.is_integer(new):
            return pa.decimal128(20) if pa.uint64() in (old, new) else pa.int64()
        if hasattr(new, "unit"):  # The finer unit may not reach as far as the coarser.
            return min(old, new, key=lambda kind: _UNITS.index(kind.unit))
        return _WIDEST.get(type_name(new), pa.large_string())

    def in_common_type(self, age: Age, values: Values) -> Values:
        if age == self.typeless:
            return pa.nulls(len(values), self.common_type)
        kind = self.common_type
        return values if values.type == kind else values.cast(kind, safe=False)


class Differences(NamedTuple):
    changed: Rows
    rounded: Rows


def differences(pair: Pair, old: Values, new: Values) -> Differences:
    """Compare the values of matched rows."""
    if pair.typeless:
        return Differences(np.flatnonzero(~(is_missing(old) & is_missing(new))), _NO_ROWS)
    is_float = pa.types.is_floating(pair.common_type)
    if not is_float and old.type == new.type and old.equals(new):
        return Differences(_NO_ROWS, _NO_ROWS)
    old, new = contiguous(old), contiguous(new)
    before, after = pair.in_common_type("old", old), pair.in_common_type("new", new)
    changed = lost_in_cast(old, before) | lost_in_cast(new, after)
    if not is_float:
        return Differences(np.flatnonzero(changed | unequal(before, after)), _NO_ROWS)
    bits, had = f"u{before.type.byte_width}", is_valid(before)
    may_differ = (to_numpy(before, bits) != to_numpy(after, bits)) & had | (had ^ is_valid(after))
    if not (may_differ.any() or changed.any()):
        return Differences(_NO_ROWS, _NO_ROWS)
    rows = np.flatnonzero(may_differ)
    then, now = (as_floats(values.take(from_numpy(rows))) for values in (before, after))
    differ = (then != now) & ~(np.isnan(then) & np.isnan(now))
    rows, close = rows[differ], _within_rounding(then[differ], now[differ])
    changed[rows[~close]] = True
    rounded = rows[close]
    return Differences(np.flatnonzero(changed), rounded[~changed[rounded]])


def unequal(old: Values, new: Values) -> Mask:
    return is_true(pc.not_equal(old, new)) | (is_null(old) ^ is_null(new))


def lost_in_cast(stored: Values, cast: Values) -> Mask:
    """Return where a value has no equal in the common type, such as a long whole number."""
    may_lose = pa.types.is_integer(stored.type) or pa.types.is_temporal(stored.type)
    if stored.type == cast.type or not may_lose or cast.null_count == len(cast):
        return np.zeros(len(stored), bool)
    return unequal(stored, cast.cast(stored.type, safe=False))


def as_floats(values: Values) -> NDArray[np.float64]:
    """Return numbers with NaN for each null."""
    array = contiguous(values.cast(pa.float64(), safe=False))
    numbers = to_numpy(array, np.float64)
    return np.where(is_null(array), np.nan, numbers) if array.null_count else numbers


def _within_rounding(old: NDArray[np.float64], new: NDArray[np.float64]) -> Mask:
    """Two whole numbers that are stored exactly, such as long identifiers, never are."""
    with np.errstate(invalid="ignore", over="ignore"):
        size = np.maximum(np.abs(old), np.abs(new))
        close = np.isfinite(size) & (np.abs(old - new) <= ROUNDING * size)
        exact = (old == np.trunc(old)) & (new == np.trunc(new)) & (size <= 2**53)
    found: Mask = close & ~exact
    return found


# Special missing codes, arranged to be read beside each column's values


class SpecialCodes:
    def __init__(self, table: Opened, size: int, buckets: Buckets) -> None:
        """`size` is the number of rows in a window."""
        self._size, self._buckets = size, buckets
        self._n_windows = count_windows(table.n_rows, size)
        self._first_bucket: dict[str, int] = {}
        """Each column that has codes has a bucket for each window."""

    def __contains__(self, column: str) -> bool:
        return column in self._first_bucket

    def add(self, batch: pa.RecordBatch) -> None:
        columns = pc.dictionary_encode(batch["column"])
        firsts = [
            self._first_bucket.setdefault(name, len(self._first_bucket) * self._n_windows)
            for name in columns.dictionary.to_pylist()
        ]
        windows = to_numpy(batch["row"], np.int64) // self._size
        buckets = np.array(firsts, np.int64)[to_numpy(columns.indices, np.int32)] + windows
        self._buckets.scatter(pa.Table.from_batches([batch.select(["row", "code"])]), buckets)

    def listed(self, column: str, window: int) -> pa.Table | None:
        """Return the `row` and `code` of those in a window, if there are any."""
        if column not in self or window >= self._n_windows:
            return None
        bucket = self._first_bucket[column] + window
        return self._buckets.read(bucket) if self._buckets.sizes[bucket] else None

    def in_window(self, column: str, window: int, n_rows: int) -> pa.Array | pa.ChunkedArray:
        """Return a code or a null for each row of a window."""
        listed = self.listed(column, window)
        if listed is None:
            return pa.nulls(n_rows, pa.string())
        places = np.full(n_rows, len(listed))
        places[to_numpy(listed["row"], np.int64) - window * self._size] = np.arange(len(listed))
        codes = pa.concat_arrays([*listed["code"].chunks, pa.nulls(1, pa.string())])
        return codes.take(from_numpy(places))

    def same_as(self, column: str, other: "SpecialCodes", other_column: str) -> bool:
        if column not in self and other_column not in other:
            return True
        return all(
            self.listed(column, window) == other.listed(other_column, window)
            for window in range(max(self._n_windows, other._n_windows))
        )

    def counts(self, column: str) -> Counter[str]:
        counts = Counter[str]()
        for window in range(self._n_windows if column in self else 0):
            if listed := self.listed(column, window):
                for found in pc.value_counts(listed["code"]).to_pylist():
                    # An SPSS code can be any value from a range, so it could be a patient's.
                    is_letter = re.fullmatch(r"\.[A-Za-z_]", found["values"])
                    counts[found["values"] if is_letter else "a user code"] += found["counts"]
        return counts


# Proof that two files hold the same column, without decoding it


class StoredBytes:
    def __init__(self, old: Opened, new: Opened) -> None:
        self._old, self._new = _Chunks(old), _Chunks(new)
        self._same_file = old.sha256 == new.sha256
        self._comparable = (
            self._old.source is not None
            and self._new.source is not None
            and self._old.group_sizes == self._new.group_sizes
        )

    def same(self, old_column: str, new_column: str) -> bool:
        """True proves the same values in the same order. False proves nothing."""
        if self._same_file and old_column == new_column:
            return True
        old, new = self._old, self._new
        if not self._comparable or old.layout(old_column) != new.layout(new_column):
            return False
        blocks = zip(old.blocks(old_column), new.blocks(new_column), strict=True)
        return all(before == after for before, after in blocks)


class _Chunks:
    """The column chunks of one file."""

    def __init__(self, table: Opened) -> None:
        self.source = table.source
        self._fields, self._stored = table.file.schema_arrow, table.file.schema
        metadata = table.file.metadata
        groups = map(metadata.row_group, range(metadata.num_row_groups))
        self._groups = [group for group in groups if group.num_rows]
        self.group_sizes = [group.num_rows for group in self._groups]

    def layout(self, column: str) -> tuple[object, ...]:
        """Return all that decides how a column's bytes are decoded, and how many there are."""
        stored = self._stored.column(self._fields.get_field_index(column))
        return (
            self._fields.field(column).type,
            stored.physical_type,
            stored.length,
            str(stored.logical_type),
            stored.max_definition_level,
            [(chunk.compression, chunk.total_compressed_size) for chunk in self._chunks(column)],
        )

    def blocks(self, column: str) -> Iterator[bytes]:
        assert self.source is not None
        for chunk in self._chunks(column):
            start = chunk.data_page_offset
            if chunk.dictionary_page_offset:
                start = min(start, chunk.dictionary_page_offset)
            end = start + chunk.total_compressed_size
            for offset in range(start, end, _BLOCK_BYTES):
                yield self.source.read_at(min(_BLOCK_BYTES, end - offset), offset)

    def _chunks(self, column: str) -> list[pq.ColumnChunkMetaData]:
        index = self._fields.get_field_index(column)
        return [group.column(index) for group in self._groups]


# The two tables, each read by windows of the same size


class Side:
    def __init__(self, table: Opened, size: int, codes: SpecialCodes) -> None:
        self.table, self.size, self.codes = table, size, codes
        self.missing: dict[str, int] = {}
        """The number of missing values in each column that has been read to its end."""
        self._readers = threading.local()
        self._sampled_rows: Rows | None = None
        self._sampled: dict[str, pa.Array] = {}

    def choose_sample(self, rows: Rows) -> None:
        """From now on, keep these rows of each column that is read."""
        self._sampled_rows = rows

    def sample(self, column: str) -> pa.Array:
        assert self._sampled_rows is not None
        if column not in self._sampled:
            self._sampled |= pick_rows(self._reader(), [column], self._sampled_rows)
        return self._sampled[column]

    def has_sampled(self, column: str) -> bool:
        return column in self._sampled

    def _reader(self) -> pq.ParquetFile:
        """Return this thread's own reader of the file, since threads cannot share one."""
        if self.table.source is None:
            return self.table.file
        if not hasattr(self._readers, "file"):
            self._readers.file = parquet_file(self.table.source, self.table.file.metadata)
        return self._readers.file

    def windows(self, columns: Sequence[str], coded: Sequence[str] = ()) -> Iterator[pa.Table]:
        """Yield `columns`, followed by the special missing codes of those in `coded`."""
        uncounted = [name for name in columns if name not in self.missing]
        missing = Counter(dict.fromkeys(uncounted, 0))
        picker = None if self._sampled_rows is None else Picker(self._sampled_rows)
        # Groups of columns are read in threads of ours, and Arrow's would only add memory.
        windows = read_windows(self._reader(), columns, self.size, use_threads=False)
        for window, rows in enumerate(windows):
            if self.table.witness:
                self.table.witness(window * self.size, rows)
            if picker:
                picker.see(rows)
            missing.update({name: count_missing(rows[name]) for name in uncounted})
            codes = [self.codes.in_window(name, window, len(rows)) for name in coded]
            yield pa.Table.from_arrays([*rows.columns, *codes], [*columns, *coded])
        self.missing.update(missing)
        self._sampled.update(picker.picked() if picker else {})

    def is_empty(self, column: str) -> bool:
        return self.missing[column] == self.table.n_rows


class Sides(NamedTuple):
    old: Side
    new: Side
    pairs: dict[str, Pair]
    """The columns that both have, by their name in the new table."""
    widths: dict[str, int]
    stored: StoredBytes

    @property
    def threads(self) -> int:
        return 1 if self.old.table.source is None or self.new.table.source is None else THREADS

    def side(self, age: Age) -> Side:
        return self.old if age == "old" else self.new

    def groups(self, pairs: Sequence[Pair]) -> Iterator[Sequence[Pair]]:
        """Divide columns into as many as can be read at once."""
        # A long table has two windows in memory, since rows wait in one for the next.
        n_rows = min(2 * self.new.size, max(self.old.table.n_rows, self.new.table.n_rows))
        for group in column_groups([self.widths[pair.new.name] for pair in pairs], n_rows):
            yield pairs[group]

    def count_missing(self, pairs: Sequence[Pair]) -> None:
        """Read the columns whose missing values have not been counted yet."""
        uncounted = [pair for pair in pairs if pair.new.name not in self.new.missing]
        streams = [
            self.side(age).windows([pair.column(age).name for pair in group])
            for group in self.groups(uncounted)
            for age in AGES
        ]
        consume_all(streams, lambda _: None, self.threads)

    def has_codes(self, pair: Pair) -> bool:
        return pair.old.name in self.old.codes or pair.new.name in self.new.codes

    def same_codes(self, pair: Pair) -> bool:
        return self.old.codes.same_as(pair.old.name, self.new.codes, pair.new.name)

    def same_bytes(self, pair: Pair) -> bool:
        return self.stored.same(pair.old.name, pair.new.name)

    def key_pairs(self, key: Sequence[str]) -> list[Pair] | None:
        """Return a key's columns, or None unless both tables have them all, of like types."""
        names = ColumnNames(self.pairs)
        if names.first_absent(key) is not None:
            return None
        pairs = [self.pairs[name] for name in dict.fromkeys(names[part] for part in key)]
        return None if any(pair.retyped for pair in pairs) else pairs


@contextmanager
def open_sides(old: Opened, new: Opened) -> Iterator[Sides]:
    old_columns = {column.name: column for column in old.columns}
    old_names = ColumnNames(old_columns)
    pairs = {
        column.name: Pair(old_columns[old_names[column.name]], column)
        for column in new.columns
        if column.name in old_names
    }
    before = column_widths(old.file, [pair.old.name for pair in pairs.values()])
    after = column_widths(new.file, list(pairs))
    widths = {name: max(before[pair.old.name], after[name]) for name, pair in pairs.items()}
    size = window_size(max(widths.values(), default=0))
    with Buckets() as old_buckets, Buckets() as new_buckets:
        sides = Sides(
            Side(old, size, SpecialCodes(old, size, old_buckets)),
            Side(new, size, SpecialCodes(new, size, new_buckets)),
            pairs,
            widths,
            StoredBytes(old, new),
        )
        if old.knows_special and new.knows_special:
            for side in (sides.old, sides.new):
                for batch in side.table.special_batches():
                    side.codes.add(batch)
        _mark_typeless(sides)
        yield sides


def _mark_typeless(sides: Sides) -> None:
    """A column with no values has no type to lose or to gain."""
    retyped = [pair for pair in sides.pairs.values() if pair.retyped]
    sides.count_missing(retyped)
    for pair in retyped:
        if sides.old.is_empty(pair.old.name):
            sides.pairs[pair.new.name] = pair._replace(typeless="old")
        elif sides.new.is_empty(pair.new.name):
            sides.pairs[pair.new.name] = pair._replace(typeless="new")
