"""Files that lie in a study and are no dataset of it: why each is not, and what to do."""

import os
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path, PurePath
from typing import NamedTuple

from hvti_assets.errors import count, file_errors, listing
from hvti_assets.registry.config import CONFIG_NAME, StudyConfig
from hvti_assets.registry.datasets import Dataset
from hvti_assets.registry.deliveries import Delivery, contents, delivered, is_present, split_date
from hvti_assets.registry.layout import Layout, Place, is_dated
from hvti_assets.registry.version import SCHEMA, SPECIAL
from hvti_assets.sources.formats import SAS_SUFFIXES, SUFFIXES, holds_unread_tables, way_to_read

_IGNORE = f"list it under `pipeline.ignore` in {CONFIG_NAME}"
_MOST_FOLDERS = 200
"""How far the search of one subfolder goes."""


class Unread(NamedTuple):
    delivery: Delivery
    names: frozenset[str]
    """What its tables would be called."""
    cause: str
    step: str

    def __str__(self) -> str:
        return f"{self.cause} {self.step}"


def unread_in_inbox(
    layout: Layout, config: StudyConfig, datasets: Iterable[Dataset]
) -> list[Unread]:
    """Find what lies in the inbox, or in a zip there, and is no table of the study."""
    tables = {one.label for dataset in datasets for one in dataset.deliveries}
    with file_errors("read the inbox"):
        paths = [path for path in delivered(layout.inbox, config) if path.name not in tables]
        inside = [one for path in paths for one in contents(path, config)]
    return [
        _subfolder(layout, config, one.path) if one.path.is_dir() else _other_format(layout, one)
        for one in inside
        if one.label not in tables
    ]


def unread_in_folder(
    layout: Layout, config: StudyConfig, datasets: Iterable[Dataset]
) -> list[Unread]:
    """Find tables in the datasets folder that are in a format that is not read, or a subfolder."""
    sources, found = {dataset.source for dataset in datasets}, []
    for path in _listed(layout.folder, config):
        if is_present(path) and path.is_dir():
            if path not in (layout.archive, layout.inbox) and not Place.of(path).may_hold_data:
                found.append(_subfolder(layout, config, path))
        elif holds_unread_tables(path.name) and not (path in sources or _is_ours(path, config)):
            found.append(_other_format(layout, Delivery(path)))
    return [one for one in found if one.names]


def undeclared_in_folder(
    layout: Layout, config: StudyConfig, datasets: Iterable[Dataset]
) -> list[Unread]:
    """Find tables that would be read if they were declared. A build often leaves some there."""
    sources = {one.path for dataset in datasets for one in dataset.deliveries}
    return [
        Unread(
            Delivery(path),
            frozenset([_table_name(path.name)]),
            f"{_shown(layout, Delivery(path))} is not a SAS file, and so is read only if declared.",
            f"Name it under `built` or `additional_datasets` in {CONFIG_NAME}, or move it to "
            f"{layout.inbox.name}/.",
        )
        for path in _listed(layout.folder, config)
        if path not in sources
        and path.suffix.lower() in set(SUFFIXES) - set(SAS_SUFFIXES)
        and not _is_ours(path, config)
    ]


def _is_ours(path: Path, config: StudyConfig) -> bool:
    is_table = is_dated(path.name) or path.stem in config.analysis_sets
    return path.name.endswith((SCHEMA, SPECIAL)) or (path.suffix == ".parquet" and is_table)


def _other_format(layout: Layout, file: Delivery) -> Unread:
    way = "name it with the setting `file`" if file.suffix == ".txt" else way_to_read(file.file)
    return Unread(
        file,
        frozenset([_table_name(file.file)]),
        f"{_shown(layout, file)} is in a format that is not read.",
        f"To read it, {way}. Otherwise {_IGNORE}.",
    )


def _subfolder(layout: Layout, config: StudyConfig, folder: Path) -> Unread:
    places = islice(_folders_from(folder, config), _MOST_FOLDERS)
    files = [path for place in places for path in _listed(place, config)]
    if folder.parent == layout.root:  # A study's own subfolders hold results, in any format.
        files = [path for path in files if path.suffix.lower() in SAS_SUFFIXES]
    tables = [
        path.name
        for path in files
        if (path.suffix.lower() in SUFFIXES or holds_unread_tables(path.name))
        and not _is_ours(path, config)
    ]
    holding = f" It holds {count(len(tables), 'table')}: {listing(tables, 3)}." if tables else ""
    return Unread(
        Delivery(folder),
        frozenset(map(_table_name, tables)),
        f"{_shown(layout, Delivery(folder))} is a subfolder, and those are not read.{holding}",
        f"Move its tables up into {folder.parent.name}/, or {_IGNORE}.",
    )


def _folders_from(folder: Path, config: StudyConfig) -> Iterator[Path]:
    yield folder
    for path in _listed(folder, config):
        if not path.is_symlink() and path.is_dir():
            yield from _folders_from(path, config)


def _listed(folder: Path, config: StudyConfig) -> list[Path]:
    return delivered(folder, config) if os.access(folder, os.R_OK | os.X_OK) else []


def _table_name(file: str) -> str:
    return split_date(PurePath(file).stem)[0].lower()


def _shown(layout: Layout, file: Delivery) -> str:
    return (file.path.parent.relative_to(layout.root) / file.label).as_posix()
