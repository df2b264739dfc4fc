"""What a commit means to do, written down first so that anyone can undo or finish it."""

import json
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path

from hvti_assets.errors import HvtiError
from hvti_assets.files.access import share_record
from hvti_assets.files.disk import rename, sync_folder, write_durably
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
    def committed(self) -> bool:
        """The next manifest is written before the journal, and renaming it is the commit."""
        return not self.next_manifest.exists()

    def staged(self, name: str) -> Path:
        return self.staging / f"new-{Path(name).name}"

    def save(self) -> None:
        plan = {
            key: value for key, value in asdict(self).items() if key not in ("layout", "staging")
        }
        draft = self.staging / f"{JOURNAL}.draft"
        write_durably(draft, json.dumps(plan).encode())
        share_record(draft, self.layout.folder)
        rename(draft, self.staging / JOURNAL)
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


def journals(layout: Layout) -> list[Journal]:
    found = (read_journal(layout, staging) for staging in stagings(layout.folder))
    return [journal for journal in found if journal]
