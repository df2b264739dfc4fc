"""The basic steps on Arrow's arrays: making them, viewing them as NumPy's, and taking rows.

Arrow's own conversions, and any Python value given to one of its functions, import pandas. That
takes longer than the whole conversion or review of a small table.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import DTypeLike, NDArray

Bytes = NDArray[np.uint8]
Mask = NDArray[np.bool_]
Rows = NDArray[np.int64]
Values: TypeAlias = pa.Array | pa.ChunkedArray

_WORKING_TYPES = {
    pa.null(): pa.bool_(),
    pa.float16(): pa.float32(),
    pa.string_view(): pa.large_string(),
    pa.binary_view(): pa.large_binary(),
}

# glibc keeps freed memory for reuse up to twice the largest block that was ever freed. Without this
# one, which is never touched, the system would clear new pages for each of NumPy's temporaries.
np.empty(30 << 20, np.uint8)


# Making arrays


def from_numpy(
    values: NDArray[Any], kind: pa.DataType | None = None, missing: Mask | None = None
) -> pa.Array:
    """Wrap values without a copy. If `kind` is given, they are already in its units."""
    if kind is None:
        kind = pa.from_numpy_dtype(values.dtype)
    validity = _packed(~missing) if missing is not None and missing.any() else None
    data = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(kind, len(values), [validity, data])


def _packed(flags: Mask) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))


def binary_array(values: Sequence[bytes]) -> pa.BinaryArray:
    offsets = np.fromiter(accumulate(map(len, values), initial=0), np.int32, len(values) + 1)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(values))]
    return pa.Array.from_buffers(pa.binary(), len(values), buffers)


def text_array(values: Sequence[str]) -> pa.StringArray:
    return binary_array([value.encode() for value in values]).view(pa.string())


def decoded(values: pa.Array) -> pa.Array:
    """Return a dictionary array's plain values, and any other array as it is."""
    return values.dictionary_decode() if pa.types.is_dictionary(values.type) else values


# Reading them


def to_numpy(values: Values, dtype: DTypeLike) -> NDArray[Any]:
    """View values of a fixed width. What lies under a null is arbitrary."""
    array = contiguous(values)
    if not len(array):
        return np.empty(0, dtype)
    return np.frombuffer(array.buffers()[1], dtype, array.offset + len(array))[array.offset :]


def contiguous(values: Values) -> pa.Array:
    if isinstance(values, pa.Array):
        return values
    if not len(values):
        return pa.nulls(0, values.type)
    return values.chunk(0) if values.num_chunks == 1 else pa.concat_arrays(values.chunks)


def is_true(values: Values) -> Mask:
    """Return where logical values are true, and not false or null."""
    array = contiguous(values)
    if not len(array):
        return np.zeros(0, bool)
    if array.null_count:
        array = pc.and_kleene(array, array.is_valid())
    return _unpacked(array, 1)


def _unpacked(array: pa.Array, buffer: int) -> Mask:
    packed = np.frombuffer(array.buffers()[buffer], np.uint8)
    bits = np.unpackbits(packed, count=array.offset + len(array), bitorder="little")
    return bits[array.offset :].view(bool)


def is_valid(values: Values) -> Mask:
    if values.null_count in (0, len(values)):
        return np.full(len(values), not values.null_count)
    return _unpacked(values, 0) if isinstance(values, pa.Array) else is_true(values.is_valid())


def is_null(values: Values) -> Mask:
    return ~is_valid(values)


def is_fixed_width(kind: pa.DataType) -> bool:
    """Say whether each value is a few whole bytes, which NumPy can view as a number."""
    is_plain = pa.types.is_primitive(kind) and not pa.types.is_null(kind)
    return bool(is_plain and 8 <= kind.bit_width <= 64)


def _is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def is_missing(values: Values) -> Mask:
    """Return where there is a null, a NaN or, as SAS counts it, blank text."""
    if _is_text(values.type):
        return _is_blank(contiguous(values))
    return is_true(values.is_null(nan_is_null=True))


