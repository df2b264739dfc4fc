"""A study's datasets and analysis sets as assets."""

import json
import math
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import dagster as dg

from hvti_assets.errors import HvtiError, listing
from hvti_assets.files.fingerprint import Stamp, remembered, stamp
from hvti_assets.files.staging import private_folder
from hvti_assets.files.yaml_io import as_list
from hvti_assets.health.assess import missing_files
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
    Guess,
    Item,
    Made,
    StudyReader,
    WorkingFile,
)
from hvti_assets.orchestration.pages import (
    Lineage,
    attrition_page,
    stored_columns,
    version_metadata,
)
from hvti_assets.orchestration.verdicts import (
    NOTHING_SHOWN,
    Basis,
    Verdict,
    first_sight,
    review_verdict,
)
from hvti_assets.orchestration.wording import digest, inert
from hvti_assets.progress import Progress
from hvti_assets.registering.inputs import find_input
from hvti_assets.registering.pending import HELD_NAME, arrivals, pending_files, why_any_held
from hvti_assets.registering.staleness import Stale, Staleness
from hvti_assets.registry import source
from hvti_assets.registry.config import MAIN, MAIN_ALIAS, canonical
from hvti_assets.registry.datasets import Dataset
from hvti_assets.registry.stored import read_sidecar
from hvti_assets.registry.study_folder import StudyFolder, read_study
from hvti_assets.registry.table import Named, look_up
from hvti_assets.registry.version import Entry
from hvti_assets.results import Finding, LoadRecord
from hvti_assets.sets.declaration import SetState, declared_set, set_state
from hvti_assets.sources.sas.catalog import catalog_paths

if TYPE_CHECKING:
    from hvti_assets.registering.arrivals import Request
    from hvti_assets.review.report import CheckResult
    from hvti_assets.study import Study


# What a study's datasets and analysis sets share as assets. Arrow loads only when work starts.

OUTDATED = "outdated"
"""Stands for an input's data version where the item is stale, whatever that version is."""

_COMMIT_SECONDS = 60

