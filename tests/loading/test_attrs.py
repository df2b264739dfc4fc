import copy
import pickle

import pandas as pd
import pyarrow as pa
import pytest

from hvti_assets.loading.frames import analyst_frame
from hvti_assets.loading.reading import Loaded
from hvti_assets.sources.table import Column

ATTRS = {
    "labels": {"sex": "Sex"},
    "formats": {"sex": "SEXF"},
    "value_labels": {"sex": {"1": "Male"}},
}


@pytest.fixture
def frame():
    column = Column("Sex", pa.float64(), "Sex", "SEXF", {"1": "Male"})
    return analyst_frame(Loaded(pa.table({"Sex": [1.0]}), [column], 1, ""), False, False)


def test_taking_a_column_copies_no_labels(frame):
    assert all(frame["sex"].attrs[key] is frame.attrs[key] for key in ATTRS)


def test_attrs_survive_what_analysts_do(frame, tmp_path):
    frame.to_parquet(tmp_path / "t.parquet")
    pickled = pickle.dumps(frame)
    assert b"hvti" not in pickled
    for result in (
        frame.copy(),
        copy.deepcopy(frame),
        pd.concat([frame, frame]),
        pickle.loads(pickled),
        pd.read_parquet(tmp_path / "t.parquet"),
    ):
        assert result.attrs == ATTRS


def test_a_change_to_one_frame_never_reaches_another(frame):
    other = frame.copy()
    with pytest.raises(TypeError, match="Replace it"):
        other.attrs["value_labels"]["sex"]["1"] = "Man"
    other.attrs["labels"] |= {"bmi": "BMI"}
    assert other.attrs["labels"] == {"sex": "Sex", "bmi": "BMI"}
    assert frame.attrs == ATTRS
