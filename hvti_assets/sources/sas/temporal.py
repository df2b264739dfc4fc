"""Turn SAS's days and seconds into Arrow's types, where nothing is lost by it."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hvti_assets.sources.sas.formats import Kind
from hvti_assets.sources.sas.raw import Numbers

TYPES: dict[Kind | None, list[pa.DataType]] = {
    "date": [pa.date32(), pa.timestamp("us"), pa.float64()],
    "datetime": [pa.timestamp("us"), pa.float64()],
    "time": [pa.time64("us"), pa.duration("us"), pa.float64()],
    None: [pa.float64()],
}
"""For each kind, its usual type and then the wider ones."""

_SECOND = 1_000_000
_DAY = 86_400 * _SECOND
_DAYS_1960_TO_1970 = 3653
_FIRST_DAY, _LAST_DAY = -719_162, 2_932_896  # The years 1 to 9999, in days from 1970.
_MARCH_FIRSTS = (745_154, 2_206_123)  # SAS has no 29 February in 4000 or in 8000.


def to_arrow(values: Numbers, kind: Kind | None, target: pa.DataType) -> pa.Array | None:
    """Convert a column, or return None if `target` cannot hold every value exactly."""
    missing = np.isnan(values)
    if target == pa.float64():
        return _array(values, missing, target)
    micros = _microseconds(np.where(missing, 0, values), _DAY if kind == "date" else _SECOND)
    if micros is None:
        return None
    if kind == "time":
        if target == pa.time64("us") and (micros.min() < 0 or micros.max() >= _DAY):
            return None
        return _array(micros, missing, target)
    for first in reversed(_MARCH_FIRSTS):
        micros += (micros >= first * _DAY) * _DAY
    micros -= _DAYS_1960_TO_1970 * _DAY
    if micros.min() < _FIRST_DAY * _DAY or micros.max() >= (_LAST_DAY + 1) * _DAY:
        return None
    if target != pa.date32():
        return _array(micros, missing, target)
    days, rest = np.divmod(micros, _DAY)
    return None if rest.any() else _array(days.astype(np.int32), missing, target)


def _microseconds(values: Numbers, unit: int) -> NDArray[np.int64] | None:
    """Count whole microseconds, if each count leads back to the very same double."""
    if np.abs(values).max() >= 9e18 / unit:
        return None
    whole = np.trunc(values)
    micros = whole.astype(np.int64) * unit
    if np.array_equal(whole, values):
        return micros
    part = np.rint((values - whole) * unit)
    micros += part.astype(np.int64)
    # One instant has up to three doubles: the nearest one, and those that SAS gets by adding a
    # fraction to whole units, or a time of day to a midnight.
    days, of_day = np.divmod(micros, _DAY)
    exact = (micros / unit == values) | (whole + part / unit == values)
    exact |= days * (_DAY // unit) + of_day / unit == values
    return micros if exact.all() else None


def _array(values: NDArray[Any], missing: NDArray[np.bool_], target: pa.DataType) -> pa.Array:
    validity = pa.py_buffer(np.packbits(~missing, bitorder="little")) if missing.any() else None
    data = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(target, len(values), [validity, data])
