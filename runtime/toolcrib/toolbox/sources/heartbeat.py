"""Keeps a Toolbox's Lease: what it has loaded, and that it is still there."""

import asyncio
import contextlib
import importlib.metadata
import logging
import os
import random
import socket
import time
import uuid

from toolcrib.clients.kubernetes.cluster import Cluster
from toolcrib.core import clock, jsontext
from toolcrib.core.errors import ClusterError
from toolcrib.core.reasons import Reason
from toolcrib.resources.kinds import LEASE, POLICY, TOOL
from toolcrib.state.heartbeat import HEARTBEAT_SECONDS, REPORT, SILENT_SECONDS, TOOLBOX_LABEL, HeartbeatReport
from toolcrib.toolbox.catalogue import Catalogue
from toolcrib.toolbox.sources.cluster import ClusterSource

_NAMES = 400
_CAUSE_BYTES = 300
_ALL_CAUSES_BYTES = 32 * 1024
log = logging.getLogger("toolcrib")


class Heartbeat:
    """Writes a Toolbox's Lease, from which the operator and the CLI tell whether a change has reached it."""

    def __init__(self, cluster: Cluster, source: ClusterSource, catalogue: Catalogue, about: HeartbeatReport) -> None:
        self._cluster, self._source, self._catalogue = cluster, source, catalogue
        self._about = about.model_copy(update={"version": importlib.metadata.version("toolcrib")})
        self._name = f"toolcrib-toolbox-{uuid.uuid4().hex[:12]}"
        self._exists = self._failing = False

    async def register(self) -> None:
        """Comes before the first list, so that no Toolbox serves unseen by whoever makes a stop."""
        await self._write(self._about)

    async def deregister(self) -> None:
        with contextlib.suppress(ClusterError, TimeoutError):
            await asyncio.wait_for(self._cluster.request("DELETE", LEASE.path(self._cluster.namespace, self._name)), 2)

    def _report(self) -> HeartbeatReport:
        snapshot = self._catalogue.snapshot
        unreadable = {f"{TOOL.name}/{name}" for name in snapshot.unreadable}
        unreadable |= {f"{POLICY.name}/{policy.name}" for policy in snapshot.policies.all if policy.spec is None}
        closed = len(unreadable) > _NAMES or (
            snapshot.policies.denial and snapshot.policies.denial.reason == Reason.STATE_UNREADABLE
        )
        unhealthy = sorted((name, cause) for (name, _), cause in self._catalogue.unhealthy.items())[:_NAMES]
        loaded = {
            "position": 0 if closed else self._source.position,
            "stops": self._source.stops,
            "lifted": self._source.lifted,
            "unreadable": set() if closed else unreadable,
            "unhealthy": {name for name, _ in unhealthy},
            "causes": _causes(unhealthy),
        }
        return self._about.model_copy(update=loaded)

    async def follow(self) -> None:
        """While changes keep coming the writes thin out, to one in 8 s. A stop is always reported at once."""
        changed, written, rest, last = asyncio.Event(), self._about, 0.0, 0.0
        with self._catalogue.listening(changed):
            while True:
                changed.clear()
                report, quiet = self._report(), time.monotonic() - last
                pause = HEARTBEAT_SECONDS if report == written else rest if report.stops == written.stops else 0
                if quiet < pause:
                    with contextlib.suppress(TimeoutError):
                        await asyncio.wait_for(changed.wait(), pause - quiet)
                    await asyncio.sleep(random.uniform(0.1, 0.3))  # Otherwise all pods would write at once.
                elif await self._write(report):
                    written, last = report, time.monotonic()
                    rest = min(rest * 1.5, 8) if quiet < rest + 0.5 else 0.25
                else:
                    await asyncio.sleep(random.uniform(1, 3))

    async def _write(self, report: HeartbeatReport) -> bool:
        notes = {REPORT: report.model_dump_json(exclude_defaults=True)}
        holder = jsontext.clip(f"{socket.gethostname()}/{os.getpid()}", 253)
        spec = {"holderIdentity": holder, "leaseDurationSeconds": SILENT_SECONDS}
        lease = LEASE.new(
            {"name": self._name, "labels": {TOOLBOX_LABEL: "true"}, "annotations": notes},
            spec=spec | {"renewTime": clock.stamp(timespec="microseconds")},
        )
        try:
            await (
                self._cluster.patch(LEASE, self._name, lease) if self._exists else self._cluster.create(LEASE, lease)
            )
        except ClusterError as error:
            if error.code in (404, 409):
                self._exists = error.code == 409
            elif not self._failing:
                log.warning("cannot report what is loaded here: %s", error)
                self._failing = True
            return False
        self._exists, self._failing = True, False
        return True


def _causes(unhealthy: list[tuple[str, str]]) -> dict[str, str]:
    """The first few, cut short. The API server refuses a Lease whose annotations pass 256 KiB."""
    causes, room = {}, _ALL_CAUSES_BYTES
    for name, cause in unhealthy:
        short = cause.encode(errors="replace")[:_CAUSE_BYTES].decode(errors="ignore")
        if (room := room - len(jsontext.dump([name, short]).encode())) < 0:
            break
        causes[name] = short
    return causes
