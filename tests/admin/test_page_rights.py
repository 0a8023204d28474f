"""Each viewer sees and does only what RBAC lets them, though the server's own account may do everything."""

import re
import uuid

import aiohttp
import pytest
from playwright.async_api import expect

from tests.admin.pages import always, button, section, serving
from tests.admin.people import CAROL, PAYMENT, ask, offer_pay, person, ui
from tests.browser import page as page
from tests.harness import Space, answers, policy, tool, until
from toolcrib.admin import stops
from toolcrib.admin.page import viewer as viewers
from toolcrib.admin.page.viewer import signed_in
from toolcrib.approvals.people import Person
from toolcrib.clients.kubernetes.cluster import Cluster
from toolcrib.clients.redis import REDIS_URL
from toolcrib.resources.kinds import APPROVAL, CLUSTER_POLICY, POLICY


@pytest.fixture
async def other(system):
    async with Cluster(system.kubeconfig, namespace=f"t-{uuid.uuid4().hex[:8]}") as cluster:
        await (space := Space(system, cluster)).open()
        yield space


async def test_someone_who_may_not_decide_or_stop_has_no_buttons(space, box, page, tmp_path):
    await offer_pay(space)
    await space.put(tool("look"))
    await stops.disable(space.cluster, stops.Target("tool", "look"))
    await ask(box)
    await space.kubectl("create", "role", "r", "--verb=get,list,watch", "--resource=tools,toolpolicies,tca")
    async with ui(await person(space, tmp_path, "reader", "r", "Role")) as url:
        await page.goto(url)
        await expect(page.locator("#who")).to_contain_text(f"{space.name}:reader")
        await page.get_by_role("button", name="For others 1").click()
        await page.locator(".row").click()
        await expect(page.locator(".note")).to_contain_text("you are not an approver for pay")
        await expect(page.locator("article").get_by_role("button")).to_have_text(["Next call"])
        await section(page, "Tools").click()
        await expect(page.locator("tbody tr")).to_have_count(2)
        await expect(page.locator("#stops")).to_contain_text("look")
        await expect(page.get_by_role("button")).to_have_count(0)
        await section(page, "Servers").click()
        await expect(page.locator("main .error")).to_contain_text('It needs the right "list" on toolservers')


async def test_one_queue_holds_what_waits_for_me_in_every_namespace(space, other, box, page):
    name = f"erin-{space.name}"
    await space.approvers(name)
    await other.bind("toolcrib-viewer", name)
    await other.kubectl("create", "role", "patch", "--verb=patch", "--resource=tca")
    await other.kubectl("create", "role", "pay", "--verb=approve", "--resource=tools", "--resource-name=pay")
    for role in "patch", "pay":
        await other.bind(role, name, "Role")
    await offer_pay(space)
    await offer_pay(other)
    await other.put(tool("wire", approval={}))
    await ask(box)
    async with other.connect() as other_box:
        await ask(other_box)
        await answers(other_box, "wire", "pending")
    async with serving(space.cluster, None, always(signed_in(space.cluster, Person(name), "/sign-out"))) as origin:
        await page.goto(origin)
        await expect(page.locator(".tabs button")).to_have_text(["For me 2", "For others 1", "History 0"])
        for each in space, other:
            await expect(page.locator(".row", has_text=each.name)).to_contain_text("pay")
        picker = page.get_by_label("Namespace")
        await expect(picker.locator("option")).to_have_text(["All namespaces", *sorted([space.name, other.name])])
        await picker.select_option(other.name)
        await expect(page).to_have_url(re.compile(f"/approvals/{other.name}"))
        await expect(page.locator(".row")).to_have_count(1)
        await page.route("**/sign-out", lambda route: route.fulfill(json={"location": "/static/icon.svg"}))
        await button(page, "Sign out").click()
        await expect(page).to_have_url(f"{origin}/static/icon.svg")


async def test_only_the_group_is_offered_a_call_and_it_sees_the_facts(space, box, page, tmp_path):
    await space.approvers("fay", "gus")
    rule = {"action": "RequireApproval", "approval": {"groups": ["finance"]}}
    variables = [{"name": "with_fee", "expression": "{'total': args.amount + 2}", "show": True}]
    await space.put(
        policy("money", rule, variables=variables), tool("pay", parameters=PAYMENT, requiredPolicies=["money"])
    )
    name = await ask(box)
    account = await person(space, tmp_path, "console", "toolcrib-viewer")
    await space.kubectl("create", "role", "vouch", "--verb=patch,vouch", "--resource=tca")
    await space.bind("vouch", account.name, "Role")
    await space.kubectl(
        "create", "clusterrolebinding", space.name, "--clusterrole=system:auth-delegator", "--user", account.name
    )
    outsider, member = (signed_in(space.cluster, each) for each in (Person("gus"), Person("fay", ("finance",))))
    looking = [outsider]

    async def identify(_):
        return looking[-1]

    async with Cluster(account.kubeconfig) as cluster, serving(cluster, [space.name], identify) as origin:
        await page.goto(f"{origin}/approvals/{space.name}/{name}")
        await expect(page.locator(".note")).to_have_text("Only members of finance may approve this call.")
        await expect(button(page, "Deny")).to_be_enabled()
        assert await button(page, "Approve").is_disabled()
        await expect(page.locator(".tabs button")).to_contain_text(["For me 0", "For others 1"])
        looking.append(member)
        await page.reload()
        await expect(page.locator("article .fields").first).to_have_text("With feetotal7")
        await button(page, "Approve").click()
        await expect(page.locator("article")).to_contain_text(f"by fay of finance (vouched for by {account.name})")
    assert (await box.resume(name, CAROL, wait=20)).status == "ok"


