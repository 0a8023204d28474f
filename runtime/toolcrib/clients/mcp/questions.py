"""Questions from a server that keeps sessions. Each comes as a request of the server's own, in the middle of a call."""

import asyncio
import contextlib
import time

from toolcrib.clients.mcp.wire import Answer, McpRequest, Session
from toolcrib.core.jsontext import Json
from toolcrib.core.result import Halt

_OPENING_SECONDS = 0.25
_IDLE_SECONDS = 30
_MAX_OPEN = 16


class Questions:
    """Answers the questions of one call. The call's stream is read meanwhile, since the server may give up on one."""

    def __init__(self, session: Session, request: McpRequest) -> None:
        self._session, self._request = session, request
        self._open: dict[str, asyncio.Task[None]] = {}
        self._interrupt = asyncio.timeout(None)
        self._halt: Halt | None = None

    async def during(self, id: int) -> Answer:
        """Sends the request, and gives its answer. If the wait for the user raises Halt, so does this."""
        try:
            async with self._interrupt:
                return await self._session.ask(id, self._request, self.take)
        except TimeoutError:
            if self._halt:
                raise self._halt from None
            raise
        finally:
            for task in self._open.values():
                task.cancel()

    def take(self, message: Json) -> bool:
        """Whether the server's message is a question, or the withdrawal of one, and so has been dealt with."""
        params = message.get("params")
        if type(params) is not dict:
            return False
        if message["method"] == "notifications/cancelled" and (task := self._open.get(repr(params.get("requestId")))):
            task.cancel()
            return True
        if message["method"] != "elicitation/create" or "id" not in message or len(self._open) >= _MAX_OPEN:
            return False
        if (key := repr(message["id"])) not in self._open:  # A resumed stream may repeat it.
            self._open[key] = task = asyncio.create_task(self._answer(message["id"], params))
            task.add_done_callback(lambda _: self._open.pop(key))
        return True

    async def _answer(self, id: object, params: Json) -> None:
        assert self._request.on_question
        try:
            result = await self._request.on_question(params, "question")
        except Halt as halt:
            if not self._halt:
                self._halt = halt
                self._interrupt.reschedule(0)
        else:
            with contextlib.suppress(Halt):  # The reply's fate says nothing of the call's.
                await self._session.tell({"id": id, "result": result})


class SideStream:
    """A session's stream for what belongs to no request. Servers on the TypeScript SDK ask their questions there,
    unless their author said which call a question is part of.

    A session is one caller's, but each tool has its own rules for what is masked. So a question is passed on only while
    a single request is under way, and log messages, which may come after their call has ended, are never passed on.
    """

    def __init__(self, session: Session) -> None:
        self._session = session
        self.calls: list[Questions] = []
        self._task: asyncio.Task[None] | None = None
        self._opened = asyncio.Event()
        self._used_at = 0.0

    async def open(self) -> None:
        """Waits briefly for the stream, since a server drops what it has to say while there is none."""
        self._used_at = time.monotonic()
        if not self._task:
            self._opened.clear()
            self._task = asyncio.create_task(self._keep())
        await self._opened.wait()

    def close(self) -> None:
        if self._task:
            self._task.cancel()

    async def _keep(self) -> None:
        """A server that has no such stream, or has ended it, is not asked again until the session has been idle."""
        reading = asyncio.create_task(self._session.listen(self._opened.set, self._take))
        reading.add_done_callback(lambda _: self._opened.set())
        try:
            await asyncio.sleep(_OPENING_SECONDS)
            self._opened.set()
            while self.calls or time.monotonic() < self._used_at + _IDLE_SECONDS:
                await asyncio.sleep(_IDLE_SECONDS)
        finally:
            self._task = None
            reading.cancel()

    def _take(self, message: Json) -> bool:
        return self._session.requests == len(self.calls) == 1 and self.calls[0].take(message)
