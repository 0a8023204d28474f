import asyncio
import json
import re
import shlex
import signal

import aiohttp
import pytest
from playwright.async_api import expect

from tests.admin.people import BIG, CAROL, ask, environment, offer_pay, person, running, ui
from tests.browser import page as page
from tests.harness import answers, policy, samples, tool
from tests.operator.test_propagation import agent as agent
from tests.operator.test_propagation import loaded
from toolcrib import Caller
from toolcrib.admin.page.views import ToolTable
from toolcrib.core.names import alias
from toolcrib.policy.policy import Policy
from toolcrib.resources.http import Endpoint
from toolcrib.resources.kinds import APPROVAL, TOOL
from toolcrib.state.compile import compile_tool
from toolcrib.state.policies import policy_record

HOSTILE = "<img src=x onerror=alert(1)></pre>\x1b[2J\u202egnp\u200b\ufe0f\U000e0041"
SPELLED = r"<img src=x onerror=alert(1)></pre>\u001b[2J\u202egnp\u200b\ufe0f\udb40\udc41"


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


async def test_only_the_launch_token_at_the_own_host_and_origin_is_answered(space, box):
    await offer_pay(space)
    approval = await space.cluster.get(APPROVAL, await ask(box))
    decision = {"name": approval["metadata"]["name"], "uid": approval["metadata"]["uid"], "verdict": "Approve"}
    command = shlex.split(samples("docs/how-to/ui.md", "sh")[0])[1:]
    async with running(*command, *space.options, env=environment()) as process, aiohttp.ClientSession() as http:
        origin, token = (await process.line("http://")).split("/#token=")
        right = {"Authorization": f"Bearer {token}", "Origin": origin}

        async def status(path, body=None, **changed):
            headers = {key: value for key, value in (right | changed).items() if value}
            async with http.request("POST" if body else "GET", origin + path, json=body, headers=headers) as reply:
                assert "default-src 'none'" in reply.headers["Content-Security-Policy"]
                return reply.status

        for path, body in ("/api/decide", decision), ("/api/events", None), ("/api/tools", None), ("/api/calls", None):
            for wrong in None, "Bearer wrong", "Bearer é":
                assert await status(path, body, Authorization=wrong) == 401
            for wrong in "http://evil.example", "null", "http://127.0.0.1:1":
                assert await status(path, body, Origin=wrong) == 403
            assert await status(path, body, Host="evil.example", Origin="http://evil.example") == 403
        assert await status("/api/decide", decision, Origin=None) == 403
        assert await status("/", Host="evil.example") == 403
        assert await status("/api/decide", decision | {"uid": None}) == 400
        assert await status("/api/decide", decision | {"uid": "another"}) == 422
        assert not (await space.cluster.get(APPROVAL, decision["name"]))["spec"].get("decisions")
        assert await status("/api/decide", decision) == 200
        async with http.get(f"{origin}/api/events", headers=right) as stream:
            assert decision["uid"].encode() in await stream.content.readline()
            process.send_signal(signal.SIGINT)
            await stream.read()
        assert b"Traceback" not in await process.stdout.read()


async def test_a_person_approves_edits_denies_and_stops(space, box, page):
    await offer_pay(space)
    await space.put(policy("money", {"action": "Deny", "when": "args.to == 'thief'"}, tools={"names": ["pay"]}))
    hostile = await ask(box, to=HOSTILE)
    async with ui(space, space.system.local.redis_url) as url:
        await page.goto(url)
        await expect(page.locator("article pre")).to_contain_text(SPELLED)
        assert await page.locator("main img").count() == 0 and "token" not in page.url
        await button(page, "Approve").click()
        assert (await box.resume(hostile, CAROL, wait=20)).value["to"] == HOSTILE

        edited = await ask(box, to="edit" + HOSTILE, amount=BIG, pin=4321)
        await page.locator(".row", has_text='"edit').click()
        await button(page, "Edit").click()
        editor = page.get_by_label("Edited arguments")
        draft = await editor.input_value()
        await editor.fill(draft.replace(str(BIG), "0"))
        await button(page, "Approve edit").click()
        await expect(page.locator("article .error")).to_contain_text("amount: got 0")
        await editor.fill(draft.replace(str(BIG), str(BIG + 2)))
        await button(page, "Approve edit").click()
        ran = await box.resume(edited, CAROL, wait=20, arguments={"pin": 4321})
        assert ran.value == {"to": "edit" + HOSTILE, "amount": BIG + 2, "pin": 4321}

        denied = await ask(box, to="deny")
        await expect(page.locator(".row")).to_have_count(3)
        for key in "Escape", "ArrowDown", "Enter":
            await page.keyboard.press(key)
        await expect(button(page, "Deny")).to_be_enabled()
        await page.keyboard.press("Tab")
        await page.keyboard.type("Not just now")
        for key in "Tab", "Tab", "Tab", "Enter":
            await page.keyboard.press(key)
        assert "admin: Not just now" in (await box.resume(denied, CAROL, wait=20)).text

        await page.get_by_role("link", name="Tools").click()
        row = page.get_by_role("listitem")
        await expect(row).to_contain_text((await space.cluster.get(TOOL, "pay"))["status"]["revision"])
        await expect(row).to_contain_text("money")
        await button(page, "Stop pay").click()
        await page.keyboard.type("It pays twice\n")
        assert "It pays twice" in (await answers(box, "pay", "denied", {"to": "z", "amount": 1})).text
        await button(page, "Lift the stop on pay").click()
        await page.get_by_role("dialog").get_by_role("button", name="Lift stop").click()
        await ask(box, to="again")

        await page.get_by_role("link", name="Calls").click()
        await page.get_by_label("Status").select_option("ok")
        await expect(page.locator("details")).to_have_count(2)
        await expect(page.locator("figcaption")).to_contain_text("2 ok")
        await page.locator("summary").first.click()
        await expect(page.locator("details[open]")).to_contain_text(str(BIG + 2))


