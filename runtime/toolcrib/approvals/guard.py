"""Tells whether the admission policy that makes approvals trustworthy is in force."""

from toolcrib.clients.kubernetes.cluster import Cluster
from toolcrib.core.errors import ClusterError
from toolcrib.core.jsontext import Json
from toolcrib.resources.kinds import APPROVAL

GUARD = "toolcrib-approvals"


async def is_guarded(cluster: Cluster, spec: Json, labels: dict[str, str]) -> bool:
    """Tries, as a dry run, to create such an approval ready-approved. The admission policy must refuse that."""
    forged = spec | {"arguments": "{}", "decisions": {"probe": {"verdict": "Approve"}}}
    probe = APPROVAL.new({"generateName": "probe-", "labels": labels}, spec=forged)
    try:
        await cluster.create(APPROVAL, probe, dryRun="All")
    except ClusterError as error:
        if f"'{GUARD}'" not in str(error):
            raise
        return True
    return False
