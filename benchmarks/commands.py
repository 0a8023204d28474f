"""Each command from start to exit, `lint` on 5,000 files, and the page with 1,000 approvals."""

import os
import shutil
import statistics
import time

from playwright.async_api import async_playwright

from benchmarks.rig import Row, definition, fill, interleaved
from tests.admin.people import ui
from tests.harness import ROOT, answers, inline, policy, tool, toolcrib
from toolcrib import Caller
from toolcrib.resources import yamltext


async def commands(space, box):
    environment = os.environ | {"TOOLCRIB_REDIS_URL": space.system.local.redis_url}
    times = {}
    for turn in range(3):
        await space.put(inline("t", f"def execute(): return {turn}", rollout={"percent": 100}))
        await space.put(inline("t", f"def execute(): return -1 - {turn}", rollout={"percent": 1}))
        one, two = [(await answers(box, "pay", "pending", {"n": [turn, n]})).approval for n in (1, 2)]
        for line in (
            *("list", "call t", "explain t", "status", "history t", "diff t", "promote t", "approvals", "audit"),
            *(f"approve {one} -y", f"deny {two}", "disable t", "enable t", "rollback t"),
        ):
            started = time.perf_counter()
            await space.toolcrib(*line.split(), env=environment)
            times.setdefault(line.split()[0], []).append(time.perf_counter() - started)
    return {name: statistics.median(samples) for name, samples in times.items()}


async def inbox(space, box):
    for n in range(1000):
        await answers(box, "pay", "pending", {"n": n}, Caller(user=f"u-{n}"))
    times = []
    async with async_playwright() as playwright:
        page = await (await playwright.chromium.launch(executable_path=shutil.which("chromium"))).new_page()
        for _ in range(3):
            async with ui(space, space.system.local.redis_url) as url:
                started = time.perf_counter()
                await page.goto(url)
                await page.wait_for_function("() => document.querySelectorAll('.row').length >= 1000")
                times.append(time.perf_counter() - started)
    return statistics.median(times)


async def measure(rig):
    folder = rig.folder / "files"
    folder.mkdir()
    for n in range(5000):
        rules = policy(f"p{n}", tools={"names": [f"t{n + 1}"]})
        (folder / f"{n}.yaml").write_text(yamltext.dump([tool(f"t{n}", **definition(n)) if n % 10 else rules]))
    runs = ["--help"], ["lint", ROOT / "examples/quickstart"], ["lint", folder]
    helped, few, many = await interleaved(*(lambda each=each: toolcrib(*each) for each in runs), rounds=3)
    yield Row("`toolcrib --help`", helped, "the goal", 0.3, 1)
    yield Row("`toolcrib lint`, 2 files", few)
    yield Row("`toolcrib lint`, 5,000 files", many)
    async with rig.space() as space, space.connect() as box:
        await fill(space, 0, 50, definition)
        await space.put(tool("pay", approval={}))
        for name, seconds in (await commands(space, box)).items():
            yield Row(f"`toolcrib {name}`", seconds)
        yield Row("the page, opened on 1,000 approvals", await inbox(space, box))
