"""The records that the Python interface returns, and that `--json` prints."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from hvti_assets.errors import for_the_data_manager
from hvti_assets.tables import Grid, Part, Shown

if TYPE_CHECKING:
    import pandas as pd

AlarmName = Literal[
    "column_dropped",
    "column_retyped",
    "column_emptied",
    "column_added",
    "rows_lost",
    "rows_repeated",
    "values_rewritten",
    "values_blanked",
    "values_shifted",
    "missing_filled",
    "category_gone",
    "events_undone",
    "identifier_added",
    "header_unsure",
    "older_file",
    "seen_before",
    "cut_short",
    "check_failed",
    "opted_out",
]
"""The alarms that a person can accept, and that `allow` can turn off, but for `opted_out`."""


Allowance = AlarmName | dict[AlarmName, list[str]]
"""An item of `allow`: an alarm, or alarms with the columns for which they are allowed."""

Pattern = Literal[
    "exchanged",
    "misaligned",
    "recoded",
    "rescaled",
    "offset",
    "rewritten",
    "blanked",
    "truncated",
    "rounded",
    "moved_on",
    "grew",
    "filled",
    "corrected",
]
"""What happened to a column's values, worst first. The last four are routine."""


def drop_nulls(mapping: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in mapping.items() if value is not None}


class Record(dict[str, Any]):
    """A dict whose keys are attributes too. A field that is not set reads as None."""

    if not TYPE_CHECKING:  # Type checkers then know only the fields that a subclass declares.

        def __getattr__(self, name):
            if name in self:
                return self[name]
            if any(name in getattr(cls, "__annotations__", ()) for cls in type(self).__mro__):
                return None
            raise AttributeError(f"{type(self).__name__} has no field {name!r}")


RecordT = TypeVar("RecordT", bound=Record)


class Records(Shown, list[RecordT]):
    """A list of records that shows as a table."""

    def __init__(
        self,
        records: Iterable[RecordT] = (),
        headings: Mapping[str, str] | None = None,
        footer: Sequence[str] = (),
    ) -> None:
        """`headings` names the keys to show. A column that is empty throughout is left out."""
        super().__init__(records)
        self.headings, self.footer = dict(headings or {}), list(footer)

    def parts(self) -> Sequence[Part]:
        if not self:
            return self.footer
        keys = [
            key
            for key in self.headings
            if any(record.get(key) not in (None, "") for record in self)
        ]
        rows = [[record.get(key) for key in keys] for record in self]
        return [Grid([self.headings[key] for key in keys], rows), *self.footer]

    def to_frame(self) -> pd.DataFrame:
        """Return the records as a pandas frame, with one row each.

        Example:
            >>> frame = study.history("built").to_frame()
        """
        import pandas as pd

        return pd.DataFrame([dict(record) for record in self])


class ColumnRecord(Record):
    """A column whose values changed in rows that both tables have."""

    column: str
    label: str
    pattern: Pattern
    sentence: str
    """What happened, with no cell's value."""
    routine: bool
    """Whether it raises no alarm, even one that is allowed."""
    changed: int
    """The number of its cells that differ. The next four count some of those."""
    rose: int
    fell: int
    filled: int
    blanked: int


class KeyRecord(Record):
    """A key that was found for a dataset."""

    name: str
    key: list[str] | None
    """None if no columns but measurements tell its rows apart."""
    origin: Literal["define.xml", "data"] | None


class FoundColumn(Record):
    """A column that `hvti find` found."""

    study: str
    """The folder's name."""
    name: str
    """The dataset, analysis set or master."""
    column: str
    label: str


class SetRecord(Record):
    """What accepting a file would do to an analysis set that is cut from it."""

    name: str
    rows_old: int | None
    rows_new: int | None
    entered: int | None
    """This and `left` count patients."""
    left: int | None
    events_old: int | None
    """None unless it declares an `event` or a `censor`."""
    events_new: int | None
    events_undone: int | None
    """Rows that stay in the set, and whose event has become a non-event."""
    error: str | None
    """Why it could not be cut."""


class MoveRecord(Record):
    """Some patients who entered or left an analysis set, for one cause."""

    direction: Literal["entered", "left"]
    cause: Literal["new", "gone", "spared", "excluded"]
    """They are new to the data or gone from it, or a rule now spares or excludes them."""
    reason: str | None
    """That rule's."""
    n: int
    unit: Literal["patient", "row"]
    """`row` if nothing names the patient, and the set's `id` has several columns."""


