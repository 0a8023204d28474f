import jsonschema

from tests.gateway.rig import WITH_PIN, account, next_event
from tests.harness import names, tool, until
from toolcrib.resources.kinds import APPROVAL


async def offered(space, gateway, *tools):
    await space.put(*tools)
    await until(lambda: len(names(gateway.box)) == len(tools))


async def test_an_approval_is_followed_on_the_stream_and_resumed_on_another_replica(space, replicas):
    one, two, token = await replicas(), await replicas(), await account(space)
    await space.approvers("carol")
    async with two.open(token, "/v1/events") as stream:
        await next_event(stream, "tools")
        await offered(space, one, tool("pay", approval={}, **WITH_PIN))
        assert await next_event(stream, "tools") == {}
        arguments = {"sum": 2**70, "pin": "4711"}
        name = (await one.post(token, "calls", name="pay", arguments=arguments))["approval"]
        told = await next_event(stream, "approval")
        assert (told["approval"], told["phase"], told["arguments"]) == (name, "Pending", arguments | {"pin": "***"})
        await space.decide(name, "carol")
        assert (await next_event(stream, "approval"))["phase"] == "Approved"
    assert (await two.post(token, f"approvals/{name}/resume", arguments=arguments))["value"] == arguments
    assert (await one.post(token, f"approvals/{name}/resume", arguments=arguments))["reason"] == "already_ran"


async def test_an_approval_whose_arguments_are_too_deep_hides_no_other(space, gateway):
    token = await account(space)
    await offered(space, gateway, tool("pay", approval={}))
    async with gateway.open(token, "/v1/events") as stream:
        good = await space.cluster.get(APPROVAL, (await gateway.post(token, "calls", name="pay"))["approval"])
        await next_event(stream, "approval")
        spec = good["spec"] | {"requester": "admin", "arguments": "[" * 3000 + "]" * 3000}
        copy = APPROVAL.new({"name": "deep", "labels": good["metadata"]["labels"]}, spec=spec)
        await space.cluster.create(APPROVAL, copy)
        await space.approvers("carol")
        await space.decide(good["metadata"]["name"], "carol")
        assert (await next_event(stream, "approval"))["phase"] == "Approved"


async def test_another_callers_approval_is_neither_shown_nor_usable(space, gateway, issuer):
    await offered(space, gateway, tool("pay", approval={"by": "Caller"}))
    alice, bot = issuer.token(), await account(space)
    name = (await gateway.post(alice, "calls", name="pay"))["approval"]
    for token, headers in ((issuer.token("bob"), {}), (bot, {}), (alice, {"Toolcrib-Session": "other"})):
        assert (await gateway.post(token, f"approvals/{name}/resume", headers))["reason"] == "unknown_approval"
        answer = await gateway.post(token, f"approvals/{name}/confirm", headers, approve=token != bot)
        assert answer["reason"] == "unknown_approval"
        assert await gateway.post(token, "approvals/cancel", headers) == {"cancelled": []}
        assert await gateway.ask(token, "/v1/approvals", headers=headers) == (200, {"approvals": []})
    assert not gateway.box.ran
    assert (await gateway.post(alice, f"approvals/{name}/confirm", approve=True))["status"] == "ok"


async def test_a_service_account_cannot_confirm_nor_a_person_approve_their_own_call(space, gateway, issuer):
    await offered(space, gateway, tool("ask", approval={"by": "Caller"}), tool("pay", approval={}))
    await space.approvers("alice")
    bot = await account(space)
    name = (await gateway.post(bot, "calls", name="ask"))["approval"]
    assert await gateway.code(bot, f"/v1/approvals/{name}/confirm", body={"approve": True}) == 403
    assert await gateway.post(bot, "approvals/cancel") == {"cancelled": [name]}
    name = (await gateway.post(issuer.token(), "calls", name="pay"))["approval"]
    assert (await space.decide(name, "alice", check=False)).returncode
    assert (await gateway.post(issuer.token(), f"approvals/{name}/confirm", approve=True))["status"] == "pending"
    assert not gateway.box.ran


async def test_answers_fit_the_openapi_document_and_bad_requests_name_their_fault(alone, issuer):
    gateway, token = await alone(tool("echo"), tool("ask", approval={"by": "Caller"})), issuer.token()
    document = (await gateway.ask(token, "/v1/openapi.json"))[1]
    name = (await gateway.post(token, "calls", name="ask"))["approval"]
    bodies = {"call": {"name": "echo", "arguments": '{"a": 1}'}, "confirm": {"approve": True}}
    for path, item in document["paths"].items():
        ((method, operation),) = item.items()
        if described := operation["responses"]["200"]["content"].get("application/json"):
            body = bodies.get(operation["operationId"], {}) if method == "post" else None
            query = "&".join(f"{each['name']}=x" for each in operation["parameters"] if each["name"] == "uri")
            code, answer = await gateway.ask(token, f"{path.format(approval=name)}?{query}", body)
            assert code == 200
            jsonschema.validate(answer, described["schema"] | {"components": document["components"]})
    assert gateway.box.ran == [{"a": 1}, {}]
    for path, body, fault in (
        ("/v1/tools?format=xml", None, "format"),
        ("/v1/tools?strict=true", None, "strict"),
        ("/v1/calls", {"name": "echo", "wait": 1e9}, "wait"),
        ("/v1/calls", [], "The body"),
        (f"/v1/approvals/{name}/confirm", {"approve": "no"}, "approve"),
    ):
        code, answer = await gateway.ask(token, path, body)
        assert code == 400 and answer["error"].startswith(fault)
