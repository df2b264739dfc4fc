"""Run a query over tables in memory, as a derived dataset's is run."""

import io

import pyarrow as pa
import pyarrow.parquet as pq

from hvti_assets.progress import quiet
from hvti_assets.sources.convert import convert_table
from hvti_assets.sources.parquet.reader import Opened
from hvti_assets.sources.sql.table import QueryTable
from hvti_assets.sources.table import Column


def opened(table, row_group_size=None):
    content = io.BytesIO()
    pq.write_table(table, content, row_group_size=row_group_size)
    file = pq.ParquetFile(pa.BufferReader(content.getvalue()))
    return Opened(file, [Column.from_field(field) for field in file.schema_arrow], "", None, True)


def converted(table, folder):
    return convert_table(table, folder, quiet, "")


def query(folder, sql, key=(), **tables):
    inputs = {name: opened(table) for name, table in tables.items()}
    return pq.read_table(converted(QueryTable(sql, inputs, key, "cohort"), folder).parquet)
