"""Two synthetic masters: a cardiac surgery registry, and the valve registry cut from it.

Git keeps no modification times. So each historical build lies with its log in a folder of its own,
where no other log can be taken for it, and the current program names the release that its log does.
"""

import os
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat

_FIRST_DAY = date(2019, 1, 2)
_CARDIAC_HISTORY = (date(2025, 7, 7), date(2026, 1, 5))
_CARDIAC_CURRENT = date(2026, 7, 6)
_VALVE_HISTORY = date(2025, 7, 14)
_VALVE_CURRENT = date(2026, 1, 12)
_MONTHS = "janfebmaraprmayjunjulaugsepoctnovdec"

_LABELS = {
    "pid": "Patient identifier (synthetic)",
    "dt_op": "Date of operation",
    "eid": "Encounter identifier (synthetic)",
    "age": "Age at operation (years)",
    "female": "Female",
    "lvef": "Left ventricular ejection fraction (%)",
    "proc": "Main procedure",
    "cpb_min": "Cardiopulmonary bypass time (minutes)",
    "hosp_dead": "Died in hospital",
    "position": "Valve position",
}

_CARDIAC_YML = r"""name: master_cardiac
key: [pid, dt_op]
alt_keys:
  encounter: eid
snapshots: builds
current: built.sas7bdat
history: '^built_.*\.sas7bdat$'
build_program: builds/bd.sas
"""

_VALVE_YML = r"""name: master_valve
key: [pid, dt_op]
alt_keys:
  encounter: eid
parent: {master: master_cardiac, libref: mst}
snapshots: builds
current: built.sas7bdat
history: '^built_.*\.sas7bdat$'
build_program: builds/bd.sas
"""

_CARDIAC_PROGRAM = """\
/* Cardiac surgery master: one row per operation. Synthetic example. */
libname dw "/warehouse/extracts" access=readonly;
libname out ".";

data out.{member};
  set dw.operations;
  where dt_op < "{day}"d;
run;
"""

_VALVE_PROGRAM = """\
/* Valve master: the valve operations of the cardiac master. Synthetic example. */
libname mst "{library}" access=readonly;
libname out ".";

data out.{member};
  * set mst.built_2025jan06;
  set mst.{release} (where=(proc ne "CABG"));
  length position $6;
  position = ifc(proc = "AVR", "Aortic", "Mitral");
run;
"""


def write_masters(studies_dir: Path) -> None:
    """Write `master_cardiac` and `master_valve` into a folder of studies."""
    operations = _operations()
    cardiac = _master(studies_dir / "master_cardiac", _CARDIAC_YML)
    for day in (*_CARDIAC_HISTORY, _CARDIAC_CURRENT):
        member = "built" if day == _CARDIAC_CURRENT else _release(day)
        program = _CARDIAC_PROGRAM.format(member=member, day=f"{day:%d}{_month(day)}{day.year}")
        _build(cardiac, member, day, operations[operations.dt_op < day], program, "dw.operations")

    valve = _master(studies_dir / "master_valve", _VALVE_YML)
    for day, parent in zip((_VALVE_HISTORY, _VALVE_CURRENT), _CARDIAC_HISTORY, strict=True):
        member = "built" if day == _VALVE_CURRENT else _release(day)
        rows = operations[(operations.dt_op < parent) & (operations.proc != "CABG")]
        rows = rows.assign(position=np.where(rows.proc == "AVR", "Aortic", "Mitral"))
        library = "../" * (2 if member == "built" else 3) + f"master_cardiac/builds/{parent}"
        program = _VALVE_PROGRAM.format(member=member, library=library, release=_release(parent))
        _build(valve, member, day, rows, program, f"mst.{_release(parent)}")


def _operations(n: int = 240) -> pd.DataFrame:
    rng = np.random.default_rng(7)
    days = np.sort(rng.choice((_CARDIAC_CURRENT - _FIRST_DAY).days, n, replace=False))
    age = rng.normal(66, 11, n).clip(19, 92).round(1)
    return pd.DataFrame(
        {
            "pid": [f"SYN{number:05d}" for number in rng.choice(99_999, n, replace=False)],
            "dt_op": [_FIRST_DAY + timedelta(int(day)) for day in days],
            "eid": np.where(rng.random(n) < 0.05, np.nan, 700_000.0 + np.arange(n)),
            "age": age,
            "female": (rng.random(n) < 0.36).astype(float),
            "lvef": np.where(rng.random(n) < 0.08, np.nan, rng.normal(55, 9, n).clip(15, 75) // 1),
            "proc": rng.choice(["CABG", "AVR", "MVR", "MV repair"], n, p=[0.45, 0.3, 0.08, 0.17]),
            "cpb_min": rng.lognormal(4.5, 0.3, n).round(),
            "hosp_dead": (rng.random(n) < age / 2500).astype(float),
        }
    )


def _month(day: date) -> str:
    return _MONTHS[3 * day.month - 3 : 3 * day.month]  # strftime would follow the locale.


def _release(day: date) -> str:
    return f"built_{day.year}{_month(day)}{day:%d}"


def _master(folder: Path, declaration: str) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "master.yml").write_text(declaration, "ascii")
    return folder / "builds"


def _build(
    builds: Path, member: str, day: date, rows: pd.DataFrame, program: str, read: str
) -> None:
    folder = builds if member == "built" else builds / str(day)
    folder.mkdir(parents=True, exist_ok=True)
    dataset = folder / f"{member}.sas7bdat"
    pyreadstat.write_sas7bdat(
        rows,
        dataset,
        column_labels={name: _LABELS[name] for name in rows.columns},
        table_name=member.upper(),
        is_64bit=False,
        variable_format={"dt_op": "DATE9."},
    )
    (folder / "bd.sas").write_text(program, "ascii")
    lines = [
        f"1{'The SAS System':^78}".rstrip(),
        "",
        *(f"{number:<11}{line}".rstrip() for number, line in enumerate(program.splitlines(), 1)),
        "",
        f"NOTE: There were {len(rows)} observations read from the data set",
        f"      {read.upper()}.",
        f"NOTE: The data set OUT.{member.upper()} has {len(rows)} observations and "
        f"{rows.shape[1]} variables.",
    ]
    (folder / "bd.log").write_text("\n".join(lines) + "\n", "ascii")
    started = datetime(day.year, day.month, day.day, 14, tzinfo=UTC).timestamp()
    for file, seconds in ((folder / "bd.sas", 0), (dataset, 300), (folder / "bd.log", 360)):
        os.utime(file, (started + seconds, started + seconds))
