"""Why a column could give away a patient, a date or the shift, judged from its survey.

Each reason is shown to the sender and to the recipient, so it has no value in it.
"""

import re
from collections.abc import Iterable, Iterator
from datetime import date
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hvti_assets.arrays import Mask, from_numpy
from hvti_assets.export.pseudonymising import dates
from hvti_assets.export.pseudonymising.survey import Survey
from hvti_assets.patients.ids import (
    TELLING_LENGTH,
    TableIds,
    canonical_id,
    is_number,
    places_of,
    spelled,
)
from hvti_assets.review import meanings
from hvti_assets.review.identifiers import has_free_text_as_labels, identifier_in
from hvti_assets.review.meanings import Meaning
from hvti_assets.review.sample import finite_or
from hvti_assets.review.sides import as_floats
from hvti_assets.sources.table import Column

HOLDS_THE_ID = "contains the patient's id"
KNOWN_DATE = "a date that many patients share, which would give the shift away"
LIKE_A_DATE = "plain numbers that look like dates, and cannot be moved"
FROM_ONE_DAY = "a time since one day for all patients, which would give the shift away"
MAY_BE_AN_AGE = "may be an age, and has values from 90"
OWN_VALUES = "each value belongs to one patient, as an id does"

_MOST = 0.9
_COMPARED_WITH_IDS = 1000
_AROUND_AN_ID = [step for step in range(-10, 11) if step]
_FILLERS = [0, -1, *(sign * (10**n - 1) for n in range(1, 11) for sign in (1, -1))]
"""What is typed for "none" in a column of ids or of dates."""
_LETTER = "[A-Za-z[:^ascii:]]"
_NUMBER = r"^\s*[<>]?=?\s*[-+]?\d*[.,]?\d+([eE][-+]?\d+)?\s*$"

_BIRTH = Meaning(
    r"birth|born", r"^(b|born)_?(date|dat|dtc?|day)$|bi?rth|^dob(?!u)|dob($|[_\d]|dt|date)"
)
_FREE_TEXT = Meaning(
    rf"{meanings.FREE_TEXT.words}|reported (term|name)",
    r"(comment|note|remark)s?\d*$|^(ae|mh|ce|ds|dv|ho)?term$|^(cm|pr)trt$|^coval\d*$",
)
_FROM_A_DICTIONARY = Meaning(
    r"dictionary derived|preferred term|(lowest|high) level( group)? term|organ class",
    r"^[a-z]{2}(decod|llt|hlt|hlgt|soc|bodsys|test|clas)$|^(param|tsparm|qlabel|a?visit|race)$",
)
_NAMES_A_PERSON = Meaning(
    r"surgeon|physician|doctor|nurse|investigator|clinician|kin|contact|guardian|spouse",
    r"^invnam$",
)
_A_PLACE = Meaning(r"city|town|village|county|latitude|longitude|employer")
_AN_ANSWER = r"(?i)^\s*(\d|y|n|u|yes|no|true|false|na|unk(nown)?)\s*$"
_REFERENCE = Meaning(r"id|identifier|key|no|nr|num|number|uid|uuid|accession|serial", r"id$")
_A_DATE = Meaning(r"dates?|dt|dtm|datetime|dob|dod|dos", r"(date|dat|dt[cm]?)\d*$|^d(t|ate)")
_DATE_FORMAT = re.compile(
    r"DATE|YYMM|MMDD|DDMM|MMYY|MONYY|YYMON|YYQ|YEAR|JULIAN|WEEKDAT|WORDDAT|[BE]8601D|IS8601D|%-?t?[dcCwmq]",
    re.IGNORECASE,
)
_OF_THE_EXTRACT = Meaning(
    r"extract(ed)?|export(ed)?|snapshot|as ?of|cut ?off|data ?cut|(data|db) ?(base )?lock",
    r"^(extract|export|d?cut)_?(dtc?|date)",
)
_A_YEAR = Meaning(r"year|yr|yob|yyyy", r"(year|yr)$")
_IN_THE_CALENDAR = Meaning(
    r"quarter|qtr|season|weekday|dow|(day|week) of (the )?(week|month|year)|calendar (month|week)"
    r"|month of|mob",
    r"[a-z]_?(month|mon|mm)$|^(month|mon)_[a-z]",
)

