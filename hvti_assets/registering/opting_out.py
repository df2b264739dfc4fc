"""Record that patients have opted out, or take that back."""

import re
from collections.abc import Sequence

from hvti_assets.errors import HvtiError, count, file_errors, listing
from hvti_assets.patients.ids import (
    TELLING_LENGTH,
    canonical_id,
    is_number,
    patient_names,
    places_of,
    search_tables,
)
from hvti_assets.patients.opt_outs import OptOuts, read_opt_outs
from hvti_assets.registering.locking import require_message
from hvti_assets.registering.register import tidied
from hvti_assets.registry.audit import Audit
from hvti_assets.registry.patient_files import add_patient_file
from hvti_assets.registry.study_folder import StudyFolder
from hvti_assets.registry.table import look_up
from hvti_assets.registry.transaction import transaction
from hvti_assets.results import OptOutRecord


def opt_out(
    study: StudyFolder, ids: Sequence[str], audit: Audit, *, undo: bool, afresh: bool
) -> OptOutRecord:
    """With `afresh`, these ids become the whole list, and the earlier one is not read."""
    require_message(audit)
    if undo and afresh:
        raise HvtiError("Either take opt-outs back or start their list afresh, not both at once.")
    _require_no_id_in(str(audit.message), ids)
    study = tidied(study)
    names = patient_names(study)
    tables, notes = _current_holders(study, names, ids, str(audit.message))
    notes = [] if undo else notes
    with file_errors("record the opt-out"), transaction(study) as change, change.locked() as study:
        listed = OptOuts([]) if afresh else read_opt_outs(study)
        listed.require_same_ids(names)
        if undo and (absent := [id for id in ids if not listed.has(id)]):
            raise HvtiError(
                f"Nothing was taken back, since no opt-out is recorded for {_which(absent, ids)}. "
                "Check the spelling."
            )
        changed = [id for id in ids if listed.has(id) == undo]
        if changed:
            (listed.remove if undo else listed.add)(changed)
            file, more = add_patient_file(change, "opt-outs", listed.to_bytes())
            for earlier in study.manifest.opt_outs[-1:]:
                change.consume(earlier.file.name, None)
            act = "undone" if undo else "afresh" if afresh else "added"
            keys = {"act": act, "n_patients": len(changed), "patient": names, **file}
            study.manifest.add_opt_out(keys | audit.marks("recorded"))
            subject = "Take back an opt-out" if undo else "Record an opt-out"
            notes += [*more, *change.commit([], audit.commit_message(subject))]
            if study.config.pipeline.mirror:
                notes.append("The mirror has no record of this until the next `hvti push`.")
    patients = count(len(changed), "patient")
    done = f"{'Took back' if undo else 'Recorded'} the opt-out of {patients}"
    return OptOutRecord(
        result="unchanged" if not changed else "undone" if undo else "opted_out",
        n_patients=len(changed),
        n_opted_out=len(listed),
        tables=tables,
        notes=notes,
        summary=f"{done if changed else 'Already opted out'}; {len(listed):,} in all",
    )


def _require_no_id_in(message: str, ids: Sequence[str]) -> None:
    """The message goes into the manifest, and so into git. People shorten HV-123456 to 123456."""
    numbers = [canonical_id(run) for id in ids for run in re.findall("[0-9]{5,}", id)]
    if any(places_of(id, message) for id in [*ids, *(one for one in numbers if len(one) > 2)]):
        raise HvtiError(
            "The message holds a patient's id, and would stay in the history for good. Nothing "
            "was recorded. Word it without the id, or any number that equals it."
        )


def _current_holders(
    study: StudyFolder, names: Sequence[str], ids: Sequence[str], message: str
) -> tuple[list[str], list[str]]:
    """Return the current tables that hold any of these patients, and notes on what is in doubt.

    The same reading shows whether the message names another patient, which is refused.
    """
    wanted, text = set(ids), message.casefold()

    def is_sought(id: str) -> bool:
        if len(id) >= TELLING_LENGTH and id in text and not id.isalpha():  # As "unknown" is.
            mentioned.append(id)
        return id in wanted

    mentioned: list[str] = []
    tables = [look_up(study, name) for name in study.table_names]
    current = [(table, table.current) for table in tables if table.current]
    holders, notes = search_tables(current, names, is_sought, all(map(is_number, ids)))
    _require_no_id_in(message, mentioned)
    found = set[str]().union(*holders.values())
    if absent := [id for id in ids if id not in found]:
        notes.append(
            f"No current table has {_which(absent, ids)} in {' or '.join(names)}. Check the "
            "spelling: `hvti opt-out --undo` takes back a mistake."
        )
    return list(holders), notes


def _which(some: Sequence[str], ids: Sequence[str]) -> str:
    """Point to ids without repeating them."""
    if len(ids) == 1:
        return "that id"
    chosen = set(some)
    places = [str(place) for place, id in enumerate(ids, 1) if id in chosen]
    return f"{len(some):,} of the {len(ids):,} ids (in the order given: {listing(places)})"
