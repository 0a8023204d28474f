"""Changes to tools and policies never combine into something that the resources did not allow."""

import asyncio
import contextlib
import signal

import pytest

from tests.harness import answers, names, policy, tool, until
from toolcrib import Caller
from toolcrib.resources.kinds import CONFIG_MAP, POLICY, TOOL

NAMES = [f"t{index}" for index in range(20)]
DENY_NOBODY = [{"action": "Deny", "when": "false"}]


@contextlib.asynccontextmanager
async def calling(box, *tools):
    async def steady():
        while True:
            for name in tools:
                await box.call(name, {"name": name})
            await asyncio.sleep(0.001)

    task = asyncio.create_task(steady())
    try:
        yield
    finally:
        task.cancel()


@contextlib.contextmanager
def operator_paused(space):
    operator = space.system.local.processes.running["operator"]
    operator.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        operator.send_signal(signal.SIGCONT)


async def disable(space):
    await asyncio.gather(*(space.edit(name, enabled=False) for name in NAMES))


async def delete_tools(space):
    await space.kubectl("delete", "tools", *NAMES, "--wait=false", "--cascade=orphan")


async def loosen(space):
    await space.edit("p", POLICY, rules=DENY_NOBODY)


async def delete_policy(space):
    await space.cluster.delete(POLICY, await space.cluster.get(POLICY, "p"), as_read=False)


@pytest.mark.parametrize(
    "close, open_, restart", [(disable, loosen, True), (disable, delete_policy, False), (delete_tools, loosen, False)]
)
async def test_a_policy_loosens_only_after_the_tools_that_closed_before_it(space, box, close, open_, restart):
    await space.put(policy("p"), tool("witness"), *map(tool, NAMES))
    await answers(box, NAMES[-1], "policy")
    async with calling(box, *NAMES):
        async with contextlib.AsyncExitStack() as away:
            if restart:
                await away.enter_async_context(space.system.without("operator"))
            else:
                away.enter_context(operator_paused(space))
            await close(space)
            await open_(space)
        await answers(box, "witness", "ok", timeout=60)
        await until(lambda: names(box) == ["witness"])
    assert [call for call in box.ran if call] == []


async def test_a_tool_is_enabled_only_after_the_policy_that_came_before(space, box, tmp_path):
    async with space.system.relayed_operator(space.name, tmp_path) as relay:
        await space.put(policy("other", *DENY_NOBODY), tool("t", enabled=False))
        await answers(box, "t", "disabled")
        await space.edit("other", POLICY, mode="Enforce")
        await space.settled("other", POLICY)
        # The watch on policies is the connection that has the first word after a policy changes.
        heard = []
        relay.lag = lambda number: (heard.append(number), 3 * (number == heard[0]))[1]
        async with calling(box, "t"):
            await space.cluster.create(POLICY, policy("p"))
            await until(lambda: heard)
            await space.edit("t", enabled=True)
            await answers(box, "t", "policy")
    assert not box.ran


async def test_a_policy_that_is_deleted_and_created_again_leaves_no_gap(space, box):
    await space.put(policy("p", tools={"names": ["t"]}), tool("t"))
    await answers(box, "t", "policy")
    async with calling(box, "t"):
        await delete_policy(space)
        await space.put(tool("witness"))
        await answers(box, "witness", "ok")
        await space.put(policy("p", {"action": "Deny", "message": "Again"}, tools={"names": ["t"]}))
        await space.reason("p", "Loaded", POLICY, of="Propagated")
    assert [call for call in box.ran if call] == []
    assert "Again" in (await box.call("t")).text


async def test_a_deleted_grant_ends_at_once_and_an_edited_one_never_lapses(space, box):
    def grant(*users):
        return policy("g", {"action": "Grant", "permissions": ["use"]}, callers={"users": list(users)})

    ann, seen = Caller(user="ann"), []
    await space.put(grant("ann"), tool("t", requiredPermissions=["use"], requiredPolicies=["g"]))
    await answers(box, "t", "ok", caller=ann)
    box.catalogue.observers.append(lambda: seen.append(names(box, ann)))
    await space.put(grant("ann", "bob"))
    await answers(box, "t", "ok", caller=Caller(user="bob"))
    assert seen and all(seen)
    await space.kubectl("delete", "toolpolicy", "g")
    await answers(box, "t", "policy_missing", caller=ann, timeout=4)


async def test_a_lifted_stop_holds_on_a_tool_whose_fix_is_not_yet_published(space, box):
    await space.put(tool("fixed"), tool("untouched"))
    await space.toolcrib("disable", "--all")
    await space.reason("stop-all", "Loaded", POLICY, of="Propagated")
    async with calling(box, "fixed"):
        async with space.system.without("operator"):
            await space.edit("fixed", enabled=False)
            await space.toolcrib("enable", "--all")
            await answers(box, "untouched", "ok")
            async with space.connect() as newcomer:
                assert names(newcomer) == ["untouched"]
        await answers(box, "fixed", "disabled", timeout=60)
    assert [call for call in box.ran if call] == []


async def test_tools_stay_closed_while_lost_policy_state_is_rebuilt(space, box):
    await space.put(policy("p"), tool("witness"), *map(tool, NAMES))
    await answers(box, NAMES[-1], "policy")
    async with calling(box, *NAMES):
        async with space.system.without("operator"):
            await space.kubectl("delete", "configmap", "toolcrib-state-policies")
            await disable(space)
            await loosen(space)
        await answers(box, "witness", "ok", timeout=60)
        await until(lambda: names(box) == ["witness"])
    assert [call for call in box.ran if call] == []


async def test_a_finalizer_on_a_deleted_tools_state_does_not_keep_it_serving(space, box):
    await space.put(policy("p"), tool("t"))
    await answers(box, "t", "policy")
    (state,) = await space.all(CONFIG_MAP, labelSelector="toolcrib.dev/state=tool")
    hold = {"metadata": {"finalizers": ["example.com/hold"]}}
    await space.cluster.patch(CONFIG_MAP, state["metadata"]["name"], hold)
    async with calling(box, "t"):
        await space.cluster.delete(TOOL, await space.cluster.get(TOOL, "t"), as_read=False)
        await loosen(space)
        await answers(box, "t", "unknown_tool")
    assert not box.ran
