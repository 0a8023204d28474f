"""What each Toolbox says of itself in a Lease, and what follows from that."""

from collections.abc import Iterable
from typing import NamedTuple

from pydantic import BaseModel, ValidationError

from toolcrib.core import clock
from toolcrib.core.jsontext import Json
from toolcrib.core.masking import printable
from toolcrib.resources.base import GROUP, STOP_LABEL
from toolcrib.resources.kinds import POLICY, labels_of
from toolcrib.state.cluster_policies import PREFIX

TOOLBOX_LABEL = f"{GROUP}/toolbox"
REPORT = f"{GROUP}/report"
HEARTBEAT_SECONDS = 20
SILENT_SECONDS = 60


class HeartbeatReport(BaseModel):
    """What a Toolbox has loaded. Unknown fields are ignored, since Toolboxes and the operator are upgraded apart."""

    version: str = ""
    agent: str | None = None
    lacks_redis: bool = False
    position: int | None = None
    """It has every change to the state up to this resource version. None while it starts, and serves nothing."""
    stops: dict[str, int] = {}
    """The generation of each stop, by uid."""
    lifted: set[str] = set()
    """The deleted stops, as `UID/GENERATION`, that it keeps in force until the operator lists the policies again."""
    unreadable: set[str] = set()
    """`Tool/NAME` or `ToolPolicy/NAME` for what it has received and cannot understand."""
    unhealthy: set[str] = set()
    causes: dict[str, str] = {}
    """Why, for as many of the unhealthy as there is room for."""


class Pod(NamedTuple):
    """One Toolbox, as its Lease describes it. It is silent if the Lease has not been renewed in time."""

    name: str
    report: HeartbeatReport
    silent: bool

    @classmethod
    def of(cls, lease: Json) -> "Pod":
        spec, metadata = lease.get("spec", {}), lease["metadata"]
        try:
            report = HeartbeatReport.model_validate_json(metadata.get("annotations", {}).get(REPORT, "{}"))
        except ValidationError:
            report = HeartbeatReport()
        quiet = -clock.seconds_until(spec.get("renewTime") or metadata["creationTimestamp"])
        name = printable(spec.get("holderIdentity") or metadata["name"])
        return cls(name, report, quiet > spec.get("leaseDurationSeconds", SILENT_SECONDS))

    def has(self, kind: str, resource: Json, status: Json) -> bool:
        metadata = resource["metadata"]
        if f"{kind}/{status.get('name', metadata['name'])}" in self.report.unreadable:
            return False
        if kind == POLICY.name and STOP_LABEL in labels_of(resource):
            return self.report.stops.get(metadata["uid"], 0) >= int(metadata["generation"])
        return "stateVersion" in status and (self.report.position or 0) >= int(status["stateVersion"])

    def has_cluster_policy(self, name: str, state_version: int) -> bool:
        """`name` is the one that it has in the state, and `state_version` says when it entered this namespace's."""
        return f"{POLICY.name}/{name}" not in self.report.unreadable and (self.report.position or 0) >= state_version

    def has_cluster_stop(self, stop: Json) -> bool:
        metadata = stop["metadata"]
        readable = f"{POLICY.name}/{PREFIX}{metadata['name']}" not in self.report.unreadable
        return readable and self.report.stops.get(metadata["uid"], 0) >= int(metadata["generation"])


def named(pods: Iterable[Pod]) -> str:
    names = sorted(f"{pod.name} (silent)" if pod.silent else pod.name for pod in pods)
    return ", ".join(names[:10]) + (" and others" if names[10:] else "")
