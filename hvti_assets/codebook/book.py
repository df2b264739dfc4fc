"""A codebook: its chapters, one for each table, and the page that they make."""

from collections.abc import Sequence
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import NamedTuple

from hvti_assets.codebook.summary import TableSummary, summarise
from hvti_assets.errors import HvtiError
from hvti_assets.files.yaml_io import as_list
from hvti_assets.loading.choice import Choice
from hvti_assets.loading.labels import definition_of, table_label, with_study_labels
from hvti_assets.loading.pin import Pin, when
from hvti_assets.loading.reader import Reader
from hvti_assets.loading.reading import open_choice
from hvti_assets.pages import page
from hvti_assets.progress import Progress
from hvti_assets.registering.staleness import Lineage
from hvti_assets.registry.audit import now
from hvti_assets.registry.config import MAIN, MAIN_ALIAS, canonical
from hvti_assets.registry.datasets import made_from
from hvti_assets.registry.stored import read_sidecar
from hvti_assets.registry.study_folder import StudyFolder
from hvti_assets.registry.table import Selector, Table, registered_names, require_not_purged
from hvti_assets.registry.version import Version
from hvti_assets.results import CodebookTable, Records
from hvti_assets.review.identifiers import named_like
from hvti_assets.review.identity import patient_column
from hvti_assets.review.keys import count_key
from hvti_assets.review.sample import FEW_PATIENTS
from hvti_assets.sets.attrition import Attrition
from hvti_assets.sets.declaration import declared_id
from hvti_assets.sources.parquet.reader import Opened
from hvti_assets.sources.table import Column

_HEADINGS = {
    "name": "Name",
    "label": "Label",
    "version": "Version",
    "n_rows": "Rows",
    "n_patients": "Patients",
    "n_cols": "Columns",
}


class Chapter(NamedTuple):
    name: str
    label: str
    version: str
    date: str | None
    key: Sequence[str]
    made_from: str
    attrition: Attrition | None
    summary: TableSummary
    notices: Sequence[str] = ()


class Codebook:
    """What is in some tables. It shows in a notebook, and `save` writes it as one page."""

    def __init__(
        self, study: str, standing: str, chapters: Sequence[Chapter], notes: Sequence[str] = ()
    ) -> None:
        self._study, self._standing = study, standing
        self._chapters, self._notes = list(chapters), list(notes)

    def __repr__(self) -> str:
        return repr(self.tables)

    def _repr_html_(self) -> str:
        return self.page().as_frame()

    @property
    def tables(self) -> Records[CodebookTable]:
        """A record for each table."""
        return Records(map(_listed, self._chapters), _HEADINGS, self._notes)

    def save(self, path: str | PathLike[str]) -> Path:
        """Write the page, and return its path.

        Args:
            path: A name that ends in .html. Only its owner can read the file.

        Raises:
            HvtiError: A file that is not a codebook has that name.

        Example:
            >>> page = study.codebook().save("codebook.html")
        """
        return self.page().save(Path(path).expanduser())

    def show(self) -> Path | None:
        """Show the page in the notebook, or else in the browser.

        Returns:
            The private temporary file that the browser was given.
        """
        return self.page().show()

    # For the commands, and the rest of this package.

    def page(self) -> page.Page:
        return page.render(
            "codebook",
            title=f"Codebook: {self._study}",
            standing=self._standing,
            day=now()[:10],
            few=FEW_PATIENTS,
            chapters=self._chapters,
            notes=self._notes,
        )


def _listed(chapter: Chapter) -> CodebookTable:
    return CodebookTable(
        name=chapter.name,
        label=chapter.label or None,
        version=chapter.version,
        key=list(chapter.key),
        n_rows=chapter.summary.n_rows,
        n_patients=chapter.summary.n_patients,
        n_cols=len(chapter.summary.columns),
    )


def codebook_of(
    study: StudyFolder, pin: Pin | None, names: Sequence[str], progress: Progress
) -> Codebook:
    """Describe the named tables or else all, each as a load would give it."""
    notes: list[str] = []
    if pin and not names:
        names = pin.names
    elif not names:
        names, notes = registered_names(study)
    if not names:
        cause = f"{pin.name} has no table" if pin else "the study has no version yet"
        raise HvtiError(
            f"There is nothing to describe, since {cause}. `hvti status` lists its data."
        )
    reader, chapters = Reader(lambda: study, pin), []
    wanted = dict.fromkeys(map(canonical, names))
    with progress("Making the codebook", None, "rows") as report:
        for name in wanted:
            chapters.append(reader.read(name, Selector(), False, _chapter)[1])
            report(sum(chapter.summary.n_rows for chapter in chapters))
    return Codebook(study.config.study, when(pin), chapters, notes)


