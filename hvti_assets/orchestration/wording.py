"""Names and text as Dagster needs them."""

import hashlib
import re
import textwrap
from collections import Counter
from collections.abc import Iterable

from hvti_assets.health.assess import Concern
from hvti_assets.registry.table import Action, Table
from hvti_assets.tables import markdown, plain

# Names, for folders and files that can be called anything

_LONGEST = 100


def digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]


def key_parts(names: Iterable[str]) -> dict[str, str]:
    """Map names to distinct parts of asset keys. One that Dagster accepts is kept as it is."""
    plain = {name: re.sub(r"[^A-Za-z0-9_.-]", "_", name) for name in names}
    uses = Counter(plain.values())
    return {
        name: part if part == name or uses[part] == 1 else f"{part}_{digest(name)[:6]}"
        for name, part in plain.items()
    }


def identifier(*parts: str) -> str:
    """Join parts into the name of an op or a job. Different parts never give the same name."""
    joined = "__".join(parts)
    if len(joined) <= _LONGEST and all(
        re.fullmatch(r"[A-Za-z0-9]+(_[A-Za-z0-9]+)*", p) for p in parts
    ):
        return joined
    return f"{re.sub(r'[^A-Za-z0-9]', '_', joined)[:_LONGEST]}___{digest(*parts)[:8]}"


def group_name(folder: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]", "_", folder)


# Text

COLUMN_WIDTH = 35
"""The characters of an asset's metadata that show at 1280 px, where checksums widen the column."""

_CODE = re.compile(r"((?<!\S)`[^`]+`(?!`))")
_MAY_BE_MARKUP = re.compile(
    r"[\\*\[\]~@] | <[A-Za-z/!?] | &\S | \b_ | _\b | :// | www\.", re.VERBOSE
)
_MAY_START_A_BLOCK = re.compile(r"[-+#>=] | \d+[.)]$", re.VERBOSE)


def worded(concern: Concern, table: Table | None = None) -> str:
    """Give a concern's cause, and its next step as one takes it in Dagster."""
    step = concern.step
    if step is Action.REBUILD and table:
        step = f"Rebuild {table.deliveries[-1].label}, then click Materialize."
    elif isinstance(step, Action):
        step = "Click Materialize."
    return f"{concern.cause} {step}" if step else concern.cause


def inert(text: object) -> str:
    """Keep a description from acting as markup, by setting such words as code.

    The catalog shows a description raw, where a backslash would be seen.
    """
    pieces = _CODE.split(plain(text).strip())
    for place in range(0, len(pieces), 2):
        words = pieces[place].replace("`", "'").split(" ")
        for number, word in enumerate(words):
            starts_block = (place, number) == (0, 0) and _MAY_START_A_BLOCK.match(word)
            if starts_block or _MAY_BE_MARKUP.search(word):
                # The space keeps this span's backtick apart from that of the span before it.
                space = " " if place and not number else ""
                code = word.rstrip(".,;") or word
                words[number] = f"{space}`{code}`{word.removeprefix(code)}"
        pieces[place] = " ".join(words)
    return "".join(pieces)


def narrow_paragraph(heading: str, *sentences: str) -> str:
    """Return markdown that stays within the metadata column, each sentence on a new line."""

    def lines(text: str) -> list[str]:
        wrapped = textwrap.wrap(plain(text), COLUMN_WIDTH, break_on_hyphens=False)
        return [markdown(line) for line in wrapped]

    bold = [f"**{line}**" for line in lines(heading)]
    return "  \n".join([*bold, *(line for sentence in sentences for line in lines(sentence))])
