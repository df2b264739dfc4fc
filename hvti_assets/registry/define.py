"""What a study's define.xml files, of version 1.0, 2.0 or 2.1, say about its tables."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path, PurePosixPath
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from hvti_assets.errors import HvtiError, file_errors
from hvti_assets.files.disk import entries
from hvti_assets.files.fingerprint import Stamp
from hvti_assets.registry.config import CONFIG_NAME
from hvti_assets.registry.datasets import Dataset
from hvti_assets.registry.deliveries import Delivery, base_name, is_define, members, unpacked_blocks
from hvti_assets.registry.study_folder import StudyFolder

_MAX_BYTES = 100 << 20


@dataclass(frozen=True)
class Defined:
    """One table. Columns go by their names in lower case."""

    label: str
    key: list[str]
    labels: dict[str, str] = field(default_factory=dict)
    value_labels: dict[str, dict[str, str]] = field(default_factory=dict)


def defined(
    study: StudyFolder, dataset: Dataset, delivery: Delivery | None = None
) -> Defined | None:
    """Return what is defined for a dataset, by default for its latest working file."""
    if dataset.is_derived:
        return None
    delivery = delivery or dataset.delivery
    with file_errors("read a define.xml"):
        for file in _define_files(study, delivery):
            tables = _read(file.path, file.member, Stamp.of(file.path.stat()))
            for name in (dataset.name, dataset.stem.lower()):
                if name in tables:
                    return tables[name]
    return None


def _define_files(study: StudyFolder, delivery: Delivery) -> Iterator[Delivery]:
    if named := study.config.pipeline.define:
        for name in named:
            if not (study.root / name).is_file():
                raise HvtiError(
                    f"{study.root / name} does not exist. Mend `pipeline.define` in {CONFIG_NAME}."
                )
            yield Delivery(study.root / name)
        return
    if delivery.member and delivery.path.exists():
        inside = (member.name for member in members(delivery.path))
        yield from (Delivery(delivery.path, name) for name in inside if is_define(base_name(name)))
    beside = [Path(entry) for entry in entries(delivery.path.parent) if is_define(entry.name)]
    yield from map(Delivery, sorted(beside, key=lambda path: -path.stat().st_mtime))


@lru_cache(8)
def _read(path: Path, member: str | None, stamp: Stamp) -> dict[str, Defined]:
    """Return the tables by their names and their files' stems. Expat bounds what entities add."""
    label, parser, size = Delivery(path, member).label, ElementTree.XMLParser(), 0
    try:
        with path.open("rb") as file:
            for block in (
                unpacked_blocks(path, member) if member else iter(lambda: file.read(1 << 20), b"")
            ):
                size += len(block)
                if size > _MAX_BYTES:
                    raise HvtiError(f"{label} is over {_MAX_BYTES >> 20} MB. Remove it.")
                parser.feed(block)
        root = parser.close()
    except (ElementTree.ParseError, ValueError, LookupError):
        raise HvtiError(
            f"{label} is not well-formed XML. Ask for it again, or remove it."
        ) from None
    items = {item.get("OID"): item for item in root.iterfind(".//{*}ItemDef")}
    codes = {one.get("OID"): _decodes(one) for one in root.iterfind(".//{*}CodeList")}
    tables = {}
    for group in root.iterfind(".//{*}ItemGroupDef"):
        table = _table(group, items, codes)
        files = [_attribute(leaf, "href") for leaf in group.iterfind("{*}leaf")]
        for name in (group.get("Name", ""), *(PurePosixPath(file).stem for file in files)):
            tables[name.lower()] = table
    return tables


def _table(
    group: Element, items: dict[str | None, Element], codes: dict[str | None, dict[str, str]]
) -> Defined:
    table, places = (
        Defined(_label(group), re.findall(r"[^,\s]+", _attribute(group, "DomainKeys"))),
        {},
    )
    for reference in group.iterfind("{*}ItemRef"):
        if (item := items.get(reference.get("ItemOID"))) is None:
            continue
        name = item.get("Name", "")
        if (place := reference.get("KeySequence", "")).isdecimal():
            places[int(place)] = name
        if label := _label(item):
            table.labels[name.lower()] = label
        for code_list in item.iterfind("{*}CodeListRef"):
            if decodes := codes.get(code_list.get("CodeListOID")):
                table.value_labels[name.lower()] = decodes
    if not table.key:
        table.key.extend(places[place] for place in sorted(places))
    return table


def _decodes(code_list: Element) -> dict[str, str]:
    found = {
        item.get("CodedValue", ""): item.findtext("{*}Decode/{*}TranslatedText", "").strip()
        for item in code_list.iterfind("{*}CodeListItem")
    }
    return {code: text for code, text in found.items() if text}


def _label(element: Element) -> str:
    text = _attribute(element, "Label") or element.findtext("{*}Description/{*}TranslatedText", "")
    return " ".join(text.split())


def _attribute(element: Element, name: str) -> str:
    """Find an attribute in any namespace, since each version of the standard has its own."""
    return next((text for key, text in element.items() if key.rpartition("}")[2] == name), "")
