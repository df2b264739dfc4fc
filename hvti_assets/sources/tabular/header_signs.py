"""Signs that a row of words holds column names, or that it is data."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from hvti_assets.sources.tabular.cells import unquote

Cells = Sequence[str]

_FEWEST_CATEGORISED = 20
_DIGIT = re.compile(r"\d")
_WORDS = re.compile(r"[^\d@]+")
# Three digits in a row are more like a subject's code than a name.
_LOWER, _UPPER = _VARIABLE_NAMES = [
    re.compile(rf"(?!.*\d{{3}})[{letters}_][{letters}\d_.]*") for letters in ("a-z", "A-Z")
]
_NO_SURNAME = re.compile(r".*_.*|P?ID|.*(?:SUBJ|STUDY)ID")


def resembles_data(row: Cells, below: Sequence[Cells], proven: bool) -> bool:
    """Whether a name is shaped like the codes under it or, failing proof, recurs among them."""
    for column, name in enumerate(map(unquote, row)):
        under = set(_under(column, below))
        if name in under and not proven:
            return True
        shape = _DIGIT.sub("0", name)
        if "00" in shape and {_DIGIT.sub("0", text) for text in under - {name}} == {shape}:
            return True
    return False


def stands_apart(row: Cells, below: Sequence[Cells]) -> bool:
    """Whether a row above nothing but text is unlike it in a way that data hardly ever is."""
    if not below:  # With nothing to compare them with, capitals alone could be a patient's name.
        return _is_all(_LOWER, row) or (
            _is_all(_UPPER, row) and any(_NO_SURNAME.fullmatch(unquote(cell)) for cell in row)
        )
    # Variable names in the next row would make this one a title.
    if not any(_is_all(style, below[0]) for style in _VARIABLE_NAMES):
        for style in _VARIABLE_NAMES:
            if _is_all(style, row) and not any(_is_all(style, cells) for cells in below):
                return True
    for column, name in enumerate(map(unquote, row)):
        under = _under(column, below)
        are_codes = len(below) == sum(bool(_DIGIT.search(text)) for text in under)
        are_categories = len(under) >= _FEWEST_CATEGORISED and min(Counter(under).values()) > 1
        if name and ((are_codes and _WORDS.fullmatch(name)) or are_categories):
            return True
    return False


def was_registered(row: Cells, parquet: Path | None) -> bool:
    """Whether most of a row is among the column names of the dataset's current version."""
    try:
        known = {name.lower() for name in pq.read_schema(parquet).names} if parquet else set()
    except (OSError, pa.ArrowInvalid):
        return False
    names = [name.lower() for name in map(unquote, row) if name]
    return 2 * sum(name in known for name in names) > len(names)


def _under(column: int, below: Sequence[Cells]) -> list[str]:
    return [text for cells in below if column < len(cells) and (text := unquote(cells[column]))]


def _is_all(style: re.Pattern[str], row: Cells) -> bool:
    return all(style.fullmatch(text) for text in map(unquote, row) if text)
