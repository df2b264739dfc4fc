"""The commands that look into a study, and write nothing in it."""

from __future__ import annotations

import shlex
import warnings
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import click

from hvti_assets.cli.common import (
    Output,
    json_option,
    place_option,
    reporting,
    several_at,
    study_command,
    study_or_master_command,
)
from hvti_assets.errors import HvtiError, HvtiWarning
from hvti_assets.progress import bar
from hvti_assets.results import Finding

if TYPE_CHECKING:
    from hvti_assets.master import Master
    from hvti_assets.pages.page import Page
    from hvti_assets.registry.layout import Place
    from hvti_assets.review.page import Unreviewed
    from hvti_assets.review.report import Review
    from hvti_assets.study import Study


def _verify(place: Place, deep: bool, mirror: bool) -> Sequence[Finding]:
    """Verify one of several. If it cannot be read that is a FAIL, which stops no other."""
    from hvti_assets.health.verify import verify_master_in
    from hvti_assets.study import open_study

    fault = place.fault
    if place.has_study:
        try:
            study = open_study(place.root)
            has_mirror = mirror and bool(study.folder().config.pipeline.mirror)
            return study.verify(deep=deep, mirror=has_mirror)
        except HvtiError as error:
            fault = str(error)
    unread = [Finding(place.root.name, "FAIL", fault)] if fault else []
    return [*unread, *verify_master_in(place, deep, bar)]


@click.command()
@place_option
@json_option
@reporting
def status(out: Output, place: Path | None) -> None:
    """Show the state of each dataset, analysis set and master.

    For a folder of studies, also list what needs attention. Exit 1 if one cannot be read.
    """
    from hvti_assets.health.status import status_of
    from hvti_assets.study import open_study

    if places := several_at(place):
        rows = status_of(places, bar)
        out.say(rows)
    else:
        study = open_study(place)
        rows = study.status()
        out.say(f"{study.name} ({study.root})\n\n{rows}")
    out.finish(rows, any(row.kind == "study" for row in rows))


@click.command()
@click.option(
    "--deep", is_flag=True, help="Also read each unchanged source again, and compare every cell."
)
@click.option("--mirror", is_flag=True, help="Also check the mirror's copy.")
@place_option
@json_option
@reporting
def verify(out: Output, place: Path | None, deep: bool, mirror: bool) -> None:
    """Check every registered file against its checksum. Exit 1 on any FAIL."""
    from hvti_assets.health.verify import tallied
    from hvti_assets.study import open_study

    with warnings.catch_warnings(action="ignore", category=HvtiWarning):
        if places := several_at(place):
            found = [(one, finding) for one in places for finding in _verify(one, deep, mirror)]
            for one, finding in found:
                finding["study"] = one.root.name
            findings = tallied([finding for _, finding in found])
        else:
            findings = open_study(place).verify(deep=deep, mirror=mirror)
    for finding in findings:
        where = f"{finding.study}: " if finding.study else ""
        out.say(f"{finding.status:<8}{where}{finding.file}")
        if not finding.routine:
            out.say(f"{'':<8}{finding.message}")
    out.say("\n".join(findings.footer))
    out.finish(findings, any(finding.status == "FAIL" for finding in findings))


_at_option = click.option(
    "--at", metavar="TAG|RECORD", help="As the study stood at a tag, or at a saved record."
)


@click.command("path")
@click.argument("name")
@click.option("--final", is_flag=True, help="Refuse data that is stale or withdrawn.")
@_at_option
@click.option("--version", help="A name or a checksum from `hvti history NAME`.")
@click.option(
    "--record",
    type=click.Path(path_type=Path, dir_okay=False),
    metavar="FILE",
    help="Put the read in this provenance record, in place of any earlier read of NAME.",
)
@study_command
def checked_path(
    out: Output,
    study: Study,
    name: str,
    final: bool,
    at: str | None,
    version: str | None,
    record: Path | None,
) -> None:
    """Check a table as a load does, and print its parquet's path, for R or any other program."""
    from hvti_assets.study import open_study

    if at is not None:
        study = open_study(study.root, at=at)
    path = study.path(name, version=version, final=final)
    provenance = study.provenance()
    if record:
        provenance.add_to(record.expanduser())
    out.say_path(path)
    out.finish({"path": str(path), **provenance[0]})


# A study's past


