"""A record leaves out a condition that could name a patient by any column."""

import json
from datetime import date

import pandas as pd
import pytest

import hvti_assets as hvti
from tests.support.studies import make_study, patients

HIDDEN = "(a condition on a rare value)"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    frame = patients(
        40,
        Note=["MRN4417", *["nine"] * 9, *["ten"] * 10, *["usual"] * 20],
        Seen=[date(2020, 1, 2), *[date(2021, 1, 1)] * 39],
    )
    root = make_study(tmp_path_factory.mktemp("study"), frame)
    hvti.open_study(root).register()
    return root


def recorded(root, where):
    study = hvti.open_study(root)
    study.load(where=where, columns=["dead"])
    return study.provenance()


@pytest.mark.parametrize(
    "where",
    [
        'note == "MRN4417"',
        '"MRN4417" == note',
        'note != "MRN4417"',
        'note == "MRN4417" | age > 0',
        '!(note %in% c("usual", "MRN4417"))',
        'note %in% c("usual", "MRN4417 of another study")',
        'note == "nine"',
        "age - 4417 == 0",
        "age %in% 4417:4418",
        'seen == "2020-01-02"',
        'seen %in% as.Date(c("2020-01-02", "2021-01-01"))',
    ],
)
def test_a_constant_that_fewer_than_ten_rows_have_is_left_out(root, where):
    record = recorded(root, where)
    assert record[0].where == HIDDEN
    assert where not in json.dumps(record.to_dict()) + record.banner() + str(record)


@pytest.mark.parametrize(
    "where",
    [
        'note == "ten"',
        'note == "ten" & age > 58',
        'note %in% c("ten", "usual", "ten", "", NA)',
        "dead == 1",
        "age == dead",
        "age %in% 18:65",
        "age >= 79",
        'seen == "2021-01-01"',
    ],
)
def test_other_conditions_are_recorded(root, where):
    assert recorded(root, where)[0].where == where


@pytest.mark.parametrize("column", ["USUBJID", "patient_id", "LastName", "Enrolled"])
def test_a_patient_with_many_rows_and_no_declared_key_is_not_named(tmp_path, column):
    frame = pd.DataFrame({column: ["QUILL7"] * 20 + ["REED8"] * 20, "Dead": [0.0, 1.0] * 20})
    root = make_study(tmp_path, frame, key=[], analysis_sets={}, pipeline={"patient": "enrolled"})
    hvti.open_study(root).register()
    record = recorded(root, f'{column} == "QUILL7"')
    assert record[0].n_rows_kept == 20
    assert "QUILL7" not in json.dumps(record.to_dict()) + record.banner() + str(record)
