"""Value labels from a format catalog. A catalog that cannot be read never blocks the data."""

import math
from pathlib import Path

import pyreadstat

from hvti_assets.sources.options import ReadOptions
from hvti_assets.sources.sas.encodings import codec_declared
from hvti_assets.sources.sas.formats import format_name
from hvti_assets.sources.sas.header import ENCODING_AT
from hvti_assets.sources.table import number_code

ValueLabels = dict[str, dict[str, str]]


def find_value_labels(
    source: Path, formats: set[str], options: ReadOptions
) -> tuple[ValueLabels, list[str]]:
    """Return the labels of these formats, by name, and notes on catalogs that were passed over."""
    if options.catalog:
        catalogs = [options.catalog]
    else:
        beside = {path.name.lower(): path for path in source.parent.iterdir()}
        names = dict.fromkeys(["formats.sas7bcat", f"{source.stem.lower()}.sas7bcat"])
        catalogs = [beside[name] for name in names if name in beside]
    labels: ValueLabels = {}
    notes = []
    for catalog in catalogs:
        try:
            labels |= _read(catalog, formats, options.encoding)
        except (OSError, ValueError, pyreadstat.ReadstatError, pyreadstat.PyreadstatError):
            notes.append(
                f"The format catalog {catalog.name} could not be read, so its value labels are "
                "left out. Check its path and encoding, or rebuild it with PROC FORMAT."
            )
    return labels, notes


def _read(catalog: Path, formats: set[str], encoding: str | None) -> ValueLabels:
    _, meta = pyreadstat.read_sas7bcat(catalog, encoding="ISO-8859-1", output_format="dict")
    with catalog.open("rb") as file:
        codec = encoding or codec_declared(file.read(ENCODING_AT + 1)[-1]) or "ascii"

    def text(value: str) -> str:
        return value.encode("latin-1").decode(codec)

    def code(name: str, value: str | float | None) -> str:
        if isinstance(value, str):
            return text(value) if name.startswith("$") else f".{value}"
        return "." if value is None or math.isnan(value) else number_code(value)

    return {
        format_name(name): {code(name, value): text(label) for value, label in pairs.items()}
        for name, pairs in meta.value_labels.items()
        if format_name(name) in formats
    }
