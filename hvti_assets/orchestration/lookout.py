"""Look at mirrors in threads, so that one that does not answer holds up no tick of the sensor."""

import time
from dataclasses import dataclass, field
from pathlib import Path
from threading import Thread

from hvti_assets.errors import HvtiError
from hvti_assets.mirror.index import index_lag
from hvti_assets.registry.study_folder import StudyFolder

LOOK_SECONDS = 300
"""The time between looks, and the longest that one may take."""


@dataclass
class Look:
    at: float = field(default_factory=time.time)
    problem: str | None = "It does not answer."
    is_done: bool = False


_looks: dict[Path, Look] = {}


def look_since(study: StudyFolder, seen_at: float) -> Look | None:
    """Return a look that is later than `seen_at`, if there is one. Start one if it is due."""
    look, now = _looks.get(study.root), time.time()
    if look and look.at > seen_at:
        return look if look.is_done or now - look.at > LOOK_SECONDS else None
    if now - seen_at >= LOOK_SECONDS:
        look = _looks[study.root] = Look()
        Thread(target=_look, args=(study, look), name="hvti-lookout", daemon=True).start()
    return None


def _look(study: StudyFolder, look: Look) -> None:
    try:
        look.problem = index_lag(study)
    except HvtiError as error:
        look.problem = str(error)
    finally:
        look.is_done = True
