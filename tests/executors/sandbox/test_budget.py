"""Workers share the memory budget: none starves the others, and together they never pass it."""

import asyncio
import contextlib
import logging
import random
import threading

import psutil
import pytest

from tests.harness import inline, until

MIB = 2**20
QUICK = inline("quick", "import os\ndef execute(): return os.getpid()", limits={"timeout": "5s"})


@pytest.fixture(autouse=True)
def budget_of_the_charts_gateway(monkeypatch, caplog):
    monkeypatch.setenv("TOOLCRIB_SANDBOX_MEMORY", "1Gi")
    caplog.set_level(logging.INFO)


def sleeper(name, gate, **spec):
    source = f"""
        import os, time
        def execute(mib: int = 0):
            held = b"x" * (mib * 2**20)
            print("asleep")
            while not os.path.exists("{gate}"):
                time.sleep(0.02)
    """
    return inline(name, source, **spec)


@pytest.mark.parametrize(
    ("names", "memory"), [("aaaaaaaa", "256Mi"), ("abcdef", "256Mi"), ("a", "4Gi")], ids=["one", "many", "huge"]
)
async def test_sleeping_calls_do_not_starve_another_tool(offline, tmp_path, caplog, names, memory):
    box = await offline(QUICK, *(sleeper(name, tmp_path / "go", limits={"memory": memory}) for name in set(names)))
    sleeping = asyncio.gather(*map(box.call, names))
    await until(lambda: caplog.text.count("asleep") >= min(len(names), 4))
    first = await box.call("quick")
    assert first.status == "ok"
    await until(lambda: caplog.text.count("asleep") == len(names))
    assert (await box.call("quick")).value == first.value
    (tmp_path / "go").touch()
    assert {result.status for result in await sleeping} == {"ok"}


async def test_one_tool_that_really_fills_its_workers_leaves_room_for_another(offline, tmp_path, caplog, monkeypatch):
    monkeypatch.setenv("TOOLCRIB_SANDBOX_MEMORY", "512Mi")
    small = {"memory": "128Mi", "timeout": "20s"}
    box = await offline(
        inline("quick", "def execute(): ...", limits=small), sleeper("a", tmp_path / "go", limits=small)
    )
    sleeping = []
    for _ in range(6):
        sleeping.append(asyncio.create_task(box.call("a", {"mib": 85})))
        await until(lambda: caplog.text.count("asleep") >= min(len(sleeping), 3))
    for _ in range(20):  # Each gives the tool another chance to take more.
        assert (await box.call("quick")).status == "ok"
        await asyncio.sleep(0.02)
    (tmp_path / "go").touch()
    assert {result.status for result in await asyncio.gather(*sleeping)} == {"ok"}


async def test_calls_that_wake_and_grow_together_stay_within_the_budget(offline, monkeypatch):
    monkeypatch.setenv("TOOLCRIB_SANDBOX_MEMORY", "300Mi")
    source = """
        import os, time
        def execute(pause: float = 0, mib: int = 0):
            time.sleep(pause)
            held = b"x" * (mib * 2**20)
            time.sleep(pause / 2)
            return os.getpid()
    """
    box = await offline(*(inline(name, source, limits={"memory": "128Mi"}) for name in "abcdef"))
    zygote, done, totals = psutil.Process((await box.call("a")).value).parent(), threading.Event(), []

    def watch():
        while not done.wait(0.005):
            with contextlib.suppress(psutil.Error):
                workers = zygote.children()
                # The lesser of two readings, since memory may pass from one worker to the next during one.
                readings = [[worker.memory_info().rss for worker in workers] for _ in range(2)]
                totals.append(sum(map(min, *readings)))

    watcher, chance = asyncio.create_task(asyncio.to_thread(watch)), random.Random(1)
    calls = [box.call(name, {"pause": chance.uniform(0.2, 0.3), "mib": chance.randint(60, 85)}) for name in "abcdef"]
    results = await asyncio.gather(*calls)
    done.set()
    await watcher
    assert {result.status for result in results} == {"ok"} and 100 * MIB < max(totals) <= 300 * MIB
