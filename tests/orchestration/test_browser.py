"""People use the real UI, at 1280 px, and do only what it says.

HVTI_SCREENSHOTS names a folder for pictures.
"""

import os
import re
import shutil
from contextlib import contextmanager
from pathlib import Path

import pyreadstat
import pytest

import hvti_assets as hvti
from hvti_assets.cli.start import ATTENTION_PAGE
from hvti_assets.examples.demo import rebuild_example, write_examples
from tests.support.needs import program
from tests.support.proxy import behind_nginx, write_login_settings
from tests.support.server import eventually, serving
from tests.support.studies import ADULTS, configure, make_study, patients, rebuild, write_sas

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
WHY = "Consent: only the pilot site's patients so far, see #12"
REVIEW_PAGE = f"/assets/valve/built?view=checks&checkDetail={WAITING}"


class Browser:
    def __init__(self, page, server, url, pictures):
        self.page, self.server, self.url, self.pictures = page, server, url, pictures

    def open(self, address):
        self.page.goto(f"{self.url}{address}")

    def follow(self, text, beside=""):
        """Click a link, perhaps the one on the line that has some other text."""
        place = self.page.get_by_role("listitem").filter(has_text=beside) if beside else self.page
        place.get_by_role("link", name=text, exact=True).first.click()

    def launch(self, picture=None, **typed):
        """Type each setting between its quotes, launch, and wait for the run's page."""
        self.sees("Then click Launch Run.")
        for name, text in typed.items():
            line = self.page.locator(".CodeMirror-line").filter(has_text=f' {name}: ""')
            line.get_by_text('""').click()  # Its middle is between the quotes.
            self.page.keyboard.type(text)
        expect(self.page.get_by_role("button", name="Launch Run")).to_be_enabled()
        if picture:
            self.picture(picture)
        self.page.get_by_role("button", name="Launch Run").click()
        self.page.wait_for_url(re.compile("/runs/"))

    def has_nothing_hidden(self):
        self.sees("Evaluation result")
        for text in ("Show more", "Show Markdown"):
            expect(self.page.get_by_text(text)).to_have_count(0, timeout=1000)

    def sees(self, text):
        expect(self.page.get_by_text(text).first).to_be_visible()

    def picture(self, name):
        self.page.screenshot(path=self.pictures / f"{name}.png")

    def can_read(self, title, text, picture=None):
        """All of one entry of an asset's metadata shows, with no scrolling sideways."""
        row = self.page.get_by_role("row").filter(has_text=title).filter(has_text=text)
        row.evaluate("row => row.scrollIntoView({block: 'center', inline: 'start'})")
        self.picture(picture or title.lower())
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


@contextmanager
def browsing(server, url, tmp_path, **options):
    expect.set_options(timeout=60_000)
    with playwright.sync_playwright() as driver:
        chrome = driver.chromium.launch(executable_path=program("chromium"), args=OFFLINE)
        page = chrome.new_page(viewport={"width": 1280, "height": 800}, **options)
        page.route(lambda address: not address.startswith(url), lambda route: route.abort())
        page.set_default_timeout(60_000)
        browser = Browser(page, server, url, Path(os.environ.get("HVTI_SCREENSHOTS") or tmp_path))
        try:
            yield browser
        finally:
            browser.picture("last")
        chrome.close()


def wide(n=200):
    measures = {f"measurement_{c:03d}": [c + i * 1.5 for i in range(n)] for c in range(400)}
    return patients(n, **measures)


def test_a_programmer_and_a_data_manager_at_work(tmp_path):
    program("chromium")
    write_examples(studies := tmp_path / "studies")
    for master in ("master_cardiac", "master_valve"):
        hvti.snapshot_master(studies / master)
    for name in ("valve", "mitral", "trial_extracts"):
        registered(studies / name)
    for name in ("aorta", "lung", "transplant"):
        registered(make_study(studies / name, pipeline={"settle_seconds": 0}))
    sets = dict.fromkeys(("adults", "elective", "survivors"), ADULTS)
    registered(
        make_study(studies / "wide", wide(), analysis_sets=sets, pipeline={"settle_seconds": 0})
    )

    with (
        serving(studies, tmp_path / "home") as server,
        browsing(server, server.url, tmp_path) as browser,
    ):
        browser.until(lambda: set(server.statuses().values()), {"FRESH"})
        rebuild_is_accepted_with_a_click(browser, studies)
        forty_rows_do_not_pass_for_the_344_on_show(browser, studies)
        each_trouble_is_listed_until_it_is_mended(browser, studies)
        a_study_is_brought_up_to_date_and_tagged(browser, studies)


