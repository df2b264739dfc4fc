"""Snapshot a master's builds as parquet files, with their key verdicts and lineage."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

import pyarrow.parquet as pq

from hvti_assets.errors import HvtiError, IntegrityError, file_errors, nearest
from hvti_assets.files.disk import make_folder
from hvti_assets.files.fingerprint import fresh_stamp, sample_sha256, sha256
from hvti_assets.files.staging import abandoned
from hvti_assets.masters.config import PRIMARY, Expectation
from hvti_assets.masters.lineage import find_lineage, reconcile
from hvti_assets.masters.placing import claim, install, write_sidecar
from hvti_assets.masters.snapshots import (
    Described,
    MasterTable,
    Pipeline,
    Sidecar,
    Slot,
    Snapshot,
    timestamp,
)
from hvti_assets.names import ColumnNames
from hvti_assets.registering.arrivals import Request
from hvti_assets.registering.file_arrivals import MasterArrival, require_stamp
from hvti_assets.registering.gate import (
    SAME_DATA,
    discard,
    discard_all_but,
    through_gate,
    why_stopped,
)
from hvti_assets.registering.outcome import Outcome
from hvti_assets.registry.deliveries import Delivery
from hvti_assets.registry.layout import ARCHIVE_NAME
from hvti_assets.registry.source import Effort, file_change
from hvti_assets.registry.stored import shut_out_notes
from hvti_assets.results import Result
from hvti_assets.review.keys import count_key
from hvti_assets.sources.convert import Converted, convert, require_unchanged
from hvti_assets.sources.formats import open_table
from hvti_assets.sources.parquet.r_columns import is_text, r_class
from hvti_assets.sources.parquet.reader import parquet_file
from hvti_assets.sources.table import Column

_WHICH = ("current", "history", "all")


def snapshot_builds(
    master: MasterTable,
    which: str | Iterable[str],
    request: Request,
    chunk_rows: int | None = None,
    expect: Mapping[str, object] | None = None,
) -> list[Outcome]:
    """The current build goes first, and its failure raises. A historical one's is an outcome."""
    chosen, config, request = _chosen(which), master.config, request.for_one_review()
    if chunk_rows is not None and (type(chunk_rows) is not int or chunk_rows < 1):
        raise HvtiError("`chunk_rows` must be a whole number, 1 or more. Correct it or omit it.")
    expected = Expectation.checked(expect, "snapshot_master", "expect") if expect else None
    with file_errors(f"snapshot {config.name}"):
        if not config.builds_folder.is_dir():
            raise HvtiError(
                f"{config.builds_folder} is not a folder. Correct `snapshots` in {config.path}; "
                "a relative path starts from that file's folder."
            )

    def snapshot(file: Path, expected: Expectation | None = None) -> Outcome:
        with file_errors(f"snapshot {file.name}"):
            return _Build(master, file, request, chunk_rows, expected).snapshot()

    outcomes = [snapshot(config.current_file, expected)] if chosen & {"current", "all"} else []
    for file in config.history_files() if chosen & {"history", "all"} else []:
        name = config.build_name(file)
        try:
            outcomes.append(snapshot(file))
        except HvtiError as error:
            outcomes.append(Outcome.failure(name, error))
        except Exception as error:  # Only our own messages are known to quote no values.
            cause = f"{name} could not be converted ({type(error).__name__})."
            outcomes.append(
                Outcome.failure(name, HvtiError(f"{cause} Check that SAS can open it."))
            )
    return outcomes


def _chosen(which: str | Iterable[str]) -> set[str]:
    chosen = set(which) if isinstance(which, Iterable) and not isinstance(which, str) else {which}
    if unknown := chosen.difference(_WHICH) if chosen else {""}:
        raise HvtiError(
            f"`which` must be current, history or all.{nearest(str(unknown.pop()), _WHICH)}"
        )
    return chosen


