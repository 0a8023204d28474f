"""The `ctx` that an inline tool may ask for, and the channel to the agent behind it."""

import base64
import io
import json
import logging
import os
import socket
import threading
import time
import types
from collections.abc import Generator
from typing import Any, NoReturn, Self

from .encoding import encode

MAX_LOG_LINES = 100
MAX_REPORTS = 500
_REPORTS_AT_ONCE = 100


def frame(kind: bytes, value: Any) -> bytes:
    return kind + encode(value).encode() + b"\n"


class Channel:
    """One JSON value a line. A worker's lines start with a letter that says what they are."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._lines = open(connection.fileno(), "rb", closefd=False)  # noqa: SIM115
        self._sending, self._asking = threading.Lock(), threading.Lock()
        self.logged = 0
        self.call = 0
        """The number of the call that may fetch."""

    def send(self, line: bytes) -> None:
        with self._sending:
            self._connection.sendall(line)

    def send_last(self, line: bytes) -> NoReturn:
        """A small letter says that the worker ends with this answer. No other thread gets to send after it."""
        self._sending.acquire()
        self._connection.sendall(line[:1].lower() + line[1:])
        os._exit(0)

    def receive(self) -> Any:
        return json.loads(self._lines.readline().decode())

    def fetch(self, call: int, request: dict[str, Any]) -> Any:
        with self._asking:
            if call != self.call:
                raise FetchError("this ctx belongs to a call that has ended")
            self.send(frame(b"F", request))
            return self.receive()

    def report(self, call: int, progress: list[Any]) -> None:
        with self._asking:
            if call == self.call:
                self.send(frame(b"P", progress))

    def end_call(self) -> None:
        """Refuses the call's further fetches, and waits for one that a thread has under way."""
        self.call += 1
        with self._asking:
            pass

    def log(self, level: int, text: str) -> None:
        self.logged += 1
        if self.logged <= MAX_LOG_LINES:
            self.send(frame(b"L", [level, text[:20_000].encode(errors="replace").decode()]))


class LogHandler(logging.Handler):
    """Sends a tool's log records to the agent."""

    def __init__(self, channel: Channel) -> None:
        super().__init__()
        self._channel = channel

    def emit(self, record: logging.LogRecord) -> None:
        self._channel.log(record.levelno, self.format(record))


class Printed(io.TextIOBase):
    """Stands in for stdout and stderr."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel

    def write(self, text: str) -> int:
        if text.strip():
            self._channel.log(logging.INFO, text)
        return len(text)


class FetchError(OSError):
    """The request was refused, or could not be completed."""


class Response:
    """What `ctx.fetch` returns."""

    def __init__(self, status: int, headers: dict[str, str], body: str) -> None:
        self.status = status
        self.headers = headers
        self.content = base64.b64decode(body)

    @property
    def text(self) -> str:
        return self.content.decode(errors="replace")

    def json(self) -> Any:
        return json.loads(self.content)

    def __await__(self) -> Generator[None, None, Self]:
        """Lets an async tool write `await ctx.fetch(...)`."""
        yield from ()
        return self


class Context:
    """The `ctx` of one call: its caller, its Secrets, a logger, `progress` and `fetch`."""

    logger = logging.getLogger("tool")

    def __init__(self, channel: Channel, caller: dict[str, Any], secrets: dict[str, dict[str, str]]) -> None:
        self._channel, self._call = channel, channel.call
        self.caller = types.SimpleNamespace(**caller)
        self.secrets = secrets
        self._reports, self._reported_at = 0, 0.0

    def progress(self, done: float, total: float | None = None, message: str = "") -> None:
        """Tells the caller how far the call has got. Reports are thinned, so that a loop may make one on each turn."""
        now = time.monotonic()
        if self._reports < MAX_REPORTS and (self._reports < _REPORTS_AT_ONCE or now - self._reported_at >= 0.5):
            self._reports, self._reported_at = self._reports + 1, now
            text = str(message)[:2000].encode(errors="replace").decode()
            self._channel.report(self._call, [float(done), None if total is None else float(total), text])

    def fetch(
        self,
        url: str,
        method: str = "GET",
        *,
        params: dict[str, Any] | None = None,
        headers: dict[str, str] | None = None,
        json: Any = None,
        body: str | bytes = b"",
    ) -> Response:
        headers = dict(headers or {})
        if json is not None:
            body, headers = encode(json), {"Content-Type": "application/json"} | headers
        content = base64.b64encode(body.encode() if isinstance(body, str) else body).decode()
        request = {"url": url, "method": method, "params": params or {}, "headers": headers, "body": content}
        answer = self._channel.fetch(self._call, request)
        if "error" in answer:
            raise FetchError(answer["error"])
        return Response(**answer)
