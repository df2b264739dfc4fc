"""Loading from a study and looking into it. Every call reads the study folder afresh."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hvti_assets.errors import HvtiError
from hvti_assets.files.staging import private_folder
from hvti_assets.health.history import changes_since, study_log, tag_list, uses, version_history
from hvti_assets.health.status import study_status
from hvti_assets.health.verify import tallied, verify_study, warn_of_failures
from hvti_assets.loading.pin import Pin
from hvti_assets.loading.provenance import Provenance, read_record
from hvti_assets.loading.reader import Reader
from hvti_assets.loading.reading import Wanted
from hvti_assets.mirror.remote import MirrorReader
from hvti_assets.progress import bar
from hvti_assets.registering.inputs import find_input
from hvti_assets.registering.locking import is_tag_name
from hvti_assets.registering.reviewing import diff_versions, review_dataset
from hvti_assets.registry.config import MAIN, read_config
from hvti_assets.registry.study_folder import StudyFolder, read_study
from hvti_assets.registry.table import Selector, find_tag, tagged_version
from hvti_assets.results import (
    ChangeRecord,
    EventRecord,
    Finding,
    Records,
    StatusRecord,
    TagRecord,
    UseRecord,
    VersionRecord,
)
from hvti_assets.review.report import Review
from hvti_assets.sets.attrition import Attrition

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

    from hvti_assets.mirror.remote import Mirror

PathLike = str | os.PathLike[str]


class StudyView:
    """The part of `Study` that writes nothing. It remembers what was loaded through it."""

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
        self._upstream: list[dict[str, Any]] = []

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
        return self._reader.table(name, Selector(version, as_of), final, Wanted(columns, where))[
            1
        ].table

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
            name: A dataset or an analysis set that has a key.
            key: The key's value, or a tuple of values if it has several columns.
            columns: Only these, in any case.

        Raises:
            HvtiError: The table has no key, or no version has one of the columns.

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
            attached = {"file": path.name, "record": read_record(path)}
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
        return version_history(find_input(study, name).named, list(study.manifest.tags.values()))

    def log(self) -> Records[EventRecord]:
        """Return all registrations, cuts, tags, withdrawals, purges and exports, newest first.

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

    def changes(self, since: str, until: str | None = None) -> Records[ChangeRecord]:
        """Say how each table has changed from one tag to another, or to now.

        Args:
            since: A tag.
            until: A later tag. Default: the study as it stands.

        Raises:
            HvtiError: There is no such tag.

        Example:
            >>> {table.change for table in study.changes("lock1")}
            {'unchanged'}
        """
        self._require_a_disk("Comparing large tables uses temporary files")
        return changes_since(self.folder(), since, until)

    def verify(self, *, deep: bool = False, mirror: bool = False) -> Records[Finding]:
        """Return a finding for each registered file: OK, PENDING or FAIL. A FAIL also warns.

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
        from hvti_assets.mirror.check import verify_mirror, verify_with_mirror

        if self._mirror:
            return warn_of_failures(tallied(verify_mirror(self._mirror.address, None, bar)))
        return warn_of_failures(verify_with_mirror(self.root, deep, bar))

    def review(self, name: str = MAIN) -> Review:
        """Say what a dataset's working file changes, against its current version.

        Nothing is written in the study.

        Args:
            name: A dataset.

        Raises:
            HvtiError: The file is absent, or cannot be read exactly.

        Example:
            >>> study.review("built").alarms
            []
        """
        return review_dataset(self._own_folder("has no working file to review"), name, bar)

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

    # For the commands and for Dagster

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
