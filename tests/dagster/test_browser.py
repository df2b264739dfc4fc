"""A programmer accepts a rebuild in the real UI. HVTI_SCREENSHOTS names a folder for pictures."""

import os
import re
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

import hvti_assets as hvti
from hvti_assets.examples.demo import rebuild_example, write_examples
from tests.support.needs import program
from tests.support.server import eventually, serving

OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


def test_a_rebuild_is_reviewed_and_accepted_with_a_click(tmp_path):
    chromium, studies = program("chromium"), tmp_path / "studies"
    write_examples(studies)
    study = hvti.open_study(studies / "valve")
    study.register()
    study.cut()
    expect.set_options(timeout=90_000)

    def picture(name):
        page.screenshot(path=Path(os.environ.get("HVTI_SCREENSHOTS") or tmp_path) / f"{name}.png")

    with serving(studies, tmp_path / "home") as server, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=OFFLINE)
        page = browser.new_page(viewport={"width": 1500, "height": 900})
        page.route(lambda url: not url.startswith(server.url), lambda route: route.abort())
        page.set_default_timeout(90_000)
        eventually(lambda: server.statuses().get("valve/sets/adults"), "FRESH")
        rebuild_example(studies, "built")
        eventually(
            lambda: server.checks("valve/built")["no_newer_file_waiting"].get("success"), False
        )

        page.goto(f"{server.url}/assets/valve/built?view=checks&checkDetail=no_newer_file_waiting")
        expect(page.get_by_text("A newer file is waiting (332 rows, was 320")).to_be_visible()
        page.get_by_text("Show Markdown").click()
        expect(page.get_by_role("row", name="IV_DEAD 31")).to_be_visible()
        picture("review")

        page.goto(f"{server.url}/locations/hvti/asset-groups/valve")
        unsynced = page.get_by_text(re.compile("^Unsynced"))
        expect(unsynced).to_have_count(1)
        picture("waiting")
        page.get_by_text("built", exact=True).click()
        page.get_by_role("button", name="Materialize selected").click()
        expect(page.get_by_text("Launched run")).to_be_visible()
        eventually(lambda: server.statuses()["valve/sets/adults"], "STALE")
        page.goto(f"{server.url}/locations/hvti/asset-groups/valve")
        expect(unsynced).to_have_count(2)
        picture("accepted")

        page.goto(f"{server.url}/assets/valve/built")
        assert len(study.history()) == 2
        for fact in (study.history()[0].parquet, study.history()[0].sha256, "Date of operation"):
            expect(page.get_by_text(fact, exact=True).first).to_be_attached()
        expect(unsynced).to_have_count(0)
        picture("dataset")
        page.goto(f"{server.url}/assets/valve/sets/adults")
        expect(unsynced).to_have_count(1)
        expect(page.get_by_text("Attrition", exact=True)).to_be_attached()
        picture("set")
        browser.close()
