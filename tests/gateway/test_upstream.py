"""The gateway in front of a real MCP server."""

import asyncio
import contextlib

import pytest
from mcp_types import ToolListChangedNotification

from tests.gateway.rig import LEGACY, MODERN, account
from tests.harness import names, until
from tests.upstreams.servers import mcp_servers as mcp_servers
from toolcrib.resources.kinds import SERVER

BLOCKS = [
    {"type": "text", "text": "A dot.", "annotations": {"audience": ["user"], "priority": 0.5}},
    {"type": "image", "data": "AA==", "mimeType": "image/png"},
    {"type": "audio", "data": "AQ==", "mimeType": "audio/wav"},
    {"type": "resource_link", "uri": "file:///dot.png", "name": "dot"},
    {"type": "resource", "resource": {"uri": "file:///dot.txt", "text": "·"}},
]


def offering(name):
    return [{"name": name, "description": "A tool.", "inputSchema": {"type": "object"}}]


@pytest.mark.parametrize("version", [MODERN, LEGACY])
async def test_an_upstreams_blocks_pass_through_and_a_client_is_told_of_its_new_list(
    space, gateway, mcp_servers, version
):
    upstream, told = await mcp_servers(offering("old")), asyncio.Queue()

    async def answer(*_):
        return {"content": BLOCKS, "structuredContent": {"n": 1}}

    upstream.answer = answer
    await space.put(SERVER.new({"name": "up"}, spec={"mcp": {"url": upstream.url}, "prefix": "", "interval": "100ms"}))
    await until(lambda: names(gateway.box) == ["old"])
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(space.kubectl, "delete", "toolserver", "up")
        client = await stack.enter_async_context(
            gateway.client(await account(space), version, message_handler=told.put)
        )
        if version == MODERN:
            changes = aiter(await stack.enter_async_context(client.listen(tools_list_changed=True)))

        async def listed_when_told():
            if version == MODERN:
                await asyncio.wait_for(anext(changes), 20)
            else:
                assert isinstance(await asyncio.wait_for(told.get(), 20), ToolListChangedNotification)
            return [each.name for each in (await client.list_tools()).tools]

        if version == LEGACY:
            assert await listed_when_told() == ["old"]  # The stream opens with a notice.
        result = (await client.call_tool("old", {"a": 1})).model_dump(by_alias=True, exclude_none=True)
        assert (result["content"], result["structuredContent"]) == (BLOCKS, {"n": 1})

        upstream.tools = offering("new")
        assert await listed_when_told() == []  # An added tool is held back until it is accepted.
        await space.toolcrib("accept", "up", "new")
        assert await listed_when_told() == ["new"]
        assert [(await client.call_tool(name, {})).is_error for name in ("old", "new")] == [True, False]
    assert upstream.calls == [("old", {"a": 1}), ("new", {})]
