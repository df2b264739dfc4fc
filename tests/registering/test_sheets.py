"""Several datasets from one workbook."""

import io

import openpyxl
import pytest
import yaml

import hvti_assets as hvti
from tests.support.deliveries import deliver
from tests.support.studies import command, command_json, configure, failures, states

DM, AE = [["id", "age"], [1, 60], [2, 71]], [["id", "grade"], [1, 3]]
SHEETS = {name: {"file": "book*.xlsx", "sheet": name.upper()} for name in ("dm", "ae")}


def workbook(**sheets):
    book, content = openpyxl.Workbook(), io.BytesIO()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(content)
    return content.getvalue()


def synced(inbox, *options, status=0):
    rows = command_json("sync", "--study", inbox, *options, status=status)
    return {row["name"]: row for row in rows}


def results(inbox, *options, status=0):
    return {name: row["result"] for name, row in synced(inbox, *options, status=status).items()}


@pytest.mark.parametrize("file", ["book.xlsx", "book [2]_20260328.xlsx", "drop.zip"])
def test_the_refusal_prints_settings_that_work(inbox, file):
    sheets = {"DM": DM, "Adverse events": AE, "no": AE, "2024": AE, "vs": AE, "Sheet3": AE}
    content = workbook(**sheets, Notes=[["Ask the site about these before you use them"]])
    deliver(inbox / file, {"book.xlsx": content} if file == "drop.zip" else content)
    deliver(inbox / "vs.csv", "id,kg\n1,70\n")
    [error] = [row["error"] for row in synced(inbox, status=1).values() if row["error"]]
    settings = yaml.safe_load(error[error.index("\npipeline:") :])
    declared = settings["pipeline"]["datasets"]
    assert [entry["sheet"] for entry in declared.values()] == list(sheets)
    assert list(declared)[:3] == ["dm", "adverse_events", "no"] and "vs" not in declared
    with (inbox.parent / "_study.yml").open("a") as config:
        config.write(error[error.index("\npipeline:") :])
    assert results(inbox) == {"vs": "skipped", **dict.fromkeys(declared, "success")}
    study = hvti.open_study(inbox.parent)
    assert study.load("dm")["age"].tolist() == [60, 71]
    assert set(states(study).values()) == {"current"}
    assert {finding.status for finding in study.verify(deep=True)} == {"OK"}


def test_a_workbook_is_one_delivery(inbox):
    study = hvti.open_study(configure(inbox.parent, pipeline={"datasets": SHEETS}))
    deliver(inbox / "book_20260101.xlsx", workbook(DM=DM, AE=AE))
    study.register("dm")
    assert states(study) == {"dm": "current", "ae": "current"}

    grown = [*DM, [3, 50]]
    deliver(inbox / "book_20260201.xlsx", workbook(DM=grown, AE=[*AE, [2, "#REF!"]]))
    said = command("sync", "--study", inbox, status=1).stderr
    assert said.count("error:") == 1 and "remove ae from `pipeline.datasets`" in said

    deliver(inbox / "book_20260201.xlsx", workbook(DM=grown, AE=[["id"], [1]]))
    rows = synced(inbox, status=1)
    assert (rows["dm"]["result"], rows["ae"]["result"]) == ("held", "held")
    assert "with book_20260201.xlsx (sheet AE)" in rows["dm"]["notes"][0]
    assert len(study.history("dm")) == 1
    assert results(inbox, "--accept", rows["ae"]["review_id"]) == {"dm": "success", "ae": "success"}
    assert [version.extract_date for version in study.history("dm")] == ["2026-02-01", "2026-01-01"]
    assert results(inbox) == {"dm": "skipped", "ae": "skipped"}


@pytest.mark.parametrize("folder", ["input_files", "datasets"])
def test_the_main_dataset_may_be_one_of_the_sheets(inbox, folder):
    (inbox.parent / "datasets").mkdir()
    deliver(inbox.parent / folder / "book.xlsx", workbook(DM=DM, AE=AE))
    datasets = {"built": {"sheet": "DM"}, "ae": SHEETS["ae"]}
    root = configure(inbox.parent, built="book.xlsx", pipeline={"datasets": datasets})
    study = hvti.open_study(root)
    study.register()
    assert states(study) == {"built": "current", "ae": "current"}
    assert (list(study.load("ae")), failures(study)) == (["id", "grade"], [])


def test_a_workbooks_own_dataset_keeps_its_sheet_when_another_is_declared(inbox):
    deliver(inbox / "book.xlsx", workbook(DM=DM, AE=AE))
    configure(inbox.parent, pipeline={"datasets": {"book": {"sheet": "DM"}}})
    assert results(inbox) == {"book": "success"}
    configure(inbox.parent, pipeline={"datasets": {"book": {"sheet": "DM"}, "ae": SHEETS["ae"]}})
    assert results(inbox) == {"book": "skipped", "ae": "success"}


def test_datasets_that_share_a_workbook_each_need_a_sheet(inbox):
    deliver(inbox / "book.xlsx", workbook(DM=DM, AE=AE))
    configure(inbox.parent, pipeline={"datasets": SHEETS | {"ae": {"file": "book.xlsx"}}})
    assert "give each dataset its `sheet`" in synced(inbox, status=1)["book.xlsx"]["error"]


@pytest.mark.parametrize("name", ["book_2026{}01.xlsx", "book.xlsx"])
def test_a_sheet_that_has_not_changed_gets_no_version(inbox, name):
    study = hvti.open_study(configure(inbox.parent, pipeline={"datasets": SHEETS}))
    grown = [*DM, [3, 50]]
    for month, (dm, n_versions) in enumerate(
        [(DM, 1), (DM, 1), (DM, 1), (grown, 2), (grown, 2)], 1
    ):
        ae = AE + [[id, 3] for id in range(2, month + 1)]
        deliver(inbox / name.format(f"0{month}"), workbook(DM=dm, AE=ae), f"2026-0{month}-01")
        synced(inbox)
        assert (len(study.history("dm")), len(study.history("ae"))) == (n_versions, month)
        assert set(states(study).values()) == {"current"}
        rows = command_json("sync", "--study", inbox)
        assert {row["status"] for row in rows} == {"unchanged"}
    assert len(study.load("dm")) == 3
    assert {finding.status for finding in study.verify(deep=True)} == {"OK"}
    said = command(
        "withdraw", "dm", study.history("dm")[0].parquet, "-m", "Wrong", "--study", inbox
    )
    assert f"{name.format('05')} still has this data" in said.output
    assert results(inbox, status=1)["dm"] == "held"
    assert [version.n_rows for version in study.folder().dataset("dm").versions] == [2]


def test_the_sheet_that_is_suggested_is_not_a_page_of_short_notes(inbox):
    deliver(inbox / "book.xlsx", workbook(About=[["Exported by Ann"], ["Do not edit"]], DM=DM))
    assert "set `sheet: DM`" in synced(inbox, status=1)["book"]["error"]
