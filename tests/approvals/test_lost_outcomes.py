"""An outcome that was lost is said to be unknown, and a call that never started is not."""

import asyncio
import json
import sys

import pytest
from aiohttp import web

from tests.approvals.relay import is_claim, relayed
from tests.harness import answers, inline, tool, until
from toolcrib import Caller
from toolcrib.core import clock
from toolcrib.resources.kinds import APPROVAL

CAROL = Caller(user="carol", session="chat-1")
AGENT = """
import asyncio, sys
from toolcrib import Caller, Toolbox

async def main(namespace, kubeconfig, approval):
    async with Toolbox.connect(namespace, "bot", kubeconfig) as box:
        await box.resume(approval, Caller(user="carol", session="chat-1"))

asyncio.run(main(*sys.argv[1:]))
"""


async def backdate(space, name, field):
    change = {"status": {field: clock.stamp(-1)}}
    await space.cluster.request("PATCH", f"{APPROVAL.path(space.name, name)}/status", change)


async def test_a_call_sent_again_after_its_agent_was_killed_is_unknown_and_a_later_request_warns(space, box, upstream):
    async def hang(_):
        await asyncio.Event().wait()

    upstream.answer = hang
    await space.approvers("alice")
    await space.put(tool("pay", approval={}, http={"url": upstream.url, "method": "POST"}))
    first = (await answers(box, "pay", "pending", {}, CAROL)).approval
    await space.decide(first, "alice")
    agent = await asyncio.create_subprocess_exec(sys.executable, "-c", AGENT, space.name, space.agent_kubeconfig, first)
    try:
        await until(lambda: upstream.requests)
    finally:
        agent.kill()
        await agent.wait()
    await backdate(space, first, "runDeadline")
    await space.reaches(first, "Unknown")

    async with space.connect() as replica:
        for each, caller in ((box, CAROL), (replica, CAROL), (box, CAROL), (box, Caller(user="carol", session="new"))):
            result = await each.call("pay", {}, caller)
            assert (result.status, result.reason, result.approval) == ("error", "outcome_unknown", first)
            assert "has not run" not in result.text
    assert len(upstream.requests) == len(await space.all(APPROVAL)) == 1
    assert "before" not in (await box.call("pay", {}, Caller(user="dave"))).value["why"]

    await backdate(space, first, "askAgainAt")
    later = await answers(box, "pay", "pending", {}, CAROL)
    stored = json.loads((await space.kubectl("get", "tca", later.approval, "-o", "json")).stdout)
    shown = (await space.toolcrib("approvals", later.approval)).stdout
    for text in (stored["spec"]["why"], shown, later.text):
        assert f"as {first}, and its outcome is unknown" in text
    upstream.answer = None
    await space.decide(later.approval, "alice")
    assert (await box.resume(later.approval, CAROL, wait=20)).status == "ok" and len(upstream.requests) == 2


async def test_a_call_that_timed_out_can_be_confirmed_anew_once_its_retries_are_over(offline):
    box = await offline(tool("t", approval={"by": "Caller", "expiresAfter": "1s"}, limits={"timeout": "10ms"}))
    box.register(asyncio.Event().wait, "echo")
    first = (await box.call("t")).approval
    assert (await box.confirm(first, approve=True)).status == "timeout"
    assert [(await box.call("t")).reason for _ in range(3)] == ["outcome_unknown"] * 3
    assert first in (await answers(box, "t", "pending")).value["why"]


async def test_a_result_that_says_its_outcome_is_unknown_leaves_the_approval_unknown(space, box, upstream):
    async def bad_gateway(_):
        return web.Response(status=502)

    upstream.answer = bad_gateway
    await space.put(tool("pay", approval={"by": "Caller"}, http={"url": upstream.url, "method": "POST"}))
    name = (await answers(box, "pay", "pending")).approval
    assert (await box.confirm(name, approve=True)).reason == "outcome_unknown"
    assert await space.phase(name) == "Unknown" and (await box.call("pay")).reason == "outcome_unknown"


# The failure comes late, or the health check could find it before the call is asked for.
@pytest.mark.parametrize("loading", ["time.sleep(3); raise ValueError", "time.sleep(600)"])
async def test_a_call_that_never_started_is_cancelled_and_can_be_asked_for_again(space, box, loading):
    await space.put(inline("t", f"import time\n{loading}\ndef execute(): pass", approval={"by": "Caller"}))
    name = (await answers(box, "t", "pending")).approval
    confirming = asyncio.create_task(box.confirm(name, approve=True))
    if "600" in loading:
        await space.reaches(name, "Running")
        await until(lambda: box.approvals.store.known.by_name[name]["status"]["phase"] == "Running")
        confirming.cancel()
    await asyncio.wait([confirming])
    await space.reaches(name, "Cancelled")
    assert "did not run" in (await box.resume(name)).text


async def test_a_claim_whose_answer_is_lost_does_not_become_an_unknown_outcome(space, upstream, tmp_path):
    async def lose(request, body):
        return web.Response(status=504) if is_claim(request, body) else None

    await space.put(tool("pay", approval={"by": "Caller"}))
    async with relayed(space, upstream, tmp_path, lose) as box:
        name = (await answers(box, "pay", "pending")).approval
        assert (await box.confirm(name, approve=True)).status == "unavailable" and not box.ran
        await space.reaches(name, "Cancelled")


async def test_a_request_whose_answer_is_lost_is_taken_up_when_the_call_is_sent_again(space, upstream, tmp_path):
    async def lose(request, _):
        return failures.pop() if failures and request.raw_path.endswith("/toolcallapprovals") else None

    failures = [web.Response(status=504)]
    await space.put(tool("pay", approval={"by": "Caller"}))
    async with relayed(space, upstream, tmp_path, lose) as box:
        await answers(box, "pay", "cluster")
        name = (await box.call("pay")).approval
        assert (await box.confirm(name, approve=True)).status == "ok" and len(await space.all(APPROVAL)) == 1
