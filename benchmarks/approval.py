"""From sending the approving patch to the tool starting, beside a direct watch of that same patch."""

import asyncio
import statistics
import time

from benchmarks.rig import Row, direct_watch
from tests.harness import answers, tool
from toolcrib.resources.kinds import APPROVAL


async def measure(rig):
    seen, ours, theirs = {}, [], []

    async def pay(n):
        seen["ours"] = time.perf_counter()
        return n

    def on_event(item):
        if item["spec"].get("decisions") and item["status"]["phase"] == "Pending":
            seen.setdefault("theirs", time.perf_counter())

    async with rig.space() as space, space.connect() as box, direct_watch(space, APPROVAL, on_event):
        box.register(pay, "echo")
        await space.put(tool("pay", approval={}))
        for n in range(60):
            name = (await answers(box, "pay", "pending", {"n": n})).approval
            waiting = asyncio.create_task(box.resume(name, wait=30))
            await asyncio.sleep(0.25)
            seen.clear()
            started = time.perf_counter()
            await space.cluster.patch(APPROVAL, name, {"spec": {"decisions": {"admin": {"verdict": "Approve"}}}})
            assert (await waiting).value == n
            ours.append(seen["ours"] - started)
            theirs.append(seen["theirs"] - started)
    yield Row("approving patch to tool start", statistics.median(ours), "a direct watch", statistics.median(theirs), 4)
