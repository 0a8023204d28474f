"""The connection between a Toolbox and the bridge of a stdio server.

It carries what Streamable HTTP would, for any number of calls at once. An HTTP request for each call would cost more
than the rest of the call put together. Each frame is a length of four bytes, and then a MessagePack array. The client's
first frame is the bridge's token, and the bridge's is an empty Reply if the token is right.

Toolboxes and bridges of different releases meet, so a new field goes at the end and has a default.
"""

import asyncio
import contextlib
import socket
from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import Struct

_PATIENCE_SECONDS = 15
_encode = msgspec.msgpack.Encoder().encode


class Request(Struct, array_like=True):
    """A JSON-RPC message for the bridge. With no `path`, it cancels the earlier Request of the same number."""

    number: int
    path: str = ""
    body: bytes = b""
    user: str = ""
    revision: str = ""


class Reply(Struct, array_like=True):
    """A JSON-RPC message about one Request, with a status as in HTTP."""

    number: int
    status: int = 200
    body: bytes = b""
    more: bool = False


class FrameProtocol(asyncio.Protocol):
    """One end of the connection. It is closed on a frame that is longer than `limit`, or is not a `kind`."""

    def __init__(self, kind: type, limit: int) -> None:
        self.expect(kind, limit)
        self._incoming, self._outgoing = bytearray(), bytearray()

    def expect(self, kind: type, limit: int) -> None:
        self._decode: Callable[[bytearray], object] = msgspec.msgpack.Decoder(kind).decode
        self._limit = limit

    def frame_received(self, frame: Any) -> None:
        raise NotImplementedError

    def connection_made(self, transport: Any) -> None:
        """A peer whose machine has died sends no word of it. Without these options, calls would go on for minutes."""
        self.transport: asyncio.Transport = transport
        connection = transport.get_extra_info("socket")
        with contextlib.suppress(AttributeError, OSError):  # Only Linux has them all.
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, _PATIENCE_SECONDS)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, _PATIENCE_SECONDS)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 2000 * _PATIENCE_SECONDS)

    def data_received(self, data: bytes) -> None:
        incoming, start = self._incoming, 0
        incoming += data
        while len(incoming) >= start + 4 and not self.transport.is_closing():
            length = int.from_bytes(incoming[start : start + 4])
            if length > self._limit:
                return self.transport.abort()
            if len(incoming) < (end := start + 4 + length):
                break
            try:
                frame = self._decode(incoming[start + 4 : end])
            except (ValueError, RecursionError):
                return self.transport.abort()
            self.frame_received(frame)
            start = end
        del incoming[:start]
        return None

    def send(self, frame: object) -> None:
        """The frames of one turn of the event loop go out in one write."""
        if not self._outgoing:
            asyncio.get_running_loop().call_soon(self.flush)
        self._outgoing += len(data := _encode(frame)).to_bytes(4)
        self._outgoing += data

    def flush(self) -> None:
        outgoing, self._outgoing = self._outgoing, bytearray()
        if not self.transport.is_closing():
            self.transport.write(outgoing)

    @property
    def unsent(self) -> int:
        return len(self._outgoing) + self.transport.get_write_buffer_size()
