"""Hands audit records to one destination, without ever making a call wait for it."""

import asyncio
import bisect
import itertools
import logging
import uuid
from collections.abc import Awaitable, Callable

from toolcrib.core.background import Background
from toolcrib.core.errors import RedisUnavailable
from toolcrib.toolbox.telemetry import metrics

BACKLOG_BYTES = 32 * 2**20
FLUSH_SECONDS = 5.0
_BATCH, _BATCH_BYTES = 2000, 512 * 2**10
log = logging.getLogger("toolcrib")


class Sink:
    """A bounded queue of audit records for one destination.

    `write` takes a batch and its id. If it raises RedisUnavailable, it is given the same two again, so that a batch
    whose answer was lost is not stored twice.
    """

    def __init__(self, name: str, write: Callable[[list[bytes], str], Awaitable[None]]) -> None:
        self._name, self._write = name, write
        self.waiting: list[bytes] = []
        self._bytes = self._dropped = 0
        self._background = Background()
        self._task: asyncio.Task[None] | None = None

    def put(self, line: bytes) -> None:
        if self._bytes > BACKLOG_BYTES:
            return self._drop(1)
        self._bytes += len(line)
        self.waiting.append(line)
        if self._task is None:
            self._task = self._background.start(self._drain())
        return None

    async def _drain(self) -> None:
        while self.waiting:
            if len(self.waiting) < _BATCH and self._bytes < _BATCH_BYTES:
                await asyncio.sleep(0.02)
            totals = list(itertools.accumulate(map(len, self.waiting[:_BATCH])))
            batch, batch_id = self.waiting[: bisect.bisect(totals, _BATCH_BYTES) or 1], uuid.uuid4().hex
            while not await self._deliver(batch, batch_id):
                await asyncio.sleep(0.25)
            del self.waiting[: len(batch)]
            self._bytes -= sum(map(len, batch))
        self._task = None

    async def _deliver(self, batch: list[bytes], batch_id: str) -> bool:
        try:
            await self._write(batch, batch_id)
        except RedisUnavailable:
            return False
        except Exception:
            self._drop(len(batch))
        return True

    def _drop(self, count: int) -> None:
        metrics.DROPPED.labels(self._name).inc(count)
        if not self._dropped:
            self._background.start(self._report(after=1))
        self._dropped += count

    async def _report(self, after: float) -> None:
        await asyncio.sleep(after)
        count, self._dropped = self._dropped, 0
        if count:  # On a thread, since the log may be the very sink that is slow.
            await asyncio.to_thread(log.error, "%d audit records never reached %s", count, self._name)

    async def aclose(self) -> None:
        if self._task:
            await asyncio.wait([self._task], timeout=FLUSH_SECONDS)
        if self.waiting:
            self._drop(len(self.waiting))
        await asyncio.wait([self._background.start(self._report(after=0))], timeout=1)
        await self._background.aclose()
