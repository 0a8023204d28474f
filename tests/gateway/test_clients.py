"""The official clients, through a balancer that sends each request to another replica."""

import asyncio
import contextlib
import json
from pathlib import Path

import pytest
from mcp_types import ElicitResult, ToolListChangedNotification

from tests import node
from tests.gateway.rig import LEGACY, MODERN, WITH_PIN, about, account, balancer
from tests.harness import corpus_tools, names, needs_corpus, policy, publish, tool, until
from toolcrib.executors.base import Content
from toolcrib.state.compile import compile_tool

COUNTED = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
both = pytest.mark.parametrize("version", [MODERN, LEGACY])


@pytest.fixture
async def pair(space, replicas, upstreams):
    await space.put(
        tool("echo", returns=COUNTED | {"properties": {"n": {}, "anything": True, "nothing": False}}),
        tool("pay", returns=COUNTED, approval={}),
        tool("ask", returns=COUNTED, approval={"by": "Caller"}, **WITH_PIN),
    )
    await space.approvers("carol")
    one, two = await replicas(), await replicas()
    await until(lambda: len(names(one.box)) == len(names(two.box)) == 3)
    async with balancer(upstreams, one, two) as front:
        front.ran = lambda: one.box.ran + two.box.ran
        yield front


@both
async def test_the_python_client_lists_calls_sees_a_change_and_gets_through_an_approval(space, pair, version):
    told = []

    async def notice(message):
        told.append(message)

    async def never(*_):
        raise AssertionError("a service account was asked to confirm")

    token = await account(space)
    async with pair.client(token, version, message_handler=notice, elicitation_callback=never) as client:
        assert [each.name for each in (await client.list_tools()).tools] == ["ask", "echo", "pay"]
        assert (await client.call_tool("echo", {"n": 1})).structured_content == {"n": 1}
        assert about(await client.call_tool("ask", {"n": 1}))["status"] == "pending"
        first, again = [about(await client.call_tool("pay", {"n": 2})) for _ in range(2)]
        assert first == again and first["status"] == "pending"
        await space.decide(first["approval"], "carol")
        assert pair.ran() == [{"n": 1}]
        assert (await client.call_tool("pay", {"n": 2})).structured_content == {"n": 2}
        if version == MODERN:
            async with client.listen(tools_list_changed=True) as changes:
                await space.edit("echo", enabled=False)
                await asyncio.wait_for(anext(aiter(changes)), 20)
        else:
            await until(lambda: told)  # The stream opens with one.
            told.clear()
            await space.edit("echo", enabled=False)
            assert isinstance((await until(lambda: told))[0], ToolListChangedNotification)

        async def gone():
            return len((await client.list_tools()).tools) == 2

        await until(gone)


@both
async def test_a_person_confirms_declines_or_puts_off_a_call_by_elicitation(pair, issuer, version):
    actions, asked = ["cancel", "decline", "accept"], []

    async def answer(_, params):
        asked.append(params.message)
        return ElicitResult(action=actions.pop(0))

    arguments = {"n": 1, "pin": "4711", "note": "\u202e"}
    async with pair.client(issuer.token(), version, elicitation_callback=answer) as client:
        reasons = [about(await client.call_tool("ask", arguments))["reason"] for _ in range(3)]
        assert about(await client.call_tool("pay", {"n": 1}))["reason"] == "approval"
    assert reasons == ["confirmation", "approval_denied", "ok"] and pair.ran() == [arguments]
    assert r'{"n":1,"note":"\u202e","pin":"***"}' in asked[0]
    async with pair.client(issuer.token(), version) as client:
        assert about(await client.call_tool("ask", arguments))["reason"] == "confirmation"


async def test_an_approval_within_the_wait_needs_no_second_call(space, replicas):
    await space.put(tool("pay", approval={}))
    await space.approvers("carol")
    gateway = await replicas(wait=30)
    await until(lambda: names(gateway.box))
    async with gateway.client(await account(space), MODERN) as client:
        call = asyncio.create_task(client.call_tool("pay", {"n": 1}))
        await space.decide(*await until(lambda: gateway.box.approvals.store.known.by_name), "carol")
        assert about(await call)["status"] == "ok"


