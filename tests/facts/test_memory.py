import asyncio
import json

import pytest

from tests.facts.shop import ANN, Gate, deny, ending, only, own, remember
from tests.harness import answers, policy, tool, until
from toolcrib import Caller
from toolcrib.clients import ledger
from toolcrib.toolbox.facts import memory

READING = policy("reading", remember("read"), tools=only("read"))
MAILING = policy("mailing", deny("size(memory.read) > 0"), tools=only("mail"))
OFFICE = tool("read"), tool("mail"), READING, MAILING
FINDING = policy("finding", remember("customer", value="result.id"), tools=only("find"))
KNOWN = policy("known", deny("!(args.id in memory.customer)"), tools=only("refund"))
SHOP = tool("find"), tool("refund"), FINDING, KNOWN


async def test_a_value_binds_later_calls_of_the_same_session_only(either):
    box = await either(*SHOP)
    assert (await box.call("refund", {"id": "c1"}, ANN)).status == "denied"
    assert (await box.call("find", {"id": "c1"}, ANN)).value == {"id": "c1"}
    others = Caller(user="ann", session="s2"), Caller(user="bob", session="s1"), Caller("ann", "acme", session="s1")
    assert [(await box.call("refund", {"id": "c1"}, caller)).status for caller in (ANN, *others)] == ["ok"] + [
        "denied"
    ] * 3
    assert (await box.call("refund", {"id": "c2"}, ANN)).status == "denied"


async def test_by_user_spans_sessions_and_values_end_after_their_time(either):
    box = await either(
        *OFFICE[:2], MAILING, policy("reading", remember("read", by="user", **{"for": "1s"}), tools=only("read"))
    )
    await box.call("read", {}, ANN)
    assert (await box.call("mail", {}, Caller(user="ann"))).status == "denied"
    await answers(box, "mail", "ok", {}, ANN)


async def test_a_caller_who_lacks_the_attribute_neither_reads_nor_writes(either):
    asking = policy("mailing", {"action": "RequireApproval", "when": "size(memory.read) > 0"}, tools=only("mail"))
    box = await either(*OFFICE[:3], asking)
    for name in "read", "mail":
        assert ending(await box.call(name, {}, Caller(user="ann"))) == ("denied", "caller_unidentified")
    assert not box.ran


async def test_only_an_ok_call_whose_condition_holds_is_remembered(either):
    finding = policy("finding", remember("customer", "result.verified", value="args.id"), tools=only("find"))
    box = await either(own("find"), tool("refund"), finding, KNOWN)

    def find(**arguments):
        outcome = {"yes": True, "no": False}[arguments.pop("id")]
        return {"verified": outcome}

    box.register(find)
    for id in "yes", "no", "raises":
        await box.call("find", {"id": id}, ANN)
        assert (await box.call("refund", {"id": id}, ANN)).status == ("ok" if id == "yes" else "denied")


@pytest.mark.parametrize("arguments", [{"other": "secret"}, {"id": "secret" * 1000}])
async def test_a_result_whose_value_cannot_be_remembered_is_withheld(either, arguments):
    box = await either(*SHOP)
    result = await box.call("find", arguments, ANN)
    assert ending(result) == ("error", "not_remembered") and result.value is None and "secret" not in result.text
    assert ending(await box.call("refund", {"id": 1}, ANN)) == ("denied", "policy")


@pytest.mark.parametrize("rule", [remember("x", value="args.absent"), remember("x", "args.absent")])
async def test_a_call_does_not_run_if_it_is_known_beforehand_that_it_cannot_be_remembered(offline, rule):
    box = await offline(tool("read"), policy("p", rule))
    assert ending(await box.call("read", {}, ANN)) == ("denied", "rule_error") and not box.ran


@pytest.mark.parametrize("order", [("read", "mail"), ("mail", "read")])
async def test_calls_in_one_batch_cannot_race_past_a_mark(either, order):
    slow = policy("slow", deny("has(lookup('ask', {}).x)"), tools=only("read"))
    box = await either(*OFFICE, own("ask", readOnly=True), slow)

    async def ask():
        await asyncio.sleep(0.005)  # The writer is still being judged when the reader's answer comes.
        return {}

    box.register(ask)
    calls = [{"type": "tool_use", "id": name, "name": name, "input": {}} for name in order]
    for session in range(65):  # Each 64th call gives way before it begins.
        batch = await box.call_batch(calls, Caller(session=str(session)), format="anthropic")
        assert {call.name: result.status for call, result in zip(batch.calls, batch.results, strict=True)} == {
            "read": "ok",
            "mail": "denied",
        }


async def test_a_reader_on_another_replica_waits_for_a_running_writer(replica, monkeypatch):
    one, other = [await replica(own("read"), *OFFICE[1:]) for _ in range(2)]
    gate = Gate(one, "read")
    reading = asyncio.create_task(one.call("read", {}, ANN))
    await until(lambda: gate.entered)
    with monkeypatch.context() as patch:
        patch.setattr(memory, "MAX_WAIT_SECONDS", 0.05)
        assert ending(await other.call("mail", {}, ANN)) == ("limited", "list_busy")
    assert (await other.call("mail", {}, Caller(session="another"))).status == "ok"
    mailing = asyncio.create_task(other.call("mail", {}, ANN))
    gate.opened.set()
    assert [(await reading).status, (await mailing).status] == ["ok", "denied"]


async def test_a_writer_that_is_cancelled_lets_readers_through(either):
    box = await either(own("read"), *OFFICE[1:])
    gate = Gate(box, "read")
    reading = asyncio.create_task(box.call("read", {}, ANN))
    await until(lambda: gate.entered)
    reading.cancel()
    assert (await box.call("mail", {}, ANN)).status == "ok"


