"""A registered parquet file, the files that go with it, and the entry that lists it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import PurePath
from typing import Any, Literal, NamedTuple

from hvti_assets.files.yaml_io import as_list, without_nulls
from hvti_assets.results import TagRecord, VersionRecord, drop_nulls

# The suffixes of a parquet file's companions. A query or a declaration may name a patient, so
# those two are kept as data: as text, under a suffix that every study's .gitignore has.
SCHEMA, SPECIAL, BUILD, SIDECAR = ".schema.csv", ".missing.arrow", ".build.yml", ".set.yml"
QUERY, DECLARATION = ".query.lst", ".declaration.lst"

COMPANION_KEYS = {
    SCHEMA: "schema_sha256",
    SPECIAL: "missing_sha256",
    BUILD: "build_sha256",
    SIDECAR: "sidecar_sha256",
    QUERY: "query_sha256",
}
"""The key of a version's record that holds each companion's checksum."""


Kind = Literal["dataset", "set", "master"]

Keys = dict[str, Any]
"""A part of the manifest as it is written, with any keys that we do not know."""


def holds_patient_values(name: str) -> bool:
    """Judge one of a version's files. A query, a rule or a build record may name a patient."""
    return not name.endswith((SCHEMA, SIDECAR))


def companion(parquet: str, suffix: str) -> str:
    """Name a file that goes with a parquet file, such as its ".schema.csv"."""
    return parquet.removesuffix(".parquet") + suffix


class Reference(NamedTuple):
    """How a tag, a derived version or a provenance record names exact data."""

    kind: Kind
    version: str | None
    sha256: str
    missing_sha256: str | None = None

    @classmethod
    def read(cls, keys: Mapping[str, Any]) -> "Reference":
        kind, version = keys.get("kind", "dataset"), keys.get("version")
        return cls(kind, version, str(keys["sha256"]), keys.get("missing_sha256"))

    def as_keys(self) -> dict[str, str]:
        return drop_nulls(self._asdict())


@dataclass(frozen=True)
class SourceRecord:
    """What was recorded of a working file when it was converted. R records less than we do."""

    sha256: str | None
    size: float | None = None
    mtime: float | None = None
    sample_sha256: str | None = None
    """Of both ends of a large file."""
    settings: Mapping[str, object] | None = None
    """The reading settings. None where R read it."""
    trusts_stamp: bool = False
    """Whether the recorded size and time may stand for a hash, since none is known or needed."""
    converted_at: float | None = None
    """For a master's build, whose own time R does not record."""
    also_in: tuple[str, ...] = ()
    """For a sheet, the checksums of other workbooks that held the same table."""

    @property
    def checksums(self) -> tuple[str | None, ...]:
        """Of every file that is known to give the table."""
        return self.sha256, *self.also_in

    @classmethod
    def read(cls, keys: VersionRecord, sha256: str | None) -> "SourceRecord":
        size = keys.get("source_size")
        try:
            mtime = datetime.fromisoformat(keys["source_mtime"]).replace(tzinfo=UTC).timestamp()
        except (KeyError, TypeError, ValueError):
            mtime = None
        return cls(
            sha256,
            size if isinstance(size, int | float) else None,
            mtime,
            keys.get("sample_sha256"),
            (keys.settings or {}) if "tool" in keys else None,
            also_in=tuple(map(str, as_list(keys.get("also_in") or []))),
        )

    def changed_setting(self, now: Mapping[str, object]) -> str | None:
        """Name a reading setting that differs from then. A table that R read is taken as it is."""
        if self.settings is None:
            return None
        names = {**self.settings, **now}
        return next((name for name in names if self.settings.get(name) != now.get(name)), None)


