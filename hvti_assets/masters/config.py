"""What `master.yml` declares, and what a caller expects of the current build."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from hvti_assets.errors import HvtiError, count, file_errors, listing
from hvti_assets.files.disk import entries
from hvti_assets.files.yaml_io import Block, Names, mistake, read_yaml
from hvti_assets.registry.config import Alarms, Encoding, FileMode, Policy, Seconds, SourceName
from hvti_assets.registry.layout import MASTER_NAME, OUT_NAME
from hvti_assets.results import Allowance
from hvti_assets.sources.formats import SAS_SUFFIXES
from hvti_assets.sources.table import ReadOptions, RowLayout

PRIMARY = "key"

# R's patterns may use these classes, which Python would read as sets of letters.
_POSIX_CLASSES = {
    "[:digit:]": "0-9",
    "[:alpha:]": "A-Za-z",
    "[:alnum:]": "0-9A-Za-z",
    "[:lower:]": "a-z",
    "[:upper:]": "A-Z",
    "[:space:]": r"\s",
}


def _pattern(text: str) -> str:
    for name, spelled in _POSIX_CLASSES.items():
        text = text.replace(name, spelled)
    if unknown := re.search(r"\[:[a-z]+:\]", text):
        raise ValueError(f"uses {unknown[0]}, which is not supported: list the characters instead")
    try:
        re.compile(text)
    except re.error as error:
        raise ValueError(f"is not a regular expression: {error}") from None
    return text


def _libref(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        raise ValueError("must be a SAS library name, such as mst")
    return name


_Text = Annotated[str, Field(min_length=1)]


class _Parent(Block):
    master: _Text
    libref: Annotated[str, AfterValidator(_libref)]


class _Pipeline(Block):
    policy: Policy = Field(default="review", alias="register")
    settle_seconds: Seconds = 60
    encoding: Encoding | None = None
    row_layout: RowLayout | None = None
    allow: Alarms = Field(default_factory=list)
    file_mode: FileMode | None = None
    owners: Names = Field(default_factory=list)


class _Declared(Block):
    name: _Text
    key: Names
    alt_keys: dict[str, Names] = Field(default_factory=dict)
    parent: _Parent | None = None
    parent_release: _Text | None = None
    snapshots: _Text
    current: SourceName
    history: Annotated[_Text, AfterValidator(_pattern)] | None = None
    build_program: _Text
    sources: Any = None
    deciders: Any = None
    pipeline: _Pipeline = Field(default_factory=_Pipeline)


@dataclass(frozen=True)
class MasterConfig:
    path: Path
    """The `master.yml` itself."""
    name: str
    keys: dict[str, list[str]]
    """Columns by the key's name: `key` for the primary one, then the alternate ones."""
    parent_master: str | None
    parent_libref: str | None
    parent_release: str | None
    builds_folder: Path
    current_file: Path
    history: str | None
    build_program: Path
    register: Policy
    settle_seconds: float
    encoding: str | None
    row_layout: RowLayout | None
    allow: list[Allowance]
    file_mode: int | None
    owners: list[str]

    @property
    def default_out(self) -> Path:
        return self.path.parent / OUT_NAME

    @property
    def reading(self) -> dict[str, str | None]:
        """The settings by which one build could give other values. A sidecar records them."""
        return {"encoding": self.encoding, "row_layout": self.row_layout}

    @property
    def read_options(self) -> ReadOptions:
        at = f"pipeline in {self.path}"
        return ReadOptions(encoding=self.encoding, row_layout=self.row_layout, settings_at=at)

    def build_name(self, file: Path) -> str:
        """Name a build by its path within the builds folder, such as "2024/built.sas7bdat"."""
        return file.relative_to(self.builds_folder).as_posix()

    def history_files(self) -> list[Path]:
        """List the historical builds in the builds folder and its immediate subfolders."""
        if self.history is None:
            return []
        with file_errors(f"list the builds of {self.name}"):
            found = entries(self.builds_folder)
            for entry in list(found):
                if entry.is_dir() and not entry.name.startswith((".", "lost+found")):
                    found += entries(Path(entry))
            files = [
                Path(entry)
                for entry in found
                if re.search(self.history, entry.name)
                and entry.name.lower().endswith(SAS_SUFFIXES)
                and not entry.is_dir()
            ]
        return sorted((file for file in files if file != self.current_file), key=self.build_name)


