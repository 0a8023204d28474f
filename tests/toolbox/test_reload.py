import asyncio
import json
import subprocess
import sys

import pytest

from tests.harness import answers, names, policy, tool, until
from toolcrib import Toolbox, ToolcribError
from toolcrib.admin.install import OPERATOR
from toolcrib.clients.kubernetes import cluster, informer
from toolcrib.core.errors import ClusterError
from toolcrib.state.format import map_name
from toolcrib.state.policies import POLICIES, encode_policies

AGENT = """
import asyncio, json, sys
from toolcrib import Caller, Toolbox

async def main(namespace, kubeconfig, user):
    async with Toolbox.connect(namespace, "bot", kubeconfig) as box:
        box.register(lambda: "done", "echo")
        last = None
        while True:
            assert (await box.call("bystander")).status == "ok"
            result = await box.call("target", {}, Caller(user=user))
            if (result.status, result.approval) != last:
                last = result.status, result.approval
                print(json.dumps(last), flush=True)
            await asyncio.sleep(0.005)

asyncio.run(main(*sys.argv[1:]))
"""


async def test_disable_enable_and_approval_reach_two_busy_agent_processes(space):
    await space.put(tool("target"), tool("bystander"))
    await space.approvers("alice")
    command = sys.executable, "-c", AGENT, space.name, space.agent_kubeconfig
    agents = [await asyncio.create_subprocess_exec(*command, user, stdout=subprocess.PIPE) for user in "ab"]

    async def next_results(status):
        seen = [json.loads(await asyncio.wait_for(agent.stdout.readline(), 30)) for agent in agents]
        assert [result[0] for result in seen] == [status, status]
        return [result[1] for result in seen]

    try:
        await next_results("ok")
        await space.edit("target", enabled=False)
        await next_results("denied")
        await space.edit("target", enabled=True)
        await next_results("ok")
        await space.edit("target", approval={})
        approvals = await next_results("pending")
        for approval in approvals:
            await space.decide(approval, "alice")
        assert await next_results("ok") == approvals
        assert [agent.returncode for agent in agents] == [None, None]
    finally:
        for agent in agents:
            agent.kill()
            await agent.wait()


async def test_a_stopped_tool_leaves_the_list_and_a_stale_call_is_told_not_to_retry(space, box):
    await space.put(tool("a"), tool("b", group="risky"), tool("c"), tool("d"))
    await until(lambda: names(box) == ["a", "b", "c", "d"])
    await space.edit("a", enabled=False)
    await space.put(policy("no-risk", tools={"groups": ["risky"]}))
    await space.kubectl("delete", "tool", "c")
    await until(lambda: names(box) == ["d"])
    for name in "abc":
        result = await box.call(name)
        assert result.status == "denied" and "Do not retry" in result.text
    assert box.ran == []


async def test_a_queued_call_does_not_start_once_its_tool_is_disabled(space, box):
    release, started = asyncio.Event(), []

    async def slow():
        started.append(1)
        await release.wait()

    box.register(slow)
    await space.put(tool("slow", builtin={}, limits={"concurrency": 1}))
    await until(lambda: names(box))
    calls = [asyncio.create_task(box.call("slow")) for _ in range(3)]
    await until(lambda: started)
    await space.edit("slow", enabled=False)
    await until(lambda: not names(box))
    release.set()
    assert [result.status for result in await asyncio.gather(*calls)] == ["ok", "denied", "denied"]


async def test_the_comparison_repairs_what_a_deaf_watch_missed(space, monkeypatch):
    async def deaf(*_, **__):
        await asyncio.Event().wait()
        yield

    monkeypatch.setattr(cluster.Cluster, "watch", deaf)
    monkeypatch.setattr(informer, "COMPARE_SECONDS", 0.3)
    await space.put(tool("old"))
    async with space.connect() as box:
        await space.put(tool("new"))
        await space.kubectl("delete", "tool", "old")
        await until(lambda: names(box) == ["new"])


async def test_a_deletion_in_the_gap_before_410_gone_is_noticed(space, monkeypatch):
    watch, gap = cluster.Cluster.watch, asyncio.Event()

    async def expired(self, kind, namespace, version, **query):
        await gap.wait()
        try:
            async for event in watch(self, kind, namespace, version, **query):
                yield event
        except ClusterError as error:
            codes.append(error.code)
            raise

    codes = []
    await space.put(tool("old"), tool("kept"))
    monkeypatch.setattr(cluster.Cluster, "watch", expired)
    async with space.connect() as box:
        await space.kubectl("delete", "tool", "old")
        async with space.system.without("kube-apiserver"):  # A new server has no memory of earlier versions.
            assert names(box) == ["kept", "old"]
        gap.set()
        await until(lambda: names(box) == ["kept"])
    assert 410 in codes


async def test_state_from_a_newer_operator_closes_only_what_it_touches(space, box):
    await space.put(tool("a"), tool("b"), tool("c"))
    await until(lambda: len(names(box)) == 3)
    future = {"name": "p", "spec": {"tools": {"names": ["b"]}, "rules": [{"action": "Quarantine"}]}}
    patches = {map_name("a"): {"data": {"state.json": '{"format": 2}'}}, POLICIES: encode_policies([future])[0]}
    await space.bind("edit", OPERATOR)
    async with space.system.without("operator"):
        for name, patch in patches.items():
            await space.kubectl("patch", "cm", name, "--as", OPERATOR, "--type=merge", "-p", json.dumps(patch))
        await until(lambda: names(box) == ["c"])
        assert [(await box.call(name)).status for name in "abc"] == ["unavailable", "unavailable", "ok"]
    await answers(box, "a", "ok")
    await answers(box, "b", "ok")


async def test_connecting_without_rights_or_a_kubeconfig_names_the_cause(space, tmp_path):
    with pytest.raises(ToolcribError, match="forbidden"):
        async with Toolbox.connect("kube-system", kubeconfig=space.agent_kubeconfig):
            pass
    with pytest.raises(ToolcribError, match="cannot use the kubeconfig"):
        async with Toolbox.connect(kubeconfig=tmp_path / "none"):
            pass
