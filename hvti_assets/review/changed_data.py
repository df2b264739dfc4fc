"""The values behind a review's counts. They are patient data, read only when asked for."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from hvti_assets.arrays import working_type
from hvti_assets.review.matching import Matching
from hvti_assets.review.sides import Age
from hvti_assets.sources.frame import to_pandas
from hvti_assets.sources.parquet.reader import read_batches

CELL_HEADINGS = ["column", "old", "new"]


class ChangedCells(NamedTuple):
    """Some changed cells of one column."""

    column: str
    keys: list[pa.ChunkedArray]
    old: pa.ChunkedArray
    new: pa.ChunkedArray
    codes: list[pa.ChunkedArray]
    """The old and the new special missing codes, if the column has any."""


class ChangedData:
    def __init__(self, matching: Matching, changed_columns: list[str]) -> None:
        self.matching, self._changed_columns = matching, changed_columns
        self.key_names = [pair.new.name.lower() for pair in matching.key]

    def cells(self) -> Iterator[ChangedCells]:
        sides, key = self.matching.sides, self.matching.key
        for group in sides.groups([sides.pairs[name] for name in self._changed_columns]):
            others = [pair for pair in group if pair not in key]
            wanted = {pair.new.name for pair in group}
            for window in self.matching.windows([*key, *others]):
                keys = [column.new for column in window.columns[: len(key)]]
                for column in window.columns:
                    name = column.pair.new.name
                    if name in wanted and len(rows := column.differing().changed):
                        yield ChangedCells(
                            name.lower(),
                            [values.take(rows) for values in keys],
                            column.old.take(rows),
                            column.new.take(rows),
                            [codes.take(rows) for codes in column.codes or ()],
                        )

    def row_schema(self, age: Age) -> pa.Schema:
        stored = self.matching.sides.side(age).table.file.schema_arrow
        return pa.schema([(field.name.lower(), working_type(field.type)) for field in stored])

    def rows(self, age: Age) -> Iterator[pa.Table]:
        """Yield the rows that only one table has."""
        file, schema = self.matching.sides.side(age).table.file, self.row_schema(age)
        unmatched, start = self.matching.unmatched(age), 0
        if not unmatched.any():
            return
        for batch in read_batches(file):
            if len(rows := np.flatnonzero(unmatched[start : start + len(batch)])):
                yield pa.table(batch).rename_columns(schema.names).cast(schema).take(rows)
            start += len(batch)

    def rows_frame(self, age: Age) -> pd.DataFrame:
        return to_pandas(pa.concat_tables([self.row_schema(age).empty_table(), *self.rows(age)]))

    def cells_frame(self) -> pd.DataFrame:
        """Return one row for each changed cell: its key, `column`, `old` and `new`."""
        keys = free_names(self.key_names, CELL_HEADINGS)
        frames = []
        for cells in self.cells():
            frame = to_pandas(pa.table([*cells.keys, cells.old, cells.new], [*keys, "old", "new"]))
            frame = frame.astype({"old": object, "new": object})
            for side, codes in zip(("old", "new"), cells.codes, strict=False):
                frame[side] = frame[side].where(codes.is_null().to_numpy(), codes.to_numpy())
            frame.insert(len(keys), "column", cells.column)
            frames.append(frame)
        if not frames:
            return pd.DataFrame(columns=[*keys, *CELL_HEADINGS])
        return pd.concat(frames).sort_values(keys, kind="stable", ignore_index=True)


def free_names(names: list[str], reserved: list[str]) -> list[str]:
    """Add underscores to the names that are reserved, until they clash with no other."""
    taken, free = {*names, *reserved}, []
    for name in names:
        if name in reserved:
            while name in taken:
                name += "_"
            taken.add(name)
        free.append(name)
    return free
