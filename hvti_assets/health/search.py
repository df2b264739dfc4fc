"""Find columns by name or label, in a study or a folder of them. No table's rows are read."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from hvti_assets.errors import HvtiError, count, file_errors
from hvti_assets.loading.labels import column_labels
from hvti_assets.masters.config import read_master
from hvti_assets.masters.snapshots import MasterTable
from hvti_assets.registry.layout import Place
from hvti_assets.registry.stored import Descriptions, recorded_columns
from hvti_assets.registry.study_folder import StudyFolder, read_study
from hvti_assets.registry.table import StudyTable, look_up
from hvti_assets.registry.version import Version
from hvti_assets.results import FoundColumn, Records
from hvti_assets.sets.declaration import declaration_sha256, declared_set

_HEADINGS = {"study": "Study", "name": "Name", "column": "Column", "label": "Label"}


def find_columns(places: Sequence[Place], text: str) -> tuple[Records[FoundColumn], list[str]]:
    """Return the columns that have every word of `text`, and why any table was not searched."""
    words = text.casefold().split()
    if not words:
        raise HvtiError("There is nothing to look for. Give a part of a column's name or label.")
    search = _Search(words)
    for place in places:
        search.look_in(place)
    tally = f"{count(len(search.found), 'column')} found in {count(search.n_tables, 'table')}."
    footer = [tally if search.found else f"No column found in {count(search.n_tables, 'table')}."]
    footer += search.unregistered
    return Records(search.found, _HEADINGS, footer), search.failures


class _Search:
    def __init__(self, words: Sequence[str]) -> None:
        self._words = words
        self.found: list[FoundColumn] = []
        self.n_tables = 0
        self.unregistered: list[str] = []
        self.failures: list[str] = []

    def look_in(self, place: Place) -> None:
        folder = place.root.name
        if place.fault:
            self.failures.append(f"{folder} was not searched. {place.fault}")
        if place.has_study:
            with self._trying(folder):
                self._look_in_study(read_study(place.root))
        if place.has_master:
            with self._trying(folder):
                master = MasterTable(read_master(place.root))
                if master.snapshot is None:
                    self.unregistered.append(f"Not searched, for want of a snapshot: {folder}.")
                else:
                    self._match(folder, master.name, _labels(master.snapshot.descriptions()))

    def _look_in_study(self, study: StudyFolder) -> None:
        folder, without = study.root.name, []
        for name in study.table_names:
            with self._trying(f"{name} in {folder}"):
                table = look_up(study, name)
                if (version := table.current) is None:
                    without.append(name)
                    continue
                own = _own_labels(study, table, version)
                self._match(folder, name, column_labels(study, table, version, own))
        if without:
            names = ", ".join(without)
            self.unregistered.append(f"Not searched in {folder}, for want of a version: {names}.")

    def _match(self, folder: str, name: str, labels: dict[str, str]) -> None:
        self.n_tables += 1
        for column, label in labels.items():
            if all(word in f"{column} {label}".casefold() for word in self._words):
                self.found.append(FoundColumn(study=folder, name=name, column=column, label=label))

    @contextmanager
    def _trying(self, what: str) -> Iterator[None]:
        """What cannot be read stops the search of nothing else."""
        try:
            with file_errors("read its record"):
                yield
        except HvtiError as error:
            self.failures.append(f"{what} was not searched. {error}")


def _own_labels(study: StudyFolder, table: StudyTable, version: Version) -> dict[str, str]:
    """Prefer the schema file, which those who may not open the data can still read."""
    labels = _labels(recorded_columns(study, version))
    if labels and not version.is_cut:
        return labels
    block = study.config.analysis_sets.get(table.name)
    if labels and block and declaration_sha256(block) == version.record.get("declaration_sha256"):
        kept = declared_set(study, table.name).declaration.vars
        return {name.lower(): labels[name.lower()] for name in kept}
    with table.open(version, "never", with_codes=False) as opened:
        return {column.name.lower(): column.label for column in opened.columns}


def _labels(described: Descriptions) -> dict[str, str]:
    return {name: facts.get("label", "") for name, facts in described.items()}
