"""Audit streams leave room in Redis for rate limits, canary counts and each other."""

import contextlib
import json
import os
import random
import signal

import pytest
import redis
from prometheus_client import REGISTRY

from tests.harness import names, policy, tool, until
from tests.toolbox.own_redis import own_redis
from tests.toolbox.test_rates import limit
from toolcrib.clients.redis import RedisStore
from toolcrib.toolbox.telemetry import sink

MAXMEMORY = 16 * 2**20
OLD = {"time": "2020-01-01T00:00:00Z", "tool": "t", "status": "ok", "reason": "ok", "caller": {}, "seconds": 0}


@pytest.fixture
async def small(tmp_path):
    async with own_redis(tmp_path, MAXMEMORY) as server:
        yield server


def fill(server, *namespaces):
    """As earlier versions did: until Redis refuses."""
    record = json.dumps(OLD | {"arguments": "x" * 8000})
    with pytest.raises(redis.OutOfMemoryError):
        while True:
            for namespace in namespaces:
                server.client.xadd(f"toolcrib:{namespace}:audit", {"record": record})
    server.client.config_set("maxmemory", MAXMEMORY - 2**20)  # Or freeing one buffer would make room.


def records(server, namespace):
    return [json.loads(fields["record"]) for _, fields in server.client.xrange(f"toolcrib:{namespace}:audit")]


def counted(name, **labels):
    return REGISTRY.get_sample_value(f"toolcrib_audit_{name}_total", labels) or 0


async def test_large_records_push_out_only_their_own_and_the_loss_is_counted(space, small):
    await space.put(tool("t"))
    small.client.xadd("toolcrib:neighbour:audit", {"record": json.dumps(OLD)})
    before = counted("trimmed")
    async with space.connect(redis_url=small.url) as box:
        for n in range(2500):
            await box.call("t", {"n": n, "text": "x" * 8000})
    kept = [record["arguments"]["n"] for record in records(small, space.name)]
    assert len(kept) > 300 and kept == list(range(2500 - len(kept), 2500))
    assert counted("trimmed") - before == 2500 - len(kept)
    assert small.client.info("memory")["used_memory"] < MAXMEMORY * 0.6 and records(small, "neighbour") == [OLD]
    shown = await space.toolcrib("audit", "--limit=2500", env=os.environ | {"TOOLCRIB_REDIS_URL": small.url})
    assert f"{2500 - len(kept)} earlier records are no longer in Redis" in shown.stderr


async def test_however_many_namespaces_write_they_leave_a_quarter_free(small):
    chance = random.Random(1)
    async with contextlib.aclosing(RedisStore(small.url)) as store:
        for batch in range(300):
            lines = [b"x" * chance.choice((200, 1000, 8000)) for _ in range(chance.randint(1, 60))]
            await store.add_audit(f"n{chance.randrange(30)}", lines, str(batch))
            assert small.client.info("memory")["used_memory"] < MAXMEMORY * 0.76
        await store.add_outcomes("quiet", {"trial": [3, 1]})
        await store.add_audit("quiet", [json.dumps(OLD).encode()], "first")
    assert records(small, "quiet") == [OLD]


async def test_a_full_redis_recovers_when_the_namespace_that_filled_it_makes_a_call(space, small):
    await space.put(tool("t"))
    fill(small, space.name)
    async with space.connect(redis_url=small.url) as box:
        await box.call("t", {"new": True})
    *old, new = records(small, space.name)
    assert new["arguments"] == {"new": True} and len(old) > 100
    assert small.client.info("memory")["used_memory"] < MAXMEMORY * 0.6


async def test_records_that_find_no_room_are_counted_and_cost_a_small_stream_nothing(space, small, monkeypatch):
    monkeypatch.setattr(sink, "FLUSH_SECONDS", 0.3)
    await space.put(tool("t"))
    small.client.xadd(f"toolcrib:{space.name}:audit", {"record": json.dumps(OLD)})
    fill(small, "idle")
    before = counted("dropped", sink="redis")
    async with space.connect(redis_url=small.url) as box:
        await box.call("t")
    assert counted("dropped", sink="redis") - before == 1 and records(small, space.name) == [OLD]


async def test_the_operator_frees_a_redis_that_idle_namespaces_filled(space, small):
    await space.put(policy("p", limit(1)), tool("t"))
    small.client.xadd("toolcrib:small:audit", {"record": json.dumps(OLD)})
    fill(small, "idle", "deleted", "old")
    async with space.connect(redis_url=small.url) as one, space.connect(redis_url=small.url) as two:
        await until(lambda: names(one) and names(two))
        assert (await one.call("t")).status == "ok"
        async with (
            space.system.without("operator", signal.SIGTERM),
            space.system.operator("-n", space.name, TOOLCRIB_REDIS_URL=small.url),
        ):
            await until(lambda: records(small, space.name) and small.client.keys("*:rate*"), 30)
        assert (await two.call("t")).reason == "rate_limit"
    assert records(small, "small") == [OLD] and all(records(small, name) for name in ("idle", "deleted", "old"))
