"""Serves a stdio server's processes to Toolboxes, in the frames of `core/frames.py`.

The bridge keeps no MCP sessions. What the server says about a call goes back under the number of that call's request,
and losing the connection cancels the call.
"""

import asyncio
import hmac
import re
from collections.abc import Callable
from typing import Any

import msgspec

from toolcrib.core.frames import FrameProtocol, Reply, Request
from toolcrib.core.stdio import MAX_BYTES, NOT_SENT, BridgeSettings, Condition
from toolcrib.upstreams.stdio import messages
from toolcrib.upstreams.stdio.messages import Message
from toolcrib.upstreams.stdio.supervisor import SHARED, NotSent, Supervisor

_STATELESS = "2026-07-28"
_STATUS_SECONDS = 10
_TOKEN_SECONDS = 10
_GREETINGS = ("initialize", "server/discover", "ping", "logging/setLevel")
_USER = re.compile("[0-9a-f]{32}")


class Bridge:
    """Answers the requests of every connection."""

    def __init__(self, settings: BridgeSettings, token: str, supervisor: Supervisor) -> None:
        self._path, self._per_user = f"/{settings.digest}", bool(settings.users)
        self.token, self._supervisor = token.encode(), supervisor
        self.connections: set[Connection] = set()
        self._draining = False

    async def drain(self, seconds: float) -> None:
        """Refuses new calls, and gives those that are running some time to end."""
        self._draining = True
        if running := [task for connection in self.connections for task in connection.tasks.values()]:
            await asyncio.wait(running, timeout=seconds)
        for connection in list(self.connections):
            connection.flush()
            connection.transport.close()

    async def answer(self, request: Request, tell: Callable[[Message], None]) -> tuple[int, object]:
        """Gives a status as in HTTP, and the answer. What the server says before that goes to `tell`."""
        try:
            if request.path == f"{self._path}/status":
                return 200, await self._condition()
            if request.path != self._path:
                raise NotSent("The server is being replaced, because its ToolServer has changed.")
            if not (message := messages.parse(request.body)):
                return _refusal(400, "The request is not a JSON-RPC message.")
            return await self._pass_on(request, message, tell)
        except NotSent as refusal:
            return _refusal(503, refusal.cause + refusal.outlook)

    async def _condition(self) -> Condition:
        """Starts the server if it is not running, and says why if it is not ready."""
        try:
            async with asyncio.timeout(_STATUS_SECONDS):
                await self._supervisor.process(SHARED)
        except TimeoutError:
            return Condition("The server is still starting.", self._supervisor.crash, starting=True)
        except NotSent as refusal:
            return Condition(refusal.cause, self._supervisor.crash)
        return Condition(None, self._supervisor.crash)

    async def _pass_on(self, request: Request, message: Message, tell: Callable[[Message], None]) -> tuple[int, object]:
        supervisor, user = self._supervisor, SHARED
        if self._per_user and (request.user or message.method == "tools/call"):
            user = request.user
            if not _USER.fullmatch(user):  # It may become part of a command or a file's name.
                raise NotSent("The server has a process for each user, and the call names none.")
        if message.id is None or not message.method:
            if not message.method and (process := supervisor.running(user)):
                process.reply(message)
            return 202, None
        if self._draining:
            raise NotSent("The server is being stopped.")

        # The bridge has shaken hands with the server, and answers a client's handshake itself. That takes no user's
        # process, so a user who cannot have one is told why in answer to the call.
        greeting = message.method in _GREETINGS
        if greeting and (hello := supervisor.hello or (await supervisor.process(SHARED)).hello):
            if message.method == "server/discover":
                return _refusal(400, "The server speaks a revision with a handshake.")
            return 200, Message("2.0", message.id, result=hello if message.method == "initialize" else messages.raw({}))
        process = await supervisor.process(SHARED if greeting else user)
        if (request.revision == _STATELESS) == bool(process.hello):
            return _refusal(400, "The server speaks another revision.")
        if process.is_full:
            raise NotSent("The server has too many requests waiting.")
        try:
            exchange = process.send(message, tell)
        except msgspec.ValidationError:
            return _refusal(400, "`_meta` is not an object.")
        try:
            answer = await exchange.answer
        finally:
            process.finish(exchange)
            supervisor.running(user)
        if answer is None:  # The call may have run, which is what a 502 tells the client.
            return 502, messages.failure(message.id, -32603, "The server ended during the call.")
        answer.id = message.id
        return 200, answer


def _refusal(status: int, cause: str) -> tuple[int, Message]:
    return status, messages.failure(None, NOT_SENT, cause)


class Connection(FrameProtocol):
    """The bridge's end of the connection to one client. Until that has shown the token, it may send nothing else."""

    def __init__(self, bridge: Bridge) -> None:
        super().__init__(str, 1024)
        self._bridge = bridge
        self.tasks: dict[int, asyncio.Task[None]] = {}

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._deadline = asyncio.get_running_loop().call_later(_TOKEN_SECONDS, transport.abort)

    def connection_lost(self, exc: Exception | None) -> None:
        self._deadline.cancel()
        self._bridge.connections.discard(self)
        for task in self.tasks.values():
            task.cancel()

    def frame_received(self, frame: str | Request) -> None:
        if isinstance(frame, str):
            self._admit(frame)
        elif frame.path:
            self.tasks[frame.number] = asyncio.create_task(self._serve(frame))
        elif task := self.tasks.pop(frame.number, None):
            task.cancel()

    def _admit(self, token: str) -> None:
        if hmac.compare_digest(token.encode(), self._bridge.token):
            self._deadline.cancel()
            self._bridge.connections.add(self)
            self.expect(Request, MAX_BYTES)
            self.send(Reply(0))
        else:
            self.transport.abort()

    async def _serve(self, request: Request) -> None:
        def tell(message: Message) -> None:
            # A server can log faster than a client reads. Its questions are bounded, and must get through.
            if message.id is not None or self.unsent < 2**20:
                self.send(Reply(request.number, 200, messages.as_line(message), more=True))

        try:
            status, answer = await self._bridge.answer(request, tell)
            self.send(Reply(request.number, status, messages.as_line(answer)))
        finally:
            self.tasks.pop(request.number, None)
