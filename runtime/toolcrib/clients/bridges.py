"""Carries the MCP client's requests to the bridges of stdio servers, over one connection to each."""

import asyncio
import contextlib
import itertools
from collections import deque
from collections.abc import AsyncIterator, Callable
from typing import Any, Self

from yarl import URL

from toolcrib.clients.http import HttpClient
from toolcrib.core.background import Background
from toolcrib.core.frames import FrameProtocol, Reply, Request
from toolcrib.core.reasons import Reason
from toolcrib.core.result import outcome_unknown, unavailable
from toolcrib.core.stdio import MAX_BYTES, SCHEME, TOKEN_HEADER, USER_HEADER

_CONNECT_SECONDS = 5


class _Response:
    """The replies to one request, in the shape of the aiohttp response that the MCP client reads.

    A single reply is a JSON body. Several are an event stream.
    """

    method, status, content_type = "POST", 0, "application/json"

    def __init__(self) -> None:
        self.headers: dict[str, str] = {}
        self._replies: deque[Reply] = deque()
        self._waiter: asyncio.Future[None] | None = None
        self._ended = False

    def put(self, reply: Reply | None) -> None:
        """None says that the connection is lost."""
        if reply:
            self._replies.append(reply)
        self._ended = not (reply and reply.more)
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    async def _arrival(self) -> bool:
        if not (self._replies or self._ended):
            self._waiter = asyncio.get_running_loop().create_future()
            await self._waiter
        return bool(self._replies)

    async def begin(self) -> None:
        if not await self._arrival():
            raise outcome_unknown("The connection to the stdio server broke.")
        self.status = self._replies[0].status
        if self._replies[0].more:
            self.content_type = "text/event-stream"

    @property
    def content(self) -> Self:
        return self

    async def iter_any(self) -> AsyncIterator[bytes]:
        while await self._arrival():
            reply = self._replies.popleft()
            if self.content_type == "application/json":
                yield reply.body
            elif reply.status == 200:  # A stream that just ends tells the client that the outcome is unknown.
                yield b"data: %s\n\n" % reply.body

    def is_eof(self) -> bool:
        return self._ended

    async def wait_eof(self) -> None:
        """An answer is always the last reply."""


class _Connection(FrameProtocol):
    """The client's end of the connection to one bridge."""

    def __init__(self, on_loss: Callable[[], object]) -> None:
        super().__init__(Reply, MAX_BYTES + 1024)
        self.responses: dict[int, _Response] = {}
        self.numbers, self._on_loss = itertools.count(1), on_loss
        self.admitted: asyncio.Future[bool] = asyncio.get_running_loop().create_future()

    def frame_received(self, frame: Reply) -> None:
        if not self.admitted.done():
            self.admitted.set_result(True)
        elif response := self.responses.get(frame.number):
            response.put(frame)

    def connection_lost(self, exc: Exception | None) -> None:
        self._on_loss()
        if not self.admitted.done():
            self.admitted.set_result(False)
        for response in self.responses.values():
            response.put(None)


class WithBridges(HttpClient):
    """An HttpClient that also takes the `stdio:` URL of a bridge. Other requests go to the client that it wraps."""

    def __init__(self, http_client: HttpClient) -> None:
        self._http_client, self._background = http_client, Background()
        self._openings: dict[tuple[URL, str], asyncio.Task[_Connection | str]] = {}

    def request(self, method: str, url: URL, proceed: Callable[[], None] | None = None, /, **options: Any) -> Any:
        if url.scheme != SCHEME:
            return self._http_client.request(method, url, proceed, **options)
        return self._exchange(url, proceed, options["headers"], options.get("data", b""))

    @contextlib.asynccontextmanager
    async def _exchange(
        self, url: URL, proceed: Callable[[], None] | None, headers: dict[str, str], body: bytes
    ) -> AsyncIterator[_Response]:
        key = url, headers[TOKEN_HEADER]
        if not (opening := self._openings.get(key)):
            opening = self._openings[key] = self._background.start(self._open(*key))
        connection = opening.result() if opening.done() else await asyncio.shield(opening)
        if isinstance(connection, str):
            raise unavailable(Reason.UPSTREAM, f"Cannot connect to {url.host}:{url.port} ({connection}).")
        if connection.transport.is_closing() or connection.unsent > MAX_BYTES:
            raise unavailable(Reason.UPSTREAM, "The stdio server's bridge is not taking requests.")
        if proceed:
            proceed()
        number, user, revision = next(connection.numbers), headers.get(USER_HEADER), headers.get("mcp-protocol-version")
        response = connection.responses[number] = _Response()
        connection.send(Request(number, url.raw_path, body, user or "", revision or ""))
        try:
            await response.begin()
            yield response
        finally:
            del connection.responses[number]
            if not response.is_eof():
                connection.send(Request(number))

    async def _open(self, url: URL, token: str) -> _Connection | str:
        """Gives the connection, or why there is none: each request that waits for it needs a Halt of its own."""
        task = asyncio.current_task()

        def forget() -> None:
            if self._openings.get((url, token)) is task:
                del self._openings[url, token]

        with contextlib.ExitStack() as unless_admitted:
            unless_admitted.callback(forget)
            try:
                async with asyncio.timeout(_CONNECT_SECONDS):
                    loop, connection = asyncio.get_running_loop(), _Connection(forget)
                    transport, _ = await loop.create_connection(lambda: connection, url.host or "", url.port or 0)
                    unless_admitted.callback(transport.abort)
                    connection.send(token)
                    if not await connection.admitted:
                        return "it did not take the token"
            except OSError as error:
                return error.strerror or type(error).__name__
            unless_admitted.pop_all()
        return connection

    async def close(self) -> None:
        """Closes the connections to bridges, and leaves the wrapped client open."""
        await self._background.aclose()
        for opening in list(self._openings.values()):
            if not opening.cancelled() and isinstance(connection := opening.result(), _Connection):
                connection.transport.abort()
