"""Registering, reviewing and comparing a large keyed SAS file, beside the best outside tools."""

import json
import subprocess
import sys
import time
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

from benchmarks.measure import (
    BIN,
    SETTLE_SECONDS,
    TARGET_HEADINGS,
    Bench,
    Cost,
    at_least,
    at_most,
    call,
    declare,
    hvti,
    markdown,
    new_study,
    rebuilt,
    run,
)

_USUAL_BYTES = 9_400_000

USUAL = "import sys, pyreadstat; pyreadstat.read_sas7bdat(sys.argv[1])[0].to_parquet(sys.argv[2])"
DATACOMPY = """
import sys, datacompy, polars
old, new = map(polars.read_parquet, sys.argv[1:])
datacompy.PolarsCompare(old, new, join_columns="id").report()
"""
DUCKDB = """
import sys, duckdb
old, new = (duckdb.read_parquet(path) for path in sys.argv[1:])
counts = [f'count_if(old."{c}" is distinct from new."{c}")' for c in old.columns if c != "id"]
duckdb.sql(f"select count(*), {', '.join(counts)} from old join new using (id)").fetchall()
"""


def write_sas(
    bench: Bench, shape: str, compression: str, size: int, change: str = "", growth: float = 1
) -> Path:
    seed = bench.folder / f"{shape}-{compression}-{size}.sas7bdat"
    if not seed.exists():
        call("files", "write_seed", seed, shape, compression, size)
    path = seed.with_stem(f"{seed.stem}-{growth}{change}")
    dimensions = call("files", "write_sas", seed, path, int(size * growth), change)
    print(f"{path.name}: {dimensions}", file=sys.stderr)
    return path


def _first(bench: Bench, source: Path) -> Cost:
    study = bench.folder / "empty" / source.stem
    return hvti(bench.copy(study if study.exists() else new_study(study, source)), "register")


def _sas7bdat_cli(bench: Bench, source: Path) -> Cost:
    out = bench.folder / "out.parquet"
    return run(BIN / "sas7bdat", "convert", source, "--out", out, "--overwrite", "--quiet")


def _comparer(bench: Bench, code: str, study: Path) -> Cost:
    versions = sorted(study.glob("datasets/**/built_*.parquet"), key=lambda path: path.name)
    peers = {"PYTHONPATH": str(bench.peers)} if code is DATACOMPY else {}
    return run(sys.executable, "-c", code, *versions, **peers)


def _accept(bench: Bench, study: Path, source: Path) -> Cost:
    held = declare(rebuilt(bench.copy(study), source), "      forbid: [m1]\n")
    command = [BIN / "hvti", "register", "--json", "--study", held]
    [record] = json.loads(subprocess.run(command, capture_output=True).stdout)
    return hvti(held, "register", "--accept", record["review_id"])


def _two_versions(root: Path, old: Path, new: Path) -> Path:
    hvti(new_study(root, old), "register")
    hvti(rebuilt(root, new), "register")
    return root


def everyday_rebuild(bench: Bench, shape: str, size: int) -> tuple[Path, Path]:
    """Return a study with one version, and the next month's build of its file."""
    before = write_sas(bench, shape, "plain", size, "before")
    after = write_sas(bench, shape, "plain", size, "after", growth=1.04)
    hvti(study := new_study(bench.folder / f"{shape}{size}", before), "register")
    return study, after


def _register(bench: Bench, study: Path, source: Path) -> Cost:
    return hvti(rebuilt(bench.copy(study), source), "register")


def _speed(work: str, ours: Cost, peer: str, theirs: Cost, target: float) -> list[object]:
    return [work, ours, f"{peer}: {theirs}", *at_least(theirs.seconds / ours.seconds, target)]


