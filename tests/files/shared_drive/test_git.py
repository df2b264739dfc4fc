"""Git holds the records and never the data, whoever owns the repository."""

import sys

import pytest
import yaml

import hvti_assets as hvti
from hvti_assets.health import git_check
from hvti_assets.sources.formats import FORMATS
from tests.support.accounts import BOB, give_to_team, in_child, needs_accounts
from tests.support.r_study import register_as_r
from tests.support.studies import (
    command,
    configure,
    failures,
    make_study,
    manifest,
    patients,
    rebuild,
)

pytestmark = pytest.mark.filterwarnings("ignore::hvti_assets.HvtiWarning")

DATA = [
    *(".RData", "a.Rds", "a.XLSM", "a.zip", "a.txt", "a.sas7bdat.bak", "A.Sas7bdat", "a.csv.gz"),
    *("a.missing.arrow", "a.query.lst", "a.build.yml", "deep/er/a.Csv", ".hvti-held/a.json"),
]
PROGRAMS = ["a.sas", "b.SAS", "a.R", "a.qmd", "sub/a.sql"]
RECORDS = ["a.schema.csv", "_archive/a.set.yml"]
UNKNOWN = ["export", "a.json", "a.docx"]
OLDER_GITIGNORE = "mine\n\n# Patient data stays out of git.\ninput_files/\n*.csv\n!*.schema.csv\n"


@pytest.fixture
def study(drive, git):
    root = make_study(drive / "study", pipeline={"git": True})
    command("init", root, "--git-files")
    git(root, "init", "--quiet")
    git(root, "add", ".")
    git(root, "commit", "--quiet", "--message=Start")
    return hvti.open_study(root)


def git_finding(study):
    return next(
        row
        for row in study.verify()
        if row.file.startswith("manifest.yaml") and "tag" not in row.file
    )


def hook(study, script):
    path = study.root / ".git/hooks/pre-commit"
    path.parent.mkdir(exist_ok=True)
    path.write_text(script)
    path.chmod(0o755)
    return path


@pytest.mark.parametrize("older", ["", OLDER_GITIGNORE])
@pytest.mark.parametrize("folder", ["datasets", "00_datasets", "my data", "."])
def test_only_records_and_programs_can_be_added(tmp_path, git, folder, older):
    configure(tmp_path, pipeline={"datasets_folder": folder})
    (tmp_path / ".gitignore").write_text(older)
    command("init", tmp_path, "--git-files")
    allowed = {
        "analyses": PROGRAMS + RECORDS + UNKNOWN,
        "input_files": PROGRAMS,
        folder: PROGRAMS + RECORDS + (UNKNOWN if folder == "." else []),
    }
    expected = {".gitignore", ".gitattributes", "_study.yml"}
    for place, names in allowed.items():
        for name in DATA + PROGRAMS + RECORDS + UNKNOWN:
            path = tmp_path / place / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
            if name in names:
                expected.add(path.relative_to(tmp_path).as_posix())
    git(tmp_path, "init", "--quiet")
    git(tmp_path, "add", ".")
    assert set(git(tmp_path, "ls-files").splitlines()) == expected


def test_status_says_when_the_gitignore_needs_bringing_up_to_date(tmp_path, git):
    def is_advised():
        return "hvti init --git-files" in command("status", "--study", tmp_path).stdout

    path = make_study(tmp_path) / ".gitignore"
    assert not is_advised()
    git(tmp_path, "init", "--quiet")
    assert is_advised()
    path.write_text(OLDER_GITIGNORE)
    assert is_advised()
    command("init", tmp_path, "--git-files")
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n") + b"later\r\n")
    assert not is_advised()
    configure(tmp_path, pipeline={"datasets_folder": "tables"})
    assert is_advised()
    command("init", tmp_path, "--git-files")
    text = path.read_text()
    assert not is_advised() and text.count("# End of") == 1
    assert text.startswith("mine\n") and text.endswith("later\n")


@pytest.mark.slow
def test_every_kind_of_write_is_committed_whole_and_verifies(study, git):
    def commits():
        assert git(study.root, "status", "--porcelain") == ""
        assert failures(study) == []
        return len(git(study.root, "log", "--format=%h").split())

    def register_many():
        for number in range(21):
            rebuild(study.root, 40, name=f"t{number}")
        study.register()

    for act in (
        study.register,
        study.cut,
        lambda: study.tag("lock1"),
        lambda: rebuild(study.root) and study.register(),
        study.cut,
        lambda: study.withdraw("adults", study.history("adults")[0].sha256, message="Wrong"),
        lambda: study.withdraw("built", "built_20261021.parquet", message="Wrong"),
        lambda: study.purge("built", "built_20261021.parquet", message="Wrong"),
        lambda: study.withdraw("adults", all=True, message="Wrong"),
        lambda: study.purge("adults", all=True, message="Wrong"),
        lambda: rebuild(study.root, 30, "2026-10-30") and register_many(),
    ):
        before = commits()
        act()
        assert commits() > before


