"""Move a snapshot into its slot, and its predecessor into `_archive/`.

A snapshot is finished once its parquet lies beside its sidecar, so the parquet always moves last.
That one rename is the commit: whenever a run is killed, each snapshot is whole in one place, and
the next run can repeat the steps before it.

Each step goes by way of the writer's scratch folder, which whoever takes over its slot takes away.
"""

import json
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from itertools import chain, count
from pathlib import Path

from hvti_assets.errors import HvtiError
from hvti_assets.files.access import Access, create_private, share_record
from hvti_assets.files.disk import entries, make_folder, rename, sync_file, sync_folder
from hvti_assets.files.locks import locked
from hvti_assets.files.staging import is_staging_name, require_own, staging_in, take_away
from hvti_assets.masters.config import MasterConfig
from hvti_assets.masters.snapshots import Sidecar, Slot, slots
from hvti_assets.registry.layout import ARCHIVE_NAME, dated_names


def write_sidecar(slot: Slot, sidecar: Sidecar, scratch: Path) -> None:
    staged = scratch / "sidecar"
    staged.write_text(json.dumps(sidecar.model_dump(exclude_unset=True), indent=2) + "\n", "ascii")
    share_record(staged, slot.folder)
    _land(staged, slot.meta)


def install(
    slot: Slot,
    sidecar: Sidecar,
    parquet: Path,
    special: Path | None,
    scratch: Path,
    access: Access,
) -> Slot | None:
    """Put a converted build in its slot, and return where the earlier snapshot went."""
    sync_file(parquet)  # The slow step, taken while the slot is still whole.
    for file in filter(None, (parquet, special)):
        access.apply(file, slot.folder)
    require_own(scratch)
    earlier, archived = slot.sidecar(), None
    if earlier is None:
        archived = _archive_strays(slot, scratch)
    elif slot.parquet.exists() or _contents(earlier) != _contents(sidecar):
        archived = _archive(slot, earlier, scratch)
    _by_way_of(scratch, slot.special).unlink(missing_ok=True)
    write_sidecar(slot, sidecar, scratch)
    if special:
        _land(special, slot.special)
    _land(parquet, slot.parquet)
    return archived


def _land(staged: Path, target: Path) -> None:
    sync_file(staged)
    rename(staged, target)
    sync_folder(target.parent)


def _archive(slot: Slot, sidecar: Sidecar, scratch: Path) -> Slot:
    kept = _archive_slot(slot, datetime.fromisoformat(sidecar.pipeline.written), sidecar)
    if not kept.parquet.exists():
        write_sidecar(kept, _as_archived(slot, sidecar, kept), scratch)
        if slot.special.exists():
            codes = shutil.copyfile(slot.special, create_private(scratch / "codes"))
            Access.of_file(slot.special).apply(codes, kept.folder)
            _land(codes, kept.special)
        if slot.parquet.exists():
            _move(slot.parquet, kept.parquet, scratch)
    return kept


def _as_archived(slot: Slot, sidecar: Sidecar, kept: Slot) -> Sidecar:
    """Return the sidecar for the archive. It says so if it goes there with no parquet."""
    archived = sidecar.updated(parquet=kept.parquet.name)
    if not (slot.parquet.exists() or kept.parquet.exists()):
        return archived.with_pipeline(no_parquet=True)
    return archived


def _archive_strays(slot: Slot, scratch: Path) -> Slot | None:
    """Keep files that no whole sidecar describes: nothing proves that they can be made again."""
    if not any(file.exists() for file in slot.files()):
        return None
    kept = _archive_slot(slot, datetime.now(UTC), None)
    for file, target in zip(slot.files(), kept.files(), strict=True):
        if file.exists():
            _move(file, target, scratch)
    return kept


def _by_way_of(scratch: Path, file: Path) -> Path:
    """Return a path to a file beside the scratch folder, which leads nowhere once that is gone."""
    require_own(scratch)
    return scratch / ".." / file.name


