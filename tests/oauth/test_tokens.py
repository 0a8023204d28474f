"""Client credentials and token exchange, on `http` Tools."""

import asyncio
import copy
import dataclasses
import pickle

import pytest
from aiohttp import web

from tests.gateway import rig
from tests.harness import answers, names, policy, publish, secret, tool, until
from tests.oauth.rig import CLIENT_SECRET, QUICK, SECRET
from toolcrib import Caller, ToolcribError
from toolcrib.clients.oauth import credential, exchange, tokens
from toolcrib.gateway.auth.oidc import People, Provider
from toolcrib.resources import yamltext


async def together(box, count, name="t", caller=None):
    return await asyncio.gather(*(box.call(name, {}, caller) for _ in range(count)))


async def person(provider, name, **claims):
    return Caller(user=name, token=await provider.token(sub=name, aud="agent", **claims))


def test_a_callers_token_is_in_nothing_that_shows_or_stores_the_caller():
    caller = Caller(user="ann", token="PLANTED")
    assert "PLANTED" not in f"{caller!r} {dataclasses.asdict(caller)} {pickle.dumps(caller)}"
    assert dataclasses.replace(caller, agent="bot").token == copy.deepcopy(caller).token == "PLANTED"
    assert caller == Caller(user="ann", token="PLANTED") != Caller(user="ann", token="other")


@pytest.mark.parametrize("method", ["Basic", "Post"])
async def test_calls_and_tools_share_one_request_for_a_token(offline, client, api, method):
    await client.register(token_endpoint_auth_method=f"client_secret_{method.lower()}")
    auth = client.auth(clientAuthentication=method)
    box = await offline(SECRET, api.tool(auth), api.tool(auth, "other"))
    for result in [*await together(box, 30), await box.call("other")]:
        assert result.value == {"sub": client.id, "scope": "read", "query": {}, "token": "***"}
    assert len(await client.grants()) == 1


async def test_a_token_is_replaced_before_it_expires(offline, provider, client, api):
    await provider.change(ttl=1)
    box = await offline(SECRET, api.tool(client.auth()))

    async def replaced():
        assert (await box.call("t")).status == "ok"
        return len(set(api.tokens)) == 2

    await until(replaced)
    assert len(api.requests) == len(api.ran) > 2


@pytest.mark.parametrize(
    ("method", "challenged", "repeated"), [("GET", False, True), ("POST", True, True), ("POST", False, False)]
)
async def test_after_a_401_a_call_is_repeated_only_if_it_did_not_run(
    offline, client, api, method, challenged, repeated
):
    box = await offline(SECRET, api.tool(client.auth(), method=method))
    await box.call("t")
    api.rejected, api.challenge = set(api.tokens), api.challenge if challenged else {}
    result = await box.call("t")
    assert (result.reason, len(api.requests)) == (("ok", 3) if repeated else ("http_401", 2))
    assert not any(token in result.text for token in api.tokens)
    assert (await box.call("t")).status == "ok" and len(await client.grants()) == 2


async def test_an_upstream_that_refuses_every_token_does_not_flood_the_provider(offline, client, api, monkeypatch):
    monkeypatch.setattr(credential, "PAUSE_SECONDS", 600)
    box, api.rejected = await offline(SECRET, api.tool(client.auth())), {"all"}
    assert {result.reason for _ in range(3) for result in await together(box, 10)} == {"http_401"}
    assert len(await client.grants()) == 2


async def test_a_tool_that_is_disabled_after_its_401_is_not_called_again(offline, client, upstream):
    resource = {"url": upstream.url, "auth": client.auth()}
    box = await offline(SECRET, tool("t", http=resource))

    async def refuse(_):
        publish(box, tool("t", http=resource, enabled=False))
        return web.Response(status=401)

    upstream.answer = refuse
    assert (await box.call("t")).reason == "disabled" and len(upstream.requests) == 1


async def test_an_edit_gets_no_token_from_before_it(offline, client, api, apis):
    box, elsewhere = await offline(SECRET, api.tool(client.auth())), await apis()
    await box.call("t")
    publish(box, elsewhere.tool(client.auth()))
    await box.call("t")
    publish(box, api.tool(client.auth(scopes=["write"])))
    assert (await box.call("t")).value["scope"] == "write"
    assert len({*api.tokens, *elsewhere.tokens}) == 3


async def test_no_redirect_takes_a_token_or_the_secret_elsewhere(offline, client, api, upstreams):
    redirecting = await upstreams()

    async def redirect(request):
        return web.Response(status=307, headers={"Location": "/again" if request.method == "POST" else api.url})

    redirecting.answer = redirect
    moved = tool("moved", http={"url": redirecting.url, "auth": client.auth()})
    box = await offline(SECRET, moved, api.tool(client.auth(tokenUrl=redirecting.url)))
    assert [(await box.call(name)).reason for name in ("moved", "t")] == ["redirect", "token"]
    assert not api.requests and len(redirecting.requests) == 2


@pytest.mark.parametrize("grant", ["clientCredentials", "tokenExchange"])
async def test_a_failing_token_endpoint_makes_the_tool_unhealthy(offline, provider, client, api, upstream, grant):
    await client.register("another secret")
    box = await offline(SECRET, api.tool(client.auth(grant), healthCheck=QUICK | {"url": upstream.url}))
    ann = await person(provider, "ann")
    assert "HTTP 401 (invalid_client)" in (await answers(box, "t", "unhealthy", caller=ann)).text
    assert not api.requests and not any("Authorization" in each["headers"] for each in upstream.requests)
    await client.register()
    await answers(box, "t", "ok", caller=ann)


