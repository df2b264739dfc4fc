"""Tags, withdrawing and purging, and the auditor's questions."""

import json
import subprocess
from functools import partial

import pyarrow.parquet as pq
import pytest
import yaml

import hvti_assets as hvti
from tests.support import r_study
from tests.support.needs import program
from tests.support.studies import (
    ADULTS,
    command,
    command_json,
    configure,
    entry,
    failures,
    make_study,
    manifest,
    patients,
    rebuild,
    register_accepting,
    sha256,
    states,
    write_sas,
)

pytestmark = pytest.mark.filterwarnings("ignore::hvti_assets.HvtiWarning")

FIRST, SECOND = "built_20261013.parquet", "built_20261021.parquet"


@pytest.fixture
def study(tmp_path):
    """Two versions, each with its cut and its tag."""
    opened = hvti.open_study(make_study(tmp_path))
    for tag in ("lock1", "lock2"):
        opened.register(message=f"For {tag}")
        opened.cut()
        opened.tag(tag, message="Database lock")
        if tag == "lock1":
            rebuild(tmp_path)
    return opened


def assert_r_would_verify(root):
    """R wants every listed file to match, and no provenance row without its version."""
    document, listed = manifest(root), set()
    for item in (item for item in document["datasets"] if isinstance(item, dict)):
        for version in (item, *item.get("history", [])):
            name = version.get("parquet", item["file"])
            places = (root / "datasets" / name, root / "datasets/_archive" / name)
            assert sha256(next(path for path in places if path.exists())) == version["sha256"]
            listed.add(name)
    assert listed >= set(document.get("provenance", []))


def test_a_tag_loads_the_study_as_it_stood_and_never_moves(study):
    locked = hvti.open_study(study.root, at="lock1")
    assert [len(locked.load(name, final=True)) for name in ("study", "adults")] == [20, 16]
    assert "at lock1" in locked.provenance().banner()
    with pytest.raises(hvti.HvtiError, match="never moves"):
        study.tag("LOCK1")
    with pytest.raises(hvti.HvtiError, match="Did you mean 'lock"):
        hvti.open_study(study.root, at="lock")
    assert [tag["name"] for tag in command_json("tag", "--study", study.root)] == ["lock1", "lock2"]
    assert [version.tags for version in study.history()] == [["lock2"], ["lock1"]]


def test_a_tag_is_refused_while_anything_is_stale_and_says_what_waits(study):
    rebuild(study.root, 30, "2026-10-22")
    study.register()
    rebuild(study.root, 31, "2026-10-23")
    assert "--without adults" in command("tag", "x", "--study", study.root, status=1).stderr
    said = command("tag", "x", "--without", "adults", "--study", study.root).stdout
    assert "waiting for built" in said and study.tags()[-1].without == ["adults"]
    with pytest.raises(hvti.HvtiError, match="does not have 'adults'"):
        hvti.open_study(study.root, at="x").load("adults")


def test_a_record_answers_for_a_table_that_it_never_loaded(study):
    study.load("adults")
    study.provenance().save(study.root / "paper.provenance.json")
    rebuild(study.root, 30, "2026-10-22")
    study.register()
    assert len(hvti.open_study(study.root, at="paper.provenance.json").load(final=True)) == 25
    with pytest.raises(hvti.HvtiError, match="`at=` in place of `pin=`"):
        hvti.open_study(study.root, pin="paper.provenance.json").load("built")


def test_a_set_at_a_tag_stays_current(study):
    configure(study.root, analysis_sets={"itt": ADULTS | {"at": "lock1"}})
    assert study.cut("itt").n_rows == 16
    rebuild(study.root, 30, "2026-10-22")
    study.register()
    assert len(study.load("itt", final=True)) == 16
    study.withdraw("built", FIRST, message="Wrong units")
    with pytest.raises(hvti.StaleError, match="Wrong units"):
        study.load("itt", final=True)
    with pytest.raises(hvti.HvtiError, match="Wrong units"):
        configure(study.root, analysis_sets={"other": ADULTS | {"at": "lock1"}})
        study.cut()


