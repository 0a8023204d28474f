"""ClusterToolPolicies, for tests. Unlike a namespace, they reach other tests, so each must be deleted again."""

from tests.harness import policy
from toolcrib.resources.kinds import CLUSTER_POLICY


def cluster_policy(name, *rules, labels=None, **spec):
    """`labels` are those of the namespaces that it selects."""
    selector = {"namespaceSelector": {"matchLabels": labels}} if labels else {}
    return policy(name, *rules, **selector, **spec) | {"kind": CLUSTER_POLICY.name}


def only(space):
    return {"kubernetes.io/metadata.name": space.name}
