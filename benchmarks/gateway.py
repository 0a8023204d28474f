"""The gateway, beside the official SDK's servers and FastMCP's proxy. The programs are in `servers/`.

Each server is one process. They take turns under 32 connections (4 for lists and 1 MB calls), in revision 2026-07-28,
and every answer is checked. A figure is answers per second of that server's own CPU time, which is what one core
would give. So the load generator, the upstream and Redis are not measured. The gateway's sandbox workers are, and so is
the audit work that it finishes after a turn.

The gateway checks a service account's token, holds 1,000 tools and 100 policies, validates arguments, audits to its log
and to Redis, and keeps metrics. The peers check no token and keep no record. The low-level `Server` does not validate.

Inline and MCP tools go through plain `toolcrib serve`. That offers no built-in tools, so the other rows run the same
command from a script that registers a function. Those rows compare the servers alone, and are not a way to deploy.
"""

import asyncio
import contextlib
import json
import os
import re
import socket
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import aiohttp
import psutil
from mcp_types import CLIENT_CAPABILITIES_META_KEY, CLIENT_INFO_META_KEY, PROTOCOL_VERSION_META_KEY
from pydantic_core import from_json

from benchmarks.rig import SEARCH, Row, fill
from tests.gateway.rig import MODERN, account
from tests.harness import inline, policy, run, tool, until
from toolcrib.admin.local.home import GATEWAY
from toolcrib.core import jsontext
from toolcrib.resources.kinds import SERVER

PROGRAMS = Path(__file__).with_name("servers")
FASTMCP = "fastmcp==4.2.12", "mcp==2.4.1", "uvicorn==0.58.0", "uvloop==0.24.0", "httptools==0.9.0"
SMALL = {"query": "red shoes", "limit": 10, "exact": True, "tags": ["sale", "new"]}
LARGE = SMALL | {"tags": [f"tag {n:08}" for n in range(65_000)]}
ROUNDS, TURN_SECONDS, SETTLE_SECONDS = 5, 0.5, 0.15
HIGH, LOW, PROXY = "the SDK's `MCPServer`", "the SDK's low-level `Server`", "FastMCP's proxy, with a shared client"


@dataclass
class Server:
    process: psutil.Process
    port: int
    log: Path
    token: str = ""
    metrics: int | None = None
    calls: int = 0

    def cpu(self):
        return sum(sum(each.cpu_times()[:4]) for each in (self.process, *self.process.children(recursive=True)))


@dataclass
class Load:
    """One request, sent again and again over bare streams, which leave the most of the machine to the server."""

    server: Server
    path: str
    body: dict
    is_right: Callable[[dict], bool]
    headers: tuple[str, ...] = ()
    is_call: bool = True

    async def turn(self, connections):
        """Gives the number of answers, and the CPU seconds that they took."""
        server, body = self.server, jsontext.dump(self.body).encode()
        lines = f"POST {self.path} HTTP/1.1", f"Host: 127.0.0.1:{server.port}", f"Authorization: Bearer {server.token}"
        lines += "Accept: application/json, text/event-stream", "Content-Type: application/json", *self.headers
        request = "\r\n".join((*lines, f"Content-Length: {len(body)}", "", "")).encode() + body

        async def connection():
            reader, writer = await asyncio.open_connection("127.0.0.1", server.port)
            with contextlib.closing(writer):
                count = 0
                while not count or time.monotonic() < end:
                    writer.write(request)
                    head = await reader.readuntil(b"\r\n\r\n")
                    answer = await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
                    assert head.startswith(b"HTTP/1.1 200") and self.is_right(from_json(answer)), answer[:1000]
                    count += 1
                return count

        before, end = server.cpu(), time.monotonic() + TURN_SECONDS
        count = sum(await asyncio.gather(*(connection() for _ in range(connections))))
        await asyncio.sleep(SETTLE_SECONDS)
        server.calls += count * self.is_call
        return count, server.cpu() - before


def mcp(server, method, is_right, **params):
    meta = {PROTOCOL_VERSION_META_KEY: MODERN, CLIENT_CAPABILITIES_META_KEY: {}}
    meta[CLIENT_INFO_META_KEY] = {"name": "benchmark", "version": "1"}
    body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params | {"_meta": meta}}
    headers = f"Mcp-Protocol-Version: {MODERN}", f"Mcp-Method: {method}"
    headers += (f"Mcp-Name: {params['name']}",) if params else ()
    return Load(server, "/mcp", body, lambda answer: is_right(answer.get("result", {})), headers, bool(params))


def call(server, name, arguments=SMALL):
    def is_right(result):
        return result.get("content") == [{"type": "text", "text": "red shoes"}] and not result.get("isError")

    return mcp(server, "tools/call", is_right, name=name, arguments=arguments)


def listing(server, count):
    expected = {f"tool_{number}": SEARCH["required"] for number in range(count)}

    def is_right(result):
        return {each["name"]: each["inputSchema"]["required"] for each in result.get("tools", ())} == expected

    return mcp(server, "tools/list", is_right)


async def rates(*loads, connections=32):
    """Answers per CPU-second for each. The first round warms up."""
    rounds = [[await load.turn(connections) for load in loads] for _ in range(ROUNDS + 1)]
    return [sum(n for n, _ in turns) / sum(cpu for _, cpu in turns) for turns in zip(*rounds[1:], strict=True)]


