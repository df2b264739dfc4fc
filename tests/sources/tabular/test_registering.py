import pytest

import hvti_assets as hvti
from hvti_assets.sources.tabular import grid


def test_a_table_whose_last_row_changes_a_type_registers_and_verifies(tmp_path, monkeypatch):
    monkeypatch.setattr(grid, "BLOCK_CELLS", 100)
    monkeypatch.setattr(grid, "KEPT_BYTES", 0)
    (tmp_path / "_study.yml").write_text(
        "study: valve\nbuilt: t.csv\npipeline: {datasets: {built: {types: {ef: number}}}}\n"
    )
    (tmp_path / "datasets").mkdir()
    (tmp_path / "datasets" / "t.csv").write_text(
        "ef,icd9\n" + "55,250\nA,250\n" * 200 + "B,250.0\n"
    )
    study = hvti.open_study(tmp_path)
    with pytest.warns(hvti.HvtiWarning, match="Codes stay text"):
        study.register("built")
    frame = study.load("built")
    assert frame["icd9"].tolist() == ["250"] * 400 + ["250.0"]
    assert frame["ef"].count() == 200
    assert {finding.status for finding in study.verify(deep=True)} == {"OK"}
