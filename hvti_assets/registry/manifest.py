"""`manifest.yaml`: the record of every version. Every edit of it is a method of `Manifest`.

Keys that we do not know are kept as they are. What R lacks stands under the key `pipeline`.
"""

import pickle
import re
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from functools import lru_cache
from pathlib import Path, PurePath
from typing import Any

from hvti_assets.errors import TELL_DATA_MANAGER, HvtiError, IntegrityError
from hvti_assets.files.yaml_io import dump_yaml, is_bare_name, parse_yaml, without_nulls
from hvti_assets.registry.version import (
    BUILD,
    SET_SOURCE,
    Entry,
    Export,
    Keys,
    OptOut,
    PatientFile,
    Recipient,
    Tag,
    Version,
    companion,
    form_of,
    read_entry,
)
from hvti_assets.results import drop_nulls

# Whether a parsed manifest is whole, and has the shape that the rest of the code relies on.

FIRST_KEY, LAST_KEY = "hvti_begins", "hvti_ends"
"""A manifest with the first and not the last was cut short. R and earlier releases keep both."""


def check_manifest(document: Any) -> None:
    """Raise ValueError with the first fault."""
    if isinstance(document, dict) and FIRST_KEY in document:
        _require(
            LAST_KEY in document,
            f"it was cut short, and has lost its last line, `{LAST_KEY}: true`, and maybe more",
        )
    _require(isinstance(document, dict) and "datasets" in document, "it has no `datasets`")
    _require(isinstance(document["datasets"], list), "`datasets` is not a list")
    pipeline, provenance = document.get("pipeline") or {}, document.get("provenance") or {}
    _require(isinstance(pipeline, dict), "`pipeline` is not a mapping")
    _require(isinstance(provenance, dict), "`provenance` is not a mapping")
    _require(
        _is_table(provenance)
        and _are_mappings([r.get("build") or {} for r in provenance.values()]),
        "`provenance` is malformed",
    )
    _check_pipeline(pipeline)
    _check_items(document["datasets"])


def _check_pipeline(pipeline: Keys) -> None:
    stated = pipeline.get("format", 1)
    _require(isinstance(stated, int | float), "`pipeline.format` is not a number")
    _require(_is_table(pipeline.get("versions") or {}), "`pipeline.versions` is malformed")
    sets = pipeline.get("sets") or {}
    _require(isinstance(sets, dict), "`pipeline.sets` is not a mapping")
    for name, cuts in sets.items():
        _check_versions(cuts, f"a cut of {name}")
    withdrawn, tags = pipeline.get("withdrawn") or {}, pipeline.get("tags") or {}
    _require(isinstance(withdrawn, dict), "`pipeline.withdrawn` is not a mapping")
    for name, versions in withdrawn.items():
        _check_versions(versions, f"what was withdrawn of {name}")
        needed = {"file", "entry", "position", "withdrawn_at"}
        _require(all(needed <= v.keys() for v in versions), f"a withdrawal of {name} is incomplete")
    _require(_is_table(tags), "`pipeline.tags` is malformed")
    for name, tag in tags.items():
        _check_references(tag.get("versions"), f"the tag {name}")
    for name, audit in (pipeline.get("versions") or {}).items():
        _check_references(audit.get("inputs") or {}, f"the inputs of {name}")
    _require(_are_mappings(pipeline.get("exports") or []), "`pipeline.exports` is malformed")
    _check_patient_files(pipeline, "opt_outs", {"act", "n_patients", "sequence"})
    _check_patient_files(pipeline, "recipients", {"name"})


def _check_patient_files(pipeline: Keys, section: str, needed: set[str]) -> None:
    rows = pipeline.get(section) or []
    is_sound = _are_mappings(rows) and all(
        {"sha256", *needed} <= row.keys()
        and is_bare_name(row.get("file"))
        and isinstance(row.get("patient"), list)
        for row in rows
    )
    _require(is_sound, f"`pipeline.{section}` is malformed")


def _check_references(rows: Any, what: str) -> None:
    sound = _is_table(rows) and all("sha256" in row for row in rows.values())
    _require(sound, f"{what} does not give each version's sha256")


