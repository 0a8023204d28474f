"""`Toolbox.decided`."""

import asyncio

import pytest

from tests.harness import answers, tool
from toolcrib import BlockingToolbox, Caller, ToolcribError
from toolcrib.resources import yamltext

CAROL = Caller(user="carol")


async def test_any_replica_can_wait_for_the_last_approver_and_nothing_runs(space, box):
    await space.approvers("alice", "bob")
    await space.put(
        tool(
            "pay",
            parameters={"type": "object", "properties": {"n": {}, "pin": {}}},
            sensitive=["pin"],
            approval={"count": 2},
        )
    )
    name = (await answers(box, "pay", "pending", {"pin": 1}, CAROL)).approval
    async with space.connect() as replica:
        waiting = asyncio.create_task(replica.decided(name, CAROL))
        await space.decide(name, "alice", reason="Checked")
        assert (await box.decided(name, CAROL, wait=0)).phase == "Pending"
        assert (await box.decided(name, Caller(user="dave"), wait=0)) == ("Gone", ())
        await space.decide(name, "bob")
        assert await waiting == ("Approved", (("alice", "Approve", "Checked"), ("bob", "Approve", "")))
        assert replica.ran == [] and (await replica.resume(name, CAROL, arguments={"pin": 1})).status == "ok"

    name = (await box.call("pay", {}, CAROL)).approval
    waiting = asyncio.create_task(box.decided(name, CAROL))
    await space.kubectl("delete", "tca", name)
    assert (await waiting).phase == "Gone"


async def test_the_wait_ends_with_expiry_cancellation_or_the_toolbox(offline):
    box = await offline(tool("brief", approval={"expiresAfter": "100ms"}), tool("pay", approval={}))
    assert (await box.decided((await box.call("brief")).approval)).phase == "Expired"
    cancelled = asyncio.create_task(box.decided((await box.call("pay")).approval))
    await box.cancel_pending()
    assert (await cancelled).phase == "Cancelled"
    closed = asyncio.create_task(box.decided((await box.call("pay")).approval))
    await box.aclose()
    with pytest.raises(ToolcribError, match="closed"):
        await closed


def test_the_blocking_toolbox_waits_too(tmp_path):
    (tmp_path / "t.yaml").write_text(yamltext.dump([tool("pay", approval={"expiresAfter": "100ms"})]))
    with BlockingToolbox.from_files(tmp_path / "t.yaml") as box:
        box.register(lambda: None, "echo")
        assert box.decided(box.call("pay").approval).phase == "Expired"
