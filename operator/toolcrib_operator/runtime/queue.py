"""The work queue.

The operator needs its own, because `on.event` is the only kind of kopf handler that adds no finalizer or annotation to
an object, and kopf never retries it.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable

from toolcrib.core.errors import ClusterError, ToolcribError
from toolcrib_operator import log
from toolcrib_operator.runtime import metrics

Work = Callable[..., Awaitable[None]]
Job = tuple[Work, *tuple[str, ...]]
"""A coroutine function and its arguments. Most jobs have one, which is the name of the resource to reconcile."""


class WorkQueue:
    """Runs jobs, and retries those that raise, with a growing delay.

    As in client-go, a job is queued once however often it is added, and never runs in two workers at once. A job that
    is added while it runs is run again afterwards, since it may have read its resource before the change.
    """

    def __init__(self) -> None:
        self._ready: asyncio.Queue[Job] = asyncio.Queue()
        self._queued: set[Job] = set()
        self._running: set[Job] = set()
        self._timers: dict[Job, asyncio.TimerHandle] = {}
        self._failures: dict[Job, int] = {}
        self._waiters: dict[Job, list[asyncio.Event]] = {}

    def __len__(self) -> int:
        return len(self._queued)

    def add(self, work: Work, *arguments: str) -> None:
        job: Job = (work, *arguments)
        if job not in self._queued:
            self._queued.add(job)
            if job not in self._running:
                self._ready.put_nowait(job)

    async def run(self, jobs: Iterable[Job]) -> None:
        """Adds the jobs, and returns once each has succeeded in a run that began after this call."""
        events = []
        for job in jobs:
            events.append(done := asyncio.Event())
            self._waiters.setdefault(job, []).append(done)
            self.add(*job)
        for done in events:
            await done.wait()

    def add_after(self, delay: float, work: Work, *arguments: str) -> None:
        """Of several delays for one job, the earliest counts."""
        job: Job = (work, *arguments)
        loop = asyncio.get_running_loop()
        if timer := self._timers.get(job):
            if timer.when() <= loop.time() + delay:
                return
            timer.cancel()
        self._timers[job] = loop.call_later(max(delay, 0.005), self._due, job)

    def _due(self, job: Job) -> None:
        del self._timers[job]
        self.add(*job)

    async def work(self) -> None:
        """One worker. It runs until it is cancelled."""
        while True:
            job = await self._ready.get()
            self._queued.discard(job)
            self._running.add(job)
            # Only those who are already waiting are released by this run. It may miss what a later one has changed.
            waiters = self._waiters.pop(job, [])
            try:
                with metrics.RECONCILES.time():
                    await job[0](*job[1:])
                self._failures.pop(job, None)
                for done in waiters:
                    done.set()
            except Exception as error:
                self._waiters.setdefault(job, []).extend(waiters)
                self._retry(job, error)
            self._running.discard(job)
            if job in self._queued:
                self._ready.put_nowait(job)
            await asyncio.sleep(0)  # A job with nothing to write never yields by itself.

    def _retry(self, job: Job, error: Exception) -> None:
        """A 404 or a 409 usually means that the cache was behind, so it counts as a failure only if it goes on."""
        failures = self._failures[job] = min(self._failures.get(job, 0) + 1, 16)
        subject = " ".join(job[1:]) or job[0].__qualname__
        if not isinstance(error, ToolcribError):
            metrics.FAILURES.inc()
            log.error("reconciling %s failed", subject, exc_info=error)
        elif not isinstance(error, ClusterError) or error.code not in (404, 409) or failures > 5:
            metrics.FAILURES.inc()
            log.warning("reconciling %s failed, and will be retried: %s", subject, error)
        first, longest = (0.01, 3) if isinstance(error, ClusterError) else (0.25, 60)
        self.add_after(min(first * 2**failures, longest), *job)
