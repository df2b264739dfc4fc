"""What a registration or a cut did."""

from dataclasses import dataclass, field
from typing import Literal

from hvti_assets.errors import count
from hvti_assets.registry.manifest import Mapping, Version

Result = Literal["registered", "migrated", "cut", "unchanged", "skipped", "missing", "error"]


@dataclass(frozen=True)
class Outcome:
    name: str
    result: Result
    version: Version | None = None
    """The current version afterwards."""
    replaced: str | None = None
    notes: list[str] = field(default_factory=list)
    reason: str | None = None
    """Why it was skipped or failed."""

    def summary(self) -> str:
        if self.reason or self.version is None:
            return f"{self.name}: {self.result}: {self.reason}"
        if self.result == "unchanged":
            return f"{self.name}: unchanged, still {self.version.parquet}"
        record = self.version.record
        size = f"{count(record['n_rows'], 'row')}, {count(record['n_cols'], 'column')}"
        replaced = f"replaces {self.replaced}" if self.replaced else "first version"
        return f"{self.name}: {self.result} {self.version.parquet} ({size}), {replaced}"

    def record(self) -> Mapping:
        return {
            **(self.version.record if self.version else {}),
            "name": self.name,
            "result": self.result,
            "version": self.version.parquet if self.version else None,
            "replaced": self.replaced,
            "notes": self.notes,
            "error": self.reason if self.result == "error" else None,
            "summary": self.summary(),
        }
