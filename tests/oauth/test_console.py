"""People connect and revoke their accounts in a browser, and real gateways call with them."""

import asyncio
import random
import socket

import aiohttp
import pytest
import uvicorn
from playwright.async_api import expect
from yarl import URL

from tests import oidc
from tests.admin.pages import button
from tests.admin.people import person
from tests.browser import faults_found_by_axe
from tests.browser import page as page
from tests.chart.chart import helm
from tests.gateway import rig
from tests.harness import until
from tests.oauth.rig import CLIENT_SECRET, SECRET
from tests.toolbox.test_audit import stream
from toolcrib.admin import connections
from toolcrib.admin.connections import Connector, Link
from toolcrib.admin.local.home import GATEWAY
from toolcrib.admin.page.console import server
from toolcrib.admin.page.console.provider import Provider
from toolcrib.clients.kubernetes.cluster import Cluster
from toolcrib.clients.oidc import Issuer, Naming
from toolcrib.core.errors import ToolcribError
from toolcrib.resources.auth import Auth
from toolcrib.resources.connection import CONNECTION, connection_name


@pytest.fixture
async def account(space, tmp_path):
    """A client of the API server with the rights that the chart gives the console."""
    await space.apply(SECRET)
    console = {
        "enabled": True,
        "url": "https://console.example",
        "oidc": {"issuer": "https://a.example", "clientId": "c"},
    }
    values = {"namespaces": [space.name], "clusterWide": False, "gateway": {"enabled": True}, "console": console}
    values["perNamespace"] = {space.name: {"secrets": {"console": ["oauth"]}}}
    only = (f"--show-only=templates/{name}.yaml" for name in ("console-access", "connections", "tool-secrets"))
    access = (await helm("template", values, f"--namespace={space.name}", *only)).stdout
    await space.kubectl("apply", "-f", "-", stdin=access)
    kubeconfig = (await person(space, tmp_path, "toolcrib-console", "toolcrib-console")).kubeconfig
    async with Cluster(kubeconfig, namespace=space.name) as cluster:
        yield cluster


@pytest.fixture
async def console(space, account, client):
    """The console's origin. People sign in to it at a provider of its own."""
    listener = socket.create_server(("127.0.0.1", 0))
    origin = f"http://127.0.0.1:{listener.getsockname()[1]}"
    await client.register(redirect_uris=[f"{origin}/connected/{space.name}"])
    with oidc.running() as company:
        await company.add_client("console", client_secret="s", redirect_uris=[f"{origin}/auth/callback"])
        naming = Naming(company.issuer, "sub", "-", "groups", "")
        sign_in = Provider(Issuer(company.issuer, None, 900), naming, "console", "s", ["openid"])
        async with server.console(account, [space.name], origin, sign_in, 3600) as app:
            served = uvicorn.Server(uvicorn.Config(app, lifespan="off", log_config=None, access_log=False))
            running = asyncio.create_task(served.serve([listener]))
            yield origin
            served.should_exit = served.force_exit = True
            await running


async def visit(page, provider, name, url):
    """Opens a page of the console in a browser that nobody has signed in to."""
    await page.goto("about:blank")
    await page.context.clear_cookies()
    await page.goto(url)
    await provider.sign_in(page, name)


