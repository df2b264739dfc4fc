"""`hvti register` beside the usual script and sas7bdat-cli, and at ten times the rows."""

import os
import shutil
import sys
from itertools import product
from pathlib import Path

from benchmarks.measure import BIN, Cost, call, run, show

USUAL = "import sys, pyreadstat; pyreadstat.read_sas7bdat(sys.argv[1])[0].to_parquet(sys.argv[2])"
CASES = list(product(("wide", "text", "narrow"), ("plain", "RLE", "RDC")))


def _register(seed: Path, root: Path, size: int) -> tuple[str, Cost]:
    shutil.rmtree(root, ignore_errors=True)
    shape = call("files", "write_study", seed, root, size).strip()
    os.sync()
    return shape, run(BIN / "hvti", "register", "--study", root)


def conversion(folder: Path, size: int) -> None:
    root, seed, out = folder / "study", folder / "seed.sas7bdat", folder / "out.parquet"
    source, peers, growth = root / "datasets/built.sas7bdat", [], []
    for shape, compression in CASES:
        case = f"{shape}, {compression}"
        print(f"Converting: {case}", file=sys.stderr)
        call("files", "write_seed", seed, shape, compression)
        dimensions, ours = _register(seed, root, size)
        usual = run(sys.executable, "-c", USUAL, source, out)
        rust = run(BIN / "sas7bdat", "convert", source, "--out", out, "--overwrite", "--quiet")
        ratios = [f"{peer.seconds / ours.seconds:.2f}" for peer in (usual, rust)]
        peers.append([case, dimensions, ours, usual, rust, *ratios])
        dimensions, large = _register(seed, root, 10 * size)
        ratios = [f"{after / before:.2f}" for before, after in zip(ours, large, strict=True)]
        growth.append([case, dimensions, large, *ratios])
    headings = [
        "Table",
        "Rows by columns",
        "hvti register",
        "Usual script",
        "sas7bdat-cli",
        "Speed against the script",
        "Against sas7bdat-cli",
    ]
    show(f"Registering a file of {size / 1e9:g} GB", headings, peers)
    show(
        "At ten times the rows",
        ["Table", "Rows by columns", "hvti register", "Time ratio", "Memory ratio"],
        growth,
    )
