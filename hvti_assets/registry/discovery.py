"""Find a study's datasets: declared, lying in its folders, or known only to its manifest."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from graphlib import CycleError, TopologicalSorter
from pathlib import Path, PurePath
from string import digits
from typing import Any

from hvti_assets.errors import HvtiError, file_errors, nearest
from hvti_assets.files.yaml_io import is_typo, mistake
from hvti_assets.registry.config import (
    CONFIG_NAME,
    DERIVED,
    MAIN,
    MAIN_ALIAS,
    DatasetSettings,
    Declared,
    Reading,
    StudyConfig,
    canonical,
    how_to_declare,
)
from hvti_assets.registry.datasets import Dataset, with_query
from hvti_assets.registry.deliveries import (
    GZIP,
    Delivery,
    beside_a_date,
    contents,
    date_within,
    delivered,
    is_ignored,
    is_present,
    split_date,
)
from hvti_assets.registry.layout import Layout
from hvti_assets.registry.manifest import Manifest
from hvti_assets.registry.version import Version
from hvti_assets.sources.formats import SAS_SUFFIXES, SUFFIXES, format_of
from hvti_assets.sources.table import BareNA, ReadOptions, Surroundings

_WORKBOOK = ".xlsx"
_RENAME_ONE = f"Rename or remove one, or list it under pipeline.ignore in {CONFIG_NAME}."


def find_datasets(layout: Layout, config: StudyConfig, manifest: Manifest) -> dict[str, Dataset]:
    """Return every dataset by name, each after those that it is built from or refers to."""
    finder = _Finder(layout, config, manifest)
    finder.add_declared()
    finder.add_found()
    finder.add_recorded()
    finder.hold_misspelt()
    finder.hold_lookalikes()
    found = finder.found
    for name, declared in config.additional_datasets.items():
        for parent in map(canonical, declared.parents):
            if parent not in found:
                raise mistake(
                    layout.root / CONFIG_NAME,
                    f"additional_datasets.{name}.parents",
                    f"names '{parent}', which is not a dataset.{nearest(parent, found)}",
                )
    for name, dataset in found.items():
        if dataset.is_derived:
            found[name] = with_query(dataset, layout.root, config, found)
    surroundings = _surroundings(found, config)
    for name, dataset in found.items():
        found[name] = replace(dataset, options=replace(dataset.options, surroundings=surroundings))
    return {name: found[name] for name in _in_order(found, config)}


def _surroundings(found: dict[str, Dataset], config: StudyConfig) -> Surroundings:
    columns, taken = {*config.key}, {MAIN, MAIN_ALIAS, *config.analysis_sets}
    taken.update(config.pipeline.masters, config.additional_datasets)
    for name, dataset in found.items():
        rules = dataset.rules
        columns.update(dataset.key, rules.types, rules.references, rules.forbid)
        # A workbook that is yet to be declared gives up its name to one of its sheets.
        if dataset.entry or rules.sheet or dataset.delivery.suffix != _WORKBOOK:
            taken.add(name)
    for settings in config.pipeline.datasets.values():
        columns.update(settings.key)
    columns.update(config.pipeline.patient)
    parquets = (d.options.earlier for d in found.values() if d.current)
    return Surroundings(frozenset(taken), frozenset(columns), tuple(filter(None, parquets)))


def _reading_of_na(versions: list[Version]) -> BareNA:
    """Return what a bare NA has meant in a dataset's delimited files."""
    for version in versions:
        recorded = version.record.get("bare_na")
        if recorded == "text":
            return "text"
        format = format_of(version.file.lower().removesuffix(GZIP))
        # R reads it as missing, and so did the releases that recorded nothing of it.
        if recorded == "missing" or (recorded is None and format and format.kind == "csv"):
            return "missing"
    return "unshown"


def blank_derived(layout: Layout, config: StudyConfig, manifest: Manifest, name: str) -> Dataset:
    """Return a derived dataset that has neither a query nor a version yet."""
    finder = _Finder(layout, config, manifest)
    finder.add_derived(name)
    return finder.found[name]


