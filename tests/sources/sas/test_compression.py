"""Our unpacker reads every command as pyreadstat does, and stays inside its buffers."""

import os
import random
import struct
import subprocess
import sys

import pandas as pd
import pytest

from hvti_assets import HvtiError
from hvti_assets.sources.sas.header import read_header
from hvti_assets.sources.sas.page_run import page_runs
from tests.sources.sas import packing
from tests.support.converting import converted, edit
from tests.support.studies import patients, write_sas

OPTIONS = {"RLE": {"row_compress": True}, "RDC": {"compress": True}}


def with_packed_row(path, method, packed, width, rows=1, row=0):
    """Write a file with one text column, then give one of its rows these compressed bytes."""
    write_sas(path, pd.DataFrame({"T": ["x" * width] * rows}), **OPTIONS[method])
    header, data = read_header(path), bytearray(path.read_bytes())
    run = next(page_runs(path, header))
    place = run.pointers().rows[row]
    [page] = run.pages_of([place])
    base, free = header.span(page, page).start, run.pointer_ends[page]
    assert not any(data[base + free :][: len(packed)])
    data[base + free : base + free + len(packed)] = packed
    at = base + header.page_header + 24 * (place - run.bounds[page])
    struct.pack_into("<QQB", data, at, free, len(packed), 4)
    path.write_bytes(data)
    return path


@pytest.mark.parametrize(
    ("method", "command"),
    [*(("RLE", n) for n in packing.RLE_COMMANDS), *(("RDC", n) for n in packing.RDC_COMMANDS)],
)
def test_each_command_gives_what_pyreadstat_gives(tmp_path, method, command):
    rng, make = random.Random(command), packing.rle_row if method == "RLE" else packing.rdc_row
    for _ in range(3):
        packed, row = make(rng, [command] * 2)
        result = converted(with_packed_row(tmp_path / "t.sas7bdat", method, packed, len(row)))
        assert result.table["T"].to_pylist() == [row.decode()]
        assert "checked by pyreadstat" in result.reader


@pytest.mark.parametrize(
    ("method", "packed"),
    [
        ("RLE", b"\x40\x0ax"),  # Too few bytes.
        ("RLE", b"\x40\xffx"),  # Too many.
        ("RDC", b"\x80\x00\x11\x00x"),
        ("RDC", b"\x80\x00\x20\x10\x0e"),  # A repeat of bytes before the row.
    ],
)
def test_a_damaged_row_between_the_checked_ones_is_refused(tmp_path, method, packed):
    path = with_packed_row(tmp_path / "t.sas7bdat", method, packed, 30, rows=200, row=100)
    with pytest.raises(HvtiError, match=r"^t\.sas7bdat is damaged"):
        converted(path)


@pytest.mark.parametrize("method", OPTIONS)
def test_rows_keep_their_order_across_pages_blocks_and_chunks(tmp_path, method):
    frame = patients(40_000).assign(note=[f"{n % 7}" * (n % 200) for n in range(40_000)])
    result = converted(
        write_sas(tmp_path / "t.sas7bdat", frame, **OPTIONS[method]), chunk_rows=9973
    )
    assert result.table.to_pydict() == frame.to_dict("list")
    assert "checked by pyreadstat" in result.reader


@pytest.mark.parametrize("low", [0xFFFFFFFF, 0xFFFFFFFC, 0xFFFFFC00, 0xF7F7F7F7])
def test_a_row_that_starts_like_metadata_is_a_row(tmp_path, low):
    [number] = struct.unpack("<d", struct.pack("<II", low, 0x4007FFFF))
    frame = pd.DataFrame({"x": [0.1, number, 0.3], "y": [2**0.5, 3**0.5, 5**0.5]})
    result = converted(write_sas(tmp_path / "t.sas7bdat", frame, compress=True))
    assert result.table.to_pydict() == frame.to_dict("list")


def test_an_unknown_method_is_left_to_pyreadstat(tmp_path):
    path = write_sas(tmp_path / "t.sas7bdat", patients(), row_compress=True)
    assert converted(edit(path, b"SASYZCRL", b"SASYZCR9")).reader.startswith("pyreadstat")


@pytest.mark.slow
def test_no_row_reaches_outside_its_buffers_and_a_damaged_cache_does_no_harm(tmp_path):
    settings = os.environ | {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, packing.__file__]
    refused = subprocess.check_output(command, env=settings)
    assert int(refused) > 15_000
    [index] = tmp_path.rglob("*.nbi")
    index.write_bytes(b"")
    assert subprocess.check_output(command, env=settings) == refused
