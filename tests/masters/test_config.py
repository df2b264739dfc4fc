import pytest

from hvti_assets.errors import HvtiError
from hvti_assets.masters.config import read_master
from tests.masters.master_site import PARENT


def test_paths_start_from_the_file(site, monkeypatch):
    site.declare(parent=PARENT, sources={"dw": 1}, deciders=["ab"])
    monkeypatch.chdir(site.builds)
    master = read_master("../master.yml")
    assert master == site.master
    assert master.current_file == site.builds / "built.sas7bdat"
    assert (master.default_out, master.parent_master) == (site.out, "master_all")
    assert (master.register, master.settle_seconds, master.encoding) == ("review", 60, None)


def test_pipeline_settings(site):
    site.declare(pipeline={"register": "auto", "settle_seconds": 0, "encoding": "cp1252"})
    master = site.master
    assert (master.register, master.settle_seconds, master.encoding) == ("auto", 0, "cp1252")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"histroy": "x"}, "'histroy'. Did you mean 'history'"),
        ({"key": None}, "`key` is required"),
        ({"parent": {"master": "all"}}, "`parent.libref` is required"),
        ({"parent": PARENT | {"libref": "m.*"}}, "SAS library name"),
        ({"parent": PARENT | {"master": "master_valve"}}, "this master itself"),
        ({"parent_release": "built_1"}, "`parent_release` needs `parent`"),
        ({"alt_keys": {"emr": ["eid", "PID"]}}, "`alt_keys.emr` repeats PID"),
        ({"alt_keys": {"emr": []}}, "at least one column"),
        ({"alt_keys": {"key": "eid"}}, "needs another name"),
        ({"history": "built_("}, "`history` is not a regular expression"),
        ({"history": "[[:punct:]]"}, "not supported"),
        ({"current": "built"}, "needs its extension"),
        ({"pipeline": {"register": "atuo"}}, "Did you mean 'auto'"),
    ],
)
def test_mistakes(site, changes, message):
    site.declare(**changes)
    with pytest.raises(HvtiError, match=message):
        read_master(site.root)


def test_a_folder_without_the_file(tmp_path):
    with pytest.raises(HvtiError, match="does not exist"):
        read_master(tmp_path)


def test_history_is_sas_files_one_folder_deep(site):
    site.declare(history="^built(_[[:digit:]]+)?[.]")
    wanted = ["a/built.sas7bdat", "a/built_1.xpt", "built_2.sas7bdat"]
    others = ["built.sas7bdat", "built_2.log", "built_x.sas7bdat", "a/b/built_3.sas7bdat"]
    for name in wanted + others:
        (site.builds / name).parent.mkdir(exist_ok=True)
        (site.builds / name).touch()
    assert site.master.history_files() == [site.builds / name for name in wanted]
