"""Rows are matched with no declared key, and whatever became of their counters."""

import numpy as np
import pandas as pd
import pytest

from hvti_assets.review import identity
from hvti_assets.review.identity import Hints
from tests.review.tables import reviewed


def visits(n_rows, counter="aeseq", patient="subjid"):
    """Return the first rows that were entered, sorted, and numbered within each patient."""
    random = np.random.default_rng(2)
    frame = pd.DataFrame(
        {
            patient: [f"S{i:03}" for i in random.integers(0, 60, 600)],
            "term": random.choice([f"term {i}" for i in range(12)], 600),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(random.permutation(600), "D"),
            "level": random.integers(80, 400, 600).astype(float),
        }
    )
    frame = frame[:n_rows].sort_values([patient, "day"], ignore_index=True)
    frame.insert(1, counter, frame.groupby(patient).cumcount() + 1.0)
    return frame


def counts(review):
    return review.rows_added, review.rows_removed, review.rows_changed


@pytest.mark.parametrize("counter", ["aeseq", "n"])
@pytest.mark.parametrize("key", [[], ["subjid", "C"], ["subjid", "term", "day", "C"]])
def test_a_renumbered_counter_is_no_change(any_length, counter, key):
    old, new = visits(400, counter), visits(500, counter)
    new.loc[new.day == old.day[7], "level"] += 1
    review = reviewed(old, new, [counter if name == "C" else name for name in key])
    assert counts(review) == (100, 0, 1) and not review.alarming
    assert review.renumbered == [counter] and review.cells_changed == {"level": 1}
    assert "level" not in review.matched_by and len(review.changed_cells()) == 1


def test_a_long_table_is_surveyed_by_some_of_its_patients(monkeypatch):
    monkeypatch.setattr(identity, "_SURVEYED_ROWS", 200)
    review = reviewed(visits(400), visits(500), [])
    assert counts(review) == (100, 0, 0) and review.renumbered == ["aeseq"]


def test_a_declared_key_whose_counter_stands_still_is_kept():
    review = reviewed(visits(400), visits(400), ["subjid", "aeseq"])
    assert (review.matched_by, review.key_origin) == (["subjid", "aeseq"], "declared")


def test_a_declared_key_must_hold_though_rows_are_matched_without_it():
    new = visits(500)
    new.loc[1, "aeseq"] = 1
    assert reviewed(visits(400), new, ["subjid", "aeseq"]).key_fault


def test_a_patient_that_runs_from_one_is_no_counter():
    old = pd.DataFrame({"patient": range(1, 41), "code": [f"c{i}" for i in range(40)]})
    review = reviewed(old, old.assign(code=np.roll(old.code, 1)), [])
    assert review.matched_by == ["patient"] and review.columns[0].pattern == "misaligned"


def test_a_visit_that_alone_tells_rows_apart_is_no_counter():
    old = pd.DataFrame(
        {"subjid": np.repeat(range(30), 2), "v": [1, 2] * 30, "x": np.arange(60) ** 0.5}
    )
    review = reviewed(old, old.assign(v=3 - old.v), ["subjid", "v"])
    assert review.matched_by == ["subjid", "v"] and review.alarm_names == ["values_rewritten"]


def test_the_patient_is_found_by_the_data_alone():
    old, new = (visits(n, "b", "a").set_axis(list("abcde"), axis=1) for n in (400, 500))
    assert counts(reviewed(old, new, [])) == (100, 0, 0)


def test_rows_that_share_every_key_are_paired_by_their_values(any_length):
    old = visits(400)[["subjid", "level"]].assign(level=lambda d: d.level + d.index / 1000)
    new = old.sample(frac=1, random_state=1).reset_index(drop=True)
    new.loc[0, "level"] = 90.5
    review = reviewed(old, new, [])
    assert counts(review) == (0, 0, 1) and review.ties_broken_by == ["level"]
    assert review.changed_cells().new.tolist() == [90.5]


def test_a_found_key_raises_alarms_and_refuses_nothing():
    old = visits(400)
    doubled = reviewed(old, pd.concat([old, old], ignore_index=True), [])
    assert doubled.alarm_names == ["rows_repeated"] and not doubled.key_fault
    repadded = reviewed(old, old.assign(subjid=old.subjid.str.replace("S", "S0")), [])
    assert repadded.alarm_names == ["rows_lost"]


@pytest.mark.parametrize(
    ("defined", "origin"),
    [(["SUBJID", "DAY"], "define.xml"), (["SUBJID", "TERM"], "data"), (["GONE"], "data")],
)
def test_a_defined_key_is_taken_only_if_it_holds(defined, origin):
    review = reviewed(visits(400), visits(500), [], hints=Hints(defined_key=defined))
    assert review.key_origin == origin and counts(review) == (100, 0, 0)


