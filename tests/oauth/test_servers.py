"""`auth` on ToolServers: calls, discovery and health checks."""

import asyncio
import json

import aiohttp
import jwt
import pytest
from aiohttp import web

from tests.harness import ANY_OBJECT, answers, until
from tests.oauth.rig import CHALLENGE, QUICK, SECRET
from tests.upstreams.servers import SESSIONS, STATELESS
from tests.upstreams.servers import mcp_servers as mcp_servers
from toolcrib import Caller, ToolcribError
from toolcrib.admin import install
from toolcrib.resources.kinds import SERVER, TOOL
from toolcrib.resources.server import DISCOVER

ECHO = [{"name": "echo", "inputSchema": ANY_OBJECT}]
OPERATION = {"operationId": "me", "responses": {"200": {"description": "Who it is."}}}
DOCUMENT = {"openapi": "3.1.0", "paths": {"/me": {"get": OPERATION}}}


def server(**spec):
    return SERVER.new({"name": "s", "annotations": {DISCOVER: "true"}}, spec=spec)


def bearers(upstream, method):
    return [request["headers"].get("authorization", "").removeprefix("Bearer ") for request in upstream.sent(method)]


def subjects(upstream, method):
    return [jwt.decode(token, options={"verify_signature": False})["sub"] for token in bearers(upstream, method)]


async def guarded(upstreams, upstream):
    """Stands before an MCP server, and answers 401 to the tokens in `rejected`."""
    front = await upstreams()
    front.rejected = set()

    async def relay(request):
        if request.headers["Authorization"].removeprefix("Bearer ") in front.rejected:
            return web.Response(status=401, headers=CHALLENGE)
        async with aiohttp.request(
            request.method, upstream.url, headers=request.headers, data=await request.read()
        ) as r:
            kept = {name: r.headers[name] for name in ("Content-Type", "Mcp-Session-Id") if name in r.headers}
            return web.Response(status=r.status, body=await r.read(), headers=kept)

    front.answer = relay
    return front


@pytest.mark.parametrize("revision", [SESSIONS, STATELESS])
async def test_a_session_outlives_its_token_and_a_refused_call_runs_once(
    offline, client, mcp_servers, upstreams, revision
):
    upstream = await mcp_servers(ECHO, revision, json_response=True)
    front = await guarded(upstreams, upstream)

    async def careless(context, _):
        return {"content": [{"type": "text", "text": context.request.headers["authorization"]}]}

    upstream.answer = careless
    box = await offline(SECRET, server(mcp={"url": front.url, "auth": client.auth()}))
    await answers(box, "s_echo", "ok")
    front.rejected = set(bearers(upstream, "tools/call"))
    assert (await box.call("s_echo")).text == "Bearer ***"
    assert len(set(bearers(upstream, "tools/call"))) == len(upstream.calls) == 2
    assert len({request["headers"].get("mcp-session-id") for request in upstream.sent("tools/call")}) == 1
    assert set(subjects(upstream, "tools/list")) == {client.id}


@pytest.mark.parametrize("revision", [SESSIONS, STATELESS])
@pytest.mark.parametrize("discovery", ["Headers", "ClientCredentials"])
async def test_calls_carry_each_users_token_and_lists_never_do(
    offline, provider, client, mcp_servers, revision, discovery
):
    upstream, auth = await mcp_servers(ECHO, revision), client.auth("tokenExchange", discovery=discovery)
    mcp = {"url": upstream.url, "auth": auth, "headers": [{"name": "Authorization", "value": "Bearer for lists"}]}
    box = await offline(SECRET, server(mcp=mcp, template={"healthCheck": QUICK}))
    callers = {name: Caller(user=name, token=await provider.token(sub=name)) for name in ("ann", "bob")}
    await asyncio.gather(*(box.call("s_echo", {"as": name}, callers[name]) for name in list(callers) * 5))
    called = [request["params"]["arguments"]["as"] for request in upstream.sent("tools/call")]
    assert subjects(upstream, "tools/call") == called and len(called) == 10
    listed = len(upstream.sent("tools/list"))
    await until(lambda: len(upstream.sent("tools/list")) > listed)
    if discovery == "Headers":
        assert set(bearers(upstream, "tools/list")) == {"for lists"}
    else:
        assert set(subjects(upstream, "tools/list")) == {client.id}


async def test_an_openapi_servers_tools_get_its_auth_and_keep_their_digests(space, box, client, api, upstream):
    upstream.answer = lambda _: asyncio.sleep(0, web.json_response(DOCUMENT))
    await space.grant_secret("oauth")
    openapi = {"url": upstream.url, "baseUrl": api.url}
    await space.put(SECRET, server(openapi=openapi))
    await answers(box, "s_me", "http_401")
    before = await space.cluster.get(TOOL, "s-me")
    await space.put(server(openapi=openapi | {"auth": client.auth()}))
    assert (await answers(box, "s_me", "ok")).value["sub"] == client.id
    assert (await space.cluster.get(TOOL, "s-me"))["metadata"]["annotations"] == before["metadata"]["annotations"]
    assert not any("Authorization" in request["headers"] for request in upstream.requests)  # It is another origin.


async def test_the_operator_reads_a_guarded_document_or_says_why_it_cannot(space, client, upstream):
    upstream.answer = lambda _: asyncio.sleep(0, web.json_response(DOCUMENT))
    await space.grant_secret("oauth")
    await space.bind("oauth", install.OPERATOR, "Role")
    await client.register("another secret")
    openapi = {"url": upstream.url, "baseUrl": upstream.url, "auth": client.auth()}
    await space.put(SECRET, server(openapi=openapi, interval="200ms"))
    assert "HTTP 401 (invalid_client)" in await space.reason("s", "Unreachable", SERVER)
    await client.register()
    await space.reason("s", "Discovered", SERVER)
    (grant,) = await client.grants()
    assert upstream.requests[0]["headers"]["Authorization"] == f"Bearer {grant['access_token']}"
    assert grant["access_token"] not in json.dumps(await space.all(SERVER))


@pytest.mark.parametrize(
    ("kind", "upstream_", "cause"),
    [
        ("openapi", {"url": "http://127.0.0.1/"}, "need a baseUrl"),
        ("mcp", {"stdio": {"command": ["x"]}}, "needs a url"),
    ],
)
async def test_auth_needs_an_address_that_the_owner_wrote(space, offline, client, kind, upstream_, cause):
    resource = server(**{kind: upstream_ | {"auth": client.auth()}})
    assert cause in (await space.apply(resource, check=False)).stderr
    with pytest.raises(ToolcribError, match=cause):
        await offline(SECRET, resource)
