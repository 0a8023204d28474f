import asyncio
import sys
import threading

import pytest

from tests.harness import ANY_OBJECT, names, tool, until
from toolcrib import Caller


async def test_nothing_is_callable_without_a_tool_and_no_tool_is_listed_without_its_function(offline):
    box = await offline(tool("t", builtin={}))
    assert names(box) == [] and (await box.call("t")).status == "unavailable"
    assert (await box.call("echo")).reason == "unknown_tool"
    box.register(lambda: 1, "t")
    assert names(box) == ["t"] and (await box.call("t")).value == 1


async def test_a_blocking_function_leaves_the_loop_free_and_keeps_its_turn_past_a_timeout(offline):
    box = await offline(tool("t", builtin={}, limits={"timeout": "50ms", "concurrency": 1, "queue": 0}))
    release = threading.Event()
    box.register(lambda: release.wait(), "t")
    assert (await box.call("t")).status == "timeout"
    assert (await box.call("t")).reason == "queue_full"
    release.set()

    async def free():
        return (await box.call("t")).status == "ok"

    await until(free)


async def test_calls_past_the_queue_are_limited_and_the_rest_run_in_order(offline):
    box = await offline(tool("t", builtin={}, parameters=ANY_OBJECT, limits={"concurrency": 2, "queue": 3}))
    running, order = set(), []

    async def t(number):
        running.add(number)
        order.append((number, len(running)))
        await asyncio.sleep(0.01)
        running.remove(number)

    box.register(t)
    results = await asyncio.gather(*(box.call("t", {"number": number}) for number in range(7)))
    assert [result.status for result in results] == ["ok"] * 5 + ["limited"] * 2
    assert [number for number, _ in order] == [0, 1, 2, 3, 4] and max(width for _, width in order) == 2


async def test_cancelled_calls_give_their_turns_back(offline):
    box = await offline(tool("t", builtin={}, limits={"concurrency": 1}))
    gate = asyncio.Event()
    box.register(gate.wait, "t")
    calls = [asyncio.create_task(box.call("t")) for _ in range(4)]
    await asyncio.sleep(0)
    for call in calls:
        call.cancel()
    outcomes = await asyncio.gather(*calls, return_exceptions=True)
    gate.set()
    assert all(isinstance(outcome, asyncio.CancelledError) for outcome in outcomes)
    assert (await box.call("t")).status == "ok"


async def _cancels_itself():
    raise asyncio.CancelledError


async def _times_out_itself():
    raise TimeoutError


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda: 1 / 0, "exception"),
        (lambda: sys.exit(1), "exception"),
        (lambda: next(iter(())), "exception"),
        (_cancels_itself, "exception"),
        (_times_out_itself, "exception"),
        (lambda: object(), "result"),
        (lambda: "\ud800", "result"),
        (lambda: "é" * 600, "output_too_large"),
    ],
)
async def test_call_never_raises_for_what_a_tool_did(offline, function, reason):
    box = await offline(tool("t", builtin={}, limits={"output": "1Ki"}))
    box.register(function, "t")
    result = await box.call("t")
    assert (result.status, result.reason, result.value) == ("error", reason, None)


@pytest.mark.parametrize(
    "sent",
    ["{", "[]", '{"a": NaN}', '{"a": 1e999}', '{"a": "\ud800"}', {"a": object()}, 7, '{"a":' * 65 + "1" + "}" * 65],
    ids=range(8),
)
async def test_call_never_raises_for_what_a_model_sent(offline, sent):
    box = await offline(tool("t"))
    assert (await box.call("t", sent)).status == "invalid" and box.ran == []


async def test_the_limits_on_arguments_are_exact_and_named(offline):
    box = await offline(tool("t"))
    assert (await box.call("t", '{"a":' * 64 + "1" + "}" * 64)).status == "ok"
    assert "64" in (await box.call("t", "[" * 100_000)).text
    assert "1 MiB" in (await box.call("t", {"a": "x" * 2**20})).text


async def test_an_argument_that_the_function_does_not_take_is_the_models_to_fix(offline):
    box = await offline(tool("t", builtin={}, parameters=ANY_OBJECT))
    box.register(lambda a: a, "t")
    assert [(await box.call("t", sent)).status for sent in ({}, {"a": 1, "b": 2})] == ["invalid"] * 2


@pytest.mark.parametrize("fields", [{"groups": "dba"}, {"user": 17}, {"groups": [1]}])
def test_a_caller_that_would_slip_past_selectors_is_refused(fields):
    with pytest.raises(TypeError):
        Caller(**fields)


async def test_each_call_has_its_own_deadline_and_leaves_its_task_uncancelled(offline):
    waits = {"builtin": {"function": "wait"}, "parameters": {}}
    box = await offline(
        tool("long", **waits), tool("short", limits={"timeout": "20ms"}, **waits), tool("outer", builtin={})
    )
    released = asyncio.Event()
    box.register(released.wait, "wait")

    async def outer():
        return [(await box.call("short")).status for _ in range(2)]

    box.register(outer)
    long = asyncio.create_task(box.call("long"))
    assert (await box.call("outer")).value == ["timeout", "timeout"] and not asyncio.current_task().cancelling()
    released.set()
    assert (await long).status == "ok"
