"""The official SDK's server, at its fastest: `sdk.py PORT MCPServer|Server TOOLS SCHEMA`.

It is stateless, answers in JSON, runs on uvloop and httptools, and has no middleware, logs, token or structured output.
"""

import json
import sys

import uvicorn
from mcp.server.lowlevel import Server
from mcp.server.mcpserver import MCPServer


async def search(query: str, limit: int, exact: bool, tags: list[str]) -> str:
    """A tool."""
    return query


async def call(_, params):
    return {"content": [{"type": "text", "text": await search(**params.arguments)}], "resultType": "complete"}


async def list_tools(*_):
    return listed


port, kind, count, schema = sys.argv[1:]
names = [f"tool_{number}" for number in range(int(count))]
if kind == "MCPServer":
    server = MCPServer("peer", log_level="ERROR")
    for name in names:
        server.add_tool(search, name, structured_output=False)
else:
    tools = [{"name": name, "description": "A tool.", "inputSchema": json.loads(schema)} for name in names]
    listed = {"tools": tools, "resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
    server = Server("peer", on_call_tool=call, on_list_tools=list_tools, get_tool_input_schema=lambda _: None)
server.middleware.clear()
app = server.streamable_http_app(json_response=True, stateless_http=True)
uvicorn.run(app, port=int(port), log_level="error", access_log=False, proxy_headers=False, server_header=False)
