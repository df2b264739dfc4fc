"""Names that Dagster accepts, for folders and files that can be called anything."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable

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
