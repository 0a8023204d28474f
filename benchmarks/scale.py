"""Start-up time and memory at 1,000 and 10,000 real tools under 500 policies, and memory over a million calls."""

import asyncio
import json
import re
import signal
import sys
import time

import psutil

from benchmarks.rig import Row, definition, fill, guard
from tests.harness import run, tool, until
from toolcrib.core import clock
from toolcrib.resources.kinds import CONFIG_MAP, EVENT, LEASE, POLICY, REVISION, TOOL
from toolcrib.state.format import STATE_LABEL

AGENT = """
import asyncio, json, resource, sys, time
import kubernetes.aio, psutil
from toolcrib import Caller, Toolbox

async def echo(n): return n

async def main(namespace, kubeconfig, redis, size, calls):
    started, sizes = time.perf_counter(), []
    async with Toolbox.connect(namespace, "bot", kubeconfig, redis_url=redis) as box:
        box.register(echo)
        seconds = time.perf_counter() - started
        assert len(box.tools(Caller(tenant="acme"), "anthropic")) >= int(size)
        for n in range(int(calls)):
            assert (await box.call("plain", {"n": n}, Caller(f"u-{n}", "acme"))).value == n
            if (n + 1) % 200_000 == 0:
                sizes.append(psutil.Process().memory_info().rss / 2**20)
        peak = next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith("VmHWM"))
    print(json.dumps([seconds, peak / 1024, sizes]))

asyncio.run(main(*sys.argv[1:]))
"""


async def agent(space, size, calls=0):
    arguments = space.name, space.agent_kubeconfig, space.system.local.redis_url, size, calls
    return json.loads((await run(sys.executable, "-c", AGENT, *arguments)).stdout)


async def versions(space):
    lists = [await space.all(kind, metadata_only=True) for kind in (TOOL, POLICY, CONFIG_MAP, REVISION, EVENT)]
    return {(item["metadata"]["uid"], item["metadata"]["resourceVersion"]) for items in lists for item in items}


async def at_rest(pid):
    """Returns the moment from which the process has been all but idle for two seconds."""
    process, since = psutil.Process(pid), time.perf_counter()
    while time.perf_counter() - since < 2:
        used = sum(process.cpu_times()[:2])
        await asyncio.sleep(0.2)
        if sum(process.cpu_times()[:2]) - used > 0.04:
            since = time.perf_counter()
    return since


async def restart(space):
    """From the start of the process until it has looked at everything, and the most memory that it took."""
    system = space.system
    await at_rest(system.local.processes.running["operator"].pid)
    before = await versions(space)
    async with system.without("operator", signal.SIGTERM):
        started = time.perf_counter()
        async with system.operator() as operator:
            await until(lambda: "reconciling" in operator.log.read_text(), 300)
            seconds = await at_rest(operator.pid) - started
            with open(f"/proc/{operator.pid}/status") as status:
                peak = int(re.search(r"VmHWM:\s*(\d+)", status.read())[1]) / 1024
        assert await versions(space) == before, "the restart rewrote something"
    await at_rest(system.local.processes.running["operator"].pid)
    return seconds, peak


async def server_costs(space):
    """The CPU time of the API server and etcd for what each agent pod does again and again."""
    servers = [psutil.Process(space.system.local.processes.running[name].pid) for name in ("kube-apiserver", "etcd")]
    await space.cluster.create(LEASE, LEASE.new({"name": "beat"}))

    def beat():
        return space.cluster.patch(LEASE, "beat", {"spec": {"renewTime": clock.stamp(timespec="microseconds")}})

    for work, request, repeat in (
        (
            "comparison of 1,000 tools",
            lambda: space.all(CONFIG_MAP, metadata_only=True, labelSelector=STATE_LABEL),
            100,
        ),
        ("Lease write", beat, 1000),
    ):
        before = sum(sum(server.cpu_times()[:2]) for server in servers)
        for _ in range(repeat):
            await request()
        used = sum(sum(server.cpu_times()[:2]) for server in servers) - before
        yield Row(f"control plane CPU for one {work}", used / repeat)


async def measure(rig):
    async with rig.space() as space:
        await guard(space, 500)
        await space.put(tool("plain"))
        taken = []
        for start, size in ((0, 1000), (1000, 10_000)):
            await fill(space, start, size, definition)
            taken.append((await restart(space), await agent(space, size)))
            if size == 1000:
                sizes = (await agent(space, size, 1_000_000))[2]
                async for row in server_costs(space):
                    yield row
        for index, (name, limit) in enumerate((("operator restart", 400), ("Toolbox start", 250))):
            small, large = (each[index] for each in taken)
            yield Row(f"{name}, 10,000 tools", large[0], "1,000 tools", small[0], 10)
            yield Row(f"{name}, 10,000 tools: peak memory", large[1], "the goal", limit, 1, "MiB")
            yield Row(f"{name}, 1,000 tools: peak memory", small[1], unit="MiB")
        yield Row("memory after a million calls by new users", sizes[-1], "after 200,000", sizes[0], 1.05, "MiB")
