"""One pseudonymised export: its plan, its refusals, its tables and the last search of them."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from hvti_assets.arrays import contiguous
from hvti_assets.errors import HvtiError, count, listing
from hvti_assets.export.pseudonymising import risks
from hvti_assets.export.pseudonymising.id_search import IdSearch
from hvti_assets.export.pseudonymising.plan import (
    TablePlan,
    apply_choices,
    describe,
    plan_table,
    share_what_is_known,
)
from hvti_assets.export.pseudonymising.recipients import (
    find_recipient,
    new_secret,
    read_secret,
    recipient_name,
)
from hvti_assets.export.pseudonymising.rewriting import rewritten
from hvti_assets.export.pseudonymising.survey import kind_of
from hvti_assets.loading.choice import Choice
from hvti_assets.loading.labels import definition_of, with_study_labels
from hvti_assets.loading.reading import open_choice
from hvti_assets.patients.ids import (
    SETTING,
    NoPatientColumn,
    NotSearchable,
    TableIds,
    canonical_id,
    is_number,
    patient_names,
    read_ids,
    share_a_name,
)
from hvti_assets.patients.opt_outs import read_opt_outs
from hvti_assets.progress import Progress
from hvti_assets.registering.staleness import Lineage
from hvti_assets.registry.audit import Audit
from hvti_assets.registry.study_folder import StudyFolder
from hvti_assets.registry.table import Table, everything
from hvti_assets.registry.version import Version
from hvti_assets.results import Records, TreatmentRecord
from hvti_assets.review import meanings
from hvti_assets.review.streaming import WINDOW_ROWS, read_windows
from hvti_assets.sources.parquet.reader import Opened
from hvti_assets.tables import Part

_NOTHING = "Nothing was exported."


class Plan(Records[TreatmentRecord]):
    """A record for each column of a pseudonymised export. Printing it groups them by table."""

    def __init__(self, title: str, tables: Sequence[TablePlan], cautions: Sequence[str]) -> None:
        self._title, self._tables = title, [(one.name, one.records()) for one in tables]
        super().__init__((row for _, rows in self._tables for row in rows), footer=cautions)

    def parts(self) -> Sequence[Part]:
        lines = [self._title]
        for name, records in self._tables:
            lines += ["", name, *(f"  {line}" for line in describe(records))]
        return [*lines, *([""] if self.footer else []), *self.footer]


@dataclass(frozen=True)
class Pseudonymising:
    """What a caller asks for."""

    recipient: str
    drop: Sequence[str] = ()
    keep: Sequence[str] = ()
    confirm: Callable[[Plan], bool] | None = None


class Job:
    """Making one reads the tables and plans their columns, and writes nothing."""

    def __init__(
        self,
        study: StudyFolder,
        asked: Pseudonymising,
        choices: Sequence[Choice],
        progress: Progress,
    ) -> None:
        self._study, self._asked, self._progress = study, asked, progress
        self._names, self._opt_outs = patient_names(study), read_opt_outs(study)
        self._opt_outs.require_same_ids(self._names)
        self._lineage = Lineage(study)
        name = recipient_name(asked.recipient)
        self._known = find_recipient(study, name)
        self.recipient = self._known.name if self._known else name
        self._secret = read_secret(study, self._known) if self._known else None
        self._require_codes_can_last()
        ids = [self._ids_of(choice) for choice in choices]
        self._require_one_system(choices, ids)
        spellings = {spelling for one in ids if one for spelling in one.spellings}
        spellings = spellings.union(self._other_spellings(choices)) - {""}
        self._all_ids = set(map(canonical_id, spellings))
        self._search = IdSearch(spellings)
        for text in (study.config.study, self.recipient, *(one.table.name for one in choices)):
            self._require_no_id("the name of the study, of the recipient or of a table", text)
        self.tables = [self._plan(*one) for one in zip(choices, ids, strict=True)]
        share_what_is_known(self.tables)
        apply_choices(self.tables, asked.drop, asked.keep)
        self.plan = Plan(self._title(), self.tables, list(self._cautions()))

    def start(self, audit: Audit) -> list[str]:
        """Ask, and then give a new recipient a secret. Return notes."""
        self._require_no_id("the message, which the history would keep", audit.message or "")
        if self._asked.confirm and not self._asked.confirm(self.plan):
            raise HvtiError(f"{_NOTHING} To export without being asked, add --yes.")
        notes = [] if self._asked.confirm else list(self.plan.footer)
        if self._secret is None:
            self._secret, more = new_secret(self._study, self.recipient, self._names, audit)
            notes += more
        return notes

    @contextmanager
    def table(self, plan: TablePlan, source: Opened, scratch: Path) -> Iterator[Opened]:
        """Yield a table pseudonymised, once its text has been searched for ids."""
        assert self._secret is not None
        with rewritten(
            source, plan, self._secret, self._opt_outs, scratch, self._progress
        ) as table:
            self._require_no_id_in(plan, table)
            yield table

    def require_no_new_opt_out(self) -> None:
        study = self._study
        if study.is_outdated() and study.reread().manifest.opt_outs != study.manifest.opt_outs:
            raise HvtiError(f"The opt-outs changed meanwhile. {_NOTHING} Try again.")

    # Planning

    def _require_codes_can_last(self) -> None:
        if self._known is None and self._study.layout.remote:
            raise HvtiError(
                f"{self.recipient} is a new recipient, whose secret cannot be kept in a mirror. "
                f"{_NOTHING} Export from the study's own folder."
            )
        then = self._known.patient if self._known else self._names
        if not share_a_name(then, self._names):
            raise HvtiError(
                f"{self.recipient}'s codes are of {listing(then)}, and {SETTING} now names "
                f"{listing(self._names)}. {_NOTHING} If those have the same ids, list both there. "
                "If not, name a new recipient."
            )

    def _ids_of(self, choice: Choice) -> TableIds | None:
        name = choice.table.name
        try:
            with open_choice(choice, with_codes=False) as opened:
                ids = read_ids(opened, self._names)
        except NoPatientColumn:
            return None
        except NotSearchable as cause:
            raise HvtiError(
                f"The patients of {name} cannot be told, since {cause}. {_NOTHING} Store the ids "
                "as text, or name the other tables."
            ) from None
        if n_doubtful := sum(n > 1 for n in Counter(ids.ids).values()):
            raise HvtiError(
                f"In {name}, {ids.column} spells {count(n_doubtful, 'id')} in several ways that "
                f"differ only in case or zeros, and these may be one patient or two. {_NOTHING} "
                "Mend the ids, or name the other tables."
            )
        return ids

    def _require_one_system(
        self, choices: Sequence[Choice], ids: Sequence[TableIds | None]
    ) -> None:
        found = {c.table.name: one for c, one in zip(choices, ids, strict=True) if one}
        if not found:
            raise HvtiError(
                f"None of these tables has the patient's column, {' or '.join(self._names)}. "
                f"{_NOTHING} If another column names the patient, set {SETTING}."
            )
        lettered = [
            n for n, one in found.items() if any(one.ids) and not any(map(is_number, one.ids))
        ]
        for name, one in found.items():
            if one.holds_numbers and lettered:
                raise HvtiError(
                    f"{one.column} is a number in {name}, and in {lettered[0]} is text that is no "
                    f"number, so their patients cannot be matched. {_NOTHING} Give both the same "
                    "ids, or name the other tables."
                )

    def _other_spellings(self, choices: Sequence[Choice]) -> Iterator[str]:
        """A table may mention a patient whom only another has, or who has since been removed."""
        chosen = [choice.version for choice in choices]
        for table in everything(self._study):
            for version in table.all_versions if table.kind == "dataset" else ():
                if version not in chosen:
                    yield from self._spellings_in(table, version)

    def _spellings_in(self, table: Table, version: Version) -> list[str]:
        with (
            suppress(HvtiError, NotSearchable, pa.ArrowException),
            table.open(version, "never", with_codes=False) as opened,
        ):
            return read_ids(opened, self._names).spellings
        return []

    def _plan(self, choice: Choice, ids: TableIds | None) -> TablePlan:
        name = choice.table.name
        with open_choice(choice, with_codes=False) as opened:
            definition = definition_of(self._study, choice.table, choice.version)
            columns = with_study_labels(self._study, opened.columns, definition)
            plan = plan_table(
                name, opened, columns, ids, self._all_ids, self._search, self._progress
            )
        if ids is None:
            is_of_patients = choice.table.kind == "set" or any(
                one.holds_the_id or meanings.PATIENT.fits(one.column) for one in plan.columns
            )
            is_of_patients = is_of_patients or self._is_made_from_patients(choice.version)
            if is_of_patients and self._opt_outs:
                raise HvtiError(
                    f"The patients who opted out cannot be taken out of {name}, since "
                    f"{NoPatientColumn(columns, self._names)}. {_NOTHING} Give it that column, "
                    "or name the other tables."
                )
            plan.shuffles = is_of_patients or bool(choice.version and choice.version.inputs)
        return plan

    def _is_made_from_patients(self, version: Version | None) -> bool:
        """A query may have the patients' rows without their ids."""
        return any(
            self._spellings_in(parent, source) or self._is_made_from_patients(source)
            for parent, source in (self._lineage.sources(version) if version else ())
        )

    def _title(self) -> str:
        if self._known:
            return f"For {self.recipient}, with the codes and shifts of their earlier exports:"
        others = listing([one.name for one in self._study.manifest.recipients])
        earlier = f" (unlike those for {others})" if others else ""
        return f"For {self.recipient}, a new recipient with new codes and shifts{earlier}:"

    def _cautions(self) -> Iterator[str]:
        """Say what the sender should weigh. The recipient is not told these."""
        with_ids = {table.name: table.ids for table in self.tables if table.ids}
        exported = {id for ids in with_ids.values() for id in ids.ids if id}
        if n_out := sum(map(self._opt_outs.has, exported)):
            yield f"Left out of every table: {count(n_out, 'patient')} who opted out."
        if without := [table.name for table in self.tables if not table.ids]:
            unchecked = ", so opt-outs are not applied there" if self._opt_outs else ""
            yield f"No {' or '.join(self._names)} in {listing(without)}{unchecked}."
        if emptied := [table.name for table in self.tables if not table.exported]:
            yield f"Not exported, since no column is left: {listing(emptied)}."
        for name, ids in with_ids.items():
            if "" in ids.ids:
                yield f"{name} has rows with no {ids.column}. They get no code, and no dates."
            if doubt := ids.doubt(self._opt_outs.are_numbers):
                yield f"{name} may hold patients who opted out, since {doubt}."
        n_tables_with = Counter(id for ids in with_ids.values() for id in ids.ids if id)
        for name, ids in with_ids.items() if len(with_ids) > 1 else ():
            if any(ids.ids) and all(n_tables_with[id] <= 1 for id in ids.ids):
                yield f"{name} shares no patient with another table. Check its {ids.column}."
        columns = [(f"{t.name}.{one.shown}", one) for t in self.tables for one in t.columns]
        if like_dates := [name for name, one in columns if one.risk == risks.LIKE_A_DATE]:
            yield (
                f"Plain numbers that look like dates: {listing(like_dates)}. Give a date a date's "
                "format, and it is moved. If they are not dates, keep them."
            )
        if risky := [name for name, one in columns if one.risk and one.is_asked_for]:
            yield f"Kept on request, and may give a patient or a date away: {listing(risky)}."
        if durations := [name for table in self.tables for name in _durations(table)]:
            yield (
                "Whoever knows the day on which follow-up was cut off can count back from it to "
                f"the true dates of those censored then. To prevent that, drop the times that "
                f"run to it, which may be {listing(durations)}."
            )

    # The last search

    def _require_no_id_in(self, plan: TablePlan, table: Opened) -> None:
        for one, column in zip(plan.exported, table.columns, strict=True):
            where = f"{plan.name}.{one.shown}"
            labels = [*column.value_labels, *column.value_labels.values(), *(column.levels or ())]
            described = [column.name, column.label, column.format]
            for text in described + [one for one in labels if not is_number(one)]:
                self._require_no_id(f"a label of {where}", text)
            if one.is_text:
                for window in read_windows(table.file, [column.name], WINDOW_ROWS):
                    text = contiguous(window.column(0))
                    is_of_results = one.is_asked_for and not one.lists_ids
                    if self._search.is_in_any(text, but_for_numbers=is_of_results):
                        raise _found_in(where)

    def _require_no_id(self, where: str, text: str) -> None:
        if self._search.is_in(text):
            raise _found_in(where)


def _found_in(where: str) -> HvtiError:
    return HvtiError(f"A patient's id was found in {where}. {_NOTHING} Leave that out, or mend it.")


def _durations(table: TablePlan) -> list[str]:
    """Name the numbers that may be a time to the end of follow-up, as AVAL is beside CNSR."""
    is_censored = any(meanings.NO_EVENT.fits(one.column) for one in table.columns)
    return [
        f"{table.name}.{one.shown}"
        for one in table.columns
        if one.action == "kept" and kind_of(one.column) == "number"
        if not meanings.NO_EVENT.fits(one.column)
        if meanings.FOLLOW_UP.fits(one.column) or (is_censored and one.shown.upper() == "AVAL")
    ]