def sas(bench: Bench) -> str:
    one, after = everyday_rebuild(bench, "wide", bench.size)
    before, rle = (
        (one / "datasets/built.sas7bdat").resolve(),
        write_sas(bench, "wide", "RLE", bench.size),
    )
    small, small_after = everyday_rebuild(bench, "usual", _USUAL_BYTES)
    [version] = one.glob("datasets/*.parquet")
    two = _two_versions(bench.folder / "two", before, after)
    [current] = two.glob("datasets/*.parquet")
    call("files", "write_shuffled", current, shuffled := bench.folder / "shuffled.parquet")
    moved = _two_versions(bench.folder / "moved", version, shuffled)
    time.sleep(SETTLE_SECONDS)

    rebuild, cli, duck, compy, first, diff, accept = bench.medians(
        partial(_register, bench, one, after),
        partial(_sas7bdat_cli, bench, after),
        partial(_comparer, bench, DUCKDB, two),
        partial(_comparer, bench, DATACOMPY, two),
        partial(_first, bench, after),
        partial(hvti, two, "diff", "built"),
        partial(_accept, bench, one, after),
    )
    first_rle, cli_rle = bench.medians(
        partial(_first, bench, rle), partial(_sas7bdat_cli, bench, rle)
    )
    diff_moved, duck_moved = bench.medians(
        partial(hvti, moved, "diff", "built"), partial(_comparer, bench, DUCKDB, moved)
    )
    usual, script = replace(bench, runs=3 * bench.runs).medians(
        partial(_register, bench, small, small_after),
        partial(run, sys.executable, "-c", USUAL, small_after, bench.folder / "out.parquet"),
    )
    deep = hvti(one, "verify", "--deep")
    page = bench.folder / "page.html"
    codebook = hvti(one, "codebook", "--out", page.with_stem("codebook"))
    review = hvti(rebuilt(bench.copy(one), after), "review", "built", "--out", page)

    name, comparer = min(("DuckDB", duck), ("datacompy", compy), key=lambda one: one[1].seconds)
    both = Cost(cli.seconds + comparer.seconds, max(cli.megabytes, comparer.megabytes), 0)
    size = after.stat().st_size
    rows = [
        _speed(
            "The everyday rebuild, reviewed and registered",
            rebuild,
            f"sas7bdat-cli, {name}",
            both,
            1.2,
        ),
        ["Its peak memory, in MB", "", "", *at_most(rebuild.megabytes, 750)],
        _speed("A first registration", first, "sas7bdat-cli", cli, 0.7),
        _speed("The same, compressed by RLE", first_rle, "sas7bdat-cli", cli_rle, 0.7),
        _speed("A reviewed rebuild of 6,000 by 176", usual, "pyreadstat, `to_parquet`", script, 1),
        ["`hvti diff`", diff, f"DuckDB: {duck}", f"{duck.seconds / diff.seconds:.2f}"],
        ["The same", "", f"datacompy: {compy}", f"{compy.seconds / diff.seconds:.2f}"],
        [
            "`hvti diff`, rows shuffled",
            diff_moved,
            f"DuckDB: {duck_moved}",
            f"{duck_moved.seconds / diff_moved.seconds:.2f}",
        ],
        [
            "Accept a held file, as a share of the time",
            accept,
            f"first registration: {first}",
            *at_most(accept.seconds / first.seconds, 1 / 3),
        ],
        ["`verify --deep`; the memory is one process's", deep],
        ["The codebook, which each export makes too", codebook],
        [f"The rebuild's review as a page, of {page.stat().st_size / 1e6:.1f} MB", review],
    ]
    if first.bytes_read:
        read = first.bytes_read - current.stat().st_size
        shown = f"{read / 1e6:,.0f} MB", f"its size: {size / 1e6:,.0f} MB"
        rows.append(
            [
                "Bytes that a first registration reads, less its own parquet",
                *shown,
                *at_most(read / size, 1.3),
            ]
        )
    return markdown(TARGET_HEADINGS, rows)


def memory(bench: Bench) -> str:
    """Run the everyday rebuild once at each of two sizes. It needs 35 times --gb of disk."""
    rows: list[list[object]] = []
    for size in (bench.size, 10 * bench.size):
        study, after = everyday_rebuild(bench, "wide", size)
        time.sleep(SETTLE_SECONDS)
        rows.append([f"{size / 1e9:g} GB", hvti(rebuilt(study, after), "register")])
    return markdown(("File", "The everyday rebuild"), rows)


def shapes(bench: Bench) -> str:
    rows: list[list[object]] = []
    for shape, compression in product(("wide", "text", "narrow"), ("plain", "RLE", "RDC")):
        source = write_sas(bench, shape, compression, bench.size // 3)
        usual = run(sys.executable, "-c", USUAL, source, bench.folder / "out.parquet")
        ours, cli = bench.medians(
            partial(_first, bench, source), partial(_sas7bdat_cli, bench, source)
        )
        speeds = [f"{peer.seconds / ours.seconds:.2f}" for peer in (usual, cli)]
        verdict = at_least(cli.seconds / ours.seconds, 0.5)[1:]
        rows.append([f"{shape}, {compression}", ours, usual, cli, *speeds, *verdict])
        source.unlink()
    headings = "Table", "hvti register", "pyreadstat", "sas7bdat-cli"
    return markdown(
        [*headings, "Speed against pyreadstat", "Against sas7bdat-cli", "Target", ""], rows
    )
