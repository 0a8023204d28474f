"""The work queue. kopf never retries `on.event`, and that is the only handler that leaves objects untouched."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable

from toolcrib.core.errors import ClusterError, ToolcribError
from toolcrib_operator.runtime import metrics

log = logging.getLogger("toolcrib.operator")
Job = tuple[Callable[[str], Awaitable[None]], str]
"""A reconciler, and the name of what it should look at."""


class Queue:
    """A job is queued once however often it is added, and never runs beside itself."""

    def __init__(self) -> None:
        self._ready: asyncio.Queue[Job] = asyncio.Queue()
        self._wanted: set[Job] = set()
        self._running: set[Job] = set()
        self._timers: dict[Job, asyncio.TimerHandle] = {}
        self._failures: dict[Job, int] = {}
        self._waiters: dict[Job, list[asyncio.Event]] = {}

    def __len__(self) -> int:
        return len(self._wanted)

    def add(self, job: Job) -> None:
        if job not in self._wanted:
            self._wanted.add(job)
            if job not in self._running:
                self._ready.put_nowait(job)

    async def run(self, jobs: Iterable[Job]) -> None:
        """Adds the jobs, and returns once each has succeeded in a run that began after this call."""
        events = []
        for job in jobs:
            events.append(done := asyncio.Event())
            self._waiters.setdefault(job, []).append(done)
            self.add(job)
        for done in events:
            await done.wait()

    def add_after(self, delay: float, job: Job) -> None:
        """Of several delays for one job, the earliest counts."""
        loop = asyncio.get_running_loop()
        if timer := self._timers.get(job):
            if timer.when() <= loop.time() + delay:
                return
            timer.cancel()
        self._timers[job] = loop.call_later(max(delay, 0.005), self._due, job)

    def _due(self, job: Job) -> None:
        del self._timers[job]
        self.add(job)

    async def work(self) -> None:
        while True:
            job = await self._ready.get()
            self._wanted.discard(job)
            self._running.add(job)
            waiters = self._waiters.pop(job, [])
            try:
                with metrics.RECONCILES.time():
                    await job[0](job[1])
                self._failures.pop(job, None)
                for done in waiters:
                    done.set()
            except Exception as error:
                if waiters:
                    self._waiters.setdefault(job, []).extend(waiters)
                self._retry(job, error)
            finally:
                self._running.discard(job)
            if job in self._wanted:
                self._ready.put_nowait(job)
            await asyncio.sleep(0)  # A job with nothing to write never yields by itself.

    def _retry(self, job: Job, error: Exception) -> None:
        failures = self._failures[job] = min(self._failures.get(job, 0) + 1, 16)
        if not isinstance(error, ToolcribError):
            metrics.FAILURES.inc()
            log.error("reconciling %s failed", job[1], exc_info=error)
        elif not isinstance(error, ClusterError) or error.code not in (404, 409) or failures > 5:
            metrics.FAILURES.inc()
            log.warning("reconciling %s failed, and will be retried: %s", job[1], error)
        first, longest = (0.01, 3) if isinstance(error, ClusterError) else (0.25, 60)
        self.add_after(min(first * 2**failures, longest), job)