def _in_order(found: dict[str, Dataset], config: StudyConfig) -> list[str]:
    def dataset_behind(parent: str) -> str:
        block = config.analysis_sets.get(parent)
        return canonical(str(block.get("parent") or MAIN)) if isinstance(block, dict) else parent

    parents = {
        name: [parent for parent in map(dataset_behind, dataset.parents) if parent in found]
        for name, dataset in found.items()
    }
    while True:
        try:
            order = list(TopologicalSorter(parents).static_order())
            break
        except CycleError as error:
            cycle = error.args[1]
            problem = f"{' > '.join(cycle)} is a cycle: each is built from the last. Mend a query."
            for name in cycle:
                found[name], parents[name] = replace(found[name], problem=problem), []
    for name, dataset in found.items():
        referred = map(canonical, dataset.rules.references.values())
        parents[name] += [other for other in referred if other in found and other != name]
    with suppress(CycleError):  # Two tables may refer to each other.
        order = list(TopologicalSorter(parents).static_order())
    return order


class _Finder:
    def __init__(self, layout: Layout, config: StudyConfig, manifest: Manifest) -> None:
        self.layout, self.config, self.manifest = layout, config, manifest
        self.found: dict[str, Dataset] = {}
        self._inbox = layout.inbox
        self._settings = config.pipeline.own_settings
        self._patterns = {name: s.file.lower() for name, s in self._settings.items() if s.file}
        self._declared = {PurePath(d.built).stem.lower(): n for n, d in config.declared().items()}
        self._entries = {e.stem.lower(): e for e in manifest.entries if not e.is_set}

    def add_declared(self) -> None:
        """A declaration that clashes with a derived dataset stops only one of the two."""
        queries, blocked = self.config.pipeline.derived, {}
        registered = {entry.file for entry in self.manifest.entries}
        for name, declared in self.config.declared().items():
            beside, in_inbox = self.layout.folder / declared.built, self._inbox / declared.built
            source = Delivery(in_inbox if not beside.exists() and is_present(in_inbox) else beside)
            file, stem = source.file, source.path.stem.lower()
            problem = self._clash_with_derived(name, declared, source)
            if file not in registered and source.path == in_inbox:
                problem = problem or self._split_by_its_date(name, source)
            if problem and file in registered and source.suffix != DERIVED:
                blocked[stem], problem = problem, None  # The file came first.
            elif problem and name != stem:
                file = name + source.suffix  # So it has no claim on the other's history.
            self._add(name, file, [source], declared, problem)
        for name in queries:
            if name not in self.found:
                self.add_derived(name, blocked.get(name))

    def _clash_with_derived(self, name: str, declared: Declared, source: Delivery) -> str | None:
        """A query or a saved frame may be declared for the R packages, but only as itself."""
        stem = source.path.stem.lower()
        query, entry = self.config.pipeline.derived.get(stem), self._entries.get(stem)
        is_saved = entry is not None and entry.file.endswith(DERIVED)
        if source.suffix != DERIVED and not query:
            is_replaced_by_a_file = name == stem and source.path.exists()
            if is_replaced_by_a_file or not is_saved:
                return None
        keys = [declared.key, query.key if query else []]
        if (name, declared.built) != (stem, stem + DERIVED) or name == MAIN:
            problem = f"would take the place of the derived dataset {stem}. {how_to_declare(stem)}"
        elif declared.parents:
            problem = "is derived, so its parents are known. Remove `kind` and `parents`"
        elif all(keys) and len({tuple(map(str.lower, key)) for key in keys}) > 1:
            problem = f"has another `key` than pipeline.derived.{name}. Keep one of them"
        else:
            return None
        at = MAIN if name == MAIN else f"additional_datasets.{name}"
        return f"In {CONFIG_NAME}, `{at}` {problem}."

    def _split_by_its_date(self, name: str, source: Delivery) -> str | None:
        """An inbox table that is declared by one delivery's name would start a second history."""
        table, day = split_date(source.path.stem)
        if day is None or table.lower() not in self._entries:
            return None
        return (
            f"In {CONFIG_NAME}, {name} is declared as {source.file}, which is one delivery of "
            f"{table}. Leave the date out: `built: {self._entries[table.lower()].file}`."
        )

    def add_derived(self, name: str, problem: str | None = None) -> None:
        file = name + DERIVED
        self._add(name, file, [Delivery(self.layout.folder / file)], problem=problem)

    def add_found(self) -> None:
        declared = {d.stem.lower(): name for name, d in reversed(self.found.items())}
        taken = {*self.found, *declared, *self.config.pipeline.masters, MAIN_ALIAS}
        taken.update(
            entry.stem
            for entry in self.manifest.entries
            if entry.is_set or entry.file.endswith(DERIVED)
        )
        tables: dict[str, list[Delivery]] = defaultdict(list)
        for name, delivery in self._files_found():
            tables[name].append(delivery)
        for name, deliveries in tables.items():
            if name not in taken:
                self._add_table(name, deliveries)
                continue
            owner = self.found.get(declared.get(name, canonical(name)))
            joining, rivals = list[Delivery](), list[Delivery]()
            for delivery in deliveries:
                (joining if owner and self._joins(owner, delivery) else rivals).append(delivery)
            if owner and joining:
                present = [owner.delivery] if owner.source.exists() else []
                self._add_table(owner.name, [*present, *joining], owner.entry_file)
            for delivery in rivals:
                problem = (
                    f"{self._shown(delivery)} has the name of another dataset or set ({name}). "
                    f"{_RENAME_ONE}"
                )
                self._add(delivery.label.lower(), delivery.file, [delivery], problem=problem)

    def _files_found(self) -> Iterator[tuple[str, Delivery]]:
        """Yield what the datasets folder and the inbox hold, beyond the declared datasets."""
        declared = {dataset.source for dataset in self.found.values()}
        # An inbox that is closed to this account reads as one whose files have left.
        is_open = os.access(self._inbox, os.R_OK | os.X_OK)
        for folder in (self.layout.folder, self._inbox) if is_open else (self.layout.folder,):
            for path in delivered(folder, self.config, only_files=True):
                suffix, is_new = path.suffix.lower(), path not in declared
                if folder == self._inbox and is_new:
                    yield from self._tables_in(path)
                elif suffix in SAS_SUFFIXES and is_new:
                    yield path.stem.lower(), Delivery(path)
                elif suffix == _WORKBOOK:
                    for name in filter(self._has_sheet, self._claims(Delivery(path))):
                        if name not in self.found or self.found[name].source != path:
                            yield name, Delivery(path)

    def _tables_in(self, path: Path) -> list[tuple[str, Delivery]]:
        try:
            with file_errors(f"read {path.name}"):
                return [t for file in contents(path, self.config) for t in self._tables_of(file)]
        except HvtiError as error:
            self._add(path.name.lower(), path.name, [Delivery(path)], problem=str(error))
            return []

    def _claims(self, delivery: Delivery) -> list[str]:
        """Name the datasets whose `file` matches a file."""
        names = (delivery.file.lower(), delivery.label.lower())
        return [t for t, p in self._patterns.items() if any(fnmatchcase(n, p) for n in names)]

    def _has_sheet(self, name: str) -> bool:
        return self.config.pipeline.settings_of(name).sheet is not None

    def _tables_of(self, delivery: Delivery) -> list[tuple[str, Delivery]]:
        """Name the tables that an inbox file holds, and date the delivery by its name."""
        claims, stem = self._claims(delivery), PurePath(delivery.file).stem
        is_workbook = delivery.suffix == _WORKBOOK
        are_sheets = is_workbook and all(map(self._has_sheet, claims))
        if len(claims) > 1 and not are_sheets:
            raise HvtiError(
                f"{delivery.label} matches the `file` of both {' and '.join(claims[:2])} in "
                f"{CONFIG_NAME}. Narrow one of the patterns"
                f"{', or give each dataset its `sheet`' if is_workbook else ''}."
            )
        claimed = [(t, replace(delivery, day=date_within(stem) or delivery.day)) for t in claims]
        if delivery.suffix not in SUFFIXES:
            return claimed
        table, day = split_date(stem)
        if stem.lower() in self._entries or self.manifest.withdrawn(stem):
            table, day = stem, None  # It has versions under this name, dated or not.
        # A workbook's own dataset, if that names a sheet, stands beside those of its other sheets.
        own = self._declared.get(table.lower(), table.lower())
        is_beside = are_sheets and own in self._settings and own not in self._patterns
        if claims and not (is_beside and self._has_sheet(own)):
            return claimed
        return [*claimed, (table.lower(), replace(delivery, day=day or delivery.day))]

    def _joins(self, owner: Dataset, delivery: Delivery) -> bool:
        """Say whether a file is another delivery of a declared table, and not a rival for it."""
        is_marked = delivery.day or delivery.is_packed or owner.name in self._patterns
        lives_elsewhere = owner.is_derived or (not owner.in_inbox and owner.source.exists())
        return bool(is_marked) and delivery.path.parent == self._inbox and not lives_elsewhere

    def _add_table(self, name: str, deliveries: list[Delivery], entry_file: str = "") -> None:
        problem = None
        if len(deliveries) > 1:
            if rivals := self._rivals(name, deliveries):
                files = " and ".join(map(self._shown, rivals))
                problem = f"{files} would both be the dataset {name}. {_RENAME_ONE}"
            else:
                stem = PurePath(entry_file).stem.lower() or name
                deliveries = sorted(deliveries, key=lambda d: self._place_in_time(stem, d))
        latest = deliveries[-1]
        is_own_name = PurePath(latest.file).stem.lower() == name
        entry_file = entry_file or (latest.file if is_own_name else name + latest.suffix)
        self._add(name, entry_file, deliveries, self.config.declared().get(name), problem)

    def _rivals(self, name: str, deliveries: list[Delivery]) -> list[Delivery]:
        """Return files of one table of which nothing says that one comes after the other."""
        if any(delivery.path.parent != self._inbox for delivery in deliveries):
            return deliveries

        def claim(delivery: Delivery) -> object:
            is_dated_by_time = delivery.member is not None or name in self._patterns
            return delivery.day or (delivery.path if is_dated_by_time else None)

        claims = Counter(map(claim, deliveries))
        return [delivery for delivery in deliveries if claims[claim(delivery)] > 1]

    def _place_in_time(self, stem: str, delivery: Delivery) -> tuple[str, float]:
        status, entry = delivery.path.stat(), self._entries.get(stem)
        # Copying a study changes its files' times, so one that was registered keeps its date.
        for version in entry.versions if entry and not delivery.day else ():
            if (version.file, version.record.get("file_size")) == (delivery.label, status.st_size):
                return version.date, -entry.versions.index(version) if entry else 0
        return str(delivery.dated()), delivery.modified()

    def add_recorded(self) -> None:
        """Give each entry to its dataset. A table keeps its history when its format changes."""
        by_file = {d.entry_file: d.name for d in reversed(self.found.values())}
        by_stem = {d.stem.lower(): d.name for d in reversed(self.found.values())}
        recorded = [entry for entry in self.manifest.entries if not entry.is_set]
        for entry in sorted(recorded, key=lambda entry: entry.file not in by_file):
            name = by_file.get(entry.file)
            if name is None and not (entry.versions or entry.returned):
                continue  # R lists other files than datasets too.
            heir = by_stem.get(entry.stem.lower())
            # No file that was merely found takes a derived dataset's history.
            if heir in self.config.declared() or not entry.file.endswith(DERIVED):
                name = name or heir
            if name is None or self.found[name].entry:
                in_inbox = any(version.record.get("inbox") for version in entry.versions[:1])
                name = by_stem[entry.stem.lower()] = self._add_absent(entry.file, in_inbox)
            dataset = self.found[name]
            earlier = self.layout.folder / entry.latest_parquet
            self.found[name] = replace(
                dataset,
                entry=entry if entry.versions or entry.needs_migration else None,
                withdrawn=entry.returned,
                options=replace(
                    dataset.options, earlier=earlier, bare_na=_reading_of_na(entry.versions)
                ),
            )
        for stem in self.manifest.withdrawn_stems:
            if withdrawn := [v for v in self.manifest.withdrawn(stem) if not v.is_cut]:
                last = withdrawn[0].record
                name = by_stem.get(stem) or self._add_absent(last["entry"], "inbox" in last)
                returned = self.found[name].withdrawn
                self.found[name] = replace(self.found[name], withdrawn=[*withdrawn, *returned])

    def _add_absent(self, file: str, in_inbox: bool) -> str:
        stem = PurePath(file).stem.lower()
        name = file.lower() if stem in self.found or stem == MAIN_ALIAS else stem
        self._add(name, file, [Delivery((self._inbox if in_inbox else self.layout.folder) / file)])
        if is_ignored(file, self.config):
            skipped = f"it is listed under pipeline.ignore in {CONFIG_NAME}"
            self.found[name] = replace(self.found[name], skipped=skipped)
        return name

    def hold_misspelt(self) -> None:
        """Hold back a dataset whose settings seem to stand under a misspelling of its name."""
        for written in self._settings.keys() - self.found.keys() - self._patterns.keys():
            for name in self.found.keys() - self._settings.keys():
                numbered_alike = name.rstrip(digits) == written.rstrip(digits)
                if is_typo(written, [name]) and not numbered_alike and not self.found[name].problem:
                    problem = (
                        f"{CONFIG_NAME} has settings under pipeline.datasets.{written}, which is "
                        f"no dataset. Did you mean '{name}'? If not, add `{name}: {{}}` beside it."
                    )
                    self.found[name] = replace(self.found[name], problem=problem)

    def hold_lookalikes(self) -> None:
        """Hold back a new table that may be another's delivery, with more than a date added."""
        for name, dataset in self.found.items():
            is_new = not (dataset.entry or dataset.withdrawn or dataset.problem)
            if not (dataset.in_inbox and is_new) or name in self._settings:
                continue
            if other := next((part for part in beside_a_date(name) if part in self.found), None):
                problem = (
                    f"{dataset.delivery.label} may be a delivery of {other}, or a table of its "
                    f"own. Rename it, as in {other}_20260328{dataset.delivery.suffix}; or, under "
                    f"pipeline.datasets in {CONFIG_NAME}, give {other} a `file` pattern, or add "
                    f"`{name}: {{}}`."
                )
                self.found[name] = replace(dataset, problem=problem)

    def _shown(self, delivery: Delivery) -> str:
        return (delivery.path.parent.relative_to(self.layout.root) / delivery.label).as_posix()

    def _reading(
        self, name: str, settings: DatasetSettings, latest: Delivery, settings_at: str
    ) -> tuple[dict[str, Any], ReadOptions]:
        """Return a dataset's reading settings. A pattern's apply only where its format has them."""
        own, format = self._settings.get(name) or DatasetSettings(), format_of(latest.file)
        own_settings = frozenset(key for key in Reading.model_fields if getattr(own, key))
        fitting = own_settings.union(format.settings if format else ())
        reading = {
            key: value
            for key in Reading.model_fields
            if key in fitting and (value := getattr(settings, key))
        }
        if self.config.pipeline.encoding and latest.suffix != DERIVED:
            reading.setdefault("encoding", self.config.pipeline.encoding)
        return reading, ReadOptions(
            **reading,
            own_settings=own_settings,
            shared_types=frozenset(settings.types.keys() - own.types.keys()),
            file_pattern=latest.file_pattern,
            settings_at=settings_at,
        )

    def _add(
        self,
        name: str,
        entry_file: str,
        deliveries: list[Delivery],
        declared: Declared | None = None,
        problem: str | None = None,
    ) -> None:
        pipeline, settings = self.config.pipeline, self.config.pipeline.settings_of(name)
        if settings.sheet:
            deliveries = [
                replace(d, sheet=settings.sheet) if d.suffix == _WORKBOOK else d for d in deliveries
            ]
        folder, settings_at = (
            deliveries[-1].path.parent,
            f"pipeline.datasets.{name} in {CONFIG_NAME}",
        )
        in_inbox = folder == self._inbox
        reading, options = self._reading(name, settings, deliveries[-1], settings_at)
        if deliveries[-1].catalogs and deliveries[-1].suffix in SAS_SUFFIXES:
            # Another catalog in the next zip may label the same bytes otherwise.
            reading["catalogs_in_zip"] = [f"{one.crc:08x}" for one in deliveries[-1].catalogs]
        if options.catalog and settings.catalog:
            beside = folder / settings.catalog
            catalog = beside if beside.exists() else self.layout.root / settings.catalog
            options = replace(options, catalog=catalog)
        if (
            settings.file
            and not (in_inbox or deliveries[-1].sheet)
            and deliveries[-1].path.exists()
        ):
            problem = problem or (
                f"`file` is for tables in the inbox, and {entry_file} lies in {folder.name}/. "
                f"Move it, or remove `file` from {settings_at}."
            )
        key = declared.key if declared else self.config.key if name == MAIN else []
        self.found[name] = Dataset(
            name=name,
            entry_file=entry_file,
            deliveries=deliveries,
            in_inbox=in_inbox,
            key=key or settings.key,
            parents=[canonical(parent) for parent in declared.parents] if declared else [],
            population=declared.population if declared else None,
            policy=settings.policy or pipeline.policy or ("auto" if in_inbox else "review"),
            settle_seconds=pipeline.settle_seconds
            if settings.settle_seconds is None
            else settings.settle_seconds,
            settings=reading,
            options=options,
            rules=settings,
            skipped="it is pinned to a catalog `release`"
            if declared and declared.release
            else None,
            problem=problem,
        )
