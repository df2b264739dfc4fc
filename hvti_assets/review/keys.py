"""Number and count the distinct keys of a table, in bounded memory."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from hvti_assets.arrays import (
    Rows,
    Values,
    byte_spans,
    contiguous,
    from_numpy,
    is_fixed_width,
    is_missing,
    is_null,
    is_true,
    sorted_distinct,
    to_numpy,
)
from hvti_assets.errors import count
from hvti_assets.names import ColumnNames
from hvti_assets.review import streaming
from hvti_assets.review.streaming import (
    Buckets,
    column_widths,
    count_windows,
    read_windows,
    window_size,
)
from hvti_assets.threads import THREADS

_ODD = np.uint64(0x9E3779B97F4A7C15)
_NULL = np.uint64(0xC2B2AE3D27D4EB4F)
_HASHED_BYTES = 1 << 16
_QUICK_ROWS = 1 << 15


# Parts that fit in memory


def key_table(columns: Sequence[Values]) -> pa.Table:
    """Return keys in a form in which equal values have equal bytes."""
    names = [str(index) for index in range(len(columns))]
    return pa.Table.from_arrays([_canonical(values) for values in columns], names)


def _canonical(values: Values) -> Values:
    if not pa.types.is_floating(values.type):
        return values
    array = contiguous(values.cast(pa.float64()))
    with np.errstate(invalid="ignore"):
        numbers = to_numpy(array, np.float64) + 0.0  # This turns -0 into 0.
    numbers[np.isnan(numbers) | is_null(array)] = np.nan
    return from_numpy(numbers)


def count_parts(n_rows: int, size: int) -> int:
    """Choose parts of at most `size` rows, and smaller while they are few: they hash faster."""
    return max(count_windows(n_rows, size), min(n_rows // _QUICK_ROWS, 64))


def part_of(keys: pa.Table, n_parts: int) -> Rows:
    """Return each row's part. Equal keys share a part, and distinct ones spread evenly."""
    if n_parts == 1:
        return np.zeros(len(keys), np.int64)
    return (((hash_rows(keys) >> 32) * np.uint64(n_parts)) >> 32).view(np.int64)


def hash_rows(keys: pa.Table) -> NDArray[np.uint64]:
    hashes = np.zeros(len(keys), np.uint64)
    for values in keys.columns:
        words = _as_words(contiguous(values))
        hashes ^= np.where(is_null(values), _NULL, words) if values.null_count else words
        for _ in range(2):
            hashes ^= hashes >> 32
            hashes *= _ODD
    return hashes


def _as_words(array: pa.Array) -> NDArray[np.uint64]:
    """Reduce each value to 64 bits."""
    if is_fixed_width(array.type):
        return to_numpy(array, f"u{array.type.byte_width}").astype(np.uint64, copy=False)
    if pa.types.is_boolean(array.type) or pa.types.is_decimal(array.type):
        array = array.cast(pa.string())
    return _hash_bytes(*byte_spans(array.cast(pa.large_binary())))


def _hash_bytes(data: NDArray[np.uint8], starts: Rows, lengths: Rows) -> NDArray[np.uint64]:
    """Hash each value's bytes, eight at a time."""
    padded = np.concatenate([data, np.zeros(8, np.uint8)])
    word_at = np.ndarray(len(data) + 1, "<u8", padded, strides=(1,))
    hashes = lengths.astype(np.uint64)
    rows = np.flatnonzero(lengths)
    for done in range(0, _HASHED_BYTES, 8):
        if not len(rows):
            break
        left = lengths[rows] - done
        spare_bits = (8 * np.maximum(8 - left, 0)).view(np.uint64)
        mixed = (hashes[rows] ^ (word_at[starts[rows] + done] << spare_bits)) * _ODD
        hashes[rows] = mixed ^ (mixed >> 32)
        rows = rows[left > 8]
    return hashes


def number_keys(keys: pa.Table) -> tuple[Rows, int]:
    """Give each distinct key a number from 0, and say how many there are. Nulls are equal."""
    numbers, n_distinct = _number_values(keys.column(0))
    for values in keys.columns[1:]:
        more, n_more = _number_values(values)
        numbers, n_distinct = _number_values(from_numpy(numbers * n_more + more))
    return numbers, n_distinct


def _number_values(values: Values) -> tuple[Rows, int]:
    encoded = pc.dictionary_encode(contiguous(values), null_encoding="encode")
    return to_numpy(encoded.indices, np.int32).astype(np.int64), len(encoded.dictionary)


