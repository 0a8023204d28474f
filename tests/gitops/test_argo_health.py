"""Argo CD's health checks, in Lua 5.1, on what the operator and the runtime really write."""

import asyncio
import typing

import pytest
import yaml

from tests.harness import ANY_OBJECT, ROOT, condition, policy, run, tool, until
from tests.teams import cluster_policy, only
from tests.upstreams.servers import mcp_servers  # noqa: F401
from toolcrib import Caller
from toolcrib.resources.approval import Phase
from toolcrib.resources.kinds import APPROVAL, CLUSTER_POLICY, POLICY, SERVER, TOOL

SCRIPTS = yaml.safe_load((ROOT / "examples/gitops/argocd/health.yaml").read_text())["data"]
# Argo CD opens the base and table libraries, but not string or math. This allows less still.
RUNNER = """
local script = assert(loadstring(%s))
setfenv(script, {obj = %s, ipairs = ipairs, pairs = pairs})
debug.setmetatable("", nil)
local health = script()
io.write(health.status, "\\n", health.message)
"""
TRIAL = {"percent": 99, "maxErrorPercent": 5, "minCalls": 1}


def lua(value):
    match value:
        case dict():
            return "{" + ",".join(f"[{lua(key)}]={lua(each)}" for key, each in value.items()) + "}"
        case list():
            return "{" + ",".join(map(lua, value)) + "}"
        case str():
            return '"' + "".join(f"\\{byte:03}" for byte in value.encode()) + '"'
    return "nil" if value is None else str(value).lower()


async def health(resource):
    script = SCRIPTS[f"resource.customizations.health.toolcrib.dev_{resource['kind']}"]
    return (await run("lua", "-", stdin=RUNNER % (lua(script), lua(resource)))).stdout.split("\n", 1)


@pytest.fixture
async def expect(space, programs):
    async def check(kind, name, reason, wanted):
        await space.reason(name, reason, kind)
        resource = await space.settled(name, kind)
        assert await health(resource) == [wanted, f"{reason}: {condition(resource)['message']}"]

    yield check
    await space.kubectl("delete", "toolservers", "--all")


async def test_tools(space, box, expect):
    await space.put(tool("serving"), tool("canary"), tool("failing"))
    await space.apply(
        tool("off", enabled=False),
        tool("canary", description="New.", rollout={"percent": 10}),
        tool("failing", builtin={"function": "unregistered"}, parameters=ANY_OBJECT, rollout=TRIAL),
        tool("no-policy", requiredPolicies=["none"]),
        tool("no-server", mcp={"server": "none", "tool": "t"}, parameters=ANY_OBJECT),
        tool("broken", parameters={"properties": {"a": {"$ref": "#/nowhere"}}}),
        tool("second", name="serving"),
    )

    async def rolled_back():
        await box.call("failing", {}, Caller(user="u"))
        return condition(await space.cluster.get(TOOL, "failing"))["reason"] == "RolledBack"

    await until(rolled_back)
    await expect(TOOL, "serving", "Serving", "Healthy")
    await expect(TOOL, "off", "Disabled", "Healthy")
    await expect(TOOL, "canary", "Canary", "Healthy")
    await expect(TOOL, "no-policy", "PolicyMissing", "Progressing")
    await expect(TOOL, "no-server", "ServerMissing", "Progressing")
    await expect(TOOL, "broken", "InvalidSpec", "Degraded")
    await expect(TOOL, "second", "NameConflict", "Degraded")
    await expect(TOOL, "failing", "RolledBack", "Degraded")


async def test_policies(space, expect):
    await space.apply(
        tool("t", parameters={"type": "object", "properties": {"a": {}}, "additionalProperties": False}),
        policy("good"),
        policy("doubtful", {"action": "Deny", "when": "args.b > 1"}),
        policy("broken", {"action": "Deny", "when": "args.a >"}),
    )
    await expect(POLICY, "good", "Published", "Healthy")
    await expect(POLICY, "doubtful", "UnknownArgument", "Healthy")
    await expect(POLICY, "broken", "InvalidSpec", "Degraded")
    baseline = await space.put(cluster_policy(space.name, labels=only(space)))
    await expect(CLUSTER_POLICY, space.name, "Published", "Healthy")
    await space.cluster.delete(CLUSTER_POLICY, baseline, as_read=False)


