"""The commands that take a patient's id, which is never an argument."""

from __future__ import annotations

import sys
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

import click

from hvti_assets.cli.common import Output, several_at, study_command
from hvti_assets.errors import HvtiError, HvtiWarning, listing

if TYPE_CHECKING:
    from hvti_assets.study import Study


def _read_ids(out: Output, arguments: object) -> list[str]:
    """Read ids, one a line, at a prompt or from standard input."""
    if arguments:
        raise click.UsageError(
            "An id is not given as an argument, where the shell's history keeps it. Type it at "
            "the prompt, or send a file of ids to standard input."
        )
    if sys.stdin.isatty():
        out.complain("Type each patient's id on a line of its own, and then an empty line.")
        return _one_on_each(list(iter(lambda: sys.stdin.readline().strip(), "")))
    data = sys.stdin.buffer.read()
    try:  # Windows PowerShell saves text as UTF-16.
        text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except UnicodeDecodeError:
        raise HvtiError("The ids are not in UTF-8. Save them so, one on each line.") from None
    lines = [line.strip() for line in text.splitlines()]
    return _one_on_each(lines)


def _one_on_each(lines: list[str]) -> list[str]:
    """Taken as one id, a row of several would be "not found". Quotes say that it is one."""
    ids = []
    for number, line in enumerate(lines, 1):
        is_quoted = line[:1] == line[-1:] == '"' and line.count('"') == 2
        if not is_quoted and any(mark in line for mark in ",;\t"):
            raise HvtiError(
                f"Line {number} has a comma, a semicolon or a tab. Give one id on each line, and "
                "nothing else. Put an id that has such a mark in double quotes."
            )
        ids.append(line[1:-1] if is_quoted else line)
    return ids


def find_patient(out: Output, place: Path | None, arguments: object) -> None:
    """Do `find --patient`, for a study, a master or a folder of them."""
    from hvti_assets.health.find_patient import PatientSearch
    from hvti_assets.patients.ids import given_ids
    from hvti_assets.study import open_study

    places = several_at(place)
    study = None if places else open_study(place).folder()
    search = PatientSearch(given_ids(_read_ids(out, arguments)))
    out.say(search.in_study(study) if study else search.in_places(places))
    out.finish([*search, *search.not_searched], search.has_failures)


@click.command("opt-out")
@click.argument("arguments", nargs=-1, metavar="")
@click.option(
    "--message", "-m", required=True, help="Why. It stays for good, so keep the id out of it."
)
@click.option("--undo", is_flag=True, help="Take back an opt-out that was made by mistake.")
@click.option("--afresh", is_flag=True, help="Make these the whole list, if it is lost for good.")
@study_command
def opt_out(
    out: Output, study: Study, arguments: tuple[str, ...], message: str, undo: bool, afresh: bool
) -> None:
    """Hold any new data of some patients. Their ids are asked for, or read from standard input."""
    ids = _read_ids(out, arguments)
    with warnings.catch_warnings(action="ignore", category=HvtiWarning):
        record = study.opt_out(ids, message=message, undo=undo, afresh=afresh)
    tables = listing(record.tables, len(record.tables))
    holders = [f"Their rows stay in the current {tables}."] if tables and not undo else []
    out.say("\n  ".join([f"{record.summary}.", *holders, *record.notes]))
    out.finish(record)
