"""The commands that write: versions, cuts, snapshots, tags, permissions, exports and mirrors."""

from __future__ import annotations

import shlex
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

import click

from hvti_assets.cli.common import Output, json_option, message_option, reporting, study_command
from hvti_assets.errors import HvtiError, HvtiWarning, count, listing
from hvti_assets.progress import bar
from hvti_assets.results import Records
from hvti_assets.tables import Grid, as_text

if TYPE_CHECKING:
    from hvti_assets.registering.arrivals import Request
    from hvti_assets.registering.outcome import Outcome
    from hvti_assets.review.report import Review
    from hvti_assets.study import Study


_extract_date = click.option(
    "--extract-date",
    type=click.DateTime(["%Y-%m-%d"]),
    metavar="YYYY-MM-DD",
    help="The version date. Default: the date in the file's name, or the day it was modified.",
)
_accept = click.option(
    "--accept", multiple=True, metavar="ID", help="Accept the review with this id. Repeatable."
)
_reconvert = click.option(
    "--reconvert", is_flag=True, help="Convert unchanged files too, as `verify --deep` may advise."
)


def _request(
    extract_date: datetime | None, message: str | None, accept: Sequence[str], reconvert: bool
) -> Request:
    from hvti_assets.registering.arrivals import Request, review_ids
    from hvti_assets.registry.audit import Audit

    day = extract_date.date() if extract_date else None
    return Request(day, Audit(message), bar, review_ids(accept), reconvert=reconvert)


def _through_gate(
    out: Output, run: Callable[[Request], list[Outcome]], request: Request, command: str
) -> list[Outcome]:
    """Run a command. At a terminal, show each held review, and run again if one is accepted."""
    from hvti_assets.registering.outcome import awaiting_a_person

    outcomes, declined = run(request), set[str | None]()
    while out.is_at_a_terminal:
        accepted: list[str] = []
        for review in awaiting_a_person(outcomes):
            if review.id in declined:
                continue
            out.say(f"\n{out.report(review)}\n")
            if out.confirm(f"Accept {review.new}?"):
                accepted.append(str(review.id))
            else:
                declined.add(review.id)
        if not accepted:
            break
        declined.update(accepted)  # One that is held again is not asked about twice.
        request = replace(request, accept=[*accepted, *request.accept])
        outcomes = run(request)
    _say_how_to_accept(out, awaiting_a_person(outcomes), command, request)
    return outcomes


def _say_how_to_accept(out: Output, reviews: list[Review], command: str, request: Request) -> None:
    if reviews:
        options = [f"--accept {review.id}" for review in reviews]
        if request.reconvert:
            options.append("--reconvert")
        given = click.get_current_context().params
        place = given.get("study") or given.get("master_yml")
        where = f" --study {shlex.quote(str(place))}" if place else ""
        accept = f"{command} {' '.join(options)}{where if 'study' in given else ''}"
        out.say(f"`hvti review{where}` shows what changed. To accept it: {accept}")


def _counts(outcome: Outcome | None) -> list[str]:
    """Return the review's counts, unless a first version or a refusal leaves none worth saying."""
    from hvti_assets.review.wording import describe_counts

    review = outcome.review if outcome and not outcome.exception else None
    if review is None or review.old is None or not review.changed:
        return []
    counts = f"{count(review.rows_new, 'row')}: {describe_counts(review.counts())}."
    # The alarms of a held table follow, and say what happened.
    return [counts] if outcome and outcome.is_stopped else [counts, *review.sentences()]


def _tell(out: Output, outcome: Outcome) -> None:
    if outcome.is_told_by_another:
        return
    for counts in _counts(outcome):
        out.say(f"{outcome.name}: {counts}")
    say = out.complain if outcome.exception else out.say
    say("\n  ".join([outcome.summary, *outcome.notes]))


def _any_failed(outcomes: Iterable[Outcome]) -> bool:
    return any(outcome.exception or outcome.is_stopped for outcome in outcomes)


@click.command()
@click.argument("names", nargs=-1, metavar="[NAME]...")
@_extract_date
@message_option
@_accept
@_reconvert
@study_command
def register(
    out: Output,
    study: Study,
    names: tuple[str, ...],
    extract_date: datetime | None,
    message: str | None,
    accept: tuple[str, ...],
    reconvert: bool,
) -> None:
    """Review new files and queries, and register them as versions. With no NAME, all datasets.

    An alarming table is held, and the exit status is 1, until its review is accepted.
    """
    from hvti_assets.registering.outcome import write_records

    told: set[str] = set()

    def run(request: Request) -> list[Outcome]:
        outcomes = []
        for outcome in study.each_registration(names, request):
            if outcome.name not in told or outcome.result != "unchanged":
                _tell(out, outcome)
            outcomes.append(outcome)
        told.update(outcome.name for outcome in outcomes)
        return outcomes

    folder = study.folder()
    for doubt in (*folder.doubts(), *([] if names else folder.notices_of_unread())):
        out.complain(doubt)
    request = _request(extract_date, message, accept, reconvert)
    outcomes = _through_gate(out, run, request, shlex.join(["hvti", "register", *names]))
    if not outcomes:
        out.say(f"The study has no datasets. Put SAS files in {folder.layout.folder}.")
    out.finish(write_records(outcomes), _any_failed(outcomes))