class VersionRecord(Record):
    """A version of a dataset or a cut of an analysis set, as `history` lists it."""

    file: str
    """The source file. For a cut, the set's own file."""
    parquet: str
    """The version's name."""
    sha256: str
    source_sha256: str | None
    schema_sha256: str | None
    missing_sha256: str | None
    """The checksum of its special missing codes, if it has any."""
    extract_date: str
    """The version date, as YYYY-MM-DD. For a cut, the day that it was written."""
    n_rows: int
    n_cols: int
    label: str | None
    """The data set's own label, if its file gave one."""
    reader: str | None
    settings: dict[str, Any] | None
    """The reading settings that made it."""
    parent: str | None
    """The version that a cut was cut from."""
    parent_versions: dict[str, str] | None
    inputs: dict[str, dict[str, str]] | None
    """For a derived dataset, the `kind`, `version` and `sha256` of each input, by name."""
    query_sha256: str | None
    kept_as: str | None
    """The name of a cut's copy in the archive."""
    review: dict[str, Any] | None
    """The `id` and the counts of its review against the version before it."""
    accepted: list[AlarmName] | None
    """The alarms that the person who registered it accepted."""
    accepted_by: str | None
    changes: str | None
    """In `history`, those counts in words."""
    tags: list[str] | None
    by: str | None
    """The name that a person gave in Dagster, where `registered_by` is the server's account."""
    actor: Literal["person", "sensor"] | None
    withdrawn_at: str | None
    withdrawn_by: str | None
    withdrawn_message: str | None
    purged_at: str | None
    purged_by: str | None
    purged_message: str | None
    acknowledged_at: str | None
    """Set if a person keeps it in use although its source was later read differently."""
    acknowledged_by: str | None
    acknowledged_message: str | None
    registered_at: str | None
    """This and the next four are None for a version that R wrote."""
    registered_by: str | None
    message: str | None
    tool: str | None
    dagster_run: str | None


Result = Literal[
    "registered", "migrated", "cut", "unchanged", "held", "waiting", "skipped", "missing", "error"
]

State = Literal[
    "new",
    "current",
    "waiting",
    "held",
    "missing",
    "stale",
    "failing",
    "damaged",
    "unreadable",
    "unsupported",
]
"""`damaged` and `unsupported` are given only for a folder of studies."""


class StatusRecord(Record):
    """The state of a dataset, an analysis set or a master, or of a mirror with purged data."""

    name: str
    kind: Literal["dataset", "set", "master", "study", "file", "mirror"]
    state: State
    version: str | None
    note: str | None
    study: str | None
    """In the status of several studies, the folder's name."""
    git: str | None
    """With `pipeline.git`, whether the study is clean and in step with its upstream."""


class Finding(Record):
    """What `verify` found of one file."""

    file: str
    status: Literal["OK", "PENDING", "FAIL"]
    message: str
    study: str | None
    """In the findings of several studies, the folder's name."""

    def __init__(
        self,
        file: str,
        status: Literal["OK", "PENDING", "FAIL"],
        message: str,
        *,
        entry: str | None = None,
        routine: bool = False,
    ) -> None:
        super().__init__(file=file, status=status, message=for_the_data_manager(message))
        self.entry = entry
        """The manifest entry whose registered file this is."""
        self.routine = routine
        """Whether the message says no more than the status."""


class TagRecord(Record):
    """A name for the whole study as it stood at one moment."""

    name: str
    tagged_at: str
    tagged_by: str
    """The account or, for a tag that was made in Dagster, the person."""
    message: str | None
    versions: dict[str, dict[str, str]]
    """The `kind`, `version` and `sha256` of each dataset and analysis set, by name."""
    without: list[str] | None
    """What was left out."""
    waiting: list[str] | None
    """The datasets that had a newer file waiting."""
    held: list[str] | None
    """The datasets that had a file held."""


class WithdrawalRecord(Record):
    """What `withdraw`, `purge` or `acknowledge` did."""

    name: str
    result: Literal["withdrawn", "purged", "acknowledged"]
    versions: list[str]
    current: str | None
    """The version that is current afterwards."""
    notes: list[str]
    summary: str


class UseRecord(Record):
    """Something that rests on a version."""

    kind: Literal["tag", "cut", "derived", "combined", "record", "export"]
    name: str
    """A tag, set or dataset; or the path of a saved provenance record or an export."""
    version: str | None
    """The cut or the version, where it is one."""
    rests_on: str
    """The version asked about, or one that was made from it."""


