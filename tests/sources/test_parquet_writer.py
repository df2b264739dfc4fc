"""The proof that a parquet file gives back what was written."""

from datetime import date
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hvti_assets.errors import HvtiError
from hvti_assets.sources.parquet.writer import CheckedWriter
from hvti_assets.sources.table import Column

# What is meant to be written, and something that is nearly the same.
CASES = {
    "a number": ([1.5, None, 3.0, 4.0], [1.5, None, 3.0, 4.000000000000001]),
    "the sign of zero": ([0.0, 1.0, 2.0, 3.0], [-0.0, 1.0, 2.0, 3.0]),
    "zero for missing": ([None, 1.0, 2.0, 3.0], [0.0, 1.0, 2.0, 3.0]),
    "the place of a null": ([None, 0, 2, 3], [0, None, 2, 3]),
    "a boundary in text": (["ab", "c", "d", "e"], ["a", "bc", "d", "e"]),
    "empty for missing": (["a", "b", None, None], ["a", "b", None, ""]),
    "a date": ([date(2020, 1, 1), None, None, None], [date(2020, 1, 2), None, None, None]),
    "a flag": ([True, None, False, True], [True, False, None, True]),
    "a decimal": ([Decimal("1.5"), None, None, None], [Decimal("1.6"), None, None, None]),
    "bytes": ([b"\xff", b"", None, b"a"], [b"", b"\xff", None, b"a"]),
}


def written(tmp_path, values):
    """Write rows in pieces that fit neither the row groups nor the windows that are read."""
    array = pa.array(values)
    with CheckedWriter(tmp_path / "t.parquet", [Column("x", array.type)], 0) as writer:
        writer.write([array[:1]])
        writer.write([array[1:]])
    return writer


def show(writer, starts):
    rows = pq.read_table(writer.path)
    for start in starts:
        writer.see(start, rows.slice(start, 2))


@pytest.mark.parametrize("case", CASES)
def test_rows_that_another_reader_has_shown_are_not_read_again(tmp_path, case):
    writer = written(tmp_path, CASES[case][0])
    show(writer, [0, 0, 2])
    with writer.path.open("rb+") as file:  # Its first page could no longer be decoded.
        file.write(b"PAR1" + bytes(20))
    writer.check()
    assert writer.n_rows == 4


@pytest.mark.parametrize("starts", [[], [0], [2], [0, 0], [0, 2]])
@pytest.mark.parametrize("case", CASES)
def test_a_file_with_other_values_is_refused_whatever_was_shown(tmp_path, case, starts):
    meant, other = CASES[case]
    writer = written(tmp_path, meant)
    pq.write_table(pa.table([other], schema=writer.schema), writer.path)
    show(writer, starts)
    with pytest.raises(HvtiError, match="did not read back"):
        writer.check()


@pytest.mark.parametrize("case", CASES)
def test_the_same_values_pass_in_other_row_groups(tmp_path, case):
    writer = written(tmp_path, CASES[case][0])
    pq.write_table(pq.read_table(writer.path), writer.path, row_group_size=3)
    writer.check()
    assert writer.n_rows == 4
