import asyncio
import contextlib

import httpx
import pytest
from aiohttp import web

from tests.harness import answers, policy, publish, tool, until
from toolcrib import Caller
from toolcrib.admin.local import programs

REGO = """package tools
default deny := false
deny if { input.args.amount > 100; input.tool.name == "pay"; input.caller.user != "boss" }
word := "false"
"""


@pytest.fixture
async def opa(tmp_path, unused_tcp_port):
    (tmp_path / "tools.rego").write_text(REGO)
    program = await programs.installed(("opa",)) / "opa"
    options = "--server", "--skip-version-check", "--log-level=error", f"--addr=127.0.0.1:{unused_tcp_port}"
    process = await asyncio.create_subprocess_exec(program, "run", *options, tmp_path / "tools.rego")

    async def listening():
        with contextlib.suppress(OSError):
            (await asyncio.open_connection("127.0.0.1", unused_tcp_port))[1].close()
            return True

    await until(listening)
    process.rule = lambda name: {"action": "Deny", "opa": {"url": f"http://127.0.0.1:{unused_tcp_port}/v1/data/{name}"}}
    yield process
    with contextlib.suppress(ProcessLookupError):
        process.kill()
    await process.wait()


async def test_opa_decides_and_its_absence_denies(offline, opa):
    box = await offline(tool("pay"), policy("p", opa.rule("tools/deny")))
    await answers(box, "pay", "ok", {"amount": 100}, Caller(user="u"))
    assert (await box.call("pay", {"amount": 101}, Caller(user="u"))).reason == "policy"
    assert (await box.call("pay", {"amount": 101}, Caller(user="boss"))).reason == "ok"
    for decision in ("tools/undefined", "tools/word"):
        unsure = await offline(tool("pay"), policy("p", opa.rule(decision)))
        assert (await unsure.call("pay")).reason == "rule_error"
    opa.kill()
    await opa.wait()
    assert (await box.call("pay", {"amount": 1}, Caller(user="u"))).reason == "rule_error"


async def test_an_answer_about_arguments_that_have_since_changed_is_not_used(offline, opa, upstream):
    def pay(default):
        return tool("pay", parameters={"properties": {"amount": {"type": "integer", "default": default}}})

    async def relay(request):
        if len(upstream.requests) == 1:
            publish(box, pay(101))
        async with httpx.AsyncClient(trust_env=False) as client:
            answer = await client.post(opa.rule("tools/deny")["opa"]["url"], content=await request.read())
        return web.json_response(answer.json())

    upstream.answer = relay
    box = await offline(pay(1), policy("p", {"action": "Deny", "opa": {"url": upstream.url}}))
    assert (await box.call("pay", {}, Caller(user="u"))).reason == "policy"
    assert len(upstream.requests) == 2 and box.ran == []
