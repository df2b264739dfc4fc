"""Compare two versions of a table, or two cuts of an analysis set."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial

from hvti_assets.errors import HvtiError
from hvti_assets.masters.config import PRIMARY
from hvti_assets.masters.snapshots import MasterTable
from hvti_assets.names import ColumnNames
from hvti_assets.registering.arrivals import hints_for
from hvti_assets.registering.cutting import declaration_of
from hvti_assets.registering.staleness import Lineage
from hvti_assets.registry.config import CONFIG_NAME
from hvti_assets.registry.study_folder import StudyFolder
from hvti_assets.registry.table import Selector, StudyTable, Table, look_up, require_not_purged
from hvti_assets.registry.version import Version
from hvti_assets.results import MoveRecord
from hvti_assets.review.compare import compare, offer_cells, tables_equal
from hvti_assets.review.identity import Hints, identify
from hvti_assets.review.report import Review
from hvti_assets.review.sides import open_sides
from hvti_assets.sets.declaration import Declaration, declared_set
from hvti_assets.sets.moves import Cutting, moves_between
from hvti_assets.sources.parquet.reader import Opened


def diff_versions(study: StudyFolder, name: str, old: str | None, new: str | None) -> Review:
    """Compare two versions. `new` defaults to the current one, and `old` to the one before it."""
    table = look_up(study, name)
    later = table.pick(Selector(new))
    if old is not None:
        return diff(study, table, table.pick(Selector(old)), later)
    before = table.all_versions[table.all_versions.index(later) + 1 :]
    earlier = next((version for version in before if not version.is_withdrawn), None)
    if earlier is None:
        raise HvtiError(f"{table.name} has no version before {later.parquet} to compare it with.")
    return diff(study, table, earlier, later)


def diff(
    study: StudyFolder,
    table: Table,
    old: Version,
    new: Version,
    columns: Collection[str] | None = None,
) -> Review:
    """With `columns`, in lower case, compare only those and what rows are matched by."""
    key, hints = key_of(table), hints_for(study, table.dataset)
    if columns is not None:
        columns = {*columns, *map(str.lower, key or _found_key(table, old, new, hints))}
    open_old, open_new = (partial(_open, table, version, columns) for version in (old, new))
    with open_old() as before, open_new() as after:
        names = old.parquet, new.parquet
        review = compare(table.name, *names, before, after, key, hints=hints)
    offer_cells(review, open_old, open_new)
    if old.is_cut and new.is_cut and review.changed:
        try:
            review.moves = _moves(study, table.name, old, new)
        except HvtiError as error:
            review.notes.append(f"Who entered and left is not known. {error}")
    return review


def are_alike_in(columns: Collection[str], table: Table, old: Version, new: Version) -> bool:
    """Say whether a load of just these columns would give the same of both versions."""
    with _open(table, old, columns) as before, _open(table, new, columns) as after:
        return tables_equal(before, after)


@contextmanager
def _open(table: Table, version: Version, columns: Collection[str] | None) -> Iterator[Opened]:
    with table.open(require_not_purged(version)) as opened:
        kept = [one for one in opened.columns if columns is None or one.name.lower() in columns]
        yield replace(opened, columns=kept)


def _found_key(table: Table, old: Version, new: Version, hints: Hints) -> Sequence[str]:
    with (
        _open(table, old, None) as before,
        _open(table, new, None) as after,
        open_sides(before, after) as sides,
    ):
        found = identify(sides, [], hints)
    return list(filter(None, [found.patient, *found.key.columns])) if found else []


def _moves(study: StudyFolder, name: str, old: Version, new: Version) -> list[MoveRecord]:
    lineage, cuttings = Lineage(study), []
    with ExitStack() as stack:
        for cut in (old, new):
            if not (sources := lineage.sources(cut)):
                raise HvtiError(f"The version that {cut.parquet} was cut from was not kept.")
            parent, version = sources[0]
            block = declaration_of(study, name, cut)
            declaration = Declaration.checked(block, study.root / CONFIG_NAME, name)
            opened = stack.enter_context(parent.open(require_not_purged(version), with_codes=False))
            cuttings.append(Cutting(declaration, opened, cut.n_rows))
        return moves_between(cuttings[0], cuttings[1], study.patient_names)


def key_of(table: Table) -> list[str]:
    """Return a dataset's or a master's key, or a set's `id` if the set keeps it."""
    if table.dataset:
        return table.dataset.key
    if isinstance(table, MasterTable):
        return table.config.keys[PRIMARY]
    assert isinstance(table, StudyTable)
    if table.name not in table.study.config.analysis_sets:
        return []
    declaration = declared_set(table.study, table.name).declaration
    return [] if ColumnNames(declaration.vars).first_absent(declaration.id) else declaration.id
