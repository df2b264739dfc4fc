"""Find the row of column names, and give each column a name of its own.

Names are published, so a row that could be data is taken for them only once a person has said so.
"""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, get_args

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from hvti_assets.arrays import Mask
from hvti_assets.errors import HvtiError, listing
from hvti_assets.names import ColumnNames
from hvti_assets.sources.parquet.reader import parquet_file
from hvti_assets.sources.table import ColumnType, ReadOptions, Surroundings, refusal, type_name
from hvti_assets.sources.tabular.cells import Batch, Block, Row, unquote
from hvti_assets.sources.tabular.fits import Fit, Marks, has, is_value

_COLUMN_TYPES: dict[str, ColumnType] = {kind: kind for kind in get_args(ColumnType)}

_Cells = Sequence[str]

_MISSING_MARK = re.compile(
    r"\.[a-z_]?|[-\u2013\u2014?*.]+|\(?null\)?|#?n/a|n\.a\.?|nan|nat|\\n|[-+]?inf", re.IGNORECASE
)
_BOUND = re.compile(
    r"[<>\u2264\u2265].+|=[<>].+|[\d.,]+ ?\+( ?y[a-z]*)?|(over|under|above|below) [\d.,]+"
    r"|[\d.,]+ (or|and) (older|over|above|more|younger|under|below|less)",
    re.IGNORECASE,
)
_MISSING_OR_NAME = re.compile(
    r"_|na|nd|nk|nil|none|missing|unk|unknown"
    r"|not[ _-]?(done|known|available|applicable|recorded)",
    re.IGNORECASE,
)
"""Each of these also names columns: NA is sodium."""
_DIGIT, _DIGITS = re.compile(r"\d"), re.compile(r"\d{3}")
_WORDS = re.compile(r"[^\d@]+")
# Three digits in a row are more like a subject's code than a name.
_LOWER, _UPPER = _VARIABLE_NAMES = [
    re.compile(rf"(?!.*\d{{3}})[{letters}_][{letters}\d_.]*") for letters in ("a-z", "A-Z")
]
_ID_NAME = re.compile(r"p?id|.*(?:subj|subject|study|site|patient|pat|record)id", re.IGNORECASE)
_HEADING = re.compile(
    r"(first|last|sur)?name|patient|subject|site|cent(er|re)|city|country|region|sex|gender|race"
    r"|arm|group|treatment|drug|route|diagnosis|status|code|label|term|test|unit|type|category"
    r"|description|notes?|comments?|variable|value"
)
"""Words that head columns, and that no patient is called."""
_ANSWER = re.compile(
    r"(?-i:[A-Z])|(fe)?male|yes|no|white|black|asian|other|dead|died|deceased|alive|normal|mild"
    r"|moderate|severe|placebo|neg(ative)?|pos(itive)?|trace|pending|ongoing|refused|declined"
    r"|withdrawn|withheld|never|tb[cd]|n\.d\.?|bl[dq]|bql|qns|(not[ _]|un)(detect|test|measur)\w+",
    re.IGNORECASE,
)
"""Words that name a column in one table, and are values in the next, even among numbers. SAS
writes a special missing value as one capital."""
_LIKE_A_VALUE = re.compile(r"\d.*|.*(\d{4}|\d\d\.\d).*")
"""A value that is not read as one: a partial date, a number with its unit, or a code."""

_MAX_TITLE_ROWS = 100
_SAMPLE_ROWS = 2 * _MAX_TITLE_ROWS
_SAMPLE_CELLS = 500_000


# The dataset's current version


def _fields(parquet: Path | None) -> list[pa.Field]:
    try:
        return list(pq.read_schema(parquet)) if parquet else []
    except (OSError, pa.ArrowInvalid):
        return []


