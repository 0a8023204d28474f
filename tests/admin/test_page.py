"""Deciding on calls in a browser."""

import asyncio
import json
import re
import shlex
import signal

import aiohttp
from playwright.async_api import expect

from tests.admin.pages import HOSTILE, SPELLED, always, button, press, section, serving
from tests.admin.pages import site as site
from tests.admin.people import BIG, CAROL, ask, environment, offer_pay, person, running, ui
from tests.browser import page as page
from tests.harness import answers, policy, samples, tool
from tests.relay import Relay
from toolcrib import Caller
from toolcrib.admin import stops
from toolcrib.admin.page.viewer import kubeconfig_user
from toolcrib.clients.kubernetes.cluster import Cluster
from toolcrib.resources.base import STOP_LABEL
from toolcrib.resources.kinds import APPROVAL, POLICY


async def test_only_the_launch_token_at_the_own_host_and_origin_is_answered(space, box):
    await offer_pay(space)
    name = await ask(box)
    decide = f"/api/approvals/{space.name}/{name}"
    decision = {"uid": (await space.cluster.get(APPROVAL, name))["metadata"]["uid"], "verdict": "Approve"}
    command = shlex.split(samples("docs/how-to/ui.md", "sh")[0])[1:]
    async with running(*command, *space.options, env=environment()) as process, aiohttp.ClientSession() as http:
        origin, token = (await process.line("http://")).split("/#token=")
        right = {"Authorization": f"Bearer {token}", "Origin": origin}

        async def status(path, body=None, **changed):
            headers = {key: value for key, value in (right | changed).items() if value}
            async with http.request("POST" if body else "GET", origin + path, json=body, headers=headers) as reply:
                assert "default-src 'none'" in reply.headers["Content-Security-Policy"]
                return reply.status

        for path, body in (decide, decision), (decide, None), ("/api/session", None), ("/api/calls", None):
            for wrong in None, "Bearer wrong", "Bearer é":
                assert await status(path, body, Authorization=wrong) == 401
            for wrong in "http://evil.example", "null", "http://127.0.0.1:1":
                assert await status(path, body, Origin=wrong) == 403
            assert await status(path, body, Host="evil.example", Origin="http://evil.example") == 403
        assert await status(decide, decision, Origin=None) == 403
        assert await status("/", Host="evil.example") == 403
        assert await status("/api/tools/kube-system") == 404
        assert await status(decide, decision | {"uid": None}) == 400
        assert await status(decide, decision | {"uid": "another"}) == 422
        assert not (await space.cluster.get(APPROVAL, name))["spec"].get("decisions")
        assert await status(decide, decision) == 200
        process.send_signal(signal.SIGINT)
        assert b"Traceback" not in await process.stdout.read()


async def test_a_person_approves_edits_and_denies_and_an_edit_shows_as_what_ran(space, box, page):
    await offer_pay(space)
    hostile = await ask(box, to=HOSTILE, amount=BIG)
    async with ui(space, space.system.local.redis_url) as url:
        await page.goto(url)
        await expect(page.locator("article .fields")).to_have_text(f"To{SPELLED}Amount{BIG}")
        assert await page.locator("main img").count() == 0
        assert page.url.endswith(f"/approvals/{space.name}/{hostile}")
        await button(page, "Approve").click()
        assert (await box.resume(hostile, CAROL, wait=20)).value["to"] == HOSTILE

        edited = await ask(box, to="edit" + HOSTILE, amount=400, pin=4321)
        await page.locator(".row", has_text="edit").click()
        await button(page, "Edit").click()
        await expect(page.locator(".form label")).to_have_count(2)
        for wrong, cause in ('25, "to": "b"', "Amount: write a number"), ("0", "amount: got 0"):
            await page.get_by_label("Amount").fill(wrong)
            await button(page, "Approve edit").click()
            await expect(page.locator(".footer .error")).to_contain_text(cause)
        await page.get_by_label("Amount").fill("25")
        await button(page, "Approve edit").click()
        ran = await box.resume(edited, CAROL, wait=20, arguments={"pin": 4321})
        assert ran.value == {"to": "edit" + HOSTILE, "amount": 25, "pin": 4321}
        await expect(page.locator("article .changed")).to_have_text("Amount25Edited. It was 400")

        await ask(box, to="deny")
        await expect(page.locator(".row")).to_contain_text(["deny"])
        await press(page, "j", "Enter")
        await expect(button(page, "Deny")).to_be_enabled()
        await press(page, "Tab", *"Not now", "Tab", "Tab", "Tab", "Enter")
        denied = page.url.rpartition("/")[2]
        assert "admin: Not now" in (await box.resume(denied, CAROL, wait=20)).text

        await page.get_by_role("button", name="History").click()
        row = page.locator(".row", has_text="Edited")
        await expect(row).to_contain_text(re.compile("Succeeded.*amount 25 "))
        await expect(row).not_to_contain_text("400")
        await section(page, "Calls").click()
        await page.get_by_label("Status").select_option("pending")
        await expect(page.locator(".records summary", has_text="edit")).to_have_text([re.compile("amount 25 .*Edited")])


