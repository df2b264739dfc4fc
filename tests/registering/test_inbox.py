import shutil
import subprocess

import pytest
import yaml

import hvti_assets as hvti
from tests.support.expected import answers, assert_matches
from tests.support.needs import CORPUS, needs_corpus, program
from tests.support.studies import (
    command,
    command_json,
    configure,
    contents,
    failures,
    flip_byte,
    make_study,
    manifest,
    patients,
    rebuild,
    sha256,
    write_sas,
)

pytestmark = pytest.mark.filterwarnings("ignore::hvti_assets.HvtiWarning")


@pytest.fixture
def inbox(tmp_path):
    (configure(tmp_path / "study") / "input_files").mkdir()
    return tmp_path / "study/input_files"


def sync(inbox, *options, status=0):
    rows = command_json("sync", "--study", inbox, *options, status=status)
    return {row["file"]: (row["status"], row["result"]) for row in rows}


def test_a_first_row_that_could_be_data_is_published_nowhere(inbox):
    (inbox / "dm.csv").write_text("Secret,Rome\nLee,Oslo\n")
    [row] = command_json("sync", "--study", inbox, status=1)
    assert row["alarms"] == ["header_unsure"] and "Secret" not in str(row)
    assert not (inbox.parent / "manifest.yaml").exists()


@pytest.mark.slow
def test_a_table_of_text_is_known_by_the_names_of_its_current_version(inbox):
    (inbox / "dm.csv").write_text("Surname,City\nLee,Rome 1\n")
    assert sync(inbox) == {"dm.csv": ("new", "success")}
    (inbox / "dm.csv").write_text("Surname,CITY,Ward\nLee,Rome,East\n")
    configure(inbox.parent, pipeline={"datasets": {"dm": {"allow": "column_added"}}})
    assert sync(inbox) == {"dm.csv": ("changed", "success")}
    command("verify", "--deep", "--study", inbox)
    (inbox / "dm.csv").write_text("Kim,Oslo,West\nLee,Rome,East\n")
    assert sync(inbox, status=1) == {"dm.csv": ("changed", "error")}


@pytest.mark.slow
def test_three_monthly_drops(inbox):
    (inbox / "dm.csv").write_text("id,age\n001,50\n002,61\n")
    before = contents(inbox.parent)
    assert sync(inbox, "--dry-run") == {"dm.csv": ("new", None)}
    assert contents(inbox.parent) == before
    assert sync(inbox) == {"dm.csv": ("new", "success")}

    (inbox / "dm.csv").write_text("id;age\r\n001;50\r\n002;61\r\n003;47,5\r\n")
    write_sas(inbox / "ex.xpt", patients())
    patients().to_excel(inbox / "lb.xlsx", index=False)
    patients().to_parquet(inbox / "AE.parquet")
    new = dict.fromkeys(["ex.xpt", "lb.xlsx", "AE.parquet"], ("new", "success"))
    assert sync(inbox) == {"dm.csv": ("changed", "success"), **new}

    before = contents(inbox.parent)
    assert (
        "0 new, 0 changed, 4 unchanged, 0 unsupported. Nothing to do."
        in command("sync", "--study", inbox).stdout
    )
    assert contents(inbox.parent) == before
    study = hvti.open_study(inbox)
    assert study.load("dm").to_dict("list") == {"id": ["001", "002", "003"], "age": [50, 61, 47.5]}
    assert study.load("lb").equals(study.load("ae"))
    assert [len(study.history(name)) for name in ("dm", "ex")] == [2, 1]
    assert {row.status for row in study.verify(deep=True)} == {"OK"}


def test_one_bad_table_stops_no_other(inbox):
    for name in (
        "ok.csv",
        "twin.csv",
        "twin.tsv",
        "notes.docx",
        "~$ok.xlsx",
        ".hidden.csv",
        "lb.csv.crdownload",
        ".~lock.ok.csv#",
    ):
        (inbox / name).write_text("id\n1\n")
    (inbox / "bad.csv").write_text("id,age\n1,2\n3\n4,5\n")
    assert sync(inbox, status=1) == {
        "bad.csv": ("new", "error"),
        "ok.csv": ("new", "success"),
        "twin.csv": ("new", "error"),
        "twin.tsv": ("new", "error"),
        "notes.docx": ("unsupported", "skipped"),
    }


