"""Hold every load to what a saved provenance record read, or to what a tag names."""

from dataclasses import dataclass, replace
from pathlib import Path

from hvti_assets.errors import TELL_DATA_MANAGER, HvtiError, IntegrityError, StaleError, nearest
from hvti_assets.loading.choice import Choice, is_final, unless_withdrawn
from hvti_assets.loading.provenance import Standing, read_record
from hvti_assets.masters.snapshots import declared_master
from hvti_assets.registry.config import canonical
from hvti_assets.registry.source import is_registered_file
from hvti_assets.registry.study_folder import StudyFolder
from hvti_assets.registry.table import Selector, Table, everything, look_up
from hvti_assets.registry.version import SPECIAL, Tag, Version
from hvti_assets.results import LoadRecord


@dataclass(frozen=True)
class Pin:
    name: str
    """The record's file or the tag, for messages."""
    loads: list[LoadRecord]
    """What the record read."""
    versions: Standing
    """What every table of the study then held."""
    is_whole: bool
    """Whether a table that was not read may be loaded, as it then stood."""
    path: Path | None = None
    tag: str | None = None

    @classmethod
    def of_record(cls, path: Path, is_whole: bool) -> "Pin":
        record = read_record(path)
        described = record.get("study")
        versions = described.get("versions") if isinstance(described, dict) else None
        return cls(path.name, record["data"], versions or {}, is_whole, path.absolute())

    @classmethod
    def of_tag(cls, tag: Tag) -> "Pin":
        versions = {name: reference.as_keys() for name, reference in tag.versions.items()}
        return cls(f"the tag {tag.name}", [], versions, True, tag=tag.name)

    @property
    def names(self) -> list[str]:
        """All that can be loaded."""
        read = [canonical(load.dataset) for load in self.loads]
        return list(dict.fromkeys([*read, *(self.versions if self.is_whole else ())]))

    def _items(self, name: str) -> list[LoadRecord]:
        if items := [load for load in self.loads if canonical(load.dataset) == name]:
            return items
        if self.is_whole and name in self.versions:
            return [LoadRecord({"missing_sha256": None} | self.versions[name], dataset=name)]
        advice = nearest(name, self.names)
        if name in self.versions:
            advice = (
                " Open the study with `at=` in place of `pin=`, for the table as it then stood."
            )
        elif not self.versions and not advice:
            advice = (
                " The record notes no other table. Open the study without it, and give `as_of` the "
                "record's date."
            )
        verb = "does not have" if self.is_whole and self.versions else "did not read"
        raise HvtiError(f"This study is pinned to {self.name}, which {verb} '{name}'.{advice}")

    def choose(self, study: StudyFolder, name: str, selector: Selector, final: bool) -> Choice:
        items, final = self._items(canonical(name)), is_final(final)
        table = declared_master(study, name) or _holder(study, name, items)
        item = self._item(table, items, selector)
        version = _recorded(table, item)
        if version is None:
            dataset = table.dataset
            if dataset and dataset.registered_sha256 == item.sha256 and is_registered_file(table):
                return Choice(table, None, "pinned")
            if _is_of_working_file(item):
                raise HvtiError(
                    f"{self.name} read a working file of {table.name} that has not been "
                    "registered, so that data was not kept. If the file is unchanged, run `hvti "
                    f"register {table.name}`."
                )
            raise _unrecorded(self.name, table, item)
        choice = Choice(table, version, "pinned", tag=self.tag)
        choice = unless_withdrawn(study, choice, final)
        if table.dataset and version.sha256 == item.sha256 and not _same_codes(version, item):
            problem = (
                f"{version.parquet} holds the table that {self.name} read, but perhaps other "
                "special missing codes, and the version that was read is not recorded. Load "
                f"{table.name} without its codes, or restore the study's manifest, "
                f"{TELL_DATA_MANAGER}."
            )
            choice = replace(choice, codes_problem=problem)
        if item.state != "stale":
            return choice
        notice = f"{table.name} was already stale when {self.name} read it."
        if final:
            raise StaleError(
                f"{notice} Load it without `final`, or rebuild it and save a new record."
            )
        notices = [*choice.notices, f"{notice} Its results were a draft."]
        return replace(choice, state="stale", notices=notices)

    def _item(self, table: Table, items: list[LoadRecord], selector: Selector) -> LoadRecord:
        """Find the load that this one repeats: the one asked for in the same words, if any."""
        asked = str(selector) if selector else None
        alike = [item for item in items if item.asked_for == asked]
        if selector and not alike:
            alike = [
                item for item in items if selector.version and item.version == selector.version
            ] or [item for item in items if _recorded(table, item) == table.pick(selector)]
            if not alike:
                raise HvtiError(
                    f"This study is pinned to {self.name}, which did not read {table.name} with "
                    f"{selector}. Leave that out, or open the study without `pin`."
                )
        found = {_identity(table, item): item for item in alike or items}
        if len(found) > 1:
            by_checksum = len({item.sha256 for item in found.values()}) == len(found)
            choices = " or ".join(
                f'version="{item.sha256[:12] if by_checksum else item.version}"'
                for item in found.values()
            )
            raise HvtiError(
                f"{self.name} read {len(found)} versions of {table.name}. Say which to load: "
                f"{choices}."
            )
        return next(iter(found.values()))


