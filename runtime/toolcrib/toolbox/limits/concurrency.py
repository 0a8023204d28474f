"""Per-tool concurrency, with a bounded queue that callers share fairly."""

import asyncio
from collections import OrderedDict, deque
from collections.abc import Hashable
from concurrent.futures import Future
from typing import Any

from toolcrib.core.reasons import Reason
from toolcrib.core.result import Halt
from toolcrib.policy.decision import Decision
from toolcrib.toolbox.limits.memory import owner

Slot = asyncio.Future[bool]
"""True when the call may run, and False when it has lost its place."""


class _Queue:
    """One tool's running calls, and a queue for each caller who has calls waiting. Callers are served in rotation."""

    def __init__(self) -> None:
        self.running = self.limit = self.waiting = 0
        self.by_caller: OrderedDict[Hashable, deque[Slot]] = OrderedDict()

    def join(self, whose: Hashable) -> Slot:
        slot: Slot = asyncio.get_running_loop().create_future()
        self.by_caller.setdefault(whose, deque()).append(slot)
        self.waiting += 1
        return slot

    def leave(self, whose: Hashable, slot: Slot) -> None:
        if slot in (waiting_calls := self.by_caller.get(whose, deque())):
            waiting_calls.remove(slot)
            self.waiting -= 1
            if not waiting_calls:
                del self.by_caller[whose]

    def make_room(self, whose: Hashable) -> bool:
        """Refuses the newest call of the caller who has most waiting, if that leaves them no fewer than `whose`."""
        longest = max(self.by_caller.values(), key=len, default=deque())
        if len(longest) < len(self.by_caller.get(whose, ())) + 2:
            return False
        self.waiting -= 1
        if not (slot := longest.pop()).done():
            slot.set_result(False)
        return True

    def advance(self) -> None:
        while self.waiting and self.running < self.limit:
            whose, waiting_calls = next(iter(self.by_caller.items()))
            self.by_caller.move_to_end(whose)
            self.leave(whose, slot := waiting_calls[0])
            if not slot.done():
                self.running += 1
                slot.set_result(True)


class ConcurrencyLimiter:
    """Gives each running call one of its tool's slots. They go by name, so the limit holds across revisions."""

    def __init__(self) -> None:
        self._queues: dict[str, _Queue] = {}

    def try_acquire(self, decision: Decision) -> bool:
        assert decision.prepared
        name = decision.request.name
        queue = self._queues.get(name) or self._queues.setdefault(name, _Queue())
        queue.limit = decision.prepared.limits.concurrency
        if queue.waiting:
            queue.advance()
        if queue.running >= queue.limit:
            return False
        queue.running += 1
        return True

    async def acquire(self, decision: Decision) -> None:
        """Waits in the queue, for a call that `try_acquire` has just refused."""
        name, prepared, whose = decision.request.name, decision.prepared, owner(decision.request.caller)
        assert prepared
        queue, full = self._queues[name], f"its queue of {prepared.limits.queue} is full"
        if queue.waiting >= prepared.limits.queue and not queue.make_room(whose):
            raise _busy(Reason.QUEUE_FULL, full)
        slot = queue.join(whose)
        try:
            async with asyncio.timeout(prepared.timeout):
                await slot
        except BaseException as error:
            if slot.done() and not slot.cancelled() and slot.result():  # It came in the same instant: pass it on.
                self.release(name)
            queue.leave(whose, slot)
            if isinstance(error, TimeoutError):
                raise _busy(Reason.QUEUE_TIMEOUT, f"no turn came within {prepared.limits.timeout}") from None
            raise
        if not slot.result():
            raise _busy(Reason.QUEUE_FULL, f"{full}, and you have more calls in it than others do")

    def release(self, name: str, after: Future[Any] | None = None) -> None:
        """`after` is work that the call left running, which keeps the slot until it ends."""
        if after and not after.done():
            loop = asyncio.get_running_loop()
            after.add_done_callback(lambda _: loop.is_closed() or loop.call_soon_threadsafe(self.release, name))
            return
        queue = self._queues[name]
        queue.running -= 1
        if queue.waiting:
            queue.advance()

    @property
    def running(self) -> int:
        return sum(queue.running for queue in list(self._queues.values()))


def _busy(reason: Reason, cause: str) -> Halt:
    return Halt("limited", reason, f"The tool is busy: {cause}.", 1.0, advice=" The call did not run. Retry shortly.")
