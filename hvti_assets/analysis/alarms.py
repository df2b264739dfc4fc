"""What is alarming about a rebuild, as notes for a person who registers it all the same."""

from contextlib import suppress

from hvti_assets.analysis.opened import Opened, open_converted, open_version
from hvti_assets.errors import IntegrityError, count
from hvti_assets.registry.datasets import Dataset
from hvti_assets.registry.study_folder import StudyFolder
from hvti_assets.sources.convert import Converted
from hvti_assets.sources.table import type_name


def column_alarm(names: list[str], what: str) -> list[str]:
    return [f"{count(len(names), 'column')} {what}: {', '.join(names)}."] if names else []


def shape_alarms(old: Opened, new: Opened, rows_removed: int = 0) -> list[str]:
    """Return the alarms that need no row to be read."""
    before = {column.name.lower(): type_name(column.type) for column in old.columns}
    after = {column.name.lower(): type_name(column.type) for column in new.columns}
    dropped = [column.name for column in old.columns if column.name.lower() not in after]
    retyped = [
        f"{column.name} ({before[name]} to {after[name]})"
        for column, name in zip(new.columns, after, strict=True)
        if before.get(name, after[name]) != after[name]
    ]
    alarms = column_alarm(dropped, "dropped") + column_alarm(retyped, "retyped")
    lost = max(old.n_rows - new.n_rows, rows_removed)
    if lost and lost * 10 >= old.n_rows:
        alarms.append(f"{lost:,} of {count(old.n_rows, 'row')} lost ({lost / old.n_rows:.0%}).")
    return alarms


def alarm_notes(study: StudyFolder, dataset: Dataset, converted: Converted) -> list[str]:
    if dataset.current:
        # A damaged version must not keep a new one out.
        with (
            suppress(IntegrityError),
            open_version(study, dataset.current) as old,
            open_converted(converted) as new,
        ):
            return [f"Alarming: {alarm}" for alarm in shape_alarms(old, new)]
    return []
