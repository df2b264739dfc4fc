"""What delimited files and workbooks share: a header, then rows of cells without types."""

import re
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hvti_assets.errors import HvtiError, count
from hvti_assets.progress import Report
from hvti_assets.sources.options import ReadOptions
from hvti_assets.sources.table import Chunk, Column, SourceTable, refusal
from hvti_assets.sources.tabular.cells import Block, Fit, Row, has, is_value, unquote
from hvti_assets.sources.tabular.column_types import Evidence, Reading, TypeChooser, declared_types
from hvti_assets.sources.tabular.header import find_header, sample, unclear_header

BLOCK_CELLS = 1 << 20
BLOCK_CHARACTERS = 32 << 20
KEPT_BYTES = 128 << 20
"""A table up to this size is kept from the pass that decides types. A larger one is read again."""

_TOTAL = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)


class GridTable(SourceTable):
    unit: str
    """What messages call a row."""
    missing_marks: tuple[str, ...]
    """What is missing in any column but a text one."""
    point_implied: bool
    """Whether 1.234 is a fraction without further proof."""
    dates_are_midnights: bool
    """Whether plain dates may share a column with datetimes."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        super().__init__(path)
        self.options = options

    @abstractmethod
    def _rows(self) -> Iterator[Row]:
        """Yield every row, blank ones too, from `header_row` if that is set."""

    @abstractmethod
    def _shape_header(self, header: Row, below: list[Row]) -> list[str]:
        """Return one header cell for each column."""

    @abstractmethod
    def _shape_row(self, number: int, cells: list[str]) -> list[str]:
        """Return one cell for each column, or refuse the row."""

    def _broken_quote(self, number: int) -> HvtiError:
        return refusal(
            self.path,
            f"has a quote on {self.unit} {number} that is not closed at the end of its field",
            "close it, and double any quote mark inside a quoted field",
        )

    def _survey(self) -> None:
        """Read the whole table once, to settle its columns."""
        rows = sample(self._rows())
        at, self._header_is_sure = find_header(self.path, self.options, self.unit, rows)
        self._header_number = rows[at][0]
        self._names = [unquote(cell) for cell in self._shape_header(rows[at], rows[at + 1 :])]
        if at or self.options.header_row not in (None, 1):
            self.notes.append(
                f"The column names are on {self.unit} {self._header_number}; "
                "what is above them was skipped."
            )
        self._declared = declared_types(self.path, self.options, self._names)
        with self.options.progress(f"Scanning {self.path.name}", None, "rows") as report:
            evidence = self._gather(report)
        self.n_rows = evidence.rows
        names = self._name_columns(evidence)
        chooser = TypeChooser(self.path, self.options, self.unit, names, evidence)
        readings = chooser.choose(
            point_implied=self.point_implied, dates_are_midnights=self.dates_are_midnights
        )
        self.notes += chooser.notes
        self._readings = {place: readings[place] for place, name in enumerate(names) if name}
        self.columns = [Column(names[place], how.type) for place, how in self._readings.items()]

    def _blocks(self) -> Iterator[Block]:
        numbers: list[int] = []
        cells: list[str] = []
        characters = blanks = self._blank_rows = 0
        for number, row in self._rows():
            if number <= self._header_number:
                continue
            joined = "".join(row)
            if not joined or joined.isspace():
                blanks += 1
                continue
            self._blank_rows = blanks  # those after the last row do not count
            numbers.append(number)
            cells += self._shape_row(number, row)
            characters += len(joined)
            if len(cells) >= BLOCK_CELLS or characters >= BLOCK_CHARACTERS:
                yield Block.of(numbers, cells)
                numbers, cells, characters = [], [], 0
        if numbers:
            yield Block.of(numbers, cells)

    def _gather(self, report: Report) -> Evidence:
        evidence, size = Evidence(len(self._names)), 0
        kept: list[Block] = []
        first = last = None
        for block in self._blocks():
            if block.broken.any():
                raise self._broken_quote(block.numbers[block.broken[block.codes].any(axis=1)][0])
            self._check_repeated_header(block)
            fits = block.fits(self.missing_marks)
            evidence.add(block.numbers, fits)
            report(evidence.rows)
            first = first or (int(block.numbers[0]), fits[0].copy())
            last = (int(block.numbers[-1]), fits[-1].copy(), block.texts.take(block.codes[-1]))
            size += block.codes.nbytes + block.numbers.nbytes + block.texts.nbytes
            kept = [*kept, block] if size <= KEPT_BYTES else []
        self._kept = kept if size <= KEPT_BYTES else None
        if first:
            self._check_units_row(*first, evidence)
        if not self._header_is_sure:  # Only now, since the faults above have better messages.
            doubt = f"nothing tells {self.unit} {self._header_number} from a row of data"
            raise unclear_header(self.path, self.options, self.unit, self._header_number, doubt)
        if last:
            self._check_totals_row(*last, evidence)
        if self._blank_rows:
            self.notes.append(f"Skipped {count(self._blank_rows, 'blank row')} among the data.")
        return evidence

    def _check_repeated_header(self, block: Block) -> None:
        places = pc.index_in(pa.array(self._names), block.texts).fill_null(-1)
        repeats = block.numbers[(block.codes == np.asarray(places)).all(axis=1)]
        if len(repeats) and len(self._names) > 1:
            cause = f"repeats its column names on {self.unit} {repeats[0]}"
            raise refusal(self.path, cause, f"delete that {self.unit}")

    def _check_units_row(self, number: int, fits: NDArray[np.uint32], evidence: Evidence) -> None:
        words = ~has(fits, Fit.VALUE)
        spoilt = words & (evidence.words == 1) & (evidence.values > 0)
        spoilt[list(self._declared)] = False
        alone = spoilt.sum() == words.sum() and len(fits) > 1
        # A title as wide as the table leaves the real names, all words, in the first row.
        alone |= len(fits) > 1 and words.all() and (spoilt & (evidence.values > 1)).any()
        if spoilt.sum() >= (1 if alone else 2) and not is_value(fits).any():
            raise refusal(
                self.path,
                f"has words on {self.unit} {number} above columns of numbers or dates, like a row "
                "of units or a second header",
                f"delete that {self.unit}; if it holds the column names, "
                f"{self.options.setting(f'header_row: {number}')}; if it is data, declare those "
                "columns as text in `types`",
            )

    def _check_totals_row(
        self, number: int, fits: NDArray[np.uint32], texts: pa.Array, evidence: Evidence
    ) -> None:
        words = np.flatnonzero(~has(fits, Fit.VALUE))
        if evidence.rows < 2 or len(words) != 1 or not _TOTAL.fullmatch(texts[words[0]].as_py()):
            return
        if words[0] in self._declared:
            self.notes.append(f"The last row, {self.unit} {number}, looks like totals but is kept.")
        else:
            keep = self.options.setting(f"types: {{{self._names[words[0]]}: text}}")
            cause = f"ends with what looks like a row of totals, on {self.unit} {number}"
            raise refusal(self.path, cause, f"delete it or, if it is data, {keep}")

    def _name_columns(self, evidence: Evidence) -> list[str]:
        """Name the unnamed columns that hold values. The others stay "" and are left out."""
        names = list(self._names)
        for place, name in enumerate(self._names):
            if name or evidence.fits[place] & Fit.BLANK.value:
                continue
            # R and pandas write row names under an empty first name.
            if place and self.options.header_row is None:
                advice = self.options.setting(f"header_row: {self._header_number}")
                raise refusal(
                    self.path,
                    f"has values in column {place + 1}, from {self.unit} "
                    f"{evidence.misfit(place, [Fit.BLANK])}, but no name for it on {self.unit} "
                    f"{self._header_number}",
                    f"name the column, or {advice} with the {self.unit} that holds the names",
                )
            names[place] = f"column_{place + 1}"
            self.notes.append(f"Column {place + 1} has no name and is called '{names[place]}'.")
        return names

    def chunks(self) -> Iterator[Chunk]:
        for block in self._blocks() if self._kept is None else self._kept:
            arrays, rows = self._convert(block), len(block.numbers)
            step = self.options.chunk_rows or rows
            for start in range(0, rows, step):
                yield Chunk([array.slice(start, step) for array in arrays])

    def _convert(self, block: Block) -> list[pa.Array]:
        groups: dict[Reading, list[int]] = defaultdict(list)
        for place, reading in self._readings.items():
            groups[reading].append(place)
        texts = pc.if_else(block.blank(), None, block.texts)
        arrays = {}
        for reading, places in groups.items():
            used = np.zeros(len(texts), bool)
            used[block.codes[:, places]] = True
            written, position = texts.filter(used), np.cumsum(used) - 1
            values = reading.convert(written)
            lost = pc.utf8_ltrim_whitespace(written.filter(values.is_null()).drop_null())
            if not set(lost.to_pylist()) <= set(self.missing_marks):
                raise refusal(self.path, "changed while it was read", "try again once it is saved")
            arrays.update({place: values.take(position[block.codes[:, place]]) for place in places})
        return [arrays[place] for place in self._readings]
