"""An invented registry of heart operations: its routine builds, and mistakes to plant in one.

The builds and the mistakes are model-labelled as routine or wrong.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd

FIRST_CUT, DAYS_BETWEEN = pd.Timestamp("2025-01-31"), 30
KEYS = {"patients": ["pat_id"], "echoes": ["pat_id", "echo_date"]}
_CORRECTED = ["age", "weight", "height", "creat", "ef", "nyha", "diabetes", "valve", "gradient"]

Mistake = Callable[[pd.DataFrame, pd.DataFrame], pd.DataFrame]
"""Given a build and the one before it, it returns the build gone wrong."""


class Registry:
    """All that will ever happen to the patients, from which each month's build is cut."""

    def __init__(self, n_patients: int = 900, seed: int = 0) -> None:
        self._seed, random, n = seed, np.random.default_rng(seed), n_patients

        def days(amounts: np.ndarray) -> pd.TimedeltaIndex:
            return pd.to_timedelta(np.round(amounts), "D")

        operated = FIRST_CUT + days(random.uniform(-1800, 700, n))
        self._patients = pd.DataFrame(
            {
                "pat_id": [f"R{number:06}" for number in random.permutation(10 * n)[:n]],
                "hospital": random.choice(list("ABCDEFGH"), n, p=[0.3, 0.2, 0.15, *[0.07] * 5]),
                "op_date": operated,
                "age": random.normal(66, 11, n).round(),
                "sex": random.choice(["F", "M"], n, p=[0.4, 0.6]),
                "weight": random.normal(80, 14, n).round(1),
                "height": random.normal(171, 9, n).round(),
                "creat": random.lognormal(0, 0.3, n).round(2),
                "ef": random.normal(55, 9, n).round(),
                "nyha": random.choice([1.0, 2, 3, 4], n, p=[0.2, 0.4, 0.32, 0.08]),
                "diabetes": (random.random(n) < 0.25).astype(float),
                "valve": random.choice(["Bioprosthetic, stented", "Mechanical", "Repair"], n),
            }
        )
        self._patients.loc[random.random(n) < 0.15, "creat"] = np.nan
        self._died = pd.Series(operated + days(random.exponential(4000, n)))
        self._ef_known = pd.Series(operated + days(random.exponential(60, n)))
        self._leaves = random.integers(1, 800, n)
        owners = np.repeat(np.arange(n), 5)
        self._echoes = pd.DataFrame(
            {
                "pat_id": self._patients.pat_id.to_numpy()[owners],
                "echo_date": operated[owners] + days(random.uniform(0, 1500, len(owners))),
                "lab": random.choice(["Core", "North", "South", "West"], len(owners)),
                "gradient": random.lognormal(2.5, 0.4, len(owners)).round(1),
                "ef": random.normal(56, 8, len(owners)).round(),
            }
        ).drop_duplicates(KEYS["echoes"])
        self._entered = self._echoes.echo_date + days(random.exponential(40, len(self._echoes)))

    def build(self, month: int) -> dict[str, pd.DataFrame]:
        cut = FIRST_CUT + pd.Timedelta(days=DAYS_BETWEEN * month)
        patients, is_dead = self._patients.copy(), self._died <= cut
        patients["ef"] = patients.ef.where(self._ef_known <= cut)
        patients["dead"] = is_dead.astype(float)
        patients["vital"] = np.where(is_dead, "Dead", "Alive")
        patients["last_seen"] = self._died.where(is_dead, cut)
        patients["fu_years"] = (patients.last_seen - patients.op_date).dt.days / 365.25
        patients["extract_dt"] = cut
        patients = self._corrected(patients, month)[
            (patients.op_date <= cut) & (self._leaves > month)
        ]
        echoes = self._corrected(self._echoes.copy(), month)
        echoes = echoes[(self._entered <= cut) & echoes.pat_id.isin(patients.pat_id)]
        echoes = echoes.sort_values(KEYS["echoes"])
        echoes.insert(1, "echo_n", echoes.groupby("pat_id").cumcount() + 1.0)
        patients = patients.sample(frac=1, random_state=month)
        patients.insert(0, "line", np.arange(len(patients)) + 1.0)
        return {
            "patients": patients.reset_index(drop=True),
            "echoes": echoes.reset_index(drop=True),
        }

    def _corrected(self, table: pd.DataFrame, month: int) -> pd.DataFrame:
        """Each month, three cells in two hundred take another row's value."""
        for number, name in enumerate(name for name in _CORRECTED if name in table):
            values = table[name].to_numpy(copy=True)
            for then in range(month):
                random = np.random.default_rng([self._seed, number, then])
                rows, others = random.integers(len(table), size=(2, int(0.015 * len(table))))
                usable = pd.notna(values[others])
                values[rows[usable]] = values[others[usable]]
            table[name] = values
        return table