async def test_the_form_keeps_what_was_not_touched_and_falls_back_to_json(space, box, page, site):
    properties = {
        "id": {"type": "integer", "title": "Ledger entry"},
        "speed": {"$ref": "#/$defs/speed"},
        "urgent": {"type": "boolean"},
        "lines": {"type": "array", "items": {"type": "object", "properties": {"unit_price": {"type": "number"}}}},
        "note": {"anyOf": [{"type": "string"}, {"type": "null"}]},
    }
    schema = {"type": "object", "properties": properties, "$defs": {"speed": {"enum": ["slow", "fast"]}}}
    await space.put(tool("book", parameters=schema, approval={}))
    sent = {"id": BIG, "speed": "slow", "urgent": False, "lines": [{"unit_price": 1.5}]}
    name = (await answers(box, "book", "pending", sent, CAROL)).approval
    await page.goto(f"{site}/approvals/{space.name}/{name}")
    await expect(page.locator("article .fields").first).to_contain_text(f"Ledger entry{BIG}Lines1Unit price1.5")
    await button(page, "Edit").click()
    await page.get_by_label("Speed").select_option(label="fast")
    await page.get_by_label("Urgent").select_option(label="Yes")
    await page.get_by_label("Note").fill('a "word"')
    await button(page, "Edit as JSON").click()
    editor = page.get_by_label("Edited arguments")
    await editor.fill((await editor.input_value()).replace("1.5", "2.5"))
    await button(page, "Approve edit").click()
    changes = {"speed": "fast", "urgent": True, "note": 'a "word"', "lines": [{"unit_price": 2.5}]}
    assert (await box.resume(name, CAROL, wait=20)).value == sent | changes


async def test_a_call_that_expired_unused_is_in_the_history_and_calls_says_so(space, box, page, site):
    await offer_pay(space, expiresAfter="4s")
    name = await ask(box)
    await space.cluster.patch(APPROVAL, name, {"spec": {"decisions": {"admin": {"verdict": "Approve"}}}})
    await page.goto(f"{site}/approvals?show=history")
    await expect(page.locator(".row")).to_contain_text("Approved, expired unused")
    await page.reload()
    await expect(page.locator(".row")).to_contain_text("Approved, expired unused")
    await expect(page.locator("article")).to_contain_text("Approved by admin")
    await page.goto(f"{site}/calls?event=call")
    await expect(page.locator(".records summary")).to_contain_text("Approved, expired unused")


async def test_the_queue_holds_only_what_waits_for_me_and_is_filtered_by_any_value(space, box, page, site):
    await offer_pay(space)
    asked = [await ask(box, Caller(user=f"user-{number:02}"), to=f"A-104{number:02}") for number in range(30)]
    await ask(box, Caller(user="admin"), to="my own")
    await page.goto(site)
    await expect(page.locator(".row")).to_have_count(30)
    rows = await page.locator(".row").evaluate_all("rows => rows.map(row => row.href)")
    for key, index in ("j", 1), ("ArrowDown", 2), ("k", 1):
        await press(page, key)
        await expect(page).to_have_url(rows[index])

    await page.locator(".row", has_text="user-00").click()
    await page.get_by_label("Reason").fill("A draft")
    await press(page, "Escape", "/", *"a-10417")
    assert await page.locator("article").count() == 0, "a call that the filter hides could be decided"
    await expect(page.locator(".row")).to_have_count(1)
    await press(page, "Tab", "Enter", "Tab", "Tab")
    await expect(page.locator("article")).to_contain_text(asked[17])
    await expect(button(page, "Approve")).to_be_enabled()
    await press(page, "Enter")
    await space.reaches(asked[17], "Approved")
    assert sum("decisions" in each["spec"] for each in await space.all(APPROVAL)) == 1
    await page.get_by_label("Filter approvals").fill("")
    await page.locator(".row", has_text="user-00").click()
    await expect(page.get_by_label("Reason")).to_have_value("A draft")

    for name in {*asked[2:]} - {asked[17]}:
        await space.cluster.patch(APPROVAL, name, {"spec": {"decisions": {"admin": {"verdict": "Approve"}}}})
    await expect(page.locator(".row")).to_have_count(2)
    await expect(page.locator(".tabs button")).to_have_text(["For me 2", "For others 1", "History 28"])
    await expect(page).to_have_title(re.compile(r"^\(2\)"))


