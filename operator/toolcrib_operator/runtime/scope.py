"""What the reconcilers of one namespace see of the cluster, and how they report."""

import contextlib
import logging
from dataclasses import dataclass
from typing import NamedTuple

from toolcrib.clients.http import HttpClient
from toolcrib.clients.kubernetes.cluster import Cluster, slim
from toolcrib.clients.kubernetes.informer import Informer
from toolcrib.clients.redis import RedisStore
from toolcrib.core import clock, jsontext
from toolcrib.core.errors import ClusterError
from toolcrib.core.jsontext import Json
from toolcrib.resources.kinds import EVENT, Kind
from toolcrib_operator.runtime.leader import Leader
from toolcrib_operator.runtime.queue import Queue
from toolcrib_operator.runtime.settings import Settings

log = logging.getLogger("toolcrib.operator")


class Condition(NamedTuple):
    type: str
    holds: bool
    reason: str
    message: str
    warning: bool = False
    """Whether its Event is a warning even though it holds."""


def ready(reason: str, message: str) -> list[Condition]:
    return [Condition("Ready", True, reason, message)]


def doubtful(reason: str, message: str) -> list[Condition]:
    """Ready, but probably not as its author meant."""
    return [Condition("Ready", True, reason, message, warning=True)]


def stalled(reason: str, message: str) -> list[Condition]:
    return [Condition("Ready", False, reason, message), Condition("Stalled", True, reason, message)]


def waiting(reason: str, message: str) -> list[Condition]:
    return [Condition("Ready", False, reason, message), Condition("Reconciling", True, reason, message)]


@dataclass
class Scope:
    namespace: str
    cluster: Cluster
    informers: dict[Kind, Informer]
    queue: Queue
    slow: Queue
    """For jobs that wait on servers outside the cluster, and must not hold up the others."""
    settings: Settings
    http_client: HttpClient
    redis: RedisStore | None
    leader: Leader

    def get(self, kind: Kind, name: str) -> Json | None:
        return self.informers[kind].objects.get((self.namespace, name))

    def saw(self, kind: Kind, resource: Json) -> None:
        self.informers[kind].put(slim(resource))

    def names(self, kind: Kind) -> list[str]:
        return self.informers[kind].names(self.namespace)

    async def catch_up(self, kind: Kind) -> None:
        await self.informers[kind].catch_up(self.namespace)

    async def fetch(self, kind: Kind, name: str) -> Json | None:
        """The object as it is this moment, which the watch may not yet have brought."""
        cached, resource = self.get(kind, name), await self.cluster.get(kind, name, self.namespace)
        if resource:
            self.saw(kind, resource)
        elif cached:
            self.informers[kind].forget(cached)
        return resource

    async def delete(self, kind: Kind, resource: Json) -> None:
        self.leader.check()
        await self.cluster.delete(kind, resource)
        self.informers[kind].forget(resource)

    async def publish(self, kind: Kind, wanted: Json) -> None:
        """Makes one of the operator's own objects so. Writes nothing if it already is."""
        name = wanted["metadata"]["name"]
        actual = self.get(kind, name)
        if actual and _holds(actual, wanted):
            return
        self.leader.check()
        try:
            if actual:
                # Naming the version that was seen keeps a stale operator from overwriting newer state.
                body = wanted | {"metadata": actual["metadata"] | wanted["metadata"]}
                self.saw(kind, await self.cluster.replace(kind, body, self.namespace))
            else:
                self.saw(kind, await self.cluster.create(kind, wanted, self.namespace))
        except ClusterError as error:
            if error.code == 404 and actual:
                self.informers[kind].forget(actual)
            elif error.code == 409 and (newer := await self.cluster.get(kind, name, self.namespace)):
                self.saw(kind, newer)
            raise

    async def write_status(self, kind: Kind, resource: Json, status: Json) -> None:
        if status != resource.get("status"):
            self.leader.check()
            self.saw(kind, await self.cluster.replace_status(kind, resource, status))

    async def report(self, kind: Kind, resource: Json, conditions: list[Condition], **fields: object) -> None:
        """Settles a resource's status, with an Event if its Ready condition says something new."""
        generation = resource["metadata"]["generation"]
        before = {condition["type"]: condition for condition in resource.get("status", {}).get("conditions", ())}
        written = []
        for name, holds, reason, message, _ in conditions:
            old = before.get(name, {})
            since = old["lastTransitionTime"] if old.get("status") == str(holds) else clock.stamp()
            written.append(
                {
                    "type": name,
                    "status": str(holds),
                    "reason": reason,
                    "message": jsontext.clip(message, 4000),
                }
                | {"lastTransitionTime": since, "observedGeneration": generation}
            )
        status = {name: value for name, value in fields.items() if value not in (None, [], {})}
        await self.write_status(kind, resource, status | {"observedGeneration": generation, "conditions": written})
        if written[0]["message"] != before.get("Ready", {}).get("message"):
            first = conditions[0]
            await self.announce(kind, resource, first.reason, first.message, first.holds and not first.warning)

    async def announce(self, kind: Kind, resource: Json, reason: str, message: str, good: bool = True) -> None:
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
            await self.cluster.create(EVENT, event, self.namespace)


def _holds(actual: Json, wanted: Json) -> bool:
    content = all(actual.get(field) == wanted[field] for field in wanted.keys() - {"apiVersion", "kind", "metadata"})
    return content and wanted["metadata"].items() <= actual["metadata"].items()