def recorded_data(
    study: StudyFolder, record: str, load: LoadRecord
) -> tuple[Table, Version | None]:
    """Find what a record read. There is no version if that was a file which was not kept."""
    table = declared_master(study, load.dataset) or _holder(study, load.dataset, [load])
    version = _recorded(table, load)
    was_a_file = _is_of_working_file(load) or not load.get("version", load.get("path"))
    is_flat = table.dataset is not None and table.dataset.registered_sha256 == load.sha256
    if version is None and not (was_a_file or is_flat):
        raise _unrecorded(record, table, load)
    return table, version


def _is_of_working_file(item: LoadRecord) -> bool:
    return item.state == "working" or bool(item.get("working"))


def _unrecorded(record: str, table: Table, item: LoadRecord) -> IntegrityError:
    return IntegrityError(
        f"{record} read a version of {table.name} (SHA-256 {item['sha256'][:12]}) that this study "
        "does not record. Check that it is the right study; if so, restore its manifest, "
        f"{TELL_DATA_MANAGER}."
    )


def _holder(study: StudyFolder, name: str, items: list[LoadRecord]) -> Table:
    """Find what now holds the recorded data: its dataset may have been renamed since."""
    candidates = sorted(everything(study), key=lambda table: table.name != canonical(name))
    # Another dataset can hold an equal table with other special missings, so the very file wins.
    candidates.sort(
        key=lambda table: min(
            (_distance(v, i) for v in table.all_versions for i in items if v.sha256 == i.sha256),
            default=(True, True),
        )
    )
    for table in candidates:
        if any(_recorded(table, item) for item in items):
            return table.renamed(canonical(name))
    return look_up(study, name)


def _recorded(table: Table, item: LoadRecord) -> Version | None:
    exact = [version for version in table.all_versions if version.sha256 == item.sha256]
    exact.sort(key=lambda version: (*_distance(version, item), version.is_withdrawn))
    converted = [version for version in table.all_versions if version.source_sha256 == item.sha256]
    return next(iter(exact or converted[::-1]), None)


def _distance(version: Version, item: LoadRecord) -> tuple[bool, bool]:
    """Rank versions of one checksum: those with the recorded codes first, then by their name."""
    return not _same_codes(version, item), version.lasting_name != (item.kept_as or item.version)


def _same_codes(version: Version, item: LoadRecord) -> bool:
    """Equal tables can differ in their special missings, which lie in a file of their own."""
    if "missing_sha256" in item:
        return bool(version.companions.get(SPECIAL) == item.missing_sha256)
    return version.parquet == item.version or not version.is_ours


def _identity(table: Table, item: LoadRecord) -> tuple[str, str | None]:
    version = _recorded(table, item)
    return item.sha256, version.companions.get(SPECIAL) if version else None


def when(pin: Pin | None) -> str:
    """Word which versions of a study are meant."""
    return "in its current versions" if pin is None else f"as of {pin.name}"
