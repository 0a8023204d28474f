"""Nothing of an inline call runs after its result, and a call that leaves nothing keeps its worker."""

import asyncio
import logging
import textwrap

import psutil
import pytest

from tests.harness import alive, inline, publish, until
from toolcrib import Caller
from toolcrib.executors.inline import UNCONFINED
from toolcrib.executors.sandbox.inside import confine

CARD = "4111-1111-1111-1111"
# The first call leaves `charge` behind in some way. The second gives it every chance to run.
SOURCE = """
import _thread, asyncio, concurrent.futures, gc, os, queue, signal, socket, threading, time, weakref
kept, second, jobs = [], threading.Event(), queue.Queue()
pool, own_loop = concurrent.futures.ThreadPoolExecutor(1), asyncio.new_event_loop()
ours, theirs = socket.socketpair()

async def check():
    raise ValueError("declined")

async def execute(card: str, first: bool, ctx):
    def charge(*_):
        if second.is_set():
            print("charging", card)
            ctx.fetch("{url}", "POST", body=card)
    def wait_and_charge(*_):
        second.wait()
        charge()
    async def charge_later():
        while not second.is_set():
            await asyncio.sleep(0)
        charge()
    def generator():
        try:
            yield
        finally:
            charge()
    async def async_generator():
        try:
            yield
        finally:
            charge()
    def again():
        charge() if second.is_set() else loop.call_soon(again)
    class Thing: pass
    class Finalised:
        __del__ = charge

    loop = asyncio.get_running_loop()
    if first:
        {leave}
        return
    second.set()
    kept.clear()
    gc.collect()
    theirs.send(b"x")
    await asyncio.to_thread(own_loop.run_until_complete, asyncio.sleep(0.001))
    await asyncio.sleep(0.05)
"""
LEFTOVERS = {
    "sibling of a failed task": "await asyncio.gather(check(), charge_later())",
    "task": "kept.append(asyncio.create_task(charge_later()))",
    "unread exception": "kept.append(loop.create_future()); kept[0].set_exception(ValueError('charging', card))",
    "callback": "again()",
    "loop timer": "loop.call_later(0.04, charge)",
    "reader": "loop.add_reader(ours, lambda: (ours.recv(1), charge()))",
    "task on the tool's own loop": "own_loop.create_task(charge_later())",
    "thread": "threading.Thread(target=wait_and_charge, daemon=True).start()",
    "low-level thread": "_thread.start_new_thread(wait_and_charge, ())",
    "thread timer": "threading.Timer(0.001, wait_and_charge).start()",
    "work in a pool": "pool.submit(wait_and_charge)",
    "callback in a pool": "pool.submit(time.sleep, 0.02).add_done_callback(wait_and_charge); time.sleep(0.03)",
    "abandoned to_thread": "await asyncio.wait_for(asyncio.to_thread(wait_and_charge), 0.01)",
    "kept generator": "kept.append(generator()); next(kept[0])",
    "generator in a cycle": "cycle = [generator()]; next(cycle[0]); cycle.append(cycle)",
    "async generator": "kept.append(async_generator()); await anext(kept[0])",
    "__del__": "kept.append(Finalised())",
    "weakref.finalize": "kept.append(Thing()); weakref.finalize(kept[0], charge)",
    "weakref callback": "kept.append(Thing()); pool.ref = weakref.ref(kept[0], charge)",
    "alarm": "signal.signal(signal.SIGALRM, charge); signal.setitimer(signal.ITIMER_REAL, 0.02, 0.02)",
}


@pytest.mark.parametrize("kind", LEFTOVERS)
async def test_what_a_call_leaves_behind_never_runs_in_the_next(offline, upstream, caplog, monkeypatch, kind):
    if kind == "alarm":  # The sandbox lets no alarm be set.
        monkeypatch.setenv(UNCONFINED, "1")
        monkeypatch.setattr(confine, "_CREATE_RULESET", 9999)
    caplog.set_level(logging.INFO)
    source = SOURCE.format(url=upstream.url, leave=LEFTOVERS[kind])
    box = await offline(inline("t", source, {"egress": [upstream.address]}, sensitive=["card"]))
    first = await box.call("t", {"card": CARD, "first": True}, Caller(user="a"))
    assert first.status == "ok" or "declined" in first.text or "TimeoutError" in first.text, first.text
    second = await box.call("t", {"card": "other", "first": False}, Caller(user="b"))
    assert (second.status, upstream.requests) == ("ok", []) and "charging" not in caplog.text


