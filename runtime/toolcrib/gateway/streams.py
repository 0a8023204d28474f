"""Server-sent event streams. Each stream ends when its token does, or when the gateway stops."""

import asyncio
import contextlib
import time
from collections.abc import AsyncGenerator, Iterator

from starlette.responses import StreamingResponse

from toolcrib.approvals.tally import current_status
from toolcrib.core import jsontext
from toolcrib.core.caller import Caller
from toolcrib.core.jsontext import Json
from toolcrib.gateway.auth.identity import Identity, Refusal
from toolcrib.toolbox.toolbox import Toolbox

PING_SECONDS = 15.0
PING = ": ping\n\n"
HEADERS = {"content-type": "text/event-stream", "cache-control": "no-cache, no-transform", "x-accel-buffering": "no"}


def frame(event: str, data: Json) -> str:
    return f"event: {event}\ndata: {jsontext.dump(data)}\n\n"


def response(frames: AsyncGenerator[str]) -> StreamingResponse:
    return StreamingResponse(frames, headers=HEADERS)


def approvals_of(box: Toolbox, caller: Caller) -> Iterator[Json]:
    """The approvals of the caller's session, as the REST API shows them."""
    for approval in box.approvals.all_of(caller):
        spec = approval["spec"]
        try:
            status, arguments = current_status(approval), jsontext.parse(spec["arguments"])
        except ValueError:  # It cannot be read, so no Toolbox made it.
            continue
        about = {"approval": approval["metadata"]["name"], "tool": spec["name"], "phase": status["phase"]}
        about |= {"message": status.get("message", ""), "arguments": arguments}
        yield about | {field: spec[field] for field in ("by", "why", "expiresAt")}


class Streams:
    """Tells a gateway's open streams when something has changed, and ends them all when it stops."""

    def __init__(self, box: Toolbox) -> None:
        self._box = box
        self._open: set[asyncio.Event] = set()
        self.closing = False

    def close(self) -> None:
        self.closing = True
        for event in self._open:
            event.set()

    async def wait(self, event: asyncio.Event, seconds: float | None = None) -> None:
        """Waits for `event`, for that long at most. It sets the event if the gateway stops."""
        self._open.add(event)
        try:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(event.wait(), 0 if self.closing else seconds)
        finally:
            self._open.discard(event)

    async def wakeups(self, who: Identity, event: asyncio.Event) -> AsyncGenerator[None]:
        """Yields at once, then whenever `event` is set, and whenever a ping is due."""
        self._open.add(event)
        try:
            while not self.closing and time.time() < who.expires:
                event.clear()
                yield
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(event.wait(), min(PING_SECONDS, who.expires - time.time()))
                if who.recheck:
                    await who.recheck()
        except Refusal:
            return
        finally:
            self._open.discard(event)

    async def list_changes(self, who: Identity, event: asyncio.Event | None = None) -> AsyncGenerator[bool]:
        """Yields, at each wakeup, whether the caller's list of tools has changed.

        The first value is True, since the list may have changed between the client's last look and this stream's start.
        """
        event, before = event or asyncio.Event(), None
        with self._box.catalogue.listening(event):
            async with contextlib.aclosing(self.wakeups(who, event)) as wakeups:
                async for _ in wakeups:
                    tools = self._box.tools(who.caller, "mcp")
                    yield tools != before
                    before = tools

    async def events(self, who: Identity) -> AsyncGenerator[str]:
        """The REST event stream. It begins with the current state, so a client that reconnects has missed nothing."""
        event, sent = asyncio.Event(), set[int]()
        with self._box.approvals.listening(who.caller, event):
            async with contextlib.aclosing(self.list_changes(who, event)) as changes:
                async for changed in changes:
                    yield frame("tools", {}) if changed else PING
                    # A stream keeps only the hashes of what it has sent: the arguments may be large, and streams many.
                    before, sent = sent, set()
                    for text in (frame("approval", each) for each in approvals_of(self._box, who.caller)):
                        sent.add(hash(text))
                        if hash(text) not in before:
                            yield text
