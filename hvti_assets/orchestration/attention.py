"""All that needs a person: the asset that lists it, and the alerts that send it."""

import json
import os
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from importlib.util import find_spec
from pathlib import Path
from threading import Thread
from typing import NamedTuple

import dagster as dg

from hvti_assets.errors import HvtiError, count, listing
from hvti_assets.health.assess import TROUBLES, Concern, StudyAssessor, Trouble, unreadable
from hvti_assets.orchestration import event_log
from hvti_assets.orchestration.attempts import STUDY_TAG, WORK_TAG, subjects
from hvti_assets.orchestration.discovery import Folder, Folders, all_items, discover
from hvti_assets.orchestration.event_log import Records, check_keys, report_verdicts
from hvti_assets.orchestration.items import READABLE, FaultItem, Item
from hvti_assets.orchestration.jobs import VERIFIES_TAG
from hvti_assets.orchestration.links import Link, asset_address
from hvti_assets.orchestration.pages import (
    Metadata,
    fingerprint_of,
    for_dagster,
    group_name,
    identifier,
    inert,
    key_parts,
    shortened,
    worded,
)
from hvti_assets.orchestration.verdicts import Verdict
from hvti_assets.tables import plain

# The list

CHECK = "nothing_needs_attention"
PAGE = "Needs attention"

_MOST_OF_A_KIND = 100
_MOST_STUDIES = 20
_LINE_WIDTH = 92
"""The characters that fit on a line of the Checks tab at 1280 px, with some to spare."""


class Line(NamedTuple):
    folder: str
    key: dg.AssetKey | None
    """None for a file that has no asset."""
    check: str | None
    concern: Concern
    reviews: Sequence[str] = ()
    link: Link | None = None
    page: dg.AssetKey | None = None
    """The asset of its study, which has the detail where no check does."""


def attention_key(name: str, items: Sequence[Item]) -> dg.AssetKey:
    prefix = key_parts([name])[name]
    key = dg.AssetKey([prefix, "attention"])
    is_a_dataset = any(item.key == key for item in items)
    return dg.AssetKey([prefix, "all", "attention"]) if is_a_dataset else key


def attention_definitions(
    key: dg.AssetKey, paths: Sequence[Path], studies: Sequence[Folder]
) -> tuple[dg.AssetSpec, dg.AssetChecksDefinition]:
    spec = dg.AssetSpec(
        key,
        description="Everything that needs a person, worst first. The sensor keeps it true.",
        group_name=group_name(key.path[0]),
    )

    @dg.multi_asset_check(
        name=identifier(*key.path, "check"),
        specs=[dg.AssetCheckSpec(CHECK, asset=key, description=_about(studies))],
    )
    def check(context: dg.AssetCheckExecutionContext) -> Iterator[dg.AssetCheckResult]:
        folders = discover(paths)
        records = Records(context.instance, [], check_keys(all_items(folders)))
        yield dg.AssetCheckResult(**_verdict(gather(folders, records)).fields(key, CHECK))

    return spec, check


def _about(studies: Sequence[Folder]) -> str:
    about = "Fails while anything needs a person."
    links = [str(Link(one.prefix, asset_address(one.page_key))) for one in studies]
    if links:
        about += (
            f" To tag a study or bring it up to date, open it: {listing(links, _MOST_STUDIES)}."
        )
    return about


def line_of(folder: Folder, key: dg.AssetKey | None, concern: Concern) -> Line:
    """Return the line for a trouble that no check shows."""
    concern = concern._replace(cause=for_dagster(worded(concern), folder.root), step=None)
    return Line(folder.prefix, key, None, concern, page=folder.page_key if folder.study else None)


def gather(folders: Folders, records: Records) -> list[Line]:
    """Return what the checks have found and what shows on the disk, worst first."""
    lines: dict[tuple[str, str], Line] = {}
    for folder in folders.values():
        for line in _lines_of(folder, records):
            is_shared = line.concern.trouble == "damaged"  # A study's own fault marks every asset.
            text = worded(line.concern)
            about = text if is_shared else f"{line.key} {line.concern.trouble} {text}"
            pieces = text.split("`")  # A command needs the whole path.
            pieces[::2] = [one.replace(str(folder.root), folder.root.name) for one in pieces[::2]]
            concern = line.concern._replace(cause="`".join(pieces), step=None)
            lines.setdefault((folder.prefix, about), line._replace(concern=concern))
    return sorted(lines.values(), key=lambda line: TROUBLES.index(line.concern.trouble))


def publish(instance: dg.DagsterInstance, key: dg.AssetKey, lines: Sequence[Line]) -> None:
    """Record the list, unless Dagster has it already."""
    page, verdict = in_full(lines), _verdict(lines)
    records = Records(instance, [key], [dg.AssetCheckKey(key, CHECK)])
    is_new = records.data_version(key) != fingerprint_of(page)
    if is_new:
        metadata: Metadata = {PAGE: dg.MetadataValue.md(page), "Count": len(lines)}
        tags = {event_log.DATA_VERSION: fingerprint_of(page), event_log.USER_PROVIDED: "true"}
        event = dg.AssetMaterialization(key, _tally(lines), metadata, tags=tags)
        instance.report_runless_asset_event(event)
    is_on_show = records.is_on_show(key, CHECK) and not is_new
    if not (is_on_show and verdict.says_the_same_as(records.verdict(key, CHECK))):
        report_verdicts(instance, key, {CHECK: verdict})