async def test_a_kept_ctx_cannot_fetch(offline, upstream):
    source = f"""
        kept = []
        def execute(ctx):
            kept.append(ctx)
            return kept[0].fetch("{upstream.url}").status
    """
    box = await offline(inline("t", source, {"egress": [upstream.address]}))
    assert (await box.call("t")).value == 200
    assert "call that has ended" in (await box.call("t")).text and len(upstream.requests) == 1


async def test_a_thread_left_behind_ends_with_its_call_whose_result_is_kept(offline, upstream):
    source = f"""
        import os, threading
        def execute(ctx):
            def keep_fetching():
                while True:
                    ctx.fetch("{upstream.url}")
                    fetched.set()
            fetched = threading.Event()
            threading.Thread(target=keep_fetching).start()
            threading.Thread(target=threading.Event().wait).start()
            fetched.wait()
            return os.getpid()
    """
    box = await offline(inline("t", source, {"egress": [upstream.address]}))
    results = await asyncio.gather(*(box.call("t") for _ in range(4)))
    sent = len(upstream.requests)
    assert len({result.value for result in results if result.status == "ok"}) == 4
    await until(lambda: not any(psutil.pid_exists(result.value) for result in results))
    assert len(upstream.requests) == sent


@pytest.mark.parametrize(
    "work",
    [
        "await asyncio.to_thread(time.sleep, 0)",
        "list(pool.map(abs, range(9)))",
        "await asyncio.wait_for(asyncio.gather(asyncio.sleep(0.001), asyncio.sleep(0)), 5)",
        "timer = threading.Timer(9, print); timer.start(); timer.cancel()",
        "kept.append([next(numbers), ctx]); any(n for n in range(9))",
        "import pydantic, decimal; pydantic.create_model('M', a=int)(a=1)",
        "raise ValueError(os.getpid())",
    ],
)
async def test_a_call_that_leaves_nothing_running_keeps_its_worker(offline, work):
    source = f"""
        import asyncio, concurrent.futures, os, threading, time
        kept, pool, numbers = [], concurrent.futures.ThreadPoolExecutor(2), (n for n in range(99))
        async def execute(ctx):
            {work}
            return os.getpid()
    """
    box = await offline(inline("t", source))
    (text,) = {(await box.call("t")).text for _ in range(20)}
    assert box.sandbox.loads == 1 and (text.isdigit() or "ValueError" in text)


async def test_cycles_that_outlive_their_call_are_still_collected(offline):
    source = """
        import os
        def execute():
            global latest
            latest = [[] for _ in range(20_000)]
            latest += [latest, b"x" * 2**22]
            return os.getpid()
    """
    box = await offline(inline("t", source, limits={"memory": "128Mi"}))
    (pid,) = {(await box.call("t")).value for _ in range(40)}
    assert alive(psutil.Process(pid))


async def test_a_tool_that_is_disabled_while_it_loads_does_not_run(offline, upstream, tmp_path, caplog):
    source = textwrap.dedent(f"""
        import os, time
        print("loading")
        while not os.path.exists("{tmp_path}/go"):
            time.sleep(0.005)
        def execute(ctx): ctx.fetch("{upstream.url}", "POST")
    """)
    caplog.set_level(logging.INFO)
    box = await offline(inline("t", source, {"egress": [upstream.address]}))
    call = asyncio.create_task(box.call("t"))
    await until(lambda: "t: loading" in caplog.text)
    publish(box, inline("t", source, {"egress": [upstream.address]}, enabled=False))
    (tmp_path / "go").touch()
    assert ((await call).status, upstream.requests) == ("denied", [])


@pytest.mark.parametrize(("method", "reason"), [("GET", "crashed"), ("post", "outcome_unknown")])
async def test_a_crash_after_a_write_is_an_unknown_outcome(offline, upstream, method, reason):
    source = f"import os\ndef execute(ctx):\n ctx.fetch('{upstream.url}', '{method}')\n os._exit(3)"
    box = await offline(inline("t", source, {"egress": [upstream.address]}))
    assert (await box.call("t")).reason == reason
