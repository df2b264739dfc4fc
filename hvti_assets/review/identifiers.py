"""Columns that are named or shaped like a direct identifier, or whose labels are free text."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hvti_assets.arrays import Values, byte_spans, contiguous, is_missing, is_true
from hvti_assets.review.meanings import FREE_TEXT, Meaning
from hvti_assets.sources.table import Column, type_name

_FEW_LABELS = 12

_NAMES = {
    "a medical record number": Meaning(
        r"mrn|medical record|(hospital|nhs|chi|chart|account|insurance|medicare) (no|num|number)",
        r"^(pat|pt)?mrn|^nhsn(o|um)|^ccfid",
    ),
    "a national number": Meaning(
        r"ssn|social security|national (id|insurance)|passport|licen[cs]e (no|num|number)"
    ),
    "a person's name": Meaning(
        r"(first|last|given|family|middle|maiden|full|patient|pat|pt|subject) s? ?name"
        r"|surname|forename|initials",
        r"^(name|[fl]name|(first|last|full|pat|pt|patient)name)$",
    ),
    "a telephone number": Meaning(r"(tele|cell)?phone|fax|(mobile|tel) (no|num|number)", r"^tel$"),
    "an email address": Meaning(r"e ?mail"),
    "an address": Meaning(r"address|addr|street|zip( ?code)?|post(al)? ?code"),
    "a birth date": Meaning(r"dob|date of birth|birth ?(date|day|dt)", r"^brthdtc?$"),
}
_SHAPES = {
    "a national number": r"^\d{3}-\d{2}-\d{4}$",
    "a telephone number": r"^(\+\d[\d ().-]{8,}|(1[ -])?\(?\d{3}\)?[ .-] ?\d{3}[ .-]\d{4})$",
    "an email address": r"^[^@\s]+@[^@\s]+\.[A-Za-z]{2,}$",
}


def named_like(column: Column) -> str | None:
    """Return the identifier that a column's name or label suggests."""
    return next((what for what, meaning in _NAMES.items() if meaning.fits(column)), None)


def identifier_in(column: Column, values: Values) -> str | None:
    """Say how a column looks like an identifier, from its name, its label and some values."""
    kind, present = type_name(column.type), int(np.count_nonzero(~is_missing(values)))
    if named := named_like(column):
        is_flag = kind == "logical" or (present >= 10 and len(pc.unique(values.drop_null())) <= 3)
        if not is_flag:  # Such as "followed up by phone".
            return f"named like {named}"
    if kind == "text" and present and _may_have_a_shape(values):
        text = pc.utf8_trim_whitespace(values.cast(pa.large_string()))
        for what, shape in _SHAPES.items():
            if 2 * np.count_nonzero(is_true(pc.match_substring_regex(text, shape))) >= present:
                return f"shaped like {what}"
    return None


def has_free_text_as_labels(column: Column, n_values: int) -> bool:
    """Stata's `encode` and SPSS's `autorecode` number texts from 1, and keep them as the labels.

    Those stay with a column when its rows go, so its values may show nothing of them.
    """
    labels = column.value_labels
    n_phrases = sum(len(label.split()) >= 3 for label in labels.values())
    if FREE_TEXT.fits(column):
        return n_phrases > 0 or len(labels) > _FEW_LABELS
    is_numbered = all(str(code) in labels for code in range(1, len(labels) * 9 // 10 + 1))
    are_rare = len(labels) > max(_FEW_LABELS, n_values / 2)
    return is_numbered and are_rare and 2 * n_phrases > len(labels)


def identifier_among(text: pa.Array) -> str | None:
    """Name an identifier whose shape some of this text has, even within a longer cell."""
    for what, shape in _SHAPES.items() if _may_have_a_shape(text) else ():
        within = rf"(^|[^\w.-])({shape[1:-1]})($|[^\w-])"
        if pc.match_substring_regex(text, within).true_count:
            return what
    return None


def _may_have_a_shape(text: Values) -> bool:
    """Rule most words out at once, since Arrow compiles a pattern anew for each call."""
    data, _, _ = byte_spans(contiguous(text.cast(pa.large_string())))
    return bool(np.any((data >= ord("0")) & (data <= ord("9")) | (data == ord("@"))))
