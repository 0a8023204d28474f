"""Signing in and out, and what a person may then do."""

import json
import re

import aiohttp
import pytest
from aiohttp import web
from playwright.async_api import expect
from yarl import URL

from tests.admin.pages import button
from tests.admin.people import CAROL, ask, offer_pay
from tests.browser import faults_found_by_axe
from tests.browser import page as page
from tests.chart.chart import container, render
from tests.console.rig import SECRET, values
from tests.harness import policy, secret, tool, until
from toolcrib import ToolcribError
from toolcrib.admin import stops
from toolcrib.admin.page.console import sessions
from toolcrib.admin.page.console.cookies import Seal
from toolcrib.admin.page.console.server import origin_of
from toolcrib.admin.page.console.sign_in import own_path
from toolcrib.clients.kubernetes.cluster import Cluster
from toolcrib.core.errors import ClusterError
from toolcrib.resources.kinds import APPROVAL, CONFIG_MAP, POLICY

SESSION = "__Host-toolcrib-session"
GRANT = {"rules": [{"action": "Grant", "permissions": ["all"]}]}


async def bind(space, role, *groups):
    await space.kubectl("create", "rolebinding", role, f"--clusterrole={role}", *(f"--group={each}" for each in groups))


async def test_a_notice_leads_a_member_to_approve_once_and_an_outsider_cannot(
    space, box, account, provider, upstream, page, unused_tcp_port
):
    async def accept(_):
        return web.Response()

    url, upstream.answer = f"http://localhost:{unused_tcp_port}", accept  # Another site than the provider's.
    resources = await render(values(space.name, url, provider.issuer))
    console, operator = (container(resources, f"toolcrib-{name}") for name in ("console", "operator"))
    settings = {each["name"]: each["value"] for each in console["env"] if "value" in each}
    link = {each["name"]: each["value"] for each in operator["env"] if each["name"] == "TOOLCRIB_CONSOLE_URL"}
    arguments = *console["args"], "--host=127.0.0.1", f"--port={unused_tcp_port}", *account.options
    await provider.add_client("console", client_secret=SECRET, redirect_uris=[f"{url}/auth/callback"])
    await bind(space, "toolcrib-approver", "oidc:finance", "oidc:sales")

    async def started():
        assert process.returncode is None, process.log.read_text()
        try:
            async with aiohttp.request("GET", f"{url}/healthz") as response:
                return response.ok
        except aiohttp.ClientError:
            return False

    async with space.system.program(*arguments, **settings, TOOLCRIB_OIDC_CLIENT_SECRET=f"{SECRET}\n") as process:
        async with space.system.without("operator"), space.system.operator("-n", space.name, **link):
            await space.apply(secret("toolcrib-webhooks", labelled=False, groups=f"oidc:finance: {upstream.url}"))
            await offer_pay(space, groups=["oidc:finance"])
            name = await ask(box, amount=400)
            notice = json.loads((await until(lambda: upstream.requests))[0]["body"])["text"]
        await until(started, 60)
        await page.goto(address := notice.splitlines()[-1])
        await provider.sign_in(page, "sam")
        await expect(page.locator(".note")).to_contain_text(re.compile("only members of oidc:finance", re.I))
        await expect(page.locator("button:not([aria-disabled=true])", has_text="Approve")).to_have_count(0)
        decision = {"uid": (await space.cluster.get(APPROVAL, name))["metadata"]["uid"], "verdict": "Approve"}
        refused = await page.request.post(address.replace(url, f"{url}/api"), data=decision, headers={"Origin": url})
        assert "only members of oidc:finance" in await refused.text()
        patch = json.dumps({"spec": {"decisions": {"oidc:sam": {"verdict": "Approve"}}}})
        sam = "--as=oidc:sam", "--as-group=oidc:sales"
        refused = await space.kubectl("patch", "tca", name, *sam, "--type=merge", "-p", patch, check=False)
        assert "only members of oidc:finance" in refused.stderr

        await button(page, "Sign out").click()
        await expect(page.get_by_role("heading", name="You are signed out")).to_be_visible()
        assert await faults_found_by_axe(page) == []
        await page.goto(address)
        await provider.sign_in(page, "fay")
        await expect(page.locator("#who")).to_contain_text("oidc:fay")
        await expect(page.locator("article")).to_contain_text("400")
        assert await page.evaluate("document.cookie") == ""
        await button(page, "Approve").click()
        assert (await box.resume(name, caller=CAROL, wait=20)).status == "ok"
        await box.resume(name, caller=CAROL)
        await expect(page.locator("article")).to_contain_text("Succeeded")
    assert [call["amount"] for call in box.ran] == [400]
    ((who, decision),) = (await space.cluster.get(APPROVAL, name))["spec"]["decisions"].items()
    assert (who, decision["vouchedBy"], decision["groups"]) == ("oidc:fay", account.name, ["oidc:finance"])
    assert "Traceback" not in process.log.read_text() and SECRET not in process.log.read_text()


