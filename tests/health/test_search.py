import pytest

import hvti_assets as hvti
from hvti_assets.examples.demo import write_examples
from tests.support.studies import (
    ADULTS,
    command,
    command_json,
    configure,
    contents,
    make_study,
    patients,
    write_sas,
)


def study_in(root, label="Left ventricular ejection fraction"):
    make_study(root)
    configure(root, analysis_sets={"adults": ADULTS | {"vars": ["pid", "lvef", "dead"]}})
    frame = patients(LVEF=50.0)
    write_sas(root / "datasets/built.sas7bdat", frame, column_labels={"LVEF": label})
    study = hvti.open_study(root)
    study.register()
    study.cut()
    return study


def found(text, folder, status=0):
    rows = command_json("find", text, "--study", folder, status=status)
    return [(row["study"], row["name"], row["column"]) for row in rows]


@pytest.mark.parametrize("text", ["ejection", "LVE", "Fraction left"])
def test_a_column_is_found_by_its_name_or_the_words_of_its_label(tmp_path, text):
    study_in(tmp_path / "a")
    before = contents(tmp_path)
    assert found(text, tmp_path / "a") == [("a", "built", "lvef"), ("a", "adults", "lvef")]
    assert contents(tmp_path) == before


def test_no_table_is_opened(tmp_path):
    study_in(tmp_path / "a")
    for path in [*tmp_path.rglob("*.parquet"), *tmp_path.rglob("*.sas7bdat")]:
        path.unlink()
    assert len(found("ejection", tmp_path / "a")) == 2


def test_a_set_has_the_columns_that_it_was_cut_with(tmp_path):
    root = study_in(tmp_path / "a").root
    configure(root, analysis_sets={"adults": ADULTS})
    assert ("a", "adults", "lvef") in found("ejection", root)
    assert found("age", root) == [("a", "built", "age")]


def test_the_label_is_the_one_that_a_load_gives(tmp_path):
    root = study_in(tmp_path / "a").root
    (root / "labels_overrides.yml").write_text("LVEF: Pump function\n")
    assert found("ejection", root) == []
    assert command_json("find", "pump", "--study", root)[0]["label"] == "Pump function"


def test_a_folder_is_searched_past_a_broken_study_and_says_what_it_left(tmp_path):
    study_in(tmp_path / "a")
    study_in(tmp_path / "c", "Ejection fraction, %")
    (make_study(tmp_path / "b") / "_study.yml").write_text("study: [")
    make_study(tmp_path / "new")
    assert [row[0] for row in found("ejection", tmp_path, status=1)] == ["a", "a", "c", "c"]
    said = command("find", "ejection", "--study", tmp_path, status=1)
    assert "b was not searched" in said.stderr
    assert "Not searched in new, for want of a version: built, adults." in said.stdout


def test_no_text_and_no_study_are_refused(tmp_path):
    assert "no _study.yml" in command("find", "x", "--study", tmp_path, status=1).stderr
    study_in(tmp_path / "a")
    assert "nothing to look for" in command("find", " ", "--study", tmp_path, status=1).stderr
    command("find", "--study", tmp_path, status=2)


def test_a_master_is_searched_and_has_its_place_in_the_history(tmp_path):
    write_examples(tmp_path)
    hvti.open_master(tmp_path / "master_valve").snapshot("current")
    assert found("ejection", tmp_path) == [("master_valve", "master_valve", "lvef")]
    [event] = command_json("history", "--study", tmp_path)
    assert (event["study"], event["version"]) == ("master_valve", "built.parquet")


def test_the_history_of_a_folder_has_every_study_newest_first(tmp_path):
    first = study_in(tmp_path / "a")
    study_in(tmp_path / "b")
    first.tag("lock1")
    events = command_json("history", "--study", tmp_path)
    assert [e["event"] for e in events if e["study"] == "a"] == ["tagged", "cut", "registered"]
    assert [e["at"] for e in events] == sorted((e["at"] for e in events), reverse=True)
    cuts = command_json("history", "Adults", "--study", tmp_path)
    assert sorted((e["study"], e["event"]) for e in cuts) == [("a", "cut"), ("b", "cut")]
    (tmp_path / "a/manifest.yaml").write_text("datasets: [")
    said = command("history", "--study", tmp_path, status=1)
    assert "a is left out" in said.stderr and "built_20261013.parquet" in said.stdout
