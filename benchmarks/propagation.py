"""From sending a patch to its effect in a Toolbox, beside a direct watch of that same patch."""

import asyncio
import contextlib
import statistics
import time

from benchmarks.rig import Row, direct_watch, fill
from tests.harness import policy
from toolcrib.resources.base import STOP_LABEL
from toolcrib.resources.kinds import POLICY, TOOL

ARGUMENTS = {"query": "a", "limit": 1, "exact": True, "tags": []}
STOP = policy("stop-tool-7", tools={"names": ["tool_7"]})
STOP["metadata"]["labels"] = {STOP_LABEL: "true"}


async def patch_to_effect(space, box):
    seen, arrived, ours, theirs = {}, asyncio.Event(), [], []

    def on_swap():
        if box.catalogue.snapshot.tools["tool_7"].all_restrictions[0].enabled == enabled:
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


async def fan_out(rig, count=200):
    """Until the last has it. The two sides have a namespace each and take turns, all in this process."""
    seen, everyone, ours, theirs = [], asyncio.Event(), [], []

    def arrived(*_):
        seen.append(time.perf_counter())
        if len(seen) == count:
            everyone.set()

    async with rig.space() as watched, rig.space() as served, contextlib.AsyncExitStack() as stack:
        for space in (watched, served):
            await fill(space, 0, 50)
        boxes = [await stack.enter_async_context(served.connect()) for _ in range(count)]
        for box in boxes:
            box.catalogue.observers.append(arrived)
            await stack.enter_async_context(direct_watch(watched, POLICY, arrived, ["ADDED"]))
        for _ in range(9):
            for space, times in ((watched, theirs), (served, ours)):
                await asyncio.sleep(1.5)
                seen.clear()
                everyone.clear()
                started = time.perf_counter()
                await space.cluster.create(POLICY, STOP)
                await everyone.wait()
                times.append(seen[count - 1] - started)
            assert {(await box.call("tool_7", ARGUMENTS)).reason for box in boxes} == {"policy"}
            for space in (watched, served):
                await space.kubectl("delete", "toolpolicy", "stop-tool-7")
    return statistics.median(ours), statistics.median(theirs)


async def measure(rig):
    ours, theirs = await fan_out(rig)
    yield Row("one stop reaching 200 Toolboxes", ours, "200 direct watches", theirs, 3)
    rig.reset()
    async with rig.space() as space:
        for start, size in ((0, 50), (50, 5000)):
            await fill(space, start, size)
            async with space.connect() as box:
                ours, theirs = await patch_to_effect(space, box)
            yield Row(f"patch to effect, {size:,} tools", ours, "a direct watch", theirs, 3)
