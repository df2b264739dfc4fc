"""Compressed files that were updated in place, made by editing the pointers of a fresh one."""

import random
import struct

import pyreadstat
import pytest

from hvti_assets import HvtiError
from hvti_assets.sources.sas.data_set import DataSetFile, follow
from hvti_assets.sources.sas.header import read_header
from hvti_assets.sources.sas.page_run import one_page
from hvti_assets.sources.table import ReadOptions
from tests.support.converting import converted, edit
from tests.support.studies import incompressible, patients, write_sas

ROWS = 20_000


def with_moved_rows(path, moves=2000, frame=None, **options):
    """Turn some rows into references, and as many others, anywhere, into what they refer to."""
    write_sas(path, patients(ROWS).assign(note="x" * 40) if frame is None else frame, **options)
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
    assert result.reader.startswith("hvti-assets")
    assert converted(path, chunk_rows=chunk_rows, reference=True).table == result.table


def test_text_goes_on_after_a_nul(tmp_path):
    with_moved_rows(path := tmp_path / "t.sas7bdat", frame=incompressible(ROWS), row_compress=True)
    texts = converted(edit(path, b"abcdefgh", b"abc\0efgh")).table["t"]
    assert set(texts.to_pylist()) == {"abcdefg", "abc\0efgh"}


def test_a_block_of_zeros_over_rows_is_refused(tmp_path):
    with_moved_rows(path := tmp_path / "t.sas7bdat", frame=incompressible(ROWS), row_compress=True)
    data, at = path.read_bytes(), read_header(path).span(3, 3).start - 8192
    path.write_bytes(data[:at] + bytes(4096) + data[at + 4096 :])
    with pytest.raises(HvtiError, match="has only zeros in place of a row on page 3"):
        converted(path)


def test_a_row_in_the_middle_that_pyreadstat_reads_otherwise_sends_the_file_to_it(
    tmp_path, monkeypatch
):
    def misplaced(run, found, places):
        for holder, pointers, there, positions in follow(run, found, places):
            middle = slice(len(there) // 2, len(there) // 2 + 2)
            if holder is run:
                there[middle] = there[middle][::-1]
            yield holder, pointers, there, positions

    with_moved_rows(path := tmp_path / "t.sas7bdat", row_compress=True)
    monkeypatch.setattr("hvti_assets.sources.sas.data_set.follow", misplaced)
    result = converted(path)
    assert result.reader.startswith("pyreadstat")
    assert result.table.to_pydict() == pyreadstat.read_sas7bdat(path)[0].to_dict("list")


def test_a_file_whose_rows_have_all_moved_is_read(tmp_path):
    with_moved_rows(path := tmp_path / "t.sas7bdat", moves=ROWS // 2, row_compress=True)
    result = converted(path)
    assert result.reader.startswith("hvti-assets")
    assert result.table.to_pydict() == pyreadstat.read_sas7bdat(path)[0].to_dict("list")


def test_a_chunk_costs_only_its_own_pages(tmp_path):
    with_moved_rows(path := tmp_path / "t.sas7bdat", moves=2, row_compress=True)
    header = read_header(path)
    with DataSetFile(path, ReadOptions(), scan_first=True)._view([header.page_count - 1]) as view:
        assert len(view.read()) <= header.size + 4 * header.page_size < path.stat().st_size / 2


@pytest.mark.parametrize(("page", "pointer"), [(0, 1), (10**6, 1), (2, 60_000), (1, 1)])
def test_a_reference_that_leads_to_no_moved_row_is_refused(tmp_path, page, pointer):
    at = with_moved_rows(path := tmp_path / "t.sas7bdat", moves=1, row_compress=True)
    data = bytearray(path.read_bytes())
    struct.pack_into("<QQ", data, at, page, pointer)
    path.write_bytes(data)
    with pytest.raises(HvtiError, match=r"^t\.sas7bdat is damaged"):
        converted(path)
