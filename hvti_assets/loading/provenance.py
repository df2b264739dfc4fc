"""The "About this run" record: everything that was loaded, exactly enough to load it again."""

import json
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import date
from pathlib import Path
from typing import Any, Required, TypedDict, cast

from hvti_assets.errors import HvtiError, count, file_errors, warn
from hvti_assets.files.fingerprint import cache_folder
from hvti_assets.files.locks import WAIT_SECONDS, FileLock
from hvti_assets.files.private_file import private_draft
from hvti_assets.loading.choice import Choice
from hvti_assets.loading.reading import Loaded
from hvti_assets.registry.audit import now, tool_version
from hvti_assets.registry.config import canonical
from hvti_assets.registry.table import Selector
from hvti_assets.registry.version import SPECIAL
from hvti_assets.results import LoadRecord, Records, drop_nulls
from hvti_assets.tables import Emphasis, Grid, Part

FORMAT = 1
MAX_BYTES = 16 << 20

Standing = dict[str, dict[str, str]]
"""The `kind`, `version` and `sha256` that each table of a study had, with its `state` if stale."""


class SavedRecord(TypedDict, total=False):
    """A record as it is saved. One of R's has `data`, and other keys besides."""

    format: int
    study: object
    written: str
    tool: str
    data: Required[list[LoadRecord]]
    upstream: list["Upstream"]


class Upstream(TypedDict):
    file: str
    record: SavedRecord


_STATES = {
    "current": "current",
    "waiting": "newer file waiting",
    "stale": "stale",
    "earlier": "earlier version",
    "pinned": "pinned",
    "withdrawn": "withdrawn",
    "working": "working file",
}


def describe_load(
    choice: Choice, selector: Selector, loaded: Loaded, is_narrowed: bool
) -> LoadRecord:
    """`is_narrowed` says that some columns were asked for, and not the whole table."""
    version, dataset = choice.version, choice.table.dataset
    source: str | None
    if version is None:
        assert dataset is not None
        day = str(date.fromtimestamp(dataset.source.stat().st_mtime))
        source, date_is = dataset.source.name, "modified"
    elif version.is_cut:
        day, date_is = version.date, "written"
        source = version.record.parent or version.record.get("source")
    else:
        day, source, date_is = version.date, version.file, "version date"
    used = [*(column.name for column in loaded.columns), *loaded.rule_columns]
    particular = {
        "kept_as": version.record.kept_as if version and version.parquet == version.file else None,
        "tag": choice.tag,
        "where": loaded.where,
        "n_rows_kept": len(loaded.table) if loaded.where else None,
        "columns": list(dict.fromkeys(map(str.lower, used))) if is_narrowed else None,
    }
    return LoadRecord(
        dataset=choice.table.name,
        kind=choice.table.kind,
        version=version.parquet if version else None,
        version_date=day,
        date_is=date_is,
        source=source,
        n_rows=loaded.n_rows,
        sha256=loaded.sha256,
        missing_sha256=version.companions.get(SPECIAL) if version else None,
        state=choice.state,
        asked_for=str(selector) if selector else None,
        **drop_nulls(particular),
    )


def add_load(loads: list[LoadRecord], load: LoadRecord) -> None:
    """Note a load. Those that differ only in their columns are recorded as one."""
    for place, other in enumerate(loads):
        if is_same_load(other, load):
            loads[place] = with_columns_of(other, load)
            return
    loads.append(load)


def is_same_load(one: LoadRecord, other: LoadRecord) -> bool:
    return one | {"columns": None} == other | {"columns": None}


def with_columns_of(load: LoadRecord, other: LoadRecord) -> LoadRecord:
    """Return a load that has another's columns too. One that lists none has them all."""
    joined = LoadRecord({key: value for key, value in load.items() if key != "columns"})
    if load.columns is not None and other.columns is not None:
        joined["columns"] = list(dict.fromkeys([*load.columns, *other.columns]))
    return joined


