"""What the gate says happened to a column, and what it holds."""

import re
from datetime import date, timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from hvti_assets.review import sample
from tests.review.tables import column_reviewed, reviewed

N = 200


def cohort(n=N):
    random = np.random.default_rng(1)
    return pd.DataFrame(
        {
            "id": [f"P{i}" for i in range(n)],
            "site": random.choice(list("ABCDEFGHIJKL"), n),
            "mass": random.normal(80, 12, n).round(1),
            "other": random.normal(20, 3, n).round(2),
            "start": [date(2020, 1, 1) + timedelta(int(d)) for d in random.integers(0, 900, n)],
            "flag": (random.random(n) < 0.4).astype(float),
            "span": random.integers(1, 900, n).astype(float),
            "term": random.choice(["Atrial fibrillation", "Mitral stenosis", "Heart failure"], n),
            "late": np.where(random.random(n) < 0.2, np.nan, random.normal(5, 1, n).round(2)),
        }
    )


def after(old, key=("id",), **columns):
    new = old.assign(**columns).sample(frac=1, random_state=0).reset_index(drop=True)
    return reviewed(old, new, key)


def moved(dates, days):
    return [day + timedelta(days) for day in dates]


REWRITES = [
    (
        "mass",
        lambda d: d.mass * 2.2046,
        "rescaled",
        "mass: all 200 values were multiplied by 2.205.",
    ),
    ("span", lambda d: d.span / 30, "rescaled", "span: all 200 values were divided by 30."),
    ("mass", lambda d: d.mass + 5, "offset", "mass: all 200 values rose by 5."),
    (
        "start",
        lambda d: moved(d.start, 3653),
        "offset",
        "all 200 dates moved 3,653 days later, which is the gap between SAS's origin and R's.",
    ),
    (
        "flag",
        lambda d: 1 - d.flag,
        "recoded",
        "flag: recoded in all 200 rows; its two values changed places.",
    ),
    ("mass", lambda d: d.other, "exchanged", "mass: all 200 values are now those that other had."),
    ("mass", lambda d: np.roll(d.mass, 1), "misaligned", "the same ones as before, in other rows."),
    ("other", lambda d: d.other.round(1), "rounded", "were rounded to 1 decimal."),
    ("term", lambda d: d.term.str[:14], "truncated", "lost their ends"),
    ("mass", lambda d: d.mass.mask(d.index < 30), "blanked", "30 of 200 values became missing."),
    (
        "mass",
        lambda d: np.sin(d.mass),
        "rewritten",
        "all 200 values were rewritten, and are all lower.",
    ),
]


@pytest.mark.parametrize("key", [["id"], []])
@pytest.mark.parametrize(("column", "change", "pattern", "sentence"), REWRITES)
def test_a_rewritten_column_is_named_and_held(column, change, pattern, sentence, key):
    review = after(cohort(), key, **{column: change})
    (record,) = review.columns
    assert (record.column, record.pattern, record.routine) == (column, pattern, False)
    assert sentence in record.sentence and review.alarms[0] == record.sentence
    assert review.alarms[0].name == (
        "values_blanked" if pattern == "blanked" else "values_rewritten"
    )


@pytest.mark.parametrize(("column", "change", "pattern", "_"), REWRITES)
def test_a_sample_of_a_long_table_gives_the_same_pattern(monkeypatch, column, change, pattern, _):
    monkeypatch.setattr(sample, "SAMPLE_ROWS", 150)
    review = after(cohort(), **{column: change})
    assert review.columns[0].pattern == pattern and review.alarming
    assert review.columns[0].changed == len(review.changed_cells())


def test_routine_changes_pass_and_are_summed_up(any_length):
    old = cohort().assign(made=date(2026, 1, 1))
    review = after(
        old,
        span=old.span + 30 * (1 - old.flag),
        flag=old.flag.mask(old.index < 15, 1),
        late=old.late.fillna(old.other / 4),
        mass=old.mass.mask(old.index % 50 == 0, old.mass[::-1].to_numpy()),
        made=date(2026, 2, 1),
    )
    assert {record.column: record.pattern for record in review.columns} == {
        **{"span": "grew", "flag": "moved_on", "made": "moved_on"},
        **{"late": "filled", "mass": "corrected"},
    }
    assert not review.alarming and len(review.sentences()) == 1
    grew = next(record for record in review.columns if record.column == "span")
    assert grew.rose == grew.changed == (old.flag == 0).sum() and grew.fell == 0


