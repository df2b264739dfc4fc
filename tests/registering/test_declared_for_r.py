"""The hvtiR packages load only what `built` and `additional_datasets` name."""

import zipfile

import pytest

import hvti_assets as hvti
from tests.support.studies import configure, entry, make_study, patients, rebuild, states, write_sas

pytestmark = pytest.mark.filterwarnings("ignore::hvti_assets.HvtiWarning")

QUERY = {"old": {"key": "pid", "sql": "select pid, age from built where age > 50"}}


@pytest.fixture
def study(tmp_path):
    root = make_study(tmp_path, pipeline={"derived": QUERY}, analysis_sets={})
    (root / "input_files").mkdir()
    patients().to_csv(root / "input_files/lb_20260101.csv", index=False)
    with zipfile.ZipFile(root / "input_files/site_20260101.zip", "w") as packed:
        packed.write(write_sas(root / "made/AE.xpt", patients()), "sdtm/AE.xpt")
    study = hvti.open_study(root)
    study.register()
    study.save("ages", study.load("built", columns=["pid", "age"]), key="pid")
    return hvti.open_study(root)


FILES = {"old": "old.derived", "ages": "ages.derived", "lb": "lb.csv", "ae": "AE.xpt"}


def test_each_kind_keeps_its_history_and_goes_on_when_declared_as_itself(study):
    before = {name: study.history(name) for name in FILES}
    configure(study.root, additional_datasets={name: {"built": f} for name, f in FILES.items()})
    assert states(study) == dict.fromkeys(["built", *FILES], "current")
    assert {name: study.history(name) for name in FILES} == before
    assert {record.result for record in study.register()} == {"unchanged"}

    rebuild(study.root)
    patients(25).to_csv(study.root / "input_files/lb_20260201.csv", index=False)
    study.register()
    study.save("ages", study.load("built", columns=["pid", "age"]))
    for name in ("old", "ages", "lb"):  # R finds a dataset's entry by its `built`.
        assert entry(study.root, FILES[name])["sha256"] == study.history(name)[0].sha256
        assert len(study.history(name)) == 2
    assert {finding.status for finding in study.verify()} == {"OK"}


def test_they_can_be_declared_before_they_are_made_with_their_keys(tmp_path):
    declared = {name: {"built": f"{name}.derived", "key": "pid"} for name in ("old", "ages")}
    pipeline = {"derived": {"old": {"sql": QUERY["old"]["sql"]}}}
    study = hvti.open_study(make_study(tmp_path, pipeline=pipeline, additional_datasets=declared))
    study.register()
    assert (states(study)["old"], states(study)["ages"]) == ("current", "new")
    assert study.save("ages", study.load("built", columns=["pid"])).result == "registered"
    assert [study.history(name)[0]["key"] for name in declared] == [["pid"], ["pid"]]


@pytest.mark.parametrize("own", ["old", "ages"])
@pytest.mark.parametrize("suffix", ["derived", "parquet"])
def test_a_declaration_under_another_name_stops_only_itself(study, own, suffix):
    before = study.history(own)
    if suffix == "parquet":
        patients().to_parquet(study.root / f"datasets/{own}.parquet")
    configure(study.root, additional_datasets={"other": {"built": f"{own}.{suffix}"}})
    study, advice = hvti.open_study(study.root), f"write `{own}: {{built: {own}.derived}}`"
    assert advice in next(row.note for row in study.status() if row.name == "other")
    with pytest.raises(hvti.HvtiError, match=advice):
        study.register("other")
    with pytest.raises(hvti.HvtiError):
        study.load("other")
    with pytest.raises(hvti.HvtiError):
        study.save("other", study.load("built"))
    assert {states(study)[name] for name in ("built", *FILES)} == {"current"}
    assert study.history(own) == before and list(study.load(own, final=True)) == ["pid", "age"]


def test_a_saved_frame_that_is_declared_as_a_file_still_loads(study):
    configure(study.root, additional_datasets={"ages": {"built": "ages.parquet"}})
    assert list(study.load("ages")) == ["pid", "age"]
    assert "ages.derived" in next(row.note for row in study.status() if row.name == "ages")


def test_a_query_that_is_named_like_a_registered_file_is_the_one_to_stop(study):
    configure(
        study.root,
        additional_datasets={"labs": {"built": "lb.csv"}},
        pipeline={"derived": {"lb": {"sql": "select pid from built"}}},
    )
    with pytest.raises(hvti.HvtiError, match="a file's name of its own"):
        study.register("lb")
    assert study.register("labs").result == "unchanged"


@pytest.mark.parametrize(
    ("keys", "message"),
    [({"key": "age"}, "another `key`"), ({"kind": "combined", "parents": "built"}, "are known")],
)
def test_a_declaration_that_contradicts_the_query_stops_only_the_query(study, keys, message):
    configure(study.root, additional_datasets={"old": {"built": "old.derived", **keys}})
    with pytest.raises(hvti.HvtiError, match=message):
        study.register("old")
    assert states(study)["built"] == "current" and len(study.load("old"))


def test_a_file_and_a_query_cannot_share_a_name(study):
    configure(study.root, additional_datasets={"old": {"built": "old.parquet"}})
    with pytest.raises(hvti.HvtiError, match="has the name of a query"):
        study.status()


def test_a_stray_file_of_a_saved_frames_name_takes_nothing_from_it(study):
    rebuild(study.root, name="ages")
    assert states(study)["ages"] == "current"
    assert list(study.load("ages")) == ["pid", "age"]
