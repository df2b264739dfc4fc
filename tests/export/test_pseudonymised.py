import json
import random
import re
import sys
from datetime import date, datetime, timedelta

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest

import hvti_assets as hvti
from benchmarks.gate import PILOT
from hvti_assets.examples.valve import write_valve
from hvti_assets.review import streaming
from tests.support.cohort import DAYS, IDS, N, all_text, deliver, labelled, study_of
from tests.support.studies import (
    command,
    command_json,
    configure,
    contents,
    failures,
    register_accepting,
)

pytestmark = pytest.mark.filterwarnings("ignore::hvti_assets.HvtiWarning")

CUT_OFF = date(2023, 6, 30)
MARKS = [number + 0.5 for number in range(N)]
"""A measurement by which a test knows each patient again."""


def cohort(**columns):
    return {"pid": IDS, "mark": MARKS, "op_dt": DAYS, **columns}


def shared(study, folder, recipient="Acme", **options):
    """Return the exported tables, each as its rows in the order of their marks if it has those."""
    study.export(folder, pseudonymise=recipient, format="parquet", **options)
    tables = {path.stem: pq.read_table(path) for path in folder.glob("*.parquet")}
    return {n: t.sort_by("mark") if "mark" in t.column_names else t for n, t in tables.items()}


def shifts(table):
    return [(DAYS[int(row["mark"])] - row["op_dt"]).days for row in table.to_pylist()]


def plan_of(study, folder, **options):
    record = study.export(folder, pseudonymise="Acme", format="parquet", **options)
    return {one.column: one for one in record.columns}


def test_codes_and_shifts_last_for_a_recipient_and_differ_for_another(tmp_path):
    later = [day + timedelta(30) for day in DAYS]
    echo = {"PID": [id.lower() for id in IDS], "mark": MARKS, "echo_dt": later}
    study = study_of(tmp_path / "study", dm=cohort(), echo=echo)
    first = shared(study, tmp_path / "a")
    codes = first["dm"]["pid"].to_pylist()
    assert len(set(codes)) == N and first["echo"]["PID"].to_pylist() == codes
    assert pq.read_table(tmp_path / "a/dm.parquet")["pid"].to_pylist() == sorted(codes)
    assert (
        all(1 <= days <= 364 for days in shifts(first["dm"])) and len(set(shifts(first["dm"]))) > 20
    )
    pairs = zip(first["dm"]["op_dt"].to_pylist(), first["echo"]["echo_dt"].to_pylist(), strict=True)
    assert {(echo - op).days for op, echo in pairs} == {30}

    study.push(tmp_path / "mirror")
    hvti.restore_study(tmp_path / "copy", tmp_path / "mirror")
    again = [
        study,
        hvti.open_study(tmp_path / "copy"),
        hvti.open_study((tmp_path / "mirror").as_uri()),
    ]
    for number, place in enumerate(again):
        assert shared(place, tmp_path / f"b{number}", " acme ")["dm"] == first["dm"]
    with pytest.raises(hvti.HvtiError, match="cannot be kept in a mirror"):
        shared(again[-1], tmp_path / "c", "Other")
    other = shared(study, tmp_path / "c", "Other")["dm"]
    assert set(codes).isdisjoint(other["pid"].to_pylist()) and shifts(other) != shifts(first["dm"])
    assert study.log()[0].changes == "2 tables as parquet, pseudonymised for Other"
    for secret in (study.root / "datasets").glob("pseudonyms-*"):
        assert secret.read_bytes() not in all_text(tmp_path / "a") + all_text(study.root, [".lst"])
        secret.unlink()
    with pytest.raises(hvti.IntegrityError, match="Without their secret"):
        shared(study, tmp_path / "d")
    assert len(failures(study)) == 2


def test_the_command_shows_the_plan_and_writes_nothing_unless_told(tmp_path):
    study = study_of(tmp_path / "study", dm=cohort(mrn=[f"{n * 7919:07d}" for n in range(N)]))
    before, out = contents(study.root), tmp_path / "out"
    arguments = ("export", out, "--pseudonymise", "Acme", "--study", study.root)
    said = command(*arguments, input="n\n", status=1).output
    for line in ("by a code: pid", "moved back: op_dt", "record number): mrn", "Kept: mark"):
        assert line in said
    assert "--yes" in command_json(*arguments, status=1)["error"]
    assert contents(study.root) == before and not out.exists()
    assert "pseudonymised for Acme" in command(*arguments, input="y\n").output
    record = command_json("export", tmp_path / "again", *arguments[2:], "--yes")
    assert [one["action"] for one in record["columns"]] == ["coded", "kept", "moved", "left_out"]
    assert (
        "Name its recipient"
        in command("export", out, *arguments[4:], "--drop", "mrn", status=1).output
    )


