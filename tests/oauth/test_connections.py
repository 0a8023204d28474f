"""How gateways use, refresh and lose users' connections. test_console.py has the browser."""

import asyncio
import contextlib
import json
import logging
import time

import aiohttp
import pytest
from aiohttp import web
from mcp.shared.exceptions import MCPError
from mcp_types import URL_ELICITATION_REQUIRED, ElicitResult
from prometheus_client import generate_latest
from yarl import URL

from tests.gateway import rig
from tests.harness import answers, inline, publish, until, with_echo
from tests.oauth.rig import CLIENT_SECRET, QUICK, SECRET, connect_directly
from tests.toolbox.test_audit import spans as spans
from tests.toolbox.test_audit import stream
from toolcrib import Caller, Toolbox
from toolcrib.admin.install import OPERATOR
from toolcrib.admin.local.home import AGENT, GATEWAY
from toolcrib.clients.oauth import credential
from toolcrib.clients.redis import REDIS_URL
from toolcrib.core import clock
from toolcrib.resources.connection import CONNECTION, CONNECTION_KEY
from toolcrib.resources.kinds import APPROVAL

ANN, BOB = Caller(user="ann"), Caller(user="bob")
CONSOLE = "https://console.example.com"


@pytest.fixture
async def gateways(space, monkeypatch):
    """Opens the Toolbox of a gateway, with a gateway's rights."""
    monkeypatch.setattr(credential, "PAUSE_SECONDS", 0)
    monkeypatch.setenv(REDIS_URL, space.system.local.redis_url)
    await space.apply(SECRET)
    await space.grant_secret("oauth")
    for role in "toolcrib-agent", "toolcrib-connections":
        await space.bind(role, GATEWAY)
    await space.bind("oauth", GATEWAY, "Role")
    async with contextlib.AsyncExitStack() as stack:

        async def start():
            box = Toolbox.connect(space.name, "bot", space.system.folder / "gateway.kubeconfig", console_url=CONSOLE)
            return with_echo(await stack.enter_async_context(box))

        yield start


async def granted(client, user):
    """The provider's tokens for a user who has signed in."""
    back = "http://127.0.0.1/back"
    await client.register(redirect_uris=[back])
    asked = {"client_id": client.id, "response_type": "code", "scope": "read", "redirect_uri": back}
    given = await client.authorize(user, URL(client.provider.authorization_url).with_query(asked))
    redeemed = {"grant_type": "authorization_code", "code": given["code"], "redirect_uri": back}
    redeemed |= {"client_id": client.id, "client_secret": CLIENT_SECRET}
    async with aiohttp.request("POST", client.provider.token_url, data=redeemed) as response:
        tokens = await response.json()
    return tokens["access_token"], tokens["refresh_token"]


class Held:
    """Stands before the token endpoint, and keeps each of its answers back until `released`."""

    def __init__(self, upstream, provider):
        self.url, self.requests, self.released = upstream.url, upstream.requests, asyncio.Event()
        self.answered, self.instead, self._provider = 0, None, provider
        upstream.answer = self._answer

    async def _answer(self, request):
        if self.instead:
            return web.Response(status=self.instead)
        headers = {name: request.headers[name] for name in ("Authorization", "Content-Type")}
        async with aiohttp.request(
            "POST", self._provider.token_url, headers=headers, data=await request.read()
        ) as real:
            answer = web.json_response(await real.json(), status=real.status)
        self.answered += 1
        await self.released.wait()
        return answer


@pytest.fixture
async def expired(space, gateways, client, api, upstream):
    """Ann has a connection whose access token is old, and its refresh will be held."""
    held = Held(upstream, client.provider)
    auth = client.auth("user", tokenUrl=held.url)
    await space.put(api.tool(auth, healthCheck=QUICK | {"url": f"{client.provider.issuer}/jwks"}))
    held.name = await connect_directly(space, auth, api.url, "ann", *await granted(client, "ann"), renew_at=1)
    return held


async def test_a_connection_serves_one_user_one_origin_and_one_set_of_settings(space, gateways, client, api, apis):
    auth, elsewhere = client.auth("user"), await apis()
    await space.put(api.tool(auth))
    await connect_directly(space, auth, api.url, "ann", *await granted(client, "ann"))
    box = await gateways()
    assert (await box.call("t", {}, ANN)).value["sub"] == "ann"
    for caller in BOB, Caller(user="ann", tenant="other"):
        result = await box.call("t", {}, caller)
        assert (result.status, result.reason) == ("unavailable", "sign_in_needed")
        assert result.text.endswith(result.value["url"]) and result.value["url"].startswith(f"{CONSOLE}/connect/")
    for caller in Caller(), Caller(user="system:serviceaccount:a:b"):
        assert (await box.call("t", {}, caller)).reason == "caller_unidentified"
    for edited in elsewhere.tool(auth), api.tool(client.auth("user", tokenUrl=elsewhere.url)):
        publish(box, edited)
        assert (await box.call("t", {}, ANN)).reason == "sign_in_needed"
    assert len(api.requests) == 1 and not elsewhere.requests