def test_the_worst_column_comes_first():
    old = cohort()
    review = after(old, span=old.span + 30 * (1 - old.flag), other=old.other * 10)
    assert [record.column for record in review.columns] == ["other", "span"]


@pytest.mark.parametrize(
    ("change", "alarm"),
    [
        (lambda values: values * 2.2, "values_rewritten"),
        (lambda values: values + 7, "values_rewritten"),
        (lambda values: np.nan, "values_blanked"),
    ],
)
def test_a_change_at_one_small_site_is_held(change, alarm):
    old = cohort(1000).assign(site=lambda d: d.site.mask(d.index < 12, "Z"))
    review = after(old, mass=old.mass.mask(old.site == "Z", change(old.mass)))
    assert review.alarm_names == [alarm] and review.alarms[0].endswith("for one value of site.")
    assert "Z" not in str(review)


def test_follow_up_that_grew_and_changed_its_unit_is_held():
    old = cohort()
    review = after(old, span=(old.span + 30 * (1 - old.flag)) * 12)
    assert review.columns[0].pattern == "rescaled"


def test_one_patients_correction_on_many_rows_is_no_pattern():
    old = pd.DataFrame({"id": np.repeat(range(8), 20), "visit": [*range(20)] * 8})
    old["age"] = 50.0 + old.id
    review = after(old, ["id", "visit"], age=old.age.mask(old.id == 3, 87))
    assert not review.alarming and review.columns[0].pattern == "corrected"


@pytest.mark.parametrize("change", [lambda x: x * 1.375, lambda x: x + 37.5])
def test_the_size_of_a_few_patients_change_is_not_shown(change):
    old = [61.0, 72, 83, 94, 55, 66, 77, 88, 99]
    review = column_reviewed(old, [change(x) for x in old])
    assert review.alarming and not re.search("375|37.5", str(review.to_dict()))
    old.append(50.0)
    assert re.search("375|37.5", column_reviewed(old, [change(x) for x in old]).alarms[0])


@pytest.mark.parametrize("value", [0, 999, 5.0123])
def test_missing_values_that_all_become_one_number_are_held(value):
    old = cohort()
    assert after(old, late=old.late.fillna(value)).alarm_names == ["missing_filled"]


def test_a_category_that_is_gone_is_held_and_not_named(any_length):
    old = cohort(400)
    review = reviewed(old, old[old.site != "C"].reset_index(drop=True))
    assert "category_gone" in review.alarm_names
    assert review.alarms[-1] == "site: a value that several patients had is gone."


def test_a_status_may_empty():
    old = cohort().assign(state=lambda d: np.where(d.index < 30, "ONGOING", "COMPLETED"))
    review = after(old, state="COMPLETED")
    assert not review.alarming and review.columns[0].pattern == "moved_on"


def test_most_of_a_small_sites_rows_may_not_go():
    old = cohort(1000).assign(site=lambda d: d.site.mask(d.index < 40, "Z"))
    review = reviewed(old, old[36:].reset_index(drop=True))
    assert review.alarms == ["Most rows were lost for one value of site."]


@pytest.mark.parametrize(
    ("column", "change", "is_held"),
    [
        ("mass", lambda d: d.mass * 2.2, True),
        ("mass", lambda d: d.mass / 100, True),
        ("start", lambda d: moved(d.start, 3653), True),
        ("start", lambda d: moved(d.start, 900), False),
        ("span", lambda d: d.span / 30, False),
        ("mass", lambda d: d.mass, False),
    ],
)
def test_new_rows_that_are_unlike_the_old(column, change, is_held):
    table = cohort(N + 20)
    new = pd.concat([table[:N], table[N:].assign(**{column: change})])
    assert reviewed(table[:N], new).alarm_names == (["values_shifted"] if is_held else [])


@pytest.mark.parametrize(
    ("change", "alarm"),
    [
        (lambda d: d.assign(mass=d.mass * 2.2), "values_shifted"),
        (lambda d: d.assign(mass=d.mass.mask(d.index < 60)), "values_blanked"),
        (lambda d: d.assign(late=d.late.fillna(0)), "missing_filled"),
        (lambda d: d.assign(flag=d.flag * 0), "category_gone"),
        (lambda d: pd.concat([d, d[:3]], ignore_index=True), "rows_repeated"),
        (lambda d: cohort(N + 20)[list(d)], None),
    ],
)
def test_what_is_seen_where_no_rows_can_be_matched(change, alarm):
    old = cohort()[["mass", "other", "flag", "late"]]
    review = reviewed(old, change(old), [])
    assert review.rows_changed is None and not review.matched_by
    assert alarm in review.alarm_names if alarm else not review.alarming