async def test_two_people_connect_and_a_thousand_calls_each_carry_the_right_token(
    space, provider, client, api, console, page
):
    await provider.change(ttl=2)
    await space.put(api.tool(client.auth("user", revocationUrl=f"{provider.issuer}/token/revocation")))
    await space.bind("toolcrib-connections", GATEWAY)
    await space.grant_secret("oauth")
    await space.bind("oauth", GATEWAY, "Role")
    await space.bind("toolcrib-connection-admin", "admin")
    tokens = {name: await provider.token(sub=name, aud="tools", groups=["staff"], exp=2**32) for name in ("ann", "bob")}
    options = f"--oidc-issuer={provider.issuer}", "--oidc-audience=tools", "--oidc-required-group=staff"
    options += "--oidc-user-prefix=-", f"--console-url={console}"
    results = []
    async with rig.program(space, *options) as one, rig.program(space, *options) as two:

        async def call(gateway, user, **arguments):
            results.append(result := await gateway.post(tokens[user], "calls", name="t", arguments=arguments))
            return result

        links = {user: (await call(one, user))["value"]["url"] for user in tokens}
        await visit(page, provider, "bob", links["ann"])
        await expect(page.locator("main").get_by_role("alert")).to_contain_text("This link is not for bob")
        await expect(button(page, "Continue")).to_have_count(0)
        for user, link in links.items():
            await visit(page, provider, user, link)
            await expect(page.locator("main")).to_contain_text(f"act as you at {api.url}")
            assert await faults_found_by_axe(page) == []
            await button(page, "Continue").click()
            await page.wait_for_url(f"{provider.issuer}/**")
            await provider.sign_in(page, f"{user} at the API")
            await expect(page.locator("main")).to_contain_text("is connected")
        assert await faults_found_by_axe(page) == []

        async def refreshes():
            grants = await client.grants(grant_type="refresh_token")
            return min(sum(grant["user"] == f"{user} at the API" for grant in grants) for user in tokens)

        rng, made = random.Random(0), 0
        while made < 1000 or await refreshes() < 3:
            turns = [(rng.choice((one, two)), rng.choice(list(tokens))) for _ in range(20)]
            answers = await asyncio.gather(*(call(*turn) for turn in turns))
            assert [(each["value"] or each)["sub"] for each in answers] == [f"{who} at the API" for _, who in turns]
            made += len(turns)
        assert len(api.ran) == made
        assert (await call(one, "ann", status=500))["reason"] == "http_500"
        stored = (await space.kubectl("get", "toolcrib,toolconnections,events,configmaps", "-o", "yaml")).stdout

        async def stopped(user):
            return {(await call(gateway, user))["reason"] for gateway in (one, two)} == {"sign_in_needed"}

        await provider.change(ttl=600)
        rows, bobs = page.locator("tbody tr"), URL(links["bob"]).name
        await visit(page, provider, "ann", f"{console}/connections")
        await expect(rows).to_have_count(1)
        await expect(rows).to_contain_text("ann")
        assert await faults_found_by_axe(page) == []
        refused = await page.request.post(f"{console}/api/connections/{space.name}/{bobs}", headers={"Origin": console})
        assert refused.status == 403 and '"delete"' in (await refused.json())["error"]
        await button(page, f"Revoke your connection to {api.url}").click()
        await button(page, "Revoke").click()
        await expect(rows).to_have_count(0)
        await until(lambda: stopped("ann"))
        assert (await call(two, "bob"))["status"] == "ok"
        await visit(page, provider, "admin", f"{console}/connections")
        await button(page, f"Revoke bob's connection to {api.url}").click()
        await button(page, "Revoke").click()
        await expect(page.locator("dialog")).to_have_count(0)
        await until(lambda: stopped("bob"))
        logs = one.process.log.read_text() + two.process.log.read_text()

    grants = await client.grants()
    asked = {"client_id": client.id, "client_secret": CLIENT_SECRET, "token": grants[-1]["refresh_token"]}
    async with aiohttp.request("POST", f"{provider.issuer}/token/introspection", data=asked) as response:
        assert await response.json() == {"active": False}
    planted = [grant[kind] for grant in grants for kind in ("access_token", "refresh_token")]
    places = {"results": str(results), "resources": stored, "logs": logs, "audit": str(await stream(space))}
    for place, text in places.items():
        assert len(text) > 1000 and not any(each in text for each in (*planted, *tokens.values(), "PLANTED")), place


async def test_only_whoever_began_can_finish_and_only_in_time(space, account, client, api, monkeypatch):
    auth, back = client.auth("user"), "http://127.0.0.1/back"
    await client.register(redirect_uris=[back])
    await space.put(api.tool(auth))
    link = Link(connection_name(Auth.read(auth).user, api.url, "ann", None), "t", None)
    ann, bob = Connector(account, "ann"), Connector(account, "bob")
    first, second = [await client.authorize("ann", await ann.begin(link, back)) for _ in range(2)]
    with pytest.raises(ToolcribError, match="bob did not begin"):
        await bob.finish(first["state"], first["code"], back)
    with pytest.raises(ToolcribError, match="invalid_grant"):  # The code fits only its own PKCE verifier.
        await ann.finish(first["state"], second["code"], back)
    for limit, refusal in ("STATE_SECONDS", "last 10 minutes"), ("MAX_PER_USER", "limit of 0"):
        with monkeypatch.context() as patch, pytest.raises(ToolcribError, match=refusal):
            patch.setattr(connections, limit, 0)
            await ann.finish(first["state"], first["code"], back)
    await space.put(api.tool(client.auth("user", tokenUrl=api.url)))
    with pytest.raises(ToolcribError, match="the tool has changed"):
        await ann.finish(first["state"], first["code"], back)
    assert not api.requests and not await space.all(CONNECTION)
    await space.put(api.tool(auth))
    for _ in range(2):  # Connecting again replaces the connection.
        given = await client.authorize("ann", await ann.begin(link, back))
        await ann.finish(given["state"], given["code"], back)
    assert len(await space.all(CONNECTION)) == 1
