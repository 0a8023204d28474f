"""The bridge, spoken to directly."""

import asyncio
import contextlib
import json
import os
import socket
import sys

import aiohttp
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.harness import run, until
from tests.stdio.rig import COMMAND, from_secret
from toolcrib.core.stdio import NOT_SENT, SECRETS_VARIABLE, SETTINGS_VARIABLE, USER_HEADER
from toolcrib.resources.stdio import Stdio
from toolcrib.upstreams.stdio import hosts, messages, portable
from toolcrib.upstreams.stdio.process import MAX_REQUESTS


class Client:
    def __init__(self, session, url, headers):
        self.session, self.url, self.headers = session, url, headers

    def post(self, url=None, headers=(), **message):
        return self.session.post(
            url or self.url, json={"jsonrpc": "2.0"} | message, headers=self.headers | dict(headers)
        )

    def call(self, name, url=None, headers=(), **params):
        return self.post(url, headers, id=1, method="tools/call", params={"name": name, "arguments": {}} | params)

    async def value(self, name):
        async with self.call(name) as response:
            return (await response.json())["result"]["structuredContent"]

    async def hanging(self, count):
        async def reached():
            return (await self.value("cancelled"))["hanging"] == count

        await until(reached)


@pytest.fixture
async def bridge(tmp_path):
    async with (
        contextlib.aclosing(hosts.ChildProcesses(str(tmp_path))) as children,
        aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session,
    ):

        async def start(**fields):
            stdio = Stdio.read({"command": COMMAND, "env": [from_secret("KEY")]} | fields)
            return Client(session, *(await children.run("s", stdio, {"KEY": "sk-4f9a8b7c6d5e"})).of(stdio))

        yield start


async def events(response):
    async for line in response.content:
        if line.strip():
            yield json.loads(line.removeprefix(b"data: "))


async def test_a_call_needs_the_token_and_the_digest_of_the_spec_that_runs(bridge):
    client = await bridge()
    for token in ("", "Bearer ", "Bearer é", client.headers["authorization"][:-1]):
        async with client.call("count", headers={"authorization": token}) as response:
            assert response.status == 401
    async with client.call("count", client.url[:-1]) as response:
        assert (response.status, (await response.json())["error"]["code"]) == (503, NOT_SENT)
    for body in (b"[]", b"{", b'{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"_meta": 1}}'):
        async with client.session.post(client.url, data=body, headers=client.headers) as response:
            assert response.status == 400
    assert await client.value("count") == {"count": 1}


async def test_a_call_to_a_server_with_a_process_for_each_user_must_name_one(bridge):
    client = await bridge(perUser={})
    for headers, status in (({}, 503), ({USER_HEADER: "../x"}, 503), ({USER_HEADER: "a" * 32}, 200)):
        async with client.call("count", headers=headers) as response:
            assert response.status == status


async def test_progress_logs_and_questions_go_to_their_call_and_never_to_a_guess(bridge):
    client = await bridge()

    async def told():
        async with client.call("tell", _meta={"progressToken": "mine"}) as response:
            return [event.get("params", event.get("id")) async for event in events(response)]

    progress = {"progressToken": "mine", "progress": 1}
    assert await told() == [progress, {"level": "info", "data": "told ***"}, 1]
    async with client.call("ask") as response:
        question = await anext(stream := events(response))
        for id, name in (("q3", "forged"), ("q4", "forged"), (question["id"], "Ada")):
            async with client.post(id=id, result={"name": name}):
                pass
        assert (await anext(stream))["result"]["structuredContent"] == {"name": "Ada"}

    other = asyncio.ensure_future(client.call("hang"))
    await client.hanging(1)
    assert await told() == [progress, 1]
    assert "not clear which caller" in (await client.value("ask"))["message"]
    other.cancel()
    await client.hanging(0)


async def test_past_its_limit_of_waiting_requests_it_refuses_at_once(bridge):
    client = await bridge()
    calls = [asyncio.ensure_future(client.call("hang")) for _ in range(MAX_REQUESTS + 1)]
    (refused,), waiting = await asyncio.wait(calls, return_when="FIRST_COMPLETED", timeout=60)
    assert "too many requests" in await refused.result().text()
    for call in waiting:
        call.cancel()


@settings(max_examples=60)
@given(st.lists(st.tuples(st.binary(), st.text())), st.integers(1, 50))
def test_every_message_is_found_whatever_stands_before_it_and_however_it_is_cut(parts, size):
    sent = [messages.request("note", text=text) for _, text in parts]
    output = b"".join(rubbish + messages.as_line(each) for (rubbish, _), each in zip(parts, sent, strict=True))
    lines = messages.Lines()
    assert [each for at in range(0, len(output), size) for each in lines.feed(output[at : at + size])] == sent


@pytest.mark.skipif(sys.platform != "linux" or os.geteuid() != 0, reason="chroot needs root, on Linux")
async def test_the_copy_of_the_bridge_runs_where_there_is_nothing_else(tmp_path):
    await run(sys.executable, "-m", portable.__name__, tmp_path / "bridge")
    command = portable.command("/bridge")
    (tmp_path / "server.py").write_text(open(COMMAND[-1]).read())  # noqa: SIM115
    stdio = Stdio.read({"command": [*command[:-2], "/server.py"], "env": [from_secret("KEY")]})
    env = {SETTINGS_VARIABLE: hosts.settings_of(stdio), SECRETS_VARIABLE: hosts.secrets_of("t", {"KEY": "sk-4f9a8b7"})}
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/{stdio.digest}"
        process = await asyncio.create_subprocess_exec(
            *("chroot", tmp_path, *command, str(listener.fileno())),
            env=env | {"PATH": f"{os.environ['PATH']}:/usr/sbin"},
            stdin=asyncio.subprocess.PIPE,
            pass_fds=[listener.fileno()],
        )
    try:
        async with aiohttp.ClientSession() as session:
            assert (await Client(session, url, {"authorization": "Bearer t"}).value("about"))["env"]["KEY"] == "***"
    finally:
        process.stdin.close()
        await process.wait()