async def test_tokens_open_under_no_other_name_and_agents_cannot_touch_them(space, gateways, client, api):
    auth = client.auth("user")
    await space.put(api.tool(auth))
    tokens = await granted(client, "ann")
    anns = await space.cluster.get(CONNECTION, await connect_directly(space, auth, api.url, "ann", *tokens))
    bobs = await connect_directly(space, auth, api.url, "bob", "bob's own")
    await space.cluster.patch(CONNECTION, bobs, {"spec": {"sealed": anns["spec"]["sealed"]}})
    assert (await (await gateways()).call("t", {}, BOB)).reason == "sign_in_needed" and not api.requests
    asks = [(verb, CONNECTION.plural, AGENT) for verb in ("get", "list", "create", "update", "delete")]
    asks += ("get", f"secret/{CONNECTION_KEY}", AGENT), ("create", CONNECTION.plural, GATEWAY)
    asks.append(("get", f"secret/{CONNECTION_KEY}", OPERATOR))
    for verb, what, who in asks:
        assert (await space.kubectl("auth", "can-i", verb, what, "--as", who, check=False)).stdout.strip() == "no"


async def test_replicas_take_turns_with_a_refresh_token(space, gateways, client, expired):
    boxes = [await gateways() for _ in range(3)]
    calls = asyncio.gather(*(box.call("t", {}, ANN) for box in boxes * 3))
    await until(lambda: expired.answered)
    await until(lambda: all("refreshingUntil" in str(box.tokens.connections.cached(expired.name)) for box in boxes))
    await space.kubectl("label", "toolconnection", expired.name, "touched=meanwhile")
    expired.released.set()
    assert [result.value["sub"] for result in await calls] == ["ann"] * 9 and len(expired.requests) == 1


async def test_a_refresh_outlasts_its_call_and_its_gateway_waits_for_it(space, gateways, api, expired):
    box = await gateways()
    call = asyncio.create_task(box.call("t", {}, ANN))
    await until(lambda: expired.answered)
    call.cancel()
    closing = asyncio.create_task(box.tokens.close())
    expired.released.set()
    await closing
    assert "refreshingUntil" not in (await space.cluster.get(CONNECTION, expired.name))["spec"]
    assert (await (await gateways()).call("t", {}, ANN)).status == "ok" and len(expired.requests) == 1


async def test_a_refresh_does_not_bring_back_a_revoked_connection(space, gateways, api, expired):
    call = asyncio.create_task((await gateways()).call("t", {}, ANN))
    await until(lambda: expired.answered)
    await space.kubectl("delete", "toolconnection", expired.name)
    expired.released.set()
    assert (await call).reason == "sign_in_needed" and not api.requests and not await space.all(CONNECTION)


async def test_the_claim_of_a_gateway_that_died_runs_out(space, gateways, expired):
    expired.released.set()
    box, claimed = await gateways(), clock.stamp(2)
    await space.cluster.patch(CONNECTION, expired.name, {"spec": {"refreshingUntil": claimed}})
    assert (await box.call("t", {}, ANN)).status == "ok" and clock.seconds_until(claimed) <= 0


async def test_a_provider_that_is_down_makes_the_tool_unhealthy_and_ends_no_connection(space, gateways, expired):
    expired.released.set()
    box, expired.instead = await gateways(), 503
    assert "HTTP 503" in (await answers(box, "t", "unhealthy", caller=ANN)).text
    assert "HTTP 503" in await space.reason("t", "Unhealthy", of="Healthy")
    expired.instead = None
    await answers(box, "t", "ok", caller=ANN)


async def test_access_that_the_provider_has_ended_gives_a_new_link(space, gateways, client, api):
    auth = client.auth("user")
    await space.put(api.tool(auth))
    await client.register(redirect_uris=["http://127.0.0.1/back"])
    await connect_directly(space, auth, api.url, "ann", "ended", "ended", renew_at=time.time() + 600)
    bobs = await connect_directly(space, auth, api.url, "bob", "ended, with no refresh token")
    box = await gateways()
    for caller in ANN, BOB:
        assert "/connect/" in (await box.call("t", {}, caller)).text
    assert [each["metadata"]["name"] for each in await space.all(CONNECTION)] == [bobs] and len(api.requests) == 2
    await box.call("t", {}, BOB)  # One 401 has not ended his token for good.
    assert len(api.requests) == 3


