"""Where each namespace's reconciler gets the ClusterToolPolicies that select it."""

from collections.abc import Callable

from toolcrib.clients.kubernetes.cluster import Cluster
from toolcrib.clients.kubernetes.informer import Change, Informer, key_of, version_of
from toolcrib.core.jsontext import Json
from toolcrib.resources.kinds import CLUSTER_POLICY, NAMESPACE, Kind, labels_of
from toolcrib.state.cluster_policies import ClusterRecord, records_for


class ClusterPolicySource:
    """Follows the ClusterToolPolicies, and the labels of the namespaces that the operator serves."""

    def __init__(self, cluster: Cluster, served: list[str], on_change: Callable[[Kind, Change], None]) -> None:
        """`served` is empty if all namespaces are. Otherwise the operator may read only those, each by its name."""
        self._cluster, self._on_change = cluster, on_change
        self.records: dict[str, ClusterRecord] = {}
        """The policies as the cache has them, by the resource's name."""
        self.labels: dict[str, dict[str, str]] = {}
        self.policies = Informer(cluster, CLUSTER_POLICY, None, self._on_policies)
        selectors = [f"metadata.name={name}" for name in served] or [""]
        self.namespaces = [Informer(cluster, NAMESPACE, None, self._on_namespaces, fieldSelector=s) for s in selectors]

    def _on_policies(self, changes: list[Change]) -> None:
        self.policies.misses = 0
        for change in changes:
            self.records.pop(name := change.latest["metadata"]["name"], None)
            if change.new:
                self.records[name] = ClusterRecord.of(change.new)
            self._on_change(CLUSTER_POLICY, change)

    def _on_namespaces(self, changes: list[Change]) -> None:
        for informer in self.namespaces:
            informer.misses = 0
        for change in changes:
            self.labels.pop(name := change.latest["metadata"]["name"], None)
            if change.new:
                self.labels[name] = labels_of(change.new)
            self._on_change(NAMESPACE, change)

    def cached(self, namespace: str) -> dict[str, Json]:
        """The namespace's records as the watches have brought them, which may be of no one moment."""
        return records_for(self.records.values(), self.labels.get(namespace))

    async def at(self, version: int, namespace: str) -> dict[str, Json]:
        """The namespace's records as they were at exactly this resource version."""
        cluster, exactly = self._cluster, {"resourceVersion": str(version), "resourceVersionMatch": "Exact"}
        items, _ = await cluster.list(CLUSTER_POLICY, None, metadata_only=True, **exactly)
        if all(version_of(item) == version_of(self.policies.objects.get(key_of(item))) for item in items):
            policies = [self.records[item["metadata"]["name"]] for item in items]
        else:
            items, _ = await cluster.list(CLUSTER_POLICY, None, metadata_only=False, **exactly)
            policies = list(map(ClusterRecord.of, items))
            for item in items:
                self.policies.put(item)
        if all(policy.namespaces.is_empty for policy in policies):
            return records_for(policies, None)
        named = f"metadata.name={namespace}"
        found, _ = await cluster.list(NAMESPACE, None, metadata_only=True, fieldSelector=named, **exactly)
        return records_for(policies, labels_of(found[0]) if found else None)
