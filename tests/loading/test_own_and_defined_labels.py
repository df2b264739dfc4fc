"""A data set's own label, and what a define.xml adds to a file that has none."""

import zipfile

import pyreadstat
import pytest
import yaml

import hvti_assets as hvti
from tests.support.studies import command_json, configure, make_study, manifest, patients, write_sas

DEFINE = """<ODM xmlns:def="d"><ItemGroupDef Name="BUILT" def:Label="Defined table">
<ItemRef ItemOID="a"/><ItemRef ItemOID="d"/></ItemGroupDef>
<ItemDef OID="a" Name="AGE" def:Label="Defined age"/>
<ItemDef OID="d" Name="DEAD" def:Label="Defined death"><CodeListRef CodeListOID="c"/></ItemDef>
<CodeList OID="c">
<CodeListItem CodedValue="0"><Decode><TranslatedText>No</TranslatedText></Decode></CodeListItem>
<CodeListItem CodedValue="1.0"><Decode><TranslatedText>Yes</TranslatedText></Decode></CodeListItem>
</CodeList></ODM>"""


@pytest.mark.parametrize(
    ("suffix", "write"),
    [
        ("sas7bdat", pyreadstat.write_sas7bdat),
        ("xpt", pyreadstat.write_xport),
        ("sav", pyreadstat.write_sav),
        ("dta", pyreadstat.write_dta),
    ],
)
def test_a_files_label_is_registered_and_exported(tmp_path, suffix, write):
    inbox = configure(tmp_path / "s") / "input_files"
    inbox.mkdir()
    write(patients(), inbox / f"dm.{suffix}", file_label="Données de base")
    study = hvti.open_study(inbox)
    study.register()
    assert study.history("dm")[0].label == study.codebook().tables[0].label == "Données de base"
    study.export(tmp_path / "out")
    assert pyreadstat.read_xport(tmp_path / "out/dm.xpt")[1].file_label == "Données de base"
    assert "Label: Données de base" in (tmp_path / "out/README.md").read_text("utf-8")


def test_reading_again_finds_a_lost_label_and_a_held_file_keeps_its_own(tmp_path):
    study, file = hvti.open_study(make_study(tmp_path)), tmp_path / "datasets/built.sas7bdat"
    write_sas(file, patients(), file_label="First")
    study.register()
    document = manifest(tmp_path)
    del document["pipeline"]["versions"]["built_20261013.parquet"]["label"]
    (tmp_path / "manifest.yaml").write_text(yaml.safe_dump(document, sort_keys=False))
    with pytest.warns(hvti.HvtiWarning, match="the same data"):
        assert study.register("built", reconvert=True).result == "unchanged"
    write_sas(file, patients(5), "2026-10-15", file_label="Second")
    with pytest.raises(hvti.HeldError):
        study.register("built")
    study.register("built", accept=study.review().id)
    assert [version.label for version in study.history()] == ["Second", "First"]


@pytest.fixture
def study(tmp_path):
    folder = make_study(tmp_path) / "datasets"
    write_sas(folder / "built.sas7bdat", patients(), column_labels={"Age": "Own age"})
    (folder / "define.xml").write_text(DEFINE)
    study = hvti.open_study(tmp_path)
    study.register()
    study.cut()
    return study


@pytest.mark.parametrize("name", ["built", "adults"])
def test_define_xml_fills_only_what_the_file_lacks(study, name):
    frame = study.load(name, value_labels=True)
    assert frame.attrs["labels"] == {"age": "Own age", "dead": "Defined death"}
    assert set(frame.dead) == {"No", "Yes"}
    assert b"Defined" not in study.path(name).read_bytes()


def test_the_codebook_a_search_and_an_export_have_them(study, tmp_path):
    assert [table.label for table in study.codebook().tables] == ["Defined table", None]
    assert len(command_json("find", "defined death", "--study", study.root)) == 2
    study.export(tmp_path / "out", "built")
    meta = pyreadstat.read_xport(tmp_path / "out/built.xpt")[1]
    assert (meta.file_label, meta.column_labels[2]) == ("Defined table", "Defined death")


@pytest.mark.filterwarnings("error::hvti_assets.HvtiWarning")
def test_the_studys_own_files_come_first(study):
    (study.root / "value_labels.yml").write_text("dead: {0: Alive, 1: Died}")
    (study.root / "labels_overrides.yml").write_text("dead: Death")
    frame = study.load(value_labels=True)
    assert (frame.attrs["labels"]["dead"], set(frame.dead)) == ("Death", {"Alive", "Died"})


def test_a_broken_define_xml_warns_and_stops_no_load(study):
    (study.root / "datasets/define.xml").write_text("<ODM>")
    with pytest.warns(hvti.HvtiWarning, match="No labels were taken from define.xml"):
        assert len(study.load()) == 20


def test_a_version_takes_the_define_xml_that_came_with_it(tmp_path):
    inbox = configure(tmp_path) / "input_files"
    inbox.mkdir()
    for month, text in ((1, "Yes"), (2, "Died")):
        with zipfile.ZipFile(inbox / f"site_20260{month}01.zip", "w") as packed:
            packed.writestr("built.csv", patients(20 + month).to_csv(index=False))
            packed.writestr("define.xml", DEFINE.replace("Yes", text))
    study = hvti.open_study(tmp_path)
    study.register()
    frames = [study.load(version=one.parquet) for one in study.history()]
    assert [frame.attrs["value_labels"]["dead"]["1"] for frame in frames] == ["Died", "Yes"]
