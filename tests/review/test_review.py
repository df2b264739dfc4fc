import numpy as np
import pandas as pd
import pytest

import hvti_assets as hvti
from tests.review.tables import opened, reviewed
from tests.support.converting import converted
from tests.support.needs import SHARED
from tests.support.studies import contents, make_study, patients, write_sas

UNTIDY = SHARED / "untidy"


def review_of(root, frame, before=None, **options):
    study = hvti.open_study(make_study(root, before))
    study.register()
    write_sas(root / "datasets/built.sas7bdat", frame, "2026-10-21", **options)
    return study.review("built")


def test_a_review_counts_what_changed_and_writes_nothing(tmp_path):
    frame = patients(23, BMI=25.0).drop(index=3)
    frame.loc[[1, 2], "Age"] = [99, np.nan]
    frame.loc[2, "Dead"] = 1
    review = review_of(tmp_path, frame.iloc[::-1], column_labels={"Age": "<script>Age</script>"})
    before = contents(tmp_path)
    assert (review.rows_old, review.rows_new, review.cols_added) == (20, 22, ["BMI"])
    assert (review.rows_added, review.rows_removed, review.rows_changed) == (3, 1, 2)
    assert review.cells_changed == {"Age": 2, "Dead": 1}
    assert review.missing_changes == [{"column": "Age", "old": 0, "new": 1}]
    assert review.label_changes == [{"column": "Age", "old": "", "new": "<script>Age</script>"}]
    assert not review.alarming and "<script>" not in review._repr_html_()
    cells = review.changed_cells().fillna(-1)
    assert cells.to_numpy().tolist() == [
        ["P001", "age", 41, 99],
        ["P002", "age", 42, -1],
        ["P002", "dead", 0, 1],
    ]
    assert contents(tmp_path) == before

    study = hvti.open_study(tmp_path)
    study.register()
    diff = study.diff("built", "built_20261013.parquet", "built_20261021.parquet")
    assert diff.to_dict() == review.to_dict() | {
        "new": "built_20261021.parquet",
        "id": None,
        "sets": [],
    }
    assert not study.review("built").changed


@pytest.mark.parametrize(
    ("frame", "alarm"),
    [
        (patients().drop(columns="Dead"), "1 column dropped: Dead."),
        (patients(Age="old"), "1 column retyped: Age (number to text)."),
        (patients(Age=np.nan), "1 column gone wholly missing: Age."),
        (pd.concat([patients(), patients(2)]), "The key (pid) repeats in 2 of 22 rows."),
        (patients(18), "2 of 20 rows lost (10%)."),
        (patients(23).iloc[3:], "3 of 20 rows lost (15%)."),
        (patients(19), None),
    ],
)
def test_what_is_alarming(tmp_path, frame, alarm):
    assert review_of(tmp_path, frame).alarms == ([alarm] if alarm else [])


def test_a_change_of_special_missing_code_is_reported(tmp_path):
    frame = patients(EF=pd.Series(["A", *[1.0] * 19], dtype=object))
    review = review_of(
        tmp_path, frame, patients(EF=[np.nan, *np.ones(19)]), missing_user_values={"EF": ["A"]}
    )
    assert review.special_missing_changes == [{"column": "EF", "code": ".A", "old": 0, "new": 1}]


def test_a_wide_table_agrees_with_a_plain_comparison(tmp_path):
    rng = np.random.default_rng(3)
    old = patients(300, **{f"x{n}": rng.choice([1, 2, np.nan], 300) for n in range(60)})
    edits = pd.DataFrame(rng.random(old.shape) < 0.004, columns=old.columns).assign(PID=False)
    review = review_of(tmp_path, old.mask(edits, -5).sample(frac=1, random_state=1), old)
    assert review.cells_changed == {name: n for name, n in edits.sum().items() if n}
    assert review.rows_changed == edits.any(axis=1).sum()
    assert len(review.changed_cells()) == edits.sum().sum()


def test_without_a_key_one_is_found(tmp_path):
    study = hvti.open_study(make_study(tmp_path, key=None))
    assert study.review().rows_old is None
    study.register()
    write_sas(
        tmp_path / "datasets/built.sas7bdat", patients(25).replace({41.0: 14.0}), "2026-10-21"
    )
    review = study.review()
    assert (review.key, review.matched_by, review.rows_added) == ([], ["PID"], 5)
    assert "Rows by key (PID), found in the data: 5 added" in str(review)
    assert review.changed_cells().to_numpy().tolist() == [["P001", "age", 41, 14]]


@pytest.mark.skipif(not UNTIDY.is_dir(), reason="the untidy files in ../shared are absent")
def test_rounding_is_counted_apart():
    old, new = (opened(converted(UNTIDY / f"noise_{age}.xpt").table) for age in ("old", "new"))
    review = reviewed(old, new, ["pid"])
    assert (review.rows_changed, review.rows_rounded) == (1, 108)
    assert review.changed_cells()["pid"].tolist() == [5]