def test_diff_from_a_tag_covers_the_whole_study(study):
    rebuild(study.root, name="echo")
    study.register()
    rows = command_json("diff", "--from", "lock1", "--study", study.root)
    assert {row["name"]: row["change"] for row in rows} == {
        "built": "changed",
        "echo": "added",
        "adults": "changed",
    }
    one = command_json("diff", "built", "--from", "lock1", "--to", "lock2", "--study", study.root)
    assert one["rows_added"] == 5


def test_verify_fails_a_tag_whose_version_is_gone(study):
    document = manifest(study.root)
    document["pipeline"]["tags"]["lock1"]["versions"]["built"]["sha256"] = "0" * 64
    (study.root / "manifest.yaml").write_text(yaml.safe_dump(document))
    assert "lock1 is broken" in failures(study)[0].message


def test_withdrawing_the_current_version_brings_back_the_one_before(study):
    said = command("withdraw", "built", SECOND, "-m", "Wrong units", "--study", study.root).stdout
    assert "R would register it again" in said and "Now stale: adults" in said
    assert (entry(study.root)["parquet"], entry(study.root).get("history")) == (FIRST, None)
    assert manifest(study.root)["pipeline"]["format"] == 2
    assert states(study) == {"built": "held", "adults": "stale"}
    assert len(study.load(final=True)) == len(study.load(as_of="2026-12-01")) == 20
    assert [version.withdrawn_message for version in study.history()] == ["Wrong units", None]
    assert_r_would_verify(study.root)
    assert failures(study) == []

    locked = hvti.open_study(study.root, at="lock2")
    for reader, name, options in (
        (study, "built", {"version": SECOND}),
        (locked, "built", {}),
        (locked, "adults", {}),
    ):
        with pytest.warns(hvti.HvtiWarning, match="withdrawn.*Wrong units"):
            assert len(reader.load(name, **options)) >= 20
        with pytest.raises(hvti.StaleError, match="Wrong units"):
            reader.load(name, final=True, **options)


def test_withdrawn_data_is_held_whatever_is_allowed_until_a_person_accepts_it(study):
    study.withdraw("built", SECOND, message="Wrong units")
    configure(study.root, pipeline={"datasets": {"built": {"allow": ["seen_before"]}}})
    write_sas(study.root / "datasets/built.sas7bdat", patients(25), "2026-10-25", file_label="New")
    with pytest.raises(hvti.HeldError, match="holds withdrawn data"):
        study.register()
    assert register_accepting(study).version == "built_20261025.parquet"
    assert len(study.load(final=True)) == 25


@pytest.fixture
def upgrade(monkeypatch):
    """From its call on, equal tables get other bytes, as with another release of pyarrow."""
    return lambda: monkeypatch.setattr(
        pq, "ParquetWriter", partial(pq.ParquetWriter, compression="zstd")
    )


def test_withdrawn_data_and_cuts_are_known_again_after_an_upgrade(study, upgrade):
    study.withdraw("adults", "adults.parquet", message="Wrong rule")
    upgrade()
    with pytest.raises(hvti.HvtiError, match="withdrawn cut again"):
        study.cut("adults")
    study.withdraw("built", SECOND, message="Wrong units")
    write_sas(study.root / "datasets/built.sas7bdat", patients(25), "2026-10-25", file_label="New")
    with pytest.raises(hvti.HeldError, match="holds withdrawn data"):
        study.register()


def test_a_version_s_twin_from_after_an_upgrade_is_withdrawn_with_it(study, upgrade):
    upgrade()
    rebuild(study.root, 20, "2026-10-22")
    third = register_accepting(study)
    assert third.sha256 != study.history()[-1].sha256
    assert study.withdraw("built", FIRST, message="Wrong").versions == [third.version, FIRST]
    notes = " ".join(study.purge("built", FIRST, message="Gone").notes)
    assert f"{third.version} has this very table" in notes


