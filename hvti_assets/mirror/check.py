"""Check every file of a mirror against its checksum."""

from pathlib import Path

from hvti_assets.errors import HvtiError, IntegrityError, is_lack_of_permission
from hvti_assets.health.permissions import not_permitted
from hvti_assets.health.verify import tallied, verify_study
from hvti_assets.mirror.index import Index, checked_blocks, describe_lag, read_index
from hvti_assets.mirror.store import Address, Store, mirror_of, open_store
from hvti_assets.progress import Progress
from hvti_assets.registry.config import read_config
from hvti_assets.registry.study_folder import StudyFolder, read_study
from hvti_assets.results import Finding, Records


def verify_with_mirror(root: Path, deep: bool, progress: Progress) -> Records[Finding]:
    address = mirror_of(read_config(root), root, None)
    own = verify_study(root, deep, progress)
    try:
        study = read_study(root)
    except IntegrityError:  # That is among its own findings, and the copy now matters the more.
        study = None
    return tallied([*own, *verify_mirror(address, study, progress)], own.footer[1:])


def verify_mirror(address: Address, study: StudyFolder | None, progress: Progress) -> list[Finding]:
    """Check the copy and, given the study's own folder, whether it is behind that."""
    label = f"{address} (mirror)"
    try:
        store = open_store(address)
        index = read_index(store)
        findings = _verify_files(store, index, progress) if index else []
        while any(f.status == "FAIL" for f in findings) and (now := read_index(store)) != index:
            index = now  # A push has removed files meanwhile.
            findings = _verify_files(store, index, progress) if index else []
    except HvtiError as error:
        return [Finding(label, "FAIL", str(error))]
    try:
        if study and (lag := describe_lag(study, address, index)):
            has_copy = index is not None and index.holds_a_study
            findings.append(Finding(label, "PENDING" if has_copy else "FAIL", lag))
    except HvtiError as error:
        findings.append(Finding(label, "FAIL", str(error)))
    return findings


def _verify_files(store: Store, index: Index, progress: Progress) -> list[Finding]:
    findings, whole = [], set()
    for name, checksum in (*index.documents.items(), *index.files.items()):
        label = f"{name} (mirror)"
        try:
            if checksum not in whole:
                _read_through(store, index, name, checksum, progress)
        except IntegrityError as error:
            findings.append(Finding(label, "FAIL", str(error)))
        except HvtiError as error:
            if not is_lack_of_permission(error):
                raise
            findings.append(not_permitted(label, name))
        else:
            whole.add(checksum)
            findings.append(Finding(label, "OK", "Matches its checksum.", routine=True))
    return findings


def _read_through(store: Store, index: Index, name: str, checksum: str, progress: Progress) -> None:
    done = 0
    with progress(f"Checking {name}", None, "bytes") as report:
        for block in checked_blocks(store, index, name, checksum):
            report(done := done + len(block))
