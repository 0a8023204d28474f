"""The web page with 1,000 calls waiting and 10,000 tools: from opening an address until the view can be used."""

import asyncio
import shutil
import statistics
import time

from playwright.async_api import async_playwright

from benchmarks.rig import Row, definition
from tests.admin.people import PAYMENT, ui
from tests.harness import answers, tool
from toolcrib import Caller
from toolcrib.resources.kinds import TOOL

QUEUE = "document.querySelector('.tabs')?.textContent.includes('1,000') && document.querySelector('article .fields')"
TOOLS = "document.querySelector('.pager')?.textContent.includes('10,000')"


async def in_parallel(work, count):
    numbers = iter(range(count))

    async def worker():
        for number in numbers:
            await work(number)

    await asyncio.gather(*(worker() for _ in range(8)))


async def opened(browser, link, path, usable):
    """In a new browser profile, so nothing is cached."""
    page = await browser.new_page(locale="en-US")
    started = time.perf_counter()
    await page.goto(link.replace("/#", f"{path}#"), wait_until="commit")
    await page.wait_for_function(f"() => {usable}", timeout=120_000)
    seconds = time.perf_counter() - started
    await page.close()
    return seconds


async def measure(rig):
    async with rig.space() as space, async_playwright() as playwright:
        await space.put(tool("pay", parameters=PAYMENT, approval={"expiresAfter": "1h"}))
        async with space.system.without("operator"):  # It would take minutes to compile the tools.
            async with space.connect() as box:
                call = {"to": "a", "amount": 5}
                await in_parallel(lambda n: answers(box, "pay", "pending", call, Caller(user=f"u-{n}")), 1000)
            await in_parallel(lambda n: space.cluster.create(TOOL, tool(f"tool-{n}", **definition(n))), 9999)
            browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"))
            views, rounds = (("/", QUEUE), ("/tools", TOOLS), ("/", QUEUE), ("/tools", TOOLS)), []
            for _ in range(3):
                async with ui(space, space.system.local.redis_url) as link:
                    rounds.append([await opened(browser, link, *view) for view in views])
    first, first_tools, later, later_tools = map(statistics.median, zip(*rounds, strict=True))
    yield Row("the page's first view, with 1,000 calls waiting and 10,000 tools", first, "the goal", 1, 1)
    yield Row("the same, once its server has loaded the tools", later, "the goal", 1, 1)
    yield Row("the page's list of 10,000 tools, for its first viewer", first_tools)
    yield Row("the same, for later viewers", later_tools)
