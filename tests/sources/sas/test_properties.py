"""Random tables come back exactly, and damaged copies never come back wrong."""

import random
from contextlib import suppress
from datetime import date, timedelta

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hvti_assets import HvtiError
from tests.support.converting import converted
from tests.support.studies import incompressible, patients, write_sas

pytestmark = pytest.mark.slow

LAYOUTS = {
    "plain": ("t.sas7bdat", {}),
    "32-bit": ("t.sas7bdat", {"is_64bit": False}),
    "RLE": ("t.sas7bdat", {"row_compress": True}),
    "RDC": ("t.sas7bdat", {"compress": True}),
    "v5": ("t.xpt", {"file_format_version": 5}),
    "v8": ("t.xpt", {"file_format_version": 8}),
}
# Transport files hold magnitudes from about 5e-79 to 7e75.
NUMBERS = st.none() | st.floats(-1e70, 1e70).filter(lambda x: x == 0 or abs(x) > 1e-70)
TEXTS = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=12).map(
    lambda t: t.rstrip(" ")
)
DAYS = st.none() | st.integers(-100_000, 700_000)


@pytest.mark.parametrize("layout", LAYOUTS)
@settings(max_examples=20)
@given(
    rows=st.lists(st.tuples(NUMBERS, TEXTS, DAYS), min_size=1, max_size=25), size=st.integers(1, 9)
)
def test_a_random_table_comes_back_at_any_chunk_size(tmp_path, layout, rows, size):
    name, options = LAYOUTS[layout]
    numbers, texts, days = map(list, zip(*rows, strict=True))
    frame = pd.DataFrame(
        {"x": pd.Series(numbers, dtype=float), "t": texts, "d": pd.Series(days, dtype=float)}
    )
    path = write_sas(tmp_path / name, frame, variable_format={"d": "DATE9."}, **options)
    dates = [None if day is None else date(1960, 1, 1) + timedelta(day) for day in days]
    results = [
        converted(path),
        converted(path, chunk_rows=size),
        converted(path, chunk_rows=size, reference=True),
    ]
    for result in results:
        assert result.table.to_pydict() == {"x": numbers, "t": texts, "d": dates}
        assert result.table.schema == results[0].table.schema
    assert "checked" in results[1].reader


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_file_cut_short_is_refused_wherever_its_format_can_show_it(tmp_path, layout):
    name, options = LAYOUTS[layout]
    path = write_sas(tmp_path / name, patients(6000), **options)
    data, whole, rng = path.read_bytes(), converted(path).table, random.Random(5)
    sizes = [rng.randrange(len(data)) for _ in range(30)]
    for size in [*sizes, *(size - size % 80 for size in sizes), *range(0, 1200, 80), len(data) - 1]:
        path.write_bytes(data[:size])
        try:
            table = converted(path).table
        except HvtiError as error:
            assert str(error).startswith(name)
        else:  # Version 5 states no row count, so a cut where a row meets a record is unseen.
            assert layout == "v5" and size % 80 == 0
            assert table == whole.slice(0, len(table))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_zero_filled_tail_is_refused_or_harmless(tmp_path, layout):
    name, options = LAYOUTS[layout]
    path = write_sas(tmp_path / name, patients(6000), **options)
    data, whole, rng = path.read_bytes(), converted(path).table, random.Random(6)
    for size in [rng.randrange(len(data) - 20) for _ in range(60)]:
        path.write_bytes(data[:size].ljust(len(data), b"\0"))
        with suppress(HvtiError):
            assert converted(path).table == whole


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("compressible", [True, False])
def test_a_block_of_zeros_inside_a_file_is_refused_or_harmless(tmp_path, layout, compressible):
    name, options = LAYOUTS[layout]
    frame = patients(6000).assign(note=["a", "longer"] * 3000)
    if not compressible:
        frame = incompressible(6000)
    path = write_sas(tmp_path / name, frame, **options)
    data, whole, refused = path.read_bytes(), converted(path).table, 0
    for at in range(0, len(data) - 4096, 4096):
        path.write_bytes(data[:at] + bytes(4096) + data[at + 4096 :])
        try:
            assert converted(path).table == whole
        except HvtiError:
            refused += 1
    assert refused > 30


@pytest.mark.parametrize("options", [{"row_compress": True}, {"compress": True}])
@pytest.mark.parametrize("reference", [False, True])
def test_a_block_of_zeros_in_a_compressed_table_of_numbers_is_refused_or_harmless(
    tmp_path, options, reference
):
    rng = random.Random(9)
    rows = [[0.0 if n % 50 == 0 else rng.random() for _ in "xyz"] for n in range(6000)]
    path = write_sas(tmp_path / "t.sas7bdat", pd.DataFrame(rows, columns=[*"xyz"]), **options)
    data, whole = path.read_bytes(), converted(path).table
    assert whole["x"].to_pylist() == [row[0] for row in rows]
    for at in range(0, len(data) - 4096, 4096):
        path.write_bytes(data[:at] + bytes(4096) + data[at + 4096 :])
        with suppress(HvtiError):
            assert converted(path, reference=reference).table == whole


@pytest.mark.parametrize("layout", LAYOUTS)
def test_damaged_metadata_never_gives_a_traceback(tmp_path, layout):
    name, options = LAYOUTS[layout]
    path = write_sas(tmp_path / name, patients(30), **options)
    data, rng, refused = path.read_bytes(), random.Random(7), 0
    used = [at for at in range(len(data) - 4) if any(data[at : at + 4])]
    for _ in range(80):
        damaged = bytearray(data)
        for at in rng.sample(used, 3):
            damaged[at] = rng.choice([0, 1, 127, 255, rng.randrange(256)])
        path.write_bytes(damaged)
        try:
            converted(path)
        except HvtiError as error:
            refused += 1
            assert str(error).startswith(name)
    assert refused
