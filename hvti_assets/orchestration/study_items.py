"""A study's datasets and analysis sets as assets."""

import json
import math
import re
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Self

import dagster as dg

from hvti_assets.errors import HvtiError, listing
from hvti_assets.files.fingerprint import Stamp, stamp
from hvti_assets.health.assess import StudyAssessor, after_withdrawal, failing_check, lost_files
from hvti_assets.health.history import tags_by_version
from hvti_assets.health.verify import verify_files, verify_the_rest
from hvti_assets.masters.snapshots import find_table
from hvti_assets.names import ColumnNames
from hvti_assets.orchestration.items import (
    INTEGRITY,
    INTEGRITY_CHECK,
    NEVER_MADE,
    UP_TO_DATE,
    WAITING,
    WAITING_CHECK,
    Facts,
    FileItem,
    Item,
    LoadOptions,
    Made,
    StudyReader,
    WorkingFile,
    read_afresh,
)
from hvti_assets.orchestration.links import update_link
from hvti_assets.orchestration.pages import (
    Lineage,
    Metadata,
    attrition_page,
    fingerprint_of,
    inert,
    narrow_paragraph,
    stored_columns,
    version_metadata,
)
from hvti_assets.orchestration.verdicts import CheckInputs, Verdict
from hvti_assets.orchestration.waiting import review_verdict
from hvti_assets.registering.arrivals import HOLDS_WITHDRAWN, Request
from hvti_assets.registering.declared import Judged, gate_judged_key, judge_checks, judge_key
from hvti_assets.registering.gate import standing_review
from hvti_assets.registering.pending import arrival_of, why_any_held
from hvti_assets.registering.register import tidied
from hvti_assets.registering.staleness import Stale
from hvti_assets.registry.config import MAIN, MAIN_ALIAS, canonical
from hvti_assets.registry.datasets import Dataset
from hvti_assets.registry.deliveries import Delivery
from hvti_assets.registry.stored import read_sidecar
from hvti_assets.registry.table import Action, StudyTable, look_up, table_of
from hvti_assets.registry.version import Reference
from hvti_assets.results import Finding, LoadRecord
from hvti_assets.sets.declaration import declared_set
from hvti_assets.study import Study

KEY_UNIQUE, NOTHING_HELD = "key_unique", "nothing_held"
_OUR_CHECKS = (INTEGRITY, KEY_UNIQUE, WAITING, NOTHING_HELD, UP_TO_DATE)
_UP_TO_DATE_CHECK = {
    UP_TO_DATE: "It was made from its inputs as they now are, and so was all that it rests on."
}

_OUTDATED = "outdated"
"""Stands for a data or code version where the item is stale, whatever that version is."""

_COMMIT_SECONDS = 60

_POLICIES = {
    "review": "After a rebuild, the Checks tab shows what changed, with a link to accept it.",
    "auto": "When the file is rebuilt, it is registered by itself, unless the change is alarming.",
}


