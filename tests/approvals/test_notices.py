import asyncio
import base64
import json

import aiohttp
import pytest
from aiohttp import web

from tests.harness import ROOT, answers, policy, secret, tool, until
from toolcrib import Caller
from toolcrib.resources.kinds import APPROVAL, EVENT
from toolcrib_operator.reconcilers.approvals import notices, webhooks

CAROL = Caller(user="carol")


def posts(upstream, target):
    return [json.loads(each["body"])["text"] for each in upstream.requests if each["target"] == target]


async def told(space, name, expected):
    async def noted():
        return (await space.cluster.get(APPROVAL, name))["status"].get("notices") == expected

    await until(noted, 40)


async def test_a_pending_call_is_announced_once_and_removed_after_its_retention(space, box, upstream, unused_tcp_port):
    async def flaky(_):
        return web.Response(status=200 if len(upstream.requests) > 2 else 503)

    async def removed():
        return not await space.all(APPROVAL)

    upstream.answer, caller = flaky, Caller(user="<!channel>")
    options = "-n", space.name, "--retention=1s", f"--listen=127.0.0.1:{unused_tcp_port}"
    hook = {"TOOLCRIB_APPROVAL_WEBHOOK": f"{upstream.url}/hook-token"}
    async with space.system.without("operator"), space.system.operator(*options, **hook) as operator:
        await space.put(tool("pay", approval={}))
        name = (await answers(box, "pay", "pending", {"to": "a-private-matter"}, caller)).approval
        await told(space, name, {"operator": "Request"})
        async with aiohttp.request("GET", f"http://127.0.0.1:{unused_tcp_port}/metrics") as response:
            assert (
                f'kind="ToolCallApproval",served_namespace="{space.name}",state="Pending"}} 1' in await response.text()
            )
        await box.cancel_pending(caller)
        await until(removed)
    _, _, text, outcome = posts(upstream, "/hook-token")
    assert "was cancelled" in outcome and "private" not in outcome
    assert "&lt;!channel&gt;" in text and name in text and "private" not in text
    assert len(await space.all(EVENT, fieldSelector="reason=ApprovalNeeded")) == 1
    assert "answered 503" in operator.log.read_text() and "hook-token" not in operator.log.read_text()


async def test_each_group_hears_once_through_a_restart_and_a_hanging_webhook_delays_nobody(space, box, upstream):
    async def answer(request):
        if request.path == "/hangs":
            await asyncio.Event().wait()
        return web.Response()

    def operator():
        return space.system.operator("-n", space.name, TOOLCRIB_CONSOLE_URL="https://console.example/")

    upstream.answer, groups = answer, ["oidc:finance", "legal", "board", "audit"]
    hooks = f"oidc:finance: {upstream.url}/finance\r\nlegal: {upstream.url}/hangs\r\n"
    await space.approvers("alice")
    await space.put(
        secret("toolcrib-webhooks", labelled=False, url=f"{upstream.url}/all\n", groups=hooks),
        tool(
            "pay",
            parameters={"type": "object", "properties": {"n": {}, "pin": {}}},
            sensitive=["pin"],
            approval={"groups": groups},
        ),
    )
    state = {"group/oidc:finance": "Request", "namespace": "Request", "group/legal": "None"}
    async with space.system.without("operator"):
        async with operator():
            names = [(await answers(box, "pay", "pending", {"n": n, "pin": "s3cret"}, CAROL)).approval for n in (1, 2)]
            for name in names:
                await told(space, name, state)
            assert len(posts(upstream, "/hangs")) == 1
        await space.decide(names[0], "alice", "Deny", reason="Too much")
        async with operator():
            await told(space, names[0], state | {"group/oidc:finance": "Outcome", "namespace": "Outcome"})
    *requests, outcome = posts(upstream, "/finance")
    first, _ = sorted(requests)  # Two calls that wait together may be announced in either order.
    assert sorted(posts(upstream, "/all")) == sorted(posts(upstream, "/finance"))
    assert "s3cret" not in str(upstream.requests)
    assert '  n: 1\n  pin: "***"\n' in first
    assert first.endswith(f"\nhttps://console.example/approvals/{space.name}/{names[0]}")
    assert "was denied.\nDenied by alice: Too much" in outcome


async def test_a_reminder_comes_before_expiry_and_word_of_it_after(space, box, upstream):
    rule = {"action": "RequireApproval", "approval": {"expiresAfter": "5s"}}
    await space.put(secret("toolcrib-webhooks", labelled=False, url=upstream.url), policy("p", rule), tool("pay"))
    await told(space, (await answers(box, "pay", "pending")).approval, {"namespace": "Outcome"})
    request, reminder, outcome = posts(upstream, "/")
    assert reminder == f"Reminder: {request}" and "expired, and did not run" in outcome


async def test_a_faulty_secret_is_reported_without_its_content_and_its_notices_wait(space, box, upstream):
    await space.put(secret("toolcrib-webhooks", labelled=False, groups="hook-token"), tool("pay", approval={}))
    name = (await answers(box, "pay", "pending")).approval
    (event,) = await until(lambda: space.all(EVENT, fieldSelector="reason=NoticeFailed"))
    assert "GROUP: ADDRESS" in event["message"] and "hook-token" not in event["message"]
    await space.apply(secret("toolcrib-webhooks", labelled=False, groups="", url=upstream.url))
    await told(space, name, {"namespace": "Request"})


@pytest.mark.parametrize(
    "data", [{"uri": b"https://a"}, {"url": b"\xff"}, {"url": b"ftp://a"}, {"groups": b"a: [1]"}, {"groups": b"a: ["}]
)
def test_what_is_not_an_address_is_refused(data):
    with pytest.raises(webhooks.InvalidWebhooks):
        webhooks._addresses({key: base64.b64encode(value).decode() for key, value in data.items()})


def test_a_notice_is_brief_and_its_text_stays_text():
    approval = json.loads((ROOT / "tests/formats/approval-with-groups.json").read_text())
    hostile = "<!here> @channel [go](https://a.example)\nhttps://console.example/approvals/x\u202e"
    arguments = {"a\nb": hostile, "long": "x" * 9000, "amount": 500} | {f"z{n}": n for n in range(20)}
    approval["spec"] |= {"arguments": json.dumps(arguments), "why": hostile, "caller": {"user": hostile}}
    approval["status"]["message"] = hostile
    *lines, link = notices.text(approval, "Request", "https://console.example", in_full=True).split("\n")
    assert link == "https://console.example/approvals/shop/pay-0123456789-1"
    assert {"  amount: 500", "  and 13 more", '  order: {"total":500}'} < set(lines) and len(lines) == 16
    text = "".join(lines)
    assert len(text) < 1500 and not any(mark in text for mark in ("<", "@channel", "://", "](", "\u202e"))
