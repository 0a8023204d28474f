"""The gateway in front of a stdio server, beside mcp-proxy, supergateway and the server alone.

Each has a `server-everything` of its own, and they take turns at calling its `echo` over 32 connections. The peers
speak only revision 2025-11-25, and each is given one session, which is its fastest setting. Every answer is checked.
The gateway checks a token, validates arguments and audits. The peers do none of that.

One figure is calls per second by the clock, with the load generator, the server and Redis on the same machine. The
other is calls per second of the CPU time that is spent in front of the server: for Toolcrib, the gateway's and the
bridge's together.
"""

import asyncio
import contextlib
import itertools
import re
import shlex
import time
from dataclasses import dataclass

import aiohttp
import psutil
from mcp_types import CLIENT_CAPABILITIES_META_KEY, PROTOCOL_VERSION_META_KEY

from benchmarks.gateway import PROGRAMS, Servers, free_port
from benchmarks.rig import Row
from tests import node
from tests.gateway.rig import LEGACY, MODERN, account
from tests.harness import answers
from tests.stdio.rig import environment, node_server
from toolcrib.admin.local.home import GATEWAY
from toolcrib.core import jsontext
from toolcrib.resources.kinds import SERVER

MCP_PROXY, SUPERGATEWAY = ("mcp-proxy==0.12.0", "mcp<2", "uvloop", "httptools"), "supergateway@4.0.0"
CONNECTIONS, ROUNDS, TURN_SECONDS, SETTLE_SECONDS = 32, 6, 0.7, 0.15
HELLO = {"protocolVersion": LEGACY, "capabilities": {}, "clientInfo": {"name": "benchmark", "version": "1"}}
ECHO, ANSWER = {"name": "echo", "arguments": {"message": "red shoes"}}, b'"text":"Echo: red shoes"'
IDS = itertools.count(1)


def message(method, params=None, **fields):
    return {"jsonrpc": "2.0", "method": method, "params": params or {}} | fields


def call_of(params):
    """The request's text, with `%d` for its ID."""
    return jsontext.dump(message("tools/call", params, id="ID")).replace('"ID"', "%d").encode()


@dataclass
class OverHttp:
    """Calls over bare streams, which leave the most of the machine to what is measured."""

    port: int
    processes: list[psutil.Process]
    headers: dict[str, str]
    call: bytes = call_of(ECHO)

    async def begin_session(self):
        url, accept = f"http://127.0.0.1:{self.port}/mcp", {"Accept": "application/json, text/event-stream"}
        for sent in (message("initialize", HELLO, id=0), message("notifications/initialized")):
            async with aiohttp.request("POST", url, json=sent, headers=self.headers | accept) as response:
                assert response.ok, await response.text()
                await response.read()
                self.headers["Mcp-Protocol-Version"] = LEGACY
                self.headers.setdefault("Mcp-Session-Id", response.headers.get("mcp-session-id"))
        return self

    async def calls_until(self, end):
        lines = ["POST /mcp HTTP/1.1", f"Host: 127.0.0.1:{self.port}", *map(": ".join, self.headers.items())]
        lines += "Accept: application/json, text/event-stream", "Content-Type: application/json", "Content-Length: %d"
        request = "\r\n".join((*lines, "", "%s")).encode()

        async def connection():
            reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
            with contextlib.closing(writer):
                count = 0
                while time.monotonic() < end:
                    body = self.call % next(IDS)
                    writer.write(request % (len(body), body))
                    length = re.search(rb"content-length: (\d+)", (await reader.readuntil(b"\r\n\r\n")).lower())
                    answer = await (reader.readexactly(int(length[1])) if length else reader.readuntil(b"0\r\n\r\n"))
                    assert ANSWER in answer, answer
                    count += 1
                return count

        return sum(await asyncio.gather(*(connection() for _ in range(CONNECTIONS))))


