"""Snapshot a master's builds as parquet files, with their key verdicts and lineage."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal, NamedTuple

from hvti_assets.errors import HvtiError, IntegrityError, file_errors, nearest
from hvti_assets.files.disk import make_folder
from hvti_assets.files.fingerprint import fresh_stamp, hash_now, remembered, sample_sha256, sha256
from hvti_assets.files.staging import abandoned, staging_in
from hvti_assets.masters.config import PRIMARY, Expectation
from hvti_assets.masters.lineage import find_lineage, reconcile
from hvti_assets.masters.placing import claim, install, key_verdicts, write_sidecar
from hvti_assets.masters.snapshots import (
    MasterFolder,
    Sidecar,
    Slot,
    owner,
    owns,
    soundness,
    timestamp,
)
from hvti_assets.progress import Progress
from hvti_assets.registering.access import access_of_build
from hvti_assets.registering.arrivals import Request
from hvti_assets.registering.file_arrivals import MasterArrival, require_stamp
from hvti_assets.registering.gate import SAME_DATA, through_gate, why_stopped
from hvti_assets.registering.kept import discard, discard_all_but
from hvti_assets.registry.access import shut_out_notes
from hvti_assets.registry.layout import ARCHIVE_NAME
from hvti_assets.results import BuildRecord, Records
from hvti_assets.review.report import Review
from hvti_assets.sources.convert import Converted, convert, require_unchanged
from hvti_assets.sources.formats import open_table
from hvti_assets.sources.parquet.r_columns import is_text, r_class
from hvti_assets.sources.table import Column

# Bring one build's snapshot up to date.


class Outcome(NamedTuple):
    status: Literal["written", "skipped", "held", "waiting"]
    slot: Slot
    sidecar: Sidecar | None
    """Of the snapshot that the build has afterwards."""
    notes: list[str]
    review: Review | None = None


class Build:
    """One SAS build. Creating it makes every check that needs no conversion, and writes nothing."""

    def __init__(
        self,
        folder: MasterFolder,
        file: Path,
        request: Request,
        chunk_rows: int | None = None,
        expect: Expectation | None = None,
    ) -> None:
        self._folder, self._master, self._file = folder, folder.config, file
        self._request, self._expect = request, expect
        self._options = replace(
            self._master.read_options, chunk_rows=chunk_rows, progress=request.progress
        )
        require_stamp(self._master, file)
        self._stamp = fresh_stamp(file)
        self._sha256: str | None = None
        self._sample = sample_sha256(file)
        self._lineage, self._notes = find_lineage(self._master, file, self._stamp.mtime_ns)
        if expect:
            table = open_table(file, self._options)
            self._columns = [column.name for column in table.columns]
            self._require_expected(table.n_rows)

    @property
    def _is_current(self) -> bool:
        return self._file == self._master.current_file

    def snapshot(self) -> Outcome:
        out = self._folder.out
        out.parent.mkdir(parents=True, exist_ok=True)
        make_folder(out)
        for _ in abandoned(out):
            pass
        with claim(self._master, self._file, out, self._checksum) as slot:
            earlier = slot.sidecar()
            if earlier and self._is_source_of(earlier):
                self._lineage, self._notes = reconcile(
                    self._master, self._file, earlier, self._lineage
                )
                if changed := self._changed_setting(earlier):
                    self._notes.append(f"Converted again, since the `{changed}` setting changed.")
                elif slot.parquet.exists() and not self._request.reconvert:
                    return self._skip(slot, earlier)
            elif earlier and not self._is_current:
                self._notes.append("This historical build has changed since its last snapshot.")
            with staging_in(slot.folder) as scratch:
                if self._is_current:
                    return self._through_gate(slot, earlier, scratch)
                made = convert(self._file, scratch, self._options)
                return self._write(slot, earlier, made, scratch, self._request.audit.record())

    def _through_gate(self, slot: Slot, earlier: Sidecar | None, scratch: Path) -> Outcome:
        arrival = MasterArrival(self._folder, self._options.chunk_rows)
        ruling = through_gate(arrival, scratch, self._request)
        if ruling.verdict in ("held", "waiting"):
            return Outcome(ruling.verdict, slot, slot.finished(), [], ruling.review)
        if earlier and not ruling.review.changed:
            self._notes = [SAME_DATA]
            return self._skip(slot, earlier, self._settings())
        made, audit = ruling.conversion.converted, ruling.audit(self._request.audit)
        written = self._write(slot, earlier, made, scratch, audit)
        discard(arrival)
        return written._replace(review=ruling.review)

    def _settings(self) -> dict[str, str | None]:
        return {"encoding": self._options.encoding, "row_layout": self._options.row_layout}

    def _changed_setting(self, sidecar: Sidecar) -> str | None:
        ours = sidecar["pipeline"]
        if "encoding" not in ours:  # R wrote it.
            return None
        return next((name for name, now in self._settings().items() if ours.get(name) != now), None)

    def _require_expected(self, n_rows: int | None) -> None:
        if self._expect:
            self._expect.require(self._file, n_rows, self._columns)

    def _checksum(self) -> str:
        if self._sha256 is None:
            # Accepting a review must not take a second reading of so large a file.
            known = remembered(self._file, self._stamp) if self._request.accept else None
            self._sha256 = known or hash_now(self._file, self._options.progress)[1]
            require_unchanged(self._file, self._stamp)
        return self._sha256

    def _is_source_of(self, sidecar: Sidecar) -> bool:
        pipeline = sidecar["pipeline"]
        untouched = (
            not self._is_current
            and owns(self._master, self._file, sidecar)
            and pipeline["source_size"] == self._stamp.size
            and pipeline["source_mtime_ns"] == self._stamp.mtime_ns
        )
        if pipeline["source_size"] not in (None, self._stamp.size):
            return False
        if pipeline.get("sample_sha256", self._sample) != self._sample:
            return False
        return bool(untouched or sidecar["source_sha256"] == self._checksum())

    def _facts(self) -> dict[str, Any]:
        """Return the part of `pipeline` that follows the file and master.yml, not the bytes."""
        sample = {"sample_sha256": self._sample} if self._sample else {}
        return {
            **owner(self._master, self._file),
            "source_size": self._stamp.size,
            "source_mtime_ns": self._stamp.mtime_ns,
            **sample,
            "key_columns": self._master.keys,
        }

    def _skip(
        self, slot: Slot, earlier: Sidecar, settings: dict[str, Any] | None = None
    ) -> Outcome:
        if damaged := _damaged(slot, earlier, self._options.progress):
            raise IntegrityError(
                f"{damaged} is missing or no longer matches its checksum in {slot.meta.name}. "
                f"Restore it from a backup, or move {slot.parquet.name} out of the folder and run "
                "again to convert the build afresh."
            )
        self._require_expected(earlier["n_rows"])
        pipeline = earlier["pipeline"]
        sidecar = {
            **earlier,
            "lineage": self._lineage._asdict(),
            "pipeline": pipeline | self._facts() | (settings or {}),
        }
        if "build" not in pipeline:
            sidecar["pipeline"]["notes"] = ["Written by R, with no file of special missing codes."]
        if pipeline.get("key_columns") != self._master.keys:
            sidecar["keys"] = key_verdicts(slot.parquet, self._master.keys)
        if sidecar != earlier:
            with staging_in(slot.folder) as scratch:
                write_sidecar(slot, sidecar, scratch)
        if self._is_current:
            discard_all_but(slot.folder, [])
        return Outcome("skipped", slot, sidecar, self._notes)

    def _write(
        self,
        slot: Slot,
        earlier: Sidecar | None,
        made: Converted,
        scratch: Path,
        audit: dict[str, Any],
    ) -> Outcome:
        require_unchanged(self._file, self._stamp)  # The lineage was found for this stamp.
        self._require_expected(made.n_rows)
        sidecar = {
            "source": self._file.name,
            "source_sha256": made.source_sha256,
            "parquet": slot.parquet.name,
            "parquet_sha256": made.sha256,
            "n_rows": made.n_rows,
            "n_cols": len(made.columns),
            "columns": [_described(column) for column in made.columns],
            "lineage": self._lineage._asdict(),
            "keys": key_verdicts(made.parquet, self._master.keys),
            "pipeline": {
                **self._facts(),
                "written": timestamp(datetime.now(UTC)),
                "missing_sha256": made.special and sha256(made.special),
                **self._settings(),
                "reader": made.reader,
                "notes": made.notes,
                **{key: value for key, value in audit.items() if key != "registered_at"},
            },
        }
        damaged = (
            earlier and slot.parquet.exists() and _damaged(slot, earlier, self._options.progress)
        )
        access = access_of_build(self._folder, self._file)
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
        return Outcome("written", slot, sidecar, self._notes)


def _damaged(slot: Slot, sidecar: Sidecar, progress: Progress) -> Path | None:
    """Return the first of a snapshot's files that is not as its sidecar says."""
    found = soundness(slot, sidecar, progress)
    return next((file for file, sound in found.items() if not sound), None)


