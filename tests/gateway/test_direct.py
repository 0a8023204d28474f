"""The direct route for `tools/call` and `tools/list` is held to the SDK's answers."""

import copy
import itertools
import json
import random

import aiohttp
from mcp_types import CLIENT_CAPABILITIES_META_KEY, CLIENT_INFO_META_KEY, PROTOCOL_VERSION_META_KEY

from tests.gateway.rig import LEGACY, MODERN
from tests.harness import tool
from toolcrib.executors.base import Content

ABSENT = object()
VALUES = [
    ABSENT,
    None,
    True,
    0,
    1.5,
    2**70,
    "",
    "é",
    "tools/list",
    [],
    {},
    {"a": None, "b": [{"c": None}, 2**70, 1e300]},
]
PLACES = [
    *(("jsonrpc",), ("id",), ("method",), ("params",), ("result",)),
    *(
        ("params", key)
        for key in ("name", "arguments", "_meta", "task", "cursor", "requestState", "inputResponses", "other")
    ),
    *(("params", "arguments", key) for key in ("a", "region")),
    *(("params", "_meta", key) for key in ("progressToken", "traceparent", "io.modelcontextprotocol/logLevel")),
    *(
        ("params", "_meta", key)
        for key in (CLIENT_CAPABILITIES_META_KEY, CLIENT_INFO_META_KEY, PROTOCOL_VERSION_META_KEY)
    ),
]
HEADERS = {
    "Accept": ["*/*", "application/json", "text/event-stream", "text/html", "application/jsonx"],
    "Content-Type": ["application/json; charset=utf-8", "APPLICATION/JSON", "text/plain", "application/jsonx"],
    "Mcp-Protocol-Version": [MODERN, LEGACY, "2025-03-26", "2099-01-01", ""],
    "Mcp-Method": ["tools/list", "tools/call"],
    "Mcp-Name": ["other", "=?base64?ZWNobw==?="],
    "Mcp-Param-Region": ["eu", "us"],
    "Mcp-Session-Id": ["unknown"],
}


def request(name, version):
    """A call, or without a name, a request for the list."""
    meta = {PROTOCOL_VERSION_META_KEY: version, CLIENT_CAPABILITIES_META_KEY: {}} if version == MODERN else {}
    method = "tools/call" if name else "tools/list"
    params = {"_meta": meta} | ({"name": name, "arguments": {"region": "eu"}} if name else {})
    headers = {"Accept": "application/json, text/event-stream", "Content-Type": "application/json"}
    headers |= {"Mcp-Protocol-Version": version, "Mcp-Method": method} | ({"Mcp-Name": name} if name else {})
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}, list(headers.items())


def requests():
    chance = random.Random(1)
    for version in (MODERN, LEGACY):
        for name in ("echo", "draw", "routed", "ask", "absent", None):
            yield request(name, version)
            for header, values in HEADERS.items():
                message, headers = request(name, version)
                others = [pair for pair in headers if pair[0] != header]
                yield message, others
                yield message, [*headers, (header, chance.choice(values))]
                yield from ((message, [*others, (header, value)]) for value in values)
        for name, (*path, key) in itertools.product(("echo", None), PLACES):
            for value in VALUES:
                place, headers = message, _ = request(name, version)
                for step in path:
                    place = place.setdefault(step, {})
                place.pop(key, None)
                place |= {} if value is ABSENT else {key: copy.deepcopy(value)}
                yield message, headers


async def test_the_direct_route_answers_as_the_sdk_does(alone, issuer):
    routed = {"type": "object", "properties": {"region": {"type": "string", "x-mcp-header": "Region"}}}
    draw = tool("draw", builtin={"function": "draw"}, parameters={"type": "object"})
    odd = json.dumps({"type": "object", "properties": {"a": True, "c": {"const": None, "maximum": 2**70}}})
    tools = tool("echo"), draw, tool("routed", parameters=routed), tool("ask", approval={"by": "Caller"})
    tools += (tool("odd", parameters=odd, returns=odd),)
    direct, plain, taken = await alone(*tools, wait=0), await alone(*tools, wait=0), []
    for gateway in (direct, plain):
        blocks = [{"type": "resource_link", "uri": "a:b", "name": "b", "title": None, "other": 1}]
        gateway.box.register(lambda blocks=blocks, **_: Content(None, "b", blocks), "draw")
    judge, token = direct.app.mcp.is_plain, issuer.token()
    direct.app.mcp.is_plain = lambda *given: taken.append(judge(*given)) or taken[-1]
    plain.app.mcp.is_plain = lambda *_: False
    async with aiohttp.ClientSession(headers={"Authorization": f"Bearer {token}"}) as session:

        async def answer(gateway, message, headers):
            async with session.post(f"{gateway.url}/mcp", data=json.dumps(message), headers=headers) as response:
                text = await response.text()
                return response.status, response.content_type, json.loads(text) if text.startswith("{") else text

        for sent in requests():
            assert await answer(direct, *sent) == await answer(plain, *sent), sent
    assert direct.box.ran == plain.box.ran and taken.count(True) > 200 and taken.count(False) > 200