@dataclass(frozen=True)
class StudyKeys:
    """The asset keys of one study."""

    tables: Mapping[str, dg.AssetKey]
    """Of its datasets, analysis sets and declared masters, by name."""
    sources: Mapping[str, dg.AssetKey]
    parents: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Of each dataset and set, the tables that it depends on in the graph, which has no cycle."""
    priorities: Mapping[str, int] = field(default_factory=dict)


class StudyItem(Item):
    table: StudyTable

    def __init__(self, assessor: StudyAssessor, name: str, keys: StudyKeys) -> None:
        self.assessor, self.study, self.name, self.keys = assessor, assessor.study, name, keys
        self.table, self.root = look_up(self.study, name), self.study.root
        self.key, self.owners = keys.tables[name], self.study.config.pipeline.owners
        self.parent_names = keys.parents.get(name, ())
        self.parents = [keys.tables[parent] for parent in self.parent_names]
        self.priority = keys.priorities.get(name, 0)

    def reread(self, read: StudyReader = read_afresh) -> Self:
        return type(self)(read(self.root), self.name, self.keys)

    def fingerprint(self) -> object:
        return stamp(self.study.layout.manifest), self.check_inputs(INTEGRITY)

    def load(self, as_arrow: bool, options: LoadOptions) -> tuple[object, LoadRecord]:
        given = dict(options)
        study = Study(self.root, at=given.pop("at", None))
        data = (study.load_arrow if as_arrow else study.load)(self.name, **given)
        return data, study.provenance()[-1]

    def unmoved_children(self) -> Sequence[Item]:
        below = (name for name, above in self.keys.parents.items() if self.name in above)
        sets = (SetItem(self.assessor, n, self.keys) for n in below if n in self.study.set_names)
        return [item for item in sets if item.tag]

    # Its current version

    @abstractmethod
    def made_with(self) -> str:
        """Return the code version that made the current version."""

    def lineage(self) -> Lineage:
        return {}

    def is_stale(self) -> bool:
        return self.assessor.staleness.of(self.name) is not None

    @property
    def own_staleness(self) -> Stale | None:
        return self.assessor.staleness.own(self.name)

    def facts(self) -> Facts | None:
        current = self.table.current
        if current is None:
            return None
        now = {name: self._data_version_of(name) for name in self.parent_names}
        then = {name: self._input_version(name, version) for name, version in now.items()}
        code_version = self.made_with()
        if self.is_stale() and (then, code_version) == (now, self.code_version):
            code_version = _OUTDATED  # Nothing else would show it, as after a withdrawal.
        versions = {self.keys.tables[name]: version for name, version in then.items()}
        if self.source:
            versions[self.source.key] = str(self.source.registered)
        history = [(v.parquet, v.is_withdrawn, v.is_purged) for v in self.table.all_versions]
        shown = fingerprint_of(history, current.record.registered_at, self._tags)
        return Facts(shown, current.sha256, code_version, versions)

    def _data_version_of(self, parent: str) -> str:
        current = find_table(self.study, parent).current
        return current.sha256 if current else NEVER_MADE

    def _input_version(self, parent: str, now: str) -> str:
        """Return the data version of a parent that Dagster is to take this item as made from."""
        staleness, own = self.assessor.staleness, self.own_staleness
        first = staleness.of(self.name)
        # Dagster looks only one level up, so it must be told of what is stale further above.
        if first and first.name != self.name and staleness.of(parent):
            return _OUTDATED
        if own is None or parent not in own.moved:
            return now
        then = own.moved[parent]
        return then if then and then != now else _OUTDATED  # Only its missing codes may differ.

    def metadata(self) -> Metadata:
        metadata = version_metadata(self.table, self._tags, self.lineage())
        if inputs := self.table.versions[0].inputs:
            entries = (narrow_paragraph(n, self._input_name(n, one)) for n, one in inputs.items())
            metadata["Made from"] = dg.MetadataValue.md("\n\n".join(entries))
        return metadata

    def _input_name(self, name: str, reference: Reference) -> str:
        """Each snapshot of a master has the same name while it is current, so give its date."""
        if reference.kind != "master":
            return str(reference.version)
        with suppress(HvtiError):
            if snapshot := find_table(self.study, name).referred_to(reference):
                return f"Snapshot of {snapshot.date}"
        return f"Snapshot with SHA-256 {reference.sha256[:12]}"

    @cached_property
    def _tags(self) -> dict[str, list[str]]:
        return tags_by_version(self.table, list(self.study.manifest.tags.values()))

    # Its checks

    def verdict_without_data(self, check: str) -> Verdict | None:
        if check == INTEGRITY:
            faults = [*lost_files(self.table), *self.assessor.record_faults]
            return Verdict.of(faults) if faults else None
        if check != UP_TO_DATE:
            return None
        if concern := self.assessor.refused(self.table) or self.assessor.stale(self.table):
            verdict, first = (
                Verdict.of([concern], self.table),
                self.assessor.staleness.of(self.name),
            )
            if first and concern.trouble == "stale" and first.step is concern.step is Action.MAKE:
                brief = re.sub(r"^.*? is stale(: |, since )", "", concern.cause.partition(". ")[0])
                link = update_link(self.key.path[0])
                return replace(verdict, summary=concern.cause, brief=brief, link=link)
            return verdict
        return Verdict(True, "It is up to date.") if self.table.current else None

    def check_inputs(self, check: str) -> CheckInputs | None:
        if check != INTEGRITY:
            return None
        layout, entry = self.study.layout, self.table.entry
        files = {name: sha for v in self.table.all_versions for name, sha in v.files().items()}
        stamps = [self._stamp_of(name) for name in files]
        if entry and not entry.versions:  # Its working file is all that is registered.
            stamps.append(stamp(layout.folder / entry.file))
        elsewhere = stamp(layout.manifest), stamp(layout.archive)
        return CheckInputs(fingerprint_of(files), fingerprint_of(stamps), fingerprint_of(elsewhere))

    def _stamp_of(self, name: str) -> Stamp | None:
        layout = self.study.layout
        return stamp(layout.folder / name) or stamp(layout.archive / name)

    def needs_a_run(self, check: str) -> bool:
        """Its files were checked as they were registered, so only a later write casts doubt."""
        if check != INTEGRITY:
            return True
        manifest = stamp(self.study.layout.manifest)
        for version in self.table.all_versions:
            written_by = manifest.mtime_ns / 1e9 if manifest else math.inf
            if registered_at := version.record.registered_at:
                moment = datetime.fromisoformat(registered_at).timestamp()
                written_by = min(written_by, moment + _COMMIT_SECONDS)
            for name in version.files():
                found = self._stamp_of(name)
                if found and found.mtime_ns / 1e9 > written_by:
                    return True
        return False

    def verdict_from_data(self, check: str, last: Verdict | None) -> Verdict:
        if check != INTEGRITY:
            return super().verdict_from_data(check, last)
        was_study_wide = last is not None and last.is_study_wide
        return self.integrity(verify_the_rest(self.study) if was_study_wide else [])

    def integrity(self, rest_of_the_study: Sequence[Finding]) -> Verdict:
        """Verify its own files. A failure that is no one table's fails them all."""
        study_wide = [finding for finding in rest_of_the_study if finding.status == "FAIL"]
        verdict = Verdict.of_findings([*verify_files(self.table), *study_wide])
        return replace(verdict, is_study_wide=bool(study_wide))