class Provenance(Records[LoadRecord]):
    """One record for each distinct load, with the saved records of any upstream jobs."""

    def __init__(
        self,
        study: str,
        loads: Iterable[LoadRecord],
        upstream: Iterable[Upstream] = (),
        pin: Path | None = None,
        versions: Standing | None = None,
    ) -> None:
        super().__init__(loads)
        self.study, self.upstream, self._pin = study, list(upstream), pin
        self.versions = dict(versions or {})
        """The version that each of the study's tables then had, whether it was loaded or not."""

    def banner(self) -> str:
        """Say in one line which data this run used, for a figure or a footer.

        Example:
            >>> footer = study.provenance().banner()
        """
        used = "; ".join(map(_in_brief, self)) or "no data loaded"
        is_draft = any(load.state in ("working", "withdrawn") or not load.version for load in self)
        line = f"DRAFT. {self.study}: {used}." if is_draft else f"{self.study}: {used}."
        if self._pin:
            line += f" As recorded in {self._pin.name}."
        return " ".join(line.split())

    def parts(self) -> Sequence[Part]:
        parts: list[Part] = [Emphasis(f"About this run: {self.study}"), _grid(self)]
        for record in self.upstream:
            parts += [f"Upstream job: {record['file']}", _grid(record["record"]["data"])]
        return parts

    def to_dict(self) -> dict[str, Any]:
        """Return what `save` writes."""
        return {
            "format": FORMAT,
            "study": {"name": self.study, "versions": self.versions},
            "written": now(),
            "tool": f"hvti-assets {tool_version()}",
            "data": list(self),
            "upstream": self.upstream,
        }

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the record as JSON, and return the file's path.

        Args:
            path: A new file, or an earlier record of ours, which is replaced.

        Raises:
            HvtiError: The file is something else, or is this study's pin.

        Example:
            >>> saved = study.provenance().save("figure1.provenance.json")
        """
        file = Path(path).expanduser()
        with file_errors("save the provenance record"):
            if file.exists() and file.stat().st_size and self._must_keep(file):
                return file
            file.write_text(self._as_json(), "utf-8")
        return file

    # For the commands, and the rest of this package.

    def add_to(self, file: Path) -> None:
        """Put these loads in a record, which may be new, in place of any of the same names."""
        names = {load.dataset for load in self}
        with file_errors("save the provenance record"), _one_at_a_time():
            is_new = not (file.exists() and file.stat().st_size)
            if self._pin and not is_new and file.samefile(self._pin):
                raise HvtiError(f"{file} is what is being read from. Record in another file.")
            record: SavedRecord = {"data": []} if is_new else _own_record(file)
            study = record.get("study")
            if isinstance(study, dict) and study.get("name") != self.study:
                raise HvtiError(
                    f"{file} is a record of the study '{study.get('name')}', and this is "
                    f"'{self.study}'. Give each study a record of its own."
                )
            kept = [load for load in record["data"] if canonical(load.dataset) not in names]
            loads, upstream = [*kept, *self], record.get("upstream", [])
            Provenance(self.study, loads, upstream, versions=self.versions)._replace(file)

    def _replace(self, file: Path) -> None:
        """Write beside the file first, so that a full disk cannot cost the earlier record."""
        target = file.resolve()
        target.open("a").close()  # A new one gets the usual mode, and a read-only one is refused.
        with private_draft(target, "a provenance record", lambda _: True) as draft:
            draft.write_text(self._as_json(), "utf-8")
            shutil.copymode(target, draft)

    def _as_json(self) -> str:
        return json.dumps(self.to_dict(), indent=2, ensure_ascii=False) + "\n"

    def _must_keep(self, file: Path) -> bool:
        record = _own_record(file)
        lost = {item["sha256"] for item in record["data"]} - {item["sha256"] for item in self}
        is_pin = self._pin is not None and self._pin.exists() and file.samefile(self._pin)
        if lost and is_pin:
            raise HvtiError(
                f"{file} is this study's pin, and names data that this run did not load. Give "
                "another name."
            )
        if lost:
            warn(
                f"{file} recorded other data, and is replaced. To keep a record, save under "
                "another name."
            )
        return is_pin


@contextmanager
def _one_at_a_time() -> Iterator[None]:
    """Keep this account's parallel jobs from losing each other's reads."""
    cache_folder().mkdir(parents=True, exist_ok=True)
    lock = FileLock(cache_folder() / "records.lock")
    if not lock.acquire(WAIT_SECONDS):
        raise HvtiError("Another program is still writing a provenance record. Try again.")
    try:
        yield
    finally:
        lock.release()


def _own_record(file: Path) -> SavedRecord:
    """Read a record that is to be written over."""
    try:
        record = read_record(file)
    except HvtiError:
        raise HvtiError(
            f"{file} exists and is not a provenance record. Give another name."
        ) from None
    if not str(record.get("tool")).startswith("hvti-assets"):
        raise HvtiError(
            f"{file} is a provenance record that R wrote, and holds more than ours would. Give "
            "another name."
        )
    return record


def _in_brief(load: LoadRecord) -> str:
    facts = [str(load.version or load.source), _dated(load)]
    if state := _state(load, unless="current"):
        facts.append(state)
    if load.kind == "set":
        facts += [f"SHA-256 {load.sha256[:12]}", f"cut from {load.source}"]
    if load.where:
        facts.append(f"{count(load.n_rows_kept or 0, 'row')} where {load.where}")
    return f"{load.dataset} ({', '.join(facts)})"


def _state(item: LoadRecord, unless: str = "") -> str | None:
    state, tag = str(item.get("state")), item.get("tag")
    if tag:
        return f"at {tag}" if state == "pinned" else f"at {tag}, {_STATES.get(state)}"
    return None if state == unless else _STATES.get(state)


def _rows(item: LoadRecord) -> object:
    if "where" not in item:
        return item.get("n_rows")
    return f"{item['n_rows_kept']:,} of {item['n_rows']:,}, where {item['where']}"


def _dated(item: LoadRecord) -> str:
    label = item.get("date_is", "version date")
    return f"{'' if label == 'version date' else label} {item.get('version_date', '')}".strip()


def _grid(items: Iterable[LoadRecord]) -> Grid:
    rows = [
        (
            item["dataset"],
            item.get("version", item.get("path")),
            _dated(item),
            item.get("source"),
            _rows(item),
            item["sha256"][:12],
            _state(item),
        )
        for item in items
    ]
    return Grid(("Dataset", "Version", "Version date", "Source", "Rows", "SHA-256", "State"), rows)


def read_record(path: Path) -> SavedRecord:
    """Read a saved record: ours, or the one that R's reports write."""
    with file_errors("read the provenance record"), path.open("rb") as file:
        data = file.read(MAX_BYTES + 1)
    try:
        record: Any = json.loads(data) if len(data) <= MAX_BYTES else None
        if all(
            isinstance(item["dataset"], str) and isinstance(item["sha256"], str)
            for item in record["data"]
        ):
            return cast(SavedRecord, {**record, "data": list(map(LoadRecord, record["data"]))})
    except (ValueError, LookupError, TypeError, RecursionError):
        pass
    raise HvtiError(
        f"{path} is not a provenance record. Give a file that `study.provenance().save()` wrote."
    )
