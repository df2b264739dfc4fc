import pandas as pd
import pyarrow as pa
import pytest

import hvti_assets as hvti
from hvti_assets.sources.parquet.writer import CheckedWriter
from hvti_assets.sources.plain_types import factor_type
from hvti_assets.sources.table import Column
from tests.support.r_study import version_keys, write_manifest
from tests.support.studies import ADULTS, make_study, patients

LEVELS = ["placebo", "unused", "drug"]


def test_a_factor_that_r_registered_keeps_its_levels_in_a_load_and_a_cut(tmp_path):
    make_study(tmp_path, analysis_sets={"adults": ADULTS | {"vars": ["pid", "dead", "arm"]}})
    arm = pd.Categorical(["placebo", "drug", None, "drug"], LEVELS, ordered=True)
    version = version_keys(tmp_path / "datasets", patients(4, Arm=arm), "2026-10-13")
    write_manifest(tmp_path, {"file": "built.sas7bdat", "role": "source", **version})
    study = hvti.open_study(tmp_path)
    study.cut("adults")
    for name, values in (("built", arm), ("adults", arm[1:])):
        loaded = study.load(name).arm.array
        assert (list(loaded.categories), loaded.ordered) == (LEVELS, True)
        assert list(loaded.codes) == list(values.codes)


def test_a_value_outside_the_levels_is_never_made_missing(tmp_path):
    column = Column("arm", factor_type(), levels=tuple(LEVELS))
    with (
        pytest.raises(hvti.HvtiError, match="arm has a value that is none of its levels"),
        CheckedWriter(tmp_path / "t.parquet", [column]) as writer,
    ):
        writer.write([pa.array(["drug", "sham"])])
