"""What a check found, in a form that Dagster stores and that the sensor can read back."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import dagster as dg
from pydantic import BaseModel, Field

from hvti_assets.errors import count
from hvti_assets.health.assess import Concern, Trouble, concerns_in
from hvti_assets.orchestration.pages import identifier, inert, worded
from hvti_assets.registry.table import Table
from hvti_assets.results import Finding
from hvti_assets.review.report import Review
from hvti_assets.sources.formats import open_table
from hvti_assets.sources.table import ReadOptions, type_name
from hvti_assets.tables import Grid, as_markdown, plain

_STATE = "For the sensor"


class CheckInputs(NamedTuple):
    """All that a verdict rests on, by which the sensor sees whether it still holds."""

    version: str
    """A digest of what is registered."""
    subject: str
    """A digest of what else was judged: the stamps of files, or a declaration."""
    remedy: str = ""
    """A digest of anything more whose change might mend a failure."""
    period: int = 0
    """The stretch of time in which it was judged, for a verdict that grows old."""


class _Stored(BaseModel):
    """What a check's result keeps for the sensor to read back."""

    summary: str = ""
    trouble: Trouble | None = None
    file: str = ""
    basis: CheckInputs | None = None
    reviews: list[str] = Field(default_factory=list)
    is_final: bool = False
    is_study_wide: bool = False
    seen_at: float = 0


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
    inputs: CheckInputs | None = None
    reviews: Sequence[str] = ()
    """The ids of the reviews that it shows."""
    is_final: bool = False
    """Whether another run, on the same files, could do no more."""
    is_study_wide: bool = False
    seen_at: float = 0
    """When a mirror was last found to be in step."""
    listing: str = ""
    """Markdown to show in full under the summary, where a page would take a click."""

    @classmethod
    def of(cls, concerns: Sequence[Concern], table: Table | None = None) -> "Verdict":
        first, texts = concerns[0], [worded(concern, table) for concern in concerns]
        verdict = cls(False, texts[0], first.trouble, first.file, severe=first.trouble != "stale")
        if len(texts) == 1:
            return verdict
        summary = f"{texts[0]} The report lists {count(len(texts) - 1, 'more fault')}."
        return replace(verdict, summary=summary, pages={"Report": as_markdown(list(texts))})

    @classmethod
    def of_findings(cls, findings: Sequence[Finding]) -> "Verdict":
        if concerns := concerns_in(findings):
            return cls.of(concerns)
        return cls(True, f"{count(len(findings), 'file')} checked, with no fault.")

    @classmethod
    def read(cls, evaluation: dg.AssetCheckEvaluation) -> "Verdict":
        values = {title: entry.value for title, entry in evaluation.metadata.items()}
        stored = _Stored.model_validate(values.pop(_STATE, {}))
        return cls(
            passed=evaluation.passed,
            summary=stored.summary or evaluation.description or "",
            trouble=stored.trouble,
            file=stored.file,
            pages={title: str(page) for title, page in values.items()},
            severe=evaluation.severity == dg.AssetCheckSeverity.ERROR,
            inputs=stored.basis,
            reviews=tuple(stored.reviews),
            is_final=stored.is_final,
            is_study_wide=stored.is_study_wide,
            seen_at=stored.seen_at,
        )

    def says_the_same_as(self, other: "Verdict | None") -> bool:
        if other is None:
            return False
        return self.passed == other.passed and plain(self.summary) == other.summary

    def fields(self, key: dg.AssetKey, check: str) -> dict[str, Any]:
        """Return the arguments that a check's result and its runless evaluation share."""
        stored = _Stored(
            summary=plain(self.summary),
            trouble=self.trouble,
            file=plain(self.file),
            basis=self.inputs,
            reviews=list(self.reviews),
            is_final=self.is_final,
            is_study_wide=self.is_study_wide,
            seen_at=self.seen_at,
        )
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
                _STATE: dg.MetadataValue.json(
                    stored.model_dump(mode="json", exclude_defaults=True)
                ),
            },
        }


# What waits at the gate, with what to click

_LAUNCHPAD = "open the menu beside Materialize, choose Open launchpad, and paste"


def review_verdict(
    key: dg.AssetKey, own: Sequence[Review], alongside: Sequence[Review] = ()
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
    alarms = " ".join(alarming[0].alarm_sentences())
    if not first.alarming:
        alarms = f"It is in one delivery with {alarming[0].new}: {alarms}"
    if any(review.key_fault for review in alarming):
        step = "Mend the file or its key."
    elif any("header_unsure" in review.alarm_names for review in alarming):
        step = "Its first row is not shown here, so accept it at a terminal, with `hvti register`."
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
    table = open_table(path, options)
    sizes = [count(size, "byte"), count(len(table.columns), "column")]
    if table.n_rows is not None:
        sizes.insert(1, count(table.n_rows, "row"))
    columns = [(column.name, type_name(column.type), column.label) for column in table.columns]
    if table.unsure_header:  # Its names may be a patient's values.
        columns = [(f"Column {n}", kind, "") for n, (_, kind, _) in enumerate(columns, 1)]
    return Verdict(
        False,
        f"{label} has never been registered ({', '.join(sizes)}). Click Materialize to do so.",
        "waiting",
        label,
        {"Columns": as_markdown([Grid(("Column", "Type", "Label"), columns)])},
        severe=False,
    )


def _rows(review: Review) -> str:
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
