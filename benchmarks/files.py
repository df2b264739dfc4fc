"""Generate the benchmark's data. Large SAS files repeat the pages of a seeded smaller one."""

import re
import struct
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pyreadstat

from hvti_assets.sources.sas.header import read_header
from hvti_assets.sources.sas.pages import scan_pages
from hvti_assets.sources.table import ReadOptions

# The most rows in a seed, then columns of measurements, codes, dates, categories and free text.
SHAPES = {
    "wide": (30_000, 120, 220, 20, 35, 5),
    "text": (60_000, 4, 4, 2, 20, 20),
    "random": (30_000, 200, 0, 0, 0, 0),
    "usual": (6_000, 60, 85, 10, 18, 2),
    "narrow": (600_000, 1, 1, 1, 1, 0),
}
COMPRESSIONS = {"plain": {}, "RLE": {"row_compress": True}, "RDC": {"compress": True}}
WORDS = "aortic mitral repair mild severe stenosis leaflet annulus left right no prior café"


_ID_MARK = bytes.fromhex("1122334455663743")
"""Stands for each id in a seed. No compression shortens it, so a real id can take its place."""


def table(shape: str, size: int) -> pd.DataFrame:
    rows, measured, coded, dated, categories, free = SHAPES[shape]
    rows = min(rows, size // (32 * sum(SHAPES[shape][1:])))
    rng, words = np.random.default_rng(1), WORDS.split()

    def gappy(values: np.ndarray, share: float) -> np.ndarray:
        return np.where(rng.random(rows) < share, np.nan, values)

    def notes() -> list[str]:
        picks = rng.choice(words, (rows, 6), p=[0.0825] * 12 + [0.01]).tolist()
        return [" ".join(pick[: row % 7]) for row, pick in enumerate(picks)]

    return pd.DataFrame(
        {
            "id": np.frombuffer(_ID_MARK * rows, "<f8"),
            **{f"m{n}": gappy(rng.normal(50, 10, rows), 0.1) for n in range(measured)},
            **{f"c{n}": gappy(rng.integers(0, 4, rows), 0.3) for n in range(coded)},
            **{f"d{n}": gappy(rng.integers(15_000, 24_000, rows), 0.2) for n in range(dated)},
            **{f"k{n}": rng.choice([*words[:8], ""], rows) for n in range(categories)},
            **{f"t{n}": notes() for n in range(free)},
        }
    )


def write_seed(path: str, shape: str, compression: str, size: str) -> None:
    frame = table(shape, int(size))
    # An even first byte cannot join the mark's last one in a run that would be compressed.
    frame["m0"] = (frame["m0"].to_numpy().view(np.int64) & ~1).view(np.float64)
    formats = {name: "DATE9." for name in frame.columns if name.startswith("d")}
    pyreadstat.write_sas7bdat(frame, path, variable_format=formats, **COMPRESSIONS[compression])


def write_sas(seed: str, path: str, size: str, change: str = "") -> None:
    """Write about `size` bytes, with ids from 0. Print the rows and columns.

    `change` needs a plain seed. With "before", one id in 26 is left out. With "after", none is, the
    three columns after the id have grown in 70% of rows, and the next 20 are corrected in 0.2%.
    """
    header, data = read_header(Path(seed)), bytearray(Path(seed).read_bytes())
    pages = scan_pages(Path(seed), header, ReadOptions())
    first, stop = max(pages.metadata) + 1, int(np.flatnonzero(pages.live)[-1])
    repeats, rest = divmod(max(0, int(size) // header.page_size - header.page_count), stop - first)
    extra = [*[stop] * repeats, first + rest]
    rows = pages.stated_rows + sum(int(pages.live[first:end].sum()) for end in extra)
    page_count = header.page_count + sum(end - first for end in extra)
    struct.pack_into("<Q", data, header.page_count_at, page_count)
    struct.pack_into("<Q", data, data.index(b"\xf7" * 4) + 48, rows)
    marks = np.array([found.start() for found in re.finditer(re.escape(_ID_MARK), data)])
    assert len(marks) == pages.stated_rows
    numbers: np.ndarray = np.ndarray(len(data) - 7, "<f8", data, 0, (1,))
    split, done = header.span(stop, stop).start, 0
    seed_rows = (
        np.frombuffer(data, np.uint8)[marks[:, None] + np.arange(pages.row_length)]
        if change
        else None
    )
    with Path(path).open("wb") as file:
        for span in (
            range(split),
            *(header.span(first, e) for e in extra),
            range(split, len(data)),
        ):
            places = marks[(marks >= span.start) & (marks < span.stop)]
            ids = np.arange(done, done + len(places))
            if seed_rows is not None:
                ids = ids + ids // 25 if change == "before" else ids
                rows_at = np.ndarray(
                    (len(data) - pages.row_length + 1, pages.row_length), np.uint8, data, 0, (1, 1)
                )
                rows_at[places] = seed_rows[ids % len(seed_rows)]
            numbers[places] = ids
            if change == "after":
                _move_on(numbers, places)
            file.write(memoryview(data)[span.start : span.stop])
            done += len(places)
    print(f"{rows:,} by {len(pages.cells)}", end="")


def _move_on(numbers: np.ndarray, places: np.ndarray) -> None:
    rng = np.random.default_rng(len(places))
    living = places[rng.random(len(places)) < 0.7]
    for column in range(1, 4):
        at = (living + 8 * column)[~np.isnan(numbers[living + 8 * column])]
        numbers[at] += 30
    for column in range(4, 24):
        at = places[rng.random(len(places)) < 0.002] + 8 * column
        numbers[at] = rng.normal(50, 10, len(at))


def write_shuffled(parquet: str, path: str) -> None:
    rows = pq.read_table(parquet)
    pq.write_table(rows.take(np.random.default_rng(1).permutation(len(rows))), path)


def mixed_table(rows: int) -> pd.DataFrame:
    """Return 20 columns as an export has them: a key, rounded numbers, counts, words and dates."""
    rng, columns = np.random.default_rng(1), dict[str, object]()
    columns["id"] = [f"P{row:07}" for row in range(rows)]
    for n in range(9):
        columns[f"x{n}"] = rng.normal(100, 30, rows).round(n % 4 + 1)
    for n in range(5):
        counts = pd.Series(rng.integers(0, 10 ** (n % 3 + 1), rows), dtype="Int64")
        columns[f"n{n}"] = counts.mask(rng.random(rows) < 0.1)
    for n in range(3):
        columns[f"t{n}"] = rng.choice(["alpha", "beta gamma", "Zoë", "placebo"], rows)
    for n in range(2):
        columns[f"d{n}"] = pd.Series(rng.integers(10_000, 20_000, rows).astype("M8[D]")).dt.date
    return pd.DataFrame(columns)


def write_mixed(path: str, rows: str) -> None:
    frame = mixed_table(int(rows))
    if path.endswith(".csv"):
        frame.to_csv(path, index=False)
    elif path.endswith(".xlsx"):
        frame.to_excel(path, index=False)
    else:
        pyreadstat.write_sav(frame.drop(columns=["d0", "d1"]), path, row_compress=True)