class DatasetItem(StudyItem):
    """A dataset, whose key and declared checks are asset checks."""

    def __init__(self, assessor: StudyAssessor, name: str, keys: StudyKeys) -> None:
        super().__init__(assessor, name, keys)
        self.dataset = self.study.dataset(name)
        self._declared = _declared_checks(self.dataset)
        key_check = {KEY_UNIQUE: "The key is present and unique in the current version."}
        self.checks = INTEGRITY_CHECK | (key_check if self.dataset.key else {}) | self._declared

    def make(self, request: Request) -> Made:
        outcomes = list(Study(self.root).each_registration([self.name], request))
        return Made.of(self.key, self.table, self.name, outcomes)

    def check_inputs(self, check: str) -> CheckInputs | None:
        if check != KEY_UNIQUE and check not in self._declared:
            return super().check_inputs(check)
        dataset, current = self.dataset, self.dataset.current
        version = fingerprint_of(current and (current.parquet, current.sha256))
        if check == KEY_UNIQUE:
            return CheckInputs(version, fingerprint_of(dataset.key))
        others = (self.study.datasets.get(canonical(n)) for n in dataset.rules.references.values())
        referred = [other and other.current and other.current.sha256 for other in others]
        rules = dataset.rules.model_dump(include={"checks", "forbid", "references", "allow"})
        return CheckInputs(version, fingerprint_of(rules, referred))

    def needs_a_run(self, check: str) -> bool:
        return (
            not gate_judged_key(self.dataset) if check == KEY_UNIQUE else super().needs_a_run(check)
        )

    def verdict_from_data(self, check: str, last: Verdict | None) -> Verdict:
        if check != KEY_UNIQUE and check not in self._declared:
            return super().verdict_from_data(check, last)
        if self.dataset.current is None:
            return Verdict(True, "There is no version yet.")
        judged = judge_key(self.study, self.dataset) if check == KEY_UNIQUE else self._judged[check]
        if concern := failing_check(self.table, judged):
            return Verdict.of([concern])
        return Verdict(judged.passed, judged.sentence, severe=judged.passed)

    @cached_property
    def _judged(self) -> dict[str, Judged]:
        return dict(zip(self._declared, judge_checks(self.study, self.dataset), strict=True))


