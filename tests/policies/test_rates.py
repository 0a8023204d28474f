import asyncio
import sys

import pytest

from tests.harness import answers, policy, run, tool
from toolcrib import Caller
from toolcrib.resources.kinds import POLICY

AGENT = """
import asyncio, sys
from toolcrib import Toolbox

async def main():
    async with Toolbox.connect(sys.argv[1], "bot", sys.argv[2], redis_url=sys.argv[3]) as box:
        box.register(lambda: "ran", "echo")
        print(sum(result.status == "ok" for result in await asyncio.gather(*(box.call("t") for _ in range(90)))))

asyncio.run(main())
"""


def limit(calls, per="1h", **fields):
    return {"action": "RateLimit", "rateLimit": {"calls": calls, "per": per, **fields}}


async def test_two_processes_let_exactly_100_through_a_limit_of_100(space):
    await space.put(policy("p", limit(100, by="tool")), tool("t"))
    command = sys.executable, "-c", AGENT, space.name, space.agent_kubeconfig, space.system.local.redis_url
    assert sum(int(done.stdout) for done in await asyncio.gather(run(*command), run(*command))) == 100


async def test_with_redis_away_each_process_keeps_its_count(space, box):
    await space.put(policy("p", limit(3)), tool("t"))
    await answers(box, "t", "ok")
    async with space.system.without("redis"):
        assert [(await box.call("t")).status for _ in range(3)] == ["ok", "ok", "limited"]


@pytest.mark.parametrize(("by", "passed"), [("user", 3), ("tenant", 2), ("agent", 2), ("tool", 1)])
async def test_each_subject_has_its_own_count(offline, by, passed):
    box = await offline(tool("t"), policy("p", limit(1, by=by)))
    for caller in (Caller("a", "x"), Caller("a", "x", session="new"), Caller("b", "x"), Caller("a", "y", agent="2")):
        await box.call("t", {}, caller)
    assert len(box.ran) == passed


async def test_the_result_says_when_to_retry_and_refused_calls_do_not_count(space, box):
    await space.put(policy("p", limit(1, "1s")), tool("t"))
    await answers(box, "t", "ok")
    result = await answers(box, "t", "rate_limit")
    assert 0 < result.retry_after <= 1 and "Retry in 1 s" in result.text
    await answers(box, "t", "ok")


async def test_status_says_when_an_agent_has_no_redis(space):
    await space.put(policy("p", limit(1)), tool("t", rollout={"percent": 1, "maxErrorPercent": 5}))
    async with space.connect(redis_url=""):
        await space.reason("p", "NoRedis", POLICY)
        await space.reason("t", "NoRedis")
    await space.reason("p", "Published", POLICY)
    await space.reason("t", "Canary")