def _lines_of(folder: Folder, records: Records) -> Iterator[Line]:
    for item in folder.items:
        if isinstance(item, FaultItem):
            yield line_of(folder, item.key, item.concern)._replace(check=READABLE)
            continue
        for check in item.checks:
            verdict = records.verdict(item.key, check)
            if verdict and verdict.trouble:
                concern = Concern(
                    verdict.trouble, verdict.file, verdict.summary, brief=verdict.brief
                )
                link = verdict.link if verdict.link and verdict.link.is_advised else None
                yield Line(folder.prefix, item.key, check, concern, verdict.reviews, link)
    try:
        concerns = StudyAssessor(folder.study).loose_ends() if folder.study else []
    except HvtiError as error:
        concerns = [unreadable(folder.root, error)]
    yield from (line_of(folder, None, concern) for concern in concerns)


def _tally(lines: Sequence[Line]) -> str:
    if not lines:
        return "Nothing needs attention."
    troubles = [line.concern.trouble for line in lines]
    counts = [f"{troubles.count(one):,} {one}" for one in TROUBLES if one in troubles]
    return f"{count(len(lines), 'thing')} to attend to: {', '.join(counts)}."


def _verdict(lines: Sequence[Line]) -> Verdict:
    is_severe = any(
        TROUBLES.index(line.concern.trouble) <= TROUBLES.index("held") for line in lines
    )
    listed = [one for _, items in _by_trouble(lines, _short_item) for one in items]
    return Verdict(not lines, _tally(lines), severe=is_severe, listing=listed)


def in_full(lines: Sequence[Line]) -> str:
    """Return the list as markdown, with each cause and next step."""
    sections = [
        "\n- ".join([f"**{trouble.capitalize()}**\n", *items])
        for trouble, items in _by_trouble(lines, _full_item)
    ]
    return "\n\n".join(sections) or _tally(lines)


def _by_trouble(
    lines: Sequence[Line], item: Callable[[Line], str]
) -> Iterator[tuple[Trouble, list[str]]]:
    for trouble in TROUBLES:
        if chosen := [line for line in lines if line.concern.trouble == trouble]:
            listed = [item(line) for line in chosen[:_MOST_OF_A_KIND]]
            if others := len(chosen) - len(listed):
                listed.append(f"And {others:,} more that are {trouble}.")
            yield trouble, listed


def _full_item(line: Line) -> str:
    file, message = line.concern.file, worded(line.concern)
    if file not in message:
        message = f"{file}: {message}"
    return f"{_to_the_detail(line)}: {inert(message)} {line.link or ''}".rstrip()


def _short_item(line: Line) -> str:
    """Fit a trouble on one line, so that ten show before the page folds the list."""
    trouble, detail = line.concern.trouble.capitalize(), _to_the_detail(line)
    brief = line.concern.brief if line.check else None
    brief = brief or "".join(worded(line.concern).partition(". ")[:2])
    room = _LINE_WIDTH - len(f"{trouble} {detail.text}: {line.link.text if line.link else ''}")
    text = inert(shortened(brief, max(room, 30)))
    return f"**{trouble}** {detail}: {text} {line.link or ''}".rstrip()


def _to_the_detail(line: Line) -> Link:
    name = line.key.to_user_string() if line.key else line.folder
    if line.key and line.check:
        return Link(name, asset_address(line.key, line.check))
    key = line.page or line.key
    return Link(name, asset_address(key) if key else f"/assets/{line.folder}?view=folder")


# Alerts. Each new trouble is sent once to the Apprise URLs in $HVTI_NOTIFY, with names and counts.

RETRY_SECONDS = 60
MOST_TRIES = 5
"""An address fails if any one of its recipients does, and each try reaches the others again."""

_BACKING_OFF = 7
_MOST_LINES = 50
_SENT = {
    "damaged": "failed verification",
    "unreadable": "cannot be read",
    "failing": "fails a declared key or check",
    "held": "is held for a person",
}
_BEFORE_A_URL = re.compile(r"[\s,]+(?=[A-Za-z0-9]+://)")


@dataclass
class _Sending:
    alerts: set[str]
    thread: Thread | None = None
    failed_at: float | None = None


_Failures = dict[str, tuple[int, float]]
"""By alert, how often it has failed to reach an address, and when it last did."""


