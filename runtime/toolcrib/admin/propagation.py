"""Which Toolboxes have what, read from their Leases, so that it works with the operator down."""

import asyncio
import time

from toolcrib.admin.namespaces import by_namespace
from toolcrib.clients.kubernetes.cluster import Cluster
from toolcrib.core.jsontext import Json
from toolcrib.resources.kinds import LEASE, POLICY
from toolcrib.state.freshness import is_observed
from toolcrib.state.heartbeat import TOOLBOX_LABEL, Pod, named


async def pods(cluster: Cluster) -> list[Pod]:
    return (await pods_by_namespace(cluster, cluster.namespace)).get(cluster.namespace, [])


async def pods_by_namespace(cluster: Cluster, namespace: str | None) -> dict[str, list[Pod]]:
    """A `namespace` of None means all."""
    leases, _ = await cluster.list(LEASE, namespace, labelSelector=TOOLBOX_LABEL)
    return {name: sorted(map(Pod.of, own), key=lambda pod: pod.name) for name, own in by_namespace(leases).items()}


def lagging(kind: str, resource: Json, every: list[Pod]) -> list[Pod]:
    """The pods that do not have the resource as it is now."""
    status = resource["status"] if is_observed(resource) else {}
    return [pod for pod in every if not pod.has(kind, resource, status)]


def tally(behind: list[Pod], every: list[Pod]) -> Json:
    """`pods` is a count such as 3/3, and `lagging` names the rest."""
    return {"pods": f"{len(every) - len(behind)}/{len(every)}", "lagging": named(behind)}


def reach(kind: str, resource: Json, every: list[Pod]) -> Json:
    return tally(lagging(kind, resource, every), every)


async def await_stop(cluster: Cluster, stop: Json, seconds: float) -> Json:
    """Waits until every Toolbox has the stop, or the time is up, and gives the last `tally`."""
    give_up = time.monotonic() + seconds
    while (reached := reach(POLICY.name, stop, await pods(cluster)))["lagging"] and time.monotonic() < give_up:
        await asyncio.sleep(0.1)
    return reached