def test_every_kind_of_whole_date_moves_alike_and_the_rest_are_blanked(tmp_path):
    odd = ["2020", "2020-03", "2020---15", "2020-02-30", "9999-12-31", "2020-03-08T10:00+01:00"]
    columns = cohort(
        stamp=[datetime(day.year, day.month, day.day, 10, 30, 1) for day in DAYS],
        iso=[f"{day}T10:30" for day in DAYS],
        factor=pa.array(map(str, DAYS)).dictionary_encode(),
        mixed=[f"{day}/{day + timedelta(2)}" for day in DAYS[:10]] + ["Y", "12", "3/4/2020"] * 10,
        partly=odd + list(map(str, DAYS[6:])),
        end_dt=[date(9999, 12, 31), date(1960, 1, 1), None, *DAYS[3:]],
    )
    table = shared(study_of(tmp_path / "study", dm=columns), tmp_path / "out")["dm"].to_pydict()
    days = table["op_dt"]
    assert table["stamp"] == [datetime(day.year, day.month, day.day, 10, 30, 1) for day in days]
    assert table["iso"] == [f"{day}T10:30" for day in days]
    assert table["factor"] == list(map(str, days))
    assert table["mixed"][9:13] == [f"{days[9]}/{days[9] + timedelta(2)}", "Y", "12", None]
    assert table["partly"] == [None] * 6 + list(map(str, days[6:]))
    assert table["end_dt"] == [None] * 3 + days[3:]


