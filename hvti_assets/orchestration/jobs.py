"""The jobs that are not about one asset: the nightly verification, and a master's history."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import dagster as dg
import tzlocal
from pydantic import Field

from hvti_assets.health.verify import verify_declared, verify_study
from hvti_assets.orchestration.discovery import Folder, Folders, all_items, discover
from hvti_assets.orchestration.event_log import report_verdicts
from hvti_assets.orchestration.items import INTEGRITY, FaultItem, Item
from hvti_assets.orchestration.master_items import MasterItem
from hvti_assets.orchestration.steps import CONFIG, as_failure, logged_progress, run_check
from hvti_assets.orchestration.study_items import StudyItem
from hvti_assets.orchestration.verdicts import Verdict
from hvti_assets.orchestration.wording import identifier
from hvti_assets.progress import quiet
from hvti_assets.registry.audit import Audit
from hvti_assets.registry.study_folder import StudyFolder
from hvti_assets.registry.table import Named, look_up
from hvti_assets.results import Finding
from hvti_assets.tables import plain

# Share out a study's findings among its assets.


def entry_files(named: Named) -> set[str]:
    """Return the manifest's entries under which a dataset or a set has versions."""
    files = {version.record.get("entry") for version in named.withdrawn}
    if named.dataset is None:
        files.add(f"{named.name}.parquet")
    elif named.dataset.entry:
        files.add(named.dataset.entry.file)
    return {file for file in files if file}


def study_wide(study: StudyFolder, findings: Sequence[Finding]) -> list[Finding]:
    """Return the failures that no one asset's check shows, such as those of the manifest."""
    datasets = [dataset for dataset in study.datasets.values() if not dataset.is_retired]
    names = [*(dataset.name for dataset in datasets), *study.set_names]
    owned = {file for name in names for file in entry_files(look_up(study, name))}
    faults = [one for one in findings if one.status == "FAIL" and one.entry not in owned]
    declared = [one for d in datasets for one in verify_declared(study, d)] if faults else []
    return [fault for fault in faults if fault not in declared]


def study_wide_now(study: StudyFolder) -> list[Finding]:
    return study_wide(study, verify_study(study.root, False, quiet))


# The nightly verification.

VERIFIES_TAG = "hvti/verifies"


class VerifyConfig(dg.Config):
    study: str | None = Field(default=None, description="One study's folder name. Default: all.")


def build_verification(name: str, paths: Sequence[Path], loaded: Folders) -> dg.ScheduleDefinition:
    defined = {item.key: item.checks for item in all_items(loaded)}
    verified = [prefix for prefix, folder in loaded.items() if any(i.is_ours for i in folder.items)]

    @dg.op(name=f"{name}_verify")
    def verify(context: dg.OpExecutionContext, config: VerifyConfig) -> None:
        folders, failures = discover(paths), []
        if config.study and config.study not in folders:
            raise dg.Failure(
                f"There is no study folder {plain(config.study)}. Give one of {', '.join(folders)}."
            )
        for prefix in [config.study] if config.study else folders:
            for item, verdicts in _verdicts(folders[prefix]):
                known = {c: v for c, v in verdicts.items() if c in defined.get(item.key, ())}
                report_verdicts(context.instance, item.key, known)
                failures += [v.summary for v in verdicts.values() if v.severe and not v.passed]
            context.log.info(f"Checked {prefix}.")
        if failures:
            raise dg.Failure("\n".join(dict.fromkeys(map(plain, failures))))

    @dg.job(
        name=f"{name}_verify_studies",
        description="Checks every registered file against its checksum.",
    )
    def job() -> None:
        verify()

    def each_study(_: dg.ScheduleEvaluationContext) -> Iterator[dg.RunRequest]:
        for folder in verified:
            config = dg.RunConfig({verify.name: VerifyConfig(study=folder)})
            yield dg.RunRequest(
                run_key=folder,
                run_config=config,
                tags={VERIFIES_TAG: folder, "dagster/priority": "-1"},
            )

    return dg.ScheduleDefinition(
        name=f"{name}_nightly_verify",
        job=job,
        cron_schedule="0 3 * * *",
        execution_timezone=_local_zone(),
        execution_fn=each_study,
        default_status=dg.DefaultScheduleStatus.RUNNING,
        description="Verifies every study at 03:00, in one run each.",
    )


def _local_zone() -> str:
    try:
        return tzlocal.get_localzone_name() or "UTC"
    except (LookupError, ValueError, OSError):
        return "UTC"


def _verdicts(folder: Folder) -> Iterator[tuple[Item, dict[str, Verdict]]]:
    """Verify a folder's files once, and give each asset its share of the findings."""
    from hvti_assets.health.verify import verify_study

    bases = {item.key: item.basis(INTEGRITY) for item in folder.items}
    findings = verify_study(folder.study.root, False, quiet) if folder.study else []
    faults = study_wide(folder.study, findings) if folder.study else []
    for item in folder.items:
        verdicts = {}
        for check in item.checks:
            if isinstance(item, StudyItem) and check == INTEGRITY:
                own = [finding for finding in findings if finding.entry in entry_files(item.named)]
                verdicts[check] = replace(item.integrity(own, faults), basis=bases[item.key])
            elif item.basis(check) or isinstance(item, FaultItem):
                verdicts[check] = run_check(item, check, None)
        yield item, verdicts


# The job that snapshots a master's historical builds.


def build_history_job(item: MasterItem) -> dg.JobDefinition:
    name = f"{identifier(item.key.path[0])}_snapshot_history"

    @dg.op(name=f"{name}_op", config_schema={key: CONFIG[key] for key in ("by", "message")})
    def snapshot(context: dg.OpExecutionContext) -> None:
        from hvti_assets.master import Master
        from hvti_assets.registering.arrivals import Request

        config = context.op_config
        audit = Audit(config.get("message"), context.run_id, config.get("by"))
        request = Request(audit=audit, progress=partial(logged_progress, context.log))
        with as_failure():
            builds = Master(item.master.path).each_snapshot("history", request)
        for build in builds:
            context.log.info(plain(f"{build.file}: {build.status}. {' '.join(build.notes)}"))
        if errors := [plain(build.error) for build in builds if build.error]:
            raise dg.Failure("\n".join(errors))

    @dg.job(
        name=name,
        description="Snapshots the master's historical builds, passing over those that are done.",
    )
    def job() -> None:
        snapshot()

    return job
