"""Keep the conversion of a table that waits for a person, so that accepting it is quick.

Each waiting table has a slot in `.hvti-held/`: `<slot>.json` with its review, and data files that
are named by their checksums. Nothing here is a version, and any of it can be deleted.
"""

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pyarrow.parquet as pq
from pydantic import BaseModel

from hvti_assets.files.access import share_record
from hvti_assets.files.disk import entries, make_folder, rename
from hvti_assets.files.fingerprint import sha256
from hvti_assets.registering.arrivals import Arrival, Conversion, FileFacts, digest
from hvti_assets.registry.audit import tool_version
from hvti_assets.registry.version import SourceRecord
from hvti_assets.review.report import Review
from hvti_assets.sources.convert import Converted
from hvti_assets.sources.table import Column

_HELD_NAME = ".hvti-held"


class _Record(BaseModel):
    made_by: str
    """A digest of the settings and of this release."""
    source_sha256: str
    sha256: str
    missing_sha256: str | None
    reader: str
    notes: list[str]
    facts: FileFacts
    comparison: dict[str, object]
    review: dict[str, object]


@dataclass(frozen=True)
class Kept:
    arrival: Arrival
    path: Path
    record: _Record
    review: Review
    """The review as the gate last gave it."""

    @property
    def comparison(self) -> Review:
        """The part of that review which took reading both tables."""
        return Review.from_dict(self.record.comparison)

    def fits(self) -> bool:
        """Say whether this is a conversion of the arrival as it now is."""
        size, sample = self.record.facts.source_size, self.record.facts.sample_sha256
        then = SourceRecord(self.record.source_sha256, size, sample_sha256=sample)
        return self.record.made_by == _made_by(self.arrival) and self.arrival.is_source_of(then)

    def is_review_current(self) -> bool:
        return self.review.id == self.arrival.review_id(self.record.source_sha256)

    def conversion(self) -> Conversion | None:
        """Return the conversion, if its files can be read, are sound and are not too readable."""
        record = self.record
        parquet = _data_file(self.path, record.sha256)
        codes = _data_file(self.path, record.missing_sha256) if record.missing_sha256 else None
        try:
            if self.arrival.access().is_exceeded_by(parquet.stat()):
                return None  # Only its owner could mend that, who may be a colleague.
            if sha256(parquet) != record.sha256:
                return None
            if codes and sha256(codes) != record.missing_sha256:
                return None
            columns = [Column.from_field(field) for field in pq.read_schema(parquet)]
        except OSError:
            return None
        converted = Converted(
            parquet=parquet,
            sha256=record.sha256,
            source_sha256=record.source_sha256,
            columns=columns,
            n_rows=self.review.rows_new,
            reader=record.reader,
            notes=record.notes,
            special=codes,
        )
        return Conversion(converted, record.facts)


def _made_by(arrival: Arrival) -> str:
    return digest(arrival.recipe(), tool_version())


def has_kept(folder: Path) -> bool:
    return (folder / _HELD_NAME).is_dir()


def slot_name(name: str, label: str) -> str:
    return digest(name, label)[:16]


def find_kept(arrival: Arrival) -> Kept | None:
    if arrival.folder is None:
        return None
    path = _record_path(arrival.folder, arrival)
    with suppress(OSError, ValueError, LookupError, TypeError):
        record = _Record.model_validate(json.loads(path.read_bytes()))
        return Kept(arrival, path, record, Review.from_dict(record.review))
    return None


def keep(
    arrival: Arrival, conversion: Conversion, comparison: Review, review: Review, scratch: Path
) -> None:
    if arrival.folder is None:
        return
    path, converted = _record_path(arrival.folder, arrival), conversion.converted
    codes_sha256 = sha256(converted.special) if converted.special else None
    kept = _Record(
        made_by=_made_by(arrival),
        source_sha256=converted.source_sha256,
        sha256=converted.sha256,
        missing_sha256=codes_sha256,
        reader=converted.reader,
        notes=converted.notes,
        facts=conversion.facts,
        comparison=comparison.to_dict(),
        review=review.to_dict(),
    )
    record = json.dumps(kept.model_dump()).encode()
    if converted.parquet.parent == path.parent:  # It was kept before.
        with suppress(OSError):
            if path.read_bytes() == record:
                return
    else:
        discard(arrival)
        make_folder(path.parent)
        access = arrival.access()
        for file, checksum in (
            (converted.parquet, converted.sha256),
            (converted.special, codes_sha256),
        ):
            if file and checksum:
                access.apply(file, path.parent)
                rename(file, _data_file(path, checksum))
    (scratch / "review").write_bytes(record)
    share_record(scratch / "review", path.parent)
    rename(scratch / "review", path)


def discard(arrival: Arrival) -> None:
    if arrival.folder is not None:
        slot = slot_name(arrival.name, arrival.label)
        _remove(arrival.folder, [p for p in _files(arrival.folder) if p.name.startswith(slot)])


def discard_all_but(folder: Path, slots: Iterable[str]) -> None:
    """Remove what was kept for files that wait no longer."""
    waiting = set(slots)
    _remove(folder, [path for path in _files(folder) if path.name[:16] not in waiting])


def kept_files(folder: Path, checksums: Iterable[str | None]) -> list[Path]:
    """Return all the files of each slot whose table or source has one of these checksums."""
    files, wanted, slots = _files(folder), set(checksums), set()
    for path in files:
        if path.stem[17:] in wanted:
            slots.add(path.name[:16])
        elif path.suffix == ".json":
            with suppress(ValueError, LookupError, TypeError):
                if json.loads(path.read_bytes())["source_sha256"] in wanted:
                    slots.add(path.name[:16])
    return [path for path in files if path.name[:16] in slots]


def kept_data(folder: Path, name: str, label: str) -> list[Path]:
    """Return the data files that are kept for one table."""
    slot = slot_name(name, label)
    return [path for path in _files(folder) if path.name.startswith(f"{slot}-")]


def _record_path(folder: Path, arrival: Arrival) -> Path:
    return folder / _HELD_NAME / f"{slot_name(arrival.name, arrival.label)}.json"


def _data_file(record: Path, checksum: str) -> Path:
    return record.with_name(f"{record.stem}-{checksum}.data")


def _files(folder: Path) -> list[Path]:
    return [Path(entry) for entry in entries(folder / _HELD_NAME)]


def _remove(folder: Path, files: list[Path]) -> None:
    with suppress(OSError):  # What stays is removed by a later run.
        for path in sorted(files, key=lambda path: path.suffix != ".json"):
            path.unlink(missing_ok=True)
        if (folder / _HELD_NAME).is_dir():
            (folder / _HELD_NAME).rmdir()
