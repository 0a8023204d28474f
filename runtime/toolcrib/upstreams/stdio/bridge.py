"""Serves a stdio server's processes over Streamable HTTP.

The bridge keeps no sessions. A call belongs to its connection: what the server says about the call goes back on that
connection, and closing it cancels the call.
"""

import asyncio
import contextlib
import hmac
import re

import msgspec
from aiohttp import web

from toolcrib.core.stdio import NOT_SENT, USER_HEADER, BridgeSettings, Condition
from toolcrib.upstreams.stdio import messages
from toolcrib.upstreams.stdio.messages import Message
from toolcrib.upstreams.stdio.process import Exchange
from toolcrib.upstreams.stdio.supervisor import SHARED, NotSent, Supervisor

_STATELESS = "2026-07-28"
_STATUS_SECONDS = 10
_MAX_REQUEST_BYTES = 8 * 2**20
_USER = re.compile("[0-9a-f]{32}")


class Bridge:
    """The handler of a bridge's HTTP requests."""

    def __init__(self, settings: BridgeSettings, token: str, supervisor: Supervisor) -> None:
        self._path, self._per_user = f"/{settings.digest}", bool(settings.users)
        self._authorization, self._supervisor = f"Bearer {token}".encode(), supervisor

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        shown = request.headers.get("authorization", "").encode(errors="replace")
        if not hmac.compare_digest(shown, self._authorization):
            return _refusal(401, "The bridge needs its token.")
        try:
            if request.raw_path == f"{self._path}/status":
                return await self._status()
            if request.raw_path != self._path:
                raise NotSent("The server is being replaced, because its ToolServer has changed.")
            if request.method != "POST":
                return web.Response(status=405)
            if (request.content_length or _MAX_REQUEST_BYTES) >= _MAX_REQUEST_BYTES:
                return _refusal(413, f"A request needs a length, of less than {_MAX_REQUEST_BYTES // 2**20} MiB.")
            if not (message := messages.parse(await request.content.read())):
                return _refusal(400, "The request is not a JSON-RPC message.")
            return await self._pass_on(request, message)
        except NotSent as refusal:
            return _refusal(503, refusal.cause + refusal.outlook)

    async def _status(self) -> web.Response:
        """Starts the server if it is not running, and says why if it is not ready."""
        problem, starting = None, False
        try:
            async with asyncio.timeout(_STATUS_SECONDS):
                await self._supervisor.process(SHARED)
        except TimeoutError:
            problem, starting = "The server is still starting.", True
        except NotSent as refusal:
            problem = refusal.cause
        return web.Response(body=messages.encode(Condition(problem, self._supervisor.crash, starting)))

    async def _pass_on(self, request: web.BaseRequest, message: Message) -> web.StreamResponse:
        supervisor, user = self._supervisor, SHARED
        if self._per_user and (message.method == "tools/call" or USER_HEADER in request.headers):
            user = request.headers.get(USER_HEADER, "")
            if not _USER.fullmatch(user):  # It may become part of a command or a file's name.
                raise NotSent("The server has a process for each user, and the call names none.")
        if message.id is None or not message.method:
            if not message.method and (process := supervisor.running(user)):
                process.reply(message)
            return web.Response(status=202)

        # The bridge has shaken hands with the server, and answers a client's handshake itself. That takes no user's
        # process, so a user who cannot have one is told why in answer to the call.
        greeting = message.method in ("initialize", "server/discover", "ping", "logging/setLevel")
        if greeting and (hello := supervisor.hello or (await supervisor.process(SHARED)).hello):
            if message.method == "server/discover":
                return _refusal(400, "The server speaks a revision with a handshake.")
            result = hello if message.method == "initialize" else messages.raw({})
            return _json(Message("2.0", message.id, result=result))
        process = await supervisor.process(SHARED if greeting else user)
        if (request.headers.get("mcp-protocol-version") == _STATELESS) == bool(process.hello):
            return _refusal(400, "The server speaks another revision.")
        if process.is_full:
            raise NotSent("The server has too many requests waiting.")
        try:
            exchange = process.send(message)
        except msgspec.ValidationError:
            return _refusal(400, "`_meta` is not an object.")
        try:
            return await _relay(request, message.id, exchange)
        finally:
            process.finish(exchange)
            supervisor.running(user)


async def _relay(request: web.BaseRequest, id: int | str, exchange: Exchange) -> web.StreamResponse:
    """Answers in plain JSON, unless the server has something to say first.

    If the process ends first, the call may have run. A 502, or a stream that ends, tells the client so.
    """
    message = await exchange.next()
    if message is None:
        return _json(messages.failure(id, -32603, "The server ended during the call."), 502)
    if not message.method:
        message.id = id
        return _json(message)
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    with contextlib.suppress(ConnectionError):
        await response.prepare(request)
        while message and message.method:
            await response.write(b"data: %s\n" % messages.as_line(message))
            message = await exchange.next()
        if message:
            message.id = id
            await response.write_eof(b"data: %s\n" % messages.as_line(message))
    return response


def _json(message: Message, status: int = 200) -> web.Response:
    return web.Response(status=status, body=messages.encode(message), headers={"content-type": "application/json"})


def _refusal(status: int, cause: str) -> web.Response:
    return _json(messages.failure(None, NOT_SENT, cause), status)
