"""However a tool or the Toolbox behaves, each call ends in one true result."""

import asyncio
import contextlib
import socket

import pytest

from tests.harness import answers, names, policy, publish, tool, until
from toolcrib import Caller

QUICK = {"builtin": {}, "limits": {"timeout": "50ms"}}
CAROL = Caller(user="carol")


async def after_a_failed_group():
    async def fail():
        raise OSError

    with contextlib.suppress(ExceptionGroup):
        async with asyncio.TaskGroup() as group:
            group.create_task(fail())
    await asyncio.Event().wait()


async def ignoring_the_first_cancel():
    with contextlib.suppress(asyncio.CancelledError):
        await asyncio.Event().wait()
    await asyncio.Event().wait()


def lazily():
    yield 1


@pytest.mark.parametrize(
    ("function", "reason"),
    [(after_a_failed_group, "timeout"), (ignoring_the_first_cancel, "timeout"), (lazily, "result")],
)
async def test_no_function_escapes_its_time_out(offline, function, reason):
    box = await offline(tool("t", **QUICK))
    box.register(function, "t")
    assert (await asyncio.create_task(box.call("t"))).reason == reason


async def test_a_stop_that_comes_while_connecting_keeps_the_request_from_being_sent(offline):
    loop = asyncio.get_running_loop()
    with socket.create_server(("127.0.0.1", 0), backlog=0) as listener:
        listener.setblocking(False)
        http = {"method": "POST", "url": f"http://127.0.0.1:{listener.getsockname()[1]}/"}
        box = await offline(tool("t", http=http))
        with socket.create_connection(listener.getsockname()):  # Fills the queue, so that the next has to wait.
            call = asyncio.create_task(box.call("t"))
            await until(lambda: box._path.concurrency.running)
            publish(box, tool("t", http=http, enabled=False))
            (await loop.sock_accept(listener))[0].close()
        assert (await call).reason == "disabled"
        with (await loop.sock_accept(listener))[0] as connection, pytest.raises(BlockingIOError):
            connection.recv(1)


async def test_closing_answers_calls_that_wait_and_lets_running_ones_record_their_outcome(space):
    await space.put(tool("waits", approval={}), tool("runs", builtin={}, approval={"by": "Caller"}))
    async with space.connect() as box:
        started, closing = asyncio.Event(), asyncio.Event()

        async def runs():
            started.set()
            await closing.wait()

        box.register(runs)
        waiting = asyncio.create_task(box.resume((await box.call("waits")).approval, wait=60))
        running = asyncio.create_task(box.confirm(name := (await box.call("runs")).approval, approve=True))
        await started.wait()
        waiting.add_done_callback(lambda _: closing.set())
    assert (await waiting).reason == "closed" and await space.phase((await waiting).approval) == "Pending"
    assert (await running).status == "ok" and await space.phase(name) == "Succeeded"


async def test_an_approval_ends_in_the_phase_that_is_true(space, box, unused_tcp_port):
    box.register(asyncio.Event().wait, "slow")
    away = {"url": f"http://127.0.0.1:{unused_tcp_port}/"}
    await space.put(
        tool("slow", approval={"by": "Caller"}, **QUICK), tool("away", approval={"by": "Caller"}, http=away)
    )
    for name, phase in (("slow", "Unknown"), ("away", "Cancelled")):
        approval = (await answers(box, name, "pending")).approval
        await box.confirm(approval, approve=True)
        assert await space.phase(approval) == phase


async def test_approval_keeps_the_order_of_keys_within_an_argument(offline):
    box = await offline(tool("t", approval={"by": "Caller"}))
    sent = '{"sort":{"date":-1,"amount":1}}'
    assert (await box.confirm((await box.call("t", sent)).approval, approve=True, arguments=sent)).text == sent


async def test_identical_parallel_calls_count_once(space, box):
    await space.put(
        policy("p", {"action": "RateLimit", "rateLimit": {"calls": 1, "per": "1h"}}), tool("t", approval={})
    )
    await until(lambda: names(box))
    assert {result.reason for result in await asyncio.gather(*(box.call("t") for _ in range(60)))} == {"approval"}


async def test_a_sensitive_value_stays_hidden_wherever_it_is_put(offline, caplog):
    hidden = {"parameters": {"properties": {"login": {}, "n": {"type": "integer"}}}, "sensitive": ["login"]}
    box = await offline(tool("t", builtin={}, **hidden), tool("asks", approval={}, **hidden))
    box.register(lambda login: {}["\x1b[2J" + login.pop("password")], "t")
    many = {str(n): f"PLANTED-{n}" for n in range(30_000)} | {"password": "PLANTED"}
    for sent in ({"login": {"password": "PLANTED"}}, {"login": many}, {"n": {"login": "PLANTED"}}):
        result = await box.call("t", sent)
        assert result.status != "ok" and "PLANTED" not in result.text + caplog.text
    pending = await box.call("asks", {"login": 1})
    assert pending.approval in pending.text


async def test_a_functions_error_cannot_forge_a_line_of_the_log(offline, caplog):
    def fails(text):
        raise ValueError(text)

    box = await offline(tool("fails", builtin={}, parameters={}))
    box.register(fails)
    await box.call("fails", {"text": "\x1b[2J\nforged" + "x" * 100_000})
    message = caplog.records[0].getMessage()
    assert "\x1b" not in message and "\nforged" not in message and len(message) < 30_000


async def test_a_confirmed_call_that_comes_to_need_more_while_it_queues_waits_for_that(offline):
    def narrow(by):
        return tool("t", builtin={}, parameters={"type": "object"}, limits={"concurrency": 1}, approval={"by": by})

    box, gate, ran = await offline(narrow("Caller")), asyncio.Event(), []

    async def t(n):
        ran.append(n)
        await gate.wait()

    box.register(t)
    asked = [await box.call("t", {"n": n}) for n in (1, 2)]
    first, second = (asyncio.create_task(box.confirm(each.approval, approve=True)) for each in asked)
    await until(lambda: ran)
    publish(box, narrow("Approver"))
    gate.set()
    assert [(await first).status, (await second).status] == ["ok", "pending"]
    assert ran == [1]