def _declared_checks(dataset: Dataset) -> dict[str, str]:
    """Describe each by its name in Dagster, in the order in which they are judged.

    A rule's own text may name a patient, so it is not shown.
    """
    rules = dataset.rules
    titles = [(check.name, f"The declared check '{check.name}'.") for check in rules.checks]
    if rules.forbid:
        titles.append(("forbid", "No forbidden column is present."))
    for column, other in rules.references.items():
        titles.append((f"references {column}", f"Each value of {column} is in {other}."))
    descriptions: dict[str, str] = {}
    for title, description in titles:
        name = re.sub(r"[^A-Za-z0-9]+", "_", title).strip("_")
        if not name or name in _OUR_CHECKS or name in descriptions:
            name = f"{name or 'check'}_{fingerprint_of(title, len(descriptions))[:6]}"
        descriptions[name] = inert(description)
    return descriptions


class FileDatasetItem(DatasetItem, FileItem):
    """A dataset that is made from a working file."""

    table: StudyTable

    def __init__(self, assessor: StudyAssessor, name: str, keys: StudyKeys) -> None:
        super().__init__(assessor, name, keys)
        dataset, current = self.dataset, self.dataset.current
        self.code_version = _settings_version(dataset.settings)
        self.checks = {**self.checks, **WAITING_CHECK}
        if dataset.parents:
            self.checks |= _UP_TO_DATE_CHECK
        skipped = dataset.skipped and f"It is never registered here: {dataset.skipped}."
        label = current.record.label if current else None
        sentences = [
            label and f"{label.rstrip('.')}.",
            dataset.population and f"{dataset.population.rstrip('.')}.",
            f"Registered versions of {dataset.entry_file}.",
            dataset.problem or skipped or _POLICIES[dataset.policy],
        ]
        self.description = inert(" ".join(filter(None, sentences)))
        self.source = WorkingFile(
            key=keys.sources[name],
            name=dataset.entry_file,
            path=dataset.source,
            policy=dataset.policy,
            settle_seconds=dataset.settle_seconds,
            registered=current.source_sha256 or current.sha256 if current else None,
        )

    def fingerprint(self) -> object:
        return super().fingerprint(), self.gate_inputs(self.stamps())

    def made_with(self) -> str:
        then = self.table.versions[0].source.settings
        return self.code_version if then is None else _settings_version(then)

    def verdict_without_data(self, check: str) -> Verdict | None:
        if check != WAITING:
            return super().verdict_without_data(check)
        if self.dataset.skipped:
            return Verdict(True, f"It is never registered here: {self.dataset.skipped}.")
        refused = self.assessor.refused(self.table)
        return Verdict.of([refused]) if refused else None

    def gate_state(self) -> object:
        versions = [(v.parquet, v.sha256, v.is_withdrawn) for v in self.table.all_versions]
        declared = [self.check_inputs(check) for check in (KEY_UNIQUE, *self._declared)]
        opt_outs = [self._stamp_of(last.file.name) for last in self.study.manifest.opt_outs[-1:]]
        return versions, self.dataset.rules.allow, declared, *opt_outs

    def review_basis(self, file: Delivery) -> object:
        if file.member:
            return _basis_of_a_zip(self.assessor, file.path)
        return super().review_basis(file)

    def discard_kept(self) -> None:
        with suppress(HvtiError):  # That removes what was kept of files that have gone.
            tidied(self.study)
        super().discard_kept()


@lru_cache(8)
def _basis_of_a_zip(assessor: StudyAssessor, path: Path) -> str:
    """Its link accepts all its tables. Each of them asks, so keep the answer for this reading."""
    study = assessor.study
    return fingerprint_of(
        [
            arrival_of(table_of(study, dataset), delivery).review_basis()
            for dataset in study.datasets.values()
            for delivery in dataset.deliveries
            if delivery.path == path
        ]
    )


def _settings_version(settings: Mapping[str, object]) -> str:
    """Make the reading settings a code version, so that editing them marks the dataset."""
    return (
        fingerprint_of(json.dumps(settings, sort_keys=True, default=str)) if settings else "default"
    )


