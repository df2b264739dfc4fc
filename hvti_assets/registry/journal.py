"""What a commit means to do, written down first so that anyone can undo or finish it."""

import json
import os
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from hvti_assets.errors import HvtiError
from hvti_assets.files.access import share_record
from hvti_assets.files.disk import is_on_server, rename, sync_file, sync_folder, write_durably
from hvti_assets.files.locks import turn_folder
from hvti_assets.files.staging import JOURNAL, stagings
from hvti_assets.files.yaml_io import as_list, is_bare_name
from hvti_assets.registry.layout import ARCHIVE_NAME, Layout


class UnreadableJournalError(HvtiError):
    def __str__(self) -> str:
        return (
            f"A colleague's write to this study is unfinished, and this account may not read its "
            f"journal, {self.args[0]}. Nothing is lost. Ask that file's owner to run `hvti "
            "register` or `hvti cut`, which finishes it."
        )


@dataclass
class Journal:
    """Each mapping gives checksums by name, relative to the datasets folder."""

    layout: Layout
    staging: Path
    entry: list[str] = field(default_factory=list)
    """The `file` of each manifest entry that changes."""
    created: dict[str, str] = field(default_factory=dict)
    """New files, put in place before the manifest names them."""
    replaced: dict[str, str] = field(default_factory=dict)
    """Files overwritten once the manifest is written. Until then readers use the staged ones."""
    consumed: dict[str, str | None] = field(default_factory=dict)
    """Files removed once the manifest is written, since it now names copies of them."""

    @property
    def next_manifest(self) -> Path:
        return self.layout.root / f"{self.staging.name}.yaml"

    @property
    def revoked_manifest(self) -> Path:
        """Where the next manifest is moved to, so that its writer can no longer commit it."""
        return self.next_manifest.with_suffix(".revoked")

    @property
    def draft(self) -> Path:
        return self.staging / f"{JOURNAL}.draft"

    @property
    def committed(self) -> bool:
        """The next manifest is made before the journal, and renaming it into place is the commit.

        The files are looked for in the order in which an undoing leaves them behind.
        """
        is_left = is_on_server(self.next_manifest) or is_on_server(self.revoked_manifest)
        return not is_left and is_on_server(self.staging / JOURNAL)

    def revoke(self) -> None:
        """Make sure that its writer, if it is only paused, neither commits nor saves a journal."""
        with suppress(FileNotFoundError):
            rename(self.next_manifest, self.revoked_manifest)
        self.draft.unlink(missing_ok=True)

    def staged(self, name: str) -> Path:
        return self.staging / f"new-{Path(name).name}"

    def save(self, manifest: bytes) -> None:
        """Write the journal, and fill the next manifest. In this order, `revoke` stops both."""
        plan = {
            key: value for key, value in asdict(self).items() if key not in ("layout", "staging")
        }
        write_durably(self.draft, json.dumps(plan).encode())
        share_record(self.draft, self.layout.folder)
        with self.next_manifest.open("rb+") as file:  # It must not be made again.
            file.write(manifest)
        sync_file(self.next_manifest)
        sync_folder(self.layout.root)
        rename(self.draft, self.staging / JOURNAL)
        sync_folder(self.staging)


def read_journal(layout: Layout, staging: Path) -> Journal | None:
    try:
        journal = Journal(layout, staging, **json.loads((staging / JOURNAL).read_bytes()))
        journal.entry = as_list(journal.entry)
        names = [*journal.created, *journal.replaced, *journal.consumed]
        inside = all(is_bare_name(name.removeprefix(f"{ARCHIVE_NAME}/")) for name in names)
    except PermissionError:
        if os.path.lexists(staging / JOURNAL):
            raise UnreadableJournalError(staging / JOURNAL) from None
        return None
    except (OSError, ValueError, TypeError):
        return None
    return journal if inside else None


def is_being_committed(layout: Layout) -> bool:
    """Say whether a writer, living or dead, has the turn."""
    return turn_folder(layout.lock).exists()


def journals(layout: Layout) -> list[Journal]:
    found = (read_journal(layout, staging) for staging in stagings(layout.folder))
    return [journal for journal in found if journal]
