"""Why a set or a query cannot be made as it is declared, found without making it.

A mistake in a name or a rule shows against the columns of the inputs. One that takes their rows to
find is known only once it has been met, so each account remembers those, outside the study.
"""

from contextlib import suppress
from pathlib import Path

from hvti_assets.errors import DeclarationError, HvtiError
from hvti_assets.files.fingerprint import cache_folder
from hvti_assets.masters.snapshots import declared_master
from hvti_assets.registering.arrivals import QueryArrival, digest
from hvti_assets.registering.staleness import unreadable_input
from hvti_assets.registry.stored import open_version
from hvti_assets.registry.table import StudyTable, Table
from hvti_assets.registry.version import Version
from hvti_assets.sets.declaration import AnalysisSet, declared_set, parent_version, set_state
from hvti_assets.sets.selection import require_columns

_MISFITS: dict[tuple[Path, str], tuple[str, str | None]] = {}


def refusal(table: StudyTable) -> str | None:
    """Say why making a table's next version would be refused, as far as that is known."""
    dataset = table.dataset
    if dataset is None:
        try:
            return _refusal_of_set(table)
        except HvtiError as error:  # Its declaration has a mistake.
            return str(error)
    if dataset.problem or dataset.query is None:
        return dataset.problem
    for name in dataset.parents:
        try:
            declared_master(table.study, name)
        except HvtiError as error:
            return unreadable_input(table.name, name, error)
    try:
        query = QueryArrival(table.study, dataset)
        if not query.is_due:
            return None
        return _misfit(query) or _remembered(table, query.checksum())
    except HvtiError:  # An input has no version or is damaged, which is that one's trouble.
        return None


def _misfit(query: QueryArrival) -> str | None:
    """Fit a query to its inputs' columns. A sensor asks at every tick, so the answer is kept."""
    table, inputs = (query.study.root, query.name), query.checksum()
    if table not in _MISFITS or _MISFITS[table][0] != inputs:
        try:
            with query.bound("never"):
                _MISFITS[table] = inputs, None
        except DeclarationError as error:
            _MISFITS[table] = inputs, str(error)
    return _MISFITS[table][1]


def _refusal_of_set(table: StudyTable) -> str | None:
    study = table.study
    declared = declared_set(study, table.name)
    parent = parent_version(study, declared)
    if declared.refusal or parent is None:
        return declared.refusal
    try:
        state = set_state(study, table.name)
        if state and state.has_current_parent and not state.is_redeclared:
            return None
        with open_version(study, parent, "never", with_codes=False) as opened:
            require_columns(declared, opened)
    except DeclarationError as error:
        return str(error)
    except HvtiError:  # A file is damaged, which is another trouble.
        return None
    return _remembered(table, inputs_digest(declared, parent))


def inputs_digest(declared: AnalysisSet, parent: Version) -> str:
    return digest(declared.sha256, parent.sha256)


def remember_refusal(table: Table, inputs: str, error: HvtiError) -> None:
    """Note an error that will come again for as long as `inputs`, a digest, stays the same."""
    if isinstance(error, DeclarationError):
        with suppress(OSError):
            _note(table).parent.mkdir(parents=True, exist_ok=True)
            _note(table).write_text(f"{inputs} {error}", "utf-8", "replace")


def _remembered(table: Table, inputs: str) -> str | None:
    with suppress(OSError, ValueError):
        then, _, message = _note(table).read_text("utf-8").partition(" ")
        if then == inputs:
            return message
    return None


def _note(table: Table) -> Path:
    return cache_folder() / "refusals" / digest(str(table.layout.root), table.name)
