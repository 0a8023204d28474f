"""The objects that run a stdio server in a cluster, and what their status says. Pure."""

from toolcrib.core import jsontext
from toolcrib.core.jsontext import Json
from toolcrib.core.stdio import PORT, SCHEME, SECRETS_VARIABLE, SETTINGS_VARIABLE
from toolcrib.resources.base import GROUP, Model
from toolcrib.resources.kinds import SECRET, SERVER, Kind
from toolcrib.resources.stdio import WORKLOAD_LABEL, Stdio
from toolcrib.upstreams.stdio import hosts, portable

DEPLOYMENT = Kind("apps/v1", "Deployment", "deployments")
SERVICE = Kind("v1", "Service", "services")
POD = Kind("v1", "Pod", "pods")
_BRIDGE = "/.toolcrib"
_USER = 65532


class Placement(Model):
    """Where the operator runs stdio servers. It reads this, as JSON, from $TOOLCRIB_STDIO."""

    image: str | None = None
    """Toolcrib's own image, from which each server's pod copies the bridge. The chart sets it."""
    pull_policy: str = "IfNotPresent"
    pull_secrets: list[str] = []  # noqa: RUF012
    directory: str | None = None
    """Runs them as child processes instead, starting in this folder. `toolcrib up` sets it."""


def name_of(server: str) -> str:
    """A Service's name has at most 63 characters, and no dots."""
    return f"toolcrib-stdio-{server.replace('.', '-')[:39]}-{jsontext.digest(server, 8)}"


def url_of(server: Json) -> str:
    return f"{SCHEME}://{name_of(server['metadata']['name'])}.{server['metadata']['namespace']}.svc:{PORT}"


def _metadata(server: Json) -> Json:
    name = name_of(server["metadata"]["name"])
    owner = SERVER.reference(server) | {"controller": True}
    return {"name": name, "labels": {WORKLOAD_LABEL: name}, "ownerReferences": [owner]}


def secret(server: Json, token: str, values: dict[str, str]) -> Json:
    """The pod's values are copies, so that admission can forbid it to name any Secret but this one."""
    return SECRET.new(_metadata(server), type="Opaque", stringData={"bridge": hosts.secrets_of(token, values)})


def service(server: Json) -> Json:
    metadata = _metadata(server)
    return SERVICE.new(
        metadata,
        spec={"selector": metadata["labels"], "ports": [{"name": "bridge", "port": PORT, "appProtocol": "tcp"}]},
    )


def deployment(server: Json, stdio: Stdio, placement: Placement, secret_version: str) -> Json:
    """The old pod ends before a new one starts, so that a server that keeps state never runs twice."""
    metadata = _metadata(server)
    restricted = {"allowPrivilegeEscalation": False, "readOnlyRootFilesystem": True, "capabilities": {"drop": ["ALL"]}}
    shared = {
        "securityContext": restricted,
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "resources": {"requests": {"cpu": "50m", "memory": stdio.memory}, "limits": {"memory": stdio.memory}},
    }
    copy = {
        "name": "bridge",
        "image": placement.image,
        "imagePullPolicy": placement.pull_policy,
        "command": ["python", "-m", portable.__name__, _BRIDGE],
        "volumeMounts": [{"name": "bridge", "mountPath": _BRIDGE}],
    }
    run = {
        "name": "server",
        "image": stdio.image,
        "command": portable.command(_BRIDGE),
        "env": [
            {"name": "HOME", "value": "/tmp"},
            # Kubernetes would expand `$(NAME)` and `$$`. In JSON, a dollar sign has another spelling.
            {"name": SETTINGS_VARIABLE, "value": hosts.settings_of(stdio).replace("$", "\\u0024")},
            {"name": SECRETS_VARIABLE, "valueFrom": {"secretKeyRef": {"name": metadata["name"], "key": "bridge"}}},
        ],
        "volumeMounts": [
            {"name": "bridge", "mountPath": _BRIDGE, "readOnly": True},
            {"name": "tmp", "mountPath": "/tmp"},
        ],
        "startupProbe": {"tcpSocket": {"port": PORT}, "periodSeconds": 1, "failureThreshold": 120},
    }
    user = {"runAsNonRoot": True, "runAsUser": _USER, "runAsGroup": _USER}
    pod = {
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "shareProcessNamespace": True,  # The pod's first process then reaps what a crashed server leaves behind.
        "terminationGracePeriodSeconds": 15,
        "imagePullSecrets": [{"name": name} for name in placement.pull_secrets],
        "securityContext": user | {"seccompProfile": {"type": "RuntimeDefault"}},
        "initContainers": [copy | shared],
        "containers": [run | shared],
        "volumes": [{"name": "bridge", "emptyDir": {}}, {"name": "tmp", "emptyDir": {"sizeLimit": "2Gi"}}],
    }
    about = {"labels": metadata["labels"], "annotations": {f"{GROUP}/secret-version": secret_version}}
    spec = {"replicas": 1, "revisionHistoryLimit": 0, "strategy": {"type": "Recreate"}}
    selector = {"matchLabels": metadata["labels"]}
    return DEPLOYMENT.new(metadata, spec=spec | {"selector": selector, "template": {"metadata": about, "spec": pod}})


def trouble(deployment: Json, pods: list[Json]) -> str | None:
    """Why Kubernetes has not brought the pod up, if it says."""
    for condition in deployment.get("status", {}).get("conditions", ()):
        if condition["type"] == "ReplicaFailure":
            return f"Its pod cannot be created: {condition.get('message')}"
    for status in (pod["status"] for pod in pods if "deletionTimestamp" not in pod["metadata"]):
        for condition in status.get("conditions", ()):
            if (condition["type"], condition["status"]) == ("PodScheduled", "False"):
                return f"Its pod cannot be scheduled: {condition.get('message')}"
        for container in (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())):
            state = container.get("lastState", {}).get("terminated") or container["state"].get("waiting")
            if state and not container["ready"]:
                return f"Its pod is not ready: {state.get('reason')}. {state.get('message', '')}".strip()
    return None
