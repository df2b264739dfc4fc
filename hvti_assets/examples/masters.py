"""Two synthetic masters, and a study that takes its cohort from one of them.

Git keeps no modification times. So each historical build lies with its log in a folder of its
own, where no other log can be taken for it, and the current program names the release that its
log does.
"""

import os
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat

from hvti_assets.examples.sas_file import write_sas
from hvti_assets.registry.config import CONFIG_NAME

_FIRST_DAY = date(2019, 1, 2)
_CARDIAC_HISTORY = (date(2025, 7, 7), date(2026, 1, 5))
_CARDIAC_CURRENT = date(2026, 7, 6)
_VALVE_HISTORY = date(2025, 7, 14)
_VALVE_CURRENT = date(2026, 1, 12)
_MONTHS = "janfebmaraprmayjunjulaugsepoctnovdec"
_LATE_PER_REBUILD = 6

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

_REBUILT_VALVE_PROGRAM = """\
/* Valve master, with the operations that were entered late. Synthetic example. */
libname mst "../../master_cardiac/builds/{parent}" access=readonly;
libname dw "/warehouse/extracts" access=readonly;
libname out ".";

data out.built;
  set mst.{release} (where=(proc ne "CABG")) dw.late_entries;
  length position $6;
  position = ifc(proc = "AVR", "Aortic", "Mitral");
run;
"""

_MITRAL_YML = """\
study: Regurgitation after mitral surgery
synthetic_example: true
additional_datasets:
  echo:
    built: echo.sas7bdat
    kind: ancillary
    key: [pid, echo_dt]
    population: Echocardiograms after a valve operation

analysis_sets:
  recurrence:
    parent: followup
    id: pid
    vars: [pid, age, female, lvef, proc, years, cnsr]
    censor: cnsr
    exclude:
      - {reason: Died in hospital, when: hosp_dead == 1}
      - {reason: No echocardiogram, when: is.na(years)}

pipeline:
  settle_seconds: 5
  masters: {master_valve: ../master_valve}
  derived:
    cohort:
      key: pid
      sql: select * from master_valve where position = 'Mitral'
    followup:
      key: pid
      sql_file: sql/followup.sql
"""

_FOLLOWUP_SQL = """\
-- Years from the operation to moderate or worse regurgitation, censored at the last echo.
with seen as (
  select pid, min(echo_dt) filter (where regurg >= 3) as recurred, max(echo_dt) as last_echo
  from echo
  group by pid
)
select
  cohort.*,
  (coalesce(recurred, last_echo) - dt_op) / 365.25 as years,
  case when recurred is null then 1 else 0 end as cnsr
from cohort left join seen using (pid)
"""

_ECHO_LABELS = {
    "pid": "Patient identifier (synthetic)",
    "echo_dt": "Date of echocardiogram",
    "regurg": "Regurgitation grade (0 to 4)",
}
_VISIT_DAYS = (5, 180, 365, 730, 1095, 1825)
_LAST_ECHO = date(2026, 6, 30)
_REBUILDS_AHEAD = 5  # The laboratory has seen patients whom the master has yet to take in.


# The cardiac surgery registry, and the valve registry cut from it


def write_masters(studies_dir: Path) -> None:
    """Write `master_cardiac` and `master_valve` into a folder of studies."""
    operations = _operations()
    cardiac = _master(studies_dir / "master_cardiac", _CARDIAC_YML)
    for day in (*_CARDIAC_HISTORY, _CARDIAC_CURRENT):
        member = "built" if day == _CARDIAC_CURRENT else _release(day)
        program = _CARDIAC_PROGRAM.format(member=member, day=f"{day:%d}{_month(day)}{day.year}")
        rows = operations[operations.dt_op < day]
        _dated_build(cardiac, member, day, rows, program, "dw.operations")

    valve = _master(studies_dir / "master_valve", _VALVE_YML)
    for day, parent in zip((_VALVE_HISTORY, _VALVE_CURRENT), _CARDIAC_HISTORY, strict=True):
        member = "built" if day == _VALVE_CURRENT else _release(day)
        library = "../" * (2 if member == "built" else 3) + f"master_cardiac/builds/{parent}"
        program = _VALVE_PROGRAM.format(member=member, library=library, release=_release(parent))
        _dated_build(valve, member, day, _valves_before(parent), program, f"mst.{_release(parent)}")


def is_example_master(folder: Path) -> bool:
    program = folder / "builds" / "bd.sas"
    return program.is_file() and b"Synthetic example." in program.read_bytes()


