"""The patients who have opted out, and whether a table brings anything new of them."""

import hashlib
import hmac
import json
import secrets
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hvti_assets.arrays import Rows, as_text, from_numpy, is_missing, text_array
from hvti_assets.errors import HvtiError, count, listing
from hvti_assets.patients.ids import (
    SETTING,
    TELLING_LENGTH,
    NoPatientColumn,
    NotSearchable,
    TableIds,
    is_number,
    read_ids,
    share_a_name,
)
from hvti_assets.registry.patient_files import read_patient_file
from hvti_assets.registry.stored import retry_if_manifest_changed
from hvti_assets.registry.study_folder import StudyFolder
from hvti_assets.review import meanings
from hvti_assets.review.findings import Findings
from hvti_assets.review.keys import key_table, number_keys
from hvti_assets.review.sides import as_floats
from hvti_assets.review.streaming import column_groups, column_widths, pick_rows
from hvti_assets.sources.parquet.reader import Opened
from hvti_assets.sources.table import Column

UNCHECKED = "It could not be checked for patients who have opted out, since"

_NEARLY_ALL = 0.9
_COMPARED_BITS = 36
"""Of a double's 53. The rest may differ by arithmetic in another order."""

# The list


@dataclass(frozen=True)
class OptOuts:
    """Keyed hashes of ids. Whoever has the file can try ids against it, so it is kept as data."""

    patient: Sequence[str]
    """The names of the column that the ids are of."""
    key: bytes = field(default_factory=lambda: secrets.token_bytes(32), repr=False)
    hashes: dict[str, bool] = field(default_factory=dict, repr=False)
    """Each with whether its id is a number."""

    def __len__(self) -> int:
        return len(self.hashes)

    def has(self, id: str) -> bool:
        return bool(self.hashes) and self._hash(id) in self.hashes

    @property
    def are_numbers(self) -> bool:
        return all(self.hashes.values())

    def add(self, ids: Iterable[str]) -> None:
        self.hashes.update({self._hash(id): is_number(id) for id in ids})

    def remove(self, ids: Iterable[str]) -> None:
        for id in ids:
            del self.hashes[self._hash(id)]

    def to_bytes(self) -> bytes:
        return json.dumps({"key": self.key.hex(), "ids": self.hashes}, sort_keys=True).encode()

    def require_same_ids(self, names: Sequence[str]) -> None:
        """Refuse a patient column whose ids may be others than those that were hashed."""
        if self and not share_a_name(names, self.patient):
            raise HvtiError(
                f"The opt-outs are ids of {listing(self.patient)}, and {SETTING} now names "
                f"{listing(names)}. If those have the same ids, list both there. If not, give "
                "every patient who has opted out again, with `hvti opt-out --afresh`."
            )

    def _hash(self, id: str) -> str:
        return hmac.digest(self.key, id.encode(errors="replace"), hashlib.sha256).hex()


def read_opt_outs(study: StudyFolder) -> OptOuts:
    """Return the list, which is empty if nobody has opted out. A lost one is an error."""

    def read(study: StudyFolder) -> OptOuts:
        if not (events := study.manifest.opt_outs):
            return OptOuts([])
        stored = json.loads(read_patient_file(study, events[-1].file))
        return OptOuts(events[-1].patient, bytes.fromhex(stored["key"]), stored["ids"])

    return retry_if_manifest_changed(study, read)


# What the gate asks


def judge_opt_outs(
    review: Findings, opt_outs: OptOuts, names: Sequence[str], old: Opened | None, new: Opened
) -> None:
    """Raise `opted_out` unless each row of those patients is in the current version already."""
    names = [*opt_outs.patient, *names]
    try:
        ids = _ids_or_a_guess(new, names, opt_outs)
    except NoPatientColumn as absence:
        review.notes.append(f"{UNCHECKED} {absence}.")
        return
    except NotSearchable as cause:
        review.add_alarm("opted_out", f"{UNCHECKED} {cause}.")
        return
    if not share_a_name([ids.column], names):
        review.notes.append(f"{UNCHECKED} {NoPatientColumn(new.columns, opt_outs.patient)}.")
    elif doubt := ids.doubt(opt_outs.are_numbers):
        review.notes.append(f"{UNCHECKED} {doubt}.")
    rows = np.flatnonzero(ids.rows_where(opt_outs.has))
    if not len(rows):
        return
    old_ids = None
    with suppress(NotSearchable):
        old_ids = _ids_or_a_guess(old, names, opt_outs) if old else None
    fresh = rows
    if old and old_ids:
        fresh = _not_in(old, old_ids, new, ids, rows, _bookkeeping(review, new))
    if len(fresh):
        n_patients = len({ids.ids[place] for place in ids.of_rows[fresh].tolist()})
        review.add_alarm(
            "opted_out",
            f"It has {count(len(fresh), 'new or changed row')} of {count(n_patients, 'patient')} "
            "who opted out.",
        )
    else:
        review.notes.append(f"It repeats {count(len(rows), 'row')} of patients who opted out.")


