"""A file that arrives at the gate: a dataset's working file, or a master's current build."""

import math
import os
import shlex
import time
from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from datetime import UTC, date, datetime
from functools import cached_property
from pathlib import Path
from typing import Self

from hvti_assets.errors import HvtiError, nearest
from hvti_assets.files.access import Access
from hvti_assets.files.disk import entries
from hvti_assets.files.fingerprint import Stamp, remember, sample_sha256, sha256, stamp
from hvti_assets.masters.config import PRIMARY, MasterConfig
from hvti_assets.masters.snapshots import MasterTable
from hvti_assets.progress import Progress
from hvti_assets.registering.arrivals import (
    Arrival,
    Conversion,
    DatasetArrival,
    FileFacts,
    hints_for,
)
from hvti_assets.registering.unsure_header import alarm_sentence
from hvti_assets.registry.config import CONFIG_NAME
from hvti_assets.registry.datasets import Dataset
from hvti_assets.registry.deliveries import Delivery
from hvti_assets.registry.source import changed_files, file_change
from hvti_assets.registry.study_folder import StudyFolder
from hvti_assets.registry.table import table_of
from hvti_assets.registry.version import Keys, SourceRecord, Version
from hvti_assets.review.findings import Gate
from hvti_assets.review.identity import Hints
from hvti_assets.review.report import Review
from hvti_assets.sources.convert import convert_to_open, require_unchanged
from hvti_assets.sources.formats import format_of
from hvti_assets.sources.parquet.reader import Opened
from hvti_assets.sources.table import ReadOptions
from hvti_assets.sources.tabular.header import has_a_known_name

_CLOCK_STEP = 2  # Some drives and zip files keep times to two seconds.
_PARENT_LEEWAY = 60
"""A job may write a combined file this many seconds before it writes the parent's."""


class _FromFile(Arrival):
    delivery: Delivery
    stamp: Stamp
    """The file's when it was first looked at."""
    options: ReadOptions

    def require_unchanged(self) -> None:
        require_unchanged(self.delivery.path, self.stamp)

    def checksum(self) -> str:
        return self.delivery.checksum(may_remember=True)

    def is_source_of(self, then: SourceRecord) -> bool:
        return file_change(self.delivery, then, "remembered") == "same"

    def access(self) -> Access:
        return self.table.access_from([self.delivery.path])

    def convert(self, scratch: Path, progress: Progress) -> Conversion:
        started, delivery = time.time_ns(), self.delivery
        options = replace(self.options, progress=progress)
        with delivery.as_plain_file(scratch, self.options) as source:
            converted = convert_to_open(source, scratch, options)
            size = float(source.stat().st_size)
            facts = FileFacts(
                source_size=size,
                sample_sha256=sample_sha256(source),
                no_last_line_end=_lacks_last_line_end(source) or None,
                bare_na=converted.bare_na,
                unsure_header=converted.unsure_header,
            )
        self.require_unchanged()
        remember(delivery.path, self.stamp, converted.source_sha256, started, delivery.part)
        conversion = Conversion(converted, facts)
        awaits_a_name = bool(converted.unsure_header) and not self.knows_a_name(conversion.names)
        return conversion._replace(awaits_a_name=awaits_a_name)


