"""A bounded sample of the matched, removed and added rows of two tables, as plain numbers.

The pass that counts changed cells also keeps these rows. A table of the usual size is kept whole.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import islice
from math import log
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hvti_assets.arrays import Mask, Rows, contiguous, is_missing, sorted_distinct, to_numpy
from hvti_assets.review import meanings
from hvti_assets.review.matching import Matching
from hvti_assets.review.sides import AGES, Age, Pair, Sides, as_floats, differences
from hvti_assets.sources.table import Column, type_name

Numbers = NDArray[np.float64]
Kind = Literal["number", "date", "text"]

SAMPLE_BYTES = 24 << 20
"""For each of the two tables."""
SAMPLE_ROWS = 60_000
_LEAST_ROWS = 1_000
_MOST_CANDIDATES = 1 << 22

INFINITE = 1e150
"""Stands for infinity in a sample, so that squares stay finite."""

FEW_PATIENTS = 5
"""Fewer than this many patients are never a pattern, however many rows they have."""

_MOST_GROUPS = 200
_MOST_GROUPINGS, _MOST_TRIED = 16, 40

_ISO_DATE = r"^\d{4}(-\d\d(-\d\d([T ]\d\d(:\d\d(:\d\d(\.\d+)?)?)?)?)?)?$"
_IN_A_DAY = {"s": 86_400, "ms": 86_400e3, "us": 86_400e6, "ns": 86_400e9}


class Sampled:
    """One column's sample. A date is in days, a text is numbered, and what is missing is NaN.

    Both arrays start with the matched rows, side by side.
    """

    def __init__(self, pair: Pair, old: pa.Array, new: pa.Array, n_matched: int) -> None:
        self.pair, self.column, self.name = pair, pair.new, pair.new.name
        self._stored, self._n_matched = (old, new), n_matched
        both = [contiguous(pair.in_common_type(*one)) for one in (("old", old), ("new", new))]
        self.kind, numbers, self.words = as_numbers(pa.concat_arrays(both))
        self.old, self.new = numbers[: len(old)], numbers[len(old) :]
        self.before, self.after = self.old[:n_matched], self.new[:n_matched]
        self.removed, self.added = self.old[n_matched:], self.new[n_matched:]

    @cached_property
    def had(self) -> Mask:
        """The matched rows that had a value."""
        return ~np.isnan(self.before)

    @cached_property
    def rewritten(self) -> Mask:
        """The matched rows that had a value, and have another."""
        changed = np.zeros(self._n_matched, bool)
        old, new = (values[: self._n_matched] for values in self._stored)
        changed[differences(self.pair, old, new).changed] = True
        return changed & self.had & ~np.isnan(self.after)

    def stored(self, age: Age) -> pa.Array:
        return self._stored[AGES.index(age)]

    def as_dates(self, spelling: str) -> "Sampled":
        """Read text as dates. What is not spelled so is missing."""
        old, new = (pc.strptime(one, spelling, "s", error_is_null=True) for one in self._stored)
        dated = replace(self.column, type=new.type)
        return Sampled(Pair(dated, dated), old, new, self._n_matched)

    def word(self, number: float) -> str:
        """Return the text of a value, or its label. It may be a patient's, so it is never shown."""
        text = f"{number:g}" if self.words is None else str(self.words[int(number)].as_py())
        return self.pair.old.value_labels.get(text) or self.column.value_labels.get(text) or text


def as_numbers(values: pa.Array) -> tuple[Kind, Numbers, pa.Array | None]:
    """Return values as floats, with the distinct ones if they had to be numbered."""
    kind = values.type
    if pa.types.is_temporal(kind):
        numbers = as_floats(values.view(pa.int32() if kind.bit_width == 32 else pa.int64()))
        if pa.types.is_timestamp(kind) or pa.types.is_date64(kind):
            return "date", numbers / _IN_A_DAY[getattr(kind, "unit", "ms")], None
        if pa.types.is_date32(kind):
            return "date", numbers, None
        return "number", numbers * 86_400 / _IN_A_DAY[kind.unit], None
    if type_name(kind) in ("number", "logical") or pa.types.is_decimal(kind):
        return "number", np.clip(as_floats(values), -INFINITE, INFINITE), None
    encoded = pc.dictionary_encode(values, null_encoding="encode")
    codes, words = to_numpy(encoded.indices, np.int32), encoded.dictionary
    is_blank = is_missing(words)
    if (days := _iso_days(words, is_blank)) is not None:
        return "date", days[codes], None
    return "text", np.where(is_blank[codes], np.nan, codes), words