@click.command()
@click.argument("name", required=False)
@place_option
@json_option
@reporting
def history(out: Output, place: Path | None, name: str | None) -> None:
    """List a dataset's versions or a set's cuts, newest first. With no NAME, all that happened.

    For a folder of studies, list what happened in all of them, or to each table of that NAME.
    """
    from hvti_assets.health.history import log_of
    from hvti_assets.master import open_master
    from hvti_assets.registry.layout import find_place
    from hvti_assets.study import open_study

    rows: Sequence[object]
    own, failures = find_place(place), list[str]()
    if own.has_master and not own.has_study:
        rows = open_master(own.root).history()
    elif not own.has_study and (places := several_at(place)):
        rows, failures = log_of(places, name)
    else:
        study = open_study(place)
        rows = study.history(name) if name else study.log()
    out.quote(rows)
    for failure in failures:
        out.complain(failure)
    out.finish(rows, bool(failures))


@click.command()
@click.argument("name")
@click.argument("version", required=False)
@study_command
def uses(out: Output, study: Study, name: str, version: str | None) -> None:
    """List what rests on a version, by default the current one."""
    rows = study.uses(name, version)
    out.say(rows)
    out.finish(rows)


@click.command()
@study_command
def keys(out: Output, study: Study) -> None:
    """Print a key for each dataset that declares none, as YAML to paste."""
    found = study.keys()
    out.say(found)
    out.finish(found)


# What changed

_out_option = click.option(
    "--out",
    "file",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Write the page, with pictures, to a .html; or all the changed cells and rows to a .csv, "
    ".xlsx or .parquet. They are patient data.",
)
open_option = click.option(
    "--open", "must_open", is_flag=True, help="Show the page in the browser."
)


class _Wanted(NamedTuple):
    """What `--out` and `--open` ask for."""

    file: Path | None
    must_open: bool

    @classmethod
    def checked(cls, file: Path | None, must_open: bool) -> _Wanted:
        from hvti_assets.review.page import check_target

        if file:
            check_target(file := file.expanduser())
        return cls(file, must_open)

    @property
    def cells_file(self) -> Path | None:
        from hvti_assets.review.page import is_page

        return None if self.file is None or is_page(self.file) else self.file

    def write(
        self,
        out: Output,
        reviews: Sequence[Review],
        title: str | None = None,
        others: Sequence[Unreviewed] = (),
    ) -> None:
        from hvti_assets.review.page import page_of

        if self.cells_file:
            saved = reviews[0].save(self.cells_file)
            out.say(f"Wrote the changed cells and rows to {saved}. They are patient data.")
        page_file = None if self.cells_file else self.file
        if page_file or self.must_open:
            write_page(out, page_of(reviews, title, others), page_file, self.must_open)


def write_page(out: Output, page: Page, file: Path | None, must_open: bool) -> None:
    written = page.save(file) if file and not must_open else page.open(file)
    out.say(f"Wrote the page to {written}. It holds patient data.")


@click.command()
@click.argument("names", nargs=-1, metavar="[NAME]...")
@click.option(
    "--out", "file", type=click.Path(path_type=Path), metavar="FILE.html", help="Write it here."
)
@open_option
@_at_option
@study_command
def codebook(
    out: Output,
    study: Study,
    names: tuple[str, ...],
    file: Path | None,
    must_open: bool,
    at: str | None,
) -> None:
    """Describe each table and column on one page. With no --out, show it in the browser."""
    from hvti_assets.pages.page import check_target

    if file:
        check_target(file := file.expanduser(), "codebook")
    book = study.codebook(names, at=at)
    out.say(book)
    write_page(out, book.page(), file, must_open)
    out.finish(book.tables)


def _show(out: Output, report: Review, wanted: _Wanted) -> None:
    out.say(out.report(report))
    wanted.write(out, [report])
    out.finish(report.to_dict())


@click.command()
@click.argument("name", required=False)
@click.option("--delivery", metavar="FILE", help="Which of NAME's files, if several are waiting.")
@_out_option
@open_option
@study_or_master_command
def review(
    out: Output,
    study: Study | Master,
    name: str | None,
    delivery: str | None,
    file: Path | None,
    must_open: bool,
) -> None:
    """Show what a rebuild changed, writing nothing. With no NAME, all that is waiting.

    For an analysis set, show what its parent's rebuild would do to it.
    """
    from hvti_assets.registering.gate import keeping_conversions

    wanted = _Wanted.checked(file, must_open)
    with keeping_conversions() if file or must_open else nullcontext():
        _review(out, study, name, delivery, wanted)


