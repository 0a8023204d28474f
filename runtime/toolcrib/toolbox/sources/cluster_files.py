"""Which of the ClusterToolPolicies in a set of files cover the other resources there."""

from collections.abc import Iterable, Sequence

from toolcrib.core.errors import SpecError
from toolcrib.policy.policy import Policy
from toolcrib.resources.cluster_policy import ClusterToolPolicySpec
from toolcrib.resources.kinds import CLUSTER_POLICY, NAMESPACE, POLICY, SERVER, TOOL
from toolcrib.resources.manifests import Manifest, Problem
from toolcrib.resources.metadata import Metadata
from toolcrib.state.cluster_policies import ClusterRecord, records_for
from toolcrib.state.compile import check_size


def check_cluster_policy(manifest: Manifest) -> None:
    check_size(manifest.resource)
    ClusterToolPolicySpec.read(manifest.resource["spec"], "spec")
    if problem := Policy(ClusterRecord.of(manifest.resource).record).problem:
        raise problem


def cluster_policies(
    sound: Sequence[Manifest], items: Sequence[Manifest | Problem]
) -> dict[str, tuple[Policy, Manifest]]:
    """Those among one namespace's `sound` resources that may select it. `items` are all that the files hold."""
    found = [manifest for manifest in sound if manifest.resource["kind"] == CLUSTER_POLICY.name]
    labels = _namespace_labels(sound, items) if found else None
    return {
        name: (Policy(record), manifest)
        for manifest in found
        for name, record in records_for([ClusterRecord.of(manifest.resource)], labels).items()
    }


def _namespace_labels(sound: Iterable[Manifest], items: Iterable[Manifest | Problem]) -> dict[str, str] | None:
    """The labels of the Namespace that the resources are for, if the files hold it and leave no doubt which it is."""
    namespaced = (each.resource for each in sound if each.resource["kind"] in (TOOL.name, POLICY.name, SERVER.name))
    named = {resource["metadata"].get("namespace", "") for resource in namespaced} - {""}
    resources = (item.resource for item in items if isinstance(item, Manifest))
    try:
        namespaces = [Metadata.read(each.get("metadata")) for each in resources if each.get("kind") == NAMESPACE.name]
    except SpecError:
        return None
    fitting = [namespace for namespace in namespaces if named <= {namespace.name}]
    return fitting[0].labels | {"kubernetes.io/metadata.name": fitting[0].name} if len(fitting) == 1 else None
