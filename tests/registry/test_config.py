import pytest

import hvti_assets as hvti
from tests.support.studies import command_json, configure, make_study, patients, states, write_sas

BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("built: built.sas7bdat", "`study` is required"),
        ("study: s\nbulit: built.sas7bdat", "'bulit'. Did you mean 'built'"),
        ("study: s\nanalysis_set: {}", "Did you mean 'analysis_sets'"),
        ("study: s\nbuilt: built", "`built` needs its extension"),
        ("study: s\nbuilt: ../built.sas7bdat", "plain file name"),
        (
            "study: s\npipeline: {registre: auto}",
            "`pipeline` has the unknown key 'registre'. Did you mean 'register'",
        ),
        ("study: s\npipeline: {register: atuo}", "`pipeline.register`.*Did you mean 'auto'"),
        (
            "study: s\npipeline: {datasets: {built: {encoding: cp125}}}",
            "built.encoding`.*Did you mean 'cp1252'",
        ),
        ("study: s\npipeline: {datasets_folder: ../x}", "directly inside the study"),
        ("study: s\nadditional_datasets: {study: {built: a.xpt}}", "needs another name"),
        ("study: s\nbuilt: a.xpt\nadditional_datasets: {b: {built: A.csv}}", "same stem"),
        ("study: s\nadditional_datasets: {b: {built: b.xpt, kind: combined}}", "`parents`"),
        ("study: s\nadditional_datasets: {b: {built: b.xpt, kind: combined, parents: b}}", "cycle"),
        (
            "study: s\nadditional_datasets: {b: {built: b.xpt, kind: combined, parents: bilt}}",
            "Did you mean 'built'",
        ),
        ("study: s\nanalysis_sets: {../up: {id: pid, vars: age}}", "needs another name"),
        (
            "study: s\nanalysis_sets: {a: {id: pid, var: age}}",
            "analysis_sets.a`.*Did you mean 'vars'",
        ),
        ("study: s\nanalysis_sets: {a: {exclude: [{when: ! is.na(x)}]}}", "needs quotes"),
        ("study: s\nanalysis_sets: {a: {exclude: [{when: !is.na(x) }]}}", "needs quotes"),
        (
            "study: s\nanalysis_sets: {a: {id: pid, vars: pid, exclude: [{when: x %in% c(1, 2)}]}}",
            "comma needs quotes",
        ),
        ("study: s\nencoding: cp1252", "belongs under `pipeline`"),
        (
            "study: s\nadditional_datasets: {b: {built: b.csv, types: {}}}",
            "belongs under `pipeline.datasets",
        ),
        ("study: s\nstudy: t", "line 2: the key study is given twice"),
        ("- study", "must be a mapping"),
        pytest.param(BOMB, "holds over", id="aliases"),
    ],
)
def test_a_mistake_names_its_key_and_the_nearest_spelling(tmp_path, text, message):
    (make_study(tmp_path) / "_study.yml").write_text(text)
    with pytest.raises(hvti.HvtiError, match=f"_study.yml.*{message}"):
        hvti.open_study(tmp_path).status()


def test_rs_spellings_and_other_keys_are_accepted(tmp_path):
    text = """\ufeffstudy: 2026
built: built.sas7bdat
built_by: the usual program
key: [pid]
population: .na.character
cohort: {n: 20}
additional_datasets: []
analysis_sets:
  odd: {id: pid, vars: [n, no, on], expect: {n: 20}}
"""
    (make_study(tmp_path, patients(n=20, NO=1.0, on=2.0, N=3.0)) / "_study.yml").write_text(
        text, encoding="utf-8"
    )
    study = hvti.open_study(tmp_path / "datasets")
    study.register()
    study.cut()
    assert list(study.load("odd")) == ["n", "no", "on"]
    assert (tmp_path / "_study.yml").read_text(encoding="utf-8") == text


def test_a_mistake_in_a_set_stops_no_load(tmp_path):
    study = hvti.open_study(make_study(tmp_path, analysis_sets={"adults": {"idd": "pid"}}))
    study.register()
    assert len(study.load()) == 20


def test_both_layouts_work_and_a_mix_is_refused(tmp_path):
    (make_study(tmp_path) / "datasets").rename(tmp_path / "00_datasets")
    study = hvti.open_study(tmp_path)
    study.register()
    assert (tmp_path / "00_datasets/built_20261013.parquet").exists()
    (tmp_path / "graphs").mkdir()
    with pytest.raises(hvti.HvtiError, match="mixes numbered folders"):
        study.load()


def test_files_become_datasets_unless_hidden_ignored_or_in_conflict(tmp_path):
    make_study(tmp_path, pipeline={"ignore": ["TMP_*"], "datasets": {"lab2": {"key": "pid"}}})
    for name in ("Labs.xpt", "tmp_1.sas7bdat", "_x.xpt", "twin.xpt", "twin.sas7bdat", "built.xpt"):
        write_sas(tmp_path / "datasets" / name, patients())
    (tmp_path / "datasets/._Labs.xpt").write_text("a resource fork")
    records = command_json("register", "--study", tmp_path, status=1)
    assert {r["name"]: r["result"] for r in records} == {
        "built": "registered",
        "labs": "registered",
        "_x": "registered",
        "twin": "error",
        "built.xpt": "error",
    }
    (tmp_path / "datasets/Labs.xpt").unlink()
    study = hvti.open_study(tmp_path)
    assert states(study)["labs"] == "missing" and len(study.load("LABS")) == 20
    assert "pipeline.datasets.lab2, and there is no such dataset. Did you mean 'labs'" in str(
        study.status()
    )


def test_settings_under_a_misspelt_name_hold_the_dataset_back(tmp_path):
    study = hvti.open_study(
        make_study(tmp_path, pipeline={"datasets": {"bult": {"encoding": "cp1252"}}})
    )
    with (
        pytest.warns(hvti.HvtiWarning),
        pytest.raises(hvti.HvtiError, match="Did you mean 'built'"),
    ):
        study.register("built")
    configure(tmp_path, pipeline={"datasets": {"bult": {"encoding": "cp1252"}, "built": {}}})
    with pytest.warns(hvti.HvtiWarning, match="no such dataset"):
        assert study.register(["built"])[0].result == "registered"
