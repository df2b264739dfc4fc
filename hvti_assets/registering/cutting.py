"""Cut an analysis set: write its parquet, sidecar and manifest entry, and keep a copy for good."""

from collections.abc import Iterator, Sequence
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from hvti_assets.errors import HvtiError, IntegrityError, file_errors
from hvti_assets.files.access import Access, create_private
from hvti_assets.files.disk import sync_file
from hvti_assets.files.fingerprint import sha256
from hvti_assets.files.yaml_io import dump_yaml, parse_yaml
from hvti_assets.registering.outcome import Outcome
from hvti_assets.registering.refusals import inputs_digest, remember_refusal
from hvti_assets.registering.staleness import Staleness
from hvti_assets.registering.twins import has_same_table
from hvti_assets.registry.audit import Audit, tool_version
from hvti_assets.registry.journal import journals
from hvti_assets.registry.layout import ARCHIVE_NAME
from hvti_assets.registry.stored import (
    CutParent,
    locate,
    open_checked,
    open_version,
    read_sidecar,
    retry_if_manifest_changed,
)
from hvti_assets.registry.study_folder import StudyFolder
from hvti_assets.registry.table import cuts_of, look_up, withdrawal_notice
from hvti_assets.registry.transaction import Transaction, clear_leftovers, transaction
from hvti_assets.registry.version import DECLARATION, SIDECAR, Keys, Version, companion
from hvti_assets.results import drop_nulls
from hvti_assets.sets.declaration import (
    AnalysisSet,
    SetState,
    declaration_sha256,
    declared_set,
    parent_version,
    set_state,
)
from hvti_assets.sets.selection import Selection, not_cut, require_expected, select_rows
from hvti_assets.sources.parquet.reader import open_scratch

# A cut is kept in the archive from the moment it is written, since R cuts a set in place.


def _stage_copy(
    change: Transaction,
    name: str,
    day: date,
    parquet: Path,
    checksum: str,
    sidecar: bytes,
    declaration: object,
    access: Access,
) -> Keys:
    """Stage a cut's files under a dated name, and return the keys that record them."""
    kept = change.free_name(name, str(day))

    def create(suffix: str, content: bytes) -> str:
        file = f"{ARCHIVE_NAME}/{companion(kept, suffix)}"
        return change.create(file, change.scratch(content), access=access)

    change.create(f"{ARCHIVE_NAME}/{kept}", parquet, checksum, access)
    return drop_nulls(
        {
            "kept_as": kept,
            "kept_sidecar_sha256": create(SIDECAR, sidecar),
            "kept_declaration_sha256": declaration and create(DECLARATION, dump_yaml(declaration)),
        }
    )


def keep_current_cut(change: Transaction, name: str) -> None:
    """Give a copy to a current cut that has none, such as one of R's. The caller holds the lock."""
    study = change.study
    entry = study.manifest[f"{name}.parquet"]
    cut = entry.versions[0]
    if cut.record.kept_as:
        return
    try:
        day = date.fromisoformat(cut.date)
    except ValueError:
        day = date.today()
    declaration = _declared_now(study, name, cut)
    with open_checked(
        study.layout, companion(cut.parquet, SIDECAR), cut.companions.get(SIDECAR)
    ) as file:
        sidecar = file.read()
    copy = change.copy(cut.parquet, cut.sha256)
    access = study.access_from([locate(study.layout, cut)])
    kept = _stage_copy(change, name, day, copy, cut.sha256, sidecar, declaration, access)
    study.manifest.record_kept_copy(entry, kept)


def declaration_of(study: StudyFolder, name: str, cut: Version) -> dict[str, Any]:
    """Return the block of `_study.yml` that made a cut."""
    file = companion(cut.lasting_name, DECLARATION)
    if checksum := cut.kept_files().get(file):
        with open_checked(study.layout, file, checksum) as kept:
            return dict(parse_yaml(kept.read()))
    if declaration := _declared_now(study, name, cut):
        return declaration
    raise HvtiError(
        f"No declaration was kept with {cut.parquet}, and that of {name} has changed since. Look "
        "for the earlier _study.yml in git or in a backup."
    )


def _declared_now(study: StudyFolder, name: str, cut: Version) -> dict[str, Any] | None:
    """Return today's declaration, if it is the one that made this cut."""
    block = study.config.analysis_sets.get(name)
    made_by = read_sidecar(study.layout, cut).declaration_sha256
    return block if isinstance(block, dict) and declaration_sha256(block) == made_by else None


# What becomes of a set's last cut when another takes its place

_MADE_AGAIN = "It was made again byte for byte."


def _is_gone(study: StudyFolder, cut: Version) -> bool:
    return not (study.layout.folder / cut.parquet).exists() and not any(
        cut.parquet in journal.replaced for journal in journals(study.layout)
    )


class _LastCut(NamedTuple):
    earlier: list[Keys]
    """The records of all earlier cuts."""
    replaced: str | None
    notes: list[str]
    keys: Keys
    """What the new cut inherits."""


