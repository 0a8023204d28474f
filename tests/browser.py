"""A real browser. Import `page` into a test module to use it."""

import shutil

import pytest
from playwright.async_api import async_playwright, expect

from tests import node

AXE = "axe-core@4.14.1"
expect.set_options(timeout=20_000)


@pytest.fixture
async def page():
    """A tab in Chromium. The test fails if a script throws, or breaks the page's content security policy."""
    chromium = shutil.which("chromium")
    assert chromium, "these tests need Chromium: apt-get install chromium"
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium)
        tab = await (await browser.new_context(viewport={"width": 1200, "height": 760})).new_page()
        faults = []
        tab.on("pageerror", lambda error: faults.append(str(error)))
        tab.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        yield tab
        await browser.close()
    assert not faults


async def faults_found_by_axe(page):
    """What axe-core rates serious or critical in the page as it is now, in light and in dark."""
    if not await page.evaluate("'axe' in window"):
        await page.evaluate((await node.installed(AXE) / "node_modules/axe-core/axe.min.js").read_text())
    faults = []
    for scheme, rules in ("light", {}), ("dark", {"runOnly": ["color-contrast", "link-in-text-block"]}):
        await page.emulate_media(color_scheme=scheme)  # It changes nothing but colours.
        report = await page.evaluate("rules => axe.run({ resultTypes: ['violations'], ...rules })", rules)
        serious = (each for each in report["violations"] if each["impact"] in ("serious", "critical"))
        faults += [(page.url, scheme, each["id"], each["nodes"][0]["html"]) for each in serious]
    return faults