async def test_a_cluster_policy_shows_where_it_applies_to_those_who_may_list_it(space, other, page):
    for each in space, other:
        await each.put(tool("look"))
    await space.approvers("fay")
    broken = {"action": "Deny", "when": "args.order =="}
    selector = {"matchLabels": {"kubernetes.io/metadata.name": space.name}}
    wide = CLUSTER_POLICY.new({"name": space.name}, spec={"rules": [broken], "namespaceSelector": selector})
    wide, looking = await space.cluster.create(CLUSTER_POLICY, wide), [await viewers.kubeconfig_user(space.cluster)]

    async def identify(_):
        return looking[-1]

    try:
        async with serving(space.cluster, [space.name, other.name], identify) as origin:
            await page.goto(f"{origin}/tools")
            await expect(page.locator("tbody tr", has_text=other.name)).to_contain_text("ServingNo policies")
            await expect(page.locator("tbody tr", has_text="Broken policy")).to_contain_text("Syntax error")
            await page.get_by_role("link", name="(broken)").click()
            await expect(page.locator("main")).to_contain_text("Deny when args.order ==")
            await section(page, "Policies").click()
            await expect(page.locator("tbody tr", has_text=space.name)).to_contain_text("cluster-wide")
            looking.append(signed_in(space.cluster, Person("fay")))
            await page.go_back()
            await expect(page.locator("main .error")).to_contain_text('"list" on clustertoolpolicies')
            await page.goto(f"{origin}/tools/{space.name}/look")
            await expect(page.locator("main")).to_contain_text("Cluster-wide policies may apply too")
            await expect(page.locator("main")).not_to_contain_text("args.order")
    finally:
        await space.kubectl("delete", "clustertoolpolicy", space.name)


async def test_someone_who_is_signed_out_is_sent_to_sign_in_and_back(space, page):
    async def nobody(_):
        raise viewers.SignedOut("/static/icon.svg")

    async with serving(space.cluster, None, nobody) as origin:
        await page.goto(f"{origin}/approvals/a/b", wait_until="commit")
        await expect(page).to_have_url(f"{origin}/static/icon.svg?next=%2Fapprovals%2Fa%2Fb")


async def test_nothing_of_a_closed_namespace_is_shown_or_done(space, other, monkeypatch):
    monkeypatch.setenv(REDIS_URL, space.system.local.redis_url)
    monkeypatch.setattr(viewers, "TRUSTED_SECONDS", 0.2)
    user = f"erin-{space.name}"
    await space.approvers(user)
    await offer_pay(other)
    await other.put(tool("look"), policy("hidden", tools={"names": ["look"]}))
    await stops.disable(other.cluster, stops.Target("tool", "look"))
    async with other.connect() as box:
        name = await ask(box)
    decision = {"uid": (await other.cluster.get(APPROVAL, name))["metadata"]["uid"], "verdict": "Approve"}
    async with (
        serving(space.cluster, None, always(signed_in(space.cluster, Person(user)))) as origin,
        aiohttp.ClientSession(origin) as http,
    ):

        async def api(path, body=None):
            async with http.request("POST" if body else "GET", f"/api/{path}", json=body) as response:
                return response.status, await response.text()

        async def shows(path, text):
            status, answer = await api(path)
            return status == 200 and text in answer

        async def closed(path):
            return (await api(path))[0] == 403

        lists = "approvals", "tools", "policies", "servers", "canaries", "calls"
        for path in *lists, "approvals?show=others", "session", "namespaces":
            assert other.name not in (await api(path))[1]
        for path in lists:
            assert await closed(f"{path}/{other.name}")
        for path in f"approvals/{other.name}/{name}", f"tools/{other.name}/pay", f"policies/{other.name}/hidden":
            assert await closed(path)
        assert await shows("session", '"version":"0"'), "a change in a closed namespace would show"
        assert (await api("tools/a%3Fb"))[0] == 404

        await other.bind("toolcrib-viewer", user)
        await until(lambda: shows("approvals?show=others", name))
        assert await closed(f"calls/{other.name}") and await closed("calls")
        assert "may not decide" in (await api(f"approvals/{other.name}/{name}", decision))[1]
        for stop in {"kind": "all"}, {"kind": "tool", "name": "look", "lift": True}:
            assert (await api(f"stops/{other.name}", stop))[0] == 403
        assert "decisions" not in (await other.cluster.get(APPROVAL, name))["spec"]
        assert len(await other.all(POLICY)) == 2

        await other.bind("toolcrib-auditor", user)
        await until(lambda: shows("calls", name))
        for role in "viewer", "auditor":
            await other.kubectl("delete", "rolebinding", f"toolcrib-{role}:{user}")
        await until(lambda: closed(f"approvals/{other.name}"))
        await until(lambda: closed("calls"))
