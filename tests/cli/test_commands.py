import re
import shlex
import socket
import subprocess
import tempfile

import pytest

import hvti_assets as hvti
from hvti_assets.sources.sas.table import SasTable
from tests.support.needs import ROOT, program
from tests.support.studies import (
    command,
    command_json,
    configure,
    flip_byte,
    make_study,
    patients,
    rebuild,
    write_sas,
)


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.chdir(make_study(tmp_path) / "datasets")
    return tmp_path


def test_a_programmers_week(root):
    assert (
        command("register").stdout
        == "built: registered built_20261013.parquet (20 rows, 3 columns), first version\n"
    )
    assert command("register").stdout == "built: unchanged, still built_20261013.parquet\n"
    assert "Under 18" in command("cut").stdout
    rebuild(root)
    assert command_json("status") == [
        {
            "name": "built",
            "kind": "dataset",
            "state": "waiting",
            "version": "built_20261013.parquet",
        },
        {"name": "adults", "kind": "set", "state": "current", "version": "adults.parquet"},
    ]
    assert "5 added, 0 removed" in command("review").stdout
    assert command_json("review", "built")["rows_new"] == 25
    said = command(
        "register", "built", "--extract-date", "2026-11-01", "--message", "More \x1b[2Jpatients"
    ).stdout
    assert said.endswith(
        "built_20261101.parquet (25 rows, 3 columns), replaces built_20261013.parquet\n"
    )
    assert [v["parquet"] for v in command_json("history", "study")] == [
        "built_20261101.parquet",
        "built_20261013.parquet",
    ]
    assert "More  [2Jpatients" in command("history", "built").stdout
    assert (
        command_json("diff", "built", "built_20261013.parquet", "built_20261101.parquet")[
            "rows_added"
        ]
        == 5
    )
    assert {tuple(row) for row in command_json("verify", "--deep")} == {
        ("file", "status", "message")
    }
    flip_byte(root / "datasets/adults.parquet")
    assert "FAIL    adults.parquet" in command("verify", status=1).stdout


@pytest.mark.parametrize(
    "arguments",
    [
        ("register", "bilt"),
        ("history", "nope"),
        ("review", "adolts"),
        ("diff", "built", "a", "b"),
        ("sync",),
        ("snapshot", "master.yml"),
        ("status", "--study", "/no/such/folder"),
    ],
)
def test_a_mistake_exits_1_with_a_message_and_still_one_json_document(root, arguments):
    result = command(*arguments, status=1)
    assert result.stdout == "" and result.stderr.startswith("Error: ")
    assert command_json(*arguments, status=1) == {
        "error": result.stderr.removeprefix("Error: ").strip()
    }


@pytest.mark.parametrize(
    "arguments", [("register", "--extract-date", "1/2/2026"), ("diff",), ("init", "--json")]
)
def test_wrong_usage_exits_2(root, arguments):
    assert "Usage:" in command(*arguments, status=2).stderr


@pytest.mark.parametrize("folder", ["", "datasets", "00_datasets"])
def test_init_starts_a_study_wherever_the_files_are(tmp_path, folder):
    source = write_sas(tmp_path / folder / "Built.sas7bdat", patients())
    write_sas(tmp_path / folder / "echo.xpt", patients())
    (tmp_path / ".gitignore").write_text("mine")
    assert "Datasets: built, echo." in command("init", tmp_path).stdout
    assert (tmp_path / ".gitignore").read_text().startswith("mine\n")
    command("register", "--study", tmp_path)
    assert source.exists() and len(hvti.open_study(tmp_path).load("study")) == 20
    assert "already a study" in command("init", tmp_path, status=1).stderr


def test_the_demo_is_what_the_project_ships_and_never_overwrites(tmp_path):
    command("demo", tmp_path)
    for path in tmp_path.rglob("*.*"):
        shipped = ROOT / "studies" / path.relative_to(tmp_path)
        assert (
            shipped.exists()
            if path.suffix == ".sas7bdat"
            else shipped.read_bytes() == path.read_bytes()
        )
    assert "already exists" in command("demo", tmp_path, status=1).stderr
    study = hvti.open_study(tmp_path / "valve")
    study.register()
    for dataset in ("built", "echo"):
        command("demo", tmp_path, "--rebuild", dataset)
        assert study.review(dataset).rows_added and not study.review(dataset).alarming

    builds = command_json(
        "snapshot", tmp_path / "master_valve/master.yml", "--out", tmp_path / "out"
    )
    assert {build["status"] for build in builds} == {"written"}
    assert (
        "skipped"
        in command(
            "snapshot", tmp_path / "master_valve", "--out", tmp_path / "out", "--which", "current"
        ).stdout
    )

    configure(study.root, synthetic_example=False)
    assert "is not the example study" in command("demo", tmp_path, "--rebuild", status=1).stderr


def test_serve_refuses_a_port_in_use(root):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "--port" in command("serve", root, "--port", taken.getsockname()[1], status=1).stderr


def test_register_and_status_point_out_what_is_odd(root):
    command("register")
    rebuild(root, 5, "2026-01-01")
    said = command("register", status=1).stdout
    assert "held: 15 of 20 rows lost" in said
    assert (
        "`as_of` gives it for every day" in command("register", "--accept", said.split()[-1]).stdout
    )
    (root / "datasets/built_20260101.parquet").unlink()
    said = command("register", "--extract-date", "2026-02-02").stdout
    assert "extract date was not used" in said and "is missing" in said
    assert "is missing" in command_json("status")[0]["note"]


def test_an_existing_study_can_keep_its_data_out_of_git(root):
    subprocess.run([program("git"), "init", "--quiet", root], check=True)
    configure(root, pipeline={"git": True})
    assert "hvti init --git-files" in command("status").stdout
    for _ in range(2):
        command("init", root, "--git-files")
    assert "not ignored" not in command("status").stdout
    assert (root / ".gitignore").read_text().count("input_files/") == 1


def test_a_suggested_command_runs_as_pasted_from_where_the_user_is(tmp_path, monkeypatch):
    make_study(tmp_path / "my study")
    monkeypatch.chdir(tmp_path)
    said = command("status", "--study", "my study").output
    suggested = re.findall("`hvti ([^`]*)`", said)
    assert suggested == ["register built --study 'my study'", "cut adults --study 'my study'"]
    for one in suggested:
        command(*shlex.split(one))
    assert "`hvti" not in command("status", "--study", "my study").output


def test_a_command_in_somebody_s_message_is_shown_as_they_wrote_it(root):
    command("register", "-m", "After `hvti cut` failed")
    command("cut")
    command("tag", "lock1", "-m", "After `hvti cut` failed")
    for listing in ("history", "tag"):
        assert "After `hvti cut` failed" in command(listing, "--study", root).output


def test_a_review_s_page_converts_the_file_once_and_leaves_no_copy(
    root, tmp_path_factory, monkeypatch
):
    command("register")
    rebuild(root)
    temporary, page = tmp_path_factory.mktemp("temporary"), root / "review.html"
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    chunks, readings = SasTable.chunks, []
    monkeypatch.setattr(SasTable, "chunks", lambda table: readings.append(1) or chunks(table))
    command("review", "--out", page)
    assert len(readings) == 1 and "P024" in page.read_text()
    assert list(temporary.iterdir()) == []
