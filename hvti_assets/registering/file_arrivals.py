"""A file that arrives at the gate: a dataset's working file, or a master's current build."""

import math
import os
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Any, Self

from hvti_assets.errors import HvtiError, count, listing, nearest
from hvti_assets.files.access import create_private
from hvti_assets.files.disk import entries, make_folder
from hvti_assets.files.fingerprint import (
    Stamp,
    hash_remembered,
    remember,
    sample_sha256,
    sha256,
    stamp,
)
from hvti_assets.masters.config import PRIMARY, MasterConfig
from hvti_assets.masters.snapshots import MasterFolder, current_snapshot
from hvti_assets.progress import Progress
from hvti_assets.registering.arrivals import Arrival, Conversion, DatasetArrival
from hvti_assets.registry.config import CONFIG_NAME
from hvti_assets.registry.datasets import Dataset
from hvti_assets.registry.deliveries import Delivery
from hvti_assets.registry.source import pending_deliveries
from hvti_assets.registry.study_folder import StudyFolder
from hvti_assets.registry.version import Version
from hvti_assets.results import drop_nulls
from hvti_assets.review.report import Review
from hvti_assets.sources.convert import convert, require_unchanged
from hvti_assets.sources.formats import format_of
from hvti_assets.sources.packed import base_name, unpack
from hvti_assets.sources.parquet.reader import Opened
from hvti_assets.sources.sas.catalog import catalog_paths

# What is alarming about a file itself: its age, its having been seen, and its last line.

_CLOCK_STEP = 2  # Some drives and zip files keep times to two seconds.


def judge_age(review: Review, modified: float, current: Version, then: float | None) -> None:
    """Compare a file's modification time with that of the registered file, or else with its day."""
    if then is None:
        judge_day(review, date.fromtimestamp(modified), current)
    elif modified < then - _CLOCK_STEP:
        review.add_alarm(
            "older_file",
            f"{review.new} is dated {minute(modified)}, before the registered file's "
            f"{minute(then)}.",
        )


def judge_day(review: Review, day: date, current: Version) -> None:
    if str(day) < current.date:
        review.add_alarm(
            "older_file", f"{review.new} is dated {day}, before {current.parquet}'s {current.date}."
        )


def judge_novelty(review: Review, source_sha256: str, earlier: Sequence[Version]) -> None:
    for version in earlier:
        if version.source_sha256 == source_sha256 and not version.is_withdrawn:
            sentence = f"{review.new} has the bytes of an earlier version, {version.parquet}."
            review.add_alarm("seen_before", sentence)
            return


def lacks_last_line_end(path: Path) -> bool:
    format = format_of(path)
    if format is None or format.kind != "csv":
        return False
    with path.open("rb") as file:
        file.seek(max(0, os.fstat(file.fileno()).st_size - 4))
        # UTF-16 follows a line end with a zero byte, and DOS with a mark for the file's end.
        return not file.read().rstrip(b"\0\x1a").endswith((b"\n", b"\r"))


def minute(moment: float) -> str:
    return datetime.fromtimestamp(moment).strftime("%Y-%m-%d %H:%M")


# A working file that arrives for a dataset.

_PARENT_LEEWAY = 60
"""A job may write a combined file this many seconds before it writes the parent's."""


