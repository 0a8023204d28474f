import asyncio
import contextlib
import json
import signal
import sys

import aiohttp
import pytest
from yarl import URL

from tests.harness import answers, names, policy, tool, until
from toolcrib import Toolbox
from toolcrib.clients.kubernetes import cluster
from toolcrib.resources.kinds import CONFIG_MAP, LEASE, TOOL
from toolcrib.state.format import STATE_LABEL, map_name
from toolcrib_operator.runtime.leader import LEASE_NAME


class Relay:
    """Passes TCP on to the API server. `mute` leaves the open connections open, and silent."""

    def __init__(self, target):
        self._target, self._era, self._ends = target, 0, []

    def mute(self):
        self._era += 1

    async def _pump(self, reader, writer, era):
        with contextlib.suppress(OSError):
            while data := await reader.read(2**16):
                if era == self._era:
                    writer.write(data)
            if era == self._era:
                writer.close()

    async def serve(self, reader, writer):
        far_reader, far_writer = await asyncio.open_connection(self._target.host, self._target.port)
        self._ends += writer, far_writer
        await asyncio.gather(self._pump(reader, far_writer, self._era), self._pump(far_reader, writer, self._era))

    def close(self):
        for end in self._ends:
            end.close()


async def leader(space):
    return (await space.cluster.get(LEASE, LEASE_NAME, "default"))["spec"].get("holderIdentity")


@pytest.fixture
async def pair(space):
    """Two operators in place of the usual one: the leader, then the standby."""
    system = space.system
    async with system.without("operator", signal.SIGTERM), system.operator("-n", space.name, identity="one") as one:
        await until(lambda: "reconciling" in one.log.read_text())
        async with system.operator("-n", space.name, identity="two") as two:
            await until(lambda: "standing by: one leads" in two.log.read_text())
            yield one, two
        await space.cluster.delete(LEASE, await space.cluster.get(LEASE, LEASE_NAME, "default"), as_read=False)


async def test_a_watch_that_goes_silent_is_reopened(space, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "WATCH_SECONDS", 2)
    await space.put(tool("t"))
    relay, kubeconfig = Relay(URL(space.cluster.server)), json.loads(space.agent_kubeconfig.read_text())
    with (
        contextlib.closing(await asyncio.start_server(relay.serve, "127.0.0.1", 0)) as server,
        contextlib.closing(relay),
    ):
        kubeconfig["clusters"][0]["cluster"]["server"] = f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        (tmp_path / "kubeconfig").write_text(json.dumps(kubeconfig))
        async with Toolbox.connect(space.name, "bot", tmp_path / "kubeconfig", report=False) as box:
            await space.put(tool("other"))
            await until(lambda: len(box.catalogue.snapshot.tools) == 2)
            relay.mute()
            await space.edit("t", enabled=False)
            await answers(box, "t", "disabled", timeout=25)  # The comparison would take 27 s.


async def test_under_steady_calls_nothing_denied_runs_through_any_fault(space, box, pair):
    limit = {"action": "RateLimit", "rateLimit": {"calls": 1_000_000, "per": "1s"}}
    await space.put(policy("no", tools={"names": ["banned"]}), policy("limit", limit), tool("banned"), tool("fine"))
    await answers(box, "fine", "ok")
    system, outcomes, probes = space.system, set(), iter(range(100))

    async def steady():
        while True:
            outcomes.update([(name, (await box.call(name, {"name": name})).reason) for name in ("banned", "fine")])
            await asyncio.sleep(0.005)

    async def converged():
        await space.cluster.create(TOOL, tool(name := f"probe{next(probes)}"))
        await answers(box, name, "ok", timeout=60)

    calls = asyncio.create_task(steady())
    pair[0].kill()
    await converged()
    async with system.without("kube-apiserver"):
        await asyncio.sleep(10)  # The fault itself: longer than the Lease, and than any retry.
    await converged()
    async with system.without("redis"):
        await converged()
    assert outcomes == {("banned", "policy"), ("fine", "ok")}
    await space.kubectl("delete", "configmaps", "-l", STATE_LABEL)
    await converged()
    await until(lambda: "fine" in names(box) and len(names(box)) == 5)
    assert not calls.done() and {"name": "banned"} not in box.ran
    assert pair[1].returncode is None and "starting afresh" not in pair[1].log.read_text()
    calls.cancel()


async def test_a_leader_that_was_frozen_overwrites_nothing_and_stands_by(space, box, pair):
    one, two = pair
    await space.put(tool("t"))
    await answers(box, "t", "ok")
    one.send_signal(signal.SIGSTOP)
    await space.edit("t", description="What the frozen one will read first.")
    await space.put(tool("t", enabled=False))
    newest = await space.cluster.get(CONFIG_MAP, map_name("t"))
    one.send_signal(signal.SIGCONT)
    await until(lambda: "standing by: two leads" in one.log.read_text())
    assert await space.cluster.get(CONFIG_MAP, map_name("t")) == newest
    two.terminate()
    assert await two.wait() == 0 and await leader(space) in (None, "one")
    await space.put(tool("t"))
    await answers(box, "t", "ok")


async def test_an_idle_operator_writes_only_its_lease(space, pair):
    await space.put(policy("p"), tool("a"), tool("b", approval={}))

    async def versions():
        found = (await space.kubectl("get", "toolcrib,cm,events,leases,controllerrevisions,secrets", "-ojson")).stdout
        return {item["metadata"]["uid"]: item["metadata"]["resourceVersion"] for item in json.loads(found)["items"]}

    async def renewal():
        return (await space.cluster.get(LEASE, LEASE_NAME, "default"))["spec"]["renewTime"]

    async def after_a_renewal():
        last = await renewal()

        async def renewed():
            return await renewal() != last

        await until(renewed)
        return await versions()

    await after_a_renewal()
    assert await after_a_renewal() == await after_a_renewal()


DEAF = """
import asyncio, runpy, kopf
from toolcrib.clients.kubernetes import informer
informer.COMPARE_SECONDS = 0.3
kopf.spawn_tasks = lambda **_: asyncio.sleep(0, [asyncio.Future()])
runpy.run_module("toolcrib_operator", run_name="__main__")
"""


async def test_liveness_fails_once_the_watches_bring_nothing(space, unused_tcp_port):
    async def health():
        with contextlib.suppress(aiohttp.ClientError):
            async with aiohttp.request("GET", f"http://127.0.0.1:{unused_tcp_port}/healthz") as response:
                return response.status, await response.text()

    settings = {"kubeconfig": str(space.system.folder / "operator.kubeconfig"), "namespaces": [space.name]}
    settings |= {"identity": "local", "listen": f"127.0.0.1:{unused_tcp_port}"}
    async with space.system.without("operator"):
        process = await asyncio.create_subprocess_exec(sys.executable, "-c", DEAF, json.dumps(settings))
        try:
            assert await until(health) == (200, "ok")
            for name in "abc":
                await space.put(tool(name))
            assert await health() == (500, "these watches bring nothing: tools")
        finally:
            process.kill()
            await process.wait()
