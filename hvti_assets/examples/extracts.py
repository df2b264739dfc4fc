"""A synthetic trial whose tables arrive as monthly extracts."""

from datetime import date, timedelta
from pathlib import Path

import numpy as np

STUDY_YML = """\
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


def write_extracts(root: Path) -> None:
    rng = np.random.default_rng(23)
    dm, lb, ae = (
        ["SUBJID,ARM,AGE,SEX,RANDDT"],
        ["SUBJID,VISIT,TEST,RESULT,UNIT"],
        ["SUBJID,TERM,SERIOUS,ONSET"],
    )
    for number in range(1, _SUBJECTS + 1):
        subject, start = f"{number:03d}", date(2026, 1, 5) + timedelta(days=4 * number)
        arm, sex = rng.choice(["Warfarin", "Apixaban"]), rng.choice(["F", "M"])
        dm.append(f"{subject},{arm},{rng.integers(48, 85)},{sex},{start}")
        for visit in (1, 2):
            lb.append(f"{subject},{visit},Haemoglobin,{rng.normal(12.8, 1.4):.1f},g/dL")
            creatinine = "" if rng.random() < 0.05 else f"{rng.lognormal(0, 0.25):.2f}"
            lb.append(f"{subject},{visit},Creatinine,{creatinine},mg/dL")
        if rng.random() < 0.4:
            onset = start + timedelta(days=int(rng.integers(2, 60)))
            ae.append(f"{subject},{rng.choice(_EVENTS)},{int(rng.random() < 0.15)},{onset}")
    (root / "input_files").mkdir(parents=True)
    (root / "_study.yml").write_text(STUDY_YML, encoding="utf-8")
    for name, lines in (("dm", dm), ("lb", lb), ("ae", ae)):
        (root / "input_files" / f"{name}.csv").write_text("\n".join([*lines, ""]), encoding="utf-8")
