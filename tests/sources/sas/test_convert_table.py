"""A table that is not a file takes the same checked path as one that is."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hvti_assets.errors import HvtiError
from hvti_assets.files.fingerprint import sha256
from hvti_assets.progress import quiet
from hvti_assets.sources.convert import convert_table
from hvti_assets.sources.table import Chunk, Column, SourceTable


class Scores(SourceTable):
    reader = "a test"

    def __init__(self, *names):
        super().__init__(Path("scores"))
        self.columns = [Column(name, pa.float64()) for name in names]

    def chunks(self):
        yield Chunk([pa.array([1.0, None]) for _ in self.columns])


def test_it_is_written_and_hashed(tmp_path):
    made = convert_table(Scores("a"), tmp_path, quiet, "abc")
    assert pq.read_table(made.parquet).to_pydict() == {"a": [1.0, None]}
    assert (made.sha256, made.n_rows) == (sha256(made.parquet, quiet), 2)
    assert (made.source_sha256, made.special) == ("abc", None)


def test_its_names_are_checked(tmp_path):
    with pytest.raises(HvtiError, match="scores has columns a and A"):
        convert_table(Scores("a", "A"), tmp_path, quiet, "abc")
