"""The bridge, spoken to directly."""

import asyncio
import contextlib
import json
import os
import socket
import sys

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from yarl import URL

from tests.harness import run, until
from tests.stdio.rig import COMMAND, from_secret
from toolcrib.clients.bridges import WithBridges
from toolcrib.core.frames import Request
from toolcrib.core.result import Halt
from toolcrib.core.stdio import NOT_SENT, SECRETS_VARIABLE, SETTINGS_VARIABLE, TOKEN_HEADER, USER_HEADER
from toolcrib.executors.base import Outdated
from toolcrib.resources.stdio import Stdio
from toolcrib.upstreams.stdio import hosts, messages, portable
from toolcrib.upstreams.stdio.process import MAX_REQUESTS


class Client:
    def __init__(self, bridges, url, headers):
        self.bridges, self.url, self.headers = bridges, url, headers

    async def send(self, body, url=None, headers=()):
        """Yields the status, and then each message."""
        options = {"headers": self.headers | dict(headers), "data": body}
        async with self.bridges.request("POST", URL(url or self.url), **options) as response:
            yield response.status
            async for chunk in response.content.iter_any():
                yield json.loads(chunk.removeprefix(b"data: "))

    def post(self, url=None, headers=(), **message):
        return self.send(json.dumps({"jsonrpc": "2.0"} | message).encode(), url, headers)

    def call(self, name, url=None, headers=(), **params):
        return self.post(url, headers, id=1, method="tools/call", params={"name": name, "arguments": {}} | params)

    async def value(self, name):
        return (await whole(self.call(name)))[-1]["result"]["structuredContent"]

    async def hanging(self, count):
        async def reached():
            return (await self.value("cancelled"))["hanging"] == count

        await until(reached)


async def whole(replies):
    return [each async for each in replies]


@pytest.fixture
async def bridges():
    yield (client := WithBridges(None))
    await client.close()


@pytest.fixture
async def bridge(tmp_path, bridges):
    async with contextlib.aclosing(hosts.ChildProcesses(str(tmp_path))) as children:

        async def start(**fields):
            stdio = Stdio.read({"command": COMMAND, "env": [from_secret("KEY")]} | fields)
            return Client(bridges, *(await children.run("s", stdio, {"KEY": "sk-4f9a8b7c6d5e"})).of(stdio))

        yield start


async def test_a_call_needs_the_token_and_the_digest_of_the_spec_that_runs(bridge):
    client = await bridge()
    for token in ("", "é", "a" * 2000, client.headers[TOKEN_HEADER][:-1]):
        with pytest.raises(Halt, match=r"did not take the token.*did not run"):
            await whole(client.call("count", headers={TOKEN_HEADER: token}))
    call = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "count", "arguments": {}}})
    frame = msgspec.msgpack.encode(Request(1, URL(client.url).path, call.encode()))
    for first in (len(frame).to_bytes(4) + frame, b"POST / HTTP/1.1\r\n\r\n", (2000).to_bytes(4)):
        reader, writer = await asyncio.open_connection("127.0.0.1", URL(client.url).port)
        writer.write(first)
        with contextlib.closing(writer):
            assert await asyncio.wait_for(reader.read(), 8) == b""
    status, refusal = await whole(client.call("count", client.url[:-1]))
    assert (status, refusal["error"]["code"]) == (503, NOT_SENT)
    for body in (b"[]", b"{", b'{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"_meta": 1}}'):
        assert (await whole(client.send(body)))[0] == 400
    assert await client.value("count") == {"count": 1}


async def test_a_call_to_a_server_with_a_process_for_each_user_must_name_one(bridge):
    client = await bridge(perUser={})
    for headers, status in (({}, 503), ({USER_HEADER: "../x"}, 503), ({USER_HEADER: "a" * 32}, 200)):
        assert (await whole(client.call("count", headers=headers)))[0] == status