def _declared_key(study: StudyFolder, choice: Choice) -> list[str]:
    """Return a set's `id`, or a dataset's key: for an earlier version, the one that it had."""
    dataset, version = choice.table.dataset, choice.version
    if dataset is None:
        return declared_id(study, choice.table.name)
    had = as_list(version.record.get("key")) if version else []
    return (dataset.key or had) if version == dataset.current else (had or dataset.key)


def _chapter(study: StudyFolder, choice: Choice) -> Chapter:
    definition = definition_of(study, choice.table, choice.version)
    with open_choice(choice, with_codes=True) as opened:
        columns = with_study_labels(study, opened.columns, definition)
        return chapter_of(study, choice, opened, columns)._replace(notices=choice.notices)


def chapter_of(
    study: StudyFolder, choice: Choice, opened: Opened, columns: Sequence[Column]
) -> Chapter:
    """Describe a table. No value is shown but from `opened`, which an export may have altered."""
    table, version = choice.table, choice.version
    definition, key = definition_of(study, table, version), _declared_key(study, choice)
    is_cut = version is not None and version.is_cut
    lineage = Lineage(study)
    is_unnamed = patient_column(columns, study.patient_names) is None
    counts_only = bool(is_unnamed and version and _repeats_patients(study, lineage, table, version))
    identifiers = _copied_identifiers(study, lineage, table, version) if version else set()
    return Chapter(
        name=table.name,
        label=table_label(version, definition),
        version=version.lasting_name if version else "the working file",
        date=version.date if version else None,
        key=key or ([] if is_cut else definition.key),
        made_from=made_from(version) if version else table.deliveries[-1].label,
        attrition=Attrition(read_sidecar(study.layout, version)) if version and is_cut else None,
        summary=summarise(opened, columns, study.patient_names, key, counts_only, identifiers),
    )


def _repeats_patients(study: StudyFolder, lineage: Lineage, table: Table, version: Version) -> bool:
    """Say whether a patient may have several rows, here or in what this was made from."""
    try:
        with table.open(require_not_purged(version), "never", with_codes=False) as opened:
            if patient := patient_column(opened.columns, study.patient_names):
                return count_key(opened.file, [patient]).complete_repeats > 0
            n_rows = opened.n_rows
        sources = lineage.sources(version)
    except (HvtiError, OSError):
        return True
    if len(sources) < max(len(version.inputs), version.is_cut):  # One was not kept.
        return True
    has_gained_rows = bool(sources) and n_rows > max(one.n_rows or 0 for _, one in sources)
    return has_gained_rows or any(_repeats_patients(study, lineage, *source) for source in sources)


def _copied_identifiers(
    study: StudyFolder, lineage: Lineage, table: Table, version: Version
) -> set[str]:
    """Name the columns into which a query, here or upstream, has copied an identifier."""
    query = table.dataset and table.dataset.query
    if not (query or version.is_cut):
        return set()
    columns, known = dict[str, list[str]](), dict[str, set[str]]()
    for parent, source in lineage.sources(version):
        known[parent.name] = _copied_identifiers(study, lineage, parent, source)
        with suppress(HvtiError, OSError), parent.open(source, "never", with_codes=False) as opened:
            columns[parent.name] = [column.name for column in opened.columns]
            if query:
                patient = patient_column(opened.columns, study.patient_names)
                own = (one for one in opened.columns if one.name == patient or named_like(one))
                known[parent.name].update(column.name.lower() for column in own)
    if not query:
        return set[str]().union(*known.values())
    from hvti_assets.sources.sql.lineage import origins  # It loads DuckDB.

    if MAIN in columns:
        columns[MAIN_ALIAS] = columns[MAIN]
    with suppress(HvtiError):
        return {
            name
            for name, origin in origins(query, columns).items()
            if origin.is_copy
            if any(column.lower() in known[canonical(one)] for one, column in origin.sources)
        }
    return set()
