"""An agent of the last release works beside today's operator."""

import asyncio
import os
import sys

import pytest

from tests.harness import ROOT, policy, run, tool, until
from toolcrib.resources.kinds import APPROVAL, POLICY

RELEASE = "88f3b8f"
AGENT = """
import asyncio, sys, toolcrib

async def main(namespace, kubeconfig, source):
    assert toolcrib.__file__.startswith(source)
    async with toolcrib.Toolbox.connect(namespace, "bot", kubeconfig) as box:
        box.register(lambda **arguments: "ran", "echo")
        for name in ("open", "denied", "stopped"):
            print((await box.call(name)).reason)
        print((await box.call("asks", wait=60)).reason)

asyncio.run(main(*sys.argv[1:]))
"""


async def test_it_obeys_policies_and_stops_and_runs_an_approved_call(space, tmp_path):
    archive = tmp_path / "release.tar"
    if (await run("git", "-C", ROOT, "archive", "-o", archive, RELEASE, "runtime", check=False)).returncode:
        pytest.skip(f"this clone lacks the commit {RELEASE}")
    await run("tar", "-C", tmp_path, "-xf", archive)
    await space.approvers("alice")
    tools = tool("open"), tool("denied"), tool("stopped"), tool("asks", approval={})
    await space.put(policy("p", tools={"names": ["denied"]}), *tools)
    await space.toolcrib("disable", "stopped")
    await space.settled("stop-stopped", POLICY)
    source, environment = tmp_path / "runtime", os.environ | {"TOOLCRIB_REDIS_URL": space.system.local.redis_url}
    command = sys.executable, "-c", AGENT, space.name, space.agent_kubeconfig, source
    async with asyncio.TaskGroup() as group:
        agent = group.create_task(run(*command, env=environment | {"PYTHONPATH": str(source)}))
        (approval,) = await until(lambda: space.all(APPROVAL), 60)
        await space.decide(approval["metadata"]["name"], "alice")
    assert agent.result().stdout.split() == ["ok", "policy", "policy", "ok"]