_DAYS_OR_SECONDS = (1, 86_400, 86_400_000)
_ORIGINS = {
    date(1960, 1, 1): _DAYS_OR_SECONDS,  # SAS and Stata
    date(1970, 1, 1): _DAYS_OR_SECONDS,  # R
    date(1899, 12, 30): _DAYS_OR_SECONDS,  # Excel
    date(1582, 10, 14): (86_400,),  # SPSS
}
"""The days from which programs count, each with how many of their units make a day."""

_SINCE_A_START = Meaning(r"visit|follow ?up|fu|study|since|age")
_AN_INTERVAL = Meaning(r"days|weeks|months|years|since|from|until|between")

_AGE_NAME = Meaning(r"age", r"^a?age(?!n[tcd])|^(pat|pt|dx|op|surg|death|don(or)?|rec(ip)?)age$")
_NOT_AN_AGE = Meaning(
    r"age (adjusted|standardi[sz]ed|predicted|specific)|(for|by) age|(per)?centile|z ?score"
    r"|gestation(al)?"
)
_AGE_IN_PASSING = Meaning(
    r"at age (?!in\b|years?\b|yrs?\b)\w+|(from|by|for|with|and|per|on|using) (\w+ )*age"
)
_AGE_FIRST = Meaning(r"^(\w+ )?age", _AGE_NAME.name)
_IN_A_YEAR = {"hour": 8766, "day": 365.25, "week": 365.25 / 7, "month": 12, "year": 1}
_OLDEST = 125


def numbers_in(found: Survey, least_share: float = _MOST) -> NDArray[np.float64] | None:
    """Return the sampled values as numbers, if they are that or enough of them spell one."""
    values = found.pairs.values
    if found.kind == "number":
        finite = finite_or(as_floats(values), 0)
        return finite if len(finite) else None
    if found.kind != "text":
        return None
    is_numeric = dates.matching(values, _NUMBER)
    if not is_numeric.any() or is_numeric.mean() < least_share:
        return None
    texts = values.filter(pa.array(is_numeric)).to_pylist()
    numbers = [float(re.sub(r"[<>=\s]", "", one).replace(",", ".")) for one in texts]
    return finite_or(np.array(numbers), 0)  # A code such as 2304E317 reads as infinity.


def _telling_numbers(found: Survey, least_distinct: int) -> NDArray[np.float64] | None:
    """Return a column's numbers apart from its words and fillers, unless too few would be left."""
    numbers = numbers_in(found, least_share=0)
    if numbers is not None:
        telling = numbers[~np.isin(numbers, _FILLERS)]
        if len(np.unique(telling)) >= least_distinct:
            return telling
    return numbers_in(found)


def _as_ids(values: pa.Array) -> Iterator[str]:
    """Spell values as ids are, each when it is asked for, since a few often settle a question."""
    return map(cache(lambda value: canonical_id(spelled(value))), values.to_pylist())


def _if_most(answers: Iterable[str | None], n_asked: int) -> list[str]:
    """Return the answers that are not None, or none at all once it is plain that too many are."""
    given = []
    for n_seen, answer in enumerate(answers, 1):
        if answer is not None:
            given.append(answer)
        elif n_asked - n_seen + len(given) < _MOST * n_asked:
            return []
    return given


