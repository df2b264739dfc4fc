"""What the commands share: their options, their output and their way of failing."""

import io
import json
import os
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from hvti_assets.errors import HvtiError, HvtiWarning, file_errors, from_anywhere
from hvti_assets.files.staging import clear_private_folders
from hvti_assets.tables import plain

if TYPE_CHECKING:
    from hvti_assets.registry.layout import Place

Command = Callable[..., None]


def _printable(text: str) -> str:
    return "\n".join(map(plain, text.split("\n")))


class Output:
    """Prints for people or, under --json, nothing but one JSON document."""

    def __init__(self, as_json: bool, folder: Path | None) -> None:
        """`folder` is what --study named."""
        self._as_json, self._folder = as_json, folder
        for stream in (sys.stdout, sys.stderr):
            # Redirected output is cp1252 on Windows, which lacks characters such as "≤".
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(errors="backslashreplace")

    def say(self, text: object) -> None:
        self.quote(self._pasteable(text))

    def quote(self, text: object) -> None:
        """Print what has people's own messages in it, with no command in those reworded."""
        if not self._as_json:
            click.echo(_printable(str(text)))

    def say_path(self, path: Path) -> None:
        """Print a path byte for byte, for a program to read."""
        if not self._as_json:
            click.echo(os.fsencode(path))

    def complain(self, text: object) -> None:
        click.echo(_printable(self._pasteable(text)), err=True)

    def _pasteable(self, text: object) -> str:
        """Whoever had to name the study needs to name it in the next command too."""
        message = str(text)
        if self._folder and "`hvti " in message and not _is_of_several(self._folder):
            return from_anywhere(message, self._folder)
        return message

    def confirm(self, question: str) -> bool:
        """Ask a question. With nobody there to answer, the answer is no."""
        if self._as_json:
            return False
        # At a terminal, Python would write a prompt to stderr, which may be going to a log.
        click.echo(f"{question} [y/N]: ", nl=False)
        try:
            return click.confirm("", default=False, show_default=False, prompt_suffix="")
        except click.Abort:
            click.echo()
            return False

    @property
    def is_at_a_terminal(self) -> bool:
        return not self._as_json and sys.stdin.isatty() and sys.stdout.isatty()

    def report(self, review: object) -> str:
        """Word a review. Only a person at a terminal sees a first row that may be a patient's."""
        from hvti_assets.registering.unsure_header import NamelessReview

        if isinstance(review, NamelessReview) and self.is_at_a_terminal:
            return review.at_a_terminal
        return str(review)

    def finish(self, document: object, failed: bool = False) -> None:
        if self._as_json:
            click.echo(json.dumps(document, indent=2, default=str))
        if failed:
            raise SystemExit(1)


def reporting(command: Command) -> Command:
    """Pass `out`, and turn a user's mistake into a message and exit status 1."""

    @wraps(command)
    def run(as_json: bool = False, **arguments: Any) -> None:
        out = Output(as_json, arguments.get("study") or arguments.get("place"))
        clear_private_folders()
        try:
            with (
                file_errors("finish"),
                warnings.catch_warnings(action="always", category=HvtiWarning),
            ):
                warnings.showwarning = lambda message, *_, **__: out.complain(message)
                try:
                    command(out=out, **arguments)
                except BrokenPipeError:  # As under `| head`.
                    os._exit(1)
        except HvtiError as error:
            out.complain(f"Error: {error}")
            out.finish({"error": str(error)}, failed=True)

    return run


message_option = click.option(
    "--message", "-m", help="Why, for the history. Keep patient values out of it."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")


place_option = click.option(
    "--study",
    "place",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="A study, a master, or a folder of them. Default: this folder, or the study above it.",
)


def several_at(path: Path | None) -> "list[Place]":
    """Return the studies and masters at a path, or none if it is simply in one study."""
    from hvti_assets.registry.layout import find_place, places_in

    place = find_place(path)
    if place.has_master:
        return [place]
    return [] if place.has_study or not os.path.lexists(place.root) else places_in(place.root)


def _is_of_several(path: Path) -> bool:
    with suppress(HvtiError, OSError):
        return bool(several_at(path))
    return False


def study_command(command: Command) -> Command:
    """Add --study and --json, and pass the opened `study`."""

    @wraps(command)
    def run(study: Path | None, **arguments: Any) -> None:
        from hvti_assets.study import open_study

        command(study=open_study(study), **arguments)

    study_option = click.option(
        "--study",
        type=click.Path(path_type=Path),
        metavar="DIR",
        help="The study's folder. Default: the nearest study at or above this folder.",
    )
    return study_option(json_option(reporting(run)))


def study_or_master_command(command: Command) -> Command:
    """Add --study and --json, and pass the opened `Study` or `Master` as `study`."""

    @wraps(command)
    def run(study: Path | None, **arguments: Any) -> None:
        from hvti_assets.master import open_master
        from hvti_assets.registry.layout import find_place
        from hvti_assets.study import open_study

        place = find_place(study)
        is_master = place.has_master and not place.has_study
        command(study=open_master(place.root) if is_master else open_study(study), **arguments)

    study_option = click.option(
        "--study",
        type=click.Path(path_type=Path),
        metavar="DIR",
        help="A study's or a master's folder. Default: this folder, or the study above it.",
    )
    return study_option(json_option(reporting(run)))
