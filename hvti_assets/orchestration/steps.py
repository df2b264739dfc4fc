"""What a run does for one asset: make it if it was selected, then run its selected checks."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import dagster as dg

from hvti_assets.errors import HvtiError, IntegrityError, file_errors
from hvti_assets.orchestration import event_log
from hvti_assets.orchestration.attempts import WORK_TAG, is_launched_for
from hvti_assets.orchestration.event_log import Records, report_verdicts
from hvti_assets.orchestration.items import WAITING, FileItem, Item
from hvti_assets.orchestration.links import ACCEPT
from hvti_assets.orchestration.login import audit_of
from hvti_assets.orchestration.pages import for_dagster
from hvti_assets.orchestration.verdicts import Verdict
from hvti_assets.progress import Report, Unit
from hvti_assets.registering.arrivals import Request, review_ids
from hvti_assets.registry.table import parse_date
from hvti_assets.tables import plain

_LOG_EVERY_SECONDS = 10

SEE_THE_CHECK = "The asset's Checks tab has its review, and the next step."

# A dg.Config class would be turned into this anew for each of thousands of assets.
CONFIG = {
    name: dg.Field(str, is_required=False, description=description)
    for name, description in {
        "accept": "The id of a file's review, in quotes. The link on the Checks tab fills it in.",
        "by": "Your name, for the history.",
        "extract_date": "A dataset's version date, as YYYY-MM-DD. Default: the day of its file.",
        "message": "Why, for the history. Keep patient values out of it.",
    }.items()
}


@contextmanager
def logged_progress(
    log: dg.DagsterLogManager, name: str, total: int | None, unit: Unit
) -> Iterator[Report]:
    last = time.monotonic()

    def report(done: int) -> None:
        nonlocal last
        if time.monotonic() - last >= _LOG_EVERY_SECONDS:
            last = time.monotonic()
            log.info(f"{plain(name)}: {done:,}{f' of {total:,}' if total else ''} {unit}")

    yield report


@contextmanager
def as_failure(root: Path) -> Iterator[None]:
    """Show a user's problem as its message, with nothing chained to it."""
    try:
        with file_errors("finish"):
            yield
    except HvtiError as error:
        raise dg.Failure(for_dagster(error, root), allow_retries=False) from None


def listed_ids(text: str | None) -> list[str]:
    return review_ids((text or "").replace(",", " ").split())


def run_check(item: Item, check: str, last: Verdict | None) -> Verdict:
    """Judge any check but that of a working file."""
    inputs = item.check_inputs(check)
    try:
        with file_errors("check it"):
            verdict = item.verdict_without_data(check) or item.verdict_from_data(check, last)
    except IntegrityError as error:  # The integrity check puts this on the list, once.
        verdict = Verdict(False, str(error))
    except HvtiError as error:
        verdict = Verdict(False, str(error), "unreadable", item.key.path[-1])
    return replace(verdict, inputs=inputs).placed_in(item.root)


