from datetime import date
from decimal import Decimal

import pyarrow as pa
import pytest

import hvti_assets as hvti
from tests.support.cohort import IDS, deliver, study_of
from tests.support.studies import (
    command,
    command_json,
    configure,
    contents,
    flip_byte,
    rebuild,
    study_with_a_past,
)

pytestmark = pytest.mark.filterwarnings("ignore::hvti_assets.HvtiWarning")

FIRST, SECOND = "built_20261013.parquet", "built_20261021.parquet"


def gaps(found):
    return {record.name: record.not_searched for record in reversed(found.not_searched)}


def test_each_table_is_listed_with_its_versions_and_what_rests_on_them(tmp_path):
    study = study_with_a_past(tmp_path / "study")
    study.push()
    study.export(tmp_path / "out", "built")
    before = contents(study.root)
    early = {record.name: record for record in study.find_patient("P001")}
    assert set(early) == {"built", "adults"}
    built = early["built"]
    assert (built.versions, built.in_current, built.tags) == ([SECOND, FIRST], True, ["lock1"])
    assert (built.records, built.exports) == (["paper.provenance.json"], [str(tmp_path / "out")])
    assert built.mirrors == [str(tmp_path / "mirror")] and len(early["adults"].versions) == 2
    late = {record.name: record for record in study.find_patient("p022")}
    assert (late["built"].versions, late["built"].tags, "old" in late) == ([SECOND], [], True)
    assert contents(study.root) == before
    assert len(hvti.open_study((tmp_path / "mirror").as_uri()).find_patient("P001")) == 2


def test_the_command_reads_the_id_and_never_repeats_it(tmp_path):
    root = study_with_a_past(tmp_path / "study").root
    said = command("find", "--patient", "--study", root, input="P022\n").output
    assert f"Versions: {SECOND}" in said and "Found in 3 of the 3 tables" in said
    assert "Not found in the 3" in command("find", "--patient", "--study", root, input="X").output
    refused = command("find", "--patient", "P022", "--study", root, status=2).output
    assert "shell's history" in refused and "P022" not in said + refused
    assert "No patient's id" in command("find", "--patient", "--study", root, status=1).output
    for saved in ('"P022"\r\n\r\n'.encode("utf-8-sig"), " p022 \r\n".encode("utf-16")):
        assert len(command_json("find", "--patient", "--study", root, input=saved)) == 3


@pytest.mark.parametrize("sought", ["007", "7", 7, 7.0, " 7.0 "])
def test_an_id_matches_however_it_is_stored(tmp_path, sought):
    stored = {
        "text": ["007", "8"],
        "padded": [" 7", ""],
        "double": [7.0, None],
        "whole": pa.array([7, 8], pa.int16()),
        "exact": [Decimal("7.00"), Decimal("8.00")],
        "factor": pa.array(["7", "8"]).dictionary_encode(),
        "others": ["70", "17"],
    }
    study = study_of(tmp_path, **{name: {"pid": ids} for name, ids in stored.items()})
    found = study.find_patient(sought)
    assert {one.name for one in found} == set(stored) - {"others"} and not found.not_searched


def test_all_that_was_not_searched_is_named(tmp_path):
    study = study_of(
        tmp_path,
        dm={"USUBJID": IDS},
        short={"SUBJID": ["1"]},
        sites={"site": ["A"]},
        numbered={"USUBJID": [1.0]},
        long={"USUBJID": [2.0**60]},
        dated={"USUBJID": [date(2020, 1, 1)]},
        damaged={"USUBJID": IDS[:5]},
        gone={"USUBJID": IDS[:6]},
    )
    flip_byte(study.path("damaged"))
    study.withdraw("gone", all=True, message="Wrong")
    assert study.find_patient(IDS[1])[-1].withdrawn
    study.purge("gone", all=True, message="Wrong")
    deliver(tmp_path, dm={"USUBJID": [*IDS, "P9"]}, fresh={"USUBJID": IDS})
    with pytest.warns(hvti.HvtiWarning, match="Not searched"):
        found = study.find_patient("P9")
    causes = {
        "dm": "No version has been made of dm.parquet",
        "fresh": "No version has been made",
        "short": "if SUBJID has the same ids",
        "sites": "no column USUBJID",
        "numbered": "holds numbers",
        "long": "more digits",
        "dated": "of the type date",
        "damaged": "checksum",
        "gone": "purged",
    }
    assert not found and set(gaps(found)) == set(causes)
    assert [name for name, cause in causes.items() if cause not in gaps(found)[name]] == []
    listed = command_json("find", "--patient", "--study", tmp_path, input="P9", status=1)
    assert {one["name"] for one in listed if one["not_searched"]} == set(causes)