async def own_python(name, requirements):
    """The interpreter of a peer's own environment."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "toolcrib")
    folder, uv = cache / f"{name}-{jsontext.digest(requirements, 8)}", Path(sys.executable).with_name("uv")
    await run(uv, "venv", "--allow-existing", "--python", sys.executable, folder)
    await run(uv, "pip", "install", "--python", folder, *requirements)
    return folder / "bin/python"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Servers(contextlib.AsyncExitStack):
    def __init__(self, space):
        super().__init__()
        self._space = space

    async def start(self, port, *command):
        system = self._space.system
        log = system.folder / f"logs/server-{port}.log"
        environment = os.environ | {"TOOLCRIB_REDIS_URL": system.local.redis_url}
        with log.open("w") as sink:
            process = psutil.Popen(list(map(str, command)), stdout=sink, stderr=sink, env=environment)
        self.callback(process.wait)
        self.callback(process.terminate)

        def listens():
            assert process.poll() is None, log.read_text()
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        await until(listens, 60)
        return Server(process, port, log)

    async def peer(self, program, *arguments, python=sys.executable):
        return await self.start(port := free_port(), python, PROGRAMS / program, port, *arguments)

    async def sdk(self, tools):
        return [await self.peer("sdk.py", kind, tools, json.dumps(SEARCH)) for kind in ("MCPServer", "Server")]

    async def gateway(self, token, *program):
        space, port, metrics = self._space, free_port(), free_port()
        where = f"--kubeconfig={space.system.folder / 'gateway.kubeconfig'}", "-n", space.name
        ports = f"--listen=127.0.0.1:{port}", f"--metrics-listen=127.0.0.1:{metrics}"
        server = await self.start(port, sys.executable, *program, "serve", *where, *ports)
        server.token, server.metrics = token, metrics
        return server


async def check_records(gateway):
    """Every call was counted and logged, and no record was dropped on its way to Redis."""
    async with aiohttp.request("GET", f"http://127.0.0.1:{gateway.metrics}/metrics") as response:
        page = await response.text()

    def total(metric):
        return sum(map(float, re.findall(rf"^toolcrib_{metric}_total\S* (\S+)$", page, re.MULTILINE)))

    assert total("calls") == gateway.calls and not total("audit_dropped"), page
    await until(lambda: gateway.log.read_bytes().count(b'{"event":"call",') == gateway.calls)


async def measure(rig):
    python = await own_python("fastmcp", FASTMCP)
    async with rig.space() as space, Servers(space) as servers:
        await space.bind("toolcrib-agent", GATEWAY)
        token = await account(space)
        await space.put(  # By user: a service account has no tenant, so a ban on any tenant would match it.
            *(policy(f"p{n}", tools={"groups": [f"g{n}"]}, callers={"users": [f"banned-{n}"]}) for n in range(100))
        )
        for start, count in ((0, 50), (50, 1000)):
            await fill(space, start, count)
            embedded = await servers.gateway(token, PROGRAMS / "with_builtin.py")
            high, low = await servers.sdk(count)
            ours, *theirs = await rates(*(listing(each, count) for each in (embedded, high, low)), connections=4)
            for beside, rate in zip((HIGH, LOW), theirs, strict=True):
                yield Row(f"gateway `tools/list`, {count:,} tools", 1 / ours, beside, 1 / rate)

        upstream = await servers.peer("upstream.py", json.dumps(SEARCH))
        url = f"http://127.0.0.1:{upstream.port}/mcp"
        await space.put(
            SERVER.new({"name": "up"}, spec={"mcp": {"url": url}}),
            tool("search", mcp={"server": "up", "tool": "search"}, parameters=SEARCH, group="g7"),
            inline("inline", "def execute(query, **_): return query", parameters=SEARCH, group="g7"),
        )
        plain = await servers.gateway(token, "-m", "toolcrib")
        proxy = await servers.peer("fastmcp_proxy.py", url, python=python)

        rest = Load(embedded, "/v1/calls", {"name": "tool_7", "arguments": SMALL}, lambda r: r["value"] == "red shoes")
        builtin, sandboxed, by_rest, *theirs = await rates(
            call(embedded, "tool_7"), call(plain, "inline"), rest, call(high, "tool_7"), call(low, "tool_7")
        )
        for work, ours in (("a built-in tool (embedded)", builtin), ("an inline tool", sandboxed)):
            for beside, rate in zip((HIGH, LOW), theirs, strict=True):
                yield Row(f"gateway `tools/call`, {work}", ours, beside, rate, 2, "calls/s")
        yield Row("gateway REST call, a built-in tool (embedded)", by_rest, HIGH, theirs[0], unit="calls/s")

        ours, rate = await rates(call(plain, "search"), call(proxy, "search"))
        yield Row("gateway in front of an MCP server", ours, PROXY, rate, 4, "calls/s")

        pairs = (embedded, "tool_7"), (high, "tool_7"), (plain, "search"), (proxy, "search")
        times = [1 / rate for rate in await rates(*(call(*pair, LARGE) for pair in pairs), connections=4)]
        yield Row("gateway `tools/call` with 1 MB, a built-in tool (embedded)", times[0], HIGH, times[1])
        yield Row("gateway `tools/call` with 1 MB, in front of an MCP server", times[2], PROXY, times[3])
        for gateway in (embedded, plain):
            await check_records(gateway)