class Step:
    def __init__(self, context: dg.AssetExecutionContext, item: Item) -> None:
        self._context, self._item = context, item.reread()
        self._progress = partial(logged_progress, context.log)
        self._records = Records.of(context.instance, [item])
        self._is_unattended = WORK_TAG in context.run.tags
        self._stamps = self._item.stamps() if isinstance(self._item, FileItem) else {}
        self._has_tried = False
        self._stopped: Verdict | None = None
        """Why the gate did not let it through."""
        self._error: HvtiError | None = None

    def run(self) -> Iterator[dg.MaterializeResult[None] | dg.AssetCheckResult]:
        context, key, root = self._context, self._item.key, self._item.root
        if key in context.selected_asset_keys:
            yield from self._make()
        selected = sorted(check.name for check in context.selected_asset_check_keys)
        for check in selected:
            yield dg.AssetCheckResult(**self._check(check).placed_in(root).fields(key, check))
        gate_check = self._item.gate_check
        if self._has_tried and gate_check and gate_check not in selected:
            report_verdicts(
                context.instance, key, {gate_check: self._check(gate_check).placed_in(root)}
            )
        if self._error:
            raise self._error
        if self._stopped and not self._is_unattended:
            raise HvtiError(f"Nothing was accepted. {self._stopped.summary} {SEE_THE_CHECK}")

    def _make(self) -> Iterator[dg.MaterializeResult[None]]:
        if not self._has_moved_on():
            request, self._has_tried = self._request(), True
            try:
                with file_errors("finish"):
                    lines, self._stopped, _ = self._item.make(request)
            except HvtiError as error:
                lines, self._error = [], error
            for line in lines:
                self._context.log.info(plain(line))
        item = self._item = self._item.reread()
        facts = item.facts()
        if facts is None:
            return
        tags = event_log.version_tags(facts)
        is_known = self._records.tags(item.key).get(event_log.FACTS) == tags[event_log.FACTS]
        if is_known and (self._stopped or self._error or self._is_unattended):
            return
        if isinstance(item, FileItem) and self._has_tried and not (self._stopped or self._error):
            # The sensor may not have seen this file yet, and the asset would then look stale.
            self._report(event_log.source_event(item.source, str(item.source.registered)))
        yield dg.MaterializeResult(
            asset_key=item.key,
            metadata=item.metadata(),
            data_version=dg.DataVersion(facts.data_version),
            tags=tags,
        )
        if self._records.data_version(item.key) != facts.data_version:
            for child in item.unmoved_children():
                if now := child.facts():
                    self._report(event_log.materialisation(child, now))

    def _has_moved_on(self) -> bool:
        """Say whether a file has changed, or a policy, since the sensor asked for this run."""
        item = self._item
        if not (self._is_unattended and isinstance(item, FileItem)):
            return False
        is_make = item.key in self._context.selected_asset_keys
        if is_make and item.source.policy != "auto":
            return True
        return not is_launched_for(self._context.run, item.gate_inputs(self._stamps))

    def _request(self) -> Request:
        run, config = self._context.run, self._context.op_execution_context.op_config
        day = config.get("extract_date")
        audit = audit_of(self._context.instance, run, config)
        if self._is_unattended and run.parent_run_id is None:
            audit = replace(audit, actor="sensor")
        accept = listed_ids(config.get("accept"))
        if ("by" in config or "message" in config) and not accept:
            self._require_no_unseen_file()
        shown = None if self._is_unattended or accept else self._review_on_show()
        return Request(
            extract_date=parse_date(day, "extract_date") if day else None,
            audit=audit,
            progress=self._progress,
            accept=accept,
            shown=shown,
            mode="unattended" if self._is_unattended else "attended",
        ).for_one_review()

    def _require_no_unseen_file(self) -> None:
        """A launchpad keeps what was typed in it, and so does a run that is executed again."""
        item, last = self._item, self._records.verdict(self._item.key, WAITING)
        is_waiting = last is not None and last.trouble in ("waiting", "held")
        if isinstance(item, FileItem) and (is_waiting or self._context.run.parent_run_id):
            raise HvtiError(
                "Nothing was accepted, since nothing shows which file this name or message was "
                f"typed for. Follow the link '{ACCEPT}' on the asset's Checks tab."
            )

    def _review_on_show(self) -> str | None:
        item, last = self._item, self._records.verdict(self._item.key, WAITING)
        if not isinstance(item, FileItem) or last is None or not last.reviews:
            return None
        # Of several deliveries, each is reviewed anew once the one before it is registered.
        if len(last.reviews) > 1 and last.inputs == item.gate_inputs(self._stamps):
            return None
        return last.reviews[0]

    def _report(self, event: dg.AssetMaterialization) -> None:
        self._context.instance.report_runless_asset_event(event)

    def _check(self, check: str) -> Verdict:
        item, last = self._item, self._records.verdict(self._item.key, check)
        if check == WAITING and isinstance(item, FileItem):
            return item.verdict_without_data(check) or self._check_file(item, last)
        if check == item.gate_check and self._stopped:
            return self._stopped
        return run_check(item, check, last)

    def _check_file(self, item: FileItem, last: Verdict | None) -> Verdict:
        if self._has_moved_on():
            return last or Verdict(False, "The file has changed again.", severe=False)
        stopped, error = self._stopped, self._error
        if self._stamps and not self._has_tried:
            try:
                with file_errors(f"read {item.source.path.name}"):
                    stopped = item.examine(self._progress)
            except HvtiError as refusal:
                error = refusal
        if error:
            stopped = Verdict(False, str(error), "unreadable", item.source.path.name)
        inputs = item.gate_inputs(self._stamps)
        if version := event_log.changed_version(inputs) if stopped else item.source.registered:
            self._report(event_log.source_event(item.source, version))
        if stopped is None:
            if last and last.reviews:
                item.discard_kept()
            return replace(item.nothing_waiting(), inputs=inputs)
        is_final = stopped.trouble == "held" or (
            self._has_tried and self._is_unattended and not error
        )
        return replace(stopped, inputs=inputs, is_final=is_final)