@click.command()
@click.argument("names", nargs=-1, metavar="[SET]...")
@message_option
@study_command
def cut(out: Output, study: Study, names: tuple[str, ...], message: str | None) -> None:
    """Cut analysis sets from their parents' current versions. With no SET, all of them."""
    from hvti_assets.registering.outcome import write_records
    from hvti_assets.registry.audit import Audit

    outcomes = []
    for outcome in study.each_cut(names, Audit(message)):
        _tell(out, outcome)
        if outcome.result == "cut" and outcome.version:
            out.say(f"\n{study.attrition(outcome.name, version=outcome.version.record.kept_as)}\n")
        outcomes.append(outcome)
    if not outcomes:
        out.say("The study has no analysis sets. Declare one under `analysis_sets` in _study.yml.")
    out.finish(write_records(outcomes), _any_failed(outcomes))


@click.command()
@click.option("--dry-run", is_flag=True, help="Only scan, and write nothing.")
@_extract_date
@message_option
@_accept
@study_command
def sync(
    out: Output,
    study: Study,
    dry_run: bool,
    extract_date: datetime | None,
    message: str | None,
    accept: tuple[str, ...],
) -> None:
    """Register the new and changed tables in the inbox, input_files/. It never asks."""
    from hvti_assets.registering.outcome import awaiting_a_person, delivery_records

    request = _request(extract_date, message, accept, False)
    files = study.deliveries(None if dry_run else request)
    deliveries = delivery_records(files, dry_run)
    # An inbox may keep hundreds of earlier deliveries, of which only the count is of interest.
    latest = {delivery.name: delivery for delivery in deliveries}
    listed = [d for d in deliveries if d.status != "unchanged" or d is latest[d.name]]
    first: list[str] = []
    later: list[str] = []
    for file, delivery in zip(files, deliveries, strict=True):
        if file.outcome and file.outcome.is_told_by_another:
            continue
        if delivery.error:
            out.complain(f"{delivery.name}: error: {delivery.error}")
        notes = first if file.outcome and file.outcome.stops_others else later
        about = "" if file.status == "unsupported" else f"{file.delivery.place}: "
        notes += [about + note for note in (*_counts(file.outcome), *delivery.notes)]
    for note in first:
        out.say(note)
    out.say(f"{Records(listed, deliveries.headings)}\n" if deliveries else "The inbox is empty.")
    for note in later:
        out.say(note)
    tally = Counter[str](delivery.status for delivery in deliveries)
    shown = ["new", "changed", "unchanged", "unsupported"]
    if tally["missing"]:
        shown.append("missing")
    totals = ", ".join(f"{tally[status]} {status}" for status in shown)
    idle = not (dry_run or tally["new"] or tally["changed"])
    out.say(f"{totals}. Nothing to do." if idle else f"{totals}.")
    outcomes = [file.outcome for file in files if file.outcome]
    held = awaiting_a_person(outcome for outcome in outcomes if outcome.result == "held")
    left = awaiting_a_person(outcome for outcome in outcomes if outcome.result == "waiting")
    _say_how_to_accept(out, held + left, "hvti sync", request)
    out.finish(deliveries, any(delivery.result in ("error", "held") for delivery in deliveries))


@click.command()
@click.argument("master_yml", type=click.Path(path_type=Path))
@click.option(
    "--out",
    "folder",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="Where snapshots go. Default: parquet/ beside MASTER_YML.",
)
@click.option(
    "--which", type=click.Choice(["current", "history", "all"]), default="all", show_default=True
)
@click.option("--chunk-rows", type=click.IntRange(min=1), metavar="N", help="Rows read at a time.")
@message_option
@_accept
@_reconvert
@json_option
@reporting
def snapshot(
    out: Output,
    master_yml: Path,
    folder: Path | None,
    which: str,
    chunk_rows: int | None,
    message: str | None,
    accept: tuple[str, ...],
    reconvert: bool,
) -> None:
    """Snapshot a master's builds as parquet, with their lineage and key verdicts."""
    from hvti_assets.master import open_master
    from hvti_assets.registering.outcome import build_records

    master = open_master(master_yml, folder)

    def run(request: Request) -> list[Outcome]:
        outcomes = master.each_snapshot(which, request, chunk_rows)
        builds = build_records(outcomes)
        out.say(builds)
        for outcome, build in zip(outcomes, builds, strict=True):
            for note in (*_counts(outcome), *build.notes):
                out.say(f"{build.file}: {note}")
            if build.error:
                out.complain(f"{build.file}: failed: {build.error}")
        return outcomes

    command = ["hvti", "snapshot", str(master_yml), *(["--out", str(folder)] if folder else [])]
    request = _request(None, message, accept, reconvert)
    outcomes = _through_gate(out, run, request, shlex.join(command))
    out.finish(build_records(outcomes), _any_failed(outcomes))