@dataclass(frozen=True)
class Version:
    """A version of a dataset, a cut of an analysis set or a snapshot of a master."""

    parquet: str
    sha256: str
    date: str
    """As YYYY-MM-DD."""
    file: str
    """The file that it was made from. For a cut, the set's own file."""
    source: SourceRecord
    n_rows: int | None
    companions: Mapping[str, str]
    """The checksums of the files that go with it, by suffix."""
    is_cut: bool
    is_ours: bool
    """False for one that R wrote."""
    record: VersionRecord = field(repr=False)
    """All that is recorded of it, as `history` shows it."""

    @classmethod
    def of(cls, keys: Mapping[str, Any], is_cut: bool = False) -> "Version":
        record = VersionRecord(keys)
        return cls(
            parquet=str(keys["parquet"]),
            sha256=str(keys["sha256"]),
            date=str(keys.get("extract_date", ""))[:10],
            file=str(keys["file"]),
            source=SourceRecord.read(record, record.source_sha256),
            n_rows=keys.get("n_rows"),
            companions=drop_nulls(
                {suffix: keys.get(key) for suffix, key in COMPANION_KEYS.items()}
            ),
            is_cut=is_cut,
            is_ours="tool" in keys,
            record=record,
        )

    @property
    def source_sha256(self) -> str | None:
        return self.source.sha256

    @property
    def lasting_name(self) -> str:
        """The name that it keeps for good. A current cut's is that of its copy in the archive."""
        return self.record.kept_as or self.parquet

    @property
    def is_withdrawn(self) -> bool:
        return self.record.withdrawn_at is not None

    @property
    def is_purged(self) -> bool:
        return self.record.purged_at is not None

    @property
    def inputs(self) -> dict[str, Reference]:
        """What a derived version was made from, by name."""
        return {name: Reference.read(keys) for name, keys in (self.record.inputs or {}).items()}

    def reference(self, kind: Kind) -> Reference:
        return Reference(kind, self.lasting_name, self.sha256, self.companions.get(SPECIAL))

    def holds(self, reference: Reference) -> bool:
        """Say whether this has the table, and the special missing codes, that are referred to."""
        codes = self.companions.get(SPECIAL)
        return (self.sha256, codes) == (reference.sha256, reference.missing_sha256)

    def files_to_check(self) -> dict[str, str | None]:
        """Return its `files`, with the sidecar of a cut that R wrote, which has no checksum."""
        files: dict[str, str | None] = {**self.files()}
        if self.is_cut:
            files.setdefault(companion(self.parquet, SIDECAR), None)
        return files

    def files(self) -> dict[str, str]:
        """Return the checksums of all its files, by name."""
        others = {companion(self.parquet, suffix): sha for suffix, sha in self.companions.items()}
        return {self.parquet: self.sha256, **others, **self.kept_files()}

    def kept_files(self) -> dict[str, str]:
        """Return the checksums of what a cut has had in the archive since it was written."""
        kept = self.record.kept_as
        if kept is None:
            return {}
        return drop_nulls(
            {
                kept: self.sha256,
                companion(kept, SIDECAR): self.record.get("kept_sidecar_sha256"),
                companion(kept, DECLARATION): self.record.get("kept_declaration_sha256"),
            }
        )

    def as_archived(self) -> Keys:
        """Return a cut's record as it reads once another cut has taken its place."""
        keys = {k: v for k, v in self.record.items() if k not in ("file", "role", "source")}
        if self.parquet != self.file:
            return keys
        if self.record.kept_as:
            return keys | {
                "parquet": keys["kept_as"],
                "sidecar_sha256": keys["kept_sidecar_sha256"],
            }
        # No copy of it was kept. It needs a name all the same, under which to be restored.
        stem, day = self.file.removesuffix(".parquet"), self.date.replace("-", "")
        return keys | {"parquet": f"{stem}_{day}_{self.sha256[:8]}.parquet"}


