import asyncio
import contextlib

import pytest

from tests.harness import answers, policy, tool, until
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