class _Build:
    """One SAS build. Creating it makes every check that needs no conversion, and writes nothing."""

    def __init__(
        self,
        master: MasterTable,
        file: Path,
        request: Request,
        chunk_rows: int | None = None,
        expect: Expectation | None = None,
    ) -> None:
        self._master, self._config, self._file = master, master.config, file
        self._request, self._expect = request, expect
        self._is_current = file == master.config.current_file
        self._options = replace(master.options, chunk_rows=chunk_rows, progress=request.progress)
        require_stamp(self._config, file)
        self._stamp, self._sample = fresh_stamp(file), sample_sha256(file)
        self._lineage, self._notes = find_lineage(self._config, file, self._stamp.mtime_ns)
        if expect:
            table = open_table(file, self._options)
            self._columns = [column.name for column in table.columns]
            self._require_expected(table.n_rows)

    def snapshot(self) -> Outcome:
        out = self._master.layout.folder
        out.parent.mkdir(parents=True, exist_ok=True)
        make_folder(out)
        for _ in abandoned(out):
            pass
        checksum = cache(lambda: Delivery(self._file).checksum(progress=self._options.progress))
        with claim(self._config, self._file, out, checksum) as (slot, scratch):
            earlier = slot.sidecar()
            if earlier and self._has_bytes_of(earlier):
                self._lineage, self._notes = reconcile(
                    self._config, self._file, earlier, self._lineage
                )
                if changed := earlier.source_record.changed_setting(self._master.settings):
                    self._notes.append(f"Converted again, since the `{changed}` setting changed.")
                elif slot.parquet.exists() and not self._request.reconvert:
                    return self._skip(slot, earlier, scratch)
            elif earlier and not self._is_current:
                self._notes.append("This historical build has changed since its last snapshot.")
            if self._is_current:
                return self._through_gate(slot, earlier, scratch)
            made = convert(self._file, scratch, self._options)
            return self._write(slot, earlier, made, scratch, self._request.audit.record())

    def _has_bytes_of(self, sidecar: Sidecar) -> bool:
        """A historical build is taken on its stamp, and an accepted one is not read twice."""
        is_history = not self._is_current and sidecar.is_of(self._config, self._file)
        effort: Effort = "remembered" if is_history or self._request.accept else "hash"
        then = replace(sidecar.source_record, trusts_stamp=is_history)
        change = file_change(Delivery(self._file), then, effort, self._options.progress)
        require_unchanged(self._file, self._stamp)
        return change != "changed"

    def _through_gate(self, slot: Slot, earlier: Sidecar | None, scratch: Path) -> Outcome:
        arrival = MasterArrival(self._master.reread(), self._options.chunk_rows)
        ruling = through_gate(arrival, scratch, self._request)
        review = ruling.review
        if ruling.verdict in ("held", "waiting"):
            stopped = self._outcome(ruling.verdict, slot, slot.finished())
            return replace(stopped, notes=[], reason=why_stopped(review), review=review)
        if earlier and not review.changed:
            self._notes = [SAME_DATA]
            return self._skip(slot, earlier, scratch, **self._config.reading)
        made, audit = ruling.conversion.converted, ruling.audit(self._request.audit)
        written = self._write(slot, earlier, made, scratch, audit)
        discard(arrival)
        return replace(written, review=review if review.old else None)

    def _outcome(self, result: Result, slot: Slot, sidecar: Sidecar | None) -> Outcome:
        name = self._config.build_name(self._file)
        if sidecar is None:
            return Outcome(name, result)
        notes = [*sidecar.pipeline.notes, *self._notes]
        return Outcome(name, result, Snapshot(slot, sidecar).version, notes=notes, sidecar=sidecar)

    def _require_expected(self, n_rows: int | None) -> None:
        if self._expect:
            self._expect.require(self._file, n_rows, self._columns)

    def _file_keys(self) -> dict[str, object]:
        """Return the part of `pipeline` that follows the file and master.yml, not the bytes."""
        sample = {"sample_sha256": self._sample} if self._sample else {}
        return {
            "master": self._config.name,
            "build": self._config.build_name(self._file),
            "source_size": self._stamp.size,
            "source_mtime_ns": self._stamp.mtime_ns,
            **sample,
            "key_columns": self._config.keys,
        }

    def _damaged_file(self, slot: Slot, sidecar: Sidecar) -> Path | None:
        """Return the first of a snapshot's files that is not as its sidecar says."""
        for name, checksum in Snapshot(slot, sidecar).version.files().items():
            path = slot.folder / name
            if not path.is_file() or sha256(path, self._options.progress) != checksum:
                return path
        return None

    def _skip(self, slot: Slot, earlier: Sidecar, scratch: Path, **settings: object) -> Outcome:
        if damaged := self._damaged_file(slot, earlier):
            raise IntegrityError(
                f"{damaged} is missing or no longer matches its checksum in {slot.meta.name}. "
                f"Restore it from a backup, or move {slot.parquet.name} out of the folder and run "
                "again to convert the build afresh."
            )
        self._require_expected(earlier.n_rows)
        sidecar = earlier.updated(lineage=self._lineage).with_pipeline(
            **self._file_keys(), **settings
        )
        if earlier.pipeline.build is None:
            note = "Written by R, with no file of special missing codes."
            sidecar = sidecar.with_pipeline(notes=[note])
        if earlier.pipeline.key_columns != self._config.keys:
            sidecar = sidecar.updated(keys=_key_verdicts(slot.parquet, self._config.keys))
        if sidecar != earlier:
            write_sidecar(slot, sidecar, scratch)
        if self._is_current:
            discard_all_but(slot.folder, [])
        return self._outcome("unchanged", slot, sidecar)

    def _write(
        self,
        slot: Slot,
        earlier: Sidecar | None,
        made: Converted,
        scratch: Path,
        audit: Mapping[str, object],
    ) -> Outcome:
        require_unchanged(self._file, self._stamp)  # The lineage was found for this stamp.
        self._require_expected(made.n_rows)
        pipeline = {
            **self._file_keys(),
            "written": timestamp(datetime.now(UTC)),
            "missing_sha256": made.special and sha256(made.special),
            **self._config.reading,
            **({"label": made.label} if made.label else {}),
            "reader": made.reader,
            "notes": made.notes,
            **{key: value for key, value in audit.items() if key != "registered_at"},
        }
        sidecar = Sidecar(
            source=self._file.name,
            source_sha256=made.source_sha256,
            parquet=slot.parquet.name,
            parquet_sha256=made.sha256,
            n_rows=made.n_rows,
            n_cols=len(made.columns),
            columns=[_described(column) for column in made.columns],
            lineage=self._lineage,
            keys=_key_verdicts(made.parquet, self._config.keys),
            pipeline=Pipeline.model_validate(pipeline),
        )
        damaged = self._damaged_file(slot, earlier) if earlier and slot.parquet.exists() else None
        access = self._master.access_from([self._file])
        kept = install(slot, sidecar, made.parquet, made.special, scratch, access)
        self._notes += shut_out_notes(access, slot.parquet, slot.folder, self._file.name)
        if damaged:
            self._notes.append(f"The earlier {damaged.name} no longer matched its checksum.")
        if kept and earlier and kept.parquet.exists():
            self._notes.append(f"The earlier snapshot is {ARCHIVE_NAME}/{kept.parquet.name}.")
        elif earlier:
            self._notes.append(f"The earlier {slot.parquet.name} was unfinished or removed.")
        elif kept:
            self._notes.append(f"Files with no whole sidecar are now {ARCHIVE_NAME}/{kept.name}.*.")
        return self._outcome("registered", slot, sidecar)


def _described(column: Column) -> Described:
    return Described(
        variable=column.name,
        label=column.label or None,
        sas_format=column.format or None,
        sas_type="character" if is_text(column) else "numeric",
        r_class=r_class(column),
    )


def _key_verdicts(parquet: Path, keys: Mapping[str, Sequence[str]]) -> dict[str, str]:
    with parquet_file(parquet) as file:
        return {name: _verdict(file, key, name == PRIMARY) for name, key in keys.items()}


def _verdict(file: pq.ParquetFile, key: Sequence[str], primary: bool) -> str:
    spelled = ColumnNames(file.schema_arrow.names)
    if spelled.first_absent(key):
        return "absent"
    counts = count_key(file, [spelled[part] for part in key])
    return "not unique" if counts.complete_repeats or (primary and counts.incomplete) else "unique"
