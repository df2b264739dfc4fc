"""Unpack RLE and RDC rows with pandas' streaming reader, which is far faster than pyreadstat."""

import io
from collections.abc import Iterator
from contextlib import redirect_stdout
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
from pandas.io.sas.sas7bdat import SAS7BDATReader

from hvti_assets.sources.sas.raw import FastPathError, Raw
from hvti_assets.sources.sas.text import map_non_ascii


def compressed_chunks(view: BinaryIO, total: int, rows: int) -> Iterator[list[Raw]]:
    """Yield `total` rows. Whatever pandas dislikes is left to pyreadstat to read or refuse."""
    open_reader: Any = SAS7BDATReader
    with view:
        try:
            with redirect_stdout(io.StringIO()):  # It prints its doubts about a header.
                reader = open_reader(
                    view, convert_dates=False, blank_missing=False, encoding="latin-1"
                )
            for start in range(0, total, rows):
                yield [_raw(column) for _, column in reader.read(min(rows, total - start)).items()]
        except (ValueError, LookupError, ArithmeticError, AssertionError, AttributeError):
            raise FastPathError from None


def _raw(column: Any) -> Raw:
    if column.dtype == np.float64:
        return column.to_numpy()
    stored = pa.array(column).cast(pa.binary())
    return map_non_ascii(stored, lambda value: value.decode().encode("latin-1"))