def distinct_keys(pieces: Iterable[pa.Table]) -> pa.Table | None:
    """Return each key once, never holding many repeats of it. None if there are no pieces."""
    held: list[pa.Table] = []
    n_waiting = 0
    for piece in pieces:
        if held and n_waiting > max(2 * streaming.WINDOW_ROWS, len(held[0])):
            held, n_waiting = [_without_repeats(pa.concat_tables(held))], 0
        held.append(piece)
        n_waiting += len(piece)
    return _without_repeats(pa.concat_tables(held)) if held else None


def _without_repeats(keys: pa.Table) -> pa.Table:
    if len(sorted_distinct(hash_rows(keys))) == len(keys):  # That is quick, and proves it.
        return keys
    numbers, n_distinct = number_keys(keys)
    if n_distinct == len(keys):
        return keys
    rows = np.empty(n_distinct, np.int64)
    rows[numbers] = np.arange(len(keys))
    return keys.take(from_numpy(rows))


# Repeats of a key


class KeyCounts(NamedTuple):
    repeats: int
    """Rows that repeat an earlier row's key, where missing values equal each other."""
    incomplete: int
    """Rows with a missing or blank part in their key."""
    complete_repeats: int
    """Repeats among the other rows."""


def count_key(file: pq.ParquetFile, columns: Sequence[str]) -> KeyCounts:
    """Count a key whose columns are spelled as in the file."""
    columns, n_rows = list(dict.fromkeys(columns)), file.metadata.num_rows
    size = window_size(sum(column_widths(file, columns).values()))
    if _ascends(read_windows(file, columns, size)):
        return KeyCounts(repeats=0, incomplete=0, complete_repeats=0)
    n_parts = count_parts(n_rows, size)
    incomplete = 0
    with Buckets() as parts:
        for window in read_windows(file, columns, size):
            keys = key_table(window.columns)
            incomplete += _count_incomplete(keys)
            parts.scatter(keys, part_of(keys, n_parts))
        distinct, distinct_incomplete = _count_distinct(parts, with_incomplete=incomplete > 0)
    repeats = n_rows - distinct
    incomplete_repeats = incomplete - distinct_incomplete
    return KeyCounts(repeats, incomplete, complete_repeats=repeats - incomplete_repeats)


def _count_distinct(parts: Buckets, with_incomplete: bool = False) -> tuple[int, int]:
    """Count the distinct keys of all parts and, if asked, how many of those are incomplete."""

    def in_part(part: int) -> tuple[int, int]:
        keys = distinct_keys(parts.pieces(part))
        return len(keys or ()), _count_incomplete(keys) if keys and with_incomplete else 0

    with ThreadPoolExecutor(THREADS) as threads:
        counts = list(threads.map(in_part, parts.sizes))
    return sum(n for n, _ in counts), sum(n for _, n in counts)


def _ascends(windows: Iterator[pa.Table]) -> bool:
    """Whether each key is complete and greater than the last, as in most tables that SAS sorts."""
    last: list[pa.Table] = []
    for window in windows:
        keys = pa.concat_tables([*last, window])
        rising, tied = np.zeros(len(keys) - 1, bool), np.ones(len(keys) - 1, bool)
        for values in keys.columns:
            rising |= tied & is_true(pc.less(values[:-1], values[1:]))
            tied &= is_true(pc.equal(values[:-1], values[1:]))
        if not rising.all() or _count_incomplete(window):
            return False
        last = [window.slice(len(window) - 1)]
    return True


def _count_incomplete(keys: pa.Table) -> int:
    return int(np.count_nonzero(np.any([is_missing(values) for values in keys.columns], axis=0)))


def count_repeated_rows(file: pq.ParquetFile, columns: Sequence[str]) -> int:
    """Count the rows that equal an earlier one in all these columns, by a 64-bit hash of each."""
    size = window_size(sum(column_widths(file, columns).values()))
    n_parts = count_parts(file.metadata.num_rows, streaming.WINDOW_ROWS)
    with Buckets() as parts:
        for window in read_windows(file, columns, size):
            hashes = key_table([from_numpy(hash_rows(key_table(window.columns)))])
            parts.scatter(hashes, part_of(hashes, n_parts))
        distinct, _ = _count_distinct(parts)
    return int(file.metadata.num_rows) - distinct


def key_problem(file: pq.ParquetFile, key: Sequence[str]) -> str | None:
    """Say what is wrong with a declared key, whose columns match in any case."""
    names = ColumnNames(file.schema_arrow.names)
    if (absent := names.first_absent(key)) is not None:
        return f"the key column {absent} is absent.{names.suggestion(absent)}"
    if key and (repeats := count_key(file, [names[part] for part in key]).repeats):
        return (
            f"the key ({', '.join(key)}) repeats in {repeats:,} of "
            f"{count(file.metadata.num_rows, 'row')}."
        )
    return None