@dataclass(frozen=True)
class Tag:
    """A name for the whole study as it stood at one moment."""

    name: str
    versions: dict[str, Reference]
    """By the name of the dataset or analysis set."""
    record: TagRecord

    @classmethod
    def read(cls, name: object, keys: Mapping[str, Any]) -> "Tag":
        record = TagRecord(name=str(name), **keys)
        versions = {str(name): Reference.read(row) for name, row in keys["versions"].items()}
        return cls(record.name, versions, record)


@dataclass(frozen=True)
class Export:
    """Some tables that were written for a collaborator."""

    to: str
    format: str
    versions: dict[str, Reference]
    at: str | None
    by: str | None
    message: str | None
    sequence: int
    recipient: str | None
    """Set if it was pseudonymised."""

    @classmethod
    def read(cls, keys: Keys) -> "Export":
        return cls(
            to=keys["to"],
            format=keys["format"],
            versions={name: Reference.read(row) for name, row in keys["versions"].items()},
            at=keys.get("exported_at"),
            by=keys.get("exported_by"),
            message=keys.get("exported_message"),
            sequence=keys["sequence"],
            recipient=keys.get("recipient"),
        )


class PatientFile(NamedTuple):
    """The list of opt-outs or a recipient's secret, with words for messages about it."""

    name: str
    sha256: str
    title: str
    loss: str
    """What cannot be done without it."""
    last_resort: str


@dataclass(frozen=True)
class OptOut:
    """One change to the list of patients who have opted out. Only the last one's file is kept."""

    act: Literal["added", "undone", "afresh"]
    n_patients: int
    patient: list[str]
    """The names of the column that the ids are of."""
    file: PatientFile
    at: str
    by: str | None
    message: str | None
    sequence: int

    @classmethod
    def read(cls, keys: Keys) -> "OptOut":
        file = PatientFile(
            keys["file"],
            keys["sha256"],
            "the list of patients who have opted out",
            "Without the list of patients who have opted out, nothing is registered or shared.",
            "If it is lost for good, give them all again with `hvti opt-out --afresh`.",
        )
        at, by, message = (keys.get(f"recorded_{key}") for key in ("at", "by", "message"))
        patient = list(map(str, keys["patient"]))
        return cls(
            keys["act"], keys["n_patients"], patient, file, str(at), by, message, keys["sequence"]
        )


@dataclass(frozen=True)
class Recipient:
    """Someone who gets pseudonymised exports, all with the codes that follow from one secret."""

    name: str
    patient: list[str]
    secret: PatientFile
    at: str

    @classmethod
    def read(cls, keys: Keys) -> "Recipient":
        name = str(keys["name"])
        secret = PatientFile(
            keys["file"],
            keys["sha256"],
            f"the secret of {name}'s codes",
            f"Without their secret, nothing is exported for {name}.",
            "If it is lost for good, name the recipient otherwise, which gives them new codes.",
        )
        return cls(name, list(map(str, keys["patient"])), secret, str(keys.get("added_at")))


# One item of the manifest's `datasets`, in any of the forms that R has written.
#
# | Form | Its data is |
# |---|---|
# | dated | the parquet that it names, with earlier ones under `history` |
# | set | `file` itself, a cut of an analysis set |
# | flat | `file` itself, a source, perhaps with a cache `<stem>.parquet` beside it |
# | promoted | `<stem>.parquet` |
#
# Other modules ask an entry for its versions and its source. Only `registering.migrate`, which
# turns the last two forms into the first, tells those two apart.

Form = Literal["dated", "set", "flat", "promoted"]

SET_SOURCE = "analysis set "
"""How the `source` of a set's entry starts."""


