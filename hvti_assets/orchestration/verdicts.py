"""What a check found, in a form that Dagster stores and that the sensor can read back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import dagster as dg
from pydantic import BaseModel, Field

from hvti_assets.errors import count
from hvti_assets.health.assess import Concern, Trouble, concerns_in
from hvti_assets.orchestration.links import Link
from hvti_assets.orchestration.pages import for_dagster, inert, worded
from hvti_assets.registry.table import Table
from hvti_assets.results import Finding
from hvti_assets.tables import plain

_STATE = "For the sensor"
_BULLET = "\n- "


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
    brief: str | None = None
    link: Link | None = None


@dataclass(frozen=True)
class Verdict:
    passed: bool
    summary: str
    trouble: Trouble | None = None
    """Set if it needs a person."""
    file: str = ""
    pages: Mapping[str, dg.MetadataValue[Any]] = field(default_factory=dict, compare=False)
    """More to read, by title."""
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
    listing: Sequence[str] = ()
    """Lines of markdown to list under the summary."""
    brief: str | None = None
    """For its line on the attention list, if the start of the summary would not do."""
    link: Link | None = None
    """To the launchpad that takes the next step."""

    @classmethod
    def of(cls, concerns: Sequence[Concern], table: Table | None = None) -> "Verdict":
        first, texts = concerns[0], [worded(concern, table) for concern in concerns]
        verdict = cls(False, texts[0], first.trouble, first.file, severe=first.trouble != "stale")
        if len(texts) == 1:
            return verdict
        summary = f"{texts[0]} It has {count(len(texts) - 1, 'more fault')}."
        return replace(verdict, summary=summary, listing=list(map(inert, texts[1:])))

    @classmethod
    def of_findings(cls, findings: Sequence[Finding]) -> "Verdict":
        if concerns := concerns_in(findings):
            return cls.of(concerns)
        return cls(True, f"{count(len(findings), 'file')} checked, with no fault.")

    @classmethod
    def read(cls, evaluation: dg.AssetCheckEvaluation) -> "Verdict":
        pages = dict(evaluation.metadata)
        stored = _Stored.model_validate(pages.pop(_STATE).value if _STATE in pages else {})
        return cls(
            passed=evaluation.passed,
            summary=stored.summary or evaluation.description or "",
            trouble=stored.trouble,
            file=stored.file,
            pages=pages,
            severe=evaluation.severity == dg.AssetCheckSeverity.ERROR,
            inputs=stored.basis,
            reviews=tuple(stored.reviews),
            is_final=stored.is_final,
            is_study_wide=stored.is_study_wide,
            seen_at=stored.seen_at,
            listing=(evaluation.description or "").split(_BULLET)[1:],
            brief=stored.brief,
            link=stored.link,
        )

    def placed_in(self, root: Path) -> "Verdict":
        """Give the commands that it suggests their folder, so that they can be pasted."""
        listing = [for_dagster(line, root) for line in self.listing]
        return replace(self, summary=for_dagster(self.summary, root), listing=listing)

    def says_the_same_as(self, other: "Verdict | None") -> bool:
        if other is None:
            return False
        return self.passed == other.passed and self._description == other._description

    @property
    def _description(self) -> str:
        """The link comes early, since the page folds a long description."""
        lead = f"{inert(self.summary)} **{self.link}**" if self.link else inert(self.summary)
        return _BULLET.join([lead, *self.listing])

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
            brief=self.brief and plain(self.brief),
            link=self.link,
        )
        severity = dg.AssetCheckSeverity.ERROR if self.severe else dg.AssetCheckSeverity.WARN
        return {
            "asset_key": key,
            "check_name": check,
            "passed": self.passed,
            "severity": severity,
            "description": self._description,
            "metadata": {
                **self.pages,
                _STATE: dg.MetadataValue.json(
                    stored.model_dump(mode="json", exclude_defaults=True)
                ),
            },
        }
