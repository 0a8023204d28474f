"""One HTTP request that has been let in."""

import codecs
from dataclasses import dataclass
from typing import Any

from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive

from toolcrib.core.result import Halt
from toolcrib.gateway.auth.identity import Identity, Refusal
from toolcrib.toolbox.limits.memory import MemoryBudget, footprint

MAX_BODY = 4 * 2**20
KEY = "toolcrib.visit"


@dataclass(slots=True, eq=False)
class AuthenticatedRequest:
    """A request whose caller is known. It counts against `memory` from its first byte until it is released."""

    who: Identity
    headers: dict[str, str]
    memory: MemoryBudget
    body: bytes = b""

    @staticmethod
    def of(request: Any) -> "AuthenticatedRequest":
        visit: AuthenticatedRequest = request.scope[KEY]
        return visit

    def replay(self, receive: Receive) -> Receive:
        """For an application that reads the body itself."""
        waiting: list[Message] = [{"type": "http.request", "body": self.body}]

        async def again() -> Message:
            return waiting.pop() if waiting else await receive()

        return again

    async def read_body(self, receive: Receive) -> None:
        body, size = bytearray(), int(self.headers.get("content-length", 0))
        while max(size, len(body)) <= MAX_BODY:
            self._hold(footprint(b"", 0) + len(body))
            message = await receive()
            if message["type"] != "http.request":
                raise ClientDisconnect
            body += message.get("body", b"")
            if not message.get("more_body") and len(body) <= MAX_BODY:
                self.body = bytes(body).removeprefix(codecs.BOM_UTF8)
                return self.will_parse(copies=1)
        raise Refusal(413, f"The body is over the limit of {MAX_BODY // 2**20} MiB.")

    def will_parse(self, copies: int) -> None:
        """Takes room for parsed copies of the body, before they are made. The Toolbox takes room for its own."""
        self._hold(footprint(self.body, copies))

    def _hold(self, size: int) -> None:
        try:
            self.memory.hold(self, self.who.caller, size)
        except Halt as halt:
            raise Refusal(429, halt.result.text) from None