async def test_live_changes_move_no_button_and_lose_no_draft_on_a_narrow_screen(space, box, page, tmp_path):
    alice = await person(space, tmp_path, "alice")
    await space.approvers("bob", "dave")
    await offer_pay(space, count=2)
    other, name = await ask(box, to="other"), await ask(box, to="mine" + "x" * 200)
    await page.set_viewport_size({"width": 375, "height": 1000})
    async with ui(alice) as url:
        await page.goto(url)
        await page.locator(".row", has_text="mine").click()
        await button(page, "Edit").click()
        editor = page.get_by_label("Edited arguments")
        await editor.fill('{"to": "half typed')
        place = await button(page, "Approve edit").bounding_box()
        await space.decide(other, "bob", "Deny")
        await ask(box, to="newer")
        await space.decide(name, "dave", reason="long " * 50, arguments=json.dumps({"to": "d", "amount": BIG}))
        joined = await button(page, "Approve this edit").bounding_box()
        await space.decide(name, "bob", arguments="not JSON")
        await expect(button(page, "Approve this edit")).to_have_count(2)
        assert await button(page, "Approve edit").bounding_box() == place
        assert await button(page, "Approve this edit").first.bounding_box() == joined
        await expect(editor).to_be_focused()
        await expect(editor).to_have_value('{"to": "half typed')
        assert await page.locator("#call").evaluate("it => it.scrollWidth <= innerWidth")
        await button(page, "Approve this edit").first.click()
        assert (await box.resume(name, CAROL, wait=20)).value == {"to": "d", "amount": BIG}


async def press(page, *keys):
    for key in keys:
        await page.keyboard.press(key)


async def test_a_call_that_the_filter_hides_cannot_be_decided(space, box, page):
    await offer_pay(space)
    asked = [await ask(box, Caller(user=f"user-{number:02}")) for number in range(30)]
    async with ui(space) as url:
        await page.goto(url)
        await page.locator(".row", has_text="user-00").click()
        await page.get_by_label("Reason").fill("A draft")
        await expect(button(page, "Approve")).to_be_enabled()
        await press(page, "Escape", "/")
        await page.keyboard.type("user-17")
        assert await page.locator("article").count() == 0
        await press(page, "Tab", "Enter", "Tab", "Tab")
        await expect(page.locator("article")).to_contain_text(asked[17])
        await expect(button(page, "Approve")).to_be_enabled()
        await press(page, "Enter")
        await space.reaches(asked[17], "Approved")
        assert [each["metadata"]["name"] for each in await space.all(APPROVAL) if each["spec"].get("decisions")] == [
            asked[17]
        ]
        await page.get_by_label("Filter approvals").fill("")
        await page.locator(".row", has_text="user-00").click()
        await expect(page.get_by_label("Reason")).to_have_value("A draft")


async def test_the_same_keys_reach_the_same_button_however_soon_they_are_pressed(space, box, page):
    await offer_pay(space)
    await ask(box, to="first")
    await ask(box, Caller(user="admin"), to="own")
    await ask(box, to="slow")
    arrives, decisions = asyncio.Event(), []

    async def slowly(route):
        await arrives.wait()
        await route.continue_()

    await page.clock.install()
    page.on("request", lambda request: request.url.endswith("/decide") and decisions.append(request))
    async with ui(space) as url:
        await page.goto(url)
        await page.locator(".row", has_text="first").click()
        await expect(button(page, "Approve")).to_be_enabled()
        await page.clock.pause_at(await page.evaluate("Date.now() / 1000 + 5"))  # Only the test ends the half second.
        await press(page, "Escape", "Enter", "Tab", "Tab", "Enter", "Tab")
        await expect(button(page, "Edit")).to_be_focused(timeout=2000)

        await page.locator(".row", has_text='"own').click()
        await expect(page.locator("article pre")).to_contain_text("own")
        await page.clock.run_for(1000)
        await press(page, "Tab", "Tab", "Enter")
        await expect(button(page, "Approve")).to_be_focused()

        await page.route("**/api/approval?*", slowly)
        await page.locator(".row", has_text="slow").click()
        await page.clock.run_for(1000)
        await press(page, "Tab", "Tab", "Enter", "Tab", "Enter")
        arrives.set()
        await expect(page.get_by_label("Edited arguments")).to_have_value(re.compile("slow"))
    assert not decisions


