"""Small studies made of real SAS files."""

import hashlib
import json
import os
import random
import subprocess
import sys
from datetime import datetime

import pandas as pd
import pyreadstat
import yaml
from click.testing import CliRunner

import hvti_assets as hvti
from hvti_assets.cli.main import main

ADULTS = {
    "id": "pid",
    "vars": ["pid", "age", "dead"],
    "event": "dead",
    "exclude": [{"reason": "Under 18", "when": "age < 18"}],
}


def patients(n=20, **columns):
    """Return a table in which every fifth patient is a child."""
    return pd.DataFrame(
        {
            "PID": [f"P{i:03d}" for i in range(n)],
            "Age": [12.0 if i % 5 == 0 else 40.0 + i for i in range(n)],
            "Dead": [float(i % 2) for i in range(n)],
            **columns,
        }
    )


def incompressible(n):
    """Return rows that a compressed file stores as they are."""
    rng = random.Random(8)
    rows = [(rng.random(), rng.random(), "abcdefgh"[: 7 + i % 2]) for i in range(n)]
    return pd.DataFrame(rows, columns=["x", "y", "t"])


def write_sas(path, frame, day="2026-10-13", **options):
    """Write a SAS file as SAS does, under another name first, dated noon on `day`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}")
    (pyreadstat.write_xport if path.suffix == ".xpt" else pyreadstat.write_sas7bdat)(
        frame, draft, **options
    )
    noon = datetime.fromisoformat(f"{day} 12:00").timestamp()
    os.utime(draft, (noon, noon))
    return draft.replace(path)


def configure(root, **keys):
    root.mkdir(parents=True, exist_ok=True)
    path = root / "_study.yml"
    config = yaml.safe_load(path.read_text()) if path.exists() else {"study": "Test study"}
    draft = root / ".draft"
    draft.write_text(yaml.safe_dump(config | keys, sort_keys=False))
    draft.replace(path)
    return root


def make_study(root, frame=None, **keys):
    write_sas(root / "datasets" / "built.sas7bdat", patients() if frame is None else frame)
    return configure(
        root,
        **{"built": "built.sas7bdat", "key": "pid", "analysis_sets": {"adults": ADULTS}} | keys,
    )


def rebuild(root, n=25, day="2026-10-21", name="built"):
    return write_sas(root / "datasets" / f"{name}.sas7bdat", patients(n), day)


def manifest(root):
    return yaml.safe_load((root / "manifest.yaml").read_text())


def entry(root, file="built.sas7bdat"):
    return next(e for e in manifest(root)["datasets"] if isinstance(e, dict) and e["file"] == file)


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def contents(root):
    """Return every file and folder under `root`, with each file's checksum and time."""
    return {
        path.relative_to(root).as_posix(): path.is_file()
        and (sha256(path), path.stat().st_mtime_ns)
        for path in root.rglob("*")
    }


def flip_byte(path):
    """Change one bit, and keep the size and the modification time."""
    status, data = path.stat(), bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def states(study):
    return {row["name"]: row["state"] for row in study.status()}


def failures(study):
    return [row for row in study.verify() if row["status"] == "FAIL"]


def command(*arguments, status=0, input=None):
    """Run a command in this process."""
    result = CliRunner().invoke(main, list(map(str, arguments)), input, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def command_json(*arguments, status=0, input=None):
    return json.loads(command(*arguments, "--json", status=status, input=input).stdout)


def python(code, *arguments, **options):
    """Run code in a process of its own."""
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)


def register_accepting(study, name="built", **options):
    """Register an alarming table, as a person who has read its review would."""
    return study.register(name, accept=study.review(name).id, **options)


def study_with_a_past(root):
    """A study with two versions, two cuts, a derived dataset, labels, a tag and a paper."""
    make_study(root)
    (root / "sql").mkdir()
    (root / "sql/old.sql").write_bytes(
        b"\xef\xbb\xbfselect pid, age\r\nfrom built where age > 50\r\n"
    )
    (root / "value_labels.yml").write_text("dead: {0: Alive, 1: Died}\n")
    (root / "labels_overrides.yml").write_text("age: Age, years\n")
    derived = {"old": {"key": "pid", "sql_file": "sql/old.sql"}}
    configure(root, pipeline={"mirror": "../mirror", "derived": derived})
    study = hvti.open_study(root)
    study.register()
    study.cut()
    study.tag("lock1")
    study.load("adults", final=True)
    study.provenance().save(root / "paper.provenance.json")
    rebuild(root)
    study.register()
    study.cut()
    return hvti.open_study(root)


def break_tag(root, name):
    """Make a tag name a version that the manifest does not have."""
    document = manifest(root)
    document["pipeline"]["tags"][name]["versions"]["built"]["sha256"] = "a" * 64
    (root / "manifest.yaml").write_text(yaml.safe_dump(document, sort_keys=False))