async def test_replicas_share_a_session_until_it_is_signed_out(space, visitor, monkeypatch):
    monkeypatch.setattr(sessions, "TRUSTED_SECONDS", 600)
    fay, copy = visitor(), visitor()
    assert (await fay.send("/api/session")).status == 401
    admitted = await fay.sign_in("fay", "/calls?q=a%20b")
    assert admitted.headers["Location"] == f"{fay.origin}/calls?q=a%20b" and list(fay.cookies) == [SESSION]
    cookie = admitted.cookies[SESSION]
    assert cookie["secure"] and cookie["httponly"] and (cookie["samesite"], cookie["path"]) == ("lax", "/")
    assert [(await fay.viewer())["groups"] for _ in range(2)] == [["oidc:finance", "system:authenticated"]] * 2
    assert "fay" not in str([each["data"] for each in await space.all(CONFIG_MAP, labelSelector=sessions.LABEL)])

    for headers in {}, {"Origin": "null"}, {"Origin": "https://wiki.console.example"}:
        assert (await fay.send("/auth/sign-out", "POST", headers)).status == 403
    assert (await fay.send("/auth/sign-out")).status == 405
    copy.cookies = dict(fay.cookies)
    assert await copy.viewer()
    assert (await fay.send("/auth/sign-out", "POST")).ok and SESSION not in fay.cookies
    stop = f"/api/stops/{space.name}", "POST"
    assert [(await copy.send(*stop, json={"kind": "all"})).status for _ in range(2)] == [401, 401]
    assert URL(await fay.begin()).query["prompt"] == "login"

    await fay.sign_in("fay")
    assert await fay.viewer() and await fay.viewer() and "prompt" not in URL(await fay.begin()).query
    await space.kubectl("delete", "configmaps", "-l", sessions.LABEL)
    monkeypatch.setattr(sessions, "TRUSTED_SECONDS", 0)
    assert not await fay.viewer() and not await fay.viewer()


async def test_a_sign_in_finishes_only_once_and_where_it_began(visitor):
    fay, other = visitor(), visitor()
    tabs = [await fay.begin(f"/tools/{number}") for number in range(7)]
    assert len(fay.cookies) == 5 and URL(tabs[0]).query["code_challenge_method"] == "S256"
    cancelled = await fay.send(await fay.at_provider(tabs[2], cancel=""))
    assert cancelled.status == 403 and "access_denied" in await cancelled.text()
    hostile = await fay.send("/auth/callback", params={"state": URL(tabs[3]).query["state"], "error": "<b>"})
    assert "&lt;b&gt;" in await hostile.text()

    back, theirs = await fay.at_provider(tabs[4], login="fay"), URL(await other.begin()).query["state"]
    assert (await other.send(back)).status == 400
    assert (await other.send(str(URL(back).update_query(state=theirs)))).status == 503  # PKCE
    other_nonce = await fay.send(await fay.at_provider(str(URL(tabs[5]).update_query(nonce="another"))))
    assert "issued for another sign-in" in await other_nonce.text()
    assert "kept for Kubernetes" in await (await other.sign_in("system:admin")).text()
    assert not await other.viewer() and not await fay.viewer()

    back = await fay.at_provider(tabs[6])
    assert (await fay.send(back)).headers["Location"] == f"{fay.origin}/tools/6"
    assert (await fay.send(back)).status == 400
    assert (await fay.sign_in("fay", "//elsewhere.example")).headers["Location"] == f"{fay.origin}/"


