import asyncio
import socket
import sys
import time

import pytest

from tests.harness import ANY_OBJECT, answers, names, policy, run, tool, until
from tests.toolbox.own_redis import own_redis
from toolcrib import Caller
from toolcrib.resources import yamltext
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


async def add_to_files(box, folder, *resources):
    """Adds to an `offline` Toolbox's file, and waits until it has seen that."""
    (file,) = folder.glob("*.yaml")
    file.write_text(f"{file.read_text()}\n---\n{yamltext.dump([*resources, tool('seen')])}")
    await until(lambda: "seen" in names(box))


@pytest.mark.parametrize("approval", [{}, {"approval": {"by": "Caller"}}], ids=["plain", "approved"])
async def test_a_limit_added_while_calls_are_queued_counts_them_and_none_counts_twice(offline, tmp_path, approval):
    narrow = tool("t", builtin={}, parameters=ANY_OBJECT, limits={"concurrency": 1}, **approval)
    box = await offline(narrow, policy("old", limit(6)))
    started, gate = asyncio.Event(), asyncio.Event()

    async def t(n: int):
        started.set()
        await gate.wait()

    async def call(n):
        result = await box.call("t", {"n": n})
        return await box.confirm(result.approval, approve=True) if approval else result

    box.register(t)
    calls = asyncio.gather(*map(call, range(6)))
    await until(started.is_set)
    await add_to_files(box, tmp_path, policy("new", limit(2)))
    gate.set()
    results = await calls
    assert [result.reason for result in results] == ["ok"] * 3 + ["rate_limit"] * 3
    assert all('"new"' in result.text for result in results[3:])


async def test_a_limit_added_while_calls_are_connecting_counts_them(offline, tmp_path):
    requests = []

    async def serve(reader, writer):
        while await reader.read(2**16):
            requests.append(1)
            writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
        writer.close()

    with socket.create_server(("127.0.0.1", 0), backlog=0) as listener:
        web = tool("t", http={"url": f"http://127.0.0.1:{listener.getsockname()[1]}/"})
        box = await offline(web, policy("old", limit(3)))
        with socket.create_connection(listener.getsockname()):  # Fills the backlog, so that the next has to wait.
            calls = asyncio.gather(*(box.call("t") for _ in range(3)))
            await add_to_files(box, tmp_path, policy("new", limit(2)))
        async with await asyncio.start_server(serve, sock=listener):
            assert sorted(result.reason for result in await calls) == ["ok", "ok", "rate_limit"]
    assert len(requests) == 2


@pytest.fixture
async def redis(tmp_path):
    async with own_redis(tmp_path) as server:
        yield server


async def passed(box, calls):
    return sum(result.status == "ok" for result in await asyncio.gather(*(box.call("t") for _ in range(calls))))


async def has_counted(redis, calls):
    await until(lambda: sum(map(redis.client.zcard, redis.client.keys("*:rate-calls:*"))) == calls)


async def test_calls_made_while_redis_is_paused_count_once_here_and_elsewhere(space, redis):
    await space.put(policy("p", limit(5)), tool("t"))
    async with space.connect(redis_url=redis.url) as one, space.connect(redis_url=redis.url) as two:
        assert await passed(one, 1) == 1
        with redis.paused():  # Redis gets the first of these late, and the second not at all.
            assert await passed(one, 1) + await passed(one, 1) == 2
        await until(lambda: redis.client.xlen(f"toolcrib:{space.name}:audit") == 3)
        await has_counted(redis, 3)
        assert (await passed(two, 5), await passed(one, 5)) == (2, 0)


async def test_a_process_keeps_to_the_limit_across_a_pause_of_redis(space, redis):
    await space.put(policy("p", limit(5)), tool("t"))
    async with space.connect(redis_url=redis.url) as box:
        with redis.paused():
            assert await passed(box, 1) + await passed(box, 9) == 5
        await until(lambda: redis.client.xlen(f"toolcrib:{space.name}:audit") == 10)
        assert await passed(box, 5) == 0


async def test_a_process_keeps_to_the_limit_when_redis_restarts_empty(space, redis):
    await space.put(policy("p", limit(5)), tool("t"))
    async with space.connect(redis_url=redis.url) as box:
        assert await passed(box, 3) == 3
        redis.client.flushall()  # A restart that is over before the process has noticed.
        assert (await passed(box, 5), await passed(box, 5)) == (2, 0)


@pytest.mark.parametrize("noticed", [True, False])
async def test_an_idle_process_tells_a_restarted_redis_of_its_calls(space, redis, noticed):
    await space.put(policy("p", limit(5)), tool("t"))
    async with space.connect(redis_url=redis.url) as one, space.connect(redis_url=redis.url) as two:
        assert await passed(one, 3) == 3
        await until(lambda: redis.client.keys("*:mark:*"))
        if noticed:
            await redis.stop()
            await redis.start()
        else:
            redis.client.flushall()
        await has_counted(redis, 3)
        assert await passed(two, 5) == 2
        assert 3500 < (await two.call("t")).retry_after < 3600


async def test_counts_are_shared_with_agents_of_earlier_versions(space, redis):
    await space.put(policy("p", limit(3)), tool("t"))
    async with space.connect(redis_url=redis.url) as box:
        assert await passed(box, 1) == 1
        (key,) = redis.client.keys("*:rate:*")
        assert redis.client.lpush(key, int(time.time() * 1000)) == 2
        assert await passed(box, 3) == 1
