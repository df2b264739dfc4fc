"""Links to Dagster's pages, and to launchpads that are already filled in.

The addresses come from the UI's source, and the browser tests hold them to it.
"""

import json
import textwrap
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple
from urllib.parse import quote

import dagster as dg

from hvti_assets.orchestration.pages import identifier, inert, shortened

ACCEPT = "Accept this file"

Decision = Literal["accept", "tag", "update"]

_COMMENT_WIDTH = 70
_LONGEST_COMMENT = 240  # A proxy refuses a long address.
_NAME_AND_REASON = {
    "by": "Your name. Behind a log-in, leave it.",
    "message": "Why. No patient values.",
}


class Link(NamedTuple):
    text: str
    address: str
    is_advised: bool = True
    """False for one that undoes an earlier decision, which the attention list does not offer."""

    def __str__(self) -> str:
        return f"[{inert(self.text)}]({self.address})"


def asset_address(key: dg.AssetKey, check: str | None = None) -> str:
    address = f"/assets/{quote(key.to_user_string())}"
    return f"{address}?view=checks&checkDetail={check}" if check else address


def job_name(folder: str, decision: Decision) -> str:
    return f"{identifier(folder)}_{decision}"


def op_name(folder: str, decision: Decision) -> str:
    return f"{job_name(folder, decision)}_op"


def accept_address(key: dg.AssetKey, ids: Mapping[str, str], about: Sequence[str]) -> str:
    """`ids` are the settings that name the file, and `about` reminds the person of its review."""
    step = "To accept it, type your name and reason between the quotes."
    settings = {"table": key.path[-1], **ids, "by": "", "message": ""}
    return _launchpad(key.path[0], "accept", [*about, step], settings, _NAME_AND_REASON)


def tag_link(folder: str) -> Link:
    about = [
        f"A tag names all of {folder} as it now stands, for good.",
        "Type the tag, your name and your reason between the quotes.",
    ]
    settings = {"tag": "", "by": "", "message": "", "without": []}
    hints = {"tag": "Such as lock1.", "without": "Tables to leave out.", **_NAME_AND_REASON}
    return Link("Make a tag", _launchpad(folder, "tag", about, settings, hints))


def update_link(folder: str) -> Link:
    about = [
        f"This runs the queries and cuts the sets of {folder} that are out of date. It accepts "
        "no file, and its log ends with what still needs a person.",
    ]
    return Link("Bring up to date", _launchpad(folder, "update", about, {}, {}))


def _launchpad(
    folder: str,
    decision: Decision,
    about: Sequence[str],
    settings: Mapping[str, object],
    hints: Mapping[str, str],
) -> str:
    comments = (shortened(text, _LONGEST_COMMENT) for text in (*about, "Then click Launch Run."))
    lines = [f"# {line}" for text in comments for line in textwrap.wrap(text, _COMMENT_WIDTH)]
    lines += ["ops:", f"  {op_name(folder, decision)}:", f"    config:{'' if settings else ' {}'}"]
    for name, value in settings.items():
        hint = f"  # {hints[name]}" if name in hints else ""
        lines.append(f"      {name}: {json.dumps(value)}{hint}")
    config = quote("\n".join(lines), safe="")
    # The UI finds the job's code location, whose name the definitions do not know.
    return f"/guess/{job_name(folder, decision)}/playground/setup?config={config}"
