"""Names, text and metadata as Dagster's pages need them. They never hold a value."""

import hashlib
import re
import textwrap
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from typing import Any

import dagster as dg
import pyarrow as pa

from hvti_assets.errors import HvtiError, count, for_the_data_manager, from_anywhere
from hvti_assets.health.assess import Concern
from hvti_assets.health.history import author_of
from hvti_assets.masters.snapshots import MasterTable
from hvti_assets.names import ColumnNames
from hvti_assets.registry.stored import CutSidecar
from hvti_assets.registry.table import Action, Table
from hvti_assets.registry.version import Version
from hvti_assets.results import AttritionRecord
from hvti_assets.review.wording import describe_counts
from hvti_assets.sets.attrition import Attrition
from hvti_assets.sources.table import Column, type_name
from hvti_assets.tables import Grid, as_markdown, markdown, plain

# Names, for folders and files that can be called anything

_LONGEST = 100


def fingerprint_of(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]


def key_parts(names: Iterable[str]) -> dict[str, str]:
    """Map names to distinct parts of asset keys. One that Dagster accepts is kept as it is."""
    plain = {name: re.sub(r"[^A-Za-z0-9_.-]", "_", name) for name in names}
    uses = Counter(plain.values())
    return {
        name: part if part == name or uses[part] == 1 else f"{part}_{fingerprint_of(name)[:6]}"
        for name, part in plain.items()
    }


def identifier(*parts: str) -> str:
    """Join parts into the name of an op or a job. Different parts never give the same name."""
    joined = "__".join(parts)
    if len(joined) <= _LONGEST and all(
        re.fullmatch(r"[A-Za-z0-9]+(_[A-Za-z0-9]+)*", p) for p in parts
    ):
        return joined
    return f"{re.sub(r'[^A-Za-z0-9]', '_', joined)[:_LONGEST]}___{fingerprint_of(*parts)[:8]}"


def group_name(folder: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]", "_", folder)


# Text

COLUMN_WIDTH = 35
"""The characters of an asset's metadata that show at 1280 px, where checksums widen the column."""

_CODE = re.compile(r"((?<!\S)`[^`]+`(?!`))")
_MAY_BE_MARKUP = re.compile(
    r"[\\*\[\]~@] | <[A-Za-z/!?] | &\S | \b_ | _\b | :// | www\.", re.VERBOSE
)
_MAY_START_A_BLOCK = re.compile(r"[-+#>=] | \d+[.)]$", re.VERBOSE)


def worded(concern: Concern, table: Table | None = None) -> str:
    """Give a concern's cause, and its next step as one takes it in Dagster."""
    step = concern.step
    if step is Action.REBUILD and table:
        step = f"Rebuild {table.deliveries[-1].label}, then click Materialize."
    elif isinstance(step, Action):
        step = "Click Materialize."
    return f"{concern.cause} {step}" if step else concern.cause


def for_dagster(message: object, root: Path) -> str:
    """Word a message for the data manager, whose terminal is not in the folder that it is about."""
    return plain(from_anywhere(for_the_data_manager(str(message)), root))


def shortened(text: str, most: int) -> str:
    text = " ".join(plain(text).split())
    if len(text) <= most:
        return text
    return f"{text[:most].rpartition(' ')[0].rstrip('.,:;') or text[: most - 1]}…"


def inert(text: object) -> str:
    """Keep a description from acting as markup, by setting such words as code.

    The catalog shows a description raw, where a backslash would be seen.
    """
    pieces = _CODE.split(plain(text).strip())
    for place in range(0, len(pieces), 2):
        words = pieces[place].replace("`", "'").split(" ")
        for number, word in enumerate(words):
            starts_block = (place, number) == (0, 0) and _MAY_START_A_BLOCK.match(word)
            if starts_block or _MAY_BE_MARKUP.search(word):
                # The space keeps this span's backtick apart from that of the span before it.
                space = " " if place and not number else ""
                code = word.rstrip(".,;") or word
                words[number] = f"{space}`{code}`{word.removeprefix(code)}"
        pieces[place] = " ".join(words)
    return "".join(pieces)


def narrow_paragraph(heading: str, *sentences: str) -> str:
    """Return markdown that stays within the metadata column, each sentence on a new line."""

    def lines(text: str) -> list[str]:
        wrapped = textwrap.wrap(plain(text), COLUMN_WIDTH, break_on_hyphens=False)
        return [markdown(line) for line in wrapped]

    bold = [f"**{line}**" for line in lines(heading)]
    return "  \n".join([*bold, *(line for sentence in sentences for line in lines(sentence))])


