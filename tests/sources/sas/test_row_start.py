"""Rows are read from where they start, whether or not 4 bytes of padding come first."""

import random
import struct

import pandas as pd
import pytest

import hvti_assets as hvti
from hvti_assets.sources.sas.header import read_header
from tests.support.converting import converted, edit
from tests.support.needs import CORPUS, needs_corpus
from tests.support.studies import configure, write_sas

LAYOUTS = ["padded", "unpadded"]


def one_page_file(path, values, layout, release=b"9.0000M0", spare=None):
    """Write a table as Stat/Transfer does, with its rows on the page of its metadata."""
    write_sas(path, pd.DataFrame(values), is_64bit=False)
    header = read_header(path)
    data = edit(path, header.release, release).read_bytes()
    page = bytearray(data[header.size :])
    row_length, n_rows = struct.unpack_from("<II", page, page.index(b"\xf7" * 4) + 20)
    [pointers] = struct.unpack_from("<H", page, 20)
    lowest = min(struct.unpack_from("<I", page, 24 + 12 * n)[0] for n in range(pointers))
    start, size = 24 + 12 * pointers, row_length * n_rows
    rows = page[start + start % 8 :][:size]
    page[start:lowest] = bytes(lowest - start)
    pointers |= 1  # An odd number ends off a multiple of 8. An added one is empty.
    start = 24 + 12 * pointers
    if spare is not None:  # Bring the first piece of metadata this close to the rows.
        offset, length = struct.unpack_from("<II", page, 24)
        lowest = start + size + spare
        page[lowest : lowest + length] = page[offset : offset + length]
        struct.pack_into("<I", page, 24, lowest)
    struct.pack_into("<IHHH", page, 12, lowest - start - size, 0x200, pointers + n_rows, pointers)
    if layout == "padded":
        start += 4
    page[start : start + size] = rows
    path.write_bytes(data[: header.size] + page)
    return path


def assert_reads(path, values, **options):
    for reference in (False, True):
        result = converted(path, reference=reference, chunk_rows=2, **options)
        assert result.table.to_pydict() == values
        assert result.reader.startswith("pyreadstat") == reference


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("release", [b"9.0000M0", b"8.0000M0", b"9.0401M1"])
@pytest.mark.parametrize(
    "values",
    [
        {"id": [1, 2, 3], "age": [37, 52, 64]},
        {"id": [1, 2, 3], "dead": [1, 0, 0]},
        {"id": [0, 1, 2], "ef": [0.55, 0.6, 0]},
        {"ef": [0.1, 0.2, 0.3], "dead": [0, 0, 0]},
        {"id": [1, 2, 3], "arm": ["ABCD", "EFGH", "IJKL"]},
        {"id": [1, 2, 3], "arm": ["A", "B", ""]},
        {"note": ["", "some text", "more"], "dead": [0, 1, 0]},
        {"dead": [0, 0, 0]},
    ],
    ids=str,
)
def test_either_layout_is_found(tmp_path, values, release, layout):
    assert_reads(one_page_file(tmp_path / "t.sas7bdat", values, layout, release), values)


@pytest.mark.slow
@pytest.mark.parametrize("layout", LAYOUTS)
def test_random_tables_of_everyday_values_are_all_read(tmp_path, layout):
    rng = random.Random(3)
    pools = [[0, 1], [0, 0, 0, 7.5], [0.1, 2.37, None, 0], [1, 64, 2024], ["", "M", "placebo"]]
    for _ in range(40):
        rows = rng.randint(2, 6)
        chosen = rng.choices(pools, k=rng.randint(1, 4))
        values = {f"c{n}": [*rng.choices(p, k=rows), p[-1]] for n, p in enumerate(chosen)}
        values = {name: rng.sample(cells, len(cells)) for name, cells in values.items()}
        assert_reads(one_page_file(tmp_path / "t.sas7bdat", values, layout), values)