@pytest.mark.slow
@pytest.mark.parametrize(
    ("path", "named"),
    [
        (("versions", "built_20261013.parquet", "registered_by"), "built_20261013.parquet"),
        (("tags", "lock1", "tagged_at"), "the tag lock1"),
        (
            ("withdrawn", "built", 0, "withdrawn_message"),
            "the withdrawal of built_20261021.parquet",
        ),
        (("withdrawn", "built", 0, "purged_by"), "the purge of built_20261021.parquet"),
        (("withdrawn", "built", 0, "n_rows"), "built_20261021.parquet"),
    ],
)
def test_a_committed_record_cannot_be_rewritten_unseen(study, git, path, named):
    study.register()
    study.tag("lock1")
    rebuild(study.root)
    study.register()
    for act in (study.withdraw, study.purge):
        act("built", "built_20261021.parquet", message="Wrong")
    document = manifest(study.root)
    row = document["pipeline"]
    for key in path[:-1]:
        row = row[key]
    row[path[-1]] = "2001"
    (study.root / "manifest.yaml").write_text(yaml.safe_dump(document))
    git(study.root, "commit", "--quiet", "-am", "Tidy")
    assert [row.file for row in failures(study)] == [f"manifest.yaml ({named})"]


def test_a_damaged_or_reshaped_commit_hides_no_later_one(study, git):
    study.register()
    register_as_r(study.root, patients(), "2026-10-14")
    path = study.root / "manifest.yaml"
    whole, flowing = path.read_text(), yaml.safe_dump(manifest(study.root), default_flow_style=True)
    for text in (whole + "oops: [\n", whole, flowing, whole.replace("2026-10-14", "2026-10-15")):
        path.write_text(text)
        git(study.root, "commit", "--quiet", "-am", "Edit")
    assert [row.file for row in failures(study)] == ["manifest.yaml (built_20261014.parquet)"]


@pytest.mark.slow
def test_no_row_is_parsed_again_for_each_later_commit(study, monkeypatch):
    for day in range(1, 13):
        rebuild(study.root, 20 + day, f"2026-10-{day:02}")
        study.register()
        study.cut()
    sizes, parse = [], git_check.parse_yaml
    monkeypatch.setattr(
        git_check, "parse_yaml", lambda text, **keys: sizes.append(len(text)) or parse(text, **keys)
    )
    assert git_finding(study).status == "OK"
    assert len(sizes) == 24 and max(sizes[-2:]) < 1.1 * max(sizes[2:6])


def test_the_users_log_settings_do_not_matter(study, git):
    study.register()
    for setting in ("log.showSignature", "log.follow", "color.ui", "diff.renames"):
        git(study.root, "config", setting, "always" if setting == "color.ui" else "true")
    assert git_finding(study).status == "OK"


@needs_accounts
def test_a_colleague_verifies_against_a_repository_that_is_not_theirs(study):
    study.register()
    assert git_finding(study).status == "OK" and study.status()
    give_to_team(study.root)
    assert in_child(lambda: git_finding(study).status, account=BOB) == "OK"
    assert "safe.directory" in in_child(lambda: study.status()[0].git, account=BOB)
    (study.root / ".git").chmod(0o700)
    found = in_child(lambda: dict(git_finding(study)), account=BOB)
    assert found["status"] == "PENDING" and "git init" not in found["message"]


def test_without_a_repository_the_advice_is_git_init(drive):
    study = hvti.open_study(make_study(drive, pipeline={"git": True}))
    assert "git init" in study.register("built").notes[0]
    assert "git init" in git_finding(study).message


def test_a_hook_runs_while_the_manifest_is_free(study):
    lock = (
        "import fcntl\nfcntl.lockf(open('manifest.yaml.lock', 'a'), fcntl.LOCK_EX | fcntl.LOCK_NB)"
    )
    hook(study, f"#!{sys.executable}\n{lock}\nopen('.git/ran', 'w')\n")
    assert study.register("built").notes == []
    assert (study.root / ".git/ran").exists()


@pytest.mark.slow
def test_a_time_out_leaves_no_lock_and_the_next_commit_takes_the_version_along(study, git):
    path = hook(study, "#!/bin/sh\nsleep 60\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("hvti_assets.registry.git.WAIT_SECONDS", 2)
        assert "git commit was stopped" in study.register("built").notes[0]
    assert [lock.name for lock in (study.root / ".git").glob("*.lock")] == ["hvti.lock"]
    path.unlink()
    study.cut()
    assert git(study.root, "status", "--porcelain") == ""


def test_a_new_format_outdates_only_the_gitignore_of_a_study_that_uses_it(tmp_path, monkeypatch):
    command("init", make_study(tmp_path), "--git-files")
    monkeypatch.setitem(FORMATS, ".novel", FORMATS[".csv"])
    assert "--git-files" not in command("status", "--study", tmp_path).stdout
    configure(tmp_path, additional_datasets={"labs": {"built": "labs.novel"}})
    assert "--git-files" in command("status", "--study", tmp_path).stdout
