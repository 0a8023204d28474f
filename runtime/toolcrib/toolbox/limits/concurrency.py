"""Per-tool concurrency, with a bounded queue that callers share fairly."""

import asyncio
from collections import OrderedDict, deque
from collections.abc import Hashable
from concurrent.futures import Future
from typing import Any

from toolcrib.core.caller import Caller
from toolcrib.core.result import Halt
from toolcrib.policy.snapshot import PreparedRevision
from toolcrib.toolbox.deadlines import Deadlines
from toolcrib.toolbox.limits.memory import owner

Turn = asyncio.Future[bool]
"""True when the call may run, and False when it has lost its place."""


class _Line:
    """One tool's running calls, and a queue for each caller who has calls waiting. Callers are served in rotation."""

    def __init__(self) -> None:
        self.running = self.width = self.waiting = 0
        self.queues: OrderedDict[Hashable, deque[Turn]] = OrderedDict()

    def join(self, whose: Hashable) -> Turn:
        turn: Turn = asyncio.get_running_loop().create_future()
        self.queues.setdefault(whose, deque()).append(turn)
        self.waiting += 1
        return turn

    def leave(self, whose: Hashable, turn: Turn) -> None:
        if turn in (queue := self.queues.get(whose, deque())):
            queue.remove(turn)
            self.waiting -= 1
            if not queue:
                del self.queues[whose]

    def make_room(self, whose: Hashable) -> bool:
        """Refuses the newest call of the caller who has most waiting, if that leaves them no fewer than `whose`."""
        longest = max(self.queues.values(), key=len, default=deque())
        if len(longest) < len(self.queues.get(whose, ())) + 2:
            return False
        self.waiting -= 1
        if not (turn := longest.pop()).done():
            turn.set_result(False)
        return True

    def advance(self) -> None:
        while self.waiting and self.running < self.width:
            whose, queue = next(iter(self.queues.items()))
            self.queues.move_to_end(whose)
            self.leave(whose, turn := queue[0])
            if not turn.done():
                self.running += 1
                turn.set_result(True)


class ConcurrencyLimiter:
    """Counted by tool name, so the limit holds across a change of revision."""

    def __init__(self) -> None:
        self._lines: dict[str, _Line] = {}
        self.deadlines = Deadlines()

    def take_now(self, name: str, prepared: PreparedRevision) -> bool:
        line = self._lines.get(name) or self._lines.setdefault(name, _Line())
        line.width = prepared.limits.concurrency
        if line.waiting:
            line.advance()
        if line.running >= line.width:
            return False
        line.running += 1
        return True

    async def take(self, name: str, prepared: PreparedRevision, caller: Caller) -> None:
        if self.take_now(name, prepared):
            return
        line, whose, full = self._lines[name], owner(caller), f"its queue of {prepared.limits.queue} is full"
        if line.waiting >= prepared.limits.queue and not line.make_room(whose):
            raise _busy("queue_full", full)
        turn = line.join(whose)
        try:
            async with asyncio.timeout(prepared.timeout):
                await turn
        except BaseException as error:
            if turn.done() and not turn.cancelled() and turn.result():  # It came in the same instant: pass it on.
                self.give_back(name)
            line.leave(whose, turn)
            if isinstance(error, TimeoutError):
                raise _busy("queue_timeout", f"no turn came within {prepared.limits.timeout}") from None
            raise
        if not turn.result():
            raise _busy("queue_full", f"{full}, and you have more calls in it than others do")

    def give_back(self, name: str, after: Future[Any] | None = None) -> None:
        if after and not after.done():
            loop = asyncio.get_running_loop()
            after.add_done_callback(lambda _: loop.is_closed() or loop.call_soon_threadsafe(self.give_back, name))
            return
        line = self._lines[name]
        line.running -= 1
        if line.waiting:
            line.advance()

    @property
    def running(self) -> int:
        return sum(line.running for line in list(self._lines.values()))


def _busy(reason: str, cause: str) -> Halt:
    return Halt("limited", reason, f"The tool is busy: {cause}.", 1.0, advice=" The call did not run. Retry shortly.")
