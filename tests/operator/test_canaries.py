import asyncio
import json

import pytest
import yaml

from tests.harness import answers, inline, names, policy, samples, tool, until
from toolcrib import Caller
from toolcrib.resources.kinds import EVENT, REVISION, TOOL

USERS = [Caller(user=f"u-{number}") for number in range(2000)]
BROKEN = {"properties": {"a": {"$ref": "#/nowhere"}}}
COUNTED = {"type": "object", "properties": {"n": {"type": "integer"}}}


def version(function, /, **spec):
    return tool("t", **{"description": function, "builtin": {"function": function}, "parameters": COUNTED} | spec)


@pytest.fixture
async def box(space):
    async with space.connect() as connected:
        yield equipped(connected)


def equipped(box):
    async def failing(**_):
        raise RuntimeError("a bug")

    for name in ("one", "two", "three"):
        box.register(lambda name=name, **_: name, name)
    box.register(failing)
    return box


def given(box, description):
    return {user for user in USERS if [entry["description"] for entry in box.tools(user, "mcp")] == [description]}


async def test_a_share_is_sticky_the_same_on_every_replica_and_agrees_with_calls(space, box):
    await space.put(version("one"))
    await space.put(version("two", rollout={"percent": 20}))
    share = await until(lambda: given(box, "two"))
    assert 340 <= len(share) <= 460 and given(box, "one") == set(USERS) - share
    async with space.connect() as other:
        assert given(equipped(other), "two") == share
        assert {user for user in USERS if (await other.call("t", {}, user)).value == "two"} == share
    await space.edit("t", rollout={"percent": 50})
    await until(lambda: given(box, "two") > share)
    assert (await box.call("t")).value == "one"
    await space.toolcrib("promote", "t")
    await until(lambda: len(given(box, "two")) == 2000)


async def test_with_no_stable_revision_the_others_get_no_tool(offline):
    box = await offline(tool("t", rollout={"percent": 50, "by": "session", "callers": {"groups": ["beta"]}}))
    assert names(box, Caller(groups=["beta"])) and not names(box, USERS[0])
    assert (await box.call("t")).status == "denied"
    assert 60 < sum(len(names(box, Caller(user="u", session=str(number)))) for number in range(200)) < 140


async def test_a_failing_canary_is_rolled_back_for_good_and_never_touches_a_stable_user(space, box):
    (rollout,) = map(yaml.safe_load, samples("docs/how-to/change.md", "yaml"))
    bad = version("failing", **rollout)
    await space.put(version("one"))
    await space.put(bad)
    share = await until(lambda: given(box, "failing"))
    for _ in range(100):
        assert (await box.call("t", {"n": "no"}, min(share, key=str))).status == "invalid"
    failed = []
    async with asyncio.timeout(30):
        while given(box, "failing"):
            failed += [user for user in USERS[:200] if (await box.call("t", {}, user)).status != "ok"]
    assert len(failed) >= 50 and set(failed) <= share
    errors, calls = (int(word) for word in (await space.reason("t", "RolledBack")).split() if word.isdigit())
    assert errors == calls <= len(failed)
    async with space.system.without("operator"):
        await space.apply(bad)
        await space.kubectl("delete", "configmaps", "-l", "toolcrib.dev/state=tool")
        await until(lambda: not names(box))
        await space.edit("t", rollout={"percent": 100})
    await until(lambda: len(given(box, "one")) == 2000)
    assert (await space.settled("t"))["spec"]["description"] == "failing"
    assert await space.all(EVENT, fieldSelector="reason=RolledBack")
    assert "rolled back" in (await space.toolcrib("promote", "t", check=False)).stderr
    assert "rolledBack" not in (await space.put(version("two", **rollout)))["status"]
    await until(lambda: given(box, "two") == share)


async def test_the_stricter_of_two_specs_applies_to_everyone_at_once(space, box):
    await space.put(policy("p", tools={"groups": ["risky"]}), version("one", requiredPermissions=["a"]))
    stable, canary = Caller(permissions=["a"]), Caller(user="beta", permissions=["a"])
    rollout = {"percent": 0, "callers": {"users": ["beta"]}}
    for change, reason in (
        ({"approval": {}}, "approval"),
        ({"group": "risky"}, "policy"),
        ({"requiredPermissions": ["b"]}, "permission"),
        ({"parameters": BROKEN, "enabled": False}, "disabled"),
        ({"parameters": BROKEN}, "ok"),
    ):
        await space.put(version("two", rollout=rollout, **change))
        for caller in (stable, canary):
            await answers(box, "t", "permission" if reason == "ok" else reason, {}, caller)
    await space.put(version("two", rollout=rollout))
    assert (await answers(box, "t", "ok", {}, canary)).value == "two"
    assert (await box.call("t", {}, Caller(user="beta"))).reason == "permission"
    await space.put(version("two", rollout=rollout, name="renamed"))
    assert "promote it first" in await space.reason("t", "InvalidSpec")


async def test_history_is_bounded_and_a_rollback_keeps_todays_restrictions(space, box):
    def numbered(number, **spec):
        return inline("t", f"def execute():\n    return {number}\n", version=f"v{number}", **spec)

    await space.put(numbered(0))
    for number in range(1, 13):
        await space.edit("t", **numbered(number, **({"rollout": {"percent": 0}} if number > 1 else {}))["spec"])
        await space.settled("t")
    rows = json.loads((await space.toolcrib("history", "t", "-o", "json")).stdout)
    assert [row["content"]["version"] for row in rows] == [f"v{number}" for number in (*range(12, 3, -1), 1)]
    assert (rows[0]["role"], rows[-1]["role"]) == ("canary", "stable") and len(await space.all(REVISION)) == 10
    shown = (await space.toolcrib("diff", "t")).stdout
    assert "-        return 1\n" in shown and "+        return 12\n" in shown
    await space.edit("t", requiredPermissions=["p"])
    await space.toolcrib("rollback", "t", "v7")
    caller = Caller(permissions=["p"])
    await until(lambda: box.catalogue.snapshot.tools["t"].state.stable.hash == rows[5]["revision"])
    assert (await box.call("t", {}, caller)).value == 7 and (await box.call("t")).reason == "permission"

    await space.kubectl("annotate", "tool", "t", "argocd.argoproj.io/tracking-id=app:toolcrib.dev/Tool:a/t")
    refused = await space.toolcrib("rollback", "t", check=False)
    manifest = yaml.safe_load(refused.stdout)
    assert "Argo CD" in refused.stderr and manifest["spec"]["version"] == "v1"
    assert manifest["metadata"] == {"name": "t", "namespace": space.name}
    assert (await space.cluster.get(TOOL, "t"))["spec"]["version"] == "v7"
