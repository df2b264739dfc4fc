"""Studies spelled as each generation of the R packages leaves them."""

import pyarrow as pa
import pyarrow.parquet as pq
import yaml

from tests.support.studies import manifest, sha256


def write_as_r(folder, stem, frame):
    """Write a parquet with no field metadata, and its schema file. Return their manifest keys."""
    parquet, schema = folder / f"{stem}.parquet", folder / f"{stem}.schema.csv"
    pq.write_table(pa.Table.from_pandas(frame).replace_schema_metadata(), parquet)
    lines = ['"num","variable","class","type","format","label"']
    lines += [
        f'{n},"{name}","numeric","Num",NA,"Label of {name}"' for n, name in enumerate(frame, 1)
    ]
    schema.write_bytes("\r\n".join([*lines, ""]).encode())
    return {
        "sha256": sha256(parquet),
        "n_rows": len(frame),
        "n_cols": frame.shape[1],
        "schema_sha256": sha256(schema),
    }


def version_keys(folder, frame, day, source="built.sas7bdat"):
    stem = f"{source.partition('.')[0]}_{day.replace('-', '')}"
    return {
        "parquet": f"{stem}.parquet",
        **write_as_r(folder, stem, frame),
        "source_sha256": sha256(folder / source),
        "extract_date": day,
        "reader": "haven 2.5.5",
    }


def write_manifest(root, *items, **keys):
    draft = root / ".draft"
    draft.write_text(yaml.safe_dump({"datasets": list(items), **keys}, sort_keys=False))
    draft.replace(root / "manifest.yaml")


def register_as_r(root, frame, day):
    """Add a version of the main dataset as R does: with no lock, and no word under `pipeline`."""
    document, folder = manifest(root), root / "datasets"
    old = next(
        e for e in document["datasets"] if isinstance(e, dict) and e["file"] == "built.sas7bdat"
    )
    new = version_keys(folder, frame, day)
    old["history"] = [{key: old[key] for key in new}, *old.get("history", [])]
    old.update(new, source_size=float((folder / "built.sas7bdat").stat().st_size))
    write_manifest(root, *document.pop("datasets"), **document)