def inline_table(grid: Grid) -> dg.TableMetadataValue:
    """Return metadata that the Checks tab shows at once, where markdown would take a click."""
    rows = (dict(zip(grid.headings, map(plain, row), strict=True)) for row in grid.rows)
    schema = dg.TableSchema([dg.TableColumn(heading) for heading in grid.headings])
    return dg.MetadataValue.table([dg.TableRecord(row) for row in rows], schema)


def moment(at: str) -> str:
    """Give a recorded time to the minute, on the clock of whoever recorded it."""
    return at[:16].replace("T", " ")


# A version's metadata: names, labels, counts and checksums

Metadata = dict[str, str | int | dg.MetadataValue[Any] | dg.TableSchema | dg.TableColumnLineage]

Lineage = Mapping[str, Sequence[tuple[dg.AssetKey, str]]]
"""For a column, the asset and the name of each column that it comes from."""

MOST_INLINE = 1000
"""An asset's page puts markdown of more characters behind "[Show Markdown]"."""

_LISTED_VERSIONS = 20
_LISTED_SENTENCES = 3
_LONGEST_REASON = 12

_SHOWN = {
    "label": "Label",
    "parquet": "Version",
    "extract_date": "Version date",
    "n_cols": "Columns",
    "sha256": "SHA-256",
    "source_sha256": "Source SHA-256",
    "registered_at": "Registered at",
    "registered_by": "Registered by",
    "by": "Registered for",
    "accepted": "Alarms accepted",
    "accepted_by": "Accepted by",
    "message": "Message",
    "notes": "Notes",
}


def version_metadata(table: Table, tags: Mapping[str, list[str]], lineage: Lineage) -> Metadata:
    current, *earlier = table.versions
    columns = [(c.name, type_name(c.type), c.label) for c in stored_columns(table)]
    metadata = _table_metadata(table.layout.folder, current, columns)
    spelled = ColumnNames([name for name, _, _ in columns])
    if known := {spelled[name]: sources for name, sources in lineage.items() if name in spelled}:
        metadata["dagster/column_lineage"] = dg.TableColumnLineage(
            {
                name: [dg.TableColumnDep(key, column) for key, column in dict.fromkeys(sources)]
                for name, sources in known.items()
            }
        )
    if current.lasting_name in tags:
        metadata["Tags"] = plain(tags[current.lasting_name])
    metadata["Earlier versions"] = len(earlier)
    return metadata | _history(table.all_versions, tags)


def snapshot_metadata(master: MasterTable) -> Metadata:
    assert master.snapshot is not None
    current, sidecar = master.snapshot.version, master.snapshot.sidecar
    columns = [(str(c.variable), str(c.sas_type), plain(c.label)) for c in sidecar.columns]
    earlier = [snapshot.version for snapshot in master.earlier]
    historical = [snapshot.version for snapshot in master.historical]
    metadata = _table_metadata(master.layout.folder, current, columns)
    metadata |= {
        "Parent release": sidecar.lineage.parent_release or "none",
        "Parent release from": str(sidecar.lineage.parent_source),
        "Keys": "; ".join(f"{name}: {verdict}" for name, verdict in sidecar.keys.items()),
        "Earlier snapshots": len(earlier),
    }
    metadata["Snapshot"] = metadata.pop("Version")
    metadata |= _history([current, *earlier], {})
    if builds := _historical_builds(master, historical):
        metadata["Historical builds"] = dg.MetadataValue.md("\n\n".join(builds))
    return metadata


def stored_columns(table: Table) -> Sequence[Column]:
    """Return the columns of its current version. A damaged one is for `integrity` to report."""
    with (
        suppress(HvtiError, OSError, pa.ArrowException, ValueError),
        table.open(table.versions[0], "never", with_codes=False) as opened,
    ):
        return opened.columns
    return []