def _iso_days(words: pa.Array, is_blank: Mask) -> Numbers | None:
    """Read text as dates if all of it is ISO dates. A partial date is taken as its first day."""
    if type_name(words.type) != "text" or is_blank.all():
        return None
    for some in (words[:8], words):
        fits = pc.match_substring_regex(some, _ISO_DATE).true_count
        if fits < np.count_nonzero(~is_blank[: len(some)]):
            return None
    texts = ["NaT" if blank else t for t, blank in zip(words.to_pylist(), is_blank, strict=True)]
    if any("-" in text for text in texts):
        with suppress(ValueError):
            times = np.array(texts, "datetime64[ms]")
            return np.where(is_blank, np.nan, times.astype(np.int64) / _IN_A_DAY["ms"])
    return None


class Grouping(NamedTuple):
    """A column that divides the rows into a few groups, and that stays as it was."""

    column: Column
    old: Rows
    new: Rows
    size: int


class Confined(NamedTuple):
    """The groups, such as one site, in which nearly all rows have had something happen."""

    column: Column
    n_groups: int
    inside: Mask

    def __str__(self) -> str:
        which = "one value" if self.n_groups == 1 else f"{self.n_groups} values"
        return f"for {which} of {self.column.name}"


class Sample:
    def __init__(self, sides: Sides, matching: Matching | None, patient: str | None) -> None:
        """Choose the rows. Make it before the columns are read, so that none is read twice."""
        self.sides, self.patient, self.is_matched = sides, patient, matching is not None
        size = min(
            SAMPLE_ROWS, max(_LEAST_ROWS, SAMPLE_BYTES // max(sum(sides.widths.values()), 1))
        )
        sizes = {age: sides.side(age).table.n_rows for age in AGES}
        self.is_whole = max(sizes.values()) <= size
        self._random = np.random.default_rng(0)
        matched = {age: np.empty(0, np.int64) for age in AGES}
        if matching:
            matched = self._some_matched(matching, size if self.is_whole else 0.7 * size)
        self.n_matched = len(matched["old"])
        self.rows: dict[Age, Rows] = {}
        for age, n_rows in sizes.items():
            step = n_rows // _MOST_CANDIDATES + 1
            rows = np.arange(0, n_rows, step)
            rows = rows[matching.unmatched(age, step)] if matching else rows
            most = size if self.is_whole or not matching else int(0.3 * size)
            rows = self._random.choice(rows, most, replace=False) if len(rows) > most else rows
            self.rows[age] = np.concatenate([matched[age], rows])
            sides.side(age).choose_sample(self.rows[age])
        self._columns: dict[str, Sampled] = {}
        self.knows_patients = patient is not None and meanings.PATIENT.fits(
            sides.pairs[patient].new
        )

    def _some_matched(self, matching: Matching, size: float) -> dict[Age, Rows]:
        share = size / max(matching.n_matched, 1)
        old_rows, new_rows = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
        for old, new in matching.links():
            chosen = self._random.random(len(old)) < share
            old_rows.append(old[chosen])
            new_rows.append(new[chosen])
        return {"old": np.concatenate(old_rows), "new": np.concatenate(new_rows)}

    def __getitem__(self, name: str) -> Sampled:
        if name not in self._columns:
            pair = self.sides.pairs[name]
            old, new = (self.sides.side(age).sample(pair.column(age).name) for age in AGES)
            self._columns[name] = Sampled(pair, old, new, self.n_matched)
        return self._columns[name]

    def at_hand(self) -> Iterator[Sampled]:
        """Yield the columns that were read anyway, or all of a small table's."""
        for name, pair in self.sides.pairs.items():
            if not pair.retyped and (self.is_whole or self.sides.new.has_sampled(name)):
                yield self[name]

    def n_patients(self, rows: Mask, age: Age = "old") -> int:
        """Count the patients in some rows. A mask that is too short covers the first rows."""
        if self.patient is None:
            return int(np.count_nonzero(rows))
        patients = self[self.patient].old if age == "old" else self[self.patient].new
        # A column that was only guessed to be the patient's says nothing where it is missing.
        return len(np.unique(patients[: len(rows)][rows], equal_nan=self.knows_patients))

    # Groups

    @cached_property
    def groupings(self) -> list[Grouping]:
        """The likeliest come first: sites and tests, then other text, then numeric codes."""
        pairs = [pair for pair in self.sides.pairs.values() if _may_group(pair)]
        pairs.sort(key=lambda p: (not meanings.PART.fits(p.new), type_name(p.new.type) != "text"))
        found = (self._grouping(self[pair.new.name]) for pair in pairs[:_MOST_TRIED])
        groupings = list(islice(filter(None, found), _MOST_GROUPINGS))
        parts = [one for one in groupings if meanings.PART.fits(one.column)]
        sites = [one for one in parts if meanings.SITE.fits(one.column)]
        tests = [one for one in parts if not meanings.SITE.fits(one.column)]
        if tests and not sites:
            sites = [one for one in groupings if self._is_like_a_site(one)]
        return [*groupings, *(_crossed(*both) for both in zip(sites[:1], tests[:1], strict=False))]

    def _is_like_a_site(self, grouping: Grouping) -> bool:
        """Whatever its name, it puts each patient in one of several groups."""
        if self.patient is None or grouping.size < 3:
            return False
        patients = self[self.patient].old
        is_known = ~np.isnan(patients)
        order = np.argsort(patients[is_known], kind="stable")
        patients, groups = patients[is_known][order], grouping.old[is_known][order]
        return bool(np.all((np.diff(patients) != 0) | (np.diff(groups) == 0)))

    def _grouping(self, column: Sampled) -> Grouping | None:
        if column.kind == "date" or column.name == self.patient:
            return None
        values, numbers = np.unique(np.concatenate([column.old, column.new]), return_inverse=True)
        old, new = numbers[: len(column.old)], numbers[len(column.old) :]
        n_moved = np.count_nonzero(old[: self.n_matched] != new[: self.n_matched])
        if not 2 <= len(values) <= min(_MOST_GROUPS, len(old) // 4) or n_moved > 0.05 * len(old):
            return None
        return Grouping(column.column, old, new, len(values))

    def confined(
        self,
        hit: Mask,
        among: Mask | Numbers,
        besides: str = "",
        only: Sequence[Grouping] | None = None,
    ) -> Confined | None:
        """Find groups in which four-fifths of the old rows are hit, which chance cannot explain."""
        hit_rows, found = np.flatnonzero(hit), []
        if len(hit_rows) < FEW_PATIENTS:
            return None
        for grouping in self.groupings if only is None else only:
            groups = grouping.old[: len(hit)]
            hits = np.bincount(groups[hit_rows], minlength=grouping.size)
            if hits.max() < FEW_PATIENTS or grouping.column.name == besides:
                continue
            sizes = np.bincount(groups, among, grouping.size)
            is_full = (hits >= FEW_PATIENTS) & (hits >= 0.8 * sizes)
            if not is_full.any():
                continue
            n_hit, n_inside = hits[is_full].sum(), sizes[is_full].sum()
            rate = (len(hit_rows) - n_hit + 1) / (sizes.sum() - n_inside + 1)
            chance = n_hit * log(rate) + (n_inside - n_hit) * log(
                np.e * n_inside / max(n_inside - n_hit, 1)
            )
            inside = is_full[groups]
            if rate < 0.3 and chance < -13 and self.n_patients(hit & inside) >= FEW_PATIENTS:
                found.append((chance, Confined(grouping.column, int(is_full.sum()), inside)))
        return min(found, key=lambda both: both[0])[1] if found else None


def _crossed(site: Grouping, test: Grouping) -> Grouping:
    """One site may give one test in other units."""
    column = Column(f"{site.column.name} and {test.column.name}", pa.string(), site.column.label)
    old, new = site.old * test.size + test.old, site.new * test.size + test.new
    return Grouping(column, old, new, site.size * test.size)


def _may_group(pair: Pair) -> bool:
    is_code = type_name(pair.new.type) in ("text", "number") and not (pair.retyped or pair.typeless)
    counts_on = meanings.TIME.fits(pair.new) or meanings.COUNTER.fits(pair.new)
    return is_code and not (counts_on or meanings.grows(pair.new))


def finite_or(values: Numbers, other: float) -> Numbers:
    """Put `other` in place of what is missing, infinite, or stands for infinity."""
    return np.where(np.abs(values) < INFINITE, values, other)


def distinct(values: Numbers) -> Numbers:
    return sorted_distinct(values[~np.isnan(values)])


def commonest(values: Numbers) -> tuple[float, int]:
    """Return the value that most rows have, and how many have it."""
    found, counts = np.unique(values, return_counts=True)
    return float(found[counts.argmax()]), int(counts.max())