async def test_the_link_comes_whole_and_before_anyone_is_asked_to_approve(space, gateways, client, api):
    auth, hidden = client.auth("user"), {"sensitive": ["pin"], "parameters": {"properties": {"pin": {}}}}
    await space.put(api.tool(auth, "asks", approval={}), api.tool(auth, **hidden))
    box = await gateways()
    assert "/connect/" in (await box.call("asks", {}, ANN)).text and not await space.all(APPROVAL)
    assert (result := await box.call("t", {"pin": "c"}, ANN)).text.endswith(result.value["url"])
    await connect_directly(space, auth, api.url, "ann", "a token")
    assert (await box.call("asks", {}, ANN)).status == "pending"


async def test_planted_tokens_appear_nowhere(space, gateways, provider, client, api, spans, caplog):
    caplog.set_level(logging.DEBUG)
    grants = {"own": "clientCredentials", "exchanged": "tokenExchange", "granted": "user"}
    await space.put(
        *(api.tool(client.auth(grant), name) for name, grant in grants.items()),
        *(api.tool(client.auth(grant), f"{name}-asks", approval={}) for name, grant in grants.items()),
        inline("boxed", "def execute(ctx): return repr(vars(ctx.caller))"),
    )
    await connect_directly(space, client.auth("user"), api.url, "ann", *await granted(client, "ann"), renew_at=1)
    box, ann = await gateways(), Caller(user="ann", token=await provider.token(sub="ann"))
    results = [await box.call("boxed", {}, ann)]
    assert "ann" in results[0].text and results[0].status == "ok"
    for rejected, arguments in (set(), {}), (set(), {"status": 500}), ({"all"}, {}):
        api.rejected = rejected
        results += [await box.call(name + asks, arguments, ann) for name in grants for asks in ("", "_asks")]
    assert {result.reason for result in results} == {"ok", "approval", "http_500", "http_401"}
    await box.aclose()
    places = {
        "results": repr(results),
        "resources": (await space.kubectl("get", "toolcrib,toolconnections,events,cm,leases", "-o", "yaml")).stdout,
        "logs": "\n".join(record.getMessage() for record in caplog.records),
        "operator": (space.system.folder / "logs/operator.log").read_text(),
        "audit": json.dumps(await stream(space)),
        "metrics": generate_latest().decode(),
        "spans": "".join(span.to_json() for span in spans()),
    }
    issued = [each[kind] for each in await client.grants() for kind in each.keys() & {"access_token", "refresh_token"}]
    assert len(issued) >= 10 and ann.token not in api.tokens
    for place, text in places.items():
        parts = (part[-40:] for token in (*issued, ann.token) for part in token.split(".")[-2:])
        assert len(text) > 100 and not any(part in text for part in (*parts, "PLANTED")), place


@pytest.fixture
async def unconnected(space, gateways, client, api, upstreams):
    """A gateway, and the token of a user who has yet to connect."""
    issuer = rig.Issuer(await upstreams())
    await space.put(api.tool(client.auth("user")))
    async with rig.over(await gateways(), None, issuer.check()) as gateway:
        yield gateway, issuer.token("ann")


@pytest.mark.parametrize("version", [rig.MODERN, rig.LEGACY])
async def test_a_client_without_url_elicitation_gets_the_link_in_the_result(unconnected, version):
    gateway, token = unconnected
    async with gateway.client(token, version) as mcp:
        result = await mcp.call_tool("t", {})
    assert result.is_error and f"{CONSOLE}/connect/" in result.content[0].text


async def test_a_client_is_asked_to_open_the_link_and_its_call_goes_on(space, unconnected, client, api):
    (gateway, token), asked, actions = unconnected, [], ["decline", "accept"]

    async def elicit(_, params):
        asked.append(params)
        return ElicitResult(action=actions.pop(0))

    async with gateway.client(token, rig.MODERN, elicitation_callback=elicit) as mcp:
        assert rig.about(await mcp.call_tool("t", {}))["reason"] == "sign_in_needed"
        call = asyncio.create_task(mcp.call_tool("t", {}))
        await until(lambda: not actions)
        await connect_directly(space, client.auth("user"), api.url, "ann", *await granted(client, "ann"))
        assert (await call).structured_content["sub"] == "ann"
    assert [(each.mode, each.url.startswith(f"{CONSOLE}/connect/")) for each in asked] == [("url", True)] * 2


async def test_a_client_of_2025_gets_the_error_that_asks_it_to_open_the_link(unconnected):
    gateway, token = unconnected
    async with gateway.client(token, rig.LEGACY, elicitation_callback=lambda *_: None) as mcp:
        with pytest.raises(MCPError) as raised:
            await mcp.call_tool("t", {})
    (request,) = raised.value.data["elicitations"]
    assert raised.value.code == URL_ELICITATION_REQUIRED and request["url"].startswith(f"{CONSOLE}/connect/")