def _ids_or_a_guess(table: Opened, names: Sequence[str], opt_outs: OptOuts) -> TableIds:
    """A sender who renames the column must not get a patient past the gate by that."""
    try:
        return read_ids(table, names)
    except NoPatientColumn as absence:
        if absence.guess:
            return read_ids(table, [absence.guess])
        for column in filter(meanings.IDENTIFYING.fits, table.columns):
            with suppress(NotSearchable):
                ids = read_ids(table, [column.name])
                if any(len(id) >= TELLING_LENGTH and opt_outs.has(id) for id in ids.ids):
                    return ids
        raise


def _bookkeeping(review: Findings, new: Opened) -> set[str]:
    """Name the counters and stamps, which change without telling anything of a patient."""
    columns = {column.name: column for column in new.columns}
    n_matched = review.rows_new - (review.rows_added or 0)
    stamps = {
        record.column
        for record in review.columns
        if record.pattern == "moved_on" and record.changed >= _NEARLY_ALL * n_matched
        if not _tells_of_the_patient(columns[record.column])
    }
    return {*stamps, *review.renumbered}


def _tells_of_the_patient(column: Column) -> bool:
    """Everyone's status, or the day on which all were last known alive, may move on together."""
    is_news = any(one.fits(column) for one in (meanings.STATUS, meanings.EVENT, meanings.NO_EVENT))
    return is_news and not meanings.STAMP.fits(column)


def _not_in(
    old: Opened, old_ids: TableIds, new: Opened, ids: TableIds, rows: Rows, ignored: set[str]
) -> Rows:
    """Return those of some new rows that no old row equals. Each old row answers for one."""
    patients = [ids.ids[place] for place in ids.of_rows[rows].tolist()]
    old_rows = np.flatnonzero(old_ids.rows_where(set(patients).__contains__))
    old_patients = [old_ids.ids[place] for place in old_ids.of_rows[old_rows].tolist()]
    contents, _ = number_keys(key_table([text_array([*old_patients, *patients])]))
    old_names = {column.name.lower(): column.name for column in old.columns}
    compared = [c.name for c in new.columns if c.name not in (*ignored, ids.column)]
    widths = list(column_widths(new.file, compared).values())
    for group in column_groups(widths, max(new.n_rows, old.n_rows)):
        shared = [old_names[name.lower()] for name in compared[group] if name.lower() in old_names]
        then = pick_rows(old.file, shared, old_rows)
        for name, values in pick_rows(new.file, compared[group], rows).items():
            before = pa.nulls(len(old_rows), pa.string())
            if name.lower() in old_names:
                before = _comparable(then[old_names[name.lower()]])
            both = pa.concat_arrays([before, _comparable(values)])
            contents, _ = number_keys(key_table([from_numpy(contents), both]))
    had = np.bincount(contents[: len(old_rows)], minlength=len(contents))
    fresh = []
    for row, content in zip(rows.tolist(), contents[len(old_rows) :].tolist(), strict=True):
        had[content] -= 1
        if had[content] < 0:
            fresh.append(row)
    return np.array(fresh, np.int64)


def _comparable(values: pa.Array) -> pa.Array:
    """Spell values so that neither their stored type nor the kind of blank makes a difference."""
    missing = is_missing(values)
    if pa.types.is_floating(values.type):
        numbers = as_floats(values)
        fractions, exponents = np.frexp(numbers)
        rounded = np.ldexp(
            np.round(np.ldexp(fractions, _COMPARED_BITS)), exponents - _COMPARED_BITS
        )
        values = from_numpy(np.where(numbers == np.trunc(numbers), numbers, rounded) + 0.0)
    text = as_text(values.cast(pa.int8()) if pa.types.is_boolean(values.type) else values)
    if pa.types.is_timestamp(values.type):  # Neither its unit nor a midnight counts.
        text = pc.replace_substring_regex(text, r"( 00:00:00)?(\.0+)?$", "")
    text = pc.if_else(pa.array(missing, pa.bool_()), None, text)
    return text.combine_chunks() if isinstance(text, pa.ChunkedArray) else text