class EventRecord(Record):
    """One thing that happened in a study."""

    at: str
    """When. For a version that R wrote, only its version date is known."""
    event: Literal[
        "registered",
        "cut",
        "tagged",
        "withdrawn",
        "purged",
        "acknowledged",
        "exported",
        "opted_out",
        "opt_out_undone",
    ]
    name: str
    version: str | None
    by: str | None
    changes: str | None
    accepted: list[AlarmName] | None
    message: str | None
    study: str | None
    """In the history of several studies, the folder's name."""


class ChangeRecord(Record):
    """How one dataset or analysis set differs between two moments."""

    name: str
    change: Literal["unchanged", "changed", "added", "removed"]
    old: str | None
    new: str | None
    summary: str
    review: dict[str, Any] | None
    columns: list[str] | None
    """The columns that were compared, if a record asked for only some."""
    notes: list[str] | None
    """For a record: what else bears on it, such as that the table is now stale."""

    report: Shown | None = None
    """The review itself. It is not a key."""


LoadState = Literal["current", "waiting", "stale", "earlier", "pinned", "withdrawn", "working"]


class LoadRecord(Record):
    """One load, as a provenance record keeps it."""

    dataset: str
    kind: Literal["dataset", "set", "master"]
    version: str | None
    """None where the source file itself was read."""
    version_date: str
    date_is: Literal["version date", "written", "modified"]
    source: str | None
    """The source file, or the version that a set was cut from."""
    n_rows: int
    sha256: str
    missing_sha256: str | None
    state: LoadState
    asked_for: str | None
    kept_as: str | None
    """The lasting name of a cut that was then the current one."""
    tag: str | None
    where: str | None
    """The condition on its rows. One on a key or a rare value is recorded without its text."""
    n_rows_kept: int | None
    columns: list[str] | None
    """Those that were asked for, and those that `where` names. None for all."""


class AttritionRecord(Record):
    """The rows that one rule of an analysis set excluded."""

    rule: int
    reason: str
    n_before: int
    n_excluded: int
    n_after: int
    n_na_kept: int | None
    """Rows for which the rule's result was missing, and which it therefore kept."""


class CodebookTable(Record):
    """One table of a codebook."""

    name: str
    label: str | None
    version: str
    key: list[str]
    n_rows: int
    n_patients: int | None
    """None if no column is known to name the patient."""
    n_cols: int


class ExportedTable(Record):
    """One table of an export."""

    name: str
    file: str
    version: str
    sha256: str
    """Of the version. Those of the exported files are in SHA256SUMS."""
    n_rows: int
    n_cols: int
    format_version: str | None
    """Of a transport file: whether it is of version 5 or 8, and why."""


class TreatmentRecord(Record):
    """What a pseudonymised export does with one column."""

    table: str
    column: str
    action: Literal["coded", "moved", "capped", "kept", "left_out"]
    why: str | None


class ExportRecord(Record):
    """What `export` wrote."""

    to: str
    format: str
    tables: list[ExportedTable]
    recipient: str | None
    """This and the next are set if it was pseudonymised."""
    columns: list[TreatmentRecord] | None
    n_opted_out: int | None
    """The patients in it who have opted out. None if that is not known."""
    notes: list[str]
    summary: str


class PatientRecord(Record):
    """A table that holds a patient, or one that could not be searched."""

    study: str
    """The folder's name."""
    name: str
    column: str | None
    """The one that was searched."""
    versions: list[str]
    """The versions or cuts that hold the patient, newest first."""
    withdrawn: list[str] | None
    """Those of them that are withdrawn."""
    in_current: bool | None
    tags: list[str] | None
    """This and the next three rest on those versions, or on what was made from them."""
    records: list[str] | None
    exports: list[str] | None
    mirrors: list[str] | None
    not_searched: str | None
    """Why some or all of it could not be searched."""


class OptOutRecord(Record):
    """What `opt-out` did."""

    result: Literal["opted_out", "undone", "unchanged"]
    n_patients: int
    """Those whom this added to the list, or took off it."""
    n_opted_out: int
    """All who are on the list afterwards."""
    tables: list[str]
    """The current tables that hold any of the patients given."""
    notes: list[str]
    summary: str


class PushRecord(Record):
    """What `push` changed in the mirror."""

    mirror: str
    copied: list[str]
    removed: list[str]
    failed: list[str]
    """Sentences that name what was left out, since this account may not read it."""
    bytes: int
    """The size of what was copied."""
    notes: list[str]
    summary: str


class RestoreRecord(Record):
    """What `restore` brought back."""

    mirror: str
    restored: list[str]
    """Paths from the study's folder."""
    set_aside: list[str]
    """Where the damaged files now lie."""
    failed: list[str]
    """For each file that the mirror could not give, a sentence that says why."""
    notes: list[str]
    summary: str
