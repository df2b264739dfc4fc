"""What delimited files and workbooks share: a header, then rows of cells without types.

A column's type depends on all of its cells. A small table is held until its last row is seen. A
larger one is converted, as it is read, with the types that its first rows show, and is read a
second time only if a later row changes one of them.
"""

from abc import abstractmethod
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from hvti_assets.errors import HvtiError
from hvti_assets.sources.table import Chunk, Column, ReadOptions, SourceTable, StartOver, refusal
from hvti_assets.sources.tabular.cells import Batch, Block, Row, UnevenRow, unquote
from hvti_assets.sources.tabular.column_types import (
    Reading,
    TypeChooser,
    read_columns,
    special_missings,
)
from hvti_assets.sources.tabular.fits import Marks
from hvti_assets.sources.tabular.header import CurrentVersion, Header, find_header, unclear_header
from hvti_assets.sources.tabular.survey import Survey
from hvti_assets.threads import THREADS

BLOCK_CELLS = 1 << 20
KEPT_BYTES = 32 << 20
"""How much of a table is held before its types are chosen."""


class GridTable(SourceTable):
    unit: str
    """What messages call a row."""
    marks: Marks
    """The format's own, unless the user has listed others."""
    point_implied: bool
    """Whether 1.234 is a fraction without further proof."""
    dates_are_midnights: bool
    """Whether plain dates may share a column with datetimes."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        super().__init__(path)
        self.options = options
        if options.missing is not None:
            self.marks = Marks.listing(options.missing, options.decimal)
        self._current = CurrentVersion(options.earlier)
        self._kept: deque[Block] = deque()
        self._unread: Iterator[Block] | None = None
        """The rest of the first pass, until `chunks` takes it over."""

    @abstractmethod
    def _sample(self) -> list[Row]:
        """Return the `sample` of the rows, from `header_row` if that is set."""

    @abstractmethod
    def _header_cells(self, header: Row, below: list[Row]) -> list[str]:
        """Return one header cell for each column."""

    @abstractmethod
    def _batches(self, cells: int) -> Iterator[Batch]:
        """Yield the rows below the header, about this many cells at a time."""

    @abstractmethod
    def _uneven_row(self, number: int, cells: list[str]) -> HvtiError:
        """Word the refusal of a row that is not as wide as the header."""

    @abstractmethod
    def _closing_notes(self) -> list[str]:
        """Return what the format has to say once every row is read."""

    def _open(self) -> None:
        rows = self._sample()
        at, is_sure = find_header(
            self.path, self.options, self.unit, rows, self._current, self.marks
        )
        if not is_sure and self._current.exists:
            doubt = f"{self.unit} {rows[at][0]} has few or none of the dataset's names"
            raise unclear_header(self.path, self.options, self.unit, rows[at][0], doubt)
        names = [unquote(cell) for cell in self._header_cells(rows[at], rows[at + 1 :])]
        self._header = Header(rows[at][0], names, is_sure)
        self.unsure_header = None if is_sure else self._header.number
        if at or self.options.header_row not in (None, 1):
            self.notes.append(
                f"The column names are on {self.unit} {self._header.number}; "
                "what is above them was skipped."
            )
        self._survey = Survey(self.path, self.options, self.unit, self._header)
        blocks = self._blocks()
        if self._keep_first(blocks):
            self._settle()
        elif (readings := self._readings_so_far()) and not self._survey.may_gain_columns():
            self._adopt(readings)
            self._unread = blocks
        else:
            self._survey.kept_columns()  # No later row can mend values that have no name.
            self._kept.clear()
            self._survey_rest(blocks)

    def _blocks(self) -> Iterator[Block]:
        """Yield the rows in order, while other threads examine the next ones."""
        # Each column of each block has a fixed cost, so a wide table needs larger blocks.
        cells = BLOCK_CELLS * min(max(self._header.width // 400, 1), 3)
        waiting: deque[Future[Block]] = deque()
        with ThreadPoolExecutor(THREADS) as threads:
            for batch in self._batches(cells):
                if len(batch.numbers):
                    waiting.append(threads.submit(self._examine, batch))
                if len(waiting) > THREADS:
                    yield waiting.popleft().result()
            while waiting:
                yield waiting.popleft().result()

    def _examine(self, batch: Batch) -> Block:
        try:
            return Block.of(batch, self._header.width, self.marks)
        except UnevenRow as uneven:
            raise self._uneven_row(*batch.row(uneven.place)) from None

    def _keep_first(self, blocks: Iterator[Block]) -> bool:
        """Survey and hold the first blocks. Return whether they are the whole table."""
        size = 0
        for block in self._surveyed(blocks):
            self._kept.append(block)
            size += block.nbytes
            if size > KEPT_BYTES:
                return False
        return True

    def _survey_rest(self, blocks: Iterator[Block]) -> None:
        for _ in self._surveyed(blocks):
            pass
        self._settle()

    def _surveyed(self, blocks: Iterator[Block]) -> Iterator[Block]:
        with self.options.progress(f"Scanning {self.path.name}", None, "rows") as report:
            for block in blocks:
                self._survey.add(block)
                report(self._survey.evidence.rows)
                yield block

    def _chooser(self) -> TypeChooser:
        return TypeChooser(
            self._survey,
            self._current,
            point_implied=self.point_implied,
            dates_are_midnights=self.dates_are_midnights,
        )

    def _readings_so_far(self) -> dict[int, Reading] | None:
        try:
            readings = self._chooser().choose()
            return {place: readings[place] for place in self._survey.kept_columns()}
        except HvtiError:  # A later row may settle the matter, or hold a plainer fault.
            return None

    def _settle(self) -> None:
        """Fix the columns and the notes, once every row is surveyed."""
        self.notes += self._survey.finish()
        chooser = self._chooser()
        readings = chooser.choose()
        self.notes += [*chooser.explain(readings), *self._closing_notes()]
        self.n_rows = self._survey.evidence.rows
        self.bare_na = chooser.bare_na if type(self).marks.bare_na else None
        self._adopt({place: readings[place] for place in self._survey.kept_columns()})

    def _adopt(self, readings: dict[int, Reading]) -> None:
        self._readings = readings
        names = self._survey.names
        self.columns = [Column(names[place], reading.type) for place, reading in readings.items()]

    def chunks(self) -> Iterator[Chunk]:
        lettered = {place: self._survey.names[place] for place in self._survey.declared_numbers}
        done = 0
        for block in self._first_pass() if self._kept else self._later_pass():
            step = self.options.chunk_rows or max(len(block.numbers), 1)
            arrays = read_columns(block, self._readings)
            for start in range(0, len(block.numbers), step):
                part = block._replace(codes=block.codes[start : start + step])
                special = special_missings(part, lettered, done + start) if lettered else None
                yield Chunk([array.slice(start, step) for array in arrays], special)
            done += len(block.numbers)

    def _first_pass(self) -> Iterator[Block]:
        kept, self._kept = self._kept, deque()
        unread, self._unread = self._unread, None
        while kept:
            yield kept.popleft()
        if unread is None:
            return
        used, evidence = self._readings, self._survey.evidence
        for block in unread:
            before = evidence.fits
            self._survey.add(block)
            if (evidence.fits != before).any() and self._gives_other_values(
                self._readings_so_far(), used
            ):
                self._survey_rest(unread)
                raise StartOver
            yield block
        self._settle()
        if self._gives_other_values(self._readings, used):
            raise StartOver

    def _gives_other_values(self, now: dict[int, Reading] | None, used: dict[int, Reading]) -> bool:
        """What NA means makes no difference to a column that has none."""
        if now is None or now.keys() != used.keys():
            return True
        has_na = self._survey.evidence.bare_nas
        return any(
            used[place] != (new if has_na[place] else new._replace(keeps_na=used[place].keeps_na))
            for place, new in now.items()
        )

    def _later_pass(self) -> Iterator[Block]:
        surveyed = self._survey.evidence.fits
        for block in self._blocks():
            if (self._survey.cell_fits(block) & surveyed != surveyed).any():
                raise refusal(self.path, "changed while it was read", "try again once it is saved")
            yield block
