"""`status`."""

from typing import TYPE_CHECKING

from toolcrib.cli import output
from toolcrib.cli.options import AllNamespaces, ClusterOptions, Output
from toolcrib.core.errors import ClusterError
from toolcrib.core.jsontext import Json

if TYPE_CHECKING:
    from toolcrib.clients.kubernetes.cluster import Cluster


async def status(form: Output = "table", all_namespaces: AllNamespaces = False, *, connection: ClusterOptions) -> None:
    """Show the connected Toolboxes, and how many have each Tool and policy."""
    from toolcrib.admin import propagation
    from toolcrib.resources.kinds import POLICY, TOOL

    def placed(namespace: str) -> Json:
        return {"namespace": namespace} if all_namespaces else {}

    rows = []
    async with connection.cluster() as cluster:
        scope = None if all_namespaces else cluster.namespace
        pods = await propagation.pods_by_namespace(cluster, scope)
        for kind in (TOOL, POLICY):
            for resource in (await cluster.list(kind, scope))[0]:
                namespace = resource["metadata"]["namespace"]
                reached = propagation.reach(kind.name, resource, pods.get(namespace, []))
                rows.append(placed(namespace) | _about(kind.name, resource) | reached)
        wide = await _cluster_policies(cluster) if all_namespaces else []
    rows.sort(key=lambda row: row.get("namespace", ""))
    toolboxes = [
        placed(namespace)
        | {
            "toolbox": name,
            "agent": report.agent,
            "version": report.version,
            "unhealthy": ", ".join(sorted(report.unhealthy)),
            "state": "silent" if silent else "starting" if report.position is None else "connected",
        }
        for namespace, own in sorted(pods.items())
        for name, report, silent in own
    ]
    if form != "table":
        listed = {"toolboxes": toolboxes, "resources": rows}
        return output.data(listed | {"clusterPolicies": wide} if all_namespaces else listed, form)
    output.table(toolboxes, (*placed(""), "toolbox", "agent", "version", "state", "unhealthy"))
    print()
    output.table(rows, (*placed(""), "name", "state", "health", "pods", "lagging"))
    if wide:
        print()
        output.table(wide, ("name", "state", "namespaces", "lagging"))
    return None


def _about(kind: str, resource: Json) -> Json:
    reasons = {each["type"]: each["reason"] for each in resource["status"].get("conditions", ())}
    name = f"{kind.lower()}/{resource['metadata']['name']}"
    return {"name": name, "state": reasons.get("Ready", ""), "health": reasons.get("Healthy", "")}


async def _cluster_policies(cluster: "Cluster") -> list[Json]:
    """What the operator says of each, for those who may read them."""
    from toolcrib.resources.kinds import CLUSTER_POLICY
    from toolcrib.state.freshness import is_observed

    rows = []
    with ClusterError.ignoring(403):
        for policy in (await cluster.list(CLUSTER_POLICY, None))[0]:
            reached = {"namespaces": "", "lagging": "The operator has yet to see this spec."}
            if is_observed(policy):
                said = policy["status"]
                lag = (c["message"] for c in said["conditions"] if c["type"] == "Propagated" and c["status"] != "True")
                reached["namespaces"] = f"{said['propagatedNamespaces']}/{said['selectedNamespaces']}"
                reached["lagging"] = next(lag, "")
            rows.append(_about(CLUSTER_POLICY.name, policy) | reached)
    return rows
