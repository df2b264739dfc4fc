"""The list of opt-outs and each recipient's secret: files that are no version, yet are data."""

import hashlib
from contextlib import suppress

from hvti_assets.errors import HvtiError, IntegrityError, file_errors
from hvti_assets.files.access import Access
from hvti_assets.registry.stored import locate, open_checked
from hvti_assets.registry.study_folder import StudyFolder
from hvti_assets.registry.transaction import Transaction
from hvti_assets.registry.version import Keys, PatientFile


def read_patient_file(study: StudyFolder, file: PatientFile) -> bytes:
    try:
        with (
            file_errors(f"read {file.name}, which is {file.title}"),
            open_checked(study.layout, file.name, file.sha256) as opened,
        ):
            return opened.read()
    except IntegrityError as error:
        raise IntegrityError(f"{file.loss} {error} {file.last_resort}") from None


def add_patient_file(change: Transaction, stem: str, content: bytes) -> tuple[Keys, list[str]]:
    """Stage one, under a suffix that every study's .gitignore has. Return its keys, and notes."""
    checksum = hashlib.sha256(content).hexdigest()
    name, access = f"{stem}-{checksum[:12]}.lst", patient_file_access(change.study)
    change.create(name, change.scratch(content), access=access)
    notes = change.shut_out_notes(name, access, "the least readable of the study's tables")
    return {"file": name, "sha256": checksum}, notes


def patient_file_access(study: StudyFolder) -> Access:
    """Return who can read every current dataset, since such a file bears on them all."""
    paths = []
    for dataset in study.datasets.values():
        with suppress(HvtiError, OSError):
            paths += [locate(study.layout, dataset.current)] if dataset.current else []
    if not paths:
        return Access().unless_set(study.config.pipeline.file_mode)
    return study.access_from(paths)
