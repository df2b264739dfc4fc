"""Read from one study by name, and remember what was read."""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import pyarrow as pa

from hvti_assets.errors import HvtiError, file_errors, warn
from hvti_assets.loading.choice import Choice, choose
from hvti_assets.loading.labels import definition_of, with_study_labels
from hvti_assets.loading.pin import Pin
from hvti_assets.loading.provenance import Standing, add_load, describe_load, is_same_load
from hvti_assets.loading.reading import Loaded, Wanted, open_choice, read_special, read_table
from hvti_assets.masters.snapshots import declared_master
from hvti_assets.registering.cutting import declaration_of
from hvti_assets.registering.misread import misreading_under
from hvti_assets.registering.staleness import Staleness
from hvti_assets.registry.stored import open_checked, read_sidecar, retry_if_manifest_changed
from hvti_assets.registry.study_folder import StudyFolder
from hvti_assets.registry.table import Selector, standing_versions
from hvti_assets.registry.version import Version
from hvti_assets.results import LoadRecord
from hvti_assets.sets.attrition import Attrition
from hvti_assets.sets.declaration import declared_id, declared_set
from hvti_assets.sources.table import Column

T = TypeVar("T")


class Reader:
    def __init__(self, read_study: Callable[[], StudyFolder], pin: Pin | None) -> None:
        self._read_study, self.pin = read_study, pin
        self.loads: list[LoadRecord] = []
        """Each distinct load, in the order in which they were first made."""
        self.latest_loads: list[LoadRecord] = []
        """The same, in the order in which they were last made."""
        self._stood: Standing | None = None

    def table(
        self, name: str, selector: Selector, final: bool, wanted: Wanted, study_labels: bool = False
    ) -> tuple[Choice, Loaded]:
        def read(study: StudyFolder, choice: Choice) -> Loaded:
            with open_choice(choice, wanted.with_codes) as opened:
                keys = _key_columns(study) if wanted.where else set()
                loaded = read_table(opened, choice, wanted, keys)
            if study_labels:
                return replace(loaded, columns=_labelled(study, choice, loaded.columns))
            return loaded

        choice, loaded = self.read(name, selector, final, read)
        self._remember(choice, selector, loaded, bool(wanted.columns))
        return choice, loaded

    def path(self, name: str, selector: Selector, final: bool) -> Path:
        def read(study: StudyFolder, choice: Choice) -> tuple[Path, Loaded]:
            if choice.version is None:
                raise HvtiError(
                    f"{name} would be read from its source, which is no parquet. Use `load`."
                )
            with open_choice(choice, with_codes=False) as opened:
                loaded = read_table(opened, choice, Wanted([]))
            # A set's own file is overwritten by the next cut, and its kept copy never is.
            version, layout = choice.version, choice.table.layout_of(choice.version)
            with open_checked(layout, version.lasting_name, version.sha256, "recent") as file:
                return Path(file.name), loaded

        choice, (path, loaded) = self.read(name, selector, final, read)
        self._remember(choice, selector, loaded)
        return path

    def special_missing(self, name: str, selector: Selector, final: bool) -> pa.Table:
        choice, (codes, loaded) = self.read(
            name, selector, final, lambda _, choice: read_special(choice)
        )
        self._remember(choice, selector, loaded)
        return codes

    def columns(self, name: str, selector: Selector) -> list[Column]:
        def read(study: StudyFolder, choice: Choice) -> list[Column]:
            with open_choice(choice, with_codes=False) as opened:
                return _labelled(study, choice, opened.columns)

        return self.read(name, selector, False, read)[1]

    def attrition(self, name: str, selector: Selector) -> Attrition:
        def read(study: StudyFolder, choice: Choice) -> Attrition:
            cut, name = _cut(choice), choice.table.name
            is_stale = choice.state == "stale" and name in study.config.analysis_sets
            if is_stale and (refusal := declared_set(study, name).refusal):
                raise HvtiError(refusal)  # Its counts of events may be the wrong way round.
            return Attrition(read_sidecar(study.layout, cut))

        return self.read(name, selector, False, read)[1]

    def declaration(self, name: str, selector: Selector) -> dict[str, Any]:
        def read(study: StudyFolder, choice: Choice) -> dict[str, Any]:
            return declaration_of(study, choice.table.name, _cut(choice))

        return self.read(name, selector, False, read)[1]

    def read(
        self, name: str, selector: Selector, final: bool, read: Callable[[StudyFolder, Choice], T]
    ) -> tuple[Choice, T]:
        """Choose the data that a name stands for, call `read` on it, and give the warnings."""

        def attempt(study: StudyFolder) -> tuple[Choice, T]:
            choice = (self.pin.choose if self.pin else choose)(study, name, selector, final)
            if choice.version and (doubt := misreading_under(study, choice.table, choice.version)):
                choice = replace(choice, notices=[*choice.notices, doubt])
            result = read(study, choice)
            if self._stood is None and self.pin is None:
                self._stood = _standing(study)
            return choice, result

        with file_errors(f"read {name}"):
            choice, result = retry_if_manifest_changed(self._read_study(), attempt)
        for notice in choice.notices:
            warn(notice)
        return choice, result

    def study_versions(self) -> Standing:
        """Return each table's version at the first read or, if it had none then, as it is now."""
        if self.pin:
            return self.pin.versions
        return _standing(self._read_study()) | (self._stood or {})

    def note_written(self, names: Collection[str]) -> None:
        """What this run itself has written is part of the study that it reports on."""
        if self._stood:
            self._stood = {name: keys for name, keys in self._stood.items() if name not in names}

    def _remember(
        self, choice: Choice, selector: Selector, loaded: Loaded, is_narrowed: bool = False
    ) -> None:
        load = describe_load(choice, selector, loaded, is_narrowed)
        add_load(self.loads, load)
        self.latest_loads = [
            *(one for one in self.latest_loads if not is_same_load(one, load)),
            load,
        ]


def _labelled(study: StudyFolder, choice: Choice, columns: list[Column]) -> list[Column]:
    return with_study_labels(study, columns, definition_of(study, choice.table, choice.version))


def _cut(choice: Choice) -> Version:
    if choice.version is None or not choice.version.is_cut:
        raise HvtiError(f"{choice.table.name} is a dataset. Give the name of an analysis set.")
    return choice.version


def _standing(study: StudyFolder) -> Standing:
    staleness, found = Staleness(study), {}
    for name, reference in standing_versions(study).items():
        found[name] = reference.as_keys() | ({"state": "stale"} if staleness.of(name) else {})
    return found


def _key_columns(study: StudyFolder) -> set[str]:
    """Return what identifies rows anywhere in the study: a table may hold another's key."""
    keys = [study.config.pipeline.patient, *(dataset.key for dataset in study.datasets.values())]
    keys += [declared_id(study, name) for name in study.config.analysis_sets]
    for name in study.config.pipeline.masters:
        with suppress(HvtiError):
            if master := declared_master(study, name):
                keys += master.config.keys.values()
    return {str(column).lower() for key in keys for column in key}
