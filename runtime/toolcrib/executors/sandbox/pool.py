"""All of one process's workers, held together to a memory budget and each to its CPU share.

A running worker may grow to its limit at any moment, so it is charged all of that. A paused one cannot grow, so it is
charged only what it holds. The charges never add up to more than the budget, which is what keeps the container alive.

Most calls hold far less than their limit, and spend their time waiting. So when there is no room for all of them to run
at once, they take turns: every tick the running ones are paused and measured, and the room goes to the tools that have
gone longest without it. This cannot deadlock, because the worker that ran last always fits again.
"""

import asyncio
import contextlib
import os
import time
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from toolcrib.core.errors import ToolcribError
from toolcrib.core.reasons import Reason
from toolcrib.core.result import unavailable
from toolcrib.executors.sandbox.spawner import Spawner
from toolcrib.executors.sandbox.worker import Worker
from toolcrib.resources.base import amount

_TICK_SECONDS = 0.01
_SETTLE_SECONDS = 0.001
_TOOL_SHARE = 3 / 4
"""The most of the budget that one tool's calls are charged, so that there is room for another tool's."""
_IDLE_SHARE = 1 / 4
"""While idle workers hold more than this, ending one is better than making calls take turns."""
_HEADROOM = 1 / 16
"""What a tool's further workers leave of its share, so that the calls it has under way can grow."""


def setting(name: str) -> int | None:
    """The quantity in this environment variable, if it is set."""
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


@dataclass(eq=False)
class _Claim:
    """A request for room to run: for a paused worker, or for one that is yet to be forked."""

    tool: str
    memory: int
    worker: Worker | None = None
    answered: asyncio.Event = field(default_factory=asyncio.Event)


class _Charges:
    """What the workers are charged at one moment."""

    def __init__(self, workers: Iterable[Worker], forking: Iterable[_Claim]) -> None:
        self.total = self.idle = 0
        self.by_tool: Counter[str] = Counter()
        """For busy workers only, since an idle one can be ended to make room."""
        self.last_ran: dict[str, float] = {}
        self.settling = False
        """Whether a worker is about to stop or to die, and so to be charged less."""
        for worker in workers:
            charge = worker.held or worker.memory
            if worker.busy and not worker.ended:
                self.add(worker.tool, charge)
            else:
                self.total += charge
                self.idle += charge
            self.last_ran[worker.tool] = max(worker.resumed_at, self.last_ran.get(worker.tool, 0))
            self.settling |= bool(worker.ended) or (worker.paused and worker.held is None)
        for claim in forking:
            self.add(claim.tool, claim.memory)

    def add(self, tool: str, size: int) -> None:
        self.total += size
        self.by_tool[tool] += size


