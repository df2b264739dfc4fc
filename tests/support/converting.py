"""Convert one file, outside any study."""

import tempfile
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from hvti_assets.sources.convert import convert
from hvti_assets.sources.table import ReadOptions


class Result(NamedTuple):
    table: pa.Table
    special: list
    notes: list
    reader: str


def converted(path, **options):
    with tempfile.TemporaryDirectory() as folder:
        made = convert(path, Path(folder), ReadOptions(**options))
        special = []
        if made.special:
            codes = pa.ipc.open_file(pa.py_buffer(made.special.read_bytes())).read_all()
            special = [tuple(row.values()) for row in codes.to_pylist()]
        return Result(pq.read_table(made.parquet), special, made.notes, made.reader)


def edit(path, old, new):
    """Replace some bytes of a file by as many others."""
    data = path.read_bytes()
    assert old in data and len(old) == len(new)
    path.write_bytes(data.replace(old, new))
    return path
