"""Snapshot a master's builds as parquet files, with their key verdicts and lineage."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from hvti_assets.errors import HvtiError, file_errors, nearest
from hvti_assets.masters.build import Build, Outcome
from hvti_assets.masters.config import PRIMARY, read_master
from hvti_assets.masters.expectation import Expectation
from hvti_assets.progress import Progress, bar
from hvti_assets.sources.options import ReadOptions

WHICH = ("current", "history", "all")

Record = dict[str, Any]


def snapshot_master(
    master_yml: str | os.PathLike[str],
    out_dir: str | os.PathLike[str] | None = None,
    which: str | Iterable[str] = ("current", "history"),
    *,
    chunk_rows: int | None = None,
    expect: Mapping[str, Any] | None = None,
    progress: Progress = bar,
) -> list[Record]:
    """Snapshot the current build, the historical ones or both, and return a record for each.

    The current build goes first, and its failure raises HvtiError. A historical build's failure
    is a `failed` record. `expect` may give the current build's `n_rows`, `n_cols` and `variables`.
    """
    chosen = _chosen(which)
    if chunk_rows is not None and (type(chunk_rows) is not int or chunk_rows < 1):
        raise HvtiError("`chunk_rows` must be a whole number, 1 or more. Correct it or omit it.")
    expected = Expectation.checked(expect, "snapshot_master", "expect") if expect else None
    master = read_master(master_yml)
    out = master.default_out if out_dir is None else Path(out_dir).expanduser().absolute()
    options = ReadOptions(
        encoding=master.encoding,
        chunk_rows=chunk_rows,
        progress=progress,
        settings_at=f"pipeline in {master.path}",
    )
    with file_errors(f"snapshot {master.name}"):
        if not master.builds_folder.is_dir():
            raise HvtiError(
                f"{master.builds_folder} is not a folder. Correct `snapshots` in {master.path}; "
                "a relative path starts from that file's folder."
            )

    def snapshot(file: Path, expected: Expectation | None = None) -> Record:
        with file_errors(f"snapshot {file.name}"):
            outcome = Build(master, file, options, expected).snapshot(out)
        return _record(master.build_name(file), outcome)

    records = [snapshot(master.current_file, expected)] if chosen & {"current", "all"} else []
    for file in master.history_files() if chosen & {"history", "all"} else []:
        try:
            records.append(snapshot(file))
        except Exception as error:
            records.append(_failed(master.build_name(file), error))
    return records


def _chosen(which: str | Iterable[str]) -> set[str]:
    chosen = set(which) if isinstance(which, Iterable) and not isinstance(which, str) else {which}
    if unknown := chosen.difference(WHICH) if chosen else {""}:
        raise HvtiError(
            f"`which` must be current, history or all.{nearest(str(unknown.pop()), WHICH)}"
        )
    return chosen


def _record(file: str, outcome: Outcome) -> Record:
    sidecar = outcome.sidecar
    return {
        "file": file,
        "status": outcome.status,
        "n_rows": sidecar["n_rows"],
        "n_cols": sidecar["n_cols"],
        "sha256": sidecar["parquet_sha256"],
        "source_sha256": sidecar["source_sha256"],
        "parent_release": sidecar["lineage"]["parent_release"],
        "parent_source": sidecar["lineage"]["parent_source"],
        "key_verdict": sidecar["keys"].get(PRIMARY),
        "parquet": outcome.slot.parquet.name,
        "error": None,
        "notes": [*sidecar["pipeline"].get("notes", []), *outcome.notes],
    }


def _failed(file: str, error: Exception) -> Record:
    # Only our own messages are known to quote no values.
    message = (
        str(error)
        if isinstance(error, HvtiError)
        else f"{file} could not be converted ({type(error).__name__}). Check that SAS can open it."
    )
    unknown = ("n_rows", "n_cols", "sha256", "source_sha256", "parent_release", "parent_source")
    return {
        "file": file,
        "status": "failed",
        **dict.fromkeys((*unknown, "key_verdict", "parquet")),
        "error": message,
        "notes": [],
    }
