"""Calls with a lookup, memory or a budget, each beside the bare round trips that it needs."""

import contextlib
import json
import sys

import aiohttp
from redis.asyncio import Redis

from benchmarks.calls import CALLER
from benchmarks.gateway import PROGRAMS, Servers, free_port
from benchmarks.rig import SEARCH, Row, interleaved
from tests.facts.shop import budget, deny, only, remember
from tests.harness import answers, policy, tool

ARGUMENTS = {"query": "red shoes", "limit": 10, "exact": True, "tags": ["sale", "new"]}
RULES = {
    "looks_up": deny("lookup('order', {'id': 7}).status != 'delivered'"),
    "reads": deny("!(args.query in memory.seen)"),
    "writes": remember("seen", value="args.query"),
    "spends": budget(10**9, amount="args.limit"),
}


async def measure(rig):
    async with (
        rig.space() as space,
        Servers(space) as servers,
        aiohttp.ClientSession() as http,
        contextlib.aclosing(Redis.from_url(space.system.local.redis_url)) as redis,
    ):
        port = free_port()
        url = f"http://127.0.0.1:{port}"
        await servers.start(port, sys.executable, PROGRAMS / "api.py", port)
        post = {"http": {"url": f"{url}/search", "method": "POST"}, "parameters": SEARCH}
        order = tool("order", readOnly=True, http={"url": url + "/orders/{id}"}, parameters={"properties": {"id": {}}})
        await space.put(
            order,
            *(tool(name.replace("_", "-"), **post) for name in RULES),
            *(policy(name.replace("_", "-"), rule, tools=only(name)) for name, rule in RULES.items()),
        )
        script, text = redis.register_script("return redis.call('INCR', KEYS[1])"), json.dumps(ARGUMENTS)

        async def request(method, path, **options):
            async with http.request(method, url + path, **options) as response:
                assert (await response.json())["status"] == "delivered"

        trips = {
            "lookup": lambda: request("GET", "/orders/7"),
            "tool": lambda: request("POST", "/search", json=ARGUMENTS),
            "redis": lambda: script(["bare"]),
        }
        async with space.connect() as box:
            await answers(box, "writes", "ok", text, CALLER)
            for work, name, beside, needs in (
                ("one lookup", "looks_up", "two bare requests", ("lookup", "tool")),
                ("a rule that reads memory", "reads", "a bare request and Redis script", ("redis", "tool")),
                ("a Remember rule", "writes", "a bare request and two Redis scripts", ("redis", "tool", "redis")),
                ("a budget", "spends", "a bare request and Redis script", ("redis", "tool")),
            ):

                async def ours(name=name):
                    assert (await box.call(name, text, CALLER)).status == "ok"

                async def bare(needs=needs):
                    for trip in needs:
                        await trips[trip]()

                times = await interleaved(ours, bare, repeat=200)
                yield Row(f"an `http` call with {work}", times[0], beside, times[1], 1.5)
