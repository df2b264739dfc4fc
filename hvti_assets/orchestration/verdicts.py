"""What a check found, in a form that Dagster stores and that the sensor can read back."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import dagster as dg

from hvti_assets.errors import count
from hvti_assets.health.assess import Concern, Trouble
from hvti_assets.orchestration.wording import identifier, inert
from hvti_assets.results import Finding
from hvti_assets.sources.table import ReadOptions
from hvti_assets.tables import Grid, as_markdown, plain

if TYPE_CHECKING:
    from hvti_assets.review.report import Review

_STATE = "For the sensor"


class Basis(NamedTuple):
    """Digests of all that a verdict rests on, by which the sensor sees whether it still holds."""

    version: str
    """Of what is registered."""
    subject: str
    """Of what else was judged: the stamps of files, or a declaration."""
    remedy: str = ""
    """Of anything more whose change might mend a failure."""


@dataclass(frozen=True)
class Verdict:
    passed: bool
    summary: str
    trouble: Trouble | None = None
    """Set if it needs a person."""
    file: str = ""
    pages: Mapping[str, str] = field(default_factory=dict, compare=False)
    """More to read, as markdown by title."""
    severe: bool = True
    """False for a failure that is only a notice."""
    basis: Basis | None = None
    reviews: Sequence[str] = ()
    """The ids of the reviews that it shows."""
    is_final: bool = False
    """Whether another run, on the same files, could do no more."""
    is_study_wide: bool = False
    listing: str = ""
    """Markdown to show in full under the summary, where a page would take a click."""

    @classmethod
    def of(cls, concerns: Sequence[Concern]) -> "Verdict":
        first, *others = concerns
        if not others:
            return cls(False, first.message, first.trouble, first.file)
        summary = f"{first.message} The report lists {count(len(others), 'more fault')}."
        report = as_markdown([concern.message for concern in concerns])
        return cls(False, summary, first.trouble, first.file, {"Report": report})

    @classmethod
    def of_findings(cls, findings: Sequence[Finding]) -> "Verdict":
        if failed := [finding for finding in findings if finding.status == "FAIL"]:
            return cls.of([Concern("damaged", one.file, one.message) for one in failed])
        if unchecked := [finding for finding in findings if finding.status == "PENDING"]:
            return cls.of([Concern("unreadable", one.file, one.message) for one in unchecked])
        return cls(True, f"{count(len(findings), 'file')} checked, with no fault.")

    @classmethod
    def read(cls, evaluation: dg.AssetCheckEvaluation) -> "Verdict":
        values: dict[str, Any] = {
            title: entry.value for title, entry in evaluation.metadata.items()
        }
        state = values.pop(_STATE, {})
        return cls(
            evaluation.passed,
            state.get("summary") or evaluation.description or "",
            state.get("trouble"),
            state.get("file", ""),
            {title: str(page) for title, page in values.items()},
            evaluation.severity == dg.AssetCheckSeverity.ERROR,
            Basis(*state["basis"]) if "basis" in state else None,
            tuple(state.get("reviews", ())),
            state.get("is_final", False),
            state.get("is_study_wide", False),
        )

    def says_the_same_as(self, other: "Verdict | None") -> bool:
        return other is not None and (self.passed, plain(self.summary)) == (
            other.passed,
            other.summary,
        )

    def fields(self, key: dg.AssetKey, check: str) -> dict[str, Any]:
        """Return the arguments that a check's result and its runless evaluation share."""
        state = {
            "summary": plain(self.summary),
            "trouble": self.trouble,
            "file": plain(self.file),
            "basis": list(self.basis or ()),
            "reviews": list(self.reviews),
            "is_final": self.is_final,
            "is_study_wide": self.is_study_wide,
        }
        pages = {title: dg.MetadataValue.md(page) for title, page in self.pages.items()}
        severity = dg.AssetCheckSeverity.ERROR if self.severe else dg.AssetCheckSeverity.WARN
        return {
            "asset_key": key,
            "check_name": check,
            "passed": self.passed,
            "severity": severity,
            "description": f"{inert(self.summary)}\n\n{self.listing}".rstrip(),
            "metadata": {
                **pages,
                _STATE: dg.MetadataValue.json({k: v for k, v in state.items() if v}),
            },
        }


