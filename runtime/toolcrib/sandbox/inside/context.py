"""The `ctx` that an inline tool may ask for, and the channel to the agent behind it."""

import base64
import datetime
import io
import json
import logging
import socket
import threading
import types
from collections.abc import Generator
from typing import Any, Self

MAX_LOG_LINES = 100


def _plain(value: Any) -> Any:
    if isinstance(value, set | frozenset):
        return list(value)
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if type(value).__module__ in ("decimal", "uuid"):
        return str(value)
    if hasattr(value, "__dataclass_fields__"):
        return {name: getattr(value, name) for name in value.__dataclass_fields__}
    raise TypeError(f"a {type(value).__name__} cannot be written as JSON")


_encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False, ensure_ascii=False, default=_plain).encode


class Channel:
    """One JSON value a line. A worker's lines start with a letter that says what they are."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._lines = open(connection.fileno(), "rb", closefd=False)  # noqa: SIM115
        self._sending, self._asking = threading.Lock(), threading.Lock()
        self.logged = 0

    def send(self, kind: bytes, value: Any) -> None:
        frame = kind + _encode(value).encode() + b"\n"
        with self._sending:
            self._connection.sendall(frame)

    def receive(self) -> Any:
        return json.loads(self._lines.readline().decode())

    def ask(self, kind: bytes, value: Any) -> Any:
        with self._asking:
            self.send(kind, value)
            return self.receive()

    def log(self, level: int, text: str) -> None:
        self.logged += 1
        if self.logged <= MAX_LOG_LINES:
            self.send(b"L", [level, text[:20_000].encode(errors="replace").decode()])


class LogHandler(logging.Handler):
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
    logger = logging.getLogger("tool")

    def __init__(self, channel: Channel, caller: dict[str, Any], secrets: dict[str, dict[str, str]]) -> None:
        self._channel = channel
        self.caller = types.SimpleNamespace(**caller)
        self.secrets = secrets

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
            body, headers = _encode(json), {"Content-Type": "application/json"} | headers
        content = base64.b64encode(body.encode() if isinstance(body, str) else body).decode()
        request = {"url": url, "method": method, "params": params or {}, "headers": headers, "body": content}
        answer = self._channel.ask(b"F", request)
        if "error" in answer:
            raise FetchError(answer["error"])
        return Response(**answer)
