"""CustomResourceDefinitions, from the pydantic models."""

from pydantic import BaseModel

from toolcrib.core.jsontext import Json
from toolcrib.resources.approval import ToolCallApprovalSpec, ToolCallApprovalStatus
from toolcrib.resources.base import GROUP, VERSION, rules
from toolcrib.resources.cluster_policy import ClusterToolPolicySpec, ClusterToolPolicyStatus
from toolcrib.resources.kinds import APPROVAL, CLUSTER_POLICY, POLICY, SERVER, TOOL, Kind
from toolcrib.resources.policy import ToolPolicySpec, ToolPolicyStatus
from toolcrib.resources.server import ToolServerSpec, ToolServerStatus
from toolcrib.resources.tool import ToolSpec, ToolStatus
from toolcrib.schemas.walk import rewrite

MODELS: dict[Kind, tuple[type[BaseModel], type[BaseModel]]] = {
    TOOL: (ToolSpec, ToolStatus),
    POLICY: (ToolPolicySpec, ToolPolicyStatus),
    CLUSTER_POLICY: (ClusterToolPolicySpec, ClusterToolPolicyStatus),
    SERVER: (ToolServerSpec, ToolServerStatus),
    APPROVAL: (ToolCallApprovalSpec, ToolCallApprovalStatus),
}


def structural(model: type[BaseModel]) -> Json:
    """The model's schema as Kubernetes wants it: no references, no nulls, and no defaults to cause drift."""
    root = model.model_json_schema()
    named = root.pop("$defs", {})
    for nested in named.values():  # Users read the field's description. A nested model's docstring is for developers.
        nested.pop("description", None)

    def flatten(schema: Json) -> Json:
        if options := schema.pop("anyOf", None):
            (present,) = (option for option in options if option.get("type") != "null")
            schema = present | schema
        if reference := schema.pop("$ref", None):
            schema = rewrite(named[reference.rpartition("/")[2]], flatten) | schema
        if (default := schema.pop("default", None)) not in (None, [], {}, "") and not isinstance(default, dict):
            schema["description"] += f" Default: `{str(default).lower() if isinstance(default, bool) else default}`."
        if isinstance(schema.get("additionalProperties"), bool):
            del schema["additionalProperties"]
        schema.pop("title", None)
        return schema

    return dict(rewrite(root, flatten))


def _column(name: str, path: str, kind: str = "string", *, wide: bool = False) -> Json:
    return {"name": name, "type": kind, "jsonPath": path} | ({"priority": 1} if wide else {})


def _condition(kind: str, field: str) -> str:
    return f'.status.conditions[?(@.type=="{kind}")].{field}'


_READY = [
    _column("Ready", _condition("Ready", "status")),
    _column("Reason", _condition("Ready", "reason")),
    _column("Message", _condition("Ready", "message"), wide=True),
]


def schema_of(kind: Kind) -> Json:
    """The schema that the API server holds a whole resource to."""
    spec, status = map(structural, MODELS[kind])
    # With no status at all, kstatus (Flux, Helm) would read a new resource as healthy.
    status["default"] = {"phase": "Pending"} if kind is APPROVAL else {"observedGeneration": -1}
    status["properties"]["conditions"] |= {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"]}
    for field, value in status["default"].items():
        status["properties"][field]["default"] = value
    schema = {
        "type": "object",
        "description": spec["description"],
        "required": ["spec"],
        "properties": {"spec": spec, "status": status},
    }
    if kind is APPROVAL:
        schema |= rules(("!has(oldSelf.status) || has(self.status)", "an approval is used once: status stays"))
    if kind is SERVER:
        schema |= rules(("size(self.metadata.name) <= 63", "the name becomes a label, so keep it to 63 characters"))
    return schema


def _crd(kind: Kind, columns: list[Json], *short_names: str) -> Json:
    version = {
        "name": VERSION,
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "additionalPrinterColumns": [*columns, _column("Age", ".metadata.creationTimestamp", "date")],
        "schema": {"openAPIV3Schema": schema_of(kind)},
    }
    names = {"kind": kind.name, "plural": kind.plural, "singular": kind.name.lower()}
    # With a cluster-scoped kind in the category, `kubectl get toolcrib` would fail for a namespace's own users.
    categories = {"categories": ["toolcrib"]} if kind.namespaced else {}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{kind.plural}.{GROUP}"},
        "spec": {
            "group": GROUP,
            "scope": "Namespaced" if kind.namespaced else "Cluster",
            "names": names | categories | ({"shortNames": list(short_names)} if short_names else {}),
            "versions": [version],
        },
    }


def definitions() -> list[Json]:
    tool_columns = [
        _column("Called", ".status.name"),
        _column("Type", ".status.implementation"),
        _column("Group", ".spec.group"),
        _column("Enabled", ".status.enabled", "boolean"),
        _column("Revision", ".status.revision"),
        _column("Canary", ".status.canary.percent", "integer", wide=True),
        _column("Propagated", _condition("Propagated", "status")),
        _column("Healthy", _condition("Healthy", "status")),
        _column("Version", ".spec.version", wide=True),
        *_READY,
    ]
    policy_columns = [
        _column("Action", ".spec.rules[0].action"),
        _column("Mode", ".spec.mode"),
        _column("Tools", ".status.selectedTools", "integer"),
        _column("Propagated", _condition("Propagated", "status")),
        *_READY,
    ]
    approval_columns = [
        _column("Tool", ".spec.tool"),
        _column("Agent", ".spec.caller.agent"),
        _column("User", ".spec.caller.user"),
        _column("Phase", ".status.phase"),
        _column("Message", ".status.message"),
        _column("Expires", ".spec.expiresAt", wide=True),
        _column("Arguments", ".spec.arguments", wide=True),
    ]
    return [
        _crd(TOOL, tool_columns),
        _crd(POLICY, policy_columns, "tpol"),
        _crd(
            CLUSTER_POLICY, [_column("Namespaces", ".status.selectedNamespaces", "integer"), *policy_columns], "ctpol"
        ),
        _crd(SERVER, [_column("Tools", ".status.tools", "integer"), *_READY]),
        _crd(APPROVAL, approval_columns, "tca"),
    ]
