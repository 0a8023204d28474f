"""An MCP server that does next to nothing, so that a proxy never waits long for it: `upstream.py PORT SCHEMA`."""

import json
import sys

import uvicorn
from pydantic_core import from_json, to_json

port, schema = sys.argv[1:]
UNCACHED = {"ttlMs": 0, "cacheScope": "private"}
FIXED = {
    "server/discover": {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}},
    "tools/list": {"tools": [{"name": "search", "description": "A tool.", "inputSchema": json.loads(schema)}]},
}


async def app(scope, receive, send):
    body, more = bytearray(), True
    while more:
        event = await receive()
        body += event["body"]
        more = event["more_body"]
    request = from_json(body)
    if request["method"] == "tools/call":
        result = {"content": [{"type": "text", "text": request["params"]["arguments"]["query"]}]}
    else:
        result = FIXED[request["method"]] | UNCACHED
    answer = to_json({"jsonrpc": "2.0", "id": request["id"], "result": result | {"resultType": "complete"}})
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(answer))]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": answer})


uvicorn.run(app, port=int(port), lifespan="off", log_level="error", access_log=False, timeout_keep_alive=600)
