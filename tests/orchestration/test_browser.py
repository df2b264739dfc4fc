"""People use the real UI, at 1280 px. HVTI_SCREENSHOTS names a folder for pictures."""

import os
import re
import shutil
from pathlib import Path

import pyreadstat
import pytest

import hvti_assets as hvti
from hvti_assets.cli.start import ATTENTION_PAGE
from hvti_assets.examples.demo import rebuild_example, write_examples
from tests.support.needs import program
from tests.support.server import eventually, serving
from tests.support.studies import configure, make_study, rebuild, write_sas

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
pytestmark = pytest.mark.slow

OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
HIDDEN_TEXT = """row => {
    let frame = row;
    while (getComputedStyle(frame).overflowX === "visible") frame = frame.parentElement;
    const texts = document.createTreeWalker(row, NodeFilter.SHOW_TEXT), hidden = [];
    while (texts.nextNode()) {
        const range = new Range();
        range.selectNode(texts.currentNode);
        if (range.getBoundingClientRect().right > frame.getBoundingClientRect().right)
            hidden.push(texts.currentNode.data);
    }
    return hidden;
}"""
WAITING = "no_newer_file_waiting"
WHY = "Only the pilot site's patients have consented so far"
REVIEW_PAGE = f"/assets/valve/built?view=checks&checkDetail={WAITING}"


class Browser:
    def __init__(self, page, server, pictures):
        self.page, self.server, self.pictures = page, server, pictures

    def open(self, address):
        self.page.goto(f"{self.server.url}{address}")

    def sees(self, text):
        expect(self.page.get_by_text(text).first).to_be_visible()

    def picture(self, name):
        self.page.screenshot(path=self.pictures / f"{name}.png")

    def can_read(self, title, text):
        """All of one entry of an asset's metadata shows, with no scrolling sideways."""
        row = self.page.get_by_role("row").filter(has_text=title).filter(has_text=text)
        row.evaluate("row => row.scrollIntoView({block: 'center', inline: 'start'})")
        self.picture(title.lower())
        assert row.evaluate(HIDDEN_TEXT) == []

    def until(self, probe, expected):
        """As `eventually`, but the page's own requests go on meanwhile."""
        eventually(lambda: self.page.wait_for_timeout(100) or probe(), expected)

    def wait_for_check(self, key, check, text):
        def has_text():
            return text in self.server.checks(key).get(check, {}).get("description", "")

        self.until(has_text, True)


def registered(root):
    study = hvti.open_study(root)
    study.register()
    study.cut()
    return study


def test_a_programmer_and_a_data_manager_at_work(tmp_path):
    chromium, studies = program("chromium"), tmp_path / "studies"
    write_examples(studies)
    for master in ("master_cardiac", "master_valve"):
        hvti.snapshot_master(studies / master)
    for name in ("valve", "mitral", "trial_extracts"):
        registered(studies / name)
    for name in ("aorta", "lung", "transplant"):
        registered(make_study(studies / name, pipeline={"settle_seconds": 0}))
    expect.set_options(timeout=60_000)
    pictures = Path(os.environ.get("HVTI_SCREENSHOTS") or tmp_path)

    with serving(studies, tmp_path / "home") as server, playwright.sync_playwright() as driver:
        chrome = driver.chromium.launch(executable_path=chromium, args=OFFLINE)
        page = chrome.new_page(viewport={"width": 1280, "height": 800})
        page.route(lambda url: not url.startswith(server.url), lambda route: route.abort())
        page.set_default_timeout(60_000)
        browser = Browser(page, server, pictures)
        try:
            browser.until(lambda: set(server.statuses().values()), {"FRESH"})
            rebuild_is_accepted_with_a_click(browser, studies)
            forty_rows_do_not_pass_for_the_344_on_show(browser, studies)
            each_trouble_is_listed_until_it_is_mended(browser, studies)
        finally:
            browser.picture("last")
        chrome.close()


def rebuild_is_accepted_with_a_click(browser, studies):
    page, study = browser.page, hvti.open_study(studies / "valve")
    rebuild_example(studies, "built")
    browser.wait_for_check("valve/built", WAITING, "332 rows")
    browser.open(REVIEW_PAGE)
    browser.sees("A newer file is waiting (332 rows, was 320")
    page.get_by_text("Show Markdown").first.click()
    expect(page.get_by_role("row", name="IV_DEAD 31")).to_be_visible()
    browser.picture("review")

    browser.open("/locations/hvti/asset-groups/valve")
    unsynced = page.get_by_text(re.compile("^Unsynced"))
    expect(unsynced).to_have_count(1)
    page.get_by_text("built", exact=True).click()
    page.get_by_role("button", name="Materialize selected").click()
    browser.sees("Launched run")
    browser.until(lambda: browser.server.statuses()["valve/sets/adults"], "STALE")
    browser.open("/locations/hvti/asset-groups/valve")
    expect(unsynced).to_have_count(2)

    browser.open("/assets/valve/built")
    assert len(study.history()) == 2
    for fact in (study.history()[0].parquet, study.history()[0].sha256, "Date of operation"):
        expect(page.get_by_text(fact, exact=True).first).to_be_attached()
    expect(unsynced).to_have_count(0)
    browser.open("/assets/valve/sets/adults")
    expect(unsynced).to_have_count(1)
    browser.can_read("Attrition", "Under 18")