async def test_approving_other_arguments_than_someone_else_did_needs_a_second_word(space, box, page, site):
    await space.approvers("dave")
    await offer_pay(space, count=2)
    name = await ask(box, amount=400)
    await page.goto(site)
    await expect(button(page, "Approve")).to_be_enabled()
    await page.route("**/api/session?*", lambda _: None)  # The page has not heard of the edit when Approve is pressed.
    await space.decide(name, "dave", arguments='{"to": "a", "amount": 25}')
    await button(page, "Approve").click()
    await expect(page.get_by_role("dialog")).to_contain_text("dave approved different arguments")
    assert list((await space.cluster.get(APPROVAL, name))["spec"]["decisions"]) == ["dave"]
    await button(page, "Approve anyway").click()
    await expect(page.locator("article")).to_contain_text("It runs only if 2 people approve the same ones")


async def test_on_a_phone_no_button_moves_no_draft_is_lost_and_back_goes_to_the_list(space, box, page, tmp_path):
    alice = await person(space, tmp_path, "alice")
    await space.approvers("bob", "dave")
    await offer_pay(space, count=2)
    other, name = await ask(box, to="other"), await ask(box, to="mine" + "x" * 2000)
    await page.set_viewport_size({"width": 375, "height": 740})
    async with ui(alice) as url:
        await page.goto(url)
        await page.locator(".row", has_text="mine").click()
        await expect(page.locator(".row").first).to_be_hidden()
        await expect(button(page, "Deny")).to_be_enabled()
        assert await button(page, "Approve").is_disabled(), "the amount is out of sight"
        await page.get_by_text("Details").scroll_into_view_if_needed()
        await expect(button(page, "Approve")).to_be_enabled()
        await page.go_back()
        await page.locator(".row", has_text="mine").click()

        await button(page, "Edit").click()
        editor = page.get_by_label("Amount")
        await editor.fill("12.")
        place = await button(page, "Approve edit").bounding_box()
        await space.decide(other, "bob", "Deny")
        await space.decide(name, "dave", reason="long " * 50, arguments=json.dumps({"to": "d", "amount": BIG}))
        await expect(button(page, "Approve this edit")).to_have_count(1)
        await space.decide(name, "bob", arguments="not JSON")
        await expect(button(page, "Approve this edit")).to_have_count(2)
        assert await button(page, "Approve edit").bounding_box() == place
        await expect(editor).to_be_focused()
        await expect(editor).to_have_value("12.")
        assert await page.locator(".body").evaluate("it => it.scrollWidth <= innerWidth")
        await button(page, "Approve this edit").first.click()
        assert (await box.resume(name, CAROL, wait=20)).value == {"to": "d", "amount": BIG}


async def test_the_same_keys_reach_the_same_button_however_soon_they_are_pressed(space, box, page, site):
    await offer_pay(space)
    await ask(box, to="first")
    own, slow = await ask(box, Caller(user="admin"), to="own"), await ask(box, to="slow")
    decisions = []
    await page.clock.install()
    page.on("request", lambda request: request.method == "POST" and decisions.append(request))
    await page.goto(site)
    await page.locator(".row", has_text="first").click()
    await expect(button(page, "Approve")).to_be_enabled()
    await page.clock.pause_at(await page.evaluate("Date.now() / 1000 + 5"))  # Only the test ends the half second.
    await press(page, "Escape", "Enter", "Tab", "Tab", "Enter", "Tab")
    await expect(button(page, "Edit")).to_be_focused(timeout=2000)

    await page.route(f"**/api/approvals/*/{slow}?*", lambda _: None)
    await page.locator(".row", has_text="slow").click()
    await page.clock.run_for(1000)
    await press(page, "Tab", "Tab", "Enter", "Tab", "Tab", "Enter")
    await expect(button(page, "Deny")).to_be_focused()

    await page.get_by_role("button", name="For others").click()
    await page.locator(".row", has_text="own").click()
    await expect(page.locator("article")).to_contain_text(own)
    await page.clock.run_for(1000)
    await press(page, "Tab", "Tab", "Enter")
    await expect(button(page, "Approve")).to_be_focused()
    assert not decisions