@pytest.mark.parametrize(
    "answer",
    [
        web.Response(status=500, text=CLIENT_SECRET),
        web.json_response({"error": CLIENT_SECRET, "error_description": CLIENT_SECRET}, status=400),
        web.json_response([CLIENT_SECRET]),
        web.json_response({"access_token": "PLANTED\r\nX-More: 1"}),
        web.json_response({"access_token": "PLANTED", "token_type": "DPoP"}),
        web.json_response({"access_token": "PLANTED" * 3000}),
        web.json_response({"access_token": "PLANTED", "more": "x" * 2**18}),
    ],
)
async def test_a_bad_answer_of_the_token_endpoint_is_not_quoted_or_asked_for_again_at_once(
    offline, client, api, upstream, answer, monkeypatch
):
    monkeypatch.setattr(credential, "PAUSE_SECONDS", 600)
    upstream.answer = lambda _: asyncio.sleep(0, answer)
    box = await offline(SECRET, api.tool(client.auth(tokenUrl=upstream.url)))
    for result in await box.call("t"), await box.call("t"):
        assert (result.status, result.reason) == ("unavailable", "token") and "PLANTED" not in result.text
    assert len(upstream.requests) == 1 and not api.requests


async def test_a_change_to_the_secret_applies_to_the_next_call(offline, client, api, tmp_path):
    box = await offline(SECRET, api.tool(client.auth()))
    await answers(box, "t", "ok")
    (file,) = tmp_path.glob("*.yaml")
    file.write_text(yamltext.dump([secret("oauth", secret="wrong"), api.tool(client.auth())]))
    await answers(box, "t", "token")


async def test_each_caller_gets_a_token_of_their_own_in_exchange(offline, provider, client, api, monkeypatch):
    box = await offline(SECRET, api.tool(client.auth("tokenExchange")))
    # The last two differ in nothing but their tokens.
    callers = {name: await person(provider, name) for name in ("ann", "bob")}
    callers |= {name: Caller(token=await provider.token(sub=name)) for name in ("cy", "di")}
    order = list(callers) * 10
    results = await asyncio.gather(*(box.call("t", {}, callers[name]) for name in order))
    assert [result.value["sub"] for result in results] == order
    assert len(await client.grants()) == 4 and not {each.token for each in callers.values()} & set(api.tokens)
    monkeypatch.setattr(tokens, "MAX_CREDENTIALS", 4)
    for caller in await person(provider, "ed"), callers["di"], callers["ann"]:
        await box.call("t", {}, caller)
    assert len(await client.grants()) == 6  # The one that was used longest ago made way.


async def test_a_gateway_exchanges_the_token_that_it_checked(offline, provider, client, api):
    box = await offline(SECRET, api.tool(client.auth("tokenExchange")))
    token = await provider.token(sub="ann", aud="tools", groups=["staff"])
    async with rig.over(
        box, None, {provider.issuer: People(Provider(provider.issuer, "tools", "staff")).check}
    ) as gateway:
        assert (await gateway.post(token, "calls", name="t"))["value"]["sub"] == "ann"
    assert token not in api.tokens


async def test_a_caller_without_a_good_token_is_denied_and_harms_nobody(offline, provider, client, api, upstream):
    box = await offline(SECRET, api.tool(client.auth("tokenExchange")))
    assert (await box.call("t", {}, Caller(user="ann"))).reason == "caller_unidentified"
    result = await box.call("t", {}, await person(provider, "ann", exp=1))
    assert (result.status, result.reason) == ("denied", "token_refused") and not api.requests


async def test_a_callers_token_goes_only_to_its_issuer_and_is_never_passed_on(
    offline, provider, client, api, upstream, monkeypatch
):
    monkeypatch.setattr(credential, "PAUSE_SECONDS", 0)
    ann = await person(provider, "ann")
    upstream.answer = lambda _: asyncio.sleep(0, web.json_response({"access_token": ann.token}))
    box = await offline(SECRET, api.tool(client.auth("tokenExchange", tokenUrl=upstream.url)))
    for caller in ann, Caller(token="opaque"):
        assert exchange.TRUSTED in (await box.call("t", {}, caller)).text and not upstream.requests
    monkeypatch.setenv(exchange.TRUSTED, upstream.url)
    assert "the caller's own token" in (await box.call("t", {}, ann)).text
    assert len(upstream.requests) == 1 and not api.requests


async def test_an_agents_own_toolbox_does_not_offer_a_tool_that_needs_a_connection(offline, client, api):
    box = await offline(SECRET, api.tool(client.auth("user")))
    result = await box.call("t", {}, Caller(user="ann"))
    assert result.reason == "not_runnable" and "gateway" in result.text and not names(box)


async def test_auth_is_exactly_one_grant(offline, client, api):
    for auth in {}, client.auth() | client.auth("user"):
        with pytest.raises(ToolcribError, match="exactly one of clientCredentials, tokenExchange, user"):
            await offline(SECRET, api.tool(auth))


async def test_a_policy_on_hosts_sees_the_token_endpoint(offline, client, api):
    ban = policy("ban", tools={"hosts": ["localhost"]})
    box = await offline(
        SECRET, ban, api.tool(client.auth()), api.tool(client.auth(tokenUrl="http://localhost"), "other")
    )
    assert names(box) == ["t"]