def test_a_doubtful_column_is_asked_about_and_may_have_several_names(tmp_path):
    study = study_of(tmp_path, a={"pid": IDS}, b={"patient_id": IDS})
    with pytest.raises(
        hvti.HvtiError, match=r"It may be pid, patient_id\. Set `pipeline\.patient`"
    ):
        study.find_patient(IDS[0])
    configure(tmp_path, pipeline={"patient": ["pid", "patient_id"]})
    assert [one.column for one in study.find_patient(IDS[0])] == ["pid", "patient_id"]


def test_a_folder_of_studies_and_masters_is_searched_past_a_broken_one(tmp_path):
    folder = tmp_path / "studies"
    command("demo", folder)
    command("register", "--study", folder / "valve")
    command("snapshot", folder / "master_cardiac/master.yml")
    master = hvti.open_master(folder / "master_cardiac")
    ids = f"V0001\n{master.load().iloc[0, 0]}\n"
    rebuild(folder / "broken")
    (folder / "broken/_study.yml").write_text("study: [")
    listed = command_json("find", "--patient", "--study", folder, input=ids, status=1)
    found = {(one["study"], one["name"]) for one in listed if one["versions"]}
    assert {("valve", "built"), ("valve", "echo"), ("master_cardiac", "master_cardiac")} <= found
    assert "broken" in {one["study"] for one in listed if one.get("not_searched")}


def test_trace_takes_a_patient_where_the_key_is_longer(tmp_path):
    visits = {"pid": [7.0, 7.0, 8.0], "visit": [1, 2, 1], "bp": [120, 130, 140]}
    keys = {"pipeline": {"datasets": {"vs": {"key": ["pid", "visit"]}}}}
    study = study_of(tmp_path, keys, vs=visits, unkeyed=visits, sites={"site": ["A"]})
    deliver(tmp_path, vs=visits | {"bp": [120, 131, 140]}).register("vs")
    assert study.trace("vs", "007", columns=["bp"]).bp.tolist() == [120, 130, 120, 131]
    assert study.trace("vs", (7, 2)).bp.tolist() == [130, 131]
    assert study.trace("vs", 9).found.tolist() == [False, False]
    assert study.trace("unkeyed", 8).bp.tolist() == [140]
    with pytest.raises(hvti.HvtiError, match="has no key"):
        study.trace("sites", "A")


def test_several_ids_on_a_line_are_refused_and_not_reported_as_absent(tmp_path):
    study = study_of(tmp_path / "study", dm={"pid": [*IDS, "A,1"]})
    find = ("find", "--patient", "--study", study.root)
    for line in ("P0001, P0002", "P0001\t2024-01-31", '"P0001","P0002"'):
        said = command(*find, input=line, status=1).output
        assert "one id on each line" in said and "P0001" not in said
    assert "Found in 1" in command(*find, input='"A,1"').output
    with pytest.raises(hvti.HvtiError, match="as a list"):
        study.find_patient("P0001\nP0002")


def test_decimal_ids_keep_all_their_digits(tmp_path):
    ids = pa.array([Decimal(10**30 + n) for n in range(3)], pa.decimal128(38, 0))
    study = study_of(tmp_path, dm={"pid": ids})
    assert len(study.find_patient(str(10**30 + 1))) == 1
    assert len(study.find_patient(str(10**30 + 5))) == 0
