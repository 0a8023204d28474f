"""The answer to one MCP request, with the progress and log messages that go before it."""

import asyncio
from collections import deque

from pydantic_core import to_json
from starlette.types import Send

from toolcrib.core.jsontext import Json
from toolcrib.core.messages import LOG_LEVELS, Listener, Log, OnElicit, Progress
from toolcrib.gateway import streams
from toolcrib.gateway.request import send_json

MAX_UNSENT = 256 * 1024
"""How many bytes of messages are kept for a client that reads slowly. Further progress and logs are dropped."""
_PING = streams.PING.encode()
_STREAM_HEADERS = [(name.encode(), value.encode()) for name, value in streams.HEADERS.items()]


class Reply:
    """Sends messages in order, and never makes the tool wait for the client. A subclass has the transport."""

    finished = False
    _unsent: deque[tuple[Json | None, int]] | None = None
    _unsent_bytes = 0
    _sending: asyncio.Task[None] | None = None

    def __init__(self, progress_token: str | int | None, log_level: str | None) -> None:
        """Each is None if the client does not want that kind of message."""
        self.progress_token, self.log_level = progress_token, log_level

    def listener(self, on_elicit: OnElicit = None) -> Listener:
        on_progress = None if self.progress_token is None else self.progress
        return Listener(on_progress, self.log if self.log_level else None, on_elicit)

    def progress(self, progress: Progress) -> None:
        if self.progress_token is not None:
            params = {"progressToken": self.progress_token, "progress": progress.done}
            more = {"total": progress.total, "message": progress.message or None}
            params |= {key: value for key, value in more.items() if value is not None}
            self.notify({"method": "notifications/progress", "params": params})

    def log(self, log: Log) -> None:
        if self.log_level and LOG_LEVELS.index(log.level) >= LOG_LEVELS.index(self.log_level):
            params = {"level": log.level, "data": log.data} | ({"logger": log.logger} if log.logger else {})
            self.notify({"method": "notifications/message", "params": params})

    def notify(self, message: Json | None) -> None:
        """Sends a message that may be lost. None is only a sign of life."""
        if self._unsent_bytes < MAX_UNSENT:
            self.put(message)

    def put(self, message: Json | None) -> None:
        if self.finished:
            return
        self._unsent, size = self._unsent or deque(), len(to_json(message))
        self._unsent.append((message, size))
        self._unsent_bytes += size
        if not self._sending or self._sending.done():
            self._sending = asyncio.create_task(self._flush())

    async def _flush(self) -> None:
        while self._unsent:
            message, size = self._unsent.popleft()
            await self._send(message)
            self._unsent_bytes -= size

    async def finish(self, outcome: Json | None) -> None:
        """`outcome` has a `result` or an `error`. It is None for a request that was cancelled, which gets no answer."""
        if not self.finished:
            self.finished = True
            if self._sending:
                await asyncio.wait([self._sending])
            await self._end(outcome)

    async def _send(self, message: Json | None) -> None:
        raise NotImplementedError

    async def _end(self, outcome: Json | None) -> None:
        raise NotImplementedError


class HttpReply(Reply):
    """A JSON response, which becomes an event stream if anything goes before the answer."""

    _streaming = False

    def __init__(self, send: Send, id: str | int, stamp: Json | None) -> None:
        """`stamp` goes into the result's `_meta`."""
        self._asgi, self._id, self._stamp = send, id, stamp
        self.progress_token = self.log_level = None

    async def _send(self, message: Json | None) -> None:
        await self._write(streams.frame("message", {"jsonrpc": "2.0"} | message).encode() if message else _PING)

    async def _end(self, outcome: Json | None) -> None:
        if outcome is None:
            return await self._write(b"", more=False)
        if self._stamp and "result" in outcome:
            outcome["result"].setdefault("_meta", {}).update(self._stamp)
        body = to_json({"jsonrpc": "2.0", "id": self._id, **outcome}, inf_nan_mode="null")
        if self._streaming:
            return await self._write(b"event: message\ndata: %s\n\n" % body, more=False)
        return await send_json(self._asgi, body)

    async def _write(self, body: bytes, *, more: bool = True) -> None:
        if not self._streaming:
            self._streaming = True
            await self._asgi({"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS})
        await self._asgi({"type": "http.response.body", "body": body, "more_body": more})


def elicitation_request(message: str, schema: Json) -> Json:
    return {"method": "elicitation/create", "params": {"mode": "form", "message": message, "requestedSchema": schema}}
