"""The Python interface to a study. Its methods that only read are in `study_view`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, overload

from hvti_assets.errors import HvtiError, IntegrityError, file_errors, warn
from hvti_assets.health.history import what_remains
from hvti_assets.mirror.restore import remove_set_aside
from hvti_assets.mirror.store import is_url, parse_address
from hvti_assets.progress import bar
from hvti_assets.registering import register
from hvti_assets.registering.arrivals import Request, review_ids
from hvti_assets.registering.cutting import cut_each
from hvti_assets.registering.locking import make_tag, one_or_all, purge, to_purge, withdraw
from hvti_assets.registering.outcome import reported
from hvti_assets.registering.register import register_each
from hvti_assets.registering.saving import save_frame
from hvti_assets.registry.audit import Audit
from hvti_assets.registry.config import CONFIG_NAME, canonical
from hvti_assets.registry.layout import find_root
from hvti_assets.registry.table import parse_date
from hvti_assets.results import (
    DeliveryRecord,
    ExportRecord,
    PushRecord,
    Records,
    RestoreRecord,
    TagRecord,
    WithdrawalRecord,
    WriteRecord,
)
from hvti_assets.study_view import PathLike, StudyView

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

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
            from hvti_assets.mirror.remote import Mirror

            kept_in = None if cache is None else Path(cache).expanduser().absolute()
            return Study(Mirror(parse_address(path, Path.cwd()), kept_in), pin, at)
        if cache is not None:
            raise HvtiError("`cache` is for a study that is opened from a mirror. Leave it out.")
        return Study(find_root(path), pin, at)


def restore_study(folder: PathLike, url: PathLike | None = None) -> RestoreRecord:
    """Bring back from the mirror what a study has lost, and set its damaged files aside.

    Args:
        folder: The study's folder. Into a new or empty one, the whole study is restored.
        url: The mirror. Default: `pipeline.mirror` of the study in that folder.

    Raises:
        IntegrityError: The mirror could not give some file. All the others have been restored.
        HvtiError: The mirror cannot be reached, or holds another study.

    Example:
        >>> pushed = study.push("backup/valve")
        >>> hvti.restore_study("restored/valve", "backup/valve").failed
        []
    """
    from hvti_assets.mirror.restore import restore

    record = restore(folder, url, bar)
    for note in record.notes:
        warn(note)
    if record.failed:
        raise IntegrityError(" ".join([f"{record.summary}.", *record.failed]))
    return record


class Study(StudyView):
    """A study, made by `open_study`. It remembers what was loaded through it."""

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
        for doubt in self._own_folder().doubts():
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
            without: Datasets or sets to leave out, such as those that are stale.

        Raises:
            HvtiError: The name is taken, or something is stale.

        Example:
            >>> study.tag("lock2", message="Second database lock").name
            'lock2'
        """
        left_out = _as_list(without) or []
        tag, notes = make_tag(self._own_folder(), name, left_out, self.status(), Audit(message))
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

    def export(
        self,
        folder: PathLike,
        names: str | Sequence[str] | None = None,
        *,
        format: str = "xpt",
        at: PathLike | None = None,
        message: str | None = None,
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

        Raises:
            StaleError: A table is stale or withdrawn.
            HvtiError: The folder is not empty, or the format cannot hold a table exactly.

        Example:
            >>> [table.file for table in study.export("for_review", "adults", at="lock1").tables]
            ['adults.xpt']
        """
        from hvti_assets.export.export import export
        from hvti_assets.mirror.store import is_url

        if is_url(folder):
            raise HvtiError("An export goes to a folder, not to a URL. Give a new or empty one.")
        pin = self._reader.pin if at is None else self._pin(None, at)
        target, chosen = Path(folder).expanduser().resolve(), _as_list(names)
        if chosen == []:
            raise HvtiError("The list of names is empty. To export everything, leave it out.")
        record = export(self.folder(), pin, target, chosen or [], format, Audit(message), bar)
        for note in record.notes:
            warn(note)
        return record

    def push(
        self, url: PathLike | None = None, *, adopt: bool = False, check: bool = False
    ) -> PushRecord:
        """Copy to the mirror the registered files that it lacks, and remove what was purged.

        `restore_study` brings them back.

        Args:
            url: The mirror. Default: `pipeline.mirror`.
            adopt: Make this folder the one that pushes to it, as after moving the study.
            check: Read back every file that the mirror has, and replace the damaged ones.

        Raises:
            IntegrityError: A file that the mirror lacks is missing or damaged here.
            HvtiError: The mirror cannot be reached, holds another study, or is ahead of this one.

        Example:
            >>> "manifest.yaml" in study.push("backup/valve").copied
            True
        """
        from hvti_assets.mirror.push import push

        return push(self._own_folder(), url, adopt, check, bar)

    # For the commands and for Dagster, which word the results themselves

    def each_registration(self, names: Sequence[str], request: Request) -> Iterator[WriteRecord]:
        return register_each(self._own_folder(), names, request)

    def each_cut(self, names: Sequence[str], audit: Audit) -> Iterator[WriteRecord]:
        return cut_each(self._own_folder(), names, audit)

    def deliveries(self, request: Request | None) -> Records[DeliveryRecord]:
        study = self._own_folder()
        return register.sync(study, request) if request else register.scan(study)

    def purge_plan(
        self, name: str, version: str | None, every: bool
    ) -> tuple[list[str], list[str]]:
        """Return the versions that a purge would delete, and sentences on what it would leave."""
        study = self._own_folder()
        named, chosen = to_purge(study, name, one_or_all(version, every))
        return [one.parquet for one in chosen], what_remains(study, named, chosen)

    def _written(self, records: Iterable[WriteRecord]) -> Records[WriteRecord]:
        done = list(records)
        self._reader.note_written({record.name for record in done if record.replaced})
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