async def test_progress_logs_and_questions_go_to_their_call_and_never_to_a_guess(bridge):
    client = await bridge()

    async def told():
        _, *said = await whole(client.call("tell", _meta={"progressToken": "mine"}))
        return [each.get("params", each.get("id")) for each in said]

    progress = {"progressToken": "mine", "progress": 1}
    assert await told() == [progress, {"level": "info", "data": "told ***"}, 1]
    replies = client.call("ask")
    _, question = await anext(replies), await anext(replies)
    for id, name in (("q3", "forged"), ("q4", "forged"), (question["id"], "Ada")):
        await whole(client.post(id=id, result={"name": name}))
    assert (await whole(replies))[0]["result"]["structuredContent"] == {"name": "Ada"}

    other = asyncio.create_task(whole(client.call("hang")))
    await client.hanging(1)
    assert await told() == [progress, 1]
    assert "not clear which caller" in (await client.value("ask"))["message"]
    other.cancel()
    await client.hanging(0)


async def test_last_words_hide_the_arguments_of_a_call_that_began_long_ago(bridge):
    client = await bridge()
    slow = asyncio.create_task(whole(client.call("hang", arguments={"pin": "dying"})))
    await client.hanging(1)
    for _ in range(40):
        await client.value("count")
    assert [(await each)[0] for each in (whole(client.call("crash")), slow)] == [502, 502]
    _, condition = await whole(client.send(b"", f"{client.url}/status"))
    assert condition["crash"]["last_words"].startswith("*** of {}")


async def test_past_its_limit_it_refuses_at_once_and_a_lost_connection_cancels_its_calls(bridge, bridges):
    client = await bridge()
    calls = [asyncio.create_task(whole(client.call("hang"))) for _ in range(MAX_REQUESTS + 1)]
    (refused,), waiting = await asyncio.wait(calls, return_when="FIRST_COMPLETED", timeout=20)
    assert "too many requests" in refused.result()[1]["error"]["message"]
    await bridges.close()
    assert {halt.reason for halt in await asyncio.gather(*waiting, return_exceptions=True)} == {"outcome_unknown"}
    await client.hanging(0)


async def test_a_tool_that_was_stopped_while_the_connection_was_made_is_not_called(bridge, bridges):
    def proceed():
        raise Outdated

    client = await bridge()
    with pytest.raises(Outdated):
        async with bridges.request("POST", URL(client.url), proceed, headers=client.headers, data=b"{}"):
            pass


@settings(max_examples=60)
@given(st.lists(st.tuples(st.binary(), st.text())), st.integers(1, 50))
def test_every_message_is_found_whatever_stands_before_it_and_however_it_is_cut(parts, size):
    sent = [messages.request("note", text=text) for _, text in parts]
    output = b"".join(rubbish + messages.as_line(each) + b"\n" for (rubbish, _), each in zip(parts, sent, strict=True))
    lines = messages.Lines()
    assert [each for at in range(0, len(output), size) for each in lines.feed(output[at : at + size])] == sent


@pytest.mark.skipif(sys.platform != "linux" or os.geteuid() != 0, reason="chroot needs root, on Linux")
async def test_the_copy_of_the_bridge_runs_where_there_is_nothing_else(tmp_path, bridges):
    await run(sys.executable, "-m", portable.__name__, tmp_path / "bridge")
    command = portable.command("/bridge")
    (tmp_path / "server.py").write_text(open(COMMAND[-1]).read())  # noqa: SIM115
    stdio = Stdio.read({"command": [*command[:-2], "/server.py"], "env": [from_secret("KEY")]})
    env = {SETTINGS_VARIABLE: hosts.settings_of(stdio), SECRETS_VARIABLE: hosts.secrets_of("t", {"KEY": "sk-4f9a8b7"})}
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"stdio://127.0.0.1:{listener.getsockname()[1]}/{stdio.digest}"
        process = await asyncio.create_subprocess_exec(
            *("chroot", tmp_path, *command, str(listener.fileno())),
            env=env | {"PATH": f"{os.environ['PATH']}:/usr/sbin"},
            stdin=asyncio.subprocess.PIPE,
            pass_fds=[listener.fileno()],
        )
    try:
        assert (await Client(bridges, url, {TOKEN_HEADER: "t"}).value("about"))["env"]["KEY"] == "***"
    finally:
        process.stdin.close()
        await process.wait()
