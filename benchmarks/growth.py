"""Each feature at one size and at ten times that size."""

import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks.measure import (
    BIN,
    SETTLE_SECONDS,
    TARGET_HEADINGS,
    Bench,
    Cost,
    at_most,
    call,
    declare,
    hvti,
    markdown,
    new_study,
    rebuilt,
    run,
)
from benchmarks.sas import everyday_rebuild, write_sas
from benchmarks.studies import write_inbox, write_table

HEADINGS = ("Work", "Through", "At one size", "At ten times", "Ratio", "Target", "")
MOST_GROWTH = 12

SET_AND_QUERY = """\
  derived:
    older: {key: id, sql: select * from built where m0 > 50}
analysis_sets:
  adults:
    id: id
    vars: [id, m0, m1, c0, d0, k0, t0]
    exclude: [{reason: Young, when: m0 < 40}]
"""

Action = tuple[str, Callable[[Path], Cost]]
"""The way in, and what takes it."""


def command(*arguments: str, typed: str = "") -> Action:
    def act(study: Path) -> Cost:
        return hvti(
            study, *(word.format(out=study.parent / "out") for word in arguments), typed=typed
        )

    return "`hvti`", act


def python(code: str) -> Action:
    return "Python", partial(_timed, "time_python", code)


def dagster(asset: str) -> Action:
    return "Dagster", partial(_timed, "time_asset", asset)


def _timed(function: str, what: str, study: Path) -> Cost:
    return Cost(float(call("growth", function, what, study)), 0, 0)


def time_python(code: str, root: str) -> None:
    """Time an expression on a new study object, with the libraries already imported."""
    import pandas  # noqa: F401

    from hvti_assets import Study, open_study  # noqa: F401

    started = time.perf_counter()
    eval(code, {"study": open_study(root)})
    print(time.perf_counter() - started)


def time_asset(asset: str, root: str) -> None:
    import dagster as dg

    from hvti_assets.orchestration import study_definitions

    job = study_definitions(Path(root).parent).resolve_implicit_global_asset_job_def()
    started = time.perf_counter()
    job.execute_in_process(
        {"loggers": {"console": {"config": {"log_level": "ERROR"}}}},
        asset_selection=[dg.AssetKey([Path(root).name, *asset.split("/")])],
    )
    print(time.perf_counter() - started)


def _row(
    bench: Bench, work: str, studies: Sequence[Path], action: Action, *, copies: bool = True
) -> list[object]:
    through, act = action
    print(f"{work}, through {through}", file=sys.stderr)

    def once(study: Path) -> Cost:
        return act(bench.copy(study) if copies else study)

    try:
        small, large = bench.medians(*(partial(once, study) for study in studies))
    except subprocess.CalledProcessError as error:
        print(error.output or error, file=sys.stderr)
        return [work, through, "", "", "", "", "**failed**"]
    times = [f"{cost.seconds:.2f} s" for cost in (small, large)]
    return [work, through, *times, *at_most(large.seconds / small.seconds, MOST_GROWTH)]