def test_behind_the_documented_proxy_the_name_is_the_one_that_logged_in(tmp_path):
    program("chromium")
    root = make_study(tmp_path / "studies/valve", pipeline={"settle_seconds": 0})
    study = registered(root)
    rebuild(root)
    write_login_settings(tmp_path / "home")
    login = {"username": "dreyes", "password": "test"}
    with (
        serving(root.parent, tmp_path / "home") as server,
        behind_nginx(server, tmp_path / "nginx", **login) as url,
        browsing(
            server,
            url,
            tmp_path,
            http_credentials=login,
            extra_http_headers={"X-Forwarded-User": "another"},
        ) as browser,
    ):
        browser.wait_for_check("hvti/attention", "nothing_needs_attention", "1 waiting")
        browser.open(ATTENTION_PAGE)
        browser.follow("Accept this file")
        browser.launch(message="Five more")
        browser.sees("built: registered")
    assert (study.history()[0].by, study.history()[0].message) == ("dreyes", "Five more")


def rebuild_is_accepted_with_a_click(browser, studies):
    page, study = browser.page, hvti.open_study(studies / "valve")
    rebuild_example(studies, "built")
    browser.wait_for_check("valve/built", WAITING, "332 rows")
    browser.open(REVIEW_PAGE)
    browser.sees("A newer file is waiting (332 rows, was 320")
    browser.sees("grew in 31 rows, as follow-up does")
    browser.sees("The set adults would have 309 rows, was 299")
    browser.has_nothing_hidden()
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
    browser.sees("292 of 332 rows lost")
    browser.has_nothing_hidden()
    browser.picture("held")

    browser.follow("Accept this file")
    browser.launch()
    browser.sees("Go back, type your name after `by` and your reason after `message`")
    browser.picture("refused")
    page.go_back()
    browser.launch("launchpad", by="Dana Reyes", message=WHY)
    browser.sees("built: registered")
    browser.picture("accepted")
    latest = study.history()[0]
    assert (latest.n_rows, latest.accepted_by, latest.message) == (40, "Dana Reyes", WHY)
    browser.until(lambda: browser.server.statuses()["valve/built"], "FRESH")
    browser.open("/assets/valve/built")
    for text in ("Accepted by Dana Reyes", "Why: Consent", "Changed: 292 rows removed"):
        browser.can_read("History", text)


