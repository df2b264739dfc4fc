"""The labels that a study gives on loading: from two files at its root, and from define.xml."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import pyarrow as pa
import yaml

from hvti_assets.errors import HvtiError, file_errors, is_lack_of_permission, listing, warn
from hvti_assets.files.yaml_io import parse_yaml
from hvti_assets.names import ColumnNames
from hvti_assets.registry.config import MAIN
from hvti_assets.registry.define import Defined, defined
from hvti_assets.registry.layout import LABEL_OVERRIDES, VALUE_LABELS
from hvti_assets.registry.stored import open_version
from hvti_assets.registry.study_folder import StudyFolder
from hvti_assets.registry.table import Table, table_of
from hvti_assets.registry.version import Version
from hvti_assets.sources.table import Column, number_code, type_name

_NUMBER = re.compile(r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,2})?\s*")
_UNDEFINED = Defined("", [])


def takes_labels(column: Column) -> bool:
    """Say whether a column holds codes. A factor is labelled already, and a date is no code."""
    is_coded = type_name(column.type) in ("number", "text", "logical")
    return (is_coded or pa.types.is_decimal(column.type)) and not pa.types.is_dictionary(
        column.type
    )


def with_study_labels(
    study: StudyFolder, columns: Sequence[Column], definition: Defined = _UNDEFINED
) -> list[Column]:
    """Return some or all of a table's columns, with the study's labels and value labels."""
    labels = _labels(study, definition, {column.name: column.label for column in columns})
    by_name = {column.name: replace(column, label=labels[column.name]) for column in columns}
    names = ColumnNames(by_name)
    declared = _read_by_column(study, VALUE_LABELS)
    for name, texts in declared.items():
        _check_texts(name, texts)
        if texts and name in names:
            by_name[names[name]] = _with_value_labels(by_name[names[name]], texts)
    if absent := _in_no_dataset(study, [name for name in declared if name not in names]):
        warn(
            f"{VALUE_LABELS} has labels for {listing(absent)}, and no registered dataset has such "
            f"a column, so they are skipped.{names.suggestion(absent[0]) or ' Mend the file.'}"
        )
    return [_with_defined_codes(column, definition) for column in by_name.values()]


def table_label(version: Version | None, definition: Defined) -> str:
    """Return the label that a data set had in its file, or else in define.xml."""
    return (version and version.record.label) or definition.label


def column_labels(
    study: StudyFolder, table: Table, version: Version, own: Mapping[str, str]
) -> dict[str, str]:
    """Return the label that each column is loaded with, given those that the table has."""
    return _labels(study, definition_of(study, table, version), own)


def _labels(study: StudyFolder, definition: Defined, own: Mapping[str, str]) -> dict[str, str]:
    labels = {name: own[name] or definition.labels.get(name.lower(), "") for name in own}
    names = ColumnNames(own)
    for name, label in _read_by_column(study, LABEL_OVERRIDES).items():
        if not isinstance(label, str):
            raise _mistake(
                LABEL_OVERRIDES, f"the label of {name} is not text", "write `age: Age, years`"
            )
        if name in names:
            labels[names[name]] = label
    return labels


# What a define.xml adds, where a table and the study's own files say nothing


def definition_of(study: StudyFolder, table: Table, version: Version | None) -> Defined:
    """Return what is defined for a dataset, or for the one that a set was cut from."""
    if version and version.is_cut:
        return replace(_definition_of_parent(study, version), label="")
    if table.dataset is None or not table.deliveries or study.layout.remote:
        return _UNDEFINED
    delivery = table.sources_of(version)[0] if version else None
    try:
        return defined(study, table.dataset, delivery) or _UNDEFINED
    except HvtiError as error:
        if not is_lack_of_permission(error):  # Readers need not be let into the inbox.
            warn(f"No labels were taken from define.xml. {error}")
        return _UNDEFINED


def _definition_of_parent(study: StudyFolder, cut: Version) -> Defined:
    """R records no parent in the manifest, and cuts only the main dataset."""
    for table in (table_of(study, dataset) for dataset in study.datasets.values()):
        for version in table.all_versions:
            if version.parquet == cut.record.parent or (not cut.is_ours and table.name == MAIN):
                return definition_of(study, table, version)
    return _UNDEFINED


def _with_defined_codes(column: Column, definition: Defined) -> Column:
    texts = definition.value_labels.get(column.name.lower())
    if not texts or column.value_labels or not takes_labels(column):
        return column
    if type_name(column.type) == "text":
        return replace(column, value_labels=texts)
    try:
        return replace(column, value_labels=_by_number(column, texts))
    except HvtiError:  # The codes are not numbers, so they are not of this column as it was read.
        return column


# The study's two files


def _read_by_column(study: StudyFolder, file: str) -> dict[str, Any]:
    """Read a file with every key and value as it is typed: `01`, `No` and `true` are text."""
    with file_errors(f"read {file}"):
        data = study.document(file)
    try:
        if data is None or parse_yaml(data) is None:  # This also refuses repeated keys.
            return {}
    except ValueError as error:
        raise HvtiError(
            f"{study.root / file} cannot be read: {error}. Mend it and try again."
        ) from None
    document = yaml.load(data, yaml.CBaseLoader)
    if not isinstance(document, dict):
        raise _mistake(file, "it is not a map of columns", "start each entry with `column:`")
    spellings = ColumnNames(document)
    for name in document:
        if spellings[name] != name:
            raise _mistake(file, f"{name} and {spellings[name]} are one column", "keep one")
    return document


def _check_texts(name: str, texts: object) -> None:
    example = "write each code and its text, such as `0: No`"
    if texts == "":
        return
    if not isinstance(texts, dict):
        raise _mistake(VALUE_LABELS, f"{name} is not a map of codes", example)
    if "ordered" in texts:
        raise _mistake(
            VALUE_LABELS, f"{name} has the key `ordered`, and only codes belong there", "remove it"
        )
    for code, text in texts.items():
        if not (text and isinstance(text, str)):
            raise _mistake(VALUE_LABELS, f"the code {code} of {name} has no text", example)


def _with_value_labels(column: Column, texts: dict[str, str]) -> Column:
    if not takes_labels(column):
        kind = "factor" if pa.types.is_dictionary(column.type) else type_name(column.type)
        return _skipped(column, f"is a {kind}")
    labels = texts if type_name(column.type) == "text" else _by_number(column, texts)
    if column.value_labels and column.value_labels != labels:
        return _skipped(column, "already has value labels")
    return replace(column, value_labels=labels)


def _skipped(column: Column, cause: str) -> Column:
    warn(
        f"{column.name.lower()} {cause}, so its entry in {VALUE_LABELS} is skipped. Remove the "
        "entry, unless another dataset needs it."
    )
    return column


def _by_number(column: Column, texts: dict[str, str]) -> dict[str, str]:
    labels, name = {}, column.name.lower()
    for code, text in texts.items():
        if not _NUMBER.fullmatch(code):
            cause = f"{name} is numeric, and its code {code} is not a number"
            raise _mistake(VALUE_LABELS, cause, "put each code before its text: `0: No`")
        is_whole = pa.types.is_integer(column.type) and code.isdecimal()
        key = str(int(code)) if is_whole else number_code(float(code))
        if key in labels:
            raise _mistake(VALUE_LABELS, f"{name} has the code {key} twice", "keep one")
        labels[key] = text
    return labels


def _in_no_dataset(study: StudyFolder, names: list[str]) -> list[str]:
    """One file serves all of a study's tables, so a name is amiss only if none of them has it."""
    for dataset in study.datasets.values():
        if names and (version := dataset.current):
            with (
                suppress(HvtiError),  # That is for `verify` to report.
                open_version(study, version, "never", with_codes=False) as opened,
            ):
                stored = ColumnNames(column.name for column in opened.columns)
                names = [name for name in names if name not in stored]
    return names


def _mistake(file: str, cause: str, next_step: str) -> HvtiError:
    return HvtiError(f"{file} cannot be used: {cause}. Mend it: {next_step}.")
