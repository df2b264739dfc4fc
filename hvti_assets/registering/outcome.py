"""Word what a registration or a cut did."""

from collections.abc import Iterable, Sequence

from hvti_assets.errors import HeldError, HvtiError, count, warn
from hvti_assets.registry.version import Version
from hvti_assets.results import (
    GateRecord,
    Records,
    Result,
    WriteRecord,
    awaiting_a_person,
)

_HEADINGS = {
    "name": "Name",
    "result": "Result",
    "version": "Version",
    "n_rows": "Rows",
    "n_cols": "Columns",
    "replaced": "Replaced",
}


def outcome(
    name: str,
    result: Result,
    version: Version | None = None,
    *,
    replaced: str | None = None,
    notes: Sequence[str] = (),
    reason: str | None = None,
) -> WriteRecord:
    """`version` is the current one afterwards, and `reason` says why nothing was written."""
    if reason or version is None:
        summary = f"{name}: {result}: {reason}"
    elif result == "unchanged":
        summary = f"{name}: unchanged, still {version.parquet}"
    else:
        size = f"{count(version.record.n_rows, 'row')}, {count(version.record.n_cols, 'column')}"
        before = f"replaces {replaced}" if replaced else "first version"
        summary = f"{name}: {result} {version.parquet} ({size}), {before}"
    fields = {k: v for k, v in version.record.items() if k != "review"} if version else {}
    return WriteRecord(
        fields,
        name=name,
        result=result,
        version=version.parquet if version else None,
        replaced=replaced,
        notes=list(notes),
        error=reason if result == "error" else None,
        summary=summary,
    )


def failure(name: str, error: HvtiError, current: Version | None = None) -> WriteRecord:
    record = outcome(name, "error", current, reason=str(error))
    record.exception = error
    return record


def reported(records: Iterable[WriteRecord]) -> Records[WriteRecord]:
    """Finish the writes for a Python caller: notes become warnings, and refusals one error."""
    done = Records(records, _HEADINGS)
    for record in done:
        for note in record.notes:
            warn(f"{record.name}: {note}")
    summaries = "\n".join(record.summary for record in done)
    raise_if_stopped(done, summaries)
    if len(done) == 1 and done[0].exception:
        raise done[0].exception
    if any(record.result == "error" for record in done):
        raise HvtiError(summaries)
    return done


def raise_if_stopped(records: Iterable[GateRecord], summary: str) -> None:
    """Raise HeldError if the gate has left any of these for a person."""
    if reviews := awaiting_a_person(records):
        ids = [review.id for review in reviews]
        accept = ids[0] if len(ids) == 1 else ids
        step = f"This error's `review` says what changed. To accept it, pass accept={accept!r}."
        raise HeldError(f"{summary}\n{step}", reviews)