def each_trouble_is_listed_until_it_is_mended(browser, studies):
    valve, aorta, lung = (studies / name for name in ("valve", "aorta", "lung"))
    archived = next((valve / "datasets/_archive").glob("built_*.parquet"))
    moved = shutil.move(archived, studies.parent)
    rebuild(aorta, 5)
    rebuild(studies / "transplant")
    rescaled = wide(230).assign(**{name: wide(230)[name] * 2.54 for name in list(wide())[3:300]})
    write_sas(studies / "wide/datasets/built.sas7bdat", rescaled.iloc[:, :-30], "2026-10-21")
    for name in ("labs.docx", "a_note_from_the_site_about_the_delivery_of_march.docx"):
        (studies / "trial_extracts/input_files" / name).touch()
    write_sas(aorta / "datasets/echo.sas7bdat", wide())
    settings = (lung / "_study.yml").rename(studies.parent / "lung.yml")
    kinds = "10 things to attend to: 1 damaged, 1 unreadable, 2 held, 2 waiting, 2 stale, 2 unsup"
    browser.wait_for_check("hvti/attention", "nothing_needs_attention", kinds)

    browser.open(ATTENTION_PAGE)
    for text in (f"{archived.name} is missing", "15 of 20 rows lost", "labs.docx"):
        browser.sees(text)
    browser.has_nothing_hidden()
    browser.picture("attention")
    browser.follow("valve/built")
    browser.sees(f"Restore {archived.name} from a backup.")
    browser.open(ATTENTION_PAGE)
    browser.follow("aorta/echo")
    browser.sees("measurement_001")
    browser.picture("wide-first")
    browser.open(ATTENTION_PAGE)
    browser.follow("wide/built")
    for text in ("30 columns dropped", "multiplied by 2.54", "The set adults would have 184 rows"):
        browser.sees(text)
    browser.has_nothing_hidden()
    browser.picture("wide-held")
    for name in ("wide/built", "transplant/built"):
        browser.open(ATTENTION_PAGE)
        browser.follow("Accept this file", beside=name)
        browser.launch(f"{name.partition('/')[0]}-launchpad", by="Sam", message="As agreed")
        browser.sees(": registered")
    assert hvti.open_study(studies / "transplant").history()[0].by == "Sam"
    browser.open("/assets/wide/built")
    browser.can_read("History", "Accepted by Sam", "wide-history")

    registered(studies / "wide")
    study = hvti.open_study(studies / "transplant")
    with pytest.warns(hvti.HvtiWarning):
        study.withdraw("built", study.history()[0].parquet, message="Wrong cohort")
    browser.wait_for_check("transplant/built", WAITING, "Replace or remove the file.")
    browser.wait_for_check("hvti/attention", "nothing_needs_attention", "Replace or remove")
    browser.open(ATTENTION_PAGE)
    browser.follow("transplant/built", beside="Replace or remove the file.")
    browser.sees("holds withdrawn data")
    browser.picture("withdrawn")

    shutil.move(moved, archived)
    for path in (*aorta.glob("datasets/*.sas7bdat"), study.root / "datasets/built.sas7bdat"):
        path.unlink()
    for path in (studies / "trial_extracts/input_files").glob("*.docx"):
        path.unlink()
    settings.rename(lung / "_study.yml")
    configure(valve, analysis_sets={})
    browser.wait_for_check("hvti/attention", "nothing_needs_attention", "Nothing needs attention.")
    browser.open(ATTENTION_PAGE)
    browser.sees("Nothing needs attention.")


def a_study_is_brought_up_to_date_and_tagged(browser, studies):
    page, study = browser.page, hvti.open_study(studies / "mitral")
    rebuild_example(studies, "master")
    hvti.snapshot_master(studies / "master_valve", which="current")
    browser.until(lambda: browser.server.statuses().get("mitral/sets/recurrence"), "STALE")
    page.set_viewport_size({"width": 1920, "height": 1080})  # Smaller nodes show only their names.
    browser.open("/assets/mitral/sets/recurrence?view=lineage&lineageScope=upstream&lineageDepth=3")
    expect(page.get_by_text(re.compile("^Unsynced"))).to_have_count(4)  # One is in the heading.
    browser.picture("asset-graph")
    page.set_viewport_size({"width": 1280, "height": 800})

    echo = studies / "mitral/datasets/echo.sas7bdat"
    write_sas(echo, pyreadstat.read_sas7bdat(echo, disable_datetime_conversion=True)[0].head(9))
    browser.open(ATTENTION_PAGE)
    browser.follow("mitral")
    browser.follow("Bring up to date")
    browser.launch("update-launchpad")
    for text in ("recurrence: cut", "1 thing still for a person", "echo: echo.sas7bdat is"):
        browser.sees(text)
    browser.picture("updated")
    assert len(study.history("echo")) == 1 and len(study.history("cohort")) == 2
    browser.open("/assets/mitral/cohort")
    day = hvti.open_master(studies / "master_valve").history()[0].extract_date
    browser.can_read("Made from", f"Snapshot of {day}")

    browser.open(ATTENTION_PAGE)
    browser.follow("mitral")
    browser.follow("Make a tag")
    browser.launch("tag-launchpad", tag="lock1", by="Dana Reyes", message="For the abstract")
    browser.sees("Made the tag lock1")
    (tag,) = study.tags()
    browser.until(lambda: "Tag lock1" in browser.server.metadata_titles("mitral/study"), True)
    browser.open("/assets/mitral/study")
    browser.sees("Held for a person (9 rows")
    browser.picture("study")
    cohort = tag.versions["cohort"]["version"]
    for text in (f"Made by Dana Reyes, {tag.tagged_at[:10]}", "For the abstract", cohort):
        browser.can_read("Tag lock1", text, "tags")