def _check_items(items: list[Any]) -> None:
    files: set[str] = set()
    for number, item in enumerate(items, 1):
        # Only the first item is a guard; text after entries is what a cut-off file ends in.
        if isinstance(item, str) and (not files or " " in item):
            continue
        _require(
            isinstance(item, dict) and is_bare_name(item.get("file")),
            f"item {number} has no plain file name",
        )
        keys = without_nulls(item)
        file, form = keys["file"], form_of(keys)
        _require(file not in files, f"{file} has two entries")
        files.add(file)
        if form == "dated":
            _check_versions([item], file)
            _require({"extract_date", "n_rows"} <= item.keys(), f"{file} is incomplete")
        elif form != "flat":
            _require("sha256" in keys, f"{file} has no sha256")
        _check_versions(keys.get("history", []), f"the history of {file}")


def _check_versions(records: Any, what: str) -> None:
    _require(_are_mappings(records), f"{what} is not a list of versions")
    for record in records:
        name = record.get("parquet")
        _require(
            is_bare_name(name) and name.endswith(".parquet"), f"{what} has no plain parquet name"
        )
        _require(is_bare_name(record.get("kept_as", name)), f"{name} has no plain `kept_as`")
        _require(re.fullmatch("[0-9a-f]{64}", str(record.get("sha256"))), f"{name} has no sha256")


def _are_mappings(items: object) -> bool:
    return isinstance(items, list) and all(isinstance(item, dict) for item in items)


def _is_table(rows: object) -> bool:
    return isinstance(rows, dict) and _are_mappings(list(rows.values()))


def _require(sound: object, problem: str) -> None:
    if not sound:
        raise ValueError(problem)


# The manifest

FORMAT = 3
"""The latest version of what we keep under the `pipeline` key.

A manifest stays at 1 until it has something that a release which knows only format 1 could damage
by writing: a kept cut, a tag, a withdrawal, a derived dataset or a delivery under another name. It
takes 3 with its first opt-out, which earlier releases would not honour."""

GUARD = "hvtiRutilities 1.5.1 or later required: earlier releases would damage the dated versions"

VERSION_KEYS = (
    "parquet",
    "sha256",
    "source_sha256",
    "extract_date",
    "n_rows",
    "n_cols",
    "schema_sha256",
    "reader",
    "recovered_from",
)
"""The keys of an entry that go with its version into `history`."""

_SOURCE_KEYS = ("source_size", "source_mtime", "parent_versions")
"""The keys of an entry that describe its current version, and that `history` drops."""


@lru_cache(maxsize=1)
def _checked_document(data: bytes) -> bytes:
    """Parse a manifest once, however often it is read. Pickled, so each reader has its own copy."""
    document = parse_yaml(data, keep_spelling=True)
    check_manifest(document)
    return pickle.dumps(document)


