from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hvti_assets.sources.table import Column
from tests.tabular.reading import Read, refused


@pytest.fixture
def path(tmp_path):
    return tmp_path / "t.parquet"


def test_types_and_labels_are_kept(path):
    sex = Column("sex", pa.int8(), "Sex", "SEXF", {"1": "Female"})
    table = pa.table(
        {
            "id": [2**62 + 1, None, 3],
            "at": pa.array([1, 2, None], pa.timestamp("ns", "UTC")),
            "dose": [Decimal("1.10"), None, Decimal("2.00")],
        }
    ).append_column(sex.to_field(), pa.array([1, 1, None], pa.int8()))
    pq.write_table(table, path, row_group_size=2)
    read = Read(path, chunk_rows=1)
    assert read.table.equals(table)
    assert read.columns["sex"] == sex


def test_categories_are_decoded_and_an_index_is_a_column(path):
    pd.DataFrame({"arm": pd.Categorical(["b", None, "a"])}, index=[5, 9, 7]).to_parquet(path)
    assert Read(path).values == {"arm": ["b", None, "a"], "__index_level_0__": [5, 9, 7]}


def test_foreign_value_labels_are_noted(path):
    schema = pa.schema([pa.field("a", pa.int64(), metadata={"value_labels": "1=Yes"})])
    pq.write_table(pa.table({"a": [1]}, schema), path)
    assert "value labels of 'a'" in Read(path).notes


def test_nested_columns_are_refused(path):
    pq.write_table(pa.table({"codes": [["secret"]]}), path)
    assert "column 'codes'" in refused(path)


def test_damage_is_refused(path):
    table = pa.table({"a": ["secret"]})
    pq.write_table(table, path, compression="none", write_page_checksum=True)
    whole = path.read_bytes()
    for damaged in (whole[:-20], whole.replace(b"secret", b"Secret", 1)):
        path.write_bytes(damaged)
        assert "damaged" in refused(path)