def _make_way(change: Transaction, declared: AnalysisSet, checksum: str) -> _LastCut:
    """Make sure that the cut which is about to be overwritten is kept."""
    study, name = change.study, declared.name
    cuts = cuts_of(study, name)
    if cuts and not _is_gone(study, cuts[0]):
        keep_current_cut(change, name)
        earlier = [cut.as_archived() for cut in cuts_of(study, name)]
        return _LastCut(earlier, f"the cut now kept as {earlier[0]['parquet']}", [], {})
    _require_nothing_in_place(study, declared, has_cuts=bool(cuts))
    earlier = [cut.as_archived() for cut in cuts]
    if not cuts:
        return _LastCut([], None, [], {})
    last = cuts[0]
    if last.record.kept_as:
        return _LastCut(earlier, f"the cut kept as {last.record.kept_as}", [], {})
    if last.sha256 == checksum:
        first = drop_nulls(
            {"first_cut_at": last.record.get("first_cut_at", last.record.registered_at)}
        )
        return _LastCut(earlier[1:], "a missing cut", [_MADE_AGAIN], first)
    note = (
        "The last cut was missing. `hvti verify` fails until it is restored as "
        f"{ARCHIVE_NAME}/{earlier[0]['parquet']}."
    )
    return _LastCut(earlier, "a missing cut", [note], {})


def _require_nothing_in_place(study: StudyFolder, declared: AnalysisSet, has_cuts: bool) -> None:
    for output in (declared.file, companion(declared.file, SIDECAR)):
        path = study.layout.folder / output
        if path.exists() and has_cuts:
            raise IntegrityError(
                f"{declared.file} is missing. {study.layout.restore_advice()} or, if there is "
                f"none, move {output} out of the datasets folder and cut the set again."
            )
        if path.exists():
            raise HvtiError(
                f"Cutting {declared.name} would overwrite {path}, which is not a recorded cut. "
                "Move it away, or give the set another name."
            )


# Cutting


def _cut_set(study: StudyFolder, name: str, audit: Audit) -> Outcome:
    declared = declared_set(study, name)
    if declared.refusal:
        raise HvtiError(declared.refusal)
    name, parent = declared.name, parent_version(study, declared)
    with file_errors(f"cut {name}"):
        clear_leftovers(study)
        if unchanged := retry_if_manifest_changed(study, lambda study: _unchanged(study, name)):
            return unchanged
        if parent is None:
            raise HvtiError(
                f"The analysis set {name} is cut from {declared.parent.name}, which has no "
                f"version yet. Run `hvti register {declared.parent.name}` first."
            )
        if parent.is_withdrawn:
            raise not_cut(declared, withdrawal_notice(parent))
        with transaction(study) as change:
            try:
                made = _write(change, declared, parent)
            except HvtiError as error:
                remember_refusal(look_up(study, name), inputs_digest(declared, parent), error)
                raise
            with change.locked() as study:
                if unchanged := _unchanged(study, name):  # Another writer was quicker.
                    return unchanged
                now = declared_set(study, name)
                if (now.sha256, parent_version(study, now)) != (declared.sha256, parent):
                    raise HvtiError(
                        f"The parent or declaration of {name} changed while it was being cut. Cut "
                        "it again."
                    )
                return _commit(change, declared, made, audit)


class _Made(NamedTuple):
    parquet: Path
    copy: Path
    sha256: str
    selection: Selection
    parent: Version
    access: Access


def _write(change: Transaction, declared: AnalysisSet, parent: Version) -> _Made:
    parquet = create_private(change.staging / "table.parquet")
    with open_version(change.study, parent, with_codes=False) as opened:
        selection = select_rows(declared, opened.file, opened.columns, parquet)
    require_expected(declared, selection.counts)
    sync_file(parquet)
    checksum = sha256(parquet)
    with parquet.open("rb") as file:
        copy = change.checked_copy(declared.file, file, checksum)
    access = change.study.access_from([locate(change.study.layout, parent)])
    return _Made(parquet, copy, checksum, selection, parent, access)


def _unchanged(study: StudyFolder, name: str) -> Outcome | None:
    cuts = cuts_of(study, name)
    if not cuts or _is_gone(study, cuts[0]):
        return None
    try:
        open_checked(study.layout, cuts[0].parquet, cuts[0].sha256).close()
        judged = set_state(study, name)
    except IntegrityError as error:
        raise IntegrityError(
            f"{error} If there is no backup, move {name}.parquet and {name}{SIDECAR} out of the "
            "datasets folder and cut the set again."
        ) from None
    if judged is None or judged.is_redeclared or not judged.has_current_parent:
        return None
    if _is_stale_for_r(study, judged):
        return None
    return Outcome(name, "unchanged", cuts[0])


