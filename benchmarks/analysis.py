"""Loading beside `pandas.read_parquet`, and the memory that a review takes."""

import shutil
import time
from pathlib import Path

from benchmarks.measure import BIN, call, run, show


def time_loads(root: str) -> None:
    import pandas as pd

    import hvti_assets as hvti

    study = hvti.open_study(root)
    path = study.root / "datasets" / study.register("built").version
    readers = (
        lambda: study.load("built"),
        lambda: study.load("built"),
        lambda: pd.read_parquet(path),
    )
    best = [float("inf")] * 3
    for _ in range(7):
        path.touch()  # The first load must then hash it.
        time.sleep(0.1)
        for index, read in enumerate(readers):
            started = time.perf_counter()
            read()
            best[index] = min(best[index], time.perf_counter() - started)
    print(*best)


def loading(folder: Path, size: int) -> None:
    rows: list[list[object]] = []
    for shape in ("wide", "text", "narrow", "random"):
        call("files", "write_seed", folder / "seed.sas7bdat", shape, "plain")
        dimensions = call(
            "files", "write_study", folder / "seed.sas7bdat", folder / shape, size // 3
        )
        *ours, plain = map(float, call("analysis", "time_loads", folder / shape).split())
        ratios = [f"{seconds / plain:.2f}" for seconds in ours]
        rows.append([shape, dimensions.strip(), f"{plain:.3f} s", *ratios])
    headings = ["Table", "Rows by columns", "pandas.read_parquet", "First load", "Later loads"]
    show("Loading a version, as a multiple of pandas.read_parquet", headings, rows)


def review(folder: Path, size: int) -> None:
    rows: list[list[object]] = []
    for n_rows in (size // 1000, size // 200):
        call("files", "write_rebuilt_study", folder / "study", n_rows)
        cost = run(BIN / "hvti", "review", "t", "--study", folder / "study")
        rows.append([f"{n_rows:,} by 100", f"{2 * n_rows * 800 / 1e9:g} GB", cost])
        shutil.rmtree(folder / "study")
    show(
        "Reviewing a rebuild by key",
        ["Rows by columns", "Both tables in memory", "hvti review"],
        rows,
    )
