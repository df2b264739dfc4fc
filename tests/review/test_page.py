"""The review's page, as a file and in a browser."""

import html
import os
import re
import shlex
import subprocess
import sys
import webbrowser
import zipfile
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import nbformat
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from nbclient import NotebookClient
from playwright.sync_api import expect, sync_playwright

import hvti_assets as hvti
from tests.review.tables import column_reviewed, reviewed
from tests.support.needs import program
from tests.support.studies import command, make_study, patients, write_sas

HOSTILE = "<img src=x onerror=document.title='run'>{{7*7}}$x$"


def table(n):
    return patients(n, Arm=["Drug", HOSTILE] * (n // 2), Days=np.arange(n) ** 1.5)


@pytest.fixture
def study(tmp_path):
    """A study whose rebuild has ages in months, swapped arms, and longer follow-up."""
    study = hvti.open_study(make_study(tmp_path / "my study", table(40)))
    study.register()
    new = table(44).drop(index=3)
    new["Age"] *= 12
    new["Arm"] = new.Arm.map({"Drug": HOSTILE, HOSTILE: "Drug"})
    new["Days"] += 30 * (1 - new.Dead)
    labels = {"Age": HOSTILE}
    write_sas(study.root / "datasets/built.sas7bdat", new, "2026-10-21", column_labels=labels)
    return study


@pytest.mark.slow
def test_a_person_sees_what_happened_and_accepts_it_as_the_page_says(study, tmp_path):
    command("review", "built", "--study", study.root, "--out", tmp_path / "review.html")
    with sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=program("chromium")).new_page()
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto((tmp_path / "review.html").as_uri())
        expect(page.get_by_role("note")).to_contain_text("holds patient values")
        headings = page.get_by_role("heading", level=2).all_inner_texts()
        assert headings == [
            *("Effect on the analysis sets", "Changed columns", "Changed cells"),
            *("Added rows", "Removed rows", "Details"),
        ]
        expect(page.get_by_role("img", name="Age: Old against new")).to_be_visible()
        moves = page.get_by_role("table", name="Which became which").first
        expect(moves.get_by_role("row", name=f"Drug → {HOSTILE} 20")).to_be_visible()
        grew = page.get_by_text("Days grew in 20 rows").first
        expect(grew).to_be_hidden()
        page.get_by_text("Routine columns").focus()
        page.keyboard.press("Enter")
        expect(grew).to_be_visible()
        assert page.title() == "Review of built" and len(requests) == 1
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        typed = page.locator("code", has_text="--accept").inner_text()
    programs = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.run(typed, shell=True, check=True, env=os.environ | {"PATH": programs})
    assert study.history("built")[0].accepted[0] == "values_rewritten"


def test_a_page_is_private_and_replaces_only_a_page(study, tmp_path):
    review = study.review()
    for _ in range(2):
        path = review.save(tmp_path / "review.html")
    assert path.stat().st_mode & 0o777 == 0o600 and "P001" in path.read_text()
    assert not re.search(r"https?:|<img", path.read_text())
    path.write_text("<html>Mine</html>")
    with pytest.raises(hvti.HvtiError, match="is not a review, so it was kept"):
        review.save(path)


def test_open_gives_the_browser_a_private_file(study, tmp_path, monkeypatch):
    opened = []
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr(webbrowser, "open", opened.append)
    said = command("review", "--open", "--study", study.root).output
    (path,) = tmp_path.glob("hvti-page-*/review.html")
    assert opened == [path.as_uri()] and "No browser could be started" in said
    assert path.parent.stat().st_mode & 0o777 == 0o700
    os.utime(path.parent, (0, 0))
    with pytest.warns(hvti.HvtiWarning):
        assert study.review().show().exists() and not path.exists()


def test_several_tables_are_one_page_that_starts_with_a_list(study, tmp_path):
    write_sas(study.root / "datasets/echo.sas7bdat", patients(5))
    (study.root / "datasets/torn.xpt").write_bytes(b"torn")
    command("review", "--study", study.root, "--out", tmp_path / "all.html", status=1)
    listed = re.search(r"(?s)<nav.*</nav>", (tmp_path / "all.html").read_text())[0]
    assert re.search(r"(?s)built.*Held.*echo.*first version.*torn.*Unreadable", listed)


@pytest.mark.filterwarnings("ignore::hvti_assets.HvtiWarning")
def test_the_changes_since_a_tag_are_a_page(study, tmp_path):
    study.tag("lock1")
    study.register("built", accept=study.review().id)
    for arguments in (["--from", "lock1"], ["built"]):
        command("diff", *arguments, "--study", study.root, "--out", tmp_path / "diff.html")
        text = (tmp_path / "diff.html").read_text()
        assert "multiplied by 12" in text and "--accept" not in text
        assert ("<nav" in text) == ("--from" in arguments)


def test_a_wide_table_that_is_wholly_rewritten_gives_a_small_page(tmp_path):
    old = pd.DataFrame(np.random.default_rng(0).normal(size=(500, 400))).add_prefix("c")
    new = old.sample(frac=1, random_state=0, ignore_index=True)
    path = reviewed(old.assign(id=old.index), new.assign(id=old.index)).save(tmp_path / "a.html")
    assert path.stat().st_size < 2_500_000 and "c399:" in path.read_text()


@pytest.mark.parametrize(
    "values",
    [
        [float("inf"), float("nan"), -1e308, *range(27)],
        [2**63 - 1 - n for n in range(30)],
        [datetime(9999, 12, 1 + n, tzinfo=UTC) for n in range(30)],
        [Decimal(n) / 4 for n in range(30)],
        [bytes([n, 255]) for n in range(30)],
        [True, None, False] * 10,
        pa.array(["é" * 5000, None, "b"] * 10).dictionary_encode(),
    ],
)
@pytest.mark.filterwarnings("error")
def test_any_type_is_pictured(values, tmp_path):
    values = pa.array(values)
    review = column_reviewed(values, pa.concat_arrays([values[1:], values[:1]]))
    assert "Changed cells" in review.save(tmp_path / "a.html").read_text()


def test_a_review_loads_no_chart_library(study):
    code = "import sys, hvti_assets as h; repr(h.open_study().review()); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=study.root, text=True)
    assert not {"matplotlib", "jinja2"} & set(loaded.split())


@pytest.mark.slow
def test_a_notebook_has_values_only_when_it_asks_for_them(study):
    start = "import hvti_assets as hvti\nreview = hvti.open_study().review()\nreview"
    cells = [nbformat.v4.new_code_cell(code) for code in (start, "review.show()")]
    notebook = nbformat.v4.new_notebook(cells=cells)
    NotebookClient(notebook, resources={"metadata": {"path": study.root}}).execute()
    bare, shown = (str(cell.outputs) for cell in notebook.cells)
    assert "multiplied by 12" in bare and "linear-gradient" in bare
    assert not re.search("P001|Drug", bare) and "P001" in shown


def page_text(root, *names):
    command("review", *names, "--study", root, "--out", root.parent / "page.html")
    return html.unescape((root.parent / "page.html").read_text())


def accept_as_it_says(text):
    command(*shlex.split(re.search("<code>hvti (register .*?)</code>", text)[1]))


def inbox_study(root):
    (root / "input_files").mkdir(parents=True)
    (root / "_study.yml").write_text('study: T\npipeline: {datasets: {"*": {key: id}}}\n')
    return root


def test_the_command_of_a_page_accepts_a_zip_with_several_held_tables(tmp_path):
    root = inbox_study(tmp_path / "trial")

    def deliver(day, **tables):
        with zipfile.ZipFile(path := root / f"input_files/drop_{day}.zip", "w") as file:
            for name, rows in tables.items():
                file.writestr(f"{name}.csv", rows.to_csv(index=False))
        os.utime(path, (1.7e9, 1.7e9))

    rows = pd.DataFrame({"id": range(61), "dose": np.arange(61) * 1.5, "age": range(61)})
    old = rows[:60]
    deliver(20260101, ae=old, dm=old, lb=old)
    command("sync", "--study", root)
    deliver(20260201, ae=old.drop(columns="dose"), dm=old.drop(columns="age"), lb=rows)
    alone = page_text(root, "lb")
    assert "drop_20260201.zip are registered together" in alone
    assert "It can be registered" not in alone and alone.count("--accept") == 1
    whole = page_text(root)
    assert "No alarm. It waits for ae, dm." in whole
    accept_as_it_says(whole)
    assert [len(hvti.open_study(root).history(name)) for name in ("ae", "dm", "lb")] == [2, 2, 2]


def test_a_page_says_how_to_accept_a_first_row_that_may_be_data(tmp_path):
    root = inbox_study(tmp_path / "trial")
    (root / "_study.yml").write_text("study: T\n")
    (file := root / "input_files/dm.csv").write_text("Smith,Ohio\nJones,Utah\nBrown,Iowa\n")
    os.utime(file, (1.7e9, 1.7e9))
    text = page_text(root, "dm")
    assert "Held. A person must decide." in text and "Smith" not in text
    accept_as_it_says(text)
    assert hvti.open_study(root).history("dm")[0].accepted == ["header_unsure"]


def test_the_page_of_a_set_says_that_it_leaves_other_sets_out(study):
    name = next(iter(study.folder().config.analysis_sets))
    assert f"sets other than {name} is not shown" in page_text(study.root, name)


def deliver(root, name, n_rows):
    (root / "input_files").mkdir(exist_ok=True)
    patients(n_rows).to_csv(root / "input_files" / name, index=False)
    os.utime(root / "input_files" / name, (1.8e9, 1.8e9))


@pytest.fixture
def inbox(tmp_path):
    (tmp_path / "_study.yml").write_text("study: Inbox\npipeline: {datasets: {dm: {key: pid}}}\n")
    deliver(tmp_path, "dm_20260101.csv", 100)
    hvti.open_study(tmp_path).register()
    return hvti.open_study(tmp_path)


def test_accepting_one_delivery_registers_no_later_one(inbox):
    deliver(inbox.root, "dm_20260201.csv", 103)
    deliver(inbox.root, "dm_20260301.csv", 140)
    review = inbox.review("dm")
    assert review.new == "dm_20260201.csv" and "not shown here: dm_20260301.csv" in str(review)
    command("register", "dm", "--accept", review.id, "-m", "Seen", "--study", inbox.root, status=1)
    assert [(one.n_rows, one.message) for one in inbox.history("dm")] == [
        (103, "Seen"),
        (100, None),
    ]


def test_each_of_several_held_deliveries_can_be_reviewed(inbox):
    deliver(inbox.root, "dm_20260201.csv", 50)
    deliver(inbox.root, "dm_20260301.csv", 30)
    command("sync", "--study", inbox.root, status=1)
    assert inbox.review("dm").rows_new == 50
    assert inbox.review("dm", delivery="dm_20260301.csv").rows_new == 30
    with pytest.raises(hvti.HvtiError, match="Name one that is: dm_20260201"):
        inbox.review("dm", delivery="dm_20260101.csv")


def test_one_table_s_page_says_that_its_zip_is_held(tmp_path):
    (tmp_path / "_study.yml").write_text("study: Inbox\n")
    (tmp_path / "input_files").mkdir()
    for day, n_dm, n_lb, status in ("20260101", 100, 100, 0), ("20260201", 103, 50, 1):
        with zipfile.ZipFile(tmp_path / f"input_files/drop_{day}.zip", "w") as drop:
            for name, n_rows in ("dm.csv", n_dm), ("lb.csv", n_lb):
                drop.writestr(name, patients(n_rows).to_csv(index=False))
        command("register", "--study", tmp_path, status=status)
    text = hvti.open_study(tmp_path).review("dm").save(tmp_path / "dm.html").read_text()
    assert "It waits for lb" in text and "--accept" not in text
    assert f"hvti review --open --study {tmp_path}" in text


def test_texts_that_look_alike_are_told_apart(tmp_path):
    long = "word " * 50
    review = column_reviewed(["Yes", long + "end"], [" Yes", long + "en"])
    text = review.save(tmp_path / "review.html").read_text()
    assert "→ ␣Yes<" in text and " word end<" in text and " word en<" in text


def test_an_infinite_value_leaves_the_axis_to_the_others(tmp_path):
    old = np.arange(40.0)
    review = column_reviewed(old, np.where(old < 12, np.inf, old))
    text = review.save(tmp_path / "review.html").read_text()
    assert "<svg" in text and not re.search(r"e\+1\d\d", text)
