"""The dates and times of SPSS and Stata: counts of a unit since an origin, named by the format."""

import re
from datetime import date
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hvti_assets.sources.tabular.spelling import DAY_US

_DATE = (pa.date32(), pa.timestamp("us"))
_TIME = (pa.time64("us"), pa.duration("us"))


def _micros(day: date) -> int:
    return (day - date(1970, 1, 1)).days * DAY_US


class Clock(NamedTuple):
    unit: int
    """In microseconds."""
    origin: int
    """In microseconds since 1970."""
    types: tuple[pa.DataType, ...]
    """The types to try, best first."""

    def convert(self, counts: NDArray[np.float64], kind: pa.DataType) -> pa.Array | None:
        """Return the counts (NaN for missing) as `kind`, or None if one does not fit exactly."""
        missing = np.isnan(counts)
        counts = np.where(missing, 0, counts)
        if (np.abs(counts) > 2**62 / self.unit).any():
            return None
        whole = np.trunc(counts)
        # Far from the origin a double is coarser than a microsecond, so try round figures first.
        part = np.full(len(counts), np.nan)
        for step in (1, 1_000, 1_000_000):
            rounded = np.round((counts - whole) * self.unit / step) * step
            part = np.where(whole + rounded / self.unit == counts, rounded, part)
        if np.isnan(part).any():
            return None
        micros = whole.astype(np.int64) * self.unit + part.astype(np.int64) + self.origin
        if kind == pa.time64("us"):
            fits = (micros >= 0) & (micros < DAY_US)
        elif kind in _DATE:
            fits = (micros >= _micros(date.min)) & (micros < _micros(date.max) + DAY_US)
        else:
            fits = np.ones(len(micros), bool)
        if kind == pa.date32():
            fits &= micros % DAY_US == 0
            micros = (micros // DAY_US).astype(np.int32)
        return pa.array(micros, kind, mask=missing) if fits.all() else None


_SPSS, _STATA = _micros(date(1582, 10, 14)), _micros(date(1960, 1, 1))
_CLOCKS = {
    r"([AEJS]?DATE|QYR|MOYR|WKYR)[\d.]*": Clock(1_000_000, _SPSS, _DATE),
    r"(DATETIME|YMDHMS)[\d.]*": Clock(1_000_000, _SPSS, _DATE[1:]),
    r"M?TIME[\d.]*": Clock(1_000_000, 0, _TIME),
    r"DTIME[\d.]*": Clock(1_000_000, 0, _TIME[1:]),
    r"%-?t?d.*": Clock(DAY_US, _STATA, _DATE),
    r"%-?tc[Hh]{2}:MM[:Ss.]*(_?[AaPp]\.?[Mm]\.?)?": Clock(1_000, 0, _TIME),
    r"%-?tc.*": Clock(1_000, _STATA, _DATE[1:]),
    # Weeks, months, quarters, business days and times that count leap seconds.
    r"%-?t.*": Clock(1, 0, ()),
}


def clocks(display_format: str) -> list[Clock]:
    """Return the ways to read a format, best first: none for a plain number."""
    return [clock for pattern, clock in _CLOCKS.items() if re.fullmatch(pattern, display_format)]
