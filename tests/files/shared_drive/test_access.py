"""No file of patient values is more readable than what it came from."""

import os
import stat
import zipfile

import pandas as pd
import pytest

import hvti_assets as hvti
from tests.masters.master_site import Site
from tests.support.accounts import OUTSIDE, needs_accounts
from tests.support.studies import (
    command,
    configure,
    make_study,
    patients,
    rebuild,
    write_sas,
)

pytestmark = pytest.mark.filterwarnings("ignore::hvti_assets.HvtiWarning")

AGES = {"derived": {"ages": {"sql": "select pid, age from built"}}}


def modes(folder, pattern="*"):
    """Return the modes of the files of patient values that we wrote."""
    suffixes = (".parquet", ".arrow", ".lst", ".data")
    paths = [path for path in folder.rglob(pattern) if path.suffix in suffixes]
    return {stat.S_IMODE(path.stat().st_mode) for path in paths}


def write_everything(root, mode, **pipeline):
    """Make a file of each kind from a source with this mode."""
    frame = patients(EF=pd.Series(["A", *[1.0] * 19], dtype=object))
    make_study(root, pipeline=AGES | pipeline)
    source = write_sas(root / "datasets/built.sas7bdat", frame, missing_user_values={"EF": ["A"]})
    source.chmod(mode)
    study = hvti.open_study(root)
    study.register()
    study.cut()
    study.save("children", study.load("adults"))
    rebuild(root, 5).chmod(mode)
    with pytest.raises(hvti.HeldError):
        study.register("built")
    kinds = {path.name.partition(".")[2] for path in root.rglob("*")}
    assert {"parquet", "missing.arrow", "query.lst", "declaration.lst", "data"} <= kinds
    return study


def exposed(place):
    return [row.message for row in place.verify() if "More readable" in row.message]


@pytest.mark.parametrize(
    ("source", "copy"), [(0o600, 0o600), (0o660, 0o640), (0o604, 0o600), (0o777, 0o644)]
)
def test_every_kind_of_file_follows_its_source(tmp_path, source, copy):
    study = write_everything(tmp_path, source)
    assert modes(tmp_path) == {copy} and exposed(study) == []
    records = [*tmp_path.rglob("*.schema.csv"), *tmp_path.rglob("*.set.yml")]
    assert {stat.S_IMODE(path.stat().st_mode) for path in records} == {0o644}


def test_the_setting_takes_the_place_of_the_rule(tmp_path):
    study = write_everything(tmp_path, 0o600, file_mode="0440")
    assert modes(tmp_path) == {0o440} and exposed(study) == []


@pytest.mark.parametrize(("inbox", "copy"), [(0o700, 0o600), (0o750, 0o640), (0o711, 0o644)])
def test_the_inbox_counts_and_folders_above_the_study_do_not(tmp_path, inbox, copy):
    tmp_path.chmod(0o700)
    folder = configure(tmp_path / "study") / "input_files"
    folder.mkdir(inbox)
    patients().to_csv(folder / "dm.csv", index=False)
    with zipfile.ZipFile(folder / "delivery.zip", "w") as delivery:
        delivery.write(folder / "dm.csv", "ae.csv")
    assert len(hvti.open_study(folder).register()) == 2
    assert modes(tmp_path) == {copy}


def test_a_linked_source_is_judged_where_it_lies(tmp_path):
    root = make_study(tmp_path / "study")
    (tmp_path / "private").mkdir(0o700)
    link = root / "datasets/built.sas7bdat"
    link.symlink_to(link.rename(tmp_path / "private/built.sas7bdat"))
    hvti.open_study(root).register()
    assert modes(root) == {0o600}


def test_a_derived_version_follows_its_strictest_input(tmp_path):
    sql = "select pid from built join echo using (pid)"
    study = hvti.open_study(make_study(tmp_path, pipeline={"derived": {"both": {"sql": sql}}}))
    rebuild(tmp_path, name="echo").chmod(0o600)
    study.register()
    assert (modes(tmp_path, "built*"), modes(tmp_path, "both*")) == ({0o644}, {0o600})


def test_a_cut_that_becomes_current_again_keeps_its_readers(tmp_path):
    study = hvti.open_study(make_study(tmp_path))
    for n, mode in ((20, 0o640), (25, 0o644)):
        rebuild(tmp_path, n).chmod(mode)
        study.register()
        study.cut()
    study.withdraw("adults", study.history("adults")[0].sha256, message="Wrong")
    assert modes(tmp_path, "adults.parquet") == {0o640}


@needs_accounts
def test_a_source_of_another_group_stays_with_that_group_and_the_report_says_so(tmp_path):
    source = make_study(tmp_path) / "datasets/built.sas7bdat"
    os.chown(source, -1, OUTSIDE)
    source.chmod(0o640)
    said = command("register", "--study", tmp_path).output
    assert "Colleagues may not be able to read it" in said and "`hvti permissions --study " in said
    version = (tmp_path / "datasets/built_20261013.parquet").stat()
    assert (stat.S_IMODE(version.st_mode), version.st_gid) == (0o640, OUTSIDE)


def test_the_report_is_silent_when_the_folders_group_can_read(tmp_path):
    (make_study(tmp_path) / "datasets/built.sas7bdat").chmod(0o640)
    assert hvti.open_study(tmp_path).register("built").notes == []


def test_verify_points_out_older_files_and_one_command_mends_them(tmp_path):
    study = write_everything(tmp_path, 0o644)
    (tmp_path / "datasets/built.sas7bdat").chmod(0o600)
    (message,) = exposed(study)
    assert "built_20261013.parquet" in message and "`hvti permissions`" in message
    assert "is now -rw-------" in command("permissions", "--study", tmp_path).stdout
    assert modes(tmp_path) == {0o600} and exposed(study) == []
    assert "Nothing needs to change" in command("permissions", "--study", tmp_path).stdout

    configure(tmp_path, pipeline=AGES | {"file_mode": "0640"})
    command("permissions", "--study", tmp_path)
    assert modes(tmp_path) == {0o640}


def test_a_version_gains_readers_only_from_the_very_file_that_it_came_from(tmp_path):
    study = hvti.open_study(make_study(tmp_path))
    for n, day in ((20, "2026-10-13"), (25, "2026-10-21")):
        source = rebuild(tmp_path, n, day)
        source.chmod(0o600)
        study.register()
    study.cut()
    source.chmod(0o644)
    command("permissions", "--study", tmp_path)
    assert modes(tmp_path, "built_20261021*") == modes(tmp_path, "adults*") == {0o644}
    assert modes(tmp_path, "built_20261013*") == {0o600}


def test_snapshots_follow_their_builds(tmp_path):
    site = Site(tmp_path)
    site.build("built_1").chmod(0o640)
    for n in (3, 4):
        site.build(n=n, special=True).chmod(0o640)
        site.run()
    assert modes(site.out) == {0o640} and len(list(site.out.rglob("*.parquet"))) == 3
    site.builds.chmod(0o700)
    assert len(exposed(hvti.open_master(tmp_path))) == 1
    command("permissions", "--study", tmp_path)
    assert modes(site.out) == {0o600}
