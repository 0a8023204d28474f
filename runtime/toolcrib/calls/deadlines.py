"""Time-outs for all running calls on one timer. `asyncio.timeout` would cost a quarter of a quick call's time."""

import asyncio
import contextvars
import math
from time import monotonic
from typing import Any


class Deadlines:
    def __init__(self) -> None:
        self._running: dict[object, tuple[float, asyncio.Task[Any]]] = {}
        self._late: dict[object, asyncio.Task[Any]] = {}
        self.loop = asyncio.get_running_loop()
        self._next = math.inf
        self._timer: asyncio.TimerHandle | None = None

    def start(self, call: object, task: asyncio.Task[Any], seconds: float) -> None:
        """Cancels `task` unless `stop` comes in time."""
        due = monotonic() + seconds
        self._running[call] = due, task
        if due < self._next:
            self._arm(due)

    def stop(self, call: object) -> bool:
        """Says whether the call was cancelled for being late."""
        if self._running.pop(call, None):
            return False
        self._late.pop(call).uncancel()
        return True

    def _arm(self, due: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._next, delay = due, max(due - monotonic(), 0.005)
        self._timer = self.loop.call_later(delay, self._expire, context=contextvars.Context())

    def _expire(self) -> None:
        now, self._next = monotonic(), math.inf
        for call in [call for call, (due, _) in self._running.items() if due <= now]:
            self._late[call] = self._running.pop(call)[1]
            self._late[call].cancel()
        if self._running:
            self._arm(min(due for due, _ in self._running.values()))