def read_master(path: str | os.PathLike[str]) -> MasterConfig:
    """Read a `master.yml`, given the file or its folder."""
    file = Path(path).expanduser()
    with file_errors(f"read {file}"):
        file = file / MASTER_NAME if file.is_dir() else file
        file = file.parent.resolve() / file.name
        if not file.is_file():
            raise HvtiError(f"{file} does not exist. Give the path of a master's {MASTER_NAME}.")
        declared = _Declared.checked(read_yaml(file), file)
    if declared.parent_release and not declared.parent:
        raise mistake(file, "parent_release", "needs `parent`, with its `master` and `libref`")
    if declared.parent and declared.parent.master == declared.name:
        raise mistake(file, "parent.master", "names this master itself")
    builds = file.parent / Path(declared.snapshots).expanduser()
    return MasterConfig(
        path=file,
        name=declared.name,
        keys=_keys(declared, file),
        parent_master=declared.parent.master if declared.parent else None,
        parent_libref=declared.parent.libref if declared.parent else None,
        parent_release=declared.parent_release,
        builds_folder=builds,
        current_file=builds / declared.current,
        history=declared.history,
        build_program=file.parent / Path(declared.build_program).expanduser(),
        register=declared.pipeline.policy,
        settle_seconds=declared.pipeline.settle_seconds,
        encoding=declared.pipeline.encoding,
        row_layout=declared.pipeline.row_layout,
        allow=declared.pipeline.allow,
        file_mode=declared.pipeline.file_mode,
        owners=declared.pipeline.owners,
    )


def _keys(declared: _Declared, file: Path) -> dict[str, list[str]]:
    if PRIMARY in declared.alt_keys:
        raise mistake(file, f"alt_keys.{PRIMARY}", "needs another name: that is the primary key's")
    keys, seen = {PRIMARY: declared.key, **declared.alt_keys}, set()
    for name, columns in keys.items():
        at = name if name == PRIMARY else f"alt_keys.{name}"
        if not columns:
            raise mistake(file, at, "needs at least one column")
        for column in columns:
            if column.lower() in seen:
                raise mistake(file, at, f"repeats {column}: a column can be in only one key, once")
            seen.add(column.lower())
    return keys


# What the caller expects of the current build, as PROC CONTENTS would list it.


class Expectation(Block):
    n_rows: int | None = None
    n_cols: int | None = None
    variables: Names = Field(default_factory=list)

    def require(self, build: Path, n_rows: int | None, columns: Sequence[str]) -> None:
        """Refuse a build that differs. Rows that are not counted yet are None."""
        problems = [
            f"it has {count(found, noun)}, not {wanted:,}"
            for noun, found, wanted in (
                ("row", n_rows, self.n_rows),
                ("column", len(columns), self.n_cols),
            )
            if found is not None and wanted is not None and found != wanted
        ]
        if self.variables:
            problems += _only_in(self.variables, columns, "it lacks")
            problems += _only_in(columns, self.variables, "it also has")
        if problems:
            raise HvtiError(
                f"{build.name} is not as expected: {'; '.join(problems)}. Check the build, or "
                "correct `expect`."
            )


def _only_in(names: Sequence[str], others: Sequence[str], wording: str) -> list[str]:
    known = {name.lower() for name in others}
    only = [name for name in names if name.lower() not in known]
    return [f"{wording} {listing(only)}"] if only else []
