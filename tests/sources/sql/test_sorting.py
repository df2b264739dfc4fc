import numpy as np
import pyarrow as pa
import pytest

from hvti_assets.sources.sql import table as sorting


@pytest.mark.parametrize("run_bytes", [600, 4000, 1 << 20])
@pytest.mark.parametrize("start", ["shuffled", "ascending", "descending"])
def test_runs_on_disk_give_the_order_of_one_sort(monkeypatch, run_bytes, start):
    monkeypatch.setattr(sorting, "RUN_BYTES", run_bytes)
    monkeypatch.setattr(sorting, "MERGED_AT_ONCE", 3)
    rng = np.random.default_rng(3)
    table = pa.table(
        {
            "text": rng.choice(np.array(["a", "B", "", "é", None]), 700).tolist(),
            "x": pa.array(rng.choice([1.0, -2.0, np.nan], 700), mask=rng.random(700) < 0.2),
            "row": rng.permutation(700),
        }
    )
    if start != "shuffled":
        table = table.sort_by([("text", start), ("x", start)])
    result = pa.Table.from_batches(sorting.sort_batches(table.to_batches(23), ["text", "x"]))
    expected = table.sort_by([("text", "ascending"), ("x", "ascending")])
    assert repr(result.drop_columns("row").to_pydict()) == repr(
        expected.drop_columns("row").to_pydict()
    )
    assert repr(result.sort_by("row").to_pydict()) == repr(table.sort_by("row").to_pydict())


def test_no_rows():
    assert (
        list(sorting.sort_batches([pa.record_batch({"x": pa.array([], pa.int8())})], ["x"])) == []
    )