# Locking a study, and undoing a mistake

_reason = click.option(
    "--message", "-m", required=True, help="Why. It stays for good, so keep patient values out."
)
_all = click.option("--all", "every", is_flag=True, help="Every version, in place of VERSION.")


@click.command()
@click.argument("name", required=False)
@click.option("--without", multiple=True, metavar="NAME", help="Leave this out. Repeatable.")
@message_option
@study_command
def tag(
    out: Output, study: Study, name: str | None, without: tuple[str, ...], message: str | None
) -> None:
    """Name the whole study as it stands, for good. With no NAME, list the tags."""
    if name is None:
        if without or message:
            raise click.UsageError("Give the NAME of the tag to make.")
        tags = study.tags()
        out.quote(tags)
        return out.finish(tags)
    with warnings.catch_warnings(record=True, action="always") as notes:
        made = study.tag(name, message=message, without=without)
    rows = [(table, keys["version"], keys["sha256"][:12]) for table, keys in made.versions.items()]
    out.say(as_text([f"Tagged the study as {name}.", Grid(("Name", "Version", "SHA-256"), rows)]))
    for note in notes:
        out.say(note.message)
    return out.finish(made)


def _require_one_or_all(version: str | None, every: bool) -> None:
    if (version is None) != every:
        raise click.UsageError("Give either a VERSION or --all. `hvti history NAME` lists them.")


@click.command()
@click.argument("name")
@click.argument("version", required=False)
@_all
@_reason
@study_command
def withdraw(
    out: Output, study: Study, name: str, version: str | None, every: bool, message: str
) -> None:
    """Mark a version or a cut as not to be used. Its files are kept."""
    _require_one_or_all(version, every)
    with warnings.catch_warnings(action="ignore", category=HvtiWarning):
        record = study.withdraw(name, version, message=message, all=every)
    out.say("\n  ".join([record.summary, *record.notes]))
    out.finish(record)


@click.command()
@click.argument("name")
@click.argument("version", required=False)
@_all
@_reason
@click.option("--yes", is_flag=True, help="Do not ask.")
@study_command
def purge(
    out: Output, study: Study, name: str, version: str | None, every: bool, message: str, yes: bool
) -> None:
    """Delete the files of a withdrawn version, for good. A tombstone stays."""
    _require_one_or_all(version, every)
    doomed, remaining = study.purge_plan(name, version, every)
    out.say("\n  ".join([f"This deletes {listing(doomed)}, and nothing else.", *remaining]))
    if not yes and not out.confirm("Delete it for good?"):
        raise HvtiError("Nothing was purged. To purge without being asked, add --yes.")
    with warnings.catch_warnings(action="ignore", category=HvtiWarning):
        record = study.purge(name, version, message=message, all=every)
    out.say(
        "\n  ".join([record.summary, *(note for note in record.notes if note not in remaining)])
    )
    out.finish(record)


@click.command()
@click.argument("name")
@click.argument("version")
@_reason
@study_command
def acknowledge(out: Output, study: Study, name: str, version: str, message: str) -> None:
    """Keep a version in use although its source was later read differently."""
    with warnings.catch_warnings(action="ignore", category=HvtiWarning):
        record = study.acknowledge(name, version, message=message)
    out.say("\n  ".join([record.summary, *record.notes]))
    out.finish(record)


# Who may read the files


@click.command()
@click.option(
    "--study",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="A study's or a master's folder. Default: the nearest study at or above this folder.",
)
@json_option
@reporting
def permissions(out: Output, study: Path | None) -> None:
    """Make each data file as readable as its source, or give it `file_mode`."""
    from hvti_assets.health.permissions import apply_permissions
    from hvti_assets.master import open_master
    from hvti_assets.registry.layout import find_place
    from hvti_assets.study import open_study

    place, findings = find_place(study), []
    if place.has_master:  # A study in the same folder may be made from its snapshots.
        findings += apply_permissions(open_master(place.root).table())
    if place.has_study or not place.has_master:
        findings += apply_permissions(open_study(study).folder())
    for finding in findings:
        out.say(f"{finding.file}: {finding.message}")
    changed = sum(finding.status == "OK" for finding in findings)
    out.say(f"Changed {count(changed, 'file')}." if findings else "Nothing needs to change.")
    out.finish(findings, changed < len(findings))


