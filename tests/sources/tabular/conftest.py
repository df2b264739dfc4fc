import zipfile

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest


@pytest.fixture
def csv(tmp_path):
    """Write text or bytes to a delimited file."""

    def write(content, name="t.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def xlsx(tmp_path):
    def write(rows, formats=(), change=lambda book: None, xml=()):
        book, path = openpyxl.Workbook(), tmp_path / "t.xlsx"
        for row in rows:
            book.active.append(row)
        for cell, number_format in dict(formats).items():
            book.active[cell].number_format = number_format
        change(book)
        book.save(path)
        with zipfile.ZipFile(path) as archive:
            parts = {name: archive.read(name).decode() for name in archive.namelist()}
        with zipfile.ZipFile(path, "w") as archive:
            for name, text in parts.items():
                for old, new in dict(xml).items():
                    text = text.replace(old, new)
                archive.writestr(name, text)
        return path

    return write


@pytest.fixture
def current(tmp_path):
    """Write the parquet file of a dataset's current version."""

    def write(**columns):
        pq.write_table(pa.table(columns), tmp_path / "current.parquet")
        return tmp_path / "current.parquet"

    return write
