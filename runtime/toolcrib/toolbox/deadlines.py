"""Time-outs for all running calls on one timer. `asyncio.timeout` would cost a quarter of a quick call's time."""

import asyncio
import contextvars
import math
from time import monotonic
from typing import Any


class Deadlines:
    """Cancels the task of each job that runs past its time-out."""

    def __init__(self) -> None:
        self._running: dict[object, tuple[float, asyncio.Task[Any]]] = {}
        self._late: dict[object, list[int]] = {}
        """The task's count of cancellations before each of ours."""
        self.loop = asyncio.get_running_loop()
        self._next = math.inf
        self._timer: asyncio.TimerHandle | None = None

    def start(self, call: object, task: asyncio.Task[Any], seconds: float) -> None:
        """Cancels `task` unless `stop` comes in time."""
        due = monotonic() + seconds
        self._running[call] = due, task
        if due < self._next:
            self._arm(due)

    def postpone(self, call: object, seconds: float) -> None:
        """Moves the deadline of a call that is still running. `seconds` may be negative."""
        if call in self._running:
            due, task = self._running[call]
            self.start(call, task, due + seconds - monotonic())

    def stop(self, call: object) -> int | None:
        """For a call that was late, its task's count of cancellations then, which a failed TaskGroup leaves raised."""
        _, task = self._running.pop(call)
        if call not in self._late:
            return None
        counts = self._late.pop(call)
        for _ in counts:
            task.uncancel()
        return counts[0]

    def _arm(self, due: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._next, delay = due, max(due - monotonic(), 0.005)
        self._timer = self.loop.call_later(delay, self._expire, context=contextvars.Context())

    def _expire(self) -> None:
        now, self._next = monotonic(), math.inf
        for call, (due, task) in self._running.items():
            if due <= now:
                self._running[call] = now + 1, task  # A tool that ignores it is cancelled again.
                self._late.setdefault(call, []).append(task.cancelling())
                task.cancel()
        if self._running:
            self._arm(min(due for due, _ in self._running.values()))
