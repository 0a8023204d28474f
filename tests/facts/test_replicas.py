"""Budgets and memory across processes, and across a restart of Redis."""

import asyncio
import contextlib
import os
from decimal import Decimal

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.facts.shop import ANN, budget, deny, ending, only, remember
from tests.gateway import rig
from tests.harness import answers, policy, tool, until
from tests.toolbox.own_redis import own_redis
from toolcrib.clients.ledger import ListBusy, ListRead, Mark, Spend
from toolcrib.clients.local_ledger import LocalLedger
from toolcrib.clients.redis import REDIS_URL, RedisStore
from toolcrib.clients.redis_ledger import RedisLedger
from toolcrib.resources.base import DIGEST_KEY
from toolcrib.resources.kinds import SECRET

RULES = (
    policy("paying", budget(500), tools=only("pay")),
    policy("reading", remember("read"), tools=only("read")),
    policy("mailing", deny("size(memory.read) > 0"), tools=only("mail")),
)
NAMES = "pay", "read", "mail"


async def test_two_gateways_share_a_budget_and_a_mark_across_a_restart_of_redis(space, upstream, tmp_path):
    schema = {"properties": {"amount": {"type": "number"}}}
    tools = [tool(name, http={"url": f"{upstream.url}/{name}", "method": "POST"}, parameters=schema) for name in NAMES]
    await space.put(*tools, *RULES)
    token = await rig.account(space)
    async with own_redis(tmp_path, 0, "--appendonly", "yes") as redis, contextlib.AsyncExitStack() as stack:
        gateways = [await stack.enter_async_context(rig.program(space, **{REDIS_URL: redis.url})) for _ in range(2)]

        async def call(number, name, session="s", **arguments):
            return await gateways[number % 2].post(
                token, "calls", {"Toolcrib-Session": session}, name=name, **arguments
            )

        async def pay_200(amount):
            results = await asyncio.gather(*(call(n, "pay", arguments={"amount": amount}) for n in range(200)))
            return sum(result["status"] == "ok" for result in results)

        async def back():
            return {(await call(n, "mail", "other"))["status"] for n in range(2)} == {"ok"}

        await until(lambda: space.cluster.get(SECRET, DIGEST_KEY))
        assert await pay_200(7.35) == 68
        assert [(await call(n, name))["status"] for n, name in enumerate(("mail", "read", "mail"))] == [
            "ok",
            "ok",
            "denied",
        ]
        await redis.stop()
        assert [(await call(n, "mail"))["reason"] for n in range(2)] == ["redis"] * 2
        await redis.start()
        await until(back)
        assert [(await call(n, "mail"))["reason"] for n in range(2)] == ["policy"] * 2
        assert await pay_200(0.01) == 20
    paid = [request["body"] for request in upstream.requests if request["target"] == "/pay"]
    assert sum(Decimal(body.strip("{}").partition(":")[2]) for body in paid) == 500


async def test_a_redis_that_comes_back_empty_closes_them_until_the_loss_is_accepted(space, tmp_path):
    await space.put(*map(tool, NAMES), *RULES)
    async with own_redis(tmp_path) as redis, space.connect(redis_url=redis.url) as idle:
        await until(lambda: redis.client.exists(f"toolcrib:{space.name}:ledger"))
        async with space.connect(redis_url=redis.url) as gone:
            await answers(gone, "read", "ok", {}, ANN)
            assert [(await gone.call(name, {"amount": 500}, ANN)).status for name in NAMES] == ["ok", "ok", "denied"]
        await redis.stop()
        await redis.start()
        await until(lambda: redis.client.hget(f"toolcrib:{space.name}:ledger", "lost"))
        async with space.connect(redis_url=redis.url) as new:
            for name in "pay", "mail":
                assert ending(await new.call(name, {"amount": 1}, ANN)) == ("unavailable", "redis_data_lost")
        assert "now go by" in (await space.toolcrib("accept-loss", env=os.environ | {REDIS_URL: redis.url})).stdout
        assert [(await idle.call(name, {"amount": 1}, ANN)).status for name in ("pay", "mail")] == ["ok", "ok"]


async def test_going_back_to_a_snapshot_or_evicting_keys_counts_as_a_loss(replica, redis):
    box = await replica(*map(tool, NAMES), *RULES)
    await box.call("pay", {"amount": 1}, ANN)
    redis.client.save()
    await box.call("pay", {"amount": 499}, ANN)
    await redis.stop()
    await redis.start()
    await answers(box, "pay", "redis_data_lost", {"amount": 499}, ANN)
    assert len(box.ran) == 2

    await box._path.sources.ledger.accept_loss()
    assert (await box.call("mail", {}, ANN)).status == "ok"
    redis.client.config_set("maxmemory-policy", "volatile-lru")
    redis.client.config_set("maxmemory", 1)
    redis.client.config_set("maxmemory", 0)
    await answers(box, "mail", "redis_data_lost", {}, ANN)


CALL, KEY = st.sampled_from("abc"), st.sampled_from("xy")
KEYS = st.lists(KEY, max_size=2, unique=True)
STEPS = st.one_of(
    st.tuples(st.sampled_from(["spend", "peek"]), KEYS, st.integers(1, 6) | st.just(10**17)),
    st.tuples(st.just("refund"), st.integers(0, 9), st.none()),
    st.tuples(st.just("open"), CALL, st.tuples(KEYS, KEYS)),
    st.tuples(st.just("close"), CALL, st.tuples(KEYS, KEY)),
)


async def replay(ledger, steps):
    said, spent = [], {}
    for number, (step, first, second) in enumerate(steps):
        if step in ("spend", "peek"):
            spent[number] = [Spend(key, second, {"x": 10, "y": 10**17 + 7}[key], 60) for key in first]
            short = await ledger.spend(str(number), spent[number], commit=step == "spend")
            said.append(short and short[:2])
        elif step == "refund":
            await ledger.refund(str(first), spent.get(first, []))
        elif step == "close":
            await ledger.close(first, second[0], [Mark(key, second[1], 60) for key in second[0]])
        else:
            try:
                lists = await ledger.open(first, [ListRead(key, 60) for key in second[0]], second[1], 60, wait=True)
                said.append([sorted(values) for values in lists])
            except ListBusy:
                said.append("busy")
    return said


async def test_the_two_ledgers_agree(redis):
    @settings(max_examples=100)
    @given(st.lists(STEPS, max_size=20))
    def agree(steps):
        async def both():
            async with contextlib.aclosing(RedisStore(redis.url)) as store:
                assert await replay(RedisLedger(store, "ns"), steps) == await replay(LocalLedger(), steps)

        redis.client.flushall()
        asyncio.run(both())

    await asyncio.to_thread(agree)
