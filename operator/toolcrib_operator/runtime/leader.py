"""Leader election on a Lease. Each replica times the Lease by its own clock, so clocks need not agree."""

import asyncio
import contextlib
import math
import time

from toolcrib.clients.kubernetes.cluster import Cluster
from toolcrib.core import clock
from toolcrib.core.errors import ClusterError
from toolcrib.core.jsontext import Json
from toolcrib.resources.kinds import LEASE
from toolcrib_operator import log

LEASE_NAME = "toolcrib-operator"
_LEASE_SECONDS, _RENEW_SECONDS, _MARGIN_SECONDS = 7, 2, 1
"""A leader stops writing this margin before its Lease ends, so that it has stopped when a standby takes over."""


class LeaderElector:
    """Acquires, renews and releases the Lease that lets one replica write."""

    def __init__(self, cluster: Cluster, identity: str) -> None:
        self._cluster, self._identity = cluster, identity
        self._leads_until = -math.inf
        self.replaced = self._released = False

    @property
    def leading(self) -> bool:
        return time.monotonic() < self._leads_until and not (self.replaced or self._released)

    def check(self) -> None:
        """Comes before each write of state or status. A leader that was frozen or cut off fails it until it renews."""
        if not self.leading:
            raise ClusterError(409, "this operator's Lease has lapsed")

    async def acquire(self) -> None:
        """Returns once this replica leads: when the Lease is free, or has not changed for its whole duration."""
        seen, since, logged = None, 0.0, ""
        while True:
            try:
                lease = await self._cluster.get(LEASE, LEASE_NAME)
                if lease != seen:
                    seen, since = lease, time.monotonic()
                if _holder(lease) in (None, self._identity) or time.monotonic() - since > _LEASE_SECONDS:
                    return await self._claim(lease)
                news = f"{_holder(lease)} leads"
            except ClusterError as error:
                news = str(error)
            if logged != (logged := news):
                log.info("standing by: %s", news)
            await asyncio.sleep(0.25)

    async def hold(self) -> None:
        """Renews the Lease until another replica has taken it. An unreachable API server only pauses writes."""
        pause: float = _RENEW_SECONDS
        while True:
            await asyncio.sleep(pause)
            pause = 0.25
            with contextlib.suppress(ClusterError, TimeoutError):
                async with asyncio.timeout(_LEASE_SECONDS):
                    lease = await self._cluster.get(LEASE, LEASE_NAME)
                    if _holder(lease) != self._identity:
                        self.replaced = not self._released
                        return
                    await self._claim(lease)
                    pause = _RENEW_SECONDS

    async def _claim(self, lease: Json | None) -> None:
        started, now = time.monotonic(), clock.stamp(timespec="microseconds")
        spec = {"holderIdentity": self._identity, "leaseDurationSeconds": _LEASE_SECONDS, "renewTime": now}
        if self._released:
            return
        if lease:
            await self._cluster.replace(LEASE, lease | {"spec": spec})
        else:
            await self._cluster.create(LEASE, LEASE.new({"name": LEASE_NAME}, spec=spec))
        self._leads_until = started + _LEASE_SECONDS - _MARGIN_SECONDS

    async def release(self) -> None:
        self._released = True
        with contextlib.suppress(ClusterError, TimeoutError):
            async with asyncio.timeout(2):
                while (lease := await self._cluster.get(LEASE, LEASE_NAME)) and _holder(lease) == self._identity:
                    with ClusterError.ignoring(409):  # A renewal was already on its way.
                        await self._cluster.replace(LEASE, lease | {"spec": {}})
                        return


def _holder(lease: Json | None) -> str | None:
    return lease.get("spec", {}).get("holderIdentity") if lease else None