# Handing data over: to a collaborator, and to and from the mirror

_MOST_LISTED = 10


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@click.argument("names", metavar="[NAME]...", nargs=-1)
@click.option("--at", metavar="TAG|RECORD", help="A tag's data, or what a saved record read.")
@click.option(
    "--format",
    type=click.Choice(["xpt", "parquet", "csv", "xlsx"], case_sensitive=False),
    default="xpt",
    show_default=True,
    help="The format of the tables.",
)
@click.option(
    "--pseudonymise",
    "--pseudonymize",
    "recipient",
    metavar="RECIPIENT",
    help="Give patients this recipient's codes, move their dates, and leave out identifiers.",
)
@click.option("--drop", multiple=True, metavar="COLUMN", help="Leave this out too. Repeatable.")
@click.option("--keep", multiple=True, metavar="COLUMN", help="Do not leave this out. Repeatable.")
@click.option("--yes", is_flag=True, help="Do not ask before a pseudonymised export.")
@message_option
@study_command
def export(
    out: Output,
    study: Study,
    folder: Path,
    names: tuple[str, ...],
    at: str | None,
    format: str,
    recipient: str | None,
    drop: tuple[str, ...],
    keep: tuple[str, ...],
    yes: bool,
    message: str | None,
) -> None:
    """Write tables for a collaborator into an empty folder. With no NAME, all of them."""

    def confirm(plan: object) -> bool:
        out.say(f"{plan}\n")
        return yes or out.confirm("Export this?")

    record = study.export(
        folder,
        names or None,
        format=format,
        at=at,
        message=message,
        pseudonymise=recipient,
        drop=drop,
        keep=keep,
        confirm=confirm,
    )
    rows = [(table.file, table.version, table.n_rows, table.n_cols) for table in record.tables]
    out.say(as_text([f"{record.summary}.", Grid(("File", "Version", "Rows", "Columns"), rows)]))
    for table in record.tables:
        if table.format_version:
            out.say(f"{table.file}: transport {table.format_version}.")
    out.finish(record)


@click.command()
@click.argument("url", required=False)
@click.option("--adopt", is_flag=True, help="Make this folder the one that pushes to the mirror.")
@click.option("--check", is_flag=True, help="Read the whole mirror back, and mend what is damaged.")
@click.option("--afresh", is_flag=True, help="Start again a mirror that is gone for good.")
@click.option(
    "--drop",
    multiple=True,
    metavar="FILE",
    help="Remove a deleted record, or the earlier copies of a settings file. Repeatable.",
)
@click.option("--forget", is_flag=True, help="Push nothing, and stop counting it as a mirror.")
@study_command
def push(
    out: Output,
    study: Study,
    url: str | None,
    adopt: bool,
    check: bool,
    afresh: bool,
    drop: tuple[str, ...],
    forget: bool,
) -> None:
    """Copy the registered files to the mirror: URL, or the study's `pipeline.mirror`."""
    if forget and (adopt or check or afresh or drop):
        raise click.UsageError("--forget pushes nothing, so give it no other option.")
    if forget:
        record = study.forget_mirror(url)
    else:
        record = study.push(url, adopt=adopt, check=check, afresh=afresh, drop=drop)
    out.say("\n  ".join([record.summary, *record.notes]))
    out.finish(record, failed=bool(record.failed))


@click.command()
@click.argument("url", required=False)
@click.option(
    "--study",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="The study's folder, or a new one. Default: the nearest study, or else this folder.",
)
@click.option("--earlier", metavar="FILE", help="Only fetch the earlier copies of a settings file.")
@json_option
@reporting
def restore(out: Output, study: Path | None, url: str | None, earlier: str | None) -> None:
    """Bring back missing or damaged files from the mirror, or a whole study."""
    from hvti_assets.mirror.restore import restore

    record = restore(study, url, bar, earlier)
    lines = (
        [] if len(record.restored) > _MOST_LISTED else [f"Restored {p}" for p in record.restored]
    )
    lines += [f"Set aside as {path}" for path in record.set_aside]
    out.say("\n  ".join([record.summary, *lines, *record.notes]))
    for failure in record.failed:
        out.complain(f"Error: {failure}")
    out.finish(record, failed=bool(record.failed))