async def test_sessions_hold_many_groups_and_are_limited_in_number_and_age(space, visitor, monkeypatch):
    monkeypatch.setattr(sessions, "MOST_FOR_A_PERSON", 2)
    monkeypatch.setattr(sessions, "TRUSTED_SECONDS", 0)
    await (fay := visitor()).sign_in("fay")
    browsers = [visitor() for _ in range(3)]
    for browser in browsers:
        await browser.sign_in("many")
    assert [bool(await each.viewer()) for each in (fay, *browsers)] == [True, False, True, True]
    assert len((await browsers[2].viewer())["groups"]) == 501 and len(browsers[2].cookies[SESSION]) < 400

    stored = await space.all(CONFIG_MAP, labelSelector=sessions.LABEL)
    (mine,) = (each["metadata"]["name"] for each in stored if len(each["data"]["sealed"]) < 1000)
    theirs = next(each["data"] for each in stored if each["metadata"]["name"] != mine)
    seal = await Seal.shared(space.cluster)
    assert await sessions.Sessions(space.cluster, seal, 3600).viewer(mine, fresh=True)
    expired = sessions.Sessions(space.cluster, seal, -1)
    assert not await expired.viewer(mine, fresh=True)
    await space.cluster.patch(CONFIG_MAP, mine, {"data": theirs})
    assert not await fay.viewer()
    await sessions.Sessions(space.cluster, seal, 3600).remove_expired()
    assert len(await space.all(CONFIG_MAP, labelSelector=sessions.LABEL)) == 3
    await expired.remove_expired()
    assert not await space.all(CONFIG_MAP, labelSelector=sessions.LABEL)


async def test_a_stop_is_under_the_persons_name_and_the_account_can_do_little_else(space, visitor, account):
    await space.put(tool("pay"), policy("limits"))
    await bind(space, "toolcrib-author", "oidc:finance")
    fay, sam, path = visitor(), visitor(), f"/api/stops/{space.name}"
    await fay.sign_in("fay")
    await sam.sign_in("sam")
    assert (await sam.send(path, "POST", json={"kind": "all"})).status == 403
    for _ in range(2):
        assert (await fay.send(path, "POST", json={"kind": "all"})).ok
    assert (await space.cluster.get(POLICY, "stop-all"))["metadata"]["annotations"][stops.BY] == "oidc:fay"
    assert (await fay.send(path, "POST", json={"kind": "all", "lift": True})).ok
    for view in "tools", f"tools/{space.name}/pay", "policies", "servers", "canaries", "approvals":
        assert (await fay.send(f"/api/{view}")).ok and (await sam.send(f"/api/{view}")).status == 403

    async with Cluster(account.kubeconfig, namespace=space.name) as cluster:

        async def refused():
            try:
                await cluster.create(CONFIG_MAP, CONFIG_MAP.new({"name": "other"}), dryRun="All")
            except ClusterError as error:
                return "only its sessions" in str(error)

        await until(refused)
        with pytest.raises(ClusterError, match="emergency stops"):
            await cluster.delete(POLICY, await cluster.get(POLICY, "limits"), as_read=False)
        with pytest.raises(ClusterError, match="emergency stops"):
            await cluster.create(POLICY, POLICY.new({"name": "a", "labels": {"toolcrib.dev/stop": "true"}}, spec=GRANT))
    for question in "create tca", "impersonate users", "list secrets", "update tools":
        answer = await space.kubectl("auth", "can-i", *question.split(), f"--as={account.name}", check=False)
        assert answer.stdout.strip() == "no"


@pytest.mark.parametrize("text", ["", "//a.b", "/\\a.b", "/\t/a.b", "https://a.b", "@a.b", "/a\n", "/auth/sign-in"])
def test_next_cannot_leave_the_site(text):
    assert own_path(text) == "/"


def test_the_url_is_an_origin_as_browsers_spell_it():
    assert (
        origin_of("https://Console.Example:443/") == origin_of("https://console.example") == "https://console.example"
    )
    for url in "http://console.example", "https://a.b/console", "console.example", "https://u:p@a.b", "":
        with pytest.raises(ToolcribError, match="must be https://HOST"):
            origin_of(url)