def _is_stale_for_r(study: StudyFolder, judged: SetState) -> bool:
    """R compares the size and time of the parent's parquet too. It reads only sets of `built`."""
    declared, parent = judged.declared, judged.parent
    if parent is None or declared.declaration.model_fields_set & {"parent", "at", "censor"}:
        return False
    try:
        then, now = judged.sidecar.parent, _describe_parent(study, parent)
    except IntegrityError:  # It is gone, so there is nothing to cut from.
        return False
    return (then.sha256, then.size, then.mtime) != (now.sha256, now.size, now.mtime)


def _describe_parent(study: StudyFolder, parent: Version) -> CutParent:
    """Describe the parent's parquet as R does, since R compares all of this as text."""
    status = locate(study.layout, parent).stat()
    second = datetime.fromtimestamp(int(status.st_mtime), UTC).strftime("%Y-%m-%dT%H:%M:%S")
    mtime = f"{second}.{int(status.st_mtime % 1 * 1000):03d}Z"
    return CutParent(
        file=parent.parquet, sha256=parent.sha256, size=str(status.st_size), mtime=mtime
    )


def _commit(change: Transaction, declared: AnalysisSet, made: _Made, audit: Audit) -> Outcome:
    study, name, file = change.study, declared.name, declared.file
    _require_not_withdrawn(study, declared, made)
    if restored := _put_back(change, declared, made):
        return restored
    written = datetime.now().astimezone()
    sidecar = dump_yaml(
        {
            "set": name,
            "parent": _describe_parent(study, made.parent).model_dump(),
            "declaration_sha256": declared.sha256,
            "parquet_sha256": made.sha256,
            "written": written.strftime("%Y-%m-%dT%H:%M:%S%z"),
            "counts": made.selection.counts,
            "n_cols": made.selection.n_cols,
            "attrition": made.selection.attrition,
            "packages": {"hvti-assets": tool_version(), "pyarrow": pa.__version__},
        }
    )
    last = _make_way(change, declared, made.sha256)
    block = study.config.analysis_sets[name]
    keys = {
        "parquet": file,
        "extract_date": str(written.date()),
        "n_rows": made.selection.counts["n"],
        "sha256": change.replace(file, made.parquet, made.sha256, made.access),
        "n_cols": made.selection.n_cols,
        "sidecar_sha256": change.replace(companion(file, SIDECAR), change.scratch(sidecar)),
        "parent": made.parent.parquet,
        "parent_sha256": made.parent.sha256,
        "declaration_sha256": declared.sha256,
        **_stage_copy(
            change, name, written.date(), made.copy, made.sha256, sidecar, block, made.access
        ),
        **last.keys,
        **audit.record(),
    }
    cut = study.manifest.add_cut(name, declared.parent.entry_file, keys, last.earlier)
    subject = audit.commit_message(f"Cut {name} from {made.parent.parquet}")
    notes = last.notes + change.shut_out_notes(file, made.access, made.parent.parquet)
    notes += change.commit([file], subject)
    return Outcome(name, "cut", cut, replaced=last.replaced, notes=notes)


def _put_back(change: Transaction, declared: AnalysisSet, made: _Made) -> Outcome | None:
    """If the current cut's own files are gone and this is that cut, make no other of it."""
    study = change.study
    last = next(iter(cuts_of(study, declared.name)), None)
    if last is None or not _is_gone(study, last):
        return None
    keys, sidecar = last.record, companion(last.lasting_name, SIDECAR)
    then = (last.sha256, keys.get("declaration_sha256"), keys.get("parent_sha256"))
    if then != (made.sha256, declared.sha256, made.parent.sha256):
        return None
    _require_nothing_in_place(study, declared, has_cuts=True)
    change.replace(declared.file, made.parquet, made.sha256, made.access)
    kept = change.copy(sidecar, last.companions[SIDECAR])
    change.replace(companion(declared.file, SIDECAR), kept)
    notes = change.commit([declared.file], f"Put back {declared.file}")
    return Outcome(
        declared.name, "cut", last, replaced="a missing cut", notes=[_MADE_AGAIN, *notes]
    )


def _require_not_withdrawn(study: StudyFolder, declared: AnalysisSet, made: _Made) -> None:
    for gone in study.manifest.withdrawn(declared.name):
        if gone.record.get("declaration_sha256", declared.sha256) != declared.sha256:
            continue
        with open_scratch(made.parquet, made.sha256) as table:
            is_same = has_same_table(study, gone, table)
        if is_same:
            raise not_cut(declared, f"it would be a withdrawn cut again. {withdrawal_notice(gone)}")


def cut_each(study: StudyFolder, names: Sequence[str], audit: Audit) -> Iterator[Outcome]:
    """Cut these sets, or all. A failure stops no other."""
    for name in names or study.set_names:
        try:
            outcome = _cut_set(study, name, audit)
            study = study.reread() if study.is_outdated() else study
            if notice := Staleness(study).notice(outcome.name):
                outcome.notes.append(notice)
        except HvtiError as error:
            outcome = Outcome.failure(name, error)
        yield outcome
