import asyncio
import base64
import json
import logging
import time

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec

from tests.gateway.rig import account, next_event, signing_key
from tests.harness import Space, names, policy, tool, until
from toolcrib.clients.kubernetes.cluster import Cluster
from toolcrib.core.errors import ToolcribError
from toolcrib.gateway import streams
from toolcrib.gateway.auth import identity, oidc
from toolcrib.gateway.auth.login import Login


@pytest.fixture
def callers(caplog):
    caplog.set_level(logging.INFO, "toolcrib.audit")

    async def of(gateway, token, headers=()):
        """The caller of a call, as the audit trail has it."""
        caplog.clear()
        await gateway.post(token, "calls", headers, name="echo")
        return json.loads((await until(lambda: [r for r in caplog.records if r.name == "toolcrib.audit"]))[0].message)[
            "caller"
        ]

    return of


async def test_a_missing_or_misdirected_token_and_an_account_with_no_role_are_refused(space, gateway):
    good, stray = await account(space), await account(space, "stray", audience="toolcrib:other")
    cluster_token = await account(space, "plain", audience="https://kubernetes.default.svc")
    idle, altered = await account(space, "idle", role=False), good[:-8] + "A" * 8
    for path, body in (("/v1/tools", None), ("/v1/events", None), ("/v1/calls", {}), ("/mcp", {}), ("/metrics", None)):
        for token in (None, "nonsense", stray, cluster_token, altered, space.system.local.home.secret("admin")):
            assert await gateway.code(token, path, body=body) == 401
        assert await gateway.code(idle, path, body=body) == 403
    assert "toolcrib-caller" in (await gateway.ask(idle, "/v1/tools"))[1]["error"]
    assert (await gateway.code(good), await gateway.code(good, "/metrics")) == (200, 404)
    assert [await gateway.code(None, path) for path in ("/healthz", "/readyz")] == [200, 200]


async def test_an_expired_service_account_token_is_refused_even_if_it_was_just_accepted(space, gateway):
    claims = jwt.decode(await account(space), options={"verify_signature": False})
    key = (space.system.folder / "data/accounts.key").read_text()  # The API server issues none under ten minutes.
    token = jwt.encode(claims | {"exp": int(time.time()) + 3}, signing_key(key, "ES256"), "ES256")
    async with gateway.open(token, "/v1/events") as stream:
        assert await next_event(stream, "tools") == {}
        assert await next_event(stream, "tools") is None
    assert await gateway.ask(token, "/v1/tools") == (401, {"error": "The token has expired."})


async def test_the_caller_comes_from_the_token_and_only_the_session_from_a_header(space, gateway, callers):
    token = await account(space)
    groups = ["system:serviceaccounts", f"system:serviceaccounts:{space.name}", "system:authenticated"]
    expected = {"agent": "bot", "user": f"system:serviceaccount:{space.name}:bot", "groups": groups, "session": "s1"}
    assert await callers(gateway, token, {"Toolcrib-Session": "s1"}) == expected
    assert await gateway.code(token, "/v1/calls", body={"name": "echo", "caller": {"user": "root"}}) == 400
    assert await gateway.code(token, headers={"Toolcrib-Session": "s" * 129}) == 400
    async with Cluster(space.system.kubeconfig, namespace=f"{space.name}-b") as cluster:
        other = Space(space.system, cluster)
        await other.open()
        assert (await callers(gateway, await account(other, serving=space)))["agent"] == f"{other.name}:bot"


async def test_a_removed_role_ends_calls_and_streams(space, gateway, monkeypatch):
    monkeypatch.setattr(identity, "FRESH_SECONDS", 0.1)
    monkeypatch.setattr(streams, "PING_SECONDS", 0.1)
    token = await account(space)
    async with gateway.open(token, "/v1/events") as stream:
        assert stream.status == 200
        await space.kubectl("delete", "rolebinding", f"toolcrib-caller:system:serviceaccount:{space.name}:bot")
        assert await next_event(stream, "approval") is None
    assert await gateway.code(token) == 403


async def test_with_the_api_server_away_known_callers_work_for_a_bounded_time(space, gateway, monkeypatch):
    await space.put(tool("echo"))
    await until(lambda: names(gateway.box))
    known, lapsed, new = [await account(space, name) for name in ("known", "lapsed", "new")]
    monkeypatch.setattr(identity, "FRESH_SECONDS", 0)
    assert await gateway.code(known) == 200
    monkeypatch.setattr(identity, "OUTAGE_SECONDS", 0)
    assert await gateway.code(lapsed) == 200
    async with space.system.without("kube-apiserver"):
        assert (await gateway.post(known, "calls", name="echo"))["status"] == "ok"
        assert [await gateway.code(token) for token in (lapsed, new)] == [503, 503]
        assert await gateway.code(None, "/readyz") == 200
    assert await gateway.code(new) == 200