async def test_a_stop_or_policy_that_a_frozen_agent_lacks_is_not_shown_as_propagated(space, box, agent, page):
    await space.put(tool("pay"), tool("look"), tool("wire"))
    await loaded(space, 2)
    await space.kubectl("wait", "--for=condition=Propagated", "tool/pay", "tool/look", "tool/wire")
    async with ui(space) as url:
        await page.goto(url)
        await page.get_by_role("link", name="Tools").click()
        look, pay, wire = (page.get_by_role("listitem").nth(index) for index in range(3))
        agent.send_signal(signal.SIGSTOP)
        await space.put(policy("no-wires", tools={"names": ["wire"]}))
        await button(page, "Stop pay").click()
        await button(page, "Stop now").click()
        for row in pay, wire:
            await expect(row).to_contain_text(re.compile(f"Not on every pod.*/{agent.pid}.*Pods: 1/2"))
        await expect(page.locator("#stops")).to_contain_text(re.compile(f"Pods: 1/2.*/{agent.pid}"))
        await expect(look).to_contain_text("PropagatedPods: 2/2")
        await page.get_by_label("Needs attention").check()
        await expect(page.get_by_role("listitem")).to_have_text([re.compile("^pay"), re.compile("^wire")])
        agent.send_signal(signal.SIGCONT)
        await expect(page.get_by_role("listitem")).to_have_count(0)
        await expect(page.locator("#stops")).to_contain_text("Pods: 2/2")


async def test_each_section_reports_its_own_lack(space, page, tmp_path):
    await space.kubectl("create", "role", "viewer", "--verb=get,list,watch", "--resource=tools")
    await space.put(tool("look"))
    async with ui(await person(space, tmp_path, "viewer", "viewer", "Role")) as url:
        await page.goto(url.partition("#")[0])
        await expect(page.locator("#offline")).to_contain_text("Open the link")
        await page.goto(url)
        await expect(page.locator("#queue .error")).to_contain_text('cannot list resource "toolcallapprovals"')
        await page.get_by_role("link", name="Calls").click()
        await expect(page.locator("#calls .error")).to_contain_text("TOOLCRIB_REDIS_URL")
        await page.get_by_role("link", name="Tools").click()
        await expect(page.locator("#tools .error")).to_contain_text('cannot list resource "toolpolicies"')
        await button(page, "Stop look").click()
        await button(page, "Stop now").click()
        await expect(page.locator("dialog .error")).to_contain_text("forbidden")

        conditions = [
            {"type": "Healthy", "status": "False", "message": "It answered 503"},
            {"type": "Propagated", "status": "False", "message": "bot-2 lags"},
        ]
        rollout = {"canary": {"revision": "c4", "percent": 10}, "rolledBack": {"revision": "b4", "message": "Errors"}}
        busy = tool("busy") | {"status": {"conditions": conditions, **rollout}}
        await page.route("**/api/tools?*", lambda route: route.fulfill(json=ToolTable().page([busy], [], "", True, 0)))
        await page.reload()
        for text in "Unhealthy", "503", "bot-2 lags", "Canary on 10%: c4", "Rolled back b4", "Errors":
            await expect(page.get_by_role("listitem")).to_contain_text(text)


def test_the_catalogue_is_searched_and_paged_on_the_server():
    tools = [tool(f"t-{index:03}", group="odd" if index % 2 else "even") for index in reversed(range(120))]
    last = ToolTable().page(tools, [], "ODD t-", False, 500)
    assert (last["found"], last["start"], [row["name"] for row in last["rows"]][::9]) == (60, 50, ["t_101", "t_119"])


@pytest.mark.parametrize("action", ["Deny", "Grant"])
@pytest.mark.parametrize("name", ["mail.send", "mail", "send-mail", alias("mail.send"), "other"])
def test_the_page_and_the_call_path_agree_on_which_policies_select_a_tool(name, action):
    mail = tool("mail", name="mail.send", mcp={"server": "post", "tool": "send-mail"})
    rule = {"action": action} | ({"permissions": ["a"]} if action == "Grant" else {})
    written = policy("p", rule, tools={"names": [name]})
    written["metadata"]["resourceVersion"] = "1"
    state = compile_tool(mail, endpoint=Endpoint(url="http://post.invalid")).state
    selected = Policy(policy_record(written)).selects_tool(state)
    assert selected == (name == "mail.send" or (action == "Deny" and name != "other"))
    assert ToolTable().page([mail], [written], "", False, 0)["rows"][0]["policies"] == ["p"] * selected
