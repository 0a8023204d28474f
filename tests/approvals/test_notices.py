import json

import aiohttp
from aiohttp import web

from tests.harness import answers, tool, until
from toolcrib import Caller
from toolcrib.resources.kinds import APPROVAL, EVENT


async def test_a_pending_call_is_announced_once_and_removed_after_its_retention(space, box, upstream, unused_tcp_port):
    async def flaky(_):
        return web.Response(status=200 if len(upstream.requests) > 2 else 503)

    async def announced():
        return (await space.cluster.get(APPROVAL, name))["status"].get("announced")

    async def removed():
        return not await space.all(APPROVAL)

    upstream.answer, caller = flaky, Caller(user="<!channel>")
    options = "-n", space.name, "--retention=1s", f"--listen=127.0.0.1:{unused_tcp_port}"
    hook = {"TOOLCRIB_APPROVAL_WEBHOOK": f"{upstream.url}/hook-token"}
    async with space.system.without("operator"), space.system.operator(*options, **hook) as operator:
        await space.put(tool("pay", approval={}))
        name = (await answers(box, "pay", "pending", {"to": "a-private-matter"}, caller)).approval
        await until(announced)
        async with aiohttp.request("GET", f"http://127.0.0.1:{unused_tcp_port}/metrics") as response:
            assert (
                f'kind="ToolCallApproval",served_namespace="{space.name}",state="Pending"}} 1' in await response.text()
            )
        await box.cancel_pending(caller)
        await until(removed)
    text = json.loads(upstream.requests[-1]["body"])["text"]
    assert len(upstream.requests) == 3 and "&lt;!channel&gt;" in text and name in text and "private" not in text
    assert len(await space.all(EVENT, fieldSelector="reason=ApprovalNeeded")) == 1
    assert "answered 503" in operator.log.read_text() and "hook-token" not in operator.log.read_text()
