import asyncio
import contextlib
import json
import signal
import sys

import pytest

from tests.harness import condition, names, policy, tool, until
from toolcrib.core import clock
from toolcrib.resources.kinds import LEASE, POLICY, TOOL
from toolcrib.state.heartbeat import REPORT

AGENT = """
import asyncio, sys
from toolcrib import Toolbox

async def main():
    async with Toolbox.connect(sys.argv[1], "bot", sys.argv[2]):
        await asyncio.Event().wait()

asyncio.run(main())
"""


async def loaded(space, count):
    async def all_there():
        leases = await space.all(LEASE)
        return sum("position" in lease["metadata"]["annotations"][REPORT] for lease in leases) == count and leases

    return await until(all_there, 60)


@pytest.fixture
async def agent(space):
    process = await asyncio.create_subprocess_exec(sys.executable, "-c", AGENT, space.name, space.agent_kubeconfig)
    yield process
    with contextlib.suppress(ProcessLookupError):
        process.kill()
    await process.wait()


async def test_a_frozen_agent_is_named_until_it_wakes(space, agent):
    await space.put(tool("a"), tool("b"), policy("p", tools={"names": ["c"]}))
    async with space.connect(), space.connect():
        await loaded(space, 3)
        await space.kubectl("wait", "--for=condition=Propagated", "tool/a", "tool/b", "toolpolicy/p")
        agent.send_signal(signal.SIGSTOP)
        await space.put(tool("a", enabled=False), policy("q", tools={"names": ["c"]}))
        stop = await space.toolcrib("disable", "b", "--timeout=2s", check=False)
        assert stop.returncode == 1 and "2/3" in stop.stdout and f"/{agent.pid}" in stop.stderr
        for name, kind in (("a", TOOL), ("q", POLICY), ("stop-b", POLICY)):
            message = await space.reason(name, "Lagging", kind, of="Propagated")
            assert message.endswith(f"/{agent.pid}.") and "," not in message
        rows = json.loads((await space.toolcrib("status", "-o", "json")).stdout)["resources"]
        assert [row["pods"] for row in rows] == ["2/3", "3/3", "3/3", "2/3", "2/3"]
        agent.send_signal(signal.SIGCONT)
        await space.kubectl("wait", "--for=condition=Propagated", "tool/a", "toolpolicy/q", "toolpolicy/stop-b")
        async with space.system.without("operator"):
            assert "3/3" in (await space.toolcrib("disable", "--all")).stdout
    assert len(await space.all(LEASE)) == 1


async def test_a_silent_pod_is_shown_as_such_and_then_forgotten(space, agent):
    await space.put(tool("a"))
    (lease,) = await loaded(space, 1)
    agent.kill()
    async with space.system.without("operator"), space.system.operator("-n", space.name, "--forget-after=3s"):
        await space.put(tool("a", enabled=False))
        long_ago = clock.stamp(-100, timespec="microseconds")
        await space.cluster.patch(LEASE, lease["metadata"]["name"], {"spec": {"renewTime": long_ago}})

        async def shown_silent():
            return "(silent)" in condition(await space.cluster.get(TOOL, "a"), "Propagated")["message"]

        await until(shown_silent)
        await space.reason("a", "Loaded", of="Propagated")
    assert not await space.all(LEASE)


async def test_heartbeats_new_pods_and_another_tools_change_rewrite_no_status(space, monkeypatch):
    monkeypatch.setattr("toolcrib.toolbox.sources.heartbeat.HEARTBEAT_SECONDS", 0.1)
    await space.put(*(tool(f"t-{number}") for number in range(20)), policy("p", tools={"names": ["t_1"]}))

    async def versions():
        every = [*await space.all(TOOL), *await space.all(POLICY)]
        return {item["metadata"]["name"]: item["metadata"]["resourceVersion"] for item in every}

    await space.kubectl("wait", "--for=jsonpath={.status.selectedTools}=1", "toolpolicy/p")
    before = await versions()
    async with space.connect(), space.connect() as box:
        await loaded(space, 2)
        await space.put(tool("t-0", enabled=False), policy("q", tools={"names": ["t_2"]}))
        await until(lambda: len(names(box)) == 17)
        await space.reason("t-0", "Loaded", of="Propagated")
        await space.reason("q", "Loaded", POLICY, of="Propagated")
    assert {name for name, version in (await versions()).items() if before.get(name) != version} == {"t-0", "q"}


async def test_a_burst_of_changes_makes_few_lease_writes(space, box):
    await loaded(space, 1)
    _, start = await space.cluster.list(LEASE, space.name)
    await space.put(*(tool(f"t-{number}") for number in range(100)))
    await space.kubectl("wait", "--for=condition=Propagated", "tool/t-99")
    (last,), writes = await space.all(LEASE), 0
    async for _, lease in space.cluster.watch(LEASE, space.name, start):
        writes += 1
        if lease["metadata"]["resourceVersion"] == last["metadata"]["resourceVersion"]:
            break
    assert writes <= 10
