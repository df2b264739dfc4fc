"""NumPy's shortcuts give what Arrow's own functions give."""

import numpy as np
import pyarrow as pa
import pytest

from hvti_assets.arrays import is_null, take

KINDS = [pa.float64(), pa.float32(), pa.int8(), pa.date32(), pa.string(), pa.bool_(), pa.null()]


@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_taking_rows_and_finding_nulls_agree_with_arrow(kind):
    random = np.random.default_rng(0)
    for share_missing in (0, 0.3, 1):
        numbers = pa.array(random.integers(0, 9, 40, "i4"), mask=random.random(40) < share_missing)
        values = pa.nulls(40) if kind == pa.null() else numbers.cast(kind)
        assert is_null(values[3:]).tolist() == values[3:].is_null().to_pylist()
        for column in (values[3:33], pa.chunked_array([values[1:12], values[:0], values[21:]])):
            table = pa.table({"x": column})
            most = np.flatnonzero(random.random(30) < 0.8)
            for rows in (most, most[::-1], most[:4], most[:0], np.arange(2, 29)):
                assert take(table, rows) == table.take(rows)