UP_TO_DATE_CHECK = {
    UP_TO_DATE: "It was made from its inputs as they now are, and so was all that it rests on."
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
    entry: Entry | None

    def __init__(self, study: StudyFolder, name: str, keys: StudyKeys) -> None:
        self.study, self.root, self.name, self.keys = study, study.root, name, keys
        self.key, self.owners = keys.tables[name], study.config.pipeline.owners
        self.parent_names = keys.parents.get(name, ())
        self.parents = [keys.tables[parent] for parent in self.parent_names]
        self.priority = keys.priorities.get(name, 0)

    @cached_property
    def named(self) -> Named:
        return look_up(self.study, self.name)

    def open_study(self) -> "Study":
        from hvti_assets.study import Study

        return Study(self.root)

    def reread(self, read: StudyReader = read_study) -> Self:
        return type(self)(read(self.root), self.name, self.keys)

    def fingerprint(self) -> object:
        return stamp(self.study.layout.manifest), self.basis(INTEGRITY)

    # Its current version

    def made_from(self) -> tuple[str, dict[str, str]]:
        """Return the current version's code version, and each parent's data version in it."""
        raise NotImplementedError

    def remedy(self) -> str:
        """Say how to bring it up to date."""
        return "Click Materialize."

    def lineage(self) -> Lineage:
        return {}

    def facts(self) -> Facts | None:
        if not self.named.versions:
            return None
        current = self.named.versions[0]
        code_version, inputs = self.made_from()
        # Dagster looks only one level up, so it must be told of what is stale further above.
        if self._stale and self._stale.first != self.name:
            inputs |= {name: OUTDATED for name in inputs if self._staleness_of(name)}
        if self._stale and not inputs:
            code_version = OUTDATED
        versions = {self.keys.tables[name]: version for name, version in inputs.items()}
        if self.source:
            versions[self.source.key] = str(self.source.registered)
        history = [(v.parquet, v.is_withdrawn, v.is_purged) for v in self.named.all_versions]
        shown = digest(history, current.record.registered_at, self._tags)
        return Facts(shown, current.sha256, code_version, versions)

    def metadata(self) -> dict[str, Any]:
        return version_metadata(self.study, self.named, self._tags, self.lineage())

    @cached_property
    def _tags(self) -> dict[str, list[str]]:
        from hvti_assets.health.history import tags_by_version

        return tags_by_version(self.named, list(self.study.manifest.tags.values()))

    def load(self, as_arrow: bool, options: Mapping[str, Any]) -> tuple[object, LoadRecord]:
        from hvti_assets.study import Study

        given = dict(options)
        study = Study(self.root, at=given.pop("at", None))
        data = (study.load_arrow if as_arrow else study.load)(self.name, **given)
        return data, study.provenance()[-1]

    def unmoved_children(self) -> Sequence[Item]:
        below = (name for name, above in self.keys.parents.items() if self.name in above)
        sets = (SetItem(self.study, n, self.keys) for n in below if n in self.study.set_names)
        return [item for item in sets if item.tag]

    # Its checks

    def glance(self, check: str) -> Verdict | None:
        if check == INTEGRITY and (gone := missing_files(self.study, self.named.all_versions)):
            return Verdict.of(gone)
        if check == UP_TO_DATE and self.named.versions:
            return self._freshness()
        return None

    def basis(self, check: str) -> Basis | None:
        if check != INTEGRITY:
            return None
        layout = self.study.layout
        files = {name: sha for v in self.named.all_versions for name, sha in v.files().items()}
        stamps = [self._stamp_of(name) for name in files]
        if self.entry and not self.entry.versions:  # Its working file is all that is registered.
            stamps.append(stamp(layout.folder / self.entry.file))
        elsewhere = stamp(layout.manifest), stamp(layout.archive)
        return Basis(digest(files), digest(stamps), digest(elsewhere))

    def _stamp_of(self, name: str) -> Stamp | None:
        layout = self.study.layout
        return stamp(layout.folder / name) or stamp(layout.archive / name)

    def is_in_doubt(self, check: str) -> bool:
        """Its files were checked as they were registered, so only a later write casts doubt."""
        if check != INTEGRITY:
            return True
        manifest = stamp(self.study.layout.manifest)
        for version in self.named.all_versions:
            written_by = manifest.mtime_ns / 1e9 if manifest else math.inf
            if registered_at := version.record.registered_at:
                moment = datetime.fromisoformat(registered_at).timestamp()
                written_by = min(written_by, moment + _COMMIT_SECONDS)
            for name in version.files():
                found = self._stamp_of(name)
                if found and found.mtime_ns / 1e9 > written_by:
                    return True
        return False

    def judge(self, check: str, last: Verdict | None) -> Verdict:
        from hvti_assets.health.verify import verify_entry, verify_withdrawn
        from hvti_assets.orchestration.jobs import study_wide_now

        if check != INTEGRITY:
            return super().judge(check, last)
        findings = list(verify_entry(self.study, self.entry)) if self.entry else []
        stem = self.named.dataset.stem if self.named.dataset else self.name
        findings += verify_withdrawn(self.study, stem)
        was_study_wide = last is not None and last.is_study_wide
        return self.integrity(findings, study_wide_now(self.study) if was_study_wide else [])

    @staticmethod
    def integrity(own: Sequence[Finding], study_wide: Sequence[Finding]) -> Verdict:
        return replace(Verdict.of_findings([*own, *study_wide]), is_study_wide=bool(study_wide))

    @cached_property
    def _stale(self) -> Stale | None:
        return self._staleness_of(self.name)

    def _staleness_of(self, name: str) -> Stale | None:
        try:
            return Staleness(self.study).of(name)
        except HvtiError as error:  # Nothing then shows that it is up to date.
            return Stale(name, str(error))

    def _freshness(self) -> Verdict:
        stale = self._stale
        if stale is None:
            return Verdict(True, "It is up to date.")
        if stale.first != self.name:
            summary = (
                f"{self.name} is stale, since it rests on {stale.first}. Bring that up to date "
                f"first, and then come back here. {self.remedy()}"
            )
        elif causes := self.causes():
            summary = f"{self.name} is stale: {' and '.join(causes)}. {self.remedy()}"
        else:
            summary = stale.cause
        return Verdict(False, summary, "stale", self.named.versions[0].parquet, severe=False)

    def causes(self) -> list[str]:
        """Say what has changed since it was made, if its remedy will put that right."""
        return []


# A dataset's key and declared checks, as asset checks.

KEY_UNIQUE = "key_unique"

_OUR_CHECKS = ("integrity", KEY_UNIQUE, "no_newer_file_waiting", "nothing_held", "up_to_date")


class DeclaredChecks:
    def __init__(self, study: StudyFolder, dataset: Dataset) -> None:
        self._study, self._dataset, rules = study, dataset, dataset.rules
        # In the order of `check_table`'s results. A rule's own text may name a patient.
        titles = [(check.name, f"The declared check '{check.name}'.") for check in rules.checks]
        if rules.forbid:
            titles.append(("forbid", "No forbidden column is present."))
        for column, other in rules.references.items():
            titles.append((f"references {column}", f"Each value of {column} is in {other}."))
        self._names: list[str] = []
        self.descriptions: dict[str, str] = {}
        if dataset.key:
            self.descriptions[KEY_UNIQUE] = "The key is present and unique in the current version."
        for title, description in titles:
            name = re.sub(r"[^A-Za-z0-9]+", "_", title).strip("_")
            if not name or name in _OUR_CHECKS or name in self.descriptions:
                name = f"{name or 'check'}_{digest(title, len(self._names))[:6]}"
            self._names.append(name)
            self.descriptions[name] = inert(description)

    def basis(self, check: str) -> Basis:
        dataset, current = self._dataset, self._dataset.current
        version = digest(current and (current.parquet, current.sha256))
        if check == KEY_UNIQUE:
            return Basis(version, digest(dataset.key))
        others = (self._study.datasets.get(canonical(n)) for n in dataset.rules.references.values())
        referred = [other and other.current and other.current.sha256 for other in others]
        rules = dataset.rules.model_dump(include={"checks", "forbid", "references", "allow"})
        return Basis(version, digest(rules, referred))

    def judge(self, check: str) -> Verdict:
        from hvti_assets.health.verify import failed_check

        dataset, current = self._dataset, self._dataset.current
        if current is None:
            return Verdict(True, "There is no version yet.")
        if check == KEY_UNIQUE:
            return self._judge_key()
        result = self._results[self._names.index(check)]
        if result.passed:
            return Verdict(True, result.sentence)
        finding = failed_check(dataset, result)
        if finding.status == "OK":
            return Verdict(False, finding.message, severe=False)
        return Verdict(False, finding.message, "failing", current.parquet)

    def _judge_key(self) -> Verdict:
        from hvti_assets.registry.stored import open_version
        from hvti_assets.review.keys import key_problem

        current, key = self._dataset.versions[0], self._dataset.key
        with open_version(self._study, current, "recent", with_codes=False) as opened:
            problem = key_problem(opened.file, key)
        if not problem:
            return Verdict(True, f"The key ({', '.join(key)}) is unique.")
        summary = f"In {current.parquet}, {problem} Mend the build or the key."
        return Verdict(False, summary, "failing", current.parquet)

    @cached_property
    def _results(self) -> list["CheckResult"]:
        from hvti_assets.registering.arrivals import check_table
        from hvti_assets.registry.stored import open_version

        current = self._dataset.versions[0]
        with open_version(self._study, current, "recent", with_codes=False) as opened:
            return check_table(self._study, self._dataset, opened)


# What all of a study's datasets share as assets, whether a file or a query makes them.


class DatasetItem(StudyItem):
    def __init__(self, study: StudyFolder, name: str, keys: StudyKeys) -> None:
        super().__init__(study, name, keys)
        self.dataset = study.dataset(name)
        self.entry, self.declared = self.dataset.entry, DeclaredChecks(study, self.dataset)
        self.checks = INTEGRITY_CHECK | self.declared.descriptions

    def make(self, request: "Request") -> Made:
        records = list(self.open_study().each_registration([self.name], request))
        lines = [line for record in records for line in (record.summary, *record.notes)]
        stopped = [r for r in records if r.report and r.result in ("held", "waiting", "error")]
        own = [r.report for r in stopped if r.report and r.name == self.name]
        alongside = [r.report for r in stopped if r.report and r.name != self.name]
        errors = [record.exception for record in records if record.exception and not record.report]
        if errors:
            raise errors[0] if len(errors) == 1 else HvtiError(" ".join(lines))
        return Made(lines, review_verdict(self.key, own, alongside) if own else None)

    def basis(self, check: str) -> Basis | None:
        if check in self.declared.descriptions:
            return self.declared.basis(check)
        return super().basis(check)

    def is_in_doubt(self, check: str) -> bool:
        if check == KEY_UNIQUE and (current := self.dataset.current):
            judged_by_the_gate: list[str] = as_list(current.record.get("key"))
            return judged_by_the_gate != self.dataset.key
        return super().is_in_doubt(check)

    def judge(self, check: str, last: Verdict | None) -> Verdict:
        if check in self.declared.descriptions:
            return self.declared.judge(check)
        return super().judge(check, last)

    def refusal(self) -> Verdict | None:
        if problem := self.dataset.problem:
            return Verdict(False, problem, "unreadable", self.dataset.delivery.label)
        return None


# A dataset that is made from a working file, as an asset.

_POLICIES = {
    "review": "After a rebuild, the Checks tab shows what changed, and Materialize accepts it.",
    "auto": "When the file is rebuilt, it is registered by itself, unless the change is alarming.",
}


class FileDatasetItem(DatasetItem, FileItem):
    def __init__(self, study: StudyFolder, name: str, keys: StudyKeys) -> None:
        super().__init__(study, name, keys)
        dataset, current = self.dataset, self.dataset.current
        self.code_version = _settings_version(dataset.settings)
        self.checks = {**self.checks, **WAITING_CHECK}
        if dataset.parents:
            self.checks |= UP_TO_DATE_CHECK
        skipped = dataset.skipped and f"It is never registered here: {dataset.skipped}."
        sentences = [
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
        return super().fingerprint(), self.gate_basis(self.stamps())

    def made_from(self) -> tuple[str, dict[str, str]]:
        outdated, inputs = source.outdated_parents(self.study, self.dataset), {}
        for name in self.parent_names:
            current = self.study.dataset(name).current
            version = current.sha256 if current else NEVER_MADE
            inputs[name] = OUTDATED if name in outdated else version
        return _settings_version(source.registered_settings(self.dataset)), inputs

    def causes(self) -> list[str]:
        outdated = source.outdated_parents(self.study, self.dataset)
        return [f"it was not built from the current version of {name}" for name in outdated]

    def remedy(self) -> str:
        return f"Rebuild {self.source.name}, then click Materialize."

    def glance(self, check: str) -> Verdict | None:
        if check != WAITING:
            return super().glance(check)
        if self.dataset.skipped:
            return Verdict(True, f"It is never registered here: {self.dataset.skipped}.")
        return self.refusal()

    # Its working files

    @cached_property
    def _catalogs(self) -> list[Path]:
        latest = self.dataset.delivery
        return catalog_paths(latest.path.with_name(latest.file), self.dataset.options)

    def files(self) -> list[Path]:
        return [*(delivery.path for delivery in self.dataset.deliveries), *self._catalogs]

    def standing(self) -> object:
        versions = [(v.parquet, v.sha256, v.is_withdrawn) for v in self.named.all_versions]
        bases = [self.declared.basis(check) for check in self.declared.descriptions]
        return versions, self.dataset.rules.allow, bases, self._is_held_again()

    def _is_held_again(self) -> bool:
        """Say whether the registered file was converted afresh, and the result was held."""
        latest = self.dataset.delivery
        now = stamp(latest.path) if (self.study.layout.folder / HELD_NAME).is_dir() else None
        checksum = now and remembered(latest.path, now, part=latest.part)
        if not checksum or checksum != self.source.registered:
            return False
        from hvti_assets.registering.file_arrivals import FileArrival
        from hvti_assets.registering.gate import standing_review

        return standing_review(FileArrival(self.study, self.dataset, latest)) is not None

    def guess(self, now: Stamp) -> Guess:
        dataset, current = self.dataset, self.dataset.current
        if current is None or source.settings_changed(dataset) or self._is_held_again():
            return "changed"
        hashes = [
            remembered(one.path, Stamp.of(one.path.stat()), part=one.part)
            for one in dataset.deliveries
        ]
        known = {version.source_sha256 for version in self.named.all_versions}
        if hashes[-1] == self.source.registered and known.issuperset(hashes):
            return "untouched" if self._catalogs else "registered"
        if len(hashes) > 1 or dataset.delivery.day:  # The inbox may keep earlier deliveries.
            labels = {version.file for version in self.named.all_versions}
            are_known = (
                checksum in known if checksum else delivery.label in labels
                for checksum, delivery in zip(hashes, dataset.deliveries, strict=True)
            )
            return "untouched" if all(are_known) else "changed"
        if (hashes[-1] and current.source_sha256) or source.size_differs(dataset, now):
            return "changed"
        return "untouched" if source.looks_registered(dataset, now) else "touched"

    def examine(self, progress: Progress) -> Verdict | None:
        from hvti_assets.registering.arrivals import Request
        from hvti_assets.registering.file_arrivals import FileArrival
        from hvti_assets.registering.gate import standing_review
        from hvti_assets.registering.reviewing import review_dataset

        study, dataset = self.study, self.dataset
        pending = pending_files(study, dataset, True, progress)
        if not pending:
            return None
        if not self.named.all_versions:
            latest = FileArrival(study, dataset, pending[-1])
            if review := standing_review(latest):
                return review_verdict(self.key, [review])
            with private_folder() as scratch, latest.as_plain_file(scratch) as path:
                return first_sight(latest.label, latest.stamp.size, path, dataset.options)
        # The gate would record new settings that leave the table equal, and a check must not.
        is_read_again = any(one.checksum(True) == dataset.registered_sha256 for one in pending)
        if is_read_again or not os.access(study.layout.folder, os.W_OK):
            return review_verdict(self.key, [review_dataset(study, self.name, progress)])
        return self.make(Request(progress=progress, shown=NOTHING_SHOWN)).stopped

    def discard_kept(self) -> None:
        from hvti_assets.registering.file_arrivals import FileArrival
        from hvti_assets.registering.kept import discard
        from hvti_assets.registering.register import tidied

        with suppress(HvtiError):  # The next registration removes what stays.
            tidied(self.study)
            for delivery in self.dataset.deliveries:
                discard(FileArrival(self.study, self.dataset, delivery))


def _settings_version(settings: Mapping[str, Any]) -> str:
    """Make the reading settings a code version, so that editing them marks the dataset."""
    return digest(json.dumps(settings, sort_keys=True, default=str)) if settings else "default"


# A dataset that a query or `study.save` makes, as an asset.

NOTHING_HELD = "nothing_held"


class DerivedItem(DatasetItem):
    def __init__(self, study: StudyFolder, name: str, keys: StudyKeys) -> None:
        super().__init__(study, name, keys)
        dataset = self.dataset
        self._has_query = name in study.config.pipeline.derived
        self.checks = {**self.checks, **UP_TO_DATE_CHECK}
        origin = f" from {listing(dataset.parents)}" if dataset.parents else ""
        if self._has_query:
            self.kinds, self.gate_check = frozenset({"duckdb", "parquet"}), NOTHING_HELD
            self.checks[NOTHING_HELD] = "The query's latest result was not held as alarming."
            self.code_version = digest(dataset.query_sha256, [part.lower() for part in dataset.key])
            text = f"Derived by a query{origin}. {dataset.problem or 'Materialize builds it.'}"
        else:
            self.kinds = frozenset({"python", "parquet"})
            text = f"Saved from Python{origin}. Only the code that saves it makes a new version."
        self.description = inert(text)

    def fingerprint(self) -> object:
        return super().fingerprint(), self.facts(), self.glance(NOTHING_HELD)

    def make(self, request: "Request") -> Made:
        """What was held was made from other inputs, which a person has since accepted."""
        return super().make(replace(request, shown=None))

    def made_from(self) -> tuple[str, dict[str, str]]:
        current = self.dataset.versions[0]
        moved, recorded = Staleness(self.study).moved_inputs(current), current.inputs
        inputs = {}
        for name in self.parent_names:
            now = find_input(self.study, name).current
            then = recorded[name].sha256 if name in recorded else OUTDATED
            # Its special missing codes may be all that has changed.
            inputs[name] = OUTDATED if name in moved and now and now.sha256 == then else then
        has_changed = self._query_has_changed() or not set(moved) <= set(inputs)
        return (OUTDATED if has_changed else self.code_version), inputs

    def _query_has_changed(self) -> bool:
        return self._has_query and not Staleness.has_current_query(self.dataset)

    def causes(self) -> list[str]:
        moved = Staleness(self.study).moved_inputs(self.dataset.versions[0])
        causes = [f"{name} has changed" for name in moved]
        if self._query_has_changed():
            causes.append("its query has changed")
        return causes

    def remedy(self) -> str:
        return super().remedy() if self._has_query else "Run the code that saves it again."

    def lineage(self) -> Lineage:
        from hvti_assets.sources.sql.lineage import column_lineage

        if self.dataset.query is None or self._query_has_changed():
            return {}
        columns = {}
        with suppress(HvtiError):
            for name, reference in self.dataset.versions[0].inputs.items():
                found = find_input(self.study, name)
                if name in self.parent_names and (version := found.named.referred_to(reference)):
                    with found.open(version, "never") as opened:
                        columns[name] = [column.name for column in opened.columns]
            if MAIN in columns:
                columns[MAIN_ALIAS] = columns[MAIN]
            return {
                column: [(self.keys.tables[canonical(table)], name) for table, name in sources]
                for column, sources in column_lineage(self.dataset.query, columns).items()
            }
        return {}

    def glance(self, check: str) -> Verdict | None:
        if check == UP_TO_DATE and self.dataset.problem:  # Its other check puts that on the list.
            return Verdict(False, self.dataset.problem, severe=False)
        if check != NOTHING_HELD:
            return super().glance(check)
        if refusal := self.refusal():
            return refusal
        reason = why_any_held(self.study, self.dataset, [])
        if reason is None:
            return Verdict(True, "Nothing is held.")
        from hvti_assets.registering.gate import standing_review

        (query,) = arrivals(self.study, self.dataset, [])
        if review := standing_review(query):
            return review_verdict(self.key, [review])
        return Verdict(False, f"{reason} Click Materialize for its review.", "held", self.name)


# An analysis set as an asset.


class SetItem(StudyItem):
    def __init__(self, study: StudyFolder, name: str, keys: StudyKeys) -> None:
        super().__init__(study, name, keys)
        self._set = declared = declared_set(study, name)
        self.entry = study.manifest.entry(declared.file)
        self.code_version = declared.sha256
        self.checks = INTEGRITY_CHECK | UP_TO_DATE_CHECK
        self.tag = declared.declaration.at
        reasons = "; ".join(rule.reason for rule in declared.declaration.exclude)
        origin = f"the version tagged {self.tag}" if self.tag else "the current version"
        self.description = inert(
            f"Analysis set of {declared.parent.name}, excluding: {reasons or 'nobody'}. "
            f"Materialize cuts it from {origin}."
        )

    def make(self, request: "Request") -> Made:
        (record,) = self.open_study().each_cut([self.name], request.audit)
        if record.exception:
            raise record.exception
        return Made([record.summary, *record.notes])

    def _judged(self) -> SetState | None:
        with suppress(HvtiError):
            return set_state(self.study, self.name)
        return None

    def made_from(self) -> tuple[str, dict[str, str]]:
        judged, parent = self._judged(), self._set.parent.current
        if judged is None:  # Nothing then shows that it is up to date.
            return OUTDATED, dict.fromkeys(self.parent_names, OUTDATED)
        if not judged.has_current_parent:
            version = OUTDATED if self.tag else judged.sidecar.parent_sha256
        elif self._stale:
            is_redeclared = judged.sidecar.declaration_sha256 != self.code_version
            version = parent.sha256 if parent and is_redeclared else OUTDATED
        else:
            version = parent.sha256 if parent else NEVER_MADE
        return judged.sidecar.declaration_sha256, dict.fromkeys(self.parent_names, version)

    def causes(self) -> list[str]:
        judged, causes = self._judged(), list[str]()
        if judged is None or judged.parent is None or self._set.refusal:
            return causes
        if not judged.has_current_parent:
            causes.append(f"{self._set.parent.name} is not the version that it was cut from")
        if judged.sidecar.declaration_sha256 != self.code_version:
            causes.append("its declaration has changed")
        return causes

    def lineage(self) -> Lineage:
        parent = self._set.parent.current
        if parent is None or not self.parents:
            return {}
        names = ColumnNames([column.name for column in stored_columns(self.study, parent)])
        kept = [name for name in self._set.declaration.vars if name in names]
        return {name: [(self.parents[0], names[name])] for name in kept}

    def metadata(self) -> dict[str, Any]:
        metadata = super().metadata()
        with suppress(HvtiError):
            sidecar = read_sidecar(self.study.layout, self.named.versions[0]).document
            metadata["Cut from"] = str(sidecar["parent"].get("file"))
            metadata["Attrition"] = dg.MetadataValue.md(attrition_page(sidecar))
        return metadata
