"""One HTTP request that has been let in."""

from dataclasses import dataclass
from typing import Any

from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive

from toolcrib.gateway.identity import Identity, Refusal

MAX_BODY = 4 * 2**20
KEY = "toolcrib.visit"


@dataclass(slots=True)
class Visit:
    who: Identity
    headers: dict[str, str]
    body: bytes

    @staticmethod
    def of(request: Any) -> "Visit":
        visit: Visit = request.scope[KEY]
        return visit

    def replay(self, receive: Receive) -> Receive:
        """For an application that reads the body itself."""
        waiting: list[Message] = [{"type": "http.request", "body": self.body}]

        async def again() -> Message:
            return waiting.pop() if waiting else await receive()

        return again


async def read_body(headers: dict[str, str], receive: Receive) -> bytes:
    body, size = bytearray(), int(headers.get("content-length", 0))
    while max(size, len(body)) <= MAX_BODY:
        message = await receive()
        if message["type"] != "http.request":
            raise ClientDisconnect
        body += message.get("body", b"")
        if not message.get("more_body") and len(body) <= MAX_BODY:
            return bytes(body)
    raise Refusal(413, f"The body is over the limit of {MAX_BODY // 2**20} MiB.")
