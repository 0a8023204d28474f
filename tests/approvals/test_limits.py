"""Stored approvals are bounded, and making room forgets nothing that matters."""

import asyncio
import json

import pytest

from tests.harness import answers, tool, until
from toolcrib import Caller
from toolcrib.core import clock
from toolcrib.resources.kinds import APPROVAL

CAROL, MIB, LARGE = Caller(user="carol"), 2**20, "x" * 200_000
TOOLS = tool("t", approval={"by": "Caller"}), tool("slow", approval={"by": "Caller"}, limits={"timeout": "10ms"})


def size(approvals):
    return sum(len(json.dumps(approval["spec"])) for approval in approvals)


async def lose_an_outcome(box):
    @box.register
    async def echo(text):
        await asyncio.Event().wait()

    name = (await answers(box, "slow", "pending", {"text": LARGE}, CAROL)).approval
    assert (await box.confirm(name, CAROL, approve=True)).status == "timeout"
    return name


async def test_asking_and_cancelling_cannot_fill_the_cluster(space, box):
    await space.put(*TOOLS)
    lost = await lose_an_outcome(box)
    for n in range(25):
        result = await box.call("t", {"n": n, "text": LARGE}, CAROL)
        await box.confirm(result.approval or "", CAROL, approve=False)
    assert result.reason == "too_many_approvals" and "4 MiB" in result.text
    stored = await space.all(APPROVAL)
    assert size(stored) <= 4 * MIB
    waiting = await box.call("t", {"text": LARGE}, Caller(user="dave"))

    for name in {each["metadata"]["name"] for each in stored}:
        aged = {"status": {"finishedAt": clock.stamp(-7200 if name == lost else -120)}}
        await space.cluster.request("PATCH", f"{APPROVAL.path(space.name, name)}/status", aged)

    async def pruned():
        return size(await space.all(APPROVAL)) < MIB + 2 * len(LARGE)

    await until(pruned)
    assert await space.phase(waiting.approval) == "Pending"
    assert (await box.call("slow", {"text": LARGE}, CAROL)).reason == "outcome_unknown"
    await answers(box, "t", "pending", {"text": LARGE}, CAROL)


@pytest.mark.parametrize(
    ("calls", "users", "text", "most", "most_bytes"),
    [(300, 1, "", 102, MIB), (20, 1, LARGE, 20, MIB), (100, 100, LARGE, 100, 16 * MIB)],
    ids=["many", "large", "large-in-all"],
)
async def test_finished_approvals_make_room_in_memory(offline, calls, users, text, most, most_bytes):
    box = await offline(*TOOLS)
    await lose_an_outcome(box)
    for n in range(calls):
        caller = Caller(user=f"u-{n}") if users > 1 else CAROL
        assert (await box.call("t", {"n": n, "text": text}, caller)).status == "pending"
        await box.cancel_pending(caller)
    stored = box.approvals.store.known.by_name.values()
    assert len(stored) <= most and size(stored) <= most_bytes + len(text) + len(LARGE) + 2000
    assert (await box.call("slow", {"text": LARGE}, CAROL)).reason == "outcome_unknown"


async def test_waiting_approvals_of_many_callers_are_bounded_together(offline):
    box = await offline(*TOOLS)
    results = [await box.call("t", {"text": LARGE}, Caller(user=f"u-{n}")) for n in range(340)]
    assert results[300].status == "pending" and "all callers" in results[-1].text
