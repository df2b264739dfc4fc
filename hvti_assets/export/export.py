"""Choose the tables of an export as final reads, write them, and record it in the history."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from hvti_assets.codebook.book import Chapter, Codebook, chapter_of
from hvti_assets.codebook.summary import summarise
from hvti_assets.errors import HvtiError, StaleError, count, file_errors, listing, nearest
from hvti_assets.export import describing
from hvti_assets.export.delimited import write_csv
from hvti_assets.export.describing import CHECKSUMS, CODEBOOK, DICTIONARY, README, Exported
from hvti_assets.export.pseudonymising.job import Job, Pseudonymising
from hvti_assets.export.pseudonymising.plan import TablePlan
from hvti_assets.export.table import NotAsWritten, Table, Unfit, Written, write_parquet
from hvti_assets.export.xlsx import write_workbook
from hvti_assets.export.xpt import write_transport
from hvti_assets.files import disk
from hvti_assets.files.access import Access, create_private, list_notice
from hvti_assets.files.fingerprint import sha256
from hvti_assets.files.staging import private_folder
from hvti_assets.loading.choice import Choice
from hvti_assets.loading.labels import definition_of, table_label, with_study_labels
from hvti_assets.loading.pin import Pin, when
from hvti_assets.loading.reader import Reader
from hvti_assets.loading.reading import open_choice
from hvti_assets.patients.ids import search_tables
from hvti_assets.patients.opt_outs import read_opt_outs
from hvti_assets.progress import Progress
from hvti_assets.registry.audit import Audit
from hvti_assets.registry.config import canonical
from hvti_assets.registry.layout import Layout
from hvti_assets.registry.stored import open_checked, retry_if_manifest_changed
from hvti_assets.registry.study_folder import StudyFolder
from hvti_assets.registry.table import Selector, registered_names, withdrawal_notice
from hvti_assets.registry.transaction import transaction
from hvti_assets.registry.version import Version
from hvti_assets.results import ExportedTable, ExportRecord

# Which tables: the current ones, a tag's, or those that a record read


class _WantedTable(NamedTuple):
    name: str
    selector: Selector
    stem: str
    """Of its file."""


def _wanted_tables(
    study: StudyFolder, pin: Pin | None, names: Sequence[str], hides_dates: bool
) -> tuple[list[_WantedTable], list[str]]:
    """Return the tables to export, and notes on what is not as the user may expect."""
    notes: list[str] = []
    if pin and not names:
        names = [load.dataset for load in pin.loads] if pin.path else pin.names
    elif not names:
        names, notes = registered_names(study)
    if not names:
        cause = f"{pin.name} read no data" if pin else "the study has no version yet"
        raise HvtiError(f"There is nothing to export, since {cause}. `hvti status` lists its data.")
    wanted: list[_WantedTable] = []
    for name in dict.fromkeys(map(canonical, names)):
        loads = [load for load in pin.loads if canonical(load.dataset) == name] if pin else []
        read = {(load.sha256, load.missing_sha256): load for load in loads}
        if len(read) > 1:
            for load in read.values():
                version = load.kept_as or load.version or load.sha256[:12]
                stem = Path(version).stem if load.version else f"{name}_{version}"
                if hides_dates:
                    stem = f"{name}_{sum(one.name == name for one in wanted) + 1}"
                wanted.append(_WantedTable(name, Selector(version), stem))
        else:
            wanted.append(_WantedTable(name, Selector(), name))
        if loads and all(load.where for load in loads):
            notes.append(f"{name} has all its rows, although the record read only some.")
    return wanted, notes


# Filling an empty folder with all of the files, or with none


class _Draft:
    """The files of a folder that is yet to be published. Only their owner can read them."""

    def __init__(self, staged: Path, target: Path) -> None:
        self._staged, self._target = staged, target
        self.scratch = staged.parent
        """For what is never published."""
        self.readers: dict[str, Access] = {}
        """By name, in the order in which the files were started."""

    def path(self, name: str) -> Path:
        return self._staged / name

    def start(self, name: str, readers: Access) -> Path:
        self.readers[name] = readers
        return create_private(self.path(name))

    def publish(self) -> None:
        target = self._target
        for name, readers in self.readers.items():
            disk.sync_file(self.path(name))
            readers.apply(self.path(name), target if target.exists() else self._staged)
        disk.sync_folder(self._staged)
        if target.exists():  # It keeps its owner and its permissions, and may be a mount point.
            _require_empty(target, self._staged.parent)
            self._move_each()
        else:
            target.parent.mkdir(parents=True, exist_ok=True)
            disk.rename(self._staged, target)
        disk.sync_folder(target)
        disk.sync_folder(target.parent)

    def _move_each(self) -> None:
        try:
            for name in self.readers:
                disk.rename(self.path(name), self._target / name)
        except BaseException:
            for name in self.readers:
                if not self.path(name).exists():
                    with suppress(OSError):
                        (self._target / name).unlink()
            raise


def _nearest_folder(target: Path) -> Path:
    return next(folder for folder in (target, *target.parents) if folder.exists())


@contextmanager
def _draft_of(target: Path) -> Iterator[_Draft]:
    home = _nearest_folder(target)
    if not home.is_dir():
        raise HvtiError(f"{home} is a file, so nothing was exported. Give a new or empty folder.")
    with private_folder(home) as staging:
        _require_empty(target, staging)
        (staging / "export").mkdir()
        yield _Draft(staging / "export", target)


def _require_empty(target: Path, own: Path | None = None) -> None:
    if any(Path(entry) != own for entry in disk.entries(target)):
        raise HvtiError(
            f"{target} is not empty, so nothing was exported. Give a new or empty folder."
        )


# The export

_WRITERS: dict[str, Callable[[Table, Path], Written]] = {
    "xpt": write_transport,
    "parquet": write_parquet,
    "csv": write_csv,
    "xlsx": write_workbook,
}


def export(
    study: StudyFolder,
    pin: Pin | None,
    target: Path,
    names: Sequence[str],
    format: str,
    audit: Audit,
    progress: Progress,
    pseudonymising: Pseudonymising | None = None,
) -> ExportRecord:
    if format not in _WRITERS:
        advice = nearest(format, _WRITERS) or f" Choose one of {', '.join(_WRITERS)}."
        raise HvtiError(f"There is no export format '{format}'.{advice}")
    if target in (study.layout.folder, study.layout.archive, study.layout.inbox):
        raise HvtiError(f"{target} is for the study's own data. Export to another folder.")

    def attempt(study: StudyFolder) -> tuple[list[Exported], ExportRecord]:
        wanted, notes = _wanted_tables(study, pin, names, hides_dates=bool(pseudonymising))
        reader, record = Reader(lambda: study, pin), ExportRecord(to=str(target), format=format)
        with file_errors(f"export to {target}"), _draft_of(target) as draft:
            # What a final read refuses is refused before any table is written.
            choices = [_final_choice(reader, one) for one in wanted]
            job = Job(study, pseudonymising, choices, progress) if pseudonymising else None
            if job:
                notes += job.start(audit)
                record.update(recipient=job.recipient, columns=job.plan, n_opted_out=0)
            else:
                record["n_opted_out"] = _count_opted_out(study, choices, notes)
            home, plans = _nearest_folder(target), job.tables if job else [None] * len(choices)
            write = partial(_write_table, study, draft, home, format, progress, job)
            tables = [
                write(one.stem, choice, plan)
                for one, choice, plan in zip(wanted, choices, plans, strict=True)
                if plan is None or plan.exported
            ]
            _describe(draft, study, pin, format, tables, record.recipient)
            _require_not_withdrawn(study, tables)
            if job:
                job.require_no_new_opt_out()
            draft.publish()
            if closed := [
                n for n, to in draft.readers.items() if to.was_not_carried_to(target / n)
            ]:
                notes.append(list_notice(listing(closed)))
        return tables, ExportRecord(record, tables=list(map(_listed, tables)), notes=notes)

    tables, record = retry_if_manifest_changed(study, attempt)
    record.notes.extend(_record(study, record, tables, audit))
    summary = f"Exported {count(len(tables), 'table')} as {format} to {target}"
    whose = f", pseudonymised for {record.recipient}" if record.recipient else ""
    return ExportRecord(record, summary=summary + whose)


def _count_opted_out(study: StudyFolder, choices: Sequence[Choice], notes: list[str]) -> int | None:
    """Count the patients in these tables who have opted out, and add that to `notes`."""
    try:
        opt_outs = read_opt_outs(study)
    except HvtiError as error:
        notes.append(f"It may hold patients who have opted out. {error}")
        return None
    if not opt_outs:
        return 0
    versions = [(choice.table, choice.version) for choice in choices if choice.version]
    names = [*opt_outs.patient, *study.config.pipeline.patient]
    found, gaps = search_tables(versions, names, opt_outs.has, opt_outs.are_numbers)
    n_found = len(set[str]().union(*found.values()))
    where = f", in {listing(list(found))}. A pseudonymised export leaves them out" if found else ""
    notes.append(" ".join([f"It holds {count(n_found, 'patient')} who opted out{where}.", *gaps]))
    return n_found


def _final_choice(reader: Reader, wanted: _WantedTable) -> Choice:
    choice, _ = reader.read(wanted.name, wanted.selector, True, lambda study, choice: None)
    if choice.version is None:
        name = choice.table.name
        raise HvtiError(f"{name} has no dated version to export. Run `hvti register {name}`.")
    return choice


def _write_table(
    study: StudyFolder,
    draft: _Draft,
    home: Path,
    format: str,
    progress: Progress,
    job: Job | None,
    stem: str,
    choice: Choice,
    plan: TablePlan | None,
) -> Exported:
    name, version = choice.table.name, choice.version
    assert version is not None
    layout = choice.table.layout_of(version)
    file = f"{stem}_table.csv" if f"{stem}.{format}" == DICTIONARY else f"{stem}.{format}"
    codes_file, readers = None, _checked_readers(layout, version, home)
    with ExitStack() as stack:
        opened = stack.enter_context(open_choice(choice, with_codes=True))
        if job and plan:
            opened = stack.enter_context(job.table(plan, opened, draft.scratch))
            table = Table(name, opened, opened.columns, progress)
            chapter = _chapter_without_origin(table, plan)
        else:
            definition = definition_of(study, choice.table, version)
            columns = with_study_labels(study, opened.columns, definition)
            table = Table(name, opened, columns, progress, table_label(version, definition))
            chapter = chapter_of(study, choice, opened, columns)
        try:
            written = _WRITERS[format](table, draft.start(file, readers))
            if opened.special and not written.has_codes:
                codes_file = f"{stem}.missing.csv"
                describing.write_codes(table, draft.start(codes_file, readers))
        except Unfit as unfit:
            raise HvtiError(
                f"{name} cannot be written exactly as {format}, since {unfit}. Nothing was "
                f"exported. Choose the format {unfit.others}."
            ) from None
        except NotAsWritten:
            raise HvtiError(
                f"{file} did not read back as the table {name}, so nothing was exported. Check "
                "the disk, or choose the format parquet."
            ) from None
        return Exported(
            name=name,
            file=file,
            kind=written.kind,
            format_version=written.format_version,
            version=version,
            reference=version.reference(choice.table.kind),
            columns=table.columns,
            n_rows=opened.n_rows,
            codes_file=codes_file,
            attrition=chapter.attrition,
            readers=readers,
            treatments=plan.records() if plan else None,
            chapter=chapter,
        )


def _chapter_without_origin(table: Table, plan: TablePlan) -> Chapter:
    """A version's name, source, label and attrition could each have a date or a patient in it."""
    patient = [plan.ids.column] if plan.ids else []
    return Chapter(
        name=table.name,
        label="",
        version="pseudonymised",
        date=None,
        key=[],
        made_from="the study's table, changed as the README says",
        attrition=None,
        summary=summarise(table.opened, table.columns, patient, []),
    )


