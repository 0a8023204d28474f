"""Per-tool concurrency, with a bounded first-come queue."""

import asyncio
import contextlib
from collections import deque
from concurrent.futures import Future
from typing import Any

from toolcrib.calls.deadlines import Deadlines
from toolcrib.calls.snapshot import Version
from toolcrib.core.result import Halt


class _Line:
    def __init__(self) -> None:
        self.running = 0
        self.width = 0
        self.waiting: deque[asyncio.Future[None]] = deque()


class Turns:
    """Counted by tool name, so the limit holds across a change of revision."""

    def __init__(self) -> None:
        self._lines: dict[str, _Line] = {}
        self.deadlines = Deadlines()

    def take_now(self, name: str, version: Version) -> bool:
        line = self._lines.get(name) or self._lines.setdefault(name, _Line())
        line.width = version.limits.concurrency
        if line.waiting:
            self._advance(line)
        if line.running >= line.width:
            return False
        line.running += 1
        return True

    async def take(self, name: str, version: Version) -> None:
        if self.take_now(name, version):
            return
        line = self._lines[name]
        if len(line.waiting) >= version.limits.queue:
            raise _busy("queue_full", f"its queue of {version.limits.queue} is full")
        turn = asyncio.get_running_loop().create_future()
        line.waiting.append(turn)
        try:
            async with asyncio.timeout(version.timeout):
                await turn
        except BaseException as error:
            if turn.done() and not turn.cancelled():  # The turn came in the same instant: pass it on.
                self.give_back(name)
            with contextlib.suppress(ValueError):
                line.waiting.remove(turn)
            if isinstance(error, TimeoutError):
                raise _busy("queue_timeout", f"no turn came within {version.limits.timeout}") from None
            raise

    def give_back(self, name: str, after: Future[Any] | None = None) -> None:
        if after and not after.done():
            loop = asyncio.get_running_loop()
            after.add_done_callback(lambda _: loop.is_closed() or loop.call_soon_threadsafe(self.give_back, name))
            return
        line = self._lines[name]
        line.running -= 1
        if line.waiting:
            self._advance(line)

    def _advance(self, line: _Line) -> None:
        while line.waiting and line.running < line.width:
            if not (turn := line.waiting.popleft()).done():
                line.running += 1
                turn.set_result(None)

    @property
    def running(self) -> int:
        return sum(line.running for line in list(self._lines.values()))


def _busy(reason: str, cause: str) -> Halt:
    return Halt("limited", reason, f"The tool is busy: {cause}. The call did not run. Retry shortly.", 1.0)