_RANDOM = random.Random(3)
LEFT_OUT = {
    "extract_dt": ([CUT_OFF] * N, "many patients share"),
    "v1": ([f"{CUT_OFF}T0{n % 9}:00" for n in range(N)], "many patients share"),
    "last_dt": ([CUT_OFF if n % 6 == 0 else DAYS[n] for n in range(N)], "many patients share"),
    "end_dt": ([CUT_OFF if n < 2 else DAYS[n] for n in range(N)], "many patients share"),
    "closed": ([CUT_OFF - timedelta(n % 5 * 9) for n in range(N)], "many patients share"),
    "period": ([f"FY{day.year}" for day in DAYS], "calendar years"),
    "first_name": (["Ann", "Bob"] * (N // 2), "person's name"),
    "town": (["Ely", "Rye"] * (N // 2), "address"),
    "onset": ([day.replace(day=15) for day in DAYS], "partial dates"),
    "v2": ([f"{day:%Y-%m}" for day in DAYS], "partial dates"),
    "v3": ([day.year for day in DAYS], "calendar years"),
    "v4": ([day.year + day.month / 12 for day in DAYS], "calendar years"),
    "v5": ([str(day.year) for day in DAYS], "calendar years"),
    "op_month": ([day.month for day in DAYS], "part of a calendar date"),
    "v6": ([f"{day:%A}" for day in DAYS], "part of a calendar date"),
    "v7": ([(day - date(1960, 1, 1)).days for day in DAYS], "look like dates"),
    "v8": ([int(f"{day:%Y%m%d}") for day in DAYS], "look like dates"),
    "v9": ([(day - date(1960, 1, 1)).days * 86_400.0 for day in DAYS], "look like dates"),
    "z1": ([(day - date(1960, 1, 1)).days * (day.day < 9) for day in DAYS], "look like dates"),
    "z2": ([int(f"{d:%Y%m%d}") if d.day < 9 else 99999999 for d in DAYS], "look like dates"),
    "z3": ([f"{d.toordinal() - 715_510}" if d.day < 9 else "UNK" for d in DAYS], "look like dates"),
    "z4": ([(day - date(1899, 12, 30)).days + 0.4375 for day in DAYS], "look like dates"),
    "z5": ([f"{day:%d%m%y}" for day in DAYS], "look like dates"),
    "z6": ([int(f"{day:%m%d%Y}") for day in DAYS], "look like dates"),
    "z7": ([(2010 + n) * (n < 9) for n in range(N)], "calendar years"),
    "z8": ([f"{day}T10:30:00+01:00" for day in DAYS], "cannot be moved"),
    "dx_date": ([n * 97 + 500.0 for n in range(N)], "look like dates"),
    "w1": ([f"{day:%d%b%Y}" for day in DAYS], "cannot be moved"),
    "w2": (["none"] * (N - 1) + ["3/14/20"], "cannot be moved"),
    "w3": ([f"{day.year}Q1" for day in DAYS], "cannot be moved"),
    "dob": ([day - timedelta(20_000) for day in DAYS], "birth date"),
    "born": ([day - timedelta(20_000) for day in DAYS], "birth date"),
    "last_name": ([f"Name{'abcdefgh'[n % 8]}" for n in range(N)], "person's name"),
    "surgeon": (["Smith", "Jones"] * (N // 2), "person's name"),
    "w4": ([f"{n + 100}-45-6789" for n in range(N)], "national number"),
    "w5": (["no"] * (N - 1) + ["a@example.org"], "email"),
    "subjid": (list(range(N)), "another id"),
    "w6": ([f"S{n * 31:05d}X" for n in range(N)], "belongs to one patient"),
    "w7": (_RANDOM.sample(range(3_000_000, 9_000_000), N), "belongs to one patient"),
    "w8": (list(range(1, N + 1)), "belongs to one patient"),
    "y1": (list(range(N)), "part of the patient's id"),
    "sample_no": ([n * 13 for n in range(N)], "belongs to one patient"),
    "w9": ([f"scan_{id.lower()}a" for id in IDS], "contains the patient's id"),
    "x1": (["none"] * (N - 1) + [IDS[0]], "contains the patient's id"),
    "comment": (["seen twice"] * N, "free text"),
    "x2": (["none"] * (N - 1) + ["fell at her daughter's farm"], "free text"),
    "x3": ([b"\x00"] * N, "cannot be searched"),
    "age2": ([400.0 * n + 0.5 for n in range(N)], "unknown unit"),
}
KEPT = {
    "sex": ["F", "M"] * (N // 2),
    "race": ["WHITE"] * (N - 1) + ["AMERICAN INDIAN OR ALASKA NATIVE"],
    "by_phone": [0, 1] * (N // 2),
    "fu_days": _RANDOM.sample(range(30, 3000), N),
    "creat": [f"{0.5 + n / 50:.2f}" for n in range(N)],
    "platelets": [150_000 + 3000 * n for n in range(N)],
    "bp": ["120/80", "130/85"] * (N // 2),
    "site_id": [701, 702] * (N // 2),
    "visit_month": [3, 6] * (N // 2),
    "dose": [0, 2000] * (N // 2),
    "stage": [95, 96] * (N // 2),
}


def test_what_could_give_a_patient_or_the_shift_away_is_left_out_and_no_more(tmp_path):
    columns = cohort(**KEPT, **{name: values for name, (values, _) in LEFT_OUT.items()})
    study = study_of(tmp_path / "study", {"pipeline": {"patient": "pid"}}, dm=columns)
    plan = plan_of(study, tmp_path / "out")
    wrong = {n: plan[n].why for n, (_, why) in LEFT_OUT.items() if why not in (plan[n].why or "")}
    assert wrong == {}
    table = pq.read_table(tmp_path / "out/dm.parquet").sort_by("mark")
    assert table.column_names == ["pid", "mark", "op_dt", *KEPT]
    assert table.select(list(KEPT)).to_pydict() == KEPT


def test_a_time_since_the_registry_began_is_a_date_in_every_table(tmp_path):
    days = [(day - date(2015, 1, 1)).days for day in DAYS]
    years = [None, *(round(n / 365.25, 2) for n in days[1:])]
    columns = cohort(iv_opyrs=years, op_day=days, to_end=[2400 - n for n in days])
    study = study_of(tmp_path / "study", dm=columns, fit={"pid": IDS, "iv_opyrs": years})
    tables = shared(study, tmp_path / "a")
    assert tables["dm"].column_names == ["pid", "mark", "op_dt", "to_end"]
    assert tables["fit"].column_names == ["pid"]


@pytest.mark.parametrize("filler", [999_999, 99_999_999])
def test_a_time_since_one_day_is_known_though_most_rows_have_a_filler(tmp_path, filler):
    columns = {"pid": [f"P{n:04}" for n in range(400)]}
    for seed in range(12):
        chance = random.Random(seed)
        days = [chance.randrange(1000, 4650) if chance.random() < 0.3 else None for _ in range(400)]
        columns[f"reop{seed}"] = [n and date(2008, 5, 1) + timedelta(n) for n in days]
        columns[f"t{seed}"] = [round(n / 365.25, 2) if n else float(filler) for n in days]
    plan = plan_of(study_of(tmp_path / "study", dm=columns), tmp_path / "a")
    assert {plan[f"t{seed}"].action for seed in range(12)} == {"left_out"}


def test_the_plan_names_the_time_to_a_cut_off_and_not_its_flag(tmp_path):
    study = study_of(tmp_path / "study", dm=cohort(futime=MARKS, cnsr=[0, 1] * (N // 2)))
    notes = study.export(tmp_path / "out", pseudonymise="Acme").notes
    assert any(note.endswith("which may be dm.futime.") for note in notes)


def test_busy_days_of_a_large_registry_are_not_taken_for_a_cut_off(tmp_path):
    rng, n = random.Random(5), 20_000
    days = [day for i in range(900) if (day := DAYS[0] + timedelta(i)).weekday() < 5 or i % 3 == 0]
    weights = [(12, 9, 9, 8, 5, 1, 1)[day.weekday()] for day in days]
    seen = rng.choices(days, weights, k=n)
    censored = [days[400] if rng.random() < 0.02 else day for day in seen]
    table = {"pid": list(range(n)), "seen": seen, "censored": censored}
    plan = plan_of(study_of(tmp_path / "study", dm=table), tmp_path / "out")
    assert (plan["seen"].action, plan["censored"].action) == ("moved", "left_out")


def test_a_made_up_first_of_the_year_is_blanked_with_its_study_day(tmp_path):
    flags = ["M", *[""] * (N - 1)]
    columns = cohort(ASTDT=[date(2020, 1, 1), *DAYS[1:]], ASTDTF=flags, ASTDY=[3.0] * N)
    table = shared(study_of(tmp_path / "study", ae=columns), tmp_path / "out")["ae"]
    assert (table["ASTDT"].null_count, table["ASTDY"].to_pylist()[:2]) == (1, [None, 3.0])


def test_ages_from_90_become_90_in_their_own_unit(tmp_path):
    def four(*values):
        return list(values) * (N // 4)

    columns = cohort(
        age_op=four(89.9, 90.0, 103.5, None),
        age_text=four("89", "93 years", ">95", ""),
        age_days=four(100, 400, 40_000, 32_000),
        AGE=four(100, 100, 1200, 95),
        AGEU=four("MONTHS", "YEARS", "MONTHS", "DAYS"),
        coded=four(99, 98, 50, 50),
        wfa=four(95, 99, 50, 50),
    )
    described = labelled(
        columns,
        coded={"label": "Age of donor", "value_labels": '{"99": "Unknown"}'},
        wfa="Weight for age percentile",
    )
    table = shared(study_of(tmp_path / "study", dm=described), tmp_path / "out")["dm"]
    assert table.drop_columns(["pid", "mark", "op_dt", "AGEU"]).slice(0, 4).to_pydict() == {
        "age_op": [89.9, 90.0, 90.0, None],
        "age_text": ["89", "90", "90", ""],
        "age_days": [100, 400, 32_872, 32_000],
        "AGE": [100, 90, 1080, 95],
        "coded": [99, 90, 50, 50],
        "wfa": [95, 99, 50, 50],
    }


def test_keep_and_drop(tmp_path):
    columns = cohort(
        extract_dt=[CUT_OFF] * N,
        relid=[f"{id}-E1" for id in IDS],
        note=[f"Seen at home on {day}, and well" for day in DAYS],
        kin=["none"] * (N - 1) + [f"sister of {IDS[0]}"],
        site=["A"] * N,
    )
    study = study_of(tmp_path / "study", dm=columns, vs=cohort(site=["A"] * N))
    tables = shared(study, tmp_path / "a", keep=["EXTRACT_DT", "relid", "note"], drop="dm.site")
    dm = tables["dm"].to_pydict()
    assert "site" not in dm and "site" in tables["vs"].column_names
    assert dm["extract_dt"] == [CUT_OFF] * N and dm["relid"] == [f"{c}-E1" for c in dm["pid"]]
    assert dm["note"] == [f"Seen at home on {day}, and well" for day in dm["op_dt"]]
    for options, cause in [
        ({"keep": "kin"}, r"id was found in dm\.kin"),
        ({"keep": "pid"}, "always becomes a code"),
        ({"drop": "sight"}, "Did you mean 'site'"),
        ({"drop": "site", "keep": "vs.site"}, "both to be kept and dropped"),
    ]:
        with pytest.raises(hvti.HvtiError, match=cause) as refusal:
            shared(study, tmp_path / "b", **options)
        assert IDS[0] not in str(refusal.value) and not (tmp_path / "b").exists()


def test_a_relative_s_number_is_found_among_zeros_and_words(tmp_path):
    ids = random.Random(1).sample(range(400_000, 900_000), N)
    twins = [ids[1], ids[0], *[0] * (N - 2)]
    columns = cohort(pid=ids, twin=twins, kin=[str(id or "none") for id in twins])
    study = study_of(tmp_path / "study", dm=columns | {"donorage": [95.5, 40.0] * (N // 2)})
    table = shared(study, tmp_path / "a")["dm"]
    assert table.column_names == ["pid", "mark", "op_dt", "donorage"]
    assert set(table["donorage"].to_pylist()) == {90, 40}
    with pytest.raises(hvti.HvtiError, match=r"id was found in dm\.kin"):
        shared(study, tmp_path / "b", keep=["kin"])


def test_a_removed_patient_s_id_is_still_searched_for_and_so_is_the_message(tmp_path):
    columns = pa.table(cohort(twin=["none"] * (N - 1) + [IDS[0]]))
    study = study_of(tmp_path / "study", dm=columns)
    register_accepting(deliver(study.root, dm=columns.slice(1)), "dm")
    assert plan_of(study, tmp_path / "a")["twin"].why == "contains the patient's id"
    with pytest.raises(hvti.HvtiError, match="id was found in the message"):
        shared(study, tmp_path / "b", message=f"Without {IDS[0]}")


def test_a_query_of_patients_without_their_ids_is_refused_after_an_opt_out(tmp_path):
    queries = {"a": "select mark from dm", "b": "select * from a", "c": "select * from sites"}
    settings = {"pipeline": {"derived": {name: {"sql": sql} for name, sql in queries.items()}}}
    study = study_of(tmp_path / "study", settings, dm=cohort(), sites={"beds": [3, 4]})
    study.opt_out(IDS[0], message="By letter")
    for name in "ab":
        with pytest.raises(hvti.HvtiError, match=f"cannot be taken out of {name}"):
            shared(study, tmp_path / name, names=["dm", name])
    assert len(shared(study, tmp_path / "c", names=["dm", "c"])["c"]) == 2


def test_short_ids_are_known_in_their_own_rows(tmp_path):
    numbers = [3 * n + 1 for n in range(N)]
    dm = {"pid": [f"{n:03d}" for n in numbers], "mark": MARKS, "grade": [1, 4] * (N // 2)}
    lb = {"pid": list(map(float, numbers)), "mark": MARKS, "copy": numbers}
    lb["tube"] = [f"T-{n:03d}" for n in numbers]
    study = study_of(tmp_path / "study", dm=dm, lb=lb)
    tables = shared(study, tmp_path / "a")
    assert tables["lb"] == tables["dm"].drop_columns("grade")
    with pytest.raises(hvti.HvtiError, match="copy cannot be kept"):
        shared(study, tmp_path / "b", keep="copy")


@pytest.mark.parametrize("format", ["xpt", "parquet", "csv", "xlsx"])
def test_no_file_holds_what_was_left_out(tmp_path, format):
    levels = pa.array(["Common"] * (N - 1) + ["Rarity"]).dictionary_encode()
    columns = cohort(disease=levels, extract_dt=[CUT_OFF] * N)
    columns |= {"surname": [f"Quimby{'abcde'[n % 5]}" for n in range(N)], IDS[3]: [1] * N}
    described = labelled(
        columns | {"twin": [1] * N, "wave": [1] * N},
        wave={"value_labels": f'{{"1": "Seen on {CUT_OFF}"}}'},
        pid={"label": "Patient", "format": "$5", "value_labels": f'{{"{IDS[1]}": "Quimby"}}'},
        op_dt={"label": "Operated on", "format": "YYMMDD10"},
        twin={"value_labels": f'{{"1": "Twin of {IDS[2]}"}}'},
    )
    reason = f"{IDS[0]} moved away"
    itt = {"parent": "dm", "id": "pid", "vars": ["pid", "mark"]}
    itt["exclude"] = [{"reason": reason, "when": f"pid == '{IDS[0]}'"}]
    study = deliver(configure(tmp_path / "study", analysis_sets={"itt": itt}), dm=described)
    study.register(extract_date=CUT_OFF)
    study.cut()
    study.tag(f"cut{CUT_OFF:%Y%m%d}")
    study.opt_out(IDS[-1], message="Asked")
    out = tmp_path / "out"
    record = study.export(out, pseudonymise="Acme", format=format, at=f"cut{CUT_OFF:%Y%m%d}")
    assert [table.n_rows for table in record.tables] == [N - 1, N - 2]
    text = all_text(out).decode("latin-1") + str(record.columns)
    for secret in (*IDS, "Quimby", "Rarity", "moved away", str(CUT_OFF), f"{CUT_OFF:%Y%m%d}"):
        assert secret not in text
    readme, dictionary = ((out / name).read_text() for name in ("README.md", "dictionary.csv"))
    assert "pseudonymised for Acme" in readme and "Left out (named like a person" in readme
    assert not re.search("de-?identified|anonym", text, re.IGNORECASE)
    codebook = (out / "codebook.html").read_text()
    assert "Operated on" in codebook and "surname" not in codebook and "extract_dt" not in codebook
    assert '"Operated on","YYMMDD10"' in dictionary and "surname" not in dictionary


def test_rows_and_tables_without_a_patient_have_no_dates(tmp_path):
    sites = {"site": ["A", "B"], "opened": DAYS[:2]}
    study = study_of(tmp_path / "study", dm=cohort(pid=["", None, *IDS[2:]]), sites=sites)
    tables = shared(study, tmp_path / "out")
    assert tables["sites"].to_pydict() == {"site": ["A", "B"]}
    assert tables["dm"].slice(0, 2).select(["pid", "op_dt"]).to_pydict() == {
        "pid": [None, None],
        "op_dt": [None, None],
    }


def test_a_table_with_other_ids_is_shuffled_and_refused_after_an_opt_out(tmp_path):
    other = {"SUBJID": list(range(N)), "bp": MARKS}
    study = study_of(tmp_path / "study", dm={"USUBJID": IDS}, other=other)
    bp = shared(study, tmp_path / "a")["other"].to_pydict()
    assert list(bp) == ["bp"] and sorted(bp["bp"]) == MARKS != bp["bp"]
    study.opt_out(IDS[0], message="Asked")
    with pytest.raises(hvti.HvtiError, match="cannot be taken out of other"):
        shared(study, tmp_path / "b")


@pytest.mark.parametrize(
    ("ids", "cause"),
    [(["007", "7"], "several ways"), ([1.0], "cannot be matched"), ([2.0**60], "more digits")],
)
def test_ids_that_are_in_doubt_are_refused(tmp_path, ids, cause):
    study = study_of(tmp_path / "study", dm=cohort(), lb={"pid": ids})
    with pytest.raises(hvti.HvtiError, match=cause):
        shared(study, tmp_path / "out")


def test_empty_tables_and_odd_types_go_through(tmp_path):
    odd = cohort(
        nothing=pa.nulls(N),
        endless=[float("inf"), float("nan")] * (N // 2),
        age=pa.array([95] * N, pa.decimal128(5, 1)),
        wide=pa.array(map(str, DAYS), pa.large_string()),
        zoned=pa.array([datetime(d.year, d.month, d.day) for d in DAYS], pa.timestamp("ns", "CET")),
    )
    study = study_of(tmp_path / "study", dm=odd, empty=pa.table(odd).slice(0, 0))
    tables = shared(study, tmp_path / "out")
    assert tables["dm"].column_names == tables["empty"].column_names == list(odd)
    row = tables["dm"].to_pylist()[0]
    assert (row["age"], row["wide"], row["zoned"].date()) == (90, str(row["op_dt"]), row["op_dt"])


def test_an_opt_out_made_while_the_plan_is_on_show_stops_it(tmp_path):
    study = study_of(tmp_path / "study", dm=cohort())
    with pytest.raises(hvti.HvtiError, match="opt-outs changed"):
        shared(study, tmp_path / "out", confirm=lambda _: study.opt_out(IDS[0], message="Asked"))
    assert not (tmp_path / "out").exists()


def test_a_table_that_spills_keeps_its_rows_and_special_missing_codes(tmp_path, monkeypatch):
    write_valve(tmp_path / "study")
    study = hvti.open_study(tmp_path / "study")
    study.register()
    study.opt_out(["V0001", "V0200"], message="Asked")
    whole = shared(study, tmp_path / "a")
    monkeypatch.setattr(streaming, "WINDOW_ROWS", 37)
    monkeypatch.setattr(streaming, "HELD_BYTES", 1000)
    assert shared(study, tmp_path / "b") == whole
    built, codes = whole["built"].to_pandas(), pd.read_csv(tmp_path / "b/built.missing.csv")
    own = study.load("built")
    coded = own.iloc[study.special_missing("built").row].query("pid not in ('V0001', 'V0200')")
    assert sorted(built.CREAT[codes.row - 1]) == sorted(coded.creat) and len(built) == len(own) - 2
    echo = whole["echo"].to_pandas()
    assert echo.PID.is_monotonic_increasing
    assert echo.groupby("PID").ECHO_DT.is_monotonic_increasing.all()


@pytest.mark.slow
@pytest.mark.skipif(not PILOT.is_dir(), reason="the pilot trial in ../shared is absent")
def test_the_pilot_trial_still_joins_and_has_its_survival_times(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.syspath_prepend(PILOT)
    from deliveries import deliver as deliver_month

    deliver_month(13, tmp_path / "study/input_files")
    study = hvti.open_study(configure(tmp_path / "study"))
    study.register()
    study.export(tmp_path / "out", pseudonymise="Acme")

    def read(name):
        return pyreadstat.read_xport(tmp_path / f"out/{name}.xpt")[0].rename(columns=str.lower)

    def joined(load):
        """Each patient's rows, known again by the measurements that only they have."""
        known = ["heightbl", "weightbl", "durdis", "mmsetot"]
        rows = (
            load("adtte")
            .merge(load("adsl")[["usubjid", *known]])
            .merge(load("dm")[["usubjid", "rfstdtc"]])
        )
        rows["events"] = rows.usubjid.map(load("ae").usubjid.value_counts())
        assert not rows.duplicated(known).any()
        return rows.sort_values(known, ignore_index=True)

    own, theirs = joined(study.load), joined(read)
    assert theirs[["aval", "cnsr", "trta", "events"]].values.astype(str).tolist() == (
        own[["aval", "cnsr", "trta", "events"]].values.astype(str).tolist()
    )
    moved = [pd.to_datetime(own[c]) - pd.to_datetime(theirs[c]) for c in ("startdt", "rfstdtc")]
    assert moved[0].dt.days.between(1, 364).all() and (moved[0] == moved[1]).all()
    assert not {"adt", "trtedt"} & set(theirs)

    text, shift = all_text(tmp_path / "out"), dict(zip(theirs.usubjid, moved[0], strict=True))
    assert not [id for id in study.load("dm").usubjid if id.encode() in text]
    ids = dict(zip(theirs.usubjid, own.usubjid, strict=True))
    n_checked = 0
    for name in (path.stem for path in (tmp_path / "out").glob("*.xpt")):
        after = read(name)
        for column in (c for c in after if c.endswith(("dtc", "dt")) and "usubjid" in after):
            rows = after[after.usubjid.isin(shift) & after[column].astype(str).str.match(r"\d")]
            days = pd.to_datetime(rows[column].astype(str).str[:10], format="%Y-%m-%d")
            back = {
                (ids[c], str(day + shift[c])[:10])
                for c, day in zip(rows.usubjid, days, strict=True)
            }
            before = study.load(name, columns=["usubjid", column])
            assert back <= set(
                zip(before.usubjid, before[column].astype(str).str[:10], strict=True)
            )
            n_checked += len(back)
    assert n_checked > 10_000


def test_a_date_that_has_lost_its_format_is_blanked_however_many_have(tmp_path):
    def every_third(spell):
        return [spell(day) if n % 3 == 0 else str(day) for n, day in enumerate(DAYS)]

    columns = cohort(
        discharged=every_third(lambda day: str((day - date(1899, 12, 30)).days)),
        echo_date=every_third(lambda day: f"{day.month}/{day.day}"),
        answer=every_third(lambda day: "12"),
    )
    table = shared(study_of(tmp_path / "study", dm=columns), tmp_path / "out")["dm"]
    assert table["answer"].to_pylist()[::3] == ["12"] * len(DAYS[::3])
    for name in ("discharged", "echo_date"):
        assert set(table[name].to_pylist()[::3]) == {None} and table[name][1] == table["answer"][1]


def test_a_few_ids_among_other_numbers_are_found_and_a_chance_one_is_not(tmp_path):
    ids = random.Random(1).sample(range(100_000, 999_999), N)
    others = [500_000 + 37 * n for n in range(N)]
    columns = cohort(
        pid=ids,
        twin=[ids[1], ids[0], 555_002, *[None] * (N - 3)],
        donor_id=[*ids[:2], *others[:3] * N][:N],
        cost=[ids[0], *others[:3] * N][:N],
    )
    plan = plan_of(study_of(tmp_path / "study", dm=columns), tmp_path / "out")
    actions = [plan[name].action for name in ("twin", "donor_id", "cost")]
    assert actions == ["left_out", "left_out", "kept"]


@pytest.mark.parametrize(("name", "first"), [("studynr", 1001), ("record_id", 1), ("who", 1)])
def test_short_ids_under_another_heading_are_left_out(tmp_path, name, first):
    ids = list(range(first, first + N))
    lb = {name: ids * 2, "mark": MARKS * 2, "stage": [first, first + 1] * N}
    study = study_of(tmp_path / "study", dm=cohort(pid=ids), lb=lb)
    assert shared(study, tmp_path / "a")["lb"].column_names == ["mark", "stage"]
    study.opt_out(ids[3], message="By letter")
    with pytest.raises(hvti.HvtiError, match="cannot be taken out of lb"):
        shared(study, tmp_path / "b")


def test_what_only_mentions_an_age_is_never_capped(tmp_path):
    values = [float(60 + 2 * (n % 25)) for n in range(N)]
    labels = {
        "years": "Age in years at 6 months visit",
        "later": "Age at 6 months",
        "seen": "Last seen at age",
        "child": "Age at visit 1 (months)",
        "egfr": "eGFR (from creatinine, age and sex)",
        "weight": "Weight at age 18 (kg)",
    }
    columns = cohort(**dict.fromkeys(labels, values), ptdob=DAYS, dateofbirth=DAYS)
    columns |= {"endobx_dt": DAYS, "lot": ["2304E317", "77001"] * (N // 2)}
    study = study_of(tmp_path / "study", dm=labelled(columns, **labels))
    table = shared(study, tmp_path / "out", keep=["egfr"])["dm"]
    assert {max(table[name].to_pylist()) for name in ("years", "later", "seen")} == {90}
    assert table["egfr"].to_pylist() == table["child"].to_pylist() == values
    assert {"endobx_dt", "lot"} <= set(table.column_names)
    assert {"weight", "ptdob", "dateofbirth"}.isdisjoint(table.column_names)


def test_spss_seconds_are_dates_and_its_codes_stay_beside_an_age_unless_they_are_one(tmp_path):
    seconds = [86_400.0 * (day - date(1582, 10, 14)).days for day in DAYS]
    ages = [-99.0, 97.0, 99.0, *(40.0 + n % 30 for n in range(N - 3))]
    study = study_of(tmp_path / "study", dm=cohort())
    (study.root / "input_files").mkdir()
    pyreadstat.write_sav(
        pd.DataFrame({"pid": IDS, "age": ages, "surgery": seconds}),
        study.root / "input_files/fu.sav",
        missing_ranges={"age": [-99, 97, 99]},
        variable_value_labels={"age": {99: "Not known"}},
    )
    study.register("fu")
    record = study.export(tmp_path / "out", pseudonymise="Acme", format="csv")
    assert {one.column: one.action for one in record.columns}["surgery"] == "left_out"
    assert sorted(pd.read_csv(tmp_path / "out/fu.missing.csv")["code"]) == [-99, 99]


def test_free_text_that_is_kept_as_labels_is_left_out_though_no_row_has_it(tmp_path):
    labels = json.dumps({str(code): f"Mr Smith fell {code}" for code in range(1, 4)})
    table = labelled(cohort(comment=pa.nulls(N, pa.float64())), comment={"value_labels": labels})
    shared(study_of(tmp_path / "study", dm=table), tmp_path / "out")
    assert b"Smith" not in all_text(tmp_path / "out")
