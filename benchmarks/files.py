"""Generate the benchmark's data. Large SAS files repeat the pages of a seeded smaller one."""

import struct
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat

import hvti_assets as hvti
from hvti_assets.sources.sas.header import read_header
from hvti_assets.sources.sas.pages import scan_pages

# Rows in the seed, then columns of measurements, codes, dates, categories and free text.
SHAPES = {
    "wide": (30_000, 120, 220, 20, 35, 5),
    "text": (60_000, 4, 4, 2, 20, 20),
    "random": (30_000, 200, 0, 0, 0, 0),
    "narrow": (1_200_000, 1, 1, 1, 1, 0),
}
COMPRESSIONS = {"plain": {}, "RLE": {"row_compress": True}, "RDC": {"compress": True}}
WORDS = "aortic mitral repair mild severe stenosis leaflet annulus left right no prior café"


def table(shape: str) -> pd.DataFrame:
    rows, measured, coded, dated, categories, free = SHAPES[shape]
    rng, words = np.random.default_rng(1), WORDS.split()

    def gappy(values: np.ndarray, share: float) -> np.ndarray:
        return np.where(rng.random(rows) < share, np.nan, values)

    def notes() -> list[str]:
        picks = rng.choice(words, (rows, 6), p=[0.0825] * 12 + [0.01]).tolist()
        return [" ".join(pick[: row % 7]) for row, pick in enumerate(picks)]

    return pd.DataFrame(
        {
            "id": np.arange(rows, dtype=float),
            **{f"m{n}": gappy(rng.normal(50, 10, rows), 0.1) for n in range(measured)},
            **{f"c{n}": gappy(rng.integers(0, 4, rows), 0.3) for n in range(coded)},
            **{f"d{n}": gappy(rng.integers(15_000, 24_000, rows), 0.2) for n in range(dated)},
            **{f"k{n}": rng.choice([*words[:8], ""], rows) for n in range(categories)},
            **{f"t{n}": notes() for n in range(free)},
        }
    )


def write_seed(path: str, shape: str, compression: str) -> None:
    frame = table(shape)
    formats = {name: "DATE9." for name in frame.columns if name.startswith("d")}
    pyreadstat.write_sas7bdat(frame, path, variable_format=formats, **COMPRESSIONS[compression])


def write_study(seed: str, root: str, size: str) -> None:
    """Write a study whose one file has about `size` bytes. Print its rows and columns."""
    header = read_header(Path(seed))
    pages, data = scan_pages(Path(seed), header), bytearray(Path(seed).read_bytes())
    first, stop = max(pages.metadata) + 1, int(np.flatnonzero(pages.live)[-1])
    extra = [
        first + n % (stop - first)
        for n in range(max(0, int(size) // header.page_size - header.page_count))
    ]
    rows = pages.stated_rows + int(pages.live[extra].sum())
    struct.pack_into("<Q", data, header.page_count_at, header.page_count + len(extra))
    struct.pack_into("<Q", data, data.index(b"\xf7" * 4) + 48, rows)
    (Path(root) / "datasets").mkdir(parents=True)
    (Path(root) / "_study.yml").write_text("study: Benchmark\nbuilt: built.sas7bdat\n")
    with (Path(root) / "datasets/built.sas7bdat").open("wb") as file:
        split = header.span(stop, stop).start
        file.write(data[:split])
        for span in (header.span(page, page + 1) for page in extra):
            file.write(data[span.start : span.stop])
        file.write(data[split:])
    print(f"{rows:,} by {len(pages.cells)}")


def write_rebuilt_study(root: str, rows: str) -> None:
    """Write a keyed table of 100 columns, register it, then change a hundredth of its rows."""
    inbox = Path(root) / "input_files"
    inbox.mkdir(parents=True)
    (inbox.parent / "_study.yml").write_text(
        "study: Benchmark\npipeline: {datasets: {t: {key: c0}}}\n"
    )
    schema = pa.schema([(f"c{n}", pa.float64()) for n in range(100)])
    for rebuilt in (False, True):
        with pq.ParquetWriter(inbox / "t.parquet", schema, use_dictionary=False) as writer:
            for start in range(0, int(rows), 50_000):
                values = np.random.default_rng(start).normal(size=(100, 50_000))
                values[0] = np.arange(start, start + 50_000)
                values[1:, ::100] += rebuilt
                writer.write_batch(pa.record_batch(list(values), schema=schema))
        if not rebuilt:
            hvti.open_study(root).register()