@pytest.mark.slow
def test_a_table_keeps_its_versions_when_it_leaves_or_changes_format(inbox):
    (inbox / "dm.csv").write_text("id,age\n1,50\n")
    sync(inbox)
    (inbox / "dm.csv").unlink()
    assert sync(inbox) == {"dm.csv": ("missing", "skipped")}
    (inbox / "DM.tsv").write_text("id\tage\n1\tfifty\n")
    study = hvti.open_study(inbox)
    assert study.review("dm").alarms == ["1 column retyped: age (number to text)."]
    assert "DM.tsv: held: 1 column retyped" in command("sync", "--study", inbox, status=1).stdout
    sync(inbox, "--accept", study.review("dm").id)
    assert [version.file for version in study.history("dm")] == ["DM.tsv", "dm.csv"]


def test_settings_reach_the_reader(inbox):
    (inbox / "dm.csv").write_bytes(b"id,seen,town\n1,01/02/2024,Z\xfcrich\n")
    settings = {"types": {"ID": "text"}, "date_order": "dmy", "encoding": "wlatin1", "key": "id"}
    study = hvti.open_study(configure(inbox.parent, pipeline={"datasets": {"dm": settings}}))
    sync(inbox)
    assert [str(value) for value in study.load_arrow("dm").to_pylist()[0].values()] == [
        "1",
        "2024-02-01",
        "Zürich",
    ]
    assert sync(inbox) == {"dm.csv": ("unchanged", "skipped")}


@pytest.mark.slow
@needs_corpus
def test_the_public_extracts_register_exactly(inbox):
    files = [shutil.copyfile(path, inbox / path.name) for path in (CORPUS / "datom").iterdir()]
    assert set(sync(inbox).values()) == {("new", "success")}
    study = hvti.open_study(inbox)
    for file in files:
        assert_matches(
            study.load_arrow(file.stem),
            study.special_missing(file.stem),
            answers()[f"datom/{file.name}"],
        )


@pytest.fixture
def git(tmp_path, monkeypatch):
    """Git, in a repository whose subfolder is the study."""
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "no-config"))
    for role in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{role}_NAME", "Test")
        monkeypatch.setenv(f"GIT_{role}_EMAIL", "test@example.org")

    def run(*arguments):
        return subprocess.check_output(
            [program("git"), "-C", tmp_path / "repo", *arguments], text=True
        )

    command("init", tmp_path / "repo/study")
    make_study(tmp_path / "repo/study", pipeline={"git": True})
    run("init", "--quiet", "--initial-branch=main")
    return run


def test_each_registration_is_one_commit_without_data(tmp_path, git):
    study = hvti.open_study(tmp_path / "repo/study")
    assert failures(study) == []
    git("add", ".")
    study.register(message="first build")
    rebuild(study.root)
    study.register()
    assert git("log", "--format=%s").splitlines() == [
        "Register built as built_20261021.parquet",
        "Register built as built_20261013.parquet",
    ]
    assert git("ls-tree", "-r", "--name-only", "HEAD").split() == [
        "study/datasets/_archive/built_20261013.schema.csv",
        "study/datasets/built_20261021.schema.csv",
        "study/manifest.yaml",
    ]
    assert git("status", "--porcelain").splitlines() == [
        "A  study/.gitattributes",
        "A  study/.gitignore",
        "A  study/_study.yml",
    ]
    assert "Git: not clean (3 uncommitted changes), with no upstream" in str(study.status())

    git("commit", "--quiet", "-m", "Declare the study")
    git("init", "--quiet", "--bare", tmp_path / "remote")
    git("remote", "add", "origin", tmp_path / "remote")
    git("push", "--quiet", "--set-upstream", "origin", "main")
    assert study.status()[0].git == "clean, in step with its upstream"
    study.cut()
    assert study.status()[0].git == "clean, 1 commit ahead of its upstream"
    assert failures(study) == []


@pytest.mark.parametrize("tamper", ["alter", "drop"])
def test_a_committed_version_cannot_be_rewritten_unseen(tmp_path, git, tamper):
    study = hvti.open_study(tmp_path / "repo/study")
    study.register()
    rebuild(study.root)
    study.register()
    document = manifest(study.root)
    if tamper == "alter":
        flip_byte(path := study.root / "datasets/_archive/built_20261013.schema.csv")
        document["datasets"][1]["history"][0]["schema_sha256"] = sha256(path)
    else:
        del (
            document["datasets"][1]["history"],
            document["pipeline"]["versions"]["built_20261013.parquet"],
        )
    (study.root / "manifest.yaml").write_text(yaml.safe_dump(document))
    git("commit", "--quiet", "-am", "Tidy")
    assert [row.file for row in failures(study)] == ["manifest.yaml (built_20261013.parquet)"]


def test_a_failed_commit_keeps_the_version_and_says_so(tmp_path, git):
    (tmp_path / "repo/.git/index.lock").touch()
    study = hvti.open_study(tmp_path / "repo/study")
    with pytest.warns(hvti.HvtiWarning, match="not committed to git"):
        study.register()
    assert len(study.load()) == 20