def _described(column: Column) -> dict[str, str | None]:
    return {
        "variable": column.name,
        "label": column.label or None,
        "sas_format": column.format or None,
        "sas_type": "character" if is_text(column) else "numeric",
        "r_class": r_class(column),
    }


# Snapshot a master's builds as parquet files, with their key verdicts and lineage.

WHICH = ("current", "history", "all")

_HEADINGS = {
    "file": "Build",
    "status": "Status",
    "n_rows": "Rows",
    "n_cols": "Columns",
    "parent_release": "Parent release",
    "parent_source": "Evidence",
    "key_verdict": "Key",
}


def snapshot_builds(
    folder: MasterFolder,
    which: str | Iterable[str],
    request: Request,
    chunk_rows: int | None = None,
    expect: Mapping[str, Any] | None = None,
) -> Records[BuildRecord]:
    """The current build goes first, and its failure raises. A historical one's is a record."""
    chosen = _chosen(which)
    if chunk_rows is not None and (type(chunk_rows) is not int or chunk_rows < 1):
        raise HvtiError("`chunk_rows` must be a whole number, 1 or more. Correct it or omit it.")
    expected = Expectation.checked(expect, "snapshot_master", "expect") if expect else None
    master = folder.config
    if request.accept:  # The person has seen one review, and means no other bytes.
        request = replace(request, shown=request.shown or request.accept[0])
    with file_errors(f"snapshot {master.name}"):
        if not master.builds_folder.is_dir():
            raise HvtiError(
                f"{master.builds_folder} is not a folder. Correct `snapshots` in {master.path}; "
                "a relative path starts from that file's folder."
            )

    def snapshot(file: Path, expected: Expectation | None = None) -> BuildRecord:
        with file_errors(f"snapshot {file.name}"):
            outcome = Build(folder, file, request, chunk_rows, expected).snapshot()
        return _record(master.build_name(file), outcome)

    records = [snapshot(master.current_file, expected)] if chosen & {"current", "all"} else []
    for file in master.history_files() if chosen & {"history", "all"} else []:
        try:
            records.append(snapshot(file))
        except Exception as error:
            records.append(_failed(master.build_name(file), error))
    return Records(records, _HEADINGS, [] if records else ["No build matches."])