def attrition_page(sidecar: CutSidecar) -> str:
    """Give a table if it fits the page, and otherwise a paragraph for each rule."""
    attrition, total = Attrition(sidecar), sidecar.counts.get("n") or 0
    rows = [(rule.reason, rule.n_before, rule.n_excluded, rule.n_after) for rule in attrition]
    fits = total < 10_000 and all(len(str(rule.reason)) <= _LONGEST_REASON for rule in attrition)
    if rows and fits and not any(rule.n_na_kept for rule in attrition):
        blocks = [as_markdown([Grid(("Reason", "Before", "Excluded", "After"), rows)])]
    else:
        blocks = [_rule_paragraph(rule) for rule in attrition]
    return "\n\n".join([*blocks, narrow_paragraph("In the set", str(attrition.parts()[-1]))])


def _rule_paragraph(rule: AttritionRecord) -> str:
    counts = [f"{rule.n_excluded:,} of {rule.n_before:,} excluded, {rule.n_after:,} left."]
    if rule.n_na_kept:
        counts.append(f"{rule.n_na_kept:,} kept with a missing result.")
    return narrow_paragraph(rule.reason, *counts)


def _table_metadata(
    folder: Path, version: Version, columns: Sequence[tuple[str, str, str | None]]
) -> Metadata:
    """Describe a version, given each column's name, type and label."""
    metadata: Metadata = {"dagster/uri": plain(folder / version.parquet)}
    if isinstance(version.n_rows, int | float):
        metadata["dagster/row_count"] = int(version.n_rows)
    if columns:
        # The UI renders a column's description as markdown.
        metadata["dagster/column_schema"] = dg.TableSchema(
            [
                dg.TableColumn(name, str(kind), markdown(label) or None)
                for name, kind, label in columns
            ]
        )
    record = version.record
    return metadata | {
        label: record[key] if type(record[key]) is int else plain(record[key])
        for key, label in _SHOWN.items()
        if key in record
    }


def _history(versions: Sequence[Version], tags: Mapping[str, list[str]]) -> Metadata:
    """List the latest versions, and all that have a tag. A table would not fit the page."""
    listed = [
        version
        for place, version in enumerate(versions)
        if place < _LISTED_VERSIONS or version.lasting_name in tags
    ]
    entries = [_entry(v.lasting_name, v, tags.get(v.lasting_name, [])) for v in listed]
    if others := len(versions) - len(listed):
        entries.append(narrow_paragraph(f"And {others:,} more", "The study's history has them."))
    ends = accumulate(len(entry) + 2 for entry in entries)
    inline = max(1, sum(end <= MOST_INLINE for end in ends))
    pages = {"History": entries[:inline], "History, earlier": entries[inline:]}
    return {title: dg.MetadataValue.md("\n\n".join(page)) for title, page in pages.items() if page}


def _entry(name: str, version: Version, tags: Sequence[str] = ()) -> str:
    record, sentences = version.record, [version.date]
    if isinstance(version.n_rows, int | float):
        sentences = [f"{version.date}, {count(int(version.n_rows), 'row')}"]
    if record.get("parent_release"):
        sentences.append(f"From {record['parent_release']}")
    if tags:
        sentences.append(f"Tagged {', '.join(tags)}")
    if author := author_of(version):
        act = "Cut" if version.is_cut else "Accepted" if record.accepted else "Registered"
        sentences.append(f"{act} by {author}")
        sentences += filter(None, [moment(record.registered_at or "")])
    if record.message:
        sentences.append(f"Why: {record.message}")
    if record.accepted:
        sentences.append(f"Alarms: {', '.join(record.accepted)}")
    review = record.review or {}
    if "rows_old" in review:
        sentences.append(f"Changed: {describe_counts(review)}")
        sentences += [
            shortened(one, 140) for one in review.get("sentences", [])[:_LISTED_SENTENCES]
        ]
    if version.is_withdrawn:
        act = "Purged" if version.is_purged else "Withdrawn"
        who = record.purged_by or record.withdrawn_by
        sentences += [f"{act} by {who}:", str(record.purged_message or record.withdrawn_message)]
    return narrow_paragraph(name, *sentences)


def _historical_builds(master: MasterTable, snapshots: Sequence[Version]) -> list[str]:
    config, taken = master.config, {snapshot.file for snapshot in snapshots}
    entries = [_entry(snapshot.file, snapshot) for snapshot in snapshots]
    step = "Under Jobs, launch this master's snapshot history."
    with suppress(HvtiError):
        for build in config.history_files():
            if not taken & {config.build_name(build), build.name}:
                entries.append(narrow_paragraph(config.build_name(build), "No snapshot yet.", step))
    return entries
