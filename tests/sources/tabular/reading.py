"""Read a file as the conversion does."""

from contextlib import suppress

import pyarrow as pa
import pytest

from hvti_assets.errors import HvtiError
from hvti_assets.sources.parquet.reader import ParquetTable
from hvti_assets.sources.table import ReadOptions, StartOver
from hvti_assets.sources.tabular.delimited import DelimitedTable
from hvti_assets.sources.tabular.statistical import StatisticalTable
from hvti_assets.sources.tabular.workbook import WorkbookTable

READERS = {
    ".csv": DelimitedTable,
    ".tsv": DelimitedTable,
    ".txt": DelimitedTable,
    ".xlsx": WorkbookTable,
    ".parquet": ParquetTable,
    ".sav": StatisticalTable,
    ".dta": StatisticalTable,
}


class Read:
    def __init__(self, path, **settings):
        source = READERS[path.suffix](path, ReadOptions(**settings))
        try:
            chunks, self.started_over = list(source.chunks()), False
        except StartOver:
            chunks, self.started_over = list(source.chunks()), True
        self.columns = {column.name: column for column in source.columns}
        for chunk in chunks:
            assert [a.type for a in chunk.arrays] == [c.type for c in source.columns]
            assert len(chunk.arrays[0]) <= settings.get("chunk_rows", len(chunk.arrays[0]))
        self.table = pa.table(
            {
                column.name: pa.chunked_array([c.arrays[place] for c in chunks], column.type)
                for place, column in enumerate(source.columns)
            }
        )
        assert source.n_rows in (None, self.table.num_rows)
        self.values = self.table.to_pydict()
        self.notes = " ".join(source.notes)
        self.unsure_header, self.bare_na = source.unsure_header, source.bare_na
        self.special = [
            tuple(row.values()) for c in chunks if c.special for row in c.special.to_pylist()
        ]
        assert "secret" not in self.notes.lower()


def refused(path, **settings):
    """Return the refusal, which names the file and quotes no cell: tests mark them "secret"."""
    with pytest.raises(HvtiError) as caught:
        Read(path, **settings)
    error = caught.value
    assert str(error).startswith(path.name)
    assert "secret" not in str(error).lower()
    assert error.__cause__ is None
    assert error.__context__ is None or error.__suppress_context__
    return str(error)


def is_doubted(path, **settings):
    """Say whether the first row needs a person or a setting before it is taken for names."""
    with suppress(HvtiError):
        return Read(path, **settings).unsure_header is not None
    return "header_row" in refused(path, **settings)