def _chosen(which: str | Iterable[str]) -> set[str]:
    chosen = set(which) if isinstance(which, Iterable) and not isinstance(which, str) else {which}
    if unknown := chosen.difference(WHICH) if chosen else {""}:
        raise HvtiError(
            f"`which` must be current, history or all.{nearest(str(unknown.pop()), WHICH)}"
        )
    return chosen


def _record(file: str, outcome: Outcome) -> BuildRecord:
    record, sidecar = _blank(file, outcome.status), outcome.sidecar
    if sidecar:
        record.update(
            n_rows=sidecar["n_rows"],
            n_cols=sidecar["n_cols"],
            sha256=sidecar["parquet_sha256"],
            source_sha256=sidecar["source_sha256"],
            parent_release=sidecar["lineage"]["parent_release"],
            parent_source=sidecar["lineage"]["parent_source"],
            key_verdict=sidecar["keys"].get(PRIMARY),
            parquet=outcome.slot.parquet.name,
            notes=[*sidecar["pipeline"].get("notes", []), *outcome.notes],
        )
    if outcome.review and (outcome.review.old or outcome.status != "written"):
        record.add_review(outcome.review)
        if outcome.status != "written":
            record["notes"] = [why_stopped(outcome.review)]
    return record


def _failed(file: str, error: Exception) -> BuildRecord:
    # Only our own messages are known to quote no values.
    message = (
        str(error)
        if isinstance(error, HvtiError)
        else f"{file} could not be converted ({type(error).__name__}). Check that SAS can open it."
    )
    return BuildRecord(_blank(file, "failed"), error=message)


def _blank(file: str, status: str) -> BuildRecord:
    unknown = ("n_rows", "n_cols", "sha256", "source_sha256", "parent_release", "parent_source")
    absent = dict.fromkeys((*unknown, "key_verdict", "parquet", "error"))
    return BuildRecord(file=file, status=status, **absent, notes=[])
