"""Ends the calls that their clients have given up on. The call path then tells the tool's upstream.

Under 2026-07-28 a client gives up by closing its connection. Under 2025-11-25 that means nothing, and it sends
`notifications/cancelled` instead, perhaps to another replica.
"""

import asyncio
import contextvars
from types import TracebackType
from typing import Any

from starlette.types import Receive

from toolcrib.core import jsontext
from toolcrib.core.caller import Caller
from toolcrib.gateway.mailbox import Mailbox
from toolcrib.gateway.mcp.replies import Reply

_ADDRESS = ("cancelled",)
_SWEEP_SECONDS = 0.05
RequestKey = tuple[str, str | int]
"""A session's ID, and the ID of a request in it."""


class Cancellable:
    """A block of a task that `cancel` ends early. The task then carries on after the block."""

    cancelled = False
    watcher: asyncio.Task[None] | None = None

    def __init__(self, task: asyncio.Task[Any] | None) -> None:
        self._task = task

    def __enter__(self) -> None:
        return None

    def cancel(self) -> None:
        if self._task and not self.cancelled:
            self.cancelled = True
            self._task.cancel()

    def __exit__(self, kind: type[BaseException] | None, _: object, __: TracebackType | None) -> bool:
        task, self._task = self._task, None
        if self.watcher:
            self.watcher.cancel()
        return bool(self.cancelled and task and not task.uncancel() and kind is asyncio.CancelledError)


class Cancellations:
    """The calls under way over HTTP. Whoever adds one to `by_id` or `unwatched` removes it when it ends."""

    def __init__(self, mailbox: Mailbox) -> None:
        self._mailbox = mailbox
        self.by_id: dict[RequestKey, tuple[Caller, Cancellable]] = {}
        self.unwatched: dict[Cancellable, tuple[Receive, Reply]] = {}
        self._sweep_is_due = False
        mailbox.subscribe(_ADDRESS, self._cancel)

    def watch(self, call: Cancellable, receive: Receive, reply: Reply) -> None:
        """Watching a connection takes a task. Most calls are too quick to need one, so it is started only later."""
        self.unwatched[call] = receive, reply
        if not self._sweep_is_due:
            self._sweep_is_due = True
            asyncio.get_running_loop().call_later(_SWEEP_SECONDS, self._sweep, context=contextvars.Context())

    def _sweep(self) -> None:
        self._sweep_is_due = False
        for call, (receive, reply) in self.unwatched.items():
            call.watcher = asyncio.create_task(_cancel_on_disconnect(call, receive, reply))
        self.unwatched.clear()

    async def announce(self, caller: Caller, key: RequestKey) -> None:
        message = [*key, jsontext.digest(caller.identity, 32)]
        await self._mailbox.send(_ADDRESS, message, to_all=key not in self.by_id)

    def _cancel(self, message: list[Any]) -> None:
        session, id, whose = message
        if (found := self.by_id.get((session, id))) and jsontext.digest(found[0].identity, 32) == whose:
            found[1].cancel()


async def _cancel_on_disconnect(call: Cancellable, receive: Receive, reply: Reply) -> None:
    await receive()
    if not reply.finished:  # A response that ends with a question looks the same, and that call goes on.
        call.cancel()
