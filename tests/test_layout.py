"""Imports point one way, and the public interface is typed."""

import ast
import subprocess
import sys
from collections import defaultdict
from graphlib import TopologicalSorter

import pytest

from tests.support.needs import ROOT

PACKAGE = ROOT / "hvti_assets"
LAYERS = [
    "__init__ __main__ definitions",
    "cli",
    "orchestration examples",
    "study master",
    "export mirror",
    "health codebook",
    "loading",
    "registering",
    "sets masters patients",
    "review",
    "pages",
    "registry",
    "sources",
    "rules",
    "files",
    "results names progress arrays threads",
    "tables errors",
]
DEPTH = {name: depth for depth, layer in enumerate(LAYERS) for name in layer.split()}


def imports(node):
    """Yield what a module imports, wherever in it that is and even for its types alone."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        yield from (f"{node.module}.{alias.name}" for alias in node.names)
    else:
        for child in ast.iter_child_nodes(node):
            yield from imports(child)


def every_import():
    for path in PACKAGE.rglob("*.py"):
        home = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for imported in imports(ast.parse(path.read_text())):
            yield path.relative_to(ROOT).as_posix(), home, imported.split(".")


def test_imports_point_down():
    upward = [
        f"{file} imports {'.'.join(parts)}"
        for file, home, parts in every_import()
        if parts[0] == "hvti_assets" and parts[1] != home and DEPTH[parts[1]] <= DEPTH[home]
    ]
    assert upward == []


def test_no_modules_import_each_other():
    files = {path.relative_to(ROOT).as_posix() for path in PACKAGE.rglob("*.py")}
    graph = defaultdict(set)
    for file, _, parts in every_import():
        # The last part is a name within a module, or else a module within a package.
        candidates = ["/".join(parts) + ".py", "/".join(parts[:-1]) + ".py"]
        graph[file].update([name for name in candidates if name in files][:1])
    assert len(list(TopologicalSorter(graph).static_order())) > 100


def test_the_core_never_imports_dagster():
    users = {home for _, home, parts in every_import() if parts[0].startswith("dagster")}
    assert users == {"orchestration", "definitions"}


@pytest.mark.slow
def test_a_type_checker_knows_the_records_and_the_names(tmp_path):
    pytest.importorskip("mypy")
    sound = """import hvti_assets as hvti
study = hvti.open_study()
rows: int = study.register("built").n_rows + study.history()[0].n_rows + len(study.cut()[0].notes)
review: hvti.Review = study.review(study.status()[0].name + study.verify()[0].message)
"""
    mistakes = ["study.status()[0].staet", "hvti.opn_study()", "hvti.snapshot_master('')[0].result"]
    (tmp_path / "use.py").write_text(sound + "\n".join(mistakes))
    run = [sys.executable, "-m", "mypy", "--follow-imports=silent", tmp_path / "use.py"]
    said = subprocess.run(run, cwd=ROOT, capture_output=True, text=True).stdout
    assert [line.split(":")[1] for line in said.splitlines() if ": error:" in line] == [
        "5",
        "6",
        "7",
    ]


def test_a_field_that_is_not_set_reads_as_none():
    from hvti_assets import StatusRecord

    record = StatusRecord(name="built")
    assert (record.name, record.note, record) == ("built", None, {"name": "built"})
    assert not hasattr(record, "staet")