@pytest.mark.parametrize("rows", [1, 30, 9000])
@pytest.mark.parametrize("columns", [1, 2, 3, 4])
def test_what_pyreadstat_writes_is_never_in_doubt(tmp_path, rows, columns):
    values = {f"c{n}": [0, *[1] * rows, 0] for n in range(columns)}
    path = write_sas(tmp_path / "t.sas7bdat", pd.DataFrame(values), is_64bit=False)
    assert converted(path).table.to_pydict() == values


def test_a_page_with_no_room_for_padding_has_none(tmp_path):
    values = {"id": [1, 2, 3], "dead": [0, 0, 0]}
    assert_reads(one_page_file(tmp_path / "t.sas7bdat", values, "unpadded", spare=0), values)


@pytest.fixture
def doubtful(tmp_path):
    """A file of 4-byte numbers: 0, 1, 2 if it is unpadded, and 1, 2, 0 if it is padded."""
    path = tmp_path / "datasets" / "built.sas7bdat"
    one_page_file(path, {"x": ["abcdefgh"] * 3}, "unpadded")
    data = bytearray(path.read_bytes())
    short = b"".join(struct.pack("<d", number)[4:] for number in (0, 1, 2))
    start = data.index(b"abcdefgh")
    data[start : start + 24] = short.ljust(24, b"\0")
    struct.pack_into("<I", data, data.index(b"\xf7" * 4) + 20, 4)  # The length of a row.
    attributes = data.index(b"\xfc\xff\xff\xff")
    data[attributes + 16], data[attributes + 22] = 4, 1  # The column's width, and its kind.
    free_at = read_header(path).size + 12
    struct.pack_into("<I", data, free_at, struct.unpack_from("<I", data, free_at)[0] + 12)
    path.write_bytes(data)
    return path


def test_a_layout_that_nothing_shows_must_be_stated(doubtful):
    with pytest.raises(hvti.HvtiError, match=r"first 3 rows.*`row_layout: padded`.*unpadded"):
        converted(doubtful)
    assert_reads(doubtful, {"x": [0, 1, 2]}, row_layout="unpadded")
    assert_reads(doubtful, {"x": [1, 2, 0]}, row_layout="padded")


def test_both_readings_can_be_looked_at_before_one_is_registered(tmp_path, doubtful, monkeypatch):
    monkeypatch.setattr("sys.ps1", ">>> ", raising=False)
    monkeypatch.setenv("HVTI_DATA", "working")
    for layout, values in {"padded": [1, 2, 0], "unpadded": [0, 1, 2]}.items():
        pipeline = {"datasets": {"built": {"row_layout": layout}}}
        study = hvti.open_study(configure(tmp_path, built=doubtful.name, pipeline=pipeline))
        with pytest.warns(hvti.HvtiWarning, match="working file"):
            assert list(study.load()["x"]) == values
    monkeypatch.delenv("HVTI_DATA")
    study.register("built")
    assert list(study.load()["x"]) == [0, 1, 2]


def test_a_stated_layout_never_overrules_the_bytes(tmp_path):
    values = {"id": [1, 2, 3], "age": [37, 52, 64]}
    path = one_page_file(tmp_path / "t.sas7bdat", values, "unpadded")
    assert_reads(path, values, row_layout="unpadded")
    with pytest.raises(hvti.HvtiError, match="rows are unpadded, so `row_layout: padded` does not"):
        converted(path, row_layout="padded")
    with pytest.raises(hvti.HvtiError, match="leaves no doubt"):
        converted(write_sas(path, pd.DataFrame(values)), row_layout="padded")


@needs_corpus
def test_short_numbers_show_a_shift_too(tmp_path):
    original = CORPUS / "pandas/cars.sas7bdat"
    data, start, size = bytearray(original.read_bytes()), 1024 + 24 + 11 * 12, 111 * 23
    data[start : start + size + 4] = data[start + 4 : start + size + 4] + bytes(4)
    (tmp_path / "cars.sas7bdat").write_bytes(data)
    for reference in (False, True):
        unpadded = converted(tmp_path / "cars.sas7bdat", reference=reference)
        assert unpadded.table == converted(original).table
