"""Look for patients' whole ids in text."""

import re
from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

from hvti_assets.export.pseudonymising.dates import without_iso_dates
from hvti_assets.patients.ids import TELLING_LENGTH, canonical_id, is_number, spelled

_RUN = re.compile(r"[0-9]+|[^\W\d_]+")
_FRACTION = re.compile(r"(?<![0-9])[0-9]{1,3}\.[0-9]+")


class IdSearch:
    """An id is whole where it splits no run of digits or of letters, as in `scan_P001a`."""

    def __init__(self, spellings: Iterable[str]) -> None:
        self._ids: set[str] = set()
        self._lengths: set[int] = set()
        """In runs."""
        longest_numbers = set()
        for spelling in spellings:
            for form in {spelling.casefold(), canonical_id(spelling)}:
                runs = _RUN.findall(form)
                numbers = [len(run) for run in runs if run.isdigit()]
                if _is_telling(sum(map(len, runs)), len(runs), len(numbers)):
                    self._ids.add(form[form.index(runs[0]) : form.rindex(runs[-1]) + len(runs[-1])])
                    self._lengths.add(len(runs))
                    longest_numbers.add(max(numbers, default=0))
        self._needed = f"[0-9]{{{min(longest_numbers, default=0)}}}"
        """What text must have to be worth a closer look."""

    def is_in(self, text: str) -> bool:
        text = spelled(text).casefold()
        runs = list(_RUN.finditer(text))
        for length in self._lengths:
            for first, last in zip(runs, runs[length - 1 :], strict=False):
                piece = text[first.start() : last.end()]
                is_id = piece in self._ids or (piece.isdigit() and piece.lstrip("0") in self._ids)
                if is_id and not (piece.isdigit() and _ends_a_fraction(text, last.end())):
                    return True
        return False

    def is_in_any(self, texts: pa.Array, *, but_for_numbers: bool = False) -> bool:
        """With `but_for_numbers`, a cell that is only a number is taken for a measurement."""
        if not self._ids:
            return False
        texts = pc.unique(texts)
        texts = texts.filter(pc.match_substring_regex(texts, self._needed))
        return any(
            self.is_in(text) and not (but_for_numbers and is_number(text.strip()))
            for text in pc.unique(without_iso_dates(texts)).to_pylist()
        )


def _is_telling(size: int, n_runs: int, n_numbers: int) -> bool:
    if n_numbers == n_runs == 1:
        return size >= TELLING_LENGTH
    return size >= (3 if 0 < n_numbers < n_runs else 4)


def _ends_a_fraction(text: str, end: int) -> bool:
    return any(found.end() == end for found in _FRACTION.finditer(text))
