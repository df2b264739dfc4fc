"""The Python interface to a master. Every call reads the master's folder afresh."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hvti_assets.errors import file_errors, warn
from hvti_assets.health.history import version_history
from hvti_assets.health.status import master_status
from hvti_assets.health.verify import verify_master, warn_of_failures
from hvti_assets.loading.choice import Choice, choose_snapshot
from hvti_assets.loading.provenance import Provenance, add_load, describe_load
from hvti_assets.loading.reading import Loaded, Wanted, open_choice, read_table
from hvti_assets.masters.config import read_master
from hvti_assets.masters.snapshots import MasterTable
from hvti_assets.progress import Progress, bar
from hvti_assets.registering.arrivals import Request, review_ids
from hvti_assets.registering.outcome import BuildRecord, Outcome, build_records, raise_if_stopped
from hvti_assets.registering.pending import review_table
from hvti_assets.registering.snapshot import snapshot_builds
from hvti_assets.registry.audit import Audit
from hvti_assets.registry.table import Selector
from hvti_assets.results import (
    Finding,
    LoadRecord,
    Records,
    StatusRecord,
    VersionRecord,
)
from hvti_assets.review.report import Review

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

PathLike = str | os.PathLike[str]


def open_master(path: PathLike, out_dir: PathLike | None = None) -> Master:
    """Open a master, to load, check or snapshot it.

    Args:
        path: Its `master.yml`, or the folder of that file.
        out_dir: Where its snapshots are. Default: `parquet/` beside `master.yml`.

    Raises:
        HvtiError: `master.yml` is absent or has a mistake.

    Example:
        >>> master = hvti.open_master("studies/master_valve")
    """
    return Master(path, out_dir)


def snapshot_master(
    master_yml: PathLike,
    out_dir: PathLike | None = None,
    which: str | Iterable[str] = ("current", "history"),
    *,
    chunk_rows: int | None = None,
    expect: Mapping[str, Any] | None = None,
    message: str | None = None,
    accept: str | None = None,
    reconvert: bool = False,
    progress: Progress = bar,
) -> Records[BuildRecord]:
    """Open a master and snapshot it in one call.

    The first two arguments are those of `open_master`, and the rest those of `Master.snapshot`.

    Example:
        >>> builds = hvti.snapshot_master("studies/master_valve", which="current")
    """
    master = open_master(master_yml, out_dir)
    return master.snapshot(
        which,
        chunk_rows=chunk_rows,
        expect=expect,
        message=message,
        accept=accept,
        reconvert=reconvert,
        progress=progress,
    )


class Master:
    """A master and its snapshots, made by `open_master`."""

    def __init__(self, path: PathLike, out_dir: PathLike | None = None) -> None:
        config = read_master(path)
        self.name, self.root, self._yml = config.name, config.path.parent, config.path
        self._out = config.default_out if out_dir is None else Path(out_dir).expanduser().absolute()
        self._loads: list[LoadRecord] = []

    def __repr__(self) -> str:
        return f"<Master {self.name!r} in {self.root}>"

    def load(
        self,
        *,
        version: str | None = None,
        as_of: str | date | None = None,
        columns: Sequence[str] | None = None,
        where: str | None = None,
        final: bool = False,
        value_labels: bool = False,
    ) -> pd.DataFrame:
        """Return the current snapshot, or another from `history`, as a pandas frame.

        The arguments and errors are those of `Study.load`.

        Example:
            >>> patients = master.load(columns=["pid", "age"])
        """
        from hvti_assets.loading.frames import analyst_frame

        choice, loaded = self._load(Selector(version, as_of), Wanted(columns, where, value_labels))
        return analyst_frame(loaded, choice.is_written_by_r, value_labels)

    def load_arrow(
        self,
        *,
        version: str | None = None,
        as_of: str | date | None = None,
        columns: Sequence[str] | None = None,
        where: str | None = None,
        final: bool = False,
    ) -> pa.Table:
        """Return a snapshot as it is stored. The arguments and errors are those of `load`.

        Example:
            >>> table = master.load_arrow(columns=["pid"])
        """
        return self._load(Selector(version, as_of), Wanted(columns, where))[1].table

    def path(
        self, *, version: str | None = None, as_of: str | date | None = None, final: bool = False
    ) -> Path:
        """Check a snapshot and return its parquet's path, for polars, DuckDB or R.

        It counts as a load. The arguments and errors are those of `load`.

        Example:
            >>> master.path().name
            'built.parquet'
        """
        choice, _ = self._load(Selector(version, as_of), Wanted([]))
        assert choice.version is not None
        return choice.table.locate(choice.version)

    def dictionary(
        self, *, version: str | None = None, as_of: str | date | None = None
    ) -> pd.DataFrame:
        """Return each column's type, label, format and value labels.

        The arguments and errors are those of `load`.

        Example:
            >>> columns = master.dictionary()
        """
        from hvti_assets.loading.frames import dictionary_frame

        choice = choose_snapshot(self.table(), Selector(version, as_of))
        with open_choice(choice, with_codes=False) as opened:
            return dictionary_frame(opened.columns)

    def snapshot(
        self,
        which: str | Iterable[str] = ("current", "history"),
        *,
        chunk_rows: int | None = None,
        expect: Mapping[str, Any] | None = None,
        message: str | None = None,
        accept: str | None = None,
        reconvert: bool = False,
        progress: Progress = bar,
    ) -> Records[BuildRecord]:
        """Snapshot the builds that have changed, and return a record for each build.

        Args:
            which: `current`, `history`, both or `all`. The current build goes first.
            chunk_rows: The rows to convert at a time.
            expect: The current build's `n_rows`, `n_cols` and `variables`, or some of them.
            message: Why, for the history.
            accept: The id of an alarming review of the current build that you accept.
            reconvert: Convert builds that have their snapshot too, as `verify` may advise.
            progress: What shows a long conversion's progress.

        Raises:
            HeldError: The current build is alarming, and the old snapshot stays current.
            HvtiError: The current build failed. A historical build's failure is a record.

        Example:
            >>> master.snapshot("current")[0].status
            'skipped'
        """
        request = Request(None, Audit(message), progress, review_ids(accept), reconvert=reconvert)
        builds = self.each_snapshot(which, request, chunk_rows, expect)
        if builds:
            raise_if_stopped(builds, f"{self.name}: {builds[0].result}: {builds[0].reason}")
        return build_records(builds)

    def review(self) -> Review:
        """Say what the current build changes, against its snapshot. Nothing is written.

        Raises:
            HvtiError: The build is absent, or cannot be read exactly.

        Example:
            >>> master.review().changed
            False
        """
        return review_table(self.table(), bar)

    def status(self) -> Records[StatusRecord]:
        """Return one record, which says whether the current build has its snapshot.

        Example:
            >>> master.status()[0].state
            'current'
        """
        return master_status(self.table(), bar)

    def history(self) -> Records[VersionRecord]:
        """Return the current snapshot, those that it replaced, and those of historical builds.

        Example:
            >>> master.history()[0].parquet
            'built.parquet'
        """
        return version_history(self.table())

    def verify(self, *, deep: bool = False) -> Records[Finding]:
        """Return a finding, OK or FAIL, for each file of each snapshot. A FAIL also warns.

        Args:
            deep: Also read each unchanged build again, and compare every cell.

        Example:
            >>> {finding.status for finding in master.verify()}
            {'OK'}
        """
        return warn_of_failures(verify_master(self.table(), deep, bar))

    def provenance(self) -> Provenance:
        """Return the record of everything loaded through this object.

        Example:
            >>> footer = master.provenance().banner()
        """
        return Provenance(self.name, self._loads)

    # For the commands and for Dagster, which word the results themselves

    def each_snapshot(
        self,
        which: str | Iterable[str],
        request: Request,
        chunk_rows: int | None = None,
        expect: Mapping[str, Any] | None = None,
    ) -> list[Outcome]:
        return snapshot_builds(self.table(), which, request, chunk_rows, expect)

    def table(self) -> MasterTable:
        return MasterTable(read_master(self._yml), self._out)

    def _load(self, selector: Selector, wanted: Wanted) -> tuple[Choice, Loaded]:
        table = self.table()
        with file_errors(f"read {self.name}"):
            choice = choose_snapshot(table, selector)
            with open_choice(choice, wanted.with_codes) as opened:
                keys = {column.lower() for key in table.config.keys.values() for column in key}
                loaded = read_table(opened, choice, wanted, keys)
        for notice in choice.notices:
            warn(notice)
        is_narrowed = bool(wanted.columns)
        add_load(self._loads, describe_load(choice, selector, loaded, is_narrowed))
        return choice, loaded