async def test_a_call_under_a_stop_has_a_banner_and_lifting_one_of_two_stops_ends_well(space, box, page, site):
    await offer_pay(space)
    name = await ask(box)
    await space.cluster.patch(APPROVAL, name, {"spec": {"decisions": {"admin": {"verdict": "Approve"}}}})
    await page.goto(f"{site}/approvals/{space.name}/{name}")
    await expect(page.locator(".standing")).to_contain_text("It runs when the agent resumes it")
    # An approval does not record its caller's groups, so this stop cannot cancel it before it is resumed.
    stop = policy("interns", callers={"groups": ["interns"]})
    stop["metadata"]["labels"] = {STOP_LABEL: "true"}
    stop = await space.cluster.create(POLICY, stop)
    await expect(page.locator("article")).to_contain_text("An emergency stop covers this tool")
    await expect(page.locator(".standing")).to_have_text("Approved")
    await space.cluster.delete(POLICY, stop, as_read=False)

    await section(page, "Tools").click()
    await button(page, "Stop pay").click()
    await page.keyboard.type("It pays twice\n")
    assert "It pays twice" in (await answers(box, "pay", "denied", {"to": "z", "amount": 1})).text
    await button(page, "Stop all tools").click()
    await button(page, "Stop now").click()
    await expect(page.get_by_role("dialog")).to_have_count(0)
    await page.goto(f"{site}/approvals/{space.name}/{name}")
    await expect(page.locator("#stops")).to_contain_text("Emergency stop: all tools. By admin.")
    await expect(page.locator(".standing")).to_contain_text("Cancelled")
    await expect(button(page, "Approve")).to_be_hidden()

    await button(page, "Lift stop on all tools").click()
    await expect(page.get_by_role("dialog")).to_contain_text("The stop on pay stays.")
    await button(page, "Lift stop").click()
    await expect(page.get_by_role("dialog")).to_have_count(0)
    await expect(page.locator("#stops b").first).to_have_text("Emergency stop: pay.")
    await stops.enable(space.cluster, stops.Target("tool", "pay"))
    await expect(page.locator("#stops")).to_be_empty()


class Outage(Relay):
    """A network on which the API server can be made to refuse every connection."""

    away = False

    def cut(self):
        self.away = True
        for end in self._ends:
            end.close()

    async def _serve(self, reader, writer):
        return writer.close() if self.away else await super()._serve(reader, writer)


async def test_the_page_is_offline_while_the_api_server_is_away_and_then_recovers(space, box, page, tmp_path):
    await offer_pay(space)
    await ask(box, to="first")
    second = await ask(box, to="second")
    async with (
        Outage.before(space.system.kubeconfig, tmp_path / "relayed") as network,
        Cluster(tmp_path / "relayed") as cluster,
        serving(cluster, [space.name], always(await kubeconfig_user(cluster))) as origin,
    ):
        await page.goto(origin)
        await expect(button(page, "Approve")).to_be_enabled()
        network.cut()
        await expect(page.locator("#link")).to_have_text("Offline")
        assert await button(page, "Approve").is_disabled()
        await page.locator(".row", has_text="second").click()
        await expect(page.locator("article")).to_contain_text("The Kubernetes API server is not answering")
        network.away = False
        await expect(page.locator("#link")).to_have_text("Live")
        await expect(page.locator("article")).to_contain_text(second)
        await expect(page.locator(".error:visible, #offline:visible")).to_have_count(0)
        await expect(button(page, "Approve")).to_be_enabled()


async def test_a_link_opens_in_a_new_tab_and_says_so_if_its_call_is_gone_or_replaced(space, box, page):
    await offer_pay(space)
    name = await ask(box)
    async with ui(space) as url:
        address = f"{url.partition('/#')[0]}/approvals/{space.name}/{name}"
        await page.goto(address)
        await expect(page.locator("#offline")).to_contain_text("Open the link")
        await page.goto(url)
        tabs = await asyncio.gather(*(page.context.new_page() for _ in range(7)))
        await asyncio.gather(*(tab.goto(address) for tab in tabs))  # A browser has six connections for them all.
        await expect(tabs[-1].locator("article")).to_contain_text(name)
        await asyncio.gather(*(tab.close() for tab in tabs))

        await expect(page.locator("article")).to_contain_text(name)
        await space.cluster.delete(APPROVAL, await space.cluster.get(APPROVAL, name), as_read=False)
        await expect(page.locator("article")).to_contain_text("Look for it under Calls")
        assert await ask(box) == name
        await expect(page.locator("article")).to_contain_text("its name now belongs to another")
        await expect(button(page, "Approve")).to_be_hidden()
        await section(page, "Calls").click()
        await expect(page.locator("main .error")).to_contain_text("TOOLCRIB_REDIS_URL")
