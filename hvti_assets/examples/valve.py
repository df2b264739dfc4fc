"""A synthetic study of valve surgery. Every patient is drawn from a seeded generator."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat

from hvti_assets.examples.sas_file import write_sas
from hvti_assets.registry.config import CONFIG_NAME

_FIRST_PATIENTS, _PATIENTS_PER_BUILD = 320, 12

_STUDY_YML = """\
study: Valve outcomes
synthetic_example: true
built: built.sas7bdat
key: pid
population: Aortic and mitral valve operations, 2015 to 2024
additional_datasets:
  echo:
    built: echo.sas7bdat
    kind: ancillary
    key: [pid, echo_dt]
    population: Echocardiograms after the operation

analysis_sets:
  adults:
    id: pid
    vars: [pid, age, sex, valve, lvef, nyha, dt_op, iv_dead, dead]
    event: dead
    exclude:
      - {reason: Under 18, when: age < 18}
      - {reason: No follow-up, when: is.na(iv_dead)}
  aortic_elective:
    id: pid
    vars: [pid, age, sex, lvef, creat, xclamp, iv_dead, dead]
    event: dead
    exclude:
      - {reason: Under 18, when: age < 18}
      - {reason: Not an aortic valve, when: valve != "Aortic"}
      - {reason: Emergency or endocarditis, when: emergent == 1 | endocard == 1}
      - {reason: Ejection fraction under 30%, when: lvef < 30}

pipeline:
  register: review      # a person accepts each rebuild
  settle_seconds: 5     # short, so that the example reacts quickly
  datasets:
    echo: {register: auto}
"""

_LABELS = {
    "PID": "Study patient identifier",
    "AGE": "Age at operation (years)",
    "SEX": "Sex",
    "VALVE": "Valve operated on",
    "DT_OP": "Date of operation",
    "NYHA": "NYHA functional class",
    "LVEF": "Left ventricular ejection fraction (%)",
    "CREAT": "Preoperative creatinine (mg/dL)",
    "EMERGENT": "Emergency operation",
    "ENDOCARD": "Active endocarditis",
    "XCLAMP": "Aortic cross-clamp time (minutes)",
    "IV_DEAD": "Years from operation to death or last follow-up",
    "DEAD": "Died during follow-up",
    "ECHO_DT": "Date of echocardiogram",
    "GRADIENT": "Mean valve gradient (mmHg)",
    "REGURG": "Regurgitation grade (0 to 4)",
}
_FIRST_DAY, _LAST_DAY = 20_089, 23_741  # 2015 to 2024, in SAS's days.


def _patient(number: int, build: int) -> dict[str, object]:
    """Draw one patient. Later builds follow the same patient for longer."""
    rng = np.random.default_rng([7, number])
    age = rng.integers(12, 18) if rng.random() < 0.03 else np.clip(rng.normal(67, 11), 19, 92)
    operated = int(rng.integers(_FIRST_DAY, _LAST_DAY))
    lvef = int(np.clip(rng.normal(54, 12), 15, 75))
    survival = rng.exponential(22 * np.exp((67 - age) / 25 + (lvef - 54) / 40))
    seen_again = 90 * build if number % 8 == 0 else 0
    followed = (_LAST_DAY + 180 + seen_again - operated) / 365.25
    lost = rng.random() < 0.02
    return {
        "PID": f"V{number:04d}",
        "AGE": round(float(age), 1),
        "SEX": rng.choice(["F", "M"], p=[0.42, 0.58]),
        "VALVE": rng.choice(["Aortic", "Mitral"], p=[0.63, 0.37]),
        "DT_OP": operated,
        "NYHA": rng.choice([1, 2, 3, 4, np.nan], p=[0.14, 0.42, 0.33, 0.07, 0.04]),
        "LVEF": rng.choice(np.array([lvef, "N", np.nan], object), p=[0.93, 0.04, 0.03]),
        "CREAT": round(float(rng.lognormal(0.02, 0.28)), 2),
        "EMERGENT": float(rng.random() < 0.05),
        "ENDOCARD": float(rng.random() < 0.04),
        "XCLAMP": int(np.clip(rng.normal(78, 22), 30, 190)),
        "IV_DEAD": np.nan if lost else round(min(survival, followed), 2),
        "DEAD": np.nan if lost else float(survival <= followed),
    }


def _echoes(number: int) -> list[dict[str, object]]:
    rng, patient = np.random.default_rng([11, number]), _patient(number, 0)
    years = np.nan_to_num(np.float64(str(patient["IV_DEAD"])))
    days = [
        day + int(rng.integers(5)) for day in (4, 180, 730) if day == 4 or day + 5 < years * 365
    ]
    return [
        {
            "PID": patient["PID"],
            "ECHO_DT": int(str(patient["DT_OP"])) + day,
            "LVEF": int(np.clip(rng.normal(55, 9), 15, 75)),
            "GRADIENT": round(float(rng.gamma(6, 2 if patient["VALVE"] == "Aortic" else 0.7)), 1),
            "REGURG": rng.choice([0, 1, 2, 3, np.nan], p=[0.6, 0.25, 0.08, 0.02, 0.05]),
        }
        for day in days
    ]


def write_dataset(path: Path, build: int, with_mistakes: bool = False) -> None:
    """Write built.sas7bdat or echo.sas7bdat as it stands after so many rebuilds."""
    numbers = range(1, _FIRST_PATIENTS + _PATIENTS_PER_BUILD * build + 1)
    if path.stem == "echo":
        frame = pd.DataFrame([echo for number in numbers for echo in _echoes(number)])
        write_sas(path, frame, _LABELS, date_column="ECHO_DT")
        return
    frame = pd.DataFrame([_patient(number, build) for number in numbers])
    if (
        with_mistakes
    ):  # The mitral patients' creatinine is in other units, and the sexes are swapped.
        frame.loc[frame.VALVE == "Mitral", "CREAT"] *= 88.4
        frame["CREAT"] = frame.CREAT.round(2)
        frame["SEX"] = frame.SEX.map({"F": "M", "M": "F"})
    numbers_and_codes = [lvef if isinstance(lvef, str) else float(lvef) for lvef in frame["LVEF"]]
    frame["LVEF"] = pd.Series(numbers_and_codes, dtype=object)
    write_sas(path, frame, _LABELS, date_column="DT_OP", special_missing={"LVEF": ["N"]})


def next_build(path: Path) -> int:
    if not path.exists():
        return 0
    columns, _ = pyreadstat.read_sas7bdat(path, usecols=["PID"], output_format="dict")
    patients = len(set(columns["PID"]))
    return max(0, patients - _FIRST_PATIENTS) // _PATIENTS_PER_BUILD + 1


def write_valve(root: Path) -> None:
    (root / "datasets").mkdir(parents=True)
    (root / CONFIG_NAME).write_text(_STUDY_YML, encoding="utf-8")
    for name in ("built", "echo"):
        write_dataset(root / "datasets" / f"{name}.sas7bdat", 0)
