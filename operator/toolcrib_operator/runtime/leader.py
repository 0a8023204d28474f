"""Leader election on a Lease. Each replica times the Lease by its own clock, so clocks need not agree."""

import asyncio
import contextlib
import logging
import math
import time

from toolcrib.clients.kubernetes.cluster import Cluster
from toolcrib.core import clock
from toolcrib.core.errors import ClusterError
from toolcrib.core.jsontext import Json
from toolcrib.resources.kinds import LEASE

NAME = "toolcrib-operator"
_SECONDS, _RENEW, _MARGIN = 7, 2, 1
log = logging.getLogger("toolcrib.operator")


class Leader:
    def __init__(self, cluster: Cluster, identity: str) -> None:
        self._cluster, self._identity = cluster, identity
        self._until = -math.inf
        self.replaced = self._released = False

    @property
    def leading(self) -> bool:
        return time.monotonic() < self._until and not (self.replaced or self._released)

    def check(self) -> None:
        """Comes before each write. A leader that was frozen or cut off fails it until it has renewed."""
        if not self.leading:
            raise ClusterError(409, "this operator's Lease has lapsed")

    async def acquire(self) -> None:
        seen, since, said = None, 0.0, ""
        while True:
            try:
                lease = await self._cluster.get(LEASE, NAME)
                if lease != seen:
                    seen, since = lease, time.monotonic()
                if _holder(lease) in (None, self._identity) or time.monotonic() - since > _SECONDS:
                    return await self._claim(lease)
                news = f"{_holder(lease)} leads"
            except ClusterError as error:
                news = str(error)
            if said != (said := news):
                log.info("standing by: %s", news)
            await asyncio.sleep(0.25)

    async def hold(self) -> None:
        """Returns once another has led. An API server that is away only pauses the writes."""
        pause: float = _RENEW
        while True:
            await asyncio.sleep(pause)
            pause = 0.25
            with contextlib.suppress(ClusterError, TimeoutError):
                async with asyncio.timeout(_SECONDS):
                    lease = await self._cluster.get(LEASE, NAME)
                    if _holder(lease) != self._identity:
                        self.replaced = not self._released
                        return
                    await self._claim(lease)
                    pause = _RENEW

    async def _claim(self, lease: Json | None) -> None:
        started, now = time.monotonic(), clock.stamp(timespec="microseconds")
        spec = {"holderIdentity": self._identity, "leaseDurationSeconds": _SECONDS, "renewTime": now}
        if self._released:
            return
        if lease:
            await self._cluster.replace(LEASE, lease | {"spec": spec})
        else:
            await self._cluster.create(LEASE, LEASE.new({"name": NAME}, spec=spec))
        self._until = started + _SECONDS - _MARGIN

    async def release(self) -> None:
        self._released = True
        with contextlib.suppress(ClusterError, TimeoutError):
            async with asyncio.timeout(2):
                if (lease := await self._cluster.get(LEASE, NAME)) and _holder(lease) == self._identity:
                    await self._cluster.replace(LEASE, lease | {"spec": {}})


def _holder(lease: Json | None) -> str | None:
    return lease.get("spec", {}).get("holderIdentity") if lease else None
