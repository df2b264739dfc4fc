"""A recipient's secret, from which each patient's code and shift follow."""

import base64
import hashlib
import hmac
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field

from hvti_assets.errors import HvtiError, file_errors
from hvti_assets.registry.audit import Audit
from hvti_assets.registry.patient_files import add_patient_file, read_patient_file
from hvti_assets.registry.study_folder import StudyFolder
from hvti_assets.registry.transaction import transaction
from hvti_assets.registry.version import Recipient

MOST_DAYS = 364

_CODE_LENGTH = 16
_TO_CONSONANTS = bytes.maketrans(b"0123456789ABCDEF", b"BCDFGHJKLMNPQRST")
"""With no digit and no vowel, a code is never read as a number, an id or a word."""


@dataclass(frozen=True)
class Secret:
    key: bytes = field(repr=False)

    def code(self, id: str) -> str:
        digits = base64.b16encode(self._digest(b"code", id))[:_CODE_LENGTH]
        return digits.translate(_TO_CONSONANTS).decode()

    def shift(self, id: str) -> int:
        """Return the days by which a patient's dates move back. It is never 0."""
        return 1 + int.from_bytes(self._digest(b"shift", id)) % MOST_DAYS

    def _digest(self, purpose: bytes, id: str) -> bytes:
        return hmac.digest(self.key, purpose + b":" + id.encode(), hashlib.sha256)


def recipient_name(given: str) -> str:
    name = " ".join(given.split()) if isinstance(given, str) else ""
    if not name or not name.isprintable():
        raise HvtiError("Name the recipient of a pseudonymised export, such as Acme.")
    return name


def find_recipient(study: StudyFolder, name: str) -> Recipient | None:
    known = study.manifest.recipients
    return next((one for one in known if one.name.casefold() == name.casefold()), None)


def read_secret(study: StudyFolder, recipient: Recipient) -> Secret:
    return Secret(bytes.fromhex(read_patient_file(study, recipient.secret).decode()))


def new_secret(
    study: StudyFolder, name: str, patient: Sequence[str], audit: Audit
) -> tuple[Secret, list[str]]:
    """Make and record a recipient's secret, before any code that follows from it is written."""
    with (
        file_errors(f"keep the secret of {name}'s codes in the study"),
        transaction(study) as change,
        change.locked() as study,
    ):
        if recipient := find_recipient(study, name):  # A colleague was quicker.
            return read_secret(study, recipient), []
        secret = Secret(secrets.token_bytes(32))
        file, notes = add_patient_file(change, "pseudonyms", secret.key.hex().encode())
        keys = {"name": name, "patient": list(patient), **file}
        study.manifest.add_recipient(keys | audit.marks("added"))
        return secret, notes + change.commit([], "Add a recipient of pseudonymised exports")
