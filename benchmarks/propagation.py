"""From sending a patch to its effect in a Toolbox, beside a direct watch of that same patch."""

import asyncio
import statistics
import time

from benchmarks.rig import Row, direct_watch, fill
from toolcrib.resources.kinds import TOOL

ARGUMENTS = {"query": "a", "limit": 1, "exact": True, "tags": []}


async def patch_to_effect(space, box):
    seen, arrived, ours, theirs = {}, asyncio.Event(), [], []

    def on_swap():
        if box.catalogue.snapshot.tools["tool_7"].faces[0].enabled == enabled:
            seen.setdefault("ours", time.perf_counter())
            arrived.set()

    def on_event(item):
        if item["spec"].get("enabled") == enabled:
            seen.setdefault("theirs", time.perf_counter())

    box.catalogue.observers.append(on_swap)
    async with direct_watch(space, TOOL, on_event):
        for enabled in (False, True) * 50:
            seen.clear()
            arrived.clear()
            started = time.perf_counter()
            await space.edit("tool-7", enabled=enabled)
            await arrived.wait()
            assert (await box.call("tool_7", ARGUMENTS)).status == ("ok" if enabled else "denied")
            await asyncio.sleep(0.05)
            ours.append(seen["ours"] - started)
            theirs.append(seen["theirs"] - started)
    return statistics.median(ours), statistics.median(theirs)


async def measure(rig):
    async with rig.space() as space:
        for start, size in ((0, 50), (50, 5000)):
            await fill(space, start, size)
            async with space.connect() as box:
                ours, theirs = await patch_to_effect(space, box)
            yield Row(f"patch to effect, {size:,} tools", ours, "a direct watch", theirs, 3)
    rig.reset()
