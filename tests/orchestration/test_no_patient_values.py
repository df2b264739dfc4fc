"""Sentinel values go through every path, good and bad, and appear only in the data."""

import re
import stat
import subprocess
import tempfile
import warnings

import dagster as dg
import pandas as pd
import pytest
from click.testing import CliRunner

import hvti_assets as hvti
from hvti_assets.cli.main import main
from tests.support.converting import edit
from tests.support.deliveries import deliver
from tests.support.needs import program
from tests.support.studies import ADULTS, command, configure, make_study, patients, write_sas

SENTINELS = ("Zqx", "86753", "1931-07-19")


def sentinels(n=20):
    return patients(
        n,
        PID=[f"Zqx{i:03d}" for i in range(n)],
        Age=[86753.25 + i for i in range(n)],
        Born=-10393.0,
    )


def holds_data(path):
    return path.is_file() and any(
        mark in path.read_bytes() for mark in (b"PAR1", b"ARROW1", b"Zqx")
    )


@pytest.mark.slow
def test_no_value_reaches_a_message_a_record_an_event_or_git(tmp_path, deploy, capfd, monkeypatch):
    (temporary := tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    monkeypatch.setattr(tempfile, "tempdir", None)
    rules = {"good": "age < 86", "text": "pid > 3", "date": "as.Date(pid) > born"}
    sets = {
        name: ADULTS | {"exclude": [{"reason": "Out", "when": rule}]}
        for name, rule in rules.items()
    }
    sets |= {"id": ADULTS | {"id": "born"}, "event": ADULTS | {"event": "pid"}}
    root = make_study(
        tmp_path / "studies/valve",
        analysis_sets=sets,
        pipeline={
            "settle_seconds": 0,
            "git": True,
            "datasets": {"typed": {"types": {"age": "number"}}},
            "derived": {"ages": {"sql": "select pid, age from built"}},
        },
    )

    def git(*arguments):
        return subprocess.check_output([program("git"), "-C", root, *arguments], text=True)

    command("init", root, "--git-files")
    git("init", "--quiet")
    git("config", "user.name", "Test")
    git("config", "user.email", "test@example.org")
    source, inbox = root / "datasets/built.sas7bdat", root / "input_files"
    inbox.mkdir(0o700)
    for name, text in {
        "good": "id,age\nZqx1,86753\n",
        "ragged": "id,age\nZqx1,86753\nZqx2,86753,Zqx\nZqx3,1\n",
        "quote": 'id,age\n"Zqx1,86753\n',
        "typed": "id,age\nZqx1,Zqx2\n",
        "headless": "Zqx1,86753,1931-07-19\nZqx2,86753,1931-07-19\n",
    }.items():
        (inbox / f"{name}.csv").write_text(text)
    dagster, said = deploy(), []

    for number, frame in enumerate(
        [sentinels(), sentinels(25).assign(Age=86753.5), pd.concat([sentinels()] * 2), sentinels()]
    ):
        write_sas(source, frame, variable_format={"Born": "DATE9."}).chmod(0o600)
        if number == 3:
            edit(source, b"Zqx007", b"Zqx\xff07")
        said.append(dagster.tick().skip_message)
        for line in (
            "review",
            "sync",
            "register",
            "cut",
            "status",
            "history built",
            "verify --deep",
            "diff built built_20261013 built_20261013_r2",
        ):
            said += [
                CliRunner()
                .invoke(main, [*line.split(), "--study", str(root), *flag], catch_exceptions=False)
                .output
                for flag in ([], ["--json"])
            ]
        dagster.materialize()
        if number == 1:  # Its ages are rewritten, so it is held.
            review = hvti.open_study(root).review()
            said.append(
                command("register", "--accept", review.id, "--study", root, status=1).output
            )

    study = hvti.open_study(root)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        loaded = study.load("built").assign(age=study.load("good")["age"]).to_string()
    assert all(sentinel in loaded for sentinel in SENTINELS)
    said += [*map(str, caught), str(study.provenance().to_dict()), *capfd.readouterr()]
    said += [
        path.read_text()
        for path in root.rglob("*")
        if path.name.endswith((".yaml", ".yml", ".schema.csv"))
    ]
    git("add", ".")
    git("commit", "--quiet", "--message=All that can be added")
    said.append(git("log", "--patch", "--text"))
    assert "Register built" in said[-1] and "PAR1" not in said[-1]
    assert [path for path in temporary.rglob("*") if holds_data(path)] == []
    copies = [path for path in (root / "datasets").rglob("*") if holds_data(path)]
    assert len(copies) > 5 and {stat.S_IMODE(path.stat().st_mode) for path in copies} == {0o600}
    for run_id in ["", *(run.run_id for run in dagster.instance.get_runs())]:
        said += map(dg.serialize_value, dagster.instance.all_logs(run_id))
    everything = "\n".join(filter(None, said))
    assert "repeats in 20 of 40 rows" in everything and "row 8" in everything
    # Checksums and times hold digits too, so a number counts only where it starts a word.
    assert re.findall(rf"Zqx|(?<![\w.])({'|'.join(SENTINELS)})\b", everything) == []


@pytest.mark.parametrize("policy", ["auto", "review"])
def test_a_first_row_that_may_be_a_patients_is_on_no_page(tmp_path, deploy, capfd, policy):
    pipeline = {"settle_seconds": 0, "register": policy}
    root = configure(tmp_path / "studies/valve", pipeline=pipeline)
    (root / "input_files").mkdir()
    deliver(root / "input_files/dm.csv", "Zqx,Ada,Toledo\nMarsh,Ben,East Akron\n")
    deployment = deploy()
    deployment.settle()
    assert "Accept this file" not in deployment.attention()
    assert not deployment.materialize("valve/dm").success
    deployment.settle()
    check = deployment.check("valve/dm", "no_newer_file_waiting")
    assert "at a terminal" in check.description and "Accept this file" not in check.description
    events = deployment.instance.event_log_storage.get_logs_for_all_runs_by_log_id()
    assert "header_unsure" in str(events)
    assert "Zqx" not in f"{events}{capfd.readouterr()}{deployment.cursor}"
