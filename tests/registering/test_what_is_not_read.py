"""Files and settings that have no effect are named, with what to do about them."""

import random
import zipfile

import pytest

import hvti_assets as hvti
from tests.support.deliveries import deliver, dm, results, synced
from tests.support.studies import command, configure, make_study, patients, write_sas


@pytest.mark.parametrize(
    ("file", "words"),
    [
        ("input_files/dm_20260328.xls", "save it as .xlsx"),
        ("input_files/march/dm.csv", "Move its tables up into input_files/"),
        ("datasets/DM.RData", "saveRDS()"),
        ("datasets/dm.xls", "datasets/dm.xls is in a format that is not read"),
        ("datasets/sdtm/v1/dm.xpt", "datasets/sdtm is a subfolder"),
        ("datasets/dm.csv", "is read only if declared"),
    ],
)
def test_a_table_that_is_not_read_is_named(tmp_path, file, words):
    root = configure(tmp_path)
    (root / "datasets").mkdir()
    (root / file).parent.mkdir(parents=True, exist_ok=True)
    deliver(root / file, "x")
    assert words in command("status", "--study", root).output
    assert words in command("register", "--study", root).output
    assert words in command("register", "dm", "--study", root, status=1).output
    with pytest.raises(hvti.HvtiError) as caught:
        hvti.open_study(root).load("dm")
    assert words in str(caught.value)


def test_a_studys_own_files_and_ignored_ones_get_no_word(tmp_path):
    root = make_study(tmp_path, pipeline={"ignore": ["old", "*.rdata"]})
    write_sas(root / "datasets/old/built.sas7bdat", patients())
    for name in (
        "work.RData",
        "build.sas",
        "listing.csv",
        "a_20260101.missing.arrow",
        "logs/build.log",
    ):
        (root / "datasets" / name).parent.mkdir(exist_ok=True)
        deliver(root / "datasets" / name, "x")
    study = hvti.open_study(root)
    study.register()
    study.cut()
    assert study.folder().notices_of_unread() == []


def test_settings_that_apply_to_nothing_are_named_in_a_folder_of_studies_too(tmp_path):
    datasets = {"labs": {"key": "id"}, "ad*": {"key": "id"}, "*": {"forbid": "ssn"}}
    root = configure(tmp_path / "one", key="id", pipeline={"datasets": datasets})
    write_sas(root / "datasets/dm.sas7bdat", patients())
    for place in root, tmp_path:
        said = command("status", "--study", place).output
        assert "no main dataset" in said and "datasets.labs," in said and "datasets.ad*," in said
        assert "datasets.*" not in said


@pytest.mark.parametrize(
    "method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA]
)
def test_a_damaged_zip_is_an_error_for_that_file_alone(inbox, method):
    with zipfile.ZipFile(inbox / "drop.zip", "w", method) as archive:
        archive.writestr("dm.csv", dm())
    sound, rng = (inbox / "drop.zip").read_bytes(), random.Random(method)
    deliver(inbox / "ae.csv", dm())
    deliver(inbox / "drop.zip", sound[:50] + bytes(40) + sound[90:])
    rows = synced(inbox, status=1)
    assert rows["ae.csv"]["result"] == "success"
    assert "drop.zip is damaged" in rows["drop.zip/dm.csv"]["error"]
    for at in rng.sample(range(len(sound)), 15) + list(range(len(sound) - 74, len(sound), 2)):
        deliver(inbox / "drop.zip", sound[:at] + bytes([sound[at] ^ 0xA5]) + sound[at + 1 :])
        files = hvti.open_study(inbox.parent).deliveries(None)
        assert [file.status for file in files if file.name == "ae"] == ["unchanged"]


@pytest.mark.parametrize("words", ["sync", "register", "register ae"])
def test_the_member_that_stops_a_zip_is_named_once_and_first(inbox, words):
    deliver(inbox / "drop.zip", {"ae.csv": dm(), "notes.csv": "a,b\n1,2,3\n", "vs.csv": dm()})
    said = command(*words.split(), "--study", inbox, status=1).output
    assert said.startswith("notes: error: notes.csv has") and said.count("error:") == 1
    assert "ae, vs. To register those without it, list notes.csv under `pipeline.ignore`" in said
    configure(inbox.parent, pipeline={"ignore": "notes.csv"})
    assert set(results(inbox).values()) == {"success"}