def by_rows(bench: Bench) -> str:
    """Time each feature on a wide table of 20 MB and of 200 MB, at the usual size."""
    sizes = bench.size // 50, bench.size // 5
    new, registered, whole, savs, waiting, keyless, opted = [], [], [], [], [], [], []
    for size in sizes:
        source = write_sas(bench, "wide", "plain", size)
        new.append(declare(new_study(bench.folder / f"new{size}", source), SET_AND_QUERY))
        registered.append(Path(shutil.copytree(new[-1], bench.folder / f"s{size}", symlinks=True)))
        hvti(registered[-1], "register", "built")
        whole.append(Path(shutil.copytree(registered[-1], f"{registered[-1]}_all", symlinks=True)))
        hvti(whole[-1], "register")
        hvti(whole[-1], "cut")
        waiting.append(rebuilt(*everyday_rebuild(bench, "wide", size)))
        keyless.append(Path(shutil.copytree(waiting[-1], f"{waiting[-1]}_keyless", symlinks=True)))
        (keyless[-1] / "_study.yml").write_text("study: Benchmark\nbuilt: built.sas7bdat\n")
        opted.append(Path(shutil.copytree(waiting[-1], f"{waiting[-1]}_opted", symlinks=True)))
        hvti(declare(opted[-1], "  patient: id\n"), "opt-out", "-m", "Asked", typed="99999999")
        call("files", "write_mixed", sav := bench.folder / f"{size}.sav", size // 500)
        savs.append(new_study(bench.folder / f"sav{size}", sav))
    time.sleep(SETTLE_SECONDS)
    row = partial(_row, replace(bench, runs=1))
    rows = [
        _row(bench, "Register a compressed `.sav`", savs, command("register")),
        row("Register", new, command("register", "built")),
        row("Register", new, python("study.register('built')")),
        row("Register", new, dagster("built")),
        row("Review and register a rebuild", waiting, command("register")),
        row("Review and register a rebuild", waiting, python("study.register()")),
        row("Review and register a rebuild", waiting, dagster("built")),
        row("The same, finding a key", keyless, command("register")),
        row("The same, after an opt-out", opted, command("register")),
        row("The review's page", waiting, command("review", "built", "--out", "{out}.html")),
        row("The review's page", waiting, python("study.review().save(study.root / 'a.html')")),
        row("Find a key", keyless, command("keys")),
        row("Find a key", keyless, python("study.keys()")),
        row("Codebook", registered, command("codebook", "--out", "{out}.html")),
        row("Codebook", registered, python("study.codebook().save(study.root / 'a.html')")),
        row("Find a patient", whole, command("find", "--patient", typed="1234")),
        row("Find a patient", whole, python("study.find_patient('1234')")),
        row(
            "Pseudonymised export",
            registered,
            command("export", "{out}", "built", "--pseudonymise", "Acme", "--yes"),
        ),
        row(
            "Pseudonymised export",
            registered,
            python("study.export(study.root.parent / 'out', 'built', pseudonymise='Acme')"),
        ),
        row("Load", whole, python("study.load('built')")),
        row("Load 3 `columns`", whole, python("study.load('built', columns=['id', 'm0', 'k0'])")),
        row("Load `where`", whole, python("study.load('built', where='m0 > 60 & c0 == 1')")),
        row("Trace a key", whole, python("study.trace('built', 1234)")),
        row("Cut a set", registered, command("cut")),
        row("Cut a set", registered, python("study.cut('adults')")),
        row("Cut a set", registered, dagster("sets/adults")),
        row("Derive a dataset", registered, command("register", "older")),
        row("Derive a dataset", registered, python("study.register('older')")),
        row("Derive a dataset", registered, dagster("older")),
        row("Tag", whole, command("tag", "lock1")),
        row("Status", whole, command("status")),
        row("Verify `--deep`", registered, command("verify", "--deep")),
        row("Export as xpt", whole, command("export", "{out}", "older", "--format", "xpt")),
        row("Export as CSV", whole, command("export", "{out}", "older", "--format", "csv")),
        row("Push to a folder", whole, command("push", "{out}")),
    ]
    return markdown(HEADINGS, rows)


def by_count(bench: Bench) -> str:
    """Time each feature on 40 and 400 tables, 50 and 500 versions, and 5 and 50 studies."""
    inboxes = [write_inbox(bench.folder / f"inbox{n}", n) for n in (40, 400)]
    synced = [Path(shutil.copytree(inbox, f"{inbox}_synced")) for inbox in inboxes]
    for study in synced:
        hvti(study, "sync")
    groups = [bench.folder / f"studies{n}" for n in (5, 50)]
    hvti(first := write_inbox(bench.folder / "first", 10), "sync")
    for group, n_studies in zip(groups, (5, 50), strict=True):
        for number in range(n_studies):
            shutil.copytree(first, group / f"study{number}")
    versions = [bench.folder / f"versions{n}" for n in (50, 500)]
    for study, n_versions in zip(versions, (50, 500), strict=True):
        call("studies", "write_versions", study, n_versions)
    row = partial(_row, replace(bench, runs=1))
    rows = [
        _row(bench, "Sync 40 tables", inboxes, command("sync")),
        row("Status of 40 tables", synced, command("status")),
        row("Load one of 40 tables", synced, python("study.load('t1')")),
        row("Tag 40 tables", synced, command("tag", "lock1")),
        row("Verify 40 tables", synced, command("verify")),
        row("Export 40 tables", synced, command("export", "{out}")),
        row("Push 40 tables", synced, command("push", "{out}")),
        _row(bench, "Verify 50 commits", versions, command("verify"), copies=False),
        row("History of 50 versions", versions, command("history", "built"), copies=False),
        row("Trace through 50 versions", versions, python("study.trace('built', 3)"), copies=False),
        row("Status of 5 studies", groups, command("status"), copies=False),
    ]
    return markdown(HEADINGS, rows)


def by_age(bench: Bench) -> str:
    """Time a monthly sync early and late, and count one registration's calls to the drive."""
    study, due = bench.folder / "monthly", {}
    for month in range(1, 25):
        if month in (3, 24):
            hvti(study, "sync")
        call("studies", "deliver_month", study, month, 40)
        if month in (3, 24):
            due[month] = Path(shutil.copytree(study, bench.folder / f"month{month}"))

    def sync(month: int) -> Cost:
        """The inbox stays where it is, since a month-old file's hash is remembered."""
        for name in ("manifest.yaml", "00_datasets"):
            subprocess.run(["rm", "-rf", due[month] / name], check=True)
            subprocess.run(
                ["cp", "-a", bench.folder / f"before{month}" / name, due[month]], check=True
            )
        return hvti(due[month], "sync")

    for month, root in due.items():
        shutil.copytree(root, bench.folder / f"before{month}")
        sync(month)
    early, late = bench.medians(partial(sync, 3), partial(sync, 24))
    rows: list[list[object]] = [
        [
            "A monthly `sync` of 40 tables, in month 24",
            late,
            f"in month 3: {early}",
            *at_most(late.seconds / early.seconds, 1.5),
        ]
    ]
    if shutil.which("strace"):
        few, many = (_count_calls(bench, n_tables) for n_tables in (30, 300))
        work = "File system calls to register one table among 300"
        rows.append([work, f"{many:,}", f"among 30: {few:,}", *at_most(many / few, 2)])
    return markdown(TARGET_HEADINGS, rows)


def _count_calls(bench: Bench, n_tables: int) -> int:
    """On a share, each call that names something in the study may be a round trip."""
    hvti(study := write_inbox(bench.folder / f"calls{n_tables}", n_tables), "sync")
    write_table(study / "input_files/t0.csv", 8)
    trace = bench.folder / "trace"
    tracer = ("strace", "-f", "-y", "-e", "trace=%file,%desc", "-o", trace)
    run(*tracer, BIN / "hvti", "register", "t0", "--study", study)
    return sum(str(study) in line for line in trace.read_text(errors="replace").splitlines())