class Manifest:
    def __init__(self, path: Path, data: bytes | None) -> None:
        """Parse a manifest's bytes. None stands for one that is yet to be written."""
        self.path, self.data = path, data
        try:
            self._document: Keys = (
                {"datasets": []} if data is None else pickle.loads(_checked_document(data))
            )
        except ValueError as error:
            raise IntegrityError(
                f"{path} is damaged: {error}. It has been left as it is. Restore it from a "
                f"backup or from git, {TELL_DATA_MANAGER}."
            ) from None
        self._items: dict[str, Keys] = {
            str(item["file"]): item for item in self._document["datasets"] if isinstance(item, dict)
        }
        self._entries: dict[str, Entry] = {}
        """Those of the items that have been read since they were last edited."""

    # Reading

    @property
    def document(self) -> Mapping[str, Any]:
        """The whole of it as parsed, to compare with an earlier manifest."""
        return self._document

    @property
    def entries(self) -> list[Entry]:
        return [self[file] for file in self._items]

    def __getitem__(self, file: str) -> Entry:
        if file not in self._entries:
            withdrawn = self.withdrawn(PurePath(file).stem)
            self._entries[file] = read_entry(
                self._items[file], self._pipeline, self._provenance, withdrawn
            )
        return self._entries[file]

    def entry(self, file: str) -> Entry | None:
        return self[file] if file in self._items else None

    def versions(self) -> Iterator[Version]:
        """Yield the versions and cuts that may be used."""
        return (version for entry in self.entries for version in entry.versions)

    def all_versions(self) -> Iterator[Version]:
        """Yield every version and cut, withdrawn and purged ones too."""
        yield from self.versions()
        yield from (version for entry in self.entries for version in entry.returned)
        yield from (version for stem in self.withdrawn_stems for version in self.withdrawn(stem))

    @property
    def withdrawn_stems(self) -> list[str]:
        return list(map(str, self._section("withdrawn")))

    def withdrawn(self, stem: str) -> list[Version]:
        """Return what was withdrawn of the entry with this stem, the last withdrawal first."""
        rows = map(without_nulls, self._section("withdrawn").get(stem.lower()) or [])
        return [Version.of(row, is_cut=row.get("kind") == "set") for row in rows]

    @property
    def tags(self) -> dict[str, Tag]:
        """By name, oldest first."""
        rows = self._section("tags").items()
        return {str(name): Tag.read(name, without_nulls(keys)) for name, keys in rows}

    @property
    def exports(self) -> list[Export]:
        return [Export.read(without_nulls(row)) for row in self._pipeline.get("exports") or []]

    @property
    def opt_outs(self) -> list[OptOut]:
        """Oldest first."""
        return [OptOut.read(without_nulls(row)) for row in self._pipeline.get("opt_outs") or []]

    @property
    def recipients(self) -> list[Recipient]:
        rows = self._pipeline.get("recipients") or []
        return [Recipient.read(without_nulls(row)) for row in rows]

    @property
    def patient_files(self) -> list[PatientFile]:
        return [*(one.file for one in self.opt_outs[-1:]), *(one.secret for one in self.recipients)]

    def stems(self, *, except_set: str) -> set[str]:
        """Return the stems of all registered files but one analysis set's, in lower case."""
        taken = set()
        for entry in self.entries:
            if not (entry.is_set and entry.stem == except_set):
                taken.add(entry.stem.lower())
                taken.update(v.parquet.lower().removesuffix(".parquet") for v in entry.versions)
        for stem in self.withdrawn_stems:
            if stem != except_set:
                taken.update(
                    v.parquet.lower().removesuffix(".parquet") for v in self.withdrawn(stem)
                )
        return taken

    @property
    def format(self) -> int:
        return int(self._pipeline.get("format", 1))

    def require_writable(self) -> None:
        if self.format > FORMAT:
            raise HvtiError(
                f"{self.path} has format {self.format}, which is newer than this release's "
                f"({FORMAT}), so nothing was written. Upgrade hvti-assets and try again."
            )

    def contradictions(self) -> Iterator[str]:
        """Say where its side tables describe what its entries do not record."""
        recorded = {version.parquet for version in self.all_versions()}
        described = {"provenance": self._provenance, "pipeline": self._section("versions")}
        for key, names in described.items():
            for name in names:
                if name not in recorded:
                    yield f"no longer records {name}, which its `{key}` describes"
        for name in self._section("sets"):
            if f"{name}.parquet" not in self._items:
                yield f"no longer records the set {name}"
        for name, row in self._provenance.items():
            build = row.get("build") or {}
            claimed = build.get("record") == companion(name, BUILD) and build.get("record_sha256")
            if row.get("origin") != "legacy" and not (row.get("origin") == "bd" and claimed):
                yield f"gives no valid origin for {name}"

    def dump(self) -> bytes:
        inner = {k: v for k, v in self._document.items() if k not in (FIRST_KEY, LAST_KEY)}
        return dump_yaml({FIRST_KEY: True, **inner, LAST_KEY: True})

    # Editing. The caller holds the lock, and commits afterwards.

    def add_version(
        self,
        file: str,
        old: Entry | None,
        keys: Mapping[str, Any],
        *,
        audit: Mapping[str, Any] | None = None,
        build: Mapping[str, Any] | None = None,
        rescued: Mapping[str, Any] | None = None,
    ) -> Version:
        """Make the version that has R's `keys` the current one of `file`.

        `old` is its entry so far, which may be of another file. `rescued` is that entry's data as
        a dated version, if it was from before dated versions.
        """
        item = self._take_item(old.file if old else file)
        history = without_nulls(item).get("history", [])
        if form_of(without_nulls(item)) == "dated":
            history = [{key: item[key] for key in VERSION_KEYS if key in item}, *history]
        elif rescued:
            history = [dict(rescued), *history]
        own = {"file": file, "role": "primary", **deepcopy(keys)}
        replaced = (*own, *VERSION_KEYS, "history")
        unknown = {key: value for key, value in item.items() if key not in replaced}
        item.clear()
        item.update(drop_nulls(own) | unknown | drop_nulls({"history": history or None}))
        self._items[file] = item
        if not any(isinstance(other, str) for other in self._document["datasets"]):
            self._document["datasets"].insert(0, GUARD)  # Old releases of R stop at a string.
        if audit:
            recorded = drop_nulls(deepcopy(audit)) | {"sequence": self._next_in_sequence()}
            self._edit_section("versions")[keys["parquet"]] = recorded
            if "inputs" in recorded or recorded["file"] != file:
                self._require_format_2()
        if build:
            row = {"origin": "bd", "build": dict(build)}
            self._document["provenance"] = {**self._provenance, keys["parquet"]: row}
        return self[file].versions[0]

    def record_same_data(self, entry: Entry, keys: Mapping[str, Any]) -> None:
        """Note other `settings` or a workbook that give the current version too, or its `label`."""
        audits, name = self._edit_section("versions"), entry.versions[0].parquet
        audits[name] = {**audits.get(name, {}), **deepcopy(keys)}
        self._entries.pop(entry.file, None)

    def acknowledge(self, entry: Entry, names: Sequence[str], marks: Mapping[str, Any]) -> None:
        """Note that these versions stay in use, although their source was read differently."""
        keys = {**marks, "acknowledged_sequence": self._next_in_sequence()}
        audits = self._edit_section("versions")
        for name in names:
            audits[name] = {**audits.get(name, {}), **keys}
        self._entries.pop(entry.file, None)

    def add_cut(
        self, name: str, parent_file: str, cut: Mapping[str, Any], earlier: list[Keys]
    ) -> Version:
        """Make `cut` the current one of an analysis set, before the `earlier` ones."""
        file = f"{name}.parquet"
        item = self._items[file] = self._take_item(file)
        item.update(file=file, role="source", source=f"{SET_SOURCE}{name} of {parent_file}")
        self._set_cuts(item, [{**cut, "sequence": self._next_in_sequence()}, *earlier])
        return self[file].versions[0]

    def record_kept_copy(self, entry: Entry, kept: Mapping[str, Any]) -> None:
        """Note that a set's current cut, which had no copy in the archive, now has one."""
        current, *earlier = entry.versions
        cuts = [{**current.as_archived(), **kept, "parquet": entry.file}]
        self._set_cuts(self._items[entry.file], cuts + [cut.as_archived() for cut in earlier])

    def add_tag(self, name: str, keys: Mapping[str, Any]) -> Tag:
        self._edit_section("tags")[name] = drop_nulls(keys) | {"sequence": self._next_in_sequence()}
        self._require_format_2()
        return self.tags[name]

    def add_export(self, keys: Mapping[str, Any]) -> None:
        self._append("exports", keys)

    def add_opt_out(self, keys: Mapping[str, Any]) -> None:
        self._append("opt_outs", keys)
        self._pipeline["format"] = 3

    def add_recipient(self, keys: Mapping[str, Any]) -> None:
        self._append("recipients", keys)

    def withdraw(
        self, entry: Entry, marks: Mapping[str, Mapping[str, Any]], retire: bool = False
    ) -> None:
        """Take versions out of their entry, where R would serve them, and list them as withdrawn.

        `marks` gives, for each one's parquet, the keys that say by whom and why, and its position.
        """
        item, rows, sequence = self._items[entry.file], [], self._next_in_sequence()
        for version in (*entry.returned, *entry.versions):
            if version.parquet in marks:
                keys = version.as_archived() if version.is_cut else dict(version.record)
                keys |= {"file": version.file, "entry": entry.file, **marks[version.parquet]}
                keys |= {"kind": "set" if version.is_cut else "dataset", "retired": retire or None}
                rows.append(drop_nulls(deepcopy(keys)) | {"withdrawn_sequence": sequence})
                self._section("versions").pop(version.parquet, None)
                self._provenance.pop(version.parquet, None)
        if entry.is_set:
            self._keep_cuts(item, [cut for cut in entry.versions if cut.parquet not in marks])
        else:
            self._keep_versions(item, marks)
        withdrawn, stem = self._edit_section("withdrawn"), entry.stem.lower()
        withdrawn[stem] = [*rows, *(withdrawn.get(stem) or [])]
        self._require_format_2()
        self._entries.pop(entry.file, None)

    def retire(self, stem: str) -> None:
        """Retire a dataset whose versions have all been withdrawn already."""
        self._section("withdrawn")[stem.lower()][0]["retired"] = True

    def purge(self, stem: str, names: Sequence[str], marks: Mapping[str, Any]) -> None:
        """Turn the rows of these withdrawn versions into tombstones."""
        sequence = self._next_in_sequence()
        for row in self._section("withdrawn")[stem.lower()]:
            if row["parquet"] in names and "purged_at" not in row:
                row.update(marks, purged_sequence=sequence)

    def _keep_versions(self, item: Keys, dropped: Mapping[str, object]) -> None:
        history = [row for row in item.pop("history", None) or [] if row["parquet"] not in dropped]
        if item["parquet"] in dropped:
            if not history:
                self._remove_item(item)
                return
            for key in (*VERSION_KEYS, *_SOURCE_KEYS):
                item.pop(key, None)
            item.update(history.pop(0))
            audit = self._section("versions").get(item["parquet"]) or {}
            item.update({key: deepcopy(audit[key]) for key in _SOURCE_KEYS if key in audit})
        if history:
            item["history"] = history

    def _keep_cuts(self, item: Keys, cuts: list[Version]) -> None:
        if not cuts:
            self._section("sets").pop(PurePath(item["file"]).stem, None)
            self._remove_item(item)
            return
        current, *earlier = (cut.as_archived() for cut in cuts)
        if cuts[0].parquet != item["file"]:  # Its files in the archive become its kept copy.
            current.setdefault("kept_as", current["parquet"])
            current.setdefault("kept_sidecar_sha256", current.get("sidecar_sha256"))
        self._set_cuts(item, [current | {"parquet": item["file"]}, *earlier])

    def _set_cuts(self, item: Keys, cuts: list[Keys]) -> None:
        counted = ("extract_date", "n_rows", "sha256", "n_cols")
        item.update({key: cuts[0][key] for key in counted if key in cuts[0]})
        self._edit_section("sets")[PurePath(item["file"]).stem] = cuts
        self._require_format_2()
        self._entries.pop(item["file"], None)

    def _remove_item(self, item: Keys) -> None:
        self._document["datasets"].remove(self._items.pop(item["file"]))

    def _require_format_2(self) -> None:
        self._pipeline["format"] = max(self.format, 2)

    def _append(self, section: str, keys: Mapping[str, Any]) -> None:
        row = drop_nulls(deepcopy(keys)) | {"sequence": self._next_in_sequence()}
        self._pipeline[section] = [*(self._pipeline.get(section) or []), row]

    def _next_in_sequence(self) -> int:
        """Number what happens in the study, since many things can happen within one second."""
        number = int(self._pipeline.get("sequence", 0)) + 1
        self._document["pipeline"] = {"format": 1, **self._pipeline, "sequence": number}
        return number

    def _take_item(self, file: str) -> Keys:
        """Return a file's item, or a new one, for the caller to edit and put back in `_items`."""
        self._entries.pop(file, None)
        if file in self._items:
            return self._items.pop(file)
        item: Keys = {}
        self._document["datasets"].append(item)
        return item

    @property
    def _pipeline(self) -> Keys:
        return self._document.get("pipeline") or {}

    @property
    def _provenance(self) -> Keys:
        return self._document.get("provenance") or {}

    def _section(self, name: str) -> Keys:
        return self._pipeline.get(name) or {}

    def _edit_section(self, name: str) -> Keys:
        section = self._section(name)
        self._document["pipeline"] = {"format": 1, **self._pipeline, name: section}
        return section