class Notifier:
    """Sends in threads, which no tick waits for. What has been sent is in Dagster's database."""

    def __init__(self, name: str) -> None:
        self._stores = f"{name}_alerts_sent", f"{name}_alerts_failed"
        self._sending: dict[str, _Sending] = {}

    def notify(
        self, instance: dg.DagsterInstance, folders: Folders, lines: Sequence[Line]
    ) -> list[str]:
        """Start sending what is new, and return any notices for the tick."""
        urls = list(filter(None, _BEFORE_A_URL.split(os.environ.get("HVTI_NOTIFY", "").strip())))
        if not urls:
            return []
        if find_spec("apprise") is None:
            return ["HVTI_NOTIFY is set, but alerts need `pip install 'hvti-assets[notify]'`"]
        alerts = _of_lines(lines) | _of_failed_runs(instance, folders, lines)
        unread = {p for p, folder in folders.items() if not (folder.study or folder.master)}
        storage = instance.daemon_cursor_storage
        stored = storage.get_cursor_values(set(self._stores))
        before = {store: stored.get(store, "{}") for store in self._stores}
        was_sent, had_failed = map(json.loads, before.values())
        sent, failed, notices = {}, {}, []
        for number, url in enumerate(urls, 1):
            address = fingerprint_of(url)  # The URL itself may hold a password.
            known = set(was_sent.get(address, []))
            # What was wrong in a folder that cannot now be read has not been mended.
            unseen = {alert for alert in known if alert.partition("/")[0] in unread}
            failures = failed[address] = {
                alert: (tries, at)
                for alert, (tries, at) in had_failed.get(address, {}).items()
                if alert in alerts or alert.partition("/")[0] in unread
            }
            sent[address] = sorted(
                unseen | self._send_new(url, alerts, known & alerts.keys(), failures)
            )
            if failures:
                has_stopped = all(tries >= MOST_TRIES for tries, _ in failures.values())
                step = "only for new alerts" if has_stopped else "later"
                notices.append(f"Address {number} of HVTI_NOTIFY failed, and is tried again {step}")
        after = dict(zip(self._stores, map(json.dumps, (sent, failed)), strict=True))
        if after != before:
            storage.set_cursor_values(after)
        return notices

    def _send_new(
        self, url: str, alerts: Mapping[str, str | None], known: set[str], failures: _Failures
    ) -> set[str]:
        """Return the alerts that count as sent, as those on their way do. Update `failures`."""
        last = self._sending.get(url)
        if last and last.thread and last.thread.is_alive():
            return known
        self._sending.pop(url, None)
        for alert in last.alerts & alerts.keys() if last else ():
            tries, _ = failures.pop(alert, (0, 0))
            if last and last.failed_at:
                failures[alert] = tries + 1, last.failed_at
                known.discard(alert)
        due = [alert for alert in alerts if alert not in known and _is_due(failures.get(alert))]
        if new := [text for alert in due if (text := alerts[alert])]:
            sending = self._sending[url] = _Sending({alert for alert in due if alerts[alert]})
            sending.thread = Thread(target=_send, args=(url, new, sending), name="hvti-alerts")
            sending.thread.start()
        return known.union(due)


def _is_due(failure: tuple[int, float] | None) -> bool:
    if failure is None:
        return True
    tries, at = failure
    return tries < MOST_TRIES and time.time() - at >= RETRY_SECONDS * _BACKING_OFF ** (tries - 1)


def _send(url: str, texts: list[str], sending: _Sending) -> None:
    import apprise

    body = texts[:_MOST_LINES]
    if len(texts) > _MOST_LINES:
        body.append(f"And {len(texts) - _MOST_LINES:,} more.")
    body.append("The attention page in Dagster has the next steps.")
    title, is_sent = f"hvti-assets: {count(len(texts), 'new alert')}", False
    try:
        is_sent = bool(apprise.Apprise(url).notify("\n".join(body), title, "failure", "text"))
    finally:
        sending.failed_at = None if is_sent else time.time()


def _of_lines(lines: Sequence[Line]) -> dict[str, str | None]:
    alerts: dict[str, str | None] = {}
    for folder, key, check, concern, reviews, *_ in lines:
        trouble, file = concern.trouble, concern.file
        if trouble in _SENT:
            name = key.to_user_string() if key else folder
            alerts[f"{folder}/{fingerprint_of(name, check, trouble, reviews)}"] = plain(
                f"{name}: {file} {_SENT[trouble]}."
            )
    return alerts


def _of_failed_runs(
    instance: dg.DagsterInstance, folders: Folders, lines: Sequence[Line]
) -> dict[str, str | None]:
    """Retries of the same work are one alert. One whose cause is on the list has no text."""
    since = datetime.now(UTC) - timedelta(days=2)
    failed = dg.RunsFilter(statuses=[dg.DagsterRunStatus.FAILURE], updated_after=since)
    faults = [
        line for line in lines if line.concern.trouble in ("damaged", "unreadable", "failing")
    ]
    alerts: dict[str, str | None] = {}
    for run in instance.get_runs(failed, limit=200):
        folder = run.tags.get(STUDY_TAG) or run.tags.get(VERIFIES_TAG)
        if folder in folders and run.parent_run_id is None:
            is_explained = any(
                line.key in run.asset_selection if run.asset_selection else line.folder == folder
                for line in faults
            )
            what = "A run of the sensor" if WORK_TAG in run.tags else "The nightly verification"
            text = None if is_explained else f"{folder}: {what} failed (run {run.run_id[:8]})."
            alerts[f"{folder}/{fingerprint_of(subjects(run))}"] = text
    return alerts
