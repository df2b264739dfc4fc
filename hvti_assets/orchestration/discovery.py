"""Find the studies and masters in some folders, and give each of their parts an asset key.

No fault in one of them may escape from here: a code location that fails to load stops every
sensor until someone reloads it by hand.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import dagster as dg

from hvti_assets.errors import HvtiError
from hvti_assets.health.assess import StudyAssessor
from hvti_assets.masters.config import MasterConfig, read_master
from hvti_assets.masters.snapshots import declared_master
from hvti_assets.orchestration.items import FaultItem, Item, MirrorItem
from hvti_assets.orchestration.master_items import MasterItem, OutsideMasterItem, Parent
from hvti_assets.orchestration.pages import fingerprint_of, key_parts
from hvti_assets.orchestration.study_items import DerivedItem, FileDatasetItem, SetItem, StudyKeys
from hvti_assets.registry.layout import Place, places_in
from hvti_assets.registry.study_folder import StudyFolder, read_study
from hvti_assets.sets.declaration import declared_set

_FAULT = "cannot_be_read"


@dataclass
class Folder:
    prefix: str
    """The first part of its assets' keys."""
    root: Path
    study: StudyFolder | None = None
    master: MasterConfig | None = None
    items: list[Item] = field(default_factory=list)
    retired: list[dg.AssetKey] = field(default_factory=list)
    """The keys of what has been withdrawn as a whole."""

    @property
    def page_key(self) -> dg.AssetKey:
        """The asset that stands for its study as a whole. Only a master could have that name."""
        key = dg.AssetKey([self.prefix, "study"])
        is_taken = any(item.key == key for item in self.items)
        return dg.AssetKey([self.prefix, "all", "study"]) if is_taken else key

    def fail(self, error: Exception) -> None:
        self.study = self.master = None
        self.items = [FaultItem(self.root, dg.AssetKey([self.prefix, _FAULT]), error)]


Folders = dict[str, Folder]
"""By prefix."""


def discover(paths: Sequence[Path]) -> Folders:
    """Read each path: a study, a master, or a folder of them."""
    found: Folders = {}
    for prefix, place in _prefixes([place for path in paths for place in places_in(path)]).items():
        folder = found[prefix] = Folder(prefix, place.root)
        try:
            if place.fault:
                raise HvtiError(place.fault)
            folder.study = read_study(folder.root.resolve()) if place.has_study else None
            folder.master = read_master(folder.root) if place.has_master else None
        except Exception as error:
            folder.fail(error)
    masters = {prefix: folder.master for prefix, folder in found.items() if folder.master}
    for folder in list(found.values()):
        try:
            if folder.study:
                _add_study(folder, folder.study, _master_keys(folder.study, masters, found))
            if folder.master:
                folder.items.append(_master_item(folder, masters))
        except Exception as error:
            folder.fail(error)
    return {prefix: folder for prefix, folder in found.items() if folder.items or folder.study}


def all_items(folders: Folders) -> list[Item]:
    return [item for folder in folders.values() for item in folder.items]


def signature(folders: Folders) -> str:
    studies = [prefix for prefix, folder in folders.items() if folder.study]
    return fingerprint_of([item.definition() for item in all_items(folders)], studies)


def _prefixes(places: list[Place]) -> dict[str, Place]:
    named: dict[str, Place] = {}
    for place in dict.fromkeys(places):
        name = place.root.name or "studies"
        named[f"{name}_{fingerprint_of(str(place.root))[:6]}" if name in named else name] = place
    return {part: named[name] for name, part in key_parts(named).items()}


def _part(name: str) -> str:
    return key_parts([name])[name]