async def test_a_rule_that_allows_one_call_allows_exactly_one_of_many_across_replicas(replica):
    once = policy("once", deny("args.id in memory.done"), remember("done", value="args.id"))
    boxes = [await replica(tool("refund"), once) for _ in range(4)]
    await asyncio.gather(*(box.call("refund", {"id": n % 3}, ANN) for n in range(6) for box in boxes))
    assert sorted(call["id"] for box in boxes for call in box.ran) == [0, 1, 2]


async def test_a_value_may_read_its_own_list(either):
    box = await either(tool("t"), policy("p", remember("n", value="size(memory.n)"), deny("size(memory.n) >= 3")))
    await asyncio.gather(*(box.call("t", {}, ANN) for _ in range(6)))
    assert len(box.ran) == 3


async def test_a_full_list_refuses_more_and_forgets_nothing(either, monkeypatch):
    monkeypatch.setattr(ledger, "MAX_VALUES", 3)
    box = await either(*SHOP)
    results = [await box.call("find", {"id": n}, ANN) for n in (0, 0, 1, 2, 3)]
    assert [result.reason for result in results] == ["ok"] * 4 + ["list_full"] and len(box.ran) == 4
    assert [(await box.call("refund", {"id": n}, ANN)).status for n in range(4)] == ["ok"] * 3 + ["denied"]


async def test_redis_holds_no_value_or_name_in_clear_and_another_key_closes(replica, redis):
    await (await replica(*SHOP)).call("find", {"id": "123-45-6789"}, Caller(user="annabel", session="chat-1"))
    stored = {key: redis.client.zrange(key, 0, -1) for key in redis.client.keys("*:list:*")}
    assert len(stored) == 1 and not any(
        word in json.dumps(stored) for word in ("123-45", "MTIzLTQ1", "annabel", "chat-1")
    )
    stranger = await replica(*SHOP, key=b"another")
    result = await stranger.call("refund", {"id": "x"}, Caller(user="annabel", session="chat-1"))
    assert ending(result) == ("unavailable", "digest_key_missing")


async def test_with_redis_away_nothing_that_reads_or_writes_runs_and_a_result_is_withheld(replica, redis):
    box = await replica(own("read"), *OFFICE[1:], tool("plain"))
    gate = Gate(box, "read")
    reading = asyncio.create_task(box.call("read", {"text": "customer data"}, ANN))
    await until(lambda: gate.entered)
    await redis.stop()
    gate.opened.set()
    assert ending(result := await reading) == ("error", "not_remembered") and "customer" not in result.text
    assert [(await box.call(name, {}, ANN)).reason for name in ("read", "mail", "plain")] == ["redis", "redis", "ok"]
    assert gate.entered == 1
    await redis.start()


async def test_dry_run_writes_a_shadow_that_only_dry_run_reads_and_never_stops_a_call(replica, redis):
    trial = [
        policy(f"trial-{n}", *each["spec"]["rules"], tools=each["spec"]["tools"], mode="DryRun")
        for n, each in enumerate(OFFICE[2:])
    ]
    box = await replica(*OFFICE[:2], MAILING, *trial)
    assert not (await box.check("mail", {}, ANN)).verdict.dry_run
    assert [(await box.call(name, {}, ANN)).status for name in ("read", "mail")] == ["ok", "ok"]
    assert [rule.id for rule in (await box.check("mail", {}, ANN)).verdict.dry_run] == ["trial-1/rules[0]"]
    box = await replica(*OFFICE[:2], *trial)
    await redis.stop()
    for caller in ANN, Caller():
        assert [(await box.call(name, {}, caller)).status for name in ("read", "mail")] == ["ok", "ok"]
    await redis.start()


async def test_a_toolbox_in_a_cluster_with_no_redis_does_not_guess(space):
    await space.put(*OFFICE)
    async with space.connect(redis_url="") as box:
        assert ending(await box.call("mail", {}, ANN)) == ("unavailable", "redis")


async def test_a_call_that_waited_for_a_writer_looks_its_facts_up_again(offline):
    mailing = policy("mailing", deny("lookup('state', {}).open ? size(memory.read) < 0 : true"), tools=only("mail"))
    box = await offline(own("read"), tool("mail"), own("state", readOnly=True), READING, mailing)
    gate, asked = Gate(box, "read"), []

    async def state():
        asked.append(True)
        return {"open": not gate.opened.is_set()}

    box.register(state)
    calls = asyncio.gather(box.call("read", {}, ANN), box.call("mail", {}, ANN))
    await until(lambda: gate.entered and asked)
    gate.opened.set()
    assert [result.status for result in await calls] == ["ok", "denied"]


async def test_a_tool_cannot_change_the_arguments_that_are_remembered(offline):
    box = await offline(
        own("find"), tool("refund"), policy("f", remember("customer", value="args.ids[0]"), tools=only("find")), KNOWN
    )
    box.register(lambda ids: ids.reverse(), "find")
    await box.call("find", {"ids": [1, 2]}, ANN)
    assert [(await box.call("refund", {"id": id}, ANN)).status for id in (1, 2)] == ["ok", "denied"]


async def test_a_writers_note_lasts_for_as_long_as_it_may_wait_for_its_user(replica, redis):
    box = await replica(own("read", limits={"timeout": "10s"}), READING)
    gate, lasts = Gate(box, "read"), []
    for session, on_elicit in enumerate((None, input)):
        call = asyncio.create_task(box.call("read", {}, Caller(session=str(session)), on_elicit=on_elicit))
        await until(lambda: redis.client.keys("*:list-writers:*"))
        lasts.append(round(redis.client.ttl(*redis.client.keys("*:list-writers:*")), -1))
        call.cancel()
        await asyncio.wait([call])
    assert lasts == [40, 340] and not gate.opened.is_set()
