"""A dataset: its files or its query, its settings, and what is registered of it."""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path, PurePath

from hvti_assets.errors import HvtiError, file_errors, nearest
from hvti_assets.files.yaml_io import as_list
from hvti_assets.registry.config import (
    DERIVED,
    DatasetSettings,
    Derived,
    Policy,
    StudyConfig,
    canonical,
)
from hvti_assets.registry.deliveries import Delivery
from hvti_assets.registry.version import Entry, Version
from hvti_assets.sources.table import ReadOptions


def entry_label(file: str) -> str:
    """Name a manifest's entry for a person, who would look in vain for a derived one's file."""
    return file.removesuffix(DERIVED)


@dataclass(frozen=True)
class Dataset:
    name: str
    entry_file: str
    """The `file` under which the manifest records its next version."""
    deliveries: list[Delivery]
    """Its working files, oldest first. The only one may be absent."""
    in_inbox: bool
    key: list[str]
    parents: list[str]
    """What it is built from: datasets and, for a derived one, masters or analysis sets."""
    population: str | None
    policy: Policy
    settle_seconds: float
    settings: dict[str, object]
    """The reading settings that the user gave."""
    options: ReadOptions
    rules: DatasetSettings
    """Its block under `pipeline.datasets`, for the alarms it allows and the checks it declares."""
    query: str | None = None
    entry: Entry | None = None
    withdrawn: list[Version] = field(default_factory=list)
    skipped: str | None = None
    """Why it is never registered."""
    problem: str | None = None
    """Why it cannot be registered as things stand."""

    @property
    def delivery(self) -> Delivery:
        """Its latest working file."""
        return self.deliveries[-1]

    @property
    def source(self) -> Path:
        return self.delivery.path

    @cached_property
    def stem(self) -> str:
        return PurePath(self.entry_file).stem

    @property
    def is_derived(self) -> bool:
        """Whether a query or `save` makes it, and no file."""
        return self.entry_file.endswith(DERIVED)

    @property
    def is_retired(self) -> bool:
        """Whether it was withdrawn as a whole, and has had no version since."""
        return not self.entry and any(v.record.get("retired") for v in self.withdrawn[:1])

    @property
    def query_sha256(self) -> str | None:
        return None if self.query is None else hashlib.sha256(self.query.encode()).hexdigest()

    @property
    def versions(self) -> list[Version]:
        return self.entry.versions if self.entry else []

    @property
    def current(self) -> Version | None:
        return next(iter(self.versions), None)

    @property
    def registered_sha256(self) -> str | None:
        """The checksum that the working file had when it was last registered."""
        return self.entry.source.sha256 if self.entry else None

    def is_at(self, reference: str | None) -> bool:
        """Say whether a name or a checksum, of a version or of its source, is the current one's."""
        names = (self.current.parquet, self.current.sha256) if self.current else ()
        return reference is not None and reference in (*names, self.registered_sha256)


def made_from(version: Version, spell: Callable[[str], str] = str) -> str:
    """Say what a version or a cut was made from. `spell` writes each file's name."""
    if version.is_cut:
        parent = version.record.parent or version.record.get("source", "its parent")
        return f"an analysis set of {spell(parent)}"
    if version.inputs:
        inputs = (reference.version or name for name, reference in version.inputs.items())
        return f"derived from {', '.join(map(spell, inputs))}"
    return "saved from Python" if version.file.endswith(DERIVED) else spell(version.file)


def with_query(dataset: Dataset, root: Path, config: StudyConfig, names: Iterable[str]) -> Dataset:
    """Complete a derived dataset with its query, key and parents. `names` are all the datasets'."""
    declared, current = config.pipeline.derived.get(dataset.name), dataset.current
    recorded_inputs = [name for name in current.inputs if name != dataset.name] if current else []
    if declared is None:  # It was saved from Python, or its query has been removed.
        key = dataset.key or (as_list(current.record.get("key")) if current else [])
        return replace(dataset, key=key, parents=recorded_inputs)
    dataset = replace(dataset, key=declared.key or dataset.key, parents=recorded_inputs)
    try:
        dataset = replace(dataset, query=_query_text(dataset.name, declared, root))
        if current is None or current.record.query_sha256 != dataset.query_sha256:
            dataset = replace(dataset, parents=_tables_read(dataset))
        _require_known(dataset, config, [*names, *config.pipeline.masters])
    except HvtiError as error:
        return replace(dataset, problem=str(error))
    return dataset


def _query_text(name: str, declared: Derived, root: Path) -> str:
    if declared.sql_file is None:
        return str(declared.sql).strip()
    path = root / declared.sql_file
    try:
        with file_errors(f"read the `sql_file` of {name}"):
            return path.read_text("utf-8-sig").strip()
    except UnicodeDecodeError:
        raise HvtiError(f"{path} is not UTF-8 text. Save it again as that.") from None


def _tables_read(dataset: Dataset) -> list[str]:
    from hvti_assets.sources.sql.query import QueryError, table_names  # It loads DuckDB.

    try:
        return list(dict.fromkeys(map(canonical, table_names(str(dataset.query)))))
    except QueryError as error:
        raise error.naming(dataset.name) from None


def _require_known(dataset: Dataset, config: StudyConfig, known: list[str]) -> None:
    if own := sorted(dataset.options.own_settings):
        raise HvtiError(
            f"{dataset.name} is derived, and `{own[0]}` is for reading a file. Remove it from "
            f"{dataset.options.settings_at}."
        )
    for table in dataset.parents:
        if table in config.analysis_sets:
            raise HvtiError(
                f"The query of {dataset.name} reads {table}, which is an analysis set. Read the "
                "dataset that the set is cut from."
            )
        if table not in known:
            advice = nearest(table, known) or " Declare a master under `pipeline.masters`."
            raise HvtiError(
                f"The query of {dataset.name} reads '{table}', which is neither a dataset nor a "
                f"master of this study.{advice}"
            )