def _move(file: Path, target: Path, scratch: Path) -> None:
    rename(_by_way_of(scratch, file), target)
    sync_folder(target.parent)
    sync_folder(file.parent)


def _archive_slot(slot: Slot, date: datetime, sidecar: Sidecar | None) -> Slot:
    """Return the first free dated name, or the one that a killed run took for this snapshot."""
    folder = slot.folder / ARCHIVE_NAME
    make_folder(folder)
    taken = {entry.name.lower() for entry in entries(folder)}

    def is_usable(kept: Slot) -> bool:
        if taken.isdisjoint(file.name.lower() for file in kept.files()):
            return True
        if not sidecar or (kept.parquet.exists() and slot.parquet.exists()):
            return False
        return kept.sidecar() == _as_archived(slot, sidecar, kept)

    names = dated_names(slot.name, str(date.date()))
    return next(filter(is_usable, (Slot(folder, name) for name in names)))


def _contents(sidecar: Sidecar) -> tuple[str, str]:
    return sidecar.source_sha256, sidecar.parquet_sha256


# Naming. A sidecar records its build, so a snapshot's name stays put.

LOCKS_NAME = ".hvti-locks"


@contextmanager
def claim(
    master: MasterConfig, build: Path, out: Path, checksum: Callable[[], str]
) -> Iterator[tuple[Slot, Path]]:
    """Hold a build's slot, and a scratch folder. Only builds whose names could collide wait."""

    def evict(name: str) -> None:
        if is_staging_name(name):
            take_away(out / name)

    make_folder(out / LOCKS_NAME)
    lock = out / LOCKS_NAME / f"{_family(build.stem)}.lock"
    with staging_in(out) as scratch, locked(lock, scratch.name, evict):
        choose = _current_slot if build == master.current_file else _historical_slot
        yield choose(master, build, out, checksum), scratch


def _family(name: str) -> str:
    return name.lower().partition("__")[0].rstrip("_")


def _current_slot(
    master: MasterConfig, build: Path, out: Path, checksum: Callable[[], str]
) -> Slot:
    slot = Slot(out, build.stem)
    if sidecar := slot.finished():
        other = sidecar.pipeline.master or master.name
        if other != master.name and sidecar.source_sha256 != checksum():
            raise HvtiError(
                f"{slot.parquet} is a snapshot of {other}, not of {master.name}. Give each master "
                "an output folder of its own."
            )
    return slot


def _historical_slot(
    master: MasterConfig, build: Path, out: Path, checksum: Callable[[], str]
) -> Slot:
    # Names are compared in lower case, since shared drives often ignore letter case.
    stem, reserved = build.stem.lower(), master.current_file.stem.lower()
    held = {
        slot: sidecar
        for slot in slots(out)
        if _family(slot.name) == _family(stem)
        and slot.name.lower() != reserved
        and (sidecar := slot.sidecar())
    }
    for slot, sidecar in held.items():
        if sidecar.is_of(master, build):
            return slot

    namesakes = [file for file in master.history_files() if file.stem.lower() == stem]
    for slot, sidecar in held.items():
        if not slot.name.lower().startswith(stem):
            continue
        # R does not record a build's folder, and a build may have been moved to another.
        recorded = sidecar.pipeline.build
        if recorded is None and slot.name == build.stem and namesakes == [build]:
            return slot
        is_claimed = any(sidecar.is_of(master, file) for file in namesakes)
        same_name = Path(str(recorded or slot.parquet)).stem.lower() == stem
        if same_name and not is_claimed and sidecar.source_sha256 == checksum():
            return slot

    taken = {reserved, *(slot.name.lower() for slot in held)}
    longer = f"{build.stem}__" + re.sub(r"[^\w-]+", "_", build.parent.name)
    names = chain([build.stem, longer], (f"{longer}_{number}" for number in count(2)))
    return Slot(out, next(name for name in names if name.lower() not in taken))
