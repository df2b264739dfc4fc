"""Compressed files that were updated in place, made by editing the pointers of a fresh one."""

import random
import struct

import pyreadstat
import pytest

from hvti_assets import HvtiError
from hvti_assets.sources.sas.data_set import DataSetFile
from hvti_assets.sources.sas.header import read_header
from hvti_assets.sources.sas.page_run import one_page
from tests.support.converting import converted
from tests.support.studies import patients, write_sas

ROWS = 20_000


def with_moved_rows(path, moves=2000, **options):
    """Turn some rows into references, and as many others, anywhere, into what they refer to."""
    write_sas(path, patients(ROWS).assign(note="x" * 40), **options)
    header, data = read_header(path), bytearray(path.read_bytes())
    word, code = header.word, "<" + header.word_code
    rows = [
        (page, place, header.span(page, page).start + header.page_header + place * 3 * word)
        for page in range(header.page_count)
        for place in one_page(path, header, page).pointers().rows.tolist()
    ]
    chosen = random.Random(4).sample(rows, 2 * moves)
    for (_, _, at), (page, place, target) in zip(chosen[:moves], chosen[moves:], strict=True):
        struct.pack_into(code + header.word_code + "B", data, at, page + 1, place + 1, 3)
        data[target + 2 * word] += 2
    struct.pack_into(code, data, data.index(b"\xf7" * 4) + 6 * word, ROWS - moves)
    path.write_bytes(data)
    return chosen[0][2]


@pytest.mark.parametrize(
    "options", [{"row_compress": True}, {"compress": True}, {"compress": True, "is_64bit": False}]
)
@pytest.mark.parametrize("chunk_rows", [None, 1777])
def test_moved_rows_come_where_pyreadstat_puts_them(tmp_path, options, chunk_rows):
    with_moved_rows(path := tmp_path / "t.sas7bdat", **options)
    whole = pyreadstat.read_sas7bdat(path)[0]
    assert (
        len(whole) == ROWS - 2000 and not whole["PID"].str[1:].astype(int).is_monotonic_increasing
    )
    result = converted(path, chunk_rows=chunk_rows)
    assert result.table.to_pydict() == whole.to_dict("list")
    assert result.reader.startswith("pyreadstat")


def test_a_chunk_costs_only_its_own_pages(tmp_path):
    with_moved_rows(path := tmp_path / "t.sas7bdat", moves=2, row_compress=True)
    header = read_header(path)
    with DataSetFile(path)._view([header.page_count - 1]) as view:
        assert len(view.read()) <= header.size + 4 * header.page_size < path.stat().st_size / 2


@pytest.mark.parametrize(("page", "pointer"), [(0, 1), (10**6, 1), (2, 60_000), (1, 1)])
def test_a_reference_that_leads_to_no_moved_row_is_refused(tmp_path, page, pointer):
    at = with_moved_rows(path := tmp_path / "t.sas7bdat", moves=1, row_compress=True)
    data = bytearray(path.read_bytes())
    struct.pack_into("<QQ", data, at, page, pointer)
    path.write_bytes(data)
    with pytest.raises(HvtiError, match=r"^t\.sas7bdat is damaged"):
        converted(path)
