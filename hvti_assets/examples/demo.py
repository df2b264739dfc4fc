"""Write the example studies, and rebuild one of their files. Real data is never overwritten."""

from datetime import date, timedelta
from pathlib import Path

import numpy as np

from hvti_assets.errors import HvtiError
from hvti_assets.examples.masters import (
    is_example_master,
    rebuild_valve_master,
    write_masters,
    write_mitral,
)
from hvti_assets.examples.valve import next_build, write_dataset, write_valve
from hvti_assets.files.yaml_io import read_yaml
from hvti_assets.registry.config import CONFIG_NAME

_TRIAL_YML = """\
study: Anticoagulation trial extracts
synthetic_example: true

# Each table in input_files/ is a dataset, and the sensor registers it once it has settled.
pipeline:
  settle_seconds: 5
  datasets:
    dm: {key: subjid}
    lb: {key: [subjid, visit, test]}
"""

_SUBJECTS = 40
_EVENTS = ("Epistaxis", "Bruising", "Atrial fibrillation", "Dizziness", "Wound infection")

Rows = list[list[str]]
"""A table's header, then its rows."""

_EXAMPLES = ("valve", "trial_extracts", "mitral", "master_cardiac", "master_valve")


# A trial whose tables arrive as monthly extracts


def _write_extracts(root: Path) -> None:
    _write_tables(root / "input_files", _tables(date(2026, 1, 5)))
    (root / CONFIG_NAME).write_text(_TRIAL_YML, encoding="utf-8")
    _write_deliveries(root / "deliveries")


def _write_deliveries(folder: Path) -> None:
    """Write the year of dated deliveries that the data manager's guide plays, mistakes included."""
    tables = _tables(date(2025, 1, 6))
    dm, ae = tables["dm"], tables["ae"]
    mistyped = _with_cell(dm, row=7, column="AGE", text="17")
    other_arm = {"Warfarin": "Apixaban", "Apixaban": "Warfarin"}
    swapped = [[other_arm.get(cell, cell) for cell in row] for row in dm]
    crossed = [swapped[n] if n in (1, 2) else row for n, row in enumerate(dm)]
    late_event = ["040", "Dizziness", "0", "2025-11-03"]
    named = _with_cell(
        [*ae, late_event], row=len(ae), column="TERM", text="Dizziness (MRN 0000000)"
    )
    deliveries = {
        "march": {
            "dm_20250331": _until(mistyped, "2025-03-31"),
            "ae_20250331": _until(ae, "2025-03-31"),
        },
        "june": {"dm_20250630": mistyped, "ae_20250630": _until(ae, "2025-06-30")},
        "september": {"dm_20250930": dm, "ae_20250930": ae},
        "october": {"dm_20251031": swapped},
        "october_again": {"dm_20251031": crossed},
        "november": {"ae_20251128": named},
        "december": {"ae_20251212": [*ae, late_event]},
    }
    for month, files in deliveries.items():
        _write_tables(folder / month, files)


def _until(rows: Rows, day: str) -> Rows:
    """Keep the header, and the rows whose last column is a date on or before this day."""
    return [rows[0], *(row for row in rows[1:] if row[-1] <= day)]


def _with_cell(rows: Rows, row: int, column: str, text: str) -> Rows:
    changed = [list(cells) for cells in rows]
    changed[row][rows[0].index(column)] = text
    return changed


def _tables(opened: date) -> dict[str, Rows]:
    rng = np.random.default_rng(23)
    dm = [["SUBJID", "ARM", "AGE", "SEX", "RANDDT"]]
    lb = [["SUBJID", "VISIT", "TEST", "RESULT", "UNIT"]]
    ae = [["SUBJID", "TERM", "SERIOUS", "ONSET"]]
    for number in range(1, _SUBJECTS + 1):
        subject, start = f"{number:03d}", opened + timedelta(days=4 * number)
        arm, sex = rng.choice(["Warfarin", "Apixaban"]), rng.choice(["F", "M"])
        dm.append([subject, arm, str(rng.integers(48, 85)), sex, str(start)])
        for visit in ("1", "2"):
            lb.append([subject, visit, "Haemoglobin", f"{rng.normal(12.8, 1.4):.1f}", "g/dL"])
            creatinine = "" if rng.random() < 0.05 else f"{rng.lognormal(0, 0.25):.2f}"
            lb.append([subject, visit, "Creatinine", creatinine, "mg/dL"])
        if rng.random() < 0.4:
            onset = start + timedelta(days=int(rng.integers(2, 60)))
            ae.append([subject, rng.choice(_EVENTS), str(int(rng.random() < 0.15)), str(onset)])
    return {"dm": dm, "lb": lb, "ae": ae}


def _write_tables(folder: Path, tables: dict[str, Rows]) -> None:
    folder.mkdir(parents=True)
    for stem, rows in tables.items():
        text = "".join(f"{','.join(row)}\n" for row in rows)
        (folder / f"{stem}.csv").write_text(text, encoding="utf-8")


# All the examples


def write_examples(folder: Path) -> tuple[str, ...]:
    for name in _EXAMPLES:
        if (folder / name).exists():
            raise HvtiError(
                f"{folder / name} already exists, so nothing was written. Give an empty folder."
            )
    write_valve(folder / "valve")
    _write_extracts(folder / "trial_extracts")
    write_mitral(folder / "mitral")
    write_masters(folder)
    return _EXAMPLES


def rebuild_example(folder: Path, dataset: str) -> Path:
    """Add patients to `built` or `echo` of the valve study, or to `master`, the valve master.

    A `mistake` is a rebuild of `built` that has gone wrong.
    """
    if dataset == "master":
        master = folder / "master_valve"
        if not is_example_master(master):
            raise _not_the_example(master, "master")
        return rebuild_valve_master(master)
    config = folder / "valve" / CONFIG_NAME
    declared = read_yaml(config) if config.exists() else None
    if not isinstance(declared, dict) or declared.get("synthetic_example") is not True:
        raise _not_the_example(config.parent, "study")
    path = config.parent / "datasets" / ("echo.sas7bdat" if dataset == "echo" else "built.sas7bdat")
    write_dataset(path, next_build(path), with_mistakes=dataset == "mistake")
    return path


def _not_the_example(folder: Path, kind: str) -> HvtiError:
    return HvtiError(f"{folder} is not the example {kind}. Write it with `hvti demo DIR` first.")
