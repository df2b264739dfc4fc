"""One review, or several, as a page with pictures and patient values."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from hvti_assets.errors import listing
from hvti_assets.pages import page
from hvti_assets.review.findings import Findings
from hvti_assets.review.wording import (
    IF_NORMAL,
    also_waiting,
    describe_sizes,
    details,
    what_is_compared,
)
from hvti_assets.tables import Grid

if TYPE_CHECKING:
    from hvti_assets.review.pictured import Limits, Pictured


class Unreviewed(NamedTuple):
    """A table that a page only lists."""

    name: str
    verdict: str
    summary: str


class _Listed(NamedTuple):
    name: str
    verdict: str
    summary: str
    place: int | None = None
    is_alarming: bool = False


class _Step(NamedTuple):
    before: str
    typed: str = ""
    after: str = ""


def is_page(path: Path) -> bool:
    return path.suffix.lower() in page.SUFFIXES


def check_target(path: Path) -> None:
    """Refuse a file that `save` would, before any work is done."""
    if is_page(path):
        page.check_target(path, "review")
    else:
        from hvti_assets.review import saving  # It loads pandas.

        saving.check_target(path)


def page_of(
    reviews: Sequence[Findings], title: str | None = None, others: Sequence[Unreviewed] = ()
) -> page.Page:
    """Make the page of one review or, with a title, of several, the alarming ones first."""
    from hvti_assets.review.pictured import Limits  # It loads the chart library.

    reviews = sorted(reviews, key=lambda review: (not review.alarming, not review.changed))
    shown = [review for review in reviews if review.changed or title is None]
    limits = Limits().shared_by(len(shown))
    listed = [
        _Listed(
            one.dataset,
            _verdict(one, [other.dataset for other in _alongside(one, reviews)])[0],
            describe_sizes(one),
            place if one.changed else None,
            one.alarming,
        )
        for place, one in enumerate(reviews)
    ]
    return page.render(
        "review",
        title=title or f"Review of {reviews[0].dataset}",
        listed=[*listed, *(_Listed(*other) for other in others)] if title else [],
        sections=[
            (_section(one, _alongside(one, shown), is_alone=title is None), _pictured(one, limits))
            for one in shown
        ],
    )


def _pictured(review: Findings, limits: Limits) -> Pictured:
    from hvti_assets.review.pictured import Pictured, picture

    if not (review.changed and review.old):
        return Pictured()
    alarms: dict[str, list[str]] = {}
    for alarm in (alarm for alarm in review.alarms if len(alarm.columns) == 1):
        alarms.setdefault(alarm.columns[0].lower(), []).append(alarm)
    with review.opened() as (sides, matching):
        return picture(sides, matching, review.columns, alarms, limits)


def _alongside(review: Findings, reviews: Sequence[Findings]) -> list[Findings]:
    """Return the page's other alarming tables that are in one delivery with this one."""
    delivery = review.gate and review.gate.delivery
    if not (delivery and review.changed):
        return []
    others = (one for one in reviews if one is not review and one.alarming)
    return [one for one in others if one.gate and one.gate.delivery == delivery]


def _section(review: Findings, alongside: Sequence[Findings], is_alone: bool) -> dict[str, object]:
    held = [one.dataset for one in alongside]
    if is_alone and review.gate and review.changed:
        held = review.gate.find_held()
    names = ("name", "rows_old", "rows_new", "entered", "left", "events_old", "events_new")
    headings = (
        "Set",
        "Rows before",
        "Rows after",
        "Enter",
        "Leave",
        "Events before",
        "Events after",
    )
    sets = [[one[name] for name in names] for one in review.sets if one.rows_new is not None]
    return {
        "name": review.dataset,
        "compared": what_is_compared(review),
        "verdict": ". ".join(filter(None, _verdict(review, held))) + ".",
        "alarms": review.alarms,
        "summary": describe_sizes(review),
        "steps": list(_steps(review, alongside, held)),
        "sets": Grid(headings, sets),
        "broken": [one.error for one in review.sets if one.error],
        "n_cells": sum(review.cells_changed.values()),
        "details": details(review),
    }


def _verdict(review: Findings, held: Sequence[str]) -> tuple[str, str]:
    """Return a word, and what it means. `held` are other tables of its delivery."""
    if not review.changed:
        return "Unchanged", ""
    if review.key_fault:
        return "Refused", "Its key does not hold"
    if review.gate is None:
        return ("Alarming", "") if review.alarming else ("No alarm", "")
    if review.alarming:
        return "Held", "A person must decide"
    if held:
        return "No alarm", f"It waits for {listing(held, 3)}"
    return "No alarm", "" if review.gate.delivery else "It can be registered"


def _steps(review: Findings, alongside: Sequence[Findings], held: Sequence[str]) -> Iterator[_Step]:
    gate = review.gate
    if gate is None or not review.changed:
        return
    if review.set:
        yield _Step(f"Its effect on sets other than {review.set} is not shown here.")
    if others := also_waiting(review):
        yield _Step(others)
    if gate.delivery:
        yield _Step(f"The changed tables of {gate.delivery} are registered together, or none is.")
    if faulty := [one.dataset for one in (review, *alongside) if one.key_fault]:
        yield _Step(f"Mend the build of {listing(faulty, 3)}, or the key that is declared for it.")
        return
    if held and not alongside:
        yield _Step("To see them all, and how to accept them:", gate.review_all)
        return
    accept = " ".join([gate.command, *(f"--accept {one.id}" for one in (review, *alongside))])
    if alongside:
        names = listing([one.dataset for one in (review, *alongside) if one.alarming])
        yield _Step(f"If you have read the alarms of {names}, and all is right, accept:", accept)
    elif review.alarming:
        yield _Step(
            "If it is a mistake, mend it and build again. If it is right, accept it:", accept
        )
    else:
        yield _Step("To register it as it is shown here:", accept)
    if setting := review.allowance():
        yield _Step(IF_NORMAL, setting, f"under {gate.settings_at}.")