@pytest.mark.parametrize(
    ("name", "values", "is_held"),
    [
        ("PatientName", [f"N{i}" for i in range(N)], True),
        ("mrn", range(N), True),
        ("x1", [f"123-45-{i:04}" for i in range(N)], True),
        ("x2", [f"p{i}@example.org" for i in range(N)], True),
        ("drug_name", [f"N{i}" for i in range(N)], False),
        ("seen_by_phone", [0, 1] * (N // 2), False),
    ],
)
def test_a_new_column_that_looks_like_an_identifier(name, values, is_held):
    review = after(cohort(), **{name: list(values)})
    assert review.alarm_names == (["identifier_added"] if is_held else [])


def test_an_alarm_is_allowed_for_just_the_columns_named():
    old = cohort()
    review = after(old, mass=old.mass * 2, other=old.other * 3)
    review.allow([{"values_rewritten": ["MASS"]}, {"values_blanked": ["other"]}])
    assert [alarm.columns for alarm in review.alarms] == [["other"]]
    assert review.notes == [
        "Allowed (values_rewritten): mass: all 200 values were multiplied by 2."
    ]


@pytest.mark.parametrize("name", ["viral_load", "modified_rankin", "run_time", "last_weight"])
def test_a_name_does_not_excuse_another_unit(name):
    old = cohort().rename(columns={"mass": name})
    assert after(old, **{name: old[name] * 10}).alarm_names == ["values_rewritten"]


@pytest.mark.parametrize(
    ("column", "change"),
    [
        ("flag", lambda d: d.flag.mask(d.index < 140, 1)),
        ("flag", lambda d: d.flag.mask(d.site == "A", 1)),
        ("rare", lambda d: d.rare.mask(d.index % 3 == 0, 0)),
        ("grade", lambda d: d.grade.replace(3, 4)),
        ("mass", lambda d: d.mass.clip(lower=80)),
        ("start", lambda d: [day.replace(day=28) if day.day < 28 else day for day in d.start]),
        ("term", lambda d: d.term.replace("Myxoma", "Heart failure")),
    ],
)
def test_not_every_change_in_one_direction_is_routine(column, change):
    old = cohort(240).assign(grade=[1.0, 2, 3, 4] * 60, rare=[1.0, 0, 0, 0, 0] * 48)
    old.loc[:7, "term"] = "Myxoma"
    assert "values_rewritten" in after(old, **{column: change}).alarm_names


def test_one_sites_other_unit_for_one_test_is_held():
    old = cohort(300).merge(pd.DataFrame({"test": list("abcd")}), how="cross")
    is_hit = (old.site == "C") & (old.test == "b")
    (alarm,) = after(old, ["id", "test"], mass=old.mass.mask(is_hit, old.mass / 18)).alarms
    assert alarm.endswith("were divided by 18, for one value of site and test.")


def test_an_amount_is_not_shown_for_a_group_that_may_be_one_patient():
    old = cohort(160).rename(columns={"id": "record"}).assign(who=np.repeat(list("ABCDEFGH"), 20))
    review = after(old, ["record"], mass=old.mass.mask(old.who == "A", old.mass + 7.5))
    assert review.alarming and "7.5" not in str(review.to_dict())


def test_values_that_each_moved_a_little_are_not_called_misaligned():
    old = cohort().assign(span=lambda d: d.span % 40)
    steps = np.random.default_rng(2).choice([-1, 1], N)
    assert after(old, span=old.span + steps).columns[0].pattern == "rewritten"


def test_a_latest_result_may_be_measured_again_and_not_be_shuffled():
    old = cohort().rename(columns={"mass": "mass_last"})
    again = old.mass_last + np.random.default_rng(2).normal(0, 3, N).round(1)
    assert not after(old, mass_last=again.where(old.index % 3 == 0, old.mass_last)).alarming
    assert after(old, mass_last=again).alarming
    shuffled = old.mass_last.shift(3).where((old.index % 3 == 0) & (old.index > 0), old.mass_last)
    assert after(old, mass_last=shuffled).alarming
    in_grams = old.head(40).assign(id=lambda d: d.id + "b", mass_last=lambda d: d.mass_last * 1000)
    new = pd.concat([old.assign(mass_last=again.where(old.index < 20, old.mass_last)), in_grams])
    assert reviewed(old, new.reset_index(drop=True)).alarm_names == ["values_shifted"]


def test_a_date_of_death_for_everyone_is_held_and_another_date_is_not():
    old = cohort().assign(death_date=lambda d: d.start.where(d.index % 5 == 0))
    assert after(old, death_date=old.start).alarm_names == ["missing_filled"]
    old = old.rename(columns={"death_date": "echo_date"})
    assert not after(old, echo_date=old.start).alarming


def results(**more):
    tests = {"HB": 11, "K": 5, "PHOS": 5, "ALB": 38, "CREA": 750}
    random, patients = np.random.default_rng(3), cohort()[["id"]].assign(**more)
    each = (patients.assign(test=t, result=random.normal(m, m / 8, N)) for t, m in tests.items())
    return pd.concat(each, ignore_index=True)


def test_one_test_of_one_site_is_seen_whatever_the_site_s_column_is_called():
    old = results(ward=list("ABCD") * (N // 4))
    is_hit = (old.ward == "A") & (old.test == "CREA")
    review = after(old, ("id", "test"), result=old.result.mask(is_hit, old.result / 88.4))
    assert "divided by 88.4, for one value of ward and test" in review.alarms[0]


def test_rows_that_are_loaded_twice_are_held_though_a_counter_tells_them_apart():
    def numbered(rows):
        return rows.assign(obs=range(len(rows))).reset_index(drop=True)

    old = results()
    review = reviewed(numbered(old), numbered(pd.concat([old, old.head(25)])), key=())
    assert review.alarm_names == ["rows_repeated"]


def test_a_join_that_repeats_patients_is_held_and_a_second_visit_is_not():
    old = cohort()
    twice = old.head(40).assign(other=lambda d: d.other + 1)
    review = reviewed(old, pd.concat([old, twice], ignore_index=True), key=())
    assert review.alarms == ["40 of 240 rows repeat another's id, where none did."]
    assert review.rows_added == 40
    later = twice.assign(start=moved(twice.start, 30))
    assert not reviewed(old, pd.concat([old, later], ignore_index=True), key=()).alarming
    for name, first, second in ("echo_no", 1, 2), ("done", "2020-01-02", "2021-03-04"):
        before = old.assign(**{name: first})
        new = pd.concat([before, twice.assign(**{name: second})], ignore_index=True)
        assert not reviewed(before, new, key=()).alarming


def test_wrong_new_rows_are_held_among_sound_ones():
    old, new = cohort(), cohort(N + 60).tail(60)
    new["mass"] = new.mass.mask(new.index % 3 > 0, new.mass * 2.2)
    review = reviewed(old, pd.concat([old, new], ignore_index=True))
    assert review.alarms == ["mass: the new rows' values lie far above the old ones."]


def test_values_that_became_infinite_are_given_no_amount():
    assert after(cohort(), mass=np.inf).alarms[0].endswith("were rewritten, all to one value.")


@pytest.mark.parametrize(
    ("then", "now", "is_held"), [(50, 50_000, True), (1, 2, False), (23_000, 23_030, False)]
)
def test_a_constant_that_is_rescaled_is_no_stamp(then, now, is_held):
    assert after(cohort().assign(dose=then), dose=now).alarming == is_held


@pytest.mark.parametrize("key", [["id"], []])
def test_a_key_that_has_lost_digits_is_held(key):
    old = cohort().assign(id=[10**17 + 100_003 * n + 1 for n in range(N)])
    assert after(old, key, id=old.id.astype(float)).alarm_names == ["column_retyped"]


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("column", ["mass", "start"])
def test_a_few_cells_that_slipped_by_a_row_are_held(column, step):
    old = cohort().sort_values("start", ignore_index=True)
    slipped = old[column].shift(step).where(old.index.isin(range(100, 118)), old[column])
    (record,) = after(old, **{column: slipped}).columns
    assert (record.pattern, record.routine) == ("misaligned", False) and record.changed < N / 10


def test_rows_that_are_corrected_to_agree_with_their_neighbours_have_not_slipped():
    right = cohort(400).sort_values("site", ignore_index=True)
    old = right.assign(site=right.site.mask(right.index % 25 == 7, right.site[::-1].to_numpy()))
    (record,) = after(old, site=right.site).columns
    assert record.pattern == "corrected" and record.changed >= 10


def followed_to(cut_off):
    """Nearly all are still followed, and no name says which columns are the follow-up."""
    table = cohort().assign(dead=lambda d: (d.index < 3) * 1.0)
    table["v1"] = [date(2023, 1, 1) if dead else cut_off for dead in table.dead]
    return table.assign(v2=[days.days / 365.25 for days in table.v1 - table.start])


def test_follow_up_to_a_cut_off_passes_though_few_have_left():
    old, new = followed_to(date(2024, 1, 1)), followed_to(date(2024, 2, 1))
    review = reviewed(old, new)
    assert [record.pattern for record in review.columns] == ["grew", "grew"]
    assert not review.alarming
    review = reviewed(old, new.assign(mass=new.mass + 5))
    assert review.alarms == ["mass: all 200 values rose by 5."]
    for name, values in ("dead", 1.0), ("mass", new.mass + 5 * (1 - new.dead)):
        assert reviewed(old, new.assign(**{name: values})).alarms[0].startswith(name)


@pytest.mark.parametrize(
    ("name", "is_for_all", "is_held"),
    [("death_dt", False, True), ("death_dt", True, False), ("entry_dt", True, True)],
)
def test_a_date_of_death_or_of_entry_does_not_grow(name, is_for_all, is_held):
    dates = cohort().start.where(is_for_all | (np.arange(N) % 4 == 0))
    later = [None if pd.isna(day) else day + timedelta(200) for day in dates]
    old = cohort().assign(**{name: dates})
    assert after(old, **{name: dates.mask(old.index < 100, later)}).alarming == is_held


@pytest.mark.parametrize("spelling", ["%d%b%y", "%d-%b-%Y", "%m/%d/%y", "%d.%m.%Y"])
def test_a_last_seen_date_may_grow_as_text_and_not_be_shuffled(spelling):
    def spelled(dates):
        return pd.Series([day.strftime(spelling).upper() for day in dates])

    old = cohort().assign(last_seen=lambda d: spelled(d.start))
    review = after(old, last_seen=spelled(moved(old.start, 45)).where(old.flag == 0, old.last_seen))
    assert review.columns[0].pattern == "grew" and not review.alarming
    assert after(old, last_seen=old.last_seen[::-1].to_numpy()).alarming
    assert after(old.assign(dead=old.flag), last_seen=spelled(moved(old.start, 365))).alarming


def test_a_status_that_is_inverted_or_undone_has_not_moved_on():
    old = cohort().assign(fustat=lambda d: (d.index % 4 > 0) * 1.0)
    (alarm,) = after(old, fustat=1 - old.fustat).alarms
    assert alarm == "fustat: recoded in all 200 rows; its two values changed places."
    undone = old.assign(fustat=old.fustat.mask(old.index < 60, 0))
    assert reviewed(old, undone).alarm_names == ["values_rewritten"]
    starting_at_one = cohort(N + 10)[N:].assign(fustat=1.0)
    assert not reviewed(old, pd.concat([undone, starting_at_one])).alarming


def test_a_column_is_not_said_to_be_another_for_its_first_rows_alone():
    old = cohort(1000).assign(zero=0.0)
    review = after(old, mass=old.mass.sort_values().to_numpy() * (old.index >= 300))
    assert review.columns[0].pattern == "rewritten"


def with_new_rows(table, **changes):
    return reviewed(table[:N], pd.concat([table[:N], table[N:].assign(**changes)]))


def test_new_rows_under_the_wrong_headings_are_held_and_a_new_site_is_not():
    table = cohort(N + 20)
    review = with_new_rows(table, site=table.term[N:], term=table.site[N:])
    assert "site: the new rows' values are like those that term had." in review.alarms
    assert not with_new_rows(table, site="Z").alarming


def test_new_rows_may_still_lack_their_details():
    table = cohort(N + 20).rename(columns={"mass": "age"})
    table.loc[:9, "term"] = "Under investigation"
    assert not with_new_rows(table, age=np.nan, site="Under investigation").alarming


def test_a_placeholder_may_become_known_or_be_cleared():
    new = cohort().assign(sex=["F", "M"] * (N // 2))
    is_late = new.index > 150
    old = new.assign(sex=new.sex.mask(is_late, "Unknown"), note=np.where(is_late, "Awaited", "OK"))
    review = reviewed(old, new.assign(note=old.note.mask(is_late)))
    assert not review.alarming
    assert "sex became known in 49 of 200 rows." in [one.sentence for one in review.columns]
    assert reviewed(old, old.assign(sex=old.sex.mask(is_late, "F"))).alarming


@pytest.mark.parametrize("name", ["days_from_onset", "days_from_surgery", "days_covid"])
def test_follow_up_has_many_names(name):
    old = cohort().rename(columns={"span": name})
    assert not after(old, **{name: old[name] + 30 * (1 - old.flag)}).alarming


def test_a_result_at_the_last_follow_up_may_move_by_a_grade():
    old = cohort().assign(nyha_last_fu=[1, 2, 2, 3, 2] * (N // 5))
    steps = np.random.default_rng(2).choice([-1, 0, 0, 0, 0, 1], N)
    assert not after(old, nyha_last_fu=(old.nyha_last_fu + steps).clip(1, 4)).alarming


def test_a_date_that_many_share_is_no_cut_off_if_some_keep_it():
    old = cohort().assign(v1=date(2021, 3, 1))
    assert after(old, v1=old.v1.mask(old.index < 130, date(2022, 3, 1))).alarming


def test_row_numbers_that_fell_a_little_are_given_no_factor():
    old = np.arange(400.0, 600)
    new = old - np.where(old < 500, 2, 2.2 + old % 2)
    assert column_reviewed(old, new).columns[0].pattern != "rescaled"


def test_a_new_year_of_surgery_is_no_other_coding():
    table = cohort(N + 20).assign(surgery_year=lambda d: 2020 + d.index % 4)
    assert not with_new_rows(table, surgery_year=2024).alarming
    table = table.rename(columns={"flag": "death_30_days"})
    assert with_new_rows(table, death_30_days=2.0).alarm_names == ["values_shifted"]


def test_rows_with_no_value_in_a_guessed_id_are_not_one_patient():
    old = cohort(1000).rename(columns={"id": "label"})
    old.insert(0, "local_id", [f"L{row}" if row < 700 else None for row in old.index])
    old["term"] = [f"Term {row % 300}" if row < 990 else "Sténose" for row in old.index]
    review = reviewed(old, old.replace("Sténose", "StÃ©nose"), ["local_id", "label"])
    assert review.columns[0].pattern == "recoded" and review.alarming


def test_whole_numbers_too_long_for_a_float_are_no_stamp():
    old = [2**62 + row for row in range(60)]
    assert column_reviewed(old, [n + 7 for n in old]).alarms == ["x: all 60 values were rewritten."]


def test_a_long_label_leaves_room_for_what_happened():
    label = {"label": "A very long label " * 14}
    old, new = (pa.table({"id": range(N), "x": cohort().mass * by}) for by in (1, 2))
    schema = old.schema.set(1, old.schema.field(1).with_metadata(label))
    (alarm,) = reviewed(old.cast(schema), new.cast(schema)).alarms
    assert alarm.endswith("…): all 200 values were multiplied by 2.") and len(alarm) < 120


@pytest.mark.parametrize("value", ["Fever of unknown origin", "TBC"])
def test_a_diagnosis_is_no_placeholder(value):
    old = cohort().replace("Heart failure", value)
    assert "values_blanked" in after(old, term=old.term.mask(old.term == value)).alarm_names


def test_a_death_of_unknown_cause_is_not_undone():
    old = cohort().assign(status=lambda d: np.where(d.flag == 1, "Dead, cause unknown", "Alive"))
    assert after(old, status=old.status.mask(old.index < 100, "Alive")).alarming


def test_an_interval_between_two_events_is_no_follow_up():
    name = "days_from_admission_to_surgery"
    old = cohort().rename(columns={"span": name})
    assert after(old, **{name: old[name] + 7}).alarming


def test_visits_that_move_on_have_not_slipped():
    old = pd.DataFrame({"id": np.repeat(range(40), 4), "visit": [1, 2, 3, 4] * 40})
    old["status"] = ["Completed", "Pending", "Scheduled", "Scheduled"] * 40
    advanced = ["Completed", "Completed", "Pending", "Scheduled"] * 40
    review = after(old, ["id", "visit"], status=old.status.mask(old.id % 4 == 0, advanced))
    assert review.columns[0].pattern == "moved_on" and not review.alarming