@dataclass
class OverPipes:
    """The server alone, with as many calls waiting as the others have connections."""

    child: asyncio.subprocess.Process
    processes = ()

    async def begin_session(self):
        self.child.stdin.write(f"{jsontext.dump(message('initialize', HELLO, id=0))}\n".encode())
        await self.child.stdout.readline()
        return self

    async def calls_until(self, end):
        line, count, waiting = call_of(ECHO) + b"\n", 0, 0
        while (running := time.monotonic() < end) or waiting:
            while running and waiting < CONNECTIONS:
                self.child.stdin.write(line % next(IDS))
                waiting += 1
            assert ANSWER in await self.child.stdout.readline()
            count, waiting = count + 1, waiting - 1
        return count


async def rates(*loads):
    """For each, calls per second by the clock, and per second of CPU time. The first two rounds warm up."""

    def cpu(load):
        return sum(sum(process.cpu_times()[:2]) for process in load.processes)

    async def turn(load):
        before, started = cpu(load), time.monotonic()
        count = await load.calls_until(started + TURN_SECONDS)
        elapsed = time.monotonic() - started
        await asyncio.sleep(SETTLE_SECONDS)
        return count, elapsed, cpu(load) - before

    rounds = [[await turn(load) for load in loads] for _ in range(ROUNDS + 2)]
    totals = [map(sum, zip(*turns, strict=True)) for turns in zip(*rounds[2:], strict=True)]
    return [(count / elapsed, spent and count / spent) for count, elapsed, spent in totals]


async def measure(rig):
    command, proxy = await node_server("everything"), await environment(*MCP_PROXY) / "mcp-proxy"
    supergateway = await node.installed(SUPERGATEWAY) / "node_modules/supergateway/dist/index.js"
    async with rig.space() as space, Servers(space) as servers:
        await space.bind("toolcrib-agent", GATEWAY)
        token = await account(space)
        await space.put(SERVER.new({"name": "up"}, spec={"mcp": {"stdio": {"command": command}}, "prefix": ""}))
        gateway = await servers.gateway(token, "-m", "toolcrib")
        async with space.connect() as box:
            await answers(box, "echo", "ok", ECHO["arguments"])
        (bridge,) = psutil.Process(space.system.local.processes.running["operator"].pid).children()
        ours, bearer = [gateway.process, bridge], {"Authorization": f"Bearer {token}"}
        meta = {PROTOCOL_VERSION_META_KEY: MODERN, CLIENT_CAPABILITIES_META_KEY: {}}
        named = {"Mcp-Protocol-Version": MODERN, "Mcp-Method": "tools/call", "Mcp-Name": "echo"}
        loads = {
            LEGACY: await OverHttp(gateway.port, ours, dict(bearer)).begin_session(),
            MODERN: OverHttp(gateway.port, ours, bearer | named, call_of(ECHO | {"_meta": meta})),
        }
        peers = {
            "mcp-proxy": (proxy, "--log-level=ERROR", "--port={port}", "--", *command),
            "supergateway": (
                *(command[0], "--require", PROGRAMS / "loopback.cjs", supergateway, "--port={port}", "--stateful"),
                *("--outputTransport=streamableHttp", "--logLevel=none", "--stdio", shlex.join(command)),
            ),
        }
        for name, words in peers.items():
            port = free_port()
            peer = await servers.start(port, *(str(word).replace("{port}", str(port)) for word in words))
            loads[name] = await OverHttp(port, [peer.process], {}).begin_session()
        pipe = asyncio.subprocess.PIPE
        child = await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe, stderr=pipe)
        servers.push_async_callback(child.wait)
        servers.callback(child.kill)
        loads["alone"] = await OverPipes(child).begin_session()

        found = dict(zip(loads, await rates(*loads.values()), strict=True))
        for revision in (LEGACY, MODERN):
            work = f"gateway in front of a stdio server, revision {revision}"
            for name in peers:
                yield Row(work, found[revision][0], name, found[name][0], 2, "calls/s")
                yield Row(f"{work}, by CPU time", found[revision][1], name, found[name][1], unit="calls/s")
        yield Row(work, found[MODERN][0], "the server alone", found["alone"][0], unit="calls/s")
