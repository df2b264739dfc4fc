"""The review of a table whose first row may be a patient's, and not the names of its columns."""

from dataclasses import replace

from hvti_assets.errors import listing
from hvti_assets.review.findings import Alarm
from hvti_assets.review.report import Review
from hvti_assets.sources.convert import Converted

_WITHHELD = "Its details may name a column, and so are shown only at a terminal."
_MOST_SHOWN = 30


class NamelessReview(Review):
    """Has counts and the names of alarms, and so may be kept, logged or shown anywhere."""

    at_a_terminal: str
    """The whole report, with the first row. It is patient data, and no part of `to_dict`."""


def alarm_sentence(name: str, label: str, row: int) -> str:
    return (
        f"Nothing shows row {row} of {label} to be column names, and not a patient's values. Look "
        f"at it in the file, or with `hvti review {name}` at a terminal. If it is data, add a row "
        "of names above it."
    )


def without_names(review: Review, converted: Converted) -> NamelessReview:
    """Copy only what cannot hold a column's name."""
    bare = NamelessReview(
        dataset=review.dataset,
        old=review.old,
        new=review.new,
        changed=review.changed,
        rows_old=review.rows_old,
        rows_new=review.rows_new,
        cols_old=review.cols_old,
        cols_new=review.cols_new,
        id=review.id,
        key=review.key,
        key_fault=review.key_fault,
        notes=list(converted.notes),  # A reader that is unsure numbers the columns in them.
    )
    if review.gate:
        bare.stands_at(review.gate)
    bare.checks = [
        replace(
            check, sentence=f"The check '{check.name}' {'passes' if check.passed else 'fails'}."
        )
        for check in review.checks
    ]
    sentences = {alarm.name: _WITHHELD for alarm in review.alarms}
    sentences |= {a.name: str(a) for a in review.alarms if a.name == "header_unsure"}
    if review.key_fault:
        sentences["key_fault"] = (
            f"Its first row may not be column names, and the key ({', '.join(review.key)}) is "
            "absent or repeats."
        )
    bare.alarms = [Alarm(name, sentence) for name, sentence in sentences.items()]
    names = listing([column.name for column in converted.columns], _MOST_SHOWN)
    bare.at_a_terminal = f"{review}\n\nIts columns would be called: {names}"
    return bare
