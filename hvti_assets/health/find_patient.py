"""Find the versions that hold a patient, and what rests on them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa

from hvti_assets.errors import HvtiError, capitalised, count, file_errors, listing
from hvti_assets.health.history import uses_of
from hvti_assets.masters.config import PRIMARY, read_master
from hvti_assets.masters.snapshots import MasterTable, declared_master
from hvti_assets.patients.ids import (
    NotSearchable,
    column_named,
    is_number,
    patient_names,
    read_ids,
)
from hvti_assets.registering.pending import pending
from hvti_assets.registry.layout import Place
from hvti_assets.registry.mirrors import data_of, known_mirrors
from hvti_assets.registry.study_folder import StudyFolder, read_study
from hvti_assets.registry.table import Table, everything, table_of
from hvti_assets.registry.version import Version
from hvti_assets.results import PatientRecord, Records
from hvti_assets.review.identity import patient_column
from hvti_assets.sources.table import Column
from hvti_assets.tables import Part


class PatientSearch(Records[PatientRecord]):
    """A record for each table that holds the patient. `not_searched` has one for each gap."""

    def __init__(self, ids: Sequence[str]) -> None:
        super().__init__()
        self._sought = set(ids)
        self._n_searched = 0
        self._masters: set[Path] = set()
        self.not_searched: list[PatientRecord] = []
        self.has_failures = False
        """Whether something was not searched because it could not be read."""

    def parts(self) -> Sequence[Part]:
        lines = []
        for record in self:
            lines.append(f"{record.study}: {record.name}, by {record.column}")
            for key in ("versions", "withdrawn", "tags", "records", "exports", "mirrors"):
                if record[key]:
                    lines.append(f"  {key.capitalize()}: {', '.join(record[key])}")
        verdict = f"Found in {len(self):,} of" if self else "Not found in"
        lines.append(f"{verdict} the {count(self._n_searched, 'table')} searched.")
        return [*lines, *self.gaps()]

    def gaps(self) -> list[str]:
        return [
            f"Not searched in {one.study}: {one.name}. {one.not_searched}"
            for one in self.not_searched
        ]

    def in_places(self, places: Sequence[Place]) -> "PatientSearch":
        """Search studies and masters. One that cannot be read stops no other."""
        for place in sorted(places, key=lambda place: not place.has_master):
            with self._failure_noted(place.root.name, "all of it"):
                if place.fault:
                    raise HvtiError(place.fault)
                if place.has_master:
                    self._in_master(place.root.name, MasterTable(read_master(place.root)), None, [])
        for place in (place for place in places if place.has_study):
            with self._failure_noted(place.root.name, "all of it"):
                self.in_study(read_study(place.root))
        return self

    def in_study(self, study: StudyFolder) -> "PatientSearch":
        where, names = study.root.name, patient_names(study)
        for table in everything(study):
            self._in_table(where, table, study, names)
        for name in study.config.pipeline.masters:
            with self._failure_noted(where, name):
                master = declared_master(study, name)
                assert master is not None
                self._in_master(where, master, study, names)
        for dataset in study.datasets.values():
            if not dataset.is_derived:
                self._note_working_files(where, table_of(study, dataset))
        return self

    def _in_master(
        self, where: str, master: MasterTable, study: StudyFolder | None, names: Sequence[str]
    ) -> None:
        """A study that declares a master adds what rests on it there."""
        is_new = master.layout.root.resolve() not in self._masters
        self._masters.add(master.layout.root.resolve())
        self._in_table(where, master, study, names, is_new)
        if is_new:
            self._note_working_files(where, master)

    def _in_table(
        self,
        where: str,
        table: Table,
        study: StudyFolder | None,
        names: Sequence[str],
        is_new: bool = True,
    ) -> None:
        holders, columns, gaps = [], dict[str, None](), defaultdict(list)
        for version in table.all_versions:
            try:
                if column := self._column_holding(table, version, names):
                    holders.append(version)
                    columns[column] = None
            except NotSearchable as cause:
                gaps[f"{capitalised(str(cause))}."].append(version.lasting_name)
            except HvtiError as error:
                gaps[str(error)].append(version.lasting_name)
                self.has_failures = True
        n_missed = sum(map(len, gaps.values()))
        if is_new:
            self._n_searched += n_missed < len(table.all_versions)
            for why, missed in gaps.items():
                is_whole = len(missed) == len(table.all_versions)
                self._note_gap(where, table.name, why if is_whole else f"{listing(missed)}: {why}")
        if holders:
            self.append(_record(where, table, study, holders, " or ".join(columns)))

    def _column_holding(self, table: Table, version: Version, names: Sequence[str]) -> str | None:
        if version.is_purged:
            raise NotSearchable("it was purged, though copies of it may remain")
        with table.open(version, "recent", with_codes=False) as opened:
            if isinstance(table, MasterTable):
                names = _names_in_master(table, opened.columns, names)
            try:
                ids = read_ids(opened, names)
            except pa.ArrowException:
                raise HvtiError("It cannot be read. Run `hvti verify`.") from None
        if not self._sought.isdisjoint(ids.ids):
            return ids.column
        if doubt := ids.doubt(all(map(is_number, self._sought))):
            raise NotSearchable(doubt)
        return None

    def _note_working_files(self, where: str, table: Table) -> None:
        with self._failure_noted(where, table.name):
            if table.versions or table.withdrawn:
                waiting = [] if table.layout.remote else pending(table, "remembered").files
            else:
                waiting = [file for file in table.deliveries if file.path.exists()]
            if waiting:
                labels = listing([file.label for file in waiting])
                self._note_gap(where, table.name, f"No version has been made of {labels}.")

    def _note_gap(self, where: str, name: str, why: str) -> None:
        self.not_searched.append(
            PatientRecord(study=where, name=name, versions=[], not_searched=why)
        )

    @contextmanager
    def _failure_noted(self, where: str, name: str) -> Iterator[None]:
        try:
            with file_errors("search it"):
                yield
        except HvtiError as error:
            self._note_gap(where, name, str(error))
            self.has_failures = True


def _names_in_master(
    master: MasterTable, columns: Sequence[Column], names: Sequence[str]
) -> Sequence[str]:
    """A master has no setting for it, so a study's name serves, or else its own key."""
    if column_named(columns, names):
        return names
    key = master.config.keys[PRIMARY]
    in_key = [column for column in columns if column.name.lower() in map(str.lower, key)]
    if guess := patient_column(in_key) or patient_column(columns, ["USUBJID"]):
        return [guess]
    if len(key) == 1:
        return key
    raise NotSearchable("none of its columns is named like a patient's id")


def _record(
    where: str, table: Table, study: StudyFolder | None, holders: Sequence[Version], column: str
) -> PatientRecord:
    uses = uses_of(study, table, holders) if study else []
    resting = {
        f"{kind}s": list(dict.fromkeys(use.name for use in uses if use.kind == kind))
        for kind in ("tag", "record", "export")
    }
    return PatientRecord(
        study=where,
        name=table.name,
        column=column,
        versions=[version.lasting_name for version in holders],
        withdrawn=[version.lasting_name for version in holders if version.is_withdrawn],
        in_current=table.current in holders,
        **resting,
        mirrors=_mirrors_with(study, holders) if study and table.kind != "master" else [],
    )


def _mirrors_with(study: StudyFolder, versions: Sequence[Version]) -> list[str]:
    if study.layout.remote:
        return [study.layout.remote.url]
    known, data = known_mirrors(study.root), data_of(versions)
    if not known and study.config.pipeline.mirror:  # It may have been pushed to with no record.
        return ["the mirror in its settings"]
    return [one.url for one in known if one.holds is None or data.intersection(one.holds)]