def _checked_readers(layout: Layout, version: Version, home: Path) -> Access:
    """Return who can read a version. It is hashed afresh, where a load may trust a recent hash."""
    if layout.remote:
        return layout.remote.readers(version.sha256)
    with open_checked(layout, version.parquet, version.sha256) as file:
        return Access.of(Path(file.name), home)


def _describe(
    draft: _Draft,
    study: StudyFolder,
    pin: Pin | None,
    format: str,
    tables: Sequence[Exported],
    recipient: str | None,
) -> None:
    readers = Access.common_to(table.readers for table in tables)
    standing = when(pin)
    if recipient:  # The name of a tag or a record may have the date of the data.
        standing = f"as pseudonymised for {recipient}"
    text = describing.readme(study.config.study, standing, format, tables)
    draft.start(README, readers).write_bytes(text.encode())
    codebook = Codebook(study.config.study, standing, [table.chapter for table in tables])
    draft.start(CODEBOOK, readers).write_text(codebook.page().text, "utf-8", "replace")
    try:
        describing.write_dictionary(tables, draft.start(DICTIONARY, readers))
    except NotAsWritten:
        raise HvtiError(
            f"{DICTIONARY} did not read back as it was written, so nothing was exported. Check "
            "the disk, then try again."
        ) from None
    lines = [f"{sha256(draft.path(name))}  {name}\n" for name in sorted(draft.readers)]
    draft.start(CHECKSUMS, readers).write_bytes("".join(lines).encode())


