"""The Python interface to a study. Every call reads the study folder afresh."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

from hvti_assets.codebook.book import Codebook, codebook_of
from hvti_assets.errors import HvtiError, IntegrityError, file_errors, warn
from hvti_assets.files.staging import private_folder
from hvti_assets.health.changes import changes_for_record, changes_since
from hvti_assets.health.find_keys import find_keys
from hvti_assets.health.find_patient import PatientSearch
from hvti_assets.health.history import (
    study_log,
    tag_list,
    uses,
    version_history,
    what_remains,
)
from hvti_assets.health.status import assess_study, state_of, study_status
from hvti_assets.health.verify import tallied, verify_study, warn_of_failures
from hvti_assets.loading.pin import Pin
from hvti_assets.loading.provenance import Provenance, Upstream, read_record
from hvti_assets.loading.reader import Reader
from hvti_assets.loading.reading import Wanted
from hvti_assets.masters.snapshots import find_table
from hvti_assets.mirror.index import verify_mirror, verify_with_mirror
from hvti_assets.mirror.push import PushOptions, forget, mirrors_left_by_a_purge, push
from hvti_assets.mirror.remote import Mirror, MirrorReader
from hvti_assets.mirror.restore import remove_set_aside, restore
from hvti_assets.mirror.store import is_url, parse_address
from hvti_assets.patients.ids import given_ids
from hvti_assets.progress import bar
from hvti_assets.registering.arrivals import Request, review_ids
from hvti_assets.registering.cutting import cut_each
from hvti_assets.registering.differences import diff_versions
from hvti_assets.registering.locking import (
    acknowledge,
    is_tag_name,
    make_tag,
    one_or_all,
    purge,
    to_purge,
    withdraw,
)
from hvti_assets.registering.opting_out import opt_out
from hvti_assets.registering.outcome import InboxFile, Outcome, WriteRecord, reported
from hvti_assets.registering.pending import review_named
from hvti_assets.registering.register import register_each, scan, sync
from hvti_assets.registering.saving import save_frame
from hvti_assets.registry.audit import Audit
from hvti_assets.registry.config import CONFIG_NAME, MAIN, canonical, read_config
from hvti_assets.registry.layout import find_root
from hvti_assets.registry.study_folder import StudyFolder, read_study
from hvti_assets.registry.table import Selector, find_tag, parse_date, tagged_version
from hvti_assets.results import (
    ChangeRecord,
    EventRecord,
    ExportRecord,
    Finding,
    KeyRecord,
    OptOutRecord,
    PatientRecord,
    PushRecord,
    Records,
    RestoreRecord,
    StatusRecord,
    TagRecord,
    TreatmentRecord,
    UseRecord,
    VersionRecord,
    WithdrawalRecord,
)
from hvti_assets.review.report import Review
from hvti_assets.sets.attrition import Attrition

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

PathLike = str | os.PathLike[str]
PatientIds = str | float | Iterable[str | float]
Names = list[str] | tuple[str, ...] | None


def open_study(
    path: PathLike | None = None,
    *,
    pin: PathLike | None = None,
    at: PathLike | None = None,
    cache: PathLike | None = None,
) -> Study:
    """Open a study.

    Args:
        path: The study's folder, or one inside it. Default: the working directory. A URL, such
            as `s3://bucket/valve` or `file:///backup/valve`, opens a mirror, to be read only.
        pin: A saved provenance record. Every load then returns exactly what that record read.
        at: A tag or a saved record. Loads then return the whole study as it stood at that time.
        cache: For a mirror, a folder in which to keep what is fetched. Default: only in memory.

    Raises:
        HvtiError: There is no `_study.yml` there or above, or it has a mistake.

    Example:
        >>> study = hvti.open_study("studies/valve")
    """
    with file_errors("open the study"):
        if path is not None and is_url(path):
            kept_in = None if cache is None else Path(cache).expanduser().absolute()
            return Study(Mirror(parse_address(path, Path.cwd()), kept_in), pin, at)
        if cache is not None:
            raise HvtiError("`cache` is for a study that is opened from a mirror. Leave it out.")
        return Study(find_root(path), pin, at)


def restore_study(
    folder: PathLike, url: PathLike | None = None, *, earlier: str | None = None
) -> RestoreRecord:
    """Bring back from the mirror what a study has lost, and set its damaged files aside.

    Args:
        folder: The study's folder. Into a new or empty one, the whole study is restored.
        url: The mirror. Default: `pipeline.mirror` of the study in that folder.
        earlier: A settings file, such as `_study.yml`. Only its earlier copies are then fetched,
            into `.hvti-earlier/`.

    Raises:
        IntegrityError: The mirror could not give some file. All the others have been restored.
        HvtiError: The mirror cannot be reached, or holds another study.

    Example:
        >>> pushed = study.push("backup/valve")
        >>> hvti.restore_study("restored/valve", "backup/valve").failed
        []
    """
    record = restore(folder, url, bar, earlier)
    for note in record.notes:
        warn(note)
    if record.failed:
        raise IntegrityError(" ".join([f"{record.summary}.", *record.failed]))
    return record


class Study:
    """A study, made by `open_study`. It remembers what was loaded through it."""

    def __init__(
        self, place: Path | Mirror, pin: PathLike | None = None, at: PathLike | None = None
    ) -> None:
        self._mirror = None if isinstance(place, Path) else place
        if isinstance(place, Path):
            self.root, self.name = place, read_config(place).study
        else:
            pushed = place.study()
            self.root, self.name = pushed.root, pushed.config.study
        reader = MirrorReader if self._mirror else Reader
        self._reader = reader(self.folder, self._pin(pin, at))
        self._upstream: list[Upstream] = []

    def __repr__(self) -> str:
        return f"<Study {self.name!r} in {self._mirror.address if self._mirror else self.root}>"

    # Loading

    def load(
        self,
        name: str = MAIN,
        *,
        version: str | None = None,
        as_of: str | date | None = None,
        columns: Sequence[str] | None = None,
        where: str | None = None,
        final: bool = False,
        value_labels: bool = False,
    ) -> pd.DataFrame:
        """Return a dataset or an analysis set as a pandas frame, with lower-case names.

        Args:
            name: A dataset, an analysis set or a declared master.
            version: A name from `history`, or the first 8 or more digits of a checksum.
            as_of: A day. Of the versions dated on or before it, the one registered last.
            columns: Only these, in any case.
            where: Only the rows for which this rule is true, such as `age >= 18`.
            final: Refuse data that is stale or withdrawn, and a working file.
            value_labels: Turn labelled codes into categories.

        Raises:
            IntegrityError: The file no longer matches its checksum.
            StaleError: A final read met stale or withdrawn data, or the version was purged.
            HvtiError: There is no such name, version or column.

        Example:
            >>> adults = study.load("adults", columns=["pid", "age"], final=True)
        """
        from hvti_assets.loading.frames import analyst_frame

        selector, wanted = Selector(version, as_of), Wanted(columns, where, value_labels)
        choice, loaded = self._reader.table(name, selector, final, wanted, study_labels=True)
        return analyst_frame(loaded, choice.is_written_by_r, value_labels)

    def load_arrow(
        self,
        name: str = MAIN,
        *,
        version: str | None = None,
        as_of: str | date | None = None,
        columns: Sequence[str] | None = None,
        where: str | None = None,
        final: bool = False,
    ) -> pa.Table:
        """Return the table as it is stored. The arguments and errors are those of `load`.

        Example:
            >>> table = study.load_arrow("echo")
        """
        selector, wanted = Selector(version, as_of), Wanted(columns, where)
        _, loaded = self._reader.table(name, selector, final, wanted)
        return loaded.table

    def path(
        self,
        name: str = MAIN,
        *,
        version: str | None = None,
        as_of: str | date | None = None,
        final: bool = False,
    ) -> Path:
        """Check a version and return its parquet's path, for polars, DuckDB or R.

        It counts as a load. The arguments and errors are those of `load`.

        Example:
            >>> study.path("built").suffix
            '.parquet'
        """
        self._require_a_disk("`path` names a file")
        return self._reader.path(name, Selector(version, as_of), final)

    def special_missing(
        self,
        name: str = MAIN,
        *,
        version: str | None = None,
        as_of: str | date | None = None,
        final: bool = False,
    ) -> pd.DataFrame:
        """Return each special missing value's `row` (from 0), `column` and `code`, such as ".A".

        The arguments and errors are those of `load`.

        Example:
            >>> set(study.special_missing("built")["code"])
            {'.N'}
        """
        codes = self._reader.special_missing(name, Selector(version, as_of), final)
        frame: pd.DataFrame = codes.to_pandas()
        return frame

    def dictionary(
        self, name: str = MAIN, *, version: str | None = None, as_of: str | date | None = None
    ) -> pd.DataFrame:
        """Return each column's type, label, format and value labels.

        The arguments and errors are those of `load`.

        Example:
            >>> columns = study.dictionary("built")
        """
        from hvti_assets.loading.frames import dictionary_frame

        return dictionary_frame(self._reader.columns(name, Selector(version, as_of)))

    def attrition(
        self, name: str, *, version: str | None = None, as_of: str | date | None = None
    ) -> Attrition:
        """Return the rows that each rule of an analysis set excluded.

        The arguments and errors are those of `load`.

        Example:
            >>> flow = study.attrition("adults").diagram()
        """
        return self._reader.attrition(name, Selector(version, as_of))

    def declaration(
        self, name: str, *, version: str | None = None, as_of: str | date | None = None
    ) -> dict[str, Any]:
        """Return the block of `_study.yml` that made a cut, however that file has changed since.

        The arguments and errors are those of `load`.

        Example:
            >>> study.declaration("adults")["id"]
            'pid'
        """
        return self._reader.declaration(name, Selector(version, as_of))

    def trace(
        self, name: str, key: object, *, columns: Sequence[str] | None = None
    ) -> pd.DataFrame:
        """Return one key's row in each version, oldest first, with the version's date and message.

        Args:
            name: A dataset or an analysis set.
            key: The key's value, or a tuple of values if it has several columns. Or a patient's
                id, for all their rows.
            columns: Only these, in any case.

        Raises:
            HvtiError: The table has no key or patient, or no version has one of the columns.

        Example:
            >>> ages = study.trace("built", "V0001", columns=["age"])
        """
        from hvti_assets.loading.frames import trace

        return trace(self.folder(), name, key, columns)

    def provenance(self) -> Provenance:
        """Return the record of everything loaded through this object.

        Example:
            >>> saved = study.provenance().save("paper.provenance.json")
        """
        reader = self._reader
        pin = reader.pin.path if reader.pin else None
        return Provenance(self.name, reader.loads, self._upstream, pin, reader.study_versions())

    def attach(self, upstream: PathLike) -> None:
        """Add an earlier job's provenance record to this run's.

        Args:
            upstream: The saved record, from the working directory or the study's folder.

        Raises:
            HvtiError: The file is not a provenance record.

        Example:
            >>> study.attach("paper.provenance.json")
        """
        with self._record(upstream) as path:
            attached = Upstream(file=path.name, record=read_record(path))
        if attached not in self._upstream:
            self._upstream.append(attached)

    # Looking

    def status(self) -> Records[StatusRecord]:
        """Return the state of each dataset and analysis set.

        Example:
            >>> study.status()[0].state
            'current'
        """
        return study_status(self._own_folder("has no working files to give the state of"), bar)

    def history(self, name: str = MAIN) -> Records[VersionRecord]:
        """Return a dataset's versions or a set's cuts, newest first.

        Args:
            name: A dataset or an analysis set.

        Raises:
            HvtiError: There is no such name.

        Example:
            >>> latest = study.history("built")[0]
        """
        study = self.folder()
        return version_history(find_table(study, name), list(study.manifest.tags.values()))

    def log(self) -> Records[EventRecord]:
        """Return all registrations, cuts, tags, withdrawals, exports and opt-outs, newest first.

        Example:
            >>> study.log()[-1].event
            'registered'
        """
        return study_log(self.folder())

    def tags(self) -> Records[TagRecord]:
        """Return the study's tags, oldest first.

        Example:
            >>> names = [tag.name for tag in study.tags()]
        """
        return tag_list(self.folder())

    def uses(self, name: str = MAIN, version: str | None = None) -> Records[UseRecord]:
        """Return the tags, cuts, derived versions, exports and records that rest on a version.

        Args:
            name: A dataset or an analysis set.
            version: A name or a checksum from `history`. Default: the current one.

        Raises:
            HvtiError: There is no such name or version.

        Example:
            >>> study.uses("built")[0].kind
            'cut'
        """
        return uses(self.folder(), name, version)

    def find_patient(self, id: PatientIds) -> Records[PatientRecord]:
        """Return each table that holds a patient, with its versions and what rests on them.

        Each table that could not be searched gives a warning, and a record in `not_searched`.

        Args:
            id: The patient's id, or a list of ids.

        Raises:
            HvtiError: It is not known which column names the patient.

        Example:
            >>> study.find_patient("V0001")[0].name
            'built'
        """
        search = PatientSearch(given_ids(id)).in_study(self.folder())
        for gap in search.gaps():
            warn(gap)
        return search

    def changes(self, since: PathLike, until: str | None = None) -> Records[ChangeRecord]:
        """Say how each table has changed since a tag, or since a saved record read it.

        Args:
            since: A tag. Or a saved record, for only the tables and columns that it read.
            until: A later tag. Default: the study as it stands.

        Raises:
            HvtiError: There is no such tag or record.

        Example:
            >>> {table.change for table in study.changes("lock1")}
            {'unchanged'}
        """
        self._require_a_disk("Comparing large tables uses temporary files")
        if isinstance(since, str) and is_tag_name(since):
            return changes_since(self.folder(), since, until)
        return self.changes_for_record(since, until)

    def codebook(
        self, names: str | Sequence[str] | None = None, *, at: PathLike | None = None
    ) -> Codebook:
        """Describe each table and column on one page, which shows no single patient's value.

        Args:
            names: Datasets, analysis sets or declared masters. Default: all of the study's own.
            at: A tag or a saved record. Default: what this study was opened at or pinned to.

        Raises:
            HvtiError: There is no such name or tag, or nothing has a version.

        Example:
            >>> [table.name for table in study.codebook("adults", at="lock1").tables]
            ['adults']
        """
        self._require_a_disk("Counting a large table's patients uses temporary files")
        pin = self._reader.pin if at is None else self._pin(None, at)
        return codebook_of(self.folder(), pin, _as_list(names) or [], bar)

    def verify(self, *, deep: bool = False, mirror: bool = False) -> Records[Finding]:
        """Return a finding for each registered file: OK, PENDING or FAIL. A FAIL also warns.

        If the study's folder is also a master, its snapshots are checked too.

        Args:
            deep: Also read each unchanged source again, and compare every cell.
            mirror: Also read every file of the mirror, and say whether it is behind.

        Raises:
            HvtiError: `mirror` was asked for, and the study has none.

        Example:
            >>> {finding.status for finding in study.verify()}
            {'OK'}
        """
        if not (mirror or self._mirror):
            return warn_of_failures(verify_study(self.root, deep, bar))
        if self._mirror:
            return warn_of_failures(tallied(verify_mirror(self._mirror.address, None, bar)))
        return warn_of_failures(verify_with_mirror(self.root, deep, bar))

    def review(self, name: str = MAIN, *, delivery: str | None = None) -> Review:
        """Say what a dataset's working file changes, against its current version.

        Nothing is written in the study.

        Args:
            name: A dataset. Or an analysis set, for what its parent's working file would do to it.
            delivery: One of several files that wait in the inbox. Default: the first that is not
                held, or else the first.

        Raises:
            HvtiError: The file is absent, or cannot be read exactly.

        Example:
            >>> study.review("built").alarms
            []
        """
        study = self._own_folder("has no working file to review")
        return review_named(study, name, bar, delivery)

    def keys(self) -> Records[KeyRecord]:
        """Find a key for each registered dataset that declares none. It prints as YAML to paste.

        Example:
            >>> found = {record.name: record.key for record in study.keys()}
        """
        self._require_a_disk("Checking a large table's key uses temporary files")
        return find_keys(self.folder())

    def diff(self, name: str, old: str | None = None, new: str | None = None) -> Review:
        """Say what changed from one version to another.

        Args:
            name: A dataset or an analysis set.
            old: A version's name or checksum. Default: the one before `new`.
            new: Another. Default: the current one.

        Raises:
            HvtiError: There is no such name or version.

        Example:
            >>> first = study.history("built")[-1].parquet
            >>> study.diff("built", first, first).changed
            False
        """
        self._require_a_disk("Comparing large tables uses temporary files")
        return diff_versions(self.folder(), name, old, new)

    # Writing

    @overload
    def register(
        self,
        name: str,
        *,
        extract_date: str | date | None = ...,
        message: str | None = ...,
        accept: str | Sequence[str] | None = ...,
        reconvert: bool = ...,
    ) -> WriteRecord: ...

    @overload
    def register(
        self,
        name: Names = ...,
        *,
        extract_date: str | date | None = ...,
        message: str | None = ...,
        accept: str | Sequence[str] | None = ...,
        reconvert: bool = ...,
    ) -> Records[WriteRecord]: ...

    def register(
        self,
        name: str | Names = None,
        *,
        extract_date: str | date | None = None,
        message: str | None = None,
        accept: str | Sequence[str] | None = None,
        reconvert: bool = False,
    ) -> WriteRecord | Records[WriteRecord]:
        """Review a dataset's working file or query, make it a version, and return its record.

        Args:
            name: A dataset. With a list of them, or None for all, the result is a list.
            extract_date: The version date. Default: the date in the file's name, or its day.
            message: Why, for the history.
            accept: The id of an alarming review that you accept, or a list of ids.
            reconvert: Convert the file even if it is the registered one, as `verify` may advise.

        Raises:
            HeldError: A table is alarming, and the old version stays current.
            HvtiError: A file was refused. Among several, either stops no other and is raised last.

        Example:
            >>> study.register("built", message="March follow-up").result
            'unchanged'
        """
        request = replace(_request(extract_date, message, accept), reconvert=reconvert)
        folder = self._own_folder()
        for doubt in (*folder.doubts(), *([] if name else folder.notices_of_unread())):
            warn(doubt)
        names = [name] if isinstance(name, str) else name or []
        records = self._written(self.each_registration(names, request))
        if not isinstance(name, str):
            return records
        record = [record for record in records if record.name == canonical(name)][-1]
        if record.result == "missing":
            raise HvtiError(f"{record.summary}. Build it, or mend its name in {CONFIG_NAME}.")
        return record

    def save(
        self,
        name: str,
        frame: pd.DataFrame | pa.Table,
        *,
        key: str | Sequence[str] | None = None,
        parents: str | Sequence[str] | None = None,
        extract_date: str | date | None = None,
        message: str | None = None,
        accept: str | None = None,
    ) -> WriteRecord:
        """Review a frame, make it a version of a derived dataset, and return its record.

        Args:
            name: The derived dataset, which need not exist yet.
            frame: A pandas frame or an Arrow table.
            key: The columns that identify a row. Default: those of its last version.
            parents: What it was made from. Default: all that was loaded through this object.
            extract_date: The version date. Default: today.
            message: Why, for the history.
            accept: The id of an alarming review that you accept.

        Raises:
            HeldError: The frame is alarming, and the old version stays current.
            HvtiError: A column cannot be stored exactly, or a parent was a working file.

        Example:
            >>> ages = study.load("built", columns=["pid", "age"])
            >>> study.save("decades", ages.assign(age=ages.age // 10), key="pid").result
            'registered'
        """
        request, loads = _request(extract_date, message, accept), self._reader.latest_loads
        saved = save_frame(
            self._own_folder(), name, frame, _as_list(key), _as_list(parents), loads, request
        )
        return self._written([saved])[0]

    @overload
    def cut(self, name: str, *, message: str | None = ...) -> WriteRecord: ...

    @overload
    def cut(self, name: Names = ..., *, message: str | None = ...) -> Records[WriteRecord]: ...

    def cut(
        self, name: str | Names = None, *, message: str | None = None
    ) -> WriteRecord | Records[WriteRecord]:
        """Write an analysis set from its parent's current version, and return its record.

        Args:
            name: A set. With a list of them, or None for all, the result is a list.
            message: Why, for the history.

        Raises:
            HvtiError: A set was refused. Among several it stops no other, and is raised last.

        Example:
            >>> study.cut("adults").result
            'unchanged'
        """
        if isinstance(name, str):
            return self._written(self.each_cut([name], Audit(message)))[0]
        return self._written(self.each_cut(name or [], Audit(message)))

    def tag(
        self, name: str, *, message: str | None = None, without: str | Sequence[str] = ()
    ) -> TagRecord:
        """Name the whole study as it stands, for good.

        Args:
            name: The tag, such as "lock2".
            message: Why, for the history.
            without: Datasets or sets to leave out, such as those that are stale or failing.

        Raises:
            HvtiError: The name is taken, or something is stale or fails a declared check.

        Example:
            >>> study.tag("lock2", message="Second database lock").name
            'lock2'
        """
        tag, notes = self.add_tag(name, _as_list(without) or [], Audit(message))
        for note in notes:
            warn(f"{name}: {note}")
        return tag

    def withdraw(
        self, name: str, version: str | None = None, *, message: str, all: bool = False
    ) -> WithdrawalRecord:
        """Mark a version or a cut as not to be used, and keep its files.

        Args:
            name: A dataset or an analysis set.
            version: A name or a checksum from `history`.
            message: Why. It is shown to whoever asks for the version.
            all: In place of `version`: withdraw every version, and retire the table.

        Raises:
            HvtiError: There is no such version, or it is withdrawn already.

        Example:
            >>> latest = study.history("decades")[0].parquet
            >>> study.withdraw("decades", latest, message="Wrong units").result
            'withdrawn'
        """
        return _noted(withdraw(self._own_folder(), name, one_or_all(version, all), Audit(message)))

    def purge(
        self, name: str, version: str | None = None, *, message: str, all: bool = False
    ) -> WithdrawalRecord:
        """Delete the files of a withdrawn version, and leave a tombstone. This cannot be undone.

        The record's `notes` say what else may hold the same data. The arguments are those of
        `withdraw`.

        Raises:
            HvtiError: The version has not been withdrawn.

        Example:
            >>> study.purge("decades", latest, message="Held an identifier").result
            'purged'
        """
        _, remaining = self.purge_plan(name, version, all)
        record = purge(self._own_folder(), name, one_or_all(version, all), Audit(message))
        study = self.folder()
        with file_errors(f"purge what a restore set aside of {name}"):
            _, purged = to_purge(study, name, one_or_all(version, all))
            remove_set_aside(study.layout, purged)
        record.notes.extend(remaining)
        return _noted(record)

    def acknowledge(self, name: str, version: str, *, message: str) -> WithdrawalRecord:
        """Keep a version in use, without a warning, although its source was read again differently.

        Args:
            name: A dataset.
            version: A name or a checksum from `history`.
            message: Why the difference does not matter, for the history.

        Raises:
            HvtiError: There is no such version, or nothing about it to acknowledge.

        Example:
            >>> first = study.history("built")[-1].parquet
            >>> study.acknowledge("built", first, message="Only an unused column differs")
            Traceback (most recent call last):
            hvti_assets.errors.HvtiError: There is nothing to acknowledge of ...
        """
        return _noted(acknowledge(self._own_folder(), name, version, Audit(message)))

    def opt_out(
        self, id: PatientIds, *, message: str, undo: bool = False, afresh: bool = False
    ) -> OptOutRecord:
        """Hold any new or changed rows of a patient, and leave them out of pseudonymised exports.

        Args:
            id: The patient's id, or a list of ids.
            message: Why, for the history. It may not hold the id.
            undo: Take back an opt-out that was made by mistake.
            afresh: Make these patients the whole list, as when it is lost for good.

        Raises:
            IntegrityError: The list of opt-outs is missing or damaged.
            HvtiError: The patient's column is not known, or there is no such opt-out to take back.

        Example:
            >>> study.opt_out("V0320", message="Consent withdrawn").result
            'opted_out'
        """
        ids, audit = given_ids(id), Audit(message)
        record = opt_out(self._own_folder(), ids, audit, undo=undo, afresh=afresh)
        for note in record.notes:
            warn(note)
        return record

    def export(
        self,
        folder: PathLike,
        names: str | Sequence[str] | None = None,
        *,
        format: str = "xpt",
        at: PathLike | None = None,
        message: str | None = None,
        pseudonymise: str | None = None,
        drop: str | Sequence[str] = (),
        keep: str | Sequence[str] = (),
        confirm: Callable[[Records[TreatmentRecord]], bool] | None = None,
    ) -> ExportRecord:
        """Write tables for a collaborator, with a dictionary, a README and checksums.

        It is a final read. Each file is read back and compared, and all are written or none.

        Args:
            folder: A new or empty folder.
            names: Datasets, analysis sets or declared masters. Default: all of the study's own
                or, with a saved record, those that it read.
            format: "xpt", "parquet", "csv" or "xlsx".
            at: A tag or a saved record. Default: what this study was opened at or pinned to.
            message: Why, for the history.
            pseudonymise: A recipient. Patients then get that recipient's codes, their dates are
                moved, and what could identify them is left out.
            drop: With `pseudonymise`, more columns to leave out, as "site" or "dm.site".
            keep: With `pseudonymise`, columns to keep that would be left out.
            confirm: With `pseudonymise`, is shown the plan, and returns whether to go on.

        Raises:
            StaleError: A table is stale or withdrawn.
            HvtiError: The folder is not empty, or the format cannot hold a table exactly.

        Example:
            >>> [table.file for table in study.export("for_review", "adults", at="lock1").tables]
            ['adults.xpt']
        """
        # Every other command would wait for these to load.
        from hvti_assets.export.export import export
        from hvti_assets.export.pseudonymising.job import Pseudonymising

        if is_url(folder):
            raise HvtiError("An export goes to a folder, not to a URL. Give a new or empty one.")
        pin = self._reader.pin if at is None else self._pin(None, at)
        target, chosen = Path(folder).expanduser().resolve(), _as_list(names)
        if chosen == []:
            raise HvtiError("The list of names is empty. To export everything, leave it out.")
        asked, dropped, kept = None, _as_list(drop) or [], _as_list(keep) or []
        if pseudonymise is not None:
            asked = Pseudonymising(pseudonymise, dropped, kept, confirm)
        elif dropped or kept:
            raise HvtiError(
                "Only a pseudonymised export drops or keeps columns, so nothing was exported. "
                "Name its recipient."
            )
        audit = Audit(message)
        record = export(self.folder(), pin, target, chosen or [], format, audit, bar, asked)
        for note in record.notes:
            warn(note)
        return record

    def push(
        self,
        url: PathLike | None = None,
        *,
        adopt: bool = False,
        check: bool = False,
        afresh: bool = False,
        drop: str | Sequence[str] = (),
    ) -> PushRecord:
        """Copy to the mirror the registered files that it lacks, and remove what was purged.

        `restore_study` brings them back. A file that this account may not read is left out, with a
        warning and a sentence in `failed`.

        Args:
            url: The mirror. Default: `pipeline.mirror`.
            adopt: Make this folder the one that pushes to it, as after moving the study.
            check: Read back every file that the mirror has, and replace the damaged ones.
            afresh: Start again a mirror that this study has pushed to, and that is gone.
            drop: Paths from the study's folder. The mirror loses its copy of such a record, which
                must be gone from the study, and its earlier copies of such a settings file.

        Raises:
            IntegrityError: A file that the mirror lacks is missing or damaged here.
            HvtiError: The mirror is gone or out of reach, holds another study, or is ahead.

        Example:
            >>> "manifest.yaml" in study.push("backup/valve").copied
            True
        """
        dropped = [Path(name).as_posix() for name in _as_list(drop) or []]
        record = push(self._own_folder(), url, PushOptions(adopt, check, afresh, dropped), bar)
        for failure in record.failed:
            warn(failure)
        return record

    def forget_mirror(self, url: PathLike | None = None) -> PushRecord:
        """Stop counting a place among the study's mirrors. Nothing there is deleted.

        Args:
            url: The mirror. Default: `pipeline.mirror`.

        Raises:
            HvtiError: The study has not been pushed there.

        Example:
            >>> study.forget_mirror("backup/valve").removed
            []
        """
        return forget(self._own_folder(), url)

    # For the commands and for Dagster, which word the results themselves

    def each_registration(self, names: Sequence[str], request: Request) -> Iterator[Outcome]:
        return register_each(self._own_folder(), names, request)

    def each_cut(self, names: Sequence[str], audit: Audit) -> Iterator[Outcome]:
        return cut_each(self._own_folder(), names, audit)

    def add_tag(
        self, name: str, without: Sequence[str], audit: Audit
    ) -> tuple[TagRecord, list[str]]:
        study = self._own_folder()
        datasets = [one for one in assess_study(study, bar) if one.table.dataset]
        waiting = [
            one.table.name
            for one in datasets
            if state_of(one) in ("waiting", "new") or (one.refused and not one.table.current)
        ]
        held = [one.table.name for one in datasets if state_of(one) == "held"]
        return make_tag(study, name, without, waiting, held, audit)

    def deliveries(self, request: Request | None) -> list[InboxFile]:
        study = self._own_folder()
        for doubt in study.doubts():
            warn(doubt)
        return sync(study, request) if request else scan(study)

    def reviewable(self) -> list[str]:
        """Name the datasets that have a file or a query to review."""
        names = []
        for one in assess_study(self._own_folder("has no working file to review"), bar):
            dataset = one.table.dataset
            has_work = dataset and (one.pending or (one.stale and dataset.query))
            if dataset and has_work and not dataset.skipped:
                names.append(dataset.name)
        return names

    def purge_plan(
        self, name: str, version: str | None, every: bool
    ) -> tuple[list[str], list[str]]:
        """Return the versions that a purge would delete, and sentences on what it would leave."""
        study = self._own_folder()
        named, chosen = to_purge(study, name, one_or_all(version, every))
        remaining = [*what_remains(study, named, chosen), *mirrors_left_by_a_purge(study)]
        return [one.parquet for one in chosen], remaining

    def changes_for_record(
        self, record: PathLike, until: str | None, only: str | None = None
    ) -> Records[ChangeRecord]:
        with self._record(record) as path:
            return changes_for_record(self.folder(), path, until, only)

    def tagged(self, name: str, *tags: str | None) -> list[str | None]:
        """Return the version that each tag has of a table. None stays None."""
        study = self.folder()
        return [tag and tagged_version(study, name, tag).lasting_name for tag in tags]

    def folder(self) -> StudyFolder:
        return self._mirror.study() if self._mirror else read_study(self.root)

    def _own_folder(self, lack: str = "is read-only") -> StudyFolder:
        """Return the study for something that a mirror cannot do. `lack` says why not."""
        if self._mirror:
            raise HvtiError(
                f"This study was opened from the mirror {self._mirror.address}, which {lack}. "
                "Use the study's own folder, or make one with `hvti restore URL --study DIR`."
            )
        return self.folder()

    def _require_a_disk(self, need: str) -> None:
        if self._mirror and not self._mirror.cache:
            raise HvtiError(
                f"{need}, and a study opened from a mirror keeps its data off this machine's "
                "disk. To allow that, open it with `cache=DIR`."
            )

    def _pin(self, pin: PathLike | None, at: PathLike | None) -> Pin | None:
        if pin is not None and at is not None:
            raise HvtiError("Give either `pin` or `at`, not both.")
        if isinstance(at, str) and is_tag_name(at):
            return Pin.of_tag(find_tag(self.folder(), at))
        record = at if pin is None else pin
        if record is None:
            return None
        with self._record(record) as path:
            return Pin.of_record(path, is_whole=at is not None)

    @contextmanager
    def _record(self, path: PathLike) -> Iterator[Path]:
        """Look for a saved record from the working directory, then from the study's folder."""
        named = Path(path).expanduser()
        if named.exists():
            yield named
        elif self._mirror and (pushed := self.folder().document(named.as_posix())):
            with private_folder() as folder:
                (folder / named.name).write_bytes(pushed)
                yield folder / named.name
        else:
            yield self.root / named if (self.root / named).exists() else named

    def _written(self, outcomes: Iterable[Outcome]) -> Records[WriteRecord]:
        done = list(outcomes)
        self._reader.note_written({outcome.name for outcome in done if outcome.replaced})
        return reported(done)


def _request(
    extract_date: str | date | None, message: str | None, accept: str | Sequence[str] | None
) -> Request:
    day = None if extract_date is None else parse_date(extract_date, "extract_date")
    return Request(day, Audit(message), bar, review_ids(accept))


def _as_list(names: str | Sequence[str] | None) -> list[str] | None:
    return [names] if isinstance(names, str) else None if names is None else list(names)


def _noted(record: WithdrawalRecord) -> WithdrawalRecord:
    for note in record.notes:
        warn(f"{record.name}: {note}")
    return record
