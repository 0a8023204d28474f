"""What the reconcilers of one namespace see of the cluster, and how they report."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass

from toolcrib.clients.http import HttpClient
from toolcrib.clients.kubernetes.cluster import Cluster, slim
from toolcrib.clients.kubernetes.informer import Informer, version_of
from toolcrib.clients.redis import RedisStore
from toolcrib.core import clock, jsontext
from toolcrib.core.errors import ClusterError
from toolcrib.core.jsontext import Json
from toolcrib.resources.kinds import EVENT, Kind
from toolcrib_operator import log
from toolcrib_operator.runtime.conditions import StatusCondition
from toolcrib_operator.runtime.leader import LeaderElector
from toolcrib_operator.runtime.queue import WorkQueue
from toolcrib_operator.runtime.settings import Settings


@dataclass
class Scope:
    """A client for one namespace that reads from the informers' cache, and the services that reconcilers share."""

    namespace: str
    cluster: Cluster
    informers: dict[Kind, Informer]
    queue: WorkQueue
    slow_queue: WorkQueue
    """For jobs that wait, on servers outside the cluster or on other jobs, and must not hold up the rest."""
    settings: Settings
    http_client: HttpClient
    redis: RedisStore | None
    leader: LeaderElector
    is_recorded: Callable[[Json], bool]
    """Whether the audit trail has all of an approval's story. Until then it must not be deleted."""

    def get(self, kind: Kind, name: str) -> Json | None:
        """The object as the cache has it."""
        return self.informers[kind].objects.get((self.namespace, name))

    def cache(self, kind: Kind, resource: Json) -> None:
        """Takes in an answer from the API server, so that the next job need not wait for the watch to bring it."""
        self.informers[kind].put(slim(resource))

    def names(self, kind: Kind) -> list[str]:
        return self.informers[kind].names(self.namespace)

    async def catch_up(self, kind: Kind) -> None:
        """On return, the cache has every change to this kind that was made before the call."""
        await self.informers[kind].catch_up(self.namespace)

    async def fetch(self, kind: Kind, name: str) -> Json | None:
        """The object as it is this moment, which the watch may not yet have brought."""
        cached, resource = self.get(kind, name), await self.cluster.get(kind, name, self.namespace)
        if resource:
            self.cache(kind, resource)
        elif cached:
            self.informers[kind].forget(cached)
        return resource

    async def delete(self, kind: Kind, resource: Json) -> None:
        self.leader.check()
        await self.cluster.delete(kind, resource)
        self.informers[kind].forget(resource)

    async def apply(self, kind: Kind, desired: Json) -> None:
        """Creates or replaces one of the operator's own objects. It writes nothing if the object already matches."""
        name = desired["metadata"]["name"]
        actual = self.get(kind, name)
        if actual and _matches(actual, desired):
            return
        self.leader.check()
        try:
            if actual:
                # Naming the version that was seen keeps a stale operator from overwriting newer state.
                body = desired | {"metadata": actual["metadata"] | desired["metadata"]}
                self.cache(kind, await self.cluster.replace(kind, body, self.namespace))
            else:
                self.cache(kind, await self.cluster.create(kind, desired, self.namespace))
        except ClusterError as error:
            if error.code in (404, 409):  # The cache was behind. Without this, each retry would fail in the same way.
                await self.fetch(kind, name)
            raise

    async def write_status(self, kind: Kind, resource: Json, status: Json) -> None:
        if status != resource.get("status"):
            self.leader.check()
            self.cache(kind, await self.cluster.replace_status(kind, resource, status))

    async def report(self, kind: Kind, resource: Json, conditions: list[StatusCondition], **fields: object) -> None:
        """Writes a whole status, and an Event if the Ready condition, which comes first, says something new."""
        generation = resource["metadata"]["generation"]
        before = {condition["type"]: condition for condition in resource.get("status", {}).get("conditions", ())}
        written = [condition.wire(before.get(condition.type, {}), generation) for condition in conditions]
        status = {name: value for name, value in fields.items() if value not in (None, [], {})}
        await self.write_status(kind, resource, status | {"observedGeneration": generation, "conditions": written})
        if written[0]["message"] != before.get("Ready", {}).get("message"):
            first = conditions[0]
            await self.record_event(kind, resource, first.reason, first.message, first.status and not first.warning)

    async def record_event(self, kind: Kind, resource: Json, reason: str, message: str, good: bool = True) -> None:
        name, now = resource["metadata"]["name"], clock.stamp()
        log.info("%s %s/%s: %s", kind.name, self.namespace, name, reason)
        event = EVENT.new(
            {"generateName": f"{name[:200].rstrip('.-')}-"},
            involvedObject=kind.reference(resource) | {"namespace": self.namespace},
            reason=reason,
            message=jsontext.clip(message, 1000),
            type="Normal" if good else "Warning",
            source={"component": "toolcrib-operator"},
            firstTimestamp=now,
            lastTimestamp=now,
            count=1,
        )
        with contextlib.suppress(ClusterError):  # Events are a courtesy: status has the same facts.
            await self.cluster.create(EVENT, event, self.namespace or "default")


def age(resource: Json) -> tuple[str, int]:
    """A sort key that puts the oldest first. Timestamps are in whole seconds, so the resource version breaks ties."""
    return resource["metadata"]["creationTimestamp"], version_of(resource)


def _matches(actual: Json, desired: Json) -> bool:
    content = all(actual.get(field) == desired[field] for field in desired.keys() - {"apiVersion", "kind", "metadata"})
    return content and desired["metadata"].items() <= actual["metadata"].items()
