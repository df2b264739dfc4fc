"""What `_study.yml` declares. The file is only ever read."""

import re
from collections.abc import Container
from fnmatch import fnmatchcase
from functools import cached_property, reduce
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, Tag, model_validator

from hvti_assets.errors import nearest
from hvti_assets.files.yaml_io import (
    NAME_PATTERN,
    NAME_RULE,
    Block,
    FileName,
    Names,
    as_list,
    is_bare_name,
    is_reserved_by_windows,
    mistake,
    read_yaml,
)
from hvti_assets.results import AlarmName
from hvti_assets.sources.sas.text import codec_named
from hvti_assets.sources.table import ColumnType, DateOrder, RowLayout

CONFIG_NAME = "_study.yml"
MAIN = "built"
MAIN_ALIAS = "study"
DERIVED = ".derived"
"""The suffix of a derived dataset's entry. R needs a file's name there, and no such file exists."""

Policy = Literal["review", "auto"]


def canonical(name: str) -> str:
    """Return a dataset's name as we spell it."""
    return MAIN if name.lower() == MAIN_ALIAS else name.lower()


def _codec(name: str) -> str:
    if codec := codec_named(name):
        return codec
    raise ValueError(f"is not a known encoding.{nearest(name, ['utf-8', 'cp1252', 'latin-1'])}")


def _delimiter(value: str) -> str:
    value = "\t" if value.lower() in ("tab", "\\t") else value
    if len(value) != 1 or value in '"\r\n' or not value.isascii():
        raise ValueError("must be one character, such as ';', or the word tab")
    return value


def _source(name: str) -> str:
    if not Path(name).suffix:
        raise ValueError(f"needs its extension, as in {name}.sas7bdat")
    return name


def _folder(name: str) -> str:
    if name != "." and not is_bare_name(name):
        raise ValueError("must be . or the name of a folder directly inside the study")
    return name


def _mode(spelled: object) -> int:
    if not re.fullmatch(r"(0o?)?[46][0-7]{2}", str(spelled)):
        raise ValueError('must be a file mode that its owner can read, such as "0640"')
    return int(str(spelled), 8)


def _marks(written: object) -> object:
    marks = as_list(written)
    if not all(
        isinstance(mark, str | int | float) and not isinstance(mark, bool) for mark in marks
    ):
        raise ValueError('must list each mark in quotes, as in ["", "NULL", "-99"]')
    return marks


def is_pattern(name: str) -> bool:
    """Say whether a name under `pipeline.datasets` stands for every dataset that it matches."""
    return bool(re.search(r"[*?[]", name))


def _distinct_names(checks: list["Check"]) -> list["Check"]:
    if len({check.name.lower() for check in checks}) < len(checks):
        raise ValueError("gives two checks the same name")
    return checks


_Allowance = Annotated[
    Annotated[AlarmName, Tag("")] | Annotated[dict[AlarmName, Names], Tag(" ")],
    Discriminator(lambda item: " " if isinstance(item, dict) else ""),
]
Alarms = Annotated[list[_Allowance], BeforeValidator(as_list)]
FileMode = Annotated[int, BeforeValidator(_mode)]
Encoding = Annotated[str, AfterValidator(_codec)]
SourceName = Annotated[FileName, AfterValidator(_source)]
Seconds = Annotated[float, Field(ge=0)]