class CurrentVersion:
    """Has no columns if there is no such version, or if its file cannot be read."""

    def __init__(self, parquet: Path | None) -> None:
        self._parquet = parquet
        self._types = {field.name: field.type for field in _fields(parquet)}
        self.names, self.exists = ColumnNames(self._types), bool(self._types)

    def kind(self, name: str) -> ColumnType | None:
        if name not in self.names:
            return None
        return _COLUMN_TYPES.get(type_name(self._types[self.names[name]]))

    def has_values(self, name: str) -> bool:
        try:
            with parquet_file(self._parquet) as file:
                batches = file.iter_batches(columns=[self.names[name]])
                return any(batch.column(0).null_count < len(batch) for batch in batches)
        except (OSError, pa.ArrowInvalid):
            return False


# A name of its own for each column


def unique_names(written: Sequence[str]) -> list[str]:
    """Call an unnamed third column `column_3`, and a second `age`, in any case, `age_2`."""
    in_file = ColumnNames(written)
    last_suffix: dict[str, int] = {}
    names: dict[str, str] = {}
    for number, name in enumerate(written, 1):
        stem = unique = name or f"column_{number}"
        while unique.lower() in names or (unique != name and unique in in_file):
            last_suffix[stem.lower()] = suffix = last_suffix.get(stem.lower(), 1) + 1
            unique = f"{stem}_{suffix}"
        names[unique.lower()] = unique
    return list(names.values())


def renaming_notes(written: Sequence[str], names: Sequence[str], kept: Iterable[int]) -> list[str]:
    """Say which of the columns at the places `kept` got another name than the one written."""
    notes, numbered = [], []
    for place in kept:
        if not written[place]:
            notes.append(f"Column {place + 1} has no name and is called '{names[place]}'.")
        elif written[place] != names[place]:
            numbered.append(f"'{names[place]}'")
    if numbered:
        notes.append(f"Repeated column names were numbered: {listing(numbered)}.")
    return notes


# Signs that a row of words holds column names, or that it is data


def _is_never_a_name(cell: str) -> bool:
    """Whether a cell is a missing mark such as NULL, or a bound such as >89."""
    text = unquote(cell)
    return bool(_MISSING_MARK.fullmatch(text) or _BOUND.fullmatch(text))


def _could_be_missing(cell: str) -> bool:
    """Whether a cell could stand for a value, and so is no sign of a header."""
    return _is_never_a_name(cell) or bool(_MISSING_OR_NAME.fullmatch(unquote(cell)))


def _resembles_data(row: _Cells, below: Sequence[_Cells], proven: bool) -> bool:
    """Whether a name is shaped like the codes under it or, failing proof, recurs among them."""
    for column, name in enumerate(map(unquote, row)):
        shape = _DIGIT.sub("0", name)
        if proven and "00" not in shape:
            continue
        under = set(_under(column, below))
        if name in under and not proven:
            return True
        others = under - {name}
        if "00" in shape and others and all(_DIGIT.sub("0", text) == shape for text in others):
            return True
    return False


def _stands_apart(row: _Cells, below: Sequence[_Cells]) -> bool:
    """Whether a row above nothing but text is unlike it in a way that data hardly ever is."""
    if any(map(_could_be_missing, row)):
        return False
    # Letter case alone shows nothing, since one patient may be typed in another than the rest.
    for style in _VARIABLE_NAMES:
        is_unlike = _is_all(style, row) and not any(_is_all(style, cells) for cells in below)
        # Variable names in the next row would make this one a title.
        is_title = any(_is_all(other, cells) for other in _VARIABLE_NAMES for cells in below[:1])
        if is_unlike and not is_title and _has_a_name_of_no_patient(row, below):
            return True
    above_codes = [
        name
        for column, name in enumerate(map(unquote, row))
        if _WORDS.fullmatch(name)
        and 0 < len(below) == sum(bool(_DIGIT.search(text)) for text in _under(column, below))
    ]
    return _are_headings(above_codes, row, below)


