"""Counts the outcomes of canaries' calls toward the totals from which the operator decides on a rollback."""

import asyncio
import contextlib

from toolcrib.clients.redis import RedisStore
from toolcrib.core.background import Background
from toolcrib.core.errors import RedisUnavailable
from toolcrib.core.reasons import Reason
from toolcrib.core.result import Result

_OUT_OF_REACH = (Reason.UPSTREAM, Reason.SECRET, Reason.UNHEALTHY, Reason.NOT_RUNNABLE, Reason.NOT_STARTED)


class CanaryCounts:
    """This process's calls and errors for each canary, which it sends to Redis in batches."""

    def __init__(self, redis: RedisStore | None, namespace: str, background: Background) -> None:
        self._redis, self._namespace, self._background = redis, namespace, background
        self._counts: dict[str, list[int]] = {}

    def count(self, canary_key: str, result: Result) -> None:
        """What the model, a policy or the host did is neither a success nor an error of the tool's."""
        failed = result.status in ("error", "timeout") or result.reason in _OUT_OF_REACH
        if self._redis and result.reason != Reason.CANCELLED and (failed or result.status == "ok"):
            if not self._counts:
                self._background.start(self.flush(after=0.25))
            counts = self._counts.setdefault(canary_key, [0, 0])
            counts[0] += 1
            counts[1] += failed

    async def flush(self, after: float = 0) -> None:
        await asyncio.sleep(after)
        counts, self._counts = self._counts, {}
        if self._redis and counts:
            with contextlib.suppress(RedisUnavailable):  # Successes and errors are lost alike, so their ratio holds.
                await self._redis.add_outcomes(self._namespace, counts)
