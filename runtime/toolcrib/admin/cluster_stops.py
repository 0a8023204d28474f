"""The emergency stop for every namespace.

It is a ClusterToolPolicy, which no namespace can lift and which covers namespaces that come later. Only the operator
can bring that to the agents, so each namespace also gets a copy as an ordinary stop, which its Toolboxes watch
directly. The ClusterToolPolicy owns the copies, so they go even if it is deleted with kubectl.
"""

import asyncio
import logging
import time
from typing import NamedTuple

from toolcrib.admin import propagation, stops
from toolcrib.admin.namespaces import by_namespace, in_each
from toolcrib.admin.stops import Target
from toolcrib.admin.tools import selecting
from toolcrib.clients.kubernetes.cluster import Cluster
from toolcrib.core import jsontext
from toolcrib.core.errors import ClusterError, ToolcribError
from toolcrib.core.jsontext import Json
from toolcrib.policy.policy import Policy
from toolcrib.resources.base import STOP_LABEL, STOP_TARGET
from toolcrib.resources.kinds import CLUSTER_POLICY, POLICY, TOOL
from toolcrib.state.freshness import is_observed
from toolcrib.state.heartbeat import Pod
from toolcrib.state.policies import policy_record

log = logging.getLogger("toolcrib")


class ClusterStop(NamedTuple):
    """A stop's ClusterToolPolicy, and its copy in each namespace: None where that could not be made."""

    policy: Json
    copies: dict[str, Json | None]


def _name(target: Target) -> str:
    return f"cluster-{stops.name_for(target)}-{jsontext.digest(str(target), 6)}"


async def disable(cluster: Cluster, target: Target, reason: str = "") -> ClusterStop:
    """Creates the stop, or renews it. One that would select nothing is refused."""
    tools, _ = await cluster.list(TOOL, None, metadata_only=target.kind == "all")
    selector = {"tools": {"names": [target.name]}} if target.kind == "tool" else {}
    if not tools:
        raise ToolcribError("there are no Tools in any namespace")
    if target.kind in ("group", "host"):
        selector = await stops.selector_among(cluster, target, tools, None)
    spec, metadata = await stops.content(cluster, selector, reason)
    named = Policy({"name": "", "spec": spec})
    found = by_namespace(tool for tool in tools if target.kind == "tool" and selecting(tool, [named]))
    if target.kind == "tool" and not found:
        raise ToolcribError(f'there is no Tool "{target.name}" in any namespace')
    metadata["name"] = _name(target)
    annotated = metadata | {"annotations": metadata["annotations"] | {STOP_TARGET: str(target)}}
    policy = await stops.write(cluster, CLUSTER_POLICY, annotated, spec)
    metadata["ownerReferences"] = [CLUSTER_POLICY.reference(policy)]

    async def copy(namespace: str) -> Json | None:
        # With the names of the Tool resources, the stop holds even if a sync changes what models call them.
        resources = {tool["metadata"]["name"] for tool in found.get(namespace, ())}
        own = spec | {"tools": {"names": sorted({target.name, *resources})[:1000]}} if resources else spec
        try:
            return await stops.write(cluster, POLICY, metadata, own, namespace)
        except ClusterError as error:
            log.warning("only the operator can bring the stop to %s: %s", namespace, error)
            return None

    copies = await in_each(by_namespace(tools), copy)
    # Only now, so that no namespace's stop waits for another's approvals.
    await in_each(
        copies, lambda name: stops.end_approvals(cluster, Policy(policy_record(copies[name] or policy)), name)
    )
    return ClusterStop(policy, copies)


def _reach(stop: ClusterStop, namespace: str, pods: list[Pod]) -> Json:
    copy = stop.copies.get(namespace)
    behind = [
        pod for pod in pods if not (pod.has_cluster_stop(stop.policy) or (copy and pod.has(POLICY.name, copy, {})))
    ]
    return {"namespace": namespace} | propagation.tally(behind, pods)


async def await_toolboxes(cluster: Cluster, stop: ClusterStop, give_up: float) -> list[Json]:
    """Waits until every Toolbox has the stop, or until the monotonic time `give_up`. Gives each namespace's `tally`."""
    while True:
        pods = await propagation.pods_by_namespace(cluster, None)
        rows = [_reach(stop, name, pods.get(name, [])) for name in sorted(pods.keys() | stop.copies.keys())]
        if not any(row["lagging"] for row in rows) or time.monotonic() > give_up:
            return rows
        await asyncio.sleep(0.2)


async def await_operator(cluster: Cluster, stop: ClusterStop, give_up: float) -> bool:
    """Whether the operator reports in time that every Toolbox has the ClusterToolPolicy itself."""
    while policy := await cluster.get(CLUSTER_POLICY, stop.policy["metadata"]["name"]):
        conditions = policy["status"].get("conditions", ()) if is_observed(policy) else ()
        if any(each["type"] == "Propagated" and each["status"] == "True" for each in conditions):
            return True
        if time.monotonic() > give_up:
            break
        await asyncio.sleep(0.1)
    return False


async def enable(cluster: Cluster, target: Target) -> tuple[list[str], list[str]]:
    """Deletes the target's stop. Gives the names of what it deleted, and the other stops that still stand."""
    name = _name(target)
    policies, _ = await cluster.list(CLUSTER_POLICY, None, labelSelector=STOP_LABEL)
    local, _ = await cluster.list(POLICY, None, labelSelector=STOP_LABEL)
    copies = {each["metadata"]["namespace"]: each for each in local if each["metadata"]["name"] == name}
    lifted = [policy for policy in policies if policy["metadata"]["name"] == name]
    # This goes first: someone who may not delete it must not take the copies away.
    for policy in lifted:
        await cluster.delete(CLUSTER_POLICY, policy, as_read=False)
    await in_each(copies, lambda namespace: stops.lift(cluster, copies[namespace]))
    wide = {policy["metadata"]["name"] for policy in policies} - {name}
    others = [each["metadata"] for each in local if each["metadata"]["name"] not in {name, *wide}]
    remaining = [f"{other} still stands" for other in sorted(wide)]
    remaining += [f"{other['name']} still stands in {other['namespace']}" for other in others]
    return [name] if lifted or copies else [], remaining
