"""An HTTP request whose caller is known, and the JSON response to it."""

import codecs
from dataclasses import dataclass

from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive, Send

from toolcrib.core.result import Halt
from toolcrib.gateway.auth.identity import Identity, Refusal
from toolcrib.toolbox.limits.memory import MemoryBudget, footprint

MAX_BODY = 4 * 2**20
SCOPE_KEY = "toolcrib.request"
"""Where the ASGI scope holds the AuthenticatedRequest, for handlers that Starlette or the MCP SDK calls."""
_EMPTY_REQUEST, _PER_PIECE = footprint(b"", 0), 64


@dataclass(slots=True, eq=False)
class AuthenticatedRequest:
    """A request whose caller is known. It counts against `memory` from its first byte until it is released."""

    who: Identity
    headers: dict[str, str]
    memory: MemoryBudget
    body: bytes = b""

    def replay(self, receive: Receive) -> Receive:
        """A `receive` that gives the body once more, for an application that reads the body itself."""
        waiting: list[Message] = [{"type": "http.request", "body": self.body}]

        async def again() -> Message:
            return waiting.pop() if waiting else await receive()

        return again

    async def read_body(self, receive: Receive) -> None:
        """Reads the body, counting it as it arrives: many slow uploads could otherwise fill the memory unseen."""
        pieces, size, announced = [], 0, int(self.headers.get("content-length", 0))
        while max(announced, size) <= MAX_BODY:
            message = await receive()
            if message["type"] != "http.request":
                raise ClientDisconnect
            pieces.append(piece := message.get("body", b""))
            size += len(piece)
            if message.get("more_body"):
                self._hold(_EMPTY_REQUEST + size + _PER_PIECE * len(pieces))
            elif size <= MAX_BODY:
                self.body = b"".join(pieces).removeprefix(codecs.BOM_UTF8)
                return self.reserve_for_parsing(copies=1)
        raise Refusal(413, f"The body is over the limit of {MAX_BODY // 2**20} MiB.")

    def reserve_for_parsing(self, copies: int) -> None:
        """Reserves memory for parsed copies of the body, before they are made. The Toolbox reserves for its own."""
        self._hold(footprint(self.body, copies))

    def _hold(self, size: int) -> None:
        try:
            self.memory.hold(self, self.who.caller, size)
        except Halt as halt:
            raise Refusal(429, halt.result.text) from None


async def send_json(send: Send, body: bytes, code: int = 200, *extra_headers: tuple[bytes, bytes]) -> None:
    """Sends a whole response, whose body is JSON."""
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body)), *extra_headers]
    await send({"type": "http.response.start", "status": code, "headers": headers})
    await send({"type": "http.response.body", "body": body})