class FileArrival(DatasetArrival):
    def __init__(self, study: StudyFolder, dataset: Dataset, delivery: Delivery) -> None:
        super().__init__(study, dataset, delivery.label)
        found = stamp(delivery.path)
        if found is None:
            raise HvtiError(
                f"{delivery.path} does not exist. Build it, or mend its name in {CONFIG_NAME}."
            )
        self.delivery, self.stamp = delivery, found

    def against(self, study: StudyFolder) -> Self:
        return type(self)(study, study.dataset(self.name), self.delivery)

    def require_unchanged(self) -> None:
        require_unchanged(self.delivery.path, self.stamp)

    def recipe(self) -> object:
        catalogs = [sha256(path) for path in self._catalogs() if path.is_file()]
        return self.dataset.settings, catalogs

    def checksum(self) -> str:
        return self.delivery.checksum(may_remember=True)

    def ends_differ(self, sample: str) -> bool:
        return not self.delivery.is_packed and sample_sha256(self.delivery.path) != sample

    def convert(self, scratch: Path, progress: Progress) -> Conversion:
        started = time.time_ns()
        with self.as_plain_file(scratch) as source:
            converted = convert(source, scratch, replace(self.dataset.options, progress=progress))
            facts = {
                "source_size": float(source.stat().st_size),  # R's integers stop at 2 GB.
                "sample_sha256": sample_sha256(source),
                "no_last_line_end": lacks_last_line_end(source) or None,
            }
        self.require_unchanged()
        remember(
            self.delivery.path, self.stamp, converted.source_sha256, started, self.delivery.part
        )
        return Conversion(converted, drop_nulls(facts))

    def day(self) -> date:
        return self.delivery.day or self._modified.astimezone().date()

    def source_keys(self, conversion: Conversion) -> dict[str, Any]:
        modified = self._modified.strftime("%Y-%m-%d %H:%M:%S.%f")
        return {"source_size": conversion.facts["source_size"], "source_mtime": modified}

    def judge(self, review: Review, conversion: Conversion, table: Opened) -> None:
        checksum, current = conversion.converted.source_sha256, self.current
        if self.dataset.entry and checksum != self.dataset.registered_sha256:
            self._judge_age(review)
            self._judge_parents(review)
            judge_novelty(review, checksum, self.others)
            had_line_end = current and not current.record.get("no_last_line_end")
            if had_line_end and conversion.facts.get("no_last_line_end"):
                review.add_alarm(
                    "cut_short",
                    f"{self.label} stops without a line end, unlike the file before it, so its "
                    "last value may be cut short.",
                )
        if self.dataset.in_inbox and (added := review.cols_added):
            review.add_alarm(
                "column_added", f"{count(len(added), 'column')} added: {listing(added)}."
            )
        super().judge(review, conversion, table)

    def _judge_age(self, review: Review) -> None:
        current, entry = self.current, self.dataset.entry
        if current and self.delivery.day:
            judge_day(review, self.delivery.day, current)
        elif current and entry:
            judge_age(review, self._modified.timestamp(), current, entry.source_mtime)
        if "older_file" in review.alarm_names:
            return
        # A later delivery that brought the current data again made no version to date it by.
        deliveries = self.dataset.deliveries
        later = (
            deliveries[deliveries.index(self.delivery) + 1 :] if self.delivery in deliveries else []
        )
        for other in later:
            if other.checksum(may_remember=True) == self.dataset.registered_sha256:
                sentence = f"{self.label} is older than {other.label}, which has the current data."
                review.add_alarm("older_file", sentence)
                return

    def _judge_parents(self, review: Review) -> None:
        """By their times, was a combined file built from its parents' current versions?"""
        modified = self._modified.timestamp()
        for parent in map(self.study.dataset, self.dataset.parents):
            then = parent.entry.source_mtime if parent.entry else None
            waiting = pending_deliveries(self.study, parent, may_remember=True)
            if then is not None and modified < then - _PARENT_LEEWAY:
                review.add_alarm(
                    "older_file",
                    f"{self.label} is dated {minute(modified)}, so it was not built from the "
                    f"current version of {parent.name}, whose file is dated {minute(then)}.",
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

    def _catalogs(self) -> list[Path]:
        return catalog_paths(self.delivery.path.with_name(self.delivery.file), self.dataset.options)

    @contextmanager
    def as_plain_file(self, scratch: Path) -> Iterator[Path]:
        """Unpack a packed table, with its catalogs beside it, for as long as it is being read."""
        delivery = self.delivery
        if not delivery.is_packed:
            yield delivery.path
            return
        folder = scratch / "unpacked"
        make_folder(folder)
        try:
            for catalog in filter(Path.is_file, self._catalogs()):
                shutil.copyfile(catalog, create_private(folder / catalog.name.lower()))
            for member in delivery.catalogs:
                unpack(delivery.path, member.name, folder / base_name(member.name).lower())
            unpack(delivery.path, delivery.member, folder / delivery.file)
            yield folder / delivery.file
        finally:
            shutil.rmtree(folder, ignore_errors=True)


# A master's current build, as it arrives at the gate.


class MasterArrival(Arrival):
    key_must_hold = False

    def __init__(self, master: MasterFolder, chunk_rows: int | None = None) -> None:
        config = master.config
        self.master, self._file = master, config.current_file
        self._options = replace(config.read_options, chunk_rows=chunk_rows)
        self._stamp = require_stamp(config, self._file)
        self.name, self.label, self.key = config.name, self._file.name, config.keys[PRIMARY]
        self.allow, self.needs_a_person = config.allow, config.register == "review"
        self.current, self.others, self.folder = master.current(), master.earlier(), master.out
        if self.current:
            self.recorded_shape = self.current.record.n_rows, self.current.record.n_cols

    def recipe(self) -> object:
        return self._options.encoding, self._options.row_layout

    def checksum(self) -> str:
        return hash_remembered(self._file)

    def ends_differ(self, sample: str) -> bool:
        return sample_sha256(self._file) != sample

    def convert(self, scratch: Path, progress: Progress) -> Conversion:
        started = time.time_ns()
        converted = convert(self._file, scratch, replace(self._options, progress=progress))
        remember(self._file, self._stamp, converted.source_sha256, started)
        return Conversion(converted, {"sample_sha256": sample_sha256(self._file)})

    def open_current(self) -> AbstractContextManager[Opened]:
        assert self.current is not None
        return self.master.open(self.current)

    def judge(self, review: Review, conversion: Conversion, table: Opened) -> None:
        checksum = conversion.converted.source_sha256
        sidecar = current_snapshot(self.master.config, self.master.out)
        if self.current and sidecar and checksum != self.current.source_sha256:
            if then := sidecar["pipeline"]["source_mtime_ns"]:  # R records none.
                judge_age(review, self._stamp.mtime_ns / 1e9, self.current, then / 1e9)
            judge_novelty(review, checksum, self.others)


def require_stamp(master: MasterConfig, file: Path) -> Stamp:
    if found := stamp(file):
        return found
    advice = nearest(file.name, (entry.name for entry in entries(file.parent)))
    raise HvtiError(
        f"{file} does not exist. Build it, or correct `snapshots` or `current` in {master.path}."
        + advice
        if file == master.current_file
        else f"{file} does not exist, or links to a file that is gone. Restore or remove it."
    )