class Pool:
    """Starts workers, and decides which of them may run."""

    def __init__(self, *, confined: bool, evict_one: Callable[[], bool]) -> None:
        self.budget = setting("TOOLCRIB_SANDBOX_MEMORY") or _default_budget()
        self._share = int(self.budget * _TOOL_SHARE)
        self._confined, self._evict_one = confined, evict_one
        self._spawner: Spawner | None = None
        self._workers: set[Worker] = set()
        self._running: set[Worker] = set()
        self._unmeasured: set[Worker] = set()
        self._waiting: list[_Claim] = []
        self._forking: set[_Claim] = set()
        self._ticker: asyncio.TimerHandle | None = None
        self._retry: asyncio.TimerHandle | None = None

    async def spawn(self, tool: str, memory: int, cpu: float) -> Worker:
        claim = _Claim(tool, min(memory, self._share))
        self._waiting.append(claim)
        try:
            self._admit()
            await claim.answered.wait()
            if not (self._spawner and self._spawner.alive):
                self._spawner = Spawner(confined=self._confined)
            pid, connection = await self._spawner.fork(claim.memory)
            worker = Worker(self._spawner, pid, tool, claim.memory, cpu)
            await worker.connect(connection)
        except OSError as error:
            raise unavailable(Reason.SANDBOX, f"The sandbox cannot start a worker: {error}.") from None
        finally:
            self._forking.discard(claim)
            if not claim.answered.is_set():
                self._waiting.remove(claim)
        self._workers.add(worker)
        self._running.add(worker)
        self._keep_ticking()
        return worker

    async def resume(self, worker: Worker) -> None:
        """Returns once a paused worker runs, or has ended. It must be marked busy, so that it cannot be evicted."""
        claim = next((claim for claim in self._waiting if claim.worker is worker), None) or self._enqueue(worker)
        self._admit()
        await claim.answered.wait()

    def _enqueue(self, worker: Worker) -> _Claim:
        self._waiting.append(claim := _Claim(worker.tool, worker.memory, worker))
        return claim

    def _admit(self) -> None:
        """Lets every claim that fits run, and sets about making room for the others."""
        self._measure()
        charges = _Charges(self._workers, self._forking)
        for claim in sorted(self._waiting, key=lambda claim: charges.last_ran.get(claim.tool, 0)):
            worker = claim.worker
            if worker and (worker.ended or not worker.busy):
                self._answer(claim)
                continue
            more = claim.memory - (worker.held or worker.memory) if worker else claim.memory
            own = charges.by_tool[claim.tool]
            headroom = self.budget * _HEADROOM if own and not worker else 0
            within_share = own + more + headroom <= self._share
            if within_share and charges.total + more <= self.budget:
                charges.add(claim.tool, more)
                self._grant(claim)
            elif charges.settling or (within_share and self._free_idle(charges)):
                # The room that is about to come free is this claim's. If later ones went first, the workers that were
                # just paused would take it straight back.
                self._retry = self._retry or asyncio.get_running_loop().call_later(_SETTLE_SECONDS, self._admit_again)
                break
        self._keep_ticking()

    def _admit_again(self) -> None:
        self._retry = None
        self._admit()

    def _measure(self) -> None:
        """A killed worker stays charged until it has been reaped, since its memory is not free before that."""
        self._workers -= {worker for worker in self._workers if worker.ended and worker.ended.done()}
        for worker in list(self._unmeasured):
            if not worker.ended:
                worker.measure()
            if worker.ended or worker.held is not None:
                self._unmeasured.remove(worker)

    def _grant(self, claim: _Claim) -> None:
        if worker := claim.worker:
            self._unmeasured.discard(worker)
            self._running.add(worker)
            worker.resume()
        else:
            self._forking.add(claim)
        self._answer(claim)

    def _answer(self, claim: _Claim) -> None:
        self._waiting.remove(claim)
        claim.answered.set()

    def _free_idle(self, charges: _Charges) -> bool:
        """Takes one step toward getting room back from idle workers, and says whether there was one to take."""
        if idle := [worker for worker in self._running if not worker.busy]:
            for worker in idle:
                self._pause(worker)
            return True
        nothing_to_pause = not (self._running or self._forking)
        return (nothing_to_pause or charges.idle > self.budget * _IDLE_SHARE) and self._evict_one()

    def _pause(self, worker: Worker) -> None:
        self._running.remove(worker)
        if not worker.ended:
            worker.pause()
            self._unmeasured.add(worker)
            if worker.busy:
                self._enqueue(worker)

    def _keep_ticking(self) -> None:
        if not self._ticker and (self._running or self._waiting or self._unmeasured):
            self._ticker = asyncio.get_running_loop().call_later(_TICK_SECONDS, self._tick)

    def _tick(self) -> None:
        self._ticker = None
        if self._waiting:
            self._admit()
        # A turn has a least length, or a slow event loop would pause each worker in the instant that it was resumed.
        begun_by = time.monotonic() - _TICK_SECONDS / 2
        turn_is_over = bool(self._waiting) and any(worker.resumed_at < begun_by for worker in self._running)
        for worker in list(self._running):
            if turn_is_over or worker.ended or not worker.busy:
                self._pause(worker)
            else:
                worker.meter()
        self._admit()

    def close(self) -> None:
        for worker in self._workers:
            worker.kill()
        for claim in self._waiting:
            claim.answered.set()
        self._waiting.clear()
        for timer in filter(None, (self._ticker, self._retry)):
            timer.cancel()
        if self._spawner:
            self._spawner.close()