def _are_headings(words: _Cells, row: _Cells, below: Sequence[_Cells]) -> bool:
    """Whether those words of a row that are unlike their columns show it to be names.

    One answer, such as `pending`, does not, if the rest of the row could be a patient's.
    """
    heads = [unquote(word) for word in words if not _could_be_missing(word)]
    may_be_values = all(_ANSWER.fullmatch(one) or _LIKE_A_VALUE.fullmatch(one) for one in heads)
    if len(set(heads)) != 1 or not may_be_values:
        return bool(heads)
    is_alone = len(heads) == sum(bool(unquote(cell)) for cell in row)
    return is_alone or _has_a_heading(row, below)


def _has_a_heading(row: _Cells, below: Sequence[_Cells]) -> bool:
    return _has_a_name_of_no_patient([name.lower() for name in row], below)


def _has_a_name_of_no_patient(row: _Cells, below: Sequence[_Cells]) -> bool:
    for column, name in enumerate(map(unquote, row)):
        is_joined = "_" in name and not any("_" in text for text in _under(column, below))
        if is_joined or _ID_NAME.fullmatch(name) or _HEADING.fullmatch(name):
            return True
    return False


def _was_registered(row: _Cells, are_values: Mask, current: CurrentVersion) -> bool:
    """Whether most of a row's words are column names of the dataset's current version."""
    cells = list(zip(map(unquote, row), are_values, strict=False))
    if words := [name for name, is_a_value in cells if name and not is_a_value]:
        return 2 * sum(name in current.names for name in words) > len(words)
    return all(name in current.names for name, _ in cells if name)


def has_a_known_name(words: _Cells, surroundings: Surroundings) -> bool:
    """Whether a key, another setting or a registered table of the study has one of these names."""
    names = {
        name.lower()
        for name in map(unquote, words)
        if len(name) > 1
        and not (_could_be_missing(name) or _ANSWER.fullmatch(name) or _DIGITS.search(name))
    }
    if names & {name.lower() for name in surroundings.declared_columns}:
        return True
    fields = (field for parquet in surroundings.parquets for field in _fields(parquet))
    return any(field.name.lower() in names for field in fields)


def _count_up(cells: _Cells) -> bool:
    """Whether numbers rise as the years or the days do that head a wide table's columns."""
    if len(cells) < 2 or not all(re.fullmatch(r"\d{1,4}", unquote(cell)) for cell in cells):
        return False
    steps = np.diff([int(unquote(cell)) for cell in cells])
    return bool((steps > 0).all() and (len(steps) > 1 or steps[0] == 1))


def _under(column: int, below: Sequence[_Cells]) -> list[str]:
    return [text for cells in below if column < len(cells) and (text := unquote(cells[column]))]


def _is_all(style: re.Pattern[str], row: _Cells) -> bool:
    return all(style.fullmatch(text) for text in map(unquote, row) if text)


# The search


class Found(NamedTuple):
    place: int
    is_sure: bool
    """False for a row that could as well be the first of a table with no header."""


class Header(NamedTuple):
    number: int
    written: list[str]
    """One name for each column, as in the file: some may be empty or repeated."""
    is_sure: bool

    @property
    def width(self) -> int:
        return len(self.written)


def sample(rows: Iterable[Row]) -> list[Row]:
    """Take the first rows that hold anything."""
    taken: list[Row] = []
    width = 0
    for number, cells in rows:
        if any(map(unquote, cells)):
            taken.append((number, cells))
            width = max(width, len(cells))
            has_enough_cells = len(taken) > 9 and len(taken) * width > _SAMPLE_CELLS
            if len(taken) == _SAMPLE_ROWS or has_enough_cells:
                break
    return taken