async def test_servers_whose_tools_carry_no_tracking_marks(space, expect, mcp_servers):  # noqa: F811
    upstream = await mcp_servers([{"name": "t", "description": "Old.", "inputSchema": ANY_OBJECT}])
    marks = {
        "labels": {"app.kubernetes.io/instance": "tools", "kustomize.toolkit.fluxcd.io/name": "tools"},
        "annotations": {"argocd.argoproj.io/tracking-id": "tools:toolcrib.dev/ToolServer:agents/up"},
    }
    await space.apply(SERVER.new({"name": "up"} | marks, spec={"mcp": {"url": upstream.url}, "interval": "100ms"}))
    await expect(SERVER, "up", "Discovered", "Healthy")
    (owned,) = await space.all(TOOL)
    assert not any(owned["metadata"][field].keys() & marks[field].keys() for field in marks)
    upstream.tools[0] = upstream.tools[0] | {"description": "New."}
    await expect(SERVER, "up", "Held", "Degraded")
    await upstream.stop()
    await expect(SERVER, "up", "Unreachable", "Progressing")
    await space.edit("up", SERVER, mcp={"url": f"{upstream.url}\N{NO-BREAK SPACE}"})  # The CRD lets this one in.
    await expect(SERVER, "up", "InvalidSpec", "Degraded")


async def test_unseen_specs_are_progressing_and_no_redis_is_healthy(space, expect):
    await space.put(tool("edited"))
    limit = policy("limit", {"action": "RateLimit", "rateLimit": {"calls": 1, "per": "1m"}})
    async with space.system.without("operator"):
        await space.apply(tool("edited", description="New.", rollout=TRIAL), tool("new"), limit)
        server = SERVER.new({"name": "new"}, spec={"openapi": {"configMapKeyRef": {"name": "none", "key": "k"}}})
        unseen = [await space.cluster.create(SERVER, server), await space.cluster.get(POLICY, "limit")]
        for resource in (*unseen, *[await space.cluster.get(TOOL, name) for name in ("edited", "new")]):
            assert await health(resource) == ["Progressing", "Waiting for the operator to see this spec."]
        async with space.system.operator(TOOLCRIB_REDIS_URL=""):
            await expect(TOOL, "edited", "NoRedis", "Healthy")
            await expect(POLICY, "limit", "NoRedis", "Healthy")


async def test_approvals_in_every_phase(space, box, programs):
    seen, hangs = {}, asyncio.Event()

    async def note(approval, phase):
        await space.reaches(approval, phase)
        seen[phase], message = await health(await space.cluster.get(APPROVAL, approval))
        assert message.startswith(f"{phase}: ")

    async def ask(how, name="t"):
        return (await box.call(name, {"how": how})).approval

    @box.register
    async def act(how: str):
        assert how != "fail"
        if how == "hang":
            hangs.set()
            await asyncio.sleep(600)

    spec = {"builtin": {"function": "act"}, "parameters": ANY_OBJECT}
    await space.approvers("alice")
    await space.put(
        tool("t", approval={"by": "Caller"}, **spec), tool("brief", approval={"expiresAfter": "1s"}, **spec)
    )
    await until(lambda: len(box.tools()) == 2)
    expiring, approval = await ask("well", "brief"), await ask("well")
    await note(approval, "Pending")
    new = await space.cluster.get(APPROVAL, approval)
    new.pop("status", None)
    assert (await health(new))[0] == "Suspended"
    await space.decide(approval, "alice")
    await note(approval, "Approved")
    for how, approve, phase in (("well", True, "Succeeded"), ("fail", True, "Failed"), ("no", False, "Denied")):
        await box.confirm(approval := approval if how == "well" else await ask(how), approve=approve)
        await note(approval, phase)
    hanging = asyncio.create_task(box.confirm(approval := await ask("hang"), approve=True))
    await note(approval, "Running")
    await hangs.wait()
    hanging.cancel()
    await note(approval, "Unknown")
    await note(expiring, "Expired")
    approval = await ask("later")
    await box.cancel_pending()
    await note(approval, "Cancelled")
    assert seen.keys() == set(typing.get_args(Phase))
    assert {phase: state for phase, state in seen.items() if state != "Healthy"} == {
        **dict.fromkeys(("Pending", "Approved"), "Suspended"),
        **dict.fromkeys(("Failed", "Unknown"), "Degraded"),
        "Running": "Progressing",
    }
