"""Studies whose tables are parquet files, so that a test chooses every column's type."""

from datetime import date, timedelta

import pyarrow as pa
import pyarrow.parquet as pq
import yaml

import hvti_assets as hvti
from tests.support.studies import configure

N = 40
IDS = [f"P{number:04d}" for number in range(N)]
DAYS = [date(2020, 1, 3) + timedelta(number * 11 + number % 5) for number in range(N)]


def deliver(root, **tables):
    """Write each table, given as an Arrow table or as its columns, as a dataset's working file."""
    (root / "datasets").mkdir(parents=True, exist_ok=True)
    path = root / "_study.yml"
    config = yaml.safe_load(path.read_text()) if path.exists() else {}
    declared = config.get("additional_datasets", {})
    for name, table in tables.items():
        pq.write_table(pa.table(table), root / "datasets" / f"{name}.parquet")
        declared[name] = {"built": f"{name}.parquet"}
    return hvti.open_study(configure(root, additional_datasets=declared))


def study_of(root, settings=None, **tables):
    configure(root, **(settings or {}))
    study = deliver(root, **tables)
    study.register()
    return study


def labelled(table, **facts):
    """Give columns a label, or a mapping of `label`, `format` and `value_labels`."""
    table = pa.table(table)
    described = {n: {"label": f} if isinstance(f, str) else f for n, f in facts.items()}
    fields = [field.with_metadata(described.get(field.name, {})) for field in table.schema]
    return pa.Table.from_arrays(table.columns, schema=pa.schema(fields))


def all_text(root, but=()):
    """Return the bytes of every file under a folder, other than those with these suffixes."""
    files = (path for path in root.rglob("*") if path.is_file() and path.suffix not in but)
    return b"\n".join(path.read_bytes() for path in files)
