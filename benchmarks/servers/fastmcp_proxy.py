"""FastMCP's proxy, at its fastest: `fastmcp_proxy.py PORT UPSTREAM`. It runs in an environment of its own.

All calls share one connected client. It is stateless, answers in JSON, runs on uvloop and httptools, and has no
telemetry, logs or token.
"""

import sys

import fastmcp
import uvicorn
import uvloop
from fastmcp.server import create_proxy


async def main(port, upstream):
    fastmcp.settings.telemetry_mode = "off"
    async with fastmcp.Client(upstream) as client:
        app = create_proxy(client).http_app(json_response=True, stateless_http=True)
        quiet = {"log_level": "error", "access_log": False, "proxy_headers": False, "server_header": False}
        await uvicorn.Server(uvicorn.Config(app, port=int(port), **quiet)).serve()


uvloop.run(main(*sys.argv[1:]))