def forty_rows_do_not_pass_for_the_344_on_show(browser, studies):
    page, study = browser.page, hvti.open_study(studies / "valve")
    source = studies / "valve/datasets/built.sas7bdat"
    rebuild_example(studies, "built")
    browser.wait_for_check("valve/built", WAITING, "344 rows")
    browser.open(REVIEW_PAGE)
    browser.sees("A newer file is waiting (344 rows, was 332")

    # The lock file keeps the sensor from reviewing the new file before the click.
    (lock := source.with_name("built.sas7bdat.lck")).touch()
    rows = pyreadstat.read_sas7bdat(source, disable_datetime_conversion=True)[0]
    write_sas(source, rows.head(40), study.history()[0].extract_date)
    page.get_by_role("button", name="Materialize").click()
    browser.wait_for_check("valve/built", WAITING, "Held for a person (40 rows, was 332")
    lock.unlink()
    assert study.history()[0].n_rows == 332
    browser.open(REVIEW_PAGE)
    browser.sees("Held for a person (40 rows, was 332")
    pasted = page.locator("code", has_text="accept:").first.inner_text()
    browser.picture("held")

    page.get_by_role("button", name="arrow_drop_down").first.click()
    page.get_by_role("menuitem", name="Open launchpad").click()
    page.locator(".CodeMirror").first.click()
    page.keyboard.press("ControlOrMeta+a")
    page.keyboard.insert_text(pasted.replace('by: ""', 'by: "Dana"').replace('""', f'"{WHY}"'))
    browser.picture("launchpad")
    page.get_by_role("dialog").get_by_role("button", name="Materialize").click()
    browser.until(lambda: study.history()[0].n_rows, 40)
    assert study.history()[0].accepted_by == "Dana"
    browser.until(lambda: browser.server.statuses()["valve/built"], "FRESH")
    browser.open("/assets/valve/built")
    browser.can_read("History", "Dana accepted")


def each_trouble_is_listed_until_it_is_mended(browser, studies):
    page, valve, aorta, lung = browser.page, *(studies / n for n in ("valve", "aorta", "lung"))
    archived = next((valve / "datasets/_archive").glob("built_*.parquet"))
    moved = shutil.move(archived, studies.parent)
    sound = (aorta / "datasets/built.sas7bdat").read_bytes()
    rebuild(aorta, 5)
    rebuild(studies / "transplant")
    (unsupported := studies / "trial_extracts/input_files/labs.docx").touch()
    settings = (lung / "_study.yml").rename(studies.parent / "lung.yml")
    kinds = "1 damaged, 1 unreadable, 1 held, 1 waiting, 2 stale, 1 unsupported"
    browser.wait_for_check("hvti/attention", "nothing_needs_attention", kinds)

    browser.open(ATTENTION_PAGE)
    page.get_by_role("button", name="Show more").click()
    for text in (f"{archived.name} is missing", "no _study.yml", "Held for a person", "labs.docx"):
        browser.sees(text)
    browser.picture("attention")
    page.get_by_role("link", name="aorta/built").click()
    browser.sees("Held for a person (5 rows, was 20")

    shutil.move(moved, archived)
    (aorta / "datasets/built.sas7bdat").write_bytes(sound)
    unsupported.unlink()
    settings.rename(lung / "_study.yml")
    configure(valve, analysis_sets={})
    registered(studies / "transplant")
    rebuild_example(studies, "master")
    hvti.snapshot_master(studies / "master_valve", which="current")
    browser.until(lambda: browser.server.statuses().get("mitral/sets/recurrence"), "STALE")
    page.set_viewport_size({"width": 1920, "height": 1080})  # Smaller nodes show only their names.
    browser.open("/assets/mitral/sets/recurrence?view=lineage&lineageScope=upstream&lineageDepth=3")
    expect(page.get_by_text(re.compile("^Unsynced"))).to_have_count(4)  # One is in the heading.
    browser.picture("asset-graph")
    registered(studies / "mitral")
    browser.wait_for_check("hvti/attention", "nothing_needs_attention", "Nothing needs attention.")
    browser.open(ATTENTION_PAGE)
    browser.sees("Nothing needs attention.")
