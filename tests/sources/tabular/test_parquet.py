from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hvti_assets.sources.parquet.reader import as_arrow_file
from hvti_assets.sources.table import Column
from tests.sources.tabular.reading import Read, refused
from tests.support.converting import converted
from tests.support.needs import run_r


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


def test_categories_keep_their_values_and_an_index_is_a_column(path):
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


@pytest.mark.parametrize("n_levels", [3, 90_000])
def test_a_factor_keeps_its_levels_in_every_row_group(path, n_levels):
    levels = [f"level number {n}" for n in range(n_levels, 0, -1)]
    values = [None, None, levels[-1], levels[0], None]
    pd.DataFrame({"f": pd.Categorical(values, levels, ordered=True)}).to_parquet(
        path, row_group_size=2, dictionary_pagesize_limit=1 << 24
    )
    stored = converted(path, chunk_rows=2).table["f"]
    assert stored.to_pylist() == values and stored.type.ordered
    assert [chunk.dictionary.to_pylist() == levels for chunk in stored.chunks] == [True] * 3


def test_row_groups_with_different_dictionaries_make_one_factor(path):
    parts = [pa.array(values).dictionary_encode() for values in (["b", "a"], ["c", "a"])]
    pq.write_table(pa.table({"f": pa.chunked_array(parts)}), path, row_group_size=2)
    read = Read(path)
    assert (read.values["f"], read.columns["f"].levels) == (["b", "a", "c", "a"], ("b", "a", "c"))


def test_labels_are_read_from_the_metadata_that_r_writes(path):
    script = """
    sex <- list(label = "S\\u00e9x", labels = c(Male = 1, Female = 2), format.sas = "SEXF")
    columns <- list(id = NULL, sex = list(attributes = sex, columns = NULL))
    plain <- serialize(list(columns = columns), NULL, ascii = TRUE)
    packed <- serialize(memCompress(plain, "gzip"), NULL, ascii = TRUE)
    cat(rawToChar(plain), rawToChar(packed), sep = "====")
    """
    sex = Column("sex", pa.float64(), "Séx", "SEXF", {"1": "Male", "2": "Female"})
    for metadata in run_r(script).split("===="):
        pq.write_table(pa.table({"id": [1], "sex": [1.0]}, metadata={"r": metadata}), path)
        assert Read(path).columns == {"id": Column("id", pa.int64()), "sex": sex}


def test_r_metadata_that_cannot_be_parsed_never_blocks_the_data(path):
    pq.write_table(pa.table({"id": [1]}, metadata={"r": "A\n3\n"}), path)
    assert Read(path).values == {"id": [1]}


def test_arrow_reads_the_file_that_was_open_though_its_name_is_given_to_another(path):
    path.write_bytes(b"checked")
    file = path.open("rb")
    path.unlink()
    path.write_bytes(b"other")
    with as_arrow_file(file) as source:
        assert file.closed and source.read() == b"checked"


@pytest.mark.parametrize(
    "values",
    [
        pa.array([b"\xff" * 16, None], pa.binary(16)).cast(pa.uuid()),
        pa.array(["[1]", None]).cast(pa.json_()),
        pa.array(["a", None], pa.string_view()),
    ],
    ids=lambda values: str(values.type),
)
def test_the_types_of_other_tools_are_kept(path, values):
    pq.write_table(pa.table({"x": values}), path)
    assert converted(path).table["x"].to_pylist() == values.to_pylist()
