"""All of one process's workers, held together to a memory budget and each to its CPU share."""

import asyncio
import contextlib
import os
from collections.abc import Callable
from pathlib import Path

import psutil

from toolcrib.core.errors import ToolcribError
from toolcrib.core.result import unavailable
from toolcrib.resources.base import amount
from toolcrib.sandbox.spawner import Spawner
from toolcrib.sandbox.worker import Worker

_TICK_SECONDS = 0.01


def setting(name: str) -> int | None:
    text = os.environ.get(name)
    if text and int(amount(text)) < 1:
        raise ToolcribError(f'{name} must be a positive quantity, such as 256 or 1Gi, not "{text}"')
    return int(amount(text)) if text else None


def _default_budget() -> int:
    """Half of what the container may use: its out-of-memory kill would take the agent too."""
    total = psutil.virtual_memory().total
    for file in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        with contextlib.suppress(OSError, ValueError):
            total = min(total, int(Path(file).read_text()))
    return total // 2


class Pool:
    """A worker that is awake is charged its whole limit, and one at rest what it really holds."""

    def __init__(self, *, confined: bool, evict_one: Callable[[], bool]) -> None:
        self.budget = setting("TOOLCRIB_SANDBOX_MEMORY") or _default_budget()
        self._confined, self._evict_one = confined, evict_one
        self._spawner: Spawner | None = None
        self._workers: set[Worker] = set()
        self._awake: set[Worker] = set()
        self._forking = 0
        self._ticker: asyncio.TimerHandle | None = None

    async def _make_room(self, size: int) -> None:
        while True:
            self._workers = {worker for worker in self._workers if not worker.ended}
            charged = sum(worker.resting_size or worker.memory for worker in self._workers)
            if charged + self._forking + size <= self.budget:
                return
            if idle := [worker for worker in self._awake if not worker.busy]:
                for worker in idle:
                    self._rest(worker)
            elif not self._evict_one():
                await asyncio.sleep(_TICK_SECONDS)

    async def spawn(self, memory: int, cpu: float) -> Worker:
        memory = min(memory, self.budget)
        await self._make_room(memory)
        self._forking += memory
        try:
            if not (self._spawner and self._spawner.alive):
                self._spawner = Spawner(confined=self._confined)
            pid, connection = await self._spawner.fork(memory)
            worker = Worker(self._spawner, pid, memory, cpu)
            await worker.connect(connection)
        except OSError as error:
            raise unavailable("sandbox", f"The sandbox cannot start a worker: {error}.") from None
        finally:
            self._forking -= memory
        self._workers.add(worker)
        self._watch(worker)
        return worker

    async def rouse(self, worker: Worker) -> None:
        """`worker` is marked busy, so it cannot be evicted. It leaves the count while it waits for room."""
        self._workers.discard(worker)
        await self._make_room(worker.memory)
        self._workers.add(worker)
        worker.rouse()
        self._watch(worker)

    def _watch(self, worker: Worker) -> None:
        self._awake.add(worker)
        self._ticker = self._ticker or asyncio.get_running_loop().call_later(_TICK_SECONDS, self._tick)

    def _rest(self, worker: Worker) -> None:
        self._awake.discard(worker)
        worker.rest()

    def _tick(self) -> None:
        self._ticker = None
        for worker in list(self._awake):
            if worker.busy and not worker.ended:
                worker.meter()
                self._watch(worker)
            else:
                self._rest(worker)

    def close(self) -> None:
        for worker in self._workers:
            worker.kill()
        if self._ticker:
            self._ticker.cancel()
        if self._spawner:
            self._spawner.close()
