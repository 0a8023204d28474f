"""The kinds of Kubernetes object that Toolcrib reads and writes."""

from typing import NamedTuple

from toolcrib.core.jsontext import Json
from toolcrib.resources.base import API_VERSION


class Kind(NamedTuple):
    """A kind of Kubernetes object, and where the API serves it."""

    api_version: str
    name: str
    plural: str
    namespaced: bool = True

    def path(self, namespace: str | None, name: str = "") -> str:
        root = "/api/v1" if self.api_version == "v1" else f"/apis/{self.api_version}"
        scope = f"/namespaces/{namespace}" if namespace and self.namespaced else ""
        return f"{root}{scope}/{self.plural}" + (f"/{name}" if name else "")

    def new(self, metadata: Json, **fields: object) -> Json:
        return {"apiVersion": self.api_version, "kind": self.name, "metadata": metadata, **fields}

    def reference(self, resource: Json) -> Json:
        """Names one object, as an owner reference does."""
        name, uid = resource["metadata"]["name"], resource["metadata"]["uid"]
        return {"apiVersion": self.api_version, "kind": self.name, "name": name, "uid": uid}


TOOL = Kind(API_VERSION, "Tool", "tools")
POLICY = Kind(API_VERSION, "ToolPolicy", "toolpolicies")
CLUSTER_POLICY = Kind(API_VERSION, "ClusterToolPolicy", "clustertoolpolicies", namespaced=False)
APPROVAL = Kind(API_VERSION, "ToolCallApproval", "toolcallapprovals")
SERVER = Kind(API_VERSION, "ToolServer", "toolservers")
NAMESPACE = Kind("v1", "Namespace", "namespaces", namespaced=False)
CONFIG_MAP = Kind("v1", "ConfigMap", "configmaps")
SECRET = Kind("v1", "Secret", "secrets")
EVENT = Kind("v1", "Event", "events")
LEASE = Kind("coordination.k8s.io/v1", "Lease", "leases")
REVISION = Kind("apps/v1", "ControllerRevision", "controllerrevisions")
ROLE = Kind("rbac.authorization.k8s.io/v1", "Role", "roles")


def labels_of(resource: Json) -> dict[str, str]:
    return resource["metadata"].get("labels") or {}
