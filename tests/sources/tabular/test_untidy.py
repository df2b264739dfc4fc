"""Exports from other programs, as they come."""

import pytest

from tests.sources.tabular.reading import Read
from tests.support.needs import SHARED

UNTIDY = SHARED / "untidy"
pytestmark = pytest.mark.skipif(not UNTIDY.is_dir(), reason="the files in ../shared are absent")


def test_icd9_codes_stay_distinct():
    codes = Read(UNTIDY / "icd9_codes.csv").values["icd9"]
    assert codes == ["250.00", "250.0", "401.10", "401.1", "250"]


def test_a_redcap_label_export():
    read = Read(UNTIDY / "redcap_labels.csv")
    assert read.table.shape == (2, 8)
    assert read.values["Complete?"] == ["Complete", "Complete"]
    assert read.values["Complete?_2"] == ["Incomplete", "Complete"]


def test_proc_export_with_a_special_missing_value():
    read = Read(UNTIDY / "proc_export.csv", types={"ef": "number"})
    assert read.values["ef"] == [55, None, None, 60]
    assert read.special == [(2, "ef", ".A")]
