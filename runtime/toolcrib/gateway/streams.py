"""What lasts longer than one answer. Each stream ends when its token does, or when the gateway stops."""

import asyncio
import contextlib
import functools
import time
from collections.abc import AsyncGenerator, Iterator

from starlette.responses import StreamingResponse

from toolcrib.approvals.tally import standing
from toolcrib.core import jsontext
from toolcrib.core.caller import Caller
from toolcrib.core.jsontext import Json
from toolcrib.gateway.auth.identity import Identity, Refusal
from toolcrib.toolbox.toolbox import Toolbox

BEAT_SECONDS = 15.0
BEAT = ": ping\n\n"
HEADERS = {"content-type": "text/event-stream", "cache-control": "no-cache, no-transform", "x-accel-buffering": "no"}


def frame(event: str, data: Json) -> str:
    return f"event: {event}\ndata: {jsontext.dump(data)}\n\n"


def response(frames: AsyncGenerator[str]) -> StreamingResponse:
    return StreamingResponse(frames, headers=HEADERS)


def approvals_of(box: Toolbox, caller: Caller) -> Iterator[Json]:
    def summary(approval: Json) -> Json:
        spec, status = approval["spec"], standing(approval)
        about = {"approval": approval["metadata"]["name"], "tool": spec["name"], "phase": status["phase"]}
        about |= {"message": status.get("message", ""), "arguments": jsontext.parse(spec["arguments"])}
        return about | {field: spec[field] for field in ("by", "why", "expiresAt")}

    for approval in box.approvals.all_of(caller):
        try:
            yield summary(approval)
        except ValueError:  # Its arguments cannot be read, so no Toolbox made it.
            continue


class Streams:
    def __init__(self, box: Toolbox) -> None:
        self._box = box
        self._open: set[asyncio.Event] = set()
        self.closing = False

    def close(self) -> None:
        self.closing = True
        for event in self._open:
            event.set()

    async def wakings(self, who: Identity, event: asyncio.Event) -> AsyncGenerator[None]:
        """Yields at once, then whenever `event` is set, and at every beat."""
        self._open.add(event)
        try:
            while not self.closing and time.time() < who.expires:
                event.clear()
                yield
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(event.wait(), min(BEAT_SECONDS, who.expires - time.time()))
                if who.recheck:
                    await who.recheck()
        except Refusal:
            return
        finally:
            self._open.discard(event)

    async def lists(self, who: Identity, event: asyncio.Event | None = None) -> AsyncGenerator[bool]:
        """Whether the caller's list differs from the last one seen here. At first it does: a change may be missed."""
        event, before = event or asyncio.Event(), None
        with self._box.catalogue.listening(event):
            async with contextlib.aclosing(self.wakings(who, event)) as wakings:
                async for _ in wakings:
                    tools = self._box.tools(who.caller, "mcp")
                    yield tools != before
                    before = tools

    async def events(self, who: Identity) -> AsyncGenerator[str]:
        """Begins with how things stand, so a client that connects again has missed nothing."""
        event, told = asyncio.Event(), set[int]()
        with self._box.approvals.listening(who.caller, event):
            async with contextlib.aclosing(self.lists(who, event)) as lists:
                async for changed in lists:
                    yield frame("tools", {}) if changed else BEAT
                    # A stream keeps only the hashes of what it has told: the arguments may be large, and streams many.
                    before, told = told, set()
                    for text in map(functools.partial(frame, "approval"), approvals_of(self._box, who.caller)):
                        told.add(hash(text))
                        if hash(text) not in before:
                            yield text
