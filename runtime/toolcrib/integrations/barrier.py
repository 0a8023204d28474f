"""Keeps the calls of one model turn together, in a framework that would let them drift apart.

The OpenAI Agents SDK asks whether each call needs approval, and starts it as soon as it has that answer. A call with
slow lookups gets its answer late. If that call adds to memory, a quicker call would by then have been judged without
its mark. So no call of the turn gets its answer until all have one, and they then reach the Toolbox as one batch.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass, field


@dataclass
class _Barrier:
    """Opens when the last of a turn's calls has left its block."""

    inside: int = 0
    opened: asyncio.Event = field(default_factory=asyncio.Event)


_barriers: dict[int, _Barrier] = {}


@contextlib.asynccontextmanager
async def in_step(run: object) -> AsyncIterator[None]:
    """The tasks of one run that enter this block together also leave it together."""
    barrier = _barriers.setdefault(id(run), _Barrier())
    barrier.inside += 1
    try:
        await asyncio.sleep(0)  # The turn's other tasks have been created, and enter now.
        yield
    finally:
        barrier.inside -= 1
        if not barrier.inside:
            del _barriers[id(run)]
            asyncio.get_running_loop().call_soon(barrier.opened.set)  # Later, so that the last gets no head start.
    await barrier.opened.wait()
