"""Counts the outcomes of canaries' calls toward the fleet's totals."""

import asyncio
import contextlib

from toolcrib.clients.redis import Fleet
from toolcrib.core.background import Background
from toolcrib.core.errors import FleetError
from toolcrib.core.result import Result

_OUT_OF_REACH = ("upstream", "secret", "unhealthy", "not_runnable", "not_started")


class Trials:
    def __init__(self, fleet: Fleet | None, namespace: str, background: Background) -> None:
        self._fleet, self._namespace, self._background = fleet, namespace, background
        self._counts: dict[str, list[int]] = {}

    def count(self, trial: str, result: Result) -> None:
        """What the model, a policy or the host did is neither a success nor an error of the tool's."""
        failed = result.status in ("error", "timeout") or result.reason in _OUT_OF_REACH
        if self._fleet and result.reason != "cancelled" and (failed or result.status == "ok"):
            if not self._counts:
                self._background.start(self.flush(after=0.25))
            counts = self._counts.setdefault(trial, [0, 0])
            counts[0] += 1
            counts[1] += failed

    async def flush(self, after: float = 0) -> None:
        await asyncio.sleep(after)
        counts, self._counts = self._counts, {}
        if self._fleet and counts:
            with contextlib.suppress(FleetError):  # Successes and errors are lost alike, so their ratio holds.
                await self._fleet.add_outcomes(self._namespace, counts)
