"""Each command from start to exit, and `lint` on 5,000 files."""

import os
import statistics
import time

from benchmarks.rig import Row, definition, fill, interleaved
from tests.harness import ROOT, answers, inline, policy, tool, toolcrib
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
