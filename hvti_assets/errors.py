"""The errors and notices that users see. None of them may carry a cell value."""

import difflib
import inspect
import re
import shlex
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

_PACKAGE = str(Path(__file__).parent)
_COMMAND = re.compile(r"`hvti ([\w-]+)([^`]*)`")

TELL_DATA_MANAGER = "and tell the data manager"
"""Ends the advice about a damaged study, for someone who meets it while reading."""


class HvtiError(Exception):
    """A problem that the user can mend. The message names the cause and the next step."""


class IntegrityError(HvtiError):
    """A registered file is missing or no longer matches its checksum."""


class StaleError(HvtiError):
    """A final read met data that is out of date or withdrawn."""


class DeclarationError(HvtiError):
    """A set or a query does not fit its data. It is refused until one of them changes."""


class HvtiWarning(UserWarning):
    """A notice, such as a newer file waiting."""


def warn(message: str) -> None:
    """Issue a notice that points at the caller's own line, not at this package."""
    level, frame = 1, inspect.currentframe()
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, HvtiWarning, stacklevel=level)


def nearest(name: str, choices: Iterable[str]) -> str:
    """Return " Did you mean 'x'?" for the choice closest to a misspelt name, or nothing."""
    by_lower = {choice.lower(): choice for choice in choices}
    found = difflib.get_close_matches(name.lower(), by_lower, n=1, cutoff=0.5)
    return f" Did you mean '{by_lower[found[0]]}'?" if found else ""


def for_the_data_manager(message: str) -> str:
    """Word a message for `status`, `verify` and Dagster, which the data manager reads."""
    return message.replace(f", {TELL_DATA_MANAGER}", "")


def from_anywhere(message: str, root: Path) -> str:
    """Add a folder to each command in a message, for someone whose terminal is elsewhere."""
    folder = shlex.quote(str(root))

    def with_folder(command: re.Match[str]) -> str:
        verb, rest = command.groups()
        takes_a_path = verb in ("init", "snapshot", "serve", "demo")
        has_a_path = takes_a_path and rest and not rest.startswith(" -")
        if has_a_path or " --study " in rest or "`" in folder:
            return command[0]
        return f"`hvti {verb}{rest} {'' if takes_a_path else '--study '}{folder}`"

    return _COMMAND.sub(with_folder, message)


def capitalised(words: str) -> str:
    """Let words start a sentence. Unlike `str.capitalize`, it leaves the rest as it is."""
    return words[:1].upper() + words[1:]


def count(n: int, noun: str) -> str:
    """Return "1 row" or "1,200 rows"."""
    return f"{n:,} {noun}{'' if n == 1 else 's'}"


def listing(names: Sequence[str], most: int = 10) -> str:
    """Return "a, b" or, past `most` names, "a, b and 3 more"."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


@contextmanager
def file_errors(action: str) -> Iterator[None]:
    """Turn the system's errors (no permission, full disk) into a message about `action`."""
    try:
        yield
    except OSError as error:
        where = f" ({error.filename})" if error.filename else ""
        raise HvtiError(
            f"Could not {action}: {error.strerror or error}{where}. Check that the path exists, "
            "that you have permission and that the disk has room, then try again."
        ) from None


def is_lack_of_permission(error: HvtiError) -> bool:
    """Say whether an error from `file_errors` is of a file that this account may not use."""
    return isinstance(error.__context__, PermissionError)