def _is_blank(text: pa.Array) -> Mask:
    data, starts, lengths = byte_spans(text)
    blank: Mask = is_null(text) | (lengths == 0)
    if len(data):  # Only text that starts with a space needs a closer look.
        rows = np.flatnonzero(~blank & (data.take(starts, mode="clip") <= ord(" ")))
        blank[rows] = is_true(pc.ascii_is_space(text.take(from_numpy(rows))))
    return blank


def byte_spans(array: pa.Array) -> tuple[Bytes, NDArray[Any], NDArray[Any]]:
    """Return the bytes of text or binary values, and where each starts, and its length."""
    if not len(array):
        return np.empty(0, np.uint8), np.empty(0, int), np.empty(0, int)
    is_large = array.type in (pa.large_string(), pa.large_binary())
    _, offsets, data = array.buffers()
    ends = np.frombuffer(offsets, np.int64 if is_large else np.int32, array.offset + len(array) + 1)
    ends = ends[array.offset :]
    used = np.frombuffer(data or b"", np.uint8, ends[-1])[ends[0] :]
    return used, ends[:-1] - ends[0], np.diff(ends)


def count_missing(values: pa.ChunkedArray) -> int:
    if _is_text(values.type):
        return int(np.count_nonzero(is_missing(values)))
    if pa.types.is_floating(values.type):
        return int(values.null_count + sum(map(_count_nans, values.chunks)))
    return int(values.null_count)


def _count_nans(array: pa.Array) -> int:
    greatest = to_numpy(array, f"f{array.type.byte_width}").max(initial=0)
    return int(pc.is_nan(array).true_count) if np.isnan(greatest) else 0


def take(table: pa.Table, rows: Rows) -> pa.Table:
    """Take rows of a table. A slice serves where it keeps little else in memory."""
    if 2 * len(rows) <= len(table) or not np.all(rows[1:] > rows[:-1]):
        return table.take(from_numpy(rows))
    if rows[-1] - rows[0] == len(rows) - 1:
        return table.slice(rows[0], len(rows))
    is_wanted = np.zeros(len(table), bool)
    is_wanted[rows] = True
    columns = [_filtered(contiguous(values), is_wanted) for values in table.columns]
    return pa.Table.from_arrays(columns, table.column_names)


def _filtered(array: pa.Array, is_wanted: Mask) -> pa.Array:
    if is_fixed_width(array.type):  # NumPy takes half of Arrow's time.
        bits = to_numpy(array, f"u{array.type.byte_width}")[is_wanted]
        return from_numpy(bits, array.type, is_null(array)[is_wanted] if array.null_count else None)
    return array.filter(pa.Array.from_buffers(pa.bool_(), len(array), [None, _packed(is_wanted)]))


def as_text(values: Values) -> Values:
    if "binary" in str(values.type):
        spelled = [None if value is None else value.hex() for value in values.to_pylist()]
        return pa.chunked_array([spelled], pa.string())
    return values.cast(pa.string())


def working_type(kind: pa.DataType) -> pa.DataType:
    """Return the type in which all of Arrow's functions accept a column: text for a factor."""
    if pa.types.is_dictionary(kind):
        return working_type(kind.value_type)
    if isinstance(kind, pa.BaseExtensionType):
        return working_type(kind.storage_type)
    if pa.types.is_decimal(kind) and kind.bit_width < 128:
        return pa.decimal128(kind.precision, kind.scale)
    return _WORKING_TYPES.get(kind, kind)


def in_working_type(values: Values) -> Values:
    kind = working_type(values.type)
    return values if values.type == kind else values.cast(kind)


def sorted_distinct(values: NDArray[Any]) -> NDArray[Any]:
    """Do as `np.unique`, which hashes whole numbers and so takes ten times as long for many."""
    ordered = np.sort(values)
    is_first = np.ones(len(ordered), bool)
    is_first[1:] = ordered[1:] != ordered[:-1]
    return ordered[is_first]
