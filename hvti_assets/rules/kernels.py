"""R's operators on Arrow arrays of equal length. Null is NA; NaN stays distinct, as in R."""

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hvti_assets.rules.parser import MAX_INTEGER, RuleError

_Floats = NDArray[np.float64]

_COMPARISONS = {
    "==": pc.equal,
    "!=": pc.not_equal,
    "<": pc.less,
    "<=": pc.less_equal,
    ">": pc.greater,
    ">=": pc.greater_equal,
}


def number(x: pa.Array) -> pa.Array:
    return x.cast(pa.float64())


def is_na(x: pa.Array) -> pa.Array:
    return pc.is_null(x, nan_is_null=True)


def compare(operator: str, x: pa.Array, y: pa.Array) -> pa.Array:
    return pc.if_else(pc.or_(is_na(x), is_na(y)), None, _COMPARISONS[operator](x, y))


def truth(x: pa.Array) -> pa.Array:
    return pc.if_else(is_na(x), None, pc.not_equal(x, 0.0))


def is_in(values: pa.Array, ranges: Sequence[tuple[float, float]], x: pa.Array) -> pa.Array:
    if pa.types.is_floating(x.type):  # Adding zero makes -0 match 0.
        x, values = pc.add(x, 0.0), pc.add(values, 0.0)
    found = pc.is_in(x, value_set=values)
    if ranges:
        # With starts sorted, the furthest end so far decides whether any range holds a number.
        starts, ends = np.array(sorted(ranges)).T
        numbers = _floats(x)
        last = np.searchsorted(starts, numbers, side="right") - 1
        inside = (last >= 0) & (numbers <= np.maximum.accumulate(ends)[last])
        found = pc.or_(found, pa.array(inside & (numbers == np.floor(numbers))))
    return found


def whole_days(position: int, x: pa.Array) -> pa.Array:
    if pc.any(pc.greater(x, pc.floor(x))).as_py():
        raise RuleError.at(
            position,
            "versions of R disagree on %in% for fractions of a day. Compare with <, > or ==.",
        )
    return x


def no_nan(position: int, x: pa.Array) -> pa.Array:
    if pc.any(pc.is_nan(x)).as_py():
        raise RuleError.at(
            position,
            "whether R matches an undefined result, such as 0/0, with a missing value depends on "
            "the computer. Take missing values out of the list and write is.na(x) | x %in% c().",
        )
    return x


def integer(position: int, wide: bool, x: pa.Array) -> pa.Array:
    """R's integers have no infinity, NaN or -0, and overflow to NA."""
    fits = pc.less_equal(pc.abs(x), float(MAX_INTEGER))
    if wide and pc.any(pc.and_not(pc.is_finite(x), fits)).as_py():
        raise RuleError.at(
            position,
            "this result is too large for R's integers, so R may make it NA. Put 1.0 * before "
            "the column to compute with decimal numbers.",
        )
    return pc.if_else(fits, pc.add(x, 0.0), None)


def arithmetic(operator: str, position: int, x: pa.Array, y: pa.Array) -> pa.Array:
    a, b = _floats(x), _floats(y)
    no_a, no_b = _nulls(x), _nulls(y)
    missing = (no_a | no_b) & (no_a == np.isnan(a)) & (no_b == np.isnan(b))  # NA, and no NaN
    with np.errstate(all="ignore"):
        if operator == "%%":
            if np.any(np.isfinite(a) & (b != 0) & (np.abs(a / b) > 2**52)):
                raise RuleError.at(
                    position,
                    "the left side of %% is too large for R to find the remainder accurately. "
                    "Use a larger divisor, or compute the value in the dataset.",
                )
            missing &= b != 0  # Even NA %% 0 is NaN.
        result = _OPERATIONS[operator](a, b)
    return pa.array(result, mask=missing & np.isnan(result))


def _floats(x: pa.Array) -> _Floats:
    return np.asarray(x.to_numpy(zero_copy_only=False), np.float64)


def _nulls(x: pa.Array) -> NDArray[np.bool_]:
    return np.asarray(x.is_null().to_numpy(zero_copy_only=False), np.bool_)


def _remainder(a: _Floats, b: _Floats) -> _Floats:
    return np.where((a == 0) & (np.abs(b) > 2**52), a, np.mod(a, b) + 0.0)


def _quotient(a: _Floats, b: _Floats) -> _Floats:
    return np.where(np.abs(a / b) <= 2**52, np.floor_divide(a, b) + 0.0, a / b)


def _power(a: _Floats, b: _Floats) -> _Floats:
    # Arrow calls the C library's pow(), as R does; NumPy's can differ in the last digit.
    result = np.where(b == 2, a * a, _floats(pc.power(a + 0.0, b)))
    result = np.where(np.isinf(a), result + 0.0, result)
    return np.where((a < 0) & (np.isinf(b) | (b != np.floor(b))), np.nan, result)


_OPERATIONS: dict[str, Callable[[_Floats, _Floats], _Floats]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "^": _power,
    "%%": _remainder,
    "%/%": _quotient,
}


def null_where(mask: pa.Array, text: pa.Array) -> pa.Array:
    # In pyarrow 21, `if_else` with a null scalar garbles text that is a slice of a longer array.
    return pc.if_else(mask, pa.nulls(len(text), text.type), text)
