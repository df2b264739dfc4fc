"""pyreadstat's reading of a long file is shared among processes."""

import pytest

from hvti_assets.sources.sas import table
from tests.support.converting import converted
from tests.support.studies import patients, write_sas


@pytest.mark.slow
@pytest.mark.parametrize("suffix", [".sas7bdat", ".xpt"])
def test_it_gives_the_same_rows_in_order(tmp_path, monkeypatch, suffix):
    path = write_sas(tmp_path / f"t{suffix}", patients(3000))
    fast, shared, in_processes = converted(path), [], table._in_processes
    monkeypatch.setattr(table, "_LEAST_CHUNK_BYTES", 10_000)
    monkeypatch.setattr(
        table, "_in_processes", lambda *call: shared.append(1) or in_processes(*call)
    )
    assert converted(path, reference=True).table == fast.table and shared
