"""Tells whether the admission policy that makes approvals trustworthy is in force."""

from toolcrib.clients.kubernetes.cluster import Cluster
from toolcrib.core.errors import ClusterError
from toolcrib.core.jsontext import Json
from toolcrib.resources.kinds import APPROVAL

GUARD = "toolcrib-approvals"


async def is_guarded(cluster: Cluster, spec: Json, labels: dict[str, str]) -> bool:
    """Tries, as a dry run, to create such an approval ready-approved. The admission policy must refuse that.

    An older policy refuses that too, and checks nobody's groups. So for an approval that needs groups, the fault is one
    that only a policy which knows of groups refuses.
    """
    fault = {"by": "Caller", "decisions": {}} if "quorums" in spec else {"decisions": {"probe": {"verdict": "Approve"}}}
    forged = spec | {"arguments": "{}"} | fault
    probe = APPROVAL.new({"generateName": "probe-", "labels": labels}, spec=forged)
    try:
        await cluster.create(APPROVAL, probe, dryRun="All")
    except ClusterError as error:
        if f"'{GUARD}'" not in str(error):
            raise
        return True
    return False