def _add_study(folder: Folder, study: StudyFolder, masters: Mapping[str, dg.AssetKey]) -> None:
    prefix, set_names = folder.prefix, study.set_names
    datasets = {name: dg.AssetKey([prefix, p]) for name, p in key_parts(study.datasets).items()}
    sets = {
        name: dg.AssetKey([prefix, "sets", part or "_"])
        for name, part in key_parts(study.config.analysis_sets).items()
    }
    sources = _source_keys(prefix, study)
    for name, dataset in study.datasets.items():
        if dataset.is_retired:
            folder.retired += filter(None, [datasets.pop(name), sources.pop(name, None)])
    folder.retired += [sets.pop(name) for name in list(sets) if name not in set_names]
    parents = {name: study.datasets[name].parents for name in datasets}
    faults = []
    for name in list(sets):
        try:
            parents[name] = [declared_set(study, name).parent.name]
        except HvtiError as error:
            faults.append(FaultItem(study.root, sets.pop(name), error))
    tables = {**masters, **datasets, **sets}
    # A table that another refers to must be registered before that one is judged.
    has_references = any(dataset.rules.references for dataset in study.datasets.values())
    priorities = {name: -place for place, name in enumerate(datasets)} if has_references else {}
    keys = StudyKeys(tables, sources, _without_cycles(parents, tables), priorities)
    assessor = StudyAssessor(study)
    for name in datasets:
        kind = DerivedItem if study.datasets[name].is_derived else FileDatasetItem
        folder.items.append(kind(assessor, name, keys))
    folder.items += [*(SetItem(assessor, name, keys) for name in sets), *faults]
    if study.config.pipeline.mirror:
        folder.items.append(MirrorItem(study, dg.AssetKey([prefix, "copies", "mirror"])))


def _source_keys(prefix: str, study: StudyFolder) -> dict[str, dg.AssetKey]:
    files = {name: d.entry_file for name, d in study.datasets.items() if not d.is_derived}
    parts, used, keys = key_parts(files.values()), set(), {}
    for name, file in files.items():
        is_also_in_inbox = parts[file] in used
        part = f"{parts[file]}_{fingerprint_of(name)[:6]}" if is_also_in_inbox else parts[file]
        used.add(part)
        keys[name] = dg.AssetKey([prefix, "sources", part])
    return keys


def _without_cycles(
    parents: Mapping[str, Iterable[str]], tables: Mapping[str, dg.AssetKey]
) -> dict[str, list[str]]:
    graph = {name: [p for p in above if p in tables] for name, above in parents.items()}
    while True:
        try:
            TopologicalSorter(graph).prepare()
        except CycleError as error:
            parent, child = error.args[1][:2]
            graph[child].remove(parent)
        else:
            return graph


def _master_keys(
    study: StudyFolder, served: Mapping[str, MasterConfig], found: Folders
) -> dict[str, dg.AssetKey]:
    """Return the key of each master that a study declares. Those not served join `found`."""
    keys = {}
    for name in study.config.pipeline.masters:
        with suppress(HvtiError):  # What is derived from it then fails, with the cause.
            declared = declared_master(study, name)
            assert declared is not None
            master = declared.config
            prefix = next((p for p, other in served.items() if other.path == master.path), None)
            keys[name] = _master_key(prefix, master) if prefix else _add_outside(master, found)
    return keys


def _add_outside(master: MasterConfig, found: Folders) -> dg.AssetKey:
    root = master.path.parent
    prefix = _part(root.name)
    if prefix in found and found[prefix].root != root:
        prefix = f"{prefix}_{fingerprint_of(str(root))[:6]}"
    key = _master_key(prefix, master)
    found.setdefault(prefix, Folder(prefix, root, items=[OutsideMasterItem(master, key)]))
    return key


def _master_key(prefix: str, master: MasterConfig) -> dg.AssetKey:
    return dg.AssetKey([prefix, _part(master.name)])


def _master_item(folder: Folder, masters: Mapping[str, MasterConfig]) -> MasterItem:
    prefix, master = folder.prefix, masters[folder.prefix]
    by_name = {other.name: (p, other) for p, other in reversed(list(masters.items()))}
    ancestors, name = {master.name}, master.parent_master
    while name in by_name and name not in ancestors:
        ancestors.add(name)
        name = by_name[name][1].parent_master
    if name == master.name:
        raise HvtiError(f"{master.path}: the master is its own ancestor. Mend `parent.master`.")
    parent = by_name.get(master.parent_master or "")
    key = _master_key(prefix, master)
    source = dg.AssetKey([prefix, "sources", _part(master.current_file.name)])
    if any(key == item.key for item in folder.items):
        raise HvtiError(
            f"{master.path}: the study in this folder has a dataset called {master.name}. Rename "
            "one."
        )
    if any(source in item.deps for item in folder.items):
        source = dg.AssetKey([prefix, "sources", f"master_{source.path[-1]}"])
    return MasterItem(master, key, source, parent and Parent(_master_key(*parent), parent[1]))