def find_header(
    path: Path,
    options: ReadOptions,
    unit: str,
    rows: Sequence[Row],
    current: CurrentVersion,
    marks: Marks,
) -> Found:
    """Find the header in `rows`, a sample that starts at `header_row` if that is set."""
    if options.header_row is not None:
        if not rows or rows[0][0] != options.header_row:
            cause = f"has nothing on {unit} {options.header_row}, which `header_row` names"
            raise refusal(path, cause, f"correct `header_row` under {options.settings_at}")
        return Found(0, is_sure=True)
    if not rows:
        raise refusal(path, "holds no table", "export it again")

    width = max(len(cells) for _, cells in rows)
    padded = [(number, cells + [""] * (width - len(cells))) for number, cells in rows]
    block = Block.of(Batch.of(padded), width, marks)
    fits = block.cell_fits()
    filled = np.array([text != "" for text in block.texts.to_pylist()])[block.codes]
    spans = np.sort(width - filled.argmax(axis=1) - filled[:, ::-1].argmax(axis=1))
    table_width = spans[-2 if len(rows) > 2 else -1]  # the widest row may be a ragged one
    # A title fills at most half of the table's width, but a header may leave out its first name.
    unnamed_first = ~filled[:, 0] & filled[:, 1:].all(axis=1)
    wide = (filled.sum(axis=1) * 2 > table_width) | unnamed_first
    at = int(wide.argmax())
    values, words = is_value(fits), ~has(fits, Fit.VALUE)

    def has_word_above_values(row: int) -> bool:
        mostly_values = values[row + 1 :].sum(axis=0) > words[row + 1 :].sum(axis=0)
        heads = [padded[row][1][place] for place in np.flatnonzero(words[row] & mostly_values)]
        return _are_headings(heads, rows[row][1], [cells for _, cells in rows[row + 1 :]])

    def follows_gap(row: int) -> bool:
        return rows[row][0] > rows[row - 1][0] + 1

    number, names = rows[at]
    below = [cells for _, cells in rows[at + 1 :]]
    if not wide[at] or at > _MAX_TITLE_ROWS:
        doubt = f"none of its first {_MAX_TITLE_ROWS} {unit}s names most of the columns"
        raise unclear_header(path, options, unit, rows[0][0], doubt)
    for later in range(at + 1, len(rows)):
        is_header = wide[later] and not values[later].any()
        if follows_gap(later) and is_header and has_word_above_values(later):
            doubt = f"they could be on {unit} {number} or {rows[later][0]}"
            raise unclear_header(path, options, unit, rows[later][0], doubt)
    if _was_registered(names, values[at], current):
        return Found(at, is_sure=True)

    def cells_where(chosen: Mask) -> list[str]:
        return [padded[at][1][place] for place in np.flatnonzero(chosen)]

    # A row that looks like data is refused, unless something else in it looks like a name.
    is_named = has_word_above_values(at)
    has_marks = any(map(_is_never_a_name, names))
    looks_like_data = values[at].any() or has_marks
    is_proven = is_named and not looks_like_data
    is_known = not is_proven and has_a_known_name(cells_where(words[at]), options.surroundings)
    doubt = ""
    if looks_like_data:
        doubt = "holds numbers or dates" if values[at].any() else "holds a missing mark or a bound"
    elif _resembles_data(names, below, is_proven):
        doubt = "looks like the data below it"
    if doubt:
        has_sign = is_named or is_known or _has_a_heading(names, below)
        if has_sign or _count_up(cells_where(values[at])):
            return Found(at, is_sure=False)
        raise unclear_header(path, options, unit, number, f"{unit} {number} {doubt}")
    # Under a narrower row, it may be data with separators in it, and that row the header.
    is_first = not at or follows_gap(at)
    return Found(at, is_proven or is_known or (is_first and _stands_apart(names, below)))


def unclear_header(
    path: Path, options: ReadOptions, unit: str, number: int, doubt: str
) -> HvtiError:
    advice = options.setting(f"header_row: {number}")
    return refusal(
        path,
        f"has no clear row of column names: {doubt}",
        f"add the names if there are none; otherwise {advice}, with the {unit} that holds them",
    )