@pytest.mark.parametrize(("flavour", "version"), [("client", MODERN), ("sdk", LEGACY)])
async def test_the_typescript_client_does_the_same(space, pair, issuer, flavour, version):
    folder = await node.installed("@modelcontextprotocol/client@2.6.0", "@modelcontextprotocol/sdk@1.32.3", major=22)
    command = await node.program(22), Path(__file__).with_name("client.mjs"), f"{pair.url}/mcp", issuer.token(), flavour
    process, said = await asyncio.create_subprocess_exec(*command, cwd=folder, stdout=asyncio.subprocess.PIPE), {}
    try:
        async with asyncio.timeout(40):
            async for line in process.stdout:
                said |= [json.loads(line)]
                if list(said)[-1] == "pending":
                    await space.decide(said["pending"], "carol")
                    await space.put(tool("fresh"))
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
        await process.wait()
    assert said.pop("pending").startswith("pay-")
    results = dict.fromkeys(["echo", "confirmed", "approved"], {"n": 1})  # noqa: RUF024
    assert said == {"version": version, "tools": ["ask", "echo", "pay"]} | results


@both
async def test_every_status_is_acceptable_under_an_output_schema_and_blocks_pass_through(alone, issuer, version):
    blocks = [{"type": "image", "data": "AA==", "mimeType": "image/png"}, {"type": "text", "text": "A dot."}]
    limit = {"action": "RateLimit", "rateLimit": {"calls": 1, "per": "1h"}}
    gateway = await alone(
        tool("ok", returns=COUNTED, builtin={"function": "draw"}, parameters={"type": "object"}),
        tool("invalid", returns=COUNTED, parameters=COUNTED),
        tool("error", returns=COUNTED),
        tool("pending", returns=COUNTED, approval={"by": "Caller"}),
        tool("denied", returns=COUNTED),
        tool("limited", returns=COUNTED),
        tool("unavailable", returns=COUNTED, requiredPolicies=["absent"]),
        tool(
            "timeout",
            returns=COUNTED,
            builtin={"function": "hang"},
            parameters={"type": "object"},
            limits={"timeout": "10ms"},
        ),
        policy("no", {"action": "Deny", "when": "true"}, tools={"names": ["denied"]}),
        policy("few", limit, tools={"names": ["limited"]}),
    )
    gateway.box.register(lambda: Content({"n": 1}, "A dot.", blocks), "draw")
    gateway.box.register(asyncio.Event().wait, "hang")
    async with gateway.client(issuer.token(), version) as client:
        await client.call_tool("limited", {"n": 1})
        for status in ("invalid", "error", "pending", "denied", "limited", "unavailable", "timeout"):
            result = await client.call_tool(status, {})
            assert (about(result)["status"], result.is_error, result.structured_content) == (status, True, None)
        result = (await client.call_tool("ok", {})).model_dump(by_alias=True, exclude_none=True)
        assert (result["content"], result["structuredContent"]) == (blocks, {"n": 1})


@both
async def test_odd_schemas_do_not_break_the_list(alone, issuer, version):
    odd = {"type": "object", "properties": {"a": True, "b": False, "c": {"const": None}}, "default": None}
    gateway = await alone(tool("odd", parameters=json.dumps(odd), returns=json.dumps(odd)))
    async with gateway.client(issuer.token(), version) as client:
        (listed,) = (await client.list_tools()).tools
    assert listed.input_schema["properties"]["c"] == listed.output_schema["properties"]["c"] == {"const": None}


@both
@needs_corpus
async def test_the_corpus_is_listed_as_the_toolbox_lists_it(alone, issuer, version):
    gateway = await alone(tool("echo"))
    publish(gateway.box, *(each for each in corpus_tools() if compile_tool(each).state))
    async with gateway.client(issuer.token(), version) as client:
        listed = [each.model_dump(by_alias=True, exclude_unset=True) for each in (await client.list_tools()).tools]
    for each in listed:
        each["inputSchema"].pop("$schema", None)
    assert len(listed) > 50 and listed == gateway.box.tools(format="mcp")