def without_meaning(table: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """Give the columns names that say nothing, as v1 and v2."""
    return table.rename(columns={name: f"v{number}" for number, name in enumerate(names, 1)})


MISTAKES: dict[str, tuple[str, Mistake]] = {}


def _assign(table: str, name: str, column: str, value: Callable[[pd.DataFrame], object]) -> None:
    MISTAKES[name] = table, lambda build, _: build.assign(**{column: value(build)})


def _days(amount: int) -> pd.Timedelta:
    return pd.Timedelta(days=amount)


def _is_new(build: pd.DataFrame, before: pd.DataFrame) -> pd.Series:
    return ~build.pat_id.isin(before.pat_id)


for _name, _column, _value in (
    ("follow-up in months", "fu_years", lambda d: d.fu_years * 12),
    (
        "follow-up in days at one hospital",
        "fu_years",
        lambda d: d.fu_years.mask(d.hospital == "D", d.fu_years * 365.25),
    ),
    ("follow-up capped at two years", "fu_years", lambda d: d.fu_years.clip(upper=2)),
    ("creatinine in micromoles", "creat", lambda d: (d.creat * 88.4).round()),
    ("creatinine logged", "creat", lambda d: np.log(d.creat)),
    ("creatinine imputed by its mean", "creat", lambda d: d.creat.fillna(d.creat.mean())),
    (
        "height in inches at one hospital",
        "height",
        lambda d: d.height.mask(d.hospital == "E", d.height / 2.54),
    ),
    ("height in metres", "height", lambda d: d.height / 100),
    ("weight sorted apart from its rows", "weight", lambda d: np.sort(d.weight)),
    ("weight without decimals", "weight", lambda d: np.floor(d.weight)),
    ("weight overwritten by height", "weight", lambda d: d.height),
    ("ejection fraction lost at one hospital", "ef", lambda d: d.ef.mask(d.hospital == "F")),
    ("ejection fraction as a share", "ef", lambda d: d.ef / 100),
    (
        "age at the extract",
        "age",
        lambda d: (d.age + (d.extract_dt - d.op_date).dt.days / 365.25).round(),
    ),
    ("sexes swapped", "sex", lambda d: d.sex.map({"F": "M", "M": "F"})),
    ("sex in lower case", "sex", lambda d: d.sex.str.lower()),
    ("classes counted from 0", "nyha", lambda d: d.nyha - 1),
    ("the worst class pooled", "nyha", lambda d: d.nyha.clip(upper=3)),
    ("diabetes cleared", "diabetes", lambda d: d.diabetes * 0),
    ("valve cut to eight letters", "valve", lambda d: d.valve.str[:8]),
    ("everyone dead", "dead", lambda d: d.dead * 0 + 1),
    ("deaths of one hospital lost", "dead", lambda d: d.dead.mask(d.hospital == "A", 0)),
    ("operations a day early", "op_date", lambda d: d.op_date - _days(1)),
    (
        "operations a year late at one hospital",
        "op_date",
        lambda d: d.op_date.mask(d.hospital == "G", d.op_date + _days(365)),
    ),
    (
        "operations on the first of the month",
        "op_date",
        lambda d: d.op_date - pd.to_timedelta(d.op_date.dt.day - 1, "D"),
    ),
    ("last seen from Excel's origin", "last_seen", lambda d: d.last_seen + _days(21_916)),
    (
        "telephone numbers added",
        "contact",
        lambda d: [f"216-555-{n % 10_000:04}" for n in range(len(d))],
    ),
):
    _assign("patients", _name, _column, _value)
_assign(
    "echoes",
    "one lab's gradients in kPa",
    "gradient",
    lambda d: d.gradient.mask(d.lab == "West", d.gradient / 7.5),
)
_assign("echoes", "echoes ten years late", "echo_date", lambda d: d.echo_date + _days(3653))
MISTAKES |= {
    "a hospital left out": ("patients", lambda d, _: d[d.hospital != "H"]),
    "new patients' heights in metres": (
        "patients",
        lambda d, old: d.assign(height=d.height.mask(_is_new(d, old), d.height / 100)),
    ),
    "new patients' dates in another century": (
        "patients",
        lambda d, old: d.assign(op_date=d.op_date.mask(_is_new(d, old), d.op_date - _days(36_525))),
    ),
    "a join that doubles some echoes": ("echoes", lambda d, _: pd.concat([d, d[d.lab == "Core"]])),
    "two columns crossed": ("echoes", lambda d, _: d.assign(ef=d.gradient, gradient=d.ef)),
    "only each patient's first echo": ("echoes", lambda d, _: d[d.echo_n == 1]),
}
