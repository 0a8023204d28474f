"""What the gateway makes of requests that are large, many or slightly unusual."""

import asyncio
import codecs
import json

import aiohttp
import pytest
from yarl import URL

from tests.gateway.rig import LEGACY, MODERN, next_event
from tests.gateway.test_direct import request
from tests.harness import tool, until
from tests.toolbox.test_shares import BULKY, gated, held, slow

UNSENT = {"skip_auto_headers": ["Accept", "Content-Type"]}


def without(headers, *names):
    return {name: value for name, value in dict(headers).items() if name not in names}


@pytest.mark.parametrize("route", ["rest", "direct", "sdk"])
async def test_requests_past_a_callers_memory_are_refused_and_others_go_on(alone, issuer, monkeypatch, route):
    monkeypatch.setenv("TOOLCRIB_CALL_MEMORY", "24Mi")
    gateway = await alone(slow(concurrency=1))
    gate, (message, headers) = gated(gateway.box), request("slow", LEGACY)
    # The bulk is where the Toolbox never sees it: in `_meta`, or in the spaces of the arguments' text.
    message["params"]["_meta"] |= {"rows": BULKY["rows"] * 2}
    message |= {"other": 1} if route == "sdk" else {}
    rest = "/v1/calls", {"name": "slow", "arguments": "{}" + " " * 1_000_000}
    sent = rest if route == "rest" else ("/mcp", message, headers)
    hers = [asyncio.create_task(gateway.ask(issuer.token("alice"), *sent)) for _ in range(10)]
    code, answer = await asyncio.wait_for(next(asyncio.as_completed(hers)), 10)
    assert code == 429 and "limit of 24 MiB" in answer["error"]
    await until(lambda: sum(task.done() for task in hers) >= 5)
    his = asyncio.create_task(gateway.post(issuer.token("bob"), "calls", name="slow", arguments={"n": "bob"}))
    gate.set()
    assert (await his)["status"] == "ok" and {code for code, _ in await asyncio.gather(*hers)} == {200, 429}
    await until(lambda: held() == 0)


async def test_bodies_that_never_end_count_until_the_client_leaves(alone, issuer, monkeypatch):
    monkeypatch.setenv("TOOLCRIB_CALL_MEMORY", "4Mi")
    gateway = await alone(tool("t"))
    head = f"POST /v1/calls HTTP/1.1\r\nAuthorization: Bearer {issuer.token()}\r\nContent-Length: 1000000\r\n\r\n"
    connections = [await asyncio.open_connection("127.0.0.1", URL(gateway.url).port) for _ in range(4)]
    for _, writer in connections:
        writer.write(head.encode() + b" " * 900_000)
    reads = [asyncio.create_task(reader.readuntil(b"\r\n\r\n")) for reader, _ in connections]
    try:
        answer = await asyncio.wait_for(next(asyncio.as_completed(reads)), 10)
        assert answer.startswith(b"HTTP/1.1 429") and b"retry-after: 1" in answer
        assert await gateway.code(issuer.token("bob")) == 200
    finally:
        for read, (_, writer) in zip(reads, connections, strict=True):
            read.cancel()
            writer.close()
    await until(lambda: held() == 0)


@pytest.mark.parametrize("version", [MODERN, LEGACY])
@pytest.mark.parametrize("route", ["direct", "sdk"])
async def test_mcp_requests_that_differ_harmlessly_are_served(alone, issuer, route, version):
    gateway, (message, headers) = await alone(tool("t")), request("t", version)
    body = json.dumps(message).encode()
    if route == "sdk":
        gateway.app.mcp.is_plain = lambda *_: False
    async with aiohttp.ClientSession(headers={"Authorization": f"Bearer {issuer.token()}"}, **UNSENT) as session:

        async def code(name="", *values, path="/mcp", body=body):
            sent = [*without(headers, name).items(), *((name, value) for value in values)]
            async with session.post(gateway.url + path, data=body, headers=sent) as response:
                assert response.status != 200 or not (await response.json())["result"]["isError"]
                return response.status

        for accept in ("", "*/*", "application/json", "text/event-stream", "Application/JSON;q=0.9", "application/*"):
            assert await code("Accept", accept) == 200, accept
        for kind in ("application/json; charset=UTF-8", "Application/JSON", "application/json ;charset=utf-8"):
            assert await code("Content-Type", kind) == 200, kind
        assert await code("Accept") == await code("Accept", "text/html", "application/json") == 200
        assert await code("Content-Type") == await code(path="/mcp/") == await code(body=codecs.BOM_UTF8 + body) == 200
        assert await code("Accept", "text/html") == 406 and await code("Content-Type", "text/plain") >= 400


async def test_a_client_that_names_no_type_can_listen(alone, issuer):
    gateway = await alone(tool("t"))
    async with gateway.open(issuer.token(), "/mcp/", **UNSENT) as response:
        assert (await next_event(response, "message"))["method"] == "notifications/tools/list_changed"


async def test_a_client_that_takes_only_json_is_not_asked_in_a_stream(alone, issuer):
    gateway, (message, headers) = await alone(tool("t", approval={"by": "Caller"})), request("t", LEGACY)
    headers = dict(headers) | {"Accept": "application/json", "Mcp-Session-Id": "forms-1"}
    async with gateway.open(issuer.token(), "/mcp", message, headers) as response:
        assert response.content_type == "application/json" and "confirmation" in await response.text()