class DerivedItem(DatasetItem):
    """A dataset that a query or `study.save` makes."""

    def __init__(self, assessor: StudyAssessor, name: str, keys: StudyKeys) -> None:
        super().__init__(assessor, name, keys)
        dataset = self.dataset
        self.checks = {**self.checks, **_UP_TO_DATE_CHECK}
        origin = f" from {listing(dataset.parents)}" if dataset.parents else ""
        if name in self.study.config.pipeline.derived:
            self.kinds, self.gate_check = frozenset({"duckdb", "parquet"}), NOTHING_HELD
            self.checks[NOTHING_HELD] = "The query's latest result was not held as alarming."
            self.code_version = fingerprint_of(
                dataset.query_sha256, [part.lower() for part in dataset.key]
            )
            text = f"Derived by a query{origin}. {dataset.problem or 'Materialize builds it.'}"
        else:
            self.kinds = frozenset({"python", "parquet"})
            text = f"Saved from Python{origin}. Only the code that saves it makes a new version."
        self.description = inert(text)

    def fingerprint(self) -> object:
        return super().fingerprint(), self.facts(), self.verdict_without_data(NOTHING_HELD)

    def make(self, request: Request) -> Made:
        """Run the query whatever review is on show, since its inputs may have changed since."""
        return super().make(replace(request, shown=None))

    @property
    def _query_has_changed(self) -> bool:
        return self.own_staleness is not None and self.own_staleness.is_redefined

    def made_with(self) -> str:
        return _OUTDATED if self._query_has_changed else self.code_version

    def lineage(self) -> Lineage:
        from hvti_assets.sources.sql.lineage import column_lineage  # It loads DuckDB.

        if self.dataset.query is None or self._query_has_changed:
            return {}
        columns = {}
        with suppress(HvtiError):
            for name, reference in self.table.versions[0].inputs.items():
                parent = find_table(self.study, name)
                if name in self.parent_names and (version := parent.referred_to(reference)):
                    with parent.open(version, "never", with_codes=False) as opened:
                        columns[name] = [column.name for column in opened.columns]
            if MAIN in columns:
                columns[MAIN_ALIAS] = columns[MAIN]
            return {
                column: [(self.keys.tables[canonical(table)], name) for table, name in sources]
                for column, sources in column_lineage(self.dataset.query, columns).items()
            }
        return {}

    def verdict_without_data(self, check: str) -> Verdict | None:
        if check != NOTHING_HELD:
            return super().verdict_without_data(check)
        if refused := self.assessor.refused(self.table):
            return Verdict.of([refused])
        reason = why_any_held(self.table, [])
        if reason is None:
            return Verdict(True, "Nothing is held.")
        if review := standing_review(arrival_of(self.table)):
            return review_verdict(self.key, self.table, [review])
        if HOLDS_WITHDRAWN in reason:
            return Verdict(False, f"{reason} {after_withdrawal(self.table)}", "held", self.name)
        return Verdict(False, f"{reason} Click Materialize for its review.", "held", self.name)


class SetItem(StudyItem):
    def __init__(self, assessor: StudyAssessor, name: str, keys: StudyKeys) -> None:
        self._set = declared = declared_set(assessor.study, name)
        super().__init__(assessor, name, keys)
        self.code_version, self.tag = declared.sha256, declared.declaration.at
        self.checks = INTEGRITY_CHECK | _UP_TO_DATE_CHECK
        reasons = "; ".join(rule.reason for rule in declared.declaration.exclude)
        origin = f"the version tagged {self.tag}" if self.tag else "the current version"
        self.description = inert(
            f"Analysis set of {declared.parent.name}, excluding: {reasons or 'nobody'}. "
            f"Materialize cuts it from {origin}."
        )

    def make(self, request: Request) -> Made:
        outcomes = list(Study(self.root).each_cut([self.name], request.audit))
        return Made.of(self.key, self.table, self.name, outcomes)

    def made_with(self) -> str:
        with suppress(HvtiError):
            return read_sidecar(self.study.layout, self.table.versions[0]).declaration_sha256
        return _OUTDATED

    def lineage(self) -> Lineage:
        parent = look_up(self.study, self._set.parent.name)
        if parent.current is None or not self.parents:
            return {}
        names = ColumnNames([column.name for column in stored_columns(parent)])
        kept = [name for name in self._set.declaration.vars if name in names]
        return {name: [(self.parents[0], names[name])] for name in kept}

    def metadata(self) -> Metadata:
        metadata = super().metadata()
        with suppress(HvtiError):
            sidecar = read_sidecar(self.study.layout, self.table.versions[0])
            metadata["Cut from"] = str(sidecar.parent.file)
            metadata["Attrition"] = dg.MetadataValue.md(attrition_page(sidecar))
        return metadata
