"""How long the system takes to right itself: failover, and the rollback of a canary."""

import asyncio
import signal
import statistics
import time

from benchmarks.rig import Row
from tests.harness import answers, tool, until
from toolcrib import Caller


async def failover(space, box, how):
    """From the signal to the leader, until an edit that was made at that moment takes effect."""
    system, times = space.system, []
    async with system.without("operator", signal.SIGTERM):
        for turn in range(3):
            async with system.operator(identity="local") as one:
                await until(lambda: "reconciling" in one.log.read_text())
                await space.put(tool("t", enabled=True))
                await answers(box, "t", "ok")
                async with system.operator(identity="standby") as two:
                    await until(lambda: "standing by" in two.log.read_text())
                    await asyncio.sleep(1 + turn * 0.7)
                    started = time.perf_counter()
                    one.send_signal(how)
                    await asyncio.sleep(0.05)
                    await space.edit("t", enabled=False)
                    await answers(box, "t", "disabled")
                    times.append(time.perf_counter() - started)
                    two.terminate()
                    await two.wait()
    return max(times)


async def rollback(space, box):
    box.register(lambda: 1 / 0, "failing")
    times, caller = [], Caller(user="beta")
    rollout = {"percent": 0, "callers": {"users": ["beta"]}, "maxErrorPercent": 5, "minCalls": 50}
    for turn in range(5):
        await space.put(tool("t", description=f"Try {turn}.", builtin={"function": "failing"}, rollout=rollout))
        await answers(box, "t", "error", {}, caller)
        for _ in range(49):
            await box.call("t", {}, caller)
        started = time.perf_counter()
        await answers(box, "t", "ok", {}, caller)
        times.append(time.perf_counter() - started)
    return statistics.median(times)


async def measure(rig):
    async with rig.space() as space, space.connect() as box:
        yield Row("failover after a crash, worst of 3", await failover(space, box, signal.SIGKILL), "the goal", 10, 1)
        yield Row(
            "failover after a clean stop, worst of 3", await failover(space, box, signal.SIGTERM), "the goal", 2, 1
        )
        await space.put(tool("t", enabled=True))
        yield Row("a canary's threshold to its rollback", await rollback(space, box), "the goal", 5, 1)