def _require_not_withdrawn(study: StudyFolder, tables: Sequence[Exported]) -> None:
    """Writing takes a while, and a version may have been withdrawn meanwhile."""
    if study.is_outdated():
        exported = {(table.version.lasting_name, table.version.sha256) for table in tables}
        for version in study.reread().manifest.all_versions():
            if version.is_withdrawn and (version.lasting_name, version.sha256) in exported:
                raise StaleError(f"{withdrawal_notice(version)} Nothing was exported.")


def _record(
    study: StudyFolder, record: ExportRecord, tables: Sequence[Exported], audit: Audit
) -> list[str]:
    """Add the export to the study's history, and return notes."""
    unrecorded = "This export is not in the study's history"
    if study.layout.remote:
        return [f"{unrecorded}, since a mirror is read-only. Keep a record of it."]
    # A row has one version of each name, and a record may have read several.
    rows: list[dict[str, object]] = []
    for table in tables:
        if all(table.name in row for row in rows):
            rows.append({})
        next(row for row in rows if table.name not in row)[table.name] = table.reference.as_keys()
    try:
        with (
            file_errors("write in the study"),
            transaction(study) as change,
            change.locked() as now,
        ):
            for versions in rows:
                keys = {key: record.get(key) for key in ("to", "format", "recipient")}
                keys["versions"] = versions
                now.manifest.add_export(keys | audit.marks("exported"))
            return change.commit([], audit.commit_message(f"Export {count(len(tables), 'table')}"))
    except HvtiError as error:
        is_read_only = not all(os.access(p, os.W_OK) for p in (study.root, study.layout.folder))
        cause = ", since the study is read-only." if is_read_only else f". {error}"
        return [f"{unrecorded}{cause} Keep a record of it."]


def _listed(table: Exported) -> ExportedTable:
    return ExportedTable(
        name=table.name,
        file=table.file,
        version=table.version.lasting_name,
        sha256=table.version.sha256,
        n_rows=table.n_rows,
        n_cols=len(table.columns),
        format_version=table.format_version,
    )