@dataclass(frozen=True)
class Entry:
    file: str
    stem: str
    form: Form
    versions: list[Version]
    """Newest first. Empty where the source file is all that is registered."""
    returned: list[Version]
    """Versions that R has made again from withdrawn bytes. They count as withdrawn."""
    record: VersionRecord
    """The entry's own keys."""

    @property
    def is_set(self) -> bool:
        return self.form == "set"

    @property
    def needs_migration(self) -> bool:
        """Whether it is from before dated versions."""
        return self.form in ("flat", "promoted")

    @property
    def source(self) -> SourceRecord:
        """The working file as it was when it was last registered."""
        if not self.versions:
            return SourceRecord.read(self.record, self.record.get("sha256"))
        source = self.versions[0].source
        has_only_a_stamp = self.form == "promoted" and source.sha256 is None
        return replace(source, trusts_stamp=has_only_a_stamp)

    @property
    def cache(self) -> str:
        """The undated parquet that R may keep beside the source."""
        return f"{self.stem}.parquet"

    @property
    def latest_parquet(self) -> str:
        return self.versions[0].parquet if self.versions else self.cache

    @property
    def name_as_parent(self) -> str | None:
        """How a combined dataset's `parent_versions` refers to the current data."""
        keys = self.versions[0].record if self.versions else self.record
        return keys.get("parquet" if self.form == "dated" else "sha256")


def form_of(item: Mapping[str, Any]) -> Form:
    if item.get("parquet"):
        return "dated"
    if str(item.get("source")).startswith(SET_SOURCE):
        return "set"
    return "promoted" if item.get("role") == "primary" else "flat"


def read_entry(
    item: Keys,
    pipeline: Mapping[str, Any],
    provenance: Mapping[str, Any],
    withdrawn: Sequence[Version],
) -> Entry:
    """Join an item with what the manifest's `pipeline` and `provenance` say of its versions."""
    keys = without_nulls(item)
    file, form = str(keys["file"]), form_of(keys)
    stem = PurePath(file).stem
    history = [without_nulls(earlier) for earlier in keys.pop("history", [])]

    def version(by_r: Keys) -> Version:
        """What R can edit counts over our copy of it, but only we know which file was delivered."""
        ours = without_nulls((pipeline.get("versions") or {}).get(by_r["parquet"]) or {})
        joined = {"file": file, **by_r}
        joined |= {key: value for key, value in ours.items() if key == "file" or key not in by_r}
        build = provenance.get(by_r["parquet"], {}).get("build") or {}
        return Version.of(joined | drop_nulls({"build_sha256": build.get("record_sha256")}))

    if form == "set":
        versions = _cuts(keys, (pipeline.get("sets") or {}).get(stem) or [])
    elif form == "promoted":
        versions = [version(own) for own in (keys | {"parquet": f"{stem}.parquet"}, *history)]
    elif form == "dated":
        versions = [version(own) for own in (keys, *history)]
    else:
        versions = []
    versions = [_marked(version, withdrawn) for version in versions]
    returned = [version for version in versions if version.is_withdrawn and not version.is_cut]
    usable = [version for version in versions if version.is_cut or not version.is_withdrawn]
    return Entry(file, stem, form, usable, returned, VersionRecord(keys))


def _cuts(entry: Keys, recorded: list[Keys]) -> list[Version]:
    file = entry["file"]
    current, earlier = {**entry, "parquet": file}, []
    for keys in map(without_nulls, recorded):
        if (keys["parquet"], keys["sha256"]) == (file, entry["sha256"]):
            current = keys | current
        else:  # If it is still recorded as the current one, R has since cut over it.
            earlier.append(Version.of({"file": file, **keys}, is_cut=True).as_archived())
    return [Version.of({"file": file, **keys}, is_cut=True) for keys in (current, *earlier)]


def _marked(version: Version, withdrawn: Sequence[Version]) -> Version:
    """R knows nothing of withdrawals, so what it writes is matched with them by checksum."""
    for gone in () if version.is_ours else withdrawn:
        same_source = gone.source_sha256 is not None and gone.source_sha256 == version.source_sha256
        is_same = same_source or gone.sha256 == version.sha256
        if is_same and version.parquet not in gone.record.get("spared", ()):
            reason = {
                key: value for key, value in gone.record.items() if key.startswith("withdrawn")
            }
            return Version.of(version.record | reason, version.is_cut)
    return version