def test_shifted_ids_are_held_even_if_other_columns_match_the_rows():
    old = visits(300).drop(columns="aeseq").assign(subjid=lambda d: d.index * 7 + 1000)
    old = old.assign(term=["a", "b", "c"] * 100).set_axis(list("wxyz"), axis=1)
    assert reviewed(old, old.assign(w=np.roll(old.w, 1)), []).alarming


@pytest.mark.parametrize("lost", range(12))
def test_a_patient_with_a_long_series_may_be_the_one_who_left(monkeypatch, lost):
    monkeypatch.setattr(identity, "_SURVEYED_ROWS", 100)
    random, rows = np.random.default_rng(0), np.arange(1200)
    old = pd.DataFrame(
        {
            "usubjid": [f"S{row // 100}" for row in rows],
            "taken": pd.to_datetime(rows * 5 + 1_700_000_000, unit="s"),
            "pulse": random.integers(50, 130, 1200).astype(float),
        }
    )
    new = old[rows // 100 != lost].sample(frac=1, random_state=0).reset_index(drop=True)
    review = reviewed(old, new, [])
    assert review.matched_by == ["usubjid", "taken"] and counts(review) == (0, 100, 0)


def test_a_number_with_gaps_is_the_key_where_the_dates_repeat_and_a_dose_never_is():
    random, rows = np.random.default_rng(0), np.arange(2000)
    old = pd.DataFrame(
        {
            "usubjid": [f"S{row // 10}" for row in rows],
            "notenum": rows % 10 + 1.0,
            "day": pd.to_datetime(random.integers(19_000, 19_300, 2000), unit="D"),
        }
    )[random.random(2000) > 0.04].reset_index(drop=True)
    assert reviewed(old, old[:-1], []).matched_by == ["usubjid", "notenum"]
    old = old[["usubjid"]].assign(dose=random.choice([5.0, 10, 20, 40], len(old)))
    assert reviewed(old, old[:-1], []).matched_by == ["usubjid"]


def test_a_late_visit_is_added_though_corrected_dates_speak_for_the_visit_s_number():
    def numbered(rows):
        rows = rows.sort_values(["pid", "day"], ignore_index=True)
        return rows.assign(n=rows.groupby("pid").cumcount() + 1)

    random = np.random.default_rng(0)
    old = pd.DataFrame({"pid": np.repeat(range(100), 4), "kg": random.normal(70, 9, 400)})
    old["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(400) * 3, "D")
    late = old.iloc[[3]].assign(day=old.day[3] - pd.Timedelta(days=1), kg=1.0)
    new = old.assign(day=old.day.mask(old.index % 100 == 99, old.day + pd.Timedelta(days=1)))
    review = reviewed(numbered(old), numbered(pd.concat([new, late])), key=())
    assert (review.renumbered, review.cells_changed) == (["n"], {})
    assert (review.rows_added, review.rows_removed) == (5, 4)


def line_list(n_rows):
    """The cases that were reported first, with no id, in the order of their regions."""
    random = np.random.default_rng(4)
    cases = pd.DataFrame(
        {
            "status": np.where(random.random(900) < 0.3, "dead", "alive"),
            "region": random.choice(list("NESW"), 900),
            "sex": random.choice(list("FM"), 900),
            "group": random.choice(list("abc"), 900),
            "onset": pd.to_datetime(np.sort(random.integers(19_000, 19_100, 900)), unit="D"),
            "age": random.integers(1, 90, 900),
        }
    )
    return cases[:n_rows].sort_values("region", kind="stable", ignore_index=True)


def test_a_line_list_with_no_id_is_matched_by_a_date_and_never_by_its_status():
    old, new = line_list(800), line_list(900)
    old.loc[old.index % 2 == 0, "status"] = "alive"
    review = reviewed(old, new, [])
    assert counts(review)[:2] == (100, 0) and not review.alarming
    assert "onset" in review.matched_by and not {"status", "age"} & set(review.matched_by)


def test_a_line_list_with_no_id_shows_a_recoded_column():
    new = line_list(900).assign(sex=lambda d: d.sex.map({"F": "M", "M": "F"}))
    (alarm,) = reviewed(line_list(800), new, []).alarms
    assert alarm.startswith("sex: recoded")


@pytest.mark.parametrize(("name", "is_held"), [("id", True), ("no", False)])
def test_a_line_list_may_renumber_its_rows_and_not_its_ids(name, is_held):
    old, new = (line_list(n).assign(**{name: range(1, n + 1)}) for n in (800, 900))
    assert reviewed(old, new, []).alarming == is_held


def test_a_line_list_with_no_id_loses_no_rows_when_their_details_come():
    old, new = line_list(800), line_list(900)
    old.loc[old.onset > old.onset.quantile(0.85), ["group", "sex"]] = None
    review = reviewed(old, new, [])
    assert counts(review)[:2] == (100, 0) and not review.alarming