async def test_a_token_that_the_issuer_did_not_mean_for_this_gateway_is_refused(alone, issuer):
    secret = b"s" * 32
    issuer.keys.append({"kty": "oct", "kid": "1", "k": base64.urlsafe_b64encode(secret).decode().rstrip("=")})
    gateway = await alone(tool("echo"))
    refused = [
        *({"exp": time.time() - 1}, {"exp": None}, {"exp": "soon"}, {"nbf": time.time() + 300}),
        *({"aud": "other"}, {"aud": None}, {"iss": "https://other.invalid"}, {"sub": None}, {"groups": [1]}),
        {"sub": "system:serviceaccount:default:bot"},
        *({"key": ec.generate_private_key(ec.SECP256R1())}, {"key": secret, "algorithm": "HS256"}),
        {"key": "", "algorithm": "none"},
    ]
    assert [await gateway.code(issuer.token(**claims)) for claims in refused] == [401] * len(refused)
    assert [await gateway.code(issuer.token(groups=groups)) for groups in (["guests"], "staffers", "staff")] == [
        403,
        403,
        200,
    ]


async def test_claims_make_the_caller_and_never_a_service_account(alone, issuer, callers):
    provider = {"user_prefix": None, "tenant_claim": "org", "permissions_claim": "scope"}
    gateway = await alone(tool("echo"), provider=provider)
    token = issuer.token(groups=["staff", "system:masters"], org="acme", scope="read write", azp="bot")
    expected = {"user": f"{issuer.url}#alice", "agent": "oidc/bot", "tenant": "acme", "groups": ["staff"]}
    assert await callers(gateway, token) == expected | {"permissions": ["read", "write"]}
    gateway = await alone(tool("echo"), provider={"user_claim": "email", "user_prefix": None, "groups_prefix": "sso:"})
    caller = await callers(gateway, issuer.token(email="a@example.com"))
    assert (caller["user"], caller["groups"]) == ("a@example.com", ["sso:staff"])
    assert await gateway.code(issuer.token(email="a@example.com", email_verified=False)) == 401


async def test_keys_are_fetched_once_and_again_when_they_rotate(alone, issuer, monkeypatch):
    monkeypatch.setattr("toolcrib.clients.oidc.REFETCH_SECONDS", 600)
    gateway, old = await alone(tool("echo")), issuer.token("old")
    assert set(await asyncio.gather(*(gateway.code(issuer.token(f"u{n}")) for n in range(20)))) == {200}
    issuer.rotate()
    assert await gateway.code(issuer.token()) == 401 and len(issuer.requests) == 2
    monkeypatch.setattr("toolcrib.clients.oidc.REFETCH_SECONDS", 0)
    assert (await gateway.code(issuer.token()), await gateway.code(old)) == (200, 401)


def test_an_issuer_needs_https_and_a_group():
    for provider, cause in ((("http://id.invalid", "a", "g"), "https"), (("https://id.invalid", "a", ""), "group")):
        with pytest.raises(ToolcribError, match=cause):
            oidc.People(oidc.Provider(*provider))


async def test_each_caller_gets_its_own_list(alone, issuer):
    gateway = await alone(tool("echo"), policy("not-bob", callers={"users": ["bob"]}))
    lists = [(await gateway.ask(issuer.token(user), "/v1/tools"))[1]["tools"] for user in ("alice", "bob")]
    assert [len(tools) for tools in lists] == [1, 0]


async def test_foreign_origins_and_large_bodies_are_refused(alone, issuer):
    gateway = await alone(tool("echo"), origins=["https://app.example"], login=Login("https://gw.example", issuer.url))
    token, origins = issuer.token(), ("https://app.example", "http://localhost:1", "http://localhost.example", "null")
    assert [await gateway.code(token, headers={"Origin": origin}) for origin in origins] == [200, 200, 403, 403]

    async def chunks():
        for _ in range(5):
            yield b" " * 2**20

    assert [await gateway.code(token, path, data=chunks()) for path in ("/mcp", "/v1/calls")] == [413, 413]
    async with gateway.open(None, "/mcp", {}) as response:
        path = response.headers["WWW-Authenticate"].split('"')[1].removeprefix("https://gw.example")
    assert (await gateway.ask(None, path))[1]["authorization_servers"] == [issuer.url]
