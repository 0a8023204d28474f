"""A built-in call from JSON text, beside OpenAI Agents' bare `on_invoke_tool`."""

import json
import time

from agents import function_tool
from agents.tool_context import ToolContext
from redis.asyncio import Redis

from benchmarks.rig import Row, fill, guard, interleaved
from toolcrib import Caller

SMALL = json.dumps({"query": "red shoes", "limit": 10, "exact": True, "tags": ["sale", "new"]})
LARGE = json.dumps({"query": "red shoes", "limit": 10, "exact": True, "tags": [f"tag {n:08}" for n in range(65_000)]})
CALLER = Caller(user="u-17", tenant="acme", groups=["support"], session="chat-42")


async def search(query: str, limit: int, exact: bool, tags: list[str]) -> str:
    """Search."""
    return query


async def measure(rig):
    peer = function_tool(search)
    async with rig.space() as space:
        await fill(space, 0, 1000)
        await guard(space, 100)
        url = space.system.local.redis_url
        async with space.connect() as box, Redis.from_url(url) as store:
            box.register(search, "echo")
            for work, name, text, repeat, target in (
                ("a built-in call", "tool_7", SMALL, 10_000, 1),
                ("the same, with a CEL rule on its arguments", "tool_1", SMALL, 10_000, None),
                ("a built-in call with 1 MB of arguments", "tool_7", LARGE, 10, None),
            ):
                context = ToolContext(None, tool_name="search", tool_call_id="1", tool_arguments=text)

                async def ours(name=name, text=text):
                    assert (await box.call(name, text, CALLER)).value == "red shoes"

                async def theirs(context=context, text=text):
                    assert await peer.on_invoke_tool(context, text) == "red shoes"

                # CPU time, so that the audit records' journey to Redis counts and the wait for it does not.
                times = await interleaved(ours, theirs, repeat=repeat, clock=time.process_time, settle=0.1)
                ((_, last),) = await store.xrevrange(f"toolcrib:{space.name}:audit", count=1)
                assert json.loads(last[b"record"])["tool"] == name
                yield Row(work, times[0], "OpenAI Agents' `on_invoke_tool`", times[1], target)
