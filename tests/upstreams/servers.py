"""Real MCP servers on loopback. A test module imports the fixtures that it uses."""

import asyncio
import contextlib
import json
import os
import socket
import subprocess

import mcp_types as types
import pytest
import uvicorn
from mcp.server.lowlevel import Server
from mcp.server.streamable_http import EventMessage, EventStore

from tests.harness import until
from tests.node import installed, program

STATELESS, SESSIONS = "2026-07-28", "2025-11-25"
EVERYTHING = "@modelcontextprotocol/server-everything"
# It has no setting for its address, and does not say which port it was given.
ON_LOOPBACK = """
const server = require("node:http").Server.prototype, listen = server.listen;
server.listen = function (_, ready) {
  return listen.call(this, 0, "127.0.0.1", () => { console.log("port", this.address().port); ready(); });
};
"""


@pytest.fixture(scope="session")
def everything(tmp_path_factory):
    """The URL of the protocol's own demonstration server."""
    folder = tmp_path_factory.mktemp("everything")
    (folder / "loopback.cjs").write_text(ON_LOOPBACK)
    log = folder / "log"

    def port():
        assert process.poll() is None, log.read_text()
        return next((line.split()[1] for line in log.read_text().splitlines() if line.startswith("port ")), None)

    with contextlib.closing(asyncio.new_event_loop()) as loop, log.open("w") as sink:
        packages = loop.run_until_complete(installed(f"{EVERYTHING}@2026.8.31"))
        script = packages / "node_modules" / EVERYTHING / "dist/index.js"
        command = loop.run_until_complete(program()), "--require", folder / "loopback.cjs", script, "streamableHttp"
        # One of its tools gives out its environment.
        with subprocess.Popen(command, stdout=sink, stderr=sink, env={"PATH": os.environ["PATH"]}) as process:
            try:
                yield f"http://127.0.0.1:{loop.run_until_complete(until(port, 60))}/mcp"
            finally:
                process.kill()


class _Uvicorn(uvicorn.Server):
    capture_signals = contextlib.nullcontext


class Events(EventStore):
    """Lets a server's streams be resumed. An event's ID is its index."""

    def __init__(self):
        self.events = []

    async def store_event(self, stream_id, message):
        self.events.append((stream_id, message))
        return str(len(self.events) - 1)

    async def replay_events_after(self, last_event_id, send_callback):
        wanted = self.events[int(last_event_id)][0]
        for index, (stream, message) in enumerate(self.events):
            if index > int(last_event_id) and stream == wanted and message:
                await send_callback(EventMessage(message, str(index)))
        return wanted


class McpServer:
    """The official SDK's server. It speaks only `revision`, or both if that is None.

    `calls` holds `(name, arguments)`, and `requests` each POST's message with its `headers`. A call gives its
    arguments back as JSON text, unless `answer(context, params)` is set to give a result as a dict.
    """

    def __init__(self, tools=(), revision=None, page=100, **options):
        self.tools, self.revision, self.page, self.options = list(tools), revision, page, options
        self.calls, self.requests, self.answer = [], [], None
        self.texts = {}  # Of its resources, by URI.
        self._port, self._task = 0, None

    def sent(self, method):
        return [request for request in self.requests if request.get("method") == method]

    async def _list(self, context, params):
        start = int(params.cursor) if params and params.cursor else 0
        end = start + self.page
        cursor = str(end) if end < len(self.tools) else None
        return types.ListToolsResult.model_validate({"tools": self.tools[start:end], "nextCursor": cursor})

    async def _call(self, context, params):
        self.calls.append((params.name, params.arguments))
        echo = {"content": [{"type": "text", "text": json.dumps(params.arguments)}]}
        result = await self.answer(context, params) if self.answer else echo
        return types.CallToolResult.model_validate(result) if isinstance(result, dict) else result

    async def _read(self, context, params):
        return types.ReadResourceResult(contents=[{"uri": params.uri, "text": self.texts[params.uri]}])

    async def start(self):
        server = Server("upstream", on_list_tools=self._list, on_call_tool=self._call, on_read_resource=self._read)
        app = server.streamable_http_app(**self.options)

        async def front(scope, receive, send):
            if scope["type"] != "http":
                return await app(scope, receive, send)
            headers, body = {name.decode(): value.decode() for name, value in scope["headers"]}, bytearray()
            # The SDK picks a transport by this header, so a client of the other revision meets one that refuses it.
            if self.revision and (headers.get("mcp-protocol-version") == STATELESS) != (self.revision == STATELESS):
                forced = headers | {"mcp-protocol-version": self.revision}
                scope["headers"] = [(name.encode(), value.encode()) for name, value in forced.items()]
            if scope["method"] != "POST":
                self.requests.append({"method": scope["method"], "headers": headers})

            async def recording():
                event = await receive()
                body.extend(event.get("body", b""))
                if event["type"] == "http.request" and body and not event.get("more_body"):
                    self.requests.append(json.loads(body) | {"headers": headers, "peer": scope["client"]})
                return event

            return await app(scope, recording, send)

        listener = socket.create_server(("127.0.0.1", self._port))
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._port = listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self._port}/mcp"
        self._uvicorn = _Uvicorn(uvicorn.Config(front, log_config=None, access_log=False, ws="none"))
        self._task = asyncio.create_task(self._uvicorn.serve([listener]))
        await until(lambda: self._uvicorn.started)

    async def stop(self):
        """Drops its connections and forgets its sessions, as a crash would."""
        if task := self._task:
            self._task, self._uvicorn.should_exit = None, True
            self._uvicorn.config.timeout_graceful_shutdown = 0.1
            for server in self._uvicorn.servers:
                server.close()
            for connection in list(self._uvicorn.server_state.connections):
                connection.transport.abort()
            await task


@pytest.fixture
async def mcp_servers():
    """`await mcp_servers(tools, revision=None, page=100, json_response=False)` gives a running McpServer."""
    async with contextlib.AsyncExitStack() as stack:

        async def start(*arguments, **options):
            server = McpServer(*arguments, **options)
            stack.push_async_callback(server.stop)
            await server.start()
            return server

        yield start