def lists_ids(found: Survey, all_ids: set[str], has_patients: bool) -> bool:
    """Say whether a column's values are patients' ids, as a donor's would be."""
    if found.kind not in ("text", "number") or not len(found.pairs):
        return False
    numbers = _telling_numbers(found, least_distinct=2)
    values = found.pairs.values if numbers is None else from_numpy(numbers)
    is_named = _REFERENCE.fits(found.column) and not any(
        one.fits(found.column) for one in (meanings.OCCASION, meanings.COUNTER, meanings.PART)
    )
    if numbers is not None and _has_ids_beyond_chance(numbers, all_ids, is_named):
        return True
    sample = values[:: -(-len(values) // _COMPARED_WITH_IDS)]
    others = _if_most((id if id in all_ids else None for id in _as_ids(sample)), len(sample))
    if not others:
        return False
    # Small numbers are some patient's id by chance, where ids count from 1.
    shortest = min(map(len, others))
    if shortest >= (3 if is_named else TELLING_LENGTH):
        return True
    n_patients = len(all_ids.intersection(_as_ids(pc.unique(values))))
    least_share = 0.5 if is_named or shortest >= 3 else _MOST
    n_expected = len(all_ids) * len(found.pairs) / found.n_filled  # `pairs` has the first rows.
    is_a_roll = n_patients >= max(10, least_share * n_expected)
    return is_a_roll and not has_patients and not meanings.COUNTER.fits(found.column)


def _has_ids_beyond_chance(numbers: NDArray[np.float64], all_ids: set[str], is_named: bool) -> bool:
    """Where ids lie far apart, few measurements equal one. The numbers beside them show how few."""
    is_long = (numbers >= 10 ** (TELLING_LENGTH - 1)) & (numbers == np.trunc(numbers))
    long = [int(number) for number in np.unique(numbers[is_long]).tolist()]
    n_ids = sum(str(number) in all_ids for number in long)
    if n_ids < 2:
        return False
    n_beside = sum(str(number + step) in all_ids for number in long for step in _AROUND_AN_ID)
    by_chance = n_beside / len(_AROUND_AN_ID)
    if is_named:
        return n_ids >= 2 + 3 * by_chance or 2 * n_ids > len(long)
    return n_ids >= 2 + 10 * by_chance


def holds_the_id(found: Survey, ids: TableIds | None) -> bool:
    """An id that is too short to search for shows by lying in its own patient's rows."""
    if found.has_ids:
        return True
    if ids is None or found.kind not in ("text", "number") or not len(found.pairs):
        return False
    step = -(-len(found.pairs) // _COMPARED_WITH_IDS)
    patients, values = found.pairs.patients[::step].tolist(), found.pairs.values[::step]
    own: list[int] = []
    spellings = map(cache(spelled), values.to_pylist())
    for n_seen, (patient, value) in enumerate(zip(patients, spellings, strict=True)):
        if found.kind == "number" and 2 * (n_seen - len(own)) >= len(values):
            return False
        id, spelling = ids.ids[patient], ids.spellings[patient]
        if is_number(value) or not id:
            own += [patient] if canonical_id(value) == id else []
        elif not found.n_dates and places_of(id, value):
            if len(spelling) >= 3 and spelling in value and not id.isdecimal():
                return True
            own.append(patient)
    return 2 * len(own) > len(values) and len(set(own)) > 1


def identifying(found: Survey, ids: TableIds | None) -> str | None:
    """Say how a column could tell who a patient is, other than by holding their id."""
    column, values = found.column, found.pairs.values
    if found.kind not in ("text", "number", "logical", "date", "datetime", "time", "duration"):
        return "of a type that cannot be searched" if found.n_filled else None
    is_text = found.kind == "text"
    # Given ten values of which only three differ, it would take even a name for a flag.
    if found.kind != "logical" and (
        how := identifier_in(column, values if _is_flag(found) else pc.unique(values))
    ):
        return how
    if found.identifier:
        return f"has text shaped like {found.identifier}"
    if _BIRTH.fits(column) and (found.n_dates or dates.is_dated(column.type)):
        return "named like a birth date"
    if has_free_text_as_labels(column, found.n_filled):
        return "free text"
    if found.kind not in ("text", "number") or not len(values):
        return None
    if meanings.PATIENT.fits(column):
        return "another id of the patient"
    if ids and _is_part_of_the_id(found, ids):
        return "part of the patient's id"
    if _A_PLACE.fits(column) and not _is_flag(found):
        return "named like an address"
    if is_text and _is_free_text(found):
        return "free text"
    if is_text and _NAMES_A_PERSON.fits(column) and dates.matching(values, f"{_LETTER}{{4}}").any():
        return "named like a person's name"
    if 2 * (found.n_dates + found.n_partial) < found.n_filled and _is_label(found, bool(ids)):
        return OWN_VALUES
    return None


def _is_flag(found: Survey) -> bool:
    values = pc.unique(found.pairs.values)
    if len(values) > 3 or found.kind not in ("text", "number"):
        return False
    return bool(dates.matching(values.cast(pa.string()), _AN_ANSWER).all())


def _is_part_of_the_id(found: Survey, ids: TableIds) -> bool:
    """As 1015 is of 01-701-1015. So is the site, 701, which many patients share."""
    patients = found.pairs.patients[:_COMPARED_WITH_IDS].tolist()
    pairs = zip(patients, _as_ids(found.pairs.values[: len(patients)]), strict=True)
    parts = (
        part if part and places_of(part, ids.ids[patient]) else None for patient, part in pairs
    )
    inside = _if_most(parts, len(patients))
    n_distinct = len(set(inside))
    return n_distinct > 1 and n_distinct**2 > 2 * len(inside)


def _is_free_text(found: Survey) -> bool:
    if _FROM_A_DICTIONARY.fits(found.column):
        return False
    if _FREE_TEXT.fits(found.column):
        return bool(dates.matching(found.pairs.values, r"\S{4}|\S\s+\S").any())
    n_phrases = dates.matching(found.pairs.of_one_patient(), rf"{_LETTER}\S*\s+.*{_LETTER}").sum()
    is_varied = n_phrases >= 3 and 3 * n_phrases >= len(found.pairs)
    return bool(is_varied or len(found.sentences.of_one_patient()))


def _is_label(found: Survey, has_patients: bool) -> bool:
    """Tell a sample's, a visit's or a row's own number from a measurement, which may be unique."""
    n_pairs, column = len(found.pairs), found.column
    is_named = _REFERENCE.fits(column) or meanings.COUNTER.fits(column)
    is_own = len(found.pairs.of_one_patient()) >= 0.8 * n_pairs
    numbers = numbers_in(found)
    if numbers is None:
        is_judged = is_named or (has_patients and not _FROM_A_DICTIONARY.fits(column))
        return is_own and is_judged and n_pairs >= (1 if is_named else 5)
    if not is_own or np.any(numbers != np.trunc(numbers)):
        return False
    if is_named:
        return n_pairs >= 3 and (has_patients or not meanings.COUNTER.fits(column))
    is_long = numbers.min() >= 100_000 and np.ptp(np.floor(np.log10(numbers))) <= 1
    is_round = 2 * np.count_nonzero(numbers % 100 == 0) > len(numbers)
    is_dense = n_pairs >= 10 and np.ptp(numbers) < 1.2 * n_pairs and has_patients
    is_measured = meanings.AGE.fits(column) or meanings.TIME.fits(column)
    return bool((is_long and not is_round and n_pairs >= 5) or (is_dense and not is_measured))


# Dates


def dating(found: Survey, has_patients: bool) -> str | None:
    """Say how a column would show a true date, or the amount by which dates were moved."""
    column = found.column
    if found.n_dates:
        if not has_patients:
            return "dates in a table that has no patient"
        if _OF_THE_EXTRACT.fits(column) or dates.known_days(found.shared, found.n_dated_patients):
            return KNOWN_DATE
        return "partial dates, made up to a day" if dates.is_by_the_month(found.shared) else None
    if found.kind not in ("text", "number") or not found.n_filled:
        return None
    labels = pa.array(column.value_labels.values(), pa.string())
    if dates.has_other_dates(labels).any() or dates.matching(labels, r"\d{4}-\d\d-\d\d").any():
        return "its value labels have dates"
    numbers = _telling_numbers(found, least_distinct=1 if _A_DATE.fits(column) else 3)
    if numbers is not None and (how := _dating_numbers(column, numbers)):
        return how
    if found.kind == "number":
        return None
    values = found.pairs.values
    if 2 * found.n_partial >= found.n_filled:
        return "partial dates"
    is_named = _A_DATE.fits(column) and numbers_in(found) is None
    is_named = is_named and bool(dates.matching(values, r"\d\d").any())
    if found.has_other_dates or is_named or dates.matching(values, r"\d{4}-\d\d-\d\d").any():
        return "dates in a form that cannot be moved"
    has_year = dates.matching(values, r"(^|\D)(19[5-9]|20[0-4])\d($|\D)")
    is_period = has_year.mean() >= _MOST and len(pc.unique(values)) > 1
    if is_period or (_A_YEAR.fits(column) and has_year.any()):
        return "calendar years"
    if dates.matching(values, dates.NAME_OF_A_DAY_OR_MONTH).mean() >= _MOST:
        return "part of a calendar date"
    return None


def has_only_dates(found: Survey) -> bool:
    """Say whether a text column's other digits are dates too, as a workbook's serials are."""
    if found.n_dates + found.n_partial >= _MOST * found.n_filled:
        return True
    if not found.n_dates:
        return False
    numbers = numbers_in(found, least_share=0)
    look_like_dates = numbers is not None and _dating_numbers(found.column, numbers) is not None
    return look_like_dates or _A_DATE.fits(found.column)


def _dating_numbers(column: Column, numbers: NDArray[np.float64]) -> str | None:
    def share(low: float, high: float) -> float:
        return float(np.mean((numbers >= low) & (numbers <= high)))

    is_named = _A_DATE.fits(column) or bool(_DATE_FORMAT.match(column.format))
    if share(1900, 2100) >= (0.3 if is_named or _A_YEAR.fits(column) else _MOST):
        return "calendar years"
    is_whole = bool(np.all(numbers == np.trunc(numbers)))
    is_of_the_calendar = _IN_THE_CALENDAR.fits(column) and not _SINCE_A_START.fits(column)
    if is_whole and is_of_the_calendar and 1 < np.median(numbers) <= 366:
        return "part of a calendar date"
    if is_whole and dates.are_run_together(numbers):
        return LIKE_A_DATE
    # A name is not enough, since "days from the date of surgery" is an interval.
    is_interval = _AN_INTERVAL.fits(column)
    if is_named and not is_interval and np.median(np.abs(numbers)) > 366:
        return LIKE_A_DATE
    if 2 * np.count_nonzero(numbers % 10 == 0) > len(numbers) and np.any(numbers % 60):
        return None  # Round numbers, as counts of cells and costs are.
    spans = []
    for start, units in _ORIGINS.items():
        first, last = (date(1990, 1, 1) - start).days, (date.today() - start).days + 366
        spans += [(first * unit, last * unit) for unit in units]
    return LIKE_A_DATE if max(share(*span) for span in spans) >= 0.98 else None


def count_from_one_day(numbers: NDArray[np.float64], days: NDArray[np.float64]) -> Mask:
    """Say which rows of `numbers` are `days` over again, as "years since the registry began" is."""
    numbers, days = numbers[:, np.isfinite(days)], days[np.isfinite(days)]
    has_both = np.isfinite(numbers)
    n_both = has_both.sum(axis=1)

    def centred(values: NDArray[np.float64]) -> NDArray[np.float64]:
        """Use only the shared cells, since the others may hold a huge filler such as 999999."""
        values = np.where(has_both, values, 0)
        return np.asarray((values - (values.sum(axis=1) / n_both)[:, None]) * has_both)

    with np.errstate(all="ignore"):
        x, y = centred(numbers), centred(days)
        xx, xy, yy = (np.einsum("ij,ij->i", *pair) / n_both for pair in ((x, x), (x, y), (y, y)))
        units = [365.25 / n for n in _IN_A_YEAR.values()]
        stray = np.min([yy - 2 * unit * xy + unit**2 * xx for unit in units], axis=0)
        # Years are often rounded to two decimals, or taken to have 365 days.
        is_close = stray <= (1.5 + np.sqrt(yy) / 500) ** 2
    return np.asarray(is_close & (yy >= 30**2) & (n_both >= 10))


# Ages


def is_age(found: Survey) -> bool:
    column = found.column
    is_named = _AGE_NAME.fits(column) and not _NOT_AN_AGE.fits(column)
    if not is_named or found.kind not in ("number", "text") or found.n_dates:
        return False
    return found.kind == "number" or bool(dates.matching(found.pairs.values, "[0-9]").any())


def only_mentions_an_age(column: Column) -> bool:
    """As "weight at age 18" does. It may be an age all the same."""
    texts = (column.name, column.label)
    is_an_age = _AGE_FIRST.fits(column) or _AGE_FIRST.is_in(column.label)
    return not is_an_age and any(map(_AGE_IN_PASSING.is_in, texts))


def units_in_a_year(text: str) -> float | None:
    """Return how many of the first unit that some text names are in a year.

    The one in "age at 6 months" says when, and is passed over.
    """
    unit = f"({'|'.join(_IN_A_YEAR)})"
    when = rf"\b(at|after|within) \d+ {unit}s|\d {unit}s (visit|follow)"
    found = re.search(rf"\b{unit}s\b|^ *{unit} *$", re.sub(when, "", meanings.spaced(text)))
    return _IN_A_YEAR[found[1] or found[2]] if found else None


def has_unknown_unit(found: Survey) -> bool:
    """Say whether an age with no unit in its name or label is too great to be in years."""
    ages = first_numbers(found.pairs.values)
    is_code = np.isin(ages, [999, 9999, *labelled_codes(found.column)])
    return bool(np.mean((ages > _OLDEST) & ~is_code) > 0.1) if len(ages) else False


def labelled_codes(column: Column) -> list[float]:
    """Return the codes that stand for something else than an age, as 99 may for "unknown"."""
    labels = column.value_labels.items()
    return [
        float(code) for code, label in labels if is_number(code) and not re.search(r"\d", label)
    ]


def first_numbers(values: pa.Array) -> NDArray[np.float64]:
    """Return numbers as they are, and of text such as "93 years" its first. NaN stands for none."""
    if pa.types.is_string(values.type) or pa.types.is_large_string(values.type):
        values = pc.struct_field(pc.extract_regex(values, r"(?P<n>[0-9]+(?:\.[0-9]+)?)"), "n")
    return as_floats(values)
