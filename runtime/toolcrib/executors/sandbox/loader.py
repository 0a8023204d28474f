"""A bounded cache of loaded sources, each with the workers that hold it."""

import asyncio
import contextlib
import time
from collections import OrderedDict, deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import NamedTuple

from toolcrib.core.background import Background
from toolcrib.core.result import Halt
from toolcrib.executors.sandbox.pool import Pool, setting
from toolcrib.executors.sandbox.worker import Worker

_PATIENCE_SECONDS = 0.05
_FAILURE_SECONDS = 1.0
Load = Callable[[], Awaitable[Worker]]


class SourceKey(NamedTuple):
    """Which loaded copy of a source a call uses. Calls share globals only if they agree on all of this."""

    tool: str
    code: str
    tenant: str | None


@dataclass
class Counters:
    """Totals for the cache. Each field is exported as a metric."""

    hits: int = 0
    misses: int = 0
    evictions: int = 0
    loads: int = 0
    load_seconds: float = 0


class LoadedSource:
    """One entry of the cache: the workers that hold a source, and the calls that wait for one of them."""

    def __init__(self) -> None:
        self.idle: list[Worker] = []
        self.waiting: deque[asyncio.Future[Worker]] = deque()
        self.workers: set[Worker] = set()
        self.loading = 0
        self.timer: asyncio.TimerHandle | None = None
        self.failure: tuple[float, Halt] | None = None
        self.dropped = False

    @property
    def in_use(self) -> bool:
        return bool(self.loading or self.waiting or any(w.busy and not w.ended for w in self.workers))


class Loader:
    """Hands out workers that hold a tool's source, and starts them as needed.

    A worker runs one call at a time, so that killing it costs one call. Calls that arrive together share one load.
    More workers are started only for calls that have been kept waiting.
    """

    def __init__(self, *, confined: bool) -> None:
        self.pool = Pool(confined=confined, evict_one=self._evict_one)
        self.counters = Counters()
        self._size = setting("TOOLCRIB_SANDBOX_CACHE_SIZE") or 256
        self._entries: OrderedDict[SourceKey, LoadedSource] = OrderedDict()
        self._background = Background()

    def entry(self, key: SourceKey) -> LoadedSource:
        if entry := self._entries.get(key):
            self.counters.hits += 1
            self._entries.move_to_end(key)
            return entry
        self.counters.misses += 1
        while len(self._entries) >= self._size:
            unused = (old for old, entry in self._entries.items() if not entry.in_use)
            self._drop(next(unused, next(iter(self._entries))))
        return self._entries.setdefault(key, LoadedSource())

    def holds(self, tool: str, code: str) -> bool:
        """Whether a worker has this source or is loading it, for any tenant."""
        entries = (entry for key, entry in self._entries.items() if key.tool == tool and key.code == code)
        return any(entry.loading or not all(worker.ended for worker in entry.workers) for entry in entries)

    async def acquire(self, entry: LoadedSource, load: Load) -> Worker:
        """Gives a worker that is running, so that a call starts as soon as it is sent."""
        while True:
            worker = entry.idle.pop() if entry.idle else await self._wait_for_worker(entry, load)
            worker.busy = True
            if worker.paused and not worker.ended:
                try:
                    await self.pool.resume(worker)
                except asyncio.CancelledError:
                    self.release(entry, worker, load)
                    raise
            if not worker.ended:
                return worker
            self.release(entry, worker, load)

    async def _wait_for_worker(self, entry: LoadedSource, load: Load) -> Worker:
        if entry.failure and time.monotonic() < entry.failure[0]:
            raise entry.failure[1].copy()
        waiter: asyncio.Future[Worker] = asyncio.get_running_loop().create_future()
        entry.waiting.append(waiter)
        self._supply(entry, load)
        try:
            return await waiter
        except asyncio.CancelledError:
            with contextlib.suppress(ValueError):
                entry.waiting.remove(waiter)
            # A worker may have been handed over just as the call was cancelled. It would stay busy for ever.
            if waiter.done() and not waiter.cancelled() and not waiter.exception():
                self.release(entry, waiter.result(), load)
            raise

    def release(self, entry: LoadedSource, worker: Worker, load: Load) -> None:
        while entry.waiting and not worker.ended:
            if not (waiter := entry.waiting.popleft()).done():
                waiter.set_result(worker)
                break
        else:
            worker.busy = False
            if entry.dropped:
                worker.kill()
            elif not worker.ended:
                entry.idle.append(worker)
        if entry.waiting:
            self._supply(entry, load)

    def _supply(self, entry: LoadedSource, load: Load) -> None:
        """Starts the first worker at once. If there is one already, it looks again shortly, in `_grow`."""
        entry.workers = {worker for worker in entry.workers if not worker.ended}
        if not entry.workers and not entry.loading:
            self._start(entry, load)
        elif entry.workers and entry.waiting and not entry.timer:
            loop = asyncio.get_running_loop()
            entry.timer = loop.call_later(_PATIENCE_SECONDS, self._grow, entry, entry.waiting[-1], load)

    def _grow(self, entry: LoadedSource, watched: asyncio.Future[Worker], load: Load) -> None:
        """Starts a worker for each waiting call, if the call that was last in line is still waiting."""
        entry.timer = None
        if not watched.done():
            for _ in range(len(entry.waiting) - entry.loading):
                self._start(entry, load)
        elif entry.waiting:
            self._supply(entry, load)

    def _start(self, entry: LoadedSource, load: Load) -> None:
        entry.loading += 1
        self._background.start(self._load(entry, load))

    async def _load(self, entry: LoadedSource, load: Load) -> None:
        started = time.monotonic()
        try:
            worker = await load()
        except Halt as halt:
            if all(other.ended for other in entry.workers):  # Otherwise those will serve the calls that wait.
                entry.failure = time.monotonic() + _FAILURE_SECONDS, halt
                while entry.waiting:
                    if not (waiter := entry.waiting.popleft()).done():
                        waiter.set_exception(halt.copy())
            return
        finally:
            entry.loading -= 1
            self.counters.loads += 1
            self.counters.load_seconds += time.monotonic() - started
        entry.workers.add(worker)
        self.release(entry, worker, load)

    def _evict_one(self) -> bool:
        """Frees the memory of the least recently used idle worker."""
        for key, entry in self._entries.items():
            if entry.idle:
                entry.idle.pop(0).kill()
                if not entry.idle and not entry.in_use:
                    self._drop(key)
                return True
        return False

    def retain(self, wanted: Callable[[SourceKey], bool]) -> None:
        for key in [key for key in self._entries if not wanted(key)]:
            self._drop(key)

    def _drop(self, key: SourceKey) -> None:
        """A worker in mid-call is left to finish, and ends when it is released."""
        entry = self._entries.pop(key)
        entry.dropped = True
        self.counters.evictions += 1
        while entry.idle:
            entry.idle.pop().kill()

    async def close(self) -> None:
        await self._background.aclose()
        self.pool.close()
