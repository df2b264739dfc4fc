import shutil
from datetime import datetime
from xml.etree import ElementTree

import numpy as np
import pytest
import yaml

import hvti_assets as hvti
from tests.support.studies import (
    ADULTS,
    configure,
    contents,
    entry,
    failures,
    flip_byte,
    make_study,
    patients,
    rebuild,
    register_accepting,
    states,
)


def declare(root, **changes):
    configure(root, analysis_sets={"adults": ADULTS | changes})


@pytest.fixture
def study(tmp_path):
    frame = patients(
        8,
        Age=[10, 15, np.nan, 30, 40, 50, 60, np.nan],
        Dead=[0, 1, 0, 1, 0, 2, np.nan, 1],
        EF=[5, 50, 5, 5, 50, 50, 50, np.nan],
    )
    opened = hvti.open_study(make_study(tmp_path, frame))
    opened.register()
    return opened


def test_the_first_true_rule_claims_a_row_and_a_missing_result_keeps_it(study):
    declare(
        study.root,
        vars=["dead", "AGE"],
        exclude=[
            {"reason": "Minor", "when": "age < 18"},
            {"reason": "Low <EF>", "when": "ef < 10"},
        ],
    )
    study.cut("adults")
    assert study.load("adults").fillna(-1).to_dict("list") == {
        "dead": [0, 2, -1, 1],
        "age": [40, 50, 60, -1],
    }
    sidecar = yaml.safe_load((study.root / "datasets/adults.set.yml").read_text())
    assert sidecar["counts"] == {
        "n": 4,
        "n_events": 1,
        "n_censored": 1,
        "n_other_events": 1,
        "n_event_missing": 1,
    }
    assert (
        sidecar["attrition"]
        == study.attrition("adults")
        == [
            {
                "rule": 1,
                "reason": "Minor",
                "n_before": 8,
                "n_excluded": 2,
                "n_after": 6,
                "n_na_kept": 2,
            },
            {
                "rule": 2,
                "reason": "Low <EF>",
                "n_before": 6,
                "n_excluded": 2,
                "n_after": 4,
                "n_na_kept": 1,
            },
        ]
    )
    assert entry(study.root, "adults.parquet")["source"] == "analysis set adults of built.sas7bdat"
    assert "Low &lt;EF&gt;" in study.attrition("adults")._repr_html_()
    drawn = ElementTree.parse(study.attrition("adults").diagram().save(study.root / "flow.svg"))
    assert "Low <EF>" in "".join(drawn.getroot().itertext())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"expect": {"n": 5}}, "n is 6, where `expect` says 5"),
        ({"vars": ["dead", "agee"]}, "no column 'agee'. Did you mean 'age'"),
        ({"id": "dead"}, "must be unique.*repeats in 4 of 8 rows"),
        ({"event": "pid"}, "not a numeric column"),
        ({"event": "ef"}, "not in `vars`"),
        ({"parent": "bilt"}, "Did you mean 'built'"),
        ({"exclude": [{"reason": "x", "when": "age<-1"}]}, "rule 1.*character 4"),
        ({"exclude": [{"reason": "x", "when": True}] * 2}, "same reason"),
    ],
)
def test_a_refused_cut_writes_nothing(study, changes, message):
    study.cut()
    declare(study.root, **changes)
    before = contents(study.root)
    with pytest.raises(hvti.HvtiError, match=message):
        study.cut("adults")
    assert contents(study.root) == before


def test_a_copied_study_is_not_stale_and_an_unchanged_cut_writes_nothing(study, tmp_path_factory):
    study.cut()
    copy = shutil.copytree(
        study.root, tmp_path_factory.mktemp("copy") / "s", copy_function=shutil.copyfile
    )
    copied = hvti.open_study(copy)
    assert states(copied)["adults"] == "current"
    # R compares the time of the parent's file too, so for R the set is stale until it is cut.
    assert copied.cut("adults").sha256 == study.history("adults")[0].sha256
    parent = yaml.safe_load((copy / "datasets/adults.set.yml").read_text())["parent"]
    written = datetime.fromisoformat(parent["mtime"]).timestamp()
    assert written == pytest.approx((copy / "datasets" / parent["file"]).stat().st_mtime, abs=1e-3)
    before = contents(copy)
    assert copied.cut("adults").result == "unchanged"
    assert contents(copy) == before


@pytest.mark.parametrize("cause", ["new version", "declaration"])
def test_a_stale_set_warns_in_a_draft_and_raises_in_a_final_read(study, cause, monkeypatch):
    study.cut()
    if cause == "declaration":
        declare(study.root, exclude=[])
    else:
        rebuild(study.root)
        register_accepting(study)
    with pytest.warns(hvti.HvtiWarning, match=f"stale.*{cause}.*hvti cut adults"):
        assert len(study.load("adults")) == 6
    with pytest.raises(hvti.StaleError):
        study.load("adults", final=True)
    monkeypatch.setenv("HVTI_TEMPLATE_STRICT", "1")
    with pytest.raises(hvti.StaleError):
        study.load_arrow("adults")


def test_every_cut_is_kept_and_loads_by_version(study):
    for limit in (18, 45, 55):
        declare(study.root, exclude=[{"reason": "Young", "when": f"age < {limit}"}])
        study.cut()
    cuts = study.history("adults")
    assert [len(study.load("adults", version=cut.parquet)) for cut in cuts] == [3, 4, 6]
    assert study.attrition("adults", version=cuts[2].sha256).counts["n"] == 6
    assert study.diff("adults", cuts[2].parquet, cuts[0].parquet).rows_removed == 3
    assert failures(study) == []


def test_a_set_can_have_any_parent_and_can_be_empty(study):
    rebuild(study.root, name="echo")
    declare(study.root, parent="echo", exclude=[{"reason": "All", "when": "TRUE"}])
    with pytest.raises(hvti.HvtiError, match="hvti register echo"):
        study.cut()
    study.register()
    study.cut()
    assert study.attrition("adults")[0].n_before == 25
    assert study.load("adults").shape == (0, 3)


def test_a_cut_overwrites_no_file_of_anothers(study):
    (study.root / "datasets/adults.parquet").write_text("someone's own")
    with pytest.raises(hvti.HvtiError, match="would overwrite"):
        study.cut()
    configure(study.root, analysis_sets={"built_20261013": ADULTS})
    with pytest.raises(hvti.HvtiError, match="needs another name"):
        study.cut()
    assert (study.root / "datasets/adults.parquet").read_text() == "someone's own"


def test_a_damaged_cut_is_made_again_once_it_is_moved_away(study):
    study.cut()
    flip_byte(study.root / "datasets/adults.parquet")
    with pytest.raises(hvti.IntegrityError, match="If there is no backup"):
        study.cut("adults")
    for path in study.root.glob("datasets/adults.*"):
        path.unlink()
    study.cut()
    assert failures(study) == [] and len(study.history("adults")) == 1
