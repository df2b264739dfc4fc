"""The jobs that are not about one asset: the nightly verification, and a master's history."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import dagster as dg
import tzlocal
from pydantic import Field

from hvti_assets.health.verify import verify_the_rest
from hvti_assets.master import Master
from hvti_assets.orchestration.discovery import Folder, Folders, all_items, discover
from hvti_assets.orchestration.event_log import report_verdicts
from hvti_assets.orchestration.items import INTEGRITY, FaultItem, Item
from hvti_assets.orchestration.login import audit_of
from hvti_assets.orchestration.master_items import MasterItem
from hvti_assets.orchestration.pages import identifier
from hvti_assets.orchestration.steps import CONFIG, as_failure, logged_progress, run_check
from hvti_assets.orchestration.study_items import StudyItem
from hvti_assets.orchestration.verdicts import Verdict
from hvti_assets.registering.arrivals import Request
from hvti_assets.tables import plain

# The nightly verification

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
    """Verify a folder's files. What is no one asset's is verified once, for all of them."""
    rest = verify_the_rest(folder.study) if folder.study else []
    for item in folder.items:
        verdicts = {}
        for check in item.checks:
            if isinstance(item, StudyItem) and check == INTEGRITY:
                inputs = item.check_inputs(check)
                verdicts[check] = replace(item.integrity(rest), inputs=inputs).placed_in(item.root)
            elif item.check_inputs(check) or isinstance(item, FaultItem):
                verdicts[check] = run_check(item, check, None)
        yield item, verdicts


# A master's historical builds


def build_history_job(item: MasterItem) -> dg.JobDefinition:
    name = f"{identifier(item.key.path[0])}_snapshot_history"

    @dg.op(name=f"{name}_op", config_schema={key: CONFIG[key] for key in ("by", "message")})
    def snapshot(context: dg.OpExecutionContext) -> None:
        with as_failure(item.root):
            audit = audit_of(context.instance, context.run, context.op_config)
            request = Request(audit=audit, progress=partial(logged_progress, context.log))
            builds = Master(item.master.path).each_snapshot("history", request)
        for build in builds:
            context.log.info(plain(" ".join([build.summary, *build.notes])))
        if errors := [plain(build.exception) for build in builds if build.exception]:
            raise dg.Failure("\n".join(errors))

    @dg.job(
        name=name,
        description="Snapshots the master's historical builds, passing over those that are done.",
    )
    def job() -> None:
        snapshot()

    return job
