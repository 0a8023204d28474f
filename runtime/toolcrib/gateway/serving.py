"""Runs the gateway on a port or on standard input, until it is told to stop."""

import asyncio
import contextlib
import logging
import signal
import socket
import sys
from collections.abc import AsyncIterator
from pathlib import Path

import prometheus_client
import uvicorn
from mcp.server.stdio import stdio_server
from mcp_types import NotificationParams
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp

from toolcrib.core.caller import Caller
from toolcrib.core.errors import ToolcribError
from toolcrib.gateway.app import Gateway
from toolcrib.gateway.auth.identity import Identity
from toolcrib.gateway.mailbox import Mailbox
from toolcrib.gateway.mcp import sessions
from toolcrib.gateway.mcp.server import McpServer
from toolcrib.gateway.streams import Streams
from toolcrib.toolbox.telemetry import telemetry
from toolcrib.toolbox.toolbox import Toolbox


def start_logging(audit: bool) -> None:
    """Sends all logs to standard error, where an audit record is one line of JSON."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    logging.getLogger("toolcrib").setLevel(logging.INFO)
    telemetry.log.setLevel(logging.INFO if audit else logging.WARNING)
    telemetry.log_stream = sys.stderr


def stop_signal() -> asyncio.Event:
    """An event that SIGINT or SIGTERM sets."""
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    return stop


def _listen_on(address: str) -> socket.socket:
    host, colon, port = address.rpartition(":")
    try:
        if not colon or not port.isdigit():
            raise OSError("it must be HOST:PORT")
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host.strip("[]"), int(port)), family=family, dualstack_ipv6=host == "[::]")
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Connections inherit it.
        return listener
    except (OSError, OverflowError) as error:
        raise ToolcribError(f"cannot listen on {address}: {error}") from None


class _Server(uvicorn.Server):
    """A uvicorn server that leaves signals to `stop_signal`."""

    def capture_signals(self) -> contextlib.nullcontext[None]:  # type: ignore[override]
        """uvicorn would raise the signal again, and end the process before the audit trail is flushed."""
        return contextlib.nullcontext()


@contextlib.asynccontextmanager
async def listening(
    app: ASGIApp, address: str, drain: float, certificate: Path | None = None, key: Path | None = None
) -> AsyncIterator[str]:
    """Gives the URL. On leaving, requests that are under way have `drain` seconds to finish."""
    config = uvicorn.Config(
        app,
        http="httptools",
        interface="asgi3",
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=75,  # Longer than a load balancer keeps an idle connection.
        timeout_graceful_shutdown=round(drain),
        ssl_certfile=certificate,
        ssl_keyfile=key,
    )
    try:
        config.load()
    except OSError as error:
        raise ToolcribError(f"cannot use the TLS certificate {certificate} and its key: {error}") from None
    server, listener = _Server(config), _listen_on(address)
    task = asyncio.create_task(server.serve([listener]))
    try:
        yield f"http{'s' * bool(certificate)}://{address.rpartition(':')[0] or '0.0.0.0'}:{listener.getsockname()[1]}"
    finally:
        server.should_exit = True
        await task
        if cancelled := server.server_state.tasks:  # uvicorn cancelled these, and they have yet to be audited.
            await asyncio.wait(cancelled, timeout=3)


@contextlib.asynccontextmanager
async def over_http(
    gateway: Gateway, address: str, drain: float, certificate: Path | None = None, key: Path | None = None
) -> AsyncIterator[str]:
    """Serves the gateway, and gives its URL. On leaving, event streams are ended first: they never finish unasked."""
    app: ASGIApp = gateway
    if gateway.origins:
        shown = [sessions.HEADER, "www-authenticate"]
        app = CORSMiddleware(app, gateway.origins, allow_methods=["*"], allow_headers=["*"], expose_headers=shown)
    async with gateway.mcp.running(), listening(app, address, drain, certificate, key) as url:
        try:
            yield url
        finally:
            gateway.streams.close()


def metrics(address: str) -> contextlib.AbstractAsyncContextManager[str]:
    return listening(prometheus_client.make_asgi_app(), address, 1)


async def over_stdio(
    box: Toolbox, caller: Caller, wait: float, drain: float, stop: asyncio.Event, tool_search: bool = False
) -> None:
    """Serves MCP to one caller until the input ends or `stop` is set.

    The SDK's reader of standard input cannot be cancelled, so the caller must then end the process.
    """
    who, streams = Identity(box.identify(caller), person=True), Streams(box)
    server = McpServer(box, streams, wait, lambda _: who, Mailbox(None, ""), tool_search)
    server.add_notification_handler("notifications/initialized", NotificationParams, server.announce_changes)

    async def talk() -> None:
        async with stdio_server() as (incoming, outgoing):
            await server.run(incoming, outgoing, server.create_initialization_options())

    talking = asyncio.create_task(talk())
    talking.add_done_callback(lambda _: stop.set())
    await stop.wait()
    streams.close()
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(drain):
            while not talking.done():
                idle = not server.running
                await asyncio.sleep(0.1)  # Lets the last answer out.
                if idle:
                    return
            talking.result()