# Word what waits at the gate, with what to click.

NOTHING_SHOWN = "none"
"""As a request's `shown`, this is no review's id, and so leaves every table waiting."""

_LAUNCHPAD = "open the menu beside Materialize, choose Open launchpad, and paste"


def review_verdict(
    key: dg.AssetKey, own: Sequence["Review"], alongside: Sequence["Review"] = ()
) -> Verdict:
    """`alongside` are the other tables of a zip, which are registered with these or not at all."""
    reviews = [*own, *alongside]
    first = next((review for review in own if review.alarming), own[0])
    alarming = [review for review in reviews if review.alarming]
    ids = [str(review.id) for review in reviews]
    pages = {"Report": "\n\n---\n\n".join(as_markdown(review.parts()) for review in reviews)}
    waiting = Verdict(False, "", "waiting", first.new, pages, severe=False, reviews=tuple(ids))
    if not alarming:
        pages["To give a message or your name"] = _launchpad_page(key, {})
        summary = f"A newer file is waiting ({_rows(first)}). Click Materialize to accept it."
        return replace(waiting, summary=summary)
    alarms = " ".join(alarming[0].alarms)
    if not first.alarming:
        alarms = f"It is in one delivery with {alarming[0].new}: {alarms}"
    if any(review.key_fault for review in alarming):
        step = "Mend the file or its key."
    else:
        accept = {"accept": " ".join(str(review.id) for review in alarming)}
        pages["To accept it"] = _launchpad_page(key, accept)
        step = (
            f"Materialize alone does not accept it. If it is right, {_LAUNCHPAD} this, with your "
            f"name and reason: `{_launchpad_line(key, accept)}`"
        )
    summary = f"Held for a person ({_rows(first)}). {alarms} {step}"
    return replace(waiting, summary=summary, trouble="held", severe=True)


def first_sight(label: str, size: int, path: Path, options: ReadOptions) -> Verdict:
    """Describe a file that was never registered, without converting it."""
    from hvti_assets.sources.formats import open_table
    from hvti_assets.sources.table import type_name

    table = open_table(path, options)
    sizes = [count(size, "byte"), count(len(table.columns), "column")]
    if table.n_rows is not None:
        sizes.insert(1, count(table.n_rows, "row"))
    columns = [(column.name, type_name(column.type), column.label) for column in table.columns]
    return Verdict(
        False,
        f"{label} has never been registered ({', '.join(sizes)}). Click Materialize to do so.",
        "waiting",
        label,
        {"Columns": as_markdown([Grid(("Column", "Type", "Label"), columns)])},
        severe=False,
    )


def _rows(review: "Review") -> str:
    rows = count(review.rows_new, "row")
    if review.rows_old is not None:
        rows += f", was {review.rows_old:,}"
    if review.rows_changed is not None:
        rows += f": {review.rows_added:,} added, {review.rows_removed:,} removed, "
        rows += f"{review.rows_changed:,} changed"
    return rows


def _config(given: dict[str, str]) -> list[str]:
    fields = given | {"by": "", "message": ""}
    return [f"{name}: {json.dumps(value)}" for name, value in fields.items()]


def _launchpad_line(key: dg.AssetKey, given: dict[str, str]) -> str:
    return f"ops: {{{identifier(*key.path)}: {{config: {{{', '.join(_config(given))}}}}}}}"


def _launchpad_page(key: dg.AssetKey, given: dict[str, str]) -> str:
    fields = "".join(f"      {line}\n" for line in _config(given))
    return (
        f"On the asset's page, {_LAUNCHPAD} this. Put your name in `by` and your reason in "
        f"`message`.\n\n```yaml\nops:\n  {identifier(*key.path)}:\n    config:\n{fields}```"
    )
