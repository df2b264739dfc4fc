"""Arrow tables as the pandas frames that analysts expect."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NoReturn, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from hvti_assets.errors import HvtiError, count, listing, nearest, warn
from hvti_assets.loading.labels import takes_labels
from hvti_assets.loading.reading import Loaded
from hvti_assets.names import ColumnNames
from hvti_assets.patients.ids import NotSearchable, column_named, given_ids, patient_names, read_ids
from hvti_assets.registering.differences import key_of
from hvti_assets.registry.config import CONFIG_NAME
from hvti_assets.registry.study_folder import StudyFolder
from hvti_assets.registry.table import StudyTable, look_up
from hvti_assets.sources.frame import to_pandas
from hvti_assets.sources.parquet.reader import Opened
from hvti_assets.sources.sas.catalog import format_name, is_user_defined
from hvti_assets.sources.table import Column, Labeller, number_code, type_name


class ReadOnlyDict(dict[str, Any]):
    """An item of `attrs`. pandas deep-copies those at every step, and this needs no copying."""

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle as a plain dict, so that a pickled frame opens without this package."""
        return dict, (dict(self),)

    def _refuse(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError(
            "This part of `attrs` is shared between frames, so it cannot be changed in place. "
            "Replace it: df.attrs['labels'] |= {'bmi': 'Body mass index'}"
        )

    __setitem__ = __delitem__ = clear = pop = popitem = setdefault = update = _refuse

    def __ior__(self, other: Any) -> Any:  # type: ignore[misc]
        return self | other


def analyst_frame(loaded: Loaded, written_by_r: bool, apply_labels: bool) -> pd.DataFrame:
    """Return a frame with lower-case names, and the labels and formats in its `attrs`."""
    columns = {column.name.lower(): column for column in loaded.columns}
    frame = to_pandas(loaded.table.rename_columns(list(columns)))
    for name, column in columns.items():
        if written_by_r and getattr(column.type, "tz", None) == "UTC":
            frame[name] = frame[name].dt.tz_localize(None)  # R marks SAS's zoneless times as UTC.
        if column.levels and frame.empty:  # A parquet with no rows has no dictionary.
            frame[name] = frame[name].cat.set_categories(column.levels)
        if apply_labels and column.value_labels and takes_labels(column):
            frame[name] = _labelled(loaded, column)
    if apply_labels:
        _warn_of_absent_labels(loaded.columns)
    frame.attrs = {
        "labels": ReadOnlyDict({name: c.label for name, c in columns.items() if c.label}),
        "formats": ReadOnlyDict({name: c.format for name, c in columns.items() if c.format}),
        "value_labels": ReadOnlyDict(
            {name: ReadOnlyDict(c.value_labels) for name, c in columns.items() if c.value_labels}
        ),
    }
    return frame


def _labelled(loaded: Loaded, column: Column) -> "pd.Categorical[Any]":
    """Replace codes by their labels. A code that has none stays, as text."""
    is_text = type_name(column.type) == "text"
    values, rules = loaded.table[column.name].combine_chunks(), column.label_rules
    if not is_user_defined(column.format, is_text):
        rules = replace(rules, fuzz=0)  # Only SAS labels a number that is near a code.
    elif is_text:
        values = pc.utf8_rtrim(values, " ")
    labeller = Labeller(column.value_labels, rules, is_text)
    encoded = (values.cast(pa.int8()) if values.type == pa.bool_() else values).dictionary_encode()
    shown = []
    for value in encoded.dictionary.to_pylist():
        code = number_code(value) if isinstance(value, float) else str(value)
        label = labeller.of_value(value, code)
        shown.append(code if label is None else label)
    missing = None if is_text else _missing_label(loaded, column, labeller)
    cells = np.array([*shown, missing], object)[encoded.indices.fill_null(len(shown)).to_numpy()]
    if loaded.special is not None:
        special = loaded.special.filter(pc.field("column") == column.name)
        cells[special["row"].to_numpy()] = [
            labeller.of_missing(code) for code in special["code"].to_pylist()
        ]
    return pd.Categorical(
        cells, list(dict.fromkeys([*column.value_labels.values(), *sorted(shown)]))
    )


def _missing_label(loaded: Loaded, column: Column, labeller: Labeller) -> str | None:
    """Return the label of ordinary missing, unless it cannot be told from a special missing."""
    label = labeller.of_missing(".")
    if label is None or loaded.special is not None or not loaded.table[column.name].null_count:
        return label
    if not _labels_special_codes(column.value_labels, label):
        return label
    warn(
        f"Missing values of {column.name.lower()} are left unlabelled: its format tells special "
        "missing codes apart, and this table keeps none. Load the dataset that it was made from."
    )
    return None


def _labels_special_codes(labels: Mapping[str, str], ordinary: str) -> bool:
    return any(code.startswith(".") and label != ordinary for code, label in labels.items())


def _warn_of_absent_labels(columns: list[Column]) -> None:
    by_format: dict[str, list[str]] = {}
    for column in columns:
        is_text = type_name(column.type) == "text"
        if (
            not column.value_labels
            and takes_labels(column)
            and is_user_defined(column.format, is_text)
        ):
            by_format.setdefault(format_name(column.format), []).append(column.name.lower())
    if by_format:
        formats = ", ".join(f"{name} ({listing(names, 3)})" for name, names in by_format.items())
        warn(
            f"These formats have no value labels, so their columns keep their codes: {formats}. "
            "When this version was registered, no catalog had them, or they could not be read "
            "whole. Put their catalog beside the source and register it again, or give the labels "
            "in value_labels.yml."
        )


def dictionary_frame(columns: list[Column]) -> pd.DataFrame:
    rows = [
        (c.name.lower(), c.name, type_name(c.type), c.label, c.format, dict(c.value_labels))
        for c in columns
    ]
    return pd.DataFrame(
        rows, columns=["column", "source_name", "type", "label", "format", "value_labels"]
    )


# One key's row in each version of a table

_ABOUT = ("version", "date", "message", "withdrawn", "found")


def trace(
    study: StudyFolder, name: str, value: object, columns: Sequence[str] | None
) -> pd.DataFrame:
    table = look_up(study, name)
    key = key_of(table)
    is_patient = len(key) != 1 and not isinstance(value, Mapping | list | tuple)
    patient = _patient_names(table) if is_patient else []
    wanted = {} if patient else _key_values(table.name, key, value)
    columns = [columns] if isinstance(columns, str) else columns
    rows, known = [], dict[str, None]()
    for version in reversed(table.all_versions):
        about = (version.lasting_name, version.date, version.record.message, version.is_withdrawn)
        found: list[dict[str, object]] = []
        if not version.is_purged:
            with table.open(version, "recent", with_codes=False) as opened:
                known |= dict.fromkeys(column.name.lower() for column in opened.columns)
                if patient:
                    found = _rows_of_patient(opened, patient, value, columns, version.lasting_name)
                else:
                    found = _rows(opened, wanted, columns)
        presence = None if version.is_purged else bool(found)
        rows += [dict(zip(_ABOUT, (*about, presence), strict=True)) | row for row in found or [{}]]
    if not rows:
        raise HvtiError(f"{table.name} has no version yet, so there is nothing to trace.")
    shown = list(known) if columns is None else [column.lower() for column in columns]
    for column in shown:
        if column not in known:
            raise HvtiError(
                f"No version of {name} has a column '{column}'.{nearest(column, known)}"
            )
    return pd.DataFrame(rows, columns=[*_ABOUT, *map(_beside_about, shown)])


def _patient_names(table: StudyTable) -> list[str]:
    """Return the names of the patient's column, or none if the table's latest version lacks it."""
    for version in [one for one in table.all_versions if not one.is_purged][:1]:
        with suppress(HvtiError), table.open(version, "never", with_codes=False) as opened:
            names = patient_names(table.study)
            return names if column_named(opened.columns, names) else []
    return []


def _rows_of_patient(
    opened: Opened, names: Sequence[str], id: object, columns: Sequence[str] | None, version: str
) -> list[dict[str, object]]:
    try:
        matches = read_ids(opened, names).rows_where(given_ids(id).__contains__)
    except NotSearchable as cause:
        raise HvtiError(f"{version} cannot be searched, since {cause}. Give the key.") from None
    own = ColumnNames(column.name for column in opened.columns)
    shown = None if columns is None else list(dict.fromkeys(own[c] for c in columns if c in own))
    found, start = [], 0
    for group in range(opened.file.num_row_groups):
        wanted = matches[start : (start := start + opened.file.metadata.row_group(group).num_rows)]
        if wanted.any():
            found += _as_rows(opened.file.read_row_group(group, shown or None).filter(wanted))
    return found


def _as_rows(rows: pa.Table) -> list[dict[str, object]]:
    records = to_pandas(rows).to_dict("records")
    return [{_beside_about(str(k).lower()): v for k, v in row.items()} for row in records]


def _key_values(name: str, key: Sequence[str], value: object) -> dict[str, object]:
    if not key:
        raise HvtiError(f"{name} has no key to trace a row by. Declare one in {CONFIG_NAME}.")
    if isinstance(value, Mapping):
        given = ColumnNames(value)
        values = [value[given[part]] for part in key if part in given]
    else:
        values = list(value) if isinstance(value, list | tuple) else [value]
    if len(values) != len(key):
        raise HvtiError(
            f"The key of {name} is ({', '.join(key)}). Give {count(len(key), 'value')}, in "
            "that order."
        )
    return dict(zip(key, values, strict=True))


def _rows(
    opened: Opened, wanted: Mapping[str, object], columns: Sequence[str] | None
) -> list[dict[str, object]]:
    names = ColumnNames(column.name for column in opened.columns)
    if names.first_absent(wanted):
        return []
    key = [names[part] for part in wanted]
    shown = [names[c] for c in columns if c in names] if columns is not None else None
    found: list[dict[str, object]] = []
    for group in range(opened.file.num_row_groups):  # Only a group with the key is read in full.
        keys = opened.file.read_row_group(group, key)
        matches = pa.repeat(True, len(keys))
        for part, value in zip(key, wanted.values(), strict=True):
            matches = pc.and_(matches, _equals(keys[part], value))
        if pc.any(matches).as_py():
            read = None if shown is None else list(dict.fromkeys([*key, *shown]))
            found += _as_rows(opened.file.read_row_group(group, read).filter(matches))
    return found


def _equals(column: pa.ChunkedArray, value: object) -> pa.ChunkedArray:
    if value is None:
        return column.is_null()
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    try:
        return pc.equal(column, pa.array([value]).cast(column.type)[0]).fill_null(False)
    except (pa.ArrowException, OverflowError):  # In this version the key cannot have that value.
        return pa.chunked_array([pa.repeat(False, len(column))])


def _beside_about(name: str) -> str:
    return f"{name}_" if name in _ABOUT else name