def rebuild_valve_master(folder: Path) -> Path:
    """Build the valve master again with a few more operations, and write its program and log."""
    parent, builds = _CARDIAC_HISTORY[-1], folder / "builds"
    dataset, first = builds / "built.sas7bdat", len(_valves_before(parent))
    so_far = first
    if dataset.exists():
        so_far = pyreadstat.read_sas7bdat(dataset, metadataonly=True)[1].number_rows or first
    rows = _valve_operations(max(0, so_far - first) // _LATE_PER_REBUILD + 1)
    program = _REBUILT_VALVE_PROGRAM.format(parent=parent, release=_release(parent))
    reads = {f"mst.{_release(parent)}": first, "dw.late_entries": len(rows) - first}
    _build(builds, "built", rows, program, reads)
    return dataset


def _valve_operations(rebuilds: int) -> pd.DataFrame:
    """Return the valve master's current build as it stands after so many rebuilds."""
    late = pd.DataFrame([_late_entry(n) for n in range(_LATE_PER_REBUILD * rebuilds)])
    return _with_position(pd.concat([_valves_before(_CARDIAC_HISTORY[-1]), late]))


def _valves_before(day: date) -> pd.DataFrame:
    operations = _operations()
    return _with_position(operations[(operations.dt_op < day) & (operations.proc != "CABG")])


def _with_position(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.assign(position=np.where(rows.proc == "AVR", "Aortic", "Mitral"))


def _late_entry(number: int) -> dict[str, object]:
    rng = np.random.default_rng([13, number])
    return {
        "pid": f"SYN{100_000 + number}",
        "dt_op": date(2025, 1, 6) + timedelta(int(rng.integers(350))),
        "eid": 800_000.0 + number,
        "age": round(float(np.clip(rng.normal(66, 11), 19, 92)), 1),
        "female": float(rng.random() < 0.36),
        "lvef": float(np.clip(rng.normal(55, 9), 15, 75) // 1),
        "proc": str(rng.choice(["AVR", "MVR", "MV repair"], p=[0.5, 0.15, 0.35])),
        "cpb_min": float(round(rng.lognormal(4.5, 0.3))),
        "hosp_dead": 0.0,
    }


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


def _dated_build(
    builds: Path, member: str, day: date, rows: pd.DataFrame, program: str, read: str
) -> None:
    folder = builds if member == "built" else builds / str(day)
    folder.mkdir(parents=True, exist_ok=True)
    _build(folder, member, rows, program, {read: len(rows)})
    started = datetime(day.year, day.month, day.day, 14, tzinfo=UTC).timestamp()
    for name, seconds in (("bd.sas", 0), (f"{member}.sas7bdat", 300), ("bd.log", 360)):
        os.utime(folder / name, (started + seconds, started + seconds))


def _build(
    folder: Path, member: str, rows: pd.DataFrame, program: str, rows_read: dict[str, int]
) -> None:
    """Write the program, the data set and the log, in the order that a run of SAS would."""
    (folder / "bd.sas").write_text(program, "ascii")
    write_sas(folder / f"{member}.sas7bdat", rows, _LABELS, date_column="dt_op")
    lines = [
        f"1{'The SAS System':^78}".rstrip(),
        "",
        *(f"{number:<11}{line}".rstrip() for number, line in enumerate(program.splitlines(), 1)),
        "",
    ]
    for table, n in rows_read.items():
        lines.append(f"NOTE: There were {n} observations read from the data set")
        lines.append(f"      {table.upper()}.")
    lines.append(
        f"NOTE: The data set OUT.{member.upper()} has {len(rows)} observations and "
        f"{rows.shape[1]} variables."
    )
    (folder / "bd.log").write_text("\n".join(lines) + "\n", "ascii")


# The mitral study, which joins echocardiograms to its cohort


def write_mitral(root: Path) -> None:
    for folder in ("datasets", "sql"):
        (root / folder).mkdir(parents=True)
    (root / CONFIG_NAME).write_text(_MITRAL_YML, encoding="utf-8")
    (root / "sql" / "followup.sql").write_text(_FOLLOWUP_SQL, encoding="utf-8")
    write_sas(root / "datasets" / "echo.sas7bdat", _echoes(), _ECHO_LABELS, date_column="echo_dt")


def _echoes() -> pd.DataFrame:
    rng = np.random.default_rng(19)
    operations = _valve_operations(_REBUILDS_AHEAD)
    survivors = operations[operations.hosp_dead == 0]
    echoes = []
    for pid, operated in zip(survivors.pid, survivors.dt_op, strict=True):
        if rng.random() < 0.06:  # Followed up elsewhere.
            continue
        grade = int(rng.integers(2))
        for days in _VISIT_DAYS:
            day = operated + timedelta(days + int(rng.integers(21)))
            if day <= _LAST_ECHO:
                echoes.append({"pid": pid, "echo_dt": day, "regurg": float(grade)})
            grade = min(4, grade + int(rng.poisson(0.35)))
    return pd.DataFrame(echoes)
