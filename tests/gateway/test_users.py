"""An agent and its user at the gateway, and the claims of Okta and Entra."""

import logging
import time

import pytest

from tests.gateway.rig import account, next_event
from tests.gateway.test_callers import callers  # noqa: F401
from tests.harness import names, tool, until
from toolcrib.approvals import quota
from toolcrib.core.errors import ToolcribError
from toolcrib.core.result import Halt
from toolcrib.gateway import streams
from toolcrib.gateway.auth import identity
from toolcrib.gateway.auth.delegation import for_user
from toolcrib.gateway.auth.login import Login
from toolcrib.toolbox.limits.memory import MemoryBudget

USER, TOKEN = "Toolcrib-User", "Toolcrib-User-Token"


@pytest.fixture
async def voucher(space):
    await space.bind("toolcrib-user-voucher", f"system:serviceaccount:{space.name}:chat")
    return await account(space, "chat", role=False)


async def test_naming_a_user_takes_the_verb_and_a_plain_name(space, gateway, issuer, voucher, callers):  # noqa: F811
    plain, ann = await account(space), issuer.token("ann", groups=["staff", "finance"])
    assert await callers(gateway, voucher, {USER: "ann"}) == {"agent": "chat", "user": "ann"}
    assert await callers(gateway, plain, {TOKEN: ann}) == {
        "agent": "bot",
        "user": "ann",
        "groups": ["staff", "finance"],
    }
    refused = [
        *((403, token, {USER: "ann"}) for token in (plain, ann)),
        *((403, voucher, {USER: name}) for name in (f"system:serviceaccount:{space.name}:bot", "System:admin")),
        *((400, voucher, {USER: name}) for name in ("", "ann, bob", "ann\u200b", "a" * 257)),
        (400, voucher, {USER: "bob", TOKEN: ann}),
        (403, ann, {TOKEN: issuer.token("bob")}),
        (403, plain, {TOKEN: voucher}),
        (403, plain, {TOKEN: issuer.token(groups=["guests"])}),
        *((401, plain, {TOKEN: token}) for token in ("", issuer.token(aud="other"), issuer.token(exp=1))),
        (401, None, {TOKEN: ann}),
    ]
    assert [await gateway.code(token, headers=sent) for _, token, sent in refused] == [code for code, *_ in refused]


async def test_only_an_agent_that_acts_for_the_user_passes_on_their_answer(space, gateway, issuer, voucher, caplog):
    caplog.set_level(logging.DEBUG, "toolcrib")
    await space.put(tool("ask", approval={"by": "Caller"}))
    await until(lambda: names(gateway.box))
    alone = await gateway.post(voucher, "calls", name="ask")
    assert await gateway.code(voucher, f"/v1/approvals/{alone['approval']}/confirm", body={"approve": True}) == 403
    for user in ({USER: "ann"}, {TOKEN: (token := issuer.token("cy"))}):
        path = f"approvals/{(await gateway.post(voucher, 'calls', user, name='ask'))['approval']}/confirm"
        assert (await gateway.post(voucher, path, {USER: "bob"}, approve=True))["status"] != "ok"
        assert (await gateway.post(voucher, path, user, approve=True))["status"] == "ok"
    stored = await space.cluster.request(
        "GET", f"/apis/toolcrib.dev/v1alpha1/namespaces/{space.name}/toolcallapprovals"
    )
    await until(lambda: '"cy"' in caplog.text)
    assert "'cy'" in str(stored) and token not in str(stored) + caplog.text


async def test_a_caller_has_the_users_token_and_never_the_agents(gateway, issuer, voucher):
    identities, agent = gateway.app._identities, {"authorization": f"Bearer {voucher}"}
    first, second = issuer.token(jti="1"), issuer.token(jti="2")
    found = [
        await identities.of(agent["authorization"]),
        await for_user(identities, agent | {"toolcrib-user": "alice"}),
        await identities.of(f"Bearer {first}"),
        *[await for_user(identities, agent | {"toolcrib-user-token": token}) for token in (first, second)],
    ]
    assert [each.caller.token for each in found] == [None, None, first, first, second]
    assert not any(token in repr(found) for token in (voucher, first, second))


async def test_a_stream_ends_with_the_users_token_or_the_right_to_vouch(space, gateway, issuer, voucher, monkeypatch):
    monkeypatch.setattr(identity, "FRESH_SECONDS", 0.1)
    monkeypatch.setattr(streams, "PING_SECONDS", 0.1)
    name = f"system:serviceaccount:{space.name}:chat"
    await space.bind("toolcrib-caller", name)
    async with gateway.open(voucher, "/v1/events", headers={TOKEN: issuer.token(exp=time.time() + 2)}) as stream:
        assert stream.status == 200 and await next_event(stream, "approval") is None
    async with gateway.open(voucher, "/v1/events", headers={USER: "ann"}) as stream:
        await space.kubectl("delete", "rolebinding", f"toolcrib-user-voucher:{name}")
        assert stream.status == 200 and await next_event(stream, "approval") is None
    assert await gateway.code(voucher) == 200


async def test_naming_more_users_gets_an_agent_no_more_room(space, gateway, issuer, voucher, monkeypatch):
    monkeypatch.setattr(quota, "MAX_PER_VOUCHER", quota.Usage(2, 2**20))
    await space.put(tool("pay", approval={}))
    await until(lambda: names(gateway.box))
    results = [await gateway.post(voucher, "calls", {USER: user}, name="pay") for user in "abc"]
    results.append(await gateway.post(issuer.token(), "calls", name="pay"))
    assert [each["status"] for each in results] == ["pending", "pending", "limited", "pending"]
    memory, agent = MemoryBudget(), {"authorization": f"Bearer {voucher}"}
    ann, bob = [(await for_user(gateway.app._identities, agent | {"toolcrib-user": user})).caller for user in "ab"]
    memory.hold(1, ann, 150 * 2**20)
    with pytest.raises(Halt):
        memory.hold(2, bob, 100 * 2**20)


async def test_claims_name_the_client_or_actor_and_tell_of_too_many_groups(alone, issuer, callers):  # noqa: F811
    gateway = await alone(tool("echo"))
    for claims in ({"cid": "x"}, {"appid": "x"}, {"azp": "web", "act": {"sub": "x", "act": {"sub": "earlier"}}}):
        caller = await callers(gateway, issuer.token(**claims))
        assert (caller["agent"], caller["user"]) == ("oidc/x", "alice")
    assert [await gateway.code(issuer.token(act=actor)) for actor in ("x", {}, {"sub": 1})] == [401] * 3
    for claims in ({"hasgroups": True}, {"_claim_names": {"groups": "src1"}}):
        code, answer = await gateway.ask(issuer.token(groups=None, **claims), "/v1/tools")
        assert code == 403 and "more than the issuer puts in a token" in answer["error"]


def test_a_public_url_or_scopes_that_would_break_the_challenge_are_refused():
    for url, scopes in (("gw.test", ["a"]), ('https://gw.test/"', ["a"]), ("https://gw.test", []), ("http://g", ['"'])):
        with pytest.raises(ToolcribError, match=r"--public-url|--oidc-scopes"):
            Login(url, "https://id.test", scopes)