class FileArrival(_FromFile, DatasetArrival):
    def __init__(self, study: StudyFolder, dataset: Dataset, delivery: Delivery) -> None:
        super().__init__(study, dataset, delivery.label)
        found = stamp(delivery.path)
        if found is None:
            raise HvtiError(
                f"{delivery.path} does not exist. Build it, or mend its name in {CONFIG_NAME}."
            )
        self.delivery, self.stamp, self.options = delivery, found, dataset.options
        self.place = delivery.place
        if delivery.is_one_of_several:
            review_all = shlex.join(["hvti", "review", "--open", "--study", str(study.root)])
            self.gate = self.gate._replace(delivery=delivery.path.name, review_all=review_all)

    @cached_property
    def hints(self) -> Hints:
        return hints_for(self.study, self.dataset, self.delivery)

    def learn_names(self, columns: Iterable[str]) -> None:
        """Take these for names of columns, as those that the study's settings give are taken."""
        known = self.options.surroundings
        known = known._replace(declared_columns=known.declared_columns.union(columns))
        self.options = replace(self.options, surroundings=known)

    def knows_a_name(self, columns: Sequence[str]) -> bool:
        # A table that is registered later must not release a row that a person has left held.
        return has_a_known_name(columns, self.options.surroundings._replace(parquets=()))

    def alarm_inputs(self) -> object:
        """Accepting one table of a zip registers them all, so its id must fit no other zip."""
        return super().alarm_inputs(), self.delivery.zip_contents

    def against(self, study: StudyFolder) -> Self:
        return type(self)(study, study.dataset(self.name), self.delivery)

    def may_repeat_current(self, source_sha256: str) -> bool:
        """A workbook's bytes change with any of its sheets. R checks those of a working file."""
        is_sheet = self.delivery.sheet is not None and self.dataset.in_inbox
        is_ours = self.current is not None and self.current.is_ours
        return (is_sheet and is_ours) or super().may_repeat_current(source_sha256)

    def recipe(self) -> object:
        catalogs = self.delivery.catalogs_beside(self.options)
        checksums = [sha256(path) for path in catalogs if path.is_file()]
        inherited = [] if self.options.bare_na == "unshown" else [self.options.bare_na]
        return self.dataset.settings, checksums, *inherited

    def day(self) -> date:
        return self.delivery.day or self._modified.astimezone().date()

    def source_keys(self, conversion: Conversion) -> Keys:
        modified = self._modified.strftime("%Y-%m-%d %H:%M:%S.%f")
        return {"source_size": conversion.facts.source_size, "source_mtime": modified}

    def origin_keys(self, conversion: Conversion) -> Keys:
        delivered = {"file": self.label, "file_size": float(self.stamp.size)}
        return asdict(conversion.facts) | self.source_keys(conversion) | delivered

    def add_alarms(self, review: Review, conversion: Conversion, table: Opened) -> None:
        checksum, current = conversion.converted.source_sha256, self.current
        if row := conversion.facts.unsure_header:
            review.add_alarm("header_unsure", alarm_sentence(self.name, self.place, row))
        if self.dataset.entry and checksum != self.dataset.registered_sha256:
            self._judge_age(review)
            self._judge_parents(review)
            _judge_novelty(review, checksum, self.others)
            had_line_end = current and not current.record.get("no_last_line_end")
            if had_line_end and conversion.facts.no_last_line_end:
                review.add_alarm(
                    "cut_short",
                    f"{self.label} stops without a line end, unlike the file before it, so its "
                    "last value may be cut short.",
                )
        if self.dataset.in_inbox:
            review.add_column_alarm("column_added", "added", review.cols_added)
        super().add_alarms(review, conversion, table)

    def _judge_age(self, review: Review) -> None:
        current, entry = self.current, self.dataset.entry
        if current and self.delivery.day:
            _judge_day(review, self.delivery.day, current)
        elif current and entry:
            _judge_age(review, self._modified.timestamp(), current, entry.source.mtime)
        if "older_file" in review.alarm_names:
            return
        # A later delivery that brought the current data again made no version to date it by.
        deliveries = self.dataset.deliveries
        later = (
            deliveries[deliveries.index(self.delivery) + 1 :] if self.delivery in deliveries else []
        )
        for other in later:
            if entry and other.checksum(may_remember=True) in entry.source.checksums:
                sentence = f"{self.label} is older than {other.label}, which has the current data."
                review.add_alarm("older_file", sentence)
                return

    def _judge_parents(self, review: Review) -> None:
        """By their times, was a combined file built from its parents' current versions?"""
        modified = self._modified.timestamp()
        for parent in map(self.study.dataset, self.dataset.parents):
            then = parent.entry.source.mtime if parent.entry else None
            waiting = changed_files(table_of(self.study, parent), "remembered")
            if then is not None and modified < then - _PARENT_LEEWAY:
                review.add_alarm(
                    "older_file",
                    f"{self.label} is dated {_minute(modified)}, so it was not built from the "
                    f"current version of {parent.name}, whose file is dated {_minute(then)}.",
                )
            elif waiting and modified >= waiting[0].modified() - _PARENT_LEEWAY:
                review.add_alarm(
                    "older_file",
                    f"{self.label} seems to be built from {waiting[0].label}, which is newer than "
                    f"the current version of {parent.name}. Register {parent.name} first.",
                )

    @property
    def _modified(self) -> datetime:
        seconds = min(self.stamp.mtime_ns // 1000 / 1e6, self.delivery.packed_at or math.inf)
        return datetime.fromtimestamp(seconds, UTC)


class MasterArrival(_FromFile):
    key_must_hold = False

    def __init__(self, master: MasterTable, chunk_rows: int | None = None) -> None:
        config, (self.delivery,) = master.config, master.deliveries
        super().__init__(master, self.delivery.label)
        self.name = config.name  # A study may know the master by another.
        self.stamp = require_stamp(config, config.current_file)
        self.options = replace(master.options, chunk_rows=chunk_rows)
        self.key, self.allow, self._reading = config.keys[PRIMARY], config.allow, config.reading
        self.gate = Gate(master.command, f"pipeline in {config.path.name}")
        self.needs_a_person = config.register == "review"
        self.others = [snapshot.version for snapshot in master.earlier]

    def recipe(self) -> object:
        return tuple(self._reading.values())

    def add_alarms(self, review: Review, conversion: Conversion, table: Opened) -> None:
        current, checksum = self.current, conversion.converted.source_sha256
        if current and checksum != current.source_sha256:
            if current.source.mtime:  # R records none.
                _judge_age(review, self.stamp.mtime_ns / 1e9, current, current.source.mtime)
            _judge_novelty(review, checksum, self.others)


def require_stamp(master: MasterConfig, file: Path) -> Stamp:
    if found := stamp(file):
        return found
    if file != master.current_file:
        raise HvtiError(
            f"{file} does not exist, or links to a file that is gone. Restore or remove it."
        )
    advice = nearest(file.name, (entry.name for entry in entries(file.parent)))
    raise HvtiError(
        f"{file} does not exist. Build it, or correct `snapshots` or `current` in {master.path}."
        + advice
    )


# What is alarming about a file itself: its age, its having been seen, and its last line


def _judge_age(review: Review, modified: float, current: Version, then: float | None) -> None:
    """Compare a file's modification time with that of the registered file, or else with its day."""
    if then is None:
        _judge_day(review, date.fromtimestamp(modified), current)
    elif modified < then - _CLOCK_STEP:
        review.add_alarm(
            "older_file",
            f"{review.new} is dated {_minute(modified)}, before the registered file's "
            f"{_minute(then)}.",
        )


def _judge_day(review: Review, day: date, current: Version) -> None:
    if str(day) < current.date:
        review.add_alarm(
            "older_file", f"{review.new} is dated {day}, before {current.parquet}'s {current.date}."
        )


def _judge_novelty(review: Review, source_sha256: str, earlier: Sequence[Version]) -> None:
    for version in earlier:
        if version.source_sha256 == source_sha256 and not version.is_withdrawn:
            sentence = f"{review.new} has the bytes of an earlier version, {version.parquet}."
            review.add_alarm("seen_before", sentence)
            return


def _lacks_last_line_end(path: Path) -> bool:
    format = format_of(path)
    if format is None or format.kind != "csv":
        return False
    with path.open("rb") as file:
        file.seek(max(0, os.fstat(file.fileno()).st_size - 4))
        # UTF-16 follows a line end with a zero byte, and DOS with a mark for the file's end.
        return not file.read().rstrip(b"\0\x1a").endswith((b"\n", b"\r"))


def _minute(moment: float) -> str:
    return datetime.fromtimestamp(moment).strftime("%Y-%m-%d %H:%M")