def test_a_saved_frame_is_known_again_after_an_upgrade(study, upgrade):
    frame = study.load()
    first = study.save("scores", frame)
    upgrade()
    assert study.save("scores", frame).result == "unchanged"
    study.save("scores", frame.assign(more=1))
    study.withdraw("scores", first.version, message="Wrong")
    with pytest.raises(hvti.HeldError, match="holds withdrawn data"):
        study.save("scores", frame)


def test_what_r_registers_again_from_withdrawn_bytes_is_withdrawn_too(study):
    study.withdraw("built", SECOND, message="Wrong units")
    r_study.register_as_r(study.root, patients(25), "2026-10-22")
    assert len(study.load(final=True)) == 20
    assert any("R has written this again" in finding.message for finding in study.verify())
    study.withdraw("built", "built_20261022.parquet", message="Again")
    assert entry(study.root)["parquet"] == FIRST and failures(study) == []


def test_withdrawing_a_cut_puts_the_one_before_where_r_reads_it(study):
    first = study.history("adults")[1]
    study.withdraw("adults", "adults.parquet", message="Wrong rule")
    assert sha256(study.root / "datasets/adults.parquet") == first.sha256
    assert_r_would_verify(study.root)
    with pytest.raises(hvti.HvtiError, match="withdrawn cut again"):
        study.cut("adults")
    configure(study.root, analysis_sets={"adults": ADULTS | {"exclude": []}})
    assert study.cut("adults").n_rows == 25
    assert [cut.n_rows for cut in study.history("adults")] == [25, 20, 16] and failures(study) == []


def test_all_retires_a_table_until_a_file_for_it_is_accepted(study):
    for name in ("adults", "built"):
        study.withdraw(name, all=True, message="Another study's data")
    assert states(study) == {} and study.register() == study.cut() == []
    assert not (study.root / "datasets/adults.parquet").exists() and failures(study) == []
    with pytest.raises(hvti.HvtiError, match="Another study's data"):
        study.load("built")
    rebuild(study.root, 30, "2026-10-22")
    with pytest.raises(hvti.HeldError, match="is retired"):
        study.register("built")
    register_accepting(study)
    study.cut("adults")
    assert states(study) == {"built": "current", "adults": "current"}
    assert [version.n_rows for version in study.history()] == [30, 25, 20]


def test_purging_takes_only_a_withdrawn_version_and_asks_first(study):
    purge = ("purge", "built", SECOND, "-m", "Held an identifier", "--study", study.root)
    assert "has not been withdrawn" in command(*purge, "--yes", status=1).stderr
    study.withdraw("built", SECOND, message="Bad")
    said = command(*purge, status=1).stdout
    for holder in ("adults_", "The tag lock2", "working file built.sas7bdat", FIRST):
        assert holder in said
    assert list(study.root.rglob(SECOND))
    command("withdraw", "built", "-m", "No version", "--study", study.root, status=2)


def test_a_purge_leaves_a_tombstone_and_a_study_that_verifies(study):
    for arguments in (
        ["init", "-q"],
        ["config", "user.name", "t"],
        ["config", "user.email", "t@t"],
    ):
        subprocess.run([program("git"), *arguments], cwd=study.root, check=True)
    configure(study.root, pipeline={"git": True})
    study.tag("lock3")
    study.withdraw("built", SECOND, message="Bad")
    with pytest.raises(hvti.HeldError):
        study.register()
    study.purge("built", SECOND, message="Held an identifier")

    assert not list(study.root.rglob("built_20261021*"))
    assert not list(study.root.glob("datasets/.hvti-held/*"))
    assert len(study.load("adults", version=study.history("adults")[0].sha256)) == 20
    assert failures(study) == [] and states(study)["built"] == "held"
    assert_r_would_verify(study.root)
    for load in (
        lambda: study.load(version=SECOND),
        hvti.open_study(study.root, at="lock2").load,
        lambda: study.diff("built", FIRST, SECOND),
    ):
        with pytest.raises(hvti.HvtiError, match=r"was purged.*Held an identifier"):
            load()
    rebuild(study.root, 30)
    assert study.register("built").version == "built_20261021_r2.parquet"