class Reading(Block):
    """The settings that change what a file is read as."""

    encoding: Encoding | None = None
    catalog: str | None = None
    delimiter: Annotated[str, AfterValidator(_delimiter)] | None = None
    decimal: Literal[".", ","] | None = None
    header_row: Annotated[int, Field(ge=1)] | None = None
    sheet: str | None = None
    date_order: DateOrder | None = None
    row_layout: RowLayout | None = None
    types: dict[str, ColumnType] = Field(default_factory=dict)
    missing: Annotated[list[str], BeforeValidator(_marks)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _keep_an_empty_list_of_marks(cls, block: Any) -> Any:
        """Any other empty key counts as absent. This one leaves an empty field the only mark."""
        is_empty = isinstance(block, dict) and block.get("missing") == []
        return block | {"missing": [""]} if is_empty else block


class Check(Block):
    name: str
    must: str


class DatasetSettings(Reading):
    policy: Policy | None = Field(default=None, alias="register")
    settle_seconds: Seconds | None = None
    key: Names = Field(default_factory=list)
    file: FileName | None = None
    """A pattern for the inbox files that are this table."""
    allow: Alarms = Field(default_factory=list)
    forbid: Names = Field(default_factory=list)
    references: dict[str, str] = Field(default_factory=dict)
    checks: Annotated[list[Check], BeforeValidator(as_list), AfterValidator(_distinct_names)] = (
        Field(default_factory=list)
    )


def _merged(earlier: DatasetSettings, later: DatasetSettings) -> DatasetSettings:
    """Add one entry to another. Lists and mappings grow, and any other setting is replaced."""
    update = {}
    for name in later.model_fields_set:
        old, new = getattr(earlier, name), getattr(later, name)
        if name == "checks":
            new = list({check.name.lower(): check for check in (*old, *new)}.values())
        elif name == "key":
            own = {column.lower() for column in new}
            new = [column for column in old if column.lower() not in own] + new
        elif isinstance(old, list):
            new = old + [item for item in new if item not in old]
        elif isinstance(old, dict):
            own = {column.lower() for column in new}
            new = {
                column: value for column, value in old.items() if column.lower() not in own
            } | new
        update[name] = new
    return earlier.model_copy(update=update)


class Derived(Block):
    key: Names = Field(default_factory=list)
    sql: str | None = None
    sql_file: str | None = None


class Pipeline(Block):
    policy: Policy | None = Field(default=None, alias="register")
    settle_seconds: Seconds = 60
    ignore: Names = Field(default_factory=list)
    encoding: Encoding | None = None
    git: bool = False
    file_mode: FileMode | None = None
    mirror: str | None = None
    patient: Names = Field(default_factory=list)
    """The column that names the patient. Several are names for the same ids."""
    define: Names = Field(default_factory=list)
    """The define.xml files, from the study's folder."""
    owners: Names = Field(default_factory=list)
    masters: dict[str, str] = Field(default_factory=dict)
    derived: dict[str, Derived] = Field(default_factory=dict)
    datasets_folder: Annotated[str, AfterValidator(_folder)] | None = None
    datasets: dict[str, DatasetSettings] = Field(default_factory=dict)
    """By a dataset's name, or by a pattern. `settings_of` gives all that apply to one."""

    @cached_property
    def own_settings(self) -> dict[str, DatasetSettings]:
        """The entries that are not patterns, by their datasets' names."""
        own: dict[str, DatasetSettings] = {}
        for written, settings in self.datasets.items():
            if not is_pattern(written):
                name = canonical(written)
                own[name] = _merged(own[name], settings) if name in own else settings
        return own

    @cached_property
    def _patterns(self) -> list[str]:
        return list(filter(is_pattern, self.datasets))

    def settings_of(self, name: str) -> DatasetSettings:
        """Join the patterns that match a dataset, in their order, and then its own entry."""
        entries = [self.datasets[one] for one in self._patterns if applies_to(one, name)]
        if name in self.own_settings:
            entries.append(self.own_settings[name])
        return reduce(_merged, entries) if entries else DatasetSettings()


def applies_to(written: str, dataset: str) -> bool:
    """Say whether an entry of `pipeline.datasets` is for a dataset."""
    return canonical(written) == dataset or fnmatchcase(dataset, written.lower())


class Declared(Block):
    keeps_other_keys: ClassVar[bool] = True
    misplaced: ClassVar[dict[str, str]] = dict.fromkeys(
        ("register", "settle_seconds", "allow", "forbid", "checks", *Reading.model_fields),
        "pipeline.datasets.<name>",
    )

    built: SourceName
    key: Names = Field(default_factory=list)
    kind: Literal["built", "subset", "ancillary", "combined"] | None = None
    parents: Names = Field(default_factory=list)
    population: str | None = None
    release: Any = None


class StudyConfig(Block):
    keeps_other_keys: ClassVar[bool] = True
    misplaced: ClassVar[dict[str, str]] = dict.fromkeys(
        ("register", "settle_seconds", "ignore", "encoding", "file_mode", "derived"), "pipeline"
    )

    study: str
    built: SourceName | None = None
    key: Names = Field(default_factory=list)
    population: str | None = None
    release: Any = None
    additional_datasets: dict[str, Declared] = Field(default_factory=dict)
    analysis_sets: dict[str, Any] = Field(default_factory=dict)
    """Checked one by one on use, so that a mistake in a set does not stop anyone's loading."""
    pipeline: Pipeline = Field(default_factory=Pipeline)

    def declared(self) -> dict[str, Declared]:
        """Return the declared datasets by name, the main one first."""
        if not self.built:
            return self.additional_datasets
        main = Declared(
            built=self.built, key=self.key, population=self.population, release=self.release
        )
        return {MAIN: main, **self.additional_datasets}


def read_config(root: Path) -> StudyConfig:
    path = root / CONFIG_NAME
    config = StudyConfig.checked(read_yaml(path), path)
    stems = {Path(config.built).stem.lower(): MAIN} if config.built else {}
    for name, declared in config.additional_datasets.items():
        other = stems.setdefault(Path(declared.built).stem.lower(), name)
        if problem := _problem(name, declared, other):
            raise mistake(path, f"additional_datasets.{name}", problem)
    parents = {name: map(canonical, d.parents) for name, d in config.additional_datasets.items()}
    try:
        TopologicalSorter(parents).prepare()
    except CycleError as error:
        raise mistake(
            path, "additional_datasets", f"has a cycle of parents: {' > '.join(error.args[1])}"
        ) from None
    _check_derived(config, path)
    for name, settings in config.pipeline.datasets.items():
        if settings.file and is_pattern(name):
            problem = "names one dataset's file, so it cannot stand under a pattern"
            raise mistake(path, f"pipeline.datasets.{name}.file", problem)
    return config


def _check_derived(config: StudyConfig, path: Path) -> None:
    for name, declared in config.additional_datasets.items():
        if name in config.pipeline.derived and declared.built != name + DERIVED:
            clash = f"has the name of a query. {how_to_declare(name)}"
            raise mistake(path, f"additional_datasets.{name}", clash)
    taken = {MAIN, MAIN_ALIAS, *config.analysis_sets}
    for key, names in (("masters", config.pipeline.masters), ("derived", config.pipeline.derived)):
        for name in names:
            others = taken if key == "derived" else {*taken, *config.additional_datasets}
            if problem := new_name_problem(name, others):
                raise mistake(path, f"pipeline.{key}.{name}", f"needs another name: {problem}")
            taken.add(name)
    for name, derived in config.pipeline.derived.items():
        if bool(derived.sql) == bool(derived.sql_file):
            raise mistake(path, f"pipeline.derived.{name}", "must have either `sql` or `sql_file`")


def how_to_declare(derived: str) -> str:
    return (
        f"To declare that, write `{derived}: {{built: {derived}{DERIVED}}}` under "
        "additional_datasets. Any other table needs a name and a file's name of its own"
    )


def new_name_problem(name: str, taken: Container[str]) -> str | None:
    """Say why a derived dataset or a master cannot go by this name."""
    if not NAME_PATTERN.fullmatch(name):
        return f"it must {NAME_RULE}"
    if is_reserved_by_windows(name):
        return "Windows cannot open a file with this one"
    return "a dataset, an analysis set or a master has this one" if name in taken else None


def _problem(name: str, declared: Declared, first_with_stem: str) -> str | None:
    if not NAME_PATTERN.fullmatch(name) or name in (MAIN, MAIN_ALIAS):
        return f"needs another name: it must {NAME_RULE}, and be neither built nor study"
    if first_with_stem != name:
        return (
            f"has a file with the same stem as {first_with_stem}'s, so their versions would collide"
        )
    if declared.kind == "built":
        return "cannot have kind built, which is for the main dataset"
    if (declared.kind == "combined") != bool(declared.parents):
        return "must have both `kind: combined` and `parents`, or neither"
    return None
