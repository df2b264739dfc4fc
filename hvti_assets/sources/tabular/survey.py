"""What the rows below a header show: what each column could be, and rows that are not data."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hvti_assets.errors import HvtiError, count
from hvti_assets.sources.table import ReadOptions, declared_types, refusal
from hvti_assets.sources.tabular import fits
from hvti_assets.sources.tabular.cells import Block
from hvti_assets.sources.tabular.fits import (
    ANYTHING,
    MISSING_MARK,
    NUMBERS,
    Fit,
    Fits,
    has,
    is_value,
    mask,
    to_bytes,
)
from hvti_assets.sources.tabular.header import Header, renaming_notes, unclear_header, unique_names
from hvti_assets.sources.tabular.last_rows import LastRows

MAX_IN_COLUMN = 10_000
_MAX_IN_TABLE = 2_000_000
"""Past these many spellings, a column is watched no further, unless it is named as a code."""

_CODE_NAME = re.compile(r"icd|(?<!en)code|(?<!\bi)(?<!_i)dx|diag(?!onal)|cpt", re.IGNORECASE)


# Spellings, such as 250.0 and 250.00, that would become one number


def is_code_name(name: str) -> bool:
    return bool(_CODE_NAME.search(name))


class _SpellingsSeen:
    """The distinct spellings in each column that is not declared and could hold numbers."""

    def __init__(self, names: Sequence[str], declared: Collection[int]) -> None:
        self._seen: dict[int, list[pa.Array]] = {
            place: [] for place in range(len(names)) if place not in declared
        }
        self._watched = set(self._seen)
        self._codes = {place for place in self._seen if is_code_name(names[place])}
        self._limit = min(MAX_IN_COLUMN, _MAX_IN_TABLE // len(names))

    def add(self, block: Block, column_fits: Fits) -> None:
        """Take in a block. `column_fits` is what each column fits, that block included."""
        could_be_numbers = has(column_fits, NUMBERS["."]) | has(column_fits, NUMBERS[","])
        self._watched &= set(np.flatnonzero(could_be_numbers & has(column_fits, Fit.BARE)).tolist())
        is_present = ~has(block.fits, Fit.MISSING)
        for place in list(self._watched):
            codes = np.asarray(pc.unique(block.codes[:, place]))
            seen = self._seen[place]
            seen.append(block.texts.take(codes[is_present[codes]]))
            held = sum(map(len, seen))
            if place not in self._codes and held > self._limit:
                self._watched.remove(place)
            elif held > max(self._limit, 2 * len(seen[0])):
                seen[:] = [pa.concat_arrays(seen).unique()]

    def would_merge(self, place: int, decimal: str) -> bool:
        """Whether a column of numbers with this decimal mark spells one of them in two ways."""
        if not self._seen.get(place):
            return False
        texts = pa.concat_arrays(self._seen[place]).unique()
        return len(fits.numbers(texts, decimal).unique()) < len(texts)


# The survey


def broken_quote(path: Path, unit: str, number: int) -> HvtiError:
    return refusal(
        path,
        f"has a quote on {unit} {number} that is not closed at the end of its field",
        "close it, and double any quote mark inside a quoted field",
    )


class Evidence:
    """What the cells of each column have in common, gathered block by block."""

    def __init__(self, width: int) -> None:
        self.rows = 0
        self.fits = np.full(width, ANYTHING, np.uint32)
        self.values = np.zeros(width, np.int64)
        self.words = np.zeros(width, np.int64)
        self.bare_nas = np.zeros(width, np.int64)
        self.empty_fields = np.zeros(width, np.int64)
        self.empty_quotes = np.zeros(width, np.int64)
        self._first_misfit = {fit: np.zeros(width, np.int64) for fit in Fit}
        """The row on which each column stopped fitting, or 0."""

    def add(self, block: Block, fits: Fits) -> None:
        numbers, is_empty = block.numbers, np.diff(to_bytes(block.texts)[0]) == 0
        self.rows += len(numbers)
        self.bare_nas += block.count_by_column(block.is_bare_na)
        self.empty_fields += block.count_by_column(is_empty & ~block.quoted)
        self.empty_quotes += block.count_by_column(is_empty & block.quoted)
        self.values += np.count_nonzero(is_value(fits), axis=0)
        self.words += len(numbers) - np.count_nonzero(has(fits, Fit.VALUE), axis=0)
        common = self.fits & np.bitwise_and.reduce(fits, axis=0)
        for fit, first in self._first_misfit.items():
            lost = has(self.fits ^ common, fit)
            first[lost] = numbers[has(fits[:, lost], fit).argmin(axis=0)]
        self.fits = common

    def misfit(self, column: int, choices: Sequence[Fit]) -> int:
        """Return the row by which the column has failed each of `choices`."""
        rows = [[int(self._first_misfit[fit][column]) for fit in choice] for choice in choices]
        return max(min(filter(None, each), default=0) for each in rows)


class _OneRow(NamedTuple):
    number: int
    fits: Fits


class Survey:
    def __init__(self, path: Path, options: ReadOptions, unit: str, header: Header) -> None:
        self.path, self.options, self.unit, self._header = path, options, unit, header
        self.names = unique_names(header.written)
        places = range(1, header.width + 1)
        self.shown_names = self.names if header.is_sure else [f"<column {n}>" for n in places]
        """What messages call the columns, whose names may be a patient's values."""
        self.has_name = np.array([bool(name) for name in header.written])
        try:
            self.declared = declared_types(path, options, self.names)
        except HvtiError:
            if header.is_sure:
                raise
            doubt = f"{unit} {header.number} lacks a column that `types` names, and may be data"
            raise unclear_header(path, options, unit, header.number, doubt) from None
        self.declared_numbers = sorted(c for c, kind in self.declared.items() if kind == "number")
        self.evidence = Evidence(header.width)
        self.spellings = _SpellingsSeen(self.names, self.declared)
        self._first: _OneRow | None = None
        self._last_rows = LastRows()
        self._blank_rows = self._blank_rows_at_end = 0

    def cell_fits(self, block: Block) -> Fits:
        """Return each cell's `Fit`. A letter is missing in a column that is declared a number."""
        fits = block.cell_fits()
        for place in self.declared_numbers:
            column = fits[:, place]
            column[has(column, Fit.SPECIAL_MISSING)] |= MISSING_MARK
        return fits

    def add(self, block: Block) -> None:
        self._blank_rows += len(block.blank_numbers)
        self._last_rows.add(block)
        if not len(block.numbers):
            self._blank_rows_at_end += len(block.blank_numbers)
            return
        self._blank_rows_at_end = int((block.blank_numbers > block.numbers[-1]).sum())
        if block.broken.any():
            number = block.numbers[block.broken[block.codes].any(axis=1)][0]
            raise broken_quote(self.path, self.unit, number)
        self._check_repeated_header(block)
        fits = self.cell_fits(block)
        self.evidence.add(block, fits)
        self.spellings.add(block, self.evidence.fits)
        self._first = self._first or _OneRow(int(block.numbers[0]), fits[0].copy())

    def finish(self) -> list[str]:
        """Refuse what only the whole table shows, and return the notes on its layout."""
        if self._first:
            self._check_units_row(self._first)
        notes = self._check_last_rows()
        if skipped := self._blank_rows - self._blank_rows_at_end:
            notes.append(f"Skipped {count(skipped, 'blank row')} among the data.")
        written, names = self._header.written, self.names
        if not self._header.is_sure:  # Only the columns that have no name can be spoken of.
            written = [name if old else "" for old, name in zip(written, names, strict=True)]
        return notes + renaming_notes(written, names, self.kept_columns())

    def kept_columns(self) -> list[int]:
        """Return the places of all columns but those with neither a name nor a value."""
        is_blank, kept = has(self.evidence.fits, Fit.BLANK), []
        for place, written in enumerate(self._header.written):
            if not written and is_blank[place] and place not in self.declared:
                continue
            # R and pandas write row names under an empty first name.
            if not written and not is_blank[place] and place and self.options.header_row is None:
                advice = self.options.setting(f"header_row: {self._header.number}")
                raise refusal(
                    self.path,
                    f"has values in column {place + 1}, from {self.unit} "
                    f"{self.evidence.misfit(place, [Fit.BLANK])}, but no name for it on "
                    f"{self.unit} {self._header.number}",
                    f"name the column, or {advice} with the {self.unit} that holds the names",
                )
            kept.append(place)
        return kept

    def may_gain_columns(self) -> bool:
        """Whether a later value could bring in an unnamed column that has none so far."""
        left_out = set(range(self._header.width)) - set(self.kept_columns())
        return bool(left_out) if self.options.header_row else 0 in left_out

    def _check_repeated_header(self, block: Block) -> None:
        if self._header.width == 1:
            return
        rows = np.arange(len(block.numbers))
        for place, name in enumerate(self._header.written):
            rows = rows[mask(pc.equal(block.texts.take(block.codes[rows, place]), name))]
            if not len(rows):
                return
        cause = f"repeats its column names on {self.unit} {block.numbers[rows[0]]}"
        raise refusal(self.path, cause, f"delete that {self.unit}")

    def _check_units_row(self, row: _OneRow) -> None:
        words, values = ~has(row.fits, Fit.VALUE), self.evidence.values
        only_word = words & (self.evidence.words == 1) & (values > 0)
        only_word[list(self.declared)] = False
        are_all_alone = only_word.sum() == words.sum()
        # A title as wide as the table leaves the real names, all words, in the first row.
        follows_title = words.all() and (only_word & (values > 1)).any()
        needed = 1 if len(words) > 1 and (are_all_alone or follows_title) else 2
        if only_word.sum() >= needed and not is_value(row.fits).any():
            raise refusal(
                self.path,
                f"has words on {self.unit} {row.number} above columns of numbers or dates, like a "
                "row of units or a second header",
                f"delete that {self.unit}; if it holds the column names, "
                f"{self.options.setting(f'header_row: {row.number}')}; if it is data, declare "
                "those columns as text in `types`",
            )

    def _check_last_rows(self) -> list[str]:
        found = self._last_rows.not_data(self.evidence.values, self.evidence.words)
        if found is None:
            return []
        where = f"{self.unit} {found.number}"
        if found.column in self.declared:
            return [f"The table ends with what looks like {found.what}, on {where}. It is kept."]
        keep = self.options.setting(f"types: {{{self.shown_names[found.column]}: text}}")
        cause = f"ends with what looks like {found.what}, on {where}"
        raise refusal(self.path, cause, f"delete it or, if it is data, {keep}")