def test_each_cut_keeps_its_declaration_even_for_an_equal_table(study):
    other = ADULTS | {"exclude": [{"reason": "Children", "when": "age < 17"}]}
    configure(study.root, analysis_sets={"adults": other})
    study.cut()
    new, old, _ = study.history("adults")
    assert new.sha256 == old.sha256
    assert study.declaration("adults") == other
    assert study.declaration("adults", version=old.parquet) == ADULTS
    assert hvti.open_study(study.root, at="lock2").declaration("adults") == ADULTS


def test_uses_follows_a_version_down_to_the_saved_records(study):
    reader = hvti.open_study(study.root, at="lock1")
    reader.save("scores", reader.load("adults"))
    (study.root / "docs").mkdir()
    reader.provenance().save(study.root / "docs/paper.json")
    (study.root / "docs/other.json").write_text(json.dumps([1]))
    found = command_json("uses", "built", FIRST, "--study", study.root)
    assert [(use["kind"], use["name"]) for use in found] == [
        ("cut", "adults"),
        ("derived", "scores"),
        ("tag", "lock1"),
        ("record", "docs/paper.json"),
    ]
    assert [use.name for use in study.uses("built")] == ["adults", "lock2"]


def test_trace_gives_one_keys_row_in_each_version(study):
    write_sas(
        study.root / "datasets/built.sas7bdat", patients(25).replace(62.0, 63.5), "2026-10-22"
    )
    study.register(message="Corrected")
    traced = study.trace("built", "P022", columns=["AGE"])
    assert list(traced["found"]) == [False, True, True]
    assert list(traced["age"][1:]) == [62, 63.5]
    assert (traced["date"][2], traced["message"][2]) == ("2026-10-22", "Corrected")
    with pytest.raises(hvti.HvtiError, match="Did you mean 'age'"):
        study.trace("built", "P022", columns=["agee"])


def test_the_studys_history_lists_all_that_happened_in_order(study):
    rebuild(study.root, 5, "2026-10-22")
    bad = register_accepting(study).version
    study.withdraw("built", bad, message="Too few")
    study.purge("built", bad, message="Gone")
    events = command_json("history", "--study", study.root)[::-1]
    assert [event["event"] for event in events] == [
        *["registered", "cut", "tagged"] * 2,
        *["registered", "withdrawn", "purged"],
    ]
    assert events[6]["accepted"] == ["rows_lost"]


def test_a_cut_is_sound_again_once_its_withdrawn_parent_is_accepted_again(study):
    study.withdraw("built", SECOND, message="In doubt")
    register_accepting(study)
    assert len(study.load("adults", final=True)) == 20


def test_a_withdrawal_outlasts_the_renaming_of_a_dataset_or_its_file(study):
    study.withdraw("built", SECOND, message="Wrong units")
    declared = {"main": {"built": "built.sas7bdat"}}
    sets = {"adults": ADULTS | {"parent": "main"}}
    configure(study.root, built=None, key=None, additional_datasets=declared, analysis_sets=sets)
    with pytest.raises(hvti.StaleError, match="Wrong units"):
        hvti.open_study(study.root, at="lock2").load("adults", final=True)
    assert [use.name for use in study.uses("main", SECOND)] == ["adults", "lock2"]
    (study.root / "datasets/built.sas7bdat").rename(study.root / "datasets/other.sas7bdat")
    with pytest.raises(hvti.HeldError, match="holds withdrawn data"):
        study.register("other")


def test_a_purge_names_what_has_the_very_same_table(study):
    rebuild(study.root, 20, "2026-10-22")
    third = register_accepting(study)
    study.withdraw("built", third.version, message="Held an identifier")
    (study.root / "datasets/built.parquet").write_bytes(b"R's cache")
    notes = " ".join(study.purge("built", third.version, message="Gone").notes)
    assert f"{FIRST} has this very table" in notes and "R's cache built.parquet" in notes
    study.purge("built", third.sha256, message="Gone")
    assert not list(study.root.rglob(FIRST)) and failures(study) == []
