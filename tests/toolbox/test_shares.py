"""No caller can use up the memory or the queue that others need."""

import asyncio
import json
import random
import tracemalloc

import pytest
from prometheus_client import REGISTRY

from tests.harness import ANY_OBJECT, tool, until
from toolcrib import Caller, ToolcribError

ALICE, BOB = Caller("alice"), Caller("bob")
BULKY = {"rows": [{"a": 0}] * 5000}


def gated(box):
    """Registers `slow`, whose calls last until the event is set."""
    gate = asyncio.Event()

    async def slow(**arguments):
        box.ran.append(arguments.get("n"))
        await gate.wait()

    box.register(slow)
    return gate


def slow(**limits):
    return tool("slow", builtin={}, parameters=ANY_OBJECT, limits=limits)


def held():
    return REGISTRY.get_sample_value("toolcrib_call_memory_bytes")


@pytest.fixture(autouse=True)
def little_memory(monkeypatch):
    monkeypatch.setenv("TOOLCRIB_CALL_MEMORY", "16Mi")


async def start(*calls):
    """Takes the calls as far as they can go."""
    tasks = [asyncio.create_task(call) for call in calls]
    for _ in range(5):
        await asyncio.sleep(0)
    return tasks


@pytest.mark.parametrize(("concurrency", "sensitive"), [(1, []), (100, []), (100, ["rows"])])
async def test_calls_past_a_callers_memory_are_refused_at_once_and_others_go_on(offline, concurrency, sensitive):
    spec = {"parameters": {"type": "object", "properties": {"rows": {}}}, "sensitive": sensitive}
    box = await offline(tool("slow", builtin={}, limits={"concurrency": concurrency}, **spec))
    gate = gated(box)
    hers = await start(*(box.call("slow", BULKY, Caller("alice", session=str(n))) for n in range(10)))
    refused = [task.result() for task in hers if task.done()]
    assert 3 < len(refused) < 9
    assert all(result.reason == "memory_limit" and "limit of 16 MiB" in result.text for result in refused)
    (his,) = await start(box.call("slow", BULKY, BOB))
    gate.set()
    await asyncio.gather(*hers)
    assert (await his).status == "ok" and held() == 0


async def test_small_calls_count_while_they_are_queued(offline):
    box = await offline(slow(concurrency=1, queue=100_000))
    gate = gated(box)
    calls = await start(*(box.call("slow", {"rows": [{}] * 300}) for _ in range(400)))
    gate.set()
    assert {result.reason for result in await asyncio.gather(*calls)} == {"ok", "memory_limit"}


@pytest.mark.parametrize("resumed", [False, True])
async def test_calls_that_wait_for_approval_count_until_they_are_cancelled(offline, resumed):
    box = await offline(tool("t", approval={}))
    approval = (await box.call("t", BULKY, ALICE)).approval
    calls = await start(
        *(box.resume(approval, ALICE, wait=30) if resumed else box.call("t", BULKY, ALICE, wait=30) for _ in range(5))
    )
    assert [task.result().reason for task in calls if task.done()] == ["memory_limit"] * 4
    for task in calls:
        task.cancel()
    await until(lambda: held() == 0)


@pytest.mark.parametrize("seed", range(8))
async def test_whatever_the_shape_of_the_arguments_all_callers_together_stay_within_the_limit(
    offline, monkeypatch, seed
):
    monkeypatch.setenv("TOOLCRIB_CALL_MEMORY", "3Mi")
    chance = random.Random(seed)

    def value(depth):
        if depth:
            children = [value(depth - 1) for _ in range(chance.choice((1, 1, 2)))]
            return chance.choice([children, {f"{chance.random():.3}": child for child in children}])
        return chance.choice([{}, [], 1.5, 1000, "ab", "😀" + "x" * 200])

    item = json.dumps(value(seed % 4), separators=(",", ":"), ensure_ascii=bool(seed % 3))
    text = f'{{"rows":[{",".join([item] * (6000 // len(item)))}]}}'
    box = await offline(slow(concurrency=1))
    gate = gated(box)
    tracemalloc.start()
    try:
        calls = await start(*(box.call("slow", text, Caller(str(n % 10))) for n in range(40)))
        assert tracemalloc.get_traced_memory()[0] < min(3 * 2**20, held() + 200_000)  # Refused calls' tasks are ours.
    finally:
        tracemalloc.stop()
        gate.set()
    assert "ok" in {result.reason for result in await asyncio.gather(*calls)}


async def test_a_caller_who_fills_a_queue_gives_way_to_others_and_is_served_in_rotation(offline):
    box = await offline(slow(concurrency=1, queue=4))
    gate = gated(box)
    hers = await start(*(box.call("slow", {"n": f"a{n}"}, ALICE) for n in range(6)))
    his = await start(*(box.call("slow", {"n": f"b{n}"}, BOB) for n in range(3)))
    gate.set()
    assert [result.reason for result in await asyncio.gather(*hers)] == ["ok"] * 3 + ["queue_full"] * 3
    assert [result.reason for result in await asyncio.gather(*his)] == ["ok", "ok", "queue_full"]
    assert box.ran == ["a0", "a1", "b0", "a2", "b1"]
    assert REGISTRY.get_sample_value("toolcrib_running_calls") == 0


async def test_a_limit_that_is_no_quantity_is_refused(offline, monkeypatch):
    monkeypatch.setenv("TOOLCRIB_CALL_MEMORY", "plenty")
    with pytest.raises(ToolcribError, match="TOOLCRIB_CALL_MEMORY must be a quantity"):
        await offline(tool("t"))
