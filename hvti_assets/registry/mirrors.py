"""The places that a study has been pushed to, and the data that each may hold.

The list is a file beside the manifest, so that a push changes nothing that it has just copied.
"""

from collections.abc import Iterable, Sequence
from pathlib import Path

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError

from hvti_assets.errors import HvtiError, file_errors
from hvti_assets.files import disk
from hvti_assets.files.access import share_record
from hvti_assets.files.yaml_io import MAX_BYTES
from hvti_assets.registry.manifest import Manifest
from hvti_assets.registry.version import Version, holds_patient_values

MIRRORS_NAME = ".hvti-mirrors.json"

_DIGITS = 16


class KnownMirror(BaseModel, defer_build=True):
    url: str
    """A folder's path, or a bucket's URL with its options. It never has credentials."""
    holds: list[str] | None = None
    """The `data_of` all that may be there. None where that is not known."""
    link: str | None = None
    """A path that led to it through a symbolic link, which may go when its drive does."""


_LIST = TypeAdapter(list[KnownMirror], config=ConfigDict(defer_build=True))


def known_mirrors(root: Path) -> list[KnownMirror]:
    path = root / MIRRORS_NAME
    with file_errors(f"read {path}"):
        try:
            return _LIST.validate_json(disk.read_uncached(path, MAX_BYTES))
        except FileNotFoundError:
            return []
        except ValidationError:
            raise HvtiError(
                f"{path}, the list of the study's mirrors, is damaged. Note the places that it "
                "names, remove it, and push to each of them again."
            ) from None


def save_mirrors(root: Path, mirrors: Sequence[KnownMirror]) -> None:
    """Replace the list. The caller holds the lock that pushes take."""
    draft = root / f"{MIRRORS_NAME}.draft"
    draft.unlink(missing_ok=True)  # One that a colleague's kill left may be closed to us.
    disk.write_durably(draft, _LIST.dump_json(list(mirrors), indent=1))
    share_record(draft, root)
    disk.rename(draft, root / MIRRORS_NAME)
    disk.sync_folder(root)


def data_of(versions: Iterable[Version]) -> set[str]:
    """Return the start of the checksum of each of their files that holds patient values."""
    files = (file for version in versions for file in version.files().items())
    return {checksum[:_DIGITS] for name, checksum in files if holds_patient_values(name)}


def data_in(manifest: Manifest) -> set[str]:
    return data_of(version for version in manifest.all_versions() if not version.is_purged)


def with_purged_data(root: Path, manifest: Manifest) -> list[KnownMirror]:
    """Return the mirrors that have not been pushed to since some of their data was purged."""
    purged = data_of(version for version in manifest.all_versions() if version.is_purged)
    if not purged:
        return []
    purged -= data_in(manifest)
    return [
        mirror
        for mirror in known_mirrors(root)
        if purged & (purged if mirror.holds is None else set(mirror.holds))
    ]