def _review(
    out: Output, study: Study | Master, name: str | None, delivery: str | None, wanted: _Wanted
) -> None:
    from hvti_assets.master import Master
    from hvti_assets.registry.layout import MASTER_NAME, find_place
    from hvti_assets.review.page import Unreviewed

    if delivery and (isinstance(study, Master) or not name):
        raise click.UsageError("--delivery is for one dataset of a study. Give its NAME.")
    if isinstance(study, Master):
        return _show(out, study.review(), wanted)
    if name:
        return _show(out, study.review(name, delivery=delivery), wanted)
    names = study.reviewable()
    if wanted.cells_file and len(names) != 1:
        raise click.UsageError("--out is for one dataset, unless it is a .html. Give its NAME.")
    if wanted.cells_file:
        return _show(out, study.review(names[0]), wanted)
    reports: list[Review] = []
    documents, failed = [], []
    for waiting in names:
        try:
            reports.append(study.review(waiting))
            documents.append(reports[-1].to_dict())
        except HvtiError as error:
            out.complain(f"{waiting}: error: {error}")
            documents.append({"dataset": waiting, "error": str(error)})
            failed.append(Unreviewed(waiting, "Unreadable", str(error)))
    reports.sort(key=lambda report: not report.alarming)
    overview = "\n".join(f"{report.dataset}: {report.summary()}" for report in reports)
    details = [out.report(report) for report in reports if report.changed]
    out.say("\n\n".join([overview, *details]) if names else "No newer file is waiting.")
    if find_place(study.root).has_master:
        master = shlex.quote(str(study.root / MASTER_NAME))
        out.say(f"That leaves out this folder's master: `hvti review --study {master}`.")
    if names:
        is_one = len(names) == len(reports) == 1
        wanted.write(out, reports, None if is_one else f"What is waiting in {study.name}", failed)
    return out.finish(documents, bool(failed))


@click.command()
@click.argument("name", required=False)
@click.argument("old", required=False)
@click.argument("new", required=False)
@click.option(
    "--from",
    "since",
    metavar="TAG|RECORD",
    help="Compare the whole study with a tag, or what a saved provenance record read with what it "
    "would read now.",
)
@click.option("--to", "until", metavar="TAG", help="With --from. Default: the study as it stands.")
@_out_option
@open_option
@study_command
def diff(
    out: Output,
    study: Study,
    name: str | None,
    old: str | None,
    new: str | None,
    since: str | None,
    until: str | None,
    file: Path | None,
    must_open: bool,
) -> None:
    """Show what changed from version OLD to NEW, by default the last two; or since --from."""
    from hvti_assets.registering.locking import is_tag_name
    from hvti_assets.review.page import Unreviewed
    from hvti_assets.review.report import Review

    wanted = _Wanted.checked(file, must_open)
    if since is None:
        if name is None or until:
            raise click.UsageError("Give a NAME, or --from with a tag or a saved record.")
        return _show(out, study.diff(name, old, new), wanted)
    if old or (wanted.cells_file and not name):
        raise click.UsageError("--from takes no versions, and --out needs a NAME or a .html.")
    if name and is_tag_name(since):
        return _show(out, study.diff(name, *study.tagged(name, since, until)), wanted)
    changes = study.changes_for_record(since, until, name) if name else study.changes(since, until)
    if name and not changes:
        raise HvtiError(f"{since} did not read {name}. Leave the name out, for all that it read.")
    if name and len(changes) == 1 and isinstance(changes[0].report, Review):
        changes[0].report.notes += changes[0].notes or []
        return _show(out, changes[0].report, wanted)
    if wanted.cells_file:
        out.say(changes)
        raise HvtiError(
            f"{wanted.cells_file} was not written, since there is no one comparison to list."
        )
    out.say(changes)
    reviews = [one.report for one in changes if isinstance(one.report, Review)]
    others = [Unreviewed(c.name, c.change.capitalize(), c.summary) for c in changes if not c.report]
    wanted.write(out, reviews, f"{study.name}: {changes.footer[0].rstrip('.')}", others)
    return out.finish(changes)
